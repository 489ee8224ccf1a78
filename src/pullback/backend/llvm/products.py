"""Sets or adds to `c` the product of two matrices or their transposes, by BLAS."""

from __future__ import annotations

import functools
import math
import operator

from pullback.backend.llvm.assembly import C_INT, DOUBLE, Number, Value
from pullback.backend.llvm.memory import Buffer, is_unbounded
from pullback.loops.external import dgemm

_ROW_MAJOR, _AS_IT_IS, _TRANSPOSED = 101, 111, 112
# BLAS starts threads of its own for more multiplications than this, and they then spin on the cores that ours need.
_MOST_ON_ONE_THREAD = 1 << 18
# In a kernel that has threads of its own, BLAS's do not repay that below this many.
BESIDE_THREADS = 1 << 22
# A product is thin if its two shorter lengths multiply to at most this. It loses nothing by being cut into pieces.
_THIN = 1 << 10


def _lengths(c: Buffer, a: Buffer, a_flips: bool) -> list[Value]:
    """The rows, the columns, and the terms of each sum."""
    return [*c.shape[-2:], a.shape[-2 if a_flips else -1]]


def _longest(lengths: list[Value]) -> tuple[list[Value], Value]:
    """A flag for each length, set for just one that is the longest; and the product of the other two, at least one."""
    (m, n, k), code = lengths, lengths[0].code
    is_m = (m >= n) & (m >= k)
    is_n = ~is_m & (n >= k)
    flags = [is_m, is_n, ~(is_m | is_n)]
    return flags, code.greatest(functools.reduce(operator.mul, map(code.select, flags, [1] * 3, lengths)), 1)


def work_of_product(c: Buffer, a: Buffer, a_flips: bool, is_shared: bool) -> Value:
    """About how many operations of a loop it is worth. If the loop `is_shared`, -inf says that BLAS should do that."""
    code, lengths = c.data.code, _lengths(c, a, a_flips)
    products: Value = functools.reduce(operator.mul, lengths, code.constant(1, DOUBLE))
    if not is_shared:
        return products
    return code.select((_longest(lengths)[1] <= _THIN) | (products <= _MOST_ON_ONE_THREAD), products, -math.inf)


class Product:
    def __init__(self, c: Buffer, a: Buffer, b: Buffer, flips: tuple[bool, bool]) -> None:
        self.code, self.lengths = c.data.code, _lengths(c, a, flips[0])
        self.a, self.b, self.c, self.flips = a, b, c, flips

    def emit(self, adds: Value, most_alone: float, strong_zero: bool) -> None:
        """A thin product of up to `most_alone` multiplications stays on this thread."""
        by_blas = functools.partial(self.in_pieces, most_alone) if most_alone else self.at_once
        if not strong_zero:
            by_blas(adds)
            return
        # BLAS makes NaN of zero times infinity.
        for is_special in self.code.arms(self.a.holds(is_unbounded) | self.b.holds(is_unbounded)):
            (self.by_loops if is_special else by_blas)(adds)

    def addresses(self, i: Number, j: Number, k: Number) -> list[Value]:
        """In `a`, `b` and `c`, of term `k` of the element in row `i` and column `j`."""
        places = zip((self.a, self.b, self.c), ((i, k), (k, j), (i, j)), (*self.flips, False), strict=True)
        return [buffer.address(index[::-1] if flips else index) for buffer, index, flips in places]

    def by_loops(self, adds: Value) -> None:
        code, (rows, columns, inner) = self.code, self.lengths
        with code.when(~adds):
            self.c.clear()
        with code.counting(rows) as i, code.counting(inner) as k, code.counting(columns) as j:
            a, b, c = self.addresses(i, j, k)
            left, right = self.a.load(a), self.b.load(b)
            self.c.store(c, self.c.load(c) + code.select(left.equals(0) | right.equals(0), 0.0, left * right))

    def at_once(self, adds: Value) -> None:
        self.call([0] * 3, self.lengths, adds)

    def in_pieces(self, most: float, adds: Value) -> None:
        """A thin product is cut along its longest axis, into pieces that BLAS leaves on this thread."""
        code, (flags, others) = self.code, _longest(self.lengths)
        longest = code.greatest(*self.lengths)
        is_cut = (others <= _THIN) & (code.convert(longest, DOUBLE) * others <= float(most))
        piece = code.select(is_cut, code.constant(_MOST_ON_ONE_THREAD, others.type) // others, longest)
        with code.counting(longest, step=piece) as start:
            lengths = map(code.select, flags, [code.least(piece, longest - start)] * 3, self.lengths)
            self.call([code.select(flag, start, 0) for flag in flags], list(lengths), adds | (flags[2] & (start > 0)))

    def call(self, starts: list[Number], lengths: list[Value], adds: Value) -> None:
        code, address = self.code, dgemm()
        assert address is not None
        matrices = zip(self.addresses(*starts), (self.a, self.b, self.c), strict=True)
        a, b, c = ([first, code.greatest(buffer.shape[1], 1)] for first, buffer in matrices)
        options = [
            code.constant(each, C_INT) for each in (_ROW_MAJOR, *(_TRANSPOSED if x else _AS_IT_IS for x in self.flips))
        ]
        code.call(code.symbol("dgemm", address), *options, *lengths, 1.0, *a, *b, code.convert(adds, DOUBLE), *c)
