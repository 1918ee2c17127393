"""The sums from which sectional curvature is computed when edges have lengths.

Component i is `order[offsets[i]:offsets[i + 1]]`. Visiting only the source's component keeps the
time linear for many small components.
"""

import numpy as np
from numpy import ndarray, uint32, uint64

from ...utils.jit import kernel
from .dijkstra import search_from_source


@kernel
def fill_arc_distances(
    indptr: ndarray,
    indices: ndarray,
    lengths: ndarray,
    labels: ndarray,
    order: ndarray,
    offsets: ndarray,
    nodes: ndarray,
    out: ndarray,
    keys: ndarray,
    heap: ndarray,
    distance: ndarray,
) -> None:
    """Writes the shortest-path distance between the endpoints of each arc from `nodes`."""
    for node in nodes:
        label, start, stop = labels[node], uint64(indptr[node]), uint64(indptr[node + 1])
        for index in range(uint64(offsets[label]), uint64(offsets[label + 1])):
            distance[uint32(order[index])] = np.inf
        radius = 0.0
        for arc in range(start, stop):
            radius = lengths[arc] if lengths[arc] > radius else radius
        search_from_source(indptr, indices, lengths, node, radius, keys, heap, distance)
        for arc in range(start, stop):
            out[arc] = distance[uint32(indices[arc])]


@kernel
def accumulate_coefficients(indptr: ndarray, arc_distance: ndarray, coefficients: ndarray) -> None:
    """Adds Σ_c p_c / (p_b + p_c) over all arcs c of the same node to each arc b."""
    for node in range(len(indptr) - 1):
        start, stop = uint64(indptr[node]), uint64(indptr[node + 1])
        for c in range(start, stop):
            distance_c = arc_distance[c]
            for b in range(start, stop):
                coefficients[b] += distance_c / (arc_distance[b] + distance_c)


@kernel
def accumulate_length_sums(
    indptr: ndarray,
    indices: ndarray,
    lengths: ndarray,
    labels: ndarray,
    order: ndarray,
    offsets: ndarray,
    arc_distance: ndarray,
    coefficients: ndarray,
    sources: ndarray,
    sums: ndarray,
    keys: ndarray,
    heap: ndarray,
    distance: ndarray,
) -> None:
    """Adds to `sums[v]` four sums over the sources a ≠ v: of 1, of 1/2D, of ξ without its pair
    terms, and of half the pair terms that contain a. `distance` is initially inf."""
    for source in sources:
        search_from_source(indptr, indices, lengths, source, np.inf, keys, heap, distance)
        start, stop = uint64(offsets[labels[source]]), uint64(offsets[labels[source] + 1])
        for index in range(start, stop):
            node = uint32(order[index])
            if node == source:
                continue
            node_distance, total = distance[node], 0.0
            for arc in range(uint64(indptr[node]), uint64(indptr[node + 1])):
                neighbour_distance = distance[uint32(indices[arc])]
                total += (
                    coefficients[arc]
                    * (node_distance - neighbour_distance)
                    * (node_distance + neighbour_distance)
                )
            half_inverse = 0.5 / node_distance
            sums[node, 0] += 1.0
            sums[node, 1] += half_inverse
            sums[node, 2] += total * half_inverse
        for source_arc in range(uint64(indptr[source]), uint64(indptr[source + 1])):
            node = uint32(indices[source_arc])
            node_distance = distance[node]
            for arc in range(uint64(indptr[node]), uint64(indptr[node + 1])):
                if indices[arc] != source:
                    distance_c, distance_ac = arc_distance[arc], distance[uint32(indices[arc])]
                    ratio = distance_ac / (node_distance + distance_c)
                    sums[node, 2] -= 0.5 * node_distance * (1.0 - ratio * ratio)
                    sums[node, 3] += 0.5 * node_distance * distance_c * ratio * ratio
        for index in range(start, stop):
            distance[uint32(order[index])] = np.inf
