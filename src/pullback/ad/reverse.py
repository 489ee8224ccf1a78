"""Reverse mode: the adjoint of each operation, last first."""

from __future__ import annotations

import inspect
import operator
from typing import assert_never

import numpy as np

from pullback import ir
from pullback.ad.activity import flows
from pullback.ad.adjoints import Inlined, inline_adjoint
from pullback.ad.conventions import convention, indexed_roots
from pullback.ad.cotangents import LAZY, OWNED, SHARED, Cotangents, Ownership, is_buffer, new_cotangent
from pullback.ad.residuals import Residuals
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.ir.types import INT, UNKNOWN
from pullback.primitives.adjoints import adjoint_of
from pullback.support import scatter_add, spread, structures, take_overwritten


def _is_complex(*operands: Operand) -> bool:
    return any(_is_complex(*x.items) if isinstance(x, ir.Aggregate) else number_of(x).has_dtype("c") for x in operands)


class Reverser:
    """What it writes reads the primal variables directly. `ad.saving` then brings them into scope."""

    def __init__(self, function: ir.Function, active: set[Var], residuals: Residuals) -> None:
        self.active, self.residuals, self.code = active, residuals, residuals.code
        self.cotangents = Cotangents(function, active, residuals)
        self.indexed = indexed_roots(function)
        # The `back` of each call that has one.
        self.backs: dict[ir.Call, Var] = {}

    def block(self, block: ir.Block) -> None:
        for op in reversed(block):
            self.code.line = op.line
            match op:
                case ir.Apply(in_place=ir.InPlace() as way):
                    self._in_place(op, way)
                case ir.Apply():
                    self._apply(op)
                case ir.Load():
                    self._load(op)
                case ir.Store() | ir.Append():
                    self._list_write(op) if isinstance(op, ir.Append) or ir.is_list(op.base) else self._store(op)
                case ir.Product():
                    self._product(op)
                case ir.CustomVJP():
                    self._override(op)
                case ir.Copy():
                    if taken := self.cotangents.take(op.result):
                        self._move(op.source, op.result, *taken)
                case ir.If():
                    self._if(op)
                case ir.Loop():
                    self._loop(op)
                case ir.Call():
                    self._call(op)
                case ir.Discard() | ir.Raise():
                    pass
                case ir.Invoke() | ir.Push() | ir.Pop():
                    raise TypeError(f"{type(op).__name__} has no adjoint")
                case _:
                    assert_never(op)

    def _apply(self, op: ir.Apply) -> None:
        cotangents = self.cotangents
        if op.rule is None or not any(result in cotangents.held for result in op.results):
            for result in op.results:
                cotangents.held.pop(result, None)
            return
        adjoint, given = adjoint_of(op.rule), list(zip(op.parameters, op.operands(), strict=True))
        active = tuple(name for name in adjoint.varying if any(n == name and cotangents.is_active(x) for n, x in given))
        dy = ir.Tuple(tuple(map(self._part, op.results))) if op.unpacks else cotangents.of(op.results[0])
        inlined, held = inline_adjoint(op, active, dy, self.residuals), SHARED
        if isinstance(dy, Var):
            cotangents.ensure(op.results[0], LAZY if op.rule.elementwise and inlined.only_operates_on(dy) else SHARED)
            held = cotangents.held.pop(op.results[0])
        self.code.block += inlined.block
        cotangents.fresh |= inlined.fresh
        for each in inlined.block:
            if isinstance(each, ir.Apply) and each.function is spread:
                cotangents.unspread[each.results[0]] = each.args[0]
        is_complex = _is_complex(*op.operands(), *op.results) or inlined.is_complex
        for name, value in inlined.cotangents.items():
            operands = tuple(operand for each, operand in given if each == name)
            is_variadic = adjoint.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
            operand = ir.Tuple(operands) if is_variadic else operands[0]
            if name in op.rule.sequences and isinstance(operand, Var) and not ir.is_list(operand):
                value = self.code.apply(np.asarray, UNKNOWN, value)
            if op.rule.elementwise and not is_variadic and isinstance(dy, Var):
                hands_over = held is OWNED and ir.type_of(operand) == op.results[0].type and inlined.only_scales(dy)
                self._add_elementwise(
                    op, operand, value, inlined, OWNED if hands_over else min(held, SHARED), is_complex
                )
            else:
                cotangents.add(operand, value, None, is_complex, op.results[0])

    def _part(self, result: Var) -> Atom:
        if not number_of(result).has_dtype("fc"):
            return Const(None)
        taken = self.cotangents.take(result)
        return taken[0] if taken else self.cotangents.zeros(result)

    def _add_elementwise(
        self, op: ir.Apply, operand: Operand, value: Operand, inlined: Inlined, held: Ownership, is_complex: bool
    ) -> None:
        cotangents, result, is_lazy = self.cotangents, op.results[0], held is LAZY
        known = OWNED if held is OWNED else None
        if is_lazy:
            full = {var for var in ir.variables([*op.operands(), result]) if var.like is result.like}
            is_lazy = full.isdisjoint(self.residuals.originals.get(var, var) for var in inlined.operands_of(value))
        if number_of(result).ndim == 0 or (isinstance(operand, Var) and operand.like is result.like):
            cotangents.add(operand, value, LAZY if is_lazy else known, is_complex, result)
            return
        if is_lazy:
            value = self.code.apply(spread, cotangents.of(result).type, value, self.residuals.shape(result))
        summed = cotangents.summed_to(operand, value, number_of(result).is_array, result)
        cotangents.add(operand, summed, known, is_complex, result)

    def _load(self, op: ir.Load) -> None:
        cotangents = self.cotangents
        taken = None if op.is_view else cotangents.take(op.result, SHARED if ir.is_list(op.base) else LAZY)
        if taken is None or op.index is None:
            return
        place = cotangents.place(op.base)
        if ir.is_list(op.base):
            self.code.mutate(structures.add_item, place, self._position(op, op.index), taken[0])
        elif op.basic:
            cotangents.store(place, self.residuals.value(op.index, op), taken[0], op.result.type, 1)
        else:
            self.code.mutate(scatter_add, place, self.residuals.value(op.index, op), taken[0])

    def _position(self, op: ir.Load | ir.Store | ir.Append, index: Operand | None) -> Operand:
        """The position in a list that `op` touched, counted from the start. Without an index, it is the last."""
        if isinstance(index, Const) and index.value >= 0:
            return index

        def find(code: ir.Builder) -> Var:
            length = code.apply(len, INT, op.base)
            function, args = (operator.sub, (length, 1)) if index is None else (operator.mod, (index, length))
            return code.apply(function, INT, *args, hint="position")

        return self.residuals.extra(op, len, find)

    def _list_write(self, op: ir.Append | ir.Store) -> None:
        cotangents = self.cotangents
        if op.base not in cotangents.held or not (cotangents.is_active(op.value) or isinstance(op, ir.Store)):
            return
        place, position = cotangents.place(op.base), self._position(op, op.index if isinstance(op, ir.Store) else None)
        if number_of(op.value).is_scalar:
            popped = self.code.mutate(ir.method("pop"), place, position, 0.0, type=UNKNOWN)
        else:
            shape = self.residuals.shape(op.value)
            popped = self.code.mutate(structures.pop_item, place, position, shape, type=UNKNOWN)
        cotangents.add(op.value, popped, SHARED, _is_complex(op.base))

    def _store(self, op: ir.Store) -> None:
        cotangents, is_active = self.cotangents, self.cotangents.is_active(op.value)
        if cotangents.views.root(op.base) not in cotangents.held or (op.sign and not is_active):
            return
        place, index = cotangents.place(op.base), self.residuals.value(op.index, op)
        if op.basic:
            value = place if ir.is_literal(index, ...) else cotangents.load(place, index, op.target)
            value = self.code.apply(ir.method("copy"), value.type, value) if op.target.may_be_array else value
            if not op.sign and not op.is_first:
                cotangents.store(place, self.residuals.value(op.index, op), Const(0.0), op.target)
        else:
            value = self.code.mutate(take_overwritten, place, index, type=UNKNOWN)
        if not is_active:
            return
        if op.target.may_be_array and not op.fits:
            value = cotangents.summed_to(op.value, value, op.target.is_array)
        value = self.code.apply(operator.neg, value.type, value) if op.sign < 0 else value
        cotangents.add(
            op.value, value, SHARED if _is_complex(op.value, op.base) else OWNED, _is_complex(op.base), op.base
        )

    def _product(self, op: ir.Product) -> None:
        if op.result not in self.cotangents.held:
            return
        dy, left, right = zip((self.cotangents.place(op.result), op.left, op.right), op.places, strict=True)
        a, b = op.flips
        for (var, at), first, second, flips in (
            (left, *((right, dy, (b, True)) if a else (dy, right, (False, not b)))),
            (right, *((dy, left, (True, a)) if b else (left, dy, (not a, False)))),
        ):
            if var in self.active:
                target, places = self.cotangents.place(var), (at, first[1], second[1])
                self.code.emit(ir.Product(op.line, target, first[0], second[0], flips, places, Const(True)))

    def _in_place(self, op: ir.Apply, way: ir.InPlace) -> None:
        if op.args[way.target] in self.cotangents.held:
            buffers = {at: var for at in (way.target, *way.sources) for var in ir.variables([op.args[at]])}
            places = {at: self.cotangents.place(var) for at, var in buffers.items() if var in self.active}
            self.code.block += way.reverse(op, places)

    def _override(self, op: ir.CustomVJP) -> None:
        if not any(result in self.cotangents.held for result in op.results):
            return
        values: dict[Var, Operand] = {var: self.residuals.variable(var, op) for var in op.residuals()}
        values |= {seed: self.cotangents.take_or_zeros(var)[0] for seed, var in zip(op.seeds, op.results, strict=False)}
        self.code.block += (block := ir.cloned(op.backward, values))
        for each in ir.walk(block):
            if isinstance(each, ir.Load) or (isinstance(each, ir.Apply) and each.results and not each.effect):
                each.safe = True
        for var, gradient in op.gradients:
            self.cotangents.add(var, ir.substituted(gradient, values.__getitem__), SHARED)

    def _move(self, source: Operand, var: Var, value: Var, held: Ownership) -> None:
        """Hand the cotangent of `var` to the value that it was a copy of."""
        self.cotangents.add(source, value, held, _is_complex(var))

    def _if(self, op: ir.If) -> None:
        if any(map(ir.diverges, op.blocks())):
            return
        cotangents, before = self.cotangents, self.cotangents.held
        # In a kernel an array is one variable, which no branch defines.
        for var in filter(is_buffer, self._touched_outside(op, []) if self.residuals.is_kernel else ()):
            cotangents.ensure(var, OWNED)
        arms = []
        for block in op.blocks():
            cotangents.held = dict(before)
            with self.code.nested() as arm:
                self.block(block)
            arms.append((arm, cotangents.held))
        (then, first), (orelse, second) = arms
        differing = [var for var in {**first, **second} if first.get(var) != second.get(var)]
        for arm, cotangents.held in arms:
            with self.code.nested(arm):
                for var in differing:
                    cotangents.ensure(var, SHARED)
        cotangents.held = {var: min(held, second[var]) for var, held in first.items()}
        self.code.emit(ir.If(op.line, self.residuals.variable(op.test, op), then, orelse, origin=op))

    def _touched_outside(self, op: ir.If | ir.Loop, carried: list[ir.Carry]) -> list[Var]:
        """The active roots from before a branch or a loop whose cotangents its reverse may change."""
        _, *ops = ir.walk([op])
        inner = {var for each in (op, *ops) for var in each.defined()}
        operands = [operand for each in ops for operand, result in flows(each) if result in self.active]
        operands += [carry.next for carry in carried]
        operands += [each.base for each in ops if isinstance(each, ir.Store | ir.Append)]
        operands += [arg for each in ops if isinstance(each, ir.Call) for arg in each.args]
        roots = dict.fromkeys(map(self.cotangents.views.root, ir.variables(operands, shapes=False)))
        return [var for var in roots if var in self.active and var not in inner and var in self.residuals.scopes]

    def _loop(self, op: ir.Loop) -> None:
        cotangents, code = self.cotangents, self.code
        carried = [carry for carry in op.carried if carry.param in self.active]
        outside = self._touched_outside(op, carried)
        if not carried and not outside:
            return
        firmness = {x: OWNED if x.param in self.indexed and is_buffer(x.param) else SHARED for x in carried}
        for var in outside:
            cotangents.ensure(var, OWNED)
        for carry in carried:
            cotangents.set(carry.param, *cotangents.take_or_zeros(carry.result))
            cotangents.ensure(carry.param, firmness[carry])
        with code.nested() as body:
            moved = [cotangents.variable_like(carry.param) for carry in carried]
            for carry, variable in zip(carried, moved, strict=True):
                code.assign(variable, cotangents.take_or_zeros(carry.param)[0])
            for carry, variable in zip(carried, moved, strict=True):
                self._move(carry.next, carry.param, variable, firmness[carry])
            self.block(op.body)
            code.line = op.line
            for carry in carried:
                cotangents.ensure(carry.param, firmness[carry])
        code.emit(ir.Loop(op.line, None, (), None, [], body, is_map=op.is_map, safe=True, origin=op))
        for carry in carried:
            self._move(carry.initial, carry.param, cotangents.take_or_zeros(carry.param)[0], firmness[carry])

    def _call(self, op: ir.Call) -> None:
        cotangents, callee = self.cotangents, convention(op.function, self.active, self.residuals.hints.buffered)
        seeds: list[Atom] = [cotangents.take_or_zeros(op.results[at])[0] for at in callee.seeds if callee.has_back]
        for result in op.results:
            cotangents.take(result)
        if not callee.has_back:
            return
        arrays = ir.variables(op.args[at] for at in callee.buffers)
        buffers = [cotangents.place(var) if var in self.active else cotangents.zeros(var) for var in arrays]
        back = self.backs[op] = Var(UNKNOWN, f"{op.function.name}_back")
        params = [op.function.params[at] for at in callee.values]
        results = [Var(new_cotangent(param).type) for param in params]
        for result in results if buffers else ():
            # Folded into `dx[i] += back(dx)`, the call would come after the read of what it adds to.
            result.named = True
        self.code.emit(ir.Invoke(op.line, results, back, [*seeds, *buffers]))
        for at, param, result in zip(callee.values, params, results, strict=True):
            self._move(op.args[at], param, result, SHARED)
