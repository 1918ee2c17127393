from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn.inits import glorot
from torch_geometric.typing import Adj, OptTensor, Size
from torch_geometric.utils import scatter

from ... import ops
from ...geometry import SpaceLike
from ...utils.validation import check_integer, check_number
from .. import _edges
from .._linear import Linear
from ._base import Features, PerSide, ProductConv
from ._edge_weights import add_self_loops, compute_softmax, find_kept_edges


class ProductGATConv(ProductConv):
    r"""The counterpart of :class:`~torch_geometric.nn.conv.GATConv` on a weighted product space.
    In each of the :math:`K` factors of each head,

    .. math::
        \mathbf{x}^{\prime}_i = \log_0^{\kappa_k} \Big( \exp_0^{\kappa_k} \big( \sqrt{K s_k}
        \sum_j \alpha_{ij} \mathbf{W}_k \mathbf{x}_j \big) \oplus_{\kappa_k}
        \exp_0^{\kappa_k} (\mathbf{b}_k) \Big),

    with the attention coefficients :math:`\alpha_{ij}` of :class:`GATConv`, which it equals in a
    flat space. Each head has a copy of the space, and all share its curvatures.

    Args:
        in_channels (int or tuple): The size of each input sample, or :obj:`-1` to infer it. A pair
            gives the sizes of source and target nodes.
        space (ProductSpace or str): The space of one head, or its signature.
        heads (int, optional): The number of heads. (default: :obj:`1`)
        concat (bool, optional): Whether to concatenate the heads, or else to average them before
            the bias. (default: :obj:`True`)
        negative_slope (float, optional): The slope of the leaky ReLU. (default: :obj:`0.2`)
        dropout (float, optional): The dropout probability of the coefficients. (default: :obj:`0`)
        add_self_loops (bool, optional): Whether to replace the self-loops by one on each node.
            (default: if the input is not bipartite)
        edge_dim (int, optional): The size of the edge features. (default: :obj:`None`)
        fill_value (float or torch.Tensor or str, optional): The features of the self-loops, or the
            reduction that computes them from a node's edges. (default: :obj:`'mean'`)
        bias (bool, optional): Whether to learn the Möbius bias. (default: :obj:`True`)
        residual (bool, optional): Whether to add a linear map of each target's own features.
            (default: :obj:`False`)
        **kwargs (optional): Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})` or a pair of them, edge indices
          :math:`(2, |\mathcal{E}|)`, edge features :math:`(|\mathcal{E}|, D)` *(optional)*
        - **output:** node features :math:`(|\mathcal{V}_t|, H \cdot \textrm{dim})`, or
          :math:`(|\mathcal{V}_t|, \textrm{dim})` without :obj:`concat`
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        space: SpaceLike,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool | None = None,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str | None = 'mean',
        bias: bool = True,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, space, **kwargs)
        check_integer('heads', heads, 1)
        check_number('negative_slope', negative_slope)
        _edges.check_edge_dim(edge_dim)
        fill_value = 1.0 if fill_value is None else fill_value
        self.heads, self.concat, self.negative_slope = heads, concat, negative_slope
        self.dropout, self.add_self_loops, self.fill_value = dropout, add_self_loops, fill_value
        self.edge_dim, self.residual = edge_dim, residual
        width = heads * self.out_channels
        output_width = width if concat else self.out_channels

        def create_linear(channels: int | None, size: int = width) -> Linear | None:
            return None if channels is None else Linear(channels, size, False, 'glorot')

        def create_attention() -> torch.nn.Parameter:
            return torch.nn.Parameter(torch.empty(1, heads, self.out_channels))

        channels, is_pair = self._get_sides(in_channels), not isinstance(in_channels, int)
        self.lin = create_linear(None if is_pair else channels[0])
        self.lin_src, self.lin_dst = (create_linear(c if is_pair else None) for c in channels)
        self.lin_edge = create_linear(edge_dim)
        self.res = create_linear(channels[1] if residual else None, output_width)
        self.att_src, self.att_dst = create_attention(), create_attention()
        self.att_edge = None if edge_dim is None else create_attention()
        self.bias = torch.nn.Parameter(torch.empty(output_width)) if bias else None
        self._reset_layer()

    def _reset_layer(self) -> None:
        super()._reset_layer()
        for attention in self.att_src, self.att_dst, self.att_edge:
            glorot(attention)

    def forward(
        self,
        x: Features,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
        factor_weight: PerSide = None,
        batch: PerSide = None,
        node_weight: PerSide = None,
    ) -> Any:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor or tuple): The node features, or those of sources and targets.
            edge_index (torch.Tensor or SparseTensor): The edges, or the transposed adjacency.
            edge_attr (torch.Tensor, optional): The edge features, which :obj:`edge_dim` requires.
                (default: the values of a sparse matrix)
            size ((int, int), optional): The numbers of sources and targets. (default: :obj:`None`)
            return_attention_weights (bool, optional): Whether to also return the pair of an
                :obj:`edge_index` and the coefficients of its edges. (default: :obj:`None`)
            factor_weight (torch.Tensor, optional): The weights :math:`s_k`, shared or for each
                graph of :obj:`batch`. (default: :math:`1/K` each)
            batch (torch.Tensor or tuple, optional): The graph of each node. (default: :obj:`None`)
            node_weight (torch.Tensor or tuple, optional): The weights of each node, in place of
                :obj:`factor_weight`. (default: :obj:`None`)
        """
        (x_source, x_target), counts = self._get_sides(x), self._count_nodes(x, edge_index, size)
        index, values = _edges.to_edge_list(edge_index, *counts, self.flow, coalesces=False)
        if self.edge_dim is None and edge_attr is not None:
            raise ValueError("'edge_attr' is given, so the layer needs the argument 'edge_dim'")
        if self.edge_dim is not None:
            edge_attr = _edges.get_edge_attr(edge_attr, values, index, self.edge_dim)
        lin_source: Any = self.lin or self.lin_src
        lin_target: Any = self.lin or self.lin_dst
        h = h_target = lin_source(x_source)
        if x_target is not x_source or lin_target is not lin_source:
            h_target = None if x_target is None else lin_target(x_target)

        mask, loop_count = None, 0
        if self.add_self_loops or (self.add_self_loops is None and isinstance(x, Tensor)):
            loop_count = min(counts)
            index, mask, edge_attr = self._replace_self_loops(index, edge_attr, loop_count, h)
        alpha = self._compute_attention(h, h_target, index, mask, edge_attr, counts[1])
        can_fuse = self._can_fuse()
        if mask is not None and (return_attention_weights or not can_fuse):
            is_kept = find_kept_edges(index, loop_count)
            index, alpha = index[:, is_kept], alpha[is_kept]
        if can_fuse:
            out = _edges.sum_messages(h, alpha, index[0], index[1], counts[1])
        else:
            edges, size = self._prepare_propagate(h, index, counts)
            # propagate_type: (x: Tensor, alpha: Tensor)
            out = self.propagate(edges, x=h, alpha=alpha, size=size)

        out = out if self.concat else out.unflatten(1, (self.heads, self.out_channels)).mean(1)
        if self.res is not None and x_target is not None:
            out = out + self.res(x_target)
        weight = self._get_relative_weight((factor_weight, batch, node_weight), 1, counts[1])
        out = self._add_bias(out, weight, self.heads if self.concat else 1).to(self.att_src.dtype)
        if return_attention_weights:
            return out, (index if self.flow == 'source_to_target' else index.flip(0), alpha)
        return out

    def message(self, x_j: Tensor, alpha: Tensor) -> Tensor:
        return (x_j.unflatten(1, (self.heads, self.out_channels)) * alpha.unsqueeze(2)).flatten(1)

    def _replace_self_loops(
        self, index: Tensor, edge_attr: OptTensor, node_count: int, like: Tensor
    ) -> tuple[Tensor, Tensor, OptTensor]:
        """Returns the edges, a mask that is 0 for the old loops, and the features."""
        if edge_attr is not None:
            if isinstance(self.fill_value, str):
                is_counted = (index[0] != index[1]) & (index[1] < node_count)
                target = index[1].where(is_counted, node_count)
                loop_attr = scatter(edge_attr, target, 0, node_count + 1, self.fill_value)[:-1]
            else:
                loop_attr = edge_attr.new_zeros(node_count, edge_attr.size(1)) + self.fill_value
            edge_attr = torch.cat([edge_attr, loop_attr])
        return *add_self_loops(index, None, node_count, 1.0, like), edge_attr

    def _compute_attention(
        self,
        h: Tensor,
        h_target: OptTensor,
        index: Tensor,
        mask: OptTensor,
        edge_attr: OptTensor,
        target_count: int,
    ) -> Tensor:
        def score_rows(rows: Tensor, *vectors: Any) -> tuple[Tensor, ...]:
            """One product with a block-diagonal matrix is faster than one for each head."""
            matrix = torch.cat(vectors).mT.diag_embed(dim1=1, dim2=2).flatten(2).flatten(0, 1)
            return F.linear(rows, matrix).chunk(len(vectors), 1)

        target_score: OptTensor
        if h_target is h:
            source_score, target_score = score_rows(h, self.att_src, self.att_dst)
        else:
            source_score = score_rows(h, self.att_src)[0]
            target_score = None if h_target is None else score_rows(h_target, self.att_dst)[0]
        edge_score = None
        if edge_attr is not None and self.lin_edge is not None:
            # Both maps are linear, and their product is narrow.
            identity = torch.eye(edge_attr.size(1), device=h.device, dtype=self.att_src.dtype)
            weight = score_rows(self.lin_edge(identity), self.att_edge)[0]
            edge_score = edge_attr.to(weight.dtype) @ weight
        layout = _edges.get_head_layout(self.heads, 1)
        scores = source_score, target_score, edge_score
        logits = ops.attention_logit(*scores, layout, self.negative_slope, index=index.unbind())
        alpha = compute_softmax(logits, mask, None, index[1], target_count)
        return F.dropout(alpha, self.dropout, self.training) if self.dropout else alpha

    def __repr__(self) -> str:
        return f'{super().__repr__()[:-1]}, heads={self.heads})'
