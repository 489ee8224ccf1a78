"""Times `pushforward` and `hvp` against `value_and_grad`, and `hvp` against JAX's and autograd's."""

import argparse
import json
import subprocess
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter
from typing import Any

import numpy as np
import report
import verify
from measure import Result, steady_time, warm_up
from nested import leaves, map_leaves
from run import TIMEOUT_SECONDS
from suite import GROUPS, Args, load, workloads
from tools import TOOLS, Function

HERE = Path(__file__).resolve().parent
RTOL = 1e-5
ROUNDS = 5
# No further round starts after this long.
MOST_SECONDS = 8


# Each of these takes a loss, and gives a call of the form `(params, direction, *data)`.


def _gradient(loss: Function) -> Function:
    gradient = TOOLS["pullback"].transform(loss)
    return lambda params, _, *data: gradient(params, *data)


def _pushforward(loss: Function) -> Function:
    from pullback import pushforward

    return lambda params, v, *data: pushforward(loss, (params, *data), (v, *[None] * len(data)))


def _hvp(loss: Function) -> Function:
    from pullback import hvp

    return hvp(loss)


def _jax_hvp(loss: Function) -> Function:
    import jax

    def product(params: Any, v: Any, *data: Any) -> Any:
        return jax.jvp(lambda at: jax.grad(loss)(at, *data), (params,), (v,))[1]

    compiled = jax.jit(product, static_argnums=[at + 1 for at in getattr(loss, "static_argnums", ())])
    return lambda *args: jax.block_until_ready(compiled(*args))


def _autograd_hvp(loss: Function) -> Function:
    import autograd

    product = autograd.make_hvp(loss)
    return lambda params, v, *data: product(params, *data)[0](v)


# The tool that stages the inputs and has the workload's version, and the transform.
COLUMNS = {
    "gradient": ("pullback", _gradient),
    "pushforward": ("pullback", _pushforward),
    "hvp": ("pullback", _hvp),
    "jax hvp": ("jax", _jax_hvp),
    "autograd hvp": ("autograd", _autograd_hvp),
}
OWNERS = list(dict.fromkeys(owner for owner, _ in COLUMNS.values()))
RATIOS = {
    "pushforward/gradient": ("pushforward", "gradient"),
    "hvp/gradient": ("hvp", "gradient"),
    "hvp/jax": ("hvp", "jax hvp"),
    "hvp/autograd": ("hvp", "autograd hvp"),
}


def direction(params: Any) -> Any:
    rng = np.random.default_rng(0)
    return map_leaves(lambda _, x: rng.standard_normal(x.shape) if isinstance(x, np.ndarray) else rng.normal(), params)


def flat(tree: Any, like: Any) -> Any:
    """The leaves in the order of `like`, since JAX sorts the keys of a dict."""
    found = leaves(tree)
    return np.concatenate([np.ravel(found[path]) for path in leaves(like)])


def check(column: str, loss: Function, args: Args, answer: Any) -> None:
    """Against pullback's gradient, which is itself checked against differences of the plain function."""
    params, *data = args
    v, value_and_grad = direction(params), TOOLS["pullback"].transform(loss)
    value, gradient = answer if column == "gradient" else value_and_grad(*args)
    verify.check(loss, args, value, gradient)
    if column == "pushforward":
        expected = [value, flat(gradient, params) @ flat(v, params)]
        if not np.allclose(answer, expected, rtol=1e-8, atol=0):
            raise verify.Mismatch(f"value and tangent are {answer}, expected {expected}")
    elif column != "gradient":
        steps = leaves(v)

        def moved(h: float) -> Any:
            return flat(value_and_grad(map_leaves(lambda at, x: x + h * steps[at], params), *data)[1], params)

        estimates = ((moved(h) - moved(-h)) / (2 * h) for h in verify.STEPS)
        product = flat(answer, params)
        if not any(np.linalg.norm(product - each) <= RTOL * np.linalg.norm(each) for each in estimates):
            raise verify.Mismatch("the product differs from differences of the gradient")


def measure(name: str, tool_name: str, warmup: float) -> report.Row:
    """A tool's columns take turns and each keeps its best round, so a spell of load on the machine spoils no ratio."""
    tool, (_, workload) = TOOLS[tool_name], workloads(HERE)[name]
    originals = [workload.args(i) for i in range(workload.variants)]
    inputs = []
    for args in originals:
        params, *data = tool.stage(args)
        inputs.append((params, *tool.stage((direction(args[0]),)), *data))
    loss = getattr(load(HERE, tool.module), name, None) if tool.module else workload.loss
    if loss is None:
        return every_column(tool_name, Result("absent", "no version for this tool"))
    calls = {column: transform(loss) for column, (owner, transform) in COLUMNS.items() if owner == tool_name}
    cold = {column: call(*inputs[0]) for column, call in calls.items()}
    for call in calls.values():
        warm_up(call, inputs, warmup)
    rounds, end = [], perf_counter() + MOST_SECONDS
    while len(rounds) < ROUNDS and perf_counter() < end:
        rounds.append({column: steady_time(call, inputs) for column, call in calls.items()})
    row = {}
    for column, call in calls.items():
        steady, cores, faults = min(each[column] for each in rounds)
        row[column] = Result("ok", steady=steady, cores=cores, page_faults=faults)
        try:
            for at, answer in [(0, cold[column]), (len(inputs) - 1, call(*inputs[-1]))]:
                verify.check_unchanged(originals[at], workload.args(at))
                check(column, workload.loss, originals[at], answer)
        except verify.Mismatch as error:
            row[column] = Result("mismatch", str(error))
    return row


def every_column(tool_name: str, result: Result) -> report.Row:
    return {column: result for column, (owner, _) in COLUMNS.items() if owner == tool_name}


def in_fresh_process(name: str, tool_name: str, warmup: float) -> report.Row:
    if find_spec(TOOLS[tool_name].package) is None:
        return every_column(tool_name, Result("absent", "not installed"))
    command = [sys.executable, __file__, name, "--only", tool_name, "--warmup", str(warmup)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return every_column(tool_name, Result("timeout", f"no result after {TIMEOUT_SECONDS} s"))
    if done.returncode != 0:
        return every_column(tool_name, Result("crash", "\n".join(done.stderr.splitlines()[-12:])))
    return {column: Result(**each) for column, each in json.loads(done.stdout.splitlines()[-1]).items()}


def ratio(row: report.Row, top: str, bottom: str) -> float | None:
    above, below = row[top].steady, row[bottom].steady
    return above / below if above and below else None


def show(label: str, times: list[str], ratios: list[float | None] | list[str]) -> None:
    texts = [each if isinstance(each, str) else "-" if each is None else f"{each:.3g}" for each in ratios]
    cells = (text.rjust(max(len(title), 9)) for text, title in zip([*times, *texts], [*COLUMNS, *RATIOS], strict=True))
    print(label.ljust(24), *cells, sep="  ", flush=True)


def main() -> int:
    available = workloads(HERE)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads or groups (default: all)")
    parser.add_argument("--warmup", type=float, default=1.5, metavar="SECONDS")
    parser.add_argument("--only", choices=OWNERS, help="measure this tool on one workload here, and print JSON")
    parser.add_argument("--skip", action="append", default=[], choices=OWNERS, help="leave this tool out")
    options = parser.parse_args()
    if unknown := set(options.names) - {*available, *GROUPS}:
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {[*GROUPS, *available]}")
    names = [name for name, (group, _) in available.items() if not options.names or {name, group} & {*options.names}]
    if options.only:
        if len(names) != 1:
            parser.error("--only needs exactly one workload")
        print(json.dumps(measure(names[0], options.only, options.warmup), default=asdict))
        return 0

    show("", list(COLUMNS), list(RATIOS))
    rows: dict[str, report.Row] = {}
    for name in names:
        row = rows[name] = {}
        for tool in OWNERS:
            is_skipped = tool in options.skip
            row |= every_column(tool, Result("absent")) if is_skipped else in_fresh_process(name, tool, options.warmup)
        show(name, [report.cell(each, "steady") for each in row.values()], [ratio(row, *r) for r in RATIOS.values()])
    for group in (*GROUPS, "all"):
        if members := [row for name, row in rows.items() if group in ("all", available[name][0])]:
            found = [[each for row in members if (each := ratio(row, *pair))] for pair in RATIOS.values()]
            means = [geometric_mean(each) if each else None for each in found]
            show(f"geometric mean, {group}", [""] * len(COLUMNS), means)
    failures = [(name, column, each) for name, row in rows.items() for column, each in row.items() if each.failed]
    for name, column, each in failures:
        print(f"\n{name}, {column}: {each.detail}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
