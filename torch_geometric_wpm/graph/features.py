"""Node features for graphs that have none."""

import numpy as np
import torch
from torch import Tensor

from .adjacency import Adjacency, check_batch
from .components import traverse_components
from .hop_curvature import compute_clustering, compute_hop_curvature
from .kernels import BFS_BATCH_SIZE

NUM_STRUCTURAL_FEATURES = 3

_MAX_EXACT_NODES = 256
_REFINEMENT_ROUNDS = 4


def structural_features(edge_index: Tensor, num_nodes: int, batch: Tensor | None = None) -> Tensor:
    r"""Returns :math:`\log(1 + \deg)`, the clustering coefficient and the sectional curvature of
    each node, which depend only on its component, not on node order or the rest of a batch.

    The curvature is exact in components of up to 256 nodes. Larger ones are searched from at most
    64 nodes, those with the rarest neighbourhoods. If no node is that rare, as in a long cycle,
    the nodes beyond the neighbours count as flat.

    Args:
        edge_index (torch.Tensor): The edges, read as undirected.
        num_nodes (int): The number of nodes.
        batch (torch.Tensor, optional): The graph of each node. It is checked that no edge joins
            two graphs, since their features would then mix. (default: :obj:`None`)

    Returns:
        A :obj:`float32` tensor of shape :obj:`[num_nodes, NUM_STRUCTURAL_FEATURES]`, on the device
        of :obj:`edge_index`.
    """
    adjacency = Adjacency.from_edge_index(edge_index, num_nodes=num_nodes)
    if batch is not None:
        check_batch(adjacency, batch)
    labels, order = traverse_components(adjacency)
    component_size = np.bincount(labels)[labels]
    clustering = compute_clustering(adjacency)

    is_source = component_size <= _MAX_EXACT_NODES
    if not is_source.all():
        colours = _refine_colours(adjacency, clustering)
        is_source[_select_rarest_nodes(np.flatnonzero(~is_source), colours, labels)] = True
    curvature = compute_hop_curvature(
        adjacency, order[is_source[order]], component_size, clustering
    )

    features = np.stack([np.log1p(adjacency.degree), clustering, curvature], axis=1)
    return torch.from_numpy(features.astype(np.float32)).to(edge_index.device)


def _refine_colours(adjacency: Adjacency, clustering: np.ndarray) -> np.ndarray:
    """Hashes each node's neighbourhood, by colour refinement. All sums wrap around."""
    colours = _mix_hash(clustering.view(np.uint64) + adjacency.degree.astype(np.uint64))
    prefix_sums = np.zeros(len(adjacency.indices) + 1, dtype=np.uint64)
    for _ in range(_REFINEMENT_ROUNDS):
        np.cumsum(colours.take(adjacency.indices), out=prefix_sums[1:])
        colours = _mix_hash(_mix_hash(colours) + np.diff(prefix_sums[adjacency.indptr]))
    return colours


def _mix_hash(hashes: np.ndarray) -> np.ndarray:
    for _ in range(2):
        hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _select_rarest_nodes(nodes: np.ndarray, colours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Selects up to `BFS_BATCH_SIZE` of `nodes` per component, as whole colour classes in order
    of size. Splitting a class would make the result depend on node order."""
    key = labels[nodes] << 32 | (colours[nodes] >> np.uint64(32)).astype(np.int64)
    classes, class_index, size = np.unique(key, return_inverse=True, return_counts=True)
    component = classes >> 32
    rarest_first = np.argsort(component << 32 | size, kind='stable')
    size = size[rarest_first]
    cumulative_size = size.cumsum()
    cumulative_size -= (cumulative_size - size)[component.searchsorted(component)]
    is_selected = np.empty(len(classes), dtype=bool)
    is_selected[rarest_first] = cumulative_size <= BFS_BATCH_SIZE
    return nodes[is_selected[class_index]]
