"""Lowers functions of a string that is known only at run time. The guard tabulates them for all of a call's strings."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.merging import is_text
from pullback.frontend.numerics import as_literal, constant_of
from pullback.frontend.pools import ONE, ZERO, expect, integer
from pullback.frontend.values import (
    NONE,
    Counted,
    External,
    Items,
    NeedsHeap,
    Ref,
    Symbol,
    Value,
    is_mapping,
    is_number,
    same,
    symbol_of,
)
from pullback.ir import Atom, Const, Var
from pullback.ir.types import INT, number
from pullback.primitives.registry import find
from pullback.support.checks import is_integer_tree
from pullback.support.packing import FEW
from pullback.support.tabulation import RESULTS, Tabulation, characters, windows

# Each may add strings, which all later ones must cover.
_MOST_TABLES = 24


def is_open_text(value: Value) -> bool:
    """Whether it is a symbol, and may be too many strings to take them case by case."""
    if not isinstance(value, Symbol):
        return False
    return value.known is None or (is_text(value) and len(value.known) > 1 and sum(map(len, value.known)) > 8 * FEW)


def is_long_text(value: Value) -> bool:
    """Whether it is one of the caller's strings, packed as its characters."""
    return isinstance(value, Ref) and all(pool.is_packed and pool.cls is str for pool in value.pools)


def is_text_method(owner: Value, name: str) -> bool:
    """Whether calls of that method are tabulated."""
    result = find(RESULTS, vars(str).get(name))
    is_split = result is list and isinstance(owner, Symbol) and is_text(owner)
    return result is not None and (is_open_text(owner) or is_long_text(owner) or is_split)


def as_symbol(code: Builder, text: Value) -> Symbol:
    if not isinstance(text, Ref):
        found = symbol_of(text, code.facts.heap.number)
        assert found is not None
        return found
    if len(text.pools) > 1 or (packed := code.bindings.get(text.pool)) is None:
        raise NotStatic("a variable holds one of several long strings")
    holder = packed.root.parent and packed.root.parent.opened
    if isinstance(holder, External) and holder.cls in (list, tuple) and len(holder.source.value) > 2:
        raise NeedsHeap("each of a list's long strings is taken apart", holder)
    path = code.guards.derived("{0}.setdefault({1}, len({0}))", 0, code.guards.symbols(), packed.root)
    return Symbol(code.guards.column(path, packed.hint), None)


def tabulated(code: Builder, function: Callable[..., Any], *values: Value) -> Value | None:
    """The result, if one of the values is open text and the rest are constants. A list is given as a `Counted`."""
    places = [at for at, value in enumerate(values) if isinstance(value, Symbol)]
    if len(places) != 1 or function not in RESULTS:
        return None
    if not (is_open_text(text := values[places[0]]) or (RESULTS[function] is list and is_text(text))):
        return None
    assert isinstance(text, Symbol)
    known = [_constant(code, value) for value in values if value is not text]
    made = Tabulation(function, tuple(known[: places[0]]), tuple(known[places[0] :]))
    has_result, starts, results = _columns(code, made)
    reason = "a function of a string raises, or gets one that a later line has made"
    expect(code, integer(code, operator.lt, text.number, code.simple(len, INT, has_result)), reason)
    expect(code, _word(code, has_result, text.number), reason)
    start = _word(code, starts, text.number)
    if made.cls is list:
        count = integer(code, operator.sub, _word(code, starts, integer(code, operator.add, text.number, ONE)), start)
        return Counted((count,), lambda at: Symbol(_word(code, results, integer(code, operator.add, start, at)), None))
    if made.cls is float:
        return code.compute(float, _element(code, results, start))
    found = _word(code, results, start)
    return (
        Symbol(found, None)
        if made.cls is str
        else integer(code, operator.ne, found, ZERO)
        if made.cls is bool
        else found
    )


def _constant(code: Builder, value: Value) -> Any:
    if is_mapping(value):
        return {key: _constant(code, item) for key, item in code.env.contents(value).items()}
    found = constant_of(code, value)
    if not is_integer_tree((found.start, found.stop, found.step) if type(found) is slice else found):
        raise NotStatic("a string that is known only at run time meets something other than strings and integers")
    return found


def _columns(code: Builder, table: Tabulation) -> list[Var]:
    if (key := (code.line, table.function, repr((table.before, table.after)))) not in code.tables:
        if len(code.tables) >= _MOST_TABLES:
            raise NotStatic("too much is done with strings that are known only at run time")
        path = code.guards.derived("{}({})", table({}), table, code.guards.symbols(), is_last=True)
        code.tables[key] = [code.guards.part(path, at, name) for at, name in enumerate(("is_text", "starts", "texts"))]
    return code.tables[key]


def _element(code: Builder, column: Var, at: Atom) -> Var:
    (kind,) = ir.number_of(column).members
    found = Var(number(np.zeros((), kind.dtype)[()]))
    code.emit(ir.Load(code.line, found, column, at, True, True, is_private=True))
    return found


def _word(code: Builder, column: Var, at: Atom) -> Atom:
    return code.simple(int, INT, _element(code, column, at))


def characters_of(code: Builder, text: Value) -> Counted:
    found = tabulated(code, characters, Symbol(as_symbol(code, text).number, None))
    assert isinstance(found, Counted)
    return found


def window(code: Builder, text: Value, index: Value) -> Value | None:
    """`text[at : at + width]`, if the slice starts at run time and its width is fixed."""
    if not (isinstance(index, Items) and index.cls is slice and same(index.items[2], NONE)):
        return None
    start, stop, _ = index.items
    if not (isinstance(start, Var) and is_number(start) and is_number(stop) and ir.number_of(start).only_dtypes("iu")):
        return None
    makers, terms = ir.makers(code.block), Counter[Any]()
    for bound, sign in ((stop, 1), (start, -1)):
        _add_terms(makers, bound, sign, terms)
    parts = [(as_literal(code, each), times) for each, times in terms.items() if times]
    if not all(isinstance(each, Const) for each, _ in parts):
        return None
    if not 0 < (width := sum(constant_of(code, each) * times for each, times in parts)) <= 4 * FEW:
        return None
    found = tabulated(code, windows, Symbol(as_symbol(code, text).number, None), Const(width))
    assert isinstance(found, Counted)
    at = integer(code, int, start)
    tests = integer(code, operator.ge, at, ZERO), integer(code, operator.lt, at, found.bounds[0])
    expect(code, integer(code, operator.and_, *tests), "a slice starts outside its string")
    return found.item(at)


def _add_terms(makers: dict[Var, ir.Op], value: Any, times: int, terms: Counter[Any]) -> None:
    """Of an integer as a sum of multiples."""
    op = makers.get(value) if isinstance(value, Var) else None
    function, args = (op.function, op.args) if isinstance(op, ir.Apply) else (None, ())
    factors = [each.value for each in args if isinstance(each, Const) and type(each.value) is int]
    if function in (operator.add, operator.sub):
        _add_terms(makers, args[0], times, terms)
        _add_terms(makers, args[1], times if function is operator.add else -times, terms)
    elif function is operator.mul and len(factors) == 1:
        _add_terms(makers, args[isinstance(args[0], Const)], times * factors[0], terms)
    elif isinstance(value, Const) and type(value.value) is int:
        terms[ONE] += times * value.value
    else:
        terms[value] += times
