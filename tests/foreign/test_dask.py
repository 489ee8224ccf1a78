"""Laziness, memory, and the places where Dask's meaning is not NumPy's."""

import importlib
import weakref
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster
from foreign_kit import DASK, in_halves, require_numpys_gradient, require_same, without_computing

import pullback
from pullback import DifferentiationError

RNG = np.random.default_rng(0)
W, X = RNG.normal(size=3), RNG.normal(size=(5, 3))


def logistic(w, x):
    return np.mean(np.logaddexp(0.0, x @ w))


def root_mean_square(w, x):
    return np.sqrt(np.mean((x @ w) ** 2))


def test_numpy_parameters_get_a_lazy_gradient_that_ignores_later_writes():
    w = W.copy()
    with without_computing():
        found = pullback.value_and_grad(logistic)(w, in_halves(X))
    w[:] = 0
    assert all(isinstance(each, da.Array) for each in found)
    require_same(DASK, found, pullback.value_and_grad(logistic)(W, X))


def test_a_gradient_has_the_chunks_of_its_argument():
    x = da.from_array(X, chunks=((1, 4), (2, 1)))
    assert pullback.grad(lambda x: np.sum(x))(x).chunks == pullback.grad(logistic, 1)(W, x).chunks == x.chunks


def test_nothing_the_size_of_the_data_is_made_on_the_host():
    x = da.ones((10**11, 3), chunks=(10**10, 3))
    with without_computing():
        gradient = pullback.grad(lambda x: np.sum(np.mean(x, 1) - 2 * x[:, 0]) + np.sum(x[1:] * x[:-1]))(x)
    assert gradient.shape == x.shape


class Source:
    """Chunks of data, with a count of those that have been made, and of the most that were alive at once."""

    def __init__(self, chunks, rows):
        self.made, self.most, self.alive = 0, 0, weakref.WeakValueDictionary()
        self.whole = np.random.default_rng(1).normal(size=(chunks * rows, 3))
        self.array = da.map_blocks(self.chunk, chunks=((rows,) * chunks, (3,)), meta=self.whole[:0, :0], name="source")
        self.rows = rows

    def chunk(self, block_id=None):
        self.alive[self.made] = made = self.whole[block_id[0] * self.rows :][: self.rows].copy()
        self.made, self.most = self.made + 1, max(self.most, len(self.alive))
        return made


@pytest.mark.parametrize(("f", "passes"), [(logistic, 1), (root_mean_square, 2)])
def test_chunks_are_made_again_for_a_second_pass_and_never_held(f, passes):
    source = Source(chunks=32, rows=10)
    with dask.config.set({"array.chunk-size": "4KiB"}):
        found = dask.compute(*pullback.value_and_grad(f)(W, source.array), scheduler="sync")
    require_same(DASK, found, pullback.value_and_grad(f)(W, source.whole))
    assert source.made == passes * 32
    assert source.most <= 4


@pytest.mark.parametrize("shape", [(40,), (20, 2)])
def test_lazy_positions_pick_rows_of_a_small_table(shape):
    def embedded(table, ids):
        return np.sum(np.sin(table[ids])) + np.sum(table[:, 0][ids])

    ids = np.arange(40).reshape(shape) % 4
    with dask.config.set({"array.chunk-size": "200B"}), without_computing():
        found = pullback.value_and_grad(embedded)(X, in_halves(ids))
    require_same(DASK, found, pullback.value_and_grad(embedded)(X, ids))


def test_a_step_that_needs_a_large_array_whole_is_refused():
    with (
        dask.config.set({"array.chunk-size": "64B"}),
        pytest.raises(DifferentiationError, match="whole array") as error,
    ):
        pullback.grad(lambda x: np.sum(np.median(x, axis=0)))(in_halves(X))
    assert "np.median" in error.value.calls[0].text


def test_data_that_the_function_converts_itself_stays_numpys():
    def converted(w, x):
        return logistic(w, np.asarray(x)) * float(np.max(x))

    def computed(w, x):
        return logistic(w, x.compute()) * X.max()

    def branching(w, x):
        return logistic(w, np.array(x)) * (X.max() if x.max() > 0 else 0.0)

    for f in (converted, computed, branching):
        gradient = pullback.grad(f)(W, in_halves(X))
        assert type(gradient) is np.ndarray
        np.testing.assert_allclose(gradient, pullback.grad(converted)(W, X))


def through_a_view(x):
    y = x * 2
    y[1:][0] = 1.0
    return np.sum(y * x)


def stale_view(x):
    y = x * 2
    tail = y[1:]
    y[1] = 1.0
    return np.sum(tail)


def two_names(x):
    y = before = x * 2
    y += x
    return np.sum(y * before)


@pytest.mark.parametrize(
    "f",
    [
        through_a_view,
        stale_view,
        two_names,
        lambda x: np.sum(np.take(x, [0, 1])),
        lambda x: np.sum(np.linalg.cholesky((x.T @ x)[:2, :2])),
    ],
)
def test_code_that_means_something_else_on_dask_is_refused(f):
    with without_computing(), pytest.raises(DifferentiationError) as refusal:
        pullback.grad(f)(in_halves(X))
    assert refusal.value.calls


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(x[x > 0]) / len(x[x > 0]),
        lambda x: np.sum(x[x > 0]) / x[x > 0].shape[0],
        lambda x: np.sum(x[x > 0]) * (x[x > 0].size == 0),
        lambda x: np.sum(x[x > 0] * x[x < 0]),
        lambda x: np.sum(x[x > 0] * x),
        lambda x: np.sum(np.cumsum(x[x > 0])),
        lambda x: x[x > 0][0],
        lambda x: x[x > 0],
    ],
)
def test_what_needs_the_length_of_a_lazy_selection_is_refused(f):
    with without_computing(), pytest.raises(DifferentiationError, match="length of a selection"):
        pullback.pullback(f, in_halves(W))


def test_an_adjoint_that_looks_at_a_small_array_runs_as_one_task():
    require_numpys_gradient(DASK, lambda x: np.median(x, axis=0) ** 2, X)


def test_the_example_fits_its_model_on_a_cluster(monkeypatch):
    monkeypatch.syspath_prepend(str(Path(__file__).parents[2] / "examples"))
    example = importlib.import_module("out_of_core")
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=options,
        ) as cluster,
        Client(cluster),
    ):
        w = example.train(steps=8, chunks=2, rows=4000)
    np.testing.assert_allclose(w, example.TRUTH, atol=0.4)


def test_vmap_says_how_to_batch_a_lazy_array():
    lazy, scores = da.from_array(X, chunks=(2, 3)), pullback.vmap(lambda x: pullback.grad(logistic)(W, x))
    with pytest.raises(DifferentiationError, match=r"(?s)argument 0 is one of Dask's.*map_blocks"):
        scores(lazy)
    with pytest.raises(DifferentiationError, match="the result is one of Dask's"):
        pullback.vmap(np.multiply, (0, None))(X, lazy)
    np.testing.assert_allclose(lazy.map_blocks(scores, dtype=float).compute(), scores(X))
