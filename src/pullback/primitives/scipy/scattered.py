"""Interpolation between scattered points. Each constructor runs on constants, and then replaces what it has stored."""

from __future__ import annotations

import copy
import functools
from typing import Any

import numpy as np
from scipy import interpolate, spatial

from pullback.primitives.registry import Sample, composite, sample
from pullback.primitives.samples import real, uniform
from pullback.primitives.scipy.agreement import agreed, checked
from pullback.primitives.scipy.common import constant, floating, refuse, untracked
from pullback.primitives.scipy.hulls import triangulate
from pullback.support.higher_order import varies

Linear, Nearest, RBF = interpolate.LinearNDInterpolator, interpolate.NearestNDInterpolator, interpolate.RBFInterpolator
_SITES, _DATA = [[0, 0], [5, -1], [-1, 4], [2, 1], [6, 6]], [1, 0, 2, 4, 3]


def _stacked(points: Any, count: int = 1) -> Any:
    """An array whose last axis has the coordinates, from that, a tuple of them or a triangulation."""
    points = points[0] if isinstance(points, tuple) and len(points) == 1 else points
    if isinstance(points, tuple):
        return np.stack(np.broadcast_arrays(*points), -1).astype(float)
    points = np.asarray(points.points if isinstance(points, spatial.Delaunay) else points, float)
    return points.reshape(-1, count) if points.ndim == 1 else points


def _place(self: Any, points: Any) -> None:
    self.points = _stacked(points)
    if self.scale is not None:
        extent = np.ptp(self.points, 0)
        self.offset, self.scale = np.mean(self.points, 0), np.where(extent > 0, extent, 1.0)
        self.points = (self.points - self.offset) / self.scale


@composite(Linear.__init__, samples=lambda: [sample(Linear(_SITES, _DATA), _SITES, _DATA)])
def make_linear(self: Any, points: Any, values: Any, fill_value: Any = np.nan, rescale: bool = False) -> None:
    vars(self).update(vars(untracked(Linear, points, values, fill_value, rescale)))
    if isinstance(points, spatial.Delaunay):
        self.tri, self.points = points, points.points
    elif varies(points):
        _place(self, points)
        triangulate(self.tri, self.points)
    self.values = np.ascontiguousarray(values, self.values.dtype).reshape(self.values.shape)
    self.fill_value = complex(fill_value) if self.is_complex else float(fill_value)


@checked(Linear.__call__, samples=lambda: [sample(Linear(_SITES, _DATA, 0.5, True), uniform(-1, 4, 5, 2))])
def evaluate_linear(self: Any, *args: Any) -> Any:
    if not isinstance(self, Linear):
        refuse(f"a {type(self).__name__}", "use LinearNDInterpolator or RBFInterpolator")
    at = _stacked(args, self.tri.ndim)
    x = (at if self.scale is None else (at - self.offset) / self.scale).reshape(-1, self.tri.ndim)
    cells = self.tri.find_simplex(x)
    maps, corners = self.tri.transform[cells], self.values[self.tri.simplices[cells]]
    shares = np.sum(maps[:, :-1] * (x - maps[:, -1])[:, None], -1)
    found = corners[:, -1] + np.sum(shares[..., None] * (corners[:, :-1] - corners[:, -1:]), 1)
    return np.where(cells[:, None] < 0, self.fill_value, found).reshape(at.shape[:-1] + self.values_shape)


@composite(Nearest.__init__, samples=lambda: [sample(Nearest(_SITES, _DATA), _SITES, _DATA)])
def make_nearest(self: Any, x: Any, y: Any, rescale: bool = False, tree_options: Any = None) -> None:
    vars(self).update(vars(untracked(Nearest, x, y, rescale, tree_options)))
    _place(self, x)
    self.values, self.tree = np.asarray(y), spatial.cKDTree(self.points, **(tree_options or {}))


def _neighbours(self: Any, args: Any, options: Any) -> Any:
    twin = copy.copy(self)
    twin.values = np.arange(len(self.values))
    return np.nan_to_num(Nearest.__call__(twin, *args, **options), nan=-1).astype(int)


@checked(Nearest.__call__, samples=lambda: [sample(Nearest(_SITES, real(5, 2)), uniform(-1, 4, 5, 2))])
def evaluate_nearest(self: Any, *args: Any, **options: Any) -> Any:
    missing = np.full((1, *self.values.shape[1:]), np.nan)
    return np.concatenate([self.values, missing])[untracked(_neighbours, self, args, options)]


def _grids() -> list[Sample]:
    given = [(real(8, d), real(8), real(3, d) / 2) for d in (1, 2)]
    return [sample(*each, method, 0.5) for each in given for method in ("nearest", "linear")]


@composite(interpolate.griddata, samples=_grids)
def griddata(
    points: Any, values: Any, xi: Any, method: str = "linear", fill_value: Any = np.nan, rescale: bool = False
) -> Any:
    value = untracked(interpolate.griddata, points, values, xi, method, fill_value, rescale)
    if (sites := _stacked(points)).shape[-1] == 1:
        fill = "extrapolate" if method == "nearest" else fill_value
        curve = interpolate.interp1d(sites.ravel(), values, method, 0, bounds_error=False, fill_value=fill)
        found = curve(xi[0] if isinstance(xi, tuple) else xi)
    elif method == "cubic":
        refuse('griddata with method="cubic"', 'pass method="linear", or use RBFInterpolator')
    elif method == "nearest":
        found = Nearest(points, values, rescale)(xi)
    else:
        found = Linear(points, values, fill_value, rescale)(xi)
    return agreed(found, value, "griddata", values)


# Functions of the squared distance. Each of the second kind is zero at zero, where it is not smooth.
_SMOOTH = {
    "gaussian": lambda s: np.exp(-s),
    "multiquadric": lambda s: -np.sqrt(s + 1),
    "inverse_multiquadric": lambda s: 1 / np.sqrt(s + 1),
    "inverse_quadratic": lambda s: 1 / (s + 1),
}
_POLYHARMONIC = {
    "linear": lambda s: -np.sqrt(s),
    "thin_plate_spline": lambda s: s * np.log(s) / 2,
    "cubic": lambda s: s**1.5,
    "quintic": lambda s: -(s**2.5),
}


def _radial_basis(self: Any, x: Any) -> Any:
    """The polynomials span the same space however they are shifted and scaled, so that is a constant."""
    squares = spatial.distance.cdist(x * self.epsilon, self.y * self.epsilon, "sqeuclidean")
    if self.kernel in _SMOOTH:
        kernels = _SMOOTH[self.kernel](squares)
    else:
        kernels = np.where(squares > 0, _POLYHARMONIC[self.kernel](np.where(squares > 0, squares, 1.0)), 0.0)
    factors = ((x - self._shift) / self._scale)[:, None] ** self.powers
    return np.hstack([kernels, functools.reduce(np.multiply, np.moveaxis(factors, -1, 0))])


@composite(RBF.__init__, samples=lambda: [sample(RBF(_SITES, _DATA), _SITES, _DATA)])
def make_radial(self: Any, y: Any, d: Any, *args: Any, **kwargs: Any) -> None:
    RBF.__init__(self, *constant((y, d, *args)), **constant(kwargs))
    given = dict(zip(("neighbors", "smoothing", "kernel", "epsilon"), args, strict=False), **kwargs)
    smoothing, epsilon = given.get("smoothing", 0.0), given.get("epsilon")
    _require_global_and_real(self)
    self.y, self.d = np.ascontiguousarray(y, float), np.ascontiguousarray(d, float).reshape(self.d.shape)
    self.smoothing, self.epsilon = self.smoothing * 0 + smoothing, self.epsilon if epsilon is None else float(epsilon)
    rows, n, extra = _radial_basis(self, self.y), len(self.y), len(self.powers)
    system = np.vstack([rows, np.pad(rows[:, n:].T, [(0, 0), (0, extra)])]) + np.diag(
        np.pad(self.smoothing, (0, extra))
    )
    found = np.linalg.solve(system, np.pad(self.d, [(0, extra), (0, 0)]))
    self._coeffs = agreed(found, self._coeffs, "RBFInterpolator", self.d)


def _require_global_and_real(self: Any) -> None:
    if self.neighbors is not None or np.issubdtype(self.d_dtype, np.complexfloating):
        refuse("RBFInterpolator with `neighbors` or complex data", "leave out `neighbors`, and fit real columns")


@checked(RBF.__call__, samples=lambda: [sample(RBF(_SITES, _DATA), np.array(_SITES) + 1)])
def evaluate_radial(self: Any, x: Any) -> Any:
    _require_global_and_real(self)
    return (_radial_basis(self, floating(x)) @ self._coeffs).reshape(len(x), *self.d_shape)
