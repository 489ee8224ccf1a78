import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hosted_programs import Layer, X, noisy, relax, spectrum, summary
from jax.test_util import check_grads

import pullback
from pullback import DifferentiationError
from pullback.interop import to_jax

jax.tree_util.register_dataclass(Layer, ["weight"], ["activation"])


@pytest.fixture(autouse=True)
def doubles():
    jax.config.update("jax_enable_x64", True)


@pytest.mark.parametrize(("form", "stage"), [("dynamic", False), ("static", True), ("compiled", False)])
def test_loops_and_writes_in_both_modes_and_at_second_order(form, stage, use_form):
    use_form(form)
    f = to_jax(relax, X, 0.2)
    check_grads(jax.jit(f) if stage else f, (X, 0.2), order=2)


def test_complex_values():
    z = X + 1j * X[::-1]
    check_grads(to_jax(spectrum, z, X), (z, X), order=1)


@pytest.mark.parametrize("has_doubles", [False, True])
def test_trees_under_jit(has_doubles):
    jax.config.update("jax_enable_x64", has_doubles)
    params, labels = {"scales": [1.5, 2.0], "layer": Layer(jnp.array(X.tolist()), "tanh")}, np.array([0, 2, 2])
    f = to_jax(summary, params, labels)
    found = jax.jit(f)(params, labels)
    assert (found["best"], found["parts"][1], found["loss"].dtype) == (2, None, jnp.result_type(float))
    ours = jax.jit(jax.grad(lambda p: f(p, labels)["loss"]))(params)
    theirs = jax.grad(lambda p: jnp.sum(jnp.tanh(p["layer"].weight * p["scales"][0])[labels] ** 2))(params)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), ours, theirs)


def test_other_leaves_are_those_of_the_call():
    params, labels = {"scales": [1.0], "layer": Layer(X, "tanh")}, np.array([0])
    f = to_jax(summary, params, labels)
    f(params, labels)
    np.testing.assert_allclose(f(params | {"layer": Layer(X, "sin")}, labels)["parts"][0], np.sin(X))


def test_float32_beside_doubles():
    y, back = jax.vjp(to_jax(np.sin, X), X.astype(np.float32))
    assert y.dtype == back(y)[0].dtype == np.float32


def test_batches_and_jacobians():
    f = to_jax(relax, X, 0.2, 2)
    jacobian = pullback.jacobian(lambda x: relax(x.copy(), 0.2, 2))
    np.testing.assert_allclose(jax.jacrev(f)(X, 0.2, 2), jacobian(X))
    batched = jax.jit(jax.vmap(jax.jacfwd(f), (1, None, None)))(np.stack([X, -X], 1), 0.2, 2)
    np.testing.assert_allclose(batched, [jacobian(X), jacobian(-X)])
    through = jax.grad(lambda xs: jax.vmap(f, (0, None, None))(xs, 0.2, 2).sum())(np.stack([X, -X]))
    np.testing.assert_allclose(through, [jacobian(X).sum(0), jacobian(-X).sum(0)])


def test_a_second_run_that_differs_is_refused():
    with pytest.raises(DifferentiationError, match="gave another result"):
        jax.grad(to_jax(noisy(np.random.default_rng(0)), X))(X)


def test_shapes_unlike_the_examples_are_refused():
    with pytest.raises(DifferentiationError, match=r"args\[0\] has shape \(2,\), but in the examples it has shape"):
        to_jax(np.sin, X)(X[:2])
    with pytest.raises(DifferentiationError, match="for the examples it had"):
        to_jax(lambda x: x[x > 0], X)(-X)
