"""Ctrl-C, and faults of the compiler itself."""

import os
import warnings

import numpy as np
import pytest
from processes_kit import finish, start

from pullback import clear_cache, explain, grad
from pullback.backend.llvm import compiling, loading
from pullback.jit import attempts, specialisations
from pullback.settings import settings

needs_signals = pytest.mark.skipif(os.name != "posix", reason="it sends SIGINT")
ENDLESS = """
import os, signal, threading
import numpy as np
from pullback import cache_info, grad

def waiting(a, end):
    t = total = 0.0
    while t != end:
        t += 0.125
        total += a
    return total

def counting(a, end):
    total = 0.0
    for i in range(int(1e15 if end < 0 else 2)):
        total += a * (i % 3)
    return total

def sweeping(a, end):
    u, total = np.ones(500), 0.0
    while u[0] != end:
        u = u + 1.0
        total += a
    return total

signal.signal(signal.SIGINT, signal.default_int_handler)
for f in (waiting, counting, sweeping):
    slope = grad(f, native="always")
    before = slope(2.0, 3.0)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        slope(2.0, -1.0)
    except KeyboardInterrupt:
        print(slope(2.0, 3.0) == before, cache_info().kernels)
"""
DURING_THE_FIRST_COMPILATION = """
import sys
import numpy as np
from pullback import cache_info, grad

def f(x):
    return sum(v * v for v in x)

def interrupt(frame, event, _):
    if event == "call" and {place!r} in frame.f_code.co_filename:
        sys.setprofile(None)
        raise KeyboardInterrupt

slope = grad(f, native="always")
sys.setprofile(interrupt)
try:
    slope(np.ones(2))
except KeyboardInterrupt:
    print(slope(np.ones(2)).tolist(), cache_info().kernels)
"""


def script(tmp_path, text):
    (tmp_path / "script.py").write_text(text)
    return finish(start(tmp_path / "script.py", PULLBACK_CACHE_DIR=""))


@needs_signals
def test_ctrl_c_stops_a_compiled_loop(tmp_path):
    assert script(tmp_path, ENDLESS) == ["True 1", "True 2", "True 3"]


@pytest.mark.parametrize("place", ["partition.py", "emitter.py", "newpassmanagers.py", "orcjit.py"])
def test_ctrl_c_during_the_first_compilation_leaves_kernels_working(tmp_path, place):
    assert script(tmp_path, DURING_THE_FIRST_COMPILATION.format(place=place)) == ["[2.0, 2.0] 1"]


@pytest.mark.parametrize(("module", "name"), [(compiling, "compiled"), (specialisations, "written_inputs")])
def test_a_fault_in_the_compiler_warns_once_and_the_gradient_is_right(module, name, monkeypatch):
    def broken(*_):
        raise AttributeError("gone")

    for owner, attribute, value in [(module, name, broken), (attempts, "_failed", set()), (loading, "_loaded", {})]:
        monkeypatch.setattr(owner, attribute, value)
    monkeypatch.setattr(settings, "strict", False)
    monkeypatch.setenv("PULLBACK_CACHE_DIR", "")
    slopes = [grad(f, native="always") for f in (lambda x: sum(v * v for v in x), lambda x: sum(v + v for v in x))]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [slope(np.ones(2)).tolist() for slope in slopes] == [[2.0, 2.0]] * 2
    (warning,) = caught
    assert "AttributeError: gone" in str(warning.message)
    assert "failed with AttributeError" in str(explain(slopes[0], np.ones(2)))
    clear_cache()
