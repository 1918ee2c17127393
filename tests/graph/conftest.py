from typing import NamedTuple

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import shortest_path


class Graph(NamedTuple):
    """The first three arguments of every function, and brute-force reference implementations."""

    edge_index: torch.Tensor
    edge_length: torch.Tensor | None
    num_nodes: int

    def compute_matrix(self):
        """The shortest edge between each two different nodes, or inf."""
        matrix = np.full((self.num_nodes, self.num_nodes), np.inf)
        for edge, (u, v) in enumerate(self.edge_index.T.tolist()):
            length = 1.0 if self.edge_length is None else float(self.edge_length[edge])
            if u != v:
                matrix[u, v] = matrix[v, u] = min(matrix[u, v], length)
        return matrix

    def compute_distances(self):
        return shortest_path(self.compute_matrix()) if self.num_nodes else np.zeros((0, 0))

    def compute_curvature(self):
        d, is_adjacent = self.compute_distances(), np.isfinite(self.compute_matrix())
        result = np.zeros(self.num_nodes)
        for v in range(self.num_nodes):
            terms, neighbours = [], np.flatnonzero(is_adjacent[v])
            for b, c in ((b, c) for b in neighbours for c in neighbours if b < c):
                a = [a for a in np.flatnonzero(np.isfinite(d[v])) if a not in (v, b, c)]
                p, q = d[v, b], d[v, c]
                pair_term = p * q * d[b, c] ** 2 / (p + q) ** 2
                side_term = (q * d[a, b] ** 2 + p * d[a, c] ** 2) / (p + q)
                terms.extend((d[a, v] ** 2 + pair_term - side_term) / (2 * d[a, v]))
            result[v] = np.mean(terms) if terms else 0.0
        return result

    def compute_delta(self, nodes=None):
        d = self.compute_distances()
        if nodes is not None:
            d = d[np.ix_(nodes, nodes)]
        best = 0.0
        for x in range(len(d)):
            reachable = np.flatnonzero(np.isfinite(d[x]))
            pair_sums = d[x, reachable, None, None] + d[np.ix_(reachable, reachable)]
            sums = np.sort(
                [pair_sums, pair_sums.transpose(1, 0, 2), pair_sums.transpose(2, 1, 0)], axis=0
            )
            best = max(best, (sums[2] - sums[1]).max() / 2)
        return best


@pytest.fixture(params=['hops', 'real lengths', 'integer lengths'])
def create_multigraph(request):
    """Creates random graphs with loops, repeated and one-way edges, and often several components.
    Integer lengths give ties, and both kinds give edges that are not shortest paths."""

    def create_graph(seed, num_nodes=None, density=None):
        rng = np.random.default_rng(seed)
        num_nodes = int(rng.integers(1, 30)) if num_nodes is None else num_nodes
        num_edges = int(num_nodes * (density or rng.choice([0.7, 1.2, 1.6, 2.5, 6])))
        edge_index = torch.from_numpy(rng.integers(num_nodes, size=(2, num_edges)))
        lengths = {
            'hops': None,
            'real lengths': torch.from_numpy(rng.uniform(0.1, 3, num_edges)),
            'integer lengths': torch.from_numpy(rng.integers(1, 5, num_edges)),
        }
        return Graph(edge_index, lengths[request.param], num_nodes)

    return create_graph


@pytest.fixture
def convert_networkx():
    def create_graph(graph):
        index = {node: i for i, node in enumerate(graph)}
        edges = torch.tensor([[index[u], index[v]] for u, v in graph.edges], dtype=torch.long)
        return Graph(edges.view(-1, 2).T, None, len(index))

    return create_graph
