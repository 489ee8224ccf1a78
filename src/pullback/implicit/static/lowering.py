"""Lowers a solver's call, so that the function around it stays static.

Its callbacks become functions of their own, and the call one operation, whose reverse is that of the solver's rule.
That serves first derivatives. Higher orders leave the call to the dynamic form.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import field
from types import FunctionType
from typing import Any

import numpy as np

from pullback import ir
from pullback.ad.cotangents import cotangent_type
from pullback.errors import NotStatic, describe
from pullback.frontend.builder import Builder, Diverges
from pullback.frontend.handlers import handles
from pullback.frontend.iteration import all_items
from pullback.frontend.numerics import constant_of
from pullback.frontend.programs import export
from pullback.frontend.values import (
    NONE,
    Closure,
    External,
    Items,
    Maybe,
    Top,
    Value,
    clock,
    has_class,
    is_mapping,
    is_sequence,
    number_of,
    same,
)
from pullback.implicit.static.sites import Callback, Path, Shortcut, Site, is_float, new_link, pulled
from pullback.ir import Const, Operand, Var
from pullback.ir.types import BOOL, INT, UNKNOWN, Type, TypeUnion, number
from pullback.jit.specialisations import analyse
from pullback.primitives.registry import Function
from pullback.util.structs import struct

REAL, VECTOR, MATRIX = number(0.0, np.float64(0)), number(np.zeros(1)), number(np.zeros((1, 1)))
COUNT, FLAG = INT | number(np.int32(0), np.int64(0)), BOOL | number(np.False_)
# SciPy reads these of an event.
_MARKS = ("terminal", "direction")


@struct
class Fields:
    """An object of SciPy's, of which static code knows only these attributes."""

    cls: type
    known: Mapping[str, Shape]


Shape = Type | Top | Fields | tuple["Shape", ...] | list["Shape"]
Named = dict[str, Value]
Types = Mapping[str, tuple[TypeUnion, ...]]


@struct
class Usage:
    """How a solver is called, as far as static code can follow."""

    # The types that each callback gets, before `args`.
    callbacks: Types | Callable[[Builder, Named], Types]
    result: Shape | Callable[[Builder, Named], Shape]
    # Options that change those types, or have effects. A call that sets one stays dynamic.
    unless: tuple[str, ...] = ()
    # The most axes that these may have.
    starts: Mapping[str, int] = field(default_factory=dict)
    # Whether `args` that are no tuple count as one argument.
    wraps: bool = True
    # Callbacks that do not get `args`.
    limits: Types = field(default_factory=dict)
    # The option that reverses the order of those types.
    swaps: str = ""
    shortcut: Shortcut | None = None


def staged(solver: Function, usage: Usage) -> None:
    signature = inspect.signature(solver)
    rest = next((name for name, each in signature.parameters.items() if each.kind is each.VAR_KEYWORD), "")

    @handles(solver)
    def lower(code: Builder, /, *args: Value, **kwargs: Value) -> Value:
        try:
            named = signature.bind(*args, **kwargs).arguments
        except TypeError:
            raise NotStatic(f"a call does not match the parameters of {describe(solver)}") from None
        named |= named.pop(rest, {})
        for name, value in named.items():
            is_unset = isinstance(value, Const) and not value.value
            has_more_axes = name in usage.starts and _axes(code, value) > usage.starts[name]
            if has_more_axes or (name in usage.unless and not is_unset):
                raise NotStatic(f"static code cannot call {describe(solver)} with this `{name}`")
        return _call(code, solver, usage, named)


def _axes(code: Builder, value: Value) -> int:
    if isinstance(value, Items) or (is_sequence(value) and not isinstance(value, External)):
        return 1 + max((_axes(code, item) for item in code.env.contents(value).values()), default=0)
    is_listed = is_sequence(value) or (isinstance(value, Var) and ir.is_list(value))
    return is_listed + max((kind.ndim for kind in number_of(value).members), default=0)


def _call(code: Builder, solver: Function, usage: Usage, named: Named) -> Value:
    code.guess(f"{describe(solver)} is called beside an effect or a write, so the call could not start again")
    shape = usage.result(code, named) if callable(usage.result) else usage.result
    signatures = usage.callbacks(code, named) if callable(usage.callbacks) else usage.callbacks
    extra, callbacks = _extra(code, named.pop("args", Items(tuple, ())), usage.wraps), list[Callback]()
    order = -1 if constant_of(code, named.get(usage.swaps, NONE)) else 1

    def operand(name: str, value: Value) -> Operand:
        if name == "events" and is_sequence(value):
            return ir.List(tuple(operand(name, each) for each in all_items(code, value)))
        if not ((types := signatures.get(name) or usage.limits.get(name)) and _is_function(value)):
            return _data(code, value)
        callbacks.append(_outlined(code, name, value, types[::order], [] if name in usage.limits else extra))
        return callbacks[-1].holder

    given = ir.Dict(tuple(operand(name, value) for name, value in named.items()), tuple(named))
    read = ir.variables([given, *(x for each in callbacks for x in (*each.captured, *each.marks.values()))])
    inputs = [var for var in dict.fromkeys(read) if all(var is not each.holder for each in callbacks)]
    for var in inputs:
        kinds = number_of(var)
        if any(kind.dtype.kind in "fc" and kind.dtype != float for kind in kinds.members) or (
            is_float(var) and kinds.ndim is None
        ):
            raise NotStatic(f"static code gives {describe(solver)} only real floats of double precision")
    code.read_lists.update(filter(ir.is_list, inputs))
    caller = getattr(code.inlining[-1], "name", "<lambda>") if code.inlining else "<region>"
    site, link = Site(solver, usage.shortcut, code.line, caller, inputs, callbacks, given, {}), new_link()
    vjp = ir.CustomVJP(code.line, [], [])
    result = _result(code, shape, (), site, vjp)
    code.emit(ir.Apply(code.line, [*site.outputs.values(), link], site, tuple(inputs), unpacks=True))
    vjp.seeds = [Var(var.type, "dy") for var in vjp.results]
    gradients = {
        var: Var(UNKNOWN if ir.is_list(var) else cotangent_type(number_of(var))) for var in inputs if is_float(var)
    }
    if gradients:
        vjp.backward = [ir.Apply(code.line, list(gradients.values()), pulled, (link, *vjp.seeds), unpacks=True)]
        vjp.gradients = list(gradients.items())
    code.emit(vjp)
    # So that a Jacobian reuses this one solve.
    code.has_custom_rules = True
    return result


def _result(code: Builder, shape: Shape, path: Path, site: Site, vjp: ir.CustomVJP) -> Value:
    if isinstance(shape, Top):
        return shape
    if isinstance(shape, Fields):
        known = {name: _result(code, each, (*path, name), site, vjp) for name, each in shape.known.items()}
        return code.env.record(shape.cls, known | {"": Top("a solver's whole report leaves the static code")})
    if isinstance(shape, tuple | list):
        items = [_result(code, each, (*path, at), site, vjp) for at, each in enumerate(shape)]
        return Items(tuple, tuple(items)) if isinstance(shape, tuple) else code.env.record(list, dict(enumerate(items)))
    found = site.outputs[path] = Var(shape)
    if not is_float(found):
        return found
    vjp.values.append(found)
    vjp.results.append(Var(shape))
    return vjp.results[-1]


def _extra(code: Builder, args: Value, wraps: bool) -> list[Value]:
    if has_class(args) and issubclass(args.cls, tuple):
        return list(all_items(code, args))
    if not wraps or isinstance(args, Maybe):
        raise NotStatic("a solver's `args` may not be a tuple")
    return [args]


def _is_function(value: Value) -> bool:
    if isinstance(value, Const):
        return callable(value.value)
    return not (isinstance(value, Var) or is_sequence(value))


def _data(code: Builder, value: Value) -> Operand:
    value = code.env.opened(value)
    if isinstance(value, Var | Const):
        return value
    if not (is_sequence(value) or is_mapping(value)):
        raise NotStatic("static code gives a solver only numbers, arrays, containers and its callbacks")
    contents = code.env.contents(value)
    items = tuple(_data(code, item) for item in contents.values())
    if is_mapping(value):
        return ir.Dict(items, tuple(contents))
    return ir.List(items) if issubclass(value.cls, list) else ir.Tuple(items)


def _marks(code: Builder, event: Value) -> dict[str, Operand]:
    if isinstance(event, Closure):
        return {}
    if not (isinstance(event, External) and event.cls is FunctionType):
        raise NotStatic("static code cannot tell whether this kind of event is terminal")
    guards, stored = code.guards, code.guards.attribute(event.source, "__dict__")
    return {name: _data(code, guards.item(stored, name)) for name in _MARKS if guards.contains(stored, name)}


def _outlined(code: Builder, name: str, function: Value, types: tuple[TypeUnion, ...], extra: list[Value]) -> Callback:
    params, born = [Var(type) for type in types], next(clock)
    was_hopeful, code.is_hopeful = code.is_hopeful, False
    with code.nested() as (block, layer):
        try:
            found = code.env.opened(code.call(function, [*params, *extra], {}))
        except Diverges:
            raise NotStatic("a solver's callback always raises") from None
        result = _data(code, found) if isinstance(found, External) else export(code, found, set())
    code.is_hopeful = was_hopeful
    captured = [var for var in ir.free_variables(block, [result]) if var not in params]
    made, ops = ir.Function(name, [*captured, *params], block, [result], code.line), list(ir.walk(block))
    if any(isinstance(op, ir.CustomVJP | ir.Call) for op in ops):
        raise NotStatic("a solver's callback holds a solver, a rule, stop_gradient or recursion")
    if same(found, NONE) or not all(number_of(var).members for var in captured):
        raise NotStatic("a solver's callback reads or gives something other than numbers")
    if any(owner.born < born for owner, _ in layer) or any(getattr(op, "effect", False) for op in ops) or analyse(made):
        raise NotStatic("a solver's callback changes an array, a container or a variable, or has an effect")
    return Callback(Var(UNKNOWN, name), made, captured, _marks(code, function) if name == "events" else {})


def count_of_events(code: Builder, named: Named) -> int:
    events = named.get("events", NONE)
    return len(all_items(code, events)) if is_sequence(events) else int(not same(events, NONE))


def count_of_parameters(code: Builder, function: Value) -> int:
    if isinstance(function, Closure):
        return len(function.node.args.posonlyargs) + len(function.node.args.args)
    if isinstance(function, External) and function.cls is FunctionType:
        return int(function.source.value.__code__.co_argcount)
    raise NotStatic("static code cannot count the parameters of this kind of function")


def report(cls: type, **known: Any) -> Fields:
    return Fields(cls, known)
