"""Clears a reverse kernel's cotangents, and looks for a NaN in a whole loss's gradient, without passes of their own.

Each of the two would be a pass over memory, so it rides on a loop or a product that visits every element anyway.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pullback import ir
from pullback.ir import Atom, Const, Operand, Var
from pullback.ir.types import BOOL, FLOAT, INT
from pullback.loops import intrinsics
from pullback.loops.affine import Forms
from pullback.loops.dependence import accesses, is_plain
from pullback.passes.ssa import to_ssa


@dataclass(frozen=True)
class Sweep:
    """A nest of loops in which each step of `body` touches an array at `index` only, and no two steps share a part.

    The part is an element, or a matrix that a product writes. A product alone is a nest of no loops.
    """

    body: ir.Block
    index: tuple[Operand, ...]
    # For each axis that the loops run along, how far they go.
    counts: list[Atom]

    def is_partial(self, code: ir.Builder, array: Var, is_whole: Sequence[bool] = ()) -> Atom:
        """Whether the loops leave some of the array out. `is_whole` has the axes along which they are known not to."""
        tests = [
            code.test(operator.ne, count, code.apply(operator.getitem, INT, ir.ShapeOf((array,)), axis))
            for axis, count in enumerate(self.counts)
            if not (is_whole and is_whole[axis])
        ]
        return functools.reduce(functools.partial(code.test, operator.or_), tests) if tests else Const(False)


def without_zeros(reverse: ir.Function) -> ir.Function:
    """Where the first use of new zeros adds to all of them, it sets them instead."""
    body = ir.expanded(reverse.body, lambda op: [op])
    forms = Forms.of_block(body)
    for block in ir.blocks(body):
        made = {op.results[0]: op for op in block if isinstance(op, ir.Apply) and op.function is np.zeros}
        users = _users(block) if made else {}
        for array, op in made.items():
            sweep = _sweep(block, users[array][0], array) if array in users else None
            at = block.index(users[array][0]) if sweep else 0
            if sweep and _overwrite(sweep, array, Const(True)):
                block[block.index(op)] = ir.replaced(op, function=np.empty)
                pairs = zip(sweep.counts, ir.index_parts(op.args[0]), strict=False)
                code = ir.Builder(op.line)
                _clear_if(code, sweep.is_partial(code, array, [forms.of(a) == forms.of(b) for a, b in pairs]), array)
                block[at:at] = code.block
    return ir.replaced(reverse, body=body)


def clearing_and_checking(reverse: ir.Function, buffers: list[Var]) -> ir.Function:
    """It takes a further flag, which asks for both. Whether there is a NaN is a further result."""
    body, asked, nans = ir.expanded(reverse.body, lambda op: [op]), Var(BOOL, "is_whole"), Var(FLOAT, "nans")
    ending = ir.Builder(reverse.line)
    for array in buffers:
        users = _users(body).get(array, [])
        large = [op for op in users if isinstance(op, ir.Loop) and op.is_parallel]
        first = (
            _sweep(body, users[0], array) if users and (users[0] in large or isinstance(users[0], ir.Product)) else None
        )
        last = _sweep(body, large[-1], array) if large else None
        code, at = ir.Builder(reverse.line), body.index(users[0]) if first else 0
        is_set = first and _overwrite(first, array, asked)
        _clear_if(code, _both(code, asked, first.is_partial(code, array)) if first and is_set else asked, array)
        body[at:at] = code.block
        at = body.index(large[-1]) if large else 0
        if last and all(isinstance(x.op, ir.Load | ir.Store) for x in accesses(body[at:]) if x.array is array):
            last.body.extend(_count_nan(large[-1].line, nans, array, ir.as_index(last.index)))
            code = ir.Builder(reverse.line)
            _add(code, nans, code.test(intrinsics.has_nan, _both(code, asked, last.is_partial(code, array)), array))
            body[at + 1 :] = [*code.block, *_with_checked_stores(body[at + 1 :], nans, array)]
        else:
            _add(ending, nans, ending.test(intrinsics.has_nan, asked, array))
    found = ending.test(operator.gt, nans, 0.0)
    body = [ir.Copy(reverse.line, nans, Const(0.0)), *body, *ending.block]
    made = ir.replaced(reverse, params=[*reverse.params, asked], body=body, results=[*reverse.results, found])
    return to_ssa(made, [nans])


def _users(block: ir.Block) -> dict[Var, ir.Block]:
    """For each array, the operations of a block that touch its elements."""
    found: dict[Var, ir.Block] = {}
    for op in block:
        for array in dict.fromkeys(access.array for access in accesses([op])):
            found.setdefault(array, []).append(op)
    return found


def _both(code: ir.Builder, flag: Var, test: Atom) -> Atom:
    return code.test(operator.and_, flag, test) if isinstance(test, Var) else test


def _clear_if(code: ir.Builder, test: Atom, array: Var) -> None:
    if isinstance(test, Var):
        with code.nested() as arm:
            code.mutate(intrinsics.clear, array)
        code.emit(ir.If(code.line, test, arm, []))


def _add(code: ir.Builder, total: Var, term: Var) -> None:
    code.assign(total, code.apply(operator.add, FLOAT, total, term))


def _count_nan(line: ir.Line, nans: Var, array: Var, index: Operand) -> ir.Block:
    code = ir.Builder(line)
    code.emit(ir.Load(line, element := Var(FLOAT), array, index, safe=True))
    _add(code, nans, code.test(operator.ne, element, element))
    return code.block


def _with_checked_stores(block: ir.Block, nans: Var, array: Var) -> ir.Block:
    def expand(op: ir.Op) -> ir.Block:
        return [
            op,
            *(_count_nan(op.line, nans, array, op.index) if isinstance(op, ir.Store) and op.base is array else ()),
        ]

    return ir.expanded(block, expand)


def _sweep(block: ir.Block, op: ir.Op, array: Var) -> Sweep | None:
    bounds: dict[Operand | None, Atom] = {}
    users = [op]
    while len(users) == 1 and isinstance(loop := users[0], ir.Loop) and is_plain(loop):
        bounds[loop.index], block = loop.bounds[0], loop.body
        users = _users(block)[array]
    indices = {access.index for access in accesses([op]) if access.array is array}
    index, inner = indices.pop(), {var for each in ir.walk([op]) for var in each.defined()}
    if indices or len(index) != len(bounds) or set(index) != bounds.keys() or not inner.isdisjoint(bounds.values()):
        return None
    return Sweep(block, index, [bounds[counter] for counter in index])


def _overwrite(sweep: Sweep, array: Var, asked: Atom) -> bool:
    """If each step starts by adding to its part, make it add to zero instead, when that is asked."""
    first = _users(sweep.body)[array][0]
    found = [access for access in accesses([first]) if access.array is array]
    if len(found) != 1 or found[0].op is not first or not found[0].adds:
        return False
    code = ir.Builder(first.line)
    if isinstance(first, ir.Product):
        code.emit(ir.replaced(first, adds=code.test(operator.not_, asked) if isinstance(asked, Var) else Const(False)))
    elif isinstance(first, ir.Store):
        start: Atom = Const(0.0)
        if isinstance(asked, Var):
            code.emit(ir.Load(first.line, old := Var(FLOAT), array, first.index, safe=True))
            start = code.apply(np.where, FLOAT, asked, 0.0, old)
        total = code.apply(operator.add if first.sign > 0 else operator.sub, FLOAT, start, first.value)
        code.emit(ir.replaced(first, value=total, sign=0))
    at = sweep.body.index(first)
    sweep.body[at : at + 1] = code.block
    return True
