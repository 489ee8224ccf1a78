"""The special matrices of `scipy.linalg` that are built from given entries."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from pullback.primitives.registry import composite, non_differentiable, sample, usual
from pullback.primitives.samples import complex_, real
from pullback.primitives.scipy.common import refuse
from pullback.primitives.staging import assume

non_differentiable(linalg.issymmetric, linalg.ishermitian, linalg.bandwidth)


@composite(linalg.block_diag, samples=lambda: [sample(real(2, 3), 0.5, [1, 2], complex_(2, 1))])
def block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(block) for block in arrs]
    stack = np.broadcast_shapes(*[block.shape[:-2] for block in blocks])
    shape = (sum([block.shape[-2] for block in blocks]), sum([block.shape[-1] for block in blocks]))
    whole = np.zeros(stack + shape, np.result_type(*[block.dtype for block in blocks]))
    row = column = 0
    for block in blocks:
        whole[..., row : row + block.shape[-2], column : column + block.shape[-1]] = block
        row, column = row + block.shape[-2], column + block.shape[-1]
    return whole


@usual(linalg.block_diag)
def _usual_block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(block) for block in arrs]
    assume(all([block.ndim == 2 for block in blocks]))
    shape = (sum([len(block) for block in blocks]), sum([block.shape[1] for block in blocks]))
    whole = np.zeros(shape, np.concatenate([np.ravel(block[:0]) for block in blocks]).dtype)
    row = column = 0
    for block in blocks:
        whole[row : row + len(block), column : column + block.shape[1]] = block
        row, column = row + len(block), column + block.shape[1]
    return whole


def _vector(x: Any) -> Any:
    if np.ndim(x) > 1:
        refuse("a special matrix made from an array with several axes", "pass one vector at a time")
    return np.ravel(x)


@composite(linalg.toeplitz, samples=lambda: [sample(complex_(3)), sample(real(3), [0.5, 1.5])])
def toeplitz(c: Any, r: Any = None) -> Any:
    c = _vector(c)
    r = np.conjugate(c) if r is None else _vector(r)
    return np.concatenate([c, r[:0:-1]])[np.arange(len(c))[:, None] - np.arange(len(r))]


@composite(linalg.hankel, samples=lambda: [sample(real(3)), sample(real(3), [0.5, 1.5])])
def hankel(c: Any, r: Any = None) -> Any:
    c = _vector(c)
    r = np.zeros_like(c) if r is None else _vector(r)
    return np.concatenate([c, r[1:]])[np.arange(len(c))[:, None] + np.arange(len(r))]


@composite(linalg.circulant, samples=lambda: [sample(real(4)), sample(real(2, 3))])
def circulant(c: Any) -> Any:
    c = np.atleast_1d(c)
    return c[..., np.arange(c.shape[-1])[:, None] - np.arange(c.shape[-1])]


@composite(linalg.khatri_rao, samples=lambda: [sample(real(2, 3), real(4, 3))])
def khatri_rao(a: Any, b: Any) -> Any:
    if min(np.ndim(a), np.ndim(b)) < 2 or np.shape(a)[-1] != np.shape(b)[-1]:
        raise ValueError("both arrays must be matrices with the same number of columns")
    products = np.asarray(a)[..., :, None, :] * np.asarray(b)[..., None, :, :]
    return products.reshape((*products.shape[:-3], np.shape(a)[-2] * np.shape(b)[-2], products.shape[-1]))
