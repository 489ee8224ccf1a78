"""The functions of linear algebra: written out for tiny matrices, by LAPACK for others, and in a loop for stacks."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import Atom, Const
from pullback.loops.scalarise import lapack, linalg
from pullback.loops.scalarise.arrays import Array, Arrays, Index, broadcast_index
from pullback.loops.scalarise.expansions import (
    EXPANSIONS,
    ORDER_DEPENDENT,
    DType,
    Expansion,
    as_array,
    expands,
    literal,
)
from pullback.loops.scalarise.indexing import subscripted
from pullback.loops.scalarise.lapack import Factors, flipped
from pullback.loops.scalarise.scalars import DOUBLE

_SYMMETRIC, _DEFINITE = ("sym", "symmetric", "her", "hermitian"), ("pos", "positive definite")


def stacked(code: Arrays, one: Callable[..., Any], ranks: list[int], *operands: Array) -> list[Array]:
    """`one` takes a matrix and maybe right sides. Its results have as many of the last one's axes as `ranks` say."""
    cores = [min(2, each.ndim) for each in operands]
    if operands[0].ndim < 2 or 0 in cores:
        raise NotStatic("it factorises what is not a matrix")
    stacks = [each.shape[:-core] for each, core in zip(operands, cores, strict=True)]

    def results(*parts: Array) -> list[Array]:
        found = one(*parts)
        return [as_array(code, each) for each in (found if isinstance(found, list) else [found])]

    if not any(stacks):
        return results(*operands)
    if any(each.dtype != DOUBLE for each in operands):
        raise NotStatic("it factorises a stack of other than doubles")
    stack, core = code.broadcast_shape(stacks), operands[-1].shape[-cores[-1] :]
    made = [code.allocate((*stack, *core[:rank]), DOUBLE) for rank in ranks]

    def step(at: Index, _: list[Atom]) -> list[Atom]:
        parts = (
            subscripted(code, x, list(broadcast_index(own, at))) if own else x
            for x, own in zip(operands, stacks, strict=True)
        )
        for target, value in zip(made, results(*parts), strict=False):
            code.fill(subscripted(code, target, list(at)), value)
        return []

    code.fold(stack, [], step, is_map=False, unrolls=False)
    return made


def _are_tiny(code: Arrays, result: DType, *arrays: Array) -> bool:
    found = all(code.is_tiny(each.shape) for each in arrays)
    if not found and result != DOUBLE:
        raise NotStatic("it factorises a large matrix of other than doubles")
    return found


@expands(np.linalg.solve, is_order_dependent=True)
def _solve(code: Arrays, result: DType, a: Array, b: Array, /) -> Array:
    def one(a: Array, b: Array) -> Array:
        return linalg.solve(code, result, a, b) if _are_tiny(code, result, a, b) else Factors.of(code, a).solve(code, b)

    return stacked(code, one, [2], a, b)[0]


@expands(np.linalg.inv, is_order_dependent=True)
def _inverse(code: Arrays, result: DType, a: Array, /) -> Array:
    def one(a: Array) -> Array:
        return linalg.inverse(code, result, a) if _are_tiny(code, result, a) else Factors.of(code, a).inverse(code)

    return stacked(code, one, [2], a)[0]


@expands(np.linalg.slogdet, is_order_dependent=True)
def _slogdet(code: Arrays, result: DType, a: Array, /) -> list[Array]:
    def one(a: Array) -> list[Atom]:
        return linalg.slogdet(code, a) if _are_tiny(code, result, a) else Factors.of(code, a).sign_and_log(code, a)

    return stacked(code, one, [0, 0], a)


@expands(np.linalg.det, is_order_dependent=True)
def _det(code: Arrays, result: DType, a: Array, /) -> Array:
    def one(a: Array) -> Atom:
        if _are_tiny(code, result, a):
            return linalg.det(code, a)
        sign, log = Factors.of(code, a).sign_and_log(code, a)
        # The slope may be in range where the determinant is not.
        code.bail_out_if(code.test(operator.gt, code.call(abs, log), 700.0))
        return code.call(operator.mul, sign, code.call(np.exp, log))

    return stacked(code, one, [0], a)[0]


@expands(np.linalg.cholesky, is_order_dependent=True)
def _cholesky(code: Arrays, result: DType, a: Array, /, *, upper: Any = False) -> Array:
    def lower(a: Array) -> Array:
        return linalg.cholesky(code, result, a) if _are_tiny(code, result, a) else lapack.cholesky(code, a)

    return stacked(code, (lambda a: flipped(code, lower(flipped(code, a)))) if literal(upper) else lower, [2], a)[0]


@expands(np.linalg.eigh, is_order_dependent=True)
def _eigh(code: Arrays, result: DType, a: Array, /) -> list[Array]:
    if a.dtype != DOUBLE:
        raise NotStatic("it finds the eigenvalues of other than doubles")
    return stacked(code, lambda a: lapack.eigh(code, a), [1, 2], a)


@expands(np.linalg.eigvalsh, is_order_dependent=True)
def _eigvalsh(code: Arrays, result: DType, a: Array, /) -> Array:
    return _eigh(code, result, a)[0]


# SciPy's functions refuse what is not finite.


def _checked(code: Arrays, a: Any, most: int = 2) -> Array:
    found = as_array(code, a)
    if found.ndim > most or found.dtype != DOUBLE:
        raise NotStatic("kernels have SciPy's linear algebra only for single matrices of doubles")
    lapack.require_finite(code, found)
    return found


def _with_unit_diagonal(code: Arrays, a: Array) -> Array:
    def formula(index: Index) -> Atom:
        return code.choose(code.test(operator.eq, *index), Const(1.0), code.element(a, index))

    return code.derived(a.shape, DOUBLE, formula, a)


def _triangular(
    code: Arrays,
    result: DType,
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    *,
    check_finite: Any = True,
) -> Array:
    a, b, is_lower = _checked(code, a), _checked(code, b), bool(literal(lower))
    if literal(trans) not in (0, "N", 1, "T", 2, "C") or a.ndim < 2 or not b.ndim:
        raise NotStatic("kernels do not have this form of scipy.linalg.solve_triangular")
    a = _with_unit_diagonal(code, a) if literal(unit_diagonal) else a
    if literal(trans) not in (0, "N"):
        a, is_lower = flipped(code, a), not is_lower
    if _are_tiny(code, result, a, b):
        return linalg.solve_triangular(code, a, b, is_lower)
    return lapack.solve_triangular(code, EXPANSIONS[np.tril if is_lower else np.triu](code, result, a), b, is_lower)


def _scipy_cholesky(code: Arrays, result: DType, a: Any, lower: Any = False, *, check_finite: Any = True) -> Array:
    return _cholesky(code, result, _checked(code, a), upper=not literal(lower))


def _scipy_solve(
    code: Arrays,
    result: DType,
    a: Any,
    b: Any,
    lower: Any = False,
    *,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> Array:
    a, b, structure = _checked(code, a), _checked(code, b), literal(assume_a)
    if a.ndim < 2 or structure not in (None, "gen", "general", *_SYMMETRIC, *_DEFINITE):
        raise NotStatic("kernels do not have this form of scipy.linalg.solve")
    if structure in (*_SYMMETRIC, *_DEFINITE):
        a = lapack.mirrored(code, a if literal(lower) else flipped(code, a))
    if structure in _DEFINITE:
        root = _cholesky(code, result, a)
        return _triangular(code, result, root, _triangular(code, result, root, b, "N", True), "T", True)
    return _solve(code, result, flipped(code, a) if literal(transposed) else a, b)


def _scipy_inverse(code: Arrays, result: DType, a: Any, *, check_finite: Any = True) -> Array:
    return _inverse(code, result, _checked(code, a))


SCIPY: dict[str, Expansion] = {
    "solve": _scipy_solve,
    "solve_triangular": _triangular,
    "cholesky": _scipy_cholesky,
    "inv": _scipy_inverse,
}
ORDER_DEPENDENT.update(SCIPY.values())
