import warnings
from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData

from ..graph.adjacency import Adjacency, check_batch
from ..graph.delta import MAX_MEMORY, MAX_WORK, check_budget, compute_delta_bounds
from ..graph.precision import describe_range_violation
from ._attributes import set_graph_attribute
from ._base import GeometryTransform, check_attr_name
from ._homogeneous import get_homogeneous_edges


class AddHyperbolicity(GeometryTransform):
    r"""Gives a graph its four-point :func:`~torch_geometric_wpm.graph.hyperbolicity`
    :math:`\delta`, which is 0 for a tree. It sets three attributes of shape :obj:`[1]`, or
    :obj:`[num_graphs]` on a batch:

    * :obj:`hyperbolicity`: :math:`\delta`, or a proven lower bound if a limit was reached;
    * :obj:`hyperbolicity_upper`: a proven upper bound;
    * :obj:`hyperbolicity_exact`: whether the two are equal.

    Edges are read as undirected. A :class:`~torch_geometric.data.HeteroData` is measured as one
    graph.

    Args:
        attr_name (str, optional): The first attribute, and the prefix of the other two.
            (default: :obj:`'hyperbolicity'`)
        length_attr (str, optional): The attribute with the edge lengths (not strengths), or
            :obj:`None` to count hops. Only the default may be absent.
            (default: :obj:`'edge_length'`)
        max_work (float, optional): The budget of the exact search in each graph, in bytes of
            distances read. :obj:`math.inf` disables the limit. (default: :obj:`10**12`)
        max_memory (float, optional): The bytes that the matrices of one biconnected block may
            take: 3 for each pair of nodes, or 9 with lengths. (default: :obj:`2**30`)
    """

    def __init__(
        self,
        attr_name: str = 'hyperbolicity',
        length_attr: str | None = 'edge_length',
        max_work: float = MAX_WORK,
        max_memory: float = MAX_MEMORY,
    ) -> None:
        check_attr_name(attr_name)
        check_budget(max_work, max_memory)
        self.attr_name = attr_name
        self.length_attr = length_attr
        self.max_work = max_work
        self.max_memory = max_memory

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        edge_index, lengths, num_nodes = get_homogeneous_edges(data, self.length_attr)
        adjacency = Adjacency.from_edge_index(edge_index, lengths, num_nodes)
        if message := describe_range_violation(adjacency, torch.get_default_dtype()):
            warnings.warn(message, stacklevel=3)
        is_batch = isinstance(data, Batch)
        graphs = _split_batch(data, adjacency, edge_index, lengths) if is_batch else [adjacency]
        bounds = [
            compute_delta_bounds(graph, self.max_work, self.max_memory)[:2] for graph in graphs
        ]
        for suffix, values in [
            ('', [lower for lower, _ in bounds]),
            ('_upper', [upper for _, upper in bounds]),
            ('_exact', [lower == upper for lower, upper in bounds]),
        ]:
            tensor = torch.tensor(values, device=edge_index.device)
            set_graph_attribute(data, self.attr_name + suffix, tensor)
        return data


def _split_batch(
    data: Batch, adjacency: Adjacency, edge_index: Tensor, lengths: Tensor | None
) -> Iterator[Adjacency]:
    """Each graph of a batch, without its isolated nodes."""
    batch = torch.cat([store.batch for store in data.node_stores])
    check_batch(adjacency, batch)
    graph_of_edge = batch[edge_index[0].long()]
    counts = graph_of_edge.bincount(minlength=data.num_graphs).tolist()
    for edges in graph_of_edge.argsort().split(counts):
        local_index = edge_index[:, edges].unique(return_inverse=True)[1]
        yield Adjacency.from_edge_index(local_index, None if lengths is None else lengths[edges])
