"""What a Python variable can hold during lowering, besides the IR's own `Var` and `Const`."""

from __future__ import annotations

import itertools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import field
from typing import TYPE_CHECKING, Any, TypeGuard

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Aggregate, Atom, Const, Operand, Var
from pullback.ir.types import NOTHING, ListOf, TypeUnion
from pullback.support.packing import FEW, Form, has_own_equality, is_symbol_class, symbol_key
from pullback.syntax.build import Node
from pullback.syntax.source import SourceFile
from pullback.util.structs import struct

if TYPE_CHECKING:
    from pullback.frontend.pools import Pool

MAPPINGS = (dict, OrderedDict)
# The code may make these.
DICTS = (*MAPPINGS, defaultdict)
clock = itertools.count()
NONE, TRUE, FALSE = Const(None), Const(True), Const(False)


class Owner:
    """Something with mutable state: the state is kept by the builder, under keys `(owner, name)`."""

    def __init__(self) -> None:
        self.born = next(clock)


@struct
class Marker:
    name: str


UNBOUND = Marker("unbound")
# The value of a variable on a path where it will not be read. It takes the form of whatever it is merged with.
UNDEFINED = Marker("hole")
CONTENTS = Marker("contents")
# A string that is formatted at run time. It can be passed on and stored, but not looked at, so it is never made.
TEXT = Marker("text")


@struct
class Top:
    """Two values with no common form. That matters only if the variable is read."""

    reason: str
    # They may have one once these are on the heap.
    culprits: tuple[Value, ...] = ()
    # Or once the first step of this loop is lowered apart.
    loop: Any = None

    def error(self) -> NotStatic:
        made = NeedsHeap(self.reason, *self.culprits)
        made.loop = self.loop
        return made


class NeedsHeap(NotStatic):
    """Lowering starts again with these containers and objects on the heap, unless they are there already.

    One of the caller's takes the list that it is in with it, unless it is to go `alone`.
    """

    loop: Any = None

    def __init__(self, reason: str, *values: Value, alone: bool = False) -> None:
        super().__init__(reason)
        self.values, self.alone = values, alone


class ListChanged(NotStatic):
    """A region may start again with a copy of that list."""

    def __init__(self, source: GuardedPath) -> None:
        super().__init__("the caller's list is changed")
        self.source = source


@struct
class Symbol:
    """A string, a member of an enum or the like that is known only at run time, by its number."""

    number: Atom
    # Those that it may be, if they are few.
    known: tuple[Any, ...] | None


@struct
class Time:
    """A `date`, a `datetime` without a time zone, or a `timedelta`."""

    cls: type
    microseconds: Atom


@struct
class Ref:
    """A container or an object on the heap: row `index` of the one among `pools` whose tag is `tag`."""

    index: Atom
    tag: Atom
    pools: tuple[Pool, ...]

    @property
    def pool(self) -> Pool:
        (only,) = self.pools
        return only


class Row(Ref):
    """One with fixed fields, whose class is known."""

    @property
    def cls(self) -> type:
        return self.pool.cls


def ref(index: Atom, pools: Iterable[Pool], tag: Atom | None = None) -> Ref:
    first, *others = pools = sorted(pools, key=lambda pool: pool.tag)
    if others:
        assert tag is not None
        return Ref(index, tag, tuple(pools))
    return (Row if first.form is Form.RECORD else Ref)(index, Const(first.tag), (first,))


def symbol_of(value: Value, number: Callable[[Any], int]) -> Symbol | None:
    if isinstance(value, Const) and is_symbol_class(type(value.value)):
        return Symbol(Const(number(value.value)), (value.value,))
    return value if isinstance(value, Symbol) else None


def needs_cases(known: Iterable[Any] | None) -> bool:
    """Whether these symbols cannot be compared by their numbers."""
    return any(has_own_equality(type(each)) for each in known or ())


def either(a: tuple[Any, ...] | None, b: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    """The symbols of both."""
    found = None if a is None or b is None else tuple({symbol_key(each): each for each in (*a, *b)}.values())
    is_needed = needs_cases((*(a or ()), *(b or ())))
    if found is None and is_needed:
        raise NotStatic("a variable holds a member of an enum at times, and any string at others")
    return found if is_needed or len(found or ()) <= 4 * FEW else None


@struct
class Maybe:
    """`value` if `flag` is true; otherwise `absent`, which is UNBOUND or NONE."""

    flag: Atom
    value: Value
    absent: Value


@struct
class Items:
    """A tuple, namedtuple or slice. `whole` is a shorter way to write it."""

    cls: type
    items: tuple[Value, ...]
    whole: Operand | None = None
    # Where a tuple was written or joined, in case its length turns out to vary.
    site: Any = None


class Record(Owner):
    """A list, dict or object made by the code. Its CONTENTS are a dict, replaced on each change."""

    def __init__(self, cls: type, site: Any) -> None:
        super().__init__()
        self.cls, self.site = cls, site
        # Of a `defaultdict`.
        self.factory: Value = NONE
        # The objects that this one may be, and whether it is one of several that another may be.
        self.origins: set[Owner] = {self}
        self.may_alias = False


@struct
class GuardedPath:
    """Where the guard finds a value. `name` is its variable in the guard."""

    name: str
    value: Any
    parent: GuardedPath | None = None
    step: tuple[bool, Any] | None = None
    opened: Value | None = None
    children: dict[Any, GuardedPath] = field(default_factory=dict)


class External(Owner):
    """A container, object or function of the caller's. Its parts become inputs as they are read."""

    def __init__(self, source: GuardedPath) -> None:
        self.born = -1
        self.source, self.cls = source, type(source.value)
        self.may_alias = False
        self.written = False


@struct
class Table:
    """A `Series` or a `DataFrame` of the caller's, or the `iloc` of a series."""

    source: GuardedPath
    hint: str
    is_by_position: bool = False

    @property
    def is_column(self) -> bool:
        return bool(self.source.value.ndim == 1)


class Frame(Owner):
    """The variables of one inlined call. Other names are looked up in `parent`, and at last by `outside`."""

    def __init__(
        self,
        names: set[str],
        file: SourceFile,
        parent: Frame | None,
        outside: Callable[[str], Value] | None = None,
    ) -> None:
        super().__init__()
        self.names, self.file, self.parent = names, file, parent
        self.outside: Callable[[str], Value] = outside or parent.outside  # type: ignore[union-attr]
        # The namespace or cell of a name that `outside` finds.
        self.place: Callable[[str], GuardedPath | None] = parent.place if parent else lambda _: None
        # The function of the caller's whose globals and cells those are.
        self.origin: Any = parent.origin if parent else None
        # Whether it was made outside all loops and branches.
        self.is_unique = False
        # In a generator: hands an item to the loop that runs it, and gives whether that loop has ended.
        self.deliver: Callable[[Value], Value] | None = None

    def owner_of(self, name: str) -> Frame | None:
        frame: Frame | None = self
        while frame is not None and name not in frame.names:
            frame = frame.parent
        return frame


@struct
class Closure:
    node: Node
    frame: Frame
    defaults: dict[str, Value]


@struct
class Partial:
    """A bound method, or a `functools.partial`."""

    function: Value
    args: tuple[Value, ...]
    kwargs: dict[str, Value] = field(default_factory=dict)


@struct
class Super:
    start: type
    instance: Instance


@struct
class Counted:
    """An iterable whose length is known at run time: `item(i)` for `i` in `range(*bounds)`."""

    bounds: tuple[Atom, ...]
    item: Callable[[Atom], Value]
    # The variables that are read on demand, and so must keep their lengths.
    reads: tuple[Value, ...] = ()
    is_range: bool = False


@struct
class AtEnd:
    """Among what a `Counted` reads: a check that Python makes only once the items run out."""

    check: Callable[[], None]


class Stream(Owner):
    """An iterator. `feed(body)` runs a loop over it; `source` is set if it has a length.

    It can be used once, unless it has a `pull`, which gives whether there is another item, and that item. One with a
    `site` gets that in the next attempt if it needs it.
    """

    pull: Callable[[], tuple[Value, Value]] | None = None

    def __init__(
        self,
        source: Value | None = None,
        feed: Callable[[Callable[[Value], None], Any], object] | None = None,
        site: Any = None,
    ) -> None:
        super().__init__()
        self.source, self.feed, self.site, self.used = source, feed, site, False


# A `dict` is the contents of a `Record`, and an `Aggregate` an operand that has been put together already.
Value = (
    Var
    | Const
    | Aggregate
    | Marker
    | Top
    | Maybe
    | Items
    | Record
    | GuardedPath
    | External
    | Table
    | Closure
    | Partial
    | Super
    | Counted
    | AtEnd
    | Stream
    | Symbol
    | Time
    | Ref
    | dict[Any, "Value"]
)
# The values whose class is known.
Instance = Items | Record | External | Row


def wrapped(constant: Any) -> Value:
    return Items(tuple, tuple(map(wrapped, constant))) if type(constant) is tuple else Const(constant)


def tuple_of(*items: Value) -> Items:
    return Items(tuple, items)


def number_of(value: Value) -> TypeUnion:
    """Its numeric type, or that of its items if it is a run-time list. It is empty if there is none."""
    return ir.number_of(value) if isinstance(value, Var | Const) else NOTHING


def atom(value: Value) -> Atom:
    """A value that the step which made it always gives as a number."""
    assert isinstance(value, Var | Const), value
    return value


def variable(value: Value) -> Var:
    assert isinstance(value, Var), value
    return value


def is_number(value: Value) -> TypeGuard[Atom]:
    if isinstance(value, Var):
        return isinstance(value.type, TypeUnion)
    return isinstance(value, Const) and bool(number_of(value).members)


def is_list(value: Value) -> TypeGuard[Var]:
    """Whether it is a list whose length is known only at run time."""
    return isinstance(value, Var) and isinstance(value.type, ListOf)


def has_class(value: Value) -> TypeGuard[Instance]:
    return isinstance(value, Instance)


def is_mapping(value: Value) -> TypeGuard[Record | External | Row]:
    return isinstance(value, Record | External | Row) and value.cls in DICTS


def is_sequence(value: Value) -> TypeGuard[Instance]:
    return has_class(value) and issubclass(value.cls, list | tuple)


def is_on_heap(value: Value, form: Form) -> TypeGuard[Ref]:
    return isinstance(value, Ref) and all(pool.form is form for pool in value.pools)


def is_open_tuple(key: Value) -> TypeGuard[Ref]:
    return is_on_heap(key, Form.SEQUENCE) and all(pool.cls is tuple for pool in key.pools)


def is_undecided(value: Value) -> TypeGuard[Symbol | Ref]:
    """Whether it must be taken case by case before its class or its constant is known."""
    return isinstance(value, Symbol) or (isinstance(value, Ref) and len(value.pools) > 1)


def same(a: Value, b: Value) -> bool:
    if isinstance(a, Const) and isinstance(b, Const):
        plain = type(a.value) in (int, bool, str, float, complex)
        return a.value is b.value or (plain and repr(a.value) == repr(b.value))
    return a is b
