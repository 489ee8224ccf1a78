"""`vmap` is a Python loop with its results stacked."""

import dataclasses
import pickle
import threading

import numpy as np
import pytest

from pullback import (
    DifferentiationError,
    check_gradient,
    explain,
    grad,
    hessian,
    hvp,
    jacobian,
    pushforward,
    source,
    value_and_grad,
    vmap,
)
from pullback.api import batching

RNG = np.random.default_rng(0)
W, XS, YS = RNG.normal(size=(8, 7)), RNG.normal(size=(9, 7)), RNG.normal(size=9)


@pytest.fixture(params=["dynamic", "static", "compiled"])
def form(request, use_form):
    use_form(request.param)


@dataclasses.dataclass
class Point:
    position: np.ndarray
    mass: np.ndarray
    name: str = "point"


def network(w, x, y):
    return (np.sum(np.tanh(w @ x)) - y) ** 2


def newton(w, x, y):
    root, target = 1.0, 1.0 + np.sum((w[0] * x) ** 2)
    while abs(root * root - target) > 1e-12 * target:
        root = (root + target / root) / 2
    return root * y if y > 0 else np.sin(root)


def looped(f, *args):
    return np.array([f(W, *items) for items in zip(*args, strict=True)])


@pytest.mark.parametrize("f", [network, newton])
def test_values_and_gradients_of_each_item(f, form):
    np.testing.assert_allclose(vmap(f, (None, 0, 0))(W, XS, YS), looped(f, XS, YS))
    values, (dw, dy) = vmap(value_and_grad(f, (0, 2)), (None, 1, 0))(W, XS.T, YS)
    np.testing.assert_allclose(values, looped(f, XS, YS))
    np.testing.assert_allclose(dw, looped(grad(f), XS, YS), atol=1e-12)
    np.testing.assert_allclose(dy, looped(grad(f, 2), XS, YS))


@pytest.mark.parametrize("f", [network, newton])
def test_derivatives_of_a_batch(f, form):
    def total(w, xs):
        return np.sum(vmap(f, (None, 0, 0))(w, xs, YS) ** 2)

    def by_hand(w, xs):
        return sum([f(w, xs[i], YS[i]) ** 2 for i in range(len(xs))])

    for found, expected in zip(grad(total, (0, 1))(W, XS), grad(by_hand, (0, 1))(W, XS), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)
    assert pushforward(total, (W, XS), (W, None))[1] == pytest.approx(np.sum(grad(by_hand)(W, XS) * W))
    np.testing.assert_allclose(hvp(total)(W, W, XS), hvp(by_hand)(W, W, XS), atol=1e-9)


def test_it_composes_in_either_order():
    xs = XS[:3, :2]

    def f(x):
        return np.sin(x[0]) * x[1] ** 2

    np.testing.assert_allclose(vmap(hessian(f))(xs), [hessian(f)(x) for x in xs])
    np.testing.assert_allclose(np.einsum("iij->ij", jacobian(vmap(f))(xs)), vmap(grad(f))(xs))
    np.testing.assert_allclose(vmap(vmap(np.subtract, (None, 0)), (0, None))(YS, YS[:4]), YS[:, None] - YS[:4])
    check_gradient(lambda xs: np.sum(vmap(grad(f))(xs) ** 2), xs)


def test_trees_and_axes(form):
    def f(point, options, shift=0.0):
        moved = point.position * options["scale"] + options["offsets"][0] + shift
        return {"moved": Point(moved, point.mass * 2), "heavy": point.mass > 0, "same": options["scale"], "none": None}

    axes = ({"position": -1, "mass": 0, "name": None}, {"scale": None, "offsets": 0})
    out_axes = {"moved": -1, "heavy": 0, "same": None, "none": 0}
    found = vmap(f, axes, out_axes)(Point(XS.T, YS), {"scale": 2.0, "offsets": [np.arange(9)]}, shift=YS)
    np.testing.assert_allclose(found["moved"].position, XS.T * 2 + np.arange(9) + YS)
    np.testing.assert_array_equal(found["moved"].mass, 2 * YS)
    np.testing.assert_array_equal(found["heavy"], YS > 0, strict=True)
    assert (found["moved"].name, found["same"], found["none"]) == ("point", 2.0, None)


def test_effects_happen_once_for_each_item_in_order(form):
    def f(x, rng, buffer):
        buffer += x
        x *= 2
        return buffer, rng.normal()

    xs, buffer = XS.copy(), np.zeros(7)
    sums, draws = vmap(f, (0, None, None))(xs, np.random.default_rng(1), buffer)
    np.testing.assert_allclose(sums, np.cumsum(XS, 0))
    np.testing.assert_array_equal(draws, np.random.default_rng(1).normal(size=9))
    np.testing.assert_array_equal(xs, 2 * XS)


def test_results_of_several_types_are_promoted(form):
    found = vmap(lambda y: y if y > 0 else 0)(YS)
    np.testing.assert_array_equal(found, np.maximum(YS, 0), strict=True)
    assert vmap(lambda x: x * 2)(XS.astype("f")).dtype == np.float32


def test_a_recursive_function_reads_its_item(form):
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    np.testing.assert_allclose(vmap(power, (0, None))(YS, 3), YS**3)


def test_it_pickles():
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(vmap(network, (None, 0, 0))))(W, XS, YS), looped(network, XS, YS)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vmap(network)(W, XS, YS), "axis 0 of argument 0 has 8, and axis 0 of argument 1 has 9"),
        (lambda: vmap(network, (None, 0))(W, XS, YS), "has 2 items for the tuple of arguments, which has 3"),
        (lambda: vmap(network, (None, 0, 1))(W, XS, YS), r"axis 1 of argument 2, which has shape \(9,\)"),
        (lambda: vmap(network, (None, 0, 0))(W, XS, 1.0), "argument 2, which is a float"),
        (lambda: vmap(network, (None, 0, 0))(W, XS, 1), "holds no array"),
        (lambda: vmap(network, (None, (0, 0), 0))(W, XS, YS), "has a tuple for argument 1"),
        (lambda: vmap(network, None)(W, XS, YS), "maps no array"),
        (lambda: vmap(network, "rows"), "in_axes is or holds 'rows'"),
        (lambda: vmap(lambda x: x, out_axes=2)(XS), "out_axes asks for axis 2"),
        (lambda: vmap(lambda x: x, out_axes=None)(XS), "differs between items 0 and 1"),
        (lambda: vmap(lambda x: x)(XS[:0]), "is empty"),
        (lambda: vmap(lambda n: np.ones(n))(np.array([3, 1])), r"shape \(3,\) for item 0, and \(1,\) for item 1"),
        (lambda: vmap(lambda y: y if y > 0 else None)(YS), "cannot be stacked"),
        (lambda: vmap(lambda y: (y, y) if y > 0 else y)(YS), "only one has a leaf"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(DifferentiationError, match=message):
        call()


def overwritten(w, x, y):
    u = x * 2
    first = u[0]
    u[0] = y
    u[1:3] += first
    return u * first


def shared_buffer(w, x, y):
    u = np.zeros(7)
    u[:] = w[0]
    before = u * x
    u[2] = 5.0
    return before + u


ROWS = np.array([2, 0, 2])
WHOLE_BATCHES = [
    overwritten,
    shared_buffer,
    lambda w, x, y: np.outer(w @ x, x).T @ w[:, 0] + x @ w.T @ w,
    lambda w, x, y: np.array([[y, 1.0], [x @ x, w[0, 0]]]) @ x[:2] + x[ROWS[:2]],
    lambda w, x, y: np.concatenate([np.diff(x), np.roll(x, 1), w[0]]).reshape(4, -1).mean(0) / len(x),
    lambda w, x, y: np.where(x > y, np.cumsum(x), np.linalg.norm(x)) * np.max(w * x),
    lambda w, x, y: np.einsum("ij,j->ji", w, x)[np.argmax(x)] * x[np.argmin(x)] + w[np.argmax(x), 1],
]


@pytest.mark.parametrize("f", WHOLE_BATCHES)
def test_straight_code_runs_on_whole_batches(f):
    batched = vmap(f, (None, 0, 0))
    assert "for " not in source(batched, W, XS, YS)
    np.testing.assert_allclose(batched(W, XS, YS), looped(f, XS, YS))
    check_gradient(lambda *args: np.sum(batched(*args) ** 2), W, XS, YS)


def test_code_that_branches_is_one_compiled_loop(use_form):
    use_form("compiled")
    rows = explain(vmap(newton, (None, 0, 0)), W, XS, YS).rows
    assert {row.form for row in rows} == {"compiled"}


def test_what_the_items_share_is_computed_before_the_loop():
    def f(w, x):
        scale = np.exp(w[0])
        return scale @ x if x[0] > 0 else 0.0

    text = source(vmap(f, (None, 0)), W, XS)
    assert text.index("np.exp") < text.index("for ")


def test_a_long_loop_is_shared_between_threads(use_form, monkeypatch):
    use_form("compiled")
    monkeypatch.setenv("PULLBACK_NUM_THREADS", "3")
    monkeypatch.setattr(batching, "_WORTH_A_THREAD", 1e-9)
    threads, original = set(), batching.value_by
    monkeypatch.setattr(batching, "value_by", lambda *args: threads.add(threading.get_ident()) or original(*args))
    batched, xs, ys = vmap(value_and_grad(newton), (None, 0, 0), -1), np.tile(XS, (5, 1)), RNG.normal(size=45)
    (values, slopes), _, (again, slopes_again) = (batched(W, xs, ys) for _ in range(3))
    assert len(threads) > 1
    np.testing.assert_array_equal(again, values)
    np.testing.assert_array_equal(slopes_again, slopes)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_zero_that_meets_an_infinity_in_an_outer_product(form):
    def f(w, x):
        return np.sum(np.sqrt(w @ x))

    w, xs = np.array([[1.0, 0.0], [1.0, 1.0]]), np.array([[0.0, 4.0], [1.0, 3.0]])
    np.testing.assert_array_equal(vmap(grad(f), (None, 0))(w, xs), [[[0, np.inf], [0, 1]], [[0.5, 1.5], [0.25, 0.75]]])


def test_gradients_of_loops_that_read_constant_and_changing_arrays(form):
    def f(p, rows):
        state, rates, total = np.ones(2), p * 1.0, 0.0
        for row in rows:
            a, b = state
            state = np.array([p[0] * a * b, (a - p[1]) * rates[2] * b]) / 4
            rates[2] = rates[2] * a + row[0]
            total += np.sum((state - row) ** 2)
        return total

    ps, rows = XS[:4, :3].copy(), RNG.normal(size=(4, 5, 2))
    np.testing.assert_allclose(vmap(grad(f))(ps, rows), [grad(f)(*each) for each in zip(ps, rows, strict=True)])


def test_a_large_batch_with_items_of_other_lengths(use_form):
    use_form("compiled")
    scores = vmap(grad(lambda w, x: np.sin(x @ w)), (None, 0))
    for width in (10, 12, 10):
        w, xs = RNG.normal(size=width), RNG.normal(size=(14_000, width))
        np.testing.assert_allclose(scores(w, xs), np.cos(xs @ w)[:, None] * xs, atol=1e-13)
