"""The programs behind tests/backend/samples. The samples cite these line numbers, so add new programs at the end."""

import math

import numpy as np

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
