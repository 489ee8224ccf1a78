"""How a listing reads long containers. It is told the layout that `packing` found, and so takes any lengths."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Mapping
from inspect import ismemberdescriptor
from typing import Any

import numpy as np

from pullback import tree
from pullback.support.arguments import kind_of
from pullback.support.times import TIMES, microseconds

Layout = Mapping[str, str | tuple[str, ...]]


def fields_of(value: Any) -> dict[Any, Any]:
    """Of a dict, a tuple or an object."""
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", itertools.count()), tuple.__iter__(value), strict=False))
    if isinstance(value, dict):
        return value
    slots = [name for cls in type(value).__mro__ for name, x in vars(cls).items() if ismemberdescriptor(x)]
    names = [*getattr(value, "__dict__", ()), *(name for name in slots if hasattr(value, name))]
    return {name: object.__getattribute__(value, name) for name in names if not name.startswith("__")}


class Columns:
    """Nested containers, as one list for each place in them. `layout` has what each place holds, the root's first."""

    def __init__(self, root: Any, layout: Layout, symbols: dict[str, int] | None = None, shares: bool = False) -> None:
        # `symbols` numbers the strings and constants. With `shares`, a container that is reached twice has one row.
        self.layout = {place: (kinds,) if isinstance(kinds, str) else kinds for place, kinds in layout.items()}
        self.fields: dict[str, list[str]] = {}
        for place in layout:
            if "." in place and not place.endswith(("[]", "()")):
                self.fields.setdefault(place.rpartition(".")[0], []).append(place)
        self.symbols = {} if symbols is None else symbols
        self.values: dict[str, list[Any]] = defaultdict(list)
        self.positions: dict[str, list[int]] = defaultdict(list)
        self.members: dict[str, list[Any]] = defaultdict(list)
        self.indices: dict[str, dict[tuple[int, ...], int]] = {}
        # Each value with its place, and the entries of its parts.
        self.entries = [(next(iter(layout)), root, range(0))]
        seen: dict[tuple[str, int], int] = {}
        for at, (place, value, _) in enumerate(self.entries):
            self.values[place].append(value)
            table, parts = self.opened(place, value)
            key = table, id(value) if shares and not isinstance(value, tuple | str) else -at
            if table and key not in seen:
                seen[key] = len(self.members[table])
                self.members[table].append(value)
                self.entries[at] = place, value, range(len(self.entries), len(self.entries) + len(parts))
                self.entries += [(inner, part, range(0)) for inner, part in parts]
            self.positions[place].append(seen.get(key, 0))

    def opened(self, place: str, value: Any) -> tuple[str, list[tuple[str, Any]]]:
        """The table of a container, and its parts with their places."""
        name, kinds = type(value).__name__, self.layout.get(place)
        if kinds is None:
            raise TypeError(f"this code is for data that has no {place}")
        sized = f"{name}[{len(value)}]" if isinstance(value, list | tuple | deque | str) else name
        if not {name, sized, kind_of(value), "anything"}.intersection(kinds):
            raise TypeError(f"{place} is {kind_of(value)}, but this code is for {' or '.join(kinds) or 'nothing'}")
        for table in () if "anything" in kinds or value is None else (f"{place} as {name}", name, place):
            if f"{table}[]" in self.layout:
                return table, [(f"{table}[]", x) for x in (value.tolist() if type(value) is np.ndarray else value)]
            if f"{table}.keys()" in self.layout:
                held = value.values() if isinstance(value, dict) else [None] * len(value)
                return table, [*((f"{table}.keys()", x) for x in value), *((f"{table}.values()", x) for x in held)]
            if table in self.fields:
                parts = [(f"{table}.{key}", part) for key, part in fields_of(value).items()]
                if [inner for inner, _ in parts] != self.fields[table]:
                    raise TypeError(f"{place} has the fields {list(fields_of(value))}, not {self.fields[table]}")
                return table, parts
        return "", []

    def filled(self, place: str) -> list[Any]:
        filler = next((each for each in self.values[place] if each is not None), 0)
        return [filler if each is None else each for each in self.values[place]]

    def array(self, place: str, dtype: Any = None) -> Any:
        """Of numbers, or of arrays that have one shape."""
        return np.array(self.filled(place), dtype)

    def joined(self, place: str) -> Any:
        """Arrays of unequal lengths, end to end."""
        return np.concatenate(self.values[place])

    def offsets(self, place: str) -> Any:
        """Where each of those starts, and the last ends."""
        return np.cumsum([0, *map(len, self.values[place])])

    def starts(self, table: str) -> Any:
        """The same for the items of each container."""
        return np.cumsum([0, *map(len, self.members[table])])

    def count(self, table: str) -> int:
        return len(self.members[table])

    def rows(self, place: str) -> Any:
        """Of each container, in its table."""
        return np.array(self.positions[place], int)

    def codes(self, place: str) -> Any:
        """The number of each string or constant."""
        return np.array([self.words(each)[0] for each in self.filled(place)], int)

    def times(self, place: str) -> Any:
        return np.array([microseconds(each) for each in self.filled(place)], int)

    def tags(self, place: str, classes: tuple[str, ...]) -> Any:
        """The position of each value's class."""
        names = ((type(value).__name__, kind_of(value)) for value in self.values[place])
        return np.array([classes.index(name if name in classes else kind) for name, kind in names], int)

    def words(self, key: Any) -> tuple[int, ...]:
        if isinstance(key, tuple):
            return tuple(word for part in key for word in self.words(part))
        if type(key) in TIMES:
            return (microseconds(key),)
        return (key if type(key) in (int, np.int64) else self.symbols.setdefault(kind_of(key), len(self.symbols)),)

    def find(self, table: str, row: int, *words: int) -> int:
        """The entry of a dict for a key, or -1."""
        if table not in self.indices:
            keys = ((at, *self.words(key)) for at, member in enumerate(self.members[table]) for key in member)
            self.indices[table] = {key: entry for entry, key in enumerate(keys)}
        return self.indices[table].get((row, *words), -1)

    def __setitem__(self, field: tuple[str, Any], changes: tuple[list[bool], list[Any]]) -> None:
        """For a table and a name: whether each member has been given a new value, and that value."""
        members, name = self.members[field[0]], field[1]
        if len(set(map(id, members))) < len(members):
            raise ValueError(f"a {field[0]} that this code changes is reached by two paths; pass a copy")
        for member, is_set, value in zip(members, *changes, strict=True):
            if is_set:
                (type(member).__setitem__ if isinstance(member, dict) else object.__setattr__)(member, name, value)

    def gradient(self, columns: Mapping[str, Any]) -> Any:
        """It mirrors the root, from the gradient of each column that has floats."""
        left = {place: list(self.parts(place, column)) for place, column in columns.items()}
        found: list[Any] = [None] * len(self.entries)
        for at, (place, value, inner) in reversed(list(enumerate(self.entries))):
            own = left[place].pop() if place in left else None
            if own is not None and isinstance(value, float | np.ndarray):
                found[at] = type(value)(own) if isinstance(value, float) else np.array(own, value.dtype)
            elif any(found[each] is not None for each in inner):
                found[at] = _like(value, [self.entries[x][0] for x in inner], [found[x] for x in inner])
        return found[0]

    def parts(self, place: str, column: Any) -> Any:
        is_joined = column.ndim == np.ndim(self.filled(place)[0]) if self.values[place] else False
        return np.split(column, self.offsets(place)[1:-1]) if is_joined else column


def _like(value: Any, places: list[str], parts: list[Any]) -> Any:
    if isinstance(value, dict):
        return type(value)(zip(value, parts[-len(value) :], strict=True))
    if isinstance(value, list | tuple | deque):
        return tuple.__new__(type(value), parts) if isinstance(value, tuple) else type(value)(parts)
    return tree.record(type(value).__name__, {x.rpartition(".")[2]: dx for x, dx in zip(places, parts, strict=True)})
