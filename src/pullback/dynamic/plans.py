"""How each form of call uses its rule."""

from __future__ import annotations

import inspect
import operator
from typing import Any, NamedTuple

import numpy as np

from pullback.dynamic.level import Level
from pullback.errors import DifferentiationError, describe
from pullback.primitives.adjoints import Need, adjoint_of, parameter_names, pruned
from pullback.primitives.registry import Function, Rule
from pullback.support.integers import widened
from pullback.support.precision import DOUBLE, SHORT

# A function with any number of arguments has any number of forms.
_MOST_PLANS = 1024
_NUMPYS = (np.ndarray, np.generic)


class Plan(NamedTuple):
    """How to record one form of call: the adjoint, and for each argument its parameter and what to keep."""

    adjoint: Function
    names: tuple[str, ...]
    needs: list[Need]
    is_operand: list[bool]
    result_need: Need
    active: tuple[str, ...]
    variadic: str | None
    # The position of each constant to widen, and whether it is data.
    constants: list[tuple[int, bool]]
    # The positions of the data whose values the adjoint reads.
    data: list[int]

    def arguments(self, level: Level, values: list[Any], result: Any) -> list[Any]:
        """The call's arguments as the adjoint reads them."""
        values = list(values)
        for at in self.data:
            if isinstance(values[at], _NUMPYS) and values[at].dtype in SHORT and _is_double(result):
                values[at] = level.bind_outer(operator.mul)(values[at], np.float64(1))
        for at, is_data in self.constants:
            values[at] = widened(values[at], is_data)
        return values


def _is_double(result: Any) -> bool:
    if isinstance(result, tuple | list):
        return any(map(_is_double, result))
    return result.dtype in DOUBLE if isinstance(result, _NUMPYS) else isinstance(result, float | complex)


def plan_for(rule: Rule, function: Function, count: int, keywords: tuple[str, ...], mask: tuple[bool, ...]) -> Plan:
    plan: Plan | None = rule.cache.get((count, keywords, mask))
    if plan is None:
        adjoint = adjoint_of(rule)
        names = parameter_names(rule, function, count, keywords)
        wanted = {name for name, is_active in zip(names, mask, strict=True) if is_active}
        for name in wanted.difference(adjoint.varying, adjoint.flat):
            raise DifferentiationError(
                f"{describe(function)} has no derivative in its argument `{name}`, which is active",
                "pass a constant there, or write this step with simpler functions",
            )
        active = tuple(name for name in adjoint.varying if name in wanted)
        formula = pruned(rule, active)
        kinds = {parameter.kind: name for name, parameter in adjoint.signature.parameters.items()}
        read = [at for at, name in enumerate(names) if formula.needs[name] is Need.VALUE]
        constants = [] if rule.narrow else [at for at in read if not mask[at] or names[at] in rule.sequences]
        plan = Plan(
            formula.function,
            names,
            [formula.needs[name] for name in names],
            [name in adjoint.varying or name in adjoint.flat for name in names],
            formula.needs[adjoint.result],
            active,
            kinds.get(inspect.Parameter.VAR_POSITIONAL),
            [(at, names[at] in adjoint.varying) for at in constants],
            [at for at in read if names[at] in adjoint.varying],
        )
        if len(rule.cache) < _MOST_PLANS:
            rule.cache[count, keywords, mask] = plan
    return plan
