"""Compiled code that holds the address of an array can read it without any reference that Python knows."""

from __future__ import annotations

import bisect
import ctypes
import sys
from collections.abc import Iterable
from typing import Any

from pullback.dynamic.classes import per_class
from pullback.support.memory import Array, address, layout_of

# No system maps memory lower down.
ADDRESSES = range(1 << 16, sys.maxsize)
_WORD = ctypes.sizeof(ctypes.c_void_p)
# A larger object of `ctypes` is an array of data.
_MOST_BYTES = 4096
_HEADER = object.__basicsize__
_CTYPES = ctypes.Array.__base__
# Their objects hold arrays by reference, if at all.
_TRANSPARENT = (sys.stdlib_module_names | {"numpy", "pullback"}) - {"ctypes", "_ctypes"}
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


@per_class
def _compiled_size(cls: type) -> int:
    """The bytes of an instance that a compiled class defines, if that class may hold addresses."""
    for base in cls.__mro__:
        is_python = base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and (
            "__dict__" in vars(base) or "__slots__" in vars(base)
        )
        if not is_python and str(base.__module__).partition(".")[0] not in _TRANSPARENT:
            return base.__basicsize__
    return 0


def _may_point(cls: type) -> bool:
    return _compiled_size(cls) > _HEADER or bool(_CTYPES and issubclass(cls, _CTYPES))


def _words(holder: Any) -> list[int]:
    """Whatever may be an address in an object's own memory, as a conservative garbage collector would take it."""
    if _CTYPES and issubclass(type(holder), _CTYPES):
        start = ctypes.addressof(holder)
        return [start, *_read(start, min(ctypes.sizeof(holder), _MOST_BYTES))]
    size = _compiled_size(type(holder))
    return _read(id(holder) + _HEADER, size - _HEADER) if size > _HEADER else []


def _read(start: int, size: int) -> list[int]:
    return list(memoryview(ctypes.string_at(start, size - size % _WORD)).cast("P")) if size >= _WORD else []


def points_into(holders: list[Any], numbers: Iterable[int], buffers: Iterable[Array]) -> bool:
    """Whether one of `numbers`, or a word in one of `holders`, is the address of an element of one of `buffers`."""
    compiled = {id(cls) for cls in {id(type(each)): type(each) for each in holders}.values() if _may_point(cls)}
    held = (word for holder in holders if id(type(holder)) in compiled for word in _words(holder))
    words = sorted([*numbers, *filter(ADDRESSES.__contains__, held)])
    for buffer in buffers if words else ():
        low, high = (address(buffer) + offset for offset in layout_of(buffer).extent())
        if buffer.size and bisect.bisect_left(words, low) < bisect.bisect_left(words, high):
            return True
    return False
