"""What NumPy would treat as an array, with the active values inside it."""

from __future__ import annotations

import functools
import operator
from collections import deque
from types import FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

import numpy as np

from pullback.dynamic.classes import Members, per_class
from pullback.dynamic.labels import is_labelled
from pullback.dynamic.level import Level
from pullback.dynamic.reach import INERT, reaches_active
from pullback.dynamic.slots import Nested, Refs
from pullback.dynamic.tape import DOUBLES
from pullback.errors import DifferentiationError, describe
from pullback.markers import unwrapped
from pullback.syntax.source import package_of

_SCALARS = (np.float64, np.float32, np.float16, np.longdouble, np.complex128, np.complex64, np.clongdouble)
NUMERIC = frozenset({float, complex, int, bool, np.ndarray, np.int64, np.int32, np.bool_, *_SCALARS})
PLAIN = NUMERIC | INERT
_AS_FOUND = frozenset({FunctionType, WrapperDescriptorType, MethodDescriptorType})
_SEQUENCES = (list, tuple, deque)
_METHOD_MAKERS = (staticmethod, functools.partialmethod, functools.singledispatchmethod, type(functools.cache(len)))
# A property under one of these names gives the method. Under any other, such as `__dict__`, it gives data.
_CALLED = {
    *vars(operator),
    *(f"__r{name}__" for name in vars(operator)),
    "__len__",
    "__iter__",
    "__float__",
    "__array__",
}
_CALLED -= {"__name__", "__doc__", "__all__", "__file__"}


def special_method(cls: type, name: str) -> Any:
    """An attribute as Python finds special methods: on the class, and without binding it."""
    found = Members.find(cls, name)
    if found is None or type(found) in _AS_FOUND:
        return found
    found = unwrapped(found)
    is_made = type(found) in _METHOD_MAKERS or (type(found) is property and name in _CALLED)
    return _as_function(found) if is_made and name.startswith("__") else found


@functools.lru_cache(maxsize=256)
def _as_function(descriptor: Any) -> Any:
    def method(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return descriptor.__get__(owner, type(owner))(*args, **kwargs)

    return method


BINDING = _as_function(None).__code__


def python_method(value: Any, name: str) -> FunctionType | None:
    found = Members.find(type(value), name)
    if found is not None and type(found) not in _AS_FOUND:
        found = special_method(type(value), name)
    return found if type(found) is FunctionType else None


@per_class
def is_subclass(cls: type) -> bool:
    return issubclass(cls, np.ndarray) and cls is not np.ndarray


@per_class
def overrides(cls: type) -> bool:
    """Whether a class has a say in NumPy's calls."""
    protocols = (special_method(cls, name) for name in ("__array_ufunc__", "__array_function__"))
    return is_subclass(cls) or FunctionType in map(type, protocols)


def converted(level: Level, value: Any, scalar: bool = False) -> Any:
    """An operand after the conversions that C code would make by calling the user's methods."""
    if type(value) in PLAIN:
        return value
    if level.originals:
        level.note_read(value)
    if isinstance(value, _SEQUENCES):
        if type(value) not in _SEQUENCES and python_method(value, "__iter__"):
            items = converted(level, level.callee(list)(value), scalar)
            return (
                level.callee(np.array)(items)
                if NUMERIC.issuperset(map(type, items)) and not any(map(np.ndim, items))
                else items
            )
        if PLAIN.issuperset(map(type, value)):
            return value
        items = [converted(level, item, scalar or _is_number(item)) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return tuple(items) if isinstance(value, tuple) else items
    if is_labelled(value):
        return level.callee(value.to_numpy)()
    if is_subclass(type(value)):
        method = python_method(value, "__float__") if scalar else None
        return level.callee(method)(value) if method else np.ndarray.view(value, np.ndarray)
    if isinstance(value, np.ndarray | type | str | dict) or package_of(type(value)) in (
        "numpy",
        "pandas",
        "scipy",
    ):
        return value
    for name in ("__float__", "__complex__") if scalar else ("__array__",):
        if method := python_method(value, name):
            return converted(level, level.callee(method)(value))
    if python_method(value, "__len__") and python_method(value, "__getitem__") and not hasattr(value, "keys"):
        return converted(level, level.callee(list)(value), scalar)
    return value


def _is_number(item: Any) -> bool:
    """Whether NumPy takes an item of a list by `float`."""
    return is_subclass(type(item)) and item.ndim == 0 and item.dtype.kind == "f"


def refs_in(level: Level, value: Any) -> Refs | None:
    """The active values in a converted operand."""
    if (
        type(value) in INERT
        or (type(value) is type and package_of(value) in ("builtins", "numpy"))
        or type(value) is slice
    ):
        return None
    if isinstance(value, (float, complex, np.generic)) or (isinstance(value, np.ndarray) and value.dtype.kind != "O"):
        return level.ref(value)
    if isinstance(value, _SEQUENCES):
        is_flat = DOUBLES.issuperset(map(type, value))
        items: list[Any] = list(map(level.ref, value)) if is_flat else [refs_in(level, item) for item in value]
        return Nested(items, None) if items.count(None) < len(items) else None
    if not isinstance(value, np.dtype) and reaches_active(level, [value]):
        kind = "an array of objects" if isinstance(value, np.ndarray) else f"a {describe(type(value))}"
        raise DifferentiationError(
            f"{kind} that holds active values is used as a number or an array",
            "convert it to floats or to a float array first",
        )
    return None


def as_array(refs: Refs | None, value: Any) -> Refs | None:
    """The refs of an operand that is used as one array, so that its cotangent comes as one array."""
    return Nested(refs.items, np.shape(value)) if isinstance(refs, Nested) else refs


def require_plain_array(value: Any) -> None:
    """Refuse a constant whose own arithmetic would replace NumPy's."""
    if type(value) in PLAIN:
        return
    if isinstance(value, list | tuple):
        for item in () if PLAIN.issuperset(map(type, value)) else value:
            require_plain_array(item)
        return
    if any(special_method(type(value), name) for name in ("__array_ufunc__", "__array_function__")):
        raise DifferentiationError(
            f"an active value is combined with a {describe(type(value))}, whose operations have no rules",
            "convert it with np.asarray first, and apply any mask with np.where or boolean indexing",
        )
