"""Components, blocks and the diameter."""

import networkx as nx
import numpy as np
import pytest
from scipy.sparse import csgraph

from torch_geometric_wpm.graph import Adjacency, connected_components, shortest_paths
from torch_geometric_wpm.graph.blocks import Blocks
from torch_geometric_wpm.graph.diameter import compute_diameter_bounds


def test_components_against_scipy(create_multigraph):
    for seed in range(30):
        graph = create_multigraph(seed)
        expected = csgraph.connected_components(np.isfinite(graph.compute_matrix()))[1]
        assert connected_components(Adjacency.from_edge_index(*graph)).tolist() == list(expected)


def test_blocks_against_networkx(create_multigraph):
    for seed in range(40):
        graph = create_multigraph(seed)
        blocks, distances = Blocks(Adjacency.from_edge_index(*graph)), graph.compute_distances()
        expected = nx.biconnected_components(nx.Graph(np.isfinite(graph.compute_matrix())))
        assert sorted(map(sorted, blocks)) == sorted(map(sorted, expected))
        sizes = [len(nodes) for nodes in blocks]
        assert sizes == sorted(sizes, reverse=True)
        for nodes in blocks:
            block_distances = shortest_paths(blocks.extract_subgraph(nodes))
            np.testing.assert_allclose(block_distances, distances[np.ix_(nodes, nodes)], rtol=1e-6)


def test_diameter_bounds_hold_and_converge(create_multigraph):
    for seed in range(60):
        graph = create_multigraph(seed)
        adjacency, distances = Adjacency.from_edge_index(*graph), graph.compute_distances()
        diameter = distances[np.isfinite(distances)].max()
        for searches in [1, 2, 4]:
            lower, upper = compute_diameter_bounds(adjacency, searches)
            assert lower - 1e-9 <= diameter <= upper + 1e-9
        assert compute_diameter_bounds(adjacency, graph.num_nodes) == pytest.approx(
            (diameter, diameter)
        )
