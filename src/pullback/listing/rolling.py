"""Makes a loop again of the steps that lowering wrote out, one for each item of a list of layers or records."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from pullback import ir
from pullback.frontend.sites import line_within, sites_of
from pullback.ir import Atom, Const, Var, number_of
from pullback.ir.types import INT, TypeUnion
from pullback.util.structs import struct


class Cell(NamedTuple):
    """An input, as one row of the column that has it for every item of a list."""

    column: Var
    row: int


class _Differs(Exception):
    pass


def _pairs(a: object, b: object) -> Iterator[tuple[Var, Atom]]:
    """Each variable of some code, with what stands in its place in other code of the same structure."""
    if isinstance(a, Var) and isinstance(b, Var | Const):
        yield a, b
    elif isinstance(a, Const) and isinstance(b, Const):
        if a.value is not b.value and (type(a.value), repr(a.value)) != (type(b.value), repr(b.value)):
            raise _Differs
    elif isinstance(a, ir.Line) or not isinstance(a, list | tuple | dict | ir.Op | ir.Carry | ir.Aggregate):
        if a != b:
            raise _Differs
    elif type(a) is not type(b) or len(parts := _parts(a)) != len(others := _parts(b)):
        raise _Differs
    else:
        for pair in zip(parts, others, strict=True):
            yield from _pairs(*pair)


def _parts(whole: object) -> list[object]:
    if isinstance(whole, dict | list | tuple):
        return list(whole.items() if isinstance(whole, dict) else whole)
    return [getattr(whole, each.name) for each in dataclasses.fields(whole)]  # type: ignore[arg-type]


def _matched(template: ir.Block, step: ir.Block) -> dict[Var, Atom]:
    found: dict[Var, Atom] = {}
    for var, other in _pairs(template, step):
        if found.setdefault(var, other) is not other or not _is_alike(var, other):
            raise _Differs
    return found


def _is_alike(var: Var, other: Atom) -> bool:
    if not isinstance(var.type, TypeUnion) or ir.is_list(other):
        return var.type == ir.type_of(other)
    if isinstance(other, Const):
        return var.type.is_scalar and number_of(other).is_scalar and bool(number_of(other).members)
    return {(x.dtype, x.ndim) for x in var.type.members} == {(x.dtype, x.ndim) for x in number_of(other).members}


@struct
class _Run:
    """Steps of `length` operations each. The second is the template, since the first may start from constants."""

    start: int
    length: int
    # For each step, what it has in place of the template's variables.
    steps: list[dict[Var, Atom]]
    # Each variable that the template takes from the step before, with its own variable that it hands on for it.
    carried: dict[Var, Var]
    # The inputs that are those of the step's item, and the rows of the first two items.
    moving: list[Var]
    rows: tuple[int, int]


class Roller:
    """`moving` gets the index of each input that stands for the present item in a loop."""

    def __init__(self, function: ir.Function, cells: Mapping[Var, Cell], is_written: Callable[[Var], bool]) -> None:
        self.cells, self.is_written = cells, is_written
        self.moving: dict[ir.Loop, list[Var]] = {}
        self._uses = ir.use_counts(function.body, function.results)

    def finds_loop(self, body: ir.Block) -> bool:
        for block in ir.blocks(body):
            read = list(map(self._cells_in, block))
            if any(read[at] and self._longest(block, read, 0, at) for at in range(len(block))):
                return True
        return False

    def _cells_in(self, op: ir.Op) -> list[Cell]:
        return [self.cells[var] for each in ir.walk([op]) for var in ir.variables(each.operands()) if var in self.cells]

    def rolled(self, block: ir.Block) -> ir.Block:
        made: ir.Block = []
        read, done, at = list(map(self._cells_in, block)), 0, 0
        while at < len(block):
            if read[at] and (run := self._longest(block, read, done, at)):
                made += [*map(self._op, block[done : run.start]), self._loop(block, run)]
                done = at = run.start + run.length * len(run.steps)
            else:
                at += 1
        return [*made, *map(self._op, block[done:])]

    def _op(self, op: ir.Op) -> ir.Op:
        return ir.with_blocks(op, list(map(self.rolled, op.blocks())))

    def _longest(self, block: ir.Block, read: list[list[Cell]], first: int, at: int) -> _Run | None:
        """Among the runs whose first step has the operation `at`."""
        near = {Cell(column, row + step) for column, row in read[at] for step in (1, -1)}
        later = (each for each in range(at + 1, len(block)) if block[each].line == block[at].line)
        twin = next((each for each in later if not near.isdisjoint(read[each])), None)
        if twin is None:
            return None
        depth, length = _shared_depth(block[at], block[twin]), twin - at

        def is_boundary(place: int) -> bool:
            return place in (0, len(block)) or _shared_depth(block[place - 1], block[place]) <= depth

        starts = filter(is_boundary, range(max(first, at - length + 1), at + 1))
        runs = filter(None, (self._run(block, start, length, is_boundary) for start in starts))
        return max(runs, key=lambda run: len(run.steps), default=None)

    def _run(self, block: ir.Block, start: int, length: int, is_boundary: Callable[[int], bool]) -> _Run | None:
        parts = [block[at : at + length] for at in range(start, len(block) - length + 1, length)]
        if len(parts) < 2 or any(isinstance(op, ir.Copy) for op in parts[1]):
            return None
        steps: list[dict[Var, Atom]] = []
        for count, part in enumerate(parts, 1):
            try:
                steps += [_matched(parts[1], part)]
            except _Differs:
                break
            if not is_boundary(start + count * length):
                steps.pop()
                break
        if len(steps) < 2:
            return None
        free = ir.free_variables(parts[1])
        earlier = {value: var for var, value in steps[0].items() if var not in free}
        carried = {var: earlier[var] for var in free if var in earlier}
        moving = [var for var in free if var in self.cells and steps[0][var] is not var]
        cells = [self.cells.get(value) if isinstance(value := steps[0][var], Var) else None for var in moving]
        if not moving or not cells[0] or any(map(self.is_written, [*carried, *carried.values()])):
            return None
        run = _Run(start, length, steps, carried, moving, (cells[0].row, self.cells[moving[0]].row))
        run.steps = [step for _, step in itertools.takewhile(lambda x: self._fits(run, free, x[0]), enumerate(steps))]
        while len(run.steps) > 1 and not self._is_closed(run, parts):
            run.steps.pop()
        return run if len(run.steps) > 1 and run.rows[0] != run.rows[1] else None

    def _fits(self, run: _Run, free: list[Var], count: int) -> bool:
        step, row = run.steps[count], run.rows[0] + count * (run.rows[1] - run.rows[0])
        for var, value in step.items():
            if var in run.moving:
                fits = isinstance(value, Var) and self.cells.get(value) == (self.cells[var].column, row)
            elif var in run.carried:
                fits = not count or value is run.steps[count - 1][run.carried[var]]
            else:
                fits = value is var if var in free else isinstance(value, Var)
            if not fits:
                return False
        return True

    def _is_closed(self, run: _Run, parts: list[ir.Block]) -> bool:
        """Whether later code reads only what the last step hands on."""
        ops = [op for part in parts[: len(run.steps)] for op in part]
        inside, leaving = ir.use_counts(ops), [run.steps[-1][var] for var in run.carried.values()]
        return all(self._uses[var] == inside[var] or var in leaving for var in ir.makers(ops))

    def _loop(self, block: ir.Block, run: _Run) -> ir.Loop:
        template, stride = block[run.start + run.length : run.start + 2 * run.length], run.rows[1] - run.rows[0]
        values: dict[Var, ir.Operand] = {var: var.fresh() for var in run.carried}
        body, carried = ir.cloned(template, values), []
        for var, made in values.items():
            if isinstance(made, Var) and isinstance(made.type, TypeUnion):
                for step in run.steps:
                    made.type |= number_of(step.get(var, var))
        for var, source in run.carried.items():
            param, following, result = values[var], values[source], run.steps[-1][source]
            assert isinstance(param, Var) and isinstance(following, Var) and isinstance(result, Var)
            for each in (param, following):
                each.name_after(result)
            result.type = param.type
            carried.append(ir.Carry(param, run.steps[0][var], following, result))
        for site in {site for op in ir.walk(template) for site in sites_of(op)}:
            site.rename(values)
        ends = (run.rows[0], run.rows[0] + stride * len(run.steps), stride)
        bounds = ends if stride != 1 else ends[:2] if ends[0] else ends[1:2]
        line = line_within(template[0], _shared_depth(block[run.start], template[0]))
        loop = ir.Loop(line, Var(INT, "i"), tuple(map(Const, bounds)), None, carried, body)
        self.moving[loop] = run.moving
        return loop


def _shared_depth(a: ir.Op, b: ir.Op) -> int:
    """How many calls of helpers they are both in."""
    return sum(
        1 for _ in itertools.takewhile(lambda pair: pair[0] is pair[1], zip(sites_of(a), sites_of(b), strict=False))
    )
