"""The costs that no workload shows: importing, transforming, a tiny compiled call and a very long loop."""

import math
import os
import runpy
import subprocess
import sys
import tempfile
import timeit
import tracemalloc
from pathlib import Path
from time import perf_counter

import numpy as np
from loops import sum_squares

import pullback
from pullback.settings import settings

IMPORTS = """
from time import perf_counter as t
a = t(); import numpy; b = t(); import pullback; c = t(); from pullback import grad
print(b - a, c - b, t() - c)
"""
BLOCK = """\
    a = np.sin(total * {k}) + x[{at}]
    if a > 0.5:
        total = total + a * a
    else:
        total = total - np.sum(x * a)
    for i in range(2):
        total += 0.01 * x[i] * a
    total = np.tanh(total)
"""


def importing(folder: str) -> None:
    environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
    runs = [subprocess.check_output([sys.executable, "-c", IMPORTS], env=environment).split() for _ in range(10)]
    numpy, bare, name = np.median(np.array(runs, float), axis=0)
    print(f"import: NumPy {numpy * 1e3:.0f} ms; pullback {bare / numpy:.3f}x that, its first name {name / numpy:.2f}x")


def transforming(folder: str) -> None:
    seconds = {}
    for lines in (8, 200, 2000):
        body = "".join(BLOCK.format(k=1 + k / 1000, at=k % 4) for k in range(lines // BLOCK.count("\n")))
        (path := Path(folder, f"long_{lines}.py")).write_text(
            f"import numpy as np\ndef f(x):\n    total = 0.0\n{body}    return total\n"
        )
        f, start = runpy.run_path(str(path))["f"], perf_counter()
        pullback.grad(f, native="never")(np.ones(4))
        seconds[lines] = perf_counter() - start
    short, long = seconds[200], seconds[2000]
    print(f"first call: 200 lines {short:.2f} s, 2,000 lines {long:.2f} s: {long / short:.1f}x")


def tiny_call() -> None:
    x, out = np.random.default_rng(0).random(100), np.empty(100)
    slope = pullback.compile_gradient(sum_squares, x)
    plain, ours = (
        min(timeit.repeat(call, number=2000, repeat=15)) / 2000
        for call in (lambda: sum_squares(x), lambda: slope(x, out=out))
    )
    print(f"compile_gradient of 100 squares: {ours * 1e6:.2f} us, plain {plain * 1e6:.2f} us: {ours / plain:.2f}x")


def pendulum(angle: float, steps: int) -> float:
    speed = 0.0
    for _ in range(steps):
        speed -= 1e-3 * math.sin(angle)
        angle += 1e-3 * speed
    return angle


def long_loop(form: str) -> None:
    """A step is two statements."""
    settings.static = form != "dynamic"
    slope, costs = pullback.grad(pendulum, native="never" if form == "static" else "always"), []
    slope(1.0, 10)
    for steps in (100_000, 1_000_000):
        tracemalloc.start()
        slope(1.0, steps)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        costs.append((min(timeit.repeat(lambda steps=steps: slope(1.0, steps), number=1, repeat=5)), peak))
    (short, small), (long, large) = costs
    print(
        f"a million steps, {form}: {long * 1e3:.0f} ms and {large / 1e6:.0f} MB, "
        f"{long / short:.1f}x and {large / small:.1f}x those of a tenth of the steps"
    )


def total_of(tree: dict[str, list[float]]) -> float:
    return sum(sum(row) for row in tree.values())


def many_leaves() -> None:
    tree = {str(row): [float(at) for at in range(10)] for row in range(1000)}
    for form in ("dynamic", "static"):
        settings.static = form == "static"
        gradient = pullback.grad(total_of)
        seconds = min(timeit.repeat(lambda gradient=gradient: gradient(tree), number=1, repeat=10))
        print(f"a tree of 10,000 leaves, {form}: {seconds * 1e3:.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        importing(scratch)
        transforming(scratch)
    tiny_call()
    for form in ("static", "compiled", "dynamic"):
        long_loop(form)
    many_leaves()
