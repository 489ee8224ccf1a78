"""Facts about classes, each found once."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def per_class(function: Callable[[type], T], known: dict[int, T] | None = None) -> Callable[[type], T]:
    """A cache, by id, that keeps no class alive and runs no `__hash__` of a metaclass."""
    facts: dict[int, T] = {} if known is None else known
    watches: dict[int, weakref.ref[type]] = {}

    def cached(cls: type) -> T:
        try:
            return facts[id(cls)]
        except KeyError:
            key = id(cls)
        watches[key] = weakref.ref(cls, lambda _: (facts.pop(key, None), watches.pop(key, None)))
        found = facts[key] = function(cls)
        return found

    return cached
