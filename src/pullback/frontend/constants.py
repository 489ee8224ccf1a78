"""Calls as it is a function of NumPy or SciPy that has no rule, where no argument can carry a derivative."""

from __future__ import annotations

import sys
from typing import Any

from pullback import ir
from pullback.frontend.builder import Builder
from pullback.frontend.numerics import as_operand, expect_type
from pullback.frontend.values import GuardedPath, Items, Record, Value, is_number, number_of
from pullback.ir import Const, Operand, Var
from pullback.ir.inference import evaluated
from pullback.ir.types import array_type_of, number
from pullback.syntax.source import is_stateless_library
from pullback.util.locks import quietly

_FAMILIES = ("polynomial", "chebyshev", "legendre", "hermite", "hermite_e", "laguerre")
# Their public functions in Python have no effect, and give new arrays.
_PURE = (
    *(f"numpy.polynomial.{name}" for name in _FAMILIES),
    *("scipy.special", "scipy.signal", "scipy.signal.windows", "scipy.linalg", "scipy.constants"),
)
_ANY_COUNT = 4


def _is_constant(code: Builder, value: Value) -> bool:
    if isinstance(value, Items | Record) and value.cls in (tuple, list):
        return all(_is_constant(code, item) for item in code.env.contents(value).values())
    if isinstance(value, Const):
        return is_number(value) or value.value is None or type(value.value) is str
    return is_number(value) and number_of(value).is_scalar and number_of(value).only_dtypes("biu")


def _example(code: Builder, operand: Operand) -> Any:
    if isinstance(operand, ir.Aggregate):
        return evaluated(operand, [_example(code, item) for item in operand.items])
    known = operand if isinstance(operand, Const) else code.guards.sources.get(operand)
    return _ANY_COUNT if known is None else known.value


def call_on_constants(code: Builder, source: GuardedPath, args: list[Value], kwargs: dict[str, Value]) -> Value | None:
    """The types of its results are learnt by calling it. If an integer could change them, they are checked."""
    function, homes = source.value, (sys.modules.get(name) for name in _PURE)
    if not is_stateless_library(function) or all(getattr(x, function.__name__, None) is not function for x in homes):
        return None
    values = [code.env.opened(each) for each in (*args, *kwargs.values())]
    if not code.facts.may_guess or not all(_is_constant(code, each) for each in values):
        return None
    operands = [as_operand(code, each) for each in values]
    named = dict(zip(kwargs, operands[len(args) :], strict=True))
    op = ir.Apply(code.line, [], function, tuple(operands[: len(args)]), named)
    try:
        with quietly():
            found = function(*(_example(code, x) for x in op.args), **{k: _example(code, x) for k, x in named.items()})
    except Exception:
        return None
    op.unpacks = type(found) is tuple
    parts = found if op.unpacks else (found,)
    if not parts or not all(map(array_type_of, parts)):
        return None
    code.guards.require("{} is {}", source, function)
    op.results = [Var(number(each)) for each in parts]
    code.emit(op)
    for var in op.results if any(ir.variables(operands)) else ():
        expect_type(code, function, var)
    return Items(tuple, tuple(op.results)) if op.unpacks else op.results[0]
