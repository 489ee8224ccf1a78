"""A whole function over scalars, for arguments of given layouts and tiny lengths."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pullback import ir
from pullback.ir import Atom, Const, Var, number_of
from pullback.ir.types import ListOf, number
from pullback.loops.scalar_ops import is_complex
from pullback.loops.scalarise.arrays import Arrays, Shape
from pullback.loops.scalarise.items import Again
from pullback.loops.scalarise.operations import run
from pullback.loops.scalarise.scalars import TooLarge
from pullback.loops.scalarise.splitting import Split
from pullback.loops.scalarise.variables import Unsupported, Variables
from pullback.passes.dce import remove_dead
from pullback.passes.decompose import decompose

# An axis this short is taken to keep its length from call to call.
TINY_LENGTH = 6
_TINY_SIZES = (TINY_LENGTH**2, 16, 4)


class ArraySignature(NamedTuple):
    """What a kernel assumes of an array: the lengths that are tiny, and whether it is in C order."""

    lengths: tuple[int | None, ...]
    is_contiguous: bool

    @staticmethod
    def of(array: Any, most: int = TINY_LENGTH) -> ArraySignature:
        return ArraySignature(
            tuple(length if 0 < length <= most else None for length in array.shape), array.flags.c_contiguous
        )


Signature = tuple[ArraySignature | None, ...]


def signature_of(args: Sequence[Any], most: int = TINY_LENGTH) -> Signature:
    return tuple(ArraySignature.of(arg, most) if isinstance(arg, np.ndarray) else None for arg in args)


@dataclass
class Scalarised:
    """Its parameters are the original's, then `room` if it has lists, then the buffers of `outputs`."""

    function: ir.Function
    room: Var | None
    # For each array among the original's results: its buffer and shape. The others are this function's results.
    outputs: dict[Var, tuple[Var, Shape]]
    shapes: dict[Var, Shape]
    small: set[Var]
    kept: set[Var]


def scalarise(function: ir.Function, signature: Signature, escaping: set[Var]) -> Scalarised:
    """`escaping` are the results that the user's own code may get to see. Raises `Unsupported` or `TooLarge`."""
    function, origins = decompose(function)
    try:
        return _of_core(function, signature, escaping)
    except Unsupported as obstacle:
        raise Unsupported(origins.get(obstacle.op, obstacle.op), str(obstacle)) from None


def _of_core(function: ir.Function, signature: Signature, escaping: set[Var]) -> Scalarised:
    values = [x for op in ir.walk(function.body) for x in (*op.defined(), *op.operands())]
    if not any(map(is_complex, [*function.params, *values])):
        return _of_reals(function, signature, escaping)
    split = Split(function, escaping)
    paired = tuple(
        ArraySignature((*(form.lengths if form else ()), 2), not form or form.is_contiguous)
        if is_complex(var)
        else form
        for var, form in zip(function.params, signature, strict=True)
    )
    try:
        found = _of_reals(split.function, paired, split.escaping)
    except Unsupported as obstacle:
        raise Unsupported(split.origins.get(obstacle.op, obstacle.op), str(obstacle)) from None
    found.outputs = {split.results.get(var, var): output for var, output in found.outputs.items()}
    return found


def _of_reals(function: ir.Function, signature: Signature, escaping: set[Var]) -> Scalarised:
    item_shapes: dict[Var, Shape] = {}
    sizes = list(_TINY_SIZES)
    while True:
        try:
            code = Arrays(function.line, sizes[0])
            return _attempt(code, Variables(code, function, item_shapes, escaping), function, signature)
        except Again:
            continue
        except TooLarge:
            del sizes[0]
            if not sizes:
                raise


def _attempt(code: Arrays, env: Variables, function: ir.Function, signature: Signature) -> Scalarised:
    params = [_parameter(code, env, var, form) for var, form in zip(function.params, signature, strict=True)]
    run(code, env, function.body)
    body, results = code.scopes[0].block, [env.get(each) for each in function.results if each not in env.outputs]
    room = env.room if env.room in ir.free_variables(body) else None
    buffers = [buffer for buffer, _ in env.outputs.values()]
    made = ir.Function(function.name, [*params, *([room] if room else []), *buffers], body, results, function.line)
    lengths: list[Atom] = [length for _, shape in env.outputs.values() for length in shape]
    remove_dead(body, [*results, *lengths])
    return Scalarised(ir.verified(made, "scalarising"), room, env.outputs, code.shapes, code.small, code.kept)


def _parameter(code: Arrays, env: Variables, var: Var, form: ArraySignature | None) -> Var:
    if isinstance(var.type, ListOf):
        made, form = Var(number(np.zeros(1)), var.hint), ArraySignature((None,), True)
    else:
        made = env.values[var] = Var(var.type, var.hint or "x")
    if form is not None:
        shape = [
            Const(length) if length else code.integer(operator.getitem, ir.ShapeOf((made,)), axis, nonnegative=True)
            for axis, length in enumerate(form.lengths)
        ]
        env.values[var] = code.memory(made, tuple(shape), next(iter(number_of(made).members)).dtype)
        if form.is_contiguous and var not in env.targets:
            code.constants[made] = tuple(shape)
    return made
