"""Lowers a recursive function to a function of the IR."""

from __future__ import annotations

from collections.abc import Callable

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder, Diverges, Outlined, Recursion, Restart
from pullback.frontend.containers import as_tree
from pullback.frontend.pools import Slot
from pullback.frontend.values import (
    External,
    Value,
    clock,
    same,
)
from pullback.ir import Atom, Var
from pullback.ir.types import TREE
from pullback.support.checks import is_integer_tree
from pullback.syntax.build import Node
from pullback.util.structs import struct


@struct
class Recursive:
    identity: Value
    node: Node
    # Lowers its body, for these arguments.
    inline: Callable[[dict[str, Value]], Value]


def call_outlined(code: Builder, callee: Recursive, bound: dict[str, Value]) -> Value:
    """What varies is passed as the words that the heap would store."""
    recursion, current = code.facts.recursive[callee.node], code.outlining.get(callee.node)
    if current is not None:
        _require_same_function(code, current.identity, callee.identity)
    changed = [name for name, value in (current.fixed.items() if current else ()) if not same(value, bound[name])]
    wanted = recursion.varying | {name: Slot(name, may_be_fixed=False) for name in changed}
    wanted |= {name: None for name in wanted if _is_tree(bound[name])}
    if wanted != recursion.varying:
        recursion.varying = wanted
        raise Restart
    args = [
        word
        for name, slot in wanted.items()
        for word in (_words(code, slot, bound[name]) if slot else [as_tree(code, bound[name], name)])
    ]
    function = current.function if current else _outline(code, callee, recursion, bound)
    if recursion.result is None:
        code.throw(RecursionError)
    results = {column: Var(column.type) for column in recursion.result.columns()}
    code.emit(ir.Call(code.line, list(results.values()), function, args))
    return recursion.result.decoded(code, results.__getitem__)


def _is_tree(value: Value) -> bool:
    if isinstance(value, External):
        return is_integer_tree(value.source.value)
    return isinstance(value, Var) and value.type == TREE


def _words(code: Builder, slot: Slot, value: Value) -> list[Atom]:
    had_widened, code.facts.heap.has_widened = code.facts.heap.has_widened, False
    words = slot.encoded(code, value)
    if code.facts.heap.has_widened:
        raise Restart
    code.facts.heap.has_widened = had_widened
    return words


def _require_same_function(code: Builder, a: Value, b: Value) -> None:
    if isinstance(a, External) and isinstance(b, External):
        is_same = code.guards.observe("{} is {}", a.source.value is b.source.value, a.source, b.source)
    else:
        is_same = same(a, b)
    if not is_same:
        raise NotStatic("two closures of one function call each other")


def _outline(code: Builder, callee: Recursive, recursion: Recursion, bound: dict[str, Value]) -> ir.Function:
    function = ir.Function(callee.node.name, [], [], [], code.line)
    fixed = {name: value for name, value in bound.items() if name not in recursion.varying}
    code.outlining[callee.node], born = Outlined(callee.identity, function, fixed), next(clock)
    counters, code.counters = code.counters, []

    def parameter(name: str, slot: Slot | None) -> Value:
        words = {column: Var(column.type, column.hint) for column in slot.columns()} if slot else {}
        function.params += words.values() if slot else [Var(TREE, name)]
        return slot.decoded(code, words.__getitem__) if slot else function.params[-1]

    try:
        with code.nested() as (function.body, layer):
            result = callee.inline(fixed | {name: parameter(name, slot) for name, slot in recursion.varying.items()})
            slot = recursion.result or Slot("result", may_be_fixed=False)
            try:
                function.results = list(_words(code, slot, result))
            finally:
                recursion.result = None if slot.is_empty else slot
    except Diverges:
        raise NotStatic("a recursive function never returns") from None
    finally:
        code.counters = counters
        del code.outlining[callee.node]
    writes = any(isinstance(op, ir.Store | ir.Append | ir.Discard) for op in ir.walk(function.body))
    if writes or any(owner.born < born for owner, _ in layer):
        raise NotStatic("a recursive function changes an array, a container or a variable")
    return function
