"""Compiled loops: when they are used, and that they mean what the Python loop means."""

import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback
from pullback import DifferentiationError, cache_info, clear_cache, differentiable, grad, source, value_and_grad


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PULLBACK_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.delenv("PULLBACK_NATIVE")
    clear_cache()


def vector():
    return np.array([1.0, 2.0, 4.0])


def squares(x):
    return sum(v**2 for v in x)


def relax(x, steps):
    y = 0.0
    for _ in range(steps):
        y = 0.5 * y + math.sin(x)
    return y


def outcome(f, native, x, *rest):
    """The value and gradient, or the exception; and the argument afterwards."""
    x = x.copy()
    try:
        value, slope = value_and_grad(f, native=native)(x, *rest)
    except (ArithmeticError, LookupError, ValueError) as error:
        return (type(error), str(error)), x.tolist()
    return [value, *slope], x.tolist()


def assert_as_in_python(f, x, *rest, raises=None):
    (compiled, after), (python, expected_after) = (outcome(f, native, x, *rest) for native in ("always", "never"))
    plain = x.copy()
    if raises:
        with pytest.raises(raises):
            f(plain, *rest)
        assert compiled == python and compiled[0] is raises
    else:
        assert_allclose(compiled[0], f(plain, *rest), rtol=1e-13)
        assert_allclose(compiled, python, rtol=1e-13)
    assert after == expected_after == plain.tolist()
    assert cache_info().kernels >= 1


# ---- When a loop is compiled


def test_never_compiles_nothing():
    assert grad(squares, native="never")(vector()).tolist() == [2.0, 4.0, 8.0]
    assert cache_info().kernels == 0


def test_always_compiles_at_once_and_once():
    df = grad(squares, native="always")
    assert df(vector()).tolist() == [2.0, 4.0, 8.0]
    assert cache_info().kernels == 1
    assert df(np.ones(3)).tolist() == [2.0] * 3
    assert cache_info().kernels == 1
    # A tiny length has a kernel of its own, and all longer ones share one.
    for length in (50, 7, 1000, 3):
        assert df(np.ones(length)).tolist() == [2.0] * length
        assert cache_info().kernels == 2
    assert source(df, vector()).kernels and not source(grad(squares, native="never"), vector()).kernels


def test_auto_leaves_a_short_loop_and_compiles_a_long_one():
    df = grad(relax)
    assert (df(0.0, 2), cache_info().kernels) == (1.5, 0)
    assert (df(0.0, 5_000_000), cache_info().kernels) == (2.0, 1)


def test_the_argument_overrides_the_environment(monkeypatch):
    monkeypatch.setenv("PULLBACK_NATIVE", "always")
    assert differentiable(native="never")(relax).gradient(0.0, 2) == (1.5, None)
    assert cache_info().kernels == 0
    assert (grad(relax)(0.0, 2), cache_info().kernels) == (1.5, 1)


def test_an_unknown_mode_in_the_environment(monkeypatch):
    monkeypatch.setenv("PULLBACK_NATIVE", "sometimes")
    with pytest.raises(DifferentiationError, match="PULLBACK_NATIVE is 'sometimes'"):
        grad(relax)(0.0, 2)


def test_a_loop_in_a_dynamic_function_is_compiled():
    def f(x):
        try:
            total = 0.0
            for i in range(len(x)):
                total += x[i] * x[i]
        except IndexError:
            total = 0.0
        return total

    assert_as_in_python(f, vector())


@pytest.mark.parametrize("native", ["always", "never"])
def test_a_million_steps(native):
    value, slope = value_and_grad(relax, native=native)(1.0, 1_000_000)
    assert (value, slope) == pytest.approx((2 * math.sin(1.0), 2 * math.cos(1.0)))
    assert cache_info().kernels == (native == "always")


# ---- Python's meaning


def test_bounds_and_negative_indices_with_writes():
    def f(x, start, stop):
        total = 0.0
        for i in range(start, stop):
            x[i] = x[i] * x[i - 1]
            total += x[i]
        return total

    for bounds in [(0, 3), (-2, 2), (2, 2)]:
        assert_as_in_python(f, vector(), *bounds)
    for bounds in [(0, 4), (-3, 0), (2**40, 2**40 + 1)]:
        assert_as_in_python(f, vector(), *bounds, raises=IndexError)


def test_each_axis_has_its_own_bounds():
    def f(x, table, columns):
        total = 0.0
        for j in range(columns):
            total += x[0] * table[0, j]
        return total

    assert_as_in_python(f, vector(), np.ones((3, 2)), 2)
    assert_as_in_python(f, vector(), np.ones((3, 2)), 3, raises=IndexError)


def test_integers_do_not_overflow():
    def f(x, n, steps):
        total = 0.0
        for i in range(steps):
            n = n * 3 + 1
            total += x[i % 3] * (n % 7)
        return total

    for start, steps in [(1, 5), (1, 100), (2**62, 2), (-(2**63), 2), (10**30, 2)]:
        assert_as_in_python(f, vector(), start, steps)


def test_division_rounds_down_and_raises_at_zero():
    def f(x, divisor, scale):
        total = 0.0
        for i in range(-4, 4):
            total += x[0] * (i // divisor) + x[1] * (i % divisor) + float(x[2]) / scale
        return total

    for divisor in (3, -3, 2, -2, 1, -1, 2**40, -(2**40)):
        assert_as_in_python(f, vector(), divisor, 2.0)
    assert_as_in_python(f, vector(), 0, 2.0, raises=ZeroDivisionError)
    assert_as_in_python(f, vector(), 3, 0.0, raises=ZeroDivisionError)


@pytest.mark.parametrize("function", [np.fmod, np.mod, np.floor_divide, np.maximum, np.hypot, np.arctan2, np.copysign])
def test_numpy_functions_of_two_integers_keep_their_signs(function):
    def f(x, a, b):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * function(a[i], b[i])
        return total

    a, b = (each.ravel() for each in np.meshgrid([-(2**40) - 1, -7, -1, 0, 4], [-3, -1, 1, 3, 2**40]))
    slope = pullback.grad(f, native="always")
    assert pullback.source(slope, np.ones(25), a, b).kernels
    np.testing.assert_allclose(slope(np.ones(25), a, b), function(a, b), rtol=1e-14)


def test_numpy_floats_divide_by_zero_as_errstate_says():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += 1 / x[i]
        return total

    with np.errstate(all="ignore"):
        assert_as_in_python(f, np.array([1.0, 0.0]))
    with np.errstate(divide="raise"):
        assert_as_in_python(f, np.array([1.0, 0.0]), raises=FloatingPointError)


def test_math_raises_outside_its_domain():
    def f(x):
        total = 0.0
        for v in x:
            total += math.log(v) + math.exp(v)
        return total

    assert_as_in_python(f, vector())
    assert_as_in_python(f, -vector(), raises=ValueError)
    assert_as_in_python(f, 1000 * vector(), raises=OverflowError)


def test_back_survives_later_calls_and_changes():
    f, x = differentiable(native="always")(squares), vector()
    _, back = f.pullback(x)
    x[:] = 7.0
    f.pullback(x)[1]()
    assert back()[0].tolist() == back()[0].tolist() == [2.0, 4.0, 8.0]
    assert cache_info().kernels == 1


# ---- In another process

PROGRAM = """
import sys, warnings
{prelude}
import pullback

def f(x):
    return sum(v * v for v in x)

def g(x):
    return sum(v * v * v for v in x)

import numpy as np
x = np.ones(2)
pullback.grad(f, native="never")(x)
print(sys.modules.get("llvmlite") is not None)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print([pullback.grad(h, native={native!r})(x).tolist() for h in ({functions})])
print(["llvmlite" in str(warning.message) for warning in caught])
print(pullback.cache_info().kernels, pullback.cache_info().disk_hits)
"""


def run(native, functions="f,", prelude=""):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(native=native, functions=functions, prelude=prelude)],
        env={**os.environ, "PYTHONPATH": str(Path(pullback.__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_one_warning_without_llvmlite():
    shown = run("always", "f, g, f", prelude="sys.modules['llvmlite'] = None")
    assert shown == ["False", "[[2.0, 2.0], [3.0, 3.0], [2.0, 2.0]]", "[True]", "0 0"]


def test_llvmlite_is_imported_late_and_auto_uses_a_kernel_on_disk():
    assert run("always") == ["False", "[[2.0, 2.0]]", "[]", "1 0"]
    assert run("auto") == ["False", "[[2.0, 2.0]]", "[]", "1 1"]
