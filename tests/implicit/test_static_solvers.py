"""A solver's call leaves the function around it static, with the derivative that the dynamic form gives."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

from pullback import (
    DifferentiationError,
    frule,
    grad,
    hessian,
    jacobian,
    pullback,
    pushforward,
    stop_gradient,
    value_and_grad,
)
from pullback.api import passes

P, T = np.array([0.7, 1.3]), np.linspace(0, 1, 5)


def decay(t, size, rate):
    return size - rate * t


def slopes(t, size, rate):
    return np.column_stack([np.ones(len(t)), -t])


def excess(x, p):
    return x**3 + p[0] * x - p[1]


def empty(t, y, p):
    return y[0] - 0.5 * p[0]


empty.terminal = True


@dataclass
class Tank:
    leak: float

    def rates(self, t, y):
        return -self.leak * y


def in_a_loop(p):
    total = 0.0
    for end in (0.5, 1.0, 2.0):
        total = optimize.brentq(lambda x, total=total, end=end: x**3 + p[0] * x - end - total, 0, 9)
    return total


def checked(p):
    found = integrate.solve_ivp(Tank(p[0]).rates, (0, p[1]), p, rtol=1e-9, atol=1e-12)
    if not found.success:
        raise RuntimeError("it failed")
    found.y[0, -1] *= 2
    return np.sum(found.y[:, -1])


def changed_afterwards(p):
    rates = p.copy()
    area = integrate.quad(lambda t: t ** -rates[0] * rates[1], 0, 1)[0] + optimize.fsolve(excess, 1.0, rates)[0]
    rates[:] = 0
    return area


def with_a_list(p):
    terms = []
    for each in p:
        terms.append(2 * each)
    return integrate.quad(lambda t: math.exp(terms[0] * t) * terms[1], 0, 1)[0]


STATIC = {
    "in a loop": in_a_loop,
    "checked": checked,
    "changed afterwards": changed_afterwards,
    "with a list": with_a_list,
    "newton": lambda p: optimize.newton(excess, p[0], lambda x, p: 3 * x * x + p[0], (p,)),
    "root_scalar": lambda p: optimize.root_scalar(excess, (p,), bracket=[0, 2 * p[1]]).root,
    "fsolve": lambda p: optimize.fsolve(lambda x: [excess(x[0], p) + x[1], x[1] - p[0] * x[0]], [1, 1], xtol=1e-13)[1],
    "root": lambda p: optimize.root(excess, np.ones(20), (p,), tol=1e-13).x[3],
    "limits": lambda p: integrate.quad(lambda t: np.sin(p[0] * t), p[1], -p[0])[0],
    "tail": lambda p: integrate.quad(lambda t: np.exp(-p[0] * t * t), -np.inf, p[1])[0],
    "whole line": lambda p: integrate.quad(lambda t, k: 1 / (k + t * t), -np.inf, np.inf, p[0])[0],
    "hidden ripple": lambda p: integrate.quad(
        lambda t: 1 + (p[0] - 0.7) * np.sin(90 * t), 0, 1, epsabs=0, epsrel=1e-13
    )[0],
    "dblquad": lambda p: integrate.dblquad(lambda y, x, k: k * x * y, 0, p[1], 0, lambda x: p[0] * x, (p[0],))[0],
    "odeint": lambda p: integrate.odeint(Tank(p[0]).rates, p[1], [0, 1], tfirst=True, rtol=1e-12, atol=1e-12)[1, 0],
    "event": lambda p: integrate.solve_ivp(
        lambda t, y, p: -p[1] * y, (0, 9), [1], events=[empty], args=(p,), rtol=1e-10, atol=1e-12
    ).t_events[0][0],
    "minimize": lambda p: optimize.minimize(lambda x: np.sum((x - p) ** 2), [0, 0], bounds=[(0, p[1] / 2)] * 2).fun,
    "singular": lambda p: integrate.quad(lambda t: t ** -p[0] * np.exp(-t), 0, p[1], epsabs=0, epsrel=1e-12)[0],
    "started": lambda p: np.sum(
        integrate.solve_ivp(
            lambda t, y: -p[0] * y * y[::-1], (0, 1), [1, p[0]], "BDF", [0.5, 1], rtol=1e-9, atol=1e-11
        ).y
    ),
    "curve_fit": lambda p: optimize.curve_fit(decay, T, np.cos(p[0] * T), sigma=p[1] + T, jac=slopes)[0][1],
    "residuals": lambda p: optimize.least_squares(lambda x: p * x[0] - 1, [0.0], lambda x: p[:, None]).fun[1],
    "minimize_scalar": lambda p: optimize.minimize_scalar(lambda x: p[0] * x * x - p[1] * x).x,
    "least_squares": lambda p: optimize.least_squares(lambda x: p * x[0] - 1, [0.0], gtol=1e-14).cost,
}


PUSHED = [STATIC[name] for name in ("in a loop", "fsolve", "odeint", "started", "residuals")]


@pytest.mark.parametrize("f", STATIC.values(), ids=STATIC)
def test_static_code_gives_the_plain_value_and_its_slope(f, use_form, monkeypatch):
    use_form("static")
    run_dynamic = passes.run_dynamic
    monkeypatch.setattr(passes, "run_dynamic", lambda *args: pytest.fail() if args[1] is f else run_dynamic(*args))
    value, found = value_and_grad(f)(P)
    assert value == f(P)
    assert_allclose(found, [(f(P + h) - f(P - h)) / 2e-4 for h in 1e-4 * np.eye(2)], rtol=1e-5, atol=1e-7)
    if f in PUSHED:
        assert pushforward(f, (P,), (P,)) == (value, pytest.approx(found @ P, rel=1e-5))


@pytest.mark.parametrize(
    "name",
    ["in a loop", "fsolve", "tail", "singular", "odeint", "started", "curve_fit", "residuals", "minimize_scalar"],
)
def test_easy_calls_need_no_dynamic_form_at_all(name, use_form, monkeypatch):
    use_form("dynamic")
    expected = grad(STATIC[name])(P)
    use_form("static")
    monkeypatch.setattr(passes, "run_dynamic", lambda *_: pytest.fail("something ran in dynamic form"))
    assert_allclose(grad(STATIC[name])(P), expected, rtol=1e-7)


def test_the_other_modes_agree():
    slope = grad(in_a_loop)
    assert pushforward(in_a_loop, (P,), (P,))[1] == pytest.approx(slope(P) @ P)
    assert_allclose(hessian(in_a_loop)(P)[0, 0], (slope(P + 1e-5) - slope(P - 1e-5))[0] / 2e-5, rtol=1e-6)
    found = jacobian(lambda k: np.arange(40) * optimize.brentq(lambda x: x * x - k, 0, 9))(4.0)
    assert_allclose(found, np.arange(40) / 4)


def test_only_what_is_active_can_move_a_jump():
    def area(height, stop):
        return integrate.quad(lambda t: height * (t < stop), 0, 2)[0]

    same = 0.7
    assert grad(area)(same, same) == pytest.approx(0.7)
    assert grad(lambda x: area(x, stop_gradient(x)))(same) == pytest.approx(0.7)
    with pytest.raises(DifferentiationError, match="jump") as caught:
        grad(area, 1)(same, same)
    assert caught.value.calls[0].filename == __file__


def test_a_report_that_is_returned_is_scipys_own():
    def loss(k):
        found = optimize.minimize_scalar(lambda x: (x - k) ** 2 + k)
        return found.fun, found

    _, found = grad(loss, has_aux=True)(2.0)
    assert found.keys() == loss(2.0)[1].keys()


def test_a_result_of_an_unusual_type_starts_the_call_again():
    def loss(k):
        found = integrate.solve_ivp(lambda t, y, p: -y, (0, 9), [1], t_eval=[8], events=empty, args=([k],))
        return k * (1 + len(found.y))

    assert value_and_grad(loss)(1.0) == (1.0, 1.0)


def test_a_callback_with_a_rule_or_an_effect_keeps_it():
    calls = []

    def counted(x, k):
        calls.append(x)
        return x - k

    assert grad(lambda k: optimize.brentq(counted, 0, 9, (k,)))(2.0) == pytest.approx(1) and calls
    assert grad(lambda k: integrate.quad(lambda t: k * stop_gradient(k * t), 0, 1)[0])(2.0) == pytest.approx(1)


def test_back_outlasts_its_arguments():
    p = P.copy()
    _, back = pullback(STATIC["root"], p)
    p[:] = np.nan
    assert_allclose(back(1.0)[0], grad(STATIC["root"])(P))


def test_a_forward_rule_beside_a_solver_is_used(use_form):
    use_form("static")

    def doubled(x):
        return 2 * x

    frule(doubled)(lambda args, tangents: (2 * args[0], 5 * tangents[0]))
    found = pushforward(lambda a: doubled(optimize.brentq(lambda x: x - a, 0, 3)), (1.0,), (1.0,))
    assert found[1] == pytest.approx(5)
