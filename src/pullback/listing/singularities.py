"""Finds the steps in whose adjoints a zero can meet an infinity, and writes those with the strong zero.

With finite inputs and a finite result there are two ways. A value that is not finite is dropped, as by `np.where` or
`exp(-inf)`, and a zero cotangent comes back to it. Or a finite value has an infinite slope, as `sqrt(0)` has, and that
goes back to a zero. What each function does at such points is found by trying it.
"""

from __future__ import annotations

import enum
import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from pullback import ir
from pullback.ad.activity import flows
from pullback.ir import Const, Operand, Var, inference, number_of
from pullback.primitives.adjoints import adjoint_of, pruned
from pullback.util.locks import quietly


class Range(enum.Flag):
    """What an element may be."""

    NEGATIVE = enum.auto()
    ZERO = enum.auto()
    POSITIVE = enum.auto()
    BELOW = enum.auto()
    ABOVE = enum.auto()
    NAN = enum.auto()


FINITE = Range.NEGATIVE | Range.ZERO | Range.POSITIVE
WILD = Range.BELOW | Range.ABOVE | Range.NAN
_POINTS = (-math.inf, -1e3, -4.0, -2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 4.0, 1e3, math.inf, math.nan)
_MOST_OPERANDS = 3
_SUMS = (np.sum, np.ndarray.sum, np.mean, np.ndarray.mean)
_MAXIMA = (np.max, np.ndarray.max)
_KEEP_SIGN = (*_SUMS, *_MAXIMA, np.cumsum, np.ndarray.cumsum, np.ndarray.copy, np.copy, np.transpose)
_SPREADS = (np.var, np.ndarray.var, np.std, np.ndarray.std, np.linalg.norm)
_ALLOW_FOR_NAN: tuple[object, ...] = (
    np.isnan,
    np.isinf,
    np.isfinite,
    math.isnan,
    math.isinf,
    math.isfinite,
    np.nan_to_num,
    np.fmax,
    np.fmin,
)
_ALLOW_FOR_NAN += (np.nansum, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin, np.nanprod, np.nanmedian)


def range_of(value: Any) -> Range:
    x = np.real(np.asarray(np.sign(value) if type(value) is int else value))
    finite = np.isfinite(x)
    tests = (finite & (x < 0), x == 0, finite & (x > 0), x == -np.inf, x == np.inf, np.isnan(x))
    return functools.reduce(operator.or_, itertools.compress(Range, map(np.any, tests)), Range(0))


class Behaviour(NamedTuple):
    gives: Range
    # Whether it makes something finite of what is not.
    absorbs: bool = False
    is_steep: bool = False


_UNKNOWN = Behaviour(FINITE | WILD, absorbs=True, is_steep=True)


def _tried(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """None if it raises."""
    try:
        with np.errstate(all="ignore"), quietly():
            return function(*args, **kwargs)
    except Exception:
        return None


def _on_examples(op: ir.Apply, function: Callable[..., Any], examples: Mapping[Var, Any], *first: Any) -> Any:
    def value(operand: Operand) -> Any:
        if isinstance(operand, ir.Aggregate):
            return inference.evaluated(operand, list(map(value, operand.items)))
        return examples[operand] if isinstance(operand, Var) else operand.value

    return _tried(lambda: function(*first, *map(value, op.args), **{key: value(x) for key, x in op.kwargs.items()}))


def _finite_slopes(op: ir.Apply, names: tuple[str, ...], examples: Mapping[Var, Any], result: Any) -> Any:
    if not op.rule or not names:
        return True
    slopes = _on_examples(op, pruned(op.rule, names).function, examples, np.ones_like(result), result)
    finite = [_tried(np.isfinite, each) for each in slopes or ()]
    return functools.reduce(np.logical_and, (x if op.rule.elementwise else np.all(x) for x in finite), True)


def _on_grid(op: ir.Apply, ranges: Mapping[Var, Range]) -> tuple[dict[Var, Any], Any]:
    """Every combination of points in these ranges, and what an elementwise function gives there."""
    constants = [x.value for x in op.operands() if isinstance(x, Const) and type(x.value) in (int, float)]
    constants = [float(each) for each in constants]
    points = [*_POINTS, *constants, *(-each for each in constants)]
    choices = ([point for point in points if range_of(point) & each] or [1.0] for each in ranges.values())
    grids = [grid.ravel() for grid in np.meshgrid(*choices)]
    examples = dict(zip(ranges, grids, strict=True))
    result = _on_examples(op, op.function, examples)
    if result is None:
        # The functions of `math` take one number, and raise where NumPy's give NaN.
        singly = (_on_examples(op, op.function, dict(zip(ranges, at, strict=True))) for at in zip(*grids, strict=True))
        result = np.array([math.nan if each is None else each for each in singly])
    return examples, result


def _domain(op: ir.Apply) -> dict[Var, Range]:
    """What each operand may be, if the result is finite."""
    examples, result = _on_grid(op, dict.fromkeys(ir.variables(op.operands()), FINITE | WILD))
    return {var: range_of(points[np.isfinite(result)]) for var, points in examples.items()}


def _is_elementwise(op: ir.Apply) -> bool:
    has_few = len(set(ir.variables(op.operands()))) <= _MOST_OPERANDS
    return bool(
        op.rule and op.rule.elementwise and has_few and not any(isinstance(x, ir.Aggregate) for x in op.operands())
    )


def _elementwise(op: ir.Apply, ranges: Mapping[Var, Range], names: tuple[str, ...]) -> Behaviour:
    examples, result = _on_grid(op, ranges)
    constants = [float(x.value) for x in op.operands() if isinstance(x, Const) and type(x.value) is float]
    is_finite, given = np.isfinite(result), np.array(list(examples.values()))
    absorbs = np.any(is_finite & ~np.isfinite(given).all(0)) or not np.isfinite(constants).all()
    is_steep = np.any(is_finite & np.isfinite(given).all(0) & ~np.asarray(_finite_slopes(op, names, examples, result)))
    return Behaviour(range_of(result), bool(absorbs), bool(is_steep))


def _on_arrays(op: ir.Apply, ranges: Mapping[Var, Range], names: tuple[str, ...]) -> Behaviour:
    def is_finite(result: Any) -> bool:
        return bool(np.all(_tried(np.isfinite, result)))

    zeros = {
        var: np.full((2,) * (number_of(var).ndim or 0), 0.0 if number_of(var).has_dtype("fc") else 1) for var in ranges
    }
    given = functools.reduce(operator.or_, ranges.values(), Range(0))
    at_zero = _on_examples(op, op.function, zeros) if given & Range.ZERO else None
    gives = FINITE | WILD if given & WILD or (at_zero is not None and not is_finite(at_zero)) else FINITE
    if op.function in _SPREADS or (op.function in _KEEP_SIGN and not given & Range.NEGATIVE):
        gives &= ~(Range.NEGATIVE if given & Range.ZERO or op.function in _SPREADS else Range.NEGATIVE | Range.ZERO)
    is_steep = is_finite(at_zero) and not op.unpacks and not _finite_slopes(op, names, zeros, at_zero)
    is_dense = op.function in (*_SUMS, operator.matmul, np.matmul, np.dot, np.transpose)
    return Behaviour(gives, not is_dense, is_steep)


class _Analysis:
    def __init__(self, entry: ir.Function, active: set[Var]) -> None:
        self.entry, self.active, self.ops = entry, active, ir.all_ops(entry)
        self.makers = {var: op for op in self.ops for var in op.defined()}
        self.ranges: dict[Var, Range] = defaultdict(lambda: Range(0))
        self.behaviours: dict[ir.Apply, Behaviour] = {}
        self._known: dict[object, Behaviour] = {}
        # What each value may be, given that the result is finite.
        self.limits: dict[Var, Range] = {}
        self._domains: dict[object, list[Range]] = {}
        self._views = ir.Views(self.ops)
        pairs = (pair for op in self.ops for pair in self._flows(op))
        self.sources = [(result, var) for operand, result in pairs for var in ir.variables([operand], shapes=False)]

    def _flows(self, op: ir.Op) -> Iterator[tuple[Operand, Var]]:
        """Of values, where `flows` gives those of derivatives."""
        if isinstance(op, ir.Apply | ir.CustomVJP):
            yield from itertools.product(op.operands(), op.results)
        else:
            yield from flows(op)
            yield from [(op.value, self._views.root(op.base))] if isinstance(op, ir.Store) else []

    def of(self, operand: Operand) -> Range:
        if isinstance(operand, ir.Aggregate):
            items = () if isinstance(operand, ir.ShapeOf) else operand.items
            return functools.reduce(operator.or_, map(self.of, items), Range(0))
        if isinstance(operand, Const):
            return range_of(operand.value) if number_of(operand).members else Range(0)
        found = number_of(operand)
        if found.has_dtype("fc"):
            return self.ranges[operand] & self.limits.get(operand, FINITE | WILD)
        # A single integer is as a rule a count.
        return Range.ZERO | Range.POSITIVE if found.has_dtype("b") else FINITE if found.is_array else Range.POSITIVE

    def limit(self) -> None:
        """Only a single number as the result shows that all which goes into it is finite."""
        results = self.entry.results
        if (
            len(results) == 1
            and isinstance(results[0], Var)
            and results[0].type == number_of(results[0])
            and number_of(results[0]).is_scalar
        ):
            written = {self._views.root(op.base) for op in self.ops if isinstance(op, ir.Store)}
            limits = self._limited(self.entry.body, {results[0]: FINITE})
            is_real = [var for var in limits if not number_of(var).has_dtype("c")]
            self.limits = {var: limits[var] for var in is_real if self._views.root(var) not in written}

    def _limited(self, block: ir.Block, given: Mapping[Var, Range]) -> dict[Var, Range]:
        limits = dict(given)

        def is_finite(var: Var) -> bool:
            return not limits.get(var, WILD) & WILD

        def narrow(operand: Operand, to: Range) -> None:
            if isinstance(operand, Var):
                limits[operand] = limits.get(operand, to) & to

        for op in reversed(block):
            if isinstance(op, ir.Apply) and op.results and is_finite(op.results[0]):
                for var, allowed in self._allowed(op):
                    narrow(var, allowed)
            elif isinstance(op, ir.Copy) and is_finite(op.result):
                narrow(op.source, FINITE)
            elif isinstance(op, ir.If):
                first, second = (self._limited(arm, limits) for arm in op.blocks())
                for arm, found in ((op.then, first), (op.orelse, second)):
                    limits |= {var: found[var] for var in ir.makers(arm) if var in found and var not in given}
                limits |= {var: first[var] | second[var] for var in first.keys() & second.keys()}
            elif isinstance(op, ir.Loop):
                kept = [carry for carry in op.carried if is_finite(carry.result) and isinstance(carry.next, Var)]
                while True:
                    found = self._limited(op.body, limits | dict.fromkeys(ir.variables(x.next for x in kept), FINITE))
                    if kept == (kept := [carry for carry in kept if not found.get(carry.param, WILD) & WILD]):
                        break
                limits.update(found)
                for carry in (each for each in op.carried if is_finite(each.param)):
                    narrow(carry.initial, FINITE)
        return limits

    def _allowed(self, op: ir.Apply) -> Iterator[tuple[Operand, Range]]:
        if op.function in (*_SUMS, operator.matmul) and not op.kwargs.keys() - {"axis", "keepdims"}:
            yield from ((each, FINITE) for each in op.args)
        elif _is_elementwise(op):
            variables = list(dict.fromkeys(ir.variables(op.operands())))
            key = (inference.signature_key(op.function, list(op.args), op.kwargs), len(variables))
            if key not in self._domains:
                self._domains[key] = list((_tried(_domain, op) or {}).values())
            yield from zip(variables, self._domains[key], strict=False)

    def settle(self) -> None:
        before = None
        while before != self.ranges:
            before = dict(self.ranges)
            for op in self.ops:
                if isinstance(op, ir.Apply):
                    for var in (each for each in op.results if number_of(each).has_dtype("fc")):
                        self.ranges[var] |= self._behaviour(op).gives
                    continue
                for operand, var in self._flows(op):
                    is_sum = isinstance(op, ir.CustomVJP) or (isinstance(op, ir.Store) and op.sign)
                    self.ranges[var] |= self.of(operand) | (FINITE if is_sum else Range(0))

    def _behaviour(self, op: ir.Apply) -> Behaviour:
        ranges = {var: self.of(var) for var in ir.variables(op.operands())}
        if not op.rule or op.effect or not ranges:
            return Behaviour(FINITE | (WILD if self.of(ir.Tuple(tuple(op.operands()))) & WILD else FINITE))
        given = list(zip(op.parameters, op.operands(), strict=True))
        names = tuple(
            name
            for name in adjoint_of(op.rule).varying
            if any(each == name and not self.active.isdisjoint(ir.variables([x])) for each, x in given)
        )
        key = (inference.signature_key(op.function, list(op.args), op.kwargs), names, *ranges.values())
        if key not in self._known:
            self._known[key] = (
                _tried(_elementwise if _is_elementwise(op) else _on_arrays, op, ranges, names) or _UNKNOWN
            )
        found = self.behaviours[op] = self._known[key]
        if self._is_shifted(op):
            return found._replace(gives=found.gives & ~Range.POSITIVE)
        terms = self._call(op.args[0], np.exp) if op.function in _SUMS else None
        if terms and (exponent := self._call(terms.args[0], operator.sub)) and self._is_shifted(exponent):
            return found._replace(gives=found.gives & ~Range.ZERO)
        return found

    def _call(self, operand: Operand, *functions: object) -> ir.Apply | None:
        maker = self.makers.get(operand) if isinstance(operand, Var) else None
        return maker if isinstance(maker, ir.Apply) and maker.function in functions and maker.args else None

    def _is_shifted(self, op: ir.Apply) -> bool:
        """`x - x.max()` is at most zero, and is zero somewhere."""
        largest = self._call(op.args[1], *_MAXIMA) if op.function is operator.sub else None
        return largest is not None and largest.args[0] is op.args[0]

    def dropped(self) -> Iterator[Operand]:
        """The values of which all or part may have no bearing on the result."""
        used = {var for op in self.ops for var in ir.variables(op.operands())}
        used.update(var for each in ir.functions_from(self.entry) for var in ir.variables(each.results))
        for op in self.ops:
            match op:
                case ir.Apply() if op in self.behaviours and self.behaviours[op].absorbs:
                    yield from op.operands()
                case ir.Load() | ir.Store():
                    yield self._views.root(op.base)
                case ir.If():
                    yield from set(ir.free_variables(op.then)) ^ set(ir.free_variables(op.orelse))
                case ir.Loop():
                    yield from (carry.next for carry in op.carried if carry.result not in used)
        results = self.entry.results
        yield from (each for each in results if results[1:] or ir.is_list(each) or number_of(each).may_be_array)


def fragile_results(entry: ir.Function, active: set[Var], samples: Mapping[Var, object]) -> set[Var]:
    """The results of the operations whose adjoints need the strong zero.

    An input counts as finite, unless its sample is not or the code itself allows for that.
    """
    analysis = _Analysis(entry, active)
    asking = [op for op in analysis.ops if isinstance(op, ir.Apply) and op.function in _ALLOW_FOR_NAN]
    doubted = ir.reachable((var for op in asking for var in ir.variables(op.operands())), analysis.sources)
    seen = {var for var, value in samples.items() if number_of(var).has_dtype("fc") and not _is_finite(value)}
    analysis.ranges.update({var: FINITE | WILD if var in doubted or var in seen else FINITE for var in entry.params})
    if not seen:
        analysis.limit()
    analysis.settle()
    wild = {var for var in list(analysis.ranges) if analysis.of(var) & WILD}
    dropped = wild if seen else wild.intersection(ir.variables(analysis.dropped(), shapes=False))
    found = ir.reachable(dropped, (edge for edge in analysis.sources if edge[1] in wild))
    for op, behaviour in analysis.behaviours.items():
        found.update(op.results if behaviour.absorbs and analysis.of(ir.Tuple(tuple(op.operands()))) & WILD else ())
    steep = (var for op, behaviour in analysis.behaviours.items() if behaviour.is_steep for var in op.results)
    return found | ir.reachable(steep, analysis.sources)


def _is_finite(value: Any) -> bool:
    return all(np.isfinite(each).all() for each in (value if isinstance(value, list) else [value]))
