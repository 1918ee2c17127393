import copy
import dataclasses
import functools
import math
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..geometry import ProductSpace
from ..geometry.summary import compute_pair_shares, format_factor_table, format_space_name
from ..graph import Adjacency, connected_components
from ..metrics.reconstruction import select_rows
from ..training import reset_torch_modes
from ..utils.archive import PathLike, load_archive, save_archive, wrap_load_errors
from ..utils.memory import check_tensor_memory
from ..utils.name_table import NameTable
from ..utils.optional import import_extra
from ..utils.queries import top_k
from ..utils.validation import check_integer, check_positive
from .extension import fit_new_nodes, reorder_graph, reorder_matrix
from .inputs import create_problem
from .pipeline import resolve_space
from .plot import plot_embedding
from .problem import Objective, Weighting
from .state import Geometry, Trial

_KIND, _VERSION = 'embedding', 2
_TENSORS = 'points', 'weight', 'share', 'edge_index', 'sampled_distances'
_FIELDS = 'distortion', 'mean_average_precision', 'estimated', 'weighting', 'node_names'
_VERSION_2_FIELDS = 'separates_components', 'objective', 'length_attr', 'fits_matrix'
_MAX_DISTORTION_INCREASE = 0.1  # Beyond twice the distortion, before `extend` warns.

Nodes = Tensor | np.ndarray | int | str | list[int] | list[str]


@dataclasses.dataclass(eq=False, repr=False)
class Embedding:
    r"""A graph's nodes as points of a weighted product space: what :func:`embed` returns.

    Args:
        points (torch.Tensor): The points, of shape :obj:`[num_nodes, dim]`.
        space (ProductSpace): Their space, in the units of the graph.
        weight (torch.Tensor): The weight of each factor, or the mean of :obj:`node_weight`.
        share (torch.Tensor): The part of the distance that each factor makes, on average.
        distortion (float): The mean of :math:`|d / d_G - 1|`.
        mean_average_precision (float): How well each node's neighbours come first.
        estimated (bool): Whether these two come from a sample of sources that were not trained
            on, as they do for huge graphs.
        weighting (str): How the weights were found.
        trials ([Trial]): The spaces that were tried, the best first.
        node_names ([str], optional): The name of each node. Methods take names as well as
            indices.
        edge_index (torch.Tensor): The graph's edges, each once.
        sampled_distances (torch.Tensor): The true and the embedded distance of some random pairs.
        separates_components (bool): Whether :meth:`dist` is infinite between components. It is
            :obj:`False` for a file of format version 1.
        node_weight (torch.Tensor, optional): With :obj:`weighting='node'`, the weights of each
            node, as :obj:`[num_nodes, num_factors]` with rows that sum to 1. Distances then use
            these and not :obj:`weight`.
        objective (str): What the points were fitted for.
        length_attr (str, optional): The attribute that the edge lengths were read from.
        fits_matrix (bool): Whether the input was a matrix of distances.
    """

    points: Tensor
    space: ProductSpace
    weight: Tensor
    share: Tensor
    distortion: float
    mean_average_precision: float
    estimated: bool
    weighting: Weighting
    trials: list[Trial]
    node_names: list[str] | None
    edge_index: Tensor
    sampled_distances: Tensor
    separates_components: bool = True
    node_weight: Tensor | None = None
    objective: Objective = 'distortion'
    length_attr: str | None = 'edge_length'
    fits_matrix: bool = False

    def __post_init__(self) -> None:
        shapes = [list(tensor.shape) for tensor in (self.points, self.weight, self.share)]
        if shapes != [[len(self.points), self.space.dim], *[[self.space.num_factors]] * 2]:
            raise ValueError(
                f'Points, weights and shares of shapes {shapes} do not fit {self.space.signature}'
            )
        expected = len(self.points), self.space.num_factors
        if self.node_weight is not None and self.node_weight.shape != expected:
            shape = list(self.node_weight.shape)
            raise ValueError(f"'node_weight' must have shape {list(expected)}, got {shape}")
        if self.node_names is not None and len(self.node_names) != len(self.points):
            raise ValueError(f'There are {len(self.node_names)} names for {len(self.points)} nodes')

    @property
    def _geometry(self) -> Geometry:
        weight = self.weight if self.node_weight is None else None
        return Geometry(self.points, self.space, weight, self.node_weight)

    @property
    def effective_curvature(self) -> Tensor:
        r"""Each factor's curvature over its weight, the curvature of the weighted metric."""
        return self.space.curvature / self.weight

    @property
    def node_share(self) -> Tensor:
        r"""For each node, the part of the lengths of its edges that each factor makes, as
        :obj:`[num_nodes, num_factors]`. A node without edges has :obj:`share`."""
        points, space, (src, dst) = self.points, self.space, self.edge_index
        weight = self._geometry.compute_pair_weight(src, dst)
        shares = compute_pair_shares(weight * space.factor_dist2(points[src], points[dst]), space.p)
        total = self.share.new_zeros(len(points), space.num_factors)
        total = total.index_add_(0, src, shares).index_add_(0, dst, shares)
        return (total / total.sum(1, keepdim=True)).where(total.any(1, keepdim=True), self.share)

    @property
    def dominant_factor(self) -> Tensor:
        r"""For each node, the factor with the largest :obj:`node_share`. The largest weight would
        say little, since a factor's curvature can offset its weights."""
        return self.node_share.argmax(1)

    def index(self, nodes: Nodes) -> Tensor:
        r"""Converts nodes to a tensor of indices. Strings are names and tensors are indices. Any
        other integer is an index, and raises a :class:`ValueError` if it names another node.
        A tuple is one node if it is a name, as in the grids of networkx."""
        index = torch.as_tensor(self._resolve_names(nodes), device=self.points.device)
        if index.numel() and (index.is_floating_point() or index.dtype == torch.bool):
            raise TypeError(f'Node indices must be integers, got {index.dtype}')
        for extreme in map(int, index.aminmax()) if index.numel() else ():
            if not 0 <= extreme < len(self.points):
                raise IndexError(f'Index {extreme} is out of range for {len(self.points)} nodes')
        return index.long()

    def _resolve_names(self, nodes: Any) -> Any:
        if isinstance(nodes, str):
            if nodes not in self._name_to_index:
                suggestions = NameTable(self._name_to_index).format_suggestions(nodes)
                raise KeyError(f'The graph has no node named {nodes!r}{suggestions}')
            return self._name_to_index[nodes]
        if isinstance(nodes, int):
            if self.node_names and self._name_to_index.get(str(nodes), nodes) != nodes:
                raise ValueError(
                    f'{nodes} is ambiguous: the node of that name has another index. Pass '
                    f"'{nodes}' for the name, or torch.tensor({nodes}) for the index"
                )
        elif isinstance(nodes, tuple) and self._is_tuple_name(nodes):
            return self._resolve_names(str(nodes))
        elif isinstance(nodes, Tensor | float):
            return nodes
        elif hasattr(nodes, 'tolist'):
            return self._resolve_names(nodes.tolist())
        elif isinstance(nodes, Iterable):
            return [self._resolve_names(node) for node in nodes]
        else:
            raise TypeError(f'A node must be a name or an index, got {nodes!r:.100}')
        return nodes

    def _is_tuple_name(self, nodes: tuple[Any, ...]) -> bool:
        """Among nodes that tuples name, a tuple of integers is never a sequence of indices."""
        has_tuple_names = self.node_names is not None and self.node_names[0].startswith('(')
        is_numeric = all(isinstance(node, int) for node in nodes)
        return str(nodes) in self._name_to_index or (has_tuple_names and is_numeric)

    @functools.cached_property
    def _name_to_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.node_names or ())}

    @functools.cached_property
    def _labels(self) -> Tensor | None:
        """The component of each node, or `None` if the graph is connected."""
        graph = Adjacency.from_edge_index(self.edge_index, num_nodes=len(self.points))
        labels = torch.from_numpy(connected_components(graph))
        return labels.to(self.points.device) if labels.any() else None

    def dist(self, src: Nodes, dst: Nodes) -> Tensor:
        r"""The distance from each node of :obj:`src` to its partner in :obj:`dst`, in the units
        of the graph. It is :obj:`inf` between nodes that no path joins."""
        endpoints = torch.broadcast_tensors(self.index(src), self.index(dst))
        check_tensor_memory(
            3 * endpoints[0].numel(), endpoints[0], 'These pairs', 'Take them in batches'
        )
        pairs = torch.stack(endpoints)
        points, space, weight, node_weight = self._geometry
        dist = space.edge_dist(points, points, pairs.view(2, -1), weight, node_weight=node_weight)
        if self.separates_components and self._labels is not None:
            dist = dist.masked_fill(torch.ne(*self._labels[pairs.view(2, -1)]), math.inf)
        return dist.view(pairs.shape[1:])

    def nearest(self, nodes: Nodes, k: int = 10) -> tuple[Tensor, Tensor]:
        r"""Returns the distances and indices of the :obj:`k` other nodes of the same component
        that are closest to each of :obj:`nodes`, the closest first. Missing entries have the
        distance :obj:`inf` and the out-of-range index :obj:`num_nodes`."""
        check_integer('k', k, 1)
        k = min(k, len(self.points) - 1)
        index = self.index(nodes)
        queries, (points, space, weight, node_weight) = index.reshape(-1), self._geometry

        def compute_scores(rows: slice) -> Tensor:
            x, pair = select_rows(points, node_weight, queries[rows])
            dist = space.cdist(x, points, weight, node_weight=pair)
            if self._labels is not None:
                dist.masked_fill_(self._labels[queries[rows], None] != self._labels, math.inf)
            return dist.scatter_(1, queries[rows, None], math.inf).neg_()

        scores, indices = top_k(compute_scores, queries, len(self.points), k, dim=self.space.dim)
        return -scores.view(*index.shape, k), indices.view(*index.shape, k)

    def extend(
        self,
        larger_data: Any,
        *,
        length_attr: str | None = 'auto',
        seed: int = 0,
        effort: float = 1.0,
        progress: bool = True,
    ) -> 'Embedding':
        r"""Returns an embedding of a graph that has grown. Only the new nodes are fitted: the
        other points, the space and the weights are those of this embedding, which is unchanged.

        Nodes are matched by name. Without names, the new nodes must come last. The result has the
        node order of :obj:`larger_data`, and its metrics are those of that whole graph. It warns
        if the distortion is far above that of this embedding.

        Args:
            larger_data: The old and the new nodes with all their edges, in any form that
                :func:`embed` takes, or the larger matrix for a result of :func:`embed_distances`.
            length_attr (str, optional): As in :func:`embed`. :obj:`'auto'` is that of the first
                fit, which a file of format version 1 does not hold. (default: :obj:`'auto'`)
            seed (int, optional): Fixes the result. (default: :obj:`0`)
            effort (float, optional): Multiplies the work done. (default: :obj:`1.0`)
            progress (bool, optional): Whether long runs show a bar. (default: :obj:`True`)
        """
        check_integer('seed', seed, 0)
        check_positive('effort', effort)
        count, device = len(self.points), self.points.device
        length_attr = self.length_attr if length_attr == 'auto' else length_attr
        source: Adjacency | np.ndarray
        with reset_torch_modes():
            if self.fits_matrix:
                source, names, order = reorder_matrix(larger_data, self.node_names, count)
            else:
                source, names, order = reorder_graph(
                    larger_data, self.node_names, count, length_attr
                )
            old = self.to('cpu')._geometry
            unit_space, fixed_space = resolve_space(old.space, None)
            problem = create_problem(
                source, [unit_space], fixed_space, self.weighting, self.objective, seed, effort,
                device, distributed=False, fixed_count=count,
            )  # fmt: skip
            fields = fit_new_nodes(problem, old, self.distortion, order, seed, progress)
        if fields['distortion'] > 2 * self.distortion + _MAX_DISTORTION_INCREASE:
            warnings.warn(
                f'D_avg rose from {self.distortion:.3f} to {fields["distortion"]:.3f}. Check that '
                "'larger_data' has its lengths in the units of the first fit. If it has, the fixed "
                'points do not suit it: embed it anew',
                stacklevel=2,
            )
        fields.update(node_names=names, separates_components=True, length_attr=length_attr)
        return dataclasses.replace(self, **fields).to(device)

    def to_dataframe(self) -> Any:
        r"""Returns a :class:`pandas.DataFrame` with a row for each node, indexed by its name. It
        needs the :obj:`formats` extra.

        The column :obj:`factor1_x0` is the first coordinate in the second factor. Node weights add
        :obj:`factor0_weight` and so on, and :obj:`dominant_factor`. A disconnected graph adds
        :obj:`component`. :obj:`attrs` holds the signature, :obj:`p`, curvatures and weights.
        """
        pandas, space = import_extra('pandas', 'formats'), self.space
        names = [f'factor{k}_x{i}' for k, dim in enumerate(space.dims) for i in range(dim)]
        columns = dict(zip(names, self.points.T, strict=True))
        if self.node_weight is not None:
            columns |= {f'factor{k}_weight': values for k, values in enumerate(self.node_weight.T)}
            columns['dominant_factor'] = self.dominant_factor
        if self._labels is not None:
            columns['component'] = self._labels
        index = pandas.Index(self.node_names or range(len(self.points)), name='node')
        table = pandas.DataFrame({k: v.numpy(force=True) for k, v in columns.items()}, index)
        table.attrs.update(signature=str(space.signature), p=space.p)
        table.attrs.update(curvature=space.curvature.tolist(), weight=self.weight.tolist())
        return table

    def _get_tensors(self) -> dict[str, Tensor]:
        tensors = {name: getattr(self, name) for name in (*_TENSORS, 'node_weight')}
        return {name: tensor for name, tensor in tensors.items() if tensor is not None}

    def to(self, device: torch.device | str) -> 'Embedding':
        r"""Returns a copy on another device."""
        tensors: dict[str, Any] = {
            name: tensor.to(device) for name, tensor in self._get_tensors().items()
        }
        return dataclasses.replace(self, space=copy.deepcopy(self.space).to(device), **tensors)

    plot = plot_embedding

    def save(self, path: PathLike) -> None:
        r"""Writes a file that :meth:`load` reads. An existing file is replaced atomically."""
        fields = {name: getattr(self, name) for name in (*_FIELDS, *_VERSION_2_FIELDS)}
        fields.update(signature=str(self.space.signature), p=self.space.p, trials=self.trials)
        tensors, fields['class_name'] = self._get_tensors(), type(self).__name__
        save_archive(path, _KIND, _VERSION, fields, {**tensors, 'curvature': self.space.curvature})

    @classmethod
    def load(cls, path: PathLike) -> 'Embedding':
        r"""Reads a file that :meth:`save` wrote, onto the CPU. Nothing in it is unpickled."""
        fields, tensors = load_archive(path, _KIND, _VERSION)
        subclasses = {subclass.__name__: subclass for subclass in cls.__subclasses__()}
        with wrap_load_errors(path):
            stored: dict[str, Any] = {'separates_components': False, **fields, **tensors}
            optional = {*_VERSION_2_FIELDS, 'node_weight'} & stored.keys()
            curvature = tensors['curvature']
            space = ProductSpace(fields['signature'], curvature, learnable=False, p=fields['p'])
            return subclasses.get(fields.get('class_name', ''), cls)(
                space=space.to(curvature.dtype),
                trials=[Trial(*trial) for trial in fields['trials']],
                **{name: stored[name] for name in (*_FIELDS, *_TENSORS, *optional)},
            )

    def __repr__(self) -> str:
        names = (
            '' if not self.node_names else f' ({", ".join(map(repr, self.node_names[:3]))}, ...)'
        )
        lines = [
            f'Embedding of {len(self.points):,} nodes{names} in '
            f'{format_space_name(self.space.signature, self.space.p)}, {self.weighting} weights',
            f'D_avg {self.distortion:.4f}, mAP {self.mean_average_precision:.4f}'
            + (' (estimates, from sources that were not trained on)' if self.estimated else ''),
            *format_factor_table(self.space, self.weight, self.share),
        ]
        if len(self.trials) > 1:
            lines.append('Candidate spaces, by loss:')
            for signature, p, loss, runs in self.trials:
                lines.append(f'  {loss:.4f}  {format_space_name(signature, p)} ({runs} runs)')
        return '\n'.join(lines)
