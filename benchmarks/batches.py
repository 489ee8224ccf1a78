"""Gradients for each example, and dense Jacobians and Hessians, beside JAX's under `jit`."""

import functools

import numpy as np
from beside import compare, jax64

import pullback

RNG = np.random.default_rng(0)


def network(params, x, y, np=np):
    hidden = np.tanh(params["w1"] @ x + params["b1"])
    hidden = np.tanh(params["w2"] @ hidden + params["b2"])
    return (params["w3"] @ hidden - y) ** 2


def log_likelihood(beta, x, y, np=np):
    eta = x @ beta
    return y * eta - np.log1p(np.exp(eta))


def log_likelihoods(beta, xs, ys, np=np):
    return log_likelihood(beta, xs, ys, np)


def total_likelihood(beta, xs, ys, np=np):
    return np.sum(log_likelihood(beta, xs, ys, np))


def predation(state, p, np):
    prey, predators = state
    return np.array([p[0] * prey - p[1] * prey * predators, p[2] * prey * predators - p[3] * predators])


def runge_kutta(state, p, np, dt=0.05):
    k1 = predation(state, p, np)
    k2 = predation(state + dt / 2 * k1, p, np)
    k3 = predation(state + dt / 2 * k2, p, np)
    k4 = predation(state + dt * k3, p, np)
    return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def misfit(p, observed):
    state, total = np.ones(2), 0.0
    for row in observed:
        state = runge_kutta(state, p, np)
        total += np.sum((state - row) ** 2)
    return total


def scanned_misfit(p, observed, np):
    def step(state, row):
        state = runge_kutta(state, p, np)
        return state, np.sum((state - row) ** 2)

    return jax64().lax.scan(step, np.ones(2), observed)[1].sum()


def flat(result):
    leaves = [result[key] for key in sorted(result)] if isinstance(result, dict) else [result]
    return np.concatenate([np.ravel(leaf) for leaf in leaves])


def setups(transform, f, args, in_jax=None, jax_transform=None):
    def peer():
        jax = jax64()
        made = jax.jit((jax_transform or transform)(jax, functools.partial(in_jax or f, np=jax.numpy)))
        return lambda *given: jax.block_until_ready(made(*given)), jax.device_put(args), flat

    return {"pullback": lambda: (transform(pullback, f), args, flat), "jax": peer}


def for_each(in_axes):
    return lambda library, f: library.vmap(library.grad(f), in_axes)


SHAPES = {"w1": (32, 16), "b1": (32,), "w2": (32, 32), "b2": (32,), "w3": (32,)}
EXAMPLES = (
    {key: RNG.normal(size=shape) / 4 for key, shape in SHAPES.items()},
    RNG.normal(size=(512, 16)),
    RNG.normal(size=512),
)
REGRESSION = RNG.normal(size=10) / 3, RNG.normal(size=(20_000, 10)), RNG.integers(0, 2, 20_000).astype(float)
FITS = RNG.uniform(0.5, 1.5, (1000, 4)), RNG.uniform(0.5, 1.5, (1000, 100, 2))

GROUPS = {
    "vmap(grad(f))": {
        "network": setups(for_each((None, 0, 0)), network, EXAMPLES),
        "scores": setups(for_each((None, 0, 0)), log_likelihood, REGRESSION),
        "ode_fits": setups(for_each(0), misfit, FITS, scanned_misfit),
    },
    "Dense matrices": {
        "jacobian": setups(
            lambda _, f: pullback.jacobian(f), log_likelihoods, REGRESSION, None, lambda jax, f: jax.jacfwd(f)
        ),
        "hessian": setups(lambda library, f: library.hessian(f), total_likelihood, REGRESSION),
    },
}

if __name__ == "__main__":
    compare(GROUPS, __doc__)
