"""Copying arrays, and converting between arrays, lists and numbers."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from pullback.primitives.registry import LINEAR, composite, rule, sample, usual
from pullback.primitives.samples import complex_, real


@rule(
    *(np.copy, np.ndarray.copy, np.ndarray.__copy__),
    samples=lambda: [sample(real(2, 3)), sample(real(2, 3), "F"), sample([0.5, 2], subok=True)],
    typed=True,
    linearity=LINEAR,
)
def copy(dy: Any, y: Any, a: Any, order: str = "K", subok: bool = False) -> Any:
    return dy


@composite(np.ndarray.__deepcopy__, samples=lambda: [sample(real(3), {})])
def deep_copy(a: Any, memo: Any) -> Any:
    return a.copy("K")


def _fresh_example(object: Any, dtype: Any = None, *, order: str = "K", ndmin: int = 0) -> Any:
    """Takes no `copy`, with which the result may be the operand."""
    return np.array(object, dtype, ndmin=ndmin)


@rule(
    np.array,
    samples=lambda: [
        sample([[0.5, 2], real(2)]),
        sample(real(3), ndmin=2),
        sample(real(2, 3), complex, copy=None, order="F", subok=True),
    ],
    typed=_fresh_example,
    literals={"ndmin"},
    linearity=LINEAR,
)
def array(
    dy: Any,
    y: Any,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: str = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = 0,
    like: Any = None,
) -> Any:
    if ndmin == 0:
        return dy
    return np.reshape(dy, np.shape(object))


@rule(
    *(np.asarray, np.asanyarray, np.asarray_chkfinite),
    samples=lambda: [sample([0.5, 1.5]), sample(real(3)), sample(real(2, 3), complex, "F")],
    typed=True,
    views=True,
    linearity=LINEAR,
)
def asarray(
    dy: Any,
    y: Any,
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: Any = None,
    like: Any = None,
) -> Any:
    return dy


@rule(np.ndarray.__array__, samples=lambda: [sample(real(3), complex)], typed=True, views=True)
def array_protocol(dy: Any, y: Any, a: Any, dtype: Any = None, *, copy: Any = None) -> Any:
    return dy


@rule(np.require, samples=lambda: [sample(real(2, 3), float, ["F"])], typed=True, views=True)
def require(dy: Any, y: Any, a: Any, dtype: Any = None, requirements: Any = None, *, like: Any = None) -> Any:
    return dy


@rule(
    *(np.ascontiguousarray, np.asfortranarray),
    samples=lambda: [sample(real(2, 3).T), sample(0.7)],
    typed=True,
    views=True,
    linearity=LINEAR,
)
def with_layout(dy: Any, y: Any, a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return np.reshape(dy, np.shape(a))


@rule(
    np.ndarray.astype,
    np.astype,
    samples=lambda: [sample(real(3), complex)],
    typed=True,
    views=True,
    views_only_with="copy",
    linearity=LINEAR,
)
def astype(
    dy: Any,
    y: Any,
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: Any = None,
) -> Any:
    return dy


def python_number(a: Any) -> Any:
    return a.item()


@rule(
    *(python_number, np.generic.item, np.generic.tolist),
    samples=lambda: [sample(np.float64(0.7)), sample(complex_(1, 1))],
    typed=True,
)
def _python_number(dy: Any, y: Any, a: Any, index: Any = None) -> Any:
    if np.ndim(a) == 0:
        return dy
    return np.full(np.shape(a), dy)


@composite(
    np.ndarray.item,
    samples=lambda: [sample(real(1, 1)), *(sample(real(2, 3), *at) for at in ([-2], [1, 2], [(0, 1)]))],
)
def item(a: Any, *args: Any) -> Any:
    if not args:
        return python_number(a)
    index = args[0] if len(args) == 1 and isinstance(args[0], tuple) else args
    return python_number(a.flat[index[0]] if len(index) == 1 else a[index])


@usual(np.ndarray.item)
def _usual_item(a: Any, *args: Any) -> Any:
    if len(args) != 1 or isinstance(args[0], tuple):
        return NotImplemented
    at = operator.index(args[0])
    if a.ndim != 2:
        return python_number(a[at] if a.ndim == 1 else a.flatten()[at])
    return python_number(a[at // a.shape[1], at % a.shape[1]])


def python_numbers(row: Any) -> Any:
    return row.tolist()


@rule(python_numbers, samples=lambda: [sample(real(3))])
def _python_numbers(dy: Any, y: Any, row: Any) -> Any:
    return np.array(dy)


@composite(np.ndarray.tolist, samples=lambda: [sample(real(2, 3)), sample(complex_(2)), sample(real())])
def tolist(a: Any) -> Any:
    if a.ndim == 0:
        return python_number(a)
    return python_numbers(a) if a.ndim == 1 else [row.tolist() for row in a]


def array_of_items(items: Any, dtype: Any, count: int) -> Any:
    """All of `items`, which must number at least `count`."""
    return np.fromiter(items, dtype, max(count, len(items)))


@rule(array_of_items, samples=lambda: [sample([0.5, 2], float, -1)])
def _array_of_items(dy: Any, y: Any, items: Any, dtype: Any, count: int) -> Any:
    return dy


@composite(
    np.fromiter,
    samples=lambda: [sample(real(4), float, 3), sample([real(2), (0.5, 1)], dtype=np.dtype((float, 2)))],
    always=True,
)
def fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Any:
    return array_of_items(list(iter if count < 0 else itertools.islice(iter, count)), dtype, count)


@composite(np.ndarray.__float__, samples=lambda: [sample(real())])
def as_float(a: Any) -> float:
    return float(a)


@composite(np.ndarray.__complex__, samples=lambda: [sample(real())])
def as_complex(a: Any) -> complex:
    return complex(a)


@composite(np.from_dlpack, samples=lambda: [sample(real(3))])
def from_dlpack(x: Any, /, *, device: Any = None, copy: Any = None) -> Any:
    return x.copy() if copy else x.view()
