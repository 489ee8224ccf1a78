"""The linear filters of `scipy.ndimage`. Each extends its input, and correlates that where it fits."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from pullback.errors import describe
from pullback.primitives.registry import SUM_OF_PRODUCTS, F, Function, Sample, Samples, composite, rule, sample
from pullback.primitives.samples import complex_, real
from pullback.primitives.scipy.agreement import agreed
from pullback.primitives.scipy.common import constant, untracked
from pullback.primitives.scipy.edges import extended
from pullback.support.convolution import window

PADDING = {
    **dict.fromkeys(["reflect", "grid-mirror"], "symmetric"),
    **dict.fromkeys(["constant", "grid-constant"], "constant"),
    **dict.fromkeys(["wrap", "grid-wrap"], "wrap"),
    "nearest": "edge",
    "mirror": "reflect",
}


def correlated_inside(x: Any, weights: Any) -> Any:
    """The sum of `weights[j] * x[i + j]`, at each `i` for which that stays inside `x`."""
    x, long = np.asarray(x, np.result_type(x, weights)), np.flatnonzero(np.greater(weights.shape, 1))
    if not np.isfinite(weights).all():
        # SciPy passes over a NaN weight, or takes it to equal the weight opposite.
        return weight_cotangent(weights, x)
    # SciPy conjugates complex weights, and takes those below 2e-16 for zero.
    size = np.max(np.abs(weights)) or 1
    scaled = np.conjugate(weights) / size
    # Only the general filter passes over a NaN whose weight is zero.
    if len(long) == 1 and (np.all(weights) or np.isfinite(x).all()):
        whole = ndimage.correlate1d(x, scaled.ravel(), int(long[0]), mode="constant")
    else:
        whole = ndimage.correlate(x, scaled, mode="constant")
    return size * window(whole, [m // 2 for m in weights.shape], np.subtract(x.shape, weights.shape) + 1)


def weight_cotangent(dy: Any, x: Any) -> Any:
    axes = list(range(2 * x.ndim))
    return np.einsum(np.lib.stride_tricks.sliding_window_view(x, dy.shape), axes, dy, axes[x.ndim :])


@rule(
    correlated_inside, samples=lambda: [sample(complex_(4, 5), complex_(2, 3))], typed=True, linearity=SUM_OF_PRODUCTS
)
def inside(dy: Any, y: Any, x: Any, weights: Any) -> Any:
    padded = np.pad(dy, [(m - 1, m - 1) for m in np.shape(weights)])
    return correlated_inside(padded, np.flip(weights)), weight_cotangent(dy, x)


def per_axis(value: Any, count: int) -> list[Any]:
    return [value] * count if isinstance(value, str) or np.ndim(value) == 0 else list(value)


def filtered_axes(x: Any, axes: Any) -> list[int]:
    return list(range(np.ndim(x))) if axes is None else [int(axis) % np.ndim(x) for axis in np.ravel(axes)]


def filtering(function: Function, *, samples: Samples) -> Callable[[F], F]:
    """`checked`, for a function with an `output`. The formula ignores that, and always gives floats."""
    name, at = describe(function), list(inspect.signature(function).parameters).index("output")

    def decorate(formula: F) -> F:
        def body(*args: Any, **kwargs: Any) -> Any:
            output = args[at] if at < len(args) else kwargs.get("output")
            value = untracked(function, *constant(args), **constant(kwargs))
            if value.size and value.dtype.kind in "fc":
                value = agreed(formula(*args, **kwargs), value, name, *args[:at], *kwargs.values())
            if not isinstance(output, np.ndarray):
                return value
            output[...] = value
            return output

        body.__wrapped__ = formula  # type: ignore[attr-defined]
        composite(function, samples=samples)(body)
        return formula

    return decorate


def _correlated(x: Any, weights: Any, axes: list[int], mode: str, cval: Any, origin: Any, flip: bool) -> Any:
    x, weights = np.asarray(x), np.asarray(weights)
    x, shape = np.asarray(x, np.result_type(x.dtype, 1.0, np.float32)), [1] * x.ndim
    # The axes of the weights are in rising order. So are those of the origins, if no axis is left out.
    origins = dict(zip(axes if len(axes) < x.ndim else sorted(axes), per_axis(origin, len(axes)), strict=True))
    for (axis, shift), m in zip(sorted(origins.items()), weights.shape, strict=True):
        before = m - 1 - (m // 2 + int(shift)) if flip else m // 2 + int(shift)
        x, shape[axis] = extended(x, axis, before, m - 1 - before, PADDING[mode], cval), m
    weights = np.flip(weights) if flip else np.conjugate(weights)
    return correlated_inside(x, weights.reshape(shape))


def _kernels(*shape: int) -> list[Sample]:
    modes = [sample(real(4, 3), real(*shape), mode=mode, cval=0.5) for mode in PADDING]
    return [*modes, sample(real(4, 3), complex_(*shape), origin=-1), sample(real(2, 1), real(*shape))]


@filtering(ndimage.correlate, samples=lambda: _kernels(2, 3))
def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    return _correlated(input, weights, filtered_axes(input, axes), mode, cval, origin, False)


@filtering(ndimage.correlate1d, samples=lambda: _kernels(4))
def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    return _correlated(input, weights, filtered_axes(input, axis), mode, cval, origin, False)


@filtering(ndimage.convolve, samples=lambda: _kernels(2, 3))
def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    return _correlated(input, weights, filtered_axes(input, axes), mode, cval, origin, True)


@filtering(ndimage.convolve1d, samples=lambda: _kernels(4))
def convolve1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    return _correlated(input, weights, filtered_axes(input, axis), mode, cval, origin, True)
