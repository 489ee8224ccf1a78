"""Which arrays are active, and the reading and writing of their elements."""

from __future__ import annotations

import numpy as np

from pullback.backend.llvm.assembly import BIT, BYTE, DOUBLE, INT, POINTER, Code, Value, word
from pullback.backend.llvm.cpython import (
    BASE,
    C_CONTIGUOUS,
    DATA,
    DIMENSIONS,
    DTYPE,
    F_CONTIGUOUS,
    FLAGS,
    NDIM,
    STRIDES,
    array_field,
    field,
    item,
    length,
    owned,
    release,
    type_of,
)
from pullback.dynamic.level import INTEGER_DTYPES, INTEGERS, MOST_OPERANDS, OPTIONS, Kind, Level
from pullback.dynamic.recorder.methods import Body, Methods
from pullback.dynamic.recorder.table import ABSENT, DOUBLES, Floats
from pullback.dynamic.slots import REAL
from pullback.dynamic.tape import LOAD, PARTIALS, STORE

# In place of a slot.
CONSTANT = -1
_INDICES = (int, np.int64)


def _root(body: Body, array: Value) -> Value:
    """As far as NumPy itself links arrays."""
    code, root = body.code, body.code.variable(POINTER)
    root.set(array)
    with code.when((base := array_field(array, BASE)).differs(0)), code.when(body.has_class(base, np.ndarray)):
        root.set(base)
    return root.get()


def _slot(body: Body, array: Value) -> tuple[Value, Value]:
    """The root, and its slot or CONSTANT. An array that `Level.ref` may have more to say of takes the general way."""
    code, root, slot = body.code, _root(body, array), body.code.variable(INT)
    slot.set(CONSTANT)
    with code.when((entry := body.by_id(body.slot("roots"), root)).differs(0)):
        held = body.checked(body.python("PyObject_CallNoArgs", item(entry, 0)))
        release(held)
        with code.when(held.equals(root)):
            slot.set(body.integer(item(entry, 1)))
    for is_constant in code.arms(slot.get().equals(CONSTANT)):
        if is_constant:
            body.require(array_field(root, BASE).equals(0) & body.is_empty(body.doubts("stale")))
            with code.when(~body.is_empty(body.slot("written_leaves"))):
                body.require(body.by_id(body.slot("sharing"), root).equals(0))
        else:
            body.require(_has_doubles(body, array) & _has_doubles(body, root))
    return root, slot.get()


def _has_doubles(body: Body, array: Value) -> Value:
    return array_field(array, DTYPE).equals(body.constant(REAL.dtype))


def _distance(array: Value, root: Value) -> Value:
    return array_field(array, DATA).cast("ptrtoint", INT) - array_field(root, DATA).cast("ptrtoint", INT)


def _write_offset(methods: Methods) -> Code:
    """Of the element at an index, in bytes from the array's first. ABSENT unless it is in bounds and all integers."""
    with methods.helper("offset", INT, POINTER, POINTER) as body:
        code, (array, index) = body.code, body.args
        is_tuple, total = body.has_class(index, tuple), code.variable(INT, 0)
        (count := code.variable(INT)).set(1)
        with code.when(is_tuple):
            count.set(length(index))
        body.require(count.get().equals(array_field(array, NDIM)))
        with code.counting(count.get()) as axis:
            (part := code.variable(POINTER)).set(index)
            with code.when(is_tuple):
                part.set(item(index, axis))
            body.require(body.has_class(part.get(), *_INDICES))
            at = body.integer(part.get())
            body.require_no_error(at.equals(-1))
            size = word(array_field(array, DIMENSIONS), axis).get()
            body.require((at < size) & (at >= -size))
            total.set(total.get() + code.select(at < 0, at + size, at) * word(array_field(array, STRIDES), axis).get())
        code.give(total.get())
        code.jump(body.general, body.general)
        code.give(ABSENT)
    return code


def _write_is_basic(methods: Methods) -> Code:
    with methods.helper("is_basic", BIT, POINTER) as body:
        code, (index,) = body.code, body.args
        basic = (*_INDICES, slice, type(None), type(...))
        with code.when(~body.has_class(index, tuple)):
            code.give(body.has_class(index, *basic))
        with code.counting(length(index)) as at, code.when(~body.has_class(item(index, at), *basic)):
            code.give(False)
        code.give(True)
    return code


def _tangent(body: Body, slot: Value, offset: Value) -> Value:
    """Its address. The general way makes the memory."""
    buffer = body.by_id(body.slot("buffers"), slot)
    body.require(buffer.differs(0))
    return body.code.offset(array_field(buffer, DATA), BYTE, offset)


class Elements:
    def __init__(self, methods: Methods, floats: Floats) -> None:
        self.floats, self.offset, self.is_basic = floats, _write_offset(methods), _write_is_basic(methods)

    def _pushes(self, body: Body) -> Value:
        return body.slot("buffers").differs(body.constant(None))

    def read(self, body: Body, array: Value, index: Value) -> None:
        code, floats = body.code, self.floats
        root, slot = _slot(body, array)
        with code.when(slot.equals(CONSTANT)):
            code.give(body.python("PyObject_GetItem", array, index))
        offset = code.call(self.offset, body.level, array, index)
        with code.when(offset.equals(ABSENT)):
            body.require(code.call(self.is_basic, body.level, index))
            view = body.checked(body.python("PyObject_GetItem", array, index))
            with code.when(body.has_class(view, np.ndarray)):
                code.give(view)
            release(view)
            code.jump(body.general)
        offset += _distance(array, root)
        entry = code.variable(INT)
        for pushes in code.arms(self._pushes(body)):
            if pushes:
                tangent = field(_tangent(body, slot, offset), 0, DOUBLE).get()
                entry.set(floats.appended(body, 0, 0.0, 0, 0.0))
                word(body.state(PARTIALS, POINTER).get(), entry.get(), DOUBLE).set(tangent + 0.0)
            else:
                entry.set(floats.appended(body, -1 - (2 * slot + LOAD), code.convert(offset, DOUBLE), 0, 0.0))
        floats.give_bound(body, body.checked(body.python("PyObject_GetItem", array, index)), entry.get())

    def write(self, body: Body, array: Value, index: Value, value: Value) -> None:
        code, source = body.code, body.code.variable(INT)
        body.require(body.has_class(value, *DOUBLES, int, bool) & body.is_empty(body.doubts("stale")))
        source.set(0)
        with code.when(body.has_class(value, *DOUBLES)):
            source.set(self.floats.entry(body, value))
        root, slot = _slot(body, array)
        # The first write to an argument, and any to memory that several share, must be noted.
        with code.when((group := body.by_id(body.slot("sharing"), root)).differs(0)):
            body.require(length(group).equals(1) & body.by_id(body.slot("written_leaves"), root).differs(0))
        with code.when(slot.equals(CONSTANT)):
            body.require(source.get().equals(0))
            body.give_status(body.python("PyObject_SetItem", array, index, value, result="i32"))
        offset = code.call(self.offset, body.level, array, index)
        body.require(offset.differs(ABSENT))
        offset += _distance(array, root)
        with code.when(self._pushes(body)):
            address = _tangent(body, slot, offset)
            status = body.python("PyObject_SetItem", array, index, value, result="i32")
            with code.when(status.equals(0)):
                field(address, 0, DOUBLE).set(0.0)
                with code.when(source.get().differs(0)):
                    tangent = word(body.state(PARTIALS, POINTER).get(), source.get(), DOUBLE).get()
                    field(address, 0, DOUBLE).set(tangent)
            body.give_status(status)
        with code.when(body.python("PyObject_SetItem", array, index, value, result="i32").differs(0)):
            code.give(0)
        self.floats.appended(body, -1 - (2 * slot + STORE), code.convert(offset, DOUBLE), source.get(), 0.0)
        body.give(body.constant(None))


def _write_ref(methods: Methods, floats: Floats) -> Code:
    """It gives a new reference."""
    with methods.helper("ref", POINTER, POINTER) as body:
        code, (value,) = body.code, body.args
        with code.when(body.has_class(value, *DOUBLES)):
            with code.when((ref := code.call(floats.find, body.level, value)).differs(ABSENT)):
                code.give(body.python("PyLong_FromLongLong", ref))
            body.require(body.is_empty(body.doubts("stale")))
            body.give(body.constant(None))
        body.require(body.has_class(value, np.ndarray))
        root, slot = _slot(body, value)
        with code.when(slot.equals(CONSTANT)):
            body.give(body.constant(None))
        with code.when(root.differs(value)):
            boxed = [body.checked(body.python("PyLong_FromLongLong", each)) for each in (slot, _distance(value, root))]
            view = body.call(body.constant(Level.view), *boxed, value)
            for each in boxed:
                release(each)
            code.give(view)
        layout = body.python("PyList_GetItem", body.slot("layouts"), slot)
        body.require(length(item(layout, 0)).equals(array_field(value, NDIM)))
        with code.counting(array_field(value, NDIM)) as axis:
            for at, which in enumerate((DIMENSIONS, STRIDES)):
                body.require(
                    body.integer(item(item(layout, at), axis)).equals(word(array_field(value, which), axis).get())
                )
        code.give(body.python("PyLong_FromLongLong", slot))
        code.jump(body.general, body.general)
        code.give(body.call(body.constant(Level.ref), body.level, value))
    return code


def _write_survey(body: Body, ref_of: Code) -> None:
    code, (values,) = body.code, body.args
    body.require(body.has_class(values, tuple))
    body.require(length(values) <= MOST_OPERANDS)
    kinds, kind = code.variable(INT, 0), code.variable(INT)
    with code.counting(length(values)) as at:
        value, done = item(values, at), code.label()
        simple = [(Kind.CONSTANT, (*DOUBLES, int)), (Kind.INTEGERS, INTEGERS), (Kind.OPTION, OPTIONS)]
        for found, classes in simple:
            kind.set(found)
            code.leave_unless(~body.is_one_of(type_of(value), sorted(classes, key=repr)), done)
        code.leave_unless(~body.is_one_of(value, (float, np.float64)), done)
        with code.when(~body.has_class(value, np.ndarray)):
            body.require(body.has_class(value, tuple))
            with code.counting(length(value)) as position, code.when(~body.has_class(item(value, position), int)):
                body.give(body.constant(None))
            code.jump(done)
        kind.set(Kind.CONSTANT_ARRAY)
        with code.when(~_has_doubles(body, value)):
            body.require(body.is_one_of(array_field(value, DTYPE), INTEGER_DTYPES))
            body.require(_slot(body, value)[1].equals(CONSTANT))
            kind.set(Kind.INTEGERS)
        code.jump(done, done)
        kinds.set(8 * kinds.get() + kind.get())
    refs = body.checked(body.python("PyTuple_New", length(values)))
    with code.counting(length(values)) as at:
        shift, ref = 3 * (length(values) - 1 - at), code.variable(POINTER)
        for may_be_active in code.arms(
            (((kinds.get() >> shift) & 7) <= Kind.CONSTANT_ARRAY) & ~body.has_class(item(values, at), int)
        ):
            ref.set(code.call(ref_of, body.level, item(values, at)) if may_be_active else owned(body.constant(None)))
        with code.when(ref.get().equals(0), is_rare=True):
            release(refs)
            code.give(0)
        kinds.set(kinds.get() | (code.convert(ref.get().differs(body.constant(None)), INT) << shift))
        body.python("PyTuple_SetItem", refs, at, ref.get(), result="i32")
    code.give(_pair(body, body.python("PyLong_FromLongLong", kinds.get()), refs))


def _pair(body: Body, first: Value, second: Value) -> Value:
    """It takes over both references."""
    made = body.checked(body.python("PyTuple_New", 2))
    for at, each in enumerate((body.checked(first), second)):
        body.python("PyTuple_SetItem", made, at, each, result="i32")
    return made


def _write_is_finite(body: Body) -> None:
    code, (array,) = body.code, body.args
    body.require(body.has_class(array, np.ndarray))
    body.require(_has_doubles(body, array) & (array_field(array, FLAGS) & (C_CONTIGUOUS | F_CONTIGUOUS)).differs(0))
    size, others = code.variable(INT, 1), code.variable(INT, 0)
    with code.counting(array_field(array, NDIM)) as axis:
        size.set(size.get() * word(array_field(array, DIMENSIONS), axis).get())
    data = array_field(array, DATA)
    with code.counting(size.get()) as at:
        others.set(others.get() + ~(abs(word(data, at, DOUBLE).get()) < float("inf")))
    body.give(code.select(others.get().equals(0), body.constant(True), body.constant(False)))


def write(methods: Methods, floats: Floats) -> None:
    ref_of = _write_ref(methods, floats)
    with methods.method("ref", 1) as body:
        body.code.give(body.code.call(ref_of, body.level, body.args[0]))
    with methods.method("survey", 1) as body:
        _write_survey(body, ref_of)
    with methods.method("is_finite", 1) as body:
        _write_is_finite(body)
