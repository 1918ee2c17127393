"""The search for hard negatives."""

import numpy as np
from numpy import ndarray, uint64

from ..utils.jit import inline_unmanaged, kernel

_MAX_ATTEMPTS = 2


@inline_unmanaged
def _draw_index(bits: np.uint64, count: int) -> np.int64:
    """Maps the lowest 20 of `bits` to `range(count)`."""
    return np.int64(((bits & uint64(0xFFFFF)) * uint64(count)) >> uint64(20))


@inline_unmanaged
def _draw_neighbour(indptr: ndarray, indices: ndarray, node: int, bits: np.uint64) -> int:
    """A random entry of the row of `node`, or `node` itself, with equal probability."""
    entry = indptr[node] + _draw_index(bits, indptr[node + 1] - indptr[node] + 1)
    return indices[entry] if entry < indptr[node + 1] else node


@kernel
def propose_negatives(
    ancestor_indptr: ndarray,
    ancestors: ndarray,
    child_indptr: ndarray,
    children: ndarray,
    negatives: ndarray,
    start: int,
    seed: int,
    marks: ndarray,
    out: ndarray,
) -> None:
    """Fills `out[i]` with the current negatives of node `start + i`, and then with new candidates.
    They are distinct, and none is an ancestor. A missing entry is the node itself."""
    num_nodes, width = negatives.shape
    state = uint64(seed)
    for row in range(len(out)):
        node = start + row
        marks[node] = node
        for entry in range(ancestor_indptr[node], ancestor_indptr[node + 1]):
            marks[ancestors[entry]] = node
        for column in range(width):
            out[row, column], marks[negatives[node, column]] = negatives[node, column], node
        size = width
        for attempt in range(_MAX_ATTEMPTS * (out.shape[1] - width)):
            state += uint64(0x9E3779B97F4A7C15)  # SplitMix64
            bits = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
            bits ^= bits >> uint64(31)
            second, third, rule = bits >> uint64(20), bits >> uint64(40), attempt % 6
            if rule < 2:  # A relative: a child or a negative of an ancestor.
                other = _draw_neighbour(ancestor_indptr, ancestors, node, bits)
            elif rule < 5:
                other = negatives[node, _draw_index(bits, width)]
            else:
                other = np.int64((bits >> uint64(1)) % uint64(num_nodes))
            if rule == 0 or rule == 2:
                other = _draw_neighbour(child_indptr, children, other, second)
            elif rule == 1 or rule == 3:
                other = negatives[other, _draw_index(second, width)]
            else:
                other = _draw_neighbour(ancestor_indptr, ancestors, other, third)
            if marks[other] != node:
                out[row, size], marks[other] = other, node
                size += 1
                if size == out.shape[1]:
                    break
        for column in range(size, out.shape[1]):
            out[row, column] = node
