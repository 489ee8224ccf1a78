"""Special methods, descriptors and managers in their less common forms."""

import abc
import bisect
import cmath
import contextlib
import copy
import csv
import dataclasses
import datetime
import enum
import functools
import gc
import heapq
import inspect
import io
import itertools
import logging
import math
import operator
import threading
import time
import traceback
import types
import typing
from collections import Counter, OrderedDict, defaultdict

import numpy as np
from kit import case, rand


class Vec(tuple):
    def __new__(cls, *a):
        return super().__new__(cls, a)

    def __add__(s, o):
        return Vec(*map(operator.add, s, o))


@case(0.5)
def tuple_sub(p):
    return (Vec(p, 1.0) + Vec(p * p, p))[0]


class AD(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


@case(0.5)
def attrdict(p):
    d = AD(a=p)
    d.b = p * p
    return d.a * d.b


class AD2(dict):
    def __init__(s, **k):
        super().__init__(**k)
        s.__dict__ = s


@case(0.5)
def attrdict2(p):
    d = AD2(a=p)
    d.b = p * p
    return d.a * d["b"]


class CallP:
    __call__ = staticmethod(lambda v: v * v)
    __mul__ = functools.partialmethod(lambda s, k, o: k * o * o, 2.0)
    __getitem__ = functools.singledispatchmethod(lambda s, v: v * v)


@case(0.5)
def static_call(p):
    return CallP()(p)


@case(0.5)
def partial_op(p):
    return CallP() * p


@case(0.5)
def dispatch_getitem(p):
    return CallP()[p]


class V:
    def __init__(s, v):
        s.v = v

    @functools.singledispatchmethod
    def __add__(s, o):
        return V(s.v + o.v)

    @__add__.register
    def _(s, o: float):
        return V(s.v + o * o)


@case(0.5)
def dispatch_op(p):
    return (V(p) + p + V(p)).v


class SI:
    @functools.singledispatchmethod
    def __init__(s, v):
        s.v = v * v

    @__init__.register
    def _(s, v: list):
        s.v = sum(v)


@case(0.5)
def dispatch_init(p):
    return SI(p).v * SI([p, p]).v


class SC:
    @functools.singledispatchmethod
    def __call__(s, v):
        return v * v


@case(0.5)
def dispatch_call(p):
    return SC()(p)


class CC:
    @functools.lru_cache
    def __call__(s, v):
        return v * v


@case(0.5)
def cached_call(p):
    return CC()(p)


class CP:
    def __init__(s, v):
        s.v = v

    @property
    @functools.cache
    def sq(s):
        return s.v**2

    @contextlib.contextmanager
    def changed(s, v):
        old, s.v = s.v, v
        try:
            yield s
        finally:
            s.v = old

    first = property(operator.attrgetter("v"))

    @staticmethod
    @functools.cache
    def cube(v):
        return v**3

    @classmethod
    @functools.cache
    def cube2(c, v):
        return v**3


@case(0.5)
def prop_cache(p):
    return CP(p).sq * CP(p).first * CP.cube(p) * CP.cube2(p)


G = CP(1.0)


@case(0.5)
def method_manager(p):
    with G.changed(2.0):
        with G.changed(p * p):
            return G.v * p


class Timer(contextlib.ContextDecorator):
    def __enter__(s):
        s.t = time.time()
        return s

    def __exit__(s, *a):
        s.t = time.time() - s.t


@Timer()
def timed(v):
    return v**3


ST = []


@contextlib.contextmanager
def sc():
    ST.append([])
    yield ST[-1]
    ST.pop()


@sc()
def deco(v):
    ST[-1].append(v * v)
    return ST[-1][0]


@case(0.5)
def ctx_deco(p):
    return timed(p) * deco(p)


@case(0.5)
def ctx_deco_nested(p):
    with sc() as a:
        a.append(p)
        return deco(p) * deco(2.0) * a[0]


@case(0.5)
def stack_global(p):
    with contextlib.ExitStack() as s:
        a = s.enter_context(sc())
        b = s.enter_context(sc())
        ST[-2].append(p * p)
        s.push(lambda *e: None)
    return a[0]


@case(0.5)
def dd_misc(p):
    d = defaultdict(lambda: p)
    e = defaultdict(float, {"a": p})
    e.default_factory = None
    f = defaultdict(itertools.count().__next__)
    g = defaultdict(np.float64)
    g[1] += p
    h = defaultdict(itertools.repeat(p).__next__)
    return d[1] * e["a"] * (f["a"] + 1) * g[1] * h[2] * d.__missing__(5) * (d | e)["a"] * copy.deepcopy(d)[9]


@case(0.5)
def noargs(p):
    return p * (
        1
        + len(list(zip()))
        + len(np.array([]))
        + math.hypot()
        + math.gcd()
        + np.float64()
        + len(bytearray())
        + len(types.SimpleNamespace().__dict__)
        + len(list(itertools.chain()))
        + len(list(itertools.product()))
        + sum(())
        + math.prod(())
    )


@case(rand(4))
def its(x):
    a, b = itertools.tee(x)
    return (
        sum(k * sum(g) for k, g in itertools.groupby(a, key=lambda v: v > 0))
        + next(itertools.islice(itertools.accumulate(b, max), 2, None))
        + next(iter(lambda: x[0], None))
        + functools.reduce(np.multiply, x)
    )


@case(rand(4))
def unbound(x):
    l = []
    list(map(l.append, x))
    return (
        sum(map(float.__mul__, x.tolist(), x.tolist()))
        + list.pop(l)
        + sum(map(np.ndarray.sum, [x]))
        + sum(map((2.0).__mul__, l))
    )


@case(rand(4))
def sets(x):
    s = {float(v) for v in x}
    s |= {x[0] ** 2}
    return sum(sorted(s)) + max(frozenset(s))


@dataclasses.dataclass(order=True, frozen=True, slots=True, kw_only=False)
class It:
    c: float
    n: str = dataclasses.field(default="", compare=False)


@case(rand(4))
def dc(x):
    h = [It(v) for v in x]
    heapq.heapify(h)
    bisect.insort(h, It(x[0] * 2))
    return heapq.heappop(h).c * max(h).c * {h[1]: x[1]}[h[1]] * copy.copy(h[0]).c


@case(0.5)
def fields(p):
    r = It(p)
    return sum(getattr(r, f.name) for f in dataclasses.fields(r) if f.type is float) * len(repr(r)) ** 0


class TD(typing.TypedDict):
    a: float


@case(0.5)
def typed(p):
    return (
        TD(a=p)["a"] * typing.NewType("M", float)(p) * typing.assert_type(p, float) * OrderedDict[str, float](a=p)["a"]
    )


class Base(abc.ABC):
    subs = {}

    def __init_subclass__(c, k=1.0, **kw):
        super().__init_subclass__(**kw)
        c.k = k

    @abc.abstractmethod
    def f(s): ...


@case(0.5)
def init_sub(p):
    class C(Base, k=p * p):
        def f(s):
            return s.k * p

    return C().f()


@case(0.5)
def logs(p):
    logging.getLogger("a").debug("%s", p, extra={"v": p})
    try:
        raise ValueError(p)
    except ValueError:
        traceback.format_exc()
        logging.getLogger("a").debug("x", exc_info=True)
    io.StringIO().write(f"{p}")
    csv.writer(io.StringIO()).writerow([1, "a"])
    gc.isenabled()
    datetime.datetime.now()
    return p * p


@case(0.5)
def gen_methods(p):
    def co():
        t = 0.0
        try:
            while True:
                t += (yield t) ** 2
        except KeyError as e:
            yield t * e.args[0]

    g = co()
    g.__next__()
    g.send(p)
    return g.throw(KeyError(p))


@case(0.5)
def part(p):
    f = functools.partial(lambda a, b: a * b, b=p)
    f.keywords["b"] = p * p
    return (
        f(p)
        + f.func(p, p)
        + functools.partial(f, p)()
        + functools.update_wrapper(functools.partial(math.pow, p), math.pow)(2)
    )


@case(0.5)
def cells(p):
    def f():
        return p * p

    return f.__closure__[0].cell_contents * copy.copy(f)() * inspect.unwrap(f)()


@case(0.5)
def bound_parts(p):
    m = V(p).__init__
    m.__func__(m.__self__, p * p)
    return m.__self__.v


@case(rand(4))
def ctr(x):
    c = Counter(dict(zip("abcd", np.abs(x))))
    c += Counter(a=x[0] ** 2)
    return sum((+c).values()) + (c | c)["a"] + (c - Counter())["b"]


@case(0.5)
def lock(p):
    l = threading.RLock()
    with l:
        return p * p


@case(0.5)
def cmp(p):
    return (
        sorted([p, p * p, 2.0], key=functools.cmp_to_key(lambda a, b: a - b))[0]
        + min([], default=p)
        + abs(complex(p, p))
        + cmath.phase(complex(1, p))
    )


class Col(float, enum.Enum):
    A = 1.5


@case(0.5)
def fenum(p):
    return Col.A * p * Col.A.value + p ** enum.IntEnum("N", "a b").b
