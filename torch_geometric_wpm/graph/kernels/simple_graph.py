"""Compressed sparse rows of a simple undirected graph, and of a batch vector, without sorting."""

from numpy import int64, ndarray, uint64

from ...utils.jit import inline_unmanaged, kernel


@kernel
def compress_edges(edges: ndarray, offsets: ndarray, indices: ndarray, degree: ndarray) -> int:
    """Lists each edge from both ends, without self-loops and duplicates. `offsets` has an entry for
    each node and one more, and `indices` has room for `edges.size` ids. Returns the number of ids,
    or -1 if one is out of range."""
    if not (
        _copy_simple_edges(edges, offsets, indices, degree)
        or _merge_edges(edges, offsets, indices, degree)
    ):
        return -1
    for node in range(len(degree)):
        degree[node] = offsets[node + 1] - offsets[node]
    return offsets[len(degree)]


@kernel
def compress_batch(batch: ndarray, offsets: ndarray) -> int:
    """Writes the first node of each graph, and then the node count. Returns the size of the largest
    graph, or -1 unless `batch` is sorted and in range."""
    node = largest = offsets[0] = int64(0)
    for graph in range(len(offsets) - 1):
        while node < len(batch) and batch[uint64(node)] == graph:
            node += 1
        offsets[graph + 1], size = node, node - offsets[graph]
        largest = size if size > largest else largest
    return int(largest) if node == len(batch) else -1


@inline_unmanaged
def _copy_simple_edges(
    edges: ndarray, offsets: ndarray, indices: ndarray, cursors: ndarray
) -> bool:
    """Succeeds if the edges are sorted, simple and symmetric, as in most of PyG's data sets."""
    for node in range(len(offsets)):
        offsets[node] = 0
    node_count, previous = len(offsets) - 1, int64(-1)
    for edge in range(edges.shape[1]):
        source, target = edges[0, edge], edges[1, edge]
        key = source * node_count + target
        is_in_range = 0 <= source < node_count and 0 <= target < node_count
        if not is_in_range or source == target or key <= previous:
            return False
        previous, offsets[uint64(source + 1)], indices[edge] = key, edge + 1, target
    for node in range(node_count):
        cursors[node] = start = offsets[node]
        offsets[node + 1] = offsets[node + 1] if offsets[node + 1] > start else start
    # Each row meets its reverse edges in its own order.
    for edge in range(edges.shape[1]):
        target = uint64(edges[1, edge])
        reverse = cursors[target]
        if reverse == offsets[target + uint64(1)] or indices[uint64(reverse)] != edges[0, edge]:
            return False
        cursors[target] = reverse + 1
    return True


@inline_unmanaged
def _merge_edges(edges: ndarray, offsets: ndarray, indices: ndarray, state: ndarray) -> bool:
    node_count = len(state)
    for node in range(node_count):
        state[node] = 0
    for edge in range(edges.shape[1]):
        if not (0 <= edges[0, edge] < node_count and 0 <= edges[1, edge] < node_count):
            return False
        state[uint64(edges[0, edge])] += 1
        state[uint64(edges[1, edge])] += 1
    for node in range(node_count):
        offsets[node + 1] = offsets[node] + state[node]
        state[node] = offsets[node]
    for edge in range(edges.shape[1]):
        source, target = uint64(edges[0, edge]), uint64(edges[1, edge])
        indices[uint64(state[source])] = target
        state[source] += 1
        indices[uint64(state[target])] = source
        state[target] += 1

    # From here on, `state` has the complement of the last node that listed each neighbour.
    size = start = int64(0)
    for node in range(node_count):
        stop, state[node] = offsets[node + 1], ~node
        for entry in range(start, stop):
            neighbour = uint64(indices[uint64(entry)])
            indices[uint64(size)] = neighbour
            size += state[neighbour] != ~node
            state[neighbour] = ~node
        start, offsets[node + 1] = stop, size
    return True
