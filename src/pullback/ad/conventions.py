"""How a function's `back` is called."""

from __future__ import annotations

from pullback import ir
from pullback.ad.cotangents import is_buffer
from pullback.ir import Var
from pullback.util.structs import struct


@struct
class Convention:
    """`back(*cotangents of seeds, *cotangents of buffers)`, with results and parameters given by position.

    It adds into the cotangents of `buffers`, which makes `x[i]` O(1) through calls, and returns those of `values`.
    """

    seeds: list[int]
    buffers: list[int]
    values: list[int]

    @property
    def has_back(self) -> bool:
        return bool(self.buffers or (self.seeds and self.values))


def convention(function: ir.Function, active: set[Var], buffered: set[Var] | None = None) -> Convention:
    """By default every array and list is a buffer."""
    seeds = [at for at, result in enumerate(function.results) if result in active]
    params = [(at, param) for at, param in enumerate(function.params) if param in active]
    buffers = [at for at, param in params if is_buffer(param) and (buffered is None or param in buffered)]
    return Convention(seeds, buffers, [at for at, _ in params if at not in buffers])


def indexed_roots(function: ir.Function) -> set[Var]:
    """The variables whose cotangents are updated piece by piece."""
    ops = list(ir.walk(function.body))
    bases = {op.base for op in ops if isinstance(op, ir.Load | ir.Store)}
    return bases.union(ir.variables(arg for op in ops if isinstance(op, ir.Call) for arg in op.args))
