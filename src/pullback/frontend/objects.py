"""Lowers attributes, methods and constructors."""

from __future__ import annotations

import enum
import functools
import io
import operator
import sys
from collections import deque
from types import (
    ClassMethodDescriptorType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from pullback import tree
from pullback.errors import NotStatic, describe
from pullback.frontend.arrays import shape_of, transposed
from pullback.frontend.builder import Builder
from pullback.frontend.classes import BUILT_IN_MEMBERS, class_member, is_inherited, require_inherited
from pullback.frontend.containers import count_of, get_item, with_entry
from pullback.frontend.guards import FIELD, is_namedtuple
from pullback.frontend.heap import Lists, placed
from pullback.frontend.labelled import table_member
from pullback.frontend.outer import assigned_value
from pullback.frontend.pools import dispatch, give_up
from pullback.frontend.text import as_symbol, is_text_method
from pullback.frontend.times import time_member
from pullback.frontend.values import (
    NONE,
    UNBOUND,
    External,
    GuardedPath,
    Instance,
    Items,
    Maybe,
    Partial,
    Record,
    Ref,
    Row,
    Super,
    Table,
    Time,
    Top,
    Value,
    has_class,
    is_list,
    is_mapping,
    is_number,
    is_sequence,
    is_undecided,
    number_of,
    same,
    wrapped,
)
from pullback.ir import Const, Var
from pullback.ir.types import BOOL, INT, Opaque, is_opaque
from pullback.markers import ClassMethod, unwrapped
from pullback.primitives.numpy.conversions import python_number
from pullback.support import records, streams
from pullback.support.checks import is_integer_tree
from pullback.support.flat import FlatView
from pullback.syntax.generated_methods import is_generated, with_source

# From Python 3.13 these have a `__get__` that gives them back unchanged. A partial binds from 3.14.
_NEVER_BIND = (MethodType,) if sys.version_info >= (3, 14) else (MethodType, functools.partial)
_BOUNDS = ("start", "stop", "step")
_FIXED_MODULES = ("numpy", "math", "cmath", "operator", "functools", "itertools", "scipy")
# Methods that NumPy's scalars share with arrays, and that mean the same as the function of that name.
_SHARED_METHODS = frozenset(
    {"sum", "prod", "mean", "std", "var", "max", "min", "any", "all", "clip", "astype", "ravel"}
)
# For an array these would differ in what the result shares.
_SCALAR_METHODS: dict[str, Any] = {"item": python_number, "copy": operator.pos, "conj": np.conj, "conjugate": np.conj}


def _overrides_instance(member: GuardedPath | None) -> bool:
    """Whether it is a data descriptor."""
    return member is not None and any(hasattr(type(member.value), name) for name in ("__set__", "__delete__"))


def special_method(code: Builder, value: Value, name: str) -> Value | None:
    """A special method that is written in Python, bound to `value`."""
    cls = type(value.value) if isinstance(value, Const) else value.cls if has_class(value) else None
    found = None if cls is None else class_member(code, cls, name)
    if cls is None or found is None or type(found.value) in BUILT_IN_MEMBERS:
        return None
    if isinstance(value, Const) and getattr(found.value, "__module__", None) == "enum":
        return None
    return bind(code, found, value, cls)


def bind(code: Builder, member: GuardedPath, instance: Value | None, cls: type) -> Value:
    kind = type(member.value)
    if kind in (staticmethod, classmethod, ClassMethod):
        function = code.guards.specialise_type(code.guards.attribute(member, "__func__"))
        return function if kind is staticmethod else Partial(function, (Const(cls),))
    if kind is property and instance is not None:
        return code.call(code.guards.specialise_type(code.guards.attribute(member, "fget")), [instance], {})
    if isinstance(unwrapped(member.value), FunctionType):
        function = function_with_source(code, member, cls)
        return function if instance is None else Partial(function, (instance,))
    if not hasattr(kind, "__get__") or issubclass(kind, _NEVER_BIND):
        return code.guards.specialise_type(member)
    if isinstance(member.value, functools.partial):
        function = code.guards.specialise_type(member)
        return function if instance is None else Partial(function, (instance,))
    if kind is ClassMethodDescriptorType:
        return Const(member.value.__get__(None, cls))
    if not callable(member.value):
        raise NotStatic(f"static code cannot use the descriptor {describe(kind)}")
    code.guards.require("{} is {}", member, member.value)
    return Const(member.value) if instance is None else Partial(Const(member.value), (instance,))


def function_with_source(code: Builder, member: GuardedPath, cls: type) -> Value:
    if member.value.__class__ is FunctionType and member.value.__code__ in records.OF_NAMEDTUPLES:
        code.guards.require("{} is {}", member, member.value)
        return Const(records.OF_NAMEDTUPLES[member.value.__code__])
    if cls is FlatView:
        return Const(member.value)
    if not is_generated(unwrapped(member.value)):
        return code.guards.specialise_type(member)
    code.guards.require("{} is {}", member, member.value)
    name, used = member.value.__name__, unwrapped(member.value).__code__.co_names
    if name.strip("_") in ("eq", "lt", "le", "gt", "ge"):
        fields = [each for each in used if each in getattr(cls, "__dataclass_fields__", ())]
        return Partial(Const(records.compared), (Const(getattr(operator, name)), wrapped(tuple(fields))))
    code.guards.require_unchanged(unwrapped(member.value))
    return code.guards.specialise_type(code.guards.fixed(with_source(member.value, cls)))


def get_attribute(code: Builder, owner: Value, name: str) -> Value:
    owner = code.present(owner)
    if is_text_method(owner, name):
        return Partial(Const(getattr(str, name)), (as_symbol(code, owner),))
    if is_undecided(owner):
        return dispatch(code, owner, lambda each: get_attribute(code, each, name))
    if isinstance(owner, Ref) and isinstance(pool := owner.pool, Lists) and pool.cls is deque and name == "maxlen":
        return pool.most.get(code, owner.index) if pool.is_bounded else NONE
    if isinstance(owner, Ref) and not isinstance(owner, Row) and callable(getattr(owner.pool.cls, name, None)):
        return Partial(Const(getattr(owner.pool.cls, name)), (owner,))
    if isinstance(owner, Table):
        return table_member(code, owner, name)
    if isinstance(owner, Time):
        return time_member(code, owner, name)
    if isinstance(owner, Var):
        return _variable_attribute(code, owner, name)
    if isinstance(owner, Const):
        return _constant_attribute(code, owner.value, name)
    if isinstance(owner, Super):
        member = class_member(code, owner.instance.cls, name, owner.start)
        if member is not None:
            return bind(code, member, owner.instance, owner.instance.cls)
    elif has_class(owner) and owner.cls is not FunctionType:
        return _instance_attribute(code, owner, name)
    raise NotStatic(f"static code cannot find the attribute `{name}`")


def _instance_attribute(code: Builder, owner: Instance, name: str) -> Value:
    require_inherited(code, owner.cls, "__getattribute__")
    if name == "__class__":
        require_inherited(code, owner.cls, name)
        return Const(owner.cls)
    if isinstance(owner, Items) and owner.cls is slice and name in _BOUNDS:
        return owner.items[_BOUNDS.index(name)]
    member = class_member(code, owner.cls, name)
    if name == "__dict__" and member is not None and type(member.value) is GetSetDescriptorType:
        return code.call(Const(vars), [owner], {})
    if member is not None and type(member.value) is FIELD and is_sequence(owner):
        code.guards.require("{} is {}", member, member.value)
        return get_item(code, owner, Const(member.value.__get__(tuple(range(count_of(code, owner))))))
    is_slot = member is not None and isinstance(member.value, MemberDescriptorType)
    if (is_slot or not _overrides_instance(member)) and (found := own_attribute(code, owner, name)) is not UNBOUND:
        if not (isinstance(found, Maybe) and found.absent is UNBOUND):
            return found
        return code.choose(found.flag, lambda: found.value, lambda: _inherited_attribute(code, owner, name, member))
    return _inherited_attribute(code, owner, name, None if is_slot else member)


def _inherited_attribute(code: Builder, owner: Instance, name: str, member: GuardedPath | None) -> Value:
    if member and type(member.value) is functools.cached_property and isinstance(owner, Record | Row):
        found = code.call(code.guards.specialise_type(code.guards.attribute(member, "func")), [owner], {})
        code.guards.require("{}.attrname == {}", member, name)
        code.env.set_field(owner, name, found)
        return found
    if member is None and isinstance(owner, Row) and not class_member(code, owner.cls, "__getattr__"):
        # It is one of several classes, and a test of the class has probably ruled it out.
        give_up(code, f"a {describe(owner.cls)} has no attribute `{name}`")
    if member is None or isinstance(member.value, MemberDescriptorType):
        raise NotStatic(f"a {describe(owner.cls)} has no attribute `{name}`")
    return bind(code, member, owner, owner.cls)


def own_attribute(code: Builder, owner: Value, name: str) -> Value:
    """What an instance itself stores under a name, or UNBOUND."""
    if has_class(owner) and not (is_sequence(owner) or is_mapping(owner) or owner.cls in (slice, FunctionType)):
        return code.env.field(owner, name)
    if isinstance(owner, External):
        holder = owner.source
    elif isinstance(owner, Const):
        holder = code.guards.fixed(owner.value)
    else:
        return UNBOUND
    if isinstance(holder.value, type) or (
        type(holder.value).__dictoffset__ and code.guards.contains(code.guards.attribute(holder, "__dict__"), name)
    ):
        raise NotStatic(f"static code cannot read the attribute `{name}` of this kind of value")
    return UNBOUND


def _class_attribute(code: Builder, cls: type, name: str) -> Value:
    meta: type = type(cls)
    if name == "__members__" and meta is enum.EnumType:
        return members_of(code, cls)
    require_inherited(code, meta, "__getattribute__")
    outer = class_member(code, meta, name) if meta is not type else None
    if not _overrides_instance(outer) and (member := class_member(code, cls, name)):
        return bind(code, member, None, cls)
    if outer is None:
        raise NotStatic(f"static code cannot read `{name}` of {describe(cls)}")
    return bind(code, outer, Const(cls), meta)


def _constant_attribute(code: Builder, owner: Any, name: str) -> Value:
    is_fixed = isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] in _FIXED_MODULES
    if isinstance(owner, ModuleType) and (hasattr(owner, name) if is_fixed else name in vars(owner)):
        if is_fixed and type(getattr(owner, name)) is float:
            return Const(getattr(owner, name))
        assigned = assigned_value(code, code.guards.fixed(vars(owner)), name) if code.facts.assigned else None
        return assigned or code.guards.specialise_type(code.guards.attribute(code.guards.fixed(owner), name))
    if isinstance(owner, type):
        return _class_attribute(code, owner, name)
    if isinstance(owner, np.dtype) and name in ("kind", "itemsize", "type"):
        return Const(getattr(owner, name))
    if isinstance(owner, (np.finfo, np.iinfo, type(sys.float_info))) and is_number(
        limit := Const(getattr(owner, name, None))
    ):
        return limit
    if (
        isinstance(owner, enum.Enum)
        and (member := class_member(code, type(owner), name))
        and type(member.value) in (FunctionType, property)
    ):
        return bind(code, member, Const(owner), type(owner))
    if isinstance(owner, enum.Enum) and name in ("name", "value") and is_inherited(code, type(owner), name, enum.Enum):
        return code.guards.specialise_type(code.guards.attribute(code.guards.fixed(owner), f"_{name}_"))
    if type(owner) is str and callable(getattr(str, name, None)):
        return Partial(Const(getattr(str, name)), (Const(owner),))
    if isinstance(owner, np.ufunc) and callable(getattr(np.ufunc, name, None)):
        return Partial(Const(getattr(np.ufunc, name)), (Const(owner),))
    raise NotStatic(f"static code cannot read `{name}` of {describe(owner)}")


def _variable_attribute(code: Builder, var: Var, name: str) -> Value:
    cls = list if is_list(var) else var.type.cls if isinstance(var.type, Opaque) else np.ndarray
    kinds = number_of(var).members
    if issubclass(cls, io.TextIOBase) and name in ("write", "flush"):
        return Partial(Const(getattr(streams, name)), (var,))
    if is_number(var) and all(hasattr(kind.cls, name) for kind in kinds):
        if name == "shape":
            return shape_of(code, var)
        if name == "size":
            return code.simple(np.size, INT, var)
        if name in ("ndim", "dtype") and len(found := {getattr(kind, name) for kind in kinds}) == 1:
            return Const(found.pop())
        if name == "T" and number_of(var).is_array:
            return transposed(code, var)
        if name == "mT" and (number_of(var).ndim or 0) > 1:
            return code.call(Const(np.swapaxes), [var, Const(-1), Const(-2)], {})
        if name == "flat" and number_of(var).is_array:
            code.guess("`flat` may be given too few values, in code that has effects")
            return code.env.record(FlatView, {"array": var, "": Top("`flat` leaves the static code")})
        if name in ("real", "imag"):
            return code.apply(getattr(np, name), [var], {})
    if is_number(var) and not number_of(var).is_array:
        return _scalar_method(code, var, name)
    if not callable(getattr(cls, name, None)):
        raise NotStatic(f"static code cannot read the attribute `{name}` of a list or an array")
    return Partial(Const(getattr(cls, name)), (var,))


def _scalar_method(code: Builder, var: Var, name: str) -> Value:
    """A method of a number, or of what may be one: a total that starts as 0, for instance."""
    type = number_of(var)
    of_python = [kind for kind in type.members if not issubclass(kind.cls, np.ndarray | np.generic)]
    function = getattr(np, name) if name in _SHARED_METHODS else _SCALAR_METHODS.get(name) if type.is_scalar else None
    if name == "conjugate" and type.is_scalar and not type.has_dtype("bc"):
        return Partial(Const(operator.pos), (var,))
    if function is None or any(hasattr(kind.cls, name) for kind in of_python):
        raise NotStatic(f"static code cannot read the attribute `{name}` of what may be a number")
    if of_python:
        has_it = code.simple(hasattr, BOOL, var, Const(name))
        code.require(has_it, AttributeError, f"a Python number has no attribute '{name}'")
    return Partial(Const(function), (var,))


def set_attribute(code: Builder, owner: Value, name: str, value: Value, plainly: bool = False) -> None:
    owner = code.present(owner)
    if is_undecided(owner):
        dispatch(code, owner, lambda each: set_attribute(code, each, name, value, plainly))
        return
    if (
        not isinstance(owner, Record | External | Row)
        or is_sequence(owner)
        or is_mapping(owner)
        or owner.cls is FunctionType
    ):
        raise NotStatic("static code cannot set an attribute of this kind of value")
    if not plainly and (hook := special_method(code, owner, "__setattr__")):
        code.call(hook, [Const(name), value], {})
        return
    member = class_member(code, owner.cls, name)
    kind = type(member.value) if member else type(None)
    if member and kind is property and member.value.fset is not None:
        code.call(code.guards.specialise_type(code.guards.attribute(member, "fset")), [owner, value], {})
    elif kind is MemberDescriptorType or (not _overrides_instance(member) and owner.cls.__dictoffset__):
        code.env.set_field(owner, name, value)
    else:
        raise NotStatic(f"static code cannot set the attribute `{name}`")


def is_plain_field(code: Builder, owner: Value, name: str) -> bool:
    """Of an object that the code has put on the heap: whether setting it only replaces what reading it gave."""
    if not isinstance(owner, Row) or owner.pool.is_packed or special_method(code, owner, "__setattr__"):
        return False
    member = class_member(code, owner.cls, name)
    return name in owner.pool.names and (
        not _overrides_instance(member) or isinstance(member and member.value, MemberDescriptorType)
    )


def construct(code: Builder, cls: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if isinstance(cls, enum.EnumType) and is_inherited(code, type(cls), "__call__", enum.EnumType) and len(args) == 1:
        return _member_with_value(code, cls, args[0])
    require_inherited(code, type(cls), "__call__")
    if is_namedtuple(cls):
        return _new_namedtuple(code, cls, args, kwargs)
    plain = is_inherited(code, cls, "__new__", object) and not class_member(code, cls, "__del__")
    abstract = getattr(cls, "__abstractmethods__", None)
    if not plain or abstract or is_opaque(blank := object.__new__(cls)) or tree.attributes(blank) is None:
        raise NotStatic(f"static code cannot make a {describe(cls)}")
    made = code.env.record(cls, {}, (cls, code.call_path))
    if not same(code.call(bind(code, class_member(code, cls, "__init__"), made, cls), args, kwargs), NONE):  # type: ignore[arg-type]
        raise NotStatic("an `__init__` returns a value")
    return placed(code, made)


def members_of(code: Builder, cls: Any) -> Value:
    """Those of an enum by name, in a dict that must not change."""
    made = code.env.record(dict, {name: Const(member) for name, member in cls.__members__.items()})
    made.may_alias, made.origins = True, {made, External(code.guards.fixed(cls))}
    return made


def _member_with_value(code: Builder, cls: Any, value: Value) -> Value:
    members = {member.value: member for member in cls}
    if issubclass(cls, enum.Flag) or not all(map(is_integer_tree, members)):
        raise NotStatic(f"static code cannot make a {describe(cls)}")
    table = code.env.record(dict, {key: Const(member) for key, member in members.items()})
    return with_entry(code, table, value, lambda member: member, lambda _: give_up(code, "an enum lacks a value"))


def _new_namedtuple(code: Builder, cls: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    require_inherited(code, cls, "__init__")
    new = class_member(code, cls, "__new__")
    function = getattr(new and new.value, "__func__", None)
    if not isinstance(function, FunctionType) or not is_generated(function):
        raise NotStatic(f"{describe(cls)} defines its own `__new__`")
    code.guards.require("{}.__func__ is {}", new, function)
    code.guards.require_unchanged(function)
    defaults = zip(reversed(cls._fields), reversed(function.__defaults__ or ()), strict=False)
    given = dict(zip(cls._fields, args, strict=False))
    fields = {name: code.guards.fixed(default) for name, default in defaults} | given | kwargs
    if fields.keys() != set(cls._fields) or len(args) != len(given) or not given.keys().isdisjoint(kwargs):
        raise NotStatic("a call does not match its function's parameters")
    return Items(cls, tuple(code.env.opened(fields[name]) for name in cls._fields))
