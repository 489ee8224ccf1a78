"""The memory that kernels keep between calls."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pullback import clear_cache, grad
from pullback.jit import workspaces


@pytest.fixture(autouse=True)
def compiled(use_form):
    use_form("compiled")
    clear_cache()


@pytest.fixture
def sizes(monkeypatch):
    """The length of the tape and work array together, at each attempt to run a kernel."""
    found, take = [], workspaces.Pool.take

    def recording(pool):
        found.append(pool.tape_size + pool.work_size)
        return take(pool)

    monkeypatch.setattr(workspaces.Pool, "take", recording)
    return found


def taped(x):
    y = 0.0
    for i in range(len(x)):
        y = math.sin(y + x[i])
    return y


def carved(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] += 0.5 * y[i - 1]
    return np.sum(y)


@pytest.mark.parametrize("f", [taped, carved])
def test_memory_follows_the_size_of_the_call_without_many_attempts(f, sizes):
    df, per_element = grad(f), []
    for count in (17_000, 130_000, 270_000):
        x = np.linspace(0, 1, count)
        sizes.clear()
        slope = df(x)
        assert 1 < len(sizes) <= 4
        per_element.append(max(sizes) / count)
        if count < 100_000:
            assert_allclose(slope, grad(f, native="never")(x), rtol=1e-12, atol=1e-300)
    assert max(per_element) < 1.05 * min(per_element)


def test_two_pools_in_use_keep_their_memory_among_many_that_are_not():
    stale, busy = [workspaces.Pool() for _ in range(40)], [workspaces.Pool() for _ in range(2)]
    for pool in stale:
        pool.grow(0, 1_100_000)
        workspaces.Lease(pool)
    for pool in busy:
        pool.grow(0, 3_000_000)
    for _ in range(3):
        for pool in busy:
            workspaces.Lease(pool)
    assert all(pool.idle for pool in busy)
    assert sum(work.nbytes for pool in stale + busy for _, work in pool.idle) <= workspaces.MOST_IDLE_BYTES


def cut_short(x, steps):
    y = 0.0
    for i in range(steps):
        y = math.sin(y + x[0] + 1 / (5 - i))
    return y


@pytest.mark.parametrize("steps", [2**55, 2**60])
def test_a_call_too_large_for_the_machine_does_not_spoil_later_ones(steps, sizes):
    df, x = grad(cut_short), np.linspace(0, 1, 5)
    with pytest.raises(ZeroDivisionError):
        df(x, steps)
    assert max(sizes) > steps
    sizes.clear()
    assert_allclose(df(x, 5), grad(cut_short, native="never")(x, 5), rtol=1e-13)
    assert 0 < max(sizes) < 1000
