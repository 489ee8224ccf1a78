"""The steps of reverse mode in order: from a function to its pullback."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field

from pullback import ir
from pullback.ad.conventions import Convention
from pullback.ad.copies import elide_copies
from pullback.ad.cotangents import OWNED, SHARED, Cotangents, cotangent_type, new_cotangent
from pullback.ad.hints import Hints
from pullback.ad.residuals import Residuals
from pullback.ad.reverse import Reverser
from pullback.ad.saving import Tape, save_residuals
from pullback.ir import Atom, Operand, Var, number_of
from pullback.passes.aliases import Hazards
from pullback.passes.dce import dce
from pullback.passes.ssa import to_ssa
from pullback.util.structs import struct


@struct
class Context:
    """What is known of a function and its callees."""

    active: set[Var]
    hazards: Hazards
    # In a kernel: the lengths of the arrays that it allocates, and its tape.
    lengths: dict[Var, tuple[Atom, ...]] | None = None
    tape: Tape | None = None
    native: str = "auto"
    hints: Hints = field(default_factory=Hints)


def pullback(
    function: ir.Function,
    context: Context,
    seeds: Sequence[Operand],
    buffers: Sequence[Var],
    finish: Callable[[Cotangents], list[Operand]],
) -> ir.Function:
    """Its `back` takes the cotangents of `seeds` and of `buffers`, and returns what `finish` makes.

    Calls in it still name the primal callees.
    """
    code = ir.Builder(function.line)
    residuals = Residuals(function, code, context.hazards, context.lengths)
    residuals.hints = context.hints
    reverser = Reverser(function, context.active, residuals)
    cotangents = reverser.cotangents
    params = [_seed(seed, len(seeds)) for seed in seeds] + [new_cotangent(var) for var in buffers]
    for var, param in zip(buffers, params[len(seeds) :], strict=True):
        cotangents.set(var, param, OWNED)
    code.line = NO_LINE
    for seed, param in zip(seeds, params, strict=False):
        cotangents.add(seed, param, SHARED)
    reverser.block(function.body)
    code.line = NO_LINE
    results = finish(cotangents)
    back = dce(to_ssa(ir.Function("back", params, code.block, results, function.line), cotangents.mutable))
    back = elide_copies(_without_saved_shapes(back, residuals))
    made = save_residuals(function, back, residuals, reverser.backs, context.tape)
    _bind(made.body, context)
    return dce(made)


def _bind(block: ir.Block, context: Context) -> None:
    """In place: a pullback has blocks of its own, though it shares operations with its function."""
    for at, op in enumerate(block):
        if isinstance(op, ir.Apply) and isinstance(op.function, ir.Unbound):
            active = [arg in context.active for arg in op.args]
            block[at] = ir.replaced(op, function=op.function.bound(active, context.native))
        for inner in op.blocks():
            _bind(inner, context)


NO_LINE = ir.Line("", 0, "")


def flat_pullback(function: ir.Function, context: Context, calling: Convention) -> ir.Function:
    """Its `back` follows a `Convention`."""

    def finish(cotangents: Cotangents) -> list[Operand]:
        return [cotangents.take_or_zeros(function.params[at])[0] for at in calling.values]

    seeds, buffers = [function.results[at] for at in calling.seeds], [function.params[at] for at in calling.buffers]
    if calling.has_back:
        return pullback(function, context, seeds, buffers, finish)
    return without_back(function, context)


def without_back(function: ir.Function, context: Context) -> ir.Function:
    """A pullback that gives None for its `back`."""
    made = pullback(function, Context(set(), context.hazards, context.lengths), [], [], lambda _: [])
    return ir.replaced(made, back=None)


def _seed(result: Operand, count: int) -> Var:
    hint = result.hint if isinstance(result, Var) and count > 1 else ""
    return Var(cotangent_type(ir.type_of(result) if ir.is_list(result) else number_of(result)), f"d{hint or 'y'}")


def _without_saved_shapes(back: ir.Function, residuals: Residuals) -> ir.Function:
    """The shape of an array that is kept anyway need not be saved apart."""
    read = set(ir.captures(back))
    kept = read.union(residuals.hints.held)
    shapes = {shape: ir.ShapeOf((var,)) for shape, var in residuals.shapes.items() if var in kept and shape in read}
    if not shapes:
        return back
    results = [ir.substituted(result, lambda var: shapes.get(var, var)) for result in back.results]
    return ir.replaced(back, body=ir.renamed(back.body, shapes), results=results)


def linked(pullbacks: dict[ir.Function, ir.Function]) -> list[ir.Function]:
    """Make the calls in some pullbacks, given by their primal functions, call each other."""
    for op in (op for function in pullbacks.values() for op in ir.walk(function.body)):
        if isinstance(op, ir.Call):
            op.function = pullbacks[op.function]
    made = list(pullbacks.values())
    ir.verified(made[0], "reverse mode")
    return made
