"""Arrays made from a few numbers: fills, ranges, grids and windows; and interpolation."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.primitives.examples import example_shape
from pullback.primitives.registry import LINEAR, Sample, composite, decomposition, rule, sample
from pullback.primitives.samples import complex_, positive, real
from pullback.support import unbroadcast
from pullback.support.grids import brackets, to_ends, to_ends_with_step, to_knots, unmesh
from pullback.support.shapes import shapes_of


def _full_example(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    return np.full(example_shape(shape), fill_value, dtype)


@rule(
    np.full,
    samples=lambda: [sample((2, 3), real(3)), sample(2, 0.5, complex, "F")],
    typed=_full_example,
    linearity=LINEAR,
)
def full(
    dy: Any,
    y: Any,
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    return None, unbroadcast(dy, np.shape(fill_value))


@composite(np.full_like, samples=lambda: [sample(real(2, 3), 0.7), sample(real(2), real(3), shape=(2, 3))])
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    filled = np.empty_like(a, dtype, order, subok, shape)
    filled[...] = fill_value
    return filled


@rule(
    np.arange,
    samples=lambda: [sample(0.2, 2.1, 0.4), sample(0.2, 3.1), sample(2.1), sample(2.1, step=0.4)],
    typed=True,
)
def arange(
    dy: Any,
    y: Any,
    start: Any = 0,
    stop: Any = None,
    step: Any = 1,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    dstep = dy @ np.arange(len(dy))
    if stop is None:
        return 0.0, None, dstep
    return np.sum(dy), None, dstep


def _spacings() -> list[Sample]:
    return [
        sample(0.2, 1.7, 4),
        sample(0.2, 1.7, 1),
        sample(positive(2, 1), positive(3), num=4, endpoint=False, axis=1),
        sample(0.5 + 1j, [1.2, 0.4], 3, axis=-1),
    ]


def _linspace_example(start: Any, stop: Any, num: int = 50, *args: Any, **kwargs: Any) -> Any:
    return np.linspace(start, stop, 2, *args, **kwargs)


@rule(
    np.linspace,
    samples=lambda: [
        *_spacings(),
        sample(0.2, real(2), 3, retstep=True),
        sample(0.2, 1.7, 3, False, True, int),
    ],
    typed=_linspace_example,
    literals={"retstep"},
)
def linspace(
    dy: Any,
    y: Any,
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    if retstep:
        first, last = to_ends_with_step(dy, num, endpoint, axis)
    else:
        first, last = to_ends(dy, endpoint, axis)
    return unbroadcast(first, np.shape(start)), unbroadcast(last, np.shape(stop))


@rule(np.logspace, samples=lambda: [*_spacings(), sample(0.2, 1.7, 3, True, positive(2))], typed=True)
def logspace(
    dy: Any,
    y: Any,
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    # A real `dtype` takes the real part of complex powers.
    is_complex = np.iscomplexobj(start) or np.iscomplexobj(stop) or np.iscomplexobj(base)
    powers = np.logspace(start, stop, num, endpoint, base, axis=axis) if is_complex else y
    first, last = to_ends(dy * powers, endpoint, axis)
    rate = np.log(base)
    dbase = unbroadcast((first * start + last * stop) / base, np.shape(base))
    return (
        unbroadcast(first * rate, np.shape(start)),
        unbroadcast(last * rate, np.shape(stop)),
        None,
        None,
        dbase,
    )


@rule(np.geomspace, samples=lambda: [*_spacings(), sample(-0.2, -1.7, 3)], typed=True)
def geomspace(
    dy: Any,
    y: Any,
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    is_complex = np.iscomplexobj(start) or np.iscomplexobj(stop)
    powers = np.geomspace(start, stop, num, endpoint, axis=axis) if is_complex else y
    first, last = to_ends(dy * powers, endpoint, axis)
    return unbroadcast(first / start, np.shape(start)), unbroadcast(last / stop, np.shape(stop))


def _meshgrid_example(*xi: Any, sparse: bool = False, indexing: Any = "xy") -> Any:
    """Takes no `copy`, with which the grids may overlap themselves."""
    return np.meshgrid(*xi, sparse=sparse, indexing=indexing)


@rule(
    np.meshgrid,
    samples=lambda: [
        sample(real(2), real(3)),
        sample(real(3)),
        sample(real(2), np.arange(3), [0.5, 1.5], 0.7, indexing="ij"),
        sample(real(2, 2), real(3), real(2), sparse=True),
        sample(real(2), [0.5, 1.5, 2], copy=False),
    ],
    typed=_meshgrid_example,
)
def meshgrid(dy: Any, y: Any, *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    return unmesh(dy, shapes_of(xi), indexing)


def points_in(span: Any) -> Any:
    """What a slice stands for in `np.r_` and `np.mgrid`: an imaginary step is a number of points."""
    start, step = 0 if span.start is None else span.start, 1 if span.step is None else span.step
    if isinstance(step, (complex, np.complexfloating)):
        return np.linspace(start, span.stop, int(np.abs(step)))
    return np.arange(start, span.stop, step)


@composite(
    type(np.mgrid).__getitem__,
    samples=lambda: [sample(np.mgrid, np.s_[0.2:1.7:3j]), sample(np.ogrid, np.s_[0.2:1.7:3j, :2])],
)
def grid(self: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return points_in(key)
    axes = [points_in(span) for span in key]
    dtype, is_open = np.concatenate([axis[:0] for axis in axes]).dtype, type(self) is type(np.ogrid)
    grids = np.meshgrid(*[axis.astype(dtype) for axis in axes], indexing="ij", sparse=is_open)
    return grids if is_open else np.stack(grids)


@composite(np.fromfunction, samples=lambda: [sample(lambda i, j, k: np.sin(k * i + j), (2, 3), k=0.7)])
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any) -> Any:
    return function(*np.indices(shape, dtype), **kwargs)


@rule(
    np.vander,
    samples=lambda: [sample(real(3)), sample(complex_(2), 4, increasing=True), sample(real(2), 1)],
    typed=True,
)
def vander(dy: Any, y: Any, x: Any, N: Any = None, increasing: bool = False) -> Any:
    powers = np.arange(1, y.shape[1])
    if increasing:
        return (dy[:, 1:] * y[:, :-1]) @ powers
    return (dy[:, :-1] * y[:, 1:]) @ powers[::-1]


def _window(function: Any, profile: Any) -> None:
    """Register a window as a function of a position that runs from -1 to 1."""

    @composite(function, samples=lambda: [sample(5.3)])
    def window(M: Any) -> Any:
        if M <= 1:
            return np.ones(int(M == 1))
        return profile(np.arange(1 - M, M, 2) / (M - 1))


_window(np.bartlett, lambda t: 1 - np.abs(t))
_window(np.hanning, lambda t: 0.5 + 0.5 * np.cos(np.pi * t))
_window(np.hamming, lambda t: 0.54 + 0.46 * np.cos(np.pi * t))
_window(np.blackman, lambda t: 0.42 + 0.5 * np.cos(np.pi * t) + 0.08 * np.cos(2 * np.pi * t))


@composite(np.kaiser, samples=lambda: [sample(5, 1.7), sample(1, 1.7)])
def kaiser(M: Any, beta: Any) -> Any:
    if M == 1:
        return np.ones(1)
    t = 2 * np.arange(M) / (M - 1) - 1
    return np.i0(beta * np.sqrt(1 - t * t)) / np.i0(np.float64(beta))


def _interpolations() -> list[Sample]:
    x, xp = np.array([[-1.3, 0.4, 1.7], [1.9, 2.8, 9.1]]), np.array([0.1, 1.0, 2.5, 3.2])
    return [
        sample(x, xp, real(4)),
        sample(0.4, list(xp), complex_(4)),
        sample(x, xp, real(4), 0.3, right=-0.6),
        sample(x, xp[::-1], real(4), 0.3, period=2),
        sample(x, [0.5], [1.5]),
    ]


def _interp_example(x: Any, xp: Any, fp: Any, *args: Any, **kwargs: Any) -> Any:
    return np.interp(x, np.ravel(xp)[:1], np.ravel(fp)[:1], *args, **kwargs)


@rule(np.interp, samples=_interpolations, typed=_interp_example)
def interp(dy: Any, y: Any, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    low, high, share, distance = brackets(x, xp, period)
    inside, dleft, dright = dy, 0.0, 0.0
    if left is not None and period is None:
        dleft = np.sum(np.where(x < xp[0], dy, 0.0))
        inside = np.where(x < xp[0], 0.0, inside)
    if right is not None and period is None:
        dright = np.sum(np.where(x > xp[-1], dy, 0.0))
        inside = np.where(x > xp[-1], 0.0, inside)
    dx = dy * ((fp[high] - fp[low]) / distance)
    dxp = -to_knots(dx, low, high, share, np.shape(xp))
    return dx, dxp, to_knots(inside, low, high, share, np.shape(fp)), dleft, dright


@decomposition(np.interp)
def _interp_in_parts(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if np.iscomplexobj(fp):
        return NotImplemented
    x, xp, fp, last = np.float64(x), np.asarray(xp, float), np.asarray(fp, float), len(xp) - 1
    if last < 1 or len(fp) != len(xp):
        raise ValueError
    knot = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
    low = np.minimum(knot, last - 1)
    inside = (fp[low + 1] - fp[low]) / (xp[low + 1] - xp[low]) * (x - xp[knot]) + fp[knot]
    if not np.all(np.isfinite(inside)):
        raise ValueError
    beyond = np.where(x < xp[0], fp[0] if left is None else left, fp[last] if right is None else right)
    return np.where((x < xp[0]) | (x > xp[last]), beyond, inside)
