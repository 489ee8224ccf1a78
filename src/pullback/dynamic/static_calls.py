"""Runs a region of dynamic code as static code, and records its `back` as one step of the tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from time import perf_counter
from types import FrameType
from typing import Any

import numpy as np

from pullback.dynamic import coincidences, steps
from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.level import Level
from pullback.dynamic.operands import refs_in
from pullback.dynamic.remembered import variables
from pullback.dynamic.slots import Nested, Refs
from pullback.dynamic.tape import DOUBLES
from pullback.errors import DifferentiationError, NotStatic
from pullback.ir import is_list
from pullback.ir.program import Program
from pullback.jit import executor
from pullback.jit.cache import LoweredRegion, Site
from pullback.jit.executor import Snapshot
from pullback.jit.specialisations import ForwardRegion, ReverseRegion, Specialisation
from pullback.support import buffers
from pullback.support.memory import Ref, View
from pullback.support.structures import Unassigned
from pullback.tree import is_float

# The variables that a region set, the seconds that it ran, and those that it saved. Without variables it must run
# dynamically, and nothing has changed.
Outcome = tuple[dict[str, Any] | None, float, float]
DECLINED: Outcome = (None, 0.0, 0.0)
# The seconds that recording a region takes, and half as many for each input.
_BOOKKEEPING = 8e-6
_BRIEF = 1e-4
# The seconds that an operation on scalars takes in dynamic form, without the compiled recorder and with it.
_IN_PYTHON, _RECORDED = 3e-6, 3e-7


def attempt(level: Level, site: Site, frame: FrameType, may_lower: Callable[[], bool]) -> Outcome:
    scope, namespace = frame.f_locals, frame.f_globals
    found = site.find(scope, namespace)
    if type(scope) is dict and frame.f_trace is None:
        # Before Python 3.13 this is a snapshot, which would keep dead arrays alive.
        scope.clear()
    if found is None and may_lower():
        found = site.lower(variables(frame), namespace)
    return DECLINED if found is None else _run(level, site, *found)


def _run(level: Level, site: Site, lowered: LoweredRegion | NotStatic, values: Sequence[Any]) -> Outcome:
    observer = level.observer
    specialised: Any = lowered
    if not isinstance(lowered, NotStatic):
        if _has_active_constants(level, lowered.program, values):
            return DECLINED
        if lowered.packings and not _follow_columns(level, lowered, values := list(values)):
            return DECLINED
        refs = {at: ref for at in lowered.floats if (ref := refs_in(level, values[at])) is not None}
        kind: Any = ForwardRegion if level.tangents else ReverseRegion
        specialised = lowered.specialised(kind, tuple(refs), level.native)
    if isinstance(specialised, NotStatic):
        if observer:
            observer.stayed_dynamic(site.region, specialised)
        return DECLINED
    if refs and coincidences.may_hide_a_test(lowered, values):
        return DECLINED
    if level.originals and _may_read_stale(level, lowered, values):  # type: ignore[arg-type]
        return DECLINED
    if not specialised.accepts(values) or (level.outer and specialised.written and level.open_handlers):
        return DECLINED
    specialised = specialised.chosen(values)
    if not specialised.has_run:
        # Its first run may compile a kernel.
        specialised.has_run, start = True, -math.inf
    else:
        start = perf_counter()
    results = (_push if level.tangents else _pull)(level, specialised, values, refs)
    spent = min(perf_counter() - start, 1.0)
    if results is None:
        return DECLINED
    if refs:
        steps.note_region(level, specialised, values, results)
    made = {name: value for name, value in specialised.finish(*results, *values).items() if value is not Unassigned}
    return made, spent, _saved(level, site, specialised, spent)


def _has_active_constants(level: Level, program: Program, values: Sequence[Any]) -> bool:
    """Whether what the code took for a constant may be an active value, or be made from one."""
    keys = (key for value in values if isinstance(value, dict) for key in value)
    return (program.has_numerals and not level.is_calm()) or (program.has_float_keys and any(map(level.tracks, keys)))


def _may_read_stale(level: Level, lowered: LoweredRegion, values: Sequence[Any]) -> bool:
    """Whether it reads the original of an argument whose copy has changed, or may change while it runs."""
    members = (each for at in lowered.packings for table in values[at].tables for each in table.members)
    read = [each for each in (*values, *members) if id(each) in level.originals]
    return bool(read and lowered.program.write_backs) or any(map(level.is_stale, read))


def _follow_columns(level: Level, lowered: LoweredRegion, values: list[Any]) -> bool:
    """The guard has packed unseen, so each column of active values is made again. False if that is not enough."""
    if not level.is_calm() or level.doubts.keys:
        return False
    for at, columns in lowered.packings.items():
        for position, number in columns.items():
            slot = values[at].slots[number]
            if any(map(level.tracks, slot.values)):
                join = np.concatenate if slot.content == "ragged" else np.array
                values[position] = level.callee(join)(slot.filled())
    return True


def _saved(level: Level, site: Site, specialised: ReverseRegion | ForwardRegion, spent: float) -> float:
    """About how much longer the dynamic form would have taken."""
    if not level.is_direct:
        return 20 * spent
    if specialised.scalar_steps is not None:
        return specialised.scalar_steps * (_IN_PYTHON if level.tape.sweep is None else _RECORDED) - spent
    work = spent - _BOOKKEEPING * (1 + len(specialised.params) / 2)
    if specialised.kernels:
        # The time of a brief kernel is nearly all that of calling it.
        return min(30 * work, 3 * site.static_work + 30 * max(work - _BRIEF, 0))
    site.static_work = work
    return (3 if specialised.has_arrays or level.tape.sweep is None else 1.5) * work


def _pull(level: Level, specialised: ReverseRegion, values: Sequence[Any], refs: dict[int, Refs]) -> list[Any] | None:
    if not _can_lend_buffers(specialised, refs, values):
        return None
    # A handler, or the owner of an attribute that is set only at the end, must find what the plain call leaves. So
    # after an exception the writes are undone, and the region runs again dynamically.
    undoes = (level.open_handlers or specialised.program.must_restart) and not specialised.has_effects
    if level.open_handlers and (specialised.has_effects or (specialised.written and not specialised.has_loops)):
        return None
    saved = Snapshot(specialised.written_arrays(values), level.bind_outer) if undoes and specialised.written else None
    for at in specialised.written if level.sharing else ():
        level.note_write(values[at])
    try:
        found = executor.attempt(specialised, values, lambda: level.bind_outer(specialised.run)(*values), saved)
    except Exception as error:
        level.failure = level.failure or _unrecorded(specialised, error)
        raise
    if found is None:
        return None
    results, back = [found[0]] if len(specialised.entry.results) == 1 else list(found[0]), found[1]
    if back is not None:
        _record(level, specialised, back, values, refs, results)
    return results


def _push(level: Level, specialised: ForwardRegion, values: Sequence[Any], refs: dict[int, Refs]) -> list[Any] | None:
    """Static code has no strong zero in forward mode, so whatever it does must be undone if it meets a NaN."""
    tangents, written = level.tangents, [values[at] for at in specialised.written]
    if specialised.has_effects or (written and (level.outer or not specialised.has_loops)):
        return None
    if not all(array.flags.writeable for array in written):
        return None
    assert tangents
    given = []
    for at in specialised.takes:
        value, ref = values[at], refs.get(at)
        if at in specialised.written:
            given.append(tangents.buffer(level.fill(value) if (ref := level.ref(value)) is None else ref))
            written.append(given[-1])
        elif isinstance(value, np.ndarray) and isinstance(ref, int | View) and value.ndim:
            given.append(tangents.values[ref] if ref in tangents.values else tangents.buffer(ref))
        else:
            given.append(buffers.zeros_for(value) if (found := tangents.of(ref, value)) is None else found)
    for at in specialised.written if level.sharing else ():
        level.note_write(values[at])
    count = len(specialised.program.function.results) - len(specialised.gives)

    def run() -> list[Any] | None:
        with np.errstate(invalid="ignore", divide="ignore") if "raise" not in np.geterr().values() else nullcontext():
            found = level.bind_outer(specialised.run)(*values, *given)[0]
        made = [found] if len(specialised.entry.results) == 1 else list(found)
        return None if buffers.has_nan([*made[count:], *written[len(specialised.written) :]]) else made

    if (results := executor.attempt(specialised, values, run, Snapshot(written))) is None:
        return None
    roots = _input_roots(level, specialised, values)
    for at, tangent in zip(specialised.gives, results[count:], strict=True):
        if type(tangent) is list:
            tangent = [level.fresh(item) if isinstance(item, np.ndarray) else item for item in tangent]
        tangents.put(_activate(level, results, at, roots), tangent)
    return results[:count]


def _input_roots(level: Level, specialised: ReverseRegion | ForwardRegion, values: Sequence[Any]) -> set[int]:
    given = zip(specialised.params, values, strict=False)
    inputs = [item for var, value in given for item in (value if is_list(var) else [value])]
    return {id(level.root(item)) for item in inputs if type(item) is np.ndarray}


def _unrecorded(specialised: Specialisation, error: Exception) -> DifferentiationError:
    refusal = DifferentiationError(
        f"a {type(error).__name__} was caught after the code that raised it had written to an array",
        "catch the exception with a `try` statement in your own code",
    )
    refusal.calls = specialised.locate(error)
    return refusal


def _can_lend_buffers(specialised: ReverseRegion, refs: dict[int, Refs], values: Sequence[Any]) -> bool:
    for at in specialised.calling.buffers:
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
    specialised: ReverseRegion,
    back: Any,
    values: Sequence[Any],
    refs: dict[int, Refs],
    results: list[Any],
) -> None:
    calling = specialised.calling
    borrowed: list[Ref] = []
    for at in calling.buffers:
        ref = level.ref(values[at])
        borrowed.append(level.fill(values[at]) if ref is None else ref)
    written = [ref for at, ref in zip(calling.buffers, borrowed, strict=True) if at in specialised.written]
    input_roots = _input_roots(level, specialised, values)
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

    level.record(step, specialised)


def _conjugate(cotangents: Cotangents, lent: list[Any]) -> None:
    for buffer in {id(buffer): buffer for buffer in lent}.values():
        if buffer.dtype.kind == "c":
            cotangents.dispatch(np.conjugate)(buffer, out=buffer)


def _activate(level: Level, holder: list[Any], at: int, input_roots: set[int]) -> Refs | None:
    """Give a slot to one result. What views an input keeps that input's status, and its own cotangent is zero."""
    value = holder[at]
    if type(value) is list and level.is_direct and DOUBLES.issuperset(map(type, value)):
        value[:] = [item * 1.0 for item in value]
        return Nested(level.activate_doubles(value), None)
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
