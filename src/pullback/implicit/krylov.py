"""The iterations of `scipy.sparse.linalg` for least squares, eigenvectors and exponentials."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.sparse import linalg

from pullback.implicit.calls import Given, solver_rule, stepwise
from pullback.implicit.following import following
from pullback.implicit.untracked import withheld
from pullback.primitives.registry import refused, sample
from pullback.primitives.samples import real
from pullback.primitives.scipy.agreement import with_value
from pullback.primitives.scipy.common import constant, refuse, untracked

# Taylor's series reaches double precision with so many terms, for a matrix of this norm.
_TERMS, _REACH = 32, 4.0
_OUT_OF_STEPS = 7
_LSQR, _LSMR = stepwise(linalg.lsqr), stepwise(linalg.lsmr)


def _operator(matrix: Any) -> Any:
    if not (hasattr(matrix, "matvec") or hasattr(matrix, "tocsr")):
        return np.asarray(matrix)
    return matrix


@solver_rule(linalg.lsqr, sample(np.array([[1], [2]]), np.array([1, 3])))
@solver_rule(linalg.lsmr, sample(np.array([[1, 2]]), np.array([3]), 1))
def least_squares(found: Any, given: Given) -> Any:
    is_lsqr = "iter_lim" in given
    if found[1] == _OUT_OF_STEPS and given["iter_lim" if is_lsqr else "maxiter"]:
        return (_LSQR if is_lsqr else _LSMR)(**given)
    matrix, b, penalty = _operator(given["A"]), np.ravel(given["b"]), given["damp"] ** 2
    start = np.zeros(matrix.shape[1]) if given["x0"] is None else np.ravel(given["x0"])
    if matrix.shape[0] >= matrix.shape[1]:
        x = following(found[0], lambda x: matrix.T @ (matrix @ x - b) + penalty * (x - start), least_squares)
    else:
        # Of all the solutions, it finds the one whose step from the start is a sum of the rows.
        weights = untracked(linalg.lsmr, matrix.T, found[0] - constant(start), atol=0, btol=0)[0]
        weights = following(weights, lambda z: matrix @ (start + matrix.T @ z) + penalty * z - b, least_squares)
        x = start + matrix.T @ weights
    return (with_value(x, found[0], 1), *withheld(found[1:], "the report of an iterative least-squares solve"))


def _eigenpair(matrix: Any, mass: Any, value: Any, vector: Any) -> Any:
    """The vector, with the value as one more entry."""

    def residual(pair: Any) -> Any:
        weighted = pair[:-1] if mass is None else mass @ pair[:-1]
        return np.append(matrix @ pair[:-1] - pair[-1] * weighted, (1 - pair[:-1] @ weighted) / 2)

    return following(np.append(vector, value), residual, _eigenpair)


def _eigenpairs(found: Any, matrix: Any, mass: Any) -> tuple[Any, Any]:
    matrix, mass = _operator(matrix), None if mass is None else _operator(mass)
    pairs = np.column_stack([_eigenpair(matrix, mass, *pair) for pair in zip(found[0], found[1].T, strict=True)])
    return with_value(pairs[-1], found[0], 1), with_value(pairs[:-1], found[1], 1)


@solver_rule(linalg.lobpcg, sample(np.diag([1, 2, 4]), real(3, 1)))
def lobpcg(found: Any, given: Given) -> Any:
    if given["Y"] is not None or any(callable(given[name]) and not hasattr(given[name], "matvec") for name in "AB"):
        refuse("lobpcg with constraints, or with a function for a matrix,", "pass a matrix or a LinearOperator alone")
    return (*_eigenpairs(found, given["A"], given["B"]), *withheld(found[2:], "the history of lobpcg"))


def _norm(matrix: Any) -> float:
    return float(linalg.onenormest(matrix) if hasattr(matrix, "matvec") else abs(matrix).sum(0).max())


def _advanced(matrix: Any, norm: float, time: Any, state: Any) -> Any:
    """The number of terms is fixed. SciPy stops at those that are small, though their derivatives may not be."""
    count = max(1, math.ceil(norm * abs(constant(time)) / _REACH))
    for _ in range(count):
        term = state
        for power in range(1, _TERMS):
            term = (matrix @ term) * (time / (count * power))
            state = state + term
    return state


@solver_rule(linalg.expm_multiply, sample(real(2, 2), real(2)), sample(real(2, 2), real(2, 1), 0.2, 0.9, 2))
def expm_multiply(found: Any, given: Given) -> Any:
    if not isinstance(found, np.ndarray) or hasattr(given["B"], "tocsr"):
        refuse("expm_multiply of a sparse block of vectors", "pass `B` as a dense array")
    matrix, state = _operator(given["A"]), np.asarray(given["B"])
    norm = untracked(_norm, matrix)
    if given["start"] is None:
        return with_value(_advanced(matrix, norm, 1.0, state), found, 1)
    step = (given["stop"] - given["start"]) / max(
        1, len(found) - (given["endpoint"] is None or bool(given["endpoint"]))
    )
    states = [_advanced(matrix, norm, given["start"], state)]
    for _ in range(len(found) - 1):
        states.append(_advanced(matrix, norm, step, states[-1]))
    return with_value(np.stack(states), found, 1)


refused(
    *(linalg.eigs, linalg.eigsh, linalg.svds),
    reason="it iterates in compiled code",
    remedy="use lobpcg, or a dense decomposition; for one value, find its vector `v` under stop_gradient, and return "
    "`v @ (A @ v)`",
)
if hasattr(linalg, "funm_multiply_krylov"):
    refused(
        linalg.funm_multiply_krylov,
        reason="it builds its basis for the product, and not for its derivative",
        remedy="use expm_multiply, or the function of a dense matrix",
    )
