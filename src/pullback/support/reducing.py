"""The reverse of sums, products, means and variances.

An adjoint that returns a cotangent for a later parameter gets the earlier ones as operands, and so a tuple of
axes as an array. The functions here take either.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback.support.higher_order import varies
from pullback.support.shapes import Axes, Shape, reduced_count, spread, unbroadcast, unreduce


def as_axes(axis: Any) -> Axes:
    return tuple([int(each) for each in axis]) if isinstance(axis, np.ndarray | list) and np.ndim(axis) else axis


def to_rows(a: Any, axis: Any) -> Any:
    """A matrix with one row for each result of a reduction over `axis`."""
    a = np.asarray(a)
    order, kept = _row_order(a.ndim, axis)
    moved = np.transpose(a, order)
    return moved.reshape(math.prod(moved.shape[:kept]), math.prod(moved.shape[kept:]))


def from_rows(rows: Any, shape: Shape, axis: Any) -> Any:
    order, _ = _row_order(len(shape), axis)
    return np.transpose(rows.reshape([shape[each] for each in order]), np.argsort(order))


def _row_order(ndim: int, axis: Any) -> tuple[list[int], int]:
    reduced = list(range(ndim)) if axis is None or not ndim else [int(each) % ndim for each in np.ravel(axis)]
    kept = [each for each in range(ndim) if each not in reduced]
    return kept + reduced, len(kept)


def selected(value: Any, where: Any, otherwise: float = 0.0) -> Any:
    return value if where is True else np.where(where, value, otherwise)


def term_count(shape: Shape, axis: Any, where: Any) -> Any:
    """How many terms each result takes in, shaped to broadcast against the operand."""
    if where is True:
        return reduced_count(shape, as_axes(axis) if shape else None)
    return np.sum(np.broadcast_to(where, shape), as_axes(axis), keepdims=True)


def to_terms(dy: Any, shape: Shape, axis: Any, where: Any = True) -> Any:
    """The cotangent of the terms of a sum."""
    return selected(spread(unreduce(dy, shape, as_axes(axis)), shape), where)


def to_averaged(dy: Any, shape: Shape, axis: Any, where: Any) -> Any:
    """The cotangent of the terms of a mean."""
    share = unreduce(dy, shape, as_axes(axis)) / np.maximum(term_count(shape, axis, where), 1)
    return selected(spread(share, shape), where)


def is_divisible(products: Any) -> bool:
    """Whether every product is a normal float, so that a factor can be divided out of it.

    Never for a second derivative: that of the quotient cancels, and loses all its digits at a small factor.
    """
    if varies(products):
        return False
    sizes = np.abs(np.asarray(products))
    return bool(np.min(sizes, initial=1.0) >= np.finfo(sizes.dtype).tiny and np.max(sizes, initial=1.0) < np.inf)


def to_factors(dy: Any, y: Any, a: Any, axis: Any, initial: Any = None, where: Any = True) -> Any:
    """The cotangent of the factors of a product: `dy` times the product of the others."""
    shape, axis = np.shape(a), as_axes(axis)
    factors = selected(a if np.iscomplexobj(y) else np.real(a), where, 1.0)
    if is_divisible(y):
        return selected(unreduce(dy * y, shape, axis) / factors, where)
    rows = to_rows(factors, axis)
    before = np.cumulative_prod(rows, axis=1, include_initial=True)[:, :-1]
    after = np.cumulative_prod(rows[:, ::-1], axis=1, include_initial=True)[:, -2::-1]
    scale = unreduce(dy if initial is None else dy * initial, shape, axis)
    return selected(scale * from_rows(before * after, shape, axis), where)


def share_of_log_sum(ufunc: np.ufunc, term: Any, total: Any) -> Any:
    """The slope of `total` in one of its terms, for `np.logaddexp` or `np.logaddexp2`."""
    gap = np.where(term == total, 0.0, term - total)
    return np.exp(gap) if ufunc is np.logaddexp else np.exp2(gap)


def per_degree(dy: Any, shape: Shape, axis: Any, ddof: Any, where: Any) -> Any:
    """The cotangent of a variance, divided by its degrees of freedom and shaped like its operand."""
    # A variance is real, whatever its dtype.
    return unreduce(np.real(dy), shape, as_axes(axis)) / (term_count(shape, axis, where) - ddof)


def deviations(a: Any, axis: Any, where: Any, mean: Any) -> Any:
    """The conjugate of each term's distance from the mean."""
    if mean is None:
        count = term_count(np.shape(a), axis, where)
        # The second pass removes the rounding error of the first, so that equal terms give exact zeros.
        for _ in range(2):
            a = a - np.sum(selected(a, where), as_axes(axis), keepdims=True) / count
    else:
        a = a - mean
    return selected(np.conjugate(a) if np.iscomplexobj(a) else a, where)


def aligned_weights(weights: Any, shape: Shape, axis: Any) -> Any:
    """Weights that are given along `axis` alone, made to broadcast against an operand of this shape."""
    if np.shape(weights) == shape:
        return weights
    axes = np.mod(np.ravel(axis), len(shape))
    lengths = [length if each in axes else 1 for each, length in enumerate(shape)]
    return np.transpose(weights, np.argsort(axes)).reshape(lengths)


def per_weight(dy: Any, weights: Any, shape: Shape, axis: Any) -> Any:
    """The cotangent of a weighted mean, divided by the sum of the weights and shaped like its operand."""
    total = np.sum(aligned_weights(weights, shape, axis), as_axes(axis), keepdims=True)
    return unreduce(dy, shape, as_axes(axis)) / total


def to_weights(cotangent: Any, weights: Any, axis: Any) -> Any:
    """The reverse of `aligned_weights`, for a cotangent with the operand's shape."""
    shape = np.shape(cotangent)
    if np.shape(weights) == shape:
        return cotangent
    summed = unbroadcast(cotangent, aligned_weights(weights, shape, axis).shape)
    return to_rows(summed, axis).reshape(np.shape(weights))
