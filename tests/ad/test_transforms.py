"""Activity, reverse mode and the strong zero, each from IR to IR."""

import operator

import numpy as np
import pytest
from ir_kit import lowered, named

from pullback import ir
from pullback.ad.activity import active_variables
from pullback.ad.conventions import convention
from pullback.ad.pullbacks import Context, flat_pullback
from pullback.ad.strong_zero import strong_zero_pass
from pullback.backend.python.modules import Module
from pullback.ir.verifier import verify
from pullback.passes.aliases import Hazards


def reversed_in_all(function):
    active = active_variables(function, function.params, function.results)
    made = flat_pullback(function, Context(active, Hazards(function, False)), convention(function, active))
    verify(made, "reverse mode")
    return made


def slopes(pullback, *args):
    *_, back = Module([pullback]).load()[0](*args)
    return np.ravel(back(1.0)).tolist()


def test_active_is_varied_and_useful():
    def f(x, c):
        fixed, varied, tested = c * c, x * x, x + 1
        return fixed * varied if tested > 0 else fixed

    function = lowered(f, 1.0, 2.0)
    active = active_variables(function, function.params[:1], function.results)
    assert named(function, "fixed", "varied", "tested") & active == named(function, "varied")


def test_a_loop_pushes_only_what_its_reverse_reads():
    def f(x):
        for _ in range(3):
            shifted = x + 1.0
            x = shifted * shifted
        return x

    made = reversed_in_all(lowered(f, 0.0))
    (push,) = (op for op in ir.walk(made.body) if isinstance(op, ir.Push))
    assert [var.hint for var in push.values] == ["shifted"]
    assert slopes(made, 0.0) == [2 * 1 * 2 * 2 * 2 * 5]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_strong_zero_is_a_pass_over_the_reverse_code():
    made = reversed_in_all(lowered(lambda x: 0.0 * np.sqrt(x), np.float64(0)))
    assert np.isnan(slopes(made, np.float64(0))).all()
    masked = ir.replaced(made, back=strong_zero_pass(made.back))
    verify(masked, "the strong zero")
    assert operator.truediv not in {op.function for op in masked.back.body if isinstance(op, ir.Apply)}
    assert slopes(masked, np.float64(0)) == [0.0]
