"""Common library calls in static code, against the plain call and finite differences."""

import statistics

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, linalg, signal, special, stats
from scipy.spatial import distance

from pullback import grad, value_and_grad
from pullback.api import passes
from pullback.jit.cache import forget_specialisations

pytestmark = pytest.mark.filterwarnings("error")
X, ALONG = np.array([0.3, 1.4, 0.8, 2.1]), np.array([0.5, -1.0, 0.7, 0.2])
KNOTS = np.array([0.0, 1.0, 2.5, 3.0])
CUBIC, LEGENDRE = np.poly1d([1.0, 0.0, -2.0, 0.5]), np.polynomial.Legendre([1.0, 2.0, 3.0], [0, 4])
NORMAL = statistics.NormalDist(0.5, 2)


def definite(x):
    return np.outer(x, x) + np.diag(x)


def turn(x):
    return np.array([[x[0], -x[1]], [x[2], x[3] - 2]])


def fitted(x):
    slope, intercept, r, p, error = found = stats.linregress(KNOTS, x)
    return slope, intercept, r, p, error, found.intercept_stderr


# Each gives a tuple of numbers and arrays.
STATIC = {
    "real eigenvalues": lambda x: (np.linalg.eigvals(definite(x)).real, np.abs(np.linalg.eig(definite(x))[1])),
    "complex eigenvalues": lambda x: (np.abs(np.linalg.eigvals(turn(x))), np.linalg.eig(turn(x))[0].imag),
    "roots": lambda x: (np.abs(np.roots(x)), np.roots([x[0], 3.0, x[1]]).real),
    "norms": lambda x: (linalg.norm(x), linalg.norm(turn(x)), linalg.norm(turn(x), axis=0), linalg.norm(0 * x)),
    "blocks": lambda x: (linalg.block_diag(turn(x), x[0], [1, 2]), np.linalg.multi_dot([x, definite(x), x[:, None]])),
    "bands": lambda x: (linalg.solveh_banded([x / 9, x + 1], x), linalg.solveh_banded([x + 1, x / 9], x, lower=True)),
    "correlations": lambda x: (np.corrcoef(x, x * x), *stats.pearsonr(x, KNOTS), stats.pearsonr(x, ALONG).statistic),
    "weights": lambda x: (np.cov(definite(x), aweights=x), np.cov(x, KNOTS, fweights=[1, 2, 1, 3])),
    "rotations": lambda x: (*linalg.polar(turn(x)), linalg.orthogonal_procrustes(turn(x), turn(x * x))[0]),
    "nearly real": lambda x: (np.real_if_close(np.linalg.eigvals(definite(x))), np.add.accumulate(x)),
    "new polynomials": lambda x: (np.polymul(x, x), np.polynomial.Polynomial(x, [0, 3]).deriv()(x)),
    "quantiles": lambda x: (NORMAL.inv_cdf(x[0]), statistics.geometric_mean(x)),
    "a line": fitted,
    "ranks": lambda x: (stats.rankdata(x) * x, stats.rankdata([2, 1, 2])),
    "choices": lambda x: (
        np.select([x < 0.5, x < 1], [x, 2], x * x),
        np.piecewise(x, [x < 1, x > 2], [np.sin, 0.5, lambda u: u * u]),
    ),
    "bins": lambda x: (*np.histogram(x, 3, density=True), *np.histogram(KNOTS, [1, 2, 3], weights=x)),
    "slices": lambda x: (np.apply_along_axis(lambda u: u[:1] * u, 0, turn(x)), np.add.reduceat(x, [0, 3, 1])),
    "items": lambda x: (turn(x).item(-3), x.item(2) * np.iterable(x) + np.iterable(x[0])),
    "polynomials": lambda x: (
        np.poly1d(x)(x),
        CUBIC(x[0]),
        CUBIC.deriv()(x),
        np.polynomial.Polynomial(x)(0.5),
        LEGENDRE(x),
    ),
    "a monotone curve": lambda x: (interpolate.PchipInterpolator(KNOTS, x)(x),),
    "counting": lambda x: (special.comb(x + 1, 2), special.factorial(x[0] - 1), special.comb(5, 2, exact=True)),
    "distances": lambda x: (distance.euclidean(x, KNOTS), distance.cosine(x, KNOTS), distance.pdist(definite(x))),
    "other distances": lambda x: (
        distance.correlation(x, KNOTS),
        distance.chebyshev(x, KNOTS),
        distance.cityblock(x, KNOTS),
    ),
    "integrals": lambda x: (integrate.simpson(x, KNOTS), integrate.cumulative_trapezoid(x, dx=x[0], initial=0)),
    "moments": lambda x: (stats.zscore(turn(x), 1, ddof=1), stats.skew(x, bias=False), stats.kurtosis(x, bias=False)),
    "means": lambda x: (stats.gmean(x), stats.hmean(definite(x), None), stats.sem(x), stats.entropy(x, x + 1, 2)),
    "a small image": lambda x: (
        signal.correlate2d(turn(x), definite(x), "valid"),
        signal.convolve2d(turn(x), definite(x), "same"),
    ),
    "statistics": lambda x: (statistics.mean(x), statistics.stdev(x), statistics.median(x), statistics.fmean(x)),
    "an exact mean": lambda x: (x * (statistics.mean(x[:3] * 0 + 0.1) <= 0.1),),
    "statistics of lists": lambda x: (statistics.mean([float(x[0]), 2]), statistics.pvariance([x[0], x[1], 0.5])),
    "normal distributions": lambda x: (NORMAL.pdf(x[0]), statistics.NormalDist(x[0], x[1]).cdf(x[2])),
}
UNUSUAL = {
    "a complex root": lambda x: (linalg.sqrtm(turn(x) @ np.diag([1.0, -1.0])).imag,),
    "a tiny norm": lambda x: (linalg.norm(1e-170 * x) * 1e170,),
    "a leading zero": lambda x: (np.poly1d([0.0, 1.0, 2.0]).coeffs * x[0],),
    "a class that is tested": lambda x: (x * isinstance(stats.pearsonr(x, KNOTS), tuple),),
    "whole numbers": lambda x: (x * isinstance(statistics.mean([1, 3]), int),),
}


def check(parts):
    # The cases share their code, which gets only so many specialisations.
    forget_specialisations()

    def f(x):
        found = parts(x)
        return sum([np.sum(np.sin(each)) for each in found]), found

    (_, found), slope = value_and_grad(f, has_aux=True)(X)
    for ours, plain in zip(found, parts(X), strict=True):
        assert type(ours) is type(plain)
        assert_allclose(ours, plain, rtol=1e-12, strict=True)
    assert_allclose(slope @ ALONG, (f(X + 1e-6 * ALONG)[0] - f(X - 1e-6 * ALONG)[0]) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize("name", STATIC)
def test_usual_calls_are_static(name, use_form, monkeypatch):
    use_form("static")
    monkeypatch.setattr(passes, "run_dynamic", lambda *_: pytest.fail("the call ran in dynamic form"))
    check(STATIC[name])


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_values_go_to_the_dynamic_form(name):
    check(UNUSUAL[name])


def test_a_result_that_is_returned_is_scipys():
    _, found = grad(lambda x: (stats.pearsonr(x, KNOTS)[0], stats.pearsonr(x, KNOTS)), has_aux=True)(X)
    assert found.confidence_interval() == stats.pearsonr(X, KNOTS).confidence_interval()


def test_a_polynomial_that_changes_between_calls():
    line = np.poly1d([2.0, 1.0])
    slope = grad(lambda x: line(x) * x)
    assert slope(1.0) == 5.0
    line[2] = 1.0
    assert slope(1.0) == 8.0


def test_active_objects_of_the_dynamic_form_in_a_static_region():
    def f(x):
        p, q, normal = (
            np.poly1d(x) * 2,
            np.polynomial.Polynomial(x, [0, x[3]]) + 1,
            statistics.NormalDist(x[0], x[1]) * 2,
        )
        total = 0.0
        for k in range(40):
            total += p(0.01 * k) * q(0.02 * k) + normal.cdf(0.1 * k)
        return total

    assert_allclose(grad(f)(X) @ ALONG, (f(X + 1e-6 * ALONG) - f(X - 1e-6 * ALONG)) / 2e-6, rtol=1e-6)
