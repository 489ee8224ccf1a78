"""Functions that write into an array, as assignments."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.primitives.registry import composite, non_differentiable, sample
from pullback.primitives.samples import complex_, real
from pullback.support.positions import positions


@composite(np.ndarray.fill, samples=lambda: [sample(real(3), 0.7)])
def fill(a: Any, value: Any) -> None:
    a[...] = value


def require_castable(dst: Any, src: Any, casting: Any, where: Any) -> bool:
    """Raises what `np.copyto` raises for these types."""
    stand_in = src if np.isscalar(src) else np.empty(0, np.asarray(src).dtype)
    mask = np.empty(0, where.dtype) if isinstance(where, np.ndarray) else True
    np.copyto(np.empty(0, dst.dtype), stand_in, casting, mask)
    return True


non_differentiable(require_castable, typed=True)


@composite(
    np.copyto,
    samples=lambda: [
        sample(real(2, 3), real(3)),
        sample(real(2, 3), 0.7, where=[True, False, True]),
        sample(real(2, 3), real(2, 1), "safe", real(2, 3) > 0),
    ],
)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    require_castable(dst, src, casting, where)
    if isinstance(where, bool) and where:
        dst[...] = src
    else:
        mask = np.broadcast_to(np.asarray(where, bool), dst.shape)
        dst[mask] = np.full(dst.shape, src)[mask]


def _cycled(values: Any, at: Any) -> Any:
    """The elements at these positions of `values`, flattened and repeated without end."""
    values = np.ravel(values)
    return values[at % values.size]


def index_of(at: Any, a: Any, mode: Any) -> Any:
    """The index of the elements at these positions of the flattened array."""
    at = np.asarray(at, np.intp).ravel()
    if mode == "raise" and np.any((at < -a.size) | (at >= a.size)):
        raise IndexError(f"an index is out of bounds for size {a.size}")
    within = np.ravel_multi_index((at,), (a.size,), "wrap" if mode == "raise" else mode)
    return np.unravel_index(within, a.shape or (1,))


non_differentiable(index_of, typed=lambda at, a, mode: np.nonzero(np.atleast_1d(a)))


@composite(
    np.put,
    samples=lambda: [
        sample(real(2, 3), [0, -1, 0, 2], real(3)),
        sample(real(2, 3).T, 4, 0.7),
        sample(real(4), [9, -6], [0.5, 2, 1.5], "wrap"),
        sample(real(4), [9, -2], real(2), mode="clip"),
    ],
)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    if np.size(v) and np.size(ind):
        target = a if a.ndim else a[None]
        target[index_of(ind, a, mode)] = _cycled(v, np.arange(np.size(ind)))


@composite(np.ndarray.put, samples=lambda: [sample(real(2, 3), [0, 4], values=real(2))])
def put_method(a: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
    np.put(a, indices, values, mode)


def _masked() -> list[Any]:
    return [sample(real(2, 3), real(2, 3, seed=1) > 0, values) for values in (0.7, real(2), real(2, 3, seed=2))]


@composite(np.putmask, samples=_masked)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    mask = np.asarray(mask, bool).reshape(a.shape)
    if np.ndim(values) == 0:
        a[mask] = values
    elif np.size(values):
        a[mask] = _cycled(values, np.flatnonzero(mask))


@composite(np.place, samples=_masked)
def place(arr: Any, mask: Any, vals: Any) -> None:
    mask = np.asarray(mask, bool).reshape(arr.shape)
    if np.size(vals):
        arr[mask] = _cycled(vals, np.arange(np.count_nonzero(mask)))
    elif mask.any():
        raise ValueError("Cannot insert from an empty array!")


@composite(
    np.put_along_axis,
    samples=lambda: [
        sample(real(3, 3), np.array([[1], [2], [0]]), real(3, 1), 1),
        sample(real(3, 2), np.array([[1, -1], [1, 0]]), 0.7, axis=0),
        sample(real(3, 2), np.array([1, 4]), real(2), None),
    ],
)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    at = np.take_along_axis(positions(arr.shape), indices, axis)
    arr[np.unravel_index(at, arr.shape)] = values


@composite(
    np.fill_diagonal,
    samples=lambda: [
        sample(real(3, 4), 0.7),
        sample(real(3, 3), real(2)),
        sample(real(2, 2, 2), real(2)),
        sample(real(7, 2), real(3), wrap=True),
    ],
)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    index = diagonal_index(a, wrap)
    if np.ndim(val) == 0:
        a[index] = val
    elif np.size(val):
        a[index] = _cycled(val, np.arange(len(index[0])))


def diagonal_index(a: Any, wrap: bool) -> Any:
    """Where `np.fill_diagonal` writes."""
    if a.ndim == 2 and wrap:
        return np.unravel_index(np.arange(0, a.size, a.shape[1] + 1), a.shape)
    return np.diag_indices(min(a.shape)) if a.ndim == 2 else np.diag_indices_from(a)


non_differentiable(diagonal_index, typed=True)


@composite(np.ndarray.setfield, samples=lambda: [sample(complex_(3), real(3), float, 8)])
def setfield(a: Any, val: Any, dtype: Any, offset: int = 0) -> None:
    a.getfield(dtype, offset)[...] = val
