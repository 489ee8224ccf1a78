"""SciPy's own values, and their derivatives, where a formula is easy to get wrong."""

import numpy as np
import pytest

from pullback import DifferentiationError, grad, hessian, hvp, pullback, pushforward
from pullback.primitives.samples import positive, real

pytest.importorskip("scipy")
from scipy import integrate, interpolate, ndimage, signal, sparse, special, stats
from scipy.spatial import distance

from pullback.primitives.scipy.agreement import agreed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
KNOTS = np.array([0.0, 1, 2, 3, 4])
MASK = np.array([[1.0, 0, 2], [0, 0, 3], [4, 5, 0]])


def put(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def complexified(x):
    return x + 1j * np.flip(x) ** 2


def filtered_in_place(x):
    x = 2 * x
    return ndimage.sobel(x, output=x) * x


def cases(**named):
    return pytest.mark.parametrize(("f", "x"), named.values(), ids=named)


def check(f, x):
    """Elements that are NaN or huge must be SciPy's too, but get no weight."""
    expected = f(x.copy())
    y, back = pullback(f, x.copy())
    np.testing.assert_allclose(y, expected, rtol=1e-10, atol=1e-13, strict=True)
    counts = np.abs(expected) < 1e10
    weights, direction = np.where(counts, real(*np.shape(y), seed=1), 0), real(*x.shape, seed=2)
    change = (f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) / 2e-6
    slope = np.sum(weights * np.where(counts, np.real(change), 0))
    assert np.sum(back(weights[()])[0] * direction) == pytest.approx(slope, rel=1e-5, abs=1e-7)


@cases(
    gmean_weights=(lambda a: stats.gmean(a, weights=a[0]), positive(3, 3)),
    hmean_column_of_weights=(lambda a: stats.hmean(a, weights=a[:, :1]), positive(3, 4)),
    hmean_of_negatives=(lambda a: stats.hmean(put(a, (0, 0), -1)), positive(3, 2)),
    sem_keepdims=(lambda a: stats.sem(a, keepdims=True), real(3, 4)),
    constant_column_zscore=(lambda a: stats.zscore(put(a, (..., 0), 0.1)), real(3, 2)),
    constant_column_skew=(lambda a: stats.skew(put(a, (..., 0), 0.1)), real(3, 2)),
    constant_column_kurtosis=(lambda a: stats.kurtosis(put(a, (..., 0), 0.1)), real(3, 2)),
    omitted=(lambda a: stats.kurtosis(put(a, (0, 0), np.nan), bias=False, nan_policy="omit"), real(4, 2)),
    complex_skew=(lambda a: stats.skew(complexified(a)), real(4)),
)
def test_summaries(f, x):
    check(f, x)


def test_harmonic_mean_keeps_its_slope_at_zero():
    np.testing.assert_allclose(grad(lambda a: stats.hmean(a))(np.array([0.0, 1, 2])), [3, 0, 0])


@cases(
    previous=(lambda y: interpolate.interp1d(KNOTS, y, "previous", fill_value="extrapolate")([-1, 1.5, 6]), real(5)),
    next=(lambda y: interpolate.interp1d(KNOTS, y, "next", fill_value="extrapolate")([-1, 1.5, 6]), real(5)),
    repeated_last_knot=(lambda y: interpolate.interp1d([0.0, 1, 2, 3, 3], y)([0.5, 3.0]), real(5)),
    repeated_knot_in_rows=(lambda y: interpolate.interp1d([0.0, 1, 1, 2, 3], y)([1.0]), real(2, 5)),
    knot_beside_a_nan=(lambda y: interpolate.interp1d(KNOTS, put(y, 3, np.nan))([2.0, 2.5]), real(5)),
    inner_spline=(lambda y: interpolate.interp1d(KNOTS, y, "cubic")._spline.derivative()([1.5]), real(5)),
    steps=(lambda y: interpolate.make_interp_spline(KNOTS, y, 0)([-1, 1, 3.5, 4, 5]), real(5)),
    bytes_for_points=(
        lambda y: interpolate.interp1d(np.uint8([1, 3, 5]), y, fill_value="extrapolate")(np.uint8([0, 4])),
        real(3),
    ),
    after_a_huge_piece=(lambda c: interpolate.PPoly(put(c, (1, 0), 1e20), KNOTS).integrate(1.5, 3.5), real(2, 4)),
    simpson_at_repeated_points=(lambda y: integrate.simpson(y, x=[0, 1, 1, 2, 2, 3]), real(6)),
    simpson_without_width=(lambda y: integrate.simpson(y, dx=y[0] - 1), KNOTS + 1),
    simpson_with_a_width_for_each_row=(lambda y: integrate.simpson(y, dx=y[:, 0]), real(2, 5)),
)
def test_interpolation_and_quadrature(f, x):
    check(f, x)


@cases(
    origin=(lambda x: ndimage.correlate(x, real(3, 3), axes=(2, 0), origin=(1, 0)), real(3, 4, 3)),
    origin_of_all_axes=(lambda x: ndimage.convolve(x, real(3, 3), axes=(1, 0), origin=(1, 0)), real(3, 4)),
    nan_without_weight=(lambda x: ndimage.correlate(put(x, (1, 1), np.nan), [[1, 0, 1]]), real(3, 4)),
    complex_magnitude=(lambda x: ndimage.gaussian_gradient_magnitude(complexified(x), 1.0), real(4, 5)),
    integer_image=(lambda s: ndimage.gaussian_laplace(MASK.astype(int), s[0], output=float), np.array([0.8])),
    into_its_input=(filtered_in_place, real(3, 4)),
    nan_pixel=(lambda k: signal.convolve2d(put(real(60, 60), (0, 0), np.nan), k, "valid"), real(20, 25)),
    huge_pixel=(lambda k: signal.convolve2d(put(real(60, 60), (0, 0), 1e20), k, "valid"), real(20, 25)),
    larger_second_operand=(lambda x: signal.correlate2d(x[:2, :2], complexified(x), "valid").imag, real(3, 4)),
    array_for_a_count=(lambda b: signal.freqz(b, worN=np.array(5))[1], real(3)),
    stack_of_filters=(lambda b: signal.freqz(b[..., None], [1, 0.5], 4)[1], real(3, 2)),
    median_spectrum=(lambda x: signal.welch(x, nperseg=6, average="median")[1], real(20)),
)
def test_filters(f, x):
    check(f, x)


@cases(
    complex_points=(lambda x: distance.euclidean(complexified(x), np.ones(3)), real(3)),
    other_spelling=(lambda x: distance.cdist(x, real(2, 3, seed=3), "Euclid"), real(2, 3)),
    metric_as_a_function=(lambda x: distance.pdist(x, distance.seuclidean), real(4, 3)),
    padding_point=(lambda x: np.exp(-distance.cdist(x, put(real(3, 6, seed=3), 0, 1e20), "sqeuclidean")), real(2, 6)),
    mostly_padding=(lambda x: distance.cdist(x, put(real(3, 2), slice(2), 1e20), w=[1, 2]), real(2, 2, seed=3)),
    nan_point=(lambda x: distance.cdist(x, put(real(3, 6, seed=3), 0, np.nan)), real(2, 6)),
)
def test_distances(f, x):
    check(f, x)


@pytest.mark.parametrize(
    "f", [lambda u, w: distance.sqeuclidean(u, 0 * u, w), lambda u, w: distance.pdist([u, 0 * u], "sqe", w=w)[0]]
)
def test_a_weight_of_zero_has_a_slope(f):
    np.testing.assert_allclose(grad(f, 1)(np.array([2.0, 3]), np.array([0.0, 1])), [4, 9])


def test_clusters_far_apart_do_not_cancel():
    points, direction = real(6, 6) + np.repeat([0, 1e12], 3)[:, None], real(6, 6, seed=1)

    def by_rule(x):
        return np.sum(np.exp(-distance.cdist(x, x, "sqeuclidean") / 9))

    def by_differences(x):
        return np.sum(np.exp(-np.sum((x[:, None] - x) ** 2, -1) / 9))

    for derivative in (
        lambda f: grad(f)(points),
        lambda f: pushforward(f, (points,), (direction,))[1],
        lambda f: hvp(f)(points, direction),
    ):
        np.testing.assert_allclose(derivative(by_rule), derivative(by_differences), rtol=1e-10)


@cases(
    mean=(lambda x: sparse.csr_array(x).mean(axis=0), real(3, 3)),
    three_axes=(lambda x: sparse.coo_array(x).toarray(), real(2, 2, 3)),
    minus_bytes=(lambda x: sparse.csr_array(x) - MASK.astype(np.uint8), real(3, 3)),
    over_its_own_pattern=(lambda x: (sparse.csr_array(x * MASK) / MASK).toarray(), real(3, 3)),
    repeated_booleans=(
        lambda x: (sparse.coo_array(([True, True], ([0, 0], [1, 1])), (2, 2)) + sparse.csr_array(x)).toarray(),
        real(2, 2),
    ),
)
def test_sparse(f, x):
    check(f, x)


@pytest.mark.parametrize("found", [[1.0, 2.1], [1.0, np.nan], [1.0], [[1.0, 2.0]]])
def test_a_formula_that_disagrees_is_refused(found):
    with pytest.raises(DifferentiationError, match="does not reproduce"):
        agreed(np.array(found), np.array([1.0, 2.0]), "f")


def test_a_value_that_scipy_leaves_undefined_has_no_slope():
    assert np.isnan(grad(lambda a: stats.hmean(a))(np.array([-1.0, 2, 3]))).all()


@cases(
    symmetric=(lambda x: stats.skew(x), np.array([-0.3, -0.1, 0.1, 0.3]) * 1e-9),
    flat_image=(lambda x: ndimage.laplace(x), np.full((3, 3), 1e9 + 0.1)),
    straight_spline=(lambda y: interpolate.make_interp_spline(KNOTS * 1e-5, y)(2.5e-5, 3), KNOTS * 0.3),
    narrow_filter=(lambda x: signal.filtfilt(*signal.butter(8, 0.02), x), real(200)),
    flat_signal=(lambda x: signal.savgol_filter(x, 5, 2, 2, 1e-6), np.full(9, 0.7)),
)
def test_a_result_that_is_only_rounding_is_not_refused(f, x):
    y, back = pullback(f, x)
    assert np.isfinite(back(np.ones_like(y))[0]).all()


@pytest.mark.parametrize(
    "f",
    [
        lambda x, data: interpolate.interp1d(data, x)(2.5),
        lambda x, data: interpolate.CubicSpline(x, data)(2.5),
        lambda x, data: interpolate.make_interp_spline(x, data)(2.5),
        lambda x, data: interpolate.interpn([data], x, [2.5]),
        lambda x, data: signal.lfilter(x, 1, data),
    ],
)
def test_a_series_as_constant_data(f):
    series = pytest.importorskip("pandas").Series([1.0, 2, 3, 5])
    check(lambda x: f(x, series), np.array([0.5, 2, 3, 4]))


@pytest.mark.filterwarnings("ignore:the result is not finite")
@pytest.mark.parametrize(("a", "b"), [(1e10, 1e-300), (1e-300, 1e100)])
def test_relative_entropy_where_the_ratio_leaves_the_floats(a, b):
    point, log_ratio = np.array([a, b]), np.log(a) - np.log(b)
    for f, slope in ((lambda p: special.rel_entr(*p), log_ratio + 1), (lambda p: special.kl_div(*p), log_ratio)):
        np.testing.assert_allclose(grad(f)(point)[0], slope)
        np.testing.assert_allclose(hessian(f)(point).ravel()[:3], [1 / a, -1 / b, -1 / b])


@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_spoils_only_its_own_terms(bad, form, use_form):
    use_form(form)
    x, weights = real(7), np.array([1, bad, 2])
    slope = grad(lambda x: ndimage.correlate1d(x, weights)[3])(x)
    np.testing.assert_array_equal(slope, [0, 0, 1, bad, 2, 0, 0])
    slope = grad(lambda x: np.sum(np.where(x > 100, ndimage.convolve1d(x, weights), x)))(x)
    np.testing.assert_array_equal(slope, np.ones(7))


def test_discarded_distances_give_nothing_to_a_matrix_with_a_nan():
    def f(x, VI):
        return np.sum(np.where(x > 100, distance.cdist(x, 2 * x[:2], "mahalanobis", VI=VI), x))

    dx, dVI = grad(f, (0, 1))(real(3, 2), np.array([[1, 0], [0, np.nan]]))
    np.testing.assert_array_equal(dx, np.ones((3, 2)))
    np.testing.assert_array_equal(dVI, np.zeros((2, 2)))
