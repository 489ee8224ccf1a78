"""The short ways of a direct level, in Python and compiled, against the general way of a level with an observer."""

import copy
import gc
import itertools
import math
import operator
import sys
import tracemalloc
import types
import warnings
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pullback import DifferentiationError, grad, gradient, pullback, pushforward, rrule
from pullback.dynamic import level, libraries, reach, static_calls
from pullback.settings import Settings, settings


@pytest.fixture(params=["dynamic", "recorded"])
def direct(request, use_form):
    use_form(request.param)


def outcome(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = call()
        except (ArithmeticError, ValueError, TypeError, DifferentiationError) as error:
            found = type(error)
    return found, [each.category for each in caught]


def generally(call, monkeypatch):
    """No operand is plain to a level that is not direct."""
    original = level.Level.__init__

    def indirect(self, *args, **kwargs):
        original(self, *args, **kwargs)
        self.is_direct = False

    with monkeypatch.context() as patch:
        patch.setattr(level.Level, "__init__", indirect)
        patch.setenv("PULLBACK_NATIVE", "never")
        return outcome(call)


EDGES = [0.0, -0.0, 1.5, -2.0, 1e-200, 1e200, math.inf, math.nan]
POINTS = [*EDGES, *map(np.float64, EDGES[::2]), 2, 0, True, 10**400]
FUNCTIONS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "pow": lambda a, b: a**b,
    "neg": lambda a, b: -a * abs(b),
    "math": lambda a, b: math.sqrt(a) + math.exp(b),
    "numpy": lambda a, b: np.log(a) + np.tanh(b),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_operators_at_edges(name, direct, monkeypatch):
    def both_modes(a, b):
        y, back = pullback(FUNCTIONS[name], a, b)
        tangents = tuple(1.0 if isinstance(each, float) else None for each in (a, b))
        return type(y), y, *back(type(y)(1)), pushforward(FUNCTIONS[name], (a, b), tangents)[1]

    for a, b in itertools.product(POINTS, repeat=2):
        if isinstance(a, float) or isinstance(b, float):
            (found, warned), (expected, expected_warnings) = (
                outcome(lambda: both_modes(a, b)),  # noqa: B023
                generally(lambda: both_modes(a, b), monkeypatch),  # noqa: B023
            )
            assert warned == expected_warnings, (a, b)
            if isinstance(expected, type):
                assert found is expected, (a, b)
            else:
                assert found[0] is expected[0], (a, b)
                numbers = (np.array([0 if x is None else x for x in each[1:]], complex) for each in (found, expected))
                assert_allclose(*numbers, rtol=1e-14, err_msg=f"{a!r}, {b!r}")


def test_elements_of_views_between_steps_on_the_whole(direct):
    def f(m, x):
        column = m[::-1, 1]
        column[0] = x * m[0, 0]
        m *= 2
        m[np.int64(0), -1] = 3
        m.T[0, 1] += column[-2] * column[0]
        return np.sum(m * m) + m[1, 0]

    m = np.arange(1.0, 7.0).reshape(2, 3)
    dm, dx = gradient(f, m.copy(), 0.5)
    along = np.linspace(1, 2, 6).reshape(2, 3)
    slope = (f(m + 1e-6 * along, 0.5 + 1e-6) - f(m - 1e-6 * along, 0.5 - 1e-6)) / 2e-6
    assert_allclose([np.vdot(dm, along) + dx, pushforward(f, (m.copy(), 0.5), (along, 1.0))[1]], slope, rtol=1e-7)


def test_a_back_is_differentiated_later_at_a_zero_cotangent(direct):
    def f(v):
        v = v.copy()
        v[0] = v[0] * v[1] + math.sin(v[1])
        return v[0] * 3.0

    _, back = pullback(f, np.array([2.0, 0.0]))
    assert grad(lambda dy: back(dy)[0][1])(0.0) == 9.0


def test_floats_that_the_program_drops_are_not_kept(direct):
    def f(x):
        kept = [x * k for k in range(1, 200)]
        for _ in range(30_000):
            x = x * 0.9999
        return x + sum(kept)

    pullback(f, 1.0)
    tracemalloc.start()
    try:
        _, back = pullback(f, 1.0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert back()[0] == pytest.approx(0.9999**30_000 + 19_900)
    assert peak < 90 * 30_000


def test_no_reference_is_lost_or_gained(direct):
    class Box:
        def __init__(self, value):
            self.value = value

        def get(self):
            return self.value

    constant, table, array = float("2.5"), {"key": float("3.5")}, np.ones(3)

    def f(x):
        box, items = Box(constant), [constant]
        for _ in range(50):
            items[0], box.value = box.get(), items[0]
            x = math.sin(x * constant + table["key"] * array[1]) if x < constant else -x
        return x + np.sum(array * x)

    def counts():
        grad(f)(0.3)
        gc.collect()
        return list(map(sys.getrefcount, (constant, table["key"], table, array, Box, Box.get)))

    counts()
    assert counts() == counts()


def test_a_class_or_a_function_that_changes_during_the_call(direct):
    def f(x):
        class Box:
            pass

        def scaled(value, by=2.0):
            return value * by

        box = Box()
        box.value = x
        total = box.value + scaled(x)
        Box.value, scaled.__defaults__ = property(lambda _: x * x), (5.0,)
        return total + box.value + scaled(x)

    assert grad(f)(3.0) == 1 + 2 + 6 + 5


class Doubling(type):
    @property
    def doubled(cls):
        return 2 * cls.held

    def __getattr__(cls, name):
        if name != "tripled":
            raise AttributeError(name)
        return 3 * cls.held


class Base(metaclass=Doubling):
    held = 0.0

    @property
    def square(self):
        return self.x * self.x

    def cube(self):
        return self.x**3


class Hooked(Base):
    @property
    def square(self):
        return 2 * super().square

    @property
    def absent(self):
        raise AttributeError("absent")

    def cube(self):
        return 2 * super().cube()

    def __getattr__(self, name):
        if name in ("absent", "other"):
            return 5 * self.x
        raise AttributeError(name)


class Tagged(np.ndarray):
    @property
    def total(self):
        return self.scale * self.T.sum()


READS = {
    "property": (lambda box: box.square, 12),
    "super": (lambda box: box.cube(), 54),
    "hook": (lambda box: box.other + box.absent + getattr(box, "none", box.x), 11),
    "class": (lambda box: type(box).held + box.__class__.doubled + Hooked.tripled, 6),
    "dict": (lambda box: box.__dict__["x"] * "ab".startswith("a") + vars(box).get("x"), 2),
    "array": (lambda box: box.array.total * box.array.size, 24),
}


@pytest.mark.parametrize("name", READS)
def test_attributes_that_run_code(name, direct, monkeypatch):
    read, slope = READS[name]
    monkeypatch.setattr(Hooked, "held", 0.0, raising=False)

    def f(x):
        box = Hooked()
        box.x = Hooked.held = x
        box.array = (x * np.ones(2)).view(Tagged)
        box.array.scale = x
        return read(box) + read(box)

    assert grad(f)(3.0) == 2 * slope


def test_attributes_of_modules_and_classes_that_run_code(direct):
    class Squaring:
        def __get__(self, instance, cls):
            return cls.held**2

    class Parent:
        square = Squaring()

    class Child(Parent):
        cube = classmethod(property(lambda cls: cls.held**3)) if sys.version_info < (3, 13) else Squaring()

        @classmethod
        def inherited(cls):
            return super().square

    module = types.ModuleType("settings")
    module.__getattr__ = lambda name: module.held**4

    def f(x):
        Child.held = module.held = x
        return Child.inherited() + Child.cube + module.fourth

    assert grad(f)(2.0) == pytest.approx((f(2.000001) - f(1.999999)) / 2e-6)


def test_a_rule_that_is_registered_during_the_call(direct):
    def f(x):
        def double(value):
            return 2 * value

        first = double(x)
        rrule(double)(lambda value: (2 * value, lambda dy: (7 * dy,)))
        return first + double(x)

    assert grad(f)(1.0) == 9.0


def test_a_closure_and_its_array_are_freed_on_time(direct):
    def f(x):
        def scaled_by(array):
            return lambda value: value * array[0]

        watch = weakref.ref(array := np.ones(2))
        x = scaled_by(array)(x)
        del array
        return x * (watch() is None)

    assert grad(f)(1.0) == 1.0


def test_targets_are_evaluated_in_order(direct):
    def f(x):
        items, at = [x, 2 * x, 3 * x], 0
        items[at], at = x * x, 1
        at, items[at] = 2, x**3
        items[(at := at - 1)] += (at := 0) + x
        return items, sorted(locals())

    y, back = pullback(f, 2.0)
    assert y == f(2.0)
    assert back(([1.0, 10.0, 100.0], None)) == (4.0 + 30.0 + 1200.0,)


@pytest.fixture
def with_default_settings(monkeypatch):
    monkeypatch.setattr(settings, "repeats", Settings().repeats)


def test_library_code_is_not_searched_beyond_a_bound(direct, monkeypatch):
    import dataclasses

    @dataclasses.dataclass
    class Model:
        rate: float
        table: list

    model, visits = Model(1.0, [[float(at)] for at in range(20_000)]), []
    monkeypatch.setattr(reach, "is_active", lambda *args, original=reach.is_active: visits.append(0) or original(*args))
    assert grad(lambda x: x * dataclasses.replace(model, rate=3.0).rate)(1.0) == 3.0
    assert len(visits) < 200


def test_text_of_an_object_costs_no_search_of_its_class(direct, monkeypatch):
    class Unit(int):
        table = tuple([float(at)] for at in range(20_000))

    unit, visits = Unit(12), []
    monkeypatch.setattr(reach, "is_active", lambda *args, original=reach.is_active: visits.append(0) or original(*args))
    assert grad(lambda x: x * len(f"{unit}"))(1.0) == 2.0
    assert len(visits) < 200


def test_a_library_function_that_looks_do_not_repay_gets_few(with_default_settings, direct, monkeypatch):
    def f(x):
        for _ in range(5000):
            x = copy.deepcopy([x])[0]
        return x

    looks = []
    monkeypatch.setattr(libraries, "look", lambda *args, it=libraries.look: looks.append(0) or it(*args))
    assert grad(f)(1.0) == 1.0
    assert len(looks) < 1000


def test_compiled_code_is_refused_however_far_the_value_is(direct):
    table = [[float(at)] for at in range(20_000)]

    def f(x):
        table[-1].append([x])
        try:
            return x * len(__import__("marshal").dumps(table))
        finally:
            table[-1].pop()

    with pytest.raises(DifferentiationError, match="marshal"):
        grad(f)(1.0)


def test_a_region_that_cannot_be_static_is_tried_ever_less(with_default_settings, monkeypatch):
    def step(x):
        for _ in range(2):
            x = operator.methodcaller("__mul__", 1.0)(x)
        return x

    def f(x):
        for _ in range(2000):
            try:
                x = step(x)
            except KeyError as error:
                x = len(str(error))
        return x

    tries = []
    monkeypatch.setattr(static_calls, "attempt", lambda *args, it=static_calls.attempt: tries.append(0) or it(*args))
    assert_array_equal(grad(f)(1.0), 1.0)
    assert 0 < len(tries) < 40
