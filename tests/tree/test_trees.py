"""`destructure` and `tree_map`."""

import pickle
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from pullback import destructure, grad, hessian, pushforward, tree_map

X = np.array([0.5, -1.0, 2.0])


class Pair(NamedTuple):
    scale: float
    count: int


@dataclass(frozen=True, slots=True)
class Layer:
    w: np.ndarray
    b: np.float32
    activation: object = np.tanh


class Model:
    def __init__(self):
        self.layers = [Layer(np.asfortranarray(np.arange(6.0).reshape(2, 3) / 7), np.float32(0.5))]
        self._extra = OrderedDict(z=Pair(2.0, 3), a=deque([X.astype(np.float32)], 4), index=np.arange(2))
        self.name = "model"

    def loss(self):
        layer = self.layers[0]
        return np.sum(layer.activation(layer.w @ self._extra["a"][0] + layer.b)) * self._extra["z"].scale


def test_rebuild_restores_classes_dtypes_and_other_leaves():
    flat, rebuild = destructure(Model())
    assert flat.shape == (11,) and flat.dtype == np.float64
    made = rebuild(flat + 1)
    layer, extra = made.layers[0], made._extra
    assert (type(made), type(layer), type(layer.b), type(extra)) == (Model, Layer, np.float32, OrderedDict)
    assert (made.name, layer.activation, extra["z"], extra["a"].maxlen) == ("model", np.tanh, Pair(3.0, 3), 4)
    assert extra["a"][0].dtype == np.float32 and extra["index"].tolist() == [0, 1]
    assert_allclose(layer.w, Model().layers[0].w + 1)


def test_nothing_shares_memory_with_the_vector():
    flat, rebuild = destructure([X])
    assert not np.shares_memory(flat, X) and not np.shares_memory(rebuild(flat)[0], flat)


@pytest.mark.parametrize("form", ["dynamic", "static"])
def test_a_tree_and_its_gradient_flatten_alike(form, use_form):
    use_form(form)
    flat, rebuild = destructure(Model())
    assert_allclose(grad(lambda v: rebuild(v).loss())(flat), destructure(grad(Model.loss)(Model()))[0], rtol=1e-6)


def test_both_directions_are_differentiable_at_every_order():
    flat, rebuild = destructure({"x": X, "s": 2.0})
    assert grad(lambda p: np.sum(destructure(p)[0] ** 2))(rebuild(flat))["s"] == 4.0
    assert_allclose(hessian(lambda v: rebuild(v)["s"] * rebuild(v)["x"][0])(flat)[0], [0, 0, 0, 1])
    assert_allclose(pushforward(rebuild, (flat,), (flat,))[1]["x"], X)

    def round_trip(p):
        flat, rebuild = destructure(p)
        return rebuild(flat * flat)["s"]

    assert grad(round_trip)({"s": 3.0}) == {"s": 6.0}


def test_complex_sparse_and_empty_trees():
    tree = {"z": 1 + 2j, "x": 3.0, "m": sparse.csr_array(np.diag(X))}
    flat, rebuild = destructure(tree)
    made = rebuild(2 * flat)
    assert (made["z"], made["x"], type(made["x"])) == (2 + 4j, 6.0, float)
    assert_allclose(made["m"].toarray(), np.diag(2 * X))
    flat, rebuild = destructure({"n": 1})
    assert flat.shape == (0,) and rebuild(flat) == {"n": 1}


def test_rebuild_pickles_checks_its_vector_and_ignores_later_changes():
    tree = {"x": X, "names": []}
    flat, rebuild = destructure(tree)
    tree["names"].append(1.0)
    assert pickle.loads(pickle.dumps(rebuild))(flat)["names"] == []
    with pytest.raises(ValueError, match="3 floats"):
        rebuild(np.zeros(4))


def test_tree_map_takes_a_step():
    model = Model()
    gradient = grad(Model.loss)(model)
    moved = tree_map(lambda p, g: p - 0.1 * g, model, gradient)
    assert (type(moved), moved.name, moved._extra["z"].count) == (Model, "model", 3)
    assert_allclose(destructure(moved)[0], destructure(model)[0] - 0.1 * destructure(gradient)[0], rtol=1e-6)
    assert_allclose(destructure(model)[0], destructure(Model())[0])


def test_tree_map_over_gradients_and_by_key():
    gradient = grad(Model.loss)(Model())
    doubled = tree_map(np.add, gradient, gradient)
    assert_allclose(doubled.layers[0].w, 2 * gradient.layers[0].w)
    assert_allclose(tree_map(lambda g, p: p, gradient, Model()).layers[0].w, Model().layers[0].w)
    assert tree_map(lambda a, b: a - b, {"x": 1.0, "y": 2.0}, {"y": 2.0, "x": 0.0}) == {"x": 1.0, "y": 0.0}
    assert tree_map(lambda a, b: b, {"x": 1.0}, {}) == {"x": None}
    with pytest.raises(ValueError, match="tree 2 has 1 items"):
        tree_map(np.add, [1.0, 2.0], [1.0])


def test_tree_map_is_differentiable():
    def loss(p, rate):
        moved = tree_map(lambda x, g: x - rate * g, p, grad(lambda q: np.sum(q["x"] ** 2))(p))
        return np.sum(moved["x"])

    assert grad(loss, 1)({"x": X}, 0.1) == pytest.approx(-2 * X.sum())
    assert_allclose(grad(loss)({"x": X}, 0.1)["x"], 0.8)


def test_tied_weights_go_by_position():
    flat, rebuild = destructure([X, X])
    first, second = rebuild(flat)
    assert len(flat) == 6 and first is not second


def test_a_reference_to_a_parent_leads_to_the_copy():
    tree = {"w": 2.0, "child": {"b": 1.0}}
    tree["child"]["parent"] = tree
    flat, rebuild = destructure(tree)
    assert_allclose(grad(lambda v: rebuild(v)["child"]["parent"]["w"] ** 2)(flat), [4, 0])
    assert tree_map(np.negative, tree)["child"]["parent"]["w"] == -2.0
