"""Quicker ways to forward mode for the commonest rules.

Any rule serves forward mode as it stands: an elementwise adjoint is its own transpose, and every other adjoint
is transposed by differentiating it. The facts here let static code do without that.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.ops import spread
from pullback.rules.registry import F, Rule, find


class Linearity(enum.Enum):
    # The function of the tangents is the tangent.
    JOINT = enum.auto()
    # So it is for each operand alone, as with a product.
    EACH = enum.auto()


def _with_methods(*names: str) -> list[Any]:
    return [getattr(owner, name) for name in names for owner in (np, np.ndarray) if hasattr(owner, name)]


_LINEAR = _with_methods(
    *("sum", "mean", "cumsum", "trace", "copy", "array", "asarray", "asanyarray", "ascontiguousarray", "astype"),
    *("reshape", "ravel", "flatten", "transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims", "flip", "roll"),
    *("concatenate", "stack", "hstack", "vstack", "column_stack", "split", "array_split", "diag", "diagonal"),
    *("tril", "triu", "tile", "repeat", "take", "take_along_axis", "diff", "full", "broadcast_to", "atleast_1d"),
)
_PRODUCTS = [operator.matmul, *_with_methods("matmul", "dot", "outer", "inner", "tensordot", "einsum", "kron")]
_PRODUCTS += _with_methods("cross", "convolve")
_shortcuts: dict[Any, Linearity | Rule] = dict.fromkeys([*_LINEAR, spread], Linearity.JOINT)
_shortcuts |= dict.fromkeys(_PRODUCTS, Linearity.EACH)


def shortcut(function: Any, rule: Rule) -> Linearity | Rule | None:
    """For real values. A `Rule` here has each operand's share of the tangent in place of its cotangent."""
    return find(_shortcuts, function) or (rule if rule.elementwise else None)


def _shares(*functions: Any) -> Callable[[F], F]:
    """`dx` is the tangent of whichever operand's share is wanted. A call that does not fit is transposed."""

    def register(shares: F) -> F:
        _shortcuts.update(dict.fromkeys(functions, Rule(shares, list)))
        return shares

    return register


@_shares(np.maximum)
def _maximum(dx: Any, y: Any, a: Any, b: Any) -> Any:
    return np.where(a == b, 0.5 * dx, np.where(a > b, dx, 0.0)), np.where(a == b, 0.5 * dx, np.where(b > a, dx, 0.0))


@_shares(np.minimum)
def _minimum(dx: Any, y: Any, a: Any, b: Any) -> Any:
    return np.where(a == b, 0.5 * dx, np.where(a < b, dx, 0.0)), np.where(a == b, 0.5 * dx, np.where(b < a, dx, 0.0))


@_shares(np.max, np.amax, np.ndarray.max, np.min, np.amin, np.ndarray.min)
def _extreme(dx: Any, y: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    chosen = a == (y if keepdims or axis is None else np.expand_dims(y, axis))
    ties = np.sum(np.where(chosen, 1.0, 0.0), axis, keepdims=keepdims)
    return np.sum(np.where(chosen, dx, 0.0), axis, keepdims=keepdims) / ties


@_shares(np.linalg.solve)
def _solve(dx: Any, y: Any, a: Any, b: Any) -> Any:
    if np.ndim(b) == 1 and np.ndim(a) > 2:
        return -np.linalg.solve(a, dx @ y[..., None])[..., 0], np.linalg.solve(a, dx)
    return -np.linalg.solve(a, dx @ y), np.linalg.solve(a, dx)


@_shares(np.linalg.inv)
def _inv(dx: Any, y: Any, a: Any) -> Any:
    return -y @ dx @ y


@_shares(np.linalg.slogdet)
def _slogdet(dx: Any, y: Any, a: Any) -> Any:
    return [0.0 * y[0], np.trace(np.linalg.solve(a, dx), 0, -2, -1)]
