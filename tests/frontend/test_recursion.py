"""Recursive functions keep a program in static form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs_kit import check
from recursive_programs import PROGRAMS

from pullback import explain, grad, hvp, pushforward, value_and_grad

X, V = np.random.default_rng(0).uniform(0.4, 1.1, (2, 8))


@pytest.mark.parametrize("f", PROGRAMS.values(), ids=PROGRAMS.keys())
def test_static_and_right(f):
    slope = grad(f)
    assert "dynamic" not in {row.form for row in explain(slope, X.copy()).rows}
    assert slope(X.copy()) @ V == pytest.approx((f(X + 1e-6 * V) - f(X - 1e-6 * V)) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("name", ["writes_through_views", "appends_to_a_list", "changes_an_object"])
def test_forward_mode_and_second_derivatives(name, use_form):
    f = PROGRAMS[name]
    assert "dynamic" not in {row.form for row in explain(hvp(f), X, V).rows}
    product = hvp(f)(X, V)
    assert_allclose(pushforward(f, (X,), (V,)), (f(X), grad(f)(X) @ V), rtol=1e-10)
    use_form("dynamic")
    assert_allclose(product, hvp(f)(X, V), rtol=1e-9, atol=1e-12)


def scale(a, b, n):
    if n:
        a[0] = a[0] * b[0]
        scale(b, a, n - 1)


def one_array_under_two_names(x):
    a = x * 2
    scale(a, a, 3)
    return a[0]


def overlapping_views(x):
    a = x * 2
    scale(a[1:], a[1:3], 3)
    return a[1]


def written_after_it_was_kept(x):
    kept, a = [], x * 2

    def keep(b, n):
        kept.append(b)
        if n:
            keep(b * x, n - 1)

    keep(a, 2)
    a[0] = x[1] ** 2
    return kept[0][0] * kept[1][0]


def written_after_it_was_returned(x):
    def last(b, n):
        return last(b, n - 1) if n else b[1:]

    a = x * 2
    tail = last(a, 2)
    a[1] = x[2] ** 2
    return tail[0] * x[0]


def grows_a_list_that_a_loop_goes_over(x):
    todo = [x[0]]

    def visit(depth):
        total = 0.0
        if depth:
            for item in todo:
                total += item * visit(depth - 1)
        if len(todo) < 4:
            todo.append(x[len(todo)])
        return total + 1.0

    return visit(2)


@pytest.mark.parametrize(
    "f",
    [
        one_array_under_two_names,
        overlapping_views,
        written_after_it_was_kept,
        written_after_it_was_returned,
        grows_a_list_that_a_loop_goes_over,
    ],
)
def test_a_write_is_seen_through_every_name(f):
    check(f, X)
    assert value_and_grad(f)(X)[0] == pytest.approx(f(X), rel=1e-12)
