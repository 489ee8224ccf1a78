"""Nests of compiled loops: fused, shared among threads, and with little on the tape."""

import re

import numpy as np
import pytest
from kernels_kit import kernel_of, normal
from numpy.testing import assert_allclose, assert_array_equal

from pullback import cache_info, compile_gradient, explain, grad, value_and_grad
from pullback.loops import external

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("three_eager_threads")]
needs_blas = pytest.mark.skipif(external.dgemm() is None, reason="kernels cannot call this NumPy's BLAS")


def outer_loops(text):
    """How many the first forward function has."""
    return len(re.findall(r"^    for ", text.split("\ndef ")[1], re.MULTILINE))


def softmax_loss(x, target):
    e = np.exp(x - np.max(x, axis=1, keepdims=True))
    return np.sum((e / np.sum(e, axis=1, keepdims=True) - target) ** 2)


@pytest.mark.parametrize("shape", [(9, 11), (401, 330)])
def test_passes_along_rows_become_one_loop(shape):
    text = kernel_of(softmax_loss, [shape] * 2, [(7, 8)] * 2)
    assert outer_loops(text) == 1
    assert "own(" in text


def needs_all_rows(x):
    e = np.exp(x - np.max(x, axis=1, keepdims=True))
    return np.sum(np.sin(e / np.sum(e, axis=0)) * e.T)


def needs_the_total(x):
    y = np.tanh(x)
    return np.sum(np.sin(y / np.sum(y * y)))


def needs_the_next_row(x):
    y, z, n = np.zeros_like(x), np.zeros_like(x), len(x)
    for i in range(n):
        y[i] = np.sin(x[i])
    for i in range(n):
        z[i] = y[(i + 1) % n] * x[i]
    return np.sum(z * z)


def overwrites_an_earlier_row(x):
    y, z, n = x.copy(), np.zeros_like(x), len(x)
    for i in range(n):
        z[i] = y[n - 1 - i] * 2.0
    for i in range(n):
        y[i] = z[i] + 1.0
    return np.sum(np.sin(y) * z)


def reads_a_counter_afterwards(x):
    y, n, last = np.zeros_like(x), len(x), 0
    for i in range(n):
        y[i] = x[i] * 2.0
    for k in range(n):
        y[k] += x[k]
        last = k
    return np.sum(y[last] ** 2)


@pytest.mark.parametrize(
    "f", [needs_all_rows, needs_the_total, needs_the_next_row, overwrites_an_earlier_row, reads_a_counter_afterwards]
)
def test_loops_that_depend_on_more_than_their_own_row_keep_their_order(f):
    assert outer_loops(kernel_of(f, [(9, 9)], [(371, 371)])) > 1


def test_a_late_bad_index_leaves_the_callers_array_as_python_does():
    def f(x, out, picks):
        rows = np.sum(x[:, picks[0]] * x[picks[1]], axis=1)
        out += x * rows[:, None]
        return np.sum(out * out)

    (x,), out, picks = normal((8, 8)), np.ones((8, 8)), np.stack([np.arange(8)] * 2)
    slope = grad(f, native="always")
    assert_allclose(slope(x, out.copy(), picks), grad(f, native="never")(x, out.copy(), picks), rtol=1e-12)
    picks[1, -1] = 8
    with pytest.raises(IndexError):
        slope(x, out, picks)
    assert_array_equal(out, 1.0)


def diffusion(u, k):
    for _ in range(3):
        u[1:-1, 1:-1] += 0.1 * k[1:-1, 1:-1] * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] * u[1:-1, 2:])
    return np.sum(u * u)


def test_a_stencil_in_a_time_loop_is_shared_once_its_grid_is_large():
    assert "prange" not in kernel_of(diffusion, [(9, 12)] * 2)
    text = kernel_of(diffusion, [(9, 12)] * 2, [(401, 330)] * 2, [(7, 20_000)] * 2, [(9, 12)] * 2)
    assert re.search(r"^        for \w+ in prange", text, re.MULTILINE)


def test_a_small_call_gives_the_same_bits_after_a_large_one():
    slope, small = grad(softmax_loss, native="always"), normal((50, 60), (50, 60))
    before, kernels = slope(*small), cache_info().kernels
    for _ in range(2):
        slope(*normal((401, 330), (401, 330)))
    assert cache_info().kernels == kernels + 1
    assert_array_equal(slope(*small), before)


STENCILS = {
    "three points": lambda x: np.sum(x[:-2] * x[1:-1] * x[2:]),
    "far apart": lambda x: np.sum(x[:-7] * x[7:] ** 2),
    "reversed": lambda x: np.sum(x[::-1][:-2] * x[::-1][2:] ** 2),
    "with a scalar": lambda x: np.sum(x[3] * x[:-1] * x[1:] ** 2 * np.sum(x)),
    "one neighbour twice": lambda x: np.sum(((a := x[:-1]) + a + x[1:]) ** 2),
    "stepped": lambda x: np.sum(x[:-2:2] * x[2::2] ** 2),
}


@pytest.mark.parametrize("name", STENCILS)
def test_a_stencil_of_any_length_reaches_its_ends(name):
    text = kernel_of(STENCILS[name], *([(n,)] for n in (40, 7, 8, 13, 14, 15, 140_001)))
    assert ("inner = " in text) == (name != "stepped")


def test_a_stencil_whose_coefficient_serves_the_first_step_only():
    def f(v, p):
        total = 0.0
        for i in range(len(v) - 1):
            total += p * v[i] * v[i + 1]
            p = 1.0
        return total

    assert grad(f, (0, 1), native="always")(np.linspace(1, 2, 9), 3.0)[1] == 1.125


def test_a_recurrence_along_a_row_is_not_taken_for_independent_steps():
    def f(x):
        y, (rows, columns), previous = x.copy(), x.shape, 0
        for i in range(1, rows):
            for j in range(1, columns):
                y[i, j] += 0.5 * y[i, j - 1] + 0.25 * y[i - 1, j]
            for j in range(columns):
                y[i, j] += 0.5 * y[i, previous]
                previous = j
        return np.sum(y * x)

    kernel_of(f, [(8, 70)])


def stacked(a, b):
    return np.sum(np.tanh(0.1 * (a @ b)) ** 2)


STACKS = {
    "both": [(7, 9, 8), (7, 8, 10)],
    "one matrix on the right": [(131, 130, 8), (8, 10)],
    "one matrix on the left": [(9, 8), (131, 8, 130)],
    "broadcast": [(7, 1, 300, 8), (1, 9, 8, 10)],
    "long rows": [(7, 3001, 12), (7, 12, 11)],
    "long columns": [(7, 11, 12), (7, 12, 3001)],
    "long sums": [(7, 11, 3001), (7, 3001, 12)],
    "square": [(7, 140, 140), (7, 140, 140)],
    "no terms": [(7, 9, 0), (7, 0, 8)],
}


@needs_blas
@pytest.mark.parametrize("name", STACKS)
def test_a_product_works_on_its_stacks_in_place(name):
    assert re.search(r"gemm\(\w+\[", kernel_of(stacked, STACKS[name]))


@needs_blas
def test_a_stack_times_its_own_transpose():
    kernel_of(lambda a: np.sum(np.sin(a @ np.swapaxes(a, 1, 2))), [(7, 9, 8)], [(7, 9, 3001)])


@needs_blas
@pytest.mark.parametrize("name", ["both", "one matrix on the right", "long rows"])
def test_what_out_held_is_never_seen_by_a_product(name):
    a, b = normal(*STACKS[name])
    slope, out = compile_gradient(stacked, a, b), np.full(a.shape, np.nan)
    assert slope(a, b, out=out) is out
    assert_allclose(out, grad(stacked, native="never")(a, b), rtol=1e-9, atol=1e-12)


@needs_blas
def test_a_masked_infinity_in_a_stack_gives_no_nan():
    def f(a, b):
        product = np.tanh(a) @ b
        return np.sum(np.where(np.isfinite(product), product, 0.0))

    a, b = normal((7, 3001, 8), (7, 8, 9))
    b[2, 3, 4] = np.inf
    found = grad(f, native="always")(a, b)
    assert np.isfinite(found).all()
    assert_allclose(found, grad(f, native="never")(a, b), rtol=1e-9, atol=1e-12)


def by_product(m, v):
    for _ in range(50):
        v = np.tanh(m @ v + v @ m)
    return np.sum(v)


def by_broadcasting(m, v):
    v = v.copy()
    for _ in range(50):
        v[:] = np.tanh(np.sum(m * v, axis=1) + np.sum(m * np.sin(v)[:, None], axis=0))
    return np.sum(v)


@pytest.mark.parametrize("f", [by_product, by_broadcasting])
def test_a_vector_that_a_loop_changes_is_kept_once_for_each_step(f, use_form):
    def scaled(m, v):
        return f(0.05 * m, v)

    kernel_of(scaled, [(100, 100), (100,)])
    use_form("compiled")
    assert explain(scaled, *normal((100, 100), (100,))).saved_bytes < 8 * (2 * 100**2 + 50 * 100 * 8)


@pytest.mark.parametrize("shape", [(2048,), (2049,), (4097,), (300, 7), (7, 3000)])
def test_an_extreme_at_the_edge_of_a_block_is_counted_once(shape):
    (x,) = normal(shape)
    slope = compile_gradient(lambda x: np.max(x) + np.sum(0.0 * x), x)
    for places in ([2047], [2047, x.size - 2], [1, x.size - 2], list(range(x.size))):
        tied, expected = x.copy(), np.zeros(shape)
        tied.flat[places], expected.flat[places] = 9.0, 1 / len(set(places))
        assert_allclose(slope(tied), expected, rtol=1e-12)
    x.flat[5] = np.nan
    assert np.isnan(value_and_grad(lambda x: np.max(x) + np.max(2 * x), native="always")(x)[0])
