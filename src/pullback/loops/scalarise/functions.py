"""A whole function over scalars, for arguments of given layouts and tiny lengths."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var, number_of
from pullback.ir.types import number
from pullback.loops.effort import Effort, most_operations
from pullback.loops.recursion.machine import without_calls
from pullback.loops.samplers import STREAM, is_generator
from pullback.loops.scalar_ops import is_complex
from pullback.loops.scalarise.arrays import TINY_LENGTH, Array, Arrays, Shape
from pullback.loops.scalarise.identities import with_another_name
from pullback.loops.scalarise.items import new_list
from pullback.loops.scalarise.lists import Again, Extent, Layout, Rows
from pullback.loops.scalarise.operations import run
from pullback.loops.scalarise.scalars import TooLarge
from pullback.loops.scalarise.splitting import Split
from pullback.loops.scalarise.unions import Separated
from pullback.loops.scalarise.variables import Unsupported, Variables
from pullback.passes.dce import remove_dead
from pullback.passes.decompose import decompose

_TINY_SIZES = (TINY_LENGTH**2, 16, 4)
# A loop this short spends much of its time on starting and ending, unless LLVM knows its length.
_SHORT_LENGTH = 64


class ArraySignature(NamedTuple):
    """What a kernel assumes of an array: the lengths that are tiny or short, and whether it is in C order."""

    lengths: tuple[int | None, ...]
    is_contiguous: bool

    @staticmethod
    def of(array: Any, most: int = TINY_LENGTH) -> ArraySignature:
        if isinstance(array, list):
            return ArraySignature((None, *ArraySignature.of(array[0], most).lengths), True)
        return ArraySignature(
            tuple(length if 0 < length <= most else None for length in array.shape), array.flags.c_contiguous
        )


Signature = tuple[ArraySignature | None, ...]


def signature_of(args: Sequence[Any], most: int = TINY_LENGTH) -> Signature:
    return tuple(ArraySignature.of(arg, most) if has_signature(arg) else None for arg in args)


def longest_assumed(is_batch: bool) -> int:
    """In a large kernel that gives only values, a short axis is one of the items', and so is likely to stay."""
    return _SHORT_LENGTH if is_batch else TINY_LENGTH


def has_signature(value: Any) -> bool:
    """Whether it is an array, or a list of them."""
    return isinstance(value[0] if isinstance(value, list) and value else value, np.ndarray)


@dataclass
class Scalarised:
    """Its parameters are the original's, then `rooms`, then the buffers of `outputs`."""

    function: ir.Function
    rooms: list[Var]
    # For each array among the original's results: its buffer and shape. The others are this function's results.
    outputs: dict[Var, tuple[Var, Shape]]
    shapes: dict[Var, Shape]
    small: set[Var]
    kept: set[Var]
    final: set[Var]
    # The original's lists that come in or go out.
    lists: dict[Var, Layout]
    # For each output that may not fill its buffer: where its lengths are among this function's results.
    lengths: dict[Var, range]

    def renamed(self, originals: dict[Var, Var]) -> Scalarised:
        self.outputs = {originals.get(var, var): each for var, each in self.outputs.items()}
        self.lengths = {originals.get(var, var): each for var, each in self.lengths.items()}
        return self


class _Terms(NamedTuple):
    loose: set[Var]
    seconds: float
    may_guess: bool
    inactive: set[Var]


def scalarise(
    function: ir.Function,
    signature: Signature,
    escaping: set[Var],
    seconds: float,
    may_guess: bool = True,
    active: set[Var] | None = None,
) -> Scalarised:
    """`escaping` are the results that the user's own code may get to see. Raises `Unsupported` or `TooLarge`.

    Fewer arrays count as tiny if the kernel would otherwise take over `seconds` to make.
    """
    if sum(1 for _ in ir.walk(function.body)) > most_operations(seconds):
        raise TooLarge("it is too large to compile")
    originals = {var for op in ir.walk(function.body) for var in op.defined()}.union(function.params)
    inactive = set() if active is None else originals - active
    if shared := with_another_name(function, escaping):
        raise Unsupported(
            ir.makers(function.body)[shared], "it gives the caller an array that may also have another name"
        )
    function, calls = without_calls(function, escaping)
    separated = Separated(function)
    function, origins = decompose(separated.function)
    escaping = escaping | {var for var, original in separated.results.items() if original in escaping}
    try:
        found = _of_core(function, signature, escaping, _Terms(separated.loose, seconds, may_guess, inactive))
    except Unsupported as obstacle:
        op = origins.get(obstacle.op, obstacle.op)
        op = separated.origins.get(op, op)
        raise Unsupported(calls.get(op, op), str(obstacle)) from None
    return found.renamed(separated.results)


def _of_core(function: ir.Function, signature: Signature, escaping: set[Var], terms: _Terms) -> Scalarised:
    values = [x for op in ir.walk(function.body) for x in (*op.defined(), *op.operands())]
    if not any(map(is_complex, [*function.params, *values])):
        return _of_reals(function, signature, escaping, terms)
    split = Split(function, escaping)
    paired = tuple(
        ArraySignature((*(form.lengths if form else ()), 2), not form or form.is_contiguous)
        if is_complex(var)
        else form
        for var, form in zip(function.params, signature, strict=True)
    )
    try:
        found = _of_reals(split.function, paired, split.escaping, terms)
    except Unsupported as obstacle:
        raise Unsupported(split.origins.get(obstacle.op, obstacle.op), str(obstacle)) from None
    return found.renamed(split.results)


def _of_reals(function: ir.Function, signature: Signature, escaping: set[Var], terms: _Terms) -> Scalarised:
    extents: dict[Var, Extent] = {}
    sizes = list(_TINY_SIZES)
    while True:
        try:
            code = Arrays(function.line, most_operations(terms.seconds), sizes[0])
            code.may_guess, code.inactive = terms.may_guess, terms.inactive
            found = _attempt(code, Variables(code, function, extents, escaping, terms.loose), function, signature)
            if Effort.of(found.function).hasty <= terms.seconds or len(sizes) == 1:
                return found
        except Again:
            continue
        except TooLarge:
            if len(sizes) == 1:
                raise
        except Unsupported:
            if len(sizes) == len(_TINY_SIZES):
                raise
            raise TooLarge("it is too large to compile") from None
        extents.clear()
        del sizes[0]


def _attempt(code: Arrays, env: Variables, function: ir.Function, signature: Signature) -> Scalarised:
    params = [_parameter(code, env, var, form) for var, form in zip(function.params, signature, strict=True)]
    run(code, env, function.body)
    body, results = code.scopes[0].block, [env.get(each) for each in function.results if each not in env.outputs]
    lists = {var: x.layout for var in (*function.params, *env.outputs) if isinstance(x := env.values[var], Rows)}
    if any(ir.is_list(var) and var not in lists for var in env.wanted):
        raise NotStatic("one of two lists leaves the code that can be compiled")
    places = {}
    for var, shape in (env.sized | {var: (env.values[var].length(),) for var in env.outputs if var in lists}).items():
        places[var] = range(len(results), len(results) + len(shape))
        results += shape
    rooms, buffers = [room.size for room in env.rooms.values()], [buffer for buffer, _ in env.outputs.values()]
    made = ir.Function(function.name, [*params, *rooms, *buffers], body, results, function.line)
    lengths: list[Atom] = [length for _, shape in env.outputs.values() for length in shape]
    remove_dead(body, [*results, *lengths])
    ir.verified(made, "scalarising")
    return Scalarised(made, rooms, env.outputs, code.shapes, code.small, code.kept, code.final, lists, places)


def _parameter(code: Arrays, env: Variables, var: Var, form: ArraySignature | None) -> Var:
    if ir.is_list(var):
        return _list_parameter(code, env, var, form)
    made = env.values[var] = Var(STREAM if is_generator(var) else var.type, var.hint or "x")
    if form is not None:
        env.values[var] = array = _given(code, made, form)
        if form.is_contiguous and var not in env.targets:
            code.constants[made] = array.shape
    return made


def _given(code: Arrays, buffer: Var, form: ArraySignature) -> Array:
    shape = [
        Const(length)
        if length and length <= TINY_LENGTH
        else code.integer(operator.getitem, ir.ShapeOf((buffer,)), axis, nonnegative=True)
        for axis, length in enumerate(form.lengths)
    ]
    return code.memory(buffer, tuple(shape), next(iter(number_of(buffer).members)).dtype)


def _list_parameter(code: Arrays, env: Variables, var: Var, form: ArraySignature | None) -> Var:
    """One that the function changes is copied to an output."""
    layout = Layout.of(var, var in env.wanted)
    lengths = form.lengths if form else (None, *((2,) if layout.is_tagged else (None,) * (layout.item.ndim or 0)))
    made = Var(number(np.zeros((1,) * len(lengths), layout.dtype)), var.hint)
    rows = _given(code, made, ArraySignature(lengths, True))
    if var in env.wanted and not layout.item.may_be_array:
        new_list(code, env, var).start_as(rows)
    else:
        env.values[var], code.constants[made] = Rows(code, layout, rows, None), rows.shape
    return made
