"""What classes hold, and facts about them that are found once."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Members:
    @staticmethod
    def find(cls: type, name: str) -> Any:
        """What a class or one of its bases has under a name, or None. The compiled recorder replaces this."""
        for base in cls.__mro__:
            if name in base.__dict__:
                return base.__dict__[name]
        return None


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
