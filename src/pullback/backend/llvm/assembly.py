"""Writes LLVM's assembly language. Operators on a `Value` emit instructions, so code here reads as what it emits."""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence

DOUBLE, SINGLE, INT, C_INT, BYTE, BIT, POINTER, VOID = "double", "float", "i64", "i32", "i8", "i1", "ptr", "void"
PURE = "nounwind willreturn memory(none)"
_PREDICATES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


class Module:
    def __init__(self, uses_libm: bool) -> None:
        # Whether `exp` and `log` are the C library's.
        self.uses_libm = uses_libm
        self.functions: dict[str, Code] = {}
        self.globals: dict[str, str] = {}
        # The addresses of the symbols that the process does not export.
        self.imports: dict[str, int] = {}
        self._metadata: list[str] = []
        self._shared: dict[str, str] = {}

    def node(self, *items: str, is_distinct: bool = False, refers_to_itself: bool = False) -> str:
        """A reference to metadata."""
        name = f"!{len(self._metadata)}"
        text = f"{'distinct ' * is_distinct}!{{{', '.join([name] * refers_to_itself + list(items))}}}"
        if is_distinct or text not in self._shared:
            self._metadata.append(f"{name} = {text}")
            self._shared[text] = name
        return self._shared[text]

    def function(
        self, name: str, result: str, params: Sequence[str], attributes: str = "", linkage: str = "internal"
    ) -> Code:
        name = f"{name}.{len(self.functions)}" if name in self.functions else name
        made = self.functions[name] = Code(self, name, result, params, attributes, linkage)
        return made

    def __str__(self) -> str:
        return "\n".join([*self.globals.values(), *map(str, self.functions.values()), *self._metadata])


class Value:
    """Comparisons and arithmetic convert a bit to an integer, and an integer to a double, as they need to."""

    __slots__ = ("code", "text", "type")

    def __init__(self, code: Code, type: str, text: str) -> None:
        self.code, self.type, self.text = code, type, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a value is known only at run time")

    def __add__(self, other: Number) -> Value:
        return self.code.arithmetic("add", self, other)

    def __radd__(self, other: Number) -> Value:
        return self.code.arithmetic("add", other, self)

    def __sub__(self, other: Number) -> Value:
        return self.code.arithmetic("sub", self, other)

    def __rsub__(self, other: Number) -> Value:
        return self.code.arithmetic("sub", other, self)

    def __mul__(self, other: Number) -> Value:
        return self.code.arithmetic("mul", self, other)

    def __rmul__(self, other: Number) -> Value:
        return self.code.arithmetic("mul", other, self)

    def __truediv__(self, other: Number) -> Value:
        return self.code.binary("fdiv", DOUBLE, self, other)

    def __rtruediv__(self, other: Number) -> Value:
        return self.code.binary("fdiv", DOUBLE, other, self)

    def __floordiv__(self, other: Number) -> Value:
        """For integers that are not negative."""
        return self.code.binary("sdiv", INT, self, other)

    def __and__(self, other: Number) -> Value:
        return self.code.bitwise("and", self, other)

    def __or__(self, other: Number) -> Value:
        return self.code.bitwise("or", self, other)

    def __xor__(self, other: Number) -> Value:
        return self.code.bitwise("xor", self, other)

    def __lshift__(self, other: Number) -> Value:
        return self.code.binary("shl", INT, self, other)

    def __rshift__(self, other: Number) -> Value:
        """It brings in zeros."""
        return self.code.binary("lshr", INT, self, other)

    def __neg__(self) -> Value:
        return self.code.emit(DOUBLE, f"fneg {self}") if self.type == DOUBLE else 0 - self

    def __abs__(self) -> Value:
        return self.code.intrinsic("fabs", self) if self.type == DOUBLE else self.code.select(self < 0, -self, self)

    def __invert__(self) -> Value:
        """As `not`."""
        return self.code.binary("xor", BIT, self, True)

    def __lt__(self, other: Number) -> Value:
        return self.code.compare("<", self, other)

    def __le__(self, other: Number) -> Value:
        return self.code.compare("<=", self, other)

    def __gt__(self, other: Number) -> Value:
        return self.code.compare(">", self, other)

    def __ge__(self, other: Number) -> Value:
        return self.code.compare(">=", self, other)

    def equals(self, other: Number) -> Value:
        return self.code.compare("==", self, other)

    def differs(self, other: Number) -> Value:
        return self.code.compare("!=", self, other)

    def is_nan(self) -> Value:
        return self.differs(self)

    def cast(self, instruction: str, type: str) -> Value:
        return self.code.emit(type, f"{instruction} {self} to {type}")


Number = Value | float | int


def _type_of(number: Number) -> str:
    return number.type if isinstance(number, Value) else {bool: BIT, int: INT}.get(type(number), DOUBLE)


def common_type(*numbers: Number) -> str:
    types = set(map(_type_of, numbers))
    return types.pop() if len(types) == 1 else DOUBLE if DOUBLE in types else INT


class Place:
    """A value in memory."""

    def __init__(self, address: Value, type: str) -> None:
        self.code, self.address, self.type = address.code, address, type

    def get(self, metadata: str = "") -> Value:
        return self.code.emit(self.type, f"load {self.type}, {self.address}{metadata}")

    def set(self, value: Number, metadata: str = "") -> None:
        self.code.do(f"store {self.code.convert(value, self.type)}, {self.address}{metadata}")


def word(record: Value, at: Number, type: str = INT) -> Place:
    """In memory where each word can hold a value of any type."""
    return Place(record.code.offset(record, INT, at), type)


class Code:
    """One function."""

    def __init__(
        self, module: Module, name: str, result: str, params: Sequence[str], attributes: str, linkage: str
    ) -> None:
        self.module, self.name, self.result = module, name, result
        self.args = [Value(self, type, f"%a{at}") for at, type in enumerate(params)]
        self._heading = f"define {linkage} {result} @{name}({', '.join(map(str, self.args))}) {attributes} {{"
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._serial = itertools.count()

    def __str__(self) -> str:
        return "\n".join([self._heading, *self._entry, *self._lines, "unreachable", "}"])

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, type: str, instruction: str) -> Value:
        name = f"%v{next(self._serial)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    # Values

    def constant(self, value: float, type: str) -> Value:
        if type == DOUBLE:
            return Value(self, type, "0x" + struct.pack(">d", value).hex())
        return Value(self, type, "null" if type == POINTER else str(int(bool(value) if type == BIT else value)))

    def convert(self, number: Number, type: str) -> Value:
        if not isinstance(number, Value):
            return self.constant(number, type)
        if number.type == type:
            return number
        if type == BIT:
            return number.differs(0)
        if number.type == BIT:
            return number.cast("uitofp" if type == DOUBLE else "zext", type)
        return number.cast(
            {(INT, DOUBLE): "sitofp", (DOUBLE, INT): "fptosi", (C_INT, INT): "sext"}[number.type, type], type
        )

    def binary(self, instruction: str, type: str, a: Number, b: Number) -> Value:
        return self.emit(type, f"{instruction} {self.convert(a, type)}, {self.convert(b, type).text}")

    def arithmetic(self, name: str, a: Number, b: Number) -> Value:
        return self.binary(f"f{name}", DOUBLE, a, b) if common_type(a, b) == DOUBLE else self.binary(name, INT, a, b)

    def bitwise(self, name: str, a: Number, b: Number) -> Value:
        return self.binary(name, common_type(a, b), a, b)

    def compare(self, symbol: str, a: Number, b: Number) -> Value:
        type = POINTER if _type_of(a) == POINTER else DOUBLE if common_type(a, b) == DOUBLE else INT
        if type == DOUBLE:
            instruction = f"fcmp {'u' if symbol == '!=' else 'o'}{_PREDICATES[symbol]}"
        else:
            instruction = f"icmp {'s' * (symbol not in ('==', '!='))}{_PREDICATES[symbol]}"
        return self.emit(BIT, f"{instruction} {self.convert(a, type)}, {self.convert(b, type).text}")

    def select(self, test: Number, a: Number, b: Number) -> Value:
        type = common_type(a, b)
        return self.emit(type, f"select {self.convert(test, BIT)}, {self.convert(a, type)}, {self.convert(b, type)}")

    def least(self, first: Value, *others: Number) -> Value:
        return self.least(self.select(first < others[0], first, others[0]), *others[1:]) if others else first

    def greatest(self, first: Value, *others: Number) -> Value:
        return self.greatest(self.select(first > others[0], first, others[0]), *others[1:]) if others else first

    # Calls

    def pointer_to(self, function: Code) -> Value:
        return Value(self, POINTER, f"@{function.name}")

    def call(self, callee: Code | Value, *args: Number, result: str = VOID, flags: str = "") -> Value:
        """`result` is needed only for a call through a pointer."""
        target, result = (f"@{callee.name}", callee.result) if isinstance(callee, Code) else (callee.text, result)
        instruction = f"call {flags}{result} {target}({', '.join(str(self.convert(x, _type_of(x))) for x in args)})"
        if result != VOID:
            return self.emit(result, instruction)
        self.do(instruction)
        return Value(self, VOID, "")

    def symbol(self, name: str, address: int) -> Value:
        """A pointer whose value is supplied when the code is linked."""
        self.module.imports[name], self.module.globals[name] = address, f"@{name} = external global i8"
        return Value(self, POINTER, f"@{name}")

    def external(self, name: str, result: str, *args: Number, attributes: str = "", flags: str = "") -> Value:
        """A call of a function of the process."""
        self.module.globals[name] = f"declare {result} @{name}({', '.join(map(_type_of, args))}) {attributes}"
        return self.call(Value(self, POINTER, f"@{name}"), *args, result=result, flags=flags)

    def intrinsic(self, name: str, *args: Number, flags: str = "") -> Value:
        return self.external(f"llvm.{name}.f64", DOUBLE, *(self.convert(arg, DOUBLE) for arg in args), flags=flags)

    # Memory

    @contextlib.contextmanager
    def at_entry(self) -> Iterator[None]:
        lines, self._lines = self._lines, self._entry
        try:
            yield
        finally:
            self._lines = lines

    def stack(self, type: str, count: int) -> Value:
        with self.at_entry():
            return self.emit(POINTER, f"alloca {type}, i64 {count}, align {8 if count < 8 else 64}")

    def variable(self, type: str, initial: float | None = None) -> Place:
        """It has its initial value when the function starts."""
        made = Place(self.stack(type, 1), type)
        if initial is not None:
            with self.at_entry():
                made.set(initial)
        return made

    def offset(self, pointer: Value, type: str, count: Number, flags: str = "") -> Value:
        return self.emit(POINTER, f"getelementptr {flags}{type}, {pointer}, {self.convert(count, INT)}")

    def fill_with_zeros(self, pointer: Value, size: Number) -> None:
        self.external("llvm.memset.p0.i64", VOID, pointer, self.constant(0, BYTE), size, False)

    # Control flow

    def label(self) -> str:
        return f"b{next(self._serial)}"

    def jump(self, label: str, then: str = "", metadata: str = "") -> None:
        """Go on writing at `then`, or where nothing leads."""
        self.do(f"br label %{label}{metadata}\n{then or self.label()}:")

    def branch(self, test: Number, yes: str, no: str, then: str, is_rare: bool = False) -> None:
        weights = ", !prof " + self.module.node('!"branch_weights"', "i32 1", "i32 1000") if is_rare else ""
        self.do(f"br {self.convert(test, BIT)}, label %{yes}, label %{no}{weights}\n{then}:")

    def give(self, value: Number | None = None) -> None:
        self.do(f"ret {VOID if value is None else self.convert(value, self.result)}\n{self.label()}:")

    @contextlib.contextmanager
    def when(self, test: Number, is_rare: bool = False) -> Iterator[None]:
        body, end = self.label(), self.label()
        self.branch(test, body, end, body, is_rare)
        yield
        self.jump(end, end)

    def arms(self, test: Number) -> Iterator[bool]:
        """Iterate over it, to write the code for true and then that for false."""
        yes, no, end = self.label(), self.label(), self.label()
        self.branch(test, yes, no, yes)
        yield True
        self.jump(end, no)
        yield False
        self.jump(end, end)

    @contextlib.contextmanager
    def forever(self, metadata: str = "") -> Iterator[str]:
        """Gives the label that ends the loop."""
        head, end = self.label(), self.label()
        self.jump(head, head)
        yield end
        self.jump(head, end, metadata)

    def leave_unless(self, test: Number, end: str) -> None:
        self.branch(test, onward := self.label(), end, onward)

    @contextlib.contextmanager
    def counting(self, stop: Number, start: Number = 0, step: Number = 1, metadata: str = "") -> Iterator[Value]:
        counter = self.variable(INT)
        counter.set(start)
        with self.forever(metadata) as end:
            at = counter.get()
            self.leave_unless(at < stop, end)
            counter.set(self.binary("add nsw", INT, at, step))
            yield at
