"""Copies across which no derivative passes by itself: `stop_gradient`, `nondifferentiable` and `hook`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback import tree
from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.level import Function, Level
from pullback.dynamic.reach import is_active, reachable, reaches_active
from pullback.errors import DifferentiationError, describe
from pullback.support import buffers
from pullback.support.doubts import is_probing
from pullback.support.memory import Ref
from pullback.tree.copying import copied, remade
from pullback.tree.mirroring import Mirroring, mirrored


class Outputs:
    """A copy of a value whose floats have new slots, and whose derivatives are given or taken as one tree."""

    def __init__(self, level: Level, value: Any, name: str, deep: bool = False) -> None:
        self.structure, leaves = tree.flatten(value, name, strict=True)
        self.leaves = {path: level.fresh(leaf) for path, leaf in leaves.items()}
        self.refs = {path: level.activate(leaf) for path, leaf in self.leaves.items()}
        self.value = remade(value, self.structure, iter(self.leaves.values()).__next__, deep)

    def release(self) -> Any:
        """The value. A step of the tape refers to this object, and must not keep it alive."""
        value, self.value, self.leaves = self.value, None, {}
        return value

    def cotangent(self, cotangents: Cotangents) -> Any:
        """The value's gradient as users see it. None if it is zero."""
        taken = [cotangents.take(ref) for ref in self.refs.values()]
        if all(item is None for item in taken):
            return None
        conjugated = cotangents.dispatch(buffers.conjugated)
        return mirrored(
            self.structure, (item if item is None else conjugated(item) for item in taken), cotangents.dispatch
        )


def add_gradient(cotangents: Cotangents, refs: dict[tree.Path, Ref], leaves: dict[tree.Path, Any]) -> None:
    """Accumulate leaves that the user has supplied, and may still hold."""
    for path in leaves.keys() & refs.keys():
        copy = cotangents.dispatch(np.array)(leaves[path], cotangents.layout(refs[path]).dtype)
        cotangents.add(refs[path], cotangents.dispatch(buffers.conjugated)(copy))


def active_leaves(level: Level, leaves: dict[tree.Path, Any]) -> dict[tree.Path, Ref]:
    return {path: ref for path, leaf in leaves.items() if (ref := level.ref(leaf)) is not None}


def call_constant(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Run a function untouched, and make its result a constant at every level."""
    levels = (level, *level.outers)
    arrays = [value for value in reachable((function, args, kwargs)) if isinstance(value, np.ndarray)]
    watched = [(array, array.tobytes()) for array in arrays if any(is_active(each, array) for each in levels)]
    result = function(*args, **kwargs)
    if any(array.tobytes() != before for array, before in watched):
        raise DifferentiationError(
            f"{describe(function)} is nondifferentiable, but writes to an active array",
            "return the new values and assign them in the caller, or pass it a copy made by stop_gradient",
        )
    if reaches_active(level, [result]):
        result = copied(result)
    if reaches_active(level, [result]):
        raise DifferentiationError(
            f"{describe(function)} gives a {describe(type(result))}, whose active values cannot be copied",
            "apply it to floats or arrays, alone or in lists, tuples, dicts or objects",
        )
    return result


def hooked(level: Level, function: Function, value: Any) -> Any:
    """A copy of `value` whose gradient passes through `function`. Tangents pass as they are."""
    sources = active_leaves(level, tree.flatten(value, "the value", strict=True)[1])
    outputs = Outputs(level, value, "the value", deep=True)
    if level.tangents:
        for path, source in sources.items():
            level.tangents.put(outputs.refs[path], level.tangents.read(source))
        return outputs.release()
    check = Mirroring(f"what the hook {describe(function)} returns", "the value", "return a gradient, or None")

    def step(cotangents: Cotangents) -> None:
        gradient = outputs.cotangent(cotangents)
        if gradient is not None:
            changed = None if is_probing() else cotangents.dispatch(function)(gradient)
            add_gradient(cotangents, sources, check.leaves(outputs.structure, gradient if changed is None else changed))

    result = outputs.release()
    if sources:
        level.has_hooks = True
        level.record(step, function)
    return result
