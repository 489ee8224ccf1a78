"""Peak memory and steady time of a time-stepping loop's gradient, with and without `checkpointed`.

Each measurement has a fresh process. Memory is traced from before the first full-size call, so buffers that are
kept between calls count. A short call comes first, so that the transform's and the compiler's own memory do not.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import tracemalloc

import numpy as np

from pullback import checkpointed, grad


def array_step(u, rate):
    return u + rate * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + 0.01 * np.sin(u)


def element_step(u, rate):
    for i in range(1, len(u) - 1):
        u[i] += rate * (u[i - 1] - 2 * u[i] + u[i + 1]) + 0.01 * np.sin(u[i])
    return u


def dynamic_step(u, rate):
    try:
        return array_step(u, rate)
    except FloatingPointError:
        return u


def plain(start, rate, step, steps):
    u = start.copy()
    for _ in range(steps):
        u = step(u, rate)
    return np.sum(u * u)


def with_checkpoints(start, rate, step, steps):
    u = start.copy()
    for _ in checkpointed(range(steps)):
        u = step(u, rate)
    return np.sum(u * u)


# The step, the length of the state, and `native`.
CASES = {
    "arrays-never": (array_step, 2000, "never"),
    "arrays-always": (array_step, 2000, "always"),
    "elements-never": (element_step, 50, "never"),
    "elements-always": (element_step, 2000, "always"),
    "dynamic": (dynamic_step, 2000, "never"),
}
LOOPS = {"plain": plain, "checkpointed": with_checkpoints}


def measure(case, loop, steps, repeats):
    step, size, native = CASES[case]
    slope, args = grad(LOOPS[loop], (0, 1), native=native), (np.linspace(0.0, 1.0, size), 0.2, step)
    slope(*args, 20)
    tracemalloc.start()
    for _ in range(2):
        gradient = slope(*args, steps)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        slope(*args, steps)
        seconds.append(time.perf_counter() - start)
    return {"peak": peak, "seconds": statistics.median(seconds), "gradient": np.append(*gradient).tolist()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--only", choices=LOOPS, help="measure one loop of one case in this process, as JSON")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(measure(options.cases[0], options.only, options.steps, options.repeats)))
        return
    print(
        f"{'case':16}{'plain MB':>10}{'checkpointed':>14}{'ratio':>8}{'plain ms':>10}{'checkpointed':>14}{'ratio':>8}"
    )
    for case in options.cases:
        command = [sys.executable, __file__, case, f"--steps={options.steps}", f"--repeats={options.repeats}"]
        before, after = (json.loads(subprocess.check_output([*command, "--only", loop])) for loop in LOOPS)
        np.testing.assert_allclose(after["gradient"], before["gradient"], rtol=1e-7, atol=1e-12)
        cells = (
            f"{before[key] * unit:10.2f}{after[key] * unit:14.2f}{after[key] / before[key]:8.3f}"
            for key, unit in (("peak", 1e-6), ("seconds", 1e3))
        )
        print(f"{case:16}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
