"""What can reach a comparison, an integer or an index is computed as Python does, and sums are as good as NumPy's."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pullback import explain, grad, value_and_grad


def compiled(f, *args, **options):
    slope = value_and_grad(f, native="always", **options)
    assert "compiled" in {row.form for row in explain(slope, *args).rows}
    return slope


def by_running_total(x, weights):
    total = running = 0.0
    for weight in weights:
        total += weight
    for i in range(len(weights)):
        running += weights[i]
        if running >= total:
            return x[i]
    return 0.0


def by_cumsum(x, weights):
    total = 0.0
    for weight in weights:
        total += weight
    return np.sum(x * (np.cumsum(weights) == total))


@pytest.mark.parametrize("f", [by_running_total, by_cumsum])
def test_a_sum_that_is_compared_adds_from_left_to_right(f):
    slope = compiled(f, np.ones(9), np.ones(9))
    for n in range(7, 60):
        value, gradient = slope(np.arange(1.0, n + 1), np.full(n, 0.1))
        assert (value, gradient[-1]) == (n, 1.0)


SAMPLES = np.random.default_rng(0).uniform(0.1, 3.0, (40, 300))
# Each reads the last bits of what it computes.
LAST_BITS = {
    "np.sum": lambda x: np.sum(x),
    "np.mean": lambda x: np.mean(x),
    "a loop": lambda x: sum(v * v for v in x),
    "np.exp": lambda x: np.exp(x)[7],
    "np.log": lambda x: np.log(x)[7],
    "np.tanh": lambda x: np.tanh(x)[7],
    "a power of an array": lambda x: (x**1.7)[7],
    "math.exp": lambda x: math.exp(x[7]),
    "math.log": lambda x: math.log(x[7]),
    "math.sin": lambda x: math.sin(x[7]),
    "a cube": lambda x: float(x[7]) ** 3,
    "a product and a sum": lambda x: x[7] * x[8] + x[9],
}


@pytest.mark.parametrize("name", LAST_BITS)
def test_an_integer_made_from_a_float_is_pythons(name):
    inner = LAST_BITS[name]

    def f(a, x):
        total = 0.0
        for _ in range(2):
            total += a * (int(abs(inner(x)) * 2.0**47 % 4.0 * 2.0**12))
        return total

    slope = compiled(f, 1.0, SAMPLES[0])
    assert [slope(1.0, x)[0] for x in SAMPLES] == [f(1.0, x) for x in SAMPLES]


def test_a_count_of_levels_from_logarithms():
    def f(x, n, base):
        return sum(v * int(math.log(n) / math.log(base)) for v in x)

    x = np.ones(8)
    slope = compiled(f, x, 9, 3)
    assert [slope(x, 3**k, 3)[0] for k in range(1, 30)] == [f(x, 3**k, 3) for k in range(1, 30)]


def records(x):
    level, total = 0.1, 0.0
    for i in range(len(x)):
        if x[i] > level:
            level = x[i]
            total += x[i] * x[i]
    return total


def late_terms(x, dt):
    t, total = 0.0, x[0] * 0
    for i in range(len(x)):
        if t >= 0.3:
            total += x[i]
        t = t + 0.1 if x[i] > 0 else t + dt
    return total


def beyond_an_integer(x, n):
    return sum(v for v in x if v * 2.0**53 < n)


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (records, (np.float32([0.1, 0.05, 0.3, 0, 0, 0, 0]),)),
        (late_terms, (np.ones(8, np.float32), np.float32(0.1))),
        (late_terms, (np.float32([1, -1, 1, 1, -1, 1, 1, 1]), np.float32(0.1))),
        (beyond_an_integer, ([1.0] * 8, 2**53 + 1)),
    ],
)
def test_rounding_follows_the_class_that_a_value_has_at_the_time(f, args):
    value, gradient = value_and_grad(f, native="always")(*args)
    assert value == f(*args)
    assert_array_equal(gradient, grad(f, native="never")(*args))


@pytest.mark.parametrize("factorise", [lambda a: np.linalg.solve(a, a[0]), np.linalg.inv, np.linalg.cholesky])
def test_a_matrix_that_numpy_finds_singular_raises(factorise):
    def f(a):
        return sum(np.sum(factorise(a)) for _ in range(3))

    slope, rng, raised = compiled(f, np.eye(3)), np.random.default_rng(0), 0
    for _ in range(200):
        rows = rng.integers(1, 10, (3, 2)).astype(float)
        try:
            f(rows @ rows.T)
        except np.linalg.LinAlgError:
            raised += 1
            with pytest.raises(np.linalg.LinAlgError):
                slope(rows @ rows.T)
    assert raised > 10


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("reduce", [np.var, np.std, np.mean, np.sum, np.linalg.norm])
def test_a_long_reduction_is_as_accurate_as_numpys(reduce, dtype):
    def f(x):
        return reduce(x * 1 + 0)

    offset = 1e9 if dtype is np.float64 else 100
    x = (offset + 0.1 + 1e-3 * np.random.default_rng(0).standard_normal(1_000_000)).astype(dtype)
    exact = reduce(x.astype(np.longdouble))
    allowed = max(2 * abs(f(x) - exact), 8 * np.finfo(dtype).eps * exact)
    assert abs(compiled(f, x)(x)[0] - exact) <= allowed


def test_an_array_that_only_one_branch_reads():
    def f(x):
        bins = np.zeros(100)
        for i in range(len(x)):
            bins[i % 100] += x[i]
        return np.sum(bins) if x[0] > 0 else 0.0

    slope = compiled(f, np.ones(20))
    for n, sign in [(20, -1), (20, 1), (5000, 1), (20, -1), (20, 1)]:
        assert_array_equal(slope(np.full(n, float(sign)))[1], np.full(n, sign > 0))


def test_a_loop_whose_last_state_is_auxiliary():
    def f(w, h):
        loss = 0.0
        for _ in range(5):
            h = 0.9 * h + w
            loss += np.sum(h**2)
        return loss, h

    args = np.linspace(0, 1, 20), np.ones(20)
    (_, state), gradient = compiled(f, *args, has_aux=True)(*args)
    assert_allclose(state, f(*args)[1])
    assert_allclose(gradient, grad(f, has_aux=True, native="never")(*args)[0])


def test_a_large_integer_that_meets_a_float_keeps_its_last_digits():
    def f(x):
        a = b = 0.5
        for i in range(len(x)):
            a, b = b, (2**60 + i if i else 0.5)
        return (b - a) * x[0]

    value, dx = value_and_grad(f, native="always")(np.ones(3))
    assert (value, dx.tolist()) == (1, [1, 0, 0])
