"""`only=` chooses the leaves that are parameters."""

import collections
import dataclasses
import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.special

from pullback import (
    DifferentiationError,
    check_gradient,
    destructure,
    grad,
    hessian,
    jacobian,
    source,
    tree_map,
    value_and_grad,
    vmap,
)

Layer = collections.namedtuple("Layer", "w b")


@dataclasses.dataclass
class Model:
    layers: list
    scales: list
    eps: float


def model():
    rng = np.random.default_rng(0)
    layers = [Layer(rng.normal(size=(3, 3)), rng.normal(size=3)) for _ in range(2)]
    return Model(layers, [rng.normal(size=3), rng.normal(size=3)], 0.25)


def outputs(m, x):
    for layer in m.layers:
        x = np.tanh(layer.w @ x + layer.b)
    return x * m.scales[0] + m.scales[1] ** 2 / np.sqrt(m.eps + x**2)


def loss(m, x):
    return np.sum(outputs(m, x) ** 2)


X = np.array([0.3, -0.2, 0.9])
CHOICES = ["layers.*.w", ["layers.1.*", "eps"], "scales.1", lambda path, leaf: np.ndim(leaf) == 1]


@pytest.fixture(params=["dynamic", "static"])
def form(request, use_form):
    use_form(request.param)


@pytest.mark.parametrize("only", CHOICES)
def test_the_chosen_leaves_get_their_gradients_and_no_others(only, form):
    m, function = model(), value_and_grad(loss, only=only)
    flat, rebuild = destructure(m, only=only)
    expected = grad(lambda v: loss(rebuild(v), X))(flat)
    for _ in range(3):
        value, found = function(m, X)
        assert value == pytest.approx(loss(m, X))
        np.testing.assert_allclose(destructure(found)[0], expected)
    np.testing.assert_allclose(destructure(grad(loss)(m, X), only=only)[0], expected)


def test_containers_stay_around_constant_leaves(form):
    found = grad(loss, (0, 1), only="layers.0.w")(model(), X)
    assert found[1] is None
    assert (found[0].layers[0].b, found[0].layers[1], found[0].scales, found[0].eps) == (
        None,
        (None, None),
        [None] * 2,
        None,
    )


def test_no_code_is_generated_for_the_others():
    assert "deps" in source(grad(loss), model(), X)
    assert "deps" not in source(grad(loss, only="layers.*"), model(), X)


def test_a_function_chooses_again_on_each_call():
    function = grad(lambda p: p["a"] * p["b"], only=lambda path, leaf: leaf > 0)
    assert function({"a": 2.0, "b": -3.0}) == {"a": -3.0, "b": None}
    assert function({"a": -2.0, "b": 3.0}) == {"a": None, "b": -2.0}


def test_jacobians_and_hessians(form):
    m = model()
    whole, part = jacobian(outputs)(m, X), jacobian(outputs, only=["layers.0.b", "eps"])(m, X)
    np.testing.assert_allclose(part.layers[0].b, whole.layers[0].b)
    np.testing.assert_allclose(jacobian(outputs, only="eps")(m, X).eps, whole.eps)
    assert part.layers[0].w is None
    flat, rebuild = destructure(m, only="layers.0.b")
    found = hessian(loss, only="layers.0.b")(m, X)
    np.testing.assert_allclose(found.layers[0].b.layers[0].b, hessian(lambda v: loss(rebuild(v), X))(flat))
    assert found.eps is found.layers[0].b.eps is None


def test_tree_map_leaves_the_others_alone():
    m = model()
    stepped = tree_map(lambda p, g: p - g, m, grad(loss, only="layers.*")(m, X), only="layers.*")
    assert stepped.eps == m.eps and stepped.scales[0] is m.scales[0]
    np.testing.assert_allclose(stepped.layers[1].b, m.layers[1].b - grad(loss)(m, X).layers[1].b)


def test_a_sparse_matrix_is_one_leaf():
    p = {"a": scipy.sparse.csr_array(np.eye(3)), "x": X}
    assert grad(lambda p: np.sum(p["a"] @ p["x"]), only="x")(p)["a"] is None
    np.testing.assert_allclose(grad(lambda p: np.sum(p["a"] @ p["x"]), only="a")(p)["a"].diagonal(), X)


def test_it_pickles():
    assert pickle.loads(pickle.dumps(grad(loss, only="eps")))(model(), X).scales == [None, None]


def test_bad_choices():
    with pytest.raises(DifferentiationError, match=r"(?s)'layer\.\*' in `only` matches no.*'layers.0.w'.*'eps'"):
        grad(loss, only=["eps", "layer.*"])(model(), X)
    with pytest.raises(DifferentiationError, match="matches no"):
        tree_map(abs, model(), only="w")
    with pytest.raises(DifferentiationError, match="chooses no leaf"):
        grad(loss, only=lambda path, leaf: False)(model(), X)
    with pytest.raises(TypeError, match="only is 3"):
        grad(loss, only=3)


def test_a_constant_leaf_needs_no_derivative(form):
    def f(p):
        return p["w"] * scipy.special.kolmogi(p["level"])

    p = {"w": 2.0, "level": 0.5}
    assert grad(f, only="w")(p) == {"w": scipy.special.kolmogi(0.5), "level": None}


@pytest.mark.parametrize("only", [None, *CHOICES[:3]])
def test_gradients_of_an_object_for_each_example_are_static(only, monkeypatch):
    m, xs = model(), np.array([X, -2 * X])
    expected = [grad(loss, only=only)(m, x) for x in xs]
    monkeypatch.delattr("pullback.api.batching.Batched._looped")
    found = vmap(grad(loss, only=only), (None, 0))(m, xs)
    for at, each in enumerate(expected):
        item = tree_map(lambda leaf, at=at: leaf[at], found)
        assert type(item) is type(each) and (item.eps is None) == (each.eps is None)
        np.testing.assert_allclose(destructure(item)[0], destructure(each)[0])


def test_an_inner_gradient_of_an_object():
    def penalty(x, m):
        slopes = grad(loss, only="layers.1.*")(m, x)
        return np.sum(slopes.layers[1].w ** 2) + np.sum(slopes[0][1].b)

    check_gradient(penalty, X, model())
