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
from pullback.primitives.formulas import formulas_for
from pullback.primitives.registry import Function, built_in

_MOST_REMEMBERED = 1000
_known: dict[Any, ir.Function | None] = {}


def lowered(formula: Function, op: ir.Apply) -> ir.Function | None:
    """A function of the variables among its operands, in turn. None if the formula does not cover this call."""
    key = (formula, op.rounding, signature_key(op.function, list(op.args), op.kwargs))
    if key not in _known:
        if len(_known) >= _MOST_REMEMBERED:
            _known.clear()
        found = None
        with contextlib.suppress(NotStatic):
            found = _finished(op, lower_formula(formula, op.args, op.kwargs, op.unpacks))
        _known[key] = found
    return _known[key]


def decomposed(op: ir.Apply) -> ir.Function | None:
    entry = built_in(op.function)
    return None if entry is None or entry.decomposition is None or op.unpacks else lowered(entry.decomposition, op)


def by_formula(op: ir.Apply) -> ir.Function | None:
    return next(filter(None, (lowered(each, op) for each in formulas_for(op.function))), None)


def parts_of(op: ir.Apply) -> ir.Function | None:
    """What a kernel compiles in place of a call, if anything."""
    return by_formula(op) or decomposed(op)


def _finished(op: ir.Apply, function: ir.Function) -> ir.Function | None:
    """With results of the call's own types, which are new memory or count as views just as the call's do."""
    if len(function.results) != len(op.results):
        return None
    for at, (given, wanted) in enumerate(zip(function.results, op.results, strict=True)):
        types = [{(member.dtype, member.ndim) for member in number_of(each).members} for each in (given, wanted)]
        if not isinstance(given, Var) or types[0] != types[1]:
            return None
        maker = next((each for each in function.body if given in each.defined()), None)
        is_new = isinstance(maker, ir.Apply) and not maker.may_view and given not in function.results[:at]
        if op.may_view or given.type != wanted.type or not is_new:
            copying = np.asarray if op.may_view or number_of(wanted).is_scalar else np.copy
            function.results[at] = made = Var(wanted.type)
            rule: Any = built_in(copying)
            function.body.append(
                ir.Apply(function.line, [made], copying, (given,), rule=rule, parameters=("a",), safe=True)
            )
    mark_exact(dce(function), function.results if op.rounding is ir.Rounding.EXACT else [])
    return ir.verified(function, "decomposing")


def in_parts(op: ir.Apply, result: Var) -> ir.Block | None:
    """The operations that define `result` as what the call gives."""
    return None if (callee := decomposed(op)) is None else _in_place_of(op, callee, [result])


def _in_place_of(op: ir.Apply, callee: ir.Function, results: list[Var]) -> ir.Block:
    call = ir.Call(op.line, results, callee, list(ir.variables(op.operands())))
    made = inline(ir.Function("", ir.free_variables([call]), [call], [*results], op.line), lambda each: each is callee)
    for each in ir.walk(made.body):
        each.line = op.line
    return ir.renamed(made.body, dict(zip(ir.variables(made.results), results, strict=True)))


def decompose(function: ir.Function) -> tuple[ir.Function, dict[ir.Op, ir.Op]]:
    """Also gives, for each operation that is new, the one that it comes from. It is for kernels."""
    origins: dict[ir.Op, ir.Op] = {}

    def block(ops: ir.Block, origin: ir.Op | None) -> ir.Block:
        made: ir.Block = []
        for op in ops:
            if isinstance(op, ir.Apply) and op.results and (callee := parts_of(op)) is not None:
                made += block(_in_place_of(op, callee, op.results), origin or op)
            else:
                made.append(ir.with_blocks(op, [block(inner, origin) for inner in op.blocks()]))
                origins[made[-1]] = origin or op
        return made

    return ir.verified(ir.replaced(function, body=block(function.body, None)), "decomposing"), origins
