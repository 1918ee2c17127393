"""Shortest-path distances."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..utils.memory import check_memory
from ..utils.threads import run_in_threads
from .adjacency import Adjacency, check_adjacency
from .components import traverse_components
from .kernels import BFS_BATCH_SIZE
from .precision import describe_range_violation


def shortest_paths(
    adjacency: Adjacency, sources: Tensor | np.ndarray | Sequence[int] | None = None
) -> np.ndarray:
    r"""Returns the distances from each source to every node, on :obj:`torch.get_num_threads()`
    threads.

    Args:
        adjacency (Adjacency): The graph.
        sources (torch.Tensor or np.ndarray or [int], optional): The nodes to start from.
            (default: all nodes)

    Returns:
        A :obj:`float32` array of shape :obj:`[num_sources, num_nodes]`, which is :obj:`inf` where
        there is no path.
    """
    check_adjacency(adjacency)
    nodes = validate_sources(sources, adjacency.num_nodes)
    check_memory(
        4 * len(nodes) * adjacency.num_nodes,
        f'The distances from {len(nodes):,} sources to {adjacency.num_nodes:,} nodes',
        "Pass fewer 'sources' at a time",
    )
    if message := describe_range_violation(adjacency, torch.float32):
        raise ValueError(message)  # An overflow to inf would mean 'no path'.
    distances = np.empty((len(nodes), adjacency.num_nodes), dtype=np.float32)
    fill_distances(adjacency, nodes, distances)
    return distances


def fill_distances(adjacency: Adjacency, sources: np.ndarray, out: np.ndarray) -> None:
    """Writes the distances from `sources`, which must be valid, to the rows of `out`."""
    from .kernels.bfs import allocate_bfs_buffers, fill_hop_distances
    from .kernels.dijkstra import allocate_search_buffers, fill_source_distances

    indptr, indices, lengths = adjacency.indptr, adjacency.indices, adjacency.lengths
    unreachable = np.inf if out.dtype.kind == 'f' else -1.0
    rows = np.arange(len(sources))
    if lengths is None and len(sources) > BFS_BATCH_SIZE:
        # Searches from nearby sources reach most nodes at the same few levels, and share work.
        position = np.empty(adjacency.num_nodes, dtype=np.int64)
        position[traverse_components(adjacency)[1]] = np.arange(adjacency.num_nodes)
        rows = position[sources].argsort()

    def fill_rows(start: int, stop: int) -> None:
        part = slice(start, stop)
        if lengths is None:
            bfs_buffers = allocate_bfs_buffers(adjacency.num_nodes)
            fill_hop_distances(indptr, indices, sources, rows[part], unreachable, out, *bfs_buffers)
        else:
            buffers = allocate_search_buffers(indptr)
            fill_source_distances(indptr, indices, lengths, sources[part], out[part], *buffers)

    run_in_threads(fill_rows, len(sources), get_min_searches_per_thread(adjacency))


def get_min_searches_per_thread(adjacency: Adjacency) -> int:
    """The number of searches that amortises the cost of another thread."""
    size = adjacency.num_nodes + len(adjacency.indices) + 1
    if adjacency.lengths is None:
        return max(BFS_BATCH_SIZE // 2, 1_000_000 // size)
    return 1 + 50_000 // size


def validate_sources(
    sources: Tensor | np.ndarray | Sequence[int] | None, num_nodes: int
) -> np.ndarray:
    if sources is None:
        return np.arange(num_nodes)
    nodes = np.asarray(sources.detach().cpu() if isinstance(sources, Tensor) else sources)
    if nodes.ndim != 1:
        raise ValueError(f"'sources' must be one-dimensional, got shape {list(nodes.shape)}")
    if nodes.size and nodes.dtype.kind not in 'iu':
        raise TypeError(f"'sources' must contain integer node indices, got {nodes.dtype}")
    invalid = nodes[(nodes < 0) | (nodes >= num_nodes)]
    if invalid.size:
        raise ValueError(f"'sources' contains node {invalid[0]}, but there are {num_nodes} nodes")
    return nodes.astype(np.int64)
