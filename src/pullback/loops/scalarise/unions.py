"""Takes apart each value that is a number at times and an array at others, such as a sum that starts from `0`.

It becomes a flag, a number and an array, of which the flag says which one counts.
"""

from __future__ import annotations

import operator
from typing import NamedTuple

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Operand, Var, inference, number_of
from pullback.ir.types import BOOL, INT, TypeUnion, number
from pullback.loops import scalar_ops
from pullback.loops.intrinsics import BailOut

# Besides elementwise functions, these run on a number too. Any other operation leaves that case to Python.
_ON_NUMBERS = (np.sum, np.dot)


def _kinds(operand: Operand) -> tuple[TypeUnion, TypeUnion]:
    members = number_of(operand).members
    arrays = frozenset(kind for kind in members if kind.cls is np.ndarray)
    return TypeUnion(members - arrays), TypeUnion(arrays)


def is_either(operand: Operand) -> bool:
    numbers, arrays = _kinds(operand)
    return not ir.is_list(operand) and bool(numbers.members) and len(arrays.members) == 1 and arrays.is_array


def alternatives(operand: Operand) -> list[Operand]:
    """Stand-ins of the types that it may have."""
    return list(map(Var, _kinds(operand))) if is_either(operand) else [operand]


def on_arrays(op: ir.Apply) -> ir.Op:
    """The call as it is where all of these values are arrays."""
    return ir.rewritten(op, lambda var: Var(_kinds(var)[1]) if is_either(var) else var)


class _Parts(NamedTuple):
    is_array: Var
    number: Var
    array: Var


class Separated:
    """`function` has none of those values. It gives arrays for the original's `results`, and has `origins`."""

    def __init__(self, function: ir.Function) -> None:
        self.code, self.parts = ir.Builder(function.line), dict[Var, _Parts]()
        self.origins: dict[ir.Op, ir.Op] = {}
        # The arrays that are empty for as long as their numbers count.
        self.loose: set[Var] = set()
        self.function, self.results = function, dict[Var, Var]()
        if not any(is_either(var) for op in ir.walk(function.body) for var in op.defined()):
            return
        body = self._block(function.body)
        with self.code.nested(body):
            results = [ir.substituted(each, self._as_array) for each in function.results]
        self.results = {parts.array: var for var, parts in self.parts.items()}
        self.function = ir.verified(ir.replaced(function, body=body, results=results), "separating")

    def _of(self, var: Var) -> _Parts:
        if var not in self.parts:
            self.parts[var] = _Parts(Var(BOOL), *(Var(each, var.hint) for each in _kinds(var)))
            self.loose.add(self.parts[var].array)
        return self.parts[var]

    def _as_array(self, var: Var) -> Var:
        if not is_either(var):
            return var
        self.code.raise_if(self.code.test(operator.not_, self._of(var).is_array), BailOut)
        return self._of(var).array

    def _pairs(self, var: Var, source: Atom) -> list[tuple[Var, Atom]]:
        if not is_either(var):
            return [(var, source)]
        parts, (numbers, arrays) = self._of(var), _kinds(var)
        given: tuple[Atom, ...]
        if isinstance(source, Var) and is_either(source):
            given = self._of(source)
        elif number_of(source).may_be_array:
            given = Const(True), Const(min(numbers.members, key=str).cls(0)), source
        else:
            (kind,) = arrays.members
            given = Const(False), source, Const(np.zeros((0,) * kind.ndim, kind.dtype))
        return list(zip(parts, given, strict=True))

    def _block(self, block: ir.Block) -> ir.Block:
        with self.code.nested() as made:
            for op in block:
                self.code.line, start = op.line, len(made)
                self._rewrite(op)
                for each in ir.walk(made[start:]):
                    self.origins.setdefault(each, op)
        return made

    def _rewrite(self, op: ir.Op) -> None:
        code = self.code
        if isinstance(op, ir.Loop):
            carried = [
                ir.Carry(param, initial, following, result)
                for x in op.carried
                for (param, initial), (_, following), (result, _) in zip(
                    self._pairs(x.param, x.initial),
                    self._pairs(x.param, x.next),
                    self._pairs(x.result, x.param),
                    strict=True,
                )
            ]
            code.emit(ir.replaced(op, carried=carried, body=self._block(op.body)))
        elif isinstance(op, ir.If):
            code.emit(ir.with_blocks(op, list(map(self._block, op.blocks()))))
        elif isinstance(op, ir.Copy):
            code.block += (ir.Copy(op.line, *pair) for pair in self._pairs(op.result, op.source))
        elif isinstance(op, ir.Discard):
            pass
        elif not (unions := [var for var in dict.fromkeys(ir.variables(op.operands())) if is_either(var)]):
            code.emit(op)
        elif isinstance(op, ir.Apply) and op.function is np.ndim:
            args = self._of(unions[0]).is_array, Const(_kinds(unions[0])[1].ndim)
            code.emit(ir.Apply(op.line, [Var(INT)], int, args[:1], safe=True))
            code.emit(ir.Apply(op.line, op.results, operator.mul, (code.block[-1].defined()[0], args[1]), safe=True))
        elif _takes_numbers(op):
            self._by_cases(op, unions, {})
        else:
            arrays = {var: self._as_array(var) for var in unions}
            self._by_cases(op, [], arrays, is_merged=False)

    def _by_cases(self, op: ir.Op, unions: list[Var], chosen: dict[Var, Var], is_merged: bool = True) -> None:
        code = self.code
        if unions:
            parts, arms = self._of(unions[0]), []
            fresh = {var: var.fresh() for var in op.defined()} if chosen else {}
            for each in (parts.array, parts.number):
                with code.nested() as arm:
                    inner = ir.rewritten(op, lambda var: fresh.get(var, var))
                    self._by_cases(inner, unions[1:], chosen | {unions[0]: each})
                arms.append(arm)
            code.emit(ir.If(op.line, parts.is_array, *arms))
            code.block += (ir.Copy(op.line, *pair) for var, x in fresh.items() for pair in self._pairs(var, x))
            return
        made = ir.rewritten(op, lambda var: chosen.get(var, var))
        if isinstance(made, ir.Apply) and is_merged:
            (result,) = op.defined()
            made.results = [Var(number(*inference.outcomes(made.function, list(made.args), made.kwargs)), result.hint)]
            code.emit(made)
            code.block += (ir.Copy(op.line, *pair) for pair in self._pairs(result, made.results[0]))
        elif any(map(is_either, made.defined())):
            raise NotStatic("it gives a number at times and an array at others")
        else:
            code.emit(made)


def _takes_numbers(op: ir.Op) -> bool:
    if isinstance(op, ir.Apply):
        return scalar_ops.scalar_function(op) is not None or (op.function in _ON_NUMBERS and not op.kwargs)
    return isinstance(op, ir.Store)
