"""Moving cotangents between the shape of a result and the shapes of its operands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.support.precision import FEW_TERMS, SHORT

Shape = tuple[int, ...]
Axes = int | tuple[int, ...] | None

# Below this size, filling an array is quicker than setting up a broadcast view.
_SMALL = 2048


def summed(terms: Any, axes: tuple[int, ...]) -> Any:
    """NumPy sums pairwise only along memory, so many rows of short floats are added in double precision."""
    if terms.dtype in SHORT and len(axes) < terms.ndim and reduced_count(terms.shape, axes) > FEW_TERMS:
        return np.add.reduce(terms, axes, np.promote_types(terms.dtype, np.float64)).astype(terms.dtype)
    return np.add.reduce(terms, axes)


def unbroadcast(cotangent: Any, shape: Shape) -> Any:
    """Sum a cotangent over the axes along which an operand of this shape was broadcast."""
    have = getattr(cotangent, "shape", ())
    if have == shape:
        return cotangent
    extra = len(have) - len(shape)
    if extra < 0:
        # An assignment may drop leading axes of length one from its value.
        return np.reshape(unbroadcast(cotangent, shape[-extra:]), shape)
    if have[extra:] == shape:
        return summed(cotangent, tuple(range(extra)))
    axes = [axis for axis in range(len(have)) if axis < extra or shape[axis - extra] != have[axis]]
    return summed(cotangent, tuple(axes)).reshape(shape)


def unreduce(value: Any, shape: Shape, axis: Axes) -> Any:
    """The result of a reduction over `axis`, made to broadcast against its operand of this shape."""
    if axis is None or not shape:
        return value
    kept = list(shape)
    for each in axis if isinstance(axis, tuple) else (axis,):
        kept[each] = 1
    return np.asarray(value).reshape(kept)


def spread(value: Any, shape: Shape) -> Any:
    """`value` broadcast to `shape`. The result must not be written to."""
    size = 1
    for length in shape:
        size *= length
    if size > _SMALL:
        return np.broadcast_to(value, shape)
    filled = np.empty(shape, getattr(value, "dtype", None) or type(value))
    filled[...] = value
    return filled


def reduced_count(shape: Shape, axis: Axes) -> int:
    """How many elements each result of a reduction over `axis` takes in; at least one."""
    count = 1
    for each in range(len(shape)) if axis is None else axis if isinstance(axis, tuple) else (axis,):
        count *= shape[each]
    return count or 1


def split_like(cotangent: Any, shapes: Sequence[Shape], axis: int | None) -> list[Any]:
    """The parts of a concatenation's cotangent, for operands of these shapes."""
    parts, start = [], 0
    before = () if not axis else (slice(None),) * (axis % cotangent.ndim)
    for shape in shapes:
        stop = start + (math.prod(shape) if axis is None else shape[axis])
        part = cotangent[(*before, slice(start, stop))]
        parts.append(part.reshape(shape) if axis is None else part)
        start = stop
    return parts


def on_diagonal(values: Any, shape: Shape, offset: int) -> Any:
    """A matrix of zeros with `values` along one diagonal."""
    matrix = np.zeros(shape, values.dtype)
    np.fill_diagonal(matrix[:, offset:] if offset >= 0 else matrix[-offset:], values)
    return matrix


def shapes_of(arrays: Any) -> list[Shape]:
    """The shape of each array in a sequence. Like `np.shape`, it lets an adjoint keep no elements."""
    if hasattr(arrays, "shape"):
        return [arrays.shape[1:]] * int(arrays.shape[0])
    return [np.shape(array) for array in arrays]
