"""Arrays of objects. They hold references, so an active number in one is still that number."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pullback.dynamic.level import Function, Level
from pullback.dynamic.operands import converted
from pullback.dynamic.reach import reachable, reaches_active, varies
from pullback.errors import DifferentiationError
from pullback.support.memory import Array

_CONVERSIONS = ("array", "asarray", "asanyarray", "ascontiguousarray", "astype")
_MOVES = frozenset(
    (
        *(*_CONVERSIONS, "copy", "__copy__", "reshape", "ravel", "flatten", "squeeze", "transpose", "swapaxes", "take"),
        *("atleast_1d", "atleast_2d", "expand_dims", "broadcast_to", "concatenate", "stack", "vstack", "hstack"),
        *("tolist", "item", "repeat", "tile", "flip", "roll", "diagonal", "moveaxis", "append", "delete"),
    )
)
_OPERATORS: dict[Any, Function] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.negative: operator.neg,
    np.absolute: abs,
}


def _is_of_objects(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind == "O"


def _boxed(level: Level, value: Any) -> Any:
    """An array of numbers as one of the objects that NumPy would make of them."""
    if isinstance(value, list | tuple):
        return [_boxed(level, item) for item in value]
    if not isinstance(value, np.ndarray) or not level.tracks(value):
        return value
    return np.array(level.callee(np.ndarray.tolist)(converted(level, value)), object)


def stored(level: Level, array: Array, index: Any, value: Any) -> Any:
    """What to assign to `array[index]`. One cell takes any object as it is."""
    if not isinstance(np.broadcast_to(False, array.shape)[index], np.ndarray):
        return value
    if isinstance(value, list | tuple) and np.broadcast_to(False, array.shape)[index].ndim == 1:
        return value
    return _boxed(level, value if isinstance(value, list | tuple) else converted(level, value))


def moved(level: Level, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of a call that takes or makes an array of objects with active values. None for any other call."""
    options = (*args[1:], *kwargs.values())
    first: Any = args[0] if args else None
    takes = any(map(_is_of_objects, (*args, *first) if type(first) in (list, tuple) else args))
    if not takes and not any(each is object or (type(each) is np.dtypes.ObjectDType) for each in options):
        return None
    name = getattr(function, "__name__", "")
    if not reaches_active(level, args) or "out" in kwargs:
        return None
    if isinstance(function, np.ufunc) and function in _OPERATORS and not kwargs:
        return np.frompyfunc(level.callee(_OPERATORS[function]), len(args), 1)(*[_boxed(level, each) for each in args])
    if name == "sum" and _is_of_objects(first) and not kwargs.keys() - {"axis"} and len(args) < 3:
        return np.frompyfunc(level.callee(operator.add), 2, 1, identity=None).reduce(first, *(options or [None]))
    if name not in _MOVES:
        return None
    result = function(*args, **kwargs)
    if name in _CONVERSIONS and type(result) is np.ndarray and result.dtype.kind != "O":
        items = (
            first.tolist()
            if _is_of_objects(first)
            else [each.tolist() if _is_of_objects(each) else each for each in first]
        )
        return level.callee(np.array)(items, result.dtype, ndmin=result.ndim)
    held = set(map(id, reachable([result], is_data_only=True)))
    arrays = [each for each in _arrays(args) if varies(level, each) and id(each) not in held]
    if not arrays:
        return result
    if any(id(each) in held and varies(level, each) for each in _arrays(args)):
        raise DifferentiationError(
            "active arrays are partly taken apart into an array of objects", "fill it cell by cell"
        )
    return function(*[_boxed(level, each) if reaches_active(level, [each]) else each for each in args], **kwargs)


def _arrays(value: Any) -> list[Array]:
    if isinstance(value, list | tuple):
        return [array for item in value for array in _arrays(item)]
    return [value] if isinstance(value, np.ndarray) else []
