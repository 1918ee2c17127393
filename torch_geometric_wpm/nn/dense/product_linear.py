import torch
from torch import Tensor
from torch_geometric.nn.inits import zeros

from ... import ops
from ...geometry import SpaceLike
from ...utils.validation import check_integer
from .._inputs import relative_weight
from .._layer_space import as_layer_space
from .._linear import Linear


class ProductLinear(torch.nn.Module):
    r"""A linear map into a product space, with a Möbius bias.

    It computes

    .. math::
        \mathbf{x}^{\prime}_k = \log_0 \left( \exp_0 \big( \sqrt{K s_k} \, \mathbf{W}_k \mathbf{x}
        \big) \oplus_{\kappa_k} \exp_0(\mathbf{b}_k) \right).

    Both vectors are bounded as in :class:`ProductGCNConv`. At :math:`\kappa = 0` it equals
    :class:`torch.nn.Linear`.

    Args:
        in_channels (int): The size of each input sample, or :obj:`-1` to infer it.
        space (ProductSpace or str): The space, or a signature, which starts almost flat.
        bias (bool, optional): Whether to learn a bias. (default: :obj:`True`)

    Shapes:
        - **input:** features :math:`(*, F_{in})`
        - **output:** tangent vectors at the origin :math:`(*, \mathrm{dim})`
    """

    def __init__(self, in_channels: int, space: SpaceLike, bias: bool = True) -> None:
        super().__init__()
        check_integer('in_channels', in_channels, -1)
        self.space = as_layer_space(space)
        self.out_channels = self.space.dim
        self.lin = Linear(in_channels, self.out_channels, bias=False)
        self.bias = torch.nn.Parameter(torch.zeros(self.out_channels)) if bias else None

    @property
    def in_channels(self) -> int:
        r"""The size of each input sample, or :obj:`-1` until it is inferred."""
        return self.lin.in_channels

    @property
    def weight(self) -> Tensor:
        r"""The matrix :math:`\mathbf{W}`."""
        return self.lin.weight

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters, the curvatures too."""
        self.lin.reset_parameters()
        zeros(self.bias)
        self.space.reset_parameters()

    def forward(
        self,
        x: Tensor,
        factor_weight: Tensor | None = None,
        batch: Tensor | None = None,
        node_weight: Tensor | None = None,
    ) -> Tensor:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor): The features.
            factor_weight (torch.Tensor, optional): The weights :math:`s_k`, shared or for each
                graph of :obj:`batch`. (default: :math:`1/K` each)
            batch (torch.Tensor, optional): The graph of each node. (default: :obj:`None`)
            node_weight (torch.Tensor, optional): The weights of each node, in place of
                :obj:`factor_weight`. (default: :obj:`None`)
        """
        space, v = self.space, self.lin(x)
        num_nodes = v.size(-2) if v.dim() > 1 else 1
        weight = relative_weight(factor_weight, batch, space.num_factors, num_nodes, node_weight)
        if weight is not None and v.dim() == 1:
            weight = weight.squeeze(0)
        out = ops.mobius_bias(v, weight, self.bias, space.curvature_operand, space.layout)
        return out.to(self.weight.dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, '{self.space.signature}')"
