"""Lowers attributes, methods, operators and constructors."""

from __future__ import annotations

import enum
import functools
import operator
import sys
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from pullback import tree
from pullback.errors import NotStatic, describe
from pullback.ir.nodes import Atom, Const, Var, number_of
from pullback.ir.types import BOOL, INT, TREE, Opaque
from pullback.lowering.containers import Containers, is_mapping, is_sequence
from pullback.lowering.inputs import is_namedtuple, is_passed_along
from pullback.lowering.merging import is_number
from pullback.lowering.numerics import is_list
from pullback.lowering.values import (
    NONE,
    UNBOUND,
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
from pullback.syntax.generated_methods import is_generated, with_source
from pullback.wrappers import ClassMethod, unwrapped

# From Python 3.13 these have a `__get__` that gives them back unchanged. A partial binds from 3.14.
_NEVER_BIND = (MethodType,) if sys.version_info >= (3, 14) else (MethodType, functools.partial)
_FIXED_MODULES = ("numpy", "math", "cmath", "operator", "functools", "itertools", "scipy")
_SWAPPED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_HEAP_TYPE = 1 << 9
# Methods that NumPy's scalars share with arrays, and that mean the same as the function of that name.
_SHARED_METHODS = frozenset(
    {"sum", "prod", "mean", "std", "var", "max", "min", "any", "all", "clip", "astype", "ravel"}
)
# For an array these would differ in what the result shares.
_SCALAR_METHODS: dict[str, Any] = {"item": python_number, "copy": operator.pos, "conj": np.conj, "conjugate": np.conj}


def has_class(value: Value) -> bool:
    return isinstance(value, Items | Record | External)


def _inherits_from_enum(cls: type, name: str) -> bool:
    return next(base for base in cls.__mro__ if name in vars(base)) is enum.Enum


def _is_fixed_list(value: Value) -> bool:
    return is_sequence(value) and value.cls is list


class Objects(Containers):
    def member(self, cls: type, name: str, after: type | None = None) -> Source | None:
        """An attribute as the class stores it."""
        bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
        for base in bases:
            if not base.__flags__ & _HEAP_TYPE:
                if name in vars(base):
                    return self.inputs.fixed(vars(base)[name])
                continue
            members = self.inputs.attribute(self.inputs.fixed(base), "__dict__")
            if self.inputs.contains(members, name):
                return self.inputs.item(members, name)
        return None

    def method(self, value: Value, name: str) -> Value | None:
        """A special method that is written in Python, bound to `value`."""
        found = self.member(value.cls, name) if has_class(value) else None
        if found is None or not isinstance(unwrapped(found.value), FunctionType):
            return None
        return Partial(self.inputs.open(found), (value,))

    def bound(self, member: Source, instance: Value | None, cls: type) -> Value:
        kind = type(member.value)
        if kind in (staticmethod, classmethod, ClassMethod):
            self.inputs.require("type({}) is {}", member, kind)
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
        return Const(member.value) if instance is None else Partial(Const(member.value), (instance,))

    def function_with_source(self, member: Source, cls: type) -> Value:
        if not is_generated(unwrapped(member.value)):
            return self.inputs.open(member)
        self.inputs.require("{} is {}", member, member.value)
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
        if name in getattr(owner.cls, "_fields", ()) and is_namedtuple(owner.cls):
            return self.getitem(owner, Const(owner.cls._fields.index(name)))
        if name == "__class__":
            return Const(owner.cls)
        if isinstance(owner.cls.__getattribute__, FunctionType) or name == "__dict__":
            raise NotStatic("a class customises attribute access")
        member = self.member(owner.cls, name)
        is_slot = member is not None and isinstance(member.value, MemberDescriptorType)
        has_fields = not (is_sequence(owner) or is_mapping(owner) or owner.cls is slice)
        if has_fields and (member is None or is_slot or not hasattr(type(member.value), "__set__")):
            found = self.field(owner, name)
            if found is not UNBOUND:
                return found
        if member is None or is_slot:
            raise NotStatic(f"a {describe(owner.cls)} has no attribute `{name}`")
        return self.bound(member, owner, owner.cls)

    def _constant_attribute(self, owner: Any, name: str) -> Value:
        if isinstance(owner, ModuleType) and hasattr(owner, name):
            is_fixed = owner.__name__.partition(".")[0] in _FIXED_MODULES
            if is_fixed and type(getattr(owner, name)) is float:
                return Const(getattr(owner, name))
            return self.inputs.open(self.inputs.attribute(self.inputs.fixed(owner), name))
        if isinstance(owner, type) and (member := self.member(owner, name)):
            return self.bound(member, None, owner)
        if isinstance(owner, np.dtype) and name in ("kind", "itemsize", "type"):
            return Const(getattr(owner, name))
        if isinstance(owner, np.finfo | np.iinfo) and is_number(limit := Const(getattr(owner, name, None))):
            return limit
        if isinstance(owner, enum.Enum) and name in ("name", "value") and _inherits_from_enum(type(owner), name):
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
        elif kind is MemberDescriptorType or (not hasattr(kind, "__set__") and owner.cls.__dictoffset__):
            self.set_field(owner, name, value)
        else:
            raise NotStatic(f"static code cannot set the attribute `{name}`")

    def construct(self, cls: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if cls is SimpleNamespace and not args:
            return self.record(cls, dict(kwargs))
        if is_namedtuple(cls) and is_generated(cls.__new__) and cls.__init__ is object.__init__:
            defaults = {name: self.inputs.open(self.inputs.fixed(v)) for name, v in cls._field_defaults.items()}
            given = dict(zip(cls._fields, args, strict=False))
            fields = defaults | given | kwargs
            if fields.keys() == set(cls._fields) and len(args) == len(given) and given.keys().isdisjoint(kwargs):
                return Items(cls, tuple(fields[name] for name in cls._fields))
        plain = cls.__new__ is object.__new__ and not isinstance(type(cls).__call__, FunctionType)
        abstract = getattr(cls, "__abstractmethods__", None) or hasattr(cls, "__del__")
        if not plain or abstract or is_passed_along(blank := object.__new__(cls)) or tree.attributes(blank) is None:
            raise NotStatic(f"static code cannot make a {describe(cls)}")
        made = self.record(cls, {})
        self.call(self.bound(self.member(cls, "__init__"), made, cls), args, kwargs)  # type: ignore[arg-type]
        return made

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
            subclass_first = (
                has_class(left) and has_class(right) and right.cls is not left.cls and issubclass(right.cls, left.cls)
            )
            if subclass_first or (isinstance(left, Var) and number_of(left).may_be_array):
                raise NotStatic("which operand's operator runs depends on priorities")
            for method, rest in methods:
                result = self.call(method, list(rest), {})
                if not same(result, Const(NotImplemented)):
                    return result
            raise NotStatic("an operator is not implemented for its operands")
        sequences = [value for value in operands if is_sequence(value) or is_list(value)]
        has_array = any(isinstance(value, Var) and is_number(value) and number_of(value).is_array for value in operands)
        if sequences and not has_array:
            return self._operate_on_sequences(function, left, right)
        return self.apply(function, list(operands), {})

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

    def _all_equal(self, a: list[Value], b: list[Value]) -> Atom:
        if len(a) != len(b) or not a:
            return Const(len(a) == len(b))
        equal = self.truth(self.operate(operator.eq, a[0], b[0]))
        return self.choose(equal, lambda: self._all_equal(a[1:], b[1:]), lambda: Const(False))  # type: ignore[no-any-return]

    def sequence(self, cls: type, items: list[Value], node: Any = None) -> Value:
        return self.new_list(items, node) if cls is list else Items(tuple, tuple(items))

    def truth(self, value: Value) -> Atom:
        """A value with the truth of `value`."""
        if isinstance(value, Maybe):
            return self.choose(value.flag, lambda: self.truth(value.value), lambda: Const(False))  # type: ignore[no-any-return]
        if isinstance(value, Const) and not isinstance(value.value, np.ndarray):
            return Const(bool(value.value))
        if is_number(value):
            return value  # type: ignore[no-any-return]
        if is_list(value) or (isinstance(value, Var) and value.type == TREE):
            return self.simple(bool, BOOL, value)
        if method := self.method(value, "__bool__") or self.method(value, "__len__"):
            return self.truth(self.call(method, [], {}))
        if is_sequence(value) or is_mapping(value):
            return Const(bool(self.size(value).value))
        if isinstance(value, Counted) or not has_class(value):
            raise NotStatic("static code does not know the truth of this kind of value")
        return Const(True)

    def size(self, value: Value) -> Value:
        value = self.present(value)
        if method := self.method(value, "__len__"):
            return self.call(method, [], {})
        if isinstance(value, External) and is_sequence(value):
            return Const(len(self.inputs.keys(value.source)))
        if is_sequence(value) or is_mapping(value):
            return Const(len(self.contents(value)))
        if isinstance(value, Var) and (is_list(value) or number_of(value).is_array or value.type == TREE):
            return self.simple(len, INT, value, safe=value.type != TREE)
        raise NotStatic("static code does not know the length of this kind of value")

    def identical(self, a: Value, b: Value) -> Atom:
        """`a is b`, where one of them is a singleton."""
        if not isinstance(b, Const):
            a, b = b, a
        if not isinstance(b, Const) or (is_number(b) and not isinstance(a, Const)):
            raise NotStatic("static code does not track the identity of objects")
        if isinstance(a, Maybe) and same(b, NONE):
            return self.negated(a.flag)
        if isinstance(a, Var) and a.type == TREE:
            return self.simple(operator.is_, BOOL, a, b)
        a = self.present(a)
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
        equal = self.truth(self.operate(operator.eq, item, options[0]))
        return self.choose(equal, lambda: Const(True), lambda: self._any_equal(item, options[1:]))  # type: ignore[no-any-return]
