"""The diameter."""

import numpy as np

from .adjacency import Adjacency
from .components import traverse_components


def compute_diameter_bounds(adjacency: Adjacency, max_searches: int) -> tuple[float, float]:
    """Bounds the largest finite distance. The bounds are equal if `max_searches` is sufficient."""
    from .kernels.diameter import bound_diameter
    from .kernels.dijkstra import allocate_search_buffers

    labels, order = traverse_components(adjacency)
    graph = adjacency.indptr, adjacency.indices, adjacency.lengths
    eccentricity_bounds = np.zeros(len(order)), np.empty(len(order))
    keys, heap, distance = allocate_search_buffers(adjacency.indptr)
    eccentricity_bounds[1][:] = distance[:] = np.inf
    offsets = np.bincount(labels).cumsum()
    lower, upper = bound_diameter(
        *graph, order, offsets, max_searches, *eccentricity_bounds, keys, heap, distance
    )
    return float(lower), float(upper)
