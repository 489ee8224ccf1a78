"""Pure functions of a string as tables, so that static code need know a string only by its number."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

Columns = tuple[Any, Any, Any]


def windows(text: str, width: int) -> list[str]:
    return [text[at : at + width] for at in range(len(text) + 1)]


def characters(text: str) -> list[str]:
    return list(text)


def _methods(names: str) -> list[Any]:
    return [getattr(str, name) for name in names.split()]


# The class of each function's result. A list holds strings.
RESULTS: dict[Any, type] = {
    **dict.fromkeys(_methods("lower upper casefold title capitalize swapcase strip lstrip rstrip replace"), str),
    **dict.fromkeys(_methods("removeprefix removesuffix zfill translate"), str),
    **dict.fromkeys((operator.add, operator.getitem), str),
    **dict.fromkeys(_methods("startswith endswith isdigit isalpha isalnum isspace isupper islower istitle"), bool),
    **dict.fromkeys((bool, operator.contains, operator.lt, operator.le, operator.gt, operator.ge), bool),
    **dict.fromkeys((len, ord, int, *_methods("index rindex find rfind count")), int),
    **dict.fromkeys((windows, characters, *_methods("split rsplit splitlines")), list),
    float: float,
}


class Tabulation:
    """`function` of each string, between the constants `before` and `after`."""

    def __init__(self, function: Callable[..., Any], before: tuple[Any, ...], after: tuple[Any, ...]) -> None:
        self.function, self.before, self.after, self.cls = function, before, after, RESULTS[function]
        self._last: tuple[list[Any], dict[str, int], Columns] | None = None

    def __call__(self, symbols: dict[Any, int]) -> Columns:
        """By symbol: whether it has a result, and where that starts among the values. New strings join `symbols`."""
        keys, last = list(symbols), self._last
        if last is None or last[0] != keys:
            columns = self._columns(keys, symbols)
            last = self._last = keys, dict(itertools.islice(symbols.items(), len(keys), None)), columns
        symbols.update(last[1])
        return last[2]

    def _columns(self, keys: list[Any], symbols: dict[Any, int]) -> Columns:
        rows = list(map(self._row, keys))
        values = list(itertools.chain.from_iterable(filter(None, rows)))
        if self.cls in (str, list):
            values = [symbols.setdefault(each, len(symbols)) for each in values]
        return (
            np.array([row is not None for row in rows], np.int64),
            np.cumsum([0, *(len(row or ()) for row in rows)], dtype=np.int64),
            np.array(values, float if self.cls is float else np.int64),
        )

    def _row(self, text: Any) -> list[Any] | None:
        try:
            found = self.function(*self.before, text, *self.after) if type(text) is str else None
        except (TypeError, ValueError, LookupError):
            return None
        if (type(found) is int and abs(found) >= 2**53) or not isinstance(found, self.cls):
            return None
        return found if isinstance(found, list) else [found]
