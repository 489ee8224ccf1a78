"""Runs the static pipeline on a lowered program, and loads the module that comes out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pullback.analysis.activity import active_variables, all_ops
from pullback.analysis.aliases import Hazards, written_inputs
from pullback.analysis.pruning import prune
from pullback.errors import Location
from pullback.ir import nodes as ir
from pullback.ir.nodes import Var, number_of
from pullback.ir.program import Program
from pullback.ir.types import ListOf
from pullback.kernels.eligibility import outline_loops
from pullback.kernels.tiering import Kernel
from pullback.ops.memory import layout_of
from pullback.settings import statistics
from pullback.syntax import build, loading
from pullback.syntax.build import Node
from pullback.transform import modules
from pullback.transform.functions import Context, flat_definition
from pullback.transform.reverse import convention, indexed_roots
from pullback.tree import Path


def analyse(program: Program) -> list[Var]:
    """Prune a program, prove that its writes can be differentiated, and give the inputs that it writes."""
    for function in ir.functions_from(program.function):
        prune(function)
    return written_inputs(program.function)


class Variant:
    """A generated module. `run(*values)` takes what the guard gives."""

    params: list[Var]

    def __init__(self, program: Program, written: list[Var], active: set[Var], detached: bool, native: str) -> None:
        entry, ops = program.function, all_ops(program.function)
        self.context = Context(active, Hazards(entry, detached))
        self.has_effects = any(getattr(op, "effect", False) for op in ops)
        self.has_loops = any(isinstance(op, ir.Loop) for op in ops)
        self._written = written
        self.entry, self._loops = (entry, []) if native == "never" else outline_loops(entry)
        self._at_once = native == "always"
        self.context.names = modules.function_names(self.entry, self.context.speller)
        self._kernels: list[Kernel] = []

    def _load(self, params: list[Var], *definitions: Node) -> dict[str, Any]:
        callees = [self._callee(function) for function in ir.functions_from(self.entry)[1:]]
        self._text = modules.module_text([*definitions, *callees], self.context.speller)
        namespace = loading.load_module(self.entry.name, self._text.body, self.context.speller.names)
        self.run, self.params = namespace[self.context.names[self.entry]], params
        self.written = [at for at, var in enumerate(params) if var in self._written]
        self._arrays = [at for at, var in enumerate(params) if number_of(var).may_be_array]
        statistics.misses += 1
        return namespace

    def _callee(self, function: ir.Function) -> Node:
        calling = convention(function, self.context.active)
        definition = flat_definition(function, self.context, calling)
        if function in self._loops:
            title = self.context.names[function].replace("_pullback", "")
            self._kernels.append(Kernel(function, self.context, title, self._at_once))
            definition.decorator_list = [build.name(self.context.speller.define(f"{title}_kernel", self._kernels[-1]))]
        return definition

    @property
    def source(self) -> str:
        return "\n\n".join(filter(None, [self._text.preamble, self._text.body, *map(str, self._kernels)]))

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
            line = self._text.lines.get(trace.tb_lineno)
            if line and trace.tb_frame.f_code.co_filename == self.run.__code__.co_filename:
                found = [Location(line.filename, line.number, self.entry.name)]
            trace = trace.tb_next
        return found


class CallVariant(Variant):
    """For a public call. `back` takes a cotangent for each of `seeds`, and gives the finished gradients."""

    def __init__(self, program: Program, has_aux: bool, detached: bool, native: str) -> None:
        written = analyse(program)
        inputs = [var for var in ir.variables(program.gradients or []) if number_of(var).has_dtype("fc")]
        outputs = [(path, var) for path, var in program.result_paths if not has_aux or path[:1] == (0,)]
        active = active_variables(program.function, inputs, [var for _, var in outputs])
        super().__init__(program, written, active, detached, native)
        self.seeds: list[tuple[Path, Var]] = [(path, var) for path, var in outputs if var in active]
        self.has_floats = bool(inputs)
        definition, params = modules.public_definition(
            program, self.entry, self.context, [var for _, var in self.seeds]
        )
        self._load(params, definition)


class RegionVariant(Variant):
    """For a region of dynamic code. `finish(*results, *values)` builds the variables that it sets."""

    def __init__(self, program: Program, written: list[Var], inputs: Iterable[Var], native: str) -> None:
        function = program.function
        active = active_variables(function, inputs, [*ir.variables(function.results), *written])
        super().__init__(program, written, active, True, native)
        buffered = {var for var in indexed_roots(self.entry) if not isinstance(var.type, ListOf)}
        self.calling = convention(self.entry, active, buffered)
        name = self.context.speller.define("finish")
        finish = modules.finishing_definition(
            program, self.context, name, [*ir.variables(function.results), *function.params]
        )
        self.finish = self._load(function.params, flat_definition(self.entry, self.context, self.calling), finish)[name]
