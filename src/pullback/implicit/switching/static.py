"""The switches of a static callback: whether any can make a jump that moves, and code that reads their margins."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator

import numpy as np

from pullback import ir
from pullback.backend.python.modules import Module
from pullback.implicit.switching.readings import Reader, note, note_outcome
from pullback.ir import Operand, Var, number_of
from pullback.ir.rewriting import replaced
from pullback.ir.types import UNKNOWN
from pullback.primitives.switches import JUMP, KINK, POLE, RATIONAL, STEADY, Break, Switch, switches_of
from pullback.util.locks import building

(_TRUNCATION,), (_TRUTH,), (_CHOICE,) = switches_of(int), switches_of(bool), switches_of(np.maximum)
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)


def is_transparent(function: ir.Function) -> bool:
    """Whether all that it does is in its own body."""
    return not any(isinstance(op, ir.CustomVJP | ir.Call) for op in ir.walk(function.body))


def _floats(operands: Iterable[Operand]) -> list[Var]:
    return [var for var in ir.variables(operands, shapes=False) if number_of(var).has_dtype("fc")]


def _flows(op: ir.Op) -> Iterator[tuple[Var, Var]]:
    """From each value to those that it can change. What may share memory can change each other."""
    if isinstance(op, ir.Store | ir.Append):
        sources, targets, shares = op.operands(), [op.base], ir.is_list(op.base)
    else:
        sources, targets = [] if isinstance(op, ir.Apply) and op.function in STEADY else op.operands(), op.defined()
        shares = op.may_view if isinstance(op, ir.Apply) else True
    groups = [(sources, targets)]
    if isinstance(op, ir.Loop):
        groups = [([each.initial, each.next], [each.param, each.result]) for each in op.carried]
    for sources, targets in groups:
        for source in ir.variables(sources, shapes=False):
            for target in targets:
                yield source, target
                if shares and all(ir.is_list(var) or number_of(var).may_be_array for var in (source, target)):
                    yield target, source


def _declared(op: ir.Op) -> Iterator[tuple[Switch | None, list[Var]]]:
    """Each switch, with the floats that steer it. None stands for one that has no margins."""
    if isinstance(op, ir.If):
        yield _TRUTH, _floats([op.test])
    elif isinstance(op, ir.Store) and op.target.has_dtype("biu"):
        yield _TRUNCATION, _floats([op.value])
    elif isinstance(op, ir.Apply) and op.function not in STEADY:
        switches = switches_of(op.function)
        for each in switches:
            second = op.args[1] if len(op.args) > 1 else None
            if each.spares and isinstance(second, ir.Const) and each.spares(second.value):
                continue
            read = op.operands() if each.reads is None or op.kwargs else [op.args[at] for at in each.reads]
            yield each, [var for var in _floats(read) if not each.is_complex or number_of(var).has_dtype("c")]
        if not switches and any(number_of(var).has_dtype("biu") and not _floats([var]) for var in op.results):
            yield None, _floats(op.operands())


def _choices(function: ir.Function) -> set[int]:
    """The comparisons that only choose one of their own operands, as `max` does, by `id`. Each is a mere kink."""
    makers, uses, found = ir.makers(function.body), ir.use_counts(function.body, function.results), set()

    def same(operands: Iterable[Operand]) -> set[object]:
        return {each.value if isinstance(each, ir.Const) and np.isscalar(each.value) else id(each) for each in operands}

    for op in ir.walk(function.body):
        if isinstance(op, ir.If) and all(len(arm) == 1 and isinstance(arm[0], ir.Copy) for arm in op.blocks()):
            test, options = op.test, [arm[0].operands()[0] for arm in op.blocks()]
        elif isinstance(op, ir.Apply) and op.function is np.where and isinstance(op.args[0], Var):
            test, options = op.args[0], list(op.args[1:])
        else:
            continue
        maker = makers.get(test)
        is_order = isinstance(maker, ir.Apply) and maker.function in _ORDERS and uses[test] == 1
        if is_order and maker and same(maker.operands()) == same(options):
            found.add(id(maker))
    return found


class Switches:
    """For a function whose `places` change along the solver's way, and whose `active` values have derivatives."""

    def __init__(self, function: ir.Function, places: Iterable[Var], active: Iterable[Var], order: int) -> None:
        self._function, ops = function, list(ir.walk(function.body))
        self._edges = [edge for op in ops for edge in _flows(op)]
        self._varying, moving = ir.reachable(places, self._edges), ir.reachable(active, self._edges)
        choices = _choices(function)
        met = [
            (op, _CHOICE if id(op) in choices else each, read)
            for op in ops
            for each, read in _declared(op)
            if not self._varying.isdisjoint(read)
        ]

        def of(kind: Break, must_move: bool) -> list[ir.Op]:
            kinds = ((op, each.kind if each else JUMP, read) for op, each, read in met)
            return [op for op, own, read in kinds if own is kind and not (must_move and moving.isdisjoint(read))]

        # At second order a kink is a jump of the tangent.
        kinds = {JUMP} if order == 1 else {JUMP, KINK}
        if self._may_flatten(ops, of(POLE, True), of(KINK, False)):
            kinds.add(POLE)
        self.may_jump = any(of(kind, True) for kind in kinds)
        self._noted = [(op, each) for op, each, _ in met if (each.kind if each else JUMP) in kinds]

    def _may_flatten(self, ops: list[ir.Op], poles: list[ir.Op], kinks: list[ir.Op]) -> bool:
        """A rational function has no jump. It takes another function of a pole, or a kink that cancels it."""
        unbounded, bent = (
            ir.reachable([var for op in each for var in op.defined()], self._edges) for each in (poles, kinks)
        )
        for op in ops:
            if not isinstance(op, ir.Apply) or not op.rule or unbounded.isdisjoint(op.results):
                continue
            operands = _floats(op.operands())
            if op.function not in RATIONAL and not op.rule.linearity and not unbounded.isdisjoint(operands):
                return True
            # A sum of an array's elements joins several values too.
            count = sum(var in self._varying for var in operands) + any(
                number_of(var).may_be_array for var in operands if var in unbounded
            )
            if count > 1 and not bent.isdisjoint(op.results):
                return True
        return False

    @functools.cached_property
    def reader(self) -> Reader:
        """It takes the notes, and then what the function takes."""
        notes, noted = Var(UNKNOWN, "notes"), dict[int, list[Switch | None]]()
        for op, each in self._noted:
            noted.setdefault(id(op), []).append(each)

        def with_notes(block: ir.Block) -> ir.Block:
            made: ir.Block = []
            for op in block:
                own = noted.get(id(op), [])
                args = op.args if isinstance(op, ir.Apply) else op.operands()[-1:]
                kwargs = op.kwargs if isinstance(op, ir.Apply) else {}
                for each in filter(None, own):
                    made.append(ir.Apply(op.line, [], note, (ir.Const(each, "switch"), notes, *args), kwargs))
                if isinstance(op, ir.If):
                    made.append(replaced(op, then=with_notes(op.then), orelse=with_notes(op.orelse)))
                else:
                    made.append(replaced(op, body=with_notes(op.body)) if isinstance(op, ir.Loop) else op)
                if None in own:
                    made.append(ir.Apply(op.line, [], note_outcome, (notes, *op.defined())))
            return made

        function = self._function
        with building:
            made = ir.Function("margins", [notes, *function.params], with_notes(function.body), [], function.line)
            return Module([made]).load()[0]
