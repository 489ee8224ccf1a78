"""SciPy's objects, solvers and refusals."""

import subprocess
import sys

import numpy as np
import pytest
from programs_kit import check, gradient

from pullback import DifferentiationError
from pullback.primitives.samples import complex_, positive, positive_definite, real, uniform

pytest.importorskip("scipy")
import scipy
from scipy import integrate, interpolate, linalg, ndimage, signal, special, stats
from scipy.spatial import distance

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
KNOTS = np.cumsum(positive(6))
POINTS = uniform(KNOTS[0], KNOTS[-1], 2, 2)


def test_rules_import_nothing_that_the_program_has_not():
    program = (
        "import sys, pullback; from pullback.primitives import registry; registry.entries()\n"
        "assert not {'scipy', 'numpy.fft', 'numpy.polynomial'} & sys.modules.keys()\n"
        "import scipy.ndimage; before = set(sys.modules); registry.entries()\n"
        "assert not [name for name in sys.modules.keys() - before if name.startswith('scipy')]"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_special_functions_at_removable_singularities():
    check(lambda x: (special.rgamma(x), special.exprel(x), special.boxcox(2.0, x), special.j1(x)), 0.0)
    check(lambda x: (special.binom(x, 4), special.poch(x - 2, 3), special.poch(x - 5, 2)), 2.0)


@pytest.mark.filterwarnings("ignore:floating point number truncated")
@pytest.mark.parametrize("order", [0.5, 1.7, -0.5])
@pytest.mark.parametrize("function", [special.yn, special.kn, special.expn, special.spherical_jn, special.spherical_kn])
def test_orders_that_scipy_truncates(function, order):
    check(lambda x: function(order, x), positive(3))


@pytest.mark.parametrize("degree", [-4, -3, -2, -1, 0, -2.5, -0.5, 0.5])
@pytest.mark.parametrize("function", [special.eval_legendre, special.eval_chebyt, special.eval_chebyu])
def test_negative_and_fractional_degrees(function, degree):
    check(lambda x: function(degree, x), uniform(-0.8, 0.8, 3))


def test_log_ndtr_far_in_the_tail():
    assert gradient(special.log_ndtr, -1e8) == pytest.approx(1e8)


def test_logsumexp_of_unreachable_states():
    scores = np.array([[-np.inf, -np.inf], [0.0, -np.inf]])
    expect = (np.array([[0.0, 0.0], [1.0, 0.0]]),)
    check(lambda x: special.logsumexp(special.logsumexp(x, 1)), scores, expect=expect)


@pytest.mark.parametrize("solver", ["solve_continuous_are", "solve_discrete_are"])
def test_riccati_weights(solver):
    solve = getattr(linalg, solver)
    weights = positive_definite(3), positive_definite(2)
    check(lambda a, b, q, r: solve(a, b, q + q.T, r + r.T), real(3, 3), real(3, 2), *weights)


@pytest.mark.parametrize("lower", [True, False])
def test_complex_eigenvectors_up_to_phase(lower):
    check(lambda a: np.abs(linalg.eigh(a, lower=lower, subset_by_index=(1, 2))[1]), complex_(4, 4))


@pytest.mark.skipif(np.lib.NumpyVersion(scipy.__version__) < "1.16.0", reason="SciPy takes no stacks yet")
def test_stack_of_lu_factors():
    check(lambda a: linalg.lu_factor(a)[0], real(2, 3, 3))


def test_frozen_distributions():
    def summaries(a, scale):
        frozen, counts = stats.weibull_min(a, scale=scale), stats.poisson(a)
        tails = frozen.logsf(0.7), frozen.ppf(0.3), frozen.interval(0.9), frozen.median()
        return tails, frozen.mean(), frozen.std(), counts.logpmf([1, 2]), stats.uniform(a, scale).support()

    check(summaries, 1.7, 1.2)


def test_frozen_normal_with_tied_variances():
    def summaries(mean, cov):
        frozen = stats.multivariate_normal(mean, cov)
        return frozen.pdf(np.ones((3, 2))), frozen.entropy(), frozen.cov, frozen.mean

    check(summaries, real(2), np.eye(2))


def test_results_that_are_tuples_with_extra_fields():
    check(lambda y: (stats.pearsonr(KNOTS, y).statistic, stats.linregress(KNOTS, y).slope), real(6))


def test_points_outside_the_support_contribute_nothing():
    x = np.array([-1.0, 0.5, 2.0])
    check(lambda a, s: (stats.beta.pdf(x, a, 2, scale=s), stats.lognorm.cdf(x, a, scale=s)), 1.5, 1.2)


@pytest.mark.parametrize("count", [2, 3, 6])
@pytest.mark.parametrize("ends", ["not-a-knot", "natural", "clamped", ((2, 0.5), "not-a-knot"), "periodic"])
def test_cubic_spline(ends, count):
    def evaluate(x, y, at):
        y = np.concatenate([y[:, :-1], y[:, :1]], 1) if ends == "periodic" else y
        ends_here = ((2, np.full(2, 0.5)), ends[1]) if isinstance(ends, tuple) else ends
        spline = interpolate.CubicSpline(x, y, 1, ends_here)
        return spline(at), spline.derivative()(at), spline.integrate(1.0, at[0, 0])

    check(evaluate, KNOTS[:count], real(2, count), POINTS)


@pytest.mark.parametrize(
    "make",
    [
        lambda x, y: interpolate.PchipInterpolator(x, y),
        lambda x, y: interpolate.CubicHermiteSpline(x, y, y * y).antiderivative(),
        lambda x, y: interpolate.PPoly(np.stack([y[1:], y[:-1]]), x),
        lambda x, y: interpolate.make_interp_spline(x, y),
        lambda x, y: interpolate.make_interp_spline(x, y).derivative(),
        lambda x, y: interpolate.make_interp_spline(x, y, 1),
        lambda x, y: interpolate.make_interp_spline(x, y, 2),
        lambda x, y: interpolate.make_interp_spline(x, y, bc_type="natural"),
        lambda x, y: interpolate.BSpline(
            np.concatenate([[x[0] - 2, x[0] - 1], x, [x[-1] + 1, x[-1] + 2]]), y[[*range(6), 0]], 2
        ),
        lambda x, y: interpolate.interp1d(x[::-1], y.T),
        lambda x, y: interpolate.interp1d(x, y, "cubic", 0),
        lambda x, y: interpolate.interp1d(x[2:], y[2:, 0], bounds_error=False, fill_value=(y[0, 0], 1.0)),
        lambda x, y: interpolate.RegularGridInterpolator((x[::-1], [0, 20]), y),
    ],
)
def test_interpolators(make):
    check(lambda x, y, at: make(x, y)(at), KNOTS, real(6, 2), POINTS)


def test_filter_with_an_output_array():
    def smoothed(x, sigma):
        found = np.empty_like(x)
        ndimage.gaussian_filter(x, sigma, output=found)
        return found

    check(smoothed, real(4, 5), 0.8)


def oscillator(t, state, stiffness):
    return [state[1], -stiffness * np.sin(state[0])]


@pytest.mark.parametrize("start", [real(2), np.zeros(2)])
def test_odeint_against_the_exact_solution(start):
    """Differences of an adaptive solver are too noisy to judge by. At rest it takes steps of any length."""

    def solved(inputs):
        state, stiffness, t = inputs[:2], inputs[2], inputs[3:]
        return integrate.odeint(lambda y, t, k: [y[1], -k * y[0]], state, t, (stiffness,))[:, 0].sum()

    def exact(inputs):
        rate, t = np.sqrt(inputs[2]), inputs[3:] - inputs[3]
        return np.sum(inputs[0] * np.cos(rate * t) + inputs[1] * np.sin(rate * t) / rate)

    inputs = np.array([*start, 400.0, 0.1, 0.4, 1.0])
    np.testing.assert_allclose(gradient(solved, inputs), gradient(exact, inputs), rtol=1e-5)


def test_solve_ivp():
    def last(start, stiffness, end):
        options = {"args": (stiffness,), "method": "DOP853", "rtol": 1e-12, "atol": 1e-12}
        sampled = integrate.solve_ivp(oscillator, (0, end), start, t_eval=[0.2, 0.5], **options)
        return integrate.solve_ivp(oscillator, (0, end), start, **options).y[:, -1], sampled.y

    check(last, real(2), 1.5, 0.8)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: special.jv(x, 1.0j), "complex argument"),
        (lambda x: special.hyp1f1(x, 2.0, 1.0), "argument `a`"),
        (lambda x: stats.kappa4.logpdf(0.5, 0.1, x - 1.5), "exactly zero"),
        (lambda x: stats.multivariate_normal.entropy(cov=np.diag([x, 1e-12])), "singular covariance"),
        (lambda x: distance.pdist(x * np.eye(2), "mahalanobis", VI=np.ones((2, 2)))[0], "not positive definite"),
        (lambda x: signal.welch(x * np.arange(8), 1, np.full(4, 1j), return_onesided=False)[1][0], "complex window"),
        (lambda x: stats.gamma.rvs(x), "location and scale"),
        (lambda x: linalg.qr(x * np.eye(2), pivoting=True)[0][0, 0], "pivoting"),
        (lambda x: integrate.quad(lambda t: 1.0 if t < x else 0.0, 0, 2)[0], "jump"),
    ],
)
def test_refusals(function, reason):
    with pytest.raises(DifferentiationError, match=reason):
        gradient(function, 1.5)
