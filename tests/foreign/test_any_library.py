"""What holds for Dask's arrays, for the stand-in for CuPy's, and for CuPy's own where it is installed."""

import dataclasses

import forms
import numpy as np
import pytest
from foreign_kit import (
    DASK,
    DEVICES,
    KINDS,
    placed,
    require_numpys_gradient,
    require_same,
    runs_plainly,
    without_computing,
)

import pullback
from pullback import DifferentiationError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::FutureWarning")

RNG = np.random.default_rng(0)
W, X = RNG.normal(size=3), RNG.normal(size=(5, 3))
each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
each_device = pytest.mark.parametrize("kind", DEVICES, ids=lambda kind: kind.name)

CASES = [case for path in sorted(forms.FOLDER.glob("np_*.py")) for case in forms.load(path) if not case.raises]


# `benchmarks/libraries.py corpus` runs all the cases. Dask takes long to build a graph.
@pytest.mark.parametrize(
    ("kind", "case"),
    [(kind, case) for kind in KINDS for case in CASES[:: 16 if kind is DASK else 5] if case.expect is None],
    ids=lambda each: each.name,
)
def test_a_case_of_the_corpus_is_right_or_refused_at_its_line(kind, case):
    try:
        require_numpys_gradient(kind, case.f, *case.args, **case.kwargs)
    except DifferentiationError as refusal:
        assert refusal.calls and refusal.remedy
    except ValueError:
        assert not runs_plainly(kind, case.f, case.args, case.kwargs)


def smoothed(w, x):
    u = np.zeros_like(x)
    u[1:-1] = x[1:-1] * w
    for i in range(1, len(u)):
        u[i, :2] += 0.5 * np.sin(u[i - 1, 1:])
    u[0, 0] = u[2, 1] * w[0]
    u[::2] *= w
    return u


def softmax_loss(w, x):
    logits = x * w
    shifted = logits - np.max(logits, axis=1, keepdims=True)
    return np.mean(np.log(np.sum(np.exp(shifted), 1)) - shifted[np.arange(5), [0, 2, 1, 1, 0]])


def swapped(w, x):
    y = w * 1.0
    y[0], y[1] = y[1], y[0]
    return x @ y


def accumulated(w, x):
    total, rows = np.zeros(3), []
    for row in x:
        total += np.tanh(row * w)
        rows.append(np.sum(total))
    return np.array(rows), {"total": total, "constant": np.ones(2)}


def masked(w, x):
    y = x * w
    y[y < -1] = 0
    is_positive = y > 0
    y[is_positive] = np.log(y[is_positive]) * x[is_positive] + w[0]
    y[x > 0] += 1.0
    return y, np.mean(np.sqrt(x[x > 0]) * w[1]), np.sum(x[x > 9])


PROGRAMS = {
    "masks": masked,
    "writes": smoothed,
    "softmax": softmax_loss,
    "swap": swapped,
    "lists": accumulated,
    "splits": lambda w, x: (np.split(x * w, 3, axis=-1), np.array_split(x, 2), np.split(w, [1, 2])),
    "unused": lambda w, x: np.sum(w),
    "identity": lambda w, x: (w, x.T),
    "ties": lambda w, x: np.max(0 * x + w[0]) + np.sum(np.maximum(w, w[0])),
    "scalar_choices": lambda w, x: np.maximum(np.sum(w), 0.1) * np.where(np.sum(x) > 0, w[0], w[1]) + float(w[2]) ** 2,
    "moments": lambda w, x: np.var(x * w, axis=0) * np.prod(w) + np.linalg.norm(x, axis=0),
    "repeated_positions": lambda w, x: x[[0, 0, 3]] * w[[1, 1, 2]],
    "guarded_root": lambda w, x: np.sum(np.where(x > 0, np.sqrt(x), 0.0) * w),
    "rows_that_are_not_used": lambda w, x: np.sum(np.where(x[:, 0] > 0, (x / (x[:, :1] > 0)) @ w, 0.0)),
    "zero_times_infinity": lambda w, x: np.sum((w - w[0]) ** 2 * np.sqrt((w - w[0]) ** 2)),
}


@each_kind
@pytest.mark.parametrize("f", PROGRAMS.values(), ids=PROGRAMS.keys())
def test_programs(kind, f):
    require_numpys_gradient(kind, f, W, X)


@each_kind
def test_short_and_complex_floats(kind):
    require_numpys_gradient(kind, softmax_loss, W.astype(np.float32), X.astype(np.float32))
    require_numpys_gradient(kind, lambda w, z: np.abs(z @ w) * z[:, 0].conj(), W, X + 1j * X[::-1])


@dataclasses.dataclass
class Model:
    weight: object
    scale: float


def scaled(model, x):
    return np.sum(np.tanh(x @ model.weight) * model.scale), {"mean": np.mean(x)}


@each_kind
def test_a_training_step_on_a_tree(kind):
    def step(model, x):
        (loss, aux), gradient = pullback.value_and_grad(scaled, has_aux=True)(model, x)
        return loss, aux, pullback.tree_map(lambda p, g: p - 0.1 * g, model, gradient)

    with without_computing():
        found = step(*placed(kind, (Model(W, 2.0), X)))
        chosen, _ = pullback.grad(scaled, has_aux=True, only="weight")(*placed(kind, (Model(W, 2.0), X)))
    require_same(kind, found, step(Model(W, 2.0), X))
    assert isinstance(found[2].scale, kind.cls) and isinstance(chosen.weight, kind.cls) and chosen.scale is None


def overwriting(x):
    x[1:] = x[1:] * x[0]
    return np.sum(x**2)


@each_kind
def test_a_write_to_an_argument_reaches_the_caller(kind):
    (moved,) = require_numpys_gradient(kind, overwriting, W)
    require_same(kind, moved, np.array([W[0], *(W[1:] * W[0])]))


@each_kind
def test_back_does_not_see_later_writes(kind):
    w = kind.placed(W)
    y, back = pullback.pullback(lambda w: np.exp(w * w), w)
    w[0] = y[0] = 5.0
    for _ in range(2):
        require_same(kind, back(kind.placed(np.ones(3))), (2 * W * np.exp(W * W),))


def through_views(w, x):
    y = x * w
    top = y[:2].T
    top[1] *= w[0]
    y[0] += 1.0
    return top * top


@each_device
def test_a_write_is_seen_through_views(kind):
    require_numpys_gradient(kind, through_views, W, X)


def branching(w):
    if np.sum(w) > 0:
        return np.sum(w)
    return np.sum(w * w)


def caught(w):
    with open(__file__) as file:
        return np.sum(w) * len(file.name)


def by_class(w):
    return np.sum(w) if isinstance(w, np.ndarray) else np.sum(w * w)


@each_kind
@pytest.mark.parametrize(
    ("f", "reason", "text"),
    [
        (branching, "on the host", "if np.sum(w) > 0"),
        (caught, "need static code", "with open"),
        (by_class, "need static code", "isinstance"),
        (lambda w: np.linalg.vector_norm(w), "numpy.linalg.vector_norm is not in", "vector_norm"),
    ],
)
def test_refusals_name_the_line(kind, f, reason, text):
    with without_computing(), pytest.raises(DifferentiationError, match=reason) as refusal:
        pullback.grad(f)(kind.placed(W))
    assert text in refusal.value.calls[0].text


@each_kind
@pytest.mark.parametrize(
    "call",
    [
        lambda f, w: pullback.pushforward(f, (w,), (w,)),
        lambda f, w: pullback.pushforward(lambda a: (f(a * w),), (1.0,), (1.0,)),
        lambda f, w: pullback.hvp(f)(w, w),
        lambda f, w: pullback.jacobian(f)(w),
        lambda f, w: pullback.grad(lambda w: pullback.grad(f)(w)[0])(w),
        lambda f, w: pullback.jacobian(lambda a: a * w)(1.0),
        lambda f, w: pullback.destructure(w),
    ],
)
def test_other_transforms_are_refused(kind, call):
    with without_computing(), pytest.raises(DifferentiationError):
        call(lambda w: np.sum(w**3), kind.placed(W))


@each_device
def test_the_callers_numpy_arrays_are_not_moved_in_silence(kind):
    with pytest.raises(DifferentiationError, match="NumPy array of the caller's"):
        pullback.grad(lambda w, x: np.sum(x @ (2 * w)))(W, kind.placed(X))


@each_device
def test_a_write_to_one_of_two_overlapping_arguments_is_refused(kind):
    w = kind.placed(W)
    with pytest.raises(DifferentiationError, match="share memory"):
        pullback.grad(lambda a, b: overwriting(a) * np.sum(b))(w, w[1:])
