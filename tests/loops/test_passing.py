"""Arrays that loops and branches pass on: swapped, kept, resized, or begun as a number."""

import numpy as np
import pytest
from kernels_kit import assert_compiled_as_plain, kernel_of, normal

from pullback import pullback

(X,) = normal(12)


def swapped(x):
    a, b = x.copy(), x * 2
    for i in range(1, len(x)):
        b[i] = np.sin(a[i - 1]) + b[i - 1]
        a, b = b, a
    return np.sum(a * b * b)


def swapped_at_times_in_an_inner_loop(x):
    a, b, c, total = x.copy(), x * 2, np.cos(x), 0.0
    for i in range(len(x)):
        before = a * b
        for j in range(i):
            c[j] = a[j - 1] * np.sin(c[i])
            if x[j] > 0:
                a, b, c = b, c, a
            a[i] += b[j] / 9
        total += before[i] + c[i]
    return total + np.sum(a * b * b + c)


def swapped_after_a_sweep(x):
    u, v = x.copy(), np.zeros(len(x))
    for _ in range(5):
        v[1:-1] = np.sin(u[2:] - u[:-2]) + v[1:-1] / 2
        u, v = v, u
    return np.sum(u * u * v)


def best_so_far(x):
    best, least = x, 1e9
    for i in range(len(x)):
        if x[i] < least:
            best, least = best[::-1] * x[i], x[i]
    return best @ x


def old_value_read_after_the_branch(x):
    a, b = x * 1.0, x * x
    for i in range(len(x)):
        old, double = a[1:], b * 2
        if x[i] > 0:
            a, b = np.sin(b), a + b
        b = b + double / 9 + old[2]
    return a @ b


def replaced_together(x):
    a, b = x * 1.0, x * x
    for i in range(len(x)):
        double = a * 2
        if x[i] > 0:
            a, b = np.sin(b), a + b
            if x[i - 1] > 0:
                a = b[::-1] * a + double
        x = x + double / 50
    return a @ b


def grown(x):
    path = np.array([0.0])
    for shock in x:
        path = np.append(path, path[-1] * 0.8 + np.tanh(path[-5:].mean()) + shock)
    return np.var(np.diff(path))


def shrunk(x):
    m = np.outer(x, x[:8])
    while len(m) > 1:
        m = np.sin(m[1:] - m[:-1] / 2)
        m[0, 0] *= 2
        if m[0, 1] > 0:
            m = m[:, 1:] if m.shape[1] > 3 else m * 2
    return np.sum(m**2)


def thinned(x):
    alive, total = x * 1.0, 0.0
    for _ in range(6):
        alive = alive[alive > -0.5] - 0.2
        ripe = alive > 0.1
        total += alive[ripe].sum()
        alive[ripe] *= 0.9
    return total


def tiny_sum_from_zero(x):
    points, energy = x.reshape(4, 3), 0
    for i in range(len(points)):
        pull = 0
        for j in range(len(points)):
            if j < i:
                pull += points[j] - points[i] ** 2
        energy += np.sum(pull * pull + pull)
    return energy


def long_sum_from_zero(x):
    total, out = 0.0, np.ones((3, len(x), len(x)))
    for i in range(3):
        out[i] *= total
        for j in range(i):
            total = np.sin(total) + np.outer(x, x) * x[j]
        out[i] += total
    return np.sum(out**2) + np.sum(sum(x * v for v in x) ** 2)


def sum_from_zero_used_as_an_array(x):
    pull = 0
    for v in x:
        pull += x[:9] * v
    return pull @ pull + pull[0] + np.hypot(*pull[:2])


def test_a_sum_that_is_still_a_number_is_not_taken_for_an_array():
    with pytest.raises(TypeError):
        pullback(sum_from_zero_used_as_an_array, X[:0])


@pytest.mark.parametrize(
    "f",
    [
        swapped,
        swapped_at_times_in_an_inner_loop,
        swapped_after_a_sweep,
        best_so_far,
        old_value_read_after_the_branch,
        replaced_together,
        grown,
        shrunk,
        thinned,
        tiny_sum_from_zero,
        long_sum_from_zero,
        sum_from_zero_used_as_an_array,
    ],
)
def test_the_forms_agree(f):
    assert_compiled_as_plain(f, X)


@pytest.mark.parametrize(("f", "nested"), [(swapped, 0), (best_so_far, 2)])
def test_a_step_copies_no_array_that_it_leaves_alone(f, nested):
    forward = kernel_of(f, [12]).split("def ")[1]
    assert sum(line.startswith(" " * 8) and line.lstrip().startswith("for ") for line in forward.splitlines()) == nested


@pytest.mark.parametrize("f", [lambda x: np.sin(x[x > 0] * 2) * 3, lambda x: sum(np.outer(x, x) * v for v in x) / 2])
def test_a_result_whose_size_the_kernel_finds(f, use_form):
    use_form("static")
    wanted, back = pullback(f, X)
    use_form("compiled")
    found, compiled_back = pullback(f, X)
    np.testing.assert_allclose(found, wanted)
    np.testing.assert_allclose(compiled_back(wanted), back(wanted))
