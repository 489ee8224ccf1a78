"""Calls that compute. pandas gives the result; the same step on aligned arrays, which must agree, its derivative."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pullback import tree
from pullback.dynamic import labels
from pullback.dynamic.adoption import adopt, agree
from pullback.dynamic.level import Function, Level
from pullback.dynamic.operands import overrides
from pullback.dynamic.packages.pandas.moving import Opaque, change, move, refusal, select
from pullback.errors import DifferentiationError
from pullback.support import tables

_signature = functools.cache(inspect.signature)
# These make an array of every operand before they combine any, so labels play no part.
_BY_POSITION = frozenset(
    (
        *(np.interp, np.where, np.dot, np.vdot, np.inner, np.outer, np.kron, np.cross, np.convolve, np.correlate),
        *(np.polyval, np.polyfit, np.cov, np.corrcoef, np.average, np.append, np.linalg.solve, np.linalg.lstsq),
    )
)


def arguments(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Those that were given, by name."""
    return dict(zip(_signature(function).parameters, args, strict=False)) | kwargs


def numbers(level: Level, value: Any) -> Any:
    """The array of a labelled object."""
    if not labels.is_labelled(value):
        return value
    dtypes = [block.values.dtype for block in labels.blocks(value)] if labels.is_table(value) else [value.dtype]
    is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in dtypes)
    if is_numeric and len(dtypes) == 1:
        return value.to_numpy()
    dtype = np.result_type(*dtypes, np.float16) if is_numeric else float
    try:
        return move(level, lambda each: each.to_numpy(dtype), value)
    except (TypeError, ValueError):
        raise refusal("active values meet a pandas column that does not hold numbers") from None


def attach(level: Level, result: Any, found: Any, operands: Sequence[Any] = ()) -> Any:
    """pandas' `result`, with the derivative of `found`."""
    if isinstance(result, tuple):
        return tree.tuple_like(result, [attach(level, *pair, operands) for pair in zip(result, found, strict=True)])
    if not level.tracks(found):
        return result
    if isinstance(result, pd.Index):
        return pd.Index(_attached(level, result.to_numpy(), found, operands), name=result.name, copy=False)
    if not labels.is_table(result):
        return _attached(level, result, found, operands)
    if np.shape(found) != result.shape:
        raise _differs()
    made = labels.with_arrays(result, lambda values: values)
    for block in labels.blocks(made):
        part = found if result.ndim == 1 else level.callee(operator.getitem)(found.T, block.mgr_locs.indexer)
        block.values = _attached(level, block.values, part, operands)
    return made


def _attached(level: Level, real: Any, found: Any, operands: Sequence[Any]) -> Any:
    if type(real) is np.ndarray and real.dtype.kind == "O" and agree(found, real.astype(found.dtype), operands):
        made = np.empty(real.size, object)
        made[:] = level.callee(np.ndarray.tolist)(level.callee(np.ravel)(found))
        return made.reshape(real.shape)
    if not isinstance(real, np.ndarray | np.generic | float | complex | int):
        raise DifferentiationError(
            "pandas puts active values into a column that is not of NumPy floats", "convert with .astype(float) first"
        )
    if not agree(found, real, operands):
        raise _differs()
    if tree.is_float(real):
        adopt(level, real := real.copy("K") if isinstance(real, np.ndarray) else tree.reboxed(real), found)
    return real


def _differs() -> DifferentiationError:
    return refusal("the rule for this step does not reproduce pandas' value, so its derivative is unknown")


def _aligned(level: Level, result: Any, operand: Any, axis: Any = None, on: Any = None) -> Any:
    """An operand as an array that broadcasts to `result`. One with a single axis lies along `axis` of a frame."""
    is_column = np.ndim(result) == 2 and np.ndim(operand) == 1 and axis in (0, "index", "rows")
    if labels.is_table(operand) and labels.is_table(result):
        axes = result.axes[:1] if is_column else result.axes[-operand.ndim :]
        if not all(a is b or a.equals(b) for a, b in zip(operand.axes, axes, strict=True)):
            if on is None and not all(each.is_unique for each in operand.axes):
                raise refusal("pandas aligns labels that are repeated")
            named = dict(zip(("index", "columns"), axes, strict=False))
            operand = move(level, lambda each: each.reindex(**named, level=on), operand)
    found = numbers(level, operand)
    return level.callee(np.reshape)(found, (-1, 1)) if is_column else found


def _require_known(*operands: Any) -> None:
    if any(overrides(type(each)) and not labels.is_labelled(each) for each in operands):
        raise Opaque


def operate(
    operation: Function, is_reflected: bool, level: Level, function: Function, /, *args: Any, **kwargs: Any
) -> Any:
    """An operator, or the method of its name."""
    if (result := function(*args, **kwargs)) is NotImplemented:
        return result
    given = arguments(function, args, kwargs) if kwargs or len(args) > 2 else {}
    operands = [*args[:2], *([kwargs["other"]] if "other" in kwargs else [])]
    _require_known(*operands)
    if len(operands) == 2 and isinstance(operands[1], dict):
        raise Opaque
    values = [_aligned(level, result, each, given.get("axis"), given.get("level")) for each in operands]
    if (fill := given.get("fill_value")) is not None:
        values = [level.callee(np.where)(np.isnan(each), fill, each) for each in values]
    with np.errstate(all="ignore"):
        return attach(level, result, level.callee(operation)(*values[:: -1 if is_reflected else 1]), values)


def update(name: str, level: Level, _: Function, target: Any, other: Any) -> Any:
    """`target += other`, as a result that is then written."""
    return change(level, labels.update, target, level.callee(getattr(operator, name))(target, other))


def ufunc_call(
    level: Level, function: Function, owner: Any, ufunc: Any, method: str, /, *inputs: Any, **kwargs: Any
) -> Any:
    if any(overrides(type(each)) and not labels.is_labelled(each) for each in inputs):
        if function(owner, ufunc, method, *inputs, **kwargs) is NotImplemented:
            return NotImplemented
        raise refusal("pandas combines active values with another kind of array")
    called = ufunc if method == "__call__" else getattr(ufunc, method)
    if "out" in kwargs or method == "at":
        targets = kwargs.get("out", inputs[:1])
        if any(map(labels.is_labelled, targets)) or not _are_paired(called, inputs):
            raise refusal("a ufunc writes active values to a pandas object, or aligns them for `out`")
        return level.callee(called)(*[numbers(level, each) for each in inputs], **kwargs)
    if method != "__call__" or ufunc.signature:
        return both_ways(level, called, inputs, kwargs)
    result = function(owner, ufunc, method, *inputs, **kwargs)
    values = [_aligned(level, result[0] if ufunc.nout > 1 else result, each) for each in inputs]
    with np.errstate(all="ignore"):
        return attach(level, result, level.callee(ufunc)(*values, **kwargs), values)


def _are_paired(function: Function, args: Sequence[Any]) -> bool:
    """Whether pandas pairs the elements by position. Values alone cannot show it: they may agree by chance."""
    axes = [each.axes for each in args if labels.is_table(each)]
    if len(axes) < 2 or function in _BY_POSITION:
        return True
    if function is np.matmul:
        return bool(axes[0][-1].equals(axes[1][0]))
    return all(any(a.equals(b) for a in mine for b in axes[0]) for mine in axes[1:])


def both_ways(level: Level, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A function of NumPy or SciPy, which may take labelled operands as arrays, or call their methods."""
    result = function(*args, **kwargs)
    values = [numbers(level, each) for each in args]
    found = level.callee(function)(*values, **{name: numbers(level, each) for name, each in kwargs.items()})
    if not isinstance(result, tuple) and not labels.is_labelled(result) and not tree.is_float(result):
        return found
    if not _are_paired(function, args):
        raise refusal("a NumPy function gets pandas objects whose labels differ")
    return attach(level, result, found, values)


def clip(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    given = arguments(function, args, kwargs)
    if given.get("inplace"):
        raise Opaque
    result = function(*args, **kwargs)
    found = numbers(level, args[0])
    bounds = [given.get("lower"), given.get("upper")]
    if all(isinstance(each, int | float | np.number) for each in bounds) and bounds[0] > bounds[1]:  # type: ignore[operator]
        bounds.reverse()
    for bound, choose in zip(bounds, (np.fmax, np.fmin), strict=True):
        if bound is not None:
            found = level.callee(choose)(found, _aligned(level, result, bound, given.get("axis")))
    return attach(level, result, found)


def difference(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    result, given = function(*args, **kwargs), arguments(function, args, kwargs)
    earlier = move(level, lambda each: each.shift(given.get("periods", 1), axis=given.get("axis", 0)), args[0])
    values = [numbers(level, args[0]), numbers(level, earlier)]
    return attach(level, result, level.callee(np.subtract)(*values), values)


def reduce(name: str, level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A statistic or a scan along an axis."""
    result, given, table = function(*args, **kwargs), arguments(function, args, kwargs), args[0]
    if given.get("numeric_only") and table.ndim == 2:
        table = select(level, lambda each: each.select_dtypes(["number", "bool"]), table)
    values = numbers(level, table)
    axis = None if np.ndim(result) == 0 else int(given.get("axis") in (1, "columns"))
    options = {"ddof": given.get("ddof", 1)} if name in ("std", "var") else {}
    if name == "quantile":
        options = {"q": given.get("q", 0.5), "method": given.get("interpolation", "linear")}
    with np.errstate(all="ignore"):
        found = level.callee(getattr(np, "nan" * bool(np.isnan(values).any()) + name))(values, axis=axis, **options)
    return attach(level, result, found, [values])


def interpolate(level: Level, function: Function, table: Any, /, *args: Any, **kwargs: Any) -> Any:
    """pandas interpolates the positions of the known values, which gives each gap its ends and their weights."""
    given = arguments(function, (table, *args), kwargs)
    if (
        given.get("method", "linear") not in ("linear", "time", "index", "values")
        or given.get("inplace")
        or given.get("axis")
    ):
        raise refusal("only linear interpolation down the rows, into a new pandas object, has a rule")
    result, values = function(table, *args, **kwargs), numbers(level, table)
    is_known = ~np.isnan(values.T)
    ranks = np.where(is_known, np.cumsum(is_known).reshape(is_known.shape) - 1.0, np.nan).T
    places = function(pd.DataFrame(ranks, table.index), *args, **kwargs).to_numpy().reshape(values.shape)
    return attach(level, result, level.callee(tables.between)(values.T, is_known, np.nan_to_num(places)))
