"""The sums from which sectional curvature is computed when distances count hops."""

import numpy as np
from numpy import ndarray, uint32, uint64

from ...utils.jit import kernel
from . import BFS_BATCH_SIZE
from .bfs import STRIDE, advance_frontier, count_bits, enqueue_node


@kernel
def count_triangles(
    indptr: ndarray,
    indices: ndarray,
    triangles: ndarray,
    offsets: ndarray,
    successors: ndarray,
    marks: ndarray,
) -> None:
    """Adds each node's triangle count to `triangles`; `offsets` and `marks` are initially 0.
    Orienting edges towards the endpoint of higher degree bounds the work by O(m^1.5)."""
    size = 0
    for node in range(len(triangles)):
        degree = indptr[node + 1] - indptr[node]
        for arc in range(uint64(indptr[node]), uint64(indptr[node + 1])):
            neighbour = uint32(indices[arc])
            successors[size] = neighbour
            size += indptr[neighbour + 1] - indptr[neighbour] + (neighbour > node) > degree
        offsets[node + 1] = size

    for node in range(len(triangles)):
        start, stop, mark = offsets[node], offsets[node + 1], uint32(node + 1)
        for index in range(start, stop):
            marks[successors[index]] = mark
        for index in range(start, stop):
            second, count = successors[index], 0
            for third_index in range(offsets[second], offsets[second + 1]):
                third = successors[third_index]
                is_triangle = marks[third] == mark
                triangles[third] += is_triangle
                count += is_triangle
            triangles[node] += count
            triangles[second] += count


@kernel
def accumulate_hop_sums(
    indptr: ndarray,
    indices: ndarray,
    sources: ndarray,
    sums: ndarray,
    visited: ndarray,
    state: ndarray,
    frontier: ndarray,
    masks: ndarray,
    queue: ndarray,
) -> None:
    """Adds to `sums[v]` three sums over the sources at a distance D ≥ 2 from v: of 1, of 1/2D, and
    of (up + down)/2D + up − down, where up and down count v's neighbours at D + 1 and D − 1."""
    stop = 0
    while stop < len(sources):
        start, queue_size, num_visited, level = stop, np.int64(0), 0, 0
        while stop < len(sources) and stop - start < BFS_BATCH_SIZE:
            mask = uint64(1) << uint64(stop - start)
            queue_size = enqueue_node(state, queue, queue_size, uint32(sources[stop]), mask)
            stop += 1
        while queue_size:
            for index in range(queue_size):
                visited[uint64(num_visited)] = queue[index]
                num_visited += state[STRIDE * queue[index]] == 0
            advance_frontier(state, frontier, masks, queue, queue_size)
            frontier_size, queue_size = queue_size, np.int64(0)
            down_term = 0.5 / (level + 1) - 1.0 if level else 0.0
            half_inverse = 0.5 / level if level else 0.0
            for index in range(frontier_size):
                node, mask, num_up = frontier[index], masks[index], uint64(0)
                for arc in range(uint64(indptr[node]), uint64(indptr[node + 1])):
                    neighbour = uint32(indices[arc])
                    new_mask = mask & ~state[STRIDE * neighbour]
                    queue_size = enqueue_node(state, queue, queue_size, neighbour, new_mask)
                    num_new = count_bits(new_mask)
                    sums[neighbour, 2] += uint32(num_new) * down_term
                    num_up += num_new
                if level >= 2:
                    num_searches = uint32(count_bits(mask))
                    sums[node, 0] += num_searches
                    sums[node, 1] += num_searches * half_inverse
                    sums[node, 2] += np.int64(num_up) * (half_inverse + 1.0)
            level += 1
        # Resetting only the visited nodes keeps the time linear for many small components.
        for index in range(num_visited):
            state[STRIDE * visited[index]] = 0
