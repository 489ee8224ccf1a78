"""Picking elements: by index, by condition, by value, and from diagonals and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.primitives.examples import example_indices
from pullback.primitives.plain import on_axis
from pullback.primitives.registry import LINEAR, Sample, composite, decomposition, rule, sample
from pullback.primitives.samples import complex_, real
from pullback.support import unbroadcast
from pullback.support.positions import positions, positions_of_each, send_back, send_back_to_each, share_by_value
from pullback.support.rearranging import on_diagonals, untake
from pullback.support.shapes import on_diagonal, shapes_of


@rule(
    *(np.take, np.ndarray.take),
    samples=lambda: [
        sample(real(3, 4), [0, 7, 7]),
        sample(real(3, 4), -2),
        sample(real(2, 3, 2), [[2, 0], [-1, 1]], axis=1),
        sample(real(3, 4), [4, -5], 0, mode="wrap"),
        sample(real(3, 4), [9, -1], -1, None, "clip"),
    ],
    typed=lambda a, indices, axis=None, out=None, mode="raise": np.take(a, example_indices(indices), axis),
    linearity=LINEAR,
)
def take(dy: Any, y: Any, a: Any, indices: Any, axis: Any = None, out: None = None, mode: str = "raise") -> Any:
    return untake(dy, np.shape(a), indices, axis, mode)


@decomposition(np.take, np.ndarray.take)
def _take_in_parts(a: Any, indices: Any, axis: Any = None) -> Any:
    if np.asarray(indices).dtype.kind == "b":
        return NotImplemented
    return np.ravel(a)[indices] if axis is None else a[on_axis(axis % a.ndim, indices)]


@rule(
    np.take_along_axis,
    samples=lambda: [
        sample(real(2, 4), np.array([[0, 0, 3], [2, -1, 2]]), 1),
        sample(real(1, 4), np.array([[0], [2]]), axis=-1),
        sample(real(2, 4), np.array([5, 0]), None),
    ],
    typed=lambda arr, indices, axis=-1: np.take_along_axis(arr, example_indices(indices), axis),
    linearity=LINEAR,
)
def take_along_axis(dy: Any, y: Any, arr: Any, indices: Any, axis: Any = -1) -> Any:
    return send_back(dy, np.take_along_axis(positions(np.shape(arr)), indices, axis), np.shape(arr))


@decomposition(np.take_along_axis)
def _take_along_axis_in_parts(arr: Any, indices: Any, axis: Any = -1) -> Any:
    if axis is None or indices.dtype.kind == "b":
        return NotImplemented
    grids = [np.arange(length)[(..., *(None,) * (arr.ndim - 1 - at))] for at, length in enumerate(arr.shape)]
    grids[axis] = indices
    return arr[tuple(grids)]


@rule(
    np.choose,
    samples=lambda: [
        sample([[0, 2, 1], [1, 0, 0]], [real(3), 0.7, real(2, 1)]),
        sample(np.array([0, 5, 1]), real(2, 3), mode="wrap"),
    ],
    typed=lambda a, choices, mode="raise": example_indices(a).choose(choices),
    sequences={"choices"},
)
def choose(dy: Any, y: Any, a: Any, choices: Any, out: None = None, mode: Any = "raise") -> Any:
    shapes = shapes_of(choices)
    return None, send_back_to_each(dy, np.choose(a, positions_of_each(shapes), mode=mode), shapes)


@composite(
    np.ndarray.choose,
    samples=lambda: [sample(np.array([0, 1, 0]), real(2, 3)), sample(np.array([0, 1]), real(2), 0.7)],
)
def choose_method(a: Any, *choices: Any, mode: Any = "raise") -> Any:
    return np.choose(a, choices[0] if len(choices) == 1 else choices, mode=mode)


@rule(
    np.compress,
    samples=lambda: [sample([True, False, True], real(2, 3)), sample([0, 1], real(2, 3), axis=1)],
    typed=lambda condition, a, axis=None: np.compress([True], a, axis),
)
def compress(dy: Any, y: Any, condition: Any, a: Any, axis: Any = None, out: None = None) -> Any:
    return None, untake(dy, np.shape(a), np.flatnonzero(condition), axis)


@composite(np.ndarray.compress, samples=lambda: [sample(real(2, 3), [False, True], 0)])
def compress_method(a: Any, condition: Any, axis: Any = None, out: None = None) -> Any:
    return np.compress(condition, a, axis)


@rule(np.extract, samples=lambda: [sample(real(2, 3) > 0, real(2, 3, seed=1))], typed=True)
def extract(dy: Any, y: Any, condition: Any, arr: Any) -> Any:
    return None, send_back(dy, np.flatnonzero(condition), np.shape(arr))


@rule(
    np.unique,
    samples=lambda: [
        sample(real(2, 3)),
        sample(complex_(4), True, True, True),
        sample(real(3, 4), return_counts=True, axis=1),
    ],
    typed=True,
    literals={"return_index", "return_inverse", "return_counts"},
)
def unique(
    dy: Any,
    y: Any,
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    if return_index or return_inverse or return_counts:
        return share_by_value(dy[0], y[0], [ar], axis)[0]
    return share_by_value(dy, y, [ar], axis)[0]


@rule(np.unique_values, samples=lambda: [sample(real(2, 3))], typed=True)
def unique_values(dy: Any, y: Any, x: Any) -> Any:
    return share_by_value(dy, y, [x])[0]


@rule(np.unique_all, np.unique_counts, np.unique_inverse, samples=lambda: [sample(real(2, 3))])
def unique_with_indices(dy: Any, y: Any, x: Any) -> Any:
    return share_by_value(dy[0], y[0], [x])[0]


def _sets() -> list[Sample]:
    return [sample(real(2, 3), real(4)), sample(real(3), [0.5, 2], True)]


@rule(np.setdiff1d, samples=_sets, typed=True)
def setdiff1d(dy: Any, y: Any, ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    return share_by_value(dy, y, [ar1])[0], None


@rule(np.union1d, np.setxor1d, samples=_sets, typed=True)
def union1d(dy: Any, y: Any, ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    first, second = share_by_value(dy, y, [ar1, ar2])
    return first, second


@rule(np.intersect1d, samples=_sets, typed=True, literals={"return_indices"})
def intersect1d(dy: Any, y: Any, ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    if return_indices:
        first, second = share_by_value(dy[0], y[0], [ar1, ar2])
    else:
        first, second = share_by_value(dy, y, [ar1, ar2])
    return first, second


@rule(
    np.diag,
    samples=lambda: [sample(real(3), -1), sample(real(3, 4)), sample(real(3, 4), 2)],
    typed=True,
    never_views_ndim=1,
    views=True,
    linearity=LINEAR,
)
def diag(dy: Any, y: Any, v: Any, k: int = 0) -> Any:
    if np.ndim(v) == 1:
        return np.diagonal(dy, k)
    return on_diagonal(dy, np.shape(v), k)


@rule(np.diagflat, samples=lambda: [sample(real(2, 2)), sample([0.5, 2], -1)], typed=True)
def diagflat(dy: Any, y: Any, v: Any, k: int = 0) -> Any:
    return np.reshape(np.diagonal(dy, k), np.shape(v))


def _diagonals() -> list[Sample]:
    return [
        sample(real(3, 4)),
        sample([[0.5, 2], real(2)], -1),
        sample(real(3, 2, 4), 1, 0, 2),
        sample(real(3, 2, 4), offset=-1, axis1=-1, axis2=0),
        sample(real(2, 2), 5),
    ]


@rule(np.diagonal, np.ndarray.diagonal, samples=_diagonals, typed=True, views=True, linearity=LINEAR)
def diagonal(dy: Any, y: Any, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return on_diagonals(dy, np.shape(a), offset, axis1, axis2)


@rule(np.trace, np.ndarray.trace, samples=_diagonals, typed=True, linearity=LINEAR, accumulates=True)
def trace(
    dy: Any,
    y: Any,
    a: Any,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: Any = None,
    out: None = None,
) -> Any:
    if np.ndim(a) == 2:
        return on_diagonals(dy, np.shape(a), offset, axis1, axis2)
    return on_diagonals(dy[..., None], np.shape(a), offset, axis1, axis2)


@decomposition(np.trace, np.ndarray.trace)
def _trace_in_parts(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1)


def _triangles() -> list[Sample]:
    return [sample(real(3, 4)), sample(real(2, 3, 3), -1), sample(real(3), k=1)]


@rule(np.triu, samples=_triangles, typed=True, linearity=LINEAR)
def triu(dy: Any, y: Any, m: Any, k: int = 0) -> Any:
    if np.ndim(m) == 1:
        return unbroadcast(np.triu(dy, k), np.shape(m))
    return np.triu(dy, k)


@rule(np.tril, samples=_triangles, typed=True, linearity=LINEAR)
def tril(dy: Any, y: Any, m: Any, k: int = 0) -> Any:
    if np.ndim(m) == 1:
        return unbroadcast(np.tril(dy, k), np.shape(m))
    return np.tril(dy, k)
