"""Keeps out of kernels the arrays whose order in memory can be seen, unless NumPy too gives them C order.

NumPy's results follow the layout of their operands. That decides whether `ravel` makes a view or a copy, and what
`order="K"` means, so a program's values can depend on it.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator

import numpy as np

from pullback import ir
from pullback.ad.activity import flows
from pullback.ir import Operand, Var, number_of
from pullback.ir.types import ListOf
from pullback.loops.scalarise.expansions import named
from pullback.loops.scalarise.functions import Signature
from pullback.passes.aliases import Hazards

MISLAID = "NumPy may lay the result out in another order"
_PRODUCTS = named("matmul dot") | {operator.matmul}
_COPIES = (np.ndarray.copy, np.ascontiguousarray)


class Layouts:
    def __init__(self, entry: ir.Function, hazards: Hazards) -> None:
        ops = ir.all_ops(entry)
        # Only the caller can tell: code that asks for a layout, or writes through what may be a view, is not static.
        returned = [var for op in ops for var in op.defined() if hazards.is_returned(var)]
        self.seen = _reached(returned, ((result, source) for source, result in _links(ops)))

    def mislaid(self, part: ir.Function, signature: Signature) -> set[Var]:
        """The arrays that keep a part from being a kernel."""
        ops = ir.all_ops(part)
        strided = (var for var, form in zip(part.params, signature, strict=True) if form and not form.is_contiguous)
        turned = (var for op in ops if _reorders(op) for var in op.defined())
        found = _reached([*strided, *turned], _links(ops)) & self.seen
        return set() if found.isdisjoint(ir.variables(part.results)) else found


def _has_layout(var: Var) -> bool:
    return any(kind.ndim > 1 for kind in number_of(var).members)


def _reached(start: list[Var], links: Iterable[tuple[Var, Var]]) -> set[Var]:
    return ir.reachable(filter(_has_layout, start), links)


def _links(ops: list[ir.Op]) -> Iterator[tuple[Var, Var]]:
    """Each array, with one whose layout may follow its own."""
    for op in ops:
        pairs: Iterable[tuple[Operand, Var]] = flows(op)
        if _is_in_c_order(op) or (isinstance(op, ir.Store) and not isinstance(op.base.type, ListOf)):
            continue
        if isinstance(op, ir.Apply | ir.Load):
            pairs = ((operand, result) for operand in op.operands() for result in op.defined())
        elif isinstance(op, ir.CustomVJP):
            pairs = zip(op.values, op.results, strict=True)
        for operand, result in pairs:
            yield from ((var, result) for var in ir.variables([operand]) if _has_layout(var) and _has_layout(result))


def _is_in_c_order(op: ir.Op) -> bool:
    if not isinstance(op, ir.Apply) or op.kwargs:
        return False
    is_matrix_product = op.function in _PRODUCTS and number_of(op.results[0]).ndim == 2
    return is_matrix_product or (op.function in _COPIES and len(op.args) == 1)


def _reorders(op: ir.Op) -> bool:
    if isinstance(op, ir.Load):
        return op.index is None or (not op.basic and isinstance(op.index, ir.Tuple))
    return isinstance(op, ir.Apply) and op.rule is not None and op.rule.reorders
