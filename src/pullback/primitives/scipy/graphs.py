"""`scipy.sparse.csgraph`. SciPy chooses the edges, and each length is the sum of their weights."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph as graphs

from pullback.primitives.registry import Function, Sample, composite, sample
from pullback.primitives.samples import uniform
from pullback.primitives.scipy.agreement import agreed
from pullback.primitives.scipy.common import refuse, untracked
from pullback.primitives.scipy.sparse_entries import example, triplets
from pullback.support.higher_order import varies

# In a dense graph, SciPy takes a weight up to this size for a missing edge.
_NO_EDGE = 1e-8


def _require_known_edges(graph: Any, with_loops: bool = False) -> None:
    """A stored zero is an edge. But an active matrix also stores the zeros that SciPy's own would have dropped."""
    if sparse.issparse(graph) and varies(graph):
        weights, rows, columns = triplets(graph)
        if np.any((weights == 0) & (with_loops | (rows != columns))):
            refuse(
                "a sparse graph that stores a zero, which may or may not be an edge,",
                "pass a dense array, or build the matrix from the rows, columns and weights of its edges alone",
            )


def _lightest(weights: Any, keys: Any, wanted: Any) -> Any:
    """The index of the lightest edge with each wanted key, or that after the last."""
    order = np.append(np.lexsort((weights, keys)), len(keys))
    found = order[np.searchsorted(keys[order[:-1]], wanted)]
    return np.where(np.append(keys, -1)[found] == wanted, found, len(keys))


def _weights(graph: Any, starts: Any, ends: Any, directed: bool) -> Any:
    """Without direction an edge has the lesser of its two weights, and equal ones share the derivative."""
    if isinstance(graph, np.ma.MaskedArray):
        refuse("a masked array for a graph", "pass a dense array with zeros for the missing edges")
    if sparse.issparse(graph):
        weights, rows, columns = triplets(graph.tocsr())
    else:
        graph = np.asarray(graph, float)
        rows, columns = untracked(lambda: np.nonzero(np.isfinite(graph) & (np.abs(graph) > _NO_EDGE)))
        weights = graph[rows, columns]
    n, pool = np.int64(graph.shape[0]), np.append(weights, np.inf)
    found = pool[untracked(_lightest, weights, rows * n + columns, starts * n + ends)]
    if directed:
        return found
    return np.minimum(found, pool[untracked(_lightest, weights, rows * n + columns, ends * n + starts)])


def _lengths(graph: Any, predecessors: Any, directed: bool) -> Any:
    """Each pass doubles the number of edges that have been added up, back from each node."""
    nodes, has_edge = np.arange(predecessors.shape[-1]), predecessors >= 0
    earlier = np.where(has_edge, predecessors, nodes)
    total = np.where(has_edge, _weights(graph, earlier, nodes, directed), 0.0)
    for _ in range(len(nodes).bit_length()):
        further = np.take_along_axis(earlier, earlier, -1)
        if np.array_equal(further, earlier):
            break
        total, earlier = total + np.take_along_axis(total, earlier, -1), further
    return total


def _samples() -> list[Sample]:
    return [sample(abs(example())), sample(uniform(0.1, 2, 5, 5)), sample(uniform(0.1, 2, 4, 4), directed=False)]


def _register_paths(function: Function) -> None:
    names = list(inspect.signature(function).parameters)[1:]

    @composite(function, samples=_samples)
    def paths(csgraph: Any, *args: Any, **kwargs: Any) -> Any:
        options = dict(zip(names, args, strict=False), **kwargs)
        _require_known_edges(csgraph)
        if options.get("overwrite"):
            refuse(f"{function.__name__} with `overwrite`", "leave it out")
        value, *routes = untracked(function, csgraph, **options | {"return_predecessors": True})
        if not options.get("unweighted"):
            found = _lengths(csgraph, routes[0], options.get("directed", True))
            value = agreed(np.where(np.isinf(value), value, found), value, function.__name__)
        return (value, *routes) if options.get("return_predecessors") else value


@composite(graphs.minimum_spanning_tree, samples=lambda: _samples()[:1])
def minimum_spanning_tree(csgraph: Any) -> Any:
    _require_known_edges(csgraph)
    tree = untracked(graphs.minimum_spanning_tree, csgraph)
    _, rows, columns = triplets(tree)
    tree.data = agreed(_weights(csgraph, rows, columns, False), tree.data, "minimum_spanning_tree")
    return tree


def _register_structure(function: Function, *arguments: Any, with_loops: bool = False) -> None:
    name = next(iter(inspect.signature(function).parameters))

    @composite(function, samples=lambda: [sample(example(), *arguments)])
    def structure(*args: Any, **kwargs: Any) -> Any:
        _require_known_edges(args[0] if args else kwargs[name], with_loops)
        return untracked(function, *args, **kwargs)


for _function in (graphs.shortest_path, graphs.dijkstra, graphs.floyd_warshall, graphs.bellman_ford, graphs.johnson):
    _register_paths(_function)
_register_structure(graphs.connected_components)
for _function in (graphs.breadth_first_order, graphs.depth_first_order):
    _register_structure(_function, 0)
for _function in (graphs.reverse_cuthill_mckee, graphs.structural_rank, graphs.maximum_bipartite_matching):
    _register_structure(_function, with_loops=True)
