"""Which values of static code can change its pattern: those that reach a branch, an index or a shape."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import assert_never

import numpy as np

from pullback import ir
from pullback.api.sparse.calls import is_elementwise
from pullback.api.sparse.spreading import has_fixed_shape
from pullback.errors import NotStatic
from pullback.ir import Operand, Var, number_of
from pullback.loops.intrinsics import BailOut
from pullback.primitives.adjoints import adjoint_of
from pullback.support.checks import is_fractional

_READ_SHAPES = (len, np.size, np.shape, np.ndim, np.zeros_like, np.ones_like, np.empty_like, is_fractional)
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_MASKING = (*_COMPARISONS, operator.and_, operator.or_, operator.xor, operator.invert)


def is_check(op: ir.If) -> bool:
    """It only raises, and so will the passes that compute the entries. Code may rely on not bailing out."""
    if any(isinstance(each, ir.Raise) and each.exception is BailOut for each in ir.walk([op])):
        return False
    return any(map(ir.diverges, op.blocks())) and all(ir.diverges(arm) or not arm for arm in op.blocks())


def _values(operands: Iterable[Operand | None]) -> Iterator[Var]:
    return ir.variables(operands, shapes=False)


def _read(op: ir.Apply) -> list[Operand]:
    return op.operands()[op.function in _READ_SHAPES :]


def _shaping(op: ir.Apply) -> list[Operand]:
    """The operands that have a say in the shape of the result, or in where its elements come from."""
    if op.function is np.where and len(op.args) == 1:
        return op.operands()
    if op.function in _MASKING or is_elementwise(op.function, op.rule):
        return []
    if op.rule is None:
        return _read(op) if any(number_of(var).may_be_array or not number_of(var).members for var in op.results) else []
    varying = adjoint_of(op.rule).varying if has_fixed_shape(op.function, op.rule) else ()
    pairs = zip(op.parameters, op.operands(), strict=True)
    return [x for name, x in pairs if name not in varying]


class Decisions:
    """`values` are all that the pattern depends on, besides the shapes of the inputs.

    A branch in a loop that the `moving` inputs steer is `joined`, if it can be: the pattern has what both of its arms
    give, and so stays valid when the branch goes the other way.
    """

    def __init__(self, function: ir.Function, moving: Iterable[Var], also: Iterable[Var]) -> None:
        self._edges: list[tuple[Var, Var]] = []
        self._aliases: list[tuple[Var, Var]] = []
        self._roots = set(also)
        self._branches: list[ir.If] = []
        self._stored: list[tuple[Var, Var]] = []
        self._visit(function.body, [], False)
        self._aliases += [(b, a) for a, b in self._aliases]
        self._edges += [(each, var) for base, var in self._stored for each in self.aliases([base])]
        steered = ir.reachable(moving, [(source, target) for target, source in self._edges])
        written = self.aliases(op.base for op in ir.walk(function.body) if isinstance(op, ir.Store | ir.Append))
        self.joined = {op for op in self._branches if op.test in steered and self._can_join(op, written)}
        while True:
            tests = [op.test for op in self._branches if op not in self.joined]
            self.values = ir.reachable([*self._roots, *tests], self._edges)
            if not (needed := {op for op in self.joined if op.test in self.values}):
                break
            self.joined -= needed

    def aliases(self, variables: Iterable[Var]) -> set[Var]:
        return ir.reachable(variables, self._aliases)

    def _can_join(self, op: ir.If, written: set[Var]) -> bool:
        inner = list(ir.walk([op]))
        is_endless = any(isinstance(each, ir.Loop) and not each.is_counted for each in inner)
        has_lists = any(isinstance(each, ir.Append) for each in inner) or any(map(ir.is_list, op.merged()))
        return not (is_endless or has_lists or any(map(ir.diverges, op.blocks()))) and written.isdisjoint(op.merged())

    def _flow(self, targets: Iterable[Var], operands: Iterable[Operand | None], may_alias: bool = False) -> None:
        pairs = [(target, source) for source in list(_values(operands)) for target in targets]
        self._edges += pairs
        self._aliases += [pair for pair in pairs if may_alias and all(map(_is_mutable, pair))]

    def _visit(self, block: ir.Block, tests: list[Var], in_loop: bool) -> None:
        for op in block:
            match op:
                case ir.Apply():
                    self._flow(op.results, _read(op), op.may_view or (op.rule is None and op.function not in _MASKING))
                    self._roots.update(_values(_shaping(op)))
                case ir.Load():
                    self._flow([op.result], [op.base], True)
                    self._roots.update(_values([op.index]))
                case ir.Store() | ir.Append():
                    self._stored += [(op.base, var) for var in _values([op.value, *tests])]
                    self._flow([op.base], [op.value] * ir.is_list(op.base), True)
                    self._roots.update(_values([op.index] if isinstance(op, ir.Store) else []))
                case ir.Copy():
                    self._flow([op.result], [op.source, *tests[-1:]], True)
                case ir.CustomVJP():
                    for result, value in zip(op.results, op.values, strict=True):
                        self._flow([result], [value], True)
                case ir.If() if not is_check(op):
                    self._branches.append(op) if in_loop else self._roots.add(op.test)
                    for arm in op.blocks():
                        self._visit(arm, [*tests, op.test], in_loop)
                case ir.Loop():
                    self._roots.update(_values([*op.bounds, op.flag]))
                    for carry in op.carried:
                        self._flow([carry.param, carry.result], [carry.initial, carry.next], True)
                    self._visit(op.body, tests, True)
                case ir.If() | ir.Raise() | ir.Discard():
                    pass
                case ir.Call() | ir.Product() | ir.Invoke() | ir.Push() | ir.Pop():
                    raise NotStatic(f"a pattern cannot be followed through a {type(op).__name__}")
                case _:
                    assert_never(op)


def _is_mutable(var: Var) -> bool:
    return ir.is_list(var) or number_of(var).may_be_array
