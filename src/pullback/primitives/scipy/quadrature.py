"""The rules of `scipy.integrate` that work from samples."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from pullback.primitives.registry import Sample, composite, refused, sample, usual
from pullback.primitives.samples import positive, real
from pullback.primitives.scipy.agreement import checked
from pullback.primitives.scipy.common import floating
from pullback.primitives.staging import as_doubles, assume, assume_finite


def _samples() -> list[Sample]:
    return [
        *(sample(real(n), dx=0.3) for n in (2, 3, 4, 5)),
        sample(real(6, 2), x=np.cumsum(positive(6)), axis=0),
        sample(real(2, 5), x=np.cumsum(positive(2, 5), 1)),
    ]


def _along_last_axis(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The samples, and the widths of the intervals between them."""
    y = np.moveaxis(np.asarray(y), axis, -1)
    if x is None:
        dx = np.moveaxis(np.array(dx, ndmin=y.ndim), axis, -1) if np.ndim(dx) else dx
        return y, dx * np.ones(y.shape[-1] - 1, floating(y.real).dtype)
    return y, np.diff(np.moveaxis(np.asarray(x), axis, -1) if np.ndim(x) > 1 else x)


def _trapezoids(y: Any, h: Any) -> Any:
    return h * (y[..., 1:] + y[..., :-1]) / 2


@composite(integrate.trapezoid, samples=_samples)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)


def _running(parts: Any, axis: int, initial: Any) -> Any:
    total = np.cumsum(parts, -1)
    if initial is not None:
        start = np.moveaxis(initial, axis, -1) if np.ndim(initial) else initial
        total = start + np.concatenate([np.zeros((*total.shape[:-1], 1), total.dtype), total], -1)
    return np.moveaxis(total, -1, axis)


@checked(integrate.cumulative_trapezoid, samples=lambda: [*_samples(), sample(real(4), initial=0)], typed=True)
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    return _running(_trapezoids(*_along_last_axis(y, x, dx, axis)), axis, None if initial is None else 0)


def _parabolas(y: Any, h: Any) -> Any:
    """The integral over each interval of the parabola through its pair, or through the last two."""
    if y.shape[-1] < 3:
        return _trapezoids(y, h)
    h = floating(h)
    bends = np.diff(np.diff(y) / h) / (h[..., 1:] + h[..., :-1])
    pair = np.minimum(np.arange(h.shape[-1]) // 2 * 2, h.shape[-1] - 2)
    return _trapezoids(y, h) - bends[..., pair] * h**3 / 6


def _ratio(a: Any, b: Any) -> Any:
    """Zero where `b` is, which is how SciPy passes over a repeated point."""
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


def _simpson(y: Any, h: Any) -> Any:
    n = y.shape[-1]
    if n < 3:
        return np.sum(_trapezoids(y, h), -1)
    end = (n - 1) // 2 * 2
    a, b = h[..., :end:2], h[..., 1:end:2]
    sides = (2 - _ratio(b, a)) * y[..., :end:2] + (2 - _ratio(a, b)) * y[..., 2 : end + 1 : 2]
    total = np.sum((a + b) / 6 * (sides + _ratio(a + b, a) * _ratio(a + b, b) * y[..., 1:end:2]), -1)
    if n % 2:
        return total
    a, b = h[..., -2], h[..., -1]
    last = _ratio(2 * b + 3 * a, a + b) * y[..., -1] + _ratio(b + 3 * a, a) * y[..., -2]
    return total + b / 6 * (last - _ratio(b, a) * _ratio(b, a + b) * y[..., -3])


@checked(integrate.simpson, samples=_samples, typed=True)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    y, h = _along_last_axis(floating(y), x, 1.0, axis)
    return _simpson(y, floating(h)) * (dx if x is None else 1)


@checked(integrate.cumulative_simpson, samples=lambda: [*_samples(), sample(real(4), initial=0.5)], typed=True)
def cumulative_simpson(y: Any, *, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    parts = _parabolas(*_along_last_axis(floating(y), x, 1.0, axis))
    if x is None:
        parts = parts * (np.moveaxis(dx, axis, -1) if np.ndim(dx) else dx)
    return _running(parts, axis, initial)


def _are_vectors(y: Any, x: Any, dx: Any) -> bool:
    """Of doubles, with one width for all intervals or a point for each sample."""
    is_sampled = np.ndim(y) == 1 and np.asarray(y).dtype == np.float64 and np.ndim(dx) == 0
    return is_sampled and (x is None or (np.ndim(x) == 1 and np.asarray(x).dtype == np.float64))


def _intervals(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    values = np.asarray(y)
    assume(len(values) > 0 and axis in (0, -1))
    if x is None:
        return values, np.full(len(values) - 1, as_doubles(dx))
    points = np.asarray(x)
    assume(len(points) == len(values))
    return values, points[1:] - points[:-1]


@usual(integrate.cumulative_trapezoid)
def _usual_running(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    if not _are_vectors(y, x, dx):
        return NotImplemented
    total = np.cumsum(_trapezoids(*_intervals(y, x, dx, axis)))
    if initial is None:
        return total
    assume(np.ndim(initial) == 0 and initial == 0)
    return np.concatenate([np.zeros(1), total])


@usual(integrate.simpson)
def _usual_simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    if not _are_vectors(y, x, dx):
        return NotImplemented
    values, widths = _intervals(y, x, 1.0, axis)
    assume(len(values) > 1)
    assume_finite(found := _simpson(values, widths) * (as_doubles(dx) if x is None else 1.0))
    return np.float64(found)


refused(
    *(integrate.tanhsinh, integrate.cubature, integrate.nsum),
    reason="it chooses its points for the function, and not for its derivative",
    remedy="use quad, quad_vec or nquad of scipy.integrate, or a sum of fixed length",
)
refused(
    *(integrate.ode, integrate.complex_ode, integrate.OdeSolver, integrate.RK23, integrate.RK45, integrate.DOP853),
    *(integrate.Radau, integrate.BDF, integrate.LSODA),
    reason="it chooses its steps for the solution, and not for its derivative",
    remedy="use scipy.integrate.solve_ivp or odeint",
)
refused(
    integrate.solve_bvp,
    reason="it chooses its mesh for the solution, and not for its derivative",
    remedy="shoot with solve_ivp inside scipy.optimize.root, or give `root` the equations on a mesh of your own",
)
