"""`jacobian`, `hessian` and `elementwise_grad`."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import tree
from pullback.api import passes
from pullback.api.derivatives import Argnums, Derivative, differentiated, refusing_writes
from pullback.api.directions import MOST_AT_ONCE, Flat, Repeated, Single, numbers_in, units
from pullback.api.inquiries import Undetermined
from pullback.api.passes import dispatched
from pullback.errors import ArgumentTypeError, DifferentiationError, NotStatic
from pullback.jit.cache import specialised_call
from pullback.jit.specialisations import CallSpecialisation
from pullback.tree import Leaf, Node, Structure
from pullback.tree.choosing import Only, holds_sparse_matrix
from pullback.tree.mirroring import leaves_at
from pullback.util.locks import imported

# A column of an impure function costs about this many rows.
_TRANSPOSING = 8


def _has_sparse(structure: Structure) -> bool:
    if not isinstance(structure, Node):
        return False
    return holds_sparse_matrix(structure) or any(map(_has_sparse, structure.children.values()))


def _block(part: Any, output: Leaf, input: Leaf) -> Any:
    """However it was computed, it has the type of a gradient, or is complex if the result is."""
    shape, dtype, cls = output.shape + input.shape, input.dtype, input.cls
    if output.dtype.kind == "c" and dtype.kind != "c":
        dtype = np.result_type(dtype, 1j)
        cls = dtype.type
    elif part.dtype.kind == "c" and dtype.kind != "c":
        part = dispatched(np.real)(part)
    block = dispatched(np.reshape)(part, shape)
    if not shape:
        return dispatched(tree.cast)(block, cls, shape, dtype)
    is_whole = part.base is None or part.base.size == part.size
    return dispatched(np.asarray if is_whole else np.array)(block, dtype)


class Jacobian(Derivative):
    # The code that has pushed all columns of the latest call, and the outputs that it had.
    _latest: tuple[CallSpecialisation, Flat] | None = None

    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        args, positions = self.select(given)
        request = self.narrowed(passes.request_for(self.function, positions, False), args)
        inputs = Flat(differentiated(args, request))
        calls = Repeated(self.function, args, kwargs, request, inputs)
        if (latest := self._latest) and (found := _together(calls, latest[1], latest[0])) is not None:
            return self.nested(found.T, latest[1], inputs)
        with refusing_writes(args is not given):
            call = Single(self.function, args, kwargs, request, inputs)
        outputs, reverse = call.outputs, call.reverse
        self._require_room(outputs, inputs)
        columns = None
        if call.is_real and 1 < outputs.size >= inputs.size and _is_repeatable(reverse):
            if inputs.size == outputs.size:
                columns = _together(calls, outputs)
            else:
                with contextlib.suppress(Undetermined):
                    columns = units(functools.partial(calls.pushed, outputs), inputs.size, outputs.size)
            self._latest = (calls.code, outputs) if calls.code else None
        elif call.is_real and call.floats and _TRANSPOSING * inputs.size < outputs.size and not reverse.runs_once:
            # If the reverse pass calls compiled code, the rows can still run it as it is.
            with contextlib.suppress(DifferentiationError):
                columns = units(call.transposed(), inputs.size, outputs.size)
        return self.nested(call.matrix() if columns is None else columns.T, outputs, inputs)

    def _require_room(self, outputs: Flat, inputs: Flat) -> None:
        """A sparse matrix holds one number for each of its entries."""
        wide = any(leaf.shape for leaf in outputs.leaves.values())
        is_number = self.is_single and [(len(at), x.shape) for at, x in inputs.leaves.items()] == [(1, ())]
        if (_has_sparse(inputs.structure) and wide) or (_has_sparse(outputs.structure) and not is_number):
            raise DifferentiationError(
                "this Jacobian has more than two axes, which a sparse matrix cannot hold",
                "pass or return the matrix's `.data`, and build the matrix inside the function",
            )

    def nested(self, matrix: Any, outputs: Flat, inputs: Flat) -> Any:
        """As in JAX: the structure of the result, and at each leaf that of the arguments."""
        rows = iter(outputs.places.values())

        def row(output: Leaf) -> Any:
            parts, columns = matrix[next(rows)], iter(inputs.places.values())
            return self.unpacked(tree.assemble(inputs.structure, lambda x: _block(parts[:, next(columns)], output, x)))

        return tree.assemble(outputs.structure, row)


def _together(calls: Repeated, outputs: Flat, code: CallSpecialisation | None = None) -> Any:
    """The columns by one call of static code, if that can be and gives these outputs, and otherwise None."""
    size = calls.inputs.size
    if not 0 < size <= outputs.size <= MOST_AT_ONCE // size:
        return None

    def joined(found: Any, count: int) -> Any:
        shapes = [each.shape[1:] for each in leaves_at(outputs.structure, found).values()]
        return outputs.joined(found, count) if shapes == [leaf.shape for leaf in outputs.leaves.values()] else None

    return calls.together(np.eye(size), joined, only_by=code)


def _is_repeatable(reverse: passes.Reverse) -> bool:
    is_static = isinstance(reverse, passes.StaticReverse)
    return is_static and reverse.specialised.is_pure and not reverse.specialised.program.has_custom_rules  # type: ignore[attr-defined]


class Hessian(Jacobian):
    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(NotStatic, Undetermined):
            return self._statically(given, kwargs)
        argnums = self.unpacked(self.argnums)
        return Jacobian(Jacobian(self.function, argnums, only=self.only), argnums, only=self.only)(*given, **kwargs)

    def _statically(self, given: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A Hessian-vector product for each column, if nobody can tell that the function runs many times."""
        args, positions = self.select(given)
        request = self.narrowed(passes.request_for(self.function, positions, False, mode="reverse_over_forward"), args)
        inputs = Flat(differentiated(args, request))
        if not inputs.size:
            raise NotStatic
        specialised, _ = specialised_call(self.function, args + inputs.tree(np.zeros(inputs.size)), kwargs, request)
        if isinstance(specialised, NotStatic) or not specialised.is_pure:
            raise NotStatic
        calls = Repeated(self.function, args, kwargs, request, inputs)
        columns = units(calls.curved, inputs.size, inputs.size)
        return self.unpacked(self.nested(columns.T, inputs, inputs))


class ElementwiseGradient(Derivative):
    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        args, positions = self.select(given)
        with refusing_writes(args is not given):
            y, reverse = passes.forward(
                self.function, args, kwargs, passes.request_for(self.function, positions, False)
            )
        leaves = tree.leaves_of(tree.flatten(y, "the result")[0])
        if not leaves:
            numbers_in(y, "`elementwise_grad`")
        if any(leaf.dtype.kind == "c" for leaf in leaves.values()):
            raise ArgumentTypeError("`elementwise_grad` needs a real result", "take its real or imaginary part")
        seeds = {path: np.ones(leaf.shape, leaf.dtype)[()] for path, leaf in leaves.items()}
        return self.unpacked(passes.gradients(reverse, seeds))


def jacobian(
    f: Callable[..., Any], argnums: Argnums = 0, *, sparse: Any = False, only: Only = None
) -> Callable[..., Any]:
    """A function that gives the Jacobian of one call of `f`, of shape `y.shape + x.shape`.

    For containers it has the structure of the result, and at each leaf that of the argument. With `sparse=True`, or a
    matrix that has the pattern, it is a `scipy.sparse.csr_array` of shape `(y.size, x.size)`.
    """
    if _is_dense(sparse):
        return Jacobian(f, argnums, only=only)
    return _sparse().SparseJacobian(f, argnums, sparse, only)  # type: ignore[no-any-return]


def hessian(
    f: Callable[..., Any], argnums: Argnums = 0, *, sparse: Any = False, only: Only = None
) -> Callable[..., Any]:
    """A function that gives the Jacobian of the Jacobian of `f`. A sparse one needs a real scalar result."""
    if _is_dense(sparse):
        return Hessian(f, argnums, only=only)
    return _sparse().SparseHessian(f, argnums, sparse, only)  # type: ignore[no-any-return]


def _is_dense(sparse: object) -> bool:
    return sparse is None or sparse is False or sparse is np.False_


def _sparse() -> Any:
    if importlib.util.find_spec("scipy") is None:
        raise DifferentiationError("a sparse derivative is a SciPy matrix, and SciPy is not installed", "install scipy")
    return imported("pullback.api.sparse.jacobians")


def elementwise_grad(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the gradient of the sum of `f`'s result: each derivative, if `f` is elementwise."""
    return ElementwiseGradient(f, argnums)
