"""Groups of columns and of rows that one pass each can compute together, and where each entry then lies."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pullback.jit.loops import run_loops
from pullback.support.graphs import Integers, colour_columns, colour_stars


class Colours(NamedTuple):
    """The colour of each column or row, with -1 for those that are left out."""

    of: Integers
    number: int


class Colouring(NamedTuple):
    """`places` has, for each entry, its place among the flat products: the columns' first, then the rows'."""

    columns: Colours
    rows: Colours
    places: Integers


def _wide(*arrays: Integers) -> list[Integers]:
    return [each.astype(np.int64) for each in arrays]


def _row_of_each(pattern: sparse.csr_array) -> Integers:
    return np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))


def _coloured(pattern: sparse.csr_array) -> Colours:
    """Its columns."""
    by_column, colours = pattern.tocsc(), np.zeros(pattern.shape[1], np.int64)
    steps = np.sum(np.diff(pattern.indptr).astype(float) ** 2) / 2 + 3 * pattern.nnz
    count = run_loops(colour_columns, *_wide(by_column.indptr, by_column.indices, pattern.indptr), colours, steps=steps)
    return Colours(np.where(np.diff(by_column.indptr), colours, -1), count)


def _longest(lengths: Integers, each: float, rest: float) -> tuple[float, Integers]:
    """The lines that are better taken on their own, at a cost for `each`, and the least that all can then cost."""
    order = np.argsort(-lengths, kind="stable")
    costs = each * np.arange(len(order) + 1) + rest * np.append(lengths[order], 0)
    return costs.min(), order[: costs.argmin()]


def _part(pattern: sparse.csr_array, kept: NDArray[np.bool_]) -> sparse.csr_array:
    if kept.all():
        return pattern
    starts = np.append(0, np.cumsum(kept))[pattern.indptr]
    return sparse.csr_array((pattern.data[kept], pattern.indices[kept], starts), pattern.shape)


def in_both_modes(pattern: sparse.csr_array, column_cost: float, row_cost: float) -> Colouring:
    """A dense row needs a colour for each column, so a few of those are left to the other mode; and the reverse."""
    (height, width), rows, columns = pattern.shape, _row_of_each(pattern), pattern.indices
    forward, dense_rows = _longest(np.diff(pattern.indptr), row_cost, column_cost)
    backward, dense_columns = _longest(np.bincount(columns, minlength=width), column_cost, row_cost)
    by_column = ~np.isin(rows, dense_rows) if forward <= backward else np.isin(columns, dense_columns)
    of_columns, of_rows = (
        _coloured(part) if part.nnz else Colours(np.full(part.shape[1], -1), 0)
        for part in (_part(pattern, by_column), _part(pattern, ~by_column).T.tocsr())
    )
    later = of_columns.number * height + of_rows.of[rows] * width + columns
    return Colouring(of_columns, of_rows, np.where(by_column, of_columns.of[columns] * height + rows, later))


def symmetrically(pattern: sparse.csr_array) -> Colouring:
    """A star colouring. Each entry or its mirror image is the only one of its colour in its row."""
    size, lengths = pattern.shape[0], np.diff(pattern.indptr)
    # A dense column has a colour to itself, which keeps the search of the others linear.
    _, dense = _longest(lengths, 1, 1)
    rows, columns = _row_of_each(pattern), pattern.indices
    rest, colours = _part(pattern, ~(np.isin(rows, dense) | np.isin(columns, dense))), np.full(size, -1)
    steps = np.sum(np.diff(rest.indptr).astype(float) ** 2)
    count = run_loops(colour_stars, *_wide(rest.indptr, rest.indices), colours, steps=steps) if rest.nnz else 0
    colours[np.diff(rest.indptr) == 0] = -1
    colours[dense] = count + np.arange(len(dense))
    direct, mirrored = colours[columns] * size + rows, colours[rows] * size + columns
    shares = np.bincount(direct + size, minlength=size)
    is_alone = (colours[columns] >= 0) & (shares[direct + size] == 1)
    places = np.where(is_alone, direct, mirrored)
    # Both halves are read from one place, so the matrix is symmetric to the last bit.
    mirror = sparse.csr_array((places, columns, pattern.indptr), pattern.shape).T.tocsr().data
    return Colouring(Colours(colours, count + len(dense)), Colours(np.full(size, -1), 0), np.minimum(places, mirror))
