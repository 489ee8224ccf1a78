"""How many directions one call of static code may push. Each has its own work arrays, and in a Hessian its own tape."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pullback import ir
from pullback.jit.specialisations import CallSpecialisation

if TYPE_CHECKING:
    from pullback.loops.probe import Sizes

# The numbers that the directions of one call may hold between them, unless they are this few.
MOST_HELD, FEWEST = 1 << 24, 4
# What a loop is taken to run if only the data can tell.
_MANY_STEPS = 10_000

# For each code, the latest sizes of its inputs and the answer for those.
_known: weakref.WeakKeyDictionary[CallSpecialisation, tuple[list[object], int]] = weakref.WeakKeyDictionary()


def most_at_once(
    code: CallSpecialisation, values: Sequence[object], count: int, for_some: Callable[[int], Sequence[object]]
) -> int:
    """`values` are its arguments for `count` directions, and `for_some` gives those for fewer."""
    if count <= FEWEST:
        return FEWEST
    from pullback.loops.probe import Sizes

    key: list[object] = [
        each.shape if isinstance(each, np.ndarray) else len(each) if isinstance(each, list) else each
        for each in code.inputs_of(values).values()
        if isinstance(each, np.ndarray | list | int | np.integer)
    ]
    if (known := _known.get(code)) is None or known[0] != key:
        one, two = (_held(code.entry.body, Sizes(code.entry, code.inputs_of(for_some(n)), False), 1) for n in (1, 2))
        known = _known[code] = key, max(FEWEST, MOST_HELD // max(two - one, 1))
    return known[1]


def _held(block: ir.Block, sizes: Sizes, steps: int) -> int:
    total = 0
    for op in block:
        if isinstance(op, ir.Append):
            total += steps * sizes.size(op.value)
        elif isinstance(op, ir.Apply):
            total += sum(map(sizes.size, op.results))
        own = (sizes.steps.get(op, _MANY_STEPS) if op.is_counted else _MANY_STEPS) if isinstance(op, ir.Loop) else 1
        total += sum(_held(inner, sizes, steps * own) for inner in op.blocks())
    return total
