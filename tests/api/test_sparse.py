"""Sparse Jacobians and Hessians: equal to the dense ones on every call, with patterns that come from the code."""

import math
import pickle

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares, minimize
from scipy.sparse.linalg import spsolve

from pullback import DifferentiationError, destructure, grad, hessian, hook, jacobian, rrule
from pullback.api.sparse import colouring, jacobians, marking, small_arrays
from pullback.api.sparse.graph import canonical

RNG = np.random.default_rng(0)
N = 12
X = RNG.normal(size=N)
PAIRS = RNG.integers(0, N, (15, 2))
LAPLACE = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(N, N)).tocsr()


@pytest.fixture(params=["static", "dynamic"])
def form(request, use_form):
    use_form(request.param)


def flat(f):
    return lambda v, *rest: destructure(f(v, *rest))[0]


def agree(function, dense, *args):
    found = function(*args)
    assert type(found) is scipy.sparse.csr_array and found.has_canonical_format
    np.testing.assert_allclose(found.toarray(), np.reshape(dense(*args), found.shape), rtol=1e-10, atol=1e-12)
    return found


def stencil(x):
    u = np.pad(x.reshape(3, 4), 1)
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - np.exp(u[1:-1, 1:-1])


def assembled(x, pairs=PAIRS):
    r = np.zeros(len(x))
    for a, b in pairs:
        force = np.sin(x[a] - x[b])
        r[a] += force
        r[b] -= force
    return r


def elements(x):
    r = np.zeros_like(x)
    for e in range(len(x) - 1):
        nodes = np.array([e, e + 1])
        r[nodes] += np.array([[2.0, -1.0], [-1.0, 3.0]]) @ x[nodes] * (1 + np.mean(x[nodes]) ** 2)
    return r


def scattered(x):
    r = np.zeros(len(x))
    np.add.at(r, PAIRS[:, 0], x[PAIRS[:, 1]] ** 2)
    return r + np.bincount(PAIRS[:, 1], np.cos(x[PAIRS[:, 0]]), len(x))


def upwind(x):
    r = []
    for i in range(1, len(x) - 1):
        if x[i] > 0:
            r.append(x[i] * (x[i] - x[i - 1]))
        else:
            r.append(x[i] * (x[i + 1] - x[i]))
    return np.array(r)


def upwind_in_place(x):
    r = np.zeros(len(x))
    for i in range(1, len(x) - 1):
        if x[i] > 0:
            r[i] = x[i] * x[i - 1]
        else:
            r[i] = x[i] * x[i + 1]
    return r


def stepped(x):
    u = x.copy()
    for _ in range(2):
        u[1:-1] += 0.1 * np.diff(u, 2) ** 2
    return u


def arrow(x):
    return np.append(x[1:] ** 2 * x[0], np.sum(np.sin(x)))


def stacks(x):
    m = x.reshape(3, 2, 2)
    return np.linalg.det(m)[:, None] * np.einsum("eij,ej->ei", m, np.linalg.norm(m, axis=1))


def by_data(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        at = i
        if x[i] > 0:
            at = len(x) - 1 - i
        out[i] = x[at] ** 2
    return out + x[np.argmax(x)]


PROGRAMS = {
    stencil: 46,
    assembled: None,
    elements: 34,
    scattered: None,
    upwind: 20,
    upwind_in_place: None,
    stepped: 50,
    arrow: 34,
    stacks: 24,
    by_data: None,
    (lambda x: LAPLACE @ x + x**3): 34,
    (lambda x: np.where(x > 0, np.roll(x, 1), x) * np.maximum(x, 0.1)): 24,
    (lambda x: np.convolve(x, [1.0, 2.0, 3.0], "same") ** 2): 34,
    (lambda x: scipy.ndimage.laplace(x**2)): 34,
    (lambda x: np.cumsum(x**2)): 78,
    (lambda x: x[x > 0] ** 2): None,
    (lambda x: x[::-1] ** 2 if x[0] > 0 else np.exp(x)): 12,
    (lambda x: (x[0] * x[1], [x[2:4] ** 2, {"last": x[-1]}])): 5,
}


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_it_is_the_dense_jacobian_at_every_point(f, form):
    function = jacobian(f, sparse=True)
    for x in (np.zeros(N), X, -X, X[::-1]):
        found = agree(function, jacobian(flat(f)), x)
    assert found.nnz <= (PROGRAMS[f] or 3 * N + 6)


@pytest.mark.parametrize("f", list(PROGRAMS)[:-1:2], ids=lambda f: f.__name__)
def test_it_is_the_dense_hessian_at_every_point(f):
    def loss(x):
        return np.sum(f(x) ** 2)

    function = hessian(loss, sparse=True)
    for x in (np.zeros(N) + (f is stacks), X, -X):
        agree(function, hessian(loss), x)


def test_hessians_have_only_what_is_curved(form):
    def loss(x):
        return np.sum(x[1:] * x[:-1]) + 3 * np.sum(x) + x[:4] @ x[:4] + np.sum(np.cumsum(x) / 2)

    assert agree(hessian(loss, sparse=True), hessian(loss), X).nnz == 2 * (N - 1) + 4


def test_an_entry_that_is_zero_at_the_first_point_is_stored():
    assert jacobian(lambda x, w: w * x * np.roll(x, 1), sparse=True)(np.zeros(N), np.zeros(N)).nnz == 2 * N


def test_a_changed_index_array_or_shape_is_noticed(form):
    pairs, function = PAIRS.copy(), jacobian(assembled, sparse=True)
    agree(function, jacobian(assembled), X, pairs)
    pairs[0] = (pairs[0] + 5) % N
    agree(function, jacobian(assembled), X, pairs)
    agree(function, jacobian(assembled), np.append(X, 1.0), pairs[:4])


def test_whatever_reaches_an_index_is_checked():
    settings = {"shift": 1, "where": np.array([0.2, 3.7]), "use": True}

    def f(x):
        cells = np.zeros(2, int)
        cells.reshape(2, 1)[:, 0] = settings["where"]
        return np.roll(x, settings["shift"])[cells] * (x[-1] if settings["use"] else x[0])

    function = jacobian(f, sparse=True)
    for change in ({}, {"shift": 2}, {"where": np.array([5.5, 3.7])}, {"use": False}):
        settings.update(change)
        agree(function, jacobian(f), X)


@pytest.mark.parametrize("f", [stencil, assembled, elements, upwind_in_place])
def test_the_pattern_is_found_once(f, monkeypatch):
    function = jacobian(f, sparse=True)
    function(X).eliminate_zeros()
    monkeypatch.delattr(jacobians.Recorder, "record")
    agree(function, jacobian(f), -2 * X)


@pytest.mark.parametrize("first", [1.0, -1.0])
def test_a_path_through_a_handler_has_its_own_pattern(first):
    def f(x):
        try:
            return x**2 * math.sqrt(x[0])
        except ValueError:
            return (x[::-1] * np.roll(x, 2))[1:]

    def loss(x):
        return np.sum(f(x))

    slopes, curvatures = jacobian(f, sparse=True), hessian(loss, sparse=True)
    for x in (first * X, -first * X, first * X):
        agree(slopes, jacobian(f), x)
        agree(curvatures, hessian(loss), x)


def test_a_branch_that_changes_only_a_length_is_noticed():
    short, long = np.ones(1), np.ones(3)

    def f(x):
        out = np.zeros(len(x))
        for i in range(len(x) - 3):
            out[i] = np.sum(x[i : i + len(short if x[i] > 0 else long)] ** 2)
        return out

    function = jacobian(f, sparse=True)
    for x in (np.abs(X), -np.abs(X)):
        agree(function, jacobian(f), x)


def test_a_long_loop_over_small_arrays_is_followed_on_numbers(monkeypatch):
    monkeypatch.setattr(small_arrays, "_LONG_SECONDS", 0)
    monkeypatch.delattr(marking.Graph, "union")
    # A function of its own, for which no recorder has been kept.
    assert agree(jacobian(lambda x: elements(x), sparse=True), jacobian(elements), X).nnz == 34


def test_the_pattern_of_a_hessian_does_not_come_from_a_formula_of_first_order(monkeypatch):
    def f(x):
        total = 0.0
        for i in range(len(x) - 1):
            total += np.sum(np.sinc(x[i : i + 2]))
        return total

    monkeypatch.setattr(small_arrays, "_LONG_SECONDS", 0)
    assert agree(hessian(f, sparse=True), hessian(f), X).nnz == N


def test_a_dense_row_and_a_dense_column_take_few_passes():
    pattern = canonical(jacobian(arrow, sparse=True)(np.ones(500)))
    found = colouring.in_both_modes(pattern, 1, 1)
    assert (found.columns.number, found.rows.number) == (2, 1)
    assert colouring.symmetrically(canonical(pattern + pattern.T + scipy.sparse.eye_array(500))).columns.number <= 5


@pytest.mark.parametrize("seed", range(8))
def test_a_star_colouring_recovers_every_entry(seed):
    rng = np.random.default_rng(seed)
    half = scipy.sparse.random_array((40, 40), density=0.01 * (1 + seed), rng=rng).toarray()
    half[seed % 3 :: 50] += seed % 2
    matrix = scipy.sparse.csr_array(half + half.T)
    found = colouring.symmetrically(canonical(matrix))
    products = (found.columns.of == np.arange(found.columns.number)[:, None]) @ matrix.toarray()
    np.testing.assert_allclose(products.ravel()[found.places], matrix.data)


def test_compiled_code_at_a_size_that_no_dense_matrix_has(use_form):
    use_form("compiled")

    def chain(x):
        total = 0.0
        for i in range(len(x) - 1):
            total += (x[i + 1] - x[i]) ** 2
        return total

    x = np.ones(60_000)
    assert hessian(chain, sparse=True)(x).nnz == 3 * len(x) - 2
    assert jacobian(chain, sparse=True)(x).nnz == len(x)


def test_trees_argnums_and_only(form):
    def f(p, scale):
        return [p["a"] ** 2 * scale, p["b"][0] * p["b"][1] * p["eps"], 1]

    p = {"a": X[:3], "b": [X[3:5], X[5:7]], "eps": 0.5}
    vector, rebuild = destructure((p, 2.0))
    dense = np.vstack([jacobian(lambda v: destructure(f(*rebuild(v)))[0])(vector), np.zeros(9)])
    np.testing.assert_allclose(jacobian(f, (0, 1), sparse=True)(p, 2.0).toarray(), dense)
    np.testing.assert_allclose(jacobian(f, sparse=True, only=["a", "b.1"])(p, 2.0).toarray(), dense[:, [0, 1, 2, 5, 6]])


def test_effects_happen_once():
    def noisy(x, rng):
        x[0] *= 2
        return x * rng.normal(size=len(x))

    x = X.copy()
    found = jacobian(noisy, sparse=True)(x, np.random.default_rng(1))
    np.testing.assert_allclose(found.diagonal(), np.random.default_rng(1).normal(size=N) * x / X)
    assert (found.nnz, x[0]) == (N, 2 * X[0])


def turned(x):
    return x


@rrule(turned)
def _turned(x):
    return x, lambda dy: (np.roll(dy, 2),)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: turned(x) ** 2,
        lambda x: hook(lambda dx: np.roll(dx, 1), x) ** 2,
        lambda x: np.exp(1j * x),
        lambda x: (np.exp(1j * x) * np.roll(x, 1)).imag,
        lambda x: x.astype(np.float32).astype(np.float16) * 2,
    ],
)
def test_rules_hooks_and_other_dtypes(f, form):
    assert agree(jacobian(f, sparse=True), jacobian(f), X).nnz <= 2 * N


def test_it_can_be_differentiated(form):
    def step(x, jac):
        return np.sum((jac(x) @ x) ** 2)

    expected = grad(step)(X, jacobian(elements))
    np.testing.assert_allclose(grad(step)(X, jacobian(elements, sparse=True)), expected)


def test_a_given_pattern(form):
    agree(jacobian(elements, sparse=LAPLACE), jacobian(elements), X)
    agree(jacobian(elements, sparse=LAPLACE.toarray() != 0), jacobian(elements), X)
    agree(hessian(rosenbrock, sparse=LAPLACE), hessian(rosenbrock), X)
    with pytest.raises(DifferentiationError, match="lacks an entry"):
        jacobian(elements, sparse=np.eye(N))(X)
    with pytest.raises(DifferentiationError, match=r"has shape \(3, 3\), but the matrix has \(12, 12\)"):
        jacobian(elements, sparse=np.eye(3))(X)
    with pytest.raises(TypeError, match="no matrix"):
        jacobian(elements, sparse="yes")
    with pytest.raises(TypeError, match="real scalar"):
        hessian(elements, sparse=True)(X)


def rosenbrock(x):
    return np.sum(10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_scipy_takes_them():
    def residual(u):
        return np.diff(u, 2, prepend=0, append=0) + 0.01 * np.exp(u)

    jac, u = jacobian(residual, sparse=True), np.zeros(N)
    fitted = least_squares(residual, u, jac, gtol=1e-12).x
    for _ in range(4):
        u = u - spsolve(jac(u), residual(u))
    np.testing.assert_allclose(fitted, u, atol=1e-5)
    relaxed = solve_ivp(rate := lambda t, u: residual(u), (0, 500), 0 * u, "BDF", jac=jacobian(rate, 1, sparse=True))
    np.testing.assert_allclose(relaxed.y[:, -1], u, atol=1e-3)
    options = {"method": "trust-constr", "jac": grad(rosenbrock), "hess": hessian(rosenbrock, sparse=True)}
    np.testing.assert_allclose(minimize(rosenbrock, np.zeros(5), **options).x, 1, atol=1e-5)


def test_it_pickles_after_a_call():
    function = jacobian(stencil, sparse=True)
    function(X)
    agree(pickle.loads(pickle.dumps(function)), jacobian(stencil), X)
