"""How a value gets from one step of a loop to the next, or out of a branch.

| Value | Goes as |
| --- | --- |
| A number, or a tiny array | Scalars |
| An array whose shape stays | One buffer |
| An array whose shape changes | A vector with room to spare, and its lengths as scalars |
| Arrays that only change places | The rows of one buffer, and the number of a row for each |
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from pullback import ir
from pullback.ir import Atom, Const, Var, number_of
from pullback.ir.types import INT, number
from pullback.loops.scalarise.arrays import TINY_LENGTH, Array, Arrays, Shape, fixed
from pullback.loops.scalarise.lists import settle, within
from pullback.loops.scalarise.scalars import ZERO
from pullback.loops.scalarise.variables import Variables, dtype_of


class Passage:
    """For a number. In all of them, a value of None is one that is never read."""

    # The memory that `send` writes to.
    buffers: frozenset[Var] = frozenset()

    def __init__(self, code: Arrays, env: Variables, var: Var) -> None:
        self.code, self.env, self.var = code, env, var

    def send(self, value: Any) -> list[Atom]:
        return [value]

    def start(self, value: Any) -> list[Atom]:
        """The first `send`."""
        return self.send(value)

    def receive(self) -> tuple[list[Var], Any]:
        """New scalars for those that `send` gives, and the value that they stand for."""
        made = self._scalars(self.var.type, 1)
        return made, made[0]

    def check(self, value: Any, depth: int) -> None:
        """Starts again if the value, from a block of this depth, needs another kind of passage."""

    def _scalars(self, type: Any, count: int) -> list[Var]:
        made = [Var(type, self.var.hint) for _ in range(count)]
        self.code.depths.update(dict.fromkeys(made, len(self.code.scopes)))
        return made


class _OfArray(Passage):
    shape: Shape

    def check(self, value: Any, depth: int) -> None:
        code, env = self.code, self.env
        if value is None:
            return
        if self.var in env.extents or self.var in env.loose:
            settle(env.extents, self.var, value.shape)
        for mine, its in zip(self.shape, value.shape, strict=True):
            gap = code.form(its).plus(code.form(mine), -1)
            is_open = any(var in code.varying or not code.is_steady(var, depth) for var, _ in gap.terms)
            is_tiny = any(isinstance(each, Const) and each.value <= TINY_LENGTH for each in (mine, its))
            if is_open or (is_tiny or not code.may_guess if gap.terms else gap.constant):
                settle(env.extents, self.var, self.shape, value.shape)


class _Tiny(_OfArray):
    def __init__(self, code: Arrays, env: Variables, var: Var, shape: Shape) -> None:
        super().__init__(code, env, var)
        self.shape, self.count = shape, int(np.prod(fixed(shape) or ()))

    def send(self, value: Any) -> list[Atom]:
        if value is None:
            return [self.code.cast(ZERO, dtype_of(self.var))] * self.count
        for pair in zip(self.shape, value.shape, strict=True):
            self.code.require_equal(*pair)
        return self.code.elements(self.code.view(value, self.shape, lambda index: index))

    def receive(self) -> tuple[list[Var], Any]:
        made = self._scalars(number(dtype_of(self.var).type(0)), self.count)
        return made, self.code.table(self.shape, dtype_of(self.var), made)


class _Steady(_OfArray):
    def __init__(self, code: Arrays, env: Variables, var: Var, memory: Array) -> None:
        super().__init__(code, env, var)
        self.memory, self.shape, self.buffers = memory, memory.shape, memory.reads

    def send(self, value: Any) -> list[Atom]:
        if value is not None and value is not self.memory:
            with self.code.guessing():
                for pair in zip(self.shape, value.shape, strict=True):
                    self.code.require_equal(*pair)
            self.code.assign(self.memory, value)
        return []

    def start(self, value: Any) -> list[Atom]:
        if value is not None:
            self.code.fill(self.memory, value)
        return []

    def receive(self) -> tuple[list[Var], Any]:
        return [], self.memory


class _Changing(Passage):
    def __init__(self, code: Arrays, env: Variables, var: Var) -> None:
        super().__init__(code, env, var)
        self.extent = env.extents.get(var, (None,) * (number_of(var).ndim or 0))
        self.room = env.room(var, "elements")
        self.flat = code.allocate((self.room.size,), dtype_of(var), var.hint)
        self.buffers, self.received = self.flat.reads, set[Array]()

    def check(self, value: Any, depth: int) -> None:
        if value is not None:
            settle(self.env.extents, self.var, value.shape)

    def send(self, value: Any) -> list[Atom]:
        code = self.code
        if value is None:
            return [ZERO] * self.extent.count(None)
        if value not in self.received:
            self.room.require(code, code.size(value.shape))
            code.assign(within(code, self.flat, ZERO, value.shape), value)
        return [length for length, known in zip(value.shape, self.extent, strict=True) if known is None]

    def receive(self) -> tuple[list[Var], Any]:
        made = self._scalars(INT, self.extent.count(None))
        for length in made:
            self.code.vary(length)
        self.env.undecided.update(() if self.var in self.env.extents else made)
        lengths = iter(made)
        shape = tuple(next(lengths) if known is None else Const(known) for known in self.extent)
        self.received.add(found := within(self.code, self.flat, ZERO, shape))
        return made, found


class _Row(Passage):
    def __init__(self, code: Arrays, env: Variables, var: Var, rows: Array) -> None:
        super().__init__(code, env, var)
        self.rows = rows

    def send(self, value: Any) -> list[Atom]:
        return [self.env.rows[value][1]]

    def receive(self) -> tuple[list[Var], Any]:
        made = self._scalars(INT, 1)
        self.code.small.update(made)
        return made, _row(self.code, self.env, self.rows, made[0])


def _row(code: Arrays, env: Variables, rows: Array, at: Atom) -> Array:
    found = code.view(rows, rows.shape[1:], lambda index: (at, *index))
    env.rows[found] = rows, at
    return found


def is_placeholder(atom: Atom) -> bool:
    return isinstance(atom, Const) and isinstance(atom.value, np.ndarray)


def sent(env: Variables, atom: Atom) -> Any:
    """None for an array that has no shape yet: it comes from a variable that no array has reached."""
    value = None if is_placeholder(atom) else env.get(atom)
    return None if isinstance(value, Array) and not env.undecided.isdisjoint(value.shape) else value


def passage(code: Arrays, env: Variables, var: Var, shape: Shape | None, owner: Var | None = None) -> Passage:
    """`shape` is None if it is not known out here. The memory may be given to `owner`, if the caller wants that."""
    if not number_of(var).may_be_array:
        return Passage(code, env, var)
    if var in env.extents or var in env.loose or shape is None:
        extent = env.extents.get(var, (None,))
        if None in extent:
            return _Changing(code, env, var)
        shape = tuple(map(Const, extent))
    if code.is_tiny(shape) and (owner is None or var not in env.targets):
        return _Tiny(code, env, var, shape)
    return _Steady(
        code, env, var, env.own_memory(owner, shape) if owner else code.allocate(shape, dtype_of(var), var.hint)
    )


def send_all(code: Arrays, values: dict[Passage, Any]) -> dict[Passage, list[Atom]]:
    """All the values are as they were before any is stored."""
    found = {each: each.send(value) for each, value in values.items() if not each.buffers}
    waiting = {each: value for each, value in values.items() if each.buffers}
    while waiting:
        each = next(
            (x for x in waiting if not any(y is not x and v and v.reads & x.buffers for y, v in waiting.items())),
            next(iter(waiting)),
        )
        value = waiting.pop(each)
        waiting = {key: code.evaluated(x) if x and x.reads & each.buffers else x for key, x in waiting.items()}
        found[each] = each.send(value)
    return found


def through_rows(code: Arrays, env: Variables, var: Var, sources: list[Any]) -> Passage | None:
    """If all that can reach a variable are rows of one buffer."""
    owners = {env.rows[each][0] if isinstance(each, Array) and each in env.rows else None for each in sources}
    return _Row(code, env, var, rows) if len(owners) == 1 and (rows := owners.pop()) else None


def exchanged(code: Arrays, env: Variables, op: ir.Loop) -> dict[ir.Carry, tuple[Passage, Array]]:
    """Passages and first values for the arrays that only change places among themselves.

    A step that writes whole arrays can afford to copy them, and is quicker if each has a buffer of its own.
    """
    origins = {carry: set(origins_of(carry.next, op.body)) for carry in op.carried}
    members = {
        carry.param: carry
        for carry in op.carried
        if carry.param not in env.loose
        and isinstance(first := sent(env, carry.initial), Array)
        and not code.is_tiny(first.shape)
    }
    while strays := [var for var, carry in members.items() if not origins[carry] <= members.keys()]:
        del members[strays[0]]
    links = [pair for var, carry in members.items() for x in origins[carry] for pair in ((var, x), (x, var))]
    found: dict[ir.Carry, tuple[Passage, Array]] = {}
    for carry in members.values():
        related = ir.reachable([carry.param], links)
        group = [members[var] for var in members if var in related]
        firsts = [env.get(each.initial) for each in group]
        if carry in found:
            continue
        if not through_rows(code, env, carry.param, firsts):
            stores = (x for x in op.body if isinstance(x, ir.Store) and x.base in related)
            if len(group) < 2 or any(x.target.ndim == firsts[0].ndim for x in stores):
                continue
            for first in firsts:
                for pair in zip(firsts[0].shape, first.shape, strict=True):
                    code.require_equal(*pair)
            rows = code.allocate((Const(len(group)), *firsts[0].shape), firsts[0].dtype, carry.param.hint)
            firsts = [code.fill(_row(code, env, rows, Const(at)), first) for at, first in enumerate(firsts)]
        for each, first in zip(group, firsts, strict=True):
            found[each] = _Row(code, env, each.param, env.rows[first][0]), first
    return found


def origins_of(atom: Atom, block: ir.Block) -> Iterator[Any]:
    """What a value may be, behind the branches and loops of a block."""
    edges: list[tuple[Any, Any]] = []
    for op in ir.walk(block) if number_of(atom).may_be_array else ():
        if isinstance(op, ir.Copy):
            edges.append((op.result, op.source))
        for carry in op.carried if isinstance(op, ir.Loop) else ():
            edges += [(carry.result, carry.param), (carry.param, carry.initial), (carry.param, carry.next)]
    start: Any = atom
    return iter(ir.reachable([start], edges) - {var for var, _ in edges})


def plan_in_place(env: Variables, way: Passage, old: Var, new: Atom, block: ir.Block, later: list[Atom]) -> None:
    """A branch that gives a carried array its new value can write to its memory, if nothing reads the old one again.

    An arm that leaves the array as it is then costs nothing.
    """
    for at, op in enumerate(block):
        if isinstance(op, ir.If) and isinstance(new, Var) and new in op.merged() and new not in env.in_place:
            read = ir.free_variables(block[at + 1 :], later)
            if all(env.views.root(var) is not old for var in read):
                env.in_place[new] = way
                for arm in op.blocks():
                    source = next((x.source for x in arm if isinstance(x, ir.Copy) and x.result is new), new)
                    plan_in_place(env, way, old, source, arm, [])
