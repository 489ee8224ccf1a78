"""The programs behind tests/backend/samples. The samples cite these line numbers, so add new programs at the end."""

import math

import numpy as np
from scipy.special import logsumexp

from pullback import rrule


def dense_layer(params, x):
    hidden = np.tanh(x @ params["w"] + params["b"])
    return np.sum(hidden**2)


def huber(error, delta):
    if abs(error) <= delta:
        return 0.5 * error**2
    return delta * (abs(error) - 0.5 * delta)


def smooth(x, rate):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] = rate * y[i] + (1 - rate) * y[i - 1]
    return y @ x


def square_root(a):
    x = a
    while True:
        step = (x * x - a) / (2 * x)
        x = x - step
        if abs(step) < 1e-12:
            break
    return x


def power(x, n):
    if n == 0:
        return 1.0
    return x * power(x, n - 1)


def softplus(z):
    return np.log1p(np.exp(z))


@rrule(softplus)
def softplus_rule(z):
    return np.logaddexp(0, z), lambda dy: (dy / (1 + np.exp(-z)),)


def logistic_loss(w, x):
    return np.mean(softplus(x @ w))


def ridge(w, x, y):
    errors = x @ w - y
    return errors @ errors + 0.1 * np.sum(w**2)


def quartic(x):
    return np.sum(x**4)


def guarded_log(x):
    try:
        return x * math.log(x)
    except ValueError:
        return 0.0


def dense(layer, x):
    return x @ layer["W"] + layer["b"]


def mlp(params, x):
    for layer in params[:-1]:
        x = np.maximum(dense(layer, x), 0)
    return dense(params[-1], x)


def mlp_loss(params, x, labels):
    logits = mlp(params, x)
    logp = logits - logsumexp(logits, axis=1, keepdims=True)
    decay = sum(np.sum(layer["W"] ** 2) for layer in params)
    return -logp[np.arange(len(labels)), labels].mean() + 1e-4 * decay


def sir_rhs(state, beta, gamma):
    S, I, _ = state  # noqa: E741
    infections = beta * S * I
    return np.array([-infections, infections - gamma * I, gamma * I])


def rk4_step(state, dt, *args):
    k1 = sir_rhs(state, *args)
    k2 = sir_rhs(state + dt / 2 * k1, *args)
    k3 = sir_rhs(state + dt / 2 * k2, *args)
    k4 = sir_rhs(state + dt * k3, *args)
    return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def sir_loss(theta, cases):
    state, path = np.array([0.99, 0.01, 0.0]), []
    for _ in range(len(cases)):
        state = rk4_step(state, 1.0, theta[0], theta[1])
        path.append(state[1])
    return np.sum((np.array(path) - cases) ** 2)


def layer_norm(x, g, b):
    mu, var = x.mean(-1, keepdims=True), x.var(-1, keepdims=True)
    return g * (x - mu) / np.sqrt(var + 1e-5) + b


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def attention_block(p, x):
    B, T, D = x.shape
    h = layer_norm(x, p["g1"], p["b1"])
    q, k, v = (t.reshape(B, T, 2, -1).transpose(0, 2, 1, 3) for t in np.split(h @ p["qkv"], 3, axis=-1))
    weights = softmax(q @ k.swapaxes(-1, -2) / np.sqrt(D // 2))
    x = x + (weights @ v).transpose(0, 2, 1, 3).reshape(B, T, D) @ p["out"]
    h = layer_norm(x, p["g2"], p["b2"])
    x = x + np.maximum(h @ p["up"], 0) @ p["down"]
    return np.mean(x**2)


def lookup(x):
    table = {x: 2.0 * x}
    return table[x] * x
