"""Calls of functions: expanded over elements, or emitted as they are for scalars."""

from __future__ import annotations

import dataclasses
import inspect
import operator
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic, describe
from pullback.ir import Atom, Const, Var, number_of
from pullback.ir.types import INT, number
from pullback.loops import cost, intrinsics, scalar_ops
from pullback.loops.adjoint_check import has_scalar_adjoint
from pullback.loops.affine import combined, is_integer
from pullback.loops.cost import LIGHT
from pullback.loops.scalar_ops import may_be_python
from pullback.loops.scalarise import cotangents  # noqa: F401  Importing it adds expansions.
from pullback.loops.scalarise.arrays import Array, Arrays, Shape
from pullback.loops.scalarise.expansions import as_array, elementwise, literal
from pullback.loops.scalarise.items import new_list
from pullback.loops.scalarise.numpy_loops import mapped_by_numpy
from pullback.loops.scalarise.scalars import FLOAT, application
from pullback.loops.scalarise.special import expansion_of
from pullback.loops.scalarise.variables import Variables, dtype_of
from pullback.support import checks
from pullback.support.scatter import added_at

_FLOAT32 = np.dtype(np.float32)
GUESSED = "it checks the type of a result from other code"
_ALLOCATING = (np.empty, np.empty_like)


def _is_expanded(op: ir.Apply) -> bool:
    is_by_numpy = op.rounding is ir.Rounding.EXACT and scalar_ops.is_external(scalar_ops.scalar_function(op))
    return expansion_of(op.function) is not None and not (is_by_numpy and has_scalar_adjoint(op.function, len(op.args)))


def _is_in_single_precision(op: ir.Apply, function: object) -> bool:
    """Whatever the classes of its operands are. Where it depends on them, `loops.tags` decides."""
    if function not in scalar_ops.COMPARISONS:
        return function not in scalar_ops.CASTS and all(
            kind.dtype == _FLOAT32 for kind in number_of(op.results[0]).members
        )
    dtypes = [{kind.dtype for kind in number_of(arg).members if kind.cls not in (float, int, bool)} for arg in op.args]
    has_single = any(own == {_FLOAT32} and not may_be_python(arg) for arg, own in zip(op.args, dtypes, strict=True))
    return has_single and all(np.result_type(dtype, _FLOAT32) == _FLOAT32 for own in dtypes for dtype in own)


def _array_power(args: list[Atom]) -> tuple[Any, list[Atom]]:
    """What NumPy does for a power of an array."""
    base, exponent = args
    simple = {2: (np.square, [base]), 0.5: (np.sqrt, [base]), -1: (operator.truediv, [Const(1.0), base])}
    return simple.get(exponent.value, (np.power, args)) if isinstance(exponent, Const) else (np.power, args)


def apply(code: Arrays, env: Variables, op: ir.Apply) -> None:
    if op.function is list:
        new_list(code, env, op.results[0])
        return
    args = [env.get(arg) for arg in op.args]
    if op.function is added_at and isinstance(op.args[-1], ir.List):
        # As an index, a list is an array and a tuple is not.
        args[-1] = as_array(code, args[-1])
    if op.function is checks.require_shape:
        for pair in zip(args[0].shape, args[1], strict=True):
            code.require_equal(*pair)
    elif op.function is checks.is_fractional:
        tag = code.integer(intrinsics.class_of, env.as_scalar(args[0]))
        env.values[op.results[0]] = code.test(operator.ne, code.integer(operator.and_, tag, Const(1)), 0)
    elif op.function is checks.is_of_type:
        # What a kernel makes has its declared type. Where the function would give another, its formula raises.
        if op.args[0] in env.params:
            raise NotStatic(GUESSED)
        env.values[op.results[0]] = Const(True)
    elif op.function in (len, np.size, operator.getitem):
        env.define(op.results[0], _length(code, env, op, args))
    elif _is_expanded(op) and not (op.function in scalar_ops.CASTS and number_of(op.results[0]).is_scalar):
        _expand(code, env, op, args)
    elif number_of(op.results[0]).is_scalar:
        env.values[op.results[0]] = _scalar(code, op, [env.as_scalar(arg) for arg in args], op.results[0].type)
    else:
        _elementwise(code, env, op, args)


def _length(code: Arrays, env: Variables, op: ir.Apply, args: list[Any]) -> Atom:
    shape: Shape = args[0] if op.function is operator.getitem else as_array(code, args[0]).shape
    axis = literal([0] if op.function is len else [*args[1:], *map(env.get, op.kwargs.values()), None])[0]
    if axis is None:
        return code.size(shape)
    if not isinstance(shape, tuple) or not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
        raise NotStatic("it asks for the length of something other than an axis")
    return shape[axis]


def _expand(code: Arrays, env: Variables, op: ir.Apply, args: list[Any]) -> None:
    expansion, kwargs = expansion_of(op.function), {name: env.get(each) for name, each in op.kwargs.items()}
    assert expansion is not None
    if ir.is_literal(kwargs.get("where"), True):
        del kwargs["where"]
    try:
        bound = inspect.signature(expansion).bind(code, dtype_of(op.results[0]), *args, **kwargs)
    except TypeError:
        raise NotStatic(f"kernels do not have this form of {describe(op.function)}") from None
    if op.may_view and not env.escaping.isdisjoint(op.results):
        raise NotStatic("it gives the caller a view")
    for name, value in bound.arguments.items():
        if bound.signature.parameters[name].annotation == Array.__name__:
            bound.arguments[name] = as_array(code, value)
    code.inactive_args = {at for at, arg in enumerate(op.args) if isinstance(arg, Const) or arg in code.inactive}
    found = expansion(*bound.args, **bound.kwargs)
    for result, value in zip(op.results, found if op.unpacks else [found], strict=True):
        if isinstance(value, Array) and value.ndim != number_of(result).ndim:
            raise NotStatic("the number of axes of a result is not fixed")
        env.define(result, value, is_blank=op.function in _ALLOCATING)


def _elementwise(code: Arrays, env: Variables, op: ir.Apply, args: list[Any]) -> None:
    dtype, line = dtype_of(op.results[0]), op.line

    def formula(*elements: Atom) -> Atom:
        outer, code.line = code.line, line
        found = _scalar(code, op, list(elements), number(dtype.type(0)))
        code.line = outer
        return found

    is_costly = cost.in_kernel(op) > 1 and scalar_ops.scalar_function(op) is not operator.truediv
    found = elementwise(code, dtype, formula, args, 2 * LIGHT if is_costly else 1)
    is_by_numpy = op.rounding is ir.Rounding.EXACT and cost.in_kernel(op) == cost.CALL and dtype == np.float64
    if is_by_numpy and isinstance(op.function, np.ufunc) and len(args) == 1 and not code.is_tiny(found.shape):
        found = mapped_by_numpy(code, op.function, as_array(code, args[0]), found)
    env.define(op.results[0], found)


def _scalar(code: Arrays, op: ir.Apply, args: list[Atom], type: Any) -> Atom:
    function, is_element = scalar_ops.scalar_function(op), type is not op.results[0].type
    if _is_in_single_precision(op, function):
        # Beside a float32, Python's numbers are rounded first.
        args = [
            code.cast(arg, _FLOAT32) if may_be_python(given) and not number_of(given).only_dtypes("b") else arg
            for given, arg in zip(op.args, args, strict=True)
        ]
    if function is operator.pow and is_element and op.rounding is ir.Rounding.EXACT and type.has_dtype("f"):
        function, args = _array_power(args)
        op = ir.replaced(
            application(op.line, Var(type), function, tuple(args)), results=op.results, rounding=op.rounding
        )
    is_narrow = number_of(Var(type)).members == number(np.float32(0)).members and function is not np.float32
    is_affine = type.only_dtypes("i") and function is not int and all(map(is_integer, args))
    form = combined(function, list(map(code.form, args))) if is_affine else None
    if form is not None and not form.terms and type == INT and abs(form.constant) < 2**31:
        return Const(form.constant)
    if function in scalar_ops.DIVISIONS and not is_element and may_be_python(*op.args) and not may_be_python(*args):
        # A list holds Python's floats and NumPy's alike, and only the former raise.
        code.bail_out_if(code.test(operator.eq, args[1], 0))
    result = Var(FLOAT if is_narrow else type, "" if is_element else op.results[0].hint)
    result.named = op.results[0].named and not is_element
    code.emit(
        dataclasses.replace(op, results=[result], function=function, args=tuple(args), safe=op.safe or is_element)
    )
    if form is not None:
        code.forms[result] = form
        code.small.update([result] if code.is_small(form) else [])
    elif type.only_dtypes("i") and function in (operator.mod, operator.mul, operator.floordiv):
        signed = args[1:] if function is operator.mod else args
        code.nonnegative.update([result] if all(code.proves(code.form(arg)) for arg in signed) else [])
    return code.cast(result, _FLOAT32) if is_narrow else result
