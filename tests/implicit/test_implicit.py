"""`fixed_point` and SciPy's solvers, against derivatives in closed form."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize

from pullback import DifferentiationError, explain, fixed_point, grad, gradient, hessian, pullback, pushforward

X = np.array([0.5, 1.0, 2.0])


def heron(x, a):
    return 0.5 * (x + a / x)


@pytest.mark.parametrize("form", ["dynamic", "static"])
def test_fixed_point_with_arguments_and_captured_values(form, use_form):
    use_form(form)
    assert fixed_point(heron, 1.0, 4.0) == pytest.approx(2.0)
    assert gradient(lambda x0, a: fixed_point(heron, x0, a), 1.0, 4.0) == pytest.approx((0.0, 0.25))
    found = grad(lambda a: np.sum(fixed_point(lambda x: heron(x, a), np.ones(3))))(X)
    assert_allclose(found, 0.5 / np.sqrt(X))


def test_fixed_point_in_forward_mode_and_at_second_order():
    def root(a):
        return fixed_point(lambda x: x + 0.2 * (a - x * x), 1.0, tol=1e-13)

    assert pushforward(root, (4.0,), (1.0,)) == pytest.approx((2.0, 0.25))
    assert grad(grad(root))(4.0) == pytest.approx(-1 / 32)
    assert hessian(root)(4.0) == pytest.approx(-1 / 32)


@dataclass
class Point:
    u: np.ndarray
    v: float
    name: str = "point"


def test_fixed_point_of_a_tree():
    def loss(a):
        found = fixed_point(lambda p: Point(0.5 * p.u + a, 0.5 * p.v + np.sum(p.u)), Point(np.zeros(3), 0.0))
        assert found.name == "point"
        return found.v

    assert_allclose(grad(loss)(X), 4.0)


def test_fixed_point_whose_step_reorders_keys_or_writes_in_place():
    def swapping(p, a):
        return {key: 0.5 * p[key] + (a if key == "x" else p["x"]) for key in reversed(p)}

    def sweep(x, a):
        for i in range(3):
            x[i] = 0.5 * x[i] + a[i]
        return x

    assert grad(lambda a: fixed_point(swapping, {"x": 0.0, "y": 0.0}, a)["y"])(1.0) == pytest.approx(4.0)
    start = np.zeros(3)
    assert_allclose(grad(lambda a: np.sum(fixed_point(sweep, start, a)))(X), 2.0)
    assert not start.any()


def test_fixed_point_from_an_integer_from_its_solution_and_in_complex_numbers():
    assert grad(lambda a: fixed_point(heron, 1, a))(4.0) == pytest.approx(0.25)
    assert grad(lambda a: fixed_point(lambda x: 0.9 * x + a, 0.0, max_iter=2))(0.0) == pytest.approx(10.0)
    found = grad(lambda a: fixed_point(lambda z: 0.5j * z + a, 0j).real)(1 + 1j)
    assert found == pytest.approx(np.conj(1 / (1 - 0.5j)))


def test_the_derivative_of_a_fixed_point_converges_in_its_small_entries():
    def loss(a):
        return fixed_point(lambda x: np.array([0.0, 0.99]) * x + a, np.zeros(2)) @ np.array([1e12, 1.0])

    assert_allclose(grad(loss)(np.ones(2)), [1e12, 100], rtol=1e-6)


def test_fixed_points_that_are_refused():
    with pytest.raises(RuntimeError, match="not converged in 5 steps"):
        fixed_point(lambda x: x + 1, 0.0, max_iter=5)
    with pytest.raises(DifferentiationError, match="does not contract"):
        grad(lambda a: fixed_point(lambda x: 2 * x + a, 0.0))(0.0)


def test_the_memory_of_a_fixed_point_does_not_grow_with_its_steps():
    def loss(a, rate):
        return np.sum(fixed_point(lambda x: rate * np.sin(x) + a, np.ones(2000)))

    a, peaks = np.full(2000, 1e-3), []
    assert explain(grad(loss), a, 0.1).saved_bytes == explain(grad(loss), a, 0.95).saved_bytes
    grad(loss)(a, 0.1)
    for rate in (0.1, 0.95):
        tracemalloc.start()
        grad(loss)(a, rate)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


SOLVERS = {
    "brentq": lambda f, *args: optimize.brentq(f, 0.1, 5.0, args),
    "brentq-full": lambda f, *args: optimize.brentq(f, a=0.1, b=5.0, args=args, full_output=True)[0],
    "fsolve": lambda f, *args: optimize.fsolve(f, 1.0, args)[0],
    "root": lambda f, *args: optimize.root(f, [1.0], args).x[0],
    "root-lm": lambda f, *args: optimize.root(f, x0=[1.0], args=args, method="lm")["x"][0],
}


@pytest.mark.parametrize("name", SOLVERS)
def test_roots(name):
    def root(a, b):
        return SOLVERS[name](lambda x, a: b * x * x - a, a)

    y, back = pullback(root, 8.0, 2.0)
    assert y == root(8.0, 2.0)
    assert back() == pytest.approx((0.125, -0.5))
    assert pushforward(root, (8.0, 2.0), (1.0, 1.0))[1] == pytest.approx(-0.375)


def test_roots_at_second_order():
    def root(a):
        return optimize.brentq(lambda x: x * x - a, 0.0, a)

    assert grad(grad(root))(4.0) == pytest.approx(-1 / 32)
    assert hessian(root)(4.0) == pytest.approx(-1 / 32)


def test_a_system_with_its_jacobian_and_badly_scaled_equations():
    matrix = np.array([[2e9, 1e9], [0.0, 1e-9]])

    def solved(b):
        result = optimize.root(lambda x: (matrix @ (x - b * b), matrix), np.ones(2), jac=True)
        assert result.success
        return np.sum(result.x)

    assert_allclose(grad(solved)(X[:2]), 2 * X[:2])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f",
    [
        lambda a: optimize.fsolve(lambda x: x * x + a, 0.7)[0],
        lambda a: optimize.brentq(lambda x: np.sign(x - a), 0.0, 3.0),
        lambda a: optimize.brentq(lambda x: (x - 0.5) ** 3 + (a - 1), 0.0, 3.0, maxiter=500),
        lambda a: optimize.root(lambda x: np.array([x[0] - a, x[0] * x[0]]), [1.0], method="lm").x[0],
    ],
)
def test_what_is_no_simple_root_is_refused(f):
    with pytest.raises(DifferentiationError, match="root"):
        grad(f)(1.0)


def test_quad_with_arguments_limits_and_captured_values():
    def area(a, b, k, c):
        return integrate.quad(lambda t, k: c * np.exp(k * t), a, b, args=(k,))[0]

    y, back = pullback(area, 0.0, 1.0, 1.0, 2.0)
    assert y == area(0.0, 1.0, 1.0, 2.0)
    assert back() == pytest.approx((-2, 2 * np.e, 2, np.e - 1))
    assert hessian(lambda b: area(0.0, b, b, 1.0))(1.0) == pytest.approx(4 * np.e - 2)


@pytest.mark.parametrize(
    ("integrand", "low", "high", "a", "expected"),
    [
        (lambda t, a: np.exp(-a * t * t), -np.inf, np.inf, 1.0, -np.sqrt(np.pi) / 2),
        (lambda t, a: 1 + a * np.cos(60 * t), 0, 1, 0.0, np.sin(60) / 60),
        (lambda t, a: 1e9 + a * np.cos(200 * t), 0, 1, 1.0, np.sin(200) / 200),
        (lambda t, a: 1e-20 * np.cos(200 * t) * a, 0, 1, 1.0, 1e-20 * np.sin(200) / 200),
        (lambda t, a: a / np.sqrt(t), 0, 1, 1.0, 2.0),
        (lambda t, a: abs(t - a), 0, 1, 0.3, -0.4),
        (lambda t, a: a * np.sin(t), -1, 1, 1.0, 0.0),
        (lambda t, a: a * (t < 0.3), 1, 0, 1.0, -0.3),
    ],
)
def test_hard_integrands(integrand, low, high, a, expected):
    found = grad(lambda a: integrate.quad(integrand, low, high, (a,), limit=200)[0])(a)
    assert found == pytest.approx(expected, rel=1e-6, abs=0 if expected else 1e-12)


def test_a_jump_that_moves_is_refused():
    with pytest.raises(DifferentiationError, match="jump"):
        grad(lambda a: integrate.quad(lambda t: 1.0 if t < a else 0.0, 0, 1)[0])(0.3)


def by_odeint(f, y0, times, *args):
    return integrate.odeint(f, y0, times, args, tfirst=True)


def by_solve_ivp(f, y0, times, *args):
    return integrate.solve_ivp(f, (times[0], times[-1]), y0, "LSODA", times, args=args, rtol=1e-8, atol=1e-10).y.T


@pytest.mark.parametrize("solve", [by_odeint, by_solve_ivp])
class TestInitialValueProblems:
    def test_arguments_captured_values_the_start_and_the_times(self, solve):
        def end(k, c, y0, t):
            return solve(lambda t, y, k: -k * c * y, [y0], [0.0, 0.5 * t, t], k)[-1, 0]

        y, back = pullback(end, 1.0, 2.0, 3.0, 0.5)
        assert y == end(1.0, 2.0, 3.0, 0.5)
        assert_allclose(back(), np.array([-3, -1.5, 1, -6]) / np.e, rtol=1e-6)

    def test_a_state_at_rest_that_responds_quickly(self, solve):
        def end(force):
            return solve(lambda t, y: [y[1], -100 * y[0] + force], [0.0, 0.0], [0.0, 1.0])[-1, 0]

        assert grad(end)(0.0) == pytest.approx((1 - np.cos(10)) / 100, rel=1e-5)

    def test_a_moderately_stiff_system(self, solve):
        matrix = np.array([[-150.0, 149.0], [0.0, -1.0]])
        found = grad(lambda k: solve(lambda t, y: k * matrix @ y, [2.0, 1.0], [0.0, 1.0])[-1, 0])(1.0)
        assert found == pytest.approx((matrix @ linalg.expm(matrix) @ [2, 1])[0], rel=1e-5)


def test_an_equation_in_forward_mode_and_at_second_order():
    def end(k):
        return by_odeint(lambda t, y: -k * y, [1.0], [0.0, 1.0])[-1, 0]

    assert pushforward(end, (1.0,), (1.0,))[1] == pytest.approx(-1 / np.e)
    assert hessian(end)(1.0) == pytest.approx(1 / np.e)


def test_a_weak_fast_forcing_and_a_decay_to_nothing():
    def forced(a):
        return by_odeint(lambda t, y: 1e-9 * a * np.cos(60 * t) + 0 * y, [1.0], [0.0, 1.0])[-1, 0]

    def decayed(k):
        return integrate.odeint(lambda y, t: -k * y, [1.0], [0.0, 1.0], atol=1e-16)[-1, 0]

    assert grad(forced)(1.0) == pytest.approx(1e-9 * np.sin(60) / 60, rel=1e-4, abs=0)
    assert grad(decayed)(20.0) == pytest.approx(-np.exp(-20), rel=1e-4, abs=0)


def test_a_short_pulse_is_found_with_the_solvers_own_limit_on_steps():
    def end(a):
        def pulse(t, y):
            return [a * np.exp(-(((t - 0.5237) / 0.003) ** 2))]

        return integrate.solve_ivp(pulse, (0, 1), [0.0], max_step=0.012, rtol=1e-8).y[0, -1]

    assert grad(end)(1.0) == pytest.approx(0.003 * np.sqrt(np.pi), rel=1e-5)


def test_a_switch_that_moves_is_refused():
    with pytest.raises(DifferentiationError, match="jump"):
        grad(lambda a: by_odeint(lambda t, y: [1.0 if t < a else 0.0], [0.0], [0.0, 1.0])[-1, 0])(0.3)


def test_a_switch_at_a_fixed_time():
    def end(a, last):
        return by_odeint(lambda t, y: [a if t < 0.3 else 0.0], [0.0], [0.0, last])[-1, 0]

    assert gradient(end, 2.0, 1.0) == pytest.approx((0.3, 0.0), abs=1e-5)
