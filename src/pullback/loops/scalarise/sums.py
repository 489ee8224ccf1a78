"""Weighted, sliding, scattered and exact sums, and counts, in terms of elements."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, number_of
from pullback.ir.types import INT
from pullback.loops.scalarise.arrays import Array, Arrays, Index
from pullback.loops.scalarise.expansions import DType, as_array, elementwise, expands, literal, one_axis, transposed
from pullback.loops.scalarise.indexing import Slice, subscripted
from pullback.loops.scalarise.products import dot
from pullback.loops.scalarise.reductions import combined, mapped, mean, summed, tabulated, total
from pullback.loops.scalarise.reshaping import reshaped
from pullback.loops.scalarise.scalars import DOUBLE, ONE, ZERO
from pullback.primitives.python.builtins import exact_sum
from pullback.support.scatter import added_at

_ALL = Slice(None, None, None)


def _require_doubles(result: DType) -> None:
    if result != DOUBLE:
        raise NotStatic("it is compiled only for doubles")


@expands(np.average, is_order_dependent=True)
def _average(code: Arrays, result: DType, a: Array, axis: Any = None, weights: Any = None) -> Array:
    _require_doubles(result)
    if weights is None:
        return mean(code, result, a, axis)
    weights = code.materialise(as_array(code, weights))
    if weights.ndim == a.ndim:
        for pair in zip(a.shape, weights.shape, strict=True):
            code.require_equal(*pair)
        scale = total(code, result, weights, axis)
    elif weights.ndim == 1:
        along, scale = one_axis(axis, a.ndim), total(code, result, weights)
        code.require_equal(a.shape[along], weights.shape[0])
        weights = subscripted(code, weights, [_ALL if at == along else None for at in range(a.ndim)])
    else:
        raise NotStatic("its weights span several axes")
    code.each(scale.shape, lambda at: code.bail_out_if(code.test(operator.eq, code.element(scale, at), 0.0)))
    sums = total(code, result, mapped(code, result, operator.mul, a, weights), axis)
    return mapped(code, result, operator.truediv, sums, scale)


def _without_nan(code: Arrays, a: Array) -> tuple[Array, Array]:
    """The array with zeros for NaN, and a one for each other element."""
    a = code.materialise(a)

    def kept(x: Atom, value: Atom) -> Atom:
        return code.choose(code.test(operator.eq, x, x), value, Const(0.0))

    return elementwise(code, DOUBLE, kept, [a, a], 1), elementwise(code, DOUBLE, kept, [a, Const(1.0)], 1)


@expands(np.nansum, is_order_dependent=True)
def _nansum(code: Arrays, result: DType, a: Array, axis: Any = None, *, keepdims: Any = False) -> Array:
    _require_doubles(result)
    return total(code, result, _without_nan(code, a)[0], axis, keepdims=keepdims)


@expands(np.nanmean, is_order_dependent=True)
def _nanmean(code: Arrays, result: DType, a: Array, axis: Any = None, *, keepdims: Any = False) -> Array:
    _require_doubles(result)
    sums, counts = (total(code, result, each, axis, keepdims=keepdims) for each in _without_nan(code, a))
    code.each(counts.shape, lambda at: code.bail_out_if(code.test(operator.eq, code.element(counts, at), 0.0)))
    return mapped(code, result, operator.truediv, sums, counts)


@expands(np.kron, is_order_dependent=True)
def _kron(code: Arrays, result: DType, a: Array, b: Array) -> Array:
    _require_doubles(result)
    if a.ndim != b.ndim or not a.ndim:
        raise NotStatic("its factors differ in their numbers of axes")
    found = code.allocate(tuple(map(code.times, a.shape, b.shape)), result)
    shape = tuple(length for pair in zip(a.shape, b.shape, strict=True) for length in pair)

    def place(at: Index) -> Index:
        return tuple(map(code.add, map(code.times, at[::2], b.shape), at[1::2]))

    left, right = (subscripted(code, x, pair * a.ndim) for x, pair in ((a, [_ALL, None]), (b, [None, _ALL])))
    code.fill(code.view(found, shape, place), mapped(code, result, operator.mul, left, right))
    return found


@expands(np.tensordot, is_order_dependent=True)
def _tensordot(code: Arrays, result: DType, a: Array, b: Array, axes: Any = 2) -> Array:
    given = literal(axes)
    given = (range(-given, 0), range(given)) if isinstance(given, int) else given
    inner = [
        [one_axis(axis, x.ndim) for axis in np.ravel(each).tolist()] for x, each in zip((a, b), given, strict=True)
    ]
    outer = [[axis for axis in range(x.ndim) if axis not in each] for x, each in zip((a, b), inner, strict=True)]
    if not inner[0]:
        raise NotStatic("it sums over no axis")
    size = code.size(tuple(code.require_equal(a.shape[i], b.shape[j]) for i, j in zip(*inner, strict=True)))
    rows, columns = (tuple(x.shape[axis] for axis in each) for x, each in zip((a, b), outer, strict=True))

    def as_matrix(x: Array, order: list[int], shape: tuple[Atom, ...]) -> Array:
        turned = transposed(code, result, x, tuple(order))
        return turned if x.ndim == len(shape) and len(inner[0]) == 1 else _regrouped(code, turned, shape)

    left = as_matrix(a, outer[0] + inner[0], (*[code.size(rows)] * bool(rows), size))
    right = as_matrix(b, inner[1] + outer[1], (size, *[code.size(columns)] * bool(columns)))
    found = dot(code, result, left, right)
    return found if max(len(rows), len(columns)) < 2 else _regrouped(code, found, (*rows, *columns))


def _regrouped(code: Arrays, a: Array, shape: tuple[Atom, ...]) -> Array:
    """By way of a vector, so that no axis is guessed to stay."""
    return reshaped(code, reshaped(code, a, (Const(-1),)), shape)


def _sliding(is_convolution: bool) -> Any:
    def expansion(code: Arrays, result: DType, a: Array, v: Array, mode: Any = None) -> Array:
        """NumPy exchanges the two if `v` is longer, which only the sums of a full convolution do not show."""
        _require_doubles(result)
        kind = literal(mode) or ("full" if is_convolution else "valid")
        if a.ndim != 1 or v.ndim != 1 or kind not in ("full", "same", "valid"):
            raise NotStatic("it slides other than a vector along another")
        (n,), (m,) = a.shape, v.shape
        for length in (n, m):
            code.require(code.form(length).shifted(-1))
        if kind != "full":
            code.require(code.form(n).plus(code.form(m), -1))
        half = Const(m.value // 2) if isinstance(m, Const) else code.integer(operator.floordiv, m, 2, nonnegative=True)
        before = {"full": code.add(m, -1), "same": half, "valid": ZERO}[kind]
        count = {"full": code.add(code.add(n, m), -1), "same": n, "valid": code.add(code.add(n, m, -1), 1)}[kind]
        signal, weights = code.evaluated(a), code.evaluated(v)

        def formula(index: Index) -> Atom:
            start = code.add(index[0], before, -1)
            first = ZERO if kind == "valid" else code.least(code.add(ZERO, start, -1), ZERO, -1)
            end = m if kind == "valid" else code.least(m, code.add(n, start, -1))

            def term(at: Index) -> Atom:
                k = code.add(first, at[0])
                weight = code.element(weights, (code.add(code.add(m, -1), k, -1) if is_convolution else k,))
                return code.call(operator.mul, code.element(signal, (code.add(start, k),)), weight)

            return summed(code, (code.add(end, first, -1),), term, result)

        return tabulated(code, (count,), result, formula)

    return expansion


expands(np.convolve, is_order_dependent=True)(_sliding(True))
expands(np.correlate, is_order_dependent=True)(_sliding(False))


def _scatter(code: Arrays, target: Array, values: Array) -> None:
    code.require_fit(target, values)
    spread = code.broadcast(values, target.shape)
    code.each(target.shape, lambda at: code.store(target, at, code.element(spread, at), 1), is_map=False)


@expands(added_at)
def _added_at(code: Arrays, result: DType, a: Array, b: Array, indices: Any) -> Array:
    _require_doubles(result)
    parts = [
        as_array(code, x) if isinstance(x, tuple) else x for x in (indices if isinstance(indices, tuple) else [indices])
    ]
    found = code.stored(a)
    _scatter(code, subscripted(code, found, parts), b)
    return found


@expands(np.bincount)
def _bincount(code: Arrays, result: DType, x: Array, /, weights: Any = None, minlength: Any = ZERO) -> Array:
    x, values = code.materialise(x), as_array(code, ONE if weights is None else weights)
    if x.ndim != 1 or x.dtype.kind != "i" or values.ndim != (weights is not None):
        raise NotStatic("it counts other than a vector of integers")
    code.require(code.form(minlength))
    code.require(code.form(code.require_equal(*(x.shape * 2 + values.shape)[-2:])).shifted(-1))
    code.require(code.form(combined(code, min, 0, x.shape, lambda at: code.element(x, at))))
    length = code.least(code.add(combined(code, max, 0, x.shape, lambda at: code.element(x, at)), 1), minlength, -1)
    found = code.stored(code.uniform(ZERO, (length,), result))
    _scatter(code, subscripted(code, found, [x]), values)
    return found


@expands(exact_sum)
def _exact_sum(code: Arrays, result: DType, terms: Array, /) -> Atom:
    """By Knuth's two-sum, as if in twice the precision. It is left to Python where that may not give the same bits."""
    if terms.ndim != 1 or terms.dtype != DOUBLE:
        raise NotStatic("it sums other than a sequence of doubles")
    terms = code.materialise(terms)
    add, sub = (functools.partial(code.call, each) for each in (operator.add, operator.sub))

    def step(index: Index, before: list[Atom]) -> list[Atom]:
        (head, tail, size), x = before, code.detached(code.element(terms, index))
        taken = sub(after := add(head, x), head)
        return [after, add(tail, add(sub(head, sub(after, taken)), sub(x, taken))), add(size, code.call(abs, x))]

    head, tail, size = code.fold(terms.shape, [Const(0.0)] * 3, step, is_map=False)
    count = code.cast(terms.shape[0], DOUBLE)
    doubt = functools.reduce(functools.partial(code.call, operator.mul), [count, count, size, Const(2.0**-104)])
    low, high = (add(head, shift(tail, doubt)) for shift in (sub, add))
    if code.rounding is ir.Rounding.EXACT:
        code.bail_out_if(code.test(operator.ne, low, high))
    else:
        code.bail_out_if(
            code.test(
                operator.not_,
                code.test(operator.le, sub(high, low), code.call(operator.mul, code.call(abs, low), 5e-16)),
            )
        )
    plain = summed(code, terms.shape, lambda index: code.element(terms, index), DOUBLE)
    return code.with_gradient(add(head, tail), lambda _, dy: [(plain, dy)])


def _count(code: Arrays, n: Atom, k: Atom, divides: bool) -> Atom:
    """The product of the `k` integers up to `n`, over the factorial of `k` if it divides. An overflow bails out."""

    def step(at: Atom, before: list[Atom]) -> list[Atom]:
        product = code.call(operator.mul, before[0], code.call(operator.sub, n, at, type=INT), type=INT)
        return [code.call(operator.floordiv, product, code.add(at, 1), type=INT) if divides else product]

    for each in (n, k):
        if not number_of(each).only_dtypes("i"):
            raise NotStatic("it counts with other than integers")
        code.require(code.form(each))
    return code.loop(code.least(k, code.call(operator.add, n, 1, type=INT)), [ONE], step, is_map=False)[0]


expands(math.factorial)(lambda code, result, n, /: _count(code, n, n, False))
expands(math.comb)(lambda code, result, n, k, /: _count(code, n, k, True))
