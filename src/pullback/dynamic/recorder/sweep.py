"""The reverse of a run of entries, as `Cotangents` has it in Python."""

from __future__ import annotations

from pullback.backend.llvm.assembly import DOUBLE, INT, POINTER, Place, Value, word
from pullback.backend.llvm.cpython import DATA, array_field, field
from pullback.dynamic.recorder.methods import Methods
from pullback.dynamic.recorder.table import operand_at
from pullback.dynamic.tape import LOAD, OPERANDS, PARTIALS, UNREACHED


def _add(place: Place, part: Value) -> None:
    place.set(place.get() + (part + 0.0))


def _is_reached(cotangent: Value) -> Value:
    return cotangent.cast("bitcast", INT).differs(-(1 << 63))


def write(methods: Methods) -> None:
    """It gives `bottom`, or one more than the entry whose array has no buffer."""
    with methods.method("sweep", 6) as body:
        code, (state, address, buffers, *numbers) = body.code, body.args
        has_strong_zero, top, bottom = map(body.integer, numbers)
        scalars = body.python("PyLong_AsVoidPtr", address)
        operands, partials = (word(array_field(state, DATA), at, POINTER).get() for at in (OPERANDS, PARTIALS))
        # The latest array, which the next element often is of too.
        slot, data = code.variable(INT, -1), code.variable(POINTER)
        with code.counting(top - bottom) as done:
            at = top - 1 - done
            own = word(scalars, at, DOUBLE)
            cotangent = own.get()
            a, b = (code.convert(operand_at(operands, 2 * at + side).get(), INT) for side in range(2))
            with code.when((a >= 0) & (a | b).differs(0) & _is_reached(cotangent)):
                own.set(UNREACHED)
                for side, operand in enumerate((a, b)):
                    partial = word(partials, 2 * at + side, DOUBLE).get()
                    is_zero = has_strong_zero.differs(0) & (partial.equals(0.0) | cotangent.equals(0.0))
                    _add(word(scalars, operand, DOUBLE), code.select(is_zero, 0.0, cotangent * partial))
            is_load = ((-1 - a) & 1).equals(LOAD)
            with code.when((a < 0) & (~is_load | _is_reached(cotangent))):
                with code.when(((-1 - a) >> 1).differs(slot.get())):
                    buffer = body.by_id(buffers, (-1 - a) >> 1)
                    with code.when(buffer.equals(0)):
                        code.give(body.python("PyLong_FromLongLong", at + 1))
                    slot.set((-1 - a) >> 1)
                    data.set(array_field(buffer, DATA))
                offset = code.convert(word(partials, 2 * at, DOUBLE).get(), INT)
                element = field(code.offset(data.get(), "i8", offset), 0, DOUBLE)
                for loads in code.arms(is_load):
                    _add(*((element, cotangent) if loads else (word(scalars, b, DOUBLE), element.get())))
                    (own if loads else element).set(UNREACHED if loads else 0.0)
        body.give(numbers[2])
