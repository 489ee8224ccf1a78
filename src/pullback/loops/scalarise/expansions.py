"""NumPy's functions in terms of elements. Each takes the function's arguments, after the dtype of its result."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var, number_of
from pullback.ir.types import INT, number
from pullback.loops.scalarise.arrays import Array, Arrays, Index, Shape, fixed
from pullback.loops.scalarise.indexing import Slice, steps_in, subscripted
from pullback.loops.scalarise.reshaping import reshaped
from pullback.loops.scalarise.scalars import DOUBLE, ONE, ZERO

DType = np.dtype[Any]
Expansion = Callable[..., Any]
E = TypeVar("E", bound=Expansion)
EXPANSIONS: dict[Any, Expansion] = {}
# Those that do not round as NumPy does, since they take their steps in another order.
ORDER_DEPENDENT: set[Expansion | None] = set()


def named(names: str) -> frozenset[Any]:
    """NumPy's function and the array method of each name."""
    return frozenset(filter(callable, (getattr(x, name, None) for name in names.split() for x in (np, np.ndarray))))


def expands(*names: Any, is_order_dependent: bool = False) -> Callable[[E], E]:
    """Each is a function, or a string for `named`."""

    def register(expansion: E) -> E:
        ORDER_DEPENDENT.update([expansion] * is_order_dependent)
        for name in names:
            EXPANSIONS.update(
                dict.fromkeys(named(name) if isinstance(name, str) else filter(callable, [name]), expansion)
            )
        return expansion

    return register


def literal(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(literal, value))
    if isinstance(value, Var | Array):
        raise NotStatic("an option is known only at run time")
    return getattr(value, "value", value)


def one_axis(axis: Any, ndim: int) -> int:
    found = literal(axis)
    if not isinstance(found, int) or not -ndim <= found < ndim:
        raise NotStatic("it works along several axes at once")
    return found % ndim


def as_array(code: Arrays, value: Any) -> Array:
    if isinstance(value, Array):
        return value
    if isinstance(value, tuple | list) and value:
        items = [as_array(code, item) for item in value]
        return stack(code, np.result_type(*(item.dtype for item in items)), items)
    if not isinstance(value, Var | Const) or not number_of(value).members:
        raise NotStatic("an operand is not a number or an array")
    return Array((), np.result_type(*(kind.dtype for kind in number_of(value).members)), lambda _: value)


def elementwise(code: Arrays, dtype: DType, formula: Callable[..., Atom], operands: Sequence[Any], cost: int) -> Array:
    arrays = [as_array(code, operand) for operand in operands]
    shape = code.broadcast_shape(array.shape for array in arrays)
    spread = [code.broadcast(array, shape) for array in arrays]
    return code.derived(shape, dtype, lambda at: formula(*(code.element(x, at) for x in spread)), *spread, cost=cost)


def shape_from(code: Arrays, given: Any) -> Shape:
    shape = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(length, Var | Const) for length in shape):
        raise NotStatic("a shape is given as an array")
    for length in shape:
        code.require(code.form(length))
    return shape


# New arrays


def _filled(value: float | None) -> tuple[Expansion, Expansion]:
    def by_shape(code: Arrays, result: DType, shape: Any, dtype: Any = None) -> Array:
        return code.uniform(Const(value or 0), shape_from(code, shape), result)

    def like(
        code: Arrays, result: DType, a: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
    ) -> Array:
        if literal(order) != "K":
            raise NotStatic("it chooses the layout of an array")
        return code.uniform(
            Const(value or 0), as_array(code, a).shape if shape is None else shape_from(code, shape), result
        )

    return by_shape, like


for _name, _value in (("empty", None), ("zeros", 0), ("ones", 1)):
    EXPANSIONS[getattr(np, _name)], EXPANSIONS[getattr(np, f"{_name}_like")] = _filled(_value)


@expands(np.full)
def _full(code: Arrays, result: DType, shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    if not isinstance(fill_value, Var | Const):
        return converted(code, result, _broadcast_to(code, result, as_array(code, fill_value), shape))
    return code.uniform(fill_value, shape_from(code, shape), result)


@expands(np.arange)
def _arange(code: Arrays, result: DType, *bounds: Atom, dtype: Any = None) -> Array:
    if result == DOUBLE and not all(number_of(bound).only_dtypes("iu") for bound in bounds):
        return _in_steps(code, *(ZERO, *bounds, ONE)[len(bounds) > 1 :][:3])
    if result not in (DOUBLE, np.int64):
        raise NotStatic("it counts in a narrow type")
    step = literal(bounds[2]) if bounds[2:] else 1
    if not step or not all(number_of(bound).only_dtypes("iu") for bound in bounds):
        raise NotStatic("it counts in other than integers")
    start, stop = (ZERO, *bounds[:2])[-2:]
    count = steps_in(code, code.add(stop, start, -1) if step > 0 else code.add(start, stop, -1), abs(step))
    return Array((count,), result, lambda index: code.cast(code.add(start, index[0], step), result))


def _in_steps(code: Arrays, start: Atom, stop: Atom, step: Atom) -> Array:
    """As NumPy rounds it."""
    start, step = code.cast(start, DOUBLE), code.cast(step, DOUBLE)
    span = code.detached(code.call(operator.truediv, code.call(operator.sub, stop, start), step))
    count = code.least(code.call(math.ceil, span, type=INT), ZERO, -1)
    gap = code.call(operator.sub, code.call(operator.add, start, step), start)
    return code.derived(
        (count,), DOUBLE, lambda at: code.call(operator.add, start, code.call(operator.mul, at[0], gap))
    )


@expands(np.linspace)
def _spaced(code: Arrays, result: DType, start: Any, stop: Any, num: Any = None, endpoint: Any = True) -> Array:
    if result != DOUBLE or not all(isinstance(end, Var | Const) for end in (start, stop)):
        raise NotStatic("it spaces more than doubles between two numbers")
    count, start, stop = num or Const(50), code.cast(start, result), code.cast(stop, result)
    gaps = code.add(count, -bool(literal(endpoint)))
    code.require(code.form(gaps).shifted(-1))
    step = code.call(operator.truediv, code.call(operator.sub, stop, start), gaps)

    def formula(index: Index) -> Atom:
        inner = code.call(operator.add, code.call(operator.mul, index[0], step), start)
        return code.choose(code.test(operator.eq, index[0], gaps), stop, inner)

    return code.derived((count,), result, formula, cost=3)


def _triangle(is_kept: Any) -> Expansion:
    def expansion(code: Arrays, result: DType, m: Array, /, k: Any = ZERO) -> Array:
        if m.ndim < 2:
            raise NotStatic("it takes a triangle of a vector")

        def formula(index: Index) -> Atom:
            pair = (index[-1], code.add(index[-2], k))
            test = Const(is_kept(*known)) if (known := fixed(pair)) else code.test(is_kept, *pair)
            return code.choose(test, code.element(m, index), code.cast(ZERO, result), result)

        return code.derived(m.shape, result, formula, m)

    return expansion


expands(np.tril)(_triangle(operator.le))
expands(np.triu)(_triangle(operator.ge))


def with_axes(code: Arrays, a: Array, ndim: int) -> Array:
    """With enough new ones at the front."""
    return a if a.ndim >= ndim else subscripted(code, a, [None] * (ndim - a.ndim))


@expands("copy", np.array, np.asarray, "astype", np.float64, np.float32, np.int64, np.int32, np.ascontiguousarray)
def converted(code: Arrays, result: DType, a: Any, /, dtype: Any = None, *, ndmin: Any = 0) -> Array:
    a = with_axes(code, as_array(code, a), literal(ndmin))
    if result.kind in "iu" and result != np.int64 and not np.can_cast(a.dtype, result):
        return _narrowed(code, result, a)
    if literal(dtype) in ("F", "A", "K", "f", "a", "k") and result == a.dtype:
        raise NotStatic("it chooses the layout of an array")
    return code.derived(a.shape, result, lambda index: code.cast(code.element(a, index), result), a, cost=0)


def _narrowed(code: Arrays, result: DType, a: Array) -> Array:
    if result.itemsize == 8 or a.ndim:
        raise NotStatic("it makes narrow integers")
    x, limits = code.cast(code.element(a, ()), np.dtype(np.int64)), np.iinfo(result)
    code.bail_out_if(code.test(operator.lt, x, int(limits.min)))
    code.bail_out_if(code.test(operator.gt, x, int(limits.max)))
    return as_array(code, code.call(int, x, type=number(result.type(0))))


# Rearranging


@expands("transpose")
def transposed(code: Arrays, result: DType, a: Array, /, *given: Any, axes: Any = None) -> Array:
    axes = literal(given[0] if len(given) == 1 else given or axes)
    order = [one_axis(axis, a.ndim) for axis in (axes if a.ndim > 1 and axes else range(a.ndim)[::-1])]
    shape = tuple(a.shape[axis] for axis in order)
    return code.view(a, shape, lambda index: tuple(index[order.index(axis)] for axis in range(a.ndim)))


@expands(np.broadcast_to)
def _broadcast_to(code: Arrays, result: DType, array: Array, shape: Any) -> Array:
    target = code.uniform(ZERO, shape_from(code, shape), result)
    code.require_fit(target, array)
    return code.broadcast(array, target.shape)


@expands("reshape")
def _reshaped(code: Arrays, result: DType, a: Array, /, *shape: Any) -> Array:
    given = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
    if not all(number_of(length).has_dtype("iu") for length in given):
        raise NotStatic("it reshapes in another order, or to a shape given as an array")
    return reshaped(code, a, tuple(given))


@expands("ravel", "flatten")
def _flattened(code: Arrays, result: DType, a: Array, /, order: Any = "C") -> Array:
    if literal(order) != "C":
        raise NotStatic("it flattens in another order")
    return reshaped(code, a, (Const(-1),))


def _items(code: Arrays, arrays: Any) -> list[Array]:
    if not arrays:
        raise NotStatic("it joins nothing")
    return [as_array(code, item) for item in arrays]


@expands(np.concatenate)
def concatenate(
    code: Arrays, result: DType, arrays: Any, /, axis: Any = ZERO, *, dtype: Any = None, casting: Any = None
) -> Array:
    if isinstance(arrays, Array):
        return _joined_rows(code, result, arrays, one_axis(axis, arrays.ndim - 1))
    items = _items(code, arrays)
    axis = one_axis(axis, items[0].ndim)
    if dtype is not None and any(item.dtype != result for item in items):
        raise NotStatic("it casts what it joins")
    ends = list(itertools.accumulate([ZERO, *(item.shape[axis] for item in items)], code.add))
    shape = list(items[0].shape)
    for item, at in itertools.product(items, range(len(shape))):
        shape[at] = ends[-1] if at == axis else code.require_equal(shape[at], item.shape[at])
    if code.is_tiny(tuple(shape)):
        tables = [np.array([*code.elements(item), None])[:-1].reshape(fixed(item.shape) or ()) for item in items]
        return code.table(tuple(shape), result, [code.cast(each, result) for each in np.concatenate(tables, axis).flat])
    target = code.allocate(tuple(shape), result)
    for item, start in zip(items, ends, strict=False):
        code.fill(code.view(target, item.shape, _shifting(code, axis, start)), item)
    return target


def _joined_rows(code: Arrays, result: DType, rows: Array, axis: int) -> Array:
    count, *shape = rows.shape
    code.require(code.form(count).shifted(-1))
    target = code.allocate((*shape[:axis], code.times(count, shape[axis]), *shape[axis + 1 :]), result)
    code.fill(
        code.view(target, rows.shape, lambda at: _shifting(code, axis, code.times(at[0], shape[axis]))(at[1:])), rows
    )
    return target


def _shifting(code: Arrays, axis: int, by: Atom) -> Callable[[Index], Index]:
    return lambda index: (*index[:axis], code.add(index[axis], by), *index[axis + 1 :])


@expands(np.stack)
def stack(code: Arrays, result: DType, arrays: Any, /, axis: Any = ZERO) -> Array:
    if isinstance(arrays, Array):
        order = list(range(1, arrays.ndim))
        order.insert(one_axis(axis, arrays.ndim), 0)
        return converted(code, result, transposed(code, result, arrays, tuple(order)))
    items = _items(code, arrays)
    index = [*[Slice(None, None, None)] * one_axis(axis, items[0].ndim + 1), None]
    return concatenate(code, result, [subscripted(code, item, index) for item in items], axis)


@expands("round", np.around)
def _rounded(code: Arrays, result: DType, a: Any, /, decimals: Any = 0) -> Array:
    if result != DOUBLE or not 0 <= literal(decimals) < 16:
        raise NotStatic("kernels round only doubles, to a few decimals")
    scale = 10.0 ** literal(decimals)

    def formula(x: Atom) -> Atom:
        return code.call(operator.truediv, code.call(np.rint, code.call(operator.mul, code.detached(x), scale)), scale)

    return elementwise(code, result, formula, [a], 3)


@expands("clip")
def _clipped(code: Arrays, result: DType, a: Any, /, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Array:
    low, high = bounds.pop("min", a_min), bounds.pop("max", a_max)
    if bounds:
        raise NotStatic("kernels do not have this form of numpy.clip")
    given = [(bound, test) for bound, test in ((low, operator.lt), (high, operator.gt)) if bound is not None]

    def formula(x: Atom, *bounds: Atom) -> Atom:
        bounds = tuple(code.cast(bound, result) for bound in bounds)
        # Bounds that meet, cross or are NaN have conventions of their own.
        is_ordinary = operator.lt if len(bounds) == 2 else operator.eq
        if known := fixed(bounds):
            code.bail_out_if(Const(not is_ordinary(known[0], known[-1])))
        elif bounds:
            code.bail_out_if(code.test(operator.not_, code.test(is_ordinary, bounds[0], bounds[-1])))
        x = code.cast(x, result)
        for bound, (_, beyond) in zip(bounds, given, strict=True):
            x = code.choose(code.test(beyond, x, bound), bound, x, result)
        return x

    if result.kind != "f" and result != np.int64:
        raise NotStatic("it clips narrow integers")
    return elementwise(code, result, formula, [a, *(bound for bound, _ in given)], 2)
