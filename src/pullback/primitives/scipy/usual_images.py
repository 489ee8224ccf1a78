"""The usual calls of the linear filters of `scipy.ndimage`, on one or two axes of doubles, as static code has them.

`images` and `smoothing` have every case, in dynamic form.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from pullback.primitives.registry import usual
from pullback.primitives.scipy import smoothing  # noqa: F401  It has the entries that this adds to.
from pullback.primitives.scipy.edges import shifted_sum
from pullback.primitives.scipy.images import PADDING
from pullback.primitives.staging import as_doubles, assume, at_once, pinned

# SciPy takes smaller weights for zero.
_LEAST_WEIGHT = 1e-15


def _padding(mode: str) -> str | None:
    return PADDING.get(mode)


def _margins(length: Any, is_flipped: bool) -> tuple[Any, Any]:
    before = (length - 1) // 2 if is_flipped else length // 2
    return before, length - 1 - before


def _filtered(x: Any, mask: Any, mode: str, is_flipped: bool = False) -> Any:
    assume(0 < x.ndim < 3 and mask.ndim == x.ndim and isinstance(mode, str) and at_once(_padding, mode) is not None)
    image, mask = np.atleast_2d(x), np.atleast_2d(mask)
    margins = _margins(mask.shape[0], is_flipped), _margins(mask.shape[1], is_flipped)
    found = shifted_sum(image, mask[::-1, ::-1] if is_flipped else mask, margins, at_once(_padding, mode))
    return found if x.ndim == 2 else found[0].copy()


def _along(x: Any, weights: Any, axis: int, mode: str, is_flipped: bool = False) -> Any:
    assume(weights.ndim == 1 and -x.ndim <= pinned(axis) < x.ndim)
    mask = weights if x.ndim == 1 else weights[None, :] if pinned(axis) % 2 else weights[:, None]
    return _filtered(x, mask, mode, is_flipped)


def _along_each(x: Any, weights: Any, mode: str) -> Any:
    found = _along(x, weights, 0, mode)
    return found if x.ndim == 1 else _along(found, weights, 1, mode)


def _given(weights: Any) -> Any:
    weights = as_doubles(weights)
    assume(bool(np.all((weights == 0) | (np.abs(weights) > _LEAST_WEIGHT))))
    return weights


@usual(ndimage.correlate)
def _correlate(input: Any, weights: Any, *, mode: str = "reflect") -> Any:
    return _filtered(np.asarray(input), _given(weights), mode)


@usual(ndimage.convolve)
def _convolve(input: Any, weights: Any, *, mode: str = "reflect") -> Any:
    return _filtered(np.asarray(input), _given(weights), mode, True)


@usual(ndimage.correlate1d)
def _correlate1d(input: Any, weights: Any, axis: int = -1, *, mode: str = "reflect") -> Any:
    return _along(np.asarray(input), _given(weights), axis, mode)


@usual(ndimage.convolve1d)
def _convolve1d(input: Any, weights: Any, axis: int = -1, *, mode: str = "reflect") -> Any:
    return _along(np.asarray(input), _given(weights), axis, mode, True)


def _bell(sigma: Any) -> Any:
    assume(np.ndim(sigma) == 0)
    assume(sigma > _LEAST_WEIGHT)
    reach = int(4.0 * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / as_doubles(sigma)) ** 2)
    return bell / np.sum(bell)


@usual(ndimage.gaussian_filter1d)
def _gaussian1d(input: Any, sigma: Any, axis: int = -1, *, mode: str = "reflect") -> Any:
    return _along(np.asarray(input), _bell(sigma), axis, mode)


@usual(ndimage.gaussian_filter)
def _gaussian(input: Any, sigma: Any, *, mode: str = "reflect") -> Any:
    return _along_each(np.asarray(input), _bell(sigma), mode)


def _box(size: Any) -> Any:
    assume(isinstance(size, int))
    assume(size > 0)
    return np.full(size, 1 / size)


@usual(ndimage.uniform_filter1d)
def _uniform1d(input: Any, size: int, axis: int = -1, *, mode: str = "reflect") -> Any:
    return _along(np.asarray(input), _box(size), axis, mode)


@usual(ndimage.uniform_filter)
def _uniform(input: Any, size: Any = 3, *, mode: str = "reflect") -> Any:
    return _along_each(np.asarray(input), _box(size), mode)


@usual(ndimage.laplace)
def _laplace(input: Any, *, mode: str = "reflect") -> Any:
    x, weights = np.asarray(input), np.array([1.0, -2.0, 1.0])
    found = _along(x, weights, 0, mode)
    return found if x.ndim == 1 else found + _along(x, weights, 1, mode)


@usual(ndimage.sobel)
def _sobel(input: Any, axis: int = -1, *, mode: str = "reflect") -> Any:
    found = _along(np.asarray(input), np.array([-1.0, 0.0, 1.0]), axis, mode)
    return found if found.ndim == 1 else _along(found, np.array([1.0, 2.0, 1.0]), 1 - pinned(axis) % 2, mode)
