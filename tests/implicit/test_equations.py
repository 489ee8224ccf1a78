"""Differential equations that are stiff, large, or have events, dense output and jumps."""

import functools
import math
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, linalg, sparse, stats

from pullback import DifferentiationError, grad, gradient, hessian, jacobian, pullback, pushforward, value_and_grad
from pullback.implicit import marching
from pullback.implicit.untracked import Scope


def functions(**named):
    return pytest.mark.parametrize("f", named.values(), ids=named)


def second_difference(n):
    return np.eye(n, k=1) + np.eye(n, k=-1) - 2 * np.eye(n)


@pytest.mark.parametrize(("method", "size"), [("RK23", 2), ("DOP853", 4), ("Radau", 2), ("BDF", 4), ("LSODA", 2)])
def test_a_matrix_of_rates_in_every_mode(method, size):
    """Two equations have few enough inputs for forward sensitivities, and four take the adjoint."""
    matrix, start = second_difference(size) + 0.3 * np.eye(size, k=1), np.arange(size) + 1.0

    def solved(matrix, start):
        return integrate.solve_ivp(lambda t, y: matrix @ y, (0, 1), start, method, [0.4, 1]).y

    def exact(matrix, start):
        return np.column_stack([linalg.expm(matrix * t) @ start for t in (0.4, 1)])

    y, back = pullback(solved, matrix, start)
    assert np.array_equal(y, solved(matrix, start))
    for found, expected in zip(back(y), pullback(exact, matrix, start)[1](y), strict=True):
        assert_allclose(found, expected, rtol=2e-5)
    along = (np.cos(matrix), -start)
    assert_allclose(
        pushforward(solved, (matrix, start), along)[1], pushforward(exact, (matrix, start), along)[1], atol=2e-5
    )


@pytest.mark.parametrize("method", ["RK45", "BDF"])
@pytest.mark.parametrize("form", ["static", "dynamic"])
def test_second_order_with_moving_ends(method, form, use_form):
    def solved(v):
        return integrate.solve_ivp(lambda t, y: -v[0] * y * y, v[2:], v[1:2], method, [0.5]).y[0, 0]

    def exact(v):
        return v[1] / (1 + v[0] * v[1] * (0.5 - v[2]))

    use_form(form)
    v = np.array([0.7, 1.2, 0.3, 0.5])
    assert_allclose(grad(solved)(v), grad(exact)(v), atol=1e-5)
    assert_allclose(hessian(solved)(v), hessian(exact)(v), atol=2e-5)


def robertson(t, y, k):
    a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return np.array([c - a, a - b - c, b])


@functions(
    odeint=lambda k, end, **options: integrate.odeint(robertson, [1, 0, 0], [0, end], (k,), tfirst=True, **options)[
        -1, 0
    ],
    bdf=lambda k, end, **options: integrate.solve_ivp(robertson, (0, end), [1, 0, 0], "BDF", args=(k,), **options).y[
        0, -1
    ],
)
def test_robertson(f):
    def accurate(k, end):
        return integrate.odeint(robertson, [1, 0, 0], [0, end], (k,), tfirst=True, rtol=1e-12, atol=1e-16, mxstep=9999)[
            -1
        ]

    k = np.array([0.04, 3e7, 1e4])
    expected = [(accurate(k + step, 1e3)[0] - accurate(k - step, 1e3)[0]) / 2e-4 for step in np.diag(1e-4 * k)]
    by_rates, by_end = gradient(f, k, 1e3)
    assert_allclose(by_rates * k, expected, rtol=1e-4)
    assert by_end == pytest.approx(robertson(0, accurate(k, 1e3), k)[0], rel=1e-4)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_state_at_rest_hides_stiffness_and_oscillation(method):
    def end(force, rate, damping):
        def rates(t, y):
            return [y[1], force - rate * y[0] - damping * y[1]]

        return integrate.solve_ivp(rates, (0, 1), [0.0, 0.0], method).y[0, -1]

    assert grad(end)(0.0, 400.0, 0.0) == pytest.approx((1 - np.cos(20)) / 400, rel=1e-4)
    assert grad(end)(0.0, 1e7, 1e7) == pytest.approx((1 - np.exp(-1)) / 1e7, rel=1e-4)


@pytest.mark.parametrize(
    "sparsity", [None, sparse.eye_array(30), second_difference(30)], ids=["none", "wrong", "right"]
)
def test_diffusion_with_a_rate_for_each_cell(sparsity, use_form):
    use_form("compiled")
    matrix, k = 30 * second_difference(30), np.linspace(1, 2, 30)

    def solved(k):
        def rates(t, u):
            return 30 * k * np.diff(u, 2, prepend=0.0, append=0.0)

        return integrate.solve_ivp(rates, (0, 0.2), np.ones(30), "BDF", jac_sparsity=sparsity).y[:, -1].sum()

    expected = grad(lambda k: np.sum(linalg.expm(0.2 * k[:, None] * matrix)))(k)
    assert_allclose(grad(solved)(k), expected, atol=1e-6)


def test_a_jacobian_takes_one_solve_and_no_dynamic_callback(monkeypatch):
    times, solves, march = np.linspace(0, 2, 40), [], marching.Sensitivities._march
    monkeypatch.setattr(marching.Sensitivities, "_march", lambda *args: solves.append(march(*args)))
    monkeypatch.setattr(Scope, "push", lambda *_: pytest.fail("the callback ran in dynamic form"))
    found = jacobian(lambda p: integrate.odeint(lambda y, t, k: -k * y, p[0], times, (p[1],))[:, 0])(
        np.array([2.0, 0.5])
    )
    assert_allclose(found, np.exp(-times / 2)[:, None] * np.column_stack([1 + 0 * times, -2 * times]), rtol=1e-6)
    assert len(solves) == 1


def test_the_adjoint_keeps_one_state_for_each_piece_and_outlasts_changes(use_form):
    use_form("compiled")

    def loss(k, end):
        rates = k.copy()
        found = integrate.odeint(lambda y, t: rates * np.cos(t), np.zeros(len(k)), [0, end], mxstep=10**5)
        rates[:] = np.nan
        return np.sum(found[-1] ** 2)

    k, peaks = np.linspace(1, 2, 1000), []
    assert_allclose(grad(loss)(k, 20.0), 2 * k * np.sin(20.0) ** 2, rtol=1e-6)
    for end in (20.0, 100.0):
        tracemalloc.start()
        grad(loss)(k, end)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_many_pieces_at_second_order(monkeypatch):
    monkeypatch.setattr(marching, "_LONGEST", 4)
    for method in ("RK45", "BDF"):
        found = hessian(lambda k, m=method: integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1], m).y[0, -1])(1.0)
        assert found == pytest.approx(np.exp(-1), rel=1e-5)


def test_weights_in_a_list_and_views_that_overlap():
    def solved(p):
        layers, both, last = [p[:3], p[3:6]], p[6:], p[7:]

        def rates(t, y):
            return sum(np.sum(w) for w in layers) + both[1] * last[0] + 0 * y

        return integrate.solve_ivp(rates, (0, 2), [0.0]).y[0, -1]

    assert_allclose(grad(solved)(np.arange(8.0)), [2] * 6 + [0, 28], atol=1e-9)


def test_a_complex_state_and_a_start_where_a_slope_is_infinite():
    assert grad(lambda w: integrate.solve_ivp(lambda t, z: 1j * w * z, (0, 1), [1j]).y[0, -1].real)(
        2.0
    ) == pytest.approx(-np.cos(2), rel=1e-5)
    found = grad(lambda k: integrate.odeint(lambda y, t: [1, k * np.sqrt(y[0])], [0, 0], [0, 1])[1, 1])(2.0)
    assert found == pytest.approx(2 / 3, rel=1e-5)


def landing(t, y, *_):
    return y[0]


landing.terminal, landing.direction = True, -1


def falling(t, y, gravity):
    return [y[1], -gravity]


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_events_at_first_and_second_order(method):
    def solved(v):
        def level(t, y, gravity):
            return y[0] - v[2] * t

        found = integrate.solve_ivp(falling, (0, 9), [v[1], 0], method, events=[level, landing], args=(v[0],))
        return np.array([found.t_events[0][0], found.y_events[1][0, 1], found.t[-1], found.y[1, -1], found.y[0, -1]])

    def exact(v):
        time, speed = np.sqrt(2 * v[1] / v[0]), np.sqrt(2 * v[1] * v[0])
        return np.array([(np.sqrt(v[2] ** 2 + speed**2) - v[2]) / v[0], -speed, time, -speed, 0])

    v = np.array([9.8, 10.0, 2.0])
    assert_allclose(jacobian(solved)(v), jacobian(exact)(v), atol=1e-6)
    assert_allclose(hessian(lambda v: solved(v).sum())(v), hessian(lambda v: exact(v).sum())(v), atol=1e-6)


def test_a_ball_that_bounces():
    def height(gravity, kept):
        t, state = 0.0, [5.0, 0.0]
        while t < 2:
            found = integrate.solve_ivp(falling, (t, 2), state, events=landing, args=(gravity,), max_step=0.3)
            t, state = found.t[-1], [found.y[0, -1], -kept * found.y[1, -1]]
        return state[0]

    def exact(gravity, kept):
        since = 2 - np.sqrt(10 / gravity)
        return kept * np.sqrt(10 * gravity) * since - gravity * since**2 / 2

    assert gradient(height, 9.8, 0.8) == pytest.approx(gradient(exact, 9.8, 0.8))


def test_an_event_that_jumps_is_refused_only_if_it_is_used():
    def solved(k):
        return integrate.solve_ivp(lambda t, y: [k], (0, 2), [0.0], events=lambda t, y: np.sign(y[0] - 1))

    assert grad(lambda k: solved(k).y[0, -1])(1.0) == pytest.approx(2)
    with pytest.raises(DifferentiationError, match="cross zero"):
        grad(lambda k: solved(k).t_events[0][0])(1.0)


@pytest.mark.parametrize(("method", "end"), [("RK45", 2), ("BDF", 2), ("DOP853", -2)])
def test_dense_output(method, end):
    def solved(v):
        rate = v[0]
        dense = integrate.solve_ivp(lambda t, y: -rate * y, (0, end), [1, 2], method, dense_output=True).sol
        rate = np.nan
        return dense(v[1])[0] + np.sum(dense(end * np.array([0.3, 1]))[1])

    def exact(v):
        return np.exp(-v[0] * v[1]) + 2 * np.sum(np.exp(-v[0] * end * np.array([0.3, 1])))

    v = np.array([0.7, 0.45 * end])
    value, found = value_and_grad(solved)(v)
    assert value == solved(v)
    assert_allclose(found, grad(exact)(v), rtol=1e-5)
    if method == "RK45":
        assert_allclose(hessian(solved)(v), hessian(exact)(v), rtol=1e-4)


@dataclass
class Pump:
    stop: float

    def rate(self, t):
        return 1.0 if t < self.stop else 0.0


def by_quad(f):
    return integrate.quad(f, 0, 2)[0]


def by_solve_ivp(f):
    return integrate.solve_ivp(lambda t, y: [f(t)], (0, 2), [0.0]).y[0, -1]


def by_a_stiff_method(f):
    return integrate.solve_ivp(lambda t, y: [f(t)], (0, 2), [0.0], "Radau").y[0, -1]


@pytest.mark.parametrize(
    ("integral", "f"),
    [
        (by_quad, lambda c: lambda t: stats.expon.pdf(t, loc=c)),
        (by_solve_ivp, lambda c: lambda t: np.interp(t, [c, 3], [1, 2], left=0)),
        (by_a_stiff_method, lambda c: lambda t: (t - c) / np.linalg.norm([t - c])),
        (by_quad, lambda c: lambda t: np.arctan(1 / (t - np.float64(c)))),
        *[
            (each, lambda c: lambda t: np.cos(t) + 1e-5 * (t > c))
            for each in (by_quad, by_solve_ivp, by_a_stiff_method)
        ],
        (by_solve_ivp, lambda c: Pump(c).rate),
        (by_quad, lambda c: functools.partial(lambda p, t: 1.0 * (t < 0.7 * p[0] / p[1]), np.array([0, c, c + 0])[1:])),
    ],
)
def test_a_jump_that_moves_is_refused_wherever_it_hides(integral, f):
    with pytest.raises(DifferentiationError, match="jump"):
        grad(lambda c: integral(f(c)))(0.7)


@pytest.mark.parametrize(
    ("integral", "f"),
    [
        (by_solve_ivp, lambda c: lambda t: (t < 0.7) * c * c / c),
        (by_a_stiff_method, lambda c: lambda t: np.interp(t, [0, 0.7], [c, c], right=0)),
        (by_quad, lambda c: interpolate.PPoly(np.array([[c, 0]]), [0, 0.7, 2])),
    ],
)
def test_a_jump_that_stays_is_right(integral, f):
    assert grad(lambda c: integral(f(c)))(1.3) == pytest.approx(0.7, rel=3e-4)


@pytest.mark.parametrize("integral", [by_quad, by_solve_ivp, by_a_stiff_method])
def test_a_kink_that_moves_is_right_once_and_refused_twice(integral):
    def area(c):
        return integral(lambda t: abs(t - c))

    assert grad(area)(0.7) == pytest.approx(-0.6, rel=3e-4)
    with pytest.raises(DifferentiationError, match="kink"):
        hessian(area)(0.7)


def test_a_pulse_that_only_the_sensitivities_meet():
    def end(a):
        return integrate.solve_ivp(lambda t, y: [a * np.exp(-25 * (t - 5) ** 2)], (0, 10), [0.0]).y[0, -1]

    assert grad(end)(0.0) == pytest.approx(np.sqrt(np.pi) / 5, rel=1e-5)


def test_a_switch_of_the_state_is_refused_unless_that_state_is_a_clock():
    def solved(k, speed):
        return integrate.solve_ivp(lambda t, y: [speed, k * (y[0] < 1)], (0, 2), [0, 0]).y[1, -1]

    assert grad(solved)(2.0, 1.3) == pytest.approx(1 / 1.3, rel=1e-4)
    with pytest.raises(DifferentiationError, match="jump"):
        grad(solved, 1)(2.0, 1.3)


def test_two_calls_that_meet_at_the_jump():
    def amount(stop):
        def rates(t, y):
            return (t < stop) - y

        during = integrate.solve_ivp(rates, (0, stop), [0.0], rtol=1e-8).y[:, -1]
        return integrate.solve_ivp(rates, (stop, 2), during).y[0, -1]

    assert grad(amount)(0.7) == pytest.approx(math.exp(-1.3), rel=1e-4)
