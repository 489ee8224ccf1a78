"""`np.einsum` in kernels."""

import random

import numpy as np
import pytest
from kernels_kit import kernel_of, normal
from numpy.testing import assert_allclose
from random_programs import loaded

from pullback import clear_cache, explain, grad

PROGRAM = """
import numpy as np

def program({names}):
    a0, loss = a0.copy(), 0.0
    for _ in range(2):
        found = np.einsum({subscripts!r}, {operands})
        a0 *= 0.5
        loss += np.sum(np.sin(0.1 * found))
    return loss
"""


def random_contraction(seed):
    """A program, and the shapes of its arguments."""
    rng = random.Random(seed)
    lengths = {label: rng.choice([1, 2, 3, 7, 8, 9, 10]) for label in "ijkl"}
    terms = ["".join(rng.choices("ijkl", k=rng.randint(1, 3))) for _ in range(rng.choice([2, 2, 3, 4]))]
    present = sorted(set("".join(terms)))
    output = rng.choice(["", *["->" + "".join(rng.sample(present, rng.randint(0, len(present))))] * 3])
    names = [f"a{at}" for at in range(len(terms))]
    operands = [rng.choice(["{}", "{}", "{}[::-1]", "np.tanh({})"]).format(name) for name in names]
    text = PROGRAM.format(names=", ".join(names), subscripts=",".join(terms) + output, operands=", ".join(operands))
    return text, [tuple(lengths[label] for label in term) for term in terms]


@pytest.mark.parametrize("seed", range(24))
def test_random_contractions_in_a_loop_that_changes_an_operand(seed):
    text, shapes = random_contraction(seed)
    f = loaded(text, f"<random contraction {seed}>")["program"]
    kernel_of(f, shapes)
    assert {row.form for row in explain(grad(f, native="always"), *normal(*shapes)).rows} == {"compiled"}, text


def test_a_large_product_goes_to_blas_and_a_thin_one_does_not():
    def f(a, b):
        return np.sum(np.tanh(np.einsum("bij,bkj->kbi", a, b)))

    assert "gemm" in kernel_of(f, [(7, 8, 9), (7, 10, 9)])
    clear_cache()
    assert "gemm" not in kernel_of(f, [(7, 8, 3), (7, 10, 3)])


def test_an_axis_of_length_one_is_broadcast_as_in_numpy():
    def f(a, b):
        return np.sum(np.tanh(np.einsum("ij,ij->j", a * 2, b)))

    kernel_of(f, [(9, 8), (9, 8)], [(1, 8), (9, 8)], [(9, 8), (9, 1)])


@pytest.mark.parametrize(
    ("subscripts", "count", "reason"), [("ijk,ijl->kl", 2, "several axes"), ("aij,ajk,akl->ail", 3, "partial results")]
)
def test_what_loops_would_be_slow_at_is_left_to_numpy(subscripts, count, reason):
    arrays = ", ".join(["x"] * count)
    text = f"import numpy as np\ndef f(x): return np.sum(np.tanh(0.01 * np.einsum({subscripts!r}, {arrays})))"
    f, (x,) = loaded(text, f"<{subscripts}>")["f"], normal((8, 8, 8))
    slope = grad(f, native="always")
    assert_allclose(slope(x), grad(f, native="never")(x), rtol=1e-9, atol=1e-13)
    assert reason in str(explain(slope, x))
