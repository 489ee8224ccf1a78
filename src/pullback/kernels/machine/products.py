"""`gemm(c, a, b, a_flips, b_flips, adds)`: sets or adds to `c` the product of two matrices or their transposes."""

from __future__ import annotations

import ast

from llvmlite import binding
from llvmlite import ir as llvm
from numba.core import cgutils

from pullback.kernels import blas
from pullback.kernels.machine.emitting import DOUBLE, INT, Buffer, Expressions, Value

_SYMBOL = "pullback_dgemm"
_ROW_MAJOR, _AS_IT_IS, _TRANSPOSED = 101, 111, 112

if (_address := blas.dgemm()) is not None:
    binding.add_symbol(_SYMBOL, _address)


def gemm(code: Expressions, c: Buffer, a: Buffer, b: Buffer, a_flips: bool, b_flips: bool, adds: bool) -> None:
    builder, (rows, columns), inner = code.builder, c.shape, a.shape[not a_flips]

    def by_blas() -> None:
        def matrix(buffer: Buffer) -> list[Value]:
            return [buffer.data, code.select(code.compare(">", buffer.shape[1], INT(0)), buffer.shape[1], INT(1))]

        options = [_ROW_MAJOR, *(_TRANSPOSED if flips else _AS_IT_IS for flips in (a_flips, b_flips))]
        args = [*map(llvm.IntType(32), options), rows, columns, inner, DOUBLE(1), *matrix(a), *matrix(b)]
        args += [DOUBLE(adds), *matrix(c)]
        kind = llvm.FunctionType(llvm.VoidType(), [arg.type for arg in args])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _SYMBOL), args)

    def address(buffer: Buffer, row: Value, column: Value, flips: bool = False) -> Value:
        row, column = (column, row) if flips else (row, column)
        return builder.gep(buffer.data, [builder.add(builder.mul(row, buffer.shape[1]), column)])

    if not code.is_careful:
        by_blas()
        return
    # BLAS makes NaN of zero times infinity.
    with builder.if_else(builder.or_(code.holds(a, code.is_unbounded), code.holds(b, code.is_unbounded))) as arms:
        with arms[0], cgutils.loop_nest(builder, [rows, inner, columns], INT) as (i, k, j):
            factors = code.load(a, address(a, i, k, a_flips)), code.load(b, address(b, k, j, b_flips))
            total = builder.fadd(code.load(c, address(c, i, j)), code.binary(ast.Mult(), *factors))
            code.store(c, address(c, i, j), total)
        with arms[1]:
            by_blas()
