"""Products of vectors and matrices: as loops if they are thin, and otherwise by BLAS."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import nodes as ir
from pullback.ir.nodes import Atom, Var
from pullback.ir.types import INT
from pullback.kernels import blas
from pullback.kernels.scalarising.arrays import Array, Arrays, Index, fixed
from pullback.kernels.scalarising.expansions import DType, as_array, expands
from pullback.kernels.scalarising.indexing import subscripted
from pullback.kernels.scalarising.reductions import summed, tabulated
from pullback.kernels.scalarising.scalars import ZERO, Affine

# Where BLAS cannot be called, loops do at most this many multiplications of two matrices.
MOST_WITHOUT_BLAS = 6_000


def can_call_blas(dtype: DType) -> bool:
    return dtype == np.float64 and blas.dgemm() is not None


@expands(operator.matmul, np.matmul)
def product(code: Arrays, result: DType, a: Array, b: Array, /) -> Array:
    if max(a.ndim, b.ndim) <= 2:
        return dot(code, result, a, b)
    if min(a.ndim, b.ndim) < 2:
        raise NotStatic("it multiplies a stack of matrices by a vector")
    stack = code.broadcast_shape([a.shape[:-2], b.shape[:-2]])
    code.require_equal(a.shape[-1], b.shape[-2])
    left, right = (each if each.ndim == 2 else code.broadcast(each, (*stack, *each.shape[-2:])) for each in (a, b))
    left, right = (code.settle(each) if each.ndim == 2 else each for each in (left, right))
    found = code.allocate((*stack, a.shape[-2], b.shape[-1]), result)

    def multiply(at: Index) -> None:
        pair = [each if each.ndim == 2 else subscripted(code, each, list(at)) for each in (left, right)]
        code.fill(subscripted(code, found, list(at)), dot(code, result, *pair))

    code.fold(stack, [], lambda at, _: multiply(at) or [], is_map=False, unrolls=False)  # type: ignore[func-returns-value]
    return found


@expands("dot")
def dot(code: Arrays, result: DType, a: Any, b: Any, /) -> Array:
    a, b = as_array(code, a), as_array(code, b)
    if not (1 <= a.ndim <= 2 and 1 <= b.ndim <= 2) or result.kind != "f":
        raise NotStatic("it multiplies stacks of matrices, or integers")
    inner, shape = code.require_equal(a.shape[-1], b.shape[0]), (*a.shape[:-1], *b.shape[1:])
    if len(shape) == 2 and not fixed((inner, shape[1])):
        if can_call_blas(result):
            found = code.allocate(shape, result)
            (left, left_flips), (right, right_flips) = _matrix(code, a), _matrix(code, b)
            code.emit(ir.Product(code.line, _buffer(found), left, right, (left_flips, right_flips)))
            return found
        code.require(Affine(constant=8 * MOST_WITHOUT_BLAS).plus(code.form(code.size((inner, *shape))), -1))
    if len(shape) == 1 and not fixed(shape) and _is_transposed(code, matrix := a if a.ndim == 2 else b):
        # The same product the other way round reads the memory in order.
        flipped = code.view(matrix, matrix.shape[::-1], lambda index: index[::-1])
        a, b = (b, flipped) if matrix is a else (flipped, a)
    for operand, is_reused in ((a, b.ndim == 2), (b, a.ndim == 2)):
        if is_reused and operand.weight:
            code.settle(operand)

    def term(index: Index, at: Atom) -> Atom:
        left, right = code.element(a, (*index[: a.ndim - 1], at)), code.element(b, (at, *index[a.ndim - 1 :]))
        return code.call(operator.mul, left, right)

    if b.ndim == 1 or code.is_tiny(shape[-1:]) or result != np.float64:
        return tabulated(code, shape, result, lambda index: summed(code, (inner,), lambda at: term(index, *at), result))
    found = code.stored(code.uniform(ZERO, shape, result))
    order = (*shape[:-1], inner, shape[-1])
    code.each(order, lambda at: code.store(found, (*at[:-2], at[-1]), term((*at[:-2], at[-1]), at[-2]), 1))
    return found


def _is_transposed(code: Arrays, matrix: Array) -> bool:
    if matrix.place is None:
        return False
    with code.inside():
        return matrix.place(index := (Var(INT), Var(INT)))[1][-2:] == index[::-1]


def _buffer(array: Array) -> Var:
    (buffer,) = array.reads
    return buffer


def _matrix(code: Arrays, array: Array) -> tuple[Var, bool]:
    """A whole buffer that never changes, and whether `array` is its transpose. Anything else is copied to one."""
    index = (Var(INT), Var(INT))
    if array.dtype == np.float64 and (place := code.settle(array).place) is not None:
        with code.inside():
            buffer, found = place(index)
        for is_flipped in (False, True):
            order = slice(None, None, -1 if is_flipped else 1)
            lengths = code.constants.get(buffer, ())[order]
            if found[order] == index and list(map(code.form, lengths)) == list(map(code.form, array.shape)):
                return buffer, is_flipped
    return _buffer(code.fill(code.allocate(array.shape, np.dtype(float), array.hint), array)), False


@expands(np.inner, np.vdot)
def _inner(code: Arrays, result: DType, a: Array, b: Array, /) -> Array:
    if a.ndim != 1 or b.ndim != 1:
        raise NotStatic("it takes the inner product of more than vectors")
    return dot(code, result, a, b)
