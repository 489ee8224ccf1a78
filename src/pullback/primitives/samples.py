"""Repeatable sample inputs for rules."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from pullback.primitives.registry import Samples, sample

Array = np.ndarray[Any, Any]


def uniform(low: float, high: float, *shape: int, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape)


def real(*shape: int, seed: int = 0) -> Array:
    """Samples of one shape are equal unless their seeds differ."""
    return uniform(-2.0, 2.0, *shape, seed=seed)


def positive(*shape: int, seed: int = 0) -> Array:
    return uniform(0.5, 2.0, *shape, seed=seed + 100)


def complex_(*shape: int, seed: int = 0) -> Array:
    return real(*shape, seed=seed + 200) + 1j * real(*shape, seed=seed + 300)


def regular(*shape: int, seed: int = 0) -> Array:
    """Well-conditioned square matrices."""
    return real(*shape, seed=seed) + 3 * shape[-1] * np.eye(shape[-1])


def positive_definite(n: int, seed: int = 0) -> Array:
    root = real(n, n, seed=seed)
    return np.asarray(root @ root.T + n * np.eye(n))


def points(*ranges: tuple[float, float], holomorphic: bool = False) -> Samples:
    """Samples for an elementwise function, with one range per operand: scalars, and arrays that broadcast."""

    def make() -> list[Any]:
        shapes = itertools.cycle([(2, 3), (3,), (2, 1)])
        arrays = [uniform(*each, *next(shapes), seed=at) for at, each in enumerate(ranges)]
        found = [sample(*(float(array.flat[0]) for array in arrays)), sample(*arrays)]
        if holomorphic:
            found.append(sample(*(array + 0.3j for array in arrays)))
        return found

    return make
