"""The ways in which static code calls a primitive without its rule or its general body."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic, describe
from pullback.frontend import rebuilding  # noqa: F401  Importing it fills PUBLIC.
from pullback.frontend.builder import Builder
from pullback.frontend.draws import draw, is_generator
from pullback.frontend.handlers import handles
from pullback.frontend.numerics import as_atom, constant_of
from pullback.frontend.values import NONE, External, Record, Top, Value, number_of, same, wrapped
from pullback.ir import Const, Var
from pullback.primitives import staging
from pullback.primitives.effects import Effect
from pullback.primitives.registry import Composite, Entry
from pullback.support import checks
from pullback.syntax.source import STATELESS_PACKAGES, package_of

_BECAUSE = ", where "


def shortcut(code: Builder, entry: Entry, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value | None:
    """The value of the call, or None if there is no such way."""
    if Effect.DRAW in entry.effect or (isinstance(entry, Composite) and entry.typed and args and is_generator(args[0])):
        return draw(code, entry, function, args, kwargs)
    return entry.usual and call_usual(code, entry.usual, function, args, kwargs)


def call_usual(code: Builder, formula: Any, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value | None:
    with inside_library(code, function):
        found = code.call(Const(formula), args, kwargs)
    return None if same(found, Const(NotImplemented)) else found


@contextlib.contextmanager
def inside_library(code: Builder, function: Any) -> Iterator[None]:
    """The operations of SciPy's code, and any obstacle in it, are quoted as the line that calls it."""
    line, block, start = code.line, code.block, len(code.block)
    try:
        yield
    except NotStatic as error:
        code.last_line = line
        cause = str(error).rpartition(_BECAUSE)[2]
        raise NotStatic(f"static code does not have this call of {describe(function)}{_BECAUSE}{cause}") from None
    folder = os.path.dirname(getattr(sys.modules.get("scipy"), "__file__", ""))
    for op in ir.walk(block[start:]) if folder else ():
        op.line = line if op.line.filename.startswith(folder) else op.line


@handles(staging.assume)
def _assume(code: Builder, holds: Value) -> Value:
    if isinstance(holds, Const) and not holds.value:
        raise NotStatic("its arguments are unusual")
    if not isinstance(holds, Const):
        code.guess("it may have to start again, in code that prints or writes to its arguments")
        code.require(holds, checks.BrokenAssumption, "a parameter or a point is invalid, or at the edge of its range")
    return NONE


@handles(checks.is_between)
def _is_between(code: Builder, *args: Value) -> Value:
    known = [each.value for each in args if isinstance(each, Const)]
    return Const(checks.is_between(*known)) if len(known) == len(args) else code.apply(checks.is_between, args, {})


@handles(staging.at_once)
def _at_once(code: Builder, function: Value, /, *args: Value) -> Value:
    return wrapped(constant_of(code, function)(*(constant_of(code, each) for each in args)))


@handles(staging.pinned)
def _pinned(code: Builder, value: Value) -> Value:
    if isinstance(value, Const):
        return value
    source = code.guards.sources.get(value) if isinstance(value, Var) else None
    if source is None or not number_of(value).is_scalar or source.value != source.value:
        raise NotStatic("an attribute of a library's object is known only at run time")
    code.guards.require("{} == {}", source, source.value)
    return Const(np.asarray(source.value).item())


@handles(staging.part_of)
def _part_of(code: Builder, owner: Value, name: Value) -> Value:
    if isinstance(owner, External) and package_of(owner.cls) in STATELESS_PACKAGES and not owner.written:
        return code.guards.specialise_type(code.guards.attribute(owner.source, constant_of(code, name)))
    if not _is_partly_built(code, owner).value:
        raise NotStatic("it is of a subclass, or one of many")
    return code.env.field(owner, constant_of(code, name))


@handles(staging.is_partly_built)
def _is_partly_built(code: Builder, value: Value) -> Const:
    return Const(isinstance(value, Record) and "" in code.env.contents(value))


@handles(staging.structure_of)
def _structure_of(code: Builder, function: Value, owner: Value) -> Value:
    if not isinstance(owner, External) or package_of(owner.cls) != "scipy" or owner.written:
        raise NotStatic("it is of a subclass, or one of many")
    if (key := (find := constant_of(code, function), owner.source)) not in code.structures:
        code.structures[key] = code.guards.derived("{}({})", find(owner.source.value), find, owner.source)
    return code.guards.specialise_type(code.structures[key])


@handles(staging.as_doubles)
def _as_doubles(code: Builder, value: Value, may_be_single: Value = Const(False)) -> Value:  # noqa: B008
    found = as_atom(code, value)
    dtypes = {kind.dtype for kind in number_of(found).members}
    if any(
        x.kind == "c" or (x.kind == "f" and x.itemsize != 8 and not constant_of(code, may_be_single)) for x in dtypes
    ):
        raise NotStatic("an argument is complex, or of another precision than a double")
    if isinstance(found, Const) and number_of(found).is_scalar:
        return Const(float(found.value))
    if dtypes == {np.dtype(float)}:
        return found
    return (
        code.compute(np.float64, found) if number_of(found).ndim == 0 else code.compute(np.asarray, found, Const(float))
    )


@handles(staging.partly_built)
def _partly_built(code: Builder, cls: Value, /, **attributes: Value) -> Value:
    kind = constant_of(code, cls)
    return code.env.record(kind, {**attributes, "": Top(f"static code has made only a part of a {describe(kind)}")})
