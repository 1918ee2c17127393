"""Checks of what the graph layers are called with. `_edges` has those of the edges."""

from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.data.data import BaseData

from ..utils.modes import is_eager
from ..utils.validation import check_ids, check_integer, check_nonnegative


def at_least_float32(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def check_features(name: str, x: Tensor, leading_dims: bool = False) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"'{name}' must be a tensor or a pair of them, got {type(x).__name__}")
    if x.dim() < 2 or (x.dim() > 2 and not leading_dims):
        raise ValueError(f"'{name}' must have shape [num_nodes, channels], got {list(x.shape)}")


def check_channels(name: str, x: Tensor, channels: int) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"'{name}' must be a tensor, got {type(x).__name__}")
    if x.dim() == 0 or x.size(-1) != channels:
        raise ValueError(f"'{name}' must have shape [..., {channels}], got {list(x.shape)}")


def check_batch(batch: Tensor, num_nodes: int | None, num_graphs: int) -> None:
    check_ids('batch', batch, num_graphs, synchronize=False)
    if batch.dim() != 1:
        raise ValueError(f"'batch' must have shape [num_nodes], got {list(batch.shape)}")
    if num_nodes is not None and batch.size(0) != num_nodes:
        raise ValueError(f"There are {num_nodes} nodes, but 'batch' has {batch.size(0)}")


def count_graphs(batch: Tensor | None, batch_size: int | None, num_nodes: int | None) -> int:
    if batch is None:
        if batch_size not in (None, 1):
            raise ValueError(f"batch_size={batch_size} needs 'batch', the graph of each node")
        return 1
    if batch_size is None:
        batch_size = (
            max(int(batch.max()), 0) + 1 if isinstance(batch, Tensor) and batch.numel() else 1
        )
    elif is_eager() and not isinstance(batch_size, torch.SymInt):
        check_integer('batch_size', batch_size, 0)
    check_batch(batch, num_nodes, batch_size)
    return batch_size


def is_data(value: object) -> TypeGuard[Any]:
    return isinstance(value, BaseData)


def unpack_data(data: Any, *other_arguments: object) -> tuple[Any, Any, Tensor | None, int | None]:
    """The features, the edges, the batch vector and the graph count of a `Data` or `Batch`."""
    if not isinstance(data, Data):
        raise TypeError(f"'x' must be a tensor, a Data or a Batch, got {type(data).__name__}")
    if any(argument is not None for argument in other_arguments):
        raise ValueError("'x' is a Data, so its edges and its 'batch' must not be passed again")
    if (adj := data.edge_index) is None and (adj := data.get('adj_t')) is None:
        raise ValueError("The Data must have an 'edge_index' or an 'adj_t'")
    return data.x, adj, data.batch, data.num_graphs if isinstance(data, Batch) else None


def count_data_nodes(data: Any) -> int:
    """`data.num_nodes`, which `torch.compile` cannot trace."""
    return data.x.size(0) if isinstance(data.x, Tensor) else data.num_nodes


def relative_weight(
    factor_weight: Tensor | None,
    batch: Tensor | None,
    num_factors: int,
    num_nodes: int,
    node_weight: Tensor | None = None,
) -> Tensor | None:
    """K·s, which is 1 for uniform weights, as `[1, K]` or with a row for each node. It is `None`
    if no weights are given."""
    if node_weight is not None:
        if not isinstance(node_weight, Tensor):
            raise TypeError(f"'node_weight' must be a tensor, got {type(node_weight).__name__}")
        if factor_weight is not None:
            raise ValueError("'node_weight' replaces 'factor_weight': pass only one of them")
        if node_weight.shape != (num_nodes, num_factors):
            raise ValueError(
                f"'node_weight' must have shape [{num_nodes}, {num_factors}], a weight for each "
                f'node and factor, got {list(node_weight.shape)}'
            )
        check_nonnegative('node_weight', node_weight)
        return at_least_float32(node_weight) * num_factors
    if factor_weight is None:
        return None
    return expand_factor_weight(factor_weight, batch, num_factors, num_nodes) * num_factors


def expand_factor_weight(
    factor_weight: Tensor, batch: Tensor | None, num_factors: int, num_nodes: int
) -> Tensor:
    """The weights as `[1, K]` or with a row for each node."""
    if not isinstance(factor_weight, Tensor):
        raise TypeError("'factor_weight' must be a tensor")
    if factor_weight.dim() not in (1, 2) or factor_weight.size(-1) != num_factors:
        raise ValueError(
            f"'factor_weight' must have shape [{num_factors}] or [num_graphs, {num_factors}], "
            f'got {list(factor_weight.shape)}'
        )
    check_nonnegative('factor_weight', factor_weight)
    weight = at_least_float32(factor_weight)
    weight = weight.unsqueeze(0) if weight.dim() == 1 else weight
    if weight.size(0) == 1:
        return weight
    if batch is None:
        raise ValueError(
            f"'factor_weight' is for {weight.size(0)} graphs, so 'batch' is needed. Pass weights "
            "for each node as 'node_weight'"
        )
    check_batch(batch, num_nodes, weight.size(0))
    return weight.index_select(0, batch)
