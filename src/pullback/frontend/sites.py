"""Notes which call of a helper each operation comes from, so that a listing can make the helper a function again."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import field
from typing import TYPE_CHECKING, TypeVar

from pullback import ir
from pullback.frontend.builder import Builder
from pullback.frontend.values import External, GuardedPath, Items, Record, Value, atom
from pullback.ir import Const, Var
from pullback.util.structs import struct

if TYPE_CHECKING:
    from pullback.frontend.packed import Packed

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

    # For the parts of the objects that the code has made and passes, their names.
    fields: dict[Var, str] = field(default_factory=dict)

    def rename(self, values: Mapping[Var, ir.Operand]) -> None:
        """Its operations have been replaced by copies, with these variables."""
        self.results |= {made: name for var, name in self.results.items() if isinstance(made := values.get(var), Var)}
        self.fields |= {made: name for var, name in self.fields.items() if isinstance(made := values.get(var), Var)}
        self.arguments = {name: values.get(x, x) if isinstance(x, Var) else x for name, x in self.arguments.items()}


class Origin(ir.Line):
    """A line, reached through these calls, outermost first. Passes hand it on as they do any line."""

    sites: tuple[Site, ...] = ()


@struct
class Notes:
    # Whether a float literal that is passed to a helper stays a parameter, and is not folded into the body.
    keeps_parameters: bool
    # Whether the calls of NumPy and SciPy that lowering takes apart are marked.
    marks_calls: bool = False
    # Every call that lowering got to, whether or not it got through.
    sites: list[Site] = field(default_factory=list)
    # The caller's containers that the last attempt has packed.
    packed: Sequence[Packed] = ()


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
    for parameter, value in arguments.items():
        held = code.env.opened_contents(value) if isinstance(value, Record) else None
        for key, part in (held or {}).items():
            site.fields.update(
                {part: f"{parameter}_{key}"} if isinstance(part, Var) and part not in site.fields else {}
            )
    notes.sites.append(site)
    result = lower(arguments)
    made: set[Var] = set()
    for op in ir.walk(block[start:]):
        inner, op.line = sites_of(op), (origin := Origin(*op.line))
        origin.sites = (site, *inner)
        made.update(op.defined())
    for key, var in parts_of(code, result).items():
        if isinstance(var, Var) and var in made and var not in site.results:
            site.results[var] = var.fresh()
            # The caller names it anew.
            var.hint, var.named = (
                f"{name.strip('_')}_{key}" if isinstance(key, str) and key.isidentifier() else "",
                False,
            )
    return result


def parts_of(code: Builder, value: Value) -> Mapping[object, Value]:
    """The items of a container that the code has made, or else the value."""
    items = code.env.opened_contents(value) if isinstance(value, Items | Record) else None
    return {None: value} if items is None else items


def _as_variable(code: Builder, value: Value) -> Value:
    if isinstance(value, Const) and type(value.value) is float:
        return code.simple(literal, ir.type_of(value), value)
    return value


def stated(result: object, function: object, /, *args: object, **kwargs: object) -> None:
    """Marks that `result` is what this call of the user's gives. A listing puts the call in its place."""


def noted_call(
    code: Builder, function: object, args: list[Value], kwargs: dict[str, Value], lower: Callable[[], Value]
) -> Value:
    """What `lower` gives for a function of NumPy's or SciPy's, which it may take apart."""
    block, start = code.block, len(code.block)
    result = lower()
    notes = noting.get()
    if not (notes and notes.marks_calls) or code.in_rule or code.block is not block or not _is_of_library(function):
        return result
    ops, given = list(ir.walk(block[start:])), [_as_operand(code, each) for each in (*args, *kwargs.values())]
    operands = [each for each in given if each is not None]
    maker = next((op for op in block[start:] if isinstance(op, ir.Apply) and op.results == [result]), None)
    is_pure = not any(isinstance(op, ir.Store | ir.Append) or (isinstance(op, ir.Apply) and op.effect) for op in ops)
    if maker and maker.function is not function and is_pure and len(operands) == len(given):
        block[start:] = ir.expanded(block[start:], lambda op: [] if is_stated(op) else [op])
        named = dict(zip(kwargs, operands[len(args) :], strict=True))
        code.emit(ir.Apply(code.line, [], stated, (maker.results[0], Const(function), *operands[: len(args)]), named))
    return result


def is_stated(op: ir.Op) -> bool:
    return isinstance(op, ir.Apply) and op.function is stated


def _is_of_library(value: object) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] in ("numpy", "scipy")


def _as_operand(code: Builder, value: Value) -> ir.Operand | None:
    if isinstance(value, Items) and value.cls is tuple:
        items = [found for item in value.items if (found := _as_operand(code, item)) is not None]
        return ir.Tuple(tuple(items)) if len(items) == len(value.items) else None
    if isinstance(value, External):
        # One of SciPy's own distributions, whose method this is.
        known = value.source.value
        is_public = vars(sys.modules.get("scipy.stats", sys)).get(_name_of(known)) is known
        return Const(known) if is_public else None
    is_plain = isinstance(value, Const) and (value.value is None or isinstance(value.value, int | float | str | type))
    return atom(value) if is_plain or (isinstance(value, Var) and not ir.is_list(value)) else None


def _name_of(distribution: object) -> str:
    return type(distribution).__name__.removesuffix("_gen")
