"""Lowers `with`. If its body raises, the call starts again in dynamic form."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import gast
import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.exceptions import run_try
from pullback.frontend.expressions import assign, evaluate
from pullback.frontend.numerics import constant_of
from pullback.frontend.objects import special_method
from pullback.frontend.values import NONE, Value, same
from pullback.ir import Const, Var
from pullback.ir.types import UNKNOWN
from pullback.support.errstate import restore_errstate
from pullback.syntax.build import Node
from pullback.util import numpy_errors


def within(code: Builder, items: list[Node], body: Callable[[], object]) -> None:
    if not items:
        body()
        return
    node, target = items[0].context_expr, items[0].optional_vars
    function = evaluate(code, node.func) if isinstance(node, gast.Call) and _is_dotted_name(node.func) else NONE
    leave: Callable[[], object]
    if same(function, Const(np.errstate)) and not node.args and not target:
        leave = _set_errstate(code, {each.arg: constant_of(code, evaluate(code, each.value)) for each in node.keywords})
    else:
        code.guess("a `with` is in code that has effects, and so cannot start again")
        if same(function, Const(contextlib.suppress)) and not target:
            clauses = [gast.ExceptHandler(each, None, []) for each in node.args]
            run_try(code, lambda: within(code, items[1:], body), clauses, [bool] * len(clauses))
            return
        leave = _enter(code, code.present(evaluate(code, node)), target)
    with code.catching_by(None):
        within(code, items[1:], body)
    leave()


def _is_dotted_name(node: Node) -> bool:
    return _is_dotted_name(node.value) if isinstance(node, gast.Attribute) else isinstance(node, gast.Name)


def _enter(code: Builder, manager: Value, target: Node | None) -> Callable[[], object]:
    enter, leave = (special_method(code, manager, name) for name in ("__enter__", "__exit__"))
    if enter is None or leave is None:
        raise NotStatic("a context manager is not written in Python")
    entered = code.call(enter, [], {})
    if target:
        assign(code, target, entered)
    return lambda: code.call(leave, [NONE] * 3, {})


def _set_errstate(code: Builder, modes: dict[str, object]) -> Callable[[], object]:
    if not modes.keys() <= {"all", "divide", "over", "under", "invalid"} or set(modes.values()) - {"ignore"}:
        raise NotStatic("`np.errstate` is asked for more than to ignore")
    if code.guards.observe("{}()", numpy_errors.are_raised(), numpy_errors.are_raised):
        raise NotStatic("`np.errstate` is used inside one that asks to raise")
    previous = Var(UNKNOWN, "errstate")
    code.emit(ir.Apply(code.line, [previous], np.seterr, (), {name: Const(mode) for name, mode in modes.items()}))
    return lambda: code.emit(ir.Apply(code.line, [], restore_errstate, (previous,)))


def hoist_errstates(block: ir.Block) -> None:
    """One inside a loop is set around it. The rest of that loop gives fewer warnings, as it does in a kernel."""
    made: ir.Block = []
    for op in block:
        inner = [each for each in ir.walk([op]) if isinstance(each, ir.Apply) and each.function is np.seterr]
        if not (inner and isinstance(op, ir.Loop)):
            for arm in op.blocks() if inner else ():
                hoist_errstates(arm)
            made.append(op)
            continue
        for body in [body for each in ir.walk([op]) for body in each.blocks()]:
            body[:] = [x for x in body if not (isinstance(x, ir.Apply) and x.function in (np.seterr, restore_errstate))]
        inner[0].kwargs = {name: mode for each in inner for name, mode in each.kwargs.items()}
        made += [inner[0], op, ir.Apply(inner[0].line, [], restore_errstate, tuple(inner[0].results))]
    block[:] = made
