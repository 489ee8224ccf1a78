"""Solve a nonlinear PDE with 100,000 unknowns by Newton's method.

The Bratu equation, -laplace(u) = heat * exp(u) with u = 0 on the edge of the unit square, is a model of ignition. Only
its residual is written here. The Jacobian would take 80 GB as a dense matrix; its pattern is found from the code once,
and each Newton step then costs a few passes and a sparse solve.
"""

import numpy as np
from scipy.sparse.linalg import spsolve

from pullback import jacobian

SHAPE = (400, 250)


def residual(u, heat):
    dx, dy = 1 / (u.shape[0] + 1), 1 / (u.shape[1] + 1)
    padded = np.pad(u, 1)
    uxx = (padded[2:, 1:-1] - 2 * u + padded[:-2, 1:-1]) / dx**2
    uyy = (padded[1:-1, 2:] - 2 * u + padded[1:-1, :-2]) / dy**2
    return uxx + uyy + heat * np.exp(u)


def solve(heat, shape=SHAPE):
    slopes, u = jacobian(residual, sparse=True), np.zeros(shape)
    for step in range(20):
        errors = residual(u, heat)
        print(f"step {step}: the largest residual is {np.abs(errors).max():.1e}")
        if np.abs(errors).max() < 1e-8:
            return u
        u -= spsolve(slopes(u, heat), errors.ravel(), "MMD_AT_PLUS_A").reshape(shape)
    raise RuntimeError("Newton's method has not converged; there is no solution for a heat above 6.8")


if __name__ == "__main__":
    temperature = solve(heat=6.0)
    print(f"{temperature.size:,} unknowns; the hottest point is at {temperature.max():.4f}")
