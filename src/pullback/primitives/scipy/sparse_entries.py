"""Taking sparse matrices apart and putting them together, with only their `data` active.

SciPy drops some entries that come out as zero. Here they stay stored, since they have a derivative: a matrix
made from active values equals SciPy's, but may have a larger `nnz`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from pullback.primitives.registry import F, Samples, composite, non_differentiable, rule, sample
from pullback.primitives.samples import complex_
from pullback.primitives.scipy.common import refuse
from pullback.support.scipy.sparse import holding, positions, summed_into

non_differentiable(positions)


def example(kind: str = "csr_array") -> Any:
    return getattr(sparse, kind)(np.array([[4, -1, 0], [-2, 5, -1], [0, -2, 6]]))


def implementations(name: str) -> dict[Any, str]:
    """Each function behind a method, with a class that has it. The lil and dok formats are left out."""
    kinds = [f"{form}_{flavour}" for form in ("bsr", "dia", "coo", "csc", "csr") for flavour in ("matrix", "array")]
    return {getattr(getattr(sparse, kind), name): kind for kind in kinds}


def method(name: str, *forms: tuple[Any, ...]) -> Callable[[F], F]:
    """`composite` for every implementation of a method. `forms` are the samples' arguments after `self`."""

    def samples_for(kind: str) -> Samples:
        return lambda: [sample(example(kind), *form) for form in forms or [()]]

    def decorate(body: F) -> F:
        for function, kind in implementations(name).items():
            composite(function, samples=samples_for(kind))(body)
        return body

    return decorate


@rule(summed_into, samples=lambda: [sample(complex_(4), np.array([0, 2, 0, 1]), 4)], typed=True)
def summed(dy: Any, y: Any, data: Any, slots: Any, count: int) -> Any:
    return dy[slots]


def _with_array(matrix: Any) -> Any:
    return matrix.tocoo() if matrix.format in ("lil", "dok") else matrix


def triplets(matrix: Any) -> tuple[Any, Any, Any]:
    matrix = _with_array(matrix)
    rows, columns, index = positions(matrix)
    return matrix.data if index is None else matrix.data.ravel()[index], rows, columns


def pattern_of(matrix: Any) -> Any:
    """A copy of the pattern, with ones for entries."""
    matrix = _with_array(matrix)
    return holding(matrix, np.ones(matrix.data.shape, matrix.dtype)).copy()


non_differentiable(pattern_of)


def with_data(matrix: Any, data: Any) -> Any:
    twin = pattern_of(matrix)
    twin.data = data
    return twin


def stand_in_for(value: Any) -> Any:
    """A constant of the same class, shape and dtype, on which SciPy shows what kind of result it gives."""
    if sparse.issparse(value):
        # Not an empty one: SciPy fails on the product of two that have no diagonals.
        return type(value)(sparse.eye_array(*value.shape, dtype=value.dtype))
    return np.ones_like(value) if isinstance(value, np.ndarray | list | tuple) else type(value)(1)


non_differentiable(stand_in_for)


def from_triplets(data: Any, rows: Any, columns: Any, like: Any) -> Any:
    """A matrix of the class, shape and dtype of `like`, in which entries at one position are added."""
    width = like.shape[-1]
    keys, slots = np.unique(rows.astype(np.int64) * width + columns, return_inverse=True)
    coordinates = np.unravel_index(keys, like.shape)
    labels = sparse.coo_array((np.arange(1.0, len(keys) + 1), coordinates), like.shape)
    return _gathered(type(like)(labels), summed_into(data.astype(like.dtype), slots, len(keys)))


def _gathered(labels: Any, values: Any) -> Any:
    """Replace each label by the value that it numbers from one. Zero stays zero."""
    index = (labels.data if sparse.issparse(labels) else np.asarray(labels)).astype(np.intp)
    found = np.concatenate([np.zeros(1, values.dtype), values])[index]
    if not sparse.issparse(labels):
        return found
    labels.data = found
    return labels


def _has_duplicates(matrix: Any) -> bool:
    if matrix.format == "dia" or matrix.has_canonical_format:
        return False
    rows, columns, _ = positions(matrix)
    return len(np.unique(rows.astype(np.int64) * matrix.shape[-1] + columns)) < len(rows)


non_differentiable(_has_duplicates)


def _labelled(value: Any, sources: list[Any], may_add: bool) -> Any:
    """`value` with a number in place of each entry. `sources` collects entries, labels and the next label."""
    if value is None:
        return None
    if isinstance(value, list | tuple):
        return [_labelled(item, sources, may_add) for item in value]
    if sparse.issparse(value):
        value = _with_array(value)
        if may_add and _has_duplicates(value):
            value = from_triplets(*triplets(value), pattern_of(value))
    entries = value.data if sparse.issparse(value) else np.asarray(value)
    start = sources[-1][2] if sources else 1
    labels = np.arange(start, start + entries.size, dtype=float).reshape(entries.shape)
    stand_in = with_data(value, labels) if sparse.issparse(value) else labels
    sources.append((entries, labels, start + entries.size))
    return stand_in


def moved(rearrange: Any, value: Any, dtype: Any = None, may_add: bool = True) -> Any:
    """`rearrange(value)`, for a function that only places entries: it runs on labels, which show where.

    `may_add` says that it may add entries that share a position, which must then be done beforehand.
    """
    sources: list[Any] = []
    stand_in = _labelled(value, sources, may_add)
    result = rearrange(stand_in)
    if sparse.issparse(result) and result.format in ("lil", "dok"):
        refuse(f"the {result.format} format", "use coo, csr or csc")
    entries, labels, _ = sources[0]
    if len(sources) == 1 and sparse.issparse(result) and dtype in (None, entries.dtype):
        if result is stand_in and entries is value.data:
            return value
        if np.shares_memory(result.data, labels) and np.array_equal(result.data, labels):
            result.data = entries
            return result
    values = np.concatenate([entries.ravel() for entries, _, _ in sources])
    return _gathered(result, values if dtype is None else values.astype(dtype))
