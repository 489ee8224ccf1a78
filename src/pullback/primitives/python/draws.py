"""The draws of the module `random`, whose functions are bound methods of one `Random`.

As with NumPy's, one with active parameters is a function of noise that does not depend on them.
"""

from __future__ import annotations

import bisect
import itertools
import math
import random
from collections.abc import Callable
from random import Random
from typing import Any

from pullback.primitives.effects import Effect
from pullback.primitives.registry import F, Function, composite, decomposition, non_differentiable, rejecting, sample


def _real(*_: Any, **__: Any) -> float:
    return 1.0


def _whole(*_: Any, **__: Any) -> int:
    return 1


non_differentiable(Random.random, random.random, effect=Effect.DRAW, typed=_real)
non_differentiable(Random.randint, Random.randrange, effect=Effect.DRAW, typed=_whole)
non_differentiable(Random, effect=Effect.DRAW | Effect.SEED, typed=lambda *_, **__: Random(0))
non_differentiable(Random.seed, effect=Effect.DRAW | Effect.SEED, typed=lambda *_, **__: None)


def standard_gamma(rng: Random, alpha: float) -> float:
    return Random.gammavariate(rng, alpha, 1.0)


rejecting(Random.betavariate, standard_gamma, typed=_real)


def _drawing(method: Function, *parameters: float) -> Callable[[F], F]:
    return composite(method, samples=lambda: [sample(Random(0), *parameters)], typed=_real)


@_drawing(Random.gauss, 0.3, 0.7)
def gauss(self: Random, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + Random.gauss(self) * sigma


@_drawing(Random.normalvariate, 0.3, 0.7)
def normalvariate(self: Random, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + Random.normalvariate(self) * sigma


@_drawing(Random.lognormvariate, 0.3, 0.7)
def lognormvariate(self: Random, mu: Any, sigma: Any) -> Any:
    return math.exp(self.normalvariate(mu, sigma))


@decomposition(Random.uniform)
@_drawing(Random.uniform, -0.5, 1.5)
def uniform(self: Random, a: Any, b: Any) -> Any:
    return a + (b - a) * self.random()


@_drawing(Random.expovariate, 1.7)
def expovariate(self: Random, lambd: Any = 1.0) -> Any:
    return -math.log(1.0 - self.random()) / lambd


@_drawing(Random.paretovariate, 1.7)
def paretovariate(self: Random, alpha: Any) -> Any:
    return (1.0 - self.random()) ** (-1.0 / alpha)


@_drawing(Random.weibullvariate, 0.7, 1.7)
def weibullvariate(self: Random, alpha: Any, beta: Any) -> Any:
    return alpha * (-math.log(1.0 - self.random())) ** (1.0 / beta)


@_drawing(Random.gammavariate, 2, 0.7)
def gammavariate(self: Random, alpha: Any, beta: Any) -> Any:
    if beta <= 0.0:
        raise ValueError("gammavariate: alpha and beta must be > 0.0")
    return standard_gamma(self, alpha) * beta


@composite(
    Random.choices, samples=lambda: [sample(Random(0), [0.5, 2.0, 1.5], *each, k=4) for each in ((), ([1, 2, 3],))]
)
def choices(self: Random, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1) -> Any:
    count = len(population)
    if weights is None and cum_weights is None:
        return [population[math.floor(self.random() * (count + 0.0))] for _ in range(k)]
    if weights is not None and cum_weights is not None:
        raise TypeError("Cannot specify both weights and cumulative weights")
    bounds = list(itertools.accumulate(weights)) if cum_weights is None else cum_weights
    if len(bounds) != count:
        raise ValueError("The number of weights does not match the population")
    total = bounds[-1] + 0.0
    if not 0.0 < total < math.inf:
        raise ValueError("Total of weights must be finite and greater than zero")
    return [population[bisect.bisect(bounds, self.random() * total, 0, count - 1)] for _ in range(k)]


@composite(Random.choice, samples=lambda: [sample(Random(0), [0.5, 2.0, 1.5])])
def choice(self: Random, seq: Any) -> Any:
    if not len(seq):
        raise IndexError("Cannot choose from an empty sequence")
    return seq[Random.randrange(self, len(seq))]
