"""What pandas' objects hold. pandas has no public way to the arrays behind a frame, so that is known only here."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.dynamic.classes import per_class

# These lead to the same data, or to the frame that a column was taken from, whose other columns pandas leaves alone.
_BOOKKEEPING = frozenset({"_mgr", "_flags", "_item_cache", "_cacher", "_is_copy", "_cache", "_references", "_id"})


def is_labelled(value: Any) -> bool:
    return is_labelled_class(type(value))


@per_class
def is_labelled_class(cls: type) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and issubclass(cls, (pandas.Series, pandas.DataFrame, pandas.Index))


def is_timestamp(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and type(value) in (pandas.Timestamp, pandas.Timedelta)


def is_table(value: Any) -> bool:
    """Whether it is a `Series` or a `DataFrame` that has been initialised."""
    return is_labelled_class(type(value)) and "_mgr" in vars(value)


def blocks(table: Any) -> Any:
    """Each has `values`, in which a frame's columns are rows, and their positions as `mgr_locs`."""
    return table._mgr.blocks


def column(frame: Any, position: int) -> Any:
    return frame._mgr.iget_values(position)


def with_arrays(table: Any, function: Callable[[Any], Any]) -> Any:
    """A table with the same labels, and `function` of each of its arrays."""
    manager = table._mgr.apply(function)
    return table._constructor_from_mgr(manager, axes=manager.axes).__finalize__(table)


def update(table: Any, result: Any) -> Any:
    """What `table += other` does with the sum."""
    return table._inplace_method(result, lambda _, given: given)


def is_apart_from_its_frame(table: Any) -> bool:
    """Before pandas 3, a write to a column that was taken from a frame may be copied to that frame."""
    name, parent = vars(table).get("_cacher") or (None, lambda: None)
    frame = parent()
    if frame is None or table.dtype.kind not in "fc" or name not in frame.columns:
        return False
    return not np.may_share_memory(column(frame, frame.columns.get_loc(name)), table.to_numpy())


def contents(value: Any) -> list[Any]:
    """All that pandas' own code could get from a labelled object."""
    found = [item for name, item in vars(value).items() if name not in _BOOKKEEPING]
    if is_table(value):
        found += [block.values for block in blocks(value)]
        found += value._mgr.axes
    return [*found, type(value)]
