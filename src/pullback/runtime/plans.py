"""How each form of call uses its rule."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

from pullback.errors import DifferentiationError, describe
from pullback.ops.integers import widened
from pullback.rules.adjoints import Need, adjoint_of, parameter_names, pruned
from pullback.rules.registry import Function, Rule

# A function with any number of arguments has any number of forms.
_MOST_PLANS = 1024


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

    def arguments(self, values: list[Any]) -> list[Any]:
        """The call's arguments as the adjoint reads them."""
        values = list(values)
        for at, is_data in self.constants:
            values[at] = widened(values[at], is_data)
        return values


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
        variant = pruned(rule, active)
        kinds = {parameter.kind: name for name, parameter in adjoint.signature.parameters.items()}
        read = [] if rule.narrow else [at for at, name in enumerate(names) if variant.needs[name] is Need.VALUE]
        plan = Plan(
            variant.function,
            names,
            [variant.needs[name] for name in names],
            [name in adjoint.varying or name in adjoint.flat for name in names],
            variant.needs[adjoint.result],
            active,
            kinds.get(inspect.Parameter.VAR_POSITIONAL),
            [(at, names[at] in adjoint.varying) for at in read if not mask[at] or names[at] in rule.sequences],
        )
        if len(rule.cache) < _MOST_PLANS:
            rule.cache[count, keywords, mask] = plan
    return plan
