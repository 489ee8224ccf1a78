"""Holds generated code to the reviewed samples in tests/backend/samples.

After a deliberate change, run this file with PULLBACK_REWRITE_SAMPLES=1 and read the diff.
"""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest
import sample_programs as programs

from pullback import grad, gradient, hvp, source

SAMPLES = Path(__file__).with_name("samples")
VECTOR = np.array([0.5, -1.5, 2.0])
ROW, SQUARE = np.ones(4), np.ones((4, 4))
ATTENTION = dict.fromkeys(["g1", "b1", "g2", "b2"], ROW) | {"qkv": np.ones((4, 12)), "out": SQUARE}
ATTENTION |= {"up": np.ones((4, 8)), "down": np.ones((8, 4))}

CASES = {
    "dense_layer": (programs.dense_layer, {"w": np.eye(3), "b": VECTOR}, np.ones((2, 3))),
    "branch": (programs.huber, 2.0, 1.0),
    "element_writes": (programs.smooth, VECTOR, 0.25),
    "while_break": (programs.square_root, 2.0),
    "recursion": (programs.power, 2.0, 3),
    "custom_rule": (programs.logistic_loss, VECTOR, np.ones((2, 3))),
    "one_argument": (grad(programs.ridge), VECTOR, np.ones((2, 3)), np.ones(2)),
    "hessian_product": (hvp(programs.quartic), VECTOR, VECTOR),
    "usual_path": (programs.guarded_log, 2.0),
    "dynamic_form": (programs.lookup, 2.0),
    "layers": (grad(programs.mlp_loss), [{"W": SQUARE, "b": ROW}] * 3, np.ones((5, 4)), np.arange(5) % 4),
    "runge_kutta": (grad(programs.sir_loss), np.array([0.4, 0.1]), np.zeros(30)),
    "attention": (grad(programs.attention_block), ATTENTION, np.ones((2, 3, 4))),
}


@pytest.mark.parametrize("name", CASES)
def test_generated_code_is_as_reviewed(name):
    sample, text = SAMPLES / f"{name}.txt", source(*CASES[name]).replace(programs.__file__, "sample_programs.py")
    if os.environ.get("PULLBACK_REWRITE_SAMPLES"):
        sample.write_text(text, "utf-8")
    assert text == sample.read_text("utf-8")


def test_every_sample_has_a_case():
    assert {sample.stem for sample in SAMPLES.iterdir()} == CASES.keys()


def test_gradients_that_come_from_one_array_share_no_memory():
    def f(a, b, c):
        return np.sum(np.tanh(a + b + c))

    gradients = gradient(f, VECTOR, VECTOR + 1, VECTOR + 2)
    assert source(f, VECTOR, VECTOR, VECTOR).count(".copy()") == 2
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(gradients, 2))
    np.testing.assert_allclose(gradients, [np.cosh(3 * VECTOR + 3) ** -2] * 3)
