"""`rrule`, `frule`, `opt_out`, `nondifferentiable` and `check_gradient`."""

import ctypes
import ctypes.util
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pullback import (
    DifferentiationError,
    Thunk,
    check_gradient,
    differentiable,
    explain,
    frule,
    grad,
    gradient,
    hessian,
    hvp,
    nondifferentiable,
    opt_out,
    pullback,
    pushforward,
    rrule,
    stop_gradient,
)
from pullback.jit import cache
from pullback.primitives import registry

X = np.array([0.5, -1.0, 2.0])
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))


@pytest.fixture(autouse=True)
def private_rules():
    before = dict(registry._customs)
    yield
    registry._customs.clear()
    registry._customs.update(before)
    cache.forget_specialisations()


@pytest.fixture(params=["dynamic", "static"])
def form(request, use_form):
    use_form(request.param)


def marked(slope):
    """The identity, with a rule whose slope shows that it ran."""

    def identity(x):
        return x * 1.0

    rrule(identity)(lambda x: (identity(x), lambda dy: (slope * dy,)))
    return identity


@dataclass
class Affine:
    w: np.ndarray
    b: float

    def apply(self, x):
        return self.w * x + self.b

    def __call__(self, x):
        return self.w * x

    def __matmul__(self, x):
        return self.w * x

    @property
    def total(self):
        return np.sum(self.w)

    @staticmethod
    def double(x):
        return 2 * x

    @classmethod
    def triple(cls, x):
        return 3 * x


class Pair(NamedTuple):
    a: float
    b: float


@pytest.mark.parametrize("name", ["dynamic", "static", "compiled"])
def test_a_rule_applies_in_a_loop_from_the_next_call_on(name, use_form):
    use_form(name)

    def square(x):
        return x * x

    def loss(xs):
        total = 0.0
        for i in range(len(xs)):
            total += square(xs[i])
        return total

    df = grad(loss)
    assert_allclose(df(X), 2 * X)
    _, earlier = pullback(loss, X)
    rrule(square)(lambda x: (x * x, lambda dy: (7 * x * dy,)))
    assert_allclose(df(X), 7 * X)
    assert_allclose(earlier()[0], 2 * X)
    assert any(row.form == "dynamic" for row in explain(loss, X).rows) == (name == "dynamic")


def test_a_rule_on_arrays_is_inlined():
    identity = marked(5.0)
    assert {row.form for row in explain(lambda x: np.sum(identity(x)), X).rows} == {"static"}


@pytest.mark.parametrize("name", ["dynamic", "static", "compiled"])
def test_c_code(name, use_form):
    use_form(name)
    sinh = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("sinh", LIBM))

    def loss(xs):
        total = 0.0
        for x in xs:
            total += sinh(x)
        return total

    with pytest.raises(DifferentiationError, match="rrule"):
        grad(loss)(X)
    rrule(sinh)(lambda x: (sinh(x), lambda dy: (dy * math.cosh(x),)))
    assert_allclose(grad(loss)(X), np.cosh(X))
    assert_allclose(pushforward(loss, (X,), (X,))[1], np.cosh(X) @ X)


def test_c_code_at_second_order(form):
    signature = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
    sin, cos = signature(("sin", LIBM)), signature(("cos", LIBM))
    rrule(sin)(lambda x: (sin(x), lambda dy: (dy * cos(x),)))
    rrule(cos)(lambda x: (cos(x), lambda dy: (-dy * sin(x),)))
    assert grad(grad(sin))(0.3) == pytest.approx(-math.sin(0.3))
    assert hessian(lambda x: sin(x) * x)(0.3) == pytest.approx(2 * math.cos(0.3) - 0.3 * math.sin(0.3))


def test_c_code_that_fills_a_buffer(form):
    def copy(x):
        out = np.empty_like(x)
        ctypes.memmove(out.ctypes.data, x.ctypes.data, x.nbytes)
        return out

    rrule(copy)(lambda x: (copy(x), lambda dy: (copy(dy),)))
    assert_allclose(grad(lambda x: np.sum(copy(x) ** 2))(X), 2 * X)
    assert_allclose(hvp(lambda x: np.sum(copy(x) ** 3))(X, X), 6 * X * X)


def test_values_saved_for_back_keep_second_derivatives(form):
    def exp(x):
        return np.exp(x)

    @rrule(exp)
    def _(x):
        y = exp(x)
        return y, lambda dy: (dy * y,)

    def loss(x):
        return np.sum(exp(x * x))

    expected = (2 + 4 * X**2) * np.exp(X**2)
    assert_allclose(hessian(loss)(X), np.diag(expected))
    assert_allclose(hvp(loss)(X, X), expected * X)
    assert_allclose(grad(lambda x: np.sum(grad(loss)(x)))(X), expected)


def test_a_rule_decides_the_derivative_at_every_order(form):
    identity = marked(5.0)
    assert grad(grad(lambda x: identity(x) ** 2))(1.0) == 50.0
    assert hessian(lambda x: identity(x) ** 2)(1.0) == 50.0
    assert pushforward(identity, (1.0,), (2.0,))[1] == 10.0
    assert grad(lambda x: grad(lambda y: y * identity(x))(1.0))(1.0) == 5.0


def test_arguments_assembled_inside_arrive_as_plain_containers(form):
    seen = []

    def energy(p):
        raise AssertionError("the body is replaced")

    @rrule(energy)
    def _(p):
        seen.append((type(p), type(p["layers"]), type(p["layers"][0]), type(p["pair"]), p["name"]))
        layer = p["layers"][0]
        return np.sum(layer.w) * p["pair"].a, lambda dy: (
            {"layers": [{"w": dy * p["pair"].a * np.ones(3)}], "pair": (dy * np.sum(layer.w), None)},
        )

    def loss(w, a):
        return energy({"layers": [Affine(2 * w, a)], "pair": Pair(a * a, 1.0), "name": "n"})

    dw, da = gradient(loss, X, 3.0)
    assert_allclose(dw, 18.0)
    assert da == pytest.approx(12 * X.sum())
    assert seen == [(dict, list, Affine, Pair, "n")]


def test_structured_results_and_unused_parts(form):
    def both(x):
        return {"sum": np.sum(x), "twice": 2 * x, "count": len(x)}

    rrule(both)(lambda x: (both(x), lambda dy: (dy["sum"] + 2 * dy["twice"],)))
    assert_allclose(grad(lambda x: both(x)["sum"] * both(x)["count"])(X), 3.0)
    assert_allclose(grad(lambda x: both(x)["twice"][1])(X), [0, 2, 0])


def test_later_writes_do_not_reach_back(form):
    def scaled(x, scale):
        return np.exp(x * scale)

    @rrule(scaled)
    def _(x, scale):
        y = scaled(x, scale)
        return y, lambda dy: (dy * y * scale, dy * y * x)

    def loss(x, scale):
        z = x.copy()
        y = scaled(z, scale)
        z[:] = 0
        y *= 2
        return np.sum(y)

    x, scale = X.copy(), np.full(3, 2.0)
    _, back = pullback(loss, x, scale)
    x[:], scale[:] = 9, 9
    for _ in range(2):
        assert_allclose(back(), [4 * np.exp(2 * X), 2 * X * np.exp(2 * X)])


def test_a_rule_may_return_its_argument_and_its_cotangent(form):
    def same(x):
        return x.copy()

    rrule(same)(lambda x: (x, lambda dy: (dy,)))

    def loss(x):
        y = same(x)
        y[0] = 0.0
        return np.sum(y * x)

    x = X.copy()
    assert_allclose(grad(loss)(x), [0, -2, 4])
    assert_allclose(x, X)


def test_back_may_write_to_its_cotangent(form):
    def double(x):
        return 2 * x

    def back(dy):
        dy *= 2
        return (dy,)

    rrule(double)(lambda x: (2 * x, back))
    dy = np.ones(3)
    assert_allclose(pullback(lambda x: double(x) + x, X)[1](dy)[0], 3.0)
    assert_allclose(dy, 1.0)


def test_keywords_and_defaults(form):
    def line(x, slope=2.0, offset=1.0, *, name=""):
        return slope * x + offset

    @rrule(line)
    def _(x, slope, offset, *, name=""):
        return line(x, slope, offset), lambda dy: (10 * dy * slope, 10 * dy * x, 10 * dy)

    assert gradient(lambda x, b: line(x, offset=b, name="n"), 3.0, 4.0) == (20.0, 10.0)
    assert gradient(lambda x, a: line(slope=a, x=x), 3.0, 4.0) == (40.0, 30.0)
    assert gradient(line, 3.0) == (20.0,)


def test_active_keyword_only_and_captured_values_are_refused(form):
    def scale(x, *, by):
        return x * by

    rrule(scale)(lambda x, *, by: (x * by, lambda dy: (dy * by,)))
    assert grad(lambda x: scale(x, by=stop_gradient(x)))(3.0) == 3.0
    with pytest.raises(DifferentiationError, match="keyword `by`"):
        grad(lambda x: scale(x, by=x))(3.0)

    def apply(f, x):
        return f(x)

    rrule(apply)(lambda f, x: (f(x), lambda dy: (None, dy * f(1.0))))
    assert grad(lambda x: apply(lambda z: 2 * z, x))(3.0) == 2.0
    with pytest.raises(DifferentiationError, match="captured"):
        grad(lambda x: apply(lambda z: x * z, x))(3.0)


def test_a_rule_must_not_write_to_its_arguments(form):
    def clear(x):
        x[0] = 0.0
        return np.sum(x)

    rrule(clear)(lambda x: (clear(x), lambda dy: (np.ones(3),)))
    with pytest.raises(DifferentiationError, match="writes to an argument"):
        grad(lambda x: clear(2 * x))(X)


def test_a_rule_may_draw_from_a_generator(form):
    def noisy(x, rng):
        return x * rng.random()

    @rrule(noisy)
    def _(x, rng):
        factor = rng.random()
        return x * factor, lambda dy: (dy * factor, None)

    rng = np.random.default_rng(0)
    assert [grad(noisy)(1.0, rng), rng.random()] == np.random.default_rng(0).random(2).tolist()


def test_effects_of_a_rule_and_of_its_back_happen_once(form):
    log = []

    def root(x):
        return np.sqrt(x)

    @rrule(root)
    def _(x):
        log.append("forward")

        def back(dy):
            log.append("back")
            return (dy / (2 * np.sqrt(x)),)

        return root(x), back

    assert grad(lambda x: root(x) * 2)(4.0) == 0.5
    assert log == ["forward", "back"]


def test_a_discarded_nan_does_not_pass_through_a_rule(form):
    def log(x):
        return np.log(x)

    rrule(log)(lambda x: (np.log(x), lambda dy: (dy / x,)))
    with np.errstate(all="ignore"):
        found = grad(lambda x: np.sum(np.where(x > 0, log(x), 0.0)))(np.array([0.0, 2.0]))
    assert_allclose(found, [0, 0.5])


def test_typed_rules_ties_and_declining(form):
    def mix(a, b):
        return np.sum(a * b)

    def rule_with(slope):
        return lambda a, b: (mix(a, b), lambda dy: (slope * dy + 0 * a, None))

    rrule(mix)(rule_with(1.0))
    rrule(mix, np.ndarray)(rule_with(2.0))
    rrule(mix, object, np.ndarray)(rule_with(3.0))
    assert grad(mix)(1.0, 1.0) == 1.0
    assert_allclose(grad(mix)(X, 1.0), 2.0)
    assert grad(mix)(1.0, X) == 3.0
    with pytest.raises(DifferentiationError, match="tie"):
        grad(mix)(X, X)
    rrule(mix, np.ndarray, np.ndarray)(rule_with(4.0))
    assert_allclose(grad(mix)(X, X), 4.0)
    with pytest.raises(TypeError, match="not a class"):
        rrule(mix, 1.0)


def test_declining_by_value_falls_to_the_next_rule_and_then_the_source(form):
    def cube(x):
        return x**3

    rrule(cube)(lambda x: (x**3, lambda dy: (-dy,)) if x > 1 else NotImplemented)
    rrule(cube, float)(lambda x: (x**3, lambda dy: (-2 * dy,)) if x > 2 else NotImplemented)
    assert [grad(cube)(x) for x in (1.0, 2.0, 3.0)] == [3.0, -1.0, -2.0]


def test_opt_out(form):
    identity = marked(5.0)
    opt_out(identity, np.ndarray)
    assert grad(identity)(1.0) == 5.0
    assert_allclose(grad(lambda x: np.sum(identity(x)))(X), 1.0)
    opt_out(np.fliplr)
    assert_allclose(grad(lambda x: np.fliplr(x)[0, 0])(np.ones((1, 2))), [[0, 1]])


def test_a_rule_calls_pullback(form):
    def clipped(f, x):
        return f(x)

    @rrule(clipped)
    def _(f, x):
        y, back = pullback(f, x)
        return y, lambda dy: (None, np.clip(back(dy)[0], -3, 3))

    assert_allclose(grad(lambda x: np.sum(clipped(np.square, x)))(X), [1, -2, 3])
    assert_allclose(hessian(lambda x: np.sum(clipped(np.square, x)))(X).diagonal()[:2], 2.0)


def test_a_thunk_runs_only_if_needed(form):
    ran = []

    def dot(a, b):
        return a @ b

    def lazily(name, value):
        return Thunk(lambda: ran.append(name) or value)

    rrule(dot)(lambda a, b: (a @ b, lambda dy: (lazily("a", dy * b), lazily("b", dy * a))))
    assert_allclose(grad(dot, 1)(2 * X, X), 2 * X)
    assert ran == ["b"]


def test_an_inlined_thunk_runs_only_if_needed(form):
    def first(a, b):
        return np.sum(a)

    rrule(first)(lambda a, b: (np.sum(a), lambda dy: (dy + 0 * a, Thunk(lambda: np.linalg.inv(0 * b)))))
    assert_allclose(grad(first)(X, np.eye(2)), 1.0)


def test_rules_on_methods(form):
    rrule(Affine.apply)(lambda self, x: (self.apply(x), lambda dy: ({"b": 5 * np.sum(dy)}, 7 * dy)))
    for method in (Affine.__call__, Affine.__matmul__):
        rrule(method)(lambda self, x: (self.w * x, lambda dy: (Affine(9 * dy, 0.0), None)))
    rrule(Affine.total.fget)(lambda self: (self.total, lambda dy: ({"b": dy},)))
    rrule(Affine.double)(lambda x: (2 * x, lambda dy: (11 * dy,)))
    rrule(Affine.triple)(lambda x: (3 * x, lambda dy: (13 * dy,)))
    model = Affine(X, 1.0)
    dmodel, dx = gradient(lambda m, x: np.sum(m.apply(x)), model, X)
    assert_allclose([*dmodel.w, dmodel.b, *dx], [0, 0, 0, 15, 7, 7, 7])
    assert_allclose(grad(lambda m: np.sum(m(X) + m @ X))(model).w, 18.0)
    assert grad(lambda m: m.total)(model).b == 1.0
    assert grad(lambda x: model.double(x) + Affine.double(x))(1.0) == 22.0
    assert grad(lambda x: model.triple(x) + Affine.triple(x))(1.0) == 26.0


def test_a_rule_on_one_bound_method(form):
    mine, other = Affine(X, 1.0), Affine(X, 1.0)
    rrule(mine.apply)(lambda x: (mine.apply(x), lambda dy: (7 * dy,)))
    assert_allclose(grad(lambda x: np.sum(mine.apply(x) + other.apply(x)))(X), 7 + X)


def test_rules_on_numpy_functions(form):
    rrule(np.round)(lambda x, decimals=0: (np.round(x, decimals), lambda dy: (dy, None)))
    rrule(np.tanh, float)(lambda x: (np.tanh(x), lambda dy: (5 * dy,)))
    assert_allclose(grad(lambda x: np.sum(np.round(x) + np.round(x, decimals=1)))(X), 2.0)
    assert grad(lambda x: np.tanh(x))(0.0) == 5.0
    assert_allclose(grad(lambda x: np.sum(np.tanh(x)))(X), np.cosh(X) ** -2)


def test_a_rule_on_a_ufunc_applies_with_out(form):
    rrule(np.sign)(lambda x: (np.sign(x), lambda dy: (dy,)))

    def loss(x):
        out = np.zeros(3)
        np.sign(x, out=out)
        return np.sum(out)

    assert_allclose(grad(loss)(X), 1.0)


def test_a_rule_applies_however_the_function_is_reached(form):
    identity = marked(5.0)
    wrapped = differentiable(lambda x: x * 1.0)
    rrule(wrapped)(lambda x: (x, lambda dy: (3 * dy,)))
    assert_allclose(grad(lambda x: sum(map(identity, x)))(X), 5.0)
    assert grad(lambda x: functools.partial(identity, x)())(1.0) == 5.0
    assert_allclose(grad(lambda x: np.sum(np.vectorize(identity)(x)))(X), 5.0)
    assert wrapped.gradient(1.0) == (3.0,)


def test_complex_and_single_precision(form):
    def square(z):
        return z * z

    rrule(square)(lambda z: (z * z, lambda dy: (dy * np.conj(2 * z),)))
    z = X + 1j * X[::-1]
    assert_allclose(grad(lambda z: np.sum(square(z).imag))(z), grad(lambda z: np.sum((z * z).imag))(z))
    assert_allclose(pushforward(square, (z,), (1j * z,))[1], 2j * z * z)
    assert grad(lambda x: np.sum(square(x)))(X.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    ("back", "message"),
    [
        (lambda dy: (), "0 gradients for 2"),
        (lambda dy: (None, None, None), "3 gradients for 2"),
        (lambda dy: dy * X, "ndarray"),
        (lambda dy: (dy, None), "shape"),
        (lambda dy: (dy * X[:1], None), "shape"),
        (lambda dy: (dy * X * 1j, None), "complex"),
        (lambda dy: (None, {"b": dy}), "key 'b'"),
        (lambda dy: (None, [dy]), "list"),
        (None, "in place of `back`"),
    ],
)
def test_a_wrong_gradient_names_the_rule(back, message, form):
    def total(x, p):
        return np.sum(x) * p["a"]

    @rrule(total)
    def faulty(x, p):
        return total(x, p), back

    with pytest.raises(DifferentiationError, match=message) as caught:
        gradient(lambda x, a: total(x, {"a": a}), X, 1.0)
    assert "faulty" in str(caught.value)


def test_frule(form):
    def square(x):
        return x * x

    frule(square)(lambda args, tangents: (args[0] ** 2, 7 * tangents[0]))
    assert pushforward(lambda x: square(x) + x, (3.0,), (1.0,)) == (12.0, 8.0)
    assert grad(square)(3.0) == 6.0
    with pytest.raises(AssertionError, match="tangent"):
        check_gradient(square, 3.0)


def test_nondifferentiable(form):
    @nondifferentiable
    def view(x):
        return x[::-1]

    @nondifferentiable
    def parsed(x):
        return float(f"{x:.1f}")

    @nondifferentiable
    def clear(x):
        x[0] = 0.0

    assert_allclose(grad(lambda x: view(x) @ x)(X), X[::-1])
    assert grad(lambda x: parsed(x) * x)(2.04) == 2.0
    assert grad(grad(lambda x: parsed(x) * x * x))(2.0) == 4.0
    assert pushforward(view, (X,), (X,))[1].tolist() == [0, 0, 0]
    with pytest.raises(DifferentiationError, match="writes to an active array"):
        grad(lambda x: clear(x) or np.sum(x))(X.copy())


def test_what_a_nondifferentiable_function_stores_is_no_wrong_gradient(form):
    @nondifferentiable
    def remember(log, x):
        log.append(x * 2)
        return 1.0

    log = []
    assert grad(lambda x: remember(log, x) * x)(2.0) == 1.0
    assert log == [4.0]


def drawn(x, rng):
    x *= rng.random(3)
    return {"total": np.sum(x**2), "x": x}


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (lambda x: np.sum(np.sin(x)), (X.astype(np.float32),)),
        (lambda x: 1e12 + np.sum(x**2), (X,)),
        (lambda x: np.sum(np.log(x)), (np.array([1e-9, 1e9]),)),
        (lambda x: np.sum(np.sin(x)), (np.array([1e5, 2e6]),)),
        (lambda x: np.sum((x - X) ** 2), (X,)),
        (lambda x: x**3, (0.0,)),
        (lambda x: np.sin(x) ** 2 + np.cos(x) ** 2 - 1, (0.7,)),
        (lambda x: np.sum(np.exp(x)), (np.array([-np.inf, 1.0]),)),
        (lambda z: z * np.abs(z), (X + 1j,)),
        (lambda x, empty: np.sum(x) + np.sum(empty), (X, np.zeros(0))),
        (lambda x: math.log(x), (1e-9,)),
        (lambda x: np.exp(-((1e4 * (x - 1)) ** 2)), (1.0001,)),
        (lambda m: m.apply(X), (Affine(X, 1.0),)),
        (drawn, (X, np.random.default_rng(0))),
    ],
)
def test_check_gradient_gives_no_false_alarm(f, args):
    assert check_gradient(f, *args) is None
    assert X.tolist() == [0.5, -1.0, 2.0]


@pytest.mark.parametrize(
    ("x", "offset", "factor"),
    [
        (X, 0.0, 1.001),
        (X, 0.0, np.nan),
        (X, 1e8, 2.0),
        (X * 1e-12, 1.0, 2.0),
        (X * 0, 0.0, 0.0),
        (X.astype(np.float32), 0.0, 1.05),
        (np.linspace(1, 2, 1000), 0.0, np.r_[0.0, np.ones(999)]),
    ],
)
def test_check_gradient_names_the_wrong_leaf(x, offset, factor):
    def total(p):
        return offset + np.sum(np.exp(p["x"])) + p["right"]

    rrule(total)(lambda p: (total(p), lambda dy: ({"x": dy * np.exp(p["x"]) * factor, "right": dy},)))
    with pytest.raises(AssertionError, match=r"argument 0\['x'\]"):
        check_gradient(total, {"right": 1.0, "x": x})
