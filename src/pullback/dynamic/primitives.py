"""Runs one call that has a rule, and records its adjoint."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from pullback.dynamic import steps, text
from pullback.dynamic.cotangents import Cotangents, Step
from pullback.dynamic.jvp import CallJVP
from pullback.dynamic.level import Function, Level
from pullback.dynamic.operands import as_array, converted, refs_in, require_plain_array
from pullback.dynamic.plans import Plan, plan_for
from pullback.dynamic.reach import reachable
from pullback.dynamic.slots import Nested, Refs
from pullback.errors import DifferentiationError, describe
from pullback.primitives.adjoints import Need
from pullback.primitives.registry import Rule
from pullback.support import keep
from pullback.support.doubts import located
from pullback.support.memory import Ref, layout_of, slot_in
from pullback.support.structures import metadata
from pullback.tree import is_float, tuple_like


def apply_rule(level: Level, rule: Rule, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    scalar = getattr(function, "__module__", None) in ("math", "cmath")
    values = [converted(level, value, scalar) for value in (*args, *kwargs.values())]
    refs = [refs_in(level, value) for value in values]
    args, kwargs = values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))
    if refs.count(None) == len(refs):
        result = level.bind_outer(function)(*args, **kwargs)
        if level.printed_numbers and text.may_parse(args[:1]):
            text.require_not_parsed(level, reachable([result]))
        return result
    for value in values:
        require_plain_array(value)
    return record_call(level, rule, function, values, refs, tuple(kwargs), level.bind_outer(function)(*args, **kwargs))


def record_call(
    level: Level,
    rule: Rule,
    function: Function,
    values: list[Any],
    refs: list[Refs | None],
    keywords: tuple[str, ...],
    result: Any,
) -> Any:
    """For a call that has run. `values` holds the positional arguments, then those for `keywords`."""
    result, outputs = _activate(level, function, result, values, len(level.layouts))
    if outputs is not None:
        count = len(values) - len(keywords)
        args, kwargs = values[:count], dict(zip(keywords, values[count:], strict=True)) if keywords else {}
        steps.note_step(level, function, args, kwargs, result)
        plan = plan_for(rule, function, count, keywords, tuple([ref is not None for ref in refs]))
        if rule.check:
            rule.check(*args, **kwargs)
        if level.tangents:
            _push(level, rule, function, plan, values, refs, keywords, result, outputs)
        else:
            if level.observer:
                level.observer.computed(function, values, result)
            level.record(_step(level, rule, plan, values, refs, keywords, result, outputs), function)
    return result


def _activate(
    level: Level, function: Function, result: Any, operands: list[Any], first_slot: int
) -> tuple[Any, Refs | None]:
    """Give slots to the fresh floats in a result. What is or views an operand keeps the operand's status."""
    if isinstance(result, tuple | list):
        pairs = [_activate(level, function, item, operands, first_slot) for item in result]
        items, refs = [item for item, _ in pairs], [ref for _, ref in pairs]
        result = tuple_like(result, items) if isinstance(result, tuple) else items
        return result, Nested(refs, None) if refs.count(None) < len(refs) else None
    if not is_float(result):
        if result is NotImplemented or np.asarray(result).dtype.kind in "biu":
            return result, None
        kind = f"an array of dtype {result.dtype}" if type(result) is np.ndarray else f"a {describe(type(result))}"
        raise DifferentiationError(
            f"{describe(function)} puts active values into {kind}, which cannot carry a derivative",
            "keep active values in float arrays, lists or dicts",
        )
    ref = level.ref(result)
    if ref is not None or any(result is operand for operand in operands):
        # Several results may view one fresh root. Each takes its own part of that root's cotangent.
        return result, ref if ref is not None and slot_in(ref) >= first_slot else None
    if isinstance(result, np.ndarray) and result.base is not None:
        root = level.root(result)
        if any(isinstance(operand, np.ndarray) and level.root(operand) is root for operand in operands):
            return result, None
        if root.base is not None or root.dtype != result.dtype or layout_of(result).overlaps_itself():
            result = level.fresh(result)
    return result, level.activate(result)


def _kept(level: Level, value: Any, need: Need, sequence: bool = False) -> Any:
    """What the adjoint gets for an operand or a result."""
    if need is Need.NOTHING:
        return None
    if sequence and isinstance(value, list | tuple | deque):
        return [_kept(level, item, need) for item in value]
    if isinstance(value, list | tuple | deque | range):
        value = level.bind_outer(np.array)(value)
    return metadata(value) if need is Need.METADATA else level.bind_outer(keep)(value)


def _push(
    level: Level,
    rule: Rule,
    function: Function,
    plan: Plan,
    values: list[Any],
    refs: list[Refs | None],
    keywords: tuple[str, ...],
    result: Any,
    outputs: Refs,
) -> None:
    assert level.tangents
    operands, tangents = [], []
    for name, is_operand, value, ref in zip(plan.names, plan.is_operand, values, refs, strict=True):
        sequence = name in rule.sequences
        tangents.append(level.tangents.of(ref if sequence else as_array(ref, value), value))
        converts = is_operand and name != plan.variadic and isinstance(value, list | tuple | deque | range)
        operands.append(_kept(level, value, Need.VALUE, sequence) if converts else value)
    level.tangents.put_call(outputs, CallJVP(level, rule, function, plan, operands, tangents, keywords, result))


def _step(
    level: Level,
    rule: Rule,
    plan: Plan,
    values: list[Any],
    refs: list[Refs | None],
    keywords: tuple[str, ...],
    result: Any,
    outputs: Refs,
) -> Step:
    kept: list[Any] = []
    by_name: dict[str, Any] = {plan.variadic: Nested([], None)} if plan.variadic else {}
    for name, need, is_operand, value, ref in zip(plan.names, plan.needs, plan.is_operand, values, refs, strict=True):
        sequence = name in rule.sequences
        if is_operand and name != plan.variadic:
            kept.append(_kept(level, value, need, sequence))
        else:
            kept.append(level.bind_outer(keep)(value) if need else None)
        if name == plan.variadic:
            by_name[name].items.append(as_array(ref, value))
        elif ref is not None:
            by_name[name] = ref if sequence else as_array(ref, value)
    targets = [by_name[name] for name in plan.active]
    count = len(kept) - len(keywords)
    kept = plan.arguments(level, kept, result) if plan.constants or plan.data else kept
    args, kwargs = kept[:count], dict(zip(keywords, kept[count:], strict=True))
    y = _kept(level, result, plan.result_need, isinstance(outputs, Nested))
    adjoint = plan.adjoint
    fillers = [np.shape(item) if is_float(item) else None for item in result] if isinstance(outputs, Nested) else []

    def step(cotangents: Cotangents) -> None:
        dy = _take_all(cotangents, outputs.items, fillers) if isinstance(outputs, Nested) else cotangents.take(outputs)
        if dy is not None:
            for target, cotangent in zip(targets, cotangents.form_of(adjoint)(dy, y, *args, **kwargs), strict=True):
                if isinstance(target, Nested) or not isinstance(cotangent, list):
                    cotangents.add(target, cotangent)
                else:
                    cotangents.add(target, cotangents.dispatch(np.array)(cotangent))

    return located(step) if rule.doubts else step


def _take_all(cotangents: Cotangents, refs: list[Ref | None], shapes: list[tuple[int, ...] | None]) -> Any:
    """The cotangents of several results, with zeros for the unused ones. None if all are unused."""
    taken = [None if ref is None else cotangents.take(ref) for ref in refs]
    if all(item is None for item in taken):
        return None
    pairs = zip(taken, shapes, strict=True)
    return tuple(np.zeros(shape)[()] if item is None and shape is not None else item for item, shape in pairs)
