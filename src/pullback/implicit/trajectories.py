"""Runs SciPy's integrators, and notes what the sensitivities need: the steps, and a stiff solution between them."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate, sparse

from pullback.errors import DifferentiationError
from pullback.implicit.steppers import CUBIC, STAGES
from pullback.markers import Inert
from pullback.support.memory import Array

# The default of both of `odeint`'s tolerances.
_ODEINT_TOLERANCE = 1.49012e-8
# Up to this many equations, a dense Jacobian costs less than steps that are taken in Python.
_FEW_EQUATIONS = 50


class Run(Inert):
    """What one solve has shown. A complex state counts as its real parts and then its imaginary parts."""

    def __init__(self, steps: Any, is_stiff: Any, rtol: Any, atol: Any, max_step: Any, bands: tuple[Any, Any]) -> None:
        self.steps, self.is_stiff, self.max_step, self.bands = np.unique(steps), bool(is_stiff), max_step, bands
        self.rtol, self.atol = max(float(np.min(rtol)), 1e-13), np.array(atol, float)
        # The most that each component was seen to be.
        self.sizes: Any = 0.0
        self.sparsity: Any = None
        self.states_at: Callable[[Array], Array] | None = None
        # The method for solving it again, or None for `odeint`.
        self.method: Any = None
        # What `odeint` was given: the function, its `args` and `tfirst`. That is quicker to call than an adapter.
        self.call: tuple[Any, Any, Any] | None = None


def run_odeint(func: Any, y0: Any, t: Any, args: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any], Run]:
    steps: list[float] = []
    note = steps.append

    def time_first(t: float, y: Any, *args: Any) -> Any:
        note(t)
        return func(t, y, *args)

    def state_first(y: Any, t: float, *args: Any) -> Any:
        note(t)
        return func(y, t, *args)

    noting = func if not callable(func) else time_first if options.get("tfirst") else state_first
    values, report = integrate.odeint(noting, y0, t, args, **options | {"full_output": True})
    rtol, atol = (_ODEINT_TOLERANCE if options.get(name) is None else options[name] for name in ("rtol", "atol"))
    bands = options.get("ml"), options.get("mu")
    run = Run(steps, report["nje"].any(), rtol, atol, options.get("hmax") or np.inf, bands)
    run.sizes, run.call = np.abs(values).max(0, initial=0), (func, args, options.get("tfirst", False))
    return values, report, run


def run_solve_ivp(fun: Any, t_span: Any, y0: Any, method: Any, t_eval: Any, options: dict[str, Any]) -> tuple[Any, Run]:
    known = ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")
    cls = getattr(integrate, method) if isinstance(method, str) and method in known else method
    if not (isinstance(cls, type) and issubclass(cls, integrate.OdeSolver)):
        integrate.solve_ivp(fun, t_span, y0, method)
    is_implicit = issubclass(cls, integrate.Radau | integrate.BDF | integrate.LSODA)
    steps, interpolants = [float(t_span[0])], []

    class Noting(cls):  # type: ignore[valid-type,misc]
        def step(self) -> Any:
            message = super().step()
            if self.status != "failed" and self.t != steps[-1]:
                steps.append(self.t)
                if is_implicit:
                    interpolants.append(self.dense_output())
            return message

    result = integrate.solve_ivp(fun, t_span, y0, Noting, t_eval, **options)
    if result.sol is not None and cls in (integrate.BDF, integrate.LSODA):
        # SciPy tells these two by their identity.
        result.sol = integrate.OdeSolution(result.sol.ts, result.sol.interpolants, alt_segment=True)
    tolerances, bands = (
        (options.get("rtol", 1e-3), options.get("atol", 1e-6)),
        (options.get("lband"), options.get("uband")),
    )
    run = Run(steps, result.njev, *tolerances, options.get("max_step", np.inf), bands)
    run.method = None if cls is integrate.LSODA else cls if is_implicit else integrate.BDF
    run.sizes = np.abs(result.y).max(1) if len(result.t) else np.abs(y0)
    if np.iscomplexobj(y0):
        run.atol, run.sizes = np.tile(run.atol, 2) if run.atol.ndim else run.atol, np.tile(run.sizes, 2)
    elif interpolants:
        solution, run.sparsity = integrate.OdeSolution(steps, interpolants), options.get("jac_sparsity")
        run.states_at = lambda times: solution(times).T
        if run.sparsity is None and sparse.issparse(options.get("jac")):
            run.sparsity = options["jac"]
    return result, run


def _thinned(steps: Array) -> Array:
    """Three stages resolve more than one of SciPy's steps does."""
    return steps[::2]


def _by_odeint(run: Run, slope: Any, start: Array, first: float, last: float, options: dict[str, Any]) -> Any:
    """None if it fails. It has no dense output, so it is asked for the stages of the steps that it takes."""
    ml, mu = run.bands
    rates, args, tfirst = run.call or (lambda t, y: np.zeros(len(y)) + slope(t, y.copy()), (), True)
    options = options | {"tfirst": tfirst, "ml": ml, "mu": mu, "mxstep": 10**6, "tcrit": [last]}
    options["hmax"] = 0.0 if np.isinf(run.max_step) else run.max_step

    with warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning):
        steps = (
            run.steps
            if run.rtol <= options["rtol"]
            else run_odeint(rates, start, [first, last], args, options)[2].steps
        )
        mesh = np.union1d(_thinned(steps[(steps > min(first, last)) & (steps < max(first, last))]), [first, last])
        mesh = mesh if first < last else mesh[::-1]
        times = np.column_stack([mesh[:-1, None] + np.diff(mesh)[:, None] * STAGES[:2], mesh[1:]])
        # A first output time that is too close to the start is an error.
        times = np.where(np.abs(times - first) < 1e-13 * abs(first), first, times)
        values, report = integrate.odeint(rates, start, np.append(first, times), args, full_output=True, **options)
    if "successful" not in report["message"]:
        return None
    cubics = CUBIC @ np.concatenate([values[:-1:3, None], values[1:].reshape(len(times), 3, -1)], 1)

    def states_at(times: Array) -> Array:
        sign = np.sign(last - first)
        at = np.clip(np.searchsorted(sign * mesh, sign * times) - 1, 0, len(cubics) - 1)
        powers = np.vander((times - mesh[at]) / np.diff(mesh)[at], 4, increasing=True)
        return (powers[:, None] @ cubics[at])[:, 0]  # type: ignore[no-any-return]

    return mesh, states_at


def trajectory(run: Run, slope: Any, start: Array, first: float, last: float, rtol: float) -> tuple[Array, Any]:
    """Steps, and a function that gives the states at any times. It solves again if `run` has none, or a rough one."""
    if run.states_at is not None and run.rtol <= rtol:
        return _thinned(run.steps), run.states_at
    options = {"rtol": min(rtol, run.rtol), "atol": run.atol * min(1, rtol / run.rtol)}
    if (run.method is None or start.size <= _FEW_EQUATIONS) and (
        found := _by_odeint(run, slope, start, first, last, options)
    ):
        return found  # type: ignore[no-any-return]
    options |= {"max_step": run.max_step, "jac_sparsity": run.sparsity}
    result, again = run_solve_ivp(slope, (first, last), start, run.method or "Radau", [last], options)
    if not result.success:
        raise DifferentiationError(
            f"the differential equation cannot be solved closely enough for its derivative ({result.message})",
            "tighten the solver's tolerances to see where it fails",
        )
    return _thinned(again.steps), again.states_at
