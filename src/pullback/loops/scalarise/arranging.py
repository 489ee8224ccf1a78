"""NumPy's functions that only move elements about, in terms of elements."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var
from pullback.loops.scalarise.arrays import Array, Arrays, Index, fixed
from pullback.loops.scalarise.expansions import (
    DType,
    as_array,
    concatenate,
    converted,
    expands,
    literal,
    one_axis,
    shape_from,
    transposed,
    with_axes,
)
from pullback.loops.scalarise.indexing import Slice, subscripted
from pullback.loops.scalarise.reshaping import quotient
from pullback.loops.scalarise.scalars import ONE, ZERO
from pullback.primitives.numpy.joins import joined_by, pieces

_ALL, _BACKWARDS = Slice(None, None, None), Slice(None, None, Const(-1))


def _along(code: Arrays, a: Array, axis: int, part: Any) -> Array:
    return subscripted(code, a, [*[_ALL] * axis, part])


expands(np.atleast_1d)(lambda code, result, a, /: with_axes(code, as_array(code, a), 1))
expands(np.atleast_2d)(lambda code, result, a, /: with_axes(code, as_array(code, a), 2))
expands(np.flipud)(lambda code, result, m: _along(code, as_array(code, m), 0, _BACKWARDS))
expands(np.fliplr)(lambda code, result, m: _along(code, as_array(code, m), 1, _BACKWARDS))


@expands(np.moveaxis)
def _moved(code: Arrays, result: DType, a: Array, source: Any, destination: Any) -> Array:
    order = np.moveaxis(np.empty(range(a.ndim)), literal(source), literal(destination)).shape
    return transposed(code, result, a, order)


def _on_diagonal(code: Arrays, shape: Index, offset: Atom, result: DType, values: Array) -> Array:
    """`values` has an element for each place of the diagonal."""
    zero = code.cast(ZERO, result)

    def formula(index: Index) -> Atom:
        row, column = index
        pair, at = (code.add(row, offset), column), code.least(code.least(row, column), code.add(values.shape[0], -1))
        if known := fixed(pair):
            return code.element(values, (at,)) if known[0] == known[1] else zero
        at = row if code.form(offset) == code.form(ZERO) else at
        return code.choose(code.test(operator.eq, *pair), code.element(values, (at,)), zero, result)

    return code.derived(shape, result, formula, values)


@expands(np.eye)
def _eye(code: Arrays, result: DType, N: Atom, M: Any = None, k: Any = ZERO, dtype: Any = None) -> Array:
    shape = shape_from(code, (N, N if M is None else M))
    return _on_diagonal(code, shape, k, result, code.uniform(ONE, shape[:1], result))


@expands("diagonal")
def _diagonal(code: Arrays, result: DType, a: Array, /, offset: Any = ZERO, axis1: Any = 0, axis2: Any = 1) -> Array:
    axes = one_axis(axis1, a.ndim), one_axis(axis2, a.ndim)
    others = [axis for axis in range(a.ndim) if axis not in axes]
    starts = code.least(code.add(ZERO, offset, -1), ZERO, -1), code.least(offset, ZERO, -1)
    left = [code.add(a.shape[axis], start, -1) for axis, start in zip(axes, starts, strict=True)]

    def place(index: Index) -> Index:
        found = dict(zip([*others, *axes], (*index[:-1], *(code.add(index[-1], x) for x in starts)), strict=True))
        return tuple(found[axis] for axis in range(a.ndim))

    return code.view(
        a, (*(a.shape[axis] for axis in others), code.least(code.least(left[0], left[1]), ZERO, -1)), place
    )


@expands(np.diag)
def _diag(code: Arrays, result: DType, v: Array, /, k: Any = ZERO) -> Array:
    if v.ndim != 1:
        return _diagonal(code, result, v, k)
    if literal(k):
        code.require(code.form(v.shape[0]).shifted(-1))
    return _on_diagonal(code, (code.add(v.shape[0], abs(literal(k))),) * 2, k, result, v)


@expands(pieces)
def _pieces(code: Arrays, result: DType, a: Array, sections: Any, /, axis: Any = ZERO, is_even: bool = False) -> Any:
    axis = one_axis(axis, a.ndim)
    if isinstance(sections, tuple):
        return [_along(code, a, axis, Slice(*ends, None)) for ends in itertools.pairwise([None, *sections, None])]
    count, length = Const(literal(sections)), a.shape[axis]
    width = quotient(code, length, count)
    spare = ZERO if is_even else code.add(length, code.times(count, width), -1)
    code.require_equal(code.add(code.times(count, width), spare), length)
    starts = [code.add(code.times(Const(at), width), code.least(Const(at), spare)) for at in range(count.value + 1)]

    def piece(start: Atom, stop: Atom) -> Array:
        shape = (*a.shape[:axis], code.add(stop, start, -1), *a.shape[axis + 1 :])
        return code.view(a, shape, lambda at: (*at[:axis], code.add(at[axis], start), *at[axis + 1 :]))

    return list(itertools.starmap(piece, itertools.pairwise(starts)))


@expands(np.split)
def _split(code: Arrays, result: DType, a: Array, sections: Any, /, axis: Any = ZERO) -> Any:
    return _pieces(code, result, a, sections, axis, is_even=True)


@expands(np.insert)
def _inserted(code: Arrays, result: DType, arr: Array, obj: Any, values: Array, axis: Any = None) -> Array:
    if arr.ndim != 1 or values.ndim > 1 or not isinstance(obj, Var | Const):
        raise NotStatic("kernels insert only into a vector, and at one place")
    at = code.wrapped(obj, arr.shape[0])
    code.require(code.form(at))
    code.require(code.form(arr.shape[0]).plus(code.form(at), -1))
    before, after = (_along(code, arr, 0, part) for part in (Slice(None, at, None), Slice(at, None, None)))
    return concatenate(code, result, [before, with_axes(code, converted(code, result, values), 1), after])


@expands(joined_by)
def _joined(code: Arrays, result: DType, items: Any, joiner: Any, directive: Any) -> Array:
    parts = [with_axes(code, as_array(code, item), 1) for item in items]
    if directive or result != np.float64:
        raise NotStatic("kernels join only doubles by np.r_ and np.c_, and take no directive")
    if literal(joiner) is np.r_:
        return concatenate(code, result, parts)
    if literal(joiner) is not np.c_:
        raise NotStatic("kernels have only np.r_ and np.c_")
    return concatenate(code, result, [x if x.ndim > 1 else _along(code, x, 1, None) for x in parts], Const(-1))


@expands(np.meshgrid)
def _mesh(code: Arrays, result: DType, *vectors: Any, indexing: Any = "xy", sparse: Any = False) -> list[Array]:
    arrays = [as_array(code, each) for each in vectors]
    if any(each.ndim != 1 for each in arrays):
        raise NotStatic("it makes a mesh of other than vectors")
    axes = list(range(len(arrays)))
    axes[:2] = axes[:2][:: -1 if literal(indexing) == "xy" else 1]
    shape = tuple(arrays[axis].shape[0] for axis in axes)
    lines = (subscripted(code, x, [_ALL if at == own else None for at in axes]) for own, x in enumerate(arrays))
    return [line if literal(sparse) else code.broadcast(line, shape) for line in lines]


@expands(sliding_window_view)
def _windows(code: Arrays, result: DType, x: Array, window_shape: Any, axis: Any = None) -> Array:
    if not isinstance(window_shape, Var | Const) or (axis is None and x.ndim > 1):
        raise NotStatic("kernels slide a window only along one axis")
    axis, (width,) = one_axis(axis or 0, x.ndim), shape_from(code, window_shape)
    count = code.add(code.add(x.shape[axis], width, -1), 1)
    code.require(code.form(count).shifted(-1))
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :], width)
    return code.view(x, shape, lambda at: (*at[:axis], code.add(at[axis], at[-1]), *at[axis + 1 : -1]))
