"""Holds a list of like items as one run-time list for each of their fields, so that a loop can go through it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pullback import ir
from pullback.frontend.sites import Site, line_within, parts_given, sites_of
from pullback.frontend.values import External, GuardedPath
from pullback.ir import Atom, Const, Operand, Var
from pullback.ir.program import Program
from pullback.ir.types import UNKNOWN, ListOf, TypeUnion, number
from pullback.listing.inputs import EACH, FEWEST_ITEMS, Inputs, Step, steps_between
from pullback.listing.rolling import Cell, Roller
from pullback.util.structs import struct


@struct
class Rows(ir.Aggregate):
    """A list or tuple with `template` for each row of its items, which are lists. `fields` stand for that row."""

    template: Operand
    fields: tuple[Var, ...]
    cls: type


def _at(value: Any, steps: Iterable[Step]) -> Any:
    for is_attribute, key in steps:
        try:
            value = getattr(value, key) if is_attribute else value[key]
        except (AttributeError, LookupError, TypeError):
            return None
    return value


class Columns:
    """It changes the program and `paths` in place, if there is a loop to be had."""

    def __init__(
        self, program: Program, inputs: Inputs, paths: dict[Var, GuardedPath], is_written: Callable[[Var], bool]
    ):
        self.inputs, self.paths, entry = inputs, paths, program.function
        self.cells: dict[Var, Cell] = {}
        # For each column: its list, and the way to it from an item.
        self.columns: dict[Var, tuple[GuardedPath, tuple[Step, ...]]] = {}
        # For each part of an item that the code reads: the variable of the container that it is in.
        self.holders: dict[Var, Var] = {}
        self.lists: dict[GuardedPath, Var] = dict(inputs.arguments)
        gradients = program.gradients or []
        for table in [] if program.write_backs or program.tangents else self._long_lists():
            cells = self._cells_of(table, lambda var: not is_written(var) and var not in entry.results)
            mirrors = [_with_rows(each, cells) for each in gradients]
            if not cells or any(var in cells for var in ir.variables(mirrors)):
                continue
            if Roller(entry, cells, is_written).finds_loop(entry.body):
                self.cells, gradients = self.cells | cells, mirrors
        if not self.cells:
            return
        roller = Roller(entry, self.cells, is_written)
        self._moving, program.gradients = roller.moving, gradients
        entry.body = self._with_loads(roller.rolled(entry.body), 0, {})
        for column in dict.fromkeys(cell.column for cell in self.cells.values()):
            table, steps = self.columns[column]
            for step in ((False, EACH), *steps):
                table = GuardedPath("", None, table, step)
            paths[column] = table
        entry.params = [var for var in paths if var not in self.cells and var not in self.holders]

    @property
    def samples(self) -> dict[Var, list[Any]]:
        used = {column: self.columns[column] for column, _ in self.cells.values()}
        return {column: [_at(item, steps) for item in table.value] for column, (table, steps) in used.items()}

    @property
    def tables(self) -> dict[Var, object]:
        """The list that each column is of."""
        return {column: table for column, (table, _) in self.columns.items()}

    def _long_lists(self) -> list[GuardedPath]:
        """The outermost long lists and tuples in the arguments."""
        found: dict[GuardedPath, None] = {}
        for path in self.paths.values():
            table, parent = None, path.parent
            while parent and self.inputs.is_in_argument(parent):
                table = parent if type(parent.value) in (list, tuple) and len(parent.value) >= FEWEST_ITEMS else table
                parent = parent.parent
            found |= {table: None} if table and isinstance(table.opened, External) else {}
        return list(found)

    def _cells_of(self, table: GuardedPath, may_move: Callable[[Var], bool]) -> dict[Var, Cell]:
        """None at all, unless each input in the list has its like in every item."""
        columns: dict[tuple[Step, ...], Var] = {}
        cells = {}
        for var, path in self.paths.items():
            if not (steps := steps_between(table, path)):
                continue
            if not isinstance(var.type, TypeUnion) or not may_move(var) or type(row := steps[0][1]) is not int:
                return {}
            if steps[1:] not in columns:
                if any(number(_at(item, steps[1:])) != var.type for item in table.value):
                    return {}
                columns[steps[1:]] = Var(ListOf(var.type), f"all_{var.hint}" if var.hint else "items")
                self.columns[columns[steps[1:]]] = table, steps[1:]
            cells[var] = Cell(columns[steps[1:]], row % len(table.value))
        return cells

    def _with_loads(self, block: ir.Block, depth: int, indices: dict[Var, Var]) -> ir.Block:
        """Each input is read from its column where it is needed, but outside any helper that is given its item."""
        made: ir.Block = []
        for sites, run in itertools.groupby(block, lambda op: sites_of(op)[depth : depth + 1]):
            for group in [list(run)] if sites else [[op] for op in run]:
                own = dict.fromkeys(self._moving.get(group[0], ()) if isinstance(group[0], ir.Loop) else ())
                read = ir.free_variables(group) if sites else ir.variables(group[0].operands())
                wanted = [
                    x for x in dict.fromkeys(read) if x in self.cells and (not sites or self._is_given(x, sites[0]))
                ]
                code, containers = ir.Builder(line_within(group[0], depth)), dict[GuardedPath, Var]()
                loads = {var: self._load(code, var, indices.get(var), containers) for var in wanted}
                ops = self._renamed(group, loads)
                if sites:
                    made += [*code.block, *self._with_loads(ops, depth + 1, indices)]
                    continue
                inner = indices | {var: ops[0].index for var in own if isinstance(ops[0], ir.Loop) and ops[0].index}
                made += [
                    *code.block,
                    ir.with_blocks(ops[0], [self._with_loads(x, depth, inner) for x in ops[0].blocks()]),
                ]
        return made

    def _renamed(self, ops: ir.Block, loads: dict[Var, Var]) -> ir.Block:
        made = ir.renamed(ops, loads) if loads else ops
        for old, new in zip(ir.walk(ops), ir.walk(made), strict=True):
            if isinstance(old, ir.Loop) and isinstance(new, ir.Loop) and old in self._moving:
                self._moving[new] = self._moving[old]
        return made

    def _is_given(self, var: Var, site: Site) -> bool:
        table, _ = self.columns[self.cells[var].column]
        for value in parts_given(site):
            if value is var or (
                isinstance(value, External)
                and steps_between(value.source, self.paths[var])
                and steps_between(table, value.source)
            ):
                return True
        return False

    def _load(self, code: ir.Builder, var: Var, index: Var | None, containers: dict[GuardedPath, Var]) -> Var:
        column, row = self.cells[var]
        table, path, at = self.columns[column][0], self.paths[var], index or Const(row)
        made = var.fresh()
        made.named = False
        code.emit(ir.Load(code.line, made, column, at, safe=True))
        self.paths[made], self.holders[made] = path, self._container(code, path.parent, table, at, containers)
        return made

    def _container(
        self, code: ir.Builder, path: GuardedPath | None, table: GuardedPath, at: Atom, known: dict[GuardedPath, Var]
    ) -> Var:
        assert path is not None
        if path is table:
            self.paths.setdefault(self.lists.setdefault(table, Var(UNKNOWN)), table)
            return self.lists[table]
        if path not in known:
            holder = self._container(code, path.parent, table, at, known)
            assert path.step is not None
            is_attribute, key = path.step
            known[path] = code.apply(
                getattr if is_attribute else operator.getitem, UNKNOWN, holder, at if path.parent is table else key
            )
            self.paths[known[path]], self.holders[known[path]] = path, holder
        return known[path]


def _with_rows(mirror: Operand, cells: dict[Var, Cell]) -> Operand:
    """A gradient, with `Rows` for the list that has these cells, if its items are alike."""
    if not isinstance(mirror, ir.Aggregate):
        return mirror
    found = [[cells.get(var) for var in ir.variables([item])] for item in mirror.items]
    columns = [cell.column for cell in (found[0] if found else ()) if cell]
    is_table = type(mirror) in (ir.List, ir.Tuple) and len(found) >= FEWEST_ITEMS and columns
    if is_table and all(each == [(column, row) for column in columns] for row, each in enumerate(found)):
        layouts = {repr(ir.substituted(item, lambda _: Const(0))) for item in mirror.items}
        if len(layouts) == 1:
            cls = list if isinstance(mirror, ir.List) else tuple
            return Rows(tuple(columns), mirror.items[0], tuple(ir.variables(mirror.items[:1])), cls)
    return mirror.with_items([_with_rows(item, cells) for item in mirror.items])


def zeros_like_each(arrays: list[Any]) -> list[Any]:
    return [np.zeros_like(each) for each in arrays]
