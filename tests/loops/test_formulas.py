"""The functions that kernels have by a formula, or by LAPACK and NumPy's transforms, and what they leave to Python."""

import cmath
import functools
import math

import numpy as np
import pytest
from kernels_kit import assert_compiled_as_plain, normal
from numpy.testing import assert_allclose
from scipy import fft, linalg, signal, special

from pullback import DerivativeWarning, DifferentiationError, explain, grad, value_and_grad
from pullback.jit.cache import forget_specialisations

GAPS = np.where(np.arange(56).reshape(8, 7) % 5 == 0, np.nan, 0.0)


def mixed(*items):
    total = 0.0
    for item in items:
        flat = np.ravel(np.asarray(item))
        total += np.sum(np.sin(flat + np.arange(len(flat))))
    return total


def parts(z):
    return mixed(z.real, 2 * z.imag)


# Each takes a matrix of 8 by 7 and a small integer. Several calls share a kernel, since making one is what costs.
def numbers(m, i):
    s, t = m[0, i], abs(m[1, i]) + 0.5
    roots = math.radians(s) + math.degrees(t) + math.cbrt(s) + math.exp2(s) + math.gamma(s) + math.log(t, t + 2)
    whole = math.gcd(i + 3, -6) + math.lcm(i, 4) + math.isqrt(15 + i) + math.perm(5, i) + (3 << i) + (-9 >> i) + ~i
    steps = round(s, 2) + round(float(s), i) + math.isclose(s, t, abs_tol=1.0) + np.int32(i) + np.int64(t * 3)
    fraction, floor = math.modf(3 * s)
    radius, angle = cmath.polar(cmath.rect(t, s) + 0.1)
    return roots + s * (whole + steps + floor) + fraction * math.remainder(s, t) + radius * angle


def elementwise(m, i):
    v = m[i]
    return mixed(np.sinc(v) + np.sinc(0.02 * v) + np.real(v) + np.imag(v) + v * (np.signbit(v) + np.fix(3 * v)))


def new_arrays(m, i):
    grids = np.tri(8, 7, i) * m + np.indices(m.shape)[1] * m
    spaced = np.logspace(m[0, 0], 1.0, 9) + np.geomspace(1 + m[0, 1] ** 2, 9.0, 9)
    return mixed(grids, spaced, np.vander(m[0]), np.vander(m[1], 3, increasing=True), np.diagflat(m[2]))


def rearranged(m, i):
    turned = np.rot90(m) * np.matrix_transpose(m)
    return mixed(turned, np.dstack([m, m * m]), np.broadcast_arrays(m[0], m)[0], np.resize(m[0], (3, 7)))


def picked(m, i):
    v = m[i]
    chosen = np.choose((v > 0) * 2, [v, 0.5, v * v]) * np.digitize(v, [-0.5, 0.1, 0.7]) * np.isin(np.arange(7), [5, i])
    same = np.array_equal(v, m[0]) + 2 * np.array_equal(v, v[1:])
    peak = m[np.unravel_index(np.argmax(m), m.shape)]
    return mixed(chosen, np.compress(v > 0, m, 1), np.extract(v < 0, v)) + peak * (1 + same)


def reduced(m, i):
    logs = np.logaddexp.reduce(m, axis=1) + np.vecdot(m, m[0]) + np.einsum("ij->i", m) + np.einsum("ii", m[1:])
    return mixed(logs, np.maximum.reduce([m[0], m[1], m[2] * 2]))


def with_gaps(m, i):
    m = m + GAPS
    spread = np.nanstd(m, axis=1, ddof=1) + np.nanvar(m) + np.nanmax(m, 1) * np.nanargmin(m[0]) + np.nanmin(m)
    return mixed(spread) + np.nanmedian(m) * np.nanargmax(m[1])


def norms(m, i):
    of_rows = np.linalg.norm(m, np.inf, 1) + np.linalg.norm(m, 3, axis=1) + np.linalg.vector_norm(m, ord=1)
    return mixed(of_rows) + np.linalg.norm(m, 1) * np.linalg.norm(m, 2) + np.linalg.matrix_norm(m)


def singular_values(m, i):
    (u, s, vh), (left, _, right) = np.linalg.svd(m, full_matrices=False), np.linalg.svd(m.T, False)
    return mixed(u, s, vh, left, right) + np.linalg.cond(m)


def least_squares(m, i):
    x, residuals, rank, s = np.linalg.lstsq(m, m[:, 0] ** 2)
    return mixed(x, residuals, s * rank, np.linalg.lstsq(m.T, (m * m).T, rcond=None)[0])


def pseudo_inverses(m, i):
    return mixed(np.linalg.pinv(m), np.linalg.pinv(m.T))


def triangular_factors(m, i):
    (q, r), factors = np.linalg.qr(m), linalg.lu_factor(m[1:])
    return mixed(q, r, factors[0], linalg.lu_solve(factors, m[0]))


def structured_systems(m, i):
    a, b = m[1:] + 9 * np.eye(7), m[0]
    dense = linalg.solve(a, b, assume_a="pos") + linalg.solve(a, b, lower=True, assume_a="sym")
    return mixed(dense, linalg.solve_banded((1, 1), m[:3], b), linalg.solve_banded((2, 1), m[:4], m.T))


def exponentials(m, i):
    return mixed(linalg.expm(m[1:] * (0.01 + i)))


def complex_systems(m, i):
    a = m[1:] + 1j * m[:-1].T
    return parts(np.linalg.solve(a, m[0])) + parts(np.linalg.inv(a)) + abs(np.linalg.det(a / 3) + 1j)


def transforms(m, i):
    there = np.fft.fft(m[0] + 1j * m[1], 9, norm="ortho") * np.fft.fftshift(np.fft.fftfreq(9, 0.3))
    return parts(np.fft.ifft(there, 8)) + parts(np.fft.rfft(m, axis=0, norm="forward"))


def real_transforms(m, i):
    half = np.fft.rfft2(m) * (np.fft.rfftfreq(7) + 1j)
    return mixed(np.fft.irfft2(half, m.shape), np.fft.irfft(half), np.fft.irfft(half, 11))


def filtered(m, i):
    return mixed(signal.lfilter(m[0, :4], [2.0, m[1, 0], 0.3], m))


def convolved(m, i):
    long = np.tile(np.ravel(m), 2)
    return mixed(signal.convolve(m[0, :4], m[1, :6], "same"), signal.fftconvolve(long, long[3:], "valid") / 9)


def by_scipy(m, i):
    return mixed(linalg.pinv(m), linalg.qr(m, mode="economic")[1], linalg.svdvals(m), fft.irfft(fft.rfft(m[0]) * 1j))


def phases(m, i):
    z = m[0] + 1j * m[1]
    return parts(np.sinh(z) + np.cosh(z) * np.tanh(z)) + mixed(np.unwrap(4 * m[i]))


def stacks_of_complex_systems(m, i):
    a = m[1:] + 1j * m[0, :, None, None] * np.eye(7)
    return parts(np.linalg.solve(a, m[0])) + parts(np.linalg.det(a / 3))


def special_functions(m, i):
    x, order = np.abs(m[0]) + 0.1, 1.5 + i
    tails = special.gammainc(order, x) + special.betainc(2.0, order, x / (1 + x)) + special.expn(2, x)
    return mixed(tails + special.jv(order, x) + special.kv(i, x) + special.huber(0.5, x) + special.polygamma(i, x))


def complex_lists(m, i):
    volts = [1 + 0j] * len(m)
    for column in range(m.shape[1]):
        currents = [(p * (1 + 0.4j) / v).conjugate() for p, v in zip(m[:, column], volts, strict=False)]
        for at in range(1, len(m)):
            volts[at] = volts[at - 1] - 0.05j * currents[at]
    return sum(cmath.phase(v) for v in volts) + parts(np.array(volts))


CALLS = [numbers, elementwise, new_arrays, rearranged, picked, reduced, with_gaps, norms, singular_values]
CALLS += [least_squares, pseudo_inverses, triangular_factors, structured_systems, exponentials, complex_systems]
CALLS += [transforms, real_transforms, filtered, special_functions, complex_lists]
CALLS += [convolved, by_scipy, phases, stacks_of_complex_systems]
# Ties, lost rank and extremes, at which the rules' conventions must hold.
EYE, ONES, ZEROS = np.eye(8, 7), np.ones((8, 7)), np.zeros((8, 7))
EDGES = dict.fromkeys([singular_values, least_squares, pseudo_inverses, norms, reduced], (EYE, ONES))
EDGES |= dict.fromkeys([elementwise, transforms], (ZEROS,))
EDGES |= {exponentials: (ZEROS, -1e4 * np.eye(8, 7, -1)), with_gaps: (np.round(normal((8, 7))[0]),)}


@pytest.mark.sweep
@pytest.mark.parametrize("call", CALLS)
def test_a_kernel_agrees_with_the_function(call):
    def f(m):
        total = 0.0
        for i in range(len(m) // 4):
            total += call(m, i)
        return total

    def outcome(native, m):
        try:
            return np.append(*value_and_grad(f, native=native)(m))
        except (DifferentiationError, DerivativeWarning):
            return np.nan

    # The cases share the code of `f`, and so its budget of specialisations.
    forget_specialisations()
    assert_compiled_as_plain(f, *normal((8, 7)))
    # Outside a loop, the reverse pass reads arrays again in place of a tape.
    once, (m,) = functools.partial(call, i=0), normal((8, 7))
    assert_allclose(grad(once, native="always")(m), grad(once, native="never")(m), rtol=1e-8, atol=1e-11)
    for m in EDGES.get(call, []):
        assert_allclose(outcome("always", m), outcome("never", m), rtol=1e-9, atol=1e-12)


def test_the_factor_of_a_small_qr_is_saved_before_its_array_is_used_again():
    def f(a):
        return np.sum(np.linalg.qr(a)[1] ** 3)

    assert_compiled_as_plain(f, *normal((3, 3)))


def test_the_exponential_of_a_chain_reaches_its_far_end():
    def f(rate):
        return np.log(linalg.expm(rate * (np.eye(20, k=1) - np.eye(20)))[0, -1])

    assert_allclose(
        value_and_grad(f, native="always")(0.45), [19 * np.log(0.45) - 0.45 - math.lgamma(20), 19 / 0.45 - 1]
    )


def test_rounding_to_digits_is_exact_for_both_classes():
    def f(a, x):
        found = np.zeros((len(x), 2))
        for i in range(len(x)):
            found[i, 0], found[i, 1] = round(x[i], 2), round(float(x[i]), 2)
        return a * np.sum(found), found

    x, slope = np.arange(-3000, 3000, 5) / 1000, value_and_grad(f, has_aux=True, native="always")
    assert slope(1.0, x)[0][1].tobytes() == f(1.0, x)[1].tobytes()
    assert "compiled" in {row.form for row in explain(slope, 1.0, x).rows}


def test_integers_keep_their_meaning_in_python():
    def f(a, n, by):
        total = 0.0
        for i in range(3):
            total += a * ((n << by) % 1000 + (-n >> (by + 30 * i)) + int(np.int32(n)))
        return total

    slope = value_and_grad(f, native="always")
    for args in ((7, 3), (7, 61), (0, 200), (-(2**30), 40)):
        assert slope(1.0, *args)[0] == f(1.0, *args)
    for args, error in (((7, -1), ValueError), ((2**31, 1), OverflowError)):
        with pytest.raises(error):
            slope(1.0, *args)


def test_an_adjoint_may_name_an_operator_by_its_ufunc():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += special.expn(i % 3, x[i])
        return total

    assert_compiled_as_plain(f, np.linspace(1.0, 2.0, 9))


def test_a_guessed_type_is_checked_before_a_kernel_takes_the_value():
    def f(a):
        total = 0.0
        for i in range(len(a)):
            total += np.sum(np.abs(linalg.sqrtm(a + i)) * a)
        return total

    slope = value_and_grad(f, native="always")
    for a in (np.eye(3) + 0.1, np.diag([1.0, -2.0, 3.0])):
        assert_allclose(slope(a)[0], f(a))


def test_the_peak_of_a_symmetric_transform_is_the_one_that_numpy_finds():
    def f(m):
        total = 0.0
        for row in m:
            total += row[np.argmin(np.fft.irfft(np.abs(np.fft.rfft(row))))]
        return total

    (m,) = normal((40, 14))
    assert_allclose(value_and_grad(f, native="always")(m)[0], f(m))


def test_an_order_that_varies_is_left_to_the_rule():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += special.gammainc(x[i], x[0])
        return total

    x = np.linspace(1.0, 2.0, 9)
    assert_allclose(value_and_grad(f, native="always")(x)[1], value_and_grad(f, native="never")(x)[1])
