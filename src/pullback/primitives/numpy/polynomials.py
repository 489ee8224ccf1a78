"""The polynomials of NumPy's main namespace, whose highest coefficient comes first."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.primitives.examples import on_larger, real_or_complex
from pullback.primitives.registry import Sample, composite, decomposition, rule, sample, usual, usual_alone
from pullback.primitives.samples import complex_, positive, real
from pullback.primitives.staging import as_doubles, assume, part_of, partly_built
from pullback.support import spread, unbroadcast
from pullback.support.polynomials import coefficient_cotangents, polynomial_slope, root_cotangents


@rule(
    np.polyval,
    samples=lambda: [
        sample(real(4), real(2, 3)),
        sample([0.5, 2, 1.5], 0.7),
        sample(real(1), real(3)),
        sample(complex_(3, 2), real(4, 1)),
        sample(np.poly1d([1.0, 2.0, 3.0]), real(2)),
    ],
    typed=True,
)
def polyval(dy: Any, y: Any, p: Any, x: Any) -> Any:
    dx = spread(dy * polynomial_slope(p, x), np.shape(y))
    return coefficient_cotangents(dy, x, np.shape(p)), unbroadcast(dx, np.shape(x))


@decomposition(np.polyval)
def _polyval_in_parts(p: Any, x: Any) -> Any:
    p, x = np.asarray(p), x if np.ndim(x) == 0 else np.asarray(x)
    if p.ndim != 1:
        return NotImplemented
    y = 0 * x + p[0]
    for at in range(1, len(p)):
        y = y * x + p[at]
    return y


def refuse_trimming() -> None:
    raise DifferentiationError(
        "the highest coefficient of an active polynomial is zero, and NumPy drops it with its derivative",
        "keep the coefficients in an array, and use polyval and np.convolve",
    )


def _trimmed(c: Any) -> Any:
    return np.poly1d(c).coeffs.copy()


def _require_nothing_trimmed(c: Any) -> None:
    if np.size(c) > 1 and c[0] == 0:
        refuse_trimming()


@rule(_trimmed, samples=lambda: [sample(real(3))], check=_require_nothing_trimmed)
def trimmed(dy: Any, y: Any, c: Any) -> Any:
    return np.reshape(dy, np.shape(c))


@composite(np.poly1d.__init__, samples=lambda: [sample(np.poly1d([1]), real(3))])
def make_poly1d(self: Any, c_or_r: Any, r: bool = False, variable: Any = None) -> None:
    if isinstance(c_or_r, np.poly1d):
        self._coeffs, self._variable = c_or_r.coeffs, variable or c_or_r.variable
        return
    coefficients = np.poly(c_or_r) if r else np.atleast_1d(c_or_r)
    # Where nothing is trimmed, the polynomial shares the caller's array.
    kept = _trimmed(coefficients)
    self._coeffs = coefficients if len(kept) == len(coefficients) else kept
    self._variable = variable or "x"


@usual(np.poly1d.__init__)
def _usual_poly1d(cls: Any, c_or_r: Any) -> Any:
    coefficients = np.asarray(c_or_r)
    assume(coefficients.ndim == 1 and coefficients[0] != 0)
    return partly_built(cls, coeffs=coefficients)


@usual_alone(np.poly1d.__call__)
def _evaluated(self: Any, val: Any) -> Any:
    return np.polyval(part_of(self, "coeffs"), val)


@usual_alone(vars(np.poly1d)["coeffs"].fget)
def _stored(self: Any) -> Any:
    return part_of(self, "coeffs")


@usual_alone(np.poly1d.deriv)
def _derivative(self: Any, m: int = 1) -> Any:
    return np.poly1d(np.polyder(part_of(self, "coeffs"), m))


def _coefficients(p: Any) -> Any:
    return p.coeffs if isinstance(p, np.poly1d) else np.atleast_1d(p)


def _like(result: Any, a: Any, b: Any = None) -> Any:
    return np.poly1d(result) if isinstance(a, np.poly1d) or isinstance(b, np.poly1d) else result


def _padded(p: Any, other: Any) -> Any:
    p = _coefficients(p)
    return np.concatenate([np.zeros((max(len(_coefficients(other)) - len(p), 0), *p.shape[1:]), p.dtype), p])


def _pairs() -> list[Sample]:
    return [sample(real(3), real(2)), sample([0.5, 1.5], complex_(4)), sample(0.7, real(2))]


@composite(np.polyadd, samples=_pairs)
def polyadd(a1: Any, a2: Any) -> Any:
    return _like(_padded(a1, a2) + _padded(a2, a1), a1, a2)


@composite(np.polysub, samples=_pairs)
def polysub(a1: Any, a2: Any) -> Any:
    return _like(_padded(a1, a2) - _padded(a2, a1), a1, a2)


@composite(np.polymul, samples=_pairs)
def polymul(a1: Any, a2: Any) -> Any:
    return _like(np.convolve(_trimmed(_coefficients(a1)), _trimmed(_coefficients(a2))), a1, a2)


@usual(np.polymul)
def _usual_polymul(a1: Any, a2: Any) -> Any:
    first, second = np.asarray(a1), np.asarray(a2)
    assume(first.ndim == second.ndim == 1)
    assume(first[0] != 0 and second[0] != 0)
    return np.convolve(first, second)


@composite(
    np.polydiv,
    samples=lambda: [sample(real(5), positive(3)), sample(real(2), positive(3)), sample(real(3), 2.0)],
)
def polydiv(u: Any, v: Any) -> Any:
    rest, divisor = _coefficients(u) + 0.0, _coefficients(v) + 0.0
    quotient = np.zeros(max(len(rest) - len(divisor) + 1, 1), np.result_type(rest.dtype, divisor.dtype))
    rest = rest.astype(quotient.dtype)
    steps, reciprocal = len(rest) - len(divisor) + 1, 1.0 / divisor[0]
    for at in range(steps):
        quotient[at] = reciprocal * rest[at]
        rest[at : at + len(divisor)] -= quotient[at] * divisor
    # The leading terms cancel, and NumPy keeps them from the first in which rounding has left more than this.
    start = 0
    while start < len(rest) - 1 and np.all(np.abs(rest[start]) <= 1e-8):
        start += 1
    if start > max(steps, 0):
        refuse_trimming()
    return _like(quotient, u, v), _like(rest[start:], u, v)


@composite(np.polyder, samples=lambda: [sample(real(4)), sample([0.5, 1.5, 2], 2)])
def polyder(p: Any, m: int = 1) -> Any:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    c = _coefficients(p)
    for _ in range(int(m)):
        c = c[:-1] * np.arange(len(c) - 1, 0, -1)
    return _like(c, p)


@composite(np.polyint, samples=lambda: [sample(real(3)), sample(real(2), 2, 0.5), sample(real(2), 2, real(2))])
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    c, constants = _coefficients(p), np.atleast_1d(0.0 if k is None else k)
    if m < 0 or 1 != len(constants) < m:
        np.polyint([1], m, np.zeros(len(constants)))
    for at in range(int(m)):
        c = np.concatenate([c / np.arange(len(c), 0, -1), [constants[at % len(constants)]]])
    return _like(c, p)


@composite(
    np.polyfit,
    samples=lambda: [
        sample(real(6), real(6, seed=1), 2),
        sample(real(6), real(6, 2), 1, w=positive(6), cov=True),
        sample(real(5), real(5, seed=1), 2, cov="unscaled"),
        sample(real(5), real(5, seed=1), 2, full=True),
    ],
)
def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False) -> Any:
    x, y, count = np.asarray(x) + 0.0, np.asarray(y) + 0.0, int(deg) + 1
    if count < 1 or x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(y) != len(x):
        # NumPy raises its own error for these.
        np.polyfit(np.ones(x.shape), np.ones(y.shape), deg)
    design = np.vander(x, count)
    if w is not None:
        weights = np.asarray(w).reshape(len(x), 1)
        design, y = design * weights, y * (weights if y.ndim == 2 else weights[:, 0])
    cutoff = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    sizes = np.sqrt(np.sum(design * design, 0))
    design = design / sizes
    scaled, residuals, rank, singular_values = np.linalg.lstsq(design, y, cutoff)
    coefficients = scaled / (sizes[:, None] if y.ndim == 2 else sizes)
    if full:
        return coefficients, residuals, rank, singular_values, cutoff
    if rank < count:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    if not cov:
        return coefficients
    if cov != "unscaled" and len(x) <= count:
        raise ValueError("the number of data points must exceed order to scale the covariance matrix")
    covariance = np.linalg.inv(design.T @ design) / np.outer(sizes, sizes)
    variance = 1 if cov == "unscaled" else residuals / (len(x) - count)
    return coefficients, (covariance[:, :, None] if y.ndim == 2 else covariance) * variance


@rule(
    np.roots,
    samples=lambda: [sample([1.0, -0.5, -4.0, 1.5]), sample([2.0, 0.3, 1.0]), sample(complex_(4))],
    typed=real_or_complex(on_larger(np.roots)),
    guessed=True,
    doubts=True,
)
def roots(dy: Any, y: Any, p: Any) -> Any:
    return coefficient_cotangents(root_cotangents(dy, y, p), y, np.shape(p))


@composite(np.poly, samples=lambda: [sample(real(3)), sample(complex_(2)), sample(real(3, 3))])
def poly(seq_of_zeros: Any) -> Any:
    zeros = np.atleast_1d(seq_of_zeros)
    if zeros.ndim == 2:
        zeros = np.linalg.eigvals(zeros)
    elif zeros.ndim > 2:
        raise ValueError("the roots must be a vector, or a square matrix")
    if zeros.dtype.kind not in ("f", "c") or zeros.dtype == np.float16:
        zeros = np.asarray(zeros, float)
    if not len(zeros):
        return 1.0
    c = np.ones(1, zeros.dtype)
    for zero in zeros:
        c = np.convolve(c, np.array([1, -zero], zeros.dtype))
    in_conjugate_pairs = np.iscomplexobj(c) and np.array_equal(np.sort(zeros), np.sort(np.conjugate(zeros)))
    return c.real.copy() if in_conjugate_pairs else c


@usual(np.polyfit)
def _usual_fit(x: Any, y: Any, deg: Any, *more: Any, **options: Any) -> Any:
    if more or options or np.ndim(x) != 1 or np.ndim(y) != 1:
        return NotImplemented
    x, y = as_doubles(x), as_doubles(y)
    assume(0 <= deg < len(x) == len(y))
    design = np.vander(x, int(deg) + 1)
    sizes = np.sqrt(np.sum(design * design, 0))
    scaled, _, rank, _ = np.linalg.lstsq(design / sizes, y, len(x) * np.finfo(float).eps)
    assume(rank > deg)
    return scaled / sizes
