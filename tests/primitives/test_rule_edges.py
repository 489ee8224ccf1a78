"""Elementwise functions and reductions beyond their own samples: ties, poles and mixed calls."""

import functools
import math
import statistics

import checks
import numpy as np
import pytest
from kit import Case

import pullback

inf, nan = np.inf, np.nan
pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("form", ["dynamic", "static"]),
]


def check(f, *args, expect=None, raises=None):
    checks.reverse(pullback, Case("edge", f, args, {}, expect, raises, False, False, 1e-5))


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table.keys())


# A function, its argument, and the gradient of the sum of its results.
EXACT = {
    "std_of_equal_inexact_values": (lambda x: np.std(x), [0.1, 0.1, 0.1], [0, 0, 0]),
    "nanstd_of_equal_values": (lambda x: np.nanstd(x), [0.1, nan, 0.1, 0.1], [0, 0, 0, 0]),
    "var_beside_an_unused_nan": (lambda x: x.var(1)[0], [[1, 3], [nan, 1]], [[-1, 1], [0, 0]]),
    "nanmean_of_an_empty_row": (lambda x: np.nanmean(x, 1), [[nan, nan], [1, nan]], [[0, 0], [1, 0]]),
    "nanmax_shares_ties": (lambda x: np.nanmax(x), [2, nan, 2], [0.5, 0, 0.5]),
    "max_ties_with_initial": (lambda x: np.max(x, initial=2.0), [2, 1], [0.5, 0]),
    "fmax_shares_ties": (lambda x: np.fmax(x, 1.0), [1, nan, 2], [0.5, 0, 1]),
    "running_max_shares_ties": (lambda x: np.maximum.accumulate(x), [1, 1, 0, 2, 2], [2, 1, 0, 1.5, 0.5]),
    "segment_max_shares_ties": (lambda x: np.maximum.reduceat(x, [0, 3]), [1, 1, 1, 5], [1 / 3] * 3 + [1]),
    "median_ties_as_a_stable_sort": (lambda x: np.median(x), [1, 1, 1, 1, 1], [0, 0, 1, 0, 0]),
    "sort_ties_as_a_stable_sort": (lambda x: np.sort(x)[:3], [1] * 40, [1] * 3 + [0] * 37),
    "quantile_at_the_ends": (lambda x: np.quantile(x, [0, 1]), [2, 3, 1], [0, 1, 1]),
    "prod_that_underflows": (lambda x: 1e300 * np.prod(x), [1e-200, 1e-200], [1e100, 1e100]),
    "cumprod_before_an_unused_inf": (lambda x: np.cumprod(x)[1], [2, 3, inf], [3, 2, 0]),
    "running_log_sum_from_nothing": (lambda x: np.logaddexp.accumulate(x)[2], [-inf, -inf, 1], [0, 0, 1]),
    "length_of_nothing": (lambda x: np.hypot.reduce(x), [0, 0], [0, 0]),
    "segment_log_sums": (lambda x: np.logaddexp.reduceat(x, [0, 2]), [-inf, 1, -inf], [0, 1, 1]),
    "log_sum_of_large_terms": (lambda x: np.logaddexp.reduce(x), [1000, -inf, 1000], [0.5, 0, 0.5]),
    "select_guards_log": (lambda x: np.select([x > 0], [np.log(x)]), [-1, 0, 2], [0, 0, 0.5]),
    "clip_guards_infinity": (lambda x: np.clip(np.exp(x), None, 2.0), [0, 1000], [1, 0]),
    "angle_at_zero": (lambda x: np.angle(x * (1 + 1j)), [0], [0]),
    "arcsin_at_one": (lambda x: np.arcsin(x), [1], [inf]),
    "arcsinh_of_a_huge_number": (lambda x: 1e200 * np.arcsinh(x), [1e200], [1]),
    "arctan_of_a_huge_number": (lambda x: np.arctan(x), [1e200], [0]),
    "lgamma_at_one": (lambda x: math.lgamma(x[0]), [1], [-np.euler_gamma]),
    "lgamma_at_minus_a_half": (lambda x: math.lgamma(x[0]), [-0.5], [2 - np.euler_gamma - math.log(4)]),
    "narrow_integer_base": (lambda x: np.array([3], np.uint8) ** x, [1], [3 * math.log(3)]),
    "falling_table_of_bytes": (lambda x: np.interp(x, [0, 2], np.array([9, 1], np.uint8)), [1], [-4]),
    "falling_table_of_flags": (lambda x: np.interp(x, [0, 2], np.array([True, False])), [1], [-0.5]),
    "distance_to_itself": (lambda x: math.dist(x, (1, 2)), [1, 2], [0, 0]),
    "harmonic_mean_with_a_zero": (lambda x: statistics.harmonic_mean(x) * 1.0, [0, 2, 3], [3, 0, 0]),
}


@cases(EXACT)
def test_exact_gradient(case, form, use_form):
    use_form(form)
    f, x, expected = case
    check(f, np.array(x, float), expect=(np.array(expected, float),))


def decorated_closure(x):
    @np.vectorize(otypes=[float])
    def scaled(t):
        return x[0, 0] * t

    return scaled(np.arange(3.0))


def scattered_into_a_view(x):
    grid = np.zeros((3, 3))
    np.add.at(grid[:, 1], np.array([0, 0, 2]), x[0, :3])
    np.maximum.at(grid.T, ([1, 1], [0, 0]), x[1, :2] + 5)
    return grid


def sorted_column(x):
    x[:, 1].sort()
    return x


def reused_buffer(x):
    buffer = np.zeros(4)
    return np.apply_along_axis(lambda row: np.multiply(row, row, out=buffer), 1, x)


def written_to_out(x):
    first, second, third = np.zeros_like(x[0]), np.zeros_like(x), np.zeros_like(x[:, 0])
    np.add.reduce(x, 0, None, first)
    np.cumsum(x, 1, out=second)
    np.clip(x, -1, 1, x)
    x.std(1, out=third)
    return first, second, third


def cleaned_in_place(x):
    y = np.log(x)
    np.nan_to_num(y, copy=False)
    return y


def normal_distribution(x):
    fitted = statistics.NormalDist.from_samples(x[0].tolist())
    return fitted.pdf(x[1, 0]), fitted.cdf(0.3), fitted.inv_cdf(0.2), fitted.zscore(x[1, 1])


SMOOTH = {
    "running_totals_with_the_axis_in_a_tuple": lambda x: (
        np.cumulative_sum(x, axis=(1,)) * np.cumulative_prod(x, axis=(-2,))
    ),
    "accumulate_with_the_axis_in_a_tuple": lambda x: sum(
        ufunc.accumulate(x, (1,)) for ufunc in (np.add, np.maximum, np.logaddexp, np.subtract)
    ),
    "reduceat_with_the_axis_in_a_tuple": lambda x: np.multiply.reduceat(x, [0, 2], (1,)),
    "reduceat_without_an_axis": lambda x: np.multiply.reduceat(np.ravel(x), [0, 2], axis=None),
    **{f.__name__: f for f in (decorated_closure, scattered_into_a_view, sorted_column, reused_buffer)},
    **{f.__name__: f for f in (written_to_out, cleaned_in_place, normal_distribution)},
    "vectorized_first_result_is_an_int": lambda x: x * np.vectorize(lambda t: 1 if t == x[0, 0] else 9 * t)(x),
    "quarter_turns_that_are_no_whole_number": lambda x: [np.rot90(x, k) for k in (0.5, 1.5, -1.5, 2.5)],
    "vectorized_math": lambda x: np.vectorize(math.erf)(x),
    "vectorized_with_strings": lambda x: np.vectorize(lambda t, s: t * len(s))(x, ["a", "bb", "", "d"]),
    "closure_along_a_constant": lambda x: np.apply_along_axis(lambda row: row @ x[0], 1, np.eye(4)),
    "mean_of_a_generator": lambda x: statistics.mean(t * t for t in x[0]),
    "order_statistics": lambda x: (
        statistics.median(x[0]),
        statistics.quantiles(x[1]),
        statistics.median_low(x[2]),
    ),
    "methods_of_a_scalar": lambda x: x[0, 0].clip(-9, 9) * x[0, 1].sum() + x[1, 1].round(1) * x[1, 0].cumsum(),
    "reduced_lists": lambda x: np.std([x[0, 0], 1, x[1, 1]]) * np.median([x[0], x[1]], 0) * np.prod((x[2, 0], 2)),
    "logical_folds": lambda x: x * np.logical_and.reduce(x, 0) * np.greater.outer(x[:, 0], x[0]),
    "integer_data": lambda x: (
        np.average([1, 2, 4], weights=x[:, 0] ** 2),
        np.quantile([1, 2, 4], x[0, 0] ** 2 / 5),
    ),
    "fortran_order": lambda x: (
        np.cumsum(x.T),
        np.sort(x.T, None),
        np.cumprod(x.T),
        np.partition(x.T, 3, None),
    ),
    "frequencies_as_floats": lambda x: np.cov(x, fweights=np.array([1.0, 3, 2, 1]), aweights=[0.4, 1.3, 0.7, 2]),
    "weak_scalars": lambda x: np.select([x > 0], [x], 0.5) + np.nan_to_num(x) + np.gradient(x, 0.5, axis=1),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@cases(SMOOTH)
def test_against_finite_differences(case, dtype, form, use_form):
    use_form(form)
    check(case, np.random.default_rng(0).uniform(-2, 2, (3, 4)).astype(dtype))


RAISING = {
    "accumulate_along_no_axes": (lambda x: np.subtract.accumulate(x, axis=()), ValueError),
    "accumulate_along_two_axes": (lambda x: np.add.accumulate(x, (0, 1)), ValueError),
    "reduceat_along_all_axes": (lambda x: np.add.reduceat(x, [0], None), ValueError),
    "empty_maximum": (lambda x: np.maximum.reduce(x[:0]), ValueError),
    "two_axes_of_a_difference": (lambda x: np.subtract.reduce(x, (0, 1)), ValueError),
    "segment_out_of_range": (lambda x: np.add.reduceat(x, [5]), IndexError),
    "weights_of_another_length": (lambda x: np.cov(x, aweights=[1.0]), RuntimeError),
    "too_few_points": (lambda x: np.gradient(x[:1]), ValueError),
    "conditions_that_are_numbers": (lambda x: np.select([x], [x]), TypeError),
    "variance_of_one": (lambda x: statistics.variance([x[0, 0]]), statistics.StatisticsError),
    "mismatched_cores": (lambda x: np.vectorize(np.dot, signature="(n),(n)->()")(x, x.T), ValueError),
}


@cases(RAISING)
def test_raises_what_the_plain_call_does(case, form, use_form):
    use_form(form)
    f, error = case
    with pytest.raises(error):
        f(np.ones((2, 3)))
    check(f, np.ones((2, 3)), raises=error)


REFUSED = {
    "spread_about_a_real_mean": lambda x: np.var(x * (1 + 2j), dtype=float),
    "einsum_of_real_parts": lambda x: np.einsum("i,i", x * (1 + 2j), x * 1j, dtype=float, casting="unsafe"),
    "active_quantile_weights": lambda x: np.quantile(x, 0.5, method="inverted_cdf", weights=x),
    "weibull_of_shape_zero": lambda x: np.random.default_rng(0).weibull(x - 1),
    "masked_outer": lambda x: np.add.outer(x, x, out=np.zeros((3, 3)), where=x > 1),
    "masked_vectorized": lambda x: np.vectorize(max)(x, np.ma.masked_less([1.0, 2.0, 3.0], 2)),
    "object_results": lambda x: np.vectorize(lambda t: t, otypes=[object])(x),
    "python_ufunc": lambda x: np.frompyfunc(lambda a, b: a * b, 2, 1).reduce(x),
}


@cases(REFUSED)
def test_refused(case, form, use_form):
    use_form(form)
    with pytest.raises(pullback.DifferentiationError):
        pullback.pullback(case, np.array([1.0, 2.0, 3.0]))


@pytest.mark.parametrize("ufunc", [np.power, np.arctan2])
@pytest.mark.parametrize(
    "fold",
    [
        lambda ufunc, x: ufunc.reduce(x),
        lambda ufunc, x: ufunc.reduceat(x, [0])[0],
        lambda ufunc, x: ufunc.reduce(np.stack([x, x], 1))[0],
        lambda ufunc, x: ufunc.accumulate(x)[-1],
    ],
)
def test_a_fold_is_refused_just_where_numpy_gets_it_wrong(fold, ufunc, form, use_form):
    use_form(form)
    x = np.array([1.3, 0.7, 1.9, 0.6])
    if np.isclose(fold(ufunc, x), functools.reduce(ufunc, x)):
        check(lambda x: fold(ufunc, x), x)
    else:
        with pytest.raises(pullback.DifferentiationError, match="skips elements"):
            pullback.pullback(lambda x: fold(ufunc, x), x)


REAL_DTYPES = {
    "cumprod": lambda z: np.cumprod(z, dtype=float),
    "cumulative_prod": lambda z: np.cumulative_prod(z, dtype=float, include_initial=True),
    "nancumprod": lambda z: np.nancumprod(z, dtype=float),
    "prod": lambda z: np.prod(z, dtype=float, initial=z[0].imag),
    "prod_with_a_zero": lambda z: np.prod(z * np.array([1, 1, 1j]), dtype=float),
    "nanprod": lambda z: np.nanprod(z, dtype=float),
    "logspace": lambda z: np.logspace(z[0], z[1], 3, base=z[2], dtype=float),
    "geomspace": lambda z: np.geomspace(z[0], z[1], 4, dtype=float),
}


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@cases(REAL_DTYPES)
def test_a_real_dtype_for_complex_operands(case, form, use_form):
    use_form(form)
    check(lambda z: np.sum(case(z)), np.array([0.7 + 0.4j, 1.2 - 0.3j, 1.5 + 0j]))
