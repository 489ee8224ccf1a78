"""`gemm(c, a, b, a_flips, b_flips, adds)`: sets or adds to `c` the product of two matrices or their transposes."""

from __future__ import annotations

import ast
import functools
import math

from llvmlite import binding
from llvmlite import ir as llvm
from numba.core import cgutils

from pullback.kernels import blas
from pullback.kernels.machine.emitting import DOUBLE, INT, Buffer, Expressions, Value

_SYMBOL = "pullback_dgemm"
_ROW_MAJOR, _AS_IT_IS, _TRANSPOSED = 101, 111, 112
# BLAS starts threads of its own for more multiplications than this, and they then spin on the cores that ours need.
_MOST_ON_ONE_THREAD = 1 << 18
# A product is thin if its two shorter lengths multiply to at most this. It loses nothing by being cut into pieces.
_THIN = 1 << 10

if (_address := blas.dgemm()) is not None:
    binding.add_symbol(_SYMBOL, _address)


def _lengths(c: Buffer, a: Buffer, a_flips: bool) -> list[Value]:
    """The rows, the columns, and the terms of each sum."""
    return [*c.shape[-2:], a.shape[-2 if a_flips else -1]]


def _longest(code: Expressions, lengths: list[Value]) -> tuple[list[Value], Value]:
    """A flag for each length, set for just one that is the longest; and the product of the other two, at least one."""
    builder, (m, n, k) = code.builder, lengths
    is_m = builder.and_(code.compare(">=", m, n), code.compare(">=", m, k))
    is_n = builder.and_(builder.not_(is_m), code.compare(">=", n, k))
    flags = [is_m, is_n, builder.not_(builder.or_(is_m, is_n))]
    others = functools.reduce(builder.mul, map(code.select, flags, [INT(1)] * 3, lengths))
    return flags, code.select(others, others, INT(1))


def work_of_product(code: Expressions, c: Buffer, a: Buffer, a_flips: bool) -> Value:
    """About how many operations of a loop a product of stacked matrices is worth. It is -inf if BLAS shares it."""
    builder, lengths = code.builder, _lengths(c, a, a_flips)
    products = functools.reduce(builder.fmul, map(code.real, lengths))
    is_thin = code.compare("<=", _longest(code, lengths)[1], INT(_THIN))
    return code.select(
        builder.or_(is_thin, code.compare("<=", products, INT(_MOST_ON_ONE_THREAD))), products, DOUBLE(-math.inf)
    )


class Product:
    def __init__(self, code: Expressions, c: Buffer, a: Buffer, b: Buffer, a_flips: bool, b_flips: bool) -> None:
        self.code, self.builder, self.lengths = code, code.builder, _lengths(c, a, a_flips)
        self.a, self.b, self.c, self.flips = a, b, c, (a_flips, b_flips)

    def emit(self, adds: Value, is_share: bool) -> None:
        code, by_blas = self.code, self.in_pieces if is_share else self.at_once
        if not code.is_careful:
            by_blas(adds)
            return
        # BLAS makes NaN of zero times infinity.
        is_unbounded = self.builder.or_(*(code.holds(each, code.is_unbounded) for each in (self.a, self.b)))
        with self.builder.if_else(is_unbounded) as arms:
            with arms[0]:
                self.by_loops(adds)
            with arms[1]:
                by_blas(adds)

    def addresses(self, i: Value, j: Value, k: Value) -> list[Value]:
        """In `a`, `b` and `c`, of term `k` of the element in row `i` and column `j`."""
        builder, found = self.builder, []
        for buffer, index, flips in zip(
            (self.a, self.b, self.c), ((i, k), (k, j), (i, j)), (*self.flips, False), strict=True
        ):
            row, column = index[::-1] if flips else index
            found.append(builder.gep(buffer.data, [builder.add(builder.mul(row, buffer.shape[1]), column)]))
        return found

    def by_loops(self, adds: Value) -> None:
        code, builder, (rows, columns, inner) = self.code, self.builder, self.lengths
        with builder.if_then(builder.not_(adds)), cgutils.for_range(builder, builder.mul(rows, columns)) as each:
            code.store(self.c, builder.gep(self.c.data, [each.index]), DOUBLE(0))
        with cgutils.loop_nest(builder, [rows, inner, columns], INT) as (i, k, j):
            a, b, c = self.addresses(i, j, k)
            term = code.binary(ast.Mult(), code.load(self.a, a), code.load(self.b, b))
            code.store(self.c, c, builder.fadd(code.load(self.c, c), term))

    def at_once(self, adds: Value) -> None:
        self.call([INT(0)] * 3, self.lengths, adds)

    def in_pieces(self, adds: Value) -> None:
        """A thin product is cut along its longest axis, into pieces that BLAS leaves on this thread."""
        code, builder = self.code, self.builder
        flags, others = _longest(code, self.lengths)
        longest = code.select(flags[0], self.lengths[0], code.select(flags[1], *self.lengths[1:]))
        piece = code.select(
            code.compare("<=", others, INT(_THIN)), builder.sdiv(INT(_MOST_ON_ONE_THREAD), others), longest
        )
        with cgutils.for_range_slice(builder, INT(0), longest, piece) as (start, _):
            rest = builder.sub(longest, start)
            length = code.select(code.compare("<", piece, rest), piece, rest)
            continues = builder.and_(flags[2], code.truth(start))
            starts = [code.select(flag, start, INT(0)) for flag in flags]
            self.call(starts, list(map(code.select, flags, [length] * 3, self.lengths)), builder.or_(adds, continues))

    def call(self, starts: list[Value], lengths: list[Value], adds: Value) -> None:
        code = self.code
        a, b, c = (
            [address, code.select(code.compare(">", buffer.shape[1], INT(0)), buffer.shape[1], INT(1))]
            for address, buffer in zip(self.addresses(*starts), (self.a, self.b, self.c), strict=True)
        )
        options = [_ROW_MAJOR, *(_TRANSPOSED if flips else _AS_IT_IS for flips in self.flips)]
        args = [*map(llvm.IntType(32), options), *lengths, DOUBLE(1), *a, *b, code.real(adds), *c]
        kind = llvm.FunctionType(llvm.VoidType(), [arg.type for arg in args])
        self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, _SYMBOL), args)
