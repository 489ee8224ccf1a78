"""The pools of the caller's data, whose columns are inputs that the guard packs. Static code only reads them."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence, Sized
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from pullback import ir
from pullback.errors import NotStatic, describe
from pullback.frontend.guards import MOST_ITEMS
from pullback.frontend.keys import are_equal, hashed, key_words
from pullback.frontend.numerics import length_of
from pullback.frontend.pools import ONE, ZERO, Column, Pool, Slot, expect, give_up, integer, repeat
from pullback.frontend.sites import noting
from pullback.frontend.values import (
    MAPPINGS,
    NONE,
    TRUE,
    UNBOUND,
    Counted,
    GuardedPath,
    Items,
    Maybe,
    Symbol,
    Time,
    Top,
    Value,
    atom,
    is_number,
    ref,
    variable,
)
from pullback.ir import Atom, Const, Var
from pullback.ir.program import WriteBack
from pullback.ir.types import BOOL, INT, number
from pullback.primitives import stranded
from pullback.primitives.registry import has_ruled_twin
from pullback.support import packing
from pullback.support.columns import Columns
from pullback.support.packing import Form, Packing, Unpackable
from pullback.support.unpacking import packed_tangent
from pullback.syntax.memos import memo_names

if TYPE_CHECKING:
    from pullback.frontend.builder import Builder


def _signature(root: Any, is_tree: bool) -> Any:
    try:
        return Packing(root, {}, is_tree).signature
    except Unpackable:
        return None


def _prefer_unrolled(code: Builder, root: GuardedPath) -> None:
    """Copying large arrays on each call would cost more than a loop saves."""
    if isinstance(root.value, Sized) and len(root.value) <= MOST_ITEMS and code.facts.heap.has_preferred:
        raise NotStatic("a container holds large arrays")


class Packed:
    """One root, in one attempt. `sample` is its packing for the call that is being lowered."""

    def __init__(self, code: Builder, root: GuardedPath, hint: str, is_tree: bool) -> None:
        guards, layout = code.guards, code.facts.heap
        self.code, self.hint, self.inputs = code, hint or "data", dict[Any, Var]()
        try:
            self.sample = Packing(root.value, dict(layout.symbols), is_tree)
        except Unpackable as error:
            guards.require("{}({}, {}) is None", _signature, root, is_tree)
            raise NotStatic(f"a {describe(type(root.value))} cannot be packed: {error}") from None
        self.path = guards.derived("{}({}, {}, {})", self.sample, Packing, root, guards.symbols(), is_tree)
        guards.require("{}.signature == {}", self.path, self.sample.signature)
        for table in self.sample.tables:
            if memo_names(table.cls) or stranded.is_expected(table.cls) or has_ruled_twin(table.members[0]):
                raise NotStatic(f"static code cannot pack a {describe(table.cls)}")
        if layout.prefers_loops and self.sample.has_large_arrays and len(self.sample.tables[0].lengths) <= 1:
            _prefer_unrolled(code, root)
        key = id(root.value), is_tree, sum(each.root.value is root.value for each in code.packed)
        self.root: GuardedPath = root
        self.pools = [
            layout.pool((key, table.number), lambda tag, table=table: Rows(tag, table))  # type: ignore[misc]
            for table in self.sample.tables
        ]
        for pool in self.pools:
            if pool in code.bindings:
                raise NotStatic("the caller's data is put in a container in a later step of a loop than it is read in")
            code.bindings[pool] = self
        code.packed.append(self)

    @property
    def value(self) -> Value:
        return self._referred(ZERO, self.pools[:1], None)

    def input(self, method: str, number: int, hint: str) -> Var:
        if (method, number) not in self.inputs:
            try:
                example = getattr(self.sample, method)(number)
            except Unpackable as error:
                raise NotStatic(str(error)) from None
            path = self.code.guards.derived(f"{{}}.{method}({number})", example, self.path)
            self.inputs[method, number] = self.code.guards.column(path, f"{self.hint}_{hint}")
        return self.inputs[method, number]

    def load(self, method: str, number: int, hint: str, at: ir.Operand) -> Var:
        column = self.input(method, number, hint)
        (kind,) = ir.number_of(column).members
        ndim = kind.ndim - (not isinstance(at, ir.Slice))
        found = Var(ir.types.number(np.zeros((1,) * ndim, kind.dtype)[()]))
        self.code.emit(ir.Load(self.code.line, found, column, at, True, True, is_private=True))
        return found

    def word(self, method: str, number: int, hint: str, at: Atom) -> Atom:
        return self.code.simple(int, INT, self.load(method, number, hint, at))

    def _referred(self, row: Atom, pools: Sequence[Pool], tag: Atom | None) -> Value:
        """A tuple of a fixed length is read at once."""
        first, code = pools[0], self.code
        if len(pools) == 1 and first.form is Form.RECORD and issubclass(first.cls, tuple):
            return Items(first.cls, tuple(first.field(code, row, name) for name in first.names))
        if any(pool.form is Form.RECORD and issubclass(pool.cls, tuple) for pool in pools):
            return Top("a list holds tuples beside other containers")
        return ref(row, pools, tag)

    def read(self, slot: packing.Slot, hint: Any, at: Atom) -> Value:
        code, hint = self.code, str(hint)
        classes = slot.ordered_classes
        present = [cls for cls in classes if cls is not type(None)]
        if not classes:
            code.throw(IndexError, Const("the containers are empty"))
        if slot.may_lack and (not present or slot.content == "opaque"):
            raise NotStatic("an attribute that some objects lack holds values of several kinds")
        if not present or slot.content == "opaque":
            return Top(f"static code cannot read a {describe(present[0])} from among other values") if present else NONE
        tag = self.word("tags", slot.number, f"{hint}_tag", at) if len(classes) > 1 else ZERO

        def by_class(choose: Any, left: list[type]) -> Value:
            if len(left) == 1:
                return choose(left[0])  # type: ignore[no-any-return]
            test = integer(code, operator.eq, tag, Const(classes.index(left[0])))
            return code.choose(test, lambda: choose(left[0]), lambda: by_class(choose, left[1:]))

        value: Value
        if slot.content == "container":
            pools = {cls: self.pools[slot.tables[cls].number] for cls in present}
            own = atom(by_class(lambda cls: Const(pools[cls].tag), present))
            is_in_step = slot.runs == [(0, range(len(slot.values)))] and self._is_only_source(slot)
            value = self._referred(
                at if is_in_step else self.word("column", slot.number, hint, at), [*pools.values()], own
            )
        elif slot.content == "symbol":
            value = Symbol(self.word("column", slot.number, hint, at), slot.detail and tuple(slot.detail))
            for each in slot.detail or ():
                code.facts.heap.number(each)
        elif slot.content == "time":
            value = Time(present[0], self.word("column", slot.number, hint, at))
        elif slot.content == "ragged":
            bounds = (
                self.word("rows", slot.number, f"{hint}_rows", x) for x in (at, integer(code, operator.add, at, ONE))
            )
            value = self.load("column", slot.number, hint, ir.Slice((*bounds, NONE)))
        else:
            value = element = self.load("column", slot.number, hint, at)
            if slot.content == "number":
                value = by_class(lambda cls: _as_class(code, element, cls), present)
        if len(present) == len(classes):
            return value
        return Maybe(
            integer(code, operator.ne, tag, Const(classes.index(type(None)))), value, UNBOUND if slot.may_lack else NONE
        )

    def _is_only_source(self, slot: packing.Slot) -> bool:
        """Whether its containers fill their table in order, for any data of this signature."""
        (table, *others), is_tuple = slot.tables.values(), slot.classes == {tuple}
        holders = sum(table in each.tables.values() for each in self.sample.slots)
        return not others and len(slot.classes) == 1 and holders == 1 and (self.sample.is_tree or is_tuple)

    def gradient(self) -> ir.Operand:
        """With each column in place of its cotangent."""
        names = {slot: name for table in self.sample.tables for name, slot in table.slots.items()}
        columns = [self.input("column", slot.number, str(names[slot])) for slot in self.sample.slots if slot.has_floats]
        return ir.Unpacked((self.code.guards.passed(self.path, f"{self.hint}_packing"), *columns))

    def tangent(self, source: GuardedPath) -> ir.Operand:
        """The same for a tangent that the caller gives."""
        guards, found = self.code.guards, packed_tangent(self.sample, source.value)
        path = guards.derived("{}({}, {})", found, packed_tangent, self.path, source)
        if guards.observe("{} is None", found is None, path):
            raise NotStatic("a tangent does not have the structure and types of its argument")
        columns = (guards.column(guards.item(path, at), f"d{self.hint}") for at in range(len(found or ())))
        return ir.Unpacked((NONE, *columns))

    def copies(self) -> dict[Var, int]:
        """The columns that may be of active values, with the numbers of their slots."""
        inputs = self.inputs.items()
        return {var: at for (method, at), var in inputs if method == "column" and ir.number_of(var).has_dtype("fc")}

    def arrays(self) -> list[Var]:
        """The columns that are copies of the caller's arrays."""
        slots = self.sample.slots
        return [var for (method, at), var in self.inputs.items() if method == "column" and slots[at].content in _ARRAYS]


_ARRAYS = ("array", "ragged")


def _as_class(code: Builder, element: Var, cls: type) -> Value:
    if ir.number_of(element) == number(cls(0)):
        return element
    if cls in (float, complex):
        return code.compute(cls, element)
    if cls in (int, bool):
        return code.simple(cls, number(cls(0)), element)
    return code.compute(operator.ne, element, ZERO) if cls is np.bool_ else code.compute(cls, element)


class Rows(Pool):
    is_packed = True

    def __init__(self, tag: int, table: packing.Table) -> None:
        super().__init__(tag, table.cls, table.form)
        self.number, self.names = table.number, tuple(table.slots)
        self.has_late_fields = any(slot.may_lack for slot in table.slots.values())
        # For each field that the code sets: what it has been set to in each row, and whether it has been.
        self.changed: dict[Any, tuple[Slot, Column]] = {}

    def _bound(self, code: Builder) -> tuple[Packed, packing.Table]:
        if (packed := code.bindings.setdefault(self, None)) is None:
            give_up(code, "a reference leads to data that has not been read")
        return packed, packed.sample.tables[self.number]

    def _read(self, code: Builder, name: Any, at: Atom) -> Value:
        packed, table = self._bound(code)
        return packed.read(table.slots[name], name, at)

    def _lacks(self) -> NoReturn:
        raise NotStatic(f"a {describe(self.cls)} of the caller's is changed other than by setting a number in it")

    def field(self, code: Builder, row: Atom, name: Any) -> Value:
        def original() -> Value:
            return self._read(code, name, row) if name in self.names else UNBOUND

        if name not in self.changed:
            return original()
        slot, is_set = self._changes(code, name)
        return code.choose(is_set.get(code, row), lambda: slot.get(code, row), original)

    def set_field(self, code: Builder, row: Atom, name: Any, value: Value) -> None:
        if not (is_number(value) and ir.number_of(value).is_scalar) or (
            self.cls in MAPPINGS and name not in self.names
        ):
            self._lacks()
        if name not in self.changed:
            self.changed[name] = Slot(str(name)), Column(f"has_{name}", BOOL)
            self.has_late_fields |= name not in self.names
            code.facts.heap.has_widened = True
        words = self.changed[name][0].encoded(code, value)
        slot, is_set = self._changes(code, name)
        slot.put(code, row, words)
        is_set.put(code, row, TRUE)

    def _changes(self, code: Builder, name: Any) -> tuple[Slot, Column]:
        (slot, is_set), (packed, _) = self.changed[name], self._bound(code)
        for column in (slot.words, is_set):
            code.prefilled[column.var(code)] = packed.input("count", self.number, "count")
        return slot, is_set

    def write_backs(self, code: Builder) -> Iterator[WriteBack]:
        """Each object must have one row, and no other way to it."""
        packed, _ = self._bound(code)
        objects = [each.source for each in code.guards.externals if each.cls is not FunctionType]
        rivals = [*objects, *(other.path for other in code.packed if other is not packed)]
        holds, template = packed.sample.is_apart(self.number, *(each.value for each in rivals)), "{}, " * len(rivals)
        if not code.guards.observe(f"{{}}.is_apart({self.number}, {template})", holds, packed.path, *rivals):
            raise NotStatic(f"a {describe(self.cls)} that is changed may be reached by two paths")
        for name in self.changed:
            slot, is_set = self._changes(code, name)
            changes = ir.Tuple((is_set.var(code), slot.words.var(code)))
            yield WriteBack(code.guards.passed(packed.path), False, (self.number, name), changes)

    def _start(self, code: Builder, row: Atom) -> Atom:
        packed, table = self._bound(code)
        if table.length is not None:
            return integer(code, operator.mul, row, Const(table.length))
        return ZERO if ir.is_literal(row, 0) else packed.word("starts", self.number, "starts", row)

    def length(self, code: Builder, row: Atom) -> Atom:
        if (length := self._bound(code)[1].length) is not None:
            return Const(length)
        end = self._start(code, integer(code, operator.add, row, ONE))
        return end if ir.is_literal(row, 0) else integer(code, operator.sub, end, self._start(code, row))

    def item(self, code: Builder, row: Atom, at: Atom) -> Value:
        return self._read(code, "item", integer(code, operator.add, self._start(code, row), at))

    def as_array(self, code: Builder, row: Atom) -> Var | None:
        """A copy of a sequence of floats, or of integers."""
        packed, table = self._bound(code)
        slot = table.slots["item"]
        if not slot.classes or not (slot.classes <= {float, np.float64} or slot.classes <= {int, np.int64}):
            return None
        if not slot.has_floats:
            reason = "an empty list is used as an array"
            expect(code, self.length(code, row), reason)
        bounds = (self._start(code, each) for each in (row, integer(code, operator.add, row, ONE)))
        return variable(code.compute(np.array, packed.load("column", slot.number, "item", ir.Slice((*bounds, NONE)))))

    def counted(self, code: Builder, row: Atom) -> Counted | None:
        if self.form is Form.RECORD:
            return None
        start, is_empty = self._start(code, row), not self._bound(code)[1].slots[self.names[0]].classes

        def item(at: Atom) -> Value:
            position = integer(code, operator.add, start, at)
            return self._read(code, "item", position) if self.form is Form.SEQUENCE else position

        return Counted((ZERO if is_empty else self.length(code, row),), item)

    def key(self, code: Builder, entry: Atom) -> Value:
        return self._read(code, "key", entry)

    def value(self, code: Builder, entry: Atom) -> Value:
        return self._read(code, "value", entry)

    def find(self, code: Builder, row: Atom, key: Value) -> Atom:
        packed, table = self._bound(code)
        if not table.slots["key"].classes:
            return Const(-1)
        if noting.get():
            # A listing is never compiled, so it can search one of Python's dicts.
            (kind, words), (own, _) = key_words(code, key), key_words(code, self.key(code, ZERO))
            operands = code.guards.passed(packed.path), Const(self.number), row, *words
            return code.simple(Columns.find, INT, *operands) if kind == own else Const(-1)
        count = integer(code, operator.sub, length_of(code, packed.input("bucket_starts", self.number, "buckets")), ONE)
        bucket = integer(code, operator.mod, hashed(code, row, key), count)
        first, last = (packed.word("bucket_starts", self.number, "buckets", x) for x in (bucket, _next(code, bucket)))
        start, end = self._start(code, row), self._start(code, _next(code, row))

        def goes_on(at: Atom, found: Atom) -> Value:
            is_missing = integer(code, operator.lt, found, ZERO)
            return integer(code, operator.and_, is_missing, integer(code, operator.lt, at, last))

        def step(at: Atom, _: Atom) -> list[Atom]:
            entry = packed.word("order", self.number, "order", at)
            tests = integer(code, operator.ge, entry, start), integer(code, operator.lt, entry, end)
            fits = integer(
                code, operator.and_, integer(code, operator.and_, *tests), are_equal(code, self.key(code, entry), key)
            )
            return [_next(code, at), atom(code.choose(fits, lambda: entry, lambda: Const(-1)))]

        return repeat(code, (self, "search"), [first, Const(-1)], goes_on, step)[1]


def _next(code: Builder, at: Atom) -> Atom:
    return integer(code, operator.add, at, ONE)
