"""More of LAPACK: the constant factorisations that formulas start from, and banded systems."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var
from pullback.ir.types import number
from pullback.loops.scalarise.arrays import Array, Arrays, Index
from pullback.loops.scalarise.expansions import DType, expands, literal
from pullback.loops.scalarise.lapack import (
    INDEX,
    Factors,
    by_columns,
    constant,
    flipped,
    lower_triangle,
    require_finite,
    run,
    with_slope_of,
)
from pullback.loops.scalarise.reductions import summed
from pullback.loops.scalarise.scalars import DOUBLE, ONE, ZERO
from pullback.primitives.formulas.matrices import constant_lu, constant_qr, constant_svd

# With this much work space for each row and column, LAPACK takes the steps that it takes for NumPy.
_BLOCK = Const(64)


def _finite_columns(code: Arrays, a: Array) -> Array:
    columns = by_columns(code, constant(code, a))
    require_finite(code, columns)
    return columns


@expands(constant_svd, is_order_dependent=True)
def _svd(code: Arrays, result: DType, a: Array) -> list[Array]:
    columns, (m, n), k = _finite_columns(code, a), a.shape, code.least(a.shape[0], a.shape[1])
    u, s, vh = (code.allocate(shape, DOUBLE) for shape in ((k, m), (k,), (n, k)))
    squares = code.times(k, code.add(code.add(Const(7), k, 4), code.least(m, n, -1)))
    work = code.allocate((length := code.add(squares, code.times(_BLOCK, code.add(m, n))),), DOUBLE, "work")
    integers = code.allocate((code.times(Const(8), k),), INDEX, "work")
    run(code, "dgesdd", "S", m, n, columns, m, s, u, m, vh, k, work, length, integers)
    return [flipped(code, u), s, flipped(code, vh)]


@expands(constant_qr, is_order_dependent=True)
def _qr(code: Arrays, result: DType, a: Array) -> list[Array]:
    columns, (m, n) = _finite_columns(code, a), a.shape
    code.require(code.form(m).plus(code.form(n), -1))
    scales, work = code.allocate((n,), DOUBLE), code.allocate((length := code.times(_BLOCK, n),), DOUBLE, "work")
    run(code, "dgeqrf", m, n, columns, m, scales, work, length)
    r = code.evaluated(flipped(code, lower_triangle(code, code.view(columns, (n, n), lambda index: index))))
    run(code, "dorgqr", m, n, n, columns, m, scales, work, length)
    return [flipped(code, columns), r]


@expands(constant_lu, is_order_dependent=True)
def _lu(code: Arrays, result: DType, a: Array) -> list[Array]:
    factors = Factors.of(code, constant(code, a))
    require_finite(code, factors.triangles)

    def pivot(index: Index) -> Atom:
        return code.call(int, code.add(factors.pivot(code, *index), -1), type=number(np.int32(0)))

    return [flipped(code, factors.triangles), code.derived((factors.size,), np.dtype(np.int32), pivot, factors.pivots)]


def solve_bands(code: Arrays, result: DType, ab: Array, b: Array, widths: Any, check_finite: Any) -> Array:
    """The solution is a constant. Its slope is that of one step of refinement, in which only the residual varies."""
    if ab.dtype != DOUBLE or b.dtype != DOUBLE or ab.ndim != 2 or b.ndim not in (1, 2):
        raise NotStatic("kernels solve only single banded systems of doubles")
    below, above = literal(widths)
    if min(below, above) < 0:
        raise NotStatic("a band has a negative width")
    ab, b = code.materialise(ab), code.materialise(b)
    height, n = code.require_equal(ab.shape[0], Const(below + above + 1)), code.require_equal(ab.shape[1], b.shape[0])
    # SciPy has a way of its own with one equation.
    code.require(code.form(n).shifted(-2))
    if literal(check_finite):
        require_finite(code, ab)
    name, factors = _band_factors(code, constant(code, ab), below, above)
    sizes = [] if name == "dgttrs" else [below, above]

    def solved(sides: Array) -> Array:
        args = ["N", n, *sizes, b.shape[1] if b.ndim > 1 else ONE, *factors, columns := by_columns(code, sides), n]
        run(code, name, *args, in_place=ir.InPlace(len(args) - 1, (), _transposed))
        return flipped(code, columns)

    require_finite(code, x := solved(constant(code, b)))
    x = code.evaluated(x)

    def residual(index: Index) -> Atom:
        def term(band: Index) -> Atom:
            column = code.add(code.add(index[0], above), band[0], -1)
            inside = code.least(code.least(column, ZERO, -1), code.add(n, -1))
            entry = code.choose(code.test(operator.eq, column, inside), code.element(ab, (*band, inside)), Const(0.0))
            return code.call(operator.mul, entry, code.element(x, (inside, *index[1:])))

        return code.call(operator.sub, code.element(b, index), summed(code, (height,), term, DOUBLE))

    step = solved(code.derived(b.shape, DOUBLE, residual, ab, b, x))
    return code.derived(
        b.shape, DOUBLE, lambda at: with_slope_of(code, code.element(x, at), code.element(step, at)), x, step
    )


def _band_factors(code: Arrays, ab: Array, below: int, above: int) -> tuple[str, list[Any]]:
    """The routine that solves with them, and its arguments for them."""
    n = ab.shape[1]
    pivots = code.stored(code.uniform(ZERO, (n,), INDEX))
    if below == above == 1:

        def band(row: int, start: int, length: Atom) -> Array:
            return code.stored(code.view(ab, (length,), lambda at: (Const(row), code.add(at[0], start))))

        bands = [band(2, 0, code.add(n, -1)), band(1, 0, n), band(0, 1, code.add(n, -1)), code.allocate((n,), DOUBLE)]
        run(code, "dgttrf", n, *bands, pivots)
        return "dgttrs", [*bands, pivots]
    # The first rows are for what exchanging rows fills in.
    height = Const(2 * below + above + 1)
    columns = code.stored(code.view(ab, (n, height), lambda at: (code.least(code.add(at[1], -below), ZERO, -1), at[0])))
    run(code, "dgbtrf", n, n, below, above, columns, height, pivots)
    return "dgbtrs", [columns, height, pivots]


def _transposed(op: ir.Apply, cotangents: dict[int, Var]) -> ir.Block:
    changes: dict[int, Atom] = {1: Const("T"), **cotangents}
    given = tuple(changes.get(at, arg) for at, arg in enumerate(op.args))
    return [ir.replaced(op, args=given, in_place=None, results=[x.fresh() for x in op.results])]
