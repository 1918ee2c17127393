"""The transitive closure of a directed graph, whose rows list the parents of each node."""

import numpy as np
from numpy import ndarray

from ...utils.jit import kernel


@kernel
def sort_topologically(
    child_indptr: ndarray, children: ndarray, parent_count: ndarray, order: ndarray, depth: ndarray
) -> np.int64:
    """Kahn's algorithm. Writes parents before their children to `order`, and returns their number.
    `parent_count` stays positive on and below a cycle. `depth` must be 0."""
    size = np.int64(0)
    for node in range(len(order)):
        if parent_count[node] == 0:
            order[size] = node
            size += 1
    head = 0
    while head < size:
        node = order[head]
        head += 1
        for arc in range(child_indptr[node], child_indptr[node + 1]):
            child = children[arc]
            parent_count[child] -= 1
            if parent_count[child] == 0:
                order[size], depth[child] = child, depth[node] + 1
                size += 1
    return size


@kernel
def merge_ancestors(
    indptr: ndarray,
    parents: ndarray,
    order: ndarray,
    start: int,
    ranges: ndarray,
    ancestors: ndarray,
    is_direct: ndarray,
    marks: ndarray,
) -> int:
    """Writes the ancestors of `order[start:]` to `ancestors[ranges[v, 0]:ranges[v, 1]]`. Returns
    the index in `order` at which the buffer became too small, or `len(order)`.

    Each row of `parents` must list the deepest first. An implied edge is then found marked, and
    costs O(1), so a closure as the input costs no more than its reduction.
    """
    size = ranges[order[start - 1], 1] if start else np.int64(0)
    for index in range(start, len(order)):
        if size + index > len(ancestors):
            return index
        node = order[index]
        ranges[node, 0] = size
        for arc in range(indptr[node], indptr[node + 1]):
            parent = parents[arc]
            if marks[parent] != node:
                is_direct[arc], marks[parent], ancestors[size] = True, node, parent
                size += 1
                for entry in range(ranges[parent, 0], ranges[parent, 1]):
                    if marks[ancestors[entry]] != node:
                        marks[ancestors[entry]], ancestors[size] = node, ancestors[entry]
                        size += 1
        ranges[node, 1] = size
    return len(order)
