"""Tables by function, for functions whose modules must not be imported before the user does that."""

from __future__ import annotations

import collections
import sys
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class FunctionTable(Generic[T]):
    """It knows the very functions that are named, and no others that are called the same."""

    def __init__(self) -> None:
        self._entries: dict[str, list[tuple[str, T]]] = collections.defaultdict(list)

    def add(self, names: str, *owners: str) -> Callable[[T], T]:
        """For each of these names in NumPy, among the methods of its arrays, and in the `owners`.

        An owner is a module, or `module:class`.
        """

        def register(value: T) -> T:
            for name in names.split():
                self._entries[name] += [(owner, value) for owner in ("numpy", "numpy:ndarray", *owners)]
            return value

        return register

    def get(self, function: object) -> T | None:
        name = getattr(function, "__name__", "")
        return next((value for owner, value in self._entries.get(name, ()) if _member(owner, name) is function), None)


def _member(owner: str, name: str) -> object:
    module, _, cls = owner.partition(":")
    members = getattr(sys.modules.get(module), "__dict__", {})
    return (vars(members[cls]) if cls else members).get(name)
