"""The edges of a `Data` or `HeteroData`, without the copy of all features that
`to_homogeneous` makes."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..graph.adjacency import as_edge_array, check_constant_weights, edge_lengths


def get_homogeneous_edges(
    data: Data | HeteroData, length_attr: str | None
) -> tuple[Tensor, Tensor | None, int]:
    """The `edge_index`, lengths and number of nodes, with the node types concatenated."""
    if isinstance(data, HeteroData):
        return _concatenate_edges(data, length_attr)
    if not isinstance(data, Data):
        raise TypeError(f'Expected a Data or a HeteroData, got {type(data).__name__}')
    return _get_edge_index(data), edge_lengths(data, length_attr), data.num_nodes or 0


def _get_edge_index(store: Any) -> Tensor:
    if 'edge_index' in store:
        return store['edge_index']
    if 'adj_t' in store or 'adj' in store:
        raise ValueError(
            "The graph has a sparse matrix but no 'edge_index'. "
            'Measure its geometry before ToSparseTensor or ToDense'
        )
    return torch.empty(2, 0, dtype=torch.long)


def _concatenate_edges(
    data: HeteroData, length_attr: str | None
) -> tuple[Tensor, Tensor | None, int]:
    ranges, num_nodes = {}, 0
    for node_type, store in data.node_items():
        ranges[node_type] = range(
            num_nodes, num_nodes + _require_num_nodes(node_type, store.num_nodes)
        )
        num_nodes = ranges[node_type].stop

    edges, lengths, types_without_lengths = [], [], []
    for edge_type, store in data.edge_items():
        edge_index = _get_edge_index(store)
        if edge_index.numel() == 0:
            continue
        edges.append(_offset_edge_index(edge_index, edge_type, ranges))
        if length_attr is not None and length_attr in store:
            lengths.append(_flatten_lengths(store[length_attr], edge_type, edge_index.size(1)))
        else:
            types_without_lengths.append(edge_type)
    if not edges:
        return torch.empty(2, 0, dtype=torch.long), None, num_nodes
    if lengths and types_without_lengths:
        raise ValueError(
            f'The edge types {types_without_lengths} have no {length_attr!r}, but others do. '
            'Set it on every edge type, or pass length_attr=None to count hops'
        )
    if not lengths and length_attr == 'edge_length':
        check_constant_weights(data.edge_stores)
    edge_length = (
        torch.cat(lengths) if lengths else edge_lengths(data[types_without_lengths[0]], length_attr)
    )
    return torch.cat(edges, dim=1), edge_length, num_nodes


def _require_num_nodes(node_type: str, count: int | None) -> int:
    if count is None:
        raise ValueError(f"The size of node type {node_type!r} is unknown; set its 'num_nodes'")
    return count


def _offset_edge_index(
    edge_index: Tensor, edge_type: tuple[str, ...], ranges: dict[str, range]
) -> Tensor:
    # After the offset, an out-of-range index would refer to a node of the next type.
    rows = []
    for indices, node_type in zip(
        as_edge_array(edge_index), (edge_type[0], edge_type[-1]), strict=True
    ):
        size = _require_num_nodes(
            node_type, len(ranges[node_type]) if node_type in ranges else None
        )
        for node in (int(indices.min()), int(indices.max())):
            if not 0 <= node < size:
                raise ValueError(
                    f"'edge_index' of {edge_type} contains node {node}, "
                    f'but there are {size} nodes of type {node_type!r}'
                )
        rows.append(torch.from_numpy(indices + ranges[node_type].start))
    return torch.stack(rows).to(edge_index.device)


def _flatten_lengths(lengths: Tensor, edge_type: tuple[str, ...], num_edges: int) -> Tensor:
    if lengths.shape not in [(num_edges,), (num_edges, 1)]:
        raise ValueError(
            f'The lengths of {edge_type} must have shape [{num_edges}], got {list(lengths.shape)}'
        )
    return lengths.reshape(-1)
