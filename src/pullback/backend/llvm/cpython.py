"""Calls of Python's C API, and the fields of objects, for code that holds the GIL."""

from __future__ import annotations

import ctypes

from pullback.backend.llvm.assembly import BYTE, C_INT, POINTER, VOID, Code, Number, Place, Value, word

WORD = ctypes.sizeof(ctypes.c_void_p)
# The words of `PyArrayObject` after the object's head, and its flags, as NumPy's C API documents them.
DATA, NDIM, DIMENSIONS, STRIDES, BASE, DTYPE, FLAGS = range(7)
C_CONTIGUOUS, F_CONTIGUOUS, WRITEABLE = 0x1, 0x2, 0x400


def symbol(code: Code, name: str) -> Value:
    address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    assert address is not None
    return code.symbol(name, address)


def python(code: Code, name: str, result: str, *args: Number) -> Value:
    return code.call(symbol(code, name), *args, result=result)


def field(owner: Value, offset: int, type: str = POINTER) -> Place:
    return Place(owner.code.offset(owner, BYTE, offset), type)


def array_field(array: Value, which: int) -> Value:
    fields = array.code.offset(array, BYTE, object.__basicsize__)
    if which in (NDIM, FLAGS):
        return array.code.convert(word(fields, which, C_INT).get(), "i64")
    return word(fields, which, POINTER).get()


def type_of(value: Value) -> Value:
    return field(value, object.__basicsize__ - WORD).get()


def length(sequence: Value) -> Value:
    """Of a tuple or a list."""
    return field(sequence, object.__basicsize__, "i64").get()


def items(pair: Value) -> Value:
    """Where the items of a tuple lie."""
    return pair.code.offset(pair, BYTE, tuple.__basicsize__)


def item(pair: Value, at: Number) -> Value:
    return word(items(pair), at, POINTER).get()


def owned(value: Value) -> Value:
    python(value.code, "Py_IncRef", VOID, value)
    return value


def release(value: Value) -> None:
    python(value.code, "Py_DecRef", VOID, value)


def offset_of(owner: object, held: object) -> int:
    """Where an object has its one reference to another."""
    words = (ctypes.c_size_t * (type(owner).__basicsize__ // WORD)).from_address(id(owner))
    (at,) = (at for at, each in enumerate(words) if each == id(held))
    return at * WORD
