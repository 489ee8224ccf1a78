"""The verifier finds each kind of broken IR, and no pass skips an operation that it does not know."""

import operator

import numpy as np
import pytest
from ir_kit import LINE, function_of, lines, lowered

from pullback import ir
from pullback.ad.activity import flows
from pullback.backend.python.modules import Module
from pullback.ir import Const, Var
from pullback.ir.printer import format_function
from pullback.ir.types import BOOL, FLOAT, INT
from pullback.ir.verifier import InvalidIR, verify
from pullback.passes.dce import dce
from pullback.passes.summaries import summarise


def used_before_defined(code, x, flag):
    code.apply(operator.neg, FLOAT, Var(FLOAT))


def defined_twice(code, x, flag):
    code.emit(ir.Apply(LINE, [x], float, (Const(1),)))


def leaves_its_arm(code, x, flag):
    with code.nested() as arm:
        inner = code.apply(operator.neg, FLOAT, x)
    code.emit(ir.If(LINE, flag, arm, []))
    code.apply(operator.neg, FLOAT, inner)


def set_in_one_arm(code, x, flag):
    code.emit(ir.If(LINE, flag, [ir.Copy(LINE, Var(FLOAT), x)], []))


def float_into_integer(code, x, flag):
    code.emit(ir.Loop(LINE, Var(INT), (Const(3),), None, [ir.Carry(Var(INT), Const(0), x, Var(INT))], []))


def endless(code, x, flag):
    code.emit(ir.Loop(LINE, None, (), None, [], []))


def indexes_a_number(code, x, flag):
    code.emit(ir.Load(LINE, Var(FLOAT), x, Const(0)))


def wrong_arity(code, x, flag):
    code.emit(ir.Call(LINE, [], ir.Function("g", [], [], [], LINE), [x]))


@pytest.mark.parametrize(
    ("build", "fault"),
    [
        (used_before_defined, "does not dominate"),
        (defined_twice, "defined twice"),
        (leaves_its_arm, "does not dominate"),
        (set_in_one_arm, "an arm does not set"),
        (float_into_integer, "a float flows into"),
        (endless, "no way to end"),
        (indexes_a_number, "is no array"),
        (wrong_arity, "does not fit g"),
    ],
)
def test_a_fault_is_named_with_its_stage(build, fault):
    code, params = ir.Builder(LINE), [Var(FLOAT, "x"), Var(BOOL, "flag")]
    verify(function_of(params, code), "nothing")
    build(code, *params)
    with pytest.raises(InvalidIR, match=f"after this pass: .*{fault}"):
        verify(function_of(params, code), "this pass")


class Unknown(ir.Discard.__base__):
    pass


@pytest.mark.parametrize(
    "visit",
    [lambda f: verify(f, ""), format_function, dce, summarise, lambda f: [*flows(*f.body)], lambda f: Module([f])],
)
def test_an_unknown_operation_raises(visit):
    with pytest.raises((AssertionError, TypeError), match="Unknown"):
        visit(ir.Function("f", [], [Unknown(LINE)], [], LINE))


def test_the_printer():
    def clipped(x, limit):
        if x[0] > limit:
            x[1:] = 0.0
        return np.sum(x)

    assert lines(lowered(clipped, np.ones(2, np.float32), 1.0)) == [
        "func clipped(%x: float32[:], %limit: float):",
        "  %1: float32 = %x[0]",
        "  %2: bool = gt(%1, %limit)",
        "  if %2:",
        "    %x[slice(1, None, None)] = 0.0",
        "  %3: float32 = sum(%x)",
        "  return %3",
    ]
