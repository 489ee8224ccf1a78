"""Which loops over rows can be queued, and what must wait for them."""

import operator

import numpy as np
import pytest

from pullback import ir
from pullback.ir import Const, Var
from pullback.ir.types import FLOAT, INT, number
from pullback.loops import intrinsics
from pullback.loops.affine import Forms
from pullback.loops.skewing import skew_of

LINE = ir.Line("", 0, "")
GRID = number(np.zeros((1, 1)))
u, v, gain, other = (Var(GRID, name) for name in ("u", "v", "gain", "other"))
n = Var(INT, "n")


def load(code, array, *index):
    code.emit(ir.Load(LINE, result := Var(FLOAT), array, ir.Tuple(tuple(map(ir.as_operand, index)))))
    return result


def store(code, array, *index, value=1.0, sign=0):
    code.emit(ir.Store(LINE, array, ir.Tuple(tuple(map(ir.as_operand, index))), ir.as_operand(value), FLOAT, sign=sign))


def rows(code, step):
    with code.nested() as body:
        step(i := Var(INT, "i"))
    code.emit(ir.Loop(LINE, i, (n,), None, [], body, is_map=True, is_parallel=True))


def time_step(last):
    """u[i + 1] = v[i] + v[i + 2] * gain[0], then v[i + 1] = u[i + 1], and then `last`."""
    code = ir.Builder(LINE)

    def plus(i, by):
        return code.apply(operator.add, INT, i, by)

    def spread(i):
        scaled = code.apply(operator.mul, FLOAT, load(code, v, plus(i, 2), 0), load(code, gain, 0, 0))
        store(code, u, plus(i, 1), 0, value=code.apply(operator.add, FLOAT, load(code, v, i, 0), scaled))

    rows(code, spread)
    rows(code, lambda i: store(code, v, plus(i, 1), 0, value=load(code, u, plus(i, 1), 0)))
    last(code)
    return ir.Loop(LINE, Var(INT, "t"), (n,), None, [], code.block)


def reading_in_a_branch(code):
    with code.nested() as arm:
        load(code, u, 3, 4)
    code.emit(ir.If(LINE, n, arm, []))


def product_into(array):
    return lambda code: code.emit(ir.Product(LINE, array, other, other, (False, False), ((), (), ())))


def found_again(array):
    return lambda code: code.emit(ir.Apply(LINE, [array], intrinsics.array_at, (n, ir.Tuple((n, n)))))


def made_anew(array):
    return lambda code: code.emit(ir.Apply(LINE, [array], np.zeros, (ir.Tuple((n, n)),)))


STATEMENTS = {
    "reading what they write": (lambda code: load(code, u, 3, 4), True),
    "adding to what they write": (lambda code: store(code, v, 3, 4, sign=1), True),
    "writing what they read": (lambda code: store(code, gain, 0, 2), True),
    "clearing what they read": (lambda code: code.mutate(intrinsics.clear, gain), True),
    "a product into what they read": (product_into(gain), True),
    "a loop along the other axis": (lambda code: rows(code, lambda j: store(code, u, 0, j)), True),
    "moving what they write": (found_again(u), True),
    "new zeros for what they write": (made_anew(u), True),
    "new zeros for what they read": (made_anew(gain), True),
    "new zeros elsewhere": (made_anew(other), False),
    "reading what they read": (lambda code: load(code, gain, 0, 2), False),
    "a length": (lambda code: code.apply(operator.getitem, INT, ir.ShapeOf((u,)), Const(0)), False),
    "an address": (lambda code: code.apply(intrinsics.address_of, INT, u), False),
    "a branch, whose arm waits by itself": (reading_in_a_branch, False),
    "moving what they read": (found_again(gain), False),
    "a product elsewhere": (product_into(other), False),
}


@pytest.mark.parametrize("name", STATEMENTS)
def test_what_waits_for_the_queue(name):
    last, waits = STATEMENTS[name]
    loop = time_step(last)
    skew = skew_of(loop, Forms.of_block([loop]))
    assert (skew.loops, skew.distance, skew.must_wait(loop.body[-1])) == (loop.body[:2], 2, waits)
