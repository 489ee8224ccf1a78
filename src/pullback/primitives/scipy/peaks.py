"""Peaks of a signal. SciPy finds their places, and their properties follow from the samples there."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from pullback.primitives.registry import composite, sample
from pullback.primitives.samples import real
from pullback.primitives.scipy.agreement import agreed
from pullback.primitives.scipy.common import untracked
from pullback.primitives.switches import steps_at

_WIDTHS = ("widths", "width_heights", "left_ips", "right_ips")


def _prominences(x: Any, peaks: Any, left: Any, right: Any) -> Any:
    return x[peaks] - np.maximum(x[left], x[right])


def _crossings(x: Any, peaks: Any, bases: Any, heights: Any, places: Any, step: int) -> Any:
    """Where the signal falls to `heights`, going by `step` from each peak. One that stops at its base does not move."""
    outer = step * np.ceil(step * places).astype(int)
    # Rounding, or a height at the very top, can put a place on the inner end of its segment.
    outer = outer + step * ((outer != bases) & ((x[outer] > heights) | (outer == peaks)))
    inner = np.where(outer == peaks, outer, outer - step)
    moves = (x[outer] <= heights) & (x[outer] < x[inner])
    return np.where(moves, outer - step * (heights - x[outer]) / np.where(moves, x[inner] - x[outer], 1.0), places)


def _widths(x: Any, peaks: Any, rel_height: Any, prominence_data: Any, value: Any) -> Any:
    heights = agreed(x[peaks] - prominence_data[0] * rel_height, value[1], "peak_widths", x)
    left = _crossings(x, peaks, prominence_data[1], heights, value[2], -1)
    right = _crossings(x, peaks, prominence_data[2], heights, value[3], 1)
    return agreed((right - left, heights, left, right), value, "peak_widths", x)


def _peaked(*options: Any) -> Any:
    return sample(real(12), signal.find_peaks(real(12))[0], *options)


@composite(signal.peak_prominences, samples=lambda: [_peaked(), _peaked(3)])
def peak_prominences(x: Any, peaks: Any, wlen: Any = None) -> Any:
    value, left, right = untracked(signal.peak_prominences, x, peaks, wlen)
    x = np.asarray(x, float)
    return agreed(_prominences(x, np.asarray(peaks, int), left, right), value, "peak_prominences", x), left, right


@composite(signal.peak_widths, samples=lambda: [_peaked(), _peaked(0.3), _peaked(1.4, None, 5)])
def peak_widths(x: Any, peaks: Any, rel_height: Any = 0.5, prominence_data: Any = None, wlen: Any = None) -> Any:
    data = signal.peak_prominences(x, peaks, wlen) if prominence_data is None else prominence_data
    value = untracked(signal.peak_widths, x, peaks, rel_height, data)
    return _widths(np.asarray(x, float), np.asarray(peaks, int), rel_height, data, value)


@composite(signal.find_peaks, samples=lambda: [sample(real(12)), sample(real(12), -1, 0, 2, 0, 0, rel_height=0.7)])
def find_peaks(x: Any, *args: Any, **kwargs: Any) -> Any:
    peaks, found = untracked(signal.find_peaks, x, *args, **kwargs)
    rel_height = args[6] if len(args) > 6 else kwargs.get("rel_height", 0.5)
    x = np.asarray(x, float)
    steps_at(np.diff(x), [0.0])
    tops = x[peaks]
    ours = {"peak_heights": tops, "left_thresholds": tops - x[peaks - 1], "right_thresholds": tops - x[peaks + 1]}
    if "prominences" in found:
        ours["prominences"] = _prominences(x, peaks, found["left_bases"], found["right_bases"])
    if "widths" in found:
        data = (ours["prominences"], found["left_bases"], found["right_bases"])
        ours.update(zip(_WIDTHS, _widths(x, peaks, rel_height, data, [found[name] for name in _WIDTHS]), strict=True))
    return peaks, {
        name: agreed(ours[name], value, "find_peaks", x) if name in ours else value for name, value in found.items()
    }
