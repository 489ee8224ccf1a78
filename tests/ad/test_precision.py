"""A double's derivative keeps its precision beside shorter floats, and at ties."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pullback import grad, hvp, pushforward, value_and_grad

X, V = np.linspace(0.3, 2.9, 9), np.linspace(-1.1, 0.7, 9)
MIXED = {
    "mean": lambda x, w: np.mean(w * x),
    "accumulated": lambda x, w: np.sum(np.tanh(x) * x * 1e5) + np.sum(w * x),
    "element first": lambda x, w: x[0] * 0.1 + np.sum(w * x),
    "quotient": lambda x, w: 0.1 * np.sum(x / w + w / x),
    "product": lambda x, w: 0.1 * (w @ x) + 0.1 * np.dot(x, w) + 0.1 * np.einsum("i,i", x, w),
    "scalars": lambda x, w: 0.1 * sum(x[i] * w[i] + math.pow(w[i], x[i]) for i in range(9)),
    "powers": lambda x, w: np.sum(w**x + x**w),
    "angles": lambda x, w: np.sum(np.arctan2(x, w) + np.hypot(x, w) + np.logaddexp(w, x)),
    "broadcast": lambda x, w: 0.1 * np.sum(w * np.sum(x)),
}


@pytest.fixture(autouse=True, params=["dynamic", "static", "compiled"])
def _form(request, use_form):
    use_form(request.param)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", MIXED)
def test_short_data_gives_what_its_double_gives(name, dtype):
    f, short = MIXED[name], np.linspace(0.1, 3.7, 9).astype(dtype)

    def derivatives(w):
        def loss(x):
            return f(x, w)

        both = grad(f, (0, 1))(X, w)
        assert both[1].dtype == w.dtype
        return [grad(loss)(X), both[0], pushforward(loss, (X,), (V,))[1], hvp(loss)(X, V)]

    for found, expected in zip(derivatives(short), derivatives(short.astype(float)), strict=True):
        assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("shorten", [lambda x: x.astype(np.float16), np.float16, lambda x: np.array(x, np.float32)])
def test_a_short_copy_does_not_round_the_other_shares(shorten):
    def f(x, w):
        return x[0] * 0.1 + np.sum(np.tanh(x) * x * 1e5) + np.sum(shorten(x) * w)

    w = np.arange(9, dtype=np.float16)
    assert_allclose(grad(f)(X, w), grad(f)(X, 0 * w) + w, rtol=1e-13)
    assert_allclose(grad(f)(X, 0 * w), 1e5 * (np.tanh(X) + X / np.cosh(X) ** 2) + 0.1 * np.eye(9)[0], rtol=1e-13)


def test_a_short_accumulator_does_not_round_the_other_shares():
    def f(x, w):
        first, short = x[0] * 0.1, np.zeros(9, np.float32)
        short[:] = x
        short += x
        return first + np.sum(short * w)

    assert_allclose(grad(f)(X, np.ones(9, np.float32)), 2 + 0.1 * np.eye(9)[0], rtol=1e-14)


def test_short_complex_data():
    def f(x, w):
        return np.mean(w * x).real

    w = (X + 1j).astype(np.complex64)
    assert_allclose(grad(f)(X, w), w.real.astype(float) / 9, rtol=1e-14)


@pytest.mark.parametrize("larger", [np.maximum, np.fmax])
@pytest.mark.parametrize("scale", [0.1, 1e-50, 1e40])
def test_a_tie_does_not_round_the_gradient(scale, larger):
    found = grad(lambda x: scale * np.sum(larger(x, 0.0)))(np.array([1.0, 0.0, -3.0]))
    assert_allclose(found, [scale, scale / 2, 0.0], rtol=1e-15)


def test_an_optimised_einsum_may_give_an_array_without_axes():
    def f(a, b):
        total = alias = np.einsum("i,i", a, b, optimize=True)
        total += 1.0
        return alias * total

    value, slope = value_and_grad(f)(X, V)
    assert_allclose(value, f(X, V))
    assert_allclose(slope @ V, (f(X + 1e-6 * V, V) - f(X - 1e-6 * V, V)) / 2e-6, rtol=1e-7)
