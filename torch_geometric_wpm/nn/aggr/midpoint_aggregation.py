import math

import torch
from torch import Tensor
from torch_geometric import Index
from torch_geometric.nn.aggr import Aggregation

from ... import ops
from ...geometry import SpaceLike
from ...geometry.means import compute_segment_midpoints
from ...ops.reference.ambient import HEMISPHERE_FRACTION
from ...ops.reference.layers import compute_weight_root
from ...utils.validation import check_ids
from .._inputs import at_least_float32, check_channels, relative_weight
from .._layer_space import as_layer_space


class MidpointAggregation(Aggregation):
    r"""Takes the :meth:`~torch_geometric_wpm.ProductSpace.weighted_midpoint` of each group.

    That is

    .. math::
        \mathrm{aggr}(\mathcal{X})_k = \log_0 \operatorname{midpoint}_{\kappa_k}
        \big\{ \exp_0 \big( \sqrt{K s_k} \, \mathbf{x}_k \big) : \mathbf{x} \in \mathcal{X} \big\},

    as a readout or as the :obj:`aggr` of a layer. Vectors are bounded as in
    :class:`ProductGCNConv`, with :math:`L` 0.75 on a sphere and 2.5 in a ball, so that the midpoint
    is unique. An empty group gives zeros. At :math:`\kappa = 0` it equals
    :class:`~torch_geometric.nn.aggr.MeanAggregation`.

    Args:
        space (ProductSpace or str): The space, or a signature, which starts almost flat.

    Shapes:
        - **input:** tangent vectors at the origin :math:`(*, N, \mathrm{dim})`, index :math:`(N)`
        - **output:** tangent vectors at the origin :math:`(*, G, \mathrm{dim})`
    """

    def __init__(self, space: SpaceLike) -> None:
        super().__init__()
        self.space = as_layer_space(space)

    def reset_parameters(self) -> None:
        r"""Resets the curvatures."""
        self.space.reset_parameters()

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        factor_weight: Tensor | None = None,
        batch: Tensor | None = None,
        node_weight: Tensor | None = None,
    ) -> Tensor:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor): The tangent vectors.
            index (torch.Tensor, optional): The group of each vector. (default: one group)
            ptr (torch.Tensor, optional): The boundaries of consecutive groups, in place of
                :obj:`index`. (default: :obj:`None`)
            dim_size (int, optional): The number of groups. Without it or :obj:`ptr`, PyG reads it
                from :obj:`index`, which synchronises a GPU. (default: :obj:`None`)
            dim (int, optional): The axis to aggregate along. (default: :obj:`-2`)
            factor_weight (torch.Tensor, optional): The weights :math:`s_k`, shared or for each
                graph of :obj:`batch`. (default: :math:`1/K` each)
            batch (torch.Tensor, optional): The graph of each vector. (default: :obj:`None`)
            node_weight (torch.Tensor, optional): The weights of each node, in place of
                :obj:`factor_weight`. (default: :obj:`None`)
        """
        space = self.space
        check_channels('x', x, space.dim)
        if dim in (-1, x.dim() - 1):
            raise ValueError(f"'dim' must not be the last axis of {list(x.shape)}, got {dim}")
        if dim_size is None or (index is None and ptr is None):
            raise ValueError("'forward' needs 'dim_size', and 'index' or 'ptr': call the module")
        v = at_least_float32(x).movedim(dim, -2)
        weight = relative_weight(factor_weight, batch, space.num_factors, v.size(-2), node_weight)
        if weight is not None:
            v = space.layout.scale(v, compute_weight_root(weight))
        if index is not None:
            index = index.as_tensor() if isinstance(index, Index) else index
            if index.shape != v.shape[-2:-1]:
                raise ValueError(f"'index' must have shape [{v.size(-2)}], got {list(index.shape)}")
            check_ids('index', index, dim_size, synchronize=False)
            out = self._aggregate_rows(v, index, dim_size)
        elif ptr is not None:
            # The rows before `ptr[0]` and from `ptr[-1]` on form two groups that are dropped.
            rows = torch.arange(v.size(-2), device=v.device)
            out = self._aggregate_rows(v, torch.bucketize(rows, ptr, right=True), dim_size + 2)
            out = out.narrow(-2, 1, dim_size)
        return out.movedim(-2, dim).to(x.dtype if x.is_floating_point() else out.dtype)

    def _aggregate_rows(self, v: Tensor, index: Tensor, size: int) -> Tensor:
        geometry, leading_shape = (self.space.curvature_operand, self.space.layout), v.shape[:-2]
        count = math.prod(leading_shape)
        if leading_shape:
            index = (torch.arange(count, device=v.device)[:, None] * size + index).flatten()
        points = ops.bounded_expmap0(v.flatten(0, -2), *geometry, HEMISPHERE_FRACTION)
        weight = points.new_ones(points.size(0))
        midpoints = compute_segment_midpoints(points, weight, index, count * size, *geometry)
        return ops.logmap0(midpoints, *geometry).view(*leading_shape, size, v.size(-1))

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self.space.signature}')"
