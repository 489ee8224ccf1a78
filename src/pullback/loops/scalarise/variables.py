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
from pullback.loops.scalarise.lists import Extent, Room, Rows, within
from pullback.loops.scalarise.scalars import ZERO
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

    def __init__(
        self, code: Arrays, function: ir.Function, extents: dict[Var, Extent], escaping: set[Var], loose: set[Var]
    ) -> None:
        self.code, ops = code, list(ir.walk(function.body))
        self.views, self.uses, self.extents = ir.Views(ops), Uses(), extents
        self.uses.scan(function.body)
        self.uses.find_sinks(ops)
        self.targets = {self.views.root(op.base) for op in ops if isinstance(op, ir.Store)}
        self.values: dict[Var, Any] = {}
        self.params = set(function.params)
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
        # The shapes of the outputs that lie at the start of a vector, since the caller cannot know their sizes.
        self.sized: dict[Var, Shape] = {}
        # The arrays that may be passed on before they have shapes, and the lengths of those that never had one so far.
        self.loose, self.undecided = set(loose), set[Atom]()
        # For an array that is a row of a buffer, and changes places with the others: that buffer, and the row.
        self.rows: dict[Array, tuple[Array, Atom]] = {}
        # For some results of branches, the passage of the carried array that they replace.
        self.in_place: dict[Var, Any] = {}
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

    def is_filled_in_one_place(self, items: Var) -> bool:
        return len(self._fillers[items]) == 1 and items not in self.targets and items not in self.wanted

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
        held = shape
        if not all(map(self._is_foreseen, ir.variables(shape))):
            room = self.room(var, "output")
            room.require(self.code, self.code.size(shape))
            held, self.sized[var] = (room.size,), shape
        buffer = Var(number(np.zeros((1,) * len(held), dtype)), var.hint or "result")
        self.outputs[var], self.code.shapes[buffer] = (buffer, held), held
        memory = self.code.memory(buffer, held, dtype)
        return memory if held is shape else within(self.code, memory, ZERO, shape)

    def _is_foreseen(self, length: Var) -> bool:
        """Whether the caller can compute it from the arguments."""
        if (op := self.code.makers.get(length)) is None:
            return length not in self.code.depths
        read = list(ir.variables(op.operands(), shapes=False))
        is_whole = all(number_of(var).is_scalar and number_of(var).only_dtypes("biu") for var in (*read, length))
        return (
            isinstance(op, ir.Apply)
            and is_whole
            and self.code.depths[length] == 1
            and all(map(self._is_foreseen, read))
        )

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
        self.values[var], value.is_shared = value, var in self.uses.repeated or len(self.uses.sinks[var]) > 1
        if value.place is None:
            self._formulas[var], self.code.scopes[-1].known["made", value] = value, True
            if value.weight > LIGHT and value.is_shared:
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

    def before_block(self, op: ir.Op, others: Iterable[Var] = ()) -> set[Var]:
        """Gives the buffers that the block writes to, with some `others`."""
        stores = [each for each in ir.walk([op]) if isinstance(each, ir.Store | ir.Append)]
        found = [self.values.get(self.views.root(each.base)) for each in stores]
        written = {x for each in found if each for x in (each.buffers if isinstance(each, Rows) else each.reads)}
        written.update(others, self.row_buffers() if stores else ())
        self.before_writing(written, self.uses.positions[op])
        return written

    def row_buffers(self) -> set[Var]:
        return {buffer for rows, _ in self.rows.values() for buffer in rows.reads}

    def as_scalar(self, value: Any) -> Atom:
        if isinstance(value, Array) and not value.ndim:
            return self.code.element(value, ())
        if not isinstance(value, Var | Const):
            raise NotStatic("it uses an array as a number")
        return value
