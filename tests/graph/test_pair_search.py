"""The bidirectional searches, whose errors the variance of a sampled curvature would hide."""

import numpy as np
import torch

from torch_geometric_wpm.graph import Adjacency
from torch_geometric_wpm.graph.length_curvature import (
    estimate_pair_sums,
    fill_sampled_arc_distances,
)


def test_against_scipy(create_multigraph):
    for seed in range(30):
        graph = create_multigraph(seed)
        if graph.edge_length is None:
            graph = graph._replace(edge_length=torch.randn(graph.edge_index.size(1)).mul(2).exp())
        adjacency, d = Adjacency.from_edge_index(*graph), graph.compute_distances()
        nodes = np.arange(graph.num_nodes)

        arc_distance = np.full(len(adjacency.indices), np.nan)
        fill_sampled_arc_distances(adjacency, nodes >= 0, arc_distance)
        expected = d[nodes.repeat(adjacency.degree), adjacency.indices]
        np.testing.assert_allclose(arc_distance, expected)

        # With more columns than pairs, every pair is sampled.
        uniforms = np.random.default_rng(seed).random((len(nodes), len(nodes) ** 2))
        for v, pair_sum in enumerate(estimate_pair_sums(adjacency, arc_distance, nodes, uniforms)):
            neighbours = adjacency.indices[adjacency.indptr[v] : adjacency.indptr[v + 1]]
            b, c = neighbours[np.stack(np.triu_indices(len(neighbours), 1))]
            terms = d[v, b] * d[v, c] * (d[b, c] / (d[v, b] + d[v, c])) ** 2
            np.testing.assert_allclose(pair_sum, terms.sum())
