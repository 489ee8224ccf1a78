"""Lowers tuples, lists, dicts and iteration."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import MemberDescriptorType
from typing import Any

import numpy as np

from pullback import ir, tree
from pullback.errors import NotStatic
from pullback.ir import Append, Apply, Atom, Const, Var, number_of, walk
from pullback.ir.types import INT, NOTHING, TREE, ListOf
from pullback.lowering.builder import Restart
from pullback.lowering.inputs import MAPPINGS
from pullback.lowering.merging import Key, is_number
from pullback.lowering.numerics import Numerics, is_list
from pullback.lowering.values import (
    CONTENTS,
    FALSE,
    UNBOUND,
    AtEnd,
    Conflict,
    Counted,
    External,
    Frame,
    Items,
    Marker,
    Maybe,
    Record,
    Stream,
    Value,
    clock,
)
from pullback.ops.checkpoints import segment_length
from pullback.ops.checks import is_integer_tree
from pullback.syntax.build import Node

MOST_UNROLLED = 64
# Among what a `Counted` reads, so that `enumerate` and `zip` hand it on.
CHECKPOINTED = Marker("checkpointed")
Body = Callable[[Value], None]


def wrapped(constant: Any) -> Value:
    return Items(tuple, tuple(map(wrapped, constant))) if type(constant) is tuple else Const(constant)


def is_mapping(value: Value) -> bool:
    return isinstance(value, Record | External) and value.cls in MAPPINGS


def is_sequence(value: Value) -> bool:
    return isinstance(value, Items | Record | External) and issubclass(value.cls, list | tuple)


def _may_compute(cls: type, name: str) -> bool:
    """Whether reading an attribute that an instance lacks would run the user's code, which a guard must never do."""
    members = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
    computed = any(hasattr(type(each), "__get__") and not isinstance(each, MemberDescriptorType) for each in members)
    return computed or hasattr(cls, "__getattr__")


class Containers(Numerics):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # The counter of each enclosing loop with constant bounds, and where that loop is.
        self.counters: list[Any] = []
        # When each run-time list was last appended to.
        self.grown: dict[Var, int] = {}

    def initial(self, key: Key) -> Value:
        owner, name = key
        if not isinstance(owner, External):
            return UNBOUND
        source = owner.source
        if owner.cls in MAPPINGS:
            return self.inputs.open(self.inputs.item(source, name)) if self.inputs.contains(source, name) else UNBOUND
        if name in (tree.attributes(source.value) or ()):
            if _may_compute(owner.cls, name):
                self.inputs.require("{} in {}({})", name, tree.attributes, source)
            return self.inputs.open(self.inputs.attribute(source, name))
        if hasattr(source.value, "__dict__"):
            self.inputs.require("{} not in {}.__dict__", name, source)
        return UNBOUND

    # Contents

    def record(self, cls: type, contents: dict[Any, Value], site: Any = None) -> Record:
        made = Record(cls, site)
        self.put((made, CONTENTS), contents)
        return made

    def new_list(self, items: list[Value], node: Any) -> Value:
        site = node and (node, self.call_path)
        if site not in self.facts.runtime_lists:
            return self.record(list, dict(enumerate(items)), site)
        made = self.simple(list, ListOf(self.facts.runtime_lists[site]))
        self.list_sites[made] = site
        for item in items:
            self.append(made, item)
        return made

    def here(self, purpose: str) -> Any:
        """Stands for the node of a list or a loop that the source does not spell out."""
        return (self.line, purpose)

    def runtime_list(self, items: list[Value], node: Any) -> Var:
        self.facts.runtime_lists.setdefault((node, self.call_path), NOTHING)
        return self.new_list(items, node)  # type: ignore[no-any-return]

    def opened_contents(self, value: Value) -> dict[Any, Value] | None:
        if isinstance(value, Items):
            return dict(enumerate(value.items))
        if isinstance(value, Record):
            found = self.get((value, CONTENTS))
            return found if isinstance(found, dict) else None
        if not isinstance(value, External) or callable(value.source.value):
            return None
        if is_sequence(value):
            return {at: self.inputs.open(self.inputs.item(value.source, at)) for at in self.inputs.keys(value.source)}
        keys = self.external_keys(value)
        if any(key[0] is value and key[1] not in keys for layer in self.layers for key in layer):
            return None
        return {key: self.get((value, key)) for key in keys}

    def external_keys(self, value: External) -> list[Any]:
        if value.cls in MAPPINGS:
            return self.inputs.keys(value.source)
        keys = list(tree.attributes(value.source.value) or ())
        self.inputs.require("list({}({})) == {}", tree.attributes, value.source, keys)
        return keys

    def contents(self, value: Value) -> dict[Any, Value]:
        found = self.opened_contents(value)
        if found is None:
            raise NotStatic("a container's entries depend on the path taken")
        return found

    def field(self, owner: Record | External, key: Any) -> Value:
        """An entry of a dict or an attribute of an object, or UNBOUND."""
        found = self.get((owner, key)) if isinstance(owner, External) else self.contents(owner).get(key, UNBOUND)
        if isinstance(found, Conflict) or (isinstance(found, Maybe) and found.absent is UNBOUND):
            raise NotStatic("an entry or attribute is set on some paths only")
        return found

    def replace_contents(self, owner: Value, contents: dict[Any, Value]) -> None:
        if not isinstance(owner, Record) or owner.entangled:
            raise NotStatic("a container that may be one of several, or the caller's list, is changed")
        self.put((owner, CONTENTS), contents)

    def set_field(self, owner: Value, key: Any, value: Value) -> None:
        if isinstance(owner, External) and not owner.entangled and not is_sequence(owner):
            owner.written = True
            self.put((owner, key), value)
        else:
            self.replace_contents(owner, {**self.contents(owner), key: value})

    def constant(self, value: Value) -> Any:
        """The value of a key or position, which must be known now."""
        if isinstance(value, Items) and value.cls in (tuple, slice):
            parts = tuple(map(self.constant, value.items))
            return slice(*parts) if value.cls is slice else parts
        if isinstance(value, Var) and (value := self.inputs.pinned(value)) is None and self.counters:
            self.facts.unrolled.add(self.counters[-1])
            raise Restart
        if not isinstance(value, Const) or isinstance(value.value, float | complex):
            raise NotStatic("a container is indexed by a value that is known only at run time")
        return value.value

    def folded(self, function: Callable[..., Any], /, *values: Value) -> Const:
        """The result of a pure function of values that must be known now, and that run none of the user's code."""
        known = [self.constant(value) for value in values]
        if not all(is_integer_tree(each) or isinstance(each, bool | np.dtype) or type(each) is type for each in known):
            raise NotStatic("text is made from an object")
        try:
            return Const(function(*known))
        except (TypeError, ValueError, LookupError) as error:
            raise NotStatic(str(error)) from None

    # Items

    def getitem(self, owner: Value, index: Value) -> Value:
        if isinstance(owner, Var) and owner.type == TREE:
            return self.simple(operator.getitem, TREE, owner, self.operand(index), safe=False)
        if is_list(owner) and isinstance(index, Items):
            return self._list_slice(owner, index)
        if isinstance(owner, Var):
            return self.load(owner, index)
        if is_mapping(owner):
            key = self.constant(index)
            found = self.field(owner, key)
            return self.throw(KeyError, Const(key)) if found is UNBOUND else found
        if not is_sequence(owner):
            raise NotStatic("static code cannot index this kind of value")
        if (
            isinstance(index, Var) and isinstance(owner, Record) and owner.site and index not in self.inputs.sources
        ) and all(map(is_number, self.contents(owner).values())):
            self.list_changes_length(owner.site)
        if isinstance(index, Var) and not self.can_fix(index) and (table := self.as_runtime_list(owner, "table")):
            return self.load(table, index)
        key = self.constant(index)
        try:
            if isinstance(owner, External) and type(key) is int:
                return self.inputs.open(self.inputs.item(owner.source, self.inputs.keys(owner.source)[key]))
            found = list(self.contents(owner).values())[key]
        except (IndexError, TypeError) as error:
            self.throw(type(error), Const(str(error)))
        if not isinstance(key, slice):
            return found
        return self.new_list(found, None) if owner.cls is list else Items(tuple, tuple(found))

    def can_fix(self, index: Var) -> bool:
        """Whether the guard, or unrolling a loop, may make an index a constant."""
        return index in self.inputs.sources or bool(self.counters)

    def as_runtime_list(self, sequence: Value, purpose: str) -> Var | None:
        """A copy of a sequence of numbers that can be indexed at run time."""
        items = self.fixed_items(sequence) if is_sequence(sequence) else None
        if not items or not all(map(is_number, items)):
            return None
        return self.runtime_list(items, self.here(purpose))

    def _list_slice(self, owner: Var, index: Items) -> Value:
        parts = self.literal(self.operand(index))
        if index.cls is not slice or not isinstance(parts, ir.Aggregate):
            raise NotStatic("a list is indexed by a tuple")
        if owner in self.inputs.sources and all(isinstance(part, Const) for part in parts.items):
            return self.new_list(self.all_items(owner)[self.constant(index)], None)
        bounds = (Var(INT), Var(INT), Var(INT))
        self.emit(Apply(self.line, list(bounds), slice.indices, (parts, self.length(owner)), unpacks=True))
        node = self.here("slice")
        made = self.runtime_list([], node)
        self.extend(made, Counted(bounds, lambda at: self.load(owner, at, safe=True), (owner,)), node)
        return made

    def setitem(self, owner: Value, index: Value, value: Value) -> None:
        if isinstance(owner, Var) and owner.type != TREE:
            self.store(owner, index, value)
        elif is_mapping(owner):
            self.set_field(owner, self.constant(index), value)
        elif isinstance(owner, Record) and owner.cls is list:
            if isinstance(index, Var) and owner.site and is_number(value):
                self.list_changes_length(owner.site)
            positions, key = list(self.contents(owner)), self.constant(index)
            if type(key) is not int or not -len(positions) <= key < len(positions):
                raise NotStatic("a list is assigned to by a slice or out of range")
            self.set_field(owner, positions[key], value)
        else:
            raise NotStatic("static code cannot assign to an item of this kind of value")

    def extend(self, owner: Value, source: Value, node: Node) -> None:
        self.for_each(source, lambda item: self.add_to_list(owner, item), node)

    def add_to_list(self, owner: Value, item: Value) -> None:
        if is_list(owner):
            self.append(owner, item)
            self.grown[owner] = next(clock)
        else:
            contents = self.contents(owner)
            self.replace_contents(owner, {**contents, len(contents): item})

    # Iteration

    def consumed(self, value: Value) -> Value:
        """An iterator gives its items once, so it must be used where it was made."""
        value = self.present(value)
        if isinstance(value, Stream):
            if value.used or value.born < self.layer_born:
                raise NotStatic("an iterator is used more than once")
            if any(self.grown.get(read, -1) > value.born for read in getattr(value.source, "reads", ())):
                raise NotStatic("a list grows while an iterator over it is waiting")
            value.used = True
            return value if value.source is None else value.source
        return value

    def fixed_items(self, value: Value) -> list[Value] | None:
        """The items of a value whose length is known now, or can be fixed by the guard."""
        if is_sequence(value):
            return list(self.contents(value).values())
        if is_mapping(value):
            return [wrapped(key) for key in self.contents(value)]
        if isinstance(value, Const) and isinstance(value.value, str | tuple):
            return list(map(wrapped, value.value))
        if is_list(value) and value in self.inputs.sources:
            return [self.load(value, Const(at), safe=True) for at in self.inputs.keys(self.inputs.sources[value])]
        if isinstance(value, Counted):
            bounds = [self.literal(bound) for bound in value.bounds]
            if all(isinstance(bound, Const) for bound in bounds):
                steps = range(*(bound.value for bound in bounds))  # type: ignore[union-attr]
                self._end(value, None)
                return [value.item(Const(at)) for at in steps] if len(steps) <= MOST_UNROLLED else None
        return None

    def all_items(self, value: Value) -> list[Value]:
        value = self.consumed(value)
        items = self.fixed_items(value)
        if items is None and isinstance(value, Stream):
            collected = self.record(list, {})
            value.feed(lambda item: self.add_to_list(collected, item), None)  # type: ignore[misc]
            return list(self.contents(collected).values())
        if items is None:
            raise NotStatic("the length of a sequence is known only at run time")
        return items

    def counted(self, value: Value) -> Counted | None:
        if isinstance(value, Counted):
            return value
        if isinstance(value, Const) and isinstance(value.value, range):
            return Counted(tuple(map(Const, (value.value.start, value.value.stop, value.value.step))), lambda at: at)
        if isinstance(value, Var) and (is_list(value) or number_of(value).is_array):
            return Counted((self.length(value),), lambda at: self.load(value, at, safe=True), (value,))
        return None

    def from_zero(self, source: Counted) -> Counted:
        """The same items, counted from zero in steps of one."""
        if len(source.bounds) == 1:
            return source
        start, step = source.bounds[0], source.bounds[2] if len(source.bounds) > 2 else Const(1)
        length: Atom
        if all(isinstance(bound, Const) for bound in source.bounds):
            length = Const(len(range(*(bound.value for bound in source.bounds))))  # type: ignore[union-attr]
        else:
            length = self.simple(len, INT, ir.Range(source.bounds), safe=False)

        def item(at: Atom) -> Value:
            return source.item(self.apply(operator.add, [start, self.apply(operator.mul, [at, step], {})], {}))

        return Counted((length,), item, source.reads)

    def for_each(self, source: Value, body: Body, node: Node, stop: Key | None = None) -> None:
        """Run `body` on each item, until the variable `stop` is true."""
        source = self.consumed(source)
        if isinstance(source, Stream):
            source.feed(body, stop)  # type: ignore[misc]
            return
        site, counted = (node, self.call_path), self.counted(source)
        if counted is not None and site not in self.facts.unrolled:
            self._count(counted, body, site, stop)
            return
        items = self.fixed_items(counted or source)
        if items is None:
            raise NotStatic("static code cannot loop over this kind of value")
        before = self.get((source, CONTENTS)) if isinstance(source, Record) else None
        for item in items:
            self.choose(FALSE if stop is None else self.get(stop), lambda: None, functools.partial(body, item))
        if before is not None and self.get((source, CONTENTS)) is not before and source.cls is list:
            raise NotStatic("a list is changed while it is iterated over")
        if is_mapping(source) and list(self.contents(source)) != list(map(self.constant, items)):
            raise NotStatic("a dict gains or loses entries while it is iterated over")

    def _count(self, source: Counted, body: Body, site: Any, stop: Key | None) -> None:
        if CHECKPOINTED in source.reads:
            self._count_in_segments(self.from_zero(source), body, site[0], stop)
            return
        may_unroll = all(isinstance(bound, Const) or bound in self.inputs.sources for bound in source.bounds)
        self.counters.extend([site] if may_unroll else [])
        try:
            self.loop(site[0], source.bounds, lambda index: body(source.item(index)), stop)
        finally:
            self.counters = [each for each in self.counters if each != site]
        self.require_fixed_lengths(source.reads)
        self._end(source, stop)

    def _count_in_segments(self, source: Counted, body: Body, node: Node, stop: Key | None) -> None:
        steps = self.simple(len, INT, ir.Range(source.bounds), safe=False)
        length = self.simple(segment_length, INT, steps)
        steps.hint, length.hint = "count", "length"

        def segment(start: Var) -> None:
            start.hint, end = "start", self.simple(min, INT, self.apply(operator.add, [start, length], {}), steps)
            self.loop(node, (start, end), lambda index: body(source.item(index)), stop)
            inner = self.block[-1]
            assert isinstance(inner, ir.Loop)
            inner.is_segment = True

        self.loop(node, (Const(0), steps, length), segment, stop)
        self.require_fixed_lengths(source.reads)
        self._end(source, stop)

    def _end(self, source: Counted, stop: Key | None) -> None:
        for read in source.reads:
            if isinstance(read, AtEnd):
                self.choose(FALSE if stop is None else self.get(stop), lambda: None, read.check)

    def require_fixed_lengths(self, lists: tuple[Value, ...]) -> None:
        if any(isinstance(op, Append) and op.base in lists for op in walk(self.block[-1:])):
            raise NotStatic("a list grows while it is iterated over")

    def unpacked(self, value: Value, count: int) -> list[Value]:
        """The items of a value that is assigned to `count` targets."""
        value = self.consumed(value)
        if isinstance(value, Stream):
            value.used, collected = False, self.new_list([], self.here("unpacked"))
            self.extend(collected, value, self.here("unpacked"))
            value = collected
        if isinstance(value, Var) and (value.type == TREE or self.counted(value)):
            fits = self.apply(operator.eq, [self.simple(len, INT, value, safe=False), Const(count)], {})
            self.require(fits, ValueError, f"wrong number of values to unpack (expected {count})")
            return [
                self.getitem(value, Const(at)) if value.type == TREE else self.load(value, Const(at), safe=True)
                for at in range(count)
            ]
        return self.all_items(value)

    def as_tree(self, value: Value, hint: str) -> Atom:
        if isinstance(value, External):
            return self.inputs.as_tree(value.source, hint)
        if isinstance(value, Const) and is_integer_tree(value.value):
            return value
        if isinstance(value, Var) and value.type in (TREE, INT):
            return value
        raise NotStatic("a recursive function takes a structure that changes from call to call")

    def local_frame(self, names: set[str]) -> Frame:
        return Frame(names, self.frame.file, self.frame)
