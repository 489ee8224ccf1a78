"""Time loops whose loops over rows are put off, and run together tile by tile."""

import ast

import numpy as np
import pytest
from kernels_kit import kernel_of, normal
from numpy.testing import assert_allclose, assert_array_equal
from random_programs import loaded
from random_stencils import stencil_program

from pullback import clear_cache, grad
from pullback.kernels import tiering
from pullback.kernels.machine import team, tiling
from pullback.kernels.machine.deferring import deferral_of

pytestmark = pytest.mark.usefixtures("three_eager_threads")


@pytest.fixture(autouse=True)
def deferrals(monkeypatch):
    """Makes small grids count as large, and lists what is put off in the kernels that get compiled."""
    found = []

    def record(*args):
        found.extend(filter(None, [deferral := deferral_of(*args)]))
        return deferral

    monkeypatch.setattr(tiling, "deferral_of", record)
    monkeypatch.setattr(tiling, "_TILE_WORK", 300.0)
    monkeypatch.setattr(tiering, "LARGE", 1)
    monkeypatch.setenv("PULLBACK_CACHE_DIR", "")
    clear_cache()
    return found


def laplacian(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def in_place(x, c):
    u = x.copy()
    for _ in range(37):
        u[1:-1, 1:-1] += 0.05 * c[1:-1, 1:-1] * np.tanh(laplacian(u))
    return np.sum(u * u)


def staggered(x, c):
    e, h = x.copy(), np.zeros_like(x)
    for _ in range(37):
        h[:-1] += 0.3 * (e[1:] - e[:-1])
        e[1:] += 0.3 * np.sin(c[1:]) * (h[1:] - h[:-1])
    return np.sum(e * h)


def swapped(x, c):
    u, v = x.copy(), x.copy()
    for _ in range(37):
        v[1:-1, 1:-1] = u[1:-1, 1:-1] + 0.05 * c[1:-1, 1:-1] * laplacian(u)
        u, v = v, u
    return np.sum(u * v)


def widening(x, c):
    u = x.copy()
    for t in range(37):
        width = 8 - t % 4
        u[1:-1, :width] += 0.05 * c[1:-1, :width] * (u[2:, :width] - u[:-2, :width])
    return np.sum(u * u)


def forced_and_probed(x, c):
    u, loss = x.copy(), 0.0
    for t in range(37):
        u[1:-1, 1:-1] += 0.05 * c[1:-1, 1:-1] * laplacian(u)
        if t % 5 == 0:
            u[-3, 4] += u[2, 4] * c[0, 0]
        if t % 7 == 0:
            loss += np.sum(u[5] ** 2)
    return loss + np.sum(u)


def switched(x, c):
    u = x.copy()
    for _ in range(37):
        u[1:-1, 1:-1] += 0.05 * c[1:-1, 1:-1] * laplacian(u)
        if laplacian(u)[2, 3] > laplacian(u)[3, 3]:
            u *= 0.9
    return np.sum(u * u)


def with_a_changing_gain(x, c):
    u, gain, v = x.copy(), np.full(c.shape[1] - 2, 0.05), np.zeros_like(x)
    for t in range(37):
        v[1:-1, 1:-1] = gain * laplacian(u)
        gain[t % 5] *= 0.5
        u += v
    return np.sum(u * c)


def until_it_has_spread(x, c):
    u, steps = x.copy(), 0
    u[4, 4] = 50.0
    while u[4, 4] > 2.0:
        u[1:-1, 1:-1] += (0.05 + 0.01 * np.tanh(c[1:-1, 1:-1])) * laplacian(u)
        steps += 1
    return steps * np.sum(u * u)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "f", [in_place, staggered, swapped, widening, forced_and_probed, switched, with_a_changing_gain]
)
def test_a_time_loop_is_tiled_in_both_passes(f, threads, deferrals, monkeypatch):
    monkeypatch.setattr(team, "THREADS", min(threads, team.THREADS))
    kernel_of(f, *([(rows, 9)] * 2 for rows in (2000, 7, 12, 25, 100, 333)))
    assert len(deferrals) >= 2


def test_one_thread_needs_nothing_from_posix(deferrals, monkeypatch):
    """Where a function is missing, as these are on Windows, LLVM ends the process."""
    called, call_c = [], team.call_c

    def record(builder, name, *args):
        called.append(name)
        return call_c(builder, name, *args)

    monkeypatch.setattr(team, "THREADS", 1)
    monkeypatch.setattr(team, "call_c", record)
    kernel_of(lambda x, c: in_place(x, 2 * c), [(2000, 9)] * 2)
    assert deferrals
    assert not called


def test_a_stencil_that_assigns_is_reversed_as_a_gather():
    assert "inner = " in kernel_of(swapped, *([(9, columns)] * 2 for columns in (40, 7, 8, 13)))


def test_a_test_that_reads_the_grid_sees_every_step():
    kernel_of(until_it_has_spread, [(2000, 9)] * 2)


def test_giving_up_with_loops_in_the_queue_leaves_the_callers_array_as_python_does():
    def f(c, u, rates, count):
        for t in range(count):
            u[1:-1] += rates[t * t] * c[1:-1] * (u[2:] - u[:-2])
        return np.sum(u * u)

    slope, (c, start), rates = grad(f, native="always"), normal((2000, 9), (2000, 9)), np.full(30, 0.1)
    assert_allclose(slope(c, start.copy(), rates, 6), grad(f, native="never")(c, start.copy(), rates, 6), rtol=1e-9)
    found, expected = start.copy(), start.copy()
    for function, u in ((slope, found), (f, expected)):
        with pytest.raises(IndexError):
            function(c, u, rates, 9)
    assert_array_equal(found, expected)


BODY = """
def kernel():
    for t in range(steps):
        for i in prange(n):
            for j in range(m):
                u[i + 1, j] = v[i, j] + v[i + 2, j] * gain[j]
        for k in prange(n):
            v[k + 1, 0] = u[k + 1, 0]
        {}
"""


@pytest.mark.parametrize(
    ("statement", "waits"),
    [
        ("x = u[3, 4]", True),
        ("v[3, 4] += 1.0", True),
        ("gain[2] = 0.5", True),
        ("if u[3, 4] > 0: pass", True),
        ("clear(gain)", True),
        ("gemm(gain[0], other, other, False, False, False)", True),
        ("u = np.zeros((n, m))", True),
        ("u = array_at(place, (n, m))", True),
        ("for row in prange(m): u[0, row] = 0.0", True),
        ("x = gain[2] * u.shape[0]", False),
        ("tape[top] = from_bits(address_of(u))", False),
        ("if t > 0: x = u[3, 4]", False),
        ("u = np.empty((n, m))", False),
        ("gain = array_at(place, (m,))", False),
        ("n = 3", False),
    ],
)
def test_what_waits_for_the_queue(statement, waits):
    (function,) = ast.parse(BODY.format(statement)).body
    *loops, last = function.body[0].body
    deferral = deferral_of(function.body[0], function)
    assert (list(deferral.loops), deferral.reach, deferral.must_wait(last)) == (loops, 2, waits)


@pytest.mark.parametrize(("test", "is_put_off"), [("u[3, 4] > 0", False), ("gain[0] > 0", True)])
def test_nothing_is_put_off_past_a_loops_own_test_of_the_grid(test, is_put_off):
    (function,) = ast.parse(BODY.replace("for t in range(steps)", f"while {test}").format("pass")).body
    assert bool(deferral_of(function.body[0], function)) == is_put_off


def check_random(seed):
    text, shapes = stencil_program(seed)
    try:
        kernel_of(loaded(text, f"<random stencil {seed}>")["program"], *([shape] * 2 for shape in shapes))
    except Exception as error:
        error.add_note(text)
        raise


@pytest.mark.parametrize("seed", range(12))
def test_random_time_loops(seed):
    check_random(seed)
