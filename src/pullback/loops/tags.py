"""Gives each scalar that may be of several classes a tag, which says at run time which it is.

The caller gets results of the right class, and arithmetic rounds to float32 in just those steps in which NumPy's does.
"""

from __future__ import annotations

import functools
import operator

import numpy as np

from pullback import ir
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.ir.types import FLOAT, INT, number
from pullback.loops import intrinsics
from pullback.loops.scalar_ops import CASTS, COMPARISONS, POWERS, TAGS
from pullback.loops.scalarise.scalars import application

_SINGLE, _IS_WIDE = TAGS[np.float32], 8


def has_tag(operand: Operand) -> bool:
    return len(number_of(operand).members) > 1


def with_tags(function: ir.Function) -> ir.Function:
    """The tags of the parameters and of the results that have any come after the others."""
    tagger = _Tagger(function.line)
    body = ir.expanded(function.body, tagger.expand)
    params = [tagger.variable(var) for var in function.params if has_tag(var)]
    results = [tagger.of(result) for result in function.results if has_tag(result)]
    return ir.replaced(function, params=[*function.params, *params], body=body, results=[*function.results, *results])


def _may_be_single(operand: Operand) -> bool:
    return any(kind.cls is np.float32 for kind in number_of(operand).members)


class _Tagger:
    def __init__(self, line: ir.Line) -> None:
        self.code = ir.Builder(line)
        self.tags: dict[Var, Var] = {}

    def variable(self, var: Var) -> Var:
        return self.tags.get(var) or self.tags.setdefault(var, Var(INT, var.hint and f"class_of_{var.hint}"))

    def of(self, operand: Operand) -> Atom:
        if isinstance(operand, Var) and has_tag(operand):
            return self.variable(operand)
        (kind,) = number_of(operand).members
        return Const(TAGS.get(kind.cls, TAGS[np.int64]))

    def expand(self, op: ir.Op) -> ir.Block:
        code = self.code
        with code.nested() as block:
            code.line = op.line
            if isinstance(op, ir.Apply) and op.function is intrinsics.class_of:
                code.emit(application(op.line, op.results[0], operator.pos, (self.of(op.args[0]),)))
                return block
            if isinstance(op, ir.Apply) and op.function is intrinsics.classed:
                code.emit(application(op.line, op.results[0], operator.pos, op.args[:1]))
                self._define(op.results[0], operator.pos, *ir.variables(op.args[1:]))
                return block
            if isinstance(op, ir.Apply) and any(map(has_tag, (*op.results, *op.args))):
                self._apply(op)
                return block
            code.emit(op)
            if isinstance(op, ir.Copy) and has_tag(op.result):
                code.assign(self.variable(op.result), self.of(op.source))
            elif isinstance(op, ir.CustomVJP):
                for result, value in zip(op.results, op.values, strict=True):
                    if has_tag(result):
                        self._define(result, int, self.of(value))
            elif isinstance(op, ir.Loop):
                op.carried += [
                    ir.Carry(self.variable(x.param), self.of(x.initial), self.of(x.next), self.variable(x.result))
                    for x in op.carried
                    if has_tag(x.param)
                ]
        return block

    def _define(self, var: Var, function: object, *args: Atom) -> None:
        self.code.emit(application(self.code.line, self.variable(var), function, args))

    def _union(self, start: int, tags: list[Atom]) -> Atom:
        first: Atom = Const(functools.reduce(operator.or_, (x.value for x in tags if isinstance(x, Const)), start))
        return functools.reduce(functools.partial(self.code.apply, operator.or_, INT), ir.variables(tags), first)

    def _apply(self, op: ir.Apply) -> None:
        code, (result,), tags = self.code, op.results, [self.of(arg) for arg in op.args]
        if has_tag(result):
            possible = [TAGS[kind.cls] for kind in number_of(result).members]
            tags += [code.test(operator.lt, op.args[1], 0)] if op.function in POWERS else []
            found = self._union(functools.reduce(operator.and_, possible), tags)
            self._define(result, operator.and_, found, Const(functools.reduce(operator.or_, possible)))
        is_single = None
        if op.function in COMPARISONS and any(map(_may_be_single, op.args)):
            # The bits of other classes may add up to those of a float32.
            has_single = self._union(0, [code.test(operator.eq, tag, _SINGLE) for tag in tags])
            is_narrow = code.test(operator.lt, self._union(0, tags), _IS_WIDE)
            is_single = code.test(operator.and_, code.test(bool, has_single), is_narrow)
        elif has_tag(result) and _may_be_single(result) and op.function not in CASTS:
            is_single = code.test(operator.eq, self.of(result), _SINGLE)
        if is_single is None:
            code.emit(op)
            return
        args = tuple(self._rounded(arg, is_single, Var(number_of(arg) | number(0.0))) for arg in op.args)
        raw = Var(result.type) if _may_be_single(result) else result
        code.emit(ir.replaced(op, results=[raw], args=args))
        if raw is not result:
            self._rounded(raw, is_single, result)

    def _rounded(self, value: Operand, is_single: Var, result: Var) -> Operand:
        if not has_tag(value) and (_may_be_single(value) or (isinstance(value, Const) and _is_single(value.value))):
            return value
        self.code.emit(application(self.code.line, single := Var(FLOAT), np.float32, (value,)))
        self.code.emit(application(self.code.line, result, np.where, (is_single, single, value)))
        return result


def _is_single(value: float) -> bool:
    return abs(value) < 2**24 and float(np.float32(value)) == value
