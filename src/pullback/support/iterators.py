"""The iterators that Python has in C, as generators that static code inlines."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

from pullback.support.sequences import require_ordered

Test = Callable[[Any], Any]


def first(iterator: Any, /, *default: Any) -> Any:
    for item in iterator:
        return item
    if not default:
        raise StopIteration
    return default[0]


def kept(test: Test | None, iterable: Any, /) -> Iterator[Any]:
    return (item for item in iterable if (item if test is None else test(item)))


def filterfalse(test: Test | None, iterable: Any, /) -> Iterator[Any]:
    return (item for item in iterable if not (item if test is None else test(item)))


def compress(data: Any, selectors: Any) -> Iterator[Any]:
    return (item for item, is_kept in zip(data, selectors, strict=False) if is_kept)


def chain(*iterables: Any) -> Iterator[Any]:
    return (item for iterable in iterables for item in iterable)


def repeat(object: Any, times: int | None = None) -> Iterator[Any]:
    count = 0
    while times is None or count < times:
        count += 1
        yield object


def takewhile(test: Test, iterable: Any, /) -> Iterator[Any]:
    for item in iterable:
        if not test(item):
            return
        yield item


def dropwhile(test: Test, iterable: Any, /) -> Iterator[Any]:
    is_dropping = True
    for item in iterable:
        is_dropping = is_dropping and bool(test(item))
        if not is_dropping:
            yield item


def cycle(iterable: Any, /) -> Iterator[Any]:
    seen = []
    for item in iterable:
        seen.append(item)
        yield item
    while seen:
        yield from seen


def islice(iterable: Any, /, *bounds: Any) -> Iterator[Any]:
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    start, step = 0 if start is None else start, 1 if step is None else step
    if start < 0 or step < 1 or (stop is not None and stop < 0) or len(bounds) > 3:
        raise ValueError("the bounds of islice() must not be negative")
    return _sliced(
        iterable, operator.index(start), None if stop is None else operator.index(stop), operator.index(step)
    )


def _sliced(iterable: Any, start: int, stop: int | None, step: int) -> Iterator[Any]:
    if stop is not None and start + stop == 0:
        return
    for at, item in enumerate(iterable):
        if at >= start and (at - start) % step == 0 and (stop is None or at < stop):
            yield item
        if stop is not None and at + 1 >= start and at + 1 >= stop:
            return


def as_sequence(value: Any) -> Any:
    """Lowering has its own form of this, which refuses whatever is not iterated over by position."""
    return value


def groupby(iterable: Any, key: Test | None = None) -> Iterator[Any]:
    """As in C, one item is read ahead, and its key is computed once."""
    items, at = as_sequence(iterable), 0
    if len(items) == 0:
        return
    item, is_ahead = items[0], True
    rank = item if key is None else key(item)

    def is_in(group: Any) -> Any:
        nonlocal item, rank, is_ahead
        if not is_ahead and at < len(items):
            item, is_ahead = items[at], True
            rank = item if key is None else key(item)
        return is_ahead and rank in (group,)

    def members(group: Any) -> Iterator[Any]:
        nonlocal at, is_ahead
        while is_in(group):
            at, is_ahead = at + 1, False
            yield item

    while is_ahead:
        group = rank
        require_ordered(group)
        yield group, members(group)
        while is_in(group):
            at, is_ahead = at + 1, False


def zip_longest(first: Any, second: Any, /, *, fillvalue: Any = None) -> Iterator[Any]:
    at, has_first, has_second = 0, True, True
    while True:
        has_first, has_second = has_first and at < len(as_sequence(first)), has_second and at < len(as_sequence(second))
        if not (has_first or has_second):
            return
        yield first[at] if has_first else fillvalue, second[at] if has_second else fillvalue
        at += 1


def transposed(rows: Any) -> Iterator[Any]:
    """`zip(*rows)`, of at least one row."""
    return _columns([as_sequence(row) for row in rows])


def _columns(rows: Any) -> Iterator[Any]:
    at = 0
    while all(at < len(row) for row in rows):
        yield tuple(row[at] for row in rows)
        at += 1
