"""NumPy's functions inside compiled loops."""

import math
import re

import numpy as np
import pytest
from kernels_kit import assert_compiled_as_plain, kernel_of, normal

from pullback import grad

(X,) = normal((9, 8))
PLACES = np.array([3, 0, 3, 5, 1, 2, 2, 7])


def masks(m):
    v = m[0].astype(float)
    ripe = v > 0.1
    v[ripe] *= 0.5 * v[ripe]
    rows = m[:, 0] > 0
    return v @ v + m[m > 0.3].sum() + np.sum(m[rows, 1:] ** 2) + np.sum(m[np.ix_(rows, ripe)]) * np.count_nonzero(ripe)


def scans(m):
    return np.sum(np.cumsum(m, axis=0) * np.cumprod(m, axis=1)) + np.cumsum(m)[-5]


def stacks(m):
    cube = m.reshape(3, 3, 8)
    return np.sum(np.cross(m[:, :3], m[:, 3:6]) ** 2) + np.sum(np.sin(cube @ m[0])) + np.sum(m[0, :3] @ cube)


def blocks(m):
    whole = np.block([[m[:8], np.eye(8, 2, k=-1)], [np.diag(m[0, :2], 0) @ m[:2], np.diag(m[1, :1], 1)]])
    np.fill_diagonal(whole, m[0, 0])
    edges = np.r_[0.5, m[0], np.insert(m[1], 3, m[2, 0])]
    return np.sum(np.sin(whole)[np.triu_indices(10, 1)]) + np.trace(whole, -2) + edges @ np.flipud(edges)


def slides(m):
    smooth = np.convolve(m[0], m[1, :4], "same") * np.gradient(m[2], 0.1)
    return np.average(smooth, weights=m[3] ** 2) + np.sum(np.correlate(m[0], m[1], "full") * np.convolve(m[2], m[3]))


def scatters(m):
    sums, few = np.zeros(9), np.zeros((40, 30))
    np.add.at(sums, PLACES, m[0] ** 2)
    np.add.at(few, (PLACES, PLACES // 2), m[1])
    return sums @ np.bincount(PLACES, m[2], minlength=9) + np.sum(few**2)


def extremes(m):
    distances = np.sqrt(((m[:, None] - 2 * m[::-1]) ** 2).sum(axis=-1))
    return distances.min(axis=1) @ m[:, 0] + np.sin(m).max(axis=0) @ np.maximum.accumulate(m[0])


def joined_lists(m):
    rows, ends = [row * row[0] for row in m], [m[0, :k] for k in range(len(m))]
    return np.sum(np.stack(rows, axis=1) @ m) + np.sum(np.concatenate(rows) ** 2) + np.sum(np.hstack(ends) ** 2)


def short_last_batches(m):
    return sum(m[0, i : i + 3].sum() ** 2 for i in range(0, m.shape[1], 3)) + np.sum(m[1, :11] ** 2)


def counts(m):
    return math.fsum(v * math.comb(7, k) / math.factorial(k) for k, v in enumerate(m[:, 0]))


def test_the_reverse_of_an_extreme_visits_only_the_winners():
    def f(a, b):
        return np.sum(((a[:, None] - b) ** 2).sum(axis=-1).min(axis=1) ** 2)

    reverse = kernel_of(f, [(9, 7), (8, 7)]).split("_reverse(")[1]
    assert not re.search(r"np\.(zeros|empty)\(\(\w+, \w+\)\)", reverse)


def test_ties_along_an_axis_share_the_gradient():
    def f(m):
        return sum(np.max(m * k, axis=1) @ m[:, 0] + np.sum(np.minimum.accumulate(m[k] * k)) for k in range(1, 3))

    found, wanted = (grad(f, native=native)(np.round(X)) for native in ("always", "never"))
    np.testing.assert_allclose(found, wanted, atol=1e-13)


@pytest.mark.parametrize(
    "step", [masks, scans, stacks, blocks, slides, scatters, extremes, joined_lists, short_last_batches, counts]
)
def test_in_each_step_of_a_loop(step):
    def f(x):
        total = 0.0
        for i in range(3):
            total += step(np.sin(x * (i + 1) + total / 1000))
        return total

    assert_compiled_as_plain(f, X)
