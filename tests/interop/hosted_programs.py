"""NumPy functions that neither PyTorch nor JAX could trace."""

from dataclasses import dataclass

import numpy as np

X = np.array([0.3, -0.8, 1.1, 0.5])


def relax(u, rate, steps=3):
    """It writes to its argument, and branches on its data."""
    for _ in range(steps):
        for i in range(1, len(u)):
            u[i] += rate * np.sin(u[i - 1]) if u[i - 1] > 0 else rate * u[i - 1] ** 2
    return u


@dataclass
class Layer:
    weight: object
    activation: str


def summary(params, labels):
    layer = params["layer"]
    hidden = getattr(np, layer.activation)(layer.weight * params["scales"][0])
    return {"loss": np.sum(hidden[labels] ** 2), "best": np.argmax(hidden), "parts": (hidden, None)}


def spectrum(z, x):
    return np.fft.fft(z * x) * np.conj(z), np.sum(np.abs(z) ** 3)


def noisy(rng):
    return lambda x: np.sum(x * rng.normal(size=len(x)))
