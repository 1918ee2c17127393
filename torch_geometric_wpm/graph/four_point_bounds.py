"""Bounds on the largest four-point gap of a block, from a fixed number of searches."""

import numpy as np

from .adjacency import Adjacency
from .diameter import compute_diameter_bounds

_MAX_HOP_SEARCHES = 128
_MAX_LENGTH_SEARCHES = 64  # Dijkstra is several times slower than BFS.
_DIAMETER_SEARCHES = 32


def get_max_gap(diameter: float, counts_hops: bool) -> float:
    """No gap exceeds the diameter, and to reach it a node must lie midway between two others."""
    return diameter // 2 * 2 if counts_hops else diameter


def estimate_gap_bounds(block: Adjacency) -> tuple[float, np.ndarray, float]:
    """Returns a lower bound on the largest gap, its four nodes, and an upper bound."""
    diameter = compute_diameter_bounds(block, _DIAMETER_SEARCHES)[1]
    upper_bound = get_max_gap(diameter, block.lengths is None)
    return *_run_local_search(block, upper_bound), upper_bound


def _run_local_search(block: Adjacency, upper_bound: float) -> tuple[float, np.ndarray]:
    """Replaces each of four nodes in turn by the best of all nodes, from several random starts."""
    from .kernels.dijkstra import allocate_search_buffers, fill_source_distances

    graph = block.indptr, block.indices, block.lengths
    buffers = allocate_search_buffers(block.indptr)

    def update_rows(indices: slice) -> None:
        fill_source_distances(*graph, nodes[indices], rows[indices], *buffers)

    max_searches = _MAX_HOP_SEARCHES if block.lengths is None else _MAX_LENGTH_SEARCHES
    generator = np.random.default_rng(0)
    rows = np.empty((4, block.num_nodes))
    best_gap, witness, num_searches = 0.0, np.arange(4), 0
    while num_searches < max_searches and best_gap < upper_bound:
        nodes = generator.choice(block.num_nodes, 4, replace=False)
        update_rows(slice(1, 4))
        num_searches += 3
        score, index, num_unchanged = (-1.0, 0.0), 0, 0
        while num_unchanged < 4 and num_searches < max_searches:
            node, new_score = _find_best_replacement(rows, nodes, index)
            num_unchanged += 1
            if new_score > score:
                score, nodes[index], num_unchanged = new_score, node, 1
                update_rows(slice(index, index + 1))
                num_searches += 1
            index = (index + 1) % 4
        if score[0] > best_gap:
            best_gap, witness = score[0], nodes
    return best_gap, witness


def _find_best_replacement(
    rows: np.ndarray, nodes: np.ndarray, index: int
) -> tuple[int, tuple[float, float]]:
    """Returns the best node for `index`, its gap and the sum of all six distances. The sum breaks
    ties, because nodes that are farther apart allow larger gaps in later steps."""
    a, b, c = (other for other in range(4) if other != index)
    first = rows[a] + rows[b, nodes[c]]
    second = rows[b] + rows[a, nodes[c]]
    third = rows[c] + rows[a, nodes[b]]
    high, low = np.maximum(first, second), np.minimum(first, second)
    gap = np.maximum(high, third) - np.clip(third, low, high)
    candidates = np.flatnonzero(gap == gap.max())
    total = first[candidates] + second[candidates] + third[candidates]
    node = int(candidates[total.argmax()])
    return node, (float(gap[node]), float(total.max()))
