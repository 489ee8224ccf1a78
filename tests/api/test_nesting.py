"""Derivatives of code that itself takes derivatives."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pullback import (
    DifferentiationError,
    checkpoint,
    checkpointed,
    destructure,
    differentiable,
    elementwise_grad,
    grad,
    gradient,
    hessian,
    hvp,
    jacobian,
    pullback,
    pushforward,
    stop_gradient,
    tree_map,
    value_and_grad,
)

X = np.array([0.3, -1.2, 0.8])


@pytest.fixture(autouse=True, params=["static", "dynamic"])
def form(request, use_form):
    use_form(request.param)


def by_gradient(f):
    return lambda x: gradient(f, x)[0]


def by_pullback(f):
    return lambda x: pullback(f, x)[1](1.0)[0]


def by_pushforward(f):
    return lambda x: pushforward(f, (x,), (1.0,))[1]


def by_columns(f):
    return lambda x: jacobian(lambda t: f(t) * np.ones(9))(x)[4]


def by_hvp(f):
    return lambda x: hvp(f)(x, 1.0)


FIRST = [grad, by_gradient, by_pullback, by_pushforward, jacobian, by_columns, elementwise_grad]
MODES = [grad, by_pushforward]
ORDERS = dict.fromkeys(FIRST, 1) | {by_hvp: 2, hessian: 2}
CHAINS = [
    *itertools.product(FIRST, repeat=2),
    *itertools.product(MODES, repeat=3),
    *((a, b) for a, b in itertools.product([*MODES, by_hvp, hessian], repeat=2) if ORDERS[a] + ORDERS[b] > 2),
    (by_pullback, by_columns, by_gradient),
    (grad,) * 4,
    (by_pushforward,) * 4,
    (grad, by_pushforward) * 2,
]


def named(value):
    return "-".join(each.__name__ for each in value) if isinstance(value, tuple) else value.__name__


def mutating(x):
    """x ** 3 * exp(x)"""
    cells = np.ones(2)
    cells[0] = math.exp(x)
    for _ in range(3):
        cells[1:] *= x
    return cells[0] * cells[1]


@pytest.mark.parametrize("chain", CHAINS, ids=named)
def test_chains(chain):
    order, x = sum(map(ORDERS.get, chain)), 0.7
    expected = math.exp(x) * sum(math.comb(order, k) * math.perm(3, k) * x ** (3 - k) for k in range(4))
    assert functools.reduce(lambda f, derive: derive(f), chain, mutating)(x) == pytest.approx(expected)


@pytest.mark.parametrize("inner", [*MODES, by_pullback, by_columns], ids=named)
@pytest.mark.parametrize("outer", MODES, ids=named)
def test_levels_are_not_confused(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x + y)(x))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(x))(3.0) == 6
    assert outer(lambda x: x * inner(lambda y: x)(x))(3.0) == 0
    assert outer(lambda x: x * inner(lambda y: y)(x))(3.0) == 1
    assert outer(lambda x: inner(lambda y: outer(lambda z: x * y * z * z)(y))(x))(3.0) == 24
    assert outer(lambda x: inner(lambda y: y * y * stop_gradient(x * y))(x))(3.0) == 18


SHELF = {}


def reads_the_shelf(y):
    return SHELF["x"] * y * y


@pytest.mark.parametrize("inner", MODES, ids=named)
@pytest.mark.parametrize("outer", MODES, ids=named)
class TestBothModes:
    def test_an_active_global(self, outer, inner):
        def f(x):
            SHELF["x"] = x * x
            return inner(reads_the_shelf)(2.0)

        assert outer(f)(3.0) == 24

    def test_a_value_that_leaves_the_inner_function_sideways(self, outer, inner):
        def f(x):
            kept, buffer, total = [], np.zeros(2), 0.0

            def g(y):
                nonlocal total
                kept.append(y * x)
                buffer[0] = y**3
                total += y
                return buffer[0] * x

            return inner(g)(x) + kept[0] + buffer[0] + total

        assert outer(f)(2.0) == 9 * 4 + 4 + 12 + 1

    def test_checkpoints(self, outer, inner):
        def stepped(x):
            y = x
            for _ in checkpointed(range(3)):
                y = y * x
            return y

        assert outer(inner(checkpoint(lambda x: x**4)))(2.0) == 48
        assert outer(checkpoint(inner(lambda x: x**4)))(2.0) == 48
        assert outer(lambda x: inner(checkpoint(lambda y: x * y**3))(x))(2.0) == 36
        assert outer(inner(stepped))(2.0) == 48

    def test_an_exception_between_the_levels(self, outer, inner):
        def fails(y):
            raise KeyError(y)

        def f(x):
            try:
                return inner(fails)(x)
            except KeyError:
                return inner(lambda y: y**3)(x)

        assert outer(f)(2.0) == 12

    def test_a_refusal_of_the_outer_level_alone_cannot_be_hidden(self, outer, inner):
        def f(x):
            def g(y):
                try:
                    return y * float(str(x))
                except DifferentiationError:
                    return y

            return inner(g)(1.0)

        with pytest.raises(DifferentiationError, match="text"):
            outer(f)(2.0)

    def test_a_library_function_reached_by_the_outer_level_alone(self, outer, inner):
        def f(x):
            return inner(lambda y: y * sum(map(math.sin, sorted([x, 5.0]))) * np.polyval([x, 0.0], 2.0))(1.0)

        assert outer(f)(2.0) == pytest.approx(2 * (math.sin(2) + math.sin(5)) + 4 * math.cos(2))

    def test_effects_happen_once(self, outer, inner, capsys):
        rng, twin = np.random.default_rng(0), np.random.default_rng(0)

        def f(x):
            print("ran")
            return rng.normal() * x**3

        assert outer(inner(f))(2.0) == pytest.approx(12 * twin.normal())
        assert (capsys.readouterr().out, rng.random()) == ("ran\n", twin.random())

    def test_complex_steps(self, outer, inner):
        assert outer(inner(lambda x: (np.exp(1j * x) * (1 + 2j)).real))(0.5) == pytest.approx(
            2 * math.sin(0.5) - math.cos(0.5)
        )

    @pytest.mark.filterwarnings("ignore::RuntimeWarning")
    def test_a_discarded_nan_at_third_order(self, outer, inner):
        assert outer(inner(outer(lambda x: np.where(x > 0, np.sqrt(x), x**3))))(np.float64(-1.0)) == 6


@pytest.mark.parametrize("outer", MODES, ids=named)
class TestEitherMode:
    def test_back_made_outside(self, outer):
        _, back = pullback(lambda x: np.sin(x) * x, X)
        slopes = np.cos(X) * X + np.sin(X)
        assert outer(lambda a: np.sum(back(a * a * X)[0]))(3.0) == pytest.approx(6 * slopes @ X)

    @pytest.mark.parametrize("inner", MODES, ids=named)
    def test_back_called_further_in(self, outer, inner):
        def f(x):
            _, back = pullback(lambda t: t**3, x)
            return inner(lambda c: back(c * c)[0])(x) + inner(lambda c: c * back(1.0)[0])(5.0)

        assert outer(f)(2.0) == 18 * 4 + 12

    @pytest.mark.parametrize("inner", MODES, ids=named)
    def test_back_called_further_out(self, outer, inner):
        kept = []

        def g(y):
            kept.append(pullback(lambda t: t**3, y)[1])
            return y

        assert outer(lambda x: inner(g)(x) * kept[-1](x)[0])(2.0) == 36
        assert kept[0](1.0) == (12,)

    def test_back_after_its_argument_has_changed(self, outer):
        def f(a):
            x = a * X
            y, back = pullback(lambda x: np.exp(x) * x, x)
            x *= a
            y[:] = 0.0
            return np.sum(back(x)[0])

        def plain(a):
            return np.sum(np.exp(a * X) * (1 + a * X) * a * a * X)

        assert outer(f)(0.5) == pytest.approx(grad(plain)(0.5))

    def test_the_inner_function_overwrites_its_argument(self, outer):
        def squares(x):
            for i in range(3):
                x[i] = x[i] * x[i]
            return np.sum(x * x)

        def f(a):
            x, y, z = a * X, a * X, a * X
            slopes = grad(squares)(x) @ X + pushforward(squares, (y,), (X,))[1] + hvp(squares)(z, X) @ X
            return slopes + np.sum(x + y + z)

        assert outer(f)(2.0) == pytest.approx((2 * 48 + 48) * np.sum(X**4) + 12 * np.sum(X**2))

    def test_an_active_tangent_or_vector(self, outer):
        def f(a):
            cubes = pushforward(lambda x: np.sum(x**3), (X,), (a * X,))[1] + hvp(lambda x: np.sum(x**3))(X, a * X) @ X
            return cubes + pushforward(lambda p: p[0] * p[1][1], ((2.0, X),), ((a, [0.0, a, 0.0]),))[1]

        assert outer(f)(2.0) == pytest.approx(9 * np.sum(X**3) + X[1] + 2)

    def test_values_and_aux(self, outer):
        def f(x):
            (value, aux), slope = value_and_grad(lambda y: (y**3, {"square": y * x}), has_aux=True)(x)
            return value + aux["square"] + slope + pushforward(lambda y: y * y, (x,), (1.0,))[0]

        assert outer(f)(2.0) == 12 + 4 + 12 + 4

    def test_matrices(self, outer):
        def f(a):
            tall = jacobian(lambda x: np.outer(x, a * x))(a * X)
            return np.trace(hessian(lambda x: a * np.sum(x**3))(a * X)) + np.sum(tall)

        assert outer(f)(2.0) == pytest.approx((24 + 24) * np.sum(X))

    def test_a_broadcast_that_leaves_a_static_region(self, outer):
        def f(x):
            try:
                for _ in range(1):
                    x = x * x
                row = x * X
                table = np.broadcast_to(row, (2, 3))
            finally:
                pass
            return np.sum(table * table) + row[0]

        assert outer(f)(2.0) == pytest.approx(64 * X @ X + 4 * X[0])
        assert outer(grad(f))(2.0) == pytest.approx(96 * X @ X + 2 * X[0])

    def test_a_complex_jacobian(self, outer):
        assert outer(lambda a: jacobian(lambda z: z**3)(a * (1 + 1j)).imag)(2.0) == pytest.approx(24)


@dataclass
class Model:
    weight: np.ndarray
    bias: float

    @differentiable
    def loss(self, x):
        return np.sum(np.tanh(self.weight * x + self.bias) ** 2)


def adapted_loss(model, rate):
    for _ in range(2):
        slopes = Model.loss.gradient(model, X)[0]
        model = tree_map(lambda p, g: p - rate * g, model, slopes)
    return model.loss(X[::-1])


def test_meta_learning():
    flat, rebuild = destructure((Model(X / 2, 0.1), 0.3))

    def f(flat):
        return adapted_loss(*rebuild(flat))

    def differences(g):
        return np.array([g(flat + step) - g(flat - step) for step in 1e-6 * np.eye(5)]) / 2e-6

    assert_allclose(destructure(gradient(adapted_loss, *rebuild(flat)))[0], differences(f), rtol=1e-5)
    assert_allclose(pushforward(f, (flat,), (np.ones(5),))[1], differences(f).sum(), rtol=1e-5)
    assert_allclose(hvp(f)(flat, np.ones(5)), differences(grad(f)).sum(0), rtol=1e-5)
