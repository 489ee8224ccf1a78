"""Compiled elementwise loops: their threads, their sweeps over gradients, and their reductions."""

import os
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from pullback import compile_gradient, grad, source

THREADED = """
    import multiprocessing, sys, time
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np
    from pullback import value_and_grad

    def loss(x, b):
        return np.sum(np.tanh(x * b) * np.exp(-x * x))

    def run(_=None):
        value, slopes = slope(x, b)
        return [np.float64(value).tobytes(), *(each.tobytes() for each in slopes)]

    rng = np.random.default_rng(0)
    x, b = rng.normal(size=(3001, 200)), rng.normal(size=200)
    slope = value_and_grad(loss, (0, 1), native="always")
    first = run()
    value, slopes = value_and_grad(loss, (0, 1), native="never")(x, b)
    for found, expected in zip(first, [value, *slopes]):
        np.testing.assert_allclose(np.frombuffer(found), np.ravel(expected), rtol=1e-9, atol=1e-13)

    others = time.process_time() - time.thread_time()
    assert all(run() == first for _ in range(10))
    assert time.process_time() - time.thread_time() - others > 1e-3, "no other thread did any work"
    with ThreadPoolExecutor(3) as threads:
        busy = threads.map(run, range(12))
        with multiprocessing.get_context("fork").Pool(2) as children:
            assert children.map(run, range(2)) == [first] * 2
        assert list(busy) == [first] * 12
"""


@pytest.mark.skipif(os.name != "posix", reason="kernels use threads only where there are POSIX threads")
def test_threads_are_repeatable_and_safe_beside_threads_and_forks(tmp_path):
    (script := tmp_path / "threaded.py").write_text(textwrap.dedent(THREADED))
    environment = os.environ | {"PULLBACK_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr


LARGE = np.random.default_rng(0).uniform(0.5, 2.0, (400, 400))
SWEEPS = {
    "every element": lambda x: np.sum(np.exp(x) * x),
    "two loops": lambda x: np.max(x) + np.log(np.sum(np.exp(x - np.max(x)))),
    "the first rows": lambda x: np.sum(np.exp(x[:-3]) * x[:-3]),
    "the first columns": lambda x: np.sum(np.exp(x[:, :-3]) * x[:, :-3]),
    "the last rows": lambda x: np.sum(np.exp(x[3:]) * x[3:]),
    "transposed": lambda x: np.sum(np.exp(x.T) * LARGE),
    "two places in a step": lambda x: np.sum(np.exp(x.T) * x),
    "one element first": lambda x: np.sum(np.exp(x) * x) * x[-1, 5],
    "one element last": lambda x: np.sum(np.exp(x * x[-1, 5])),
}


@pytest.mark.parametrize("name", SWEEPS)
def test_what_a_large_out_array_held_is_never_seen(name):
    slope, out = compile_gradient(SWEEPS[name], LARGE), np.full(LARGE.shape, 1e6)
    assert "prange" in "".join(source(slope, LARGE).kernels)
    assert slope(LARGE, out=out) is out
    np.testing.assert_allclose(out, grad(SWEEPS[name], native="never")(LARGE), rtol=1e-9, atol=1e-12)


FLAT = LARGE.ravel()
SAVED = {
    "one exponential": (lambda x: np.log(np.sum(np.exp(x))), 1),
    "two exponentials": (lambda x: np.sum(np.exp(x) * np.tanh(x)), 0),
    "one, over rows": (lambda x: np.sum(np.exp(x.reshape(400, 400) * LARGE[0])), 1),
    "one, and a scatter": (lambda x: np.sum(np.exp(x[1:] * x[:-1])), 1),
    "one in each of two loops": (lambda x: np.sum(np.exp(x)) * np.sum(np.tanh(x[5:])), 2),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_large_loop_saves_one_value_for_each_element_at_most(name):
    f, count = SAVED[name]
    slope = compile_gradient(f, FLAT)
    assert len(re.findall(r"tape\[place\w*( \+ \w+)?\] =", "".join(source(slope, FLAT).kernels))) == count
    np.testing.assert_allclose(slope(FLAT), grad(f, native="never")(FLAT), rtol=1e-9)


@pytest.mark.parametrize("place", [(0, 0), (200, 7), (399, 399)])
def test_a_masked_nan_anywhere_in_a_large_array_is_noticed(place):
    x = LARGE.copy()
    slope = compile_gradient(lambda x: np.sum(np.where(x > 0, x * np.log(x), 0.0)), x)
    assert "nans +=" in "".join(source(slope, x).kernels)
    expected = np.log(x) + 1
    x[place] = expected[place] = 0.0
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(slope(x), expected, atol=1e-12)


@pytest.mark.parametrize("shape", [(40,), (9, 11), (1, 50), (160_000,), (400, 400)])
def test_ties_for_an_extreme_share_its_gradient_wherever_they_lie(shape):
    x = np.random.default_rng(0).uniform(-1, 1, shape)
    slope = compile_gradient(lambda x: np.sum(x * x) + 6 * np.max(x) - 12 * np.min(x[..., ::-1]), x)
    for highest, lowest in [([0], [-1]), ([3, -2], [4, 5, 30]), ([-1, 0, 17], [1, -2])]:
        tied = x.copy()
        tied.flat[highest], tied.flat[lowest] = 2.0, -2.0
        expected = 2 * tied
        expected.flat[highest] += 6 / len(highest)
        expected.flat[lowest] -= 12 / len(lowest)
        np.testing.assert_allclose(slope(tied), expected, rtol=1e-12)


def test_a_masked_nan_that_a_last_single_element_brings_is_noticed():
    def f(x):
        corner = np.where(x[0, 0] > 0, np.sqrt(x[0, 0]), 0.0)
        return np.sum(np.exp(x)) + corner

    x = LARGE.copy()
    slope = compile_gradient(f, x)
    x[0, 0] = 0.0
    np.testing.assert_allclose(slope(x), np.exp(x), rtol=1e-12)


LAYOUTS = {
    "reversed": lambda n: np.ones(n)[::-1],
    "every other": lambda n: np.ones(2 * n)[::2],
    "the interior of a grid": lambda n: np.ones((n // 400 + 2, 402))[1:-1, 1:-1],
    "contiguous": np.ones,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_long_loop_adds_to_an_argument_of_any_layout(layout):
    def f(x, y):
        y[1:] += np.exp(x[1:])
        return np.sum(y * x)

    y, expected = LAYOUTS[layout](400_000), LAYOUTS[layout](400_000)
    x, slope = np.random.default_rng(0).uniform(size=y.shape), grad(f, native="always")
    np.testing.assert_allclose(slope(x, y), grad(f, native="never")(x, expected), rtol=1e-12)
    np.testing.assert_allclose(y, expected, rtol=1e-12)
    assert "prange" in "".join(source(slope, x, y).kernels)


def test_external_functions_run_on_threads():
    def f(x):
        return np.sum(np.hypot(x, 2.0) + np.logaddexp(x, 0.5) * np.arcsinh(x) + np.abs(x + 1j * x * x))

    slope = compile_gradient(f, FLAT)
    assert "prange" in "".join(source(slope, FLAT).kernels)
    np.testing.assert_allclose(slope(FLAT), grad(f, native="never")(FLAT), rtol=1e-12)


def test_a_thread_that_meets_a_bad_index_leaves_the_error_to_python():
    slope, picks = grad(lambda x, k: np.sum(np.exp(x[k] * x)), native="always"), np.arange(400_000)
    x = np.full(400_000, 0.5)
    np.testing.assert_allclose(slope(x, picks), np.exp(0.25))
    picks[-1] += 1
    with pytest.raises(IndexError):
        slope(x, picks)
