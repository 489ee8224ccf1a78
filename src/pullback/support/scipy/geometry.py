"""Rotations, distances to neighbours and kernel densities, in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.support.memory import Array

Function = Callable[..., Any]


def as_it_is(twin: Function, /, *args: Any, **kwargs: Any) -> Any:
    return twin(*args, **kwargs)


def _from_rotvec(_: Function, rotvec: Array, degrees: bool = False) -> Any:
    """In the square of the angle, which is smooth at zero."""
    rotvec = np.deg2rad(rotvec) if degrees else rotvec
    square = np.sum(rotvec * rotvec, axis=-1, keepdims=True)
    is_small = square < 1e-6
    angle = np.sqrt(np.where(is_small, 1.0, square))
    scale = np.where(is_small, 0.5 - square / 48 + square * square / 3840, np.sin(angle / 2) / angle)
    real = np.where(is_small, 1 - square / 8 + square * square / 384, np.cos(angle / 2))
    return np.concatenate([rotvec * scale, real], axis=-1)


def _from_matrix(twin: Function, matrix: Array, assume_valid: bool = False) -> Any:
    """SciPy takes the nearest rotation, but skips that for a matrix that is one. Newton's steps restore its slope."""
    for _ in range(0 if assume_valid else 2):
        gram = np.swapaxes(matrix, -1, -2) @ matrix
        is_near = np.all(np.abs(gram - np.eye(3)) < 1e-4, axis=(-1, -2), keepdims=True)
        matrix = np.where(is_near, 1.5 * matrix - 0.5 * matrix @ gram, matrix)
    return twin(matrix, assume_valid)


def _power(twin: Function, quat: Array, n: Any) -> Any:
    """SciPy has shortcuts for the exponents 0, 1 and -1, which have no slope in the exponent."""
    found = _from_rotvec(twin, n * twin.__globals__["as_rotvec"](quat))
    return found * np.where(quat[..., 3:] < 0, -1.0, 1.0) if n in (1, -1) else found


ROTATIONS: dict[str, Function] = {"from_rotvec": _from_rotvec, "from_matrix": _from_matrix, "pow": _power}


def distances_to(data: Array, points: Any, indices: Any, p: float, box: Array | None) -> Any:
    """`indices` has one or several for each point. A neighbour that is missing has an index past the end."""
    points = np.asarray(points)
    gaps = data[np.minimum(indices, len(data) - 1)] - (
        points if np.ndim(indices) < points.ndim else points[..., None, :]
    )
    if box is not None:
        gaps = gaps - box * np.round(gaps / np.where(box > 0, box, np.inf))
    return np.where(np.less(indices, len(data)), np.linalg.norm(gaps, p, axis=-1), np.inf)


def _log_kernels(kde: Any, points: Any) -> Any:
    """By point and sample."""
    points = np.atleast_2d(points)
    points = points if len(points) == kde.d else np.reshape(points, (kde.d, 1))
    whiten = np.linalg.inv(np.tril(kde.cho_cov))
    gaps = (whiten @ points)[:, :, None] - (whiten @ kde.dataset)[:, None, :]
    return np.sum(np.log(np.diagonal(whiten))) - 0.5 * kde.d * np.log(2 * np.pi) - 0.5 * np.sum(gaps * gaps, axis=0)


def kernel_density(kde: Any, points: Any) -> Any:
    return np.exp(_log_kernels(kde, points)) @ kde.weights


def log_kernel_density(kde: Any, x: Any) -> Any:
    logs = _log_kernels(kde, x)
    top = np.ceil(np.max(np.where(kde.weights > 0, logs, -np.inf), axis=1))
    return top + np.log(np.exp(np.minimum(logs - top[:, None], 700.0)) @ kde.weights)
