"""The runtime's own work on derivatives. An enclosing level transforms these like any other code."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from pullback import tree
from pullback.errors import NotFinite

_is_not_none = functools.partial(operator.is_not, None)
_DOUBLES = frozenset({float, np.float64})


def assign(buffer: Any, index: Any, value: Any) -> None:
    buffer[index] = value


def emptied(window: Any) -> Any:
    """The contents of an array, which is left zero."""
    contents = window.copy()
    window[...] = 0
    return contents


def is_complex(value: Any) -> bool:
    return isinstance(value, complex) or getattr(getattr(value, "dtype", None), "kind", "") == "c"


def conjugated(value: Any) -> Any:
    return np.conjugate(value) if np.iscomplexobj(value) else value


def zeros_for(value: Any) -> Any:
    """The zero tangent of a number, an array or a sequence of them."""
    if isinstance(value, list | tuple):
        return [zeros_for(item) for item in value]
    return np.zeros_like(value) if isinstance(value, np.ndarray | np.generic | range) else 0.0


def noise_for(value: Any) -> Any:
    """Repeatable numbers of the type of `value`, none of them zero."""
    made = np.random.default_rng(0).uniform(0.5, 1.5, np.shape(value)).astype(np.result_type(value))
    return made if isinstance(value, np.ndarray) else made[()]


def has_nan(value: Any) -> bool:
    """In a number, an array or a tree of them."""
    cls = type(value)
    if cls is np.float64 or cls is float:
        return bool(value != value)
    if cls is np.ndarray:
        flat = value.ravel("K")
        # A sum of squares is NaN only if a term is. For a long one, BLAS would start its threads.
        total = flat.dot(flat) if flat.size < 10_000 and flat.dtype.kind == "f" else flat.min(initial=0)
        return bool(total != total)
    if cls is list or cls is dict or (issubclass(cls, tuple) and not cls.__dictoffset__):
        items = value.values() if isinstance(value, dict) else value
        if len(items) <= 4:
            return any(map(has_nan, items))
        classes = set(map(type, items))
        if all(each is list or (issubclass(each, tuple) and not each.__dictoffset__) for each in classes):
            return has_nan([*filter(_is_not_none, itertools.chain.from_iterable(items))])
        return any(map(math.isnan if _DOUBLES.issuperset(classes) else has_nan, items))
    if value is None or tree.is_float(value):
        return bool(value != value)
    return any(map(has_nan, (tree.children(value) or {}).values()))


def require_finite(cotangent: Any) -> None:
    if not np.isfinite(cotangent).all():
        raise NotFinite
