"""The heap: containers and objects whose number, length or identity is known only at run time.

Each is a row of a *pool*, which keeps a run-time list for each of its fields, and a reference is that row's number.
So the passes after lowering see only lists of numbers. Nothing is ever freed, as on a tape.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from pullback import ir
from pullback.errors import NotStatic, describe
from pullback.frontend.builder import Builder
from pullback.frontend.facts import Restart
from pullback.frontend.functions import Parts, parts_of
from pullback.frontend.merging import placeholder
from pullback.frontend.values import (
    NONE,
    TEXT,
    UNDEFINED,
    Closure,
    Counted,
    External,
    Items,
    Maybe,
    NeedsHeap,
    Partial,
    Ref,
    Symbol,
    Time,
    Top,
    Value,
    atom,
    either,
    is_number,
    is_open_tuple,
    is_undecided,
    number_of,
    ref,
    same,
    symbol_of,
    wrapped,
)
from pullback.ir import Atom, Const, Var
from pullback.ir.types import BOOL, INT, NOTHING, ListOf, TypeUnion
from pullback.support.checks import BrokenAssumption
from pullback.support.packing import Form

ZERO, ONE = Const(0), Const(1)
MOST_POOLS = 8


def integer(code: Builder, function: Callable[..., Any], *args: Atom) -> Atom:
    """Arithmetic on positions, which needs no inference."""
    if all(isinstance(arg, Const) for arg in args):
        return Const(function(*(arg.value for arg in args)))  # type: ignore[union-attr]
    if function is operator.add and any(ir.is_literal(arg, 0) for arg in args):
        return args[ir.is_literal(args[0], 0)]
    if function is operator.and_ and (known := next((arg for arg in args if isinstance(arg, Const)), None)):
        return args[args[0] is known] if known.value else known
    return code.simple(function, BOOL if function in _TESTS else INT, *args)


_TESTS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne, operator.and_)


def give_up(code: Builder, reason: str) -> NoReturn:
    """On this path the call starts again in dynamic form."""
    code.guess(reason)
    code.throw(BrokenAssumption, Const(reason))


def expect(code: Builder, test: Value, reason: str) -> None:
    """Unless it is true, the call starts again in dynamic form."""
    code.choose(test, lambda: NONE, lambda: give_up(code, reason))


def seldom(code: Builder, lower: Callable[[], Value]) -> Value:
    """Code that is seldom reached is left to the dynamic form, if it cannot be static."""
    start = len(code.block)
    try:
        with code.env.layer({}) as layer:
            found = lower()
    except NotStatic as error:
        del code.block[start:]
        give_up(code, str(error))
    code.env.layers[-1].update(layer)
    return found


def open_tuple(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Lowering has its own form of this, which puts it on the heap."""
    return items


def _empty_like(code: Builder, array: Any) -> Atom:
    return code.compute(np.zeros, wrapped(array.shape), Const(array.dtype.type))


class Column:
    """A run-time list that exists from the start of the function."""

    def __init__(self, hint: str, type: TypeUnion = INT) -> None:
        self.hint, self.type = hint, type

    def var(self, code: Builder) -> Var:
        if self not in code.columns:
            code.columns[self] = Var(ListOf(self.type), self.hint if self.hint.isidentifier() else "column")
        return code.columns[self]

    def size(self, code: Builder) -> Atom:
        return code.simple(len, INT, self.var(code))

    def get(self, code: Builder, at: Atom) -> Var:
        code.emit(ir.Load(code.line, found := Var(self.type), self.var(code), at, True, True))
        return found

    def put(self, code: Builder, at: Atom | None, value: Atom) -> None:
        """Without a position it appends."""
        code.writes += 1
        base = self.var(code)
        code.emit(ir.Append(code.line, base, value) if at is None else ir.Store(code.line, base, at, value, self.type))


class Slot:
    """One field of a pool: what has been stored there, and the columns for that.

    A tag of zero stands for None. A tuple has a slot for each of its items.
    """

    def __init__(self, hint: str) -> None:
        self.hint, self.has_none, self.content = hint, False, ""
        self.tags, self.words = Column(f"{hint}_tag"), Column(hint)
        self.symbols: tuple[Any, ...] | None = ()
        self.pools: set[Pool] = set()
        self.parts: list[Slot] = []
        self.cls: type = tuple
        # Until it is given a second one, it holds one of the caller's objects without a column.
        self.may_be_fixed = True
        # Whether its tuples differ in length, and so are on the heap.
        self.is_ragged = False

    @property
    def is_empty(self) -> bool:
        return not self.content and not self.has_none

    def columns(self) -> Iterator[Column]:
        if self.has_none or len(self.pools) > 1:
            yield self.tags
        if self.content not in ("", "tuple", "fixed", "text"):
            yield self.words
        for part in self.parts:
            yield from part.columns()

    def _state(self) -> Any:
        return self.has_none, self.content, self.words.type, self.symbols and len(self.symbols), len(self.pools)

    def encoded(self, code: Builder, value: Value) -> list[Atom]:
        """For each column."""
        before, value, tag = self._state(), code.env.opened(value), None
        if isinstance(value, Maybe) and value.absent is NONE:
            self.has_none, tag, value = True, integer(code, int, value.flag), value.value
        elif same(value, NONE):
            self.has_none, tag, value = True, ZERO, UNDEFINED
        words = self._words(code, value)
        if isinstance(value, Ref):
            tag = value.tag if tag is None else integer(code, operator.mul, tag, value.tag)
        code.facts.heap.has_widened |= self._state() != before
        return [tag or ONE] * (self.has_none or len(self.pools) > 1) + words

    def _become(self, content: str) -> None:
        if self.content == "fixed" and content != "fixed":
            self.content, self.may_be_fixed = "", False
            raise Restart
        if self.content not in ("", content):
            raise NotStatic("a list or an attribute holds different kinds of value, such as numbers and strings")
        if content == "number" and not self.content:
            self.words.type = NOTHING
        self.content = content

    def _differs_in_length(self, value: Value) -> bool:
        has_fixed = self.content == "tuple" and self.cls is tuple
        if isinstance(value, Items) and value.cls is tuple:
            has_open = self.content == "ref" and all(pool.cls is tuple for pool in self.pools)
            return has_open or (has_fixed and len(self.parts) != len(value.items))
        return has_fixed and is_open_tuple(value)

    def _words(self, code: Builder, value: Value) -> list[Atom]:
        if isinstance(value, Top):
            raise value.error()
        if value is UNDEFINED:
            own = list(self.columns())[self.has_none or len(self.pools) > 1 :]
            fillers = [placeholder(Var(each.type)) for each in own]
            # A kernel takes a constant array for a mark that there is none, which it cannot store.
            return [_empty_like(code, each.value) if np.ndim(each.value) else each for each in fillers]
        if is_number(value):
            self._become("number")
            self.words.type |= number_of(value)
            return [value]
        if isinstance(value, Time):
            self._become("time" if self.content != "time" or self.cls is value.cls else "other time")
            self.cls = value.cls
            return [value.microseconds]
        symbol = symbol_of(value, code.facts.heap.number)
        if value is TEXT or (symbol and self.content == "text"):
            self.content = "" if self.content == "symbol" else self.content
            self._become("text")
            return []
        if symbol:
            self._become("symbol")
            self.symbols = either(self.symbols, symbol.known)
            return [symbol.number]
        is_tuple = isinstance(value, Items) and value.cls is tuple
        if not self.is_ragged and self._differs_in_length(value):
            self.content, self.parts, self.is_ragged = "ref" if self.pools else "", [], True
            raise Restart
        if is_tuple and self.is_ragged:
            value = code.call(Const(open_tuple), [value], {})
        if isinstance(value, Ref):
            self._become("ref")
            self.pools.update(value.pools)
            unite_alike(code, Ref(ZERO, ZERO, tuple(self.pools)))
            if len(self.pools) > MOST_POOLS:
                raise NotStatic("a list or an attribute holds objects of too many classes")
            return [value.index]
        if isinstance(value, External | Const) and self.may_be_fixed and self.content in ("", "fixed"):
            self._become("fixed" if same(code.fixed_fields.setdefault(self, value), value) else "")
            return []
        if isinstance(value, Closure | Partial):
            parts = parts_of(code, value)
            if code.functions.setdefault(self, parts).kind != parts.kind:
                raise NotStatic("a list or an attribute that is built at run time holds different functions")
            value = Items(Parts, tuple(parts.values))
        if not isinstance(value, Items):
            raise NeedsHeap("a function or an iterator is kept in a container that is built at run time", value)
        if not self.content:
            self.cls, self.parts = value.cls, [Slot(f"{self.hint}_{at}") for at in range(len(value.items))]
        self._become("tuple" if (self.cls, len(self.parts)) == (value.cls, len(value.items)) else "other tuple")
        return [word for part, item in zip(self.parts, value.items, strict=True) for word in part.encoded(code, item)]

    def put(self, code: Builder, at: Atom | None, words: list[Atom]) -> None:
        for column, word in zip(self.columns(), words, strict=False):
            column.put(code, at, word)

    def get(self, code: Builder, at: Atom) -> Value:
        if self.is_empty:
            code.throw(IndexError, Const("nothing has been stored there"))
        if not self.content:
            return NONE
        tag = self.tags.get(code, at) if self.has_none or len(self.pools) > 1 else None
        value: Value
        if self.content == "text":
            value = TEXT
        elif self.content == "fixed":
            value = code.fixed_fields.get(self) or Top("an attribute is read in an earlier line than it is set in")
        elif self.content == "tuple":
            value = Items(self.cls, tuple(part.get(code, at) for part in self.parts))
            if self.cls is Parts:
                known = code.functions.get(self)
                value = known.rebuilt(list(value.items)) if known else Top("a function is read before it is stored")
        elif self.content == "ref":
            value = ref(self.words.get(code, at), self.pools, tag)
        elif self.content == "time":
            value = Time(self.cls, self.words.get(code, at))
        else:
            value = self.words.get(code, at)
            value = Symbol(value, self.symbols) if self.content == "symbol" else value
        return Maybe(integer(code, operator.ne, tag, ZERO), value, NONE) if tag and self.has_none else value


class Pool:
    """Each method takes the row. One that a pool lacks belongs to another form, or writes to what is packed."""

    names: tuple[Any, ...] = ()
    is_packed = has_late_fields = has_factory = False

    def __init__(self, tag: int, cls: type, form: Form) -> None:
        self.tag, self.cls, self.form = tag, cls, form
        # The places that allocate here.
        self.sites: set[Any] = set()

    def _lacks(self) -> NoReturn:
        raise NotStatic(f"static code does not have this operation on a {describe(self.cls)} of any length")

    def field(self, code: Builder, row: Atom, name: Any) -> Value:
        self._lacks()

    def set_field(self, code: Builder, row: Atom, name: Any, value: Value) -> None:
        self._lacks()

    def length(self, code: Builder, row: Atom) -> Atom:
        self._lacks()

    def item(self, code: Builder, row: Atom, at: Atom) -> Value:
        """`at` is within bounds, and counted from the start."""
        self._lacks()

    def set_item(self, code: Builder, row: Atom, at: Atom, value: Value) -> None:
        self._lacks()

    def append(self, code: Builder, row: Atom, value: Value) -> None:
        self._lacks()

    def drop(self, code: Builder, row: Atom, is_first: bool) -> None:
        self._lacks()

    def as_array(self, code: Builder, row: Atom) -> Var | None:
        """A copy of a sequence of numbers, if there is a quicker way to make one than a loop."""
        return None

    def counted(self, code: Builder, row: Atom) -> Counted | None:
        """The items of a sequence, or the entries of a mapping, if they can be counted."""
        return None

    def each_entry(self, code: Builder, row: Atom, body: Callable[[Value], None], stop: Any) -> None:
        self._lacks()

    def find(self, code: Builder, row: Atom, key: Value) -> Atom:
        """An entry, or -1."""
        self._lacks()

    def key(self, code: Builder, entry: Atom) -> Value:
        self._lacks()

    def value(self, code: Builder, entry: Atom) -> Value:
        self._lacks()

    def put(self, code: Builder, row: Atom, key: Value, value: Value) -> None:
        self._lacks()

    def remove(self, code: Builder, row: Atom, entry: Atom) -> None:
        self._lacks()


def unite_alike(code: Builder, value: Value) -> None:
    """Lists or dicts that meet in one variable share a pool, which saves telling them apart."""
    alike: dict[Any, list[Pool]] = {}
    for pool in value.pools if isinstance(value, Ref) else ():
        if pool.form is not Form.RECORD and not pool.is_packed and pool.cls is not deque and not pool.has_factory:
            alike.setdefault(pool.cls, []).append(pool)
    if pools := next((each for each in alike.values() if len(each) > 1), None):
        code.facts.heap.unite(pools)
        raise Restart


def dispatch(code: Builder, value: Value, use: Callable[[Any], Value | None]) -> Value:
    """`use` for each pool that a reference may be into, or for each constant that a symbol may be."""
    options: list[tuple[int, Value]]
    if isinstance(value, Symbol):
        if not value.known:
            raise NotStatic("a string that is known only at run time is used for more than comparing and looking up")
        selector, options = value.number, [(code.facts.heap.number(each), Const(each)) for each in value.known]
    elif isinstance(value, Ref):
        unite_alike(code, value)
        selector, options = value.tag, [(pool.tag, ref(value.index, [pool])) for pool in value.pools]
    else:
        return use(value) or NONE

    def among(options: list[tuple[int, Value]]) -> Value:
        (number, option), *others = options
        if not others:
            return use(option) or NONE
        return code.choose(
            integer(code, operator.eq, selector, Const(number)), lambda: use(option), lambda: among(others)
        )

    return among(options)


def by_cases(code: Builder, values: Sequence[Value], use: Callable[[list[Value]], Value]) -> Value:
    """`dispatch` on each of several values."""
    at = next((at for at, value in enumerate(values) if is_undecided(value)), None)
    if at is None:
        return use(list(values))
    return dispatch(code, values[at], lambda each: by_cases(code, [*values[:at], each, *values[at + 1 :]], use))


def repeat(
    code: Builder, site: Any, state: list[Atom], test: Callable[..., Value], step: Callable[..., list[Atom]]
) -> list[Atom]:
    """`while test(*state): state = step(*state)`."""
    frame = code.local_frame(set())
    keys, running = [(frame, f"<state {at}>") for at in range(len(state))], (frame, "<running>")

    def advance(values: list[Atom]) -> None:
        for key, value in zip(keys, values, strict=True):
            code.env.put(key, value)
        code.env.put(running, test(*values))

    advance(state)
    if not same(code.env.get(running), Const(False)):
        code.loop(site, None, lambda _: advance(step(*map(code.env.get, keys))), running, *keys)
    return [atom(code.env.get(key)) for key in keys]
