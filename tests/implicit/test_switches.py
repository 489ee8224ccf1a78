"""Jumps that lie between a solver's nodes, and switches that are no jumps."""

import bisect
import cmath
import math

import numpy as np
import pytest
from scipy import integrate, interpolate, stats

from pullback import DifferentiationError, grad, hessian, pushforward, rrule
from pullback.primitives.registry import Rule, entries
from pullback.primitives.switches import JUMP, switches_of

W = 1e-4
STAIRS = interpolate.interp1d([-1, 0, W, 1], [0, 1, 0, 0], "previous")


def by_quad(f):
    return integrate.quad(f, 0, 1)[0]


def by_quad_vec(f):
    return integrate.quad_vec(lambda t: f(t) * np.ones(2), 0, 1)[0][0]


def by_solve_ivp(f):
    return integrate.solve_ivp(lambda t, y: [f(t)], (0, 1), [0.0], rtol=1e-8).y[0, -1]


def by_a_state(f):
    return integrate.odeint(lambda y, t: [f(y[1]), 1.0], [0.0, 0.0], [0, 1])[-1, 0]


def by_a_stiff_method(f):
    return integrate.solve_ivp(lambda t, y: [f(t)], (0, 1), [0.0], "BDF", rtol=1e-8).y[0, -1]


def outside_of_two(f):
    return integrate.dblquad(lambda y, x: f(x) * y, 0, 1, 0, 1)[0]


def step(x):
    return 1.0 if x > 0 else 0.0


@rrule(step)
def _(x):
    return step(x), lambda dy: (0.0,)


def pulse(a):
    return lambda t: 2.0 if a < t < a + W else t


PULSES = {
    "a chain": pulse,
    "a distance": lambda a: lambda t: 1.0 * (abs(t - a) < W),
    "a square": lambda a: lambda t: np.where((t - a) ** 2 < W * W, 1.0, t),
    "a period": lambda a: lambda t: 1.0 if t % 0.31 < a * W else 0.0,
    "a crest": lambda a: lambda t: 1.0 * (math.sin(9 * t) > 1 - a * W * W),
    "two steps": lambda a: lambda t: np.heaviside(t - a, 0.5) - np.heaviside(t - a - W, 0.5),
    "two floors": lambda a: lambda t: math.floor(t + a + W) - math.floor(t + a),
    "a table": lambda a: lambda t: np.interp(t, [a, a + W], [1.0, 2.0], left=0, right=0),
    "a search": lambda a: lambda t: np.array([0.0, 1.0, 0.0])[np.searchsorted([a, a + W], t)],
    "a bisection": lambda a: lambda t: (0.0, 1.0, 0.0, 0.0)[bisect.bisect([a, a + W, 2.0], t)],
    "a choice": lambda a: lambda t: 1.0 * np.argmin(np.array([W, abs(t - a)])),
    "two directions": lambda a: lambda t: (t - a) / abs(t - a) - (t - a - W) / np.linalg.norm([t - a - W]),
    "two poles": lambda a: lambda t: np.arctan(1 / (t - a)) - np.arctan(1 / (t - a - W)),
    "a cut": lambda a: lambda t: cmath.log(-1 + 1j * (t - a) * (t - a - W)).imag,
    "a density": lambda a: lambda t: stats.uniform.pdf(t, a, W),
    "a count": lambda a: lambda t: stats.poisson.cdf(t + a + W, 2) - stats.poisson.cdf(t + a, 2),
    "a staircase": lambda a: lambda t: STAIRS(t - a) * 1,
    "a rule": lambda a: lambda t: step(t - a) - step(t - a - W),
    "the start": lambda a: lambda t: 1.0 * (t < a * W),
    "the end": lambda a: lambda t: np.sign(t - 1 + a * W),
}


# Static code takes long to make, so it gets one of each way in which it finds a switch.
STATIC = ("a period", "two directions", "two poles")


@pytest.mark.parametrize(("name", "form"), [*((x, "dynamic") for x in PULSES), *((x, "static") for x in STATIC)])
def test_a_jump_between_the_nodes_is_refused(name, form, use_form):
    use_form(form)
    f = PULSES[name]
    with pytest.raises(DifferentiationError, match="jump"):
        grad(lambda a: by_quad(f(a)))(0.4567)


@pytest.mark.parametrize("integral", [by_quad_vec, by_solve_ivp, by_a_state, by_a_stiff_method, outside_of_two])
def test_in_every_solver(integral, use_form):
    use_form("static" if integral is by_solve_ivp else "dynamic")
    with pytest.raises(DifferentiationError, match="jump"):
        grad(lambda a: integral(pulse(a)))(0.4567)


def test_a_spot_in_a_plane():
    def area(r):
        return integrate.dblquad(lambda y, x: 1.0 * ((x - 0.46) ** 2 + (y - 0.61) ** 2 < r * r), 0, 1, 0, 1)[0]

    with pytest.raises(DifferentiationError, match="jump"):
        pushforward(area, (0.002,), (1.0,))


def test_a_peak_that_only_just_reaches_a_switch():
    def end(level):
        return integrate.solve_ivp(lambda t, y: [y[1], -y[0], 1.0 * (y[0] > level)], (0, 3), [0, 1, 0]).y[2, -1]

    with pytest.raises(DifferentiationError, match="jump"):
        grad(end)(1 - 1e-5)


@pytest.mark.parametrize("form", ["dynamic", "static"])
def test_a_fixed_jump_next_to_a_limit_that_moves(form, use_form):
    use_form(form)

    def area(b):
        return integrate.quad(lambda t: 1.0 if t < 0.9999 else 3.0, 0, b)[0]

    assert grad(area)(1.0) == pytest.approx(3)


def test_a_kink_next_to_an_end_at_second_order(use_form):
    use_form("dynamic")
    with pytest.raises(DifferentiationError, match="kink"):
        hessian(lambda a: by_quad(lambda t: np.maximum(t, a)))(W)


def kepler(e, t):
    x, change = t, 1.0
    while abs(change) > 1e-13:
        change = (x - e * math.sin(x) - t) / (1 - e * math.cos(x))
        x = x - change
    return x


CONTINUOUS = {
    "equal sides": lambda a: lambda t: np.where(t > a, t - a, 0.0) + max(t, a) + np.clip(t, 0.1, a),
    "a zero over a zero": lambda a: lambda t: np.tanh((t - a) / (np.exp(t - a) - 1)),
    "a guard": lambda a: lambda t: 1.0 if abs(t - a) < 1e-5 else (t - a) / math.expm1(t - a),
    "a guard at the end": lambda a: lambda t: 1.0 if t / a < 1e-6 else (t / a) / math.expm1(t / a),
    "an iteration": lambda a: lambda t: kepler(a, t),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_switch_without_a_jump_is_right(name, use_form):
    use_form("static" if name == "an iteration" else "dynamic")

    def area(a):
        return integrate.quad(CONTINUOUS[name](a), 0, 1, epsabs=1e-11, epsrel=1e-11)[0]

    assert grad(area)(0.4567) == pytest.approx((area(0.4568) - area(0.4566)) / 2e-4, rel=1e-5)


def test_every_elementwise_rule_that_jumps_declares_it():
    x, silent = np.linspace(-3.3, 3.3, 6000), []
    for function, entry in entries().items():
        if isinstance(entry, Rule) and isinstance(function, np.ufunc) and not function.signature and function.nin < 3:
            takes_floats = any(each.startswith("d" * function.nin + "-") for each in function.types)
            for args in [] if not takes_floats else [(x,)] if function.nin == 1 else [(x, -0.7), (0.7, x)]:
                with np.errstate(all="ignore"):
                    steps = np.abs(np.diff(function(*args))).T
                    is_sudden = (steps[2:-2] > 0.1) & (steps[2:-2] > 50 * (steps[:-4] + steps[4:]))
                if is_sudden.any() and not any(each.kind is JUMP for each in switches_of(function)):
                    silent.append(function.__name__)
    assert not silent


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("drop", [np.nan_to_num, lambda y: 0.0 if np.isnan(y) else y, lambda y: np.fmax(y, 0.0)])
def test_a_jump_where_a_nan_is_dropped_is_refused(drop):
    with pytest.raises(DifferentiationError, match="jump"):
        grad(lambda a: integrate.quad(lambda t: drop(np.exp(-np.sqrt(t - a))), 0, 3)[0])(1.3)
