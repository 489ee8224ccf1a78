"""Decompositions at ties and at defective and singular matrices: right, or refused with the user's line."""

import numpy as np
import pytest
from programs_kit import check

from pullback import DifferentiationError, grad, hessian, hook, hvp, jacobian, pullback, pushforward
from pullback.primitives.samples import real, regular

linalg = pytest.importorskip("scipy.linalg")
sparse = pytest.importorskip("scipy.sparse")
iterative = pytest.importorskip("scipy.sparse.linalg")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TURN, SHEAR = np.linalg.qr(real(3, 3))[0], regular(3, 3)
TIED = np.diag([1.0, 1.0, 2.0])
TURNED = TURN @ TIED @ TURN.T
JORDAN = np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 3]])
DEPENDENT = real(4, 2) @ real(2, 3, seed=1)
WITH_ZEROS = np.array([[1.0, 2, 0], [2, -1, 0], [3, 3, 0]])


def logarithm(a):
    w, v = np.linalg.eigh(a)
    return ((v * np.log(w)) @ v.T)[0, 1]


def exponential(a):
    w, v = np.linalg.eig(a)
    return ((v * np.exp(w)) @ np.linalg.inv(v)).real


def stretch_logarithm(a):
    u, s, vh = np.linalg.svd(a)
    return ((u * np.log(s)) @ vh)[0, 1]


def rebuilt(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return (u * s) @ vh


def projector(a):
    v = np.linalg.eigh(a)[1][:, :2]
    return v @ v.T


def positive_part(a):
    w, v = np.linalg.eigh(a)
    return (v * np.maximum(w, 0)) @ v.T


def polar_factor(a):
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh


def leading_columns(a):
    q = np.linalg.qr(a)[0][:, :2]
    return q @ q.T


def gram(a):
    r = np.linalg.qr(a, "r")
    return r.T @ r


def along_a_line(f, a):
    direction, weights = real(*a.shape, seed=2), real(1, *np.shape(f(a)), seed=3)[0]
    return lambda t: np.sum(f(a + t * direction) * weights)


SMOOTH = {
    "projector": (projector, TURNED, True),
    "positive part": (positive_part, np.diag([-1.0, -1, 2]), False),
    "polar factor": (polar_factor, TIED, True),
    "tall polar factor": (polar_factor, np.eye(4, 3), True),
    "nuclear norm": (lambda a: np.linalg.norm(a, "nuc"), TURNED, False),
    "root beside a Jordan block": (lambda a: np.max(np.linalg.eigvals(a).real), JORDAN, False),
    "leading columns of qr": (leading_columns, DEPENDENT, True),
    "qr with a last pivot of zero": (lambda a: np.linalg.qr(a)[0], WITH_ZEROS, False),
    "lu with a last pivot of zero": (lambda a: linalg.lu(a)[2], WITH_ZEROS, False),
    "logm with a negative eigenvalue": (lambda a: linalg.logm(a).real, SHEAR @ np.diag([-1, 2, 3]) @ SHEAR.T, False),
    "root with a negative eigenvalue": (lambda a: linalg.fractional_matrix_power(a, 0.3).imag, -TURNED - JORDAN, False),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_results_are_right(name):
    function, a, twice = SMOOTH[name]
    f, h = along_a_line(function, a), 1e-4
    slope = pytest.approx((f(h) - f(-h)) / (2 * h), rel=1e-5)
    assert grad(f)(0.0) == slope
    assert pushforward(f, (0.0,), (1.0,))[1] == slope
    if twice:
        assert hessian(f)(0.0) == pytest.approx((f(h) - 2 * f(0.0) + f(-h)) / h**2, rel=1e-4)


def test_gram_matrix_of_dependent_columns():
    check(gram, DEPENDENT)


def test_a_tie_that_no_active_entry_splits():
    def trace_of_exponential(x):
        w, v = np.linalg.eigh(np.diag(x))
        return np.trace((v * np.exp(w)) @ v.T)

    assert grad(trace_of_exponential)(np.ones(3)) == pytest.approx(np.full(3, np.e))


def test_jacobian_with_few_inputs():
    def f(t):
        return polar_factor(TIED + t * SHEAR)

    assert jacobian(f)(0.0) == pytest.approx((f(1e-6) - f(-1e-6)) / 2e-6, abs=1e-7)


def test_spectral_norm_shares_a_tie_that_rounding_has_split():
    assert grad(lambda a: np.linalg.norm(a, 2))(TURN) == pytest.approx(TURN / 3)


REFUSED = {
    "logarithm of one": (logarithm, TIED, "eigh"),
    "nearly tied": (logarithm, TURN @ np.diag([2, 2 + 1e-13, 3]) @ TURN.T, "eigh"),
    "exponential": (exponential, SHEAR @ TIED @ np.linalg.inv(SHEAR), "eig"),
    "defective": (exponential, JORDAN, "eig"),
    "poles": (lambda a: np.prod(np.linalg.eigvals(a)).real, JORDAN, "eigvals"),
    "repeated root": (lambda p: np.prod(np.roots(p)).real, np.poly([0.3, 0.3, 2.0]), "roots"),
    "stretch of one": (stretch_logarithm, np.eye(3), "svd"),
    "zero singular value": (rebuilt, np.eye(4, 3) * [2, 1, 0], "svd"),
    "dependent column": (lambda a: np.linalg.qr(a)[0], DEPENDENT, "qr"),
    "zero pivot": (lambda a: linalg.lu(a)[1], np.ones((3, 3)), "lu"),
    "singular root": (lambda a: linalg.sqrtm(a).real, np.diag([0.0, 1, 2]), "sqrtm"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize("name", REFUSED)
def test_other_results_are_refused_at_their_line(name, form, use_form):
    use_form(form)
    function, a, call = REFUSED[name]
    f = along_a_line(function, a)
    for derivative in (grad(f), lambda t: pushforward(f, (t,), (1.0,))):
        with pytest.raises(DifferentiationError) as caught:
            derivative(0.0)
        assert f".{call}(" in caught.value.calls[-1].text
        assert caught.value.remedy


def test_a_settled_gradient_still_refuses():
    slope = grad(logarithm, native="never")
    for _ in range(3):
        slope(SHEAR @ SHEAR.T)
    with pytest.raises(DifferentiationError, match="are equal here"):
        slope(np.eye(3))


def test_a_kernel_does_not_hide_the_use_of_tied_vectors():
    def strain(a):
        w, v = np.linalg.eigh(a)
        return np.sum(((v * (w - 1)) @ v.T) * SHEAR)

    with pytest.raises(DifferentiationError, match="are equal here"):
        grad(strain, native="always")(np.eye(3))


def test_a_hook_runs_once_beside_a_tie():
    seen = []
    grad(lambda a: hook(seen.append, np.linalg.eigh(a)[1][:, -1] @ SHEAR[0]))(TURNED)
    assert seen == [1.0]


def test_a_zero_cotangent_that_varies_uses_the_tied_values():
    def slope(t):
        return np.sum(pullback(np.linalg.eigvalsh, TURNED + t * SHEAR)[1](np.full(3, t))[0] * SHEAR)

    with pytest.raises(DifferentiationError, match="are equal here"):
        grad(slope)(0.0)


def test_curvature_of_a_truncated_inverse_is_refused():
    with pytest.raises(DifferentiationError, match="singular value is zero"):
        hvp(along_a_line(lambda a: np.linalg.pinv(a, 1e-3), DEPENDENT))(0.0, 1.0)


CHAIN = sparse.csr_array(2.5 * np.eye(8) - np.eye(8, k=1) - np.eye(8, k=-1))


@pytest.mark.parametrize("method", ["cg", "bicgstab", "gmres", "minres"])
def test_iterative_solves_in_any_units(method):
    solver, b = getattr(iterative, method), real(8)

    def solve(b):
        return solver(CHAIN, b)[0]

    exact = pytest.approx(np.linalg.solve(CHAIN.toarray(), b), abs=1e-8)
    for unit in (1e-300, 1e-30, 1e200):
        assert pullback(solve, b)[1](unit * b)[0] / unit == exact
    assert pushforward(solve, (b,), (1e-200 * b,))[1] / 1e-200 == exact


def test_a_transposed_system_without_a_solution_is_refused():
    laplacian = sparse.csr_array(CHAIN - np.diag(CHAIN @ np.ones(8)))
    with pytest.raises(DifferentiationError, match="has no solution"):
        grad(lambda b: iterative.cg(laplacian, b - b.mean())[0][0])(real(8))


STACKS = {
    "procrustes": (lambda a: linalg.orthogonal_procrustes(a, real(2, 4, 3, seed=1)), real(4, 3)),
    "lstsq": (lambda a: linalg.lstsq(a, real(4))[:2], real(2, 4, 3)),
    "generalised eigh": (lambda a: linalg.eigh(a, TURNED)[1] ** 2, real(2, 3, 3)),
    "tridiagonal": (lambda d: linalg.eigvalsh_tridiagonal(d, np.ones(2)), real(2, 3)),
    "cho_solve": (lambda a: linalg.cho_solve(linalg.cho_factor(a @ a.mT), real(3)), regular(2, 3, 3)),
    "lu_solve": (lambda a: linalg.lu_solve(linalg.lu_factor(a), real(3)), regular(2, 3, 3)),
    "solve_toeplitz": (lambda c: linalg.solve_toeplitz(c, real(3)), real(2, 3) + np.array([5, 0, 0])),
    "a scalar system": (lambda a: linalg.solve(a[0], real(3, 2)), np.array([1.5])),
}


@pytest.mark.parametrize("name", STACKS)
def test_stacks_in_scipy(name):
    function, x = STACKS[name]
    try:
        function(x)
    except ValueError:
        pytest.skip("this version of SciPy takes no such arguments")
    check(function, x)


def test_a_mixed_sylvester_equation_is_right_or_refused():
    spiral, b = np.array([[1.0, -2], [2, 1]]), np.eye(2) * (3 + 1j)
    x = linalg.solve_sylvester(spiral, b, np.eye(2))
    if np.allclose(spiral @ x + x @ b, np.eye(2)):
        check(lambda a: linalg.solve_sylvester(a, b, np.eye(2)), spiral)
    else:
        with pytest.raises(DifferentiationError, match="mixes real and complex"):
            grad(lambda a: linalg.solve_sylvester(a, b, np.eye(2))[0, 0].real)(spiral)
