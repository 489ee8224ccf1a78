"""Branches and loops. An array that they pass on is a set of scalars if it is tiny, and otherwise one buffer."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var, number_of
from pullback.ir.types import INT, number
from pullback.loops.intrinsics import BailOut
from pullback.loops.scalarise.arrays import Array, Shape, fixed
from pullback.loops.scalarise.calls import Calls
from pullback.loops.scalarise.scalars import ZERO, Scope
from pullback.loops.scalarise.variables import dtype_of


def _is_placeholder(atom: Atom) -> bool:
    return isinstance(atom, Const) and isinstance(atom.value, np.ndarray)


class Operations(Calls):
    """Walks a function's operations, and writes the same computation over scalars."""

    def _discard(self, op: ir.Discard) -> None:
        pass

    def _raise(self, op: ir.Raise) -> None:
        self.emit(ir.Raise(op.line, BailOut))

    def _copy(self, op: ir.Copy) -> None:
        """`_if` makes the copies, once it has seen both arms."""

    def _if(self, op: ir.If) -> None:
        test = self.as_scalar(self.get(op.test))
        copies = [{each.result: each.source for each in arm if isinstance(each, ir.Copy)} for arm in op.blocks()]
        self.before_block(op)
        large = {}
        for var in copies[0]:
            earlier = [self.values[each] for each in ir.variables(arm[var] for arm in copies) if each in self.values]
            if not number_of(var).is_scalar and var in self.escaping:
                raise NotStatic("it gives the caller one of two arrays")
            if earlier and isinstance(earlier[0], Array) and not self.is_tiny(earlier[0].shape):
                large[var] = self.allocate(earlier[0].shape, dtype_of(var), var.hint)
        scopes = [Scope([], {}), Scope([], {})]
        given: list[dict[Var, tuple[Shape | None, list[Atom]]]] = []
        for scope, arm, sources in zip(scopes, op.blocks(), copies, strict=True):
            with self.inside(scope):
                self.run(arm)
                found = {var: self.get(source) for var, source in sources.items() if not _is_placeholder(source)}
                for var, value in found.items():
                    is_first = var not in large and not any(var in each for each in given)
                    if is_first and isinstance(value, Array) and not self.is_tiny(value.shape):
                        large[var] = self._allocated_outside(var, value.shape)
                    if var in large:
                        self._replace(large[var], value)
                given.append({var: self._taken_apart(value) for var, value in found.items() if var not in large})
        merged = {
            var: self._merged(var, [arm.get(var) for arm in given], scopes) for var in copies[0] if var not in large
        }
        self.line = op.line
        self.emit(
            ir.If(op.line, test if isinstance(test, Var) else self.test(bool, test), *(each.block for each in scopes))
        )
        for var, value in (merged | large).items():
            if isinstance(value, Array):
                self.define(var, value)
            else:
                self.values[var] = value

    def _allocated_outside(self, var: Var, shape: Shape, is_own: bool = False) -> Array:
        forms = list(map(self.form, shape))
        if any(self.depths.get(var, 0) >= len(self.scopes) for form in forms for var, _ in form.terms):
            raise NotStatic("the shape of an array depends on the path taken, or on the step")
        with self.outside(-1):
            # Only inside the block has a length been checked.
            lengths = tuple(self.least(self.value(form), ZERO, -1) for form in forms)
            return self.own_memory(var, lengths) if is_own else self.allocate(lengths, dtype_of(var), var.hint)

    def _taken_apart(self, value: Any) -> tuple[Shape | None, list[Atom]]:
        return (value.shape, self.elements(value)) if isinstance(value, Array) else (None, [value])

    def _variables(self, var: Var, shape: Shape | None) -> tuple[list[Var], Any]:
        """New scalars that stand for a number or a tiny array; and that value."""
        if shape is None:
            made = Var(var.type, var.hint)
            self.depths[made] = len(self.scopes)
            return [made], made
        scalars = [Var(number(dtype_of(var).type(0)), var.hint) for _ in np.ndindex(*fixed(shape) or ())]
        self.depths.update(dict.fromkeys(scalars, len(self.scopes)))
        return scalars, self.table(shape, dtype_of(var), scalars)

    def _merged(self, var: Var, arms: list[Any], scopes: list[Scope]) -> Any:
        shapes = [arm[0] for arm in arms if arm is not None]
        if len({shape and fixed(shape) for shape in shapes}) != 1:
            raise NotStatic("the shape of an array depends on the path taken")
        scalars, value = self._variables(var, shapes[0])
        for arm, scope in zip(arms, scopes, strict=True):
            for at, scalar in enumerate(scalars):
                scope.block.append(ir.Copy(self.line, scalar, ZERO if arm is None else arm[1][at]))
        return value

    def _replace(self, target: Array, value: Array) -> None:
        for pair in zip(target.shape, value.shape, strict=True):
            self.require_equal(*pair)
        self.assign(target, value)

    def _scope_of(self, op: ir.Loop, counter: Var | None, bounds: tuple[Atom, ...]) -> Scope:
        step = getattr(bounds[2], "value", 0) if len(bounds) > 2 else 1
        if len(bounds) > 2 and not step:
            self.give_up_if(self.test(operator.eq, bounds[2], 0))
        if counter is None or not step:
            self.depths.update({counter: len(self.scopes) + 1} if counter else {})
            return Scope([], {})
        first, end = map(self.form, (ZERO, *bounds)[-2:] if len(bounds) < 3 else bounds[:2])
        low, high = (first, end.shifted(-1)) if step > 0 else (end.shifted(1), first)
        return self.counting(counter, low, high, abs(step) == 1 and op.flag is None)

    def _loop(self, op: ir.Loop) -> None:
        bounds, counter = tuple(map(self.get, op.bounds)), op.index and Var(INT, op.index.hint)
        written = self.before_block(op)
        large: dict[ir.Carry, Array] = {}
        small: dict[ir.Carry, tuple[Shape | None, list[Atom]]] = {}
        made_inside = [carry for carry in op.carried if _is_placeholder(carry.initial)]
        read = ir.free_variables(op.body, [carry.following for carry in op.carried])
        if any(carry.inside in read or carry.after in self.escaping for carry in made_inside):
            raise NotStatic("an array that a loop makes in only some steps is used after it, or is returned")
        for carry in op.carried:
            if carry in made_inside:
                continue
            initial = self.get(carry.initial)
            if isinstance(initial, Array) and carry.after in self.escaping:
                self._require_new(op, carry, bounds)
            if isinstance(initial, Array) and (not self.is_tiny(initial.shape) or carry.inside in self.targets):
                large[carry] = self.fill(self.own_memory(carry.after, initial.shape), initial)
            else:
                small[carry] = self._taken_apart(initial)
        self.touch(buffers := {buffer for array in large.values() for buffer in array.reads})
        with self.inside(self._scope_of(op, counter, bounds)) as body:
            self.scopes[-1].changing = written | buffers
            insides = {carry: self._variables(carry.inside, shape) for carry, (shape, _) in small.items()}
            self.values |= {carry.inside: value for carry, (_, value) in insides.items()}
            self.values |= {carry.inside: array for carry, array in large.items()}
            self.values |= {op.index: counter} if op.index else {}
            self.run(op.body)
            self.line = op.line
            followings = {carry: self._taken_apart(self.get(carry.following)) for carry in small}
            for carry in made_inside:
                large[carry] = self._allocated_outside(carry.after, self.get(carry.following).shape, is_own=True)
            self._carry_over(large)
        carried: list[ir.Carry] = []
        afters = {}
        for carry, (shape, initials) in small.items():
            if (shape and fixed(shape)) != (followings[carry][0] and fixed(followings[carry][0] or ())):
                raise NotStatic("an array changes its shape from step to step")
            scalars, afters[carry.after] = self._variables(carry.after, shape)
            carried += map(ir.Carry, insides[carry][0], initials, followings[carry][1], scalars)
        self.emit(ir.Loop(op.line, counter, bounds, op.flag and self.values[op.flag], carried, body))
        self.values |= {carry.after: array for carry, array in large.items()}
        for var, value in afters.items():
            if isinstance(value, Array):
                self.define(var, value)
            else:
                self.values[var] = value

    def _require_new(self, op: ir.Loop, carry: ir.Carry, bounds: tuple[Atom, ...]) -> None:
        """The caller gets a copy, so in Python too it must get an array that nothing else refers to."""
        makers = [each for each in op.body if isinstance(each, ir.Apply) and carry.following in each.results]
        if not makers or makers[0].may_view or len(bounds) not in (1, 2):
            raise NotStatic("it gives the caller an array that may also have another name")
        first, end = map(self.form, (ZERO, *bounds)[-2:])
        self.require(end.plus(first, -1).shifted(-1))

    def _carry_over(self, large: dict[ir.Carry, Array]) -> None:
        """Each carried array lives in one buffer. All the new values are as they were before any is stored."""
        waiting = {carry: self.get(carry.following) for carry in large}
        for carry, target in large.items():
            value = waiting.pop(carry)
            if value is not target:
                waiting = {key: self.evaluated(x) if x.reads & target.reads else x for key, x in waiting.items()}
                self._replace(target, value)
