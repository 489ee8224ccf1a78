"""Takes whole batches through loops and branches that are the same for all items. What they share then runs once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.arrays import store
from pullback.frontend.values import variable
from pullback.frontend.vectorising import Vectoriser, dtype_of, ndim_of
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.ir.types import INT, ListOf, TypeUnion, number

_STACKING = (np.array, np.asarray, np.stack)


def _flows(op: ir.Op, views: ir.Views) -> Iterator[tuple[Operand, Var]]:
    if isinstance(op, ir.Loop):
        for carry in op.carried:
            yield from ((carry.initial, carry.param), (carry.next, carry.param), (carry.param, carry.result))
    elif isinstance(op, ir.Store | ir.Append):
        yield from ((operand, views.root(op.base)) for operand in op.operands())
    elif not (isinstance(op, ir.Apply) and op.function in (len, np.size, bool) and _is_whole(op)):
        yield from ((operand, result) for operand in op.operands() for result in op.defined())


def _is_whole(op: ir.Apply) -> bool:
    """Whether it asks for the size of its only operand."""
    return len(op.operands()) == 1 and (op.function is not bool or ir.is_list(op.args[0]))


def _batch_type(var: Var) -> TypeUnion:
    """For a list, that of its items."""
    if (ndim := number_of(var).ndim) is None:
        raise NotStatic("a batched value has no fixed number of axes")
    return number(np.zeros((1,) * (ndim + 1), dtype_of(var)))


class InStep(Vectoriser):
    """A list that differs between items becomes a list of batches. What has no rule runs in a loop of its own."""

    def to_batch(self, body: ir.Block) -> set[Var]:
        views = ir.Views(ops := list(ir.walk(body)))
        flows = (pair for op in ops for pair in _flows(op, views))
        edges = ((var, target) for operand, target in flows for var in ir.variables([operand], shapes=False))
        self.differing = ir.reachable(self.batches, edges)
        return self.differing & ir.written_roots(body)

    def step(self, op: ir.Op) -> None:
        if isinstance(op, ir.Loop):
            self._loop(op)
        elif isinstance(op, ir.If) and not self.varies(op.test):
            self.code.emit(ir.If(op.line, self._shared(op.test), *map(self._nested, op.blocks())))
        elif isinstance(op, ir.Copy):
            self.code.emit(ir.Copy(op.line, self._joining(op.result), self._passed(op.source, op.result)))
        elif isinstance(op, ir.Apply) and op.function is list and op.results[0] in self.differing:
            self.batches[op.results[0]] = self.code.simple(list, ListOf(_batch_type(op.results[0])))
        elif any(ir.is_list(var) and var in self.batches for var in ir.variables(op.operands())):
            self._on_list(op)
        elif isinstance(op, ir.Store | ir.Append | ir.Raise | ir.CustomVJP) and not self.varies(*op.operands()):
            if isinstance(op, ir.CustomVJP) and op.gradients:
                raise NotStatic("a batch has a rule of the user's")
            self._as_it_is(op)
        elif isinstance(op, ir.Apply | ir.Load | ir.Store):
            with contextlib.suppress(NotStatic):
                with self.code.nested(repeats=False) as (block, _):
                    super().step(op)
                self.code.block += block
                return
            self._item_by_item(op)
        else:
            super().step(op)

    def _shared(self, operand: Atom) -> Var:
        if self.varies(operand):
            raise NotStatic("the items take different paths")
        return self.shared.get(operand, operand)  # type: ignore[arg-type, return-value]

    def _as_it_is(self, op: ir.Op) -> None:
        if any(var in self.batches for var in ir.variables(op.operands())):
            raise NotStatic("the shape of a batch is kept")
        self.shared |= {var: var.fresh() for var in op.defined()}
        self.code.emit(ir.rewritten(op, self._shared))

    def _nested(self, block: ir.Block) -> ir.Block:
        with self.code.nested() as (made, _):
            self.block(block)
        return made

    def _joining(self, var: Var) -> Var:
        """What stands for a variable that a loop carries, or that the arms of a branch define."""
        if var not in self.differing:
            return variable(self.shared.setdefault(var, var.fresh()))
        if ir.is_list(var):
            raise NotStatic("one of several lists differs between items")
        return self.batches.setdefault(var, Var(_batch_type(var)).name_after(var))

    def _passed(self, source: Atom, target: Var) -> Atom:
        if target not in self.differing or source is ir.UNDEF:
            return self._shared(source)
        if number_of(found := self.whole(source)) != _batch_type(target):
            raise NotStatic("a batch would not have the type of its items")
        return found

    def _loop(self, op: ir.Loop) -> None:
        bounds, initials = tuple(map(self._shared, op.bounds)), [self._passed(x.initial, x.param) for x in op.carried]
        index, params = op.index and self._joining(op.index), [self._joining(carry.param) for carry in op.carried]
        flag = op.flag and self._shared(op.flag)
        with self.code.nested() as (body, _):
            self.block(op.body)
            followings = [self._passed(carry.next, carry.param) for carry in op.carried]
        results = [self._joining(carry.result) for carry in op.carried]
        if any(param.type != result.type for param, result in zip(params, results, strict=True)):
            raise NotStatic("an array differs between items only after its loop")
        carried = list(map(ir.Carry, params, initials, followings, results))
        self.code.emit(ir.replaced(op, index=index, bounds=bounds, flag=flag, carried=carried, body=body))

    def _on_list(self, op: ir.Op) -> None:
        code = self.code
        if isinstance(op, ir.Append):
            code.emit(ir.Append(op.line, self.batches[op.base], self._passed(op.value, op.base)))
        elif isinstance(op, ir.Store) and ir.is_list(op.base) and isinstance(op.index, Var | Const):
            value, items = self._passed(op.value, op.base), self.batches[op.base]
            code.emit(ir.replaced(op, base=items, index=self._shared(op.index), value=value, target=number_of(items)))
        elif isinstance(op, ir.Load) and ir.is_list(op.base) and isinstance(op.index, Var | Const):
            items, made = self.batches[op.base], Var(_batch_type(op.base))
            code.emit(ir.replaced(op, result=made, base=items, index=self._shared(op.index)))
            self.define(op.result, made)
        elif isinstance(op, ir.Apply) and op.function in (len, bool) and _is_whole(op):
            self.shared[op.results[0]] = code.simple(
                op.function, op.results[0].type, self.batches[variable(op.args[0])]
            )
        elif isinstance(op, ir.Apply) and op.function in _STACKING and len(op.operands()) == 1:
            self.define(op.results[0], self.applied(np.stack, self.batches[variable(op.args[0])], Const(1)))
        else:
            raise NotStatic("a list that differs between items is used as a whole")

    def _item_by_item(self, op: ir.Apply | ir.Load | ir.Store) -> None:
        code, index = self.code, Var(INT, "item")
        if isinstance(op, ir.Load) and op.is_view:
            raise NotStatic("each item has a view of its own")
        holders = {var: code.simple(list, ListOf(number_of(var))) for var in op.defined() if ndim_of(var)}
        numbers = [var for var in op.defined() if var not in holders]
        holders |= {var: variable(code.compute(np.empty, self.count, Const(dtype_of(var)))) for var in numbers}
        with code.nested() as (body, _):
            given = [var for var in ir.variables(op.operands()) if var in self.batches]
            own = {var: self.part(self.batches[var], index) for var in given} | {var: var.fresh() for var in holders}
            code.emit(ir.rewritten(op, lambda var: own.get(var) or self._shared(var)))
            for var, holder in holders.items():
                if ir.is_list(holder):
                    code.emit(ir.Append(op.line, holder, own[var]))
                else:
                    store(code, holder, index, own[var])
        code.emit(ir.Loop(op.line, index, (self.count,), None, [], body))
        for var, holder in holders.items():
            self.define(var, self.applied(np.stack, holder) if ir.is_list(holder) else holder)
