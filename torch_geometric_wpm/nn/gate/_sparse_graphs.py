"""A batch of graphs as the gates read it, in memory linear in its edges."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops.matrix.launch import GraphBatch
from ...utils.modes import has_values, is_batched, is_compiled, is_eager, is_transformed
from ...utils.validation import check_edge_index
from .._edges import sum_messages


class SparseGraphs(NamedTuple):
    """Simple undirected graphs: each edge in both directions, sorted by its target. `batch` is
    `None` for a single graph. It implements `ops.reference.gate.Graphs`.

    With `offsets`, the edges are compressed sparse rows, which padding may follow. Otherwise they
    have a `target`, and self-loops and duplicates remain with the `edge_weight` 0.
    """

    source: Tensor
    degree: Tensor
    offsets: Tensor | None = None
    target: Tensor | None = None
    edge_weight: Tensor | None = None
    batch: Tensor | None = None
    num_graphs: int = 1

    @classmethod
    def from_edge_index(
        cls, edge_index: Tensor, num_nodes: int, batch: Tensor | None = None, num_graphs: int = 1
    ) -> 'SparseGraphs':
        if edge_index.is_cpu and _allows_kernels(edge_index):
            compress = _compress_edges if is_eager() else _compress_and_pad_edges
            source, degree, offsets = compress(edge_index, num_nodes)
            return cls(source, degree, offsets, None, None, batch, num_graphs)
        source, degree, target, edge_weight = _mask_redundant_edges(edge_index, num_nodes)
        return cls(source, degree, None, target, edge_weight, batch, num_graphs)

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> 'SparseGraphs':
        fields: list[Any] = [function(f) if isinstance(f, Tensor) else f for f in self]
        return SparseGraphs(*fields)

    def to_graph_batch(self) -> GraphBatch | None:
        """The input of a kernel, if the edges are compressed and each graph's nodes consecutive."""
        if self.offsets is None or not self.offsets.is_cpu:
            return None
        node_count = self.offsets.size(0) - 1
        if self.batch is None:
            return GraphBatch(np.array([0, node_count]), node_count, self.offsets, self.source)
        batch, offsets = self.batch.numpy(), np.empty(self.num_graphs + 1, np.int64)
        max_node_count = _import_kernels().compress_batch(
            np.ascontiguousarray(batch, np.int64), offsets
        )
        if max_node_count < 0 or len(batch) != node_count:
            return None
        return GraphBatch(offsets, max_node_count, self.offsets, self.source)

    def count_neighbours(self, like: Tensor) -> Tensor:
        return self.degree.to(like.dtype).unsqueeze(1)

    def sum_neighbours(self, x: Tensor) -> Tensor:
        if self.offsets is not None:
            return _sum_compressed_rows(x, self.source, self.offsets)
        assert self.target is not None and self.edge_weight is not None
        return sum_messages(x, self.edge_weight.to(x.dtype), self.source, self.target, x.size(0))

    def sum_nodes(self, x: Tensor) -> Tensor:
        if self.batch is None:
            return x.sum(0).view(1, 1, x.size(1))
        return x.new_zeros(self.num_graphs, x.size(1)).index_add(0, self.batch, x).unsqueeze(1)

    def subtract_maximum(self, x: Tensor) -> Tensor:
        batch = torch.zeros_like(self.degree) if self.batch is None else self.batch.long()
        maximum = x.new_full((self.num_graphs, x.size(1)), -torch.inf)
        maximum = maximum.scatter_reduce(0, batch.unsqueeze(1).expand_as(x), x.detach(), 'amax')
        return x - maximum.index_select(0, batch)

    def pool(self, s: Tensor, *values: Tensor) -> Sequence[Tensor]:
        x, widths = torch.cat(values, 1), [value.size(1) for value in values]
        if self.batch is None:
            return (s.T @ x).unsqueeze(0).split(widths, 2)
        # Each node sends a message to each cluster of its graph.
        num_nodes, num_clusters = s.shape
        source = torch.arange(num_nodes, device=s.device).unsqueeze(1).expand_as(s).flatten()
        cluster = torch.arange(num_clusters, device=s.device)
        target = (self.batch.long().unsqueeze(1) * num_clusters + cluster).flatten()
        out = sum_messages(x, s.flatten(), source, target, self.num_graphs * num_clusters)
        return out.view(self.num_graphs, num_clusters, x.size(1)).split(widths, 2)


def _sum_compressed_rows(x: Tensor, source: Tensor, offsets: Tensor) -> Tensor:
    if x.is_cpu and _allows_kernels(x):
        return _NeighbourSum.apply(x, source, offsets)
    # Padding goes to an extra row.
    edge = torch.arange(source.size(0), device=x.device)
    target = torch.searchsorted(offsets[1:], edge, right=True)
    weight = torch.ones_like(edge, dtype=x.dtype)
    return sum_messages(x, weight, source, target, x.size(0) + 1)[:-1]


def _allows_kernels(tensor: Tensor) -> bool:
    """Whether `tensor` is, or will be when a compiled graph runs, a plain array."""
    if is_transformed():
        return False
    return is_compiled() or (has_values(tensor) and not is_batched(tensor))


def _compress_edges(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """The sources, the degrees and the offsets."""
    edges = np.ascontiguousarray(edge_index.numpy(), np.int64)
    source, degree = np.empty(edges.size, np.int64), np.empty(num_nodes, np.int64)
    offsets = np.empty(num_nodes + 1, np.int64)
    if (size := _import_kernels().compress_edges(edges, offsets, source, degree)) < 0:
        check_edge_index(edge_index, num_nodes, num_nodes)  # Raises, and names the id.
    return torch.from_numpy(source[:size]), torch.from_numpy(degree), torch.from_numpy(offsets)


@functools.cache
def _import_kernels() -> Any:
    from ...graph.kernels import simple_graph

    return simple_graph


@torch.library.custom_op('torch_geometric_wpm::compress_edges', mutates_args=())
def _compress_and_pad_edges(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    source, degree, offsets = _compress_edges(edge_index, num_nodes)
    return F.pad(source, (0, edge_index.numel() - len(source))), degree, offsets


_compress_and_pad_edges.register_fake(
    lambda edge_index, num_nodes: tuple(
        edge_index.new_empty(size, dtype=torch.int64)
        for size in (edge_index.numel(), num_nodes, num_nodes + 1)
    )
)


def _mask_redundant_edges(
    edge_index: Tensor, num_nodes: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Gives self-loops and duplicates the weight 0, with static shapes and no synchronisation."""
    check_edge_index(edge_index, num_nodes, num_nodes)
    index = torch.cat([edge_index, edge_index.flip(0)], dim=1).long()
    key, order = (index[1] * num_nodes + index[0]).sort()
    # Decoding the keys instead would turn an id that is out of range into a valid one.
    source, target = index.index_select(1, order)
    is_kept = (key.diff(prepend=key[:1] - 1) != 0) & (source != target)
    degree = index.new_zeros(num_nodes).index_add(0, target, is_kept.long())
    return source, degree, target, is_kept.float()


class _NeighbourSum(torch.autograd.Function):
    """AX for compressed rows on the CPU, several times faster than `sum_messages`. A is symmetric,
    so the gradient is the same product."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, source: Tensor, offsets: Tensor) -> Tensor:
        ctx.save_for_backward(source, offsets)
        # Detached, `embedding_bag` prepares no backward pass. The last bag takes the padding.
        return F.embedding_bag(source, x.detach().contiguous(), offsets, mode='sum')[:-1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _sum_compressed_rows(grad, *ctx.saved_tensors), None, None
