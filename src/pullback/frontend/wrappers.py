"""Lowers the functions that wrap another: `functools.cache`, `functools.wraps` and `np.vectorize`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.containers import with_entry
from pullback.frontend.handlers import handles
from pullback.frontend.numerics import constant_of
from pullback.frontend.operators import truth_of
from pullback.frontend.pools import expect, give_up
from pullback.frontend.values import (
    FALSE,
    NONE,
    TRUE,
    Closure,
    External,
    Partial,
    Value,
    atom,
    is_number,
    is_sequence,
    number_of,
    same,
)
from pullback.ir import Const
from pullback.ir.types import BOOL
from pullback.support import wrappers
from pullback.support.sequences import unchanged

_DEFAULT_SIZE = Const(functools.lru_cache(len).cache_parameters()["maxsize"])

handles(functools.wraps)(lambda code, wrapped: Const(unchanged))
handles(functools.cache)(lambda code, function, /: code.call(Const(wrappers.memoised), [NONE, function], {}))


@handles(functools.lru_cache)
def _lru_cache(code: Builder, maxsize: Value = _DEFAULT_SIZE) -> Value:
    if isinstance(maxsize, Closure | Partial | External):
        return code.call(Const(wrappers.memoised), [_DEFAULT_SIZE, maxsize], {})
    return Partial(Const(wrappers.memoised), (maxsize,))


@handles(wrappers.cached_result)
def _cached_result(code: Builder, function: Value, /, *args: Value) -> Value:
    """The caller's cache is read as a table. A miss goes to the dynamic form, which fills it for the next call."""
    if code.region or not code.guards.pack:
        raise NotStatic("a memoised function is called from part of a function")
    known: Any = constant_of(code, function)
    stored = code.facts.cached.setdefault(id(known), wrappers.stored_results(known))
    if id(known) not in code.cached:
        code.cached[id(known)] = code.guards.derived("{}({})", stored, wrappers.stored_results, known)
    table = code.guards.specialise_type(code.cached[id(known)], "cached")
    if not stored:
        code.guards.require("not {}", code.cached[id(known)])
        raise NotStatic("a memoised function has stored no result for integers and strings")
    key = code.call(Const(wrappers.cache_key), args, {})
    return with_entry(code, table, key, lambda found: found, lambda _: give_up(code, "a result is not stored"))


@handles(np.vectorize)
def _vectorize(code: Builder, pyfunc: Value, otypes: Value = NONE) -> Value:
    types = list(code.env.contents(otypes).values()) if is_sequence(otypes) else [otypes]
    if not (len(types) == 1 and any(same(types[0], Const(each)) for each in (None, float, np.float64, "d"))):
        raise NotStatic("static code does not have this form of np.vectorize")
    return Partial(Const(wrappers.vectorised), (pyfunc, Const(not same(otypes, NONE))))


@handles(wrappers.require)
def _require(code: Builder, holds: Value) -> None:
    reason = "a cache is full, or `np.vectorize` gives other than doubles in the usual order"
    expect(code, truth_of(code, holds), reason)


@handles(wrappers.is_double)
def _is_double(code: Builder, value: Value) -> Value:
    if not is_number(value):
        return FALSE
    answers = {issubclass(kind.cls, float) for kind in number_of(value).members}
    return Const(answers.pop()) if len(answers) == 1 else code.simple(wrappers.is_double, BOOL, value)


@handles(wrappers.is_in_order)
def _is_in_order(code: Builder, *arrays: Value) -> Value:
    is_flat = all(number_of(each).ndim in (0, 1) for each in arrays)
    return TRUE if is_flat else code.simple(wrappers.is_in_order, BOOL, *map(atom, arrays), safe=False)
