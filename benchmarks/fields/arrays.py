"""Whole-array losses from fields that the main suite does not cover."""

import numpy as np
from suite import Workload

BLUR = 0.5
SCALINGS = 20


def ratings(params, users, items, stars):
    """Recommendation: biased matrix factorisation over a list of ratings."""
    taste, traits = params["users"][users], params["items"][items]
    predicted = np.sum(taste * traits, axis=1) + params["bias"][items]
    return np.mean((predicted - stars) ** 2) + 1e-4 * (np.sum(params["users"] ** 2) + np.sum(params["items"] ** 2))


def sinkhorn(x, y):
    """Optimal transport: the entropic cost of moving one cloud of points onto another."""
    cost = np.sum((x[:, None, :] - y[None, :, :]) ** 2, axis=-1)
    kernel = np.exp(-cost / BLUR)
    v = np.ones(len(y))
    for _ in range(SCALINGS):
        u = 1 / len(x) / (kernel @ v)
        v = 1 / len(y) / (kernel.T @ u)
    return np.sum(u[:, None] * kernel * v * cost)


def _ratings_args(rng):
    shapes = {"users": (2000, 16), "items": (500, 16), "bias": (500,)}
    params = {name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()}
    return params, rng.integers(2000, size=50_000), rng.integers(500, size=50_000), rng.uniform(1, 5, 50_000)


WORKLOADS = [
    Workload(ratings, _ratings_args),
    Workload(sinkhorn, lambda rng: (rng.random((300, 3)), rng.random((300, 3)))),
]
