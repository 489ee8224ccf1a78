"""`stop_gradient`, `hook` and `detect_nan`."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pullback import (
    DifferentiationError,
    checkpoint,
    checkpointed,
    detect_nan,
    grad,
    hessian,
    hook,
    pullback,
    pushforward,
    stop_gradient,
)

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture(params=["dynamic", "static"])
def form(request, use_form):
    use_form(request.param)


@dataclass
class Box:
    w: np.ndarray
    name: str = "box"


def test_plain_calls_copy():
    for copy in (stop_gradient({"a": [Box(X)]}), hook(print, {"a": [Box(X)]})):
        assert copy["a"][0].name == "box" and copy["a"][0].w.tolist() == X.tolist()
        assert not np.shares_memory(copy["a"][0].w, X)


@pytest.mark.parametrize("name", ["dynamic", "static", "compiled"])
def test_stop_gradient_in_a_loop(name, use_form):
    use_form(name)

    def loss(x):
        total = 0.0
        for i in range(len(x)):
            total += stop_gradient(x[i]) * x[i]
        return total

    assert_allclose(grad(loss)(X), X)


def test_stop_gradient_of_a_tree_and_at_every_order(form):
    def loss(x):
        return np.sum(stop_gradient({"box": Box(x)})["box"].w * x * x)

    assert_allclose(grad(loss)(X), 2 * X * X)
    assert_allclose(hessian(loss)(X), np.diag(2 * X))
    assert_allclose(grad(lambda x: np.sum(grad(loss)(x)))(X), 2 * X)
    assert pushforward(loss, (X,), (X,))[1] == pytest.approx(2 * np.sum(X**3))


def test_the_copy_and_the_original_can_be_written_apart(form):
    def loss(x, copy):
        y = 2 * x
        frozen = copy(y)
        y[0] = 0.0
        frozen[1] = x[1]
        return np.sum(frozen * y)

    assert_allclose(grad(loss)(X, stop_gradient), [0, -4, 8])
    assert_allclose(grad(loss)(X, lambda y: hook(lambda dy: None, y)), [0, -4, 16])


def test_the_copy_of_a_container_without_floats_is_a_copy(form):
    def loss(x):
        kept = {"x": x, "log": []}
        stop_gradient(kept)["log"].append(1)
        return x * (1 + len(kept["log"]))

    assert loss(1.0) == grad(loss)(1.0) == 1.0


def test_a_hook_replaces_or_observes(form):
    seen = []
    assert_allclose(grad(lambda x: np.sum(hook(lambda dx: np.clip(dx, -1, 1), x) ** 2 + x))(X), [2, 0, 2])
    assert_allclose(grad(lambda x: np.sum(hook(seen.append, x) ** 2))(X), 2 * X)
    assert_allclose(seen, [2 * X])


def test_a_hook_on_a_tree_and_on_complex_numbers(form):
    seen = []
    found = grad(lambda x: np.sum(hook(lambda g: {"w": -g.w}, Box(x)).w))(X)
    assert_allclose(found, -1.0)
    assert grad(lambda z: hook(seen.append, z).imag)(1 + 1j) == 1j == seen[0]
    with pytest.raises(DifferentiationError, match=r"hook.*shape"):
        grad(lambda x: np.sum(hook(np.sum, x)))(X)


def test_a_hook_fires_once_for_each_back_even_beside_a_nan(form):
    seen = []

    def loss(x):
        return np.sum(np.where(x > 0, np.sqrt(hook(seen.append, x)), 0.0))

    for f in (loss, checkpoint(loss)):
        with np.errstate(all="ignore"):
            _, back = pullback(f, np.array([0.0, 4.0]))
        assert not seen
        back(), back(2.0)
        assert_allclose(seen, [[0, 0.25], [0, 0.5]])
        seen.clear()


def test_hooks_in_a_loop_fire_last_step_first(form):
    seen = []

    def loss(x):
        for _ in checkpointed(range(5)):
            x = 2 * hook(seen.append, x)
        return x

    assert grad(loss)(1.0) == 32.0
    assert seen == [2, 4, 8, 16, 32]


def test_a_hook_at_second_order(form):
    assert hessian(lambda x: hook(lambda dx: 3 * dx, x) ** 2)(1.0) == 6.0
    assert pushforward(lambda x: hook(lambda dx: 3 * dx, x), (1.0,), (2.0,)) == (1.0, 2.0)


def norm(x):
    squares = np.sum(x * x)
    length = np.sqrt(squares)
    return 2 * length


def looped(x):
    total = 0.0
    for i in checkpointed(range(3)):
        total += np.sqrt(x[i])
    return total


@pytest.mark.parametrize(
    ("f", "x", "line"),
    [
        (norm, np.zeros(2), "length = np.sqrt(squares)"),
        (checkpoint(norm), np.zeros(2), "length = np.sqrt(squares)"),
        (looped, np.array([1.0, 0.0, 1.0]), "total += np.sqrt(x[i])"),
        (lambda x: x * np.sqrt(x), 0.0, "np.sqrt(x)"),
        (lambda x: x**0.5, 0.0, "x**0.5"),
    ],
)
def test_detect_nan_names_the_line(f, x, line):
    with detect_nan(), pytest.raises(FloatingPointError) as caught:
        grad(f)(x)
    assert isinstance(caught.value, DifferentiationError)
    assert line in caught.value.calls[-1].text


def made_early(x):
    logs = np.log(x)
    doubled = 2 * logs[0] + logs[1]
    return doubled**2


def two_faults(x):
    real = np.sqrt(x[1] - 1)
    harmless = x[0] * np.sqrt(x[0])
    return real + harmless


def from_a_constant(x):
    weights = 1 / np.arange(2.0)
    return np.sum(weights * x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("f", "x", "line", "advice"),
    [
        (made_early, [-1.0, 1.0], "logs = ", "logsumexp"),
        (made_early, [0.0, 1.0], "logs = ", "logsumexp"),
        (made_early, [np.nan, 1.0], "logs = ", "isfinite"),
        (two_faults, [0.0, 1.0], "real = ", "sqrt(x + eps)"),
        (two_faults, [0.0, 2.0], "harmless = ", "sqrt(x + eps)"),
        (from_a_constant, [1.0, 1.0], "weights = ", "divisors"),
    ],
)
def test_detect_nan_names_the_line_that_made_the_value_which_matters(f, x, line, advice):
    with detect_nan(), pytest.raises(FloatingPointError) as caught:
        grad(f)(np.array(x))
    assert line in caught.value.calls[-1].text and advice in caught.value.remedy


def test_detect_nan_passes_finite_gradients_and_ends_with_its_block():
    with detect_nan():
        assert_allclose(grad(norm)(X), 2 * X / np.linalg.norm(X))
        assert_allclose(hessian(lambda x: np.sum(x**3))(X), np.diag(6 * X))
    assert grad(np.sqrt)(0.0) == np.inf


def test_detect_nan_around_back_alone(form):
    _, back = pullback(lambda x: np.sqrt(x), 0.0)
    with detect_nan(), pytest.raises(FloatingPointError):
        back()
