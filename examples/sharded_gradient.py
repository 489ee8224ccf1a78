"""Fits a small network by summing its gradient over shards of data on a Dask cluster.

pip install ".[dask]"
python examples/sharded_gradient.py                   # two worker processes on this machine
python examples/sharded_gradient.py tcp://HOST:8786   # your scheduler; its workers need pullback, but not this file
"""

import argparse
import contextlib
from dataclasses import dataclass

import numpy as np
from dask.distributed import Client, LocalCluster

from pullback import destructure, tree_map, value_and_grad


@dataclass
class Layer:
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, x):
        return x @ self.weight + self.bias


def squared_error(model, shard):
    x, y = shard
    return np.sum((model["output"](np.tanh(model["hidden"](x)))[:, 0] - y) ** 2)


def make_problem(shards, rows):
    rng = np.random.default_rng(0)
    model = {
        "hidden": Layer(rng.normal(size=(3, 16)) / 2, np.zeros(16)),
        "output": Layer(rng.normal(size=(16, 1)) / 4, np.zeros(1)),
    }
    return model, [(x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2]) for x in rng.normal(size=(shards, rows, 3))]


def add_up(parts):
    return tree_map(lambda *leaves: sum(leaves), *parts)


def summed(client, function, model, shards):
    """The sum of `function(model, shard)`. If a worker dies, Dask runs its tasks again elsewhere."""
    parts = [client.submit(function, model, shard, pure=False) for shard in shards]
    return client.submit(add_up, parts).result()


def place(client, shards):
    """As results of tasks, which the scheduler can make again. Scattered data would be lost with its worker."""
    return [client.submit(tuple, shard) for shard in shards]


@contextlib.contextmanager
def connect(address=None):
    with contextlib.ExitStack() as stack:
        if address is None:
            # Even with no dashboard, a scheduler serves HTTP. Port 0 is any free one.
            options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
            cluster = LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=options
            )
            address = stack.enter_context(cluster)
        yield stack.enter_context(Client(address))


def train(client, steps=40, shards=8, rows=500):
    model, data = make_problem(shards, rows)
    placed, slope, count = place(client, data), value_and_grad(squared_error), shards * rows
    whole = tuple(map(np.concatenate, zip(*data, strict=True)))
    difference = destructure(summed(client, slope, model, placed))[0] - destructure(slope(model, whole))[0]
    print(f"Largest difference from one process: {np.abs(difference).max():.1e}")
    for step in range(steps):
        loss, gradient = summed(client, slope, model, placed)
        model = tree_map(lambda p, g: p - 0.2 * g / count, model, gradient)
        if step % 10 == 0 or step == steps - 1:
            print(f"step {step:3}  mean squared error {loss / count:.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("address", nargs="?", help="a Dask scheduler; by default a cluster starts on 127.0.0.1")
    with connect(parser.parse_args().address) as client:
        train(client)
