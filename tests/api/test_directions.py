"""Many directions go through a function's loops together, beside one primal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pullback import grad, hessian, jacobian, stop_gradient
from pullback.api import directions, footprints

X = np.linspace(0.3, 1.4, 7)
PAIRS = np.array([[0, 1], [2, 1], [6, 3]])


def recurrence(x):
    level, found = 0.0, []
    for k in range(len(x)):
        level = np.sin(x[k] + level) if x[k] > 0.6 else level * x[0]
        found.append(level)
    found[0] = found[1] * found[-1]
    return np.array(found)


def until_small(x):
    u, count = x * 1.0, 0
    while np.sum(u) > 1:
        u, count = np.sin(u) * x[::-1] / 2, count + 1
    return u * count


def assembled(x):
    r, weights = np.zeros(7), np.ones(2)
    for nodes in PAIRS:
        weights[0] += stop_gradient(x[0]) > 0
        r[nodes] += weights * np.sin(x[nodes]) * x[nodes[0]]
        old = r[1]
        r[1] = x[2]
        r[4:6] -= old
    return r


def without_rules(x):
    a = np.eye(2)
    for k in range(3):
        a = np.linalg.solve(a + np.diag(x[k : k + 2]), np.sin(np.transpose(a))) * np.trace(a)
    return np.tile(a.ravel(), 2)


@pytest.fixture
def calls(monkeypatch):
    """The code of each call that pushes directions together."""
    made, original = [], directions.value_by
    monkeypatch.setattr(directions, "value_by", lambda code, values: made.append(code) or original(code, values))
    return made


def differences(f):
    return np.stack([(f(X + step) - f(X - step)) / 2e-6 for step in 1e-6 * np.eye(len(X))], -1)


def times_run(code, function, monkeypatch, call):
    count, original = [], getattr(np, function)
    with monkeypatch.context() as patch:
        patch.setitem(code.untimed.__globals__, "np", type(np)("np"))
        vars(code.untimed.__globals__["np"]).update(vars(np), **{function: lambda x: count.append(1) or original(x)})
        call()
    return len(count)


@pytest.mark.parametrize("f", [recurrence, until_small, assembled, without_rules])
def test_the_primal_of_a_loop_runs_once(f, calls, use_form, monkeypatch):
    use_form("static")
    slopes = jacobian(f)
    assert_allclose(slopes(X), differences(f), atol=1e-7)
    (code,) = calls
    plain, original = [], np.sin
    with monkeypatch.context() as patch:
        patch.setattr(np, "sin", lambda x: plain.append(1) or original(x))
        f(X)
    assert times_run(code, "sin", monkeypatch, lambda: slopes(X)) == len(plain) > 0


@pytest.mark.parametrize("f", [recurrence, until_small])
def test_a_hessian_of_a_loop_is_one_call(f, calls, use_form):
    def total(x):
        return np.sum(f(x) ** 2)

    use_form("static")
    assert_allclose(hessian(total)(X), differences(grad(total)), atol=1e-6)
    assert len(calls) == 1


def test_a_kernel_carries_the_directions(calls, use_form):
    use_form("compiled")
    assert_allclose(jacobian(recurrence)(X), differences(recurrence), atol=1e-7)
    assert [kernel.obstacle for kernel in calls[0].compiled.kernels] == [""]


def test_directions_that_would_hold_too_much_go_in_turns(calls, use_form, monkeypatch):
    def total(x):
        return np.sum(until_small(x))

    use_form("static")
    monkeypatch.setattr(footprints, "MOST_HELD", 100)
    assert_allclose(hessian(total)(X), differences(grad(total)), atol=1e-6)
    assert len(calls) == 2
