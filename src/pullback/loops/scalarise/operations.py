"""Walks a function's operations. An array that a branch or a loop passes on is scalars if tiny, and else one buffer."""

from __future__ import annotations

import operator
from typing import Any, assert_never

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var, number_of
from pullback.ir.types import INT, number
from pullback.loops import scalar_ops
from pullback.loops.intrinsics import BailOut
from pullback.loops.scalarise.arrays import Array, Arrays, Shape, fixed
from pullback.loops.scalarise.calls import apply
from pullback.loops.scalarise.expansions import as_array, elementwise
from pullback.loops.scalarise.items import append, load, store
from pullback.loops.scalarise.lists import Rows
from pullback.loops.scalarise.scalars import ZERO, Scope, TooLarge
from pullback.loops.scalarise.variables import Unsupported, Variables, dtype_of


def _override(code: Arrays, env: Variables, op: ir.CustomVJP) -> None:
    if not op.gradients:
        for result, value in zip(op.results, op.values, strict=True):
            array = as_array(code, env.get(value))
            found = elementwise(code, array.dtype, code.detached, [array], 0)
            if number_of(result).is_scalar:
                env.values[result] = code.element(found, ())
            else:
                env.define(result, found)
        return
    _custom(code, env, op)


def _custom(code: Arrays, env: Variables, op: ir.CustomVJP) -> None:
    made = ir.CustomVJP(op.line, [], [], False, source=op.source)
    for result, value in zip(op.results, op.values, strict=True):
        found = env.as_scalar(env.get(value))
        made.values.append(found if isinstance(found, Var) else code.call(float, found))
        made.results.append(Var(result.type, result.hint))
        env.values[result] = made.results[-1]
    made.seeds = [Var(seed.type, seed.hint) for seed in op.seeds]
    env.values.update(zip(op.seeds, made.seeds, strict=True))
    if not all(map(scalar_ops.is_scalar, [*op.residuals(), *(var for var, _ in op.gradients)])):
        raise NotStatic("it has a rule of the user's that works on arrays")
    with code.nested() as made.backward:
        run(code, env, op.backward)
    pairs = [(env.get(var), env.get(gradient)) for var, gradient in op.gradients]
    made.gradients = [(var, gradient) for var, gradient in pairs if isinstance(var, Var)]
    code.emit(made)


def _is_placeholder(atom: Atom) -> bool:
    return isinstance(atom, Const) and isinstance(atom.value, np.ndarray)


def run(code: Arrays, env: Variables, block: ir.Block) -> None:
    for op in block:
        code.line, code.rounding = op.line, op.rounding if isinstance(op, ir.Apply) else ir.Rounding.CLOSE
        try:
            _rewrite(code, env, op)
        except (Unsupported, TooLarge):
            raise
        except NotStatic as reason:
            raise Unsupported(op, str(reason)) from None


def _rewrite(code: Arrays, env: Variables, op: ir.Op) -> None:
    match op:
        case ir.Apply(args=(Var() as var,)) if op.function in (len, bool) and isinstance(env.values[var], Rows):
            length = env.values[var].length()
            env.values[op.results[0]] = length if op.function is len else code.test(bool, length)
        case ir.Apply():
            apply(code, env, op)
        case ir.Load():
            load(code, env, op)
        case ir.Store():
            store(code, env, op)
        case ir.Append():
            append(code, env, op)
        case ir.CustomVJP():
            _override(code, env, op)
        case ir.If():
            _branch(code, env, op)
        case ir.Loop():
            _loop(code, env, op)
        case ir.Raise():
            code.emit(ir.Raise(op.line, BailOut))
        case ir.Discard() | ir.Copy():
            # A branch makes its copies once it has seen both arms.
            pass
        case ir.Call() | ir.Product() | ir.Invoke() | ir.Push() | ir.Pop():
            raise TypeError(f"{type(op).__name__} cannot be scalarised")
        case _:
            assert_never(op)


def _branch(code: Arrays, env: Variables, op: ir.If) -> None:
    test = env.as_scalar(env.get(op.test))
    copies = [{each.result: each.source for each in arm if isinstance(each, ir.Copy)} for arm in op.blocks()]
    env.before_block(op)
    large = {}
    for var in copies[0]:
        earlier = [env.values[each] for each in ir.variables(arm[var] for arm in copies) if each in env.values]
        if not number_of(var).is_scalar and var in env.escaping:
            raise NotStatic("it gives the caller one of two arrays")
        if earlier and isinstance(earlier[0], Array) and not code.is_tiny(earlier[0].shape):
            large[var] = code.allocate(earlier[0].shape, dtype_of(var), var.hint)
    scopes = [Scope([], {}), Scope([], {})]
    given: list[dict[Var, tuple[Shape | None, list[Atom]]]] = []
    for scope, arm, sources in zip(scopes, op.blocks(), copies, strict=True):
        with code.nested(scope):
            run(code, env, arm)
            found = {var: env.get(source) for var, source in sources.items() if not _is_placeholder(source)}
            for var, value in found.items():
                is_first = var not in large and not any(var in each for each in given)
                if is_first and isinstance(value, Array) and not code.is_tiny(value.shape):
                    large[var] = _allocated_outside(code, env, var, value.shape)
                if var in large:
                    _replace(code, large[var], value)
            given.append({var: _taken_apart(code, value) for var, value in found.items() if var not in large})
    merged = {var: _merged(code, var, [arm.get(var) for arm in given], scopes) for var in copies[0] if var not in large}
    code.line = op.line
    code.emit(
        ir.If(op.line, test if isinstance(test, Var) else code.test(bool, test), *(each.block for each in scopes))
    )
    for var, value in (merged | large).items():
        if isinstance(value, Array):
            env.define(var, value)
        else:
            env.values[var] = value


def _allocated_outside(code: Arrays, env: Variables, var: Var, shape: Shape, is_own: bool = False) -> Array:
    forms = list(map(code.form, shape))
    if any(code.depths.get(var, 0) >= len(code.scopes) for form in forms for var, _ in form.terms):
        raise NotStatic("the shape of an array depends on the path taken, or on the step")
    with code.outside(-1):
        # Only inside the block has a length been checked.
        lengths = tuple(code.least(code.value(form), ZERO, -1) for form in forms)
        return env.own_memory(var, lengths) if is_own else code.allocate(lengths, dtype_of(var), var.hint)


def _taken_apart(code: Arrays, value: Any) -> tuple[Shape | None, list[Atom]]:
    return (value.shape, code.elements(value)) if isinstance(value, Array) else (None, [value])


def _variables(code: Arrays, var: Var, shape: Shape | None) -> tuple[list[Var], Any]:
    """New scalars that stand for a number or a tiny array; and that value."""
    if shape is None:
        made = Var(var.type, var.hint)
        code.depths[made] = len(code.scopes)
        return [made], made
    scalars = [Var(number(dtype_of(var).type(0)), var.hint) for _ in np.ndindex(*fixed(shape) or ())]
    code.depths.update(dict.fromkeys(scalars, len(code.scopes)))
    return scalars, code.table(shape, dtype_of(var), scalars)


def _merged(code: Arrays, var: Var, arms: list[Any], scopes: list[Scope]) -> Any:
    shapes = [arm[0] for arm in arms if arm is not None]
    if len({shape and fixed(shape) for shape in shapes}) != 1:
        raise NotStatic("the shape of an array depends on the path taken")
    scalars, value = _variables(code, var, shapes[0])
    for arm, scope in zip(arms, scopes, strict=True):
        for at, scalar in enumerate(scalars):
            scope.block.append(ir.Copy(code.line, scalar, ZERO if arm is None else arm[1][at]))
    return value


def _replace(code: Arrays, target: Array, value: Array) -> None:
    for pair in zip(target.shape, value.shape, strict=True):
        code.require_equal(*pair)
    code.assign(target, value)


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


def _loop(code: Arrays, env: Variables, op: ir.Loop) -> None:
    bounds, counter = tuple(map(env.get, op.bounds)), op.index and Var(INT, op.index.hint)
    written = env.before_block(op)
    large: dict[ir.Carry, Array] = {}
    small: dict[ir.Carry, tuple[Shape | None, list[Atom]]] = {}
    made_inside = [carry for carry in op.carried if _is_placeholder(carry.initial)]
    read = ir.free_variables(op.body, [carry.next for carry in op.carried])
    if any(carry.param in read or carry.result in env.escaping for carry in made_inside):
        raise NotStatic("an array that a loop makes in only some steps is used after it, or is returned")
    for carry in op.carried:
        if carry in made_inside:
            continue
        initial = env.get(carry.initial)
        if isinstance(initial, Array) and carry.result in env.escaping:
            _require_new(code, op, carry, bounds)
        if isinstance(initial, Array) and (not code.is_tiny(initial.shape) or carry.param in env.targets):
            large[carry] = code.fill(env.own_memory(carry.result, initial.shape), initial)
        else:
            small[carry] = _taken_apart(code, initial)
    code.touch(buffers := {buffer for array in large.values() for buffer in array.reads})
    with code.nested(_scope_of(code, op, counter, bounds)) as body:
        code.scopes[-1].changing = written | buffers
        insides = {carry: _variables(code, carry.param, shape) for carry, (shape, _) in small.items()}
        env.values |= {carry.param: value for carry, (_, value) in insides.items()}
        env.values |= {carry.param: array for carry, array in large.items()}
        env.values |= {op.index: counter} if op.index else {}
        run(code, env, op.body)
        code.line = op.line
        followings = {carry: _taken_apart(code, env.get(carry.next)) for carry in small}
        for carry in made_inside:
            large[carry] = _allocated_outside(code, env, carry.result, env.get(carry.next).shape, is_own=True)
        _carry_over(code, env, large)
    carried: list[ir.Carry] = []
    afters = {}
    for carry, (shape, initials) in small.items():
        if (shape and fixed(shape)) != (followings[carry][0] and fixed(followings[carry][0] or ())):
            raise NotStatic("an array changes its shape from step to step")
        scalars, afters[carry.result] = _variables(code, carry.result, shape)
        carried += map(ir.Carry, insides[carry][0], initials, followings[carry][1], scalars)
    code.emit(ir.Loop(op.line, counter, bounds, op.flag and env.values[op.flag], carried, body))
    env.values |= {carry.result: array for carry, array in large.items()}
    for var, value in afters.items():
        if isinstance(value, Array):
            env.define(var, value)
        else:
            env.values[var] = value


def _require_new(code: Arrays, op: ir.Loop, carry: ir.Carry, bounds: tuple[Atom, ...]) -> None:
    """The caller gets a copy, so in Python too it must get an array that nothing else refers to."""
    makers = [each for each in op.body if isinstance(each, ir.Apply) and carry.next in each.results]
    if not makers or makers[0].may_view or len(bounds) not in (1, 2):
        raise NotStatic("it gives the caller an array that may also have another name")
    first, end = map(code.form, (ZERO, *bounds)[-2:])
    code.require(end.plus(first, -1).shifted(-1))


def _carry_over(code: Arrays, env: Variables, large: dict[ir.Carry, Array]) -> None:
    """Each carried array lives in one buffer. All the new values are as they were before any is stored."""
    waiting = {carry: env.get(carry.next) for carry in large}
    for carry, target in large.items():
        value = waiting.pop(carry)
        if value is not target:
            waiting = {key: code.evaluated(x) if x.reads & target.reads else x for key, x in waiting.items()}
            _replace(code, target, value)
