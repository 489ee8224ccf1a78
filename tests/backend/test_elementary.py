"""The kernels' own `exp`, `log`, `sin` and their kin."""

import decimal
import math
import re

import numpy as np
import pytest
from kernels_kit import kernel_of
from numpy.testing import assert_allclose, assert_array_equal, assert_array_max_ulp
from scipy import special

from pullback import cache_info, clear_cache, grad, pullback, value_and_grad
from pullback.backend.llvm import compiling

needs_wider_float = pytest.mark.skipif(
    np.finfo(np.longdouble).eps >= 2.0**-52, reason="there is no wider float to compare with"
)
overflows = pytest.mark.filterwarnings("ignore:the result is not finite because a step overflowed")
EDGES = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, -1.0, -800.0, 710.0, 711.0, 5e-324, -5e-324, -1e308, 1e308])


def erf_by_series(x):
    """All terms have one sign, so nothing cancels."""
    term = total = x
    for n in range(1, 250):
        term *= 2 * x * x / (2 * n + 1)
        total += term
    return total * (-x * x).exp() * decimal.Decimal("1.12837916709551257389615890312154517")


EXACT = {
    np.exp: (lambda x: x.exp(), -746, 709.781),
    np.expm1: (lambda x: x.exp() - 1, -746, 709.781),
    np.log: (lambda x: x.ln(), 0, np.inf),
    np.log1p: (lambda x: (x + 1).ln(), -1, np.inf),
    np.sinh: (lambda x: (x.exp() - (-x).exp()) / 2, -710.47, 710.47),
    np.cosh: (lambda x: (x.exp() + (-x).exp()) / 2, -710.47, 710.47),
    np.tanh: (lambda x: ((2 * x).exp() - 1) / ((2 * x).exp() + 1), -400, 400),
    special.erf: (erf_by_series, -8, 8),
}


def compiled(function, x):
    def mapped(x):
        y = np.empty(len(x))
        for i in range(len(x)):
            y[i] = function(x[i])
        return y

    clear_cache()
    y, _ = pullback(mapped, x)
    assert cache_info().kernels
    return y


def spread(low, high):
    rng = np.random.default_rng(0)
    sizes = 10.0 ** np.concatenate([rng.uniform(-323, 308, 200), rng.uniform(-3, 3, 1500)])
    ends = [*rng.uniform(-745, -700, 100), 5e-324, 709.78, 710.46]
    x = np.concatenate([sizes, -sizes, rng.uniform(-2, 2, 2000), ends])
    return x[(low < x) & (x < high)]


def most_ulp(function, x):
    exact = function(x.astype(np.longdouble))
    return np.max(abs(compiled(function, x) - exact) / np.spacing(abs(exact).astype(float)))


@pytest.fixture(autouse=True)
def _compiled_form(use_form):
    use_form("compiled")


@pytest.mark.parametrize("function", EXACT)
def test_within_two_ulp_over_the_whole_range(function):
    exactly, *ends = EXACT[function]
    for x, y in zip(points := spread(*ends), compiled(function, points), strict=True):
        with decimal.localcontext(prec=400 if abs(x) < 1e-10 else 50):
            assert abs(decimal.Decimal(y) - exactly(decimal.Decimal(x))) / decimal.Decimal(np.spacing(abs(y))) <= 2, x


@needs_wider_float
@pytest.mark.parametrize("function", [np.exp, np.expm1, np.log, np.log1p, np.sinh, np.cosh, np.tanh, np.sin, np.cos])
def test_within_two_ulp_on_a_million_points(function):
    rng = np.random.default_rng(0)
    x = rng.normal(size=10**6) * rng.choice([0.2, 1.0, 8.0], 10**6)
    assert most_ulp(function, x[x > EXACT[function][1]] if function in EXACT else x) <= 2


@needs_wider_float
@pytest.mark.parametrize("function", [np.sin, np.cos])
def test_angles_next_to_every_quarter_turn_and_beyond_the_formulas_limit(function):
    quarters = (np.arange(-10, 1_200_000) * 2 * np.arctan(np.longdouble(1))).astype(float)
    shuffled = np.random.default_rng(0).permutation(spread(-np.inf, np.inf))
    assert most_ulp(function, np.concatenate([quarters, quarters[::999] * 17, shuffled])) <= 2


@overflows
@pytest.mark.parametrize("function", [*EXACT, np.sin, np.cos, np.sign])
def test_as_numpy_at_the_edges(function):
    edges = np.tile(EDGES, 5)
    with np.errstate(all="ignore"):
        found, expected = compiled(function, edges), function(edges)
    assert_allclose(found, expected, rtol=5e-16)
    assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


INVERSES = [np.arctan, np.arcsin, np.arccos, np.arcsinh, np.arccosh, np.arctanh, np.tan, np.log2, np.log10]


@needs_wider_float
@overflows
@pytest.mark.parametrize("function", INVERSES)
def test_inverses_are_within_four_ulp_and_as_numpy_at_the_edges(function):
    x = np.concatenate([spread(-np.inf, np.inf), 1 - np.geomspace(1e-16, 1, 99), 1 + np.geomspace(1e-16, 1, 99)])
    with np.errstate(all="ignore"):
        assert most_ulp(function, x[np.isfinite(function(x))]) <= 4
        assert_allclose(compiled(function, edges := np.append(EDGES, [1.0, 8.0])), function(edges), rtol=1e-15)


@needs_wider_float
@overflows
@pytest.mark.parametrize("function", [np.power, np.arctan2, np.hypot])
def test_functions_of_two_are_within_four_ulp_and_as_numpy_at_the_edges(function):
    def table(x, y):
        return function(x[:, None], y * 1.0) * 1.0

    x, y = spread(-np.inf, np.inf)[::3], np.array([0.3, -0.75, 1.7, 3.0, -4.0, -2.2, 31.4, -99.9, 1e-5])
    edges = np.append(EDGES, [1.0, 3.0, -3.0, 0.5, 2.0])
    with np.errstate(all="ignore"):
        found, exact = pullback(table, x, y)[0], table(x.astype(np.longdouble), y)
        is_normal = (abs(exact) > 1e-300) & (abs(exact) < 1e300)
        assert np.max((abs(found - exact) / np.spacing(abs(exact).astype(float)))[is_normal]) <= 4
        found, expected = pullback(table, edges, edges)[0], table(edges, edges)
    assert cache_info().kernels
    assert_allclose(found, expected, rtol=2e-14, atol=1e-322)
    assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


@overflows
@pytest.mark.parametrize("exponent", [1.5, -2.5, 0.3])
def test_literal_powers(exponent):
    x = np.append(EDGES, spread(1e-100, 1e100))
    with np.errstate(all="ignore"):
        assert_allclose(compiled(lambda v: v**exponent, x), x**exponent, rtol=9e-16)


@overflows
def test_logaddexp_is_numpys():
    def table(x):
        return np.logaddexp(x[:, None], x) * 1.0

    x = np.concatenate([EDGES, -np.geomspace(2, 800, 40), np.geomspace(1e-3, 800, 40)])
    with np.errstate(all="ignore"):
        found, expected = pullback(table, x)[0], table(x)
    assert cache_info().kernels
    assert_allclose(found, expected, rtol=5e-16, atol=2e-16)
    assert_array_max_ulp(found[3, 13:53], expected[3, 13:53], 2)


def test_slopes_at_huge_angles_among_small_ones():
    x = np.where(np.arange(100) % 7, 1.0, 1e22) * np.linspace(-3, 3, 100)
    assert_allclose(grad(lambda x: np.sum(np.sin(x) * np.cos(2 * x)))(x), slope_of_waves(x), rtol=0, atol=1e-15)
    assert cache_info().kernels


def slope_of_waves(x):
    return np.cos(x) * np.cos(2 * x) - 2 * np.sin(x) * np.sin(2 * x)


def test_an_infinite_angle_is_still_an_error_in_math():
    with pytest.raises(ValueError, match=r"math domain error|finite"):
        grad(lambda x: sum(math.sin(each) for each in x))(np.array([1.0] * 20 + [np.inf]))


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int8, np.complex128])
def test_scipys_erf_of_other_types(dtype):
    def f(w, x):
        return np.sum(np.abs(w * special.erf(x)))

    args = np.linspace(1, 2, 40), np.linspace(-3, 3, 40).astype(dtype)
    for found, expected in zip(value_and_grad(f)(*args), value_and_grad(f, native="never")(*args), strict=True):
        assert_allclose(found, expected, rtol=1e-7)


def along_a_row(x):
    table = np.zeros((3, len(x)))
    for i in range(1, 3):
        for j in range(1, len(x)):
            table[i, j] = x[j] + np.log(np.exp(-table[i - 1, j]) + np.exp(-table[i, j - 1]))
    return np.exp(0.1 * table[-1, -1])


def from_the_row_above(x):
    table = np.zeros((3, len(x)))
    for i in range(1, 3):
        for j in range(len(x)):
            table[i, j] = np.exp(x[j] - table[i - 1, j]) + np.exp(table[i, j])
    return np.sum(table)


def carried(x):
    level = 0.0
    for each in x:
        level = np.logaddexp(0.5 * level, each)
    return level


def only_added_up(x):
    level = total = 1.0
    for each in x:
        level = 0.5 * level + each * each
        total += math.log(level)
    return total


@pytest.mark.parametrize(
    ("f", "is_serial"),
    [
        (along_a_row, True),
        (carried, True),
        (from_the_row_above, False),
        (only_added_up, False),
        (lambda x: carried(x) + np.sum(np.exp(x)), False),
    ],
)
def test_a_recurrence_uses_the_librarys_in_both_passes(f, is_serial):
    assert kernel_of(f, [(30,)]).count("are the C library's") == is_serial


def test_a_serial_kernel_gives_pythons_very_bits():
    def f(x):
        for _ in range(300):
            x = 3.0 * math.log(1.0 + x) * math.exp(3.0 - x)
        return x

    assert value_and_grad(f)(0.3)[0] == f(0.3)
    assert cache_info().kernels


def test_a_loop_over_them_is_vectorised(monkeypatch):
    def f(x, y):
        return np.sum(np.sin(x) * np.cos(y) + np.logaddexp(np.sinh(x), np.expm1(y)) * special.erf(np.cosh(x)))

    def record(*args):
        found = optimised(*args)
        modules.append(str(found))
        return found

    modules, optimised = [], compiling.optimised
    monkeypatch.setenv("PULLBACK_CACHE_DIR", "")
    monkeypatch.setattr(compiling, "optimised", record)
    kernel_of(f, [(100,)] * 2)
    assert len(modules) == 2
    for module in modules:
        assert re.search(r"call <\d x double> @\S*_sin_\d", module)
