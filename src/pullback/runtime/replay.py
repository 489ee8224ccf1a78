"""Checkpoints: a call keeps only the state that it started from, and runs again in the reverse pass."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError, describe
from pullback.ops.checkpoints import Checkpointed
from pullback.runtime.cotangents import Cotangents, unwind
from pullback.runtime.iteration import iterate
from pullback.runtime.level import Function, Level
from pullback.runtime.reach import is_active, reachable
from pullback.runtime.states import State

# A replay rewinds objects that other threads' replays may share.
_replaying = threading.RLock()


def _whole(level: Level, leaf: Any) -> Any:
    return level.root(leaf) if isinstance(leaf, np.ndarray) else leaf


def _summary(leaves: list[Any]) -> Any:
    """Enough to notice a replay that goes another way."""
    with np.errstate(all="ignore"):
        return np.array([np.sum(np.abs(leaf)) + np.size(leaf) for leaf in leaves])


def call_checkpointed(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if level.tangents or level.outer:
        # Forward mode keeps nothing, and an enclosing level keeps every step of a replay.
        return level.callee(function)(*args, **kwargs)
    held = (function, args, kwargs)
    state = State(held)
    entering = {id(whole): whole for leaf in state.leaves if is_active(level, whole := _whole(level, leaf))}
    sources = [level.ref(whole) for whole in entering.values()]
    spare = level.sibling(None)

    def run(inner: Level) -> tuple[Any, list[Any], list[Any]]:
        """The result, the refs of what entered, and all that may have left."""
        refs = [inner.activate(whole) for whole in entering.values()]
        result = inner.callee(function)(*args, **kwargs)
        if inner.failure is not None:
            raise inner.failure
        return result, refs, [_whole(inner, leaf) for leaf in (*reachable((result, held)), *entering.values())]

    first = level.sibling(None)
    first.sharing, first.written_leaves, first.originals = level.sharing, level.written_leaves, level.originals
    first.printed_numbers = level.printed_numbers
    try:
        result, _, leaving = run(first)
        left = [at for at, whole in enumerate(leaving) if is_active(first, whole)]
    except Exception as error:
        level.failure = level.failure or DifferentiationError(
            f"a {type(error).__name__} from the checkpointed {describe(function)} was caught outside it",
            "catch it inside the checkpointed code",
        )
        raise
    finally:
        first.close()
    level.has_hooks |= first.has_hooks
    state.drop_unused_generators()
    left = [at for at in left if isinstance(leaving[at], np.ndarray) or id(leaving[at]) not in entering]
    outputs = [level.activate(leaving[at]) if (ref := level.ref(leaving[at])) is None else ref for at in left]
    count, summary, observer = len(leaving), _summary([leaving[at] for at in left]), level.observer

    def replay(cotangents: Cotangents, seeds: list[Any]) -> None:
        inner = spare.sibling(None)
        inner.observer = observer
        try:
            _, refs, again = run(inner)
            same = len(again) == count and np.allclose(_summary([again[at] for at in left]), summary, equal_nan=True)
            if not same:
                raise DifferentiationError(
                    f"the checkpointed {describe(function)} gave other results when it ran again",
                    "let it depend only on numbers, arrays, containers, objects and random generators",
                )
            targets = [inner.ref(again[at]) for at in left]
        finally:
            tape = inner.close()
        found = Cotangents(inner.layouts, cotangents.route, cotangents.careful)
        found.inspect = cotangents.inspect
        for target, seed in zip(targets, seeds, strict=True):
            found.add(target, seed)
        unwind(tape, found)
        for source, ref in zip(sources, refs, strict=True):
            cotangents.add(source, found.take(ref))

    def step(cotangents: Cotangents) -> None:
        seeds = [cotangents.take(ref) for ref in outputs]
        if any(seed is not None for seed in seeds):
            with _replaying:
                state.visit(lambda: replay(cotangents, seeds))

    level.record(step, call_checkpointed)
    return result


def run_segments(level: Level, source: Any, segment: Function) -> Any:
    """A `for` loop over `checkpointed(...)`. `segment` runs some of its steps, and gives None to go on."""
    if type(source) in (enumerate, zip):
        source = Checkpointed(source)
    if not isinstance(source, Checkpointed):
        return level.callee(segment)(source)
    for items in iterate(level, level.callee(source.segments)()):
        outcome = call_checkpointed(level, segment, items)
        if outcome is not None:
            return outcome
    return None
