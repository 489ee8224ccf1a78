"""Any value of a frame as a few scalars, its *words*.

A number is its own word. An array is appended to a list that never changes, and its word is its position there, or -1
if there is none. A value that may be either has both words. A list's items are appended too, and its words are a range.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.merging import placeholder
from pullback.ir import Atom, Const, Var, inference, number_of
from pullback.ir.types import INT, ListOf, TypeUnion, number
from pullback.loops.scalarise.scalars import application

_NONE = Const(-1)


def _kinds(value: Atom) -> tuple[TypeUnion, TypeUnion]:
    """Those of its types that are numbers, and those that are arrays."""
    members = number_of(value).members
    arrays = frozenset(kind for kind in members if kind.cls is np.ndarray)
    return TypeUnion(members - arrays), TypeUnion(arrays)


def types_of(var: Var) -> list[TypeUnion]:
    """Of its words."""
    numbers, arrays = _kinds(var)
    if not isinstance(var.type, TypeUnion | ListOf):
        raise NotStatic("a recursive function passes on something other than numbers and arrays")
    return [INT, INT] if ir.is_list(var) else [INT] * bool(arrays.members) + [numbers] * bool(numbers.members)


def zero(type: TypeUnion) -> Const:
    return placeholder(Var(type))


class Words:
    """`flows` pair each value with a variable that it is passed to. The two share a list, so no array is copied."""

    def __init__(self, code: ir.Builder, flows: Iterable[tuple[Atom, Var]]) -> None:
        self.code, self.lists = code, dict[Var, Var]()
        pairs = [(source, target) for source, target in flows if ir.is_list(source) or _kinds(source)[1].members]
        self._edges = [edge for a, b in pairs if isinstance(a, Var) for edge in ((a, b), (b, a))]
        # Those that have no value on some paths, where they are only passed on.
        self._optional = ir.reachable((target for source, target in pairs if isinstance(source, Const)), self._edges)

    def _list(self, var: Var) -> Var:
        if var not in self.lists:
            made = Var(var.type if ir.is_list(var) else ListOf(_kinds(var)[1]), f"{var.hint or 'value'}_kept")
            self.lists |= dict.fromkeys(ir.reachable([var], self._edges), made)
        return self.lists[var]

    def of_constant(self, value: Const) -> list[Atom]:
        return [_NONE if number_of(value).may_be_array else value]

    def converted(self, words: list[Atom], source: Atom, target: Var) -> list[Atom]:
        if len(words) == len(types_of(target)):
            return words
        return [*words, zero(_kinds(target)[0])] if number_of(source).may_be_array else [_NONE, *words]

    def save(self, var: Var, value: Atom) -> list[Atom]:
        """`value` is what stands for `var` here."""
        code, (numbers, arrays) = self.code, _kinds(var)
        if isinstance(value, Const):
            return self.converted(self.of_constant(value), value, var)
        if ir.is_list(var):
            start = code.apply(len, INT, self._list(var))
            self._copy(value, self._list(var), (code.apply(len, INT, value),))
            return [start, code.apply(len, INT, self._list(var))]
        if not arrays.members:
            return [value]

        def as_array() -> list[Atom]:
            position = code.apply(len, INT, self._list(var))
            code.emit(ir.Append(code.line, self._list(var), value))
            return [position, zero(numbers)] if numbers.members else [position]

        def as_number() -> list[Atom]:
            total = Var(number(*inference.outcomes(np.sum, [Var(numbers)], {})))
            code.emit(application(code.line, total, np.sum, (value,)))
            return [_NONE, total]

        if not numbers.members:
            return as_array()
        words = [Var(INT), Var(numbers)]
        self._choose(code.test(operator.gt, code.apply(np.ndim, INT, value), 0), words, as_array, as_number)
        return [*words]

    def restore(self, var: Var, words: list[Atom], result: Var) -> Atom:
        """It defines `result`, unless the value is its own word."""
        code, (numbers, arrays) = self.code, _kinds(var)
        if ir.is_list(var):
            code.emit(ir.Apply(code.line, [result], list, (), safe=True))
            self._copy(self._list(var), result, tuple(words))
        elif not arrays.members:
            return words[0]
        elif numbers.members or var in self._optional:
            self._choose(
                code.test(operator.ge, words[0], 0),
                [result],
                lambda: [self.load(self._list(var), words[0], Var(arrays))],
                lambda: words[1:] or [zero(arrays)],
            )
        else:
            self.load(self._list(var), words[0], result)
        return result

    def load(self, items: Var, at: Atom, result: Var | None = None) -> Var:
        self.code.emit(ir.Load(self.code.line, result := result or Var(number_of(items)), items, at, safe=True))
        return result

    def _copy(self, source: Var, target: Var, bounds: tuple[Atom, ...]) -> None:
        with self.code.nested() as body:
            self.code.emit(ir.Append(self.code.line, target, self.load(source, index := Var(INT, "i"))))
        self.code.emit(ir.Loop(self.code.line, index, bounds, None, [], body))

    def _choose(self, test: Var, results: list[Var], *arms: Callable[[], list[Atom]]) -> None:
        blocks = []
        for arm in arms:
            with self.code.nested() as block:
                for pair in zip(results, arm(), strict=True):
                    self.code.assign(*pair)
            blocks.append(block)
        self.code.emit(ir.If(self.code.line, test, *blocks))
