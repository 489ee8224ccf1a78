"""The minimisers of `scipy.optimize`. Each call is read as a problem for `optima`, whatever method solves it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize, sparse

from pullback.implicit.calls import Given, as_tuple, revalued, solver_rule
from pullback.implicit.optima import minimum
from pullback.implicit.static.lowering import COUNT, FLAG, REAL, VECTOR, Usage, report, staged
from pullback.implicit.static.minima import regular_minimum
from pullback.implicit.untracked import adapting, withheld, withhold_diagnostics
from pullback.ir.types import UNKNOWN
from pullback.primitives.registry import non_differentiable, refused, sample
from pullback.primitives.scipy.common import constant, untracked

# A function of `x`, and the least and the most that it may be.
Constraint = tuple[Callable[[Any], Any], Any, Any]
# These methods of `minimize` only warn of them.
_IGNORE_BOUNDS = ("cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov")
_IGNORE_CONSTRAINTS = (*_IGNORE_BOUNDS, "nelder-mead", "powell", "l-bfgs-b", "tnc")


def _limits(bounds: Any) -> tuple[Any, Any]:
    if isinstance(bounds, optimize.Bounds):
        return bounds.lb, bounds.ub
    if bounds is None or not len(bounds):
        return -np.inf, np.inf
    low = np.hstack([-np.inf if pair[0] is None else pair[0] for pair in bounds])
    return low, np.hstack([np.inf if pair[1] is None else pair[1] for pair in bounds])


def _with_args(function: Any, args: Any) -> Any:
    args = tuple(args)
    return adapting(lambda x: function(x, *args), function)


def _constraint(given: Any) -> Constraint:
    if isinstance(given, dict):
        return _with_args(given["fun"], given.get("args", ())), 0.0, 0.0 if given["type"].lower() == "eq" else np.inf
    if isinstance(given, optimize.NonlinearConstraint):
        return given.fun, given.lb, given.ub
    if isinstance(given, optimize.Bounds):
        return np.copy, given.lb, given.ub
    matrix = given.A.toarray() if sparse.issparse(given.A) else given.A
    return lambda x: matrix @ x, given.lb, given.ub


def _constraints(given: Any) -> list[Constraint]:
    kinds = (dict, optimize.NonlinearConstraint, optimize.LinearConstraint, optimize.Bounds)
    return [] if given is None else [_constraint(each) for each in ([given] if isinstance(given, kinds) else given)]


def _stacked(constraints: list[Constraint], found: Any) -> tuple[Any, Any]:
    """One function whose entries are zero or positive, and which of them are equations."""
    if not constraints:
        return None, ()
    functions = tuple([each[0] for each in constraints])
    sizes = [np.size(untracked(function, found.copy())) for function in functions]
    low = np.concatenate([each[1] + np.zeros(size) for each, size in zip(constraints, sizes, strict=True)])
    high = np.concatenate([each[2] + np.zeros(size) for each, size in zip(constraints, sizes, strict=True)])
    above, below = np.flatnonzero(low > -np.inf), np.flatnonzero((high < np.inf) & (low != high))
    rows, signs = np.concatenate([above, below]), np.repeat([1.0, -1.0], [above.size, below.size])
    limits = np.concatenate([low[above], high[below]])

    def slack(x: Any) -> Any:
        return signs * (np.concatenate([np.ravel(function(x.copy())) for function in functions])[rows] - limits)

    return adapting(slack, functions[0]) if rows.size else None, (low == high)[rows]


def _objective(function: Any, args: Any, gives_slope: Any = False, shape: Any = (-1,)) -> Any:
    """As a function from a vector to a float. `shape` is what the solver passes, if that is not a vector."""
    args = tuple(args)
    # Each form is a function of its own, since static code would take a flag for a value that may change.
    valued = adapting(lambda x, *args: function(x, *args)[0], function) if gives_slope else function
    if shape == ():
        return adapting(lambda x: np.sum(valued(x[0], *args)), function)
    return adapting(lambda x: np.sum(valued(x.reshape(shape).copy(), *args)), function)


def _minimum(
    given: Given, objective: Any, x: Any, value: Any, bounds: Any, constraints: list[Constraint], succeeded: Any
) -> Any:
    found = np.array(constant(x), float).reshape(-1)
    place, least = minimum(objective, found, given, bounds, *_stacked(constraints, found), bool(succeeded))
    return revalued(place, x), None if value is None else revalued(least, value)


def _reported(result: Any, given: Given, name: str, objective: Any, bounds: Any, constraints: Any = None) -> Any:
    x, value = _minimum(
        given, objective, result["x"], result["fun"], bounds, _constraints(constraints), result.get("success", True)
    )
    withhold_diagnostics(result, name, "x", "fun")
    result["x"], result["fun"] = x, value
    return result


def _listed(
    found: Any,
    given: Given,
    name: str,
    objective: Any,
    bounds: Any = (-np.inf, np.inf),
    constraints: Any = (),
    has_value: Any = True,
) -> Any:
    """For the older functions, which return `x` alone, or a tuple that starts with it and perhaps the value."""
    if not isinstance(found, tuple):
        return _minimum(given, objective, found, None, bounds, list(constraints), True)[0]
    pair = _minimum(given, objective, found[0], found[1] if has_value else None, bounds, list(constraints), True)
    count = 2 if has_value else 1
    return (*pair[:count], *withheld(found[count:], f"the report of {name}"))


def _bowl(x: Any, c: Any = 1) -> Any:
    return np.sum((x - c) ** 2)


def _slope(x: Any, c: Any = 1) -> Any:
    return 2 * (x - c)


def _gives_slope(options: Given) -> bool:
    return options.get("jac") is True


@solver_rule(optimize.minimize, sample(_bowl, [0]))
def minimize(result: Any, given: Given) -> Any:
    objective = _objective(given["fun"], as_tuple(given["args"]), _gives_slope(given))
    method = given["method"].lower() if isinstance(given["method"], str) else ""
    bounds = None if method in _IGNORE_BOUNDS else given["bounds"]
    constraints = None if method in _IGNORE_CONSTRAINTS else given["constraints"]
    return _reported(result, given, "minimize", objective, _limits(bounds), constraints)


@solver_rule(optimize.minimize_scalar, sample(_bowl))
def minimize_scalar(result: Any, given: Given) -> Any:
    bounds = _limits(None if given["bounds"] is None else [given["bounds"]])
    return _reported(
        result, given, "minimize_scalar", _objective(given["fun"], as_tuple(given["args"]), shape=()), bounds
    )


@solver_rule(optimize.basinhopping, sample(_bowl, [0], 1, rng=0))
def basinhopping(result: Any, given: Given) -> Any:
    local = given["minimizer_kwargs"] or {}
    objective = _objective(given["func"], as_tuple(local.get("args", ())), _gives_slope(local))
    return _reported(result, given, "basinhopping", objective, _limits(local.get("bounds")), local.get("constraints"))


@solver_rule(optimize.differential_evolution, sample(_bowl, [(0, 2)], maxiter=2, rng=0))
def differential_evolution(result: Any, given: Given) -> Any:
    objective = _objective(given["func"], given["args"] or (), shape=(-1, 1) if given["vectorized"] else (-1,))
    bounds = _limits(given["bounds"])
    if given["integrality"] is not None:
        bounds = tuple([np.where(given["integrality"], result["x"], each) for each in bounds])
    return _reported(result, given, "differential_evolution", objective, bounds, given["constraints"])


@solver_rule(optimize.shgo, sample(_bowl, [(0, 3)], n=4))
def shgo(result: Any, given: Given) -> Any:
    local = given["minimizer_kwargs"] or {}
    objective = _objective(given["func"], given["args"], _gives_slope(local) or _gives_slope(given["options"] or {}))
    return _reported(
        result, given, "shgo", objective, _limits(given["bounds"]), given["constraints"] or local.get("constraints")
    )


@solver_rule(optimize.dual_annealing, sample(_bowl, [(0, 3)], maxiter=2, rng=0))
@solver_rule(optimize.direct, sample(_bowl, [(0, 2)], maxfun=20))
def in_a_box(result: Any, given: Given) -> Any:
    return _reported(
        result, given, "a global minimiser", _objective(given["func"], given["args"]), _limits(given["bounds"])
    )


@solver_rule(optimize.brute, sample(_bowl, [(0, 2)], Ns=3))
def brute(found: Any, given: Given) -> Any:
    return _listed(
        found,
        given,
        "brute",
        _objective(given["func"], given["args"] if np.iterable(given["args"]) else [given["args"]]),
    )


@solver_rule(optimize.fmin, sample(_bowl, [1], disp=0))
@solver_rule(optimize.fmin_powell, sample(_bowl, [0], disp=0))
@solver_rule(optimize.fmin_bfgs, sample(_bowl, [0], disp=0))
@solver_rule(optimize.fmin_cg, sample(_bowl, [0], disp=0))
@solver_rule(optimize.fmin_ncg, sample(_bowl, [0.5], _slope, lambda x, v: 2 * v, disp=0))
def fmin(found: Any, given: Given) -> Any:
    objective = _objective(given["func" if "func" in given else "f"], given["args"])
    return _listed(found, given, "fmin", objective, has_value=given["full_output"])


@solver_rule(optimize.fmin_l_bfgs_b, sample(_bowl, [0], _slope))
@solver_rule(optimize.fmin_tnc, sample(_bowl, [0], _slope, disp=0))
def fmin_with_bounds(found: Any, given: Given) -> Any:
    objective = _objective(given["func"], given["args"], given["fprime"] is None and not given["approx_grad"])
    return _listed(found, given, "fmin", objective, _limits(given["bounds"]), has_value="factr" in given)


@solver_rule(optimize.fmin_slsqp, sample(_bowl, [0], iprint=0))
def fmin_slsqp(found: Any, given: Given) -> Any:
    constraints = [
        (_with_args(function, given["args"]), 0.0, most)
        for name, most in (("eqcons", 0.0), ("ieqcons", np.inf))
        for function in (*given[name], given["f_" + name])
        if function is not None
    ]
    return _listed(
        found, given, "fmin_slsqp", _objective(given["func"], given["args"]), _limits(given["bounds"]), constraints
    )


@solver_rule(optimize.fmin_cobyla, sample(_bowl, [0], [np.sum]))
def fmin_cobyla(found: Any, given: Given) -> Any:
    args = given["args"] if given["consargs"] is None else given["consargs"]
    functions = [given["cons"]] if callable(given["cons"]) else given["cons"]
    constraints = [(_with_args(function, args), 0.0, np.inf) for function in functions]
    return _listed(found, given, "fmin_cobyla", _objective(given["func"], given["args"]), constraints=constraints)


@solver_rule(optimize.fminbound, sample(_bowl, 0, 3))
@solver_rule(optimize.brent, sample(_bowl))
@solver_rule(optimize.golden, sample(_bowl))
def on_a_line(found: Any, given: Given) -> Any:
    bounds = _limits([(given["x1"], given["x2"])] if "x1" in given else None)
    return _listed(found, given, "a scalar minimiser", _objective(given["func"], given["args"], shape=()), bounds)


@solver_rule(optimize.bracket, sample(_bowl))
def bracket(found: Any, given: Given) -> Any:
    return withheld(found, "a bracket")


non_differentiable(optimize.linear_sum_assignment)
refused(
    *(optimize.linprog, optimize.milp, optimize.quadratic_assignment),
    reason="no rule is written for its conditions of optimality",
    remedy="state the problem for scipy.optimize.minimize, or pass its arguments through stop_gradient",
)
refused(
    optimize.line_search,
    reason="its step meets only inequalities, so it has no derivative",
    remedy="use scipy.optimize.minimize_scalar, or pass its arguments through stop_gradient",
)


OUTCOME = {"success": FLAG, "message": UNKNOWN, "nfev": COUNT}
staged(
    optimize.minimize,
    Usage(
        {**dict.fromkeys(("fun", "jac", "hess"), (VECTOR,)), "hessp": (VECTOR, VECTOR)},
        report(optimize.OptimizeResult, x=VECTOR, fun=REAL, **OUTCOME),
        ("callback",),
        shortcut=regular_minimum(lambda given, x: given["fun"](x.copy()), "x0"),
    ),
)
staged(
    optimize.minimize_scalar,
    Usage(
        {"fun": (REAL,)},
        report(optimize.OptimizeResult, x=REAL, fun=REAL, **OUTCOME),
        shortcut=regular_minimum(lambda given, x: given["fun"](x[0]), ""),
    ),
)
