import networkx as nx
import numpy as np
import pytest
import torch

from torch_geometric_wpm.graph.closure import compute_closure


def to_edge_index(graph):
    return torch.tensor(list(graph.edges)).T


@pytest.mark.parametrize('probability', [0.02, 0.1, 0.9])
def test_closure_and_reduction_match_networkx(probability):
    order = np.random.default_rng(0).permutation(60).tolist()
    graph = nx.empty_graph(60, nx.DiGraph)
    graph.add_edges_from(
        (order[u], order[v]) for u, v in nx.gnp_random_graph(60, probability, 0).edges
    )
    expected = nx.transitive_closure_dag(graph)
    for source in graph, nx.transitive_closure(graph, reflexive=True):
        closure = compute_closure(to_edge_index(source).repeat(1, 2), 60)
        assert closure.pairs.T.tolist() == sorted(map(list, expected.edges))
        direct_edges = sorted(map(tuple, closure.direct_edges.T.tolist()))
        assert direct_edges == sorted(nx.transitive_reduction(graph).edges)
    for depth, nodes in enumerate(nx.topological_generations(graph.reverse())):
        assert (closure.depth[nodes] == depth).all()
    parent_depth = np.append(closure.depth, -1)[closure.get_tree_parents()]
    assert (parent_depth == closure.depth - 1).all()


def test_the_error_names_only_the_nodes_of_a_cycle():
    edge_index = torch.tensor([[0, 1, 2, 3, 3], [1, 2, 3, 1, 4]])
    with pytest.raises(ValueError, match=r"cycle 'b' -> 'c' -> 'd' -> 'b'\."):
        compute_closure(edge_index, 5, 'abcde')
    with pytest.raises(ValueError, match=r'cycle 0 -> 1 -> .* 9 -> \.\.\. -> 999 -> 0\.'):
        compute_closure(to_edge_index(nx.cycle_graph(1000, nx.DiGraph)))
    with pytest.raises(ValueError, match='directed=True'):
        compute_closure(torch.tensor([[0, 1], [1, 0]]))


def test_a_closure_that_exceeds_the_memory_is_refused():
    with pytest.raises(MemoryError, match='499,999,500,000 pairs'):
        compute_closure(torch.stack([torch.arange(1, 10**6), torch.arange(10**6 - 1)]))
