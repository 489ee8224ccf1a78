"""The frame of a compiled method: its arguments, the fields of its level, and the way back to Python."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from pullback.backend.llvm import cpython
from pullback.backend.llvm.assembly import BIT, C_INT, INT, POINTER, VOID, Code, Module, Number, Place, Value, word
from pullback.backend.llvm.cpython import DATA, array_field, field, python, release
from pullback.backend.llvm.interface import NAME
from pullback.dynamic.doubts import Doubts
from pullback.dynamic.tape import Tape

# From `typeslots.h`, which is part of the stable ABI.
_HASH, _COMPARE = 59, 67
# Machine code refers to these, and is never unloaded.
_constants: list[object] = []


def _offset(cls: type, slot: str) -> int:
    blank: Any = object.__new__(cls)
    setattr(blank, slot, marker := object())
    return cpython.offset_of(blank, marker)


class Methods:
    def __init__(self, base: type) -> None:
        self.base, self.module = base, Module(uses_libm=True)
        self.names: list[str] = []
        self._codes: list[Code] = []
        self._symbols: dict[int, str] = {}

    def symbol(self, code: Code, value: object) -> Value:
        """The address of an object, which is not part of the text."""
        if id(value) not in self._symbols:
            self._symbols[id(value)] = f"constant{len(self._symbols)}"
            _constants.append(value)
        return code.symbol(self._symbols[id(value)], id(value))

    @contextlib.contextmanager
    def helper(self, name: str, result: str, *params: str) -> Iterator[Body]:
        """A function that the methods call. Its first argument is the level."""
        yield Body(self, self.module.function(name, result, [POINTER, *params], "nounwind noinline"))

    @contextlib.contextmanager
    def method(self, name: str, count: int) -> Iterator[Body]:
        """Whatever reaches its end goes to the method that it overrides."""
        code = self.module.function(f"method_{name}", POINTER, [POINTER, POINTER, INT], "nounwind")
        body = Body(self, code)
        with code.when(code.args[2].differs(count), is_rare=True):
            python(code, "PyErr_BadArgument", "i32")
            code.give(0)
        body.args = [word(code.args[1], at, POINTER).get() for at in range(count)]
        yield body
        code.jump(body.general, body.general)
        code.give(
            body.call(body.constant(getattr(self.base, name)), body.level, *body.args)
            if hasattr(self.base, name)
            else body.python("PyErr_NoMemory")
        )
        self.names.append(name)
        self._codes.append(code)

    def finished(self) -> Module:
        """Its entry gives the address of each method."""
        code = self.module.function(NAME, POINTER, [POINTER, POINTER, INT], "nounwind", linkage="external")
        made = python(code, "PyTuple_New", POINTER, len(self._codes))
        for at, each in enumerate(self._codes):
            python(
                code,
                "PyTuple_SetItem",
                "i32",
                made,
                at,
                python(code, "PyLong_FromVoidPtr", POINTER, code.pointer_to(each)),
            )
        code.give(made)
        return self.module


class Body:
    """References are borrowed, unless they come from a call that is named as giving a new one."""

    def __init__(self, methods: Methods, code: Code) -> None:
        self.methods, self.code = methods, code
        self.level, *self.args = code.args
        self.general = code.label()

    def constant(self, value: object) -> Value:
        return self.methods.symbol(self.code, value)

    def python(self, name: str, *args: Number, result: str = POINTER) -> Value:
        return python(self.code, name, result, *args)

    def require(self, test: Value) -> None:
        """Go on only if it holds, and otherwise take the general way."""
        self.code.leave_unless(test, self.general)

    def is_one_of(self, value: Value, choices: Iterable[object]) -> Value:
        first, *others = (value.equals(self.constant(each)) for each in choices)
        for other in others:
            first = first | other
        return first

    def has_class(self, value: Value, *classes: type) -> Value:
        return self.is_one_of(cpython.type_of(value), classes)

    def call(self, function: Value, *args: Value) -> Value:
        """It gives a new reference, or null."""
        listed = self.code.stack(POINTER, len(args))
        for at, arg in enumerate(args):
            word(listed, at, POINTER).set(arg)
        return self.python("PyObject_Vectorcall", function, listed, len(args), self.code.constant(0, POINTER))

    def type_slot(self, cls: Value, which: int) -> Value:
        return self.python("PyType_GetSlot", cls, self.code.constant(which, C_INT))

    def checked(self, made: Value) -> Value:
        """Raise if a call has failed."""
        with self.code.when(made.equals(0), is_rare=True):
            self.code.give(0)
        return made

    def give(self, borrowed: Value) -> None:
        self.code.give(cpython.owned(borrowed))

    def give_status(self, status: Value) -> None:
        with self.code.when(status.differs(0), is_rare=True):
            self.code.give(0)
        self.give(self.constant(None))

    # The level

    def slot(self, name: str) -> Value:
        return field(self.level, _offset(self.methods.base, name)).get()

    def tape(self, name: str) -> Value:
        return field(self.slot("tape"), _offset(Tape, name)).get()

    def state(self, at: int, type: str = INT) -> Place:
        return word(array_field(self.tape("state"), DATA), at, type)

    def doubts(self, name: str) -> Value:
        return field(self.slot("doubts"), _offset(Doubts, name)).get()

    def is_empty(self, table: Value) -> Value:
        return self.python("PyDict_Size", table, result=INT).equals(0)

    def require_own(self, container: Value) -> None:
        """The caller's original of a differentiated container may be out of date."""
        self.require(self.by_id(self.slot("originals"), container).equals(0))

    def has_no_keys(self) -> Value:
        """Whether no text or integer stands for an active value."""
        is_unprinted = self.python("PySet_Size", self.slot("printed_numbers"), result=INT).equals(0)
        return is_unprinted & self.is_empty(self.doubts("digests")) & self.is_empty(self.doubts("keys"))

    def is_plain_name(self, value: Value) -> Value:
        """Whether it is a string, an integer or an object that only equals itself, and stands for no active value."""
        code, answer = self.code, self.code.variable(BIT)
        answer.set(self.has_class(value, str, int, bool, type(None), type))
        with code.when(~answer.get()):
            own, plain = cpython.type_of(value), self.constant(object)
            by_hash, by_test = (self.type_slot(own, at).equals(self.type_slot(plain, at)) for at in (_HASH, _COMPARE))
            answer.set(by_hash & by_test)
        with code.when(answer.get() & ~self.has_no_keys()):
            is_unprinted = self.python("PySet_Size", self.slot("printed_numbers"), result=INT).equals(0)
            # An integer may equal a float that is a key.
            is_apart = ~self.has_class(value, int, bool) | self.is_empty(self.doubts("keys"))
            answer.set(is_unprinted & is_apart & self.python("PyDict_GetItem", self.doubts("digests"), value).equals(0))
        return answer.get()

    def by_id(self, table: Value, key: Value) -> Value:
        """What a dict has under an address or an integer, or null."""
        code, found = self.code, self.code.variable(POINTER)
        found.set(0)
        with code.when(~self.is_empty(table)):
            boxed = self.python("PyLong_FromVoidPtr" if key.type == POINTER else "PyLong_FromLongLong", key)
            with code.when(boxed.equals(0), is_rare=True):
                self.python("PyErr_Clear", result=VOID)
                code.jump(self.general)
            found.set(self.python("PyDict_GetItem", table, boxed))
            release(boxed)
        return found.get()

    def integer(self, boxed: Value) -> Value:
        return self.python("PyLong_AsLongLong", boxed, result=INT)

    def require_no_error(self, may_have_failed: Value) -> None:
        """The general way then raises it again."""
        with self.code.when(may_have_failed, is_rare=True), self.code.when(self.python("PyErr_Occurred").differs(0)):
            self.python("PyErr_Clear", result=VOID)
            self.code.jump(self.general)
