import torch
from torch import Tensor

from ... import ops
from ...geometry import SpaceLike
from ...utils.validation import check_integer
from .._inputs import check_channels, relative_weight
from .._layer_space import as_layer_space


class HyperplaneClassifier(torch.nn.Module):
    r"""Multinomial logistic regression in a product space, after Ganea et al., *Hyperbolic Neural
    Networks*. Each class :math:`c` has a hyperplane :math:`H_{ck}` in each factor, and the logit

    .. math::
        \ell_c = \frac{1}{2} \sum_k \sqrt{K s_k} \, \lVert \mathbf{w}_{ck} \rVert \,
        d_k(\exp_0(\mathbf{x}_k), H_{ck}),

    where the distance is signed. The hyperplane crosses the ray along :math:`\mathbf{w}_{ck}` at
    right angles, at :math:`\exp_0(r_{ck} \mathbf{w}_{ck} / \lVert \mathbf{w}_{ck} \rVert)`. Vectors
    are bounded as in :class:`DistanceDecoder`. At :math:`\kappa = 0` it is a
    :class:`torch.nn.Linear` with the bias :math:`-\sum_k r_{ck} \lVert \mathbf{w}_{ck} \rVert`.

    Args:
        space (ProductSpace or str): The space, or a signature, which starts almost flat.
        num_classes (int): The number of classes.

    Shapes:
        - **input:** tangent vectors at the origin :math:`(*, \mathrm{dim})`
        - **output:** logits :math:`(*, C)`
    """

    def __init__(self, space: SpaceLike, num_classes: int) -> None:
        super().__init__()
        check_integer('num_classes', num_classes, 1)
        self.space = as_layer_space(space)
        self.num_classes = num_classes
        self.weight = torch.nn.Parameter(torch.empty(num_classes, self.space.dim))
        self.offset = torch.nn.Parameter(torch.empty(num_classes, self.space.num_factors))
        self._reset_layer()

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters, the curvatures too."""
        self._reset_layer()
        self.space.reset_parameters()

    def _reset_layer(self) -> None:
        bound = self.space.dim**-0.5
        torch.nn.init.uniform_(self.weight, -bound, bound)
        torch.nn.init.zeros_(self.offset)

    def forward(
        self,
        x: Tensor,
        factor_weight: Tensor | None = None,
        batch: Tensor | None = None,
        node_weight: Tensor | None = None,
    ) -> Tensor:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor): The tangent vectors.
            factor_weight (torch.Tensor, optional): The weights :math:`s_k`, shared or for each
                graph of :obj:`batch`. (default: :math:`1/K` each)
            batch (torch.Tensor, optional): The graph of each row. (default: :obj:`None`)
            node_weight (torch.Tensor, optional): The weights of each node, in place of
                :obj:`factor_weight`. (default: :obj:`None`)
        """
        space = self.space
        check_channels('x', x, space.dim)
        geometry = space.curvature_operand, space.layout
        points = ops.bounded_expmap0(x.reshape(-1, space.dim), *geometry)
        num_nodes = x.size(-2) if x.dim() > 1 else 1
        weight = relative_weight(factor_weight, batch, space.num_factors, num_nodes, node_weight)
        if weight is not None:
            weight = weight.expand(*x.shape[:-2], num_nodes, -1).flatten(0, -2)
        logits = ops.score_hyperplane(points, self.weight, self.offset, weight, *geometry)
        logits = logits.T.contiguous().view(*x.shape[:-1], self.num_classes)
        return logits.to(self.weight.dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self.space.signature}', {self.num_classes})"
