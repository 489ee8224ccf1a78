"""Which arrays may share memory.

Static code keeps one cotangent per root variable. That is right if, once a root is written, no other root that
may share its memory is read again. The caller can read every input, so an input counts as read at the end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Operand, Var, number_of
from pullback.ir.types import ListOf
from pullback.passes.summaries import Summaries, aliases, summarise
from pullback.primitives.effects import Effect

_SHARED = "an array is written while it may also be reached by another name"


def _holds_memory(var: Var) -> bool:
    return number_of(var).may_be_array


def _data_operands(op: ir.Op) -> list[Operand]:
    if isinstance(op, ir.Apply) and op.function in (len, np.size):
        return []
    return list(op.bounds) if isinstance(op, ir.Loop) else op.operands()


def _may_alias(op: ir.Op) -> bool:
    """Whether the results of `op` may be, or view, its operands."""
    if isinstance(op, ir.Apply):
        return op.may_view
    return isinstance(op, ir.Copy | ir.Call) or (isinstance(op, ir.Load) and isinstance(op.base.type, ListOf))


@dataclass
class _State:
    partners: dict[Var, frozenset[Var]] = field(default_factory=dict)
    # Roots whose memory has been written through another root.
    stale: frozenset[Var] = frozenset()
    # Lists of which two items may share memory.
    repeating: frozenset[Var] = frozenset()

    def copy(self) -> _State:
        return _State(dict(self.partners), self.stale, self.repeating)

    def join(self, other: _State) -> _State:
        keys = self.partners.keys() | other.partners.keys()
        return _State(
            {var: self.of(var) | other.of(var) for var in keys},
            self.stale | other.stale,
            self.repeating | other.repeating,
        )

    def of(self, var: Var) -> frozenset[Var]:
        return self.partners.get(var, frozenset())

    def with_partners(self, roots: Iterable[Var]) -> set[Var]:
        return {each for root in roots for each in (root, *self.of(root))}

    def link(self, var: Var, others: set[Var]) -> None:
        for other in others - {var}:
            self.partners[var] = self.of(var) | {other}
            self.partners[other] = self.of(other) | {var}

    def assign(self, sources: dict[Var, list[Var]]) -> None:
        """Define several variables at once, each from the roots that it may share memory with."""
        shared = {var: self.with_partners(roots) for var, roots in sources.items()}
        for var in sources:
            for other in self.partners.pop(var, ()):
                self.partners[other] = self.of(other) - {var}
        self.stale -= sources.keys()
        for var, others in shared.items():
            siblings = {other for other, roots in sources.items() if not others.isdisjoint(roots)}
            self.link(var, (others - sources.keys()) | siblings)


class _Checker:
    """For one function, whose parameters it takes not to overlap any that is written. Each call must see to that."""

    def __init__(self, function: ir.Function, summaries: Summaries, stored: dict[ir.Function, set[Var]]) -> None:
        self.summaries, self.stored = summaries, stored
        self.views, self.inputs = ir.Views(ir.walk(function.body)), set(function.params)

    def read(self, state: _State, operands: Iterable[Operand]) -> list[Var]:
        roots = [self.views.root(var) for var in ir.variables(operands, shapes=False) if _holds_memory(var)]
        if not state.stale.isdisjoint(roots):
            raise NotStatic(_SHARED)
        return roots

    def run(self, block: ir.Block, state: _State) -> _State:
        for op in block:
            roots = self.read(state, _data_operands(op))
            if isinstance(op, ir.If):
                state = self.run(op.then, state.copy()).join(self.run(op.orelse, state))
            elif isinstance(op, ir.Loop):
                state = self.loop(op, state)
            elif isinstance(op, ir.Store | ir.Append) and isinstance(op.base.type, ListOf):
                state.repeating |= state.with_partners(self.read(state, [op.value])) & {op.base}
                state.link(op.base, state.with_partners(roots))
            elif isinstance(op, ir.Store):
                self.overwrite(state, state.of(self.views.root(op.base)))
            elif isinstance(op, ir.Discard):
                spared = {op.holder} - state.repeating
                self.overwrite(state, frozenset(state.with_partners([self.views.root(op.value)]) - spared))
            else:
                self.define(op, state)
        return state

    def define(self, op: ir.Op, state: _State) -> None:
        made = [var for var in op.defined() if _holds_memory(var) and var not in self.views.loads]
        pairs = list(aliases(op, self.summaries))
        shared = self.read(state, [source for source, var in pairs if var in op.defined()])
        if isinstance(op, ir.Call):
            self.write_arguments(op, state)
        state.assign(dict.fromkeys(made, shared))
        for var in made if len(made) > 1 and _may_alias(op) else ():
            state.link(var, set(made))
        for source, held in pairs:
            if held not in op.defined():
                state.link(held, state.with_partners([self.views.root(source)]))
                state.repeating |= {held}

    def write_arguments(self, op: ir.Call, state: _State) -> None:
        roots, pairs = self.read(state, op.args), zip(op.function.params, op.args, strict=True)
        written = [arg for param, arg in pairs if param in self.stored[op.function] and not ir.is_list(arg)]
        for root in self.read(state, written):
            if roots.count(root) > 1 or not state.of(root).isdisjoint(roots):
                raise NotStatic(_SHARED)
            self.overwrite(state, state.of(root))

    def overwrite(self, state: _State, roots: frozenset[Var]) -> None:
        if not self.inputs.isdisjoint(roots):
            raise NotStatic(_SHARED)
        state.stale |= roots

    def loop(self, op: ir.Loop, state: _State) -> _State:
        carried = [carry for carry in op.carried if _holds_memory(carry.param)]
        state.assign({carry.param: self.read(state, [carry.initial]) for carry in carried})
        while True:
            end = self.run(op.body, state.copy())
            end.assign({carry.param: self.read(end, [carry.next]) for carry in carried})
            wider = state.join(end)
            if wider == state:
                break
            state = wider
        state.assign({carry.result: [carry.param] for carry in carried})
        return state


def written_inputs(entry: ir.Function) -> list[Var]:
    """The inputs that are written to. Raises `NotStatic` if a write may be seen through another root."""
    if not any(isinstance(op, ir.Store | ir.Discard) for op in ir.all_ops(entry)):
        return []
    summaries = summarise(entry)
    stored = {function: ir.written_roots(function.body) for function in summaries}
    for function in summaries:
        checker = _Checker(function, summaries, stored)
        start = _State(repeating=frozenset(() if function is entry else filter(ir.is_list, function.params)))
        checker.read(checker.run(function.body, start), function.results)
    return [param for param in entry.params if param in stored[entry]]


class Hazards:
    """Whether an array that the reverse pass reads may have changed by then.

    With `detached`, the caller may write to inputs and results between the two passes.
    """

    def __init__(self, entry: ir.Function, detached: bool) -> None:
        ops = ir.all_ops(entry)
        self._views = ir.Views(ops)
        self._leaders: dict[Var, Var] = {}
        self._sizes: dict[Var, int] = defaultdict(lambda: 1)
        for op in ops:
            for members in _sharing_groups(op):
                self._unite([var for var in ir.variables(members, shapes=False) if _holds_memory(var)])
        self._positions: dict[ir.Op, int] = {}
        # A call of a recursive function counts as a loop, whose steps are the calls that it leads to.
        self._loops_around: dict[Var, tuple[ir.Op, ...]] = {}
        self._ends: dict[ir.Op, int] = {}
        self._stores: list[tuple[Var, ir.Op, tuple[ir.Op, ...]]] = []
        self._number(entry.body, (), {entry})
        self._last_write: dict[Var, int] = {}
        for base, store, loops in self._stores:
            root = self._views.root(base)
            group = self._group(root)
            # An array that is made anew in each step of a loop is out of reach of that loop's later steps.
            repeating = loops[len(self._loops_around.get(root, ())) :] if self._sizes[group] == 1 else loops
            end = self._ends[repeating[0]] if repeating else self._positions[store]
            self._last_write[group] = max(end, self._last_write.get(group, -1))
        self._returned = {self._group(var) for var in ir.variables(entry.results)}
        self._visible = {self._group(var) for var in ir.variables([*entry.params, *entry.results]) if detached}

    def _group(self, var: Var) -> Var:
        var = self._views.root(var)
        while var in self._leaders:
            var = self._leaders[var]
        return var

    def _unite(self, members: list[Var]) -> None:
        groups = sorted({self._group(var) for var in members}, key=lambda group: self._sizes[group])
        for group in groups[:-1]:
            self._leaders[group] = groups[-1]
            self._sizes[groups[-1]] += self._sizes[group]

    def _number(self, block: ir.Block, loops: tuple[ir.Op, ...], seen: set[ir.Function]) -> None:
        for op in block:
            self._positions[op] = len(self._positions)
            self._loops_around.update(dict.fromkeys(op.defined(), loops))
            if isinstance(op, ir.Store) and not isinstance(op.base.type, ListOf):
                self._stores.append((op.base, op, loops))
            if isinstance(op, ir.Apply) and Effect.WRITE in op.effect:
                # A kernel hands a library's routine only arrays of its own to write to.
                own = (var for var in ir.variables(op.args, shapes=False) if var in self._loops_around)
                self._stores += [(var, op, loops) for var in own if number_of(var).is_array and not ir.is_list(var)]
            if isinstance(op, ir.Call) and op.function not in seen:
                around = (*loops, op) if ir.is_recursive(op.function) else loops
                self._number(op.function.body, around, seen | {op.function})
            for inner in op.blocks():
                self._number(inner, (*loops, op) if isinstance(op, ir.Loop) else loops, seen)
            if isinstance(op, ir.Loop | ir.Call):
                self._ends[op] = len(self._positions)

    def is_overwritten(self, var: Var, op: ir.Op) -> bool:
        """Whether the code itself may write to `var` once `op` has read it."""
        return self._last_write.get(self._group(var), -1) >= self._positions[op]

    def is_written(self, var: Var) -> bool:
        return self._group(var) in self._last_write

    def is_returned(self, var: Var) -> bool:
        return self._group(var) in self._returned

    def is_visible(self, var: Var) -> bool:
        return self._group(var) in self._visible


def _sharing_groups(op: ir.Op) -> Iterator[Iterable[Operand]]:
    if isinstance(op, ir.Call):
        yield from zip(op.args, op.function.params, strict=True)
        yield from zip(op.results, op.function.results, strict=True)
    elif isinstance(op, ir.Loop):
        yield from ([carry.param, carry.initial, carry.next, carry.result] for carry in op.carried)
    elif isinstance(op, ir.Store | ir.Append) and isinstance(op.base.type, ListOf):
        yield [op.base, op.value]
    elif _may_alias(op):
        yield [*op.defined(), *op.operands()]
