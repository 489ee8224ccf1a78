"""Lowers operators, truth and `len`, by Python's protocols."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.classes import class_member
from pullback.frontend.containers import count_of, get_item, new_list, runtime_list, set_item
from pullback.frontend.iteration import all_items, extend, for_each
from pullback.frontend.numerics import constant_of, negated
from pullback.frontend.objects import special_method
from pullback.frontend.values import (
    NONE,
    UNBOUND,
    Counted,
    Instance,
    Items,
    Maybe,
    Top,
    Value,
    atom,
    has_class,
    is_list,
    is_mapping,
    is_number,
    is_sequence,
    number_of,
    same,
)
from pullback.ir import Atom, Const, Var
from pullback.ir.types import BOOL, INT, TREE
from pullback.primitives.registry import Composite, lookup

_SWAPPED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_SEQUENCE = ("__len__", "__getitem__")


def _is_fixed_list(value: Value) -> bool:
    return is_sequence(value) and value.cls is list


def operate(code: Builder, function: Callable[..., Any], *operands: Value) -> Value:
    operands = tuple(map(code.present, operands))
    name = function.__name__.rstrip("_")
    left, right = operands[0], operands[-1]
    attempts = [(left, f"__{name}__", operands[1:])]
    if len(operands) == 2:
        attempts.append((right, f"__{_SWAPPED.get(name, 'r' + name)}__", operands[:1]))
    methods = [(method, rest) for owner, special, rest in attempts if (method := special_method(code, owner, special))]
    if methods:
        subclass_first = has_class(left) and has_class(right) and left.cls in right.cls.__mro__[1:]
        if subclass_first or _numpy_goes_first(code, left, right):
            raise NotStatic("which operand's operator runs depends on priorities")
        for method, rest in methods:
            result = code.call(method, list(rest), {})
            if is_implemented(code, result):
                return result
        raise NotStatic("an operator is not implemented for its operands")
    sequences = [value for value in operands if is_sequence(value) or is_list(value)]
    has_array = any(isinstance(value, Var) and is_number(value) and number_of(value).is_array for value in operands)
    if sequences and not has_array:
        return _operate_on_sequences(code, function, left, right)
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
    if isinstance(owner, Const) and isinstance(
        lookup(getitem := getattr(type(owner.value), "__getitem__", None)), Composite
    ):
        return code.call(Const(getitem), [owner, index], {})
    method = special_method(code, owner, "__getitem__")
    return code.call(method, [index], {}) if method else get_item(code, owner, index)


def is_implemented(code: Builder, result: Value) -> bool:
    if isinstance(result, Top):
        raise NotStatic(result.reason)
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
    items, count = (right, left) if is_number(left) else (left, right)
    if function is operator.mul and is_sequence(items) and {kind.cls for kind in number_of(count).members} == {int}:
        return _repeated(code, items, atom(count))
    raise NotStatic("static code does not have this operation on sequences")


def _repeated(code: Builder, sequence: Instance, count: Atom) -> Value:
    items, node = all_items(code, sequence), code.here("repeated")
    if isinstance(count, Const):
        return new_sequence(code, sequence.cls, items * count.value, node)
    if sequence.cls is not list or not all(map(is_number, items)):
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
    equal = _is_or_equals(code, a[0], b[0])
    return code.choose(
        equal, lambda: _in_order(code, function, a[1:], b[1:]), lambda: operate(code, function, a[0], b[0])
    )


def new_sequence(code: Builder, cls: type, items: list[Value], node: Any = None) -> Value:
    return new_list(code, items, node) if cls is list else Items(tuple, tuple(items))


def truth_of(code: Builder, value: Value) -> Atom:
    """A value with the truth of `value`."""
    if isinstance(value, Maybe):
        return atom(code.choose(value.flag, lambda: truth_of(code, value.value), lambda: Const(False)))
    if method := special_method(code, value, "__bool__"):
        return truth_of(code, code.call(method, [], {}))
    if not (isinstance(value, Const) and hasattr(type(value.value), "__bool__")) and special_method(
        code, value, "__len__"
    ):
        return truth_of(code, size_of(code, value))
    if isinstance(value, Const) and not isinstance(value.value, np.ndarray):
        return Const(bool(value.value))
    if is_number(value):
        return value
    if is_list(value) or (isinstance(value, Var) and value.type == TREE):
        return code.simple(bool, BOOL, value)
    if is_sequence(value) or is_mapping(value):
        return Const(bool(count_of(code, value)))
    if isinstance(value, Counted) or not has_class(value):
        raise NotStatic("static code does not know the truth of this kind of value")
    return Const(True)


def size_of(code: Builder, value: Value) -> Value:
    value = code.present(value)
    if method := special_method(code, value, "__len__"):
        return code.call(method, [], {})
    if is_sequence(value) or is_mapping(value):
        return Const(count_of(code, value))
    if isinstance(value, Var) and (is_list(value) or number_of(value).is_array or value.type == TREE):
        return code.simple(len, INT, value, safe=value.type != TREE)
    raise NotStatic("static code does not know the length of this kind of value")


def identical(code: Builder, a: Value, b: Value) -> Atom:
    """`a is b`, where one of them is a singleton."""
    if not isinstance(b, Const):
        a, b = b, a
    if not isinstance(b, Const) or (is_number(b) and not isinstance(a, Const)):
        raise NotStatic("static code does not track the identity of objects")
    if isinstance(a, Maybe) and same(b, NONE):
        return negated(code, a.flag)
    if isinstance(a, Maybe):
        return atom(code.choose(a.flag, lambda: identical(code, a.value, b), lambda: Const(False)))
    if isinstance(a, Top):
        raise NotStatic(a.reason)
    if isinstance(a, Var) and a.type == TREE:
        return code.simple(operator.is_, BOOL, a, b)
    return Const(isinstance(a, Const) and a.value is b.value)


def contains(code: Builder, container: Value, item: Value) -> Atom:
    if is_mapping(container):
        return Const(code.env.field(container, constant_of(code, item)) is not UNBOUND)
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
    if method := special_method(code, owner, "__setitem__"):
        code.call(method, [index, value], {})
    else:
        set_item(code, owner, index, value)
