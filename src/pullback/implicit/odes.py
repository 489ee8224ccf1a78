"""Initial value problems. SciPy gives the values, and `marching` the derivatives of the states at fixed times.

A time that moves, such as that of an event, is reached from its fixed place by a step of no length.
"""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy import integrate, optimize

from pullback.api.forward import pushforward
from pullback.errors import DifferentiationError
from pullback.frontend.builder import Builder
from pullback.frontend.values import Value
from pullback.implicit.marching import Sensitivities, subdivided, tracked
from pullback.implicit.static.equations import fixed_times
from pullback.implicit.static.lowering import (
    COUNT,
    FLAG,
    MATRIX,
    REAL,
    VECTOR,
    Fields,
    Usage,
    count_of_events,
    report,
    staged,
)
from pullback.implicit.trajectories import Run, run_odeint, run_solve_ivp
from pullback.implicit.untracked import Scope, adapting, doubted, scoped, withhold_diagnostics
from pullback.ir.types import UNKNOWN
from pullback.primitives.registry import composite, sample
from pullback.primitives.scipy.agreement import with_value
from pullback.primitives.scipy.common import constant, refuse, untracked
from pullback.support.doubts import Doubt
from pullback.support.higher_order import order, varies

_ODEINT_OPTIONS = list(inspect.signature(integrate.odeint).parameters)[4:]
_IVP_OPTIONS = ("dense_output", "events", "vectorized", "args")
# Dense output is a polynomial of this degree on each step.
_DEGREE = 5
_POLYNOMIAL = np.linalg.inv(np.vander(np.linspace(-1, 1, _DEGREE + 1), increasing=True))
_GRAZING = Doubt(
    "an event's function does not cross zero at a slope, so the time of that event has no derivative",
    "use a continuous function that changes its sign at the event",
)


def _shifted(slope: Any, t: Any, state: Any, h: Any, higher: bool) -> Any:
    """A step whose length is zero, but moves. Euler's has the right first derivative, and Runge and Kutta's four."""
    first = slope(t, state.copy())
    if not higher:
        return state + h * first
    second = slope(t + h / 2, state + h / 2 * first)
    third = slope(t + h / 2, state + h / 2 * second)
    return state + h / 6 * (first + 2 * second + 2 * third + slope(t + h, state + h * third))


def _all_shifted(slope: Any, times: Any, states: Any, lengths: Any, higher: bool) -> Any:
    found = np.zeros(states.shape)
    for at in range(len(times)):
        found[at] = _shifted(slope, float(times[at]), states[at], lengths[at], higher)
    return found


def _inside(times: Any, first: float, last: float) -> Any:
    """The function may switch at an end of the interval, and only its value within counts."""
    low, high, margin = min(first, last), max(first, last), 4 * np.spacing(max(abs(first), abs(last)))
    return np.clip(times, low + margin, high - margin) if high - low > 2 * margin else times


def _sensitivities(scope: Scope, slope: Any, first: float, start: Any, times: Any, run: Run) -> tuple[Any, Any]:
    """At the distinct times from the first on, unless that is the only one; and where each given time is among them."""
    if not np.isfinite(times).all():
        refuse("integration up to a time that is not finite", "pass finite times")
    sign = -1.0 if np.any(times < first) else 1.0
    distinct = np.unique(sign * np.append(first, times))
    places = np.searchsorted(distinct, sign * times)
    return Sensitivities(scope, slope, start, sign * distinct, run) if len(distinct) > 1 else None, places


def _dense_times(mesh: Any) -> Any:
    return subdivided(mesh, np.full(len(mesh) - 1, _DEGREE))


class _Problem:
    """The solution from `start` at the time `first`, until the fixed time `last`."""

    def __init__(self, slope: Any, first: Any, start: Any, last: Any, run: Run) -> None:
        self.slope, self.run, self.first, self.last = slope, run, float(constant(first)), float(constant(last))
        self.start = (
            self.moved(start[None], np.array([self.first]), np.array([self.first - first]))[0]
            if varies(first)
            else start
        )

    def moved(self, states: Any, times: Any, lengths: Any) -> Any:
        return _all_shifted(self.slope, untracked(_inside, times, self.first, self.last), states, lengths, order() > 1)

    def states(self, times: Any) -> Any:
        """At fixed times."""
        found, places = scoped(_sensitivities, self.slope, self.first, self.start, times, self.run)
        return (self.start[None] if found is None else tracked(found, self.slope, self.start))[places]

    def mesh(self) -> Any:
        """Steps that resolve the solution and its sensitivities."""
        return scoped(Sensitivities, self.slope, self.start, np.array([self.first, self.last]), self.run).mesh

    def event(self, function: Any, t: float, state: Any, is_terminal: bool) -> tuple[Any, Any]:
        """The time at which `function` is zero along the solution, and the state then."""
        slope, inside, higher = self.slope, float(untracked(_inside, t, self.first, self.last)), order() > 1

        def crossing(h: Any) -> Any:
            return np.sum(function(t + h, _shifted(slope, inside, state, h, higher)))

        value, rate = untracked(pushforward, adapting(crossing, function), (0.0,), (1.0,))
        # Between the steps of a loose solve, the event's own place is rough.
        if (
            rate
            and np.isfinite(rate)
            and abs(value / rate) < max(1e-4, 10 * self.run.rtol) * abs(self.last - self.first) + 1e-12
        ):
            h = 0.0
            for _ in range(order()):
                value = crossing(h)
                h = h - (value - constant(value)) / rate
        elif is_terminal:
            raise DifferentiationError(_GRAZING.reason, _GRAZING.remedy)
        else:
            h = doubted(0.0, crossing, _GRAZING)
        return t + h, _shifted(slope, inside, state, h, higher)


def _as_complex(states: Any) -> Any:
    size = states.shape[-1] // 2
    return states[..., :size] + 1j * states[..., size:]


class DenseSolution:
    """Stands for SciPy's `OdeSolution`. It never calls the user's function, which may have changed since."""

    def __init__(self, plain: Any, ends: tuple[Any, Any], mesh: Any, states: Any) -> None:
        self._plain, self._mesh, self._states, self.n_segments = plain, mesh, states, plain.n_segments
        self.t_min, self.t_max = ends if plain.ascending else ends[::-1]
        self.ts, self.ascending = _in_place(plain.ts, *ends), plain.ascending

    @property
    def interpolants(self) -> Any:
        refuse("`interpolants` of a dense output", "call the dense output itself")

    def __call__(self, t: Any) -> Any:
        value, mesh, times = untracked(self._plain, constant(t)), self._mesh, np.ravel(t)
        if np.any(np.abs(constant(times) - (mesh[0] + mesh[-1]) / 2) > (0.5 + 1e-9) * abs(mesh[-1] - mesh[0])):
            refuse("dense output outside the interval that was solved", "solve over a longer interval")
        sign = 1 if self.ascending else -1
        at = np.clip(np.searchsorted(sign * mesh, sign * constant(times)) - 1, 0, len(mesh) - 2)
        places = 2 * (times - mesh[at]) / (mesh[at + 1] - mesh[at]) - 1
        weights = np.vander(places, _DEGREE + 1, increasing=True) @ _POLYNOMIAL
        path = np.sum(weights[:, :, None] * self._states[_DEGREE * at[:, None] + np.arange(_DEGREE + 1)], 1)
        return with_value(path.T.reshape(value.shape), value, 1)


def _in_place(times: Any, first: Any, last: Any) -> Any:
    """The solver's own times keep their places in the interval."""
    if not varies((first, last)):
        return times
    start, end = constant((first, last))
    places = np.linspace(0, 1, len(times)) if start == end else (times - start) / (end - start)
    return with_value(first + places * (last - first), times, 1)


@composite(integrate.odeint, samples=lambda: [sample(lambda state, t: [state[1], -state[0]], [1, 0], [0, 1])])
def odeint(func: Any, y0: Any, t: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    options = dict(zip(_ODEINT_OPTIONS, more, strict=False), **options)
    values, report, run = untracked(run_odeint, func, y0, t, args, options)
    times, slope = np.array(t, float, ndmin=1), _odeint_slope(func, args, options)
    if len(times) > 1 and "successful" not in report["message"] and times[0] != times[-1]:
        refuse(f"an integration that failed ({report['message']})", "make it succeed first")
    if values.size:
        fixed = constant(times)
        problem = _Problem(slope, times[0], np.array(y0, float, ndmin=1), fixed[-1], run)
        states = problem.states(fixed)
        values = with_value(problem.moved(states, fixed, times - fixed) if varies(times) else states, values, 1)
    if not options.get("full_output"):
        return values
    withhold_diagnostics(report, "odeint")
    return values, report


def _of_reals(function: Any, args: tuple[Any, ...], is_complex: bool) -> Any:
    """As a function of a time and a real vector."""
    if is_complex:
        return adapting(lambda time, state: function(time, _as_complex(state), *args), function)
    return adapting(lambda time, state: function(time, state, *args), function)


def _slope_of(fun: Any, args: tuple[Any, ...], is_complex: bool, is_vectorised: bool) -> Any:
    """Each form is a function of its own, since static code would take a flag for a value that may change."""
    function = (lambda time, state, *args: fun(time, state[:, None], *args)) if is_vectorised else fun

    def real(time: Any, state: Any) -> Any:
        return np.array(function(time, state, *args), float).ravel()

    def in_parts(time: Any, state: Any) -> Any:
        found = np.array(function(time, _as_complex(state), *args), complex).ravel() + np.zeros(len(state) // 2)
        return np.concatenate([found.real, found.imag])

    return adapting(in_parts if is_complex else real, fun)


def _odeint_slope(func: Any, args: Any, options: dict[str, Any]) -> Any:
    swapped = adapting(lambda time, state, *args: func(state, time, *args), func)
    return _slope_of(func if options.get("tfirst") else swapped, args, False, False)


def _ending(result: Any, events: list[Any]) -> int | None:
    """Which of the events has stopped the integration."""
    counts = [int(getattr(event, "terminal", 0) or 0) for event in events]
    return next(
        (at for at, count in enumerate(counts) if result["status"] == 1 and 0 < count <= len(result["t_events"][at])),
        None,
    )


@composite(integrate.solve_ivp, samples=lambda: [sample(lambda t, state: -state, (0, 1), [1])])
def solve_ivp(
    fun: Any, t_span: Any, y0: Any, method: Any = "RK45", t_eval: Any = None, *more: Any, **options: Any
) -> Any:
    options = dict(zip(_IVP_OPTIONS, more, strict=False), **options)
    result, run = untracked(run_solve_ivp, fun, *constant((t_span, y0, method, t_eval)), options)
    if not result["success"]:
        refuse(f"an integration that failed ({result.message})", "make it succeed first")
    is_complex, args = bool(np.iscomplexobj(y0)), () if options.get("args") is None else tuple(options["args"])
    start = np.concatenate([np.real(y0), np.imag(y0)]) + 0.0 if is_complex else np.array(y0, float)
    if not start.size:
        return result
    slope, events = _slope_of(fun, args, is_complex, bool(options.get("vectorized"))), options.get("events")
    events = [] if events is None else [events] if callable(events) else list(events)
    ending = untracked(_ending, result, events)
    first, last = float(t_span[0]), float(t_span[1]) if ending is None else float(result["t_events"][ending][-1])
    problem = _Problem(slope, first, start, last, run)
    mesh = problem.mesh() if result["sol"] is not None and first != last else np.zeros(0)
    groups = [
        np.array(result["t"], float),
        untracked(_dense_times, mesh) if len(mesh) else mesh,
        *(result["t_events"] or ()),
    ]
    states = problem.states(np.concatenate(groups))
    sampled, dense, *at_events = (
        np.split(states, np.cumsum([len(group) for group in groups[:-1]])) if events or len(mesh) else (states, None)
    )
    outward = _as_complex if is_complex else np.asarray
    for at, event in enumerate(events):
        function, times = _of_reals(event, args, is_complex), result["t_events"][at]
        found = [
            problem.event(function, float(t), at_events[at][k], at == ending and k == len(times) - 1)
            for k, t in enumerate(times)
        ]
        last = found[-1][0] if at == ending else last
        if found:
            result["t_events"][at] = with_value(np.array([each[0] for each in found]), times, 1)
            result["y_events"][at] = with_value(
                outward(np.array([each[1] for each in found])), result["y_events"][at], 1
            )
    if result["sol"] is not None:
        if first == last:
            refuse("dense output over an empty interval", "use the start itself")
        result["sol"] = DenseSolution(result["sol"], (first, last), mesh, outward(dense))
    if len(result["t"]):
        fixed = groups[0]
        times = _in_place(fixed, first, last) if t_eval is None else np.array(t_eval, float)[: len(fixed)]
        if varies(times):
            result["t"], sampled = times, problem.moved(sampled, fixed, times - fixed)
        result["y"] = with_value(outward(sampled).T, result["y"], 1)
    return result


def _by_odeint(given: dict[str, Any]) -> tuple[Any, Any, Any, Run] | None:
    options = dict(given)
    func, y0, t = map(options.pop, ("func", "y0", "t"))
    values, outcome, run = run_odeint(func, y0, t, (), options)
    if "successful" not in outcome["message"]:
        return None
    return values, _odeint_slope(func, (), options), np.append(np.ravel(t)[:1], t).astype(float), run


def _by_solve_ivp(given: dict[str, Any]) -> tuple[Any, Any, Any, Run] | None:
    options: dict[str, Any] = {"method": "RK45", "t_eval": None} | given
    fun, span, y0, method, t_eval = [options.pop(name) for name in ("fun", "t_span", "y0", "method", "t_eval")]
    result, run = run_solve_ivp(fun, span, y0, method, t_eval, options)
    if not result.success:
        return None
    return result, _slope_of(fun, (), False, False), np.append(float(span[0]), result.t), run


def _solution(code: Builder, named: dict[str, Value]) -> Fields:
    count = count_of_events(code, named)
    events = {"t_events": [VECTOR] * count} if count else {}
    outcome = {"success": FLAG, "status": COUNT, "message": UNKNOWN, "nfev": COUNT}
    return report(optimize.OptimizeResult, t=VECTOR, y=MATRIX, **outcome, **events)


staged(
    integrate.solve_ivp,
    Usage(
        dict.fromkeys(("fun", "jac", "events"), (REAL, VECTOR)),
        _solution,
        ("vectorized", "dense_output"),
        wraps=False,
        shortcut=fixed_times(_by_solve_ivp, True),
    ),
)
staged(
    integrate.odeint,
    Usage(
        dict.fromkeys(("func", "Dfun"), (VECTOR, REAL)),
        MATRIX,
        ("full_output",),
        wraps=False,
        swaps="tfirst",
        shortcut=fixed_times(_by_odeint, False),
    ),
)
