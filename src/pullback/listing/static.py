"""The listing of a call that is static as a whole. It is lowered afresh, and shares no code with what runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import ir
from pullback.ad.activity import active_variables
from pullback.ad.boundary import public_pullback
from pullback.ad.chosen import with_chosen
from pullback.ad.conventions import convention
from pullback.ad.hints import Hints
from pullback.ad.pullbacks import NO_LINE, Context, flat_pullback, linked
from pullback.backend.python.definitions import definition
from pullback.errors import NotStatic
from pullback.frontend.guards import Guards
from pullback.frontend.programs import lower_call
from pullback.frontend.sites import Notes, Site, noting
from pullback.ir import Operand, Var, number_of
from pullback.ir.program import Program
from pullback.ir.types import UNKNOWN, TypeUnion
from pullback.jit.attempts import or_refusal
from pullback.jit.specialisations import Request, analyse, segments_outlined, with_tangents
from pullback.listing import restating, simplifying
from pullback.listing.columns import Columns
from pullback.listing.emitter import Emitter
from pullback.listing.helpers import Knowledge, Outliner, pass_literals
from pullback.listing.idioms import Rewriter
from pullback.listing.inputs import Inputs, Signature, is_computed, is_plain, read, read_inputs, signature_of
from pullback.listing.lengths import Lengths, link_shapes
from pullback.listing.masking import Fragile, with_masks
from pullback.listing.naming import name_calls, name_temporaries
from pullback.listing.singularities import fragile_results
from pullback.listing.solvers import write_solvers
from pullback.listing.spelling import spell_out
from pullback.listing.tidying import Tidier
from pullback.passes.aliases import Hazards
from pullback.passes.dce import dce
from pullback.passes.summaries import summarise
from pullback.support.checkpoints import recomputed
from pullback.support.precision import DOUBLE
from pullback.syntax import printing
from pullback.syntax.build import Node
from pullback.tree import Path
from pullback.util.context import setting
from pullback.util.structs import struct

_GUESSED = "This is the usual path. It raises where that is left, as for an invalid parameter or an `except` clause."


@struct
class Call:
    """What is to be listed."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    request: Request
    # The public functions, which lie above this package.
    pullback: Callable[..., Any]
    pushforward: Callable[..., Any]

    @property
    def tangents(self) -> int:
        """How many of the arguments, at their end, are tangents."""
        return 0 if self.request.mode == "reverse" else len(self.request.positions)


class _Wary(Hazards):
    """Where one function stands for several calls, the order of reads and writes is not known."""

    def is_overwritten(self, var: Var, op: ir.Op) -> bool:
        return self.is_written(var)


def _lower(call: Call, kwargs: dict[str, Any], notes: Notes, may_pack: bool) -> tuple[Guards, Program | NotStatic]:
    with setting(noting, notes):
        return lower_call(call.name, call.function, call.args, kwargs, call.request.positions, call.tangents, may_pack)


def sites_reached(call: Call) -> list[Site]:
    """The calls of helpers that lowering gets to."""
    notes = Notes(keeps_parameters=False)
    or_refusal(lambda: _lower(call, call.kwargs, notes, True))
    return notes.sites


def static_definitions(call: Call, emitter: Emitter, may_pack: bool = True) -> list[Node]:
    """The pullbacks of a function and of its helpers, callees first. Raises `NotStatic`."""
    count = len(call.args) - call.tangents
    signature = signature_of(call.function, count, call.kwargs)
    guards, program = _lower(call, signature.kwargs, notes := Notes(keeps_parameters=True, marks_calls=True), may_pack)
    if isinstance(program, NotStatic):
        guards, program = _lower(call, signature.kwargs, notes := Notes(keeps_parameters=False), may_pack)
    if isinstance(program, NotStatic):
        raise program
    written, program = analyse(program.function), with_chosen(program, call.request.positions, call.request.chosen)
    if call.tangents:
        signature.names[count:count] = [f"{signature.names[at]}_dot" for at in call.request.positions]
        signature.positional += call.tangents
        program = with_tangents(program, call.request.mode)
        written = analyse(program.function)
    for var, name in zip(program.arguments, signature.names, strict=True):
        var.hint, var.named = name, True
    inputs = Inputs(guards, program, notes.packed, emitter.is_exported)
    pullbacks = _Pullbacks(program, inputs, call, written)
    emitter.avoided = {*emitter.avoided, *signature.names, *(var.hint for var in inputs.keywords)}
    emitter.homes |= inputs.homes
    emitter.packed += inputs.packings.values()
    emitter.shared.update(key for each in inputs.packings.values() for key in each.shared)
    functions = pullbacks.functions
    emitter.refer(np)
    emitter.functions = {each: emitter.define(f"{each.name}_pullback") for each in functions}
    emitter.avoided.update(var.hint for each in pullbacks.plain for var in each.params)
    emitter.functions |= {each: emitter.define(each.name) for each in pullbacks.plain}
    plain = [definition(each, emitter, finish=Tidier()).node for each in dict.fromkeys(pullbacks.plain)]
    nodes = [definition(each, emitter, finish=pullbacks.tidier).node for each in functions]
    for function, node in zip(functions, nodes, strict=True):
        node.decorator_list = [emitter.refer(recomputed)] if function.is_segment else []
    if program.has_guessed and pullbacks.has_guessed and not pullbacks.plain:
        nodes[0].body.insert(0, printing.comment(_GUESSED))
    _set_signature(
        nodes[0].args, signature, [inputs.keywords[x] for x in functions[0].params if x in inputs.keywords], emitter
    )
    order = _callees_first(functions[0], [])
    return [*plain, *(nodes[functions.index(each)] for each in order)]


def _callees_first(function: ir.Function, seen: list[ir.Function]) -> list[ir.Function]:
    seen.append(function)
    callees = (op.function for op in ir.walk(function.body) if isinstance(op, ir.Call))
    return [*(each for callee in callees if callee not in seen for each in _callees_first(callee, seen)), function]


def _set_signature(spec: Node, signature: Signature, further: list[Any], emitter: Emitter) -> None:
    defaults = [emitter.constant(signature.defaults[x]) if x in signature.defaults else None for x in signature.names]
    defaults += [emitter.constant(value) if is_plain(value) else None for value in further]
    count = signature.positional
    spec.args, spec.kwonlyargs, spec.kw_defaults = spec.args[:count], spec.args[count:], defaults[count:]
    required = max((at + 1 for at in range(count) if defaults[at] is None), default=0)
    spec.defaults = defaults[required:count]


class _Pullbacks:
    """`functions` starts with that of the entry. `plain` has the functions that are left to the library."""

    def __init__(self, program: Program, inputs: Inputs, call: Call, written: list[Var]) -> None:
        self.program, self.inputs, entry = program, inputs, program.function
        self.tidier, has_aux = Tidier(), call.request.has_aux
        outputs = [(path, var) for path, var in program.result_paths if not has_aux or path[:1] == (0,)]
        hazards = Hazards(entry, detached=False)
        paths = dict(inputs.guards.sources)
        columns = Columns(program, inputs, paths, hazards.is_written)
        paths = {var: path for var, path in paths.items() if var not in columns.cells}
        inputs.forget(columns.cells, columns.samples)
        self.has_guessed = False
        for function in ir.functions_from(entry):
            self.has_guessed |= simplifying.simplify_primal(function, hazards, may_assert=not inputs.is_exported)
        floats = [var for var in ir.variables(program.gradients or []) if number_of(var).has_dtype("fc")]
        active = active_variables(entry, floats, [var for _, var in outputs])
        seeds = [(path, var) for path, var in outputs if var in active]
        self.plain = write_solvers(entry, active, None if inputs.is_exported else call.pullback)
        # An exported module takes any lengths, so it assumes nothing of them.
        lengths = Lengths(entry, {} if inputs.is_exported else inputs.samples, columns.tables)
        variables = [*entry.params, *(var for op in ir.walk(entry.body) for var in op.defined())]
        shapes = {var: shape for var in variables if (shape := lengths.of(var)) is not None}
        fragile = fragile_results(entry, active, inputs.samples)
        self.known = Knowledge(active, fragile, dict(shapes), paths, columns.holders, set(columns.columns))
        for function in ir.functions_from(entry):
            inputs.name_tables(function)
        outliner = Outliner(self.known, inputs, hazards.is_written)
        for function in ir.functions_from(entry):
            outliner.function(function)
        entry.params = [var for var in paths if var not in columns.holders]
        entry = ir.verified(segments_outlined(entry) if active else entry, "outlining helpers")
        self.functions = self._reversed(entry, seeds, has_aux)
        self._connect(*inputs.checks(lengths, written))

    def _context(self, entry: ir.Function) -> Context:
        known, functions = self.known, ir.functions_from(entry)
        for function in functions:
            pass_literals(function)
            link_shapes(function, known.shapes)
            for op in ir.walk(function.body):
                op.line = Fragile(*op.line) if known.fragile.intersection(op.defined()) else op.line
        summaries = summarise(entry)
        callees = [op.function for op in ir.all_ops(entry) if isinstance(op, ir.Call)]
        is_unordered = any(summaries[each].writes and callees.count(each) > 1 for each in callees)
        hazards = (_Wary if is_unordered else Hazards)(entry, detached=False)
        again = {var for function in functions for var in simplifying.cheap_values(function, hazards)}
        for function in functions:
            name_temporaries(function)
        buffered = {var for each in functions for var in simplifying.updated_in_place(each, summaries[each].writes)}
        # `unbroadcast` sums short floats more accurately than `sum` does.
        doubles = {var: x for var, x in known.shapes.items() if number_of(var).cotangent_dtype in DOUBLE}
        held = {var for each in functions for var in (*each.params, *(x for op in each.body for x in op.defined()))}
        # A loop could not reuse the name of one of these.
        loops = [op for op in ir.all_ops(entry) if isinstance(op, ir.Loop)]
        held.difference_update(
            x for op in loops for each in op.carried for x in (each.initial, each.param, each.result)
        )
        numbers = (var for x in functions for var in (*x.params, *ir.makers(x.body)) if isinstance(var.type, TypeUnion))
        calls = (op for op in ir.all_ops(entry) if isinstance(op, ir.Apply) and op.function is np.seterr)
        self.tidier.errstates.update(var for op in calls for var in op.results)
        self.tidier.unwritten.update(var for var in numbers if not hazards.is_written(var))
        return Context(known.active, hazards, hints=Hints(doubles, again, held, buffered))

    def _reversed(self, entry: ir.Function, seeds: list[tuple[Path, Var]], has_aux: bool) -> list[ir.Function]:
        context, program = self._context(entry), self.program
        program.accesses = {}
        places = {
            var: self.inputs.place_of(path, var.hint)
            for var, path in self.known.paths.items()
            if var not in self.known.holders
        }
        self.known.places[entry] = {var: place for var, place in places.items() if place.holder is not var}
        top = public_pullback(program, entry, context, [var for _, var in seeds], [])
        for each in filter(None, (top, top.back)):
            self.inputs.name_tables(each)
        if top.back:
            _take_one_cotangent(top.back, program.result, seeds, has_aux)
        pullbacks = {entry: top}
        for function in ir.functions_from(entry)[1:]:
            calling = convention(function, self.known.active, context.hints.buffered)
            pullbacks[function] = flat_pullback(function, context, calling)
        self.places = {pullbacks[each]: self.known.places.get(each, {}) for each in pullbacks}
        return linked(pullbacks)

    def _connect(self, first: ir.Block, then: ir.Block) -> None:
        """Each function reads its inputs from the containers that it is given, and the entry checks them."""
        top = self.functions[0]
        for op in (op for function in self.functions for op in ir.walk(function.body) if isinstance(op, ir.Call)):
            given = zip(op.args, op.function.params, strict=True)
            op.args = [arg for arg, param in given if param not in self.places[op.function]]
        top.body[:0] = then
        rewriter = Rewriter(self.known.shapes, self.known.columns)
        self.tidier.scalars, self.tidier.new = rewriter.scalars, rewriter.new
        for function in _callees_first(top, []):
            found = read_inputs(function, self.places[function])
            computed = {var for var, (_, steps) in self.places[function].items() if is_computed(steps)}
            self.tidier.stable.update(() if self.program.write_backs else set(found) - self.known.columns - computed)
            if function.back:
                spell_out(function, function.back, self.known.shapes)
                function.back.body = ir.expanded(function.back.body, with_masks)
            restating.plain_positions(function)
            rewriter.rewrite(function)
            restating.shapes_from_inputs(function, self.known.shapes, {*function.params, *found})
            for each in filter(None, (function.back, function)):
                dce(each)
            restating.restore_calls(function)
            name_calls(function)
            for each in filter(None, (function.back, function)):
                name_temporaries(dce(each))
            restating.save_early(function)
            self.tidier.captured.update(ir.captures(function.back) if function.back else ())
        top.body[:0] = first
        used = {*ir.free_variables(top.body, top.results), *(ir.captures(top.back) if top.back else ())}
        top.params = [*self.program.arguments, *(var for var in self.inputs.keywords if var in used)]


def _take_one_cotangent(back: ir.Function, result: Operand, seeds: list[tuple[Path, Var]], has_aux: bool) -> None:
    """`back` takes a value that mirrors the result, in place of one parameter for each float."""
    if [path[has_aux:] for path, _ in seeds] == [()] and not (
        ir.is_list(x := seeds[0][1]) or number_of(x).has_dtype("c")
    ):
        return
    code, dy = ir.Builder(NO_LINE), Var(UNKNOWN, "dy")
    values: dict[Var, Operand] = {}
    for param, (path, var) in zip(back.params, seeds, strict=True):
        steps, part = [], result
        for key in path:
            part = part.items[1] if isinstance(part, ir.Conditional) else part
            steps.append((isinstance(part, ir.Struct) and part.construction is ir.Construction.INSTANCE, key))
            part = part.children()[key] if isinstance(part, ir.Container) else part
        value = read(code, dy, tuple(steps[has_aux:]))
        if number_of(var).has_dtype("c"):
            value = (
                code.apply(list, UNKNOWN, code.apply(map, UNKNOWN, np.conjugate, value))
                if ir.is_list(var)
                else code.apply(np.conjugate, UNKNOWN, value)
            )
        if ir.is_list(var):
            value = code.apply(dict, UNKNOWN, code.apply(enumerate, UNKNOWN, value))
        values[param] = value
    back.body = [*code.block, *ir.renamed(back.body, values)]
    back.results = [ir.substituted(each, lambda var: values.get(var, var)) for each in back.results]
    back.params = [dy]
