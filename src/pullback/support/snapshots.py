"""Copies of values that the reverse pass reads and that other code may overwrite first."""

from __future__ import annotations

import weakref
from collections import deque
from typing import Any

import numpy as np

_WORTH_SHARING = 512
_recent: weakref.WeakValueDictionary[tuple[Any, ...], np.ndarray[Any, Any]] = weakref.WeakValueDictionary()


def keep(value: Any) -> Any:
    """A copy that nobody will write to.

    A large array that is kept again and again, such as a weight matrix in a loop, shares one copy for as long
    as it is unchanged. Comparing the contents, and not tracking writes, makes that hold whoever writes to it.
    """
    if isinstance(value, np.ndarray):
        return value.copy("K") if value.size < _WORTH_SHARING else _shared_copy(value)
    if type(value) is tuple:
        return tuple([keep(item) for item in value])
    if isinstance(value, list | deque):
        return [keep(item) for item in value]
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(keep, value))
    return value


def _shared_copy(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    key = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype)
    earlier = _recent.get(key)
    if earlier is not None and earlier.item(-1) == array.item(-1) and np.array_equal(earlier, array):
        return earlier
    copy = _recent[key] = array.copy("K")
    return copy
