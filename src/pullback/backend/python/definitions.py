"""A function of the IR as a Python definition. A pullback is `f_pullback(args) -> (y, back)`."""

from __future__ import annotations

import builtins
import enum
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Protocol

import gast
import numpy as np

from pullback import ir
from pullback.ad.adjoints import ARITHMETIC
from pullback.backend.python import readability
from pullback.backend.python.coalescing import coalesce
from pullback.backend.python.expressions import ExpressionEmitter
from pullback.backend.python.motion import Motion
from pullback.backend.python.names import Namer
from pullback.backend.python.scanning import rename, variables_in
from pullback.backend.python.statements import StatementWriter
from pullback.ir import Role, Var, number_of
from pullback.ir.types import TypeUnion
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.util.structs import struct

_RESERVED = frozenset({"np", "math", "back", "_"})


class Code(enum.Enum):
    PRIMAL = enum.auto()
    REVERSE = enum.auto()
    KERNEL = enum.auto()


@struct
class Definition:
    node: Node
    # The name of each variable of the function itself, outside its `back`.
    names: dict[Var, str]


class Finish(Protocol):
    """Changes statements for a reader."""

    # Variables that are known never to be arrays.
    scalars: set[Var]
    # Results that share memory with no operand.
    new: set[Var]

    def fits(self, parts: list[Node]) -> bool:
        """Whether these may be put together on one line."""

    def finish(self, body: list[Node], held: Collection[Var], is_reverse: bool) -> None:
        """`held` has the variables that other code reads or gives."""


def definition(
    function: ir.Function, emitter: ExpressionEmitter, is_kernel: bool = False, finish: Finish | None = None
) -> Definition:
    """Nothing in a kernel raises by itself, so its expressions may move as freely as those of a `back`.

    With `finish`, no `del` frees memory early.
    """
    captured = ir.captures(function.back) if function.back else []
    body = StatementWriter(emitter, function, captured).block(function.body)
    returned = [build.one_or_tuple(list(map(emitter.operand, function.results)))]
    returned += [build.name("back") if function.back else build.constant(None)] * function.is_pullback
    body.append(gast.Return(build.one_or_tuple(returned)))
    # The last operations may be folded into it.
    for op in [op for op in function.body if op.line.filename and not is_kernel][-1:]:
        emitter.at(op.line, body[-1:])
    merged = _simplify(function, body, function.params, captured, Code.KERNEL if is_kernel else Code.PRIMAL, finish)
    reverse = _reverse_body(function.back, emitter, finish) if function.back else None
    namer = Namer(_taken(emitter, [*body, *(reverse[0] if reverse else ())]), {})
    namer.claim_all(function.params, {})
    names = namer.claim_all(variables_in(body), merged)
    rename(body, names)
    if function.back and reverse:
        body.insert(-1, _named_back(function.back, *reverse, names, emitter))
    arguments = build.arguments(names[var] for var in function.params)
    return Definition(build.function_def(emitter.functions[function], arguments, body), names)


def back_definition(back: ir.Function, names: Mapping[Var, str], emitter: ExpressionEmitter) -> Node:
    """Another `back` for a function whose variables have these names."""
    return _named_back(back, *_reverse_body(back, emitter), names, emitter)


def _reverse_body(
    back: ir.Function, emitter: ExpressionEmitter, finish: Finish | None = None
) -> tuple[list[Node], dict[Var, Var]]:
    body = StatementWriter(emitter, back).block(back.body)
    body += [gast.Return(build.one_or_tuple(list(map(emitter.operand, back.results))))] if back.results else []
    return body, _simplify(back, body, [*back.params, *ir.captures(back)], [], Code.REVERSE, finish)


def _named_back(
    back: ir.Function, body: list[Node], merged: dict[Var, Var], outer: Mapping[Var, str], emitter: ExpressionEmitter
) -> Node:
    shared = {var: outer[var] for var in ir.captures(back)}
    namer = Namer(_taken(emitter, body) | set(shared.values()), outer)
    namer.claim_all(back.params, {})
    names = namer.claim_all((var for var in variables_in(body) if var not in shared), merged)
    rename(body, names | shared)
    return build.function_def("back", build.arguments(names[var] for var in back.params), body or [gast.Pass()])


def _taken(emitter: ExpressionEmitter, statements: list[Node]) -> set[str]:
    return {*emitter.names, *_RESERVED, *(vars(builtins).keys() & build.names_in(statements))}


def _simplify(
    function: ir.Function, body: list[Node], given: list[Var], captured: list[Var], code: Code, finish: Finish | None
) -> dict[Var, Var]:
    """Gives the variables that were merged into others."""
    ops, is_pure = list(ir.walk(function.body)), code is not Code.PRIMAL
    closed = set(given[len(function.params) :])

    def may_share(kept: Var, dropped: Var) -> bool:
        if is_pure:
            # To assign a captured variable would make it local.
            return kept not in closed and dropped not in closed
        return not dropped.named or Role.RESIDUAL in (kept.role, dropped.role) or kept.hint == dropped.hint

    carried = {carry.param for op in ops if isinstance(op, ir.Loop) and finish for carry in op.carried}
    merged = coalesce(body, given, captured, may_share, carried, reuses_names=bool(finish))
    members: dict[Var, list[Var]] = defaultdict(list)
    for var, leader in merged.items():
        members[leader].append(var)
    effects = (var for op in ops if isinstance(op, ir.Apply) and op.effect and not is_pure for var in op.results)
    # `x += y` needs a name for `x`.
    updated = (op.base for op in ops if isinstance(op, ir.Store) and op.sign and ir.is_literal(op.index, ...))
    held = {merged.get(var, var) for var in (*captured, *effects, *given, *updated)}
    mutable = {merged.get(var, var) for var in _mutable(ops)} if is_pure else set()
    fits = finish.fits if finish else readability.is_short
    may_pass = Motion(ops, _copies(ops), merged, finish.new).may_pass if finish and is_pure else None
    readability.inline_temporaries(
        body, held, lambda value: is_pure and mutable.isdisjoint(variables_in(value)), fits, may_pass
    )

    shared = _may_be_arrays(function, ops, finish.scalars if finish else ()) if code is Code.REVERSE else set()

    def may_update(var: Var) -> bool:
        return all(isinstance(x.type, TypeUnion) and x.type.is_scalar and x not in shared for x in (var, *members[var]))

    readability.tidy(body, may_update)
    if is_pure:
        readability.fold_signs(body)
    if finish:
        finish.finish(body, held, is_pure)
    if code is Code.KERNEL or finish:
        return merged
    kept = {merged.get(var, var) for var in (*captured, *given)}
    readability.free_early(
        body, lambda var: var not in kept and any(number_of(x).is_array for x in (var, *members[var]))
    )
    return merged


def _copies(ops: list[ir.Op]) -> Iterator[tuple[Var, Var]]:
    """Each variable, with another name or a view for its value."""
    for op in ops:
        if isinstance(op, ir.Copy) or (isinstance(op, ir.Load) and op.is_view):
            yield from ((source, op.result) for source in ir.variables(op.operands()[:1]))
        for carry in op.carried if isinstance(op, ir.Loop) else ():
            yield from ((source, carry.param) for source in ir.variables([carry.initial, carry.next]))
            yield carry.param, carry.result


def _may_be_arrays(back: ir.Function, ops: list[ir.Op], scalars: Collection[Var]) -> set[Var]:
    """The cotangent of a scalar may be an array without axes, which `+=` would change for all who share it."""
    calls = (op for op in ops if isinstance(op, ir.Invoke) or (isinstance(op, ir.Apply) and not _gives_scalars(op)))
    given = (var for op in calls for var in op.results if var not in scalars)
    return ir.reachable([*back.params, *ir.captures(back), *given], _copies(ops))


def _gives_scalars(op: ir.Apply) -> bool:
    return op.function in ARITHMETIC or op.function is ir.method("sum") or isinstance(op.function, np.ufunc)


def _mutable(ops: list[ir.Op]) -> set[Var]:
    """The variables whose memory may be written, and those whose calls may write."""
    written: list[ir.Operand] = []
    for op in ops:
        if isinstance(op, ir.Store | ir.Append):
            written.append(op.base)
        elif isinstance(op, ir.Invoke) or (isinstance(op, ir.Apply) and op.effect):
            written += op.operands() if isinstance(op, ir.Invoke) else op.args[:1]
    found = ir.reachable(ir.variables(written), (edge for a, b in _copies(ops) for edge in ((a, b), (b, a))))
    return {var for var in found if not (isinstance(var.type, TypeUnion) and var.type.is_scalar)}
