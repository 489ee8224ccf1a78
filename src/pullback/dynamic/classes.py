"""Facts about classes, each found once."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """A cache that keeps no class alive, and runs no `__hash__` of a metaclass."""
    known: dict[int, tuple[weakref.ref[type], T]] = {}

    def cached(cls: type) -> T:
        key = id(cls)
        if key not in known:
            known[key] = weakref.ref(cls, lambda _: known.pop(key, None)), function(cls)
        return known[key][1]

    return cached
