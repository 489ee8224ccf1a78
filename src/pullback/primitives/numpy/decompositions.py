"""Eigenvalues, singular values, QR and least squares in `numpy.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.primitives.examples import real_or_complex
from pullback.primitives.registry import Sample, non_differentiable, rule, sample
from pullback.primitives.samples import complex_, real
from pullback.support.bases import are_null, are_tied, column_sizes, is_noise, largest, rounding, steepest, tied_pairs
from pullback.support.decompositions import (
    eigh_cotangent,
    eigvalsh_cotangent,
    lstsq_cotangents,
    pinv_cotangent,
    svd_cotangent,
    svdvals_cotangent,
)
from pullback.support.eigenvalues import defects, eig_cotangent, eigvals_cotangent
from pullback.support.qr import qr_cotangent, triangular_factor_cotangent

non_differentiable(np.linalg.matrix_rank, typed=True)
non_differentiable(defects, are_null, are_tied, tied_pairs, rounding, steepest, column_sizes, is_noise, largest)


def _triangles() -> list[Sample]:
    return [
        sample(real(3, 3)),
        sample(real(2, 3, 3), "U"),
        sample(complex_(3, 3)),
        sample(complex_(3, 3), "u"),
    ]


@rule(np.linalg.eigh, samples=_triangles, typed=True, doubts=True)
def eigh(dy: Any, y: Any, a: Any, UPLO: str = "L") -> Any:
    return eigh_cotangent(dy[0], dy[1], y[0], y[1], a, UPLO in "Ll")


@rule(np.linalg.eigvalsh, samples=_triangles, typed=True, doubts=True)
def eigvalsh(dy: Any, y: Any, a: Any, UPLO: str = "L") -> Any:
    return eigvalsh_cotangent(dy, a, UPLO in "Ll")


def square_samples() -> list[Sample]:
    spiral = np.array([[0.2, -2.0, 0.1], [1.5, 0.4, 0.3], [0.2, -0.1, 3.0]])
    return [sample(np.diag([1.0, 4, 8]) + 0.2 * real(2, 3, 3)), sample(spiral), sample(complex_(3, 3))]


@rule(np.linalg.eig, samples=square_samples, typed=real_or_complex(np.linalg.eig), doubts=True)
def eig(dy: Any, y: Any, a: Any) -> Any:
    return eig_cotangent(dy[0], dy[1], y[0], y[1], a)


@rule(np.linalg.eigvals, samples=square_samples, typed=real_or_complex(np.linalg.eigvals), doubts=True)
def eigvals(dy: Any, y: Any, a: Any) -> Any:
    return eigvals_cotangent(dy, y, a)


def rectangles() -> list[Any]:
    return [real(4, 2), real(2, 2, 4), real(3, 3), complex_(3, 2), complex_(3, 3)]


@rule(
    np.linalg.svd,
    samples=lambda: [
        *(sample(a, full_matrices=False) for a in rectangles()),
        *(sample(a) for a in (real(3, 2), real(2, 3))),
        sample(complex_(2, 3), compute_uv=False),
        sample(complex_(3, 3), hermitian=True),
        sample(real(3, 3), compute_uv=False, hermitian=True),
    ],
    typed=True,
    doubts=True,
    literals={"compute_uv"},
)
def svd(dy: Any, y: Any, a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if compute_uv:
        return svd_cotangent(dy, y, a, hermitian)
    return svdvals_cotangent(dy, a, hermitian)


@rule(np.linalg.svdvals, samples=lambda: [sample(a) for a in rectangles()], typed=True, doubts=True)
def svdvals(dy: Any, y: Any, x: Any) -> Any:
    return svdvals_cotangent(dy, x)


def require_explicit_factors(a: Any, mode: str = "reduced") -> None:
    if mode not in ("reduced", "complete", "r"):
        raise DifferentiationError(
            f"mode={mode!r} returns Householder reflectors, which have no rule", "ask for Q and R themselves"
        )


@rule(
    np.linalg.qr,
    samples=lambda: [
        *(sample(a, mode) for a in (*rectangles(), complex_(2, 3)) for mode in ("reduced", "r")),
        sample(real(3, 2), mode="complete"),
    ],
    typed=True,
    doubts=True,
    check=require_explicit_factors,
)
def qr(dy: Any, y: Any, a: Any, mode: str = "reduced") -> Any:
    if mode == "r":
        return triangular_factor_cotangent(dy, y, a)
    return qr_cotangent(dy[0], dy[1], y[0], y[1], a)


@rule(
    np.linalg.pinv,
    samples=lambda: [
        *(sample(a) for a in rectangles()),
        sample(complex_(3, 4), 0.6),
        sample(real(4, 3), rtol=0.6),
        sample(complex_(3, 3), hermitian=True),
    ],
    typed=True,
    doubts=True,
)
def pinv(dy: Any, y: Any, a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    return pinv_cotangent(dy, y, a, hermitian), None, None, None


def least_squares_samples() -> list[Sample]:
    return [
        sample(real(5, 3), real(5)),
        sample(complex_(4, 2), complex_(4, 3)),
        sample(real(2, 4), real(2, 2)),
        sample(real(4, 3), real(4), 0.6),
    ]


@rule(np.linalg.lstsq, samples=least_squares_samples, typed=True, doubts=True)
def lstsq(dy: Any, y: Any, a: Any, b: Any, rcond: Any = None) -> Any:
    da, db = lstsq_cotangents(dy, y, a, b)
    return da, db, None
