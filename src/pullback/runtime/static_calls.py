"""Runs a region of dynamic code as static code, and records its `back` as one step of the tape."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from types import FrameType
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError, NotStatic
from pullback.jit.cache import Site
from pullback.jit.variants import PushingRegionVariant, RegionVariant, Variant
from pullback.ops import buffers
from pullback.ops.memory import Ref, View
from pullback.ops.snapshots import restorer
from pullback.ops.structures import Unassigned
from pullback.runtime import coincidences, steps
from pullback.runtime.cotangents import Cotangents
from pullback.runtime.level import Level
from pullback.runtime.operands import refs_in
from pullback.runtime.slots import Nested, Refs
from pullback.settings import settings
from pullback.tree import is_float


def attempt(level: Level, site: Site, frame: FrameType) -> dict[str, Any] | None:
    """The variables that the region set. None if it must run dynamically, in which case nothing has changed."""
    observer = level.observer
    if not (observer.allows_static if observer else not site.waits) or not settings.static:
        site.waits = max(0, site.waits - 1)
        return None
    scope = frame.f_locals
    lowered, values = site.lowered(scope, frame.f_globals)
    if type(scope) is dict and frame.f_trace is None:
        # Before Python 3.13 this is a snapshot, which would keep dead arrays alive.
        scope.clear()
    variant: Any = lowered
    if not isinstance(lowered, NotStatic):
        refs = {at: ref for at in lowered.floats if (ref := refs_in(level, values[at])) is not None}
        kind: Any = PushingRegionVariant if level.tangents else RegionVariant
        variant = lowered.variant(kind, tuple(refs), level.native)
    if isinstance(variant, NotStatic):
        if observer:
            observer.stayed_dynamic(site.region, variant)
        return None
    if refs and coincidences.may_hide_a_test(lowered, values):
        return None
    if level.originals and any(map(level.is_stale, values)):
        return None
    if not variant.accepts(values) or (level.outer and variant.written and level.open_handlers):
        return None
    results = (_push if level.tangents else _pull)(level, variant := variant.chosen(values), values, refs)
    if results is None:
        return None
    if refs:
        steps.note_region(level, variant, values, results)
    return {name: value for name, value in variant.finish(*results, *values).items() if value is not Unassigned}


def _pull(level: Level, variant: RegionVariant, values: Sequence[Any], refs: dict[int, Refs]) -> list[Any] | None:
    if not _can_lend_buffers(variant, refs, values):
        return None
    # A handler, or the owner of an attribute that is set only at the end, must find what the plain call leaves. So
    # after an exception the writes are undone, and the region runs again dynamically.
    undoes = (level.open_handlers or variant.program.write_backs) and not variant.has_effects
    if level.open_handlers and (variant.has_effects or (variant.written and not variant.has_loops)):
        return None
    restore = restorer([values[at] for at in variant.written], level.beneath) if undoes and variant.written else None
    for at in variant.written if level.sharing else ():
        level.note_write(values[at])
    try:
        results, back = level.beneath(variant.run)(*values)
    except Exception as error:
        if restore:
            restore()
        elif variant.has_effects or variant.written:
            variant.annotate(error)
            level.failure = level.failure or _unrecorded(variant, error)
            raise
        return None
    results = [results] if len(variant.entry.results) == 1 else list(results)
    if back is not None:
        _record(level, variant, back, values, refs, results)
    return results


def _push(
    level: Level, variant: PushingRegionVariant, values: Sequence[Any], refs: dict[int, Refs]
) -> list[Any] | None:
    """Static code has no careful forward mode, so whatever it does must be undone if it meets a NaN."""
    tangents, written = level.tangents, [values[at] for at in variant.written]
    if variant.has_effects or (written and (level.outer or not variant.has_loops)):
        return None
    if not all(array.flags.writeable for array in written):
        return None
    assert tangents
    given = []
    for at in variant.takes:
        value, ref = values[at], refs.get(at)
        if at in variant.written:
            given.append(tangents.buffer(level.fill(value) if (ref := level.ref(value)) is None else ref))
            written.append(given[-1])
        elif isinstance(value, np.ndarray) and isinstance(ref, int | View) and value.ndim:
            given.append(tangents.values[ref] if ref in tangents.values else tangents.buffer(ref))
        else:
            given.append(buffers.zeros_for(value) if (found := tangents.of(ref, value)) is None else found)
    for at in variant.written if level.sharing else ():
        level.note_write(values[at])
    originals, count = [array.copy() for array in written], len(variant.program.function.results) - len(variant.gives)
    try:
        with np.errstate(invalid="ignore", divide="ignore") if "raise" not in np.geterr().values() else nullcontext():
            found = level.beneath(variant.run)(*values, *given)[0]
        results = [found] if len(variant.entry.results) == 1 else list(found)
        failed = buffers.has_nan([*results[count:], *written[len(variant.written) :]])
    except Exception:
        failed = True
    if failed:
        for array, original in zip(written, originals, strict=True):
            array[...] = original
        return None
    roots = _input_roots(level, values)
    for at, tangent in zip(variant.gives, results[count:], strict=True):
        if type(tangent) is list:
            tangent = [level.fresh(item) if isinstance(item, np.ndarray) else item for item in tangent]
        tangents.put(_activate(level, results, at, roots), tangent)
    return results[:count]


def _input_roots(level: Level, values: Sequence[Any]) -> set[int]:
    inputs = [item for value in values for item in (value if type(value) is list else [value])]
    return {id(level.root(item)) for item in inputs if type(item) is np.ndarray}


def _unrecorded(variant: Variant, error: Exception) -> DifferentiationError:
    refusal = DifferentiationError(
        f"a {type(error).__name__} was caught after the code that raised it had written to an array",
        "catch the exception with a `try` statement in your own code",
    )
    refusal.calls = variant.locate(error)
    return refusal


def _can_lend_buffers(variant: RegionVariant, refs: dict[int, Refs], values: Sequence[Any]) -> bool:
    for at in variant.calling.buffers:
        ref = refs.get(at)
        if isinstance(ref, View) and ref.layout.overlaps_itself():
            return False
        # A complex buffer is conjugated while it is lent, which is simple only if it is a whole root of its own.
        if values[at].dtype.kind == "c" and (values[at].base is not None and not isinstance(ref, int)):
            return False
        if values[at].dtype.kind == "c" and any(
            isinstance(other, View) and other.slot == ref for other in refs.values()
        ):
            return False
    return True


def _record(
    level: Level,
    variant: RegionVariant,
    back: Any,
    values: Sequence[Any],
    refs: dict[int, Refs],
    results: list[Any],
) -> None:
    calling = variant.calling
    borrowed: list[Ref] = []
    for at in calling.buffers:
        ref = level.ref(values[at])
        borrowed.append(level.fill(values[at]) if ref is None else ref)
    written = [ref for at, ref in zip(calling.buffers, borrowed, strict=True) if at in variant.written]
    input_roots = _input_roots(level, values)
    outputs = [_activate(level, results, at, input_roots) for at in calling.seeds]
    shapes = [None if type(results[at]) is list else getattr(results[at], "shape", ()) for at in calling.seeds]
    # A result that is active on another branch may hold integers on this one.
    dtypes = [getattr(results[at], "dtype", None) if is_float(results[at]) else None for at in calling.seeds]
    targets = [refs.get(at) for at in calling.values]

    def step(cotangents: Cotangents) -> None:
        seeds = [_take(cotangents, ref) for ref in outputs]
        if all(seed is None for seed in seeds) and not any(map(cotangents.reached, written)):
            return
        for at, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True)):
            if seeds[at] is None:
                seeds[at] = {} if shape is None else np.zeros(shape, dtype) if shape else 0.0
        lent = [cotangents.buffer(ref) for ref in borrowed]
        _conjugate(cotangents, lent)
        found = cotangents.form_of(back)(*seeds, *lent)
        _conjugate(cotangents, lent)
        for target, cotangent in zip(targets, [found] if len(targets) == 1 else found or (), strict=True):
            if isinstance(target, Nested):
                for position, item in cotangent.items():
                    cotangents.add(target.items[position], item)
            else:
                cotangents.add(target, cotangent)

    level.record(step, variant)


def _conjugate(cotangents: Cotangents, lent: list[Any]) -> None:
    for buffer in {id(buffer): buffer for buffer in lent}.values():
        if buffer.dtype.kind == "c":
            cotangents.route(np.conjugate)(buffer, out=buffer)


def _activate(level: Level, holder: list[Any], at: int, input_roots: set[int]) -> Refs | None:
    """Give a slot to one result. What views an input keeps that input's status, and its own cotangent is zero."""
    value = holder[at]
    if type(value) is list:
        return Nested([_activate(level, value, position, input_roots) for position in range(len(value))], None)
    if not is_float(value):
        return None
    if not isinstance(value, np.ndarray):
        holder[at] = level.fresh(value)
        return level.activate(holder[at])
    if id(level.root(value)) in input_roots:
        return None
    ref = level.ref(value)
    return level.activate(value) if ref is None else ref


def _take(cotangents: Cotangents, ref: Refs | None) -> Any:
    if not isinstance(ref, Nested):
        return None if ref is None else cotangents.take(ref)
    taken = {position: _take(cotangents, item) for position, item in enumerate(ref.items)}
    return {position: item for position, item in taken.items() if item is not None} or None
