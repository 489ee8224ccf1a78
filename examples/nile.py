"""Fits the local-level model to the Nile's annual flow by maximum likelihood, with a compiled gradient.

The standard errors come from the Hessian at the optimum.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pullback


class LogVariances(NamedTuple):
    observation: float
    level: float


def negative_log_likelihood(params, flow):
    """A Kalman filter for a random walk seen through noise. The first observation starts the level."""
    noise, drift = math.exp(params.observation), math.exp(params.level)
    level, variance = flow[0], noise + drift
    total = 0.0
    for t in range(1, len(flow)):
        error = flow[t] - level
        spread = variance + noise
        total += 0.5 * (math.log(2 * math.pi * spread) + error**2 / spread)
        gain = variance / spread
        level += gain * error
        variance = variance * (1 - gain) + drift
    return total


def minimise(objective, x, tolerance=1e-7):
    """BFGS with backtracking. `objective` gives a value and a gradient."""
    value, slope = objective(x)
    inverse_hessian = identity = np.eye(len(x))
    for iteration in range(100):
        print(f"  step {iteration:2d}: {value:.6f}")
        if np.abs(slope).max() < tolerance:
            return x
        step = -inverse_hessian @ slope
        step /= max(1.0, np.linalg.norm(step))
        while (trial := objective(x + step))[0] > value + 1e-4 * slope @ step + 1e-12:
            step /= 2
        change = trial[1] - slope
        if step @ change > 0:
            mix = identity - np.outer(step, change) / (step @ change)
            inverse_hessian = mix @ inverse_hessian @ mix.T + np.outer(step, step) / (step @ change)
        x, (value, slope) = x + step, trial
    raise RuntimeError("the fit did not converge")


def main():
    rows = Path(__file__).with_name("nile.csv").read_text().splitlines()
    flow = np.array([float(row.split(",")[1]) for row in rows if row[0].isdigit()])
    value_and_grad = pullback.value_and_grad(negative_log_likelihood, native="always")
    start = LogVariances(*[math.log(flow.var() / 2)] * 2)
    print(pullback.source(value_and_grad, start, flow))

    def objective(x):
        value, gradient = value_and_grad(LogVariances(*x.tolist()), flow)
        return value, np.array(gradient)

    print("Negative log-likelihood:")
    best = minimise(objective, np.array(start))
    information = np.array(pullback.hessian(negative_log_likelihood)(LogVariances(*best.tolist()), flow))
    variances = np.exp(best)
    # By the delta method, since the parameters are logarithms.
    errors = variances * np.sqrt(np.diag(np.linalg.inv(information)))
    print(f"Compiled kernels in use: {pullback.cache_info().kernels}")
    print(f"Standard errors: {errors[0]:.0f} (observation), {errors[1]:.0f} (level)")
    print(f"Observation variance: {variances[0]:.0f}")
    print(f"Level variance: {variances[1]:.0f}")


if __name__ == "__main__":
    main()
