"""Forward mode and second derivatives at the points that random samples miss, and in static form."""

import checks
import numpy as np
import orders
import pytest
from kit import Case

import pullback
from pullback.api import passes
from pullback.primitives.samples import complex_, positive_definite, real

special = pytest.importorskip("scipy.special")
linalg = pytest.importorskip("scipy.linalg")
integrate = pytest.importorskip("scipy.integrate")
interpolate = pytest.importorskip("scipy.interpolate")
optimize = pytest.importorskip("scipy.optimize")
sparse = pytest.importorskip("scipy.sparse")
stats = pytest.importorskip("scipy.stats")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ROTATION = np.linalg.qr(real(4, 4))[0]
UNITARY = np.linalg.qr(complex_(4, 4))[0]
TIED = np.diag([2.0, 2.0, 2.0, 5.0])


def case_of(function, *args):
    return Case("program", function, args, {}, None, None, False, False, 1e-5)


KINKS = {
    "norm": np.linalg.norm,
    "norm of rows": lambda x: np.sum(np.linalg.norm(x, axis=1)),
    "2-norm": lambda x: np.linalg.norm(x[0], 2),
    "3-norm": lambda x: np.linalg.norm(x[0], 3),
    "vector_norm": np.linalg.vector_norm,
    "matrix_norm": np.linalg.matrix_norm,
    "complex norm": lambda x: np.linalg.norm(x[0] + 1j * x[1]),
    "complex 1-norm": lambda x: np.linalg.norm(x[0] + 1j * x[1], 1),
    "complex abs": lambda x: np.sum(abs(x[0] + 1j * x[1])),
    "std": np.std,
}


@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize("name", KINKS)
def test_a_kink_has_no_second_derivative_in_any_mode(name, form, use_form):
    use_form(form)
    x, v = np.zeros((2, 2)), real(2, 2)

    def f(x):
        return KINKS[name](x)

    def along(x):
        return pullback.pushforward(f, (x,), (v,))[1]

    found = [
        pullback.hvp(f)(x, v),
        pullback.grad(lambda x: np.sum(pullback.grad(f)(x) * v))(x),
        pullback.pushforward(pullback.grad(f), (x,), (v,))[1],
        pullback.grad(along)(x),
    ]
    np.testing.assert_array_equal(found, 0.0)


def leading_mode(a):
    w, v = np.linalg.eigh(a)
    return w[..., -1], v[..., -1:] @ np.conjugate(v[..., -1:]).mT


def leading_generalised_mode(a, b):
    return linalg.eigh(a, b, subset_by_index=[3, 3])[1] ** 2


def leading_singular_vectors(a):
    u, s, vh = np.linalg.svd(a)
    return (u[:, :2] * np.sqrt(s)) @ vh


def splines(x, y):
    at = np.array([0.4, 1.7])
    kinds = (interpolate.CubicSpline, interpolate.PchipInterpolator, interpolate.make_interp_spline)
    return [kind(x, y)(at) for kind in kinds], interpolate.interp1d(x, y)(at)


def sparse_algebra(d, x):
    a = sparse.diags_array([d, d[1:] ** 2], offsets=[0, 1]).tocsr()
    return (a.T @ a).toarray(), sparse.hstack([a, a.multiply(a)]).sum(0), sparse.linalg.spsolve(a, x)


def decay(k):
    return integrate.odeint(lambda y, t: -k * y * y, [1.0], [0.0, 0.1], rtol=1e-12, atol=1e-12)


SMOOTH = {
    "splines": (splines, np.array([0.0, 0.9, 2.1, 3.0, 4.2]), real(5)),
    "sparse matrices": (sparse_algebra, np.array([1.0, 2.0, 3.0]), real(3)),
    "a differential equation": (decay, 0.7),
    "a root": (lambda c: optimize.root(lambda x: x**3 + x - c, np.zeros(2), tol=1e-13).x, np.array([0.7, 2.5])),
    "frozen distributions": (lambda m, s: stats.norm(m, s).logcdf(0.3), 0.1, 1.4),
    "prod with zeros": (np.prod, np.array([0.0, 2.0, 0.0, 3.0])),
    "prod with a small factor": (np.prod, np.array([1.1e-17, 2.3, 0.7])),
    "cumprod with a small factor": (np.cumprod, np.array([1.3, 1.1e-17, 0.7, 1.9])),
    "powers at zero": (lambda x: (x**0, x**1, x**2, x**3.0), np.zeros(2)),
    "sinc and i0 at zero": (lambda x: (np.sinc(x), np.i0(x), special.exprel(x)), np.zeros(2)),
    "spherical Bessel at zero": (lambda x: special.spherical_jn([0, 1, 2], x), 0.0),
    "elliptic integrals": (lambda m: (special.ellipe(m), special.ellipkm1(1 - m)), np.array([-9, 0, 0.3, 0.95])),
    "norm with a zero entry": (lambda x: (np.linalg.norm(x), np.linalg.norm(x, 4)), np.array([0.0, 1.0, 2.0])),
    "det singular by rounding": (np.linalg.det, np.arange(1, 10).reshape(3, 3) / 10),
    "det of rank two less": (np.linalg.det, np.diag([1.0, 1.0, 1.0, 0.0, 0.0])),
    "mode beside ties": (leading_mode, TIED),
    "modes beside turned ties": (leading_mode, np.stack([ROTATION @ TIED @ ROTATION.T, positive_definite(4)])),
    "complex mode beside ties": (leading_mode, UNITARY @ TIED @ UNITARY.conj().T),
    "generalised mode beside ties": (leading_generalised_mode, TIED, 2 * np.eye(4)),
    "largest eigenvalue beside ties": (lambda a: np.linalg.eigvalsh(a)[-1], TIED),
    "pinv of orthonormal columns": (lambda a: (np.linalg.pinv(a), np.linalg.pinv(a.T)), np.eye(3, 2)),
    "lstsq of orthonormal columns": (lambda a, b: np.linalg.lstsq(a, b)[:2], np.eye(3, 2), real(3)),
    "polar factor of a rotation": (linalg.polar, ROTATION),
    "leading columns of a full svd": (leading_singular_vectors, real(4, 2)),
    "leading columns of a full qr": (lambda a: np.linalg.qr(a, "complete")[0][:, :2], real(4, 2)),
    "perfect correlation": (np.corrcoef, np.array([[1.0], [3.0], [-7.0], [0.3]]) * real(5)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_points(name, use_form):
    use_form("dynamic")
    point = orders.Point(case_of(*SMOOTH[name]))
    for check in (orders.forward, *orders.SECOND):
        check(point)


def test_third_derivative_of_a_mode_beside_ties_is_not_guessed():
    def along(t):
        return np.linalg.eigh(TIED + t * real(4, 4))[1][:, -1] ** 2 @ real(4)

    def slope(t):
        return pullback.grad(along)(t)

    differences = (slope(1e-3) - 2 * slope(0.0) + slope(-1e-3)) / 1e-6
    found = pullback.grad(pullback.grad(slope))(0.0)
    assert np.isnan(found) or found == pytest.approx(differences, rel=1e-4)


def test_rgamma_at_its_zeros():
    curvature = pullback.elementwise_grad(pullback.elementwise_grad(special.rgamma))
    assert curvature(np.array([0.0, -1.0])) == pytest.approx([2 * np.euler_gamma, 2 - 2 * np.euler_gamma])


def test_masses_at_the_edge_of_their_range():
    def curvatures(mass, at):
        return [pullback.grad(pullback.grad(mass))(at, k) for k in range(4)]

    assert curvatures(lambda mu, k: stats.poisson.pmf(k, mu), 0.0) == pytest.approx([1, -2, 1, 0])
    assert curvatures(lambda p, k: stats.binom.pmf(k, 3, p), 0.0) == pytest.approx([6, -12, 6, 0])
    assert curvatures(lambda p, k: stats.binom.pmf(k, 3, p), 1.0) == pytest.approx([0, 6, -12, 6])


@pytest.mark.parametrize(
    "values",
    [
        np.linalg.eigvalsh,
        np.linalg.svdvals,
        linalg.eigvalsh,
        lambda a: np.linalg.eigh(a)[0],
        lambda a: np.linalg.svd(a)[1],
        lambda a: np.linalg.eigvals(a).real,
        lambda a: linalg.eigvalsh_tridiagonal(np.diag(a), np.diag(a, -1)),
    ],
)
@pytest.mark.parametrize("target", [0.0, 1.0])
def test_curvature_in_tied_values_is_not_guessed(values, target):
    def loss(t):
        return np.sum((values(np.array([[1.0, t], [t, 1.0]])) - target) ** 2)

    for curvature in (lambda t: pullback.hvp(loss)(t, 1.0), pullback.hessian(loss), pullback.grad(pullback.grad(loss))):
        with pytest.raises(pullback.DifferentiationError, match="are equal here"):
            curvature(0.0)


@pytest.mark.parametrize(
    ("vectors", "a"),
    [
        (lambda a: np.linalg.eigh(a)[1][:, :3], ROTATION @ TIED @ ROTATION.T),
        (lambda a: np.linalg.svd(a)[0][:, 2:], real(4, 2)),
        (lambda a: np.linalg.qr(a, "complete")[0][:, 2:], real(4, 2)),
    ],
)
def test_a_chosen_basis_has_no_tangent(vectors, a):
    with pytest.raises(pullback.DifferentiationError, match="LAPACK cho"):
        pullback.pushforward(vectors, (a,), (real(*a.shape, seed=1),))


EVERYDAY = {
    "norm": lambda a: (np.linalg.norm(a), np.linalg.norm(a, axis=1, keepdims=True)),
    "var": lambda a: (np.var(a), a.var(0, ddof=1)),
    "std": lambda a: (a.std(), np.std(a, axis=1, ddof=1, keepdims=True)),
    "det": lambda a: np.linalg.det(a),
    "cholesky": lambda a: np.linalg.cholesky(a),
    "logsumexp": lambda a: (special.logsumexp(a), special.logsumexp(a, axis=0)),
    "softmax": lambda a: (special.softmax(a, 1), special.log_softmax(a, axis=0)),
    "clip": lambda a: (np.clip(a, -0.5, 4.0), a.clip(0.1, None)),
    "where": lambda a: np.where(a > 1, a * a, 0.5),
}


@pytest.mark.parametrize("name", EVERYDAY)
def test_everyday_functions_are_static_in_forward_mode(name, monkeypatch):
    monkeypatch.setattr(passes, "run_dynamic", lambda *_: pytest.fail("the call ran in dynamic form"))
    checks.forward(pullback, case_of(EVERYDAY[name], positive_definite(3)))


def test_static_hessian_product_of_a_singular_determinant(monkeypatch):
    monkeypatch.setattr(passes, "run_dynamic", lambda *_: pytest.fail("the call ran in dynamic form"))
    a, v = np.arange(1, 10).reshape(3, 3) / 10, real(3, 3)

    def volume(a):
        return np.linalg.det(a)

    slope = pullback.grad(volume)
    assert pullback.hvp(volume)(a, v) == pytest.approx((slope(a + v) - slope(a - v)) / 2)
