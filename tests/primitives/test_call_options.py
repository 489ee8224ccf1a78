"""`out`, the `overwrite_*` flags and spelled-out defaults, on every function that has them."""

import contextlib
import copy
import importlib
import inspect

import numpy as np
import pytest

import pullback
from pullback import DifferentiationError
from pullback.errors import describe
from pullback.primitives import arguments, registry, topics
from pullback.primitives.registry import Composite, Rule
from pullback.primitives.samples import real, regular

for subject in topics.TOPICS:
    with contextlib.suppress(ImportError):
        importlib.import_module(subject)

linalg, fft, signal = (pytest.importorskip(f"scipy.{name}") for name in ("linalg", "fft", "signal"))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")


def names_of(function):
    signature = arguments.real_signature(function)
    return list(signature.parameters) if signature else []


def for_functions(condition):
    """One function for each formula."""
    chosen = {}
    for function, entry in registry.entries().items():
        if isinstance(entry, Rule | Composite) and condition(function):
            formula = entry.adjoint if isinstance(entry, Rule) else inspect.unwrap(entry.body)
            chosen.setdefault(formula.__code__, pytest.param(function, entry, id=describe(function).replace(" ", "-")))
    return pytest.mark.parametrize(("function", "entry"), chosen.values())


def floats_in(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in floats_in(item)]
    return (
        [value] if isinstance(value, np.ndarray | np.inexact | float) and np.asarray(value).dtype.kind in "fc" else []
    )


def is_array(value):
    return type(value) is np.ndarray and value.dtype.kind in "fc"


def require_same_derivatives(f, reference, arrays):
    """`f` has its own plain value, and the derivatives of `reference` in both modes."""
    y, back = pullback.pullback(f, *copy.deepcopy(arrays))
    for found, expected in zip(floats_in(y), floats_in(f(*copy.deepcopy(arrays))), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12, strict=True)
    dy, tangents = pullback.tree_map(np.cos, y), tuple(np.cos(np.nan_to_num(array)) for array in arrays)
    found = [back(dy), pullback.pushforward(f, copy.deepcopy(arrays), tangents)[1]]
    expected = [pullback.pullback(reference, *arrays)[1](dy), pullback.pushforward(reference, arrays, tangents)[1]]
    for pair in zip(floats_in(found), floats_in(expected), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-9, atol=1e-11)


def calling(function, sample):
    """The sample's arrays, and the call as a function of them and of more keywords."""
    places = [at for at, value in enumerate(sample.args) if is_array(value)]

    def call(arrays, **more):
        args = list(sample.args)
        for at, array in zip(places, arrays, strict=True):
            args[at] = array
        return function(*args, **sample.kwargs, **more)

    return tuple(sample.args[at] for at in places), call


@for_functions(lambda function: any(name.startswith("overwrite_") for name in names_of(function)))
def test_overwrite_flags(function, entry):
    # Older releases of SciPy take no stacks of matrices.
    sample = next(each for each in entry.samples() if any(is_array(value) and value.ndim < 3 for value in each.args))
    arrays, call = calling(function, sample)
    flags = {name: True for name in names_of(function) if name.startswith("overwrite_")}
    # LAPACK works in place only in its own order.
    arrays = tuple(np.array(array, order="F") for array in arrays)
    require_same_derivatives(lambda *xs: call(xs, **flags), lambda *xs: call(xs), arrays)


def reads_the_solution_from_its_operand(x):
    b = x[0] * 2
    linalg.solve_triangular(x, b, overwrite_b=True)
    return b


def reads_the_spectrum_from_its_operand(x):
    z = x + 1j
    fft.fft(z, None, -1, None, True)
    return z.real


def writes_to_the_operand_through_the_result(x):
    z = x + 1j
    spectrum = fft.fft(z, overwrite_x=True)
    spectrum *= x
    return z.imag


def reads_a_partitioned_array(x):
    x = x * 1
    return np.median(x, axis=0, overwrite_input=True) * x


def fills_a_constant_buffer(x):
    b = np.ones(3)
    linalg.solve_triangular(x, b, overwrite_b=True)
    return b * x


def refills_the_workspace(x):
    work, total = np.empty((3, 3), order="F"), 0.0
    for scale in (1.0, 2.0):
        work[...] = scale * x
        total += linalg.svd(work, compute_uv=False, overwrite_a=True)
    return total


def overwrites_one_block(x):
    blocks = np.stack([x, x * x])
    return linalg.svdvals(blocks[0].T, overwrite_a=True) * blocks[1]


def cleans_in_place(x):
    y = x * np.array([1, np.nan, 2])
    np.nan_to_num(y, copy=False)
    return y


def detrends_in_place(x):
    y = x * x
    return signal.detrend(y, overwrite_data=True) + x


def overwrites_constants_only(x):
    b = np.ones(3)
    linalg.solve_triangular(np.eye(3) * 2, b, overwrite_b=True)
    return b * x


@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize(
    "f",
    [
        *(reads_the_solution_from_its_operand, reads_the_spectrum_from_its_operand, reads_a_partitioned_array),
        *(writes_to_the_operand_through_the_result, fills_a_constant_buffer, refills_the_workspace),
        *(overwrites_one_block, cleans_in_place, detrends_in_place, overwrites_constants_only),
    ],
)
def test_an_operand_holds_what_a_plain_call_leaves(f, form, use_form):
    use_form(form)
    x, v = regular(3, 3), real(3, 3, seed=1)
    y, tangent = pullback.pushforward(f, (x,), (v,))
    np.testing.assert_allclose(y, f(x), atol=1e-12)
    np.testing.assert_allclose(tangent, (f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6, rtol=1e-6, atol=1e-6)
    assert np.sum(pullback.pullback(f, x)[1](np.cos(y))[0] * v) == pytest.approx(np.sum(np.cos(y) * tangent))


@pytest.mark.parametrize("f", [reads_the_solution_from_its_operand, refills_the_workspace, overwrites_one_block])
def test_second_derivatives_through_an_overwrite(f):
    x, v = regular(3, 3), real(3, 3, seed=1)
    gradient = pullback.grad(lambda x: np.sum(f(x) ** 2))
    expected = (gradient(x + 1e-6 * v) - gradient(x - 1e-6 * v)) / 2e-6
    for found in (pullback.pushforward(gradient, (x,), (v,))[1], pullback.pullback(gradient, x)[1](v)[0]):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_scratch_values_have_no_derivative():
    def f(x):
        work = np.array(x, order="F")
        linalg.svdvals(work, overwrite_a=True)
        return np.sum(work)

    x = regular(3, 3)
    y, back = pullback.pullback(f, x)
    assert y == f(x) != np.sum(x)
    with pytest.raises(DifferentiationError, match="leave out `overwrite_a`"):
        back()
    assert np.isnan(pullback.pushforward(f, (x,), (x,))[1])


def first_with_an_array_result(function, entry):
    for sample in entry.samples():
        with contextlib.suppress(TypeError):
            result = function(*copy.deepcopy(sample.args), **sample.kwargs)
            position = names_of(function).index("out") if "out" in names_of(function) else len(sample.args)
            if is_array(result) and any(map(is_array, sample.args)) and len(sample.args) <= position:
                return sample, result
    return None


def takes_out(function):
    if function in (np.add, np.matmul, np.vecdot, np.ufunc.outer):
        return True
    if "out" not in names_of(function) or function is np.random.Generator.permuted:
        return False
    return first_with_an_array_result(function, registry.lookup(function)) is not None


@for_functions(takes_out)
def test_out(function, entry, use_form):
    use_form("dynamic")
    sample, result = first_with_an_array_result(function, entry)
    arrays, call = calling(function, sample)

    def into(*xs):
        out = np.zeros(result.shape, result.dtype)
        return call(xs, out=out), out

    def assigned(*xs):
        return call(xs), call(xs) * is_written

    returned, out = into(*arrays)
    is_written = returned is out
    require_same_derivatives(into, assigned, arrays)


def test_out_of_a_shuffle():
    def f(x):
        x = x * 1
        np.random.default_rng(0).permuted(x, axis=1, out=x)
        return x

    require_same_derivatives(f, lambda x: np.random.default_rng(0).permuted(x, axis=1), (real(2, 4),))


def fractions_into(x):
    out = np.zeros(3)
    np.modf(x, out)
    return out


SPELLINGS = [
    (lambda x: np.add(x, x, None, where=True, casting="same_kind", subok=True), lambda x: x + x),
    (lambda x: np.sin(x, out=None, order="K"), lambda x: np.sin(x)),
    (lambda x: np.sin(x, out=(None,), order="F"), lambda x: np.sin(x)),
    (lambda x: np.modf(x, None, None)[0], lambda x: np.modf(x)[0]),
    (fractions_into, lambda x: np.modf(x)[0]),
    (lambda x: np.clip(x, -1, 1, casting="same_kind"), lambda x: np.clip(x, -1, 1)),
    (lambda x: np.multiply.outer(x, x, where=True), lambda x: x[:, None] * x),
    (lambda x: np.mean(x, keepdims=np._NoValue, where=np._NoValue), lambda x: np.mean(x)),
    (lambda x: fft.rfft(x, plan=None).real, lambda x: fft.rfft(x).real),
    (lambda x: signal.freqz(x, 1, 4, False, None, 3.0)[0] * x[0], lambda x: np.arange(4) * 3 / 8 * x[0]),
]
if np.lib.NumpyVersion(np.__version__) >= "2.3.0":
    SPELLINGS += [
        (lambda x: np.multiply(x[0], x[1], out=...)[None], lambda x: x[:1] * x[1]),
        (lambda x: np.add.reduce(x, out=...)[None], lambda x: np.sum(x, keepdims=True)),
        (lambda x: np.modf(x[0], out=...)[0][None], lambda x: np.modf(x[:1])[0]),
    ]


@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize(("f", "reference"), SPELLINGS)
def test_spellings_of_one_call(f, reference, form, use_form):
    use_form(form)
    require_same_derivatives(f, reference, (real(3),))


@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.clip(x[0], x[1], x[2] + 1, dtype=np.float32),
        lambda x: x[0].clip(x[1], x[2] + 1, dtype=np.float32),
        lambda x: np.clip(x[0], x[1], None, dtype=np.float32),
        lambda x: np.fmax(x[0], x[1], dtype=np.float32),
        lambda x: ((1 + 2j) * np.var(x[0] + 1j * x[1], dtype=complex)).imag,
    ],
)
def test_dtype(f, form, use_form):
    use_form(form)
    x, v = real(3, 8), real(3, 8, seed=1)
    slope = np.sum(f(x + 1e-3 * v) - f(x - 1e-3 * v)) / 2e-3
    assert np.sum(pullback.grad(lambda x: np.sum(f(x)))(x) * v) == pytest.approx(slope, abs=1e-3)
    assert np.sum(pullback.pushforward(f, (x,), (v,))[1]) == pytest.approx(slope, abs=1e-3)


def test_an_active_value_that_equals_a_default_keeps_its_derivative():
    gradient = pullback.grad(lambda dx: np.trapezoid([1.0, 3.0], dx=dx))(1.0)
    assert gradient == 2.0
    if np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        with pytest.raises(DifferentiationError, match="does not cover"):
            pullback.grad(lambda y: np.complex128(1.0, y).imag)(0.0)


def test_products_of_stacks_and_roots_that_are_integers():
    stack = real(2, 2, 2)
    assert pullback.pullback(lambda a: np.linalg.multi_dot([a, a]), stack)[0].shape == (2, 2, 2, 2)
    with pytest.raises(np.linalg.LinAlgError):
        pullback.pullback(lambda a: np.linalg.multi_dot([a, a, a]), stack)
    roots = np.array([200, 100], np.uint8)
    assert pullback.grad(lambda x: np.polyval(np.poly(roots), x))(1.0) == -298.0


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_a_real_dtype_for_complex_operands_is_refused():
    with pytest.raises(DifferentiationError, match="imaginary part"):
        pullback.pullback(lambda z: np.multiply(z, z, dtype=float, casting="unsafe"), np.array([1 + 2j]))
