"""What each variable of the original function has become, and when a formula is evaluated."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.ir.types import INT, number
from pullback.loops import scalar_ops
from pullback.loops.cost import LIGHT
from pullback.loops.scalarise.arrays import Array, Arrays, Shape
from pullback.loops.scalarise.expansions import as_array
from pullback.loops.scalarise.indexing import Slice
from pullback.loops.scalarise.lists import Extent, Room, Rows
from pullback.loops.scalarise.uses import Uses


class Unsupported(NotStatic):
    """An operation that cannot be part of a kernel."""

    def __init__(self, op: ir.Op, reason: str) -> None:
        super().__init__(reason)
        self.op = op


def dtype_of(var: Operand) -> np.dtype[Any]:
    return np.result_type(*(kind.dtype for kind in number_of(var).members))


class Variables:
    """`values` has what each variable of the original has become. `outputs` are given memory by the caller."""

    def __init__(self, code: Arrays, function: ir.Function, extents: dict[Var, Extent], escaping: set[Var]) -> None:
        self.code, ops = code, list(ir.walk(function.body))
        self.views, self.uses, self.extents = ir.Views(ops), Uses(), extents
        self.uses.scan(function.body)
        self.uses.find_sinks(ops)
        self.targets = {self.views.root(op.base) for op in ops if isinstance(op, ir.Store)}
        self.values: dict[Var, Any] = {}
        self.wanted = {var for var in ir.variables(function.results) if not scalar_ops.is_scalar(var)}
        # The blocks that add to each list.
        self._fillers: dict[Var, list[int]] = defaultdict(list)
        for at, block in enumerate(ir.blocks(function.body)):
            for op in block:
                if isinstance(op, ir.Store | ir.Append) and ir.is_list(op.base):
                    self._fillers[op.base] += [at] * isinstance(op, ir.Append)
        self.wanted.update(var for var in function.params if var in self._fillers)
        self.rooms: dict[object, Room] = {}
        self.outputs: dict[Var, tuple[Var, Shape]] = {}
        self.escaping = escaping
        self._formulas: dict[Var, Array] = {}

    def room(self, var: Var, purpose: str) -> Room:
        """Lists that are made together and appended to together, such as the fields of records, share a room."""
        fillers = self._fillers[var]
        key = (id(self.code.scopes[-1]), *fillers) if fillers and purpose == "items" else (var, purpose)
        if key not in self.rooms:
            self.rooms[key] = Room(size := Var(INT, "room"), len(self.rooms))
            self.code.nonnegative.add(size)
            self.code.small.add(size)
        return self.rooms[key]

    def get(self, operand: Operand) -> Any:
        if isinstance(operand, Var):
            found = self.values[operand]
            return found.whole() if isinstance(found, Rows) else found
        if isinstance(operand, Const):
            return operand.value if operand.value is None or operand.value is ... else operand
        if isinstance(operand, ir.ShapeOf):
            return as_array(self.code, self.get(operand.items[0])).shape
        if not isinstance(operand, ir.Slice | ir.Tuple | ir.List):
            raise NotStatic(f"it makes a {type(operand).__name__.lower()}")
        items = [self.get(item) for item in operand.items]
        return Slice(*items) if isinstance(operand, ir.Slice) else tuple(items)

    def own_memory(self, var: Var, shape: Shape, dtype: np.dtype[Any] | None = None) -> Array:
        dtype = dtype_of(var) if dtype is None else dtype
        if var not in self.wanted:
            return self.code.allocate(shape, dtype, var.hint)
        buffer = Var(number(np.zeros((1,) * len(shape), dtype)) if ir.is_list(var) else var.type, var.hint or "result")
        self.outputs[var], self.code.shapes[buffer] = (buffer, shape), shape
        return self.code.memory(buffer, shape, dtype)

    def define(self, var: Var, value: Any, is_blank: bool = False) -> None:
        if isinstance(value, Array) and number_of(var).is_scalar:
            value = self.code.element(value, ())
        if not isinstance(value, Array):
            self.values[var] = self._classed(value, var)
            return
        value.hint = value.hint or var.hint
        if var in self.views.loads and value.place is not None:
            pass
        elif self.views.root(var) in self.targets or var in self.wanted:
            memory = self.own_memory(var, value.shape)
            value = memory if is_blank else self.code.fill(memory, value)
        elif self.code.is_tiny(value.shape) and (value.weight or var not in self.views.loads):
            value = self.code.evaluated(value)
        elif value.place is not None:
            # A copy that has not been made yet.
            value = self.code.derived(
                value.shape, value.dtype, functools.partial(self.code.element, value), value, cost=0
            )
        self.values[var] = value
        if value.place is None:
            self._formulas[var], self.code.scopes[-1].known["made", value] = value, True
            if value.weight > LIGHT and (var in self.uses.repeated or len(self.uses.sinks[var]) > 1):
                self.code.materialise(value)

    def _classed(self, atom: Atom, var: Var) -> Atom:
        """An element as a scalar of the variable's own class."""
        wanted = number_of(var)
        if number_of(atom) != wanted and len(wanted.members) == 1:
            (kind,) = wanted.members
            if kind.dtype.kind == "f":
                atom = self.code.call(kind.cls, atom, type=wanted)
            elif isinstance(atom, Const) or kind.cls is not int:
                form, atom = self.code.form(atom), atom if kind.cls is int else self.code.call(int, atom, type=wanted)
                self.code.forms.update({atom: form} if isinstance(atom, Var) else {})
        if isinstance(atom, Var) and not atom.named and var.hint:
            atom.hint, atom.named = var.hint, var.named
        return atom

    def before_writing(self, buffers: Iterable[Var], position: int) -> None:
        """A formula that is still needed must be evaluated while what it reads is unchanged."""
        changed = set(buffers)
        self._formulas = {
            var: each
            for var, each in self._formulas.items()
            if self.uses.last.get(var, 0) > position
            and any(("made", each) in scope.known for scope in self.code.scopes)
        }
        for formula in list(self._formulas.values()):
            if not changed.isdisjoint(formula.reads):
                self.code.materialise(formula)
        self.code.touch(changed)

    def before_block(self, op: ir.Op) -> set[Var]:
        """Gives the buffers that the block writes to."""
        stores = [each for each in ir.walk([op]) if isinstance(each, ir.Store | ir.Append)]
        found = [self.values.get(self.views.root(each.base)) for each in stores]
        written = {x for each in found if each for x in (each.buffers if isinstance(each, Rows) else each.reads)}
        self.before_writing(written, self.uses.positions[op])
        return written

    def as_scalar(self, value: Any) -> Atom:
        if isinstance(value, Array) and not value.ndim:
            return self.code.element(value, ())
        if not isinstance(value, Var | Const):
            raise NotStatic("it uses an array as a number")
        return value
