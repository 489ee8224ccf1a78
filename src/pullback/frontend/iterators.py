"""Lowers `range`, `zip`, `itertools` and the other functions that make or search iterators."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.containers import as_runtime_list, count_of, get_item, new_list
from pullback.frontend.handlers import Handler, call_site, handles, inlining
from pullback.frontend.hopes import hope, may_hope
from pullback.frontend.iteration import (
    all_items,
    as_counted,
    consumed,
    counted_stream,
    end_count,
    extend,
    fixed_items,
    for_each,
    from_zero,
    pulled_stream,
    require_fixed_lengths,
    require_pull,
)
from pullback.frontend.numerics import as_atom, constant_of, negated
from pullback.frontend.objects import special_method
from pullback.frontend.operators import contains, operate, size_of, truth_of
from pullback.frontend.pools import give_up
from pullback.frontend.text import characters_of, is_open_text
from pullback.frontend.values import (
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    UNDEFINED,
    AtEnd,
    Counted,
    Items,
    Maybe,
    Record,
    Stream,
    Value,
    atom,
    is_list,
    is_mapping,
    is_on_heap,
    is_sequence,
    number_of,
    same,
    tuple_of,
)
from pullback.ir import Atom, Const
from pullback.support import iterators
from pullback.support.packing import FEW, Form, is_symbol_class

_MOST_LOOPS = 8
_NO_VALUE = "a name is zipped with nothing"


@handles(range)
def _range(code: Builder, *bounds: Value) -> Value:
    atoms = tuple(map(functools.partial(as_atom, code), bounds))
    if not 0 < len(atoms) < 4 or not all(number_of(a).is_scalar and number_of(a).only_dtypes("iu") for a in atoms):
        raise NotStatic("the bounds of a range may not be integers")
    return Counted(atoms, lambda at: at, is_range=True)


@handles(zip)
def _zip(code: Builder, *sources: Value, strict: Value = Const(False)) -> Value:  # noqa: B008
    sources = tuple(map(functools.partial(consumed, code), sources))
    counted = [as_counted(code, source) for source in sources]
    streams = [at for at, source in enumerate(sources) if isinstance(source, Stream)]
    if streams and not constant_of(code, strict):
        is_driven = len(streams) == 1 and (code.here("zip"), code.call_path) not in code.facts.pulled
        return _zip_stream(code, sources, streams[0]) if is_driven else _zip_in_turn(code, sources)
    if not constant_of(code, strict) and (named := _zip_with_names(code, sources, counted)):
        return named
    if any(each and _varies(code, source, each) for source, each in zip(sources, counted, strict=True)):
        counted = [each or _indexable(code, source) for each, source in zip(counted, sources, strict=True)]
    if all(counted) and counted:
        parts = [from_zero(code, each) for each in counted if each]
        length = code.call(Const(min), [tuple_of(*(part.bounds[0] for part in parts))], {})

        def require_equal_lengths() -> None:
            for part in parts:
                fits = operate(code, operator.eq, part.bounds[0], length)
                code.require(fits, ValueError, "zip() arguments differ in length")

        reads = tuple(read for part in parts for read in part.reads)
        reads += (AtEnd(require_equal_lengths),) if constant_of(code, strict) else ()
        rows = Counted((atom(length),), lambda at: tuple_of(*(part.item(at) for part in parts)), reads)
        return counted_stream(code, rows)
    columns = [_listed(code, source) for source in sources]
    if len(set(map(len, columns))) > 1 and constant_of(code, strict):
        raise NotStatic("sequences of different lengths are zipped")
    return counted_stream(code, tuple_of(*(tuple_of(*row) for row in zip(*columns, strict=False))))


def _zip_with_names(code: Builder, sources: tuple[Value, ...], counted: list[Counted | None]) -> Stream | None:
    """A few names stay constants beside a sequence of any length, which is taken to have an item for each."""
    site, fixed = (code.here("zip"), code.call_path), [x for x, each in zip(sources, counted, strict=True) if not each]
    if len(fixed) != 1 or len(sources) == 1 or site in code.facts.pulled or not (place := may_hope(code, _NO_VALUE)):
        return None
    names = fixed_items(code, fixed[0])
    if not names or len(names) > FEW or not all(isinstance(x, Const) and is_symbol_class(type(x.value)) for x in names):
        return None
    parts = [each and from_zero(code, each) for each in counted]
    names = _listed(code, fixed[0])

    def feed(body: Callable[[Value], None], stop: Any) -> None:
        def step(at: Value) -> None:
            body(tuple_of(*(part.item(atom(at)) if part else names[constant_of(code, at)] for part in parts)))

        start = len(code.block)
        for part in filter(None, parts):
            hope(code, operate(code, operator.ge, part.bounds[0], Const(len(names))), place)
        for_each(code, tuple_of(*map(Const, range(len(names)))), step, site[0], stop)
        for part in filter(None, parts):
            require_fixed_lengths(code.block[start:], part.reads)
            end_count(code, part, stop)

    return Stream(feed=feed, site=site)


def _zip_in_turn(code: Builder, sources: tuple[Value, ...]) -> Stream:
    """Each is advanced only if those before it have an item."""
    streams = []
    for at, source in enumerate(sources):
        with code.calling(at):
            streams.append(stream := source if isinstance(source, Stream) else _iter(code, source))
        require_pull(code, stream, "an iterator that cannot pause is zipped with another")

    def row(found: list[Value]) -> Value:
        if len(found) == len(streams):
            return tuple_of(TRUE, tuple_of(*found))
        has_item, item = streams[len(found)].pull()  # type: ignore[misc]
        return code.choose(has_item, lambda: row([*found, item]), lambda: tuple_of(FALSE, UNDEFINED))

    def pull() -> tuple[Value, Value]:
        has_item, item = code.env.contents(row([])).values()
        return has_item, item

    return pulled_stream(code, pull, code.here("zip"))


def _zip_stream(code: Builder, sources: tuple[Value, ...], place: int) -> Stream:
    """The one iterator among them drives the loop. It is not advanced once a sequence before it has run out."""
    found = {at: as_counted(code, x) or _indexable(code, x) for at, x in enumerate(sources) if at != place}
    parts, driver = {at: from_zero(code, each) for at, each in found.items() if each}, sources[place]
    if len(parts) < len(found) or not isinstance(driver, Stream):
        raise NotStatic("an iterator is zipped with something that cannot be indexed")

    def is_past(count: Value, places: Iterable[int]) -> Value:
        lengths = [parts[at].bounds[0] for at in places]
        return operate(code, operator.ge, count, code.call(Const(min), [tuple_of(*lengths)], {})) if lengths else FALSE

    def feed(body: Callable[[Value], None], stop: Any) -> None:
        frame, start = code.local_frame(set()), len(code.block)
        count, done = (frame, "<count>"), (frame, "<done>")

        def deliver(item: Value) -> None:
            at = atom(code.env.get(count))
            body(tuple_of(*(item if each == place else parts[each].item(at) for each in range(len(sources)))))
            code.env.put(count, after := operate(code, operator.add, at, Const(1)))
            is_stopped = FALSE if stop is None else code.env.get(stop)
            code.env.put(done, code.choose(is_stopped, lambda: TRUE, lambda: is_past(after, range(place))))

        def step(item: Value) -> None:
            is_over = is_past(code.env.get(count), range(place + 1, len(sources)))
            code.choose(is_over, lambda: code.env.put(done, TRUE), lambda: deliver(item))

        def run() -> None:
            driver.feed(step, done)  # type: ignore[misc]

        code.env.put(count, Const(0))
        code.env.put(done, FALSE)
        code.choose(is_past(Const(0), range(place)), lambda: NONE, run)
        for part in parts.values():
            require_fixed_lengths(code.block[start:], part.reads)
            end_count(code, part, None)

    return Stream(feed=feed, site=(code.here("zip"), code.call_path))


def _varies(code: Builder, source: Value, steps: Counted) -> bool:
    """Whether the guard cannot fix the length."""
    if is_list(source):
        return source not in code.guards.sources or code.guards.is_long(code.guards.sources[source])
    return not all(isinstance(bound, Const) or bound in code.guards.sources for bound in steps.bounds)


def _indexable(code: Builder, source: Value) -> Counted | None:
    """A fixed sequence, to be read beside one of varying length."""
    if isinstance(source, Const) or is_mapping(source):
        source = tuple_of(*_listed(code, source))
    if not is_sequence(source):
        return None
    if isinstance(source, Record):
        source.may_alias = True
    if (table := as_runtime_list(code, source, "zipped")) is not None:
        return as_counted(code, table)
    return Counted((Const(count_of(code, source)),), lambda at: get_item(code, source, at))


@handles(enumerate)
def _enumerate(code: Builder, iterable: Value, start: Value | None = None) -> Value:
    def numbered(at: Atom, item: Value) -> Value:
        return tuple_of(at if start is None else operate(code, operator.add, at, start), item)

    source = consumed(code, iterable)
    if isinstance(source, Stream):
        return _numbered_stream(code, source, numbered)
    if counted := as_counted(code, source):
        steps = from_zero(code, counted)
        return counted_stream(code, Counted(steps.bounds, lambda at: numbered(at, steps.item(at)), steps.reads))
    return Stream(tuple_of(*(numbered(Const(at), item) for at, item in enumerate(_listed(code, source)))))


def _numbered_stream(code: Builder, source: Stream, numbered: Callable[[Atom, Value], Value]) -> Stream:
    def feed(body: Callable[[Value], None], stop: Any) -> None:
        count = (code.local_frame(set()), "<count>")
        code.env.put(count, Const(0))

        def step(item: Value) -> None:
            at = code.env.get(count)
            code.env.put(count, operate(code, operator.add, at, Const(1)))
            body(numbered(atom(at), item))

        source.feed(step, stop)  # type: ignore[misc]

    return Stream(feed=feed)


def _listed(code: Builder, source: Value) -> list[Value]:
    """The items now, for an iterator that would read them later: so the source must not change from here on."""
    is_lazy = isinstance(source, Counted) and not all(isinstance(read, AtEnd) for read in source.reads)
    items = None if is_lazy else fixed_items(code, source)
    if items is None:
        raise NotStatic("sequences of fixed and of varying length are combined")
    if isinstance(source, Record):
        source.may_alias = True
    return items


@handles(reversed)
def _reversed(code: Builder, sequence: Value) -> Value:
    counted = characters_of(code, sequence) if is_open_text(sequence) else as_counted(code, sequence)
    if counted is None:
        if any(special_method(code, sequence, name) for name in ("__reversed__", "__len__", "__getitem__")):
            raise NotStatic("an object defines its own reversal")
        return Stream(tuple_of(*reversed(_listed(code, sequence))))
    steps = from_zero(code, counted)
    last = operate(code, operator.sub, steps.bounds[0], Const(1))
    return Stream(Counted((atom(last), Const(-1), Const(-1)), steps.item, steps.reads))


@handles(map)
def _map(code: Builder, function: Value, *sources: Value) -> Value:
    node, rows = call_site(code), sources[0] if len(sources) == 1 else _zip(code, *sources)

    def feed(body: Callable[[Value], None], stop: Any) -> None:
        def step(row: Value) -> None:
            body(code.call(function, [row] if len(sources) == 1 else all_items(code, row), {}))

        for_each(code, rows, step, node, stop)

    return Stream(feed=feed)


def _copied(code: Builder, source: Value, purpose: Any) -> Value:
    """The items of an iterable as they are now, in a form that can be looped over many times."""
    source = consumed(code, source)
    if isinstance(source, Counted) and not source.reads:
        return source
    made = new_list(code, [], (call_site(code), purpose))
    extend(code, made, source, (call_site(code), purpose))
    return made


def _nested(
    code: Builder, depth: int, level: Callable[[tuple[Value, ...]], Value], row: Callable[..., Value]
) -> Stream:
    """Nested loops. `level` gives what the next loop runs over, from the items of those around it."""
    node = call_site(code)

    def feed(body: Callable[[Value], None], stop: Any, chosen: tuple[Value, ...] = ()) -> None:
        if len(chosen) == depth:
            body(row(*chosen))
        else:
            for_each(code, level(chosen), lambda item: feed(body, stop, (*chosen, item)), (node, len(chosen)), stop)

    return Stream(feed=feed)


@handles(itertools.product)
def _product(code: Builder, *sources: Value, repeat: Value = Const(1)) -> Value:  # noqa: B008
    pools = [_copied(code, source, at) for at, source in enumerate(sources)] * _count(code, repeat)
    return _nested(code, len(pools), lambda chosen: pools[len(chosen)], tuple_of)


def _count(code: Builder, value: Value) -> int:
    count = constant_of(code, value)
    if type(count) is not int or count < 0:
        raise NotStatic("a count is not a natural number")
    return count


@handles(np.ndindex)
def _ndindex(code: Builder, *shape: Value) -> Value:
    lengths = all_items(code, shape[0]) if len(shape) == 1 and isinstance(shape[0], Items) else shape
    ranges = [_range(code, length) for length in lengths]
    for length in lengths:
        code.require(operate(code, operator.ge, length, Const(0)), ValueError, "negative dimensions are not allowed")
    return _product(code, *ranges)


@handles(itertools.permutations)
def _permutations(code: Builder, iterable: Value, r: Value = NONE) -> Value:
    pool, node = _copied(code, iterable, "pool"), call_site(code)
    length = size_of(code, pool)
    size = _count(code, length if same(r, NONE) else r)
    if size > _MOST_LOOPS:
        raise NotStatic("too many items are permuted")
    steps = from_zero(code, as_counted(code, pool) or Counted((atom(length),), lambda at: get_item(code, pool, at)))

    def feed(body: Callable[[Value], None], stop: Any, chosen: tuple[Atom, ...] = ()) -> None:
        def step(at: Value) -> None:
            is_taken = contains(code, tuple_of(*chosen), at)
            code.choose(is_taken, lambda: NONE, lambda: feed(body, stop, (*chosen, atom(at))))

        if len(chosen) == size:
            body(tuple_of(*map(steps.item, chosen)))
        else:
            for_each(code, _range(code, length), step, (node, len(chosen)), stop)

    return Stream(feed=feed)


def _combinations(gap: int, code: Builder, iterable: Value, r: Value) -> Value:
    """With replacement, there is no gap between one position and the next."""
    pool, size = _copied(code, iterable, "pool"), _count(code, r)
    counted = as_counted(code, pool)
    if counted is None:
        choose = itertools.combinations if gap else itertools.combinations_with_replacement
        return Stream(tuple_of(*(tuple_of(*row) for row in choose(all_items(code, pool), size))))
    steps = from_zero(code, counted)

    def later(chosen: tuple[Value, ...]) -> Value:
        return _range(
            code, operate(code, operator.add, chosen[-1], Const(gap)) if chosen else Const(0), steps.bounds[0]
        )

    return _nested(code, size, later, lambda *chosen: tuple_of(*map(steps.item, chosen)))


handles(itertools.combinations)(functools.partial(_combinations, 1))
handles(itertools.combinations_with_replacement)(functools.partial(_combinations, 0))


@handles(itertools.pairwise)
def _pairwise(code: Builder, iterable: Value) -> Value:
    node = call_site(code)

    def feed(body: Callable[[Value], None], stop: Any) -> None:
        frame = code.local_frame(set())
        code.env.put((frame, "<previous>"), UNBOUND)

        def step(item: Value) -> None:
            previous = code.env.get((frame, "<previous>"))
            code.env.put((frame, "<previous>"), item)
            known = previous.value if isinstance(previous, Maybe) and previous.absent is UNBOUND else previous
            code.choose(code.is_bound(previous), lambda: body(tuple_of(known, item)), lambda: NONE)

        for_each(code, iterable, step, node, stop)

    return Stream(feed=feed)


@handles(iter)
def _iter(code: Builder, iterable: Value, /) -> Stream:
    if isinstance(iterable, Stream) and iterable.site:
        return iterable
    source = consumed(code, iterable)
    if isinstance(source, Stream):
        return source if source.pull else Stream(feed=source.feed, site=source.site)
    return counted_stream(code, as_counted(code, source) or tuple_of(*_listed(code, source)))


@handles(next)
def _next(code: Builder, iterator: Value, /, *default: Value) -> Value:
    if not isinstance(iterator, Stream) or len(default) > 1:
        raise NotStatic("`next` is given an iterator that static code has not made")
    if iterator.pull is None:
        return code.call(Const(iterators.first), [iterator, *default], {})
    has_item, item = iterator.pull()
    return code.choose(has_item, lambda: item, lambda: default[0] if default else give_up(code, "an iterator runs out"))


@handles(iterators.as_sequence)
def _as_sequence(code: Builder, value: Value) -> Value:
    is_plain = is_sequence(value) and value.cls in (list, tuple)
    if not (is_plain or is_list(value) or is_on_heap(value, Form.SEQUENCE) or number_of(value).is_array):
        raise NotStatic("static code can zip only lists, tuples and arrays in this way")
    return value


handles(filter)(inlining(iterators.kept))
for _name in (
    "chain",
    "compress",
    "cycle",
    "dropwhile",
    "filterfalse",
    "groupby",
    "islice",
    "repeat",
    "takewhile",
    "zip_longest",
):
    handles(getattr(itertools, _name))(inlining(getattr(iterators, _name)))


def _searching(wanted: bool) -> Handler:
    def search(code: Builder, source: Value) -> Value:
        found = (code.local_frame(set()), "<found>")
        code.env.put(found, Const(False))

        def step(item: Value) -> None:
            test = negated(code, truth_of(code, item))
            code.env.put(found, negated(code, test) if wanted else test)

        for_each(code, source, step, call_site(code), found)
        return code.env.get(found) if wanted else negated(code, atom(code.env.get(found)))

    return search


handles(any)(_searching(True))
handles(all)(_searching(False))
