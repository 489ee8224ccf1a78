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
from pullback.ops.matrices import cofactors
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


def linear(*functions: Any) -> None:
    """Declare functions to be linear over the reals in all their operands together, in every form of call."""
    _shortcuts.update(dict.fromkeys(functions, Linearity.JOINT))


def shares(*functions: Any) -> Callable[[F], F]:
    """`dx` is the tangent of whichever operand's share is wanted. A call that does not fit is transposed.

    Each parameter in the signature that the rule gives a cotangent must get a share.
    """

    def register(formula: F) -> F:
        _shortcuts.update(dict.fromkeys(functions, Rule(formula, list)))
        return formula

    return register


@shares(np.maximum)
def _maximum(dx: Any, y: Any, a: Any, b: Any) -> Any:
    return np.where(a == b, 0.5 * dx, np.where(a > b, dx, 0.0)), np.where(a == b, 0.5 * dx, np.where(b > a, dx, 0.0))


@shares(np.minimum)
def _minimum(dx: Any, y: Any, a: Any, b: Any) -> Any:
    return np.where(a == b, 0.5 * dx, np.where(a < b, dx, 0.0)), np.where(a == b, 0.5 * dx, np.where(b < a, dx, 0.0))


@shares(np.max, np.amax, np.ndarray.max, np.min, np.amin, np.ndarray.min)
def _extreme(dx: Any, y: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    chosen = a == (y if keepdims or axis is None else np.expand_dims(y, axis))
    ties = np.sum(np.where(chosen, 1.0, 0.0), axis, keepdims=keepdims)
    return np.sum(np.where(chosen, dx, 0.0), axis, keepdims=keepdims) / ties


@shares(np.linalg.solve)
def _solve(dx: Any, y: Any, a: Any, b: Any) -> Any:
    if np.ndim(b) == 1 and np.ndim(a) > 2:
        return -np.linalg.solve(a, dx @ y[..., None])[..., 0], np.linalg.solve(a, dx)
    return -np.linalg.solve(a, dx @ y), np.linalg.solve(a, dx)


@shares(np.linalg.inv)
def _inv(dx: Any, y: Any, a: Any) -> Any:
    return -y @ dx @ y


@shares(np.linalg.slogdet)
def _slogdet(dx: Any, y: Any, a: Any) -> Any:
    return [0.0 * y[0], np.trace(np.linalg.solve(a, dx), 0, -2, -1)]


@shares(np.linalg.det)
def _det(dx: Any, y: Any, a: Any) -> Any:
    return np.sum(cofactors(a, y) * dx, (-2, -1))


@shares(np.linalg.cholesky)
def _cholesky(dx: Any, y: Any, a: Any) -> Any:
    half = np.linalg.solve(y, np.tril(dx) + np.swapaxes(np.tril(dx, -1), -1, -2))
    inner = np.linalg.solve(y, np.swapaxes(half, -1, -2))
    return y @ (0.5 * (np.tril(inner) + np.tril(inner, -1)))


@shares(np.linalg.norm)
def _norm(dx: Any, y: Any, x: Any, *, axis: Any = None, keepdims: bool = False) -> Any:
    return np.sum(x * dx, axis, keepdims=keepdims) * (y != 0) / (y + (y == 0))


def _centred(a: Any, axis: Any) -> Any:
    """In two passes, so that equal terms give exact zeros."""
    once = a - np.mean(a, axis, keepdims=True)
    return once - np.mean(once, axis, keepdims=True)


@shares(np.var, np.ndarray.var)
def _var(dx: Any, y: Any, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    degrees = np.size(a) / np.size(y) - ddof
    return 2.0 * np.sum(_centred(a, axis) * dx, axis, keepdims=keepdims) / degrees, None, dx * y / degrees


@shares(np.std, np.ndarray.std)
def _std(dx: Any, y: Any, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    degrees = np.size(a) / np.size(y) - ddof
    along = np.sum(_centred(a, axis) * dx, axis, keepdims=keepdims)
    return along * (y != 0) / (degrees * (y + (y == 0))), None, 0.5 * dx * y / degrees
