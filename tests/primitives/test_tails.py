"""Special functions and distributions in their tails, near their limits and at the ends of their ranges."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest

from pullback import DifferentiationError, elementwise_grad, grad, gradient, pullback, pushforward

special = pytest.importorskip("scipy.special")
stats = pytest.importorskip("scipy.stats")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def exact(reference, point, *axes):
    """Central differences, with so many digits that neither rounding nor the step shows."""
    if not axes:
        return reference(*point)
    step = (abs(point[axes[0]]) or 1) * mp.mpf(10) ** -14
    up, down = ([x + sign * step * (at == axes[0]) for at, x in enumerate(point)] for sign in (1, -1))
    return (exact(reference, up, *axes[1:]) - exact(reference, down, *axes[1:])) / (2 * step)


def compare(f, reference, points):
    """The value with the plain call, and all first and second derivatives with mpmath."""
    columns = tuple(np.array(points, float).reshape(len(points), -1).T.copy())
    np.testing.assert_array_equal(pullback(f, *columns)[0], f(*columns))

    def require(found, rtol, *axes):
        with mp.workdps(70):
            wanted = [float(exact(reference, list(map(mp.mpf, row)), *axes)) for row in zip(*columns, strict=True)]
        np.testing.assert_allclose(found, wanted, rtol=rtol, atol=0, err_msg=f"in arguments {axes}")

    for i in range(len(columns)):
        slope = elementwise_grad(f, i)
        require(slope(*columns), 1e-9, i)
        tangents = tuple(np.ones(len(points)) if at == i else None for at in range(len(columns)))
        np.testing.assert_allclose(pushforward(f, columns, tangents)[1], slope(*columns), rtol=1e-9)
        for j in range(i, len(columns)):
            require(elementwise_grad(slope, j)(*columns), 1e-6, i, j)


def upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def student_cdf(df, x):
    if x * x < min(df, 100):
        return (1 + mp.sign(x) * lower_beta(0.5, df / 2, x * x / (df + x * x))) / 2
    tail = lower_beta(df / 2, 0.5, df / (df + x * x)) / 2
    return tail if x < 0 else 1 - tail


def log_student(df, square, dim=1):
    scale = mp.loggamma((df + dim) / 2) - mp.loggamma(df / 2) - dim * mp.log(mp.pi * df) / 2
    return scale - (df + dim) / 2 * mp.log1p(square / df)


def log_skew_tail(z, a):
    # The tail is the integral of its slope in `a`. Gauss-Laguerre nodes suit its decay at the points used here.
    rate = z * z * a
    terms = (
        w * mp.exp(-((z * u / rate) ** 2) / 2) / (1 + (a + u / rate) ** 2)
        for u, w in zip(*special.roots_laguerre(40), strict=True)
    )
    return mp.log(sum(terms) / (rate * mp.pi)) - z * z * (1 + a * a) / 2


def log_pearson(z, skew):
    a = 4 / skew**2
    x = a + 2 * z / skew
    return (a - 1) * mp.log(x) - x - mp.loggamma(a) + mp.log(a) / 2


def voigt(x, sigma, gamma):
    z = (x + 1j * gamma) / (sigma * mp.sqrt(2))
    return (mp.exp(-z * z) * mp.erfc(-1j * z)).real / (sigma * mp.sqrt(2 * mp.pi))


def root(function, start):
    return mp.findroot(function, (mp.mpf(start), mp.mpf(start) * (1 + 1e-9)))


ORDERS = list(itertools.product([1e-3, 1.7, -3.3, 20.5], [0.01, 3.0, 88.0]))
CASES = {
    "gammaincc": (
        lambda a, x: special.gammaincc(a, x),
        upper_gamma,
        [(1e-6, 1e-30), (0.01, 0.7), (35.5, 30), (1.1, 290), (1e4 + 0.5, 10100)],
    ),
    "gammainccinv": (
        lambda a, q: special.gammainccinv(a, q),
        lambda a, q: root(lambda x: mp.log(upper_gamma(a, x) / q), special.gammainccinv(float(a), float(q))),
        [(2.5, 1e-40), (0.3, 0.9)],
    ),
    "betainc": (
        lambda a, b, x: special.betainc(a, b, x),
        lower_beta,
        [(1e-4, 1e-3, 1e-20), (4.1, 2.2, 0.3), (200.3, 900.7, 0.02), (0.5, 2.2, 1 - 1e-9)],
    ),
    "stdtr": (lambda df, x: special.stdtr(df, x), student_cdf, [(0.01, -2), (4.3, 1e-6), (1e8, 1.5), (1e12, -4)]),
    "fdtrc": (
        lambda n, m, x: special.fdtrc(n, m, x),
        lambda n, m, x: lower_beta(m / 2, n / 2, m / (m + n * x)),
        [(3.1, 4.2, 1e20), (3.1, 4.2, 1e-9)],
    ),
    "jv": (lambda v, x: special.jv(v, x), mp.besselj, [*ORDERS, (-2, 0.7), (100, 100)]),
    "yv": (lambda v, x: special.yv(v, x), mp.bessely, ORDERS[3:9]),
    "iv": (lambda v, x: special.iv(v, x), mp.besseli, [*ORDERS, (0, 0.7), (-2, 0.7)]),
    "kv": (lambda v, x: special.kv(v, x), mp.besselk, [(1e-3, 3), (1.7, 0.01), (-3.3, 500), (20.5, 3)]),
    "ive": (lambda v, x: special.ive(v, x), lambda v, x: mp.besseli(v, x) * mp.exp(-x), [(2.5, 1e4), (0.3, 1e7)]),
    "k0e": (lambda x: special.k0e(x), lambda x: mp.besselk(0, x) * mp.exp(x), [1e4, 1e9]),
    "i1e": (lambda x: special.i1e(x), lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [49, -60, 1e9]),
    "dawsn": (lambda x: special.dawsn(x), lambda x: mp.sqrt(mp.pi) / 2 * mp.erfi(x) * mp.exp(-x * x), [49, -51, 1e9]),
    "rgamma": (lambda x: special.rgamma(x), mp.rgamma, [-3 + 1e-12, 1e-12, -2.2]),
    "betaln": (lambda a, b: special.betaln(a, b), lambda a, b: mp.log(mp.beta(a, b)), [(1e12, 0.5), (1e-9, 2)]),
    "poch": (lambda z, m: special.poch(z, m), mp.rf, [(1e12, 0.5), (2, 1e-12)]),
    "voigt": (lambda *p: special.voigt_profile(*p), voigt, [(1.3, 1e-6, 1), (1.3, 0.2, 1), (1e5, 1, 1)]),
    "inv_boxcox1p": (
        lambda y, power: special.inv_boxcox1p(y, power),
        lambda y, power: mp.exp(mp.log1p(power * y) / power) if power else mp.exp(y),
        [(-40, 0), (0.5, 1e-3)],
    ),
    "norm.logcdf": (lambda z: stats.norm.logcdf(z), lambda z: mp.log(mp.ncdf(z)), [-1e9, -1e5, -21, -19, 8]),
    "lognorm.logsf": (
        lambda z, s: stats.lognorm.logsf(z, s),
        lambda z, s: mp.log(mp.ncdf(-mp.log(z) / s)),
        [(1e6, 1e-4), (2, 1)],
    ),
    "weibull.logsf": (lambda z: stats.weibull_min.logsf(z, 3), lambda z: -(z**3), [1e7, 2]),
    "alpha.logsf": (
        lambda z: stats.alpha.logsf(z, 3.5),
        lambda z: mp.log(mp.ncdf(3.5) - mp.ncdf(3.5 - 1 / z)),
        [1e7, 1e11],
    ),
    "gamma.logsf": (
        lambda x, a: stats.gamma.logsf(x, a),
        lambda x, a: mp.log(upper_gamma(a, x)),
        [(60, 35.5), (2000, 1.1), (1e-3, 5.5)],
    ),
    "t.logcdf": (
        lambda x, df: stats.t.logcdf(x, df),
        lambda x, df: mp.log(student_cdf(df, x)),
        [(-1e10, 100.1), (-0.5, 1.1), (50, 4.3)],
    ),
    "nbinom.logsf": (
        lambda n, p: stats.nbinom.logsf(900, n, p),
        lambda n, p: mp.log(lower_beta(901, n, 1 - p)),
        [(2.5, 0.7), (2.5, 1e-3)],
    ),
    "skewnorm.logcdf": (lambda z, a: stats.skewnorm.logcdf(z, a), log_skew_tail, [(-2, 4), (-3, 6)]),
    "skewnorm.logsf": (
        lambda z: stats.skewnorm.logsf(z, 1),
        lambda z: mp.log(mp.ncdf(-z) * (1 + mp.ncdf(z))),
        [-9, 1, 21, 1e4],
    ),
    "dirichlet_multinomial": (
        lambda s: stats.dirichlet_multinomial.logpmf([2, 7], s[:, None] * np.array([1, 3]), 9),
        lambda s: mp.log(mp.rf(s, 2) * mp.rf(3 * s, 7) / mp.rf(4 * s, 9)),
        [0.3, 1e5],
    ),
    "truncnorm.logsf": (
        lambda z: stats.truncnorm.logsf(z, 1, np.inf),
        lambda z: mp.log(mp.ncdf(-z)),
        [1.5, 1e6],
    ),
    "t.logpdf": (lambda z, df: stats.t.logpdf(z, df), lambda z, df: log_student(df, z * z), [(1.5, 1e14), (1e9, 51)]),
    "nbinom.logpmf": (
        lambda n: stats.nbinom.logpmf(3, n, 1 / (1 + 2 / n)),
        lambda n: mp.log(mp.rf(n, 3)) - n * mp.log1p(2 / n) - 3 * mp.log(n + 2),
        [0.3, 500],
    ),
    "betabinom.logpmf": (
        lambda s: stats.betabinom.logpmf(2, 9, s, 3 * s),
        lambda s: mp.log(mp.rf(s, 2) * mp.rf(3 * s, 7) / mp.rf(4 * s, 9)),
        [0.3, 1e5],
    ),
    "pearson3.logpdf": (lambda z, s: stats.pearson3.logpdf(z, s), log_pearson, [(1.3, 1e-7), (2, -0.19), (1.3, 0.9)]),
    "vonmises.logpdf": (
        lambda kappa: stats.vonmises.logpdf(1.0, kappa),
        lambda kappa: kappa * mp.cos(1) - mp.log(mp.besseli(0, kappa)),
        [0, 1, 1e9],
    ),
    "genextreme.isf": (
        lambda c: stats.genextreme.isf(0.25, c),
        lambda c: -mp.powm1(-mp.log(0.75), c) / c if c else -mp.log(-mp.log(0.75)),
        [0, 1e-9, 0.4],
    ),
    "genextreme.mean": (
        lambda c: stats.genextreme.mean(c),
        lambda c: (1 - mp.gamma(1 + c)) / c if c else mp.euler,
        [0, 1e-9, -0.4],
    ),
}


# Some points lie where SciPy's value has underflowed.
@pytest.mark.filterwarnings("ignore:the result is not finite")
@pytest.mark.parametrize("name", CASES)
def test_against_mpmath(name):
    compare(*CASES[name])


def test_negative_binomial_near_the_poisson_limit():
    n, p = 1e12, 1 - 2.0**-39
    wanted = 1 / n + 1 / (n + 1) + 1 / (n + 2) + math.log(p)
    assert grad(lambda n: stats.nbinom.logpmf(3, n, p))(n) == pytest.approx(wanted, rel=1e-12, abs=0)


def test_multivariate_student_near_the_normal_limit():
    with mp.workdps(70):
        wanted = float(exact(lambda df: log_student(df, 3, 3), [mp.mpf(10) ** 12], 0))
    found = grad(lambda df: stats.multivariate_t(np.zeros(3), np.eye(3), df).logpdf(np.ones(3)))(1e12)
    assert found == pytest.approx(wanted, rel=1e-9, abs=0)


# A function, a point at the end of its range or at a special case, and its first and second derivatives there.
ENDS = {
    "sure success": (lambda p: stats.nbinom.pmf(1, 2, p), 1.0, -2, -8),
    "geometric": (lambda p: stats.geom.sf(2, p), 1.0, 0, 2),
    "no events": (lambda mu: stats.poisson.logcdf(1, mu), 0.0, 0, -1),
    "no successes": (lambda p: stats.binom.sf(0, 3, p), 0.0, 3, -6),
    "empty category": (lambda t: stats.multinomial.pmf([1, 2], 3, np.array([t, 1 - t])), 0.0, 3, -12),
    "edge of the simplex": (lambda t: stats.dirichlet.pdf([t, 1 - t], [2, 2]), 0.0, 6, -12),
    "uniform entropy": (lambda kappa: stats.vonmises.entropy(kappa), 0.0, 0, -0.5),
    "no skew": (lambda a: stats.skewnorm.nnlf((a, 0, 1), [1.0]), 0.0, -math.sqrt(2 / math.pi), 2 / math.pi),
    "boxcox of zero": (lambda power: special.boxcox(0.0, power), 2.0, 0.25, -0.25),
    "normal limit": (lambda x: special.stdtr(np.inf, x), 0.0, 1 / math.sqrt(math.tau), 0),
    "Lorentzian": (lambda x: special.voigt_profile(x, 0.0, 1.0), 0.0, 0, -2 / math.pi),
    "choosing nothing": (lambda n: n * special.comb(n, 0, repetition=True), 0.5, 1, 0),
    "no weight": (lambda b: special.logsumexp([0.0, 0.0], b=[b, 0.5]), 0.0, 2, -4),
    "tied shape": (lambda t: stats.multivariate_t([0, 0], np.diag([1 + t, 1])).logpdf([0, 0]), 0.0, -0.5, 0.5),
    "tied rows": (lambda t: stats.matrix_normal(None, np.diag([1 + t, 1])).logpdf([[0], [0]]), 0.0, -0.5, 0.5),
    "underflowed part": (lambda t: np.exp(stats.moyal.logpdf(t - 30)) + t * t, 0.5, 1, 2),
}


@pytest.mark.parametrize("name", ENDS)
def test_ends_and_special_cases(name):
    f, t, slope, curvature = ENDS[name]
    found = [*pushforward(f, (t,), (1.0,)), grad(f)(t), grad(grad(f))(t)]
    assert found == pytest.approx([f(t), slope, slope, curvature])


@pytest.mark.parametrize("scores", [np.full(2, -1e15), np.full(2, -1e6, np.float32)])
def test_log_sums_of_large_terms(scores):
    def scattered(x):
        total = x[:1].copy()
        np.logaddexp.at(total, [0], x[1:])
        return total[0]

    weights = np.array([0.25, 0.5], scores.dtype)
    assert grad(lambda x: special.logsumexp(x, b=weights))(scores) == pytest.approx([1 / 3, 2 / 3])
    for f in (lambda x: np.logaddexp.reduce(x), lambda x: np.logaddexp2.accumulate(x)[-1], scattered):
        assert grad(f)(scores) == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("name", ["skewnorm", "truncnorm"])
def test_quantile_inverts_the_distribution_function_at_second_order(name):
    dist, rest = getattr(stats, name), (2.0,) * (name == "truncnorm")

    def f(a):
        return a * a * np.sum(dist.cdf(dist.ppf([0.25, 0.75], a, *rest), a, *rest))

    assert [grad(f)(0.5), grad(grad(f))(0.5)] == pytest.approx([1, 2])


@pytest.mark.filterwarnings("ignore:the result is not finite")
def test_no_finite_slope_where_there_is_none():
    assert np.isnan(gradient(special.gammainc, 0.0, 1.0)[0])
    assert np.isnan(gradient(special.iv, 2.0, -1.0)[0])
    assert np.isnan(grad(lambda x: stats.moyal.logpdf(x))(-30.0))
    assert np.isnan(grad(grad(lambda x: stats.moyal.logpdf(x)))(-30.0))
    with pytest.raises(DifferentiationError, match="skew below"):
        grad(lambda skew: stats.pearson3.cdf(1.0, skew))(1e-6)


def test_scalar_cotangent_of_where_is_not_changed_in_place():
    def f(x):
        a = 2 * x
        return np.where(x > 0, np.sin(a) - (a - 0.5) * np.log(a) + a, 0.0) * 1.0

    assert grad(f)(0.5) == pytest.approx(2 * math.cos(1) + 1)
