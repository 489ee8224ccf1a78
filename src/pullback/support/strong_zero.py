"""Arithmetic in which zero times anything, NaN and infinity included, is zero."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.support.doubts import is_probing

_NUMBERS = (float, complex, int, np.ndarray, np.generic)


def _inexact(a: Any, b: Any) -> bool:
    if not (isinstance(a, _NUMBERS) and isinstance(b, _NUMBERS) and np.result_type(a, b).kind in "fc"):
        return False
    # In a probe only a mask is a strong zero, since a float may be zero at this point alone.
    return not is_probing() or np.result_type(a).kind in "biu" or np.result_type(b).kind in "biu"


def no_slope(x: Any, where: Any) -> Any:
    """Zeros. Their derivative in `x` is NaN at `where`, which that of a literal NaN would not be."""
    return np.zeros(np.broadcast_shapes(np.shape(x), np.shape(where)), np.result_type(x))


def corrected(plain: Any, sign: Any) -> Any:
    """`plain` and its derivative, but with an infinite value wherever `sign` is not zero."""
    return np.where(sign == 0, plain, np.copysign(np.inf, sign).astype(plain.dtype))


def _unless_nan(plain: Any, is_zero: Any) -> Any:
    """A zero that is finite stays as computed, since it may have a derivative of its own."""
    return np.where(is_zero & np.isnan(plain), 0, plain)[()]


def times(a: Any, b: Any) -> Any:
    if not _inexact(a, b):
        return a * b
    found = _unless_nan(np.multiply(a, b), (a == 0) | (b == 0))
    for zero, other in ((a, b), (b, a)):
        # If the zero varies, the product does so at an unknown rate.
        if np.any(hidden := (zero == 0) & np.isnan(other)):
            found = found + no_slope(zero, hidden).astype(found.dtype)
    return found


def over(a: Any, b: Any) -> Any:
    return _unless_nan(np.divide(a, b), (a == 0) | np.isinf(b)) if _inexact(a, b) else a / b


def power(a: Any, b: Any) -> Any:
    """Gives inf where Python's own floats would raise."""
    try:
        return a**b
    except ArithmeticError:
        return np.power(a, b)


def _sign(x: Any) -> Any:
    """For masks too."""
    return np.sign(1.0 * x)


def multilinear(function: Callable[..., Any]) -> Callable[..., Any]:
    """A sum of products of its float operands, in which a term with a zero factor is left out."""

    def masked(*args: Any, **kwargs: Any) -> Any:
        plain = function(*args, **kwargs)
        factors = [at for at, arg in enumerate(args) if isinstance(arg, np.ndarray | np.inexact | float)]
        if not isinstance(plain, _NUMBERS) or not factors or not np.isnan(plain).any() or is_probing():
            return plain

        def evaluate(change: Callable[[Any], Any]) -> Any:
            return function(*[change(arg) if at in factors else arg for at, arg in enumerate(args)], **kwargs)

        terms = evaluate(lambda x: 1.0 * (x != 0))
        finite_terms = evaluate(lambda x: 1.0 * ((x != 0) & np.isfinite(x)))
        total = evaluate(lambda x: np.where(np.isfinite(x), x, 0))
        for at in factors:
            # As in `times`, for the zeros of one factor that meet a NaN in another.
            others = [np.isnan(arg) if each in factors else arg for each, arg in enumerate(args)]
            others[at] = no_slope(args[at], args[at] == 0)
            total = total + function(*others, **kwargs)
        if not np.iscomplexobj(plain):
            # Where every infinite term has the same sign, so has the sum.
            signs = evaluate(_sign) - evaluate(lambda x: np.where(np.isfinite(x), _sign(x), 0.0))
            plain = corrected(plain, np.where(np.abs(signs) == terms - finite_terms, signs, 0))
        return np.where(terms == finite_terms, total, plain)[()]

    return masked


matmul = multilinear(lambda a, b: a @ b)
