"""Python's attribute protocol, with each piece of user code in it passed through the runtime."""

from __future__ import annotations

import enum
import functools
import sys
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any
from weakref import ProxyTypes

import numpy as np

from pullback.dynamic.classes import per_class
from pullback.dynamic.direct import Heat
from pullback.dynamic.labels import is_labelled, is_labelled_class
from pullback.dynamic.level import Level, forget_callees
from pullback.dynamic.operands import python_method, special_method
from pullback.dynamic.reach import INERT, reachable, reaches_active, run_foreign, unproxied
from pullback.dynamic.subclasses import finalised
from pullback.dynamic.subscripts import setitem, write
from pullback.errors import DifferentiationError, describe
from pullback.frontend.guards import FIELD
from pullback.syntax.memos import memo_names, unseen_filler
from pullback.syntax.source import package_of
from pullback.tree import children, instance_dict, is_float

RAW_MEMORY = frozenset({"data", "ctypes", "__array_interface__", "__array_struct__"})
_LABELS = frozenset({"index", "columns", "shape", "ndim", "size", "dtype", "name"})
_SCALAR_PARTS: dict[str, Any] = {"real": np.real, "imag": np.imag, "T": np.transpose}
# The built-in properties of these packages only return or store references.
_MOVING_PACKAGES = ("builtins", "types", "collections", "functools", "itertools")


_GENERIC = object.__getattribute__
# Finding one of these in a class runs none of the user's code.
COMPILED_FUNCTION = type(np.random.Generator.normal)
_STORED = INERT | {
    COMPILED_FUNCTION,
    FIELD,
    float,
    FunctionType,
    MemberDescriptorType,
    list,
    tuple,
    dict,
    np.ndarray,
    type,
    staticmethod,
}
_SPECIAL = (type, super, ModuleType, FunctionType, np.generic, float, complex, *ProxyTypes)
# Compiled code reads this too.
ORDINARY: dict[int, bool] = {}


def _is_ordinary(cls: type) -> bool:
    """Whether only descriptors and hooks can make its attributes more than stored references."""
    return (
        cls is not np.ndarray and not issubclass(cls, _SPECIAL) and not is_labelled_class(cls) and not memo_names(cls)
    )


is_ordinary = per_class(_is_ordinary, ORDINARY)


def get(level: Level, owner: Any, name: str) -> Any:
    cls: Any = type(owner)
    Heat.count += 1
    if cls is ModuleType and name not in vars(owner) and not hasattr(cls, name) and "__getattr__" in vars(owner):
        return level.callee(owner.__getattr__)(name)
    if cls is ModuleType or cls in INERT or (cls is np.ndarray and name not in RAW_MEMORY):
        return getattr(owner, name)
    if is_ordinary(cls) and cls.__getattribute__ is _GENERIC and id(owner) not in level.originals:
        found = special_method(cls, name)
        try:
            if found is None or type(found) in _STORED:
                return _GENERIC(owner, name)
            if type(found) is property and found.fget is not None:
                return level.callee(found.fget)(owner)
        except AttributeError:
            if hook := python_method(owner, "__getattr__"):
                return level.callee(hook)(owner, name)
            raise
    if cls in ProxyTypes:
        return get(level, unproxied(owner), name)
    if cls is np.ndarray or isinstance(owner, float | complex | np.generic):
        if (found := _numeric_attribute(level, owner, name)) is not None:
            return found
        if cls is np.ndarray:
            return getattr(owner, name)
    if name in _LABELS and is_labelled(owner):
        return getattr(owner, name)
    if level.originals:
        level.note_read(owner)
    try:
        if hook := python_method(owner, "__getattribute__"):
            return level.callee(hook)(owner, name)
        return (_get_memo if name in memo_names(cls) else builtin_get)(level, owner, name)
    except AttributeError:
        if hook := python_method(owner, "__getattr__"):
            return level.callee(hook)(owner, name)
        raise


def missing(level: Level, owner: Any, name: str) -> Any:
    """For a class with `__getattr__`, after the usual search has failed."""
    return level.callee(special_method(type(owner), "__getattr__"))(owner, name)


def _get_memo(level: Level, owner: Any, name: str) -> Any:
    """A constant in a cache is refused unless this level saw it being stored."""
    is_computed_now = name not in instance_dict(owner) and python_method(special_method(type(owner), name), "__get__")
    value = builtin_get(level, owner, name)
    if is_computed_now:
        level.memos[id(value)] = value
    if method := unseen_filler(owner, name, value):
        items = value.values() if isinstance(value, dict) else [value]
        constants = [item for item in items if id(item) not in level.memos and not reaches_active(level, [item])]
        if any(map(is_float, reachable(constants))) and reaches_active(level, [owner]):
            raise DifferentiationError(
                f"`.{name}` may have been computed inside `{method}`, where its derivative is not followed",
                f"set `.{name}` in `__init__`, or compute it each time instead of storing it",
            )
    return value


def _numeric_attribute(level: Level, owner: Any, name: str) -> Any:
    if name in RAW_MEMORY and reaches_active(level, [owner]):
        raise DifferentiationError(
            f"`.{name}` exposes the raw memory of an active array", "use indexing and NumPy's functions"
        )
    if isinstance(owner, np.ndarray) or not level.tracks(owner) or not hasattr(owner, name):
        return None
    if name == "flat":
        return level.callee(np.ravel)(owner).flat
    return level.callee(_SCALAR_PARTS[name])(owner) if name in _SCALAR_PARTS else None


def builtin_get(level: Level, owner: Any, name: str) -> Any:
    """`object.__getattribute__`, and its counterparts for classes and `super`."""
    instance, cls = owner, type(owner)
    if isinstance(owner, super):
        instance, start = owner.__self__, owner.__self_class__  # type: ignore[attr-defined]
        after = start.__mro__[start.__mro__.index(owner.__thisclass__) + 1 :]  # type: ignore[attr-defined]
        found = next((vars(base)[name] for base in after if name in vars(base)), None)
        instance, cls = None if instance is start else instance, start
    elif isinstance(owner, type) and special_method(cls, name) is None:
        instance, cls, found = None, owner, special_method(owner, name)
    else:
        found = special_method(cls, name)
        if not hasattr(type(found), "__set__") and name in instance_dict(owner):
            found = None
    if found is None or isinstance(found, FunctionType):
        pass
    elif getter := python_method(found, "__get__"):
        return level.callee(getter)(found, instance, cls)
    elif type(found) is classmethod and isinstance(found.__func__, property) and sys.version_info < (3, 13):
        return level.callee(found.__func__.fget)(cls)
    elif isinstance(found, property) and instance is not None and found.fget is not None:
        return level.callee(found.fget)(instance)
    elif getattr(found, "__objclass__", None) is np.ndarray and _is_foreign_property(found) and instance is not None:
        _numeric_attribute(level, instance, name)
        return finalised(level, found.__get__(instance), instance)
    elif _is_foreign_property(found) and instance is not None:
        value = getattr(owner, name)
        # An array of objects that is given twice is stored, and so holds only what was put there.
        holds_objects = type(value) is np.ndarray and value.dtype.hasobject and getattr(owner, name) is value
        if isinstance(value, float | complex | np.inexact | np.ndarray) and not (holds_objects or level.tracks(value)):
            return run_foreign(level, found.__get__, (instance,))
        return value
    if not python_method(owner, "__getattribute__") and not python_method(owner, "__getattr__"):
        return getattr(owner, name)
    native: Any = next(base for base in type(owner).__mro__ if _has_native_getattribute(base))
    return native.__getattribute__(owner, name)


def _has_native_getattribute(cls: type) -> bool:
    return not isinstance(vars(cls).get("__getattribute__", _has_native_getattribute), FunctionType)


def _is_foreign_property(found: Any) -> bool:
    if not isinstance(found, GetSetDescriptorType) or found.__name__ in ("__dict__", "__array_priority__"):
        return False
    return package_of(found.__objclass__) not in _MOVING_PACKAGES


def put(level: Level, owner: Any, name: str, value: Any) -> None:
    cls: Any = type(owner)
    if is_ordinary(cls) and cls.__setattr__ is object.__setattr__ and special_method(cls, name) is None:
        setattr(owner, name, value)
        return
    owner = unproxied(owner)
    if isinstance(owner, FunctionType | type) and name.startswith("__"):
        forget_callees()
    if name in memo_names(type(owner)):
        level.memos[id(value)] = value
    if hook := python_method(owner, "__setattr__"):
        level.callee(hook)(owner, name, value)
    elif type(owner) is np.ndarray and name in ("real", "imag"):
        write(level, getattr(owner, name), ..., value)
    elif type(owner) is np.ndarray and name == "flat":
        setitem(level, owner.flat, slice(None), value)
    elif type(owner) is np.ndarray and name == "shape":
        owner.shape = value
    else:
        builtin_put(level, owner, name, value)


def builtin_put(level: Level, owner: Any, name: str, value: Any) -> None:
    """`object.__setattr__`, and its counterparts for classes and modules."""
    found = special_method(type(owner), name)
    if setter := python_method(found, "__set__"):
        level.callee(setter)(found, owner, value)
    elif isinstance(found, property) and found.fset is not None:
        level.callee(found.fset)(owner, value)
    elif _is_foreign_property(found) and found is not np.ndarray.shape:
        run_foreign(level, found.__set__, (owner, value))
    else:
        setters = (vars(base).get("__setattr__") for base in type(owner).__mro__)
        next(each for each in setters if each and not isinstance(each, FunctionType))(owner, name, value)


def delete(level: Level, owner: Any, name: str) -> None:
    found = special_method(type(owner), name)
    if hook := python_method(owner, "__delattr__"):
        level.callee(hook)(owner, name)
    elif isinstance(found, property) and found.fdel is not None:
        level.callee(found.fdel)(owner)
    else:
        delattr(owner, name)


def subject(level: Level, value: Any, names: tuple[str, ...]) -> Any:
    """The subject of a `match`, whose patterns read attributes and items without the runtime seeing it."""
    if (
        not names
        and isinstance(value, enum.Enum)
        and type(value._value_) in INERT
        and not hasattr(type(value), "__match_args__")
    ):
        return value
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if type(item) in INERT or id(item) in seen:
            continue
        seen.add(id(item))
        cls = type(item)
        wanted = [*names, *getattr(cls, "__match_args__", ())]
        computed = [name for name in wanted if _is_computed(item, name)]
        is_iterated = not isinstance(item, dict) and python_method(item, "__iter__")
        is_collection = cls.__flags__ & _MATCHES_AS_COLLECTION and (is_iterated or python_method(item, "__getitem__"))
        if (computed or is_collection) and reaches_active(level, [item]):
            raise DifferentiationError(
                f"a pattern may compute {computed[0] if computed else 'an item'} of an active {describe(cls)}",
                "read it before the `match`, or in the body of the case",
            )
        pending.extend((children(item) or {}).values())
    return value


_MATCHES_AS_COLLECTION = (1 << 5) | (1 << 6)  # Py_TPFLAGS_SEQUENCE and Py_TPFLAGS_MAPPING


def _is_computed(owner: Any, name: str) -> bool:
    found = special_method(type(owner), name)
    if isinstance(owner, float | complex | np.generic):
        return name in _SCALAR_PARTS
    if found is None:
        return name not in instance_dict(owner) and python_method(owner, "__getattr__") is not None
    return isinstance(found, property | functools.cached_property) or python_method(found, "__get__") is not None
