"""The caller sees the effects of one plain call: when it raises, and when a checkpoint runs it again."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import pullback
from pullback import checkpoint, checkpointed, grad, pushforward


def straight(x, state, stop):
    state.calls += 1
    state.buffer[0] += 1.0
    state.table["last"] = x * 2
    if stop < 5:
        raise ValueError("early")
    return x * state.buffer[0]


def looping(x, state, stop):
    for at in range(5):
        state.calls += 1
        state.buffer[stop + at] += x
    return x * state.buffer[0]


def drawing(x, state, stop):
    state.history = []
    for at in range(5):
        state.calls += 1
        state.history.append(state.rng.standard_normal())
        state.buffer[stop + at] += 1.0
    return x


def building(x, state, stop):
    state.table["made"] = made = {"first": x}
    state.rng.random()
    made["second"] = (x, [2 * x])
    made["second"][1].append(3 * x)
    assert stop >= 5
    made["third"] = x
    return x


def zipping(x, state, stop):
    for at, _ in zip(range(stop), state.buffer[:5], strict=True):
        state.buffer[at] += x
    return x


def in_a_region(x, state, stop):
    with np.errstate():
        pass
    return looping(x, state, stop) + straight(x, state, stop)


def in_a_checkpoint(x, state, stop):
    for at in checkpointed(range(5)):
        state.calls += 1
        x = x * state.rng.random() * state.buffer[stop + at]
    return x


def new_state():
    return SimpleNamespace(calls=0, buffer=np.ones(10), table={}, rng=np.random.default_rng(0))


def seen(state):
    return {**vars(state), "buffer": state.buffer.tolist(), "rng": state.rng.random()}


MODES = {
    "reverse": lambda f, *args: grad(f)(*args),
    "forward": lambda f, *args: pushforward(f, args, (1.0, None, None)),
    "second": lambda f, *args: grad(grad(f))(*args),
}
PROGRAMS = [
    (straight, 0),
    (looping, 7),
    (drawing, 7),
    (building, 0),
    (zipping, 3),
    (in_a_region, 7),
    (in_a_checkpoint, 7),
]


@pytest.mark.parametrize(
    ("form", "mode"), [*(("static", mode) for mode in MODES), ("dynamic", "reverse"), ("compiled", "reverse")]
)
@pytest.mark.parametrize(("f", "stop"), PROGRAMS)
def test_effects_are_kept(f, stop, form, mode, use_form):
    use_form(form)
    expected, found = new_state(), new_state()
    f(2.0, expected, 5)
    MODES[mode](f, 2.0, found, 5)
    assert seen(found) == seen(expected)
    with pytest.raises((ValueError, IndexError, AssertionError)) as plain:
        f(2.0, expected, stop)
    with pytest.raises(plain.type):
        MODES[mode](f, 2.0, found, stop)
    assert seen(found) == seen(expected)


@pytest.mark.parametrize("f", [straight, looping, drawing, zipping, in_a_checkpoint])
def test_such_programs_are_static(f):
    assert "dynamic form" not in pullback.source(grad(f), 2.0, new_state(), 5)


def noisy(x, first, second):
    for _ in checkpointed(range(5)):
        x = x * (1 + first.random()) * (2 + second.random()) ** 2
    return x


class Counting(random.Random):
    count = 0

    def random(self):
        self.count += 1
        return super().random() * self.count


class Tally:
    count = 0

    def random(self):
        Tally.count += 1
        return Tally.count


def shared(make, *wrappers):
    source = make(0)
    return [wrap(source) for wrap in wrappers] or [source, source]


def global_generator():
    np.random.seed(0)
    return np.random, np.random


def tallies():
    Tally.count = 0
    return Tally(), Tally()


SOURCES = {
    "Generator": lambda: shared(np.random.default_rng),
    "RandomState": lambda: shared(np.random.RandomState),
    "bits": lambda: shared(np.random.PCG64, np.random.Generator, np.random.Generator),
    "bits of two kinds": lambda: shared(np.random.MT19937, np.random.Generator, np.random.RandomState),
    "Random": lambda: shared(random.Random),
    "subclass": lambda: shared(Counting),
    "global": global_generator,
    "class attribute": tallies,
}


@pytest.mark.parametrize("f", [noisy, checkpoint(noisy)], ids=["loop", "call"])
@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES.keys())
def test_a_replay_draws_from_shared_streams(make, f):
    sources = make()
    expected = noisy(1.0, *sources), sources[0].random()
    sources = make()
    assert (grad(f)(1.0, *sources), sources[0].random()) == pytest.approx(expected)


def test_a_replay_keeps_views_of_one_array():
    def f(x, loop):
        whole = x * np.ones(4)
        head, flat = whole[:2], whole[::-1]
        for _ in loop(range(5)):
            head[0] = np.sin(flat[3]) + flat[2] ** 2
        return np.sum(whole**2)

    assert grad(f)(0.7, checkpointed) == pytest.approx(grad(f)(0.7, list))
