"""Run-time checks of what static code assumes but its types cannot promise."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback import tree
from pullback.errors import ArgumentValueError, DifferentiationError


class BrokenAssumption(DifferentiationError):
    """Users see it only if the static code has had an effect; otherwise the call starts again in dynamic form."""

    def __init__(self, reason: str, remedy: str = "move that step into a helper that writes to no array") -> None:
        super().__init__(reason, remedy)


class VainHope(BrokenAssumption):
    """An assumption that static code can do without. `place` says which, and the code is then lowered again."""

    def __init__(self, place: str) -> None:
        super().__init__(place)


def holds_integers(array: Any) -> bool:
    return bool(array.dtype.kind in "iu")


def is_fractional(number: Any) -> bool:
    return isinstance(number, float | np.floating)


def real_power(base: Any, exponent: Any) -> Any:
    result = base**exponent
    if type(result) is complex:
        raise BrokenAssumption("a power of a negative number is complex", "write complex(x) ** p, or abs(x) ** p")
    return result


def require_shape(value: Any, shape: tuple[int, ...], what: str, dtype: Any = None) -> Any:
    if value.shape != shape:
        raise ArgumentValueError(f"{what} has shape {value.shape}, not {shape}", "make it mirror its argument")
    return value if dtype is None else value.astype(dtype, copy=False)


def as_int(node: Any) -> int:
    if type(node) is not int:
        raise BrokenAssumption(f"a {type(node).__name__} is used where an integer was expected")
    return node


def is_integer_tree(value: Any) -> bool:
    pending = [value]
    while pending:
        node = pending.pop()
        if type(node) is tuple:
            pending.extend(node)
        elif type(node) is not int and type(node) is not str and node is not None:
            return False
    return True


def has_no_floats(value: Any) -> bool:
    try:
        return tree.flatten(value, "an argument", strict=True)[0] is None
    except DifferentiationError:
        return False


def is_refused(value: Any) -> bool:
    try:
        tree.flatten(value, "an argument", strict=True, any_library=True)
    except DifferentiationError:
        return True
    return False


def is_list_of(items: list[Any], cls: type, dtype: Any, ndim: int) -> bool:
    if set(map(type, items)) != {cls}:
        return False
    return cls is not np.ndarray or all(item.dtype == dtype and item.ndim == ndim for item in items)


def are_distinct(written: Any, *others: Any) -> bool:
    return not any(written is other for other in others)


def is_between(x: Any, low: float, high: float) -> bool:
    """Whether every element lies strictly between the two."""
    if type(x) is not np.ndarray:
        return bool(low < x < high)
    return not x.size or bool(low < x.min() and x.max() < high)


def is_of_type(x: Any, kinds: tuple[tuple[str, str, int], ...]) -> bool:
    """Each kind has the name of a class, that of a dtype, and a number of axes."""
    array = np.asarray(x)
    return (type(x).__name__, array.dtype.str, array.ndim) in kinds
