"""Reconstruction metrics of a graph embedding."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..geometry import ProductSpace, SpaceLike, as_space
from ..graph import Adjacency, connected_components, edge_lengths, shortest_paths
from ..graph.kernels import BFS_BATCH_SIZE
from ..graph.paths import validate_sources

_CHUNK_PAIRS = 2**22


@torch.no_grad()
def distortion(
    data: Data,
    points: Tensor,
    space: SpaceLike,
    weight: Tensor | None = None,
    *,
    node_weight: Tensor | None = None,
    squared: bool = False,
    length_attr: str | None = 'edge_length',
    sources: Tensor | None = None,
) -> float:
    r"""The average distortion :math:`D_{avg}`: the mean of :math:`|d / d_G - 1|` over all pairs
    of nodes that a path joins. It is NaN if any of their distances is.

    Args:
        data (torch_geometric.data.Data): The graph, read as undirected.
        points (torch.Tensor): A point for each node.
        space (ProductSpace or str): The space of the points.
        weight (torch.Tensor, optional): The weight of each factor. (default: all ones)
        node_weight (torch.Tensor, optional): In place of :obj:`weight`, the weights of each node,
            as :obj:`[num_nodes, num_factors]`. (default: :obj:`None`)
        squared (bool, optional): Whether to take :math:`|(d / d_G)^2 - 1|`, as the paper's text
            does. That is about twice as large. (default: :obj:`False`)
        length_attr (str, optional): The attribute with the edge lengths, or :obj:`None` to count
            hops. (default: :obj:`'edge_length'`, where it exists)
        sources (torch.Tensor, optional): Score only the pairs that start at these node indices.
            (default: all nodes)
    """
    adjacency = _build_adjacency(data, points, length_attr)
    nodes = _select_sources(data, adjacency, sources)
    return compute_distortion(
        adjacency, points, as_space(space), weight, node_weight, nodes, squared
    )


def compute_distortion(
    adjacency: Adjacency,
    points: Tensor,
    space: ProductSpace,
    weight: Tensor | None,
    node_weight: Tensor | None,
    sources: np.ndarray | None,
    squared: bool = False,
) -> float:
    adjacency, unit = adjacency.rescaled()
    labels = connected_components(adjacency)
    num_reachable = np.bincount(labels)[labels] - 1
    total, count = points.new_zeros((), dtype=torch.float64), 0
    for rows in _split_sources(adjacency, sources):
        target = _copy_to_device(shortest_paths(adjacency, rows), points)
        target = target.to(torch.promote_types(points.dtype, target.dtype)).mul_(unit)
        x, pair = select_rows(points, node_weight, rows)
        pair_count = int(num_reachable[rows].sum())
        loss = space.distortion_loss(x, points, target, weight, node_weight=pair, squared=squared)
        total.add_(loss, alpha=pair_count)
        count += pair_count
    return float(total) / count


@torch.no_grad()
def mean_average_precision(
    data: Data,
    points: Tensor,
    space: SpaceLike,
    weight: Tensor | None = None,
    *,
    node_weight: Tensor | None = None,
    sources: Tensor | None = None,
) -> float:
    r"""The mean average precision with which each node's neighbours come first, when the rest of
    its component is sorted by distance. A tie or a NaN counts against the neighbour, and nodes
    without neighbours are left out. The arguments are those of :func:`distortion`."""
    adjacency = _build_adjacency(data, points, None)
    nodes = _select_sources(data, adjacency, sources)
    inputs = points, as_space(space), weight, node_weight
    return compute_mean_average_precision(adjacency, *inputs, nodes)


def compute_mean_average_precision(
    adjacency: Adjacency,
    points: Tensor,
    space: ProductSpace,
    weight: Tensor | None,
    node_weight: Tensor | None,
    sources: np.ndarray | None,
) -> float:
    labels, precisions = connected_components(adjacency), []
    for rows in _split_sources(adjacency, sources):
        x, pair = select_rows(points, node_weight, rows)
        dist = space.cdist(x, points, weight, node_weight=pair)
        precisions.append(score_rows(adjacency, labels, rows, dist))
    return float(torch.cat(precisions).mean())


def select_rows(
    points: Tensor, node_weight: Tensor | None, rows: np.ndarray | Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor] | None]:
    """The points at `rows`, and the `node_weight` argument for their distances to all points."""
    index = rows if isinstance(rows, Tensor) else _copy_to_device(rows, points)
    if node_weight is None:
        return points[index], None
    if len(node_weight) != len(points):
        raise ValueError(f"'node_weight' has {len(node_weight)} rows for {len(points)} points")
    return points[index], (node_weight[index], node_weight)


def score_rows(graph: Adjacency, labels: np.ndarray, nodes: np.ndarray, dist: Tensor) -> Tensor:
    """The average precision of each of `nodes`, on the device of their distances `dist`."""
    from .neighbour_kernels import compute_average_precisions

    if dist.is_cpu:
        return torch.from_numpy(compute_average_precisions(graph, labels, nodes, dist.numpy()))
    return sort_average_precisions(graph, labels, nodes, dist)


def sort_average_precisions(
    graph: Adjacency, labels: np.ndarray, nodes: np.ndarray, dist: Tensor
) -> Tensor:
    """`compute_average_precisions` on any device, by sorting each row of `dist`."""
    entry_rows, entries = graph.entries_of(nodes)
    row, neighbour, node, label = (
        _copy_to_device(array, dist).long()
        for array in (entry_rows, graph.indices[entries], nodes, labels)
    )
    is_neighbour = torch.zeros_like(dist, dtype=torch.bool)
    is_neighbour.index_put_((row, neighbour), is_neighbour.new_ones(()))
    # NaN sorts last. Neighbours at that distance score 0, and other nodes there come first.
    is_excluded = (label[node].unsqueeze(1) != label).scatter_(1, node.unsqueeze(1), True)
    dist = dist.masked_fill(dist.isnan() & ~is_neighbour, -torch.inf).masked_fill(
        is_excluded, torch.nan
    )
    is_neighbour, order = is_neighbour.byte().sort(dim=1, stable=True)  # Ties put them last.
    dist, order = dist.gather(1, order).sort(dim=1, stable=True)
    is_hit = is_neighbour.gather(1, order).double() * ~dist.isnan()
    precision = is_hit.cumsum(1) / torch.arange(1, dist.size(1) + 1, device=dist.device)
    return (precision * is_hit).sum(1) / is_neighbour.sum(1).clamp_min(1)


def _copy_to_device(array: np.ndarray, like: Tensor) -> Tensor:
    """A blocking copy would wait for the previous batch's kernels."""
    return torch.from_numpy(array).to(like.device, non_blocking=True)


def _build_adjacency(data: Data, points: Tensor, length_attr: str | None) -> Adjacency:
    adjacency = Adjacency.from_edge_index(
        data.edge_index, edge_lengths(data, length_attr), data.num_nodes
    )
    if points.dim() != 2 or len(points) != adjacency.num_nodes:
        raise ValueError(
            f"'points' must have shape [{adjacency.num_nodes}, dim], got {list(points.shape)}"
        )
    return adjacency


def _select_sources(data: Data, adjacency: Adjacency, sources: Tensor | None) -> np.ndarray:
    nodes = validate_sources(sources, adjacency.num_nodes)
    if isinstance(sources, list | tuple | range) and 'node_names' in data:
        names = set(data.node_names)
        for node in nodes.tolist():
            if str(node) in names and data.node_names[node] != str(node):
                raise ValueError(
                    f"'sources' contains {node}, which is both a node index and the name of "
                    'another node. Pass a tensor of node indices'
                )
    return nodes


def _split_sources(adjacency: Adjacency, sources: np.ndarray | None) -> Iterator[np.ndarray]:
    nodes = np.arange(adjacency.num_nodes) if sources is None else sources
    nodes = nodes[adjacency.degree[nodes] > 0]
    if not len(nodes):
        raise ValueError('There is no pair to score: none of the nodes has an edge to another')
    chunk_size = max(BFS_BATCH_SIZE, _CHUNK_PAIRS // adjacency.num_nodes)
    for start in range(0, len(nodes), chunk_size):
        yield nodes[start : start + chunk_size]
