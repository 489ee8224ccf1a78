"""Forward mode from a reverse rule: the rule is linear in its cotangent, so its own reverse is the tangent."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.level import Level
from pullback.dynamic.operands import as_array, refs_in
from pullback.dynamic.slots import Refs
from pullback.support import buffers, spread

# Runs the reverse rule at a level, on these cotangents. Pairs each of its results with that operand's tangent.
Linear = Callable[[Level, list[Any]], Iterable[tuple[Any, Any]]]


def transposed(level: Level, results: list[Any], linear: Linear, uses_strong_zero: bool) -> list[Any]:
    """The tangent of each result, or None for zero. Cotangents are conjugated here, as in built-in rules."""
    inner = level.sibling(level.outer)
    # Not zeros, which a rule may treat specially.
    cotangents = [buffers.noise_for(result) for result in results]
    refs = [inner.activate(cotangent) for cotangent in cotangents]
    try:
        seeds = [seed for pair in linear(inner, cotangents) for seed in _seeds(inner, *pair)]
        if inner.failure is not None:
            raise inner.failure
    finally:
        tape = inner.close()
    state = Cotangents(tape, level.bind_outer, uses_strong_zero)
    for ref, tangent in seeds:
        state.add(ref, tangent)
    state.unwind()
    return [state.take(ref) for ref in refs]


def _seeds(inner: Level, cotangent: Any, tangent: Any) -> Iterator[tuple[Refs | None, Any]]:
    if cotangent is None or tangent is None:
        return
    if isinstance(tangent, list):
        for at, item in enumerate(tangent):
            yield from _seeds(inner, inner.callee(operator.getitem)(cotangent, at), item)
        return
    if np.size(tangent) < np.size(cotangent) or np.ndim(tangent) < np.ndim(cotangent):
        tangent = inner.bind_outer(spread)(tangent, np.shape(cotangent))
    yield as_array(refs_in(inner, cotangent), cotangent), tangent
