"""The Fourier transforms of `scipy.fft`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.fft

from pullback.primitives.numpy.fourier import along_one_axis, along_several_axes, real_signal_example
from pullback.primitives.registry import composite, sample
from pullback.primitives.samples import real
from pullback.primitives.scipy.common import limited
from pullback.support.fourier import from_half_spectrum, resized, to_half_spectrum, transformed_axes


def _along_one_axis(whole: Any, to_half: Any, from_half: Any, inverse: bool) -> None:
    """The rules of a transform of complex signals, of one to half a spectrum, and of the one that undoes that."""

    @limited(whole, samples=along_one_axis, typed=True)
    def of_complex(
        dy: Any,
        y: Any,
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return resized(whole(dy, axis=axis, norm=norm), np.shape(x))

    @limited(to_half, samples=along_one_axis, typed=True)
    def of_real(
        dy: Any,
        y: Any,
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return from_half_spectrum(dy, np.shape(x), n, axis, norm, inverse)

    @limited(from_half, samples=along_one_axis, typed=real_signal_example)
    def of_half(
        dy: Any,
        y: Any,
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return to_half_spectrum(dy, np.shape(x), np.iscomplexobj(x), n, axis, norm, not inverse)


def _along_several_axes(whole: Any, to_half: Any, from_half: Any, inverse: bool, default_axes: Any) -> None:
    transform = scipy.fft.ifftn if inverse else scipy.fft.fftn

    @limited(whole, samples=along_several_axes, typed=True)
    def of_complex(
        dy: Any,
        y: Any,
        x: Any,
        s: Any = None,
        axes: Any = default_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return resized(transform(dy, axes=transformed_axes(np.ndim(x), s, axes), norm=norm), np.shape(x))

    @limited(to_half, samples=along_several_axes, typed=True)
    def of_real(
        dy: Any,
        y: Any,
        x: Any,
        s: Any = None,
        axes: Any = default_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return from_half_spectrum(dy, np.shape(x), s, axes, norm, inverse)

    @limited(from_half, samples=along_several_axes, typed=real_signal_example)
    def of_half(
        dy: Any,
        y: Any,
        x: Any,
        s: Any = None,
        axes: Any = default_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return to_half_spectrum(dy, np.shape(x), np.iscomplexobj(x), s, axes, norm, not inverse)


_along_one_axis(scipy.fft.fft, scipy.fft.rfft, scipy.fft.irfft, False)
_along_one_axis(scipy.fft.ifft, scipy.fft.ihfft, scipy.fft.hfft, True)
_along_several_axes(scipy.fft.fft2, scipy.fft.rfft2, scipy.fft.irfft2, False, (-2, -1))
_along_several_axes(scipy.fft.ifft2, scipy.fft.ihfft2, scipy.fft.hfft2, True, (-2, -1))
_along_several_axes(scipy.fft.fftn, scipy.fft.rfftn, scipy.fft.irfftn, False, None)
_along_several_axes(scipy.fft.ifftn, scipy.fft.ihfftn, scipy.fft.hfftn, True, None)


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
