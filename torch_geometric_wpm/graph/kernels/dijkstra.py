"""Single-source shortest paths: Dijkstra's algorithm, or BFS if the graph has no lengths."""

from typing import Any

import numpy as np
from numpy import ndarray, uint32, uint64

from ...utils.jit import inline_unmanaged, kernel


def allocate_search_buffers(indptr: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """Returns `keys` and `heap`, a binary heap with capacity for every arc, and `distance`."""
    capacity = indptr[-1] + 2
    return np.empty(capacity), np.empty(capacity, uint32), np.empty(len(indptr) - 1)


@inline_unmanaged
def push_heap(keys: ndarray, heap: ndarray, size: int, key: float, node: Any) -> int:
    """Inserts an entry into a heap whose root is at index 1. Returns the new size."""
    index = uint64(size + 1)
    while index > 1 and keys[index >> uint64(1)] > key:
        parent = index >> uint64(1)
        keys[index], heap[index] = keys[parent], heap[parent]
        index = parent
    keys[index], heap[index] = key, node
    return size + 1


@inline_unmanaged
def pop_heap(keys: ndarray, heap: ndarray, size: int) -> int:
    """Removes the root. Returns the new size."""
    key, node = keys[size], heap[size]
    index, child = uint64(1), uint64(2)
    while child < uint64(size):
        child += uint64(keys[child + uint64(1)] < keys[child])
        if keys[child] >= key:
            break
        keys[index], heap[index] = keys[child], heap[child]
        index, child = child, child + child
    keys[index], heap[index] = key, node
    return size - 1


@inline_unmanaged
def search_from_source(
    indptr: ndarray,
    indices: ndarray,
    lengths: ndarray | None,
    source: int,
    radius: float,
    keys: ndarray,
    heap: ndarray,
    distance: ndarray,
) -> None:
    """Fills `distance`, which must be inf in the component of `source`. Distances above `radius`
    may be overestimated."""
    distance[source] = 0.0
    keys[1], heap[1] = 0.0, source
    size: Any = np.int64(1)
    if lengths is None:  # `heap` serves as a FIFO queue.
        head = 1
        while head <= size:
            node = heap[head]
            head += 1
            for arc in range(uint64(indptr[node]), uint64(indptr[node + 1])):
                neighbour = uint32(indices[arc])
                if distance[neighbour] == np.inf:
                    distance[neighbour] = distance[node] + 1.0
                    size += 1
                    heap[size] = neighbour
    else:
        while size and keys[1] < radius:
            key, node = keys[1], heap[1]
            size = pop_heap(keys, heap, size)
            if key > distance[node]:
                continue
            for arc in range(uint64(indptr[node]), uint64(indptr[node + 1])):
                neighbour, candidate = uint32(indices[arc]), key + lengths[arc]
                if candidate < distance[neighbour]:
                    distance[neighbour] = candidate
                    size = push_heap(keys, heap, size, candidate, neighbour)


@kernel
def fill_source_distances(
    indptr: ndarray,
    indices: ndarray,
    lengths: ndarray | None,
    sources: ndarray,
    out: ndarray,
    keys: ndarray,
    heap: ndarray,
    distance: ndarray,
) -> None:
    """Writes the distances from `sources[i]`, accumulated in float64, to `out[i]`."""
    for row in range(len(sources)):
        for node in range(len(distance)):
            distance[node] = np.inf
        search_from_source(indptr, indices, lengths, sources[row], np.inf, keys, heap, distance)
        for node in range(len(distance)):
            out[row, node] = distance[node]
