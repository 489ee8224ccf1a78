"""B-splines and the older interpolators of `scipy.interpolate`.

Each constructor first runs on constants, which checks the arguments, and then replaces what it has stored.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate, linalg

from pullback.primitives.registry import Sample, composite, non_differentiable, sample
from pullback.primitives.samples import real, uniform
from pullback.primitives.scipy.agreement import agreed, checked
from pullback.primitives.scipy.common import constant, floating, refuse, untracked
from pullback.primitives.scipy.grids import cell_of, multilinear
from pullback.primitives.scipy.piecewise import placed
from pullback.primitives.switches import steps_at

BSpline, Grid, interp1d = interpolate.BSpline, interpolate.RegularGridInterpolator, interpolate.interp1d
Barycentric = interpolate.BarycentricInterpolator
_X, _Y = [0, 1, 3, 4, 6, 7], [1, 0, 2, 1, 3, 2]


def basis_at(t: Any, k: int, x: Any, nu: int) -> tuple[Any, list[Any]]:
    """The first of the `k + 1` basis functions that cover each point, and derivative `nu` of each."""
    inner = t[k : len(t) - k]
    filled = np.flatnonzero(inner[1:] > inner[:-1])
    # A step function holds its last value at a repeated last knot.
    first = np.clip(cell_of(inner, x), filled[0], filled[-1]) if k else cell_of(inner, x)
    return first, basis_in_cell(t, tuple(range(1, k + 1)), x, nu, first)


def basis_in_cell(t: Any, degrees: tuple[int, ...], x: Any, nu: int, first: Any) -> list[Any]:
    k = len(degrees)
    values = [np.zeros(np.shape(x)) + (nu <= k)]
    for degree in degrees:
        raised: list[Any] = []
        carried: Any = 0.0
        for j, value in enumerate(values):
            left, right = t[first + k + j + 1 - degree], t[first + k + j + 1]
            falling, rising = (-degree, degree) if degree > k - nu else (right - x, x - left)
            share = value / (right - left)
            raised.append(carried + share * falling)
            carried = share * rising
        values = [*raised, carried]
    return values


def _spline_at(t: Any, c: Any, k: int, x: Any, nu: int) -> Any:
    first, values = basis_at(t, k, x, nu)
    trailing = (..., *[None] * (c.ndim - 1))
    return sum([np.asarray(value)[trailing] * c[first + j] for j, value in enumerate(values)])


def steepness(t: Any, nu: int) -> Any:
    """How much derivative `nu` magnifies the rounding of the coefficients."""
    widths = np.diff(t)
    return np.min(widths[widths > 0]) ** -float(nu)


non_differentiable(steepness)


def _example() -> Any:
    return interpolate.make_interp_spline(_X, _Y)


@composite(
    BSpline.__call__,
    samples=lambda: (
        [sample(_example(), uniform(-1, 8, 2, 3), nu) for nu in range(5)] + [sample(_example(), 9.5, 0, "periodic")]
    ),
)
def evaluate(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    value = untracked(BSpline.__call__, self, x, nu, extrapolate)
    x, t, k = np.asarray(x, float), self.t, self.k
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    if extrapolate == "periodic":
        x = t[k] + (x - t[k]) % (t[-k - 1] - t[k])
    at = x if extrapolate else np.where((x < t[k]) | (x > t[-k - 1]), np.nan, x)
    found = _spline_at(t, self.c, k, at, nu)
    found = np.where(np.isnan(at)[(..., *[None] * (self.c.ndim - 1))], np.nan, found)
    return agreed(placed(found, x.ndim, self.axis), value, "BSpline", self.c, steepness(t, nu))


@composite(BSpline.__init__, samples=lambda: [sample(_example(), [0, 0, 1, 1], [1, 2], 1)])
def make_bspline(self: Any, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> None:
    BSpline.__init__(self, *constant((t, c)), k, extrapolate, axis)
    self.t = np.ascontiguousarray(t, float)
    self.c = np.ascontiguousarray(np.moveaxis(np.asarray(c), axis, 0), self.c.dtype)


def _end_conditions(condition: Any) -> list[Any]:
    named = {"clamped": [(1, 0.0)], "natural": [(2, 0.0)], "not-a-knot": []}
    return named[condition] if isinstance(condition, str) else list(condition or ())


def _knots(x: Any, k: int, at_data: bool) -> Any:
    sites = x if at_data or k % 2 else (x[1:] + x[:-1]) / 2
    skipped = 1 if at_data else (k + 1) // 2
    return np.concatenate([np.full(k + 1, x[0]), sites[skipped : len(sites) - skipped], np.full(k + 1, x[-1])])


@composite(interpolate.make_interp_spline, samples=lambda: [sample(_X, _Y)])
def make_interp_spline(
    x: Any, y: Any, k: int = 3, t: Any = None, bc_type: Any = None, axis: int = 0, check_finite: bool = True
) -> Any:
    spline = interpolate.make_interp_spline(*constant((x, y, k, t, bc_type)), axis, check_finite)
    x, y = np.asarray(x, float), np.moveaxis(np.asarray(y), axis, 0)
    if k < 2 and t is None:
        spline.t, spline.c = np.concatenate([x[:k], x, x[-1:]]), np.ascontiguousarray(y, spline.c.dtype)
        return spline
    if bc_type == "periodic":
        refuse("make_interp_spline with periodic ends", "use CubicSpline")
    start, end = map(_end_conditions, (bc_type, bc_type) if isinstance(bc_type, str | None) else bc_type)
    t = _knots(x, k, bool(start or end)) if t is None else np.asarray(t, float)
    blocks = [(x[:1], nu) for nu, _ in start] + [(x, 0)] + [(x[-1:], nu) for nu, _ in end]
    rows = [basis_at(t, k, points, nu) for points, nu in blocks]
    columns = np.concatenate([first for first, _ in rows])[:, None] + np.arange(k + 1)
    offsets = np.arange(len(columns))[:, None] - columns
    below, above = int(offsets.max()), int(-offsets.min())
    bands = np.zeros((below + above + 1, len(columns)))
    bands[above + offsets, columns] = np.concatenate([np.stack(values, -1) for _, values in rows])
    given = [np.broadcast_to(value, y[:1].shape) for _, value in (*start, *end)]
    sides = np.concatenate([*given[: len(start)], y, *given[len(start) :]])
    c = linalg.solve_banded((below, above), bands, sides.reshape(len(sides), -1), check_finite=False)
    spline.t, spline.c = agreed((t, c.reshape(sides.shape)), (spline.t, spline.c), "make_interp_spline", y)
    return spline


def _fitted() -> list[Sample]:
    tck = _example().tck
    return [
        sample(uniform(-1, 8, 4), (tck[0].astype(int), real(6), 3), der, ext) for der in (0, 1) for ext in (0, 1, 3)
    ]


def _extended_spline(x: Any, tck: Any, der: int, ext: int, value: Any) -> Any:
    t, c, k = np.asarray(tck[0]), np.asarray(tck[1]), tck[2]
    x = np.asarray(x, float)
    zero = ((x < t[k]) | (x > t[-k - 1])) & (ext == 1)
    found = _spline_at(t, c.T, k, np.clip(x, t[k], t[-k - 1]) if ext == 3 and not der else x, der)
    found = [np.where(zero, 0, found[..., at]) for at in range(len(c))] if c.ndim > 1 else np.where(zero, 0, found)
    return agreed(found, value, "splev", c, steepness(t, der))


@composite(interpolate.splev, samples=_fitted)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    value = untracked(interpolate.splev, x, tck, der, ext)
    return tck(x, der, True) if isinstance(tck, BSpline) else _extended_spline(x, tck, der, ext, value)


@composite(
    interpolate.UnivariateSpline.__call__,
    samples=lambda: [
        sample(interpolate.UnivariateSpline(_X, _Y, s=1, ext="const"), uniform(-1, 8, 4), nu) for nu in (0, 1)
    ],
)
def evaluate_univariate(self: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    value = untracked(interpolate.UnivariateSpline.__call__, self, x, nu, ext)
    names = ["extrapolate", "zeros", "raise", "const"]
    ext = self.ext if ext is None else names.index(ext) if isinstance(ext, str) else ext
    return _extended_spline(x, self._eval_args, nu, ext, value)


@composite(interp1d.__init__, samples=lambda: [sample(interp1d(_X, _Y), _X, _Y)])
def make_interp1d(
    self: Any,
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> None:
    interp1d.__init__(self, *constant((x, y, kind, axis, copy, bounds_error, fill_value)), assume_sorted)
    if assume_sorted:
        self.x, self.y = np.array(x, copy=copy or None), np.array(floating(y), copy=copy or None)
    else:
        order = np.argsort(x, kind="stable")
        self.x, self.y = np.asarray(x)[order], np.take(floating(y), order, axis)
    self._y = self._reshape_yi(self.y)
    if self._kind == "spline" and not np.isnan(self.x).any():
        self._spline = interpolate.make_interp_spline(self.x, self._y, self._spline.k, check_finite=False)
    if not isinstance(fill_value, str):
        self.fill_value = fill_value
    elif kind in ("previous", "next"):
        first, last = np.take(self.y, 0, axis), np.take(self.y, -1, axis)
        self.fill_value = (np.nan, last) if kind == "previous" else (first, np.nan)


def _broken_line(knots: Any, y: Any, x: Any, takes_last: bool) -> Any:
    """At a knot the value is the datum, even beside a NaN. One end of a run of equal knots stands for them all."""
    found, trailing = multilinear([knots], y, [x]), (..., *[None] * (y.ndim - 1))
    first, after = np.searchsorted(knots, x, "left"), np.searchsorted(knots, x, "right")
    exact = np.asarray(after > first)[trailing] & (np.asarray(after > first + 1)[trailing] | ~np.isfinite(found))
    if not np.any(exact):
        return found
    return np.where(exact, y[np.clip(after - 1 if takes_last else first, 0, len(y) - 1)], found)


def _interpolators() -> list[Sample]:
    kinds = ("linear", "cubic", "quadratic", "nearest", "previous", "zero")
    inside = [sample(interp1d(_X, [_Y, _X], kind), uniform(0, 7, 3)) for kind in kinds]
    ends = [interp1d(_X, _Y, bounds_error=False, fill_value=fill) for fill in ("extrapolate", (2, 3))]
    return [*inside, *(sample(each, np.array([-1, 2.5, 8])) for each in ends)]


@checked(interp1d.__call__, samples=_interpolators)
def evaluate_interp1d(self: Any, x: Any) -> Any:
    if not isinstance(self, interp1d):
        refuse(f"a {type(self).__name__}", "use CubicSpline, or the polynomials of NumPy")
    x, y = floating(x), np.moveaxis(self.y, self.axis, 0)
    kind = self._spline.k if self._kind in ("spline", "cubic") else self._kind
    if kind in ("linear", 1):
        found = _broken_line(self.x, y, x, self._call is not interp1d._call_linear)
    elif isinstance(kind, str) or kind == 0:
        steps = interp1d(constant(self.x), np.arange(len(y)), kind or "zero", fill_value="extrapolate")
        index = steps(constant(x))
        steps_at(x, (self.x[1:] + self.x[:-1]) / 2 if str(kind).startswith("nearest") else self.x)
        found = np.where(np.isnan(index)[(..., *[None] * (y.ndim - 1))], np.nan, y[np.nan_to_num(index).astype(int)])
    else:
        found = self._spline(x).reshape(x.shape + y.shape[1:])
    if not self._extrapolate:
        at = x[(..., *[None] * (y.ndim - 1))]
        fills = self.fill_value
        low, high = fills if isinstance(fills, tuple) and len(fills) == 2 else (fills, fills)
        found = np.where(at < self.x[0], low, np.where(at > self.x[-1], high, found))
    return placed(found, x.ndim, self.axis % y.ndim)


@composite(Barycentric.__call__, samples=lambda: [sample(Barycentric(_X, _Y), uniform(0, 7, 2, 2))])
def evaluate_barycentric(self: Any, x: Any) -> Any:
    return self._finish_y(self._evaluate(self._prepare_x(x)[0]), np.shape(x))


@checked(Barycentric._evaluate, samples=lambda: [sample(Barycentric(_X, _Y), np.array([0.4, 3.0, 6.5]))])
def barycentric_rows(self: Any, x: Any) -> Any:
    """The terms are scaled by the distance to the nearest node, which keeps the slope at a node."""
    gaps = x[:, None] - self.xi
    is_nearest = np.arange(len(self.xi)) == np.argmin(np.abs(gaps), 1)[:, None]
    terms = self.wi * np.where(is_nearest, 1.0, gaps[is_nearest][:, None] / np.where(is_nearest, 1.0, gaps))
    return terms @ self.yi / np.sum(terms, 1, keepdims=True)


def _grid(**options: Any) -> Any:
    return Grid(([0, 1, 3], [2, 1, 0]), np.arange(18).reshape(3, 3, 2) ** 2, **options)


@composite(Grid.__init__, samples=lambda: [sample(_grid(), (_X,), _Y)])
def make_grid(
    self: Any,
    points: Any,
    values: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> None:
    if method != "linear":
        refuse(f"RegularGridInterpolator with method={method!r}", 'pass method="linear"')
    Grid.__init__(self, *constant((points, values, method, bounds_error, fill_value)))
    points = [np.asarray(knots, float) for knots in points]
    falling = tuple([axis for axis, knots in enumerate(points) if knots[0] > knots[-1]])
    grid = tuple([np.sort(knots) for knots in points])
    # Newer versions keep these behind read-only properties.
    for name, value in (
        ("grid", grid),
        ("values", np.flip(floating(values), falling)),
        ("fill_value", fill_value),
    ):
        setattr(self, name if name in vars(self) else "_" + name, value)


@composite(
    Grid.__call__,
    samples=lambda: [
        sample(_grid(), uniform(0, 2, 4, 2)),
        sample(_grid(bounds_error=False, fill_value=2), (uniform(-1, 3, 3, 1), uniform(0, 2, 2))),
        sample(_grid(bounds_error=False, fill_value=None), [3.5, 0.5]),
    ],
)
def evaluate_grid(self: Any, xi: Any, method: Any = None) -> Any:
    if (method or self.method) != "linear":
        refuse(f"RegularGridInterpolator with method={method or self.method!r}", 'pass method="linear"')
    value, count = untracked(Grid.__call__, self, xi, method), len(self.grid)
    xi = np.stack(np.broadcast_arrays(*xi), -1) if isinstance(xi, tuple) and len(xi) > 1 else np.asarray(xi)
    points = list(xi.reshape(-1, count).T)
    found = multilinear(self.grid, self.values, points)
    if self.fill_value is not None:
        outside = np.any([(x < knots[0]) | (x > knots[-1]) for x, knots in zip(points, self.grid, strict=True)], 0)
        found = np.where(outside[(..., *[None] * (found.ndim - 1))], self.fill_value, found)
    return agreed(found.reshape(value.shape), value, "RegularGridInterpolator", self.values)


@checked(interpolate.interpn, samples=lambda: [sample((_X, np.arange(3.0)), real(6, 3), uniform(0.1, 1.9, 4, 2))])
def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Any:
    return Grid(points, values, method, bounds_error, fill_value)(xi)
