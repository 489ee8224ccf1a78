"""Lowers a recursive function to a function of the IR.

As for a loop, the body is lowered again until it stops changing. What differs between calls becomes parameters, and so
does whatever it assigns outside itself, which it also returns.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from types import FunctionType
from typing import Any

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder, Diverges
from pullback.frontend.containers import as_tree
from pullback.frontend.merging import Key, Merger
from pullback.frontend.values import (
    CONTENTS,
    NONE,
    UNDEFINED,
    Closure,
    External,
    Items,
    Maybe,
    NeedsHeap,
    Owner,
    Partial,
    Record,
    Value,
    clock,
    same,
)
from pullback.ir import Atom, Const, Var
from pullback.ir.types import TREE
from pullback.support.checks import is_integer_tree
from pullback.syntax.build import Node
from pullback.util.structs import struct

# How deep a function may be entered again with other functions or objects, and how often in all.
_MOST_NESTED, _MOST_ENTRIES = 40, 200
_MOST_VARIABLES = 256


@struct
class Recursive:
    identity: Value
    node: Node
    # Lowers its body, for these arguments.
    inline: Callable[[dict[str, Value]], Value]


class _Forms:
    """For each of some places, one form for all the values that it has held. `variables` stand for what differs."""

    def __init__(self, code: Builder, born: int) -> None:
        self.code, self.born, self.has_changed = code, born, False
        self.forms: dict[Any, Value] = {}
        self.variables: dict[Var, None] = {}
        # The objects that stand for several, and their contents.
        self.own: set[Owner] = set()
        self.records: dict[Key, Value] = {}

    def take(self, values: dict[Any, Value]) -> list[Atom]:
        """Widen the forms to fit these values, and give what each variable then is."""
        found: dict[Var, Atom] = {}

        def join(a: Atom, b: Atom, place: tuple[Any, ...]) -> Value:
            wanted = ir.number_of(a) | ir.number_of(b)
            if not isinstance(a, Var) or a not in self.variables:
                names = (part for part in place[::-1] if isinstance(part, str) and part.isidentifier())
                a = self._variable(Var(wanted, next(names, "")))
            self.has_changed |= wanted != a.type
            a.type, found[a] = wanted, b
            return a

        merger = self.code.merger(join, self.records, {}, self.born)
        merger.own_records = self.own
        for place, value in values.items():
            form = self.forms[place]
            if isinstance(place, str) and not same(form, value) and (_is_tree(form) or _is_tree(value)):
                tree = form if isinstance(form, Var) and form.type == TREE and form in self.variables else None
                self.forms[place] = tree = tree or self._variable(Var(TREE, place))
                found[tree] = as_tree(self.code, value, place)
            else:
                self.forms[place] = merger.merge(form, value, place if isinstance(place, tuple) else (place,))
        if len(self.variables) > _MOST_VARIABLES:
            raise NeedsHeap("a recursive function builds a structure of any depth", *values.values())
        self.records |= merger.records
        self.has_changed |= merger.reshaped
        return [found.get(var, var) for var in self.variables]

    def _variable(self, var: Var) -> Var:
        self.variables[var], self.has_changed = None, True
        return var

    def instance(self) -> tuple[dict[Any, Value], list[Var]]:
        """The forms with new variables and objects, as one call gives them; and those variables."""
        new = {var: Var(var.type, var.hint) for var in self.variables}

        def renamed(value: Value) -> Value:
            if isinstance(value, Record) and value in self.own:
                made = self.code.env.record(value.cls, {})
                made.may_alias, made.origins = True, made.origins | value.origins
                self.code.env.put((made, CONTENTS), renamed(self.records[value, CONTENTS]))
                return made
            if isinstance(value, dict):
                return {key: renamed(item) for key, item in value.items()}
            if isinstance(value, Items) and value.whole is None:
                return Items(value.cls, tuple(map(renamed, value.items)))
            if isinstance(value, Maybe):
                return Maybe(new.get(value.flag, value.flag), renamed(value.value), value.absent)  # type: ignore[arg-type]
            return Merger.renamed(value, new)

        return {place: renamed(form) for place, form in self.forms.items()}, list(new.values())


def _is_tree(value: Value) -> bool:
    """Whether it is nested tuples of integers, which are passed as they are."""
    if isinstance(value, External) and value.cls is tuple:
        return any(type(item) is tuple for item in value.source.value) and is_integer_tree(value.source.value)
    return isinstance(value, Var) and value.type == TREE


class Outline:
    """A function whose body is being lowered. `state` is what it assigns of the variables and objects around it."""

    def __init__(self, code: Builder, callee: Recursive, bound: dict[str, Value]) -> None:
        self.code, self.callee, self.born = code, callee, next(clock)
        self.function = ir.Function(callee.node.name, [], [], [], code.line)
        self.fixed, self.entries = _fixed(bound), 1
        self.arguments, self.state, self.result = (_Forms(code, self.born) for _ in range(3))
        self.arguments.forms = {name: value for name, value in bound.items() if name not in self.fixed}
        # The lists that it appends to, and the pools whose lists it resizes.
        self.appended, self.resized = set[Var](), Counter[Any]()
        self.is_called = False

    @property
    def is_probing(self) -> bool:
        """Whether its results are still unknown. Its calls then raise, and the code will be lowered again."""
        return self.is_called and not self.result.forms

    def fits(self, callee: Recursive, bound: dict[str, Value]) -> bool:
        if callee.node is not self.callee.node or not _is_same(self.code, self.callee.identity, callee.identity):
            return False
        names = [name for name in self.fixed | _fixed(bound) if not _is_tree(self.arguments.forms.get(name, NONE))]
        return all(name in self.fixed and _is_same(self.code, self.fixed[name], bound[name]) for name in names)

    def lower(self, bound: dict[str, Value]) -> Value:
        code = self.code
        while True:
            for forms in (self.arguments, self.state, self.result):
                forms.has_changed = False
            resizes, known = Counter(code.resizes), (bool(self.appended), bool(self.resized))
            block, layer, result = self._round()
            if not self.is_called:
                code.block += block
                if result is None:
                    raise Diverges
                code.env.layers[-1].update(layer)
                return result
            assigned = [key for key in layer if key[0].born < self.born and key not in self.state.forms]
            self.state.forms |= {key: code.env.opened(code.env.get(key)) for key in assigned}
            self.function.body, self.resized = block, code.resizes - resizes
            self.appended = {op.base for op in ir.walk_with_callees(block) if isinstance(op, ir.Append)}
            self._operands(bound)
            is_wider = any(forms.has_changed for forms in (self.arguments, self.state, self.result))
            if not (assigned or is_wider or known != (bool(self.appended), bool(self.resized))):
                return self.call(bound)

    def _round(self) -> tuple[ir.Block, dict[Key, Value], Value | None]:
        code, start = self.code, {**self.arguments.records, **self.state.records, **self.state.forms}
        counters, code.counters = code.counters, [] if self.is_called else code.counters
        self.function.params = [*self.arguments.variables, *self.state.variables]
        with code.nested(start) as (block, layer):
            try:
                result = code.env.opened(self.callee.inline(self.fixed | self.arguments.forms))
            except Diverges:
                # A constant argument may have hidden the path that returns.
                if self.is_called and not self.arguments.has_changed:
                    raise NotStatic("a recursive function never returns") from None
                return block, {}, None
            finally:
                code.counters = counters
            if self.is_called:
                self.result.has_changed |= not self.result.forms
                self.result.forms.setdefault((), UNDEFINED)
                self.function.results = [*self.result.take({(): result}), *self._state()]
        return block, layer, result

    def _state(self) -> list[Atom]:
        return self.state.take({key: self.code.env.opened(self.code.env.get(key)) for key in self.state.forms})

    def _operands(self, bound: dict[str, Value]) -> list[Atom]:
        return [*self.arguments.take({name: bound[name] for name in self.arguments.forms}), *self._state()]

    def call(self, bound: dict[str, Value]) -> Value:
        code, self.is_called, args = self.code, True, self._operands(bound)
        if not self.result.forms:
            code.throw(RecursionError)
        (result, results), (state, afters) = self.result.instance(), self.state.instance()
        code.emit(ir.Call(code.line, [*results, *afters], self.function, args))
        code.env.layers[-1].update(state)
        code.writes += 1
        code.grown |= dict.fromkeys(self.appended, next(clock))
        code.resizes.update(self.resized.keys())
        return result[()]


def call_outlined(code: Builder, callee: Recursive, bound: dict[str, Value]) -> Value:
    for outline in reversed(code.outlining):
        if outline.fits(callee, bound):
            return outline.call(bound)
    if around := [outline for outline in code.outlining if outline.callee.node is callee.node]:
        _count_entry(code, around, bound)
    code.outlining.append(outline := Outline(code, callee, bound))
    try:
        return outline.lower(bound)
    finally:
        code.outlining.pop()


def _count_entry(code: Builder, around: list[Outline], bound: dict[str, Value]) -> None:
    """A few objects are written out one by one. Of many, each becomes a row of the heap, whose number is passed."""
    first, *_ = around
    first.entries += 1
    others = [name for name, value in _fixed(bound).items() if not same(value, around[-1].fixed.get(name, NONE))]
    objects = [each.get(name, NONE) for name in others for each in (first.fixed, bound)]
    objects = [each for each in objects if isinstance(each, External | Record) and not _is_function(each)]
    roots = [each for each in objects if not any(_is_inside(each, other) for other in objects)]
    may_move = any(code.guards.pack if isinstance(each, External) else getattr(each, "site", None) for each in roots)
    if may_move and code.facts.heap.is_many(first.entries, _MOST_ENTRIES):
        raise NeedsHeap("a recursive function walks a structure that cannot be kept in lists", *roots)
    if len(around) >= _MOST_NESTED or first.entries > _MOST_ENTRIES:
        raise NotStatic("a recursive function is given another function or object in each call")


def _is_inside(part: Value, whole: Value) -> bool:
    source = part.source.parent if isinstance(part, External) else None
    while source is not None and source.opened is not whole:
        source = source.parent
    return source is not None


def _fixed(bound: dict[str, Value]) -> dict[str, Value]:
    """The arguments that cannot be parameters. A call with others is no step of the same recursion."""
    return {name: value for name, value in bound.items() if _is_function(value) or _is_object(value)}


def _is_object(value: Value) -> bool:
    """Not the dict of `**kwargs`, which has no site, and is new in each call."""
    if isinstance(value, Record):
        return value.site is not None or value.cls is not dict
    return isinstance(value, External) and not _is_tree(value)


def _is_function(value: Value) -> bool:
    if isinstance(value, External):
        return value.cls is FunctionType
    return isinstance(value, Closure | Partial) or (isinstance(value, Const) and callable(value.value))


def _is_same(code: Builder, a: Value, b: Value) -> bool:
    if isinstance(a, External) and isinstance(b, External) and a is not b and _is_function(a):
        return code.guards.observe("{} is {}", a.source.value is b.source.value, a.source, b.source)
    if isinstance(a, Partial) and isinstance(b, Partial):
        first, second = ([each.function, *each.args, *each.kwargs.values()] for each in (a, b))
        is_alike = len(a.args) == len(b.args) and list(a.kwargs) == list(b.kwargs)
        return is_alike and all(_is_same(code, *pair) for pair in zip(first, second, strict=True))
    return same(a, b)
