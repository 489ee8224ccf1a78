"""Branches and loops."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Var, number_of
from pullback.ir.types import INT
from pullback.loops.scalarise import passing
from pullback.loops.scalarise.arrays import Array, Arrays, Shape
from pullback.loops.scalarise.passing import Passage, is_placeholder, passage, send_all, sent
from pullback.loops.scalarise.scalars import ZERO, Scope
from pullback.loops.scalarise.variables import Variables

Run = Callable[[Arrays, Variables, ir.Block], None]


def branch(code: Arrays, env: Variables, op: ir.If, run: Run) -> None:
    test = env.as_scalar(env.get(op.test))
    copies = [{each.result: each.source for each in arm if isinstance(each, ir.Copy)} for arm in op.blocks()]
    if any(not number_of(var).is_scalar and var in env.escaping for var in copies[0]):
        raise NotStatic("it gives the caller one of two arrays")
    ways: dict[Var, Passage] = {var: env.in_place[var] for var in copies[0] if var in env.in_place}
    env.before_block(op, [buffer for way in ways.values() for buffer in way.buffers])
    scopes, given = [Scope([], {}), Scope([], {})], []
    for scope, arm, sources in zip(scopes, op.blocks(), copies, strict=True):
        with code.nested(scope):
            run(code, env, arm)
            given.append({var: sent(env, source) for var, source in sources.items()})
    code.line, depth = op.line, len(code.scopes) + 1
    for var in [var for var in copies[0] if var not in ways]:
        values = [arm[var] for arm in given if arm[var] is not None]
        shapes = (_seen_outside(code, value.shape, depth) for value in values if isinstance(value, Array))
        shape = next((shape for shape in shapes if shape is not None), None)
        ways[var] = passing.through_rows(code, env, var, [arm[var] for arm in given]) or passage(code, env, var, shape)
    atoms = []
    for scope, values_of_arm in zip(scopes, given, strict=True):
        with code.nested(scope):
            for var, way in ways.items():
                way.check(values_of_arm[var], depth)
            atoms.append(send_all(code, {way: values_of_arm[var] for var, way in ways.items()}))
    merged = {var: way.receive() for var, way in ways.items()}
    for scope, arm_atoms in zip(scopes, atoms, strict=True):
        for var, (scalars, _) in merged.items():
            scope.block += (ir.Copy(op.line, *pair) for pair in zip(scalars, arm_atoms[ways[var]], strict=True))
    test = test if isinstance(test, Var) else code.test(bool, test)
    code.emit(ir.If(op.line, test, *(each.block for each in scopes)))
    for var, (_, value) in merged.items():
        _define(env, var, value, is_memory=var in env.in_place)


def _define(env: Variables, var: Var, value: Any, is_memory: bool) -> None:
    if isinstance(value, Array) and not is_memory and (value not in env.rows or var in env.wanted):
        env.define(var, value)
    else:
        env.values[var] = value


def _seen_outside(code: Arrays, shape: Shape, depth: int) -> Shape | None:
    """A shape from a block of this depth, for the code ahead of that block."""
    forms = list(map(code.form, shape))
    if any(code.depths.get(var, 0) >= depth for form in forms for var, _ in form.terms):
        return None
    # Only inside the block has a length been checked.
    return tuple(code.least(code.value(form), ZERO, -1) for form in forms)


def _scope_of(code: Arrays, op: ir.Loop, counter: Var | None, bounds: tuple[Atom, ...]) -> Scope:
    step = getattr(bounds[2], "value", 0) if len(bounds) > 2 else 1
    if len(bounds) > 2 and not step:
        code.bail_out_if(code.test(operator.eq, bounds[2], 0))
    if counter is None or not step:
        code.depths.update({counter: len(code.scopes) + 1} if counter else {})
        return Scope([], {})
    first, end = map(code.form, (ZERO, *bounds)[-2:] if len(bounds) < 3 else bounds[:2])
    low, high = (first, end.shifted(-1)) if step > 0 else (end.shifted(1), first)
    return code.counting(counter, low, high, abs(step) == 1 and op.flag is None)


def _entered(code: Arrays, env: Variables, op: ir.Loop) -> dict[ir.Carry, tuple[Passage, list[Atom]]]:
    """An array that the first step makes, and that no step reads, gets its passage once its shape is known."""
    read = ir.free_variables(op.body, [carry.next for carry in op.carried])
    found = {carry: (way, way.send(first)) for carry, (way, first) in passing.exchanged(code, env, op).items()}
    for carry in op.carried:
        first = sent(env, carry.initial)
        if carry in found or (is_placeholder(carry.initial) and carry.param not in read):
            continue
        env.loose.update([carry.param] if first is None else [])
        way = passage(code, env, carry.param, getattr(first, "shape", None), carry.result)
        way.check(first, len(code.scopes) + 1)
        found[carry] = way, way.start(first)
        if way.buffers:
            passing.plan_in_place(env, way, carry.param, carry.next, op.body, [each.next for each in op.carried])
    return found


def loop(code: Arrays, env: Variables, op: ir.Loop, run: Run) -> None:
    bounds, counter = tuple(map(env.get, op.bounds)), op.index and Var(INT, op.index.hint)
    for carry in op.carried:
        if carry.result in env.escaping and number_of(carry.result).may_be_array:
            _require_new(code, op, carry, bounds)
    written, entered = env.before_block(op), _entered(code, env, op)
    ways, depth = {carry: way for carry, (way, _) in entered.items()}, len(code.scopes) + 1
    code.touch(buffers := {buffer for way in ways.values() for buffer in way.buffers} | env.row_buffers())
    with code.nested(_scope_of(code, op, counter, bounds)) as body:
        code.scopes[-1].changing = written | buffers
        insides = {carry: way.receive() for carry, way in ways.items()}
        env.values |= {carry.param: value for carry, (_, value) in insides.items()}
        env.values |= {op.index: counter} if op.index else {}
        run(code, env, op.body)
        code.line, nexts = op.line, {carry: sent(env, carry.next) for carry in op.carried}
        for carry in [carry for carry in op.carried if carry not in ways]:
            with code.outside(-1):
                shape = nexts[carry] and _seen_outside(code, nexts[carry].shape, depth)
                way = ways[carry] = passage(code, env, carry.param, shape, carry.result)
                entered[carry] = way, way.start(None)
            insides[carry] = way.receive()
        for carry, way in ways.items():
            way.check(nexts[carry], depth)
        followings = send_all(code, {way: nexts[carry] for carry, way in ways.items()})
    afters = {carry: way.receive() for carry, way in ways.items()}
    carried = [
        ir.Carry(*each)
        for carry, (way, initials) in entered.items()
        for each in zip(insides[carry][0], initials, followings[way], afters[carry][0], strict=True)
    ]
    code.emit(ir.Loop(op.line, counter, bounds, op.flag and env.values[op.flag], carried, body))
    for carry, (_, value) in afters.items():
        is_unsent = carry.result in env.wanted and carry.result not in env.outputs
        _define(env, carry.result, value, is_memory=bool(ways[carry].buffers) and not is_unsent)


def _require_new(code: Arrays, op: ir.Loop, carry: ir.Carry, bounds: tuple[Atom, ...]) -> None:
    """The caller gets a copy, so in Python too it must get an array that nothing else refers to."""
    makers = ir.makers(op.body)
    origins = [makers.get(each) for each in passing.origins_of(carry.next, op.body)]
    is_new = all(
        (isinstance(x, ir.Apply) and not x.may_view) or (isinstance(x, ir.Load) and x.is_private) for x in origins
    )
    if not is_new or len(bounds) not in (1, 2):
        raise NotStatic("it gives the caller an array that may also have another name")
    first, end = map(code.form, (ZERO, *bounds)[-2:])
    code.require(end.plus(first, -1).shifted(-1))
