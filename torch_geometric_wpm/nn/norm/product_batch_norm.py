import torch
from torch import Tensor
from torch_geometric.nn.inits import ones, zeros

from ... import ops
from ...geometry import SpaceLike
from ...geometry.means import compute_group_midpoints
from ...ops.reference.ambient import HEMISPHERE_FRACTION
from ...utils.validation import check_number
from .._inputs import relative_weight
from .._layer_space import as_layer_space


class ProductBatchNorm(torch.nn.Module):
    r"""Batch normalisation in a product space. It translates the midpoint :math:`\mathbf{m}` of the
    points to the origin, divides by their spread, and translates the origin to the bias:

    .. math::
        \mathbf{u}_i &= \log_0(-\mathbf{m} \oplus \exp_0(\mathbf{x}_i)), \\
        \mathbf{x}^{\prime}_i &= \log_0 \left( \exp_0 \left( \sqrt{K s} \, \gamma \odot
        \frac{\mathbf{u}_i}{\sqrt{\mathrm{E}[\mathbf{u}^2] + \epsilon}} \right) \oplus \exp_0(\beta)
        \right).

    In each factor, :math:`2 \lVert \mathbf{u}_i \rVert` is the distance from the midpoint. The
    input is bounded as in :class:`MidpointAggregation`, and the output as in
    :class:`ProductLinear`. At :math:`\kappa = 0` it equals :class:`torch.nn.BatchNorm1d`, whose
    parameters and buffers it has. :obj:`running_mean` averages :math:`\log_0(\mathbf{m})`.

    Args:
        space (ProductSpace or str): The space, or a signature, which starts almost flat.
        eps (float, optional): Is added to the variance. (default: :obj:`1e-5`)
        momentum (float, optional): The weight of a batch in the running statistics, or :obj:`None`
            for a cumulative average. (default: :obj:`0.1`)
        affine (bool, optional): Whether to learn :math:`\gamma` and :math:`\beta`.
            (default: :obj:`True`)
        track_running_stats (bool, optional): If :obj:`False`, evaluation uses the statistics of the
            batch too. (default: :obj:`True`)
        device (torch.device, optional): The device of the module. (default: :obj:`None`)
        dtype (torch.dtype, optional): The dtype of the module. (default: :obj:`None`)
        bias (bool, optional): If :obj:`False`, there is no :math:`\beta`. (default: :obj:`True`)

    Shapes:
        - **input:** tangent vectors at the origin :math:`(N, \mathrm{dim})` or
          :math:`(N, \mathrm{dim}, L)`
        - **output:** tangent vectors of the same shape
    """

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        space: SpaceLike,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        check_number('eps', eps, 0)
        if momentum is not None:
            check_number('momentum', momentum, 0)
        self.space = as_layer_space(space)
        self.num_features = dim = self.space.dim
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        self.weight = torch.nn.Parameter(torch.ones(dim)) if affine else None
        self.bias = torch.nn.Parameter(torch.zeros(dim)) if affine and bias else None
        self.register_buffer('running_mean', torch.zeros(dim) if track_running_stats else None)
        self.register_buffer('running_var', torch.ones(dim) if track_running_stats else None)
        self.register_buffer(
            'num_batches_tracked', torch.tensor(0) if track_running_stats else None
        )
        self.to(device=device, dtype=dtype)

    def reset_running_stats(self) -> None:
        r"""Resets the running statistics."""
        zeros(self.running_mean)
        zeros(self.num_batches_tracked)
        ones(self.running_var)

    def reset_parameters(self) -> None:
        r"""Resets the running statistics and all learnable parameters, the curvatures too."""
        self.reset_running_stats()
        zeros(self.bias)
        ones(self.weight)
        self.space.reset_parameters()

    def forward(
        self,
        x: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        factor_weight: Tensor | None = None,
        node_weight: Tensor | None = None,
    ) -> Tensor:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor): The tangent vectors.
            batch (torch.Tensor, optional): The graph of each node, which selects its row of
                :obj:`factor_weight`. The statistics span all graphs. (default: :obj:`None`)
            batch_size (int, optional): Unused. PyG's models pass it to a norm.
            factor_weight (torch.Tensor, optional): The weights :math:`s_k`, shared or for each
                graph of :obj:`batch`. (default: :math:`1/K` each)
            node_weight (torch.Tensor, optional): The weights of each node, in place of
                :obj:`factor_weight`. (default: :obj:`None`)
        """
        space = self.space
        if x.dim() not in (2, 3) or x.size(1) != space.dim:
            raise ValueError(
                f"'x' must have shape [num_nodes, {space.dim}] or [num_nodes, {space.dim}, length] "
                f'for {space.signature}, got {list(x.shape)}'
            )
        weight = relative_weight(factor_weight, batch, space.num_factors, x.size(0), node_weight)
        if x.dim() == 2:
            out = self._normalize_rows(x, weight)
        else:
            if weight is not None and weight.size(0) != 1:
                weight = weight.repeat_interleave(x.size(2), 0)
            out = self._normalize_rows(x.mT.flatten(0, 1), weight).view(x.mT.shape).mT
        return out.to(x.dtype if x.is_floating_point() else out.dtype)

    def _normalize_rows(self, v: Tensor, factor_weight: Tensor | None) -> Tensor:
        geometry, count = (self.space.curvature_operand, self.space.layout), v.size(0)
        points = ops.bounded_expmap0(v, *geometry, HEMISPHERE_FRACTION)

        def center_points(midpoint: Tensor) -> Tensor:
            return ops.logmap0(ops.mobius_add(-midpoint, points, *geometry), *geometry)

        if self.training or self.running_mean is None or self.running_var is None:
            if count == 1:
                raise ValueError(
                    f"Batch statistics need more than 1 row, but 'x' has shape {list(v.shape)}"
                )
            weight = points.new_ones(1, count)
            midpoint = compute_group_midpoints(points.unsqueeze(0), weight, *geometry).squeeze(0)
            centered = center_points(midpoint)
            variance = centered.square().sum(0) / max(count, 1)
            if self.training and self.track_running_stats:
                self._update_running_stats(midpoint.detach(), variance.detach(), count)
        else:
            centered = center_points(ops.expmap0(self.running_mean.unsqueeze(0), *geometry))
            variance = self.running_var.to(centered.dtype)
        scale = (variance + self.eps).rsqrt()
        scale = scale if self.weight is None else scale * self.weight
        return ops.mobius_bias(centered * scale, factor_weight, self.bias, *geometry)

    @torch.no_grad()
    def _update_running_stats(self, midpoint: Tensor, variance: Tensor, count: int) -> None:
        if (
            self.running_mean is None
            or self.running_var is None
            or self.num_batches_tracked is None
        ):
            return
        self.num_batches_tracked.add_(1)
        if count == 0:
            return
        dtype = self.running_mean.dtype
        rate = 1 / self.num_batches_tracked.to(dtype) if self.momentum is None else self.momentum
        # A tangent vector stays valid when the curvature changes, whereas a point may not.
        mean = ops.logmap0(midpoint, self.space.curvature_operand, self.space.layout).squeeze(0)
        self.running_mean.lerp_(mean.to(dtype), rate)
        self.running_var.lerp_((variance * (count / (count - 1))).to(dtype), rate)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}('{self.space.signature}', eps={self.eps}, "
            f'momentum={self.momentum}, affine={self.affine}, '
            f'track_running_stats={self.track_running_stats})'
        )
