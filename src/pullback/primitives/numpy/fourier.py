"""The transforms of `numpy.fft`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.primitives.registry import LINEAR, Sample, rule, sample
from pullback.primitives.samples import complex_, real
from pullback.support import unbroadcast
from pullback.support.fourier import from_half_spectrum, resized, to_half_spectrum, transformed_axes


def along_one_axis() -> list[Sample]:
    return [
        each
        for make in (real, complex_)
        for each in (
            sample(make(5)),
            sample(make(4, 2), axis=0),
            sample(make(2, 3), 7, norm="ortho"),
            sample(make(6), 4, -1, "forward"),
        )
    ]


def along_several_axes() -> list[Sample]:
    return [
        each
        for make in (real, complex_)
        for each in (
            sample(make(2, 3, 4)),
            sample(make(3, 2, 3), axes=(2, 0), norm="ortho"),
            sample(make(3, 4), (4, 3), (0, 1), "forward"),
            sample(make(3, 4), s=(2, -1), axes=(1, 0)),
        )
    ]


def real_signal_example(a: Any, *_: Any, **__: Any) -> Any:
    """A half spectrum of length one stands for an empty signal, which NumPy rejects."""
    return np.fft.irfft(a, 2)


def require_distinct_axes(a: Any, s: Any = None, axes: Any = None, *_: Any, **__: Any) -> None:
    named = [] if axes is None else transformed_axes(np.ndim(a), s, axes)
    if len(set(named)) < len(named):
        raise DifferentiationError("a transform runs twice along one axis", "make it two calls")


@rule(np.fft.fft, samples=along_one_axis, typed=True, linearity=LINEAR)
def fft(dy: Any, y: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Any:
    return resized(np.fft.fft(dy, axis=axis, norm=norm), np.shape(a))


@rule(np.fft.ifft, samples=along_one_axis, typed=True, linearity=LINEAR)
def ifft(dy: Any, y: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Any:
    return resized(np.fft.ifft(dy, axis=axis, norm=norm), np.shape(a))


@rule(np.fft.rfft, samples=along_one_axis, typed=True, linearity=LINEAR)
def rfft(dy: Any, y: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Any:
    return from_half_spectrum(dy, np.shape(a), n, axis, norm)


@rule(np.fft.irfft, samples=along_one_axis, typed=real_signal_example, linearity=LINEAR)
def irfft(dy: Any, y: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Any:
    return to_half_spectrum(dy, np.shape(a), np.iscomplexobj(a), n, axis, norm)


@rule(np.fft.hfft, samples=along_one_axis, typed=real_signal_example, linearity=LINEAR)
def hfft(dy: Any, y: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Any:
    return to_half_spectrum(dy, np.shape(a), np.iscomplexobj(a), n, axis, norm, inverse=False)


@rule(np.fft.ihfft, samples=along_one_axis, typed=True, linearity=LINEAR)
def ihfft(dy: Any, y: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Any:
    return from_half_spectrum(dy, np.shape(a), n, axis, norm, inverse=True)


@rule(np.fft.fft2, samples=along_several_axes, typed=True, check=require_distinct_axes, linearity=LINEAR)
def fft2(dy: Any, y: Any, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: None = None) -> Any:
    return resized(np.fft.fftn(dy, axes=transformed_axes(np.ndim(a), s, axes), norm=norm), np.shape(a))


@rule(np.fft.ifft2, samples=along_several_axes, typed=True, check=require_distinct_axes, linearity=LINEAR)
def ifft2(dy: Any, y: Any, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: None = None) -> Any:
    return resized(np.fft.ifftn(dy, axes=transformed_axes(np.ndim(a), s, axes), norm=norm), np.shape(a))


@rule(np.fft.rfft2, samples=along_several_axes, typed=True, check=require_distinct_axes, linearity=LINEAR)
def rfft2(dy: Any, y: Any, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: None = None) -> Any:
    return from_half_spectrum(dy, np.shape(a), s, axes, norm)


@rule(
    np.fft.irfft2, samples=along_several_axes, typed=real_signal_example, check=require_distinct_axes, linearity=LINEAR
)
def irfft2(dy: Any, y: Any, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: None = None) -> Any:
    return to_half_spectrum(dy, np.shape(a), np.iscomplexobj(a), s, axes, norm)


@rule(np.fft.fftn, samples=along_several_axes, typed=True, check=require_distinct_axes, linearity=LINEAR)
def fftn(dy: Any, y: Any, a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: None = None) -> Any:
    return resized(np.fft.fftn(dy, axes=transformed_axes(np.ndim(a), s, axes), norm=norm), np.shape(a))


@rule(np.fft.ifftn, samples=along_several_axes, typed=True, check=require_distinct_axes, linearity=LINEAR)
def ifftn(dy: Any, y: Any, a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: None = None) -> Any:
    return resized(np.fft.ifftn(dy, axes=transformed_axes(np.ndim(a), s, axes), norm=norm), np.shape(a))


@rule(np.fft.rfftn, samples=along_several_axes, typed=True, check=require_distinct_axes, linearity=LINEAR)
def rfftn(dy: Any, y: Any, a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: None = None) -> Any:
    return from_half_spectrum(dy, np.shape(a), s, axes, norm)


@rule(
    np.fft.irfftn, samples=along_several_axes, typed=real_signal_example, check=require_distinct_axes, linearity=LINEAR
)
def irfftn(dy: Any, y: Any, a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: None = None) -> Any:
    return to_half_spectrum(dy, np.shape(a), np.iscomplexobj(a), s, axes, norm)


def _shifts() -> list[Sample]:
    return [sample(real(3, 5)), sample(complex_(3, 4), axes=0)]


@rule(np.fft.fftshift, samples=_shifts, typed=True, linearity=LINEAR)
def fftshift(dy: Any, y: Any, x: Any, axes: Any = None) -> Any:
    return np.fft.ifftshift(dy, axes)


@rule(np.fft.ifftshift, samples=_shifts, typed=True, linearity=LINEAR)
def ifftshift(dy: Any, y: Any, x: Any, axes: Any = None) -> Any:
    return np.fft.fftshift(dy, axes)


@rule(np.fft.fftfreq, np.fft.rfftfreq, samples=lambda: [sample(6, 0.3), sample(5, d=1.5)], typed=True)
def frequencies(dy: Any, y: Any, n: int, d: Any = 1.0, device: Any = None) -> Any:
    return None, unbroadcast(-dy * y / d, np.shape(d))
