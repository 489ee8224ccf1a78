"""Proves that an element is never written again once it has been read, though its array is still being filled.

That holds in a factorisation, a triangular solve or a table of dynamic programming. The reverse pass can then read the
element from the array, where the tape would hold it once for each reading.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

from pullback import ir
from pullback.ir import Const, Var
from pullback.loops.affine import Affine, Forms, is_integer
from pullback.loops.dependence import accesses

# Each load is compared with each store.
_MOST_STORES = 32

Nest = tuple[ir.Loop, ...]


class AntiDependence:
    def __init__(self, body: ir.Block, forms: Forms) -> None:
        self.forms = forms
        self.nests: dict[ir.Op | Var, Nest] = {}
        self.order: dict[ir.Op, int] = {}
        self.writers: dict[Var, list[ir.Op]] = defaultdict(list)
        self.extremes: dict[Var, ir.Apply] = {}
        self._visit(body, ())
        for access in accesses(body):
            self.writers[access.array] += [access.op] * access.writes

    def _visit(self, block: ir.Block, nest: Nest) -> None:
        for op in block:
            inner = (*nest, op) if isinstance(op, ir.Loop) else nest
            self.order[op], self.nests[op] = len(self.order), nest
            self.nests.update(dict.fromkeys(op.defined(), inner))
            if isinstance(op, ir.Apply) and op.function in (min, max) and all(map(is_integer, op.args)):
                self.extremes[op.results[0]] = op
            for each in op.blocks():
                self._visit(each, inner)

    def is_final(self, load: ir.Load) -> bool:
        writers = self.writers[load.base]
        return len(writers) <= _MOST_STORES and all(self._always_misses(each, load) for each in writers)

    def _always_misses(self, writer: ir.Op, load: ir.Load) -> bool:
        """It can follow the load in a later step of a loop around both, or in the same step of all those."""
        pairs = zip(self.nests[writer], self.nests[load], strict=False)
        common = len(list(itertools.takewhile(lambda pair: pair[0] is pair[1], pairs)))
        depths = range(common + (self.order[writer] > self.order[load]))
        return all(isinstance(writer, ir.Store) and self._misses(writer, load, at, at < common) for at in depths)

    def _misses(self, store: ir.Store, load: ir.Load, depth: int, is_later: bool) -> bool:
        """The two are in the same step of `depth` loops. With `is_later`, the store is in a later one of the next."""
        axes = zip(ir.index_parts(store.index), ir.index_parts(load.index), strict=True)
        for (written, read), sign in itertools.product(axes, (1, -1)):
            least = self._least_written(Affine().plus(self._form(written), sign), store, depth, is_later)
            if least is not None and self._is_positive(least.plus(self._form(read), -sign), self.nests[load]):
                return True
        return False

    def _least_written(self, index: Affine, store: ir.Store, depth: int, is_later: bool) -> Affine | None:
        """In terms of variables that have the same values as they had at the load."""
        own = self.nests[store][depth:]
        for loop in reversed(own[is_later:]):
            index = self._least_in(loop, index)
        if any(self._varies(var, own) for var, _ in index.terms if not (is_later and var is own[0].index)):
            return None
        factor = index.factor(own[0].index) if is_later else 0
        if not factor:
            return index
        # An index that falls as the loop goes on is left to the other sign.
        return index.shifted(abs(factor)) if factor * _direction(own[0]) > 0 else None

    def _varies(self, var: Var, loops: Nest) -> bool:
        return bool(loops) and loops[0] in self.nests.get(var, ())

    def _is_positive(self, form: Affine, nest: Nest) -> bool:
        """Variables are replaced by their bounds, from the innermost loop outwards."""
        for var, factor in sorted(form.terms, key=lambda term: -term[0].serial):
            op = self.extremes.get(var)
            if op and op.function is (max if factor > 0 else min) and len(self.nests[op]) >= len(nest):
                rest = form.plus(self._form(var), -factor)
                return any(self._is_positive(rest.plus(self._form(bound), factor), nest) for bound in op.args)
        if nest and form.terms:
            return self._is_positive(self._least_in(nest[-1], form), nest[:-1])
        return not form.terms and form.constant > 0

    def _least_in(self, loop: ir.Loop, form: Affine) -> Affine:
        """A counter whose range is not known is left in."""
        if loop.index is None or not (direction := _direction(loop)):
            return form
        first, end = map(self._form, loop.bounds[:2] if len(loop.bounds) > 1 else (Const(0), *loop.bounds))
        return form.at_least(loop.index, *(first, end.shifted(-direction))[::direction])

    def _form(self, atom: ir.Operand) -> Affine:
        return self.forms.of(atom)


def _direction(loop: ir.Loop) -> int:
    """1 or -1 as the counter rises or falls, and 0 if that is not known."""
    step = loop.bounds[2] if len(loop.bounds) == 3 else Const(1)
    return (step.value > 0) - (step.value < 0) if isinstance(step, Const) else 0
