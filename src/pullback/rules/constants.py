"""Functions of NumPy and `math` whose results carry no derivative."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback.rules.examples import example_indices, example_shape
from pullback.rules.registry import flat, moving


def _allocation(shape: Any, dtype: Any = float, order: str = "C") -> Any:
    return np.ones(example_shape(shape), dtype)


def _allocation_like(
    a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    return np.ones_like(a, dtype, shape=None if shape is None else example_shape(shape))


def _indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    return np.indices(example_shape(dimensions), dtype, sparse)


def _unravelled(indices: Any, shape: Any, order: str = "C") -> Any:
    return np.unravel_index(example_indices(indices), example_shape(shape))


def _partitioning(a: Any, kth: Any, axis: Any = -1) -> Any:
    return np.argsort(a, axis)


flat(np.zeros, np.ones, np.empty, typed=_allocation)
flat(np.zeros_like, np.ones_like, np.empty_like, typed=_allocation_like)
flat(np.eye, np.identity, np.tri, np.tril_indices, np.triu_indices, typed=True)
flat(np.tril_indices_from, np.triu_indices_from, np.diag_indices_from, typed=True)
flat(np.diag_indices, typed=lambda n: np.diag_indices(1))
flat(np.indices, typed=_indices)
flat(np.unravel_index, typed=_unravelled)
flat(np.ravel_multi_index, np.mask_indices, np.ndindex, np.broadcast_shapes)
flat(np.nonzero, np.ndarray.nonzero, np.flatnonzero, np.argwhere, np.isin, typed=True)
flat(np.searchsorted, np.ndarray.searchsorted, np.digitize, np.lexsort, typed=True)
flat(np.argpartition, np.ndarray.argpartition, typed=_partitioning)
flat(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, typed=True)
flat(np.logical_and, np.logical_or, np.logical_not, np.logical_xor, typed=True)
flat(np.isnan, np.isinf, np.isfinite, np.signbit, np.isclose, np.allclose, np.array_equal, typed=True)
flat(np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, typed=True)
flat(np.any, np.all, np.ndarray.any, np.ndarray.all, np.count_nonzero, typed=True)
flat(np.argmax, np.argmin, np.argsort, np.ndarray.argmax, np.ndarray.argmin, np.ndarray.argsort, typed=True)
flat(np.shape, np.ndim, np.size, np.isscalar, np.iscomplexobj, np.shares_memory, np.may_share_memory)
flat(np.ndarray.setflags, np.ndarray.__len__)
flat(math.floor, math.ceil, math.trunc, math.isnan, math.isinf, math.isfinite, math.isclose, typed=True)
flat(math.factorial, math.comb, math.gcd, math.isqrt, typed=True)

flat(
    np.dtype,
    np.result_type,
    np.promote_types,
    np.common_type,
    np.min_scalar_type,
    np.mintypecode,
    np.typename,
)
flat(np.can_cast, np.issubdtype, np.isdtype, np.finfo, np.iinfo, np.isrealobj, np.isfortran, np.iterable)
flat(np.array2string, np.array_repr, np.array_str, np.format_float_positional, np.format_float_scientific)
flat(np.ndarray.__str__, np.ndarray.__repr__, np.ndarray.__format__, np.binary_repr, np.base_repr, np.str_)
flat(
    np.errstate, np.geterr, np.geterrcall, np.getbufsize, np.printoptions, np.get_printoptions, np.get_include
)
flat(np.seterr, np.setbufsize, np.set_printoptions, np.info, np.show_config, np.show_runtime, effect=True)
moving(np.seterrcall, np.linalg.LinAlgError)

flat(np.array_equiv, np.iscomplex, np.isreal, np.isnat, np.isneginf, np.isposinf, typed=True)
flat(np.nanargmax, np.nanargmin, np.packbits, np.unpackbits, np.gcd, np.lcm, math.lcm, math.perm, typed=True)
flat(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.bitwise_count, np.invert, typed=True)
flat(np.left_shift, np.right_shift, typed=True)
flat(*{np.dtype(code).type for code in "?" + np.typecodes["AllInteger"]}, typed=True)
flat(np.ndarray.__bool__, np.ndarray.__int__, np.ndarray.__index__, np.ndarray.__contains__)
flat(np.ndarray.__array_namespace__, np.ndarray.__sizeof__, np.einsum_path)
flat(np.datetime64, np.timedelta64, np.datetime_as_string, np.datetime_data)
flat(np.is_busday, np.busday_count, np.busday_offset, np.busdaycalendar)
flat(np.test, effect=True)

# These classes cannot be instantiated.
flat(np.generic, np.number, np.integer, np.signedinteger, np.unsignedinteger, np.inexact, np.floating)
flat(np.complexfloating, np.flexible, np.character, np.flatiter, np.ufunc)
