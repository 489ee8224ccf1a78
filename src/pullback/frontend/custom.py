"""Lowers calls that have rules of the user's, by inlining both halves of the rule."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, TypeGuard

import numpy as np

from pullback import ir, markers
from pullback.errors import NotStatic
from pullback.frontend.arrays import load
from pullback.frontend.builder import Builder, Diverges
from pullback.frontend.builtins import classes_of
from pullback.frontend.handlers import handles
from pullback.frontend.iteration import CHECKPOINTED, all_items, as_counted, consumed
from pullback.frontend.values import (
    NONE,
    Closure,
    Counted,
    External,
    Instance,
    Items,
    Maybe,
    Ref,
    Stream,
    Value,
    atom,
    clock,
    has_class,
    is_mapping,
    is_number,
    is_sequence,
    number_of,
    same,
    variable,
)
from pullback.ir import Atom, Const, Var
from pullback.primitives.custom import Custom, Thunk, rule_name
from pullback.support import checks

Plain = Callable[[list[Value], dict[str, Value]], Value]
_MOST_COMBINATIONS = 64
handles(Thunk)(lambda code, compute: Items(Thunk, (compute,)))
handles(markers.stop_gradient)(lambda code, x: _cut(code, x)[0])


@handles(markers.checkpointed)
def _checkpointed(code: Builder, iterable: Value) -> Value:
    counted = as_counted(code, consumed(code, iterable))
    if counted is None:
        raise NotStatic("a checkpointed loop runs over something other than a range or an array")
    return Stream(Counted(counted.bounds, counted.item, (*counted.reads, CHECKPOINTED)))


def _is_float(value: Value) -> bool:
    return isinstance(value, Var) and number_of(value).has_dtype("fc")


def _is_container(value: Value) -> TypeGuard[Instance]:
    return has_class(value) and value.cls not in (FunctionType, slice)


def _is_immutable(value: Value) -> bool:
    return isinstance(value, Const) or (isinstance(value, Var) and is_number(value) and number_of(value).is_scalar)


def _has_floats(code: Builder, value: Value) -> bool:
    items = code.env.contents(value).values() if _is_container(value) else ()
    return _is_float(value) or any(_has_floats(code, item) for item in items)


def _mapped(code: Builder, value: Value, leaf: Callable[[Var], Value], is_result: bool) -> Value:
    """A copy of a tree with `leaf` applied to its floats."""
    if isinstance(value.value if isinstance(value, Maybe) else value, Ref):
        raise NotStatic("a function with a rule takes or gives one of many containers or objects")
    if _is_float(value) and is_number(value):
        return leaf(variable(value))
    if _is_container(value):
        if is_result and not (is_sequence(value) or is_mapping(value) or _has_floats(code, value)):
            raise NotStatic("an object without floats is passed on, not copied")
        items = {key: _mapped(code, item, leaf, is_result) for key, item in code.env.contents(value).items()}
        return (
            Items(value.cls, tuple(items.values()))
            if issubclass(value.cls, tuple)
            else code.env.record(value.cls, items)
        )
    if _is_float(value) or (is_result and not _is_immutable(value)):
        raise NotStatic("a function with a rule takes or gives a value whose structure is not fixed")
    return value


def _cut(code: Builder, value: Value) -> tuple[Value, ir.CustomVJP]:
    """A copy of a value, and the operation that says what its derivative is. So far that is zero."""
    op = ir.CustomVJP(code.line, [], [])

    def leaf(var: Var) -> Var:
        if not number_of(var).only_dtypes("f") or number_of(var).ndim is None:
            raise NotStatic("a function with a rule gives a value that may not be a real float")
        op.values.append(var)
        op.results.append(Var(var.type))
        op.results[-1].like = var.like
        return op.results[-1]

    copy = _mapped(code, code.present(value), leaf, is_result=True)
    code.emit(op)
    return copy, op


def writes_outside(block: ir.Block) -> bool:
    """Whether it may change an array or a list that it has not made."""
    ops = ir.walk_with_callees(block)
    own = {var for op in ops if isinstance(op, ir.Apply) and not op.may_view for var in op.results}
    own.update(param for op in ops if isinstance(op, ir.Call) for param in op.function.params)
    return not own >= ir.written_roots(block)


def _sealed(code: Builder, lower: Callable[[], Value]) -> tuple[Value, ir.Block]:
    """The value and operations of code that must change nothing but what it makes."""
    born, outer = next(clock), code.in_rule
    with code.nested() as (block, layer):
        code.in_rule = True
        try:
            value = lower()
        except Diverges:
            raise NotStatic("a rule always raises") from None
        finally:
            code.in_rule = outer
    if writes_outside(block) or any(owner.born < born for owner, _ in layer):
        raise NotStatic("a rule changes an array, a container or a variable")
    code.env.layers[-1].update(layer)
    return value, block


def call_custom(code: Builder, custom: Custom, args: list[Value], kwargs: dict[str, Value], plain: Plain) -> Value:
    if not custom.is_constant:
        code.has_custom_rules = code.has_users_rules = True
    function = custom.function
    if custom.has_bound_rules or (isinstance(function, np.ufunc) and (kwargs or len(args) > function.nin)):
        raise NotStatic("a rule is for one object's method, or for a ufunc that is given options")
    if code.in_rule:
        return plain(args, kwargs)
    if custom.is_constant:
        result, block = _sealed(code, lambda: plain(args, kwargs))
        code.block += block
        return _cut(code, result)[0]

    def default(value: Any) -> Value:
        code.guards.require("{}({}) is {}", _defaults_of, function, _defaults_of(function))
        return (
            Const(value) if type(value) in (int, bool, float) else code.guards.specialise_type(code.guards.fixed(value))
        )

    positional, keywords = custom.bind(args, kwargs, default)
    kinds = (_classes(code, arg, _asked(custom, at)) for at, arg in enumerate(positional))
    classes = list(itertools.islice(itertools.product(*kinds), _MOST_COMBINATIONS))
    choices = [custom.candidates(custom.reverse, each) for each in classes]
    for rules in itertools.zip_longest(*choices):
        if len(set(map(id, rules))) > 1 or len(classes) == _MOST_COMBINATIONS or rules[0] is None:
            raise NotStatic("which rule applies is not fixed, or the function opts out of its rules")
        given = [*positional, *map(default, custom.defaults_for(rules[0], len(positional)))]
        if (inlined := _inline(code, custom, rules[0], given, keywords)) is not None:
            return inlined
    return plain(args, kwargs)


def _defaults_of(function: Any) -> Any:
    """Those that its signature shows."""
    function = inspect.unwrap(function)
    return getattr(function if isinstance(function, FunctionType) else type(function).__call__, "__defaults__", None)


def _asked(custom: Custom, at: int) -> list[type]:
    """The classes that the rules name for one position."""
    return [types[at] for types in custom.reverse if at < len(types) and types[at] is not object]


def _classes(code: Builder, value: Value, asked: list[type]) -> set[type]:
    if isinstance(value, Closure) or not (asked or isinstance(value, Var)):
        return {FunctionType}
    found = classes_of(code, value)
    for cls, target in itertools.product(found, asked):
        if type(target) is not type:
            code.guards.observe("issubclass({}, {})", issubclass(cls, target), cls, target)
    return found


def _inline(code: Builder, custom: Custom, rule: Any, args: list[Value], kwargs: dict[str, Value]) -> Value | None:
    """None if the rule declines."""
    own: dict[Var, Var] = {}

    def renamed(var: Var) -> Var:
        """So that an argument can be told from the same value when it is captured."""
        if number_of(var).is_array:
            made = load(code, var, Const(...), safe=True)
        else:
            made = Var(var.type, var.hint)
            code.emit(ir.CustomVJP(code.line, [made], [var], is_copy=False))
        own[made] = var
        return made

    given = [_mapped(code, code.present(arg), renamed, is_result=False) for arg in args]
    function = code.guards.specialise_type(code.guards.fixed(rule))
    found, forward = _sealed(code, lambda: code.call(function, given, kwargs))
    code.block += forward
    if same(found, Const(NotImplemented)):
        return None
    if not (isinstance(found, Items) and found.cls is tuple and len(found.items) == 2):
        raise NotStatic("a rule does not always return a pair")
    result, op = _cut(code, found.items[0])
    op.seeds = [Var(var.type, "dy") for var in op.results]
    seeds = iter(op.seeds)

    def reverse() -> Value:
        gradients = code.call(found.items[1], [_mapped(code, result, lambda _: next(seeds), is_result=True)], {})
        if not is_sequence(gradients) or len(items := all_items(code, gradients)) != len(args):
            raise NotStatic("a rule's `back` does not return one gradient for each argument")
        name = rule_name(rule, custom.function)
        op.gradients = [pair for each in zip(given, items, strict=True) for pair in _matched(code, *each, name)]
        op.gradients = [(own[var], gradient) for var, gradient in op.gradients]
        return NONE

    _, op.backward = _sealed(code, reverse)
    if not all(isinstance(each, ir.Apply | ir.Load | ir.If | ir.Copy) for each in ir.walk(op.backward)) or any(
        getattr(each, "effect", False) for each in ir.walk(op.backward)
    ):
        raise NotStatic("a rule's `back` has a loop, a write or an effect")
    read = ir.free_variables([*forward, *op.backward], [*op.values, *(gradient for _, gradient in op.gradients)])
    op.constants = [var for var in read if var not in own and var not in op.seeds]
    op.source = custom
    return result


def _matched(code: Builder, arg: Value, gradient: Value, name: str) -> Iterator[tuple[Var, Atom]]:
    arg = code.present(arg)
    if not (isinstance(arg, Var) and _is_float(arg)) and not _is_container(arg):
        return
    if isinstance(gradient, Items) and gradient.cls is Thunk:
        gradient = code.call(gradient.items[0], [], {})
    if same(gradient, NONE):
        return
    if isinstance(arg, Var):
        kinds = number_of(gradient) if is_number(gradient) else None
        if not kinds or kinds.ndim != number_of(arg).ndim or kinds.has_dtype("c") or number_of(arg).has_dtype("c"):
            raise NotStatic("a rule's gradient may not have the type of its argument")
        if kinds.is_array:
            what = Const(f"a gradient from {name}")
            gradient = code.simple(
                checks.require_shape,
                arg.type,
                atom(gradient),
                ir.ShapeOf((arg,)),
                what,
                Const(number_of(arg).cotangent_dtype),
            )
        yield arg, atom(gradient)
        return
    parts = code.env.contents(arg)
    mirrors = (
        is_sequence(gradient) if is_sequence(arg) else is_mapping(gradient) or getattr(gradient, "cls", 0) is arg.cls
    )
    given = code.env.contents(gradient) if mirrors and not isinstance(gradient, External) else None
    if given is None or not given.keys() <= parts.keys() or (is_sequence(arg) and len(given) != len(parts)):
        raise NotStatic("a rule's gradient may not mirror its argument")
    for key, item in given.items():
        yield from _matched(code, parts[key], item, name)
