"""Attributes and callees. The Python code that an attribute runs is called in its resolved form."""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from types import (
    ClassMethodDescriptorType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)

import numpy as np

from pullback.backend.llvm import cpython
from pullback.backend.llvm.assembly import BIT, C_INT, INT, POINTER, VOID, Code, Value
from pullback.backend.llvm.cpython import field, item, length, release, type_of
from pullback.dynamic import attributes, calls, routes
from pullback.dynamic.recorder.methods import Body, Methods
from pullback.frontend.guards import FIELD

# From `typeslots.h` and `object.h`, which are part of the stable ABI.
_DESCRIPTOR_GET, _DESCRIPTOR_SET, _GET_ATTRIBUTE, _SET_ATTRIBUTE = 54, 55, 58, 69
_IS_A_CLASS = 1 << 31
_CONTAINERS = (list, dict, deque, set, tuple, defaultdict, str, np.ndarray)
# Finding one of these in a class runs none of the user's code.
_PASSIVE = (FunctionType, MemberDescriptorType, MethodDescriptorType, WrapperDescriptorType, ClassMethodDescriptorType)
_PASSIVE_TOO = (staticmethod, attributes.COMPILED_FUNCTION, FIELD)
# Compiled properties that give no number which could be active.
_FACTS = [
    vars(object)["__class__"],
    *(vars(type)[name] for name in ("__name__", "__qualname__", "__module__", "__dict__", "__bases__")),
    *(vars(np.ndarray)[name] for name in ("shape", "ndim", "size", "dtype", "flags", "strides", "itemsize")),
]
# The other methods of text take only text and integers.
_TEXT_METHODS = frozenset(name for name in dir(str) if name[0] != "_") - {"format", "format_map", "join", "translate"}


class _Sample:
    pass


def _name(body: Body, text: str) -> Value:
    return body.constant(sys.intern(text))


def _is_in(body: Body, names: frozenset[str], name: Value) -> Value:
    return body.python("PySet_Contains", body.constant(names), name, result=C_INT).equals(1)


def _is_generic(body: Body, owner: Value, slot: int, generic: str) -> Value:
    """A hook on the class, even one that was added later, takes the place of the generic function."""
    return body.type_slot(type_of(owner), slot).equals(cpython.symbol(body.code, generic))


def _require_ordinary(body: Body, owner: Value) -> None:
    body.require(body.by_id(body.constant(attributes.ORDINARY), type_of(owner)).equals(body.constant(True)))


def _bases(cls: Value) -> Value:
    return field(cls, cpython.offset_of(_Sample, _Sample.__mro__)).get()


def _own_member(body: Body, cls: Value, name: Value) -> Value:
    if sys.version_info >= (3, 12):
        release(members := body.python("PyType_GetDict", cls))
    else:
        members = field(cls, type.__dictoffset__).get()
    return body.python("PyDict_GetItem", members, name)


class _Writer:
    """Each helper that gives an attribute or a callee gives a new reference."""

    def __init__(self, methods: Methods) -> None:
        self.methods = methods
        self.lookup, self.passive, self.resolve = self._write_lookup(), self._write_passive(), self._write_resolver()
        self.get = self._write_getter()

    def member(self, body: Body, cls: Value, name: Value) -> Value:
        """What a class or one of its bases has under a name, or null."""
        return body.code.call(self.lookup, body.level, cls, name)

    def is_passive(self, body: Body, found: Value, name: Value) -> Value:
        return body.code.call(self.passive, body.level, found, name)

    def call_resolved(self, body: Body, function: Value, *args: Value) -> Value:
        resolved = body.checked(body.code.call(self.resolve, body.level, function))
        result = body.call(resolved, *args)
        release(resolved)
        return result

    def _write_lookup(self) -> Code:
        with self.methods.helper("lookup", POINTER, POINTER, POINTER) as body:
            code, (cls, name) = body.code, body.args
            with code.counting(length(bases := _bases(cls))) as at:
                found = _own_member(body, item(bases, at), name)
                with code.when(found.differs(0)):
                    code.give(found)
            code.give(0)
        return code

    def _write_passive(self) -> Code:
        with self.methods.helper("is_passive", BIT, POINTER, POINTER) as body:
            code, (found, name) = body.code, body.args
            with code.when(found.equals(0)):
                code.give(True)
            with code.when(body.has_class(found, GetSetDescriptorType)):
                code.give(body.is_one_of(found, _FACTS) | name.equals(_name(body, "__dict__")))
            with code.when(body.has_class(found, classmethod)):
                wrapped = field(found, cpython.offset_of(classmethod(_bases), _bases)).get()  # type: ignore[arg-type]
                code.give(body.has_class(wrapped, FunctionType))
            is_known = body.has_class(found, *_PASSIVE, *_PASSIVE_TOO)
            code.give(is_known | body.type_slot(type_of(found), _DESCRIPTOR_GET).equals(0))
        return code

    def _write_resolver(self) -> Code:
        with self.methods.helper("resolve", POINTER, POINTER) as body:
            code, (function,) = body.code, body.args
            with code.when(body.has_class(function, MethodType)):
                found = body.by_id(body.slot("methods"), body.python("PyMethod_Function", function))
                body.require(found.differs(0))
                code.give(body.python("PyMethod_New", found, body.python("PyMethod_Self", function)))
            found = body.by_id(body.slot("callees"), function)
            body.require(found.differs(0))
            body.give(found)
            code.jump(body.general, body.general)
            code.give(body.call(body.constant(calls.resolve), body.level, function))
        return code

    def _write_getter(self) -> Code:
        with self.methods.helper("get", POINTER, POINTER, POINTER) as body:
            code, (owner, name) = body.code, body.args
            with code.when(body.has_class(owner, ModuleType)):
                body.require(
                    (found := body.python("PyDict_GetItem", body.python("PyModule_GetDict", owner), name)).differs(0)
                )
                body.give(found)
            with code.when(body.has_class(owner, str, int, FunctionType)):
                code.give(body.python("PyObject_GetAttr", owner, name))
            with code.when(body.has_class(owner, np.ndarray)):
                body.require(~_is_in(body, attributes.RAW_MEMORY, name))
                code.give(body.python("PyObject_GetAttr", owner, name))
            with code.when(body.has_class(owner, super)):
                self._of_super(body, owner, name)
            with code.when((body.python("PyType_GetFlags", type_of(owner), result=INT) & _IS_A_CLASS).differs(0)):
                self._of_class(body, owner, name)
            self._of_instance(body, owner, name)
            code.jump(body.general, body.general)
            code.give(body.call(body.constant(attributes.get), body.level, owner, name))
        return code

    def _of_super(self, body: Body, owner: Value, name: Value) -> None:
        sample = _Sample()
        start = field(owner, cpython.offset_of(super(object, sample), _Sample)).get()
        body.require(start.differs(0))
        with body.code.counting(length(bases := _bases(start))) as at:
            body.require(self.is_passive(body, _own_member(body, item(bases, at), name), name))
        body.code.give(body.python("PyObject_GetAttr", owner, name))

    def _of_class(self, body: Body, owner: Value, name: Value) -> None:
        """One that has no such member is left to its metaclass's hook, and to the general way."""
        hook = self.member(body, type_of(owner), _name(body, "__getattribute__"))
        own, inherited = self.member(body, owner, name), self.member(body, type_of(owner), name)
        body.require(hook.equals(body.constant(vars(type)["__getattribute__"])))
        body.require((own.differs(0) | inherited.differs(0)) & self.is_passive(body, inherited, name))
        body.require(self.is_passive(body, own, name))
        body.code.give(body.python("PyObject_GetAttr", owner, name))

    def _of_instance(self, body: Body, owner: Value, name: Value) -> None:
        code, cls = body.code, type_of(owner)
        _require_ordinary(body, owner)
        body.require_own(owner)
        has_hook = ~_is_generic(body, owner, _GET_ATTRIBUTE, "PyObject_GenericGetAttr")
        with code.when(has_hook):
            generic = self.member(body, cls, _name(body, "__getattribute__"))
            hook = self.member(body, cls, _name(body, "__getattr__"))
            body.require(generic.equals(body.constant(vars(object)["__getattribute__"])) & hook.differs(0))
            body.require(body.has_class(hook, FunctionType))
        found, result = self.member(body, cls, name), code.variable(POINTER)
        for is_passive in code.arms(self.is_passive(body, found, name)):
            if is_passive:
                result.set(body.python("PyObject_GenericGetAttr", owner, name))
            else:
                body.require(body.has_class(found, property))
                getter = field(found, cpython.offset_of(property(_bases), _bases)).get()
                body.require(getter.differs(0))
                result.set(self.call_resolved(body, getter, owner))
        with code.when(has_hook & result.get().equals(0)):
            is_missing = body.python("PyErr_ExceptionMatches", body.constant(AttributeError), result=C_INT)
            with code.when(is_missing.differs(0)):
                body.python("PyErr_Clear", result=VOID)
                result.set(body.call(body.constant(attributes.missing), body.level, owner, name))
        code.give(result.get())

    def write_method(self, body: Body) -> None:
        code, (owner, name) = body.code, body.args
        with code.when(body.has_class(owner, *_CONTAINERS)):
            body.require_own(owner)
            for cls in _CONTAINERS:
                untouched = (
                    name for name in dir(cls) if callable(x := getattr(cls, name)) and routes.route_for(x) is None
                )
                with code.when(body.has_class(owner, cls)), code.when(_is_in(body, frozenset(untouched), name)):
                    code.give(body.python("PyObject_GetAttr", owner, name))
            with (
                code.when(body.has_class(owner, str)),
                code.when(_is_in(body, _TEXT_METHODS, name) & body.has_no_keys()),
            ):
                code.give(body.python("PyObject_GetAttr", owner, name))
            descriptor = self.member(body, type_of(owner), name)
            with code.when((found := body.by_id(body.slot("methods"), descriptor)).differs(0)):
                code.give(body.python("PyMethod_New", found, owner))
        bound = body.checked(code.call(self.get, body.level, owner, name))
        found = code.call(self.resolve, body.level, bound)
        release(bound)
        code.give(found)

    def write_setter(self, body: Body) -> None:
        code, (value, owner, name) = body.code, body.args
        body.require(_is_generic(body, owner, _SET_ATTRIBUTE, "PyObject_GenericSetAttr"))
        _require_ordinary(body, owner)
        with code.when((found := self.member(body, type_of(owner), name)).differs(0)):
            is_slot = body.has_class(found, MemberDescriptorType)
            body.require(is_slot | body.type_slot(type_of(found), _DESCRIPTOR_SET).equals(0))
        body.give_status(body.python("PyObject_GenericSetAttr", owner, name, value, result=C_INT))


def write(methods: Methods) -> None:
    writer = _Writer(methods)
    for title, helper in (("getattr", writer.get), ("callee", writer.resolve)):
        with methods.method(title, len(helper.args) - 1) as body:
            body.code.give(body.code.call(helper, body.level, *body.args))
    with methods.method("member", 2) as body:
        found = writer.member(body, *body.args)
        body.give(body.code.select(found.equals(0), body.constant(None), found))
    with methods.method("method", 2) as body:
        writer.write_method(body)
    with methods.method("set_attribute", 3) as body:
        writer.write_setter(body)
