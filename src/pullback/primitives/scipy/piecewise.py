"""The piecewise polynomials of `scipy.interpolate`.

Each constructor first runs on constants, which checks the arguments, and then replaces what it has stored.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import interpolate, linalg

from pullback.primitives.registry import composite, sample
from pullback.primitives.samples import real
from pullback.primitives.scipy.agreement import agreed, checked
from pullback.primitives.scipy.common import constant, refuse
from pullback.primitives.scipy.grids import cell_of

PPoly, Hermite = interpolate.PPoly, interpolate.CubicHermiteSpline
CubicSpline, Pchip = interpolate.CubicSpline, interpolate.PchipInterpolator


def _example() -> Any:
    return CubicSpline([0, 1, 3, 4], [1, 0, 2, 1])


def _blank(cls: Any) -> Any:
    return cls([0, 1], [0, 1], [1, 1]) if cls is Hermite else cls([0, 1], [0, 1])


def placed(values: Any, point_axes: int, axis: int) -> Any:
    """Move the leading axes, those of the points, to where the data had its interpolated axis."""
    return np.moveaxis(values, range(point_axes), range(axis, axis + point_axes)) if axis else np.asarray(values)


def _per_row(x: Any, ndim: int) -> Any:
    return np.reshape(x, np.shape(x) + (1,) * (ndim - 1))


def _horner(c: Any, cell: Any, offset: Any, nu: int) -> Any:
    """Derivative `nu` of the pieces. With -1, their integrals from their left ends."""
    offset = _per_row(offset, c.ndim - 1)
    total = np.zeros(np.shape(cell) + c.shape[2:], c.dtype)
    for power in range(len(c) - 1, max(nu, 0) - 1, -1):
        total = total * offset + c[-1 - power][cell] * (math.perm(power, nu) if nu >= 0 else 1 / (power + 1))
    return total if nu >= 0 else total * offset


def _located(poly: Any, x: Any) -> tuple[Any, Any]:
    if not isinstance(poly, PPoly):
        refuse("a polynomial in the Bernstein basis", "use PPoly")
    knots = poly.x
    cell = cell_of(knots, x) if knots[-1] >= knots[0] else cell_of(-knots, -x)
    return cell, x - knots[cell]


@checked(
    PPoly.__call__,
    samples=lambda: [
        sample(_example(), real(2, 3) + 2),
        sample(_example(), 4.5, 1, "periodic"),
        sample(_example(), 0.5, 4),
    ],
)
def evaluate(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    x, knots = np.asarray(x, float), self.x
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    if extrapolate == "periodic":
        x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
    found = _horner(self.c, *_located(self, x), int(nu))
    if not extrapolate:
        found = np.where(_per_row((x < knots.min()) | (x > knots.max()), self.c.ndim - 1), np.nan, found)
    return placed(found, x.ndim, self.axis)


@checked(PPoly.integrate, samples=lambda: [sample(_example(), 3.5, -0.5), sample(_example(), 0.5, 9.5, "periodic")])
def integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    knots, ends = self.x, np.array([a, b], float)
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    pieces = _horner(self.c, np.arange(len(knots) - 1), np.diff(knots), -1)
    turns = np.zeros(2)
    if extrapolate == "periodic":
        turns = np.floor((ends - knots[0]) / (knots[-1] - knots[0]))
        ends = ends - turns * (knots[-1] - knots[0])
    elif not extrapolate and (ends.min() < knots.min() or ends.max() > knots.max()):
        return np.full(self.c.shape[2:], np.nan)
    cell, offset = _located(self, ends)
    parts = _horner(self.c, cell, offset, -1)
    # Pieces outside the interval stay out of the sum, since they may be huge or NaN.
    between = np.sum(pieces[cell[0] : cell[1]], 0) - np.sum(pieces[cell[1] : cell[0]], 0)
    total = between + (parts[1] - parts[0])
    return total if turns[0] == turns[1] else total + (turns[1] - turns[0]) * np.sum(pieces, 0)


@composite(PPoly.antiderivative, samples=lambda: [sample(_example(), 2)])
def antiderivative(self: Any, nu: int = 1) -> Any:
    if nu <= 0:
        return self.derivative(-nu)
    c, cells = self.c, np.arange(len(self.x) - 1)
    for _ in range(nu):
        pieces = _horner(c, cells, np.diff(self.x), -1)
        before = np.concatenate([np.zeros_like(pieces[:1]), np.cumsum(pieces[:-1], 0)])
        c = np.concatenate([c / _per_row(np.arange(len(c), 0, -1), c.ndim), before[None]])
    return self.construct_fast(c, self.x, self.extrapolate != "periodic" and self.extrapolate, self.axis)


def cubics(x: Any, y: Any, slopes: Any) -> Any:
    widths = _per_row(np.diff(x), y.ndim)
    secants = np.diff(y, axis=0) / widths
    left, right = slopes[:-1] - secants, slopes[1:] - secants
    return np.stack([(left + right) / widths**2, -(2 * left + right) / widths, slopes[:-1], y[:-1]])


def _store_cubics(poly: Any, x: Any, y: Any, slopes: Any) -> None:
    poly.c = agreed(cubics(x, y, slopes), poly.c, type(poly).__name__, y, np.min(np.diff(x)) ** -3)
    poly.x = x


def _data(x: Any, y: Any, axis: int) -> tuple[Any, Any]:
    y = np.moveaxis(np.asarray(y), axis, 0)
    return np.array(x, float), y.astype(complex if np.iscomplexobj(y) else float)


@composite(Hermite.__init__, samples=lambda: [sample(_blank(Hermite), [0, 1, 3], [1, 0, 2], [0, 1, 1])])
def make_hermite(self: Any, x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> None:
    Hermite.__init__(self, *constant((x, y, dydx)), axis, extrapolate)
    _store_cubics(self, *_data(x, y, axis), np.moveaxis(np.asarray(dydx), axis, 0))


def _end_row(condition: Any, h: Any, secants: Any, sign: int) -> tuple[Any, Any, Any]:
    """The equation for the slopes at an end and next to it. `h` and `secants` run inwards from that end."""
    if condition == "not-a-knot":
        if len(h) == 1:
            return 1.0, 0.0, secants[0]
        span = h[0] + h[1]
        return h[1], span, ((h[0] + 2 * span) * h[1] * secants[0] + h[0] ** 2 * secants[1]) / span
    order, value = {"clamped": (1, 0.0), "natural": (2, 0.0)}[condition] if isinstance(condition, str) else condition
    if order == 1:
        return 1.0, 0.0, value + np.zeros_like(secants[0])
    return 2.0, 1.0, 3 * secants[0] - sign * h[0] * np.asarray(value) / 2


def spline_slopes(h: Any, secants: Any, start: Any, end: Any) -> Any:
    """The slopes at the knots that make the second derivative continuous."""
    first, last = _end_row(start, h, secants, 1), _end_row(end, h[::-1], secants[::-1], -1)
    if len(h) == 2 and start == end == "not-a-knot":
        # The two conditions are one, and the spline is the parabola through the points.
        first, last = (1.0, 1.0, 2 * secants[0]), (1.0, 1.0, 2 * secants[1])
    above = np.concatenate([[0.0, first[1]], h[:-1]])
    middle = np.concatenate([[first[0]], 2 * (h[:-1] + h[1:]), [last[0]]])
    below = np.concatenate([h[1:], [last[1], 0.0]])
    widths = _per_row(h, secants.ndim)
    sides = np.concatenate([[first[2]], 3 * (widths[1:] * secants[:-1] + widths[:-1] * secants[1:]), [last[2]]])
    slopes = linalg.solve_banded((1, 1), np.stack([above, middle, below]), sides.reshape(len(sides), -1))
    return slopes.reshape(sides.shape)


def _periodic_slopes(h: Any, secants: Any) -> Any:
    """The slopes are linear in the one that the two ends share, and the seam's own equation gives that."""
    base = spline_slopes(h, secants, "clamped", "clamped")
    unit = _per_row(spline_slopes(h, np.zeros(len(h)), (1, 1.0), (1, 1.0)), secants.ndim)
    seam = h[0] * (3 * secants[-1] - base[-2]) + h[-1] * (3 * secants[0] - base[1])
    return base + unit * (seam / (h[0] * (2 + unit[-2]) + h[-1] * (2 + unit[1])))


@composite(CubicSpline.__init__, samples=lambda: [sample(_blank(CubicSpline), [0, 1, 3], [1, 0, 2])])
def make_cubic_spline(
    self: Any, x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> None:
    CubicSpline.__init__(self, *constant((x, y, axis, bc_type, extrapolate)))
    x, y = _data(x, y, axis)
    h = np.diff(x)
    secants = np.diff(y, axis=0) / _per_row(h, y.ndim)
    start, end = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    slopes = _periodic_slopes(h, secants) if start == "periodic" else spline_slopes(h, secants, start, end)
    _store_cubics(self, x, y, slopes)


def _monotone_end(h: Any, secants: Any) -> Any:
    slope = secants[0] + (secants[0] - secants[1]) * h[0] / (h[0] + h[1])
    overshoots = (np.sign(secants[0]) != np.sign(secants[1])) & (np.abs(slope) > 3 * np.abs(secants[0]))
    return np.where(np.sign(slope) != np.sign(secants[0]), 0, np.where(overshoots, 3 * secants[0], slope))


@composite(Pchip.__init__, samples=lambda: [sample(_blank(Pchip), [0, 1, 3], [1, 0, 2])])
def make_pchip(self: Any, x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> None:
    Pchip.__init__(self, *constant((x, y)), axis, extrapolate)
    x, y = _data(x, y, axis)
    _store_cubics(self, x, y, monotone_slopes(x, y))


def monotone_slopes(x: Any, y: Any) -> Any:
    h = _per_row(np.diff(x), y.ndim)
    secants = np.diff(y, axis=0) / h
    if len(h) == 1:
        return np.concatenate([secants, secants])
    before, after = secants[:-1], secants[1:]
    agree = np.sign(before) * np.sign(after) > 0
    weighted = np.where(agree, (2 * h[1:] + h[:-1]) * after + (h[1:] + 2 * h[:-1]) * before, 1)
    inner = np.where(agree, 3 * (h[1:] + h[:-1]) * before * after / weighted, 0)
    ends = _monotone_end(h, secants), _monotone_end(h[::-1], secants[::-1])
    return np.concatenate([np.expand_dims(ends[0], 0), inner, np.expand_dims(ends[1], 0)])
