"""Which loops can be compiled, and moving each into a function of its own."""

from __future__ import annotations

import math
import operator

import numpy as np

from pullback.ir import nodes as ir
from pullback.ir.nodes import Const, Operand, Pack, number_of
from pullback.ir.types import Number
from pullback.ops.checks import real_power

# Integers stay below this in a kernel, so that the sum of two cannot overflow.
INTEGER_LIMIT = 2**62
SCALAR_CLASSES = frozenset({float, int, bool, np.float64, np.int64, np.bool_})

_ELEMENTARY = (
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "sqrt",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
)
_SHARED = (*_ELEMENTARY, "fabs", "copysign", "fmod", "floor", "ceil", "trunc", "isnan", "isinf", "isfinite")
_INVERSE = ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")
_NUMPY_ONLY = ("square", "sign", "absolute", "maximum", "minimum", "hypot", "logaddexp", "rint", "float64")
FUNCTIONS = frozenset(
    [getattr(module, name) for module in (math, np) for name in (*_SHARED, *_INVERSE)]
    + [getattr(np, name) for name in _NUMPY_ONLY]
    + [math.erf, math.erfc, abs, float, int, bool, round]
)
ARITHMETIC = frozenset({operator.add, operator.sub, operator.mul, operator.neg, operator.pos})
DIVISIONS = frozenset({operator.truediv, operator.floordiv, operator.mod})
POWERS = frozenset({operator.pow, real_power, math.pow, np.power})
_LOGIC = frozenset({operator.and_, operator.or_, operator.xor, operator.not_})
_COMPARISONS = frozenset({operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne})


def _is_scalar(operand: Operand, narrow: bool = False) -> bool:
    """With `narrow`, smaller integers count too. They are widened when loaded, so no result may have such a type."""
    found = number_of(operand)
    if not isinstance(ir.type_of(operand), Number) or not found.is_scalar:
        return False
    if isinstance(operand, Const) and type(operand.value) is int and abs(operand.value) >= INTEGER_LIMIT:
        return False
    return all(
        k.cls in SCALAR_CLASSES or (narrow and k.dtype.kind in "iu" and k.dtype.itemsize < 8) for k in found.kinds
    )


def _is_array(operand: Operand) -> bool:
    found = number_of(operand)
    if not isinstance(ir.type_of(operand), Number) or not found.is_array or len(found.kinds) > 1:
        return False
    (kind,) = found.kinds
    return kind.dtype.isnative and (kind.dtype == float or (kind.dtype.kind in "biu" and kind.dtype != np.uint64))


def index_parts(index: Operand | None) -> tuple[Operand | None, ...]:
    return index.items if isinstance(index, Pack) and index.form == "tuple" else (index,)


def _is_element_index(index: Operand | None) -> bool:
    parts = index_parts(index)
    return bool(parts) and all(part is not None and _is_scalar(part, narrow=True) for part in parts)


def _can_apply(op: ir.Apply) -> bool:
    if op.function in (len, operator.getitem, np.size):
        first = op.args[0]
        return _is_array(first.items[0] if isinstance(first, Pack) and first.form == "shape" else first)
    if op.kwargs or len(op.results) != 1 or not _is_scalar(op.results[0]):
        return False
    if not all(_is_scalar(arg, narrow=True) for arg in op.args):
        return False
    result = number_of(op.results[0])
    if op.function in _LOGIC:
        return op.function is operator.not_ or not result.has_dtype("f")
    if op.function in FUNCTIONS and (op.function is not math.log or len(op.args) == 1):
        return (
            op.function is bool
            or not any(number_of(arg).has_dtype("b") for arg in op.args)
            or op.function in (float, int)
        )
    # NumPy adds booleans as `or` does.
    return op.function in _COMPARISONS or (op.function in ARITHMETIC | DIVISIONS | POWERS and not result.has_dtype("b"))


def _can_compile(op: ir.Op) -> bool:
    match op:
        case ir.Apply():
            return _can_apply(op)
        case ir.Load():
            return _is_array(op.base) and _is_element_index(op.index)
        case ir.Store():
            exact = op.target.only_dtypes("f") or (op.target == number_of(op.value) and not op.sign)
            exact = exact or (
                op.target.kinds == number_of(Const(np.int64(0))).kinds and number_of(op.value).only_dtypes("i")
            )
            return (
                _is_array(op.base)
                and _is_element_index(op.index)
                and op.target.is_scalar
                and _is_scalar(op.value, True)
                and exact
            )
        case ir.Copy() | ir.If() | ir.Loop():
            return all(_is_scalar(each) for each in (*op.operands(), *op.defined()))
    return isinstance(op, ir.Raise)


def can_compile(loop: ir.Loop) -> bool:
    free = ir.free_variables([loop])
    return all(map(_can_compile, ir.walk([loop]))) and all(_is_array(var) or _is_scalar(var, True) for var in free)


def obstacle(op: ir.Op) -> str:
    return "it is not part of a loop that can be compiled"


def kernel_groups(block: ir.Block) -> list[ir.Op | ir.Block]:
    return [[op] if isinstance(op, ir.Loop) and can_compile(op) else op for op in block]
