"""Cuts the functions that one call leads to into segments, which hold no calls and end in jumps."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import field

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Operand, Var
from pullback.ir.types import INT
from pullback.util.structs import struct


@struct
class Jump:
    """To a segment of the same frame. Without a target it returns `args`."""

    target: Segment | None
    args: list[Atom]


@struct
class Enter:
    """A call, after which `target` gets the results."""

    callee: Routine
    args: list[Atom]
    target: Segment


@struct
class Branch:
    test: Var
    then: Path
    orelse: Path


@struct
class Path:
    """It has no end if it raises."""

    ops: ir.Block
    end: Jump | Enter | Branch | None

    def paths(self) -> Iterator[Path]:
        yield self
        if isinstance(self.end, Branch):
            yield from (*self.end.then.paths(), *self.end.orelse.paths())

    def exits(self) -> list[Jump | Enter]:
        return [path.end for path in self.paths() if isinstance(path.end, Jump | Enter)]


@struct
class Segment:
    routine: Routine
    params: list[Var]
    path: Path = field(default_factory=lambda: Path([], None))
    # What it or a later segment reads of its frame.
    live: dict[Var, None] = field(default_factory=dict)


class Routine:
    """A function. Each of `results` stands for what it returns at that position, on any path."""

    def __init__(self, function: ir.Function, results: list[Var]) -> None:
        self.entry, self.results, self.line = Segment(self, function.params), results, function.line


def has_calls(block: ir.Block) -> bool:
    return any(isinstance(op, ir.Call) for op in ir.walk(block))


def _invariants(call: ir.Call) -> dict[tuple[ir.Function, Var], Atom]:
    """The parameters that are one value of the caller's in every call."""
    functions, given = ir.functions_from(call.function), dict(zip(call.function.params, call.args, strict=True))
    passed = [
        ((op.function, param), (function, arg))
        for function in functions
        for op in ir.walk(function.body)
        if isinstance(op, ir.Call)
        for param, arg in zip(op.function.params, op.args, strict=True)
    ]
    found: dict[tuple[ir.Function, Atom], Atom | None] = {(call.function, param): arg for param, arg in given.items()}
    before = None
    while found != before:
        before = dict(found)
        for target, source in passed:
            if source in found or source[1] not in source[0].params:
                value = found.get(source)
                found[target] = value if found.get(target, value) is value else None
    return {(function, var): value for (function, var), value in found.items() if value and isinstance(var, Var)}


def detached(call: ir.Call) -> ir.Block:
    """The call, of functions with variables of their own that take only what varies, and write to no argument.

    One that did returns that array, and its caller stores it. No other argument overlaps it, so nobody can tell.
    """
    fixed, functions = _invariants(call), ir.functions_from(call.function)
    copies = {function: ir.replaced(function) for function in functions}
    varying = {each: [at for at, var in enumerate(each.params) if (each, var) not in fixed] for each in functions}
    written = {
        each: [at for at in varying[each] if each.params[at] in ir.written_roots(each.body)] for each in functions
    }

    def relinked(op: ir.Op) -> ir.Block:
        if not isinstance(op, ir.Call):
            return [op]
        changed = list(ir.variables(op.args[at] for at in written[op.function]))
        if any(map(ir.is_list, changed)):
            raise NotStatic("a recursive function changes a list that another call of a recursion has made")
        afters, args = [var.fresh() for var in changed], [op.args[at] for at in varying[op.function]]
        stores = (
            ir.Store(op.line, var, Const(...), after, ir.number_of(var), fits=True)
            for var, after in zip(changed, afters, strict=True)
        )
        return [ir.Call(op.line, [*op.results, *afters], copies[op.function], args), *stores]

    for function, copy in copies.items():
        values: dict[Var, Operand] = {var: fixed.get((function, var)) or var.fresh() for var in function.params}
        copy.body = ir.expanded(ir.cloned(function.body, values), relinked)
        copy.params = list(ir.variables(values[function.params[at]] for at in varying[function]))
        results = [*function.results, *(function.params[at] for at in written[function])]
        copy.results = [ir.substituted(result, values.__getitem__) for result in results]
    return relinked(call)


class Segments:
    """`order` starts with those that can run before any call returns, so that an array is made before it is read."""

    def __init__(self, call: ir.Call) -> None:
        ops = ir.walk_with_callees([call])
        results = {op.function: [var.fresh() for var in op.results] for op in ops if isinstance(op, ir.Call)}
        self.routines = {function: Routine(function, made) for function, made in results.items()}
        self.outer = {var for function in results for var in ir.free_variables(function.body, function.results)}
        self.outer -= {var for function in results for var in function.params}
        self.order: list[Segment] = []
        for function, routine in self.routines.items():
            self._fill(routine.entry, function.body, Jump(None, _atoms(function.results)))
        self.views = ir.Views(op for segment in self.order for path in segment.path.paths() for op in path.ops)
        early = [routine.entry for routine in self.routines.values()]
        for segment in early:
            jumps = (end.target for end in segment.path.exits() if isinstance(end, Jump))
            early += [target for target in dict.fromkeys(jumps) if target and target not in early]
        self.order.sort(key=lambda segment: segment not in early)
        self._find_live()

    def _fill(self, segment: Segment, block: ir.Block, end: Jump) -> Segment:
        self.order.append(segment)
        segment.path = self._path(segment.routine, block, end)
        return segment

    def _path(self, routine: Routine, block: ir.Block, end: Jump) -> Path:
        at = next((at for at, op in enumerate(block) if has_calls([op])), None)
        if at is None:
            return Path(block, None if ir.diverges(block) else end)
        op, rest = block[at], block[at + 1 :]
        if isinstance(op, ir.Call):
            after = self._fill(Segment(routine, op.results), rest, end)
            return Path(block[:at], Enter(self.routines[op.function], op.args, after))
        if isinstance(op, ir.Loop):
            return Path(block[:at], self._loop(routine, op, rest, end))
        assert isinstance(op, ir.If)
        join = Jump(Segment(routine, op.merged()), [*op.merged()]) if rest else end
        then, orelse = (self._arm(routine, arm, join) for arm in op.blocks())
        if rest and join.target:
            self._fill(join.target, rest, end)
        return Path(block[:at], Branch(op.test, then, orelse))

    def _arm(self, routine: Routine, arm: ir.Block, end: Jump) -> Path:
        copies: dict[Atom, Atom] = {op.result: op.source for op in arm if isinstance(op, ir.Copy)}
        ops: ir.Block = [op for op in arm if not isinstance(op, ir.Copy)]
        return self._path(routine, ops, Jump(end.target, [copies.get(arg, arg) for arg in end.args]))

    def _loop(self, routine: Routine, op: ir.Loop, rest: ir.Block, end: Jump) -> Jump:
        code, head = ir.Builder(op.line), Segment(routine, [carry.param for carry in op.carried])
        initials, followings = [carry.initial for carry in op.carried], [carry.next for carry in op.carried]
        test = op.flag
        if op.index:
            start, stop, step = (*(Const(0), *op.bounds)[-2:], Const(1)) if len(op.bounds) < 3 else op.bounds
            if not isinstance(step, Const) or not step.value:
                raise NotStatic("a recursive function calls itself in a loop whose step is known only at run time")
            test = code.test(operator.lt if step.value > 0 else operator.gt, op.index, stop)
            test = code.test(operator.and_, test, code.test(operator.not_, op.flag)) if op.flag else test
            head.params.append(op.index)
            initials.append(start)
            followings.append(code.apply(operator.add, INT, op.index, step))
        assert test is not None
        self.order.append(head)
        afters: dict[Var, Operand] = {carry.result: carry.param for carry in op.carried}
        onward = Jump(end.target, _atoms([ir.substituted(arg, lambda var: afters.get(var, var)) for arg in end.args]))
        step_path = self._path(routine, op.body, Jump(head, followings))
        head.path = Path(code.block, Branch(test, step_path, self._path(routine, ir.renamed(rest, afters), onward)))
        return Jump(head, initials)

    def _find_live(self) -> None:
        has_grown = True
        while has_grown:
            has_grown = False
            for segment in reversed(self.order):
                live = {var: None for var in self._read(segment.path) if var not in segment.params}
                has_grown |= len(live) > len(segment.live)
                segment.live = live

    def _read(self, path: Path) -> list[Var]:
        end, later = path.end, list[Operand]()
        if isinstance(end, Branch):
            later = [end.test, *self._read(end.then), *self._read(end.orelse)]
        elif end:
            later = [*end.args, *(end.target.live if end.target else ())]
        defined = {var for op in ir.walk(path.ops) for var in op.defined()}
        read = (root for var in ir.free_variables(path.ops, later) for root in self._behind(var))
        return [var for var in dict.fromkeys(read) if var not in defined and var not in self.outer]

    def _behind(self, var: Var) -> Iterator[Var]:
        """A view is made again wherever it is needed."""
        if var not in self.views.loads:
            yield var
            return
        for operand in ir.variables(self.views.loads[var].operands()):
            yield from self._behind(operand)


def _atoms(operands: list[Operand]) -> list[Atom]:
    return [operand for operand in operands if isinstance(operand, Var | Const)]
