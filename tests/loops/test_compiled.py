"""Array kernels: that they are really used, and how they meet their callers."""

import tracemalloc

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_corpus import RUNS

from pullback import (
    DifferentiationError,
    cache_info,
    checkpointed,
    compile_gradient,
    explain,
    grad,
    hvp,
    pullback,
    pushforward,
    rrule,
    value_and_grad,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CASES = [run.values[1] for run in RUNS if run.values[0].stem.startswith("kernels") and run.values[2] == "compiled"]


@pytest.fixture(autouse=True)
def compiled(use_form):
    use_form("compiled")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def reasons(f, *args):
    """Why lines did not run compiled."""
    rows = explain(f, *args).rows
    assert rows
    return {row.source: row.reason for row in rows if row.form not in ("compiled", "")}


def outcome(f, native, args):
    args = [
        np.copy(arg) if isinstance(arg, np.ndarray) and arg.flags.writeable and arg.base is None else arg
        for arg in args
    ]
    try:
        return value_and_grad(f, native=native)(*args), args
    except (IndexError, ValueError, ZeroDivisionError) as error:
        return type(error), args


def assert_as_in_python(f, *args, raises=None):
    (found, after), (expected, expected_after) = (outcome(f, native, args) for native in ("always", "never"))
    if raises:
        assert found is expected is raises
    else:
        assert_allclose(found[0], expected[0], rtol=1e-11)
        assert_allclose(found[1], expected[1], rtol=1e-10, atol=1e-13)
    for pair in zip(after, expected_after, strict=True):
        assert_allclose(*pair, rtol=1e-12)


@pytest.fixture
def compiles():
    before = cache_info().kernels
    yield
    assert cache_info().kernels > before


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_line_of_the_corpus_runs_compiled(case):
    assert reasons(case.f, *oracle.fresh(case.args)) == {}


# ---- One function, many arguments


def test_other_sizes_and_layouts(compiles):
    def f(m, v):
        total = 0.0
        for i in range(len(m)):
            total += np.sum(np.tanh(m[i] * v)[1:]) + np.sum(m[:i] ** 2)
        return total

    frozen = normal(8, 9)
    frozen.flags.writeable = False
    matrices = [normal(3, 3), normal(8, 9), frozen, normal(9, 8).T, normal(16, 18)[::-2, ::2], normal(0, 9)]
    for m in [*matrices, np.broadcast_to(normal(9), (8, 9)), normal(8, 0), normal(3, 3)]:
        assert_as_in_python(f, m, normal(m.shape[1], seed=1))
    assert_as_in_python(f, normal(8, 9), normal(1))
    assert_as_in_python(f, normal(8, 1), normal(9))
    assert_as_in_python(f, normal(8, 9), normal(8), raises=ValueError)


def test_a_read_only_array_is_not_written(compiles):
    def f(x):
        for i in range(1, len(x)):
            x[i:] *= x[i - 1]
        return np.sum(x)

    frozen = normal(9)
    frozen.flags.writeable = False
    assert_as_in_python(f, normal(9))
    assert_as_in_python(f, frozen, raises=ValueError)
    assert_array_equal(frozen, normal(9))


def test_windows_that_are_clamped_or_wrap(compiles):
    def f(x, start, stop):
        total = 0.0
        for i in range(start, stop):
            x[0] *= 0.9
            total += np.sum(x[i : i + 3] ** 2) + np.sum(x[2:8]) * np.sum(x[-8:-7])
        return total

    for size, start, stop in [(9, 0, 7), (9, 0, 12), (9, -11, 2), (7, 0, 3), (9, 5, 2)]:
        assert_as_in_python(f, normal(size), start, stop)


def test_every_index_of_a_gather_is_checked(compiles):
    def f(x, picks, targets):
        total = 0.0
        for i in range(2):
            x[targets] = x[i] * x[targets]
            total += x[picks][i]
        return total

    good = np.arange(-4, 4)
    assert_as_in_python(f, normal(9), good, good)
    for wrong in (9, -10, 2**62):
        assert_as_in_python(f, normal(9), np.append(good, wrong), good, raises=IndexError)
        assert_as_in_python(f, normal(9), good, np.append(good, wrong), raises=IndexError)


def test_a_length_that_outgrows_its_narrow_integer(compiles):
    def f(x, n):
        return np.concatenate([np.full(n, x[0]), np.full(n, x[1]), np.full(n, x[2])]) * x[0]

    y, back = pullback(f, np.array([1.0, 2.0, 3.0]), np.int8(100))
    assert y.tolist() == [1.0] * 100 + [2.0] * 100 + [3.0] * 100
    assert back(np.ones(300))[0].tolist() == [700.0, 100.0, 100.0]


def test_an_integer_that_outgrows_a_float_after_a_write(compiles):
    def f(x):
        count = 1
        for _ in range(40):
            x *= 1.01
            count = count * 0.5 if x[0] > 100 else count * 3
        return count, np.sum(x)

    x = np.ones(3)
    assert pullback(f, x)[0][0] == 3**40
    assert_allclose(x, 1.01**40)


def test_singular_matrices_after_a_write(compiles):
    def f(a, b):
        for _ in range(2):
            b *= 2.0
            b[:] = np.linalg.solve(a, b) + np.linalg.cholesky(a @ a.T)[1]
        return np.sum(b)

    assert_as_in_python(f, normal(2, 2), normal(2))
    assert_as_in_python(f, np.ones((2, 2)), normal(2), raises=np.linalg.LinAlgError)


@pytest.mark.parametrize("size", [4, 9])
def test_extremes_of_nan_and_infinity(size, compiles):
    def f(x, low):
        y = x * 1.0
        return np.max(y) + x[np.argmin(y)] * np.argmax(y) + np.sum(np.clip(y[:2], low, 0.5))

    for odd in (np.nan, np.inf, -np.inf):
        x = normal(size)
        x[2:4] = odd
        assert_as_in_python(f, x, -0.5)
    for low in (0.5, 1.0, np.nan):
        assert_as_in_python(f, normal(size), low)


def test_options_that_kernels_lack_are_not_ignored(compiles):
    def f(x, counts):
        y = np.sin(x) * x + 1.0
        total = np.sum(np.reshape(y, (2, 3), "F")[0] * x[:3])
        total += np.sum(np.concatenate([y, x], None) ** 2) + np.sum(y * (counts * 100).astype(np.int8))
        for i in range(3):
            total += x[i] * ~np.bool_(i > 1) + np.sum(np.expand_dims(y, (0, 1)))
        return total

    assert_as_in_python(f, normal(6), np.arange(6))


def test_a_python_float_in_a_list_raises_on_division(compiles):
    def f(x, first):
        sums, total = [first], 0.0
        for i in range(len(x)):
            sums.append(sums[-1] * 0.5 + x[i])
            total += 1.0 / sums[i]
        return total

    assert_as_in_python(f, normal(9), 1.0)
    assert_as_in_python(f, normal(9), 0.0, raises=ZeroDivisionError)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="NumPy has dropped plane vectors")
@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors:DeprecationWarning")
def test_plane_vectors_that_no_argument_suggests():
    def torque(x):
        return np.cross(x[:2], x[2:])

    def pushed(x):
        x *= 2.0
        return torque(x)

    x = np.array([1.0, 2.0, 3.0, 4.0])
    assert grad(torque)(x).tolist() == [4.0, -3.0, -2.0, 1.0]
    assert grad(pushed)(x).tolist() == [16.0, -12.0, -8.0, 4.0]
    assert x.tolist() == [2.0, 4.0, 6.0, 8.0]


# ---- Between the passes


def diffuse(u, rate):
    v = np.exp(u) * rate
    for _ in range(3):
        v[1:-1] += rate[1:-1] * np.sin(v[2:] - v[:-2]) * u[1:-1]
    return v * v


@pytest.mark.parametrize("size", [4, 40])
def test_several_calls_alive_while_the_caller_changes_arrays(size, use_form):
    inputs = [(normal(size, seed=at), normal(size, seed=9 - at)) for at in range(3)]
    dy = normal(size, seed=20)
    use_form("static")
    expected = [pullback(diffuse, *args)[1](dy) for args in inputs]
    use_form("compiled")
    assert reasons(diffuse, *inputs[0]) == {}
    calls = [pullback(diffuse, *args) for args in inputs]
    for (y, _), args in zip(calls, inputs, strict=True):
        for array in (y, *args):
            array[:] = np.nan
    for at in (0, 2, 1, 0):
        assert_allclose(calls[at][1](dy), expected[at], rtol=1e-10)


# ---- With the rest of the library


def test_forward_mode_and_second_order(use_form):
    def loss(u, rate):
        return np.sum(diffuse(u, rate)) + np.max(u * rate) ** 2

    u, rate, v = (0.5 * normal(9, seed=at) for at in range(3))
    found, before = [], cache_info().kernels
    for form in ("static", "compiled"):
        use_form(form)
        found.append([pushforward(loss, (u, rate), (v, None))[1], *hvp(loss)(u, v, rate)])
    assert_allclose(*found, rtol=1e-10)
    assert cache_info().kernels >= before + 2


def test_a_custom_rule_with_a_branch():
    def gate(x):
        return x

    @rrule(gate)
    def _(x):
        def back(dy):
            return (2.0 * dy if x > 0 else 3.0 * dy,)

        return x, back

    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += gate(x[i])
        return total

    x, before = normal(9), cache_info().kernels
    assert_array_equal(grad(f)(x), np.where(x > 0, 2.0, 3.0))
    assert cache_info().kernels == before + 1


def test_a_checkpointed_loop(compiles):
    def f(x):
        y = x * 1.0
        for _ in checkpointed(range(20)):
            y[1:] += 0.1 * np.sin(y[:-1]) * x[1:]
            y = y * 0.9 + x
        return np.sum(y * y)

    assert_as_in_python(f, normal(8))


def test_views_in_dynamic_code(compiles):
    def f(x):
        y = np.concatenate([x, x * x])
        try:
            odd, even = y[1::2], y[::-2]
            for i in range(1, len(x)):
                x[i:] += 0.1 * np.sin(odd[i:] * even[:-i])
        finally:
            total = np.sum(x * odd)
        return total

    assert_as_in_python(f, normal(9))


def test_vectorize_becomes_a_kernel(compiles):
    @np.vectorize
    def huber(r, delta):
        return 0.5 * r * r if abs(r) <= delta else delta * (abs(r) - 0.5 * delta)

    x = normal(4, 9)
    assert_allclose(grad(lambda x: np.sum(huber(x, 0.7)))(x), np.clip(x, -0.7, 0.7))


# ---- compile_gradient


def settle(x, limit):
    y = np.sin(x)
    while np.sum(y * y) > limit:
        y = 0.5 * y * np.cos(x) if y[0] > 0 else 0.7 * y
    return np.sum(y * x)


def test_a_warm_call_allocates_no_array_and_follows_the_data():
    df, out = compile_gradient(settle, normal(5000), 10.0), np.empty(5000)
    for x, limit in [(normal(5000), 1.0), (-normal(5000), 1e-3), (normal(5000), 1e9), (normal(5000), 1e-3)]:
        assert df(x, limit, out=out) is out
        assert_allclose(out, grad(settle, native="never")(x, limit), rtol=1e-9, atol=1e-14)
    tracemalloc.start()
    try:
        df(x, 1e-2, out=out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_out_may_be_the_argument_or_strided():
    df, x = compile_gradient(settle, normal(50), 1.0), normal(50)
    expected = df(x, 1.0)
    for make in (lambda a: a, lambda a: a[::-1], lambda a: a[:], lambda a: np.empty(100)[::2]):
        given = x.copy()
        out = make(given)
        assert df(given, 1.0, out=out) is out
        assert_allclose(out, expected, rtol=1e-13)


def test_a_wrong_out_is_refused_and_left_alone():
    def f(a, b):
        return np.sum(np.sin(a) * b * b)

    a, b = normal(9), normal(9, seed=1)
    df, frozen, good = compile_gradient(f, a, b, argnums=(0, 1)), np.zeros(9), np.zeros(9)
    frozen.flags.writeable = False
    assert_allclose(df(a, b, out=(np.empty(9), np.empty(9))), [np.cos(a) * b * b, 2 * np.sin(a) * b])
    seconds = [np.zeros(8), np.zeros(9, np.float32), np.zeros(9, int), frozen, [0.0] * 9, None, good, good[::-1]]
    for out in [*((good, second) for second in seconds), (good,), (good, np.zeros(9), np.zeros(9)), good]:
        with pytest.raises(DifferentiationError, match="out"):
            df(a, b, out=out)
        assert not good.any()


def test_out_may_be_the_rows_of_a_matrix():
    def f(a, b):
        return np.sum(np.cos(a) * b * b)

    a, b, out = normal(9), normal(9, seed=1), np.empty((2, 9))
    df = compile_gradient(f, a, b, argnums=(0, 1))
    for _ in range(2):
        assert df(a, b, out=out) is out
        assert_allclose(out, df(a, b))


# ---- Complex numbers


def test_complex_values_cross_the_edge_of_a_kernel():
    def f(x):
        z = np.fft.fftn(x)[::-1]
        total = 0j
        for _ in range(3):
            z = z * z / (9 + abs(z) ** 2) + total
            total = total + 0.1 * z[1]
        return np.fft.ifftn(z * np.fft.fftn([total, 1])[0]).real @ x

    assert_as_in_python(f, normal(12))
    assert "total = total + 0.1 * z[1]" not in reasons(f, normal(12))


@pytest.mark.parametrize("first", [-2.0, 0.0, 1e-200, 1e200])
def test_branch_cuts_and_extreme_divisors_are_left_to_numpy(first):
    def f(x):
        z = -1.0 * (-x + 0j)
        return np.sum(np.angle(z) * x + (1 / (z + 1j * x)).real * x + np.sqrt(z).imag)

    x = np.array([first, 1.0, 2.0])
    found, expected = (value_and_grad(f, native=native)(x) for native in ("always", "never"))
    assert_allclose(found[0], expected[0])
    assert_allclose(found[1], expected[1])


def test_python_raises_on_a_complex_zero_divisor():
    def f(a):
        z = 1j
        for step in range(3):
            z = z / (a * 1j * (step - 1))
        return abs(z)

    assert_as_in_python(f, 2.0, raises=ZeroDivisionError)
