"""Numerical derivatives and integrals of sampled values."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback.primitives.plain import plain_array
from pullback.primitives.registry import Sample, composite, non_differentiable, sample
from pullback.primitives.samples import complex_, positive, real


@composite(np.ediff1d, samples=lambda: [sample(real(2, 3)), sample(real(4), real(2, 1), 0.3), sample([0.5], 0.2)])
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    values = np.ravel(ary)
    steps = values[1:] - values[:-1]
    if to_begin is None and to_end is None:
        return steps
    parts = [np.ravel(part) for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, dtype=values.dtype)


def _integrands() -> list[Sample]:
    y = real(3, 4)
    return [
        *(sample(real(5)), sample(y, dx=0.3, axis=0), sample(y, np.cumsum(positive(3)), axis=0)),
        *(sample(y, positive(3, 4)), sample(y, positive(3, 1), axis=0), sample([0.5, 1.5], [0.1, 0.4])),
        sample(y, dx=positive(2, 1), axis=0),
    ]


@composite(np.trapezoid, samples=_integrands)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = plain_array(y)
    last = np.swapaxes(y, axis, -1)
    heights = np.swapaxes(last[..., 1:] + last[..., :-1], axis, -1)
    if x is None:
        widths = dx
    elif np.ndim(x) == 1:
        widths = np.swapaxes(np.reshape(np.diff(x), (1,) * (y.ndim - 1) + (-1,)), axis, -1)
    else:
        widths = np.diff(x, axis=axis)
    return np.sum(widths * heights / 2.0, axis)


def _even_slopes(f: Any, step: Any, edge_order: int) -> tuple[Any, Any, Any]:
    """The derivative along the last axis: at the first point, at the inner ones, and at the last."""
    inner = (f[..., 2:] - f[..., :-2]) / (2.0 * step)
    if edge_order == 1:
        return (f[..., 1] - f[..., 0]) / step, inner, (f[..., -1] - f[..., -2]) / step
    first = (2.0 * f[..., 1] - 1.5 * f[..., 0] - 0.5 * f[..., 2]) / step
    return first, inner, (1.5 * f[..., -1] - 2.0 * f[..., -2] + 0.5 * f[..., -3]) / step


def _uneven_slopes(f: Any, coordinates: Any, edge_order: int) -> tuple[Any, Any, Any]:
    """The same, from the parabola through each three points in Newton's form."""
    if np.shape(coordinates) != f.shape[-1:]:
        raise ValueError("distances must be scalars, or 1d with the length of the corresponding dimension")
    steps = np.diff(plain_array(coordinates) * 1.0)
    chords = np.diff(f) / steps
    bends = np.diff(chords) / (steps[:-1] + steps[1:])
    inner = chords[..., :-1] + steps[:-1] * bends
    if edge_order == 1:
        return chords[..., 0], inner, chords[..., -1]
    return chords[..., 0] - steps[0] * bends[..., 0], inner, chords[..., -1] + steps[-1] * bends[..., -1]


def check_gradient(f: Any, varargs: Any, count: int, axis: Any, edge_order: Any) -> bool:
    """Have NumPy raise its own errors, at no cost to a valid call."""
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if count != len(axes) or edge_order > 2 or any(f.shape[each] <= edge_order for each in axes):
        np.gradient(f, *varargs, axis=axis, edge_order=edge_order)
    return True


non_differentiable(check_gradient, typed=lambda *_: True)


def _sampled() -> list[Sample]:
    f, t = real(3, 5), np.cumsum(positive(5))
    return [
        *(sample(real(2)), sample(f), sample(f, 0.5, edge_order=2), sample(f, 0.5, t), sample(f, t, axis=-1)),
        *(sample(f, t, 0.3, axis=(1, 0), edge_order=2), sample(complex_(4), np.arange(4.0))),
        sample(np.arange(5) ** 2, t),
    ]


@composite(np.gradient, samples=_sampled)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = plain_array(f)
    if f.dtype.kind not in ("f", "c"):
        f = np.asarray(f, float)
    if axis is None:
        axes = tuple([each for each, _ in enumerate(f.shape)])
    else:
        axes = (axis,) if isinstance(axis, int) else normalize_axis_tuple(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings = spacings * len(axes)
    check_gradient(f, varargs, len(spacings), axis, edge_order)
    results = []
    for each, spacing in zip(axes, spacings, strict=True):
        slopes = _uneven_slopes if np.ndim(spacing) else _even_slopes
        first, inner, last = slopes(f.swapaxes(each, -1), spacing, edge_order)
        parts = [part.swapaxes(each, -1) for part in (np.expand_dims(first, -1), inner, np.expand_dims(last, -1))]
        results.append(np.concatenate(parts, each, dtype=f.dtype, casting="unsafe"))
    return results[0] if len(results) == 1 else tuple(results)
