"""Reshaping arrays, and reordering, reversing and broadcasting their axes.

In dynamic code a result that is a view needs no adjoint, since it shares its root's cotangent. These adjoints
serve static code, and the calls that copy.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from pullback.errors import DifferentiationError
from pullback.primitives.examples import example_array, example_shape
from pullback.primitives.plain import on_axis, run_plain
from pullback.primitives.registry import LINEAR, Sample, composite, decomposition, pass_through, refused, rule, sample
from pullback.primitives.samples import real
from pullback.support import unbroadcast
from pullback.support.positions import positions, send_back
from pullback.support.rearranging import inverse_order, reshape_each, unbroadcast_each, untranspose
from pullback.support.shapes import shapes_of


def _order_is_known(a: Any, *args: Any, order: Any = "C", **_: Any) -> None:
    """An adjoint cannot see its operand's layout, so where "A" or "K" makes a copy it must mean "C"."""
    order = next((arg for arg in args if isinstance(arg, str)), order)
    if order in ("C", "F", "c", None) or not isinstance(a, np.ndarray):
        by_rows = order != "f"
    elif order in ("A", "a"):
        by_rows = not np.isfortran(a)
    else:
        steps = [abs(step) for step, length in zip(a.strides, a.shape, strict=True) if length > 1 and step]
        by_rows = order != "f" and steps == sorted(steps, reverse=True)
    if not by_rows:
        raise DifferentiationError(
            f'order="{order}" copies this array in an order that its rule cannot follow',
            'pass order="C" or order="F", or call .copy("K") first',
        )


def _reshape_example(a: Any, *shape: Any, order: str = "C", copy: Any = None) -> Any:
    if order not in ("C", "F"):
        raise TypeError("the order depends on the array's layout")
    return np.ones(example_shape(shape[0] if len(shape) == 1 else shape), np.asarray(a).dtype)


@rule(
    np.ndarray.reshape,
    samples=lambda: [
        sample(real(2, 3).T, 2, -1),
        sample(real(2, 3), (3, 2), order="F"),
        sample(real(2, 3).T, 6, order="A"),
        sample(real(2, 3), 6, copy=True),
    ],
    typed=_reshape_example,
    views=True,
    check=_order_is_known,
    linearity=LINEAR,
)
def reshape_method(dy: Any, y: Any, a: Any, *shape: Any, order: Any = "C", copy: Any = None) -> Any:
    if order == "F":
        return np.reshape(dy, np.shape(a), order="F")
    return np.reshape(dy, np.shape(a))


@rule(
    np.reshape,
    samples=lambda: [
        sample(real(2, 3).T, -1),
        sample(real(2, 3), (3, 2), "F"),
        sample(real(3, 4).T[::2], 6, "A"),
    ],
    typed=lambda a, shape, order="C": _reshape_example(a, shape, order=order),
    views=True,
    check=_order_is_known,
    linearity=LINEAR,
)
def reshape(
    dy: Any, y: Any, a: Any, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: Any = None
) -> Any:
    if order == "F":
        return np.reshape(dy, np.shape(a), order="F")
    return np.reshape(dy, np.shape(a))


def _flattenings() -> list[Sample]:
    across = real(2, 3, 4).transpose(1, 2, 0)
    return [
        sample(across),
        sample(across, "K"),
        sample(across, "A"),
        sample(real(2, 3), "F"),
        sample(real(2, 3).T, "A"),
        sample(real(3, 4)[::-1, ::2], order="K"),
    ]


@rule(
    *(np.ravel, np.ndarray.ravel),
    samples=_flattenings,
    typed=lambda a, order="C": _reshape_example(a, -1, order=order),
    views=True,
    check=_order_is_known,
    linearity=LINEAR,
)
def ravel(dy: Any, y: Any, a: Any, order: Any = "C") -> Any:
    if order == "F":
        return np.reshape(dy, np.shape(a), order="F")
    return np.reshape(dy, np.shape(a))


@composite(np.ndarray.flatten, samples=lambda: [*_flattenings(), sample(real(3, 4).T[::-2], "K")])
def flatten(a: Any, order: Any = "C") -> Any:
    return a.copy(order).ravel(order)


def _squeeze_example(a: Any, axis: Any = None) -> Any:
    if axis is None:
        raise TypeError("the number of axes depends on data")
    return np.squeeze(a, axis)


@rule(
    *(np.squeeze, np.ndarray.squeeze),
    samples=lambda: [sample(real(1, 3, 1)), sample(real(1, 3, 1), -1), sample([[0.5, 2]], axis=(0,))],
    typed=_squeeze_example,
    views=True,
    linearity=LINEAR,
)
def squeeze(dy: Any, y: Any, a: Any, axis: Any = None) -> Any:
    return np.reshape(dy, np.shape(a))


@decomposition(np.squeeze, np.ndarray.squeeze)
def _squeeze_in_parts(a: Any, axis: Any) -> Any:
    if a.shape[axis] != 1:
        raise ValueError
    return a[on_axis(axis % a.ndim, 0)]


@rule(
    np.expand_dims,
    samples=lambda: [sample(real(2, 3), 1), sample(real(3), (0, -1)), sample(0.7, 0)],
    typed=True,
    views=True,
    linearity=LINEAR,
)
def expand_dims(dy: Any, y: Any, a: Any, axis: Any) -> Any:
    return np.reshape(dy, np.shape(a))


@decomposition(np.expand_dims)
def _expand_dims_in_parts(a: Any, axis: Any) -> Any:
    return a[on_axis(axis % (a.ndim + 1), None)] if np.ndim(a) else np.array([a])


@rule(
    *(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.ix_),
    samples=lambda: [
        sample(0.7),
        sample(real(3)),
        sample([0.5, 2], real(3), [1, 2]),
        sample(0.7, real(2, 3)),
    ],
    typed=True,
    views=True,
    linearity=LINEAR,
)
def with_more_axes(dy: Any, y: Any, *arys: Any) -> Any:
    return reshape_each(dy, shapes_of(arys))


@rule(
    np.transpose,
    samples=lambda: [sample(real(2, 3)), sample(real(2, 3, 4), (1, -1, 0)), sample([[0.5, 2]], [1, 0])],
    typed=True,
    views=True,
    linearity=LINEAR,
    reorders=True,
)
def transpose(dy: Any, y: Any, a: Any, axes: Any = None) -> Any:
    if np.ndim(a) == 0:
        return dy
    if axes is None:
        return dy.T
    return np.transpose(dy, inverse_order(axes, np.ndim(a)))


@rule(
    np.ndarray.transpose,
    samples=lambda: [sample(real(2, 3, 4), *axes) for axes in ([], [None], [1, -1, 0], [(2, 0, 1)])],
    typed=True,
    views=True,
    linearity=LINEAR,
    reorders=True,
)
def transpose_method(dy: Any, y: Any, a: Any, *axes: Any) -> Any:
    return untranspose(dy, axes)


@rule(
    np.matrix_transpose,
    samples=lambda: [sample(real(2, 3, 4)), sample([[0.5, 2]])],
    typed=True,
    views=True,
    reorders=True,
)
def matrix_transpose(dy: Any, y: Any, x: Any) -> Any:
    return dy.mT


@rule(
    np.swapaxes,
    np.ndarray.swapaxes,
    samples=lambda: [sample(real(2, 3, 4), 0, -1)],
    typed=True,
    views=True,
    linearity=LINEAR,
    reorders=True,
)
def swapaxes(dy: Any, y: Any, a: Any, axis1: int, axis2: int) -> Any:
    return dy.swapaxes(axis1, axis2)


@decomposition(np.swapaxes, np.ndarray.swapaxes)
def _swapaxes_in_parts(a: Any, axis1: Any, axis2: Any) -> Any:
    swapped = {axis1 % a.ndim: axis2, axis2 % a.ndim: axis1}
    return np.transpose(a, tuple(swapped.get(axis, axis) for axis in range(a.ndim)))


@rule(
    np.moveaxis,
    samples=lambda: [sample(real(2, 3, 4), 0, -1), sample(real(2, 3, 4), [0, 1], [2, 0])],
    typed=True,
    views=True,
    linearity=LINEAR,
    reorders=True,
)
def moveaxis(dy: Any, y: Any, a: Any, source: Any, destination: Any) -> Any:
    return np.moveaxis(dy, destination, source)


@rule(
    np.rollaxis,
    samples=lambda: [sample(real(2, 3, 4), 2), sample(real(2, 3, 4), 0, -1)],
    typed=True,
    views=True,
)
def rollaxis(dy: Any, y: Any, a: Any, axis: int, start: int = 0) -> Any:
    return send_back(dy, np.rollaxis(positions(np.shape(a)), axis, start), np.shape(a))


@rule(
    np.flip,
    samples=lambda: [sample(real(2, 3)), sample(real(2, 3), 1), sample([[0.5, 2], real(2)], axis=(0, -1))],
    typed=True,
    views=True,
    linearity=LINEAR,
)
def flip(dy: Any, y: Any, m: Any, axis: Any = None) -> Any:
    return np.flip(dy, axis)


@decomposition(np.flip)
def _flip_in_parts(m: Any, axis: Any = None) -> Any:
    backwards = slice(None, None, -1)
    return m[(backwards,) * m.ndim if axis is None else on_axis(axis % m.ndim, backwards)]


@rule(np.flipud, samples=lambda: [sample(real(2, 3)), sample([0.5, 2])], typed=True, views=True)
def flipud(dy: Any, y: Any, m: Any) -> Any:
    return dy[::-1]


@rule(np.fliplr, samples=lambda: [sample(real(2, 3)), sample([[0.5, 2]])], typed=True, views=True)
def fliplr(dy: Any, y: Any, m: Any) -> Any:
    return dy[:, ::-1]


@rule(
    np.rot90,
    samples=lambda: [sample([[0.5, 2], real(2)]), sample(real(2, 3, 4), -5, (2, 0))],
    typed=True,
    views=True,
    reorders=True,
)
def rot90(dy: Any, y: Any, m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    # Not `-k`: NumPy's versions differ in what they make of a `k` that is no whole number.
    return np.rot90(dy, k, (axes[1], axes[0]))


@rule(
    np.broadcast_to,
    samples=lambda: [sample(real(3, 1), (2, 3, 2)), sample(0.7, 3)],
    typed=lambda array, shape: np.broadcast_to(example_array(array), example_shape(shape)),
    views=True,
    linearity=LINEAR,
)
def broadcast_to(dy: Any, y: Any, array: Any, shape: Any, subok: bool = False) -> Any:
    return unbroadcast(dy, np.shape(array))


@rule(np.broadcast_arrays, samples=lambda: [sample(real(2, 1), [0.5, 2, 1], 0.7, 1)], typed=True, views=True)
def broadcast_arrays(dy: Any, y: Any, *args: Any, subok: bool = False) -> Any:
    return unbroadcast_each(dy, shapes_of(args))


@rule(
    sliding_window_view,
    samples=lambda: [sample(real(3, 4), (2, 2)), sample([0.5, 2, 1.5, -1.0], 3, axis=0)],
    typed=lambda x, window_shape, axis=None: sliding_window_view(x, example_shape(window_shape), axis),
    views=True,
)
def sliding_windows(
    dy: Any,
    y: Any,
    x: Any,
    window_shape: Any,
    axis: Any = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> Any:
    return send_back(dy, sliding_window_view(positions(np.shape(x)), window_shape, axis), np.shape(x))


def strided_view(x: Any, *args: Any, **kwargs: Any) -> Any:
    return as_strided(x, *args, **kwargs)


@composite(as_strided, samples=lambda: [sample(real(5), (3, 3), (8, 8)), sample([0.5, 2], (2, 2), strides=(0, 8))])
def strided(x: Any, *args: Any, **kwargs: Any) -> Any:
    return strided_view(np.asarray(x), *args, **kwargs)


pass_through(strided_view, np.trim_zeros, np.ndarray, np.ndarray.view, np.ndarray.getfield, np.ndarray.to_device)
pass_through(np.ndarray.__new__, np.ndarray.__array_finalize__)


_REREADS_BYTES = "it reads the bytes of a number as another type, from which no derivative can follow"
refused(np.generic.getfield, reason=_REREADS_BYTES, remedy="use .real, .imag or .astype")


@composite(np.generic.view, samples=lambda: [sample(np.float64(0.7)), sample(np.complex128(0.7j), np.ndarray)])
def scalar_view(a: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The view of a scalar is a copy, so it does not share its operand's derivative as an array's does."""
    if type(run_plain(np.generic.view, a, *args, **kwargs)) is not type(a):
        raise DifferentiationError(f"`.view` is not supported here: {_REREADS_BYTES}", "use .real, .imag or .astype")
    return a
