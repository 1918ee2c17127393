from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.inits import zeros
from torch_geometric.typing import Adj, OptTensor, Size

from ... import ops
from ...geometry import SpaceLike
from ...utils.modes import for_cache, is_transformed
from .. import _edges
from .._inputs import at_least_float32
from .._linear import Linear
from . import _edge_weights
from ._base import Features, PerSide, ProductConv


class ProductGCNConv(ProductConv):
    r"""The counterpart of :class:`~torch_geometric.nn.conv.GCNConv` on a weighted product space,
    which it equals in a flat one. In each of its :math:`K` factors,

    .. math::
        \mathbf{x}^{\prime}_i = \log_0^{\kappa_k} \Big( \exp_0^{\kappa_k} \big( \sqrt{K s_k}
        \sum_j \hat{a}_{ij} \mathbf{W}_k \mathbf{x}_j \big) \oplus_{\kappa_k}
        \exp_0^{\kappa_k} (\mathbf{b}_k) \Big),

    where :math:`s_k` is the factor's weight and :math:`\hat{a}_{ij}` the normalised adjacency of
    :class:`~torch_geometric.nn.conv.GCNConv`. Input and output are tangent vectors at the origin,
    so PyG's activations, norms and pooling apply as they are.

    Before :math:`\exp_0`, a vector :math:`\mathbf{v}` is divided by
    :math:`\sqrt{1 + |\kappa| \lVert \mathbf{v} \rVert^2 / L^2}`, so that no sphere wraps around
    and no point reaches the edge of a ball. :math:`L` is 1.125 on a sphere and 3.75 in a ball, and
    a third of that for the bias.

    Args:
        in_channels (int or tuple): The size of each input sample, or :obj:`-1` to infer it. A pair
            gives the sizes of source and target nodes.
        space (ProductSpace or str): The space, or its signature. Its dimension is the size of each
            output sample. A signature starts with curvatures of magnitude 0.01.
        improved (bool, optional): Whether added self-loops have weight 2. (default: :obj:`False`)
        cached (bool, optional): Whether to keep the normalised edges of the first call for all
            later ones. Only for a fixed graph, and only with :obj:`normalize`; edge weights that
            need a gradient are not kept. (default: :obj:`False`)
        add_self_loops (bool, optional): Whether to add self-loops.
            (default: if :obj:`normalize` is set and the input is not bipartite)
        normalize (bool, optional): Whether to divide each edge's weight by the root of both ends'
            degrees. (default: :obj:`True`)
        bias (bool, optional): Whether to learn the Möbius bias. (default: :obj:`True`)
        attention (bool, optional): Whether to multiply :math:`\hat{a}_{ij}` by
            :math:`\exp(-\beta \, d_{ij}^2)`, with the weighted distance of the transformed nodes
            and a learned :math:`\beta`, and then restore each node's total. (default: :obj:`False`)
        root_weight (bool, optional): Whether to add each target's own features, transformed by a
            second :math:`\mathbf{W}`. (default: :obj:`False`)
        bias_first (bool, optional): Whether to apply the maps and the bias to each node before the
            sum, as *Hyperbolic Graph Convolutional Neural Networks* (Chami et al. 2019) does. A
            :obj:`state_dict` restores this option. (default: :obj:`False`)
        **kwargs (optional): Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})` or
          :math:`((|\mathcal{V}_s|, F_s), (|\mathcal{V}_t|, F_t))` if bipartite,
          edge indices :math:`(2, |\mathcal{E}|)`, edge weights :math:`(|\mathcal{E}|)`
          *(optional)*, factor weights :math:`(K)` or :math:`(|\mathcal{G}|, K)` *(optional)*,
          batch vector :math:`(|\mathcal{V}|)` *(optional)*,
          node weights :math:`(|\mathcal{V}|, K)` *(optional)*
        - **output:** node features :math:`(|\mathcal{V}|, \textrm{dim})` or
          :math:`(|\mathcal{V}_t|, \textrm{dim})` if bipartite
    """

    _cached_edges: tuple[Tensor, Tensor, int, int] | None

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        space: SpaceLike,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        attention: bool = False,
        root_weight: bool = False,
        bias_first: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, space, **kwargs)
        self.improved = improved
        self.cached = cached
        self.add_self_loops = add_self_loops
        self.normalize = normalize
        self.attention = attention
        self.root_weight = root_weight
        self.bias_first = bias_first

        def create_linear(channels: int) -> Linear:
            return Linear(channels, self.out_channels, bias=False, weight_initializer='glorot')

        source_channels, target_channels = self._get_sides(in_channels)
        self.lin = create_linear(source_channels)
        transforms_targets = root_weight or (attention and isinstance(in_channels, (tuple, list)))
        self.lin_target = create_linear(target_channels) if transforms_targets else None
        self.bias = torch.nn.Parameter(torch.empty(self.out_channels)) if bias else None
        self.sharpness = torch.nn.Parameter(torch.empty(())) if attention else None
        self._reset_layer()

    def _reset_layer(self) -> None:
        super()._reset_layer()
        zeros(self.sharpness)
        self._cached_edges = None

    def get_extra_state(self) -> Tensor:
        """:meta private:"""
        return torch.tensor(float(self.bias_first), device='cpu')

    def set_extra_state(self, state: Tensor) -> None:
        """:meta private:"""
        self.bias_first = bool(state > 0.5)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        # Version 0.2.0 always applied the bias first. A state of `GCNConv` has no space.
        if f'{prefix}space.initial_curvature' in state_dict:
            state_dict.setdefault(f'{prefix}_extra_state', torch.tensor(1.0, device='cpu'))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def forward(
        self,
        x: Features,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        factor_weight: PerSide = None,
        batch: PerSide = None,
        size: Size = None,
        node_weight: PerSide = None,
    ) -> Tensor:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor or tuple): The node features, or those of sources and targets.
            edge_index (torch.Tensor or SparseTensor): The edges, or the transposed adjacency.
            edge_weight (torch.Tensor, optional): The strength of each edge, as in
                :class:`~torch_geometric.nn.conv.GCNConv`. (default: :obj:`None`)
            factor_weight (torch.Tensor, optional): The weights :math:`s_k`, shared or for each
                graph of :obj:`batch`. (default: :math:`1/K` each)
            batch (torch.Tensor or tuple, optional): The graph of each node. (default: :obj:`None`)
            size ((int, int), optional): The numbers of sources and targets, for bipartite input
                without target features. (default: :obj:`None`)
            node_weight (torch.Tensor or tuple, optional): The weights of each node, in place of
                :obj:`factor_weight`. (default: :obj:`None`)
        """
        (x_source, x_target), bipartite = self._get_sides(x), not isinstance(x, Tensor)
        counts = self._count_nodes(x, edge_index, size, leading_dims=self.node_dim == -2)
        if x_target is None and (self.attention or self.root_weight):
            raise ValueError("'attention' and 'root_weight' need the features of the targets")
        weights, source_weight, target_weight = (factor_weight, batch, node_weight), None, None
        if x_target is not None or not self.bias_first:
            source_weight = target_weight = self._get_relative_weight(weights, 1, counts[1])
        attends_by_node = self.attention and self._get_sides(node_weight)[1] is not None
        if bipartite and (self.bias_first or attends_by_node):
            source_weight = self._get_relative_weight(weights, 0, counts[0])

        h = h_target = self._transform(self.lin, x_source, source_weight)
        if self.lin_target is not None:
            h_target = self._transform(self.lin_target, x_target, target_weight)
        elif self.attention and bipartite:
            if x_target.size(-1) != x_source.size(-1):
                raise ValueError("Attention between features of two sizes needs two 'in_channels'")
            h_target = self._transform(self.lin, x_target, target_weight)

        index, weight = self._get_edges(edge_index, edge_weight, h, counts[1], bipartite)
        can_fuse = self._can_fuse()
        if not can_fuse and self._adds_loops(bipartite):
            # The old self-loops weigh 0, but a mean would count them and an edge mask miscount.
            is_kept = _edge_weights.find_kept_edges(index, counts[1])
            index, weight = index[:, is_kept], weight[is_kept]
        if self.attention:
            pair_weight = (source_weight, target_weight) if attends_by_node else target_weight
            weight = self._attend(h, h_target, index, weight, pair_weight)

        if can_fuse and h.dim() == 2:
            out = _edges.sum_messages(h, weight, index[0], index[1], counts[1])
        else:
            index, size = self._prepare_propagate(h, index, counts)
            # propagate_type: (x: Tensor, edge_weight: Tensor)
            out = self.propagate(index, x=h, edge_weight=weight, size=size)
        out = out + h_target if self.root_weight else out
        out = out if self.bias_first else self._add_bias(out, target_weight)
        return out.to(self.lin.weight.dtype)

    def message(self, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        return edge_weight.unsqueeze(-1) * x_j

    def _transform(self, lin: Linear, x: Tensor, weight: OptTensor) -> Tensor:
        return self._add_bias(lin(x), weight) if self.bias_first else at_least_float32(lin(x))

    def _adds_loops(self, bipartite: bool) -> bool:
        if bipartite and self.add_self_loops:
            raise ValueError("A bipartite graph has no self-loops: use 'root_weight=True' instead")
        if self.add_self_loops is None:
            return self.normalize and not bipartite
        return self.add_self_loops

    def _get_edges(
        self, adj: Adj, weight: OptTensor, h: Tensor, num_targets: int, bipartite: bool
    ) -> tuple[Tensor, Tensor]:
        if weight is not None and not isinstance(weight, Tensor):
            raise TypeError(f"'edge_weight' must be a tensor, got {type(weight).__name__}")
        learned = _edges.has_learned_values(adj) if weight is None else weight.requires_grad
        kept = self._cached_edges
        if kept is not None and not learned:
            _edges.check_same_nodes(kept[2], h.size(-2))
            _edges.check_same_nodes(kept[3], num_targets)
            return kept[0].to(h.device), kept[1].to(h)
        index, weight = self._prepare_edges(adj, weight, h, num_targets, bipartite)
        if self.cached and self.normalize and not is_transformed():
            # Learned weights look fixed in evaluation, so training drops what that has kept.
            self._cached_edges = (
                None if learned else (for_cache(index), for_cache(weight), h.size(-2), num_targets)
            )
        return index.to(h.device), weight.to(h)

    def _prepare_edges(
        self, adj: Adj, weight: OptTensor, h: Tensor, num_targets: int, bipartite: bool
    ) -> tuple[Tensor, Tensor]:
        index, values = _edges.to_edge_list(adj, h.size(-2), num_targets, self.flow)
        if values is not None and weight is not None:
            raise ValueError("A sparse matrix holds its own weights, so 'edge_weight' must be None")
        weight = values if weight is None else weight
        if weight is not None:
            if weight.shape not in [(index.size(1),), (index.size(1), 1)]:
                raise ValueError(
                    f"'edge_weight' must have shape [{index.size(1)}], got {list(weight.shape)}"
                )
            weight = weight.to(h.dtype).reshape(-1)
        if self._adds_loops(bipartite):
            fill = 1.0 + self.improved
            index, weight = _edge_weights.add_self_loops(index, weight, num_targets, fill, h)
        weight = h.new_ones(index.size(1)) if weight is None else weight
        if self.normalize:
            num_sources = h.size(-2) if bipartite else None
            weight = _edge_weights.normalize_weights(index, weight, num_sources, num_targets)
        return index, weight

    def _attend(
        self, h: Tensor, h_target: Tensor, index: Tensor, weight: Tensor, factor_weight: Any
    ) -> Tensor:
        """`factor_weight` is that of the targets, or a pair with the node weights of both sides."""
        geometry = self.space.curvature_operand, self.space.layout
        sources = ops.bounded_expmap0(h, *geometry)
        targets = sources if h_target is h else ops.bounded_expmap0(h_target, *geometry)
        node_weight = None
        if isinstance(factor_weight, tuple):
            factor_weight, node_weight = None, factor_weight
        elif factor_weight is not None and factor_weight.size(0) != 1:
            factor_weight = factor_weight.index_select(0, index[1])
        dist2 = self.space.edge_dist(
            sources, targets, index, factor_weight, node_weight=node_weight, squared=True
        )
        beta = torch.nn.functional.softplus(self.sharpness)  # type: ignore[arg-type]
        # Divided by the dimension, so that wide layers do not start with one-hot attention.
        logits = dist2 * (beta / -self.out_channels)
        return _edge_weights.redistribute_weights(weight, logits, index[1], h_target.size(-2))
