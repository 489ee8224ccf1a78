"""Tracks each variable's cotangent through the reverse pass, so that zeros and copies are made only if needed.

A cotangent's type is that of its primal, in floats. The value may have a wider dtype, or only broadcast to that type.
"""

from __future__ import annotations

import enum
import functools
import operator

import numpy as np

from pullback import ir
from pullback.ad.residuals import Residuals
from pullback.ir import Atom, Const, Operand, Role, Var, number_of
from pullback.ir.types import UNKNOWN, ArrayType, ListOf, Type, TypeUnion
from pullback.support import spread, structures, unbroadcast


class Ownership(enum.IntEnum):
    """How a cotangent that is not known to be zero is held."""

    # Something that only broadcasts to the variable's shape, such as the scalar that comes back from a sum.
    LAZY_BROADCAST = 0
    # An array that others may refer to, or a scalar.
    SHARED = 1
    # An array that may be updated in place.
    OWNED = 2


LAZY, SHARED, OWNED = Ownership


def is_buffer(var: Var) -> bool:
    return ir.is_list(var) or number_of(var).is_array


@functools.cache
def cotangent_type(type: Type) -> Type:
    if isinstance(type, ListOf):
        return type
    assert isinstance(type, TypeUnion)
    dtype = type.cotangent_dtype
    return TypeUnion(frozenset(ArrayType(x.cls if x.ndim else dtype.type, dtype, x.ndim) for x in type.members))


def new_cotangent(var: Var) -> Var:
    return Var(cotangent_type(var.type), role=Role.COTANGENT, subject=var)


class Cotangents:
    """Each is a mutable variable while the pass is written."""

    def __init__(self, function: ir.Function, active: set[Var], residuals: Residuals) -> None:
        self.active, self.residuals, self.code = active, residuals, residuals.code
        self.views = ir.Views(ir.walk(function.body))
        self.held: dict[Var, Ownership] = {}
        self.mutable: set[Var] = set()
        # The results of arithmetic to which nothing else refers, and the operand of each call of `spread`.
        self.fresh: set[Var] = set()
        self.unspread: dict[Operand, Operand] = {}
        self._variables: dict[Var, Var] = {}

    def of(self, var: Var) -> Var:
        if var not in self._variables:
            self._variables[var] = self.variable_like(var)
        return self._variables[var]

    def variable_like(self, var: Var) -> Var:
        self.mutable.add(made := new_cotangent(var))
        return made

    def set(self, var: Var, value: Atom, held: Ownership) -> None:
        self.code.assign(self.of(var), value)
        self.held[var] = held

    def is_active(self, operand: Operand) -> bool:
        return any(var in self.active for var in ir.variables([operand], shapes=False))

    def zeros(self, var: Var) -> Atom:
        found, type = number_of(var), cotangent_type(var.type)
        if ir.is_list(var):
            return self.code.apply(dict, type)
        if found.ndim == 0:
            return Const(0.0)
        dtype = [] if found.cotangent_dtype == np.dtype(float) else [found.cotangent_dtype.type]
        return self.code.apply(np.zeros, type, self.residuals.shape(var), *dtype)

    def ensure(self, var: Var, wanted: Ownership) -> Var:
        """The cotangent of a root, held at least as firmly as `wanted`."""
        own, wanted = self.of(var), wanted if is_buffer(var) else min(wanted, SHARED)
        if var not in self.held:
            self.set(var, self.zeros(var), OWNED if is_buffer(var) else SHARED)
        if self.held[var] is LAZY < wanted:
            self.set(var, self.code.apply(spread, own.type, own, self.residuals.shape(var)), SHARED)
        if self.held[var] < wanted:
            found = number_of(var)
            how = ("astype", found.cotangent_dtype.type) if found.has_dtype("c") else ("copy",)
            self.set(var, self.code.apply(ir.method(how[0]), own.type, own, *how[1:]), OWNED)
        return own

    def take(self, var: Var, wanted: Ownership = SHARED) -> tuple[Var, Ownership] | None:
        """The finished cotangent of a variable, at its definition. None is zero."""
        return (self.ensure(var, wanted), self.held.pop(var)) if var in self.held else None

    def take_or_zeros(self, var: Var) -> tuple[Var, Ownership]:
        return self.ensure(var, SHARED), self.held.pop(var)

    def place(self, var: Var) -> Var:
        """The cotangent of an array or list, to be updated in place. A view's is that view of its base's."""
        load = self.views.loads.get(var)
        if load is None:
            return self.ensure(var, OWNED)
        return self.load(self.place(load.base), load.index and self.residuals.value(load.index, load), var.type)

    def load(self, base: Var, index: Operand | None, type: Type) -> Var:
        self.code.emit(ir.Load(self.code.line, made := Var(cotangent_type(type)), base, index, safe=True))
        return made

    def store(self, base: Var, index: Operand, value: Atom, type: Type, sign: int = 0) -> None:
        target = cotangent_type(type)
        assert isinstance(target, TypeUnion)
        self.code.emit(ir.Store(self.code.line, base, index, value, target, sign=sign, rounding=ir.Rounding.FREE))

    def add(
        self,
        operand: Operand,
        value: Operand,
        held: Ownership | None = None,
        is_complex: bool = False,
        origin: Var | None = None,
    ) -> None:
        """Add to the cotangent of an operand. `value` may be complex if so stated, and as short as `origin`."""
        if not self.is_active(operand):
            return
        code, found = self.code, number_of(operand)
        if isinstance(operand, ir.Aggregate):
            for at, item in enumerate(operand.items):
                is_known = isinstance(value, ir.Tuple | ir.List)
                part = (
                    value.items[at]
                    if isinstance(value, ir.Aggregate) and is_known
                    else code.apply(operator.getitem, UNKNOWN, value, at)
                )
                self.add(item, part, SHARED, is_complex, origin)
            return
        assert isinstance(operand, Var)
        is_projected = is_complex and not found.has_dtype("c")
        if ir.is_list(operand):
            value = code.apply(np.real, UNKNOWN, value) if is_projected else value
            code.mutate(structures.add_items, self.place(operand), value)
            return
        if held is None and value in self.unspread:
            value, held = self.unspread[value], LAZY
        is_fresh = value in self.fresh
        if origin and (wider := self.residuals.promoted(value, origin, [operand])) is not value:
            value, is_fresh = wider, True
        if is_projected:
            value, held = code.apply(getattr, self.of(operand).type, value, "real"), LAZY if held is LAZY else SHARED
        if isinstance(value, ir.Aggregate):
            value = code.apply(np.asarray, UNKNOWN, value)
        if held is None:
            held = OWNED if is_fresh and not found.has_dtype("c") else SHARED
        self._accumulate(operand, value, SHARED if found.ndim == 0 else held if found.is_array else min(held, SHARED))

    def _accumulate(self, var: Var, value: Atom, held: Ownership) -> None:
        have, load, found = self.held.get(var), self.views.loads.get(var), number_of(var)
        if load and load.index:
            self.store(self.place(load.base), self.residuals.value(load.index, load), value, var.type, 1)
        elif load or have is OWNED:
            self.store(self.place(var), Const(...), value, var.type, 1)
        elif have is None:
            self.set(var, value, held)
        else:
            own, total = self.of(var), Var(self.of(var).type)
            self.code.emit(
                ir.Apply(self.code.line, [total], operator.add, (own, value), safe=True, rounding=ir.Rounding.FREE)
            )
            is_ours = found.is_array and not found.has_dtype("c")
            self.set(var, total, LAZY if have == held == LAZY else OWNED if is_ours else SHARED)

    def summed_to(self, operand: Operand, value: Operand, is_array: bool, result: Var | None = None) -> Var:
        """A cotangent summed over the axes along which `operand` was broadcast."""
        type = cotangent_type(number_of(operand))
        if number_of(operand).ndim == 0 and is_array:
            return self.code.apply(ir.method("sum"), type, value)
        known = result and isinstance(operand, Var) and self.residuals.hints.broadcast_axes(operand, result)
        if known and known[0]:
            options: dict[str, Operand] = {"axis": Const(known[0] if known[0][1:] else known[0][0])}
            options |= {"keepdims": Const(True)} if known[1] else {}
            made = Var(type)
            self.code.emit(ir.Apply(self.code.line, [made], ir.method("sum"), (value,), options, safe=True))
            self.fresh.add(made)
            return made
        made = self.code.apply(unbroadcast, type, value, self.residuals.shape(operand))
        # It gives its argument, or a new array.
        self.fresh.update([made] if value in self.fresh else [])
        return made
