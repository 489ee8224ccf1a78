"""A derivative inside differentiated code is part of its caller's static code, and of its kernels."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs_kit import check

from pullback import (
    elementwise_grad,
    explain,
    grad,
    gradient,
    hessian,
    hvp,
    jacobian,
    pullback,
    pushforward,
    source,
    stop_gradient,
    value_and_grad,
)

X, V = np.random.default_rng(0).uniform(0.4, 1.1, (2, 8))
BONDS = np.array([[0, 1], [1, 2], [2, 3], [0, 2]])
PROGRAMS = {}


def program(f):
    PROGRAMS[f.__name__] = f
    return f


def energy(q, stiffness):
    return np.sum(stiffness * np.diff(q) ** 2) + np.sum(q**4)


FORCE = grad(energy)


@program
def forces(x):
    q, v = x * 1.0, np.zeros(8)
    for _ in range(5):
        v = v - 0.01 * grad(energy)(q, x[1:])
        q = q + 0.1 * v - 0.01 * FORCE(q, 2.0)
    return q @ q


def molecule(positions, k):
    bonds = positions[BONDS[:, 0]] - positions[BONDS[:, 1]]
    gaps = positions[:, None, :] - positions[None, :, :]
    squares = np.sum(gaps**2, axis=-1) + np.eye(4)
    return k * np.sum((np.linalg.norm(bonds, axis=1) - 1) ** 2) + np.mean(1 / squares)


@program
def gathers_and_broadcasts(x):
    positions = x.reshape(4, 2) * 3
    for _ in range(3):
        positions = positions - 0.001 * grad(molecule)(positions, x[0])
    return np.sum(positions**2)


def pairs(q, depth):
    total = 0.0
    for i in range(len(q)):
        for j in range(i + 1, len(q), 2):
            gap = q[i] - q[j]
            total += depth * math.exp(-gap * gap) if gap > 0 else gap * gap * total / 9
    return total


@program
def loops_and_branches(x):
    q = x * 1.0
    for _ in range(2):
        value, (slope, other) = value_and_grad(pairs, (0, 1))(q, x[0])
        q = q - 0.01 * slope * value + 0.01 * other
    return q @ x


def root(a):
    guess = a
    while abs(guess * guess - a) > 1e-12:
        guess = (guess + a / guess) / 2
    return guess


@program
def a_while_loop(x):
    return sum(grad(root)(each) * grad(grad(root))(each) for each in x)


def filled(q):
    out, terms = np.ones(len(q)), []
    for i in range(1, len(q)):
        out[i] = np.sin(out[i - 1] * q[i])
        terms.append(out[i] * q[0])
    return np.sum(np.array(terms) * out[1:]) + terms[2] ** 2


@program
def writes_and_lists(x):
    return grad(filled)(x) @ x


@program
def captures_its_own_argument(x):
    total = 0.0
    for a in x:
        total += a * grad(lambda b, a=a: a * b + b * b)(a) + pushforward(lambda b, a=a: a * b * b, (a,), (a,))[1]
    return total


def network(params, data):
    hidden = np.tanh(data @ params["w"] + params["b"])
    return np.mean((hidden @ params["out"][0] - params["out"][1]) ** 2), hidden


@program
def steps_of_descent(x):
    params, data = {"w": x[:4].reshape(2, 2), "b": x[4:6], "out": (x[6:], 0.3), "steps": 2}, V.reshape(4, 2)
    for _ in range(3):
        slope, hidden = grad(network, has_aux=True)(params, data)
        params["w"], params["b"] = params["w"] - slope["w"], params["b"] - slope["b"] * slope["out"][1]
    return network(params, data)[0] + hidden.sum()


@program
def tangents(x):
    q = x * 1.0
    for _ in range(3):
        y, dy = pushforward(lambda a, b: np.sin(a * b) + pairs(a, 1.0), (q, x), (x * x, None))
        q = 0.1 * (y + dy) + 0.01 * hvp(energy)(q, y, x[0])
    return q @ x


def motion(state, rate):
    return np.array([state[0] * np.cos(state[1]), rate * state[0] * state[2]])


@program
def matrices(x):
    total = 0.0
    for i in range(2):
        slope, curvature = jacobian(motion)(x[i : i + 3], x[7]), hessian(energy)(x[:3], x[i])
        total += np.sum((slope @ curvature) ** 2) + jacobian(motion, 1)(x[:3], x[i])[1]
    return total


@program
def the_other_functions(x):
    total = 0.0
    for i in range(2):
        y, back = pullback(lambda a, b: (np.exp(a * b), a[0] * b), x, x[i])
        y[0][0] = 2.0
        total += back((y[0], None))[0] @ x + back((x, y[1]))[1] + gradient(energy, x, 2.0)[1]
        total += elementwise_grad(np.tanh)(x) @ x + grad(lambda a: a**3)(i + 1) * x[0]
    return total


@pytest.mark.parametrize("f", PROGRAMS.values(), ids=PROGRAMS.keys())
def test_static_and_right(f):
    both = value_and_grad(f)
    assert "dynamic" not in {row.form for row in explain(both, X).rows}
    value, slope = both(X)
    assert value == pytest.approx(f(X), rel=1e-12)
    assert slope @ V == pytest.approx((f(X + 1e-6 * V) - f(X - 1e-6 * V)) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("f", [forces, gathers_and_broadcasts, loops_and_branches])
def test_compiled(f, use_form):
    value, slope = value_and_grad(f)(X)
    use_form("compiled")
    both = value_and_grad(f)
    assert_allclose([both(X)[0], *both(X)[1]], [value, *slope], rtol=1e-9)
    assert {row.form for row in explain(both, X).rows} <= {"compiled", ""}


def test_forward_mode_and_a_third_derivative(use_form):
    assert "dynamic form" not in source(hvp(forces), X, V)
    found = pushforward(forces, (X,), (V,))[1], *hvp(forces)(X, V)
    use_form("dynamic")
    assert_allclose(found, [grad(forces)(X) @ V, *hvp(forces)(X, V)], rtol=1e-9)


def test_derivatives_share_no_memory():
    def f(x):
        _, (first, second) = pushforward(lambda a: ((b := a * a), b), (x,), (x,))
        third, fourth = grad(lambda a, b: np.sum((a + b) ** 2), (0, 1))(x, x)
        first[0] = third[0] = x[1]
        return first @ second + third @ fourth

    assert value_and_grad(f)(X)[0] == pytest.approx(f(X))
    check(f, X)


def test_a_zero_beats_a_nan_in_the_inner_derivative():
    def f(x):
        return grad(lambda a: np.sum(np.where(a > 0.7, np.sqrt(a - 0.7), a * a)))(x) @ x

    with np.errstate(invalid="ignore"):
        assert value_and_grad(f)(X)[0] == pytest.approx(f(X))
        check(f, X)


def test_stop_gradient_holds_at_both_levels():
    assert grad(lambda x: grad(lambda a: a * a * stop_gradient(a * x))(x))(3.0) == 18.0


def test_an_inner_function_may_write_to_its_argument():
    def squared(a):
        a[0] = a[0] * a[1]
        return a @ a

    def f(x):
        a = x * 2
        return grad(squared)(a) @ a

    check(f, X)
