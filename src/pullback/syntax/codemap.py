"""Tables keyed by code object."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Generic, TypeVar

T = TypeVar("T")


class CodeMap(Generic[T]):
    """A weak map by identity. Code objects compare by value, so twins from two files would collide in a dict."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[CodeType], T]] = {}

    def get(self, code: CodeType) -> T | None:
        entry = self._entries.get(id(code))
        return None if entry is None else entry[1]

    def __setitem__(self, code: CodeType, value: T) -> None:
        key, entries = id(code), self._entries
        entries[key] = (weakref.ref(code, lambda _: entries.pop(key, None)), value)

    def clear(self) -> None:
        self._entries.clear()


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """`code` and all the code objects inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)
