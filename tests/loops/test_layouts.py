"""An array from a kernel is in NumPy's order wherever a program can tell."""

import random

import numpy as np
import pytest
from kernels_kit import normal
from numpy.testing import assert_allclose
from random_programs import loaded

from pullback import explain, grad, pullback, stop_gradient, value_and_grad

(X,) = normal((9, 9))
ORDER = np.arange(9)[::-1].copy()


@pytest.fixture(autouse=True)
def compiled(use_form):
    use_form("compiled")


def transposed(x):
    return np.tanh(np.sin((x * 2).T * x.T) + 1)


def gathered(x):
    return np.tanh(np.sin(x[:, ORDER] * 2) + 1)


def contracted(x):
    return np.tanh(np.sin(np.einsum("ij,ij->ji", x * 2, x)) + 1)


def stepped(x):
    y = x.T * 2
    for _ in range(3):
        y = np.sin(y) + 1
    return np.tanh(y * 2)


def stopped(x):
    return np.tanh(stop_gradient(x.T * 2) * x.T)


def read_in_memory_order(make, x):
    return np.sum(make(x).ravel("K") * np.arange(x.size))


def written_through_ravel(make, x):
    made = make(x)
    made.ravel()[::2] = 0.0
    return np.sum(made)


def written_through_a_row(make, x):
    row = first_row(make, x)
    row.ravel()[::2] = 0.0
    return np.sum(row)


def first_row(make, x):
    return make(x)[0]


@pytest.mark.parametrize("make", [transposed, gathered, contracted, stepped, stopped])
@pytest.mark.parametrize("use", [read_in_memory_order, written_through_ravel, written_through_a_row])
def test_a_caller_that_depends_on_the_layout(use, make):
    value, slope = value_and_grad(use, 1)(make, X)
    assert_allclose(value, use(make, X))
    assert_allclose(slope, grad(use, 1, native="never")(make, X))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.tanh(x @ x.T + 1) * 2,
        lambda x: np.tanh(x[ORDER] + 1) * 2,
        lambda x: np.tanh(x.T + 1).copy() * 2,
        lambda x: np.tanh(x * np.sum(x.T * x, axis=0)) * 2,
    ],
)
def test_what_is_in_c_order_anyway_is_compiled(f):
    assert {row.form for row in explain(f, X).rows} == {"compiled"}


STEPS = [
    *("np.sin({a}) * 0.5", "{a} + {b}", "{a} * {b}[0]", "{a} * {b}[:, :1]", "np.where({a} > 0, {b}, 1.0)"),
    *("{a}.T", "{a}[::-1]", "{a}[order]", "{a}[:, order]", "{a}[order[:, None], order]", "np.swapaxes({a}, 0, 1)"),
    *("{a} @ {b} / 9", "np.einsum('ij,kj->ki', {a}, {b}) / 9", "np.cumsum({a}, axis=0)", "np.outer({a}[0], {b}[1])"),
    *("{a}.copy()", "np.copy({a})", "np.zeros_like({a}) + {b}[0]", "np.roll({a}, 1, 0)", "np.triu({a})"),
    *("np.concatenate([{a}[:4], {b}[4:]])", "np.stack([{a}, {b}], -1).sum(2)", "stop_gradient({a})"),
    *("{a} if {b}[0, 0] > 0 else {b} * 2", "np.linalg.solve(np.eye(9) * 30 + {a}, {b})", "{a}.reshape(9, 9) * 2"),
]


def check_random(seed):
    rng, names, lines = random.Random(seed), ["x"], []
    for at in range(rng.randint(3, 6)):
        lines.append(f"v{at} = {rng.choice(STEPS).format(a=names[-1], b=rng.choice(names))}")
        names.append(f"v{at}")
    body = "\n    ".join([*lines, f"return np.tanh({names[-1]} * 2)"])
    text = f"import numpy as np\nfrom pullback import stop_gradient\n\ndef f(x, order):\n    {body}\n"
    f = loaded(text, f"<random layouts {seed}>")["f"]
    for x in (X, X.T):
        assert pullback(f, x, ORDER)[0].strides == f(x, ORDER).strides, text


@pytest.mark.parametrize("seed", range(30))
def test_random_chains_return_numpys_layout(seed):
    check_random(seed)
