"""`pushforward`, in static and in dynamic form."""

import math
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pullback import (
    DifferentiationError,
    detect_nan,
    differentiable,
    grad,
    hook,
    hvp,
    pushforward,
    source,
    stop_gradient,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X, V = np.array([0.3, -1.2, 0.8]), np.array([1.0, 0.5, -2.0])
M = np.arange(1.0, 7.0).reshape(2, 3) / 4


@pytest.fixture(autouse=True, params=["static", "dynamic"])
def form(request, use_form):
    use_form(request.param)


@dataclass
class Layer:
    weight: np.ndarray
    bias: float
    name: str = "layer"

    def __call__(self, x):
        return np.tanh(self.weight @ x + self.bias)

    @differentiable
    def total(self, x):
        return np.sum(self(x))


class Pair(NamedTuple):
    left: float
    right: np.ndarray


def require_right(f, *args):
    """The value and effects of a plain call, and a tangent that differences confirm and that owns its memory."""
    rng, after = np.random.default_rng(0), oracle.fresh(args)
    value, tangents = f(*after), oracle.remap(args, lambda _, x: oracle.noise(x, rng) if oracle.is_float(x) else None)
    given, passed = oracle.fresh(args), oracle.fresh(tangents)
    y, dy = pushforward(f, given, passed)
    oracle.require_same((y, given, passed), (value, after, tangents), "value, arguments and tangents")
    steps = oracle.floats(tangents)
    ahead, behind = (f(*oracle.moved(args, steps, h)) for h in (1e-6, -1e-6))
    seen = list(oracle.floats((y, given, passed)).values())
    for path, leaf in oracle.floats(value).items():
        found = oracle.at(dy, path)
        assert (type(found), np.shape(found), np.result_type(found)) == (
            type(leaf),
            np.shape(leaf),
            np.result_type(leaf),
        )
        assert_allclose(found, (oracle.at(ahead, path) - oracle.at(behind, path)) / 2e-6, rtol=1e-4, atol=1e-6)
        if isinstance(found, np.ndarray):
            assert found.flags.writeable and not any(np.shares_memory(found, other) for other in seen)
            seen.append(found)


def overwrites(x, y):
    shifted = x + 1.0
    x[0] = y[1] * x[2]
    y *= shifted
    return x, y, shifted


def writes_through_a_view(m):
    shifted = m + 1.0
    row = shifted[0]
    later = row - 2.0
    row *= m[1]
    return shifted, later, m


def fills_a_constant(x):
    out = np.ones(3)
    before = out * 2.0
    for i in range(1, 3):
        out[i] = out[i - 1] * x[i]
    out[1] = 4.0
    return out + before


def carries_an_array(x):
    state = x + 1.0
    for _ in range(3):
        previous = state
        state = state + 1.0
        state[0] = previous[1] * previous[0]
    return state, x


def rebinds(layer, table):
    layer.bias = layer.bias * table["k"]
    table["new"] = layer.weight[0]
    return layer.bias**2


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


def grows(x):
    items = [1.0]
    for value in x:
        items.append(items[-1] * value)
    return items


PROGRAMS = {
    "identity": (lambda x: x, X),
    "twice": (lambda x: (x, x, x[1:], x + 0.0), X),
    "constant": (lambda x: (np.ones(2), 2.0, X), X),
    "object": (lambda layer, x: layer(x), Layer(M, 0.2), X),
    "object out": (lambda x: Layer(np.outer(x, x), x[0]), X),
    "containers": (lambda p: {"a": [p.left * p.right, 3], "b": Pair(p.left**2, p.right[::-1])}, Pair(0.4, X)),
    "subclasses": (lambda d: deque([d["a"] * d["b"][0]]), OrderedDict(a=0.5, b=deque([X]))),
    "scalar and list": (lambda a: np.add(a, [1.0, 2.0]), 0.5),
    "scalar and tuple": (lambda a: a + np.ones(1) + (1.0, 2.0), 0.5),
    "scalar and global": (lambda a: (a - M, np.where(M > 1, a, 0.0), np.maximum(a, M)), 0.6),
    "broadcast": (lambda x: np.sum(x + M) + np.mean(x[:1] - X), X),
    "no axes": (lambda x: (x, x * 2.0, np.asarray(x * x)), np.array(0.7)),
    "empty": (lambda x: (np.sin(x), np.sum(x)), np.zeros((0, 2))),
    "float32": (lambda x: (np.sin(x) * 2.0, np.sum(x * X)), X.astype(np.float32)),
    "complex": (lambda z: (z * z, np.abs(z), z.conj() * z.real), X + 1j * V),
    "real to complex": (lambda a: np.exp(1j * a), 0.3),
    "memory order": (lambda m: (m.T * 2.0).ravel("K") + (m.T + M.T.copy()).flatten("K"), M),
    "fortran": (lambda m: m.ravel("K") * m.reshape(6, order="A"), np.asfortranarray(M)),
    "offsets": (lambda x: np.sum(x, initial=2.0) + np.diff(x, prepend=1.0), X),
    "overwrites": (overwrites, X, V),
    "view": (writes_through_a_view, M),
    "fills": (fills_a_constant, X),
    "carries": (carries_an_array, X),
    "rebinds": (rebinds, Layer(M, 0.2), {"k": 1.5}),
    "recursion": (power, 1.1, 3),
    "list": (grows, X),
    "method": (Layer(M, 0.2).total, X),
    "ufunc": (np.hypot, X, 0.5),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_against_differences(name):
    require_right(*PROGRAMS[name])


@pytest.mark.parametrize(
    "tangent", [Layer(None, 1.0, None), {"bias": 1.0}, {"bias": 1}, grad(lambda layer: layer.bias)(Layer(M, 0.0))]
)
def test_the_tangent_of_an_object_is_an_instance_a_dict_or_a_record(tangent):
    y, dy = pushforward(lambda layer, x: layer(x), (Layer(M, 0.2), X), (tangent, None))
    assert_allclose(dy, 1 - y**2)


@pytest.mark.parametrize("tangent", [[1, 0, 2], np.array([1, 0, 2]), np.array([1, 0, 2], np.float32)])
def test_a_tangent_takes_the_type_of_its_argument(tangent):
    dy = pushforward(lambda x: x + 1.0, (X,), (tangent,))[1]
    assert dy.dtype == float and dy.tolist() == [1, 0, 2]


def test_none_is_zero():
    assert_array_equal(pushforward(lambda x, y: x * y, (X, V), (None, None))[1], np.zeros(3))
    assert pushforward(lambda p: p[0] * p[1], ((2.0, 3.0),), ((None, 1.0),)) == (6.0, 2.0)
    assert pushforward(lambda x: (x, "text", 3, None), (2.0,), (1.0,))[1] == (1.0, None, None, None)
    assert pushforward(power, (2.0, 3), (1.0, 0)) == (8.0, 12.0)
    assert pushforward(lambda: 2.0, (), ()) == (2.0, 0.0)


def test_each_position_has_its_own_tangent():
    assert_allclose(pushforward(lambda x, y: x * y**2 * X, (X, X), (V, None))[1], V * X**3)


def test_an_argument_that_is_written_may_be_its_own_tangent():
    def square(x):
        for i in range(3):
            x[i] = x[i] * x[i]
        return x

    x = X.copy()
    assert_allclose(pushforward(square, (x,), (x,))[1], 2 * X**2)


@pytest.mark.parametrize(
    ("args", "tangents", "message"),
    [
        (X, V, "must be tuples"),
        ((X,), (V, V), "2 tangents for 1"),
        ((X,), (V[:1],), "shape"),
        ((X,), (1.0,), "shape"),
        ((X,), (V * 1j,), "complex"),
        ((X,), ("text",), "str"),
        ((1.0,), (V,), "shape"),
        ((2,), (1.0,), "without floats"),
        ((2,), (1,), "without floats"),
        ((np.arange(3),), (V,), "without floats"),
        (((1, 2),), ((1.0, 0.0),), "without floats"),
        (({"a": 1.0},), ({"b": 1.0},), "key 'b'"),
        (([1.0, 2.0],), ([1.0],), "1 items"),
    ],
)
def test_a_tangent_that_does_not_mirror_its_argument_is_refused(args, tangents, message):
    with pytest.raises(DifferentiationError, match=message):
        pushforward(lambda x: x, args, tangents)


def test_effects_happen_once_even_if_a_nan_needs_a_second_look(capsys):
    def noisy(x, log):
        print("ran")
        log.append(1)
        x += 1.0
        return np.where(x > 0, np.sqrt(x), 0.0) * np.sqrt(x * 0.0 + 1.0)

    x, log = np.array([-2.0, -1.0, 3.0]), []
    assert pushforward(noisy, (x, log), (np.ones(3), None))[1].tolist() == [0, 0, 0.25]
    assert (capsys.readouterr().out, log, x.tolist()) == ("ran\n", [1], [-1, 0, 4])


def test_writes_happen_once_before_an_exception_or_a_nan():
    def bump(x, at):
        for i in range(2):
            x[i] += 1.0
        return x[at] * np.sqrt(x[0])

    x = np.array([-1.0, 0.0])
    with pytest.raises(IndexError):
        pushforward(bump, (x, 5), (np.ones(2), None))
    assert x.tolist() == [0, 1]
    x = np.array([-1.0, 0.0])
    assert pushforward(bump, (x, 0), (np.ones(2), None)) == (0, 0)
    assert x.tolist() == [0, 1]


def test_random_numbers_are_drawn_once():
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    assert_allclose(pushforward(lambda x: x * rng.normal(size=3), (X,), (V,))[1], V * twin.normal(size=3))
    assert rng.random() == twin.random()


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: abs(x), 0),
        (lambda x: np.maximum(x, 0.0), 0.5),
        (lambda x: max(x, 0.0), 1),
        (lambda x: np.clip(x, 0.0, 1.0), 1),
        (lambda x: np.linalg.norm(x * X), 0),
        (lambda x: x * np.sqrt(x), 0),
        (lambda x: x * math.sqrt(x), 0),
        (lambda x: math.sqrt(x), np.inf),
        (lambda x: x**0.5, np.inf),
        (lambda x: np.sqrt(x * x), 0),
        (lambda x: np.where(x > 0, np.log(x), x), 1),
        (lambda x: (np.array([np.inf, 2.0]) * x)[1], 2),
    ],
)
def test_kinks_and_infinities_are_as_in_reverse_mode(f, slope):
    assert pushforward(f, (0.0,), (1.0,))[1] == grad(f)(0.0) == slope


def test_a_zero_tangent_hides_an_infinite_derivative():
    x, dx = np.array([0.0, 4.0]), np.array([0.0, 1.0])
    assert pushforward(lambda x: np.sum(np.sqrt(x)), (x,), (dx,))[1] == 0.25
    with detect_nan():
        assert pushforward(lambda x: np.sum(np.sqrt(x + 1.0)), (x * 0,), (dx,))[1] == 0.5


def test_a_tangent_raises_no_floating_point_error_of_its_own():
    with np.errstate(all="raise"):
        assert pushforward(lambda x: np.sqrt(x), (np.zeros(1),), (np.ones(1),))[1] == np.inf
        with pytest.raises(FloatingPointError):
            pushforward(lambda x: np.log(x), (np.zeros(1),), (np.ones(1),))


@pytest.mark.filterwarnings("error")
def test_a_warning_from_a_tangent_does_not_become_an_error():
    assert pushforward(lambda x: x * np.sqrt(x), (np.zeros(1),), (np.ones(1),))[1] == 0
    assert hvp(lambda x: np.sum(x**3 * np.sqrt(x)))(np.zeros(1), np.ones(1)) == 0


def test_stop_gradient_stops_a_tangent_and_a_hook_does_not_see_it():
    seen = []
    assert pushforward(lambda x: stop_gradient(x) * hook(seen.append, x), (3.0,), (1.0,)) == (9.0, 3.0)
    assert not seen


def test_a_refusal_names_the_line():
    def parses(x):
        return float(str(x))

    with pytest.raises(DifferentiationError, match=r"return float\(str\(x\)\)"):
        pushforward(parses, (1.5,), (1.0,))


def test_static_code_names_tangents_after_their_values_and_drops_the_unused_value(use_form):
    def spread(x):
        centred = x - np.mean(x)
        return np.log(np.sum(np.exp(centred) * x))

    use_form("static")
    text = source(hvp(spread), X, V)
    code = "\n".join(line for line in text.splitlines() if "#" not in line)
    assert "centred, centred_dot = x - np.mean(x), x_dot - np.mean(x_dot)" in code
    assert "np.log" not in code and " y = " not in code


def test_a_repeated_call_notices_whatever_has_changed():
    scale = [2.0]

    def f(x, y):
        return scale[0] * x * np.sqrt(y)

    def again(*given):
        for _ in range(2):
            assert pushforward(f, (3.0, 4.0), (1.0, None))[1] == 2 * scale[0]
        return pushforward(*given)[1]

    assert again(f, (3.0, 4.0), (None, 1.0)) == 1.5
    assert again(f, (3.0, 4.0), (1.0, 1.0)) == 5.5
    assert again(f, (3.0, 4), (1.0, 0)) == 4.0
    assert again(f, [3.0, 9.0], [1.0, None]) == 6.0
    assert_array_equal(again(f, (np.ones(2), 4.0), (np.arange(2.0), None)), [0.0, 4.0])
    assert again(lambda x, y: x * y, (3.0, 5.0), (1.0, None)) == 5.0
    assert grad(lambda y: again(f, (3.0, y), (1.0, None)))(4.0) == 0.5
    with pytest.raises(ValueError, match="2 tangents for 1 arguments"):
        again(f, (3.0,), (1.0, None))
    scale[0] = 5.0
    assert again(f, (3.0, 4.0), (1.0, None)) == 10.0
