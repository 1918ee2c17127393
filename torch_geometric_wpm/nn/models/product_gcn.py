import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.typing import Adj, OptTensor

from ...geometry import ProductSpace, SpaceLike
from ...utils.validation import check_choice, check_integer
from .._inputs import expand_factor_weight, is_data, unpack_data
from .._layer_space import as_layer_space
from ..conv._base import ProductConv
from ..conv.product_gat_conv import ProductGATConv
from ..conv.product_gcn_conv import ProductGCNConv
from ..conv.product_gine_conv import ProductGINEConv
from ..conv.product_rgcn_conv import ProductRGCNConv
from ..gate._weighting import Weighting
from ..gate.graph_weights import GraphWeights
from ..norm.product_batch_norm import ProductBatchNorm

# Each convolution, and the argument that describes its edges.
_CONVS: dict[str, tuple[Any, str]] = {
    'gcn': (ProductGCNConv, 'edge_weight'),
    'gat': (ProductGATConv, 'edge_attr'),
    'gine': (ProductGINEConv, 'edge_attr'),
    'rgcn': (ProductRGCNConv, 'edge_type'),
}


class ProductGCN(BasicGNN):
    r"""A stack of convolutions in one space, whose factors a gate weighs for each graph. It takes
    the arguments of :class:`~torch_geometric.nn.models.GCN`, with :obj:`space` in place of
    :obj:`hidden_channels`.

    :obj:`model(data)` and :obj:`model(x, edge_index, batch=batch)` run the gate themselves. To get
    its weights and its loss, run it first:

    .. code-block:: python

        weight, gate_loss = model.gate(data)
        out = model(data, factor_weight=weight)
        loss = F.cross_entropy(out, data.y) + gate_loss

    Args:
        in_channels (int or tuple): The size of each input sample, or :obj:`-1` to infer it.
        space (ProductSpace or str): The space, or its signature. All layers share its curvatures.
        num_layers (int): The number of message passing layers.
        out_channels (int, optional): If given, a linear map to this size ends the model. Otherwise
            the output is a tangent vector, as :class:`DistanceDecoder` takes it.
            (default: :obj:`None`)
        dropout (float, optional): The dropout probability. (default: :obj:`0.0`)
        act (str or callable, optional): The activation. (default: :obj:`'relu'`)
        act_first (bool, optional): Whether it comes before the norm. (default: :obj:`False`)
        act_kwargs (dict, optional): The arguments of the activation. (default: :obj:`None`)
        norm (str or callable, optional): The normalisation. (default: :obj:`None`)
        norm_kwargs (dict, optional): The arguments of the normalisation. (default: :obj:`None`)
        jk (str, optional): The jumping knowledge mode: :obj:`'last'`, :obj:`'cat'`, :obj:`'max'`
            or :obj:`'lstm'`. (default: :obj:`None`)
        weighting (str, optional): :obj:`'gate'`, :obj:`'free'` for a learned softmax, or
            :obj:`'uniform'`. (default: :obj:`'gate'`)
        gate_kwargs (dict, optional): The arguments of :class:`GraphWeights`. (default: :obj:`None`)
        conv (str, optional): The layer: :obj:`'gcn'`, :obj:`'gat'`, :obj:`'gine'` or :obj:`'rgcn'`.
            (default: :obj:`'gcn'`)
        **kwargs (optional): Additional arguments of that layer, such as :obj:`heads`,
            :obj:`edge_dim` or :obj:`num_relations`. :obj:`cached` goes to the gate too, and
            :obj:`attention_dropout` overrides :obj:`dropout` for the coefficients of :obj:`'gat'`.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        space: SpaceLike,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        act: str | Callable | None = 'relu',
        act_first: bool = False,
        act_kwargs: dict[str, Any] | None = None,
        norm: str | Callable | None = None,
        norm_kwargs: dict[str, Any] | None = None,
        jk: str | None = None,
        weighting: Weighting = 'gate',
        gate_kwargs: dict[str, Any] | None = None,
        conv: str = 'gcn',
        **kwargs: Any,
    ) -> None:
        check_integer('num_layers', num_layers, 1)
        check_choice('conv', conv, _CONVS)
        space = as_layer_space(space)
        width = space.dim * (kwargs.get('heads', 1) if kwargs.get('concat', True) else 1)
        if conv == 'gat':  # As in PyG's `GAT`.
            kwargs.setdefault('attention_dropout', dropout)
        super().__init__(
            in_channels, width, num_layers, out_channels, dropout, act, act_first, act_kwargs,
            norm, norm_kwargs, jk, conv=conv, space=space, **kwargs,
        )  # fmt: skip
        if jk is None and out_channels is not None:
            # Every layer is as wide as the space, so a linear map gives the output its size.
            self.lin = torch.nn.Linear(width, out_channels)
        self.weighting, self._edge_argument = weighting, _CONVS[conv][1]
        self.supports_edge_weight = self._edge_argument == 'edge_weight'
        self.supports_edge_attr = self._edge_argument == 'edge_attr'
        gate_kwargs = {
            'in_channels': in_channels,
            # As in `GCNConv`, only normalised edges are cached.
            'cached': kwargs.get('cached', False) and kwargs.get('normalize', True),
            **(gate_kwargs or {}),
        }
        self.gate = GraphWeights(num_factors=space.num_factors, weighting=weighting, **gate_kwargs)

    def init_conv(
        self, in_channels: int | tuple[int, int], out_channels: int, conv: str, **kwargs: Any
    ) -> ProductConv:
        if conv == 'gat':
            kwargs['dropout'] = kwargs.pop('attention_dropout')
        return _CONVS[conv][0](in_channels, **kwargs)

    @property
    def space(self) -> ProductSpace:
        r"""The space that the layers share."""
        return self.convs[0].space

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        super().reset_parameters()
        self.gate.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Adj | None = None,
        edge_weight: OptTensor = None,
        edge_attr: OptTensor = None,
        batch: OptTensor = None,
        batch_size: int | None = None,
        num_sampled_nodes_per_hop: list[int] | None = None,
        num_sampled_edges_per_hop: list[int] | None = None,
        factor_weight: OptTensor = None,
        edge_type: OptTensor = None,
        node_weight: OptTensor = None,
    ) -> Tensor:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor or Data): The node features, or a :class:`~torch_geometric.data.Data`
                or :class:`~torch_geometric.data.Batch`. That provides the features, the edges, the
                batch vector, the number of graphs, and the edge attribute that the layers use.
            edge_index (torch.Tensor or SparseTensor): The edges, or the transposed adjacency.
            edge_weight (torch.Tensor, optional): The strength of each edge. (default: :obj:`None`)
            edge_attr (torch.Tensor, optional): The edge features, for :obj:`'gat'` and
                :obj:`'gine'`. (default: :obj:`None`)
            batch (torch.Tensor, optional): The graph of each node. Without it, the gate pools all
                nodes as one graph, as :func:`~torch_geometric.nn.pool.global_mean_pool` does.
                (default: :obj:`None`)
            batch_size (int, optional): The number of graphs in :obj:`batch`.
                (default: from :obj:`batch`)
            num_sampled_nodes_per_hop ([int], optional): From a
                :class:`~torch_geometric.loader.NeighborLoader`, so that each layer drops the
                outermost hop. (default: :obj:`None`)
            num_sampled_edges_per_hop ([int], optional): Likewise. (default: :obj:`None`)
            factor_weight (torch.Tensor, optional): The weights of the factors.
                (default: from :obj:`gate`)
            edge_type (torch.Tensor, optional): The relations, for :obj:`'rgcn'`.
                (default: :obj:`None`)
            node_weight (torch.Tensor or tuple, optional): The weights of each node, in place of
                :obj:`factor_weight` and the gate. (default: :obj:`None`)
        """
        given = {'edge_weight': edge_weight, 'edge_attr': edge_attr, 'edge_type': edge_type}
        edge_values = given.pop(self._edge_argument)
        for name, values in given.items():
            # `to_hetero` traces this method with proxies that are neither tensors nor `None`.
            if isinstance(values, Tensor):
                raise ValueError(f"This 'conv' takes no '{name}', only '{self._edge_argument}'")
        if is_data(x):
            conv = self.convs[0]
            uses_edge_values = not isinstance(conv, ProductGATConv) or conv.edge_dim is not None
            if edge_values is None and uses_edge_values:
                edge_values = getattr(x, self._edge_argument, None)
            x, edge_index, batch, batch_size = unpack_data(x, edge_index, batch, batch_size)
        if not isinstance(node_weight, (Tensor, tuple, list)):
            factor_weight = self._get_factor_weight(x, edge_index, batch, batch_size, factor_weight)
            is_plain = all(isinstance(value, Tensor) for value in (x, batch, factor_weight))
            is_per_graph = is_plain and factor_weight.dim() == 2 and factor_weight.size(0) != 1
            if is_per_graph and node_weight is None:  # One gather then serves all layers.
                sizes = self.space.num_factors, x.size(0)
                node_weight = expand_factor_weight(factor_weight, batch, *sizes)
                factor_weight = None

        xs = []
        for layer, conv in enumerate(self.convs):
            if num_sampled_nodes_per_hop is not None:
                hops = num_sampled_nodes_per_hop, num_sampled_edges_per_hop
                x, edge_index, edge_values = self._trim(layer, *hops, x, edge_index, edge_values)
                batch, node_weight = (
                    rows[: x.size(0)] if isinstance(rows, Tensor) else rows
                    for rows in (batch, node_weight)
                )
            weights = {'factor_weight': factor_weight, 'node_weight': node_weight}
            x = conv(x, edge_index, edge_values, batch=batch, **weights)
            if layer < self.num_layers - 1 or self.jk_mode is not None:
                x = self._apply_norm_and_activation(layer, x, batch, batch_size, **weights)
                x = self.dropout(x)
                xs.append(x)
        x = self.jk(xs) if hasattr(self, 'jk') else x
        return self.lin(x) if hasattr(self, 'lin') else x

    def _get_factor_weight(
        self, x: Any, edge_index: Any, batch: OptTensor, batch_size: int | None, given: OptTensor
    ) -> OptTensor:
        if isinstance(given, Tensor) or (self.weighting == 'uniform' and given is None):
            return given
        is_featureless = x is None or (isinstance(x, Tensor) and not x.is_floating_point())
        if is_featureless and self.weighting == 'gate' and given is None:
            raise ValueError(
                "The gate needs float features in 'x': use weighting='uniform' or 'free'"
            )
        return self.gate(x, edge_index, batch, batch_size, given)[0]

    def _apply_norm_and_activation(
        self,
        layer: int,
        x: Tensor,
        batch: OptTensor,
        batch_size: int | None,
        factor_weight: OptTensor,
        node_weight: OptTensor = None,
    ) -> Tensor:
        if self.act is not None and self.act_first:
            x = self.act(x)
        norm = self.norms[layer]
        if isinstance(norm, ProductBatchNorm):  # Normalising undoes the convolution's weights.
            x = norm(x, batch, batch_size, factor_weight, node_weight)
        else:
            x = norm(x, batch, batch_size) if self.supports_norm_batch else norm(x)
        return self.act(x) if self.act is not None and not self.act_first else x

    @torch.no_grad()
    def inference(self, loader: Any, device: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        r"""PyG's layer-wise inference, with the gate's weights for the loader's whole graph. As in
        PyG, it passes no edge weights, features or types to the layers."""
        conv = self.convs[0]
        if isinstance(conv, ProductGINEConv | ProductRGCNConv) or getattr(conv, 'edge_dim', None):
            raise ValueError(
                f"'inference' cannot pass '{self._edge_argument}': call the model on each batch"
            )
        data = loader.data
        adj = data.adj_t if 'adj_t' in data else data.edge_index
        weight = self.gate(data.x.to(device), adj.to(device))[0]
        # PyG's loop cannot pass the weights on. A shallow copy hides them from other threads.
        weighted: Any = copy.copy(self)
        weighted.inference_per_layer = partial(self.inference_per_layer, factor_weight=weight)
        return BasicGNN.inference(weighted, loader, device, *args, **kwargs)

    @torch.no_grad()
    def inference_per_layer(
        self,
        layer: int,
        x: Tensor,
        edge_index: Adj,
        batch_size: int,
        factor_weight: OptTensor = None,
    ) -> Tensor:
        r"""One layer's output for the first :obj:`batch_size` nodes."""
        if factor_weight is None and self.weighting != 'uniform':
            raise ValueError("A layer alone needs 'factor_weight': take it from 'model.gate'")
        x = self.convs[layer](x, edge_index, factor_weight=factor_weight)[:batch_size]
        is_last = layer == self.num_layers - 1
        if not is_last or self.jk_mode is not None:
            x = self._apply_norm_and_activation(layer, x, None, None, factor_weight)
        return self.lin(x) if is_last and hasattr(self, 'lin') else x

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, '{self.space.signature}', "
            f'num_layers={self.num_layers}, out_channels={self.out_channels}, '
            f'weighting={self.weighting!r})'
        )
