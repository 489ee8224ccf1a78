"""Random draws as LLVM instructions. `loops.samplers` says what they call."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pullback.backend.llvm.assembly import C_INT, DOUBLE, INT, POINTER, PURE, Code, Place, Value, word
from pullback.backend.llvm.cpython import field, python, release
from pullback.backend.llvm.interface import Status
from pullback.backend.llvm.memory import Buffer, Exits
from pullback.loops import samplers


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
            log = code.external("log", DOUBLE, square, attributes=f"nobuiltin {PURE}")
            factor = code.intrinsic("sqrt", -2.0 * log / square)
            spare.set(factor * x)
            found.set(factor * y)
        has_spare.set(int(not has_one))
    return found.get()


def call_python(
    exits: Exits, stream: Buffer, function: Callable[..., object], args: Sequence[Value | Buffer], result: str | None
) -> Value | None:
    """The kernel holds the GIL. An array is passed as its address and its lengths."""
    code = exits.code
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


def _taken(exits: Exits, found: Place, result: str | None) -> Value | None:
    code = exits.code
    reader = "PyFloat_AsDouble" if result == DOUBLE else "PyLong_AsLongLong"
    number = python(code, reader, result, found.get()) if result else None
    release(found.get())
    if number is not None:
        with code.when(number.equals(-1), is_rare=True):
            exits.leave_if(python(code, "PyErr_Occurred", POINTER).differs(0), Status.RAISED)
    return number
