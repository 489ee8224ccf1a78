"""Items, attributes and callees, where Python only moves references."""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from types import FunctionType, MemberDescriptorType, MethodDescriptorType, MethodType, ModuleType

import numpy as np

from pullback.backend.llvm import cpython
from pullback.backend.llvm.assembly import BIT, C_INT, POINTER, Code, Value
from pullback.backend.llvm.cpython import field, item, length, release, type_of
from pullback.dynamic import attributes, calls, iteration, routes
from pullback.dynamic.recorder.arrays import Elements
from pullback.dynamic.recorder.methods import Body, Methods
from pullback.dynamic.recorder.table import Floats

# From `typeslots.h`, which is part of the stable ABI.
_DESCRIPTOR_GET, _DESCRIPTOR_SET, _GET_ATTRIBUTE, _SET_ATTRIBUTE = 54, 55, 58, 69
_NAMES = (str, int, bool, type(None))
_CONTAINERS = (list, dict, deque, set, tuple, defaultdict)
_RUN_NO_CODE = (FunctionType, MemberDescriptorType, MethodDescriptorType, staticmethod, attributes.COMPILED_FUNCTION)


def _type_slot(body: Body, cls: Value, which: int) -> Value:
    return body.python("PyType_GetSlot", cls, body.code.constant(which, C_INT))


def _write_lookup(methods: Methods) -> Code:
    """What a class or one of its bases has under a name, or null."""

    class Sample:
        pass

    with methods.helper("lookup", POINTER, POINTER, POINTER) as body:
        code, (cls, name) = body.code, body.args
        bases = field(cls, cpython.offset_of(Sample, Sample.__mro__)).get()
        with code.counting(length(bases)) as at:
            if sys.version_info >= (3, 12):
                release(members := body.python("PyType_GetDict", item(bases, at)))
            else:
                members = field(item(bases, at), type.__dictoffset__).get()
            with code.when((found := body.python("PyDict_GetItem", members, name)).differs(0)):
                code.give(found)
        code.give(0)
    return code


def _write_is_name(methods: Methods) -> Code:
    """Whether a key is a string, an integer or the like, or a tuple of them."""
    with methods.helper("is_name", BIT, POINTER) as body:
        code, (key,) = body.code, body.args
        with code.when(~body.has_class(key, tuple)):
            code.give(body.has_class(key, *_NAMES))
        with code.counting(length(key)) as at, code.when(~body.has_class(item(key, at), *_NAMES)):
            code.give(False)
        code.give(True)
    return code


def _require_own(body: Body, container: Value) -> None:
    """The caller's original of a differentiated container may be out of date."""
    body.require(body.by_id(body.slot("originals"), container).equals(0))


def _write_items(methods: Methods, floats: Floats) -> None:
    elements, is_name = Elements(methods, floats), _write_is_name(methods)
    for name in ("getitem", "updated"):
        with methods.method(name, 2) as body:
            code, (owner, index) = body.code, body.args
            with code.when(body.has_class(owner, np.ndarray)):
                elements.read(body, owner, index)
            _require_own(body, owner)
            with code.when(~body.has_class(owner, list, tuple, str, deque)):
                body.require(body.has_class(owner, dict, defaultdict))
                body.require(code.call(is_name, body.level, index) & body.has_no_keys())
                found = body.python("PyDict_GetItem", owner, index)
                body.require(found.differs(0))
                body.give(found)
            code.give(body.python("PyObject_GetItem", owner, index))

    with methods.method("set_item", 3) as body:
        code, (value, owner, index) = body.code, body.args
        with code.when(body.has_class(owner, np.ndarray)):
            elements.write(body, owner, index, value)
        with code.when(~(body.has_class(owner, list) & body.has_class(index, int, np.int64))):
            body.require(body.has_class(owner, dict, defaultdict))
            body.require(code.call(is_name, body.level, index) & body.has_no_keys())
        body.give_status(body.python("PyObject_SetItem", owner, index, value, result=C_INT))

    with methods.method("unpack", 2) as body:
        code, (value, pattern) = body.code, body.args
        body.require(body.has_class(value, tuple, list) & body.has_class(pattern, tuple))
        with code.counting(length(pattern)) as at:
            body.require(item(pattern, at).equals(body.constant(None)))
        _require_own(body, value)
        body.give(value)


def _require_ordinary(body: Body, owner: Value, slot: int, generic: str) -> None:
    """A hook on the class, even one that was added later, takes the place of the generic function."""
    body.require(_type_slot(body, type_of(owner), slot).equals(cpython.symbol(body.code, generic)))
    body.require(body.by_id(body.constant(attributes.ORDINARY), type_of(owner)).equals(body.constant(True)))


def _write_getter(methods: Methods, lookup: Code) -> Code:
    """It gives a new reference."""
    with methods.helper("get", POINTER, POINTER, POINTER) as body:
        code, (owner, name) = body.code, body.args
        with code.when(body.has_class(owner, ModuleType, str)):
            code.give(body.python("PyObject_GetAttr", owner, name))
        with code.when(body.has_class(owner, np.ndarray)):
            is_raw = body.python("PySet_Contains", body.constant(attributes.RAW_MEMORY), name, result=C_INT)
            body.require(is_raw.equals(0))
            code.give(body.python("PyObject_GetAttr", owner, name))
        _require_ordinary(body, owner, _GET_ATTRIBUTE, "PyObject_GenericGetAttr")
        _require_own(body, owner)
        with code.when((found := code.call(lookup, body.level, type_of(owner), name)).differs(0)):
            body.require(
                body.has_class(found, *_RUN_NO_CODE) | _type_slot(body, type_of(found), _DESCRIPTOR_GET).equals(0)
            )
        code.give(body.python("PyObject_GenericGetAttr", owner, name))
        code.jump(body.general, body.general)
        code.give(body.call(body.constant(attributes.get), body.level, owner, name))
    return code


def _write_resolver(methods: Methods) -> Code:
    """It gives a new reference."""
    with methods.helper("resolve", POINTER, POINTER) as body:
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


def write(methods: Methods, floats: Floats) -> None:
    _write_items(methods, floats)
    lookup = _write_lookup(methods)
    get, resolve = _write_getter(methods, lookup), _write_resolver(methods)
    for title, helper in (("getattr", get), ("callee", resolve)):
        with methods.method(title, len(helper.args) - 1) as body:
            body.code.give(body.code.call(helper, body.level, *body.args))

    with methods.method("method", 2) as body:
        code, (owner, name) = body.code, body.args
        for cls in _CONTAINERS:
            names = frozenset(
                name for name in dir(cls) if callable(x := getattr(cls, name)) and routes.route_for(x) is None
            )
            with code.when(body.has_class(owner, cls)):
                body.require(body.python("PySet_Contains", body.constant(names), name, result=C_INT).equals(1))
                _require_own(body, owner)
                code.give(body.python("PyObject_GetAttr", owner, name))
        bound = body.checked(code.call(get, body.level, owner, name))
        found = code.call(resolve, body.level, bound)
        release(bound)
        code.give(found)

    with methods.method("set_attribute", 3) as body:
        code, (value, owner, name) = body.code, body.args
        _require_ordinary(body, owner, _SET_ATTRIBUTE, "PyObject_GenericSetAttr")
        with code.when((found := code.call(lookup, body.level, type_of(owner), name)).differs(0)):
            is_slot = body.has_class(found, MemberDescriptorType)
            body.require(is_slot | _type_slot(body, type_of(found), _DESCRIPTOR_SET).equals(0))
        body.give_status(body.python("PyObject_GenericSetAttr", owner, name, value, result=C_INT))

    with methods.method("iterate", 1) as body:
        body.require(body.has_class(body.args[0], *sorted(iteration.PLAIN_ITERABLES, key=repr)))
        _require_own(body, body.args[0])
        body.give(body.args[0])
