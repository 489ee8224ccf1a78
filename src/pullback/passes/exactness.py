"""Finds the values that can reach a comparison, an integer or an index.

A last bit that differs there can change the path that a program takes, so kernels compute them as Python does.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator

import numpy as np

from pullback import ir
from pullback.ir import Operand, Var, number_of
from pullback.primitives.adjoints import adjoint_of

_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)
# Rounding does not decide these, short of an overflow. The last two only decide whether a slower form runs.
_CLASSIFYING = ("isnan", "isinf", "isfinite", "is_fractional", "is_of_type", "is_between")


def mark_exact(entry: ir.Function, leaving: Iterable[Operand]) -> None:
    """Sets their rounding. `leaving` are the values that go on to code outside the IR, which may compare them."""
    ops = ir.all_ops(entry)
    views, selections = ir.Views(ops), _selections(ops)
    decisive = list(leaving)
    for op in ops:
        if isinstance(op, ir.Apply) and _jumps(op) and selections.isdisjoint(op.results):
            decisive += op.operands()
        elif isinstance(op, ir.Store) and not number_of(op.base).has_dtype("fc"):
            decisive.append(op.value)
        elif isinstance(op, ir.If):
            decisive.append(op.test)
    edges = (
        (views.root(result), views.root(source))
        for operand, result in itertools.chain(ir.written_arguments(entry), *map(_data_flow, ops))
        if number_of(result).has_dtype("fc")
        for source in ir.variables([operand], shapes=False)
    )
    exact = ir.reachable(map(views.root, ir.variables(decisive, shapes=False)), edges)
    for op in ops:
        if isinstance(op, ir.Apply) and not exact.isdisjoint(op.results):
            op.rounding = ir.Rounding.EXACT


def _jumps(op: ir.Apply) -> bool:
    """Whether its result is a step function of a float."""
    if op.effect or op.function in (len, np.size) or getattr(op.function, "__name__", "") in _CLASSIFYING:
        return False
    if op.function in (operator.eq, operator.ne) and op.args[0] is op.args[1]:
        return False
    if op.rule is None:
        return op.function not in (np.zeros_like, np.ones_like, np.empty_like)
    is_remainder = getattr(op.function, "__name__", "") in ("mod", "fmod", "modf", "remainder", "unwrap")
    return (
        is_remainder
        or (op.function is np.where and number_of(op.args[0]).has_dtype("f"))
        or not adjoint_of(op.rule).varying
    )


def _selections(ops: list[ir.Op]) -> set[Var]:
    """The tests that only choose the larger or the smaller of two values, which is continuous in both."""
    tests = {op.results[0]: op for op in ops if isinstance(op, ir.Apply) and op.function in _ORDERINGS}
    uses = ir.use_counts([op for op in ops if not op.blocks()])
    uses.update(var for op in ops if op.blocks() for var in ir.variables(op.operands()))
    found = set()
    for op in ops:
        if isinstance(op, ir.If) and op.test in tests and uses[op.test] == 1:
            chosen = [arm[0].source for arm in op.blocks() if len(arm) == 1 and isinstance(arm[0], ir.Copy)]
            compared = tests[op.test].args
            if len(chosen) == 2 and {_key(each) for each in chosen} == {_key(each) for each in compared}:
                found.add(op.test)
    return found


def _key(operand: Operand) -> object:
    return operand.value if isinstance(operand, ir.Const) and np.isscalar(operand.value) else operand


def _data_flow(op: ir.Op) -> Iterator[tuple[Operand, Var]]:
    if isinstance(op, ir.Loop):
        for carry in op.carried:
            yield from ((carry.initial, carry.param), (carry.next, carry.param), (carry.param, carry.result))
    elif isinstance(op, ir.Store | ir.Append):
        yield op.value, op.base
    elif isinstance(op, ir.Call):
        yield from zip([*op.args, *op.function.results], [*op.function.params, *op.results], strict=True)
    elif isinstance(op, ir.CustomVJP):
        yield from zip(op.values, op.results, strict=True)
    else:
        yield from ((operand, result) for operand in op.operands() for result in op.defined())
