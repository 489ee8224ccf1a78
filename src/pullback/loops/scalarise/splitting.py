"""Rewrites a function without complex values: each becomes two real ones, and a list two lists.

A complex parameter or result is a real array with a last axis of two, which is how NumPy stores it.
"""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic, describe
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.ir.types import ListOf, TypeUnion, number
from pullback.loops.scalar_ops import is_complex
from pullback.loops.scalarise.arrays import Array, Arrays, Shape
from pullback.loops.scalarise.complex_formulas import FORMULAS, Complex, Real
from pullback.loops.scalarise.expansions import EXPANSIONS, DType, as_array, converted, expands
from pullback.loops.scalarise.paired import PAIRED
from pullback.loops.scalarise.scalars import application
from pullback.loops.scalarise.variables import Unsupported
from pullback.primitives.registry import LINEAR
from pullback.support import checks

# Besides the linear ones, these treat both parts alike. Each has the positions of the arguments that hold numbers.
_PARTWISE: dict[Any, tuple[int, ...]] = {np.where: (1, 2), np.full: (1,), np.zeros: (), np.empty: ()}
_PARTWISE |= dict.fromkeys([np.zeros_like, np.empty_like], (0,))
_ONES = (np.ones, np.ones_like, np.eye)
_MEASURING = (len, np.size, checks.require_shape, operator.getitem)


def _data_positions(op: ir.Apply) -> tuple[int, ...] | None:
    is_linear = op.rule and op.rule.linearity is LINEAR and op.function in EXPANSIONS
    return _PARTWISE.get(op.function, (0,) if is_linear else None)


def _is_bilinear(op: ir.Apply) -> bool:
    is_multilinear = op.rule is not None and op.rule.linearity not in (None, LINEAR)
    return is_multilinear and op.function in EXPANSIONS and len(op.args) == 2


def _is_of_list(op: ir.Apply) -> bool:
    """Whether it makes a list, or asks if one is empty."""
    return (op.function is list and not op.args) or (op.function is bool and ir.is_list(op.args[0]))


def can_split(op: ir.Apply) -> bool:
    is_listed = op.function in FORMULAS or op.function in PAIRED or op.function in (*_ONES, *_MEASURING)
    is_listed |= _is_of_list(op)
    return is_listed or _is_bilinear(op) or _data_positions(op) is not None


def spread(x: Any, *shapes: Any) -> Any:
    """Stands in the IR for a copy of `x`, broadcast against these shapes."""


@expands(spread)
def _spread(code: Arrays, result: DType, x: Any, *shapes: Shape) -> Array:
    x = as_array(code, x)
    return converted(code, result, code.broadcast(x, code.broadcast_shape([x.shape, *shapes])))


def _real_type(ndim: int | None) -> TypeUnion:
    return number(np.zeros((1,) * ndim) if ndim else np.float64(0))


class Split:
    """`function` is the rewritten one. `origins` and `results` lead back to the original's operations and results."""

    def __init__(self, original: ir.Function, escaping: set[Var]) -> None:
        self.parts: dict[Var, tuple[Var, Var]] = {}
        self.origins: dict[ir.Op, ir.Op] = {}
        self.results: dict[Var, Var] = {}
        self.block: ir.Block = []
        self.current = original.body[0]
        params = [self._parameter(var) if is_complex(var) else var for var in original.params]
        self.block += self._rewritten(original.body)
        results = [self._result(each) if each in self.parts else each for each in original.results]
        self.function = dataclasses.replace(original, params=params, body=self.block, results=results)
        self.escaping = escaping | {self.parts[var][0] for var in escaping if var in self.parts}
        self.escaping |= {made for made, var in self.results.items() if var in escaping}

    def _parameter(self, var: Var) -> Var:
        made = Var(_real_type((number_of(var).ndim or 0) + 1), var.hint)
        for at, part in enumerate(self._new(var)):
            index = ir.Tuple((Const(...), Const(at))) if number_of(var).ndim else Const(at)
            self._add(ir.Load(self.current.line, part, made, index, safe=True))
        return made

    def _result(self, var: Any) -> Var:
        pair = ir.Tuple(self.parts[var])
        made = self._emit(np.stack, pair, Const(-1), ndim=(number_of(var).ndim or 0) + 1)
        self.results[made] = var
        return made

    def _new(self, var: Var) -> tuple[Var, Var]:
        if var not in self.parts:
            item = _real_type(number_of(var).ndim)
            type = ListOf(item) if ir.is_list(var) else item
            re, im = (Var(type, var.hint and f"{var.hint}_{x}") for x in ("re", "im"))
            self.parts[var] = re, im
        return self.parts[var]

    def _add(self, op: ir.Op) -> None:
        self.origins[op] = self.current
        self.block.append(op)

    def _emit(self, function: Any, *args: Operand, ndim: int | None = None, result: Var | None = None) -> Var:
        most = max((number_of(arg).ndim or 0 for arg in args), default=0)
        result = result or Var(_real_type(most if ndim is None else ndim))
        self._add(application(self.current.line, result, function, args))
        return result

    def _plain(self, operand: Any) -> Any:
        """An operand of which at most the shape is complex."""
        if isinstance(operand, ir.ShapeOf):
            return ir.substituted(operand, lambda var: self.parts.get(var, (var,))[0])
        if isinstance(operand, ir.Aggregate):
            return operand.with_items(map(self._plain, operand.items))
        if operand is not None and is_complex(operand):
            raise NotStatic("kernels do not have this form for complex numbers")
        return operand

    def _part(self, operand: Any, at: int, keeps_shape: bool = True) -> Any:
        if isinstance(operand, ir.Aggregate):
            return operand.with_items(self._part(item, at) for item in operand.items)
        if not isinstance(ir.type_of(operand), TypeUnion) and not (ir.is_list(operand) and operand in self.parts):
            raise NotStatic("it makes complex numbers from a list")
        if isinstance(operand, Const):
            value = (np.real, np.imag)[at](operand.value)
            return Const(value.copy() if isinstance(operand.value, np.ndarray) else float(value))
        if operand in self.parts:
            return self.parts[operand][at]
        if at:
            return self._emit(np.zeros_like, operand) if keeps_shape and number_of(operand).ndim else Const(0.0)
        return operand if operand.type == _real_type(number_of(operand).ndim) else self._emit(np.float64, operand)

    def _rewritten(self, block: ir.Block) -> ir.Block:
        outer, self.block = self.block, []
        for op in block:
            self.current = op
            try:
                self._rewrite(op)
            except Unsupported:
                raise
            except NotStatic as reason:
                raise Unsupported(op, str(reason)) from None
        made, self.block = self.block, outer
        return made

    def _rewrite(self, op: ir.Op) -> None:
        match op:
            case ir.If():
                arms = [self._rewritten(arm) for arm in op.blocks()]
                self.current = op
                self._add(ir.If(op.line, op.test, *arms))
            case ir.Loop():
                self._loop(op)
            case ir.Raise():
                self._add(dataclasses.replace(op, args=()))
            case ir.Apply(args=()) if op.function is list and is_complex(op.results[0]):
                for part in self._new(op.results[0]):
                    self._add(dataclasses.replace(op, results=[part]))
            case ir.Append() if is_complex(op.base):
                for at, base in enumerate(self.parts[op.base]):
                    self._add(dataclasses.replace(op, base=base, value=self._part(op.value, at)))
            case ir.Apply(args=(_, *_)) if op.function in _MEASURING or _is_of_list(op):
                first = self.parts.get(op.args[0], op.args)[0]  # type: ignore[arg-type]
                self._add(dataclasses.replace(op, args=tuple(map(self._plain, (first, *op.args[1:])))))
            case ir.Apply() if any(map(is_complex, [*op.results, *op.args])):
                self._apply(op)
            case ir.Apply():
                self._add(self._again(op, op.results, {}))
            case ir.Copy() if is_complex(op.result):
                for at, part in enumerate(self._new(op.result)):
                    self._add(ir.Copy(op.line, part, self._part(op.source, at)))
            case ir.Load() if is_complex(op.base):
                for part, base in zip(self._new(op.result), self.parts[op.base], strict=True):
                    self._add(dataclasses.replace(op, result=part, base=base, index=self._plain(op.index)))
            case ir.Store() if is_complex(op.base):
                values, target = [self._part(op.value, at) for at in range(2)], _real_type(op.target.ndim)
                for base, value in zip(self.parts[op.base], values, strict=True):
                    self._add(
                        dataclasses.replace(op, base=base, index=self._plain(op.index), value=value, target=target)
                    )
            case _:
                for operand in op.operands():
                    if any(var in self.parts for var in ir.variables([operand])) or is_complex(operand):
                        raise NotStatic("kernels do not have this operation for complex numbers")
                self._add(op)

    def _loop(self, op: ir.Loop) -> None:
        pairs = [(carry, at) for carry in op.carried if is_complex(carry.param) for at in range(2)]
        initials = [(self._new(carry.param)[at], self._part(carry.initial, at)) for carry, at in pairs]
        outer, self.block = self.block, self._rewritten(op.body)
        self.current, carried = op, [carry for carry in op.carried if not is_complex(carry.param)]
        for (carry, at), start in zip(pairs, initials, strict=True):
            carried.append(ir.Carry(*start, self._part(carry.next, at), self._new(carry.result)[at]))
        body, self.block = self.block, outer
        self._add(dataclasses.replace(op, carried=carried, body=body))

    def _again(self, op: ir.Apply, results: list[Var], numbers: dict[int, Operand]) -> ir.Apply:
        args = tuple(numbers[at] if at in numbers else self._plain(arg) for at, arg in enumerate(op.args))
        kwargs = {name: self._plain(value) for name, value in op.kwargs.items()}
        return dataclasses.replace(op, results=results, args=args, kwargs=kwargs)

    def _apply(self, op: ir.Apply) -> None:
        function, (result, *_), positions = op.function, op.results, _data_positions(op)
        is_plain = not op.kwargs and not any(isinstance(arg, ir.Aggregate) for arg in op.args)
        if function in FORMULAS and is_plain and len(op.args) == FORMULAS[function].__code__.co_argcount:
            self._elementwise(op)
        elif function in PAIRED and len(op.args) >= PAIRED[function][1]:
            self._paired(op)
        elif is_plain and _is_bilinear(op):
            self._bilinear(op)
        elif positions is not None and is_complex(result) and max(positions, default=0) < len(op.args):
            for at in range(2):
                numbers = {position: self._part(op.args[position], at) for position in positions}
                self._add(self._again(op, [self._new(each)[at] for each in op.results], numbers))
        elif function in _ONES or function in (np.zeros_like, np.empty_like):
            made = self._new(result) if is_complex(result) else (result,)
            self._add(self._again(op, [made[0]], {0: self.parts.get(op.args[0], op.args)[0]}))  # type: ignore[arg-type]
            for part in made[1:]:
                self._emit(np.zeros_like, made[0], result=part)
        else:
            raise NotStatic(f"kernels do not have this form of {describe(function)} for complex numbers")

    def _paired(self, op: ir.Apply) -> None:
        (expansion, count), (result,) = PAIRED[op.function], op.results
        pairs: dict[int, Operand] = {
            at: ir.Tuple((self._part(arg, 0), self._part(arg, 1))) for at, arg in enumerate(op.args[:count])
        }
        made = self._again(op, list(self._new(result)) if is_complex(result) else [result], pairs)
        self._add(dataclasses.replace(made, function=expansion, unpacks=is_complex(result)))

    def _elementwise(self, op: ir.Apply) -> None:
        parts = [[self._part(arg, at, keeps_shape=False) for at in range(2)] for arg in op.args]
        found = FORMULAS[op.function](*(Complex(Real(re, self._emit), Real(im, self._emit)) for re, im in parts))
        shapes = [ir.ShapeOf((re,)) for re, _ in parts if number_of(re).ndim]
        (result,) = op.results
        if not (is_complex(result) if isinstance(found, Complex) else number_of(result).only_dtypes("f")):
            raise NotStatic("a value is complex on only some paths")
        pairs = zip(found, self._new(result), strict=True) if isinstance(found, Complex) else [(found, result)]
        for value, var in pairs:
            if number_of(var).ndim:
                # The rule tells whether NumPy would give a view.
                self._add(ir.Apply(op.line, [var], spread, (value.atom, *shapes), rule=op.rule, safe=True))
            else:
                self._emit(np.float64, value.atom, result=var)

    def _bilinear(self, op: ir.Apply) -> None:
        (result,), (left, right) = op.results, op.args
        zero = Real(Const(0.0), self._emit)

        def term(first: int, second: int) -> Real:
            if (first and not is_complex(left)) or (second and not is_complex(right)):
                return zero
            factors: list[Atom] = [self._part(left, first), self._part(right, second)]
            return Real(self._emit(op.function, *factors, ndim=number_of(result).ndim), self._emit)

        for value, var in zip([term(0, 0) - term(1, 1), term(0, 1) + term(1, 0)], self._new(result), strict=True):
            self._emit(np.float64, value.atom, result=var)
