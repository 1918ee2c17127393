"""Average precision of each node's neighbours, computed without sorting the other nodes."""

import numpy as np

from ..graph import Adjacency
from ..utils.jit import kernel
from ..utils.threads import run_in_threads


def compute_average_precisions(
    graph: Adjacency, labels: np.ndarray, nodes: np.ndarray, dist: np.ndarray
) -> np.ndarray:
    """`dist[i]` contains the distances from `nodes[i]`. A node without neighbours scores 0."""
    row, arcs = graph.entries_of(nodes)
    neighbours, offsets = graph.indices[arcs], row.searchsorted(np.arange(len(nodes) + 1))
    neighbour_dist = dist[row, neighbours]
    # Sorted here, because numba's sort takes a second to compile.
    neighbour_dist = neighbour_dist[np.lexsort((neighbour_dist, row))]
    inputs, out = (labels, nodes, dist, offsets, neighbours, neighbour_dist), np.zeros(len(nodes))

    def score_rows(start: int, stop: int) -> None:
        _accumulate_precisions(*inputs, start, stop, out, *np.zeros((2, len(labels)), np.int64))

    run_in_threads(score_rows, len(nodes), 1 + 2**17 // len(labels))
    return out


@kernel
def _accumulate_precisions(
    labels: np.ndarray,
    nodes: np.ndarray,
    dist: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    neighbour_dist: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    marks: np.ndarray,
    histogram: np.ndarray,
) -> None:
    """Row i has `neighbours[offsets[i]:offsets[i + 1]]`, and their ascending distances in the same
    range of `neighbour_dist`. `histogram[j]` counts the non-neighbours just before neighbour j."""
    for row in range(start, stop):
        node, sorted_dist = nodes[row], neighbour_dist[offsets[row] : offsets[row + 1]]
        marks[node], num_ranked = row + 1, 0
        for index in range(len(sorted_dist)):
            marks[neighbours[offsets[row] + index]], histogram[index] = row + 1, 0
            num_ranked += sorted_dist[index] == sorted_dist[index]  # NaN sorts last.
        if num_ranked == 0:
            continue
        max_dist = sorted_dist[num_ranked - 1]
        for other in range(len(labels)):
            value = dist[row, other]
            if not value > max_dist and marks[other] != row + 1 and labels[other] == labels[node]:
                low, high = 0, num_ranked
                while low < high:
                    middle = (low + high) // 2
                    if sorted_dist[middle] < value:
                        low = middle + 1
                    else:
                        high = middle
                histogram[low] += 1
        num_false_positives = 0
        for rank in range(1, num_ranked + 1):
            num_false_positives += histogram[rank - 1]
            out[row] += rank / (rank + num_false_positives) / len(sorted_dist)
