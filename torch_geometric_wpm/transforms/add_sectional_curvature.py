import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..graph.curvature import NUM_SOURCES, check_sampling, sectional_curvature
from ._attributes import set_node_attribute
from ._base import GeometryTransform, check_attr_name
from ._homogeneous import get_homogeneous_edges


class AddSectionalCurvature(GeometryTransform):
    r"""Gives each node its :func:`~torch_geometric_wpm.graph.sectional_curvature`, of shape
    :obj:`[num_nodes]`: negative where the graph branches like a tree, positive on cycles.

    Edges are read as undirected. A :class:`~torch_geometric.data.HeteroData` is measured as one
    graph, and each node type gets its part.

    Args:
        attr_name (str, optional): The attribute to set, or :obj:`None` to append a column to
            :obj:`x`. An integer :obj:`x` then becomes floating-point.
            (default: :obj:`'sectional_curvature'`)
        length_attr (str, optional): The attribute with the edge lengths (not strengths), or
            :obj:`None` to count hops. Only the default may be absent.
            (default: :obj:`'edge_length'`)
        max_exact_nodes (int, optional): Components of up to this size are exact, and larger ones
            are estimated. :obj:`math.inf` disables the limit. (default: 100,000 for hop counts,
            and with lengths as many sources as take about a second)
        num_sources (int, optional): The minimum number of source nodes per estimated component.
            (default: :obj:`128`)
        seed (int, optional): The seed of the source sample. (default: :obj:`0`)
    """

    def __init__(
        self,
        attr_name: str | None = 'sectional_curvature',
        length_attr: str | None = 'edge_length',
        max_exact_nodes: float | None = None,
        num_sources: int = NUM_SOURCES,
        seed: int = 0,
    ) -> None:
        if attr_name is not None:
            check_attr_name(attr_name)
            if 'edge' in attr_name:
                raise ValueError(
                    f"'attr_name' must not contain 'edge', got {attr_name!r}: PyG treats such "
                    'an attribute as an edge attribute if num_nodes == num_edges'
                )
        check_sampling(max_exact_nodes, num_sources, seed)
        self.attr_name = attr_name
        self.length_attr = length_attr
        self.max_exact_nodes = max_exact_nodes
        self.num_sources = num_sources
        self.seed = seed

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        curvature = sectional_curvature(
            *get_homogeneous_edges(data, self.length_attr),
            max_exact_nodes=self.max_exact_nodes,
            num_sources=self.num_sources,
            seed=self.seed,
        )
        stores = data.node_stores
        parts = [curvature]
        if isinstance(data, HeteroData):
            # Saving a view would save the storage of all node types.
            parts = [part.clone() for part in curvature.split([s.num_nodes for s in stores])]
        for store, part in zip(stores, parts, strict=False):
            if self.attr_name is None:
                set_node_attribute(data, store, 'x', _append_column(store.get('x'), part))
            else:
                set_node_attribute(data, store, self.attr_name, part)
        return data


def _append_column(x: Tensor | None, values: Tensor) -> Tensor:
    column = values.unsqueeze(1)
    if x is None:
        return column
    if x.dim() not in (1, 2) or x.size(0) != len(values):
        raise ValueError(
            f"To append a column, 'x' must have shape [{len(values)}, num_features], "
            f'got {list(x.shape)}'
        )
    dtype = x.dtype if x.is_floating_point() else torch.promote_types(x.dtype, values.dtype)
    x, column = (x.unsqueeze(1) if x.dim() == 1 else x).to(dtype), column.to(x.device, dtype)
    if x.layout == torch.strided:
        return torch.cat([x, column], dim=1)
    concatenated = torch.cat([x.to_sparse_coo(), column.to_sparse_coo()], dim=1).coalesce()
    return concatenated.to_sparse(layout=x.layout)
