"""Values that must be NumPy's own, bit for bit. They come from its loops, and their derivatives from the kernel."""

from __future__ import annotations

import numpy as np

from pullback import ir
from pullback.ir import Atom, Const, Var
from pullback.loops import intrinsics
from pullback.loops.scalarise.arrays import Array, Arrays, Index
from pullback.loops.scalarise.scalars import DOUBLE, FLOAT
from pullback.primitives.effects import Effect


def _with_derivative_of(code: Arrays, value: Atom, close: Atom) -> Atom:
    return code.with_gradient(value, lambda _, dy: [(close, dy)])


def summed_by_numpy(code: Arrays, terms: Array, close: Atom) -> Atom:
    """`terms` is all of a buffer, and `close` is its sum in any order."""
    code.emit(ir.Apply(code.line, [total := Var(FLOAT)], intrinsics.numpy_sum, tuple(terms.reads), safe=True))
    return _with_derivative_of(code, total, close)


def mapped_by_numpy(code: Arrays, ufunc: np.ufunc, operand: Array, close: Array) -> Array:
    """`close` is the same function, element by element."""
    values = code.stored(Array(operand.shape, DOUBLE, lambda index: code.detached(code.element(operand, index))))
    code.emit(ir.Apply(code.line, [], intrinsics.numpy_map, (Const(ufunc), *values.reads), effect=Effect.WRITE))

    def formula(index: Index) -> Atom:
        return _with_derivative_of(code, code.element(values, index), code.element(close, index))

    return code.derived(close.shape, DOUBLE, formula, values, close)
