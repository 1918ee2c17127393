"""Biconnected blocks. Every shortest path between two nodes of a block is inside that block."""

from collections.abc import Iterator

import numpy as np

from .adjacency import Adjacency


class Blocks:
    """The blocks of a graph. Iteration yields the nodes of each, in descending order of size."""

    def __init__(self, adjacency: Adjacency) -> None:
        from .kernels.blocks import label_blocks

        self._adjacency = adjacency
        self._degree = adjacency.degree
        self._labels, heads, self._local_index = np.full((3, adjacency.num_nodes), -1, np.int64)
        state = np.zeros((5, adjacency.num_nodes), np.int64)
        num_blocks = label_blocks(adjacency.indptr, adjacency.indices, self._labels, heads, state)
        self._heads = heads[:num_blocks]

    def __iter__(self) -> Iterator[np.ndarray]:
        members = self._labels.argsort(kind='stable')
        offsets = np.bincount(self._labels + 1).cumsum()  # The roots, labelled -1, sort first.
        for block in (offsets[:-1] - offsets[1:]).argsort(kind='stable'):
            head = self._heads[block : block + 1]
            yield np.concatenate([head, members[offsets[block] : offsets[block + 1]]])

    def extract_subgraph(self, nodes: np.ndarray) -> Adjacency:
        """Returns the block whose `nodes` iteration yielded, numbered in that order."""
        from .kernels.blocks import copy_block

        graph, local_index = self._adjacency, self._local_index
        local_index[nodes] = np.arange(len(nodes))
        capacity = int(self._degree[nodes[1:]].sum()) + len(nodes)
        indptr = np.empty(len(nodes) + 1, dtype=np.int64)
        indices, arcs = np.empty(capacity, dtype=np.int32), np.empty(capacity, dtype=np.int64)
        copy_block(
            graph.indptr, graph.indices, self._labels, nodes, local_index, indptr, indices, arcs
        )
        lengths = None if graph.lengths is None else graph.lengths[arcs[: indptr[-1]]]
        return Adjacency._from_valid_arrays(indptr, indices[: indptr[-1]], lengths)
