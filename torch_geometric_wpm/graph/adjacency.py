"""The validated, undirected graph representation that all graph algorithms take."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..utils.memory import check_memory
from .edge_keys import compute_edge_keys

MAX_NODES = 2**31 - 1
RENUMBER_HINT = 'If most ids are unused, renumber them with torch.unique(ids, return_inverse=True)'

_BYTES_PER_NODE = 80  # The minimum that any algorithm allocates, excluding the edges.
_MIN_RESCALED_LENGTH = 1e-150  # Its square and its inverse still fit in float64.


@dataclass(frozen=True, eq=False)
class Adjacency:
    r"""A simple undirected graph in compressed sparse rows. Build it with :meth:`from_edge_index`.

    The neighbours of node :obj:`v` are :obj:`indices[indptr[v]:indptr[v + 1]]`, in ascending
    order, and every edge is listed from both endpoints.

    Args:
        indptr (np.ndarray): The row offsets, :obj:`int64` of shape :obj:`[num_nodes + 1]`.
        indices (np.ndarray): The neighbours, :obj:`int32` of shape :obj:`[2 * num_edges]`.
        lengths (np.ndarray, optional): The :obj:`float64` length of each entry of :obj:`indices`,
            or :obj:`None` to count hops. (default: :obj:`None`)
    """

    indptr: np.ndarray
    indices: np.ndarray
    lengths: np.ndarray | None = None

    def __post_init__(self) -> None:
        check_adjacency(self)

    @classmethod
    def from_edge_index(
        cls, edge_index: Tensor, edge_weight: Tensor | None = None, num_nodes: int | None = None
    ) -> 'Adjacency':
        r"""Reads edges as undirected, drops self-loops, and keeps the shortest of repeated edges.

        Args:
            edge_index (torch.Tensor): The edges, of shape :obj:`[2, num_edges]`, on any device.
            edge_weight (torch.Tensor, optional): Their lengths, positive and finite, of shape
                :obj:`[num_edges]` or :obj:`[num_edges, 1]`. (default: :obj:`None`)
            num_nodes (int, optional): The number of nodes. (default: the largest id plus one)
        """
        edges = as_edge_array(edge_index)
        num_nodes = resolve_num_nodes(edges, num_nodes)
        is_non_loop = edges[0] != edges[1]
        lengths = (
            None if edge_weight is None else _validate_lengths(edge_weight, edges, is_non_loop)
        )
        if not is_non_loop.all():
            edges = edges.compress(is_non_loop, axis=1)
            lengths = None if lengths is None else lengths[is_non_loop]
        keys, bits, lengths = compute_edge_keys(edges, lengths)
        indptr = keys.searchsorted(np.arange(num_nodes + 1, dtype=np.int64) << bits)
        return cls._from_valid_arrays(indptr, (keys & ((1 << bits) - 1)).astype(np.int32), lengths)

    @classmethod
    def _from_valid_arrays(
        cls, indptr: np.ndarray, indices: np.ndarray, lengths: np.ndarray | None
    ) -> 'Adjacency':
        """Skips `check_adjacency`, which takes a tenth of the time of a call on a small graph."""
        adjacency = object.__new__(cls)
        vars(adjacency).update(indptr=indptr, indices=indices, lengths=lengths)
        return adjacency

    @property
    def num_nodes(self) -> int:
        return len(self.indptr) - 1

    @property
    def num_edges(self) -> int:
        """The number of undirected edges."""
        return len(self.indices) // 2

    @property
    def degree(self) -> np.ndarray:
        """The number of neighbours of each node."""
        return self.indptr[1:] - self.indptr[:-1]

    def entries_of(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each arc from :obj:`nodes`, its index in :obj:`nodes` and in :obj:`indices`."""
        stops = self.indptr[nodes + 1]
        degree = stops - self.indptr[nodes]
        row = np.arange(len(nodes)).repeat(degree)
        return row, np.arange(len(row)) + (stops - degree.cumsum())[row]

    def rescaled(self) -> tuple['Adjacency', float]:
        """Returns the graph with lengths of at most 2, whose squares cannot overflow, and their
        unit. Equal lengths become hop counts, which are much faster to search."""
        if self.lengths is None:
            return self, 1.0
        max_length = float(self.lengths.max(initial=0.0)) or 1.0
        if (self.lengths == max_length).all():
            return Adjacency(self.indptr, self.indices), max_length
        # A power of two divides without rounding.
        unit = 2.0 ** min(math.ceil(math.log2(max_length)), 1023)
        lengths = np.maximum(self.lengths / unit, _MIN_RESCALED_LENGTH)
        return Adjacency(self.indptr, self.indices, lengths), unit

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}(num_nodes={self.num_nodes}, num_edges={self.num_edges}, '
            f'has_lengths={self.lengths is not None})'
        )


def edge_lengths(data: Any, length_attr: str | None = 'edge_length') -> Tensor | None:
    r"""Returns the edge lengths of a graph, or :obj:`None` if distances count hops.

    PyG's :obj:`edge_weight` and networkx's :obj:`weight` may hold strengths or lengths. If the
    graph has no :obj:`edge_length` and either of them varies between edges, the default raises a
    :obj:`ValueError`.

    Args:
        data (torch_geometric.data.Data): The graph, or one edge type of a heterogeneous graph.
        length_attr (str, optional): The attribute that holds lengths, or :obj:`None` to count
            hops. Only the default may be absent. (default: :obj:`'edge_length'`)
    """
    if length_attr is None:
        return None
    if length_attr in data:
        return data[length_attr]
    if length_attr != 'edge_length':
        raise ValueError(
            f'The graph has no attribute {length_attr!r} to take edge lengths from; '
            f'it has {sorted(data.keys())}'
        )
    check_constant_weights([data])
    return None


def check_constant_weights(edge_stores: Sequence[Any]) -> None:
    """Raises if counting hops would silently discard the edge weights of `edge_stores`."""
    for name in 'edge_weight', 'weight':
        distinct_values = set()
        for store in edge_stores:
            if name not in store or 'edge_index' not in store:
                continue
            weights = store[name]
            weights = weights.double().numpy(force=True) if isinstance(weights, Tensor) else weights
            weights = np.asarray(weights)
            # 'weight' may also be an attribute of the nodes or of the graph.
            if weights.size and weights.shape[:1] == store['edge_index'].shape[1:]:
                distinct_values.add(weights.flat[0])
                distinct_values.add(weights.flat[(weights != weights.flat[0]).argmax()])
        if len(distinct_values) > 1:
            raise ValueError(
                f"The graph has no 'edge_length', and its {name!r} is not constant. Pass "
                f'length_attr={name!r} if these values are lengths (larger means farther apart), '
                'or length_attr=None to ignore them and count hops'
            )


def check_adjacency(adjacency: Adjacency) -> None:
    """Validates the arrays. They are writable and the kernels do not check bounds, so every public
    function that takes an `Adjacency` calls this again."""
    if not isinstance(adjacency, Adjacency):
        raise TypeError(
            f'Expected an Adjacency, got {type(adjacency).__name__}. Use Adjacency.from_edge_index'
        )
    indptr, indices, lengths = adjacency.indptr, adjacency.indices, adjacency.lengths
    if not (
        _is_vector(indptr, np.int64)
        and _is_vector(indices, np.int32)
        and 0 <= adjacency.num_nodes <= MAX_NODES
        and (indptr[0], indptr[-1]) == (0, len(indices))
        and (indptr[1:] >= indptr[:-1]).all()
        and (len(indices) == 0 or indices.view(np.uint32).max() < adjacency.num_nodes)
        and (
            lengths is None
            or (
                _is_vector(lengths, np.float64)
                and len(lengths) == len(indices)
                and lengths.min(initial=1) > 0
            )
        )
    ):
        raise ValueError(
            'indptr, indices and lengths are not a valid CSR graph. Use Adjacency.from_edge_index'
        )


def _is_vector(array: np.ndarray, dtype: type) -> bool:
    # A masked array would hide entries from the checks, but not from the kernels.
    return type(array) in (np.ndarray, np.memmap) and array.ndim == 1 and array.dtype == dtype


def check_batch(adjacency: Adjacency, batch: Tensor) -> None:
    if batch.shape != (adjacency.num_nodes,):
        raise ValueError(
            f"'batch' must have shape [{adjacency.num_nodes}], got {list(batch.shape)}"
        )
    graph = batch.cpu().numpy()
    if (graph.repeat(adjacency.degree) != graph[adjacency.indices]).any():
        raise ValueError("'edge_index' connects nodes that 'batch' assigns to different graphs")


def as_edge_array(edge_index: Tensor) -> np.ndarray:
    """Converts `edge_index` to int64, validating its shape and dtype but not its values."""
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        actual = edge_index.layout if isinstance(edge_index, Tensor) else type(edge_index).__name__
        raise TypeError(
            f"'edge_index' must be a dense tensor of shape [2, num_edges], got {actual}"
        )
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(
            f"'edge_index' must have shape [2, num_edges], got {list(edge_index.shape)}"
        )
    dtype = edge_index.dtype
    if edge_index.numel() and (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool):
        raise TypeError(f"'edge_index' must contain integers, got {dtype}")
    if hasattr(edge_index, 'as_tensor'):  # PyG's EdgeIndex subclass has no `numpy`.
        edge_index = edge_index.as_tensor()
    return edge_index.to('cpu', torch.int64).numpy()


def resolve_num_nodes(edges: np.ndarray, num_nodes: int | None) -> int:
    min_index, max_index = (int(edges.min()), int(edges.max())) if edges.size else (0, -1)
    if min_index < 0:
        raise ValueError(f"'edge_index' contains the negative node id {min_index}")
    num_nodes = max_index + 1 if num_nodes is None else operator.index(num_nodes)
    if not 0 <= num_nodes <= MAX_NODES:
        raise ValueError(
            f'The number of nodes must be between 0 and {MAX_NODES}, got {num_nodes}. '
            + RENUMBER_HINT
        )
    if max_index >= num_nodes:
        raise ValueError(f"'edge_index' contains node {max_index}, but there are {num_nodes} nodes")
    check_memory(_BYTES_PER_NODE * num_nodes, f'A graph of {num_nodes:,} nodes', RENUMBER_HINT)
    return num_nodes


def _validate_lengths(
    edge_weight: Tensor, edges: np.ndarray, is_non_loop: np.ndarray
) -> np.ndarray:
    if not isinstance(edge_weight, Tensor):
        raise TypeError(f'Edge lengths must be a tensor, got {type(edge_weight).__name__}')
    if edge_weight.is_complex():
        raise TypeError(f'Edge lengths must be real, got {edge_weight.dtype}')
    if edge_weight.shape not in [(len(is_non_loop),), (len(is_non_loop), 1)]:
        raise ValueError(
            f'Edge lengths must have shape [{len(is_non_loop)}], one for each edge, '
            f'got {list(edge_weight.shape)}'
        )
    lengths = edge_weight.double().numpy(force=True).reshape(-1)
    is_invalid = is_non_loop & ~((lengths > 0) & (lengths < np.inf))
    if is_invalid.any():
        edge = is_invalid.argmax()
        raise ValueError(
            f'Edge lengths must be positive and finite, but the edge from node {edges[0, edge]} '
            f'to node {edges[1, edge]} has length {lengths[edge]:g}'
        )
    return lengths
