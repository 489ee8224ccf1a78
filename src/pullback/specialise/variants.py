"""Runs the static pipeline on a lowered program, and loads the module that comes out."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from pullback.analysis.activity import active_variables, all_ops
from pullback.analysis.aliases import Hazards, written_inputs
from pullback.analysis.pruning import prune
from pullback.errors import Location, NotStatic
from pullback.ir import nodes as ir
from pullback.ir.nodes import Pack, Var, number_of
from pullback.ir.outlining import outline
from pullback.ir.program import Program
from pullback.ir.types import ListOf
from pullback.kernels.eligibility import kernel_groups, obstacle
from pullback.kernels.tiering import Kernel
from pullback.lowering.forward_programs import push_call, push_region
from pullback.ops.checkpoints import recomputed
from pullback.ops.memory import layout_of
from pullback.settings import NESTED, statistics
from pullback.syntax import build, loading
from pullback.syntax.build import Node
from pullback.transform import modules
from pullback.transform.functions import Context, flat_definition
from pullback.transform.reverse import convention, indexed_roots
from pullback.tree import Path


class Request(NamedTuple):
    """What a public function asks for. `detached`: the caller may change arrays before it calls `back`.

    Outside reverse mode, a tangent for each of `positions` follows the arguments. "slope" is the reverse of forward
    mode: the gradient of the result's tangent.
    """

    positions: tuple[int, ...]
    has_aux: bool
    detached: bool
    native: str
    mode: Literal["reverse", "forward", "slope"] = "reverse"


def analyse(entry: ir.Function) -> list[Var]:
    """Prune a program, prove that its writes can be differentiated, and give the inputs that it writes."""
    for function in ir.functions_from(entry):
        prune(function)
    return written_inputs(entry)


def _segments(block: ir.Block) -> Iterator[ir.Op | ir.Block]:
    return ([op] if isinstance(op, ir.Loop) and op.is_segment else op for op in block)


class Variant:
    """A generated module. `run(*values)` takes what the guard gives."""

    params: list[Var]

    def __init__(self, program: Program, written: list[Var], active: set[Var], detached: bool, native: str) -> None:
        entry, ops = program.function, all_ops(program.function)
        if native == NESTED and any(isinstance(op, ir.Override) for op in ops):
            # The enclosing level would see only the copy, and differentiate straight through it.
            raise NotStatic("a rule or stop_gradient is inside a nested derivative")
        self.program, self.native = program, native
        self.context = Context(active, Hazards(entry, detached))
        self.has_effects = any(getattr(op, "effect", False) for op in ops)
        self.has_loops = any(isinstance(op, ir.Loop) for op in ops)
        self._written = written
        if active and native != NESTED and any(isinstance(op, ir.Loop) and op.is_segment for op in ops):
            entry, segments = outline(entry, _segments, "segment")
            for segment in segments:
                segment.is_segment = True
        self._compiled: list[ir.Function] = []
        if native in ("auto", "always"):
            entry, self._compiled = outline(entry, kernel_groups, "part")
        self.entry = entry
        self.kernels: list[Kernel] = []

    def _name(self, suffix: str) -> None:
        self.context.names = modules.function_names(self.entry, self.context.speller, suffix)

    def _load(self, params: list[Var], *definitions: Node) -> dict[str, Any]:
        callees = [self._callee(function) for function in ir.functions_from(self.entry)[1:]]
        self.text = modules.module_text([*definitions, *callees], self.context.speller)
        namespace = loading.load_module(self.entry.name, self.text.body, self.context.speller.names)
        self.run, self.params = namespace[self.context.names[self.entry]], params
        self.written = [at for at, var in enumerate(params) if var in self._written]
        self._arrays = [at for at, var in enumerate(params) if number_of(var).may_be_array]
        statistics.misses += 1
        return namespace

    def _callee(self, function: ir.Function) -> Node:
        speller, calling = self.context.speller, convention(function, self.context.active)
        definition = flat_definition(function, self.context, calling)
        if function.is_segment:
            definition.decorator_list = [speller.call(recomputed)]
        elif function in self._compiled:
            title = self.context.names[function].replace("_pullback", "").replace("_pushforward", "")
            self.kernels.append(Kernel(function, self.context, title, self.native == "always"))
            definition.decorator_list = [build.name(speller.define(f"{title}_kernel", self.kernels[-1]))]
        return definition

    @property
    def source(self) -> str:
        return "\n\n".join(filter(None, [self.text.preamble, self.text.body, *map(str, self.kernels)]))

    def form_of(self, function: ir.Function, op: ir.Op) -> tuple[str, str]:
        """The form in which an operation has just run, and why it is no faster one."""
        if self.native not in ("auto", "always"):
            return "static", f'native is "{self.native}"'
        kernel = next((each for each in self.kernels if each.function is function), None)
        reason = kernel.obstacle if kernel else obstacle(op)
        return "static" if reason else "compiled", reason

    @property
    def is_pure(self) -> bool:
        """Whether it can run again without anyone noticing."""
        return not (self.has_effects or self.written or self.program.write_backs)

    def accepts(self, values: Sequence[Any]) -> bool:
        """An array that is written must share no memory with another input, nor with itself."""
        for at in self.written:
            others = [values[other] for other in self._arrays if other != at]
            arrays = [array for other in others for array in (other if isinstance(other, list) else [other])]
            if any(np.shares_memory(values[at], array) for array in arrays):
                return False
            if not values[at].flags.forc and layout_of(values[at]).overlaps_itself():
                return False
        return True

    def locate(self, error: BaseException) -> list[Location]:
        """The user's line behind an exception that this module's code raised."""
        found, trace = [], error.__traceback__
        while trace is not None:
            line = self.text.lines.get(trace.tb_lineno)
            if line and trace.tb_frame.f_code.co_filename == self.run.__code__.co_filename:
                found = [Location(line.filename, line.number, self.entry.name)]
            trace = trace.tb_next
        return found


class CallVariant(Variant):
    """For a public call. `back` takes a cotangent for each of `seeds`, and gives the finished gradients.

    In forward mode there is no `back`, and `run` gives the result and its tangent.
    """

    def __init__(self, program: Program, request: Request) -> None:
        written = analyse(program.function)
        if request.mode != "reverse":
            program = _with_tangents(program, request.mode)
            written = analyse(program.function)
        inputs = [var for var in ir.variables(program.gradients or []) if number_of(var).has_dtype("fc")]
        outputs = [(path, var) for path, var in program.result_paths if not request.has_aux or path[:1] == (0,)]
        active = active_variables(program.function, inputs, [var for _, var in outputs])
        super().__init__(program, written, active, request.detached, request.native)
        self._name("pushforward" if request.mode == "forward" else "pullback")
        self.seeds: list[tuple[Path, Var]] = [(path, var) for path, var in outputs if var in active]
        self.has_floats = bool(inputs)
        definition, params = modules.public_definition(program, self.entry, self.context, [v for _, v in self.seeds])
        self._load(params, definition)


def _with_tangents(program: Program, mode: str) -> Program:
    if program.write_backs or any(getattr(op, "effect", False) for op in all_ops(program.function)):
        raise NotStatic("it has effects, and forward mode must be able to start again if it meets a NaN")
    function, tangent = push_call(program, program.gradients or [], program.tangents)
    if mode == "forward":
        result = Pack("tuple", (program.result, tangent))
        return dataclasses.replace(program, function=function, result=result, gradients=None, result_paths=[])
    if not isinstance(tangent, Var) or not number_of(tangent).is_scalar:
        raise NotStatic("the result is not one float")
    function.results = [tangent]
    return dataclasses.replace(program, function=function, result=tangent, result_paths=[((), tangent)])


class _RegionVariant(Variant):
    """For a region of dynamic code. `finish(*results, *values)` builds the variables that it sets."""

    def _finish(self, original: Program, definition: Node) -> None:
        function, name = original.function, self.context.speller.define("finish")
        params = [*ir.variables(function.results), *function.params]
        finish = modules.finishing_definition(original, self.context, name, params)
        self.finish = self._load(function.params, definition, finish)[name]


class RegionVariant(_RegionVariant):
    def __init__(self, program: Program, written: list[Var], inputs: Iterable[Var], native: str) -> None:
        function = program.function
        active = active_variables(function, inputs, [*ir.variables(function.results), *written])
        super().__init__(program, written, active, True, native)
        self._name("pullback")
        buffered = {var for var in indexed_roots(self.entry) if not isinstance(var.type, ListOf)}
        self.calling = convention(self.entry, active, buffered)
        self._finish(program, flat_definition(self.entry, self.context, self.calling))


class PushingRegionVariant(_RegionVariant):
    """Takes further the tangents of the parameters `takes`, and gives further those of the results `gives`."""

    def __init__(self, program: Program, written: list[Var], inputs: Iterable[Var], native: str) -> None:
        function, self.takes, self.gives = push_region(program, list(inputs), written)
        analyse(function)
        super().__init__(dataclasses.replace(program, function=function), written, set(), False, native)
        self._name("pushforward")
        self._finish(program, flat_definition(self.entry, self.context, convention(self.entry, set())))
