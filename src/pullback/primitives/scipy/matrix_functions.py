"""Functions of a matrix, and matrix equations, in `scipy.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from pullback.primitives.examples import on_larger, real_or_complex
from pullback.primitives.registry import Sample, composite, rule, sample
from pullback.primitives.samples import complex_, real, regular
from pullback.primitives.scipy.common import refuse
from pullback.support.matrices import conj
from pullback.support.scipy.matrix_functions import (
    riccati_cotangents,
    stein,
    sylvester,
    through_expm,
    through_principal_branch,
    unless_unsolved,
)


def _matrices() -> list[Sample]:
    return [sample(real(3, 3) / 2), sample(complex_(2, 2) / 2), sample(real(2, 2, 2) / 2)]


def _with_principal_root() -> list[Sample]:
    return [sample(regular(3, 3)), sample(regular(2, 2) + complex_(2, 2))]


@rule(linalg.expm, samples=_matrices, typed=True)
def expm(dy: Any, y: Any, A: Any) -> Any:
    return np.reshape(through_expm(np.atleast_2d(A), dy), np.shape(A))


@rule(linalg.logm, samples=_with_principal_root, typed=on_larger(linalg.logm), guessed=True, doubts=True)
def logm(dy: Any, y: Any, A: Any) -> Any:
    return np.reshape(through_principal_branch(np.atleast_2d(A), dy), np.shape(A))


def _require_matrices(*args: Any, **kwargs: Any) -> None:
    if any(np.ndim(arg) != 2 for arg in (*args, *kwargs.values())):
        refuse("this function of anything but single matrices", "pass arrays with two axes")


@rule(
    linalg.sqrtm,
    samples=_with_principal_root,
    typed=on_larger(linalg.sqrtm),
    guessed=True,
    check=_require_matrices,
    doubts=True,
)
def sqrtm(dy: Any, y: Any, A: Any) -> Any:
    return sylvester(y.T, y.T, dy)


@rule(
    linalg.fractional_matrix_power,
    samples=lambda: [sample(regular(3, 3), 0.3), sample(regular(2, 2), -2)],
    typed=real_or_complex(on_larger(linalg.fractional_matrix_power)),
    guessed=True,
    doubts=True,
)
def fractional_matrix_power(dy: Any, y: Any, A: Any, t: Any) -> Any:
    return through_principal_branch(A, dy, t), np.sum(dy * (y @ linalg.logm(A)))


def _square(a: Any) -> Any:
    if np.ndim(a) < 2 or np.shape(a)[-1] != np.shape(a)[-2]:
        raise ValueError(f"expected square matrices, not an array of shape {np.shape(a)}")
    return np.asarray(a)


@composite(linalg.cosm, samples=_matrices)
def cosm(A: Any) -> Any:
    A = _square(A)
    if not np.iscomplexobj(A):
        return linalg.expm(1j * A).real
    return 0.5 * (linalg.expm(1j * A) + linalg.expm(-1j * A))


@composite(linalg.sinm, samples=_matrices)
def sinm(A: Any) -> Any:
    A = _square(A)
    if not np.iscomplexobj(A):
        return linalg.expm(1j * A).imag
    return -0.5j * (linalg.expm(1j * A) - linalg.expm(-1j * A))


@composite(linalg.coshm, samples=_matrices)
def coshm(A: Any) -> Any:
    A = _square(A)
    return 0.5 * (linalg.expm(A) + linalg.expm(-A))


@composite(linalg.sinhm, samples=_matrices)
def sinhm(A: Any) -> Any:
    A = _square(A)
    return 0.5 * (linalg.expm(A) - linalg.expm(-A))


@composite(linalg.tanm, samples=_matrices)
def tanm(A: Any) -> Any:
    return np.linalg.solve(linalg.cosm(A), linalg.sinm(A))


@composite(linalg.tanhm, samples=_matrices)
def tanhm(A: Any) -> Any:
    return np.linalg.solve(linalg.coshm(A), linalg.sinhm(A))


@rule(
    linalg.solve_sylvester,
    samples=lambda: [
        sample(regular(2, 2), regular(3, 3), real(2, 3)),
        sample(complex_(2, 2), complex_(3, 3), complex_(2, 3)),
    ],
    typed=True,
    check=_require_matrices,
    doubts=True,
)
def solve_sylvester(dy: Any, y: Any, a: Any, b: Any, q: Any) -> Any:
    dq = unless_unsolved(sylvester(a.T, b.T, dy), a, b, q, y)
    return -dq @ y.T, -y.T @ dq, dq


def _stable() -> list[Sample]:
    return [
        sample(real(3, 3) / 8 - np.eye(3) / 2, real(3, 3, seed=1)),
        sample(complex_(2, 2) / 5, complex_(2, 2, seed=1)),
    ]


@rule(linalg.solve_continuous_lyapunov, samples=_stable, typed=True, check=_require_matrices, doubts=True)
def solve_continuous_lyapunov(dy: Any, y: Any, a: Any, q: Any) -> Any:
    dq = unless_unsolved(sylvester(a.T, conj(a), dy), a, conj(a).T, q, y)
    return -dq @ y.T - conj(dq.T @ y), dq


@rule(
    linalg.solve_discrete_lyapunov,
    samples=_stable,
    typed=lambda a, q, method=None: 1.0 * a * q,
    guessed=True,
    check=lambda a, q, method=None: _require_matrices(a, q),
)
def solve_discrete_lyapunov(dy: Any, y: Any, a: Any, q: Any, method: Any = None) -> Any:
    dq = stein(a.T, dy)
    return dq @ conj(a) @ y.T + conj(dq.T @ a @ y), dq


def _require_one_regulator(a: Any, b: Any, q: Any, r: Any, *_: Any, **__: Any) -> None:
    _require_matrices(*np.atleast_2d(a, b, q, r))


def _regulator_example(a: Any, b: Any, q: Any, r: Any, **_: Any) -> Any:
    return np.ones((1, 1)) * a * b * q * r


def _regulators() -> list[Sample]:
    weights = np.array([[2, 1], [1, 3]])
    return [sample(real(2, 2), real(2, 1), weights, 1.5), sample(0.5, 1.2, 0.8, np.array([[2.0]]))]


@rule(
    linalg.solve_continuous_are,
    samples=_regulators,
    typed=_regulator_example,
    guessed=True,
    check=_require_one_regulator,
    doubts=True,
)
def solve_continuous_are(dy: Any, y: Any, a: Any, b: Any, q: Any, r: Any, *, balanced: bool = True) -> Any:
    da, db, dq, dr = riccati_cotangents(dy, y, a, b, r, discrete=False)
    return (
        np.reshape(da, np.shape(a)),
        np.reshape(db, np.shape(b)),
        np.reshape(dq, np.shape(q)),
        np.reshape(dr, np.shape(r)),
    )


@rule(
    linalg.solve_discrete_are,
    samples=_regulators,
    typed=_regulator_example,
    guessed=True,
    check=_require_one_regulator,
)
def solve_discrete_are(dy: Any, y: Any, a: Any, b: Any, q: Any, r: Any, *, balanced: bool = True) -> Any:
    da, db, dq, dr = riccati_cotangents(dy, y, a, b, r, discrete=True)
    return (
        np.reshape(da, np.shape(a)),
        np.reshape(db, np.shape(b)),
        np.reshape(dq, np.shape(q)),
        np.reshape(dr, np.shape(r)),
    )
