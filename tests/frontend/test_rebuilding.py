"""The function that `destructure` gives is static code."""

import collections
import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pullback import DifferentiationError, cache_info, destructure, explain, grad

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Layer:
    w: np.ndarray
    gain: float
    power: int


def model(rows=2, power=2):
    layer = Layer(np.arange(rows * 3.0).reshape(rows, 3), 0.5, power)
    return {"layers": [layer], "pair": Pair(np.float64(0.3), np.ones(2, np.float32)), "name": "first"}


def loss(flat, rebuild):
    p = rebuild(flat)
    (layer,), (left, right) = p["layers"], p["pair"]
    layer.w[0, 1] *= 3.0
    assert type(layer.gain) is float and right.dtype == np.float32
    return np.sum(layer.w[-1] ** layer.power) * layer.gain + layer.w[0, 1] * left + right[1] * len(p["name"])


@pytest.mark.parametrize("options", [{}, {"only": "layers.*"}])
def test_each_tree_gets_its_own_gradient(options, use_form):
    for tree in (model(), model(power=3), model(rows=3)):
        flat, rebuild = destructure(tree, **options)
        before = flat.copy()
        use_form("dynamic")
        wanted = grad(loss)(flat, rebuild)
        use_form("static")
        assert_allclose(grad(loss)(flat, rebuild), wanted, rtol=1e-12)
        assert {row.form for row in explain(grad(loss), flat, rebuild).rows} <= {"static", ""}
        assert np.array_equal(flat, before)


def test_a_like_tree_finds_the_same_code():
    grad(loss)(*destructure(model()))
    misses = cache_info().misses
    grad(loss)(*destructure(model()))
    assert cache_info().misses == misses


def test_a_vector_of_the_wrong_length_is_refused():
    flat, rebuild = destructure(model())
    with pytest.raises(DifferentiationError, match="the tree has 10 floats"):
        grad(loss)(np.append(flat, 1.0), rebuild)


def test_a_reference_to_an_ancestor_leads_to_the_new_tree():
    tree = {"x": 1.5, "child": {"y": 2.0}}
    tree["child"]["parent"] = tree
    flat, rebuild = destructure(tree)
    assert_allclose(grad(lambda flat: rebuild(flat)["child"]["parent"]["x"] ** 2)(flat), [3.0, 0.0])
