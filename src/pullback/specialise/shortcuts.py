"""The shortest way from a call to its derivative, for a pure variant that has settled into its final form.

A shortcut gives None whenever anything is out of the ordinary. Nothing has changed then, and the general way runs.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from itertools import compress
from math import isfinite
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

import gast
import numpy as np

from pullback import numpy_errors
from pullback.context import detecting, enclosing
from pullback.ir.nodes import Call, Operand, Pack, Var, functions_from, number_of, walk
from pullback.ir.types import ListOf
from pullback.locks import not_collecting
from pullback.ops.buffers import has_nan
from pullback.settings import epoch, native_mode, statistics
from pullback.specialise.overflows import is_finite
from pullback.specialise.variants import CallVariant
from pullback.syntax import build, printing
from pullback.transform.spelling import Speller

if TYPE_CHECKING:
    from pullback.kernels.driving import Driver

# From the function, its arguments and its keywords, and `out` or None: the value and the gradients.
Shortcut = Callable[[Any, tuple[Any, ...], dict[str, Any], Any], tuple[Any, tuple[Any, ...]] | None]


def _has_settled(variant: CallVariant) -> bool:
    return variant.twin is variant and variant.is_pure and not variant.meets_nan


def pushing_shortcut_for(
    variant: CallVariant, code: CodeType, count: int, positions: tuple[int, ...]
) -> Callable[..., Any] | None:
    """It stands in for `pushforward` of a plain function with `count` arguments and tangents at `positions`."""
    if not _has_settled(variant) or positions != tuple(sorted(positions)):
        return None
    if variant.shortcut is None:
        guard, run, born = variant.guard.function(variant.params), variant.run, epoch.number
        moving = [at in positions for at in range(count)]

        def shortcut(function: Any, args: Any, tangents: Any) -> Any:
            is_usual = type(function) is FunctionType and function.__code__ is code
            if not (is_usual and type(args) is type(tangents) is tuple and moving == [x is not None for x in tangents]):
                return None
            values = guard(function, (*args, *compress(tangents, moving)), {})
            if values is None or epoch.number != born or enclosing.get() or native_mode(None) != variant.native:
                return None
            if variant.meets_nan or numpy_errors.are_raised():
                return None
            try:
                found = run(*values)
            except Exception:
                return None
            if has_nan(found[1]):
                variant.meets_nan = True
                return None
            if not is_finite(found[0]):
                return None
            statistics.hits += 1
            return found

        variant.shortcut = shortcut
    return variant.shortcut


def shortcut_for(variant: CallVariant) -> Shortcut | None:
    if not _has_settled(variant):
        return None
    result = variant.program.result
    is_loss = variant.seeds == [((), result)] and number_of(result).is_scalar and not number_of(result).has_dtype("c")
    if is_loss and variant.shortcut is None:
        driver = next(iter(variant.kernels[0].drivers.values()), None) if len(variant.kernels) == 1 else None
        variant.shortcut = (driver and driver.whole and _in_one_kernel(variant, driver)) or _in_two_passes(variant)
    found: Shortcut | None = variant.shortcut
    return found


def _in_two_passes(variant: CallVariant) -> Shortcut:
    guard, run, born = variant.guard.function(variant.params), variant.run, epoch.number
    has_kernels = bool(variant.kernels)

    def shortcut(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        values = guard(function, args, kwargs)
        if values is None or out is not None or epoch.number != born or enclosing.get() or detecting.get():
            return None
        if has_kernels and numpy_errors.are_raised():
            return None
        try:
            y, back = run(*values)
            gradients = numpy_errors.IGNORING.copy().run(back, 1.0)
        except Exception:
            return None
        statistics.hits += 1
        if has_nan(gradients):
            variant.meets_nan = True
            return None
        return (y, gradients) if isfinite(y) else None

    callees = functions_from(variant.entry)[1:]
    may_recurse = any(isinstance(op, Call) for callee in callees for op in walk(callee.body))
    return _uncollected(shortcut) if may_recurse else shortcut


def _uncollected(shortcut: Shortcut) -> Shortcut:
    """Each step of a recursion leaves a closure that dies with the call. If they age, the whole heap is searched.

    Static code makes no cycles, so nothing waits for the collector, unless another thread is running.
    """

    def paused(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        if threading.active_count() > 1:
            return shortcut(function, args, kwargs, out)
        with not_collecting():
            return shortcut(function, args, kwargs, out)

    return paused


def _leaves(operand: Operand, place: str, speller: Speller) -> dict[Var, str]:
    """Where `out` has the array for each input."""
    if not isinstance(operand, Pack):
        return {operand: place} if isinstance(operand, Var) and number_of(operand).has_dtype("f") else {}
    if operand.form == "call":
        return _leaves(operand.items[1], place, speller)
    keys: list[Any] = list(range(len(operand.items)))
    items = operand.items[operand.form == "namedtuple" :]
    if operand.form == "record":
        items = operand.items[1].items[1::2]  # type: ignore[union-attr]
    elif operand.form == "dict":
        keys, items = [speller.define("key", [key.value]) + "[0]" for key in items[::2]], items[1::2]  # type: ignore[union-attr]
    found = (_leaves(item, f"{place}[{key}]", speller) for key, item in zip(keys, items, strict=False))
    return {var: at for each in found for var, at in each.items()}


def _in_one_kernel(variant: CallVariant, driver: Driver) -> Shortcut | None:
    """The kernel's two passes back to back, writing straight into the gradient's arrays."""
    part, calling, speller = driver.plan.function, driver.plan.calling, Speller()
    mirror = Pack("tuple", tuple(variant.program.gradients or ()))
    places = _leaves(mirror, "out", speller)
    buffers, values = ([part.params[at] for at in each] for each in (calling.buffers, calling.values))
    if {*buffers, *values} != places.keys() or any(isinstance(var.type, ListOf) for var in part.params):
        return None
    name = {var: f"a{at}" for at, var in enumerate(part.params)}
    arrays = [name[var] for var in part.params if number_of(var).is_array]

    def gradient(var: Var) -> Any:
        if var in values:
            return speller.call(
                next(iter(number_of(var).kinds)).cls, build.expression(f"found[{values.index(var) + 1}]")
            )
        return build.name(f"d{name[var]}") if var in buffers else build.constant(None)

    made, taken, fits = [], [], []
    for var in buffers:
        a, d = name[var], f"d{name[var]}"
        made.append(f"{d} = np.empty({a}.shape, {a}.dtype)")
        taken.append(f"{d} = {places[var]}")
        fits.append(
            f"type({d}) is np.ndarray and {d}.shape == {a}.shape and {d}.dtype is {a}.dtype and {d}.flags.carray"
        )
        fits += [
            f"({d}.base is {x}.base is None and {d} is not {x} or not np.may_share_memory({d}, {x}))" for x in arrays
        ]
        arrays.append(d)
    built = printing.to_source([gast.Expr(speller.operand(mirror, gradient))]).strip()
    args, cotangents = (
        "".join(f"{prefix}{name[var]}, " for var in each) for prefix, each in (("", part.params), ("d", buffers))
    )
    lines = [
        "def shortcut(function, args, kwargs, out):",
        "    values = guard(function, args, kwargs)",
        "    if values is None or epoch.number != born or enclosing.get() or detecting.get() or are_raised():",
        "        return None",
        f"    {args} = values",
        f"    if out is None: {'; '.join(made) or 'pass'}",
        "    else:",
        f"        try: {'; '.join(taken) or 'pass'}",
        "        except (LookupError, TypeError): return None",
        f"        if not ({' and '.join(fits) or True}): return None",
        f"    found = whole({args}{cotangents})",
        "    if found is None: return otherwise(function, args, kwargs, out)",
        "    if not isfinite(found[0]): return None",
        "    statistics.hits += 1",
        f"    return found[0], {'' if values else 'out or '}({built})",
    ]
    namespace = {
        **speller.names,
        "np": np,
        "isfinite": isfinite,
        "statistics": statistics,
        "epoch": epoch,
        "born": epoch.number,
        "whole": driver.whole,
    }
    namespace |= {"guard": variant.guard.function(part.params), "otherwise": _in_two_passes(variant)}
    namespace |= {"enclosing": enclosing, "detecting": detecting, "are_raised": numpy_errors.are_raised}
    exec(compile("\n".join(lines), "<pullback shortcut>", "exec"), namespace)
    return namespace["shortcut"]  # type: ignore[no-any-return]
