"""The filters of `scipy.ndimage` that are correlations along one axis after another."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from pullback.primitives.registry import Sample, sample
from pullback.primitives.samples import real
from pullback.primitives.scipy.images import convolve1d, correlate1d, filtered_axes, filtering, per_axis


@filtering(
    ndimage.gaussian_filter1d,
    samples=lambda: [
        sample(real(6), 0.8),
        *(sample(real(5, 2), 1.2, 0, order, radius=2) for order in (1, 2, 3)),
    ],
)
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
) -> Any:
    reach = int(truncate * sigma + 0.5) if radius is None else radius
    x = np.arange(-reach, reach + 1.0)
    bell = np.exp(-0.5 * (x / sigma) ** 2)
    kernel, earlier = bell / np.sum(bell), 0.0
    for k in range(order):
        kernel, earlier = -(x * kernel + k * earlier) / sigma**2, kernel
    return convolve1d(input, kernel, axis, output, mode, cval)


def _widths() -> list[Sample]:
    return [sample(real(4, 5), 0.8), sample(real(4, 5), (0.7, 1.1), mode=("wrap", "nearest"))]


@filtering(ndimage.gaussian_filter, samples=lambda: [*_widths(), sample(real(3, 4), 0.8, 1, axes=(1,))])
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    found, axes = np.asarray(input), filtered_axes(input, axes)
    settings = [per_axis(each, len(axes)) for each in (sigma, order, mode, radius)]
    for axis, width, degree, edge, reach in zip(axes, *settings, strict=True):
        if width > 1e-15:
            found = gaussian_filter1d(found, width, axis, degree, output, edge, cval, truncate, radius=reach)
    return found


def _gaussian_derivatives(x: Any, sigma: Any, order: int, mode: Any, cval: Any, axes: Any, options: Any) -> list[Any]:
    axes, orders = filtered_axes(x, axes), order * np.eye(np.ndim(x), dtype=int)
    pairs = zip(axes, per_axis(mode, len(axes)), strict=True)
    return [gaussian_filter(x, sigma, orders[axis], None, edge, cval, **options) for axis, edge in pairs]


@filtering(ndimage.gaussian_laplace, samples=_widths)
def gaussian_laplace(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **options: Any,
) -> Any:
    axes = filtered_axes(input, axes)
    if len(axes) < np.ndim(input):
        widths = dict(zip(axes, per_axis(sigma, len(axes)), strict=True))
        sigma = [widths.get(axis, 0) for axis in range(np.ndim(input))]
    return sum(_gaussian_derivatives(input, sigma, 2, mode, cval, axes, options)) if axes else np.asarray(input)


@filtering(ndimage.gaussian_gradient_magnitude, samples=_widths)
def gaussian_gradient_magnitude(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **options: Any,
) -> Any:
    slopes = _gaussian_derivatives(input, sigma, 1, mode, cval, axes, options)
    if not slopes:
        return np.asarray(input)
    if np.iscomplexobj(slopes[0]):
        return np.sqrt(sum([slope * slope for slope in slopes]))
    return np.linalg.norm(np.stack(slopes), axis=0)


@filtering(ndimage.uniform_filter1d, samples=lambda: [sample(real(5), 4), sample(real(4, 2), 3, 0, origin=1)])
def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    return correlate1d(input, np.full(size, 1 / size), axis, output, mode, cval, origin)


@filtering(ndimage.uniform_filter, samples=lambda: [sample(real(4, 5)), sample(real(4, 5), (2, 1), mode="wrap")])
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    found, axes = np.asarray(input), filtered_axes(input, axes)
    settings = [per_axis(each, len(axes)) for each in (size, mode, origin)]
    for axis, width, edge, shift in zip(axes, *settings, strict=True):
        if width > 1:
            found = uniform_filter1d(found, int(width), axis, output, edge, cval, shift)
    return found


def _images() -> list[Sample]:
    return [sample(real(4, 3)), sample(real(3, 2, 3), mode=("wrap", "constant", "mirror"), cval=0.5)]


@filtering(ndimage.laplace, samples=_images)
def laplace(input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None) -> Any:
    axes = filtered_axes(input, axes)
    pairs = zip(axes, per_axis(mode, len(axes)), strict=True)
    terms = [correlate1d(input, [1, -2, 1], axis, None, edge, cval) for axis, edge in pairs]
    return sum(terms) if terms else np.asarray(input)


def _edge_filter(x: Any, axis: int, across: list[int], mode: Any, cval: Any) -> Any:
    edges, axis = per_axis(mode, np.ndim(x)), axis % np.ndim(x)
    found = correlate1d(x, [-1, 0, 1], axis, None, edges[axis], cval)
    for other in range(np.ndim(x)):
        if other != axis:
            found = correlate1d(found, across, other, None, edges[other], cval)
    return found


@filtering(ndimage.sobel, samples=_images)
def sobel(input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    return _edge_filter(input, axis, [1, 2, 1], mode, cval)


@filtering(ndimage.prewitt, samples=_images)
def prewitt(input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    return _edge_filter(input, axis, [1, 1, 1], mode, cval)
