"""Writes a solver's call as a function of its own, which the library differentiates by its rule for that solver."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.sites import sites_of
from pullback.ir import Const, Operand, Var, number_of
from pullback.ir.types import UNKNOWN
from pullback.listing.idioms import unpack
from pullback.listing.inputs import read
from pullback.listing.naming import name_temporaries
from pullback.passes.dce import dce

_Path = tuple[int | str, ...]


class _Callback(Protocol):
    holder: Var
    function: ir.Function
    captured: list[Var]
    marks: dict[str, Operand]


class _Site(Protocol):
    """What `implicit`, which lies above this package, puts in the place of a solver."""

    solver: Callable[..., Any]
    inputs: list[Var]
    callbacks: Sequence[_Callback]
    given: ir.Dict
    outputs: dict[_Path, Var]


def write_solvers(entry: ir.Function, active: set[Var], pullback: Callable[..., Any] | None) -> list[ir.Function]:
    """In place. It gives the functions that the calls name. Without the public `pullback`, a solver is refused."""
    made: list[ir.Function] = []
    # For the variable that holds each `back`: the inputs that it is for, and which outputs are floats.
    backs: dict[Operand, tuple[list[Var], list[bool]]] = {}
    unread = _unread(entry)

    def expand(op: ir.Op) -> ir.Block:
        if isinstance(op, ir.CustomVJP) and (links := [each for each in op.residuals() if each in backs]):
            return [_reversed(op, unread, links[0], *backs[links[0]])]
        if not (isinstance(op, ir.Apply) and isinstance(op.function, ir.Unbound)):
            return [op]
        site, (*outputs, back) = cast(_Site, op.function), op.results
        callbacks = [each for callback in site.callbacks for each in ir.functions_from(callback.function)]
        has_rules = any(isinstance(x, ir.CustomVJP) for each in callbacks for x in ir.walk(each.body))
        if not pullback or has_rules or any(each.marks for each in site.callbacks):
            refusal = NotStatic(f"`{site.solver.__name__}` is differentiated by a rule that needs the library")
            refusal.where = f"{op.line.filename}:{op.line.number}"
            raise refusal
        # The parts that nothing reads are left out.
        kept = {path: var for path, var in zip(site.outputs, outputs, strict=True) if var not in unread}
        outputs = list(kept.values())
        given = dict(zip(site.inputs, op.args, strict=True))
        moving = [var for var, arg in given.items() if arg in active]
        made.extend([*callbacks, function := _function(site, op.line, moving, list(kept))])
        fixed = {param.hint: given[var] for param, var in zip(function.params, _ordered(site, moving), strict=True)}
        args = (Const(function), *(fixed.pop(param.hint) for param in function.params[: len(moving)]))
        backs[back] = list(ir.variables(args)), [number_of(var).has_dtype("f") for var in outputs]
        back.hint, parts = f"{site.solver.__name__}_back", Var(UNKNOWN, "parts")
        if not moving:
            calls = [ir.Apply(op.line, [parts], operator.call, args, fixed)]
        else:
            calls = [ir.Apply(op.line, [parts, back], pullback, args, fixed, unpacks=True)]
        for path, var in kept.items():
            var.hint = var.hint or next((key for key in reversed(path) if isinstance(key, str)), "")
        return [*calls, ir.Apply(op.line, outputs, tuple, (parts,), unpacks=True)]

    for function in ir.functions_from(entry):
        function.body = ir.expanded(function.body, expand)
    return made


def _unread(entry: ir.Function) -> set[Var]:
    ops = ir.all_ops(entry)
    uses = Counter(ir.variables(x for op in ops for x in op.operands()))
    uses.update(ir.variables(x for function in ir.functions_from(entry) for x in function.results))
    for op in ops:
        if isinstance(op, ir.CustomVJP):
            uses.subtract(value for value, result in zip(op.values, op.results, strict=True) if not uses[result])
    return {var for op in ops for var in op.defined() if not uses[var]}


def _ordered(site: _Site, moving: list[Var]) -> list[Var]:
    return [*moving, *(var for var in site.inputs if var not in moving)]


def _function(site: _Site, line: ir.Line, moving: list[Var], paths: list[_Path]) -> ir.Function:
    """Of the solver's inputs, the active ones first. It gives the parts of the result that are read."""
    values: dict[Var, Operand] = {}
    params: list[Var] = []
    for var in _ordered(site, moving):
        is_free = var.hint.isidentifier() and all(var.hint != each.hint for each in params)
        params.append(Var(var.type, var.hint if is_free else f"value_{len(params) + 1}"))
        values[var] = params[-1]
    code, found = ir.Builder(line), Var(UNKNOWN, "solution")
    for each in site.callbacks:
        name_temporaries(each.function)
        # The user's own name for it.
        each.function.name = next((x.name for op in each.function.body for x in sites_of(op)[:1]), each.function.name)
        unpack(each.function)
        dce(each.function)
        values[each.holder] = code.apply(functools.partial, UNKNOWN, each.function, *map(values.get, each.captured))
    options = {str(key): ir.substituted(x, values.__getitem__) for key, x in site.given.children().items()}
    code.emit(ir.Apply(line, [found], site.solver, (), options))
    parts = [read(code, found, tuple((isinstance(key, str), key) for key in path)) for path in paths]
    return ir.Function(f"{site.solver.__name__}_parts", params, code.block, [ir.Tuple(tuple(parts))], line)


def _reversed(op: ir.CustomVJP, unread: set[Var], back: Var, moving: list[Var], has_floats: list[bool]) -> ir.CustomVJP:
    kept = [at for at, var in enumerate(op.values) if var not in unread]
    op = ir.replaced(op, **{name: [getattr(op, name)[at] for at in kept] for name in ("results", "values", "seeds")})
    seeds, gradients = iter(op.seeds), {var: each for var, each in op.gradients if var in moving}
    dy = ir.Tuple(tuple(next(seeds) if is_float else Const(None) for is_float in has_floats))
    results = [found if isinstance(found := gradients.get(var), Var) else Var(UNKNOWN) for var in moving]
    backward: ir.Block = [ir.Apply(op.line, results, operator.call, (back, dy), unpacks=True)] if moving else []
    return ir.replaced(op, backward=backward, gradients=list(gradients.items()), is_copy=False)
