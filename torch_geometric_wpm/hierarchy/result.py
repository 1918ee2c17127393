import copy
import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor

from ..embedding.result import Embedding, Nodes
from ..geometry.summary import format_space_name
from ..graph.adjacency import as_edge_array, resolve_num_nodes
from ..graph.closure import Closure, compute_closure
from ..io.convert import GraphLike
from ..utils.archive import PathLike
from ..utils.modes import cpu_by_default
from ..utils.validation import check_integer
from .fit import FitOptions, fit_hierarchy, read_hierarchy
from .prediction import AncestorSearch


@dataclasses.dataclass(eq=False, repr=False)
class HierarchyEmbedding(Embedding):
    r"""The :class:`Embedding` that :func:`embed_hierarchy` returns.

    Its :obj:`points` are :obj:`float64`, since they lie too close to the boundary of the ball for
    :obj:`float32`. :obj:`mean_average_precision` is that of
    :func:`~torch_geometric_wpm.metrics.rank_ancestors`, and is :obj:`estimated` from 2,000 nodes in
    a hierarchy of more than 5,000. :obj:`edge_index` has the edges from each node to its direct
    parents. Distances do not approximate path lengths, so :obj:`distortion` is NaN.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampled_distances.numel():
            raise ValueError("It is a result of 'embed', not a hierarchy. Use Embedding.load")

    @functools.cached_property
    def _closure(self) -> Closure:
        return compute_closure(self.edge_index, len(self.points), self.node_names)

    @functools.cached_property
    def _labels(self) -> None:
        """The trees of a forest are trained against each other, so their distances are valid."""

    @functools.cached_property
    def _search(self) -> AncestorSearch:
        return AncestorSearch(self._closure, self.points, self.space, self.weight)

    @property
    def depth(self) -> Tensor:
        r"""The number of edges on each node's longest path to a root."""
        return torch.tensor(self._closure.depth, device=self.points.device)

    def predict_ancestors(self, nodes: Nodes, k: int = 5, exclude_known: bool = False) -> list[Any]:
        r"""Returns the :obj:`k` most likely ancestors of a node as :obj:`[(name, score), ...]`, or
        such a list for each of several nodes. The score is the negative distance, and a node
        without a name is given by its index. Descendants are never candidates.

        Args:
            nodes (str or int or list): The names or the indices.
            k (int, optional): The length of each list, if there are that many candidates. A node
                with fewer ancestors gets its closest other nodes after them. (default: :obj:`5`)
            exclude_known (bool, optional): Whether to leave out the ancestors that the hierarchy
                has already, which suggests missing edges. (default: :obj:`False`)
        """
        check_integer('k', k, 1)
        names = self.node_names or range(len(self.points))

        def predict_for_node(node: int) -> list[tuple[str | int, float]]:
            indices, distances = self._search.find_closest(node, k, exclude_known)
            return [(names[i], -dist) for i, dist in zip(indices, distances, strict=True)]

        if isinstance(nodes, str):  # Skips the conversion to a tensor.
            return predict_for_node(self._resolve_names(nodes))
        predictions = list(map(predict_for_node, (index := self.index(nodes)).flatten().tolist()))
        return predictions if index.dim() else predictions[0]

    def extend(  # type: ignore[override]
        self,
        larger_data: GraphLike,
        *,
        reverse: bool = False,
        seed: int = 0,
        effort: float = 1.0,
        progress: bool = True,
        checkpoint: PathLike | None = None,
    ) -> 'HierarchyEmbedding':
        r"""Returns an embedding with the nodes and edges of :obj:`larger_data` added. The old
        nodes keep their points, and no old edge is removed.

        The result has the node order of :obj:`larger_data` if that has all the old nodes.
        Otherwise the old nodes keep their indices, and the new ones follow them.

        Args:
            larger_data: The larger hierarchy, or only its new edges. Nodes are matched by name,
                and a node without a name is named by its index.

        The other arguments are those of :func:`embed_hierarchy`. :obj:`reverse` describes
        :obj:`larger_data`, whatever it was in the first fit.
        """
        with cpu_by_default():
            edge_index, num_nodes, names = read_hierarchy(larger_data, reverse)
            resolve_num_nodes(edges := as_edge_array(edge_index), num_nodes)
            old_names = self.node_names or map(str, range(len(self.points)))
            indices = {name: index for index, name in enumerate(old_names)}
            new_names = names or list(map(str, range(num_nodes)))
            if len(indices) < len(self.points) or len(set(new_names)) < num_nodes:
                raise ValueError("'extend' matches nodes by name, so 'node_names' must be distinct")
            if indices.keys().isdisjoint(new_names):
                raise ValueError(
                    f"'larger_data' shares no node with the embedding: its names start with "
                    f'{new_names[:3]}, and those of the embedding with {list(indices)[:3]}'
                )
            mapping = torch.tensor([indices.setdefault(name, len(indices)) for name in new_names])
            edge_index = torch.cat([self.edge_index.cpu(), mapping[torch.from_numpy(edges)]], dim=1)
        node_names = list(indices) if names or self.node_names else None
        try:
            closure = compute_closure(edge_index, len(indices), node_names)
        except ValueError as error:
            remedy = f"If 'larger_data' has the opposite direction, pass reverse={not reverse}"
            raise ValueError(f'{error}\n{remedy}') from error
        options = FitOptions(seed, effort, self.points.device, progress, checkpoint)
        fields = fit_hierarchy(closure, copy.deepcopy(self.space).cpu(), self.points, options)
        if num_nodes == len(indices):
            mapping = mapping.to(self.points.device)
            fields['points'] = fields['points'][mapping]
            fields['edge_index'] = mapping.argsort()[fields['edge_index']]
            node_names = names
        return HierarchyEmbedding(node_names=node_names, **fields)

    def to_dataframe(self) -> Any:
        r"""Returns the table of :meth:`Embedding.to_dataframe`, with a column :obj:`depth`."""
        table = super().to_dataframe()
        table['depth'] = self._closure.depth
        return table

    def __repr__(self) -> str:
        return (
            f'HierarchyEmbedding of {len(self.points):,} nodes of depth up to '
            f'{int(self.depth.max())} in {format_space_name(self.space.signature, self.space.p)}\n'
            f'mAP {self.mean_average_precision:.4f} over {self._closure.pairs.shape[1]:,} ancestors'
            + (' (an estimate, from a sample of the nodes)' if self.estimated else '')
        )
