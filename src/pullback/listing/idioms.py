"""Rewrites of a finished pullback, into what a person would have written."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping

import numpy as np

from pullback import ir
from pullback.ad.adjoints import ARITHMETIC
from pullback.ir import Atom, Const, Operand, Role, Var, number_of
from pullback.ir.types import FLOAT, UNKNOWN, number
from pullback.listing.columns import zeros_like_each
from pullback.listing.spelling import original
from pullback.support import masked, structures, unbroadcast
from pullback.support.products import matmul_left, matmul_right

# These give a number or a new array, and keep no reference to an operand.
_COMPUTING = {*ARITHMETIC, ir.method("sum"), masked.times, masked.over, masked.dot} - {operator.pos}
_ALLOCATING = {*_COMPUTING, matmul_left, matmul_right, np.zeros, np.array, ir.method("copy"), np.concatenate}
_VECTOR, _DOUBLES = number(np.zeros(1)), (FLOAT, number(0.0))
# For each function, how many of its first operands it is linear in.
_LINEAR: dict[object, int] = dict.fromkeys((operator.mul, operator.matmul, masked.times, masked.dot), 2)
_LINEAR |= dict.fromkeys((operator.truediv, masked.over, operator.getitem, ir.method("sum"), unbroadcast), 1)


def _calls(op: ir.Op | None, *functions: object) -> ir.Apply | None:
    return op if isinstance(op, ir.Apply) and op.function in functions else None


class Rewriter:
    """It is given callees first."""

    def __init__(self, shapes: Mapping[Var, tuple[Hashable, ...]], columns: set[Var]) -> None:
        self.shapes, self.columns = shapes, columns
        # The results of each `back` that nothing else refers to, and those that are computed there.
        self._fresh: dict[ir.Function, list[bool]] = {}
        self._computed: dict[ir.Function, list[bool]] = {}
        self.scalars: set[Var] = set()
        self.new: set[Var] = set()

    def rewrite(self, function: ir.Function) -> None:
        unpack(function)
        if back := function.back:
            _repack(function, back)
            self._index_columns(function, back)
            _index_lists(function, back)
            self._share_shapes(back)
            _drop_unread_residuals(function, back)
            _keep_items(back)
            _postpone_signs(back)
            self._drop_copies(function, back)

    def _index_columns(self, function: ir.Function, back: ir.Function) -> None:
        """The cotangent of a column of real arrays is a list of arrays, and no row counts from the end."""
        lengths = {
            x.results[0]
            for x in filter(None, (_calls(op, len) for op in ir.walk(function.body)))
            if x.args[0] in self.columns
        }
        remainders = filter(None, [_calls(op, operator.mod) for op in ir.walk(function.body)])
        rows: dict[Operand, Operand] = {op.results[0]: op.args[0] for op in remainders if op.args[1] in lengths}
        for op in ir.walk(function.body):
            if isinstance(op, ir.Push):
                op.values = [row if isinstance(row := rows.get(each), Var) else each for each in op.values]
        for var in ir.variables(rows):
            var.hint = "i"
        plain = {var for var in self.columns if number_of(var).is_array and number_of(var).only_dtypes("f")}
        same: dict[Var, Operand] = {}

        def expand(op: ir.Op) -> ir.Block:
            if not isinstance(op, ir.Apply):
                return [op]
            if op.function is dict and op.results and (column := op.results[0].subject) in plain:
                return [ir.replaced(op, function=zeros_like_each, args=(column,))]
            if not (op.args and isinstance(items := op.args[0], Var) and items.subject in plain):
                return [op]
            if op.function is structures.add_item and isinstance(value := op.args[2], Var | Const):
                return [ir.Store(op.line, items, op.args[1], value, number_of(items), sign=1)]
            same.update({op.results[0]: items} if op.function is structures.list_gradient else {})
            return [] if op.function is structures.list_gradient else [op]

        back.body = ir.expanded(back.body, expand)
        _rename(back, same)

    def _share_shapes(self, back: ir.Function) -> None:
        """A step need not save a shape beside an array that has it."""
        same: dict[Var, Operand] = {}
        pops = [op for op in ir.walk(back.body) if isinstance(op, ir.Pop)]
        for op in pops:
            arrays = {self.shapes.get(var.subject): var for var in op.results if number_of(var).is_array}
            for var in (each for each in op.results if each.subject.role is Role.SHAPE):
                if (shape := self.shapes.get(var.subject.subject)) and shape in arrays:
                    same[var] = ir.ShapeOf((arrays[shape],))
        back.body = ir.expanded(back.body, lambda op: [op] if op in pops or op.blocks() else ir.renamed([op], same))

    def _drop_copies(self, function: ir.Function, back: ir.Function) -> None:
        callees = {op.back: op.function for op in ir.walk(function.body) if isinstance(op, ir.Call)}
        fresh: set[Var] = set()
        computed: set[Var] = set()
        uses = ir.use_counts(back.body, back.results)
        for op in ir.walk(back.body):
            if isinstance(op, ir.Invoke) and (callee := callees.get(original(op.back))):
                for found, known in ((fresh, self._fresh), (computed, self._computed)):
                    found.update(var for var, holds in zip(op.results, known.get(callee, ()), strict=False) if holds)
            elif isinstance(op, ir.Apply):
                is_handed_on = op.function is unbroadcast and op.args[0] in fresh and uses[op.args[0]] == 1
                fresh.update(op.results if op.function in _ALLOCATING or is_handed_on else ())
                computed.update(op.results if op.function in _COMPUTING else ())
        self.scalars |= computed
        self.new.update(computed, (x for op in ir.walk(back.body) if _calls(op, *_ALLOCATING) for x in op.defined()))
        same: dict[Var, Operand] = {}
        for block in ir.blocks(back.body):
            own = {var for op in block for var in op.defined()}
            for op in filter(None, [_calls(each, ir.method("copy")) for each in block]):
                if isinstance(value := op.args[0], Var) and value in fresh & own and uses[value] == 1:
                    same[op.results[0]] = value.name_after(op.results[0]) if op.results[0].named else value
                    block.remove(op)
        _rename(back, same)
        # Reading an array, or adding to its elements, leaves no reference to it.
        harmless = [op for op in ir.walk(back.body) if _calls(op, *_COMPUTING) or isinstance(op, ir.Store)]
        uses = ir.use_counts(back.body, back.results) - ir.use_counts(harmless)
        self._fresh[function] = [each in fresh and uses[each] == 1 for each in back.results if isinstance(each, Var)]
        self._computed[function] = [each in computed for each in back.results]
        if len(self._fresh[function]) < len(back.results):
            del self._fresh[function]


def _rename(function: ir.Function, same: Mapping[Var, Operand]) -> None:
    def final(var: Var) -> Operand:
        return ir.substituted(same[var], final) if var in same else var

    function.body = [ir.rewritten(op, final) for op in function.body]
    function.results = [ir.substituted(each, final) for each in function.results]


def unpack(function: ir.Function) -> None:
    """`a, b = x` and `m, n = x.shape` become one statement again."""
    for block in ir.blocks(function.body):
        _unpack(block)


def _repack(function: ir.Function, back: ir.Function) -> None:
    """The cotangent of a vector that was unpacked is written as a list of its elements."""
    unpacked = filter(None, [_calls(op, tuple) for op in ir.walk(function.body)])
    counts = {op.args[0]: len(op.results) for op in unpacked if op.unpacks and ir.type_of(op.args[0]) == _VECTOR}
    for block in ir.blocks(back.body):
        for op in filter(None, [_calls(each, np.zeros) for each in block]):
            at, vector, items = block.index(op), op.results[0], dict[int, Operand]()
            for store in block[at + 1 :] if vector.subject in counts else ():
                if not (isinstance(store, ir.Store) and store.base is vector and isinstance(store.index, Const)):
                    break
                is_double = number_of(store.value).cotangent_dtype == np.float64
                if (
                    store.sign != 1
                    or store.index.value not in set(range(counts[vector.subject])) - {*items}
                    or not is_double
                ):
                    break
                items[store.index.value] = store.value
            if items:
                listed = ir.List(tuple(items.get(each, Const(0.0)) for each in range(counts[vector.subject])))
                options = (Const(float),) if any(ir.type_of(each) not in _DOUBLES for each in items.values()) else ()
                block[at : at + 1 + len(items)] = [ir.replaced(op, function=np.array, args=(listed, *options))]


def _unpack(block: ir.Block) -> None:
    for op in list(block):
        if op not in block:
            continue
        at = block.index(op)
        match block[at : at + 3]:
            case [ir.Apply(args=(Var() as whole,)), ir.Apply(args=(length, Const(value=int(count)))), ir.If() as check]:
                is_test = _calls(op, len) and _calls(block[at + 1], operator.eq) and length in op.defined()
                raises = [each.exception for each in check.orelse if isinstance(each, ir.Raise)] == [ValueError]
                if (
                    is_test
                    and raises
                    and not check.then
                    and check.test in block[at + 1].defined()
                    and check.line == op.line
                ):
                    loads = [
                        x for x in block[at + 3 :] if isinstance(x, ir.Load) and x.base is whole and x.line == op.line
                    ]
                    items = {x.index.value: x for x in reversed(loads) if isinstance(x.index, Const) and x.safe}
                    block[at + 2] = _unpacking(block, op.line, whole, count, items)
                    block[at : at + 2] = [ir.replaced(each, safe=True) for each in block[at : at + 2]]
        match op:
            case ir.Apply(function=operator.getitem, args=(ir.ShapeOf(items=(array,)) as shape, _)):
                lengths = [
                    x for x in block[at:] if _calls(x, operator.getitem) and x.line == op.line and x.defined()[0].named
                ]
                found = {
                    index.value: each
                    for each in lengths
                    for owner, index in [each.operands()]
                    if isinstance(owner, ir.ShapeOf) and owner.items == (array,) and isinstance(index, Const)
                }
                if len(found) > 1 and op in found.values() and (ndim := number_of(array).ndim):
                    block.insert(at, _unpacking(block, op.line, shape, ndim, found))


def _unpacking(block: ir.Block, line: ir.Line, whole: Operand, count: int, items: Mapping[int, ir.Op]) -> ir.Apply:
    """It takes the place of the operations in `items`, which are removed."""
    block[:] = [op for op in block if not any(items.get(at) is op for at in range(count))]
    results = [items[at].defined()[0] if at in items else Var(UNKNOWN) for at in range(count)]
    return ir.Apply(line, results, tuple, (whole,), unpacks=True)


def _index_lists(function: ir.Function, back: ir.Function) -> None:
    """The cotangent of a list that is only stacked is an array, and its items are found by the loop's index."""
    ops = list(ir.walk(back.body))
    # An item that is overwritten must lose its cotangent.
    has_stores = any(isinstance(op, ir.Store) and ir.is_list(op.base) for op in ir.walk(function.body))
    for made in filter(None, [_calls(op, dict) for op in back.body if not op.operands() and not has_stores]):
        whole, *pops = [op for op in ops if made.results[0] in ir.variables(op.operands())] or [made]
        adding, taking = (
            _calls(whole, structures.add_items),
            [_calls(op, structures.pop_item, ir.method("pop")) for op in pops],
        )
        is_returned = made.results[0] in ir.variables(back.results)
        is_carried = any(isinstance(op, ir.Invoke) for op in (whole, *pops))
        if (
            not adding
            or adding not in back.body
            or not all(taking)
            or is_returned
            or is_carried
            or adding.args[1] in back.params
        ):
            continue
        if not isinstance(maker := ir.makers(back.body).get(adding.args[1]), ir.Apply) or maker.function is dict:  # type: ignore[arg-type]
            continue
        maker.results[0].name_after(made.results[0])
        for op in filter(None, taking):
            op.function, op.args, op.effect, op.safe = operator.getitem, (adding.args[1], op.args[1]), made.effect, True
        back.body = [op for op in back.body if op is not made and op is not adding]
    appends = [op for op in ir.walk(function.body) if isinstance(op, ir.Append)]
    for loop in (op for op in function.body if isinstance(op, ir.Loop) and op.index and len(op.bounds) == 1):
        for first, second, third in zip(loop.body, loop.body[1:], loop.body[2:], strict=False):
            if not (isinstance(first, ir.Append) and _calls(second, len) and _calls(third, operator.sub)):
                continue
            is_only = [op for op in appends if op.base is first.base] == [first] and _starts_empty(function, first.base)
            is_last = second.operands() == [first.base] and third.operands()[0] in second.defined()
            if is_only and is_last and ir.is_literal(third.operands()[1], 1) and loop.index:
                loop.index.hint = loop.index.hint.strip("_") or "i"
                third.defined()[0].hint = loop.index.hint
                for push in (op for op in loop.body if isinstance(op, ir.Push)):
                    push.values = [loop.index if each in third.defined() else each for each in push.values]


def _keep_items(back: ir.Function) -> None:
    """The reverse of `x[i] += y` takes the cotangent of an item of a list, and gives it back. It can stay there."""
    for block in ir.blocks(back.body):
        for op in filter(None, [_calls(each, ir.method("pop")) for each in block]):
            for later in block[block.index(op) + 1 :]:
                adding = _calls(later, structures.add_item)
                if adding and adding.args == (*op.args[:2], *op.results):
                    block[block.index(op)] = ir.replaced(op, function=ir.method("get"))
                    block.remove(later)
                if later not in block or (not adding and op.args[0] in ir.free_variables([later])):
                    break


def _starts_empty(function: ir.Function, items: Var) -> bool:
    """And is given to no other function."""
    maker = next((op for op in function.body if items in op.defined()), None)
    is_passed = any(isinstance(op, ir.Call) and items in op.args for op in ir.walk(function.body))
    made = _calls(maker, list)
    return bool(made and not is_passed and not any(getattr(each, "items", True) for each in made.args))


def _drop_unread_residuals(function: ir.Function, back: ir.Function) -> None:
    """And those that a step saves twice."""
    uses, pops = ir.use_counts(back.body, back.results), [op for op in ir.walk(back.body) if isinstance(op, ir.Pop)]
    same: dict[Var, Operand] = {}
    for push in (op for op in ir.walk(function.body) if isinstance(op, ir.Push)):
        for pop in (op for op in pops if original(op.stack) is push.stack):
            kept: dict[Atom, Var] = {}
            for value, var in zip(push.values, pop.results, strict=True):
                same.update({var: kept[value]} if uses[var] and kept.setdefault(value, var) is not var else {})
            push.values, pop.results = list(kept), list(kept.values())
    _rename(back, same)


def _postpone_signs(back: ir.Function) -> None:
    """`-dy * a` is written as `-(dy * a)`, and each reader gets a minus of its own, which a sum can then take in."""
    uses = ir.use_counts(back.body, back.results)
    for block in ir.blocks(back.body):
        made: ir.Block = []
        # What each variable is the negative of, for as long as nothing can have been written to that.
        positives: dict[Var, Operand] = {}
        for op in block:
            own: dict[Var, Operand] = {}
            read = [op.value] if isinstance(op, ir.Store) else op.operands() if isinstance(op, ir.Apply) else []
            signed = [var for var in ir.variables(read) if var in positives]
            if (
                (linear := _calls(op, *_LINEAR))
                and len(signed) == 1
                and signed[0] in linear.args[: _LINEAR[linear.function]]
            ):
                (result,) = linear.results
                if uses[result] == 1 and not result.named:
                    inner = positives[result] = Var(result.type, result.hint)
                    inner.named = False
                    made += ir.renamed([linear], {signed[0]: positives[signed[0]], result: inner})
                    made.append(ir.Apply(op.line, [result], operator.neg, (inner,), safe=True))
                    continue
            for var in dict.fromkeys(signed):
                own[var] = again = Var(var.type)
                made.append(ir.Apply(op.line, [again], operator.neg, (positives[var],), safe=True))
            made += ir.renamed([op], own) if own else [op]
            if not isinstance(op, ir.Apply | ir.Load) or getattr(op, "effect", False):
                positives = {var: each for var, each in positives.items() if number_of(var).ndim == 0}
            if (neg := _calls(op, operator.neg)) and not neg.results[0].named and not own:
                positives[neg.results[0]] = neg.args[0]
        block[:] = made
