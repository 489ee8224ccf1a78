"""The iterations of `scipy.sparse.linalg` for linear systems, least squares, eigenvectors and exponentials."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg as dense
from scipy import sparse
from scipy.sparse import linalg

from pullback.implicit.calls import Given, solver_rule, stepwise
from pullback.implicit.following import following
from pullback.implicit.untracked import withheld
from pullback.primitives.registry import Sample, composite, refused, sample
from pullback.primitives.samples import real
from pullback.primitives.scipy.agreement import with_value
from pullback.primitives.scipy.common import constant, refuse, untracked
from pullback.primitives.scipy.sparse_entries import example
from pullback.primitives.scipy.sparse_solvers import solved, system_of
from pullback.support.higher_order import varies

# Taylor's series reaches double precision with so many terms, for a matrix of this norm.
_TERMS, _REACH = 32, 4.0
_OUT_OF_STEPS = 7
# Up to this size, a function of a matrix is differentiated as a whole.
_MOST_ROWS = 400
_LSQR, _LSMR = stepwise(linalg.lsqr), stepwise(linalg.lsmr)


def _operator(matrix: Any) -> Any:
    if not (hasattr(matrix, "matvec") or hasattr(matrix, "tocsr")):
        return np.asarray(matrix)
    return matrix


def _constant_matrix(value: Any) -> Any:
    return untracked(value.copy) if sparse.issparse(value) else constant(value)


def _polished(method: Any, matrix: Any, b: Any, x: Any) -> Any:
    closer, failure = method(matrix, b, x.copy(), rtol=1e-11)
    return x if failure else closer


def _by_products(method: Any, matrix: Any, b: Any, found: Any) -> Any:
    """For an operator, whose entries are not known."""
    x, size = untracked(_polished, method, matrix, constant(b), found), len(found)
    if not np.iscomplexobj(x):
        return with_value(following(x, lambda x: matrix @ x - b, _by_products), found, 1)

    def residual(parts: Any) -> Any:
        value = matrix @ (parts[:size] + 1j * parts[size:]) - b
        return np.concatenate([value.real, value.imag])

    parts = following(np.concatenate([x.real, x.imag]), residual, _by_products)
    return with_value(parts[:size] + 1j * parts[size:], found, 1)


def _iterative(method: Any) -> Any:
    """The derivative is that of the exact solution, which does not depend on the start or the tolerances."""
    by_steps = stepwise(method) if method in (linalg.qmr, linalg.tfqmr) else None

    def solve(A: Any, b: Any, x0: Any = None, **options: Any) -> Any:
        if options.get("shift"):
            refuse("an iterative solve with a shift", "subtract it from the matrix")
        operators = [each for each in (A, *options.values()) if hasattr(each, "matvec")]
        if options.get("callback") or varies(operators) or hasattr(A, "matvec"):
            x, failure = untracked(method, A, constant(b), constant(x0), **options)
            x = x if failure else _by_products(method, _operator(A), np.ravel(b), x)
        else:
            settings = {name: _constant_matrix(value) for name, value in {"x0": x0, **options}.items()}
            x, failure = solved(*system_of(A, np.ravel(b)), method, settings)
        if failure and by_steps and options.get("maxiter"):
            return by_steps(A, b, x0, **options)
        if failure:
            refuse("an iterative solve that has not converged", "allow more iterations, or write them as a loop")
        return x, failure

    return solve


def _definite() -> list[Sample]:
    return [sample(example() + example().T, real(3))]


for _method in (
    *(linalg.cg, linalg.bicg, linalg.bicgstab, linalg.cgs, linalg.gmres, linalg.lgmres, linalg.minres),
    *(linalg.qmr, linalg.tfqmr, linalg.gcrotmk),
):
    composite(_method, samples=_definite)(_iterative(_method))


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
    ends = given["start"], given["stop"]
    times, states = np.linspace(*ends, len(found), given["endpoint"] is None or bool(given["endpoint"])), []
    for time, step in zip(times, np.diff(constant(times), prepend=0), strict=True):
        state = _advanced(matrix, norm, step, state)
        # Through the steps, the slope in `start` would be the difference of two that may be far larger.
        states.append(_advanced(matrix, norm, time - constant(time), state) if varies(ends) else state)
    return with_value(np.stack(states), found, 1)


refused(
    *(linalg.eigs, linalg.eigsh, linalg.svds),
    reason="it iterates in compiled code",
    remedy="use lobpcg, or a dense decomposition; for one value, find its vector `v` under stop_gradient, and return "
    "`v @ (A @ v)`",
)


def _function_times(found: Any, given: Given) -> Any:
    f, matrix, b = given["f"], _operator(given["A"]), given["b"]
    if len(b) <= _MOST_ROWS:
        exact = f(given["t"] * (matrix @ np.eye(len(b)))) @ b
        if np.linalg.norm(constant(exact) - found) <= 1e-4 * np.linalg.norm(found):
            return with_value(exact, found, 1)

    def of_a_whole_basis(projected: Any) -> Any:
        links = np.abs(np.diag(constant(projected), -1))
        if len(projected) < (given["restart_every_m"] or 20) or np.any(
            links <= 1e-6 * np.abs(constant(projected)).max()
        ):
            refuse("funm_multiply_krylov of a vector in an invariant subspace", "use expm_multiply, or a dense matrix")
        return f(projected)

    if not np.any(b):
        refuse("funm_multiply_krylov of a large vector of zeros", "use expm_multiply, or a dense matrix")
    return _FUNCTION_TIMES(**given | {"f": of_a_whole_basis})


if hasattr(linalg, "funm_multiply_krylov"):
    _FUNCTION_TIMES = stepwise(linalg.funm_multiply_krylov)
    solver_rule(linalg.funm_multiply_krylov, sample(dense.expm, real(3, 3), real(3)))(_function_times)
