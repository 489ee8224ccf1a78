"""Inverses of Jacobians that are known by their products: dense, banded, sparse, or with no matrix at all."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph, linalg

from pullback.errors import DifferentiationError
from pullback.implicit.linear import Linear, largest, scattered
from pullback.support.memory import Array

# Up to this size, a pattern is not worth looking for.
_SMALL = 24
# Beyond this size, a dense matrix is the last resort.
LARGE = 400
_WIDEST_BAND = 48
_WORST_CONDITION = 1e15

# From a vector, its products with the transposes of a stack of square matrices.
Products = Callable[[Array], Array]


class Singular(Exception):
    pass


class Factoriser:
    """LU factors of matrices with entries at these places. Those at one place are added."""

    def __init__(self, rows: Array, columns: Array, size: int) -> None:
        self.rows, self.columns, self.size, self.order = rows, columns, size, None
        if largest(rows - columns) > _WIDEST_BAND and len(rows) < size * size / 8:
            graph = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (size, size))
            self.order = csgraph.reverse_cuthill_mckee(graph)
            self.places = np.argsort(self.order)
            rows, columns = self.places[rows], self.places[columns]
        self.below, self.above = (int(each.max(initial=0)) for each in (rows - columns, columns - rows))
        self.height = 2 * self.below + self.above + 1
        self.is_banded = max(self.below, self.above) <= _WIDEST_BAND and self.height < size
        self.is_dense = not self.is_banded and (size <= 100 or len(rows) >= size * size / 8)
        if self.is_banded:
            self.slots = columns * self.height + self.below + self.above + rows - columns
        else:
            self.slots, self.height, self.order = self.columns * size + self.rows, size, None

    def __call__(self, entries: Array) -> Linear:
        solve, order = self._solver(entries), self.order
        if order is None:
            return Linear((self.size, self.size), lambda v: solve(v, 0), lambda v: solve(v, 1))
        places = self.places
        return Linear((self.size,) * 2, lambda v: solve(v[order], 0)[places], lambda v: solve(v[order], 1)[places])

    def _solver(self, entries: Array) -> Callable[[Array, int], Any]:
        if not (self.is_banded or self.is_dense):
            try:
                factors = linalg.splu(sparse.csc_array((entries, (self.rows, self.columns)), (self.size, self.size)))
            except RuntimeError:
                raise Singular from None
            return lambda v, flips: factors.solve(np.asarray(v, float), "NT"[flips])
        stored = np.bincount(self.slots, entries, self.size * self.height).reshape(self.size, self.height).T
        below, above = self.below, self.above
        lu, pivots, info = (
            lapack.dgetrf(stored, 1) if self.is_dense else lapack.dgbtrf(stored, below, above, overwrite_ab=1)
        )
        if info:
            raise Singular
        if self.is_dense:
            return lambda v, flips: lapack.dgetrs(lu, pivots, v, flips)[0]
        return lambda v, flips: lapack.dgbtrs(lu, below, above, v, pivots, flips)[0]


class Pattern:
    """Where a square matrix may have entries. Rows of one colour share no column, so one product gives them all."""

    def __init__(self, rows: Array, columns: Array, colours: Array) -> None:
        self.rows, self.columns, self.colours, self.size = rows, columns, colours, len(colours)
        self.is_full = len(rows) == self.size**2

    def entries(self, products: Products) -> Array | None:
        """A row of them for each matrix. None if a further product shows that the pattern lacks some."""
        found = np.stack([products((self.colours == at) * 1.0) for at in range(self.colours.max() + 1)], 1)
        entries = found[:, self.colours[self.rows], self.columns]
        return entries if self.is_full or not len(self.misses(entries, products)) else None

    def misses(self, entries: Array, products: Products) -> Array:
        along = scattered(self.size)
        summing = sparse.csr_array(
            (along[self.rows], (self.columns, np.arange(len(self.rows)))), (self.size, len(self.rows))
        )
        gaps = np.abs(summing @ entries.T - products(along).T)
        return np.flatnonzero((gaps > 1e-10 * (summing @ np.abs(entries.T))).any(1))


@functools.lru_cache(maxsize=8)
def full_pattern(size: int) -> Pattern:
    return Pattern(*np.divmod(np.arange(size * size), size), np.arange(size))


def pattern_of(matrix: Any) -> Pattern:
    """From a matrix with the same zeros, coloured greedily."""
    marks = sparse.csr_array(matrix).astype(bool)
    neighbours, colours = sparse.csr_array(marks @ marks.T), np.full(marks.shape[0], -1)
    for row in range(len(colours)):
        taken = set(colours[neighbours.indices[neighbours.indptr[row] : neighbours.indptr[row + 1]]].tolist())
        colours[row] = min(set(range(len(taken) + 1)) - taken)
    rows, columns = marks.nonzero()
    return Pattern(rows.astype(int), columns.astype(int), colours)


def _diagonals(offsets: Array, size: int) -> Pattern | None:
    counts = range(len(offsets), size // 3)
    if not (count := next((each for each in counts if len(set((offsets % each).tolist())) == len(offsets)), 0)):
        return None
    rows = np.concatenate([np.arange(max(0, -offset), min(size, size - offset)) for offset in offsets])
    return Pattern(rows, rows + np.repeat(offsets, size - np.abs(offsets)), np.arange(size) % count)


def sparse_entries(products: Products, size: int) -> tuple[Pattern, Array] | None:
    """Finds matrices that have few diagonals, as those of stencils do, from some of their rows."""
    offsets = np.zeros(1, int)
    for attempt in range(3 if size > _SMALL else 0):
        rows = ((scattered(3 * 4**attempt, attempt) - 0.5) * size).astype(int).tolist()
        for row in rows if attempt else (0, size - 1, *rows):
            offsets = np.union1d(offsets, np.flatnonzero(products((np.arange(size) == row) * 1.0).any(0)) - row)
            if len(offsets) > size // 3:
                return None
        if (pattern := _diagonals(offsets, size)) is None:
            return None
        if (entries := pattern.entries(products)) is not None:
            return pattern, entries
    return None


def _factorised(pattern: Pattern, entries: Array) -> Linear:
    """Whether it is singular does not depend on the units of the equations or of the unknowns."""
    scales = []
    for places in (pattern.rows, pattern.columns):
        scales.append(np.bincount(places, np.abs(entries), pattern.size))
        if not (np.isfinite(scales[-1]).all() and scales[-1].all()):
            raise Singular
        entries = entries / scales[-1][places]
    inverse, (rows, columns) = Factoriser(pattern.rows, pattern.columns, pattern.size)(entries), scales
    magnified = inverse.direct(scattered(pattern.size) - 0.9)
    if not largest(inverse.transposed(magnified / largest(magnified))) < _WORST_CONDITION:
        raise Singular
    return Linear(
        inverse.shape, lambda v: inverse.direct(v / rows) / columns, lambda v: inverse.transposed(v / columns) / rows
    )


def dense_inverse(matrix: Array) -> Linear:
    return _factorised(full_pattern(len(matrix)), matrix.ravel())


def _iterated(product: Callable[[Array], Array], v: Array, most: int) -> Array | None:
    operator = linalg.LinearOperator((len(v), len(v)), product, dtype=float)
    found, info = linalg.gmres(operator, v, rtol=1e-11, restart=100, maxiter=-(-most // 100))
    return None if info else found


def inverse_of(matrix: Linear) -> Linear:
    """The cheapest way that works. Raises `Singular`."""
    size = matrix.shape[0]

    def products(v: Array) -> Array:
        return np.asarray(matrix.transposed(v), float)[None]

    if found := sparse_entries(products, size):
        return _factorised(found[0], found[1][0])
    # A singular matrix has no solution for an arbitrary vector.
    if size <= LARGE or _iterated(matrix.transposed, scattered(size), size // 4) is None:
        return dense_inverse(np.concatenate([products(unit) for unit in np.eye(size)]))

    def solve(product: Callable[[Array], Array], v: Array) -> Array:
        if not np.isfinite(v).all():
            return np.full(size, np.nan)
        if (solution := _iterated(product, v, 4 * size)) is None:
            raise DifferentiationError("the linear system of a solver's derivative does not converge", "rescale it")
        return solution

    return Linear(matrix.shape, functools.partial(solve, matrix.direct), functools.partial(solve, matrix.transposed))


def has_changed(matrix: Linear, inverse: Linear, other: Linear) -> bool:
    """Whether `other` differs from `matrix` by a good part of itself in some direction, found by the power method.

    A Newton step does that near a multiple root, however short it is.
    """
    v, growth = scattered(matrix.shape[0]), 0.0
    for _ in range(4):
        v = inverse.transposed(matrix.transposed(v) - other.transposed(v))
        if (growth := largest(v)) < 1e-6:
            return False
        v = v / growth
    return not growth < 0.25
