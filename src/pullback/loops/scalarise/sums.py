"""NumPy's weighted, sliding and scattered sums, in terms of elements."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import Atom, Const
from pullback.loops.scalarise.arrays import Array, Arrays, Index
from pullback.loops.scalarise.expansions import DType, as_array, elementwise, expands, literal, one_axis, transposed
from pullback.loops.scalarise.indexing import Slice, subscripted
from pullback.loops.scalarise.products import dot
from pullback.loops.scalarise.reductions import combined, mapped, mean, summed, tabulated, total
from pullback.loops.scalarise.reshaping import reshaped
from pullback.loops.scalarise.scalars import DOUBLE, ONE, ZERO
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
