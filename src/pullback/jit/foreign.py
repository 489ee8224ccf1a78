"""Static code for a call that reads the arrays of another library. It gets no kernels, and no retry after a NaN."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pullback import ir
from pullback.backend.python.modules import Module
from pullback.errors import DifferentiationError, Location, NotStatic
from pullback.foreign.libraries import Library, Unsupported, current
from pullback.foreign.steps import cotangent, handed_over
from pullback.ir import number_of
from pullback.ir.program import Program
from pullback.jit.specialisations import CallSpecialisation, Request
from pullback.settings import NESTED
from pullback.util.context import setting
from pullback.util.locks import imported
from pullback.util.namespaces import is_lazy


class ForeignSpecialisation(CallSpecialisation):
    is_foreign = True

    def __init__(self, program: Program, request: Request) -> None:
        params = program.function.params
        self.namespace, *others = {number_of(var).namespace for var in params} - {np}
        if others:
            raise NotStatic(f"it reads arrays of both {self.namespace.__name__} and {others[0].__name__}")
        if request.mode != "reverse" or request.native == NESTED:
            raise NotStatic("only a first derivative in reverse mode is taken of such arrays")
        super().__init__(program, request._replace(native="never"))
        known = {*self.params, *program.accesses}
        self.inputs = [var for var in params if var in known]
        gradients = ir.Tuple(tuple(self.program.gradients or ()))
        self.inputs += [var for var in ir.variables([gradients]) if var not in known]
        written = [self.entry.params[at] for at in self.written]
        self.module = Module(
            handed_over(list(self.module.definitions), self.inputs, written, self.active, gradients), "_pullback"
        )
        self.run = self.module.load()[0]
        self.filename = self.run.__code__.co_filename

    def started(self, values: Sequence[Any]) -> tuple[Any, Callable[[Sequence[Any]], tuple[Any, ...]]]:
        """The result, and a function from the cotangents of `seeds` to the gradients."""
        by_variable = self.inputs_of(values)
        inputs = [by_variable[var] for var in self.inputs]
        sample = next(by_variable[var] for var in self.inputs if number_of(var).namespace is not np)
        cls = (
            imported("pullback.foreign.lazy").Lazy
            if is_lazy(type(sample))
            else imported("pullback.foreign.devices").Device
        )
        library: Library = cls(sample, inputs)
        with self._running(library):
            for array in self.written_arrays(values):
                if sum(library.may_overlap(array, other) for other in inputs) > 1:
                    raise Unsupported("writes to an array that may share memory with another", "pass it a copy")
            result, back = self.run(*values)
        library.is_reversing = True

        def gradients(seeds: Sequence[Any]) -> tuple[Any, ...]:
            with self._running(library), np.errstate(all="ignore"):
                return back(*map(cotangent, seeds))  # type: ignore[no-any-return]

        return result, gradients

    @contextlib.contextmanager
    def _running(self, library: Library) -> Iterator[None]:
        try:
            with setting(current, library), library.entered():
                yield
        except Unsupported as error:
            refusal = DifferentiationError(f"this line {error.reason}", error.remedy)
            refusal.calls = self.locate(error) or _start_of(self.entry)
            raise refusal from None
        except Exception as error:
            self.annotate(error)
            raise


def _start_of(function: ir.Function) -> list[Location]:
    lines = [op.line for op in function.body if op.line.filename]
    return [Location(line.filename, line.number, function.name) for line in lines[:1]]
