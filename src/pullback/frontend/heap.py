"""The pools of what the code itself makes: objects, lists and dicts."""

from __future__ import annotations

import operator
import re
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pullback.errors import NotStatic
from pullback.frontend.keys import are_equal, hashed
from pullback.frontend.pools import ONE, ZERO, Column, Pool, Slot, expect, integer, repeat
from pullback.frontend.values import (
    CONTENTS,
    FALSE,
    MAPPINGS,
    NONE,
    TRUE,
    UNBOUND,
    UNDEFINED,
    AtEnd,
    Closure,
    Counted,
    Maybe,
    NeedsHeap,
    Record,
    Ref,
    Top,
    Value,
    atom,
    is_mapping,
    ref,
    same,
    wrapped,
)
from pullback.ir import Atom, Const
from pullback.ir.types import BOOL
from pullback.support.packing import Form

if TYPE_CHECKING:
    from pullback.frontend.builder import Builder

_ABSENT, _TWO = Const(-1), Const(2)


def _plus(code: Builder, a: Atom, b: Atom) -> Atom:
    return integer(code, operator.add, a, b)


class Objects(Pool):
    def __init__(self, tag: int, cls: type, names: tuple[Any, ...]) -> None:
        super().__init__(tag, cls, Form.RECORD)
        title = "entry" if cls in MAPPINGS else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
        self.names, self.rows = names, Column(f"{title}_rows")
        self.title, self.slots = title, {name: Slot(f"{title}_{name}") for name in names}
        # For each attribute that is added to an object after it is made, whether it has been.
        self.is_set: dict[str, Column] = {}

    def new(self, code: Builder, fields: dict[Any, Value]) -> Atom:
        encoded = [(slot, slot.encoded(code, fields.get(name, UNDEFINED))) for name, slot in self.slots.items()]
        for column in self.is_set.values():
            column.put(code, None, FALSE)
        first = next((column for slot in self.slots.values() for column in slot.columns()), self.rows)
        row = first.size(code)
        if first is self.rows:
            first.put(code, None, ZERO)
        for slot, words in encoded:
            slot.put(code, None, words)
        return row

    def field(self, code: Builder, row: Atom, name: Any) -> Value:
        if name in self.is_set:
            return Maybe(self.is_set[name].get(code, row), self.slots[name].get(code, row), UNBOUND)
        return self.slots[name].get(code, row) if name in self.slots else UNBOUND

    def set_field(self, code: Builder, row: Atom, name: Any, value: Value) -> None:
        if name not in self.slots and self.cls in MAPPINGS:
            raise NeedsHeap(f"`{name}` is added to one of many dicts after it was made", ref(row, [self]))
        if name not in self.slots:
            self.slots[name], self.is_set[name] = Slot(f"{self.title}_{name}"), Column(f"has_{name}", BOOL)
            self.has_late_fields = code.facts.heap.has_widened = True
        if name in self.is_set:
            self.is_set[name].put(code, row, TRUE)
        self.slots[name].put(code, row, self.slots[name].encoded(code, value))


class Lists(Pool):
    """The items of each lie together, with room to spare. One that has no more moves to the end.

    A pool of one list that only grows needs none of that: its columns are the list.
    """

    def __init__(self, tag: int, cls: type, hint: str) -> None:
        super().__init__(tag, cls, Form.SEQUENCE)
        self.items = Slot(hint)
        self.start, self.size, self.end, self.most = (Column(f"{hint}_{x}") for x in ("start", "size", "end", "most"))
        # Whether it has a `maxlen`, and whether one may change its length while a loop goes over one.
        self.is_bounded = self.is_watched = False
        self.is_single = True

    def _share(self, code: Builder) -> None:
        code.facts.heap.has_widened |= self.is_single
        self.is_single = False

    def new(self, code: Builder, items: list[Value], most: Atom | None = None) -> Atom:
        if code.repeating_since >= 0 or self in code.allocated or most is not None:
            self._share(code)
        code.allocated.add(self)
        if self.is_single:
            for item in items:
                self.append(code, ZERO, item)
            return ZERO
        row = self.size.size(code)
        encoded = [self.items.encoded(code, item) for item in items]
        start = self._top(code)
        for column, value in ((self.start, start), (self.size, Const(len(items)))):
            column.put(code, None, value)
        self.end.put(code, None, _plus(code, start, Const(len(items))))
        if most is not None:
            self.is_bounded = True
            self.most.put(code, None, most)
        for words in encoded:
            self.items.put(code, None, words)
        return row

    def _top(self, code: Builder) -> Atom:
        first = next(self.items.columns(), None)
        return ZERO if first is None else first.size(code)

    def length(self, code: Builder, row: Atom) -> Atom:
        return self._top(code) if self.is_single else self.size.get(code, row)

    def _place(self, code: Builder, row: Atom, at: Atom) -> Atom:
        return at if self.is_single else _plus(code, self.start.get(code, row), at)

    def item(self, code: Builder, row: Atom, at: Atom) -> Value:
        return self.items.get(code, self._place(code, row, at))

    def set_item(self, code: Builder, row: Atom, at: Atom, value: Value) -> None:
        words = self.items.encoded(code, value)
        self.items.put(code, self._place(code, row, at), words)

    def append(self, code: Builder, row: Atom, value: Value) -> None:
        words = self.items.encoded(code, value)
        code.resizes[self] += 1
        if not words:
            self._share(code)
        if self.is_single:
            self.items.put(code, None, words)
            return
        start, size = self.start.get(code, row), self.length(code, row)
        at, end = _plus(code, start, size), self.end.get(code, row)

        def move() -> None:
            top = self._top(code)

            def copy(position: Atom) -> None:
                for column in self.items.columns():
                    column.put(code, None, column.get(code, position))

            code.loop((self, "move"), (start, at), copy, None)
            code.loop((self, "spare"), (_plus(code, size, ONE),), lambda _: self.items.put(code, None, words), None)
            self.start.put(code, row, top)
            self.end.put(code, row, self._top(code))

        def extend() -> None:
            self.items.put(code, None, words)
            self.end.put(code, row, _plus(code, end, ONE))

        def make_room() -> Value:
            return code.choose(integer(code, operator.eq, end, self._top(code)), extend, move)

        code.choose(integer(code, operator.lt, at, end), lambda: self.items.put(code, at, words), make_room)
        self.size.put(code, row, _plus(code, size, ONE))
        if self.is_bounded:
            is_over = integer(code, operator.ge, size, self.most.get(code, row))
            code.choose(is_over, lambda: self.drop(code, row, True), lambda: NONE)

    def drop(self, code: Builder, row: Atom, is_first: bool) -> None:
        self._share(code)
        self.size.put(code, row, _plus(code, self.length(code, row), _ABSENT))
        if is_first:
            self.start.put(code, row, _plus(code, self.start.get(code, row), ONE))
        code.resizes[self] += 1

    def counted(self, code: Builder, row: Atom) -> Counted:
        length, resizes = self.length(code, row), code.resizes[self]

        def require_same_length() -> None:
            if code.resizes[self] != resizes and self.cls is deque:
                raise NotStatic("a deque may be changed while it is iterated over")
            if code.resizes[self] != resizes and not self.is_watched:
                self.is_watched = code.facts.heap.has_widened = True
            if self.is_watched:
                is_same = integer(code, operator.eq, self.length(code, row), length)
                expect(code, is_same, "a list changes while it is iterated over")

        def item(at: Atom) -> Value:
            require_same_length()
            return self.item(code, row, at)

        return Counted((ZERO if self.items.is_empty else length,), item, (AtEnd(require_same_length),))


class Tables(Pool):
    """Each dict is a digital search tree, which never needs rebuilding. Its entries are linked in order too."""

    def __init__(self, tag: int, cls: type, hint: str) -> None:
        super().__init__(tag, cls, Form.MAPPING)
        self.keys, self.values = Slot(f"{hint}_key"), Slot(f"{hint}_value")
        # A link holds an entry or -1. A dict has two, for its root and its first entry; an entry has three, for the
        # two below it and the next. `last` is the link that a new entry goes to.
        self.links, self.own_links, self.entry_links, self.last, self.size = (
            Column(f"{hint}_{x}") for x in ("links", "own_links", "entry_links", "last", "size")
        )

        # Once an entry has been removed from any of them: whether each is still there. It stays in the tree.
        self.is_there: Column | None = None

    def _new_links(self, code: Builder, count: int) -> Atom:
        first = self.links.size(code)
        for _ in range(count):
            self.links.put(code, None, _ABSENT)
        return first

    def new(self, code: Builder) -> Atom:
        row, first = self.size.size(code), self._new_links(code, 2)
        for column, value in ((self.own_links, first), (self.last, _plus(code, first, ONE)), (self.size, ZERO)):
            column.put(code, None, value)
        return row

    def length(self, code: Builder, row: Atom) -> Atom:
        return self.size.get(code, row)

    def _search(self, code: Builder, row: Atom, key: Value) -> list[Atom]:
        """The entry, and the link that leads to it."""
        bits, root = hashed(code, ZERO, key), self.own_links.get(code, row)
        if self.keys.is_empty:
            return [_ABSENT, root]

        def is_other(entry: Atom, *_: Atom) -> Value:
            def differs() -> Value:
                return code.choose(are_equal(code, self.keys.get(code, entry), key), lambda: FALSE, lambda: Const(True))

            return code.choose(integer(code, operator.ge, entry, ZERO), differs, lambda: FALSE)

        def descend(entry: Atom, _: Atom, bits: Atom) -> list[Atom]:
            link = _plus(code, self.entry_links.get(code, entry), integer(code, operator.mod, bits, _TWO))
            return [self.links.get(code, link), link, integer(code, operator.floordiv, bits, _TWO)]

        return repeat(code, (self, "search"), [self.links.get(code, root), root, bits], is_other, descend)[:2]

    def find(self, code: Builder, row: Atom, key: Value) -> Atom:
        entry = self._search(code, row, key)[0]
        return (
            entry
            if self.is_there is None
            else atom(code.choose(self._holds(code, entry), lambda: entry, lambda: _ABSENT))
        )

    def _holds(self, code: Builder, entry: Atom) -> Value:
        is_found, is_there = integer(code, operator.ge, entry, ZERO), self.is_there
        return is_found if is_there is None else code.choose(is_found, lambda: is_there.get(code, entry), lambda: FALSE)

    def remove(self, code: Builder, row: Atom, entry: Atom) -> None:
        if self.is_there is None:
            self.is_there, code.facts.heap.has_widened = Column("is_there", BOOL), True
        self.is_there.put(code, entry, FALSE)
        self.size.put(code, row, _plus(code, self.length(code, row), _ABSENT))
        self._skip_removed(code, row, self.is_there)

    def _next(self, code: Builder, entry: Atom) -> Atom:
        """The entry that was added after it, or -1."""
        return self.links.get(code, _plus(code, self.entry_links.get(code, entry), _TWO))

    def _skip_removed(self, code: Builder, row: Atom, is_there: Column) -> None:
        """Those at the start, up to the last entry, so that taking the first one again and again stays cheap."""
        first = _plus(code, self.own_links.get(code, row), ONE)

        def after(entry: Atom) -> list[Atom]:
            return [self._next(code, entry)]

        def can_go(entry: Atom) -> Value:
            return code.choose(
                is_there.get(code, entry), lambda: FALSE, lambda: integer(code, operator.ge, *after(entry), ZERO)
            )

        self.links.put(code, first, *repeat(code, (self, "skip"), [self.links.get(code, first)], can_go, after))

    def key(self, code: Builder, entry: Atom) -> Value:
        return self.keys.get(code, entry)

    def value(self, code: Builder, entry: Atom) -> Value:
        return self.values.get(code, entry)

    def put(self, code: Builder, row: Atom, key: Value, value: Value) -> None:
        keys, values = self.keys.encoded(code, key), self.values.encoded(code, value)
        entry, link = self._search(code, row, key)

        def take_over(first: Atom) -> None:
            """What lies below the removed entry with the same key."""
            for side in (ZERO, ONE):
                below = self.links.get(code, _plus(code, self.entry_links.get(code, entry), side))
                self.links.put(code, _plus(code, first, side), below)

        def insert() -> None:
            made, first = self.entry_links.size(code), self._new_links(code, 3)
            self.entry_links.put(code, None, first)
            if self.is_there is not None:
                self.is_there.put(code, None, TRUE)
                code.choose(integer(code, operator.ge, entry, ZERO), lambda: take_over(first), lambda: NONE)
            self.keys.put(code, None, keys)
            self.values.put(code, None, values)
            for place in (link, self.last.get(code, row)):
                self.links.put(code, place, made)
            self.last.put(code, row, _plus(code, first, _TWO))
            self.size.put(code, row, _plus(code, self.length(code, row), ONE))

        code.choose(self._holds(code, entry), lambda: self.values.put(code, entry, values), insert)

    def each_entry(self, code: Builder, row: Atom, body: Callable[[Value], None], stop: Any) -> None:
        if self.cls is set:
            raise NotStatic("static code does not know the order of a set")
        self.each_as_added(code, row, body, stop)

    def each_as_added(self, code: Builder, row: Atom, body: Callable[[Value], None], stop: Any) -> None:
        if self.keys.is_empty:
            return
        length, last = self.length(code, row), self.last.get(code, row)

        def goes_on(entry: Atom) -> Value:
            def is_there() -> Value:
                is_same = integer(code, operator.eq, self.length(code, row), length)
                code.require(is_same, RuntimeError, "dictionary changed size during iteration")
                if self.is_there is not None:
                    is_same = integer(code, operator.eq, self.last.get(code, row), last)
                    expect(code, is_same, "a key is replaced while its dict is iterated over")
                return integer(code, operator.ge, entry, ZERO)

            return code.choose(FALSE if stop is None else code.env.get(stop), lambda: FALSE, is_there)

        def step(entry: Atom) -> list[Atom]:
            is_there = TRUE if self.is_there is None else self.is_there.get(code, entry)
            code.choose(is_there, lambda: body(entry), lambda: NONE)
            return [self._next(code, entry)]

        first = self.links.get(code, _plus(code, self.own_links.get(code, row), ONE))
        repeat(code, (self, code.line), [first], goes_on, step)


def _hint(code: Builder, otherwise: str) -> str:
    """The name that the present line assigns to."""
    found = re.match(r"(?:\w+\.)*([A-Za-z_]\w*) *[=:]", code.line.text)
    return found[1] if found else otherwise


def new_heap_list(code: Builder, cls: type, items: list[Value], site: Any, most: Atom | None = None) -> Ref:
    pool = code.facts.heap.pool((cls, site, most is None), lambda tag: Lists(tag, cls, _hint(code, "items")))
    return ref(pool.new(code, items, most), [pool])


def new_table(code: Builder, cls: type, entries: dict[Any, Value], site: Any, factory: Value = NONE) -> Ref:
    pool = code.facts.heap.pool((cls, site), lambda tag: Tables(tag, cls, _hint(code, "table")))
    known = code.factories.setdefault(pool, factory)
    is_same_lambda = isinstance(known, Closure) and isinstance(factory, Closure) and known.node is factory.node
    if not (same(known, factory) or is_same_lambda):
        raise NotStatic("the defaultdicts that one line makes have different factories")
    row, pool.has_factory = pool.new(code), not same(factory, NONE)
    for key, value in entries.items():
        pool.put(code, row, wrapped(key), value)
    return ref(row, [pool])


def placed(code: Builder, record: Record) -> Value:
    """An object or a dict that is complete, on the heap if it belongs there."""
    requests = code.facts.heap.sites.get(record.site)
    if not requests:
        return record
    fields = code.env.contents(record)
    code.env.put((record, CONTENTS), Top("an object is put in a container while it is being made"))
    has_fixed_keys = record.cls in MAPPINGS and requests == 1 and fields and all(type(key) is str for key in fields)
    if is_mapping(record) and not has_fixed_keys:
        return new_table(code, record.cls, fields, record.site, record.factory)
    pool = code.facts.heap.pool((record.cls, *fields), lambda tag: Objects(tag, record.cls, tuple(fields)))
    pool.sites.add(record.site)
    return ref(atom(pool.new(code, fields)), [pool])


def new_record(code: Builder, cls: type, contents: dict[Any, Value], node: Any, factory: Value = NONE) -> Value:
    made = code.env.record(cls, contents, (node, code.call_path))
    made.factory = factory
    return placed(code, made)
