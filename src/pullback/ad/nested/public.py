"""Lowers calls of the public functions that take derivatives. Each handler has its function's parameters."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.ad.nested.derivatives import Function, Inner, Pullback, pushed_forward
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.handlers import PUBLIC, Handler, handles
from pullback.frontend.iteration import all_items
from pullback.frontend.numerics import constant_of
from pullback.frontend.values import (
    FALSE,
    NONE,
    TRUE,
    GuardedPath,
    Partial,
    Value,
    is_number,
    is_sequence,
    number_of,
    same,
    tuple_of,
)
from pullback.ir import Const
from pullback.support.inner import by_rows
from pullback.tree.choosing import chooser

_FIRST, _ONE = Const(0), Const(1.0)
# From the settings of a derivative, and the arguments of a call of it, to what that gives.
Derivative = Callable[[Builder, dict[str, Value], list[Value], dict[str, Value]], Value]
# The attributes of a derivative that only decide how quickly it runs.
_IRRELEVANT = ("native", "fast_path")


def _bound(code: Builder, f: Value, kwargs: dict[str, Value]) -> Function:
    return lambda args: code.call(f, args, kwargs)


def _selected(code: Builder, settings: dict[str, Value], args: list[Value]) -> list[int]:
    """The positions to differentiate. A bare integer at one of them becomes a float."""
    given = settings["argnums"]
    argnums = [constant_of(code, each) for each in (all_items(code, given) if is_sequence(given) else [given])]
    if not all(type(at) is int and -len(args) <= at < len(args) for at in argnums):
        raise NotStatic("`argnums` is out of range")
    positions = [at % len(args) for at in argnums]
    for at in positions:
        args[at] = code.env.opened(args[at])
        if is_number(args[at]) and number_of(args[at]).has_dtype("iu") and not number_of(args[at]).has_dtype("b"):
            args[at] = code.compute(operator.mul, args[at], _ONE)
    if len(set(positions)) < len(positions):
        raise NotStatic("`argnums` names an argument twice")
    return positions


def _unpacked(code: Builder, settings: dict[str, Value], found: list[Value]) -> Value:
    return found[0] if constant_of(code, settings["is_single"]) else tuple_of(*found)


def _strings(code: Builder, value: Value) -> Any:
    return (
        [constant_of(code, each) for each in all_items(code, value)] if is_sequence(value) else constant_of(code, value)
    )


def _inner(code: Builder, call: Function, args: Sequence[Value], positions: Sequence[int], only: Value = NONE) -> Inner:
    patterns = None if same(only, NONE) else chooser(_strings(code, only))
    if callable(patterns):
        raise NotStatic("`only` is a function")
    inner = Inner(code, call, args, positions, patterns)
    if not inner.given:
        raise NotStatic("an inner derivative has no float to differentiate with respect to")
    return inner


def _gradients(inner: Inner, has_aux: bool) -> tuple[Value, list[Value]]:
    parts = list((inner.result.parts or {}).values())
    if has_aux and not (inner.result.cls in (tuple, list) and len(parts) == 2):
        raise NotStatic("a function with `has_aux` may not return a pair")
    loss = parts[0] if has_aux else inner.result
    if not (number_of(loss.leaf).has_dtype("f") and number_of(loss.leaf).is_scalar):
        raise NotStatic("the function of an inner gradient may not return a real scalar")
    reverse = Pullback(inner, loss, detached=False)
    return reverse.result(), reverse.back(_ONE)


def _grad(code: Builder, settings: dict[str, Value], args: list[Value], kwargs: dict[str, Value]) -> Value:
    has_aux, with_value = (constant_of(code, settings[name]) for name in ("has_aux", "with_value"))
    positions = _selected(code, settings, args)
    inner = _inner(code, _bound(code, settings["function"], kwargs), args, positions, settings["only"])
    result, found = _gradients(inner, has_aux)
    result = tuple_of(*all_items(code, result)) if has_aux else result
    if with_value:
        return tuple_of(result, _unpacked(code, settings, found))
    return (
        tuple_of(_unpacked(code, settings, found), all_items(code, result)[1])
        if has_aux
        else _unpacked(code, settings, found)
    )


def _elementwise(code: Builder, settings: dict[str, Value], args: list[Value], kwargs: dict[str, Value]) -> Value:
    inner = _inner(code, _bound(code, settings["function"], kwargs), args, _selected(code, settings, args))
    if not inner.result.floats():
        raise NotStatic("the function of an inner gradient returns no float")
    reverse = Pullback(inner, inner.result, detached=False)

    def ones(leaf: Value) -> Value:
        return code.apply(np.ones_like, [reverse.outputs[leaf]], {}) if number_of(leaf).is_array else _ONE  # type: ignore[index]

    return _unpacked(code, settings, reverse.back(inner.result.built(code, ones, is_derivative=True)))


def _hvp(code: Builder, settings: dict[str, Value], args: list[Value], kwargs: dict[str, Value]) -> Value:
    if len(args) < 2:
        raise NotStatic("a Hessian-vector product lacks its vector")
    vector, f = args.pop(1), _bound(code, settings["function"], kwargs)

    def slope(given: list[Value]) -> Value:
        return pushed_forward(_inner(code, f, given, [0]), {0: vector})[1]

    return _gradients(_inner(code, slope, args, _selected(code, settings, args)), False)[1][0]


def _by_rows(code: Builder, call: Function, args: list[Value], position: int) -> Value:
    inner = _inner(code, call, args, [position])
    if inner.arguments[position].parts is not None or not number_of(inner.result.leaf).has_dtype("f"):
        raise NotStatic("an inner Jacobian is static only from one float or array to another")
    reverse = Pullback(inner, inner.result, detached=False)
    if number_of(inner.result.leaf).is_scalar:
        return reverse.back(_ONE)[0]
    back = Partial(Const(_back), (Const(reverse),))
    return code.call(Const(by_rows), [back, reverse.result(), args[position]], {})


def _jacobian(code: Builder, settings: dict[str, Value], args: list[Value], kwargs: dict[str, Value]) -> Value:
    call = _bound(code, settings["function"], kwargs)
    return _by_rows(code, call, args, _one_position(code, settings, args))


def _hessian(code: Builder, settings: dict[str, Value], args: list[Value], kwargs: dict[str, Value]) -> Value:
    call, position = _bound(code, settings["function"], kwargs), _one_position(code, settings, args)
    return _by_rows(code, lambda given: _by_rows(code, call, given, position), args, position)


def _one_position(code: Builder, settings: dict[str, Value], args: list[Value]) -> int:
    if not constant_of(code, settings["is_single"]):
        raise NotStatic("an inner Jacobian is static only in one argument")
    return _selected(code, settings, args)[0]


def _back() -> None:
    """Stands for what `pullback` returns."""


@handles(_back)
def _call_back(code: Builder, reverse: Const, dy: Value | None = None) -> Value:
    if dy is None and not number_of(reverse.value.seeded.leaf).has_dtype("f"):
        raise NotStatic("`back` is called without a cotangent")
    return tuple_of(*reverse.value.back(dy or _ONE))


def _pullback(code: Builder, f: Value, /, *args: Value, **kwargs: Value) -> Value:
    inner = _inner(code, _bound(code, f, kwargs), args, range(len(args)))
    reverse = Pullback(inner, inner.result, detached=True)
    return tuple_of(reverse.result(), Partial(Const(_back), (Const(reverse),)))


def _gradient(code: Builder, f: Value, /, *args: Value, **kwargs: Value) -> Value:
    return tuple_of(*_gradients(_inner(code, _bound(code, f, kwargs), args, range(len(args))), False)[1])


def _pushforward(code: Builder, f: Value, args: Value, tangents: Value) -> Value:
    given, along = ([*map(code.env.opened, all_items(code, code.env.opened(each)))] for each in (args, tangents))
    if len(given) != len(along) or not all(is_sequence(code.env.opened(each)) for each in (args, tangents)):
        raise NotStatic("`pushforward` may not have a tangent for each argument")
    moving = {at: tangent for at, tangent in enumerate(along) if not same(tangent, NONE)}
    inner = _inner(code, _bound(code, f, {}), given, list(moving))
    if not all(each.floats() for each in inner.arguments.values()):
        raise NotStatic("an argument without floats has a tangent")
    return tuple_of(*pushed_forward(inner, moving))


def _made() -> None:
    """Stands for a derivative that the code itself makes."""


@handles(_made)
def _call_made(code: Builder, derivative: Const, settings: dict[str, Value], /, *args: Value, **kwargs: Value) -> Value:
    found: Value = derivative.value(code, settings, list(args), kwargs)
    return found


def _new(code: Builder, derivative: Derivative, f: Value, argnums: Value, **options: Value) -> Value:
    argnums = code.env.opened(argnums)
    settings = {"function": code.env.opened(f), "argnums": argnums, "is_single": Const(not is_sequence(argnums))}
    return Partial(Const(_made), (Const(derivative), settings | options))


def _gradient_maker(with_value: Value) -> Handler:
    def make(
        code: Builder,
        f: Value,
        argnums: Value = _FIRST,
        *,
        has_aux: Value = FALSE,
        only: Value = NONE,
        native: Value = NONE,
    ) -> Value:
        if constant_of(code, code.env.opened(native)) not in (None, "auto", "always", "never"):
            raise NotStatic("`native` is not valid")
        return _new(
            code, _grad, f, argnums, has_aux=code.env.opened(has_aux), only=code.env.opened(only), with_value=with_value
        )

    return make


def _maker(derivative: Derivative) -> Handler:
    return lambda code, f, argnums=_FIRST: _new(code, derivative, f, argnums)


def _caller(derivative: Derivative, cls: str, *options: str) -> Handler:
    """For the `__call__` of one that was made outside."""

    def call(code: Builder, own: Value, /, *args: Value, **kwargs: Value) -> Value:
        names = ("function", "argnums", "is_single", *options)
        if not isinstance(own, GuardedPath) or type(own.value).__name__ != cls:
            raise NotStatic("static code cannot call this kind of derivative")
        for name, option in vars(own.value).items():
            if name not in (*names, *_IRRELEVANT) and not name.startswith("_"):
                place = code.guards.attribute(own, name)
                if not code.guards.observe("{0} is None or {0} is False", option is None or option is False, place):
                    raise NotStatic(f"an inner derivative has the option `{name}`")
        settings = {name: code.env.opened(code.guards.attribute(own, name)) for name in names}
        return derivative(code, settings, list(args), kwargs)

    return call


PUBLIC.update(
    {
        "grad": _gradient_maker(FALSE),
        "value_and_grad": _gradient_maker(TRUE),
        "elementwise_grad": _maker(_elementwise),
        "jacobian": _maker(_jacobian),
        "hessian": _maker(_hessian),
        "hvp": lambda code, f: _new(code, _hvp, f, _FIRST),
        "gradient": _gradient,
        "pullback": _pullback,
        "pushforward": _pushforward,
        "GradientFunction.__call__": _caller(_grad, "GradientFunction", "has_aux", "with_value", "only"),
        "ElementwiseGradient.__call__": _caller(_elementwise, "ElementwiseGradient"),
        "Jacobian.__call__": _caller(_jacobian, "Jacobian"),
        "Hessian.__call__": _caller(_hessian, "Hessian"),
        "HessianProduct.__call__": _caller(_hvp, "HessianProduct"),
    }
)
