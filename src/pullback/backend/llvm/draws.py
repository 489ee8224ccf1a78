"""Random draws as LLVM instructions. `loops.samplers` says what they call."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from random import Random

from pullback.backend.llvm.assembly import C_INT, DOUBLE, INT, POINTER, PURE, Code, Place, Value, word
from pullback.backend.llvm.cpython import field, owned, python, release
from pullback.backend.llvm.interface import Status
from pullback.backend.llvm.memory import Buffer, Exits
from pullback.loops import samplers

_GAUSS_NEXT = sys.intern("gauss_next")


def _called(code: Code, symbol: str, *args: Value, result: str) -> Value:
    address = samplers.address_of(symbol)
    assert address is not None
    return code.call(code.symbol(symbol, address), *args, result=result)


def sample(stream: Buffer, symbol: str, args: Sequence[Value], result: str) -> Value:
    code, bits = stream.data.code, word(stream.data, samplers.BITS, POINTER).get()
    if symbol == samplers.GAUSS.symbol:
        return _legacy_gauss(word(stream.data, samplers.OBJECT, POINTER).get(), bits)
    if symbol == samplers.BOUNDED.symbol:
        (low, width, is_masked), found = args, code.variable(INT)
        _called(code, symbol, bits, low, width, code.constant(1, INT), is_masked, found.address, result="void")
        return found.get()
    return _called(code, symbol, bits, *args, result=result)


def _legacy_gauss(state: Value, bits: Value) -> Value:
    """Marsaglia's polar method, to which NumPy has frozen `RandomState`. NumPy does not export its own copy."""
    code, at = state.code, samplers.spare_normal()
    assert at is not None
    has_spare, spare, found = field(state, at - 8, C_INT), field(state, at, DOUBLE), code.variable(DOUBLE)
    for has_one in code.arms(code.convert(has_spare.get(), INT)):
        if has_one:
            found.set(spare.get())
            spare.set(0.0)
        else:
            with code.forever() as end:
                x, y = (2.0 * _called(code, samplers.UNIFORM.symbol, bits, result=DOUBLE) - 1.0 for _ in range(2))
                square = x * x + y * y
                code.leave_unless((square >= 1.0) | square.equals(0.0), end)
            factor = code.intrinsic("sqrt", -2.0 * _libm("log", square) / square)
            spare.set(factor * x)
            found.set(factor * y)
        has_spare.set(int(not has_one))
    return found.get()


def call_python(
    exits: Exits, stream: Buffer, function: Callable[..., object], args: Sequence[Value | Buffer], result: str | None
) -> Value | None:
    """The kernel holds the GIL. An array is passed as its address and its lengths."""
    code = exits.code
    if function is Random.gauss:
        mu, sigma = (each for each in (*args, *(0.0, 1.0)[len(args) :]) if not isinstance(each, Buffer))
        return mu + _python_gauss(exits, stream) * sigma
    parts = [[each.data.cast("ptrtoint", INT), *each.shape] if isinstance(each, Buffer) else [each] for each in args]
    numbers = [number for part in parts for number in part]
    boxes = [
        python(code, "PyFloat_FromDouble" if x.type == DOUBLE else "PyLong_FromLongLong", POINTER, x) for x in numbers
    ]
    vector, found = code.stack(POINTER, 1 + len(boxes)), code.variable(POINTER)
    is_complete = code.constant(1, "i1")
    for at, each in enumerate([word(stream.data, samplers.OBJECT, POINTER).get(), *boxes]):
        word(vector, at, POINTER).set(each)
        is_complete &= each.differs(0)
    found.set(0)
    with code.when(is_complete):
        callee = code.symbol(f"callback.{len(code.module.imports)}", id(function))
        found.set(
            python(code, "PyObject_Vectorcall", POINTER, callee, vector, 1 + len(boxes), code.constant(0, POINTER))
        )
    for box in boxes:
        release(box)
    exits.leave_if(found.get().equals(0), Status.RAISED)
    return _taken(exits, found, result)


def _python_gauss(exits: Exits, stream: Buffer) -> Value:
    """The steps of `Random.gauss`, which spends most of its time in the interpreter."""
    code, owner = exits.code, word(stream.data, samplers.OBJECT, POINTER).get()
    name, none = code.symbol("gauss_next", id(_GAUSS_NEXT)), code.symbol("none", id(None))
    found, spare, following = code.variable(DOUBLE), code.variable(POINTER), code.variable(POINTER)
    spare.set(python(code, "PyObject_GetAttr", POINTER, owner, name))
    exits.leave_if(spare.get().equals(0), Status.RAISED)
    for has_none in code.arms(spare.get().equals(none)):
        if has_none:
            release(spare.get())
            turn, share = (call_python(exits, stream, Random.random, (), DOUBLE) for _ in range(2))
            assert turn is not None and share is not None
            angle, radius = turn * math.tau, code.intrinsic("sqrt", -2.0 * _libm("log", 1.0 - share))
            found.set(_libm("cos", angle) * radius)
            following.set(python(code, "PyFloat_FromDouble", POINTER, _libm("sin", angle) * radius))
            exits.leave_if(following.get().equals(0), Status.RAISED)
        else:
            taken = _taken(exits, spare, DOUBLE)
            assert taken is not None
            found.set(taken)
            following.set(owned(none))
    status = python(code, "PyObject_SetAttr", C_INT, owner, name, following.get())
    release(following.get())
    exits.leave_if(status.differs(0), Status.RAISED)
    return found.get()


def _libm(name: str, x: Value) -> Value:
    return x.code.external(name, DOUBLE, x, attributes=f"nobuiltin {PURE}")


def _taken(exits: Exits, found: Place, result: str | None) -> Value | None:
    code = exits.code
    reader = "PyFloat_AsDouble" if result == DOUBLE else "PyLong_AsLongLong"
    number = python(code, reader, result, found.get()) if result else None
    release(found.get())
    if number is not None:
        with code.when(number.equals(-1), is_rare=True):
            exits.leave_if(python(code, "PyErr_Occurred", POINTER).differs(0), Status.RAISED)
    return number
