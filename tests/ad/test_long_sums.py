"""A float32 gradient that is summed over many rows is about as accurate as a pairwise sum."""

import numpy as np
import pytest

import pullback

ROWS = 200_000
FIRST, BOTH = np.zeros(ROWS, int), np.tile([0, 1], (ROWS, 1))
SPREADS = {
    "broadcast": lambda w: w + np.zeros((ROWS, 2), np.float32),
    "broadcast_to": lambda w: np.broadcast_to(w[None], (ROWS, 2)),
    "tile": lambda w: np.tile(w, (ROWS, 1)),
    "repeat": lambda w: np.repeat(w[None], ROWS, 0),
    "resize": lambda w: np.resize(w, (ROWS, 2)),
    "meshgrid": lambda w: np.meshgrid(w, FIRST)[0],
    "rows": lambda w: w[None][FIRST],
    "elements": lambda w: w[BOTH],
    "take": lambda w: np.take(w, BOTH),
    "pad": lambda w: np.pad(w[None], ((0, ROWS - 1), (0, 0)), "edge"),
}


@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize("name", SPREADS)
def test_many_shares_of_one_element(name, form, use_form):
    use_form(form)
    back = pullback.pullback(SPREADS[name], np.ones(2, np.float32))[1]
    (gradient,) = back(np.full((ROWS, 2), 0.1, np.float32))
    np.testing.assert_allclose(gradient, np.full(2, 0.1 * ROWS, np.float32), rtol=1e-6, strict=True)


@pytest.mark.parametrize("name", ["broadcast", "tile", "rows", "take"])
def test_second_derivatives(name):
    f, w = SPREADS[name], np.ones(2, np.float32)
    product = pullback.hvp(lambda w: np.sum(f(w) ** 2))(w, w)
    twice = pullback.grad(lambda w: np.sum(pullback.grad(lambda w: np.sum(f(w) ** 2))(w)))(w)
    np.testing.assert_allclose([product, twice], 2 * ROWS, rtol=1e-6)
