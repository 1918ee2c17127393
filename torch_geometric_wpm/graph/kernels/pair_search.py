"""Distances between nearby nodes of a large graph with lengths, by bidirectional Dijkstra."""

import numpy as np
from numpy import ndarray, uint32, uint64

from ...utils.jit import kernel
from .dijkstra import pop_heap, push_heap


@kernel
def search_pairs(
    indptr: ndarray,
    indices: ndarray,
    lengths: ndarray,
    pairs: ndarray,
    out: ndarray,
    keys: ndarray,
    heaps: ndarray,
    distance: ndarray,
    visited: ndarray,
    heap_size: ndarray,
    arc_count: ndarray,
) -> None:
    """Replaces `out[i]`, the length of some path between the two different nodes `pairs[:, i]`,
    by their distance. Each buffer has an axis for the two sides; `distance` is initially inf."""
    for pair in range(len(out)):
        min_length, num_visited = out[pair], 2
        for endpoint in range(2):
            node = pairs[endpoint, pair]
            keys[endpoint, 1], heaps[endpoint, 1], distance[node, endpoint] = 0.0, node, 0.0
            heap_size[endpoint], arc_count[endpoint], visited[endpoint] = 1, 0, node
        while heap_size[0] and heap_size[1] and keys[0, 1] + keys[1, 1] < min_length:
            # Expanding the side that scans fewer arcs defers hubs, which are then rarely expanded.
            left, right = heaps[0, 1], heaps[1, 1]
            left_count = arc_count[0] + indptr[left + 1] - indptr[left]
            right_count = arc_count[1] + indptr[right + 1] - indptr[right]
            side = np.int64(right_count < left_count)
            side_keys, side_heap = keys[side], heaps[side]
            key, node, opposite_key = side_keys[1], side_heap[1], keys[1 - side, 1]
            size = pop_heap(side_keys, side_heap, heap_size[side])
            if key <= distance[node, side]:
                arc_count[side] = right_count if side else left_count
                for arc in range(uint64(indptr[node]), uint64(indptr[node + 1])):
                    neighbour, candidate = uint32(indices[arc]), key + lengths[arc]
                    if candidate >= min_length or candidate >= distance[neighbour, side]:
                        continue
                    path_length = candidate + distance[neighbour, 1 - side]
                    min_length = path_length if path_length < min_length else min_length
                    if distance[neighbour, side] == np.inf:
                        visited[num_visited] = neighbour
                        num_visited += 1
                    distance[neighbour, side] = candidate
                    if candidate + opposite_key < min_length:
                        size = push_heap(side_keys, side_heap, size, candidate, neighbour)
            heap_size[side] = size
        for index in range(num_visited):
            distance[visited[index], 0] = distance[visited[index], 1] = np.inf
        out[pair] = min_length
