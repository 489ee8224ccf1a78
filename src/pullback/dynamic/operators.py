"""Python's operator protocol: rules for numbers and arrays, the user's methods for objects."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import KeysView, Set
from types import FunctionType
from typing import Any

import numpy as np

from pullback.ad.sameness import WIDEST_TOLERANCE
from pullback.dynamic import coincidences, text
from pullback.dynamic.direct import DirectCall
from pullback.dynamic.labels import is_labelled
from pullback.dynamic.level import Function, Level
from pullback.dynamic.operands import (
    NUMERIC,
    PLAIN,
    converted,
    is_subclass,
    overrides,
    python_method,
    refs_in,
    special_method,
)
from pullback.dynamic.primitives import apply_rule
from pullback.dynamic.reach import run_foreign, shows_active
from pullback.dynamic.subclass_hooks import combined, is_rebuilt_unseen
from pullback.dynamic.subscripts import write
from pullback.primitives.registry import Rule, built_in

_CONTAINERS = (list, tuple, dict, deque, Set, str, bytes, type)
_ARRAYS = (np.ndarray, np.generic)
_NUMBERS = (*_ARRAYS, float, complex, int)
_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_COMPARING = [f"__{name}__" for name in ("eq", "lt", "gt", "le", "ge", "ne")]

BINARY: dict[str, Function] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")},
    **{name: getattr(operator, name) for name in ("matmul", "lshift", "rshift", "xor")},
    "and": operator.and_,
    "or": operator.or_,
}
UNARY: dict[str, Function] = {"neg": operator.neg, "pos": operator.pos, "invert": operator.invert, "abs": abs}
COMPARISONS: dict[str, Function] = {name: getattr(operator, name) for name in _REFLECTED}
_FUNCTIONS: dict[str, Function] = {**BINARY, **UNARY, **COMPARISONS, "divmod": divmod}
_WITH_RULES = {name: DirectCall(rule, f) for name, f in _FUNCTIONS.items() if isinstance(rule := built_in(f), Rule)}
_METHODS = {name: (f"__{name}__", f"__{_REFLECTED.get(name, 'r' + name)}__") for name in _FUNCTIONS}
_IN_PLACE = {name: (getattr(operator, f"i{name}"), f"__i{name}__") for name in BINARY}
_UFUNCS: dict[str, Function] = {
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "pow": np.power,
}
_UFUNCS |= {"neg": np.negative, "pos": np.positive, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_UFUNCS |= {"lshift": np.left_shift, "rshift": np.right_shift}
_UFUNCS |= {name: getattr(np, name) for name in ("add", "mod", "matmul", "abs", "divmod")}
_IMMUTABLE = (NUMERIC - {np.ndarray}) | {str, tuple}
_BUILT_IN = PLAIN | {list, tuple, dict, set, frozenset, type}
_SEQUENCES = frozenset({list, tuple, int})
_ARRAY_LIKE = (
    "__len__",
    "__array__",
    "__array_interface__",
    "__array_struct__",
    "__array_ufunc__",
    "__array_priority__",
)


def numeric(level: Level, name: str, *operands: Any) -> Any:
    """An operator as NumPy and Python's numbers define it."""
    call = _WITH_RULES.get(name)
    if call is None:
        return _FUNCTIONS[name](*operands)
    if seen := level.survey(operands):
        return call.run(level, operands, *seen)
    if any(map(overrides, map(type, operands))) or any(map(_holds_objects, operands)):
        return level.callee(_UFUNCS[name])(*operands)
    if name in _UFUNCS and np.ndarray in map(type, operands) and any(map(_is_one_object, operands)):
        cells = [np.array(each, object) if _is_one_object(each) else each for each in operands]
        return level.callee(_UFUNCS[name])(*cells)
    return apply_rule(level, call.rule, call.function, operands, {})


def _is_one_object(value: Any) -> bool:
    """Whether it is a number of a Python class, which NumPy hands to that class's operators with each element."""
    if type(value) in PLAIN or isinstance(value, _NUMBERS) or any(hasattr(type(value), each) for each in _ARRAY_LIKE):
        return False
    return any(python_method(value, each) for each in ("__add__", "__radd__", "__mul__", "__rmul__"))


def _holds_objects(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind == "O"


def as_ndarray(method: Function, name: str, level: Level, owner: Any, /, *others: Any) -> Any:
    """An operator's method of `ndarray` itself, which a subclass reaches by `super`."""
    if name not in _WITH_RULES:
        return method(owner, *others)
    is_update = method.__name__ == f"__i{name}__"
    if others and not is_update and _declines(owner, others[0]):
        return NotImplemented
    if is_update:
        return level.callee(_UFUNCS[name])(owner, *others, out=(owner,))
    return numeric(level, name, *(owner, *others)[:: 1 if method.__name__ == f"__{name}__" else -1])


def method_for(name: str) -> Function:
    """`binary`, with the name filled in."""
    call = _WITH_RULES.get(name)
    if call is None:
        return lambda level, left, right: binary(level, name, left, right)
    run = call.run

    def method(level: Level, left: Any, right: Any) -> Any:
        if type(left) in NUMERIC and (seen := level.survey(operands := (left, right))):
            return run(level, operands, *seen)
        return binary(level, name, left, right)

    return method


def unary(level: Level, name: str, value: Any) -> Any:
    if type(value) in NUMERIC:
        call = _WITH_RULES.get(name)
        found = level.elementwise(call.function, call.slope, value) if call and call.slope else None
        return numeric(level, name, value) if found is None else found
    if method := python_method(value, f"__{name}__"):
        return level.callee(method)(value)
    if isinstance(value, _NUMBERS):
        return numeric(level, name, value)
    return run_foreign(level, UNARY[name], (value,))


def binary(level: Level, name: str, left: Any, right: Any) -> Any:
    if type(left) in NUMERIC and type(right) in NUMERIC:
        if type(left) is int and type(right) is int:
            return _FUNCTIONS[name](left, right)
        return numeric(level, name, left, right)
    if level.originals:
        level.note_read(left)
        level.note_read(right)
    if type(left) in _SEQUENCES and type(right) in _SEQUENCES:
        return _FUNCTIONS[name](left, right)
    forward, reflected = _METHODS[name]
    if not python_method(left, forward) and not python_method(right, reflected):
        return builtin_binary(level, name, left, right)
    attempts = [(forward, left, right), (reflected, right, left)]
    if type(left) is type(right):
        attempts = attempts if name in _REFLECTED else attempts[:1]
    elif isinstance(right, type(left)) and special_method(type(right), reflected) is not special_method(
        type(left), reflected
    ):
        attempts.reverse()
    for method_name, owner, other in attempts:
        method = special_method(type(owner), method_name)
        if isinstance(method, FunctionType):
            result = level.callee(method)(owner, other)
        elif method is None or _declines(owner, other):
            continue
        else:
            return builtin_binary(level, name, left, right)
        if result is not NotImplemented:
            return result
    if name in ("eq", "ne"):
        return (left is right) == (name == "eq")
    if isinstance(left, _CONTAINERS):
        return builtin_binary(level, name, left, right)
    kinds = f"'{type(left).__name__}' and '{type(right).__name__}'"
    raise TypeError(f"unsupported operand type(s) for {name}: {kinds}")


def _declines(owner: Any, other: Any) -> bool:
    """Whether the built-in operator of `owner` leaves the operation to the user's class of `other`."""
    if not isinstance(owner, _ARRAYS):
        return not (isinstance(owner, _NUMBERS) and isinstance(other, _NUMBERS)) and not isinstance(owner, str)
    if hasattr(type(other), "__array_ufunc__"):
        return type(other).__array_ufunc__ is None
    if getattr(other, "__array_priority__", 0) > max(owner.__array_priority__, 0):
        return True
    return isinstance(owner, np.generic) and not hasattr(other, "__array__") and not hasattr(other, "__len__")


def builtin_binary(level: Level, name: str, left: Any, right: Any) -> Any:
    function = _FUNCTIONS[name]
    if isinstance(left, str | bytes):
        result = function(left, right)
        if name == "mod" and isinstance(result, str) and shows_active(level, right):
            text.note_printed(level, result)
        return result
    has_hooks = name in ("or", "add", "mul") and (is_rebuilt_unseen(left) or is_rebuilt_unseen(right))
    if has_hooks and (made := combined(level, name, left, right)) is not None:
        return made
    if isinstance(left, KeysView) and isinstance(right, np.ndarray) and name in ("or", "and", "sub", "xor"):
        return function(left, level.callee(list)(right))
    repeats = name == "mul" and (isinstance(left, np.integer) or isinstance(right, np.integer))
    has_array = isinstance(left, _ARRAYS) or isinstance(right, _ARRAYS)
    if (isinstance(left, _CONTAINERS) or isinstance(right, _CONTAINERS)) and (repeats or not has_array):
        return function(left, right)
    if has_array or name in _REFLECTED or (isinstance(left, _NUMBERS) and isinstance(right, _NUMBERS)):
        return numeric(level, name, left, right)
    return run_foreign(level, function, (left, right))


def in_place(level: Level, name: str, target: Any, value: Any) -> Any:
    """`target op= value`."""
    if type(target) in _IMMUTABLE:
        return binary(level, name, target, value)
    function, method_name = _IN_PLACE[name]
    if type(target) is np.ndarray and getattr(type(value), "__array_ufunc__", True) is not None:
        if name in _WITH_RULES and (_holds_objects(target) or (overrides(type(value)) and not is_labelled(value))):
            return as_ndarray(getattr(np.ndarray, method_name), name, level, target, value)
        return _update_array(level, name, function, target, converted(level, value))
    method = special_method(type(target), method_name)
    if isinstance(method, FunctionType):
        result = level.callee(method)(target, value)
        if result is not NotImplemented:
            return result
    elif method is not None and isinstance(target, _CONTAINERS):
        if isinstance(value, _ARRAYS) and isinstance(target, list | deque) and not isinstance(value, np.integer):
            return binary(level, name, target, value)
        is_extended = name == "add" or (name == "or" and isinstance(target, dict))
        return level.callee(method)(target, value) if is_extended else function(target, value)
    elif method is not None and is_subclass(type(target)):
        return as_ndarray(method, name, level, target, value)
    elif method is not None:
        return run_foreign(level, function, (target, value))
    return binary(level, name, target, value)


def _update_array(level: Level, name: str, function: Function, target: Any, value: Any) -> Any:
    if level.ref(target) is None and refs_in(level, value) is None:
        if level.sharing:
            level.note_write(target)
        return level.bind_outer(function)(target, value)
    result = binary(level, name, target, value)
    if np.shape(result) != target.shape or not np.can_cast(result.dtype, target.dtype, "same_kind"):
        # NumPy raises its own error for this.
        function(target.copy(), value)
    write(level, target, ..., result)
    return target


class Comparable:
    """Sends a comparison of users' objects through the runtime, inside Python's own chaining."""

    __array_ufunc__ = None

    def __init__(self, level: Level, value: Any) -> None:
        self.level, self.value = level, value


def _comparison(name: str) -> Function:
    def compare(self: Comparable, other: Any) -> Any:
        return binary(self.level, name, self.value, other.value if isinstance(other, Comparable) else other)

    return compare


for _name in _REFLECTED:
    setattr(Comparable, f"__{_name}__", _comparison(_name))


def comparable(level: Level, value: Any) -> Any:
    if type(value) in _BUILT_IN or is_labelled(value):
        return value
    for name in _COMPARING:
        if python_method(value, name):
            return Comparable(level, value)
    return value


def chained(level: Level, value: Any) -> Any:
    """An operand of a chain of comparisons, which may hold it between two bounds."""
    if isinstance(value, float):
        coincidences.note_order(level, value, WIDEST_TOLERANCE)
    return comparable(level, value)


def compare(level: Level, name: str, left: Any, right: Any) -> Any:
    if type(left) is int and type(right) is int and not level.doubts.digests:
        return COMPARISONS[name](left, right)
    result = COMPARISONS[name](comparable(level, left), comparable(level, right))
    if name == "eq" or name == "ne":
        coincidences.note_equality(level, left, right, result, name == "eq")
    else:
        coincidences.note_order(level, left, right)
    return result


def truth(level: Level, value: Any) -> Any:
    """A value with the truth of `value`."""
    if type(value) in _BUILT_IN:
        if isinstance(value, float) and not value:
            coincidences.note_zero(level, value)
        return value
    method = python_method(value, "__bool__") or (not hasattr(value, "__bool__") and python_method(value, "__len__"))
    return level.callee(method)(value) if method else value
