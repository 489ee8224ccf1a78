"""SciPy extends most functions of one matrix to stacks by a loop over the leading axes, which broadcast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def stack_shape(arrays: Sequence[Any], axes: Sequence[int]) -> tuple[int, ...]:
    """`axes` gives for each array the number of axes that one problem takes up."""
    return np.broadcast_shapes(*[np.shape(a)[: max(np.ndim(a) - n, 0)] for a, n in zip(arrays, axes, strict=True)])


def side_axes(b: Any) -> int:
    """A right-hand side is one vector, or else matrices."""
    return min(np.ndim(b), 2)


def for_each(function: Callable[..., Any], arrays: Sequence[Any], axes: Sequence[int]) -> Any:
    """`function` of each problem, stacked. Several results give a list, and None stands for itself."""
    shape = stack_shape(arrays, axes)
    if not shape:
        return function(*arrays)
    whole = [
        None if a is None else np.broadcast_to(a, shape + np.shape(a)[max(np.ndim(a) - n, 0) :])
        for a, n in zip(arrays, axes, strict=True)
    ]
    found = [function(*[None if a is None else a[at] for a in whole]) for at in np.ndindex(shape)]
    if not found:
        raise ValueError("a stack of no matrices is not supported")
    if isinstance(found[0], tuple):
        return [_stacked(parts, shape) for parts in zip(*found, strict=True)]
    return _stacked(found, shape)


def _stacked(parts: Sequence[Any], shape: tuple[int, ...]) -> Any:
    return None if parts[0] is None else np.reshape(np.stack(parts), shape + np.shape(parts[0]))
