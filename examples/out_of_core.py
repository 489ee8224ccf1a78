"""Fits a logistic regression to data that Dask makes chunk by chunk, and that no process ever holds whole.

pip install ".[dask]"
python examples/out_of_core.py                   # two worker processes on this machine
python examples/out_of_core.py tcp://HOST:8786   # your scheduler; its workers need pullback, but not this file
"""

import argparse

import dask
import dask.array as da
import numpy as np
from sharded_gradient import connect

from pullback import value_and_grad

TRUTH = np.array([1.5, -2.0, 0.5, 0.0, 1.0])


def loss(w, features, signs):
    return np.mean(np.logaddexp(0.0, -signs * (features @ w)))


def make_data(chunks, rows):
    rng = da.random.default_rng(0)
    features = rng.normal(size=(chunks * rows, len(TRUTH)), chunks=(rows, -1))
    noise = rng.logistic(size=chunks * rows, chunks=rows)
    return features, np.sign(features @ TRUTH + noise)


def train(steps=25, chunks=8, rows=50_000):
    """On the current scheduler. The value and the gradient are lazy, and one pass over the data computes both."""
    data, w, slope = make_data(chunks, rows), np.zeros(len(TRUTH)), value_and_grad(loss)
    for step in range(steps):
        value, gradient = dask.compute(*slope(w, *data))
        w = w - 6.0 * gradient
        if step % 5 == 0 or step == steps - 1:
            print(f"step {step:3}  loss {value:.4f}  weights {np.round(w, 2)}", flush=True)
    return w


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("address", nargs="?", help="a Dask scheduler; by default a cluster starts on 127.0.0.1")
    with connect(parser.parse_args().address):
        train()
