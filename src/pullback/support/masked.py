"""Products in which zero beats infinity and NaN, for code that is differentiated no further."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def times(a: Any, b: Any) -> Any:
    """`a * b`, but zero wherever either is zero."""
    with np.errstate(all="ignore"):
        found = a * b
    return np.where((a == 0) | (b == 0), 0, found)[()] if np.any(found != found) else found


def over(a: Any, b: Any) -> Any:
    """`a / b`, but zero wherever `a` is zero or `b` is infinite."""
    with np.errstate(all="ignore"):
        found = np.divide(a, b)
    return np.where((a == 0) | np.isinf(b), 0, found)[()] if np.any(found != found) else found


def without_zero_terms(product: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A sum of products, such as `np.dot`, in which a term with a zero factor is left out."""

    def of(change: Callable[[Any], Any]) -> Any:
        return product(*[change(x) if isinstance(x, np.ndarray | np.inexact | float) else x for x in args], **kwargs)

    with np.errstate(all="ignore"):
        found = product(*args, **kwargs)
        if not np.any(found != found):
            return found
        wild = of(lambda x: 1.0 * (x != 0)) - of(lambda x: 1.0 * ((x != 0) & np.isfinite(x)))
        if not np.iscomplexobj(found):
            # Where every infinite term has the same sign, so has the sum.
            signs = of(lambda x: np.sign(1.0 * x)) - of(lambda x: np.where(np.isfinite(x), np.sign(1.0 * x), 0))
            found = np.where(np.abs(signs) == wild, signs * np.inf, found).astype(found.dtype)
        return np.where(wild == 0, of(lambda x: np.where(np.isfinite(x), x, 0)), found)[()]


def dot(a: Any, b: Any) -> Any:
    """`a @ b`, without the terms that have a zero factor."""
    return without_zero_terms(np.matmul, a, b)
