"""The multivariate distributions. They read a covariance's lower triangle."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from pullback.ops.scipy.densities import log_student_density
from pullback.rules.registry import Sample, composite, sample
from pullback.rules.samples import positive, positive_definite, real
from pullback.rules.scipy.common import constant, refuse, untracked
from pullback.rules.scipy.values import as_scipy

Normal, Student, Dirichlet = (
    type(stats.multivariate_normal),
    type(stats.multivariate_t),
    type(stats.dirichlet),
)
FrozenNormal, InverseWishart = type(stats.multivariate_normal()), type(stats.invwishart)


def _mean_and_covariance(mean: Any, cov: Any) -> tuple[Any, Any]:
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
    frozen.cov_object = _Factored(cov, frozen.allow_singular)
    return frozen


class _Factored(stats.Covariance):  # type: ignore[misc]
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
    return as_scipy(formula, self.logpdf, x, loc, shape, df)


@composite(Student.pdf, samples=lambda: _normals(stats.multivariate_t)[:2])
def student_pdf(self: Any, x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
    return np.exp(self.logpdf(x, loc, shape, df))


def _proportions() -> list[Sample]:
    return [
        sample(stats.dirichlet, positive(2) / 5, positive(3)),
        sample(stats.dirichlet, positive(2, 4) / 5, [2, 3, 1.5]),
    ]


@composite(Dirichlet.logpdf, samples=_proportions)
def dirichlet_logpdf(self: Any, x: Any, alpha: Any) -> Any:
    # SciPy checks that the point is on the simplex.
    untracked(self.logpdf, x, alpha)
    x, alpha = np.asarray(x), np.asarray(alpha)
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    scale = special.gammaln(np.sum(alpha)) - np.sum(special.gammaln(alpha))
    return np.squeeze(scale + np.sum(special.xlogy(alpha - 1, x.T), -1))[()]


@composite(Dirichlet.pdf, samples=_proportions)
def dirichlet_pdf(self: Any, x: Any, alpha: Any) -> Any:
    return np.exp(self.logpdf(x, alpha))


def _scatters() -> list[Sample]:
    stack = np.stack([positive_definite(2, seed) for seed in range(3)], -1)
    return [
        sample(stats.invwishart, positive_definite(3), 4.5, positive_definite(3, seed=1)),
        sample(stats.invwishart, stack, 3, positive(2)),
        sample(stats.invwishart, positive(3), 2.5, 1.2),
    ]


@composite(InverseWishart.logpdf, samples=_scatters)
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
