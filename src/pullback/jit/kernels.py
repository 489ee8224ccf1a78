"""Stands in for one generated function, with a kernel for each signature that it is called with."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from pullback import ir
from pullback.ad.conventions import Convention, convention
from pullback.backend.llvm.interface import Status
from pullback.backend.python.modules import Module
from pullback.errors import NotStatic
from pullback.ir import Var, number_of
from pullback.jit.attempts import warn_of_fault
from pullback.jit.drivers import Driver, Plan
from pullback.jit.trials import Pullback, Trial
from pullback.loops import cost
from pullback.loops.kernels import Options, kernel_ir
from pullback.loops.layouts import MISLAID
from pullback.loops.partition import Planner
from pullback.loops.scalar_ops import is_complex
from pullback.loops.scalarise.functions import Signature, longest_assumed, scalarise, signature_of
from pullback.settings import settings
from pullback.syntax.depth import deep_stack
from pullback.util.locks import building, building_at_length

# After this many signatures, tiny lengths are no longer assumed; after twice as many, new ones stay in Python.
_MOST_SPECIALISED = 3


class Fault(BaseException):
    """A kernel does not compile. Any `Exception` would be taken for the user's, and hidden by a slower form."""


def _nothing(*_: Any) -> None:
    """No kernel has been chosen yet."""


class Kernel:
    """Decorates the Python form of a function, which still runs whenever the kernel bails out."""

    def __init__(self, function: ir.Function, active: set[Var], planner: Planner, title: str) -> None:
        self.function, self.title, self.calling = function, title, convention(function, active)
        self.hazards, self.layouts, self.escaping = planner.hazards, planner.layouts, planner.escaping(function)
        (first, *others), results = planner.entry.body, planner.entry.results
        is_all = (
            not others and isinstance(first, ir.Call) and first.function is function and results == function.results
        )
        self.is_whole = is_all and len(results) == 1 and number_of(results[0]).is_scalar and self.calling.has_back
        self.is_whole &= not any(map(is_complex, [*function.params, *function.results]))
        self.expected = planner.signature(function)
        self.is_large, self.is_hasty = planner.is_large(function), function in planner.hasty
        self.budget, self.active = planner.budget, active
        stored = ir.written_roots(function.body)
        self.written = {at for at, var in enumerate(function.params) if var in stored and not ir.is_list(var)}
        self.plans: dict[tuple[Signature, bool, bool], Plan | NotStatic] = {}
        self.drivers: dict[Signature, Driver | None] = {}
        self.current: Callable[..., Any] = _nothing
        # Why the last call that did not use the kernel did not.
        self.obstacle = ""
        # Where compiling is asked for, a kernel stays whatever it gains.
        expected = cost.seconds_in_python(function.body, planner.sizes)
        self.trial, self.is_dropped = Trial(expected, self._drop) if planner.budget < math.inf else None, False

    def _drop(self) -> None:
        self.current, self.is_dropped = self.python, True
        self.obstacle = "its kernel turned out to be slower than the static code"

    @property
    def is_on_trial(self) -> bool:
        return self.trial is not None and self.trial.is_open

    def plan(self, signature: Signature, is_large: bool, may_guess: bool = True) -> Plan | NotStatic:
        with building:
            if (key := (signature, is_large, may_guess)) not in self.plans:
                try:
                    self.plans[key] = self._plan(*key)
                except NotStatic as reason:
                    self.plans[key] = NotStatic(str(reason))
            return self.plans[key]

    def _plan(self, signature: Signature, is_large: bool, may_guess: bool) -> Plan:
        function, hazards = self.function, self.hazards
        if self.layouts.mislaid(function, signature):
            raise NotStatic(MISLAID)
        found = scalarise(function, signature, self.escaping, self.budget, may_guess, self.active)
        inner, last = found.function, list(ir.walk(function.body))[-1]
        originals = dict(zip(inner.params, function.params, strict=False))
        originals |= {buffer: var for var, (buffer, _) in found.outputs.items()}
        scalars = [result for result in function.results if result not in found.outputs]
        seeded = [function.results[at] for at in self.calling.seeds]
        seeded += [var for at in self.calling.buffers if (var := function.params[at]) in found.outputs]
        buffers = [inner.params.index(found.outputs[var][0]) for var in seeded if var in found.outputs]
        seeds = [scalars.index(result) for result in seeded if result not in found.outputs]
        # A complex number is an array of two in the kernel.
        paired = [at for at in self.calling.values if is_complex(function.params[at])]
        values = [at for at in self.calling.values if at not in paired]
        calling = Convention(seeds, [*self.calling.buffers, *paired, *buffers], values)
        if not self.calling.has_back:
            calling = Convention([], [], [])
        stable = {var for var, outer in originals.items() if not hazards.is_overwritten(outer, last)}
        # Copying an array that the caller may change is worth it only if all of it is read.
        visible = {var for var in stable if number_of(var).may_be_array and hazards.is_visible(originals[var])}
        copied = visible & _swept(inner.body, False)
        factors = {var for op in ir.walk(inner.body) if isinstance(op, ir.Product) for var in (op.left, op.right)}
        copied |= (factors & originals.keys()) - (stable - visible)
        strided = {var for var, form in zip(inner.params, signature, strict=False) if form and not form.is_contiguous}
        written = {inner.params[at] for at in self.written}
        numbers = [inner.params[at] for at, var in enumerate(function.params) if not ir.is_list(var)]
        stable -= visible - (copied - strided)
        code = kernel_ir(
            found, Options(self.title, calling, stable, written, None if is_large else numbers, self.is_whole)
        )
        kept = set(map(inner.params.index, copied - strided))
        return Plan(function, self.calling, signature, found, code, self.written, kept, self.is_whole, self.is_hasty)

    def __str__(self) -> str:
        keys = list(self.plans) if self.drivers else [(self.expected, self.is_large, True)]
        codes = [plan.code for key in keys if isinstance(plan := self.plan(*key), Plan)]
        heading = f"# {self.title}_kernel takes over a part of the static code, with the machine code for:"
        texts = []
        for code in codes:
            with building_at_length(), deep_stack():
                text = Module([code.forward, *filter(None, [code.reverse])], is_kernel=True).body
            texts.append(heading + "\n# Its exp and log are the C library's." * code.uses_libm + f"\n{text}")
        return "\n\n".join(texts) or f"# {self.title}_kernel leaves its work to Python.\n"

    def __call__(self, python: Pullback) -> Pullback:
        self.python = python

        def compiled(*args: Any) -> tuple[Any, Any]:
            return self.current(*args) or self._try_others(args) or python(*args)

        def run(*args: Any) -> tuple[Any, Any]:
            if (trial := self.trial) is None:
                return self.current(*args) or self._try_others(args) or python(*args)
            self.trial = trial if trial.is_open else None
            return trial.run(compiled, python, args) if trial.is_open else compiled(*args)

        return run

    def _try_others(self, args: Sequence[Any]) -> Any:
        signature = signature_of(args, longest_assumed(self.is_large and not self.calling.has_back))
        if signature not in self.drivers and len(self.drivers) >= _MOST_SPECIALISED:
            signature = signature_of(args, 1)
        if signature not in self.drivers and len(self.drivers) < 2 * _MOST_SPECIALISED:
            with building_at_length(), deep_stack():
                self.drivers[signature] = self.drivers.get(signature) or self._compiled(signature, self.is_large, True)
        driver = self.drivers.get(signature)
        if driver is None:
            self.current = self.current if any(self.drivers.values()) else self.python
            return None
        found = None if driver.run == self.current else driver.run(*args)
        self.current = driver.run
        self.obstacle = "" if found else "the kernel met a case that it leaves to Python, such as an overflow"
        return found

    def _instead(self, signature: Signature, is_large: bool, may_guess: bool, status: int) -> Driver | None:
        if status not in (Status.OUTGROWN, Status.WRONG_GUESS):
            return None
        obstacle = self.obstacle
        with building_at_length(), deep_stack():
            found = self._compiled(
                signature, is_large or status == Status.OUTGROWN, may_guess and status == Status.OUTGROWN
            )
        self.obstacle = obstacle
        return found

    def _compiled(self, signature: Signature, is_large: bool, may_guess: bool) -> Driver | None:
        try:
            plan = self.plan(signature, is_large, may_guess)
            if isinstance(plan, NotStatic):
                self.obstacle = str(plan)
            instead = functools.partial(self._instead, signature, is_large, may_guess)
            return Driver(plan, instead) if isinstance(plan, Plan) else None
        except NotStatic as reason:
            self.obstacle = str(reason)
            return None
        except Exception as error:
            if settings.strict and not isinstance(error, ImportError):
                raise Fault from error
            warn_of_fault("compiling a kernel", error)
            self.obstacle = f"compiling failed with {type(error).__name__}"
            return None


def _swept(block: ir.Block, is_map: bool) -> set[Var]:
    """The arrays that a loop over all of some array's elements reads."""
    found = {op.base for op in block if isinstance(op, ir.Load) and is_map}
    return found.union(*(_swept(inner, isinstance(op, ir.Loop) and op.is_map) for op in block for inner in op.blocks()))
