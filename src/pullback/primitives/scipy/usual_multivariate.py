"""The usual calls of multivariate distributions, as static code has them. `multivariate` has every case."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from pullback.primitives.registry import usual, usual_alone
from pullback.primitives.scipy.multivariate import Dirichlet, Factored, FrozenNormal, Normal, Student
from pullback.primitives.staging import as_doubles, assume, assume_finite, assume_positive, partly_built
from pullback.support.checks import is_between

_LOG_TAU = math.log(math.tau)


def _mean_and_covariance(mean: Any, cov: Any) -> tuple[Any, Any]:
    """SciPy drops axes of length one, so the dimension must be larger."""
    cov = as_doubles(cov)
    assume(np.ndim(cov) == 2 or (mean is not None and np.ndim(cov) < 2))
    mean = np.zeros(len(cov)) if mean is None else as_doubles(mean)
    assume(np.ndim(mean) == 1)
    cov = cov if np.ndim(cov) == 2 else cov * np.eye(len(mean))
    assume(len(mean) > 1 and len(mean) == len(cov))
    return mean, cov


def _root(cov: Any) -> Any:
    """SciPy calls a matrix singular if its eigenvalues are much further apart than the pivots that pass here."""
    assume_finite(cov)
    root = np.linalg.cholesky(cov)
    assume(is_between(np.diag(root) / np.max(np.diag(root)), 1e-4, 2.0))
    return root


def _squares(x: Any, mean: Any, root: Any) -> Any:
    """The squared Mahalanobis distances."""
    points = as_doubles(x, True)
    assume(np.ndim(points) in (1, 2))
    assume(len(points) > 1 and points.shape[-1] == len(mean))
    white = linalg.solve_triangular(root, (points - mean).T, lower=True, check_finite=False)
    return np.sum(white * white, 0)


def _log_normal(x: Any, mean: Any, root: Any) -> Any:
    return -0.5 * (_squares(x, mean, root) + len(mean) * _LOG_TAU) - np.sum(np.log(np.diag(root)))


@usual(Normal.logpdf)
def _normal_logpdf(self: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    mean, cov = _mean_and_covariance(mean, cov)
    return _log_normal(x, mean, _root(cov))


@usual(Normal.__call__)
def _freeze_normal(self: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    mean, cov = _mean_and_covariance(mean, cov)
    factored = partly_built(Factored, _covariance=cov, _root=_root(cov))
    return partly_built(FrozenNormal, mean=mean, cov_object=factored, dim=len(mean), allow_singular=allow_singular)


@usual(FrozenNormal.logpdf)
def _frozen_normal_logpdf(self: Any, x: Any) -> Any:
    if isinstance(self.cov_object, Factored):
        return _log_normal(x, self.mean, self.cov_object._root)
    return _normal_logpdf(self, x, self.mean, self.cov)


@usual(Student.logpdf)
def _student_logpdf(self: Any, x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
    mean, cov = _mean_and_covariance(loc, shape)
    root, n, dim = _root(cov), as_doubles(df), len(mean)
    # Beyond this, the slopes in `df` cancel.
    assume(np.ndim(n) == 0 and is_between(n, 0.0, 1e3))
    scale = special.gammaln((n + dim) / 2) - special.gammaln(n / 2) - dim / 2 * np.log(n * math.pi)
    return scale - np.sum(np.log(np.diag(root))) - (n + dim) / 2 * np.log1p(_squares(x, mean, root) / n)


@usual(Dirichlet.logpdf)
def _dirichlet_logpdf(self: Any, x: Any, alpha: Any) -> Any:
    shares, weights = as_doubles(x), as_doubles(alpha)
    assume(np.ndim(shares) == 1 and np.ndim(weights) == 1)
    assume_positive(shares, weights)
    found = special.gammaln(np.sum(weights)) - np.sum(special.gammaln(weights))
    rest = 1 - np.sum(shares)
    if len(shares) == len(weights):
        assume(is_between(rest, -1e-10, 1e-10))
    else:
        # The last share may be left out.
        assume(len(shares) + 1 == len(weights) and is_between(rest, 0.0, 1.0))
        found += (weights[-1] - 1) * np.log(rest)
    return found + np.sum((weights[: len(shares)] - 1) * np.log(shares))


_Multinomial = type(stats.multinomial)
_EPS = math.ulp(1.0)
# Older versions of SciPy always replace the last share by what the others leave, and newer ones only if it is far off.
_COMPLETES = bool(stats.multinomial.logpmf([0, 1], 1, [1 - _EPS, 2 * _EPS]) < math.log(1.5 * _EPS))


def _multinomial(x: Any, n: Any, p: Any) -> tuple[Any, Any, Any]:
    """The counts, the shares, and the log probability without the factors of shares that are zero."""
    counts, shares = np.floor(as_doubles(x)), as_doubles(p)
    assume(np.ndim(counts) in (1, 2) and np.ndim(shares) == 1 and np.ndim(n) < np.ndim(counts))
    assume(counts.shape[-1] == len(shares) and np.all((counts == as_doubles(x)) & (counts >= 0)))
    totals = np.sum(counts, -1)
    assume(np.all(totals == n) and np.shape(totals == n) == np.shape(totals))
    if _COMPLETES:
        shares = np.append(shares[:-1], 1.0 - np.sum(shares[:-1]))
    assume(is_between(1.0 - np.sum(shares), -8 * _EPS, 8 * _EPS) and np.all((shares >= 0) & (shares <= 1)))
    terms = counts * np.log(np.where(shares == 0, 1.0, shares)) - special.gammaln(counts + 1)
    return counts, shares, special.gammaln(totals + 1) + np.sum(terms, -1)


@usual_alone(_Multinomial.logpmf)
def _multinomial_logpmf(self: Any, x: Any, n: Any, p: Any) -> Any:
    counts, shares, found = _multinomial(x, n, p)
    assume(not np.any((shares == 0) & (counts > 0)))
    return found


@usual(_Multinomial.pmf)
def _multinomial_pmf(self: Any, x: Any, n: Any, p: Any) -> Any:
    counts, shares, log = _multinomial(x, n, p)
    assume(is_between(log, -math.inf, 700.0))
    if np.all(shares > 0):
        return np.exp(log)
    return np.exp(log) * np.prod(np.power(np.where(shares == 0, shares, 1.0), counts), -1)
