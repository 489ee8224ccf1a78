"""Finds one form for the two values that a variable may have where paths meet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from pullback.frontend.values import (
    CONTENTS,
    FALSE,
    NONE,
    TEXT,
    TRUE,
    UNBOUND,
    UNDEFINED,
    External,
    Items,
    Maybe,
    Owner,
    Record,
    Ref,
    Symbol,
    Time,
    Top,
    Value,
    atom,
    either,
    has_class,
    is_number,
    number_of,
    ref,
    same,
    symbol_of,
)
from pullback.ir import Atom, Const, Var

Key = tuple[Owner, Any]
Contents = dict[Any, Value]
_DIFFERENT = "a variable holds different kinds of value on different paths"


def placeholder(other: Value) -> Const:
    """Something of the type of `other`, for the path on which it will not be read."""
    kind = min(number_of(other).members, key=lambda each: (each.ndim, each.dtype.num, each.cls.__name__))
    return Const(np.zeros((0,) * kind.ndim, kind.dtype) if kind.cls is np.ndarray else kind.cls(0))


class Merger:
    """`join` makes the variable that stands for two numbers. `left` and `right` read a container on each path."""

    def __init__(
        self,
        join: Callable[[Atom, Atom, Any], Value],
        left: Callable[[Value], Contents | None],
        right: Callable[[Value], Contents | None],
        born: int,
        list_changes_length: Callable[[Any], NoReturn],
        number: Callable[[Any], int],
    ) -> None:
        self.join, self.left, self.right, self.born = join, left, right, born
        self.list_changes_length, self.number = list_changes_length, number
        # The contents of the records made here; those that an earlier round of the same loop made; and whether
        # any value has taken a new form, so that a loop needs another round.
        self.records: dict[Key, Value] = {}
        self.own_records: set[Owner] = set()
        self.reshaped = False
        self._depth = 0

    def merge(self, a: Value, b: Value, place: tuple[Any, ...]) -> Value:
        if same(a, b) or isinstance(a, Top) or (b is UNDEFINED and not is_number(a) and self._is_old(a)):
            return a
        if isinstance(a, dict):
            return self._contents(a, b, place)
        self._depth += 1
        is_too_deep = self._depth > 20 and (has_class(a) or has_class(b)) and not isinstance(a, Ref)
        merged = Top("a structure holds itself", (a, b)) if is_too_deep else self._merge(a, b, place)
        self._depth -= 1
        self.reshaped |= type(merged) is not type(a)
        return merged

    def _merge(self, a: Value, b: Value, place: tuple[Any, ...]) -> Value:
        if isinstance(b, Top):
            return b
        for absent in (UNBOUND, NONE):
            if any(same(v, absent) or (isinstance(v, Maybe) and v.absent is absent) for v in (a, b)):
                (a_flag, a_value), (b_flag, b_value) = _parts(a, absent), _parts(b, absent)
                if absent is NONE and a_value is UNDEFINED and b_value is UNDEFINED:
                    return NONE
                flag = self.merge(a_flag, b_flag, (*place, "is_set"))
                return Maybe(atom(flag), self.merge(a_value, b_value, place), absent)
        if all(v is UNDEFINED or is_number(v) for v in (a, b)):
            return self.join(
                placeholder(b) if a is UNDEFINED else atom(a), placeholder(a) if b is UNDEFINED else atom(b), place
            )
        if a is UNDEFINED and self._is_old(b):
            return b
        if all(v is UNDEFINED or isinstance(v, Ref) for v in (a, b)):
            return self._references(a, b, place)
        if TEXT in (a, b) and all(v is TEXT or v is UNDEFINED or is_text(v) for v in (a, b)):
            return TEXT
        if all(v is UNDEFINED or symbol_of(v, self.number) for v in (a, b)):
            return self._symbols(symbol_of(a, self.number), symbol_of(b, self.number), place)
        if len(classes := {v.cls if isinstance(v, Time) else None for v in (a, b) if v is not UNDEFINED}) == 1 and (
            cls := classes.pop()
        ):
            counts = (v.microseconds if isinstance(v, Time) else v for v in (a, b))
            return Time(cls, atom(self.merge(next(counts), next(counts), place)))
        if isinstance(a, Ref) or isinstance(b, Ref):
            return Top(_DIFFERENT, (a, b))
        return self._containers(a, b, place)

    def _references(self, a: Value, b: Value, place: tuple[Any, ...]) -> Value:
        pools = {pool for each in (a, b) if isinstance(each, Ref) for pool in each.pools}
        self.reshaped |= not isinstance(a, Ref) or len(pools) > len(a.pools)
        (a_index, a_tag), (b_index, b_tag) = ((x.index, x.tag) if isinstance(x, Ref) else (x, x) for x in (a, b))
        index = atom(self.merge(a_index, b_index, place))
        if len(pools) == 1:
            return ref(index, pools)
        return ref(index, pools, atom(self.merge(a_tag, b_tag, (*place, "tag"))))

    def _symbols(self, a: Symbol | None, b: Symbol | None, place: tuple[Any, ...]) -> Value:
        known = either(a.known if a else (), b.known if b else ())
        self.reshaped |= a is None or (known and len(known)) != (a.known and len(a.known))
        return Symbol(atom(self.merge(a.number if a else UNDEFINED, b.number if b else UNDEFINED, place)), known)

    def _is_old(self, value: Value) -> bool:
        """Whether a value that cannot be merged was there before the paths parted."""
        return isinstance(value, Const | External) or (
            isinstance(value, Record) and value.born < self.born and value not in self.own_records
        )

    def _containers(self, a: Value, b: Value, place: tuple[Any, ...]) -> Value:
        known = [value for value in (a, b) if has_class(value)]
        if len(known) + (a is UNDEFINED) + (b is UNDEFINED) < 2 or known[0].cls is not known[-1].cls:
            return Top(_DIFFERENT, (a, b))
        cls = known[0].cls
        left, right = None if a is UNDEFINED else self.left(a), None if b is UNDEFINED else self.right(b)
        left = dict.fromkeys(right or (), UNDEFINED) if a is UNDEFINED else left
        right = dict.fromkeys(left or (), UNDEFINED) if b is UNDEFINED else right
        if left is None or right is None or list(left) != list(right) or cls is defaultdict:
            return Top(_DIFFERENT, (a, b))
        contents = {key: self.merge(left[key], right[key], (*place, key)) for key in left}
        if issubclass(cls, tuple | slice):
            return Items(cls, tuple(contents.values()))
        record = a if isinstance(a, Record) and a in self.own_records else Record(cls, None)
        self.reshaped |= record is not a
        self.own_records.add(record)
        for value in (record, *(each for each in known if isinstance(each, Record | External))):
            record.origins |= value.origins if isinstance(value, Record) else {value}
            value.may_alias = True
        self.records[record, CONTENTS] = contents
        return record

    def _contents(self, a: Contents, b: Value, place: tuple[Any, ...]) -> Value:
        """Two states of one record."""
        record = place[0]
        if isinstance(b, dict) and list(a) == list(b):
            return {key: self.merge(a[key], b[key], (*place, key)) for key in a}
        if record.cls is list and record.site is not None:
            self.list_changes_length(record.site)
        self.reshaped = True
        return Top("a container gains or loses entries on some paths only")

    @staticmethod
    def renamed(value: Value, new: dict[Var, Var]) -> Value:
        if isinstance(value, Var):
            return new.get(value, value)
        if isinstance(value, dict):
            return {key: Merger.renamed(item, new) for key, item in value.items()}
        if isinstance(value, Items) and value.whole is None:
            return Items(value.cls, tuple(Merger.renamed(item, new) for item in value.items))
        if isinstance(value, Ref):
            return ref(atom(Merger.renamed(value.index, new)), value.pools, atom(Merger.renamed(value.tag, new)))
        if isinstance(value, Symbol):
            return Symbol(atom(Merger.renamed(value.number, new)), value.known)
        if isinstance(value, Time):
            return Time(value.cls, atom(Merger.renamed(value.microseconds, new)))
        if isinstance(value, Maybe):
            return Maybe(atom(Merger.renamed(value.flag, new)), Merger.renamed(value.value, new), value.absent)
        return value


def is_text(value: Value) -> bool:
    options = (value.known or ()) if isinstance(value, Symbol) else [value.value if isinstance(value, Const) else None]
    return all(type(each) is str for each in options)


def _parts(value: Value, absent: Value) -> tuple[Value, Value]:
    if isinstance(value, Maybe) and value.absent is absent:
        return value.flag, value.value
    return (FALSE, UNDEFINED) if same(value, absent) or value is UNDEFINED else (TRUE, value)
