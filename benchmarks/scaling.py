"""How the time and memory of a warm gradient grow when a workload has about ten times the work.

Other tools' times can grow beside them. Where those outgrow the work too, the arrays have left a processor cache.
"""

import argparse
import tracemalloc
from collections.abc import Callable
from math import nan
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from measure import steady_time, warm_up
from suite import Args, Array, Workload, load, workloads
from tools import TOOLS

from pullback.jit import workspaces

ROUNDS = 5
SUITE = Path(__file__).parent


def longer(x: Array, times: int = 10) -> Array:
    return np.concatenate([x] * times)


def lengthen(*positions: int) -> Callable[[Args], Args]:
    return lambda args: tuple(longer(arg) if at in positions else arg for at, arg in enumerate(args))


def _forest(args: Args) -> Args:
    params, tree, target = args
    forest = tree
    for _ in range(9):
        forest = (forest, tree)
    return params, forest, target


# How to make the larger arguments, and how much more work they are.
LARGER: dict[str, tuple[Callable[[Args], Args], float]] = {
    "sum_squares": (lengthen(0), 10),
    "rosenbrock_indexed": (lengthen(0), 10),
    "garch": (lengthen(1), 10),
    "soft_dtw": (lengthen(0), 10),
    "gauss_seidel": (lengthen(0, 1), 318 / 30),
    "cholesky_loops": (lambda args: (np.kron(np.eye(2), args[0]), longer(args[1], 2)), 8),
    "rk4_lorenz": (lengthen(2), 10),
    "kalman": (lengthen(1), 10),
    "heat_2d": (lambda args: (np.resize(args[0], (1278, 126)), longer(args[1]), longer(args[2])), 1278 / 126),
    "pair_potential": (lambda args: (np.concatenate([args[0] + [5.6 * at, 0, 0] for at in range(3)]),), 9),
    "broadcast_chain": (lambda args: (args[0] | {name: longer(args[0][name]) for name in ("x", "col")},), 10),
    "logsumexp": (lengthen(0), 10),
    "logistic_small": (lengthen(1, 2), 10),
    "mlp_small": (lengthen(1, 2), 10),
    "mlp_large": (lengthen(1, 2), 10),
    "gmm": (lengthen(1), 10),
    # Three times the length is nine times the scores.
    "attention": (lambda args: (args[0], longer(args[1], 3), longer(args[2], 3)), 9),
    "lstm": (lengthen(1, 2), 10),
    "tree_rnn": (_forest, 10),
}


def peak_bytes(slope: Callable, inputs: list[Args], seconds: float) -> int:
    """Unlike `run.py`, this counts the tapes that are kept between calls.

    They have the size of the largest call so far, so smaller inputs must come first.
    """
    warm_up(slope, inputs, seconds)
    workspaces.release()
    tracemalloc.start()
    slope(*inputs[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def staged(workload: Workload, tool_name: str) -> tuple[Callable, list[list[Args]]] | None:
    """A tool's call, and its inputs at both sizes. As in `run.py`, timed calls cycle through several."""
    tool, (enlarge, _) = TOOLS[tool_name], LARGER[workload.name]
    loss = getattr(load(SUITE, tool.module), workload.name, None) if tool.module else workload.loss
    if loss is None:
        return None
    small = [workload.args(variant) for variant in range(workload.variants)]
    return tool.transform(loss), [list(map(tool.stage, each)) for each in (small, map(enlarge, small))]


def growths(call: Callable, sizes: list[list[Args]], seconds: float) -> list[float]:
    """The sizes take turns, so that a change in the machine's load spoils one ratio only."""
    for inputs in sizes:
        warm_up(call, inputs, seconds)
    small, large = sizes
    return [steady_time(call, large)[0] / steady_time(call, small)[0] for _ in range(ROUNDS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(LARGER), help="workloads (default: all)")
    parser.add_argument("--warmup", type=float, default=0.8, metavar="SECONDS")
    parser.add_argument("--beside", nargs="*", default=["plain"], choices=TOOLS, help="other tools (default: plain)")
    options, available, rows = parser.parse_args(), workloads(SUITE), []
    titles = ["work", "memory", "time", "least", "most", *options.beside]
    print(f"{'workload':20}" + "".join(f"{title:>9}" for title in titles))
    for name in options.names:
        workload = available[name][1]
        slope, sizes = staged(workload, "pullback")
        small, large = (peak_bytes(slope, inputs, options.warmup) for inputs in sizes)
        times = growths(slope, sizes, options.warmup)
        rows.append([LARGER[name][1], large / small, median(times)])
        others = (staged(workload, tool) for tool in options.beside)
        beside = [median(growths(*each, options.warmup)) if each else nan for each in others]
        cells = [*rows[-1], min(times), max(times), *beside]
        print(f"{name:20}" + "".join(f"{ratio:9.1f}" for ratio in cells), flush=True)
    print(f"{'= geomean':20}" + "".join(f"{geometric_mean(column):9.1f}" for column in zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
