"""Products of vectors and matrices: as loops if they are thin, and otherwise by BLAS."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Var
from pullback.ir.types import INT
from pullback.loops import external
from pullback.loops.affine import Affine
from pullback.loops.scalarise.arrays import TINY_LENGTH, Array, Arrays, Index, Shape, broadcast_index, fixed
from pullback.loops.scalarise.expansions import DType, as_array, expands
from pullback.loops.scalarise.indexing import subscripted
from pullback.loops.scalarise.reductions import mapped, summed, tabulated, total
from pullback.loops.scalarise.scalars import DOUBLE, ZERO

# Where BLAS cannot be called, loops do at most this many multiplications of two matrices.
MOST_WITHOUT_BLAS = 6_000


def _is_thin(inner: Atom, columns: Atom) -> bool:
    """Whether the right factor is known to be so small that loops beat BLAS."""
    lengths = fixed((inner, columns))
    return lengths is not None and lengths[0] * lengths[1] <= TINY_LENGTH**2


def can_call_blas(dtype: DType) -> bool:
    return dtype == np.float64 and external.dgemm() is not None


@expands(operator.matmul, np.matmul, np.linalg.matmul, is_order_dependent=True)
def product(code: Arrays, result: DType, a: Array, b: Array, /) -> Array:
    if max(a.ndim, b.ndim) <= 2:
        return dot(code, result, a, b)
    if min(a.ndim, b.ndim) < 2:
        return _with_vector(code, result, a, b)
    stack = code.broadcast_shape([a.shape[:-2], b.shape[:-2]])
    inner = code.require_equal(a.shape[-1], b.shape[-2])
    if can_call_blas(result) and not _is_thin(inner, b.shape[-1]):
        return _by_blas(code, a, b, stack)
    left, right = (each if each.ndim == 2 else code.broadcast(each, (*stack, *each.shape[-2:])) for each in (a, b))
    left, right = (code.materialise(each) if each.ndim == 2 else each for each in (left, right))
    found = code.allocate((*stack, a.shape[-2], b.shape[-1]), result)

    def multiply(at: Index) -> None:
        pair = [each if each.ndim == 2 else subscripted(code, each, list(at)) for each in (left, right)]
        code.fill(subscripted(code, found, list(at)), dot(code, result, *pair))

    code.fold(stack, [], lambda at, _: multiply(at) or [], is_map=False, unrolls=False)  # type: ignore[func-returns-value]
    return found


def _with_vector(code: Arrays, result: DType, a: Array, b: Array) -> Array:
    """One operand is a stack of matrices."""
    code.require_equal(a.shape[-1], b.shape[-min(2, b.ndim)])
    a = a if b.ndim == 1 else subscripted(code, a, [..., None])
    return total(code, result, mapped(code, result, operator.mul, a, b), -min(2, b.ndim))


@expands("dot", is_order_dependent=True)
def dot(code: Arrays, result: DType, a: Any, b: Any, /) -> Array:
    a, b = as_array(code, a), as_array(code, b)
    if result.kind != "f" or (max(a.ndim, b.ndim) > 2 and min(a.ndim, b.ndim) > 1 and b.ndim > 2):
        raise NotStatic("it multiplies integers, or each matrix of a stack by each of another")
    if not (a.ndim and b.ndim):
        return mapped(code, result, operator.mul, a, b)
    if max(a.ndim, b.ndim) > 2:
        return product(code, result, a, b)
    inner, shape = code.require_equal(a.shape[-1], b.shape[0]), (*a.shape[:-1], *b.shape[1:])
    if len(shape) == 2 and not _is_thin(inner, shape[1]):
        if can_call_blas(result):
            return _by_blas(code, a, b, ())
        code.require(Affine(constant=8 * MOST_WITHOUT_BLAS).plus(code.form(code.size((inner, *shape))), -1))
    if len(shape) == 1 and not fixed(shape) and _is_transposed(code, matrix := a if a.ndim == 2 else b):
        # The same product the other way round reads the memory in order.
        flipped = code.view(matrix, matrix.shape[::-1], lambda index: index[::-1])
        a, b = (b, flipped) if matrix is a else (flipped, a)
    a, b = _reused(code, a, b.shape[1:]), _reused(code, b, a.shape[:-1])

    def term(index: Index, at: Atom) -> Atom:
        left, right = code.element(a, (*index[: a.ndim - 1], at)), code.element(b, (at, *index[a.ndim - 1 :]))
        return code.call(operator.mul, left, right)

    if b.ndim == 1 or code.is_tiny(shape[-1:]) or result != np.float64:
        return tabulated(code, shape, result, lambda index: summed(code, (inner,), lambda at: term(index, *at), result))
    found = code.stored(code.uniform(ZERO, shape, result))

    def add_row(at: Index) -> None:
        # Read here, its cotangent is a sum in a register. In the inner loop it would keep that from being vectorised.
        code.element(a, at)
        code.each(shape[-1:], lambda last: code.store(found, (*at[:-1], *last), term((*at[:-1], *last), at[-1]), 1))

    code.each((*shape[:-1], inner), add_row)
    return found


def _reused(code: Arrays, operand: Array, times: Shape) -> Array:
    if times and operand.weight:
        code.materialise(operand)
    return operand if code.is_tiny(times) else code.reread(operand)


def _by_blas(code: Arrays, a: Array, b: Array, stack: Shape) -> Array:
    found = code.allocate((*stack, a.shape[-2], b.shape[-1]), DOUBLE)
    (left, left_flips), (right, right_flips) = _matrices(code, a), _matrices(code, b)

    def multiply(at: Index, _: list[Atom]) -> list[Atom]:
        places = at, broadcast_index(a.shape[:-2], at), broadcast_index(b.shape[:-2], at)
        code.emit(ir.Product(code.line, _buffer(found), left, right, (left_flips, right_flips), places))
        return []

    code.fold(stack, [], multiply, unrolls=False)
    return found


def _is_transposed(code: Arrays, matrix: Array) -> bool:
    if matrix.place is None:
        return False
    with code.nested():
        return matrix.place(index := (Var(INT), Var(INT)))[1][-2:] == index[::-1]


def _buffer(array: Array) -> Var:
    (buffer,) = array.reads
    return buffer


def _matrices(code: Arrays, array: Array) -> tuple[Var, bool]:
    """A whole buffer that never changes, and whether `array` swaps its last axes. Anything else is copied to one."""
    index = tuple(Var(INT) for _ in array.shape)
    if array.dtype == np.float64 and (place := code.materialise(array).place) is not None:
        with code.nested():
            buffer, found = place(index)
        lengths = list(map(code.form, code.constants.get(buffer, ())))
        for is_flipped in (False, True):
            order, shape = ((*each[:-2], each[-1], each[-2]) if is_flipped else each for each in (index, array.shape))
            if found == order and lengths == list(map(code.form, shape)):
                return buffer, is_flipped
    return _buffer(code.fill(code.allocate(array.shape, DOUBLE, array.hint), array)), False
