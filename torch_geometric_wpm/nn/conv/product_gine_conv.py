from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, OptTensor, Size

from ... import ops
from ...geometry import SpaceLike
from ...ops.reference.layers import add_edge_features
from ...utils.validation import check_number
from .. import _edges
from .._linear import Linear, is_plain_linear
from ._base import Features, PerSide, ProductConv

_MAX_FUSED_FEATURES, _MIN_FUSED_VALUES = 4, 2**17


class ProductGINEConv(ProductConv):
    r"""The counterpart of :class:`~torch_geometric.nn.conv.GINEConv` on a weighted product space.
    In each of its :math:`K` factors,

    .. math::
        \mathbf{v}_i &= h_{\Theta} \Big( (1 + \epsilon) \, \mathbf{x}_i +
        \sum_j \mathrm{ReLU} (\mathbf{x}_j + \mathbf{e}_{ji}) \Big), \\
        \mathbf{x}^{\prime}_{ik} &= \log_0^{\kappa_k} \big( \exp_0^{\kappa_k} (\sqrt{K s_k} \,
        \mathbf{v}_{ik}) \oplus_{\kappa_k} \exp_0^{\kappa_k} (\mathbf{b}_k) \big).

    The network :math:`h_{\Theta}` has two linear maps with a ReLU between them, and
    :math:`\mathbf{b}` is the bias of the second. In a flat space the layer equals a
    :class:`GINEConv` with that network.

    Args:
        in_channels (int or torch.nn.Module): The size of each input sample, :obj:`-1` to infer it,
            or a network :math:`h_{\Theta}` of your own, whose output has the space's dimension.
        space (ProductSpace or str): The space, or its signature.
        edge_dim (int, optional): The size of the edge features, which a linear map then brings to
            that of the node features. (default: they are equal)
        eps (float, optional): The initial :math:`\epsilon`. (default: :obj:`0`)
        train_eps (bool, optional): Whether :math:`\epsilon` is trained. (default: :obj:`False`)
        bias (bool, optional): Whether to learn the Möbius bias. (default: :obj:`True`)
        **kwargs (optional): Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})` or a pair of them, edge indices
          :math:`(2, |\mathcal{E}|)`, edge features :math:`(|\mathcal{E}|, D)`
        - **output:** node features :math:`(|\mathcal{V}_t|, \textrm{dim})`
    """

    eps: Tensor

    def __init__(
        self,
        in_channels: int | torch.nn.Module,
        space: SpaceLike,
        edge_dim: int | None = None,
        eps: float = 0.0,
        train_eps: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        network = in_channels if isinstance(in_channels, torch.nn.Module) else None
        channels: Any = in_channels if network is None else _find_input_size(network)
        super().__init__(channels, space, **kwargs)
        check_number('eps', eps)
        _edges.check_edge_dim(edge_dim)
        channels, dim = _edges.get_sides(channels)[0], self.out_channels
        if network is None:
            layers = Linear(channels, dim), torch.nn.ReLU(), Linear(dim, dim, bias=False)
            network = torch.nn.Sequential(*layers)
        self.nn, self.edge_dim, self.initial_eps = network, edge_dim, eps
        if train_eps:
            self.eps = torch.nn.Parameter(torch.empty(1))
        else:
            self.register_buffer('eps', torch.empty(1))
        self.lin: Any = None
        if edge_dim is not None:
            self.lin = Linear(edge_dim, channels) if channels > 0 else torch.nn.LazyLinear(0)
        self.bias = torch.nn.Parameter(torch.empty(dim)) if bias else None
        self._reset_layer()

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters, the curvatures too."""
        super().reset_parameters()
        reset(self.nn)  # Not on construction, since a user's network may hold a trained space.

    def _reset_layer(self) -> None:
        super()._reset_layer()
        reset(self.lin)
        torch.nn.init.constant_(self.eps, self.initial_eps)

    def forward(
        self,
        x: Features,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: Size = None,
        factor_weight: PerSide = None,
        batch: PerSide = None,
        node_weight: PerSide = None,
    ) -> Tensor:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor or tuple): The node features, or those of sources and targets.
            edge_index (torch.Tensor or SparseTensor): The edges, or the transposed adjacency.
            edge_attr (torch.Tensor): The edge features. (default: the values of a sparse matrix)
            size ((int, int), optional): The numbers of sources and targets. (default: :obj:`None`)
            factor_weight (torch.Tensor, optional): The weights :math:`s_k`, shared or for each
                graph of :obj:`batch`. (default: :math:`1/K` each)
            batch (torch.Tensor or tuple, optional): The graph of each node. (default: :obj:`None`)
            node_weight (torch.Tensor or tuple, optional): The weights of each node, in place of
                :obj:`factor_weight`. (default: :obj:`None`)
        """
        (x_source, x_target), counts = self._get_sides(x), self._count_nodes(x, edge_index, size)
        index, values = _edges.to_edge_list(edge_index, *counts, self.flow, coalesces=False)
        edge_attr = _edges.get_edge_attr(edge_attr, values, index, self.edge_dim)
        width = x_source.size(1)
        if isinstance(self.lin, torch.nn.LazyLinear):
            self.lin.out_features = width
            with torch.inference_mode(False):
                self.lin.initialize_parameters(edge_attr)
        edge_width = edge_attr.size(1) if self.lin is None else self.lin.weight.size(0)
        target_width = width if x_target is None else x_target.size(1)
        edge_name = 'edge_attr' if self.lin is None else "the layer's 'in_channels'"
        for name, other_width in (edge_name, edge_width), ('the targets', target_width):
            if other_width != width:
                raise ValueError(
                    f"'x' has {width} channels, but {name} has {other_width}. They are added, so "
                    "map them to one size, which the argument 'edge_dim' does for edge_attr"
                )

        if self._can_fuse():
            out = self._sum_messages(x_source, edge_attr, index, counts[1])
        else:
            edges, size = self._prepare_propagate(x_source, index, counts)
            # propagate_type: (x: Tensor, edge_attr: Tensor)
            out = self.propagate(edges, x=x_source, edge_attr=self._project(edge_attr), size=size)
        if x_target is not None:
            out = out.addcmul(x_target, 1 + self.eps)
        weight = self._get_relative_weight((factor_weight, batch, node_weight), 1, counts[1])
        return self._add_bias(self.nn(out.to(self.eps.dtype)), weight).to(self.eps.dtype)

    def message(self, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        return add_edge_features(x_j, edge_attr, None)

    def _project(self, edge_attr: Tensor) -> Tensor:
        return edge_attr if self.lin is None else self.lin(edge_attr.to(self.eps.dtype))

    def _sum_messages(self, x: Tensor, edge_attr: Tensor, index: Tensor, size: int) -> Tensor:
        """For a few features on many edges, the kernel applies `lin` itself, and stores nothing."""
        lin, layout = self.lin, _edges.get_head_layout(1, x.size(1))
        is_large = edge_attr.size(0) * x.size(1) >= _MIN_FUSED_VALUES
        if not (is_plain_linear(lin) and is_large and edge_attr.size(1) <= _MAX_FUSED_FEATURES):
            return ops.aggregate_edge_features(
                x, self._project(edge_attr), layout, index=index.unbind(), size=size
            )
        terms = [
            t for pair in zip(edge_attr.T.contiguous(), lin.weight.T, strict=True) for t in pair
        ]
        terms += [None] * (2 * _MAX_FUSED_FEATURES - len(terms))
        inputs = x, lin.bias, *terms, layout
        return ops.aggregate_projected_edge_features(*inputs, index=index.unbind(), size=size)


def _find_input_size(network: torch.nn.Module) -> int:
    first = network[0] if isinstance(network, torch.nn.Sequential) else network
    return getattr(first, 'in_features', None) or getattr(first, 'in_channels', -1)
