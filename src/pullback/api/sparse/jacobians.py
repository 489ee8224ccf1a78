"""`jacobian` and `hessian` with `sparse=`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from pullback.api import passes
from pullback.api.derivatives import Derivative, differentiated, refusing_writes, require_real_scalar
from pullback.api.directions import Flat, Products, Repeated, Single
from pullback.api.gradients import GradientFunction
from pullback.api.inquiries import Undetermined
from pullback.api.sparse.colouring import Colouring, in_both_modes, symmetrically
from pullback.api.sparse.compression import Compression, holding
from pullback.api.sparse.graph import MOST_ENTRIES, TooDense, canonical, pattern_of
from pullback.api.sparse.static import Conditions, Recorder, Subject
from pullback.errors import ArgumentTypeError, ArgumentValueError, DifferentiationError, NotStatic
from pullback.jit.specialisations import Request
from pullback.loops.intrinsics import BailOut
from pullback.support import buffers
from pullback.support.graphs import Integers
from pullback.tree.choosing import Only
from pullback.util.context import enclosing
from pullback.util.structs import struct

# A column that is got by transposing the reverse pass costs about this many rows.
_TRANSPOSING = 4

Colourer = Callable[[sparse.csr_array], Colouring]
_REPEATED: Colourer = functools.partial(in_both_modes, column_cost=1, row_cost=1.5)
_ONCE: Colourer = functools.partial(in_both_modes, column_cost=_TRANSPOSING, row_cost=1)
_BY_ROWS: Colourer = functools.partial(in_both_modes, column_cost=MOST_ENTRIES**2, row_cost=1)


@struct
class _Proof:
    """While these conditions hold, the code has this result and this pattern."""

    recorder: Recorder
    conditions: Conditions
    inputs: Flat
    outputs: Flat
    compression: Compression


def _given(pattern: Any) -> sparse.csr_array | None:
    if isinstance(pattern, bool | np.bool_):
        return None
    entries = pattern if sparse.issparse(pattern) else np.asarray(pattern)
    if entries.ndim != 2 or entries.dtype.kind not in "biuf":
        raise ArgumentTypeError(
            f"sparse is a {type(pattern).__name__} that is no matrix",
            "give True, or a sparse or dense matrix as a pattern",
        )
    return canonical(entries)


class SparseJacobian(Derivative):
    """What it keeps between calls is replaced whole, so that threads can share it."""

    is_curved = False
    _proof: _Proof | None = None
    # The latest graph, or None for the user's pattern; how it was coloured; and the outcome.
    _latest: tuple[tuple[Integers, ...] | None, Colourer, Compression] | None = None

    def __init__(self, f: Callable[..., Any], argnums: Any, pattern: Any, only: Only) -> None:
        super().__init__(f, argnums, only=only)
        self.pattern = _given(pattern)

    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        args, positions = self.select(given)
        request = self.narrowed(passes.request_for(self.function, positions, False), args)
        inputs = Flat(differentiated(args, request))
        with refusing_writes(args is not given):
            if inputs.dtype.kind == "f" and (subject := Subject.of(self.function, args, kwargs, request)):
                with contextlib.suppress(NotStatic, Undetermined):
                    return self._repeating(subject, Repeated(self.function, args, kwargs, request, inputs))
            return self._from_one_call(args, kwargs, request, inputs)

    def _compression(
        self, record: tuple[Integers, ...] | None, colourer: Colourer, is_transposed: bool = False
    ) -> Compression:
        if (
            (latest := self._latest)
            and latest[1] is colourer
            and all(map(np.array_equal, latest[0] or (), record or ()))
        ):
            return latest[2]
        pattern: sparse.csr_array = self.pattern if record is None else pattern_of(record)
        pattern = canonical(pattern.T) if is_transposed and record else pattern
        pattern = canonical(pattern + pattern.T) if colourer is symmetrically else pattern
        self._latest = record, colourer, (made := Compression(pattern, colourer(pattern)))
        return made

    def _require_shape(self, height: int, width: int) -> None:
        if self.pattern is not None and self.pattern.shape != (height, width):
            raise ArgumentValueError(
                f"the pattern given as `sparse=` has shape {self.pattern.shape}, but the matrix has {height, width}",
                "give a row for each element of the result, and a column for each element of the argument",
            )

    def _filled(self, compression: Compression, pushed: Products, pulled: Products, inputs: Flat) -> Any:
        matrix = compression.matrix(pushed, pulled, inputs.dtype)
        if self.pattern is not None:
            compression.verify(matrix, pushed, pulled)
        return matrix

    def _repeating(self, subject: Subject, calls: Repeated) -> Any:
        """For static code that can run many times without anyone noticing."""
        proof, inputs = self._proof, calls.inputs
        is_same = proof and proof.recorder.program is subject.program and proof.inputs.leaves == inputs.leaves
        if proof and is_same and proof.conditions.hold(subject.values):
            outputs, compression = proof.outputs, proof.compression
        else:
            outputs, compression = self._analysed(subject, calls)
        pushed = calls.curved if self.is_curved else functools.partial(calls.pushed, outputs, is_planned=True)
        if not compression.blocks:
            calls.result()
        return self._filled(compression, pushed, pushed if self.is_curved else calls.pulled, inputs)

    def _analysed(self, subject: Subject, calls: Repeated) -> tuple[Flat, Compression]:
        inputs, y = calls.inputs, calls.result()
        if self.is_curved:
            require_real_scalar(y, "a sparse `hessian`", "reduce the result to one real number")
        outputs, colourer = Flat.of_result(y), symmetrically if self.is_curved else _REPEATED
        if outputs.dtype.kind != "f":
            raise NotStatic("the result is complex")
        self._require_shape(inputs.size if self.is_curved else outputs.size, inputs.size)
        if self.pattern is not None:
            return outputs, self._compression(None, colourer)

        def attempt(recorder: Recorder) -> tuple[Flat, Compression]:
            compression = self._compression(recorder.record(subject.values, inputs.leaves, outputs.leaves), colourer)
            self._proof = _Proof(recorder, recorder.conditions(subject.values), inputs, outputs, compression)
            return outputs, compression

        bold = subject.bold_recorder(self.is_curved)
        with contextlib.suppress(ArithmeticError, LookupError, ValueError, TypeError, BailOut, TooDense):
            return attempt(bold)
        return attempt(Recorder(subject, self.is_curved, False))

    def _traced(self) -> Callable[..., Any]:
        """The function whose Jacobian this is."""
        return self.function

    def _from_one_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request, inputs: Flat) -> Any:
        """The function runs once, and the pattern is that of this very call."""
        is_outermost = enclosing.get() is None
        if self.pattern is None and is_outermost:
            # A kernel's reverse pass cannot be followed.
            request = request._replace(native="never")
        call = Single(self._traced(), args, kwargs, request, inputs)
        self._require_shape(call.outputs.size, inputs.size)
        record = None
        if call.is_real and not call.reverse.runs_once:
            record = _record_of(call) if self.pattern is None and is_outermost else None
            if record or self.pattern is not None:
                with contextlib.suppress(DifferentiationError):
                    compression = self._compression(record, _ONCE, True)
                    pushed = call.transposed() if compression.needs(True) else call.pulled
                    return self._filled(compression, pushed, call.pulled, inputs)
                return self._filled(self._compression(record, _BY_ROWS, True), call.pulled, call.pulled, inputs)
        return _from_dense(call, self.pattern)


def _record_of(call: Single) -> tuple[Integers, ...] | None:
    from pullback.api.sparse.dynamic import record_of

    noise = call.outputs.split(buffers.noise_for(np.empty(call.outputs.size)))
    with contextlib.suppress(DifferentiationError):
        return record_of(call.back, [np.asarray(each) for each in noise.values()])
    return None


def _from_dense(call: Single, pattern: sparse.csr_array | None) -> Any:
    """For complex values, hooks and reverse passes that cannot be followed."""
    if call.outputs.size * call.inputs.size > MOST_ENTRIES:
        raise DifferentiationError(
            "this Jacobian can only be computed as a dense one, for which it is too large",
            "split complex values into real parts, take out hooks, and pass the pattern as `sparse=`",
        )
    dense = call.matrix()
    # An entry that is zero here may still have a derivative.
    found = canonical(dense != 0 if enclosing.get() is None else np.ones(dense.shape, bool))
    if pattern is not None and enclosing.get() is None:
        if (found > pattern).nnz:
            raise ArgumentValueError(
                "the pattern given as `sparse=` lacks an entry", "pass sparse=True to have it found"
            )
        found = pattern
    return holding(found, passes.dispatched(np.take)(dense, np.ravel_multi_index(found.tocoo().coords, found.shape)))


class SparseHessian(SparseJacobian):
    is_curved = True

    def _traced(self) -> Callable[..., Any]:
        return GradientFunction(self.function, self.argnums, False, None, False, self.only)
