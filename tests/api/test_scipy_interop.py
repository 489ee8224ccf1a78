"""SciPy's optimisers and integrators take the derivative functions as they are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

from pullback import grad, hessian, hvp, jacobian, value_and_grad

START = np.array([-1.2, 1.0, 0.5])
TIMES = np.linspace(0.0, 3.0, 25)


def valley(x, steepness):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize(
    ("method", "second"),
    [
        ("BFGS", {}),
        ("trust-exact", {"hess": hessian(valley)}),
        ("Newton-CG", {"hess": hessian(valley)}),
        ("Newton-CG", {"hessp": hvp(valley)}),
        ("trust-krylov", {"hessp": hvp(valley)}),
        ("trust-constr", {"hessp": hvp(valley)}),
    ],
)
def test_minimize(method, second):
    found = optimize.minimize(valley, START, args=(10.0,), method=method, jac=grad(valley), **second)
    assert found.success
    assert_allclose(found.x, 1, atol=1e-3)


def test_minimize_with_the_value_and_gradient_together():
    found = optimize.minimize(value_and_grad(valley), START, args=(10.0,), method="L-BFGS-B", jac=True)
    assert_allclose(found.x, 1, atol=1e-3)


def test_the_derivatives_are_scipys_own():
    assert_allclose(hessian(valley)(START, 100.0), optimize.rosen_hess(START))
    assert_allclose(hvp(valley)(START, TIMES[:3], 100.0), optimize.rosen_hess_prod(START, TIMES[:3]))


def residuals(p, t, *, observed):
    return p[0] * np.exp(-p[1] * t) - observed


@pytest.mark.parametrize("method", ["trf", "lm"])
def test_least_squares(method):
    data = {"args": (TIMES,), "kwargs": {"observed": 2.0 * np.exp(-0.7 * TIMES)}}
    found = optimize.least_squares(residuals, [1.0, 1.0], jacobian(residuals), method=method, **data)
    assert_allclose(found.x, [2.0, 0.7], rtol=1e-6)


def decay_array(t, y, rate):
    return np.array([-rate * y[0], rate * y[0] - y[1], 1])


def decay_list(t, y, rate):
    return [-rate * y[0], rate * y[0] - y[1], 1]


@pytest.mark.parametrize("f", [decay_array, decay_list])
@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
def test_solve_ivp(f, method):
    options = {"args": (1e3,), "jac": jacobian(f, 1), "rtol": 1e-6, "atol": 1e-9}
    found = integrate.solve_ivp(f, (0, 1), [1, 0, 0], method, **options)
    assert found.njev > 0
    assert_allclose(found.y[:, -1], [0, np.exp(-1) * 1000 / 999, 1], atol=1e-4)
