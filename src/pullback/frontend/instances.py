"""Lowers `isinstance`, which asks the metaclass, and so may depend on more than the bases of a class."""

from __future__ import annotations

import abc
import functools
import typing
from typing import Any

from pullback.errors import NotStatic, describe
from pullback.frontend.builder import Builder
from pullback.frontend.builtins import agreed, classes_of
from pullback.frontend.classes import bases_of, class_member, is_inherited, require_inherited
from pullback.frontend.guards import is_namedtuple
from pullback.frontend.handlers import handles
from pullback.frontend.numerics import as_operand, constant_of
from pullback.frontend.objects import own_attribute, special_method
from pullback.frontend.operators import truth_of
from pullback.frontend.pools import dispatch
from pullback.frontend.values import FALSE, NONE, TRUE, UNBOUND, Items, Maybe, Value, has_class, is_undecided, same
from pullback.ir import Const, Var
from pullback.ir.types import BOOL, TREE

_PROTOCOL: Any = type(typing.Protocol)


@handles(isinstance)
def _isinstance(code: Builder, value: Value, classes: Value) -> Value:
    if isinstance(value, Var) and value.type == TREE:
        return code.simple(isinstance, BOOL, value, as_operand(code, classes))
    if isinstance(value, Maybe):
        return code.choose(value.flag, *(functools.partial(_isinstance, code, v, classes) for v in (value.value, NONE)))
    if is_undecided(value):
        return dispatch(code, value, lambda each: _isinstance(code, each, classes))
    targets = _targets(code, classes)
    return agreed({any(_is_a(code, value, cls, target) for target in targets) for cls in classes_of(code, value)})


def _targets(code: Builder, classes: Value) -> list[type]:
    if has_class(classes) and (classes.cls is tuple or (isinstance(classes, Items) and is_namedtuple(classes.cls))):
        return [target for item in code.env.contents(classes).values() for target in _targets(code, item)]
    if not isinstance(target := constant_of(code, classes), type):
        raise NotStatic("`isinstance` is given something other than classes")
    return [target]


def _is_a(code: Builder, value: Value, cls: type, target: type) -> bool:
    if cls is target:
        return True
    require_inherited(code, cls, "__class__")
    if is_inherited(code, type(target), "__instancecheck__", type):
        return any(base is target for base in bases_of(code, cls))
    if is_inherited(code, type(target), "__instancecheck__", abc.ABCMeta):
        return _is_registered(code, cls, target)
    if is_inherited(code, type(target), "__instancecheck__", _PROTOCOL):
        return _meets_protocol(code, value, cls, target)
    answer = truth_of(code, code.call(special_method(code, Const(target), "__instancecheck__") or NONE, [value], {}))
    if not (same(answer, TRUE) or same(answer, FALSE)):
        raise NotStatic(f"what is an instance of {describe(target)} is known only at run time")
    return same(answer, TRUE)


def _is_registered(code: Builder, cls: type, target: Any) -> bool:
    """`abc` remembers what a hook said, and a class can be registered later but never withdrawn."""
    is_plain = any(is_inherited(code, type(target), "__subclasscheck__", meta) for meta in (abc.ABCMeta, _PROTOCOL))
    if not is_plain:
        raise NotStatic(f"the metaclass of {describe(target)} decides what its subclasses are")
    ask = abc.ABCMeta.__subclasscheck__
    try:
        return ask(target, cls) or code.guards.observe("{}({}, {})", False, ask, target, cls)
    except TypeError:
        raise NotStatic(f"{describe(target)} cannot be asked about a class") from None


def _meets_protocol(code: Builder, value: Value, cls: type, target: Any) -> bool:
    if target._is_protocol and not getattr(target, "_is_runtime_protocol", False):
        raise NotStatic(f"{describe(target)} is not a runtime protocol")
    if (found := _is_registered(code, cls, target)) or not target._is_protocol:
        return found
    # Python 3.11 does not keep the names.
    names = vars(target).get("__protocol_attrs__") or vars(typing)["_get_protocol_attrs"](target)
    return all(_provides(code, value, cls, name) for name in sorted(names))


def _provides(code: Builder, value: Value, cls: type, name: str) -> bool:
    """Versions of Python differ over an attribute that is computed or None, so only the plain cases are decided."""
    require_inherited(code, cls, "__getattribute__")
    member, own = class_member(code, cls, name), own_attribute(code, value, name)
    if member is None and own is UNBOUND and class_member(code, cls, "__getattr__") is None:
        return False
    is_computed = member is not None and hasattr(type(member.value), "__get__") and not callable(member.value)
    is_none = isinstance(own, Maybe) or same(own, NONE) or (own is UNBOUND and (not member or member.value is None))
    if is_computed or is_none:
        raise NotStatic(f"whether a {describe(cls)} has `{name}` is known only at run time")
    return True
