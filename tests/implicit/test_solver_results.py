"""What SciPy's solvers return: each field has its derivative or is refused, in every form of call."""

import numpy as np
import pytest

from pullback import DifferentiationError, grad, pushforward, stop_gradient

pytest.importorskip("scipy")
from scipy import integrate, optimize

TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def excess(x, c):
    return x**3 - c


def with_slope(x, c):
    return x**3 - c, 3 * x**2


def functions(**named):
    return pytest.mark.parametrize("f", named.values(), ids=named)


def by_find_root(c):
    return elementwise.find_root(excess, (0.0, 4.0), args=(c,)).x


try:
    from scipy.optimize import elementwise
except ImportError:
    NEWER = {}
else:
    NEWER = {"find_root": by_find_root}


@functions(
    bracket=lambda c: optimize.root_scalar(excess, c, bracket=(0, 5)).root,
    with_slope=lambda c: optimize.root_scalar(with_slope, c, x0=1, fprime=True)["root"],
    report=lambda c: optimize.brentq(excess, 0, 5, c, full_output=True)[1].root,
    toms748_at_its_midpoint=lambda c: optimize.toms748(excess, 0, 4, (c,)),
    newton_from_the_root=lambda c: optimize.newton(excess, 2.0, lambda x, c: 3 * x * x, (c,), full_output=True)[1].root,
    newton_on_arrays=lambda c: optimize.newton(excess, [2.0, 2.0], lambda x, c: 3 * x * x, (c,))[1],
    fixed_point_from_itself=lambda c: optimize.fixed_point(lambda x: x - excess(x, c) / 20, 2.0, method="iteration"),
    upper_case=lambda c: optimize.root(lambda x: (x**3 - c, np.diag(3 * x**2)), [1], jac=True, method="LM").x[0],
    **NEWER,
)
def test_cube_roots(f):
    assert grad(f)(8.0) == pytest.approx(1 / 12)
    assert pushforward(f, (8.0,), (1.0,))[1] == pytest.approx(1 / 12)
    assert grad(grad(f))(8.0) == pytest.approx(-1 / 144)


def test_newton_that_stops_early_has_the_derivative_of_its_steps():
    def one_step(c):
        return optimize.newton(excess, 1.0, lambda x, c: 3 * x * x, (c,), maxiter=1, disp=False)

    assert grad(one_step)(8.0) == pytest.approx(1 / 3)


def test_complex_root():
    assert grad(lambda c: optimize.newton(lambda z: z * z + c, 2j, lambda z: 2 * z).imag)(4.0) == pytest.approx(0.25)


@functions(
    root=lambda c: optimize.root(excess, [1.0], c).r[0],
    fsolve=lambda c: optimize.fsolve(excess, [1.0], c, full_output=True)[1]["r"][0],
    quad=lambda c: integrate.quad(excess, 0, 1, c, full_output=1)[2]["rlist"][0],
    odeint=lambda c: integrate.odeint(lambda y, t: -c * y, 1, [0, 1], full_output=True)[1]["hu"][0],
)
def test_diagnostics_are_not_constants(f):
    with pytest.raises(DifferentiationError, match="solver's own steps") as caught:
        grad(f)(8.0)
    assert caught.value.calls[0].columns
    assert np.isnan(pushforward(f, (8.0,), (1.0,))[1])
    assert grad(lambda c: c * stop_gradient(f(c)))(8.0) == f(8.0)


def test_unused_diagnostics_may_be_returned():
    def solved(c):
        result = optimize.root(excess, [1.0], c)
        return result.x[0], result

    slope, result = grad(solved, has_aux=True)(8.0)
    assert slope == pytest.approx(1 / 12)
    np.testing.assert_array_equal(result.r, solved(8.0)[1].r)


def decay(t, y, rate):
    return -rate * y


@functions(
    array_of_args=lambda k: integrate.solve_ivp(lambda t, y, a, b: -a * y, (0, 1), [1], args=k * np.ones(2), **TIGHT).y,
    positional=lambda k: integrate.solve_ivp(decay, (0, 1), [1], "RK45", None, False, None, False, [k], **TIGHT).y,
    scalar_rate=lambda k: integrate.solve_ivp(lambda t, y: -k * y[0], (0, 1), [1, 1], **TIGHT).y,
    odeint=lambda k: integrate.odeint(lambda y, t: -k * y, 1, [0, 1], (), None, 0, 1, **TIGHT)[0].T,
)
def test_forms_of_an_initial_value_problem(f):
    assert grad(lambda k: f(k)[-1, -1])(1.0) == pytest.approx(-np.exp(-1))


def test_empty_span():
    def final(k, end):
        return integrate.solve_ivp(decay, (0, end), [1.0], args=(k,)).y[0, -1]

    assert grad(final, (0, 1))(3.0, 0.0) == pytest.approx((0, -3))


def test_complex_integral_has_the_sign_of_its_value():
    def integral(c):
        return integrate.quad(lambda t: 1j * c * t, 1, 0, complex_func=True)[0].imag

    assert grad(integral)(1.0) == pytest.approx(integral(1.0))
