"""Eigenvalues, singular values, QR, least squares and norms in `scipy.linalg`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg

from pullback.primitives.examples import OneOf, on_larger
from pullback.primitives.numpy.decompositions import least_squares_samples, rectangles, square_samples
from pullback.primitives.numpy.norms import norm_samples
from pullback.primitives.registry import Sample, composite, rule, sample, usual
from pullback.primitives.samples import complex_, positive_definite, real
from pullback.primitives.scipy.common import limited
from pullback.primitives.staging import assume, assume_finite, pinned
from pullback.support import unbroadcast
from pullback.support.checks import is_between
from pullback.support.decompositions import (
    lstsq_cotangents,
    pinv_cotangent,
    svd_cotangent,
    svdvals_cotangent,
)
from pullback.support.eigenvalues import eig_cotangent, eigvals_cotangent
from pullback.support.norms import norm_cotangent
from pullback.support.qr import qr_cotangent, triangular_factor_cotangent
from pullback.support.scipy.eigenvalues import eigh_cotangents, tridiagonal_cotangents
from pullback.support.scipy.matrix_functions import unitary_factor_cotangent
from pullback.support.scipy.stacks import for_each, side_axes


def _pencils() -> list[Sample]:
    mass = positive_definite(3) + 0.2 * complex_(3, 3)
    return [
        sample(real(3, 3)),
        sample(complex_(3, 3), lower=False, driver="evd"),
        sample(real(3, 3, seed=1), mass.real),
        sample(complex_(3, 3, seed=1), mass),
        sample(complex_(3, 3, seed=1), mass, lower=False),
        sample(real(3, 3, seed=1), mass.real, subset_by_index=[1, 2]),
        sample(real(4, 4), subset_by_value=(0, 100)),
        sample(real(3, 3), eigvals_only=True),
    ]


@limited(
    linalg.eigh,
    only={"type": (1,)},
    samples=_pencils,
    typed=on_larger(linalg.eigh, "subset_by_index", "subset_by_value"),
    literals={"type", "eigvals_only"},
    doubts=True,
)
def eigh(
    dy: Any,
    y: Any,
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: Any = None,
) -> Any:
    da, db = eigh_cotangents(dy, y, a, b, lower, eigvals_only, subset_by_index, subset_by_value)
    return da, db


def _as_pair(limits: Any) -> Any:
    """Static code would make an array of a list, and SciPy takes none here."""
    if not isinstance(limits, list):
        return limits
    low, high = limits
    return low, high


@usual(linalg.eigh)
def _usual_eigh(a: Any, b: Any = None, **options: Any) -> Any:
    if any([isinstance(each, list) for each in options.values()]):
        return linalg.eigh(a, b, **{name: _as_pair(each) for name, each in options.items()})
    # NumPy's function costs less. Only the values are the same, since the signs of vectors depend on the driver.
    if b is not None or len(options) != 1 or "eigvals_only" not in options or np.ndim(a) != 2:
        return NotImplemented
    if not pinned(options["eigvals_only"]) or np.asarray(a).dtype != np.float64:
        return NotImplemented
    assume_finite(matrix := np.asarray(a))
    return np.linalg.eigvalsh(matrix)


@composite(linalg.eigvalsh, samples=_pencils)
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return linalg.eigh(a, b, eigvals_only=True, **options)


def _tridiagonals() -> list[Sample]:
    part = sample(real(4), real(3), select="i", select_range=(1, 2))
    return [sample(real(4), real(3), lapack_driver="stev"), part]


def _tridiagonal_example(d: Any, e: Any, eigvals_only: bool = False, *_: Any, **__: Any) -> Any:
    return on_larger(lambda d, e: linalg.eigh_tridiagonal(d, e[..., 1:], eigvals_only))(d, e)


@limited(
    linalg.eigh_tridiagonal,
    only={"select": ("a", "i")},
    samples=_tridiagonals,
    typed=_tridiagonal_example,
    guessed=True,
    literals={"eigvals_only"},
    doubts=True,
)
def eigh_tridiagonal(
    dy: Any,
    y: Any,
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    dd, de = tridiagonal_cotangents(dy, y, d, e, not eigvals_only, select_range if select == "i" else None)
    return dd, de


@composite(linalg.eigvalsh_tridiagonal, samples=_tridiagonals)
def eigvalsh_tridiagonal(d: Any, e: Any, *args: Any, **options: Any) -> Any:
    return linalg.eigh_tridiagonal(d, e, True, *args, **options)


def _eig_example(a: Any, *args: Any, **kwargs: Any) -> Any:
    found = on_larger(linalg.eig)(a, *args, **kwargs)
    return OneOf([found, (found[0], found[1] + 0j)]) if isinstance(found, tuple) else found


@limited(
    linalg.eig,
    only={"b": (None,), "left": (False,)},
    samples=square_samples,
    typed=_eig_example,
    guessed=True,
    literals={"left", "right"},
    doubts=True,
)
def eig(
    dy: Any,
    y: Any,
    a: Any,
    b: None = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    if right:
        return eig_cotangent(dy[0], dy[1], y[0], y[1], a)
    return eigvals_cotangent(dy, y, a)


@limited(
    linalg.eigvals,
    only={"b": (None,)},
    samples=square_samples,
    typed=on_larger(linalg.eigvals),
    guessed=True,
    doubts=True,
)
def eigvals(dy: Any, y: Any, a: Any, b: None = None, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return eigvals_cotangent(dy, y, a)


@limited(
    linalg.svd,
    samples=lambda: [*(sample(a, False) for a in rectangles()), sample(real(3, 2), compute_uv=False)],
    typed=True,
    literals={"compute_uv"},
    doubts=True,
)
def svd(
    dy: Any,
    y: Any,
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if compute_uv:
        return svd_cotangent(dy, y, a)
    return svdvals_cotangent(dy, a)


@limited(linalg.svdvals, samples=lambda: [sample(a) for a in rectangles()], typed=True, doubts=True)
def svdvals(dy: Any, y: Any, a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return svdvals_cotangent(dy, a)


@limited(
    linalg.qr,
    only={"mode": ("full", "economic", "r"), "pivoting": (False,)},
    samples=lambda: [
        sample(real(3, 2)),
        *(sample(a, mode=m) for a in rectangles() for m in ("economic", "r")),
    ],
    typed=on_larger(linalg.qr, "lwork"),
    literals={"pivoting"},
    doubts=True,
)
def qr(
    dy: Any,
    y: Any,
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    # For a stack of matrices, older versions of SciPy give the factor without its tuple.
    if mode == "r" and isinstance(y, np.ndarray):
        return triangular_factor_cotangent(dy, y, a)
    if mode == "r":
        return triangular_factor_cotangent(dy[0], y[0], a)
    return qr_cotangent(dy[0], dy[1], y[0], y[1], a)


def _norm_example(*args: Any, **kwargs: Any) -> Any:
    """BLAS and LAPACK give Python's floats. Whether they are used depends on the order, the size and the layout."""
    found = linalg.norm(*args, **kwargs)
    return found if np.ndim(found) else OneOf([float(found), np.linalg.norm(np.ravel(args[0]))])


@rule(linalg.norm, samples=norm_samples, typed=_norm_example, guessed=True, doubts=True)
def norm(
    dy: Any,
    y: Any,
    a: Any,
    ord: Any = None,
    axis: Any = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Any:
    return norm_cotangent(dy, y, a, ord, axis)


@usual(linalg.norm)
def _usual_norm(a: Any, *args: Any, **options: Any) -> Any:
    """NumPy's norm, which kernels have. Unlike SciPy's for a vector, it may overflow or underflow."""
    if len(args) or any([name not in ("axis", "keepdims") for name in options]) or np.asarray(a).dtype != np.float64:
        return NotImplemented
    x = np.asarray(a)
    found = np.linalg.norm(x, **options)
    assume_finite(found)
    if x.ndim != 1 or options.get("axis") is not None or pinned(options.get("keepdims", False)):
        return found
    assume(len(x) > 0 and (is_between(found, 1e-140, math.inf) or not np.any(x != 0)))
    return float(found)


@rule(
    linalg.pinv,
    samples=lambda: [*map(sample, rectangles()), sample(real(4, 3), rtol=0.6, return_rank=True)],
    typed=True,
    literals={"return_rank"},
    doubts=True,
)
def pinv(
    dy: Any,
    y: Any,
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    if return_rank:
        return pinv_cotangent(dy[0], y[0], a), None, None
    return pinv_cotangent(dy, y, a), None, None


@rule(
    linalg.pinvh,
    samples=lambda: [sample(real(3, 3)), sample(complex_(3, 3), lower=False, return_rank=True)],
    typed=True,
    literals={"return_rank"},
    doubts=True,
)
def pinvh(
    dy: Any,
    y: Any,
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    if return_rank:
        return pinv_cotangent(dy[0], y[0], a, True, lower), None, None
    return pinv_cotangent(dy, y, a, True, lower), None, None


def _least_squares_samples() -> list[Sample]:
    """The truncated one is wide, since SciPy may give a tall one a residual of NaN."""
    return [*least_squares_samples()[:-1], sample(real(3, 4), real(3), 0.6)]


def _least_squares_example(a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    """The residual of one vector is a number if the matrix is tall and has full rank, and else an empty array."""
    x, residual, rank, s = on_larger(linalg.lstsq)(a, b, *args, **kwargs)
    residuals = [residual, s, s[0]] if np.ndim(b) == 1 else [residual, s]
    return OneOf([(x, each, rank, s) for each in residuals])


@limited(
    linalg.lstsq,
    only={"lapack_driver": (None, "gelsd", "gelss")},
    samples=_least_squares_samples,
    typed=_least_squares_example,
    guessed=True,
    doubts=True,
)
def lstsq(
    dy: Any,
    y: Any,
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: Any = None,
) -> Any:
    da, db = _lstsq_cotangents(dy, y, a, b)
    return da, db, None


def _lstsq_cotangents(dy: Any, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    def of_one(dx: Any, dresidual: Any, ds: Any, x: Any, rank: Any, a: Any, b: Any) -> tuple[Any, Any]:
        return lstsq_cotangents((dx, dresidual, None, ds), (x, None, rank), a, b)

    sides, stack = side_axes(b), np.ndim(y[2])
    axes = (sides, np.ndim(y[1]) - stack, 1, sides, 0, 2, sides)
    da, db = for_each(of_one, (dy[0], dy[1], dy[3], y[0], y[2], a, b), axes)
    return unbroadcast(da, np.shape(a)), unbroadcast(db, np.shape(b))


def _unitary_factor(a: Any) -> Any:
    u, _, vh = linalg.svd(a, full_matrices=False)
    return u @ vh


@rule(_unitary_factor, samples=lambda: [*(sample(a) for a in rectangles()), sample(np.eye(3))], typed=True, doubts=True)
def unitary_factor(dy: Any, y: Any, a: Any) -> Any:
    return unitary_factor_cotangent(dy, y, a)


@composite(linalg.polar, samples=lambda: [sample(real(3, 3)), sample(np.eye(2)), sample(complex_(2, 3), "left")])
def polar(a: Any, side: str = "right") -> Any:
    """The Hermitian factor is a product with `a`, which stays smooth where singular values tie."""
    if side not in ("right", "left"):
        raise ValueError("`side` must be either 'right' or 'left'")
    if np.ndim(a) == 2:
        return _polar_factors(np.asarray(a), side)
    return for_each(lambda each: _polar_factors(each, side), (np.asarray(a),), (2,))


def _polar_factors(a: Any, side: str) -> tuple[Any, Any]:
    unitary = _unitary_factor(a)
    inverse = np.conjugate(unitary).T
    return unitary, inverse @ a if side == "right" else a @ inverse


@composite(linalg.orthogonal_procrustes, samples=lambda: [sample(real(4, 2), real(4, 2, seed=1))])
def orthogonal_procrustes(A: Any, B: Any, check_finite: bool = True) -> Any:
    if np.ndim(A) == np.ndim(B) == 2:
        return _nearest_rotation(np.asarray(A), np.asarray(B))
    return for_each(_nearest_rotation, (np.asarray(A), np.asarray(B)), (2, 2))


def _nearest_rotation(a: Any, b: Any) -> tuple[Any, Any]:
    if a.ndim != 2 or a.shape != b.shape:
        raise ValueError(f"A and B must be matrices of one shape, not {a.shape} and {b.shape}")
    overlap = np.conjugate(a).T @ b
    rotation = _unitary_factor(overlap)
    return rotation, np.sum(np.conjugate(rotation) * overlap).real
