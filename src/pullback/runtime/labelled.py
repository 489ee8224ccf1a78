"""pandas data in arithmetic with active values.

The step runs twice: in pandas, and on the bare arrays with rules. If both agree, the derivative is that of the
bare step, and its result gets pandas' labels. Aligning by label or skipping NaN makes them differ, and is refused.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError, describe
from pullback.runtime.level import Function, Level
from pullback.runtime.reach import reaches_active

_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "median", "cumsum", "cumprod", "std", "var")
_METHODS: dict[str, Function] = {
    **{name: getattr(np, name) for name in (*_REDUCTIONS, "dot", "abs", "clip")},
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power},
    "to_numpy": np.asarray,
    "tolist": np.ndarray.tolist,
    "copy": np.copy,
}


def is_labelled(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.Series, pandas.DataFrame, pandas.Index))


def bare(value: Any) -> Any:
    return value.to_numpy() if is_labelled(value) else value


def call_both_ways(level: Level, original: Function, routed: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    expected = original(*args, **kwargs)
    if not reaches_active(level, (*args, *kwargs.values())):
        return expected
    try:
        found = routed(*map(bare, args), **{name: bare(value) for name, value in kwargs.items()})
    except (TypeError, ValueError):
        found = None
    # Values can agree by chance under a reordering, so each labelled operand must share an axis with the others.
    axes = [getattr(arg, "axes", [arg]) for arg in args if is_labelled(arg)]
    aligned = all(any(a.equals(b) for a in mine for b in axes[0]) for mine in axes[1:])
    agrees = found is not None and np.shape(found) == np.shape(expected)
    if not (aligned and agrees and np.allclose(found, bare(expected), rtol=1e-12, atol=0, equal_nan=True)):
        kind = next(type(value) for value in (*args, *kwargs.values()) if is_labelled(value))
        raise DifferentiationError(
            f"this step on a {describe(kind)} differs from NumPy's, as it does with unequal labels or missing values",
            "align and fill the data first, then use .to_numpy()",
        )
    if not is_labelled(expected):
        return found
    labels = {"name": expected.name} if expected.ndim == 1 else {"columns": expected.columns}
    return type(expected)(found, index=expected.index, copy=False, **labels)


def method(level: Level, bound: Any) -> Function | None:
    """The routed form of a pandas method that NumPy has too."""
    name = getattr(bound, "__name__", "")
    if name not in _METHODS:
        return None
    defaults = {"ddof": 1} if name in ("std", "var") else {}
    defaults |= {"axis": 0} if name in _REDUCTIONS else {}

    def routed(owner: Any, *args: Any, **kwargs: Any) -> Any:
        return level.callee(_METHODS[name])(owner, *args, **(defaults if not args else {}) | kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        return call_both_ways(level, bound.__func__, routed, args, kwargs)

    return functools.partial(call, bound.__self__)
