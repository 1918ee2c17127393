"""The largest four-point gap of a graph, which is 2δ, block by block and within a budget."""

from dataclasses import dataclass

import numpy as np

from ..utils.memory import check_memory
from .adjacency import Adjacency
from .blocks import Blocks
from .four_point_bounds import estimate_gap_bounds, get_max_gap
from .kernels import BFS_BATCH_SIZE
from .paths import fill_distances

# Work is counted in bytes of a distance matrix read by a vector loop. One step of a search, to a
# node or along an arc, takes about as long as this many.
_STEP_WORK = 500
# With lengths, gaps that differ by less than this fraction of the block's diameter are equal.
_RELATIVE_TOLERANCE = 1e-12


@dataclass
class GapBounds:
    """The `witness` has the gap `lower`, and no four nodes have more than `upper`."""

    lower: float = 0.0
    upper: float = 0.0
    witness: np.ndarray | None = None

    def update(self, gap: float, witness: np.ndarray) -> None:
        if gap > self.lower:
            self.lower, self.upper, self.witness = gap, max(self.upper, gap), witness


def estimate_search_work(adjacency: Adjacency) -> float:
    """The work of one search from one node."""
    return _STEP_WORK * (adjacency.num_nodes + len(adjacency.indices) + 1.0)


def compute_gap_bounds(adjacency: Adjacency, max_work: float, max_memory: float) -> GapBounds:
    """Bounds the largest gap. The bounds are equal if the limits suffice for every block."""
    bounds = GapBounds()
    blocks = Blocks(adjacency)
    for nodes in blocks:
        # Any two nodes of a block lie on a cycle, so they are at most half its size apart.
        if len(nodes) < 4 or (
            adjacency.lengths is None and get_max_gap(len(nodes) // 2, True) <= bounds.lower
        ):
            break
        block = blocks.extract_subgraph(nodes)
        matrix_work, memory = _estimate_matrix_cost(block)
        upper_bound = np.inf
        if matrix_work <= max_work and memory <= max_memory:
            check_memory(
                memory,
                f'The exact search of a block of {block.num_nodes:,} nodes',
                "Lower 'max_memory' to get bounds instead",
            )
            max_work -= matrix_work
            gap, witness, upper_bound, work = _search_matrix(block, bounds.lower, max_work)
            bounds.update(gap, nodes[witness])
            max_work -= work
        if upper_bound > bounds.lower:
            gap, witness, diameter_bound = estimate_gap_bounds(block)
            bounds.update(gap, nodes[witness])
            upper_bound = min(upper_bound, diameter_bound)
            if upper_bound * (1 - _RELATIVE_TOLERANCE) > bounds.lower:
                bounds.upper = max(bounds.upper, upper_bound)
    return bounds


def _select_matrix_dtype(block: Adjacency) -> np.dtype:
    if block.lengths is not None:
        return np.dtype(np.float64)
    # The sum of two distances must fit, and it is at most the size of the block.
    return np.dtype(np.int16 if block.num_nodes < 2**15 - 2 else np.int32)


def _estimate_matrix_cost(block: Adjacency) -> tuple[float, float]:
    """The work and the memory, in bytes, of the block's distance and far-apart matrices."""
    # Hop searches share their passes over the graph, typically a quarter of a batch.
    num_searches = block.num_nodes / (BFS_BATCH_SIZE / 4 if block.lengths is None else 1)
    return num_searches * estimate_search_work(block), block.num_nodes**2 * (
        _select_matrix_dtype(block).itemsize + 1
    )


def _search_matrix(
    block: Adjacency, best_gap: float, max_work: float
) -> tuple[float, np.ndarray, float, float]:
    """Returns the largest gap found (at least `best_gap`), its nodes, an upper bound on the
    unvisited gaps, and the work done."""
    from .kernels.four_point import mark_far_pairs, search_far_pairs

    size, counts_hops = block.num_nodes, block.lengths is None
    distance = np.empty((size, size), dtype=_select_matrix_dtype(block))
    fill_distances(block, np.arange(size), distance)
    witness = np.zeros(4, dtype=np.int64)
    diameter = float(distance.max())
    if get_max_gap(diameter, counts_hops) <= best_gap:
        return best_gap, witness, 0.0, 0.0
    is_far, radius = np.ones((size, size), dtype=bool), np.zeros(size, dtype=distance.dtype)
    mark_far_pairs(block.indptr, block.indices, block.lengths, distance, is_far, radius)
    nodes = (-radius).argsort(kind='stable')
    centre = distance.sum(axis=1).argmin()
    min_improvement = 1.0 if counts_hops else diameter * _RELATIVE_TOLERANCE
    buffers = np.empty(size, dtype=bool), np.empty_like(radius)
    inputs = distance, is_far, nodes, radius[nodes], centre, best_gap, min_improvement
    gap, unvisited_bound, num_entries = search_far_pairs(
        *inputs, max_work / distance.itemsize, witness, *buffers
    )
    return float(gap), witness, float(unvisited_bound), num_entries * distance.itemsize
