"""pandas' `Series` and `DataFrame` as nodes of a tree, whose children are their columns of floats.

No function here copies a column, so that an active one stays active.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def is_table(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and issubclass(type(value), (pandas.Series, pandas.DataFrame))


def _places(table: Any) -> dict[Any, int]:
    """The position of each column of floats, by its key: its label, unless labels are repeated."""
    keys: list[Any]
    if table.ndim == 1:
        keys, dtypes = ["values"], [table.dtype]
    else:
        keys, dtypes = list(table.columns if table.columns.is_unique else range(table.shape[1])), list(table.dtypes)
    return {key: at for at, key in enumerate(keys) if isinstance(dtypes[at], np.dtype) and dtypes[at].kind in "fc"}


def has_other_floats(table: Any) -> bool:
    """Whether a column holds floats in another way than as a NumPy array."""
    dtypes = [table.dtype] if table.ndim == 1 else table.dtypes
    return any(dtype.kind in "fc" and not isinstance(dtype, np.dtype) for dtype in dtypes)


def columns(table: Any) -> dict[Any, Any]:
    return {key: (table if table.ndim == 1 else table.iloc[:, at]).to_numpy() for key, at in _places(table).items()}


def _builder(table: Any, places: list[int]) -> Callable[[list[Any]], Any]:
    """It makes a table of arrays, with the labels of these columns."""
    make, index, name = table._constructor, table.index, table.name if table.ndim == 1 else None
    labels = None if table.ndim == 1 else table.columns[places]

    def build(arrays: list[Any]) -> Any:
        if labels is None:
            return make(arrays[0], index=index, name=name, copy=False)
        made = make(dict(enumerate(arrays)), index=index, copy=False)
        made.columns = labels
        return made

    return build


def with_columns(table: Any, items: dict[Any, Any]) -> Any:
    """A table like this one, with other columns of floats."""
    given = {at: items[key] for key, at in _places(table).items()}
    places = list(range(1 if table.ndim == 1 else table.shape[1]))
    arrays = [given[at] if at in given else table.iloc[:, at].copy() for at in places]
    return _builder(table, places)(arrays).__finalize__(table)


def mirror_for(table: Any) -> Callable[[dict[Any, Any]], Any]:
    """A derivative of another shape than its column, as a Jacobian is, cannot lie in a table. It comes in a dict."""
    places, shape = _places(table), table.shape[:1]
    whole, labels = _builder(table, list(places.values())), table.iloc[:0]
    index = table.index

    def mirror(items: dict[Any, Any]) -> Any:
        given = {key: item for key, item in items.items() if item is not None}
        if not all(type(item) is np.ndarray and item.shape == shape for item in given.values()):
            return items["values"] if labels.ndim == 1 else items
        build = whole if len(given) == len(places) else _builder(labels.reindex(index), [places[key] for key in given])
        return build(list(given.values()))

    return mirror
