"""Copy elision in the reverse pass."""

from __future__ import annotations

import operator

from pullback import ir
from pullback.ad.adjoints import ARITHMETIC
from pullback.ir import Var
from pullback.support import unbroadcast


def elide_copies(back: ir.Function) -> ir.Function:
    """Drop `x.copy()` where arithmetic in the outermost block made the array, and nothing reads it afterwards."""
    last = {
        var: at for at, op in enumerate(back.body) for each in ir.walk([op]) for var in ir.variables(each.operands())
    }
    last |= dict.fromkeys(ir.variables(back.results), len(back.body))
    # For each array that arithmetic made, the variables that may refer to it.
    sharers: dict[Var, list[Var]] = {}
    originals: dict[Var, Var] = {}
    body = []
    for at, op in enumerate(back.body):
        read = [var for each in ir.walk([op]) for var in ir.variables(each.operands(), shapes=False) if var in sharers]
        function = op.function if isinstance(op, ir.Apply) else None
        if function is ir.method("copy") and read and all(last[var] <= at for var in sharers[read[0]]):
            originals[op.defined()[0]] = read[0]
            continue
        body.append(op)
        if function is unbroadcast and read:
            sharers[op.defined()[0]] = sharers[read[0]]
            sharers[read[0]] += op.defined()
        elif function is ir.method("copy") or (function in ARITHMETIC and function is not operator.pos):
            sharers[op.defined()[0]] = op.defined()[:1]
        else:
            # Any other operation may keep a reference to what it reads.
            for other in [other for var in read for other in sharers[var]]:
                sharers.pop(other, None)
    if not originals:
        return back
    results = [ir.substituted(result, lambda var: originals.get(var, var)) for result in back.results]
    return ir.replaced(back, body=ir.renamed(body, originals), results=results)
