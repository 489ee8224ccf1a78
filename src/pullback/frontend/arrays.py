"""Lowers reads and writes of arrays and run-time lists."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.facts import Restart
from pullback.frontend.handlers import handles
from pullback.frontend.namespaces import may_rebind
from pullback.frontend.numerics import as_atom, as_integers, as_operand
from pullback.frontend.values import (
    UNBOUND,
    Items,
    ListChanged,
    Maybe,
    Owner,
    Value,
    atom,
    is_list,
    is_number,
    number_of,
    variable,
)
from pullback.ir import Atom, Const, Operand, Var, inference
from pullback.ir.types import BOOL, INT, ListOf, TypeUnion, number
from pullback.support import checks, is_basic_index
from pullback.util.locks import imported

_SIGNS = {operator.add: 1, operator.sub: -1}
# Under this owner, the state holds the first view of each shape. Being the youngest, it is never merged.
_SHAPES = Owner()
_SHAPES.born = sys.maxsize


def _shape_signature(index: Operand) -> Any:
    """Equal for two basic indices that give views of one shape, such as `[:-2]` and `[1:-1]`, or `[i]` and `[j]`."""
    if not isinstance(index, ir.Aggregate):
        return int if number_of(index).members else index.value  # type: ignore[union-attr]
    if isinstance(index, ir.Tuple):
        return tuple(map(_shape_signature, index.items))
    parts: list[Any] = [part.value if isinstance(part, Const) else part for part in index.items]
    start, stop, step = parts
    trims = type(start or 0) is int and (start or 0) >= 0 and (stop is None or (type(stop) is int and stop < 0))
    return ("trimmed", (start or 0) - (stop or 0)) if trims and step is None else ("slice", *parts)


def shape_of(code: Builder, array: Var) -> Items:
    ndim = number_of(array).ndim
    if ndim is None:
        raise NotStatic("the number of axes of an array is not fixed")
    whole = ir.ShapeOf((array,))
    lengths = (code.simple(operator.getitem, INT, whole, Const(axis)) for axis in range(ndim))
    return Items(tuple, tuple(lengths), whole if ndim else None)


def _may_hold_none(code: Builder, index: Value) -> bool:
    if isinstance(index, Items):
        return any(_may_hold_none(code, item) for item in index.items)
    return isinstance(index, Maybe) and index.flag not in code.holding


def _indexed(code: Builder, array: Var, index: Value) -> tuple[Operand, TypeUnion, bool]:
    """The index as an operand, the type of `array[index]`, and whether the indexing is basic."""
    if not number_of(array).is_array:
        raise NotStatic("a value that may not be an array is indexed")
    if _may_hold_none(code, index):
        code.guess("an index may be None, in code that has effects")
    operand = as_operand(code, as_integers(code, index))
    if isinstance(operand, ir.Tuple):
        operand = ir.Tuple(tuple(map(functools.partial(_index_part, code), operand.items)))
    else:
        operand = _index_part(code, operand)
    example = inference.index_example(operand)
    found = inference.outcomes(operator.getitem, [array, example], {})
    return operand, number(*found), is_basic_index(example.value)


def _index_part(code: Builder, part: Operand) -> Operand:
    return (
        as_atom(code, part)
        if is_list(part) or (isinstance(part, ir.Aggregate) and not isinstance(part, ir.Slice))
        else part
    )


def load(code: Builder, base: Var, index: Value, safe: bool = False) -> Var:
    if isinstance(base.type, ListOf):
        code.read_lists.add(base)
        operand, type, basic = _position(code, index), base.type.item, True
        if not type.members:
            code.throw(IndexError, Const("list index out of range"))
    else:
        operand, type, basic = _indexed(code, base, index)
    result = Var(type)
    if basic and not is_list(base) and type.is_array:
        key = (_SHAPES, (base.like, _shape_signature(operand)))
        if code.env.get(key) is UNBOUND:
            code.env.put(key, result)
        result.like = variable(code.env.get(key))
    code.emit(ir.Load(code.line, result, base, operand, basic, safe))
    return result


def _position(code: Builder, index: Value) -> Operand:
    operand = as_operand(code, index)
    if not (is_number(operand) and number_of(operand).is_scalar and number_of(operand).only_dtypes("iu")):
        raise NotStatic("a list of varying length is sliced")
    return operand


def may_be_view(code: Builder, value: Value) -> bool:
    """Whether `value` may be an array that shares its memory with an older one."""
    if not (is_number(value) and number_of(value).is_array and number_of(value).ndim != 0):
        return False
    op = ir.makers(code.block).get(value) if isinstance(value, Var) else None
    if isinstance(op, ir.Load):
        return op.basic
    return op.may_view if isinstance(op, ir.Apply) else True


def transposed(code: Builder, array: Var) -> Var:
    result = Var(array.type)
    code.emit(ir.Load(code.line, result, array, None, safe=True))
    return result


def store(code: Builder, base: Var, index: Value, value: Value, sign: int = 0) -> None:
    if isinstance(base.type, ListOf):
        item = _list_item(code, base, value)
        operand, target, basic = _position(code, index), number_of(base), True
    else:
        (operand, target, basic), item = _indexed(code, base, index), as_atom(code, value)
        if _may_truncate(base, item):
            item = _as_stored(code, base, item)
    op = ir.Store(code.line, base, operand, item, target, basic, sign)
    if basic and isinstance(item, Var) and target.is_array:
        whole = isinstance(operand, Const) and operand.value is ...
        op.fits = item.like is (base.like if whole else code.env.get((_SHAPES, (base.like, _shape_signature(operand)))))
    code.writes += 1
    code.emit(op)


def _may_truncate(base: Var, item: Atom) -> bool:
    """Whether only the dtype that the array has at run time tells if the item keeps its derivative."""
    may_be_either = number_of(base).has_dtype("biu") and number_of(base).has_dtype("fc")
    return may_be_either and isinstance(item, Var) and number_of(item).has_dtype("fc")


def _as_stored(code: Builder, base: Var, item: Atom) -> Atom:
    if number_of(base).has_dtype("b") or number_of(item).has_dtype("c"):
        raise NotStatic("a float is stored in an array whose dtype depends on the path taken")
    is_whole = code.simple(checks.holds_integers, BOOL, base)
    return atom(code.choose(is_whole, lambda: code.compute(np.trunc, item), lambda: item))


def append(code: Builder, base: Var, value: Value) -> None:
    item = _list_item(code, base, value)
    code.emit(ir.Append(code.line, base, item))


def _list_item(code: Builder, base: Var, value: Value) -> Atom:
    value = code.present(value)
    if base in code.guards.sources:
        raise ListChanged(code.guards.sources[base])
    if base not in code.list_sites or not is_number(value):
        raise NotStatic("a list of the caller's is changed, or a list of varying length holds more than numbers")
    wider = number_of(base) | number_of(value)
    if wider != number_of(base):
        site = code.list_sites[base]
        code.facts.runtime_lists[site] |= wider
        if base in code.read_lists:
            raise Restart
        base.type = ListOf(wider)
    return value


def update(code: Builder, function: Callable[..., Any], target: Var, value: Value) -> Var:
    """`target op= value`, for a target that may be an array."""
    operand, type = as_atom(code, value), number_of(target)
    in_place = getattr(operator, f"__i{function.__name__.rstrip('_')}__")
    updated = number(*inference.outcomes(in_place, [target, operand], {}))
    if not type.is_array or may_rebind(code, target):
        result = variable(code.compute(function, target, operand))
        if result.type != updated:
            raise NotStatic("an in-place update may cast its result")
        code.emit(ir.Discard(code.line, target))
        return result
    if function in _SIGNS:
        store(code, target, Const(...), operand, _SIGNS[function])
    else:
        store(code, target, Const(...), code.apply(function, [target, operand], {}))
    return target


@handles(np.ufunc.at)
def _at(code: Builder, ufunc: Value, a: Value, indices: Value, b: Value, /) -> Value:
    """Its general body decides what to do from the values of the indices, which static code cannot."""
    return code.call(Const(imported("pullback.primitives.numpy.ufuncs").add_at_positions), [ufunc, a, indices, b], {})


def update_item(
    code: Builder, function: Callable[..., Any], base: Var, index: Value, evaluate: Callable[[], Value]
) -> None:
    """`base[index] op= evaluate()`, for an array."""
    old, writes = load(code, base, index), code.writes
    read = code.block[-1]
    assert isinstance(read, ir.Load) and read.index is not None
    value = as_atom(code, evaluate())
    if number_of(old).may_be_array:
        inference.outcomes(getattr(operator, f"__i{function.__name__.rstrip('_')}__"), [old, value], {})
    if function in _SIGNS and read.basic and writes == code.writes and not _may_truncate(base, value):
        read.safe = True
        store(code, base, read.index, value, _SIGNS[function])
    else:
        store(code, base, read.index, code.apply(function, [old, value], {}))
