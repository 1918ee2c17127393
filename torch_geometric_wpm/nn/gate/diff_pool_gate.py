from collections.abc import Sequence

from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import Adj

from ...ops.reference.gate import weigh_graphs
from ...utils.memory import check_tensor_memory
from ...utils.validation import check_integer, check_number
from .._linear import Linear
from ._fused_network import run_network
from ._gate_network import GateNetwork
from ._sparse_graphs import SparseGraphs


class DiffPoolGate(GateNetwork):
    r"""The gate of Weighted-PM, which gives each graph a weight for each factor of a space.

    DiffPool levels coarsen the graph,

    .. math::
        \mathbf{X}' = \mathbf{S}^\top \mathbf{Z}, \qquad
        \mathbf{A}' = \mathbf{S}^\top \mathbf{A} \mathbf{S},

    until the last assigns its rows to the factors. Each attention head takes a weighted mean of
    those rows, and the weights are the mean over the heads. They start uniform, sum to 1, and
    depend on neither node order nor the other graphs of a batch. Edges are read as undirected,
    without loops or repeats.

    The link loss is the root mean square of :math:`\mathbf{A} - \mathbf{S}\mathbf{S}^\top` and
    the entropy loss the mean entropy of the rows of :math:`\mathbf{S}`, so neither grows with the
    graph. Both are summed over the levels but the last, where they would reward giving all weight
    to one factor. Add them to your loss as they are.

    Args:
        in_channels (int): The size of each node's features, :obj:`-1` to infer it, or :obj:`0`
            to read degree, clustering and sectional curvature from the edges instead.
        num_factors (int): The number of weights.
        hidden_channels (int, optional): The size of the hidden features. (default: :obj:`16`)
        num_clusters ([int], optional): The clusters of each level before the last. With
            :obj:`()`, the attention pools the rows of a :class:`NodeGate`, and both losses are 0.
            (default: :obj:`(16, 8)`)
        heads (int, optional): The number of attention heads. (default: :obj:`4`)
        loss_scale (float, optional): The multiplier of both losses. (default: :obj:`0.01`)

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})` or :obj:`None`,
          edge indices :math:`(2, |\mathcal{E}|)`, batch vector :math:`(|\mathcal{V}|)` *(optional)*
        - **output:** weights :math:`(|\mathcal{G}|, K)`, link loss and entropy loss :math:`()`,
          each a mean over the graphs
    """

    def __init__(
        self,
        in_channels: int,
        num_factors: int,
        hidden_channels: int = 16,
        num_clusters: Sequence[int] = (16, 8),
        heads: int = 4,
        loss_scale: float = 0.01,
    ) -> None:
        super().__init__(in_channels, num_factors, hidden_channels, num_clusters)
        check_integer('heads', heads, 1)
        check_number('loss_scale', loss_scale, 0)
        self.loss_scale = loss_scale
        cluster_count = num_clusters[0] if num_clusters else num_factors
        self._pooled_size = cluster_count * (hidden_channels + 2 * cluster_count)
        self.attention = Linear(hidden_channels + num_factors, heads, bias=False)
        self.reset_parameters()

    def forward(
        self,
        x: Tensor | Data | None,
        edge_index: Adj | None = None,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        num_nodes: int | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        r"""Returns the weights, the link loss and the entropy loss.

        Args:
            x (torch.Tensor or Data, optional): The node features, :obj:`None` if
                :obj:`in_channels=0`, or a :class:`~torch_geometric.data.Data` or
                :class:`~torch_geometric.data.Batch` in place of all arguments.
            edge_index (torch.Tensor or SparseTensor): The edges, or the adjacency.
            batch (torch.Tensor, optional): The graph of each node. Without it, all nodes are pooled
                as one graph, as in :func:`~torch_geometric.nn.pool.global_mean_pool`.
                (default: :obj:`None`)
            batch_size (int, optional): The number of graphs. Without it, an accelerator
                synchronises. (default: from :obj:`batch`)
            num_nodes (int, optional): The number of nodes, where neither :obj:`x` nor
                :obj:`batch` is given. (default: from :obj:`edge_index`)
        """
        return self.weigh(*self.prepare(x, edge_index, batch, batch_size, num_nodes))

    def weigh(self, x: Tensor, graphs: SparseGraphs) -> tuple[Tensor, Tensor, Tensor]:
        r"""The rest of :meth:`forward`, after :meth:`prepare`."""
        check_tensor_memory(
            graphs.num_graphs * self._pooled_size,
            x,
            'Pooling the graphs of this batch',
            "Use a smaller batch, and number the graphs in 'batch' without gaps",
        )
        layers = [*self._list_layers(), self.attention]
        scale = self.loss_scale / max(graphs.num_graphs, 1)
        weight, link, entropy = run_network(weigh_graphs, x, graphs, layers, scale)
        return weight, link, entropy
