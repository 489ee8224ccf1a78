"""The types and scalar functions that a kernel can hold."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from pullback import ir
from pullback.ir import Const, Operand, Var, number_of
from pullback.ir.types import ListOf, TypeUnion
from pullback.loops.external import inner_loop
from pullback.support.checks import real_power

# Integers stay below this in a kernel, so that the sum of two cannot overflow.
INTEGER_LIMIT = 2**62
# A variable that may be of several classes has a tag. Its bits say: float, NumPy's, not boolean, and 64 bits wide.
TAGS: dict[type, int] = {bool: 0, np.bool_: 2, int: 4, float: 5, np.float32: 7, np.int64: 14, np.float64: 15}

_BESIDE_COMPLEX = {int, float, complex, np.float64, np.complex128}

_VECTORISED = ("exp", "log", "expm1", "log1p", "logaddexp", "sin", "cos", "sinh", "cosh", "tanh", "erf")
_FROM_LIBRARY = ("erfc", "lgamma", "fmod")
_INVERSES = ("log2", "log10", "tan", "asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")
_CHEAP = ("fabs", "copysign", "isnan", "isinf", "isfinite")


def _named(*names: str) -> set[Any]:
    return {getattr(module, name) for module in (math, np) for name in names if hasattr(module, name)}


ARITHMETIC = frozenset({operator.add, operator.sub, operator.mul, operator.neg, operator.pos})
DIVISIONS = frozenset({operator.truediv, operator.floordiv, operator.mod})
POWERS = frozenset({operator.pow, real_power, math.pow})
LOGIC = frozenset({operator.and_, operator.or_, operator.xor, operator.not_})
SHIFTS = frozenset({operator.lshift, operator.rshift})
COMPARISONS = frozenset({operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne})
ROOTS = frozenset(_named("sqrt"))
ROUNDINGS = frozenset(_named("floor", "ceil", "trunc", "rint") | {round, int})
# A kernel has its own formulas for the first, which are vectorised, and calls the C library for the second.
FORMULAS = frozenset(_named(*_VECTORISED, *_INVERSES) | {np.hypot})
FROM_LIBM = frozenset(_named(*_FROM_LIBRARY) | {math.gamma, math.cbrt, math.exp2, math.remainder})
BY_EXP_OR_LOG = frozenset(_named("exp", "log", "log1p", "logaddexp", "erf"))
# These powers are a root and a product.
HALF_POWERS = (0.5, 1.5, 2.5)
CASTS = frozenset({float, int, bool, np.float64, np.float32})
FUNCTIONS = frozenset({abs, *_named(*_CHEAP, "square", "sign", "absolute", "maximum", "minimum", "where")})
FUNCTIONS |= FORMULAS | FROM_LIBM | ROOTS | ROUNDINGS | CASTS
# NumPy's functions that are Python's operators on its own scalars.
OPERATORS: dict[Any, Any] = {
    **{np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.negative: operator.neg},
    **{np.divide: operator.truediv, np.floor_divide: operator.floordiv, np.mod: operator.mod, np.power: operator.pow},
    **{np.less: operator.lt, np.less_equal: operator.le, np.greater: operator.gt, np.greater_equal: operator.ge},
    **{np.equal: operator.eq, np.not_equal: operator.ne},
    **{np.bitwise_and: operator.and_, np.bitwise_or: operator.or_, np.bitwise_xor: operator.xor},
    **{np.left_shift: operator.lshift, np.right_shift: operator.rshift},
}
ON_BOOLEANS: dict[Any, Any] = {
    **{np.logical_and: operator.and_, np.logical_or: operator.or_, np.logical_xor: operator.xor},
    **{np.logical_not: operator.not_, operator.invert: operator.not_},
}


def is_whole_power(exponent: Any) -> bool:
    """Whether a power is computed by multiplying."""
    return isinstance(exponent, int | float) and abs(exponent) <= 16 and exponent == int(exponent)


def is_by_exp_or_log(op: ir.Apply) -> bool:
    if OPERATORS.get(op.function, op.function) not in POWERS:
        return op.function in BY_EXP_OR_LOG
    exponent = getattr(op.args[1], "value", math.nan)
    return not is_whole_power(exponent) and abs(exponent) not in HALF_POWERS


def may_be_python(*operands: Operand) -> bool:
    return all(any(kind.cls in (float, int, bool) for kind in number_of(each).members) for each in operands)


def is_scalar(operand: Operand) -> bool:
    """Narrow integers count too. They are widened when loaded, so no arithmetic may give one."""
    found = number_of(operand)
    if not isinstance(ir.type_of(operand), TypeUnion) or not found.is_scalar:
        return False
    if isinstance(operand, Const) and type(operand.value) is int and abs(operand.value) >= INTEGER_LIMIT:
        return False
    return all(kind.cls in TAGS or (kind.dtype.kind in "iu" and kind.dtype.itemsize < 8) for kind in found.members)


def is_array(operand: Operand) -> bool:
    found = number_of(operand)
    if not isinstance(ir.type_of(operand), TypeUnion) or len(found.members) != 1 or not found.may_be_array:
        return False
    (kind,) = found.members
    is_integer = kind.dtype.kind in "biu" and kind.dtype != np.uint64
    return kind.dtype.isnative and (kind.dtype in (float, np.float32) or is_integer)


def is_complex(operand: Operand) -> bool:
    return number_of(operand).has_dtype("c")


def is_splittable(operand: Operand) -> bool:
    """Whether a complex value can be two real ones: an array of doubles, or a scalar that may at times be real."""
    kinds = number_of(operand).members if ir.is_list(operand) else getattr(ir.type_of(operand), "members", ())
    if number_of(operand).is_array:
        return [kind.dtype for kind in kinds] == [complex]
    return is_complex(operand) and bool(kinds) and {kind.cls for kind in kinds} <= _BESIDE_COMPLEX


def is_list(operand: Operand) -> bool:
    """Whether this is a list of numbers, or of arrays of one type."""
    found = number_of(operand)
    if not isinstance(ir.type_of(operand), ListOf):
        return False
    return found.is_array and is_array(Var(found)) if found.may_be_array else all(x.cls in TAGS for x in found.members)


def is_external(function: object) -> bool:
    """Whether a kernel has it only by calling its inner loop."""
    return isinstance(function, np.ufunc) and function not in FUNCTIONS and inner_loop(function) is not None


def scalar_function(op: ir.Apply) -> Any:
    """What `op` does to each element, if a kernel can do that. Otherwise None."""
    args, result = [number_of(arg) for arg in op.args], number_of(op.results[0]) if len(op.results) == 1 else None
    if op.kwargs or result is None or not all(kind.dtype.type in TAGS for kind in result.members):
        return None
    if not all(arg.members for arg in args):
        return None
    function = OPERATORS.get(op.function, op.function)
    if all(arg.only_dtypes("b") for arg in (*args, result)):
        function = ON_BOOLEANS.get(function, function)
    if function in LOGIC:
        return function if function is operator.not_ or not result.has_dtype("f") else None
    if function in SHIFTS:
        return function if all(arg.only_dtypes("i") for arg in args) else None
    if function in FUNCTIONS and len(args) == {math.log: 1, round: 1, np.where: 3}.get(function, len(args)):
        takes_booleans = function in CASTS or function is np.where
        return function if takes_booleans or not any(arg.has_dtype("b") for arg in args) else None
    if is_external(function) and result.cotangent_dtype == np.float64 and result.only_dtypes("f"):
        return function if len(args) == function.nin and not any(arg.has_dtype("bc") for arg in args) else None
    # NumPy adds booleans as `or` does.
    is_arithmetic = function in ARITHMETIC | DIVISIONS | POWERS and not result.has_dtype("b")
    return function if function in COMPARISONS or is_arithmetic else None
