"""Checks the invariants of the IR. The tests run it after every pass."""

from __future__ import annotations

from collections.abc import Iterable
from typing import assert_never

from pullback.ir import operations as ir
from pullback.ir.operands import UNDEF, Operand, Var, is_list, number_of, variables
from pullback.ir.printer import format_function
from pullback.ir.traversal import diverges, functions_from
from pullback.ir.types import UNKNOWN, Stack, TypeUnion
from pullback.settings import settings


class InvalidIR(AssertionError):
    pass


def verified(entry: ir.Function, stage: str) -> ir.Function:
    """Every pass hands on its result through this."""
    if settings.strict:
        verify(entry, stage)
    return entry


def verify(entry: ir.Function, stage: str) -> None:
    for function in functions_from(entry):
        try:
            _Verifier().function(function)
        except InvalidIR as fault:
            raise InvalidIR(f"after {stage}: {fault}\n{format_function(function)}") from None


def _require(holds: object, fault: str, *subjects: object) -> None:
    if not holds:
        raise InvalidIR(fault.format(*subjects))


class _Verifier:
    def __init__(self) -> None:
        self.visible: set[Var] = set()
        self.defined: set[Var] = set()

    def function(self, function: ir.Function) -> None:
        self.define(function.params)
        self.block(function.body, False)
        self.use(function.results)
        if function.back:
            _require(function.is_pullback, "{} has a back, but is no pullback", function.name)
            self.function(function.back)

    def define(self, made: Iterable[Var]) -> None:
        for var in made:
            _require(isinstance(var, Var) and var not in self.defined, "{} is defined twice", var)
            self.defined.add(var)
            self.visible.add(var)

    def use(self, operands: Iterable[Operand | None]) -> None:
        for var in variables(operands):
            _require(var in self.visible, "{} is used where its definition does not dominate", var)

    def block(self, block: ir.Block, is_arm: bool) -> list[Var]:
        """Gives what the block itself defines."""
        own: list[Var] = []
        for op in block:
            _require(is_arm or not isinstance(op, ir.Copy), "a copy stands outside a branch")
            made = self.op(op)
            self.define(made)
            own += made
        return own

    def op(self, op: ir.Op) -> list[Var]:
        """Gives what it defines for the rest of its block."""
        if isinstance(op, ir.Loop):
            return self.loop(op)
        self.use(op.operands())
        match op:
            case ir.If():
                return self.branch(op)
            case ir.Copy():
                self.flow(op.source, op.result)
                return []
            case ir.Apply():
                _require(op.unpacks or len(op.results) < 2, "a call has several results, and does not unpack")
                _require(not op.rule or len(op.parameters) == len(op.operands()), "an operand has no parameter")
            case ir.Load() | ir.Store():
                _require(
                    is_list(op.base) or number_of(op.base).may_be_array or op.base.type == UNKNOWN,
                    "{} is indexed, but is no array",
                    op.base,
                )
            case ir.Append():
                _require(is_list(op.base), "{} is appended to, but is no list", op.base)
            case ir.Product():
                ranks = [number_of(var).ndim for var in (op.result, op.left, op.right)]
                _require(ranks == [len(place) + 2 for place in op.places], "a product is not of matrices")
            case ir.CustomVJP():
                _require(len(op.values) == len(op.results), "a custom rule has a result without a value")
                self.define(op.seeds)
                self.visible -= {*self.block(op.backward, False), *op.seeds}
            case ir.Call():
                counts = len(op.function.params), len(op.function.results)
                _require((len(op.args), len(op.results)) == counts, "a call does not fit {}", op.function.name)
                _require(op.function.is_pullback or not op.back, "{} gives no back", op.function.name)
            case ir.Push() | ir.Pop():
                _require(isinstance(op.stack.type, Stack), "{} is no stack", op.stack)
            case ir.Discard() | ir.Raise() | ir.Invoke():
                pass
            case _:
                assert_never(op)
        return op.defined()

    def flow(self, source: Operand, target: Var) -> None:
        """An integer may be held as a float, but no float as an integer."""
        if source is not UNDEF and isinstance(target.type, TypeUnion) and number_of(source).has_dtype("fc"):
            _require(target.type.has_dtype("fc"), "a float flows into the integer {}", target)

    def branch(self, op: ir.If) -> list[Var]:
        merged = op.merged()
        for arm in op.blocks():
            self.visible -= set(self.block(arm, True))
            copied = [each.result for each in arm if isinstance(each, ir.Copy)]
            is_complete = len(copied) == len(merged) == len(set(copied))
            _require(is_complete or diverges(arm), "an arm does not set each of {} once", merged)
        return merged

    def loop(self, op: ir.Loop) -> list[Var]:
        insides = [carry.param for carry in op.carried]
        _require(op.flag is None or op.flag in insides, "the flag {} is not carried", op.flag)
        _require(bool(op.bounds or op.flag) != bool(op.drains), "a loop has no way to end, or two")
        _require(not op.drains or (op.body and isinstance(op.body[0], ir.Pop)), "a draining loop does not pop first")
        self.use([*op.bounds, op.drains, *(carry.initial for carry in op.carried)])
        self.define(own := [*variables([op.index]), *insides])
        own += self.block(op.body, False)
        for carry in op.carried:
            self.use([carry.next])
            self.flow(carry.initial, carry.param)
            self.flow(carry.next, carry.param)
        self.visible -= set(own)
        return [carry.result for carry in op.carried]
