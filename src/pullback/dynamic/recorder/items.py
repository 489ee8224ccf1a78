"""Items and iteration, where Python only moves references."""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np

from pullback.backend.llvm.assembly import BIT, C_INT, POINTER, Code
from pullback.backend.llvm.cpython import item, length
from pullback.dynamic import iteration
from pullback.dynamic.recorder.arrays import Elements
from pullback.dynamic.recorder.methods import Methods
from pullback.dynamic.recorder.table import Floats


def _write_is_name(methods: Methods) -> Code:
    """Whether a key is a string, an integer or the like, or a tuple of them, and stands for no active value."""
    with methods.helper("is_name", BIT, POINTER) as body:
        code, (key,) = body.code, body.args
        with code.when(~body.has_class(key, tuple)):
            code.give(body.is_plain_name(key))
        with code.counting(length(key)) as at, code.when(~body.is_plain_name(item(key, at))):
            code.give(False)
        code.give(True)
    return code


def write(methods: Methods, floats: Floats) -> None:
    elements, is_name = Elements(methods, floats), _write_is_name(methods)
    for name in ("getitem", "updated"):
        with methods.method(name, 2) as body:
            code, (owner, index) = body.code, body.args
            with code.when(body.has_class(owner, np.ndarray)):
                elements.read(body, owner, index)
            body.require_own(owner)
            with code.when(~body.has_class(owner, list, tuple, str, deque)):
                body.require(body.has_class(owner, dict, defaultdict))
                body.require(code.call(is_name, body.level, index))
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
            body.require(code.call(is_name, body.level, index))
        body.give_status(body.python("PyObject_SetItem", owner, index, value, result=C_INT))

    with methods.method("unpack", 2) as body:
        code, (value, pattern) = body.code, body.args
        body.require(body.has_class(value, tuple, list) & body.has_class(pattern, tuple))
        with code.counting(length(pattern)) as at:
            body.require(item(pattern, at).equals(body.constant(None)))
        body.require_own(value)
        body.give(value)

    with methods.method("iterate", 1) as body:
        body.require(body.has_class(body.args[0], *sorted(iteration.PLAIN_ITERABLES, key=repr)))
        body.require_own(body.args[0])
        body.give(body.args[0])

    for name, classes in (("searched", (dict, str, frozenset, range)), ("mapping", (dict,))):
        with methods.method(name, 1) as body:
            body.require(body.has_class(body.args[0], *classes))
            body.require_own(body.args[0])
            body.give(body.args[0])
