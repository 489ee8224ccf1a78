"""What a kernel needs to know of sizes before it starts: those of its results, and whether its nests are large."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

import numpy as np

from pullback import ir
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.ir.types import FLOAT, INT
from pullback.loops import cost
from pullback.loops.affine import Forms, is_integer
from pullback.loops.intrinsics import Outgrown
from pullback.loops.scalarise.functions import Scalarised
from pullback.passes.dce import dce


def allocator(scalarised: Scalarised, outputs: list[Var]) -> ir.Function:
    """A function of the kernel's arguments, which makes the arrays for some of the original's results."""
    function, code = scalarised.function, ir.Builder(scalarised.function.line)
    params = function.params[: len(function.params) - len(scalarised.outputs)]
    # A narrow integer would wrap in arithmetic, and leave the kernel a buffer that is too small.
    values: dict[Var, Operand] = {var: code.apply(int, INT, var) for var in params if is_integer(var)}
    known = set(params)
    for op in function.body:
        read = list(ir.variables(op.operands(), shapes=False))
        is_whole = all(number_of(var).is_scalar and number_of(var).only_dtypes("biu") for var in (*read, *op.defined()))
        if isinstance(op, ir.Apply) and is_whole and known.issuperset(ir.variables(op.operands())):
            known.update(op.results)
            code.block += ir.renamed([ir.replaced(op, safe=True)], values)
    results: list[Operand] = []
    for buffer, shape in (scalarised.outputs[var] for var in outputs):
        lengths = ir.substituted(ir.Tuple(shape), lambda var: values.get(var, var))
        results.append(code.apply(np.empty, buffer.type, lengths, next(iter(number_of(buffer).members)).dtype.type))
    return ir.verified(
        dce(ir.Function("allocate", params, code.block, [ir.Tuple(tuple(results))], function.line)), "sizing"
    )


def size_test(function: ir.Function, params: list[Var]) -> ir.Block:
    """Operations that raise `Outgrown` if some of the parameters make a nest of loops over elements large.

    A count such as `n - 2` is taken for `n`, and one that no parameter gives for one.
    """
    forms, known = Forms.of_block(function.body), dict[Var, ir.Op | None].fromkeys(filter(is_integer, params))
    for op in function.body:
        if isinstance(op, ir.Apply) and op.function is operator.getitem and set(ir.variables(op.args)) <= set(params):
            known[op.results[0]] = op

    def factors(count: Atom) -> list[Atom]:
        found = sorted((var for var, by in forms.of(count).terms if by > 0 and var in known), key=list(known).index)
        return [count] if isinstance(count, Const) else [*found[:1]]

    def nests(block: ir.Block, outer: tuple[Atom, ...]) -> Iterator[tuple[Atom, ...]]:
        for op in block:
            counts = (*outer, *factors(op.bounds[0])) if isinstance(op, ir.Loop) and op.is_map else outer
            yield from (nest for inner in op.blocks() for nest in nests(inner, counts))
        yield from [outer] * any(ir.variables(outer))

    found = {tuple(x.value if isinstance(x, Const) else x for x in nest): nest for nest in nests(function.body, ())}
    code = ir.Builder(function.line)
    values: dict[Var, Operand] = {}
    code.block += ir.cloned([op for op in known.values() if op], values)
    for key, nest in found.items():
        if not any(set(key) <= set(other) and len(key) < len(other) for other in found):
            counts = (ir.substituted(count, lambda var: values.get(var, var)) for count in nest)
            size = functools.reduce(functools.partial(code.apply, operator.mul, FLOAT), counts)
            code.raise_if(code.test(operator.ge, size, cost.LARGE), Outgrown)
    return code.block
