"""Loops over graphs in compressed rows. They are written for `jit.loops`, which compiles them for large graphs."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def gather_sources(
    starts: Integers, parents: Integers, sources: int, uses: Integers, ends: Integers, pool: Integers
) -> int:
    """Fill `pool[ends[node - 1] : ends[node]]` with the sources, nodes 1 to `sources`, that a node descends from.

    That is done for the nodes whose `uses` start at two, and for those that several of their ancestors share. A chain
    of others is walked once and never stored, so a running sum takes linear time. Gives -1 if the pool is too small.
    """
    count = len(uses)
    for node in range(count - 1, sources, -1):
        if uses[node] > 0:
            for edge in range(starts[node], starts[node + 1]):
                uses[parents[edge]] += 1
    for node in range(1, sources + 1):
        pool[node - 1] = node
        ends[node] = node
    seen, stack, top = np.zeros(count, np.int64), np.empty(count, np.int64), sources
    for node in range(sources + 1, count):
        stack[0] = node
        depth = 1 if uses[node] > 1 else 0
        while depth > 0:
            depth -= 1
            child = int(stack[depth])
            for edge in range(starts[child], starts[child + 1]):
                parent = parents[edge]
                if parent > sources and uses[parent] < 2:
                    stack[depth] = parent
                    depth += 1
                elif parent > 0 and seen[parent] != node:
                    for at in range(ends[parent - 1], ends[parent]):
                        source = pool[at]
                        if seen[source] != node:
                            seen[source] = node
                            pool[min(top, len(pool) - 1)] = source
                            top += 1
                    seen[parent] = node
        if top > len(pool):
            return -1
        ends[node] = top
    return top


def colour_columns(starts: Integers, rows: Integers, row_starts: Integers, colours: Integers) -> int:
    """Greedily, so that no two columns of one row are alike. Gives the number of colours."""
    # The colours that each row has so far lie at the start of its stretch of `taken`.
    taken, filled = np.empty(len(rows) + 1, np.int64), np.zeros(len(row_starts), np.int64)
    forbidden, count = np.zeros(len(colours) + 1, np.int64), 0
    for column in range(len(colours)):
        for entry in range(starts[column], starts[column + 1]):
            first = row_starts[rows[entry]]
            for at in range(first, first + filled[rows[entry]]):
                forbidden[taken[at]] = column + 1
        colour = 0
        while forbidden[colour] == column + 1:
            colour += 1
        colours[column] = colour
        for entry in range(starts[column], starts[column + 1]):
            row = rows[entry]
            taken[row_starts[row] + filled[row]] = colour
            filled[row] += 1
            count = max(count, colour + 1)
    return count


def colour_stars(starts: Integers, neighbours: Integers, colours: Integers) -> int:
    """Greedily, so that neighbours differ and no path of four vertices has only two colours. Gives their number.

    Two vertices with a common neighbour may be alike only if that neighbour has a lower colour, and so is the hub of
    their star. `colours` starts at -1.
    """
    forbidden, count = np.zeros(len(colours) + 1, np.int64), 0
    for vertex in range(len(colours)):
        for edge in range(starts[vertex], starts[vertex + 1]):
            near = neighbours[edge]
            if colours[near] >= 0:
                forbidden[colours[near]] = vertex + 1
            if near != vertex:
                for onward in range(starts[near], starts[near + 1]):
                    far = colours[neighbours[onward]]
                    if far >= 0 and (colours[near] < 0 or far < colours[near]):
                        forbidden[far] = vertex + 1
        colour = 0
        while forbidden[colour] == vertex + 1:
            colour += 1
        colours[vertex] = colour
        count = max(count, colour + 1)
    return count
