"""Whole generated modules: for a public call, or for a region of dynamic code."""

from __future__ import annotations

import keyword
import os
import re

import gast
import numpy as np

from pullback import tree
from pullback.errors import cell_name
from pullback.ir import nodes as ir
from pullback.ir.nodes import Line, Var, number_of
from pullback.ir.program import Access, Program
from pullback.ir.types import ListOf
from pullback.ops import structures
from pullback.ops.shapes import shapes_of
from pullback.structs import struct
from pullback.syntax import build, printing
from pullback.syntax.build import Node
from pullback.transform import naming, simplify
from pullback.transform.accumulation import Held
from pullback.transform.forward import read_names
from pullback.transform.functions import Context, Passes
from pullback.transform.spelling import Speller

_FORWARD_MARK = "line "
_LONGEST_QUOTE = 100


@struct
class Text:
    """`body` is what runs. `lines` gives the user's line for each of its line numbers."""

    preamble: str
    body: str
    lines: dict[int, Line]


def public_definition(
    program: Program, function: ir.Function, context: Context, seeds: list[Var], params: list[Var]
) -> tuple[Node, list[Var]]:
    """A function of the user's own arguments, whose `back` returns gradients that mirror them.

    It comes with its parameters, which are `params` if there are any.
    """
    speller = context.speller
    passes = Passes(function, context, list(seeds), [])
    gradients = [speller.operand(each, lambda var: _gradient(var, passes)) for each in program.gradients or []]
    passes.end_back(None if program.gradients is None else build.tuple_of(gradients))
    passes.write_forward()
    returned, epilogue = speller.operand(program.result), write_backs(program, speller)
    used = read_names([*passes.forward, *passes.back, returned, *epilogue])
    inputs = [var for var in function.params if var.name in used and var not in program.arguments]
    prologue = [
        build.assign(var.name, _access(program.accesses[var], speller)) for var in inputs if var in program.accesses
    ]
    params = params or [*program.arguments, *(var for var in inputs if var not in program.accesses)]
    names = [var.name for var in params]
    return passes.definition(
        context.names[function], names, returned, prologue, epilogue, program.gradients is not None
    ), params


def _access(access: Access, speller: Speller) -> Node:
    node = build.name(access.argument.name)
    for is_attribute, key in access.steps:
        node = _member(node, is_attribute, key, speller)
    return node


def _member(owner: Node, is_attribute: bool, key: object, speller: Speller) -> Node:
    if not is_attribute:
        return build.subscript(owner, speller.constant(key))
    if isinstance(key, str) and key.isidentifier() and key.isascii() and not keyword.iskeyword(key):
        return build.attribute(owner, key)
    return speller.call(getattr, owner, speller.constant(key))


def write_backs(program: Program, speller: Speller) -> list[Node]:
    made = []
    for each in program.write_backs:
        owner, value = build.name(each.owner.name), speller.operand(each.value)
        if each.is_attribute:
            # Any `__setattr__` of the user's has already run, as part of the static code.
            made.append(gast.Expr(speller.call(tree.store_attribute, owner, speller.constant(each.key), value)))
        else:
            made.append(build.assign(_member(owner, False, each.key, speller), value))
    return made


def _gradient(var: Var, passes: Passes) -> Node:
    """An input's cotangent as the caller gets it: of the input's type, unconjugated, and sharing no memory."""
    speller, (kind,) = passes.context.speller, number_of(var).kinds
    if kind.dtype.kind not in "fc":
        return build.constant(None)
    name, dtype = passes.reverser.ensure(var, Held.OWNED), speller.refer(kind.dtype.type)
    if isinstance(var.type, ListOf):
        shapes = passes.residuals.extra(
            var, "shapes", f"{var.hint}_shapes", speller.call(shapes_of, build.name(var.name))
        )
        return speller.call(structures.list_gradient, name, shapes, speller.refer(kind.cls), dtype)
    if kind.dtype.kind == "c":
        name = speller.call(np.conjugate, name)
    if kind.cls is not np.ndarray:
        return speller.call(kind.cls, name)
    dtypes = {kind.dtype for each in passes.residuals.own for kind in number_of(each).kinds if kind.dtype.kind in "fc"}
    if not kind.ndim:
        return speller.call(np.array, name, dtype)
    return name if dtypes == {np.dtype(float)} else speller.call(np.asarray, name, dtype)


def finishing_definition(program: Program, context: Context, name: str, params: list[Var]) -> Node:
    """Builds what a region leaves behind, from its results and inputs."""
    body = [*write_backs(program, context.speller), gast.Return(context.speller.operand(program.result))]
    names = naming.Namer(context.taken_names()).claim_all(var.name for var in params)
    simplify.rename(body, names)
    return build.function_def(name, build.arguments(names[var.name] for var in params), body)


def _quote(statements: list[Node], speller: Speller, in_back: bool, current: int | None = None) -> int | None:
    """Put a comment before each run of statements that come from one line of the user's."""
    quoted = []
    for statement in statements:
        number = getattr(statement, "lineno", None)
        if number is not None and number != current and speller.lines[number].filename:
            line, current = speller.lines[number], number
            text = line.text if len(line.text) <= _LONGEST_QUOTE else line.text[:_LONGEST_QUOTE] + " ..."
            # A cell's number changes from run to run, and this text names entries of the disk cache.
            place = "cell" if cell_name(line.filename) else os.path.basename(line.filename)
            quote = f"{place}:{line.number}  {text}"
            quoted.append(printing.comment(quote if in_back else f"{_FORWARD_MARK}{number}"))
        quoted.append(statement)
        is_back = isinstance(statement, gast.FunctionDef) and statement.name == "back"
        for block in (getattr(statement, "body", []), getattr(statement, "orelse", [])):
            if _quote(block, speller, in_back or is_back, None if is_back else current) != current:
                current = None
    statements[:] = quoted
    return current


def module_text(definitions: list[Node], speller: Speller, quote_all: bool = False) -> Text:
    """The forward pass mirrors the source, so only the reverse pass quotes it."""
    preamble = speller.preamble(set(build.names_in(definitions)))
    _quote(definitions, speller, quote_all)
    lines: dict[int, Line] = {}
    kept: list[str] = []
    current = None
    for text in printing.to_source(definitions).split("\n"):
        if marked := re.fullmatch(rf" *# {_FORWARD_MARK}(\d+)", text):
            current = speller.lines[int(marked[1])]
            continue
        if text.startswith("    return ") and "back" in text.rpartition(" ")[2]:
            kept.append("")
        kept.append(text)
        if current is not None:
            lines[len(kept)] = current
    return Text(printing.to_source(preamble) if preamble else "", "\n".join(kept), lines)


def function_names(entry: ir.Function, speller: Speller, suffix: str) -> dict[ir.Function, str]:
    return {function: speller.define(f"{function.name}_{suffix}") for function in ir.functions_from(entry)}
