"""Times the gradients of programs that are written as people write them, against their plain calls."""

import argparse
import contextlib
import statistics
import sys
import warnings
from pathlib import Path
from time import perf_counter

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "corpus"))

import oracle
from forms import load

import pullback
from pullback.settings import settings

ROUNDS = 5


def seconds(call, case):
    args = oracle.fresh(case.args)
    start = perf_counter()
    call(*args)
    return perf_counter() - start


def typical(call, case):
    times = []
    while sum(times) < 0.03 and len(times) < 50:
        times.append(seconds(call, case))
    return statistics.median(times)


def check(gradient, case):
    """Against the plain call, and a finite difference in one random direction."""
    value, found = gradient(*oracle.fresh(case.args))
    oracle.require_same(value, oracle.plain(case, oracle.fresh(case.args)), "value")
    noise = oracle.floats(oracle.noise_like(case.args[:1], np.random.default_rng(0)))
    steps = {path: noise[path] * np.abs(leaf) for path, leaf in oracle.floats(case.args[:1]).items()}
    along = sum(oracle.dot(oracle.at((found,), path), step) for path, step in steps.items())
    slope = oracle.slope(lambda args: float(oracle.plain(case, args)), case.args, steps)
    oracle.require_close(along, slope, abs(value), 10 * case.rtol, "gradient")


def measure(case, warmup):
    """The plain call's time, the warm gradient's over it, the first call's time, and the longest later pause."""
    gradient = pullback.value_and_grad(case.f)
    first, later = seconds(gradient, case), []
    while len(later) < 2 or sum(later) - max(later) < warmup:
        later.append(seconds(gradient, case))
    rounds = [(typical(case.f, case), typical(gradient, case)) for _ in range(ROUNDS)]
    check(gradient, case)
    return statistics.median(p for p, _ in rounds), statistics.median(g / p for p, g in rounds), first, max(later)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the files or programs whose names contain one of these")
    parser.add_argument("--warmup", type=float, default=1.5, help="seconds of calls before timing")
    parser.add_argument("--dynamic", action="store_true", help="run everything in dynamic form")
    options = parser.parse_args()
    settings.static = not options.dynamic
    warnings.simplefilter("ignore")
    print(f"{'program':40}{'plain ms':>9}{'over plain':>11}{'first s':>9}{'pause s':>9}")
    ratios = []
    for path in sorted(Path(__file__).with_name("everyday").glob("*.py")):
        for case in load(path):
            if not options.names or any(name in f"{path.stem} {case.name}" for name in options.names):
                with contextlib.redirect_stdout(None):
                    plain, ratio, first, pause = measure(case, options.warmup)
                ratios.append(ratio)
                print(f"{case.name:40}{1e3 * plain:9.2f}{ratio:11.3f}{first:9.2f}{pause:9.2f}", flush=True)
    quicker = sum(ratio <= 1 for ratio in ratios)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.1f}")
    print(f"{quicker} of {len(ratios)} gradients are quicker than their plain calls")


if __name__ == "__main__":
    main()
