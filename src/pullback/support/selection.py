"""How a cotangent is shared out at kinks and ties."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.reducing import as_axes
from pullback.support.shapes import unreduce


def direction(x: Any) -> Any:
    """`x / abs(x)`, and zero at zero."""
    return x * (x != 0) / np.where(x == 0, 1.0, np.abs(x))


def share_of_larger(a: Any, b: Any) -> Any:
    """One where `a` is the larger, a half where the two tie, and zero elsewhere."""
    ties = a == b
    return (a > b) + ties * np.finfo(np.result_type(a, b, 0.5)).dtype.type(0.5) if ties.any() else a > b


def to_extremes(cotangent: Any, a: Any, extreme: Any, axis: Any) -> Any:
    """The cotangent of `a` from that of its maximum or minimum, shared equally among ties."""
    shape, axis = np.shape(a), as_axes(axis)
    chosen = np.asarray(a == unreduce(extreme, shape, axis))
    cotangent = unreduce(cotangent, shape, axis)
    if np.count_nonzero(chosen) != np.size(extreme) or np.isnan(extreme).any():
        cotangent = cotangent / np.maximum(chosen.sum(axis, keepdims=True), 1)
    if shape and np.size(extreme) == 1:
        # Positions take less memory than the mask.
        positions = np.nonzero(chosen)
        del chosen
        found = np.zeros(shape, np.result_type(cotangent, 0.0))
        found[positions] = np.ravel(cotangent)
        return found
    # With so few entries chosen, this is quicker than `np.where`.
    found = np.zeros(shape, np.result_type(cotangent, 0.0))
    np.copyto(found, cotangent, where=chosen)
    return found


def to_candidates(cotangent: Any, a: Any, extreme: Any, axis: Any, initial: Any, where: Any) -> tuple[Any, Any]:
    """The cotangents of `a` and of `initial`, where only the entries that `where` selects compete."""
    shape, axis = np.shape(a), as_axes(axis)
    extreme = unreduce(extreme, shape, axis)
    chosen = np.logical_and(a == extreme, where)
    initial_chosen = False if initial is None else extreme == np.asarray(initial, np.result_type(extreme))
    share = unreduce(cotangent, shape, axis) / np.maximum(np.sum(chosen, axis, keepdims=True) + initial_chosen, 1)
    return np.where(chosen, share, 0.0), np.sum(np.where(initial_chosen, share, 0.0))
