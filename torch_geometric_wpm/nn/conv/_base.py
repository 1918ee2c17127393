"""What the convolutions share: the space, the two sides of a graph, and the fused path's guard."""

from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, SumAggregation
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, PairOptTensor, Size

from ... import ops
from ...geometry import SpaceLike
from ...utils.memory import check_tensor_memory
from ...utils.modes import is_eager
from ...utils.validation import check_choice, check_integer
from .. import _edges
from .._inputs import check_features, relative_weight
from .._layer_space import as_layer_space
from .._linear import Linear

Features: TypeAlias = Tensor | OptPairTensor
PerSide: TypeAlias = OptTensor | PairOptTensor

_PACKAGE = __name__.rpartition('.')[0]


class ProductConv(MessagePassing):
    """A subclass aggregates as its counterpart in PyG does, and ends with `_add_bias`."""

    bias: OptTensor

    def __init__(self, in_channels: int | tuple[int, int], space: SpaceLike, **kwargs: Any) -> None:
        kwargs.setdefault('aggr', 'add')
        super().__init__(**kwargs)
        check_choice('node_dim', self.node_dim, (-2, 0))
        for channels in _edges.get_sides(in_channels):
            check_integer('in_channels', channels, -1)
        self.in_channels = in_channels
        self.space = as_layer_space(space)
        self.out_channels = self.space.dim

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters, the curvatures too."""
        self._reset_layer()
        self.space.reset_parameters()

    def _reset_layer(self) -> None:
        """Leaves out the space, which may be shared and already trained."""
        super().reset_parameters()
        for child in self.children():
            if isinstance(child, Linear):
                child.reset_parameters()
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def _get_sides(self, value: Any) -> tuple[Any, Any]:
        """The senders' part and the receivers'. A pair follows the rows of `edge_index`."""
        first, second = _edges.get_sides(value)
        return (first, second) if self.flow == 'source_to_target' else (second, first)

    def _count_nodes(
        self, x: Features, edge_index: Adj, size: Size, leading_dims: bool = False
    ) -> tuple[int, int]:
        """Checks the features, and returns the numbers of sources and targets."""
        (x_source, x_target), given = self._get_sides(x), self._get_sides(size)
        check_features('x', x_source, leading_dims)
        if x_target is not None:
            check_features('x', x_target, leading_dims)
            target_count = x_target.size(-2)
        elif (target_count := given[1]) is None:
            target_count = _edges.get_declared_target_count(edge_index, self.flow)
        elif is_eager():
            check_integer('size', target_count, 0)
        counts = x_source.size(-2), x_source.size(-2) if target_count is None else target_count
        for expected, count in zip(given, counts, strict=True):
            if expected is not None and expected != count:
                raise ValueError(f"'size' is {size}, but 'x' has {count} nodes")
        return counts

    def _get_relative_weight(
        self, weights: tuple[PerSide, PerSide, PerSide], side: int, node_count: int
    ) -> OptTensor:
        """`weights` are the arguments `factor_weight`, `batch` and `node_weight`."""
        if weights[0] is None and weights[2] is None:
            return None
        factor_weight, batch, node_weight = (self._get_sides(value)[side] for value in weights)
        return relative_weight(
            factor_weight, batch, self.space.num_factors, node_count, node_weight
        )

    def _add_bias(self, v: Tensor, weight: OptTensor, copy_count: int = 1) -> Tensor:
        """The Möbius bias, in a product of `copy_count` copies of the space."""
        space, bias = self.space, self.bias
        kappa, layout, dim = space.curvature_operand, space.layout, space.dim * copy_count
        # A user can replace a layer's space or parameters.
        if v.size(-1) != dim or (bias is not None and bias.shape != (dim,)):
            raise ValueError(
                f'{space.signature} has {space.dim} dimensions, but the layer computes '
                f'{v.size(-1)} and the bias has shape {None if bias is None else list(bias.shape)}'
            )
        if copy_count > 1:
            kappa = ops.Curvature(*(values.repeat(copy_count) for values in kappa))
            layout = ops.Layout(layout.kinds * copy_count, layout.dims * copy_count)
            weight = None if weight is None else weight.repeat(1, copy_count)
        return ops.mobius_bias(v, weight, bias, kappa, layout)

    def _prepare_propagate(
        self, x: Tensor, index: Tensor, counts: tuple[int, int]
    ) -> tuple[Tensor, tuple[int, int]]:
        """The `edge_index` and `size` for `propagate`, from edges that list the sources first."""
        check_tensor_memory(
            2 * index.size(1) * x[..., :1, :].numel(),
            x,
            'A message for each edge',
            'Sample the graph with a NeighborLoader, or use the default aggregation',
        )
        return (index, counts) if self.flow == 'source_to_target' else (index.flip(0), counts[::-1])

    def _can_fuse(self, aggregations: tuple[type, ...] = (SumAggregation,)) -> bool:
        """Whether nothing would notice that `propagate` is skipped."""
        cls, aggregation = type(self), self.aggr_module
        # PyG generates a module with the `propagate` of each class that does not define one.
        modules = MessagePassing.__module__, f'{cls.__module__}_{cls.__name__}_propagate'
        propagate = cls.propagate
        if 'propagate' in self.__dict__:  # PyG binds its own here after an explanation.
            propagate = getattr(self.propagate, '__func__', None)
        return (
            type(aggregation) in aggregations
            and not (aggregation._forward_pre_hooks or aggregation._forward_hooks)
            and not self.explain
            and not any(name in self.__dict__ for name in ('message', 'aggregate', 'update'))
            and propagate is not None
            and propagate.__module__ in modules
            and cls.message.__module__.startswith(_PACKAGE)
            and 'forward' not in aggregation.__dict__
            and cls.aggregate is MessagePassing.aggregate
            and cls.update is MessagePassing.update
            and not (self._propagate_forward_pre_hooks or self._propagate_forward_hooks)
            and not (self._message_forward_pre_hooks or self._message_forward_hooks)
            and not (self._aggregate_forward_pre_hooks or self._aggregate_forward_hooks)
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, '{self.space.signature}')"
