"""The recursive filters of `scipy.signal`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from pullback.primitives.registry import Sample, composite, rule, sample
from pullback.primitives.samples import complex_, real
from pullback.primitives.scipy.agreement import checked
from pullback.primitives.scipy.common import floating, refuse
from pullback.primitives.scipy.edges import extended
from pullback.support.scipy.filters import filtered_backwards, lagged_products


def _poles() -> Any:
    return np.array([1.5, -0.4, 0.2])


def _from_rest(b: Any, a: Any, x: Any) -> Any:
    return signal.lfilter(b, a, x)


@rule(_from_rest, samples=lambda: [sample(complex_(4), _poles(), real(2, 3))], typed=True)
def from_rest(dy: Any, y: Any, b: Any, a: Any, x: Any) -> Any:
    g = filtered_backwards(np.ones(1), a, dy)
    return lagged_products(g, x, b.size), -lagged_products(g, y, a.size), filtered_backwards(b, a, dy)


def _fitted(x: Any, n: int) -> Any:
    """`x` cropped or padded with zeros, to `n` along its last axis."""
    return extended(x[..., :n], -1, 0, max(n - x.shape[-1], 0), "constant")


@composite(
    signal.lfilter,
    samples=lambda: [
        sample(real(2), _poles(), real(5, 2), 0),
        sample(real(3), 2.0, real(5)),
        sample(real(4), _poles(), real(2, 6), zi=real(2, 3)),
        sample(real(4), _poles(), real(2), zi=real(3)),
    ],
)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), np.moveaxis(np.asarray(x), axis, -1)
    if zi is None:
        return np.moveaxis(_from_rest(b, a, x), -1, axis)
    dtype = np.result_type(b.dtype, a.dtype, x.dtype, np.asarray(zi).dtype)
    x, zi = np.asarray(x, dtype), np.asarray(zi, dtype)
    # The state enters as an input to the recursive part alone. What is due after the end is the new state.
    state, n, order = np.moveaxis(zi, axis, -1), x.shape[-1], max(len(a), len(b)) - 1
    if state.shape[-1] != order or state.ndim != x.ndim:
        raise ValueError(f"Unexpected shape for zi: expected the axes of x, and {order} entries along the filtered one")
    if not order:
        return np.moveaxis(_from_rest(b, a, x), -1, axis), zi.copy()
    y = _from_rest(b, a, x) + _from_rest(a[:1], a, _fitted(state, n))
    due = _overhang(b, x, order) - _overhang(a, y, order)
    return np.moveaxis(y, -1, axis), np.moveaxis(due / a[0] + _fitted(state[..., n:], order), -1, axis)


def _overhang(taps: Any, x: Any, order: int) -> Any:
    """The part of the convolution of `taps` and `x` that lies after the end of `x`."""
    last = x[..., max(x.shape[-1] - order, 0) :]
    return _from_rest(taps, np.ones(1, x.dtype), _fitted(last, last.shape[-1] + order))[..., last.shape[-1] :]


def _gain(b: Any, a: Any, *_: Any, **__: Any) -> Any:
    """How much the recursion can magnify rounding. For a narrow filter of high order, that leaves few digits."""
    return 1 / max(np.min(np.abs(np.fft.fft(np.atleast_1d(a), 4096))) / np.max(np.abs(a)), 1e-16)


@checked(signal.lfilter_zi, samples=lambda: [sample(real(2), _poles())], gain=_gain)
def lfilter_zi(b: Any, a: Any) -> Any:
    a = np.atleast_1d(a)
    a = a[np.argmax(a != 0) :]
    n = max(np.size(a), np.size(b))
    b, a = _fitted(np.atleast_1d(b), n), _fitted(a, n)
    return np.cumsum((b - a * (np.sum(b) / np.sum(a)))[:0:-1])[::-1] / a[0]


def _sections() -> Any:
    """Integers, since SciPy insists that the fourth column is exactly one."""
    return np.array([[2, 1, -1, 1, 0, 0], [1, 3, 1, 1, 1, 0]])


@composite(
    signal.sosfilt,
    samples=lambda: [sample(_sections(), real(5, 2), 0), sample(_sections(), real(5), zi=real(2, 2))],
)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sos, states = np.atleast_2d(sos), []
    if sos.shape[1:] != (6,) or np.any(sos[:, 3] != 1):
        raise ValueError("sos must have shape (n_sections, 6), and sos[:, 3] should be all ones")
    for at, section in enumerate(sos):
        if zi is None:
            x = signal.lfilter(section[:3], section[3:], x, axis)
        else:
            x, state = signal.lfilter(section[:3], section[3:], x, axis, zi[at])
            states.append(state)
    return x if zi is None else (x, np.stack(states))


def _there_and_back(stages: list[Any], x: Any, axis: int, padtype: Any, margin: int) -> Any:
    """Each pass starts every stage in the steady state of its first input."""
    x, margin = np.moveaxis(np.asarray(x), axis, -1), 0 if padtype is None else max(margin, 0)
    y = extended(x, -1, margin, margin, "edge" if padtype == "constant" else "reflect")
    if padtype == "odd":
        y = 2 * extended(x, -1, margin, margin, "edge") - y
    for _ in range(2):
        level = y[..., :1]
        for b, a in stages:
            y = signal.lfilter(b, a, y, zi=signal.lfilter_zi(b, a) * level)[0]
            level = level * (np.sum(b) / np.sum(a))
        y = y[..., ::-1]
    return np.moveaxis(y[..., margin : margin + x.shape[-1]], -1, axis)


def _paddings(*design: Any) -> list[Sample]:
    kinds = ("even", "constant", None)
    return [sample(*design, real(16)), *(sample(*design, real(5, 2), 0, kind, 2) for kind in kinds)]


@checked(signal.filtfilt, samples=lambda: _paddings(real(2), _poles()), gain=_gain)
def filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: int = -1,
    padtype: Any = "odd",
    padlen: Any = None,
    method: str = "pad",
    irlen: Any = None,
) -> Any:
    if method != "pad":
        refuse("filtfilt by Gustafsson's method", 'pass method="pad"')
    return _there_and_back([(b, a)], x, axis, padtype, 3 * max(np.size(a), np.size(b)) if padlen is None else padlen)


@checked(signal.sosfiltfilt, samples=lambda: _paddings(_sections()))
def sosfiltfilt(sos: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    sos = np.atleast_2d(floating(sos))
    taps = 2 * len(sos) + 1 - min(np.sum(sos[:, 2] == 0), np.sum(sos[:, 5] == 0))
    stages = [(section[:3], section[3:]) for section in sos]
    return _there_and_back(stages, x, axis, padtype, 3 * int(taps) if padlen is None else padlen)


def _in_powers(coefficients: Any, z: Any) -> Any:
    """The first axis counts the powers, and the others broadcast against `z`."""
    if coefficients.ndim == 1:
        return np.polyval(coefficients[::-1], z)
    total = np.zeros_like(z)
    for row in coefficients[::-1]:
        total = total * z + row
    return total


@checked(signal.freqz, samples=lambda: [sample(real(3), _poles(), 4), sample(real(3), worN=real(2), fs=8.0)])
def freqz(
    b: Any,
    a: Any = 1,
    worN: Any = 512,
    whole: bool = False,
    plot: Any = None,
    fs: Any = 2 * np.pi,
    include_nyquist: bool = False,
) -> Any:
    if plot is not None:
        refuse("freqz with `plot`", "plot what it returns")
    if worN is None or (np.ndim(worN) == 0 and np.asarray(worN).dtype.kind in "iu"):
        w = signal.freqz(1, 1, worN, whole, fs=1.0, include_nyquist=include_nyquist)[0] * fs
    else:
        w = np.atleast_1d(worN) + 0.0
    delay = np.exp(-2j * np.pi * w / fs)
    return w, _in_powers(np.atleast_1d(b), delay) / _in_powers(np.atleast_1d(a), delay)
