"""Replaces calls of primitives by their decompositions, so that later passes need to know only a small core."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.programs import lower_formula
from pullback.ir import Var, number_of
from pullback.ir.inference import signature_key
from pullback.passes.dce import dce
from pullback.passes.exactness import mark_exact
from pullback.passes.inline import inline
from pullback.primitives.registry import built_in

_MOST_REMEMBERED = 1000
_known: dict[Any, ir.Function | None] = {}


def decomposed(op: ir.Apply) -> ir.Function | None:
    """A function of the variables among its operands, in turn. None if no decomposition covers this call."""
    entry = built_in(op.function)
    if entry is None or entry.decomposition is None or op.unpacks:
        return None
    key = (op.rounding, signature_key(op.function, list(op.args), op.kwargs))
    if key not in _known:
        if len(_known) >= _MOST_REMEMBERED:
            _known.clear()
        found = None
        with contextlib.suppress(NotStatic):
            found = _finished(op, lower_formula(entry.decomposition, op.args, op.kwargs))
        _known[key] = found
    return _known[key]


def _finished(op: ir.Apply, function: ir.Function) -> ir.Function | None:
    """With a result of the call's own type, which is new memory or counts as a view just as the call's does."""
    (given,), (wanted,) = function.results, op.results
    types = [{(member.dtype, member.ndim) for member in number_of(each).members} for each in (given, wanted)]
    if not isinstance(given, Var) or types[0] != types[1]:
        return None
    maker = next((each for each in function.body if given in each.defined()), None)
    if op.may_view or given.type != wanted.type or not isinstance(maker, ir.Apply) or maker.may_view:
        copying = np.asarray if op.may_view or number_of(wanted).is_scalar else np.copy
        function.results = [made := Var(wanted.type)]
        rule: Any = built_in(copying)
        function.body.append(
            ir.Apply(function.line, [made], copying, (given,), rule=rule, parameters=("a",), safe=True)
        )
    mark_exact(dce(function), function.results if op.rounding is ir.Rounding.EXACT else [])
    return ir.verified(function, "decomposing")


def in_parts(op: ir.Apply, result: Var) -> ir.Block | None:
    """The operations that define `result` as what the call gives."""
    if (callee := decomposed(op)) is None:
        return None
    call = ir.Call(op.line, [result], callee, list(ir.variables(op.operands())))
    made = inline(ir.Function("", ir.free_variables([call]), [call], [result], op.line), lambda each: each is callee)
    for each in ir.walk(made.body):
        each.line = op.line
    return ir.renamed(made.body, {var: result for var in ir.variables(made.results)})


def decompose(function: ir.Function) -> tuple[ir.Function, dict[ir.Op, ir.Op]]:
    """Also gives, for each operation that is new, the one that it comes from."""
    origins: dict[ir.Op, ir.Op] = {}

    def block(ops: ir.Block, origin: ir.Op | None) -> ir.Block:
        made: ir.Block = []
        for op in ops:
            if isinstance(op, ir.Apply) and op.results and (parts := in_parts(op, op.results[0])) is not None:
                made += block(parts, origin or op)
            else:
                made.append(ir.with_blocks(op, [block(inner, origin) for inner in op.blocks()]))
                origins[made[-1]] = origin or op
        return made

    return ir.verified(ir.replaced(function, body=block(function.body, None)), "decomposing"), origins
