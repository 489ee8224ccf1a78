"""The cotangents of the operands of matrix and tensor products, for any numbers of axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.shapes import Shape, unbroadcast


def matmul_left(dy: Any, b: Any, shape: Shape) -> Any:
    if b.ndim == 1:
        return np.asarray(dy)[..., None] * b
    rows = dy[..., None, :] if len(shape) == 1 else dy
    return unbroadcast(rows @ b.mT, shape)


def matmul_right(dy: Any, a: Any, shape: Shape) -> Any:
    if len(shape) == 1:
        return np.reshape(dy, -1) @ a.reshape(np.size(dy), shape[0])
    if a.ndim == 1:
        return a[:, None] * dy[..., None, :]
    if len(shape) == 2:
        rows = int(np.prod(a.shape[:-1]))
        return a.reshape(rows, shape[0]).T @ dy.reshape(rows, shape[1])
    return unbroadcast(a.mT @ dy, shape)


def _summed_axes(axes: Any, a_ndim: int, b_ndim: int) -> tuple[list[int], list[int]]:
    if isinstance(axes, int | np.integer):
        return list(range(a_ndim - axes, a_ndim)), list(range(axes))
    of_a, of_b = axes
    return [int(axis) % a_ndim for axis in np.ravel(of_a)], [int(axis) % b_ndim for axis in np.ravel(of_b)]


def _tensordot_operand(dy: Any, other: Any, own: list[int], theirs: list[int], ndim: int, start: int) -> Any:
    """`own` and `theirs` are the summed axes, and those that `other` leaves free begin at `start` in `dy`."""
    free = [axis for axis in range(np.ndim(other)) if axis not in theirs]
    found = np.tensordot(dy, other, (list(range(start, start + len(free))), free))
    order = [axis for axis in range(ndim) if axis not in own] + [own[at] for at in np.argsort(theirs)]
    return np.transpose(found, np.argsort(order))


def tensordot_left(dy: Any, b: Any, ndim: int, axes: Any) -> Any:
    own, theirs = _summed_axes(axes, ndim, np.ndim(b))
    return _tensordot_operand(dy, b, own, theirs, ndim, ndim - len(own))


def tensordot_right(dy: Any, a: Any, ndim: int, axes: Any) -> Any:
    theirs, own = _summed_axes(axes, np.ndim(a), ndim)
    return _tensordot_operand(dy, a, own, theirs, ndim, 0)


def kron_factor(dy: Any, other: Any, shape: Shape, side: int) -> Any:
    """The cotangent of the left (0) or right (1) factor of a Kronecker product."""
    ndim = np.ndim(dy)
    own, theirs = (1,) * (ndim - len(shape)) + shape, (1,) * (ndim - np.ndim(other)) + np.shape(other)
    pairs = zip(theirs, own, strict=True) if side else zip(own, theirs, strict=True)
    blocks = np.reshape(dy, [length for pair in pairs for length in pair])
    axes = (list(range(1 - side, 2 * ndim, 2)), list(range(ndim)))
    return np.tensordot(blocks, np.reshape(other, theirs), axes).reshape(shape)


def _in_space(vectors: Any, axis: int) -> Any:
    vectors = np.moveaxis(vectors, axis, -1)
    return vectors if vectors.shape[-1] == 3 else np.concatenate([vectors, np.zeros_like(vectors[..., :1])], -1)


def cross_left(dy: Any, b: Any, shape: Shape, axisa: int, axisb: int, axisc: int) -> Any:
    """Plane vectors have a third component of zero, and the product of two of them is its third component."""
    if shape[axisa] == b.shape[axisb] == 2:
        dy, axisc = np.asarray(dy)[..., None] * np.array([0, 0, 1], np.int8), -1
    u, v = _in_space(b, axisb), _in_space(dy, axisc)
    parts = [u[..., i - 2] * v[..., i - 1] - u[..., i - 1] * v[..., i - 2] for i in range(shape[axisa])]
    axis = axisa % len(shape)
    found = unbroadcast(np.stack(parts, -1), (*shape[:axis], *shape[axis + 1 :], shape[axis]))
    return np.moveaxis(found, -1, axis)


def vecdot_operand(dy: Any, other: Any, shape: Shape, axis: int, keepdims: bool) -> Any:
    dy = np.moveaxis(dy, axis, -1) if keepdims else np.asarray(dy)[..., None]
    at = axis % len(shape)
    found = unbroadcast(dy * np.moveaxis(other, axis, -1), (*shape[:at], *shape[at + 1 :], shape[at]))
    return np.moveaxis(found, -1, at)
