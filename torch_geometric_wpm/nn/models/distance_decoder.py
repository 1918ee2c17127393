import math
from typing import Any

import torch
from torch import Tensor

from ... import ops
from ...geometry import SpaceLike, as_space
from ...ops.reference.distance import combine_weights
from ...ops.reference.layers import compute_weight_root
from ...utils.memory import check_tensor_memory
from ...utils.validation import check_edge_index, check_number, check_positive, to_plain_edge_index
from .._edges import get_sides
from .._inputs import check_features, relative_weight


class DistanceDecoder(torch.nn.Module):
    r"""The Fermi-Dirac decoder, which predicts links from distances.

    It gives a link the probability

    .. math::
        p_{ij} = \left( e^{(d_{ij}^2 - r) / t} + 1 \right)^{-1},

    where :math:`d_{ij}` is the distance from :math:`\exp_0(\mathbf{z}_i)` to
    :math:`\exp_0(\mathbf{z}_j)` with the weights :math:`K s_k`. It takes tangent vectors, bounds
    them as :class:`ProductGCNConv` does (with :math:`L` 1.5 on a sphere and 5 in a ball), and is a
    decoder for :class:`~torch_geometric.nn.models.GAE`.

    With :obj:`node_weight`, the pair has the weights :math:`s_k = \sqrt{s_{ik} s_{jk}}`.

    With :obj:`node_bias=True`, the logit of each pair gains :math:`b_i + b_j`, where

    .. math::
        b_i = \frac{1}{t} \sum_k a_k \, K s_k \, d_k(\mathbf{0}, \exp_0(\mathbf{z}_i))^2.

    The direction of :math:`\mathbf{z}_i` then says which nodes it links to, and its length how
    likely those links are. Each :math:`a_k` starts at 1, so that in a flat space the decoder
    starts as :class:`~torch_geometric.nn.models.InnerProductDecoder`.

    Args:
        space (ProductSpace or str): The space, or its signature. Pass the encoder's :obj:`space`
            to share its curvatures.
        radius (float, optional): The squared distance :math:`r` of probability 0.5.
            (default: :obj:`2.0`, or :obj:`0.0` with :obj:`node_bias`)
        temperature (float, optional): The width :math:`t` of the transition.
            (default: :obj:`1.0`, or :obj:`8.0` with :obj:`node_bias`)
        learnable (bool, optional): Whether :math:`r`, :math:`t` and :math:`a_k` are trained.
            (default: :obj:`True`)
        node_bias (bool, optional): Whether to add the biases. They depend on :obj:`z` alone, so
            they apply to unseen nodes too. (default: :obj:`False`)
    """

    radius: Tensor
    log_temperature: Tensor
    bias_coefficient: Tensor

    def __init__(
        self,
        space: SpaceLike,
        radius: float | None = None,
        temperature: float | None = None,
        learnable: bool = True,
        node_bias: bool = False,
    ) -> None:
        super().__init__()
        if radius is None:
            radius = 0.0 if node_bias else 2.0
        if temperature is None:
            temperature = 8.0 if node_bias else 1.0
        check_number('radius', radius)
        check_positive('temperature', temperature)
        self.space = as_space(space)
        self._initial_values = {'radius': float(radius), 'log_temperature': math.log(temperature)}
        self.node_bias = node_bias
        if node_bias:
            self._initial_values['bias_coefficient'] = 1.0
        for name, value in self._initial_values.items():
            shape = (self.space.num_factors,) if name == 'bias_coefficient' else ()
            if learnable:
                self.register_parameter(name, torch.nn.Parameter(torch.full(shape, value)))
            else:
                self.register_buffer(name, torch.full(shape, value))

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters, the curvatures too."""
        self.space.reset_parameters()
        for name, value in self._initial_values.items():
            torch.nn.init.constant_(getattr(self, name), value)

    def forward(
        self,
        z: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor,
        sigmoid: bool = True,
        factor_weight: Tensor | None = None,
        batch: Tensor | None = None,
        node_weight: Tensor | tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        r"""Returns the probability of each pair in :obj:`edge_index`.

        Args:
            z (torch.Tensor or tuple): The tangent vectors, or those of sources and targets.
            edge_index (torch.Tensor): The pairs, of shape :obj:`[2, num_pairs]`.
            sigmoid (bool, optional): If :obj:`False`, returns logits. (default: :obj:`True`)
            factor_weight (torch.Tensor, optional): The weights :math:`s_k`, shared or for each
                graph of :obj:`batch`. (default: :math:`1/K` each)
            batch (torch.Tensor, optional): The graph of each source node. (default: :obj:`None`)
            node_weight (torch.Tensor or tuple, optional): The weights of each node, in place of
                :obj:`factor_weight`. (default: :obj:`None`)
        """
        index = to_plain_edge_index(edge_index)
        sources, targets = self._map_points(z)
        weight, node_weights = self._get_weights(
            sources, targets, factor_weight, batch, node_weight
        )
        if node_weights is not None and self.node_bias:  # The biases need each pair's weights.
            check_edge_index(index, sources.size(0), targets.size(0))
            rows = (
                side.index_select(0, ids) for side, ids in zip(node_weights, index, strict=True)
            )
            weight, node_weights = combine_weights(None, *rows), None
        elif weight is not None and weight.size(0) != 1:
            check_edge_index(index, sources.size(0), targets.size(0))
            weight = weight.index_select(0, index[0])
        dist2 = self.space.edge_dist(
            sources, targets, index, weight, node_weight=node_weights, squared=True
        )
        if self.node_bias:
            source_bias, target_bias, weight = self._compute_biases(sources, targets, weight)
            bias = source_bias.index_select(0, index[0]) + target_bias.index_select(0, index[1])
            dist2 = dist2 - (bias.squeeze(1) if weight is None else (bias * weight).sum(1))
        return self._decode(dist2, sigmoid)

    def forward_all(
        self,
        z: Tensor | tuple[Tensor, Tensor],
        sigmoid: bool = True,
        factor_weight: Tensor | None = None,
        batch: Tensor | None = None,
        node_weight: Tensor | tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        r"""Returns the probabilities of all pairs, as :obj:`[num_sources, num_targets]`. Per pair
        it is much faster than :meth:`forward`, whose arguments it shares."""
        sources, targets = self._map_points(z)
        weight, node_weights = self._get_weights(
            sources, targets, factor_weight, batch, node_weight
        )
        check_tensor_memory(
            3 * sources.size(0) * targets.size(0),  # The distances, and two steps of `_decode`.
            sources,
            'Scoring all pairs',
            'Score a block of rows at a time, with forward_all((z[rows], z))',
        )
        dist2 = self.space.cdist(sources, targets, weight, node_weight=node_weights, squared=True)
        if self.node_bias and node_weights is not None:
            source_root, target_root = map(compute_weight_root, node_weights)
            source_bias, target_bias = map(self._compute_factor_biases, (sources, targets))
            dist2 = _subtract_product(dist2, source_root * source_bias, target_root)
            dist2 = _subtract_product(dist2, source_root, target_root * target_bias)
        elif self.node_bias:
            source_bias, target_bias, weight = self._compute_biases(sources, targets, weight)
            if weight is None:
                dist2 = dist2 - source_bias - target_bias.T
            else:
                dist2 = dist2 - (source_bias * weight).sum(1, keepdim=True)
                dist2 = _subtract_product(dist2, weight, target_bias)
        return self._decode(dist2, sigmoid)

    def _map_points(self, z: Tensor | tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        space, sides = self.space, z if isinstance(z, (tuple, list)) else [z]
        for side in sides:
            check_features('z', side)
            if side.size(1) != self.space.dim:
                raise ValueError(
                    f"'z' must have shape [num_nodes, {self.space.dim}] for "
                    f'{self.space.signature}, got {list(side.shape)}'
                )
        points = [
            ops.bounded_expmap0(side, space.curvature_operand, space.layout) for side in sides
        ]
        return points[0], points[-1]

    def _get_weights(
        self, sources: Tensor, targets: Tensor, weight: Tensor | None, batch: Any, node_weight: Any
    ) -> tuple[Tensor | None, Any]:
        """The relative weights of the sources' graphs, or else those of the nodes of each side."""
        num_factors, (first, second) = self.space.num_factors, get_sides(node_weight)
        weight = relative_weight(weight, batch, num_factors, sources.size(0), first)
        if node_weight is None:
            return weight, None
        if second is first and targets is sources:
            return None, (weight, weight)
        return None, (weight, relative_weight(None, None, num_factors, targets.size(0), second))

    def _compute_factor_biases(self, points: Tensor) -> Tensor:
        origin = points.new_zeros(self.space.dim)
        return self.space.factor_dist2(points, origin) * self.bias_coefficient

    def _compute_biases(
        self, sources: Tensor, targets: Tensor, weight: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """t·b of the sources and of the targets, as `[num_nodes, 1]`, and `None`. A `weight` that
        varies between pairs is returned instead, with unweighted biases for each factor."""
        sides = [sources] if targets is sources else [sources, targets]
        biases = list(map(self._compute_factor_biases, sides))
        if weight is None or weight.size(0) == 1:
            biases = [(bias if weight is None else bias * weight).sum(1, True) for bias in biases]
            weight = None
        return biases[0], biases[-1], weight

    def _decode(self, dist2: Tensor, sigmoid: bool) -> Tensor:
        logits = (self.radius - dist2) * (-self.log_temperature).exp()
        return logits.sigmoid() if sigmoid else logits

    def __repr__(self) -> str:
        bias = ', node_bias=True' if self.node_bias else ''
        return f"{type(self).__name__}('{self.space.signature}'{bias})"


def _subtract_product(dist2: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`dist2 - left @ right.T`. Autocast would round a matrix product, which cancels against
    `dist2`."""
    for factor in range(left.size(1)):
        dist2 = dist2.addcmul(left[:, factor, None], right[:, factor], value=-1)
    return dist2
