"""pandas data in arithmetic with active values.

The step runs twice: in pandas, and on the bare arrays with rules. If both agree, the derivative is that of the
bare step, and its result gets pandas' labels. Aligning by label or skipping NaN makes them differ, and is refused.
"""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

import numpy as np

from pullback.dynamic.classes import per_class
from pullback.dynamic.level import Function, Level
from pullback.dynamic.reach import reaches_active
from pullback.errors import DifferentiationError, describe

_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "median", "cumsum", "cumprod", "std", "var")
METHODS: dict[str, Function] = {
    **{name: getattr(np, name) for name in (*_REDUCTIONS, "dot", "abs", "clip")},
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power},
    "to_numpy": np.asarray,
    "tolist": np.ndarray.tolist,
    "copy": np.copy,
}
_DISPATCHER: Any = type(np.sum)


def is_labelled(value: Any) -> bool:
    return is_labelled_class(type(value))


@per_class
def is_labelled_class(cls: type) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and issubclass(cls, (pandas.Series, pandas.DataFrame, pandas.Index))


def bare(value: Any) -> Any:
    return value.to_numpy() if is_labelled(value) else value


def _aligned(function: Function, args: Any) -> bool:
    """Whether pandas pairs the elements by position. Values alone cannot show it: they may agree by chance."""
    axes = [getattr(arg, "axes", [arg]) for arg in args if is_labelled(arg)]
    if len(axes) < 2:
        return True
    if function in (operator.matmul, np.matmul) or getattr(function, "__qualname__", "").endswith(".dot"):
        return bool(axes[0][-1].equals(axes[1][0]))
    if type(function) is _DISPATCHER and function is not np.clip:
        # These do not broadcast by label, and may pair any two axes.
        return all(any(a.equals(b) for a in mine for b in axes[0]) for mine in axes[1:])
    widest = max(axes, key=len)
    return all(a.equals(b) for mine in axes for a, b in zip(mine[::-1], widest[::-1], strict=False))


def _agree(found: Any, expected: Any, args: Any) -> bool:
    """Equal up to rounding. pandas sums in another order, so where terms cancel the operand sets the scale."""
    found, expected = np.asarray(found), np.asarray(expected)
    if found.shape != expected.shape or expected.dtype.kind not in "biufc":
        return False
    if found.dtype.kind not in "fc" or np.array_equal(found, expected):
        return bool(np.array_equal(found, expected))
    tolerance, operand = float(np.finfo(found.dtype).eps) ** 0.75, np.asarray(bare(args[0]))
    scale = np.max(np.abs(operand), where=np.isfinite(operand), initial=0) if operand.dtype.kind in "fc" else 0
    return bool(np.allclose(found, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True))


def call_both_ways(level: Level, original: Function, dispatched: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    expected = original(*args, **kwargs)
    if not reaches_active(level, (*args, *kwargs.values())):
        return expected
    try:
        found = dispatched(*map(bare, args), **{name: bare(value) for name, value in kwargs.items()})
    except (TypeError, ValueError):
        found = None
    if found is None or not _aligned(original, args) or not _agree(found, bare(expected), args):
        kind = next(type(value) for value in (*args, *kwargs.values()) if is_labelled(value))
        raise DifferentiationError(
            f"this step on a {describe(kind)} differs from NumPy's, as it does with unequal labels or missing values",
            "align and fill the data first, then use .to_numpy()",
        )
    if not is_labelled(expected):
        return found
    if not hasattr(expected, "index"):
        return sys.modules["pandas"].Index(found, name=expected.name, copy=False)
    labels = {"name": expected.name} if expected.ndim == 1 else {"columns": expected.columns}
    return type(expected)(found, index=expected.index, copy=False, **labels)


def method(level: Level, bound: Any) -> Function | None:
    """The routed form of a pandas method that NumPy has too."""
    name = getattr(bound, "__name__", "")
    if name not in METHODS:
        return None

    def dispatched(owner: Any, *args: Any, **kwargs: Any) -> Any:
        defaults = {"ddof": 1} if name in ("std", "var") else {}
        defaults |= {"axis": 0} if name in _REDUCTIONS and not args else {}
        return level.callee(METHODS[name])(owner, *args, **defaults | kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        return call_both_ways(level, bound.__func__, dispatched, args, kwargs)

    return functools.partial(call, bound.__self__)
