"""Sparse matrices whose entries are active."""

import numpy as np
import pytest
from programs_kit import check, gradient

from pullback import DifferentiationError
from pullback.primitives.samples import real

pytest.importorskip("scipy")
from scipy import sparse
from scipy.sparse import linalg

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
ROWS, COLUMNS = np.array([[0, 0, 1, 2, 2, 0, 1], [0, 2, 1, 0, 2, 0, 0]], np.intc)
# One position is given twice, and one entry is a stored zero.
DATA = np.array([3.0, 0.5, 4.0, 0.0, 5.0, 1.0, -0.7])
STENCIL = sparse.csr_array(np.array([[4.0, -1.0, 0.0], [-2.0, 4.0, -1.0], [0.0, -2.0, 4.0]]))
CLASSES = ["csr_array", "csc_array", "coo_array", "dia_array", "bsr_array", "csr_matrix", "coo_matrix"]

OPERATIONS = {
    "products": lambda a, v: (a @ v, v @ a, a.T @ np.outer(v, v), a.dot(v), a @ a, STENCIL @ a),
    "scaling": lambda a, v: (v[0] * a, a * v[1], a / v[2], -a, a.multiply(v), a * a, a.multiply(STENCIL)),
    "sums": lambda a, v: (a + a.T, a - a, STENCIL - a, sum([a, a]), a + sparse.eye_array(3), a.sum()),
    "conversions": lambda a, v: (
        a.tocsr(),
        a.tocsc(),
        a.tocoo(),
        a.asformat("dia"),
        a.copy(),
        a.astype(complex),
    ),
    "entries": lambda a, v: (
        a.diagonal(),
        a.tocsr()[1:, [0, 2]],
        a.tocsc()[0, 0],
        a.trace(),
        a.reshape((1, 9)),
    ),
    "elementwise": lambda a, v: (a.power(2), a.conj(), a.tocsr().tanh(), linalg.norm(a)),
    "joins": lambda a, v: (
        sparse.hstack([a, STENCIL]),
        sparse.bmat([[a, None], [None, a]]),
        sparse.block_diag([a, a]),
    ),
    "kronecker": lambda a, v: (sparse.kron(a, STENCIL), sparse.kron(np.eye(2), a, "csr"), sparse.tril(a)),
    "solves": lambda a, v: (
        linalg.spsolve(a, v),
        linalg.gmres(a, v, rtol=1e-13)[0],
        linalg.spsolve_triangular(sparse.tril(a, format="csr"), v),
    ),
}


def densely(results):
    return [(each.format, each.toarray()) if sparse.issparse(each) else each for each in results]


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("kind", CLASSES)
def test_operations(kind, name):
    def run(data, v):
        return densely(OPERATIONS[name](getattr(sparse, kind)(sparse.coo_array((data, (ROWS, COLUMNS)))), v))

    check(run, DATA, real(3))


def test_constructors():
    def build(data, dense):
        return densely(
            [
                sparse.csr_array((list(data), (ROWS, COLUMNS)), shape=(3, 4)),
                sparse.csc_array((data, ROWS, [0, 2, 5, 7])),
                sparse.csr_array(dense),
                sparse.diags([1, data[3], data[:3]], [-1, 1, 0], (3, 3), dtype=float),
                sparse.diags_array(data, format="csr"),
                sparse.spdiags(dense, [0, 1], 3, 3),
                sparse.dia_array((dense, [0, -1]), shape=(3, 3)),
            ]
        )

    check(build, DATA, real(2, 3) * [1, 0, 1])


def test_writing_to_the_entries():
    def rescale(data, v):
        a = STENCIL.copy()
        a.data *= data
        view = a.T
        a.data[0] = v[0]
        return view @ v, a.sum(axis=0), a + np.outer(v, v), linalg.factorized(STENCIL.tocsc())(v)

    check(rescale, DATA, real(3))


@pytest.mark.parametrize("kind", ["csr", "coo", "dia"])
def test_gradient_of_a_sparse_argument(kind):
    v = real(3)
    found = gradient(lambda a: v @ (a @ v), STENCIL.asformat(kind))
    assert found.format == kind
    np.testing.assert_allclose(found.toarray(), np.outer(v, v) * (STENCIL.toarray() != 0))


def test_assembly_by_assignment_is_refused():
    def assemble(x):
        a = sparse.lil_array((2, 2))
        a[0, 0] += x
        return a.sum()

    with pytest.raises(DifferentiationError, match="coo_array"):
        gradient(assemble, 1.5)
