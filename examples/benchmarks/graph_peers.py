"""The graph functions implemented with scipy, networkit and numpy, for a simple, connected
graph."""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import shortest_path


def create_sparse_matrix(index, shape, values=None):
    values = np.ones(index.size(1)) if values is None else values.double().numpy()
    return scipy.sparse.csr_array((values, tuple(index.int().numpy())), shape)


def to_scipy_graph(data):
    return create_sparse_matrix(data.edge_index, (data.num_nodes,) * 2, data.get('edge_length'))


def to_networkit_graph(data):
    import networkit

    networkit.setNumberOfThreads(torch.get_num_threads())
    upper = scipy.sparse.triu(to_scipy_graph(data))
    graph = networkit.Graph(data.num_nodes, weighted='edge_length' in data)
    graph.addEdges((upper.data, tuple(ids.astype(np.uint64) for ids in upper.coords)))
    return networkit, graph


def create_path_solvers(data):
    """Yields each library's name and its all-pairs shortest-path call on its own graph type."""
    matrix = to_scipy_graph(data)
    yield 'scipy', lambda: shortest_path(matrix, unweighted='edge_length' not in data)
    networkit, graph = to_networkit_graph(data)
    yield 'networkit', lambda: networkit.distance.APSP(graph).run().getDistances(asarray=True)


def compute_sectional_curvature(matrix, dist):
    """From all hop distances. The mean over the pairs of neighbours is a sparse product."""
    dist, degree = dist.astype(np.float32), matrix.sum(1)
    clustering = (matrix @ matrix * matrix).sum(1) / np.maximum(degree * (degree - 1), 1)
    quarter_base = 1 - 0.75 * clustering  # The mean of d(b, c)² / 4.
    inverse = np.divide(0.5, dist, out=np.zeros_like(dist), where=dist > 0)
    side_terms = np.einsum('va,va->v', matrix.astype(np.float32) @ dist**2, inverse, dtype=float)
    total = dist.sum(1) / 2 + quarter_base * inverse.sum(1) - side_terms / degree
    return np.where(degree > 1, (total - (1 - quarter_base)) / (len(dist) - 3), 0)


def compute_hyperbolicity(matrix, dist):
    """From all hop distances: far-apart pairs by descending distance, each against all previous
    (Cohen, Coudert and Lancin 2015)."""
    dist = dist.astype(np.int16)
    is_far = np.maximum.reduceat(dist[matrix.indices], matrix.indptr[:-1]) <= dist
    v, w = np.triu(is_far & is_far.T, 1).nonzero()
    order = (-dist[v, w]).argsort(kind='stable')
    v, w, gap = v[order], w[order], 0
    length = dist[v, w]
    for i in range(1, len(v)):
        if length[i] <= gap:
            break
        x, y = dist[v[i]], dist[w[i]]
        cross = np.maximum(x[v[:i]] + y[w[:i]], x[w[:i]] + y[v[:i]])
        gap = max(gap, length[i] + (length[:i] - cross).max())
    return gap / 2
