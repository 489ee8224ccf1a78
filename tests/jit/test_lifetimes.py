"""No cache keeps a user's data alive, and none grows without bound."""

import gc
import math
import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

from pullback import (
    cache_info,
    checkpoint,
    clear_cache,
    compile_gradient,
    explain,
    grad,
    hessian,
    hvp,
    jacobian,
    pullback,
    rrule,
    source,
)
from pullback.jit import cache
from pullback.settings import settings

TABLE = np.ones(3)


@pytest.fixture(autouse=True)
def empty_cache():
    clear_cache()


@pytest.fixture(params=["dynamic", "static", "compiled"])
def form(request, use_form):
    use_form(request.param)
    return request.param


def alive(references):
    # A cache entry goes with its key, and only then can its value be collected.
    for _ in range(2):
        gc.collect()
    return [name for name, reference in references.items() if reference() is not None]


def watched(**things):
    return {name: weakref.ref(thing) for name, thing in things.items()}


class Weights:
    def __init__(self, values):
        self.values = values


USES = {
    "grad": lambda f, x: grad(f)(x),
    "pullback": lambda f, x: pullback(f, x)[1](),
    "jacobian": lambda f, x: jacobian(f)(x),
    "hessian": lambda f, x: hessian(f)(x),
    "hvp": lambda f, x: hvp(f)(x, x),
    "checkpoint": lambda f, x: grad(checkpoint(f))(x),
    "explain": explain,
    "source": source,
    "compile_gradient": compile_gradient,
}


def test_arrays_objects_and_closures_die(form):
    def use(run):
        x, data = np.ones(9), np.ones(9)
        weights = Weights(data)

        def f(x):
            total = 0.0
            for i in range(len(x)):
                total += x[i] * x[i] * weights.values[i]
            return total

        run(f, x)
        return watched(x=x, data=data, weights=weights, f=f)

    references = {f"{name} {what}": each for name, run in USES.items() for what, each in use(run).items()}
    assert alive(references) == []


def test_a_gradient_function_keeps_no_argument(form):
    df, x = grad(lambda x: sum(v * v for v in x)), np.ones(9)
    references = watched(x=x, first=df(x), second=df(x))
    del x
    assert alive(references) == []


def test_a_call_that_static_code_refuses_keeps_nothing():
    def f(x, table):
        return np.sum(np.reshape(x, (2, 2)) * table)

    x, table = np.ones(4), np.ones(2)
    assert grad(f)(x, table).tolist() == [1.0] * 4
    references = watched(x=x, table=table)
    del x, table
    assert alive(references) == []


def test_a_closure_with_a_rule_dies(use_form):
    use_form("dynamic")

    def use():
        data = np.ones(2)
        f = lambda x: x * data[0]  # noqa: E731
        rrule(f)(lambda x: (f(x), lambda dy: (7 * dy,)))
        assert grad(f)(1.0) == 7.0
        return watched(f=f, data=data)

    assert alive(use()) == []


def test_unpickled_copies_die_and_share_static_code(form):
    def helper(x):
        return sum(v * v for v in x * TABLE)

    blob, references, misses = cloudpickle.dumps(grad(lambda x: helper(x) * TABLE[0])), {}, []
    for at in range(3):
        df = cloudpickle.loads(blob)
        df.function.__globals__["TABLE"][:] = at
        assert df(np.ones(3)).tolist() == [2.0 * at**3] * 3
        references[at] = weakref.ref(df.function.__globals__["TABLE"])
        misses.append(cache_info().misses)
    del df
    assert alive(references) == []
    assert form == "dynamic" or len(set(misses)) == 1


def test_only_so_many_functions_keep_their_variants(monkeypatch):
    monkeypatch.setattr(cache, "MOST_FUNCTIONS", 2)

    functions = [lambda x: x * x, lambda x: 6 * x, lambda x: x**2, lambda x: x * 6]
    assert [grad(f)(3.0) for f in functions] == [6.0] * 4
    assert [bool(cache._calls.get(f.__code__)) for f in functions] == [False, False, True, True]
    assert grad(functions[0])(3.0) == 6.0


def pair(x):
    total = 0.0
    for i in range(2):
        total += math.sin(x[i])
    return total


def blocks():
    """Of Python's allocator. Every array and every object takes one at least."""
    # The interpreter's bounded cache of attributes holds on to the names that were looked up.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.collect()
    return sys.getallocatedblocks()


def growth(call, count):
    for _ in range(200):
        call()
    before = blocks()
    for _ in range(count):
        call()
    return blocks() - before


def test_the_measure_of_growth_sees_a_leak():
    """In a process of its own, since the count is of all blocks, and other tests' may be freed meanwhile."""
    script = "from test_lifetimes import growth, np; kept = []; print(growth(lambda: kept.append(np.ones(1)), 1000))"
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent)) >= 900


def test_a_kernel_that_dies_in_a_cycle_reads_no_freed_memory():
    """The GNU C library can overwrite all that is freed, so that such a read crashes."""
    script = """if True:
        import gc
        from pullback.backend.llvm import compiling, interface
        code = compiling.compiled(f"define ptr @{interface.NAME}() {{ ret ptr null }}")
        for _ in range(50):
            cycle = [compiling.linked(code, {})]
            cycle.append(cycle)
            del cycle
            gc.collect()
    """
    overwriting = {"PYTHONMALLOC": "malloc", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=170"}
    assert subprocess.run([sys.executable, "-c", script], env=os.environ | overwriting, check=False).returncode == 0


def test_many_calls_take_no_more_memory(form):
    x = np.ones(2)
    df = grad(pair if settings.static else lambda x: x[0])
    assert growth(lambda: df(x), 20_000 if settings.static else 5_000) < 200


def test_many_new_closures_take_no_more_memory(form):
    def call():
        data = np.ones(2)
        pullback(lambda x: pair(x * data), data)[1]()

    assert growth(call, 1000) < 200


def folded(x, tree):
    if isinstance(tree, int):
        return x[tree]
    left, right = tree
    return np.tanh(folded(x, left)) * folded(x, right)


@pytest.mark.parametrize(("threads", "is_enabled"), [(1, True), (1, False), (2, True)])
def test_a_recursion_is_spared_the_collector_unless_others_may_need_it(threads, is_enabled, monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: threads)
    slope, tree, collections = grad(lambda x, tree: folded(x, tree)), (0, 1), []
    for _ in range(11):
        tree = (tree, tree)
    expected = slope(TABLE, tree)
    gc.collect()
    gc.callbacks.append(note := lambda *_: collections.append(None))
    try:
        if not is_enabled:
            gc.disable()
        found = slope(TABLE, tree)
        assert gc.isenabled() == is_enabled
    finally:
        gc.callbacks.remove(note)
        gc.enable()
    np.testing.assert_array_equal(found, expected)
    # One collection may be due as the call ends, and it reports its start and its stop.
    assert (len(collections) > 2) == (threads > 1)
