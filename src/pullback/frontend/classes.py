"""Looks members up in classes, and guards what it finds."""

from __future__ import annotations

from types import BuiltinFunctionType, GetSetDescriptorType, MethodDescriptorType, WrapperDescriptorType

from pullback.errors import NotStatic, describe
from pullback.frontend.builder import Builder
from pullback.frontend.values import GuardedPath

_IMMUTABLE_TYPE = 1 << 8
BUILT_IN_MEMBERS = (WrapperDescriptorType, MethodDescriptorType, GetSetDescriptorType, BuiltinFunctionType)


def _can_change(cls: type) -> bool:
    return not cls.__flags__ & _IMMUTABLE_TYPE


def bases_of(code: Builder, cls: type) -> tuple[type, ...]:
    if _can_change(cls):
        code.guards.require("{}.__mro__ is {}", cls, cls.__mro__)
    return cls.__mro__


def class_member(code: Builder, cls: type, name: str, after: type | None = None) -> GuardedPath | None:
    """An attribute as the class stores it."""
    bases = bases_of(code, cls)
    if after is not None and after not in bases:
        raise NotStatic("`super` is given an object of another class")
    for base in bases[bases.index(after) + 1 :] if after else bases:
        if not _can_change(base):
            if name in vars(base):
                return code.guards.fixed(vars(base)[name])
            continue
        members = code.guards.attribute(code.guards.fixed(base), "__dict__")
        if code.guards.contains(members, name):
            found = code.guards.item(members, name)
            code.guards.require("type({}) is {}", found, type(found.value))
            return found
    return None


def is_inherited(code: Builder, cls: type, name: str, origin: type) -> bool:
    """Whether a class has the very attribute that `origin`, which does not change, has."""
    member = class_member(code, cls, name)
    expected = next(vars(base)[name] for base in origin.__mro__ if name in vars(base))
    if member is None or member.parent is None:
        return member is not None and member.value is expected
    return code.guards.observe("{} is {}", member.value is expected, member, expected)


def require_inherited(code: Builder, cls: type, name: str) -> None:
    """That a class leaves one of Python's own hooks as a built-in class defines it."""
    member = class_member(code, cls, name)
    if member is not None and type(member.value) not in BUILT_IN_MEMBERS:
        raise NotStatic(f"{describe(cls)} defines its own `{name}`")
