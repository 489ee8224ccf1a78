"""The spline interpolation of `scipy.ndimage`, in the image and in the places at which it is read."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
from scipy import ndimage

from pullback.primitives.registry import LINEAR, Function, Sample, rule, sample
from pullback.primitives.samples import complex_, real, uniform
from pullback.primitives.scipy.common import floating, untracked
from pullback.primitives.scipy.edges import extended
from pullback.primitives.scipy.images import PADDING, filtering, per_axis
from pullback.primitives.switches import steps_at

# SciPy pads the image by this much for the modes whose splines it has no formula for.
_MARGIN = 12
# Up to this length, the approximate ends of SciPy's recursive filter show above rounding.
_SHORT = 32


def coefficients(x: Any, order: int, axis: int, mode: str) -> Any:
    return ndimage.spline_filter1d(x, order, axis, np.result_type(x, float), mode)


@rule(coefficients, samples=lambda: [sample(complex_(3, 2), 3, 0, mode) for mode in PADDING], linearity=LINEAR)
def transposed(dy: Any, y: Any, x: Any, order: int, axis: int, mode: str) -> Any:
    """The filter is symmetric, once the ends that a mirror does not repeat count half."""
    last, n = np.moveaxis(dy, axis, -1), np.shape(dy)[axis]
    if n <= _SHORT:
        return np.moveaxis(last @ coefficients(np.eye(n), order, 0, mode), -1, axis)
    weights = np.ones(n)
    if mode not in ("reflect", "grid-mirror", "nearest", "grid-wrap"):
        weights[[0, -1]] = 0.5
    return np.moveaxis(coefficients(last / weights, order, -1, mode) * weights, -1, axis)


@filtering(ndimage.spline_filter1d, samples=lambda: [sample(real(5), 1), sample(real(34, 1), 5, 0)])
def spline_filter1d(input: Any, order: int = 3, axis: int = -1, output: Any = None, mode: str = "mirror") -> Any:
    return coefficients(floating(input), order, axis, mode)


@filtering(ndimage.spline_filter, samples=lambda: [sample(real(4, 3)), sample(real(4, 3), 2, mode="grid-wrap")])
def spline_filter(input: Any, order: int = 3, output: Any = None, mode: str = "mirror") -> Any:
    found = floating(input)
    for axis in range(found.ndim):
        found = coefficients(found, order, axis, mode)
    return found


def _indices(at: Any, n: int, mode: str) -> Any:
    """The coefficients that stand at the whole numbers `at`. For "grid-constant", that past the end is `cval`."""
    if mode in ("nearest", "grid-wrap", "grid-constant"):
        return np.clip(at, 0, n - 1) if mode == "nearest" else at % n if mode == "grid-wrap" else np.clip(at, -1, n)
    repeats_end = mode in ("reflect", "grid-mirror")
    period = 2 * n if repeats_end else max(2 * n - 2, 1)
    return np.minimum(at % period, period - repeats_end - at % period)


def _taps(x: Any, n: int, order: int, mode: str) -> list[tuple[Any, Any]]:
    """The index and the weight of each coefficient that is read along one axis."""
    if mode == "wrap" and n > 1:
        x = x - (n - 1) * np.where(x < 0, np.ceil(x / (n - 1)) - 1, np.where(x > n - 1, np.floor(x / (n - 1)), 0))
    elif mode in ("nearest", "constant", "grid-constant"):
        x = np.clip(x, -order - 1, n + order)
    centred = x if order % 2 else x + 0.5
    cell = np.floor(np.nan_to_num(centred))
    if order % 2 and mode in ("nearest", "constant", "wrap"):
        # The last sample has the slope from inside the image, as the first has.
        cell = cell - (x == n - 1)
    share, weights = centred - cell, [1.0]
    for k in range(1, order + 1):
        pairs = enumerate(zip([0.0, *weights], [*weights, 0.0], strict=True))
        weights = [((share + (k - j)) * left + (j + 1 - share) * right) / k for j, (left, right) in pairs]
    first = cell.astype(int) - order // 2
    return [(_indices(first + j, n, mode), weight) for j, weight in enumerate(weights)]


def _resampled(call: Function, image: Any, points: Any, is_grid: bool, spline: Any) -> Any:
    """`points` has the coordinates along each axis: of every point, or with `is_grid` of the lines of a grid.

    Where the result jumps, rounding decides the side. So `call`, which is SciPy's function of an image, is asked.
    """
    image, (order, mode, cval, prefilter) = np.asarray(image, np.result_type(np.asarray(image), float)), spline
    if order == 0:
        steps_at(2 * np.concatenate(points, None))
        labels = np.arange(image.size, dtype=float).reshape(image.shape)
        return np.append(image, cval)[untracked(call, labels, order=0, mode=mode, cval=-1).astype(int)]
    found, margin = image, _MARGIN * (prefilter and order > 1 and mode in ("nearest", "grid-constant"))
    for axis in range(image.ndim):
        found = extended(found, axis, margin, margin, PADDING[mode], cval)
    found = spline_filter(found, order, None, mode) if prefilter and order > 1 else found
    taps = [_taps(x + margin, n, order, mode) for x, n in zip(points, found.shape, strict=True)]
    for axis in range(image.ndim * (mode == "grid-constant")):
        found = extended(found, axis, 0, 1, "constant", cval)
    if is_grid:
        for along in taps:
            found = sum([np.moveaxis(found, 0, -1)[..., index] * weight for index, weight in along])
    else:
        terms = [found[index] for index in itertools.product(*[[index for index, _ in along] for along in taps])]
        for along in reversed(taps):
            starts = range(0, len(terms), order + 1)
            terms = [sum([terms[start + j] * weight for j, (_, weight) in enumerate(along)]) for start in starts]
        found = terms[0]
    if mode == "constant":
        return np.where(untracked(call, np.zeros(image.shape), order=0, cval=1) == 1, cval, found)
    return found


def _spline(order: int = 3, mode: str = "constant", cval: Any = 0.0, prefilter: bool = True) -> Any:
    return int(order), mode, cval, prefilter


def _readings(*where: Any) -> list[Sample]:
    options = [(3, "constant"), (1, "nearest"), (0, "mirror"), (2, "grid-constant")]
    return [sample(real(4, 3), *where, order=order, mode=mode, cval=0.5) for order, mode in options]


@filtering(ndimage.map_coordinates, samples=lambda: _readings(uniform(-0.5, 3, 2, 6)))
def map_coordinates(input: Any, coordinates: Any, output: Any = None, *args: Any, **kwargs: Any) -> Any:
    call = functools.partial(ndimage.map_coordinates, coordinates=coordinates)
    return _resampled(call, input, list(np.asarray(coordinates, float)), False, _spline(*args, **kwargs))


@filtering(ndimage.shift, samples=lambda: _readings((0.3, -1.2)))
def shift(input: Any, shift: Any, output: Any = None, *args: Any, **kwargs: Any) -> Any:
    steps = np.asarray(per_axis(shift, np.ndim(input)), float)
    lines = [np.arange(n) - step for n, step in zip(np.shape(input), steps, strict=True)]
    return _resampled(functools.partial(ndimage.shift, shift=shift), input, lines, True, _spline(*args, **kwargs))


@filtering(ndimage.zoom, samples=lambda: _readings((1.5, 0.7)))
def zoom(input: Any, zoom: Any, output: Any = None, *args: Any, grid_mode: bool = False, **kwargs: Any) -> Any:
    lines = []
    for n, factor in zip(np.shape(input), per_axis(zoom, np.ndim(input)), strict=True):
        m = round(n * factor)
        lines.append((np.arange(m) + 0.5) * (n / m) - 0.5 if grid_mode else np.arange(m) * ((n - 1) / max(m - 1, 1)))
    call = functools.partial(ndimage.zoom, zoom=zoom, grid_mode=grid_mode)
    return _resampled(call, input, lines, True, _spline(*args, **kwargs))


@filtering(ndimage.affine_transform, samples=lambda: _readings(np.eye(2) + real(2, 2) / 9, 0.13))
def affine_transform(
    input: Any, matrix: Any, offset: Any = 0.0, output_shape: Any = None, output: Any = None, *args: Any, **kwargs: Any
) -> Any:
    shape = np.shape(output if isinstance(output, np.ndarray) else input) if output_shape is None else output_shape
    call = functools.partial(ndimage.affine_transform, matrix=matrix, offset=offset, output_shape=shape)
    matrix, count = np.asarray(matrix, float), np.ndim(input)
    if matrix.shape[1:] == (count + 1,):
        matrix, offset = matrix[:count, :count], matrix[:count, count]
    rows = zip(matrix, np.asarray(per_axis(offset, count), float), strict=True)
    if matrix.ndim == 1:
        points = [(np.arange(n) + start / scale) * scale for n, (scale, start) in zip(shape, rows, strict=True)]
    else:
        lines = np.indices(shape, sparse=True)
        points = [sum([line * row[axis] for axis, line in enumerate(lines)], start) for row, start in rows]
    return _resampled(call, input, points, matrix.ndim == 1, _spline(*args, **kwargs))
