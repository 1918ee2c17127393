"""Connected components."""

import numpy as np

from .adjacency import Adjacency, check_adjacency


def connected_components(adjacency: Adjacency) -> np.ndarray:
    r"""Returns the :obj:`int64` component of each node, numbered from 0 by their first nodes.

    Args:
        adjacency (Adjacency): The graph.
    """
    check_adjacency(adjacency)
    return traverse_components(adjacency)[0]


def traverse_components(adjacency: Adjacency) -> tuple[np.ndarray, np.ndarray]:
    """Returns the component labels, and the nodes in breadth-first order."""
    from .kernels.bfs import label_components

    labels, order = np.full((2, adjacency.num_nodes), -1, dtype=np.int64)
    label_components(adjacency.indptr, adjacency.indices, labels, order)
    return labels, order
