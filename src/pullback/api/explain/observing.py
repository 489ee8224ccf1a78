"""Fills a report from static specialisations and from the steps of dynamic code."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable
from typing import Any

from pullback import ir
from pullback.ad.activity import flows
from pullback.api.explain.report import Report, Row
from pullback.api.explain.sizes import NoSizes, Sizes
from pullback.dynamic import operators
from pullback.dynamic.cotangents import Step
from pullback.dynamic.interpreter import Interpreter
from pullback.dynamic.nans import user_frame
from pullback.errors import NotStatic
from pullback.jit.cache import python_function
from pullback.jit.specialisations import Specialisation
from pullback.primitives.custom import Custom
from pullback.primitives.registry import custom
from pullback.syntax.regions import Region
from pullback.syntax.source import is_library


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
        self._reasons: dict[tuple[str, int], str] = {}
        self._reason = _worded(reason) if reason else ""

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
        return step

    def ran_statically(self, specialised: Specialisation, back: Any) -> None:
        for function in ir.functions_from(specialised.entry):
            for op in ir.walk(function.body):
                if not isinstance(op, ir.Call | ir.Copy):
                    row = self.report.row(op.line.filename, op.line.number)
                    row.rules.add(_rule(op, specialised))
                    if not isinstance(op, ir.Load) or not op.is_view:
                        row.ran(*specialised.form_of(function, op))
        for line in specialised.program.inlined:
            self.report.row(line.filename, line.number).rules.add("transformed")
        for place, size in self.sizes.by_line(specialised, back):
            (self.report.row(place.filename, place.number) if place else self.report.row("", 0)).saved_bytes += size


def _is_composite(specialised: Specialisation) -> bool:
    """The text of a composite rule has no lines of the user's."""
    return not any(op.line.filename for op in specialised.program.function.body)


def _worded(reason: NotStatic) -> str:
    return f"{reason} ({reason.where.rpartition('/')[2]})" if reason.where else str(reason)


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
