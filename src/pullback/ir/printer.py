"""The IR as text, for tests and for debugging. Nothing reads it back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import assert_never

import numpy as np

from pullback.ir import operations as ir
from pullback.ir.operands import UNDEF, Const, Dict, Operand, Role, Tuple, Var
from pullback.ir.traversal import functions_from
from pullback.ir.types import ArrayType, ListOf, Opaque, Record, Stack, Type, TypeUnion

_SIGNS = {0: "=", 1: "+=", -1: "-="}


def format_function(entry: ir.Function) -> str:
    """It and its callees. The text does not depend on what else the process has built."""
    return "\n\n".join("\n".join(_Printer().function(each)) for each in functions_from(entry)) + "\n"


def format_type(type: Type) -> str:
    match type:
        case TypeUnion():
            return " | ".join(sorted(map(_format_kind, type.members))) or "nothing"
        case ListOf():
            return f"list[{format_type(type.item)}]"
        case Opaque():
            return type.cls.__name__
        case Record():
            return "{" + ", ".join(f"{key!r}: {format_type(each)}" for key, each in type.fields) + "}"
        case Stack():
            return "stack"
        case _:
            assert_never(type)


def _format_kind(kind: ArrayType) -> str:
    return f"{kind.dtype.name}[{','.join(':' * kind.ndim)}]" if kind.cls is np.ndarray else kind.cls.__name__


def _title(value: object) -> str:
    return f".{value.name}" if isinstance(value, ir.Method) else getattr(value, "__name__", None) or repr(value)


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Var, str] = {}
        self.counts = Counter[str]()

    def name(self, var: Var) -> str:
        if var not in self.names:
            hint = var.subject.hint
            hint = {Role.COTANGENT: f"d{hint}", Role.SHAPE: f"{hint}_shape"}.get(var.role, hint)
            self.counts[hint] += 1
            count = self.counts[hint]
            self.names[var] = f"%{count}" if not hint else f"%{hint}" if count == 1 else f"%{hint}.{count}"
        return self.names[var]

    def operand(self, operand: Operand) -> str:
        if isinstance(operand, Var):
            return self.name(operand)
        if isinstance(operand, Const):
            return "undef" if operand is UNDEF else operand.name or _title(operand.value)
        if isinstance(operand, Dict):
            return "{" + ", ".join(f"{key!r}: {self.operand(item)}" for key, item in operand.children().items()) + "}"
        return f"{'' if type(operand) is Tuple else type(operand).__name__.lower()}({self.listed(operand.items)})"

    def listed(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self.operand, operands))

    def typed(self, variables: Iterable[Var]) -> str:
        return ", ".join(f"{self.name(var)}: {format_type(var.type)}" for var in variables)

    def function(self, function: ir.Function) -> Iterator[str]:
        yield f"func {function.name}({self.typed(function.params)}):"
        yield from self.block(function.body)
        yield from _indented(self.function(function.back) if function.back else ())
        yield f"  return {self.listed(function.results)}".rstrip()

    def block(self, block: ir.Block) -> list[str]:
        return _indented(line for op in block for line in self.op(op))

    def op(self, op: ir.Op) -> list[str]:
        if isinstance(op, ir.Loop):
            return self.loop(op)
        defined = f"{self.typed(op.defined())} = " if op.defined() else ""
        match op:
            case ir.Apply():
                keywords = [f"{name}={self.operand(value)}" for name, value in op.kwargs.items()]
                return [f"{defined}{_title(op.function)}({', '.join([*map(self.operand, op.args), *keywords])})"]
            case ir.Load():
                return [defined + self.name(op.base) + (f"[{self.operand(op.index)}]" if op.index else ".T")]
            case ir.Store():
                return [f"{self.name(op.base)}[{self.operand(op.index)}] {_SIGNS[op.sign]} {self.operand(op.value)}"]
            case ir.Copy():
                return [defined + self.operand(op.source)]
            case ir.Discard():
                return [f"discard {self.name(op.value)}"]
            case ir.CustomVJP():
                heading = f"{defined}custom_vjp {self.listed(op.values)} seeds({self.typed(op.seeds)})"
                return [heading, *self.block(op.backward), *(f"  adjoint {self.listed(x)}" for x in op.gradients)]
            case ir.Raise():
                return [f"raise {op.exception.__name__}({self.listed(op.args)})"]
            case ir.If():
                return [
                    f"if {self.name(op.test)}:",
                    *self.block(op.then),
                    *["else:"][: len(op.orelse)],
                    *self.block(op.orelse),
                ]
            case ir.Call():
                return [f"{defined}call {op.function.name}({self.listed(op.args)})"]
            case ir.Product() | ir.Append() | ir.Invoke() | ir.Push() | ir.Pop():
                return [f"{defined}{type(op).__name__.lower()} {self.listed(op.operands())}"]
            case _:
                assert_never(op)

    def loop(self, op: ir.Loop) -> list[str]:
        words = ["loop", *(["parallel"] * op.is_parallel), *(["reversed"] * op.is_reversed)]
        words += [f"{self.name(op.index)} in"] if op.index else []
        words += [f"range({self.listed(op.bounds)})"] if op.bounds else []
        words += [f"draining {self.name(op.drains)}"] if op.drains else []
        words += [f"{'until' if op.bounds else 'while'} {self.name(op.flag)}"] if op.flag else []
        starts = [
            f"{each.reduction.name.lower() if each.reduction else 'carry'} {self.typed([each.param])}"
            f" = {self.operand(each.initial)}"
            for each in op.carried
        ]
        body = self.block(op.body)
        ends = [f"next {self.operand(each.next)} -> {self.name(each.result)}" for each in op.carried]
        return [" ".join(words) + ":", *_indented(starts), *body, *_indented(ends)]
