"""NumPy's linear algebra and polynomials at ties, at singular matrices and through objects."""

import numpy as np
import pytest
from numpy import polynomial
from programs_kit import check, gradient

from pullback import DifferentiationError
from pullback.primitives.samples import complex_, real

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


@pytest.mark.parametrize("order", [np.inf, -np.inf, 0.5, 2.5])
def test_vector_orders(order):
    check(lambda x: (np.linalg.norm(x, order, 0), np.linalg.vector_norm(x, ord=order)), complex_(3, 2))


@pytest.mark.parametrize("order", [np.inf, -np.inf])
def test_matrix_orders(order):
    check(lambda a: (np.linalg.norm(a, order), np.linalg.cond(a, order)), real(3, 3))


@pytest.mark.parametrize("order", [None, 1, 2, 3, np.inf, 0.5])
def test_norms_are_flat_at_zero(order):
    check(lambda x: np.linalg.norm(x, order), np.zeros(3), expect=(np.zeros(3),))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="NumPy has dropped plane vectors")
def test_cross_of_plane_vectors():
    check(lambda a, b, c: (np.cross(a, b), np.cross(a, c), np.cross(b, b[::-1])), real(4, 2), real(2), real(3))


def test_null_vector_and_projector():
    def null_space(a):
        vh, q = np.linalg.svd(a)[2], np.linalg.qr(a.T, "complete")[0]
        return vh[2:].T @ vh[2:], q[:, 2:] @ q[:, 2:].T

    check(null_space, real(2, 5))


def test_polar_factor_where_singular_values_tie():
    def nearest_rotation(a):
        u, _, vh = np.linalg.svd(a)
        return u @ vh

    check(nearest_rotation, np.linalg.qr(real(3, 3))[0])


def test_projector_onto_a_repeated_eigenvalue():
    def projector(a):
        v = np.linalg.eigh(a + a.T)[1][:, :2]
        return v @ v.T

    q = np.linalg.qr(real(3, 3))[0]
    check(projector, q @ np.diag([1.0, 1.0, 3.0]) @ q.T)


def test_matrix_function_at_a_tie_is_not_guessed():
    def root(a):
        w, v = np.linalg.eigh(a)
        return np.sum((v * np.sqrt(w)) @ v.T)

    with pytest.raises(DifferentiationError, match="are equal here"):
        gradient(root, np.eye(2))


def test_a_singular_matrix_that_is_not_used():
    check(lambda a: np.linalg.slogdet(a)[1][0], np.stack([real(3, 3), np.ones((3, 3))]))


def test_rank_deficient_inverses():
    def through_low_rank(left, right):
        a = left @ right
        return np.linalg.pinv(a, 1e-10), np.linalg.lstsq(a, np.arange(4.0), 1e-10)[0]

    check(through_low_rank, real(4, 2), real(2, 3))


@pytest.mark.parametrize("shape", [(2, 3), (2, 9), (9, 2)])
def test_complex_singular_vectors_up_to_phase(shape):
    def leading(a):
        u, _, vh = np.linalg.svd(a, full_matrices=False)
        return u[:, :1] @ vh[:1], np.abs(u)

    check(leading, complex_(*shape))


def test_poly1d():
    def evaluate(c, x):
        p = np.poly1d(c)
        return (p * p + p - 2)(x), p.deriv()(x), p.integ()(x), np.poly1d(c, r=True)(x)

    check(evaluate, real(3), real(2))


@pytest.mark.parametrize("kind", ["Polynomial", "Chebyshev", "Legendre", "Laguerre", "Hermite", "HermiteE"])
def test_series_classes(kind):
    cls = getattr(polynomial, kind)

    def evaluate(c, x):
        p, fitted = cls(c, domain=[0, 3]), cls.fit(x, np.sin(x), 2)
        return p(x), p.deriv()(x), p.integ()(x), (p * p)(x), fitted(0.3), fitted.convert().coef

    check(evaluate, real(4), real(5))


@pytest.mark.parametrize(
    "function",
    [
        lambda c: np.poly1d(c)(2.0),
        lambda c: np.polymul(c, [1, 2]).sum(),
        lambda c: polynomial.polynomial.polymul(c[::-1], [1, 2]).sum(),
    ],
)
def test_a_dropped_coefficient_is_refused(function):
    with pytest.raises(DifferentiationError, match="highest coefficient"):
        gradient(function, np.array([0.0, 1.0, 2.0]))
