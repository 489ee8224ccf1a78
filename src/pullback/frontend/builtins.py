"""Lowers the built-in functions that are operators, or that ask about a value's class or shape."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.frontend.arrays import shape_of
from pullback.frontend.builder import Builder
from pullback.frontend.classes import class_member, require_inherited
from pullback.frontend.containers import new_list
from pullback.frontend.handlers import Handler, handles
from pullback.frontend.namespaces import with_foreign_class
from pullback.frontend.numerics import as_atom, constant_of, folded, negated
from pullback.frontend.objects import get_attribute, own_attribute, set_attribute
from pullback.frontend.operators import operate, size_of, subscripted, truth_of
from pullback.frontend.pools import by_cases, dispatch
from pullback.frontend.values import (
    NONE,
    UNBOUND,
    Closure,
    Instance,
    Items,
    Maybe,
    Partial,
    Record,
    Ref,
    Super,
    Time,
    Top,
    Value,
    has_class,
    is_list,
    is_number,
    is_sequence,
    is_undecided,
    number_of,
    tuple_of,
    variable,
    wrapped,
)
from pullback.ir import Const, Var
from pullback.ir.types import INT, Opaque
from pullback.primitives.numpy.conversions import python_number
from pullback.primitives.registry import built_in
from pullback.support.generators import has_stream
from pullback.support.tabulation import RESULTS
from pullback.syntax import build

_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)

handles(len)(size_of)
handles(bool)(lambda code, value: negated(code, negated(code, truth_of(code, value))))
handles(object.__init__)(lambda code, instance: NONE)
handles(object.__setattr__)(
    lambda code, owner, name, value: set_attribute(code, owner, constant_of(code, name), value, True)
)
handles(super)(lambda code, start, instance: Super(constant_of(code, start), _instance(instance)))
handles(functools.partial)(lambda code, function, /, *args, **kwargs: Partial(function, args, kwargs))
handles(np.shape)(lambda code, a: shape_of(code, _variable(code, a)))
handles(np.size)(lambda code, a: get_attribute(code, code.apply(np.asarray, [a], {}), "size"))
handles(np.ndim)(lambda code, a: Const(len(shape_of(code, _variable(code, a)).items)))
handles(pow)(lambda code, base, exp: operate(code, operator.pow, base, exp))
handles(operator.getitem)(subscripted)
for _function in (*build.BINARY_OPERATORS.values(), *_ORDERINGS, operator.neg, abs):
    handles(_function)(lambda code, *operands, function=_function: operate(code, function, *operands))


def _instance(value: Value) -> Instance:
    if not has_class(value):
        raise NotStatic("`super` is used on a class")
    return value


def _variable(code: Builder, value: Value) -> Var:
    found = as_atom(code, value)
    return found if isinstance(found, Var) else variable(code.compute(np.asarray, found))


@handles(getattr)
def _getattr(code: Builder, owner: Value, name: Value, default: Value = UNBOUND) -> Value:
    if is_undecided(owner) or is_undecided(name):
        return by_cases(code, (owner, name), lambda each: _getattr(code, each[0], each[1], default))
    if default is not UNBOUND:
        return code.choose(_hasattr(code, owner, name), lambda: _getattr(code, owner, name), lambda: default)
    return get_attribute(code, owner, constant_of(code, name))


@handles(setattr)
def _setattr(code: Builder, owner: Value, name: Value, value: Value) -> Value:
    return dispatch(code, name, lambda each: set_attribute(code, owner, constant_of(code, each), value))


@handles(operator.index)
def _index(code: Builder, value: Value, /) -> Value:
    is_integer = is_number(value) and number_of(value).is_scalar and number_of(value).only_dtypes("iu")
    return (
        value
        if is_integer and number_of(value) == INT
        else code.apply(int if is_integer else operator.index, [value], {})
    )


@handles(python_number)
def _python_number(code: Builder, value: Value, /) -> Value:
    kinds = {kind.dtype.kind for kind in number_of(value).members if kind.dtype.itemsize <= 8}
    cls = {"f": float, "i": int, "b": bool}.get(kinds.pop()) if len(kinds) == 1 else None
    is_plain = (
        is_number(value) and number_of(value).is_scalar and len({kind.dtype for kind in number_of(value).members}) == 1
    )
    return code.apply(cls if cls and is_plain else python_number, [value], {})


@handles(slice)
def _slice(code: Builder, *parts: Value) -> Value:
    return Items(slice, (NONE, *parts, NONE) if len(parts) == 1 else (*parts, NONE)[:3])


def classes_of(code: Builder, value: Value) -> set[type]:
    if isinstance(value, Maybe):
        return classes_of(code, value.value) | {type(None)}
    if isinstance(value, Top):
        raise value.error()
    if isinstance(value, Ref):
        return {pool.cls for pool in value.pools}
    if is_list(value):
        return {list}
    if isinstance(value, Const):
        return {type(value.value)}
    if is_number(value):
        return with_foreign_class(code, {kind.cls for kind in number_of(value).members})
    if isinstance(value, Var) and isinstance(value.type, Opaque) and has_stream(value.type.cls):
        return {value.type.cls}
    if not (has_class(value) or isinstance(value, Time)):
        raise NotStatic("static code does not know the class of this value")
    return {value.cls}


def agreed(answers: set[Any]) -> Const:
    if len(answers) != 1:
        raise NotStatic("the class of a value depends on the path taken")
    return Const(answers.pop())


handles(type)(lambda code, value: dispatch(code, value, lambda each: agreed(classes_of(code, each))))
handles(np.iscomplexobj)(lambda code, x: agreed({k.dtype.kind == "c" for k in number_of(as_atom(code, x)).members}))
handles(np.isscalar)(
    lambda code, x: agreed({issubclass(cls, (np.generic, *np.ScalarType)) for cls in _numeric(code, x)})
)


def _numeric(code: Builder, value: Value) -> set[type]:
    if not (is_number(value) or is_list(value) or is_sequence(value)):
        raise NotStatic("the class of something other than a number, an array or a list is tested")
    return classes_of(code, value)


@handles(callable)
def _callable(code: Builder, value: Value) -> Value:
    if isinstance(value, Closure | Partial):
        return Const(True)
    if has_class(value) or isinstance(value, Const):
        return Const(class_member(code, classes_of(code, value).pop(), "__call__") is not None)
    return Const(not _numeric(code, value))


@handles(hasattr)
def _hasattr(code: Builder, owner: Value, name: Value) -> Value:
    if is_undecided(owner):
        return dispatch(code, owner, lambda each: _hasattr(code, each, name))
    if isinstance(maybe := owner, Maybe):
        return code.choose(
            maybe.flag,
            lambda: _hasattr(code, maybe.value, name),
            lambda: folded(code, functools.partial(hasattr, None), name),
        )
    if isinstance(owner, Record) and isinstance(lack := code.env.contents(owner).get(""), Top):
        raise lack.error()
    if has_class(owner) and not class_member(code, owner.cls, "__getattr__") and owner.cls is not FunctionType:
        require_inherited(code, owner.cls, "__getattribute__")
        member = class_member(code, owner.cls, constant_of(code, name))
        if member is None or isinstance(member.value, MemberDescriptorType):
            return code.is_bound(own_attribute(code, owner, constant_of(code, name)))
        if type(member.value) is FunctionType or not hasattr(type(member.value), "__get__"):
            return Const(True)
    if not (is_number(owner) or is_list(owner)):
        raise NotStatic("static code does not know whether an attribute that is computed exists")
    examples = [[]] if is_list(owner) else [kind.example() for kind in number_of(owner).members]
    return folded(code, lambda known: agreed({hasattr(each, known) for each in examples}).value, name)


@handles(divmod)
def _divmod(code: Builder, a: Value, b: Value) -> Value:
    if not (is_number(a) and is_number(b)):
        raise NotStatic("`divmod` is applied to something other than numbers")
    return tuple_of(operate(code, operator.floordiv, a, b), operate(code, operator.mod, a, b))


@handles(np.cross)
def _cross(code: Builder, *args: Value, **kwargs: Value) -> Value:
    """Plane vectors give one axis fewer, which leaves the result without one type, and so out of any kernel.

    Unless an input suggests them, they are taken not to occur. If they do, `np.linalg.cross` raises.
    """
    is_plane = any(2 in getattr(source.value, "shape", ())[-1:] for source in code.guards.sources.values())
    if len(args) != 2 or kwargs or is_plane or not code.facts.may_guess:
        return code.call(Const(built_in(np.cross).body), list(args), kwargs)  # type: ignore[union-attr]
    code.has_guessed = True
    return code.apply(np.linalg.cross, list(args), {})


@handles(np.where)
def _where(code: Builder, condition: Value, /, *choices: Value) -> Value:
    return code.apply(np.where if choices else np.nonzero, [condition, *choices], {})


def _folding(function: Callable[..., Any]) -> Handler:
    return lambda code, *values: by_cases(code, values, lambda each: wrapped(folded(code, function, *each).value))


_pure: Any
for _pure in (str, ord, np.dtype, np.finfo, np.iinfo, np.issubdtype):
    handles(_pure)(_folding(_pure))
for _pure in (str.partition, str.format, *RESULTS):
    if getattr(_pure, "__objclass__", None) is str and RESULTS.get(_pure) is not list:
        handles(_pure)(_folding(_pure))


@handles(str.split)
def _split(code: Builder, *values: Value) -> Value:
    return new_list(code, list(map(Const, folded(code, str.split, *values).value)), None)
