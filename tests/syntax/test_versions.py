"""What differs between versions of Python. Each program runs on the versions that have its syntax."""

import ast
import linecache
import sys
import textwrap

import pytest

import pullback

pytestmark = pytest.mark.filterwarnings("ignore:functools.partial will be a method descriptor:FutureWarning")

PROGRAMS = {
    "a comprehension's variable shadows a local": """
        def f(x):
            t = 3 * x
            squares = [t * t for t in (x, 2 * x)]
            try:
                for _ in range(2):
                    t = t * x
            finally:
                return_value = t + squares[1]
            return return_value
    """,
    "a comprehension's variable shadows a global": """
        t = 3.0
        def f(x):
            try:
                late = [lambda: t * x for t in (x, 2 * x)]
            finally:
                y = x
            for _ in range(2):
                y = y * t
            return y * late[0]()
    """,
    "locals": """
        def f(x):
            y = x * x
            for _ in range(2):
                y = y * x
            assert sorted(locals()) == ["_", "x", "y"]
            return locals()["y"]
    """,
    "a sum of floats": """
        def f(x):
            return sum([0.1 * x] * 10, x) * sum(x * k for k in range(4))
    """,
    "a partial in a class": """
        import functools
        def scaled(factor, *rest):
            return factor * len(rest) * rest[-1] ** 2
        class Model:
            bound = functools.partial(scaled, 2.0)
            unbound = staticmethod(functools.partial(scaled, 3.0))
        model = Model()
        def f(x):
            return model.bound(x) + Model().bound(x) * Model.bound(x) + model.unbound(x)
    """,
    "a bound method in a class": """
        class Scale:
            def apply(self, *xs):
                return len(xs) * xs[-1] ** 2
        class Model:
            scale = Scale().apply
        def f(x):
            return Model().scale(x)
    """,
    "a decorated class method": """
        from pullback import differentiable
        class Model:
            power = 2
            @differentiable
            @classmethod
            def raised(cls, x):
                return x**cls.power
        class Cubic(Model):
            power = 3
        def f(x):
            return Model.raised(x) * Cubic().raised(x)
    """,
    "annotated classes": """
        import dataclasses, typing
        def f(x):
            @dataclasses.dataclass
            class Point:
                a: float
                b: float = 2.0
            class Pair(typing.NamedTuple):
                left: float
                right: float
            assert Point.__annotations__ == {"a": float, "b": float}
            return Point(x).a * Point(x).b * Pair(x, x * x).right
    """,
}
if sys.version_info >= (3, 12):
    PROGRAMS["nested f-strings"] = """
        def f(x):
            assert x > 0, f"{"x" + f'{x!r:>{4}}'} {"\\n".join(["a"])} {x = }"
            return x * x
    """
    PROGRAMS["a generic class in the function"] = """
        def f[T, *Ts, **P](x: T):
            class Box[U: float]:
                def __init__(self, item: U): self.item = item
                def times[V](self, other: V): return self.item * other
            return Box[float](x).times(x)
    """
if sys.version_info >= (3, 13):
    PROGRAMS["defaults of type parameters, and copy.replace"] = """
        import copy, dataclasses
        @dataclasses.dataclass(frozen=True)
        class Point[T = float]:
            a: T
            b: T
        def f(x):
            def g[U = float](t: U): return t * x
            point = copy.replace(Point(x, 1.0), b=g(x))
            return point.a * point.b
    """
if sys.version_info >= (3, 14):
    PROGRAMS["template strings"] = """
        def f(x):
            template = t"slope {x * x!r:>{4}} of {x}"
            assert template.interpolations[0].expression == "x * x"
            return template.values[0] * template.interpolations[1].value
    """
    PROGRAMS["deferred annotations"] = """
        import dataclasses
        @dataclasses.dataclass
        class Point:
            a: Undefined
        def f(x: Undefined) -> Undefined:
            def g(t: Undefined, scale: x = 2.0) -> Undefined:
                return scale * t * x
            return g(Point(x).a)
    """
    PROGRAMS["deferred annotations of a function with a rule"] = """
        from pullback import rrule
        def cube(x: Undefined):
            return x**3
        @rrule(cube)
        def rule(x: Undefined):
            return x**3, lambda dy: (3 * x * x * dy,)
        def f(x):
            return cube(x=x)
    """
    PROGRAMS["a placeholder whose parameter is not read"] = """
        from functools import Placeholder, partial
        def second(*xs):
            return xs[-1] ** 2
        outside = partial(second, Placeholder, 3.0)
        def f(x):
            return x * outside(x) * partial(second, Placeholder, 2.0)(x)
    """
    PROGRAMS["placeholders"] = """
        from functools import Placeholder, partial
        def term(a, b, c):
            return a * b**2 * c**3
        outside = partial(term, Placeholder, 3.0)
        def f(x):
            return outside(x, 2 * x) + partial(term, Placeholder, x)(2.0, x)
    """
    PROGRAMS["except without brackets, and a strict map"] = """
        def f(x):
            try:
                return sum(map(lambda a, b: a * b, [x, x], [x], strict=True))
            except KeyError, ValueError:
                return sum(map(lambda a, b: a * b, [x, x], [x, 2.0], strict=True))
    """


@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, form, use_form, monkeypatch):
    use_form(form)
    text, filename = textwrap.dedent(PROGRAMS[name]), f"<{name}>"
    monkeypatch.setitem(linecache.cache, filename, (len(text), None, text.splitlines(True), filename))
    exec(compile(text, filename, "exec"), namespace := {"__name__": "__main__"})
    f = namespace["f"]
    value, slope = pullback.value_and_grad(pullback.differentiable(f))(0.7)
    assert value == pytest.approx(f(0.7), rel=1e-14)
    assert slope == pytest.approx((f(0.7 + 1e-6) - f(0.7 - 1e-6)) / 2e-6, rel=1e-7)
    assert ast.parse(pullback.source(f, 0.7)).body
