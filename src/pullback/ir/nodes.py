"""Operations of static code.

Each variable is assigned once, except that a `Copy` at the end of each arm of an `If` sets the same variable.
Arrays and lists are mutable: a `Store` changes the memory of its variable, and makes no new one.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from typing import Any, NamedTuple

from pullback.ir.types import NOTHING, ListOf, Number, Opaque, Type, number
from pullback.ops.integers import is_narrow
from pullback.ops.precision import DOUBLE, SHORT
from pullback.rules.registry import Rule
from pullback.structs import struct

_serial = itertools.count()


def unique(hint: str, named: bool = True) -> str:
    """A name that is no identifier, until the final naming. One that is not `named` may be inlined away."""
    return f"{hint}{'#' if named else '~'}{next(_serial)}"


class Line(NamedTuple):
    filename: str
    number: int
    text: str


class Var:
    def __init__(self, type: Type, hint: str = "") -> None:
        self.type = type
        self.hint = hint
        self.named = bool(hint)
        self.serial = next(_serial)
        # A variable that is known to have the same shape.
        self.like = self

    @property
    def name(self) -> str:
        return f"{self.hint}{'#' if self.named else '~'}{self.serial}"

    def __repr__(self) -> str:
        return self.name


@struct
class Const:
    value: Any


@struct
class Pack:
    """An operand written out in place. `form` is a key of the table in `ir.printing`."""

    form: str
    items: tuple[Operand, ...]


Atom = Var | Const
Operand = Var | Const | Pack


def type_of(atom: Operand) -> Type:
    if isinstance(atom, Var):
        return atom.type
    found = number(atom.value) if isinstance(atom, Const) else NOTHING
    return found if found.kinds else Opaque(object)


def number_of(operand: Operand) -> Number:
    """The numeric type of an operand, or of the items of a list. It has no kinds if there is none."""
    found = type_of(operand)
    return found.item if isinstance(found, ListOf) else found if isinstance(found, Number) else NOTHING


def has_narrow_integers(operand: Operand, is_data: bool) -> bool:
    """Whether an adjoint would read it widened."""
    if isinstance(operand, Pack):
        return operand.form != "shape" and any(has_narrow_integers(item, is_data) for item in operand.items)
    if isinstance(operand, Const) and isinstance(operand.value, list | tuple):
        return any(has_narrow_integers(Const(item), is_data) for item in operand.value)
    return any(is_narrow(kind.dtype, is_data) for kind in number_of(operand).kinds)


def is_promoted(operand: Operand, others: Iterable[Var]) -> bool:
    """Whether it may be a short float, where the floats among the others are all doubles."""
    if not isinstance(type_of(operand), Number) or not any(kind.dtype in SHORT for kind in number_of(operand).kinds):
        return False
    floats = {kind.dtype for other in others for kind in number_of(other).kinds if kind.dtype.kind in "fc"}
    return bool(floats) and floats <= DOUBLE


def variables(operands: Iterable[Operand | None], shapes: bool = True) -> Iterator[Var]:
    """The variables in some operands. Without `shapes`, not those of which only the shape is read."""
    for operand in operands:
        if isinstance(operand, Var):
            yield operand
        elif isinstance(operand, Pack) and (shapes or operand.form != "shape"):
            yield from variables(operand.items, shapes)


@struct
class Op:
    line: Line

    def operands(self) -> list[Operand]:
        return []

    def defined(self) -> list[Var]:
        return []

    def blocks(self) -> list[Block]:
        return []


Block = list[Op]


@struct
class Apply(Op):
    """A call of a function with a rule, or of one that carries no derivative."""

    results: list[Var]
    function: Callable[..., Any]
    args: tuple[Operand, ...]
    kwargs: dict[str, Operand] = field(default_factory=dict)
    rule: Rule | None = None
    # The rule's parameter for each operand.
    parameters: tuple[str, ...] = ()
    unpacks: bool = False
    effect: bool = False
    # It cannot raise, so it is dropped if its result is unused.
    safe: bool = False

    @property
    def may_view(self) -> bool:
        """Whether a result may be an operand, or a view of one."""
        rule = self.rule
        return rule is not None and rule.views and (rule.views_up_to is None or len(self.args) <= rule.views_up_to)

    def operands(self) -> list[Operand]:
        return [*self.args, *self.kwargs.values()]

    def defined(self) -> list[Var]:
        return self.results


@struct
class Load(Op):
    """`base[index]`, or `base.T` if there is no index. A view has no cotangent of its own: it uses its base's."""

    result: Var
    base: Var
    index: Operand | None
    basic: bool = True
    safe: bool = False

    @property
    def is_view(self) -> bool:
        return self.basic and isinstance(self.base.type, Number) and number_of(self.result).may_be_array

    def operands(self) -> list[Operand]:
        return [self.base] if self.index is None else [self.base, self.index]

    def defined(self) -> list[Var]:
        return [self.result]


@struct
class Store(Op):
    """`base[index] = value`; with a sign of 1 or -1, `+=` or `-=`. `target` is the type of `base[index]`."""

    base: Var
    index: Operand
    value: Atom
    target: Number
    basic: bool = True
    sign: int = 0
    # The value is known to have the shape of the target.
    fits: bool = False
    # Nothing has been stored there before, so there is no earlier cotangent to clear.
    is_first: bool = False

    def operands(self) -> list[Operand]:
        return [self.base, self.index, self.value]


@struct
class Product(Op):
    """In a kernel: fills `result` with the product of two matrices that never change, each transposed if it flips."""

    result: Var
    left: Var
    right: Var
    flips: tuple[bool, bool]
    # For each of the three that is a stack of matrices, which one of them is meant.
    places: tuple[tuple[Atom, ...], ...]

    def operands(self) -> list[Operand]:
        return [self.result, self.left, self.right, *(atom for place in self.places for atom in place)]


@struct
class Append(Op):
    base: Var
    value: Atom

    def operands(self) -> list[Operand]:
        return [self.base, self.value]


@struct
class Discard(Op):
    """Claims that nobody reads this value's memory again. `+=` can then rebind, whether or not it is an array."""

    value: Var


@struct
class Copy(Op):
    result: Var
    source: Atom

    def operands(self) -> list[Operand]:
        return [self.source]

    def defined(self) -> list[Var]:
        return [self.result]


@struct
class Override(Op):
    """`results` are `values`, but with the derivative that a rule gives, or with none.

    `backward` runs in the reverse pass. From `seeds`, the cotangents of the results, it computes `gradients`.
    """

    results: list[Var]
    values: list[Var]
    is_copy: bool = True
    seeds: list[Var] = field(default_factory=list)
    backward: Block = field(default_factory=list)
    gradients: list[tuple[Var, Atom]] = field(default_factory=list)
    # What else the rule reads. It gives no gradient for these, so they must not be active.
    constants: list[Var] = field(default_factory=list)
    source: Any = None

    def residuals(self) -> list[Var]:
        read = free_variables(self.backward, [gradient for _, gradient in self.gradients])
        return [var for var in read if var not in self.seeds]

    def operands(self) -> list[Operand]:
        return [*self.values, *(var for var, _ in self.gradients), *self.residuals()]

    def defined(self) -> list[Var]:
        return self.results


@struct
class Raise(Op):
    exception: type[BaseException]
    args: tuple[Operand, ...]

    def operands(self) -> list[Operand]:
        return list(self.args)


@struct
class If(Op):
    test: Var
    then: Block
    orelse: Block

    def operands(self) -> list[Operand]:
        return [self.test]

    def blocks(self) -> list[Block]:
        return [self.then, self.orelse]


@struct
class Carry:
    """`inside` starts as `initial`, becomes `following` after each step, and is `after` once the loop ends."""

    inside: Var
    initial: Atom
    following: Atom
    after: Var


@struct
class Loop(Op):
    """`for index in range(*bounds)`, ending early once `flag` is true; or with no index, `while flag`.

    `flag` is the `inside` variable of one of the carries.
    """

    index: Var | None
    bounds: tuple[Atom, ...]
    flag: Var | None
    carried: list[Carry]
    body: Block
    # The reverse pass runs it again, and so keeps nothing of its steps.
    is_segment: bool = False
    # Its steps depend on each other only through sums, so the reverse pass may take them in any order.
    is_map: bool = False

    def operands(self) -> list[Operand]:
        return [*self.bounds, *(atom for carry in self.carried for atom in (carry.initial, carry.following))]

    def defined(self) -> list[Var]:
        own = [var for carry in self.carried for var in (carry.inside, carry.after)]
        return own if self.index is None else [self.index, *own]

    def blocks(self) -> list[Block]:
        return [self.body]


@struct
class Function:
    name: str
    params: list[Var]
    body: Block
    results: list[Atom]
    line: Line
    is_segment: bool = False


@struct
class Call(Op):
    results: list[Var]
    function: Function
    args: list[Atom]

    def operands(self) -> list[Operand]:
        return list(self.args)

    def defined(self) -> list[Var]:
        return self.results


def walk(block: Block) -> Iterator[Op]:
    for op in block:
        yield op
        for inner in op.blocks():
            yield from walk(inner)


def functions_from(entry: Function) -> list[Function]:
    """`entry`, and every function that it calls."""
    found = [entry]
    for function in found:
        for op in walk(function.body):
            if isinstance(op, Call) and op.function not in found:
                found.append(op.function)
    return found


def free_variables(block: Block, results: Iterable[Operand] = ()) -> list[Var]:
    ops = list(walk(block))
    defined = {var for op in ops for var in op.defined()}
    used = [*(var for op in ops for var in variables(op.operands())), *variables(results)]
    return [var for var in dict.fromkeys(used) if var not in defined]
