"""Copying, converting, rearranging, joining and splitting arrays.

In dynamic code a result that is a view needs no adjoint, since it shares its root's cotangent. These adjoints
serve static code, and the calls that copy.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.ops import unbroadcast
from pullback.ops.shapes import on_diagonal, shapes_of, split_like
from pullback.rules.registry import composite, rule, sample
from pullback.rules.samples import real


@rule(np.copy, np.ndarray.copy, np.ndarray.__copy__, samples=lambda: [sample(real(2, 3))], typed=True)
def copy(dy: Any, y: Any, a: Any, order: str = "K") -> Any:
    return dy


@composite(np.ndarray.__deepcopy__, samples=lambda: [sample(real(3), {})])
def deep_copy(a: Any, memo: Any) -> Any:
    return a.copy("K")


def _fresh_example(object: Any, dtype: Any = None, *, order: str = "K", ndmin: int = 0) -> Any:
    return np.array(object, dtype, ndmin=ndmin)


@rule(np.array, samples=lambda: [sample([[0.5, 2], real(2)]), sample(real(3), ndmin=2)], typed=_fresh_example)
def array(
    dy: Any, y: Any, object: Any, dtype: Any = None, *, copy: Any = True, order: str = "K", ndmin: int = 0
) -> Any:
    if ndmin == 0:
        return dy
    return np.reshape(dy, np.shape(object))


@rule(
    np.asarray, np.asanyarray, samples=lambda: [sample([0.5, 1.5]), sample(real(3))], typed=True, views=True
)
def asarray(dy: Any, y: Any, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return dy


@rule(np.ascontiguousarray, np.asfortranarray, samples=lambda: [sample(real(2, 3).T)], typed=True, views=True)
def with_layout(dy: Any, y: Any, a: Any, dtype: Any = None) -> Any:
    return np.reshape(dy, np.shape(a))


@rule(np.ndarray.astype, np.astype, samples=lambda: [sample(real(3), complex)], typed=True, views=True)
def astype(
    dy: Any, y: Any, x: Any, dtype: Any, order: str = "K", casting: str = "unsafe", *, copy: bool = True
) -> Any:
    return dy


@rule(
    np.full,
    samples=lambda: [sample((2, 3), real(3)), sample(2, 0.5)],
    typed=lambda *a, **k: _full_example(*a, **k),
)
def full(dy: Any, y: Any, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return None, unbroadcast(dy, np.shape(fill_value))


def _full_example(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return np.full(example_shape(shape), fill_value, dtype)


def example_shape(shape: Any) -> tuple[int, ...]:
    """A shape of ones with as many axes as `shape`. An array's length is not known from its type."""
    if isinstance(shape, np.ndarray):
        raise TypeError("the number of axes depends on data")
    return (1,) * (len(shape) if isinstance(shape, tuple | list) else 1)


def _fixed_order(*args: Any, order: str = "C", **_: Any) -> None:
    if not {order, *(arg for arg in args if isinstance(arg, str))} <= {"C", "F"}:
        raise DifferentiationError("the order depends on the array's layout", 'pass order="C" or order="F"')


def _reshape_example(a: Any, *shape: Any, order: str = "C") -> Any:
    return np.ones(example_shape(shape[0] if len(shape) == 1 else shape), np.asarray(a).dtype)


@rule(
    np.ndarray.reshape,
    samples=lambda: [sample(real(2, 3).T, 2, -1), sample(real(2, 3), (3, 2), order="F")],
    typed=_reshape_example,
    views=True,
    check=_fixed_order,
)
def reshape_method(dy: Any, y: Any, a: Any, *shape: Any, order: Any = "C") -> Any:
    if order == "C":
        return np.reshape(dy, np.shape(a))
    return np.reshape(dy, np.shape(a), order=order)


@rule(
    np.reshape,
    samples=lambda: [sample(real(2, 3).T, -1), sample(real(2, 3), (3, 2), "F")],
    typed=lambda a, shape, order="C": _reshape_example(a, shape),
    views=True,
    check=_fixed_order,
)
def reshape(dy: Any, y: Any, a: Any, shape: Any, order: Any = "C") -> Any:
    return np.reshape(dy, np.shape(a), order=order)


@rule(
    *(np.ravel, np.ndarray.ravel, np.ndarray.flatten),
    samples=lambda: [sample(real(2, 3).T), sample(real(2, 3), "F")],
    typed=True,
    views=True,
    check=_fixed_order,
)
def ravel(dy: Any, y: Any, a: Any, order: Any = "C") -> Any:
    return np.reshape(dy, np.shape(a), order=order)


@rule(
    np.transpose,
    samples=lambda: [sample(real(2, 3)), sample(real(2, 3, 4), (1, -1, 0))],
    typed=True,
    views=True,
)
def transpose(dy: Any, y: Any, a: Any, axes: Any = None) -> Any:
    if np.ndim(a) == 0:
        return dy
    if axes is None:
        return dy.T
    return np.transpose(dy, np.argsort(np.mod(axes, np.ndim(a))))


@rule(
    np.swapaxes, np.ndarray.swapaxes, samples=lambda: [sample(real(2, 3, 4), 0, -1)], typed=True, views=True
)
def swapaxes(dy: Any, y: Any, a: Any, axis1: int, axis2: int) -> Any:
    return dy.swapaxes(axis1, axis2)


@rule(
    np.concatenate,
    samples=lambda: [
        sample([real(2, 3), real(2, 1)], -1),
        sample((real(2), [0.5, 1]), None),
        sample(real(2, 3)),
    ],
    typed=True,
    sequences={"arrays"},
)
def concatenate(dy: Any, y: Any, arrays: Any, axis: Any = 0, out: None = None, *, dtype: Any = None) -> Any:
    return split_like(dy, shapes_of(arrays), axis)


@rule(
    np.stack,
    samples=lambda: [sample([real(3), real(3, seed=1)]), sample((real(2, 3), real(2, 3, seed=1)), axis=-1)],
    typed=True,
    sequences={"arrays"},
)
def stack(dy: Any, y: Any, arrays: Any, axis: int = 0, out: None = None, *, dtype: Any = None) -> Any:
    if axis == 0:
        return dy
    return np.moveaxis(dy, axis, 0)


def _split_example(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if type(indices_or_sections) is not int:
        raise TypeError("the pieces may overlap")
    return [ary] * indices_or_sections


@rule(
    np.split,
    samples=lambda: [sample(real(2, 6), 3, axis=1)],
    typed=_split_example,
    views=True,
    literals={"indices_or_sections"},
)
def split(dy: Any, y: Any, ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return np.concatenate(dy, axis)


@rule(
    np.diag,
    samples=lambda: [sample(real(3), -1), sample(real(3, 4)), sample(real(3, 4), 2)],
    typed=True,
    views=True,
)
def diag(dy: Any, y: Any, v: Any, k: int = 0) -> Any:
    if np.ndim(v) == 1:
        return np.diagonal(dy, k)
    return on_diagonal(dy, np.shape(v), k)
