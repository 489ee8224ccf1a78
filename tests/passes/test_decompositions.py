"""A function with a decomposition reaches kernels and static forward mode, and gives what the function does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from scipy.spatial.distance import cdist

from pullback import explain, pushforward, value_and_grad
from pullback.errors import NotStatic
from pullback.jit.cache import forget_specialisations, specialised_call
from pullback.jit.specialisations import Request
from pullback.primitives import registry
from pullback.primitives.numpy.repeats import zero_padded
from pullback.primitives.scipy import distances
from pullback.support.checks import is_between
from pullback.support.scipy.densities import log_rising

FORWARD = Request((0, 1), False, False, "never", "forward")
KNOTS, PICKS = np.linspace(-1.0, 1.5, 9), np.array([7, 0, -2])
# Each takes a vector of 9 and a matrix of 9 by 8.
CALLS = {
    special.gammaln: [lambda v, m: special.gammaln(v * v + 0.1)],
    special.softmax: [lambda v, m: special.softmax(v) * special.softmax(m, 0).T],
    special.log_softmax: [lambda v, m: special.log_softmax(m, axis=-1)],
    special.logsumexp: [lambda v, m: special.logsumexp(m.T, 1, v * v)],
    special.softplus: [lambda v, m: special.softplus(v)],
    is_between: [lambda v, m: v * is_between(m, -9.0, 9.0) + v * v * is_between(v[0], 1.0, 2.0)],
    log_rising: [lambda v, m: log_rising(v * v + 0.1, np.abs(m[:, 0]))],
    distances._squared: [lambda v, m: cdist(m, m * v[0], "sqeuclidean")],
    distances._euclidean: [lambda v, m: cdist(m, m) + cdist(m, m * v[0])],
    np.interp: [
        lambda v, m: np.interp(m, KNOTS, v),
        lambda v, m: np.interp(v[0], KNOTS + 0.01 * v, m[:, 0]),
        lambda v, m: np.interp(v, KNOTS, m[:, 1], v[1], -2.0),
        lambda v, m: np.interp(KNOTS + 0 * v, KNOTS, v),
    ],
    np.delete: [
        lambda v, m: np.delete(v, 3),
        lambda v, m: np.delete(m, -1, axis=1),
        lambda v, m: np.delete(m, len(v) - 4, 0),
        lambda v, m: np.delete(m, PICKS),
        lambda v, m: np.delete(v, slice(1, 7, 2)),
        lambda v, m: np.delete(m, v > 0, axis=0),
    ],
    np.searchsorted: [
        lambda v, m: v[np.searchsorted(KNOTS[1:], m)],
        lambda v, m: v * np.searchsorted(KNOTS, 1.5, "right"),
    ],
    np.flatnonzero: [lambda v, m: v[np.flatnonzero(v > 0)]],
    np.take: [lambda v, m: np.take(m, PICKS, 1), lambda v, m: m.take(PICKS)],
    np.var: [lambda v, m: np.var(m, 1, keepdims=True), lambda v, m: v.var(ddof=1)],
    np.std: [lambda v, m: np.std(m, axis=0, ddof=2)],
    np.linalg.norm: [lambda v, m: np.linalg.norm(m, axis=1), lambda v, m: np.linalg.norm(v)],
    np.trace: [lambda v, m: np.trace(m)],
    np.outer: [lambda v, m: np.outer(v, m[0])],
    np.inner: [lambda v, m: np.inner(m, m[0]), lambda v, m: np.inner(v, v)],
    np.vdot: [lambda v, m: np.vdot(m, m)],
    np.swapaxes: [lambda v, m: np.swapaxes(m, -1, 0) * v],
    np.squeeze: [lambda v, m: np.squeeze(m[:, 2:3], -1) * v],
    np.expand_dims: [lambda v, m: np.expand_dims(v, -1) * m],
    np.flip: [lambda v, m: np.flip(m, 1) * m, lambda v, m: np.flip(m) * m],
    np.hstack: [lambda v, m: np.hstack([v, 1.0, m[0]]), lambda v, m: np.hstack([m, m])],
    np.vstack: [lambda v, m: np.vstack([m.T, v]), lambda v, m: np.vstack((v, v * v))],
    np.column_stack: [lambda v, m: np.column_stack([v, m])],
    np.roll: [lambda v, m: np.roll(v, 2) * v, lambda v, m: np.roll(m, -1, 1) * m, lambda v, m: np.roll(v, 0) * v],
    np.diff: [
        lambda v, m: np.diff(v),
        lambda v, m: np.diff(m, 2, axis=0),
        lambda v, m: np.diff(v, prepend=1.0, append=m[0]),
    ],
    np.count_nonzero: [lambda v, m: v * np.count_nonzero(m > 0, 1) + np.count_nonzero(v > 0)],
    np.isclose: [lambda v, m: v * np.isclose(v, m[:, 0], atol=0.5)],
    np.allclose: [lambda v, m: v * np.allclose(v, 0.0, atol=9.0) + np.allclose(v, m[:, 1])],
    np.sort: [
        lambda v, m: np.sort(np.maximum(v, 0.2) + v * 0) * KNOTS + v[np.argsort(np.round(m[:, 0]))],
        lambda v, m: np.sort(v) * KNOTS,
        lambda v, m: np.sort(m, axis=0).T * KNOTS,
    ],
    np.take_along_axis: [lambda v, m: np.take_along_axis(m, np.argmax(m, axis=1, keepdims=True), 1)],
    np.median: [lambda v, m: np.median(v), lambda v, m: np.median(m, axis=1)],
    np.quantile: [lambda v, m: np.quantile(v, 0.3)],
    np.percentile: [lambda v, m: np.percentile(m, 85.0)],
    np.append: [lambda v, m: np.append(v, v[0] * 2), lambda v, m: np.append(m, m[:2], axis=0)],
    np.polyval: [lambda v, m: np.polyval(v, m / 3)],
    np.tile: [lambda v, m: np.tile(v, (2, 2))],
    np.repeat: [lambda v, m: np.repeat(v, 2) * np.repeat(m, 2, axis=0)[:, 1]],
    zero_padded: [lambda v, m: np.pad(m, ((1, 0), (0, 2))) * np.pad(v, (0, 1), "constant")],
    np.pad: [
        lambda v, m: np.pad(v, 2, mode="reflect") * np.pad(v, (1, 3), mode="edge") + np.pad(v, (4, 0), mode="wrap"),
        lambda v, m: np.pad(v, 11, mode="symmetric"),
        lambda v, m: np.pad(m, ((1, 0), (0, 2)), constant_values=2.0),
    ],
    np.identity: [lambda v, m: np.identity(len(v)) * v],
}
CASES = [pytest.param(call, id=f"{f.__name__}-{at}") for f, calls in CALLS.items() for at, call in enumerate(calls)]


def test_each_decomposition_is_called_here():
    called = {registry.built_in(function).decomposition for function in CALLS}
    found = {entry.decomposition for entry in registry.entries().values()}
    # Those of random draws need a generator, and `tests/loops/test_draws.py` has them.
    assert {each for each in found if not (each and each.__module__.endswith((".draws", ".shuffles")))} == called


@pytest.mark.parametrize("call", CASES)
def test_the_forms_agree(call, use_form):
    def f(v, m):
        total = 0.0
        for step in range(2):
            total += np.sum(np.sin(call(v, m) + step))
        return total

    # The cases share the code of `f`, and so its budget of specialisations.
    forget_specialisations()
    rng = np.random.default_rng(0)
    args, tangents = ((rng.standard_normal(9), rng.standard_normal((9, 8))) for _ in range(2))
    use_form("dynamic")
    expected = value_and_grad(f, (0, 1))(*args)[1]
    along = sum(np.vdot(*pair) for pair in zip(expected, tangents, strict=True))
    use_form("compiled")
    slope = value_and_grad(f, (0, 1))
    assert {(row.form, row.reason) for row in explain(slope, *args).rows} == {("compiled", "")}
    value, found = slope(*args)
    assert_allclose(value, f(*args), rtol=1e-12)
    assert_allclose(np.append(*found), np.append(*expected), rtol=1e-10, atol=1e-12)
    use_form("static")
    assert_allclose(pushforward(f, args, tangents), (f(*args), along), rtol=1e-10)
    assert not isinstance(specialised_call(f, (*args, *tangents), {}, FORWARD)[0], NotStatic)


@pytest.mark.parametrize(
    ("x", "xp", "fp"),
    [
        ([0.5, np.nan], [0, 1.0], [1, 2.0]),
        ([0.5, 1.0], [0, 1.0, 1.0], [1, 2.0, 5.0]),
        ([0.5, 1.0], [0, 1.0, 2.0], [1, 2.0, np.inf]),
        ([0.5, np.inf], [1.0], [2.0]),
    ],
)
def test_where_a_decomposition_gives_up_the_function_runs(x, xp, fp):
    def f(a, x, xp, fp):
        return sum(a * np.sum(np.interp(x, xp, fp)) for _ in range(2))

    args = 1.0, *map(np.array, (x, xp, fp))
    assert_allclose(value_and_grad(f, native="always")(*args), [f(*args)] * 2)
