"""Runs one call in dynamic form: for its tape and reverse pass, or in forward mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

import numpy as np

from pullback import tree
from pullback.errors import DifferentiationError, Location, describe
from pullback.ops import buffers
from pullback.runtime.cotangents import Cotangents, unwind
from pullback.runtime.detaching import mirrored
from pullback.runtime.isolation import Isolation
from pullback.runtime.level import Function, Level
from pullback.runtime.reach import reaches_own
from pullback.runtime.slots import Route
from pullback.syntax import loading, source

_MOST_CALLS_SHOWN = 12


class Trace:
    """The result of a call, and its derivative in the arguments at `positions`.

    In forward mode `seeds` has the tangents of their leaves, by position and path.
    """

    def __init__(
        self,
        level: Level,
        function: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        positions: Sequence[int],
        seeds: dict[tree.Path, Any] | None = None,
    ) -> None:
        isolation, tangents = Isolation(level), level.tangents
        self._function = function
        self.arguments = {at: tree.flatten(args[at], f"argument {at}", strict=True)[0] for at in positions}
        inner = list(args)
        for at, structure in self.arguments.items():
            inner[at] = isolation.isolate(args[at], structure)
        if tangents and seeds:
            leaves = [item for at, each in self.arguments.items() for item in tree.leaves_of(each, (at,)).items()]
            for ref, (path, leaf) in zip(isolation.refs, leaves, strict=True):
                if path in seeds:
                    tangents.put(ref, level.beneath(tree.cast)(seeds[path], leaf.cls, leaf.shape, leaf.dtype))
        try:
            try:
                result = level.callee(function)(*inner, **kwargs)
            finally:
                isolation.write_back()
            if level.failure is not None:
                raise level.failure
            self.structure, found = tree.flatten(result, "the result")
            self._outputs = {path: level.ref(leaf) for path, leaf in found.items()}
            if self.structure is None and not callable(result) and reaches_own(level, [result]):
                raise DifferentiationError(
                    f"the result is a {describe(type(result))}, whose active values no cotangent can mirror",
                    "return floats or arrays, alone or in lists, tuples, dicts or objects",
                )
            if tangents:
                self.tangent = mirrored(self.structure, map(tangents.read, self._outputs.values()), level.beneath)
        except DifferentiationError as error:
            self._locate(error)
            raise
        finally:
            self.tape = level.close()
        self.result = isolation.original_of(result)
        self._inputs, self._layouts, self._has_hooks = isolation.refs, level.layouts, level.has_hooks

    def _locate(self, error: DifferentiationError) -> None:
        error.calls = error.calls or user_calls(error.__traceback__) or definition_site(self._function)

    @property
    def runs_once(self) -> bool:
        return self._has_hooks

    def gradients(
        self, seeds: dict[tree.Path, Any], careful: bool, route: Route, inspect: Callable[[Any], None] | None = None
    ) -> tuple[Any, ...]:
        cotangents = Cotangents(self._layouts, route, careful)

        def conjugated(value: Any) -> Any:
            return route(np.conjugate)(value) if buffers.is_complex(value) else value

        for path, seed in seeds.items():
            cotangents.add(self._outputs[path], conjugated(seed))
        cotangents.inspect = inspect
        try:
            unwind(self.tape, cotangents)
        except DifferentiationError as error:
            self._locate(error)
            raise
        leaves = (conjugated(cotangents.take(ref)) for ref in self._inputs)
        return tuple(mirrored(structure, leaves, route) for structure in self.arguments.values())


def is_users(filename: str) -> bool:
    return not filename.startswith((source.PACKAGE_ROOT, loading.GENERATED_PREFIX))


def location_at(code: Any, offset: int, line: int) -> Location:
    first, last, start, end = list(code.co_positions())[offset // 2]
    columns = None if start is None else (start, end if first == last else None)
    return Location(code.co_filename, first or line, code.co_name, columns)


def user_calls(trace: TracebackType | None) -> list[Location]:
    """The user's calls that led to a refusal, and the first step into a library."""
    found: list[Location] = []
    while trace is not None:
        if is_users(trace.tb_frame.f_code.co_filename):
            found.append(location_at(trace.tb_frame.f_code, trace.tb_lasti, trace.tb_lineno))
        trace = trace.tb_next
    half = _MOST_CALLS_SHOWN // 2
    return found if len(found) <= _MOST_CALLS_SHOWN else found[:half] + found[-half:]


def definition_site(function: Any) -> list[Location]:
    code = getattr(function, "__code__", None)
    return [Location(code.co_filename, code.co_firstlineno, code.co_name)] if code else []
