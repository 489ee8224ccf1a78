"""The memory that a reverse pass holds on to."""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from pullback import ir
from pullback.dynamic.level import Level
from pullback.dynamic.reach import reachable
from pullback.ir import Line
from pullback.jit.specialisations import Specialisation
from pullback.primitives.custom import Custom
from pullback.support.memory import root_of
from pullback.tree import referents

_NOT_KEPT = (Level, Specialisation, Custom, type, ModuleType, CodeType)


def _is_namespace(value: Any) -> bool:
    """A module's variables live on anyway, and lead to the whole program."""
    return type(value) is dict and "__builtins__" in value


class Sizes:
    """Counts numbers and arrays once each. What the caller holds anyway counts as nothing."""

    def __init__(self, given: Any) -> None:
        self._seen: dict[int, Any] = {}
        for leaf in reachable(given):
            self._is_new(root_of(leaf, -1) if isinstance(leaf, np.ndarray) else leaf)

    def _is_new(self, value: Any) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        return is_new

    def of(self, value: Any) -> int:
        total, pending = 0, [value]
        while pending:
            item = pending.pop()
            item = root_of(item, -1) if isinstance(item, np.ndarray) else item
            if isinstance(item, _NOT_KEPT) or _is_namespace(item) or not self._is_new(item):
                continue
            if isinstance(item, np.ndarray):
                total += item.nbytes
            elif isinstance(item, float | complex | np.inexact):
                total += sys.getsizeof(item)
            elif isinstance(item, bytes):
                total += len(item)
            elif hasattr(type(item), "kept_bytes"):
                total += item.kept_bytes
            else:
                pending += (item.__closure__ or ()) if isinstance(item, FunctionType) else referents(item)
        return total

    def by_line(self, specialised: Specialisation, back: Any) -> Iterator[tuple[Line | None, int]]:
        """What a generated `back` keeps, by the line that computed it."""
        lines, records = _variables(specialised)
        pending = [(back, "", "")]
        while pending:
            value, owner, name = pending.pop()
            if isinstance(value, FunctionType) and value.__code__.co_filename == specialised.filename:
                cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                function = value.__qualname__.partition(".")[0]
                pending += [(item, function, each) for each, cell in cells for item in gc.get_referents(cell)]
            elif isinstance(value, list) and (names := records.get((owner, name))):
                steps = (step if len(names) > 1 else (step,) for step in value)
                pending += [(item, owner, each) for step in steps for each, item in zip(names, step, strict=True)]
            else:
                yield lines.get((owner, name)), self.of(value)


class NoSizes(Sizes):
    def of(self, value: Any) -> int:
        return 0


@functools.lru_cache(maxsize=16)
def _variables(specialised: Specialisation) -> tuple[dict[tuple[str, str], Line], dict[tuple[str, str], list[str]]]:
    """By function and variable: the user's line that sets it, and for a list of steps what each step saves."""
    lines: dict[tuple[str, str], Line] = {}
    records = {}
    for function, definition in specialised.module.definitions.items():
        owner, names = specialised.module.emitter.functions[function], definition.names
        for op in ir.walk(function.body):
            if isinstance(op, ir.Push):
                records[owner, names[op.stack]] = [names[var] for var in ir.variables(op.values)]
            elif not (isinstance(op, ir.Copy) and op.result.role is ir.Role.RESIDUAL) and op.line.filename:
                lines |= {(owner, names[var]): op.line for var in op.defined() if var in names}
    return lines, records
