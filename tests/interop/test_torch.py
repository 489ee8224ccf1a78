import numpy as np
import pytest
import torch
from hosted_programs import Layer, X, noisy, relax, spectrum, summary

import pullback
from pullback import DifferentiationError
from pullback.interop import to_torch


def leaf(value, dtype=None):
    return torch.tensor(np.asarray(value), dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("form", ["dynamic", "static", "compiled"])
def test_loops_and_writes_in_both_modes_and_at_second_order(form, use_form):
    use_form(form)
    x, rate = leaf(X), leaf(0.2)
    assert torch.autograd.gradcheck(to_torch(relax), (x, rate), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(to_torch(relax), (x, rate), check_fwd_over_rev=True, fast_mode=True)
    np.testing.assert_array_equal(x.detach(), X)


def test_complex_values():
    assert torch.autograd.gradcheck(to_torch(spectrum), (leaf(X + 1j * X[::-1]), leaf(X)), check_forward_ad=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_trees(dtype):
    weight, scale, labels = leaf(X, dtype), leaf(1.5, dtype), torch.tensor([0, 2, 2])
    found = to_torch(summary)({"layer": Layer(weight, "tanh"), "scales": [scale, 2.0]}, labels)
    assert (found["best"], found["parts"][1], found["loss"].dtype) == (2, None, dtype)
    hidden = torch.tanh(weight * scale)
    ours, theirs = found["loss"] + found["parts"][0][1], (hidden[labels] ** 2).sum() + hidden[1]
    torch.testing.assert_close(*(torch.autograd.grad(loss, (weight, scale)) for loss in (ours, theirs)))


def test_function_transforms():
    f, x = to_torch(lambda x: relax(x, 0.2)), torch.tensor(X)
    jacobian = pullback.jacobian(lambda x: relax(x.copy(), 0.2))(X)
    np.testing.assert_allclose(torch.func.jacrev(f)(x), jacobian)
    np.testing.assert_allclose(torch.func.jacfwd(f)(x), jacobian)
    hessian = pullback.hessian(lambda x: relax(x.copy(), 0.2).sum())(X)
    np.testing.assert_allclose(torch.func.hessian(lambda x: f(x).sum())(x), hessian)
    batch = leaf([X, -X])
    torch.func.vmap(f)(batch)[0].sum().backward()
    np.testing.assert_allclose(batch.grad, [jacobian.sum(0), 0 * X])


def test_a_result_can_be_changed_in_place():
    x = leaf(X)
    to_torch(np.sin)(x).mul_(2.0).sum().backward()
    np.testing.assert_allclose(x.grad, 2 * np.cos(X))


def test_an_ordinary_backward_pass_runs_the_function_once():
    x = leaf(X)
    to_torch(noisy(np.random.default_rng(0)))(x).backward()
    np.testing.assert_allclose(x.grad, np.random.default_rng(0).normal(size=4))


def test_a_second_run_that_differs_is_refused():
    x = leaf(X)
    with pytest.raises(DifferentiationError, match="gave another result"):
        torch.autograd.grad(to_torch(noisy(np.random.default_rng(0)))(x), x, create_graph=True)


def test_keywords_are_constants():
    f = to_torch(relax)
    np.testing.assert_allclose(f(torch.tensor(X), rate=torch.tensor(0.25), steps=1), relax(X.copy(), 0.25, 1))
    with pytest.raises(DifferentiationError, match="keyword argument `rate`"):
        f(leaf(X), rate=leaf(0.2))


def test_a_tensor_on_another_device_is_refused():
    with pytest.raises(DifferentiationError, match="is on meta"):
        to_torch(np.sin)(torch.ones(2, device="meta"))
