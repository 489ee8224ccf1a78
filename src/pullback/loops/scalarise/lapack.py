"""Factorisations of matrices of any size, by LAPACK. One that fails bails out, so that NumPy raises its own error.

LAPACK reads a buffer by columns, so each holds the transpose of its matrix. A buffer is filled by ordinary stores, and
a routine then works on it in place. The routine's reverse works on the buffer's cotangent in place.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var
from pullback.ir.builder import as_operand
from pullback.ir.types import INT
from pullback.loops import external, intrinsics
from pullback.loops.scalarise.arrays import Array, Arrays, Index
from pullback.loops.scalarise.products import dot
from pullback.loops.scalarise.reductions import combined, mapped, summed, total
from pullback.loops.scalarise.scalars import DOUBLE, ONE, ZERO
from pullback.primitives.effects import Effect

INDEX = np.dtype(np.int64)
# Eigenvalues that are closer than this, beside the largest, are left to the rule. It knows what to do at a tie.
_LEAST_GAP = 1e-6


def _call(line: ir.Line, name: str, *args: Any, status: Var | None = None) -> ir.Apply:
    operands = tuple(map(as_operand, (name, *args)))
    return ir.Apply(line, [status] if status else [], intrinsics.fortran, operands, effect=Effect.WRITE)


def run(code: Arrays, name: str, *args: Any, in_place: ir.InPlace | None = None) -> None:
    """Arrays among the arguments are whole buffers."""
    if external.lapack() is None:
        raise NotStatic("it factorises a large matrix, and kernels cannot call LAPACK on this system")
    status = Var(INT, "info")
    op = _call(code.line, name, *(_buffer(x) if isinstance(x, Array) else x for x in args), status=status)
    op.in_place = in_place
    code.emit(op)
    code.touch(buffer for each in args if isinstance(each, Array) for buffer in each.reads)
    code.bail_out_if(code.test(operator.ne, status, 0))


def _buffer(array: Array) -> Var:
    (buffer,) = array.reads
    return buffer


def flipped(code: Arrays, a: Array) -> Array:
    return code.view(a, a.shape[::-1], lambda index: index[::-1])


def by_columns(code: Arrays, a: Array) -> Array:
    if a.dtype not in (DOUBLE, INDEX):
        raise NotStatic("it factorises a large matrix of other than doubles")
    for length in a.shape:
        code.require(code.form(length).shifted(-1))
    return code.fill(code.allocate(a.shape[::-1], DOUBLE, a.hint), flipped(code, a))


def _side(code: Arrays, a: Array) -> Atom:
    return code.require_equal(*a.shape)


def require_finite(code: Arrays, a: Array) -> None:
    noughts = summed(code, a.shape, lambda at: code.call(operator.mul, code.detached(code.element(a, at)), 0.0), DOUBLE)
    code.bail_out_if(code.test(operator.ne, noughts, 0.0))


def constant(code: Arrays, a: Array) -> Array:
    return code.derived(a.shape, a.dtype, lambda at: code.detached(code.element(a, at)), a, cost=0)


def lower_triangle(code: Arrays, a: Array) -> Array:
    def formula(index: Index) -> Atom:
        return code.choose(code.test(operator.ge, *index), code.element(a, index), Const(0.0))

    return code.derived(a.shape, DOUBLE, formula, a)


def mirrored(code: Arrays, a: Array) -> Array:
    """The symmetric matrix with the lower triangle of another."""
    size = _side(code, a)
    return code.view(a, (size, size), lambda at: (code.least(at[0], at[1], -1), code.least(at[0], at[1])))


def substitute(code: Arrays, name: str, args: list[Any], columns: int) -> None:
    """Of the two buffers of doubles, the first has the factors, and the second the right sides.

    `columns` is the place of their number, counted from one. The cotangent of the factors is that of the matrix which
    they stand for.
    """
    matrix, solution = (at for at, x in enumerate(args, 1) if isinstance(x, Array) and x.dtype == DOUBLE)
    flip, (gemm, turn, one) = 1 + args.index("N"), ("zgemm", "C", 1 + 0j) if name[0] == "z" else ("dgemm", "T", 1.0)

    def reverse(op: ir.Apply, cotangents: dict[int, Var]) -> ir.Block:
        changes: dict[int, Atom] = {flip: Const(turn), solution: cotangents[solution]}
        given = tuple(changes.get(at, arg) for at, arg in enumerate(op.args))
        made: ir.Block = [ir.replaced(op, args=given, in_place=None, results=[x.fresh() for x in op.results])]
        if matrix in cotangents:
            # Each buffer is followed by the length of its columns.
            n, k, dx, x = op.args[matrix + 1], op.args[columns], cotangents[solution], op.args[solution]
            made.append(_call(op.line, gemm, "N", turn, n, n, k, -one, dx, n, x, n, one, cotangents[matrix], n))
        return made

    run(code, name, *args, in_place=ir.InPlace(solution, (matrix,), reverse))
    require_finite(code, args[solution - 1])


def _count(b: Array) -> Atom:
    return b.shape[1] if b.ndim > 1 else ONE


def identity(code: Arrays, n: Atom) -> Array:
    return Array((n, n), DOUBLE, lambda at: code.choose(code.test(operator.eq, *at), Const(1.0), Const(0.0)))


class Factors(NamedTuple):
    size: Atom
    triangles: Array
    pivots: Array

    @staticmethod
    def of(code: Arrays, a: Array) -> Factors:
        def factorise() -> Factors:
            n, triangles = _side(code, a), by_columns(code, a)
            pivots = code.stored(code.uniform(ZERO, (n,), INDEX))
            run(code, "dgetrf", n, n, triangles, n, pivots)
            return Factors(n, triangles, pivots)

        return code.cse(("factors", a, *(code.versions.get(buffer, 0) for buffer in a.reads)), factorise)

    def solve(self, code: Arrays, b: Array) -> Array:
        n, sides = code.require_equal(b.shape[0], self.size), by_columns(code, b)
        substitute(code, "dgetrs", ["N", n, _count(b), self.triangles, n, self.pivots, sides, n], 3)
        return flipped(code, sides)

    def inverse(self, code: Arrays) -> Array:
        return self.solve(code, identity(code, self.size))

    def pivot(self, code: Arrays, at: Atom) -> Atom:
        found = external.lapack()
        if found and found.is_wide:
            return code.element(self.pivots, (at,))
        pair = code.element(self.pivots, (code.integer(operator.floordiv, at, 2),))
        halves = code.integer(operator.floordiv, pair, 2**32), code.integer(operator.mod, pair, 2**32)
        return code.choose(code.test(bool, code.integer(operator.mod, at, 2)), *halves, INDEX)

    def sign_and_log(self, code: Arrays, a: Array) -> list[Atom]:
        """Of the determinant of `a`, which these are the factors of."""
        diagonal = constant(code, code.view(self.triangles, (self.size,), lambda index: index * 2))

        def sign(index: Index) -> Atom:
            stays = code.test(operator.eq, self.pivot(code, *index), code.add(index[0], 1))
            is_positive = code.test(operator.gt, code.element(diagonal, index), 0.0)
            return code.choose(code.test(operator.xor, stays, is_positive), Const(-1.0), Const(1.0))

        logs = mapped(code, DOUBLE, np.log, mapped(code, DOUBLE, abs, diagonal))
        value = code.element(total(code, DOUBLE, logs), ())
        slopes = constant(code, flipped(code, self._constant_inverse(code)))
        linear = code.element(total(code, DOUBLE, mapped(code, DOUBLE, operator.mul, slopes, a)), ())
        return [combined(code, operator.mul, 1.0, (self.size,), sign), with_slope_of(code, value, linear)]

    def _constant_inverse(self, code: Arrays) -> Array:
        n, found = self.size, code.stored(constant(code, self.triangles))
        work = code.allocate((length := code.times(n, Const(32)),), DOUBLE, "work")
        run(code, "dgetri", n, found, n, self.pivots, work, length)
        require_finite(code, found)
        return flipped(code, found)


def with_slope_of(code: Arrays, value: Atom, linear: Atom) -> Atom:
    return code.with_gradient(code.detached(value), lambda _, dy: [(linear, dy)])


def solve_triangular(code: Arrays, a: Array, b: Array, is_lower: bool) -> Array:
    """`a` is zero in its other triangle."""
    n, triangle, part = code.require_equal(b.shape[0], _side(code, a)), by_columns(code, a), "UL"[is_lower]
    substitute(code, "dtrtrs", [part, "N", "n", n, _count(b), triangle, n, sides := by_columns(code, b), n], 5)
    return flipped(code, sides)


def cholesky(code: Arrays, a: Array) -> Array:
    n, factor = _side(code, a), by_columns(code, mirrored(code, a))

    def reverse(op: ir.Apply, cotangents: dict[int, Var]) -> ir.Block:
        """For the cotangent G of L, it is inv(L).T @ P @ inv(L), where P is the lower triangle of L.T @ G, halved."""
        n, both = op.args[2], (op.args[2], op.args[2], 1.0, op.args[3], op.args[2], cotangents[3], op.args[2])
        return [
            _call(op.line, "dtrmm", "L", "L", "T", "N", *both),
            ir.Apply(op.line, [], intrinsics.halve, (cotangents[3], n), effect=Effect.WRITE),
            _call(op.line, "dtrsm", "L", "L", "T", "N", *both),
            _call(op.line, "dtrsm", "R", "L", "N", "N", *both),
        ]

    run(code, "dpotrf", "L", n, factor, n, in_place=ir.InPlace(3, (), reverse))
    require_finite(code, factor)
    return lower_triangle(code, flipped(code, factor))


def eigh(code: Arrays, a: Array) -> list[Array]:
    """The derivatives are those of the matrix in the basis of its eigenvectors, which counts as constant."""
    n, symmetric = _side(code, a), code.evaluated(mirrored(code, a))
    columns, values = by_columns(code, constant(code, symmetric)), code.allocate((n,), DOUBLE, "eigenvalues")
    require_finite(code, columns)
    lengths = code.add(code.times(code.add(code.add(n, n), 40), n), 1), code.add(Const(3), n, 5)
    work, integers = code.allocate(lengths[:1], DOUBLE, "work"), code.allocate(lengths[1:], INDEX, "work")
    run(code, "dsyevd", "V", "L", n, columns, n, values, work, lengths[0], integers, lengths[1])
    least = code.call(
        operator.mul,
        _LEAST_GAP,
        code.call(np.maximum, *(code.call(abs, code.element(values, (at,))) for at in (ZERO, code.add(n, -1)))),
    )

    def gap(i: Atom, j: Atom) -> Atom:
        return code.call(operator.sub, code.element(values, (j,)), code.element(values, (i,)))

    code.each(
        (code.add(n, -1),), lambda at: code.bail_out_if(code.test(operator.le, gap(at[0], code.add(at[0], 1)), least))
    )
    vectors = flipped(code, columns)
    turned = dot(code, DOUBLE, columns, dot(code, DOUBLE, symmetric, vectors))

    def rotation(index: Index) -> Atom:
        width = code.choose(code.test(operator.eq, *index), Const(np.inf), gap(*index))
        return code.call(operator.truediv, code.element(turned, index), width)

    def beside(value: Array, linear: Array) -> Array:
        def formula(at: Index) -> Atom:
            return with_slope_of(code, code.element(value, at), code.element(linear, at))

        return code.derived(value.shape, DOUBLE, formula, value, linear)

    moved = dot(code, DOUBLE, vectors, code.derived((n, n), DOUBLE, rotation, turned, values))
    return [beside(values, code.view(turned, (n,), lambda index: index * 2)), beside(vectors, moved)]
