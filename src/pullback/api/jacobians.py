"""`jacobian`, `hessian` and `elementwise_grad`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pullback import tree
from pullback.api import passes
from pullback.api.derivatives import Argnums, Derivative, refusing_writes
from pullback.api.forward import push, static_slope
from pullback.api.passes import Reverse, routed
from pullback.errors import ArgumentTypeError, DifferentiationError, NotStatic
from pullback.runtime.detaching import mirrored
from pullback.runtime.slots import directly
from pullback.specialise.cache import call_variant
from pullback.specialise.variants import Request
from pullback.tree import Leaf, Path, Structure

# The derivative of each leaf of the result in each leaf of the arguments.
Blocks = dict[tuple[Path, Path], Any]
# A column of an impure function costs about this many rows.
_TRANSPOSING = 8


def _size(structure: Structure) -> int:
    return sum(math.prod(leaf.shape) for leaf in tree.leaves_of(structure).values())


def _units(leaf: Leaf, scale: complex = 1) -> Iterator[Any]:
    for at in np.ndindex(leaf.shape):
        unit = np.zeros(leaf.shape, leaf.dtype)
        unit[at] = scale
        yield unit if leaf.shape else unit[()]


def _leaves(value: Any) -> dict[Path, Any]:
    return tree.flatten(value, "a derivative")[1]


def _stacked(parts: list[Any], axis: int, output: Leaf, input: Leaf) -> Any:
    shape = output.shape + input.shape
    if not shape:
        return parts[0]
    return routed(np.reshape)(routed(np.stack)(parts, axis), shape) if parts else np.zeros(shape, input.dtype)


def _by_rows(reverse: Reverse, outputs: Structure, inputs: Structure) -> Blocks:
    def rows(path: Path, output: Leaf, scale: complex) -> dict[Path, Any]:
        found = [_leaves(passes.gradients(reverse, {path: unit})) for unit in _units(output, scale)]
        return {at: _stacked([row[at] for row in found], 0, output, x) for at, x in tree.leaves_of(inputs).items()}

    blocks: Blocks = {}
    for path, output in tree.leaves_of(outputs).items():
        real = rows(path, output, 1)
        imaginary = rows(path, output, 1j) if output.dtype.kind == "c" else {}
        blocks |= {(path, at): _joined(row, imaginary[at]) if imaginary else row for at, row in real.items()}
    return blocks


def _joined(of_real: Any, of_imaginary: Any) -> Any:
    """The derivative of a complex result, from the gradients of its two parts."""
    if not np.iscomplexobj(of_real):
        return routed(np.add)(of_real, routed(np.multiply)(1j, of_imaginary))
    if np.max(np.abs(1j * of_real - of_imaginary), initial=0) > 1e-5 * np.max(np.abs(of_real), initial=0):
        raise DifferentiationError(
            "a complex result is not holomorphic in a complex argument, so it has no complex Jacobian",
            "split the result or the argument into real and imaginary parts",
        )
    return routed(np.conjugate)(of_real)


def _by_columns(column: Callable[[tuple[Any, ...]], Any], outputs: Structure, inputs: Structure) -> Blocks:
    """`column` gives the result's tangent from those of the arguments."""
    blocks: Blocks = {}
    paths = tree.leaves_of(inputs)
    for at, input in paths.items():
        given = ((unit if each == at else None for each in paths) for unit in _units(input))
        found = [_leaves(column(mirrored(inputs, leaves, directly))) for leaves in given]
        for path, output in tree.leaves_of(outputs).items():
            blocks[path, at] = _stacked([each[path] for each in found], -1, output, input)
    return blocks


def _transposed(reverse: Reverse, outputs: Structure, request: Request) -> Callable[[tuple[Any, ...]], Any]:
    """Forward mode without calling the function again: its reverse pass is linear, and can be reversed in turn."""

    def back(dy: Any) -> Any:
        return passes.gradients(reverse, _leaves(dy))

    ones = mirrored(outputs, (np.ones(leaf.shape) for leaf in tree.leaves_of(outputs).values()), directly)
    _, again = passes.forward(back, (ones,), {}, request._replace(positions=(0,)))
    return lambda tangents: passes.gradients(again, _leaves(tangents))[0]


class Jacobian(Derivative):
    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        args, positions = self.select(given)
        request = passes.request_for(self.function, positions, False)
        inputs, _ = tree.flatten(tuple([args[at] for at in positions]), "an argument", strict=True)
        with refusing_writes(args is not given):
            y, reverse = passes.forward(self.function, args, kwargs, request)
        outputs, _ = tree.flatten(y, "the result")
        leaves = [*tree.leaves_of(inputs).values(), *tree.leaves_of(outputs).values()]
        rows, columns = _size(outputs), _size(inputs) if all(leaf.dtype.kind == "f" for leaf in leaves) else math.inf
        if columns < rows and isinstance(reverse, passes.StaticReverse) and self._is_repeatable(reverse):
            forward = request._replace(mode="forward")
            blocks = _by_columns(lambda along: push(self.function, args, kwargs, along, forward)[1], outputs, inputs)
            return self.nested(blocks, outputs, inputs)
        if _TRANSPOSING * columns < rows and not reverse.runs_once:
            try:
                return self.nested(
                    _by_columns(_transposed(reverse, outputs, request), outputs, inputs), outputs, inputs
                )
            except DifferentiationError:
                pass  # The reverse pass calls compiled code, which the rows can run as it is.
        return self.nested(_by_rows(reverse, outputs, inputs), outputs, inputs)

    def _is_repeatable(self, reverse: passes.StaticReverse) -> bool:
        return reverse.variant.is_pure and not reverse.variant.program.has_custom_rules

    def nested(self, blocks: Blocks, outputs: Structure, inputs: Structure) -> Any:
        """As in JAX: the structure of the result, and at each leaf that of the arguments."""
        paths = iter(tree.leaves_of(outputs))

        def row(_: Leaf) -> Any:
            path = next(paths)
            found = (blocks[path, at] for at in tree.leaves_of(inputs))
            return self.unpacked(tree.assemble(inputs, lambda _: next(found)))

        return tree.assemble(outputs, row)


class Hessian(Jacobian):
    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        argnums = self.unpacked(self.argnums)
        found = self._statically(given, kwargs)
        return Jacobian(Jacobian(self.function, argnums), argnums)(*given, **kwargs) if found is None else found

    def _statically(self, given: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A Hessian-vector product for each column, if nobody can tell that the function runs many times."""
        args, positions = self.select(given)
        request = passes.request_for(self.function, positions, False, mode="slope")
        inputs, leaves = tree.flatten(tuple([args[at] for at in positions]), "an argument", strict=True)
        if inputs is None:
            return None
        variant, _ = call_variant(self.function, args + mirrored(inputs, leaves.values(), directly), kwargs, request)
        if isinstance(variant, NotStatic) or not variant.is_pure:
            return None

        def column(along: tuple[Any, ...]) -> Any:
            found = static_slope(self.function, args + along, kwargs, request)
            if found is None:
                raise NotStatic
            return found

        try:
            return self.unpacked(self.nested(_by_columns(column, inputs, inputs), inputs, inputs))
        except NotStatic:
            return None


class ElementwiseGradient(Derivative):
    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        args, positions = self.select(given)
        with refusing_writes(args is not given):
            y, reverse = passes.forward(
                self.function, args, kwargs, passes.request_for(self.function, positions, False)
            )
        leaves = tree.leaves_of(tree.flatten(y, "the result")[0])
        if any(leaf.dtype.kind == "c" for leaf in leaves.values()):
            raise ArgumentTypeError("`elementwise_grad` needs a real result", "take its real or imaginary part")
        seeds = {path: np.ones(leaf.shape, leaf.dtype)[()] for path, leaf in leaves.items()}
        return self.unpacked(passes.gradients(reverse, seeds))


def jacobian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the Jacobian of one call of `f`, of shape `y.shape + x.shape`.

    For containers it has the structure of the result, and at each leaf that of the argument.
    """
    return Jacobian(f, argnums)


def hessian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the Jacobian of the Jacobian of `f`."""
    return Hessian(f, argnums)


def elementwise_grad(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the gradient of the sum of `f`'s result: each derivative, if `f` is elementwise."""
    return ElementwiseGradient(f, argnums)
