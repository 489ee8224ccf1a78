"""Arguments and results as trees of float leaves, and gradients that mirror them."""

from __future__ import annotations

import enum
import functools
import gc
import operator
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError, describe
from pullback.tree import tables
from pullback.util.namespaces import namespace_of

Path = tuple[Any, ...]

MAX_DEPTH = 200
MAX_REPEATED_CONTAINERS = 100_000

SEQUENCES = (list, tuple, deque)
_ATOMS = frozenset({int, bool, str, bytes, type(None), float, complex, np.ndarray})
_FLOATLESS = frozenset({int, bool, str, bytes, type(None)})
_FIRST_CHILDREN = 4
_PROTOCOLS = ("__array_ufunc__", "__array_function__", "__cuda_array_interface__", "__dlpack__")
_OPAQUE_PACKAGES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "matplotlib", "pullback"}
_PLAIN_NAMESPACES = frozenset({"SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap"})


class Record(tuple[Any, ...]):
    """The gradient of an object: like a namedtuple of its attributes, private ones included."""

    _fields: tuple[str, ...] = ()
    __slots__ = ()

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, **changes: Any) -> Record:
        return record(type(self).__name__, self._asdict() | changes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self._asdict().items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return record, (type(self).__name__, self._asdict())


@functools.lru_cache(maxsize=1024)
def _record_class(name: str, fields: tuple[str, ...]) -> type[Record]:
    getters = {field: property(lambda self, at=at: self[at]) for at, field in enumerate(fields)}  # type: ignore[misc]
    return type(name, (Record,), {**getters, "_fields": fields, "__slots__": ()})


def record(name: str, fields: dict[str, Any]) -> Record:
    return _record_class(name, tuple(fields))(fields.values())


def is_float(value: object) -> bool:
    """Whether `value` is a real or complex number, or an array of them."""
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "fc"
    return isinstance(value, (float, complex))


def is_any_float(value: Any) -> bool:
    """As `is_float`, for the arrays of Dask and CuPy too."""
    return is_float(value) or (namespace_of(value) is not None and value.dtype.kind in "fc")


def reboxed(value: Any) -> Any:
    """An equal number that is a new object."""
    if type(value) is float:
        return value * 1.0
    if isinstance(value, np.generic):
        return np.array(value)[()]
    if namespace_of(value):
        return value.copy()
    if isinstance(value, complex):
        return complex.__new__(type(value), value.real, value.imag)
    return float.__new__(type(value), float.__mul__(value, 1.0))


def is_sparse(value: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


@functools.lru_cache(maxsize=1024)
def _slots(cls: type) -> tuple[str, ...] | None:
    """The slot names of a class whose instances are walked; None if they are opaque."""
    if issubclass(cls, type | enum.Enum | np.ndarray | types.ModuleType | float | complex):
        return None
    package = str(cls.__module__).partition(".")[0]
    made_by_user = hasattr(cls, "__dataclass_fields__") or cls.__name__ in _PLAIN_NAMESPACES
    if package in _OPAQUE_PACKAGES and not made_by_user and not _shadows_standard_module(cls):
        return None
    members = (item for base in reversed(cls.__mro__) for item in vars(base).items())
    return tuple(name for name, member in members if isinstance(member, types.MemberDescriptorType))


def _shadows_standard_module(cls: type) -> bool:
    """Whether a class comes from a user's file that has the name of a standard module, such as `code.py`."""
    if cls.__module__.partition(".")[0] not in sys.stdlib_module_names:
        return False
    filename = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return filename is not None and not filename.startswith((sys.base_prefix, sys.base_exec_prefix))


def attributes(value: object) -> dict[str, Any] | None:
    """The stored attributes of an object, read without running its code. None if it is opaque."""
    cls: type = type(value)
    slots = _slots(cls)
    if slots is None or tables.is_table(value):
        return None
    found = dict(instance_dict(value))
    for name in slots:
        try:
            found[name] = object.__getattribute__(value, name)
        except AttributeError:
            continue
    return {name: item for name, item in found.items() if name[:2] != "__"}


def instance_dict(value: object) -> dict[str, Any]:
    try:
        found: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found


def referents(value: object) -> list[Any]:
    """The objects that `value` holds, found without running its code."""
    found = gc.get_referents(value)
    # From Python 3.13 the values of an instance's `__dict__` may lie in the instance, and the dict then reports none.
    return [*found, *value.values()] if type(value) is dict else found


def children(value: Any) -> dict[Any, Any] | None:
    """The items of a container, or the attributes of an object, by key. None for a leaf."""
    if type(value) in _ATOMS:
        return None
    if type(value) is dict:
        return value.copy()
    if type(value) is list or type(value) is tuple:
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(_builtin_base(value).items(value))
    if isinstance(value, SEQUENCES):
        return dict(enumerate(_builtin_base(value).__iter__(value)))
    if is_sparse(value):
        return {"data": value.data} if value.format not in ("lil", "dok") else None
    return attributes(value)


def parts(value: Any) -> dict[Any, Any] | None:
    """`children`, or for a table of pandas, new views of its columns of floats."""
    found = children(value)
    return tables.columns(value) if found is None and tables.is_table(value) else found


def differ(now: dict[Any, Any] | None, before: dict[Any, Any]) -> bool:
    """Whether two sets of children are not the very same objects."""
    now = now or {}
    return list(now) != list(before) or any(map(operator.is_not, now.values(), before.values()))


def _builtin_base(container: object) -> Any:
    return next(base for base in (OrderedDict, dict, *SEQUENCES) if isinstance(container, base))


def blank_like(value: Any) -> Any:
    """A mutable container or object of the same class, with no children, made without running user code."""
    cls = type(value)
    if cls is dict or cls is list:
        return cls()
    if not isinstance(value, (dict, list, deque)):
        native: Any = next(base for base in cls.__mro__ if isinstance(base.__new__, types.BuiltinFunctionType))
        blank = native.__new__(cls)
    else:
        blank = _builtin_base(value).__new__(cls)
    if isinstance(value, deque):
        deque.__init__(blank, (), value.maxlen)
    elif isinstance(value, defaultdict):
        blank.default_factory = value.default_factory
    extras = instance_dict(value)
    if extras is value:
        object.__setattr__(blank, "__dict__", blank)
    elif isinstance(value, dict | list | deque) or is_sparse(value):
        instance_dict(blank).update(extras)
    else:
        instance_dict(blank).update({name: item for name, item in extras.items() if name.startswith("__")})
    return blank


def refill(target: Any, items: dict[Any, Any]) -> Any:
    """Make `items` the children of a mutable container or object."""
    if type(target) is dict:
        target.clear()
        target.update(items)
    elif isinstance(target, dict):
        base = _builtin_base(target)
        base.clear(target)
        for key, item in items.items():
            base.__setitem__(target, key, item)
    elif isinstance(target, list | deque):
        base = _builtin_base(target)
        base.clear(target)
        base.extend(target, items.values())
    else:
        for name in (attributes(target) or {}).keys() - items.keys():
            if instance_dict(target).pop(name, target) is target:
                object.__delattr__(target, name)
        for name, item in items.items():
            store_attribute(target, name, item)
    return target


def store_attribute(owner: Any, name: str, value: Any) -> None:
    """Set an attribute without running the owner's code."""
    if type(owner) is types.CellType or isinstance(getattr(type(owner), name, None), types.MemberDescriptorType):
        object.__setattr__(owner, name, value)
    else:
        instance_dict(owner)[name] = value


def tuple_like(value: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    made = tuple.__new__(type(value), items)
    instance_dict(made).update(instance_dict(value))
    return made


@dataclass(frozen=True)
class Leaf:
    """What is remembered of a float or an array of floats."""

    cls: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @staticmethod
    def of(value: Any) -> Leaf:
        if isinstance(value, np.ndarray | np.generic):
            return Leaf(type(value), value.shape, value.dtype)
        if namespace_of(value):
            return Leaf(np.ndarray, value.shape, value.dtype)
        cls = complex if isinstance(value, complex) else float
        return Leaf(cls, (), np.dtype(cls))


_NUMBERS: dict[type, Leaf] = {cls: Leaf.of(cls(0)) for cls in (float, np.float64)}


def cast(value: Any, cls: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """`value` in the type of a leaf. An array is a new one, and None is zero."""
    if cls is float and isinstance(value, float):
        return float(value)
    if value is None:
        value = np.zeros(shape, dtype)
    elif dtype.kind != "c":
        value = np.real(value)
    return np.array(value, dtype) if issubclass(cls, np.ndarray) else cls(value)


@dataclass(frozen=True)
class Node:
    """What is remembered of a container or object. A child without floats is None."""

    cls: type
    children: dict[Any, Structure]
    mirror: Callable[[dict[Any, Any]], Any]


Structure = Leaf | Node | None


def _mirror_for(value: Any) -> Callable[[dict[Any, Any]], Any]:
    """A function that builds the gradient of `value` from those of its children."""
    cls = type(value)
    if cls is dict:
        return dict
    if tables.is_table(value):
        return tables.mirror_for(value)
    if isinstance(value, tuple):
        return lambda items: tuple.__new__(cls, items.values())
    if isinstance(value, dict | list | deque):
        template = blank_like(value)
        return lambda items: refill(blank_like(template), items)
    if is_sparse(value):
        pattern = value.copy()
        return lambda items: refill(pattern.copy(), items)
    return functools.partial(record, cls.__name__)


def is_foreign_array(value: Any) -> bool:
    """Whether `value` holds floats as an array does, but has arithmetic of its own."""
    if type(value) in (dict, list, tuple):
        return False
    if isinstance(value, np.ndarray):
        return type(value) not in (np.ndarray, np.memmap) and is_float(value)
    if is_sparse(value):
        return value.format in ("lil", "dok") and value.dtype.kind in "fc"
    if isinstance(value, np.generic | type) or not any(getattr(type(value), name, None) for name in _PROTOCOLS):
        return False
    dtypes = [getattr(value, "dtype", None)] if hasattr(value, "dtype") else getattr(value, "dtypes", ())
    return any(word in str(dtype).lower() for dtype in dtypes for word in ("float", "complex"))


def _is_followed(value: Any) -> bool:
    """Whether a foreign array keeps its floats in NumPy's arrays, and computes with them at once, in Python."""
    if tables.is_table(value):
        return not tables.has_other_floats(value)
    is_elsewhere = any(
        hasattr(type(value), name) for name in ("__dlpack__", "__cuda_array_interface__", "__dask_graph__")
    )
    return isinstance(value, np.ndarray) or (not is_elsewhere and bool(attributes(value)))


def flatten(
    value: Any, name: str, strict: bool = False, any_library: bool = False
) -> tuple[Structure, dict[Path, Any]]:
    """The structure of `value`, and its float leaves by path. A reference to an ancestor is a constant.

    With `strict`, an array that cannot be followed is refused; with `any_library`, those of Dask and CuPy are not.
    """
    if leaf := _NUMBERS.get(type(value)):
        return leaf, {(): value}
    walk = _Walk(name, strict, any_library or not strict)
    return walk.structure(value, ()), walk.leaves


def has_floats(value: Any, name: str) -> bool:
    """It follows first children before it looks at all of them."""
    first = value
    for _ in range(_FIRST_CHILDREN):
        if is_float(first) and type(first) in _ATOMS:
            return True
        items = (
            first
            if type(first) in (list, tuple)
            else (first if type(first) is dict else children(first) or {}).values()
        )
        first = next(iter(items), None)
    return flatten(value, name, strict=True, any_library=True)[0] is not None


class _Walk:
    def __init__(self, name: str, strict: bool, any_library: bool) -> None:
        self.name, self.strict, self.any_library, self.repeats = name, strict, any_library, 0
        self.leaves: dict[Path, Any] = {}
        self.ancestors: set[int] = set()
        self.seen: set[int] = set()

    def structure(self, item: Any, path: Path) -> Structure:
        if type(item) not in _ATOMS and namespace_of(item):
            if is_any_float(item) and not self.any_library:
                raise DifferentiationError(
                    f"{self.name} is or holds a {describe(type(item))}, which this function does not take",
                    "use `grad`, `value_and_grad`, `gradient` or `pullback`, or convert it to a NumPy array",
                )
            return Leaf.of(self.leaves.setdefault(path, item)) if is_any_float(item) else None
        if self.strict and type(item) not in _ATOMS and is_foreign_array(item) and not _is_followed(item):
            raise DifferentiationError(
                f"{self.name} is or holds a {describe(type(item))}, which cannot be differentiated",
                "convert it to a plain array; if it is only data, pass it by keyword or leave it out of argnums",
            )
        if is_float(item):
            self.leaves[path] = item
            return Leaf.of(item)
        items = None if id(item) in self.ancestors else parts(item)
        if not items or _FLOATLESS.issuperset(map(type, items.values())):
            return None
        self.repeats += len(items) if id(item) in self.seen else 0
        if len(path) >= MAX_DEPTH or self.repeats > MAX_REPEATED_CONTAINERS:
            problem = f"is nested over {MAX_DEPTH} deep" if len(path) >= MAX_DEPTH else "has too many cycles"
            raise DifferentiationError(
                f"{self.name} {problem} for a gradient to mirror it (at a {describe(type(item))})",
                "keep the floats in a flat container or an array, and build the structure inside the function",
            )
        self.seen.add(id(item))
        self.ancestors.add(id(item))
        found: dict[Any, Structure] = {}
        for key, child in items.items():
            if leaf := _NUMBERS.get(type(child)):
                self.leaves[*path, key], found[key] = child, leaf
            else:
                found[key] = None if type(child) in _FLOATLESS else self.structure(child, (*path, key))
        self.ancestors.remove(id(item))
        return Node(type(item), found, _mirror_for(item)) if any(found.values()) else None


def assemble(structure: Structure, leaf: Callable[[Leaf], Any]) -> Any:
    """Containers and records with this structure. `leaf` is called for each leaf, in the order of `flatten`."""
    if isinstance(structure, Node):
        items = structure.children.items()
        return structure.mirror({key: leaf(x) if type(x) is Leaf else x and assemble(x, leaf) for key, x in items})
    return structure and leaf(structure)


def leaves_of(structure: Structure, path: Path = ()) -> dict[Path, Leaf]:
    if isinstance(structure, Node):
        found = (leaves_of(child, (*path, key)) for key, child in structure.children.items())
        return {at: leaf for part in found for at, leaf in part.items()}
    return {} if structure is None else {path: structure}
