"""Gives a reverse kernel what it reads of the forward one: computed again if that is cheap, or else from a tape.

Each block pushes its own values as it ends, and its reverse pops them as it starts.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import gast

from pullback.ir import nodes as ir
from pullback.ir.nodes import Const, Var, number_of
from pullback.ir.types import INT
from pullback.kernels import vocabulary
from pullback.kernels.arithmetic import ScalarWriter
from pullback.kernels.extents import Extent, followed_by, is_steady, spelled
from pullback.syntax import build, folding
from pullback.syntax.build import Node
from pullback.transform import simplify
from pullback.transform.forward import read_names

# A value on the tape costs about as much as this many operations.
_WORTH_SAVING = 8


def _variables_of(block: ir.Block) -> list[tuple[Var, ir.Op | None]]:
    """The variables that belong to a block itself, each with the operation that can make it again."""
    found: list[tuple[Var, ir.Op | None]] = []
    for op in block:
        if isinstance(op, ir.If):
            found += [(each.result, None) for each in op.then if isinstance(each, ir.Copy)]
        elif isinstance(op, ir.Loop):
            found += [(carry.after, None) for carry in op.carried]
        elif not isinstance(op, ir.Copy):
            found += [(var, op) for var in op.defined()]
    return found


class TapingWriter(ScalarWriter):
    # Whether an element can be read again in the reverse pass.
    is_stable: Callable[[ir.Load], bool]
    # On large arrays memory is the limit: loops over elements then compute again what they can, and use threads.
    is_large: bool

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.live = set(build.walk(self.back))
        # How many values the block being written pushes, or infinity if it holds a loop that pushes.
        self.pushed: float = 0
        self.is_map = self.has_room = False
        self.counts: list[Var] = []
        # In a simple loop over elements, its counter and count. Each value then has a run of the tape to itself.
        self.column: tuple[Node, Node] | None = None
        # What the block being written pushes, if that is the same whenever it runs.
        self.extent: Extent | None = []
        # What must come just before the reverse of a loop over elements.
        self.rewinds: dict[Node, list[Node]] = {}
        # How many loops over elements are around the block being written.
        self.maps = 0

    def close(self, block: ir.Block, reverse: list[Node], given: list[Var]) -> list[Node]:
        """Start `reverse` with what it needs of the block's variables, and give the statements that save them."""
        own: dict[Var, Any] = dict([*((var, None) for var in given), *_variables_of(block)])
        names = read_names(reverse)
        arrays = [var for var in own if var.name in names and number_of(var).may_be_array]
        names |= {var.name for array in arrays for var in ir.variables(own[array].operands())}
        saved = self._worth_saving(own, names, is_frugal=False)
        # Writing and reading one value is quicker than an exponential, and two are not.
        if self.is_large and not (len(saved) == 1 and self.column):
            saved = self._worth_saving(own, names, is_frugal=True)
        repeated: list[Var] = []
        for var, op in reversed(own.items()):
            if var.name in names and var not in saved and op is not None:
                names.update(operand.name for operand in ir.variables(self._inputs(op)))
                (saved if number_of(var).may_be_array else repeated).append(var)
        saved.sort(key=lambda var: number_of(var).may_be_array)
        again = [
            each for var in repeated[::-1] for each in self.speller.at(own[var].line, [self._again(var, own[var])])
        ]
        pops = [self._pop(var, at, own[var]) for at, var in enumerate(saved)]
        rewind = build.statements(f"top -= {len(saved)}") if saved and not self.column else []
        reverse[:0] = [*rewind, *self._ordered(pops, again)]
        return self._push(saved)

    def _worth_saving(self, own: dict[Var, Any], read: set[str], is_frugal: bool) -> list[Var]:
        costs: dict[Var, float] = {}
        saved: list[Var] = []
        for var, op in own.items():
            costs[var] = self._cost(op, costs, is_frugal)
            is_cheap = costs[var] < math.inf and (self.is_map or costs[var] <= _WORTH_SAVING)
            if var.name in read:
                saved += [] if is_cheap else [var]
                costs[var] = 0
            elif number_of(var).may_be_array:
                # Its address is saved if any element is read again.
                costs[var] = 0
        return saved

    def _ordered(self, pops: list[Node], again: list[Node]) -> list[Node]:
        """An array's lengths come before it, and its elements after."""
        waiting, ordered = {each.targets[0].id: each for each in [*pops, *again]}, []

        def place(name: str) -> None:
            if statement := waiting.pop(name, None):
                for needed in build.names_in(statement.value):
                    place(needed)
                ordered.append(statement)

        for name in list(waiting):
            place(name)
        return ordered

    def _inputs(self, op: ir.Op) -> list[Any]:
        return list(op.values) if isinstance(op, ir.Override) else op.operands()

    def _cost(self, op: ir.Op | None, costs: dict[Var, float], is_frugal: bool) -> float:
        if (
            op is None
            or number_of(op.defined()[0]).may_be_array
            or (isinstance(op, ir.Load) and not self.is_stable(op))
        ):
            return math.inf
        is_costly, is_serial = vocabulary.cost(op)
        is_repeated = self.is_map and (is_frugal or getattr(op, "function", None) is operator.truediv)
        if is_serial or (is_costly and not is_repeated) or len(op.defined()) > 1:
            return math.inf
        is_free = isinstance(op, ir.Override) or op.defined()[0] in self.small
        return (not is_free) + sum(costs.get(var, 0) for var in set(ir.variables(self._inputs(op))))

    def _again(self, var: Var, op: Any) -> Node:
        if isinstance(op, ir.Override):
            return build.assign(var.name, self.as_float(op.values[0]))
        return build.assign(var.name, self.item(op.base, op.index) if isinstance(op, ir.Load) else self.computed(op)[1])

    def _slot(self, at: int) -> Node:
        if self.column:
            template = f"tape[top + {at} * n + i]" if at else "tape[top + i]"
            return build.expression(template, i=self.column[0], n=self.column[1])
        return build.expression(f"tape[top + {at}]" if at else "tape[top]")

    def _pop(self, var: Var, at: int, op: Any) -> Node:
        value = self._slot(at)
        if number_of(var).may_be_array or not number_of(var).has_dtype("f"):
            value = build.call(build.name("bits"), value)
        if number_of(var).may_be_array:
            value = build.call(build.name("array_at"), value, *map(self.speller.operand, op.args))
        return build.assign(var.name, value)

    def _push(self, saved: list[Var]) -> list[Node]:
        stores = []
        for at, var in enumerate(saved):
            value = build.name(var.name)
            value = build.call(build.name("address_of"), value) if number_of(var).may_be_array else value
            is_float = number_of(var).is_scalar and number_of(var).has_dtype("f")
            stores.append(
                build.assign(self._slot(at), value if is_float else build.call(build.name("from_bits"), value))
            )
        self.pushed += len(saved)
        if saved and self.extent is not None:
            self.extent.append((Const(len(saved)),))
        room = [] if self.has_room else _require_room(build.constant(len(saved)))
        return [*room, *stores, *build.statements(f"top += {len(saved)}")] if saved and not self.column else stores

    def write_if(self, op: ir.If) -> list[Node]:
        reverse, arms = self.links.branches.get(op), []
        extent, self.extent = self.extent, []
        for block, field in zip(op.blocks(), ("body", "orelse"), strict=True):
            outer, self.counts = self.counts, []
            arms.append(self.block([each for each in block if not isinstance(each, ir.Copy)]))
            if reverse in self.live:
                arms[-1] += self.close(block, getattr(reverse, field), self.counts)
            arms[-1] += self.block([each for each in block if isinstance(each, ir.Copy)])
            self.counts = outer
        self.extent = extent if self.extent == [] else None
        return [gast.If(build.name(op.test.name), *arms)]

    def write_loop(self, op: ir.Loop) -> list[Node]:
        start = self.copies([(carry.inside, carry.initial) for carry in op.carried])
        reverse: Node = self.links.loops.get(op)
        bounds = [self.speller.operand(bound) for bound in op.bounds]
        is_counted = op.index is not None and op.flag is None
        is_innermost = not any(isinstance(each, ir.Loop) for each in ir.walk(op.body))
        outer, outer_extent = (self.pushed, self.is_map, self.has_room, self.counts), self.extent
        self.pushed, self.is_map, self.counts, self.extent = 0, op.is_map, [], []
        self.has_room = is_counted and is_innermost and len(bounds) < 3
        self.maps += op.is_map
        body, count, finish = self.block(op.body), None, []
        self.maps -= op.is_map
        branches = [each for each in op.body if self.links.branches.get(each) in self.live]  # type: ignore[call-overload]
        is_simple = op.is_map and self.has_room and not branches
        self.column = (build.name(op.index.name), bounds[0]) if is_simple and op.index else None
        if reverse in self.live:
            given = [
                *(carry.inside for carry in op.carried),
                *self.counts,
                *([] if is_counted or not op.index else [op.index]),
            ]
            body += self.close(op.body, reverse.body, given)
        step = self.extent if op.is_map and is_steady(self.extent, op) else None
        # The steps of such a loop have places of their own on the tape, so they can run in any order.
        is_free = step is not None
        if reverse in self.live and is_counted:
            reverse.target = build.target(op.index.name)  # type: ignore[union-attr]
            reverse.iter = self.speller.call(range, *bounds) if is_free else _backwards(bounds)
        elif reverse in self.live:
            count = Var(INT, "count")
            start += build.statements("count = 0", count=build.name(count.name))
            body += build.statements("count += 1", count=build.name(count.name))
            reverse.iter = self.speller.call(range, build.name(count.name))
        if self.has_room and self.pushed:
            steps = bounds[0] if len(bounds) == 1 else gast.BinOp(bounds[1], gast.Sub(), bounds[0])
            start += _require_room(build.expression("float(n) * k", n=steps, k=build.constant(int(self.pushed))))
        if self.column and self.pushed:
            size = f"{self.pushed} * n" if self.pushed > 1 else "n"
            finish = build.statements(f"top += {size}", n=bounds[0])
            self.rewinds[reverse] = build.statements(f"top -= {size}", n=bounds[0])
        elif step:
            start += self._place_steps(op, step, body, reverse)
        is_shared = self.is_large and is_free and not self.maps
        if is_shared and reverse in self.live:
            reverse.iter.func = build.name("prange")
        self.extent = outer_extent if self.extent == [] else followed_by(outer_extent, op.bounds, step)
        self.column = None
        pushes = math.inf if self.pushed else 0
        self.pushed, self.is_map, self.has_room, self.counts = outer[0] + pushes, *outer[1:]
        self.counts += [count] if count else []
        body += self.copies([(carry.inside, carry.following) for carry in op.carried])
        if op.index is None:
            loop = gast.While(self.speller.operand(op.flag), body, [])  # type: ignore[arg-type]
        else:
            body += build.statements("if flag: break", flag=build.name(op.flag.name)) if op.flag else []
            loop = gast.For(
                build.target(op.index.name), self.speller.call(range, *build.copy_tree(bounds)), body, [], None
            )
            loop.iter.func = build.name("prange") if is_shared else loop.iter.func
        return [*start, loop, *finish, *self.copies([(carry.after, carry.inside) for carry in op.carried])]

    def _place_steps(self, op: ir.Loop, step: Extent, body: list[Node], reverse: Node) -> list[Node]:
        """Give each step of both passes its own place on the tape, and give what must come before the loop."""
        first, place, size = Var(INT, "first"), Var(INT, "place"), spelled(step, self.speller.operand)
        counter, count = (self.speller.operand(each) for each in (op.index, *op.bounds))  # type: ignore[arg-type]

        def written(template: str) -> list[Node]:
            return build.statements(template, first=build.name(first.name), i=counter, n=count, size=size)

        for block in simplify.blocks(body):
            block[:] = [each for each in block if not _is_check_for_room(each)]
        body[:0] = written("top = first + i * size")
        reverse.body[:0] = written("top = first + (i + 1) * size")
        inner = [each for loop in build.walk(reverse.body) for each in self.rewinds.get(loop, ())]
        simplify.rename([*body, *reverse.body, *inner], {"top": place.name})
        self.rewinds[reverse] = written("top -= n * size; first = top")
        room = _require_room(build.expression("float(n) * size", n=count, size=size))
        return [*room, *written("first = top; top += n * size")]


def _is_check_for_room(statement: Node) -> bool:
    return isinstance(statement, gast.If) and "BufferError" in build.names_in(getattr(statement.body[0], "exc", []))


def _require_room(count: Node) -> list[Node]:
    return build.statements("if top + count > len(tape): raise BufferError", count=count)


def _backwards(bounds: list[Node]) -> Node:
    if len(bounds) == 3:
        template = "range(a + ((b - a + c - (1 if c > 0 else -1)) // c - 1) * c, a - c, -c)"
        return build.expression(template, a=bounds[0], b=bounds[1], c=bounds[2])
    ends = [folding.folded(gast.BinOp(end, gast.Sub(), build.constant(1))) for end in [build.constant(0), *bounds][-2:]]
    return build.expression("range(last, first, -1)", first=ends[0], last=ends[1])
