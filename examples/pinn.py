"""Trains a small network to solve u'' = -pi**2 sin(pi x) with u(0) = u(1) = 0, whose solution is sin(pi x).

The loss holds the network's second derivative in its input, so each step of training takes a third derivative.
"""

import argparse

import numpy as np

from pullback import destructure, elementwise_grad, value_and_grad

WIDTH = 12
RATE = 0.03


def network(params, x):
    return np.tanh(x[:, None] * params["slopes"] + params["offsets"]) @ params["weights"]


def solution(params, x):
    """The first two factors meet the boundary conditions, whatever the network gives."""
    return x * (1 - x) * network(params, x)


curvature = elementwise_grad(elementwise_grad(solution, 1), 1)


def loss(params, x):
    return np.mean((curvature(params, x) + np.pi**2 * np.sin(np.pi * x)) ** 2)


def train(params, x, steps):
    """Adam, on the parameters as one vector."""
    flat, rebuild = destructure(params)
    objective = value_and_grad(loss)
    mean = square = np.zeros_like(flat)
    for step in range(1, steps + 1):
        value, gradient = objective(rebuild(flat), x)
        slope, _ = destructure(gradient)
        mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope**2
        flat = flat - RATE * (mean / (1 - 0.9**step)) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
        if step in (1, steps) or step % 50 == 0:
            print(f"step {step:4d}: loss {value:.2e}", flush=True)
    return rebuild(flat)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    steps = parser.parse_args(argv).steps
    rng = np.random.default_rng(0)
    slopes = rng.normal(0, 2, WIDTH)
    params = {"slopes": slopes, "offsets": -slopes * rng.uniform(size=WIDTH), "weights": rng.normal(0, 0.3, WIDTH)}
    params = train(params, np.linspace(0, 1, 32), steps)
    x = np.linspace(0, 1, 201)
    print(f"Largest error against sin(pi x): {np.abs(solution(params, x) - np.sin(np.pi * x)).max():.1e}")


if __name__ == "__main__":
    main()
