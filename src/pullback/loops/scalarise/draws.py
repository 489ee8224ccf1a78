"""Random draws, element by element where NumPy has a sampler for one, and otherwise whole by a callback."""

from __future__ import annotations

import inspect
import operator
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic, describe
from pullback.ir import Atom, Const, Var, number_of
from pullback.ir.types import INT, Opaque
from pullback.loops import intrinsics, samplers, scalar_ops
from pullback.loops.samplers import Given, Sampler
from pullback.loops.scalarise.arrays import Array, Arrays, Index, Shape, fixed, indices
from pullback.loops.scalarise.expansions import as_array
from pullback.loops.scalarise.scalars import DOUBLE, FLOAT, ZERO
from pullback.loops.scalarise.variables import Variables, dtype_of
from pullback.primitives.effects import Effect

_INT64 = np.dtype(np.int64)


def is_draw(op: ir.Op) -> bool:
    """Whether it only takes numbers from a generator."""
    if not isinstance(op, ir.Apply) or op.effect is not Effect.DRAW or len(op.results) != 1 or op.unpacks:
        return False
    is_numeric = scalar_ops.is_scalar(op.results[0]) or scalar_ops.is_array(op.results[0])
    return is_numeric and bool(op.args) and samplers.is_generator(op.args[0])


def draw(code: Arrays, env: Variables, op: ir.Apply) -> None:
    (generator, *operands), (result,) = op.args, op.results
    assert isinstance(generator, Var) and isinstance(generator.type, Opaque)
    cls, stream = generator.type.cls, env.get(generator)
    args, kwargs = list(map(env.get, operands)), {name: env.get(each) for name, each in op.kwargs.items()}
    named = _bound(op, args, kwargs)
    size, sampler = named.pop("size", None), samplers.sampler_of(cls, op.function)
    shape = _shape(code, op, size, list(named.values())) if number_of(result).may_be_array else ()
    if sampler is samplers.BOUNDED:
        parameters = _bounds(code, named, cls is not np.random.Generator)
    else:
        parameters = [*named.values()][: len(sampler.ranges)] if sampler else []
    options = {name: getattr(value, "value", value) for name, value in named.items() if name in ("dtype", "method")}
    # One number that is drawn as a float32 comes as a Python float.
    dtypes = dtype_of(result), np.dtype(options.get("dtype"))
    is_plain = all(each in (DOUBLE, _INT64) for each in dtypes) and options.get("method", "zig") == "zig"
    if sampler and is_plain and parameters is not None:
        found = _by_elements(code, sampler, stream, [as_array(code, each) for each in parameters], shape, result)
    else:
        found = _by_callback(code, op, cls, stream, args, kwargs, shape)
    if isinstance(found, Var) and found.type == INT:
        code.bail_out_if(code.test(operator.gt, code.call(abs, code.cast(found, DOUBLE)), scalar_ops.INTEGER_LIMIT / 2))
    env.define(result, found)


def _bound(op: ir.Apply, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """By name, with the defaults. `rand` and `randn` take their size as separate lengths."""
    if op.function.__name__ in ("rand", "randn"):
        return {"size": tuple(args) or None}
    try:
        call = inspect.signature(op.function).bind(None, *args, **kwargs)
    except (TypeError, ValueError):
        return {}
    defaults = {name: each.default for name, each in call.signature.parameters.items() if name not in call.arguments}
    given = call.arguments | {name: each if each is None else Const(each) for name, each in defaults.items()}
    return {name: given[name] for name in list(call.signature.parameters)[1:]}


def _shape(code: Arrays, op: ir.Apply, size: Any, parameters: list[Any]) -> Shape:
    """A callback checks it, so for the draws that have no sampler it is enough that it is usually right."""
    ndim = number_of(op.results[0]).ndim
    arrays = [as_array(code, each) for each in parameters if isinstance(each, Array | tuple)]
    if size is not None:
        shape = tuple(size) if isinstance(size, tuple) else (size,)
    elif arrays:
        shape = code.broadcast_shape(array.shape for array in arrays)
    else:
        # A permutation of so many.
        shape = tuple(each for each in parameters[:1] if number_of(each).only_dtypes("iu"))
    if arrays and len(shape) + 1 == ndim:
        # Each draw is a vector.
        shape += arrays[0].shape[-1:]
    if len(shape) != ndim or not shape or not all(isinstance(length, Var | Const) for length in shape):
        raise NotStatic(f"the shape of what {describe(op.function)} gives is not known")
    for length in shape:
        code.require(code.form(length))
    return shape


def _bounds(code: Arrays, named: dict[str, Any], is_masked: bool) -> list[Any] | None:
    """The operands of the sampler of integers, unless the bounds are arrays or floats."""
    low, high = (ZERO, named["low"]) if named["high"] is None else (named["low"], named["high"])
    closed = named.get("endpoint", Const(False))
    if not isinstance(closed, Const) or not all(isinstance(each, Var | Const) for each in (low, high)):
        return None
    if not all(number_of(each).only_dtypes("i") for each in (low, high)):
        return None
    width = code.form(high).plus(code.form(low), -1).shifted(0 if closed.value else -1)
    code.require(width)
    return [low, code.value(width), Const(int(is_masked))]


def _emit(code: Arrays, function: Any, result: Var | None, *args: ir.Operand) -> None:
    code.emit(ir.Apply(code.line, [result] if result else [], function, args, effect=Effect.DRAW))


def _plain(code: Arrays, atom: Atom, dtype: np.dtype[Any]) -> Atom:
    """Of one class, and with no derivative."""
    if isinstance(atom, Var) and len(number_of(atom).members) > 1:
        atom = code.call(float, atom) if dtype.kind == "f" else code.call(int, atom, type=INT)
    return code.detached(code.cast(atom, dtype))


def _by_elements(
    code: Arrays, sampler: Sampler, stream: Var, parameters: list[Array], shape: Shape, result: Var
) -> Array | Atom:
    dtype, target = dtype_of(result), Array(shape, DOUBLE)
    for parameter in parameters:
        if parameter.ndim > len(shape):
            raise NotStatic("the parameters of a draw do not broadcast to its size")
        code.require_fit(target, parameter)
    parameters = [code.broadcast(parameter, shape) for parameter in parameters]

    def element(index: Index) -> Atom:
        held = _INT64 if sampler is samplers.BOUNDED else DOUBLE
        values = [_plain(code, code.element(parameter, index), held) for parameter in parameters]
        for value, (low, high) in zip(values, sampler.ranges, strict=False):
            if isinstance(value, Const):
                code.bail_out_if(Const(not low < value.value < high))
            else:
                is_inside = code.test(
                    operator.and_, code.test(operator.gt, value, low), code.test(operator.lt, value, high)
                )
                code.bail_out_if(code.test(operator.not_, is_inside))
        _emit(
            code,
            intrinsics.sample,
            drawn := Var(FLOAT if dtype == DOUBLE else INT),
            stream,
            Const(sampler.symbol),
            *values,
        )
        return drawn

    if not shape:
        return element(())
    if code.is_tiny(shape):
        return code.table(shape, dtype, list(map(element, indices(fixed(shape) or ()))))
    made = code.allocate(shape, dtype, result.hint)
    code.each(shape, lambda index: code.store(made, index, element(index), is_first=True), is_map=False)
    code.constants |= dict.fromkeys(made.reads if dtype == DOUBLE else (), shape)
    return made


def _by_callback(
    code: Arrays, op: ir.Apply, cls: type, stream: Var, args: list[Any], kwargs: dict[str, Any], shape: Shape
) -> Array | Atom:
    passed: list[Atom] = []

    def in_memory(array: Array) -> Given:
        passed.extend(array.reads)
        return Given(array.ndim, float if array.dtype.kind == "f" else np.int64)

    def form_of(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(form_of, value))
        if isinstance(value, Array) and value.ndim:
            copy = code.derived(value.shape, value.dtype, lambda at: code.detached(code.element(value, at)), value)
            return in_memory(code.stored(copy))
        if isinstance(value, Var | Array) or (isinstance(value, Const) and type(value.value) in (int, float)):
            atom = code.element(value, ()) if isinstance(value, Array) else value
            passed.append(_plain(code, atom, DOUBLE if number_of(atom).has_dtype("f") else _INT64))
            return Given()
        return getattr(value, "value", value)

    positional, named = form_of(tuple(args)), {name: form_of(value) for name, value in kwargs.items()}
    dtype = dtype_of(op.results[0])
    made = code.allocate(shape, dtype, op.results[0].hint) if shape else None
    function = samplers.callback(cls, op.function, positional, named, in_memory(made) if made else None)
    found = made or Var(FLOAT if dtype.kind == "f" else INT)
    called = Const(function, op.function.__name__)
    _emit(code, intrinsics.call_python, found if isinstance(found, Var) else None, stream, called, *passed)
    return found
