"""Calls that only move values about: pandas moves positions, and we move the values.

The call runs twice, once on a *shadow* of its arguments in which each active number is a tag. What differs between the
two results is a tag, which says where that element came from. Any other difference is refused.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import typing as kinds

from pullback import tree
from pullback.dynamic import labels
from pullback.dynamic.adoption import adopt
from pullback.dynamic.level import Function, Level
from pullback.dynamic.reach import INERT, reaches_active, varies
from pullback.dynamic.subscripts import write
from pullback.errors import DifferentiationError, describe
from pullback.support.memory import Array

# Each keeps a table as `obj`.
GROUPS = (kinds.SeriesGroupBy, kinds.DataFrameGroupBy, kinds.Resampler)
WINDOWS = (kinds.Rolling, kinds.Expanding, kinds.ExponentialMovingWindow, kinds.Window)
INDEXERS = tuple(type(getattr(pd.Series([0]), name)) for name in ("loc", "iloc", "at", "iat"))
_INITIALISERS = (pd.Series.__init__, pd.DataFrame.__init__)


class Opaque(Exception):
    """A handler does not cover a call, and has changed nothing."""


def refusal(reason: str) -> DifferentiationError:
    return DifferentiationError(reason, "take the values out with .to_numpy(), and write this step with NumPy")


def holding(holder: Any, table: Any) -> Any:
    """The same groups, windows or indexer, of another table."""
    if isinstance(holder, INDEXERS):
        return type(holder)(holder.name, table)
    made = object.__new__(type(holder))
    vars(made).update(vars(holder), obj=table, _cache={})
    return made


class _Tags:
    def __init__(self, level: Level, copies: bool) -> None:
        self.level, self.copies, self.count = level, copies, 0
        self.sources: list[Any] = []
        # For each active array, by id: itself, its tags, and a copy of them as they were.
        self.arrays: dict[int, tuple[Array, Array, Array]] = {}
        self._order: Array | None = None
        self._pool: Any = None

    def shadow(self, value: Any) -> Any:
        cls = type(value)
        if cls in INERT or isinstance(value, type | np.dtype):
            return value
        if cls is np.ndarray:
            return self._array(value)
        if isinstance(value, float | complex | np.inexact):
            return self._number(value) if varies(self.level, value) and np.isfinite(value) else value
        if cls is list or isinstance(value, tuple):
            items = list(map(self.shadow, value))
            return items if cls is list else tree.tuple_like(value, items)
        if cls is dict and not reaches_active(self.level, [list(value)]):
            return {key: self.shadow(item) for key, item in value.items()}
        if labels.is_table(value) and cls.__init__ in _INITIALISERS:
            if reaches_active(self.level, [axis for axis in value.axes if axis.dtype.kind in "fc"]):
                raise refusal("pandas has active values as labels")
            return labels.with_arrays(value, self._block)
        if issubclass(cls, (*GROUPS, *WINDOWS, *INDEXERS)):
            return holding(value, self.shadow(value.obj))
        if cls is pd.Index and value.dtype.kind in "fc":
            return pd.Index(self._array(value.to_numpy()), name=value.name)
        if reaches_active(self.level, [value]):
            raise Opaque
        return value

    def _block(self, values: Any) -> Any:
        made = self.shadow(values)
        return made.copy() if self.copies and made is values else made

    def _number(self, value: Any) -> Any:
        if not self.sources or type(self.sources[-1]) is not list:
            self.sources.append([])
        self.sources[-1].append(value)
        tag, self.count = self.count + 0.25, self.count + 1
        return type(value)(tag + 0.5 * (tag == value))

    def _array(self, array: Array) -> Array:
        if array.dtype.kind == "O" and reaches_active(self.level, [array]):
            return np.frompyfunc(self.shadow, 1, 1)(array, out=np.empty_like(array))  # type: ignore[no-any-return]
        if not self.level.tracks(array):
            return array
        tags = np.empty_like(array)
        _number(tags, np.arange(self.count, self.count + array.size), array)
        self.sources.append(array)
        self.arrays[id(array)] = array, tags, tags.copy() if self.copies else tags
        self.count += array.size
        return tags

    def rank(self) -> None:
        """Renumber the tags so that they are in the order of their values."""
        if len(self.arrays) < len(self.sources):
            raise Opaque
        self._order = np.argsort(np.concatenate([[], *(each.ravel() for each in self.sources)]), kind="stable")
        ranks, start = np.argsort(self._order), 0
        for array, tags, _ in self.arrays.values():
            _number(tags, ranks[start : start + array.size], array)
            start += array.size

    def pool(self) -> Any:
        """All the active values, as they are at the first call of this."""
        if self._pool is None:
            call = self.level.callee
            parts = [call(np.array if type(each) is list else np.ravel)(each) for each in self.sources]
            self._pool = parts[0] if len(parts) == 1 and not self.copies else call(np.concatenate)(parts or [[]])
        return self._pool

    def gathered(self, real: Any, tagged: Any) -> Any:
        """`real` again, from its sources. None if it has none."""
        real, tagged = np.asarray(real), np.asarray(tagged)
        if real.shape != tagged.shape or tagged.dtype.kind not in "fc":
            raise _unfollowed()
        is_tag = (real != tagged) & ((real == real) | (tagged == tagged))
        if not is_tag.any():
            return None
        tags = np.where(is_tag, tagged.real, 0.25)
        if not np.all((tags > 0) & (tags < self.count) & (tags % 0.5 == 0.25)):
            raise _unfollowed()
        positions = tags.astype(np.intp) if self._order is None else self._order[tags.astype(np.intp)]
        found = self.level.callee(operator.getitem)(self.pool(), positions)
        if not np.all(np.asarray(found).astype(real.dtype) == real, where=is_tag):
            raise _unfollowed()
        return found if is_tag.all() else self.level.callee(np.where)(is_tag, found, real.copy())


def _number(tags: Array, positions: Array, values: Array) -> None:
    """A tag never equals its value. What is not finite keeps its meaning to pandas."""
    tags[...] = (positions + 0.25).reshape(values.shape)
    tags[tags == values] += 0.5
    np.copyto(tags, values, where=~np.isfinite(values))


def _unfollowed() -> DifferentiationError:
    return DifferentiationError(
        "pandas uses active values here as labels or keys, or stores them as another type than float",
        "keep active values in columns of NumPy floats, and pass labels and keys through stop_gradient",
    )


class _Reader:
    """Compares a result with its shadow, and gives it its derivative."""

    def __init__(self, tags: _Tags, written: Sequence[Array] = ()) -> None:
        self.tags, self.level = tags, tags.level
        self.written = {id(self.level.root(array)) for array in written}
        self.given = {id(self.level.root(array)) for array, _, _ in tags.arrays.values()}

    def read(self, real: Any, tagged: Any) -> Any:
        if real is tagged:
            return real
        if labels.is_table(real) and type(tagged) is type(real):
            self._table(real, tagged)
        elif type(real) is np.ndarray:
            return self._array(real, tagged)
        elif isinstance(real, float | complex | np.inexact):
            if not self.level.tracks(real) and (found := self.tags.gathered(real, tagged)) is not None:
                adopt(self.level, real := tree.reboxed(real), found)
        elif isinstance(real, list | tuple | dict) and type(tagged) is type(real) and len(real) == len(tagged):
            if isinstance(real, dict):
                return tree.refill(
                    real, dict(zip(real, self.read([*real.values()], [*dict(tagged).values()]), strict=True))
                )
            items = list(map(self.read, real, tagged))
            return tree.tuple_like(real, items) if isinstance(real, tuple) else items
        elif type(real) is pd.Index and real.dtype.kind in "fc":
            return pd.Index(self._array(real.to_numpy(), np.asarray(tagged)), name=real.name, copy=False)
        elif type(real) is not type(tagged) or not (real.equals(tagged) if hasattr(real, "equals") else real == tagged):
            raise _unfollowed()
        return real

    def _table(self, real: Any, tagged: Any) -> None:
        if not all(a is b or a.equals(b) for a, b in zip(real.axes, tagged.axes, strict=True)):
            raise _unfollowed()
        others = labels.blocks(tagged)
        for at, block in enumerate(labels.blocks(real)):
            places = block.mgr_locs.as_array
            if real.ndim == 1 or (at < len(others) and np.array_equal(places, others[at].mgr_locs.as_array)):
                block.values = self.read(block.values, others[at].values)
            elif type(block.values) is np.ndarray:
                block.values = self.read(block.values, np.array([labels.column(tagged, each) for each in places]))
            else:
                for each in places:
                    self.read(labels.column(real, each), labels.column(tagged, each))

    def _array(self, real: Array, tagged: Any) -> Array:
        if type(tagged) is not np.ndarray or real.shape != tagged.shape:
            raise _unfollowed()
        if real.dtype.kind == "O":
            for at, (item, other) in enumerate(zip(real.flat, tagged.flat, strict=True)):
                if item is not other and (made := self.read(item, other)) is not item:
                    real.flat[at] = made
            return real
        if real.dtype.kind not in "fc":
            if real.dtype != tagged.dtype or real.tobytes() != tagged.tobytes():
                raise _unfollowed()
            return real
        root = self.level.root(real)
        if id(root) in self.written:
            before = self.tags.arrays.get(id(real))
            if before is None or not np.array_equal(before[2], tagged, equal_nan=True):
                found = self.tags.gathered(real, tagged)
                if real.flags.writeable and (found is not None or self.level.tracks(real)):
                    write(self.level, real, ..., real.copy() if found is None else found)
        elif id(root) not in self.given and (found := self.tags.gathered(real, tagged)) is not None:
            real = real if root.base is None and root.dtype == real.dtype else real.copy("K")
            adopt(self.level, real, found)
        return real


def _is_view(level: Level, result: Any) -> bool:
    if labels.is_table(result):
        has_plain_labels = all(axis.dtype.kind not in "fcO" for axis in result.axes[:1])
        return has_plain_labels and all(_is_view(level, block.values) for block in labels.blocks(result))
    return type(result) is np.ndarray and level.tracks(result)


def move(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return _moved(_Tags(level, False), function, args, kwargs)


def select(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """For a function that often gives a view, which has its derivative already."""
    if len(args) < 3 and not kwargs and INERT.issuperset(map(type, args[1:])):
        result = function(*args)
        if _is_view(level, result):
            return result
    return move(level, function, *args, **kwargs)


def move_in_order(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """For a function that picks or sorts by value."""
    return _moved(_Tags(level, False), function, args, kwargs, is_ranked=True)


def _moved(tags: _Tags, function: Function, args: Any, kwargs: dict[str, Any], is_ranked: bool = False) -> Any:
    shadows, named = tags.shadow((args, kwargs))
    if is_ranked:
        tags.rank()
    result = function(*args, **kwargs)
    return _Reader(tags).read(result, _on_shadows(function, shadows, named)) if tags.count else result


def _on_shadows(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except (ValueError, TypeError, LookupError) as error:
        raise _unfollowed() from error


def initialise(level: Level, function: Function, made: Any, /, *args: Any, **kwargs: Any) -> None:
    tags, twin = _Tags(level, False), object.__new__(type(made))
    shadows, named = tags.shadow((args, kwargs))
    function(made, *args, **kwargs)
    _on_shadows(function, (twin, *shadows), named)
    _Reader(tags).read(made, twin)


def change(level: Level, function: Function, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a function that writes to its first argument, or to the table of that indexer."""
    table, tags = owner.obj if isinstance(owner, INDEXERS) else owner, _Tags(level, True)
    twin, shadows, named = tags.shadow((owner, args, kwargs))
    if twin is owner:
        raise refusal(f"active values are written to a {describe(type(table))}")
    tags.pool()
    before = [block.values for block in labels.blocks(table) if type(block.values) is np.ndarray]
    reader = _Reader(tags, before)
    result = function(owner, *args, **kwargs)
    # pandas warns of a write to a table that has no name.
    written = twin.obj if isinstance(owner, INDEXERS) else twin
    other = _on_shadows(function, (twin, *shadows), named)
    reader.read(table, written)
    if labels.is_apart_from_its_frame(table):
        raise DifferentiationError(
            "this writes active values to a frame through one of its columns", "write frame.loc[rows, name] = ..."
        )
    return result if result is table else reader.read(result, other)


def through_pieces(level: Level, call: Function, owner: Any, function: Function, filler: Any = 0.0) -> Any:
    """`call(owner, function)`, where pandas hands pieces of `owner` to `function` and assembles its results."""

    def cut(table: Any) -> list[Any]:
        pieces = []

        def collect(piece: Any) -> Any:
            # pandas may use one object for all the pieces.
            is_array = labels.is_table(piece) or type(piece) is np.ndarray
            pieces.append((piece.copy() if is_array else piece, getattr(piece, "__dict__", {}).get("name")))
            return filler

        call(table, collect)
        return pieces

    def join(table: Any, results: list[Any]) -> Any:
        supply = iter(zip(shapes, results, strict=True))

        def answer(piece: Any) -> Any:
            shape, result = next(supply, (None, None))
            if shape != np.shape(piece):
                raise refusal("pandas tries several ways of applying this function")
            return result

        return call(table, answer)

    pieces = move(level, cut, owner)
    shapes = [np.shape(piece) for piece, _ in pieces]
    for piece, name in pieces:
        if name is not None:
            object.__setattr__(piece, "name", name)
    return move(level, join, owner, [function(piece) for piece, _ in pieces])
