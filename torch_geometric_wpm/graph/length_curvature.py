"""Sectional curvature when edges have lengths.

Let p_b = d(v, b), and let a be a node at the distance D from v. Summed over the pairs {b, c} of
v's neighbours, the numerator of ξ is

    pair_sum + Σ_b coefficient_b (D² − d(a, b)²),

where coefficient_b = Σ_{c ≠ b} p_c / (p_b + p_c) and pair_sum = Σ p_b p_c d(b, c)² / (p_b + p_c)²
do not depend on a. If a is a neighbour, the pairs that contain it are subtracted. `pair_sum` needs
a search from every neighbour, so a sampled component estimates it from a few pairs.
"""

import numpy as np

from ..utils.threads import run_in_threads
from .adjacency import Adjacency
from .paths import get_min_searches_per_thread

_NUM_SAMPLED_PAIRS = 3
_MIN_PAIRS_PER_THREAD = 3_000


def compute_length_curvature(
    adjacency: Adjacency,
    sources: np.ndarray,
    labels: np.ndarray,
    is_sampled: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Each node's curvature, with `sources` as a sample of the nodes of their components."""
    from .kernels import length_curvature as kernels
    from .kernels.dijkstra import allocate_search_buffers

    graph = adjacency.indptr, adjacency.indices, adjacency.lengths
    sizes = np.bincount(labels)
    # Ascending indices within a component make its memory accesses sequential.
    components = labels, labels.argsort(kind='stable'), np.concatenate([[0], sizes.cumsum()])
    min_searches = get_min_searches_per_thread(adjacency)
    exact_nodes, sampled_nodes = (~is_sampled).nonzero()[0], is_sampled.nonzero()[0]
    arc_distance = np.empty(len(adjacency.indices))
    coefficients = np.full(len(adjacency.indices), -0.5)  # Cancels the term of c = b.

    def fill_arc_distances(start: int, stop: int) -> None:
        nodes, buffers = exact_nodes[start:stop], allocate_search_buffers(adjacency.indptr)
        kernels.fill_arc_distances(*graph, *components, nodes, arc_distance, *buffers)

    def compute_sums(start: int, stop: int) -> np.ndarray:
        sums = np.zeros((adjacency.num_nodes, 4))
        keys, heap, distance = allocate_search_buffers(adjacency.indptr)
        distance.fill(np.inf)
        inputs = *graph, *components, arc_distance, coefficients, sources[start:stop]
        kernels.accumulate_length_sums(*inputs, sums, keys, heap, distance)
        return sums

    if len(exact_nodes):
        run_in_threads(fill_arc_distances, len(exact_nodes), min_searches)
    if len(sampled_nodes):
        fill_sampled_arc_distances(adjacency, is_sampled, arc_distance)
    kernels.accumulate_coefficients(adjacency.indptr, arc_distance, coefficients)
    first_sums, *other_sums = run_in_threads(compute_sums, len(sources), min_searches)
    count, half_inverse, source_sum, pair_sum = sum(other_sums, first_sums).T
    degree, size = adjacency.degree, sizes[labels]
    num_pairs = degree * (degree - 1) // 2
    if len(sampled_nodes):
        uniforms = np.random.default_rng([seed, 1]).random((len(sampled_nodes), _NUM_SAMPLED_PAIRS))
        pair_sum[sampled_nodes] = estimate_pair_sums(
            adjacency, arc_distance, sampled_nodes, uniforms
        )
    total = (pair_sum * half_inverse + source_sum) * (size - 1) / np.maximum(count, 1)
    num_terms = num_pairs * (size - 3.0)
    return np.where(num_terms > 0, total / np.maximum(num_terms, 1), 0.0)


def fill_sampled_arc_distances(
    adjacency: Adjacency, is_sampled: np.ndarray, out: np.ndarray
) -> None:
    """Writes the distance between the endpoints of each arc of the sampled components. A full
    search from every node would cost as much as the exact curvature."""
    assert adjacency.lengths is not None
    source = np.arange(adjacency.num_nodes, dtype=np.int32).repeat(adjacency.degree)
    target, is_sampled_arc = adjacency.indices, is_sampled.repeat(adjacency.degree)
    forward = np.flatnonzero(is_sampled_arc & (source < target))
    pairs = np.stack([source[forward], target[forward]])
    out[forward] = distances = _compute_pair_distances(adjacency, pairs, adjacency.lengths[forward])
    # The reverse arcs are ordered by the forward arcs' targets, then by their indices.
    keys = np.left_shift(pairs[1], 32, dtype=np.int64) | np.arange(len(forward))
    keys.sort()
    out[is_sampled_arc & (source > target)] = distances[keys & (2**32 - 1)]


def estimate_pair_sums(
    adjacency: Adjacency, arc_distance: np.ndarray, nodes: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """Estimates `pair_sum` at each of `nodes` from one pair of neighbours per column of `uniforms`.
    The sample is stratified, so it is exact for a node with no more pairs than columns."""
    degree = adjacency.degree[nodes]
    num_pairs = degree * (degree - 1) // 2
    row, stratum = (np.arange(uniforms.shape[1]) < num_pairs[:, None]).nonzero()
    degree, num_pairs = degree[row], num_pairs[row]
    stratum_size = np.maximum(num_pairs / uniforms.shape[1], 1)
    pair = ((stratum + uniforms[row, stratum]) * stratum_size).astype(np.int64)
    # Pairs are numbered by the cyclic offset between the two neighbours: first 1, then 2, ...
    offset, first = np.divmod(np.minimum(pair, num_pairs - 1), degree)
    arcs = adjacency.indptr[nodes[row]] + np.stack([first, (first + 1 + offset) % degree])
    distance_b, distance_c = arc_distance[arcs]
    distance_bc = _compute_pair_distances(
        adjacency, adjacency.indices[arcs], distance_b + distance_c
    )
    terms = distance_b * distance_c * (distance_bc / (distance_b + distance_c)) ** 2
    return np.bincount(row, terms * stratum_size, minlength=len(nodes))


def _compute_pair_distances(
    adjacency: Adjacency, pairs: np.ndarray, path_lengths: np.ndarray
) -> np.ndarray:
    """Overwrites `path_lengths`, the length of some path for each pair, with the distances."""
    from .kernels.pair_search import search_pairs

    graph = adjacency.indptr, adjacency.indices, adjacency.lengths
    num_nodes, capacity = adjacency.num_nodes, len(adjacency.indices) + 2

    def search_range(start: int, stop: int) -> None:
        keys, heaps = np.empty((2, capacity)), np.empty((2, capacity), np.uint32)
        distance, visited = np.full((num_nodes, 2), np.inf), np.empty(2 * num_nodes, np.uint32)
        buffers = keys, heaps, distance, visited, *np.empty((2, 2), np.int64)
        nodes = np.ascontiguousarray(pairs[:, start:stop], np.uint32)
        search_pairs(*graph, nodes, path_lengths[start:stop], *buffers)

    run_in_threads(search_range, len(path_lengths), _MIN_PAIRS_PER_THREAD)
    return path_lengths
