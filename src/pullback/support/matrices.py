"""Pieces of the adjoints of matrix functions. All work on stacks of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.higher_order import may_hold

# Up to this order LAPACK's general solver is as quick as splitting a triangular system.
_BLOCK = 48


def conj(x: Any) -> Any:
    """The conjugate, without the copy that NumPy makes of a real array."""
    return np.conjugate(x) if np.iscomplexobj(x) else x


def dagger(a: Any) -> Any:
    return conj(a).mT


def diagonal(a: Any) -> Any:
    return np.diagonal(a, 0, -2, -1)


def as_diagonal(values: Any) -> Any:
    return np.where(np.eye(values.shape[-1], dtype=bool), values[..., None], 0)


def per_matrix(values: Any) -> Any:
    """One number for each matrix of a stack, made to broadcast against the stack."""
    return np.asarray(values)[..., None, None]


def half_triangle(a: Any, lower: bool = True) -> Any:
    """One triangle, with its diagonal halved."""
    return (np.tril(a, -1) if lower else np.triu(a, 1)) + as_diagonal(0.5 * diagonal(a))


def onto_triangle(cotangent: Any, lower: bool, hermitian: bool = True) -> Any:
    """The cotangent of the triangle that was read, from that of the whole matrix that it stands for."""
    return half_triangle(cotangent + (dagger(cotangent) if hermitian else cotangent.mT), lower)


def from_triangle(a: Any, lower: bool, hermitian: bool = True) -> Any:
    """The whole matrix that one triangle stands for."""
    half = half_triangle(a, lower)
    return half + (dagger(half) if hermitian else half.mT)


def solve_upper(u: Any, b: Any) -> Any:
    """Back substitution by blocks, since NumPy has no triangular solver. `b` has the stack shape of `u`."""
    if u.shape[-1] <= _BLOCK:
        return np.linalg.solve(u, b)
    half = u.shape[-1] // 2
    tail = solve_upper(u[..., half:, half:], b[..., half:, :])
    head = solve_upper(u[..., :half, :half], b[..., :half, :] - u[..., :half, half:] @ tail)
    return np.concatenate([head, tail], -2)


def cholesky_cotangent(dy: Any, factor: Any, lower: bool) -> Any:
    """The cotangent of the triangle that was factored. The other triangles of the arguments are not read."""
    if not lower:
        return cholesky_cotangent(dy.mT, factor.mT, True).mT
    upper = np.tril(factor).mT
    if may_hold(np.isnan(upper)):
        # A solver has no strong zero, so it must not see the factor of a matrix that is not used.
        upper = np.where(per_matrix(np.all(dy == 0, (-2, -1))), np.eye(dy.shape[-1], dtype=upper.dtype), upper)
    inner = half_triangle(upper @ np.tril(dy))
    return onto_triangle(solve_upper(upper, dagger(solve_upper(upper, inner))), True)


def log_determinant_slope(a: Any) -> Any:
    """The transposed inverse. It is infinite for a singular matrix, where NumPy would raise."""
    try:
        return np.linalg.inv(a).mT
    except np.linalg.LinAlgError:
        singular = per_matrix(np.linalg.slogdet(a)[0] == 0)
        found = np.linalg.inv(np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a)).mT
        return np.where(singular, cofactors(a, 0) * np.inf, found)


def cofactors(a: Any, determinant: Any) -> Any:
    """The derivative of the determinant, also where the matrix is singular."""
    if not may_hold(determinant == 0):
        found = per_matrix(determinant) * np.linalg.inv(a).mT
        if np.isfinite(found).all() or not np.isfinite(a).all():
            return found
    if a.shape[-1] == 1:
        return np.ones_like(a)
    if a.shape[-1] <= 4:
        return _signed_minors(a)
    u, s, vh = np.linalg.svd(a)
    others = np.prod(np.where(np.eye(a.shape[-1], dtype=bool), 1, s[..., None, :]), -1)
    return per_matrix(np.linalg.det(u) * np.linalg.det(vh)) * conj((u * others[..., None, :]) @ vh)


def _minors(order: int) -> tuple[Any, Any]:
    """The index of the submatrix for each entry, and where its determinant changes sign."""
    index = np.arange(order)
    without = index[:-1] + (index[:-1] >= index[:, None])
    return (..., without[:, None, :, None], without[None, :, None, :]), (index[:, None] + index) % 2


def _signed_minors(a: Any) -> Any:
    """Exact for small integers, but it takes the fifth power of the order."""
    index, odd = _minors(a.shape[-1])
    minors = np.linalg.det(a[index])
    return np.where(odd, -minors, minors)


def _is_nearly_singular(a: Any) -> bool:
    """Whether the second derivative of the determinant cancels, when it is written with the inverse."""
    if not np.isfinite(a).all():
        return False
    s = np.linalg.svdvals(a)
    eps = np.finfo(s.dtype).eps
    return bool(np.any(s[..., -1] <= np.maximum(eps**0.4 * s[..., -2], eps**0.7 * s[..., 0])))


def cofactors_cotangent(dy: Any, y: Any, a: Any) -> Any:
    if a.shape[-1] < 2:
        return np.zeros_like(dy)
    if not _is_nearly_singular(a):
        inverse = np.linalg.inv(a).mT
        return np.sum(dy * y, (-2, -1), keepdims=True) * inverse - y @ dy.mT @ inverse
    index, odd = _minors(a.shape[-1])
    parts = per_matrix(np.where(odd, -dy, dy)) * cofactors(a[index], 0)
    found = np.zeros(a.shape, parts.dtype)
    np.add.at(found, index, parts)
    return found
