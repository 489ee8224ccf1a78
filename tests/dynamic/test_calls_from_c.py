"""Built-in functions call users' methods, and take arrays' elements, in view of the runtime."""

import bisect
import collections
import copy
import itertools
import math
from collections import Counter, OrderedDict, UserDict, defaultdict, deque
from types import MappingProxyType

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs_kit import check

from pullback import grad, pushforward

X = np.array([1.5, 0.5, 2.0, 0.25])


class Restored:
    def __init__(self, k):
        self.k, self.square = k, k * k

    def __getstate__(self):
        return {"k": 2 * self.k}

    def __setstate__(self, state):
        self.__init__(state["k"])


class Reduced(Restored):
    def __reduce__(self):
        return Reduced, (3 * self.k,)


class Doubled(tuple):
    def __getnewargs__(self):
        return ([2 * each for each in self],)


class Parameters(OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value * value)


class Positive(OrderedDict):
    def __getitem__(self, key):
        return np.exp(super().__getitem__(key))


class Wrapped(UserDict):
    def __getitem__(self, key):
        return np.exp(self.data[key])


class Squares(list):
    def __iter__(self):
        return (each * each for each in super().__iter__())

    def insert(self, at, item):
        super().insert(at, item * item)


class Window(deque):
    def __init__(self, items=(), maxlen=None):
        super().__init__((2 * each for each in items), maxlen)


class Scaled(defaultdict):
    def __init__(self, factory=None, entries=()):
        super().__init__(factory, {key: 2 * value for key, value in dict(entries).items()})


class Ring:
    def __init__(self, items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, at):
        return self.items[(1 + at) % len(self.items)]

    def __floor__(self):
        return self[0] * self[1]


def stored_by_a_subclass(x):
    table = Parameters(a=x[0])
    table.update({"b": x[1]})
    table |= [("c", x[2])]
    return table.setdefault("d", x[3]) + sum(table.copy().values())


def pseudo_counts(x):
    counts = Counter({"a": x[0], "b": x[1]})
    counts.update("aabc")
    return np.log(counts["a"] / counts.total())


def extended_as_it_is_read(x):
    path, table, queue = [1.0], {0: 1.0}, deque([1.0])
    path += (path[-1] * (1 + rate) for rate in x)
    table |= ((at + 1, table[at] * rate) for at, rate in enumerate(x))
    queue += x
    return path[-1] + table[4] + sum(queue)


def inserted(x):
    bisect.insort(items := Squares(), x[0])
    (plain := [0.0]).__setitem__(slice(0, 1), x)
    return items[0] * sum(plain)


def one_iterator_twice(x):
    flat, items = x.flat, iter(x)
    return sum(a * b for a, b in zip(flat, flat, strict=True)) * sum(copy.copy(items)) + next(items)


PROGRAMS = {
    **{
        f.__name__: f
        for f in (stored_by_a_subclass, pseudo_counts, extended_as_it_is_read, inserted, one_iterator_twice)
    },
    "copy": lambda x: copy.copy(Restored(x[0])).square + copy.copy(Reduced(x[1])).square + copy.copy(Doubled(x))[2],
    "deepcopy": lambda x: copy.deepcopy(Restored(x[0])).square + copy.deepcopy(Doubled(x))[2],
    "unpacked": lambda x: {**Positive(a=x[0])}["a"] * dict(MappingProxyType(Wrapped(a=x[1])))["a"],
    "proxy": lambda x: MappingProxyType(Wrapped(a=x[0])).get("a") * MappingProxyType(defaultdict(lambda: x[1] ** 2))[0],
    "array": lambda x: np.sum(np.array(Squares(x))) + Window(x, 3).copy()[0] + copy.copy(Window(x))[0],
    "ring": lambda x: sum(at * each for at, each in enumerate(reversed(Ring(x)))) + math.floor(Ring(x)),
    "keywords": lambda x: (
        sum(itertools.compress(data=x, selectors=x > 1))
        + sum(a * b for a, b in itertools.combinations(iterable=x, r=2))
        + collections.namedtuple("Pair", "a b", defaults=x[:2])().a
    ),
    "joined": lambda x: (Parameters(a=x[0]) | {"b": x[1]})["b"] + ({"b": x[2]} | Parameters())["b"],
    "rebuilt": lambda x: (Scaled(float, {"a": x[0]}).copy() | {})["a"] * (Window(x) * 2)[0] * (Window(x) + deque())[1],
    "keys": lambda x: sum({3.0: 1}.keys() | x),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_derivative_passes_through(name, use_form):
    use_form("dynamic")
    check(f := PROGRAMS[name], X)
    assert_allclose(pushforward(f, (X,), (X,))[1], grad(f)(X) @ X)
