"""All that a piece of code can change, saved so that it can be put back."""

from __future__ import annotations

import io
import operator
import pickle
import random
from array import ArrayType
from collections import deque
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from pullback import tree
from pullback.dynamic.reach import global_places, reachable
from pullback.support.checkpoints import snapshot
from pullback.syntax.source import STATELESS_PACKAGES, is_stateless_library, package_of

_EMPTY = object()


class _Part(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], Any]
    differ: Callable[[Any, Any], bool]


def _other_object(a: Any, b: Any) -> bool:
    return a is not b


def _other_state(a: Any, b: Any) -> bool:
    return pickle.dumps(a) != pickle.dumps(b)


def _array(array: Any) -> list[_Part]:
    if not array.flags.writeable:
        return []
    plain = np.ndarray.view(array, np.ndarray)
    if array.dtype.hasobject:
        return [_Part(plain.copy, lambda saved: np.copyto(plain, saved), _other_object)]
    return [_Part(lambda: snapshot(plain), lambda saved: np.copyto(plain, saved.array()), _other_object)]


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


def _class(cls: type) -> _Part:
    def read() -> dict[str, Any]:
        return {name: value for name, value in vars(cls).items() if not name.startswith(("__", "_abc_"))}

    def write(saved: dict[str, Any]) -> None:
        present = read()
        for name in present.keys() - saved.keys():
            type.__delattr__(cls, name)
        for name, value in saved.items():
            if present.get(name, _EMPTY) is not value:
                type.__setattr__(cls, name, value)

    return _Part(read, write, tree.differ)


def _seed_sequence(seeds: Any) -> _Part:
    """It counts the generators that it has spawned, in an attribute that only its constructor sets."""
    return _Part(lambda: seeds.state, lambda saved: type(seeds).__init__(seeds, **saved), _other_state)


def _generator(value: Any) -> list[_Part]:
    if isinstance(value, np.random.Generator | np.random.BitGenerator):
        bits: Any = getattr(value, "bit_generator", value)
        own = _Part(lambda: bits.state, lambda saved: setattr(bits, "state", saved), _other_state)
        return [own, *_generator(bits.seed_seq)]
    if type(value) is np.random.SeedSequence:
        return [_seed_sequence(value)]
    if isinstance(value, np.random.RandomState):
        return [_Part(lambda: value.get_state(legacy=False), value.set_state, _other_state)]
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return [_Part(value.getstate, value.setstate, operator.ne)]
    return []


def _parts(value: Any) -> list[_Part]:
    """A subclass of a generator or of a container may have attributes besides."""
    has_extras = isinstance(value, list | dict | deque | set | tuple) and type(value).__dictoffset__
    extras = _contents(tree.instance_dict(value)) if has_extras else []
    return [*_generator(value), *_contents(value), *extras]


def _contents(value: Any) -> list[_Part]:
    if isinstance(value, np.ndarray):
        return _array(value)
    if isinstance(value, CellType):
        return [_cell(value)]
    if isinstance(value, FunctionType):
        return [] if is_stateless_library(value) else [_global(*place) for place in global_places(value)]
    if isinstance(value, type):
        return [] if package_of(value) in STATELESS_PACKAGES else [_class(value)]
    if isinstance(value, bytearray | ArrayType):
        return [_Part(lambda: value[:], lambda saved: operator.setitem(value, slice(None), saved), operator.ne)]
    if isinstance(value, set):
        return [_Part(value.copy, lambda saved: value.symmetric_difference_update(value ^ saved), set.__ne__)]
    if isinstance(value, list | dict | deque) or (not isinstance(value, tuple) and tree.attributes(value) is not None):
        return [_Part(lambda: tree.children(value), lambda saved: tree.refill(value, saved), tree.differ)]
    return []


def _is_one_way(value: Any) -> bool:
    """An iterator that keeps its position out of sight. Files are left out, as most are only written to."""
    return hasattr(type(value), "__next__") and not isinstance(value, io.IOBase) and tree.attributes(value) is None


_GLOBAL_GENERATORS = (
    _Part(lambda: np.random.get_state(legacy=False), lambda saved: np.random.set_state(saved), _other_state),
    _Part(random.getstate, random.setstate, tuple.__ne__),
)


class State:
    """`leaves` are the numbers and arrays that were within reach of `values`."""

    def __init__(self, values: Any) -> None:
        holders: list[Any] = []
        self.leaves = list(reachable(values, holders))
        self.can_rewind = not any(map(_is_one_way, holders))
        parts = [part for value in (*holders, *self.leaves) if self.can_rewind for part in _parts(value)]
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
