"""Time loops whose loops over rows are put off, and run together tile by tile."""

import re

import numpy as np
import pytest
from kernels_kit import kernel_of, normal
from numpy.testing import assert_allclose, assert_array_equal
from random_programs import loaded
from random_stencils import stencil_program

from pullback import clear_cache, grad
from pullback.backend.llvm import compiling, fork_join, scheduling, tiling
from pullback.loops import cost
from pullback.loops.skewing import skew_of

pytestmark = pytest.mark.usefixtures("three_eager_threads")


@pytest.fixture(autouse=True)
def deferrals(monkeypatch):
    """Makes small grids count as large, and lists what is put off in the kernels that get compiled."""
    found = []

    def record(*args):
        found.extend(filter(None, [deferral := skew_of(*args)]))
        return deferral

    monkeypatch.setattr(scheduling, "skew_of", record)
    monkeypatch.setattr(tiling, "_TILE_WORK", 300.0)
    monkeypatch.setattr(cost, "LARGE", 1)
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


def through_a_flux(x, c):
    u = x.copy()
    for _ in range(37):
        flux = np.tanh(c * u)
        u[1:-1, 1:-1] += 0.05 * laplacian(flux)
    return np.sum(u * u)


def until_it_has_spread(x, c):
    u, steps = x.copy(), 0
    u[4, 4] = 50.0
    while u[4, 4] > 2.0:
        u[1:-1, 1:-1] += (0.05 + 0.01 * np.tanh(c[1:-1, 1:-1])) * laplacian(u)
        steps += 1
    return steps * np.sum(u * u)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "f", [in_place, staggered, swapped, widening, forced_and_probed, switched, with_a_changing_gain, through_a_flux]
)
def test_a_time_loop_is_tiled_in_both_passes(f, threads, deferrals, monkeypatch):
    monkeypatch.setattr(fork_join, "THREADS", min(threads, fork_join.THREADS))
    kernel_of(f, *([(rows, 9)] * 2 for rows in (2000, 7, 12, 25, 100, 333)))
    assert len(deferrals) >= 2


def test_one_thread_needs_nothing_from_posix(deferrals, monkeypatch):
    """Where a function is missing, as these are on Windows, LLVM ends the process."""
    texts, compiled = [], compiling.compiled
    monkeypatch.setattr(fork_join, "THREADS", 1)
    monkeypatch.setattr(compiling, "compiled", lambda text: texts.append(text) or compiled(text))
    kernel_of(lambda x, c: in_place(x, 2 * c), [(2000, 9)] * 2)
    assert deferrals and texts
    assert not re.search(r"@(pthread_|sched_|usleep|nanosleep)", "".join(texts))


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
