"""Lowers expressions and the targets of assignments."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import gast
import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.containers import is_dict, is_fixed, new_list, new_sequence, set_item, unpacked
from pullback.frontend.facts import Restart
from pullback.frontend.iteration import Body, add_to_list, all_items, extend, for_each
from pullback.frontend.mappings import new_dict
from pullback.frontend.merging import Key, is_text
from pullback.frontend.messages import Message
from pullback.frontend.numerics import as_atom, constant_of, folded, negated
from pullback.frontend.objects import get_attribute, set_attribute
from pullback.frontend.operators import assign_item, contains, identical, operate, subscripted, truth_of
from pullback.frontend.outer import assign_outer
from pullback.frontend.output import is_enabled, is_skipped, only_prints
from pullback.frontend.pools import by_cases, dispatch
from pullback.frontend.references import VIEWS
from pullback.frontend.sets import new_set
from pullback.frontend.starred import arguments_needed, around_star, has_any_length, indexable, spread, zip_of_rows
from pullback.frontend.text import is_text_method
from pullback.frontend.values import (
    DICTS,
    NONE,
    TEXT,
    UNBOUND,
    Closure,
    Items,
    Maybe,
    Partial,
    Ref,
    Stream,
    Symbol,
    Top,
    Value,
    has_class,
    is_mapping,
    is_number,
    number_of,
    same,
    tuple_of,
)
from pullback.ir import Const, Var
from pullback.primitives.registry import NonDifferentiable, Rule, lookup
from pullback.support import sequences
from pullback.syntax import build, resuming, scopes, source
from pullback.syntax.build import Node
from pullback.syntax.normalise import normalise

_CONVERSIONS: dict[int, Callable[[Any], Any]] = {
    -1: lambda value: value,
    ord("s"): str,
    ord("r"): repr,
    ord("a"): ascii,
}
_normalised = functools.lru_cache(maxsize=1024)(lambda node: normalise(build.copy_tree(node), ""))


def read(code: Builder, name: str) -> Value:
    if name.startswith("<"):
        return code.env.get((code.frame, name))
    frame = code.frame.owner_of(name)
    if frame is None:
        return code.frame.outside(name)
    value = code.env.get((frame, name))
    is_partly_set = isinstance(value, Maybe) and value.absent is UNBOUND
    is_outer = code.region is not None and frame is code.region[0]
    if is_outer and (value is UNBOUND or is_partly_set) and name not in code.facts.region_inputs:
        if is_partly_set:
            code.facts.region_inputs.add(name)
            raise Restart
        value = code.env.layers[0][frame, name] = region_variable(code, name)
    message = f"cannot access local variable '{name}' where it is not associated with a value"
    code.require(code.is_bound(value), UnboundLocalError, message)
    value = value.value if is_partly_set and isinstance(value, Maybe) else value
    if isinstance(value, Top):
        raise value.error()
    return code.env.opened(value, name)


def region_variable(code: Builder, name: str) -> Value:
    assert code.region is not None
    scope = code.region[1]
    return code.guards.item(scope, name) if code.guards.contains(scope, name) else UNBOUND


def evaluate(code: Builder, node: Node) -> Value:
    code.count_step()
    match node:
        case gast.Constant():
            return Const(node.value)
        case gast.Name():
            return read(code, node.id)
        case gast.BinOp():
            return _binary_chain(code, node)
        case gast.UnaryOp(op=gast.Not()):
            return negated(code, condition(code, node.operand))
        case gast.UnaryOp():
            return operate(code, build.UNARY_OPERATORS[type(node.op)], evaluate(code, node.operand))
        case gast.BoolOp():
            return _short_circuit(code, node.op, node.values, functools.partial(evaluate, code))
        case gast.Compare():
            return _compare(code, evaluate(code, node.left), node.ops, node.comparators)
        case gast.IfExp():
            return code.choose(
                condition(code, node.test), lambda: evaluate(code, node.body), lambda: evaluate(code, node.orelse)
            )
        case gast.Call():
            return _call_expression(code, node)
        case gast.Attribute():
            return get_attribute(code, evaluate(code, node.value), node.attr)
        case gast.Subscript():
            return subscripted(code, evaluate(code, node.value), evaluate(code, node.slice))
        case gast.Slice():
            parts = (node.lower, node.upper, node.step)
            return Items(slice, tuple(NONE if part is None else _definite(evaluate(code, part)) for part in parts))
        case gast.List():
            return _list_display(code, node)
        case gast.Tuple():
            return new_sequence(code, tuple, _evaluated_items(code, node.elts), node)
        case gast.Dict():
            return new_dict(code, node, functools.partial(_fill, code, node))
        case gast.Set():
            return new_set(code, tuple_of(*_evaluated_items(code, node.elts)))
        case gast.ListComp() | gast.GeneratorExp() | gast.DictComp() | gast.SetComp():
            return _comprehension(code, node)
        case gast.JoinedStr():
            return _formatted(code, node.values)
        case gast.Lambda():
            return new_closure(code, node)
        case gast.NamedExpr():
            value = evaluate(code, node.value)
            assign(code, node.target, value)
            return value
    raise NotStatic(f"static code has no {type(node).__name__} expressions")


def _formatted(code: Builder, parts: list[Node]) -> Value:
    fields = [evaluate(code, part.value) if isinstance(part, gast.FormattedValue) else NONE for part in parts]
    unknown = [each for each in fields if not (is_fixed(code, each) or (isinstance(each, Symbol) and each.known))]
    unknown += [each for each in fields if number_of(each).has_dtype("fc")]
    if not unknown or not all(is_number(each) or is_text(each) or each is TEXT for each in unknown):
        return by_cases(
            code, fields, lambda each: Const("".join(map(functools.partial(_fixed_text, code), parts, each)))
        )
    for part, value in zip(parts, fields, strict=True):
        spec = constant_of(code, evaluate(code, part.format_spec)) if getattr(part, "format_spec", None) else ""
        if spec and is_number(value) and part.conversion < 0:
            ir.inference.outcomes(format, [value, Const(spec)], {})
    return TEXT


def _fixed_text(code: Builder, part: Node, value: Value) -> str:
    """One part of an f-string that is known now, such as the key `f"W{layer}"`."""
    if not isinstance(part, gast.FormattedValue):
        return str(part.value)
    if part.conversion in map(ord, "ra") and any(issubclass(k.cls, np.generic) for k in number_of(value).members):
        raise NotStatic("the `repr` of one of NumPy's numbers is taken")
    spec = constant_of(code, evaluate(code, part.format_spec)) if part.format_spec else ""
    return folded(code, lambda known: format(_CONVERSIONS[part.conversion](known), spec), value).value  # type: ignore[no-any-return]


def condition(code: Builder, node: Node) -> Any:
    if isinstance(node, gast.BoolOp):
        return _short_circuit(code, node.op, node.values, functools.partial(condition, code))
    return truth_of(code, evaluate(code, node))


def _binary_chain(code: Builder, node: Node) -> Value:
    steps = []
    while isinstance(node, gast.BinOp):
        steps.append(node)
        node = node.left
    value = evaluate(code, node)
    for step in reversed(steps):
        right = evaluate(code, step.right)
        with code.calling(step) if has_class(value) or has_class(right) else contextlib.nullcontext():
            value = operate(code, build.BINARY_OPERATORS[type(step.op)], value, right)
    return value


def _short_circuit(code: Builder, op: Node, nodes: list[Node], evaluate: Callable[[Node], Value]) -> Value:
    first = evaluate(nodes[0])
    if len(nodes) == 1:
        return first
    arms = [lambda: _short_circuit(code, op, nodes[1:], evaluate), lambda: first]
    return code.choose(truth_of(code, first), *(arms if isinstance(op, gast.And) else reversed(arms)))


def _compare(code: Builder, left: Value, ops: list[Node], comparators: list[Node]) -> Value:
    op, last = ops[0], comparators[0]
    is_hashable = isinstance(left, Const | Symbol) or (is_number(left) and number_of(left).is_scalar)
    if isinstance(op, gast.In | gast.NotIn) and len(ops) == 1 and is_hashable and _is_literal_set(last):
        last = gast.Tuple(last.elts, gast.Load())
    right = evaluate(code, last)
    if isinstance(op, gast.Is | gast.IsNot | gast.In | gast.NotIn):
        holds = identical(code, left, right) if isinstance(op, gast.Is | gast.IsNot) else contains(code, right, left)
        result: Value = holds if isinstance(op, gast.Is | gast.In) else negated(code, holds)
    elif isinstance(op, gast.Eq | gast.NotEq) and (isinstance(left, Maybe) or isinstance(right, Maybe)):
        if any(number_of(each.value if isinstance(each, Maybe) else each).may_be_array for each in (left, right)):
            raise NotStatic("an array that may be None is compared")
        result = _compared_with_none(code, build.COMPARISONS[type(op)], left, right)
    else:
        result = operate(code, build.COMPARISONS[type(op)], left, right)
    if len(ops) == 1:
        return result
    return code.choose(truth_of(code, result), lambda: _compare(code, right, ops[1:], comparators[1:]), lambda: result)


def _compared_with_none(code: Builder, function: Callable[..., Any], *pair: Value) -> Value:
    for at, value in enumerate(pair):
        if isinstance(value, Maybe):
            cases = ([*pair[:at], each, *pair[at + 1 :]] for each in (value.value, NONE))
            return code.choose(value.flag, *(functools.partial(_compared_with_none, code, function, *x) for x in cases))
    if any(same(each, NONE) for each in pair) and any(map(is_number, pair)):
        return Const(function is operator.ne)
    return operate(code, function, *pair)


def _evaluated_items(
    code: Builder,
    nodes: list[Node],
    value_of: Callable[[Node], Value] | None = None,
    needed: Callable[[], int | None] = lambda: None,
) -> list[Value]:
    """`needed` gives how many there should be in all, if that is known."""

    def expected() -> int | None:
        total = needed() if sum(isinstance(each, gast.Starred) for each in nodes) == 1 else None
        return None if total is None or total < len(nodes) else total - len(nodes) + 1

    items: list[Value] = []
    for node in nodes:
        starred = isinstance(node, gast.Starred)
        items += (
            spread(code, evaluate(code, node.value), expected)
            if starred
            else [value_of(node) if value_of else evaluate(code, node)]
        )
    return items


def _list_display(code: Builder, node: Node) -> Value:
    items: list[Value] = []
    made = None
    for element in node.elts:
        is_starred = isinstance(element, gast.Starred)
        value = evaluate(code, element.value if is_starred else element)
        value = indexable(code, value) if is_starred else tuple_of(value)
        if made is None and has_any_length(code, value):
            made = new_list(code, items, node)
        if made is None:
            items += spread(code, value)
        else:
            extend(code, made, value, element)
    return new_list(code, items, node) if made is None else made


def _fill(code: Builder, node: Node, made: Value) -> None:
    for key, item in zip(node.keys, node.values, strict=True):
        if key is not None:
            set_item(code, made, evaluate(code, key), evaluate(code, item))
        elif is_dict(source := evaluate(code, item)):
            code.call(Const(dict.update), [made, source], {})
        else:
            raise NotStatic("`**` is applied to something other than a dict")


def _keywords(code: Builder, keyword: Node) -> dict[str, Value]:
    value = evaluate(code, keyword.value)
    if keyword.arg is None and not is_mapping(value):
        raise NotStatic("`**` is applied to something other than a dict")
    return code.env.contents(value) if keyword.arg is None else {keyword.arg: value}


def _call_expression(code: Builder, node: Node) -> Value:
    if not isinstance(node.func, gast.Attribute):
        return _call_with_arguments(code, evaluate(code, node.func), node)

    def call_method(owner: Value) -> Value:
        return _call_with_arguments(code, get_attribute(code, owner, node.func.attr), node)

    owner = code.present(evaluate(code, node.func.value))
    if node.func.attr in VIEWS and isinstance(owner, Ref) and all(pool.cls in DICTS for pool in owner.pools):
        return _call_with_arguments(code, Partial(Const(getattr(dict, node.func.attr)), (owner,)), node)
    return call_method(owner) if is_text_method(owner, node.func.attr) else dispatch(code, owner, call_method)


def _call_with_arguments(code: Builder, function: Value, node: Node) -> Value:
    if len(node.args) == 1 and isinstance(star := node.args[0], gast.Starred) and not node.keywords:
        if same(function, Const(zip)):
            return zip_of_rows(code, evaluate(code, star.value))
        if same(function, Const(math.hypot)):
            return code.call(Const(sequences.hypot), [evaluate(code, star.value)], {})
    prints = only_prints(code, function)
    is_dropped = prints and is_skipped(code, function)
    if _makes_array(function) and len(node.args) == 1 and not node.keywords:
        args = _evaluated_items(code, node.args, functools.partial(_rows, code))
    elif prints:
        args = messages(code, node.args, is_dropped)
    else:
        named = {each.arg for each in node.keywords}
        args = _evaluated_items(code, node.args, needed=lambda: arguments_needed(function, named))
    groups = [_keywords(code, keyword) for keyword in node.keywords]
    kwargs = {name: value for group in groups for name, value in group.items()}
    if len(kwargs) < sum(map(len, groups)):
        raise NotStatic("a keyword is given twice")
    if is_dropped:
        return NONE
    with code.calling(node):
        return is_enabled(code, function, args) or _call_on_each_path(code, function, args, kwargs)


def _call_on_each_path(code: Builder, function: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A primitive may accept None, as for a bound or an axis, so what may be None is passed both ways."""
    known = function.function if isinstance(function, Partial) else function
    given = [*args, *kwargs.values()]
    at = next((at for at, value in enumerate(given) if isinstance(value, Maybe)), None)
    is_data = at == 0 and known is function and bool(args)
    entry = (
        lookup(known.value)
        if at is not None and isinstance(known, Const) and not isinstance(known.value, np.ufunc)
        else None
    )
    if (
        at is None
        or is_data
        or not isinstance(entry, Rule | NonDifferentiable)
        or not isinstance(maybe := given[at], Maybe)
    ):
        return code.call(function, args, kwargs)

    def call_with(value: Value) -> Value:
        values = [*given[:at], value, *given[at + 1 :]]
        return _call_on_each_path(
            code, function, values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))
        )

    def call_with_none() -> Value:
        try:
            return call_with(NONE)
        except NotStatic:
            if maybe.flag not in code.holding:
                code.guess("an argument may be None, in code that has effects")
            code.throw(TypeError, Const("a value that is None is used as a number or a container"))

    return code.choose(maybe.flag, lambda: call_with(maybe.value), call_with_none)


def _rows(code: Builder, node: Node) -> Value:
    """The argument of `np.array`. A run-time list cannot hold lists, so each row becomes an array at once."""
    if not isinstance(node, gast.ListComp) or not isinstance(node.elt, gast.ListComp | gast.List | gast.Tuple):
        return evaluate(code, node)
    # A filter may leave no rows, and then the array has fewer axes.
    if any(clause.ifs for clause in node.generators):
        return evaluate(code, node)
    return _comprehension(code, node, lambda row: as_atom(code, _rows(code, row)))


def messages(code: Builder, nodes: list[Node], is_dropped: bool = False) -> list[Value]:
    message = Message(code, evaluate, is_dropped)
    return message.finished(_evaluated_items(code, nodes, message.text))


def new_closure(code: Builder, node: Node) -> Closure:
    spec = node.args
    positional = [arg.id for arg in (*spec.posonlyargs, *spec.args)]
    pairs = [*zip(positional[len(positional) - len(spec.defaults) :], spec.defaults, strict=True)]
    pairs += [(arg.id, default) for arg, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if default]
    return Closure(_normalised(node), code.frame, {name: evaluate(code, default) for name, default in pairs})


def _comprehension(code: Builder, node: Node, element: Callable[[Node], Value] | None = None) -> Value:
    if any(clause.is_async for clause in node.generators):
        raise NotStatic("a comprehension is asynchronous")
    first, path = evaluate(code, node.generators[0].iter), code.call_path
    frame = code.local_frame(scopes.bound_names([clause.target for clause in node.generators]))

    def feed(body: Body, stop: Key | None) -> None:
        consumer, line, consumer_path = code.frame, code.line, code.call_path

        def deliver() -> Value:
            pair, value_of = isinstance(node, gast.DictComp), element or functools.partial(evaluate, code)
            item = tuple_of(evaluate(code, node.key), value_of(node.value)) if pair else value_of(node.elt)
            with code.within(consumer, consumer_path):
                code.line = line
                body(item)
            return NONE

        with code.within(frame, path):
            _clauses(code, node.generators, first, deliver, stop)

    if isinstance(node, gast.GeneratorExp):
        if (node, path) not in code.facts.pulled:
            return Stream(feed=feed, site=(node, path))
        code.env.put((frame, resuming.SOURCE), first)
        frame.names.add(resuming.SOURCE)
        with code.within(frame):
            return code.upcalls.run_function(code, resuming.as_generator(node), True)
    if isinstance(node, gast.SetComp):
        return new_set(code, Stream(feed=feed))
    if isinstance(node, gast.DictComp):
        return new_dict(code, node, lambda made: feed(lambda pair: set_item(code, made, *all_items(code, pair)), None))
    made = new_list(code, [], node)
    feed(lambda item: add_to_list(code, made, item), None)
    return made


def _clauses(code: Builder, clauses: list[Node], source: Value, deliver: Callable[[], Value], stop: Key | None) -> None:
    def filtered(tests: list[Node]) -> Value:
        if tests:
            return code.choose(condition(code, tests[0]), lambda: filtered(tests[1:]), lambda: NONE)
        if len(clauses) == 1:
            return deliver()
        _clauses(code, clauses[1:], evaluate(code, clauses[1].iter), deliver, stop)
        return NONE

    def step(item: Value) -> None:
        assign(code, clauses[0].target, item)
        filtered(clauses[0].ifs)

    for_each(code, source, step, clauses[0], stop)


def _definite(value: Value) -> Value:
    """A value for a place where None is as valid as a number, so that it must not be assumed away."""
    if isinstance(value, Maybe):
        raise NotStatic("a value that may be None bounds a slice")
    return value


def _is_literal_set(node: Node) -> bool:
    return isinstance(node, gast.Set) and all(isinstance(item, gast.Constant) for item in node.elts)


def _makes_array(function: Value) -> bool:
    return same(function, Const(np.array)) or same(function, Const(np.asarray))


def name_variable(value: Value, name: str, firmly: bool) -> None:
    if isinstance(value, Var) and not value.named and name.isidentifier() and (firmly or not value.hint):
        value.hint, value.named = name, firmly


def assign(code: Builder, target: Node, value: Value) -> None:
    match target:
        case gast.Name():
            frame = code.frame if target.id.startswith("<") else code.frame.owner_of(target.id)
            if frame is None:
                assign_outer(code, target.id, value)
                return
            name_variable(value, target.id, firmly=not frame.file.filename.startswith(source.PACKAGE_ROOT))
            code.env.put((frame, target.id), value)
        case gast.Attribute():
            set_attribute(code, evaluate(code, target.value), target.attr, value)
        case gast.Subscript():
            assign_item(code, code.present(evaluate(code, target.value)), evaluate(code, target.slice), value)
        case _:
            _unpack(code, target.elts, value)


def _unpack(code: Builder, targets: list[Node], value: Value) -> None:
    star = next((at for at, target in enumerate(targets) if isinstance(target, gast.Starred)), None)
    items = (
        unpacked(code, value, len(targets)) if star is None else around_star(code, value, star, len(targets) - star - 1)
    )
    if len(items) != len(targets):
        code.throw(ValueError, Const(f"wrong number of values to unpack (expected {len(targets)})"))
    for target, item in zip(targets, items, strict=True):
        assign(code, target.value if isinstance(target, gast.Starred) else target, item)
