"""Times the gradients of statistical models and simulations beside their plain calls.

`python likelihoods.py [names]`
"""

import math
import random
import sys
import timeit

import numpy as np
from scipy import special, stats

from pullback import value_and_grad

_RNG = np.random.default_rng(0)
X, Y, COUNTS, TIMES = _RNG.normal(size=(1000, 5)), _RNG.normal(size=1000), _RNG.poisson(3, 1000), _RNG.gamma(2, 1, 1000)
START, PRIOR = 0.3 * _RNG.normal(size=7), stats.norm(0, 2.5)


def regression(p):
    scale = np.exp(p[5])
    return stats.norm.logpdf(Y, X @ p[:5], scale).sum() + PRIOR.logpdf(p[:5]).sum() + stats.halfcauchy.logpdf(scale)


def robust_regression(p):
    return stats.t.logpdf(Y, 2 + np.exp(p[6]), X @ p[:5], np.exp(p[5])).sum()


def overdispersed_counts(p):
    mean, r = np.exp(X @ p[:5]), np.exp(p[5])
    return stats.nbinom.logpmf(COUNTS, r, r / (r + mean)).sum()


def probit(p):
    return stats.norm.logcdf(np.sign(Y) * (X @ p[:5])).sum()


def censored_survival(p):
    lifetime = stats.weibull_min(np.exp(p[5]), scale=np.exp(X @ p[:5]))
    return np.where(Y > 0, lifetime.logpdf(TIMES), lifetime.logsf(TIMES)).sum()


def gaussian_mixture(p):
    parts = [stats.multivariate_normal.logpdf(X, k * p[2:], np.exp(p[k]) * np.eye(5) + 0.1) for k in range(2)]
    return special.logsumexp(np.stack(parts, 1), axis=1, b=special.softmax(p[:2])).sum()


def option_prices(p):
    total, vol = 0.0, np.exp(p[1])
    for strike in TIMES[:100]:
        d = (np.log(2 / strike) + p[0]) / vol
        total += 2 * stats.norm.cdf(d) - strike * stats.norm.cdf(d - vol)
    return total


def walk_by_generator(p):
    rng, x = np.random.default_rng(0), 0.0
    for _ in range(3000):
        x += 0.1 * p[0] * math.sin(x) - 0.1 * x + rng.normal(0, 1 + p[1] ** 2) * rng.poisson(2.0)
    return x


def walk_by_global_state(p):
    np.random.seed(0)
    x = 0.0
    for _ in range(3000):
        x += -(p[0] ** 2) * x + p[1] * np.random.randn() + np.random.uniform(0, p[2] ** 2)
    return x


def walk_by_random_module(p):
    random.seed(0)
    x, pull, spread = 0.0, float(p[0]) ** 2, float(p[1])
    for _ in range(3000):
        x += -pull * x + spread * random.gauss(0, 1) + random.random()
    return x


PROGRAMS = [
    *(regression, robust_regression, overdispersed_counts, probit, censored_survival, gaussian_mixture, option_prices),
    *(walk_by_generator, walk_by_global_state, walk_by_random_module),
]


def seconds(f):
    return min(timeit.repeat(lambda: f(START), number=5, repeat=7)) / 5


def main(names):
    print(f"{'program':24}{'plain us':>10}{'gradient us':>13}{'ratio':>8}")
    for f in (each for each in PROGRAMS if not names or each.__name__ in names):
        slope = value_and_grad(f, native="always")
        np.testing.assert_allclose(slope(START)[0], f(START), rtol=1e-9)
        plain, ours = seconds(f), seconds(slope)
        print(f"{f.__name__:24}{1e6 * plain:10.0f}{1e6 * ours:13.0f}{ours / plain:8.3f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
