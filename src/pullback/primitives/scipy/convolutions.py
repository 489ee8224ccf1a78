"""Convolutions, smoothing and spectra in `scipy.signal`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage, signal

from pullback.primitives.examples import on_larger
from pullback.primitives.registry import Sample, composite, non_differentiable, rule, sample, usual
from pullback.primitives.samples import complex_, real
from pullback.primitives.scipy.agreement import agreed, checked
from pullback.primitives.scipy.common import floating, limited, refuse, untracked
from pullback.primitives.scipy.edges import extended, shifted_sum
from pullback.primitives.scipy.ranks import ranked
from pullback.primitives.staging import assume
from pullback.support.scipy.filters import chosen_method, convolved_along, convolved_array

_MODES = ("full", "same", "valid")
_PADDING = {
    "fill": "constant",
    "pad": "constant",
    "wrap": "wrap",
    "circular": "wrap",
    "symm": "symmetric",
    "symmetric": "symmetric",
}


def _pairs() -> list[Sample]:
    shapes = [((5,), (2,)), ((3,), (6,)), ((4, 5), (2, 3)), ((2, 2), (3, 4))]
    pairs = [sample(real(*a), real(*b), mode) for a, b in shapes for mode in _MODES]
    return [*pairs, sample(complex_(4), complex_(2))]


@rule(
    signal.convolve,
    samples=lambda: [*_pairs(), sample(real(5), real(2), method="fft")],
    typed=on_larger(signal.convolve),
    guessed=True,
)
def convolve(dy: Any, y: Any, in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    method = chosen_method(np.shape(in1), np.shape(in2), mode, method)
    return convolved_array(dy, in2, np.shape(in1), method), convolved_array(dy, in1, np.shape(in2), method)


def _require_whole_broadcast(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> None:
    if mode == "same" and axes is not None:
        lengths = np.delete([np.shape(in1), np.shape(in2)], np.ravel(axes), 1)
        if np.any(lengths[0] < lengths[1]):
            refuse('mode="same" that crops a broadcast axis', "broadcast the first operand beforehand")


@rule(
    signal.fftconvolve,
    signal.oaconvolve,
    samples=lambda: [*_pairs(), *(sample(real(3, 5), real(1, 2), mode, axes=1) for mode in _MODES)],
    typed=on_larger(signal.fftconvolve),
    guessed=True,
    check=_require_whole_broadcast,
)
def fftconvolve(dy: Any, y: Any, in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    return convolved_along(dy, in2, np.shape(in1), axes), convolved_along(dy, in1, np.shape(in2), axes)


@usual(signal.fftconvolve, signal.oaconvolve)
def _checked_first(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    """Static code runs a rule's check only on examples, and this one depends on lengths."""
    if mode == "same" and axes is not None:
        assume(np.ndim(in1) == np.ndim(in2))
        assume(not any([n == 1 and m > 1 for n, m in zip(np.shape(in1), np.shape(in2), strict=True)]))
    return NotImplemented


@composite(signal.correlate, samples=_pairs)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return signal.convolve(in1, np.conjugate(np.flip(np.asarray(in2))), mode, method)


def _images() -> list[Sample]:
    forms = [(mode, boundary) for mode in _MODES for boundary in ("fill", "wrap", "symm")]
    plain = [sample(real(3, 4), complex_(2, 3), *form) for form in forms]
    return [*plain, sample(real(3, 3), real(2, 2), fillvalue=0.5), sample(real(2, 2), real(3, 4), "valid")]


def _suits_fft(image: Any, kernel: Any) -> bool:
    """A Fourier transform spreads a NaN, or the rounding of one huge pixel, over the whole result."""
    sizes = np.abs(image[image != 0])
    is_finite = np.isfinite(sizes).all() and np.isfinite(kernel).all()
    return bool(is_finite and (not sizes.size or sizes.max() <= 1e6 * np.median(sizes)))


non_differentiable(_suits_fft)


def _padded_convolution(image: Any, kernel: Any, mode: str, boundary: str, fill: Any, late: bool) -> Any:
    image = np.asarray(image, np.result_type(image.dtype, kernel.dtype))
    for axis in () if mode == "valid" else (0, 1):
        margin = kernel.shape[axis] - 1
        after = margin if mode == "full" else (margin + late) // 2
        image = extended(image, axis, margin if mode == "full" else margin - after, after, _PADDING[boundary], fill)
    return signal.convolve(image, kernel, "valid", "auto" if _suits_fft(image, kernel) else "direct")


@checked(signal.convolve2d, samples=_images)
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    return _padded_convolution(np.asarray(in1), np.asarray(in2), mode, boundary, fillvalue, False)


@checked(signal.correlate2d, samples=_images)
def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    found = _padded_convolution(
        np.asarray(in1), np.conjugate(np.flip(np.asarray(in2))), mode, boundary, fillvalue, True
    )
    # SciPy conjugates the smaller operand, whichever that is.
    return np.conjugate(found) if mode == "valid" and np.size(in1) < np.size(in2) else found


def _by_shifts(image: Any, mask: Any, mode: str, boundary: str, late: bool) -> Any:
    assume(image.ndim == mask.ndim == 2 and boundary in ("fill", "wrap", "symm") and mode in _MODES)
    rows, columns = mask.shape
    if mode == "valid" and mask.dtype.kind == "f" and (rows > image.shape[0] or columns > image.shape[1]):
        # SciPy swaps the operands.
        assume(rows >= image.shape[0] and columns >= image.shape[1])
        return shifted_sum(mask[::-1, ::-1], image[::-1, ::-1], ((0, 0), (0, 0)), "constant")
    assume((boundary == "fill" and mode != "valid") or (rows <= image.shape[0] and columns <= image.shape[1]))
    if mode == "same":
        below, right = (rows - 1 + late) // 2, (columns - 1 + late) // 2
        margins = (rows - 1 - below, below), (columns - 1 - right, right)
    else:
        margins = ((rows - 1, rows - 1), (columns - 1, columns - 1)) if mode == "full" else ((0, 0), (0, 0))
    padding = "constant" if boundary == "fill" else "wrap" if boundary == "wrap" else "symmetric"
    return shifted_sum(image, mask, margins, padding)


@usual(signal.convolve2d)
def _usual_convolution(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill") -> Any:
    return _by_shifts(np.asarray(in1), np.asarray(in2)[::-1, ::-1], mode, boundary, False)


@usual(signal.correlate2d)
def _usual_correlation(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill") -> Any:
    return _by_shifts(np.asarray(in1), np.asarray(in2), mode, boundary, True)


@composite(
    signal.savgol_filter,
    samples=lambda: [
        sample(real(9), 5, 2),
        sample(real(8, 2), 4, 2, 1, 0.5, 0),
        sample(real(7), 5, 2, mode="mirror"),
    ],
)
def savgol_filter(
    x: Any,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Any = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Any = 0.0,
) -> Any:
    value = untracked(signal.savgol_filter, x, window_length, polyorder, deriv, delta, axis, mode, cval)
    x, window_length = np.moveaxis(np.asarray(x, value.dtype), axis, -1), int(window_length)
    weights = signal.savgol_coeffs(window_length, polyorder, deriv)
    found = ndimage.convolve1d(x, weights, mode="constant" if mode == "interp" else mode, cval=cval)
    if mode == "interp" and window_length > 1:
        fits = signal.savgol_filter(np.eye(window_length, dtype=x.dtype), window_length, polyorder, deriv)
        half = window_length // 2
        found[..., :half] = x[..., :window_length] @ fits[:, :half]
        found[..., -half:] = x[..., -window_length:] @ fits[:, -half:]
    return agreed(np.moveaxis(found / delta**deriv, -1, axis), value, "savgol_filter", x, float(delta) ** -deriv)


@limited(
    signal.detrend,
    samples=lambda: [sample(real(5, 2), 0), sample(real(7), bp=[3]), sample(real(4), type="c")],
    typed=on_larger(signal.detrend, "bp"),
    guessed=True,
)
def detrend(
    dy: Any,
    y: Any,
    data: Any,
    axis: int = -1,
    type: str = "linear",
    bp: Any = 0,
    overwrite_data: bool = False,
) -> Any:
    # An orthogonal projection is its own transpose.
    return signal.detrend(dy, axis, type, bp)


@checked(signal.hilbert, samples=lambda: [sample(real(6)), sample(real(4, 2), 5, 0)], typed=True)
def hilbert(x: Any, N: Any = None, axis: int = -1) -> Any:
    x = np.moveaxis(x, axis, -1)
    n = x.shape[-1] if N is None else N
    half = np.fft.rfft(x, n)
    half[..., 1 : (n + 1) // 2] *= 2
    return np.moveaxis(np.fft.ifft(half, n), -1, axis)


@checked(
    signal.welch,
    samples=lambda: [
        sample(real(16), 2.0, nperseg=6),
        sample(real(12, 2), nperseg=5, noverlap=1, nfft=7, detrend="linear", scaling="spectrum", axis=0),
        sample(complex_(8), nperseg=4, detrend=False, return_onesided=False),
        sample(real(16), nperseg=4, average="median"),
    ],
)
def welch(
    x: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> Any:
    x = np.moveaxis(floating(x), axis, -1)
    if not x.size:
        return np.moveaxis(x.real, -1, axis), np.moveaxis(x.real, -1, axis)
    named = isinstance(window, str | tuple)
    taper = signal.get_window(window, min(int(nperseg or 256), x.shape[-1])) if named else np.asarray(window)
    if np.iscomplexobj(taper):
        refuse("welch with a complex window", "pass a real window, or average the spectra from numpy.fft yourself")
    length, taper = len(taper), floating(taper)
    starts = np.arange(0, x.shape[-1] - length + 1, length - (length // 2 if noverlap is None else int(noverlap)))
    pieces = x[..., starts[:, None] + np.arange(length)]
    if detrend:
        pieces = detrend(pieces) if callable(detrend) else signal.detrend(pieces, type=detrend)
    n, one_sided = int(nfft or length), return_onesided and not np.iscomplexobj(x)
    spectra = (np.fft.rfft if one_sided else np.fft.fft)(pieces * taper, n)
    unit = {"density": fs * np.sum(taper * taper), "spectrum": np.sum(taper) ** 2}[scaling]
    power = spectra.real**2 + spectra.imag**2
    if average == "median":
        # The mean of the median of this many exponential variables.
        unit = unit * np.sum(1 / np.arange((len(starts) + 1) // 2, (len(starts) + 1) // 2 * 2))
    power = (np.median if average == "median" else np.mean)(power, -2) / unit
    if one_sided:
        power[..., 1 : (n + 1) // 2] *= 2
    frequencies = (np.fft.rfftfreq if one_sided else np.fft.fftfreq)(n) * fs
    return frequencies, np.moveaxis(power.astype(x.real.dtype), -1, axis)


@checked(signal.periodogram, samples=lambda: [sample(real(8), 2.0), sample(real(8), window="hann", nfft=5)])
def periodogram(
    x: Any,
    fs: Any = 1.0,
    window: Any = "boxcar",
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> Any:
    length = min(np.shape(x)[axis], nfft or np.shape(x)[axis])
    x, window = np.take(np.asarray(x), np.arange(length), axis), "boxcar" if window is None else window
    return welch(x, fs, window, length, 0, nfft, detrend, return_onesided, scaling, axis)


@checked(
    signal.upfirdn,
    samples=lambda: [sample(real(2), real(4), 3, 2), sample(real(5), real(4, 2), 2, 3, 0, "constant", 0.5)],
)
def upfirdn(h: Any, x: Any, up: int = 1, down: int = 1, axis: int = -1, mode: str = "constant", cval: Any = 0) -> Any:
    """Each result meets only every `up`th tap, so the zeros between the samples are never made."""
    if mode not in ("constant", "symmetric", "reflect", "edge", "wrap"):
        refuse(f"upfirdn with mode={mode!r}", 'use "constant", "symmetric", "reflect", "edge" or "wrap"')
    h, x, up = floating(h), np.moveaxis(floating(x), axis, -1), int(up)
    reach, times = -(-len(h) // up), np.arange(0, (x.shape[-1] - 1) * up + len(h), int(down))
    taps = extended(h, 0, 0, reach * up - len(h), "constant").reshape(reach, up)
    x, latest, phase = extended(x, -1, reach, reach, mode, cval), times // up + reach, times % up
    found: Any = sum([x[..., latest - lag] * taps[lag][phase] for lag in range(reach)])
    return np.moveaxis(found, -1, axis)


@checked(signal.medfilt2d, samples=lambda: [sample(real(4, 5)), sample(real(4, 5), (1, 3))])
def medfilt2d(input: Any, kernel_size: Any = 3) -> Any:
    return ranked(input, 0.0, lambda ranks: signal.medfilt2d(ranks, kernel_size))
