"""Sparse linear systems. The reverse pass solves the transposed system, whatever method solved this one."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from pullback.primitives.registry import Sample, composite, non_differentiable, refused, rule, sample
from pullback.primitives.samples import complex_, real
from pullback.primitives.scipy.common import refuse
from pullback.primitives.scipy.sparse_entries import example, triplets
from pullback.support.doubts import Doubt, nan_at, no_derivative
from pullback.support.scipy.sparse import assembled, sampled_product

_ADJOINT_TOLERANCE = 1e-10
_NO_SOLUTION = Doubt(
    "the matrix of this solve is singular, and the transposed system that gives the derivative has no solution",
    "make the matrix regular, as by fixing one unknown or adding a small multiple of the identity",
)


def solved(data: Any, b: Any, rows: Any, columns: Any, method: Any, options: Any) -> Any:
    dtype = np.result_type(data, b, 1.0)
    # SuperLU takes only C ints for indices.
    rows, columns = rows.astype(np.intc), columns.astype(np.intc)
    matrix = assembled(data.astype(dtype), rows, columns, (len(b), len(b))).tocsc()
    found = method(matrix, b.astype(dtype), **options)
    return (found[0].reshape(b.shape), found[1]) if isinstance(found, tuple) else (found.reshape(b.shape), 0)


def solved_transposed(data: Any, dy: Any, rows: Any, columns: Any, method: Any, options: Any) -> Any:
    if method is linalg.spsolve_triangular:
        return solved(data, dy, columns, rows, method, {"lower": not options["lower"]})[0]
    if method is linalg.spsolve:
        return solved(data, dy, columns, rows, method, {})[0]
    if not np.isfinite(dy).all():
        return dy + np.sum(dy) * np.nan
    # Iterative methods square their residuals, and take a small number for a breakdown whatever the units.
    unit, size = _power_of_two(data), _power_of_two(dy)
    data, dy = data / unit, dy / size
    found, failed = solved(data, dy, columns, rows, method, {"rtol": _ADJOINT_TOLERANCE})
    if failed or not _solves(found, data, dy, columns, rows, _ADJOINT_TOLERANCE):
        with warnings.catch_warnings(action="ignore", category=linalg.MatrixRankWarning):
            direct = solved(data, dy, columns, rows, linalg.spsolve, {})[0]
        # A singular matrix defeats the direct method even if there is a solution.
        limit = np.finfo(found.dtype).eps ** 0.25
        if _solves(direct, data, dy, columns, rows, limit / 100):
            found = direct
        elif not _solves(found, data, dy, columns, rows, limit**2 / 100):
            found = np.zeros_like(found) + nan_at(True, _NO_SOLUTION) + no_derivative(dy, True, _NO_SOLUTION)
    return found * size / unit


def _power_of_two(x: Any) -> Any:
    """About the size of the largest entry. Dividing by it is exact."""
    size = np.max(np.abs(x), initial=0) * 1.0
    return np.ldexp(np.ones_like(size), np.maximum(np.frexp(size)[1] - 1, np.finfo(size.dtype).minexp))


def _solves(x: Any, data: Any, b: Any, rows: Any, columns: Any, tolerance: float) -> bool:
    """By the true residual, from which a method's own estimate may be far, and with a margin for that."""
    residual = assembled(data, rows, columns, (len(b), len(b))) @ x - b
    return bool(np.linalg.norm(residual) <= 100 * tolerance * np.linalg.norm(b))


non_differentiable(_power_of_two, _solves)


@rule(
    solved,
    samples=lambda: [sample(real(3) + 4, complex_(2), np.array([0, 1, 0]), np.array([0, 1, 1]), linalg.spsolve, {})],
    doubts=True,
)
def solution(dy: Any, y: Any, data: Any, b: Any, rows: Any, columns: Any, method: Any, options: Any) -> Any:
    db = solved_transposed(data, dy[0], rows, columns, method, options)
    return -sampled_product(db, y[0], rows, columns), db


def system_of(A: Any, b: Any) -> tuple[Any, Any, Any, Any]:
    if isinstance(A, linalg.LinearOperator) or sparse.issparse(b):
        refuse("a direct solve with a LinearOperator or a sparse right-hand side", "pass a matrix and a dense array")
    data, rows, columns = triplets(A if sparse.issparse(A) else sparse.coo_array(np.asarray(A)))
    if np.shape(A) != (len(b), len(b)):
        raise ValueError(f"the matrix must be square and match the right-hand side ({np.shape(A)}, {np.shape(b)})")
    return data, np.asarray(b), rows, columns


def _systems() -> list[Sample]:
    return [
        sample(example(), real(3)),
        sample(example("csc_array"), real(3, 2)),
        sample(example(), real(3, 1)),
    ]


@composite(linalg.spsolve, samples=_systems)
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    x = solved(*system_of(A, b), linalg.spsolve, {"permc_spec": permc_spec, "use_umfpack": use_umfpack})[0]
    return x[:, 0] if x.shape[1:] == (1,) else x


@composite(
    linalg.spsolve_triangular,
    samples=lambda: [
        sample(sparse.tril(example(), format="csr"), real(3), unit_diagonal=unit) for unit in (False, True)
    ],
)
def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    data, b, rows, columns = system_of(A, b)
    if np.any(rows < columns if lower else rows > columns):
        refuse("a triangular solve with entries stored in the other triangle", "apply sparse.tril or triu first")
    if unit_diagonal:
        off, diagonal = rows != columns, np.arange(len(b))
        data = np.concatenate([data[off], np.ones(len(b), data.dtype)])
        rows, columns = np.concatenate([rows[off], diagonal]), np.concatenate([columns[off], diagonal])
    return solved(data, b, rows, columns, linalg.spsolve_triangular, {"lower": lower})[0]


@rule(
    linalg.SuperLU.solve,
    samples=lambda: [sample(linalg.splu(1.0 * example("csc_array")), real(3), t) for t in "NTH"],
)
def solve_factored(dy: Any, y: Any, self: Any, rhs: Any, trans: str = "N") -> Any:
    if trans == "H":
        return None, np.conjugate(self.solve(np.conjugate(dy).astype(y.dtype)))
    return None, self.solve(dy.astype(y.dtype), "T" if trans == "N" else "N")


refused(
    linalg.splu,
    linalg.spilu,
    linalg.factorized,
    reason="SuperLU keeps its factors in compiled code",
    remedy="call spsolve, with several right-hand sides at once if you have them",
)
