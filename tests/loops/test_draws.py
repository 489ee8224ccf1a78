"""Static code and kernels take exactly the plain call's random numbers, also when they start again."""

import math
import random
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from pullback import DifferentiationError, checkpointed, explain, grad, hvp, pushforward, value_and_grad, vmap

X = np.array([0.3, 0.8, 1.4])
MAKERS = {"new": np.random.default_rng, "legacy": np.random.RandomState, "python": random.Random}


def state(rng):
    if isinstance(rng, random.Random):
        return rng.getstate()
    return rng.get_state(legacy=False) if isinstance(rng, np.random.RandomState) else rng.bit_generator.state


def slower_lines(f, *args, form):
    rows = explain(grad(f), *args).rows
    return {row.source: row.reason for row in rows if row.form not in (form, "compiled", "")}


def assert_as_plain(f, make, form=None):
    """`f(x, rng)` in both modes: its value, what it leaves of the stream, and its slope."""
    along = np.array([0.5, -1.0, 0.25])
    slope = (f(X + 1e-6 * along, make(1)) - f(X - 1e-6 * along, make(1))) / 2e-6
    wanted = f(X, after := make(1))
    value, gradient = value_and_grad(f)(X, rng := make(1))
    assert_equal(state(rng), state(after))
    again, tangent = pushforward(f, (X, rng := make(1)), (along, None))
    assert_equal(state(rng), state(after))
    assert_allclose([value, again], wanted, rtol=1e-12)
    assert_allclose([gradient @ along, tangent], slope, rtol=1e-6)
    assert not (form and slower_lines(f, X, make(1), form=form))


def numbers(x, rng):
    total = 0.0
    for k in range(7):
        total += x[0] * rng.normal() + rng.normal(x[1], x[2]) * rng.uniform(-1, x[0]) + rng.exponential(x[1])
        total += rng.poisson(2.5) * rng.random() * x[2] + rng.gamma(2.0, x[0]) + rng.standard_t(3 + k) * x[1]
        total += rng.laplace(x[0], x[1]) + rng.beta(2, 3) * rng.binomial(5, 0.3) * rng.lognormal(0.0, 0.2) * x[0]
    return total


def arrays(x, rng):
    u = np.zeros(9)
    for _ in range(5):
        u = np.sin(u + x[0] * rng.standard_normal(9) + rng.uniform(size=u.shape) + rng.normal(x, 0.5, (9, 3)) @ x)
        u = u * rng.normal(u, x[1]) + rng.poisson(np.arange(9)) + rng.dirichlet(np.ones(9)) * rng.logistic(x).sum()
    return u.sum()


def choices(x, rng):
    total, shares = 0.0, np.array([0.2, 0.5, 0.3])
    for _ in range(6):
        total += x[rng.choice(3)] * rng.choice(x, p=shares) + rng.choice(x, 2, replace=False)[0]
        total += rng.permutation(x)[0] * x[rng.choice(3, 8, p=shares)].sum() + rng.multinomial(4, shares) @ x
    return total


def integers(x, rng):
    total = 0.0
    for k in range(9):
        total += x[rng.integers(3)] * rng.integers(-k, 2**40, endpoint=True) / 2**40 + x[rng.integers(0, 3, 9)].sum()
    return total


def legacy_names(x, rng):
    total = 0.0
    for k in range(9):
        total += x[rng.randint(3)] * rng.randn() + rng.rand(k + 1, 3).sum(0) @ x + x[rng.randint(0, 3, 9)].sum()
    return total


def of_python(x, rng):
    total = 0.0
    for k in range(7):
        total += rng.gauss(x[0], x[1]) * rng.random() + rng.uniform(0, x[2]) * rng.normalvariate(0, 1)
        total += rng.expovariate(x[1]) + rng.choice(x) * rng.randint(1, 6) + rng.gammavariate(2.0, x[0])
        total += rng.betavariate(2, 1 + k) * rng.lognormvariate(x[0], 0.1) + rng.weibullvariate(x[1], x[2])
    return total


@pytest.mark.parametrize(
    ("f", "kind"),
    [
        *((f, kind) for f in (numbers, arrays, choices) for kind in ("new", "legacy")),
        *((integers, "new"), (legacy_names, "legacy"), (of_python, "python")),
    ],
)
def test_draws_from_a_generator_that_is_passed_in(f, kind, use_form):
    use_form("compiled")
    assert_as_plain(f, MAKERS[kind], "compiled")


def seeded_inside(x):
    np.random.seed(3)
    random.seed(4)
    first, second, third = np.random.default_rng(5), np.random.RandomState(6), random.Random(7)
    total = 0.0
    for _ in range(5):
        total += x[0] * np.random.randn() * np.random.uniform(0, x[1]) + x[2] * random.random() * random.gauss(0, 1)
        total += x[0] * first.normal() * second.normal() * third.random()
    return total


def test_generators_that_are_made_or_seeded_inside(use_form):
    use_form("compiled")
    wanted, following = seeded_inside(X), (np.random.randn(), random.gauss())
    value, gradient = value_and_grad(seeded_inside)(X)
    assert (np.random.randn(), random.gauss()) == following
    assert_allclose(value, wanted, rtol=1e-13)
    assert_allclose(gradient, [(seeded_inside(X + step) - wanted) / 1e-7 for step in 1e-7 * np.eye(3)], rtol=1e-5)
    assert not any("total +=" in line for line in slower_lines(seeded_inside, X, form="compiled"))


def outgrows_a_kernel(x, rng):
    total, count = 0.0, 1
    for _ in range(70):
        total, count = total + x[0] * rng.random(), 2 * count
    return total * (count % 7)


def needs_a_long_tape(x, rng):
    total = 0.0
    for _ in range(3000):
        total = math.sin(total + x[0] * rng.random()) / 2
    return total


def meets_a_nan(x, rng):
    return rng.random() * x[1] + np.sqrt(0.0 * x[0]) * rng.random()


def breaks_an_assumption(x, rng):
    return x[0] * rng.random() + abs((-float(x[1])) ** float(x[2])) * rng.random()


def in_segments(x, rng):
    total = 0.0
    for _ in checkpointed(range(30)):
        total = math.sin(total + x[0] * rng.random())
    return total


@pytest.mark.parametrize(
    ("f", "kind"),
    [
        *((outgrows_a_kernel, "legacy"), (needs_a_long_tape, "new"), (in_segments, "python")),
        *((f, kind) for f in (meets_a_nan, breaks_an_assumption) for kind in MAKERS),
    ],
)
def test_code_that_starts_again_does_not_draw_twice(f, kind, use_form):
    use_form("compiled")
    assert_as_plain(f, MAKERS[kind])


def two_streams(x, first, second):
    total = 0.0
    for _ in range(3):
        total += np.sum(x[0] * first.random(40)) * np.sum(x[1] * second.random(40) ** 2)
    return total


def test_static_code_without_kernels(use_form):
    use_form("static")
    for f, kind in ((numbers, "legacy"), (arrays, "new"), (of_python, "python")):
        assert_as_plain(f, MAKERS[kind], "static")


def test_two_generators_that_share_their_bits(use_form):
    use_form("compiled")
    for wrap in (np.random.Generator, lambda bits: np.random.default_rng(1)):
        ours, plain = np.random.PCG64(0), np.random.PCG64(0)
        value, _ = value_and_grad(two_streams)(X, np.random.Generator(ours), wrap(ours))
        assert_allclose(value, two_streams(X, np.random.Generator(plain), wrap(plain)), rtol=1e-13)


@pytest.mark.parametrize("kind", ["new", "legacy"])
def test_a_bad_parameter_raises_after_the_same_draws(kind, use_form):
    def f(x, rng):
        total = 0.0
        for k in range(5):
            total += rng.normal(0.0, x[1] - 0.3 * k) + rng.poisson(1.0)
        return total

    use_form("compiled")
    with pytest.raises(ValueError, match="scale < 0"):
        f(X, after := MAKERS[kind](0))
    with pytest.raises(ValueError, match="scale < 0"):
        grad(f)(X, rng := MAKERS[kind](0))
    assert_equal(state(rng), state(after))


@pytest.mark.parametrize(
    ("f", "kind"),
    [
        (lambda x, rng: rng.beta(x[0], 2.0), "new"),
        (lambda x, rng: rng.gamma(x[0], 2.0), "legacy"),
        (lambda x, rng: rng.gammavariate(x[0], 2.0), "python"),
    ],
)
def test_an_active_parameter_of_a_rejection_sampler_is_refused(f, kind, use_form):
    use_form("compiled")
    with pytest.raises(DifferentiationError, match="accepts or rejects"):
        grad(f)(X, MAKERS[kind](0))


class Walker:
    def __init__(self, rng):
        self.rng = rng

    def step(self, x):
        return self.rng.normal(x[0], x[1]) ** 2


def test_many_objects_that_hold_generators(use_form):
    def f(x, walkers):
        total = 0.0
        for walker in walkers:
            total += walker.step(x)
        return total + np.sqrt(0.0 * x[2])

    use_form("compiled")
    for count in (3, 300):
        ours, plain = ([Walker(np.random.default_rng(at)) for at in range(count)] for _ in range(2))
        assert_allclose(pushforward(f, (X, ours), (X, None))[0], f(X, plain), rtol=1e-13)
        assert_allclose(value_and_grad(f)(X, ours)[0], f(X, plain), rtol=1e-13)


def test_each_unseeded_generator_is_new(use_form):
    def f(x):
        found = np.zeros(4)
        for at in range(4):
            found[at] = x * np.random.default_rng().random() * random.Random().random()
        return found

    use_form("compiled")
    value, tangent = pushforward(f, (2.0,), (1.0,))
    assert len(set(value)) == 4
    assert_allclose(value, 2 * tangent)


def test_mapped_and_nested_derivatives_draw_in_order(use_form):
    def noisy(x, rng):
        return np.sum(x * x * rng.normal(size=3)) * rng.random()

    def mapped(x, rng):
        return vmap(noisy, (0, None))(np.outer(np.arange(20), x), rng).sum()

    def descent(x, rng):
        for _ in range(5):
            x = x - 0.1 * grad(noisy)(x, rng)
        return x @ x

    for f in (mapped, descent):
        use_form("dynamic")
        wanted = value_and_grad(f)(X, after := np.random.default_rng(0))
        use_form("compiled")
        found = value_and_grad(f)(X, rng := np.random.default_rng(0))
        assert_allclose(np.append(*found), np.append(*wanted), rtol=1e-12)
        assert_equal(state(rng), state(after))
    rows, plain = np.outer(np.arange(20), X), np.random.default_rng(0)
    found = vmap(grad(noisy), (0, None))(rows, np.random.default_rng(0))
    assert_allclose(found, [2 * row * plain.normal(size=3) * plain.random() for row in rows], rtol=1e-12)


def test_a_hessian_product_draws_once(use_form):
    use_form("dynamic")
    wanted = hvp(numbers)(X, X, after := np.random.default_rng(0))
    use_form("static")
    assert_allclose(hvp(numbers)(X, X, rng := np.random.default_rng(0)), wanted, rtol=1e-10)
    assert_equal(state(rng), state(after))


def test_threads_that_share_a_generator_take_different_numbers(use_form):
    def f(x, rng):
        total = 0.0
        for _ in range(2000):
            total += x[0] * rng.random()
        return total

    use_form("compiled")
    slope, shared, found = grad(f), np.random.default_rng(0), []
    slope(X, np.random.default_rng(1))
    threads = [threading.Thread(target=lambda: found.extend(slope(X, shared)[0] for _ in range(20))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_allclose(sum(found), np.random.default_rng(0).random(120_000).sum(), rtol=1e-10)
