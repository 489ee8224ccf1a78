"""The operations of the IR, and functions of them.

The IR is in SSA form with structured control flow. A `Carry` is a loop's phi node, and a branch's is a `Copy` to the
same variable in each arm. Arrays and lists are mutable: a `Store` changes the memory of its variable, and makes no
new one.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field
from typing import Any, NamedTuple

from pullback.ir.operands import Atom, Const, Operand, Var, number_of, type_of, variables
from pullback.ir.types import TypeUnion
from pullback.primitives.effects import Effect
from pullback.primitives.registry import Rule
from pullback.util.structs import struct


class Line(NamedTuple):
    filename: str
    number: int
    text: str


@struct
class _Operation:
    line: Line

    def operands(self) -> list[Operand]:
        return []

    def defined(self) -> list[Var]:
        return []

    def blocks(self) -> list[Block]:
        return []


@struct
class Method:
    """In place of a function: the method of this name, of the first operand."""

    name: str

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, self.name)(*args, **kwargs)


method = functools.cache(Method)


class Unbound:
    """In place of a function that must know which of its operands are active. Reverse mode binds it."""

    __slots__ = ()

    def bound(self, active: Sequence[bool], native: str) -> Callable[..., Any]:
        raise NotImplementedError

    def pushing(self, moves: Sequence[bool]) -> Unbound:
        """It also takes the tangents of these operands, and gives those of its floats in place of its last result."""
        raise NotImplementedError

    def __call__(self, *args: Any) -> Any:
        raise TypeError("it is not yet known which operands are active")


class Rounding(enum.Enum):
    """How closely a kernel must follow Python's own result."""

    # Bit for bit, since it can reach a comparison, an integer or an index.
    EXACT = enum.auto()
    # To within a few units in the last place, and the same each time that it is computed.
    CLOSE = enum.auto()
    # A term of a sum, which may be reassociated, and fused with a product.
    FREE = enum.auto()


class InPlace(NamedTuple):
    """Of a call in a kernel that transforms a buffer, with some others as its sources. All are given by position."""

    target: int
    sources: tuple[int, ...]
    # From the call, and the cotangents of those buffers that are active, to the operations that update them.
    reverse: Callable[[Apply, dict[int, Var]], Block]


@struct
class Apply(_Operation):
    """A call of a function that is not in the IR. Without a rule it carries no derivative."""

    results: list[Var]
    function: Callable[..., Any]
    args: tuple[Operand, ...]
    kwargs: dict[str, Operand] = field(default_factory=dict)
    rule: Rule | None = None
    # The rule's parameter for each operand.
    parameters: tuple[str, ...] = ()
    unpacks: bool = False
    effect: Effect = Effect.NONE
    # It cannot raise, so it is dropped if its result is unused.
    safe: bool = False
    rounding: Rounding = Rounding.CLOSE
    in_place: InPlace | None = None
    # It is the user's own conversion of what may be another library's array.
    is_explicit: bool = False

    @property
    def may_view(self) -> bool:
        """Whether a result may be an operand, or a view of one."""
        rule = self.rule
        if rule is None or not rule.views or rule.views_only_with not in (None, *self.parameters):
            return False
        if self.args and number_of(self.args[0]).ndim == rule.never_views_ndim:
            return False
        return rule.views_up_to is None or len(self.args) <= rule.views_up_to

    def operands(self) -> list[Operand]:
        return [*self.args, *self.kwargs.values()]

    def defined(self) -> list[Var]:
        return self.results


@struct
class Load(_Operation):
    """`base[index]`, or `base.T` if there is no index. A view has no cotangent of its own: it uses its base's."""

    result: Var
    base: Var
    index: Operand | None
    basic: bool = True
    safe: bool = False
    # The base is a copy that the caller cannot reach, so nobody can tell a view of it from a copy.
    is_private: bool = False

    @property
    def is_view(self) -> bool:
        return self.basic and isinstance(type_of(self.base), TypeUnion) and number_of(self.result).may_be_array

    def operands(self) -> list[Operand]:
        return [self.base] if self.index is None else [self.base, self.index]

    def defined(self) -> list[Var]:
        return [self.result]


@struct
class Store(_Operation):
    """`base[index] = value`; with a sign of 1 or -1, `+=` or `-=`. `target` is the type of `base[index]`."""

    base: Var
    index: Operand
    value: Atom
    target: TypeUnion
    basic: bool = True
    sign: int = 0
    # The value is known to have the shape of the target.
    fits: bool = False
    # Nothing has been stored there before, so there is no earlier cotangent to clear.
    is_first: bool = False
    rounding: Rounding = Rounding.CLOSE

    def operands(self) -> list[Operand]:
        return [self.base, self.index, self.value]


@struct
class Product(_Operation):
    """In a kernel: fills `result` with the product of two matrices that never change, each transposed if it flips."""

    result: Var
    left: Var
    right: Var
    flips: tuple[bool, bool]
    # For each of the three that is a stack of matrices, which one of them is meant.
    places: tuple[tuple[Atom, ...], ...]
    # Whether it adds to `result` instead.
    adds: Atom = field(default_factory=lambda: Const(False))
    strong_zero: bool = False

    def operands(self) -> list[Operand]:
        return [self.result, self.left, self.right, *(atom for place in self.places for atom in place), self.adds]


@struct
class Append(_Operation):
    base: Var
    value: Atom

    def operands(self) -> list[Operand]:
        return [self.base, self.value]


@struct
class Discard(_Operation):
    """Claims that nobody reads this value's memory again. `+=` can then rebind, whether or not it is an array.

    If it is an item of the list `holder`, that item is about to be replaced, and the others may still be read.
    """

    value: Var
    holder: Var | None = None


@struct
class Copy(_Operation):
    result: Var
    source: Atom

    def operands(self) -> list[Operand]:
        return [self.source]

    def defined(self) -> list[Var]:
        return [self.result]


@struct
class CustomVJP(_Operation):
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
class Raise(_Operation):
    exception: type[BaseException]
    args: tuple[Operand, ...] = ()

    def operands(self) -> list[Operand]:
        return list(self.args)


@struct
class If(_Operation):
    test: Var
    then: Block
    orelse: Block
    # Shared by a branch and its reverse.
    origin: object = None

    def operands(self) -> list[Operand]:
        return [self.test]

    def blocks(self) -> list[Block]:
        return [self.then, self.orelse]

    def merged(self) -> list[Var]:
        """The variables that its arms define for the code after it."""
        return list(dict.fromkeys(op.result for arm in self.blocks() for op in arm if isinstance(op, Copy)))


class Reduction(enum.Enum):
    """An operation by which the steps of a loop may be combined in any order. Its value is the neutral element."""

    SUM = 0.0
    MAX = float("-inf")
    MIN = float("inf")


@struct
class Carry:
    """`param` starts as `initial`, becomes `next` after each step, and is `result` once the loop ends."""

    param: Var
    initial: Atom
    next: Atom
    result: Var
    reduction: Reduction | None = None


@struct
class Loop(_Operation):
    """`for index in range(*bounds)`, ending early once `flag` is true; or with no bounds, `while flag`.

    `flag` is the `param` of one of the carries. A loop that `drains` a stack has neither bounds nor flag,
    and starts each step with a `Pop` from it, until it is empty.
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
    is_reversed: bool = False
    # It may run on several threads, if its accesses allow that.
    is_parallel: bool = False
    # It ends, and its bounds are valid, so it is dropped if nothing in it is needed.
    safe: bool = False
    drains: Var | None = None
    # Shared by a loop and its reverse.
    origin: object = None

    @property
    def is_counted(self) -> bool:
        """Whether it takes every step of its range."""
        return bool(self.bounds) and self.flag is None

    def operands(self) -> list[Operand]:
        return [*self.bounds, *(atom for carry in self.carried for atom in (carry.initial, carry.next))]

    def defined(self) -> list[Var]:
        own = [var for carry in self.carried for var in (carry.param, carry.result)]
        return own if self.index is None else [self.index, *own]

    def blocks(self) -> list[Block]:
        return [self.body]


@struct
class Function:
    name: str
    params: list[Var]
    body: Block
    results: list[Operand]
    line: Line
    is_segment: bool = False
    # Reverse mode has been applied, and a call gives `back` after the results.
    is_pullback: bool = False
    # A closure over the variables of `body`.
    back: Function | None = None


@struct
class Call(_Operation):
    results: list[Var]
    function: Function
    args: list[Atom]
    # The `back` that a pullback gives.
    back: Var | None = None

    def operands(self) -> list[Operand]:
        return list(self.args)

    def defined(self) -> list[Var]:
        return [*self.results, self.back] if self.back else self.results


@struct
class Invoke(_Operation):
    """A call of a `back`. It may add to the arrays and lists among its arguments."""

    results: list[Var]
    back: Var
    args: list[Atom]

    def operands(self) -> list[Operand]:
        return [self.back, *self.args]

    def defined(self) -> list[Var]:
        return self.results


@struct
class Push(_Operation):
    stack: Var
    values: list[Atom]

    def operands(self) -> list[Operand]:
        return [self.stack, *self.values]


@struct
class Pop(_Operation):
    results: list[Var]
    stack: Var

    def operands(self) -> list[Operand]:
        return [self.stack]

    def defined(self) -> list[Var]:
        return self.results


Op = (
    Apply
    | Load
    | Store
    | Product
    | Append
    | Discard
    | Copy
    | CustomVJP
    | Raise
    | If
    | Loop
    | Call
    | Invoke
    | Push
    | Pop
)
Block = list[Op]


def walk(block: Block) -> Iterator[Op]:
    for op in block:
        yield op
        for inner in op.blocks():
            yield from walk(inner)


def free_variables(block: Block, results: Iterable[Operand] = ()) -> list[Var]:
    ops = list(walk(block))
    defined = {var for op in ops for var in op.defined()}
    used = [*(var for op in ops for var in variables(op.operands())), *variables(results)]
    return [var for var in dict.fromkeys(used) if var not in defined]
