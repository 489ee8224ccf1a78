"""Lowers a recursive function to a function of the IR."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder, Diverges, Outlined, Recursion, Restart
from pullback.frontend.containers import as_tree
from pullback.frontend.iteration import all_items
from pullback.frontend.values import (
    External,
    Items,
    Value,
    atom,
    clock,
    is_number,
    number_of,
    same,
)
from pullback.ir import Var
from pullback.ir.types import TREE, TypeUnion
from pullback.syntax.build import Node
from pullback.util.structs import struct


@struct
class Recursive:
    identity: Value
    node: Node
    # Lowers its body, for these arguments.
    inline: Callable[[dict[str, Value]], Value]


def call_outlined(code: Builder, callee: Recursive, bound: dict[str, Value]) -> Value:
    recursion, current = code.facts.recursive[callee.node], code.outlining.get(callee.node)
    if current is not None:
        _require_same_function(code, current.identity, callee.identity)
    changed = [name for name, value in (current.fixed.items() if current else ()) if not same(value, bound[name])]
    wanted = {
        name: _parameter_type(bound[name], recursion.varying.get(name)) for name in (*recursion.varying, *changed)
    }
    if wanted != recursion.varying:
        recursion.varying = wanted
        raise Restart
    args = [as_tree(code, bound[name], name) if type == TREE else atom(bound[name]) for name, type in wanted.items()]
    function = current.function if current else _outline(code, callee, recursion, bound)
    if recursion.results is None:
        code.throw(RecursionError)
    results = [Var(type) for type in recursion.results]
    code.emit(ir.Call(code.line, results, function, args))
    return Items(tuple, tuple(results)) if recursion.returns_tuple else results[0]


def _require_same_function(code: Builder, a: Value, b: Value) -> None:
    if isinstance(a, External) and isinstance(b, External):
        is_same = code.guards.observe("{} is {}", a.source.value is b.source.value, a.source, b.source)
    else:
        is_same = same(a, b)
    if not is_same:
        raise NotStatic("two closures of one function call each other")


def _outline(code: Builder, callee: Recursive, recursion: Recursion, bound: dict[str, Value]) -> ir.Function:
    params = {name: Var(type, name) for name, type in recursion.varying.items()}
    function = ir.Function(callee.node.name, list(params.values()), [], [], code.line)
    fixed = {name: value for name, value in bound.items() if name not in params}
    code.outlining[callee.node], born = Outlined(callee.identity, function, fixed), next(clock)
    counters, code.counters = code.counters, []
    with code.nested() as (function.body, layer):
        try:
            result = code.present(callee.inline({**fixed, **params}))
        except Diverges:
            raise NotStatic("a recursive function never returns") from None
    code.counters = counters
    del code.outlining[callee.node]
    writes = any(isinstance(op, ir.Store | ir.Append | ir.Discard) for op in ir.walk(function.body))
    if writes or any(owner.born < born for owner, _ in layer):
        raise NotStatic("a recursive function changes an array, a container or a variable")
    is_tuple = isinstance(result, Items) and result.cls is tuple
    given = all_items(code, result) if is_tuple else [result]
    function.results = [each for each in given if is_number(each)]
    known = recursion.results or [number_of(each) for each in function.results]
    fits = recursion.results is None or (is_tuple == recursion.returns_tuple and len(known) == len(function.results))
    if not fits or len(function.results) < len(given):
        raise NotStatic("a recursive function returns more than numbers")
    wider = [old | number_of(new) for old, new in zip(known, function.results, strict=True)]
    if wider != recursion.results:
        recursion.results, recursion.returns_tuple = wider, is_tuple
        raise Restart
    return function


def _parameter_type(value: Value, known: Any) -> Any:
    if known == TREE or not is_number(value):
        return TREE
    return number_of(value) | known if isinstance(known, TypeUnion) else number_of(value)
