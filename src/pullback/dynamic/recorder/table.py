"""The active numbers, in an open hash table by address, and the entries that they get on the tape."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pullback.backend.llvm.assembly import BIT, C_INT, DOUBLE, INT, POINTER, VOID, Code, Number, Place, Value, word
from pullback.backend.llvm.cpython import field, owned, release
from pullback.dynamic.recorder.methods import Body, Methods
from pullback.dynamic.tape import CAPACITY, COUNT, MASK, OPERANDS, PARTIALS, TABLE, UNREACHED, USED, Tape

ABSENT = 1 << 62
DOUBLES = (float, np.float64)
INTEGERS = (int, bool, np.int64)
_GOLDEN = 0x61C8864680B583EB
_SMALLEST, _ROOMY = 64, 4096


class Floats(NamedTuple):
    """Each takes the level first."""

    # (number) -> its ref, or ABSENT
    find: Code
    # (number, ref) -> whether it succeeded
    bind: Code
    # (a, da, b, db) -> as `Tape.append`, or -1 after an exception
    append: Code

    def entry(self, body: Body, number: Value) -> Value:
        """Of a double. It is 0 for a constant."""
        ref = body.code.call(self.find, body.level, number)
        return body.code.select(ref.equals(ABSENT), 0, -ref)

    def give_bound(self, body: Body, made: Value, entry: Value) -> None:
        code = body.code
        with code.when(~code.call(self.bind, body.level, made, -entry), is_rare=True):
            release(made)
            code.give(0)
        code.give(made)

    def appended(self, body: Body, a: Number, da: Number, b: Number, db: Number) -> Value:
        """For a method, which may still take the general way."""
        entry = body.code.call(self.append, body.level, a, da, b, db)
        with body.code.when(entry < 0, is_rare=True):
            body.code.give(0)
        body.require(entry > 0)
        return entry


def value_of(double: Value) -> Value:
    return field(double, object.__basicsize__, DOUBLE).get()


def _place(table: Value, mask: Value, number: Value) -> Value:
    """Where a number is, or else where it belongs. A place is two words: the number, and its ref."""
    code, at = table.code, table.code.variable(INT)
    at.set(((number.cast("ptrtoint", INT) * _GOLDEN) >> 32) & mask)
    with code.forever() as end:
        held = word(table, 2 * at.get(), POINTER).get()
        code.leave_unless(held.differs(number) & held.differs(0), end)
        at.set((at.get() + 1) & mask)
    return code.offset(table, INT, 2 * at.get())


def _is_shared(number: Value) -> Value:
    """Whether anything but the table refers to it."""
    return field(number, 0, C_INT).get().differs(1)


def _release_all(body: Body, table: Value, size: Value) -> None:
    with body.code.counting(size) as at:
        release(word(table, 2 * at, POINTER).get())
    body.python("PyMem_RawFree", table, result=VOID)


def _write_rehash(methods: Methods) -> Code:
    """It drops the numbers that the program has let go of, so the table stays as small as what is live."""
    with methods.helper("rehash", BIT) as body:
        code, old = body.code, body.state(TABLE, POINTER).get()
        size = code.select(old.equals(0), 0, body.state(MASK).get() + 1)
        live, wanted = code.variable(INT, 0), code.variable(INT)
        with code.counting(size) as at, code.when((held := word(old, 2 * at, POINTER).get()).differs(0)):
            live.set(live.get() + _is_shared(held))
        wanted.set(code.greatest(code.least(4 * size, _ROOMY), _SMALLEST))
        with code.forever() as end:
            code.leave_unless(wanted.get() < 4 * live.get(), end)
            wanted.set(2 * wanted.get())
        new, mask = body.python("PyMem_RawCalloc", wanted.get(), 16), wanted.get() - 1
        with code.when(new.equals(0), is_rare=True):
            body.python("PyErr_NoMemory")
            code.give(False)
        with code.counting(size) as at:
            source = word(old, 2 * at, POINTER)
            with code.when((held := source.get()).differs(0)), code.when(_is_shared(held)):
                place = _place(new, mask, held)
                word(place, 0, POINTER).set(held)
                word(place, 1).set(word(old, 2 * at + 1).get())
                source.set(0)
        for which, value in ((TABLE, new), (MASK, mask), (USED, live.get())):
            body.state(which, value.type).set(value)
        # This may run finalisers, so it comes once the table is whole again.
        _release_all(body, old, size)
        code.give(True)
    return code


def _write_append(methods: Methods) -> Code:
    with methods.helper("append", INT, INT, DOUBLE, INT, DOUBLE) as body:
        code, (a, da, b, db) = body.code, body.args
        with code.when(body.state(COUNT).get() >= body.state(CAPACITY).get(), is_rare=True):
            grown = body.call(body.constant(Tape.grow), body.slot("tape"))
            with code.when(grown.equals(0)):
                code.give(-1)
            release(grown)
        at, partials = body.state(COUNT).get(), body.state(PARTIALS, POINTER).get()
        for pushes in code.arms(body.tape("pushes").equals(body.constant(True))):
            if pushes:
                tangent = word(partials, a, DOUBLE).get() * da + word(partials, b, DOUBLE).get() * db + 0.0
                with code.when((tangent - tangent).is_nan(), is_rare=True):
                    code.give(0)
                word(partials, at, DOUBLE).set(code.select((a | b).equals(0), UNREACHED, tangent))
            else:
                for side, (operand, partial) in enumerate(((a, da), (b, db))):
                    operand_at(body.state(OPERANDS, POINTER).get(), 2 * at + side).set(operand.cast("trunc", C_INT))
                    word(partials, 2 * at + side, DOUBLE).set(partial)
        body.state(COUNT).set(at + 1)
        code.give(at)
    return code


def operand_at(operands: Value, at: Value) -> Place:
    return Place(operands.code.offset(operands, C_INT, at), C_INT)


def write(methods: Methods) -> Floats:
    with methods.helper("find", INT, POINTER) as body:
        find, table = body.code, body.state(TABLE, POINTER).get()
        with find.when(table.equals(0)):
            find.give(ABSENT)
        place = _place(table, body.state(MASK).get(), body.args[0])
        find.give(find.select(word(place, 0, POINTER).get().equals(0), ABSENT, word(place, 1).get()))

    rehash = _write_rehash(methods)
    with methods.helper("bind", BIT, POINTER, INT) as body:
        bind, (number, ref) = body.code, body.args
        with bind.when(2 * body.state(USED).get() >= body.state(MASK).get(), is_rare=True):  # noqa: SIM117
            with bind.when(~bind.call(rehash, body.level)):
                bind.give(False)
        place = _place(body.state(TABLE, POINTER).get(), body.state(MASK).get(), number)
        with bind.when(word(place, 0, POINTER).get().equals(0)):
            word(place, 0, POINTER).set(owned(number))
            body.state(USED).set(body.state(USED).get() + 1)
        word(place, 1).set(ref)
        bind.give(True)

    floats = Floats(find, bind, _write_append(methods))
    _write_methods(methods, floats)
    return floats


def _write_methods(methods: Methods, floats: Floats) -> None:
    """The table takes the place of the dict, so none of these may take the general way."""
    with methods.method("find", 1) as body:
        ref = body.code.call(floats.find, body.level, body.args[0])
        with body.code.when(ref.equals(ABSENT)):
            body.give(body.constant(None))
        body.code.give(body.python("PyLong_FromLongLong", ref))

    with methods.method("bind", 2) as body:
        body.give_status(~body.code.call(floats.bind, body.level, body.args[0], body.integer(body.args[1])))

    with methods.method("derive", 5) as body:
        code, (number, a, da, b, db) = body.code, body.args
        operands = []
        for ref, partial in ((a, da), (b, db)):
            (entry := code.variable(INT)).set(0)
            with code.when(body.has_class(ref, int)):
                entry.set(-body.integer(ref))
            operands += [entry.get(), body.python("PyFloat_AsDouble", partial, result=DOUBLE)]
        made = code.call(floats.append, body.level, *operands)
        with code.when(made.equals(0)):
            body.give(body.constant(False))
        with code.when(made > 0), code.when(code.call(floats.bind, body.level, number, -made)):
            body.give(body.constant(True))
        code.give(0)

    with methods.method("forget_floats", 0) as body:
        table = body.state(TABLE, POINTER).get()
        size = body.code.select(table.equals(0), 0, body.state(MASK).get() + 1)
        for which in (TABLE, MASK, USED):
            body.state(which).set(0)
        _release_all(body, table, size)
        body.give(body.constant(None))
