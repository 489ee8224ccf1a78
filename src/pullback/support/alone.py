"""What an exported module has in place of the helpers that need the library around them."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback import markers
from pullback.support import doubts, snapshots, structures


def nan_at(where: Any, doubt: object) -> Any:
    """Zeros, with NaN where there is no derivative."""
    return np.where(where, np.float16(np.nan), np.float16(0))


def is_used(cotangent: Any, axis: Any, among: Any, name: str, result: Any) -> Any:
    """Which of the parts `among` have a cotangent. The parts are slices along `axis`."""
    return among & np.any(cotangent != 0, axis)


def never() -> bool:
    return False


def keep(value: Any) -> Any:
    """A copy of an array, or of a sequence of them."""
    if isinstance(value, list | tuple):
        return type(value)(map(keep, value))
    return value.copy("K") if isinstance(value, np.ndarray) else value


def list_gradient(cotangents: dict[int, Any], shapes: list[tuple[int, ...]], cls: type, dtype: Any) -> list[Any]:
    """The gradient of a list, from the cotangents of its items by position."""
    found = [np.array(np.conjugate(cotangents.get(at, np.zeros(shape))), dtype) for at, shape in enumerate(shapes)]
    return found if cls is np.ndarray else list(map(cls, found))


STAND_INS: dict[object, Any] = {
    doubts.nan_at: nan_at,
    doubts.is_used: is_used,
    doubts.is_probing: never,
    doubts.has_doubt: never,
    snapshots.keep: keep,
    structures.list_gradient: list_gradient,
    markers.stop_gradient: keep,
}
