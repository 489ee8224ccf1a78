"""Derivatives in the shape of their value: checking those that the user supplies, and building those returned."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pullback import tree
from pullback.errors import ArgumentValueError
from pullback.tree import SEQUENCES, Leaf, Node, Path, Record, Structure, assemble, cast, children, leaves_of
from pullback.util.context import Dispatch
from pullback.util.namespaces import namespace_of


class Mirroring(NamedTuple):
    """How errors speak of the value given, of the one that it mirrors, and of the way out."""

    given: str
    original: str
    remedy: str
    # Gives the value that an item stands for.
    force: Callable[[Any, Path], Any] | None = None

    def leaves(self, structure: Structure, value: Any, path: Path = ()) -> dict[Path, Any]:
        """The leaves of `value` by path, as they were given. Zeros are left out."""
        found = self.items(structure, value, path)
        for at, leaf in leaves_of(structure, path).items():
            if at in found:
                self._check_leaf(leaf, found[at], at)
        return found

    def items(self, structure: Structure, value: Any, path: Path = ()) -> dict[Path, Any]:
        """Whatever `value` has at the leaves of `structure`, other than None."""
        if self.force and structure is not None:
            value = self.force(value, path)
        if value is None or structure is None:
            return {}
        if isinstance(structure, Leaf):
            return {path: value}
        items = self._items(structure, value, path).items()
        parts = (self.items(structure.children[key], item, (*path, key)) for key, item in items)
        return {at: leaf for part in parts for at, leaf in part.items()}

    def _fail(self, path: Path, problem: str, remedy: str = "") -> NoReturn:
        where = self.given + "".join(f"[{key!r}]" for key in path)
        raise ArgumentValueError(f"{where} {problem}", remedy or self.remedy)

    def _check_leaf(self, expected: Leaf, given: Any, path: Path) -> None:
        try:
            array = given if namespace_of(given) else np.asarray(given)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "biufc":
            self._fail(path, f"is a {type(given).__name__}, but {self.original} there is numeric")
        if array.shape != expected.shape:
            self._fail(path, f"has shape {array.shape}, but {self.original} there has shape {expected.shape}")
        if array.dtype.kind == "c" and expected.dtype.kind != "c":
            self._fail(path, f"is complex, but {self.original} there is real")

    def _items(self, expected: Node, given: Any, path: Path) -> dict[Any, Any]:
        kind = expected.cls.__name__
        items: dict[Any, Any] | None
        if issubclass(expected.cls, Record) and not isinstance(given, SEQUENCES):
            given = given if isinstance(given, dict) else children(given)
        if issubclass(expected.cls, SEQUENCES):
            fields = getattr(expected.cls, "_fields", None)
            if fields and isinstance(given, dict) and given.keys() <= set(fields):
                return {fields.index(name): item for name, item in given.items()}
            is_sequence = isinstance(given, SEQUENCES) or (isinstance(given, np.ndarray) and given.ndim > 0)
            items = dict(enumerate(given)) if is_sequence else None
            if items is not None and len(items) != len(expected.children):
                problem = f"has {len(items)} items, but {self.original}'s {kind} has {len(expected.children)}"
                self._fail(path, problem, "give one item for each, with None for zero")
        elif isinstance(given, Record):
            items = given._asdict()
        elif expected.children.keys() == {"values"} and isinstance(given, np.ndarray):
            items = {"values": given}
        else:
            items = tree.parts(given) if isinstance(given, dict | expected.cls) else None
        if items is None:
            self._fail(path, f"is a {type(given).__name__}, but {self.original} there is a {kind}")
        if extra := [key for key in items if key not in expected.children]:
            problem = f"has the key {extra[0]!r}, which {self.original} lacks"
            self._fail(path, problem, f"use only {list(expected.children)}")
        return items


_OWN = Mirroring("a derivative", "its value", "report this as a fault of pullback")


def leaves_at(structure: Structure, derivative: Any) -> dict[Path, Any]:
    """Those of one of the library's own derivatives, which may have more, by the paths of its value."""
    return _OWN.items(structure, derivative)


def mirrored(structure: Structure, leaves: Iterable[Any], dispatch: Dispatch) -> Any:
    """A gradient or tangent with this structure and these leaves, of which None is zero."""
    supply, converted = iter(leaves), dispatch(cast)
    return assemble(structure, lambda leaf: converted(next(supply), leaf.cls, leaf.shape, leaf.dtype))
