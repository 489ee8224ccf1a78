"""`checkpoint` and `checkpointed` change the memory of a gradient, and nothing else."""

import copy
import pickle
import random
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pullback import (
    DifferentiationError,
    checkpoint,
    checkpointed,
    destructure,
    explain,
    grad,
    hessian,
    hvp,
    pullback,
    pushforward,
)

X = np.array([0.5, -1.0, 2.0])
COUNT = 0


@pytest.fixture(params=["dynamic", "static"])
def form(request, use_form):
    use_form(request.param)


def flat(tree):
    return destructure(tree)[0]


def assert_same_gradient(f, *args):
    """The value, the effects and, from a `back` that is called twice and late, central differences."""
    plain, given = copy.deepcopy(args), copy.deepcopy(args)
    expected = f(*plain)
    y, back = pullback(f, *given)
    assert_allclose(y, expected)
    start, rebuild = destructure(args)
    slopes = [
        (f(*copy.deepcopy(rebuild(start + step))) - f(*copy.deepcopy(rebuild(start - step)))) / 2e-6
        for step in 1e-6 * np.eye(len(start))
    ]
    assert_allclose(flat(back()), slopes, rtol=1e-5, atol=1e-7)
    assert_allclose(flat(given), flat(plain))
    for mine, theirs in zip(given, plain, strict=True):
        if isinstance(mine, np.ndarray):
            mine[...] = 7
        elif isinstance(mine, np.random.Generator | random.Random):
            assert mine.random() == theirs.random()
        elif not len(flat(mine)):
            assert mine == theirs
    assert_allclose(flat(back()), slopes, rtol=1e-5, atol=1e-7)
    assert all(np.all(each == 7) for each in given if isinstance(each, np.ndarray))


def carried(x):
    for _ in checkpointed(range(11)):
        x = np.sin(x) + 0.1 * x[::-1]
    return np.sum(x)


def in_place(x, k):
    for _ in checkpointed(range(11)):
        for i in range(1, len(x)):
            x[i] += 0.1 * k * np.sin(x[i - 1] * x[i])
    return np.sum(x * x)


def swapped(x):
    old, new = x.copy(), np.zeros(3)
    for _ in checkpointed(range(7)):
        new[:] = np.cos(old) * old[::-1]
        old, new = new, old
    return np.sum(old + 2 * new)


def through_views(x):
    u = x * 1.0
    head, tail = u[:2], u[1:]
    for _ in checkpointed(range(7)):
        head *= np.cos(tail)
    return np.sum(u)


def noisy(x, rng):
    for _ in checkpointed(range(11)):
        x = np.sin(x * rng.normal(size=3)) + x
    return np.sum(x) * rng.random()


def noisy_scalars(x, rng):
    for _ in checkpointed(range(11)):
        x = np.sin(x * rng.random()) + x
    return x


def spawning(x, rng):
    for _ in checkpointed(range(5)):
        x = np.sin(x * rng.spawn(1)[0].random()) + x
    return x


def leaving(x, limit):
    for i in checkpointed(range(20)):
        if i % 3 == 1:
            continue
        x = x * 1.2
        if i == limit:
            break
        if i == -limit:
            return x * x
    else:
        x = np.sin(x)
    return x * i


def nested(x):
    for _ in checkpointed(range(4)):
        for j in checkpointed(range(5)):
            x = checkpoint(np.sin)(x) + 0.1 * j
    return np.sum(x)


def collected(x, log):
    states = []
    for i in checkpointed(range(7)):
        x = np.sin(x) * 1.1
        states.append(x)
        log.append(i)
    return np.sum(np.stack(states) ** 2)


def recorded(x):
    path = np.zeros((8, 3))
    path[0] = x
    for i in checkpointed(range(7)):
        path[i + 1] = np.sin(path[i]) * x
    return np.sum(path**2)


def over_rows(rows, h):
    for i, row in enumerate(checkpointed(rows)):
        h = np.tanh(h * row) + i
    for a, b in checkpointed(zip(rows, rows[::-1], strict=True)):
        h = np.sin(h + a * b)
    return np.sum(h)


def over_a_generator(x):
    total = 0.0
    for item in checkpointed(x * k for k in range(7)):
        total = np.sin(total + item)
    return total


def over_a_growing_list(x):
    queue, total = [x], 0.0
    for item in checkpointed(queue):
        total += item
        if len(queue) < 7:
            queue.append(np.sin(item))
    return total


def over_what_it_writes(x):
    u = x * 1.0
    for i, value in enumerate(checkpointed(u)):
        u[(i + 1) % 3] = np.sin(value)
    return np.sum(u)


def with_an_iterator(x):
    factors = iter([0.3, 0.5, 0.7, 1.1, 1.3])
    for _ in checkpointed(range(5)):
        x = np.sin(x * next(factors))
    return x


def constant_work(x):
    counts, seen = np.zeros(3, int), set()
    for i in checkpointed(range(8)):
        counts[i % 3] += 1
        seen.add(i)
        x = np.sin(x * counts) * len(seen)
    return np.sum(x)


def unchanged(x, steps):
    y = x
    for _ in checkpointed(range(steps)):
        y = y if steps > 1 else x
    return y * x


def caught_inside(x):
    for i in checkpointed(range(5)):
        try:
            x = np.sin(x) + 1 / (i - 2)
        except ZeroDivisionError:
            x = x * x
    return x


def closures(x):
    made = []
    for _ in checkpointed(range(5)):
        x = np.sin(x)
        made.append(lambda y=x: y * y)
    return sum(each() for each in made)


def complex_steps(x):
    z = x + 1j
    for _ in checkpointed(range(5)):
        z = z * np.exp(0.1j * z)
    return np.sum(z.imag)


@dataclass
class Body:
    position: np.ndarray
    speed: float
    steps: int = 0

    @checkpoint
    def advance(self, by=0.1):
        self.position += by * np.sin(self.position * self.speed)
        self.speed = self.speed * np.cos(self.position[0])
        self.steps += 1


def moved(body):
    for _ in checkpointed(range(5)):
        body.advance(by=0.2)
    return np.sum(body.position) * body.speed * body.steps


@checkpoint
def block(p, x):
    x *= p["w"]
    return {"y": np.tanh(x), "view": x[1:], "same": p["b"]}


def blocks(p, x):
    out = block(p, x)
    out["view"] *= out["same"]
    return np.sum(block(p, out["y"])["y"] * x)


def captured(x):
    total = x

    @checkpoint
    def add(k):
        nonlocal total
        total = np.sin(total * k * x)

    add(1.0), add(2.0)
    return total


CASES = [
    (carried, X),
    (in_place, X, 0.7),
    (swapped, X),
    (through_views, X),
    (noisy, X, np.random.default_rng(0)),
    (noisy_scalars, 0.4, np.random.default_rng(0)),
    (noisy_scalars, 0.4, random.Random(0)),
    (spawning, 0.4, np.random.default_rng(0)),
    *((leaving, 0.4, limit) for limit in (8, -8, 99)),
    (nested, X),
    (collected, X, []),
    (recorded, X),
    (over_rows, np.outer([1, 2, 3, 4, 5], X) / 5, X),
    (over_a_generator, 0.4),
    (over_a_growing_list, 0.4),
    (over_what_it_writes, X),
    (with_an_iterator, 0.4),
    (constant_work, X),
    *((unchanged, 0.4, steps) for steps in (0, 1, 5)),
    (caught_inside, 0.4),
    (closures, 0.4),
    (complex_steps, X),
    (moved, Body(X, 0.7)),
    (blocks, {"w": X / 2, "b": 0.3}, X),
    (captured, 0.4),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_gradient_and_effects(case, form):
    assert_same_gradient(*case)


@pytest.mark.parametrize("case", [(in_place, X, 0.7), (leaving, 0.4, 8)], ids=lambda case: case[0].__name__)
def test_compiled(case, use_form):
    use_form("compiled")
    assert_same_gradient(*case)


def test_the_items_are_those_of_the_iterable():
    queue = [0]
    for item in checkpointed(queue):
        queue += [item + 1] if item < 9 else []
    assert queue == list(range(10))
    items = iter(range(10))
    for item in checkpointed(items):
        if item == 3:
            break
    assert next(items) == 4
    with pytest.raises(TypeError, match="cannot be iterated"):
        checkpointed(5)


def test_an_iterator_is_not_read_ahead(form):
    def loss(x, items):
        state = [x]

        def states():
            while True:
                yield state[0]

        for value in checkpointed(zip(items, states(), strict=False)):
            state[0] = np.sin(value[1]) * 2
            if value[0] == 3:
                break
        return state[0]

    items = iter(range(10))
    expected = pullback(lambda x: 2 * np.sin(2 * np.sin(2 * np.sin(2 * np.sin(x)))), 0.4)
    y, back = pullback(loss, 0.4, items)
    assert (y, *back()[:1]) == pytest.approx((expected[0], *expected[1]()))
    assert next(items) == 4


def test_globals_and_the_global_generator(form):
    def loss(x):
        global COUNT
        for _ in checkpointed(range(5)):
            COUNT += 1
            x = x * np.random.rand() * COUNT
        return x

    start = COUNT
    y, back = pullback(loss, 2.0)
    state = np.random.get_state()[1:3]
    assert back() == pytest.approx((y / 2,))
    assert start + 5 == COUNT
    np.testing.assert_equal(np.random.get_state()[1:3], state)


def test_a_constant_that_the_caller_changes_later(form):
    scale = np.array([1.0, 2.0, 3.0])

    def loss(x):
        for _ in checkpointed(range(3)):
            x = x * scale
        return np.sum(x)

    _, back = pullback(loss, X)
    scale[:] = 0
    assert_allclose(back()[0], [1, 8, 27])
    assert not scale.any()


def test_forward_mode_and_second_order(form):
    slope = grad(carried)
    curvature = (slope(X + 1e-6 * X) - slope(X - 1e-6 * X)) / 2e-6
    assert pushforward(carried, (X,), (X,))[1] == pytest.approx(slope(X) @ X)
    assert_allclose(hvp(carried)(X, X), curvature, rtol=1e-6)
    assert_allclose(hessian(checkpoint(carried))(X) @ X, curvature, rtol=1e-6)
    assert_allclose(grad(lambda x: slope(x) @ X)(X), curvature, rtol=1e-6)
    assert_allclose(grad(checkpoint(lambda x: slope(x) @ X))(X), curvature, rtol=1e-6)


def test_a_discarded_nan(form):
    def loss(x):
        for _ in checkpointed(range(2)):
            x = np.where(x > 0, np.sqrt(x), 0.0)
        return np.sum(x)

    with np.errstate(all="ignore"):
        assert_allclose(grad(loss)(np.array([0.0, 1.0])), [0, 0.25])


def test_an_exception_that_leaves_a_checkpoint(form):
    def loss(x):
        try:
            for i in checkpointed(range(9)):
                x = x * x
                if i == 1:
                    raise KeyError(x)
        except KeyError as error:
            return x * error.args[0]

    assert_same_gradient(loss, 1.1)
    with pytest.raises(ZeroDivisionError):
        grad(checkpoint(lambda x: x / 0))(1.0)


def test_a_replay_that_goes_another_way_is_refused(use_form, tmp_path):
    use_form("dynamic")
    path = tmp_path / "factor"
    for later in ("3", "-2"):
        path.write_text("2")
        _, back = pullback(checkpoint(lambda x: x * int(path.read_text())), 1e-12)
        path.write_text(later)
        with pytest.raises(DifferentiationError, match="other results"):
            back()


def test_a_checkpointed_function_pickles_and_keeps_its_name():
    assert pickle.loads(pickle.dumps(block)) is block
    assert block.__name__ == "block"


def stepped(u, path):
    for i in range(400):
        u = np.sin(np.sin(u))
        path[i] = u[:100]
    return np.sum(path)


def stepped_with_checkpoints(u, path):
    for i in checkpointed(range(400)):
        u = np.sin(np.sin(u))
        path[i] = u[:100]
    return np.sum(path)


def peak(f, *args):
    f(*args)
    tracemalloc.start()
    try:
        f(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_loop_keeps_a_fraction_of_the_memory(form):
    u, path = np.linspace(0, 1, 2000), np.zeros((400, 100))
    assert peak(grad(stepped_with_checkpoints), u, path) < peak(grad(stepped), u, path) / 4


def test_a_loop_over_enumerate_and_zip_runs_in_segments(form):
    def loss(x, scales):
        for i, (_, scale) in enumerate(checkpointed(zip(range(100), scales, strict=True))):
            x = np.tanh(x * scale + i)
        return np.sum(x)

    x = np.ones(2000)
    assert explain(loss, x, np.ones(100)).saved_bytes < 35 * x.nbytes


def test_unrelated_globals_are_not_counted_as_kept(form, monkeypatch):
    def loss(x):
        for _ in checkpointed(range(4)):
            x = np.tanh(x)
        return np.sum(x)

    monkeypatch.setitem(globals(), "UNRELATED", np.ones(100_000))
    assert explain(loss, np.ones(3)).saved_bytes < 10_000


def test_a_list_of_arrays_that_the_caller_changes_later(form):
    def loss(x, scales):
        for i in checkpointed(range(len(scales))):
            x = x * scales[i]
        return np.sum(x)

    scales = [np.full(3, 2.0) for _ in range(4)]
    _, back = pullback(loss, X, scales)
    scales[1][:] = 0
    assert_allclose(back()[0], 16.0)


def test_a_call_keeps_only_its_arguments(form):
    def layer(x):
        for _ in range(30):
            x = np.sin(x)
        return x

    def loss(x, f):
        for _ in range(8):
            x = f(x)
        return np.sum(x)

    x = np.ones(5000)
    assert peak(grad(loss), x, checkpoint(layer)) < peak(grad(loss), x, layer) / 4
