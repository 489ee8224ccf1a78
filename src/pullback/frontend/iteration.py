"""Lowers loops over ranges, arrays, containers and iterators."""

from __future__ import annotations

import contextlib
import enum
import functools
import operator
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.arrays import append, load
from pullback.frontend.builder import Builder
from pullback.frontend.classes import class_member, is_inherited, require_inherited
from pullback.frontend.facts import Restart
from pullback.frontend.labelled import table_items
from pullback.frontend.merging import Key
from pullback.frontend.numerics import as_literal, key_of, length_of, negated
from pullback.frontend.peeling import first_step, later_steps
from pullback.frontend.pools import dispatch, unite_alike
from pullback.frontend.references import VIEWS, heap_view
from pullback.frontend.text import characters_of, is_open_text
from pullback.frontend.values import (
    CONTENTS,
    FALSE,
    TRUE,
    UNDEFINED,
    AtEnd,
    Counted,
    Marker,
    NeedsHeap,
    Record,
    Ref,
    Row,
    Stream,
    Table,
    Value,
    atom,
    clock,
    has_class,
    is_list,
    is_mapping,
    is_number,
    is_on_heap,
    is_sequence,
    is_undecided,
    number_of,
    wrapped,
)
from pullback.ir import Append, Atom, Const, Var
from pullback.ir.types import INT
from pullback.primitives.effects import Effect
from pullback.support.checkpoints import segment_length
from pullback.support.packing import FEW, Form
from pullback.support.sequences import steps_between

MOST_UNROLLED = 64
# Among what a `Counted` reads, so that `enumerate` and `zip` hand it on.
CHECKPOINTED = Marker("checkpointed")
Body = Callable[[Value], None]


def extend(code: Builder, owner: Value, source: Value, node: Hashable) -> None:
    for_each(code, source, lambda item: add_to_list(code, owner, item), node)


def add_to_list(code: Builder, owner: Value, item: Value) -> None:
    if isinstance(owner, Ref):
        dispatch(code, owner, lambda each: each.pool.append(code, each.index, item))
    elif is_list(owner):
        require_number(owner, item)
        append(code, owner, item)
        code.grown[owner] = next(clock)
    else:
        contents = code.env.contents(owner)
        code.env.replace_contents(owner, {**contents, len(contents): item})


def require_number(owner: Var, item: Value) -> None:
    if not is_number(item):
        raise NeedsHeap("a list of varying length holds more than numbers", owner)


def consumed(code: Builder, value: Value) -> Value:
    """An iterator gives its items once, so it must be used where it was made."""
    value = code.present(value)
    if is_open_text(value):
        return characters_of(code, value)
    if isinstance(value, Table):
        return table_items(code, value)
    if is_undecided(value):
        unite_alike(code, value)
        cases, node = value, code.here("cases")
        return Stream(feed=lambda body, stop: dispatch(code, cases, lambda x: for_each(code, x, body, node, stop)))
    if is_on_heap(value, Form.MAPPING):
        value = heap_view(code, value, VIEWS["keys"])
    elif has_class(value) and _has_own_iterator(code, value.cls):
        value = code.call(Const(getattr), [value, Const("__iter__")], {})
        return consumed(code, code.call(value, [], {}))
    if isinstance(value, Stream) and value.pull is None:
        if value.used or value.born < code.repeating_since:
            require_pull(code, value, "an iterator is used more than once")
        if any(code.grown.get(read, -1) > value.born for read in getattr(value.source, "reads", ())):
            raise NotStatic("a list grows while an iterator over it is waiting")
        value.used = True
        value = value if value.source is None else value.source
    if has_class(value):
        require_inherited(code, value.cls, "__iter__")
    return value


def require_pull(code: Builder, stream: Stream, reason: str) -> None:
    if stream.pull is None:
        if stream.site is None or stream.site in code.facts.pulled:
            raise NotStatic(reason)
        code.facts.pulled.add(stream.site)
        raise Restart


def pulled_stream(code: Builder, pull: Callable[[], tuple[Value, Value]], node: Hashable) -> Stream:
    def feed(body: Body, stop: Key | None) -> None:
        running = (code.local_frame(set()), "<running>")

        def goes_on() -> Value:
            return TRUE if stop is None else negated(code, atom(code.env.get(stop)))

        def step(_: Var) -> None:
            def take() -> Value:
                body(item)
                return goes_on()

            has_item, item = pull()
            code.env.put(running, code.choose(has_item, take, lambda: FALSE))

        code.env.put(running, goes_on())
        code.loop((node, code.line), None, step, running)

    made = Stream(feed=feed)
    made.pull = pull
    return made


def counted_stream(code: Builder, source: Value) -> Stream:
    """An iterator over a `Counted`, or over fixed items."""
    site = (code.here("iterator"), code.call_path)
    if site not in code.facts.pulled:
        return Stream(source, site=site)
    steps = source if isinstance(source, Counted) else indexed(code, source)
    steps, position = from_zero(code, steps), (code.local_frame(set()), "<position>")
    code.env.put(position, Const(0))

    def pull() -> tuple[Value, Value]:
        def take() -> Value:
            code.env.put(position, code.compute(operator.add, at, Const(1)))
            return steps.item(at)

        def end() -> Value:
            end_count(code, steps, None)
            return UNDEFINED

        code.waiting.extend((read, position[0].born) for read in steps.reads if is_list(read))
        has_item = code.compute(operator.lt, at := atom(code.env.get(position)), steps.bounds[0])
        return has_item, code.choose(has_item, take, end)

    return pulled_stream(code, pull, site)


def indexed(code: Builder, items: Value) -> Counted:
    def item(at: Atom) -> Value:
        return code.call(Const(operator.getitem), [items, at], {})

    return Counted((Const(len(code.env.contents(items))),), item)


def _has_own_iterator(code: Builder, cls: type) -> bool:
    member = class_member(code, cls, "__iter__")
    return member is not None and type(member.value) is FunctionType and not class_member(code, cls, "__next__")


def fixed_items(code: Builder, value: Value) -> list[Value] | None:
    """The items of a value whose length is known now, or can be fixed by the guard."""
    if is_sequence(value):
        return list(code.env.contents(value).values())
    if is_mapping(value):
        return list(map(wrapped, value.pool.names if isinstance(value, Ref) else code.env.contents(value)))
    if isinstance(value, Const) and isinstance(cls := value.value, enum.EnumType):
        return list(map(Const, cls)) if is_inherited(code, type(cls), "__iter__", enum.EnumType) else None
    if isinstance(value, Const) and isinstance(value.value, str | tuple):
        return list(map(wrapped, value.value))
    if is_on_heap(value, Form.SEQUENCE):
        value = value.pool.counted(code, value.index) or value
    if is_list(value) and value in code.guards.sources:
        return [load(code, value, Const(at), safe=True) for at in code.guards.keys(code.guards.sources[value])]
    if isinstance(value, Counted):
        bounds = [as_literal(code, bound) for bound in value.bounds]
        if all(isinstance(bound, Const) for bound in bounds):
            steps = range(*(bound.value for bound in bounds))  # type: ignore[union-attr]
            end_count(code, value, None)
            return [value.item(Const(at)) for at in steps] if len(steps) <= MOST_UNROLLED else None
    return None


def all_items(code: Builder, value: Value) -> list[Value]:
    value = consumed(code, value)
    items = fixed_items(code, value)
    if items is None and isinstance(value, Stream):
        collected = code.env.record(list, {})
        value.feed(lambda item: add_to_list(code, collected, item), None)  # type: ignore[misc]
        return list(code.env.contents(collected).values())
    if items is None:
        raise NotStatic("the length of a sequence is known only at run time")
    return items


def as_counted(code: Builder, value: Value) -> Counted | None:
    if isinstance(value, Counted):
        return value
    if is_on_heap(value, Form.SEQUENCE) and not is_undecided(value):
        return value.pool.counted(code, value.index)
    if isinstance(value, Const) and isinstance(value.value, range):
        return Counted(
            tuple(map(Const, (value.value.start, value.value.stop, value.value.step))), lambda at: at, is_range=True
        )
    if isinstance(value, Var) and (is_list(value) or number_of(value).is_array):
        return Counted((length_of(code, value),), lambda at: load(code, value, at, safe=True), (value,))
    return None


def from_zero(code: Builder, source: Counted) -> Counted:
    """The same items, counted from zero in steps of one."""
    if len(source.bounds) == 1:
        return source
    start, step = source.bounds[0], source.bounds[2] if len(source.bounds) > 2 else Const(1)
    length = atom(code.call(Const(steps_between), [start, source.bounds[1], step], {}))

    def item(at: Atom) -> Value:
        return source.item(code.compute(operator.add, start, code.compute(operator.mul, at, step)))

    return Counted((length,), item, source.reads)


def for_each(code: Builder, source: Value, body: Body, node: Hashable, stop: Key | None = None) -> None:
    """Run `body` on each item, until the variable `stop` is true."""
    source = consumed(code, source)
    if isinstance(source, Stream):
        source.feed(body, stop)  # type: ignore[misc]
        return
    site, counted = (node, code.call_path), as_counted(code, source)
    if counted is not None and site not in code.facts.unrolled:
        _run_counted(code, counted, body, site, stop)
        return
    items = fixed_items(code, counted or source)
    if items is None:
        raise NotStatic("static code cannot loop over this kind of value")
    prefer_loop(code, source, len(items))
    before = code.env.get((source, CONTENTS)) if isinstance(source, Record) else None
    for item in items:
        code.choose(FALSE if stop is None else code.env.get(stop), lambda: None, functools.partial(body, item))
    if isinstance(source, Record) and source.cls is list and code.env.get((source, CONTENTS)) is not before:
        raise NeedsHeap("a list is changed while it is iterated over", source)
    if (
        is_mapping(source)
        and not isinstance(source, Ref)
        and list(code.env.contents(source)) != list(map(functools.partial(key_of, code), items))
    ):
        raise NotStatic("a dict gains or loses entries while it is iterated over")


def _run_counted(code: Builder, source: Counted, body: Body, site: Any, stop: Key | None) -> None:
    if CHECKPOINTED in source.reads:
        _count_in_segments(code, from_zero(code, source), body, site[0], stop)
        return
    if len(source.bounds) == 1 and ir.is_literal(source.bounds[0], 0):
        end_count(code, source, stop)
        return
    if site in code.facts.peeled:
        source, start = from_zero(code, source), len(code.block)
        with first_step(code, site, code.compute(operator.gt, source.bounds[0], Const(0))):
            body(source.item(Const(0)))
        require_fixed_lengths(code.block[start:], source.reads)
        source = Counted((Const(1), source.bounds[0]), source.item, source.reads)
    may_unroll = _may_unroll(code, source.bounds)

    def step(index: Var) -> None:
        code.from_data.update([] if may_unroll else [index])
        body(source.item(index))

    code.counters.extend([site] if may_unroll else [])
    try:
        with later_steps(code, site):
            code.loop(site[0], source.bounds, step, stop)
    finally:
        code.counters = [each for each in code.counters if each != site]
    require_fixed_lengths(code.block[-1:], source.reads)
    end_count(code, source, stop)


def prefer_loop(code: Builder, container: Value, count: int) -> None:
    """Over a long container that the code has made, in place of writing out each step."""
    is_made = (isinstance(container, Record) and container.site) or (
        isinstance(container, Row) and not container.pool.is_packed
    )
    if is_made and count > 2 * FEW and code.facts.heap.is_many(count, count):
        raise NeedsHeap("a long container cannot be kept in lists", container)


def _may_unroll(code: Builder, bounds: tuple[Atom, ...]) -> bool:
    known = [each if isinstance(each, Const) else code.guards.sources.get(each) for each in bounds]
    if None in known:
        return False
    with contextlib.suppress(ValueError, OverflowError):
        return not code.facts.heap.is_many(len(range(*(each.value for each in known if each))), MOST_UNROLLED)
    return False


def _count_in_segments(code: Builder, source: Counted, body: Body, node: Hashable, stop: Key | None) -> None:
    steps = code.simple(len, INT, ir.Range(source.bounds), safe=False)
    length = code.simple(segment_length, INT, steps)
    steps.hint, length.hint = "count", "length"

    def segment(start: Var) -> None:
        start.hint, end = "start", code.simple(min, INT, code.compute(operator.add, start, length), steps)
        code.loop(node, (start, end), lambda index: body(source.item(index)), stop)
        inner = code.block[-1]
        assert isinstance(inner, ir.Loop)
        inner.is_segment = True

    code.loop(node, (Const(0), steps, length), segment, stop)
    if any(isinstance(op, ir.Apply) and Effect.CLOCK in op.effect for op in ir.walk_with_callees(code.block[-1:])):
        raise NotStatic("a checkpointed loop reads a clock, which would differ when it runs again")
    require_fixed_lengths(code.block[-1:], source.reads)
    end_count(code, source, stop)


def end_count(code: Builder, source: Counted, stop: Key | None) -> None:
    for read in source.reads:
        if isinstance(read, AtEnd):
            code.choose(FALSE if stop is None else code.env.get(stop), lambda: None, read.check)


def require_fixed_lengths(block: ir.Block, lists: tuple[Value, ...]) -> None:
    if any(isinstance(op, Append) and op.base in lists for op in ir.walk_with_callees(block)):
        raise NotStatic("a list grows while it is iterated over")
