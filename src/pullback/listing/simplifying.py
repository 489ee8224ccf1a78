"""Rewrites that make the IR of a listing shorter to read."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterator

import numpy as np

from pullback import ir
from pullback.ir import Const, Operand, Var, number_of
from pullback.passes.aliases import Hazards
from pullback.primitives.adjoints import parameter_names
from pullback.primitives.registry import Rule, built_in
from pullback.support.arguments import assume
from pullback.support.checks import BrokenAssumption

_CHEAP = {operator.add, operator.sub, operator.mul, operator.neg, len, operator.lt, operator.le, operator.gt}
_CHEAP |= {operator.truediv, operator.ge, operator.eq, operator.ne}
_MOST_RECOMPUTED = 3


def simplify_primal(function: ir.Function, hazards: Hazards, may_assert: bool) -> None:
    """A transpose of what is never written gets a cotangent of its own, and not a view of its base's.

    `python -O` skips an `assert`, so only `may_assert` makes checks into those.
    """
    rule = built_in(np.transpose)
    assert isinstance(rule, Rule)

    def expand(op: ir.Op) -> ir.Block:
        if isinstance(op, ir.Load) and op.index is None and not hazards.is_written(op.base):
            names = parameter_names(rule, np.transpose, 1, ())
            return [ir.Apply(op.line, [op.result], np.transpose, (op.base,), rule=rule, parameters=names, safe=True)]
        if isinstance(op, ir.Apply) and (term := _unchanged(op)) and op.results[0] not in function.results:
            same[op.results[0]] = same.get(term, term)
            return []
        if isinstance(op, ir.If) and may_assert and not op.then and op.orelse and op.orelse[0] in guesses:
            return [ir.Apply(op.line, [], assume, (op.test,))]
        if isinstance(op, ir.Raise) and op.exception is BrokenAssumption:
            # A listing has no slower form to start again in.
            guesses.append(ir.Raise(op.line, ValueError, op.args[:1]))
            return guesses[-1:]
        return [] if isinstance(op, ir.Discard) else [op]

    same: dict[Var, Operand] = {}
    guesses: ir.Block = []
    function.body = ir.renamed(ir.expanded(function.body, expand), same)


def _unchanged(op: ir.Apply) -> Var | None:
    """The number that an unnamed `0 + x`, `x - 0.0` or `np.float64(x)` comes to."""
    match op.args:
        case (Const(value=0), Var() as term) if op.function is operator.add:
            pass
        case (Var() as term, Const(value=0)) if op.function is operator.sub:
            pass
        case (Var() as term,) if op.function is np.float64:
            pass
        case _:
            return None
    (result,) = op.results
    return (
        term if term.type == result.type == number_of(term) and number_of(term).is_scalar and not result.named else None
    )


def cheap_values(function: ir.Function, hazards: Hazards) -> Iterator[Var]:
    """The temporaries that a person would write out again: views, and a little arithmetic on numbers."""
    costs: dict[Var, int] = {}
    for op in ir.walk(function.body):
        operands = list(ir.variables(op.operands()))
        if not isinstance(op, ir.Apply | ir.Load) or len(op.defined()) != 1 or (result := op.defined()[0]).named:
            continue
        if any(ir.is_list(var) or (number_of(var).may_be_array and hazards.is_written(var)) for var in operands):
            continue
        if isinstance(op, ir.Load):
            is_cheap = op.basic
        else:
            is_square = op.function is operator.pow and ir.is_literal(op.args[1], 2)
            is_shift = (
                op.function in _CHEAP and len(operands) == 1 and op.function not in (operator.mul, operator.truediv)
            )
            is_small = number_of(result).is_scalar and (op.function in _CHEAP or is_square)
            is_cheap = op.function is np.transpose or is_small or (is_shift and operands[0].named)
        cost = 1 + sum(costs.get(var, 0) for var in operands)
        is_named = all(var.named or var in costs or number_of(var).only_dtypes("i") for var in operands)
        if is_cheap and is_named and cost <= _MOST_RECOMPUTED:
            costs[result] = cost
            yield result


def updated_in_place(function: ir.Function, written: Collection[int]) -> Iterator[Var]:
    """The parameters whose cotangents `back` must be given: it would be wrong, or slow, to return new ones."""
    ops = list(ir.walk(function.body))
    views = ir.Views(ops)
    picked = {views.root(op.base) for op in ops if isinstance(op, ir.Load) and any(ir.variables([op.index]))}
    is_recursive = any(isinstance(op, ir.Call) and op.function is function for op in ir.all_ops(function))
    for at, var in enumerate(function.params):
        if ir.is_list(var) or var in picked or is_recursive or at in written:
            yield var
