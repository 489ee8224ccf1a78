"""`jacobian` in each of its ways, `hessian`, `hvp` and `elementwise_grad`."""

import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from pullback import DifferentiationError, detect_nan, elementwise_grad, grad, hessian, hook, hvp, jacobian
from pullback.api import jacobians

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X, V = np.array([0.3, -1.2]), np.array([1.5, 0.5])
# With two inputs, these many outputs take the rows and the columns. Impure or dynamic code transposes for the latter.
SIZES = pytest.mark.parametrize("n", [1, 20])


@pytest.fixture(autouse=True, params=["static", "dynamic"])
def form(request, use_form):
    use_form(request.param)
    return request.param


@dataclass
class Line:
    slope: float
    offset: np.ndarray
    name: str = "line"


def waves(x, t):
    return x[0] * np.sin(x[1] * t)


def waves_jacobian(x, t):
    return np.stack([np.sin(x[1] * t), x[0] * t * np.cos(x[1] * t)], -1)


def times(n):
    return np.linspace(0.5, 2.0, n)


def rosenbrock(x):
    total = 0.0
    for i in range(len(x) - 1):
        total += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


ROSENBROCK = np.array([[1200 * X[0] ** 2 - 400 * X[1] + 2, -400 * X[0]], [-400 * X[0], 200]])


@SIZES
def test_the_way_is_chosen_from_the_sizes(n, form, monkeypatch):
    used = []
    for module, name in (
        (jacobians.Single, "matrix"),
        (jacobians.Repeated, "pushed"),
        (jacobians.passes, "transposed"),
    ):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, n=name, f=original: used.append(n) or f(*args))
    assert_allclose(jacobian(waves)(X, times(n)), waves_jacobian(X, times(n)))
    assert set(used) == {"matrix" if n == 1 else "pushed" if form == "static" else "transposed"}


@SIZES
def test_shapes_argnums_and_keywords(n):
    t = times(n).reshape(n, 1)
    dx, da = jacobian(lambda a, x, *, t: a * waves(x[0], t), (-1, 0))(2, X[None], t=t)
    assert (dx.shape, da.shape) == ((n, 1, 1, 2), (n, 1))
    assert_allclose(dx[:, :, 0], 2 * waves_jacobian(X, t))
    assert_allclose(da, waves(X, t))


@SIZES
def test_the_result_nests_outside_the_arguments(n):
    def f(line, t):
        return {"curve": line.slope * t + line.offset, "rest": (line.slope**2, "text")}

    found = jacobian(f)(Line(3.0, np.ones(1)), times(n))
    assert list(found) == ["curve", "rest"]
    assert_allclose(found["curve"].slope, times(n))
    assert_array_equal(found["curve"].offset, np.ones((n, 1)), strict=True)
    assert found["curve"].name is None and found["rest"][1] is None
    assert found["rest"][0].slope == 6 and type(found["rest"][0].slope) is float
    assert_array_equal(found["rest"][0].offset, np.zeros(1), strict=True)


@pytest.mark.parametrize("n", [1, 40])
@pytest.mark.parametrize("is_pure", [True, False])
def test_an_object_as_the_result(n, is_pure):
    def f(line, t, scratch):
        if scratch is not None:
            scratch[0] = 1.0
        return Line(line.slope**2, line.offset * t)

    found = jacobian(f)(Line(3.0, np.ones(1)), times(n), None if is_pure else np.zeros(1))
    assert (found.slope.slope, found.slope.offset, found.name) == (6, 0, None)
    assert_allclose(found.offset.offset, times(n)[:, None])
    assert_array_equal(found.offset.slope, np.zeros(n))


@SIZES
@pytest.mark.parametrize(("given", "made"), [("f4", "f4"), ("f4", "f8"), ("f8", "f4")])
def test_a_jacobian_has_the_precision_of_its_argument(n, given, made):
    found = jacobian(lambda x, t: waves(x, t).astype(made))(X.astype(given), times(n))
    assert found.dtype == given
    assert_allclose(found, waves_jacobian(X, times(n)), atol=1e-6)


@SIZES
def test_complex_values(n):
    t, z = times(n), X + 1j * V
    assert_allclose(jacobian(waves)(z, t), waves_jacobian(z, t))
    assert_allclose(jacobian(waves)(X, 1j * t), waves_jacobian(X, 1j * t))
    assert_allclose(jacobian(lambda z: t * abs(z) ** 2)(1 + 2j), t * (2 + 4j))
    with pytest.raises(DifferentiationError, match="not holomorphic"):
        jacobian(lambda z: t * z.conjugate())(1 + 2j)


@SIZES
def test_empty_arrays(n):
    assert jacobian(lambda x: np.sum(x) + times(n))(np.zeros((0, 3))).shape == (n, 0, 3)
    assert jacobian(lambda x: x[:0] * 1j)(X).shape == (0, 2)
    assert hessian(lambda x: np.sum(x**3))(np.zeros(0)).shape == (0, 0)
    assert hvp(lambda x: np.sum(x**3))(np.zeros(0), np.zeros(0)).shape == (0,)


@SIZES
def test_it_is_the_derivative_of_one_call(n, capsys):
    def f(x, rng):
        print("ran")
        x *= x
        return waves(x, rng.normal(size=n))

    x, rng, twin = X.copy(), np.random.default_rng(0), np.random.default_rng(0)
    assert_allclose(jacobian(f)(x, rng), waves_jacobian(X**2, twin.normal(size=n)) * 2 * X)
    assert (capsys.readouterr().out, x.tolist(), rng.random()) == ("ran\n", (X**2).tolist(), twin.random())


@SIZES
def test_the_global_generator_is_drawn_from_once(n):
    np.random.seed(0)
    found = jacobian(lambda x: waves(x, np.random.rand(n)))(X)
    assert_allclose(found, waves_jacobian(X, np.random.RandomState(0).rand(n)))


@SIZES
def test_a_hook_acts_on_each_row_whatever_the_sizes(n):
    found = jacobian(lambda x, t: waves(hook(lambda dx: -dx, x), t))(X, times(n))
    assert_allclose(found, -waves_jacobian(X, times(n)))


@SIZES
def test_an_infinite_entry_leaves_the_others_alone(n):
    found = jacobian(lambda x, t: np.sqrt(x)[:, None] * t)(np.array([0.0, 4.0]), np.ones(n))
    assert found.tolist() == [[[np.inf, 0]] * n, [[0, 0.25]] * n]


@SIZES
def test_under_detect_nan(n):
    with detect_nan():
        assert_allclose(jacobian(waves)(X, times(n)), waves_jacobian(X, times(n)))
        assert_allclose(hessian(rosenbrock)(X), ROSENBROCK)
        with pytest.raises(DifferentiationError, match="sqrt"):
            jacobian(lambda x: np.sqrt(x) * times(n))(0.0)


def test_an_integer_in_place_of_a_float_has_a_zero_derivative():
    def ramp(x):
        return x**3 if x > 0 else 0

    assert (jacobian(ramp)(-1.0), hessian(ramp)(-1.0), hvp(ramp)(-1.0, 1.0), elementwise_grad(ramp)(-1.0)) == (0,) * 4
    assert_array_equal(jacobian(lambda x: [x[1], 0])(X), [[0, 1], [0, 0]])
    assert_array_equal(jacobian(lambda x: np.array([1, 2, 3]))(X), np.zeros((3, 2)))


def test_a_sparse_matrix_cannot_hold_a_block():
    matrix = scipy.sparse.csr_array(np.diag(V))
    assert_allclose(jacobian(lambda m: m.sum())(matrix).toarray(), np.eye(2))
    for call in (lambda: jacobian(lambda m: m @ X)(matrix), lambda: jacobian(lambda x: matrix * x[0])(X)):
        with pytest.raises(DifferentiationError, match="sparse"):
            call()


def test_hessians():
    assert_allclose(hessian(rosenbrock)(X), ROSENBROCK)
    assert hessian(lambda x: x**3)(2) == 12
    assert_array_equal(hessian(lambda x: np.sum(x))(X), np.zeros((2, 2)))
    assert_array_equal(hessian(lambda x: 1.0)(X), np.zeros((2, 2)))
    assert_allclose(hessian(lambda x: x**3)(X), np.einsum("ij,ik,i->ijk", np.eye(2), np.eye(2), 6 * X))
    assert_allclose(single := hessian(rosenbrock)(X.astype("f4")), ROSENBROCK, rtol=1e-5)
    assert single.dtype == "f4"


def test_a_hessian_nests_twice():
    (aa, ap), p = hessian(lambda a, p: a**2 * np.sum(p["w"] ** 3), (0, 1))(2.0, {"w": X, "n": 3})
    pw = p["w"]
    assert_allclose(aa, 2 * np.sum(X**3))
    assert_allclose([ap["w"], pw[0]], [12 * X**2] * 2)
    assert_allclose(pw[1]["w"], np.diag(24 * X))
    assert p["n"] is None and pw[1]["n"] is None
    found = hessian(lambda line: line.slope * np.sum(line.offset**2))(Line(3.0, X))
    assert_allclose(found.slope.offset, 2 * X)
    assert_allclose(found.offset.offset, 6 * np.eye(2))


@pytest.mark.parametrize("second", [lambda f, *args: hessian(f)(*args) @ V, lambda f, x, rng: hvp(f)(x, V, rng)])
def test_second_derivatives_are_those_of_one_call(second):
    def f(x, rng):
        x *= x
        return np.sum(x**2 * rng.normal(size=2))

    x, rng, twin = X.copy(), np.random.default_rng(0), np.random.default_rng(0)
    assert_allclose(second(f, x, rng), 12 * X**2 * twin.normal(size=2) * V)
    assert (x.tolist(), rng.random()) == ((X**2).tolist(), twin.random())


def test_products():
    assert_allclose(hvp(rosenbrock)(X, V), ROSENBROCK @ V)
    assert_allclose(hvp(rosenbrock)(X, [1, 0]), ROSENBROCK[0])
    assert_array_equal(hvp(rosenbrock)(X, None), np.zeros(2))
    assert hvp(lambda x, a, *, b: a * b * x**3)(2, 1, 3.0, b=5.0) == 180
    assert_allclose(hvp(lambda x: np.sum(x**3))(X, X), 6 * X**2)
    assert hvp(lambda z: abs(z) ** 2 + z.real**2)(1 + 2j, 1 + 1j) == pytest.approx(4 + 2j)
    found = hvp(lambda line: line.slope * np.sum(line.offset**2))(Line(3.0, X), {"slope": 1.0})
    assert (found.slope, found.offset.tolist(), found.name) == (0, (2 * X).tolist(), None)


def test_a_product_with_the_point_that_is_overwritten():
    def f(x):
        x *= x
        return np.sum(x**2)

    x = X.copy()
    assert_allclose(hvp(f)(x, x), 12 * X**3)


@pytest.mark.parametrize(
    ("f", "bend"),
    [
        (lambda x: abs(x), 0),
        (lambda x: np.maximum(x, 0.0) ** 2, 0.5),
        (lambda x: x**2 + x**1 + x**0, 2),
        (lambda x: x**2 * np.sqrt(x), 0),
        (lambda x: x**2 * math.sqrt(x), 0),
        (lambda x: x**1.5, np.inf),
        (lambda x: np.where(x > 0, np.log(x), x * x), 2),
        (lambda x: np.sum(np.where(X > 0, np.sqrt(X + x) * 0.0, x * x)), 2),
        (lambda x: np.prod(x + np.array([0.0, 0.0, 3.0])), 6),
    ],
)
def test_kinks_and_infinities_at_second_order(f, bend):
    assert [hessian(f)(0.0), hvp(f)(0.0, 1.0), grad(grad(f))(0.0)] == [bend] * 3


def test_elementwise_grad():
    assert_allclose(elementwise_grad(elementwise_grad(np.sin))(X), -np.sin(X))
    assert_allclose(elementwise_grad(lambda x, y: x * y**2, (0, 1))(X, V), [V**2, 2 * X * V])
    assert elementwise_grad(lambda x: x**2)(np.arange(3)).tolist() == [0, 2, 4]
    assert elementwise_grad(np.tanh)(X.astype("f4")).dtype == "f4"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jacobian(waves, 2)(X, V), "out of range"),
        (lambda: jacobian(len)("text"), "no float"),
        (lambda: hessian(len)([1, 2]), "no float"),
        (lambda: hvp(len)([1, 2], [1, 2]), "no float"),
        (lambda: hvp(rosenbrock)(X), "a point and a vector"),
        (lambda: hvp(rosenbrock)(X, np.ones(3)), "shape"),
        (lambda: hvp(rosenbrock)(X, np.ones(1)), "shape"),
        (lambda: hvp(lambda x: x * x)(X, V), "real scalar"),
        (lambda: elementwise_grad(lambda x: 1j * x)(X), "real result"),
        (lambda: elementwise_grad(lambda x: None)(X), "no number"),
        (lambda: jacobian(lambda x: None)(X), "no number"),
        (lambda: hessian(lambda x: np.sum(np.square(x, out=x)))(np.arange(2)), "integer array"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(DifferentiationError, match=message):
        call()


@pytest.mark.parametrize(("make", "args"), [(jacobian, (X,)), (hessian, (X,)), (elementwise_grad, (X,)), (hvp, (X, V))])
def test_derivatives_pickle(make, args):
    assert_array_equal(pickle.loads(pickle.dumps(make(rosenbrock)))(*args), make(rosenbrock)(*args))
