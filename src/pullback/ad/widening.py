"""Which operands a derivative must read in a wider type than the program held them in."""

from __future__ import annotations

from collections.abc import Iterable

from pullback import ir
from pullback.ir import Const, Operand, Var, number_of
from pullback.ir.types import TypeUnion
from pullback.support.integers import is_narrow
from pullback.support.precision import DOUBLE, SHORT


def has_narrow_integers(operand: Operand, is_data: bool) -> bool:
    """Whether an adjoint would read it widened."""
    if isinstance(operand, ir.Aggregate):
        return not isinstance(operand, ir.ShapeOf) and any(has_narrow_integers(x, is_data) for x in operand.items)
    if isinstance(operand, Const) and isinstance(operand.value, list | tuple):
        return any(has_narrow_integers(Const(item), is_data) for item in operand.value)
    return any(is_narrow(kind.dtype, is_data) for kind in number_of(operand).members)


def is_promoted(operand: Operand, others: Iterable[Var]) -> bool:
    """Whether it may be a short float, where the floats among the others are all doubles."""
    if not any(kind.dtype in SHORT for kind in number_of(operand).members) or not isinstance(
        ir.type_of(operand), TypeUnion
    ):
        return False
    floats = {kind.dtype for other in others for kind in number_of(other).members if kind.dtype.kind in "fc"}
    return bool(floats) and floats <= DOUBLE
