"""Dead code elimination, SSA construction, inlining, outlining and summaries, each alone."""

import operator

import numpy as np
from ir_kit import LINE, function_of, lines, lowered, run

from pullback import ir
from pullback.ir import Const, Var
from pullback.ir.types import BOOL, FLOAT, INT
from pullback.ir.verifier import verify
from pullback.passes.dce import dce
from pullback.passes.inline import inline
from pullback.passes.outline import outline
from pullback.passes.ssa import to_ssa, without_trivial_phis
from pullback.passes.summaries import Summary, summarise
from pullback.primitives.effects import Effect


def calls(function):
    return [op.function for op in ir.walk(function.body) if isinstance(op, ir.Call)]


def test_dce_keeps_what_may_raise():
    code, x = ir.Builder(LINE), Var(FLOAT, "x")
    code.apply(operator.neg, FLOAT, code.apply(abs, FLOAT, x))
    code.emit(ir.Apply(LINE, [Var(FLOAT)], operator.truediv, (Const(1.0), x)))
    assert lines(dce(function_of([x], code, x)))[1:] == ["  %1: float64 = truediv(1.0, %x)", "  return %x"]


def counted_loop(code, step):
    with code.nested() as body:
        step(index := Var(INT, "i"))
    code.emit(ir.Loop(LINE, index, (Const(4),), None, [], body))


def test_dce_drops_a_carry_that_only_feeds_itself():
    code, x, used, unused = ir.Builder(LINE), Var(FLOAT, "x"), Var(FLOAT, "used"), Var(FLOAT, "unused")
    for var in (used, unused):
        code.assign(var, x)
    counted_loop(code, lambda i: [code.assign(v, code.apply(operator.add, FLOAT, v, i)) for v in (used, unused)])
    function = dce(to_ssa(function_of([x], code, used), {used, unused}))
    assert [carry.param.hint for carry in function.body[0].carried] == ["used"]
    assert run(function, 1.0) == 7.0


def test_ssa_merges_a_variable_that_one_arm_sets():
    code, x, flag, y = ir.Builder(LINE), Var(FLOAT, "x"), Var(BOOL, "flag"), Var(FLOAT, "y")
    code.assign(y, x)
    with code.nested() as arm:
        code.assign(y, code.apply(operator.neg, FLOAT, y))
    code.emit(ir.If(LINE, flag, arm, []))
    function = to_ssa(function_of([x, flag], code, y), {y})
    verify(function, "SSA")
    assert (run(function, 2.0, True), run(function, 2.0, False)) == (-2.0, 2.0)


def test_a_carry_that_never_changes_goes():
    code, x, y = ir.Builder(LINE), Var(FLOAT, "x"), Var(FLOAT, "y")
    code.assign(y, x)
    counted_loop(code, lambda _: code.assign(y, y))
    function = to_ssa(function_of([x], code, y), {y})
    assert len(function.body[0].carried) == 1
    function = without_trivial_phis(function)
    assert (function.body[0].carried, function.results) == ([], [x])


def two_loops(x):
    total = 0.0
    for i in range(3):
        total += x * i
    for _ in range(2):
        total *= x
    return total


def test_inlining_undoes_outlining():
    function = lowered(two_loops, 2.0)
    outlined, parts = outline(function, lambda ops: ([op] if isinstance(op, ir.Loop) else op for op in ops), "part")
    assert calls(outlined) == parts and len(parts) == 2
    assert calls(inline(outlined, lambda callee: callee is parts[0])) == parts[1:]
    inlined = inline(outlined, lambda _: True)
    assert lines(inlined) == lines(function)
    assert run(inlined, 2.0) == two_loops(2.0)


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


def test_recursion_is_inlined_once():
    entry = lowered(power, 2.0, 3)
    (recursive,) = ir.functions_from(entry)[1:]
    assert calls(recursive) == [recursive]
    assert calls(inline(entry, lambda _: True)) == [recursive]


def test_a_summary_has_writes_views_and_effects():
    def f(a, b, c):
        a[1:][0] = c[0]
        print("done")
        return b[::2]

    entry = lowered(f, np.ones(3), np.ones(3), np.ones(3))
    assert summarise(entry)[entry] == Summary(Effect.OUTPUT, frozenset([0]), frozenset([1]))


def test_the_summary_of_a_recursive_function_reaches_a_fixed_point():
    """It writes its first array, and calls itself with the two exchanged."""
    code, (a, b) = ir.Builder(LINE), lowered(lambda a, b: a + b, np.ones(1), np.ones(1)).params
    recursive = function_of([a, b], code)
    code.emit(ir.Store(LINE, a, Const(0), Const(0.0), FLOAT))
    code.emit(ir.Call(LINE, [], recursive, [b, a]))
    assert summarise(recursive)[recursive].writes == {0, 1}
