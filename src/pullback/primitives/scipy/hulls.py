"""Convex hulls and triangulations. Qhull says which points form each simplex, and their measures follow from those."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull, Delaunay

from pullback.primitives.registry import composite, non_differentiable, pass_through, sample
from pullback.primitives.samples import real
from pullback.primitives.scipy.agreement import agreed
from pullback.primitives.scipy.common import constant, refuse, untracked
from pullback.support.doubts import Doubt, no_derivative

_FLAT = Doubt("a facet of the hull has no area, so its plane is unknown", "add a little noise to the points")
_LIFTED = Doubt("the paraboloid of a Delaunay triangulation has no rule", "compute from `points` and `simplices`")
# These leave the points where they are, up to rounding.
_OPTIONS = frozenset({"Qt", "QJ", "Qx", "Qc", "Qi", "Qs", "Q12", "Pp"})
_CORNERS = [[0, 0], [5, 1], [1, 4], [2, 2], [6, 6]]

pass_through(ConvexHull.points.fget, ConvexHull.vertices.fget, Delaunay.points.fget, Delaunay.convex_hull.fget)
pass_through(Delaunay.vertex_to_simplex.fget, Delaunay.vertex_neighbor_vertices.fget)
non_differentiable(Delaunay.find_simplex)


def _hold(shape: Any, points: Any) -> None:
    """With active points in it, any compiled method that has no entry is refused."""
    name = next(name for name, stored in vars(shape).items() if stored is shape.points)
    setattr(shape, name, np.ascontiguousarray(points, float))
    shape.min_bound, shape.max_bound = np.min(shape.points, 0), np.max(shape.points, 0)


def _doubted(value: Any, points: Any, where: Any, doubt: Doubt) -> Any:
    return (value + no_derivative(np.sum(points), where, doubt))[()]


@composite(ConvexHull.__init__, samples=lambda: [sample(ConvexHull(_CORNERS), real(6, d)) for d in (2, 3)])
def make_hull(self: Any, points: Any, incremental: bool = False, qhull_options: Any = None) -> None:
    ConvexHull.__init__(self, constant(points), incremental, qhull_options)
    if not _OPTIONS.issuperset((qhull_options or "").split()):
        refuse("ConvexHull with these `qhull_options`", f"choose among {', '.join(sorted(_OPTIONS))}")
    _hold(self, points)
    corners, d = self.points[self.simplices], self.ndim
    # Each frame has a facet's edges and Qhull's normal. The last column of its inverse is normal to those edges.
    frames = np.concatenate([corners[:, 1:] - corners[:, :1], self.equations[:, None, :-1]], 1)
    flat = untracked(lambda: np.abs(np.linalg.det(frames)) <= 1e-12 * np.prod(np.linalg.norm(frames, axis=2), 1))
    frames = np.where(flat[:, None, None], np.eye(d), frames)
    normals = np.linalg.inv(frames)[:, :, -1]
    lengths = np.linalg.norm(normals, axis=1)
    normals, areas = normals / lengths[:, None], np.abs(np.linalg.det(frames)) * lengths * ~flat / math.factorial(d - 1)
    volume = np.sum(areas * np.sum(normals * (corners[:, 0] - constant(corners[0, 0])), 1)) / d
    planes = np.column_stack([normals, -np.sum(normals * corners[:, 0], 1)])
    found = (volume, np.sum(areas), np.where(flat[:, None], self.equations, planes))
    self.volume, self.area, self.equations = agreed(found, (self.volume, self.area, self.equations), "ConvexHull")
    if flat.any():
        self.volume, self.area = [_doubted(each, self.points, True, _FLAT) for each in (self.volume, self.area)]
        self.equations = _doubted(self.equations, self.points, flat[:, None], _FLAT)


def triangulate(shape: Any, points: Any) -> None:
    """Makes a triangulation of constants one of the equal `points`."""
    _hold(shape, points)
    for name in ("equations", "paraboloid_scale", "paraboloid_shift"):
        value = getattr(shape, name)
        setattr(shape, name, _doubted(value, shape.points, np.ones(np.shape(value), bool), _LIFTED))


@composite(Delaunay.__init__, samples=lambda: [sample(Delaunay(_CORNERS), _CORNERS)])
def make_triangulation(
    self: Any, points: Any, furthest_site: bool = False, incremental: bool = False, qhull_options: Any = None
) -> None:
    Delaunay.__init__(self, constant(points), furthest_site, incremental, qhull_options)
    triangulate(self, points)


@composite(Delaunay.transform.fget, samples=lambda: [sample(Delaunay(_CORNERS))])
def transform(self: Any) -> Any:
    value, corners = untracked(lambda: self.transform.copy()), self.points[self.simplices]
    flat = np.isnan(value[:, :1, :1])
    edges = np.where(flat, np.eye(self.ndim), np.swapaxes(corners[:, :-1] - corners[:, -1:], 1, 2))
    found = np.concatenate([np.linalg.inv(edges), corners[:, -1:]], 1)
    return agreed(np.where(flat, np.nan, found), value, "Delaunay.transform")
