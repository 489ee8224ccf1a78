"""Fills a report from static specialisations and from the steps of dynamic code."""

from __future__ import annotations

import collections
import copy
import inspect
import linecache
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from pullback import ir
from pullback.ad.activity import flows
from pullback.api.explain.report import Report, Row
from pullback.api.explain.sizes import NoSizes, Sizes
from pullback.api.explain.timing import Clock
from pullback.dynamic import operators
from pullback.dynamic.cotangents import Step
from pullback.dynamic.interpreter import Interpreter
from pullback.dynamic.nans import user_frame
from pullback.errors import NotStatic, cell_name
from pullback.jit.cache import python_function
from pullback.jit.specialisations import Specialisation
from pullback.primitives.custom import Custom
from pullback.primitives.registry import custom
from pullback.syntax.regions import Region
from pullback.syntax.source import is_library

# The share of the time from which a line of an installed package is listed.
_NOTABLE = 0.02
_LONGEST_QUOTE = 60
# How many steps a loop is taken to have.
_STEPS = 30


def _rule(op: ir.Op, specialised: Specialisation) -> str:
    if not any(result in specialised.active for _, result in flows(op)):
        return "constant"
    if isinstance(op, ir.CustomVJP):
        return "custom" if op.source else "constant"
    if isinstance(op, ir.Load) and isinstance(op.index, ir.Const) and op.index.value is ...:
        # A rule's argument gets its own name by such a view.
        return "constant"
    return "built-in" if isinstance(op, ir.Apply | ir.Load | ir.Store | ir.Append) else "constant"


class Explainer:
    """`reason` says why the call as a whole is not static."""

    allows_static = True

    def __init__(self, given: Any, reason: NotStatic | None) -> None:
        self.report, self.sizes = Report(), Sizes(given)
        self.clock = Clock({WatchedInterpreter.callee.__code__, WatchedInterpreter.getitem.__code__})
        self._reasons: dict[tuple[str, int], str] = {}
        # For the line that calls a kernel: an estimate of the share that each of its lines has in that time.
        self._kernels: dict[tuple[str, int], collections.Counter[tuple[str, int]]] = {}
        self._reason = _worded(reason) if reason else ""

    def finished(self) -> Report:
        """A package's line gets a row if it matters. Otherwise its time is that of the user's line."""
        total = sum(self.clock.seconds.values())
        inner: dict[tuple[str, int], float] = collections.defaultdict(float)
        for (_, place), seconds in self.clock.seconds.items():
            inner[place or ("", 0)] += seconds
        for (own, place), seconds in self.clock.seconds.items():
            if place and (inner[place] >= _NOTABLE * total or self.report.has_row(*place)):
                row = self.report.row(*place)
                if not row.form:
                    row.rules.add("transformed")
                    row.ran("dynamic", self._reasons.get(place, self._reason))
            else:
                row = self.report.row(*own)
            row.seconds += seconds
        for place, weights in self._kernels.items():
            seconds, self.report.row(*place).seconds = self.report.row(*place).seconds, 0.0
            for each, weight in weights.items():
                self.report.row(*each).seconds += seconds * weight / weights.total()
        return self.report

    def computed(self, function: object, operands: Sequence[Any], result: Any) -> None:
        pass

    def for_checkpoint(self) -> Explainer:
        made = copy.copy(self)
        made.sizes = NoSizes(())
        return made

    def here(self) -> Row:
        frame = user_frame()
        return self.report.row(frame.f_code.co_filename, frame.f_lineno) if frame else self.report.row("", 0)

    def ran_dynamically(self, rule: str) -> Row:
        row = self.here()
        row.rules.add(rule)
        row.ran("dynamic", self._reasons.get((row.filename, row.line), self._reason))
        return row

    def stayed_dynamic(self, region: Region, reason: NotStatic) -> None:
        for line in range(region.statements[0].lineno, (region.statements[-1].end_lineno or 0) + 1):
            self._reasons[region.definition.file.filename, line] = _worded(reason)

    def recorded(self, step: Step, cause: Any) -> Step:
        if isinstance(cause, Specialisation) and not _is_composite(cause):
            self.ran_statically(cause, inspect.getclosurevars(step).nonlocals["back"])
        else:
            row = self.ran_dynamically("custom" if isinstance(cause, Custom) else "built-in")
            row.saved_bytes += self.sizes.of(step)
        return self.clock.charged(step)

    def ran_statically(self, specialised: Specialisation, back: Any) -> None:
        for function in ir.functions_from(specialised.entry):
            for op in ir.walk(function.body):
                if not isinstance(op, ir.Call | ir.Copy):
                    row = self.report.row(op.line.filename, op.line.number)
                    row.rules.add(_rule(op, specialised))
                    if not isinstance(op, ir.Load) or not op.is_view:
                        row.ran(*specialised.form_of(function, op))
            for loop in (op for op in ir.walk(function.body) if isinstance(op, ir.Loop)):
                for op in ir.walk([loop]):
                    if self.report.has_row(op.line.filename, op.line.number):
                        self.report.row(op.line.filename, op.line.number).is_in_loop = True
        for kernel in specialised.kernels:
            weights = self._kernels.setdefault(kernel.function.line[:2], collections.Counter())
            _weigh(kernel.function.body, 1, weights)
        for line in specialised.program.inlined:
            self.report.row(line.filename, line.number).rules.add("transformed")
        for place, size in self.sizes.by_line(specialised, back):
            (self.report.row(place.filename, place.number) if place else self.report.row("", 0)).saved_bytes += size


def _weigh(block: ir.Block, weight: int, weights: collections.Counter[tuple[str, int]]) -> None:
    for op in block:
        weights[op.line[:2]] += 0 if isinstance(op, ir.Copy) else weight
        for inner in op.blocks():
            _weigh(inner, weight * (_STEPS if isinstance(op, ir.Loop) else 1), weights)


def _is_composite(specialised: Specialisation) -> bool:
    """The text of a composite rule has no lines of the user's."""
    return not any(op.line.filename for op in specialised.program.function.body)


def _worded(reason: NotStatic) -> str:
    filename, _, line = reason.where.rpartition(":")
    if not filename:
        return str(reason)
    text = linecache.getline(filename, int(line)).strip()
    quoted = f", in `{text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + '...'}`" if text else ""
    return f"{reason}{quoted} ({cell_name(filename) or os.path.basename(filename)}:{line})"


class WatchedInterpreter(Interpreter):
    """Reports each line of dynamic code that runs, also one that records nothing."""

    observer: Explainer

    def callee(self, function: Any) -> Any:
        caller = sys._getframe(1)
        caller = caller.f_back.f_back if caller.f_code is Interpreter.method.__code__ else caller  # type: ignore[union-attr, assignment]
        if self.observer and caller is user_frame():
            body = python_function(function)
            is_own = body is not None and not is_library(body.__code__) and not custom(function)
            self.observer.ran_dynamically("transformed" if is_own else "constant")
        return super().callee(function)


def _watching(method: Callable[..., Any]) -> Callable[..., Any]:
    def watched(self: WatchedInterpreter, *args: Any) -> Any:
        if self.observer:
            self.observer.ran_dynamically("constant")
        return method(self, *args)

    return watched


for _name in (
    *operators.BINARY,
    *(f"i{name}" for name in operators.BINARY),
    "getitem",
    "getattr",
    "items",
    "iterate",
    "unpack_each",
    "method",
    "updated",
    "set_item",
):
    setattr(WatchedInterpreter, _name, _watching(getattr(Interpreter, _name)))
