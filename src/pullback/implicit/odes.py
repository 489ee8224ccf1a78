"""Initial value problems. SciPy's solver gives the value, and explicit Runge-Kutta steps the derivative."""

from __future__ import annotations

import inspect
import itertools
from typing import Any

import numpy as np
from scipy import integrate

from pullback.implicit.untracked import branching, probe, require_fixed_jumps, withhold_diagnostics
from pullback.primitives.registry import composite, non_differentiable, sample
from pullback.primitives.scipy.common import constant, refuse, untracked

_METHOD = integrate.RK45
_STAGES = [(float(node), row[:at].tolist()) for at, (node, row) in enumerate(zip(_METHOD.C, _METHOD.A, strict=True))]
_WEIGHTS = _METHOD.B.tolist()
_TOLERANCE = 1e-8
_NUDGE = 1e-5
_ODEINT_OPTIONS = list(inspect.signature(integrate.odeint).parameters)[4:]
_IVP_OPTIONS = ("dense_output", "events", "vectorized", "args")
_FEWEST_STEPS, _MOST_STEPS = 16, 50_000


def _step_times(slope: Any, probed: Any, branches: Any, start: Any, times: Any, atol: Any, max_step: Any) -> Any:
    """Steps that resolve the solution and its sensitivities, since a state at rest may still respond quickly.

    The sensitivities to the start and to all else are followed apart, so that neither hides the other.
    """
    size, span = len(start), abs(float(times[-1] - times[0]))
    if not span:
        return np.zeros(0)
    scale = np.maximum(np.abs(start), 1e-3 * (np.max(np.abs(start)) or 1e3))
    finest = scale * _TOLERANCE if atol is None else np.clip(atol, 1e-100, scale * _TOLERANCE)
    limits = np.concatenate([finest, finest * 100, np.full(size, 1e-100)])

    def joint(t: float, state: Any) -> Any:
        here, *offsets = state.reshape(3, size)
        rate, forcing = probed(t, here.copy())
        forcing, rates = np.nan_to_num(forcing), []
        for offset in offsets:
            reach = _NUDGE / max(np.max(np.abs(offset) / (scale + np.abs(here))), 1e-200)
            rates.append(np.nan_to_num((slope(t, here + reach * offset) - rate) / reach))
        # The forcing is the only measure of the second sensitivity, which starts at zero.
        limits[2 * size :] = max(limits[-1], _TOLERANCE * span * np.max(np.abs(forcing)))
        return np.concatenate([rate, rates[0], rates[1] + forcing])

    state = np.concatenate([start, scale * np.linspace(1, 2, size), np.zeros(size)])
    longest = min(span / _FEWEST_STEPS, max_step or np.inf)
    solver = _METHOD(joint, times[0], state, times[-1], longest, _TOLERANCE, limits, first_step=longest / 100)
    solver.atol = limits
    path = [(solver.t, start)]
    while solver.status == "running" and len(path) <= _MOST_STEPS:
        solver.step()
        path.append((solver.t, solver.y[:size].copy()))
    require_fixed_jumps(slope, branches, path)
    if solver.status != "finished":
        refuse("an equation this stiff or this long", "write implicit steps as a loop, or split the interval")
    return np.array([t for t, _ in path[1:]])


non_differentiable(_step_times)


def _step(slope: Any, t: Any, state: Any, h: Any) -> Any:
    rates: list[Any] = []
    for node, row in _STAGES:
        rates.append(slope(t + node * h, state + h * np.dot(row, rates) if row else state.copy()))
    return state + h * np.dot(_WEIGHTS, rates)


def _following(values: Any, slope: Any, start: Any, times: Any, atol: Any, max_step: Any) -> Any:
    """`values`, the states at `times`, with the derivative of an accurate solution."""
    if not np.size(values):
        return values
    fixed = constant(times)
    if not np.isfinite(fixed).all():
        refuse("integration up to a time that is not finite", "pass finite times")
    if np.any(np.diff(fixed) > 0) and np.any(np.diff(fixed) < 0):
        refuse("integration at times that are not monotonic", "sort the times")
    steps = _step_times(slope, probe(slope), branching(slope), constant(start), fixed, atol, max_step)
    states = [start]
    for at in range(len(times) - 1):
        early, late = fixed[at], fixed[at + 1]
        inside = steps[(steps > min(early, late)) & (steps < max(early, late))]
        state = states[-1]
        # Only the ends move with the times, so a switch at a fixed time stays within its own short step.
        for low, high in itertools.pairwise([times[at], *inside.tolist(), times[at + 1]]):
            state = _step(slope, low, state, high - low)
        states.append(state)
    path = np.stack(states)
    return values + (path - constant(path))


@composite(
    integrate.odeint,
    samples=lambda: [sample(lambda state, t: [state[1], -state[0]], [1, 0], [0, 1])],
)
def odeint(func: Any, y0: Any, t: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    options = dict(zip(_ODEINT_OPTIONS, more, strict=False), **options)

    def slope(time: Any, state: Any) -> Any:
        rate = func(time, state, *args) if options.get("tfirst") else func(state, time, *args)
        return np.array(rate, float).reshape(-1)

    plain = untracked(integrate.odeint, func, constant(y0), t, args, **options)
    full = options.get("full_output")
    start, times = np.array(y0, float, ndmin=1), np.array(t, float, ndmin=1)
    path = _following(plain[0] if full else plain, slope, start, times, options.get("atol"), options.get("hmax"))
    if not full:
        return path
    withhold_diagnostics(plain[1], "odeint")
    return path, plain[1]


@composite(integrate.solve_ivp, samples=lambda: [sample(lambda t, state: -state, (0, 1), [1])])
def solve_ivp(
    fun: Any, t_span: Any, y0: Any, method: Any = "RK45", t_eval: Any = None, *more: Any, **options: Any
) -> Any:
    options = dict(zip(_IVP_OPTIONS, more, strict=False), **options)
    if options.get("dense_output") or options.get("events") is not None:
        refuse("solve_ivp with events or dense output", "pass the times that you need as t_eval")
    start = np.array(y0, complex if np.iscomplexobj(y0) else float)
    args = () if options.get("args") is None else options["args"]

    def slope(time: Any, state: Any) -> Any:
        rate = fun(time, state[:, None] if options.get("vectorized") else state, *args)
        rate = np.array(rate, start.dtype).reshape(-1)
        return rate if len(rate) == len(start) else np.repeat(rate, len(start))

    result = untracked(integrate.solve_ivp, fun, *constant((t_span, y0, method, t_eval)), **options)
    if not result.success:
        refuse(f"an integration that failed ({result.message})", "make it succeed first")
    if not len(result.t):
        return result
    if t_eval is None:
        # The solver's own times keep their places in the interval.
        first, last = constant(t_span)
        places = np.linspace(0, 1, len(result.t)) if first == last else (result.t - first) / (last - first)
        moved = t_span[0] + places * (t_span[1] - t_span[0])
        result["t"] = result.t + (moved - constant(moved))
    else:
        result["t"] = np.array(t_eval)
    values = np.concatenate([constant(start)[None], result.y.T])
    times = np.concatenate([[t_span[0]], result.t]) + 0.0
    result["y"] = _following(values, slope, start, times, options.get("atol"), options.get("max_step"))[1:].T
    return result
