"""Random draws. One with active parameters is a function of noise that does not depend on them.

Each takes from the generator exactly what the plain call takes, so later draws are unchanged too. The
functions of the module `np.random` are bound methods of one `RandomState`.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from pullback.errors import DifferentiationError
from pullback.primitives.effects import Effect
from pullback.primitives.examples import example_shape
from pullback.primitives.registry import F, Function, composite, decomposition, non_differentiable, rejecting, sample
from pullback.primitives.samples import positive, positive_definite, real

Calls = Callable[[], list[tuple[Any, ...]]]
# Their formulas round as NumPy's own do.
_AFFINE = ("normal", "uniform", "exponential")


def _methods(*names: str) -> list[Any]:
    return [vars(cls)[name] for cls in (Generator, RandomState) for name in names if name in vars(cls)]


def _generator(cls: type) -> Any:
    return np.random.default_rng(0) if cls is Generator else RandomState(0)


def drawing(name: str, calls: Calls, only: type | None = None, is_typed: bool = True) -> Callable[[F], F]:
    """Register a composite for a method of both generators. `calls` gives sample arguments after `self`.

    A method does not check the class of `self`, so each class must have samples of its own. If it `is_typed`, static
    code calls the method itself wherever the parameters are literals or integers.
    """

    def register(body: F, cls: type) -> None:
        method = vars(cls)[name]
        typed = is_typed and _on_a_spare_generator(method)
        composite(method, samples=lambda: [sample(_generator(cls), *args) for args in calls()], typed=typed)(body)
        if name in _AFFINE:
            decomposition(method)(body)

    def decorate(body: F) -> F:
        for cls in [only] if only else [Generator, RandomState]:
            register(body, cls)
        return body

    return decorate


def example_size(size: Any) -> Any:
    return None if size is None else example_shape(size)


def _on_a_spare_generator(method: Function) -> Function:
    def example(_: Any, *args: Any, **kwargs: Any) -> Any:
        spare = _generator(Generator if method in vars(Generator).values() else RandomState)
        call = inspect.signature(method).bind(spare, *args, **kwargs)
        given = call.arguments
        if given.get("out") is not None:
            raise TypeError("the draw writes to an array")
        if "args" in given:
            given["args"] = (1,) * len(given["args"])
        if "size" in given:
            given["size"] = example_size(given["size"])
        if given.get("high") is not None:
            given["high"] = np.max(given["low"]) + np.ones_like(given["high"])
        return method(*call.args, **call.kwargs)

    return example


_WITHOUT_PARAMETERS = (
    *("random", "random_sample", "rand", "randn", "tomaxint"),
    *("standard_normal", "standard_exponential", "standard_cauchy"),
)
_DISCRETE = (
    *("integers", "randint", "random_integers", "binomial", "negative_binomial", "multinomial", "poisson"),
    *("geometric", "hypergeometric", "multivariate_hypergeometric", "logseries", "zipf"),
)
for _method in _methods(*_WITHOUT_PARAMETERS, *_DISCRETE):
    non_differentiable(_method, effect=Effect.DRAW, typed=_on_a_spare_generator(_method))

_REJECTING = (
    *("beta", "chisquare", "dirichlet", "f", "noncentral_chisquare", "noncentral_f"),
    *("standard_gamma", "standard_t", "vonmises", "wald"),
)
for _method in _methods(*_REJECTING):
    rejecting(_method, typed=_on_a_spare_generator(_method))

_SEEDED = (
    *(np.random.default_rng, Generator, RandomState, np.random.SeedSequence),
    *(np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64),
)
non_differentiable(*_SEEDED, effect=Effect.DRAW | Effect.SEED, typed=True)
non_differentiable(np.random.seed, RandomState.seed, effect=Effect.DRAW | Effect.SEED, typed=lambda *_, **__: None)

# The draw, without parameters, of which each distribution is a function. Any other is its own standard form.
_SOURCE_NAMES = (
    ("standard_normal", "normal", "lognormal"),
    ("random", "uniform", "triangular"),
    ("standard_exponential", "exponential", "pareto", "power", "weibull"),
)
_SOURCES = {name: source for source, *names in _SOURCE_NAMES for name in names}


def size_of_draw(rng: Any, name: str, size: Any, *parameters: Any) -> Any:
    """The size of a draw. An empty one makes NumPy check the parameters, and takes no random numbers."""
    shape = np.broadcast_shapes(*map(np.shape, parameters)) if size is None else tuple(np.ravel(size).tolist())
    if np.broadcast_shapes(shape, *map(np.shape, parameters)) != shape:
        raise ValueError(f"the parameters do not broadcast to size {shape}")
    getattr(rng, name)(*parameters, size=(0, *shape))
    return shape or size


def _is_plainly_valid(name: str, parameters: tuple[Any, ...]) -> bool:
    """Whether the parameters are numbers that need no asking NumPy."""
    if not all(isinstance(each, float | int) for each in parameters) or name == "triangular":
        return False
    return bool(0 < (parameters[1] - parameters[0] if name == "uniform" else parameters[-1]) < math.inf)


def noise_for(rng: Any, name: str, size: Any, *parameters: Any) -> Any:
    size = size if _is_plainly_valid(name, parameters) else size_of_draw(rng, name, size, *parameters)
    return getattr(rng, _SOURCES.get(name, name))(size=size)


def blank_for(rng: Any, name: str, size: Any, *parameters: Any) -> Any:
    """Zeros in the shape of a draw, once its parameters have been checked."""
    size = size_of_draw(rng, name, size, *parameters)
    return 0.0 if size is None or size == () else np.zeros(size)


def _noise_example(rng: Any, name: str, size: Any, *parameters: Any) -> Any:
    shape = (1,) * max(map(np.ndim, parameters)) if size is None else example_shape(size)
    return np.ones(shape) if shape else 1.0


non_differentiable(noise_for, blank_for, effect=Effect.DRAW, typed=_noise_example)


def _like(blank: Any) -> Any:
    return blank.shape if np.ndim(blank) else None


@decomposition(blank_for)
def _blank_in_parts(rng: Any, name: str, size: Any, *parameters: Any) -> Any:
    if name == "triangular":
        left, mode, right = _doubles(parameters[0]), _doubles(parameters[1]), _doubles(parameters[2])
        is_valid = (left <= mode) & (mode <= right) & (left < right)
    else:
        last = _doubles(parameters[-1]) - _doubles(parameters[0]) if name == "uniform" else _doubles(parameters[-1])
        is_valid = (last > 0 if name in ("pareto", "power") else np.copysign(1.0, last) > 0) & np.isfinite(last)
    if not np.all(is_valid):
        raise ValueError
    blank = float(np.float64(0)) if size is None else np.zeros(size)
    for parameter in parameters:
        if size is not None and np.size(blank + _doubles(parameter)) != np.size(blank):
            raise ValueError
        blank = np.zeros_like(blank + _doubles(parameter)) if np.ndim(parameter) else blank
    return blank


@decomposition(noise_for)
def _noise_in_parts(rng: Any, name: str, size: Any, *parameters: Any) -> Any:
    size = _like(blank_for(rng, name, size, *parameters))
    for source in _SOURCE_NAMES:
        if name in source[1:]:
            return getattr(rng, source[0])(size=size)
    return getattr(rng, name)(size=size)


def _doubles(parameter: Any) -> Any:
    return np.asarray(parameter, np.float64) if np.ndim(parameter) else np.float64(parameter)


def _drawn(value: Any) -> Any:
    return float(value) if np.ndim(value) == 0 else value


def _located(name: str) -> None:
    @drawing(name, lambda: [(0.3, 0.7), (real(3), 0.7, (2, 3)), ([0.5, 1], positive(3, 1))])
    def draw(self: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return _drawn(_doubles(loc) + _doubles(scale) * noise_for(self, name, size, loc, scale))


def _one_parameter() -> list[tuple[Any, ...]]:
    return [(1.7,), (1.7, 3), (positive(2, 3),)]


def _scaled(name: str) -> None:
    @drawing(name, _one_parameter)
    def draw(self: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return _drawn(_doubles(scale) * noise_for(self, name, size, scale))


for _name in ("normal", "laplace", "logistic", "gumbel"):
    _located(_name)
for _name in ("exponential", "rayleigh"):
    _scaled(_name)


@drawing("uniform", lambda: [(-0.5, 1.5), (-positive(3), 1.5, (2, 3))])
def uniform(self: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    share = noise_for(self, "uniform", size, low, high)
    return _drawn(_doubles(low) + (_doubles(high) - _doubles(low)) * share)


@drawing("lognormal", lambda: [(0.3, 0.7), (real(3), 0.7, (2, 3))])
def lognormal(self: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return _drawn(np.exp(_doubles(mean) + _doubles(sigma) * noise_for(self, "lognormal", size, mean, sigma)))


@drawing("pareto", _one_parameter)
def pareto(self: Any, a: Any, size: Any = None) -> Any:
    return _drawn(np.expm1(noise_for(self, "pareto", size, a) / _doubles(a)))


@drawing("weibull", _one_parameter)
def weibull(self: Any, a: Any, size: Any = None) -> Any:
    if np.any(np.equal(a, 0)):
        raise DifferentiationError("a Weibull draw has no derivative at a shape of zero", "start it away from zero")
    return _drawn(noise_for(self, "weibull", size, a) ** (1 / _doubles(a)))


@drawing("power", _one_parameter)
def power(self: Any, a: Any, size: Any = None) -> Any:
    return _drawn((-np.expm1(-noise_for(self, "power", size, a))) ** (1 / _doubles(a)))


@drawing("triangular", lambda: [(-0.5, 0.3, 1.5), (-positive(3), 0.3, 1.5, (4, 3))])
def triangular(self: Any, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
    share = noise_for(self, "triangular", size, left, mode, right)
    left, mode, right = _doubles(left), _doubles(mode), _doubles(right)
    rising = left + np.sqrt(share * (mode - left) * (right - left))
    falling = right - np.sqrt((1 - share) * (right - mode) * (right - left))
    return _drawn(np.where(share <= (mode - left) / (right - left), rising, falling))


@drawing("gamma", lambda: [(2, 0.7), ([2, 3], positive(3, 1)), (2, 0.7, 3)])
def gamma(self: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _drawn(_doubles(scale) * self.standard_gamma(shape, _like(blank_for(self, "gamma", size, shape, scale))))


def noise_for_vectors(rng: Any, mean: Any, cov: Any, size: Any, *checks: Any, **method: Any) -> Any:
    rng.multivariate_normal(mean, cov, 0, *checks, **method)
    return rng.standard_normal((*([] if size is None else np.ravel(size)), len(mean)))


def _vectors_example(rng: Any, mean: Any, cov: Any, size: Any, *_: Any, **__: Any) -> Any:
    return np.ones((*(example_size(size) or ()), 1))


non_differentiable(noise_for_vectors, effect=Effect.DRAW, typed=_vectors_example)


def _covariance() -> Any:
    """Integers, since a finite difference would make it asymmetric."""
    return np.rint(positive_definite(3)).astype(int)


@drawing(
    "multivariate_normal",
    lambda: [(real(3), _covariance()), (real(3), _covariance(), (2, 2))],
    only=Generator,
    is_typed=False,
)
def multivariate_normal(
    self: Any,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: float = 1e-8,
    *,
    method: str = "svd",
) -> Any:
    noise = noise_for_vectors(self, mean, cov, size, check_valid, tol, method=method)
    if method == "cholesky":
        factor = np.linalg.cholesky(_doubles(cov))
    elif method == "eigh":
        variances, axes = np.linalg.eigh(_doubles(cov))
        factor = axes * np.sqrt(np.abs(variances))
    else:
        axes, variances, _ = np.linalg.svd(_doubles(cov))
        factor = axes * np.sqrt(variances)
    return _doubles(mean) + noise @ factor.T


@drawing(
    "multivariate_normal",
    lambda: [(real(3), _covariance()), (real(3), _covariance(), 2)],
    only=RandomState,
    is_typed=False,
)
def legacy_multivariate_normal(
    self: Any, mean: Any, cov: Any, size: Any = None, check_valid: str = "warn", tol: float = 1e-8
) -> Any:
    noise = noise_for_vectors(self, mean, cov, size, check_valid, tol)
    _, variances, axes = np.linalg.svd(_doubles(cov))
    return _doubles(mean) + (noise * np.sqrt(variances)) @ axes
