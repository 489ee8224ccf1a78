"""Constant linear maps, through which a solver's derivative reaches the levels that track it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.markers import Inert
from pullback.primitives.registry import LINEAR, rule, sample
from pullback.primitives.samples import real
from pullback.support.memory import Array


class Linear(Inert):
    """A matrix, known by its products with vectors."""

    def __init__(self, shape: tuple[int, int], direct: Callable[[Any], Any], transposed: Callable[[Any], Any]) -> None:
        self.shape, self.direct, self.transposed = shape, direct, transposed


def of_matrix(matrix: Any) -> Linear:
    return Linear(matrix.shape, matrix.__matmul__, matrix.__rmatmul__)


def apply(v: Any, linear: Linear, is_transposed: bool) -> Any:
    if not v.any():
        return np.zeros(linear.shape[is_transposed], v.dtype)
    return linear.transposed(v) if is_transposed else linear.direct(v)


@rule(
    apply,
    samples=lambda: [sample(real(3 - flips), of_matrix(real(2, 3)), bool(flips)) for flips in range(2)],
    linearity=LINEAR,
)
def _apply(dy: Any, y: Any, v: Any, linear: Linear, is_transposed: bool) -> Any:
    return apply(dy, linear, not is_transposed)


def unravelled(flat: Any, shapes: Any) -> list[Any]:
    """The numbers and arrays that lie end to end at the start of `flat`."""
    parts, at = [], 0
    for shape in shapes:
        size = math.prod(shape)
        parts.append(flat[at : at + size].reshape(shape) if shape else flat[at])
        at += size
    return parts


@functools.lru_cache(maxsize=32)
def scattered(size: int, seed: int = 0) -> Array:
    """Repeatable numbers near one, which no equation is likely to single out."""
    made = np.random.default_rng(seed).uniform(0.5, 1.5, size)
    made.flags.writeable = False
    return made


def largest(x: Any) -> float:
    return float(np.abs(x).max(initial=0))
