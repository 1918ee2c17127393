"""Sectional curvature when distances count hops.

Let v have k neighbours and the clustering coefficient C. Two neighbours are 1 or 2 apart, so the
mean of d(b, c)² is 4 − 3C. Over the nodes a that are neighbours themselves, ξ then averages to
9C/8 − 1. For any other a, at a distance D, each neighbour is at D − 1, D or D + 1, and the mean of
ξ over the pairs is (1 − 3C/4)/2D − ((up + down)/2D + up − down)/k. Only these a need a search.
"""

import numpy as np

from ..utils.threads import run_in_threads
from .adjacency import Adjacency
from .paths import get_min_searches_per_thread


def compute_clustering(adjacency: Adjacency) -> np.ndarray:
    """The fraction of each node's pairs of neighbours that are adjacent, or 0 if it has none."""
    from .kernels.hop_curvature import count_triangles

    num_nodes = adjacency.num_nodes
    triangles, offsets = np.zeros(num_nodes, np.int64), np.zeros(num_nodes + 1, np.uint64)
    successors, marks = (
        np.empty(len(adjacency.indices) + 1, np.uint32),
        np.zeros(num_nodes, np.uint32),
    )
    count_triangles(adjacency.indptr, adjacency.indices, triangles, offsets, successors, marks)
    degree = adjacency.degree
    return 2 * triangles / np.maximum(degree * (degree - 1), 1)


def compute_hop_curvature(
    adjacency: Adjacency, sources: np.ndarray, component_size: np.ndarray, clustering: np.ndarray
) -> np.ndarray:
    """Each node's curvature, with `sources` as a sample of its non-neighbours."""
    from .kernels.bfs import allocate_bfs_buffers
    from .kernels.hop_curvature import accumulate_hop_sums

    def compute_sums(start: int, stop: int) -> np.ndarray:
        sums = np.zeros((adjacency.num_nodes, 3))
        buffers = np.empty(adjacency.num_nodes + 1, np.uint32), *allocate_bfs_buffers(len(sums))
        accumulate_hop_sums(
            adjacency.indptr, adjacency.indices, sources[start:stop], sums, *buffers
        )
        return sums

    first_sums, *other_sums = run_in_threads(
        compute_sums, len(sources), get_min_searches_per_thread(adjacency)
    )
    count, half_inverse, level_sum = sum(other_sums, first_sums).T
    degree = adjacency.degree
    neighbour_mean = 1.125 * clustering - 1
    non_neighbour_sum = (1 - 0.75 * clustering) * half_inverse - level_sum / np.maximum(degree, 1)
    total = (degree - 2) * neighbour_mean + (
        component_size - 1 - degree
    ) * non_neighbour_sum / np.maximum(count, 1)
    is_defined = (degree >= 2) & (component_size >= 4)
    return np.where(is_defined, total / np.maximum(component_size - 3, 1), 0.0)
