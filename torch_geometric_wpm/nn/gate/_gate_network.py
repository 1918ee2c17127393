"""The network that `NodeGate` and `DiffPoolGate` share, and the preparation of its input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import is_sparse
from torch_geometric.utils.num_nodes import maybe_num_nodes

from ...graph import NUM_STRUCTURAL_FEATURES, structural_features
from ...utils.modes import has_values, is_eager
from ...utils.validation import check_integer, to_plain_edge_index
from .._edges import to_edge_list
from .._inputs import check_features, count_data_nodes, count_graphs, is_data, unpack_data
from .._linear import Linear
from .._state_options import StateOptionsModule
from ._sparse_graphs import SparseGraphs


class GateNetwork(StateOptionsModule):
    """An encoder and an assigner for each DiffPool level. The last level assigns to the factors."""

    def __init__(
        self, in_channels: int, num_factors: int, hidden_channels: int, num_clusters: Sequence[int]
    ) -> None:
        super().__init__()
        check_integer('in_channels', in_channels, -1)
        check_integer('num_factors', num_factors, 1)
        check_integer('hidden_channels', hidden_channels, 1)
        if not isinstance(num_clusters, Sequence):
            raise ValueError(f"'num_clusters' must be a sequence, got {num_clusters!r}")
        for size in num_clusters:
            check_integer('num_clusters', size, 1)
        self.in_channels = in_channels
        self.num_factors = num_factors

        # A cluster's features are the mean features of its nodes and its fraction of all nodes.
        input_sizes = [in_channels or NUM_STRUCTURAL_FEATURES]
        input_sizes += [hidden_channels + 1] * len(num_clusters)
        self.encoders = torch.nn.ModuleList(
            Linear(input_size, 2 * hidden_channels) for input_size in input_sizes
        )
        self.assigners = torch.nn.ModuleList(
            Linear(hidden_channels, size) for size in (*num_clusters, num_factors)
        )

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters, so that the weights are uniform."""
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()
        for parameter in self.assigners[-1].parameters():
            torch.nn.init.zeros_(parameter)

    def prepare(
        self,
        x: Tensor | Data | None,
        edge_index: Any = None,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        num_nodes: int | None = None,
    ) -> tuple[Tensor, SparseGraphs]:
        r"""The part of :meth:`forward` that has no parameters. For a fixed graph, call it once
        and pass its result to :meth:`weigh`."""
        if is_data(x):
            data = x
            x, edge_index, batch, batch_size = unpack_data(data, edge_index, batch, batch_size)
            x, num_nodes = x if self.in_channels else None, count_data_nodes(data)
        if is_sparse(edge_index):
            num_nodes = edge_index.size(0) if num_nodes is None else num_nodes
            edge_index = to_edge_list(edge_index, num_nodes, num_nodes)[0]
        if (x is None) != (self.in_channels == 0):
            raise ValueError(
                f"'x' must be None exactly if in_channels=0, but in_channels={self.in_channels} "
                f"and 'x' is {'None' if x is None else 'given'}"
            )
        edge_index = to_plain_edge_index(edge_index)
        if x is not None:
            if not isinstance(x, Tensor):
                raise TypeError(f"'x' must be a tensor, a Data or a Batch, got {type(x).__name__}")
            check_features('x', x)
            if num_nodes is not None and num_nodes != x.size(0):
                raise ValueError(f"There are {num_nodes} nodes, but 'x' has {x.size(0)} rows")
            num_nodes = x.size(0)
        batch_size = count_graphs(batch, batch_size, num_nodes)
        num_nodes = maybe_num_nodes(edge_index, num_nodes) if batch is None else batch.size(0)
        if x is None:
            is_traced = not (is_eager() and has_values(edge_index))
            compute_features = _compute_structural_features if is_traced else structural_features
            x = compute_features(edge_index, num_nodes, batch)
        return x, SparseGraphs.from_edge_index(edge_index, num_nodes, batch, batch_size)

    def _list_layers(self) -> list[torch.nn.Module]:
        levels = zip(self.encoders, self.assigners, strict=True)
        return [layer for level in levels for layer in level]

    def _get_state_options(self) -> dict[str, Any]:
        return {'input': 'node features' if self.in_channels else 'structure (in_channels=0)'}

    def __repr__(self) -> str:
        return f'{type(self).__name__}({self.in_channels}, {self.num_factors})'


@torch.library.custom_op('torch_geometric_wpm::structural_features', mutates_args=())
def _compute_structural_features(
    edge_index: Tensor, num_nodes: int, batch: Tensor | None
) -> Tensor:
    return structural_features(edge_index, num_nodes, batch)


_compute_structural_features.register_fake(
    lambda edge_index, num_nodes, batch: edge_index.new_empty(
        num_nodes, NUM_STRUCTURAL_FEATURES, dtype=torch.float32
    )
)
