"""Everyday functions keep a program in static form, in the ways that people call them."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from programs_kit import check

import pullback
from pullback.primitives.samples import positive, regular

V, M = positive(3), regular(3, 3)

PROGRAMS = {
    "cross": lambda v, m: np.dot(v, np.cross(m[1], m[0])) + np.cross(m, v) * np.cross([0.0, 0.0, 1.0], v),
    "linalg_cross": lambda v, m: np.linalg.cross(v, m[0])[0] + np.linalg.cross(m, v) @ v,
    "r_": lambda v, m: np.r_[0.0, v, v[0], [1.0, 2.0]] * np.r_[v, v, 2] + np.r_["0,2", v, m].sum(),
    "c_": lambda v, m: np.c_[np.ones(3), v, m] ** 2,
    "norm": lambda v, m: np.linalg.norm(v) + np.linalg.norm(m, axis=1) + np.linalg.norm(v, np.inf),
    "outer": lambda v, m: np.outer(v, m[0]) + np.subtract.outer(v, v),
    "clip": lambda v, m: np.clip(m, -1, 1) + v.clip(0.0, 1.0) + np.clip(v, None, 1.0),
    "roll": lambda v, m: np.roll(v, 1) + np.roll(m, (1, -1), (0, 1)),
    "moments": lambda v, m: np.var(m, axis=0, ddof=1) + v.std() + np.average(m, 1, v),
    "trace": lambda v, m: np.trace(m @ np.diag(v)),
    "broadcast_to": lambda v, m: np.broadcast_to(v, m.shape) * m + np.broadcast_to(v[0], (3, 3)),
    "windows": lambda v, m: sliding_window_view(v, 2) @ sliding_window_view(m, 2, axis=0)[0].T,
    "trapezoid": lambda v, m: np.trapezoid(m, v, axis=0) + np.trapezoid(v, dx=0.1),
    "gradient": lambda v, m: np.gradient(v) + np.gradient(m, 0.1, axis=0) + np.gradient(m, v[0], v[1])[1],
    "series": lambda v, m: np.polynomial.polynomial.polyval(m, v) + np.polynomial.chebyshev.chebval(v, m[0]),
    "folds": lambda v, m: np.maximum.reduce(m) + np.logaddexp.reduce(v) + np.minimum.accumulate(v),
    "matrix_power": lambda v, m: np.linalg.matrix_power(m / 9, 6) @ v + np.linalg.matrix_power(m, -1),
}


@pytest.mark.parametrize("f", PROGRAMS.values(), ids=PROGRAMS.keys())
def test_static_and_right(f):
    assert "dynamic form" not in pullback.source(f, V, M)
    check(f, V, M)


@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors:DeprecationWarning")
def test_cross_of_plane_vectors():
    def area(points):
        parts = np.zeros(len(points))
        for at in range(len(points)):
            parts[at] += np.cross(points[at - 1], points[at])
        return parts**2 + np.cross(points, points[0]) * np.cross(points[1], points[2])

    if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        with pytest.raises(ValueError, match="3-dimensional"):
            pullback.pullback(area, positive(4, 2))
    else:
        assert "dynamic form" not in pullback.source(area, positive(4, 2))
        check(area, positive(4, 2))


def test_a_broadcast_view_follows_a_write_to_its_base():
    def f(v):
        base = v * 2
        wide, windows = np.broadcast_to(base, (2, 3)), sliding_window_view(base, 2)
        before = np.sum(wide**2) + np.sum(windows**3)
        base[1] = v[0] ** 2
        return before + np.sum(np.sin(wide)) + np.sum(windows**2)

    check(f, V)


@pytest.mark.parametrize("reduce", [np.sum, np.prod, np.mean, np.nansum, np.add.reduce, np.cumsum, np.ndarray.cumprod])
def test_a_reduction_computes_in_the_precision_of_out(reduce):
    def f(x):
        return reduce(x, 0, out=np.empty(np.shape(reduce(x, 0))))

    x = positive(50, 2).astype(np.float32)
    np.testing.assert_allclose(pullback.pullback(f, x)[0], f(x), rtol=1e-13)
    check(f, x)
