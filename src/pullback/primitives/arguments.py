"""Fits a call, as the library's own signature reads it, to the parameters of an adjoint or a composite."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pullback.primitives.registry import Composite, Entry, Function, Rule
from pullback.syntax.signatures import signature

T = TypeVar("T")

# Stands for a value that is active, or that is known only at run time.
UNKNOWN: Any = object()
# The options of ufuncs, which other functions pass on to them through `**kwargs`.
UFUNC_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True, "signature": None}
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NUMBERS = (int, float, np.bool_, np.integer, np.floating)


class Overwrite(NamedTuple):
    """A flag that lets a function use an operand as its workspace. Both are positions, or keywords, in one call."""

    name: str
    flag: int | str
    operand: int | str


class Form(NamedTuple):
    """What to do with each call that has this many positional arguments and these keywords."""

    # How many arguments go by position. Then the key and name of each, and the default at which it is left out.
    leading: int
    arguments: list[tuple[int | str, str, Any]]


@functools.cache
def real_signature(function: Function) -> Signature | None:
    if isinstance(function, np.ufunc):
        return None
    try:
        return signature(function)
    except (TypeError, ValueError):
        return None


def own_parameters(entry: Rule | Composite) -> list[Parameter]:
    if isinstance(entry, Rule):
        return list(inspect.signature(entry.adjoint).parameters.values())[2:]
    return list(inspect.signature(entry.body).parameters.values())


def _bound(function: Function, count: int, keywords: tuple[str, ...]) -> list[tuple[int | str, Parameter]] | None:
    """Each argument's position or keyword, with its parameter. The signatures of C functions may be too narrow."""
    real = real_signature(function)
    if real is None:
        return None
    try:
        given = real.bind(*range(count), **{word: word for word in keywords}).arguments
    except TypeError:
        return None
    return [
        (key, real.parameters[name])
        for name, keys in given.items()
        for key in (keys if isinstance(keys, tuple | dict) else [keys])
    ]


@functools.lru_cache(maxsize=4096)
def overwrites(function: Function, count: int, keywords: tuple[str, ...]) -> list[Overwrite]:
    """`overwrite_b` concerns `b`, and a flag that names no parameter concerns the first."""
    bound = _bound(function, count, keywords) or []
    keys = {parameter.name: key for key, parameter in bound}
    return [
        Overwrite(name, key, keys.get(name.removeprefix("overwrite_"), bound[0][0]))
        for name, key in keys.items()
        if name.startswith("overwrite_")
    ]


def _is_marker(default: Any) -> bool:
    """Whether a default only stands for the lack of an argument."""
    return type(default) is object or default is getattr(np, "_NoValue", UNKNOWN)


def _is_default(value: Any, default: Any) -> bool:
    if value is UNKNOWN or default is Parameter.empty:
        return False
    if isinstance(default, _NUMBERS):
        return isinstance(value, _NUMBERS) and bool(value == default)
    return value is default or (type(value) is type(default) and type(value) in (str, tuple) and value == default)


@functools.lru_cache(maxsize=4096)
def _form(entry: Rule | Composite, function: Function, count: int, keywords: tuple[str, ...]) -> Form | None:
    """None if the call fits as it is."""
    own = own_parameters(entry)
    names, kinds = {each.name for each in own}, {each.kind for each in own}
    bound = _bound(function, count, keywords)
    if bound is None:
        # Ufuncs all take the same options, and older releases of NumPy give their methods no signature.
        if not isinstance(function, np.ufunc) and getattr(function, "__objclass__", None) not in (np.ufunc, np.ndarray):
            return None
        defaults = UFUNC_DEFAULTS | ({"keepdims": False} if getattr(function, "signature", None) else {})
        spare = {word: defaults[word] for word in keywords if word in defaults and word not in names}
        given = [(key, str(key), spare.get(str(key), Parameter.empty)) for key in (*range(count), *keywords)]
        return Form(count, given) if spare else None
    real = real_signature(function)
    assert real is not None
    places = [each for each in own if each.kind in _POSITIONAL]
    aligned = _aligned(bound, real, places, Parameter.VAR_POSITIONAL in kinds)
    renames = any(isinstance(key, str) and key not in names for key, _ in bound[: min(aligned, len(places))])
    leading = aligned if renames else min(aligned, count)
    if any(each.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL) for _, each in bound[leading:count]):
        leading = count
    arguments = []
    for at, (key, parameter) in enumerate(bound):
        name, default = parameter.name, parameter.default
        if parameter.kind is Parameter.VAR_KEYWORD:
            name, default = str(key), UFUNC_DEFAULTS.get(str(key), Parameter.empty)
        is_taken = at < min(leading, aligned) or name in names or Parameter.VAR_KEYWORD in kinds
        arguments.append((key, name, Parameter.empty if is_taken and not _is_marker(default) else default))
    fits = leading == count and all(default is Parameter.empty for _, _, default in arguments)
    return None if fits else Form(leading, arguments)


def _aligned(bound: list[tuple[int | str, Parameter]], real: Signature, places: list[Parameter], is_open: bool) -> int:
    """How many leading arguments mean the same to both by position. An entry may name them differently."""
    order = list(real.parameters.values())
    for at, (_, parameter) in enumerate(bound):
        if parameter.kind is Parameter.VAR_POSITIONAL:
            continue
        if parameter.kind not in _POSITIONAL or parameter is not order[at]:
            return at
        if at >= len(places):
            if not is_open:
                return at
        elif places[at].name != parameter.name and _is_elsewhere(places[at], parameter, real):
            return at
    return len(bound)


def _is_elsewhere(own: Parameter, parameter: Parameter, real: Signature) -> bool:
    """Whether `own` is another of the function's parameters than the one whose position it has."""
    return parameter.kind is not Parameter.POSITIONAL_ONLY and (
        own.name in real.parameters or (own.default is not own.empty and parameter.default is not own.empty)
    )


def fitted(
    entry: Entry, function: Function, args: Sequence[T], kwargs: dict[str, T], known: Callable[[T], Any]
) -> tuple[Sequence[T], dict[str, T]]:
    """The same call, spelled so that the entry reads it as the function does, and without defaults that it lacks.

    `known` gives the constant that an argument is, or `UNKNOWN`.
    """
    form = _form(entry, function, len(args), tuple(kwargs)) if isinstance(entry, Rule | Composite) else None
    if form is None:
        return args, kwargs
    positional: list[T] = []
    named: dict[str, T] = {}
    for at, (key, name, default) in enumerate(form.arguments):
        value = argument(args, kwargs, key)
        if default is not Parameter.empty and _is_default(known(value), default):
            continue
        if at == len(positional) < form.leading:
            positional.append(value)
        else:
            named[name] = value
    return positional, named


def argument(args: Sequence[T], kwargs: Mapping[str, T], key: int | str) -> T:
    return args[key] if isinstance(key, int) else kwargs[key]
