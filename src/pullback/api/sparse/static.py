"""The pattern of static code, and the proof that it still holds at another call."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pullback import ir
from pullback.ad.chosen import parts_of
from pullback.api.sparse.deciding import Decisions
from pullback.api.sparse.graph import Graph, Marks
from pullback.api.sparse.marking import marking, unmarked
from pullback.api.sparse.small_arrays import over_numbers
from pullback.backend.python.modules import Module
from pullback.errors import NotStatic
from pullback.ir import Operand, Var, number_of
from pullback.ir.program import Program
from pullback.jit.cache import specialised_call
from pullback.jit.specialisations import CallSpecialisation, Request
from pullback.support.graphs import Integers
from pullback.syntax.depth import deep_stack
from pullback.tree import Leaf, Path
from pullback.util.locks import building, quietly

Inputs = dict[Var, Any]
# For each code: what reads its inputs, and its latest recorders, by whether they are for second derivatives.
_kept: weakref.WeakKeyDictionary[CallSpecialisation, tuple[Callable[..., Any], dict[bool, Recorder]]]
_kept = weakref.WeakKeyDictionary()


def _form(value: Any) -> object:
    if isinstance(value, list):
        return list(map(_form, value))
    return (value.shape, value.strides) if isinstance(value, np.ndarray) else None


class Conditions(NamedTuple):
    """The shapes of all inputs, and the values of those that decide."""

    forms: list[object]
    values: Inputs

    def hold(self, inputs: Inputs) -> bool:
        return self.forms == list(map(_form, inputs.values())) and all(
            _is_same(inputs.get(var), value) for var, value in self.values.items()
        )


def _copy(value: Any) -> Any:
    """What is not numeric is equal to nothing."""
    if isinstance(value, list):
        return list(map(_copy, value))
    return np.array(value) if isinstance(value, np.ndarray | np.generic | int | float | complex) else None


def _is_same(value: Any, copy: Any) -> bool:
    if isinstance(copy, list):
        return all(map(_is_same, value, copy))
    if copy is None or not np.array_equal(value, copy):
        return False
    return bool(copy.dtype.kind != "f" or np.array_equal(np.signbit(value), np.signbit(copy)))


class Subject(NamedTuple):
    """Static code that can run many times without anyone noticing, and its inputs at one call."""

    program: Program
    values: Inputs
    recorders: dict[bool, Recorder]

    @staticmethod
    def of(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request) -> Subject | None:
        found, _ = specialised_call(f, args, kwargs, request._replace(native="never"))
        if isinstance(found, NotStatic) or not (found.is_pure and found.has_floats) or found.program.has_custom_rules:
            return None
        params = found.program.function.params
        guard, recorders = _kept.get(found) or _kept.setdefault(found, (found.guard.function(params), {}))
        values = guard(f, args, kwargs)
        return None if values is None else Subject(found.program, dict(zip(params, values, strict=True)), recorders)

    def bold_recorder(self, curved: bool) -> Recorder:
        """It may have been compiled, so all derivatives of this code share it."""
        known = self.recorders.get(curved)
        if known is None or not known.fits(self.values):
            known = self.recorders[curved] = Recorder(self, curved, True)
        return known


def _leaves(operand: Operand, path: Path = ()) -> Iterator[tuple[Path, Var]]:
    if isinstance(operand, Var) and number_of(operand).has_dtype("fc"):
        yield path, operand
    elif isinstance(operand, ir.Conditional):
        yield from _leaves(operand.items[1], path)
    elif (parts := parts_of(operand)) is not None:
        yield from (leaf for key, part in parts.items() for leaf in _leaves(part, (*path, key)))
    elif isinstance(operand, ir.Aggregate) or (isinstance(operand, Var) and not number_of(operand).members):
        raise NotStatic("the floats of an argument or of the result are not where the caller sees them")


class Recorder:
    """For one program and one set of shapes. A `bold` one joins branches and leaves out writes, and so may raise."""

    def __init__(self, subject: Subject, curved: bool, is_bold: bool) -> None:
        program, inputs, _ = subject
        self.program, self.curved, self.forms = program, curved, list(map(_form, inputs.values()))
        self.sources = {var: path for path, var in _leaves(ir.Tuple(tuple(program.gradients or ())))}
        self.outputs = dict(_leaves(program.result))
        results = dict.fromkeys(ir.variables([program.result]))
        function = ir.replaced(program.function, results=list(self.outputs.values()))
        # Whether a leaf is there, and is a float, may depend on the path taken.
        unsure = [var for var in results if not number_of(var).only_dtypes("f")]
        with building, deep_stack():
            # These follow the results, which may be renamed.
            function = ir.replaced(function, results=[*function.results, *unsure])
            function = over_numbers(function, inputs) if is_bold else function
            last, function.results = function.results[len(self.outputs) :], function.results[: len(self.outputs)]
            decisions = Decisions(function, self.sources if is_bold else (), ir.variables(last))
            self.run: Callable[..., Any] = Module(
                [marking(function, list(self.sources), decisions, curved, is_bold)]
            ).load()[0]
        self.deciding = [var for var in function.params if var in decisions.values]

    def fits(self, inputs: Inputs) -> bool:
        return self.forms == list(map(_form, inputs.values()))

    def conditions(self, inputs: Inputs) -> Conditions:
        return Conditions(self.forms, {var: _copy(inputs.get(var)) for var in self.deciding})

    def record(self, inputs: Inputs, columns: dict[Path, Leaf], rows: dict[Path, Leaf]) -> tuple[Integers, ...]:
        """The graph from these leaves of the arguments to those of the result."""
        numbers = numbered(columns)
        graph = Graph(sum(map(np.size, numbers.values())), self.curved)
        marks = [_marks_at(path, inputs[var], numbers) for var, path in self.sources.items()]
        with np.errstate(all="ignore"), quietly():
            found = self.run(graph, *map(inputs.get, self.program.function.params), *marks)
        given = dict(zip(self.outputs, found, strict=True))
        given |= {(*path, at): x for path, xs in given.items() if isinstance(xs, list) for at, x in enumerate(xs)}
        parts = [np.broadcast_to(given.get(path, 0), leaf.shape).ravel() for path, leaf in rows.items()]
        return graph.record(np.concatenate([np.zeros(0, np.int64), *parts]))


def numbered(leaves: dict[Path, Leaf]) -> dict[Path, Marks]:
    """The marks of the sources."""
    starts = itertools.accumulate((int(np.prod(leaf.shape)) for leaf in leaves.values()), initial=1)
    return {
        path: (start + np.arange(int(np.prod(leaf.shape)))).reshape(leaf.shape)[()]
        for (path, leaf), start in zip(leaves.items(), starts, strict=False)
    }


def _marks_at(path: Path, value: Any, numbers: dict[Path, Marks]) -> Marks:
    if isinstance(value, list):
        return [_marks_at((*path, at), item, numbers) for at, item in enumerate(value)]
    return numbers[path] if path in numbers else unmarked(value)
