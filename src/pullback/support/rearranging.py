"""The reverse of repeating, taking, stacking and splitting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.support.positions import send_back
from pullback.support.precision import FEW_TERMS
from pullback.support.shapes import Shape, split_like, summed, unbroadcast


def inverse_order(axes: Any, ndim: int) -> tuple[int, ...]:
    """The axes that undo `np.transpose(a, axes)`."""
    order = [int(axis) % ndim for axis in np.ravel(axes)]
    return tuple([order.index(axis) for axis in range(ndim)])


def untranspose(cotangent: Any, axes: tuple[Any, ...]) -> Any:
    """The reverse of `a.transpose(*axes)`."""
    if not axes or axes[0] is None:
        return np.transpose(cotangent)
    return np.transpose(cotangent, inverse_order(axes, np.ndim(cotangent)))


def untile(cotangent: Any, shape: Shape, reps: Any) -> Any:
    ndim = np.ndim(cotangent)
    counts, lengths = (
        ((1,) * ndim + tuple(np.ravel(reps)))[np.size(reps) :],
        (1,) * (ndim - len(shape)) + shape,
    )
    paired = [int(length) for pair in zip(counts, lengths, strict=True) for length in pair]
    return summed(np.reshape(cotangent, paired), tuple(range(0, 2 * ndim, 2))).reshape(shape)


def unrepeat(cotangent: Any, shape: Shape, repeats: Any, axis: int | None) -> Any:
    before, length, after = _around(shape, axis)
    if np.size(repeats) != 1:
        return untake(cotangent, shape, np.repeat(np.arange(length), repeats), axis)
    blocks = np.reshape(cotangent, (before * length, int(np.ravel(repeats)[0]), after))
    if blocks.shape[1] > FEW_TERMS:
        return summed(blocks, (1,)).reshape(shape)
    # `sum` is several times slower over a short axis.
    return np.einsum("ijk->ik", blocks).reshape(shape)


def untake(cotangent: Any, shape: Shape, indices: Any, axis: int | None, mode: str = "raise") -> Any:
    before, length, after = _around(shape, axis)
    chosen = np.arange(length).take(indices, mode=mode)  # type: ignore[call-overload]
    if before == after == 1:
        return send_back(cotangent, chosen, shape)
    rows = np.arange(before)[:, None] * length + np.ravel(chosen)
    return send_back(cotangent, rows[..., None] * after + np.arange(after), shape)


def _around(shape: Shape, axis: int | None) -> tuple[int, int, int]:
    """A shape as three axes: those before `axis`, itself, and those after it."""
    if axis is None or not shape:
        return 1, math.prod(shape), 1
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def on_diagonals(values: Any, shape: Shape, offset: int, axis1: int, axis2: int) -> Any:
    """Zeros, with `values` broadcast to where `np.diagonal` reads."""
    values = np.asarray(values)
    array = np.zeros(shape, values.dtype)
    matrices = np.moveaxis(array, (axis1, axis2), (-2, -1))
    steps = np.arange(matrices.diagonal(offset, -2, -1).shape[-1])
    matrices[..., steps + max(-offset, 0), steps + max(offset, 0)] = values
    return array


def reshape_each(cotangents: Any, shapes: Sequence[Shape]) -> list[Any]:
    """For a function that gives one result per operand, alone or in a tuple. An integer result has None."""
    parts = cotangents if isinstance(cotangents, tuple | list) else [cotangents]
    return [None if part is None else np.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]


def unbroadcast_each(cotangents: Any, shapes: Sequence[Shape]) -> list[Any]:
    pairs = zip(cotangents, shapes, strict=True)
    return [None if part is None else unbroadcast(part, shape) for part, shape in pairs]


def split_stacked(cotangent: Any, shapes: Sequence[Shape], axis: int) -> list[Any]:
    """Like `split_like`, for operands that were given axes of length one before they were joined."""
    others = math.prod(length for at, length in enumerate(cotangent.shape) if at != axis)
    lengths = [(math.prod(shape) // others if others else 0,) * cotangent.ndim for shape in shapes]
    return reshape_each(split_like(cotangent, lengths, axis), shapes)


def unsplit(cotangents: Any, shape: Shape, indices_or_sections: Any, axis: int) -> Any:
    """The reverse of `np.array_split`, whose pieces overlap if the indices are out of order."""
    if sum(part.shape[axis] for part in cotangents) == shape[axis]:
        return np.concatenate(cotangents, axis)
    origins = np.concatenate(np.array_split(np.arange(shape[axis]), indices_or_sections))
    return untake(np.concatenate(cotangents, axis), shape, origins, axis)
