"""The methods of ufuncs. The common ones have closed forms, and the rest are folds of the ufunc itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.primitives.plain import plain_array, run_plain
from pullback.primitives.registry import (
    LINEAR,
    NonDifferentiable,
    Sample,
    composite,
    lookup,
    non_differentiable,
    rule,
    sample,
    usual,
)
from pullback.primitives.samples import positive, real
from pullback.primitives.staging import assume, pinned
from pullback.support import is_basic_index, unbroadcast, unreduce
from pullback.support.reducing import share_of_log_sum, to_rows
from pullback.support.scans import along, carried_back, only_axis, to_running_extremes
from pullback.support.scatter import (
    added_at,
    extreme_at,
    few_targets,
    log_sum_at,
    rounds,
    segment_tails,
    tie_counts,
)

_EXTREMES = {np.maximum: np.max, np.minimum: np.min, np.fmax: np.nanmax, np.fmin: np.nanmin}
_LOG_SUMS = (np.logaddexp, np.logaddexp2)
_SAMPLED = (np.add, np.multiply, *_EXTREMES, *_LOG_SUMS, np.hypot, np.subtract, np.divide, np.float_power)
_UNSET: Any = object()


def _is_flat(ufunc: np.ufunc) -> bool:
    """Whether its folds are constant. Those of `floor_divide` can pass a first element through."""
    return isinstance(lookup(ufunc), NonDifferentiable) and ufunc is not np.floor_divide


def _require_true_fold(ufunc: np.ufunc, total: Any, from_numpy: Any) -> None:
    """With AVX-512, NumPy folds `power` and `arctan2` along memory from the first and last elements alone."""
    if not np.allclose(total, from_numpy, rtol=np.finfo(total.dtype).eps ** 0.5, atol=0, equal_nan=True):
        raise DifferentiationError(
            f"on this processor, NumPy's own reduction with np.{ufunc.__name__} skips elements",
            f"take the last result of np.{ufunc.__name__}.accumulate, or fold in a loop",
        )


non_differentiable(_is_flat, _require_true_fold)


def _log_sum(a: Any, ufunc: np.ufunc, axis: Any, keepdims: bool) -> Any:
    return ufunc.reduce(a, axis, keepdims=keepdims)


@rule(_log_sum, samples=lambda: [sample(real(2, 3), ufunc, 1, False) for ufunc in _LOG_SUMS], typed=True)
def log_sum(dy: Any, y: Any, a: Any, ufunc: Any, axis: Any, keepdims: bool) -> Any:
    # The shares add up to one only as far as `y` is exact, and a large one is not.
    shares = share_of_log_sum(ufunc, a, unreduce(y, np.shape(a), axis))
    return unreduce(dy, np.shape(a), axis) * (shares / np.sum(shares, axis, keepdims=True))


def _length(a: Any, axis: Any, keepdims: Any) -> Any:
    return np.hypot.reduce(a, axis, keepdims=keepdims)


@rule(_length, samples=lambda: [sample(real(2, 3), 1, False)])
def length(dy: Any, y: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    return unreduce(dy, np.shape(a), axis) * (a / unreduce(y, np.shape(a), axis))


def _running_log_sum(a: Any, ufunc: np.ufunc, axis: int) -> Any:
    return ufunc.accumulate(a, axis)


@rule(_running_log_sum, samples=lambda: [sample(real(2, 5), ufunc, 1) for ufunc in _LOG_SUMS], typed=True)
def running_log_sum(dy: Any, y: Any, a: Any, ufunc: Any, axis: int) -> Any:
    slopes = share_of_log_sum(ufunc, along(y, axis, 0, -1), along(y, axis, 1, None))
    shares = share_of_log_sum(ufunc, a, y)
    totals = np.flip(carried_back(np.flip(shares, axis), np.flip(slopes, axis), axis), axis)
    return shares * carried_back(dy / totals, slopes, axis)


def accumulated_extreme(a: Any, ufunc: np.ufunc, axis: int) -> Any:
    return ufunc.accumulate(a, axis)


@rule(accumulated_extreme, samples=lambda: [sample(real(2, 7), ufunc, 1) for ufunc in _EXTREMES], typed=True)
def running_extreme(dy: Any, y: Any, a: Any, ufunc: Any, axis: int) -> Any:
    return to_running_extremes(dy, y, a, axis)


@rule(
    added_at,
    samples=lambda: [sample(real(3, 2), real(2), [0, 2, 0])],
    typed=lambda a, b, indices: np.array(a),
    linearity=LINEAR,
)
def add_at(dy: Any, y: Any, a: Any, b: Any, indices: Any) -> Any:
    return dy, unbroadcast(dy[indices], np.shape(b))


@rule(extreme_at, samples=lambda: [sample(real(3), real(5), ufunc, [0, 2, 0, 1, 0]) for ufunc in _EXTREMES])
def extremes_at(dy: Any, y: Any, a: Any, b: Any, ufunc: Any, indices: Any) -> Any:
    share = dy / tie_counts(y, a, b, indices)
    return share * (a == y), unbroadcast(share[indices] * (b == y[indices]), np.shape(b))


@rule(log_sum_at, samples=lambda: [sample(real(3), real(4), ufunc, [0, 2, 0, 0]) for ufunc in _LOG_SUMS])
def log_sums_at(dy: Any, y: Any, a: Any, b: Any, ufunc: Any, indices: Any) -> Any:
    own, added = share_of_log_sum(ufunc, a, y), share_of_log_sum(ufunc, b, y[indices])
    scaled = dy / added_at(own, added, indices)
    return scaled * own, unbroadcast(scaled[indices] * added, np.shape(b))


def _reductions() -> list[Sample]:
    x, mask = positive(3, 4), np.array([True, False, True, True])
    return [
        *(sample(ufunc, x) for ufunc in _SAMPLED),
        *(sample(ufunc, x, -1, keepdims=True, initial=0.9, where=mask) for ufunc in _SAMPLED),
        *(sample(ufunc, x, axis) for ufunc in _SAMPLED[:9] for axis in (None, (0, 1))),
        *(sample(np.hypot, x, 1, where=mask), sample(np.floor_divide, x), sample(np.subtract, [0.5, 0.2])),
    ]


@composite(np.ufunc.reduce, samples=_reductions, accumulates=True)
def reduce(
    ufunc: Any,
    /,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = _UNSET,
    where: Any = True,
) -> Any:
    options = {"keepdims": keepdims, "where": where}
    if initial is not _UNSET:
        options["initial"] = initial
    if ufunc is np.add:
        return np.sum(array, axis, dtype, **options)
    if ufunc is np.multiply:
        return np.prod(array, axis, dtype, **options)
    # Static code can tell a ufunc only by `is`, so the common ones come first and in this form.
    if ufunc is np.maximum:
        return np.max(np.asarray(array, dtype), axis, **options)
    if ufunc is np.minimum:
        return np.min(np.asarray(array, dtype), axis, **options)
    if ufunc is np.logaddexp and where is True and initial is _UNSET:
        return _log_sum(np.asarray(array, dtype), ufunc, axis, keepdims)
    if _is_flat(ufunc):
        return run_plain(ufunc.reduce, array, axis, dtype, **options)
    a = np.asarray(array, dtype)
    if ufunc in _EXTREMES:
        return _EXTREMES[ufunc](a, axis, **options)
    has_initial = initial is not _UNSET and initial is not None
    if ufunc in _LOG_SUMS or ufunc is np.hypot:
        terms = np.asarray(a, run_plain(_folded_type, ufunc, a))
        terms = terms if where is True else np.where(where, terms, ufunc.identity)
        total = _length(terms, axis, keepdims) if ufunc is np.hypot else _log_sum(terms, ufunc, axis, keepdims)
        return ufunc(initial, total) if has_initial else total
    # This also raises what NumPy does for an empty axis, or for several with a ufunc that is not commutative.
    like = run_plain(ufunc.reduce, a, axis, **options)
    columns, counted = _columns(a, axis), _columns(np.broadcast_to(where, a.shape), axis)
    if has_initial:
        total = np.full(np.size(like), initial, like.dtype)
    else:
        total, columns = columns[0].copy(), columns[1:]
    for at, column in enumerate(columns):
        total = ufunc(total, column) if where is True else np.where(counted[at], ufunc(total, column), total)
    total = np.reshape(total, like.shape)
    if ufunc is np.power or ufunc is np.arctan2:
        _require_true_fold(ufunc, total, like)
    return total[()]


def _folded_type(ufunc: np.ufunc, array: Any) -> Any:
    return ufunc.reduce(np.ones(1, np.asarray(array).dtype)).dtype


def _columns(a: Any, axis: Any) -> Any:
    return np.ravel(a)[run_plain(_column_positions, a.shape, axis)]


def _column_positions(shape: tuple[int, ...], axis: Any) -> Any:
    return to_rows(np.arange(np.prod(shape, dtype=int)).reshape(shape), axis).T


def _scans() -> list[Sample]:
    x = positive(3, 4)
    return [*(sample(ufunc, x, 1) for ufunc in _SAMPLED), sample(np.add, x), sample(np.floor_divide, x)]


@composite(np.ufunc.accumulate, samples=_scans, accumulates=True)
def accumulate(ufunc: Any, /, array: Any, axis: Any = 0, dtype: Any = None, out: None = None) -> Any:
    a, axis = np.asarray(array, dtype), only_axis(axis)
    if isinstance(axis, tuple):
        # NumPy raises its own error.
        return run_plain(ufunc.accumulate, a, axis, dtype)
    if (ufunc is np.maximum or ufunc is np.minimum) and axis is not None:
        return accumulated_extreme(a, ufunc, axis)
    if _is_flat(ufunc) or a.size == 0 or a.ndim == 0 or (axis is None and a.ndim > 1):
        return run_plain(ufunc.accumulate, a, axis, dtype)
    axis = axis or 0
    if ufunc is np.add:
        return np.cumsum(a, axis)
    if ufunc is np.multiply:
        return np.cumprod(a, axis)
    if ufunc in _EXTREMES:
        return accumulated_extreme(a, ufunc, axis)
    if ufunc in _LOG_SUMS:
        return _running_log_sum(a, ufunc, axis)
    totals: list[Any] = []
    for part in a.swapaxes(0, axis):
        totals.append(ufunc(totals[-1], part) if totals else part)
    return np.stack(totals).swapaxes(0, axis)


@usual(np.ufunc.accumulate)
def _usual_accumulate(ufunc: Any, /, array: Any, axis: Any = 0, *args: Any, **options: Any) -> Any:
    if not (ufunc is np.add or ufunc is np.multiply) or len(args) or len(options) or not isinstance(axis, int):
        return NotImplemented
    assume(np.ndim(array) > 0)
    return np.cumsum(array, axis) if ufunc is np.add else np.cumprod(array, axis)


def _segments() -> list[Sample]:
    return [
        *(sample(ufunc, positive(7), [0, 3, 6]) for ufunc in _SAMPLED),
        sample(np.add, real(2, 6), np.array([4, 1, 1, 5, 0]), axis=-1),
    ]


@composite(np.ufunc.reduceat, samples=_segments, accumulates=True)
def reduceat(ufunc: Any, /, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: None = None) -> Any:
    axis = 0 if axis is None and np.ndim(array) == 1 else only_axis(axis)
    # NumPy raises its own error for more axes than one.
    if _is_flat(ufunc) or axis is None or isinstance(axis, tuple):
        return run_plain(ufunc.reduceat, array, indices, axis, dtype)
    a = np.asarray(array, dtype or run_plain(_folded_type, ufunc, array)).swapaxes(0, axis)
    segments, positions = run_plain(segment_tails, indices, len(a))
    totals = a[np.asarray(indices, np.intp)]
    ufunc.at(totals, segments, a[positions])
    totals = totals.swapaxes(0, axis)
    if ufunc is np.power or ufunc is np.arctan2:
        _require_true_fold(ufunc, totals, run_plain(ufunc.reduceat, array, indices, axis, dtype))
    return totals


@usual(np.ufunc.reduceat)
def _usual_reduceat(ufunc: Any, /, array: Any, indices: Any, axis: Any = 0) -> Any:
    assume(ufunc is np.add or ufunc is np.maximum or ufunc is np.minimum)
    a, starts = np.asarray(array), np.asarray(indices)
    assume(a.dtype.kind == "f" and starts.dtype.kind == "i" and starts.ndim == 1 and pinned(axis) == 0)
    assume(np.all((starts >= 0) & (starts < len(a))))
    totals = np.zeros_like(a[starts])
    for at in range(len(starts)):
        end = max(int(starts[at + 1]) if at + 1 < len(starts) else len(a), int(starts[at]) + 1)
        part = a[starts[at] : end]
        totals[at] = np.sum(part, 0) if ufunc is np.add else np.max(part, 0) if ufunc is np.maximum else np.min(part, 0)
    return totals


@composite(np.ufunc.outer, samples=lambda: [sample(ufunc, positive(2), positive(2, 3)) for ufunc in _SAMPLED])
def outer(ufunc: Any, a: Any, b: Any, /, *, out: None = None, dtype: Any = None) -> Any:
    left, right = plain_array(a), plain_array(b)
    left = np.reshape(left, left.shape + (1,) * right.ndim)
    return ufunc(left, right) if dtype is None else ufunc(left, right, dtype=dtype)


def _updates() -> list[Sample]:
    a, repeated = positive(3, 2), [0, 2, 0, 0]
    return [
        *(sample(ufunc, a, repeated, positive(4, 2)) for ufunc in _SAMPLED),
        *(sample(ufunc, a, (repeated, [1, 0, 1, -1]), 0.7) for ufunc in _SAMPLED),
        *(sample(np.add, a, (slice(None), [1, 1]), [0.3, 0.4]), sample(np.multiply, a, 1, 0.7)),
        *(sample(ufunc, positive(50, 2), [[7], [-43]], positive(2)) for ufunc in _SAMPLED),
        *(sample(np.add, real(70), [3, -1, 69], real(3)), sample(np.add, real(70), np.arange(70) == 3, 0.7)),
        *(sample(np.sin, a, repeated), sample(np.negative, a, 1), sample(np.floor, a, repeated)),
    ]


@composite(np.ufunc.at, samples=_updates)
def at(ufunc: Any, a: Any, indices: Any, b: Any = None, /) -> None:
    if run_plain(is_basic_index, indices):
        a[indices] = ufunc(a[indices]) if b is None else ufunc(a[indices], b)
    elif (few := run_plain(few_targets, a.shape, indices)) is not None:
        # What follows rewrites its whole array, so a small update gets an array of its own.
        distinct, selection = few
        part = a[distinct]
        _update_all(ufunc, part, np.ravel(selection), _flat_updates(b, np.shape(selection)))
        a[distinct] = part
    else:
        _update_all(ufunc, a, indices, b)


def add_at_positions(ufunc: Any, a: Any, indices: Any, b: Any) -> None:
    """`np.add.at` as static code has it. A few updates do not cost a copy of a large array."""
    parts = [np.asarray(each) for each in (indices if isinstance(indices, tuple) else (indices,))]
    if ufunc is not np.add or a.dtype != np.float64 or any(each.dtype.kind != "i" for each in parts):
        return at(ufunc, a, indices, b)
    noughts = sum([0 * each for each in parts])
    if 100 * np.size(noughts) >= a.size:
        a[...] = added_at(a, np.full(np.shape(noughts) + a.shape[len(parts) :], b), tuple(parts))
        return None
    rest = a.shape[len(parts) :]
    updates = np.full(np.shape(noughts) + rest, b).reshape((np.size(noughts), *rest))
    places = [np.ravel(each + noughts) for each in parts]
    for step in range(len(updates)):
        a[tuple([each[step] for each in places])] += updates[step]
    return None


def _flat_updates(b: Any, shape: tuple[int, ...]) -> Any:
    """NumPy's own broadcasting misreads a vector `b` when a 1-d array is indexed with several axes."""
    return None if b is None else np.ravel(np.full(shape, b))


def _update_all(ufunc: Any, a: Any, indices: Any, b: Any) -> None:
    if ufunc is np.add:
        a[...] = added_at(a, b, indices)
    elif ufunc is np.subtract:
        a[...] = added_at(a, np.negative(np.asarray(b, np.promote_types(a.dtype, np.asarray(b).dtype))), indices)
    elif ufunc in _EXTREMES:
        a[...] = extreme_at(a, b, ufunc, indices)
    elif ufunc in _LOG_SUMS:
        a[...] = log_sum_at(a, b, ufunc, indices)
    else:
        updates = _flat_updates(b, np.shape(a[indices]))
        for step, index in run_plain(rounds, a.shape, indices):
            a[index] = ufunc(a[index]) if b is None else ufunc(a[index], updates[step])
