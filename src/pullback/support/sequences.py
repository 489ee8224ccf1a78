"""What lists, deques, `heapq` and `bisect` do in C, in terms of items, `append` and `pop`. Static code inlines these.

Each makes its comparisons in CPython's order, so that ties fall the same way.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.support.checks import is_fractional

Key = Callable[[Any], Any] | None


def as_number(item: Any) -> Any:
    return np.array(item) if isinstance(item, list | tuple) else item


def unchanged(value: Any) -> Any:
    return value


def numbers(items: Any) -> Any:
    return [as_number(item) for item in items]


def has_fraction(numbers: Any) -> bool:
    return any(is_fractional(number) for number in numbers)


def python_numbers(row: Any) -> Any:
    return [number.item() for number in row]


def hypot(coordinates: Any) -> float:
    length = 0.0
    for coordinate in coordinates:
        length = math.hypot(length, coordinate)
    return length


def equal(a: Any, b: Any) -> bool:
    for item in a:
        require_ordered(item)
    return len(a) == len(b) and all(x in (y,) for x, y in zip(a, b, strict=False))


def steps_between(start: Any, stop: Any, step: Any) -> int:
    """The length of a range."""
    span, stride = operator.index(stop) - operator.index(start), operator.index(step)
    if stride == 0:
        raise ValueError("range() arg 3 must not be zero")
    count = span if stride == 1 else -(-span // stride)
    return count if count > 0 else 0


def in_range(start: int, stop: int, step: int, item: Any) -> bool:
    is_within = start <= item < stop if step > 0 else stop < item <= start
    return is_within and (item - start) % step == 0  # type: ignore[no-any-return]


def slice_bounds(start: Any, stop: Any, step: Any, length: int) -> tuple[int, int, int]:
    """`slice(start, stop, step).indices(length)`."""
    step = 1 if step is None else operator.index(step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)
    first = (low if step > 0 else high) if start is None else _clamped(start, length, low, high)
    return first, (high if step > 0 else low) if stop is None else _clamped(stop, length, low, high), step


def _clamped(bound: Any, length: int, low: int, high: int) -> int:
    at = operator.index(bound)
    return max(at + length, low) if at < 0 else min(at, high)


def assign_slice(items: Any, start: Any, stop: Any, step: Any, iterable: Any) -> None:
    new = list(iterable)
    start, stop, step = slice_bounds(start, stop, step, len(items))
    if step != 1 or stop - start == len(new):
        if len(range(start, stop, step)) != len(new):
            raise ValueError("a sequence is assigned to an extended slice of another size")
        for at, item in enumerate(new):
            items[start + at * step] = item
        return
    rest = items[max(start, stop) :]
    while len(items) > start:
        items.pop()
    items.extend(new)
    items.extend(rest)


def pop_at(items: Any, at: int) -> Any:
    found = items[at]
    for position in range(at % len(items), len(items) - 1):
        items[position] = items[position + 1]
    items.pop()
    return found


def insert(items: Any, at: int, item: Any) -> None:
    place = max(at + len(items), 0) if at < 0 else min(at, len(items))
    items.append(item)
    for position in range(len(items) - 1, place, -1):
        items[position] = items[position - 1]
    items[place] = item


def append_left(items: Any, item: Any) -> None:
    if items.maxlen is not None and len(items) == items.maxlen:
        if not items:
            return
        items.pop()
    insert(items, 0, item)


def reverse(items: Any) -> None:
    for at in range(len(items) // 2):
        items[at], items[-1 - at] = items[-1 - at], items[at]


def clear(items: Any) -> None:
    while items:
        items.pop()


def rotate(items: Any, steps: int = 1) -> None:
    for _ in range(-steps % len(items) if items else 0):
        items.append(items.popleft())


def contains(items: Any, item: Any) -> bool:
    require_ordered(item)
    return any(item in (each,) for each in items)


def count(items: Any, item: Any) -> int:
    require_ordered(item)
    return sum(1 for each in items if item in (each,))


def move_to_end(table: Any, key: Any) -> None:
    table[key] = table.pop(key)


def pop_first(table: Any) -> Any:
    key = next(iter(table))
    return key, table.pop(key)


def count_into(counts: Any, items: Any) -> None:
    for item in items:
        counts[item] += 1


def index(items: Any, item: Any) -> int:
    require_ordered(item)
    for at, each in enumerate(items):
        if item in (each,):
            return at
    raise ValueError("the item is not in the list")


def remove(items: Any, item: Any) -> None:
    pop_at(items, index(items, item))


def sort(items: Any, key: Key = None, reverse: bool = False) -> None:
    ordered = in_order(items, key, reverse)
    for at in range(len(items)):
        items[at] = ordered[at]


def in_order(iterable: Any, key: Key = None, reverse: bool = False) -> Any:
    """A stable merge sort of positions. It agrees with any other, unless a NaN leaves the order undefined."""
    items = list(iterable)
    ranks = [item if key is None else key(item) for item in items]
    size, width, source = len(items), 1, 0
    order = [at % size for at in range(2 * size)]
    while width < size:
        for start in range(0, size, 2 * width):
            middle, end = source + min(start + width, size), source + min(start + 2 * width, size)
            left, right = source + start, middle
            for at in range(start, end - source):
                if left == middle or (right < end and precedes(ranks[order[right]], ranks[order[left]], reverse)):
                    order[size - source + at], right = order[right], right + 1
                else:
                    order[size - source + at], left = order[left], left + 1
        width, source = 2 * width, size - source
    for at in range(source + 1, source + size):
        require_apart(ranks[order[at - 1]], ranks[order[at]], reverse)
    return [items[order[source + at]] for at in range(size)]


def require_apart(a: Any, b: Any, reverse: bool) -> None:
    """Static code gives up at a tie between objects, whose `__lt__` may not be an order."""


def nsmallest(n: int, iterable: Any, key: Key = None) -> Any:
    return in_order(iterable, key)[: max(n, 0)]


def nlargest(n: int, iterable: Any, key: Key = None) -> Any:
    return in_order(iterable, key, True)[: max(n, 0)]


def most_common(counts: Any, n: int | None = None) -> Any:
    return nlargest(len(counts) if n is None else n, counts.items(), lambda pair: pair[1])


def precedes(a: Any, b: Any, reverse: bool) -> Any:
    require_ordered(a)
    require_ordered(b)
    return b < a if reverse else a < b


def require_ordered(rank: Any) -> None:
    """Lowering has its own form of this: that no NaN is in it, whose identity would matter."""


def _rise(heap: Any, top: int, at: int, item: Any) -> None:
    while at > top and item < heap[(at - 1) // 2]:
        heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
    heap[at] = item


def _sink(heap: Any, top: int, item: Any) -> None:
    """The hole at `top` goes all the way down, and the item rises from there."""
    at = top
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[at], at = heap[child], child
    _rise(heap, top, at, item)


def heappush(heap: Any, item: Any) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


def heappop(heap: Any) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heapreplace(heap: Any, item: Any) -> Any:
    least = heap[0]
    _sink(heap, 0, item)
    return least


def heappushpop(heap: Any, item: Any) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top, heap[top])


def _bisect(a: Any, x: Any, lo: int, hi: int | None, key: Key, is_left: bool) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    end = len(a) if hi is None or hi == -1 else hi
    while lo < end:
        middle = (lo + end) // 2
        rank = a[middle] if key is None else key(a[middle])
        if rank < x if is_left else not x < rank:
            lo = middle + 1
        else:
            end = middle
    return lo


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None) -> int:
    return _bisect(a, x, lo, hi, key, True)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None) -> int:
    return _bisect(a, x, lo, hi, key, False)


def insort_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None) -> None:
    a.insert(_bisect(a, x if key is None else key(x), lo, hi, key, True), x)


def insort_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None) -> None:
    a.insert(_bisect(a, x if key is None else key(x), lo, hi, key, False), x)
