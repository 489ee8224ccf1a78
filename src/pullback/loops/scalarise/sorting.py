"""Sorting, by NumPy's own routines. So ties come in NumPy's order."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var
from pullback.ir.types import INT
from pullback.loops import external, intrinsics
from pullback.loops.scalarise.arrays import Array, Arrays, Index
from pullback.loops.scalarise.expansions import DType, expands, literal, one_axis
from pullback.loops.scalarise.reductions import combined
from pullback.loops.scalarise.reshaping import reshaped
from pullback.loops.scalarise.scalars import Scope
from pullback.primitives.effects import Effect

INDEX = np.dtype(np.int64)


def _sort(code: Arrays, keys: Array, order: Array, is_stable: bool) -> None:
    code.assign(order, Array(keys.shape, INDEX, lambda index: index[0]))
    args: tuple[Atom, ...] = (*order.reads, *keys.reads, Const(is_stable))
    code.emit(ir.Apply(code.line, [status := Var(INT)], intrinsics.argsort, args, effect=Effect.WRITE))
    code.touch(order.reads)
    code.bail_out_if(code.test(operator.lt, status, 0))


def _order(code: Arrays, keys: Array, is_stable: bool) -> Array:
    """Without ties all sorts agree, and the one that is not stable is many times quicker."""
    keys, order = code.stored(keys), code.allocate(keys.shape, INDEX, "order")
    _sort(code, keys, order, False)

    def is_tie(index: Index) -> Atom:
        pair = (code.element(keys, (code.element(order, (code.add(index[0], by),)),)) for by in (0, 1))
        return code.test(operator.not_, code.test(operator.lt, *pair))

    if is_stable:
        gaps = code.least(code.add(keys.shape[0], -1), Const(0), -1)
        has_ties = combined(code, operator.or_, False, (gaps,), is_tie)
        with code.nested(Scope([], {})) as again:
            _sort(code, keys, order, True)
        code.emit(ir.If(code.line, code.test(bool, has_ties), again, []))
    return order


@expands("argsort")
def _argsort(
    code: Arrays, result: DType, a: Array, /, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Array:
    if a.dtype not in (float, INDEX) or result != INDEX or external.argsort(a.dtype, False) is None or not a.ndim:
        raise NotStatic("kernels sort only arrays of doubles and of 64-bit integers")
    if literal(kind) not in (None, "quicksort", "stable", "mergesort"):
        raise NotStatic("kernels do not have this kind of sort")
    a = reshaped(code, a, (Const(-1),)) if axis is None else a
    along, found = one_axis(0 if axis is None else axis, a.ndim), code.allocate(a.shape, result)
    is_stable = bool(literal(stable)) or literal(kind) in ("stable", "mergesort")

    def sort_row(others: Index, _: list[Atom]) -> list[Atom]:
        def place(index: Index) -> Index:
            return (*others[:along], *index, *others[along:])

        keys = Array((a.shape[along],), a.dtype, lambda index: code.detached(code.element(a, place(index))))
        code.fill(code.view(found, keys.shape, place), _order(code, keys, is_stable))
        return []

    code.fold((*a.shape[:along], *a.shape[along + 1 :]), [], sort_row, is_map=False, unrolls=False)
    return found
