"""Lowers expressions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import gast
import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Const, Var, number_of
from pullback.ir.types import Opaque
from pullback.lowering.builder import Restart
from pullback.lowering.calls import Calls
from pullback.lowering.containers import Body, is_mapping
from pullback.lowering.handlers import HANDLERS
from pullback.lowering.merging import Key, is_number
from pullback.lowering.values import (
    NONE,
    UNBOUND,
    Closure,
    Conflict,
    Frame,
    Items,
    Maybe,
    Partial,
    Source,
    Stream,
    Value,
    same,
)
from pullback.rules.registry import Flat, Rule, find, lookup
from pullback.syntax import build, scopes
from pullback.syntax.build import Node
from pullback.syntax.normalise import normalise

_CONVERSIONS: dict[int, Callable[[Any], Any]] = {
    -1: lambda value: value,
    ord("s"): str,
    ord("r"): repr,
    ord("a"): ascii,
}
_TEXT = Opaque(str)
_normalised = functools.lru_cache(maxsize=1024)(lambda node: normalise(build.copy_tree(node), ""))


class Expressions(Calls):
    # When a region is lowered: its frame, and the caller's variables.
    region_frame: Frame | None = None
    region_scope: Source

    def read(self, name: str) -> Value:
        frame = self.frame.owner_of(name)
        if frame is None:
            return self.frame.outside(name)
        value = self.get((frame, name))
        is_partly_set = isinstance(value, Maybe) and value.absent is UNBOUND
        if frame is self.region_frame and (value is UNBOUND or is_partly_set) and name not in self.facts.region_inputs:
            if is_partly_set:
                self.facts.region_inputs.add(name)
                raise Restart
            value = self.layers[0][frame, name] = self.region_variable(name)
        message = f"cannot access local variable '{name}' where it is not associated with a value"
        self.require(self.is_bound(value), UnboundLocalError, message)
        value = value.value if is_partly_set else value
        if isinstance(value, Conflict):
            raise NotStatic(value.reason)
        return self.opened(value, name)

    def region_variable(self, name: str) -> Value:
        return self.inputs.item(self.region_scope, name) if self.inputs.contains(self.region_scope, name) else UNBOUND

    def evaluate(self, node: Node) -> Value:
        self.count_step()
        match node:
            case gast.Constant():
                return Const(node.value)
            case gast.Name():
                return self.read(node.id)
            case gast.BinOp():
                return self._chain(node)
            case gast.UnaryOp(op=gast.Not()):
                return self.negated(self.test(node.operand))
            case gast.UnaryOp():
                return self.operate(build.UNARY_OPERATORS[type(node.op)], self.evaluate(node.operand))
            case gast.BoolOp():
                return self._short_circuit(node.op, node.values, self.evaluate)
            case gast.Compare():
                return self._compare(self.evaluate(node.left), node.ops, node.comparators)
            case gast.IfExp():
                return self.choose(
                    self.test(node.test), lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse)
                )
            case gast.Call():
                return self._call(node)
            case gast.Attribute():
                return self.getattr(self.evaluate(node.value), node.attr)
            case gast.Subscript():
                return self.subscripted(self.evaluate(node.value), self.evaluate(node.slice))
            case gast.Slice():
                parts = (node.lower, node.upper, node.step)
                return Items(slice, tuple(NONE if part is None else _definite(self.evaluate(part)) for part in parts))
            case gast.Tuple() | gast.List():
                return self.sequence(list if isinstance(node, gast.List) else tuple, self._items(node.elts), node)
            case gast.Dict():
                return self.record(dict, self._entries(zip(node.keys, node.values, strict=True), self._key))
            case gast.ListComp() | gast.GeneratorExp() | gast.DictComp():
                return self._comprehension(node)
            case gast.JoinedStr():
                return Const("".join(map(self._fixed_text, node.values)))
            case gast.Lambda():
                return self.closure(node)
            case gast.NamedExpr():
                value = self.evaluate(node.value)
                self.assign(node.target, value)
                return value
        raise NotStatic(f"static code has no {type(node).__name__} expressions")

    def _fixed_text(self, part: Node) -> str:
        """One part of an f-string that is known now, such as the key `f"W{layer}"`."""
        if not isinstance(part, gast.FormattedValue):
            return str(part.value)
        value = self.evaluate(part.value)
        if part.conversion in map(ord, "ra") and any(issubclass(k.cls, np.generic) for k in number_of(value).kinds):
            raise NotStatic("the `repr` of one of NumPy's numbers is taken")
        spec = self.evaluate(part.format_spec).value if part.format_spec else ""
        return self.folded(lambda known: format(_CONVERSIONS[part.conversion](known), spec), value).value  # type: ignore[no-any-return]

    def test(self, node: Node) -> Any:
        if isinstance(node, gast.BoolOp):
            return self._short_circuit(node.op, node.values, self.test)
        return self.truth(self.evaluate(node))

    def _chain(self, node: Node) -> Value:
        steps = []
        while isinstance(node, gast.BinOp):
            steps.append(node)
            node = node.left
        value = self.evaluate(node)
        for step in reversed(steps):
            value = self.operate(build.BINARY_OPERATORS[type(step.op)], value, self.evaluate(step.right))
        return value

    def _short_circuit(self, op: Node, nodes: list[Node], evaluate: Callable[[Node], Value]) -> Value:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        arms = [lambda: self._short_circuit(op, nodes[1:], evaluate), lambda: first]
        return self.choose(self.truth(first), *(arms if isinstance(op, gast.And) else reversed(arms)))

    def _compare(self, left: Value, ops: list[Node], comparators: list[Node]) -> Value:
        op, last = ops[0], comparators[0]
        is_hashable = isinstance(left, Const) or (is_number(left) and number_of(left).is_scalar)
        if isinstance(op, gast.In | gast.NotIn) and len(ops) == 1 and is_hashable and _is_literal_set(last):
            last = gast.Tuple(last.elts, gast.Load())
        right = self.evaluate(last)
        if isinstance(op, gast.Is | gast.IsNot | gast.In | gast.NotIn):
            holds = self.identical(left, right) if isinstance(op, gast.Is | gast.IsNot) else self.contains(right, left)
            result = holds if isinstance(op, gast.Is | gast.In) else self.negated(holds)
        elif isinstance(left, Maybe) or isinstance(right, Maybe):
            raise NotStatic("a value that may be None is compared")
        else:
            result = self.operate(build.COMPARISONS[type(op)], left, right)
        if len(ops) == 1:
            return result
        return self.choose(self.truth(result), lambda: self._compare(right, ops[1:], comparators[1:]), lambda: result)

    def _items(self, nodes: list[Node], evaluate: Callable[[Node], Value] | None = None) -> list[Value]:
        items: list[Value] = []
        for node in nodes:
            starred = isinstance(node, gast.Starred)
            items += self.all_items(self.evaluate(node.value)) if starred else [(evaluate or self.evaluate)(node)]
        return items

    def _key(self, node: Node) -> Any:
        return self.constant(self.evaluate(node))

    def _entries(self, pairs: Any, key_of: Callable[[Any], Any]) -> dict[Any, Value]:
        entries: dict[Any, Value] = {}
        for key, node in pairs:
            if key is not None:
                name = key_of(key)
                entries[name] = self.evaluate(node)
            elif is_mapping(mapping := self.evaluate(node)):
                entries |= self.contents(mapping)
            else:
                raise NotStatic("`**` is applied to something other than a dict")
        return entries

    def _call(self, node: Node) -> Value:
        function = self.evaluate(node.func)
        if _makes_array(function) and len(node.args) == 1 and not node.keywords:
            args = self._items(node.args, self._rows)
        else:
            args = self._items(node.args, self.message if self.only_prints(function) else None)
        groups = [self._entries([(keyword.arg, keyword.value)], str) for keyword in node.keywords]
        kwargs = {name: value for group in groups for name, value in group.items()}
        if len(kwargs) < sum(map(len, groups)):
            raise NotStatic("a keyword is given twice")
        outer = self.call_path
        self.call_path = (*outer, node)
        try:
            return self._call_on_each_path(function, args, kwargs)
        finally:
            self.call_path = outer

    def _call_on_each_path(self, function: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        """A primitive may accept None, as for a bound or an axis, so what may be None is passed both ways."""
        known = function.function if isinstance(function, Partial) else function
        given = [*args, *kwargs.values()]
        at = next((at for at, value in enumerate(given) if isinstance(value, Maybe)), None)
        is_data = at == 0 and known is function and bool(args)
        entry = lookup(known.value) if at is not None and isinstance(known, Const) else None
        if at is None or is_data or not isinstance(entry, Rule | Flat) or isinstance(known.value, np.ufunc):
            return self.call(function, args, kwargs)

        def call_with(value: Value) -> Value:
            values = [*given[:at], value, *given[at + 1 :]]
            return self._call_on_each_path(
                function, values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))
            )

        def call_with_none() -> Value:
            try:
                return call_with(NONE)
            except NotStatic:
                self.throw(TypeError, Const("a value that is None is used as a number or a container"))

        return self.choose(given[at].flag, lambda: call_with(given[at].value), call_with_none)

    def _rows(self, node: Node) -> Value:
        """The argument of `np.array`. A run-time list cannot hold lists, so each row becomes an array at once."""
        if not isinstance(node, gast.ListComp) or not isinstance(node.elt, gast.ListComp | gast.List | gast.Tuple):
            return self.evaluate(node)
        # A filter may leave no rows, and then the array has fewer axes.
        if any(clause.ifs for clause in node.generators):
            return self.evaluate(node)
        return self._comprehension(node, lambda row: self.atom(self._rows(row)))

    def only_prints(self, function: Value) -> bool:
        function = function.function if isinstance(function, Partial) else function
        entry = lookup(function.value) if isinstance(function, Const) and not find(HANDLERS, function.value) else None
        return isinstance(entry, Flat) and entry.effect and not entry.typed

    def message(self, node: Node) -> Value:
        """An argument that is only shown, and so may be text that is made from active values."""
        match node:
            case gast.BinOp(left=gast.Constant(value=str(form)), op=gast.Mod()):
                return self._shown(operator.mod, form, [self.evaluate(node.right)])
            case gast.Call(func=gast.Attribute(value=gast.Constant(value=str(form)), attr="format"), keywords=[]):
                return self._shown(str.format, form, self._items(node.args))
        if not isinstance(node, gast.JoinedStr):
            return _definite(self.evaluate(node))
        parts = [
            ir.FormatField(
                (
                    self.operand(_definite(self.evaluate(part.value))),
                    self.message(part.format_spec or build.constant("")),
                ),
                part.conversion,
            )
            if isinstance(part, gast.FormattedValue)
            else Const(part.value)
            for part in node.values
        ]
        return ir.FormatString(tuple(parts))

    def _shown(self, function: Callable[..., Any], form: str, values: list[Value]) -> ir.FormatString:
        text = self.simple(
            function, _TEXT, Const(form), *(self.operand(_definite(value)) for value in values), safe=False
        )
        return ir.FormatString((ir.FormatField((text, Const("")), -1),))

    def closure(self, node: Node) -> Closure:
        spec = node.args
        positional = [arg.id for arg in (*spec.posonlyargs, *spec.args)]
        pairs = [*zip(positional[len(positional) - len(spec.defaults) :], spec.defaults, strict=True)]
        pairs += [(arg.id, default) for arg, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if default]
        return Closure(_normalised(node), self.frame, {name: self.evaluate(default) for name, default in pairs})

    def _comprehension(self, node: Node, element: Callable[[Node], Value] | None = None) -> Value:
        if any(clause.is_async for clause in node.generators):
            raise NotStatic("a comprehension is asynchronous")
        first, path = self.evaluate(node.generators[0].iter), self.call_path
        frame = self.local_frame(scopes.bound_names([clause.target for clause in node.generators]))

        def feed(body: Body, stop: Key | None) -> None:
            consumer, line, consumer_path = self.frame, self.line, self.call_path

            def deliver() -> Value:
                pair, evaluate = isinstance(node, gast.DictComp), element or self.evaluate
                item = (self._key(node.key), evaluate(node.value)) if pair else evaluate(node.elt)
                with self.within(consumer):
                    self.line, self.call_path = line, consumer_path
                    body(item)
                    self.call_path = path
                return NONE

            with self.within(frame):
                self.call_path = path
                self._clauses(node.generators, first, deliver, stop)
                self.call_path = consumer_path

        if isinstance(node, gast.GeneratorExp):
            return Stream(feed=feed)
        if isinstance(node, gast.DictComp):
            made = self.record(dict, {})
            feed(lambda pair: self.set_field(made, *pair), None)
            return made
        made = self.new_list([], node)
        feed(lambda item: self.add_to_list(made, item), None)
        return made

    def _clauses(self, clauses: list[Node], source: Value, deliver: Callable[[], Value], stop: Key | None) -> None:
        def filtered(tests: list[Node]) -> Value:
            if tests:
                return self.choose(self.test(tests[0]), lambda: filtered(tests[1:]), lambda: NONE)
            if len(clauses) == 1:
                return deliver()
            self._clauses(clauses[1:], self.evaluate(clauses[1].iter), deliver, stop)
            return NONE

        def step(item: Value) -> None:
            self.assign(clauses[0].target, item)
            filtered(clauses[0].ifs)

        self.for_each(source, step, clauses[0], stop)


def _definite(value: Value) -> Value:
    """A value for a place where None is as valid as a number, so that it must not be assumed away."""
    if isinstance(value, Maybe):
        raise NotStatic("a value that may be None is shown, or bounds a slice")
    for item in value.items if isinstance(value, Items) else ():
        _definite(item)
    return value


def _is_literal_set(node: Node) -> bool:
    return isinstance(node, gast.Set) and all(isinstance(item, gast.Constant) for item in node.elts)


def _makes_array(function: Value) -> bool:
    return same(function, Const(np.array)) or same(function, Const(np.asarray))


def name_variable(value: Value, name: str, firmly: bool) -> None:
    if isinstance(value, Var) and not value.named and name.isidentifier() and (firmly or not value.hint):
        value.hint, value.named = name, firmly
