"""A function and its derivatives, as functions from arrays to arrays.

A derivative is such a function too, so a host can differentiate it again. To the level that does so, this module is
library code that only moves references, and that has its numerical work dispatched.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback import tree
from pullback.api import passes
from pullback.api.forward import push
from pullback.errors import DifferentiationError, describe
from pullback.interop.templates import Template, is_numeric, leaf_at, leaves_in
from pullback.syntax.places import definition_site

Arrays = Sequence[Any]
Positions = tuple[int, ...]


class Call:
    """`function(*args, **kwargs)`. `inputs` is the template of the pair `(args, kwargs)`.

    `outputs` is that of the result, from the first run on. `wanted` are positions among the inputs' arrays, and
    `moving` those of the floats among the outputs'.
    """

    outputs: Template
    moving: Positions

    def __init__(self, function: Callable[..., Any], inputs: Template) -> None:
        self.function, self.inputs = function, inputs

    def _arguments(self, arrays: Arrays) -> Any:
        """Copies, since the function may write to them. An array without axes becomes a scalar."""
        return self.inputs.filled(map(_own, arrays))

    def _results(self, y: Any) -> list[Any]:
        leaves = leaves_in(y, is_numeric)
        self.outputs = Template(y, leaves)
        self.moving = tuple(at for at, leaf in enumerate(leaves.values()) if tree.is_float(leaf))
        return list(leaves.values())

    def _positions(self, wanted: Positions) -> list[int]:
        paths = [self.inputs.paths[at] for at in wanted]
        if named := [path[1] for path in paths if path[0]]:
            raise DifferentiationError(
                f"a derivative is wanted for the keyword argument `{named[0]}`, but those are constants",
                "pass it by position",
            )
        return sorted({path[1] for path in paths})

    def run(self, arrays: Arrays) -> list[Any]:
        args, kwargs = self._arguments(arrays)
        return self._results(self.function(*args, **kwargs))

    def pull(self, arrays: Arrays, wanted: Positions) -> tuple[list[Any], Callable[[Arrays], list[Any]]]:
        """The results, and a function from the cotangents of the moving ones to those of the wanted inputs."""
        (args, kwargs), positions = self._arguments(arrays), self._positions(wanted)
        y, reverse = passes.forward(self.function, args, kwargs, passes.request_for(self.function, positions, True))
        results, cast = self._results(y), passes.dispatched(tree.cast)
        leaves = {self.outputs.paths[at]: tree.Leaf.of(results[at]) for at in self.moving}

        def back(cotangents: Arrays) -> list[Any]:
            given = zip(leaves.items(), cotangents, strict=True)
            seeds = {path: cast(dy, leaf.cls, leaf.shape, leaf.dtype) for (path, leaf), dy in given}
            gradients = dict(zip(positions, passes.gradients(reverse, seeds), strict=True))
            return [leaf_at(gradients, self.inputs.paths[at][1:]) for at in wanted]

        return results, back

    def push(self, arrays: Arrays, wanted: Positions, tangents: Arrays) -> tuple[list[Any], list[Any]]:
        """The results, and the tangents of the moving ones."""
        (args, kwargs), positions = self._arguments(arrays), self._positions(wanted)
        given = {self.inputs.paths[at][1:]: _own(tangent) for at, tangent in zip(wanted, tangents, strict=True)}
        along = tuple(_tangent(tree.flatten(args[at], f"argument {at}")[0], (at,), given) for at in positions)
        y, dy = push(
            self.function, args, kwargs, along, passes.request_for(self.function, positions, False, mode="forward")
        )
        return self._results(y), [leaf_at(dy, self.outputs.paths[at]) for at in self.moving]


def _own(array: Any) -> Any:
    cls = np.ndarray if array.ndim else array.dtype.type
    return passes.dispatched(tree.cast)(array, cls, array.shape, array.dtype)


def _tangent(structure: tree.Structure, root: tree.Path, given: dict[tree.Path, Any]) -> Any:
    supply = map(given.get, tree.leaves_of(structure, root))
    return tree.assemble(structure, lambda _: next(supply))


class Linearised(Call):
    """The derivative of `base`, in forward mode or `transposed`.

    It takes the inputs of `base`, then the results that those gave, and last the tangents or the cotangents.
    """

    def __init__(self, base: Call, wanted: Positions, transposed: bool) -> None:
        self.base, self.wanted, self.transposed = base, wanted, transposed
        self.fixed = len(base.inputs.paths) + len(base.outputs.paths)
        count = self.fixed + len(base.moving if transposed else wanted)
        super().__init__(self._apply, Template(((None,) * count, {}), [(0, at) for at in range(count)]))
        self.moving = tuple(range(len(wanted if transposed else base.moving)))
        self.outputs = Template([None] * len(self.moving), [(at,) for at in self.moving])

    def _apply(self, *arrays: Any) -> list[Any]:
        base, count = copy.copy(self.base), len(self.base.inputs.paths)
        if self.transposed:
            results, back = base.pull(arrays[:count], self.wanted)
            found = back(arrays[self.fixed :])
        else:
            results, found = base.push(arrays[:count], self.wanted, arrays[self.fixed :])
        earlier = arrays[count : self.fixed]
        if len(results) != len(earlier) or not all(map(_agree, results, earlier)):
            error = DifferentiationError(
                f"{describe(base.function)} ran again for its derivative, and gave another result",
                "make it a pure function: seed any generator inside it, or pass the draws as an argument",
            )
            error.calls = definition_site(base.function)
            raise error
        return found


def _agree(now: Any, before: Any) -> bool:
    """Up to rounding, in which the forms of one function differ."""
    if np.shape(now) != np.shape(before) or not tree.is_float(before):
        return np.array_equal(now, before)
    tolerance = np.finfo(before.dtype).eps ** 0.5
    scale = np.max(np.abs(before), initial=1.0, where=np.isfinite(before))
    return np.allclose(now, before, 0.0, tolerance * scale, equal_nan=True)
