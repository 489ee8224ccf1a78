"""Which values depend on which inputs.

Each element of a value has a *mark*: the number of a node, whose parents are what it was computed from. Node 0 stands
for every constant, and the inputs come next. Marks move as the values do, through views, indices and writes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from pullback.errors import DifferentiationError
from pullback.jit.loops import run_loops
from pullback.support.graphs import Integers, gather_sources

# An integer, an array of them, or a list of those.
Marks = Any

MOST_ENTRIES = 1 << 27


class TooDense(DifferentiationError):
    def __init__(self) -> None:
        super().__init__(
            f"the pattern that the code allows has over {MOST_ENTRIES:,} entries",
            "if the matrix is sparse all the same, pass its pattern as `sparse=`; otherwise use `hvp` or `pushforward`",
        )


class Graph:
    """If it is `curved`, it also notes the pairs of nodes in which some value has a second derivative."""

    def __init__(self, sources: int, curved: bool = False) -> None:
        self.sources, self.count, self.curved = sources, sources + 1, curved
        self._degrees: list[Integers] = [np.zeros(self.count, np.int64)]
        self._parents: list[Integers] = [np.zeros(0, np.int64)]
        self._pairs: list[Integers] = [np.zeros((0, 2), np.int64)]
        # The latest nodes and pairs that came one at a time.
        self._few_degrees: list[int] = []
        self._few_parents: list[int] = []
        self._few_pairs: list[int] = []

    def join(self, *marks: int) -> int:
        self._few_degrees.append(len(marks))
        self._few_parents += marks
        self.count += 1
        return self.count - 1

    def pair(self, a: int, b: int) -> None:
        self._few_pairs += a, b

    def _flush(self) -> None:
        if self._few_degrees:
            self._degrees.append(np.array(self._few_degrees, np.int64))
            self._parents.append(np.array(self._few_parents, np.int64))
            self._few_degrees, self._few_parents = [], []

    def nodes(self, degrees: Integers, parents: Integers) -> Integers:
        """New nodes, each of which takes so many of the parents in turn."""
        self._flush()
        self._degrees.append(degrees)
        self._parents.append(parents.flatten())
        self.count += len(degrees)
        return np.arange(self.count - len(degrees), self.count)

    def across(self, marks: Marks, axes: Sequence[int] | None = None) -> Integers:
        """One mark for all the elements along these axes, which keep a length of one."""
        marks = np.asarray(marks, np.int64)
        axes = range(marks.ndim) if axes is None else [axis % marks.ndim for axis in axes]
        shape = [1 if axis in axes else length for axis, length in enumerate(marks.shape)]
        if list(marks.shape) == shape:
            return marks  # type: ignore[no-any-return]
        lanes = marks.transpose([*(axis for axis in range(marks.ndim) if axis not in axes), *axes])
        degree = math.prod(marks.shape[axis] for axis in axes)
        return self.nodes(np.full(math.prod(shape), degree), lanes).reshape(shape)

    def union(self, shape: tuple[int, ...], *marks: Marks) -> Integers:
        """Element by element, with broadcasting. It is a new array."""
        stacked = np.empty((*shape, len(marks)), np.int64)
        for at, each in enumerate(marks):
            stacked[..., at] = each
        return self.across(stacked, [-1])[..., 0]

    def scattered(self, size: int, targets: Integers, marks: Marks) -> Integers:
        """For each of `size` places, one mark for all those that are sent there."""
        targets, marks = np.ravel(targets), np.broadcast_to(np.asarray(marks, np.int64), np.shape(targets)).ravel()
        return self.nodes(np.bincount(targets, minlength=size), marks[np.argsort(targets, kind="stable")])

    def pairs(self, a: Marks, b: Marks) -> None:
        if self.curved:
            self._pairs.append(np.stack(np.broadcast_arrays(a, b), -1).astype(np.int64).reshape(-1, 2))

    def record(self, outputs: Integers) -> tuple[Integers, ...]:
        """All that `pattern_of` reads. Equal records give equal patterns."""
        self._flush()
        pairs = np.concatenate([*self._pairs, np.array(self._few_pairs, np.int64).reshape(-1, 2)])
        wanted = pairs[pairs.all(1)].T if self.curved else outputs
        return np.concatenate(self._degrees), np.concatenate(self._parents), wanted, np.array(self.sources)


def pattern_of(record: tuple[Integers, ...]) -> sparse.csr_array:
    """That of the Jacobian of the outputs, or of a curved graph's Hessian."""
    degrees, parents, wanted, count = record
    sources, starts = int(count), np.concatenate([[0], np.cumsum(degrees)])
    room = sources + 2 * len(parents) + 1
    while True:
        uses, ends, pool = np.zeros(len(degrees), np.int64), np.zeros(len(degrees), np.int64), np.empty(room, np.int64)
        uses[wanted] = 2
        top = run_loops(gather_sources, starts, parents, sources, uses, ends, pool, steps=2 * room)
        if top >= 0:
            break
        if room >= MOST_ENTRIES:
            raise TooDense
        room = min(4 * room, MOST_ENTRIES)
    lengths = np.diff(ends, prepend=0)[wanted].astype(float)
    table = sparse.csr_array((np.ones(top, bool), pool[:top] - 1, np.append(0, ends)), (len(degrees), sources))
    if wanted.ndim == 1:
        if lengths.sum() > MOST_ENTRIES:
            raise TooDense
        return canonical(table[wanted])
    if lengths.prod(0).max(initial=0) > MOST_ENTRIES:
        raise TooDense
    links = sparse.csr_array((np.ones(wanted.shape[1], bool), tuple(wanted)), (len(degrees),) * 2)
    half = table.T @ (links @ table)
    return canonical(half + half.T)


def canonical(matrix: Any) -> sparse.csr_array:
    """The stored entries of a sparse matrix, each once and in order."""
    entries = sparse.csr_array(matrix)
    made = sparse.csr_array(
        (np.ones(len(entries.indices), bool), entries.indices, entries.indptr), entries.shape, copy=True
    )
    made.sum_duplicates()
    return made
