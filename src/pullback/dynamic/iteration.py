"""Iteration and unpacking, so that array elements and users' iterators pass through the runtime."""

from __future__ import annotations

import functools
import gc
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, GeneratorType, MappingProxyType
from typing import Any

import numpy as np

from pullback.dynamic.classes import per_class
from pullback.dynamic.level import Level
from pullback.dynamic.operands import python_method
from pullback.dynamic.reach import reaches_active, reaches_own
from pullback.dynamic.rewrite import Pattern
from pullback.dynamic.subscripts import getitem
from pullback.errors import DifferentiationError, describe
from pullback.syntax.codemap import CodeMap
from pullback.syntax.source import package_of

PLAIN_ITERABLES: frozenset[type] = frozenset(
    {list, tuple, dict, range, set, frozenset, str, deque, zip, enumerate, map, reversed, filter}
)
PLAIN_ITERABLES |= {*map(type, ({}.keys(), {}.values(), {}.items(), iter([]), iter(()), iter(range(0))))}
_MOVING_PACKAGES = ("builtins", "itertools", "collections", "_collections")
# What `iter` gives for an array, and for any other object that has only `__getitem__`.
_INDEXING_ITERATOR = type(iter(np.empty(0)))

_routed: CodeMap[bool] = CodeMap()


def declare_routed(code: CodeType) -> None:
    """Note that `code` is dynamic code, and so are its generator expressions."""
    _routed[code] = True
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and inner.co_name.startswith("<") and inner.co_name != "<lambda>":
            declare_routed(inner)


def iterate(level: Level, source: Any, pattern: Pattern = None) -> Any:
    """An iterable with the items of `source`. With a pattern, each item is ready to be unpacked into it."""
    if pattern is not None:
        return map(level.unpack, iterate(level, source), itertools.repeat(pattern))  # type: ignore[attr-defined]
    cls = type(source)
    if cls in PLAIN_ITERABLES:
        if level.originals:
            level.note_read(source)
        return source
    if cls is GeneratorType:
        return stepping(level, source)
    if cls is np.flatiter:
        return _elements_left(level, source)
    if cls is np.ndarray and source.ndim:
        return map(functools.partial(level.getitem, source), range(len(source)))  # type: ignore[attr-defined]
    if method := python_method(source, "__iter__"):
        return stepping(level, level.callee(method)(source))
    if isinstance(source, np.ndarray) and source.ndim:
        return rows(level, source)
    if not hasattr(cls, "__iter__") and python_method(source, "__getitem__"):
        return indexing(level, source, itertools.count())
    return stepping(level, source)


def rows(level: Level, array: Any) -> Iterator[Any]:
    """`ndarray.__iter__`."""
    np.ndarray.__iter__(array)
    return map(functools.partial(level.getitem, array), range(len(array)))  # type: ignore[attr-defined]


def stepping(level: Level, iterator: Any) -> Any:
    """An iterator whose own code passes through the runtime, or cannot reach an active value."""
    cls = type(iterator)
    if cls in PLAIN_ITERABLES:
        return iterator
    if cls is not GeneratorType and (method := python_method(iterator, "__next__")):
        return _calling(level, method, iterator)
    if cls is GeneratorType:
        is_ours = _routed.get(iterator.gi_code) or iterator.gi_code.co_filename == __file__
        trusted = is_ours and _sees(level, iterator)
    else:
        trusted = _only_moves(cls) or not _is_iterable(cls)
    if not trusted and reaches_active(level, [iterator]):
        made = "a generator that was made outside the differentiated call"
        raise DifferentiationError(
            f"{made if cls is GeneratorType else describe(cls)} iterates over active values unseen",
            "loop over indices, or make the generator inside the function",
        )
    return iterator


@per_class
def _only_moves(cls: type) -> bool:
    moves = any(package_of(base) in _MOVING_PACKAGES and "__iter__" in vars(base) for base in cls.__mro__)
    return moves and cls not in (_INDEXING_ITERATOR, memoryview)


def _is_iterable(cls: type) -> bool:
    return hasattr(cls, "__iter__") or (hasattr(cls, "__getitem__") and not issubclass(cls, np.generic))


def _sees(level: Level, generator: Any) -> bool:
    """A generator's code passes through the level that made it, and so through no later one."""
    if id(level.cell) in map(id, gc.get_referents(generator)):
        return True
    held = [getattr(each, "cell_contents", each) if _is_full(each) else None for each in gc.get_referents(generator)]
    makers = [each for each in held if isinstance(each, Level)]
    return not makers or level in makers or (makers[0] in level.outers and not reaches_own(level, [generator]))


def _is_full(value: Any) -> bool:
    return isinstance(value, Level) or (type(value) is CellType and value != CellType())


def array_behind(iterator: Any) -> Any:
    """The array whose items `iterate` is giving, if it made this iterator."""
    function = iterator.__reduce__()[1][0] if type(iterator) is map else None
    if not isinstance(function, functools.partial) or not isinstance(
        level := getattr(function.func, "__self__", None), Level
    ):
        return None
    return function.args[0] if function.func == level.getitem and function.args else None  # type: ignore[attr-defined]


def _elements_left(level: Level, flat: Any) -> Iterator[Any]:
    """It is its own iterator, which indexing would rewind."""
    for _ in flat:
        yield getitem(level, flat.base.flat, flat.index - 1)


def indexing(level: Level, owner: Any, positions: Iterable[int]) -> Iterator[Any]:
    for at in positions:
        try:
            item = getitem(level, owner, at)
        except IndexError:
            return
        yield item


def _calling(level: Level, method: Any, iterator: Any) -> Iterator[Any]:
    while True:
        try:
            item = level.callee(method)(iterator)
        except StopIteration:
            return
        yield item


def unpack(level: Level, value: Any, pattern: Pattern) -> Any:
    """`value` as nested tuples and lists. One of the wrong length is left for Python's own unpacking to reject."""
    if not isinstance(pattern, tuple):
        return value
    items = iterate(level, value)
    if not any(pattern):
        return items
    starred = ... in pattern
    found = list(items if starred else itertools.islice(items, len(pattern) + 1))
    if len(found) < len(pattern) - starred:
        return found
    star = pattern.index(...) if starred else len(pattern)
    for at, part in enumerate(pattern):
        if isinstance(part, tuple):
            position = at if at < star else at - len(pattern)
            found[position] = unpack(level, found[position], part)
    return found


def mapping(level: Level, source: Any) -> Any:
    """What `**source` reads."""
    if level.originals:
        level.note_read(source)
    if type(source) is MappingProxyType:
        (source,) = gc.get_referents(source)
    if isinstance(source, dict) and type(source).__iter__ is dict.__iter__:
        return source
    if not python_method(source, "__getitem__") or not hasattr(source, "keys"):
        return source
    return {key: getitem(level, source, key) for key in iterate(level, level.callee(source.keys)())}


def pairs(level: Level, source: Any) -> Any:
    """What `dict(source)` reads."""
    return mapping(level, source) if hasattr(source, "keys") else iterate(level, source, (None, None))
