"""Runs a loop in Python until compiling it is worth the wait, and in its kernel from then on."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.analysis.activity import Views
from pullback.errors import NotStatic
from pullback.ir import nodes as ir
from pullback.ir.nodes import Const, Var, number_of
from pullback.kernels import disk
from pullback.kernels.eligibility import INTEGER_LIMIT
from pullback.kernels.scalar_code import TAGS, has_tag, kernel_text
from pullback.settings import settings, statistics
from pullback.transform.functions import Context
from pullback.transform.reverse import convention

# About what compiling a small kernel costs, and what one operation costs in Python, both passes counted.
_COMPILE_SECONDS = 0.5
_OPERATION_SECONDS = 1.5e-7
_BOTH_PASSES = 3
# Copying an element, against a failed check, costs about this much.
_COPY_SECONDS = 1e-9
_CLASSES = {tag: cls for cls, tag in TAGS.items()}
_compiling = threading.RLock()

Pullback = Callable[..., tuple[Any, Any]]


def _operation_count(block: ir.Block, known: dict[Var, Any]) -> int:
    """A lower bound on the operations that a block will run."""
    count = 0
    for op in block:
        count += 1
        if isinstance(op, ir.Loop) and op.flag is None and all(isinstance(b, Const) or b in known for b in op.bounds):
            bounds = [bound.value if isinstance(bound, Const) else known[bound] for bound in op.bounds]
            fits = all(abs(bound) < INTEGER_LIMIT for bound in bounds) and bounds[2:] != [0]
            count += len(range(*bounds)) * _operation_count(op.body, known) if fits else 0
    return count


class Kernel:
    """Decorates the Python form of a loop, and takes over from it."""

    def __init__(self, function: ir.Function, context: Context, title: str, at_once: bool) -> None:
        self.function, self.context, self.title = function, context, title
        self.calling = convention(function, context.active)
        views = Views(ops := list(ir.walk(function.body)))
        stored = {views.root(op.base) for op in ops if isinstance(op, ir.Store)}
        self.written = [at for at, var in enumerate(function.params) if var in stored]
        self.is_due = True if at_once else None
        self.python_seconds = self.slowest_call = 0.0
        self.forward: Any = None
        self.reverse: Any = None
        self.is_usable = True
        self.capacity = 1024
        params = list(enumerate(function.params))
        self.tagged = [at for at, var in params if has_tag(var)]
        self.floats = [at for at in self.tagged if number_of(function.params[at]).has_dtype("f")]
        self.integers = [at for at, var in params if number_of(var).is_scalar and number_of(var).has_dtype("iu")]

    @functools.cached_property
    def text(self) -> str:
        """Empty if an adjoint in the loop cannot be compiled."""
        try:
            return kernel_text(self.function, self.context, self.calling, self.title)
        except NotStatic:
            return ""

    @property
    def obstacle(self) -> str:
        return "" if self.forward else "it has not yet run long enough to repay compiling"

    def __str__(self) -> str:
        heading = f"# {self.title}_kernel takes over from {self.title}_pullback, with Numba's compilation of:"
        return f"{heading}\n{self.text}" if self.text else f"# {self.title}_kernel leaves its loop in Python.\n"

    def __call__(self, python: Pullback) -> Pullback:
        def run(*args: Any) -> tuple[Any, Any]:
            if self.is_usable and (self.is_due or self._has_come_due(args)) and (found := self._run(args)):
                return found
            start = time.perf_counter()
            found = python(*args)
            seconds = _BOTH_PASSES * (time.perf_counter() - start)
            self.python_seconds, self.slowest_call = (
                self.python_seconds + seconds,
                max(self.slowest_call, seconds),
            )
            return found

        return run

    def _has_come_due(self, args: tuple[Any, ...]) -> bool:
        if self.is_due is None and disk.has_kernels() and disk.is_compiled(self.text):
            self.is_due = True
        else:
            known = dict(zip(self.function.params, args, strict=True))
            expected = _OPERATION_SECONDS * _operation_count(self.function.body, known)
            # A short loop that writes to a large array would spend more on the copy than compiling saves.
            copying = _COPY_SECONDS * sum(args[at].size for at in self.written)
            self.is_due = self.python_seconds + expected > _COMPILE_SECONDS and copying < max(
                expected, self.slowest_call
            )
        return self.is_due

    def _run(self, given: tuple[Any, ...]) -> tuple[Any, Any] | None:
        """None if the loop must run in Python, in which case it has changed nothing."""
        args = list(given)
        for at in self.integers:
            if not isinstance(args[at], float):
                args[at] = int(args[at])
                if abs(args[at]) >= INTEGER_LIMIT:
                    return None
        for at in self.floats:
            args[at] = float(args[at])
        args += [TAGS[type(given[at])] for at in self.tagged]
        if "raise" in np.geterr().values() or not all(args[at].flags.writeable for at in self.written):
            return None
        originals = [args[at].copy() for at in self.written]
        while self.forward is not None or self._compile(args):
            tape = np.empty(self.capacity)
            try:
                return self._results(tape, *self.forward(tape, tape.view(np.int64), *args))
            except (MemoryError, ValueError, ArithmeticError) as error:
                for at, original in zip(self.written, originals, strict=True):
                    args[at][...] = original
                if not isinstance(error, MemoryError):
                    return None
                self.capacity = 4 * len(tape)
        return None

    def _results(self, tape: Any, top: int, *outputs: Any) -> tuple[Any, Any]:
        results = []
        for value, tag in zip(outputs[::2], outputs[1::2], strict=True):
            if type(value) is float and not tag & 1 and not abs(value) < 2.0**53:
                raise OverflowError("an integer has outgrown the float that held it")
            results.append(_CLASSES[tag](value))
        if len(tape) > 1024 + 2 * top:
            self.capacity = max(1024 + top + top // 8, len(tape) // 2)
            tape = tape[:top].copy() if len(tape) > 1024 + 4 * top else tape
        reverse, count = self.reverse, len(self.calling.seeds)

        def back(*cotangents: Any) -> Any:
            return reverse(tape, tape.view(np.int64), top, *map(float, cotangents[:count]), *cotangents[count:])

        return results[0] if len(results) == 1 else tuple(results), back

    def _compile(self, args: list[Any]) -> bool:
        """A damaged cache entry is dropped. A kernel that Numba rejects leaves its loop in Python."""
        with _compiling:
            for cached in (True, False) if self.forward is None and self.text and disk.numba() else ():
                try:
                    self._load(args, cached)
                    break
                except Exception:
                    disk.forget(self.text)
                    if settings.strict and not cached:
                        raise
            self.is_usable = self.forward is not None
            return self.is_usable

    def _load(self, args: list[Any], cached: bool) -> None:
        module, typeof = disk.load(self.text, cached), disk.numba().typeof
        tapes = (np.empty(0), np.empty(0, np.int64))
        forward, reverse = (getattr(module, f"{self.title}_{direction}", None) for direction in ("forward", "reverse"))
        forward.compile(tuple(map(typeof, (*tapes, *args))))  # type: ignore[union-attr]
        if reverse is not None:
            buffers = [np.empty((1,) * args[at].ndim) for at in self.calling.buffers]
            reverse.compile(tuple(map(typeof, (*tapes, 0, *(0.0 for _ in self.calling.seeds), *buffers))))
        statistics.kernels += 1
        statistics.disk_hits += bool(forward.stats.cache_hits)  # type: ignore[union-attr]
        self.reverse, self.forward = reverse, forward
