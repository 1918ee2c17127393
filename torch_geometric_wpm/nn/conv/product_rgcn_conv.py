from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter, UninitializedParameter
from torch.nn.modules.lazy import LazyModuleMixin
from torch_geometric.nn import MeanAggregation, SumAggregation
from torch_geometric.nn.inits import glorot
from torch_geometric.typing import Adj, OptTensor

from ...geometry import SpaceLike
from ...utils.memory import check_tensor_memory
from ...utils.modes import can_check_values, is_eager
from ...utils.validation import assert_ids_in_range, check_integer
from .. import _edges
from ._base import PerSide, ProductConv


class ProductRGCNConv(LazyModuleMixin, ProductConv):
    r"""The counterpart of :class:`~torch_geometric.nn.conv.RGCNConv` on a weighted product space,
    which it equals in a flat one. In each of its :math:`K` factors,

    .. math::
        \mathbf{v}_i &= \mathbf{W}_{\textrm{root}} \mathbf{x}_i + \sum_r
        \frac{1}{|\mathcal{N}_r(i)|} \sum_{j \in \mathcal{N}_r(i)} \mathbf{W}_r \mathbf{x}_j, \\
        \mathbf{x}^{\prime}_{ik} &= \log_0^{\kappa_k} \big( \exp_0^{\kappa_k} (\sqrt{K s_k} \,
        \mathbf{v}_{ik}) \oplus_{\kappa_k} \exp_0^{\kappa_k} (\mathbf{b}_k) \big).

    Args:
        in_channels (int or tuple): The size of each input sample, or :obj:`-1` to infer it. A pair
            gives the sizes of source and target nodes. Without features, the number of nodes.
        space (ProductSpace or str): The space, or its signature.
        num_relations (int): The number of relations.
        num_bases (int, optional): If given, each :math:`\mathbf{W}_r` is a combination of this
            many matrices. (default: :obj:`None`)
        num_blocks (int, optional): If given, each :math:`\mathbf{W}_r` is block-diagonal, with
            this many blocks. (default: :obj:`None`)
        aggr (str, optional): The aggregation within a relation. (default: :obj:`'mean'`)
        root_weight (bool, optional): Whether to learn :math:`\mathbf{W}_{\textrm{root}}`.
            (default: :obj:`True`)
        is_sorted (bool, optional): Has no effect, since any order of edges is as fast.
        bias (bool, optional): Whether to learn the Möbius bias. (default: :obj:`True`)
        **kwargs (optional): Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})`, node ids, :obj:`None`, or a pair
          of those; edge indices :math:`(2, |\mathcal{E}|)`, edge types :math:`(|\mathcal{E}|)`
        - **output:** node features :math:`(|\mathcal{V}_t|, \textrm{dim})`
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        space: SpaceLike,
        num_relations: int,
        num_bases: int | None = None,
        num_blocks: int | None = None,
        aggr: Any = 'mean',
        root_weight: bool = True,
        is_sorted: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, space, aggr=aggr, **kwargs)
        check_integer('num_relations', num_relations, 1)
        for name, count in ('num_bases', num_bases), ('num_blocks', num_blocks):
            check_integer(name, 1 if count is None else count, 1)
        if num_bases and num_blocks:
            raise ValueError(f'Only one may be given, but got {num_bases=} and {num_blocks=}')
        self.num_relations, self.num_bases, self.num_blocks = num_relations, num_bases, num_blocks
        self.weight = UninitializedParameter()
        self.comp = Parameter(torch.empty(num_relations, num_bases)) if num_bases else None
        self.root = UninitializedParameter() if root_weight else None
        self.bias = Parameter(torch.empty(self.out_channels)) if bias else None
        if min(channels := self._get_sides(in_channels)) >= 0:
            self._materialize(*channels)
        self._reset_layer()

    def initialize_parameters(self, x: Any, *args: Any, **kwargs: Any) -> None:
        """:meta private:"""
        if self.has_uninitialized_params():
            sides = self._get_sides(x)
            if not all(isinstance(side, Tensor) and side.is_floating_point() for side in sides):
                raise ValueError("Without features in 'x', 'in_channels' must count the nodes")
            with torch.inference_mode(False):
                self._materialize(*(side.size(-1) for side in sides))
                glorot(self.weight)
                glorot(self.root)

    def _materialize(self, source_channels: int, target_channels: int) -> None:
        shape: Any = self.num_bases or self.num_relations, source_channels, self.out_channels
        if self.num_blocks:
            if source_channels % self.num_blocks or self.out_channels % self.num_blocks:
                raise ValueError(f"'num_blocks' must divide {shape[1:]}, got {self.num_blocks}")
            shape = shape[0], self.num_blocks, *(size // self.num_blocks for size in shape[1:])
        self.weight.materialize(shape)
        if self.root is not None:
            self.root.materialize((target_channels, self.out_channels))

    def _reset_layer(self) -> None:
        super()._reset_layer()
        for parameter in self.weight, self.comp, self.root:
            if not isinstance(parameter, UninitializedParameter):
                glorot(parameter)

    def forward(
        self,
        x: Any,
        edge_index: Adj,
        edge_type: OptTensor = None,
        factor_weight: PerSide = None,
        batch: PerSide = None,
        node_weight: PerSide = None,
    ) -> Tensor:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor or tuple, optional): The node features, or those of sources and
                targets. A vector of ids selects rows of the weights, and :obj:`None` all rows.
            edge_index (torch.Tensor or SparseTensor): The edges, or the transposed adjacency.
            edge_type (torch.Tensor): Each edge's relation. (default: the values of a sparse matrix)
            factor_weight (torch.Tensor, optional): The weights :math:`s_k`, shared or for each
                graph of :obj:`batch`. (default: :math:`1/K` each)
            batch (torch.Tensor or tuple, optional): The graph of each node. (default: :obj:`None`)
            node_weight (torch.Tensor or tuple, optional): The weights of each node, in place of
                :obj:`factor_weight`. (default: :obj:`None`)
        """
        weights, (x_source, x_target) = self._compute_weights(), self._get_sides(x)
        width = weights.size(1) * weights.size(2)
        x_source = _check_input(x_source, width, weights)
        if self.num_blocks and not x_source.is_floating_point():
            raise ValueError("'num_blocks' needs features in 'x', but got ids or None")
        target_width = None if self.root is None else self.root.size(0)
        is_bipartite = isinstance(x, (tuple, list)) or target_width not in (None, width)
        x_target = _check_input(x_target, target_width, weights) if is_bipartite else x_source
        counts = x_source.size(0), x_target.size(0)
        index, values = _edges.to_edge_list(edge_index, *counts, self.flow, coalesces=False)
        relation: Any = values if edge_type is None else edge_type
        assert_ids_in_range('edge_type', relation, self.num_relations)
        if relation.shape != index.shape[1:]:
            raise ValueError(
                f"'edge_type' must have shape [{index.size(1)}], got {list(relation.shape)}"
            )

        can_fuse = self._can_fuse((SumAggregation, MeanAggregation))
        aggregate = self._sum_relations if can_fuse else self._propagate_relations
        out = aggregate(x_source, weights, index, relation.long(), counts[1])
        if self.root is not None:
            has_features = x_target.is_floating_point()
            out = out + (
                x_target @ self.root if has_features else self.root.index_select(0, x_target)
            )
        weight = self._get_relative_weight((factor_weight, batch, node_weight), 1, counts[1])
        return self._add_bias(out, weight).to(self.weight.dtype)

    def message(self, x_j: Tensor) -> Tensor:
        return x_j

    def _compute_weights(self) -> Tensor:
        """Each relation's diagonal blocks, as `[relations, blocks, rows, columns]`."""
        weights: Tensor = self.weight
        if self.comp is not None:
            weights = (self.comp @ weights.flatten(1)).unflatten(1, weights.shape[1:])
        return weights if self.num_blocks else weights.unsqueeze(1)

    def _sum_relations(
        self, x: Tensor, weights: Tensor, index: Tensor, edge_type: Tensor, target_count: int
    ) -> Tensor:
        """The fused path. A sum commutes with the matrices, so they apply to whichever rows take
        the least memory: those of the edges, or those of each relation's sources or targets."""
        (source, target), (relation_count, block_count, width, dim) = index, weights.shape
        segment, segment_count = (
            edge_type.add(target, alpha=relation_count),
            target_count * relation_count,
        )
        scale = None
        if isinstance(self.aggr_module, MeanAggregation):
            ones = torch.ones_like(segment, dtype=torch.promote_types(weights.dtype, torch.float32))
            sizes = ones.new_zeros(segment_count).index_add_(0, segment, ones)
            scale = sizes.index_select(0, segment).reciprocal_()

        if not x.is_floating_point():
            x, source = _select_weight_rows(x, weights, source, edge_type)
        elif is_eager() and can_check_values(edge_type) and 2 * len(source) < segment_count:
            order, counts = edge_type.argsort(), edge_type.bincount(minlength=relation_count)
            groups = x.index_select(0, source[order]).split(counts.tolist())
            x = torch.cat(list(map(_multiply_blocks, groups, weights.split(1))))
            source = torch.empty_like(order).scatter_(
                0, order, torch.arange(len(order), device='cpu')
            )
        elif block_count == 1 and dim < width:
            _check_segment_memory(x, x.size(0) * relation_count * dim)
            source = edge_type.add(source, alpha=relation_count)
            x = (x @ weights[:, 0].transpose(0, 1).flatten(1)).view(-1, dim)
        else:
            _check_segment_memory(x, segment_count * x.size(1))
            rows = _edges.sum_messages(x, scale, source, segment, segment_count)
            return _multiply_blocks(rows, weights)
        return _edges.sum_messages(x, scale, source, target, target_count)

    def _propagate_relations(
        self, x: Tensor, weights: Tensor, index: Tensor, edge_type: Tensor, target_count: int
    ) -> Tensor:
        """Each pair of a target and a relation is one node for `propagate`."""
        (source, target), relation_count, has_features = (
            index,
            weights.size(0),
            x.is_floating_point(),
        )
        if not has_features:
            x, source = _select_weight_rows(x, weights, source, edge_type)
        _check_segment_memory(x, target_count * relation_count * x.size(1))
        edges = torch.stack([source.long(), edge_type.add(target, alpha=relation_count)])
        edges, size = self._prepare_propagate(x, edges, (x.size(0), target_count * relation_count))
        # propagate_type: (x: Tensor)
        rows = self.propagate(edges, x=x, size=size)
        if has_features:
            return _multiply_blocks(rows, weights)
        return rows.view(target_count, relation_count, x.size(1)).sum(1)

    def __repr__(self) -> str:
        return f'{super().__repr__()[:-1]}, num_relations={self.num_relations})'


def _multiply_blocks(rows: Tensor, weights: Tensor) -> Tensor:
    """Multiplies consecutive rows by the matrices of consecutive relations, and adds them up."""
    (relation_count, block_count, width, _), rows = weights.shape, rows.to(weights.dtype)
    if block_count == 1:
        return rows.view(-1, relation_count * width) @ weights.flatten(0, 2)
    blocks = rows.view(-1, relation_count, block_count, width)
    return torch.einsum('nrbi,rbio->nbo', blocks, weights).flatten(1)


def _select_weight_rows(
    ids: Tensor, weights: Tensor, source: Tensor, edge_type: Tensor
) -> tuple[Tensor, Tensor]:
    """For nodes without features: the rows of all matrices, and the row that each edge sends."""
    return weights.flatten(0, 2), ids.index_select(0, source).add(edge_type, alpha=weights.size(2))


def _check_segment_memory(x: Tensor, value_count: int) -> None:
    remedy = 'Sample the graph with a NeighborLoader'
    check_tensor_memory(2 * value_count, x, 'A row for each node and relation', remedy)


def _check_input(x: OptTensor, width: int | None, like: Tensor) -> Tensor:
    """Returns features of this width, or ids below it."""
    if x is None and width is not None:
        return torch.arange(width, device=like.device)
    if not isinstance(x, Tensor):
        raise TypeError(f"'x' must be a tensor or a pair of them, got {type(x).__name__}")
    if not x.is_floating_point() and x.dim() == 1:
        if width is not None:
            assert_ids_in_range('x', x, width)
    elif x.dim() != 2 or not x.is_floating_point() or width not in (None, x.size(1)):
        raise ValueError(
            f"'x' must be floats of the shape [num_nodes, {width}] or a vector of ids, got "
            f'{x.dtype} {list(x.shape)}'
        )
    return x
