"""How code that runs alone checks its arguments."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np


def kind_of(value: Any) -> str:
    """What code that was generated for a value relies on, apart from its parts."""
    if type(value) is np.ndarray:
        return f"{value.dtype}[{', '.join(':' * value.ndim)}]"
    if value is None or isinstance(value, str | bytes | range | np.dtype | enum.Enum):
        return repr(value)
    if callable(value) and hasattr(value, "__name__"):
        return str(value.__name__)
    return {"float64": "float", "int64": "int"}.get(type(value).__name__, type(value).__name__)


def check_argument(name: str, value: Any, expected: Any) -> None:
    """`expected` is a kind, an integer's value, None for anything, or `(kind, parts)` and perhaps a length."""
    kind, parts, *length = expected if isinstance(expected, tuple) else (expected, None)
    if isinstance(kind, int):
        found, kind = repr(value.item() if isinstance(value, np.generic) else value), repr(kind)
    else:
        found = kind_of(value)
    if kind is not None and found != kind:
        raise TypeError(f"{name} is {found}, but this code is for {kind}")
    if parts is None:
        return
    if isinstance(value, dict | list | tuple):
        items = value if isinstance(value, dict) else dict(enumerate(value))
        parts = dict.fromkeys(range(*length) if length else items, parts[...]) if ... in parts else parts
        if list(items) != list(parts):
            raise TypeError(f"{name} has the items {list(items)}, but this code is for {list(parts)}")
        for key, item in items.items():
            check_argument(f"{name}[{key!r}]", item, parts[key])
        return
    for key, part in parts.items():
        if found == "DataFrame":
            check_argument(f"{name}[{key!r}]", value[key], part)
            continue
        if not hasattr(value, key):
            raise TypeError(f"{name} has no attribute {key!r}")
        check_argument(f"{name}.{key}", getattr(value, key), part)


def assume(*equal: Any) -> None:
    """Generated code has an `assert` in its place."""
    assert all(each == equal[0] for each in equal)


def check_separate(written: Any, *others: Any) -> None:
    arrays = [array for other in others for array in (other if isinstance(other, list) else [other])]
    overlaps_itself = not written.flags.forc and 0 in written.strides
    if overlaps_itself or any(np.shares_memory(written, array) for array in arrays):
        raise ValueError("an array that this code writes to shares memory with another; pass a copy")
