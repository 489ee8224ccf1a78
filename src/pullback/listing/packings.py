"""Describes what the library packs, so that a listing can read it with `Columns`."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.packed import Packed
from pullback.ir import Const, Var
from pullback.ir.types import UNKNOWN
from pullback.support.arguments import kind_of
from pullback.support.columns import Columns
from pullback.support.packing import MAPPINGS, READ_ONLY, SEQUENCES, Form, Slot, Table
from pullback.support.unpacking import packed_gradient
from pullback.util.structs import struct

_MOST_LAYERS = 100
_PLAIN = (*SEQUENCES, *MAPPINGS, *READ_ONLY, np.ndarray)


@struct
class Reading:
    """In place of a key: a call of this method."""

    method: str
    args: tuple[Any, ...]


class Described:
    """One packed root. `holder` is for its `Columns`."""

    def __init__(self, packed: Packed) -> None:
        self.packed, self.sample, self.holder = packed, packed.sample, Var(UNKNOWN, f"{packed.hint}_columns")
        self.holder.named = True
        self.places: dict[Slot, str] = {}
        self.tables: dict[Table, str] = {}
        self._name(self.sample.slots[0], packed.hint)
        self.layout = {place: _kinds(slot) for slot, place in self.places.items()}
        symbols = [x for slot in self.places for x in (slot.detail or () if slot.content == "symbol" else ())]
        named = (
            self.tables.values(),
            self.places.values(),
            [kind_of(x) for x in {id(x): x for x in symbols}.values() if type(x) is not str],
        )
        if any(len(set(names)) < len(names) for names in named):
            raise NotStatic(f"two of the classes or functions in `{packed.hint}` have the same name")

    def _name(self, slot: Slot, place: str) -> None:
        self.places[slot] = place
        has_several = sum(cls in _PLAIN for cls in slot.tables) > 1
        for cls, table in sorted(slot.tables.items(), key=lambda x: x[0].__name__) if slot.content != "opaque" else ():
            if table not in self.tables:
                own = f"{place} as {cls.__name__}" if has_several else place
                self.tables[table] = name = own if cls in _PLAIN else cls.__name__
                for key, inner in table.slots.items():
                    self._name(inner, name + _suffix(table, key))

    @property
    def has_symbols(self) -> bool:
        return any(slot.content == "symbol" for slot in self.places)

    @property
    def may_be_read_plainly(self) -> bool:
        """As a list of numbers or arrays may, or a few layers."""
        root, slots = self.packed.root.value, list(self.places)
        has_arrays = any(slot.content in ("array", "ragged") for slot in slots)
        is_flat = len(slots) == 2 and slots[1].content in ("number", "array", "ragged") and len(slots[1].classes) == 1
        return (type(root) is list and is_flat) or (has_arrays and len(slots[1].values) <= _MOST_LAYERS)

    @property
    def shared(self) -> set[int]:
        """The ids of the objects that are reached twice."""
        seen = Counter(id(x) for slot in self.places for x in slot.values if type(x) in slot.tables)
        return {key for key, count in seen.items() if count > 1}

    def readings(self) -> Iterator[tuple[Var, Reading]]:
        """Each is tried on the sample."""
        try:
            columns = Columns(self.packed.root.value, self.layout, shares=not self.sample.is_tree)
        except TypeError as error:
            raise NotStatic(f"`{self.packed.hint}` cannot be described: {error}") from None
        for (method, number), var in self.packed.inputs.items():
            reading, example = self._reading(method, number), getattr(self.sample, method)(number)
            if np.shape(getattr(columns, reading.method)(*reading.args)) != np.shape(example):
                raise NotStatic(f"`{self.packed.hint}` cannot be described")
            var.hint, var.named = _hint(reading), True
            yield var, reading

    def _reading(self, method: str, number: int) -> Reading:
        if method in ("starts", "count"):
            return Reading(method, (self._table(number),))
        slot = self.sample.slots[number]
        place = self.places.get(slot, "")
        if method == "tags":
            return Reading(method, (place, tuple(cls.__name__ for cls in slot.ordered_classes)))
        if slot.content == "number":
            return Reading("array", (place, slot.number_class))
        kinds = {"container": "rows", "symbol": "codes", "time": "times", "ragged": "joined", "array": "array"}
        return Reading("offsets" if method == "rows" else kinds[slot.content], (place,))

    def _table(self, number: int) -> str:
        return self.tables[self.sample.tables[number]]

    def renamed(self, op: ir.Apply) -> ir.Apply:
        """An operation on the packing, as one on the `Columns`."""
        owner, *rest = op.args
        if op.function is packed_gradient:
            places = tuple(self.places[slot] for slot in self.sample.slots if slot.has_floats)
            return ir.replaced(op, function=ir.method("gradient"), args=(owner, ir.Dict(tuple(rest), places)))
        key = rest[0]
        assert isinstance(key, Const)
        if op.function is operator.setitem:
            return ir.replaced(op, args=(owner, Const((self._table(key.value[0]), key.value[1])), rest[1]))
        return ir.replaced(op, function=ir.method("find"), args=(owner, Const(self._table(key.value)), *rest[1:]))


def _suffix(table: Table, key: Any) -> str:
    if table.form is Form.RECORD:
        return f".{table.cls._fields[key] if hasattr(table.cls, '_fields') and type(key) is int else key}"
    return {"item": "[]", "key": ".keys()", "value": ".values()"}[key]


def _kinds(slot: Slot) -> str | tuple[str, ...]:
    if slot.content == "opaque":
        return "anything"
    lengths = {cls: f"[{x.length}]" for cls, x in slot.tables.items() if x.length is not None}
    kinds = sorted(cls.__name__ + lengths.get(cls, "") for cls in slot.classes - {type(None)})
    if slot.content in ("array", "ragged"):
        kinds = [kind_of(next(each for each in slot.values if each is not None))]
    elif slot.content == "symbol" and slot.detail:
        kinds = list(map(kind_of, slot.detail))
    kinds += ["None"] * (type(None) in slot.classes)
    return kinds[0] if len(kinds) == 1 else tuple(kinds)


def _hint(reading: Reading) -> str:
    """`Bond.coupon` gives `bond_coupon`, and `games[].2` gives `games_2`."""
    words = "".join(x if x.isalnum() or x == "_" else " " for x in reading.args[0]).split()
    words[0] = words[0].lower()
    is_data = reading.method in ("array", "joined", "codes")
    return "_".join(["all"] * (is_data and len(words) == 1) + words + [reading.method] * (not is_data))
