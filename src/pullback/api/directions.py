"""Products of a Jacobian with many vectors, between trees that are flattened as `destructure` does it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import tree
from pullback.api import passes, together
from pullback.api.footprints import most_at_once
from pullback.api.forward import push, static_reverse_over_forward
from pullback.api.passes import dispatched
from pullback.api.values import static_code, value_by
from pullback.errors import ArgumentTypeError, DifferentiationError, NotStatic
from pullback.jit.specialisations import CallSpecialisation, Request
from pullback.support.buffers import assign
from pullback.tree import Path, Structure
from pullback.tree.mirroring import leaves_at
from pullback.util.context import enclosing

# From a matrix with a vector in each row to the matrix of their products.
Products = Callable[[Any], Any]
# From a tree with a first axis of so many products to their matrix, or to None if it is not the tree expected.
Joiner = Callable[[Any, int], Any]

# How many numbers the vectors of one pass may hold.
MOST_AT_ONCE = 1 << 23
# From this many inputs on, the values for all directions at once would not stay in the cache.
_LARGE = 1 << 12


def _counted(result: Any) -> Any:
    """The result with floats for integers, as in `return 0` or `return [x[1], 1]`: their derivative is zero."""
    if type(result) in (list, tuple):
        return type(result)(map(_counted, result))
    if isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "iu":
        return result.astype(float)
    return 0.0 if type(result) is int else result


def numbers_in(result: Any, asker: str) -> Structure:
    found, _ = tree.flatten(_counted(result), "the result")
    if found is None:
        raise ArgumentTypeError(
            f"{asker} finds no number in the result, which is a {type(result).__name__}", "return floats or arrays"
        )
    return found


class Flat:
    """The places of a tree's leaves in one vector."""

    def __init__(self, structure: Structure) -> None:
        self.structure, self.leaves = structure, tree.leaves_of(structure)
        ends = list(itertools.accumulate((math.prod(leaf.shape) for leaf in self.leaves.values()), initial=0))
        self.places = dict(zip(self.leaves, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))
        self.size = ends[-1]
        self.dtype = np.result_type(*{leaf.dtype for leaf in self.leaves.values()} or [float])

    @staticmethod
    def of_result(result: Any) -> Flat:
        return Flat(numbers_in(result, "`jacobian`"))

    def split(self, vector: Any) -> dict[Path, Any]:
        """The leaves of a constant vector, which may be views of it."""
        found = {}
        for path, leaf in self.leaves.items():
            part = vector[self.places[path]].reshape(leaf.shape)
            part = (part if leaf.dtype.kind == "c" else part.real).astype(leaf.dtype, copy=False)
            found[path] = part if issubclass(leaf.cls, np.ndarray) else leaf.cls(part)
        return found

    def tree(self, vector: Any) -> Any:
        leaves = iter(self.split(vector).values())
        return tree.assemble(self.structure, lambda _: next(leaves))

    def batch(self, vectors: Any) -> Any:
        """A tree with a first axis of vectors in each leaf."""
        parts = (vectors[:, self.places[path]].reshape(len(vectors), *leaf.shape) for path, leaf in self.leaves.items())
        return tree.assemble(self.structure, lambda _: np.ascontiguousarray(next(parts)))

    def joined(self, batch: Any, count: int) -> Any:
        """The reverse of that, for a tree that may lack some leaves."""
        given = leaves_at(self.structure, batch)
        parts = [
            given[path].reshape(count, at.stop - at.start) if path in given else np.zeros((count, at.stop - at.start))
            for path, at in self.places.items()
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)

    def stacked(self, derivative: Callable[[Any], Any], vectors: Any) -> Any:
        """A row for each vector, from a tree that may lack some leaves."""
        made, put, ravel = np.zeros((len(vectors), self.size), self.dtype), dispatched(assign), dispatched(np.ravel)
        for at, vector in enumerate(vectors):
            for path, leaf in leaves_at(self.structure, derivative(vector)).items():
                put(made, (at, self.places[path]), ravel(leaf))
        return made


def units(products: Products, count: int, width: int, scale: complex = 1) -> Any:
    """The products with each unit vector of length `count`, which have length `width`."""
    step = max(MOST_AT_ONCE // max(count, width, 1), 1)
    parts = [products(scale * np.eye(min(step, count - at), count, at)) for at in range(0, max(count, 1), step)]
    return parts[0] if len(parts) == 1 else dispatched(np.concatenate)(parts)


class Single:
    """One call of a function, and its reverse pass."""

    def __init__(self, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request, inputs: Flat) -> None:
        y, self.reverse = passes.forward(f, args, kwargs, request)
        self.request, self.inputs, self.outputs = request, inputs, Flat.of_result(y)
        # The outputs that are no integers.
        self.floats, self.seeded = tree.flatten(y, "the result")
        self.is_real = inputs.dtype.kind == self.outputs.dtype.kind == "f"

    def _gradients(self, seeds: dict[Path, Any]) -> Any:
        return passes.gradients(self.reverse, {path: seed for path, seed in seeds.items() if path in self.seeded})

    def back(self, cotangents: list[Any]) -> list[Any]:
        """From a list of leaves to a list of leaves."""
        read = dispatched(np.ndarray.__getitem__)
        seeds = {
            path: each if issubclass(leaf.cls, np.ndarray) else read(each, ())
            for (path, leaf), each in zip(self.outputs.leaves.items(), cotangents, strict=True)
        }
        return list(map(dispatched(np.asarray), leaves_at(self.inputs.structure, self._gradients(seeds)).values()))

    def pulled(self, vectors: Any) -> Any:
        def row(vector: Any) -> Any:
            return self._gradients({path: x for path, x in self.outputs.split(vector).items() if np.any(x)})

        return self.inputs.stacked(row, vectors)

    def transposed(self) -> Products:
        column = passes.transposed(self.reverse, self.floats, self.request._replace(chosen=None))
        return functools.partial(self.outputs.stacked, lambda vector: column(self.inputs.tree(vector)))

    def matrix(self) -> Any:
        """The Jacobian, by rows."""
        real = units(self.pulled, self.outputs.size, self.inputs.size)
        if self.outputs.dtype.kind != "c":
            return real
        imaginary = units(self.pulled, self.outputs.size, self.inputs.size, 1j)
        made = np.zeros(real.shape, np.result_type(real.dtype, 1j))
        for path, rows in self.outputs.places.items():
            for at, columns in self.inputs.places.items():
                block = dispatched(np.ndarray.__getitem__)(real, (rows, columns))
                if self.outputs.leaves[path].dtype.kind == "c":
                    block = _joined(block, imaginary[rows, columns], self.inputs.leaves[at].dtype.kind == "c")
                dispatched(assign)(made, (rows, columns), block)
        return made


def _joined(of_real: Any, of_imaginary: Any, is_complex: bool) -> Any:
    """The derivative of a complex result, from the gradients of its two parts."""
    if not is_complex:
        return dispatched(np.add)(of_real, dispatched(np.multiply)(1j, of_imaginary))
    if np.max(np.abs(1j * of_real - of_imaginary), initial=0) > 1e-5 * np.max(np.abs(of_real), initial=0):
        raise DifferentiationError(
            "a complex result is not holomorphic in a complex argument, so it has no complex Jacobian",
            "split the result or the argument into real and imaginary parts",
        )
    return dispatched(np.conjugate)(of_real)


def _require_static(reverse: passes.Reverse) -> None:
    if not isinstance(reverse, passes.StaticReverse):
        raise NotStatic("static code has given up on this call")


class Repeated:
    """Calls of a function that can run many times without anyone noticing."""

    # What has pushed many directions together, if anything has.
    code: CallSpecialisation | None = None

    def __init__(self, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request, inputs: Flat) -> None:
        self.function, self.args, self.kwargs, self.request, self.inputs = f, args, kwargs, request, inputs

    def result(self) -> Any:
        """Raises `NotStatic` if static code gives up, as it does where the function catches an exception."""
        y, reverse = passes.forward(self.function, self.args, self.kwargs, self.request._replace(native="never"))
        _require_static(reverse)
        return y

    def question(self, vectors: Any, is_curved: bool) -> tuple[Any, ...]:
        """The arguments of `together.pushed`."""
        is_large = self.inputs.size >= _LARGE
        tangents = self.inputs.batch(vectors)
        return self.function, self.args, self.kwargs, self.request.positions, tangents, is_curved, is_large

    def together(
        self, vectors: Any, joined: Joiner, is_curved: bool = False, only_by: CallSpecialisation | None = None
    ) -> Any:
        """A row for each product, if static code can give many in one call, and otherwise None."""
        if not len(vectors) or self.inputs.dtype != float or enclosing.get() is not None:
            return None

        def planned(some: Any) -> tuple[CallSpecialisation | NotStatic, Any]:
            return static_code(together.pushed, self.question(some, is_curved), {}, self.function)

        code, values = planned(vectors)
        if isinstance(code, NotStatic) or not code.is_pure or only_by not in (None, code):
            return None
        step = most_at_once(code, values, len(vectors), lambda count: planned(vectors[:count])[1])
        parts = []
        for some in (vectors[at : at + step] for at in range(0, len(vectors), step)):
            found = value_by(code, values) if step >= len(vectors) else value_by(*planned(some))
            if not found or (part := joined(found[0], len(some))) is None:
                return None
            parts.append(part)
        self.code = code
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def pushed(self, outputs: Flat, vectors: Any, is_planned: bool = False) -> Any:
        """If it `is_planned`, the outputs are those of static code, and not known from this call."""
        if (found := self.together(vectors, outputs.joined)) is not None:
            return found
        request = self.request._replace(mode="forward")
        if is_planned:
            # Forward mode would hand over to the dynamic form, which may take a path that static code lacks.
            _require_static(self.single.reverse)

        def column(vector: Any) -> Any:
            return push(self.function, self.args, self.kwargs, self.inputs.tree(vector), request)[1]

        return outputs.stacked(column, vectors)

    @functools.cached_property
    def single(self) -> Single:
        return Single(self.function, self.args, self.kwargs, self.request, self.inputs)

    def pulled(self, vectors: Any) -> Any:
        _require_static(self.single.reverse)
        return self.single.pulled(vectors)

    def curved(self, vectors: Any) -> Any:
        """Products with the Hessian."""
        if (found := self.together(vectors, self.inputs.joined, True)) is not None:
            return found
        request = self.request._replace(mode="reverse_over_forward")

        def column(vector: Any) -> Any:
            found = static_reverse_over_forward(
                self.function, self.args + self.inputs.tree(vector), self.kwargs, request
            )
            if found is None:
                raise NotStatic
            return found

        return self.inputs.stacked(column, vectors)
