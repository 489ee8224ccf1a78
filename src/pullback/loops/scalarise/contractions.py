"""`np.einsum`, as products of two arrays at a time."""

from __future__ import annotations

import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import Atom
from pullback.loops.scalarise.arrays import Array, Arrays, fixed
from pullback.loops.scalarise.expansions import DType, as_array, expands, literal
from pullback.loops.scalarise.products import product
from pullback.loops.scalarise.reductions import mapped, total
from pullback.loops.scalarise.scalars import DOUBLE, ONE
from pullback.support.einsum import labels_of


class _Term(NamedTuple):
    array: Array
    labels: str


@expands(np.einsum, is_order_dependent=True)
def _einsum(code: Arrays, result: DType, subscripts: Any, /, *operands: Any, optimize: Any = False) -> Array:
    arrays = [as_array(code, operand) for operand in operands]
    if any(array.dtype != DOUBLE for array in arrays):
        raise NotStatic("it is compiled only for doubles")
    inputs, output = labels_of(literal(subscripts), tuple(array.ndim for array in arrays))
    terms = list(map(_Term, arrays, inputs))
    contraction = _Contraction(code, terms)
    if len(terms) == 1:
        return contraction.along(contraction.summed(terms[0], output), output)
    while len(terms) > 2:
        terms = contraction.shortened(terms, output)
    return contraction.along(contraction.joined(terms[0], terms[1], output), output)


def _distinct(labels: str) -> str:
    return "".join(dict.fromkeys(labels))


def _among(labels: str, wanted: str, is_wanted: bool = True) -> str:
    return _distinct("".join(label for label in labels if (label in wanted) == is_wanted))


class _Contraction:
    def __init__(self, code: Arrays, terms: list[_Term]) -> None:
        self.code, self.lengths = code, dict[str, Atom]()
        for array, labels in terms:
            for label, length in zip(labels, array.shape, strict=True):
                self.lengths[label] = code.require_equal(self.lengths.get(label, length), length)

    def long(self, labels: str) -> str:
        """Those whose lengths are not known to be tiny."""
        return "".join(label for label in labels if fixed((self.lengths[label],)) is None)

    def along(self, term: _Term, labels: str) -> Array:
        """A view with these axes, of length one where the term has none."""
        shape = tuple(self.lengths[label] if label in term.labels else ONE for label in labels)
        return self.code.view(term.array, shape, lambda at: tuple(at[labels.index(label)] for label in term.labels))

    def shortened(self, terms: list[_Term], output: str) -> list[_Term]:
        """Joins two terms whose result is about as small as an operand or the output."""
        bounds = [set(labels) for labels in (output, *(term.labels for term in terms))]
        choices = []
        for pair in itertools.combinations(range(len(terms)), 2):
            (a, b), others = (terms[at] for at in pair), [term for at, term in enumerate(terms) if at not in pair]
            kept = _among(a.labels + b.labels, output + "".join(term.labels for term in others))
            if any(set(self.long(kept)) <= bound for bound in bounds):
                choices.append((kept, a, b, others))
        if not choices:
            raise NotStatic("its partial results may be far larger than its operands")
        kept, a, b, others = min(choices, key=lambda choice: (len(self.long(choice[0])), len(choice[0])))
        joined = self.joined(a, b, kept)
        return [joined._replace(array=self.code.materialise(joined.array)), *others]

    def joined(self, a: _Term, b: _Term, kept: str) -> _Term:
        """The product, summed over all but `kept`."""
        rows, columns = (_among(_among(x.labels, kept), y.labels, False) for x, y in ((a, b), (b, a)))
        inner = _among(a.labels + b.labels, kept, False)
        if not all(map(self.long, (rows, columns, inner))):
            return self._by_loops(a, b, kept)
        if len(inner) > 1 or inner not in a.labels or inner not in b.labels:
            raise NotStatic("it is a large product over several axes")
        row, column = self.long(rows)[-1], self.long(columns)[-1]
        stack = _among(a.labels + b.labels, row + inner + column, False)
        left, right = self.along(a, stack + row + inner), self.along(b, stack + inner + column)
        return _Term(product(self.code, DOUBLE, left, right), stack + row + column)

    def _by_loops(self, a: _Term, b: _Term, kept: str) -> _Term:
        """They follow the order in memory of the larger operand."""
        larger, smaller = sorted([a.labels, b.labels], key=lambda labels: -len(self.long(labels)))
        order = _distinct(larger + smaller)
        products = mapped(self.code, DOUBLE, operator.mul, self.along(a, order), self.along(b, order))
        return self.summed(_Term(products, order), kept)

    def summed(self, term: _Term, kept: str) -> _Term:
        order = _distinct(term.labels)
        array = term.array if order == term.labels else self.along(term, order)
        axes = tuple(axis for axis, label in enumerate(order) if label not in kept)
        return _Term(total(self.code, DOUBLE, array, axes) if axes else array, _among(order, kept))
