"""What a Python variable can hold during lowering, besides the IR's own `Var` and `Const`."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import field
from typing import Any, TypeAlias

from pullback.ir import Atom, Const, Operand
from pullback.structs import struct
from pullback.syntax.build import Node
from pullback.syntax.source import SourceFile

Value: TypeAlias = Any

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
HOLE = Marker("hole")
CONTENTS = Marker("contents")


@struct
class Conflict:
    """Two values with no common form. That matters only if the variable is read."""

    reason: str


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


class Record(Owner):
    """A list, dict or object made by the code. Its CONTENTS are a dict, replaced on each change."""

    def __init__(self, cls: type, site: Any) -> None:
        super().__init__()
        self.cls, self.site = cls, site
        # The objects that this one may be, and whether it is one of several that another may be.
        self.origins: set[Owner] = {self}
        self.entangled = False


@struct
class Source:
    """Where the guard finds a value. `name` is its variable in the guard."""

    name: str
    value: Any
    parent: Source | None = None
    step: tuple[bool, Any] | None = None
    opened: Value = None
    children: dict[Any, Source] = field(default_factory=dict)


class External(Owner):
    """A container, object or function of the caller's. Its parts become inputs as they are read."""

    def __init__(self, source: Source) -> None:
        self.born = -1
        self.source, self.cls = source, type(source.value)
        self.entangled = False
        self.written = False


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
        self.nonlocals: set[str] = set()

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
    instance: Value


@struct
class Counted:
    """An iterable whose length is known at run time: `item(i)` for `i` in `range(*bounds)`."""

    bounds: tuple[Atom, ...]
    item: Callable[[Atom], Value]
    # The variables that are read on demand, and so must keep their lengths.
    reads: tuple[Value, ...] = ()


@struct
class AtEnd:
    """Among what a `Counted` reads: a check that Python makes only once the items run out."""

    check: Callable[[], None]


class Stream(Owner):
    """An iterator, which can be used once. `feed(body)` runs a loop over it; `source` is set if it has a length."""

    def __init__(
        self, source: Value = None, feed: Callable[[Callable[[Value], None], Any], None] | None = None
    ) -> None:
        super().__init__()
        self.source, self.feed, self.used = source, feed, False


def same(a: Value, b: Value) -> bool:
    if isinstance(a, Const) and isinstance(b, Const):
        plain = type(a.value) in (int, bool, str, float, complex)
        return a.value is b.value or (plain and repr(a.value) == repr(b.value))
    return a is b
