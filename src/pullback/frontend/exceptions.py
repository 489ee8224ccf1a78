"""Lowers `try`.

An exception that lowering can see coming, outside any loop of the body, becomes a branch to its handler. After any
other, the call starts again in dynamic form.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder, Catching, Diverges
from pullback.frontend.expressions import assign, evaluate
from pullback.frontend.iteration import all_items
from pullback.frontend.merging import Key
from pullback.frontend.pools import seldom
from pullback.frontend.values import NONE, UNBOUND, Top, Value, clock, is_sequence
from pullback.ir import Const
from pullback.syntax import build
from pullback.syntax.build import Node

Handler = Callable[[], object]


def caught_classes(code: Builder, node: Node | None) -> tuple[type, ...] | None:
    """None if they are not known."""
    caught = evaluate(code, node) if node else Const(BaseException)
    parts = all_items(code, caught) if is_sequence(caught) else [caught]
    classes = tuple(each.value for each in parts if isinstance(each, Const) and type(each.value) is type)
    if any(issubclass(each, Warning) for each in classes):
        raise NotStatic("a warning is caught, and kernels give none")
    return classes if len(classes) == len(parts) else None


def run_try(code: Builder, body: Handler, clauses: Sequence[Node], handlers: Sequence[Handler]) -> None:
    code.guess("a `try` is in code that has effects, and so cannot start again")
    classes, born = [caught_classes(code, clause.type) for clause in clauses], next(clock)
    catching, end = Catching(len(code.env.layers), is_open=code.facts.may_handle), None
    with code.nested(repeats=False) as (block, layer), code.catching_by(catching), contextlib.suppress(Diverges):
        body()
        end = layer

    def handler_for(arm: ir.Block) -> Callable[[], Value] | None:
        if not arm or not isinstance(raised := arm[-1], ir.Raise) or raised not in catching.sites:
            return None
        for clause, caught, handler in zip(clauses, classes, handlers, strict=True):
            if caught is None:
                return None
            if issubclass(raised.exception, caught):
                return functools.partial(_handle, code, arm[:-1], catching.sites[raised], clause.name, handler)
        return None

    def resume(start: int) -> Value:
        """The body's operations again, each exit with all that follows it in the other arm."""
        for at, op in enumerate(block[start:], start + 1):
            if isinstance(op, ir.If) and not (op.then and op.orelse) and (handler := handler_for(op.then or op.orelse)):
                arms = [handler, functools.partial(resume, at)]
                return code.choose(op.test, *(arms if op.then else reversed(arms)), since=born)
            if handler := handler_for([op]):
                return handler()
            code.block.append(op)
        if end is None:
            raise Diverges
        code.env.layers[-1].update(end)
        return NONE

    with code.catching_by(None):
        resume(0)


def _handle(code: Builder, before: ir.Block, state: dict[Key, Value], name: Any, handler: Handler) -> Value:
    code.facts.has_handled = True
    code.block += before
    code.env.layers[-1].update(state)
    target = build.target(getattr(name, "id", name)) if name else None

    def lower() -> Value:
        start = len(code.block)
        if target:
            assign(code, target, Top("static code has no object for an exception"))
        handler()
        if any(isinstance(op, ir.Apply) and op.effect.lasts for op in ir.walk(code.block[start:])):
            raise NotStatic("a handler has effects")
        if target:
            assign(code, target, UNBOUND)
        return NONE

    return seldom(code, lower)
