"""Gives each differentiated leaf its own identity, so that `f(x, x)` and a global `x` get separate partials.

Arrays become aliases over the same memory, floats are reboxed, and the containers around them are copied.
Changes to the copies reach the caller's containers when the call ends.
"""

from __future__ import annotations

import operator
from collections import deque
from typing import Any

import numpy as np

from pullback import tree
from pullback.dynamic.level import Level
from pullback.dynamic.reach import INERT
from pullback.errors import DifferentiationError, describe
from pullback.support.memory import Ref, alias, layout_of
from pullback.tree import tables

_BARE = (dict, list)


def _differs(container: Any, items: dict[Any, Any]) -> bool:
    if type(container) is list:
        return len(container) != len(items) or any(map(operator.is_not, container, items.values()))
    return tree.differ(container if type(container) is dict else tree.children(container), items)


def _extras(container: Any) -> dict[str, Any]:
    """The attributes of a container, which are not among its children."""
    has_any = type(container) not in _BARE and isinstance(container, (dict, list, deque))
    found = tree.instance_dict(container) if has_any else {}
    return {} if found is container else found


class _Copy:
    def __init__(self, original: Any, original_items: dict[Any, Any], copy: Any, items: dict[Any, Any]) -> None:
        self.original, self.original_items, self.copy, self.items = original, original_items, copy, items
        self.extras = dict(_extras(copy))

    def changed(self) -> bool:
        return _differs(self.copy, self.items) or (
            type(self.copy) not in _BARE and tree.differ(_extras(self.copy), self.extras)
        )


class Isolation:
    def __init__(self, level: Level) -> None:
        self.level = level
        self.refs: list[Ref] = []
        self._copies: dict[int, list[_Copy]] = {}
        self._originals: dict[int, tuple[Any, Any]] = {}
        self._ancestors: dict[int, Any] = {}
        # Each with its stand-in, and a copy of it as it was.
        self._tables: list[tuple[Any, Any, Any]] = []

    def isolate(self, value: Any, structure: tree.Structure) -> Any:
        """A stand-in for `value` whose leaves are active. Their refs join `refs` in the order of `flatten`."""
        if type(structure) is tree.Leaf:
            made = value * 1.0 if type(value) is float and self.level.outer is None else self._leaf(value)
            self.refs.append(self.level.activate(made))
        elif not isinstance(structure, tree.Node):
            return value if type(value) in INERT else self._relinked(value)
        elif tables.is_table(value):
            made = self._table(value, structure)
        elif isinstance(value, tuple):
            pairs = zip(tuple.__iter__(value), structure.children.values(), strict=True)
            made = tree.tuple_like(value, [self.isolate(*pair) for pair in pairs])
        else:
            made = self._ancestors[id(value)] = tree.blank_like(value)
            items = tree.children(value) or {}
            copied = {key: self.isolate(items[key], part) for key, part in structure.children.items()}
            del self._ancestors[id(value)]
            self._track(_Copy(value, items, tree.refill(made, copied), copied))
        self._originals[id(made)] = (made, value)
        return made

    def _table(self, value: Any, structure: tree.Node) -> Any:
        """pandas may share a table's memory with others until it is written, so the function gets a copy."""
        items = {key: self.level.fresh(column) for key, column in tables.columns(value).items()}
        self.refs += [self.level.activate(items[key]) for key, part in structure.children.items() if part]
        made, before = tables.with_columns(value, items), value.copy()
        self._tables.append((value, made, before))
        self.level.originals[id(value)] = lambda: not _is_same(made, before)
        return made

    def _track(self, copy: _Copy) -> None:
        copies = self._copies.setdefault(id(copy.original), [])
        copies.append(copy)
        self.level.originals[id(copy.original)] = lambda: any(each.changed() for each in copies)

    def _relinked(self, value: Any) -> Any:
        """A part without floats of its own, in which each reference back to an ancestor leads to its copy."""
        if id(value) in self._ancestors:
            return self._ancestors[id(value)]
        items = tree.children(value) if self._ancestors else None
        if not items or INERT.issuperset(map(type, items.values())):
            return value
        made = self._ancestors[id(value)] = value if isinstance(value, tuple) else tree.blank_like(value)
        linked = {key: self._relinked(item) for key, item in items.items()}
        del self._ancestors[id(value)]
        if not tree.differ(linked, items):
            return value
        if isinstance(value, tuple):
            made = tree.tuple_like(value, linked.values())
        else:
            self._track(_Copy(value, items, tree.refill(made, linked), linked))
        self._originals[id(made)] = (made, value)
        return made

    def _leaf(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return self.level.fresh(value)
        if type(value) is not np.ndarray:
            made = np.ndarray.view(self._leaf(np.asarray(value)), type(value))
            tree.instance_dict(made).update(tree.instance_dict(value))
            return made
        if layout_of(value).overlaps_itself():
            made = self.level.fresh(value)
            made.flags.writeable = False
            return made
        made = alias(value, self.level.serial)
        group = self.level.sharing.setdefault(id(self.level.root(value)), [])
        group.append(made)
        self.level.sharing[id(made)] = group
        return made

    def original_of(self, value: Any) -> Any:
        return self._originals.get(id(value), (None, value))[1]

    def write_back(self) -> None:
        for original, made, before in self._tables:
            if not _is_same(original, before):
                raise _shared(original)
            if not _is_same(made, before):
                if self.level.outer or sum(each is original for each, _, _ in self._tables) > 1:
                    raise _shared(original)
                original._update_inplace(made.copy())
        for made, original in self._originals.values():
            if type(made) is np.ndarray and made.shape != original.shape:
                original.shape = made.shape
        changed = [(copy, len(copies)) for copies in self._copies.values() for copy in copies if copy.changed()]
        for copy, count in changed:
            if count > 1 or tree.differ(tree.children(copy.original), copy.original_items):
                raise _shared(copy.original)
        for copy, _ in changed:
            items = tree.children(copy.copy) or {}
            tree.refill(copy.original, {key: self.original_of(item) for key, item in items.items()})
            _extras(copy.original).update(_extras(copy.copy))
        refilled = {id(copy.original) for copy, _ in changed}
        for key, (first, *_) in self._copies.items():
            if key not in refilled and _differs(first.original, first.original_items):
                raise _shared(first.original)


def _is_same(table: Any, other: Any) -> bool:
    return bool(table.equals(other))


def _shared(container: Any) -> DifferentiationError:
    return DifferentiationError(
        f"the function changes a differentiated {describe(type(container))} that it also reaches another way "
        "(as another argument, a global or a captured variable)",
        "pass a copy, or reach it by one name only",
    )
