"""Making, converting, indexing and joining sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from pullback.primitives.registry import Sample, composite, refused, sample
from pullback.primitives.scipy.common import constant, refuse
from pullback.primitives.scipy.sparse_entries import (
    example,
    from_triplets,
    implementations,
    method,
    moved,
    pattern_of,
    triplets,
    with_data,
)
from pullback.support.scipy.sparse import summed_into


def _matrices() -> list[Sample]:
    return [sample(example("csr_array")), sample(example("coo_array"))]


def _built(cls: Any, source: Any, shape: Any, dtype: Any, options: dict[str, Any]) -> Any:
    if not isinstance(source, tuple):
        may_add = not sparse.issparse(source) or source.format != cls((1, 1)).format
        return moved(lambda labels: cls(labels, shape, **options), source, dtype, may_add)
    data, pattern = np.asarray(source[0]), constant(source[1:])
    if len(pattern) == 1 and cls((1, 1)).format not in ("coo", "dia"):
        return _built(cls, _built(sparse.coo_array, source, shape, dtype, {}), shape, dtype, options)
    return moved(lambda labels: cls((labels, *pattern), shape, **options), data, dtype)


@method(
    "__init__",
    (
        (2, 2),
        None,
        int,
    ),
)
def make(self: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, **options: Any) -> None:
    vars(self).update(vars(_built(type(self), arg1, shape, dtype, {"copy": copy, **options})))


refused(
    *{cls.__setitem__ for cls in (sparse.lil_array, sparse.dok_array, sparse.csr_array)},
    *implementations("setdiag"),
    reason="writing entries changes the pattern in compiled code",
    remedy="collect values, rows and columns in lists, and pass them to coo_array, which adds up repeats",
)


def _converted(matrix: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    may_add = name not in ("tocoo", "to" + matrix.format)
    return moved(lambda labels: getattr(labels, name)(*args, **kwargs), matrix, may_add=may_add)


@method("tocsr")
def tocsr(self: Any, *args: Any, **kwargs: Any) -> Any:
    return _converted(self, "tocsr", args, kwargs)


@method("tocsc")
def tocsc(self: Any, *args: Any, **kwargs: Any) -> Any:
    return _converted(self, "tocsc", args, kwargs)


@method("tocoo")
def tocoo(self: Any, *args: Any, **kwargs: Any) -> Any:
    return _converted(self, "tocoo", args, kwargs)


@method("todia")
def todia(self: Any, *args: Any, **kwargs: Any) -> Any:
    return _converted(self, "todia", args, kwargs)


@method("tobsr")
def tobsr(self: Any, *args: Any, **kwargs: Any) -> Any:
    return _converted(self, "tobsr", args, kwargs)


@method("transpose")
def transpose(self: Any, axes: Any = None, copy: bool = False) -> Any:
    return moved(lambda labels: labels.transpose(axes, copy), self, may_add=False)


@method("reshape", ((9, 1),))
def reshape(self: Any, *args: Any, **kwargs: Any) -> Any:
    return moved(lambda labels: labels.reshape(*args, **kwargs), self)


@method("copy")
def copy(self: Any) -> Any:
    return with_data(self, self.data.copy())


@composite(sparse.csr_array.sum_duplicates, sparse.coo_array.sum_duplicates, samples=_matrices)
def sum_duplicates(self: Any) -> None:
    vars(self).update(vars(from_triplets(*triplets(self), pattern_of(self))))


@composite(sparse.csr_array.eliminate_zeros, sparse.coo_array.eliminate_zeros, samples=_matrices)
def eliminate_zeros(self: Any) -> None:
    """An active zero has a derivative, so it stays."""


@composite(sparse.csr_array.__getitem__, samples=lambda: [sample(example(), (slice(1, 3), [0, 2]))])
def getitem(self: Any, key: Any) -> Any:
    if isinstance(self, sparse.spmatrix) and isinstance(pattern_of(self)[key], np.matrix):
        refuse("an index that gives an np.matrix", "use csr_array in place of csr_matrix")
    return moved(lambda labels: labels[key], self)


@method("diagonal")
def diagonal(self: Any, k: int = 0) -> Any:
    return moved(lambda labels: labels.diagonal(k), self)


@method("toarray")
def toarray(self: Any, order: Any = None, out: None = None) -> Any:
    data, rows, columns = triplets(self)
    flat = summed_into(data, rows.astype(np.int64) * self.shape[-1] + columns, int(np.prod(self.shape)))
    return np.asarray(flat.reshape(self.shape), order=order or ("F" if self.format == "csc" else "C"))


def _bands() -> list[Any]:
    return [sample([[1, 2], 3], offsets=[1, 0], shape=(3, 3), dtype=float)]


@composite(sparse.diags, samples=_bands)
def diags(diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None) -> Any:
    return moved(lambda labels: sparse.diags(labels, offsets, shape, format), diagonals, dtype)


@composite(sparse.diags_array, samples=_bands)
def diags_array(diagonals: Any, /, *, dtype: Any = None, **options: Any) -> Any:
    return moved(lambda labels: sparse.diags_array(labels, **options), diagonals, dtype)


@composite(sparse.spdiags, samples=lambda: [sample([[1, 2, 3]], [0], 3, 3)])
def spdiags(data: Any, *args: Any, **kwargs: Any) -> Any:
    return moved(lambda labels: sparse.spdiags(labels, *args, **kwargs), data)


@composite(sparse.hstack, samples=lambda: [sample([example(), example("coo_array")])])
def hstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return moved(lambda labels: sparse.hstack(labels, format=format), blocks, dtype)


@composite(sparse.vstack, samples=lambda: [sample([example(), example("coo_array")])])
def vstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return moved(lambda labels: sparse.vstack(labels, format=format), blocks, dtype)


@composite(sparse.block_diag, samples=lambda: [sample([example(), example("coo_array")])])
def block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Any:
    return moved(lambda labels: sparse.block_diag(labels, format=format), mats, dtype)


@composite(sparse.bmat, samples=lambda: [sample([[example(), None], [None, example()]])])
def bmat(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return moved(lambda labels: sparse.bmat(labels, format=format), blocks, dtype)


@composite(sparse.block_array, samples=lambda: [sample([[example(), None], [None, example()]])])
def block_array(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return moved(lambda labels: sparse.block_array(labels, format=format), blocks, dtype)


@composite(sparse.tril, samples=_matrices)
def tril(A: Any, k: int = 0, format: Any = None) -> Any:
    return moved(lambda labels: sparse.tril(labels, k, format), A)


@composite(sparse.triu, samples=_matrices)
def triu(A: Any, k: int = 0, format: Any = None) -> Any:
    return moved(lambda labels: sparse.triu(labels, k, format), A)
