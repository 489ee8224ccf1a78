"""Singular and multiple integrals, large systems of equations, and the list of SciPy's solvers."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special

from pullback import DifferentiationError, grad, gradient, hessian, jacobian, pushforward
from pullback.implicit import factors

pytestmark = pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")


def quad(*args, **options):
    return integrate.quad(*args, **options)[0]


INTEGRALS = {
    "a strong power": (lambda a: quad(lambda t: t ** (a - 1), 0, 1), lambda a: 1 / a, 0.1),
    "both ends": (lambda a: quad(lambda t: (t * (1 - t)) ** (a - 1), 0, 1), lambda a: special.beta(a, a), 0.3),
    "a logarithm": (
        lambda a: quad(lambda t: np.log(t) * np.exp(-a * t), 0, np.inf),
        lambda a: -(np.euler_gamma + np.log(a)) / a,
        2.0,
    ),
    "an end that moves": (lambda a: quad(lambda t: t / math.sqrt(a - t), 0, a), lambda a: 4 / 3 * a**1.5, 2.0),
    "a semicircle": (lambda a: quad(lambda t: math.sqrt(a * a - t * t), -a, a), lambda a: np.pi * a * a / 2, 2.0),
    "a pendulum": (
        lambda a: quad(lambda t: 1 / np.sqrt(np.cos(t) - np.cos(a)), 0, a),
        lambda a: np.sqrt(2) * special.ellipk(np.sin(a / 2) ** 2),
        1.0,
    ),
    "a slow tail": (lambda a: quad(lambda t: t**-a, a, np.inf), lambda a: a ** (1 - a) / (a - 1), 1.3),
    "a fixed kink": (lambda a: quad(lambda t: abs(t - 0.3), 0, a), lambda a: (a - 0.3) ** 2 / 2, 1.0),
    "a jump at a point": (lambda a: quad(lambda t: t * (t < a), 0, 2, points=[a]), lambda a: a * a / 2, 0.7),
    "a pole at a point": (
        lambda a: quad(lambda t: abs(t - a) ** -0.5, 0, 2, points=[a]),
        lambda a: 2 * (a**0.5 + (2 - a) ** 0.5),
        0.7,
    ),
    "a logarithm at an end that moves": (
        lambda a: quad(lambda t: np.log(t - a) * t, a, 2, points=[1]),
        lambda a: (2 - a) * (np.log(2 - a) * (2 + a) / 2 - (2 - a) / 4 - a),
        0.7,
    ),
    "a root at an end that moves": (
        lambda a: quad(lambda t: np.sqrt(a * a - t * t), 0, a),
        lambda a: np.pi * a * a / 4,
        0.7,
    ),
    "no width": (lambda a: quad(np.exp, 1, a), np.exp, 1.0),
    "a weight": (lambda a: quad(lambda t: a, 0, 1, weight="cos", wvar=a), np.sin, 9.0),
    "a singular weight": (lambda a: quad(lambda t: 1.0, 0, 1, weight="alg", wvar=(a, 0)), lambda a: 1 / (a + 1), -0.5),
    "a vector": (
        lambda a: integrate.quad_vec(lambda t: np.exp(-a * t * np.arange(1, 3)), 0, np.inf)[0].sum(),
        lambda a: 1.5 / a,
        2.0,
    ),
}


@pytest.mark.parametrize(("f", "exact", "a"), INTEGRALS.values(), ids=INTEGRALS)
def test_hard_integrals(f, exact, a):
    assert grad(f)(a) == pytest.approx(grad(exact)(a), rel=1e-6)
    assert pushforward(f, (a,), (1.0,))[1] == pytest.approx(grad(exact)(a), rel=1e-6)


@pytest.mark.parametrize("name", ["an end that moves", "a fixed kink", "a jump at a point", "no width", "a weight"])
def test_hard_integrals_at_second_order(name):
    f, exact, a = INTEGRALS[name]
    assert grad(grad(f))(a) == pytest.approx(grad(grad(exact))(a), rel=1e-4)


def test_multiple_integrals():
    def double(a, b):
        return integrate.dblquad(lambda y, x, a: a * x * y, 0, b, 0, lambda x: a * x, (a,))[0]

    assert gradient(double, 2.0, 1.0) == pytest.approx((1.5, 4.0))
    assert grad(lambda a: integrate.tplquad(lambda z, y, x: z, 0, 1, 0, 2, 0, lambda x, y: a * x)[0])(
        3.0
    ) == pytest.approx(2)
    assert grad(lambda a: integrate.nquad(lambda x, y: x * a, [lambda y: (0, y), (0, a)])[0])(3.0) == pytest.approx(18)


@pytest.mark.parametrize("form", ["static", "dynamic"])
def test_an_integral_with_many_inputs(form, use_form):
    def area(c, end):
        return quad(lambda t: np.sum(c * t ** np.arange(9)), 0, end)

    use_form(form)
    by_terms, by_end = gradient(area, np.ones(9), 1.0)
    assert_allclose([*by_terms, by_end], [*(1 / np.arange(1, 10)), 9])
    assert pushforward(area, (np.ones(9), 1.0), (np.arange(1.0, 10), 1.0))[1] == pytest.approx(18)


def test_single_precision_and_complex_inputs():
    assert grad(lambda a: quad(lambda t: np.exp(a * t), 0, 1))(np.float32(1)) == pytest.approx(1, rel=1e-5)
    assert grad(lambda z: quad(lambda t: abs(z * t) ** 2, 0, 1))(3 + 6j) == pytest.approx(2 + 4j)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda a: quad(lambda t: (t + a - 0.5) ** -0.5, 0, 1), "does not converge"),
        (lambda a: quad(lambda t: 1.0 * (t < a), 0, 1), "jump"),
        (lambda a: quad(lambda t: 1.0 * (t < a), 0, 2, points=[0.5]), "jump"),
        (lambda a: quad(lambda t: a, 0, 1, weight="cauchy", wvar=0.3), "weight"),
        (lambda a: integrate.dblquad(lambda y, x: 1.0 * (y < a), 0, 1, 0, 1)[0], "jump"),
        (lambda a: integrate.RK45(lambda t, y: a * y, 0, [1.0], 1).y[0], "solve_ivp"),
        (lambda a: quad(lambda t: np.sign(t - a) + 2, 0, 1), "jump"),
        (lambda a: optimize.brentq(lambda x: x - 0.50001 + 1e-4 * np.sign(x - a), 0, 3), "jumps across zero"),
        (lambda a: optimize.newton(lambda x: x * x - a + 0.5, 1.0, lambda x: 2 * x), "Jacobian"),
    ],
)
def test_what_is_refused(f, reason):
    with pytest.raises(DifferentiationError, match=reason):
        grad(f)(0.5)


def test_coupled_fixed_points_and_quasi_newton_methods_from_their_answers():
    matrix, b = np.array([[0.2, 0.5], [-0.3, 0.1]]), np.array([1.0, 2.0])
    inverse = np.linalg.inv(np.eye(2) - matrix)
    for solve in (
        lambda b: optimize.fixed_point(lambda x: matrix @ x + b, np.zeros(2), method="iteration"),
        lambda b: optimize.broyden1(lambda x: matrix @ x + b - x, inverse @ b),
        lambda b: optimize.newton_krylov(lambda x: matrix @ x + b - x, [0, 0]),
    ):
        assert_allclose(jacobian(solve)(b), inverse)


@pytest.mark.parametrize(
    "coupling",
    [
        lambda x: 0.3 * np.roll(x, 1),
        lambda x: 0.3 * x[::-1] + np.mean(x),
        lambda x: 0.3 * x * x[7] ** (np.arange(600) == 301),
    ],
    ids=["stencil", "full", "one stray entry"],
)
def test_a_large_root_needs_no_dense_matrix(coupling, monkeypatch):
    def residual(x, load):
        return x + 0.1 * x**3 + coupling(x) - load

    def root(load):
        return optimize.root(residual, np.zeros(600), (load,), "krylov", options={"fatol": 1e-11}).x

    monkeypatch.setattr(factors, "dense_inverse", lambda _: pytest.fail("it made a dense matrix"))
    load = np.linspace(0.1, 1, 600)
    x, tangent = pushforward(root, (load,), (np.cos(9 * load),))
    assert_allclose(pushforward(residual, (x, load), (tangent, np.cos(9 * load)))[1], 0, atol=1e-9)
    assert grad(lambda load: root(load) @ x)(load) @ np.cos(9 * load) == pytest.approx(tangent @ x)


@pytest.mark.parametrize("side", [3, 12, 60])
def test_factors_of_each_kind(side):
    size = side * side
    rows = np.tile(np.arange(size), 4)
    columns = (rows + np.repeat([0, 1, side, -side], size)) % size
    entries, v = np.repeat([5.0, 1.0, -2.0, 0.5], size), np.sin(np.arange(size))
    inverse = factors.Factoriser(rows, columns, size)(entries)
    assert_allclose(np.bincount(rows, entries * inverse.direct(v)[columns]), v, atol=1e-12)
    assert_allclose(np.bincount(columns, entries * inverse.transposed(v)[rows]), v, atol=1e-12)


def test_a_root_inside_an_integral_at_second_order():
    def area(a):
        return quad(lambda t: optimize.brentq(lambda x: x * x - a * t, 0, 9), 1, 4)

    assert hessian(area)(1.0) == pytest.approx(-14 / 12)
