"""Lowers attributes, methods, operators and constructors."""

from __future__ import annotations

import enum
import functools
import operator
import sys
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from pullback import tree
from pullback.errors import NotStatic, describe
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.ir.types import BOOL, INT, TREE, Opaque, is_opaque
from pullback.lowering.containers import Containers, is_mapping, is_sequence
from pullback.lowering.inputs import FIELD, is_namedtuple
from pullback.lowering.merging import is_number
from pullback.lowering.numerics import is_list
from pullback.lowering.values import (
    NONE,
    UNBOUND,
    Conflict,
    Counted,
    External,
    Items,
    Maybe,
    Partial,
    Record,
    Source,
    Super,
    Value,
    same,
)
from pullback.rules.conversions import python_number
from pullback.rules.registry import Composite, lookup
from pullback.syntax.generated_methods import is_generated, with_source
from pullback.wrappers import ClassMethod, unwrapped

# From Python 3.13 these have a `__get__` that gives them back unchanged. A partial binds from 3.14.
_NEVER_BIND = (MethodType,) if sys.version_info >= (3, 14) else (MethodType, functools.partial)
_FIXED_MODULES = ("numpy", "math", "cmath", "operator", "functools", "itertools", "scipy")
_SWAPPED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_IMMUTABLE_TYPE = 1 << 8
_BUILT_IN_MEMBERS = (WrapperDescriptorType, MethodDescriptorType, GetSetDescriptorType, BuiltinFunctionType)
_SEQUENCE = ("__len__", "__getitem__")
# How NumPy asks a sequence for its numbers.
_CONVERSIONS = ("__iter__", "__array__", "__array_ufunc__", "__array_function__")
# Methods that NumPy's scalars share with arrays, and that mean the same as the function of that name.
_SHARED_METHODS = frozenset(
    {"sum", "prod", "mean", "std", "var", "max", "min", "any", "all", "clip", "astype", "ravel"}
)
# For an array these would differ in what the result shares.
_SCALAR_METHODS: dict[str, Any] = {"item": python_number, "copy": operator.pos, "conj": np.conj, "conjugate": np.conj}


def has_class(value: Value) -> bool:
    return isinstance(value, Items | Record | External)


def _can_change(cls: type) -> bool:
    return not cls.__flags__ & _IMMUTABLE_TYPE


def _overrides_instance(member: Source | None) -> bool:
    """Whether it is a data descriptor."""
    return member is not None and any(hasattr(type(member.value), name) for name in ("__set__", "__delete__"))


def _is_fixed_list(value: Value) -> bool:
    return is_sequence(value) and value.cls is list


class Objects(Containers):
    def bases(self, cls: type) -> tuple[type, ...]:
        if _can_change(cls):
            self.inputs.require("{}.__mro__ is {}", cls, cls.__mro__)
        return cls.__mro__

    def member(self, cls: type, name: str, after: type | None = None) -> Source | None:
        """An attribute as the class stores it."""
        bases = self.bases(cls)
        if after is not None and after not in bases:
            raise NotStatic("`super` is given an object of another class")
        for base in bases[bases.index(after) + 1 :] if after else bases:
            if not _can_change(base):
                if name in vars(base):
                    return self.inputs.fixed(vars(base)[name])
                continue
            members = self.inputs.attribute(self.inputs.fixed(base), "__dict__")
            if self.inputs.contains(members, name):
                found = self.inputs.item(members, name)
                self.inputs.require("type({}) is {}", found, type(found.value))
                return found
        return None

    def is_inherited(self, cls: type, name: str, origin: type) -> bool:
        """Whether a class has the very attribute that `origin`, which does not change, has."""
        member = self.member(cls, name)
        expected = next(vars(base)[name] for base in origin.__mro__ if name in vars(base))
        if member is None or member.parent is None:
            return member is not None and member.value is expected
        return self.inputs.observe("{} is {}", member.value is expected, member, expected)

    def require_inherited(self, cls: type, name: str) -> None:
        """That a class leaves one of Python's own hooks as a built-in class defines it."""
        member = self.member(cls, name)
        if member is not None and type(member.value) not in _BUILT_IN_MEMBERS:
            raise NotStatic(f"{describe(cls)} defines its own `{name}`")

    def method(self, value: Value, name: str) -> Value | None:
        """A special method that is written in Python, bound to `value`."""
        cls = type(value.value) if isinstance(value, Const) else value.cls if has_class(value) else None
        found = None if cls is None else self.member(cls, name)
        if cls is None or found is None or type(found.value) in _BUILT_IN_MEMBERS:
            return None
        if isinstance(value, Const) and getattr(found.value, "__module__", None) == "enum":
            return None
        return self.bound(found, value, cls)

    def bound(self, member: Source, instance: Value | None, cls: type) -> Value:
        kind = type(member.value)
        if kind in (staticmethod, classmethod, ClassMethod):
            function = self.inputs.open(self.inputs.attribute(member, "__func__"))
            return function if kind is staticmethod else Partial(function, (Const(cls),))
        if kind is property and instance is not None:
            return self.call(self.inputs.open(self.inputs.attribute(member, "fget")), [instance], {})
        if isinstance(unwrapped(member.value), FunctionType):
            function = self.function_with_source(member, cls)
            return function if instance is None else Partial(function, (instance,))
        if not hasattr(kind, "__get__") or issubclass(kind, _NEVER_BIND):
            return self.inputs.open(member)
        if isinstance(member.value, functools.partial):
            function = self.inputs.open(member)
            return function if instance is None else Partial(function, (instance,))
        if not callable(member.value):
            raise NotStatic(f"static code cannot use the descriptor {describe(kind)}")
        self.inputs.require("{} is {}", member, member.value)
        return Const(member.value) if instance is None else Partial(Const(member.value), (instance,))

    def function_with_source(self, member: Source, cls: type) -> Value:
        if not is_generated(unwrapped(member.value)):
            return self.inputs.open(member)
        self.inputs.require("{} is {}", member, member.value)
        self.inputs.require_unchanged(unwrapped(member.value))
        return self.inputs.open(self.inputs.fixed(with_source(member.value, cls)))

    def getattr(self, owner: Value, name: str) -> Value:
        owner = self.present(owner)
        if isinstance(owner, Var):
            return self._variable_attribute(owner, name)
        if isinstance(owner, Const):
            return self._constant_attribute(owner.value, name)
        if isinstance(owner, Super):
            member = self.member(owner.instance.cls, name, owner.start)
            if member is not None:
                return self.bound(member, owner.instance, owner.instance.cls)
        elif has_class(owner) and owner.cls is not FunctionType:
            return self._instance_attribute(owner, name)
        raise NotStatic(f"static code cannot find the attribute `{name}`")

    def _instance_attribute(self, owner: Value, name: str) -> Value:
        self.require_inherited(owner.cls, "__getattribute__")
        if name == "__class__":
            self.require_inherited(owner.cls, name)
            return Const(owner.cls)
        member = self.member(owner.cls, name)
        if member is not None and type(member.value) is FIELD and is_sequence(owner):
            self.inputs.require("{} is {}", member, member.value)
            return self.getitem(owner, Const(member.value.__get__(tuple(range(self.count(owner))))))
        is_slot = member is not None and isinstance(member.value, MemberDescriptorType)
        if (is_slot or not _overrides_instance(member)) and (found := self.own_attribute(owner, name)) is not UNBOUND:
            return found
        if member is None or is_slot:
            raise NotStatic(f"a {describe(owner.cls)} has no attribute `{name}`")
        return self.bound(member, owner, owner.cls)

    def own_attribute(self, owner: Value, name: str) -> Value:
        """What an instance itself stores under a name, or UNBOUND."""
        if has_class(owner) and not (is_sequence(owner) or is_mapping(owner) or owner.cls in (slice, FunctionType)):
            return self.field(owner, name)
        if isinstance(owner, External):
            holder = owner.source
        elif isinstance(owner, Const):
            holder = self.inputs.fixed(owner.value)
        else:
            return UNBOUND
        if isinstance(holder.value, type) or (
            type(holder.value).__dictoffset__ and self.inputs.contains(self.inputs.attribute(holder, "__dict__"), name)
        ):
            raise NotStatic(f"static code cannot read the attribute `{name}` of this kind of value")
        return UNBOUND

    def _class_attribute(self, cls: type, name: str) -> Value:
        meta: type = type(cls)
        self.require_inherited(meta, "__getattribute__")
        outer = self.member(meta, name) if meta is not type else None
        if not _overrides_instance(outer) and (member := self.member(cls, name)):
            return self.bound(member, None, cls)
        if outer is None:
            raise NotStatic(f"static code cannot read `{name}` of {describe(cls)}")
        return self.bound(outer, Const(cls), meta)

    def _constant_attribute(self, owner: Any, name: str) -> Value:
        if isinstance(owner, ModuleType) and hasattr(owner, name):
            is_fixed = owner.__name__.partition(".")[0] in _FIXED_MODULES
            if is_fixed and type(getattr(owner, name)) is float:
                return Const(getattr(owner, name))
            return self.inputs.open(self.inputs.attribute(self.inputs.fixed(owner), name))
        if isinstance(owner, type):
            return self._class_attribute(owner, name)
        if isinstance(owner, np.dtype) and name in ("kind", "itemsize", "type"):
            return Const(getattr(owner, name))
        if isinstance(owner, np.finfo | np.iinfo) and is_number(limit := Const(getattr(owner, name, None))):
            return limit
        if (
            isinstance(owner, enum.Enum)
            and name in ("name", "value")
            and self.is_inherited(type(owner), name, enum.Enum)
        ):
            return self.inputs.open(self.inputs.attribute(self.inputs.fixed(owner), f"_{name}_"))
        if type(owner) is str and callable(getattr(str, name, None)):
            return Partial(Const(getattr(str, name)), (Const(owner),))
        if isinstance(owner, np.ufunc) and callable(getattr(np.ufunc, name, None)):
            return Partial(Const(getattr(np.ufunc, name)), (Const(owner),))
        raise NotStatic(f"static code cannot read `{name}` of {describe(owner)}")

    def _variable_attribute(self, var: Var, name: str) -> Value:
        cls = list if is_list(var) else var.type.cls if isinstance(var.type, Opaque) else np.ndarray
        kinds = number_of(var).kinds
        if is_number(var) and all(hasattr(kind.cls, name) for kind in kinds):
            if name == "shape":
                return self.shape(var)
            if name == "size":
                return self.simple(np.size, INT, var)
            if name in ("ndim", "dtype") and len(found := {getattr(kind, name) for kind in kinds}) == 1:
                return Const(found.pop())
            if name == "T" and number_of(var).is_array:
                return self.transposed(var)
            if name in ("real", "imag"):
                return self.apply(getattr(np, name), [var], {})
        if is_number(var) and not number_of(var).is_array:
            return self._scalar_method(var, name)
        if not callable(getattr(cls, name, None)):
            raise NotStatic(f"static code cannot read the attribute `{name}` of a list or an array")
        return Partial(Const(getattr(cls, name)), (var,))

    def _scalar_method(self, var: Var, name: str) -> Value:
        """A method of a number, or of what may be one: a total that starts as 0, for instance."""
        type = number_of(var)
        of_python = [kind for kind in type.kinds if not issubclass(kind.cls, np.ndarray | np.generic)]
        function = (
            getattr(np, name) if name in _SHARED_METHODS else _SCALAR_METHODS.get(name) if type.is_scalar else None
        )
        if name == "conjugate" and type.is_scalar and not type.has_dtype("bc"):
            return Partial(Const(operator.pos), (var,))
        if function is None or any(hasattr(kind.cls, name) for kind in of_python):
            raise NotStatic(f"static code cannot read the attribute `{name}` of what may be a number")
        if of_python:
            has_it = self.simple(hasattr, BOOL, var, Const(name))
            self.require(has_it, AttributeError, f"a Python number has no attribute '{name}'")
        return Partial(Const(function), (var,))

    def setattr(self, owner: Value, name: str, value: Value, plainly: bool = False) -> None:
        owner = self.present(owner)
        if (
            not isinstance(owner, Record | External)
            or is_sequence(owner)
            or is_mapping(owner)
            or owner.cls is FunctionType
        ):
            raise NotStatic("static code cannot set an attribute of this kind of value")
        if not plainly and (hook := self.method(owner, "__setattr__")):
            self.call(hook, [Const(name), value], {})
            return
        member = self.member(owner.cls, name)
        kind = type(member.value) if member else type(None)
        if member and kind is property and member.value.fset is not None:
            self.call(self.inputs.open(self.inputs.attribute(member, "fset")), [owner, value], {})
        elif kind is MemberDescriptorType or (not _overrides_instance(member) and owner.cls.__dictoffset__):
            self.set_field(owner, name, value)
        else:
            raise NotStatic(f"static code cannot set the attribute `{name}`")

    def construct(self, cls: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if cls is SimpleNamespace and not args:
            return self.record(cls, dict(kwargs))
        self.require_inherited(type(cls), "__call__")
        if is_namedtuple(cls):
            return self._namedtuple(cls, args, kwargs)
        plain = self.is_inherited(cls, "__new__", object) and not self.member(cls, "__del__")
        abstract = getattr(cls, "__abstractmethods__", None)
        if not plain or abstract or is_opaque(blank := object.__new__(cls)) or tree.attributes(blank) is None:
            raise NotStatic(f"static code cannot make a {describe(cls)}")
        made = self.record(cls, {})
        if not same(self.call(self.bound(self.member(cls, "__init__"), made, cls), args, kwargs), NONE):  # type: ignore[arg-type]
            raise NotStatic("an `__init__` returns a value")
        return made

    def _namedtuple(self, cls: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
        self.require_inherited(cls, "__init__")
        new = self.member(cls, "__new__")
        function = getattr(new and new.value, "__func__", None)
        if not isinstance(function, FunctionType) or not is_generated(function):
            raise NotStatic(f"{describe(cls)} defines its own `__new__`")
        self.inputs.require("{}.__func__ is {}", new, function)
        self.inputs.require_unchanged(function)
        defaults = zip(reversed(cls._fields), reversed(function.__defaults__ or ()), strict=False)
        given = dict(zip(cls._fields, args, strict=False))
        fields = {name: self.inputs.fixed(default) for name, default in defaults} | given | kwargs
        if fields.keys() != set(cls._fields) or len(args) != len(given) or not given.keys().isdisjoint(kwargs):
            raise NotStatic("a call does not match its function's parameters")
        return Items(cls, tuple(self.opened(fields[name]) for name in cls._fields))

    def consumed(self, value: Value) -> Value:
        value = super().consumed(value)
        if has_class(value):
            self.require_inherited(value.cls, "__iter__")
        return value

    def operand(self, value: Value) -> Operand:
        if isinstance(value, Items | External) and is_namedtuple(value.cls):
            for name in _CONVERSIONS:
                self.require_inherited(value.cls, name)
        return super().operand(value)

    # Operators

    def operate(self, function: Callable[..., Any], *operands: Value) -> Value:
        operands = tuple(map(self.present, operands))
        name = function.__name__.rstrip("_")
        left, right = operands[0], operands[-1]
        attempts = [(left, f"__{name}__", operands[1:])]
        if len(operands) == 2:
            attempts.append((right, f"__{_SWAPPED.get(name, 'r' + name)}__", operands[:1]))
        methods = [(method, rest) for owner, special, rest in attempts if (method := self.method(owner, special))]
        if methods:
            subclass_first = has_class(left) and has_class(right) and left.cls in right.cls.__mro__[1:]
            if subclass_first or self._numpy_goes_first(left, right):
                raise NotStatic("which operand's operator runs depends on priorities")
            for method, rest in methods:
                result = self.call(method, list(rest), {})
                if self.is_implemented(result):
                    return result
            raise NotStatic("an operator is not implemented for its operands")
        sequences = [value for value in operands if is_sequence(value) or is_list(value)]
        has_array = any(isinstance(value, Var) and is_number(value) and number_of(value).is_array for value in operands)
        if sequences and not has_array:
            return self._operate_on_sequences(function, left, right)
        return self.apply(function, list(operands), {})

    def _numpy_goes_first(self, left: Value, right: Value) -> bool:
        """One of NumPy's scalars, too, makes an array of what looks like one, and calls no reflected method."""
        if not is_number(left) or not any(issubclass(k.cls, np.ndarray | np.generic) for k in number_of(left).kinds):
            return False
        if number_of(left).may_be_array or not has_class(right):
            return True
        if hook := self.member(right.cls, "__array_ufunc__"):
            return hook.value is not None
        is_array_like = self.member(right.cls, "__array__") or all(self.member(right.cls, name) for name in _SEQUENCE)
        return bool(is_array_like) and not self.member(right.cls, "__array_priority__")

    def subscripted(self, owner: Value, index: Value) -> Value:
        owner = self.present(owner)
        if isinstance(owner, Const) and isinstance(
            lookup(getitem := getattr(type(owner.value), "__getitem__", None)), Composite
        ):
            return self.call(Const(getitem), [owner, index], {})
        method = self.method(owner, "__getitem__")
        return self.call(method, [index], {}) if method else self.getitem(owner, index)

    def is_implemented(self, result: Value) -> bool:
        if isinstance(result, Conflict):
            raise NotStatic(result.reason)
        return not same(result, Const(NotImplemented))

    def _operate_on_sequences(self, function: Callable[..., Any], left: Value, right: Value) -> Value:
        if is_sequence(left) and is_sequence(right) and issubclass(left.cls, tuple) == issubclass(right.cls, tuple):
            a, b = self.all_items(left), self.all_items(right)
            if function is operator.add:
                return self.sequence(left.cls, a + b)
            if function in (operator.eq, operator.ne):
                equal = self._all_equal(a, b)
                return equal if function is operator.eq else self.negated(equal)
        if function is operator.add and all(is_list(each) or _is_fixed_list(each) for each in (left, right)):
            made = self.runtime_list([], self.here("joined"))
            self.extend(made, left, self.here("left"))
            self.extend(made, right, self.here("right"))
            return made
        items, count = (right, left) if is_number(left) else (left, right)
        if function is operator.mul and is_sequence(items) and {kind.cls for kind in number_of(count).kinds} == {int}:
            return self._repeated(items, count)
        raise NotStatic("static code does not have this operation on sequences")

    def _repeated(self, sequence: Value, count: Atom) -> Value:
        items, node = self.all_items(sequence), self.here("repeated")
        if isinstance(count, Const):
            return self.sequence(sequence.cls, items * count.value, node)
        if sequence.cls is not list or not all(map(is_number, items)):
            return self.sequence(sequence.cls, items * self.constant(count))
        made = self.runtime_list([], node)
        self.for_each(Counted((count,), lambda at: at), lambda _: self.extend(made, sequence, node), node)
        return made

    def _is_or_equals(self, a: Value, b: Value) -> Atom:
        """How containers compare their items. Identity decides for NaN, which equals nothing."""
        if a is b:
            return Const(True)
        if any(isinstance(each, Const) and each.value != each.value for each in (a, b)):
            raise NotStatic("static code does not track the identity of a NaN")
        if isinstance(b, Maybe):
            a, b = b, a
        if isinstance(a, Maybe):
            return self.choose(a.flag, lambda: self._is_or_equals(a.value, b), lambda: self._is_or_equals(NONE, b))  # type: ignore[no-any-return]
        if any(same(one, NONE) and is_number(other) and number_of(other).is_scalar for one, other in ((a, b), (b, a))):
            return Const(False)
        return self.truth(self.operate(operator.eq, a, b))

    def _all_equal(self, a: list[Value], b: list[Value]) -> Atom:
        if len(a) != len(b) or not a:
            return Const(len(a) == len(b))
        equal = self._is_or_equals(a[0], b[0])
        return self.choose(equal, lambda: self._all_equal(a[1:], b[1:]), lambda: Const(False))  # type: ignore[no-any-return]

    def sequence(self, cls: type, items: list[Value], node: Any = None) -> Value:
        return self.new_list(items, node) if cls is list else Items(tuple, tuple(items))

    def truth(self, value: Value) -> Atom:
        """A value with the truth of `value`."""
        if isinstance(value, Maybe):
            return self.choose(value.flag, lambda: self.truth(value.value), lambda: Const(False))  # type: ignore[no-any-return]
        if method := self.method(value, "__bool__"):
            return self.truth(self.call(method, [], {}))
        if not (isinstance(value, Const) and hasattr(type(value.value), "__bool__")) and self.method(value, "__len__"):
            return self.truth(self.size(value))
        if isinstance(value, Const) and not isinstance(value.value, np.ndarray):
            return Const(bool(value.value))
        if is_number(value):
            return value  # type: ignore[no-any-return]
        if is_list(value) or (isinstance(value, Var) and value.type == TREE):
            return self.simple(bool, BOOL, value)
        if is_sequence(value) or is_mapping(value):
            return Const(bool(self.size(value).value))
        if isinstance(value, Counted) or not has_class(value):
            raise NotStatic("static code does not know the truth of this kind of value")
        return Const(True)

    def size(self, value: Value) -> Value:
        value = self.present(value)
        if method := self.method(value, "__len__"):
            return self.call(method, [], {})
        if is_sequence(value) or is_mapping(value):
            return Const(self.count(value))
        if isinstance(value, Var) and (is_list(value) or number_of(value).is_array or value.type == TREE):
            return self.simple(len, INT, value, safe=value.type != TREE)
        raise NotStatic("static code does not know the length of this kind of value")

    def count(self, container: Value) -> int:
        is_unread = isinstance(container, External) and is_sequence(container)
        return len(self.inputs.keys(container.source) if is_unread else self.contents(container))

    def identical(self, a: Value, b: Value) -> Atom:
        """`a is b`, where one of them is a singleton."""
        if not isinstance(b, Const):
            a, b = b, a
        if not isinstance(b, Const) or (is_number(b) and not isinstance(a, Const)):
            raise NotStatic("static code does not track the identity of objects")
        if isinstance(a, Maybe) and same(b, NONE):
            return self.negated(a.flag)
        if isinstance(a, Maybe):
            return self.choose(a.flag, lambda: self.identical(a.value, b), lambda: Const(False))  # type: ignore[no-any-return]
        if isinstance(a, Conflict):
            raise NotStatic(a.reason)
        if isinstance(a, Var) and a.type == TREE:
            return self.simple(operator.is_, BOOL, a, b)
        return Const(isinstance(a, Const) and a.value is b.value)

    def contains(self, container: Value, item: Value) -> Atom:
        if is_mapping(container):
            return Const(self.field(container, self.constant(item)) is not UNBOUND)
        if isinstance(container, Const) and type(container.value) is str and type(getattr(item, "value", 0)) is str:
            return Const(item.value in container.value)
        if not is_sequence(container) or self.method(container, "__contains__"):
            raise NotStatic("static code cannot search this kind of value")
        return self._any_equal(item, self.all_items(container))

    def _any_equal(self, item: Value, options: list[Value]) -> Atom:
        if not options:
            return Const(False)
        equal = self._is_or_equals(item, options[0])
        return self.choose(equal, lambda: Const(True), lambda: self._any_equal(item, options[1:]))  # type: ignore[no-any-return]
