"""The tangent of one call that has a built-in rule."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from pullback.dynamic.level import Function, Level
from pullback.dynamic.plans import Plan
from pullback.dynamic.transposition import transposed
from pullback.errors import DifferentiationError
from pullback.jit.executor import with_retry
from pullback.primitives.adjoints import adjoint_of, parameter_names, pruned
from pullback.primitives.registry import Linearity, Rule
from pullback.primitives.strong_zero import with_strong_zero
from pullback.support import buffers, spread
from pullback.support.doubts import has_doubt
from pullback.tree import is_float
from pullback.util.structs import struct


@struct
class CallJVP:
    """`values` holds the positional arguments, then those for `keywords`. Each has a tangent, or None."""

    level: Level
    rule: Rule
    function: Function
    plan: Plan
    values: list[Any]
    tangents: list[Any]
    keywords: tuple[str, ...]
    result: Any

    def tangent(self) -> Any:
        """Computed plainly, and again with the strong zero if a zero may have met a NaN or an infinity."""
        names = self.plan.names
        self.tangents = [t if name in self.plan.active else None for name, t in zip(names, self.tangents, strict=True)]
        if all(tangent is None for tangent in self.tangents):
            return None
        # A tuple of axes may have been converted like an operand, but a JVP rule passes it to NumPy.
        if "axis" in names and np.ndim(axes := self.values[names.index("axis")]):
            self.values[names.index("axis")] = tuple([int(axis) for axis in axes])
        with np.errstate(all="ignore"):
            return with_retry(self._derived, self._keeps_doubt)

    def _derived(self, uses_strong_zero: bool) -> Any:
        found = NotImplemented if uses_strong_zero else self._quickly()
        return self._transposed(uses_strong_zero) if found is NotImplemented else found

    def _keeps_doubt(self) -> bool:
        """A value whose tangent is in doubt may jump, so its product with a zero that varies is in doubt too."""
        moving = [tangent for tangent in self.tangents if tangent is not None]
        return has_doubt() and len(moving) > 1 and buffers.has_nan(moving)

    def _call(self, function: Function, values: list[Any], *leading: Any) -> Any:
        count = len(values) - len(self.keywords)
        return function(*leading, *values[:count], **dict(zip(self.keywords, values[count:], strict=True)))

    def _quickly(self) -> Any:
        dispatch, way = self.level.bind_outer, self.rule.tangent_rule
        varying = adjoint_of(self.rule).varying
        if way is Linearity.LINEAR:
            given = zip(self.plan.names, self.values, self.tangents, strict=True)
            values = [
                tangent if tangent is not None else buffers.zeros_for(value) if name in varying else value
                for name, value, tangent in given
            ]
            if isinstance(self.values[0], np.ndarray) and not isinstance(values[0], np.ndarray):
                # The tangent of an array with no axes may be a scalar, which the methods of arrays reject.
                values[0] = dispatch(np.asarray)(values[0])
            return self._call(dispatch(self.function), values)
        is_complex = any(map(buffers.is_complex, (*self.values, self.result)))
        if way is None or (isinstance(way, Rule) and (is_complex or self.plan.variadic)):
            return NotImplemented
        try:
            shares = [self._share(way, at) for at, tangent in enumerate(self.tangents) if tangent is not None]
        except _Unfit:
            return NotImplemented
        total = shares[0]
        for share in shares[1:]:
            total = dispatch(operator.add)(total, share)
        return total

    def _share(self, way: Linearity | Rule, at: int) -> Any:
        dispatch, tangent = self.level.bind_outer, self.tangents[at]
        if not isinstance(way, Rule):
            return self._call(dispatch(self.function), [*self.values[:at], tangent, *self.values[at + 1 :]])
        try:
            names = parameter_names(way, self.function, len(self.values) - len(self.keywords), self.keywords)
        except DifferentiationError:
            raise _Unfit from None
        if way.elementwise and np.shape(tangent) != np.shape(self.result):
            tangent = dispatch(spread)(tangent, np.shape(self.result))
        formula = dispatch(pruned(way, (names[at],)).function)
        return self._call(formula, self._arguments(), tangent, self.result)[0]

    def _arguments(self) -> list[Any]:
        return self.plan.arguments(self.level, self.values, self.result)

    def _transposed(self, uses_strong_zero: bool) -> Any:
        is_several = isinstance(self.result, tuple | list)
        results = list(self.result) if is_several else [self.result]
        floats = [at for at, result in enumerate(results) if is_float(result)]

        def placed(items: list[Any]) -> Any:
            found = dict(zip(floats, items, strict=True))
            return tuple(found.get(at) for at in range(len(results))) if is_several else items[0]

        def linear(inner: Level, cotangents: list[Any]) -> Iterator[tuple[Any, Any]]:
            adjoint = inner.callee(with_strong_zero(self.plan.adjoint) if uses_strong_zero else self.plan.adjoint)
            found = self._call(adjoint, self._arguments(), placed(cotangents), self.result)
            for name, cotangent in zip(self.plan.active, found, strict=True):
                tangents = [t for each, t in zip(self.plan.names, self.tangents, strict=True) if each == name]
                yield cotangent, tangents if name == self.plan.variadic else tangents[0]

        return placed(transposed(self.level, [results[at] for at in floats], linear, uses_strong_zero))


class _Unfit(Exception):
    """A JVP rule does not cover this form of call."""
