"""One loop that runs the segments of a recursion.

Each step of it runs the segments in order, and skips those that are not next. What a jump hands over is carried by the
loop. What a segment leaves for later ones of its frame goes in lists, at the frame's depth.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import field

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.ir.types import BOOL, INT, ListOf, TypeUnion
from pullback.loops.intrinsics import BailOut
from pullback.loops.recursion.segments import Branch, Enter, Jump, Path, Segment, Segments, detached, has_calls
from pullback.loops.recursion.words import Words, types_of, zero
from pullback.loops.scalarise.variables import Unsupported
from pullback.passes.dce import dce
from pullback.passes.ssa import to_ssa
from pullback.passes.summaries import summarise
from pullback.util.structs import struct

_DONE = Const(-1)


def without_calls(function: ir.Function, escaping: set[Var]) -> tuple[ir.Function, dict[ir.Op, ir.Op]]:
    """Beyond the depth in its last parameter, it bails out. Also gives the operation that each new one comes from."""
    origins: dict[ir.Op, ir.Op] = {}

    def expanded(block: ir.Block) -> Iterator[ir.Op]:
        for op in block:
            if isinstance(op, ir.Call):
                made = _as_loop(op, function.params[-1], escaping)
                origins.update(dict.fromkeys(ir.walk(made), op))
            else:
                made = [ir.with_blocks(op, [list(expanded(inner)) for inner in op.blocks()])]
                origins[made[0]] = op
            yield from made

    if not has_calls(function.body):
        return function, origins
    return ir.verified(ir.replaced(function, body=list(expanded(function.body))), "removing recursion"), origins


def _as_loop(op: ir.Call, limit: Var, escaping: set[Var]) -> ir.Block:
    try:
        if not escaping.isdisjoint(op.results) and summarise(op.function)[op.function].returns:
            raise NotStatic("it gives the caller an array that may also have another name")
        call, *stores = detached(op)
        assert isinstance(call, ir.Call)
        return [*_Machine(call, limit).block, *stores]
    except NotStatic as reason:
        raise Unsupported(op, str(reason)) from None


@struct
class _Frame:
    """What is at hand of the variables of a frame, on one path. Those in `unsaved` differ from what the lists hold."""

    depth: Var
    values: dict[Var, Operand] = field(default_factory=dict)
    words: dict[Var, list[Atom]] = field(default_factory=dict)
    unsaved: set[Var] = field(default_factory=set)

    def copy(self) -> _Frame:
        return _Frame(self.depth, dict(self.values), dict(self.words), set(self.unsaved))


class _Machine:
    def __init__(self, call: ir.Call, limit: Var) -> None:
        self.code, self.limit, self.segments = ir.Builder(call.line), limit, Segments(call)
        self.numbers = {segment: Const(at) for at, segment in enumerate(self.segments.order)}
        self.mutable: set[Var] = set()
        self.next, self.depth = self._variable(INT), self._variable(INT)
        # For the parameters of segments and the results of routines; and for whatever outlives its segment.
        self.registers: dict[Var, list[Var]] = {}
        self.slots: dict[Var, list[Var]] = {}
        self.resumes = Var(ListOf(INT), "resumes")
        # The blocks that add a frame, which are filled once all slots are known.
        self.growths: list[ir.Block] = []
        routine = self.segments.routines[call.function]
        exits = [(each, end) for each in self.segments.order for end in each.path.exits()]
        self.resumed = {end.target: end.callee for _, end in exits if isinstance(end, Enter)}
        flows = [pair for segment, end in exits for pair in zip(end.args, self._targets(segment, end), strict=True)]
        for segment, callee in self.resumed.items():
            flows += zip(callee.results, segment.params, strict=True)
        flows += [*zip(call.args, routine.entry.params, strict=True), *zip(routine.results, call.results, strict=True)]
        self.words = Words(self.code, flows)
        self.block = self._whole(call)

    def _variable(self, type: TypeUnion) -> Var:
        self.mutable.add(made := Var(type))
        return made

    def _registers(self, var: Var) -> list[Var]:
        if var not in self.registers:
            self.registers[var] = list(map(self._variable, types_of(var)))
        return self.registers[var]

    def _targets(self, segment: Segment, end: Jump | Enter) -> list[Var]:
        if isinstance(end, Enter):
            return end.callee.entry.params
        return end.target.params if end.target else segment.routine.results

    def _whole(self, call: ir.Call) -> ir.Block:
        code, routine = self.code, self.segments.routines[call.function]
        outside = _Frame(self.depth, {var: var for var in ir.variables(call.args)})
        self._pass(outside, call.args, routine.entry.params)
        code.assign(self.depth, Const(1))
        code.assign(self.next, self.numbers[routine.entry])
        with code.nested() as body:
            for segment in self.segments.order:
                self._segment(segment)
            running = ir.Carry(Var(BOOL), Const(True), code.test(operator.ge, self.next, 0), Var(BOOL))
        code.emit(ir.Loop(call.line, None, (), running.param, [running], body))
        found = [
            self.words.restore(var, [*self._registers(var)], result)
            for var, result in zip(routine.results, call.results, strict=True)
        ]
        slots = [slot for each in self.slots.values() for slot in each]
        with code.nested() as start:
            for items in (self.resumes, *slots, *dict.fromkeys(self.words.lists.values())):
                code.emit(ir.Apply(call.line, [items], list, (), safe=True))
            for register in (each for registers in self.registers.values() for each in registers):
                code.assign(register, zero(number_of(register)))
        for block in (start, *self.growths):
            block.append(ir.Append(call.line, self.resumes, _DONE))
            block += (ir.Append(call.line, slot, zero(number_of(slot))) for slot in slots)
        made = dce(to_ssa(ir.Function("", [], [*start, *code.block], [*found], call.line), self.mutable))
        return ir.renamed(made.body, dict(zip(ir.variables(made.results), call.results, strict=True)))

    def _now(self, register: Var) -> Var:
        """Its present value, whatever is assigned to it later."""
        self.code.assign(made := self._variable(number_of(register)), register)
        return made

    def _segment(self, segment: Segment) -> None:
        code = self.code
        code.line = segment.routine.line
        test = code.test(operator.eq, self.next, self.numbers[segment])
        with code.nested() as block:
            frame = _Frame(self._now(self.depth), unsaved=set(segment.params))
            given = self.resumed[segment].results if segment in self.resumed else segment.params
            for var, source in zip(segment.params, given, strict=True):
                frame.words[var] = list(map(self._now, self._registers(source)))
            if segment is segment.routine.entry:
                self.growths.append([])
                code.raise_if(code.test(operator.ge, frame.depth, self.limit), BailOut)
                is_deeper = code.test(operator.ge, frame.depth, code.apply(len, INT, self.resumes))
                code.emit(ir.If(code.line, is_deeper, self.growths[-1], []))
            self._path(segment, segment.path, frame)
        code.emit(ir.If(code.line, test, block, []))

    def _path(self, segment: Segment, path: Path, frame: _Frame) -> None:
        code, end = self.code, path.end
        for op in path.ops:
            code.line = op.line
            self._run(op, frame)
            changed = set(map(self.segments.views.root, ir.written_roots([op])))
            frame.unsaved |= changed.union(*(each.defined() for each in ir.walk([op])))
            frame.words = {var: words for var, words in frame.words.items() if var not in changed}
        if isinstance(end, Branch):
            test, arms = self._value(end.test, frame), []
            for arm in (end.then, end.orelse):
                with code.nested() as block:
                    self._path(segment, arm, frame.copy())
                arms.append(block)
            code.emit(ir.If(code.line, test if isinstance(test, Var) else code.test(bool, test), *arms))
        elif end:
            self._leave(segment, end, frame)

    def _run(self, op: ir.Op, frame: _Frame) -> None:
        read = [*ir.free_variables([op]), *([op.value] if isinstance(op, ir.Discard) else [])]
        values = {var: self._value(var, frame) for var in read}
        self.code.block += ir.cloned([op], values)
        frame.values |= values

    def _leave(self, segment: Segment, end: Jump | Enter, frame: _Frame) -> None:
        code = self.code
        for var in end.target.live if end.target else ():
            if var in frame.unsaved:
                for slot, word in zip(self._slots(var), self._words(var, frame), strict=True):
                    code.emit(ir.Store(code.line, slot, frame.depth, word, number_of(slot)))
        self._pass(frame, end.args, self._targets(segment, end))
        if isinstance(end, Enter):
            code.emit(ir.Store(code.line, self.resumes, frame.depth, self.numbers[end.target], INT))
            code.assign(self.depth, code.apply(operator.add, INT, frame.depth, 1))
            code.assign(self.next, self.numbers[end.callee.entry])
        elif end.target:
            code.assign(self.next, self.numbers[end.target])
        else:
            code.assign(self.depth, below := code.apply(operator.sub, INT, frame.depth, 1))
            code.assign(self.next, self.words.load(self.resumes, below))

    def _pass(self, frame: _Frame, args: list[Atom], targets: list[Var]) -> None:
        for arg, target in zip(args, targets, strict=True):
            words = self._words(arg, frame) if isinstance(arg, Var) else self.words.of_constant(arg)
            for pair in zip(self._registers(target), self.words.converted(words, arg, target), strict=True):
                self.code.assign(*pair)

    def _slots(self, var: Var) -> list[Var]:
        if var not in self.slots:
            self.slots[var] = [Var(ListOf(type), f"{var.hint or 'value'}_by_depth") for type in types_of(var)]
        return self.slots[var]

    def _is_in_frame(self, var: Var) -> bool:
        return var not in self.segments.outer and var not in self.segments.views.loads

    def _words(self, var: Var, frame: _Frame) -> list[Atom]:
        if var in frame.words:
            return frame.words[var]
        if var not in frame.values and self._is_in_frame(var):
            frame.words[var] = [self.words.load(slot, frame.depth) for slot in self._slots(var)]
            return frame.words[var]
        value = self._value(var, frame)
        assert isinstance(value, Var | Const)
        words = self.words.save(var, value)
        # A view changes with its base.
        frame.words |= {var: words} if self._is_in_frame(var) else {}
        return words

    def _value(self, var: Var, frame: _Frame) -> Operand:
        if var in self.segments.outer:
            return var
        if var not in frame.values and var in self.segments.views.loads:
            self._run(self.segments.views.loads[var], frame)
        elif var not in frame.values:
            frame.values[var] = self.words.restore(var, self._words(var, frame), var.fresh())
        return frame.values[var]
