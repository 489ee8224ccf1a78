"""The algebra of sets, in terms of `add`, `discard` and `in`. Static code inlines these."""

from __future__ import annotations

from typing import Any


def in_any_order(items: Any) -> Any:
    """For a loop whose outcome does not depend on the order, which static code does not know for a set that it made."""
    return items


def update(items: Any, /, *others: Any) -> None:
    for other in others:
        for item in in_any_order(other):
            items.add(item)


def difference_update(items: Any, /, *others: Any) -> None:
    for other in others:
        # It may be the set that is changed.
        for item in list(in_any_order(other)):
            items.discard(item)


def intersection_update(items: Any, /, *others: Any) -> None:
    for other in others:
        difference_update(items, difference(items, other))


def symmetric_difference_update(items: Any, other: Any, /) -> None:
    given = set(other)
    new = difference(given, items)
    difference_update(items, given)
    update(items, new)


def searchable(other: Any) -> Any:
    return other if isinstance(other, (set, frozenset)) else set(other)


def union(items: Any, /, *others: Any) -> Any:
    made = set(items)
    update(made, *others)
    return made


def intersection(items: Any, other: Any, /) -> Any:
    within = searchable(other)
    return {item for item in in_any_order(items) if item in within}


def difference(items: Any, other: Any, /) -> Any:
    within = searchable(other)
    return {item for item in in_any_order(items) if item not in within}


def symmetric_difference(items: Any, other: Any, /) -> Any:
    made = set(items)
    symmetric_difference_update(made, other)
    return made


def issubset(items: Any, other: Any, /) -> bool:
    within = searchable(other)
    return all(item in within for item in in_any_order(items))


def issuperset(items: Any, other: Any, /) -> bool:
    return all(item in items for item in in_any_order(other))


def isdisjoint(items: Any, other: Any, /) -> bool:
    return not any(item in items for item in in_any_order(other))


def are_equal(items: Any, other: Any, /) -> bool:
    return len(items) == len(other) and issubset(items, other)
