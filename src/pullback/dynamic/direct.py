"""The short way through a rule, for a direct level whose operands are plain and real.

What `primitives.apply_rule` works out for each call is here settled once for each pattern of operands. Any call that
turns out otherwise than usual is handed over to it, result and all.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from types import MethodType
from typing import Any

import numpy as np

from pullback.dynamic import steps
from pullback.dynamic.cotangents import DOUBLE, Cotangents
from pullback.dynamic.level import Function, Kind, Level
from pullback.dynamic.plans import plan_for
from pullback.dynamic.primitives import apply_rule, record_call
from pullback.dynamic.tape import COUNT, DOUBLES
from pullback.errors import DifferentiationError
from pullback.primitives.adjoints import Need, adjoint_of, for_reals
from pullback.primitives.registry import Rule
from pullback.support import keep
from pullback.support.integers import widened
from pullback.support.structures import metadata
from pullback.util.numpy_errors import IGNORING

ACTIVE = int("1" * 20, 8)
_MOST_PATTERNS = 256


class Heat:
    """How many operations this process has recorded in Python."""

    count = 0


class _Pattern:
    """One pattern of kinds. It has no adjoints if the general way is to run."""

    def __init__(self, call: DirectCall, kinds: int, count: int) -> None:
        rule, digits = call.rule, [kinds >> 3 * at & 7 for at in reversed(range(count))]
        self.adjoints: dict[Any, Function] | None = None
        self.slopes: Function | None = None
        mask = tuple([bool(kind & 1) for kind in digits])
        try:
            self.plan = plan = plan_for(rule, call.function, count - len(call.keywords), call.keywords, mask)
        except DifferentiationError:
            return
        is_data = [
            kind != Kind.OPTION or name not in adjoint_of(rule).varying
            for kind, name in zip(digits, plan.names, strict=True)
        ]
        if rule.check or rule.doubts or rule.sequences or plan.variadic or not all(is_data) or not plan.active:
            return
        self.adjoints, self.rule = {}, rule
        self.targets = [plan.names.index(name) for name in plan.active]
        self.arrays = [at for at, kind in enumerate(digits) if kind & Kind.CONSTANT_ARRAY and kind != Kind.OPTION]
        self.numbers = [at for at, kind in enumerate(digits) if kind <= Kind.NUMBER]
        self.keepers = [(at, _KEEPERS[plan.needs[at]]) for at in self.arrays]
        widens = dict(plan.constants)
        for at in (at for at, kind in enumerate(digits) if kind == Kind.INTEGERS):
            self.keepers.append((at, _KEEPERS[plan.needs[at]]))
            if at in widens:
                self.keepers.append((at, lambda value, is_data=widens[at]: widened(value, is_data)))
        self.keep_result = _KEEPERS[plan.result_need]
        if rule.elementwise and len(self.numbers) == count and len(self.targets) <= 2 and not call.keywords:
            self.slopes = self.adjoint((0,))

    def adjoint(self, ndims: tuple[int, ...]) -> Function:
        """`ndims` is that of the result, and of each array."""
        assert self.adjoints is not None
        names = self.plan.names
        known = {names[at]: 0 for at in self.numbers} | {
            names[at]: ndim for at, ndim in zip(self.arrays, ndims[1:], strict=True)
        }
        result = adjoint_of(self.rule).result
        made = self.adjoints[ndims] = for_reals(self.rule, self.plan.active, known | {result: ndims[0]})
        return made


_KEEPERS: dict[Need, Function] = {Need.NOTHING: lambda _: None, Need.METADATA: metadata, Need.VALUE: keep}


class DirectCall:
    """Calls of one function with these keywords."""

    def __init__(self, rule: Rule, function: Function, keywords: tuple[str, ...] = ()) -> None:
        self.rule, self.function, self.keywords = rule, function, keywords
        self.patterns: dict[int, _Pattern] = {}
        # The adjoint for one active double, once a call has shown that it gives a partial.
        self.slope: Function | None = None
        self.may_overflow = function not in steps.TAME

    def run(self, level: Level, values: Sequence[Any], kinds: int, refs: Sequence[Any]) -> Any:
        """`kinds` and `refs` are what `Level.survey` made of `values`."""
        function, args, kwargs = self.function, values, _NONE
        if self.keywords:
            count = len(values) - len(self.keywords)
            args, kwargs = values[:count], dict(zip(self.keywords, values[count:], strict=True))
        if not kinds & ACTIVE:
            if level.printed_numbers:
                return apply_rule(level, self.rule, function, args, kwargs)
            return function(*args, **kwargs) if kwargs else function(*args)
        y = function(*args, **kwargs) if kwargs else function(*args)
        pattern = self.patterns.get(key := 32 * kinds + len(values)) or self._pattern(key, kinds, len(values))
        cls = type(y)
        if cls is np.ndarray:
            first = values[0]
            if y is first or (y.base is not None and y.dtype is DOUBLE and _is_view_of(y, first)):
                return y
            is_usual = y.base is None and y.dtype is DOUBLE and level.tangents is None
            if is_usual and self.may_overflow:
                is_usual = level.is_finite(y)
            elif function is operator.sub:
                level.doubts.subtracted = id(args[0]), id(args[1])
        else:
            is_usual = cls in DOUBLES and math.isfinite(y)
        for value in values:
            if value is y:
                is_usual = False
        if is_usual and pattern.slopes and cls is not np.ndarray and _entered(level, pattern, y, values, refs):
            return y
        if not is_usual or pattern.adjoints is None or level.tangents:
            return record_call(level, self.rule, function, list(values), list(refs), self.keywords, y)

        ndims = (y.ndim if cls is np.ndarray else 0, *[values[at].ndim for at in pattern.arrays])
        adjoint, kept = pattern.adjoints.get(ndims) or pattern.adjoint(ndims), list(values)
        for at, keeper in pattern.keepers:
            kept[at] = keeper(kept[at])
        output = level.activate_root(y) if cls is np.ndarray else level.activate(y)
        saved = adjoint, output, pattern.keep_result(y), kept, self.keywords, pattern.targets, refs
        tape = level.tape
        tape.steps.append(MethodType(_reverse, saved))
        tape.marks.append(tape.words[COUNT])
        Heat.count += 1
        return y

    def _pattern(self, key: int, kinds: int, count: int) -> _Pattern:
        made = _Pattern(self, kinds, count)
        if count == 1:
            self.slope = self.slope or made.slopes
        if len(self.patterns) < _MOST_PATTERNS:
            self.patterns[key] = made
        return made


_NONE: dict[str, Any] = {}


def _is_view_of(view: Any, value: Any) -> bool:
    """A view is active by its memory, and needs no step."""
    return type(value) is np.ndarray and (view.base is value or view.base is value.base)


def _entered(level: Level, pattern: _Pattern, y: float, values: Sequence[Any], refs: Sequence[Any]) -> bool:
    """An elementwise adjoint gives its partials for a cotangent of one. Singular points get a step."""
    Heat.count += 1
    try:
        partials = IGNORING.copy().run(pattern.slopes, 1.0, y, *values)  # type: ignore[arg-type]
        da, db = partials if len(partials) == 2 else (*partials, 0.0)
        if not (isinstance(da, float) and isinstance(db, float)):
            return False
    except Exception:
        return False
    if (da and not LEAST_PARTIAL < abs(da) < MOST_PARTIAL) or (db and not LEAST_PARTIAL < abs(db) < MOST_PARTIAL):
        return False
    targets = pattern.targets
    return level.derive(y, refs[targets[0]], da, refs[targets[1]] if len(targets) > 1 else None, db)


# Beyond these, a partial may have left the range in which its product with a cotangent still lies.
LEAST_PARTIAL, MOST_PARTIAL = 1e-290, 1e290


def _reverse(saved: tuple[Any, ...], cotangents: Cotangents) -> None:
    adjoint, output, y, kept, keywords, targets, refs = saved
    dy = cotangents.take(output)
    if dy is None:
        return
    if cotangents.uses_strong_zero or not cotangents.is_direct:
        adjoint = cotangents.form_of(adjoint)
    if keywords:
        count = len(kept) - len(keywords)
        found = adjoint(dy, y, *kept[:count], **dict(zip(keywords, kept[count:], strict=True)))
    else:
        found = adjoint(dy, y, *kept)
    for at, cotangent in zip(targets, found):  # noqa: B905
        cotangents.add(refs[at], cotangents.dispatch(np.array)(cotangent) if type(cotangent) is list else cotangent)
