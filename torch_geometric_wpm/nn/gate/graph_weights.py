from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import Adj
from torch_geometric.utils import is_sparse

from ...utils.modes import for_cache, is_compiled, is_eager, records_gradients
from ...utils.validation import check_integer
from .._edges import check_same_nodes, get_sides, to_edge_list
from .._inputs import check_features, count_data_nodes, count_graphs, is_data, unpack_data
from ._gate_schedule import can_branch_on_state
from ._sparse_graphs import SparseGraphs
from ._weighting import Weighting, WeightingSwitch
from .diff_pool_gate import DiffPoolGate


class GraphWeights(WeightingSwitch):
    r"""The :obj:`weighting` switch of a model that is called with its graphs. It takes the input
    of :class:`ProductGCNConv`, and returns the factor weights and a loss to add to yours.

    The gate reads the two sides of a bipartite graph as one graph, and ignores edge weights.

    Args:
        in_channels (int or tuple): The size of each node's features, :obj:`-1` to infer it, or
            :obj:`0` for a gate that reads the structure alone.
        num_factors (int): The number of weights.
        weighting (str, optional): :obj:`'gate'`, :obj:`'free'` or :obj:`'uniform'`.
            (default: :obj:`'gate'`)
        cached (bool, optional): Whether to reuse the edges of the first call, as
            :class:`~torch_geometric.nn.conv.GCNConv` does. Without :obj:`batch`, training then runs
            the gate on every :obj:`refresh_every`-th step only, as :class:`FactorWeights` does,
            and sends no gradient through it to the features.
            (default: :obj:`False`)
        refresh_every (int, optional): See :obj:`cached`. (default: :obj:`20`)
        **kwargs (optional): Additional arguments of :class:`DiffPoolGate`, which here defaults to
            :obj:`hidden_channels=8` and :obj:`num_clusters=(8,)`.

    Shapes:
        - **output:** weights :math:`(|\mathcal{G}|, K)` from the gate and otherwise :math:`(1, K)`,
          loss :math:`()`
    """

    _cached_input: tuple[Tensor | None, SparseGraphs] | None

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        num_factors: int,
        weighting: Weighting = 'gate',
        cached: bool = False,
        refresh_every: int = 20,
        **kwargs: Any,
    ) -> None:
        source_channels, target_channels = get_sides(in_channels)
        gate_channels = (
            -1
            if min(source_channels, target_channels) < 0
            else source_channels + target_channels * (source_channels != target_channels)
        )
        options: dict[str, Any] = {'hidden_channels': 8, 'num_clusters': (8,), **kwargs}
        super().__init__(
            num_factors, weighting, lambda: DiffPoolGate(gate_channels, num_factors, **options)
        )
        check_integer('refresh_every', refresh_every, 1)
        self.cached = cached
        self.refresh_every = refresh_every
        self._cached_input = None

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters, and clears the cached graph."""
        super().reset_parameters()
        self._cached_input = None

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        state_dict.pop(f'{prefix}saved', None)  # Version 0.1 stored this buffer, and never read it.
        super()._load_from_state_dict(state_dict, prefix, *args)

    def forward(
        self,
        x: Any,
        edge_index: Adj | None = None,
        batch: Any = None,
        batch_size: Any = None,
        factor_weight: Any = None,
    ) -> tuple[Tensor, Tensor]:
        r"""Returns the weights and the gate's loss.

        Args:
            x (torch.Tensor or tuple or Data): The node features, those of sources and targets, or
                a :class:`~torch_geometric.data.Data` or :class:`~torch_geometric.data.Batch` in
                place of the first four arguments.
            edge_index (torch.Tensor or SparseTensor): The edges, or the transposed adjacency.
            batch (torch.Tensor or tuple, optional): The graph of each node. Without it, all nodes
                are pooled as one graph, as in :func:`~torch_geometric.nn.pool.global_mean_pool`.
                (default: :obj:`None`)
            batch_size (int, optional): The number of graphs. (default: from :obj:`batch`)
            factor_weight (torch.Tensor, optional): Weights to return as they are, with no loss.
                A traced model cannot make that choice itself. (default: :obj:`None`)
        """
        if (fixed_weight := get_sides(factor_weight)[0]) is not None:
            return factor_weight, torch.as_tensor(fixed_weight).new_zeros(())
        if self.weighting != 'gate':
            weight, loss = self._compute_ungated_weights()
            return weight.unsqueeze(0), loss

        if is_data(x):
            data = x
            x, edge_index, batch, batch_size = unpack_data(data, edge_index, batch, batch_size)
            if not self.gate.in_channels:  # Only the number of rows is read.
                x = self.gate.attention.weight.new_empty(count_data_nodes(data), 0)
        x, graphs = self._prepare_input(x, edge_index, batch, get_sides(batch_size)[0])
        is_scheduled = self.cached and self.training and graphs.batch is None and is_eager()
        if is_scheduled and records_gradients() and can_branch_on_state(x):
            run_gate = partial(self._run_gate, x if self.refresh_every == 1 else x.detach(), graphs)
            return self._schedule.get_weights(run_gate, self.gate, self.refresh_every)
        return self._run_gate(x, graphs)

    def _run_gate(self, x: Tensor, graphs: SparseGraphs) -> tuple[Tensor, Tensor]:
        weight, link, entropy = self.gate.weigh(x, graphs)
        return weight, link + entropy

    def _prepare_input(
        self, x: Any, edge_index: Adj, batch: Any, batch_size: int | None
    ) -> tuple[Tensor, SparseGraphs]:
        is_bipartite = isinstance(x, (tuple, list))
        if is_bipartite and any(side is None for side in x):
            raise ValueError("weighting='gate' needs the features of the targets too")
        for side in get_sides(x):
            check_features('x', side)
        num_sources, num_targets = (side.size(0) for side in get_sides(x))
        if is_bipartite:
            batch = _concatenate_batch(batch, num_sources, num_targets)
            x = torch.cat(tuple(x)) if x[0].size(1) == x[1].size(1) else torch.block_diag(*x)

        if self.cached and self._cached_input is not None:
            structure, graphs = self._cached_input
            check_same_nodes(graphs.degree.size(0), x.size(0))
            num_graphs = count_graphs(batch, batch_size, x.size(0))
            graphs = graphs._replace(batch=batch, num_graphs=num_graphs)
            graphs = graphs.map_tensors(lambda tensor: tensor.to(x.device))
            return x if structure is None else structure.to(x.device), graphs
        index = edge_index
        if is_bipartite or is_sparse(edge_index) or not self.gate.in_channels:
            index = to_edge_list(edge_index, num_sources, num_targets)[0]
        if is_bipartite:
            # Offset into one graph, an id that is out of range could name a node of the other side.
            ids = torch.arange(x.size(0), device=index.device).split([num_sources, num_targets])
            index = torch.stack([ids[side].index_select(0, index[side]) for side in (0, 1)])
        features = x if self.gate.in_channels else None
        x, graphs = self.gate.prepare(features, index, batch, batch_size, x.size(0))
        if self.cached and (is_compiled() or can_branch_on_state(x)):
            structure = for_cache(x) if features is None else None
            self._cached_input = structure, graphs._replace(batch=None).map_tensors(for_cache)
        return x, graphs


def _concatenate_batch(batch: Any, num_sources: int, num_targets: int) -> Tensor | None:
    parts = get_sides(batch)
    sizes = [None if part is None else part.size(0) for part in parts]
    if parts[0] is None and parts[1] is None:
        return None
    if parts[0] is None or parts[1] is None or sizes != [num_sources, num_targets]:
        raise ValueError(
            f"The gate needs the 'batch' of both sides, as a pair of {num_sources} and "
            f'{num_targets} entries, got {sizes[0]} and {sizes[1]}'
        )
    return torch.cat(parts)
