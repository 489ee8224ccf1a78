"""Functions of NumPy and `math` whose results carry no derivative."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback.primitives.effects import Effect
from pullback.primitives.examples import example_indices, example_shape
from pullback.primitives.registry import decomposition, non_differentiable, pass_through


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
    is_set, count = np.ravel(a).astype(bool), 0
    for each in is_set:
        count += 1 if each else 0
    found, at = np.empty(count, np.intp), 0
    for position in range(len(is_set)):
        if is_set[position]:
            found[at] = position
            at += 1
    return found


def _bisected(a: Any, value: Any, side: str) -> Any:
    """NaN sorts last."""
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) // 2
        first, second = (a[middle], value) if side == "left" else (value, a[middle])
        is_less = first < second or (second != second and first == first)
        if is_less == (side == "left"):
            low = middle + 1
        else:
            high = middle
    return low


@decomposition(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted_in_parts(a: Any, v: Any, side: str = "left") -> Any:
    a = np.asarray(a)
    if np.iscomplexobj(a) or np.iscomplexobj(v) or a.dtype.itemsize < 8:
        return NotImplemented
    if np.ndim(v) == 0:
        return _bisected(a, v, side)
    v = np.asarray(v)
    found = np.empty(v.shape, np.intp)
    for at in np.ndindex(v.shape):
        found[at] = _bisected(a, v[at], side)
    return found
