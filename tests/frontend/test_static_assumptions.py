"""Static code does what Python does, also after a class, a default or a builtin has changed."""

import abc
import builtins
import enum
import functools
import numbers
from collections import namedtuple
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from types import SimpleNamespace
from typing import Protocol, SupportsFloat, runtime_checkable

import numpy as np
import pytest

import pullback
from pullback import rrule, value_and_grad


def agrees(f, *rest, static=False):
    """`f` is linear in its first argument, so the plain call at 1 gives the value and the slope."""
    expected = f(1.0, *rest)
    assert value_and_grad(f)(1.0, *rest) == pytest.approx((expected, expected))
    assert not static or "dynamic form" not in pullback.source(pullback.grad(f), 1.0, *rest)
    return expected


A = np.array([[1.0, 2.0], [3.0, 5.0]])
WRITERS = {
    "reduce": lambda a, out: np.add.reduce(a, axis=0, out=out[0]),
    "reduce by position": lambda a, out: np.maximum.reduce(a, 0, None, out[0]),
    "reduce of constants": lambda a, out: np.add.reduce(A, out=(out[0],)),
    "accumulate": lambda a, out: np.maximum.accumulate(a, 0, None, out),
    "outer": lambda a, out: np.subtract.outer(a[0], a[1], out=out),
    "ptp": lambda a, out: np.ptp(a, 0, out[0]),
    "compress": lambda a, out: a.compress([True, True], 0, out),
    "sum": lambda a, out: a.sum(0, None, out[0]),
    "any": lambda a, out: A.any(0, None, out[0]),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS.keys())
def test_out_is_written(write):
    def f(x):
        out = np.zeros((2, 2))
        write(A, out)
        return x * np.sum(out)

    assert agrees(f) != 0


def test_out_of_none_stays_static():
    agrees(lambda x: np.add.reduce(A * x, 0, None, None)[0] + np.sum(A * x, out=None), static=True)


def chosen_by_class(x, value, cls):
    return 2 * x if isinstance(value, cls) else 3 * x


@runtime_checkable
class Scaling(Protocol):
    def scale(self): ...


def test_protocols():
    class Plain:
        pass

    class Able:
        def scale(self):
            return 1

    class Forwarding:
        def __getattr__(self, name):
            if name != "scale":
                raise AttributeError(name)
            return len

    blocked, lone = Able(), Plain()
    blocked.scale, lone.scale = None, len
    for value in (Plain(), lone, Able(), SimpleNamespace(scale=len), SimpleNamespace(), 1.0, A):
        agrees(chosen_by_class, value, Scaling, static=True)
    agrees(chosen_by_class, 1.0, SupportsFloat, static=True)
    for value in (blocked, Forwarding(), SimpleNamespace(scale=None)):
        agrees(chosen_by_class, value, Scaling)


def test_an_attribute_set_in_the_call_meets_a_protocol():
    class Plain:
        pass

    def f(x):
        made = Plain()
        made.scale = len
        return chosen_by_class(x, made, Scaling)

    assert agrees(f, static=True) == 2


def test_a_class_registered_later():
    class ArrayType(abc.ABC):  # noqa: B024
        pass

    class Thing:
        pass

    def f(x, value, cls):
        return chosen_by_class(x, value, cls)

    assert agrees(f, Thing(), ArrayType, static=True) == 3
    ArrayType.register(Thing)
    assert agrees(f, Thing(), ArrayType, static=True) == 2
    assert agrees(f, 1.5, (Sequence, numbers.Real), static=True) == 2


def test_instances_and_metaclasses_that_answer_for_themselves():
    class Real:
        pass

    class Proxy:
        __class__ = Real

    class Positive(type):
        def __instancecheck__(cls, value):
            return value > 0

    class Lenient(type):
        def __subclasscheck__(cls, other):
            return True

    def f(x, value, cls):
        return chosen_by_class(x, value, cls) * (5 if value.__class__ is Real else 1)

    assert agrees(f, Proxy(), Real) == 10
    assert [agrees(lambda x, v, c: chosen_by_class(x, v, c), v, Positive("P", (), {})) for v in (1, -1)] == [2, 3]
    assert agrees(f, Real(), Lenient("L", (), {})) == 15


def test_metaclass_members():
    state = SimpleNamespace(on=False)

    class Meta(type):
        scale = property(lambda cls: 7.0)

        def __bool__(cls):
            return state.on

        def doubled(cls):
            return 2 * cls.scale

    class Settings(metaclass=Meta):
        scale, shift = 1.0, 2.0

    def f(x):
        return x * Settings.doubled() * Settings.shift * (3 if Settings else 1)

    assert agrees(f, static=True) == 28
    state.on = True
    assert agrees(f, static=True) == 84
    Meta.shift = property(lambda cls: 1.0)
    assert agrees(f, static=True) == 42
    Meta.__getattribute__ = lambda cls, name: 0.5 if name == "shift" else type.__getattribute__(cls, name)
    assert agrees(f) == 21


def _returning(value):
    return lambda *_: value


CHANGES = {
    "defaults": lambda cls: setattr(cls.__init__, "__defaults__", (5.0,)),
    "keyword defaults": lambda cls: setattr(cls.__init__, "__kwdefaults__", {"c": 5.0}),
    "one keyword default": lambda cls: cls.__init__.__kwdefaults__.update(c=5.0),
    "method": lambda cls: setattr(cls, "factor", _returning(5.0)),
    "method of a base": lambda cls: setattr(cls.__base__, "factor", _returning(5.0)),
    "code": lambda cls: setattr(cls.factor, "__code__", (lambda self: 5.0).__code__),
    "property over a default": lambda cls: setattr(cls, "b", property(_returning(5.0), _returning(None))),
    "bases": lambda cls: setattr(cls, "__bases__", (type("Other", (), {"factor": _returning(5.0)}),)),
    "getattribute": lambda cls: setattr(
        cls, "__getattribute__", lambda self, name: 5.0 if name == "b" else object.__getattribute__(self, name)
    ),
    "setattr": lambda cls: setattr(cls, "__setattr__", lambda self, name, v: object.__setattr__(self, name, 2 * v)),
    "call": lambda cls: setattr(
        type(cls), "__call__", lambda cls, a: SimpleNamespace(a=a, b=5.0, c=1.0, factor=_returning(1.0))
    ),
}


@pytest.mark.parametrize("form", ["static", "dynamic"])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES.keys())
def test_a_class_changes_between_calls(change, form, use_form):
    class Base(metaclass=type("Meta", (type,), {})):
        def factor(self):
            return 1.0

    @dataclass
    class Config(Base):
        a: float
        b: float = 2.0
        c: float = field(default=3.0, kw_only=True)

    def f(x):
        config = Config(x)
        return config.a * config.b * config.c * config.factor()

    use_form(form)
    pullback.clear_cache()
    assert agrees(f, static=form == "static") == 6
    change(Config)
    assert agrees(f) != 6


def test_defaults_that_change_back():
    @dataclass
    class Config:
        b: float = 2.0

    first = Config.__init__.__defaults__
    for defaults in (first, (5.0,), first):
        Config.__init__.__defaults__ = defaults
        assert agrees(lambda x: x * Config().b, static=True) == defaults[0]


def test_a_dataclass_keeps_the_initialiser_that_it_was_given():
    @dataclass
    class Config:
        b: float = field(default_factory=lambda: 2.0)

    fields(Config)[0].default_factory = lambda: 3.0
    Config.__post_init__ = lambda self: setattr(self, "b", 5.0)
    assert agrees(lambda x: x * Config().b) == 2


def test_namedtuples():
    Pair = namedtuple("Pair", "a b", defaults=[2.0])

    class Odd(Pair):
        scale = 1.0
        b = property(lambda self: 10 * self[1])

        def __iter__(self):
            return iter((self[1], self[0]))

        def __rmul__(self, other):
            return (7.0, 7.0)

    def made(x):
        return Pair(x).a * Pair(x).b

    def unpacked(x, pair):
        first, _ = pair
        return x * first

    assert agrees(made, static=True) == 2
    Pair.__new__.__defaults__ = (5.0,)
    assert agrees(made, static=True) == 5
    odd = Odd(3.0, 4.0)
    assert agrees(lambda x, pair: x * pair.b * pair.scale, odd, static=True) == 40
    assert agrees(unpacked, odd) == 4
    odd.scale = 2.0
    assert agrees(lambda x, pair: x * pair.scale, odd) == 2
    assert agrees(lambda x, pair: x * (A[0, 1] * pair)[0], odd) != 7


class Sign(enum.Enum):
    UP, DOWN = 1, -1


def sign_of(value):
    return Sign.UP if value > 0 else Sign.DOWN


def test_the_identity_of_a_value_that_depends_on_the_path():
    for value, expected in ((1.0, 2), (-1.0, 3)):
        assert agrees(lambda x, v: 2 * x if sign_of(v) is Sign.UP else 3 * x, value) == expected


def test_containers_compare_by_identity_first():
    assert agrees(lambda x, v: 2 * x if v in [v] and (v, 1) == (v, 1) else 3 * x, np.nan, static=True) == 2
    assert agrees(lambda x, v: 2 * x if v in (0.0, np.nan) else 3 * x, np.nan) == 2
    assert agrees(lambda x, v: 2 * x if (v if v > 0 else None) in (1, 2) else 3 * x, -1, static=True) == 3


def test_a_strict_zip_that_is_left_early_does_not_raise():
    def f(x, buffer):
        for at, _ in zip(range(3), buffer, strict=True):
            buffer[at] = 2.0
            if at == 1:
                break
        return x * buffer[1]

    assert agrees(f, np.ones(4), static=True) == 2


def test_a_dict_that_grows_in_its_own_loop():
    def f(x):
        table = {"a": x}
        for key in table:
            table[f"{key}2"] = x
        return x

    with pytest.raises(RuntimeError, match="changed size"):
        pullback.grad(f)(1.0)


def test_an_operator_of_an_enum_reads_the_present_state():
    state = SimpleNamespace(scale=2.0)

    class Unit(enum.Enum):
        ONE = 1

        def __mul__(self, other):
            return self.value * other * state.scale

    for state.scale in (2.0, 3.0):
        assert agrees(lambda x: Unit.ONE * x * (Unit.ONE * 1), static=True) == state.scale**2


def test_cells_partials_and_builtins(monkeypatch):
    scale, scaled = 2.0, functools.partial(lambda x, by: x * by, by=3.0)

    def f(x):
        return scaled(x) * scale * abs(-1.0)

    assert agrees(f, static=True) == 6
    scale, scaled.keywords["by"] = 4.0, 5.0
    assert agrees(f, static=True) == 20
    monkeypatch.setitem(globals(), "abs", lambda value: 2 * builtins.abs(value))
    assert agrees(f, static=True) == 40


def test_an_object_that_is_also_reached_as_a_dict():
    def f(x, state, entries):
        state.scale = 5.0
        return x * entries["scale"]

    state = SimpleNamespace(scale=1.0)
    assert value_and_grad(f)(1.0, state, vars(state)) == (5, 5)


def test_a_changed_default_of_a_function_with_a_rule():
    def scaled(x, by=2.0):
        return x * by

    rrule(scaled)(lambda x, by: (x * by, lambda dy: (dy * by, None)))
    for scaled.__defaults__ in ((2.0,), (5.0,)):
        agrees(lambda x: scaled(x), static=True)


def test_a_rule_for_a_class_takes_a_value_that_may_be_none():
    def same(x):
        return x

    rrule(same, float)(lambda x: (x, lambda dy: (5 * dy,)))
    assert pullback.grad(lambda x: same(x if x > 0 else None))(1.0) == 5


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize(
    "read",
    [lambda a, k: a[k], lambda a, k: a[:k], lambda a, k: a[0, k:], lambda a, k: np.roll(a, 1, k)],
    ids=["index", "slice", "in a tuple", "axis"],
)
def test_none_at_run_time_after_a_write(read, count):
    def f(x, a, count):
        last = None
        for i in range(count):
            last = i
        a[0] += 1.0
        return x * np.sum(read(a, last) * np.array([1.0, 3.0]))

    found, expected = A.copy(), A.copy()
    assert value_and_grad(f)(1.0, found, count) == (f(1.0, expected, count),) * 2
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("count", [0, 2])
def test_an_index_that_is_tested_for_none_stays_static_beside_a_write(count):
    def f(x, a, count):
        last = None
        for i in range(count):
            last = i
        if last is not None:
            a[last] = 2.0
        if last is None:
            return x
        return x * a[last, 0]

    agrees(f, A.copy(), count, static=True)


class Part:
    def __init__(self, a, b=None, parts=()):
        self.a, self.b, self.parts = a, b, list(parts)


def test_packed_data_whose_fields_are_met_in_another_order():
    def f(x, wholes):
        return sum(x * part.a[0] for whole in wholes for part in whole.parts if part.a is not None)

    parts = [Part([1.0, 2.0], [30.0, 40.0]), Part(None)]
    for given in (([1.0, 2.0], None), (None, [30.0, 40.0])):
        assert agrees(f, [Part(*given, parts) for _ in range(20)], static=True) == 20


def test_many_objects_that_are_changed_and_read_through_their_dicts():
    def f(x, parts, dicts):
        for part in parts:
            part.a = part.a * x
        return sum(each["a"] for each in dicts)

    for is_shared in (False, True):
        parts, others = ([Part(1.0) for _ in range(20)] for _ in range(2))
        assert value_and_grad(f)(2.0, parts, list(map(vars, parts if is_shared else others))) == (
            (40, 20) if is_shared else (20, 0)
        )
