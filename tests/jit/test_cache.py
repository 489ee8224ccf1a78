"""Generated modules are reused while they are right, and no longer."""

import gc
import math
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pullback import cache_info, clear_cache, grad

SCALE = 2.0
WEIGHTS = np.array([1.0, 2.0])
activation = math.sin
this_module = sys.modules[__name__]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PULLBACK_CACHE_DIR", str(tmp_path))
    clear_cache()


@pytest.fixture(params=["dynamic", "static"])
def form(request, use_form):
    use_form(request.param)


def helper(x, power=2):
    return x**power


def model(x):
    return SCALE * helper(x)


def squares(x):
    return np.sum(x * x)


def test_hits_and_misses(tmp_path):
    assert tuple(cache_info()) == (0, 0, 0, 0, str(tmp_path))
    for x in (1.0, 2.0, 3.0):
        assert grad(model)(x) == 4 * x
    info = cache_info()
    assert (info.hits, info.misses, info.kernels, info.disk_hits) == (2, 1, 0, 0)


def test_an_empty_directory_turns_the_disk_cache_off(monkeypatch):
    monkeypatch.setenv("PULLBACK_CACHE_DIR", "")
    assert cache_info().directory is None


def test_clear_cache_forgets_modules_and_spares_other_files(form, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    df = grad(model)
    df(1.0)
    generated = cache_info().misses
    clear_cache()
    assert cache_info()[:4] == (0, 0, 0, 0)
    assert (df(1.0), cache_info().misses) == (4.0, generated)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_new_length_reuses_the_module_and_a_new_dtype_does_not():
    for length in (2, 5, 100):
        assert grad(squares)(np.ones(length)).tolist() == [2.0] * length
    assert cache_info().misses == 1
    assert grad(squares)(np.ones(2, np.float32)).dtype == np.float32
    assert cache_info().misses == 2


def test_a_new_closure_reuses_the_module(form):
    def make(scale, data):
        def inner(x):
            return scale * x

        return lambda x: np.sum(inner(x) * data)

    assert grad(make(1.0, np.ones(2)))(1.0) == 2.0
    generated = cache_info().misses
    assert [grad(make(float(n), np.ones(n)))(1.0) for n in (3, 4, 5)] == [9.0, 16.0, 25.0]
    assert cache_info().misses == generated


def test_the_cache_keeps_no_data_alive(form):
    def use():
        data, x = np.ones(3), np.ones(3)
        grad(lambda v: np.sum(v * data))(x)
        return weakref.ref(data), weakref.ref(x)

    references = use()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize(("scale", "expected"), [(5.0, 10.0), (3, 6.0), (np.float32(4), 8.0), (np.array(6.0), 12.0)])
def test_a_rebound_global(form, monkeypatch, scale, expected):
    df = grad(model)
    assert df(1.0) == 4.0
    monkeypatch.setattr(this_module, "SCALE", scale)
    assert df(1.0) == expected


def test_a_global_array_changed_in_place(form, monkeypatch):
    monkeypatch.setattr(this_module, "WEIGHTS", np.ones(2))
    df = grad(lambda x: np.sum(WEIGHTS * x))
    assert df(1.0) == 2.0
    WEIGHTS[0] = 5.0
    assert df(1.0) == 6.0


def test_a_rebound_helper_and_its_return(form, monkeypatch):
    df = grad(model)
    assert df(1.0) == 4.0
    with monkeypatch.context() as patch:
        patch.setattr(this_module, "helper", lambda x: 7 * x)
        assert df(1.0) == 14.0
    generated = cache_info().misses
    assert (df(1.0), cache_info().misses) == (4.0, generated)


def test_a_helpers_changed_default(form, monkeypatch):
    df = grad(model)
    assert df(1.0) == 4.0
    monkeypatch.setattr(helper, "__defaults__", (3,))
    assert df(1.0) == 6.0


def test_a_rebound_library_function_and_a_shadowed_builtin(form, monkeypatch):
    df = grad(lambda x: activation(x) + abs(x - 1))
    assert df(0.0) == 0.0
    monkeypatch.setattr(this_module, "activation", math.cos)
    assert df(0.0) == -1.0
    monkeypatch.setattr(this_module, "abs", lambda x: 5 * x, raising=False)
    assert df(0.0) == 5.0


def test_a_rebound_captured_variable(form):
    step = helper
    df = grad(lambda x: step(x))
    assert df(3.0) == 6.0
    step = model
    assert df(3.0) == 12.0


def test_a_replaced_method_and_class_attribute(form):
    class Model:
        scale = 2.0

        def apply(self, x):
            return self.scale * x

    instance, df = Model(), grad(lambda x, m: m.apply(x))
    assert df(3.0, instance) == 2.0
    Model.scale = 4.0
    assert df(3.0, instance) == 4.0
    Model.apply = lambda self, x: x * x
    assert df(3.0, instance) == 6.0
    instance.apply = lambda x: -x
    assert df(3.0, instance) == -1.0


def test_ever_new_types_stop_generating_modules():
    df = grad(lambda p: next(iter(p.values())) ** 2)
    counts = []
    for batch in range(2):
        for at in range(60):
            assert df({f"key {batch} {at}": 3.0}) == {f"key {batch} {at}": 6.0}
        counts.append(cache_info().misses)
    assert counts[0] == counts[1]


def test_threads_share_the_cache(form):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(grad(model), map(float, range(16)))) == [4.0 * x for x in range(16)]
