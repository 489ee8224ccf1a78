"""Walks a function's operations."""

from __future__ import annotations

from typing import assert_never

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Var, number_of
from pullback.loops import scalar_ops
from pullback.loops.intrinsics import BailOut
from pullback.loops.scalarise.arrays import Arrays
from pullback.loops.scalarise.calls import apply
from pullback.loops.scalarise.control import branch, loop
from pullback.loops.scalarise.draws import draw, is_draw
from pullback.loops.scalarise.expansions import as_array, elementwise
from pullback.loops.scalarise.items import append, load, store
from pullback.loops.scalarise.lists import Ragged, Rows
from pullback.loops.scalarise.scalars import TooLarge
from pullback.loops.scalarise.variables import Unsupported, Variables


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


def _joined_list(env: Variables, op: ir.Apply) -> Ragged | None:
    """If the call joins a list of arrays of any shapes end to end."""
    if op.function is not np.concatenate or not all(ir.is_literal(each, 0) for each in op.operands()[1:]):
        return None
    return found if isinstance(found := env.values.get(op.args[0]), Ragged) else None  # type: ignore[arg-type]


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
        case ir.Apply() if items := _joined_list(env, op):
            env.define(op.results[0], items.joined())
        case ir.Apply() if is_draw(op):
            draw(code, env, op)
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
            branch(code, env, op, run)
        case ir.Loop():
            loop(code, env, op, run)
        case ir.Raise():
            code.emit(ir.Raise(op.line, BailOut))
        case ir.Discard() | ir.Copy():
            # A branch makes its copies once it has seen both arms.
            pass
        case ir.Call() | ir.Product() | ir.Invoke() | ir.Push() | ir.Pop():
            raise TypeError(f"{type(op).__name__} cannot be scalarised")
        case _:
            assert_never(op)
