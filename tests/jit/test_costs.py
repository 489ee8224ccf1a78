"""What the compiler does about its own cost. The clock is made up."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pullback import cache_info, clear_cache, explain, value_and_grad
from pullback.jit import hotness, trials
from pullback.jit.cache import specialised_call
from pullback.jit.specialisations import Request

X = np.linspace(0.1, 1.0, 30)


@pytest.fixture(autouse=True)
def hot_at_once(monkeypatch):
    monkeypatch.setenv("PULLBACK_CACHE_DIR", "")
    monkeypatch.setenv("PULLBACK_NATIVE", "auto")
    monkeypatch.setattr(hotness, "_COMPILE_SECONDS", 0.0)
    clear_cache()


def squares(x):
    total = 0.0
    for v in x:
        total = total / 2 + v * v
    return total


def reasons(slope):
    return {row.reason for row in explain(slope, X).rows}


def hotness_of(f):
    return specialised_call(f, (X,), {}, Request((0,), False, False, "auto"))[0]._hotness


@pytest.mark.parametrize(("kernel_seconds", "is_dropped"), [(2.0, True), (1.1, False), (0.1, False)])
def test_a_kernel_that_is_slower_is_dropped(kernel_seconds, is_dropped, monkeypatch):
    def note(self, is_kernel, seconds, note=trials.Trial.note):
        note(self, is_kernel, kernel_seconds if is_kernel else 1.0)

    monkeypatch.setattr(trials.Trial, "note", note)
    slope, (value, wanted) = value_and_grad(squares), value_and_grad(squares, native="never")(X)
    hotness_of(squares).seconds = 1.0
    for found in map(slope, itertools.repeat(X, 15)):
        assert_allclose(np.append(*found), np.append(value, wanted))
    assert reasons(slope) == {"its kernel turned out to be slower than the static code" * is_dropped}


def test_compiling_waits_until_it_is_likely_to_repay():
    slope = value_and_grad(squares)
    slope(X)
    assert cache_info().kernels == 0
    hotness_of(squares).seconds = 1.0
    slope(X)
    assert cache_info().kernels == 1


def test_what_exceeds_the_budget_waits_far_longer(monkeypatch):
    monkeypatch.setattr(hotness, "_BUDGET", 0.01)
    slope = value_and_grad(squares)
    hotness_of(squares).seconds = 0.2
    slope(X)
    assert cache_info().kernels == 0
    hotness_of(squares).seconds = 1000.0
    slope(X)
    assert cache_info().kernels == 1


def test_a_kernel_is_not_optimised_if_that_would_exceed_the_budget(monkeypatch):
    def f(x):
        return squares(np.sin(x) * np.tanh(x)) + np.sum(np.log(x))

    monkeypatch.setattr(hotness, "_BUDGET", 0.14)
    code = specialised_call(f, (X,), {}, Request((0,), False, False, "auto"))[0]
    code._hotness.seconds = 1.0
    assert_allclose(np.append(*value_and_grad(f)(X)), np.append(*value_and_grad(f, native="never")(X)))
    assert [kernel.is_hasty for kernel in code.compiled.kernels] == [True] and cache_info().kernels == 1
