"""Runs one call in dynamic form, and its reverse pass."""

from __future__ import annotations

from collections.abc import Sequence
from types import TracebackType
from typing import Any

import numpy as np

from pullback import tree
from pullback.errors import DifferentiationError, Location, describe
from pullback.runtime.cotangents import Cotangents
from pullback.runtime.isolation import Isolation
from pullback.runtime.level import Function
from pullback.runtime.reach import reaches_active
from pullback.runtime.router import Router
from pullback.syntax import loading, source

_MOST_CALLS_SHOWN = 12


class Trace:
    """The result of a call, and the tape that gives gradients for the arguments at `positions`."""

    def __init__(
        self,
        function: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        positions: Sequence[int],
        native: str,
    ) -> None:
        level = Router(native)
        isolation = Isolation(level)
        self.arguments = [tree.flatten(args[at], f"argument {at}", strict=True)[0] for at in positions]
        inner = list(args)
        for at, structure in zip(positions, self.arguments, strict=True):
            inner[at] = isolation.isolate(args[at], structure)
        try:
            try:
                result = level.callee(function)(*inner, **kwargs)
            finally:
                isolation.write_back()
            if level.failure is not None:
                raise level.failure
            self.structure, leaves = tree.flatten(result, "the result")
            self._outputs = {path: level.ref(leaf) for path, leaf in leaves.items()}
            if self.structure is None and not callable(result) and reaches_active(level, [result]):
                raise DifferentiationError(
                    f"the result is a {describe(type(result))}, whose active values no cotangent can mirror",
                    "return floats or arrays, alone or in lists, tuples, dicts or objects",
                )
        except DifferentiationError as error:
            error.calls = error.calls or user_calls(error.__traceback__) or _definition_site(function)
            raise
        finally:
            level.close()
        self.result = isolation.original_of(result)
        self._inputs, self._layouts, self._tape = isolation.refs, level.layouts, level.tape

    def gradients(self, seeds: dict[tree.Path, Any], _: tree.Structure, careful: bool) -> tuple[Any, ...]:
        cotangents = Cotangents(self._layouts, careful)
        for path, seed in seeds.items():
            cotangents.add(self._outputs[path], _conjugate(seed))
        for step in reversed(self._tape):
            step(cotangents)
        leaves = (_conjugate(cotangents.take(ref)) for ref in self._inputs)
        return tuple(tree.build(structure, leaves) for structure in self.arguments)


def _conjugate(value: Any) -> Any:
    return np.conjugate(value) if np.iscomplexobj(value) else value


def user_calls(trace: TracebackType | None) -> list[Location]:
    """The user's calls that led to a refusal, and the first step into a library."""
    found: list[Location] = []
    while trace is not None:
        code = trace.tb_frame.f_code
        if not code.co_filename.startswith((source.PACKAGE_ROOT, loading.GENERATED_PREFIX)):
            line, last, start, end = list(code.co_positions())[trace.tb_lasti // 2]
            columns = None if start is None else (start, end if line == last else None)
            found.append(Location(code.co_filename, line or trace.tb_lineno, code.co_name, columns))
        trace = trace.tb_next
    half = _MOST_CALLS_SHOWN // 2
    return found if len(found) <= _MOST_CALLS_SHOWN else found[:half] + found[-half:]


def _definition_site(function: Any) -> list[Location]:
    code = getattr(function, "__code__", None)
    return [Location(code.co_filename, code.co_firstlineno, code.co_name)] if code else []
