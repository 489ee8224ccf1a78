"""A recursion runs in a kernel as a loop over a stack of frames."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from recursive_programs import PROGRAMS

from pullback import explain, grad, pushforward, value_and_grad

X, V = np.random.default_rng(0).uniform(0.4, 1.1, (2, 8))
# One for each kind of value that a frame holds, and for each way to jump.
CHOSEN = ["writes_to_its_argument", "writes_through_views", "a_list_of_its_own", "mutual", "leaves_a_loop_early"]


def is_compiled(f, *args):
    return {row.form for row in explain(f, *args).rows} <= {"compiled", ""}


@pytest.mark.parametrize("name", [*CHOSEN, "walks_a_tree_of_the_callers"])
def test_compiled_and_right(name, use_form):
    f = PROGRAMS[name]
    value, slope = value_and_grad(f)(expected := X.copy())
    use_form("compiled")
    found = value_and_grad(f)(given := X.copy())
    assert_allclose([found[0], *found[1], *given], [value, *slope, *expected], rtol=1e-10)
    assert is_compiled(value_and_grad(f), X.copy())


def test_forward_mode(use_form):
    f = PROGRAMS["arrays_of_every_length"]
    expected = f(X), grad(f)(X) @ V
    use_form("compiled")
    assert_allclose(pushforward(f, (X,), (V,)), expected, rtol=1e-10)


def chain(x, n):
    return x if n == 0 else 0.5 * x + 0.5 * chain(x, n - 1)


def test_it_goes_as_deep_as_python_would(use_form):
    use_form("compiled")
    slope, limit = grad(chain), sys.getrecursionlimit()
    assert slope(2.0, limit - 200) == pytest.approx(1.0) and is_compiled(slope, 2.0, limit - 200)
    for depth in (limit, -1):
        with pytest.raises(RecursionError):
            slope(2.0, depth)
    sys.setrecursionlimit(2_000_000)
    try:
        assert slope(2.0, 1_000_000) == pytest.approx(1.0)
    finally:
        sys.setrecursionlimit(limit)
    with pytest.raises(RecursionError):
        slope(2.0, limit)
