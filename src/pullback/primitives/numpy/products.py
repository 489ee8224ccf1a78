"""Matrix and tensor products."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pullback.primitives.plain import require_complex_kept, run_plain
from pullback.primitives.registry import (
    MULTILINEAR,
    SUM_OF_PRODUCTS,
    Sample,
    composite,
    decomposition,
    non_differentiable,
    rule,
    sample,
    usual,
)
from pullback.primitives.samples import complex_, real
from pullback.primitives.staging import assume
from pullback.support import unbroadcast
from pullback.support.convolution import convolved_operand
from pullback.support.einsum import einsum_cotangent, einsum_cotangents
from pullback.support.products import (
    cross_left,
    kron_factor,
    matmul_left,
    matmul_right,
    tensordot_left,
    tensordot_right,
    vecdot_operand,
)


def _pairs() -> list[Sample]:
    shapes = [
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((3,), (3, 2)),
        ((2, 3), (3, 4)),
        ((2, 4, 3), (3, 2)),
        ((2, 4, 3), (3,)),
    ]
    shapes += [((3,), (2, 3, 4)), ((2, 1, 2, 3), (3, 3, 2))]
    return [*(sample(real(*a), real(*b, seed=1)) for a, b in shapes), sample(complex_(2, 3), real(3, 2))]


@rule(operator.matmul, np.matmul, np.linalg.matmul, samples=_pairs, typed=True, narrow=True, linearity=SUM_OF_PRODUCTS)
def matmul(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    if np.ndim(a) == 2 and np.ndim(b) == 2:
        return dy @ b.T, a.T @ dy
    if np.ndim(a) == 2 and np.ndim(b) == 1:
        return dy[:, None] * b, dy @ a
    if np.ndim(a) == 1 and np.ndim(b) == 2:
        return b @ dy, a[:, None] * dy
    if np.ndim(a) == 1 and np.ndim(b) == 1:
        return dy * b, dy * a
    return matmul_left(dy, b, np.shape(a)), matmul_right(dy, a, np.shape(b))


@rule(
    np.dot,
    np.ndarray.dot,
    samples=lambda: [*_pairs(), sample(real(2, 3), 0.7)],
    typed=True,
    narrow=True,
    linearity=SUM_OF_PRODUCTS,
)
def dot(dy: Any, y: Any, a: Any, b: Any, out: None = None) -> Any:
    if np.ndim(a) == 1 and np.ndim(b) == 1:
        return dy * b, dy * a
    if np.ndim(a) == 2 and np.ndim(b) == 2:
        return dy @ b.T, a.T @ dy
    if np.ndim(a) == 2 and np.ndim(b) == 1:
        return dy[:, None] * b, dy @ a
    if np.ndim(a) == 1 and np.ndim(b) == 2:
        return b @ dy, a[:, None] * dy
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return unbroadcast(dy * b, np.shape(a)), unbroadcast(dy * a, np.shape(b))
    if np.ndim(b) <= 2:
        return matmul_left(dy, b, np.shape(a)), matmul_right(dy, a, np.shape(b))
    kept = list(range(np.ndim(a) - 1))
    da = np.tensordot(dy, b.mT, np.ndim(b) - 1)
    return da, np.moveaxis(np.tensordot(a, dy, (kept, kept)), 0, -2)


@rule(np.outer, np.linalg.outer, samples=lambda: [sample(real(2), real(3))], typed=True, linearity=SUM_OF_PRODUCTS)
def outer(dy: Any, y: Any, a: Any, b: Any, out: None = None) -> Any:
    if np.ndim(a) == 1 and np.ndim(b) == 1:
        return dy @ b, a @ dy
    return np.reshape(dy @ np.ravel(b), np.shape(a)), np.reshape(np.ravel(a) @ dy, np.shape(b))


@decomposition(np.outer, np.linalg.outer)
def _outer_in_parts(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


def _einsums() -> list[Sample]:
    a, b, c = real(2, 3), real(3, 4), real(4, 2)
    return [
        sample("ij,jk->ki", a, complex_(3, 4)),
        sample("kj, ji", a, b.tolist()),
        sample("aB,B", a, real(3)),
        sample("...ij,...j->...i", real(2, 1, 2, 3), real(4, 3)),
        sample("iij,jk->ik", real(2, 2, 3), b),
        sample("ij,k->i", a, real(2)),
        sample("ij,ij->j", real(1, 3), a),
        sample(",i->i", 0.7, real(3)),
        sample("ii", real(3, 3)),
        sample("ii->i", real(3, 3)),
        sample("i...->...", a),
        sample("ij,jk,kl,lm,m->i", a, b, c, real(2, 2), real(2), optimize=True),
        sample("ij,jk", real(50, 50), real(50, 50, seed=1)),
        sample(a, [0, 1], b, [1, 2], c, [2, 3], [3, 0]),
        sample(a, [..., 27], real(3), [27]),
    ]


def _einsum_example(subscripts: Any, *operands: Any, **options: Any) -> Any:
    if not isinstance(subscripts, str):
        raise TypeError("the number of axes depends on the values in the sublists")
    found = np.einsum(subscripts, *operands, **options)
    if options.get("optimize", False) is not False and not np.ndim(found):
        raise TypeError("with `optimize`, the lengths decide between a scalar and an array without axes")
    return found


@rule(
    np.einsum,
    samples=_einsums,
    typed=_einsum_example,
    views=True,
    views_up_to=2,
    linearity=SUM_OF_PRODUCTS,
    reorders=True,
    check=require_complex_kept,
)
def einsum(
    dy: Any,
    y: Any,
    first: Any,
    a: Any,
    b: Any = None,
    c: Any = None,
    *rest: Any,
    out: None = None,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
    optimize: Any = False,
) -> Any:
    return (
        einsum_cotangent(dy, 0, np.shape(first), a, b, c, *rest),
        einsum_cotangent(dy, 1, first, np.shape(a), b, c, *rest),
        einsum_cotangent(dy, 2, first, a, np.shape(b), c, *rest),
        einsum_cotangent(dy, 3, first, a, b, np.shape(c), *rest),
        einsum_cotangents(dy, 4, first, a, b, c, *rest),
    )


@rule(
    np.tensordot,
    np.linalg.tensordot,
    samples=lambda: [
        sample(real(2, 3, 2), complex_(3, 2, 4)),
        sample(real(2, 3), real(2), axes=0),
        sample(real(2, 3), real(2, 3, seed=1)),
        sample(real(2, 3), real(4, 2), axes=(0, -1)),
        sample(real(2, 3, 4), real(4, 5, 2), axes=([2, 0], [0, -1])),
        sample(real(2, 3, 4), real(4, 5, 2), ((0, 2), (2, 0))),
    ],
    typed=lambda a, b, axes=2: np.tensordot(a, b, _fixed_count(axes)),
    literals={"axes"},
    linearity=SUM_OF_PRODUCTS,
)
def tensordot(dy: Any, y: Any, a: Any, b: Any, axes: Any = 2) -> Any:
    return tensordot_left(dy, b, np.ndim(a), axes), tensordot_right(dy, a, np.ndim(b), axes)


def _fixed_count(axes: Any) -> Any:
    if any(isinstance(part, np.ndarray) for part in (axes if isinstance(axes, tuple | list) else [axes])):
        raise TypeError("the number of axes depends on data")
    return axes


@rule(
    np.inner,
    samples=lambda: [
        sample(real(3), complex_(3)),
        sample(real(2, 3), real(4, 3)),
        sample(real(2, 2, 3), real(3)),
        sample(0.7, real(2)),
    ],
    typed=True,
    linearity=SUM_OF_PRODUCTS,
)
def inner(dy: Any, y: Any, a: Any, b: Any) -> Any:
    if np.ndim(a) == 1 and np.ndim(b) == 1:
        return dy * b, dy * a
    if np.ndim(a) == 2 and np.ndim(b) == 2:
        return dy @ b, dy.T @ a
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return unbroadcast(dy * b, np.shape(a)), unbroadcast(dy * a, np.shape(b))
    return tensordot_left(dy, b, np.ndim(a), (-1, -1)), tensordot_right(dy, a, np.ndim(b), (-1, -1))


@decomposition(np.inner)
def _inner_in_parts(a: Any, b: Any, /) -> Any:
    return a @ b.T if 0 < np.ndim(a) <= 2 and 0 < np.ndim(b) <= 2 else NotImplemented


@rule(
    np.vdot,
    samples=lambda: [sample(real(3), real(3, seed=1)), sample(complex_(2, 3), complex_(6)), sample(0.3, 2j)],
    typed=True,
    linearity=SUM_OF_PRODUCTS,
)
def vdot(dy: Any, y: Any, a: Any, b: Any) -> Any:
    if np.iscomplexobj(a):
        return np.reshape(np.conjugate(dy * b), np.shape(a)), np.reshape(dy * np.conjugate(a), np.shape(b))
    return np.reshape(dy * b, np.shape(a)), np.reshape(dy * a, np.shape(b))


@decomposition(np.vdot)
def _vdot_in_parts(a: Any, b: Any, /) -> Any:
    return np.ravel(np.conjugate(a) if np.iscomplexobj(a) else a) @ np.ravel(b)


@rule(
    np.vecdot,
    np.linalg.vecdot,
    samples=lambda: [
        sample(complex_(2, 3), complex_(3)),
        sample(real(3), real(3, seed=1)),
        sample(real(3, 2), real(3, 4, 1), axis=0),
        sample(real(2, 3), real(3), keepdims=True),
    ],
    typed=True,
)
def vecdot(dy: Any, y: Any, a: Any, b: Any, *, axis: int = -1, keepdims: bool = False, dtype: Any = None) -> Any:
    da = vecdot_operand(dy, b, np.shape(a), axis, keepdims)
    if np.iscomplexobj(a):
        return np.conjugate(da), vecdot_operand(dy, np.conjugate(a), np.shape(b), axis, keepdims)
    return da, vecdot_operand(dy, a, np.shape(b), axis, keepdims)


@rule(
    np.matvec,
    samples=lambda: [sample(real(2, 3), complex_(4, 3)), sample(complex_(4, 2, 3), real(3))],
    typed=True,
)
def matvec(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    da = matmul_left(dy[..., None], b[..., None], np.shape(a))
    return da, unbroadcast((dy[..., None, :] @ a)[..., 0, :], np.shape(b))


@rule(
    np.vecmat,
    samples=lambda: [sample(complex_(4, 2), complex_(2, 3)), sample(real(2), real(4, 2, 3))],
    typed=True,
)
def vecmat(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    da = unbroadcast((b @ dy[..., None])[..., 0], np.shape(a))
    return np.conjugate(da), matmul_right(dy[..., None, :], np.conjugate(a)[..., None, :], np.shape(b))


@rule(
    np.kron,
    samples=lambda: [sample(real(2, 3), complex_(3, 2)), sample(real(2), real(2, 3)), sample(real(2), 0.5)],
    typed=True,
    linearity=SUM_OF_PRODUCTS,
)
def kron(dy: Any, y: Any, a: Any, b: Any) -> Any:
    return kron_factor(dy, b, np.shape(a), 0), kron_factor(dy, a, np.shape(b), 1)


def _cross_example(a: Any, b: Any, *axes: Any, **options: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    return np.cross(np.ones((3,) * a.ndim, a.dtype), np.ones((3,) * b.ndim, b.dtype), *axes, **options)


def _crossed() -> list[Sample]:
    return [
        sample(real(3), complex_(3)),
        sample(real(2, 3), real(3)),
        sample(real(3, 2), real(3, 2, seed=1), axis=0),
        sample(real(3, 4), real(2, 1, 3), axisa=0, axisc=1),
    ]


def _in_plane(a: Any, b: Any, axisa: int, axisb: int, axis: Any) -> bool:
    """Whether both are plane vectors. Their product has one axis fewer, so static code needs a branch for it."""
    pairs = ((a, axisa), (b, axisb)) if axis is None else ((a, axis), (b, axis))
    return all(-np.ndim(v) <= at < np.ndim(v) and np.shape(v)[at] == 2 for v, at in pairs)


non_differentiable(_in_plane, typed=lambda *_: True)


CROSSES_PLANE_VECTORS = tuple(map(int, np.__version__.split(".")[:2])) < (2, 5)


def plane_cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    return np.cross(a, b, axisa, axisb, axisc, axis)


def space_cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    return np.cross(a, b, axisa, axisb, axisc, axis)


@composite(np.cross, samples=_crossed)
def any_cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    if CROSSES_PLANE_VECTORS and _in_plane(a, b, axisa, axisb, axis):
        return plane_cross(a, b, axisa, axisb, axisc, axis)
    return space_cross(a, b, axisa, axisb, axisc, axis)


@rule(
    *([plane_cross] if CROSSES_PLANE_VECTORS else []),
    samples=lambda: [sample(real(2), real(2, seed=1)), sample(real(3, 2), complex_(2))],
    typed=lambda *args, **options: _cross_example(*args, **options)[0, ...],
    linearity=MULTILINEAR,
)
@rule(space_cross, samples=_crossed, typed=_cross_example, linearity=MULTILINEAR)
def cross(dy: Any, y: Any, a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    if axis is None:
        da = cross_left(dy, b, np.shape(a), axisa, axisb, axisc)
        return da, -cross_left(dy, a, np.shape(b), axisb, axisa, axisc)
    return cross_left(dy, b, np.shape(a), axis, axis, axis), -cross_left(dy, a, np.shape(b), axis, axis, axis)


@rule(
    np.linalg.cross,
    samples=lambda: [sample(real(2, 3), real(3)), sample(real(3, 2), real(3, 1), axis=0)],
    typed=lambda a, b, axis=-1: _cross_example(a, b, axis=axis),
    linearity=MULTILINEAR,
)
def cross_in_space(dy: Any, y: Any, a: Any, b: Any, *, axis: int = -1) -> Any:
    return cross_left(dy, b, np.shape(a), axis, axis, axis), -cross_left(dy, a, np.shape(b), axis, axis, axis)


@composite(
    np.linalg.multi_dot,
    samples=lambda: [sample([real(2), real(2, 3), real(3, 4), real(4, 2)]), sample([real(2, 3), real(3, 2)])],
)
def multi_dot(arrays: Any, *, out: None = None) -> Any:
    """Always takes the product that removes the longest inner axis, which keeps the intermediates small."""
    factors = [np.asarray(array) for array in arrays]
    if len(factors) == 2:
        return np.dot(factors[0], factors[1])
    ndims = [factor.ndim for factor in factors]
    if len(ndims) < 2 or set(ndims[1:-1]) != {2} or not {ndims[0], ndims[-1]} <= {1, 2}:
        # NumPy raises its own error for these.
        run_plain(np.linalg.multi_dot, factors)
    while len(factors) > 1:
        at = max(range(len(factors) - 1), key=lambda at: factors[at].shape[-1])
        factors[at : at + 2] = [factors[at] @ factors[at + 1]]
    return factors[0]


@usual(np.linalg.multi_dot)
def _usual_multi_dot(arrays: Any) -> Any:
    factors = tuple([np.asarray(array) for array in arrays])
    if len(factors) == 2:
        return np.dot(factors[0], factors[1])
    assume(len(factors) > 2 and all([factor.ndim == 2 for factor in factors[1:-1]]))
    assume(factors[0].ndim in (1, 2) and factors[-1].ndim in (1, 2))
    return _chained(factors)


def _chained(factors: tuple[Any, ...]) -> Any:
    """From the narrower end, which keeps the intermediates small."""
    first, last = factors[0], factors[-1]
    if first.ndim == 2 and (last.ndim == 1 or last.shape[1] < len(first)):
        for factor in factors[-2::-1]:
            last = factor @ last
        return last
    for factor in factors[1:]:
        first = first @ factor
    return first


def _signals() -> list[Sample]:
    lengths = [(5, 3), (5, 2), (2, 5), (4, 4), (3, 6)]
    modes = ("full", "same", "valid")
    pairs = [sample(real(n), real(m, seed=1), mode) for n, m in lengths for mode in modes]
    return [*pairs, sample(complex_(4), complex_(2)), sample([0.5, 1.5], 0.7)]


@rule(np.convolve, samples=_signals, typed=True, linearity=SUM_OF_PRODUCTS)
def convolve(dy: Any, y: Any, a: Any, v: Any, mode: Any = "full") -> Any:
    return convolved_operand(dy, v, np.shape(a)), convolved_operand(dy, a, np.shape(v))


@rule(np.correlate, samples=_signals, typed=True, linearity=SUM_OF_PRODUCTS)
def correlate(dy: Any, y: Any, a: Any, v: Any, mode: Any = "valid") -> Any:
    # NumPy swaps the operands if the second is longer, which moves an uneven crop to the other end.
    late = np.shape(a) < np.shape(v)
    da = convolved_operand(dy, np.conjugate(v[::-1]), np.shape(a), late)
    return da, np.conjugate(convolved_operand(dy, a, np.shape(v), late)[::-1])
