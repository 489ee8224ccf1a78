"""Using active values as constants, and asking about the levels that track them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.rules.registry import flat
from pullback.runtime.level import Function, Level
from pullback.runtime.protocols import HANDLERS
from pullback.runtime.reach import is_active, reachable, reaches_active


def _sees_level(handler: Function) -> Callable[[Function], Function]:
    def register(plain: Function) -> Function:
        flat(plain)
        HANDLERS[plain] = handler
        return plain

    return register


@_sees_level(lambda level: 1 + len(level.outers))
def order() -> int:
    """How many derivatives are being taken at once."""
    return 0


@_sees_level(lambda level, value: reaches_active(level, [value]))
def varies(value: Any) -> bool:
    return False


def _probe(level: Level, function: Function) -> Function:
    levels, probing = (level, *level.outers), level.sibling(None, pushes=True)
    leaves = (leaf for leaf in reachable([function]) if any(is_active(each, leaf) for each in levels))
    wholes = (probing.root(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves)
    rng = np.random.default_rng(0)
    moving = [
        (x, rng.uniform(0.5, 1.5, np.shape(x)) * np.where(x == 0, 1, x)) for x in {id(x): x for x in wholes}.values()
    ]

    def probed(*args: Any) -> tuple[Any, Any]:
        inner = probing.sibling(None, pushes=True)
        assert inner.tangents
        for whole, tangent in moving:
            inner.tangents.put(inner.activate(whole), tangent)
        try:
            value = inner.callee(np.array)(inner.callee(function)(*args))
            tangent = inner.tangents.read(inner.ref(value))
        finally:
            inner.close()
        return value, np.zeros_like(value) if tangent is None else np.asarray(tangent)

    return probed


@_sees_level(_probe)
def probe(function: Function) -> Function:
    """`function`, giving also its derivative along one arbitrary direction of all the active values that it holds.

    An adaptive solver that resolves both has resolved the derivatives too.
    """
    return lambda *args: (value := np.array(function(*args)), np.zeros_like(value))
