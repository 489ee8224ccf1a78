"""Whether a kernel can hold the adjoint of a function that it reaches by an external call."""

from __future__ import annotations

import functools
from collections.abc import Callable

from pullback import ir
from pullback.ad.conventions import convention
from pullback.ad.pullbacks import NO_LINE, Context, flat_pullback
from pullback.ir import Var
from pullback.ir.types import FLOAT
from pullback.loops import scalar_ops
from pullback.loops.scalarise.scalars import application
from pullback.passes.aliases import Hazards
from pullback.primitives.adjoints import adjoint_of


@functools.cache
def has_scalar_adjoint(function: Callable[..., object], count: int) -> bool:
    """For all of its `count` operands that have a derivative."""
    params = [Var(FLOAT) for _ in range(count)]
    op = application(NO_LINE, Var(FLOAT), function, tuple(params))
    if op.rule is None:
        return False
    active = {var for var, name in zip(params, op.parameters, strict=True) if name in adjoint_of(op.rule).varying}
    primal = ir.Function("", params, [op], [*op.results], op.line)
    active.update(op.results)
    back = flat_pullback(primal, Context(active, Hazards(primal, False), {}), convention(primal, active)).back
    calls = [each for each in ir.walk(back.body if back else []) if isinstance(each, ir.Apply)]
    return all(all(map(scalar_ops.is_scalar, (*x.results, *x.args))) and scalar_ops.scalar_function(x) for x in calls)
