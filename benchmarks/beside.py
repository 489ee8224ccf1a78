"""Times several tools on each workload in one process, after checking that they agree."""

import argparse
import importlib.util
import statistics
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
from measure import steady_time, warm_up

# From nothing to a function, its arguments, and what turns its result into a vector that all tools should agree on.
Setup = Callable[[], tuple[Callable[..., Any], tuple[Any, ...], Callable[[Any], Any]]]


def jax64() -> Any:
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def compare(groups: dict[str, dict[str, dict[str, Setup]]], description: str | None) -> list[str]:
    """Each workload has a setup for each tool, by the name of its package. Pullback's comes first.

    It gives the names of the workloads that were asked for, if any were.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help="workloads; the default is all")
    parser.add_argument("--warmup", type=float, default=1.0, help="seconds of calls before each timing")
    parser.add_argument("--skip", nargs="*", default=[], help="peers to leave out")
    options = parser.parse_args()
    for title, workloads in groups.items():
        print(f"{title}\n{'':16}{'tool':>10}{'first call':>12}{'steady':>14}")
        ratios = []
        for name, setups in workloads.items():
            if options.names and name not in options.names:
                continue
            times, expected = [], None
            for tool, setup in setups.items():
                if tool in options.skip or not importlib.util.find_spec(tool):
                    continue
                start = perf_counter()
                function, args, flat = setup()
                function(*args)
                first = perf_counter() - start
                warm_up(function, [args], options.warmup)
                found = flat(function(*args))
                expected = found if expected is None else expected
                np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9 * np.abs(expected).max())
                times.append(steady_time(function, [args])[0])
                print(f"{name:16}{tool:>10}{first:10.2f} s{1e3 * times[-1]:11.3f} ms", flush=True)
            ratios += [times[0] / min(times[1:])] if times[1:] else []
        if ratios:
            each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
            print(f"pullback over the quickest peer: {each}; geometric mean {statistics.geometric_mean(ratios):.2f}\n")
    return options.names
