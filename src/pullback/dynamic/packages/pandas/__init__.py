"""What is called in place of each function of pandas. Any other is transformed from its source, and comes to these."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Iterator, MappingView
from types import FunctionType
from typing import Any, cast

import numpy as np
import pandas as pd
from pandas.api import types

from pullback.dynamic import labels
from pullback.dynamic.forms import transformed
from pullback.dynamic.level import Function, Level
from pullback.dynamic.packages.pandas import aggregates, arithmetic
from pullback.dynamic.packages.pandas.moving import (
    GROUPS,
    INDEXERS,
    WINDOWS,
    Opaque,
    change,
    initialise,
    move,
    move_in_order,
    refusal,
    select,
)
from pullback.dynamic.reach import reaches_active, run_if_inactive
from pullback.errors import describe
from pullback.support import tables

_TABLES = (pd.Series, pd.DataFrame)
_VIEWS = "__getitem__ values to_numpy __array__ get xs squeeze T transpose to_frame"
_MOVES = """
    copy __copy__ __deepcopy__ take head tail reindex reindex_like align rename rename_axis set_axis reset_index
    set_index drop dropna fillna ffill bfill where mask shift asfreq sort_index tolist to_list to_dict item
    stack unstack melt pivot merge join combine_first filter select_dtypes truncate droplevel swaplevel reorder_levels
    repeat explode tz_convert tz_localize to_period to_timestamp between_time at_time
    _pad_or_backfill add_prefix add_suffix infer_objects
"""
_PICKS = "sort_values nlargest nsmallest cummax cummin"
_CHANGES = "__setitem__ __delitem__ insert isetitem pop update"
_FACTS = """
    isna isnull notna notnull count any all idxmax idxmin argmax argmin argsort between isin equals nunique rank round
    __round__ eq ne lt le gt ge __eq__ __ne__ __lt__ __le__ __gt__ __ge__ __len__ __contains__ __bool__ keys
    first_valid_index last_valid_index duplicated shape ndim size dtype dtypes empty axes hasnans
    __floordiv__ __rfloordiv__ floordiv
"""
_REDUCTIONS = "sum mean prod max min median std var quantile cumsum cumprod"
_OPERATORS = "add sub mul truediv pow mod"
_ALIASES = {"div": "truediv", "divide": "truediv", "multiply": "mul", "subtract": "sub"}
_GROUP_MOVES = "shift ffill bfill head tail get_group asfreq nearest _nth"
_PREDICATES = (
    *(pd.isna, pd.notna, types.is_list_like, types.is_scalar, types.is_integer, types.is_float, types.is_bool),
    *(types.is_complex, types.is_iterator, types.infer_dtype, types.is_hashable, types.is_numeric_dtype),
)

_handlers: dict[int, tuple[Any, Function]] = {}


def handler_for(level: Level, function: Any) -> Function | None:
    found = _handlers.get(id(function))
    return found and functools.partial(_call, level, function, found[1])


def _call(level: Level, function: Any, handler: Function, /, *args: Any, **kwargs: Any) -> Any:
    if handler is _fact:
        return function(*args, **kwargs)
    args = tuple([_listed(level, each) for each in args])
    kwargs = {name: _listed(level, each) for name, each in kwargs.items()}

    def when_active(*args: Any, **kwargs: Any) -> Any:
        try:
            return handler(level, function, *args, **kwargs)
        except Opaque:
            if args and isinstance(args[0], (*GROUPS, *WINDOWS)):
                _refuse(level, function)
        return transformed(level, function)(*args, **kwargs)

    return run_if_inactive(level, function, args, kwargs, when_active)


def _listed(level: Level, value: Any) -> Any:
    """A call runs twice, which an iterator would not survive."""
    is_lazy = type(value) not in (str, float, int) and isinstance(value, Iterator | MappingView)
    return level.callee(list)(value) if is_lazy else value


def _fact(_: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The result has no derivative."""
    return function(*args, **kwargs)


def _refuse(_: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Groups and windows keep copies of their table that no level has seen, so their source must not run."""
    raise refusal(f"no derivative is known for {describe(function)}")


def _moving(mover: Function, level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A function among the arguments is one of the table, as in `frame.loc[lambda f: f.x > 0]`."""
    table = getattr(args[0], "obj", None) if args and isinstance(args[0], INDEXERS) else args[0] if args else None

    def evaluated(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(evaluated, value))
        return level.callee(value)(table) if type(value) is FunctionType else value

    if function.__name__ in ("__getitem__", "__setitem__", "where", "mask"):
        count = 2 if function.__name__ == "__setitem__" else len(args)
        args, kwargs = (*map(evaluated, args[:count]), *args[count:]), {k: evaluated(v) for k, v in kwargs.items()}
    return (change if kwargs.get("inplace") else mover)(level, function, *args, **kwargs)


def _astype(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    is_whole = all(isinstance(b.values, np.ndarray) and b.values.dtype.kind in "biu" for b in labels.blocks(result))
    return result if is_whole else move(level, function, *args, **kwargs)


def _assign(level: Level, _: Function, frame: Any, /, **columns: Any) -> Any:
    made = level.callee(frame.copy)()
    for name, value in columns.items():
        level.callee(operator.setitem)(made, name, level.callee(value)(made) if callable(value) else value)
    return made


def _attribute(level: Level, function: Function, table: Any, name: str) -> Any:
    """pandas comes here for a name that the object lacks, which may be a label."""
    result = function(table, name)
    return level.callee(operator.getitem)(table, name) if name in table.axes[-1] else result


def _set_attribute(level: Level, function: Function, table: Any, name: str, value: Any) -> None:
    if labels.is_table(table) and not hasattr(type(table), name) and name not in vars(table) and name in table.axes[-1]:
        level.callee(operator.setitem)(table, name, value)
    elif name in ("index", "columns") and reaches_active(level, [value]):
        raise refusal("pandas has active values as labels")
    else:
        function(table, name, value)


def _select_attribute(level: Level, function: Function, holder: Any, name: str) -> Any:
    result = function(holder, name)
    return aggregates.hold(level, operator.getitem, holder, name) if isinstance(result, (*GROUPS, *WINDOWS)) else result


def _add(classes: tuple[type, ...], names: Any, handler: Function) -> None:
    for cls in classes:
        for name in names.split() if isinstance(names, str) else names:
            found = inspect.getattr_static(cls, name, None)
            function = found.fget if isinstance(found, property) else found
            if type(function) is FunctionType:
                _handlers.setdefault(id(function), (function, handler))


def _with_subclasses(classes: tuple[type, ...]) -> tuple[type, ...]:
    below = [each for cls in classes for each in cast("list[type]", cls.__subclasses__())]
    own = [each for each in below if each.__module__.startswith("pandas.")]
    return (*classes, *_with_subclasses(tuple(own))) if classes else ()


def _register() -> None:
    partial, holders = functools.partial, _with_subclasses((*GROUPS, *WINDOWS))
    _add(_TABLES, "__init__", initialise)
    _add((*_TABLES, *INDEXERS), _VIEWS, partial(_moving, select))
    _add(_TABLES, _MOVES, partial(_moving, move))
    _add(_TABLES, _PICKS, partial(_moving, move_in_order))
    _add((*_TABLES, *INDEXERS), _CHANGES, partial(_moving, change))
    _add(_TABLES, f"{_FACTS} loc iloc at iat", _fact)
    _add(_TABLES, "groupby resample rolling expanding", aggregates.hold)
    _add(_TABLES, "apply map applymap", aggregates.applied)
    own: dict[str, Function] = {
        "astype": _astype,
        "assign": _assign,
        "__getattr__": _attribute,
        "__setattr__": _set_attribute,
    }
    own |= {"clip": arithmetic.clip, "diff": arithmetic.difference, "interpolate": arithmetic.interpolate}
    for name, handler in own.items():
        _add(_TABLES, name, handler)
    labelled = (*_TABLES, pd.Index, pd.RangeIndex)
    _add(labelled, "__array_ufunc__", arithmetic.ufunc_call)
    for name in _REDUCTIONS.split():
        _add(_TABLES, name, partial(arithmetic.reduce, name))
    for name in (*_OPERATORS.split(), *_ALIASES):
        operation = getattr(operator, _ALIASES.get(name, name))
        _add(labelled, f"{name} __{name}__", partial(arithmetic.operate, operation, False))
        _add(labelled, f"r{name} __r{name}__", partial(arithmetic.operate, operation, True))
        _add(_TABLES, f"__i{name}__", partial(arithmetic.update, name))
    for name in ("neg", "pos", "abs"):
        _add(labelled, f"{name} __{name}__", partial(arithmetic.operate, getattr(operator, name), False))

    _add(holders, "__getitem__", aggregates.hold)
    _add(holders, "__getattr__", _select_attribute)
    _add(holders, (*aggregates.COUNTS, "__len__", "groups", "indices", "ngroups"), _fact)
    _add(holders, _GROUP_MOVES, move)
    _add(holders, "cummax cummin", move_in_order)
    _add(holders, "__iter__", aggregates.pieces)
    _add(holders, "diff", aggregates.difference)
    _add(holders, "agg aggregate", partial(aggregates.aggregate, False))
    _add(holders, "transform", partial(aggregates.aggregate, True))
    _add(holders, "apply filter", aggregates.applied)
    for name in (*tables.STATISTICS, "cumsum"):
        _add(holders, name, partial(aggregates.statistic, name))
    for cls in holders:
        _add(
            (cls,),
            [name for name in dir(cls) if not name.startswith("_") and name not in ("pipe", "ndim", "nth")],
            _refuse,
        )

    for function in (pd.concat, pd.merge, pd.merge_asof, pd.melt, pd.pivot):
        _handlers[id(function)] = function, move
    for function in _PREDICATES:
        _handlers[id(function)] = function, _fact


_register()
