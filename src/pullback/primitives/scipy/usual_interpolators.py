"""The usual calls of interpolators of real data, as static code has them.

`piecewise` and `splines` have every case, in dynamic form. That runs whenever an assumption here fails.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate

from pullback.primitives.registry import usual
from pullback.primitives.scipy.grids import cell_of
from pullback.primitives.scipy.piecewise import CubicSpline, Pchip, PPoly, cubics, monotone_slopes, spline_slopes
from pullback.primitives.scipy.splines import BSpline, Grid, basis_in_cell, interp1d
from pullback.primitives.staging import (
    as_doubles,
    assume,
    assume_finite,
    assume_positive,
    is_partly_built,
    part_of,
    partly_built,
    pinned,
    structure_of,
)


def _data(x: Any, y: Any) -> tuple[Any, Any]:
    knots, values = np.array(as_doubles(x)), np.array(as_doubles(y))
    assume(knots.ndim == 1 and values.ndim == 1)
    assume(len(knots) == len(values) and len(knots) > 1)
    assume_positive(np.diff(knots))
    assume_finite(values)
    return knots, values


def _points(x: Any) -> Any:
    assume_finite(points := as_doubles(x))
    return points


def _is_within(x: Any, knots: Any) -> Any:
    return bool(np.all((x >= knots[0]) & (x <= knots[-1])))


@usual(CubicSpline.__init__)
def _cubic_spline(cls: Any, x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> Any:
    assume(cls is CubicSpline and pinned(axis) == 0 and (extrapolate is None or pinned(extrapolate) is True))
    assume(bc_type in ("not-a-knot", "natural", "clamped"))
    knots, values = _data(x, y)
    slopes = spline_slopes(np.diff(knots), np.diff(values) / np.diff(knots), bc_type, bc_type)
    return partly_built(cls, c=cubics(knots, values, slopes), x=knots, extrapolate=True)


@usual(Pchip.__init__)
def _monotone(cls: Any, x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Any:
    assume(cls is Pchip and pinned(axis) == 0 and (extrapolate is None or pinned(extrapolate) is True))
    knots, values = _data(x, y)
    assume_finite(c := cubics(knots, values, monotone_slopes(knots, values)))
    return partly_built(cls, c=c, x=knots, extrapolate=True)


@usual(PPoly.__call__)
def _pieces(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    assume(isinstance(self, PPoly) and extrapolate is None and pinned(part_of(self, "extrapolate")) is True)
    c, knots, x, nu = part_of(self, "c"), part_of(self, "x"), _points(x), pinned(nu)
    assume(c.ndim == 2 and c.dtype.kind == "f" and nu >= 0)
    assume(knots[0] < knots[-1])
    cell = cell_of(knots, x)
    offset = x - knots[cell]
    total = 0.0 * offset
    for power in range(len(c) - 1, nu - 1, -1):
        factor = 1
        for taken in range(nu):
            factor *= power - taken
        total = total * offset + factor * c[-1 - power][cell]
    return np.asarray(total)


def _spline(t: Any, c: Any, k: int, x: Any, nu: int) -> Any:
    assume(0 < k < 6 and 0 <= nu <= k)
    first = cell_of(t[k : len(t) - k], x)
    assume_positive(t[first + k + 1] - t[first + k])
    basis = basis_in_cell(t, (1, 2, 3, 4, 5)[:k], x, nu, first)
    return sum([value * as_doubles(c[first + j]) for j, value in enumerate(basis)])


@usual(BSpline.__call__)
def _b_spline(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    c = part_of(self, "c")
    assume(c.ndim == 1 and extrapolate is None and pinned(part_of(self, "extrapolate")) is True)
    return np.asarray(_spline(part_of(self, "t"), c, pinned(part_of(self, "k")), _points(x), pinned(nu)))


@usual(interpolate.UnivariateSpline.__call__)
def _smoothing_spline(self: Any, x: Any, nu: int = 0) -> Any:
    assume(pinned(part_of(self, "ext")) == 0)
    t, c, k = part_of(self, "_eval_args")
    return np.asarray(_spline(t, c, pinned(k), _points(x), pinned(nu)))


@usual(interp1d.__init__)
def _broken_line(
    cls: Any, x: Any, y: Any, kind: Any = "linear", *, bounds_error: Any = None, fill_value: Any = np.nan
) -> Any:
    extrapolates = isinstance(fill_value, str)
    assume(cls is interp1d and kind == "linear")
    assume(fill_value == "extrapolate" and not bounds_error if extrapolates else np.ndim(fill_value) <= 1)
    knots, values = _data(x, y)
    raises = not extrapolates if bounds_error is None else pinned(bounds_error)
    return partly_built(cls, x=knots, y=values, _kind=kind, bounds_error=raises, fill_value=fill_value)


def _clamps(curve: Any) -> int:
    """One that was not made to extrapolate does not, even once it is told to."""
    return int(curve._call is interp1d._call_linear_np)


@usual(interp1d.__call__)
def _interpolated(self: Any, x: Any) -> Any:
    assume(isinstance(self, interp1d))
    knots, y, fill, x = part_of(self, "x"), part_of(self, "y"), part_of(self, "fill_value"), _points(x)
    assume(y.ndim == 1 and knots.dtype.itemsize == 8 and part_of(self, "_kind") in ("linear", "spline", "cubic"))
    if part_of(self, "_kind") == "linear":
        cell = cell_of(knots, x)
        # At a repeated knot, SciPy's own forms differ.
        assume(bool(np.all((cell == 0) | (knots[cell - 1] < knots[cell]))))
        low, high = as_doubles(y[cell]), as_doubles(y[cell + 1])
        found = (high - low) / (knots[cell + 1] - knots[cell]) * (x - knots[cell]) + low
    else:
        assume(isinstance(spline := part_of(self, "_spline"), BSpline))
        found = _spline(part_of(spline, "t"), part_of(spline, "c")[:, 0], pinned(part_of(spline, "k")), x, 0)
    assume_finite(found)
    if pinned(part_of(self, "bounds_error")):
        assume(_is_within(x, knots))
    elif not isinstance(fill, str):
        below, above = fill if isinstance(fill, tuple) else (fill, fill)
        assume(np.ndim(below) == 0 and np.ndim(above) == 0)
        found = np.where(x < knots[0], as_doubles(below), np.where(x > knots[-1], as_doubles(above), found))
    elif not is_partly_built(self):
        assume(structure_of(_clamps, self) == 0)
    return np.asarray(found)


def _in_grid(values: Any, cells: list[Any], shares: list[Any], corner: tuple[Any, ...]) -> Any:
    if len(corner) == len(cells):
        return as_doubles(values[corner])
    cell, share = cells[len(corner)], shares[len(corner)]
    low, high = _in_grid(values, cells, shares, (*corner, cell)), _in_grid(values, cells, shares, (*corner, cell + 1))
    return low * (1 - share) + high * share


@usual(Grid.__call__)
def _on_a_grid(self: Any, xi: Any) -> Any:
    grid, values = part_of(self, "grid"), part_of(self, "values")
    assume(part_of(self, "method") == "linear" and 1 < values.ndim == len(grid) < 5)
    if isinstance(xi, tuple):
        points = [_points(each) for each in xi]
    else:
        xi = _points(xi)
        assume(xi.ndim <= 2 and xi.shape[-1] == len(grid))
        points = [np.atleast_2d(xi)[:, axis] for axis, _ in enumerate(grid)]
    assume(len(points) == len(grid))
    cells, shares = [], []
    for knots, x in zip(grid, points, strict=True):
        assume(len(knots) > 1 and _is_within(x, knots))
        cells.append(cell := cell_of(knots, x))
        shares.append((x - knots[cell]) / (knots[cell + 1] - knots[cell]))
    assume_finite(found := _in_grid(values, cells, shares, ()))
    return np.asarray(found)
