"""Rewrites a reverse loop that adds to neighbouring elements of one array, which as it stands cannot be vectorised.

Where it can, each step gathers what its neighbours would add to one element. Otherwise each neighbour gets a loop.
"""

from __future__ import annotations

import operator
from collections.abc import Collection

import numpy as np

from pullback import ir
from pullback.ir import Atom, Const, Operand, Var
from pullback.ir.types import INT
from pullback.loops import cost
from pullback.loops.affine import Forms
from pullback.loops.dependence import Steps, is_allocation, is_plain
from pullback.passes.dce import remove_dead

_MOST_COPIES = 4
_LONGEST_BODY = 160


def with_gathers(function: ir.Function) -> ir.Function:
    forms = Forms.of_block(function.body)

    def expand(op: ir.Op) -> ir.Block:
        return _rewritten(op, forms) if isinstance(op, ir.Loop) and _is_light(op) else [op]

    return ir.replaced(function, body=ir.expanded(function.body, expand))


def _is_light(loop: ir.Loop) -> bool:
    """Whether its body is straight and cheap to repeat, and hands only sums from step to step."""
    if not (loop.index and loop.is_counted and all(carry.reduction for carry in loop.carried)):
        return False
    if not all(isinstance(op, ir.Apply | ir.Load | ir.Store) and not is_allocation(op) for op in loop.body):
        return False
    return len(loop.body) <= _LONGEST_BODY and all(cost.in_kernel(op) <= cost.DIVISION for op in loop.body)


def _column(store: ir.Store) -> Operand:
    return ir.index_parts(store.index)[-1]


def _rewritten(loop: ir.Loop, forms: Forms) -> ir.Block:
    """An assignment in the forward loop makes the reverse clear each element that it has read. That can come after."""
    steps, stores = Steps(loop, forms), [op for op in loop.body if isinstance(op, ir.Store)]
    clearing = [op for op in stores if _is_last_use(op, steps)]
    arrays: dict[Var, list[ir.Store]] = {}
    for op in stores:
        if op not in clearing:
            arrays.setdefault(op.base, []).append(op)
    scatters = [op for found in arrays.values() for op in found]
    columns = {array: list(dict.fromkeys(forms.of(_column(op)) for op in found)) for array, found in arrays.items()}
    if not 1 < max(map(len, columns.values()), default=0) <= _MOST_COPIES:
        return [loop]
    # With tiny constant indices there is nothing to vectorise along.
    moving = steps.varying | {loop.index}
    are_moving = all(
        not moving.isdisjoint(var for var, _ in form.terms) for found in columns.values() for form in found
    )
    only_add = all(access.adds for array in arrays for access in steps.arrays[array])
    if not are_moving or not only_add:
        return [loop]
    leads = _leads(steps, list(arrays.values())) if is_plain(loop) else None
    if leads and 1 < len(set(leads.values())) <= _MOST_COPIES:
        made = _gathered(loop, leads, forms)
    else:
        groups = {op: columns[op.base].index(forms.of(_column(op))) for op in scatters}
        made = [_copy(loop, part, keeps_sums=not at) for at, part in _parts(loop, groups).items()]
    return [*made, *([_copy(loop, _slice(loop, clearing, False), False)] if clearing else [])]


def _is_last_use(store: ir.Store, steps: Steps) -> bool:
    """Whether it sets to a constant an element that nothing later in the loop touches."""
    found = steps.arrays.get(store.base)
    if store.sign or not isinstance(store.value, Const) or not found or found[-1].op is not store:
        return False
    places = {tuple(map(steps.form, access.index)) for access in found}
    return len(places) == 1 and None not in places.pop() and steps.shifts([_column(store)]) is not None


def _slice(loop: ir.Loop, stores: Collection[ir.Store], keeps_sums: bool) -> ir.Block:
    """The operations of the body that some of its stores need."""
    body = [op for op in loop.body if not isinstance(op, ir.Store) or op in stores]
    remove_dead(body, [carry.next for carry in loop.carried if keeps_sums])
    return body


def _parts(loop: ir.Loop, groups: dict[ir.Store, int]) -> dict[int, ir.Block]:
    """For each group of scatters, what it needs of the body. Group 0 has the scalar sums too."""
    return {at: _slice(loop, [op for op in groups if groups[op] == at], not at) for at in sorted(set(groups.values()))}


def _copy(loop: ir.Loop, body: ir.Block, keeps_sums: bool) -> ir.Op:
    (made,) = ir.cloned([ir.replaced(loop, body=body, carried=loop.carried if keeps_sums else [])], {})
    for carry, original in zip(made.carried, loop.carried, strict=False) if isinstance(made, ir.Loop) else ():
        carry.result = original.result
    return made


def _leads(steps: Steps, arrays: list[list[ir.Store]]) -> dict[ir.Store, int] | None:
    """How many steps ahead each scatter must run, for all those into one array to be in one column."""
    leads: dict[ir.Store, int] = {}
    for scatters in arrays:
        shifts = steps.shifts(map(_column, scatters))
        if shifts is None:
            return None
        leads |= {each: max(shifts) - shift for each, shift in zip(scatters, shifts, strict=True)}
    return leads


def _gathered(loop: ir.Loop, leads: dict[ir.Store, int], forms: Forms) -> ir.Block:
    """A loop in which each part runs ahead by its lead, and a short one for the steps that this leaves at the ends."""
    code, parts, (count,) = ir.Builder(loop.line), _parts(loop, leads), loop.bounds
    inner = code.apply(max, INT, code.apply(operator.sub, INT, count, max(parts)), 0, hint="inner")
    totals: list[Atom] = [carry.initial for carry in loop.carried]
    # Sums into one element become one, if no other write is between them.
    rows = list(dict.fromkeys((op.base, *map(forms.of, ir.index_parts(op.index)[:-1])) for op in leads))
    for is_end in (False, True):
        assert loop.index is not None
        counter, carried, scatters = loop.index.fresh(), [], []
        with code.nested() as body:
            for lead, part in parts.items():
                step = code.apply(operator.add, INT, counter, inner if is_end else lead)
                if is_end and lead:
                    step = code.apply(np.where, INT, code.test(operator.lt, counter, lead), counter, step)
                values: dict[Var, Operand] = {loop.index: step, **{x.param: x.param.fresh() for x in loop.carried}}
                for op, copy in zip(part, ir.cloned(part, values), strict=True):
                    if isinstance(op, ir.Store):
                        scatters.append((rows.index((op.base, *map(forms.of, ir.index_parts(op.index)[:-1]))), copy))
                    else:
                        code.emit(copy)
                for carry, total in zip(loop.carried if not lead else (), totals, strict=False):
                    inside, following = ir.variables(values[var] for var in ir.variables([carry.param, carry.next]))
                    carried.append(
                        ir.Carry(
                            inside, total, following, carry.result if is_end else carry.result.fresh(), carry.reduction
                        )
                    )
        # LLVM needs the loads before the stores.
        body += [op for _, op in sorted(scatters, key=lambda each: each[0])]
        bound = code.apply(operator.sub, INT, count, inner) if is_end else inner
        is_parallel = loop.is_parallel and not is_end
        code.emit(
            ir.replaced(loop, index=counter, bounds=(bound,), carried=carried, body=body, is_parallel=is_parallel)
        )
        totals = [carry.result for carry in carried]
    return code.block
