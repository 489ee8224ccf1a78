"""Gives a result that foreign code computed the derivative of an equal one that the level computed."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.level import Level
from pullback.support.memory import Ref


def adopt(level: Level, real: Any, found: Any) -> None:
    """`real` is a number or an array that nothing has used yet. `found` broadcasts to it."""
    for each in (*reversed(level.outers), level):
        if (source := each.ref(found)) is not None:
            output = each.ref(real)
            _link(each, source, each.activate(real) if output is None else output)


def _link(level: Level, source: Ref, output: Ref) -> None:
    if level.tangents:
        level.tangents.put(output, level.tangents.read(source))
        return

    def step(cotangents: Cotangents) -> None:
        cotangents.add(source, cotangents.take(output))

    level.record(step, np.copy)


def agree(found: Any, real: Any, operands: Any = ()) -> bool:
    """Equal up to rounding, where `real` is finite. Where terms cancel, the operands set the scale."""
    found, real = np.asarray(found), np.asarray(real)
    if found.shape != real.shape or real.dtype.kind not in "biufc" or found.dtype.kind not in "biufc":
        return False
    if (found == real).all():
        return True
    floats = [each for each in (found, real, *operands) if isinstance(each, np.ndarray) and each.dtype.kind in "fc"]
    if not floats:
        return False
    tolerance = max(float(np.finfo(each.dtype).eps) for each in floats) ** 0.6
    scale = max(np.max(np.abs(each), where=np.isfinite(each), initial=0) for each in map(np.asarray, floats))
    with np.errstate(all="ignore"):
        return bool(np.all(np.abs(found - real) <= tolerance * scale, where=np.isfinite(real)))
