"""SciPy's interpolators, sparse matrices and filters in static code, against SciPy's own values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs_kit import check, is_static
from scipy import interpolate, ndimage, signal, sparse

from pullback import grad

KNOTS = np.array([0, 1, 2, 4, 5, 7])
DATA, X = np.sin(KNOTS), np.array([0.3, 1.4, 4.6, 6.2, 2.7, 0.9])
CURVES = {
    "linear": interpolate.interp1d(KNOTS, DATA),
    "cubic": interpolate.interp1d(KNOTS, DATA, "cubic"),
    "extrapolating": interpolate.interp1d(KNOTS[1:4], KNOTS[1:4] ** 2, fill_value="extrapolate"),
    "filling": interpolate.interp1d(KNOTS[1:4], DATA[1:4], bounds_error=False, fill_value=(2, 3.0)),
    "spline": interpolate.CubicSpline(KNOTS[:5], DATA[:5]),
    "monotone": interpolate.PchipInterpolator(KNOTS, DATA),
    "basis": interpolate.make_interp_spline(KNOTS, DATA, 2),
    "smoothing": interpolate.UnivariateSpline(KNOTS, DATA, s=0.1),
}


def along(x, curve):
    return curve(x) * x + curve(x[0])


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_of_the_callers(name):
    def f(x):
        return along(x, curve)

    curve = CURVES[name]
    assert is_static(f, X)
    check(f, X)


GRID = interpolate.RegularGridInterpolator((KNOTS, KNOTS[::-1]), np.outer(DATA, KNOTS))
MADE = {
    "grid": lambda x: GRID((x, x[0])) + GRID([x[1], 0.5]),
    "slopes": lambda x: CURVES["spline"](x, 1) * CURVES["basis"](x, nu=2) * x,
    "spline": lambda x: interpolate.CubicSpline(KNOTS + x / 10, x)(x),
    "natural": lambda x: interpolate.CubicSpline(KNOTS, x, bc_type="natural")(x[0]),
    "linear": lambda x: interpolate.interp1d(KNOTS + x / 100, x, bounds_error=False, fill_value=x[0])(2 * x),
}


@pytest.mark.parametrize("name", MADE)
def test_other_calls(name):
    assert is_static(MADE[name], X)
    check(MADE[name], X)


def test_what_is_unusual_goes_to_scipy():
    with pytest.raises(ValueError, match="above the interpolation range"):
        grad(lambda v: CURVES["linear"](v) * v)(9.0)
    check(lambda x: interpolate.interp1d(x, DATA)(x[:2] + 0.1), X)


MATRIX = sparse.random_array((6, 6), density=0.4, rng=np.random.default_rng(0)) + sparse.eye_array(6)


@pytest.mark.parametrize("cls", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.dia_matrix])
def test_products_with_a_sparse_matrix(cls):
    def f(x):
        return matrix @ x + x[0] * matrix.T @ x + (matrix * 2).dot(np.outer(x, x))[:, 1]

    matrix = cls(MATRIX)
    assert is_static(f, X)
    check(f, X)


def test_a_transpose_has_its_own_format():
    matrix = sparse.csr_array(MATRIX)
    assert grad(lambda x: x * isinstance(matrix.T, sparse.csc_array))(1.0) == 1.0


def test_a_pattern_that_changes_between_calls():
    matrix = sparse.csr_array(np.array([[1.0, 0.0], [0.0, 2.0]]))
    slope = grad(lambda x: np.sum(matrix @ x))
    assert_allclose(slope(X[:2]), [1, 2])
    matrix.indices[:] = 1, 0
    assert_allclose(slope(X[:2]), [2, 1])


def test_active_entries_in_a_loop():
    def f(x):
        matrix, u = sparse.diags_array([x, x[1:]], offsets=[0, 1]), x
        for _ in range(3):
            u = np.tanh(matrix @ u)
        return u

    check(f, X)


IMAGE = np.random.default_rng(0).normal(size=(5, 6))
FILTERS = {
    "convolve2d": lambda m: signal.convolve2d(m, m[:2, :3], "same", "symm") + signal.convolve2d(m, m[:1, :1], "valid"),
    "correlate2d": lambda m: (
        signal.correlate2d(m, m[:2, :3], boundary="wrap")[1:, 2:] + signal.correlate2d(m, m, "same")
    ),
    "masks": lambda m: (
        ndimage.convolve(m, m[:2, :3], mode="nearest") * ndimage.correlate(m, m[:3, :4], mode="constant")
    ),
    "rows": lambda m: (
        ndimage.convolve1d(m, m[0, :4], 0, mode="mirror") * ndimage.correlate1d(m[0], [1, 2], mode="wrap")
    ),
    "gaussian": lambda m: ndimage.gaussian_filter(m, 0.7 + m[0, 0] / 10) * ndimage.gaussian_filter1d(m[0], 3),
    "uniform": lambda m: ndimage.uniform_filter(m, 4) * ndimage.uniform_filter1d(m, 3, 0),
    "edges": lambda m: ndimage.laplace(m, mode="wrap") * ndimage.sobel(m, 0) + ndimage.sobel(m) * ndimage.laplace(m[0]),
}


@pytest.mark.parametrize("name", FILTERS)
def test_filters(name):
    assert is_static(FILTERS[name], IMAGE)
    check(FILTERS[name], IMAGE)
