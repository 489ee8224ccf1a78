"""The rules of `scipy.integrate` that work from samples."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from pullback.rules.registry import Sample, composite, sample, unsupported
from pullback.rules.samples import positive, real
from pullback.rules.scipy.common import floating


def _samples() -> list[Sample]:
    return [
        *(sample(real(n), dx=0.3) for n in (2, 3, 4, 5)),
        sample(real(6, 2), x=np.cumsum(positive(6)), axis=0),
        sample(real(2, 5), x=np.cumsum(positive(2, 5), 1)),
    ]


def _along_last_axis(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The samples, and the widths of the intervals between them."""
    y = np.moveaxis(y, axis, -1)
    if x is None:
        dx = np.moveaxis(dx, axis, -1) if np.ndim(dx) else dx
        return y, dx * np.ones(y.shape[-1] - 1, np.result_type(y.real.dtype, 1.0))
    if np.shape(x)[axis if np.ndim(x) > 1 else 0] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, np.diff(np.moveaxis(x, axis, -1) if np.ndim(x) > 1 else x)


def _trapezoids(y: Any, h: Any) -> Any:
    return h * (y[..., 1:] + y[..., :-1]) / 2


@composite(integrate.trapezoid, samples=_samples)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)


def _running(parts: Any, axis: int, initial: Any) -> Any:
    total = np.cumsum(parts, -1)
    if initial is not None:
        start = np.moveaxis(initial, axis, -1) if np.ndim(initial) else initial
        total = start + np.concatenate([np.zeros_like(total[..., :1]), total], -1)
    return np.moveaxis(total, -1, axis)


@composite(integrate.cumulative_trapezoid, samples=lambda: [*_samples(), sample(real(4), initial=0)])
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    return _running(_trapezoids(*_along_last_axis(y, x, dx, axis)), axis, None if initial is None else 0)


def _parabolas(y: Any, h: Any) -> Any:
    """The integral over each interval of the parabola through its pair, or through the last two."""
    if y.shape[-1] < 3:
        return _trapezoids(y, h)
    h = floating(h)
    bends = np.diff(np.diff(y) / h) / (h[..., 1:] + h[..., :-1])
    pair = np.minimum(np.arange(h.shape[-1]) // 2 * 2, h.shape[-1] - 2)
    return _trapezoids(y, h) - bends[..., pair] * h**3 / 6


@composite(integrate.simpson, samples=_samples)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.sum(_parabolas(*_along_last_axis(floating(y), x, dx, axis)), -1)


@composite(integrate.cumulative_simpson, samples=lambda: [*_samples(), sample(real(4), initial=0.5)])
def cumulative_simpson(y: Any, *, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    return _running(_parabolas(*_along_last_axis(floating(y), x, dx, axis)), axis, initial)


unsupported(
    *(integrate.dblquad, integrate.tplquad, integrate.nquad),
    reason="it chooses its points in compiled code, for the integrand and not for its derivative",
    remedy="nest calls of scipy.integrate.quad, or use simpson on a grid",
)
