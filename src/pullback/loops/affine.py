"""Integers as affine forms, which is how every analysis of loops reads an index."""

from __future__ import annotations

import operator
from typing import NamedTuple

from pullback import ir
from pullback.ir import Const, Operand, Var, number_of
from pullback.loops.intrinsics import own


class Affine(NamedTuple):
    """A sum of multiples of variables, and a constant."""

    terms: frozenset[tuple[Var, int]] = frozenset()
    constant: int = 0

    def plus(self, other: Affine, times: int = 1) -> Affine:
        terms = dict(self.terms)
        for var, factor in other.terms:
            terms[var] = terms.get(var, 0) + times * factor
        return Affine(frozenset(item for item in terms.items() if item[1]), self.constant + times * other.constant)

    def shifted(self, by: int) -> Affine:
        return Affine(self.terms, self.constant + by)

    def factor(self, var: Var | None) -> int:
        return next((by for each, by in self.terms if each is var), 0)

    def at_least(self, counter: Var, low: Affine, high: Affine) -> Affine:
        """The least value while `counter` runs from `low` to `high`."""
        factor = self.factor(counter)
        return self.plus(Affine(frozenset([(counter, 1)])), -factor).plus(low if factor > 0 else high, factor)


def combined(function: object, forms: list[Affine]) -> Affine | None:
    """The form of a function of integers, if it has one."""
    if function in (operator.add, operator.sub):
        return forms[0].plus(forms[1], 1 if function is operator.add else -1)
    if function is operator.mul and not (forms[0].terms and forms[1].terms):
        factor, other = forms if not forms[0].terms else forms[::-1]
        return Affine().plus(other, factor.constant)
    if function is operator.neg:
        return Affine().plus(forms[0], -1)
    return forms[0] if function in (int, own) else None


class Forms(dict[Var, Affine]):
    """A variable without an entry is a term of its own."""

    @classmethod
    def of_block(cls, block: ir.Block) -> Forms:
        forms = cls()
        forms.scan(block)
        return forms

    def scan(self, block: ir.Block) -> None:
        for op in ir.walk(block):
            if not (isinstance(op, ir.Apply) and op.results and op.args):
                continue
            is_on_integers = all(map(is_integer, (*op.results, *op.args)))
            if is_on_integers and (form := combined(op.function, list(map(self.of, op.args)))) is not None:
                self[op.results[0]] = form

    def of(self, atom: Operand) -> Affine:
        if isinstance(atom, Const):
            return Affine(frozenset(), int(atom.value))
        assert isinstance(atom, Var)
        return self.get(atom) or Affine(frozenset([(atom, 1)]))


def is_integer(operand: Operand) -> bool:
    found = number_of(operand)
    return bool(found.members) and found.is_scalar and found.only_dtypes("iu")
