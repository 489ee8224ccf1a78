"""The cotangents of the operands of a convolution, at the cost of the convolution itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.support.shapes import Shape


def window(x: Any, starts: Sequence[int], shape: Sequence[int]) -> Any:
    """A block of `x`, which is taken to be zero beyond its ends."""
    source, target = [], []
    for start, length, have in zip(starts, shape, x.shape, strict=True):
        low = max(start, 0)
        high = max(min(start + length, have), low)
        source.append(slice(low, high))
        target.append(slice(low - start, high - start))
    inside = x[tuple(source)]
    if inside.shape == tuple(shape):
        return inside
    block = np.zeros(shape, x.dtype)
    block[tuple(target)] = inside
    return block


def part_of_convolution(convolve: Any, p: Any, q: Any, starts: Sequence[int], shape: Shape) -> Any:
    """A block of the full convolution of `p` and `q`, without computing the rest."""
    if p.size < q.size:
        p, q = q, p
    first = [start - m + 1 for start, m in zip(starts, q.shape, strict=True)]
    return convolve(window(p, first, [n + m - 1 for n, m in zip(shape, q.shape, strict=True)]), q, "valid")


def convolved_operand(dy: Any, other: Any, shape: Shape, late: bool = False) -> Any:
    """For one-dimensional operands, whose result is the middle of their full convolution.

    Where an odd number of elements was cropped, `late` says that the extra one was at the start.
    """
    other, length = np.ravel(other), math.prod(shape)
    cropped = (length + other.size - 1 - dy.size + late) // 2
    return part_of_convolution(np.convolve, dy, other[::-1], [other.size - 1 - cropped], (length,)).reshape(shape)
