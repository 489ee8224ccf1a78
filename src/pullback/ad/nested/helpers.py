"""Lowers what reverse code calls. Most of it is lowered like any other call; these are the helpers that cannot be."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import FunctionType

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.arrays import load, store
from pullback.frontend.builder import Builder
from pullback.frontend.handlers import H, Handler, handled
from pullback.frontend.iteration import all_items
from pullback.frontend.numerics import as_atom, constant_of, length_of, negated
from pullback.frontend.objects import get_attribute
from pullback.frontend.operators import identical, subscripted
from pullback.frontend.values import (
    NONE,
    Items,
    Value,
    atom,
    is_list,
    is_number,
    number_of,
    same,
    tuple_of,
    variable,
    wrapped,
)
from pullback.ir import Atom, Const, Var
from pullback.primitives.registry import find
from pullback.support import inner, keep, scatter_add, spread, structures, unbroadcast
from pullback.support.einsum import einsum_cotangent, labels_of
from pullback.support.reducing import as_axes
from pullback.support.scatter import added_at
from pullback.support.shapes import reduced_count, unreduce

_ALL, _ZERO, _ONE = Items(slice, (NONE, NONE, NONE)), Const(0.0), Const(1)


_HELPERS: dict[object, Handler] = {}
# By module and name, since SciPy's rules load only with SciPy.
_PLAIN = {
    ("pullback.support.selection", "share_of_larger"): inner.share_of_larger,
    ("pullback.support.selection", "to_extremes"): inner.to_extremes,
    ("pullback.support.products", "cross_left"): inner.cross_left,
    ("pullback.primitives.scipy.softmax", "shares"): inner.shares,
}


def _lowers(*functions: object) -> Callable[[H], H]:
    def register(handler: H) -> H:
        _HELPERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def call_helper(code: Builder, function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]) -> Value:
    """The forms here hold only for real doubles, or only up to broadcasting. So no other code is lowered with them."""
    outer = code.upcalls

    def call(code: Builder, callee: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        known = callee.value if isinstance(callee, Const) else None
        if handler := find(_HELPERS, known):
            return handled(code, handler, known, args, kwargs)
        plain = _PLAIN.get((known.__module__, known.__name__)) if isinstance(known, FunctionType) else None
        return outer.call(code, Const(plain) if plain else callee, args, kwargs)

    if isinstance(function, ir.Method) and is_list(args[0]):
        return _take_item(code, args[0], atom(args[1]))
    code.upcalls = outer._replace(call=call)
    try:
        if isinstance(function, ir.Method):
            return code.call(get_attribute(code, args[0], function.name), args[1:], kwargs)
        return code.call(Const(function), args, kwargs)
    finally:
        code.upcalls = outer


def _with_room(code: Builder, items: Var, position: Atom) -> None:
    end = code.compute(operator.add, position, _ONE)
    code.loop(items, (length_of(code, items), end), lambda _: code.emit(ir.Append(code.line, items, _ZERO)), None)


@_lowers(structures.add_item)
def _add_item(code: Builder, items: Var, position: Atom, cotangent: Value) -> None:
    _with_room(code, items, position)
    total = code.compute(operator.add, load(code, items, position, safe=True), cotangent)
    code.emit(ir.Store(code.line, items, position, total, number_of(items)))


@_lowers(structures.add_items)
def _add_items(code: Builder, items: Var, cotangents: Value) -> None:
    given = variable(cotangents if is_list(cotangents) else as_atom(code, cotangents))
    code.loop(
        given, (length_of(code, given),), lambda at: _add_item(code, items, at, load(code, given, at, True)), None
    )


def _take_item(code: Builder, items: Var, position: Atom) -> Value:
    _with_room(code, items, position)
    found = load(code, items, position, safe=True)
    code.emit(ir.Store(code.line, items, position, _ZERO, number_of(items)))
    return found


@_lowers(scatter_add)
def _scatter_add(code: Builder, buffer: Var, index: Value, cotangent: Value) -> None:
    store(code, buffer, Const(...), code.apply(added_at, [buffer, cotangent, index], {}))


@_lowers(keep)
def _kept(code: Builder, value: Value) -> Value:
    if not is_number(value):
        raise NotStatic("an inner derivative keeps a copy of a list")
    return code.apply(np.copy, [value], {}) if number_of(value).may_be_array else value


_lowers(structures.metadata)(lambda code, value: value)
_lowers(operator.is_)(identical)
_lowers(operator.is_not)(lambda code, a, b: negated(code, identical(code, a, b)))
_lowers(as_axes)(lambda code, axis: wrapped(constant_of(code, axis)))


@_lowers(np.real, np.conj)
def _real(code: Builder, x: Value) -> Value:
    if number_of(found := as_atom(code, x)).has_dtype("c"):
        raise NotStatic("an inner derivative is static only in float64, and an adjoint computes with complex numbers")
    return found


@_lowers(getattr)
def _attribute(code: Builder, owner: Value, name: Const) -> Value:
    if name.value == "mT" and number_of(owner).ndim != 2:
        return code.apply(np.swapaxes, [owner, Const(-1), Const(-2)], {})
    return get_attribute(code, owner, "T" if name.value == "mT" else name.value)


@_lowers(einsum_cotangent)
def _einsum(code: Builder, dy: Value, at: Const, subscripts: Value, *given: Value) -> Value:
    operands = [each for each in given if not same(each, NONE)]
    shape = operands.pop(at.value - 1)
    ndims = [number_of(as_atom(code, each)).ndim for each in operands]
    ndims.insert(at.value - 1, len(all_items(code, shape)))
    (*terms,), output = labels_of(constant_of(code, subscripts), tuple(ndims))
    own = terms.pop(at.value - 1)
    if len(set(own)) < len(own) or not set(own) <= {*output, *"".join(terms)}:
        raise NotStatic("an inner derivative is of an einsum that takes a diagonal, or sums one operand alone")
    found = code.apply(np.einsum, [Const(f"{','.join([output, *terms])}->{own}"), dy, *operands], {})
    return _unbroadcast(code, found, shape)


@_lowers(spread)
def _spread(code: Builder, value: Value, shape: Value) -> Value:
    return code.apply(spread, [value, shape], {}) if all_items(code, shape) else value


@_lowers(unbroadcast)
def _unbroadcast(code: Builder, cotangent: Value, shape: Value) -> Value:
    if all_items(code, shape):
        return code.apply(unbroadcast, [cotangent, shape], {})
    return cotangent if number_of(cotangent).is_scalar else code.apply(np.sum, [cotangent], {})


def _axes(code: Builder, axis: Value, ndim: int) -> list[int]:
    found = constant_of(code, axis)
    return list(range(ndim)) if found is None else [each % ndim for each in np.atleast_1d(found).tolist()]


@_lowers(unreduce)
def _unreduce(code: Builder, value: Value, shape: Value, axis: Value) -> Value:
    lengths = all_items(code, shape)
    if same(axis, NONE) or not lengths or number_of(value).ndim in (0, len(lengths)):
        return value
    axes = _axes(code, axis, len(lengths))
    return subscripted(code, value, tuple_of(*(NONE if at in axes else _ALL for at in range(len(lengths)))))


@_lowers(reduced_count)
def _reduced_count(code: Builder, shape: Value, axis: Value) -> Value:
    lengths = all_items(code, shape)
    count: Value = _ONE
    for at in _axes(code, axis, len(lengths)):
        count = code.compute(operator.mul, count, lengths[at])
    return code.call(Const(max), [count, _ONE], {})
