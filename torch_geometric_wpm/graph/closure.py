"""The transitive closure and reduction of a directed acyclic graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..utils.memory import check_memory
from .adjacency import as_edge_array, resolve_num_nodes
from .edge_keys import compute_edge_keys, unpack_edge_keys

_BYTES_PER_PAIR = 64  # The peak of this module, and what training takes.
_MAX_CYCLE_NAMES = 12


@dataclass(frozen=True, eq=False)
class Closure:
    """A hierarchy. Both kinds of edges are `[2, count]`, sorted by their first row.

    Args:
        pairs: Each node with each of its ancestors, in ascending order.
        direct_edges: The pairs that no others imply. A node's deepest parent comes first.
        depth: The length of each node's longest path to a root.
    """

    pairs: np.ndarray
    direct_edges: np.ndarray
    depth: np.ndarray

    @property
    def num_nodes(self) -> int:
        return len(self.depth)

    def get_tree_parents(self) -> np.ndarray:
        """Each node's deepest parent, or `num_nodes` for a root: a spanning forest."""
        children, first = np.unique(self.direct_edges[0], return_index=True)
        parents = np.full(self.num_nodes, self.num_nodes)
        parents[children] = self.direct_edges[1, first]
        return parents

    def find_pairs(self, nodes: np.ndarray, ancestors: np.ndarray) -> np.ndarray:
        """The index of each pair in `pairs`, which must contain it."""
        keys = self.pairs[0] * self.num_nodes + self.pairs[1]
        return keys.searchsorted(nodes * self.num_nodes + ancestors)


def compute_closure(
    edge_index: Tensor, num_nodes: int | None = None, node_names: Sequence[str] | None = None
) -> Closure:
    """Closes edges that run from a child to its parent. Self-loops are dropped, since a closure
    table often has them. A longer cycle raises a `ValueError` that names its nodes."""
    from .kernels.closure import merge_ancestors, sort_topologically

    edges = as_edge_array(edge_index)
    num_nodes = resolve_num_nodes(edges, num_nodes)
    keys, bits, _ = compute_edge_keys(edges[::-1, edges[0] != edges[1]], None, directed=True)
    parents, children = unpack_edge_keys(keys, bits)
    parent_count = np.bincount(children, minlength=num_nodes)
    order, depth = np.zeros((2, num_nodes), np.int64)
    child_indptr = compute_indptr(parents, num_nodes)
    if sort_topologically(child_indptr, children, parent_count, order, depth) < num_nodes:
        raise _create_cycle_error(children, parents, parent_count > 0, node_names)

    by_child = np.lexsort((-depth[parents], children))
    children, parents = children[by_child], parents[by_child]
    indptr, marks = compute_indptr(children, num_nodes), np.full(num_nodes, -1)
    ranges, is_direct = np.zeros((num_nodes, 2), np.int64), np.zeros(len(parents), bool)
    ancestors, start = np.empty(0, np.int64), 0
    while start < num_nodes:
        pair_count = max(2 * len(ancestors), int(depth.sum()))
        request = f'A closure of about {pair_count:,} pairs of a node and an ancestor'
        check_memory(_BYTES_PER_PAIR * pair_count, request, 'Use a part of the hierarchy')
        ancestors = np.resize(ancestors, pair_count + num_nodes)
        start = merge_ancestors(indptr, parents, order, start, ranges, ancestors, is_direct, marks)

    counts = ranges[:, 1] - ranges[:, 0]
    entries = np.arange(counts.sum()) + (ranges[:, 1] - counts.cumsum()).repeat(counts)
    keys = np.arange(num_nodes).repeat(counts) << bits | ancestors[entries]
    keys.sort()
    pairs = unpack_edge_keys(keys, bits)
    return Closure(pairs, np.stack([children[is_direct], parents[is_direct]]), depth)


def compute_indptr(sorted_rows: np.ndarray, num_nodes: int) -> np.ndarray:
    """The offsets of compressed sparse rows."""
    return sorted_rows.searchsorted(np.arange(num_nodes + 1))


def _create_cycle_error(
    children: np.ndarray, parents: np.ndarray, is_unsorted: np.ndarray, names: Sequence[str] | None
) -> ValueError:
    """Each unsorted node has an unsorted parent, so a walk along those must return to a node."""
    is_kept = is_unsorted[parents]
    next_node = dict(zip(children[is_kept].tolist(), parents[is_kept].tolist(), strict=True))
    node, positions = int(is_unsorted.argmax()), dict[int, int]()
    while node not in positions:
        positions[node], node = len(positions), next_node[node]
    cycle = [*list(positions)[positions[node] :], node]
    labels = [str(each) if names is None else repr(names[each]) for each in cycle]
    if len(labels) > _MAX_CYCLE_NAMES:
        labels[_MAX_CYCLE_NAMES - 2 : -2] = ['...']
    remedy = 'Remove one of these edges'
    if len(cycle) == 3:
        remedy += '. A hierarchy has each edge in one direction, from the child to the parent: '
        remedy += 'read a table with directed=True'
    return ValueError(f'The hierarchy has the cycle {" -> ".join(labels)}. {remedy}')
