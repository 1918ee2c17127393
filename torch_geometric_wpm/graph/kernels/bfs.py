"""Breadth-first search: connected components, and hop distances from 64 sources at once."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import lower_builtin, type_callable
from numpy import ndarray, uint32, uint64

from ...utils.jit import inline_unmanaged, kernel
from . import BFS_BATCH_SIZE


def count_bits(mask: Any) -> Any:
    """The population count of a uint64. Kernels use LLVM's `ctpop` instead of this body."""
    return uint64(int(mask).bit_count())


type_callable(count_bits)(lambda context: lambda mask: mask)
lower_builtin(count_bits, types.uint64)(lambda context, builder, _, args: builder.ctpop(args[0]))

# `state[STRIDE * node]` is the mask of searches that visited a node, and the next entry the mask of
# those that will at the next level. With a 2D argument, the stride would be unknown to LLVM.
STRIDE, PENDING = uint64(2), uint64(1)


@kernel
def label_components(indptr: ndarray, indices: ndarray, labels: ndarray, order: ndarray) -> None:
    """Fills `labels`, which is initially -1, and writes the nodes in BFS order to `order`."""
    head = tail = label = 0
    for root in range(len(labels)):
        if labels[root] >= 0:
            continue
        labels[root] = label
        order[tail] = root
        tail += 1
        while head < tail:
            node = order[head]
            head += 1
            for arc in range(uint64(indptr[node]), uint64(indptr[node + 1])):
                neighbour = uint32(indices[arc])
                if labels[neighbour] < 0:
                    labels[neighbour] = label
                    order[tail] = neighbour
                    tail += 1
        label += 1


def allocate_bfs_buffers(num_nodes: int) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Returns the `state`, `frontier`, `masks` and `queue` of a bit-parallel BFS."""
    frontier, queue = np.empty(num_nodes, uint32), np.empty(num_nodes + 1, uint32)
    return np.zeros(2 * num_nodes, uint64), frontier, np.empty(num_nodes, uint64), queue


@inline_unmanaged
def enqueue_node(state: ndarray, queue: ndarray, size: int, node: Any, mask: Any) -> int:
    """Queues `node` for the searches in `mask`, which may be 0. Returns the queue's new size."""
    # Branchless, because whether a node is already queued is unpredictable.
    previous = state[STRIDE * node + PENDING]
    state[STRIDE * node + PENDING] = previous | mask
    queue[uint64(size)] = node
    return size + ((previous == 0) & (mask != 0))


@inline_unmanaged
def advance_frontier(
    state: ndarray, frontier: ndarray, masks: ndarray, queue: ndarray, size: int
) -> None:
    """Moves the queued nodes to `frontier` and marks them as visited."""
    for index in range(size):
        node = queue[index]
        mask = state[STRIDE * node + PENDING]
        frontier[index], masks[index] = node, mask
        state[STRIDE * node] |= mask
        state[STRIDE * node + PENDING] = 0


@kernel
def fill_hop_distances(
    indptr: ndarray,
    indices: ndarray,
    sources: ndarray,
    rows: ndarray,
    unreachable: float,
    out: ndarray,
    state: ndarray,
    frontier: ndarray,
    masks: ndarray,
    queue: ndarray,
) -> None:
    """Writes the hop counts from `sources[row]` to `out[row]`, for each of `rows`."""
    num_nodes = uint64(len(frontier))
    stop = 0
    while stop < len(rows):
        start, queue_size = stop, np.int64(0)
        for node in range(num_nodes):
            state[STRIDE * uint64(node)] = 0
        while stop < len(rows) and stop - start < BFS_BATCH_SIZE:
            row = uint64(rows[stop])
            for node in range(num_nodes):
                out[row, node] = unreachable
            mask = uint64(1) << uint64(stop - start)
            queue_size = enqueue_node(state, queue, queue_size, uint32(sources[row]), mask)
            stop += 1
        level = 0
        while queue_size:
            advance_frontier(state, frontier, masks, queue, queue_size)
            frontier_size, queue_size = queue_size, np.int64(0)
            for index in range(frontier_size):
                current, mask = frontier[index], masks[index]
                for arc in range(uint64(indptr[current]), uint64(indptr[current + 1])):
                    neighbour = uint32(indices[arc])
                    new_mask = mask & ~state[STRIDE * neighbour]
                    queue_size = enqueue_node(state, queue, queue_size, neighbour, new_mask)
                while mask:
                    remaining = mask & (mask - uint64(1))
                    bit = count_bits((mask ^ remaining) - uint64(1))
                    out[uint64(rows[uint64(start) + bit]), current] = level
                    mask = remaining
            level += 1
