"""Rewrites of a pullback's forward pass, back towards what the user wrote."""

from __future__ import annotations

import operator
from collections.abc import Collection, Hashable, Mapping

import numpy as np

from pullback import ir
from pullback.frontend.sites import is_stated
from pullback.ir import Const, Operand, Role, Var, number_of
from pullback.ir.types import INT
from pullback.listing.lengths import Axis
from pullback.listing.signs import never_negative
from pullback.passes.dce import dce


def restore_calls(function: ir.Function) -> None:
    """A call of NumPy's or SciPy's that lowering took apart is whole again, beside the parts that `back` reads."""
    kept = [*function.results, *(ir.captures(function.back) if function.back else ())]
    marks = [(block, op) for block in ir.blocks(function.body) for op in block if is_stated(op)]
    for block, mark in marks:
        assert isinstance(mark, ir.Apply)
        uses, makers = ir.use_counts(function.body, kept), {var: op for op in block for var in op.defined()}
        block.remove(mark)
        result, callee, *args = mark.args
        maker = makers.get(result) if isinstance(result, Var) else None
        if not isinstance(maker, ir.Apply) or not isinstance(callee, Const) or maker.line != mark.line:
            continue
        if {*ir.variables(mark.operands()[1:])} & {var for op in block[block.index(maker) :] for var in op.defined()}:
            continue
        idle: ir.Block = [maker]
        for var in (var for op in idle for var in ir.variables(op.operands())):
            uses[var] -= 1
            if not uses[var] and isinstance(inner := makers.get(var), ir.Apply | ir.Load) and not inner.defined()[1:]:
                idle.append(inner)
        if idle[1:] or {*ir.variables(maker.operands())} <= {*ir.variables(mark.operands())}:
            is_method = args and isinstance(args[0], Const) and hasattr(type(args[0].value), callee.value.__name__)
            called = ir.method(callee.value.__name__) if is_method and not number_of(args[0]).members else callee.value
            block[block.index(maker)] = ir.Apply(maker.line, maker.results, called, tuple(args), mark.kwargs)
            block[:] = [op for op in block if op not in idle]
            maker.results[0].hint = maker.results[0].hint if maker.results[0].named else f"{callee.value.__name__}_out"


def plain_positions(function: ir.Function) -> None:
    """An index that is not negative is its own position in a list."""
    signs = never_negative(function)
    remainders = (op for op in ir.walk(function.body) if isinstance(op, ir.Apply) and op.function is operator.mod)
    same: dict[Operand, Operand] = {
        op.results[0]: op.args[0] for op in remainders if op.safe and op.results[0].hint == "position"
    }
    for push in (op for op in ir.walk(function.body) if isinstance(op, ir.Push)):
        push.values = [x if isinstance(x := same.get(each), Var) and x in signs else each for each in push.values]


def save_early(function: ir.Function) -> None:
    """A step saves the old value of a variable before it sets the new one, which then needs no name of its own."""
    for loop in (op for op in ir.walk(function.body) if isinstance(op, ir.Loop)):
        if not loop.body or not isinstance(push := loop.body[-1], ir.Push):
            continue
        places = {var: at for at, op in enumerate(loop.body) for var in ir.makers([op])}
        ready = max((places.get(var, -1) + 1 for var in ir.variables(push.values)), default=0)
        following = ir.variables(carry.next for carry in loop.carried if carry.param in push.values)
        if (at := min((places[x] for x in following if x.named and places.get(x, -1) >= ready), default=-1)) >= 0:
            while at > ready and loop.body[at - 1].line == loop.body[at].line:
                at -= 1
            loop.body.insert(at, loop.body.pop())


def shapes_from_inputs(
    function: ir.Function, shapes: Mapping[Var, tuple[Hashable, ...]], inputs: Collection[Var]
) -> None:
    """`back` finds a shape from the lengths of the inputs, where the forward pass would have had to save it."""
    if not (back := function.back):
        return

    def length(code: ir.Builder, each: Hashable) -> Operand | None:
        if not isinstance(each, Axis) or each.trim or each.var not in inputs:
            return Const(each) if isinstance(each, int) else None
        if each.axis is None:
            return each.var
        if each.axis:
            return code.apply(operator.getitem, INT, ir.ShapeOf((each.var,)), each.axis)
        return code.apply(len, INT, each.var)

    def expand(op: ir.Op) -> ir.Block:
        code, same = ir.Builder(op.line), dict[Var, Operand]()
        for var in saved.intersection(ir.variables(op.operands())) if isinstance(op, ir.Apply) else ():
            lengths = [found for each in shapes[var.subject] if (found := length(code, each))]
            if len(lengths) == len(shapes[var.subject]):
                is_bare = isinstance(op, ir.Apply) and op.function is np.zeros and len(lengths) == 1
                same[var] = lengths[0] if is_bare else ir.Tuple(tuple(lengths))
        return [*code.block, *ir.renamed([op], same)] if same else [op]

    saved = {var for var in ir.captures(back) if var.role is Role.SHAPE and shapes.get(var.subject)}
    back.body = ir.expanded(back.body, expand)
    dce(back)
