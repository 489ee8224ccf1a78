"""Functions of NumPy and `math` whose results carry no derivative."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback.primitives.effects import Effect
from pullback.primitives.examples import example_indices, example_shape
from pullback.primitives.registry import decomposition, non_differentiable, pass_through, usual


def _allocation(shape: Any, dtype: Any = float, order: str = "C") -> Any:
    return np.ones(example_shape(shape), dtype)


def _allocation_like(a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None) -> Any:
    return np.ones_like(a, dtype, shape=None if shape is None else example_shape(shape))


def _indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    return np.indices(example_shape(dimensions), dtype, sparse)


def _unravelled(indices: Any, shape: Any, order: str = "C") -> Any:
    return np.unravel_index(example_indices(indices), example_shape(shape))


def _partitioning(a: Any, kth: Any, axis: Any = -1) -> Any:
    return np.argsort(a, axis)


non_differentiable(np.zeros, np.ones, np.empty, typed=_allocation)
non_differentiable(np.zeros_like, np.ones_like, np.empty_like, typed=_allocation_like)
non_differentiable(np.eye, np.identity, np.tri, np.tril_indices, np.triu_indices, typed=True)
non_differentiable(np.tril_indices_from, np.triu_indices_from, np.diag_indices_from, typed=True)
non_differentiable(np.diag_indices, typed=lambda n: np.diag_indices(1))
non_differentiable(np.indices, typed=_indices)
non_differentiable(np.unravel_index, typed=_unravelled)
non_differentiable(np.ravel_multi_index, np.mask_indices, np.ndindex, np.broadcast_shapes)
non_differentiable(np.nonzero, np.ndarray.nonzero, np.flatnonzero, np.argwhere, np.isin, typed=True)
non_differentiable(np.searchsorted, np.ndarray.searchsorted, np.digitize, np.lexsort, typed=True)
non_differentiable(np.argpartition, np.ndarray.argpartition, typed=_partitioning)
non_differentiable(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, typed=True)
non_differentiable(np.logical_and, np.logical_or, np.logical_not, np.logical_xor, typed=True)
non_differentiable(np.isnan, np.isinf, np.isfinite, np.signbit, np.isclose, np.allclose, np.array_equal, typed=True)
non_differentiable(np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, typed=True)
non_differentiable(np.any, np.all, np.ndarray.any, np.ndarray.all, np.count_nonzero, typed=True)
non_differentiable(
    np.argmax, np.argmin, np.argsort, np.ndarray.argmax, np.ndarray.argmin, np.ndarray.argsort, typed=True
)
non_differentiable(np.shape, np.ndim, np.size, np.isscalar, np.iscomplexobj, np.shares_memory, np.may_share_memory)
non_differentiable(np.ndarray.setflags, np.ndarray.__len__)
non_differentiable(math.floor, math.ceil, math.trunc, math.isnan, math.isinf, math.isfinite, math.isclose, typed=True)
non_differentiable(math.factorial, math.comb, math.gcd, math.isqrt, typed=True)

non_differentiable(
    np.dtype,
    np.result_type,
    np.promote_types,
    np.common_type,
    np.min_scalar_type,
    np.mintypecode,
    np.typename,
)
non_differentiable(np.can_cast, np.issubdtype, np.isdtype, np.finfo, np.iinfo, np.isrealobj, np.isfortran, np.iterable)
non_differentiable(np.array2string, np.array_repr, np.array_str, np.format_float_positional, np.format_float_scientific)
non_differentiable(
    np.ndarray.__str__, np.ndarray.__repr__, np.ndarray.__format__, np.binary_repr, np.base_repr, np.str_
)
non_differentiable(
    np.errstate, np.geterr, np.geterrcall, np.getbufsize, np.printoptions, np.get_printoptions, np.get_include
)
non_differentiable(
    np.seterr, np.setbufsize, np.set_printoptions, np.info, np.show_config, np.show_runtime, effect=Effect.OUTPUT
)
pass_through(np.seterrcall)

non_differentiable(np.array_equiv, np.iscomplex, np.isreal, np.isnat, np.isneginf, np.isposinf, typed=True)
non_differentiable(
    np.nanargmax, np.nanargmin, np.packbits, np.unpackbits, np.gcd, np.lcm, math.lcm, math.perm, typed=True
)
non_differentiable(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.bitwise_count, np.invert, typed=True)
non_differentiable(np.left_shift, np.right_shift, typed=True)
non_differentiable(*{np.dtype(code).type for code in "?" + np.typecodes["AllInteger"]}, typed=True)
non_differentiable(np.ndarray.__bool__, np.ndarray.__int__, np.ndarray.__index__, np.ndarray.__contains__)
non_differentiable(np.ndarray.__array_namespace__, np.ndarray.__sizeof__, np.einsum_path)
non_differentiable(np.datetime64, np.timedelta64, np.datetime_as_string, np.datetime_data)
non_differentiable(np.is_busday, np.busday_count, np.busday_offset, np.busdaycalendar)
non_differentiable(np.test, effect=Effect.OUTPUT)

# These classes cannot be instantiated.
non_differentiable(np.generic, np.number, np.integer, np.signedinteger, np.unsignedinteger, np.inexact, np.floating)
non_differentiable(np.complexfloating, np.flexible, np.character, np.flatiter, np.ufunc)


@decomposition(np.identity)
def _identity_in_parts(n: Any) -> Any:
    return np.eye(n)


@decomposition(np.flatnonzero)
def _flatnonzero_in_parts(a: Any) -> Any:
    return np.nonzero(np.ravel(a))[0]


@decomposition(np.count_nonzero)
def _count_nonzero_in_parts(a: Any, axis: Any = None) -> Any:
    return np.sum(np.asarray(a) != 0, axis)


@decomposition(np.isclose)
def _isclose_in_parts(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    # NumPy warns of these.
    if not (np.all(np.isfinite(atol)) and np.all(np.isfinite(rtol))):
        raise ValueError
    y = b * 1.0 if isinstance(b, (int, float)) else np.asarray(b) * 1.0
    return np.less_equal(np.abs(np.subtract(a, y)), atol + rtol * abs(y)) & np.isfinite(y) | np.equal(a, y)


@decomposition(np.allclose)
def _allclose_in_parts(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return bool(np.all(np.isclose(a, b, rtol, atol)))


def _is_before(entry: Any, value: Any, side: str) -> Any:
    """NaN sorts last."""
    first, second = (entry, value) if side == "left" else (value, entry)
    return ((first < second) | ((second != second) & (first == first))) == (side == "left")


def _bisected(a: Any, value: Any, side: str, low: int, high: int) -> Any:
    while low < high:
        middle = (low + high) // 2
        is_before = _is_before(a[middle], value, side)
        low, high = (middle + 1, high) if is_before else (low, middle)
    return low


def _sought_near(a: Any, value: Any, side: str, guess: int) -> Any:
    """Values often come in order, so that each lies a few places after the one before it."""
    low, high = max(guess - 1, 0), min(guess + 3, len(a))
    if (low > 0 and not _is_before(a[low - 1], value, side)) or (high < len(a) and _is_before(a[high], value, side)):
        low, high = 0, len(a)
    return _bisected(a, value, side, low, high)


@decomposition(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted_in_parts(a: Any, v: Any, side: str = "left") -> Any:
    a = np.asarray(a)
    if np.iscomplexobj(a) or np.iscomplexobj(v) or a.dtype.itemsize < 8:
        return NotImplemented
    if np.ndim(v) == 0:
        return _bisected(a, v, side, 0, len(a))
    v = np.asarray(v)
    found, last = np.empty(v.shape, np.intp), 0
    for at in np.ndindex(v.shape):
        found[at] = last = _sought_near(a, v[at], side, last)
    return found


@usual(np.iterable)
def _usual_iterable(y: Any) -> Any:
    return isinstance(y, (list, tuple, dict, str)) or (y is not None and np.ndim(y) > 0)
