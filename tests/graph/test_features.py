import networkx as nx
import numpy as np
import pytest
import torch

from torch_geometric_wpm.graph import (
    NUM_STRUCTURAL_FEATURES,
    sectional_curvature,
    structural_features,
)


@pytest.mark.parametrize('density', [0.05, 0.15, 0.6])
def test_against_networkx_and_brute_force(convert_networkx, density):
    reference = nx.gnp_random_graph(25, density, seed=0)
    graph = convert_networkx(reference)
    expected = [
        [np.log1p(reference.degree[node]), nx.clustering(reference, node), curvature]
        for node, curvature in enumerate(graph.compute_curvature())
    ]
    np.testing.assert_allclose(structural_features(graph.edge_index, 25), expected, atol=1e-6)


@pytest.mark.parametrize('num_nodes', [0, 1, 3])
def test_no_edges(num_nodes):
    features = structural_features(torch.empty(2, 0, dtype=torch.long), num_nodes)
    assert torch.equal(features, torch.zeros(num_nodes, NUM_STRUCTURAL_FEATURES))


@pytest.mark.parametrize(
    'reference',
    [nx.barabasi_albert_graph(400, 2, seed=0), nx.cycle_graph(400), nx.grid_2d_graph(20, 20)],
)
def test_large_graphs_ignore_node_order_and_other_graphs(convert_networkx, reference):
    edge_index = convert_networkx(reference).edge_index
    single = structural_features(edge_index, 400)
    other_graph = convert_networkx(nx.barabasi_albert_graph(300, 3, seed=1)).edge_index
    permutation = torch.randperm(700)
    batched = structural_features(
        permutation[torch.cat([edge_index, other_graph + 400], dim=1)], 700
    )
    torch.testing.assert_close(batched[permutation[:400]], single)


def test_the_estimate_correlates_with_the_exact_curvature(convert_networkx):
    graph = convert_networkx(nx.powerlaw_cluster_graph(600, 2, 0.5, seed=0))
    estimate = structural_features(graph.edge_index, 600)[:, 2]
    assert np.corrcoef(estimate, sectional_curvature(*graph))[0, 1] > 0.9


def test_bad_batch():
    edge_index = torch.tensor([[0], [1]])
    with pytest.raises(ValueError, match='different graphs'):
        structural_features(edge_index, 2, torch.tensor([0, 1]))
    with pytest.raises(ValueError, match='shape'):
        structural_features(edge_index, 2, torch.tensor([0]))
