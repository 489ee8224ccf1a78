"""Threads, forks and interruptions leave the library usable."""

import gc
import importlib
import itertools
import math
import multiprocessing
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pullback import cache_info, checkpoint, clear_cache, grad, hook, pullback
from pullback.jit.cache import MOST_SPECIALISATIONS
from pullback.primitives import registry
from pullback.util.locks import building, quietly

PATIENCE = 120


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A process that a shell starts in the background inherits an ignored SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True)
def empty_cache():
    clear_cache()


@pytest.fixture(params=["dynamic", "static", "compiled"])
def form(request, use_form):
    use_form(request.param)
    return request.param


def together(work, count):
    barrier, interval = threading.Barrier(count), sys.getswitchinterval()

    def run(at):
        barrier.wait(PATIENCE)
        return work(at)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(run, range(count)))
    finally:
        sys.setswitchinterval(interval)


def sines(x):
    total = 0.0
    for i in range(len(x)):
        total += math.sin(x[i]) * x[i]
    return total


def assert_right(x):
    assert_allclose(grad(sines)(x), np.sin(x) + x * np.cos(x))


def test_threads_differentiate_one_function_and_generate_it_once(form):
    assert_right(np.ones(9))
    alone, filters = cache_info(), list(warnings.filters)
    clear_cache()
    together(lambda at: assert_right(np.linspace(0, at, 9 + 5 * at)), MOST_SPECIALISATIONS + 4)
    assert cache_info().kernels == alone.kernels == (form == "compiled")
    assert cache_info().misses == alone.misses
    assert gc.isenabled() and warnings.filters == filters


def test_threads_share_one_back(form):
    x = np.linspace(0, 1, 40)
    _, back = pullback(sines, x)
    for at, (found,) in enumerate(together(lambda at: back(float(at)), 6)):
        assert_allclose(found, at * (np.sin(x) + x * np.cos(x)))


def test_threads_differentiate_while_another_clears_the_cache(form):
    together(lambda at: [assert_right(np.ones(9)) if at else clear_cache() for _ in range(5)], 3)
    assert_right(np.ones(9))


def test_threads_work_at_different_orders():
    def nested(order):
        f = lambda x: x**4  # noqa: E731
        for _ in range(order + 1):
            f = grad(f)
        return f(2.0)

    assert together(nested, 3) == [32.0, 48.0, 48.0]


def test_a_transform_silences_only_its_own_thread():
    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(1) as pool:
        warnings.simplefilter("always")
        theirs = quietly()
        pool.submit(theirs.__enter__).result()
        pool.submit(warnings.warn, "hidden").result()
        warnings.warn("shown", stacklevel=1)
        with quietly():
            pool.submit(theirs.__exit__, None, None, None).result()
            warnings.warn("hidden", stacklevel=1)
        pool.submit(warnings.warn, "shown too").result()
    assert [str(each.message) for each in caught] == ["shown", "shown too"]


def test_the_collector_stays_off_if_the_user_turned_it_off():
    gc.disable()
    try:
        assert_right(np.ones(2))
        assert not gc.isenabled()
    finally:
        gc.enable()


# ---- Rules that are loaded on first use


@pytest.fixture
def topic(tmp_path, monkeypatch):
    """A module whose function `twice` gets its rule from a topic, which then calls the module's `pause`."""
    (tmp_path / "lazy_subject.py").write_text("def twice(x):\n    return 2 * x\n")
    (tmp_path / "lazy_topic.py").write_text(
        "import lazy_subject\n"
        "from pullback.primitives import registry\n"
        "registry.non_differentiable(lazy_subject.twice)\n"
        "lazy_subject.pause()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    rules = importlib.import_module("pullback.primitives")
    monkeypatch.setattr(rules, "__path__", [*rules.__path__, str(tmp_path)])
    monkeypatch.setitem(registry._waiting, ("lazy_subject", "lazy_topic"), None)
    monkeypatch.setattr(registry, "_PACKAGES", registry._PACKAGES | {"lazy_subject"})
    monkeypatch.setattr(registry, "_was_interrupted", False)
    monkeypatch.setattr(registry, "_modules_seen", 0)
    subject = importlib.import_module("lazy_subject")
    yield subject
    del registry._entries[subject.twice], sys.modules["lazy_subject"], sys.modules["pullback.primitives.lazy_topic"]


def test_threads_wait_for_a_topic_that_is_loading(topic):
    topic.pause = lambda: sum(range(100_000))
    assert together(lambda _: grad(lambda x: x * topic.twice(x))(3.0), 4) == [6.0] * 4


def test_an_interrupted_topic_is_loaded_again(topic):
    df = grad(lambda x: x * topic.twice(x))
    topic.pause = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        df(3.0)
    finished = []
    topic.pause = lambda: finished.append(True)
    assert (df(3.0), finished) == (6.0, [True])


# ---- Forks


def differentiate_in_a_new_thread():
    assert gc.isenabled()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(grad(lambda x: checkpoint(sines)(x)), np.zeros(2)).result().tolist() == [0.0, 0.0]


def fork_during(work):
    """The child's exit code. `work(pause)` runs in another thread, and the fork begins while it is in `pause`."""
    paused = threading.Event()

    def pause():
        if not paused.is_set():
            paused.set()
            threading.Event().wait(0.2)

    child = multiprocessing.get_context("fork").Process(target=differentiate_in_a_new_thread)
    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        working = pool.submit(work, pause)
        assert paused.wait(PATIENCE)
        child.start()
        working.result()
    child.join(PATIENCE)
    child.kill()
    return child.exitcode


def test_a_fork_while_another_thread_compiles(use_form):
    use_form("compiled")

    def work(pause):
        sys.setprofile(lambda frame, *_: frame.f_code.co_filename.endswith("emitter.py") and is_building() and pause())
        assert grad(lambda x: sum(v * 5.4321 for v in x))(np.ones(2)).tolist() == [5.4321] * 2

    assert fork_during(work) == 0


def is_building():
    return building._is_owned()


def test_a_fork_while_another_thread_replays_a_checkpoint(use_form):
    use_form("dynamic")

    def work(pause):
        _, back = pullback(checkpoint(lambda x: x * x), 3.0)
        sys.setprofile(lambda frame, *_: frame.f_code.co_name == "replay" and pause())
        assert back() == (6.0,)

    assert fork_during(work) == 0


# ---- Interruptions


def interrupted(work, when):
    """Run `work`, with Ctrl-C at its `when`th Python call. False if it makes fewer."""
    calls = itertools.count(1)

    def count(frame, event, _):
        # Python swallows what a finaliser raises, and a generator may be running only to be closed.
        if event == "call" and not frame.f_code.co_flags & 0x20 and not is_finalising(frame) and next(calls) == when:
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(count)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def is_finalising(frame):
    code = frame.f_code
    return code.co_name == "__del__" or "weakref" in code.co_filename or "CodeMap.__setitem__." in code.co_qualname


def state():
    return gc.isenabled(), is_building(), np.geterr(), list(warnings.filters)


@pytest.mark.parametrize("is_first_call", [True, False], ids=["transforming", "running"])
def test_ctrl_c_anywhere(form, is_first_call):
    x = np.linspace(0, 1, 9)
    assert_right(x)
    before, when, stops = state(), 1, 0
    while True:
        if is_first_call:
            clear_cache()
        if not interrupted(lambda: grad(sines)(x), when):
            break
        assert state() == before
        assert_right(x)
        when, stops = when + 1 + when // (1 if is_first_call else 8), stops + 1
    assert stops > 8


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError, RuntimeError])
@pytest.mark.parametrize("failing", ["forward", "reverse"])
def test_an_exception_in_either_pass(form, failing, error):
    armed = {failing}

    def trip(name):
        if name in armed:
            raise error(name)

    def f(x):
        y = sines(hook(lambda _: trip("reverse"), x))
        trip("forward")
        return y

    x, before = np.linspace(0, 1, 9), state()
    with pytest.raises(error, match=failing):
        grad(f)(x)
    armed.clear()
    assert state() == before
    assert_allclose(grad(f)(x), np.sin(x) + x * np.cos(x))
