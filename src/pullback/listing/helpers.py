"""Makes the inlined calls of helpers into calls again, with one function for all the calls whose bodies agree."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import field

from pullback import ir
from pullback.frontend.sites import Site, literal, sites_of
from pullback.frontend.values import External, GuardedPath, Items, Value
from pullback.ir import Const, Operand, Var, number_of
from pullback.ir.types import UNKNOWN, TypeUnion
from pullback.listing.inputs import Inputs, Place, steps_between
from pullback.passes.outline import views_for
from pullback.util.structs import struct


@struct
class Knowledge:
    """What was found out about the inlined code. That of a shared function holds for each of its calls."""

    active: set[Var]
    fragile: set[Var]
    shapes: dict[Var, tuple[Hashable, ...]]
    # Where the caller keeps each input, and each container that is passed on whole.
    paths: dict[Var, GuardedPath]
    # For the parts of a list's items, which the code reads itself: the variable of the container that each is in.
    holders: dict[Var, Var]
    # The lists that have one field of every item of a list of the caller's.
    columns: set[Var]
    # For each helper, the parameters that it can find for itself: in a container among the others, or as a global.
    places: dict[ir.Function, dict[Var, Place]] = field(default_factory=dict)

    def copy_to(self, made: Var, var: Var) -> None:
        for members in (self.active, self.fragile, self.columns):
            members.update([made] if var in members else [])
        self.shapes.update({made: self.shapes[var]} if var in self.shapes else {})

    def merge_into(self, kept: Var, other: Var) -> None:
        for members in (self.active, self.fragile):
            members.update([kept] if other in members else [])
        if isinstance(kept.type, TypeUnion):
            kept.type |= number_of(other)
        if other not in self.shapes:
            self.shapes.pop(kept, None)
        elif kept in self.shapes:
            pairs = zip(self.shapes[kept], self.shapes[other], strict=True)
            self.shapes[kept] = tuple(1 if pair == (1, 1) else pair for pair in pairs)


class Outliner:
    """`is_written` tells the arrays of which no view may leave a call, or enter one that writes."""

    def __init__(self, known: Knowledge, inputs: Inputs, is_written: Callable[[Var], bool]) -> None:
        self.known, self.inputs, self.is_written = known, inputs, is_written
        self.containers = {
            path: var for var, path in known.paths.items() if var not in known.holders and var.type == UNKNOWN
        }
        self.containers |= inputs.arguments
        self._shared: dict[Hashable, tuple[ir.Function, list[Var]]] = {}

    def function(self, function: ir.Function) -> None:
        """In place."""
        loads = (op for op in ir.walk(function.body) if isinstance(op, ir.Load) and op.is_view)
        self.views = {op.result: op for op in loads if self.is_written(op.result)}
        self.uses = ir.use_counts(function.body, function.results)
        function.body = self._block(function.body, 0)

    def _block(self, block: ir.Block, depth: int) -> ir.Block:
        made: ir.Block = []
        for sites, run in itertools.groupby(block, lambda op: sites_of(op)[depth : depth + 1]):
            ops = list(run)
            made += self._call(sites[0], ops, depth) if sites else [self._op(op, depth) for op in ops]
        return made

    def _op(self, op: ir.Op, depth: int) -> ir.Op:
        return ir.with_blocks(op, [self._block(inner, depth) for inner in op.blocks()])

    def _call(self, site: Site, group: ir.Block, depth: int) -> ir.Block:
        inside = ir.use_counts(group)
        defined = dict.fromkeys(var for op in ir.walk(group) for var in op.defined())
        body = self._block(group, depth + 1)
        written = [op.base for op in ir.walk(group) if isinstance(op, ir.Store | ir.Append)]
        if self.known.active.isdisjoint([*defined, *written]):
            return body
        leaving = [var for var in dict.fromkeys([*site.results, *defined]) if self.uses[var] > inside[var]]
        leaving = [var for var in leaving if var in defined]
        after = views_for(self.views, leaving, defined.__contains__)
        leaving += [var for var in ir.free_variables(after) if var in defined]
        results = [var for var in dict.fromkeys(leaving) if var not in self.views]
        body = [*views_for(self.views, ir.free_variables(body), lambda _: bool(written)), *body]
        # The views that each side makes for itself are further readers.
        self.uses.update(ir.variables(each for op in after for each in op.operands()))
        names, places = self._parameters(site, ir.free_variables(body))
        own: dict[Var, Operand] = {var: Var(var.type, name) for var, name in names.items()}
        body = ir.cloned(body, own)
        copies = {var: made for var, made in own.items() if isinstance(made, Var)}
        for var, made in copies.items():
            self.known.copy_to(made, var)
            made.name_after(site.results.get(var, made))
        params, returned = [copies[var] for var in names], [own[var] for var in results]
        function = ir.Function(site.name, params, body, returned, site.line)
        self.known.places[function] = {
            copies[var]: Place(copies[holder] if isinstance(holder, Var) else holder, steps)
            for var, (holder, steps) in places.items()
        }
        return [ir.Call(site.line, results, self._share(function), list(names)), *after]

    def _parameters(self, site: Site, read: list[Var]) -> tuple[dict[Var, str], dict[Var, Place]]:
        """What the call passes, in the order and with the names that the helper has for it, where it has any."""
        names: dict[Var, str] = {}
        places: dict[Var, Place] = {}
        # A container that the code changes may no longer hold what it did.
        inputs = [] if self.inputs.program.write_backs else [var for var in read if var in self.known.paths]
        for name, value in site.arguments.items():
            value = value.opened or value if isinstance(value, GuardedPath) else value
            if isinstance(value, External) and self.inputs.is_in_argument(value.source):
                for var in (var for var in inputs if var not in names):
                    steps = steps_between(value.source, self.known.paths[var])
                    if var in self.known.holders and not self._is_in_item(value.source, var):
                        continue
                    if steps == () and var.type == UNKNOWN:
                        names[var] = name
                    elif steps:
                        names.setdefault(container := self._container(value.source, var), name)
                        names[var], places[var] = var.hint, Place(container, steps)
            for var in (var for var in _variables(value) if var in read):
                names.setdefault(var, name if var is value else var.hint)
            names |= {
                x: own for x, own in site.fields.items() if x in read and x not in names and own.startswith(f"{name}_")
            }
        for var in (var for var in inputs if var not in names and var not in self.known.holders):
            if isinstance((place := self.inputs.place_of(self.known.paths[var], var.hint)).holder, Const):
                places[var] = place
        return names | {var: var.hint for var in read if var not in names}, places

    def _is_in_item(self, path: GuardedPath, part: Var) -> bool:
        """Whether `path` is the item that a part is read from, or is inside it. Only there are its steps fixed."""
        while part in self.known.holders:
            if self.known.paths[part] is path:
                return True
            part = self.known.holders[part]
        return False

    def _container(self, path: GuardedPath, part: Var) -> Var:
        while part in self.known.holders:
            if self.known.paths[part := self.known.holders[part]] is path:
                return part
        if path not in self.containers:
            self.containers[path] = Var(UNKNOWN)
            self.known.paths[self.containers[path]] = path
        return self.containers[path]

    def _share(self, function: ir.Function) -> ir.Function:
        numbers: dict[Var, int] = {}
        parts = [function.params, function.body, function.results, self.known.places[function]]
        key = (function.name, _structure(parts, numbers))
        first, variables = self._shared.setdefault(key, (function, list(numbers)))
        for kept, other in zip(variables, numbers, strict=True) if first is not function else ():
            self.known.merge_into(kept, other)
        return first


def _variables(value: Value) -> Iterable[Var]:
    if isinstance(value, Items):
        return [var for item in value.items for var in _variables(item)]
    return [value] if isinstance(value, Var) else []


def _structure(part: object, numbers: dict[Var, int]) -> Hashable:
    """Equal for code that differs only in its variables, which are numbered in `numbers`, and in Python's floats."""
    if isinstance(part, Var):
        kinds = frozenset((x.dtype, x.ndim, x.cls.__name__ == "ndarray") for x in number_of(part).members)
        return numbers.setdefault(part, len(numbers)), kinds if isinstance(part.type, TypeUnion) else part.type
    if isinstance(part, Const):
        is_plain = isinstance(part.value, int | float | complex | str | tuple) and not part.name
        return id(type(part.value)), part.name, repr(part.value) if is_plain else id(part.value)
    if isinstance(part, list | tuple):
        return tuple(_structure(item, numbers) for item in part)
    if isinstance(part, dict):
        return _structure(list(part.items()), numbers)
    if isinstance(part, ir.Op | ir.Carry | ir.Aggregate):
        return id(type(part)), _structure([getattr(part, each.name) for each in dataclasses.fields(part)], numbers)
    return part


def pass_literals(function: ir.Function) -> None:
    """Write the constants that were made variables into the calls that take them."""
    calls = (op for op in ir.walk(function.body) if isinstance(op, ir.Apply) and op.function is literal)
    values = {op.results[0]: op.args[0] for op in calls if isinstance(op.args[0], Const)}
    for op in ir.walk(function.body):
        if isinstance(op, ir.Call):
            op.args = [values.get(arg, arg) if isinstance(arg, Var) else arg for arg in op.args]
