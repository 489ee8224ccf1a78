"""Between the columns of a packing and derivatives that mirror its root."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pullback import tree
from pullback.support.packing import MAPPINGS, NUMBERS, SEQUENCES, Form, Packing, Slot, Table


def packed_gradient(packing: Packing, *columns: Any) -> Any:
    """From that of each column that has floats."""
    supply = iter(columns)
    found: dict[Slot | Table, list[Any]] = {table: [None] * len(table.members) for table in packing.tables}
    for slot in packing.slots:
        found[slot] = _leaves(slot, next(supply)) if slot.has_floats else [None] * len(slot.values)
    starts = {table: [0, *itertools.accumulate(table.lengths)] for table in packing.tables}
    runs = {slot: dict(slot.runs) for slot in packing.slots}
    # A table takes its members after the slot that they are in has begun its run, and before its own slots do.
    waiting: list[tuple[Table, int, int]] = []
    for owner, start, count in reversed(packing.history):
        if isinstance(owner, Table):
            waiting.append((owner, start, count))
            continue
        for table, first, size in waiting:
            parts = [found[slot] for slot in table.slots.values()]
            found[table][first : first + size] = _containers(table, parts, starts[table], first, size)
        waiting.clear()
        run, values = runs[owner][start], owner.values[start : start + count]
        if type(run) is range:
            found[owner][start : start + count] = found[owner.tables[type(values[0])]][run.start : run.stop]
        else:
            tables = map(owner.tables.get, map(type, values))
            found[owner][start : start + count] = [x and found[x][at] for x, at in zip(tables, run, strict=True)]
    return found[packing.slots[0]][0]


def packed_tangent(packing: Packing, root: Any) -> list[Any] | None:
    """A column for each one that has floats, from a tree that mirrors the root. None if it does not."""
    found: dict[Slot | Table, list[Any]] = defaultdict(list)
    found[packing.slots[0]].append(root)
    try:
        for owner, start, count in packing.history:
            if isinstance(owner, Slot):
                for value, each in zip(owner.values[start : start + count], found[owner][start:], strict=False):
                    if type(value) in owner.tables:
                        found[owner.tables[type(value)]].append(each)
                continue
            for member, each in zip(owner.members[start : start + count], found[owner][start:], strict=False):
                for slot, parts in zip(owner.slots.values(), _tangent_parts(owner, member, each), strict=True):
                    found[slot] += parts
        return [_tangent_column(slot, found[slot]) for slot in packing.slots if slot.has_floats]
    except (TypeError, ValueError):
        return None


def _tangent_parts(table: Table, member: Any, tangent: Any) -> list[Sequence[Any]]:
    """For each slot of its table."""
    if isinstance(member, list | tuple | deque | str):
        if tangent is not None and (not isinstance(tangent, list | tuple | deque) or len(tangent) != len(member)):
            raise ValueError
        items = [None] * len(member) if tangent is None else list(tangent)
        return [items] if table.form is Form.SEQUENCE else [[each] for each in items]
    given = {} if tangent is None else tangent if type(tangent) in MAPPINGS else tree.attributes(tangent)
    given = tangent._asdict() if isinstance(tangent, tuple) and hasattr(tangent, "_asdict") else given
    keys = list(member if table.form is Form.MAPPING else table.slots)
    if given is None or not given.keys() <= set(keys):
        raise ValueError
    parts = list(map(given.get, keys))
    return [[None] * len(keys), parts] if table.form is Form.MAPPING else [[each] for each in parts]


def _tangent_column(slot: Slot, tangents: list[Any]) -> Any:
    filler = np.zeros_like(next(each for each in slot.values if each is not None), float)
    parts = []
    for value, each in zip(slot.values, tangents, strict=True):
        if each is not None and not (tree.is_float(value) and type(each) in (*NUMBERS[:3], np.ndarray)):
            raise ValueError
        if each is not None and (np.shape(each) != np.shape(value) or np.iscomplexobj(each)):
            raise ValueError
        parts.append(each if each is not None else np.zeros(value.shape) if slot.content == "ragged" else filler)
    return np.concatenate(parts, dtype=float) if slot.content == "ragged" else np.array(parts, float)


def _leaves(slot: Slot, column: Any) -> list[Any]:
    if slot.classes == {float}:
        return column.tolist()  # type: ignore[no-any-return]
    if slot.content == "number":
        return [
            type(x)(dx) if isinstance(x, float) else None for x, dx in zip(slot.values, column.tolist(), strict=True)
        ]
    parts = np.split(column, np.cumsum(list(map(len, slot.values[:-1])))) if slot.content == "ragged" else column
    return [None if x is None else dx.astype(slot.detail[0]) for x, dx in zip(slot.values, parts, strict=True)]


def _containers(table: Table, parts: list[list[Any]], starts: list[int], first: int, count: int) -> list[Any]:
    """One without floats has None."""
    cls, rows = table.cls, list[Any]()
    if table.form is Form.RECORD:
        rows += zip(*(part[first : first + count] for part in parts), strict=True) if parts else [()] * count
    else:
        rows += map(parts[-1].__getitem__, map(slice, starts[first : first + count], starts[first + 1 :]))
    made: Iterable[Any]
    if table.form is Form.MAPPING:
        keys = table.slots["key"].values
        made = (
            cls(zip(keys[at : at + len(row)], row, strict=True)) for at, row in zip(starts[first:], rows, strict=False)
        )
    elif cls in MAPPINGS:
        made = (cls(zip(table.slots, row, strict=True)) for row in rows)
    elif cls is deque:
        made = (deque(row, each.maxlen) for row, each in zip(rows, table.members[first:], strict=False))
    elif cls in SEQUENCES:
        made = rows if cls is not tuple else map(tuple, rows)
    elif any(slot.may_lack for slot in table.slots.values()):
        fields = (dict(zip(table.slots, row, strict=True)) for row in rows)
        made = (
            tree.record(cls.__name__, {name: own[name] for name in tree.attributes(each) or ()})
            for own, each in zip(fields, table.members[first:], strict=False)
        )
    else:
        record = cls if issubclass(cls, tuple) else type(tree.record(cls.__name__, dict.fromkeys(table.slots)))
        made = map(tuple.__new__, itertools.repeat(record), rows)
    if any(slot.has_floats and slot.classes <= {*NUMBERS[:2], np.ndarray} for slot in table.slots.values()):
        is_sure = table.form is Form.RECORD or 0 not in table.lengths[first : first + count]
        if is_sure and (table.form is not Form.MAPPING or table.slots["value"].has_floats):
            return list(made)
    return [each if any(x is not None for x in row) else None for each, row in zip(made, rows, strict=True)]
