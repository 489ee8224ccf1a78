"""The reverse of `np.pad`, which pads one axis after another."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.rearranging import untake
from pullback.support.shapes import Shape, unbroadcast


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        by_axis = {axis % ndim: width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(ndim)]
    found: list[list[int]] = np.broadcast_to(pad_width, (ndim, 2)).tolist()
    return found


def interior(padded: Any, shape: Shape, pad_width: Any) -> Any:
    """The part of a padded array that holds the original."""
    pairs = zip(_widths(pad_width, len(shape)), shape, strict=True)
    return np.asarray(padded)[tuple([slice(before, before + length) for (before, _), length in pairs])]


def unpad(cotangent: Any, array: Any, pad_width: Any, mode: str, stat_length: Any, reflect_type: str) -> Any:
    """The cotangent of the array."""
    shape = np.shape(array)
    if mode in ("constant", "empty"):
        return interior(cotangent, shape, pad_width)
    widths = _widths(pad_width, len(shape))
    lengths = np.broadcast_to(np.array(stat_length, object), (len(shape), 2))
    for axis in reversed(range(len(shape))):
        rows = np.moveaxis(cotangent, axis, 0)
        if widths[axis] == [0, 0]:
            continue
        if mode == "linear_ramp":
            rows = _unramp(rows, widths[axis])[0]
        elif mode in ("mean", "median", "maximum", "minimum"):
            so_far = [width if at < axis else [0, 0] for at, width in enumerate(widths)]
            values = np.pad(array, so_far, mode, stat_length=stat_length)  # type: ignore[call-overload]
            rows = _unsummarise(rows, np.moveaxis(values, axis, 0), widths[axis], mode, lengths[axis])
        else:
            rows = _uncopy(rows, shape[axis], widths[axis], mode, reflect_type)
        cotangent = np.moveaxis(rows, 0, axis)
    return cotangent


def border_cotangent(cotangent: Any, pad_width: Any, mode: str, shape: Shape) -> Any:
    """The cotangent of `constant_values` or `end_values`, which has this shape."""
    cotangent = np.asarray(cotangent)
    totals = np.zeros((cotangent.ndim, 2), cotangent.dtype)
    for axis, width in reversed(list(enumerate(_widths(pad_width, cotangent.ndim)))):
        rows = np.moveaxis(cotangent, axis, 0)
        if mode == "linear_ramp":
            inner, totals[axis] = _unramp(rows, width)
        else:
            before, inner, after = _thirds(rows, width)
            totals[axis] = before.sum(), after.sum()
        cotangent = np.moveaxis(inner, 0, axis)
    return unbroadcast(totals, shape)


def _thirds(rows: Any, width: list[int]) -> list[Any]:
    return np.split(rows, [width[0], len(rows) - width[1]])


def _unramp(rows: Any, width: list[int]) -> tuple[Any, list[Any]]:
    """The cotangents of the unpadded rows and of the two end values."""
    before, inner, after = _thirds(rows, width)
    inner, ends = inner.copy(), []
    for edge, ramp in ((0, before), (-1, after[::-1])):
        to_edge = np.tensordot(np.linspace(0, 1, len(ramp), endpoint=False), ramp, 1)
        inner[edge] += to_edge
        ends.append(ramp.sum() - to_edge.sum())
    return inner, ends


def _unsummarise(rows: Any, values: Any, width: list[int], mode: str, lengths: Any) -> Any:
    before, inner, after = _thirds(rows, width)
    inner = inner.copy()
    first, last = (len(inner) if length is None else min(round(length), len(inner)) for length in lengths)
    for part, border in ((slice(first), before), (slice(len(inner) - last, None), after)):
        inner[part] += border.sum(0) * _shares(values[part], mode)
    return inner


def _shares(values: Any, mode: str) -> Any:
    """The derivative of a statistic over the first axis. Ties share equally."""
    count = len(values)
    if mode == "mean":
        return 1 / max(count, 1)
    ranks = {"minimum": [0], "maximum": [count - 1], "median": [(count - 1) // 2, count // 2]}[mode]
    chosen = values == np.sort(values, axis=0)[ranks, None]
    return np.mean(chosen / np.maximum(chosen.sum(1, keepdims=True), 1), axis=0)


def _uncopy(rows: Any, length: int, width: list[int], mode: Any, reflect_type: str) -> Any:
    shape = (length, *rows.shape[1:])
    origins = np.pad(np.arange(length), width, mode)
    if reflect_type != "odd":
        return untake(rows, shape, origins, 0)
    # An oddly reflected element is plus or minus one original, plus multiples of the two edges.
    probes = np.zeros((3, length))
    probes[0, 0], probes[1, 1:-1], probes[2, -1] = 1, 1, length > 1
    first, signs, last = np.pad(probes, [[0, 0], width], mode, reflect_type="odd")
    total = untake((rows.T * signs).T, shape, origins, 0)
    total[0] += np.tensordot(first, rows, 1)
    total[-1] += np.tensordot(last, rows, 1)
    return total
