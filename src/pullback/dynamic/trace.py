"""Runs one call in dynamic form: for its tape and reverse pass, or in forward mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback import tree
from pullback.dynamic import probing
from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.isolation import Isolation
from pullback.dynamic.level import Function, Level
from pullback.dynamic.reach import reaches_own
from pullback.errors import DifferentiationError, describe
from pullback.jit.overflows import is_finite, warn_of_overflow
from pullback.support import buffers
from pullback.support.doubts import Note
from pullback.syntax.places import definition_site, from_outside, shown, steps_of
from pullback.tree.choosing import keeping
from pullback.tree.mirroring import mirrored
from pullback.util.context import Dispatch


class Trace:
    """The result of a call, and its derivative in the arguments at `positions`.

    In forward mode `seeds` has the tangents of their leaves, by position and path.
    """

    noted: Sequence[Note] = ()

    def __init__(
        self,
        level: Level,
        function: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        positions: Sequence[int],
        seeds: dict[tree.Path, Any] | None = None,
        chosen: frozenset[tree.Path] | None = None,
    ) -> None:
        isolation, tangents = Isolation(level), level.tangents
        self._function, self._doubts = function, level.doubts
        self.arguments = {at: tree.flatten(args[at], f"argument {at}", strict=True)[0] for at in positions}
        self.arguments = {at: keeping(structure, chosen, (at,)) for at, structure in self.arguments.items()}
        inner = list(args)
        for at, structure in self.arguments.items():
            inner[at] = isolation.isolate(args[at], structure)
        if tangents and seeds:
            leaves = [item for at, each in self.arguments.items() for item in tree.leaves_of(each, (at,)).items()]
            for ref, (path, leaf) in zip(isolation.refs, leaves, strict=True):
                if path in seeds:
                    tangents.put(ref, level.bind_outer(tree.cast)(seeds[path], leaf.cls, leaf.shape, leaf.dtype))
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
                self.tangent = mirrored(self.structure, map(tangents.read, self._outputs.values()), level.bind_outer)
            probing.settle(level)
        except DifferentiationError as error:
            self._locate(error)
            raise
        finally:
            self.tape = level.close()
        self.result = isolation.original_of(result)
        self._inputs, self._has_hooks = isolation.refs, level.has_hooks

    def report(self, has_aux: bool) -> None:
        """Give the warnings that the call has earned."""
        overflow = self._doubts.overflow
        self._doubts.report(self._function)
        is_pair = has_aux and isinstance(self.result, tuple | list) and self.result
        if overflow is not None and not is_finite(self.result[0] if is_pair else self.result):
            warn_of_overflow(list(overflow) or definition_site(self._function))

    def _locate(self, error: DifferentiationError) -> None:
        if not error.calls:
            steps = steps_of(error.__traceback__)
            error.calls = shown(steps) or definition_site(self._function)
            error.remedy = from_outside(error.remedy, steps)

    @property
    def runs_once(self) -> bool:
        return self._has_hooks

    def gradients(
        self,
        seeds: dict[tree.Path, Any],
        uses_strong_zero: bool,
        dispatch: Dispatch,
        inspect: Callable[[Any], None] | None = None,
    ) -> tuple[Any, ...]:
        cotangents = Cotangents(self.tape, dispatch, uses_strong_zero, inspect)

        def conjugated(value: Any) -> Any:
            return dispatch(np.conjugate)(value) if buffers.is_complex(value) else value

        cotangents.inspect = None
        for path, seed in seeds.items():
            cotangents.add(self._outputs[path], conjugated(seed))
        cotangents.inspect = inspect
        try:
            cotangents.unwind()
        except DifferentiationError as error:
            self._locate(error)
            raise
        leaves = (each if type(each) is np.float64 else conjugated(each) for each in map(cotangents.take, self._inputs))
        return tuple(mirrored(structure, leaves, dispatch) for structure in self.arguments.values())
