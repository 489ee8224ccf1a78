"""The passes that make a kernel, in order: from a function over scalars to its forward and reverse functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pullback import ir
from pullback.ad.activity import active_variables
from pullback.ad.conventions import Convention
from pullback.ad.pullbacks import Context, flat_pullback
from pullback.ir import Var, number_of
from pullback.ir.types import ArrayType, TypeUnion
from pullback.loops import dependence, intrinsics
from pullback.loops.affine import Forms
from pullback.loops.anti_dependence import AntiDependence
from pullback.loops.checks import checked
from pullback.loops.fusion import fused
from pullback.loops.recurrences import is_latency_bound
from pullback.loops.reductions import with_reductions
from pullback.loops.rematerialisation import Rematerialiser
from pullback.loops.scalarise.functions import Scalarised
from pullback.loops.sizes import size_test
from pullback.loops.stencils import with_gathers
from pullback.loops.tags import with_tags
from pullback.loops.tape import laid_out
from pullback.loops.zero_fill import clearing_and_checking, without_zeros
from pullback.passes.aliases import Hazards
from pullback.passes.dce import dce
from pullback.passes.ssa import without_trivial_phis

Pass = Callable[[ir.Function], ir.Function]


@dataclass
class Options:
    """Sets hold parameters of the scalarised function."""

    title: str
    calling: Convention
    # Those that are unchanged when the reverse pass runs, and those that the caller sees written.
    stable: set[Var]
    written: set[Var]
    # Those whose sizes may call for the kernel for large arrays instead. It is None in that kernel.
    measured: list[Var] | None
    # The kernel is all of a loss. Its reverse function can then clear the buffers, and look for a NaN in them.
    is_whole: bool


@dataclass
class KernelIR:
    """`forward(tape, *params, *tags)` gives the top of the tape, the results and their tags.

    `reverse(tape, top, *params in rereads, *seeds, *buffers)` gives the cotangents of the values.
    """

    forward: ir.Function
    reverse: ir.Function | None
    # By position among the parameters: those that the reverse function reads, those whose cotangents it writes to,
    # and those of float32 whose cotangents it sums in doubles.
    rereads: list[int]
    changed: set[int]
    widened: set[int]
    # Whether the forward function can bail out after it has written to an array of the caller's.
    fails_late: bool
    # Whether `exp` and `log` are the C library's.
    uses_libm: bool


def needs_memory(function: ir.Function) -> bool:
    """Whether it needs a tape to write, or a work array."""
    functions = {op.function for op in ir.walk(function.body) if isinstance(op, ir.Apply)}
    return not functions.isdisjoint([intrinsics.reserve, np.empty, np.zeros])


def kernel_ir(scalarised: Scalarised, options: Options) -> KernelIR:
    original, calling = scalarised.function, options.calling
    pullback = _pullback(scalarised, options)
    captured = ir.captures(pullback.back) if pullback.back else []
    forward, reverse = laid_out(
        _run(pullback, lambda each: checked(each, scalarised.small), verifies=False), options.measured is None
    )
    forward.name = f"{options.title}_forward"
    forward.body[:0] = size_test(original, options.measured) if options.measured else []
    forward = _run(forward, dce, with_reductions, fused)
    fails_late, uses_libm = _fails_late(forward.body, options.written), is_latency_bound(original.body)
    if reverse is None:
        return KernelIR(forward, None, [], set(), set(), fails_late, uses_libm)

    rereads = [at for at, var in enumerate(pullback.params) if var in captured]
    buffers = dict(zip(calling.buffers, reverse.params[2 + len(calling.seeds) :], strict=True))
    reverse.name = f"{options.title}_reverse"
    reverse.params[2:2] = [pullback.params[at] for at in rereads]
    written = {access.array for access in dependence.accesses(reverse.body) if access.writes}
    widened = {at for at, var in buffers.items() if _sums_many_singles(var, reverse.body)}
    for at in widened:
        buffers[at].type = TypeUnion(
            frozenset([ArrayType(np.ndarray, np.dtype(float), number_of(buffers[at]).ndim or 0)])
        )
    whole = [lambda each: clearing_and_checking(each, list(buffers.values())), with_reductions] * options.is_whole
    reverse = _run(reverse, without_trivial_phis, dce, with_reductions, with_gathers, with_reductions)
    reverse = _run(reverse, without_zeros, *whole, fused, dce)
    changed = {at for at, var in buffers.items() if var in written}
    return KernelIR(forward, reverse, rereads, changed, widened, fails_late, uses_libm)


def _run(function: ir.Function, *passes: Pass, verifies: bool = True) -> ir.Function:
    for each in passes:
        function = ir.verified(each(function), each.__name__) if verifies else each(function)
    return function


def _pullback(scalarised: Scalarised, options: Options) -> ir.Function:
    calling, lasting = options.calling, options.stable | scalarised.kept
    lasting |= {op.defined()[0] for op in scalarised.function.body if dependence.is_allocation(op)}

    def is_stable(op: ir.Load) -> bool:
        return op.base in lasting and (
            op.base in scalarised.final or not hazards.is_overwritten(op.base, op) or anti_dependence.is_final(op)
        )

    tape = Rematerialiser(is_stable, scalarised.small, options.measured is None)
    function = _run(scalarised.function, with_tags, dce, tape.with_addresses)
    hazards, anti_dependence = Hazards(function, False), AntiDependence(function.body, Forms.of_block(function.body))
    inputs = [function.params[at] for at in (*calling.buffers, *calling.values)]
    outputs = [*ir.variables(function.results[at] for at in calling.seeds), *inputs[: len(calling.buffers)]]
    active = active_variables(function, inputs, outputs) | set(inputs)
    made = flat_pullback(function, Context(active, hazards, scalarised.shapes, tape), calling)
    ir.verified(ir.replaced(made, params=[tape.stack, *made.params]), "reverse mode")
    return made


def _fails_late(body: ir.Block, written: set[Var]) -> bool:
    writers = (
        at for at, op in enumerate(body) if any(x.writes and x.array in written for x in dependence.accesses([op]))
    )
    later = body[next(writers, len(body)) :]
    return any(map(dependence.may_bail_out, later)) or any(map(dependence.is_allocation, ir.walk(later)))


def _sums_many_singles(buffer: Var, block: ir.Block) -> bool:
    """Whether an element of a float32 array may be added to in every step of some loop."""
    if number_of(buffer).cotangent_dtype != np.float32:
        return False
    forms = Forms.of_block(block)

    def repeats(block: ir.Block, counters: frozenset[Var | None]) -> bool:
        for op in block:
            inner = counters | {op.index} if isinstance(op, ir.Loop) else counters
            if any(repeats(each, inner) for each in op.blocks()):
                return True
            index = ir.index_parts(op.index) if isinstance(op, ir.Store) and op.base is buffer and op.sign else None
            if index is not None and not counters <= {var for part in index for var, _ in forms.of(part).terms}:
                return True
        return False

    return repeats(block, frozenset())
