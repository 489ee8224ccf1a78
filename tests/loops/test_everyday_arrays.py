"""NumPy's functions inside compiled loops."""

import numpy as np
import pytest
from kernels_kit import assert_compiled_as_plain, normal

(X,) = normal((9, 8))


def masks(m):
    v = m[0] * 1.0
    ripe = v > 0.1
    v[ripe] *= 0.5 * v[ripe]
    rows = m[:, 0] > 0
    return v @ v + m[m > 0.3].sum() + np.sum(m[rows, 1:] ** 2) + np.sum(m[np.ix_(rows, ripe)]) * np.count_nonzero(ripe)


def scans(m):
    return np.sum(np.cumsum(m, axis=0) * np.cumprod(m, axis=1)) + np.cumsum(m)[-5]


def stacks(m):
    cube = m.reshape(3, 3, 8)
    return np.sum(np.cross(m[:, :3], m[:, 3:6]) ** 2) + np.sum(np.sin(cube @ m[0])) + np.sum(m[0, :3] @ cube)


@pytest.mark.parametrize("step", [masks, scans, stacks])
def test_in_each_step_of_a_loop(step):
    def f(x):
        total = 0.0
        for i in range(3):
            total += step(np.sin(x * (i + 1) + total / 1000))
        return total

    assert_compiled_as_plain(f, X)
