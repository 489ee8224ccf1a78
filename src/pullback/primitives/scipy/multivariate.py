"""The multivariate distributions. They read a covariance's lower triangle."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from pullback.primitives.registry import Sample, composite, sample
from pullback.primitives.samples import positive, positive_definite, real
from pullback.primitives.scipy.agreement import checked, with_value
from pullback.primitives.scipy.common import constant, refuse, untracked
from pullback.support.scipy.densities import log_rising, log_student_density

Normal, Student, Dirichlet = (
    type(stats.multivariate_normal),
    type(stats.multivariate_t),
    type(stats.dirichlet),
)
FrozenNormal, InverseWishart = type(stats.multivariate_normal()), type(stats.invwishart)


def _mean_and_covariance(mean: Any, cov: Any) -> tuple[Any, Any]:
    if isinstance(cov, stats.Covariance) and cov.rank < cov.shape[-1]:
        refuse("a density with a singular covariance", "add a small multiple of the identity to it")
    cov = cov.covariance if isinstance(cov, stats.Covariance) else np.asarray(1 if cov is None else cov, float)
    if mean is None:
        mean = np.zeros(len(cov) if cov.ndim == 2 else 1)
    mean = np.atleast_1d(np.asarray(mean, float))
    return mean, cov if cov.ndim == 2 else cov * np.eye(len(mean))


def _root(cov: Any, allow_singular: bool) -> Any:
    if allow_singular and np.linalg.cond(constant(cov)) > 1e9:
        refuse("a density with a singular covariance", "add a small multiple of the identity to it")
    return np.linalg.cholesky(cov)


def _distances(x: Any, mean: Any, cov: Any, allow_singular: bool) -> tuple[Any, Any, int]:
    """The squared Mahalanobis distances, half the log determinant, and the dimension."""
    mean, cov = _mean_and_covariance(mean, cov)
    root, x = _root(cov, allow_singular), np.asarray(x, float)
    offsets = (x.reshape(-1, 1) if len(mean) == 1 and x.ndim < 2 else x) - mean
    white = linalg.solve_triangular(root, offsets.reshape(-1, len(mean)).T, lower=True, check_finite=False)
    squares = np.sum(white * white, 0).reshape(offsets.shape[:-1])
    return np.squeeze(squares)[()], np.sum(np.log(np.diag(root))), len(mean)


def _normals(dist: Any = stats.multivariate_normal) -> list[Sample]:
    return [
        sample(dist, real(4, 3), real(3), positive_definite(3)),
        sample(dist, real(2, 1, 2), real(2), 1.5),
        sample(dist, real(3), real(3, seed=1), positive(3)),
        sample(dist, real(3), 0.2, 1.5),
        sample(dist, real(2), None, positive_definite(2)),
    ]


@composite(Normal.logpdf, samples=_normals)
def normal_logpdf(self: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    squares, half_log_det, dim = _distances(x, mean, cov, allow_singular)
    return -0.5 * (squares + dim * math.log(math.tau)) - half_log_det


@composite(Normal.pdf, samples=_normals)
def normal_pdf(self: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    return np.exp(self.logpdf(x, mean, cov, allow_singular))


@composite(Normal.entropy, samples=lambda: [sample(stats.multivariate_normal, real(3), positive_definite(3))])
def normal_entropy(self: Any, mean: Any = None, cov: Any = 1) -> Any:
    mean, cov = _mean_and_covariance(mean, cov)
    return 0.5 * len(mean) * math.log(math.tau * math.e) + np.sum(np.log(np.diag(_root(cov, True))))


@composite(Normal.__call__, samples=lambda: [sample(stats.multivariate_normal, [0, 1], 2)])
def freeze_normal(self: Any, mean: Any = None, cov: Any = 1, *args: Any, **kwargs: Any) -> Any:
    if isinstance(cov, stats.Covariance):
        frozen = self(constant(mean), constant(cov.covariance), *args, **kwargs)
        frozen.mean, frozen.cov_object = _mean_and_covariance(mean, cov)[0], cov
        return frozen
    frozen = self(constant(mean), constant(cov), *args, **kwargs)
    frozen.mean, cov = _mean_and_covariance(mean, cov)
    frozen.cov_object = Factored(cov, frozen.allow_singular)
    return frozen


class Factored(stats.Covariance):  # type: ignore[misc]
    """Stands in for the eigendecomposition that SciPy keeps, whose vectors have no derivative at a tie."""

    def __init__(self, cov: Any, allow_singular: bool) -> None:
        self._covariance, self._shape, self._rank = cov, cov.shape, len(cov)
        self._root, self._allow_singular = _root(cov, allow_singular), allow_singular
        self._log_pdet = 2 * np.sum(np.log(np.diag(self._root)))

    def _whiten(self, x: Any) -> Any:
        return linalg.solve_triangular(self._root, x.reshape(-1, self._rank).T, lower=True).T.reshape(x.shape)

    def _colorize(self, x: Any) -> Any:
        refuse("a draw from a multivariate normal", "add the mean to standard draws times a Cholesky factor")


def _frozen_normals() -> list[Sample]:
    return [sample(stats.multivariate_normal(real(3), positive_definite(3)), real(2, 3))]


@composite(FrozenNormal.logpdf, samples=_frozen_normals)
def frozen_normal_logpdf(self: Any, x: Any) -> Any:
    return stats.multivariate_normal.logpdf(x, self.mean, self.cov, self.allow_singular)


@composite(Student.logpdf, samples=lambda: [sample(*each.args, 4.5) for each in _normals(stats.multivariate_t)[:4]])
def student_logpdf(self: Any, x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
    squares, half_log_det, dim = _distances(x, loc, shape, True)
    formula = log_student_density(squares, 1 if df is None else df, dim) - half_log_det
    # SciPy's value loses digits at a large `df`, so the two are not compared.
    return with_value(formula, untracked(self.logpdf, x, loc, shape, df), 1)


@composite(
    type(stats.multivariate_t()).logpdf, samples=lambda: [sample(stats.multivariate_t([0, 1], 2, 3), real(3, 2))]
)
def frozen_student_logpdf(self: Any, x: Any) -> Any:
    return stats.multivariate_t.logpdf(x, self.loc, self.shape, self.df)


@composite(Student.pdf, samples=lambda: _normals(stats.multivariate_t)[:2])
def student_pdf(self: Any, x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
    return np.exp(self.logpdf(x, loc, shape, df))


def _proportions() -> list[Sample]:
    return [
        sample(stats.dirichlet, positive(2) / 5, positive(3)),
        sample(stats.dirichlet, positive(2, 4) / 5, [2, 3, 1.5]),
    ]


def _dirichlet_terms(x: Any, alpha: Any) -> tuple[Any, Any, Any]:
    """The logarithm of the constant, and bases and powers along the last axis."""
    x, alpha = np.asarray(x), np.asarray(alpha)
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    return special.gammaln(np.sum(alpha)) - np.sum(special.gammaln(alpha)), x.T, alpha - 1


def _product_of_powers(log_scale: Any, bases: Any, powers: Any) -> Any:
    """A base of zero stays out of the logarithm, which would lose its slope."""
    zero = bases == 0
    rest = np.exp(log_scale + np.sum(special.xlogy(powers, np.where(zero, 1.0, bases)), -1))
    return rest * np.prod(np.where(zero, bases, 1.0) ** powers, -1) if np.any(zero) else rest


@checked(Dirichlet.logpdf, samples=_proportions)
def dirichlet_logpdf(self: Any, x: Any, alpha: Any) -> Any:
    scale, bases, powers = _dirichlet_terms(x, alpha)
    return np.squeeze(scale + np.sum(special.xlogy(powers, bases), -1))[()]


@checked(Dirichlet.pdf, samples=_proportions)
def dirichlet_pdf(self: Any, x: Any, alpha: Any) -> Any:
    return np.squeeze(_product_of_powers(*_dirichlet_terms(x, alpha)))[()]


@composite(type(stats.multinomial).pmf, samples=lambda: [sample(stats.multinomial, [[1, 2], [3, 0]], 3, [1, 0])])
def multinomial_pmf(self: Any, x: Any, n: Any, p: Any) -> Any:
    value = untracked(self.pmf, x, n, p)
    n, p, _ = self._process_parameters(n, p)
    x, impossible = self._process_quantiles(x, n, p)
    found = _product_of_powers(special.gammaln(n + 1) - np.sum(special.gammaln(x + 1), -1), p, x)
    return with_value(np.where(impossible, 0.0, found), value, 1)


@composite(
    type(stats.dirichlet_multinomial).logpmf,
    samples=lambda: [sample(stats.dirichlet_multinomial, [[1, 0, 2], [0, 3, 0]], positive(3), 3)],
)
def dirichlet_multinomial_logpmf(self: Any, x: Any, alpha: Any, n: Any) -> Any:
    """SciPy's differences of `loggamma` have slopes that cancel near the multinomial limit."""
    value = untracked(self.logpmf, x, alpha, n)
    x, alpha, n = constant(np.asarray(x)), np.asarray(alpha), constant(np.asarray(n))
    found = np.sum(log_rising(alpha, x), -1) - log_rising(np.sum(alpha, -1), n)
    return with_value(np.where(np.isfinite(value), found, 0.0), value, 1)


def _matrices() -> list[Sample]:
    rows, columns = positive_definite(2), positive_definite(3)
    return [sample(stats.matrix_normal, real(*stack, 2, 3), real(2, 3, seed=1), rows, columns) for stack in ((), (4,))]


@checked(type(stats.matrix_normal).logpdf, samples=_matrices)
def matrix_normal_logpdf(self: Any, X: Any, mean: Any = None, rowcov: Any = 1, colcov: Any = 1) -> Any:
    """SciPy's formula uses eigenvectors, which have no derivative at a tie."""
    dims, mean, rowcov, colcov = self._process_parameters(mean, rowcov, colcov)
    rows, columns = np.linalg.cholesky(rowcov), np.linalg.cholesky(colcov)
    white = np.linalg.solve(
        columns, np.swapaxes(np.linalg.solve(rows, self._process_quantiles(X, dims) - mean), -1, -2)
    )
    half_log_det = dims[1] * np.sum(np.log(np.diag(rows))) + dims[0] * np.sum(np.log(np.diag(columns)))
    return np.squeeze(-0.5 * (np.sum(white * white, (-2, -1)) + mean.size * math.log(math.tau)) - half_log_det)[()]


@composite(type(stats.matrix_normal()).logpdf, samples=lambda: [sample(stats.matrix_normal(np.eye(2)), real(2, 2))])
def frozen_matrix_normal_logpdf(self: Any, X: Any) -> Any:
    return stats.matrix_normal.logpdf(X, self.mean, self.rowcov, self.colcov)


def _scatters() -> list[Sample]:
    stack = np.stack([positive_definite(2, seed) for seed in range(3)], -1)
    return [
        sample(stats.invwishart, positive_definite(3), 4.5, positive_definite(3, seed=1)),
        sample(stats.invwishart, stack, 3, positive(2)),
        sample(stats.invwishart, positive(3), 2.5, 1.2),
    ]


@checked(InverseWishart.logpdf, samples=_scatters)
def inverse_wishart_logpdf(self: Any, x: Any, df: Any, scale: Any) -> Any:
    dim, df, scale = self._process_parameters(df, scale)
    return _inverse_wishart(self._process_quantiles(x, dim), df, np.linalg.cholesky(scale))


def _inverse_wishart(x: Any, df: Any, root: Any) -> Any:
    """SciPy's formula calls BLAS. The matrices of `x` are stacked along its last axis."""
    dim, roots = len(root), np.linalg.cholesky(np.moveaxis(x, -1, 0))
    half_log_dets = np.sum(np.log(np.diagonal(roots, 0, 1, 2)), 1)
    traces = np.sum(np.linalg.solve(roots, root) ** 2, (1, 2))
    scale = df * (np.sum(np.log(np.diag(root))) - dim / 2 * math.log(2)) - special.multigammaln(df / 2, dim)
    return np.squeeze(scale - (df + dim + 1) * half_log_dets - traces / 2)[()]


@composite(type(stats.invwishart(2, 1)).logpdf, samples=lambda: [sample(stats.invwishart(4, [1, 2]), positive(2))])
def frozen_inverse_wishart_logpdf(self: Any, x: Any) -> Any:
    return stats.invwishart.logpdf(x, self.df, self.scale)
