"""Random orders and choices: the generator draws positions, and indexing does the rest."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.random import Generator

from pullback.primitives.effects import Effect
from pullback.primitives.numpy.draws import drawing, example_size
from pullback.primitives.registry import decomposition, non_differentiable
from pullback.primitives.samples import real
from pullback.support.positions import positions


def random_order(rng: Any, count: Any) -> Any:
    return rng.permutation(count)


def random_positions(rng: Any, count: Any, size: Any, replace: bool, p: Any, shuffle: bool) -> Any:
    return rng.choice(count, size, replace, p, **({} if shuffle else {"shuffle": False}))


def _positions_example(rng: Any, count: Any, size: Any, *_: Any) -> Any:
    return 0 if size is None else np.zeros(example_size(size), int)


def permuted_positions(rng: Any, x: Any, axis: Any) -> Any:
    """Laid out like `x`, because without an axis NumPy shuffles in the order of memory."""
    origins = np.empty_like(x, np.intp)
    origins[...] = positions(x.shape)
    return rng.permuted(origins, axis=axis)


non_differentiable(random_order, effect=Effect.DRAW, typed=lambda rng, count: np.arange(1))
non_differentiable(random_positions, effect=Effect.DRAW, typed=_positions_example)
non_differentiable(permuted_positions, effect=Effect.DRAW)


@decomposition(random_positions)
def _positions_in_parts(rng: Any, count: Any, size: Any, replace: bool, p: Any, shuffle: bool) -> Any:
    if not replace or not shuffle:
        return NotImplemented
    if p is None:
        return rng.integers(0, count, size) if type(rng) is Generator else rng.randint(0, count, size)
    shares = np.asarray(p, np.float64)
    steps = np.cumsum(shares)
    if len(shares) != count or not np.all(shares >= 0) or not abs(steps[-1] - 1) < 1e-9:
        raise ValueError
    return np.searchsorted(steps / steps[-1], rng.random(size), side="right")


@drawing("permutation", lambda: [(real(5),), (real(4, 2),), ([0.5, 2, 1.5],), (real(2, 4), 1)], is_typed=False)
def permutation(self: Any, x: Any, axis: int = 0) -> Any:
    if np.ndim(x) == 0:
        return random_order(self, x)
    return np.take(x, random_order(self, np.shape(x)[axis]), axis)


@drawing("shuffle", lambda: [(real(5),), (real(4, 2),), ([0.5, 2.5, 1.5],), (real(2, 4), 1)], is_typed=False)
def shuffle(self: Any, x: Any, axis: int = 0) -> None:
    if isinstance(x, np.ndarray):
        x[...] = np.take(x, random_order(self, x.shape[axis]), axis)
    elif axis != 0:
        raise NotImplementedError("Axis argument is only supported on ndarray objects")
    else:
        items = list(x)
        for at, origin in enumerate(random_order(self, len(x)).tolist()):
            x[at] = items[origin]


@drawing("permuted", lambda: [(real(3, 4),), (real(3, 4).T,)], only=Generator, is_typed=False)
def permuted(self: Any, x: Any, *, axis: Any = None, out: None = None) -> Any:
    x = np.asarray(x)
    return np.take(x, permuted_positions(self, x, axis))


@drawing(
    "choice",
    lambda: [
        (real(5),),
        ([0.5, 2, 1.5], (2, 3), True, [0, 1, 0]),
        (real(5), 3, False),
        (real(2, 4), 3, False, None, 1),
    ],
    is_typed=False,
)
def choice(
    self: Any,
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    shuffle: bool = True,
) -> Any:
    if np.ndim(a) == 0:
        return random_positions(self, a, size, replace, p, shuffle)
    return np.take(a, random_positions(self, np.shape(a)[axis], size, replace, p, shuffle), axis)
