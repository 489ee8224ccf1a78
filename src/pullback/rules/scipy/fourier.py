"""The Fourier transforms of `scipy.fft`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.fft

from pullback.ops.fourier import from_half_spectrum, resized, to_half_spectrum, transformed_axes
from pullback.rules.fourier import along_one_axis, along_several_axes, real_signal_example
from pullback.rules.registry import composite, sample
from pullback.rules.samples import real
from pullback.rules.scipy.common import limited


@limited(scipy.fft.fft, samples=along_one_axis, typed=True)
def fft(
    dy: Any,
    y: Any,
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return resized(scipy.fft.fft(dy, axis=axis, norm=norm), np.shape(x))


@limited(scipy.fft.ifft, samples=along_one_axis, typed=True)
def ifft(
    dy: Any,
    y: Any,
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return resized(scipy.fft.ifft(dy, axis=axis, norm=norm), np.shape(x))


@limited(scipy.fft.rfft, samples=along_one_axis, typed=True)
def rfft(
    dy: Any,
    y: Any,
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return from_half_spectrum(dy, np.shape(x), n, axis, norm)


@limited(scipy.fft.irfft, samples=along_one_axis, typed=real_signal_example)
def irfft(
    dy: Any,
    y: Any,
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return to_half_spectrum(dy, np.shape(x), np.iscomplexobj(x), n, axis, norm)


@limited(scipy.fft.hfft, samples=along_one_axis, typed=real_signal_example)
def hfft(
    dy: Any,
    y: Any,
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return to_half_spectrum(dy, np.shape(x), np.iscomplexobj(x), n, axis, norm, inverse=False)


@limited(scipy.fft.ihfft, samples=along_one_axis, typed=True)
def ihfft(
    dy: Any,
    y: Any,
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return from_half_spectrum(dy, np.shape(x), n, axis, norm, inverse=True)


@limited(scipy.fft.fft2, samples=along_several_axes, typed=True)
def fft2(
    dy: Any,
    y: Any,
    x: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return resized(scipy.fft.fftn(dy, axes=transformed_axes(np.ndim(x), s, axes), norm=norm), np.shape(x))


@limited(scipy.fft.ifft2, samples=along_several_axes, typed=True)
def ifft2(
    dy: Any,
    y: Any,
    x: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return resized(scipy.fft.ifftn(dy, axes=transformed_axes(np.ndim(x), s, axes), norm=norm), np.shape(x))


@limited(scipy.fft.rfft2, samples=along_several_axes, typed=True)
def rfft2(
    dy: Any,
    y: Any,
    x: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return from_half_spectrum(dy, np.shape(x), s, axes, norm)


@limited(scipy.fft.irfft2, samples=along_several_axes, typed=real_signal_example)
def irfft2(
    dy: Any,
    y: Any,
    x: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return to_half_spectrum(dy, np.shape(x), np.iscomplexobj(x), s, axes, norm)


@limited(scipy.fft.hfft2, samples=along_several_axes, typed=real_signal_example)
def hfft2(
    dy: Any,
    y: Any,
    x: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return to_half_spectrum(dy, np.shape(x), np.iscomplexobj(x), s, axes, norm, inverse=False)


@limited(scipy.fft.ihfft2, samples=along_several_axes, typed=True)
def ihfft2(
    dy: Any,
    y: Any,
    x: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return from_half_spectrum(dy, np.shape(x), s, axes, norm, inverse=True)


@limited(scipy.fft.fftn, samples=along_several_axes, typed=True)
def fftn(
    dy: Any,
    y: Any,
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return resized(scipy.fft.fftn(dy, axes=transformed_axes(np.ndim(x), s, axes), norm=norm), np.shape(x))


@limited(scipy.fft.ifftn, samples=along_several_axes, typed=True)
def ifftn(
    dy: Any,
    y: Any,
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return resized(scipy.fft.ifftn(dy, axes=transformed_axes(np.ndim(x), s, axes), norm=norm), np.shape(x))


@limited(scipy.fft.rfftn, samples=along_several_axes, typed=True)
def rfftn(
    dy: Any,
    y: Any,
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return from_half_spectrum(dy, np.shape(x), s, axes, norm)


@limited(scipy.fft.irfftn, samples=along_several_axes, typed=real_signal_example)
def irfftn(
    dy: Any,
    y: Any,
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return to_half_spectrum(dy, np.shape(x), np.iscomplexobj(x), s, axes, norm)


@limited(scipy.fft.hfftn, samples=along_several_axes, typed=real_signal_example)
def hfftn(
    dy: Any,
    y: Any,
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return to_half_spectrum(dy, np.shape(x), np.iscomplexobj(x), s, axes, norm, inverse=False)


@limited(scipy.fft.ihfftn, samples=along_several_axes, typed=True)
def ihfftn(
    dy: Any,
    y: Any,
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return from_half_spectrum(dy, np.shape(x), s, axes, norm, inverse=True)


@composite(scipy.fft.fftshift, samples=lambda: [sample(real(3, 4))])
def fftshift(x: Any, axes: Any = None) -> Any:
    return np.fft.fftshift(x, axes)


@composite(scipy.fft.ifftshift, samples=lambda: [sample(real(3, 4))])
def ifftshift(x: Any, axes: Any = None) -> Any:
    return np.fft.ifftshift(x, axes)


@composite(scipy.fft.fftfreq, samples=lambda: [sample(5, 0.3)])
def fftfreq(n: int, d: Any = 1.0) -> Any:
    return np.fft.fftfreq(n, d)


@composite(scipy.fft.rfftfreq, samples=lambda: [sample(5, 0.3)])
def rfftfreq(n: int, d: Any = 1.0) -> Any:
    return np.fft.rfftfreq(n, d)
