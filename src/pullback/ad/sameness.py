"""Finds the tests by which code may tell that a value is the same as another. Only the dynamic form judges those."""

from __future__ import annotations

import cmath
import math
import operator
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from pullback import ir
from pullback.ad.activity import flows
from pullback.errors import NotStatic
from pullback.ir import Const, Var, number_of
from pullback.ir.program import Program
from pullback.syntax.source import PACKAGE_ROOT, is_library_file

_EQUALITIES = (
    *(operator.eq, operator.ne, np.equal, np.not_equal, np.array_equal, np.array_equiv),
    *(np.allclose, np.isclose, math.isclose, cmath.isclose),
)
ORDERS = (operator.lt, operator.le, operator.gt, operator.ge, np.less, np.less_equal, np.greater, np.greater_equal)
_TRUTHS = (np.any, np.ndarray.any, np.count_nonzero, bool, operator.not_, operator.truth)
_DIFFERENCES = (operator.sub, np.subtract, operator.truediv, np.divide)
_MAGNITUDES = (abs, np.abs, np.fabs, math.fabs)
_SQUARES = (np.square, np.hypot, math.hypot, np.dot, np.vdot, np.inner, operator.mul, operator.pow, operator.matmul)
_POOLINGS = (
    *(np.max, np.amax, np.sum, np.mean, np.ndarray.max, np.ndarray.sum, np.ndarray.mean, max, sum),
    *(operator.add, operator.iadd, np.sqrt, math.sqrt, float),
)
_ROUNDINGS = (round, np.round, np.around, np.ndarray.round, int, math.floor, np.floor, np.rint)
_CONVERSIONS = (float, np.array, np.asarray, np.copy, np.ndarray.copy, np.ndarray.astype, np.ndarray.tolist)
# A wider tolerance, such as the skin of a neighbour list, is part of the function.
WIDEST_TOLERANCE = 1e-2
# A formula for lengths up to more than this must follow the function's slope, or its values would be wrong too.
WIDEST_POINT = 1e-6


def _is_among(function: object, functions: tuple[object, ...]) -> bool:
    return any(function is each for each in functions)


def _floats(op: ir.Op) -> list[Var]:
    return [var for var in ir.variables(op.operands(), shapes=False) if number_of(var).has_dtype("fc")]


def _closure(start: Iterable[Var], origins: dict[Var, list[Var]]) -> set[Var]:
    return ir.reachable(start, ((var, origin) for var, found in origins.items() for origin in found))


class Sameness:
    def __init__(self, program: Program) -> None:
        self.program, self.ops = program, ir.all_ops(program.function)
        self.calls = [op for op in self.ops if isinstance(op, ir.Apply)]
        # For each variable: those that it may be a copy or a part of, and those that it is computed from.
        self.copied: dict[Var, list[Var]] = defaultdict(list)
        self.computed: dict[Var, list[Var]] = defaultdict(list)
        for op in self.ops:
            is_call = isinstance(op, ir.Apply)
            pairs = [(each, var) for each in op.operands() for var in op.defined()] if is_call else flows(op)
            copies = not isinstance(op, ir.Apply) or op.may_view or _is_among(op.function, _CONVERSIONS)
            for operand, var in pairs:
                origins = list(ir.variables([operand], shapes=False))
                self.computed[var] += origins
                self.copied[var] += origins if copies and not isinstance(op, ir.Store) else []

    def _inputs(self, variables: Iterable[Var]) -> set[Var]:
        return _closure(variables, self.copied).intersection(self.program.function.params)

    def _tests(self) -> list[ir.Apply]:
        return [
            op
            for op in self.calls
            if _is_among(op.function, (*_EQUALITIES, *ORDERS, *_TRUTHS)) and all(map(_may_be_tolerance, op.args))
        ]

    def compared(self, with_bounds: bool = False) -> set[Var]:
        """The inputs that are tested for equality with another value, or whose distance from one is tested."""
        tested = [var for op in self._tests() for var in _floats(op)]
        tested += [op.test for op in self.ops if isinstance(op, ir.If) and number_of(op.test).has_dtype("f")]
        behind, found = _closure(tested, self.computed), set()
        for op in self.calls:
            is_distance = _is_among(op.function, _DIFFERENCES) and not behind.isdisjoint(op.results)
            is_bound = with_bounds and _is_among(op.function, ORDERS)
            if (is_distance or is_bound or _is_among(op.function, _EQUALITIES)) and len(floats := _floats(op)) > 1:
                found |= self._inputs(floats[:1]) ^ self._inputs(floats[1:])
        return found

    def gives_rounded(self) -> bool:
        """Whether a float that was rounded or made constant leaves the code, to be a key perhaps."""
        leaving = _closure(ir.variables(self.program.function.results), self.copied)
        rounded = (op for op in self.calls if _is_among(op.function, _ROUNDINGS) and _floats(op))
        detached = (op for op in self.ops if isinstance(op, ir.CustomVJP) and not op.gradients)
        return any(not leaving.isdisjoint(op.defined()) for op in (*rounded, *detached))

    def require_no_cache(self, written: list[Var], differentiated: set[Var], is_whole: bool) -> None:
        """Code that compares an input and may leave stored floats as they were could be a cache."""
        merged = {op.result for op in self.ops if isinstance(op, ir.Copy)}
        kept = self._inputs(merged.intersection(ir.variables(each.value for each in self.program.write_backs)))
        if is_whole and kept:
            kept &= _closure(ir.variables([self.program.result]), self.computed)
        branches = (inner for op in self.ops if isinstance(op, ir.If) for inner in ir.walk([op]))
        in_place = self._inputs(op.base for op in branches if isinstance(op, ir.Store)) if written else set()
        keeps = any(number_of(var).has_dtype("fc") for var in kept)
        if (keeps and self.compared(with_bounds=True)) or (in_place and (self.compared() & in_place) - differentiated):
            raise NotStatic("it may keep a stored result if a value has not changed")

    def _pooled(self, start: list[ir.Apply]) -> set[Var]:
        """The results of these calls, and the sums, maxima and roots of those."""
        edges = [(each, var) for var, found in self.copied.items() for each in found]
        for op in self.calls:
            if _is_among(op.function, _POOLINGS):
                edges += [(each, var) for each in _floats(op) for var in op.results]
        return ir.reachable((var for op in start for var in op.results), edges)

    def _tests_a_length(self, op: ir.Apply) -> bool:
        """Squares are tested against a variable in many a hot loop, so they count only with a constant."""
        bounds = [each.value for each in op.args if isinstance(each, Const)]
        if not all(isinstance(each, float) and 0 < each <= WIDEST_POINT for each in bounds):
            return False
        start = [each for each in self.calls if _is_length(each) or (bounds and _is_square(each))]
        least = {var for each in self.calls if each.function is np.min for var in each.results}
        start += [each for each in self.calls if each.function is operator.sub and least.intersection(_floats(each))]
        return bool(start) and not self._pooled(start).isdisjoint(_floats(op))

    def require_no_special_case(self, inputs: Iterable[Var]) -> None:
        magnitudes = {var for op in self.calls if _is_among(op.function, _MAGNITUDES) for var in op.results}
        for op in self.calls:
            if not is_library_file(op.line.filename) or op.line.filename.startswith(PACKAGE_ROOT):
                continue
            is_narrow = _is_among(op.function, ORDERS) and any(isinstance(each, Const) for each in op.args)
            is_narrow = is_narrow and all(map(_may_be_tolerance, op.args)) and not magnitudes.isdisjoint(_floats(op))
            is_narrow = is_narrow or (_is_among(op.function, ORDERS) and self._tests_a_length(op))
            if (is_narrow or _is_among(op.function, _EQUALITIES)) and _closure(_floats(op), self.computed) & {*inputs}:
                raise NotStatic("a library tests an active value for a special case")


def _is_length(op: ir.Apply) -> bool:
    if _is_among(op.function, _MAGNITUDES):
        return any(number_of(var).may_be_array for var in _floats(op))
    return op.function is np.linalg.norm


def _is_square(op: ir.Apply) -> bool:
    is_product = op.function is operator.mul
    return _is_among(op.function, _SQUARES) and (not is_product or op.args[0] is op.args[1])


def _may_be_tolerance(operand: ir.Operand) -> bool:
    is_real = isinstance(operand, Const) and isinstance(operand.value, int | float)
    return not is_real or 0 <= operand.value <= WIDEST_TOLERANCE  # type: ignore[union-attr]
