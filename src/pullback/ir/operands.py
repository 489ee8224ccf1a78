"""What operations read: variables, constants, and aggregates of them that are written out in place."""

from __future__ import annotations

import copy
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from pullback.ir.types import NOTHING, UNKNOWN, ListOf, Opaque, Record, Type, TypeUnion, number
from pullback.util.structs import struct

_serial = itertools.count()


class Role(enum.Enum):
    """What a variable is to its `subject`. Only the choice of names depends on it."""

    VALUE = enum.auto()
    COTANGENT = enum.auto()
    SHAPE = enum.auto()
    # The subject's value, as the reverse pass gets it back.
    RESIDUAL = enum.auto()


class Var:
    """A value in SSA form. One that is not `named` is a temporary, which a printer may fold into its reader."""

    __slots__ = ("hint", "like", "named", "role", "serial", "subject", "type")

    def __init__(self, type: Type, hint: str = "", role: Role = Role.VALUE, subject: Var | None = None) -> None:
        self.type, self.hint, self.role, self.subject = type, hint, role, subject or self
        self.named: bool = subject.named if subject else bool(hint)
        self.serial = next(_serial)
        # A variable that is known to have the same shape.
        self.like = self

    def name_after(self, other: Var) -> Self:
        self.hint, self.named, self.role = other.hint, other.named, other.role
        self.subject = self if other.subject is other else other.subject
        return self

    def fresh(self) -> Var:
        """Another variable of the same type and name."""
        return Var(self.type).name_after(self)

    def __repr__(self) -> str:
        return f"%{self.hint}{self.serial}"


@struct
class Const:
    """An array stands for any of its type, unless it has a `name`: generated code then refers to the object itself."""

    value: Any
    name: str = ""


# The value of a variable on a path where it is never read.
UNDEF = Const(None, "undef")


@struct
class Aggregate:
    items: tuple[Operand, ...]

    def with_items(self, items: Iterable[Operand]) -> Self:
        made = copy.copy(self)
        made.items = tuple(items)
        return made


class Container(Aggregate):
    """An aggregate that is a node of a tree, with a key for each item."""

    def children(self) -> dict[object, Operand]:
        return dict(enumerate(self.items))


class Tuple(Container):
    pass


class List(Container):
    pass


@struct
class Dict(Container):
    keys: tuple[object, ...]

    def children(self) -> dict[object, Operand]:
        return dict(zip(self.keys, self.items, strict=True))


@struct
class NamedTuple(Container):
    cls: type


class Construction(enum.Enum):
    # `cls(entries)`
    MAPPING = enum.auto()
    # An instance with these attributes, whose `__init__` has run as part of the static code.
    INSTANCE = enum.auto()
    # The record that is the gradient or the tangent of such an instance.
    RECORD = enum.auto()


@struct
class Struct(Dict):
    cls: type
    construction: Construction


class Unpacked(Container):
    """The gradient of data that the guard has packed: its `Packing`, and a column for each slot that has floats."""


class Slice(Aggregate):
    pass


class Range(Aggregate):
    pass


class ShapeOf(Aggregate):
    """The shape of its one item, none of whose elements is read."""


class Conditional(Aggregate):
    """Of a flag and two values, the first value if the flag is true."""


class FormatString(Aggregate):
    """An f-string. Its items are text and fields."""


@struct
class FormatField(Aggregate):
    """A value and its format specification."""

    conversion: int


Atom = Var | Const
Operand = Var | Const | Aggregate


def type_of(operand: Operand) -> Type:
    if isinstance(operand, Var):
        return operand.type
    if isinstance(operand, Container):
        return Record(tuple((key, type_of(item)) for key, item in operand.children().items()))
    if isinstance(operand, Aggregate):
        return Opaque(str) if isinstance(operand, FormatString) else UNKNOWN
    found = number(operand.value)
    return found if found.members else UNKNOWN


def number_of(operand: Operand) -> TypeUnion:
    """The numeric type of an operand, or of the items of a list. It is empty if there is none."""
    found = operand.type if isinstance(operand, Var) else number(operand.value) if isinstance(operand, Const) else None
    return found.item if isinstance(found, ListOf) else found if isinstance(found, TypeUnion) else NOTHING


def is_list(operand: Operand) -> bool:
    """Whether it is a list whose length is known only at run time."""
    return isinstance(operand, Var) and isinstance(operand.type, ListOf)


def is_literal(operand: Operand | None, value: object) -> bool:
    return isinstance(operand, Const) and type(operand.value) is type(value) and operand.value == value


def variables(operands: Iterable[Operand | None], shapes: bool = True) -> Iterator[Var]:
    """The variables in some operands. Without `shapes`, not those of which only the shape is read."""
    for operand in operands:
        if isinstance(operand, Var):
            yield operand
        elif isinstance(operand, Aggregate) and (shapes or not isinstance(operand, ShapeOf)):
            yield from variables(operand.items, shapes)


def substituted(operand: Operand, replace: Callable[[Var], Operand]) -> Operand:
    if isinstance(operand, Aggregate):
        return operand.with_items([substituted(item, replace) for item in operand.items])
    return replace(operand) if isinstance(operand, Var) else operand


def leaves(operand: Operand, path: tuple[object, ...] = ()) -> Iterator[tuple[tuple[object, ...], Var]]:
    """Each variable of a tree, with the keys that lead to it."""
    if isinstance(operand, Var):
        yield path, operand
    elif isinstance(operand, Conditional):
        yield from leaves(operand.items[1], path)
    elif isinstance(operand, Aggregate):
        children = operand.children() if isinstance(operand, Container) else dict(enumerate(operand.items))
        for key, item in children.items():
            yield from leaves(item, (*path, key))


def index_parts(index: Operand | None) -> tuple[Operand, ...]:
    """One for each axis."""
    return index.items if isinstance(index, Tuple) else () if index is None else (index,)


def as_index(parts: Sequence[Operand]) -> Operand:
    return parts[0] if len(parts) == 1 else Tuple(tuple(parts))
