"""Joins a function of the IR to its caller's containers and objects."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from pullback import ir, tree
from pullback.ad.cotangents import OWNED, Cotangents
from pullback.ad.pullbacks import NO_LINE, Context, pullback, without_back
from pullback.ir import Const, Operand, Var, number_of
from pullback.ir.program import Program
from pullback.ir.types import UNKNOWN
from pullback.passes.dce import dce
from pullback.support import structures
from pullback.support.shapes import shapes_of
from pullback.support.unpacking import packed_gradient


def public_pullback(
    program: Program, function: ir.Function, context: Context, seeds: list[Var], params: list[Var]
) -> ir.Function:
    """A function of the user's own arguments, whose `back` returns gradients that mirror them.

    It takes `params` if there are any, and otherwise the arguments and the other inputs that it reads.
    """
    floats = [var for op in ir.walk(function.body) for var in op.defined()]
    dtypes = {kind.dtype for var in (*function.params, *floats) for kind in number_of(var).members}
    has_only_doubles = all(dtype == np.float64 for dtype in dtypes if dtype.kind in "fc")

    def finish(cotangents: Cotangents) -> list[Operand]:
        mirror = ir.Tuple(tuple(program.gradients or ()))
        return [assembled(cotangents.code, mirror, lambda var: _gradient(var, cotangents, has_only_doubles))]

    if program.gradients is None:
        made = ir.replaced(without_back(function, context), is_pullback=False)
    else:
        made = pullback(function, context, seeds, [], finish)
    body = [*_accesses(program), *made.body, *write_backs(program)]
    made = dce(ir.replaced(made, body=body, results=[program.result]))
    read = set(ir.free_variables(made.body, [*made.results, *(ir.captures(made.back) if made.back else ())]))
    made.params = params or [
        *program.arguments,
        *(x for x in function.params if x in read and x not in program.arguments),
    ]
    return made


def assembled(code: ir.Builder, mirror: Operand, gradient: Callable[[Var], Operand]) -> Operand:
    """A mirror, with the gradient of each input in its place."""
    if isinstance(mirror, ir.Unpacked):
        packing, *columns = ir.variables([mirror])
        return code.apply(packed_gradient, UNKNOWN, packing, *map(gradient, columns))
    if isinstance(mirror, ir.Aggregate):
        return mirror.with_items([assembled(code, item, gradient) for item in mirror.items])
    return gradient(mirror) if isinstance(mirror, Var) else mirror


def _accesses(program: Program) -> ir.Block:
    """Reads each input from the argument that holds it. The guard has checked that it is there."""
    code = ir.Builder(NO_LINE)
    for var, access in program.accesses.items():
        value = access.argument
        for at, (is_attribute, key) in enumerate(access.steps, 1):
            result = var if at == len(access.steps) else Var(UNKNOWN)
            function = getattr if is_attribute else operator.getitem
            code.emit(ir.Apply(code.line, [result], function, (value, Const(key)), safe=True))
            value = result
    return code.block


def write_backs(program: Program) -> ir.Block:
    code = ir.Builder(NO_LINE)
    for each in program.write_backs:
        # Any `__setattr__` of the user's has already run, as part of the static code.
        store = tree.store_attribute if each.is_attribute else operator.setitem
        code.mutate(store, each.owner, Const(each.key), each.value)
        if each.flag is not None:
            code.block.append(ir.If(code.line, each.flag, [code.block.pop()], []))
    return code.block


def _gradient(var: Var, cotangents: Cotangents, has_only_doubles: bool) -> Operand:
    """An input's cotangent as the caller gets it: of the input's type, unconjugated, and sharing no memory."""
    code, (kind,) = cotangents.code, number_of(var).members
    if kind.dtype.kind not in "fc":
        return Const(None)
    value, dtype = cotangents.ensure(var, OWNED), kind.dtype.type
    if ir.is_list(var):
        shapes = cotangents.residuals.call(var, f"{var.hint}_shapes", shapes_of, UNKNOWN, var)
        return code.apply(structures.list_gradient, var.type, value, shapes, kind.cls, dtype)
    if kind.dtype.kind == "c":
        value = code.apply(np.conjugate, value.type, value)
    if kind.cls is not np.ndarray:
        return code.apply(kind.cls, var.type, value)
    if not kind.ndim:
        return code.apply(np.array, var.type, value, dtype)
    return value if has_only_doubles else code.apply(np.asarray, var.type, value, dtype)
