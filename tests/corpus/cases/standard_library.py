"""Ordinary uses of the standard library and of Python's protocols."""

import collections
import contextlib
import contextvars
import copy
import dataclasses
import decimal
import enum
import fractions
import functools
import graphlib
import heapq
import inspect
import io
import math
import numbers
import operator
import pprint
import queue
import random
import re
import string
import sys
import textwrap
import threading
import types
import typing
import warnings
import weakref
from collections import (
    ChainMap,
    Counter,
    OrderedDict,
    UserDict,
    UserList,
    defaultdict,
    deque,
    namedtuple,
)

import numpy as np
from kit import case, pos, rand


@case(rand(3))
def factories(x):
    made = [
        defaultdict(f)["a"]
        for f in (
            int,
            float,
            complex,
            bool,
            list,
            tuple,
            set,
            frozenset,
            dict,
            str,
            bytes,
            deque,
            Counter,
            OrderedDict,
            object,
        )
    ]
    return (
        x[0]
        + made[0]
        + made[1]
        + int()
        + float()
        + bool()
        + len(str())
        + len(list())
        + complex().real
        + len(dict())
        + len(tuple())
    )


@case(rand(3))
def keyword_builtins(x):
    return (
        round(number=2.5) * x[0]
        + int("11", base=2) * x[1]
        + pow(base=x[2], exp=2)
        + sum([x[0]], start=x[1])
        + complex(real=x[0], imag=x[1]).imag
        + sum(v * i for i, v in enumerate(iterable=x, start=1))
    )


@case(rand(3))
def nested_defaultdict(x):
    t = defaultdict(lambda: defaultdict(int))
    t["a"]["b"] += x[0]
    t["a"]["b"] *= x[1]
    u = defaultdict(functools.partial(np.zeros, 3))
    u[1] += x
    return t["a"]["b"] + u[1][2] + t.copy()["a"]["b"]


@case(pos(3))
def counter(x):
    c = Counter()
    c["a"] += x[0]
    c.update({"a": x[1], "b": x[2]})
    c.subtract({"b": 0.01})
    return (c + c)["a"] * c.most_common(1)[0][1] + c.total()


@functools.singledispatch
def area(s):
    raise TypeError


@area.register
def _(s: float):
    return s * s


@area.register(list)
def _(s):
    return sum(map(area, s))


@area.register
def _(s: np.ndarray):
    return np.prod(s)


@case([0.5, [1.5]], rand(2))
def dispatch(a, b):
    return area(a) * area(b)


@case(0.5)
def local_dispatch(p):
    @functools.singledispatch
    def f(v):
        return p

    @f.register
    def _(v: float):
        return p * v

    @f.register(int)
    def _(v):
        return p**v

    return f(p) + f(3) + f("a")


class D:
    def __init__(self, k):
        self.k = k

    @functools.singledispatchmethod
    def of(self, v):
        return self.k

    @of.register
    def _(self, v: float):
        return self.k * v

    @functools.singledispatchmethod
    @classmethod
    def make(cls, v):
        return cls(1.0)

    @make.register
    @classmethod
    def _(cls, v: float):
        return cls(v * v)

    def scaled(self, a, v):
        return self.k * a * v

    double = functools.partialmethod(scaled, 2.0)

    @functools.lru_cache
    def power(self, n):
        return self.k**n


@case(0.5)
def dispatch_method(p):
    return D.make(p).of(p) + D(p).of("a")


@case(0.5)
def partial_method(p):
    return D(p).double(p)


@case(0.5)
def cached_method(p):
    return D(p).power(3)


@case(0.5)
def own_cache(p):
    @functools.cache
    def f(n):
        return p if n < 2 else f(n - 1) * 0.5 + f(n - 2) * p

    return f(25)


@case(0.5)
def own_cache_cleared(p):
    k = p

    @functools.lru_cache(maxsize=8)
    def f(n):
        return k**n

    a = f(2)
    k = 2 * p
    f.cache_clear()
    return a + f(2) + f.__wrapped__(3) + 0 * f.cache_info().hits


@case(0.5)
def own_cache_bare(p):
    f = functools.lru_cache(lambda n: p * n)
    g = functools.lru_cache(None, typed=True)(lambda v: v * p)
    return f(2) + g(p) + sum(map(f, range(3)))


@case(0.5)
def own_cache_evicts(p):
    k = p

    @functools.lru_cache(maxsize=1)
    def f(n):
        return k * n

    a = f(1)
    f(2)
    k = p * p
    return a + f(1)


STACK = []


@contextlib.contextmanager
def scope(v):
    STACK.append(v)
    try:
        yield v * 2
    finally:
        STACK.pop()


@case(0.5)
def nested_scopes(p):
    with scope(p) as a, scope(p * p) as b, scope(1.0) as c:
        return a * b * STACK[0] * c


@case(0.5)
def scope_entered_before(p):
    with scope(1.0) as a:
        STACK.append(p)
        r = STACK[-1] * a
        with scope(2.0):
            r = r * p
        STACK.pop()
    return r


KEPT = []


@contextlib.contextmanager
def doubling():
    yield
    KEPT[-1] = KEPT[-1] * 2


@case(0.5)
def manager_that_computes_on_exit(p):
    KEPT.clear()
    with doubling():
        KEPT.append(p * p)
    return KEPT.pop()


def drain():
    while True:
        yield KEPT[-1] ** 2


@case(0.5)
def generator_over_global(p):
    KEPT.clear()
    g = drain()
    KEPT.append(p)
    return next(g) + 0 * KEPT.pop()


@case(0.5)
def exit_stack(p):
    out = []
    with contextlib.ExitStack() as s:
        vs = [s.enter_context(scope(p * i)) for i in range(3)]
        s.callback(lambda: out.append(p * p))
    return sum(vs) + out[0]


@case(0.5)
def manager_as_decorator(p):
    @scope(p)
    def f():
        return STACK[-1] ** 2

    return f()


@case(0.5)
def small_managers(p):
    with (
        contextlib.suppress(KeyError),
        contextlib.nullcontext(p * p) as v,
        contextlib.redirect_stdout(io.StringIO()),
        threading.Lock(),
        warnings.catch_warnings(),
        np.printoptions(precision=2),
        decimal.localcontext(),
    ):
        print(v)
        r = v * p
        {}[1]
    return r


@case(0.5)
def manager_catching(p):
    @contextlib.contextmanager
    def guard(out):
        try:
            yield
        except ValueError as e:
            out.append(e.args[0] * p)

    o = []
    with guard(o):
        raise ValueError(p)
    return o[0]


@case(0.5)
def chain_map(p):
    m = ChainMap({"a": p}, {"b": p * p}).new_child({"c": 2 * p})
    return m["a"] * m["b"] * m.get("c") + sum(m.values())


@case(0.5)
def user_containers(p):
    d = UserDict(a=p)
    items = UserList([p, 2 * p])
    items.append(p * p)
    d.update(b=items[2])
    return sum(d.values()) + sum(items + items) + max(items)


@case(0.5)
def ordered(p):
    d = OrderedDict.fromkeys("ab", p)
    d["c"] = p * p
    d.move_to_end("a")
    return d.popitem(last=False)[1] * d.pop("c") * d.setdefault("z", p)


@functools.total_ordering
class Money:
    def __init__(self, v):
        self.v = v

    def __eq__(self, o):
        return self.v == o.v

    def __lt__(self, o):
        return self.v < o.v

    def __radd__(self, o):
        return Money(self.v + o)

    def __add__(self, o):
        return Money(self.v + o.v)

    def __abs__(self):
        return Money(abs(self.v))

    def __round__(self, n=None):
        return self

    def __floor__(self):
        return self

    def __divmod__(self, o):
        return self.v / o, self.v


@case(rand(3))
def ordering(x):
    ms = [Money(v) for v in x]
    return max(ms).v + (ms[0] >= ms[1]) * sum(ms).v + abs(ms[0]).v + round(ms[1], ndigits=2).v + divmod(ms[0], 2)[0]


@case(rand(3))
def floor_protocol(x):
    return math.floor(Money(x[0] * x[1])).v


class Kind(enum.Enum):
    A = 1.5
    B = 2.5

    def apply(self, v):
        return v**self.value


@case(0.5)
def enums(p):
    return sum(k.apply(p) for k in Kind) + {Kind.A: p}[Kind(1.5)] * Kind["B"].value


class NT(typing.NamedTuple):
    a: float
    b: float = 2.0

    def prod(self):
        return self.a * self.b


@case(0.5)
def named(p):
    t = NT(p)._replace(b=p * p)
    return t.prod() + NT._make([p, p]).b + t._asdict()["a"]


@case(0.5)
def local_classes(p):
    P = namedtuple("P", "a b", defaults=[p])

    @dataclasses.dataclass(order=True)
    class Q:
        u: float = p * 2
        w: list = dataclasses.field(default_factory=lambda: [p])

    return P(p).b * Q().u * Q().w[0]


@dataclasses.dataclass
class R:
    a: float
    b: list


@case(0.5)
def as_dict(p):
    r = R(p, [p * p])
    return dataclasses.asdict(r)["b"][0] * dataclasses.astuple(r)[0] + copy.deepcopy(r).b[0]


@case(0.5)
def dynamic_type(p):
    C = type("C", (), {"k": p, "f": lambda self: self.k**2})
    E = dataclasses.make_dataclass("E", ["v"])
    return C().f() * E(p).v


T = typing.TypeVar("T")


class Box(typing.Generic[T]):
    def __init__(self, v):
        self.v = v


@case(0.5)
def generics(p):
    return Box[float](p).v * typing.cast(float, p) * list[float]([p])[0]


@typing.runtime_checkable
class HasV(typing.Protocol):
    v: float


@case(0.5)
def abcs(p):
    return p * isinstance(p, numbers.Real) * isinstance(Box(p), HasV) * isinstance([p], collections.abc.Sequence) * p


class Seq(collections.abc.MutableSequence):
    def __init__(self):
        self.d = []

    def __getitem__(self, i):
        return self.d[i]

    def __setitem__(self, i, v):
        self.d[i] = v

    def __delitem__(self, i):
        del self.d[i]

    def __len__(self):
        return len(self.d)

    def insert(self, i, v):
        self.d.insert(i, v)


@case(rand(3))
def mixins(x):
    s = Seq()
    s.extend(x)
    s += [x[0] ** 2]
    s.reverse()
    return s.pop() * s[0] + sum(reversed(s))


@case(0.5)
def weak(p):
    b = Box(p)
    d = weakref.WeakKeyDictionary()
    d[b] = p * p
    v = weakref.WeakValueDictionary(a=b)
    return weakref.ref(b)().v * d[b] * v["a"].v


@case(0.5)
def weak_proxy(p):
    b = Box(p)
    return weakref.proxy(b).v * p


LOCAL = threading.local()


@case(0.5)
def thread_local(p):
    LOCAL.v = p * p
    r = LOCAL.v * p
    del LOCAL.v
    return r


VAR = contextvars.ContextVar("v", default=1.0)


@case(0.5)
def context_var(p):
    t = VAR.set(p * p)
    r = VAR.get() * p
    VAR.reset(t)
    return r


@case(0.5)
def signature(p):
    def f(a, b=p):
        return a * b

    bound = inspect.signature(f).bind(p)
    bound.apply_defaults()
    return f(*bound.args, **bound.kwargs)


@case(rand(4))
def heaps(x):
    return sum(heapq.nlargest(2, x)) + heapq.nsmallest(1, x, key=abs)[0] + next(heapq.merge(sorted(x), sorted(2 * x)))


@case(rand(4))
def queues(x):
    q = queue.PriorityQueue()
    [q.put((v, i)) for i, v in enumerate(x)]
    return q.get()[0] * q.get()[0]


@case(rand(4))
def operators(x):
    return (
        operator.concat([x[0]], [x[1]])[1] * operator.countOf(list(x), 7.0)
        + operator.length_hint([x[0]]) * x[2]
        + operator.iconcat([], [x[3]])[0]
        + operator.indexOf([1.0, x[0]], 1.0)
    )


@case(rand(4))
def dict_ops(x):
    d = dict(zip("abcd", x, strict=True))
    e = d | {"z": x[0] ** 2}
    e |= [("y", x[1])]
    return (
        sum(v for _, v in reversed(e.items()))
        + max(d.values())
        + d[min(d, key=d.get)]
        + sum(map(d.__getitem__, d.keys() & {"a"}))
        + list(types.MappingProxyType(d).values())[0]
    )


@case(0.5)
def formatting(p):
    s = (
        string.Template("$a").substitute(a=p)
        + pprint.pformat({"a": [p]})
        + "{a:.2f}".format_map({"a": p})
        + textwrap.shorten(f"{p=}", 20)
        + "%(a)g" % {"a": p}
    )
    return p * p * bool(s)


@case(0.5)
def exceptions(p):
    try:
        try:
            raise KeyError(p)
        except KeyError as e:
            e.add_note("x")
            raise ValueError(p * p) from e
    except ValueError as e:
        return e.args[0] * e.__cause__.args[0] * sys.exc_info()[1].args[0]


@case(0.5)
def stop_iteration_value(p):
    def g():
        yield p
        return p * p

    it = g()
    next(it)
    try:
        next(it)
    except StopIteration as e:
        return e.value


@case(0.5)
def function_attributes(p):
    def f(v):
        return v * f.k

    f.k = p
    g = types.MethodType(lambda self, v: self.v * v, Box(p))
    return f(p) + g(p) + f.__get__(p)() + f.__call__(p)


@case(0.5)
def descriptors_by_hand(p):
    prop = property(lambda self: self.v**2)
    return prop.__get__(Box(p)) + prop.fget(Box(p)) + staticmethod(lambda v: v * p).__get__(None, Box)(p)


@case(0.5)
def decorated(p):
    def twice(f):
        @functools.wraps(f)
        def w(*a, **k):
            w.calls += 1
            return 2 * f(*a, **k)

        w.calls = 0
        return w

    @twice
    def f(v):
        return v * p

    return f(p) * f.calls


@case(0.5)
def fractions_(p):
    return p * fractions.Fraction(1, 3) + fractions.Fraction(1, 2) * p + p ** fractions.Fraction(1, 2)


@case(0.5)
def float_methods(p):
    return (
        p.conjugate() * p.real * p.__float__() * (p * p).__abs__()
        + math.copysign(p, -1)
        + math.dist([p, 0], [1, p])
        + math.modf(p)[0]
        + math.ldexp(p, 2)
        + divmod(p, 0.3)[1]
    )


class Meta(type):
    def __call__(cls, *a):
        o = super().__call__(*a)
        o.v = o.v * 2
        return o


class M(metaclass=Meta):
    registry = []

    def __init__(self, v):
        self.v = v

    def __class_getitem__(cls, k):
        return k * k


@case(0.5)
def metaclass(p):
    return M(p).v * p


@case(0.5)
def class_getitem(p):
    return M[p]


class Temp(float):
    def kelvin(self):
        return self + 273.0


@case(0.5)
def float_subclass(p):
    return Temp(2.0).kelvin() * p * Temp(3.0)


@case(0.5)
def graph(p):
    vals = {"a": p}
    deps = {"b": ["a"], "c": ["a", "b"]}
    for n in graphlib.TopologicalSorter(deps).static_order():
        vals.setdefault(n, math.prod(vals[d] for d in deps.get(n, [])))
    return vals["c"]


@case(rand(4))
def randoms(x):
    r = random.Random(0)
    items = list(x)
    r.shuffle(items)
    return r.choice(items) * r.gauss(x[0], abs(x[1])) + r.uniform(x[0], x[1]) + r.sample(items, 2)[1]


@case(rand(4))
def deques(x):
    d = deque(x, maxlen=3)
    d.rotate()
    d.appendleft(x[0] ** 2)
    return (d + d)[0] * d.copy().pop() + (d * 2)[1]


@case(0.5)
def regex_callback(p):
    out = []
    re.sub(r"\d", lambda m: out.append(p ** int(m[0])) or "", "a2b3")
    return sum(out)


@case(0.5)
def namespace(p):
    n = types.SimpleNamespace(a=p)
    vars(n)["b"] = p * p
    n.__dict__.update(c=p)
    return copy.copy(n).b * n.c


@case(0.5)
def slices(p):
    items = [p, p * p, 1.0]
    del items[::2]
    items[0:0] = (p for _ in range(2))
    items *= 2
    return sum(items[slice(1, None)]) + sorted(items, key=operator.neg)[0] + items.count(p) * 0


@case(0.5)
def finalizers(p):
    out = []
    b = Box(p)
    f = weakref.finalize(b, lambda: out.append(p * p))
    f()
    return out[0]


@case(0.5)
def cached_property_local(p):
    class C:
        @functools.cached_property
        def v(self):
            return p * p

    c = C()
    r = c.v
    del c.v
    return r * c.v


@case(0.5)
def closing_(p):
    def g():
        try:
            yield p * p
        finally:
            pass

    with contextlib.closing(g()) as it:
        return next(it)


@case(0.5)
def context_run(p):
    return contextvars.copy_context().run(lambda: p * p)


@case(0.5)
def object_methods(p):
    b = Box(p)
    return (
        object.__getattribute__(b, "v") * b.__reduce_ex__(2)[2]["v"]
        + sys.getsizeof(p) * 0
        + len(inspect.getmembers(b)) * 0
    )


TALLIES = []


@contextlib.contextmanager
def tally():
    TALLIES.append([])
    try:
        yield TALLIES[-1]
    finally:
        TALLIES.pop()


@case(rand(3))
def nested_managers_over_a_global(x):
    with tally() as outer:
        TALLIES[-1].append(x @ x)
        with tally():
            TALLIES[-1].append(x[0])
    return outer[0]


class Costs:
    def __init__(self, price):
        self.price = price

    @functools.singledispatchmethod
    def of(self, item: list):
        return sum(self.of(each) for each in item)

    @of.register
    def _(self, item: float):
        return self.price * item**3


@case([0.5, [1.5, 2.0]], 1.2)
def a_method_that_dispatches_on_type(items, price):
    return Costs(price).of(items)


@case(rand(4))
def a_default_of_int(x):
    totals = defaultdict(int)
    for key, value in zip("abab", x):
        totals[key] += value
    return totals["a"] * totals["b"]


@case(0.3)
def a_recursion_with_a_cache_of_its_own(p):
    @functools.lru_cache(maxsize=None)
    def chance(heads, throws):
        if not 0 <= heads <= throws:
            return 0.0
        return p * chance(heads - 1, throws - 1) + (1 - p) * chance(heads, throws - 1) if throws else 1.0

    return chance(4, 12)
