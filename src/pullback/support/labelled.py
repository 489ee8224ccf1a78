"""What static code needs to know of pandas' tables. Lowering has its own form of each method here."""

from __future__ import annotations

import sys
from typing import Any


def is_table_class(cls: type) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and (cls is pandas.Series or cls is pandas.DataFrame)


def is_numbered(table: Any) -> bool:
    """Whether each row's label is its position."""
    index = table.index
    return type(index) is sys.modules["pandas"].RangeIndex and (index.start, index.step) == (0, 1)


def to_numpy(column: Any) -> Any:
    return column.to_numpy()


def tolist(column: Any) -> Any:
    return column.tolist()


def itertuples(frame: Any, index: bool = True) -> Any:
    return frame.itertuples(index)
