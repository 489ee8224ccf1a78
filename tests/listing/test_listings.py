"""The text of `source` and `export` runs alone, and gives the library's gradient."""

import copy
import inspect
import re
import runpy
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import solve_ivp

from pullback import (
    DifferentiationError,
    check_gradient,
    checkpointed,
    destructure,
    export,
    grad,
    hessian,
    hvp,
    jacobian,
    source,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
normal = np.random.default_rng(0).standard_normal
SCALE, OFFSETS = 2.5, np.array([1.0, 2.0, 3.0])
Market = namedtuple("Market", "spot rate")


@pytest.fixture(autouse=True)
def static(use_form):
    use_form("static")


@pytest.fixture(params=[source, export])
def listing(request):
    return request.param


def loaded(text, name):
    names = {"__name__": "listed"}
    exec(text, names)
    return names[f"{name}_pullback"]


def agreeing(listing, f, *args, at=None):
    """The text for `args`, once it has given the library's gradient `at` some arguments."""
    text, at = listing(grad(f), *args), at or args
    found = loaded(text, f.__name__)(*copy.deepcopy(at))[1](1.0)[0]
    assert_allclose(destructure(found)[0], destructure(grad(f)(*copy.deepcopy(at)))[0], rtol=1e-9, equal_nan=False)
    assert max(map(len, text.splitlines())) <= 120
    return text


@dataclass
class Dense:
    w: np.ndarray
    b: np.ndarray

    def apply(self, x):
        return np.tanh(x @ self.w + self.b)


def network(layers, x):
    for layer in layers:
        x = layer.apply(x)
    return np.sum(x**2) + sum(np.sum(layer.w**2) for layer in reversed(layers))


def layers_of(count):
    return [Dense(normal((3, 3)), normal(3)) for _ in range(count)]


def test_a_loop_over_layers_stays_a_loop(listing):
    short, long = (agreeing(listing, network, layers_of(count), normal((2, 3))) for count in (4, 20))
    assert len(short.splitlines()) == len(long.splitlines())
    assert re.findall(r"def (\w+)_pullback", long) == ["apply", "network"]
    check_gradient(network, layers_of(4), normal((2, 3)))


def halved(x, by):
    return np.sin(x) / by


def shifted(u):
    u[1:] += u[:-1] * u[1:]


def thrice(x, y):
    u = x * 1.0
    shifted(u)
    kept = u * u
    shifted(u)
    return np.sum(halved(halved(y, 2.0) * kept, 3.0) + halved(u[::-1], 4.0))


def test_a_helper_is_written_once_whatever_is_active_or_written(listing):
    text = agreeing(listing, thrice, normal(3), normal(3))
    assert re.findall(r"def (\w+_pullback\w*)", text) == ["shifted_pullback", "halved_pullback", "thrice_pullback"]


def symmetrised(m):
    m[:] = m.T + 0.1 * m
    return np.sum(m * m * OFFSETS)


def test_what_is_added_to_a_view_reaches_its_base(listing):
    agreeing(listing, symmetrised, normal((3, 3)))


def overwritten(p):
    y = p["x"] * p["x"]
    y[np.array([0, 2])] = p["v"]
    return np.sum(y * OFFSETS)


def test_nothing_moves_past_a_write_that_it_reads(listing):
    agreeing(listing, overwritten, {"x": normal(3), "v": normal(2)})


def replaced(x):
    rows = [x * 2, x * x]
    for step in range(3):
        rows.append(x * step)
        rows[0] = np.cos(x * step)
    return np.sum(np.array(rows) ** 2)


def test_an_item_that_is_replaced_has_no_gradient(listing):
    agreeing(listing, replaced, normal(3))


def alternating(x):
    level = 1.0
    for at in range(len(x)):
        level = level * x[0]
        if at % 2:
            x = x * np.sin(x[at])
    return level + np.sum(x)


def test_a_step_saves_what_its_branches_made(listing):
    agreeing(listing, alternating, normal(5))


def entropy(p):
    return -np.sum(np.where(p > 0, p * np.log(p), 0))


def length(x):
    return np.sqrt(np.sum(x * x))


def logistic(x):
    return np.sum(1 / (1 + np.exp(-1000 * x)))


def observed(x):
    return np.sum(np.where(np.isnan(x), 0, x * x))


@pytest.mark.parametrize(
    ("f", "point"), [(entropy, [0.0, 0.5]), (length, [0.0, 0.0]), (logistic, [-1.0, 0.0]), (observed, [np.nan, 1.0])]
)
def test_the_strong_zero_is_in_the_text(listing, f, point):
    agreeing(listing, f, np.ones(2), at=(np.array(point),))


def biased(b, x):
    return np.sum(np.sin(x + b) / np.sqrt(x * x + 1))


def test_sound_arithmetic_has_no_masks_and_no_unbroadcast():
    text = agreeing(source, biased, normal(3), normal((2, 3)))
    assert "pullback." not in text and ".sum(axis=0)" in text


def test_a_length_of_one_is_never_silently_wrong():
    args, narrow = (normal(3), normal((2, 3))), (normal(1), normal((2, 3)))
    agreeing(export, biased, *args, at=narrow)
    agreeing(source, biased, *narrow, at=args)
    with pytest.raises(AssertionError):
        loaded(source(grad(biased), *args), "biased")(*narrow)


def priced(market, steps=2, mode="plain"):
    return market.spot * SCALE * np.sum(OFFSETS**market.rate) * (steps if mode == "plain" else 0)


def test_parameters_defaults_and_globals(listing):
    text = agreeing(listing, priced, Market(1.0, 0.5))
    assert str(inspect.signature(loaded(text, "priced"))) == "(market, steps=2, mode='plain')"
    assert (f"from {__name__} import Market, OFFSETS, SCALE" in text) == (listing is source)
    with pytest.raises(TypeError if listing is export else AssertionError):
        loaded(text, "priced")(Market(1.0, 0.5), mode="other")


def test_a_captured_array_is_a_keyword_of_source_and_a_constant_of_export():
    weights = normal(600)

    def weighed(x):
        return np.sum(weights * x)

    assert_allclose(loaded(source(weighed, 1.0), "weighed")(1.0, weights=2 * weights)[1](1.0), [2 * weights.sum()])
    agreeing(export, weighed, 1.0)


@pytest.mark.parametrize(
    "args",
    [(np.ones(3, "f4"), np.ones((2, 3))), (np.ones(3), np.ones(3)), ([1.0, 2.0, 3.0], np.ones((2, 3)))],
)
def test_an_export_refuses_other_types(args):
    with pytest.raises(TypeError, match="this code is for float64"):
        loaded(export(biased, np.ones(3), np.ones((2, 3))), "biased")(*args)


def test_an_export_refuses_another_structure_and_shared_memory():
    with pytest.raises(TypeError, match="has the items"):
        loaded(export(network, layers_of(3), normal(3)), "network")(layers_of(4), normal(3))

    def add_into(a, b):
        a += b * b
        return np.sum(a)

    with pytest.raises(ValueError, match="shares memory"):
        loaded(export(add_into, normal(2), normal(2)), "add_into")(x := normal(2), x)


@dataclass
class Bond:
    coupon: float
    years: int
    issuer: str
    flows: np.ndarray | None = None


RATINGS = {f"firm {n}": 1 + n / 100 for n in range(300)}


def book_value(book, rate):
    total = 0.0
    for bond in book:
        total += RATINGS[bond.issuer] * bond.coupon**2 * rate**bond.years
        if bond.flows is not None:
            total += np.sum(np.sin(bond.flows))
    return total


def book_of(count):
    return [Bond(0.01 * n, n % 4, f"firm {7 * n % 300}", None if n % 3 else normal(2)) for n in range(count)]


def test_the_text_does_not_grow_with_a_container(listing):
    text = agreeing(listing, book_value, book_of(300), 0.9, at=(book_of(5), 0.8))
    assert text == listing(grad(book_value), book_of(600), 0.9)
    with pytest.raises(TypeError, match=r"Bond\.years is float"):
        loaded(text, "book_value")([Bond(0.1, 1.5, "firm 1")], 0.9)
    with pytest.raises(KeyError):
        loaded(text, "book_value")([Bond(0.1, 1, "nobody")], 0.9)


def segmented(x):
    for _ in checkpointed(range(9)):
        x = np.sin(x) * OFFSETS
    return np.max(x)


def test_an_export_runs_where_the_library_cannot_be_imported(tmp_path):
    (tmp_path / "slopes.py").write_text(export(grad(segmented), np.ones(3)))
    script = "import sys; sys.modules['pullback'] = None; import slopes, numpy\n"
    script += "print(*slopes.segmented_pullback(numpy.ones(3))[1](1.0)[0])"
    shown = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert_allclose(list(map(float, shown.stdout.split())), grad(segmented)(np.ones(3)))


def keyed(x):
    y = halved(x, 2.0)
    table = {y: y * x}
    return table[y]


def test_dynamic_code_shows_its_statements_and_is_not_exported():
    text = agreeing(source, keyed, 1.0)
    assert re.search(r"# DYNAMIC: .*\n +table = ", text) and "_rt_" not in text
    assert "def back(" in text.partition("def halved_pullback")[2].partition("def keyed")[0]
    with pytest.raises(DifferentiationError, match=r"(?s)cannot be exported.*table = \{y"):
        export(keyed, 1.0)


def partly_keyed(w, x):
    hidden = np.tanh(x @ w)
    for _ in range(2):
        scaled = 2 * hidden**2
        hidden = {scaled[0]: scaled}[scaled[0]]
    errors = hidden - 1
    return np.sum(errors**2)


def test_each_static_part_of_dynamic_code_has_its_adjoint():
    w, x = normal(2), normal((3, 2))
    text = agreeing(source, partly_keyed, w, x)
    first, inner, last = (loaded(text, name) for name in re.findall(r"STATIC: see (\w+)_pullback", text))
    assert_allclose(first(w, x)[1](np.ones(3))[0], grad(lambda w: np.sum(np.tanh(x @ w)))(w))
    assert_allclose(inner(OFFSETS)[1](np.ones(3))[0], 4 * OFFSETS)
    assert_allclose(last(OFFSETS)[1](1.0)[0], 2 * (OFFSETS - 1))
    assert text.count("# DYNAMIC") == 1 and "This takes hidden as float64[:]" in text


def density(p, y):
    scale = np.exp(p[1])
    total = stats.halfcauchy.logpdf(scale, scale=2.5)
    total += stats.t.logpdf(y, 4, loc=p[0], scale=scale).sum()
    return total


def test_a_call_of_scipy_stays_whole(listing):
    text = agreeing(listing, density, normal(2), normal(4))
    assert "total += t.logpdf(y, 4, loc=" in text and "gammaln" not in text and "outside" not in text


def contracted(x, y):
    plan, history = np.exp(-np.sum((x[:, None, :] - y[None, :, :]) ** 2, axis=-1)), []
    total = 0.0
    for row in plan:
        total += np.sqrt(row) * 2 + np.sqrt(row)
        history.append(total[0])
    return np.sum(np.einsum("ij,jk->ik", plan, y) * x) + np.mean(total**2) + np.sum(np.array(history) * x[:, 0])


def test_known_shapes_leave_no_general_helpers():
    args = normal((3, 2)), normal((4, 2))
    text = agreeing(source, contracted, *args, at=(normal((5, 2)), normal((2, 2))))
    assert (
        'np.einsum("ik,jk->ij"' in text
        and text.partition("def back")[0].count("np.sqrt(") == 1
        and "unbroadcast" not in text
    )
    agreeing(export, contracted, *args, at=(normal((1, 2)), normal((2, 2))))


def test_the_manual_has_the_helpers():
    docs = Path(__file__).parents[2] / "docs"
    manual = (docs / "helpers.md").read_text() + (docs / "generated-code.md").read_text()
    found = runpy.run_path(str(docs / "make_helpers_table.py"))["helpers"]()
    names = [each.__name__ for each, users in found.items() if any(name.startswith("numpy") for name in users)]
    assert [name for name in names if f"`{name}`" not in manual] == [], "run docs/make_helpers_table.py"


CALLS = 0


def counted(x):
    global CALLS
    CALLS += 1
    return x * CALLS


def test_an_assignment_to_a_global_is_not_exported():
    assert "it assigns a global" in source(counted, 1.0).partition("\n")[0]
    with pytest.raises(DifferentiationError, match="assigns a global"):
        export(counted, 1.0)


def decayed(rate):
    return solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], rtol=1e-8).y[0, -1] ** 2


def test_a_solver_is_left_to_its_rule():
    text = source(grad(decayed), 0.5)
    assert "def back(" in text
    assert loaded(text, "decayed")(0.5)[1](1.0)[0] == pytest.approx(-2 * np.exp(-1), rel=1e-4)
    with pytest.raises(DifferentiationError, match="solve_ivp"):
        export(decayed, 0.5)


def paired(x):
    return {"sum": np.sum(halved(x, 2.0) ** 3), "parts": (x * 1j, 3)}


def test_back_takes_what_mirrors_the_result_and_other_derivatives_have_text(listing):
    x = normal(3)
    _, back = loaded(listing(paired, x), "paired")(x)
    assert_allclose(back({"sum": 0.0, "parts": (np.full(3, 2j), None)})[0], [2.0] * 3)
    assert listing(jacobian(length), x) == listing(length, x)
    assert listing(hessian(length), x) == listing(hvp(length), x, x)
    assert_allclose(loaded(listing(hvp(length), x, x), "length")(x, OFFSETS)[1](1.0)[0], hvp(length)(x, OFFSETS))


def test_the_text_does_not_change_when_code_is_compiled():
    def decay(x, steps):
        for _ in range(steps):
            x = x - 0.1 * x * x
        return x

    cold, hot = (source(grad(decay, native=native), 1.0, 100) for native in ("never", "always"))
    assert cold == hot and not cold.kernels and "decay_part_reverse" in hot.kernels[0]
