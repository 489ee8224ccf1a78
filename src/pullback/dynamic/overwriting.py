"""Calls whose `overwrite_*` flags let the function work in its operands.

The result comes from the call without the flags. The call with them then shows what it leaves in each operand: a
result, the same elements in another order, or scratch values, which have no derivative.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.level import Function, Level
from pullback.dynamic.subscripts import write
from pullback.errors import DifferentiationError, describe
from pullback.primitives.arguments import Overwrite, argument
from pullback.support.memory import Array
from pullback.tree import tuple_like


def call_overwriting(
    level: Level, function: Function, dispatched: Function, flags: list[Overwrite], /, *args: Any, **kwargs: Any
) -> Any:
    """`dispatched` stands for `function`, and `flags` are those that are set."""
    result = _without(flags, dispatched, args, kwargs)
    operands = {flag: array for flag in flags if _is_workspace(array := argument(args, kwargs, flag.operand))}
    if not operands:
        return result
    before = {flag: array.copy() for flag, array in operands.items()}
    try:
        outcome = _without([flag for flag in flags if flag not in operands], function, args, kwargs)
        after = {flag: array.copy() for flag, array in operands.items()}
    finally:
        for flag, array in operands.items():
            array[...] = before[flag]
    roots = [level.root(array) for array in operands.values()]
    stores: list[tuple[Array, Any]] = []
    result = _in_place(level, result, outcome, roots, stores)
    for flag, array in operands.items():
        is_filled = any(np.shares_memory(array, view) and view.nbytes == array.nbytes for view, _ in stores)
        if not is_filled and after[flag].tobytes() != before[flag].tobytes():
            write(level, array, ..., _left_behind(level, function, flag, array, after[flag]))
    for view, value in stores:
        write(level, view, ..., value)
    return result


def _without(flags: list[Overwrite], function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    cleared = {flag.flag for flag in flags}
    return function(
        *[False if at in cleared else value for at, value in enumerate(args)],
        **{name: False if name in cleared else value for name, value in kwargs.items()},
    )


def _is_workspace(operand: Any) -> bool:
    return type(operand) is np.ndarray and operand.flags.writeable


def _in_place(level: Level, result: Any, outcome: Any, roots: list[Array], stores: list[tuple[Array, Any]]) -> Any:
    """`result`, with the parts of `outcome` that view an operand. `stores` collects what to write to those."""
    if isinstance(outcome, tuple):
        pairs = zip(result, outcome, strict=True)
        return tuple_like(result, [_in_place(level, own, real, roots, stores) for own, real in pairs])
    if isinstance(outcome, np.ndarray) and any(level.root(outcome) is root for root in roots):
        # The function may have written through a view that it returns read-only.
        view = outcome.view()
        view.flags.writeable = True
        stores.append((view, result))
        return outcome
    return result


def _left_behind(level: Level, function: Function, flag: Overwrite, array: Array, contents: Array) -> Any:
    if array.dtype.kind not in "fc":
        return contents
    if flag.name == "overwrite_input" and (origins := _origins(array.ravel(), contents.ravel())) is not None:
        return level.callee(np.take)(array, origins.reshape(array.shape))
    for each in (*reversed(level.outers), level):
        _mark_as_scratch(each, contents, function, flag.name)
    return contents


def _origins(before: Array, after: Array) -> Array | None:
    """Where each element was before a partition. None if equal values leave that open."""
    moved = np.flatnonzero((before != after) & ((before == before) | (after == after)))
    sources = moved[np.argsort(before[moved])]
    if np.any(before[sources[1:]] == before[sources[:-1]]):
        return None
    origins = np.arange(len(before))
    origins[moved] = sources[np.minimum(np.searchsorted(before[sources], after[moved]), len(sources) - 1)]
    return origins if np.array_equal(before[origins], after, equal_nan=True) else None


def _mark_as_scratch(level: Level, contents: Array, function: Function, flag: str) -> None:
    """Forward mode cannot know yet whether they will be read, so there their tangent is NaN."""
    ref = level.activate(contents)
    if level.tangents:
        level.tangents.put(ref, np.full_like(contents, np.nan))
        return

    def step(cotangents: Cotangents) -> None:
        cotangent = cotangents.take(ref)
        if cotangent is not None and np.any(cotangent):
            raise DifferentiationError(
                f"the result depends on the scratch values that {describe(function)} left in its operand",
                f"leave out `{flag}`, or pass a copy",
            )

    level.record(step, function)
