"""Diameter bounds from few searches, by bounding eccentricities."""

import numpy as np
from numpy import ndarray, uint32

from ...utils.jit import kernel
from .dijkstra import search_from_source


@kernel
def bound_diameter(
    indptr: ndarray,
    indices: ndarray,
    lengths: ndarray | None,
    order: ndarray,
    offsets: ndarray,
    max_searches: int,
    min_eccentricity: ndarray,
    max_eccentricity: ndarray,
    keys: ndarray,
    heap: ndarray,
    distance: ndarray,
) -> tuple[float, float]:
    """Bounds the largest finite distance, with at most `max_searches` per component.

    Component i is `order[offsets[i - 1]:offsets[i]]`. The eccentricity bounds are initially 0 and
    inf, and `distance` is inf. A node is a candidate while its upper bound exceeds the diameter's
    lower bound. Searches alternate between the candidate with the highest bound, which raises the
    lower bound, and a central node, which eliminates candidates.
    """
    lower = upper = 0.0
    start = 0
    for stop in offsets:
        source, max_upper_bound = order[start], np.inf
        for iteration in range(max_searches):
            search_from_source(indptr, indices, lengths, source, np.inf, keys, heap, distance)
            for index in range(start, stop):
                value = distance[uint32(order[index])]
                lower = value if value > lower else lower
            min_eccentricity[source], max_eccentricity[source] = np.inf, 0.0
            candidate_radius = 0.0
            for index in range(start, stop):
                node = uint32(order[index])
                if max_eccentricity[node] > lower and distance[node] > candidate_radius:
                    candidate_radius = distance[node]
            peripheral = central = source
            max_upper_bound, min_lower_bound = 0.0, np.inf
            for index in range(start, stop):
                node = uint32(order[index])
                value, high, low = distance[node], max_eccentricity[node], min_eccentricity[node]
                high = value + candidate_radius if value + candidate_radius < high else high
                low = value if value > low else low
                distance[node], max_eccentricity[node], min_eccentricity[node] = np.inf, high, low
                if high > max_upper_bound:
                    peripheral, max_upper_bound = node, high
                if low < min_lower_bound:
                    central, min_lower_bound = node, low
            if max_upper_bound <= lower:
                break
            source = central if iteration % 3 == 2 else peripheral
        upper = max_upper_bound if max_upper_bound > upper else upper
        start = stop
    return lower, upper if upper > lower else lower
