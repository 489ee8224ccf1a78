"""Calls of functions that the registry knows."""

from __future__ import annotations

import copy
import functools
import inspect
import random
from types import GeneratorType
from typing import Any

import numpy as np

from pullback.dynamic import callbacks, iteration, objects, overrides, protocols, text
from pullback.dynamic.direct import ACTIVE, DirectCall
from pullback.dynamic.level import Function, Level
from pullback.dynamic.operands import PLAIN, converted
from pullback.dynamic.overwriting import call_overwriting
from pullback.dynamic.primitives import apply_rule
from pullback.dynamic.protocols import unshared
from pullback.dynamic.reach import reaches_active, run_if_inactive, shows_active
from pullback.dynamic.subscripts import write
from pullback.dynamic.tape import DOUBLES
from pullback.errors import DifferentiationError, describe
from pullback.primitives.adjoints import adjoint_of
from pullback.primitives.arguments import UNKNOWN, argument, fitted, overwrites
from pullback.primitives.effects import Effect
from pullback.primitives.plain import plain_array, require_complex_kept
from pullback.primitives.registry import Composite, Entry, NonDifferentiable, PassThrough, Refused, Rule, built_in

# These change neither the value of a ufunc nor its derivative.
_LAYOUT_OPTIONS = frozenset({"casting", "order", "subok"})
_SHOWING = (print, str, repr, ascii, format, str.format)
_MOST_FORMS = 64
_REALS = DOUBLES | {int}
_MOVED = iteration.PLAIN_ITERABLES | {int}
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_ignoring_out: dict[Function, bool] = {}


def caller(entry: Entry, function: Function) -> Function:
    """`call_entry` as a function of the level and the call's arguments. It settles each form of call once."""
    forms: dict[Any, Any] = {}
    is_draw = Effect.DRAW in entry.effect

    def call_rule(level: Level, /, *args: Any, **kwargs: Any) -> Any:
        form = (len(args), *kwargs) if kwargs else len(args)
        direct = forms.get(form)
        if (
            form == 1
            and direct
            and direct.slope
            and (y := level.elementwise(function, direct.slope, *args)) is not None
        ):
            return y
        if direct is None:
            assert isinstance(entry, Rule)
            direct = _is_as_written(entry, function, args, kwargs) and DirectCall(entry, function, tuple(kwargs))
            if len(forms) < _MOST_FORMS:
                forms[form] = direct
        values = (*args, *kwargs.values()) if kwargs else args
        if direct and (seen := level.survey(values)):
            return direct.run(level, values, *seen)
        if direct and _are_bare(values):
            return apply_rule(level, direct.rule, function, args, kwargs)
        return call_entry(level, entry, function, *args, **kwargs)

    def call_flat(level: Level, /, *args: Any, **kwargs: Any) -> Any:
        if is_draw and _is_constant(level, args, kwargs):
            return function(*args, **kwargs)
        form = (len(args), *kwargs) if kwargs else len(args)
        if (is_simple := forms.get(form)) is None:
            is_simple = _is_as_written(entry, function, args, kwargs)
            if len(forms) < _MOST_FORMS:
                forms[form] = is_simple
        if is_simple:
            return _call_flat(level, function, args, kwargs)
        return call_entry(level, entry, function, *args, **kwargs)

    def call_moving(level: Level, /, *args: Any, **kwargs: Any) -> Any:
        assert isinstance(entry, PassThrough)
        if not entry.calls and not entry.maps and not kwargs and level.originals.keys().isdisjoint(map(id, args)):  # noqa: SIM102
            if _MOVED.issuperset(map(type, args)):
                return function(*args)
        return _move(level, entry, function, list(args), kwargs)

    def call_composite(level: Level, /, *args: Any, **kwargs: Any) -> Any:
        assert isinstance(entry, Composite)
        if entry.always and args and not kwargs and not overrides.has_overrides(args[:1], kwargs):
            if (is_simple := forms.get(len(args))) is None:
                is_simple = forms[len(args)] = _is_as_written(entry, function, args, kwargs)
            if is_simple:
                return level.callee(entry.body)(*args)
        elif not entry.always and (seen := level.survey((*args, *kwargs.values()))) and seen[0] & ACTIVE:
            form = (len(args), *kwargs)
            if (is_simple := forms.get(form)) is None:
                is_simple = _is_as_written(entry, function, args, kwargs) and _covers(entry, args, kwargs)
                if len(forms) < _MOST_FORMS:
                    forms[form] = is_simple
            if is_simple:
                return level.callee(entry.body)(*args, **kwargs)
        elif not entry.always and _is_constant(level, args, kwargs):
            return function(*args, **kwargs)
        return call_entry(level, entry, function, *args, **kwargs)

    callers = {Rule: call_rule, NonDifferentiable: call_flat, PassThrough: call_moving, Composite: call_composite}
    return callers.get(type(entry)) or (
        lambda level, /, *args, **kwargs: call_entry(level, entry, function, *args, **kwargs)
    )


def _are_bare(values: Any) -> bool:
    """Whether they are only numbers, arrays of numbers, and lists of those."""
    for value in values:
        cls = type(value)
        if cls is np.ndarray:
            if value.dtype.hasobject:
                return False
        elif cls not in PLAIN and value is not float and not ((cls is list or cls is tuple) and _are_bare(value)):
            return False
    return True


def _is_constant(level: Level, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a call has only constant numbers and arrays, perhaps after a random generator."""
    values = (*args[bool(args) and type(args[0]) in _GENERATORS :], *kwargs.values())
    seen = level.survey(values) if level.is_calm() else None
    if not seen or seen[1].count(None) < len(values):
        return False
    roots = [id(level.root(value)) for value in values if type(value) is np.ndarray]
    return not roots or (level.sharing.keys().isdisjoint(roots) and not level.doubts.stale)


def _is_as_written(entry: Entry, function: Function, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether `call_entry` passes a call of this form on unchanged, whatever its plain arguments are."""
    at = _position_of_out(entry, function)
    if "out" in kwargs or (at is not None and len(args) > at) or (kwargs and isinstance(function, np.ufunc)):
        return False
    fits = fitted(entry, function, args, kwargs, lambda _: UNKNOWN)[1] is kwargs
    return fits and not entry.effect and not overwrites(function, len(args), tuple(kwargs))


def call_entry(level: Level, entry: Entry, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(entry, PassThrough):
        return _move(level, entry, function, list(args), kwargs)
    if isinstance(entry, Refused):
        return run_if_inactive(level, function, args, kwargs, functools.partial(_refuse, entry, function))
    general = functools.partial(_call_entry, level, entry, function)
    if overrides.has_overrides(args, kwargs) and (not isinstance(entry, NonDifferentiable) or "out" in kwargs):
        return overrides.call(level, entry, function, general, args, kwargs)
    return general(*args, **kwargs)


def _as_numpy(level: Level, _: Any, function: Any, classes: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`ndarray.__array_function__`."""
    if not all(issubclass(cls, np.ndarray) for cls in classes):
        return NotImplemented
    entry, body = built_in(function), getattr(function, "_implementation", function)
    if isinstance(entry, Rule | Composite):
        general = functools.partial(_call_entry, level, entry, function)
        return overrides.undispatched(level, entry, function, general, args, kwargs)
    return (body if isinstance(entry, NonDifferentiable) else level.callee(body))(*args, **kwargs)


def _deep_copy(level: Level, array: Any, memo: Any) -> Any:
    """Only objects need `memo`, through which all that has been copied so far is in reach."""
    entry = built_in(np.ndarray.__deepcopy__)
    assert entry
    return call_entry(level, entry, np.ndarray.__deepcopy__, array, memo if array.dtype.hasobject else {})


def _extreme(function: Function, order: str) -> Function:
    """`min` or `max`. Of two numbers it is one comparison."""
    entry = built_in(function)
    assert entry
    general = caller(entry, function)

    def call(level: Level, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 2 and not kwargs and type(args[0]) in _REALS and type(args[1]) in _REALS:
            return args[1] if level.compare(order, args[1], args[0]) else args[0]  # type: ignore[attr-defined]
        return general(level, *args, **kwargs)

    return call


protocols.HANDLERS.update({min: _extreme(min, "lt"), max: _extreme(max, "gt")})
protocols.HANDLERS[np.ndarray.__deepcopy__] = _deep_copy
protocols.HANDLERS[np.ndarray.__array_function__] = _as_numpy
protocols.HANDLERS[np.ndarray.__array_ufunc__] = overrides.ufunc_as_numpy
protocols.HANDLERS[np.ndarray.__array_wrap__] = overrides.wrap_as_numpy


def _call_entry(level: Level, entry: Entry, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(entry, Rule | Composite) and (moved := objects.moved(level, function, args, kwargs)) is not None:
        return moved
    args, kwargs = fitted(entry, function, args, kwargs, functools.partial(_constant, level))  # type: ignore[assignment]
    flags = overwrites(function, len(args), tuple(kwargs))
    if flags and (flags := [each for each in flags if argument(args, kwargs, each.flag)]):
        dispatched = functools.partial(call_entry, level, entry, function)
        overwriting = functools.partial(call_overwriting, level, function, dispatched, flags)
        return run_if_inactive(level, function, args, kwargs, overwriting)
    if Effect.DRAW in entry.effect and entry.typed:
        return _draw(level, function, args, kwargs)
    at = _position_of_out(entry, function)
    if ("out" in kwargs and _takes_out(entry, function)) or (at is not None and len(args) > at):
        out, rest, options = _split_out(function, args, kwargs, at)
        if any(target is not None for target in (out if isinstance(out, tuple) else (out,))):
            return _call_into(level, entry, function, args, kwargs, at)
        args, kwargs = tuple(rest), options
    if isinstance(function, np.ufunc) and kwargs:
        # Without `out`, the entries that `where` skips hold anything at all.
        kwargs.pop("where", None)
        if isinstance(entry, Rule) and "dtype" in kwargs and reaches_active(level, args):
            require_complex_kept(*args, dtype=kwargs["dtype"])
        if isinstance(entry, Rule) and (layout := {name: kwargs.pop(name) for name in _LAYOUT_OPTIONS & kwargs.keys()}):
            return apply_rule(level, entry, functools.partial(function, **layout), args, kwargs)
    if isinstance(entry, Rule):
        return apply_rule(level, entry, function, args, kwargs)
    if isinstance(entry, NonDifferentiable):
        return _call_flat(level, function, args, kwargs)
    assert isinstance(entry, Composite)
    if entry.always or any(isinstance(arg, GeneratorType) for arg in args):
        return level.callee(entry.body)(*args, **kwargs)
    return run_if_inactive(level, function, args, kwargs, functools.partial(_replace, level, entry, function))


def _constant(level: Level, value: Any) -> Any:
    return UNKNOWN if reaches_active(level, [value]) else value


def _draw(level: Level, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Random numbers, which may be drawn into an array."""
    result = function(*args, **kwargs)
    if isinstance(result, np.ndarray) and any(result is arg for arg in (*args, *kwargs.values())):
        write(level, result, ..., result.copy())
    return result


def _refuse(entry: Refused, function: Function, /, *_: Any, **__: Any) -> Any:
    raise DifferentiationError(f"{describe(function)} is not supported on active values: {entry.reason}", entry.remedy)


def _replace(level: Level, entry: Composite, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    signature = _signature(entry.body)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise DifferentiationError(
            f"the rule for {describe(function)} does not cover this form of call ({error})",
            f"use only the arguments {', '.join(signature.parameters)}",
        ) from None
    return level.callee(entry.body)(*args, **kwargs)


def _covers(entry: Composite, args: Any, kwargs: dict[str, Any]) -> bool:
    try:
        return bool(_signature(entry.body).bind(*args, **kwargs))
    except TypeError:
        return False


def _call_flat(level: Level, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    if function in _SHOWING:
        args = [callbacks.shown(level, arg) for arg in args]
    result = function(*args, **kwargs)
    if isinstance(result, str) and text.has_number(result) and shows_active(level, (*args, *kwargs.values())):
        text.note_printed(level, result)
    elif function is print and kwargs.get("file") and shows_active(level, args):
        text.note_printed(level, " ".join(map(str, args)))
    elif isinstance(result, np.ndarray) and result.dtype.kind in "fc" and level.tracks(result):
        return result.copy("K")
    return unshared(level, result)


def _move(level: Level, entry: PassThrough, function: Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
    def called(level: Level, value: Any) -> Any:
        return level.callee(value) if callable(value) else value

    for parameters, dispatch in (
        (entry.iterates, iteration.iterate),
        (entry.calls, called),
        (entry.maps, iteration.pairs),
    ):
        for at, value in enumerate(args):
            if at in parameters:
                args[at] = dispatch(level, value)
        for name in kwargs:
            if name in parameters:
                kwargs[name] = dispatch(level, kwargs[name])
    return function(*args, **kwargs)


_signature = functools.cache(inspect.signature)


def _takes_out(entry: Entry, function: Function) -> bool:
    """A function that passes any keyword on to the user's own has no `out` of its own."""
    if isinstance(function, np.ufunc) or not isinstance(entry, Composite):
        return True
    parameters = _signature(entry.body).parameters
    return "out" in parameters or all(each.kind is not each.VAR_KEYWORD for each in parameters.values())


@functools.cache
def _position_of_out(entry: Entry, function: Function) -> int | None:
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        if isinstance(entry, Rule):
            signature = adjoint_of(entry).signature
        else:
            signature = _signature(entry.body if isinstance(entry, Composite) else function)
    except (TypeError, ValueError):
        return None
    parameter = signature.parameters.get("out")
    positional = parameter is not None and parameter.kind is not parameter.KEYWORD_ONLY
    return list(signature.parameters).index("out") if positional else None


def _split_out(
    function: Function, args: Any, kwargs: dict[str, Any], at: int | None
) -> tuple[Any, list[Any], dict[str, Any]]:
    """`out`, and the arguments of the same call without it."""
    args, kwargs = list(args), dict(kwargs)
    if "out" in kwargs or at is None:
        return kwargs.pop("out"), args, kwargs
    if isinstance(function, np.ufunc):
        return tuple(args[at:]) + (None,) * (function.nargs - len(args)), args[:at], kwargs
    out, args[at] = args[at], None
    return out, args, kwargs


def _ignores_out(function: Function, args: list[Any], kwargs: dict[str, Any], out: Any, at: int | None) -> bool:
    """Some releases of NumPy have functions that take `out` and leave it alone. The first call of each shows that."""
    if function not in _ignoring_out and type(out) is np.ndarray and out.dtype.kind in "fc" and out.size:
        probe, (args, kwargs) = np.full_like(out, np.nan), copy.deepcopy((args, kwargs))
        with np.errstate(all="ignore"):
            if at is not None and len(args) > at:
                result = function(*args[:at], probe, *args[at + 1 :], **kwargs)
            else:
                result = function(*args, **kwargs, out=probe)
        if not np.isnan(result).all():
            _ignoring_out[function] = bool(np.isnan(probe).all())
    return _ignoring_out.get(function, False)


def _call_into(
    level: Level, entry: Entry, function: Function, plain_args: Any, plain_kwargs: dict[str, Any], at: int | None
) -> Any:
    """A call with `out`: the same call without it, and then an assignment."""
    is_ufunc = isinstance(function, np.ufunc)
    out, args, kwargs = _split_out(function, plain_args, plain_kwargs, at)
    targets = out if isinstance(out, tuple) else (out,)
    if not reaches_active(level, (*plain_args, *plain_kwargs.values())):
        for target in targets:
            if isinstance(target, np.ndarray):
                level.note_write(target)
        return function(*plain_args, **plain_kwargs)
    if not all(target is None or isinstance(target, np.ndarray) for target in targets):
        # NumPy raises its own error, unless this is a place for `...`, which asks for arrays in place of scalars.
        function(*copy.deepcopy(plain_args), **copy.deepcopy(plain_kwargs))
    if out is ...:
        result, as_array = call_entry(level, entry, function, *args, **kwargs), level.callee(np.asarray)
        return tuple(map(as_array, result)) if isinstance(result, tuple) else as_array(result)
    if isinstance(entry, Rule) and not is_ufunc and _ignores_out(function, args, kwargs, out, at):
        return call_entry(level, entry, function, *args, **kwargs)
    mask = kwargs.pop("where", True) if is_ufunc else True
    if entry.accumulates and isinstance(out := targets[0], np.ndarray):
        at_data = int(isinstance(args[0], np.ufunc)) if args else 0
        if at_data < len(args) and out.dtype.kind in "fc":
            data = level.callee(plain_array)(converted(level, args[at_data]))
            args[at_data] = level.callee(np.asarray)(data, np.result_type(data, out))
    with np.errstate(**({} if mask is True else {"all": "ignore"})):  # type: ignore[arg-type]
        result = call_entry(level, entry, function, *args, **kwargs)
    results = list(result) if len(targets) > 1 else [result]
    for position, (target, value) in enumerate(zip(targets, results, strict=True)):
        if target is None:
            continue
        fits = is_ufunc or np.shape(value) == target.shape
        if not fits or not np.can_cast(np.asarray(value).dtype, target.dtype, kwargs.get("casting", "same_kind")):
            # NumPy raises its own error, unless this function casts freely.
            function(*copy.deepcopy(plain_args), **copy.deepcopy(plain_kwargs))
        if mask is not True:
            value = level.callee(np.where)(converted(level, mask), value, target)
        write(level, target, ..., value)
        results[position] = target
    return tuple(results) if len(targets) > 1 else results[0]
