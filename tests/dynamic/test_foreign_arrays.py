"""Array types other than `ndarray` give the right gradient, or are refused by name."""

import numpy as np
import pytest

import pullback
from pullback import DifferentiationError

pd = pytest.importorskip("pandas")

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

X = np.array([0.5, -1.2, 2.0])
SERIES = pd.Series([1.5, 0.4, 3.0], index=list("abc"), name="s")
SHUFFLED = pd.Series([0.3, 2.0, 0.9], index=list("cab"))
LEVEL = pd.Series([1.0, 1.0, 1.0], index=list("cab"))
GAPPED = pd.Series([1.5, np.nan, 3.0], index=list("abc"))
COUNTS = pd.Series([2, 0, 5])
FRAME = pd.DataFrame([[1.0, 2.0, 0.5], [0.3, -1.0, 4.0], [2.5, 0.7, 1.1]], index=list("abc"), columns=list("uvw"))
SQUARE = pd.DataFrame(FRAME.to_numpy(), index=list("abc"), columns=list("cab"))
MIXED = pd.DataFrame({"kind": list("pqp"), "dose": [1.0, 2.0, 4.0], "count": [3, 1, 2]})
MASKED = np.ma.array([1.5, 0.4, 3.0], mask=[False, True, False])
MATRIX = np.array([[1.0, 2.0, 0.5], [0.3, -1.0, 4.0], [2.5, 0.7, 1.1]]).view(np.matrix)


@pytest.fixture(autouse=True, params=["dynamic", "static"])
def form(request, use_form):
    use_form(request.param)


def programs(table):
    return pytest.mark.parametrize("f", table.values(), ids=table.keys())


def require_right(f, x=X):
    value, gradient = pullback.value_and_grad(f)(x.copy())
    slopes = [(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))]
    assert np.any(slopes)
    assert type(gradient) is np.ndarray
    np.testing.assert_allclose(value, f(x.copy()), rtol=1e-12)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-7)


def require_refused(f, name, x=X):
    with pytest.raises(DifferentiationError) as refusal:
        pullback.grad(f)(x.copy())
    assert name in refusal.value.reason


def added_in_place(x, other):
    total = 2 * x
    total *= other
    return np.sum(total**2)


def assigned(x, other):
    y = x.copy()
    y[:2] = other[:2]
    return np.sum(y * x)


def by_rows(x):
    return sum(row.u * x[0] + row.v * x[1] ** 2 for row in FRAME.itertuples())


def by_groups(x):
    return sum(np.sum(np.exp(x[at] * part["dose"])) for at, (_, part) in enumerate(MIXED.groupby("kind")))


def written_after_use(x):
    data = SERIES.copy()
    y = np.sum(x * x * data)
    data.iloc[0] = 100.0
    return y


def new_column(x):
    frame = FRAME.copy()
    frame["z"] = x * 2
    return frame["z"].sum()


def set_item(x):
    series = SERIES.copy()
    series.iloc[0] = x[0]
    return series.sum()


def series_in_place(x):
    series = SERIES.copy()
    series += x
    return series.sum()


def through_own_buffer(x):
    y = x * SERIES
    return np.sum(y.values * y.to_numpy() * np.asarray(y))


@programs(
    {
        "array_first": lambda x: np.sum(x * SERIES),
        "series_first": lambda x: np.sum((SERIES - x) ** 2),
        "scalar": lambda x: np.mean((x[0] * SERIES + x[1] - FRAME["u"]) ** 2),
        "unary": lambda x: np.sum(abs(-(x * SERIES))),
        "ufuncs": lambda x: np.sum(np.logaddexp(x, SERIES) + np.tanh(x / SERIES)),
        "integers": lambda x: np.sum(COUNTS * x - np.exp(x)),
        "index": lambda x: np.sum(pd.Index([1.0, 2.0, 4.0]) @ x),
        "index_arithmetic": lambda x: np.sum(np.asarray(pd.Index([1.0, 2.0, 4.0]) * x)),
        "regression": lambda x: np.mean((FRAME @ x - SERIES) ** 2),
        "dot": lambda x: np.dot(x, SERIES) + np.dot(SERIES, x) + SERIES.dot(x) + FRAME.dot(x).sum(),
        "vector_first": lambda x: np.sum((x @ FRAME) ** 2),
        "frame_broadcast": lambda x: ((FRAME * x) ** 2).sum().sum(),
        "frame_axis": lambda x: (FRAME * x).mean(axis=1).max(),
        "frame_and_series": lambda x: (FRAME - (FRAME * x).mean()).std().sum() + (FRAME * x).var().sum(),
        "methods": lambda x: (x * SERIES).std() + (x * SERIES).cumsum().prod() + (x * SERIES).abs().median(),
        "method_with_axis": lambda x: (FRAME * x).std(1).sum(),
        "named_arithmetic": lambda x: SERIES.mul(x).sub(x).pow(2).sum(),
        "numpy_moments": lambda x: np.std(x * SERIES) + np.var(x * SERIES),
        "columns": lambda x: np.sum(x[0] * MIXED["dose"] + x[1] ** 2 * MIXED["count"] + x[2] * MIXED.dose),
        "selected_columns": lambda x: np.sum((MIXED[["dose", "count"]] @ x[:2]) ** 2),
        "converted": lambda x: x @ FRAME.to_numpy() @ x + x @ SERIES.values + x @ np.asarray(SERIES),
        "elements": lambda x: x[0] * SERIES["a"] + x[1] * SERIES.iloc[1] + x[2] * FRAME.loc["a", "v"],
        "mask": lambda x: np.sum(x[SERIES > 1] ** 2) + np.sum(np.where(SERIES > 1, x, SERIES)),
        "positions": lambda x: np.sum(x[MIXED["count"] - 1] * x),
        "comparison": lambda x: np.sum(x * (x * SERIES > 0)),
        "joined": lambda x: np.sum(np.concatenate([x, SERIES]) ** 2) + np.sum(np.stack([SERIES, x]) ** 2),
        "linalg": lambda x: np.linalg.norm(np.linalg.solve(FRAME, x) - SERIES),
        "einsum": lambda x: np.einsum("ij,i,j", FRAME, x, x),
        "interp": lambda x: np.sum(np.interp([0.5, 3.0], MIXED["dose"], x)),
        "weights": lambda x: np.average(x, weights=SERIES),
        "in_place": lambda x: added_in_place(x, SERIES),
        "assigned": lambda x: assigned(x, SERIES),
        "rows": by_rows,
        "groups": by_groups,
        "builtin_sum": lambda x: sum(x * SERIES) + len(x * SERIES),
        "written_after_use": written_after_use,
        "own_buffer": through_own_buffer,
        "filled": lambda x: np.sum(x * GAPPED.fillna(0.5)),
    }
)
def test_pandas_as_constant_data(f):
    require_right(f)


def test_pandas_as_a_constant_argument():
    def loss(x, frame, *, target):
        return np.sum((frame @ x - target) ** 2)

    a = FRAME.to_numpy()
    np.testing.assert_allclose(pullback.grad(loss)(X, FRAME, target=SERIES), 2 * a.T @ (a @ X - SERIES.to_numpy()))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_differences_are_not_taken_for_alignment(dtype):
    values = np.random.default_rng(0).standard_normal((500, 3)).astype(dtype)
    frame = pd.DataFrame(values - values.mean(0))
    gradient = pullback.grad(lambda x: ((frame * x).mean() + (frame * x).std()).sum())(X.astype(dtype))
    np.testing.assert_allclose(gradient, np.sign(X) * values.std(0, ddof=1), rtol=1e-4)


def test_results_keep_their_labels():
    def loss(x):
        seen.append(np.exp(x * SERIES))
        return seen[0].sum()

    seen = []
    pullback.grad(loss)(X)
    pd.testing.assert_series_equal(seen[0], np.exp(X * SERIES))


@programs(
    {
        "unequal_labels": lambda x: np.sum((x * SERIES) * SHUFFLED),
        "equal_values_under_unequal_labels": lambda x: np.sum((x * 0 + 1) * LEVEL * SERIES + (x - X) * LEVEL * SERIES),
        "rows_against_columns": lambda x: (SQUARE * ((x - X) * SERIES)).sum().sum(),
        "product_against_rows": lambda x: (SQUARE @ ((x - X) * SERIES)).sum(),
        "keyword_operand": lambda x: SERIES.mul(other=(x - X) * LEVEL).sum(),
        "skipped_nan": lambda x: (x * GAPPED).sum(),
        "skipped_nan_in_numpy": lambda x: np.mean(x * GAPPED),
        "constructed": lambda x: (pd.Series(x) ** 2).sum(),
        "constructed_frame": lambda x: (pd.DataFrame({"a": x, "b": x * x}) ** 2).sum().sum(),
        "from_list": lambda x: pd.Series([x[0], x[1]]).sum(),
        "label": lambda x: (x * SERIES)["b"],
        "iloc": lambda x: (x * SERIES).iloc[1],
        "boolean": lambda x: (x * SERIES)[SERIES > 1].sum(),
        "column": lambda x: (FRAME * x)["v"].sum(),
        "transposed": lambda x: ((FRAME * x).T @ x).sum(),
        "rolling": lambda x: (x * SERIES).rolling(2).mean().iloc[-1],
        "groupby": lambda x: ((x * MIXED["dose"]).groupby(MIXED["kind"]).sum() ** 2).sum(),
        "shift": lambda x: np.sum((x * SERIES).shift(1).to_numpy()[1:]),
        "apply": lambda x: SERIES.apply(lambda v: v * x[0]).sum(),
        "map": lambda x: (x * SERIES).map(np.exp).sum(),
        "astype": lambda x: (x * SERIES).astype(float).sum(),
        "where": lambda x: (x * SERIES).where(SERIES > 1, 0.0).sum(),
        "axis_of_arithmetic": lambda x: (FRAME.mul(x, axis=0) ** 2).sum().sum(),
        "sorted": lambda x: (x * SERIES).sort_values().to_numpy()[0],
        "new_column": new_column,
        "set_item": set_item,
        "series_in_place": series_in_place,
    }
)
def test_other_uses_of_pandas(f):
    require_right(f)


@pytest.mark.parametrize(("argument", "name"), [(SERIES.astype("Float64"), "Series"), (pd.Index([1.5]), "Index")])
@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: {"a": [a], "b": 1.0}], ids=["bare", "nested"])
def test_an_argument_that_cannot_be_followed_is_refused(argument, name, wrap):
    def loss(tree):
        return np.sum(np.asarray(tree["a"][0] if isinstance(tree, dict) else tree))

    with pytest.raises(DifferentiationError, match=name):
        pullback.grad(loss)(wrap(argument))


@programs(
    {
        "array_first": lambda x: np.sum(x * MASKED),
        "masked_first": lambda x: np.sum(MASKED * x),
        "scalar": lambda x: (x[0] * MASKED).sum(),
        "ufunc": lambda x: np.sum(np.minimum(x, MASKED)),
        "dot": lambda x: np.dot(x, MASKED),
        "outer": lambda x: np.sum(np.multiply.outer(x, MASKED)),
        "weights": lambda x: np.average(x, weights=MASKED),
        "joined": lambda x: np.sum(np.concatenate([x, MASKED])),
        "in_place": lambda x: added_in_place(x, MASKED),
        "assigned": lambda x: assigned(x, MASKED),
        "function_of_active": lambda x: np.exp(np.ma.array(x, mask=MASKED.mask)).sum(),
        "module_function": lambda x: np.ma.dot(MASKED, x),
    }
)
def test_masked_arrays(f):
    require_right(f)


@pytest.mark.parametrize(
    "name", ["sum", "mean", "prod", "std", "var", "max", "min", "ptp", "cumsum", "anom", "compressed", "copy", "ravel"]
)
def test_methods_of_an_active_masked_array(name):
    require_right(lambda x: (getattr(np.ma.array(x, mask=MASKED.mask), name)() ** 2).sum())


@programs(
    {
        "masked_where": lambda x: np.ma.masked_where(x < 0, x).mean(),
        "masked_invalid": lambda x: np.ma.masked_invalid(x).mean(),
        "view": lambda x: (x.view(np.ma.MaskedArray) ** 2).sum(),
        "log": lambda x: np.ma.log(x).sum(),
        "filled": lambda x: np.sum(np.ma.masked_less(x, 0).filled(2.0) ** 2),
        "median": lambda x: np.ma.median(np.ma.masked_less(x, 0)),
    }
)
def test_masking_an_active_array(f):
    require_right(f)


def test_the_view_of_a_scalar_keeps_its_derivative():
    require_right(lambda x: np.sum(x * x).view(np.ndarray) + x[0].view(np.float64))
    require_refused(lambda x: x[0].view(np.int64).view(np.float64), "view")
    require_refused(lambda x: x[0].getfield(np.float64), "getfield")


@programs(
    {
        "matrix_first": lambda x: np.sum(MATRIX * x[:, None]),
        "array_first": lambda x: np.sum(x * MATRIX),
        "matmul": lambda x: np.sum(MATRIX @ x),
        "scalar": lambda x: np.sum((x[0] * MATRIX) ** 2),
        "solve": lambda x: np.sum(np.linalg.solve(MATRIX, x)),
        "constructed": lambda x: np.sum(np.matrix(x) * MATRIX),
        "asmatrix": lambda x: np.sum(np.asmatrix(x)),
        "view": lambda x: np.sum(np.outer(x, x).view(np.matrix) ** 2),
    }
)
def test_matrices(f):
    require_right(f)


@programs(
    {
        "filled": lambda x: np.sum(x * MASKED.filled(0.0)),
        "compressed": lambda x: np.sum(x[~MASKED.mask] * MASKED.compressed()),
        "masked_statistic": lambda x: np.sum(x * MASKED.mean()),
        "matrix_converted": lambda x: x @ np.asarray(MATRIX * MATRIX) @ x + x @ MATRIX.A @ x,
    }
)
def test_subclasses_work_on_constants(f):
    require_right(f)


def drawn_over(x, draw):
    buffer = x * x
    before = np.sum(np.sin(buffer))
    draw(np.random.default_rng(0), buffer)
    return before + np.sum(buffer * x)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, buffer: rng.standard_normal(out=buffer),
        lambda rng, buffer: rng.standard_normal(out=buffer[1:]),
        lambda rng, buffer: rng.standard_normal(3, np.float64, buffer),
        lambda rng, buffer: rng.random(out=buffer),
        lambda rng, buffer: rng.standard_exponential(out=buffer),
    ],
    ids=["normal", "part", "positional", "uniform", "exponential"],
)
def test_a_draw_into_an_active_buffer_ends_its_derivative(draw):
    require_right(lambda x: drawn_over(x, draw))


def test_a_refused_sampler_is_refused_over_an_active_buffer():
    require_refused(lambda x: drawn_over(x, lambda rng, buffer: rng.standard_gamma(2.0, out=buffer)), "standard_gamma")


SQUARED = np.frompyfunc(lambda v: v * v, 1, 1)
PRODUCT = np.frompyfunc(lambda a, b: a * b, 2, 1)


@programs(
    {
        "array": lambda x: np.sum(SQUARED(x).astype(float)),
        "scalar": lambda x: SQUARED(x[0]),
        "made_inside": lambda x: np.sum(np.frompyfunc(lambda v: v * v, 1, 1)(x).astype(float)),
        "captured": lambda x: np.sum(np.frompyfunc(lambda v: v * x[0], 1, 1)(X).astype(float)),
        "reduce": lambda x: PRODUCT.reduce(x),
        "accumulate": lambda x: PRODUCT.accumulate(x, dtype=object)[-1],
        "outer": lambda x: np.sum(PRODUCT.outer(x, X).astype(float)),
    }
)
def test_frompyfunc_is_refused_on_active_values(f):
    with pytest.raises(DifferentiationError):
        pullback.grad(f)(X)


def captured_late(x):
    held = []
    scaled = np.frompyfunc(lambda v: v * held[0], 1, 1)
    held.append(x[0])
    return np.sum(scaled(X).astype(float))


def test_frompyfunc_is_refused_when_what_it_captures_turns_active():
    with pytest.raises(DifferentiationError):
        pullback.grad(captured_late)(X)


def test_frompyfunc_works_on_constants():
    require_right(lambda x: np.sum(x * SQUARED(X).astype(float)))
