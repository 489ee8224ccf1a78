"""All that a piece of code can change, saved so that it can be put back."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from pullback import tree
from pullback.ops import keep
from pullback.runtime.reach import global_places, reachable
from pullback.syntax.source import is_stateless_library

_EMPTY = object()


class _Part(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], Any]
    differ: Callable[[Any, Any], bool]


def _other_object(a: Any, b: Any) -> bool:
    return a is not b


def _other_bytes(a: Any, b: Any) -> bool:
    return bool(a.tobytes() != b.tobytes())


def _other_text(a: Any, b: Any) -> bool:
    with np.printoptions(threshold=1 << 20):
        return repr(a) != repr(b)


def _cell(cell: CellType) -> _Part:
    def read() -> Any:
        try:
            return cell.cell_contents
        except ValueError:
            return _EMPTY

    def write(value: Any) -> None:
        if value is _EMPTY:
            del cell.cell_contents
        else:
            cell.cell_contents = value

    return _Part(read, write, _other_object)


def _global(namespace: dict[str, Any], name: str) -> _Part:
    def write(value: Any) -> None:
        if value is _EMPTY:
            del namespace[name]
        else:
            namespace[name] = value

    return _Part(lambda: namespace.get(name, _EMPTY), write, _other_object)


def _parts(value: Any) -> list[_Part]:
    if isinstance(value, np.ndarray):
        is_mutable = value.flags.writeable
        return [_Part(lambda: keep(value), lambda saved: np.copyto(value, saved), _other_bytes)] if is_mutable else []
    if isinstance(value, CellType):
        return [_cell(value)]
    if isinstance(value, FunctionType):
        return [] if is_stateless_library(value) else [_global(*place) for place in global_places(value)]
    if isinstance(value, np.random.Generator | np.random.BitGenerator):
        bits: Any = getattr(value, "bit_generator", value)
        return [_Part(lambda: bits.state, lambda saved: setattr(bits, "state", saved), _other_text)]
    if isinstance(value, np.random.RandomState):
        return [_Part(value.get_state, value.set_state, _other_legacy_state)]
    if isinstance(value, random.Random):
        return [_Part(value.getstate, value.setstate, tuple.__ne__)]
    if isinstance(value, set):
        return [_Part(value.copy, lambda saved: value.symmetric_difference_update(value ^ saved), set.__ne__)]
    if isinstance(value, list | dict | deque) or (not isinstance(value, tuple) and tree.attributes(value) is not None):
        return [_Part(lambda: tree.children(value), lambda saved: tree.refill(value, saved), tree.differ)]
    return []


def _other_legacy_state(a: Any, b: Any) -> bool:
    return a[2:] != b[2:] or _other_bytes(a[1], b[1])


_GLOBAL_GENERATORS = (
    _Part(lambda: np.random.get_state(), lambda saved: np.random.set_state(saved), _other_legacy_state),
    _Part(random.getstate, random.setstate, tuple.__ne__),
)


class State:
    """`leaves` are the numbers and arrays that were within reach of `values`."""

    def __init__(self, values: Any) -> None:
        holders: list[Any] = []
        self.leaves = list(reachable(values, holders))
        parts = [part for value in (*holders, *self.leaves) for part in _parts(value)]
        self._saved = [(part, part.read()) for part in (*parts, *_GLOBAL_GENERATORS)]

    def drop_unused_generators(self) -> None:
        self._saved = [
            (part, saved)
            for part, saved in self._saved
            if part not in _GLOBAL_GENERATORS or part.differ(part.read(), saved)
        ]

    def visit(self, work: Callable[[], Any]) -> Any:
        """Run `work` in this state, and then return to the present."""
        present = [(part, part.read()) for part, _ in self._saved]
        try:
            _restore(self._saved)
            return work()
        finally:
            _restore(present)


def _restore(saved: list[tuple[_Part, Any]]) -> None:
    for part, value in saved:
        if part.differ(part.read(), value):
            part.write(value)
