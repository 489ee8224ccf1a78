import math

import numpy as np
import pytest

import pullback

X = np.linspace(0.1, 2.0, 40)


def reporting(x, limit):
    print("start", x[:2])
    total = 0.0
    for i in range(len(x)):
        total += x[i] * math.sqrt(limit - x[i])
        if i % 10 == 0:
            print(f"step {i}: {total:.4f}")
        elif i % 7 == 0:
            print("%d is a week, %.2f" % (i, x[i]), end="; ")  # noqa: UP031
    print("done", round(total))
    return total


def test_a_loop_that_prints_is_compiled_and_prints_the_same(capsys):
    gradient = pullback.value_and_grad(reporting, native="always")
    expected, lines = reporting(X, 3.0), capsys.readouterr().out
    for _ in range(2):
        value, dx = gradient(X, 3.0)
        assert capsys.readouterr().out == lines
    assert value == pytest.approx(expected)
    assert np.allclose(dx, np.sqrt(3 - X) - X / (2 * np.sqrt(3 - X)))
    assert "compiled" in next(line for line in str(pullback.explain(gradient, X, 3.0)).splitlines() if "sqrt" in line)


def test_what_is_printed_before_an_exception_appears_once(capsys):
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        reporting(X, 1.5)
    lines, gradient = capsys.readouterr().out, pullback.grad(reporting, native="always")
    gradient(X, 3.0)
    capsys.readouterr()
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        gradient(X, 1.5)
    assert capsys.readouterr().out == lines
