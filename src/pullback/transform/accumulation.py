"""Tracks each variable's cotangent through the reverse pass, so that zeros and copies are made only if needed."""

from __future__ import annotations

import enum

import gast
import numpy as np

from pullback.analysis.activity import Views
from pullback.ir import nodes as ir
from pullback.ir.nodes import Operand, Pack, Var, number_of, unique
from pullback.ir.types import ListOf
from pullback.ops import spread, structures, unbroadcast
from pullback.syntax import build, folding
from pullback.syntax.build import Node
from pullback.transform.residuals import Residuals


class Held(enum.IntEnum):
    """How a cotangent that is not known to be zero is held."""

    # Something that only broadcasts to the variable's shape, such as the scalar that comes back from a sum.
    UNSPREAD = 0
    # An array that others may refer to, or a scalar.
    SHARED = 1
    # An array that may be updated in place.
    OWNED = 2


def cotangent_name(var: Var) -> Node:
    return build.name(f"d:{var.name}")


def is_buffer(var: Var) -> bool:
    return isinstance(var.type, ListOf) or number_of(var).is_array


class Accumulator:
    def __init__(self, function: ir.Function, active: set[Var], residuals: Residuals) -> None:
        self.active, self.residuals, self.speller = active, residuals, residuals.speller
        self.views = Views(ir.walk(function.body))
        self.held: dict[Var, Held] = {}
        self.statements: list[Node] = []
        # The names of the cotangents that are updated in place.
        self.buffers: set[str] = set()

    def is_active(self, operand: Operand) -> bool:
        return any(var in self.active for var in ir.variables([operand], shapes=False))

    def emit(self, template: str, **values: Node) -> None:
        self.statements += build.statements(template, **values)

    def temporary(self, value: Node, hint: str = "dz") -> Node:
        if isinstance(value, gast.Name) and value.id not in self.buffers:
            return value
        name = build.name(unique(hint, named=False))
        self.emit("name = value", name=name, value=value)
        return name

    def zeros(self, var: Var) -> Node:
        found = number_of(var)
        if isinstance(var.type, ListOf):
            return gast.Dict([], [])
        if found.ndim == 0:
            return build.constant(0.0)
        dtype = [] if found.cotangent_dtype == np.dtype(float) else [self.speller.refer(found.cotangent_dtype.type)]
        return self.speller.call(np.zeros, self.residuals.shape(var), *dtype)

    def ensure(self, var: Var, wanted: Held) -> Node:
        """The name of the cotangent of a root, held at least as firmly as `wanted`."""
        name, have = cotangent_name(var), self.held.get(var)
        wanted = wanted if is_buffer(var) else min(wanted, Held.SHARED)
        if have is None:
            self.emit("name = zeros", name=name, zeros=self.zeros(var))
            have = Held.OWNED if is_buffer(var) else Held.SHARED
        if have is Held.UNSPREAD < wanted:
            self.emit("name = value", name=name, value=self.speller.call(spread, name, self.residuals.shape(var)))
            have = Held.SHARED
        if have < wanted:
            dtype = self.speller.refer(number_of(var).cotangent_dtype.type)
            copy = "name.astype(dtype)" if number_of(var).has_dtype("c") else "name.copy()"
            self.emit(f"name = {copy}", name=name, dtype=dtype)
            have = Held.OWNED
        self.held[var] = have
        return name

    def take(self, var: Var, wanted: Held = Held.SHARED) -> tuple[Node, Held] | None:
        """The finished cotangent of a variable, at its definition. None is zero."""
        if var not in self.held:
            return None
        return self.ensure(var, wanted), self.held.pop(var)

    def take_or_zeros(self, var: Var) -> tuple[Node, Held]:
        return self.ensure(var, Held.SHARED), self.held.pop(var)

    def place(self, var: Var) -> Node:
        """The cotangent of an array or list, to be updated in place. A view's is that view of its base's."""
        load = self.views.loads.get(var)
        if load is None:
            self.buffers.add(cotangent_name(var).id)
            return self.ensure(var, Held.OWNED)
        if load.index is None:
            return build.attribute(self.place(load.base), "T")
        return build.subscript(self.place(load.base), self.residuals.value(load.index, load, as_index=True))

    def add_to(self, place: Node, value: Node) -> None:
        if isinstance(place, gast.Attribute):
            place = build.subscript(place, build.constant(...))
        positive = folding.without_sign(value)
        self.emit("place -= value" if positive else "place += value", place=place, value=positive or value)

    def add(
        self,
        operand: Operand,
        value: Node,
        held: Held | None = None,
        is_complex: bool = False,
        origin: Var | None = None,
    ) -> None:
        """Add to the cotangent of an operand. `value` may be complex if so stated, and as short as `origin`."""
        if not self.is_active(operand):
            return
        if isinstance(operand, Pack):
            parts = value if isinstance(value, gast.List | gast.Tuple) else self.temporary(value, "parts")
            for at, item in enumerate(operand.items):
                part = folding.folded(build.subscript(parts, build.constant(at)))
                self.add(item, part, Held.SHARED, is_complex, origin)
            return
        assert isinstance(operand, Var)
        found, name = number_of(operand), cotangent_name(operand)
        if isinstance(operand.type, ListOf):
            value = self.speller.call(np.real, value) if is_complex and not found.has_dtype("c") else value
            self.statements.append(gast.Expr(self.speller.call(structures.add_items, self.place(operand), value)))
            return
        if held is None and self._is_call(value, spread):
            value, held = value.args[0], Held.UNSPREAD
        if origin:
            value = self.residuals.promoted(value, origin, [operand])
        if is_complex and not found.has_dtype("c"):
            value, held = (
                build.attribute(value, "real"),
                min(Held.SHARED, Held.SHARED if held is None else held),
            )
        if held is None:
            held = Held.OWNED if self._is_fresh(value) and not found.has_dtype("c") else Held.SHARED
        held = Held.SHARED if found.ndim == 0 else held if found.is_array else min(held, Held.SHARED)
        have = self.held.get(operand)
        if operand in self.views.loads or have is Held.OWNED:
            self.add_to(self.place(operand), value)
        elif have is None:
            self.emit("name = value", name=name, value=value)
            self.held[operand] = held
        elif found.is_scalar:
            self.add_to(name, value)
        else:
            positive = folding.without_sign(value)
            self.emit(f"name = name {'-' if positive else '+'} value", name=name, value=positive or value)
            is_ours = found.is_array and not found.has_dtype("c")
            self.held[operand] = (
                Held.UNSPREAD if have == held == Held.UNSPREAD else Held.OWNED if is_ours else Held.SHARED
            )

    def summed_to(self, operand: Operand, value: Node, is_array: bool) -> Node:
        """A cotangent summed over the axes along which `operand` was broadcast."""
        if number_of(operand).ndim == 0 and is_array:
            return build.expression("value.sum()", value=value)
        return self.speller.call(unbroadcast, value, self.residuals.shape(operand))

    def _is_call(self, value: Node, function: object) -> bool:
        is_call = isinstance(value, gast.Call) and isinstance(value.func, gast.Name)
        return is_call and self.speller.names.get(value.func.id) is function

    def unsummed(self, value: Node) -> Node:
        """What `value` may share its memory with, since `unbroadcast` copies only if it sums."""
        return self.unsummed(value.args[0]) if self._is_call(value, unbroadcast) else value

    def _is_fresh(self, value: Node) -> bool:
        return isinstance(self.unsummed(value), gast.BinOp | gast.UnaryOp)
