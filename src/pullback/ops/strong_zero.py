"""Arithmetic in which zero times anything, NaN and infinity included, is zero."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

_NUMBERS = (float, complex, int, np.ndarray, np.generic)


def _inexact(a: Any, b: Any) -> bool:
    return isinstance(a, _NUMBERS) and isinstance(b, _NUMBERS) and np.result_type(a, b).kind in "fc"


def _unless_nan(plain: Any, is_zero: Any) -> Any:
    """A zero that is finite stays as computed, since it may have a derivative of its own."""
    return np.where(is_zero & np.isnan(plain), 0, plain)[()]


def times(a: Any, b: Any) -> Any:
    return _unless_nan(np.multiply(a, b), (a == 0) | (b == 0)) if _inexact(a, b) else a * b


def over(a: Any, b: Any) -> Any:
    return _unless_nan(np.divide(a, b), (a == 0) | np.isinf(b)) if _inexact(a, b) else a / b


def power(a: Any, b: Any) -> Any:
    """Gives inf where Python's own floats would raise."""
    try:
        return a**b
    except ArithmeticError:
        return np.power(a, b)


def multilinear(function: Callable[..., Any]) -> Callable[..., Any]:
    """A sum of products of its float operands, in which a term with a zero factor is left out."""

    def careful(*args: Any, **kwargs: Any) -> Any:
        plain = function(*args, **kwargs)
        factors = [at for at, arg in enumerate(args) if isinstance(arg, np.ndarray | np.inexact | float)]
        if not isinstance(plain, _NUMBERS) or not factors or not np.isnan(plain).any():
            return plain

        def evaluate(change: Callable[[Any], Any]) -> Any:
            return function(*[change(arg) if at in factors else arg for at, arg in enumerate(args)], **kwargs)

        terms = evaluate(lambda x: 1.0 * (x != 0))
        finite_terms = evaluate(lambda x: 1.0 * ((x != 0) & np.isfinite(x)))
        total = evaluate(lambda x: np.where(np.isfinite(x), x, 0))
        if not np.iscomplexobj(plain):
            # Where every infinite term has the same sign, so has the sum.
            signs = evaluate(np.sign) - evaluate(lambda x: np.where(np.isfinite(x), np.sign(x), 0.0))
            plain = np.where(np.abs(signs) == terms - finite_terms, signs * np.inf, plain)
        return np.where(terms == finite_terms, total, plain)[()]

    return careful


matmul = multilinear(lambda a, b: a @ b)
