from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import Adj

from ...ops.reference.gate import weigh_nodes
from ._fused_network import run_network
from ._gate_network import GateNetwork
from ._sparse_graphs import SparseGraphs


class NodeGate(GateNetwork):
    r"""Gives each node a weight for each factor of a space. The weights are the rows of the
    assignment matrix :math:`\mathbf{S}` of a :class:`DiffPoolGate` with :obj:`num_clusters=()`,
    before that gate pools them:

    .. math::
        \mathbf{z}_i &= \mathrm{SiLU} \Big( \mathrm{LayerNorm} \big( \mathbf{W}_1 \mathbf{x}_i +
        \mathrm{mean}_{j \in \mathcal{N}(i)} \mathbf{W}_2 \mathbf{x}_j \big) \Big), \\
        \mathbf{s}_i &= \mathrm{softmax}(\mathbf{W}_3 \mathbf{z}_i).

    Each linear map has a bias, and the last starts at 0, so the weights start uniform. A node's
    weights depend only on its own features and its neighbours', so a batch needs no :obj:`batch`
    vector. Edges are read as undirected, without loops or repeats.

    Pass the result as :obj:`node_weight` to a convolution, to :class:`DistanceDecoder` or to
    :meth:`ProductSpace.edge_dist <torch_geometric_wpm.ProductSpace.edge_dist>`.

    Args:
        in_channels (int): The size of each node's features, :obj:`-1` to infer it, or :obj:`0`
            to read degree, clustering and sectional curvature from the edges instead.
        num_factors (int): The number of weights of each node.
        hidden_channels (int, optional): The size of the hidden features. (default: :obj:`16`)

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})` or :obj:`None`,
          edge indices :math:`(2, |\mathcal{E}|)`
        - **output:** weights :math:`(|\mathcal{V}|, K)`, whose rows sum to 1
    """

    def __init__(self, in_channels: int, num_factors: int, hidden_channels: int = 16) -> None:
        super().__init__(in_channels, num_factors, hidden_channels, ())
        self.reset_parameters()

    def forward(
        self,
        x: Tensor | Data | None,
        edge_index: Adj | None = None,
        *,
        num_nodes: int | None = None,
    ) -> Tensor:
        r"""Returns the weights.

        Args:
            x (torch.Tensor or Data, optional): The node features, :obj:`None` if
                :obj:`in_channels=0`, or a :class:`~torch_geometric.data.Data` or
                :class:`~torch_geometric.data.Batch` in place of all arguments.
            edge_index (torch.Tensor or SparseTensor): The edges, or the adjacency.
            num_nodes (int, optional): The number of nodes, where :obj:`x` is :obj:`None`.
                (default: from :obj:`edge_index`)
        """
        return self.weigh(*self.prepare(x, edge_index, num_nodes=num_nodes))

    def weigh(self, x: Tensor, graphs: SparseGraphs) -> Tensor:
        r"""The rest of :meth:`forward`, after :meth:`prepare`."""
        return run_network(weigh_nodes, x, graphs, self._list_layers())[0]
