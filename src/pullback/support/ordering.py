"""The reverse of sorting, and of statistics that pick elements by rank."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.reducing import aligned_weights, from_rows, to_rows

# For the methods that interpolate, a level's position among n sorted values has the slope n plus this.
_SLOPES = {
    "linear": -1.0,
    "interpolated_inverted_cdf": 0.0,
    "hazen": 0.0,
    "weibull": 1.0,
    "median_unbiased": 1 / 3,
    "normal_unbiased": 1 / 4,
}


def _flat_positions(columns: Any) -> Any:
    """For columns that permute each row. NumPy follows one index array several times faster than two."""
    return columns + columns.shape[1] * np.arange(len(columns))[:, None]


def stable_order(rows: Any) -> Any:
    """The stable `argsort` of each row. NumPy's unstable one is far quicker, and the same without ties."""
    order = np.argsort(rows, 1)
    ranked = np.take(rows, _flat_positions(order))
    return order if np.all(ranked[:, :-1] < ranked[:, 1:]) else np.argsort(rows, 1, kind="stable")


def unsort(dy: Any, a: Any, axis: int | None) -> Any:
    """The cotangent of `a` from that of `np.sort(a, axis)`."""
    rows = to_rows(dy, axis)
    cotangent = np.empty(rows.size, rows.dtype)
    cotangent[_flat_positions(stable_order(to_rows(a, axis))).ravel()] = rows.ravel()
    cotangent = cotangent.reshape(rows.shape)
    return from_rows(cotangent, np.shape(a), axis)


def sorted_like(dy: Any, y: Any, axis: int | None) -> Any:
    """`dy` in the order that sorts `y`."""
    rows = np.take_along_axis(to_rows(dy, axis), stable_order(to_rows(y, axis)), 1)
    return from_rows(rows, np.shape(y), axis)


def columns_at(rows: Any, ranks: Any) -> Any:
    """The columns that a stable sort puts at these ranks. A few are found by selection, unless they tie."""
    wanted = np.unique(ranks)
    if len(wanted) <= 4:
        columns = np.take_along_axis(np.argpartition(rows, wanted, 1), ranks, 1)
        values = np.take_along_axis(rows, columns, 1)
        if all(np.all(np.count_nonzero(rows == each[:, None], 1) == 1) for each in values.T):
            return columns
    return np.take_along_axis(stable_order(rows), ranks, 1)


def _neighbours(rows: Any, levels: Any, method: str, skip_nan: bool) -> tuple[Any, Any, Any, Any]:
    """By row and level: the columns of the values below and above, the latter's weight, and its slope."""
    counts = np.sum(~np.isnan(rows), 1) if skip_nan else np.full(len(rows), rows.shape[1])
    positions = np.zeros((len(rows), len(levels)))
    for count in np.unique(counts[counts > 0]):
        # Whatever the method, a quantile of the ranks themselves is the position that it stands for.
        positions[counts == count] = np.quantile(np.arange(float(count)), levels, method=method)  # type: ignore[call-overload]
    last = np.maximum(counts - 1, 0)[:, None]
    below = np.minimum(positions.astype(np.intp), np.maximum(last - 1, 0))
    above = np.minimum(below + 1, last)
    moves = (method == "linear") | ((positions > 0) & (positions < last))
    slopes = moves * (counts[:, None] + _SLOPES[method]) if method in _SLOPES else np.zeros(positions.shape)
    lower, upper = np.split(columns_at(rows, np.concatenate([below, above], 1)), 2, 1)
    return lower, upper, positions - below, slopes


def to_ranked(dy: Any, a: Any, q: Any, axis: Any, method: str = "linear", skip_nan: bool = False) -> Any:
    """The cotangent of `a` from that of its quantiles at the levels `q`."""
    rows, levels = to_rows(a, axis), np.ravel(q)
    cotangent = np.zeros(rows.shape, np.result_type(dy))
    if rows.size and levels.size:
        lower, upper, weight, _ = _neighbours(rows, levels, method, skip_nan)
        each, shares = np.arange(len(rows))[:, None], np.reshape(dy, (len(levels), len(rows))).T
        np.add.at(cotangent, (each, lower), shares * (1.0 - weight))
        np.add.at(cotangent, (each, upper), shares * weight)
    return from_rows(np.where(np.isnan(rows), 0.0, cotangent) if skip_nan else cotangent, np.shape(a), axis)


def to_levels(dy: Any, a: Any, q: Any, axis: Any, method: str, skip_nan: bool = False) -> Any:
    """The cotangent of the levels `q` from that of the quantiles of `a`."""
    rows, levels = to_rows(a, axis), np.ravel(q)
    if not (rows.size and levels.size):
        return np.zeros(np.shape(q))
    lower, upper, _, slopes = _neighbours(rows, levels, method, skip_nan)
    gaps = np.take_along_axis(rows, upper, 1) - np.take_along_axis(rows, lower, 1)
    return np.sum(np.reshape(dy, (len(levels), len(rows))).T * slopes * gaps, 0).reshape(np.shape(q))


def to_picked(dy: Any, y: Any, a: Any, axis: Any, weights: Any) -> Any:
    """The cotangent of `a` from that of its weighted quantiles, each of which is one of its elements."""
    weights = aligned_weights(weights, np.shape(a), axis)
    rows, counted = to_rows(a, axis), to_rows(np.broadcast_to(weights, np.shape(a)), axis) > 0
    cotangent = np.zeros(rows.shape)
    for shares, picked in zip(np.reshape(dy, (-1, len(rows))), np.reshape(y, (-1, len(rows))), strict=True):
        chosen = (rows == picked[:, None]) & counted
        cotangent = cotangent + chosen * (shares / np.maximum(chosen.sum(1), 1))[:, None]
    return from_rows(cotangent, np.shape(a), axis)
