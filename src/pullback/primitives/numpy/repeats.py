"""Shifting, repeating and padding."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.primitives.examples import example_array, example_shape
from pullback.primitives.plain import on_axis
from pullback.primitives.registry import LINEAR, Sample, decomposition, rule, sample, usual
from pullback.primitives.samples import real
from pullback.support.padding import border_cotangent, interior, unpad
from pullback.support.positions import positions, send_back
from pullback.support.rearranging import unrepeat, untile


@rule(
    np.roll,
    samples=lambda: [
        sample(real(3, 4), 2),
        sample(real(3, 4), -1, 0),
        sample(real(3, 4), (1, 5), axis=(0, 1)),
    ],
    typed=True,
    linearity=LINEAR,
)
def roll(dy: Any, y: Any, a: Any, shift: Any, axis: Any = None) -> Any:
    if np.ndim(shift) == 0:
        return np.roll(dy, -int(shift), axis)
    return np.roll(dy, -np.asarray(shift, int), axis)


@decomposition(np.roll)
def _roll_in_parts(a: Any, shift: Any, axis: Any = None) -> Any:
    if isinstance(shift, tuple) and isinstance(axis, tuple) and len(shift) == len(axis):
        for pair in zip(shift, axis, strict=True):
            a = np.roll(a, *pair)
        return a
    if isinstance(axis, tuple) or np.ndim(shift):
        return NotImplemented
    if axis is None and a.ndim > 1:
        return np.roll(np.ravel(a), shift).reshape(a.shape)
    axis = 0 if axis is None else axis % a.ndim
    if abs(shift) > a.shape[axis]:
        raise ValueError
    return np.concatenate([a[on_axis(axis, slice(-shift, None))], a[on_axis(axis, slice(-shift))]], axis)


@rule(
    np.tile,
    samples=lambda: [
        sample(real(2, 3), 2),
        sample(real(2, 3), (2, 1, 2)),
        sample(0.7, 3),
        sample(real(2), [0]),
    ],
    typed=lambda A, reps: np.tile(A, example_shape(reps)),
    linearity=LINEAR,
)
def tile(dy: Any, y: Any, A: Any, reps: Any) -> Any:
    return untile(dy, np.shape(A), reps)


@decomposition(np.tile)
def _tile_in_parts(A: Any, reps: Any) -> Any:
    a, counts = np.asarray(A), reps if isinstance(reps, (tuple, list)) else (reps,)
    a = a[(None,) * (len(counts) - a.ndim)] if len(counts) > a.ndim else a
    for axis, count in enumerate(counts, a.ndim - len(counts)):
        if count < 0:
            raise ValueError
        a = np.take(a, np.arange(count * a.shape[axis]) % a.shape[axis], axis)
    return a


@rule(
    *(np.repeat, np.ndarray.repeat),
    samples=lambda: [
        sample(real(2, 3), 2),
        sample(real(2, 3), 3, axis=0),
        sample(real(2, 3), [2, 0, 1], -1),
        sample(real(3), [2]),
        sample(0.7, 3),
    ],
    typed=lambda a, repeats, axis=None: np.repeat(a, 1, axis),
    linearity=LINEAR,
)
def repeat(dy: Any, y: Any, a: Any, repeats: Any, axis: Any = None) -> Any:
    return unrepeat(dy, np.shape(a), repeats, axis)


@decomposition(np.repeat, np.ndarray.repeat)
def _repeat_in_parts(a: Any, repeats: Any, axis: Any = None) -> Any:
    if np.ndim(repeats):
        return NotImplemented
    if repeats < 0:
        raise ValueError
    length = np.size(a) if axis is None else np.shape(a)[axis]
    return np.take(a, np.arange(repeats * length) // repeats, axis)


@rule(
    np.resize,
    samples=lambda: [sample(real(2, 3), (2, 4)), sample(real(5), 3), sample(0.7, (2,))],
    typed=lambda a, new_shape: np.resize(a, example_shape(new_shape)),
)
def resize(dy: Any, y: Any, a: Any, new_shape: Any) -> Any:
    return send_back(dy, np.resize(positions(np.shape(a)), new_shape), np.shape(a))


def _paddings() -> list[Sample]:
    x, widths = real(4, 3), ((1, 2), (7, 0))
    statistics = ("mean", "median", "maximum", "minimum")
    return [
        sample(x, 1),
        sample(x, widths, constant_values=0.7),
        sample(x, (1, 2), "constant", constant_values=((0.5, 1), (-1.2, 0.3))),
        sample(x, widths, "linear_ramp", end_values=(0.5, -1.2)),
        *(sample(x, widths, mode) for mode in ("edge", "wrap", "reflect", "symmetric", "linear_ramp", *statistics)),
        *(sample(x, (9, 5), mode, reflect_type="odd") for mode in ("reflect", "symmetric")),
        *(sample(x, 2, mode=mode, stat_length=(2, 3)) for mode in statistics),
        sample(real(1, 2), 3, "reflect", reflect_type="odd"),
    ]


def _mode_is_named(array: Any, pad_width: Any, mode: Any = "constant", **_: Any) -> None:
    if callable(mode):
        raise DifferentiationError(
            "np.pad is given a function, which writes to the padded array unseen",
            "pad with zeros, and then assign to the borders",
        )


def _pad_example(array: Any, pad_width: Any, mode: Any = "constant", **_: Any) -> Any:
    if callable(mode):
        raise TypeError("the function may do anything")
    return example_array(array)


@rule(np.pad, samples=_paddings, typed=_pad_example, check=_mode_is_named)
def pad(
    dy: Any,
    y: Any,
    array: Any,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    end_values: Any = 0,
    stat_length: Any = None,
    reflect_type: str = "even",
) -> Any:
    if mode == "constant":
        darray = interior(dy, np.shape(array), pad_width)
    else:
        darray = unpad(dy, array, pad_width, mode, stat_length, reflect_type)
    dconstants = border_cotangent(dy, pad_width, mode, np.shape(constant_values))
    dends = border_cotangent(dy, pad_width, mode, np.shape(end_values))
    return darray, None, None, dconstants, dends


def _pair(given: Any, axis: int) -> tuple[Any, Any]:
    """What an option of `np.pad` says for the two ends of an axis."""
    if not isinstance(given, (tuple, list)):
        return given, given
    return (
        _pair(given[axis if len(given) > 1 else 0], 0) if isinstance(given[0], (tuple, list)) else (given[0], given[-1])
    )


def _border(a: Any, axis: int, start: Any, stop: Any, mode: str, value: Any) -> Any:
    """What lies at some positions beyond the ends of an axis."""
    at, length = np.arange(start, stop), a.shape[axis]
    if mode == "constant":
        return np.full((*a.shape[:axis], stop - start, *a.shape[axis + 1 :]), value, a.dtype)
    if mode == "edge":
        return np.take(a, np.minimum(np.maximum(at, 0), length - 1), axis)
    if mode == "wrap":
        return np.take(a, at % length, axis)
    period = 2 * length - (2 if mode == "reflect" else 0)
    return np.take(a, np.minimum(at % period, period - at % period - (0 if mode == "reflect" else 1)), axis)


@decomposition(np.pad)
def _pad_in_parts(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    a = np.asarray(array)
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        return NotImplemented
    for axis, length in enumerate(a.shape):
        (before, after), (first, last) = _pair(pad_width, axis), _pair(constant_values, axis)
        if np.ndim(before) or np.ndim(first):
            return NotImplemented
        if before < 0 or after < 0:
            raise ValueError
        borders = _border(a, axis, -before, 0, mode, first), _border(a, axis, length, length + after, mode, last)
        a = np.concatenate([borders[0], a, borders[1]], axis)
    return a


def zero_padded(array: Any, pad_width: Any) -> Any:
    return np.pad(array, pad_width)


@rule(zero_padded, samples=lambda: [sample(real(2, 3), ((1, 0), (2, 1)))], typed=_pad_example, linearity=LINEAR)
def _zero_padded(dy: Any, y: Any, array: Any, pad_width: Any) -> Any:
    return interior(dy, np.shape(array), pad_width)


@usual(np.pad)
def _usual_pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    """This form is linear, so its tangent needs no decomposition, and its own may write in place."""
    is_plain = isinstance(array, np.ndarray) and isinstance(mode, str) and mode == "constant" and not options
    return zero_padded(array, pad_width) if is_plain else NotImplemented


@decomposition(zero_padded)
def _framed(array: Any, pad_width: Any) -> Any:
    """One pass over the elements, where joining borders takes one for each axis."""
    spans = []
    for axis, length in enumerate(array.shape):
        before, after = _pair(pad_width, axis)
        if np.ndim(before):
            return NotImplemented
        if before < 0 or after < 0:
            raise ValueError
        spans.append((before, before + length, after))
    made = np.empty(tuple([end + after for _, end, after in spans]), array.dtype)
    made[tuple([slice(start, end) for start, end, _ in spans])] = array
    for axis, (start, end, _) in enumerate(spans):
        earlier = (slice(None),) * axis
        made[(*earlier, slice(start))] = made[(*earlier, slice(end, None))] = 0
    return made
