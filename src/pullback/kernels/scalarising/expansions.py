"""NumPy's functions in terms of elements. Each takes the function's arguments, after the dtype of its result."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.ir.nodes import Atom, Const, Var, number_of
from pullback.ir.types import number
from pullback.kernels.scalarising.arrays import Array, Arrays, Index, Shape, fixed, is_one
from pullback.kernels.scalarising.indexing import Slice, subscripted
from pullback.kernels.scalarising.reshaping import regrouped
from pullback.kernels.scalarising.scalars import ONE, ZERO

DType = np.dtype[Any]
Expansion = Callable[..., Any]
EXPANSIONS: dict[Any, Expansion] = {}


def expands(*names: Any) -> Callable[[Expansion], Expansion]:
    """A name stands for NumPy's function and for the array method."""

    def register(expansion: Expansion) -> Expansion:
        for name in names:
            owners = [getattr(each, name, None) for each in (np, np.ndarray)] if isinstance(name, str) else [name]
            EXPANSIONS.update(dict.fromkeys(filter(callable, owners), expansion))
        return expansion

    return register


def literal(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(literal, value))
    if isinstance(value, Var | Array):
        raise NotStatic("an option is known only at run time")
    return getattr(value, "value", value)


def as_array(code: Arrays, value: Any) -> Array:
    if isinstance(value, Array):
        return value
    if isinstance(value, tuple | list):
        items = [as_array(code, item) for item in value]
        return stack(code, np.result_type(*(item.dtype for item in items)), items)  # type: ignore[no-any-return]
    if not isinstance(value, Var | Const) or not number_of(value).kinds:
        raise NotStatic("an operand is not a number or an array")
    return Array((), np.result_type(*(kind.dtype for kind in number_of(value).kinds)), lambda _: value)


def elementwise(code: Arrays, dtype: DType, formula: Callable[..., Atom], operands: Sequence[Any], cost: int) -> Array:
    arrays = [as_array(code, operand) for operand in operands]
    shape = code.broadcast_shape(array.shape for array in arrays)
    spread = [code.broadcast(array, shape) for array in arrays]
    return code.derived(shape, dtype, lambda at: formula(*(code.element(x, at) for x in spread)), *spread, cost=cost)


def _shape(code: Arrays, given: Any) -> Shape:
    shape = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(length, Var | Const) for length in shape):
        raise NotStatic("a shape is given as an array")
    for length in shape:
        code.require(code.form(length))
    return shape


# New arrays


def _filled(value: float | None) -> tuple[Expansion, Expansion]:
    def by_shape(code: Arrays, result: DType, shape: Any, dtype: Any = None) -> Array:
        return code.uniform(Const(value or 0), _shape(code, shape), result)

    def like(code: Arrays, result: DType, a: Any, dtype: Any = None) -> Array:
        return code.uniform(Const(value or 0), as_array(code, a).shape, result)

    return by_shape, like


for _name, _value in (("empty", None), ("zeros", 0), ("ones", 1)):
    EXPANSIONS[getattr(np, _name)], EXPANSIONS[getattr(np, f"{_name}_like")] = _filled(_value)


@expands(np.full)
def _full(code: Arrays, result: DType, shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    if not isinstance(fill_value, Var | Const):
        raise NotStatic("it fills an array with another")
    return code.uniform(fill_value, _shape(code, shape), result)


def _on_diagonal(code: Arrays, size: Atom, result: DType, value: Callable[[Atom], Atom], *sources: Array) -> Array:
    zero = code.cast(ZERO, result)

    def formula(index: Index) -> Atom:
        if at := fixed(index):
            return value(index[0]) if at[0] == at[1] else zero
        return code.call(np.where, code.test(operator.eq, *index), value(index[0]), zero, type=number(result.type(0)))

    return code.derived((size, size), result, formula, *sources)


@expands(np.eye, np.identity)
def _eye(code: Arrays, result: DType, n: Atom, /) -> Array:
    return _on_diagonal(code, *_shape(code, n), result, lambda _: code.cast(ONE, result))  # type: ignore[call-arg]


@expands(np.diag, "diagonal")
def diagonal(code: Arrays, result: DType, a: Any, /) -> Array:
    a = as_array(code, a)
    if a.ndim == 1:
        return _on_diagonal(code, a.shape[0], result, lambda at: code.element(a, (at,)), a)
    if a.ndim > 2:
        raise NotStatic("it takes the diagonals of a stack of matrices")
    return code.view(a, (code.least(*a.shape),), lambda index: index * 2)  # type: ignore[arg-type]


@expands(np.arange)
def _arange(code: Arrays, result: DType, *bounds: Atom) -> Array:
    if len(bounds) > 2 or not all(number_of(bound).only_dtypes("iu") for bound in bounds):
        raise NotStatic("it counts in steps other than one")
    start, stop = (ZERO, *bounds)[-2:]
    count = code.least(code.add(stop, start, -1), ZERO, -1)
    return Array((count,), result, lambda index: code.add(start, index[0]))


@expands("copy", np.array, np.asarray, "astype", np.float64, np.float32, np.ascontiguousarray)
def converted(code: Arrays, result: DType, a: Any, /, dtype: Any = None) -> Array:
    a = as_array(code, a)
    if (a.dtype.kind == "f" and result.kind != "f") or (
        dtype is not None and isinstance(literal(dtype), str) and literal(dtype) in "FAK"
    ):
        raise NotStatic("it rounds an array to integers, or chooses its layout")
    return code.derived(a.shape, result, lambda index: code.cast(code.element(a, index), result), a, cost=0)


# Rearranging


@expands("transpose")
def transposed(code: Arrays, result: DType, a: Array, /, axes: Any = None) -> Array:
    order = [axis % a.ndim for axis in literal(axes) or range(a.ndim)[::-1]]
    shape = tuple(a.shape[axis] for axis in order)
    return code.view(a, shape, lambda index: tuple(index[order.index(axis)] for axis in range(a.ndim)))


@expands("swapaxes")
def _swapped(code: Arrays, result: DType, a: Array, axis1: Any, axis2: Any) -> Array:
    order, first, second = list(range(a.ndim)), literal(axis1), literal(axis2)
    order[first], order[second] = order[second], order[first]
    return transposed(code, result, a, order)  # type: ignore[no-any-return]


@expands(np.expand_dims)
def _expanded(code: Arrays, result: DType, a: Any, axis: Any) -> Array:
    a = as_array(code, a)
    return subscripted(code, a, [*[Slice(None, None, None)] * (literal(axis) % (a.ndim + 1)), None])


@expands("reshape")
def _reshaped(code: Arrays, result: DType, a: Array, /, *shape: Any) -> Array:
    given = shape[0] if isinstance(shape[0], tuple | list) else shape
    if code.is_tiny(a.shape):
        lengths = np.empty(fixed(a.shape) or ()).reshape(literal(given)).shape
        return code.table(tuple(map(Const, lengths)), result, code.elements(a))
    old, new = ([at for at, length in enumerate(each) if not is_one(length)] for each in (a.shape, given))
    if not all(isinstance(length, Var | Const) for length in given):
        raise NotStatic("a shape is given as an array")
    if len(old) != len(new):
        return regrouped(code, a, given)
    found = list(given)
    for source, at in zip(old, new, strict=True):
        is_free = getattr(given[at], "value", 0) == -1
        found[at] = a.shape[source] if is_free else code.require_equal(a.shape[source], given[at])
    moves = dict(zip(old, new, strict=True))
    return code.view(a, tuple(found), lambda at: tuple(at[moves[k]] if k in moves else ZERO for k in range(a.ndim)))


@expands("ravel", "flatten")
def _flattened(code: Arrays, result: DType, a: Array, /) -> Array:
    return _reshaped(code, result, a, Const(-1))  # type: ignore[no-any-return]


def along(axis: int, part: Any) -> list[Any]:
    return [*[Slice(None, None, None)] * axis, part]


def _items(code: Arrays, arrays: Any) -> list[Array]:
    if isinstance(arrays, Array):
        raise NotStatic("it joins the rows of an array")
    return [as_array(code, item) for item in arrays]


@expands(np.concatenate)
def concatenate(code: Arrays, result: DType, arrays: Any, /, axis: Any = ZERO) -> Array:
    items = _items(code, arrays)
    axis = literal(axis) % items[0].ndim
    ends = list(itertools.accumulate((item.shape[axis] for item in items), code.add, initial=ZERO))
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


def _shifting(code: Arrays, axis: int, by: Atom) -> Callable[[Index], Index]:
    return lambda index: (*index[:axis], code.add(index[axis], by), *index[axis + 1 :])


@expands(np.stack)
def stack(code: Arrays, result: DType, arrays: Any, /, axis: Any = ZERO) -> Array:
    if isinstance(arrays, Array) and literal(axis) == 0:
        return converted(code, result, arrays)  # type: ignore[no-any-return]
    items = _items(code, arrays)
    return concatenate(code, result, [_expanded(code, result, item, axis) for item in items], axis)  # type: ignore[no-any-return]


@expands(np.split)
def _split(code: Arrays, result: DType, a: Array, sections: Any, /, axis: Any = ZERO) -> list[Array]:
    count, axis = literal(sections), literal(axis) % a.ndim
    if not isinstance(count, int):
        raise NotStatic("it splits an array at given positions")
    length = a.shape[axis]
    width = (
        Const(length.value // count)
        if isinstance(length, Const)
        else code.integer(operator.floordiv, length, count, nonnegative=True)
    )
    code.require_equal(code.times(Const(count), width), length)
    shape = (*a.shape[:axis], width, *a.shape[axis + 1 :])
    return [code.view(a, shape, _shifting(code, axis, code.times(Const(at), width))) for at in range(count)]


@expands(np.roll)
def _rolled(code: Arrays, result: DType, a: Array, shift: Any, axis: Any = None) -> Array:
    by, axis = literal(shift), literal(axis)
    if not isinstance(by, int) or not (isinstance(axis, int) or (axis is None and a.ndim == 1)):
        raise NotStatic("it rolls along several axes")
    axis = (axis or 0) % a.ndim
    code.require(code.form(a.shape[axis]).shifted(-abs(by)))
    halves = [Slice(Const(-by), None, None), Slice(None, Const(-by), None)]
    return concatenate(code, result, [subscripted(code, a, along(axis, half)) for half in halves], Const(axis))  # type: ignore[no-any-return]


@expands(np.diff)
def _differences(code: Arrays, result: DType, a: Any, /, *, axis: Any = -1) -> Array:
    a = as_array(code, a)
    if result.kind != "f":
        raise NotStatic("it takes differences of integers")
    ends = (Slice(ONE, None, None), Slice(None, Const(-1), None))
    pair = [subscripted(code, a, along(literal(axis) % a.ndim, end)) for end in ends]
    return elementwise(code, result, lambda x, y: code.cast(code.call(operator.sub, x, y), result), pair, 1)


@expands("clip")
def _clipped(code: Arrays, result: DType, a: Any, low: Any, high: Any, /) -> Array:
    def formula(x: Atom, *bounds: Atom) -> Atom:
        for bound, beyond in zip(bounds, comparisons, strict=True):
            # An active bound would share the gradient at a tie, and a NaN bound makes every result NaN.
            code.give_up_if(Const(math.isnan(literal(bound))))
            x = code.call(
                np.where, code.test(beyond, x, bound), code.cast(bound, result), x, type=number(result.type(0))
            )
        return x

    given = [(bound, test) for bound, test in ((low, operator.lt), (high, operator.gt)) if literal(bound) is not None]
    comparisons = [test for _, test in given]
    return elementwise(code, result, formula, [a, *(bound for bound, _ in given)], 2)
