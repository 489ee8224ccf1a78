"""The strong zero as a pass: in the reverse code that it gives, zero times anything is zero."""

from __future__ import annotations

from pullback import ir
from pullback.ir import number_of
from pullback.ir.types import UNKNOWN, TypeUnion
from pullback.primitives.strong_zero import OPERATORS, with_strong_zero


def strong_zero_pass(back: ir.Function) -> ir.Function:
    """It defines the same variables as `back`, and captures the same."""
    return ir.replaced(back, body=ir.expanded(back.body, _masked))


def _masked(op: ir.Op) -> ir.Block:
    if isinstance(op, ir.Product):
        return [ir.replaced(op, strong_zero=True)]
    if isinstance(op, ir.Invoke):
        code = ir.Builder(op.line)
        code.emit(ir.replaced(op, back=code.apply(with_strong_zero, UNKNOWN, op.back)))
        return code.block
    if not isinstance(op, ir.Apply):
        return [op]
    is_exact = op.results and all(isinstance(x.type, TypeUnion) and number_of(x).only_dtypes("biu") for x in op.results)
    return [op if is_exact else ir.replaced(op, function=OPERATORS.get(op.function) or with_strong_zero(op.function))]
