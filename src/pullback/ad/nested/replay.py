"""Turns a pullback into ordinary IR, which can be differentiated again and compiled.

Reverse code has no rules, few types, and stacks. So it is lowered again, as if it were source: each call gets its rule
and its type, and each stack becomes a run-time list for each of the values on it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import assert_never

from pullback import ir
from pullback.ad.nested.helpers import call_helper
from pullback.errors import NotStatic
from pullback.frontend.arrays import load, shape_of, store, transposed
from pullback.frontend.builder import Builder
from pullback.frontend.iteration import all_items
from pullback.frontend.numerics import as_atom, as_operand, length_of
from pullback.frontend.operators import truth_of
from pullback.frontend.values import UNDEFINED, Items, Owner, Value, atom, is_number, tuple_of, variable, wrapped
from pullback.ir import Atom, Const, Operand, Role, Var, number_of
from pullback.ir.types import FLOAT, INT, NOTHING, ListOf, Stack, number

_ZERO, _ONE = Const(0), Const(1)


class _Stack:
    """All the steps of one loop, however often it runs. A variable for it holds the range of one run's steps."""

    def __init__(self) -> None:
        self.lists = [Var(ListOf(NOTHING), "kept")]
        # What a step pushes, with each of `lists` in place of its item.
        self.forms: list[Value] = []


class Replay:
    """`values` has what each variable has become. `primal` are those that the front end has given types already."""

    def __init__(self, code: Builder, values: dict[Var, Value], primal: set[Var]) -> None:
        self.code, self.values, self.primal = code, values, primal
        self.stacks: dict[Var, _Stack] = {}
        self.list_cotangents: dict[Var, Var] = {}
        self.is_reverse = False
        self._steps: dict[Var, Atom] = {}

    def run(self, block: ir.Block, is_reverse: bool) -> None:
        code, self.is_reverse, known = self.code, is_reverse, set(self._lists())
        start, line = len(code.block), code.line
        self._block(block)
        made = [var for var in self._lists() if var not in known]
        code.block[start:start] = [ir.Apply(line, [var], list, (), safe=True) for var in made]
        code.line, self.list_cotangents = line, {}

    def _lists(self) -> Iterator[Var]:
        yield from (var for stack in self.stacks.values() for var in stack.lists)
        yield from self.list_cotangents.values()

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Var):
            return self.values[operand]
        if isinstance(operand, Const):
            return UNDEFINED if operand is ir.UNDEF else operand if operand.name else wrapped(operand.value)
        items = tuple(map(self.value, operand.items))
        if isinstance(operand, ir.ShapeOf):
            return shape_of(self.code, items[0]) if isinstance(items[0], Var) else tuple_of()
        if isinstance(operand, ir.List):
            return self.code.env.record(list, dict(enumerate(items)))
        if not isinstance(operand, ir.Tuple | ir.Slice):
            raise NotStatic(f"an inner derivative makes a {type(operand).__name__.lower()}")
        return Items(slice if isinstance(operand, ir.Slice) else tuple, items)

    def _block(self, block: ir.Block) -> None:
        for op in block:
            self.code.line = op.line if op.line.filename else self.code.line
            match op:
                case ir.If():
                    self._branch(op)
                case ir.Loop():
                    self._loop(op)
                case ir.Push():
                    self._push(op)
                case ir.Pop():
                    self._pop(op)
                case ir.Copy():
                    pass
                case ir.Raise():
                    self.code.throw(op.exception, *(ir.substituted(arg, self._operand) for arg in op.args))
                case ir.Call() | ir.Invoke() | ir.Product():
                    raise NotStatic("an inner derivative is of a recursive function")
                case ir.Apply() if self.is_reverse or not self.primal.issuperset(op.results):
                    self._apply(op)
                case ir.Load() if self.is_reverse:
                    base = variable(self.value(op.base))
                    index = op.index and self.value(op.index)
                    self._set(op.result, load(self.code, base, index, True) if index else transposed(self.code, base))
                case ir.Store() if self.is_reverse:
                    store(self.code, variable(self.value(op.base)), self.value(op.index), self.value(op.value), op.sign)
                case ir.Apply() | ir.Load() | ir.Store() | ir.Append() | ir.Discard() | ir.CustomVJP():
                    self._copy(op)
                case _:
                    assert_never(op)

    def _operand(self, var: Var) -> Operand:
        return as_operand(self.code, self.values[var])

    def _copy(self, op: ir.Op) -> None:
        for var in op.defined():
            self.values[var] = made = var.fresh()
            like = self.values.get(var.like)
            made.like = like.like if isinstance(like, Var) else made
        self.code.emit(ir.rewritten(op, self._operand))

    def _set(self, var: Var, value: Value) -> None:
        self.values[var] = value
        if isinstance(value, Var) and not value.hint and (hint := _hint(var)):
            value.hint, value.named = hint, var.named

    def _apply(self, op: ir.Apply) -> None:
        if op.results and isinstance(op.results[0].type, Stack):
            stack = self.stacks.setdefault(op.results[0], _Stack())
            self.values[op.results[0]] = length_of(self.code, stack.lists[0])
        elif op.function is dict:
            self._zeros(op.results[0])
        else:
            args, kwargs = list(map(self.value, op.args)), {name: self.value(x) for name, x in op.kwargs.items()}
            found = call_helper(self.code, op.function, args, kwargs)
            for var, value in zip(op.results, all_items(self.code, found) if op.unpacks else [found], strict=False):
                self._set(var, value)

    def _zeros(self, var: Var) -> None:
        """The cotangent of a list. It has one variable on all paths, and is cleared for each use."""
        code = self.code
        if not number_of(var).is_scalar:
            raise NotStatic("an inner derivative is of code that keeps arrays in a list")
        fresh = Var(ListOf(FLOAT | number(0.0)), _hint(var))
        self.values[var] = items = self.list_cotangents.setdefault(var.subject, fresh)

        def clear(at: Var) -> None:
            code.emit(ir.Store(code.line, items, at, Const(0.0), number_of(items)))

        code.loop(var, (length_of(code, items),), clear, None)

    def _push(self, op: ir.Push) -> None:
        stack, lists = self.stacks[op.stack], list[Var]()

        def pushed(value: Value) -> Value:
            if isinstance(value, Items):
                return Items(value.cls, tuple(map(pushed, value.items)))
            if isinstance(value, Var) and is_number(value):
                return keep(value)
            if isinstance(value, Const) or value is UNDEFINED:
                return value
            raise NotStatic("an inner derivative keeps something other than numbers from each step of a loop")

        def keep(value: Atom) -> Var:
            lists.append(Var(NOTHING, "kept") if lists else stack.lists[0])
            lists[-1].type = ListOf(number_of(value))
            self.code.emit(ir.Append(self.code.line, lists[-1], value))
            return lists[-1]

        stack.forms = [pushed(self.value(value)) for value in op.values]
        stack.lists = lists or [keep(_ZERO)]

    def _pop(self, op: ir.Pop) -> None:
        def popped(form: Value) -> Value:
            if isinstance(form, Items):
                return Items(form.cls, tuple(map(popped, form.items)))
            return load(self.code, form, self._steps[op.stack], safe=True) if isinstance(form, Var) else form

        for var, form in zip(op.results, self.stacks[op.stack.subject].forms, strict=True):
            self._set(var, popped(form))

    def _branch(self, op: ir.If) -> None:
        merged = op.merged()

        def arm(block: ir.Block) -> Value:
            self._block(block)
            sources = {each.result: each.source for each in block if isinstance(each, ir.Copy)}
            return tuple_of(*(self.value(sources[var]) for var in merged))

        test = truth_of(self.code, self.value(op.test))
        found = self.code.choose(test, lambda: arm(op.then), lambda: arm(op.orelse))
        for var, value in zip(merged, all_items(self.code, found), strict=True):
            self._set(var, value)

    def _loop(self, op: ir.Loop) -> None:
        code, owner = self.code, Owner()
        keys = {carry.param: (owner, f"{_hint(carry.param)} {at}") for at, carry in enumerate(op.carried)}
        for carry in op.carried:
            code.env.put(keys[carry.param], self.value(carry.initial))

        def step(index: Var) -> None:
            self.values |= {var: code.env.get(key) for var, key in keys.items()}
            self.values |= {op.index: index} if op.index else {}
            self._steps |= {op.drains: index} if op.drains else {}
            self._block(op.body)
            for carry in op.carried:
                code.env.put(keys[carry.param], self.value(carry.next))

        code.loop(op, self._bounds(op) or None, step, keys[op.flag] if op.flag else None)
        self.values |= {carry.result: code.env.get(keys[carry.param]) for carry in op.carried}
        for stack in (each.stack for each in op.body if isinstance(each, ir.Push)):
            self.values[stack] = tuple_of(self.values[stack], length_of(code, self.stacks[stack].lists[0]))

    def _bounds(self, op: ir.Loop) -> tuple[Atom, ...]:
        given = all_items(self.code, self.values[op.drains]) if op.drains else map(self.value, op.bounds)
        bounds = tuple(as_atom(self.code, bound) for bound in given)
        return _backwards(self.code, bounds) if op.drains or op.is_reversed else bounds


def _backwards(code: Builder, bounds: tuple[Atom, ...]) -> tuple[Atom, ...]:
    start, stop, step = (_ZERO, *bounds, _ONE) if len(bounds) == 1 else (*bounds, _ONE)[:3]
    sub, mul = (functools.partial(_integer, code, each) for each in (operator.sub, operator.mul))
    if ir.is_literal(step, 1):
        return sub(stop, _ONE), sub(start, _ONE), Const(-1)
    # Minus the number of steps, if there are any.
    count = _integer(code, operator.floordiv, sub(start, stop), step)
    before = sub(start, step)
    return sub(before, mul(count, step)), before, sub(_ZERO, step)


def _integer(code: Builder, function: Callable[[int, int], int], a: Atom, b: Atom) -> Atom:
    is_known = isinstance(a, Const) and isinstance(b, Const)
    return atom(code.apply(function, [a, b], {})) if is_known else code.simple(function, INT, a, b)


def _hint(var: Var) -> str:
    hint = var.hint if var.subject is var else _hint(var.subject)
    return hint and {Role.COTANGENT: f"d{hint}", Role.SHAPE: ""}.get(var.role, hint)
