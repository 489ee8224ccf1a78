"""Operations as Python statements. Until names are chosen, a `gast.Name` holds its variable in place of one."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import assert_never

import gast

from pullback import ir
from pullback.backend.python.expressions import ExpressionEmitter, variable
from pullback.backend.python.scanning import undefined
from pullback.ir import UNDEF, Atom, Operand, Var, number_of
from pullback.loops import intrinsics
from pullback.support import arguments
from pullback.syntax import build
from pullback.syntax.build import Node

_UPDATES = {0: None, 1: gast.Add, -1: gast.Sub}


class StatementWriter:
    """A loop that pushes appends a tuple to a list, and the loop that drains it unpacks them."""

    def __init__(self, emitter: ExpressionEmitter, function: ir.Function, live: Iterable[Operand] = ()) -> None:
        self.emitter, self.uses = emitter, ir.use_counts(function.body, [*function.results, *live])
        ops = list(ir.walk(function.body))
        self.uses.update(var for op in ops if isinstance(op, ir.Loop) for var in ir.variables([op.flag, op.drains]))
        # The variables that have no value on some paths.
        self.partial = {op.result for op in ops if isinstance(op, ir.Copy) and op.source is UNDEF}

    def block(self, block: ir.Block) -> list[Node]:
        return [statement for op in block for statement in self.emitter.at(op.line, self.statements(op))]

    def statements(self, op: ir.Op) -> list[Node]:
        emitter = self.emitter
        match op:
            case ir.Apply() if op.function is operator.setitem:
                return [build.assign(self.item(op.args[0], op.args[1]), emitter.operand(op.args[2]))]
            case ir.Apply() if op.function is arguments.assume:
                return [gast.Assert(emitter.application(op), None)]
            case ir.Apply():
                return self.define(op.results, emitter.application(op), op.unpacks)
            case ir.Load():
                return self.define([op.result], self.item(op.base, op.index))
            case ir.Store():
                return [self.store(op)]
            case ir.Product():
                arrays = zip((op.result, op.left, op.right), op.places, strict=True)
                matrices = [self.item(var, ir.as_index(place)) if place else variable(var) for var, place in arrays]
                options = [*map(build.constant, op.flips), emitter.operand(op.adds)]
                return [gast.Expr(emitter.call(intrinsics.gemm, *matrices, *options))]
            case ir.Append():
                return [self.append(op.base, emitter.operand(op.value))]
            case ir.Push():
                return [self.append(op.stack, build.one_or_tuple(list(map(emitter.operand, op.values))))]
            case ir.Copy():
                return [
                    build.assign(variable(op.result), undefined() if op.source is UNDEF else emitter.operand(op.source))
                ]
            case ir.CustomVJP():
                return [
                    self.copy_of(result, value, op.is_copy) for result, value in zip(op.results, op.values, strict=True)
                ]
            case ir.Raise():
                return [gast.Raise(emitter.call(op.exception, *map(emitter.operand, op.args)), None)]
            case ir.If():
                return [gast.If(variable(op.test), self.block(op.then), self.block(op.orelse))]
            case ir.Loop():
                return self.loop(op)
            case ir.Call():
                call = build.call(build.name(emitter.functions[op.function]), *map(emitter.operand, op.args))
                results = self.targets(op.results) if op.results else build.name("_")
                back = [variable(op.back) if op.back else build.name("_")] if op.function.is_pullback else []
                return [build.assign(build.one_or_tuple([results, *back]), call)]
            case ir.Invoke():
                return self.define(op.results, build.call(variable(op.back), *map(emitter.operand, op.args)))
            case ir.Discard():
                return []
            case ir.Pop():
                raise TypeError("Python code pops only at the start of a draining loop")
            case _:
                assert_never(op)

    def targets(self, results: Sequence[Var], unpacks: bool = False) -> Node:
        names = [variable(var) if self.uses[var] else build.name("_") for var in results]
        return build.tuple_of(names) if unpacks else build.one_or_tuple(names)

    def define(self, results: Sequence[Var], value: Node, unpacks: bool = False) -> list[Node]:
        is_used = any(self.uses[var] for var in results)
        return [build.assign(self.targets(results, unpacks), value) if is_used else gast.Expr(value)]

    def item(self, base: Operand, index: Operand | None) -> Node:
        owner = self.emitter.operand(base)
        return (
            build.subscript(owner, self.emitter.operand(index, as_index=True)) if index else build.attribute(owner, "T")
        )

    def store(self, op: ir.Store) -> Node:
        value, update = self.emitter.operand(op.value), _UPDATES[op.sign]
        if update is None:
            return build.assign(self.item(op.base, op.index), value)
        # A view is written as an expression, and cannot be rebound.
        is_whole = ir.is_literal(op.index, ...)
        place = variable(op.base) if is_whole else self.item(op.base, op.index)
        return gast.AugAssign(build.as_target(place), update(), value)

    def append(self, items: Var, value: Node) -> Node:
        return gast.Expr(build.call(build.attribute(variable(items), "append"), value))

    def copy_of(self, result: Var, value: Var, is_copy: bool) -> Node:
        template = "x" if not is_copy else 'x.copy("K")' if number_of(value).is_array else "x * 1.0"
        return build.assign(variable(result), build.expression(template, x=variable(value)))

    def copies(self, pairs: Iterable[tuple[Var, Atom]]) -> list[Node]:
        """All at once."""
        moves = [(var, source) for var, source in pairs if var is not source]
        targets, sources = [variable(var) for var, _ in moves], [self.emitter.operand(source) for _, source in moves]
        assigned = {var: at for at, (var, _) in enumerate(moves)}
        if any(isinstance(source, Var) and assigned.get(source, at) < at for at, (_, source) in enumerate(moves)):
            return [build.assign(build.tuple_of(targets), build.tuple_of(sources))]
        return list(map(build.assign, targets, sources))

    def loop(self, op: ir.Loop) -> list[Node]:
        start = self.copies((carry.param, carry.initial) for carry in op.carried)
        # A step that skips a branch saves that branch's variables all the same. The reverse skips them too.
        pushed = (var for each in op.body if isinstance(each, ir.Push) for var in ir.variables(each.values))
        if unset := [build.as_target(variable(var)) for var in pushed if var in self.partial]:
            start.append(gast.Assign(unset, build.constant(None), None))
        body = self.block(op.body[1:] if op.drains else op.body)
        body += self.copies((carry.param, carry.next) for carry in op.carried)
        if op.flag and not op.bounds:
            loop: Node = gast.While(variable(op.flag), body, [])
        else:
            body += build.statements("if flag: break", flag=variable(op.flag)) if op.flag else []
            target, steps = self.header(op)
            loop = gast.For(build.as_target(target), steps, body, [], None)
        return [
            *start,
            loop,
            *self.copies((carry.result, carry.param) for carry in op.carried if self.uses[carry.result]),
        ]

    def header(self, op: ir.Loop) -> tuple[Node, Node]:
        emitter = self.emitter
        if op.drains:
            popped = op.body[0].defined()
            return self.targets(popped) if popped else build.name("_"), emitter.call(reversed, variable(op.drains))
        steps = emitter.call(intrinsics.prange if op.is_parallel else range, *map(emitter.operand, op.bounds))
        target = variable(op.index) if op.index and (self.uses[op.index] or not op.is_reversed) else build.name("_")
        return target, emitter.call(reversed, steps) if op.is_reversed else steps
