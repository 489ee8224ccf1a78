"""Where and how often each variable's elements are needed."""

from __future__ import annotations

import operator
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pullback import ir
from pullback.ir import Var
from pullback.loops import scalar_ops

_SWEEPING = (np.sum, np.ndarray.sum, np.mean, np.ndarray.mean, np.dot, operator.matmul)


@dataclass
class Uses:
    """How each variable of a function is used."""

    last: dict[Var, int] = field(default_factory=dict)
    positions: dict[ir.Op, int] = field(default_factory=dict)
    # The operations that will loop over its elements, itself or as part of their formulas.
    sinks: dict[Var, set[Any]] = field(default_factory=lambda: defaultdict(set))
    repeated: set[Var] = field(default_factory=set)
    _blocks: dict[ir.Op, ir.Block] = field(default_factory=dict)
    _makers: dict[Var, ir.Op] = field(default_factory=dict)
    _depths: dict[Var, int] = field(default_factory=dict)

    def scan(self, block: ir.Block, depth: int = 0) -> None:
        for op in block:
            self.positions[op], self._blocks[op] = len(self.positions), block
            self._makers.update(dict.fromkeys(op.defined(), op))
            self._depths.update(dict.fromkeys(op.defined(), depth))
            if isinstance(op, ir.Loop):
                self._depths.update(dict.fromkeys((carry.param for carry in op.carried), depth + 1))
            for inner in op.blocks():
                self.scan(inner, depth + isinstance(op, ir.Loop))
            if isinstance(op, ir.CustomVJP):
                self.positions.update(dict.fromkeys(ir.walk(op.backward), self.positions[op]))
            for each in ir.walk([op]) if op.blocks() else [op]:
                for var in ir.variables(each.operands(), shapes=False):
                    if self._depths.get(var, 0) <= depth or var not in self.last or each is op:
                        self.last[var] = len(self.positions) - (not op.blocks())
            if not _reads_no_elements(op):
                self.repeated.update(v for v in ir.variables(op.operands(), False) if self._depths.get(v, 0) < depth)

    def is_swept(self, var: Var) -> bool:
        """Whether a sum, a product or an assignment in the variable's own block reads each of its elements."""
        sinks = (op for op in self.sinks[var] if self._blocks.get(op) is self._blocks[self._makers[var]])
        return any(isinstance(op, ir.Store) or getattr(op, "function", None) in _SWEEPING for op in sinks)

    def find_sinks(self, ops: list[ir.Op]) -> None:
        for op in reversed(ops):
            is_formula = isinstance(op, ir.Apply) and scalar_ops.scalar_function(op) is not None
            for var in () if _reads_no_elements(op) else ir.variables(op.operands(), shapes=False):
                self.sinks[var] |= self.sinks[op.defined()[0]] if is_formula else {op}


def _reads_no_elements(op: ir.Op) -> bool:
    return isinstance(op, ir.Apply) and op.function in (len, np.size, np.zeros_like, np.ones_like, np.empty_like)
