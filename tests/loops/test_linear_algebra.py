"""Factorisations inside compiled loops: tiny, by LAPACK, and of stacks."""

import numpy as np
import pytest
from kernels_kit import assert_compiled_as_plain, normal
from scipy import linalg

from pullback import value_and_grad


def solves(m):
    sign, log = np.linalg.slogdet(m)
    both = np.linalg.solve(m, m[0] ** 2) @ np.linalg.solve(m, m[:, :2] ** 2)
    return both[1] + sign * log + np.linalg.det(m.T / 3) + np.linalg.inv(m)[0, 1]


def symmetric(m):
    s = m @ m.T + np.eye(len(m)) + 0.1 * np.triu(m, 1)
    values, vectors = np.linalg.eigh(s)
    factors = np.linalg.cholesky(s) * np.linalg.cholesky(s, upper=True).T
    return np.sum(np.sin(factors)) + np.sum((vectors * np.sqrt(values)) @ vectors.T * m) + np.linalg.eigvalsh(s)[1]


def from_scipy(m):
    low = linalg.solve_triangular(m, m[1], lower=True) @ linalg.solve_triangular(m, m[:, :2] ** 2, "T")
    return low[0] + linalg.cholesky(m @ m.T)[0, 1] + linalg.solve(m, m[0])[1] + linalg.inv(m)[1, 0]


def stacks(m):
    both = np.stack([m, m.T * 2 + 1])
    solved = np.linalg.solve(both, m[0]) * np.linalg.det(both / 3)[:, None]
    return np.sum(solved**2) + np.sum(np.linalg.inv(both) * m)


@pytest.mark.parametrize("size", [2, 9])
@pytest.mark.parametrize("step", [solves, symmetric, from_scipy, stacks])
def test_in_each_step_of_a_loop(step, size):
    def f(x):
        total = 0.0
        for i in range(2):
            total += step(x + np.eye(len(x)) * (2 + i + total / 1e4))
        return total

    assert_compiled_as_plain(f, *normal((size, size)))


def test_a_matrix_that_fails_raises_as_in_numpy():
    def f(x):
        return sum(np.sum(np.linalg.solve(x, x[i])) + np.sum(np.linalg.cholesky(x)) for i in range(2))

    slope = value_and_grad(f, native="always")
    assert slope(np.eye(8))[0] == 18
    for matrix in (np.ones((8, 8)), -np.eye(8), np.ones((8, 9))):
        with pytest.raises(np.linalg.LinAlgError):
            slope(matrix)
