"""Copies of values that the reverse pass reads and that other code may overwrite first."""

from __future__ import annotations

import weakref
from collections import deque
from typing import Any

import numpy as np

_WORTH_SHARING = 512
_MOST_REMEMBERED = 4096
_recent: dict[tuple[Any, ...], weakref.ref[np.ndarray[Any, Any]]] = {}


def keep(value: Any) -> Any:
    """A copy that nobody will write to.

    A large array that is kept again and again, such as a weight matrix in a loop, shares one copy for as long
    as it is unchanged. Comparing the contents, and not tracking writes, makes that hold whoever writes to it.
    """
    if isinstance(value, np.ndarray):
        return value.copy("K") if value.size < _WORTH_SHARING or type(value) is not np.ndarray else _shared_copy(value)
    if type(value) is tuple:
        return tuple([keep(item) for item in value])
    if isinstance(value, list | deque):
        return [keep(item) for item in value]
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(keep, value))
    return value


def _shared_copy(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    key = (id(array if array.base is None else array.base), array.shape, array.strides, array.dtype)
    key += (array.item(0), array.item(-1)) if array.dtype.kind in "biufc" else ()  # type: ignore[assignment]
    held = _recent.get(key)
    if held is not None and (earlier := held()) is not None and (earlier == array).all():
        return earlier
    if len(_recent) >= _MOST_REMEMBERED:
        _recent.clear()
    _recent[key] = weakref.ref(copy := array.copy("K"))
    return copy
