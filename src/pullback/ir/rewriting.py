"""Copies of operations, with other variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, assert_never

from pullback.ir import operations as ir
from pullback.ir.operands import Operand, Var, substituted

T = TypeVar("T")


def replaced(node: T, **changes: object) -> T:
    """As `dataclasses.replace`, which takes several times as long."""
    made = object.__new__(type(node))
    made.__dict__ = {**node.__dict__, **changes}
    return made


def rewritten(op: ir.Op, replace: Callable[[Var], Operand]) -> ir.Op:
    """A copy of `op` and of the blocks in it, with every variable replaced, where it is defined too."""

    def one(operand: Operand | None) -> Any:
        return replace(operand) if type(operand) is Var else operand and substituted(operand, replace)

    def many(operands: Any) -> Any:
        return type(operands)(map(one, operands))

    def block(ops: ir.Block) -> ir.Block:
        return [rewritten(each, replace) for each in ops]

    match op:
        case ir.Apply():
            kwargs = {name: one(value) for name, value in op.kwargs.items()}
            return replaced(op, results=many(op.results), args=many(op.args), kwargs=kwargs)
        case ir.Load():
            return replaced(op, result=one(op.result), base=one(op.base), index=one(op.index))
        case ir.Store():
            return replaced(op, base=one(op.base), index=one(op.index), value=one(op.value))
        case ir.Product():
            arrays = {"result": one(op.result), "left": one(op.left), "right": one(op.right)}
            return replaced(op, **arrays, places=tuple(map(many, op.places)), adds=one(op.adds))
        case ir.Append():
            return ir.Append(op.line, one(op.base), one(op.value))
        case ir.Discard():
            return ir.Discard(op.line, one(op.value), op.holder and one(op.holder))
        case ir.Copy():
            return ir.Copy(op.line, one(op.result), one(op.source))
        case ir.CustomVJP():
            lists = {name: many(getattr(op, name)) for name in ("results", "values", "seeds", "constants")}
            return replaced(op, **lists, backward=block(op.backward), gradients=list(map(many, op.gradients)))
        case ir.Raise():
            return replaced(op, args=many(op.args))
        case ir.If():
            return replaced(op, test=one(op.test), then=block(op.then), orelse=block(op.orelse))
        case ir.Loop():
            header = {"index": one(op.index), "bounds": many(op.bounds), "flag": one(op.flag), "drains": one(op.drains)}
            carried = [
                ir.Carry(one(each.param), one(each.initial), one(each.next), one(each.result), each.reduction)
                for each in op.carried
            ]
            return replaced(op, **header, carried=carried, body=block(op.body))
        case ir.Call() | ir.Invoke():
            return replaced(op, results=many(op.results), args=many(op.args), back=one(op.back))
        case ir.Push():
            return ir.Push(op.line, one(op.stack), many(op.values))
        case ir.Pop():
            return ir.Pop(op.line, many(op.results), one(op.stack))
        case _:
            assert_never(op)


def renamed(block: ir.Block, values: Mapping[Var, Operand]) -> ir.Block:
    return [rewritten(op, lambda var: values.get(var, var)) for op in block]


def cloned(block: ir.Block, values: dict[Var, Operand]) -> ir.Block:
    """A copy that defines fresh variables, which are added to `values`."""
    ops = list(ir.walk(block))
    for op in ops:
        ops += ir.walk(op.backward) if isinstance(op, ir.CustomVJP) else ()
    own = [var for op in ops for var in (*op.defined(), *(op.seeds if isinstance(op, ir.CustomVJP) else ()))]
    fresh = {var: var.fresh() for var in own}
    values.update(fresh)
    for var, made in fresh.items():
        like = values.get(var.like, var.like)
        made.like = like if isinstance(like, Var) else made
    return renamed(block, values)


def with_blocks(op: ir.Op, blocks: list[ir.Block]) -> ir.Op:
    """A copy of a branch or a loop with other blocks. Any other operation is itself."""
    if isinstance(op, ir.If):
        return replaced(op, then=blocks[0], orelse=blocks[1])
    return replaced(op, body=blocks[0], carried=list(map(replaced, op.carried))) if isinstance(op, ir.Loop) else op


def expanded(block: ir.Block, expand: Callable[[ir.Op], ir.Block]) -> ir.Block:
    """A copy of a block, in which each operation is what `expand` gives for it. Inner ones come first."""
    return [new for op in block for new in expand(with_blocks(op, [expanded(each, expand) for each in op.blocks()]))]
