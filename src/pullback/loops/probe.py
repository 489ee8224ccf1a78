"""A dry run of static code, which writes nothing and takes one step of each loop, to learn how large things are."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import ir
from pullback.ir import Const, Operand, Var, number_of
from pullback.ir.inference import evaluated
from pullback.primitives.effects import Effect
from pullback.support.generators import on_copies
from pullback.util.locks import quietly
from pullback.util.numpy_errors import ignoring

UNKNOWN_STEPS = 10
_INITIALISED: dict[Any, Callable[..., Any]] = {np.empty: np.ones, np.empty_like: np.ones_like}


class Sizes:
    """`examples` has a value for each variable that could be given one. If `is_quick`, no array is computed."""

    def __init__(self, function: ir.Function, inputs: dict[Var, Any], is_quick: bool) -> None:
        self.examples, self.inputs, self.is_quick = dict(inputs), set(inputs), is_quick
        self.steps: dict[ir.Op, int] = {}
        with quietly():
            ignoring(self._run)(function.body)

    def _value(self, operand: Operand) -> Any:
        if isinstance(operand, Var):
            return self.examples[operand]
        return (
            operand.value if isinstance(operand, Const) else evaluated(operand, list(map(self._value, operand.items)))
        )

    def _run(self, block: ir.Block) -> None:
        for op in block:
            # An operation on unknown or made-up values may fail in any way. Its results then stay unknown.
            with contextlib.suppress(Exception):
                self._step(op)

    def _bind(self, variables: list[Var], operands: list[Any]) -> None:
        for var, operand in zip(variables, operands, strict=True):
            with contextlib.suppress(KeyError):
                self.examples[var] = self._value(operand)

    def _step(self, op: ir.Op) -> None:
        match op:
            case ir.Apply() if self.is_quick and any(number_of(var).may_be_array for var in op.results):
                self.examples[op.results[0]] = self.examples[op.results[0].like]
            case ir.Apply() if op.results and op.effect in (Effect.NONE, Effect.DRAW):
                function = on_copies(op.function) if op.effect else _INITIALISED.get(op.function, op.function)
                found = function(*map(self._value, op.args), **{k: self._value(v) for k, v in op.kwargs.items()})
                self.examples.update(zip(op.results, found if op.unpacks else [found], strict=True))
            case ir.Load():
                base = self.examples[op.base]
                self.examples[op.result] = base.T if op.index is None else base[self._value(op.index)]
            case ir.Append() if not self.examples[op.base] and op.base not in self.inputs:
                self.examples[op.base].append(self._value(op.value))
            case ir.Copy():
                self._bind([op.result], [op.source])
            case ir.CustomVJP():
                self._bind(op.results, op.values)
            case ir.If():
                self._run(op.then if self._value(op.test) else op.orelse)
            case ir.Loop():
                self._loop(op)

    def _loop(self, op: ir.Loop) -> None:
        for variables in ([carry.param for carry in op.carried], [carry.result for carry in op.carried]):
            self._bind(variables, [carry.initial for carry in op.carried])
        with contextlib.suppress(Exception):
            steps = range(*map(self._value, op.bounds))
            self.steps[op] = len(steps) if op.flag is None else min(len(steps), UNKNOWN_STEPS)
            self.examples[op.index] = steps[self.steps[op] // 2]  # type: ignore[index]
        self._run(op.body)

    def example(self, operand: Operand) -> Any:
        return self.examples.get(operand) if isinstance(operand, Var) else None

    def size(self, operand: Operand) -> int:
        """Of an array, if it is known. Otherwise one."""
        return int(getattr(self.example(operand), "size", 1))

    def elements(self, op: ir.Op) -> int:
        """How many elements an operation works on."""
        if isinstance(op, ir.Load):
            return 1 if op.basic else self.size(op.result)
        if isinstance(op, ir.Store):
            return self.size(op.value)
        return max(map(self.size, [*op.defined(), *ir.variables(op.operands(), shapes=False)]), default=1)
