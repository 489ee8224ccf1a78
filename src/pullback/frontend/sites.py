"""Notes which call of a helper each operation comes from, so that a listing can make the helper a function again."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import field
from typing import TypeVar

from pullback import ir
from pullback.frontend.builder import Builder
from pullback.frontend.values import GuardedPath, Items, Record, Value, atom
from pullback.ir import Const, Var
from pullback.util.structs import struct

T = TypeVar("T")


@struct
class Site:
    """One inlined call."""

    name: str
    # None for a function that is defined in the code itself.
    function: object
    line: ir.Line
    arguments: dict[str, Value]
    # The variables that it made and returned, each with a variable that has its name inside the helper.
    results: dict[Var, Var] = field(default_factory=dict)

    def rename(self, values: Mapping[Var, ir.Operand]) -> None:
        """Its operations have been replaced by copies, with these variables."""
        self.results |= {made: name for var, name in self.results.items() if isinstance(made := values.get(var), Var)}
        self.arguments = {name: values.get(x, x) if isinstance(x, Var) else x for name, x in self.arguments.items()}


class Origin(ir.Line):
    """A line, reached through these calls, outermost first. Passes hand it on as they do any line."""

    sites: tuple[Site, ...] = ()


@struct
class Notes:
    # Whether a float literal that is passed to a helper stays a parameter, and is not folded into the body.
    keeps_parameters: bool
    # Every call that lowering got to, whether or not it got through.
    sites: list[Site] = field(default_factory=list)


# None except while a listing is lowered. Sites hold the caller's values, which cached code must not.
noting: ContextVar[Notes | None] = ContextVar("noting", default=None)


def literal(value: T) -> T:
    """Makes a variable of a constant."""
    return value


@struct
class Folded(Const):
    """A float that lowering has computed, with the call that the user wrote for it."""

    call: tuple[Callable[..., object], tuple[ir.Operand, ...]] = (literal, ())


def folded(value: object, function: Callable[..., object], operands: Sequence[Value]) -> Const:
    is_noted = type(value) is float and function is not operator.neg and noting.get()
    return Folded(value, "", (function, tuple(map(atom, operands)))) if is_noted else Const(value)


def sites_of(op: ir.Op) -> tuple[Site, ...]:
    return op.line.sites if isinstance(op.line, Origin) else ()


def line_within(op: ir.Op, depth: int) -> Origin:
    """The line that has led to an operation, in the helper that is so many calls deep."""
    sites = sites_of(op)
    made = Origin(*(sites[depth].line if sites[depth:] else op.line))
    made.sites = sites[:depth]
    return made


def parts_given(site: Site) -> Iterator[Value]:
    """Its arguments, with tuples taken apart."""
    pending = list(site.arguments.values())
    for value in pending:
        pending += value.items if isinstance(value, Items) else ()
        yield value.opened or value if isinstance(value, GuardedPath) else value


def noted(
    code: Builder, name: str, function: object, arguments: dict[str, Value], lower: Callable[[dict[str, Value]], Value]
) -> Value:
    """What `lower` gives for the arguments of a helper."""
    notes = noting.get()
    if notes is None:
        return lower(arguments)
    if notes.keeps_parameters:
        arguments = {name: _as_variable(code, value) for name, value in arguments.items()}
    site, block, start = Site(name, function, code.line, arguments), code.block, len(code.block)
    notes.sites.append(site)
    result = lower(arguments)
    made: set[Var] = set()
    for op in ir.walk(block[start:]):
        inner, op.line = sites_of(op), (origin := Origin(*op.line))
        origin.sites = (site, *inner)
        made.update(op.defined())
    for var in parts_of(code, result):
        if isinstance(var, Var) and var in made and var not in site.results:
            site.results[var] = var.fresh()
            # The caller names it anew.
            var.hint, var.named = "", False
    return result


def parts_of(code: Builder, value: Value) -> list[Value]:
    """The items of a container that the code has made, or else the value."""
    items = code.env.opened_contents(value) if isinstance(value, Items | Record) else None
    return [value] if items is None else list(items.values())


def _as_variable(code: Builder, value: Value) -> Value:
    if isinstance(value, Const) and type(value.value) is float:
        return code.simple(literal, ir.type_of(value), value)
    return value
