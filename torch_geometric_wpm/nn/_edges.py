"""Any of PyG's adjacency types as a checked list of weighted edges."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, SparseTensor
from torch_geometric.utils import is_sparse, to_edge_index

from .. import ops
from ..utils.validation import check_edge_index, check_integer, to_plain_edge_index


def get_sides(value: Any) -> tuple[Any, Any]:
    """What an argument that may be a pair gives the sources, and what the targets."""
    return (value[0], value[1]) if isinstance(value, (tuple, list)) else (value, value)


def to_edge_list(
    adj: Adj,
    num_sources: int,
    num_targets: int,
    flow: str = 'source_to_target',
    coalesces: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """A plain `[2, num_edges]` tensor with the sources first, and a sparse matrix's values.
    `coalesces` allows reordering a matrix's entries and adding up repeated ones."""
    if not is_sparse(adj):
        index = to_plain_edge_index(adj).long()
        index = index if flow == 'source_to_target' else index.flip(0)
        check_edge_index(index, num_sources, num_targets)
        return index, None
    if flow != 'source_to_target':
        raise ValueError(f'A sparse matrix does not take {flow=}: transpose it instead')
    shape = list(adj.sizes() if isinstance(adj, SparseTensor) else adj.shape)
    is_matrix = isinstance(adj, SparseTensor) or adj.sparse_dim() == 2
    if not is_matrix or shape[:2] != [num_targets, num_sources]:
        raise ValueError(
            f'The transposed adjacency must have shape [{num_targets}, {num_sources}], got {shape}'
        )
    # Unless asked, torch checks nothing when it builds a sparse matrix.
    if isinstance(adj, SparseTensor):
        target, source, value = adj.coo()
        index = torch.stack([source, target])
    elif adj.layout == torch.sparse_coo:
        if not (coalesces or adj.is_coalesced()):
            raise ValueError(
                'Coalescing this sparse matrix would reorder its edges and add up repeated ones. '
                "Pass a coalesced matrix, or an 'edge_index'"
            )
        # Coalescing could merge a bad entry into a good one.
        check_edge_index(adj._indices(), num_targets, num_sources)
        adj = adj.coalesce()  # `to_edge_index` would lose the values' gradient.
        return adj.indices().flip(0), adj.values()
    else:
        _check_offsets(adj)
        index, value = to_edge_index(adj)
        index = index.flip(0)
    check_edge_index(index, num_sources, num_targets)
    return index, value


def check_edge_dim(edge_dim: int | None) -> None:
    if edge_dim is not None and edge_dim != -1:
        check_integer('edge_dim', edge_dim, 1)


def get_edge_attr(
    edge_attr: Any, values: Tensor | None, index: Tensor, edge_dim: int | None
) -> Tensor:
    """The argument or else a sparse matrix's `values`, as a matrix with `edge_dim` columns."""
    edge_attr = values if edge_attr is None else edge_attr
    if not isinstance(edge_attr, Tensor):
        raise ValueError(
            f"'edge_attr' must be a tensor with a row for each edge, got {edge_attr!r}"
        )
    matrix = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
    width = None if edge_dim == -1 else edge_dim
    if matrix.dim() != 2 or matrix.size(0) != index.size(1) or width not in (None, matrix.size(1)):
        raise ValueError(
            f"'edge_attr' must have shape [{index.size(1)}, {width or 'channels'}], got "
            f'{list(edge_attr.shape)}'
        )
    if not matrix.is_floating_point():
        raise ValueError(f"'edge_attr' must be floats, got {matrix.dtype}: embed its categories")
    return matrix


def get_head_layout(head_count: int, width: int) -> ops.Layout:
    """Heads as flat factors, each of which has its own weight on an edge."""
    return ops.Layout('E' * head_count, (width,) * head_count)


def sum_messages(
    x: Tensor, weight: Tensor | None, source: Tensor, target: Tensor, num_targets: int
) -> Tensor:
    """`out[target] += weight · x[source]`, where `weight` may have a column for each head. The
    kernels create no tensor of messages."""
    weight = weight.unsqueeze(1) if weight is not None and weight.dim() == 1 else weight
    head_count = 1 if weight is None else weight.size(1)
    layout = get_head_layout(head_count, x.size(-1) // head_count)
    return ops.aggregate(x, weight, layout, index=(source, target), size=num_targets)


def check_same_nodes(cached: object, given: object) -> None:
    if cached != given:
        raise ValueError(
            f'The cached graph has {cached} nodes, but this input has {given}. For graphs that '
            "change, use 'cached=False'"
        )


def get_declared_target_count(adj: Adj, flow: str = 'source_to_target') -> int | None:
    """The number of target nodes, if the adjacency knows it."""
    if isinstance(adj, EdgeIndex):
        return adj.sparse_size(1 if flow == 'source_to_target' else 0)
    return adj.size(0) if is_sparse(adj) else None


def has_learned_values(adj: Adj) -> bool:
    if not is_sparse(adj):
        return False
    return adj.requires_grad() if isinstance(adj, SparseTensor) else adj.requires_grad


def _check_offsets(adj: Tensor) -> None:
    by_row = adj.layout == torch.sparse_csr
    offsets = adj.crow_indices() if by_row else adj.ccol_indices()
    ends = adj.col_indices() if by_row else adj.row_indices()
    if not (
        offsets.shape == (adj.size(0 if by_row else 1) + 1,)
        and offsets[0] == 0
        and offsets[-1] == len(ends) == len(adj.values())
        and (offsets[1:] >= offsets[:-1]).all()
    ):
        raise ValueError('The offsets of the sparse matrix do not fit its shape and its entries')
