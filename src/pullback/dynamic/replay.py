"""Checkpoints: a call keeps only the state that it started from, and runs again in the reverse pass."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from pullback.dynamic import probing
from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.iteration import array_behind, iterate
from pullback.dynamic.level import Function, Level
from pullback.dynamic.reach import is_active, reachable
from pullback.dynamic.states import State
from pullback.errors import DifferentiationError, describe
from pullback.markers import Checkpointed
from pullback.support.checkpoints import segment_length
from pullback.support.memory import root_of
from pullback.syntax import segments
from pullback.syntax import source as sources
from pullback.util.locks import fork_safe_lock

# A replay rewinds objects that other threads' replays may share. It may take `building`: a fork takes the later
# lock first, so in the same order.
_replaying = fork_safe_lock()
_SEQUENCE_ITERATORS = frozenset(map(type, (iter(()), iter([]), iter(range(0)), reversed(()), reversed([]))))


def _whole(level: Level, leaf: Any) -> Any:
    return level.root(leaf) if isinstance(leaf, np.ndarray) else leaf


def _summary(level: Level, leaves: list[Any]) -> Any:
    """Enough to notice a replay that goes another way: the sum and the magnitude of each active leaf."""
    with np.errstate(all="ignore"):
        found = [(np.sum(leaf), np.sum(np.abs(leaf))) for leaf in leaves if is_active(level, leaf)]
    return np.array(found, complex).reshape(-1, 2)


def _agree(a: Any, b: Any) -> bool:
    with np.errstate(all="ignore"):
        return a.shape == b.shape and not np.any(np.abs(a - b) > 1e-5 * a[:, 1:].real)


def call_checkpointed(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if level.tangents or level.outer:
        # Forward mode keeps nothing, and an enclosing level keeps every step of a replay.
        return level.callee(function)(*args, **kwargs)
    held = (function, args, kwargs)
    state = State(held)
    if not state.can_rewind:
        return level.callee(function)(*args, **kwargs)
    entering = {id(whole): whole for leaf in state.leaves if is_active(level, whole := _whole(level, leaf))}
    inputs = [level.ref(whole) for whole in entering.values()]
    spare, open_handlers = level.sibling(None), level.open_handlers
    observer = level.observer.for_checkpoint() if level.observer else None

    def run(inner: Level) -> tuple[Any, Exception | None, list[Any], list[Any], Any]:
        """The result or the exception, the refs of what entered, all that may have left, and a summary of it."""
        inner.open_handlers = open_handlers
        refs = [inner.activate(whole) for whole in entering.values()]
        result = raised = None
        try:
            result = inner.callee(function)(*args, **kwargs)
        except DifferentiationError:
            raise
        except Exception as error:
            raised = error
        leaves = list(reachable((result, raised, held)))
        leaving = [*(_whole(inner, leaf) for leaf in leaves), *entering.values()]
        return result, raised, refs, leaving, _summary(inner, leaves)

    first = level.sibling(None, observer=observer)
    first.sharing, first.written_leaves, first.originals = level.sharing, level.written_leaves, level.originals
    first.printed_numbers = level.printed_numbers
    try:
        result, raised, _, leaving, summary = run(first)
        probing.settle(first)
        left = [at for at, whole in enumerate(leaving) if is_active(first, whole)]
    finally:
        level.failure = level.failure or first.failure
        first.close()
    level.has_hooks |= first.has_hooks
    state.drop_unused_generators()
    left = [at for at in left if isinstance(leaving[at], np.ndarray) or id(leaving[at]) not in entering]
    outputs = [level.activate(leaving[at]) if (ref := level.ref(leaving[at])) is None else ref for at in left]
    outcome = (len(leaving), type(raised))

    def replay(inner: Level) -> tuple[list[Any], list[Any]]:
        _, error, refs, again, found = run(inner)
        if (len(again), type(error)) != outcome or not _agree(summary, found):
            raise DifferentiationError(
                f"{_title(function)} gave other results when it ran again",
                "let it depend only on numbers, arrays, containers, objects and random generators",
            ) from error
        return refs, [inner.ref(again[at]) for at in left]

    def step(cotangents: Cotangents) -> None:
        seeds = [cotangents.take(ref) for ref in outputs]
        if all(seed is None for seed in seeds):
            return
        inner = spare.sibling(None, observer=observer)
        try:
            with _replaying:
                refs, targets = state.visit(lambda: replay(inner))
        finally:
            tape = inner.close()
        # Hooks and rules run in the present, so that their effects last.
        found = Cotangents(tape, cotangents.dispatch, cotangents.uses_strong_zero, cotangents.inspect)
        for target, seed in zip(targets, seeds, strict=True):
            found.add(target, seed)
        found.unwind()
        for entered, ref in zip(inputs, refs, strict=True):
            cotangents.add(entered, found.take(ref))

    level.record(step, call_checkpointed)
    if raised is not None:
        raise raised
    return result


def _title(function: Function) -> str:
    owner, is_loop, _ = describe(function).partition(".<locals>._segment_")
    return f"the checkpointed loop in {owner}" if is_loop else f"the checkpointed {owner}"


def _is_passive(iterator: Any, touched: set[int]) -> bool:
    """Whether an iterator only reads sequences, and neither it nor they can be changed through `touched`."""
    if id(iterator) in touched:
        return False
    if type(iterator) in (enumerate, zip):
        parts = (part for held in gc.get_referents(iterator) for part in (held if type(held) is tuple else [held]))
        return all(_is_passive(part, touched) for part in parts if isinstance(part, Iterator))
    if type(iterator) in _SEQUENCE_ITERATORS:
        owners = gc.get_referents(iterator)
        return all(type(each) is tuple or (type(each) is list and id(each) not in touched) for each in owners)
    array = array_behind(iterator)
    # The rows of a matrix are views, which show later writes.
    return type(array) is np.ndarray and (array.ndim > 1 or id(root_of(array, -1)) not in touched)


def _pieces(level: Level, source: Any, segment: Function) -> Iterator[Any]:
    """The items of a loop, a segment at a time. Where reading ahead could be noticed, a segment is one step."""
    if isinstance(source, range | np.ndarray):
        length = segment_length(len(source))
        yield from (source[start : start + length] for start in range(0, len(source), length))
        return
    items, holders = iter(iterate(level, source)), list[Any]()
    arrays = [root_of(leaf, -1) for leaf in reachable([segment], holders) if isinstance(leaf, np.ndarray)]
    may_leave = segments.may_leave(sources.definition(segment.__code__, segment.__globals__).node)
    reads_ahead = not may_leave and _is_passive(items, set(map(id, (*arrays, *holders))))
    del arrays, holders
    # Without a length, segments that grow by one come to the same square root.
    for length in itertools.count(1) if reads_ahead else itertools.repeat(1):
        if not (piece := list(itertools.islice(items, length))):
            return
        yield piece


def run_segments(level: Level, source: Any, segment: Function) -> Any:
    """A `for` loop over `checkpointed(...)`. `segment` runs some of its steps, and gives None to go on."""
    if level.tangents or level.outer or type(source) not in (Checkpointed, enumerate, zip):
        return level.callee(segment)(source)
    for items in _pieces(level, source.source if type(source) is Checkpointed else source, segment):
        outcome = call_checkpointed(level, segment, items)
        if outcome is not None:
            return outcome
    return None
