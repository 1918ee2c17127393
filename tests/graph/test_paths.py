import numpy as np
import pytest
import torch

from torch_geometric_wpm.graph import Adjacency, shortest_paths


@pytest.mark.parametrize('num_nodes', [0, 1, 2, 30, 64, 65, 200])
def test_against_scipy(create_multigraph, num_nodes):
    for seed in range(4):
        graph = create_multigraph(seed, num_nodes)
        distances = shortest_paths(Adjacency.from_edge_index(*graph))
        assert distances.dtype == np.float32
        np.testing.assert_allclose(distances, graph.compute_distances(), rtol=1e-6)


def test_threads(create_multigraph, threads):
    threads(2)
    graph = create_multigraph(0, 800, density=2)
    distances = shortest_paths(Adjacency.from_edge_index(*graph))
    np.testing.assert_allclose(distances, graph.compute_distances(), rtol=1e-6)


@pytest.mark.parametrize('convert', [list, np.array, torch.tensor])
@pytest.mark.parametrize('count', [0, 3, 150])
def test_rows_are_in_source_order_with_duplicates(create_multigraph, convert, count):
    graph = create_multigraph(0, 50, density=1.2)
    sources = torch.randint(50, (count,)).tolist()
    distances = shortest_paths(Adjacency.from_edge_index(*graph), convert(sources))
    np.testing.assert_allclose(distances, graph.compute_distances()[sources], rtol=1e-6)


@pytest.mark.parametrize(
    ('sources', 'error', 'message'),
    [
        ([2], ValueError, 'contains node 2'),
        ([-1], ValueError, 'contains node -1'),
        ([[0]], ValueError, 'one-dimensional'),
        ([0.5], TypeError, 'integer'),
        ([True, False], TypeError, 'integer'),
    ],
)
def test_bad_sources(sources, error, message):
    with pytest.raises(error, match=message):
        shortest_paths(Adjacency.from_edge_index(torch.tensor([[0], [1]])), sources)
