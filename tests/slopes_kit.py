"""Compares a loss of one array with finite differences: in reverse mode, in forward mode and at second order."""

import numpy as np
import pytest

import pullback

X = np.array([0.5, -1.2, 2.0, 0.9, 1.4, -0.3])


def programs(table):
    return pytest.mark.parametrize("f", table.values(), ids=table.keys())


def require_right(f, x=X, second=True):
    value, gradient = pullback.value_and_grad(f)(x.copy())
    slopes = np.array([(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))])
    assert np.any(slopes)
    np.testing.assert_allclose(value, f(x.copy()), rtol=1e-12)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-7 * max(1, abs(value)))
    v = np.cos(np.arange(len(x)) + 1.0)
    np.testing.assert_allclose(pullback.pushforward(f, (x.copy(),), (v,))[1], gradient @ v, rtol=1e-9, atol=1e-11)
    if second:
        change = (pullback.grad(f)(x + 1e-6 * v) - pullback.grad(f)(x - 1e-6 * v)) / 2e-6
        np.testing.assert_allclose(pullback.hvp(f)(x.copy(), v), change, rtol=1e-4, atol=1e-6 * max(1, abs(value)))


def require_refused(f, words, x=X):
    with pytest.raises(pullback.DifferentiationError, match=words):
        pullback.grad(f)(x.copy())
