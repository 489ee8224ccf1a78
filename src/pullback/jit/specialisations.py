"""Runs the static pipeline on a lowered program, and loads the module that comes out."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np

from pullback import ir
from pullback.ad.activity import active_variables
from pullback.ad.boundary import public_pullback, write_backs
from pullback.ad.chosen import with_chosen
from pullback.ad.conventions import Convention, convention, indexed_roots
from pullback.ad.pullbacks import Context, flat_pullback, linked
from pullback.ad.sameness import Sameness
from pullback.backend.python.modules import Module
from pullback.errors import DifferentiationError, Location, NotStatic
from pullback.frontend.guards import Guard
from pullback.ir import Operand, Var, number_of
from pullback.ir.program import Program
from pullback.ir.types import Opaque
from pullback.jit.attempts import or_refusal
from pullback.jit.hotness import Hotness
from pullback.passes.aliases import Hazards, written_inputs
from pullback.passes.dce import dce
from pullback.passes.deferral import deferred_output
from pullback.passes.outline import outline
from pullback.passes.summaries import summarise
from pullback.primitives.effects import Effect
from pullback.settings import NESTED, statistics
from pullback.support.checkpoints import recomputed
from pullback.support.errstate import restoring_errstate
from pullback.support.generators import has_stream
from pullback.support.memory import layout_of
from pullback.syntax.depth import deep_stack
from pullback.tree import Path
from pullback.util import numpy_errors
from pullback.util.locks import building

# These are imported when first needed, which a one-off call never does.
if TYPE_CHECKING:
    from pullback.jit.kernels import Kernel
    from pullback.loops.partition import Planner
    from pullback.loops.probe import Sizes

# A call that would take Python longer than this prints as it goes, since someone may be waiting for it.
_MOST_SECONDS_UNSEEN = 20.0


class Request(NamedTuple):
    """What a public function asks for. `detached`: the caller may change arrays before it calls `back`.

    Outside reverse mode, a tangent for each of `positions` follows the arguments. "reverse_over_forward" gives the
    gradient of the result's tangent. `chosen` has the leaves to differentiate, by position and path, if not all are.
    """

    positions: tuple[int, ...]
    has_aux: bool
    detached: bool
    native: str
    mode: Literal["reverse", "forward", "reverse_over_forward"] = "reverse"
    chosen: frozenset[Path] | None = None


def analyse(entry: ir.Function) -> list[Var]:
    """Prune a program, prove that its writes can be differentiated, and give the inputs that it writes."""
    for function in ir.functions_from(entry):
        dce(function)
    return written_inputs(ir.verified(entry, "lowering"))


def _segments(block: ir.Block) -> Iterator[ir.Op | ir.Block]:
    return ([op] if isinstance(op, ir.Loop) and op.is_segment else op for op in block)


def segments_outlined(entry: ir.Function) -> ir.Function:
    """With a function for each loop that the reverse pass runs again."""
    if any(isinstance(op, ir.Loop) and op.is_segment for op in ir.all_ops(entry)):
        entry, segments = outline(entry, _segments, "segment")
        for segment in segments:
            segment.is_segment = True
    return entry


class Specialisation:
    """A generated module. `run(*values)` takes what the guard gives.

    Once it is hot it gets a `compiled` copy, in which kernels stand in for the parts that can be compiled.
    """

    params: list[Var]
    run: Callable[..., Any]
    suffix = "pullback"
    has_run = False
    # Whether it prints only once all else is done, so that it can start again after an exception.
    defers_output = False

    def __init__(self, program: Program, written: list[Var], active: set[Var], detached: bool, native: str) -> None:
        entry, ops = program.function, ir.all_ops(program.function)
        if native == NESTED and any(isinstance(op, ir.CustomVJP) for op in ops):
            # The enclosing level would see only the copy, and differentiate straight through it.
            raise NotStatic("a rule or stop_gradient is inside a nested derivative")
        if native == NESTED and program.has_float_keys:
            raise NotStatic("inside a nested derivative, a key of a dict may be an active value")
        if native == NESTED and program.has_guessed and any(isinstance(op, ir.Store) for op in ops):
            raise NotStatic("inside a nested derivative, code that writes to arrays cannot start again")
        self.program, self.native, self.active = program, native, active
        effects = summarise(entry)[entry].effects
        # Draws are not counted, since a `Snapshot` undoes them.
        self.has_effects, self.draws = effects.lasts, Effect.DRAW in effects
        self.has_arrays = any(
            isinstance(op, ir.Apply) and number_of(x).may_be_array for op in ops for x in op.defined()
        )
        self.has_loops = any(isinstance(op, ir.Loop) for op in ops)
        # The number of its operations, if each is on scalars and runs at most once.
        is_straight = not (self.has_arrays or self.has_loops or any(isinstance(op, ir.Call) for op in ops))
        self.scalar_steps = len(ops) if is_straight else None
        entry = segments_outlined(entry) if active and native != NESTED else entry
        self.hazards, self._is_detached = Hazards(entry, detached), detached
        self.planner: Planner | None = None
        self._generate(entry)
        statistics.misses += 1
        known = {*self.params, *program.accesses}
        self.written = [at for at, var in enumerate(entry.params) if var in written]
        self._arrays = [var for var in entry.params if number_of(var).may_be_array and var in known]
        streams = (var for var in entry.params if isinstance(var.type, Opaque) and has_stream(var.type.cls))
        self._generators = [var for var in streams if self.draws and var in known]
        self.uncompiled = self
        self.compiled: Any = None if native in ("auto", "always") else self
        self._hotness = Hotness(self.module.body)
        self.run = self._hotness.timed(self.run) if native == "auto" else self.run

    def _pullback(self, context: Context) -> ir.Function:
        """That of the entry function. It also sets `params`."""
        raise NotImplementedError

    def _leaving(self) -> list[Operand]:
        """The values that go on to more differentiated code."""
        return []

    def inputs_of(self, values: Sequence[Any]) -> dict[Var, Any]:
        return dict(zip(self.params, values, strict=True))

    def _generate(self, entry: ir.Function) -> None:
        self.entry, self.kernels, context = (
            entry,
            list["Kernel"](),
            Context(self.active, self.hazards, native=self.native),
        )
        pullbacks = {entry: self._pullback(context)}
        decorators: dict[ir.Function, tuple[str, object]] = {}
        for function in ir.functions_from(entry)[1:]:
            made = pullbacks[function] = flat_pullback(function, context, convention(function, self.active))
            if function.is_segment:
                decorators[made] = "recomputed", recomputed
            elif self.planner and function in self.planner.parts:
                from pullback.jit.kernels import Kernel

                title = function.name + (f"_{len(self.kernels) + 1}" if self.kernels else "")
                self.kernels.append(Kernel(function, self.active, self.planner, title))
                decorators[made] = f"{title}_kernel", self.kernels[-1]
        self.module = Module(linked(pullbacks), f"_{self.suffix}", decorators)
        # The calls that a doubt in this module can come from; see `support/doubts.py`.
        calls = [op for op in ir.all_ops(entry) if isinstance(op, ir.Apply) and op.rule and op.rule.doubts]
        self.run = self.untimed = self.module.load(__origins__=[(entry.name, op.line, op.rule) for op in calls])[0]
        self.filename = self.run.__code__.co_filename
        if any(isinstance(op, ir.Apply) and op.function is np.seterr for op in ir.all_ops(entry)):
            self.run = self.untimed = restoring_errstate(self.run)

    def chosen(self, values: Sequence[Any]) -> Self:
        """The specialisation that is to run now: this one, or its compiled copy."""
        if self.compiled is None:
            if self.native == "auto" and not self._hotness.is_due(lambda: self._predicted(values)):
                return self
            self.tier_up(values, may_wait=self.native == "auto")
        return self if self.compiled in (self, None) or numpy_errors.are_raised() else self.compiled

    def _predicted(self, values: Sequence[Any]) -> float:
        if not self.has_loops:
            return 0.0
        from pullback.loops import cost, probe

        # Work on large arrays is left out, since a kernel may not be much quicker at it.
        sizes = probe.Sizes(self.entry, self.inputs_of(values), is_quick=True)
        return cost.seconds_in_python(self.entry.body, sizes, element=0.0)

    def tier_up(self, values: Sequence[Any], may_wait: bool = False) -> None:
        with building:
            if self.compiled is not None:
                return
            compiled = copy.copy(self)
            compiled.has_run = False
            found = or_refusal(lambda: compiled._plan(values, may_wait))
            if found is None:
                return
            self.planner, self.run = compiled.planner, self.untimed
            compiled.compiled = self.compiled = compiled if found is True else self
        if compiled.kernels:
            self._hotness.remember()

    def _plan(self, values: Sequence[Any], may_wait: bool) -> bool | None:
        """Whether there are kernels, or None if it is too early for what they cost."""
        from pullback.loops.partition import Planner
        from pullback.loops.probe import Sizes

        sizes = Sizes(self.entry, self.inputs_of(values), is_quick=False)
        hotness, entry = self._hotness, self.entry
        if (deferred := self._with_output_deferred(sizes)) is not None:
            entry, self.hazards, self.defers_output = deferred, Hazards(deferred, self._is_detached), True
            sizes = Sizes(entry, self.inputs_of(values), is_quick=False)
        while True:
            budget = hotness.budget if self.native == "auto" else math.inf
            self.planner = planner = Planner(entry, self.hazards, sizes, self.active, self._leaving(), budget)
            is_short = planner.is_short_of_budget
            if may_wait and not hotness.repays(planner.forgone_seconds if is_short else planner.seconds, is_short):
                return None
            if not may_wait or budget == hotness.budget:
                break
        if self.planner.parts:
            self._generate(self.planner.entry)
        sizes.examples.clear()
        return bool(self.planner.parts)

    def _with_output_deferred(self, sizes: Sizes) -> ir.Function | None:
        return None

    @property
    def source(self) -> str:
        return "\n\n".join(filter(None, [self.module.preamble, self.module.body]))

    def form_of(self, function: ir.Function, op: ir.Op) -> tuple[str, str]:
        """The form in which an operation has just run, and why it is no faster one."""
        kernel = next((each for each in self.kernels if function in ir.functions_from(each.function)), None)
        if kernel:
            return "static" if kernel.obstacle else "compiled", kernel.obstacle
        if self.native not in ("auto", "always"):
            return "static", f'native is "{self.native}"'
        if self.compiled is not self and self.compiled is not None:
            return "static", "np.errstate asks to raise"
        return "static", self.planner.reason(
            op
        ) if self.planner else "it has not yet run long enough to repay compiling"

    @property
    def is_pure(self) -> bool:
        """Whether it can run again without anyone noticing."""
        return not (self.has_effects or self._generators or self.written or self.program.write_backs)

    def written_arrays(self, values: Sequence[Any]) -> list[Any]:
        inputs = self.inputs_of(values)
        return [inputs[self.entry.params[at]] for at in self.written]

    def generators(self, values: Sequence[Any]) -> list[Any]:
        """Those of the caller's that it may draw from."""
        inputs = self.inputs_of(values) if self._generators else {}
        return [inputs[var] for var in self._generators]

    def accepts(self, values: Sequence[Any]) -> bool:
        """An array that is written must share no memory with another input, nor with itself."""
        inputs = self.inputs_of(values) if self.written else {}
        for var in (self.entry.params[at] for at in self.written):
            others = [inputs[other] for other in self._arrays if other is not var]
            arrays = [array for other in others for array in (other if isinstance(other, list) else [other])]
            if any(np.shares_memory(inputs[var], array) for array in arrays):
                return False
            if not inputs[var].flags.forc and layout_of(inputs[var]).overlaps_itself():
                return False
        return True

    def locate(self, error: BaseException) -> list[Location]:
        """The user's line behind an exception that this module's code raised."""
        found, trace = [], error.__traceback__
        while trace is not None:
            line = self.module.lines.get(trace.tb_lineno)
            if line and trace.tb_frame.f_code.co_filename == self.filename:
                found = [Location(line.filename, line.number, self.entry.name)]
            trace = trace.tb_next
        return found

    def annotate(self, error: Exception) -> None:
        """Make such an exception name that line."""
        calls = self.locate(error)
        if isinstance(error, DifferentiationError):
            error.calls = error.calls or calls
        elif calls:
            error.add_note(f"This was raised by the code generated for:\n{calls[0].render()}")


class CallSpecialisation(Specialisation):
    """For a public call. `back` takes a cotangent for each of `seeds`, and gives the finished gradients.

    In forward mode there is no `back`, and `run` gives the result and its tangent.
    """

    guard: Guard
    # Whether its reverse pass has needed the strong-zero form.
    meets_nan = False
    fast_path: Callable[..., Any] | None = None

    def __init__(self, program: Program, request: Request) -> None:
        written, program = analyse(program.function), with_chosen(program, request.positions, request.chosen)
        sameness, differentiated = Sameness(program), set(ir.variables(program.gradients or []))
        sameness.require_no_cache(written, differentiated, is_whole=True)
        sameness.require_no_special_case(differentiated)
        if request.mode != "reverse":
            program = with_tangents(program, request.mode)
            written = analyse(program.function)
        inputs = [var for var in ir.variables(program.gradients or []) if number_of(var).has_dtype("fc")]
        outputs = [(path, var) for path, var in program.result_paths if not request.has_aux or path[:1] == (0,)]
        active = active_variables(program.function, inputs, [var for _, var in outputs])
        self.suffix = "pushforward" if request.mode == "forward" else "pullback"
        self.seeds: list[tuple[Path, Var]] = [(path, var) for path, var in outputs if var in active]
        self.has_floats, self.params = bool(inputs), []
        super().__init__(program, written, active, request.detached, request.native)

    def _with_output_deferred(self, sizes: Sizes) -> ir.Function | None:
        from pullback.loops.cost import seconds_in_python

        if not self.has_effects or self.written or self.program.write_backs:
            return None
        is_short = seconds_in_python(self.entry.body, sizes) < _MOST_SECONDS_UNSEEN
        return deferred_output(self.entry) if is_short else None

    def _pullback(self, context: Context) -> ir.Function:
        made = public_pullback(self.program, self.entry, context, [var for _, var in self.seeds], self.params)
        self.params = made.params
        return made

    def inputs_of(self, values: Sequence[Any]) -> dict[Var, Any]:
        found = super().inputs_of(values)
        for var, access in self.program.accesses.items():
            found[var] = found[access.argument]
            for is_attribute, key in access.steps:
                found[var] = getattr(found[var], key) if is_attribute else found[var][key]
        return found


def with_tangents(program: Program, mode: str) -> Program:
    from pullback.ad.jvp_programs import jvp_of_call

    if program.write_backs or summarise(program.function)[program.function].effects.lasts:
        raise NotStatic("it has effects, and forward mode must be able to start again if it meets a NaN")
    function, tangent = jvp_of_call(program, program.gradients or [], program.tangents, mode == "forward")
    if mode == "forward":
        result = ir.Tuple((program.result, tangent))
        return dataclasses.replace(program, function=function, result=result, gradients=None, result_paths=[])
    if not isinstance(tangent, Var) or not number_of(tangent).is_scalar:
        raise NotStatic("the result is not one float")
    function.results = [tangent]
    return dataclasses.replace(program, function=function, result=tangent, result_paths=[((), tangent)])


class _Region(Specialisation):
    """For a region of dynamic code. `finish(*results, *values)` builds the variables that it sets."""

    original: Program
    calling: Convention

    def _pullback(self, context: Context) -> ir.Function:
        self.params = self.original.function.params
        return flat_pullback(self.entry, context, self.calling)

    def _leaving(self) -> list[Operand]:
        return [*self.entry.results, *(self.entry.params[at] for at in self.written)]

    @functools.cached_property
    def finish(self) -> Callable[..., dict[str, Any]]:
        program, function = self.original, self.original.function
        params = [*ir.variables(function.results), *function.params]
        with building, deep_stack():
            return Module(
                [ir.Function("finish", params, write_backs(program), [program.result], function.line)]
            ).load()[0]


class ReverseRegion(_Region):
    def __init__(self, program: Program, written: list[Var], inputs: Iterable[Var], native: str) -> None:
        self.original, function = program, program.function
        active = active_variables(function, inputs, [*ir.variables(function.results), *written])
        super().__init__(program, written, active, True, native)

    def _pullback(self, context: Context) -> ir.Function:
        buffered = {var for var in indexed_roots(self.entry) if not ir.is_list(var)}
        self.calling = convention(self.entry, self.active, buffered)
        return super()._pullback(context)


class ForwardRegion(_Region):
    """Takes further the tangents of the parameters `takes`, and gives further those of the results `gives`."""

    suffix = "pushforward"

    def __init__(self, program: Program, written: list[Var], inputs: Iterable[Var], native: str) -> None:
        from pullback.ad.jvp_programs import jvp_of_region

        function, self.takes, self.gives = jvp_of_region(program, list(inputs), written)
        analyse(function)
        self.original, self.calling = program, Convention([], [], [])
        super().__init__(dataclasses.replace(program, function=function), written, set(), False, native)

    def inputs_of(self, values: Sequence[Any]) -> dict[Var, Any]:
        return dict(zip(self.program.function.params, [*values, *(values[at] for at in self.takes)], strict=True))
