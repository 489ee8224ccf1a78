"""Lists whose lengths are known only at run time, in kernels and across their edges."""

import math

import numpy as np
import pytest
from kernels_kit import assert_compiled_as_plain, normal

from pullback import pullback, value_and_grad

(X,) = normal(40)


def integers_and_booleans(x):
    where, is_high = [], []
    for i in range(len(x)):
        where.append((7 * i) % len(x))
        is_high.append(bool(x[i] > 0))
    total = 0.0
    for i in range(len(where)):
        where[-1 - i] = where[i] // 2
        total += x[where[i]] ** 2 if is_high[where[i]] else x[i] * where[i]
    return total


def integers_among_floats(x):
    sums = [0] * len(x)
    for i in range(len(x)):
        sums[i % 9] += math.sin(x[i]) * sums[i - 1] + float(x[i])
        sums.append(i)
    return sum(each * each for each in sums)


def history(x):
    states = [x]
    for _ in range(30):
        new = np.zeros(len(x))
        new[1:] = np.sin(states[-1][:-1]) + states[len(states) // 2][1:] / 2
        states.append(new)
    return np.mean(np.array(states)[:, ::3] ** 2)


def arrays_of_many_shapes(x):
    parts = [np.ones(2)]
    for i in range(1, len(x)):
        parts.append(np.cos(x[:i]) * parts[i // 2][-1])
    for i in range(len(parts)):
        old = parts[i // 3]
        parts[i // 3] = parts[i][::2] * old[0]
        parts[0] = parts[0] + np.sum(old) / 100
    return sum(np.sum(part**2) for part in parts)


def tiny_arrays_replaced(x):
    points = [np.array([v, 1.0]) for v in x]
    for i in range(len(points)):
        old = points[i // 2]
        points[i // 2] = np.sin(points[i] * old[::-1])
        points[i] = points[i] + old
    return np.sum(np.array(points) ** 2)


def a_short_list_in_each_step(x):
    state, seen = 0.1, []
    for step in range(300):
        state = np.tanh(sum([x[i] * state for i in range(step % 20)]) + 0.1)
        seen.append(state)
    return sum(seen)


@pytest.mark.parametrize(
    "f",
    [
        integers_and_booleans,
        integers_among_floats,
        history,
        arrays_of_many_shapes,
        tiny_arrays_replaced,
        a_short_list_in_each_step,
    ],
)
def test_lists_made_in_a_kernel(f):
    assert_compiled_as_plain(f, X)


def test_lists_passed_in():
    def f(x, where, flags, rows):
        total = 0.0
        for i in range(len(where)):
            total += x[where[i]] * (rows[i] @ rows[i - 1]) * (x[i] if flags[i] else 2.0)
        return total

    rows = list(normal((300, 3))[0])
    assert_compiled_as_plain(f, normal(300)[0].tolist(), list(range(299, -1, -1)), [True, False] * 150, rows)


def test_a_list_that_passes_from_kernel_to_kernel():
    def f(x):
        mixed, counts = [0], []
        for i in range(len(x)):
            mixed.append(math.sin(x[i]) if i % 3 else i)
            counts.append(i // 2)
        scale = np.linalg.matrix_rank(np.eye(2)) * mixed[2]
        for i in range(len(x)):
            mixed[counts[i]] = mixed[i] * mixed[i - 1] / 9 + scale
            mixed.append(mixed[i + 1] * x[i])
        return np.linalg.matrix_rank(np.eye(2)) * mixed[3] * mixed[-2] + mixed[-4], mixed

    runs = [value_and_grad(f, has_aux=True, native=native) for native in ("always", "never")]
    ((value, mixed), slope), ((wanted, plain), wanted_slope) = (run(X) for run in runs)
    np.testing.assert_allclose([value, *mixed, *slope], [wanted, *plain, *wanted_slope], rtol=1e-12)
    assert list(map(type, mixed)) == list(map(type, f(X)[1]))
    assert_compiled_as_plain(lambda x: f(x)[0], X, in_python=("matrix_rank",))


def test_a_returned_list_takes_cotangents(use_form):
    def f(x):
        found = []
        for v in x:
            found.append(v * v)
        return found

    use_form("compiled")
    found, back = pullback(f, X)
    assert found == f(X)
    np.testing.assert_allclose(back(list(X))[0], 2 * X * X)


@pytest.mark.parametrize("at", [40, -41])
def test_a_position_beyond_the_length_raises(at):
    def f(x, at):
        found = []
        for v in x:
            found.append(v)
        return found[at]

    with pytest.raises(IndexError):
        value_and_grad(f, native="always")(X, at)
