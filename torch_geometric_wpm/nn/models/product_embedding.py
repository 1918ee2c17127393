import torch
from torch import Tensor

from ...geometry import SpaceLike, as_space
from ...utils.validation import check_ids, check_integer
from .._embedding_model import EmbeddingModel, check_table_memory
from ..gate._weighting import Weighting
from ..gate.factor_weights import FactorWeights


class ProductEmbedding(EmbeddingModel):
    r"""A point of a weighted product space for each node, to train in your own loop with a plain
    optimiser. It stores tangent vectors at the origin, so no step of theirs or of the curvature
    can leave the space.

    .. code-block:: python

        model = ProductEmbedding(data.num_nodes, 'H2 x S2')
        model.set_graph(data.edge_index)
        loss = model.loss(rows, distances[rows])

    Args:
        num_nodes (int): The number of nodes.
        space (ProductSpace or str): The space, or its signature.
        weighting (str, optional): :obj:`'gate'`, which needs :meth:`set_graph`, :obj:`'free'` or
            :obj:`'uniform'`. (default: :obj:`'gate'`)
        sparse (bool, optional): Whether the gradient of :obj:`tangent` is sparse, as in
            :class:`torch.nn.Embedding`. (default: :obj:`False`)
    """

    def __init__(
        self, num_nodes: int, space: SpaceLike, weighting: Weighting = 'gate', sparse: bool = False
    ) -> None:
        super().__init__()
        check_integer('num_nodes', num_nodes, 0)
        self.num_nodes = num_nodes
        self.sparse = sparse
        self.space = as_space(space)
        check_table_memory(num_nodes, self.space)
        self.factor_weights = FactorWeights(self.space.num_factors, weighting)
        self.tangent = torch.nn.Parameter(torch.empty(num_nodes, self.space.dim))
        self._reset_embeddings()

    def _reset_embeddings(self) -> None:
        torch.nn.init.normal_(self.tangent, std=0.1 / self.space.dim**0.5)

    def set_graph(self, edge_index: Tensor) -> None:
        r"""Gives the gate the training edges."""
        self.factor_weights.set_graph(edge_index, self.num_nodes)

    def forward(self, index: Tensor | None = None) -> Tensor:
        r"""Returns the points of the nodes in :obj:`index`, or of all."""
        return self._get_points('index', index)

    def dist(self, src: Tensor, dst: Tensor) -> Tensor:
        r"""The weighted distance from each node of :obj:`src` to the matching one in :obj:`dst`."""
        points = self._get_points('src', src), self._get_points('dst', dst)
        return self.space.dist(*points, self.factor_weights()[0])

    def cdist(self, src: Tensor | None = None, dst: Tensor | None = None) -> Tensor:
        r"""The weighted distances from each node of :obj:`src` to each of :obj:`dst`.
        :obj:`None` means all nodes."""
        return self.space.cdist(*self._get_point_sets(src, dst), self.factor_weights()[0])

    def loss(
        self,
        src: Tensor | None,
        target: Tensor,
        dst: Tensor | None = None,
        squared: bool = False,
        smoothing: float = 0.0,
    ) -> Tensor:
        r"""The distortion of :meth:`cdist` against the true distances :obj:`target`, plus the
        gate's losses. See :meth:`ProductSpace.distortion_loss` for the other arguments."""
        weight, gate_loss = self.factor_weights()
        return gate_loss + self.space.distortion_loss(
            *self._get_point_sets(src, dst), target, weight, squared=squared, smoothing=smoothing
        )

    def _get_points(self, name: str, index: Tensor | None) -> Tensor:
        if index is None:
            index = torch.arange(self.num_nodes, device=self.tangent.device)
        else:
            check_ids(name, index, self.num_nodes, synchronize=False)
        tangent = torch.nn.functional.embedding(index, self.tangent, sparse=self.sparse)
        return self.space.expmap0(tangent)

    def _get_point_sets(self, src: Tensor | None, dst: Tensor | None) -> tuple[Tensor, Tensor]:
        columns = self._get_points('dst', dst)
        if dst is not None:
            return self._get_points('src', src), columns
        if src is None:
            return columns, columns
        check_ids('src', src, self.num_nodes, synchronize=False)
        return torch.nn.functional.embedding(src, columns), columns

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.num_nodes}, '{self.space.signature}', "
            f'weighting={self.factor_weights.weighting!r})'
        )
