"""`jacobian`, `hessian` and `elementwise_grad`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

import numpy as np

from pullback import tree
from pullback.api import passes
from pullback.api.derivatives import Argnums, Derivative, differentiated, refusing_writes
from pullback.api.forward import push, static_reverse_over_forward
from pullback.api.inquiries import Undetermined
from pullback.api.passes import Reverse, dispatched
from pullback.errors import ArgumentTypeError, DifferentiationError, NotStatic
from pullback.jit.cache import specialised_call
from pullback.tree import Leaf, Node, Path, Structure
from pullback.tree.choosing import Only, holds_sparse_matrix
from pullback.tree.mirroring import leaves_at, mirrored
from pullback.util.context import directly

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


def _counted(result: Any) -> Any:
    """The result with floats for integers, as in `return 0` or `return [x[1], 1]`: their derivative is zero."""
    if type(result) in (list, tuple):
        return type(result)(map(_counted, result))
    if isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "iu":
        return result.astype(float)
    return 0.0 if type(result) is int else result


def _numbers_in(result: Any, asker: str) -> Structure:
    found, _ = tree.flatten(_counted(result), "the result")
    if found is None:
        raise ArgumentTypeError(
            f"{asker} finds no number in the result, which is a {type(result).__name__}", "return floats or arrays"
        )
    return found


def _has_sparse(structure: Structure) -> bool:
    if not isinstance(structure, Node):
        return False
    return holds_sparse_matrix(structure) or any(map(_has_sparse, structure.children.values()))


def _stacked(parts: list[Any], axis: int, output: Leaf, input: Leaf) -> Any:
    """One block, zero if it has no parts. However it was computed, it has the type of a gradient."""
    shape = output.shape + input.shape
    if not shape:
        return dispatched(tree.cast)(parts[0] if parts else None, input.cls, shape, input.dtype)
    if not parts:
        return np.zeros(shape, input.dtype)
    block = dispatched(np.reshape)(dispatched(np.stack)(parts, axis), shape)
    return block if block.dtype == input.dtype else dispatched(np.ndarray.astype)(block, input.dtype)


def _by_rows(reverse: Reverse, outputs: Structure, inputs: Structure) -> Blocks:
    def rows(path: Path, output: Leaf, scale: complex) -> dict[Path, Any]:
        found = [leaves_at(inputs, passes.gradients(reverse, {path: unit})) for unit in _units(output, scale)]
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
        return dispatched(np.add)(of_real, dispatched(np.multiply)(1j, of_imaginary))
    if np.max(np.abs(1j * of_real - of_imaginary), initial=0) > 1e-5 * np.max(np.abs(of_real), initial=0):
        raise DifferentiationError(
            "a complex result is not holomorphic in a complex argument, so it has no complex Jacobian",
            "split the result or the argument into real and imaginary parts",
        )
    return dispatched(np.conjugate)(of_real)


def _by_columns(column: Callable[[tuple[Any, ...]], Any], outputs: Structure, inputs: Structure) -> Blocks:
    """`column` gives the result's tangent from those of the arguments."""
    blocks: Blocks = {}
    paths = tree.leaves_of(inputs)
    for at, input in paths.items():
        given = ((unit if each == at else None for each in paths) for unit in _units(input))
        found = [leaves_at(outputs, column(mirrored(inputs, leaves, directly))) for leaves in given]
        for path, output in tree.leaves_of(outputs).items():
            blocks[path, at] = _stacked([each[path] for each in found], -1, output, input)
    return blocks


class Jacobian(Derivative):
    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        args, positions = self.select(given)
        request = self.narrowed(passes.request_for(self.function, positions, False), args)
        inputs = differentiated(args, request)
        with refusing_writes(args is not given):
            y, reverse = passes.forward(self.function, args, kwargs, request)
        outputs, _ = tree.flatten(y, "the result")
        shown = _numbers_in(y, "`jacobian`")
        self._require_room(shown, inputs)
        leaves = [*tree.leaves_of(inputs).values(), *tree.leaves_of(outputs).values()]
        rows, columns = _size(outputs), _size(inputs) if all(leaf.dtype.kind == "f" for leaf in leaves) else math.inf
        blocks = None
        if columns < rows and isinstance(reverse, passes.StaticReverse) and self._is_repeatable(reverse):
            forward = request._replace(mode="forward")
            with contextlib.suppress(Undetermined):
                blocks = _by_columns(lambda dx: push(self.function, args, kwargs, dx, forward)[1], outputs, inputs)
        elif _TRANSPOSING * columns < rows and not reverse.runs_once:
            # If the reverse pass calls compiled code, the rows can still run it as it is.
            with contextlib.suppress(DifferentiationError):
                blocks = _by_columns(passes.transposed(reverse, outputs, request), outputs, inputs)
        return self.nested(_by_rows(reverse, outputs, inputs) if blocks is None else blocks, shown, inputs)

    def _require_room(self, outputs: Structure, inputs: Structure) -> None:
        """A sparse matrix holds one number for each of its entries."""
        wide = any(leaf.shape for leaf in tree.leaves_of(outputs).values())
        is_number = self.is_single and [(len(at), x.shape) for at, x in tree.leaves_of(inputs).items()] == [(1, ())]
        if (_has_sparse(inputs) and wide) or (_has_sparse(outputs) and not is_number):
            raise DifferentiationError(
                "this Jacobian has more than two axes, which a sparse matrix cannot hold",
                "pass or return the matrix's `.data`, and build the matrix inside the function",
            )

    def _is_repeatable(self, reverse: passes.StaticReverse) -> bool:
        return reverse.specialised.is_pure and not reverse.specialised.program.has_custom_rules

    def nested(self, blocks: Blocks, outputs: Structure, inputs: Structure) -> Any:
        """As in JAX: the structure of the result, and at each leaf that of the arguments."""
        paths = iter(tree.leaves_of(outputs))

        def row(output: Leaf) -> Any:
            path = next(paths)
            found = (
                blocks[path, at] if (path, at) in blocks else _stacked([], 0, output, input)
                for at, input in tree.leaves_of(inputs).items()
            )
            return self.unpacked(tree.assemble(inputs, lambda _: next(found)))

        return tree.assemble(outputs, row)


class Hessian(Jacobian):
    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        argnums = self.unpacked(self.argnums)
        found = self._statically(given, kwargs)
        if found is not None:
            return found
        return Jacobian(Jacobian(self.function, argnums, only=self.only), argnums, only=self.only)(*given, **kwargs)

    def _statically(self, given: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A Hessian-vector product for each column, if nobody can tell that the function runs many times."""
        args, positions = self.select(given)
        request = self.narrowed(passes.request_for(self.function, positions, False, mode="reverse_over_forward"), args)
        if (inputs := differentiated(args, request)) is None:
            return None
        specialised, _ = specialised_call(
            self.function, args + mirrored(inputs, repeat(None), directly), kwargs, request
        )
        if isinstance(specialised, NotStatic) or not specialised.is_pure:
            return None

        def column(along: tuple[Any, ...]) -> Any:
            found = static_reverse_over_forward(self.function, args + along, kwargs, request)
            if found is None:
                raise NotStatic
            return found

        try:
            return self.unpacked(self.nested(_by_columns(column, inputs, inputs), inputs, inputs))
        except (NotStatic, Undetermined):
            return None


class ElementwiseGradient(Derivative):
    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        args, positions = self.select(given)
        with refusing_writes(args is not given):
            y, reverse = passes.forward(
                self.function, args, kwargs, passes.request_for(self.function, positions, False)
            )
        leaves = tree.leaves_of(tree.flatten(y, "the result")[0])
        if not leaves:
            _numbers_in(y, "`elementwise_grad`")
        if any(leaf.dtype.kind == "c" for leaf in leaves.values()):
            raise ArgumentTypeError("`elementwise_grad` needs a real result", "take its real or imaginary part")
        seeds = {path: np.ones(leaf.shape, leaf.dtype)[()] for path, leaf in leaves.items()}
        return self.unpacked(passes.gradients(reverse, seeds))


def jacobian(f: Callable[..., Any], argnums: Argnums = 0, *, only: Only = None) -> Callable[..., Any]:
    """A function that gives the Jacobian of one call of `f`, of shape `y.shape + x.shape`.

    For containers it has the structure of the result, and at each leaf that of the argument.
    """
    return Jacobian(f, argnums, only=only)


def hessian(f: Callable[..., Any], argnums: Argnums = 0, *, only: Only = None) -> Callable[..., Any]:
    """A function that gives the Jacobian of the Jacobian of `f`."""
    return Hessian(f, argnums, only=only)


def elementwise_grad(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the gradient of the sum of `f`'s result: each derivative, if `f` is elementwise."""
    return ElementwiseGradient(f, argnums)
