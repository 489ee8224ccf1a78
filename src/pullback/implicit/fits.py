"""Least squares, as minima of their costs. The Hessian is exact: it has the residuals' curvature too."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, optimize

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.iteration import all_items
from pullback.frontend.values import Top, Value, is_number, is_sequence, number_of
from pullback.implicit.calls import Given, as_tuple, revalued, solver_rule
from pullback.implicit.minimisers import OUTCOME
from pullback.implicit.optima import minimum
from pullback.implicit.static.lowering import REAL, VECTOR, Usage, count_of_parameters, report, staged
from pullback.implicit.static.minima import regular_minimum
from pullback.implicit.untracked import adapting, withheld, withhold_diagnostics
from pullback.ir.types import TypeUnion
from pullback.primitives.registry import sample
from pullback.primitives.scipy.common import constant, refuse

_FREE = (-np.inf, np.inf)


def _rho(z: Any, loss: Any) -> Any:
    if not isinstance(loss, str):
        return loss(z)[0]
    if loss == "soft_l1":
        return 2 * (np.sqrt(1 + z) - 1)
    if loss == "huber":
        return np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1)
    return np.log1p(z) if loss == "cauchy" else np.arctan(z)


def _fitted(
    given: Given,
    residuals: Any,
    found: Any,
    bounds: Any = _FREE,
    loss: Any = "linear",
    scale: Any = 1.0,
    succeeded: Any = True,
) -> Any:
    """The place of the optimum, and the cost there."""

    def squares(x: Any) -> Any:
        values = residuals(x.copy())
        return 0.5 * np.sum(values * values)

    def robust(x: Any) -> Any:
        values = residuals(x.copy()) / scale
        return 0.5 * scale * scale * np.sum(_rho(values * values, loss))

    low, high = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    limits = np.asarray(low), np.asarray(high)
    cost = adapting(squares if loss == "linear" else robust, residuals)
    return minimum(cost, np.array(constant(found), float).reshape(-1), given, limits, succeeded=bool(succeeded))


def _residuals(function: Any, args: Any, kwargs: Any = None) -> Any:
    args, kwargs = tuple(args), dict(kwargs or {})
    return adapting(lambda x: np.ravel(function(x, *args, **kwargs)), function)


def _reported(result: Any, name: str, residuals: Any, x: Any, cost: Any) -> Any:
    withhold_diagnostics(result, name, "x", "cost", "fun", "active_mask")
    result["fun"] = revalued(residuals(x.copy()), result["fun"])
    result["x"], result["cost"] = revalued(x, result["x"]), revalued(cost, result["cost"])
    return result


def _line(x: Any, slope: Any = 1) -> Any:
    return slope * x - 1


@solver_rule(optimize.least_squares, sample(_line, [0]))
def least_squares(result: Any, given: Given) -> Any:
    residuals = _residuals(given["fun"], given["args"], given["kwargs"])
    x, cost = _fitted(
        given, residuals, result["x"], given["bounds"], given["loss"], given["f_scale"], result["success"]
    )
    return _reported(result, "least_squares", residuals, x, cost)


def _listed(found: tuple[Any, ...], name: str, residuals: Any, x: Any) -> Any:
    """The place, its covariance or a flag, and perhaps a report that has the residuals."""
    rest = (withheld(found[1], f"the covariance from {name}"), *found[2:])
    if len(found) > 2:
        withhold_diagnostics(found[2], name, "fvec")
        found[2]["fvec"] = revalued(residuals(x.copy()), found[2]["fvec"])
    return (revalued(x, found[0]), *rest)


@solver_rule(optimize.leastsq, sample(_line, [0]))
def leastsq(found: Any, given: Given) -> Any:
    residuals = _residuals(given["func"], as_tuple(given["args"]))
    return _listed(
        found, "leastsq", residuals, _fitted(given, residuals, found[0], succeeded=found[-1] in (1, 2, 3, 4))[0]
    )


@solver_rule(optimize.curve_fit, sample(_line, [1, 2], [1, 4]))
def curve_fit(found: Any, given: Given) -> Any:
    model, places, data, sigma = given["f"], given["xdata"], np.asarray(given["ydata"], float), given["sigma"]
    places = np.asarray(places, float) if isinstance(places, list | tuple | np.ndarray) else places
    sigma = np.asarray(1.0 if sigma is None else sigma, float)
    if given["nan_policy"] == "omit":
        kept = ~(np.isnan(data) | np.isnan(places).reshape(-1, data.size).any(0))
        places, data = places[..., kept], data[kept]
        sigma = sigma if sigma.size == 1 else sigma[kept] if sigma.ndim == 1 else sigma[kept][:, kept]
    is_full = sigma.ndim == 2 and sigma.size > 1
    whitening = linalg.inv(linalg.cholesky(sigma, lower=True)) if is_full else 1 / np.ravel(sigma)
    positions, whiten = tuple(range(len(found[0]))), np.matmul if is_full else np.multiply

    def residuals(x: Any) -> Any:
        misfit = model(places, *[x[at] for at in positions]) - data
        return np.ravel(whiten(whitening, misfit))

    more = given["kwargs"]
    x, _ = _fitted(
        given,
        adapting(residuals, model),
        found[0],
        given["bounds"],
        more.get("loss", "linear"),
        more.get("f_scale", 1.0),
    )
    return _listed(found, "curve_fit", residuals, x)


def _linear(matrix: Any, target: Any) -> Any:
    if hasattr(matrix, "matvec"):
        refuse("least squares with a LinearOperator", "pass a dense or a sparse matrix")
    matrix, target = matrix if hasattr(matrix, "tocsr") else np.asarray(matrix, float), np.ravel(target)
    return lambda x: matrix @ x - target


@solver_rule(optimize.lsq_linear, sample([[1], [2]], [1, 1]))
def lsq_linear(result: Any, given: Given) -> Any:
    residuals = _linear(given["A"], given["b"])
    return _reported(
        result,
        "lsq_linear",
        residuals,
        *_fitted(given, residuals, result["x"], given["bounds"], succeeded=result["success"]),
    )


@solver_rule(optimize.nnls, sample([[1], [2]], [1, 1]))
def nnls(found: Any, given: Given) -> Any:
    x, cost = _fitted(given, _linear(given["A"], given["b"]), found[0], (0.0, np.inf))
    # At a perfect fit the norm has a kink, where its slope is zero by convention.
    return revalued(x, found[0]), revalued(np.sqrt(2 * cost) if found[1] else 0.0, found[1])


staged(
    optimize.least_squares,
    Usage(
        dict.fromkeys(("fun", "jac"), (VECTOR,)),
        report(optimize.OptimizeResult, x=VECTOR, cost=REAL, fun=VECTOR, **OUTCOME),
        ("kwargs", "callback"),
        wraps=False,
        shortcut=regular_minimum(lambda given, x: np.ravel(given["fun"](x.copy())), "x0", is_fit=True),
    ),
)


def _model_types(code: Builder, named: dict[str, Value]) -> dict[str, tuple[TypeUnion, ...]]:
    places, start = named["xdata"], named.get("p0")
    if not (is_number(places) and number_of(places).is_array and number_of(places).only_dtypes("f")):
        raise NotStatic("static code needs an array of floats for the `xdata` of curve_fit")
    is_listed = start is not None and is_sequence(start)
    count = len(all_items(code, start)) if start and is_listed else count_of_parameters(code, named["f"]) - 1
    return dict.fromkeys(("f", "jac"), (number_of(places), *[REAL] * count))


def _misfit(given: Given, x: Any) -> Any:
    misfit = given["f"](given["xdata"], *[x[at] for at in given["positions"]]) - np.asarray(given["ydata"])
    return np.ravel(misfit if given.get("sigma") is None else misfit / np.asarray(given["sigma"]))


staged(
    optimize.curve_fit,
    Usage(
        _model_types,
        (VECTOR, Top("the covariance from curve_fit has no derivative")),
        ("full_output", "args"),
        shortcut=regular_minimum(_misfit, "p0", is_fit=True),
    ),
)
