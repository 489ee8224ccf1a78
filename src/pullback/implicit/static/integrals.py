"""The first derivative of an integral that one rule resolves, with each of its derivatives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback import ir
from pullback.implicit.panels import COUNTS, TOLERANCE, whole_rule
from pullback.implicit.static.sites import FAILURES, Back, Quick, Site, scaled
from pullback.implicit.switching.readings import Notes
from pullback.implicit.switching.search import Search
from pullback.implicit.switching.static import Switches
from pullback.implicit.switching.watches import SHARES, notes_at
from pullback.support.memory import Array

# Nodes with the weights of the integral, and nodes with those of its error.
Rule = tuple[Array, Array]


def _gauss(count: int, has_start: bool, has_end: bool) -> Rule:
    """On (0, 1), or on an infinite range that has 0 for any end."""
    nodes, *weights = whole_rule(count, has_start and has_end)
    half = 0.5 if has_start or has_end else 1.0
    if has_start and has_end:
        nodes, factors = half * (nodes + 1), half
    else:
        s = half * (nodes + has_start - has_end)
        nodes, factors = s / (1 - s * s), half * (1 + s * s) / (1 - s * s) ** 2
    return np.array([nodes, weights[0] * factors]), np.array([nodes, weights[1] * factors])


def _tanh_sinh(starts_at_zero: bool) -> Rule:
    """For singular ends of (0, 1). Its error is the change from twice the step, and a multiple of the last terms."""
    # Off centre, or both steps would be exact for a jump in the middle.
    s = (np.arange(-78 if starts_at_zero else -48, 49) - 0.29) / 16
    ratios = np.exp(-np.pi * np.sinh(s))
    nodes, weights = 1 / (1 + ratios), np.pi / 16 * np.cosh(s) * ratios / (1 + ratios) ** 2
    signs = (-1.0) ** np.arange(len(s))
    signs[[0, -1]] = 100, -141
    return np.array([nodes, weights]), np.array([nodes, weights * signs])


@functools.cache
def _rules(has_start: bool, has_end: bool, starts_at_zero: bool) -> list[Rule]:
    rules = [_gauss(count, has_start, has_end) for count in COUNTS]
    return [*rules, _tanh_sinh(starts_at_zero)] if has_start and has_end else rules


def _is_resolved(errors: Sequence[Any], slopes: Sequence[Any]) -> bool:
    pairs = zip(np.concatenate(errors, None).tolist(), np.concatenate(slopes, None).tolist(), strict=True)
    return all([abs(error) <= TOLERANCE * abs(slope) < math.inf for error, slope in pairs])


def _clearance(site: Site, moving: tuple[int, ...]) -> Callable[[Any, float, float], bool] | None:
    """A test of whether the integrand has no switch between two limits. None if it can have no jump that counts."""
    if not site.callbacks:
        return None
    (callback,), active = site.callbacks, [site.inputs[at] for at in moving]
    assert isinstance(site.given, ir.Dict)
    place, given = callback.function.params[-1:], site.given.children()
    limits_move = not set(active).isdisjoint(ir.variables([given["a"], given["b"]]))
    switches = Switches(callback.function, place, active + place * limits_move, 1)

    def is_clear(integrand: Any, a: float, b: float) -> bool:
        def reader(notes: Notes, s: float) -> None:
            switches.reader(notes, *integrand.args, s if is_finite else origin + s / (1 - s * s))

        is_finite, origin = math.isfinite(a - b), a if math.isfinite(a) else b if math.isfinite(b) else 0.0
        low, high = sorted((a, b)) if is_finite else (-float(math.isinf(a)), float(math.isinf(b)))
        places = sorted(set((low + SHARES * (high - low)).tolist()))
        return low < high and not Search(lambda places: [notes_at(reader, s) for s in places], places, high - low).found

    return is_clear if switches.may_jump else None


def resolved_integral(site: Site, moving: tuple[int, ...], native: Any) -> Quick:
    solver, arguments = site.solver, site.arguments
    is_clear = _clearance(site, moving)

    def weighted(rule: Array, *inputs: Any) -> Any:
        given = arguments(*inputs)
        a, b, total = float(given["a"]), float(given["b"]), 0.0
        origin = a if math.isfinite(a) else b if math.isfinite(b) else 0.0
        scale = b - a if math.isfinite(a) and math.isfinite(b) else 1.0
        for at in range(rule.shape[1]):
            total += rule[1, at] * float(given["func"](float(origin + scale * rule[0, at])))
        # An overflow at one of these nodes is nothing to warn the user of.
        return scale * total if math.isfinite(total) else 1e300

    linearised = site.linearised(weighted, (), moving, native)

    def quick(*inputs: Any) -> tuple[Any, Back] | None:
        given = arguments(*inputs)
        a, b = given["a"], given["b"]
        if "points" in given or "weight" in given or not (a < b or math.isfinite(a - b)):
            return None
        if is_clear:
            with np.errstate(all="ignore"):
                if not is_clear(given["func"], float(a), float(b)):
                    return None
        found = solver(**given)
        try:
            with np.errstate(all="ignore"):
                for for_value, for_error in _rules(math.isfinite(a), math.isfinite(b), a == 0):
                    total, slopes = linearised(for_value, *inputs)
                    if abs(total - found[0]) <= 100 * TOLERANCE * abs(found[0]):
                        error, errors = linearised(for_error, *inputs)
                        if abs(error) <= TOLERANCE * abs(total) and _is_resolved(errors, slopes):
                            return found, functools.partial(scaled, slopes, 1.0)
        except FAILURES:
            pass
        return None

    return quick
