"""What the public functions promise, in the dynamic and the static form."""

import copy
import enum
import inspect
import math
import pickle
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import pullback as package
from pullback import DifferentiationError, differentiable, grad, gradient, pullback, source, value_and_grad

Point = namedtuple("Point", "x y")


@pytest.fixture(autouse=True, params=["dynamic", "static"])
def form(request, use_form):
    use_form(request.param)
    return request.param


def vector():
    return np.array([1.0, 2.0, 3.0])


def product(x, y):
    return np.sum(x * y * y)


def squares_in_place(x):
    x *= x
    return np.sum(x)


@dataclass
class Layer:
    weight: np.ndarray
    _bias: float
    name: str = "layer"

    @property
    def doubled(self):
        return 2 * self.weight

    @differentiable
    def loss(self, x):
        return np.sum(self.doubled * x) + self._bias**2


@differentiable
def cube(x: float, scale: float = 1.0) -> float:
    """A scaled cube."""
    return scale * x**3


def test_the_public_names():
    names = {"pullback", "gradient", "grad", "value_and_grad", "differentiable", "source", "cache_info", "clear_cache"}
    assert set(package.__all__) >= names | {"DifferentiationError"}
    assert all(getattr(package, name).__doc__ for name in package.__all__)


# ---- pullback and gradient


def test_back_gives_one_gradient_for_each_positional_argument():
    y, back = pullback(product, 2.0, 3.0)
    assert (y, back(2.0), back(), gradient(product, 2.0, 3.0)) == (18.0, (18.0, 24.0), (9.0, 12.0), (9.0, 12.0))


def test_keywords_are_constants_whatever_their_names():
    def scaled(x, f, self, args):
        return x * f * self * args

    assert gradient(scaled, 1.0, f=2.0, self=3.0, args=4.0) == (24.0,)
    assert pullback(scaled, 1.0, f=2.0, self=3.0, args=4.0)[1]() == (24.0,)
    assert grad(scaled)(1.0, f=2.0, self=3.0, args=4.0) == 24.0


def structured(x):
    return {"square": x * x, "pair": (3 * x, [x * vector()]), "label": "text"}


@pytest.mark.parametrize(
    ("dy", "expected"),
    [
        ({"square": 1.0, "pair": (1.0, [np.ones(3)]), "label": None}, 13.0),
        ({"square": 2.0}, 8.0),
        ({"square": None, "pair": (None, [vector()])}, 14.0),
        ({}, 0.0),
        (None, 0.0),
    ],
)
def test_none_or_a_missing_key_is_zero(dy, expected):
    assert pullback(structured, 2.0)[1](dy) == (expected,)


def test_three_ways_to_give_an_objects_cotangent():
    _, back = pullback(lambda x: Layer(x * vector(), x * x), 2.0)
    record = grad(lambda layer: np.sum(layer.weight) + layer._bias)(Layer(vector(), 1.0))
    for dy in (record, Layer(np.ones(3), 1.0), {"weight": np.ones(3), "_bias": 1.0}):
        assert back(dy) == (10.0,)


def test_side_effects_happen_once_and_arrays_are_real(capsys):
    seen = []

    def f(x):
        y = x * x
        seen.append(type(y))
        print("called")
        return np.sum(y)

    _, back = pullback(f, vector())
    back(), back()
    assert (seen, capsys.readouterr().out) == ([np.ndarray], "called\n")


# ---- What a gradient looks like


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 1, 3)])
def test_shape_and_dtype_are_kept_also_where_unused(dtype, shape):
    x = np.ones(shape, dtype)
    used, unused = gradient(lambda a, b: np.sum(np.real(a) * np.float64(2)), x, x.copy())
    assert_array_equal(used, np.full(shape, 2, dtype), strict=True)
    assert_array_equal(unused, np.zeros(shape, dtype), strict=True)


def test_gradients_are_writable_and_share_no_memory():
    x, y, dy = vector(), vector(), vector()
    result, back = pullback(lambda a, b: a + b, x, y)
    found = [*back(dy), *back(dy), *gradient(lambda a, b: np.sum(a + b), x, y)]
    for at, each in enumerate(found):
        assert each.flags.writeable
        assert not any(np.shares_memory(each, other) for other in [x, y, dy, result, *found[:at]])


class Row(list):
    pass


class Table(dict):
    pass


@pytest.mark.parametrize("make", [list, tuple, deque, Row, Point._make])
def test_sequences_keep_their_class(make):
    found = grad(lambda p: p[0] * p[1])(make([2.0, 3.0]))
    assert (type(found), list(found)) == (type(make([0, 0])), [3.0, 2.0])


@pytest.mark.parametrize("make", [dict, OrderedDict, Table, lambda items: defaultdict(float, items)])
def test_mappings_keep_their_class_and_order(make):
    found = grad(lambda p: p["a"] * p[1, 2])(make([((1, 2), 2.0), ("n", 4), ("a", 3.0)]))
    assert (type(found), list(found.items())) == (type(make([])), [((1, 2), 3.0), ("n", None), ("a", 2.0)])


def test_nested_containers():
    found = grad(lambda p: p["points"][0].x * p["scale"][0])({"points": [Point(2.0, 5.0)], "scale": (3.0, "m")})
    assert found == {"points": [Point(3.0, 0.0)], "scale": (2.0, None)}


def test_an_object_gets_a_record_of_its_stored_attributes():
    found = grad(lambda layer: layer.loss(vector()))(Layer(vector(), 3.0))
    assert list(found._asdict()) == ["weight", "_bias", "name"]
    assert (found.weight.tolist(), found._bias, found.name) == ([2.0, 4.0, 6.0], 6.0, None)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_sparse_matrix_keeps_its_format_and_pattern(layout):
    matrix = scipy.sparse.csr_array(np.diag(vector())).asformat(layout)
    found = grad(lambda a: np.sum(a @ vector()))(matrix)
    assert (found.format, found.nnz) == (layout, 3)
    assert_array_equal(found.toarray(), np.diag(vector()))


@pytest.mark.parametrize(
    "constant", [3, True, "text", None, np.arange(3), len, Layer, math, enum.Enum("E", {"A": 1.5}).A, {1.5}, [1], {}]
)
def test_what_holds_no_float_gets_none(constant):
    assert gradient(lambda x, other: x * x, 2.0, constant) == (4.0, None)


def test_complex_arguments_and_real_ones_beside_them():
    dz, dx = gradient(lambda z, x: abs(z * x) ** 2, 1 + 2j, 3.0)
    assert (dz, dx) == pytest.approx((18 + 36j, 30.0))
    assert not np.iscomplexobj(dx)


def test_a_value_that_does_not_reach_the_result_contributes_zero():
    with np.errstate(all="ignore"):
        found = grad(lambda x: np.sum(np.where(x > 0, np.log(x), 0.0)))(np.array([-1.0, 0.0, 2.0]))
    assert_array_equal(found, [0.0, 0.0, 0.5])


def test_zero_times_infinity_is_zero():
    assert grad(lambda x: x * np.sqrt(x))(0.0) == grad(lambda x: np.cbrt(x) ** 3)(0.0) == 0.0


# ---- argnums, has_aux and integers


@pytest.mark.parametrize(
    ("argnums", "expected"), [(0, 9.0), (1, 12.0), (-1, 12.0), ((1, 0), (12.0, 9.0)), ([0], (9.0,))]
)
def test_argnums(argnums, expected):
    assert grad(product, argnums)(2.0, 3.0) == expected
    assert value_and_grad(product, argnums)(2.0, 3.0) == (18.0, expected)


def test_no_work_is_done_for_other_arguments():
    def f(x, y):
        return x * y.as_integer_ratio()[0]

    assert grad(f)(2.0, 1.5) == 3.0
    with pytest.raises(DifferentiationError, match="as_integer_ratio"):
        grad(f, 1)(2.0, 1.5)


def test_has_aux():
    def f(x):
        return x * x, {"cube": x**3, "note": "text"}

    aux = {"cube": 8.0, "note": "text"}
    assert grad(f, has_aux=True)(2.0) == (4.0, aux)
    assert value_and_grad(f, has_aux=True)(2.0) == ((4.0, aux), 4.0)


def test_integers_that_argnums_names_become_floats():
    assert grad(cube)(2) == grad(cube)(np.int32(2)) == 12.0
    assert_array_equal(grad(product, 1)(1.0, np.arange(3)), np.array([0.0, 2.0, 4.0]), strict=True)
    assert grad(lambda p: p[0] * p[1])([2, 3.0]) == [None, 2.0]


def test_writing_to_a_converted_integer_array_is_refused():
    x = np.arange(3)
    with pytest.raises(DifferentiationError, match="writes to an integer array"):
        grad(squares_in_place)(x)
    assert_array_equal(x, np.arange(3), strict=True)


# ---- Bad input

BAD_CALLS = {
    "an array result": (lambda x: grad(np.sin)(x), r"real scalar.*shape \(3,\)"),
    "a tuple result": (lambda x: gradient(lambda v: (v[0], v[1]), x), "real scalar.*tuple"),
    "a complex result": (lambda x: value_and_grad(lambda v: v[0] * 1j)(x), "real scalar.*complex"),
    "no result": (lambda x: grad(lambda v: None)(x), "real scalar.*NoneType"),
    "no pair": (lambda x: grad(lambda v: v[0], has_aux=True)(x), "must return a pair"),
    "argnums too large": (lambda x: grad(squares_in_place, 1)(x), "argnums 1 is out of range"),
    "argnums too small": (lambda x: grad(squares_in_place, -2)(x), "argnums -2 is out of range"),
    "argnums twice": (lambda x: grad(squares_in_place, (0, -1))(x), "twice"),
    "argnums a name": (lambda x: grad(squares_in_place, "x")(x), "argnums is 'x'"),
    "no float": (lambda x: grad(lambda n, v: squares_in_place(v))([1, 2], x), "no float"),
    "no function": (lambda x: pullback(x, x), "cannot be called"),
    "no function for grad": (lambda x: grad(x), "cannot be called"),
    "no function to decorate": (lambda x: differentiable(x), "cannot be called"),
    "an unknown mode": (lambda x: grad(squares_in_place, native="fast")(x), "native is 'fast'"),
    "no rule": (lambda x: grad(lambda v: len((v * 2).tobytes()) * v[0])(x), "tobytes"),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_a_bad_call_names_its_cause_and_leaves_the_data(name):
    call, cause = BAD_CALLS[name]
    x = vector()
    with pytest.raises(DifferentiationError, match=cause) as caught:
        call(x)
    assert caught.value.remedy
    assert x.tolist() == [1.0, 2.0, 3.0] and x.flags.writeable


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ((), "needs a real scalar"),
        ((1.0,), "dy is a float, but the result there is a dict"),
        (({"cube": 1.0},), "the key 'cube'"),
        (({"square": "one"},), r"dy\['square'\] is a str"),
        (({"square": 1j},), "is complex"),
        (({"pair": (1.0,)},), "has 1 items"),
        (({"pair": (1.0, [np.ones(2)])},), r"dy\['pair'\]\[1\]\[0\] has shape \(2,\).*\(3,\)"),
    ],
)
def test_a_bad_cotangent_leaves_back_usable(given, cause):
    _, back = pullback(structured, 2.0)
    with pytest.raises(DifferentiationError, match=cause):
        back(*given)
    assert back({"square": 1.0}) == (4.0,)


# ---- Aliases, views and cycles


def test_one_array_passed_twice():
    x = vector()
    assert_array_equal(gradient(product, x, x), [x * x, 2 * x * x])
    assert_array_equal(grad(product)(x, x), x * x)
    assert_array_equal(grad(lambda p: product(p[0], p[1]))([x, x]), [x * x, 2 * x * x])


SHARED = vector()


def test_a_global_that_is_also_an_argument():
    assert_array_equal(grad(lambda x: np.sum(x * SHARED))(SHARED), vector())


VIEWS = {
    "stepped": lambda a: a[::2, 1::2],
    "reversed": lambda a: a[::-1, ::-1],
    "transposed": lambda a: a.T,
    "broadcast": lambda a: np.broadcast_to(a[0], (3, 4)),
    "overlapping": lambda a: np.lib.stride_tricks.sliding_window_view(a[0], 2),
}


@pytest.mark.parametrize("view", VIEWS)
def test_strided_arguments(view):
    x = VIEWS[view](np.arange(16.0).reshape(4, 4))
    expected = 2 * x
    expected[1, 0] += 5
    assert_array_equal(grad(lambda a: np.sum(a * a) + 5 * a[1, 0])(x), expected)


def test_a_write_to_a_strided_argument_reaches_its_base():
    base = np.arange(6.0)
    assert grad(squares_in_place)(base[::-2]).tolist() == [10.0, 6.0, 2.0]
    assert base.tolist() == [0.0, 1.0, 2.0, 9.0, 4.0, 25.0]


def test_a_cyclic_argument():
    parent = {"weight": 2.0}
    parent["child"] = {"weight": 3.0, "parent": parent}
    found = grad(lambda p: p["child"]["weight"] * p["child"]["parent"]["weight"])(parent)
    assert found == {"weight": 3.0, "child": {"weight": 2.0, "parent": None}}
    assert parent["child"]["parent"] is parent


# ---- Changes by the function, and by the caller


def test_mutated_arguments_stay_as_the_function_left_them():
    def f(state):
        state["log"].append("step")
        state["t"] = state["t"] * state["t"]
        return squares_in_place(state["x"]) + state["t"]

    state = {"x": (x := vector()), "t": 3.0, "log": []}
    _, back = pullback(f, state)
    for _ in range(2):
        (found,) = back()
        assert (found["x"].tolist(), found["t"]) == ([2.0, 4.0, 6.0], 6.0)
        assert state["x"] is x and (x.tolist(), state["t"], state["log"]) == ([1.0, 4.0, 9.0], 9.0, ["step"])


def test_changes_between_pullback_and_back():
    captured, keyword, order = vector(), vector(), np.array([2, 1, 0])
    params, dy = {"x": vector()}, np.ones(3)

    def f(p, *, scale):
        return np.exp(p["x"][order] ** 2 * captured * scale / 10)

    y, back = pullback(f, params, scale=keyword)
    expected = (y * vector() ** 2 / 10)[::-1] * 2 * vector()
    for array in (y, params["x"], captured, keyword, order):
        array[:] = 0
    params.clear()
    for _ in range(2):
        found = back(dy)[0]["x"]
        assert_allclose(found, expected)
        found[:] = 0
    assert dy.tolist() == [1.0] * 3 and not y.any()


def test_a_result_container_changed_before_back():
    y, back = pullback(lambda x: [x * x, 3 * x], 2.0)
    y.pop()
    assert back([1.0, 1.0]) == (7.0,)


# ---- The decorator


def test_a_decorated_function_calls_and_documents_as_before():
    assert (cube(2.0, scale=2.0), cube.__name__, cube.__doc__) == (16.0, "cube", "A scaled cube.")
    assert str(inspect.signature(cube)) == "(x: float, scale: float = 1.0) -> float"


def test_the_decorators_methods():
    y, back = cube.pullback(2.0, scale=2.0)
    assert (y, back(), cube.gradient(2.0, 2.0)) == (16.0, (24.0,), (24.0, 8.0))
    assert cube.source(2.0) == source(cube, 2.0)


def test_a_bound_method_holds_self_constant():
    layer = Layer(vector(), 3.0)
    (dx,) = layer.loss.gradient(np.ones(3))
    dlayer, also_dx = Layer.loss.gradient(layer, np.ones(3))
    assert dx.tolist() == also_dx.tolist() == [2.0, 4.0, 6.0]
    assert (dlayer.weight.tolist(), dlayer._bias) == ([2.0] * 3, 6.0)


def test_static_and_class_methods():
    class Model:
        scale = 3.0

        @differentiable
        @staticmethod
        def square(x):
            return x * x

        @differentiable
        @classmethod
        def scaled(cls, x):
            return cls.scale * x

    assert (Model().square.gradient(2.0), Model.scaled.gradient(2.0)) == ((4.0,), (3.0,))


@pytest.mark.parametrize("clone", [lambda f: pickle.loads(pickle.dumps(f)), copy.deepcopy], ids=["pickle", "deepcopy"])
def test_decorated_functions_pickle(clone):
    cube.gradient(2.0)
    assert clone(cube) is cube
    assert clone(Layer.loss) is Layer.loss
    assert clone(Layer(vector(), 3.0).loss).gradient(1.0) == (12.0,)
    assert clone(differentiable(product)).gradient(2.0, 3.0) == (9.0, 12.0)
    assert clone(grad(product, 1))(2.0, 3.0) == 12.0


# ---- source


def test_source_is_python_and_does_not_run_the_function(capsys):
    def f(x):
        print("called")
        return squares_in_place(x)

    x = vector()
    text = source(f, x)
    compile(text, "<source>", "exec")
    assert isinstance(text, str) and "<pre" in text._repr_html_()
    assert (x.tolist(), capsys.readouterr().out) == ([1.0, 2.0, 3.0], "")


def test_static_source_keeps_names_quotes_lines_and_follows_argnums(use_form):
    def f(x, y):
        height = np.sin(x) + np.tanh(y)
        return height * height

    use_form("static")
    text = source(f, 1.0, 2.0)
    assert "height = np.sin(x) + np.tanh(y)" in text and "def back(" in text and "cos(x)" in text
    assert "cos(" not in source(grad(f, 1), 1.0, 2.0)


@pytest.mark.parametrize(
    "text", ["a b", "class", "", "'", '"""', "\\", "{0}", "{", "%s", "a\nraise SystemExit", "'] + 1 #", "\0", "\ud800"]
)
def test_user_text_stays_text(text):
    class Holder:
        pass

    def f(table, holder, key, **options):
        return {key: table[key] * getattr(holder, key) * options[key]}[key]

    holder = Holder()
    setattr(holder, text, 3.0)
    f.__name__ = f.__qualname__ = text
    dtable, dholder, _ = gradient(f, {text: 2.0}, holder, text, **{text: 5.0})
    assert (dtable, dholder._asdict()) == ({text: 15.0}, {text: 10.0})
    assert pullback(lambda p: {key: 2 * p[key] for key in p}, {text: 2.0})[1]({text: 1.0}) == ({text: 2.0},)
    compile(source(lambda p: p[text] ** 2, {text: 2.0}), "<source>", "exec")


def test_a_key_is_never_printed_by_its_own_repr():
    class Key(str):
        def __repr__(self):
            return "1 / 0"

    assert grad(lambda p: sum(v * v for v in p.values()))({Key("a"): 2.0}) == {"a": 4.0}


def test_source_says_when_it_has_nothing_to_show():
    def f(x):
        return x * x

    with pytest.raises(DifferentiationError, match="give sample arguments"):
        source(f)
    with pytest.raises(DifferentiationError, match="not written in Python"):
        source(np.sin, 1.0)
