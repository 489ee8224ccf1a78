"""Calls of functions that have rules of the user's."""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NoReturn

import gast
import numpy as np

from pullback import tree
from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.detaching import Outputs, active_leaves, add_gradient, call_constant
from pullback.dynamic.level import Function, Level
from pullback.dynamic.reach import reaches_own, run_if_inactive
from pullback.dynamic.transposition import transposed
from pullback.errors import ArgumentValueError, DifferentiationError, describe
from pullback.jit.executor import with_retry
from pullback.primitives.custom import Custom, Thunk, rule_name
from pullback.primitives.strong_zero import rewritten_with_strong_zero
from pullback.support import buffers, keep
from pullback.syntax import build, source
from pullback.tree import tables
from pullback.tree.mirroring import Mirroring, mirrored
from pullback.util.context import Dispatch


def call_custom(level: Level, custom: Custom, otherwise: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`otherwise(opted_out)` gives what to call if no rule takes the call."""
    function = custom.function
    if custom.is_constant:
        return call_constant(level, function, *args, **kwargs)
    if not reaches_own(level, (function, args, kwargs)):
        return run_if_inactive(level, function, args, kwargs, level.bind_outer(function))
    if isinstance(function, np.ufunc) and function.nout == 1:
        out, args = kwargs.pop("out", args[function.nin :] or None), args[: function.nin]
        if (out := out[0] if isinstance(out, tuple) else out) is not None:
            where = {"where": kwargs.pop("where")} if "where" in kwargs else {}
            level.callee(np.copyto)(out, call_custom(level, custom, otherwise, *args, **kwargs), **where)
            return out
    positional, keywords = custom.bind(args, kwargs, lambda default: default)
    for table in (custom.forward, custom.reverse) if level.tangents else (custom.reverse,):
        for rule in custom.candidates(table, list(map(type, positional))):
            if rule is None:
                return otherwise(True)(*args, **kwargs)
            is_forward = table is custom.forward
            defaults = [] if is_forward else custom.defaults_for(rule, len(positional))
            call = _Call(level, custom, rule, (*positional, *defaults), keywords)
            result = call.push() if is_forward else call.pull()
            if result is not NotImplemented:
                return result
    return otherwise(False)(*args, **kwargs)


class _Call:
    """A rule gets copies of its arguments, so that what its `back` holds on to cannot change."""

    def __init__(
        self, level: Level, custom: Custom, rule: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.level, self.custom, self.rule, self.name = level, custom, rule, rule_name(rule, custom.function)
        self.structure, leaves = tree.flatten(args, "an argument")
        self.count, self.sources = len(args), active_leaves(level, leaves)
        self._copies: list[tuple[Any, Any]] = []
        self.args, self.kwargs = self._private(args, set()), kwargs
        hidden = [name for name, value in kwargs.items() if reaches_own(level, [value])]
        if hidden or reaches_own(level, (custom.function, rule, self.args)):
            what = f"the keyword `{hidden[0]}`" if hidden else "a value that is captured by a function"
            raise DifferentiationError(
                f"{self.name} can give no gradient for {what}, which is active",
                "pass the value as a positional argument, or through stop_gradient",
            )
        self.kwargs = self._private(kwargs, set())

    def _private(self, value: Any, ancestors: set[int]) -> Any:
        if isinstance(value, np.ndarray):
            self._copies.append((value, self.level.bind_outer(keep)(value)))
            return self._copies[-1][1]
        if tree.is_float(value):
            return self.level.fresh(value)
        if tables.is_table(value):
            columns = {key: self._private(column, ancestors) for key, column in tables.columns(value).items()}
            return self.level.bind_outer(tables.with_columns)(value, columns) if columns else value
        items = None if id(value) in ancestors or hasattr(value, "__del__") else tree.children(value)
        is_object = not isinstance(value, list | tuple | dict | deque)
        if items is None or (is_object and tree.flatten(value, "an argument")[0] is None):
            return value
        items = {key: self._private(item, ancestors | {id(value)}) for key, item in items.items()}
        if isinstance(value, tuple):
            return tree.tuple_like(value, items.values())
        self._copies.append((items, tree.refill(tree.blank_like(value), items)))
        return self._copies[-1][1]

    def _run(self, *args: Any) -> Any:
        found = self.level.bind_outer(self.rule)(*args, **self.kwargs)
        if any(_has_changed(*pair) for pair in self._copies):
            raise DifferentiationError(f"{self.name} writes to an argument", "work on a copy, and return it")
        self.args, self.kwargs, self._copies = (), {}, []
        if found is not NotImplemented and not (isinstance(found, tuple) and len(found) == 2):
            self._fail(f"returns a {type(found).__name__}, not a pair", "return (y, back), or for an frule (y, dy)")
        return found

    def _fail(self, problem: str, remedy: str) -> NoReturn:
        raise ArgumentValueError(f"{self.name} {problem}", remedy)

    def _tangents(self) -> dict[tree.Path, Any]:
        assert self.level.tangents
        return {path: self.level.tangents.read(ref) for path, ref in self.sources.items()}

    def push(self) -> Any:
        level, known = self.level, self._tangents()
        tangents = mirrored(self.structure, map(known.get, tree.leaves_of(self.structure)), level.bind_outer)
        found = self._run(self.args, tangents or (None,) * self.count)
        if found is NotImplemented:
            return found
        outputs = Outputs(level, found[0], "the result")
        check = Mirroring(f"the tangent from {self.name}", "the result", "return a tangent that mirrors the result")
        assert level.tangents
        for path, leaf in check.leaves(outputs.structure, found[1]).items():
            dtype = level.tangents.layout(outputs.refs[path]).dtype
            level.tangents.put(outputs.refs[path], level.bind_outer(np.array)(leaf, dtype))
        return outputs.release()

    def pull(self) -> Any:
        found = self._run(*self.args)
        if found is NotImplemented:
            return found
        if not callable(back := found[1]):
            self._fail(f"returns a {type(back).__name__} in place of `back`", "return (y, back)")
        outputs = Outputs(self.level, found[0], "the result")

        def step(cotangents: Cotangents) -> None:
            dy = outputs.cotangent(cotangents)
            if dy is not None:
                form = _with_strong_zero(back) if cotangents.uses_strong_zero and not self.level.outer else back
                add_gradient(cotangents, self.sources, self._gradients(form, dy, cotangents.dispatch))

        if self.level.tangents:
            self._transpose(back, outputs)
            return outputs.release()
        result = outputs.release()
        self.level.record(step, self.custom)
        return result

    def _gradients(self, back: Function, dy: Any, dispatch: Dispatch) -> dict[tree.Path, Any]:
        found = dispatch(back)(dy)
        most = max(self.count, len(self.custom.positional())) if isinstance(found, tuple | list) else 0
        if not most or not self.count <= len(found) <= most:
            what = f"{len(found)} gradients" if most else f"a {type(found).__name__}"
            problem = f"has a `back` that returns {what} for {self.count} positional arguments"
            self._fail(problem, "return a tuple with one gradient for each, and None where there is none")
        wanted = {path[:length] for path in self.sources for length in range(len(path) + 1)}

        def force(value: Any, path: tree.Path) -> Any:
            while isinstance(value, Thunk):
                value = dispatch(value.compute)() if path in wanted else None
            return value

        remedy = "make each gradient mirror its argument"
        check = Mirroring(f"from {self.name}, gradient", "the argument", remedy, force)
        return check.leaves(self.structure, tuple(found[: self.count]))

    def _transpose(self, back: Function, outputs: Outputs) -> None:
        level, known = self.level, self._tangents()

        def linear(inner: Level, cotangents: list[Any]) -> Iterator[tuple[Any, Any]]:
            conjugated = inner.callee(buffers.conjugated)
            dy = mirrored(outputs.structure, map(conjugated, cotangents), inner.callee)
            for path, leaf in self._gradients(back, dy, inner.callee).items():
                yield conjugated(inner.callee(np.array)(leaf)), known.get(path)

        results = list(outputs.leaves.values())
        try:
            with np.errstate(all="ignore"):
                found = with_retry(functools.partial(transposed, level, results, linear)) if results else []
        except ArgumentValueError:
            raise
        except DifferentiationError as error:
            error.reason = f"forward mode must differentiate the `back` of {self.name}, but {error.reason}"
            error.remedy = f"add a forward rule with @frule({describe(self.custom.function)})"
            raise
        assert level.tangents
        for ref, tangent in zip(outputs.refs.values(), found, strict=True):
            level.tangents.put(ref, tangent)


def _with_strong_zero(back: Function) -> Function:
    """A user's `back` in which zero beats NaN, as it does once inlined, unless that could change what it writes."""
    if isinstance(back, FunctionType):
        with contextlib.suppress(source.NoSource):
            nodes = build.walk(source.definition(back.__code__, back.__globals__).node)
            if not any(isinstance(node, gast.AugAssign) for node in nodes):
                return rewritten_with_strong_zero(back)
    return back


def _has_changed(original: Any, copy: Any) -> bool:
    if isinstance(copy, np.ndarray):
        return not np.array_equal(original, copy) and original.tobytes() != copy.tobytes()
    return tree.differ(tree.children(copy), original)
