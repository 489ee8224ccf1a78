"""Lowers operators, truth and `len`, by Python's protocols."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.frontend.arrays import may_be_view
from pullback.frontend.builder import Builder
from pullback.frontend.classes import class_member, is_inherited
from pullback.frontend.containers import (
    count_of,
    get_item,
    new_sequence,
    runtime_list,
    set_item,
    slice_of,
    with_entry,
)
from pullback.frontend.guards import MOST_ITEMS
from pullback.frontend.heap import new_heap_list
from pullback.frontend.iteration import all_items, as_counted, extend, for_each, from_zero
from pullback.frontend.labelled import table_item, table_length
from pullback.frontend.merging import is_text
from pullback.frontend.numerics import constant_of, folded, negated
from pullback.frontend.objects import members_of, special_method
from pullback.frontend.pools import ZERO, by_cases, dispatch, integer, seldom
from pullback.frontend.references import heap_length, position_among, same_object, symbols_equal
from pullback.frontend.sets import is_set, operate_on_sets
from pullback.frontend.text import as_symbol, characters_of, is_long_text, is_open_text, tabulated, window
from pullback.frontend.times import operate_on_times
from pullback.frontend.values import (
    NONE,
    TEXT,
    Counted,
    External,
    Instance,
    Items,
    Maybe,
    Ref,
    Symbol,
    Table,
    Time,
    Top,
    Value,
    atom,
    has_class,
    is_list,
    is_mapping,
    is_number,
    is_on_heap,
    is_sequence,
    is_undecided,
    number_of,
    same,
)
from pullback.ir import Atom, Const, Var
from pullback.ir.types import BOOL, INT, TREE
from pullback.primitives.registry import Composite, lookup
from pullback.support import sequences
from pullback.support.flat import FlatView
from pullback.support.packing import Form

_SWAPPED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_SEQUENCE = ("__len__", "__getitem__")


def _is_fixed_list(value: Value) -> bool:
    return (is_sequence(value) and value.cls is list) or (isinstance(value, Ref) and value.pool.cls is list)


def _is_tuple(value: Value) -> bool:
    return (is_sequence(value) and value.cls is tuple) or (isinstance(value, Ref) and value.pool.cls is tuple)


def operate(code: Builder, function: Callable[..., Any], *operands: Value) -> Value:
    operands = tuple(map(code.present, operands))
    name = function.__name__.rstrip("_")
    left, right = operands[0], operands[-1]
    if name in ("eq", "ne") and (equal := symbols_equal(code, left, right)):
        return equal if name == "eq" else negated(code, equal)
    if found := tabulated(code, function, *operands):
        return found
    if any(map(is_undecided, operands)):
        return by_cases(code, operands, lambda each: operate(code, function, *each))
    attempts = [(left, f"__{name}__", operands[1:])]
    if len(operands) == 2:
        attempts.append((right, f"__{_SWAPPED.get(name, 'r' + name)}__", operands[:1]))
    methods = [(method, rest) for owner, special, rest in attempts if (method := special_method(code, owner, special))]
    if methods and isinstance(left, Time):
        raise NotStatic("which operand's operator runs depends on priorities")
    if methods:
        is_subclass = has_class(left) and has_class(right) and left.cls in right.cls.__mro__[1:]
        if (is_subclass and len(methods) > 1) or _numpy_goes_first(code, left, right):
            raise NotStatic("which operand's operator runs depends on priorities")
        for method, rest in methods:
            result = code.call(method, list(rest), {})
            if is_implemented(code, result):
                return result
        raise NotStatic("an operator is not implemented for its operands")
    if any(isinstance(each, Time) for each in operands):
        return operate_on_times(code, function, operands)
    if len(operands) == 2 and is_set(left) and is_set(right):
        return operate_on_sets(code, function, left, right)
    is_arithmetic = name not in ("eq", "ne") and all(is_number(each) or same(each, NONE) for each in operands)
    if is_arithmetic and any(same(each, NONE) for each in operands):
        # It may be a field that a later line sets, so that the code is lowered again.
        code.guess(reason := "None is used as a number")
        code.throw(TypeError, Const(reason))
    if function is operator.or_ and all(is_mapping(each) and each.cls is dict for each in operands):
        code.call(Const(dict.update), [joined := code.call(Const(dict), [left], {}), right], {})
        return joined
    if function is operator.add and any(each is TEXT for each in operands):
        return TEXT if all(each is TEXT or is_text(each) for each in operands) else code.apply(function, operands, {})
    given = [value for value in operands if is_sequence(value) or is_list(value) or is_on_heap(value, Form.SEQUENCE)]
    has_array = any(isinstance(value, Var) and is_number(value) and number_of(value).is_array for value in operands)
    if given and not has_array:
        return _operate_on_sequences(code, function, left, right)
    if name in ("eq", "ne") and all(
        has_class(each) and is_inherited(code, each.cls, "__eq__", object) for each in operands
    ):
        return identical(code, left, right) if name == "eq" else negated(code, identical(code, left, right))
    return code.apply(function, list(operands), {})


def _numpy_goes_first(code: Builder, left: Value, right: Value) -> bool:
    """One of NumPy's scalars, too, makes an array of what looks like one, and calls no reflected method."""
    if not is_number(left) or not any(issubclass(k.cls, np.ndarray | np.generic) for k in number_of(left).members):
        return False
    if number_of(left).may_be_array or not has_class(right):
        return True
    if hook := class_member(code, right.cls, "__array_ufunc__"):
        return hook.value is not None
    is_array_like = class_member(code, right.cls, "__array__") or all(
        class_member(code, right.cls, name) for name in _SEQUENCE
    )
    return bool(is_array_like) and not class_member(code, right.cls, "__array_priority__")


def subscripted(code: Builder, owner: Value, index: Value) -> Value:
    owner = code.present(owner)
    if found := _part_of_text(code, owner, index):
        return found
    if isinstance(owner, Table):
        return table_item(code, owner, code.present(index))
    if is_undecided(owner):
        return dispatch(code, owner, lambda each: subscripted(code, each, index))
    if isinstance(owner, Const) and type(owner.value) is enum.EnumType:
        return get_item(code, members_of(code, owner.value), index)
    if isinstance(owner, Const) and isinstance(
        lookup(getitem := getattr(type(owner.value), "__getitem__", None)), Composite
    ):
        return code.call(Const(getitem), [owner, index], {})
    method = special_method(code, owner, "__getitem__")
    return code.call(method, [index], {}) if method else get_item(code, owner, index)


def _part_of_text(code: Builder, owner: Value, index: Value) -> Value | None:
    if not (is_text(owner) or is_long_text(owner)):
        return None
    is_slice = isinstance(index, Items) and index.cls is slice
    is_constant = all(isinstance(each, Const) for each in (index.items if isinstance(index, Items) else [index]))
    if is_constant and isinstance(owner, Const):
        return folded(code, lambda text: text[constant_of(code, index)], owner)
    if is_constant and (is_open_text(owner) or (is_slice and is_long_text(owner))):
        return tabulated(code, operator.getitem, as_symbol(code, owner), index)
    if is_constant or (found := window(code, owner, index)) or isinstance(owner, Ref):
        return None if is_constant else found
    if not (is_slice or is_open_text(owner)):
        return None
    letters = characters_of(code, owner)
    if is_slice:
        return slice_of(code, str, letters, index)
    return letters.item(position_among(code, letters.bounds[0], index))


def is_implemented(code: Builder, result: Value) -> bool:
    if isinstance(result, Top):
        raise result.error()
    return not same(result, Const(NotImplemented))


def _operate_on_sequences(code: Builder, function: Callable[..., Any], left: Value, right: Value) -> Value:
    if is_sequence(left) and is_sequence(right) and issubclass(left.cls, tuple) == issubclass(right.cls, tuple):
        a, b = all_items(code, left), all_items(code, right)
        if function is operator.add:
            return new_sequence(code, left.cls, a + b)
        if function in (operator.lt, operator.le, operator.gt, operator.ge):
            return _in_order(code, function, a, b)
        if function in (operator.eq, operator.ne):
            equal = _all_equal(code, a, b)
            return equal if function is operator.eq else negated(code, equal)
    if function is operator.add and all(is_list(each) or _is_fixed_list(each) for each in (left, right)):
        made = runtime_list(code, [], code.here("joined"))
        extend(code, made, left, code.here("left"))
        extend(code, made, right, code.here("right"))
        return made
    if function is operator.add and all(_is_tuple(each) for each in (left, right)):
        joined = new_heap_list(code, tuple, [], (code.here("joined"), code.call_path))
        extend(code, joined, left, code.here("left"))
        extend(code, joined, right, code.here("right"))
        return joined
    if function in (operator.eq, operator.ne) and all(is_list(each) or _is_fixed_list(each) for each in (left, right)):
        equal = truth_of(code, code.call(Const(sequences.equal), [left, right], {}))
        return equal if function is operator.eq else negated(code, equal)
    items, count = (right, left) if is_number(left) else (left, right)
    if function is operator.mul and is_sequence(items) and {kind.cls for kind in number_of(count).members} == {int}:
        return _repeated(code, items, atom(count))
    raise NotStatic("static code does not have this operation on sequences")


def _repeated(code: Builder, sequence: Instance, count: Atom) -> Value:
    items, node = all_items(code, sequence), code.here("repeated")
    known = count if isinstance(count, Const) else code.guards.sources.get(count)
    is_few = known is not None and not code.facts.heap.is_many(len(items) * known.value, MOST_ITEMS)
    if isinstance(count, Const) and (is_few or sequence.cls is not list):
        return new_sequence(code, sequence.cls, items * count.value, node)
    if sequence.cls is not list or (is_few and not all(map(is_number, items))):
        return new_sequence(code, sequence.cls, items * constant_of(code, count))
    made = runtime_list(code, [], node)
    for_each(code, Counted((count,), lambda at: at), lambda _: extend(code, made, sequence, node), node)
    return made


def _is_or_equals(code: Builder, a: Value, b: Value) -> Atom:
    """How containers compare their items. Identity decides for NaN, which equals nothing."""
    if a is b:
        return Const(True)
    if any(isinstance(each, Const) and each.value != each.value for each in (a, b)):
        raise NotStatic("static code does not track the identity of a NaN")
    if isinstance(b, Maybe):
        a, b = b, a
    if isinstance(a, Maybe):
        return atom(code.choose(a.flag, lambda: _is_or_equals(code, a.value, b), lambda: _is_or_equals(code, NONE, b)))
    if any(same(one, NONE) and is_number(other) and number_of(other).is_scalar for one, other in ((a, b), (b, a))):
        return Const(False)
    return truth_of(code, operate(code, operator.eq, a, b))


def _all_equal(code: Builder, a: list[Value], b: list[Value]) -> Atom:
    if len(a) != len(b) or not a:
        return Const(len(a) == len(b))
    equal = _is_or_equals(code, a[0], b[0])
    return atom(code.choose(equal, lambda: _all_equal(code, a[1:], b[1:]), lambda: Const(False)))


def _in_order(code: Builder, function: Callable[..., Any], a: list[Value], b: list[Value]) -> Value:
    if not a or not b:
        return Const(function(len(a), len(b)))

    def after_tie() -> Value:
        return seldom(code, lambda: _in_order(code, function, a[1:], b[1:]))

    return code.choose(_is_or_equals(code, a[0], b[0]), after_tie, lambda: operate(code, function, a[0], b[0]))


def truth_of(code: Builder, value: Value) -> Atom:
    """A value with the truth of `value`."""
    if isinstance(value, Maybe):
        return atom(code.choose(value.flag, lambda: truth_of(code, value.value), lambda: Const(False)))
    if isinstance(value, Top):
        raise value.error()
    if found := tabulated(code, bool, value):
        return atom(found)
    if is_undecided(value):
        return atom(dispatch(code, value, lambda each: negated(code, negated(code, truth_of(code, each)))))
    if isinstance(value, Time):
        return integer(code, operator.ne, value.microseconds, ZERO)
    if isinstance(value, Ref) and not has_class(value):
        return integer(code, operator.gt, heap_length(code, value), ZERO)
    if method := special_method(code, value, "__bool__"):
        return truth_of(code, code.call(method, [], {}))
    if not (isinstance(value, Const) and hasattr(type(value.value), "__bool__")) and special_method(
        code, value, "__len__"
    ):
        return truth_of(code, size_of(code, value))
    if isinstance(value, Const) and not isinstance(value.value, np.ndarray):
        return Const(bool(value.value))
    source = code.guards.sources.get(value) if isinstance(value, Var) else None
    if source and isinstance(value, Var) and type(source.value) in (bool, int):
        code.flags.add(value)
        if code.facts.pins_flags:
            return Const(code.guards.observe("{}", bool(source.value), source))
    if is_number(value):
        return value
    if is_list(value) or (isinstance(value, Var) and value.type == TREE):
        return code.simple(bool, BOOL, value)
    if is_sequence(value) or is_mapping(value):
        return truth_of(code, size_of(code, value))
    if isinstance(value, Counted) or not has_class(value):
        raise NotStatic("static code does not know the truth of this kind of value")
    return Const(True)


def size_of(code: Builder, value: Value) -> Value:
    value = code.present(value)
    if found := tabulated(code, len, value):
        return found
    if isinstance(value, Table):
        return table_length(code, value)
    if is_undecided(value):
        return dispatch(code, value, lambda each: size_of(code, each))
    if isinstance(value, Ref) and not has_class(value):
        return heap_length(code, value)
    if method := special_method(code, value, "__len__"):
        return code.call(method, [], {})
    if isinstance(value, Const) and (type(value.value) in (str, range) or type(value.value) is enum.EnumType):
        return Const(len(value.value))
    if isinstance(value, Counted) and value.is_range:
        return (
            from_zero(code, value).bounds[0]
            if len(value.bounds) > 1
            else code.call(Const(max), [value.bounds[0], ZERO], {})
        )
    if isinstance(value, External) and value.cls in (list, tuple, dict) and len(value.source.value) > MOST_ITEMS:
        return code.guards.length(value.source)
    if is_sequence(value) or is_mapping(value):
        return Const(count_of(code, value))
    if isinstance(value, Var) and (is_list(value) or number_of(value).is_array or value.type == TREE):
        return code.simple(len, INT, value, safe=value.type != TREE)
    raise NotStatic("static code does not know the length of this kind of value")


def identical(code: Builder, a: Value, b: Value) -> Atom:
    """`a is b`."""
    if isinstance(a, Const) or isinstance(b, Maybe):
        a, b = b, a
    if isinstance(maybe := a, Maybe) and not same(b, NONE):
        return atom(code.choose(maybe.flag, lambda: identical(code, maybe.value, b), lambda: identical(code, NONE, b)))
    if (found := same_object(code, a, b)) is not None:
        return found
    if not isinstance(b, Const):
        a, b = b, a
    if not isinstance(b, Const) or (is_number(b) and not isinstance(a, Const)):
        raise NotStatic("static code does not track the identity of objects")
    if isinstance(a, Maybe) and same(b, NONE):
        return negated(code, a.flag)
    if isinstance(a, Var) and a.type == TREE:
        return code.simple(operator.is_, BOOL, a, b)
    if isinstance(a, Const) and a is not b and type(a.value) in (str, bytes, range) and a.value == b.value:
        raise NotStatic("static code does not track the identity of strings")
    return Const(isinstance(a, Const) and a.value is b.value)


def contains(code: Builder, container: Value, item: Value) -> Atom:
    container = code.present(container)
    if is_text(container) and (found := tabulated(code, operator.contains, container, item)):
        return atom(found)
    if is_undecided(container) or (isinstance(container, Const) and isinstance(item, Symbol)):
        return atom(by_cases(code, (container, item), lambda each: contains(code, *each)))
    if is_mapping(container) or is_on_heap(container, Form.MAPPING):
        return atom(with_entry(code, container, item, lambda _: Const(True), lambda _: Const(False)))
    steps = as_counted(code, container) if isinstance(container, Counted | Const) else None
    if steps and steps.is_range and is_number(item) and number_of(item).is_scalar and number_of(item).only_dtypes("iu"):
        bounds = (ZERO, *steps.bounds, Const(1))[len(steps.bounds) > 1 :][:3]
        return truth_of(code, code.call(Const(sequences.in_range), [*bounds, item], {}))
    if is_list(container) or (is_on_heap(container, Form.SEQUENCE) and container.pool.cls is not str):
        return atom(code.call(Const(sequences.contains), [container, item], {}))
    if (
        isinstance(container, Const)
        and type(container.value) is str
        and isinstance(item, Const)
        and type(item.value) is str
    ):
        return Const(item.value in container.value)
    if not is_sequence(container) or special_method(code, container, "__contains__"):
        raise NotStatic("static code cannot search this kind of value")
    return _any_equal(code, item, all_items(code, container))


def _any_equal(code: Builder, item: Value, options: list[Value]) -> Atom:
    if not options:
        return Const(False)
    equal = _is_or_equals(code, item, options[0])
    return atom(code.choose(equal, lambda: Const(True), lambda: _any_equal(code, item, options[1:])))


def assign_item(code: Builder, owner: Value, index: Value, value: Value) -> None:
    if is_undecided(owner):
        dispatch(code, owner, lambda each: assign_item(code, each, index, value))
    elif has_class(owner) and owner.cls is FlatView and may_be_view(code, value):
        code.call(Const(FlatView.put_in_order), [owner, index, value], {})
    elif method := special_method(code, owner, "__setitem__"):
        code.call(method, [index, value], {})
    else:
        set_item(code, owner, index, value)
