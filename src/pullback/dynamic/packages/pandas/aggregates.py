"""Statistics of groups and windows. pandas says which rows belong together, and NumPy gives the derivative."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import typing as kinds

from pullback.dynamic import labels
from pullback.dynamic.level import Function, Level
from pullback.dynamic.packages.pandas.arithmetic import arguments, attach, numbers
from pullback.dynamic.packages.pandas.moving import WINDOWS, change, holding, move, refusal, through_pieces
from pullback.dynamic.reach import reaches_active
from pullback.errors import DifferentiationError
from pullback.support import tables
from pullback.support.memory import Array

COUNTS = ("count", "size", "nunique", "ngroup", "cumcount", "idxmax", "idxmin", "any", "all", "rank")
# Windows with more members than this in all are summed by differences of a running total.
_MOST_MEMBERS = 100_000

# Gives a column of the result from the name of a statistic and a column of the table.
Formula = Callable[[str, Array], Any]


def hold(level: Level, function: Function, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Makes groups or windows, or selects from them. They must refer to the table's own memory."""
    if reaches_active(level, (*args, *kwargs.values())):
        raise DifferentiationError("pandas groups rows by active values", "pass the keys through stop_gradient")
    made, table = function(owner, *args, **kwargs), owner if labels.is_table(owner) else owner.obj
    keys = [table[name] for name in getattr(made, "exclusions", ()) if table.ndim == 2 and name in table.columns]
    if reaches_active(level, keys):
        raise DifferentiationError("pandas groups rows by active values", "pass the keys through stop_gradient")
    if made.obj is not table:
        names = [made.obj.name] if made.obj.ndim == 1 else list(made.obj.columns)
        for name in names:
            own, theirs = (_column(level, each, name) for each in (table, made.obj))
            if reaches_active(level, [own]) and not reaches_active(level, [theirs]):
                if made.obj.index is not table.index and not made.obj.index.equals(table.index):
                    raise DifferentiationError(
                        "pandas sorts active rows in order to group them", "call .sort_index() first"
                    )
                made.obj = move(level, operator.getitem, table, names[0] if made.obj.ndim == 1 else names)
                break
    return made


def _column(level: Level, table: Any, name: Any) -> Any:
    if table.ndim == 1:
        return table
    if not table.columns.is_unique:
        raise refusal("a pandas frame with repeated column names is grouped")
    return table[name]


def _groups(holder: Any) -> tuple[Array, int]:
    """The row of the result that each row of the table goes to, or -1; and the number of those rows."""
    sizes = holder.size()
    sizes = (sizes if sizes.ndim == 1 else sizes["size"]).to_numpy()
    if isinstance(holder, kinds.Resampler):
        if _is_within_groups(holder) or not holder.ax.is_monotonic_increasing or sizes.sum() != len(holder.obj):
            raise DifferentiationError("pandas resamples active rows that are not in order of time", "sort them first")
        return np.repeat(np.arange(len(sizes)), sizes), len(sizes)
    numbered = holder.ngroup()
    if not numbered.index.equals(holder.obj.index):
        raise DifferentiationError("pandas sorts active rows in order to group them", "call .sort_index() first")
    codes = numbered.fillna(-1).to_numpy(np.intp)
    if not np.array_equal(np.bincount(codes[codes >= 0], minlength=len(sizes)), sizes):
        # Empty groups have a row, but no number.
        codes = np.where(
            codes < 0, -1, np.flatnonzero(sizes)[np.unique(np.append(codes, -1), return_inverse=True)[1][:-1] - 1]
        )
    return codes, len(sizes)


def _is_within_groups(holder: Any) -> bool:
    """pandas gives these classes no lasting public names."""
    return type(holder).__name__.endswith("Groupby")


def _over_groups(level: Level, holder: Any, ddof: int, is_spread: bool) -> Formula:
    codes, count = _groups(holder)
    getitem = level.callee(operator.getitem)

    def formula(name: str, values: Array) -> Any:
        is_used = (codes >= 0) & ~np.isnan(values)
        if name == "cumsum":
            return level.callee(tables.running_sums)(level.callee(np.where)(is_used, values, 0.0), codes)
        found = level.callee(tables.statistic)(name, getitem(values, is_used), codes[is_used], count, ddof)
        return getitem(found, codes) if is_spread else found

    return formula


def _over_windows(level: Level, holder: Any, ddof: int) -> Formula:
    if (
        isinstance(holder, kinds.Window)
        or _is_within_groups(holder)
        or getattr(holder, "axis", None)
        or holder.method != "single"
    ):
        raise refusal("windows of pandas that are weighted, or within groups, have no rule")
    if isinstance(holder, kinds.ExponentialMovingWindow):
        return functools.partial(_exponential, level, holder)
    numbered = holding(holder, pd.Series(np.arange(len(holder.obj), dtype=float), holder.obj.index))
    numbered._selection = numbered.on = None
    starts, stops = numbered.min().fillna(0).to_numpy(np.intp), numbered.max().fillna(-1).to_numpy(np.intp) + 1
    sizes, call = stops - starts, level.callee

    def formula(name: str, values: Array) -> Any:
        is_known = np.isfinite(values)
        if name in ("sum", "mean") and sizes.sum() > _MOST_MEMBERS:
            total = call(tables.window_sums)(call(np.where)(is_known, values, 0.0), starts, stops)
            return (
                total if name == "sum" else call(np.divide)(total, tables.window_sums(is_known, starts, stops).clip(1))
            )
        windows = np.repeat(np.arange(len(sizes)), sizes)
        rows = np.arange(len(windows)) + (stops - np.cumsum(sizes))[windows]
        members = call(operator.getitem)(values, rows[is_known[rows]])
        return call(tables.statistic)(name, members, windows[is_known[rows]], len(sizes), ddof)

    return formula


def _exponential(level: Level, holder: Any, name: str, values: Array) -> Any:
    if name != "mean" or holder.times is not None:
        raise refusal("of pandas' exponential windows, only the mean without `times` has a rule")
    alpha = level.callee(operator.truediv)(1.0, level.callee(operator.add)(1.0, holder._com))
    options = bool(holder.adjust), bool(holder.ignore_na)
    return level.callee(tables.exponential_mean)(values, np.isfinite(values), alpha, *options)


def _is_key(holder: Any, source: Any, label: Any, result: Any) -> bool:
    """Whether a column of the result holds the keys of the groups."""
    return result.ndim == 2 and any(each in getattr(holder, "exclusions", ()) for each in (source, label))


def _assembled(level: Level, holder: Any, result: Any, formula: Formula, plan: Callable[[Any], tuple[Any, Any]]) -> Any:
    """`plan` takes the label of a column of the result, and gives that of its source, and the statistic."""
    for at, label in enumerate([result.name] if result.ndim == 1 else result.columns):
        source, how = plan(label)
        if how in COUNTS or (holder.obj.ndim == 2 and source not in holder.obj.columns):
            continue
        column = _column(level, holder.obj, source)
        is_key = source == getattr(holder, "on", None) is not None or _is_key(holder, source, label, result)
        if is_key or not reaches_active(level, [column, getattr(holder, "_com", None)]):
            continue
        if how not in (*tables.STATISTICS, "cumsum"):
            raise refusal(f"pandas' statistic {how!r} of groups or windows has no rule")
        values = numbers(level, column)
        with np.errstate(all="ignore"):
            made = attach(level, result if result.ndim == 1 else result.iloc[:, at], formula(how, values), [values])
        if result.ndim == 1:
            return made
        change(level, pd.DataFrame.isetitem, result, at, made)
    return result


def _formula(level: Level, holder: Any, given: dict[str, Any], is_spread: bool = False) -> Formula:
    ddof = given.get("ddof", 1)
    if given.get("skipna") is False or given.get("axis") in (1, "columns"):
        raise refusal("pandas' statistics of groups have no rule with `skipna=False` or across columns")
    return (
        _over_windows(level, holder, ddof)
        if isinstance(holder, WINDOWS)
        else _over_groups(level, holder, ddof, is_spread)
    )


def statistic(name: str, level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    result, formula = function(*args, **kwargs), _formula(level, args[0], arguments(function, args, kwargs))
    return _assembled(level, args[0], result, formula, lambda label: (label, name))


def difference(level: Level, function: Function, holder: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = function(holder, *args, **kwargs)
    values = [
        numbers(level, move(level, lambda each, by=by: each.shift(by), holder))
        for by in (0, arguments(function, (holder, *args), kwargs).get("periods", 1))
    ]
    return attach(level, result, level.callee(np.subtract)(*values), values)


def _name(how: Any) -> Any:
    return how.__name__ if any(how is each for each in (np.sum, np.mean, np.min, np.max, sum, min, max)) else how


def aggregate(is_spread: bool, level: Level, function: Function, holder: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`agg` and `transform`."""
    how = _name(args[0] if args else kwargs.get("func"))
    if callable(how):
        return applied(level, function, holder, *args, **kwargs)
    if not _are_names(
        [how or [], [each[-1] if isinstance(each, tuple) else each for each in kwargs.values() if not how]]
    ):
        raise refusal("pandas aggregates by several functions, of which one is not given by its name")
    result = function(holder, *args, **kwargs)
    is_series = holder.obj.ndim == 1 or isinstance(getattr(holder, "_selection", None), str)

    def plan(label: Any) -> tuple[Any, Any]:
        if isinstance(how, str):
            return label, how
        if how is None:
            named = kwargs.get(label, "size")
            return (named[0], _name(named[1])) if isinstance(named, tuple) else (holder._selection, _name(named))
        if isinstance(label, tuple):
            return label[0], label[1] or "size"
        if isinstance(how, dict):
            return label, _name(how.get(label, "size"))
        return holder._selection if is_series else None, label if label in map(_name, how) else "size"

    if isinstance(holder.obj, pd.DataFrame) and holder.obj.columns.nlevels > 1 and not isinstance(how, str):
        raise refusal("pandas aggregates a frame whose columns have several levels")
    if len(args) > 1:
        raise refusal("a statistic of pandas' groups gets its options by position")
    return _assembled(level, holder, result, _formula(level, holder, kwargs if how else {}, is_spread), plan)


def _are_names(how: Any) -> bool:
    if isinstance(how, list | dict):
        return all(map(_are_names, how.values() if isinstance(how, dict) else how))
    return isinstance(_name(how), str)


def applied(level: Level, function: Function, holder: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method that calls the user's function on each piece."""
    own, *rest = args or (kwargs.pop("func" if "func" in kwargs else "arg"),)
    if not callable(own):
        if isinstance(own, str) and not labels.is_table(holder):
            return aggregate(False, level, type(holder).agg, holder, own, *rest, **kwargs)
        return (
            level.callee(getattr(holder, own))(*rest, **kwargs)
            if isinstance(own, str)
            else _mapped(level, function, holder, own, kwargs)
        )
    if isinstance(own, np.ufunc) and labels.is_table(holder) and not rest and not kwargs:
        return level.callee(own)(holder)
    options = {name: kwargs.pop(name) for name in list(kwargs) if name in _OPTIONS}
    extra, named = kwargs.pop("args", ()), kwargs.pop("kwargs", None) or {}
    if labels.is_table(holder) or isinstance(holder, WINDOWS):
        positional, extra = rest, extra or ()
    else:
        positional, extra = [], rest
    bound = functools.partial(_calling, level, own, extra, named | kwargs)
    filler = True if function.__name__ == "filter" else 0.0
    return through_pieces(level, lambda each, f: function(each, f, *positional, **options), holder, bound, filler)


_OPTIONS = ("axis", "raw", "result_type", "na_action", "include_groups", "by_row", "dropna")


def _calling(level: Level, function: Function, args: Any, kwargs: dict[str, Any], piece: Any) -> Any:
    return level.callee(function)(piece, *args, **kwargs)


def _mapped(level: Level, function: Function, table: Any, mapping: Any, kwargs: dict[str, Any]) -> Any:
    if function.__name__ != "map" or reaches_active(level, [table]):
        raise refusal("pandas looks active values up, or applies several functions to them")
    return move(level, function, table, mapping, **kwargs)


def pieces(level: Level, function: Function, holder: Any) -> Iterator[Any]:
    found: list[Any] = move(level, lambda each: list(function(each)), holder)
    return iter(found)
