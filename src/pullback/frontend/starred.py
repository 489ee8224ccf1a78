"""Lowers `*` before a sequence whose length is known only at run time."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.containers import get_item, new_list
from pullback.frontend.guards import MOST_ITEMS
from pullback.frontend.heap import new_heap_list
from pullback.frontend.iteration import add_to_list, all_items, as_counted, extend, fixed_items, for_each
from pullback.frontend.operators import operate, size_of
from pullback.frontend.pools import expect
from pullback.frontend.values import NONE, Closure, External, Items, Partial, Ref, Stream, Value, tuple_of
from pullback.ir import Const, Var
from pullback.support import iterators


def indexable(code: Builder, value: Value) -> Value:
    value = code.present(value)
    if not isinstance(value, Stream):
        return value
    extend(code, made := new_list(code, [], code.here("starred")), value, code.here("starred"))
    return made


def _is_open_ended(code: Builder, value: Value) -> bool:
    return isinstance(value, Var | Ref) and as_counted(code, value) is not None and fixed_items(code, value) is None


def has_any_length(code: Builder, value: Value) -> bool:
    """Whether the guard cannot fix it."""
    source = code.guards.sources.get(value) if isinstance(value, Var) else None
    return _is_open_ended(code, value) and (source is None or len(source.value) > MOST_ITEMS)


def spread(code: Builder, value: Value, expected: Callable[[], int | None] = lambda: None) -> list[Value]:
    """The items of `*value`. If the guard cannot fix their number, it is taken to be as `expected`."""
    value = indexable(code, value)
    if not _is_open_ended(code, value):
        return all_items(code, value)
    source = code.guards.sources.get(value) if isinstance(value, Var) else None
    count = len(code.guards.keys(source)) if source and len(source.value) <= MOST_ITEMS else expected()
    if count is None:
        raise NotStatic("the length of a sequence is known only at run time")
    fits = operate(code, operator.eq, size_of(code, value), Const(count))
    expect(code, fits, "a sequence after `*` is not as long as was expected")
    return [get_item(code, value, Const(at)) for at in range(count)]


def arguments_needed(function: Value, named: set[str]) -> int | None:
    """How many positional arguments a call must have, besides these keywords; or if none, how many it may have."""
    if isinstance(function, Partial):
        needed = arguments_needed(function.function, named | function.kwargs.keys())
        return needed and needed - len(function.args)
    if isinstance(function, Closure):
        names = [each.id for each in (*function.node.args.posonlyargs, *function.node.args.args)]
        return None if function.node.args.vararg else len(set(names) - named - function.defaults.keys())
    known: Any = function.source.value if isinstance(function, External) else getattr(function, "value", None)
    if isinstance(known, np.ufunc):
        return known.nin
    try:
        parameters = inspect.signature(known).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return None
    positional = [each for each in parameters if each.kind < each.VAR_POSITIONAL and each.name not in named]
    return sum(each.default is each.empty for each in positional) or len(positional)


def around_star(code: Builder, value: Value, before: int, after: int) -> list[Value]:
    """For `a, *rest, z = value`, with a list in the place of the star."""
    value = indexable(code, value)
    if not _is_open_ended(code, value):
        items = all_items(code, value)
        if len(items) < before + after:
            code.throw(ValueError, Const(f"not enough values to unpack (expected at least {before + after})"))
        return [*items[:before], new_list(code, items[before : len(items) - after], None), *items[len(items) - after :]]
    fits = operate(code, operator.ge, size_of(code, value), Const(before + after))
    code.require(fits, ValueError, f"not enough values to unpack (expected at least {before + after})")
    middle = get_item(code, value, Items(slice, (Const(before), Const(-after or None), NONE)))
    extend(code, rest := new_list(code, [], code.here("rest")), middle, code.here("rest"))
    head, tail = ([get_item(code, value, Const(at)) for at in part] for part in (range(before), range(-after, 0)))
    return [*head, rest, *tail]


def zip_of_rows(code: Builder, rows: Value) -> Value:
    """`zip(*rows)`. If the rows are tuples, each column keeps a type of its own."""
    rows = indexable(code, rows)
    if not _is_open_ended(code, rows):
        return code.call(Const(zip), all_items(code, rows), {})
    expect(code, size_of(code, rows), "there are no rows to zip")
    if not isinstance(first := get_item(code, rows, Const(0)), Items):
        return code.call(Const(iterators.transposed), [rows], {})
    columns = [
        new_heap_list(code, tuple, [], (code.here("column"), at, code.call_path)) for at in range(len(first.items))
    ]

    def add_row(row: Value) -> None:
        for column, item in zip(columns, all_items(code, row), strict=True):
            add_to_list(code, column, item)

    for_each(code, rows, add_row, code.here("rows"))
    return Stream(tuple_of(*columns))
