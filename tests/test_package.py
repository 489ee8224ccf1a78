"""What importing the package does, and what a type checker sees of it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import pullback

ROOT = str(Path(pullback.__file__).parents[1])


def python(*arguments, cwd=None):
    environment = {**os.environ, "PYTHONPATH": ROOT}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=cwd, capture_output=True, text=True, timeout=300
    )
    return (done.stdout + done.stderr).splitlines()


def test_importing_does_not_load_the_transform():
    program = """
import sys, pullback
print([name for name in sys.modules if name.startswith(("pullback.frontend", "pullback.ad", "astor", "llvmlite"))])
print(set(pullback.__all__) <= set(dir(pullback)))
"""
    assert python("-W", "error", "-c", program) == ["[]", "True"]


def test_a_first_gradient_gives_no_warning_and_needs_no_compiler():
    program = """
import sys
from pullback import *
print(grad(lambda x: x * x)(3.0), "llvmlite" in sys.modules)
"""
    assert python("-W", "error", "-c", program) == ["6.0 False"]


def test_a_public_name_that_is_first_used_under_transformation():
    """A worker that unpickles a gradient function has not used any."""
    program = """
import pullback
from pullback.api.gradients import grad
print(grad(lambda x: x * pullback.stop_gradient(x))(3.0))
"""
    assert python("-c", program) == ["3.0"]


def test_the_public_names():
    assert [getattr(pullback, name).__name__ for name in pullback.__all__] == pullback.__all__
    with pytest.raises(AttributeError, match="has no attribute 'gard'"):
        _ = pullback.gard


TYPED = """\
import pullback
from pullback import differentiable

@differentiable
def loss(x: float, *, steps: int = 1) -> float: return x

class Model:
    @differentiable(native="never")
    def loss(self, x: float) -> complex: return x

reveal_type(loss(1.0, steps=2))
reveal_type(Model().loss.pullback(1.0)[0])
loss("one")
loss.gradient(1.0, step=2)
Model().loss()
pullback.gard
"""


def test_a_type_checker_sees_the_signature_of_a_decorated_function(tmp_path):
    (tmp_path / "user.py").write_text(TYPED)
    # Following the other imports would take most of the time, and decides nothing here.
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {ROOT}\nfollow_imports = skip\n"
        "[mypy-pullback,pullback.api.decorator]\nfollow_imports = silent\n"
    )
    shown = python("-m", "mypy", "user.py", cwd=tmp_path)
    revealed = [line.split('"')[1].removeprefix("builtins.") for line in shown if "Revealed type" in line]
    errors = [(line.split(":")[1], line.split()[-1]) for line in shown if ": error:" in line]
    assert revealed == ["float", "complex"], shown
    assert errors == [("13", "[arg-type]"), ("14", "[call-arg]"), ("15", "[call-arg]"), ("16", "[attr-defined]")]


def test_a_static_call_loads_neither_the_runtime_nor_the_kernel_pipeline():
    program = """
import sys
from pullback import grad
print(grad(lambda x: x * x)(3.0), {"pullback.dynamic.level", "pullback.loops.partition"} & sys.modules.keys())
"""
    assert python("-c", program) == ["6.0 set()"]


def test_rules_load_only_as_far_as_needed_and_none_is_missed():
    program = """
import sys
import numpy as np
from pullback import grad
from pullback.primitives import registry
print(grad(lambda x: x * x)(3.0), "pullback.primitives.numpy.linalg" in sys.modules)
print(round(grad(lambda x: np.linalg.det(x * np.eye(2)))(4.0), 9))
import scipy.fft, scipy.integrate, scipy.interpolate, scipy.ndimage, scipy.signal, scipy.stats, statistics
print([each for each in registry.entries() if not callable(each) or registry._is_users(each)])
"""
    assert python("-c", program) == ["6.0 False", "8.0", "[]"]


def test_interop_imports_no_host():
    program = """
import sys, pullback
print(pullback.interop.__all__, {"torch", "jax", "dask", "cupy"} & sys.modules.keys())
"""
    assert python("-c", program) == ["['to_jax', 'to_torch'] set()"]
