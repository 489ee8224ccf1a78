"""Variational inference for a linear regression, whose posterior is known, with two families of Gaussians.

One ELBO serves both. Each gradient mirrors its own family: a vector of scales, or a Cholesky factor.
"""

from dataclasses import dataclass

import numpy as np

from pullback import destructure, grad, tree_map

NOISE = 0.5


@dataclass
class Diagonal:
    mean: np.ndarray
    log_scale: np.ndarray

    def transform(self, draws):
        return self.mean + draws * np.exp(self.log_scale)


@dataclass
class FullCovariance:
    mean: np.ndarray
    log_scale: np.ndarray
    lower: np.ndarray

    def transform(self, draws):
        factor = np.tril(self.lower, -1) + np.diag(np.exp(self.log_scale))
        return self.mean + draws @ factor.T


def elbo(q, draws, inputs, targets):
    """Up to a constant, with a standard normal prior on the weights."""
    weights = q.transform(draws)
    errors = (weights @ inputs.T - targets) / NOISE
    log_joint = -0.5 * (np.sum(errors**2) + np.sum(weights**2)) / len(draws)
    return log_joint + np.sum(q.log_scale)


def fit(q, data, rng, steps):
    slope = grad(elbo)
    for _ in range(steps):
        half = rng.standard_normal((16, len(q.mean)))
        q = tree_map(lambda p, g: p + 0.005 * g, q, slope(q, np.concatenate([half, -half]), *data))
    return q


def flat_difference(q, draws, data):
    """How far the structured gradient is from the one that an optimiser of vectors would get."""
    flat, rebuild = destructure(q)
    by_vector = grad(lambda vector: elbo(rebuild(vector), draws, *data))(flat)
    return np.max(np.abs(by_vector - destructure(grad(elbo)(q, draws, *data))[0]))


def main(steps=2000):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((20, 3)) + 0.7 * rng.standard_normal((20, 1))
    data = inputs, inputs @ [1.0, -2.0, 0.5] + NOISE * rng.standard_normal(20)
    covariance = np.linalg.inv(inputs.T @ inputs / NOISE**2 + np.eye(3))
    print("Exact mean:", np.round(covariance @ inputs.T @ data[1] / NOISE**2, 3))
    for start in (
        Diagonal(np.zeros(3), np.full(3, -1.0)),
        FullCovariance(np.zeros(3), np.full(3, -1.0), np.zeros((3, 3))),
    ):
        q, draws = fit(start, data, rng, steps), rng.standard_normal((8, 3))
        print(f"{type(q).__name__} mean:", np.round(q.mean, 3))
        print("  gradient:", {name: part.shape for name, part in grad(elbo)(q, draws, *data)._asdict().items()})
        print(f"  largest difference from the flat gradient: {flat_difference(q, draws, data):.1e}")


if __name__ == "__main__":
    main()
