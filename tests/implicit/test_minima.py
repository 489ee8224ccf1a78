"""Minimisers and fits, against the derivatives of their exact optima."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats
from scipy.optimize import elementwise

from pullback import DifferentiationError, grad, gradient, hessian, jacobian, pushforward, value_and_grad

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:scipy", "ignore::RuntimeWarning")


def functions(**named):
    return pytest.mark.parametrize("f", named.values(), ids=named)


def well(x, a):
    """Least at log(a), where it is a - a log(a)."""
    return np.sum(np.exp(x) - a * x)


def slope(x, a):
    return np.exp(x) - a


def of(result):
    return np.sum(result.x), result.fun


def by_method(method, **options):
    return lambda a: of(optimize.minimize(well, [0.1], (a,), method, **options))


BOX = [(-1, 3)]


@functions(
    **{name: by_method(name) for name in ("Nelder-Mead", "Powell", "CG", "BFGS", "L-BFGS-B", "TNC", "COBYLA", "SLSQP")},
    trust=by_method("trust-exact", jac=slope, hess=lambda x, a: np.diag(np.exp(x))),
    warm_start=lambda a: of(optimize.minimize(well, [np.log(a)], a)),
    with_slope=lambda a: of(optimize.minimize(value_and_grad(well), [0.1], (a,), jac=True)),
    scalar=lambda a: of(optimize.minimize_scalar(well, args=(a,))),
    bounded=lambda a: of(optimize.minimize_scalar(lambda x: well(x, a), bounds=(0, a))),
    basinhopping=lambda a: of(optimize.basinhopping(well, [0.1], 1, minimizer_kwargs={"args": a}, rng=0)),
    evolution=lambda a: of(optimize.differential_evolution(well, BOX, (a,), maxiter=3, rng=0)),
    annealing=lambda a: of(optimize.dual_annealing(well, BOX, (a,), maxiter=3, rng=0)),
    shgo=lambda a: of(optimize.shgo(well, BOX, (a,), n=8)),
    direct=lambda a: of(optimize.direct(well, BOX, args=(a,), maxfun=100)),
    brute=lambda a: optimize.brute(well, BOX, (a,), 5, full_output=True)[:2],
    fmin=lambda a: optimize.fmin(well, 0.1, (a,), full_output=True, disp=False)[:2],
    fmin_powell=lambda a: optimize.fmin_powell(well, 0.1, (a,), full_output=True, disp=False)[:2],
    fmin_bfgs=lambda a: optimize.fmin_bfgs(well, 0.1, args=(a,), full_output=True, disp=False)[:2],
    fmin_l_bfgs_b=lambda a: optimize.fmin_l_bfgs_b(lambda x: (well(x, a), slope(x, a)), [0.1])[:2],
    fmin_slsqp=lambda a: optimize.fmin_slsqp(well, [0.1], args=(a,), full_output=True, iprint=0)[:2],
    fminbound=lambda a: optimize.fminbound(well, 0, 3, (a,), full_output=True)[:2],
    golden=lambda a: optimize.golden(well, (a,), full_output=True)[:2],
)
def test_the_place_and_the_value(f):
    plain = f(2.0)
    value, found = pushforward(f, (2.0,), (1.0,))
    assert [(type(x), np.shape(x), np.sum(x)) for x in value] == [(type(x), np.shape(x), np.sum(x)) for x in plain]
    assert_allclose(np.hstack(found), [0.5, -np.log(2)], rtol=1e-7)
    assert_allclose(np.hstack(jacobian(f)(2.0)), [0.5, -np.log(2)], rtol=1e-7)


def test_second_and_third_order():
    assert hessian(by_method("Nelder-Mead"))(2.0) == pytest.approx((-0.25, -0.5))
    assert grad(grad(grad(lambda a: by_method("BFGS")(a)[0])))(2.0) == pytest.approx(0.25)


def test_a_curved_valley():
    def floor(a):
        return optimize.minimize(lambda x: (a - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2, [-1.2, 1.0]).x

    assert_allclose(jacobian(floor)(1.5), [1, 3], rtol=1e-7)


def test_elementwise_minima():
    def least(a):
        found = elementwise.bracket_minimum(lambda x, a: np.exp(x) - a * x, 0.5, args=(a,))
        found = elementwise.find_minimum(lambda x, a: np.exp(x) - a * x, found.bracket, args=(a,))
        return np.sum(found.x + found.f_x)

    a = np.array([2.0, 3.0])
    assert_allclose(grad(least)(a), 1 / a - np.log(a), rtol=1e-6)


@pytest.mark.parametrize("method", ["L-BFGS-B", "trust-constr", "Powell"])
def test_a_bound_that_binds_and_moves(method):
    def solved(a, top):
        def objective(x):
            return (x[0] - a) ** 2 + (x[1] - x[0] ** 2) ** 2

        found = optimize.minimize(objective, [0.1, 0.1], method=method, bounds=[(None, top), (-5, None)])
        return found.x[1] + 10 * found.fun

    assert gradient(solved, 2.0, 0.5) == pytest.approx((30, 1 - 30))


def test_a_bound_that_the_method_ignores_does_not_bind():
    def solved(a):
        return optimize.minimize(lambda x: (x[0] - a) ** 2, [0.0], method="BFGS", bounds=[(0, 1)]).x[0]

    assert grad(solved)(1.001) == pytest.approx(1)


def disc(radius):
    return {
        "dict": [{"type": "ineq", "fun": lambda x, r: r * r - x @ x, "args": (radius,)}, {"type": "ineq", "fun": sum}],
        "equality": {"type": "eq", "fun": lambda x: x @ x - radius**2},
        "object": optimize.NonlinearConstraint(lambda x: x @ x, -np.inf, radius**2),
    }


@pytest.mark.parametrize(
    ("method", "kind"), [("SLSQP", "dict"), ("SLSQP", "equality"), ("trust-constr", "object"), ("COBYLA", "dict")]
)
def test_a_linear_objective_on_a_disc(method, kind):
    def solved(v):
        found = optimize.minimize(lambda x: -v[:2] @ x, [0.5, 0.5], method=method, constraints=disc(v[2])[kind])
        return found.x[0] + found.fun

    def exact(v):
        return v[2] * (v[0] / np.hypot(v[0], v[1]) - np.hypot(v[0], v[1]))

    v = np.array([1.0, 2.0, 1.5])
    assert_allclose(grad(solved)(v), grad(exact)(v), rtol=1e-6)
    if kind == "equality":
        assert_allclose(hessian(solved)(v), hessian(exact)(v), atol=1e-6)


def test_a_portfolio_with_a_linear_constraint_and_a_weight_at_zero():
    def weights(gains, budget):
        whole = optimize.LinearConstraint(np.ones((1, 3)), budget, budget)
        limits = optimize.Bounds(0, np.inf)
        return optimize.minimize(lambda w: w @ w / 2 - gains @ w, np.ones(3) / 3, bounds=limits, constraints=whole).x

    by_gains, by_budget = jacobian(weights, (0, 1))(np.array([1.0, 0.8, -2.0]), 1.0)
    assert_allclose(by_gains, [[0.5, -0.5, 0], [-0.5, 0.5, 0], [0, 0, 0]], atol=1e-9)
    assert_allclose(by_budget, [0.5, 0.5, 0], atol=1e-9)


def test_many_variables_need_no_dense_hessian():
    def solved(a):
        def objective(x):
            return np.sum(np.exp(x) - a * x) + 0.5 * np.mean(x) ** 2 * len(x)

        return np.sum(optimize.minimize(objective, np.zeros(len(a)), jac=grad(objective), method="L-BFGS-B").x)

    assert_allclose(grad(solved)(np.ones(500)), 0.5, rtol=1e-7)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda a: optimize.minimize(well, [3.0], (a,), options={"maxiter": 1}).x[0], "not an optimum"),
        (lambda a: optimize.minimize(lambda x: a * x[0] ** 2 - x[1] ** 2, [0.0, 0.0]).x[0], "saddle"),
        (lambda a: optimize.minimize_scalar(lambda x: abs(x - a)).x, "not an optimum"),
        (lambda a: optimize.minimize_scalar(lambda x: abs(x - a) + 0.1 * x * x).fun, "not an optimum"),
        (lambda a: optimize.minimize_scalar(lambda x: x**4 + (a - 2) * x).x, "degenerate"),
        (lambda a: optimize.minimize(lambda x: (x[0] + x[1] - a) ** 2, [0.0, 0.0]).x[0], "degenerate"),
        (lambda a: optimize.minimize(lambda x: (x[0] * x[1] - a) ** 2, [1.0, 1.5]).x[0], "degenerate"),
        (lambda a: optimize.least_squares(lambda x: x[:1] + x[1] - 1, [a, 0.0]).x[0], "degenerate"),
        (lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2, [0.0], bounds=[(0, 2)]).x[0], "about to bind"),
        (lambda a: optimize.minimize(well, [0.0], (a,)).hess_inv[0, 0], "solver's own steps"),
        (lambda a: optimize.minimize(well, [0.0], (a,), bounds=BOX).hess_inv.sk[0, 0], "solver's own steps"),
        (lambda a: optimize.curve_fit(lambda t, k: k * t, [1, 2], [1, a + 1])[1][0, 0], "covariance"),
    ],
)
def test_what_is_refused(f, reason):
    with pytest.raises(DifferentiationError, match=reason) as caught:
        grad(f)(2.0)
    assert caught.value.calls[0].filename == __file__


def test_the_value_of_a_degenerate_minimum_has_a_derivative():
    def least(a):
        return optimize.minimize(lambda x: (x[0] + x[1] - 1) ** 2 + (x[0] + x[1] - a) ** 2, [0.0, 0.0]).fun

    assert grad(least)(3.0) == pytest.approx(2.0)
    assert pushforward(least, (3.0,), (1.0,))[1] == pytest.approx(2.0)


T = np.linspace(0, 2, 7)
DATA = 2 * np.exp(-T) + 0.2 * np.cos(9 * T)
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
COVARIANCE = 0.5 ** np.abs(T[:, None] - T)


def decay(t, size, rate):
    return size * np.exp(-rate * t)


def slopes(t, size, rate):
    return np.column_stack([np.exp(-rate * t), -size * t * np.exp(-rate * t)])


def by_least_squares(y, **options):
    found = optimize.least_squares(
        lambda p, y: decay(T, *p) - y, [1, 0.5], lambda p, y: slopes(T, *p), kwargs={"y": y}, **TIGHT, **options
    )
    return found.x[0] + found.x[1] + found.cost + found.fun[2]


@functions(
    least_squares=by_least_squares,
    bounded=lambda y: by_least_squares(y, bounds=([0, 0], [9, 0.4 * y[0]])),
    **{loss: lambda y, loss=loss: by_least_squares(y, loss=loss, f_scale=0.05 * y[0]) for loss in ("huber", "cauchy")},
    soft_l1=lambda y: by_least_squares(y, loss="soft_l1"),
    leastsq=lambda y: optimize.leastsq(lambda p: decay(T, *p) - y, [1, 1], (), lambda p: slopes(T, *p), **TIGHT)[0][1],
    curve_fit=lambda y: optimize.curve_fit(decay, T * y[0], y, sigma=1 + y, jac=slopes, **TIGHT)[0][1],
    correlated=lambda y: optimize.curve_fit(decay, T, y, sigma=COVARIANCE * y[0] + np.eye(7), jac=slopes, **TIGHT)[0][
        1
    ],
    gaps=lambda y: optimize.curve_fit(decay, np.where(T == 1, np.nan, T), y, jac=slopes, nan_policy="omit", **TIGHT)[0][
        1
    ],
    nnls=lambda y: np.sum(np.hstack(optimize.nnls(np.vander(T, 3) + y[0], y))),
    lsq_linear=lambda y: optimize.lsq_linear(np.vander(T, 3), y, (-1, 9), "bvls").x[0],
)
def test_fits_against_differences(f):
    along = np.sin(np.arange(7) + 1.0)
    expected = (f(DATA + 1e-4 * along) - f(DATA - 1e-4 * along)) / 2e-4
    value, found = value_and_grad(f)(DATA)
    assert value == f(DATA)
    assert found @ along == pytest.approx(expected, rel=2e-4)


def test_a_fit_of_a_differential_equation():
    def rate(y):
        def misfit(k):
            return integrate.odeint(lambda state, t: -k[0] * state, 1.0, [0, 1])[1] - y

        return optimize.least_squares(misfit, [1.0]).x[0]

    assert grad(rate)(0.5) == pytest.approx(-2, rel=1e-5)


def test_the_fits_of_distributions():
    data = np.array([0.7, 1.1, 1.9, 3.0])
    assert_allclose(grad(lambda x: stats.maxwell.fit(x, floc=0)[1])(data), grad(lambda x: np.sqrt(x @ x / 12))(data))
    assert_allclose(grad(lambda x: stats.norm.fit(x)[1])(data), grad(np.std)(data))
    shape = stats.gamma.fit(data, floc=0)[0]
    expected = (1 / data.sum() - 1 / (4 * data)) / (1 / shape - special.polygamma(1, shape))
    assert_allclose(grad(lambda x: stats.gamma.fit(x, floc=0)[0])(data), expected, rtol=1e-6)
    assert grad(lambda shift: stats.t.fit(data + shift, fdf=4)[1])(0.0) == pytest.approx(1.0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_fit_with_no_finite_optimum_is_refused():
    data = np.random.default_rng(0).uniform(1, 2, 60)
    with pytest.raises(DifferentiationError, match=r"rounding|singular"):
        grad(lambda k: stats.pareto.fit(k * data)[2])(1.0)


@pytest.mark.parametrize("form", ["dynamic", "static"])
def test_a_minimum_against_a_penalty_is_refused(form, use_form):
    use_form(form)

    def place(wall):
        return optimize.minimize(lambda x: (x[0] - 0.7005) ** 2 + (x[0] > wall), [0.0], method="Powell", tol=1e-9).x[0]

    with pytest.raises(DifferentiationError, match="jumps up"):
        grad(place)(0.7)
