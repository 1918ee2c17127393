import networkx as nx
import pytest
import torch
from torch_geometric.utils import to_networkx

from torch_geometric_wpm.datasets import cycle_graph, random_tree, ring_of_trees, tree_graph


def convert_to_networkx(data):
    assert data.is_undirected() and data.validate()
    return to_networkx(data, to_undirected=True)


def test_cycle():
    assert nx.utils.graphs_equal(convert_to_networkx(cycle_graph()), nx.cycle_graph(40))


@pytest.mark.parametrize(('branching', 'depth'), [(3, 3), (2, 4), (1, 5), (4, 0)])
def test_tree(branching, depth):
    expected = nx.balanced_tree(branching, depth)
    assert nx.utils.graphs_equal(convert_to_networkx(tree_graph(branching, depth)), expected)


def test_ring_of_trees():
    tree_with_ring_node = nx.balanced_tree(2, 2)
    tree_with_ring_node.add_edge('ring', 0)
    expected = nx.rooted_product(nx.cycle_graph(5), tree_with_ring_node, 'ring')
    assert ring_of_trees().num_nodes == tree_graph().num_nodes == 40
    assert nx.is_isomorphic(convert_to_networkx(ring_of_trees()), expected)


@pytest.mark.parametrize('num_nodes', [1, 2, 100])
def test_random_tree_is_a_tree(num_nodes):
    graph = convert_to_networkx(random_tree(num_nodes, seed=1))
    assert nx.is_tree(graph) and len(graph) == num_nodes


def test_random_tree_depends_only_on_its_seed():
    state = torch.get_rng_state()
    first, repeated, other = (random_tree(50, seed).edge_index for seed in (1, 1, 2))
    assert first.equal(repeated) and not first.equal(other)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ('generate', 'name', 'value'),
    [
        (cycle_graph, 'num_nodes', 2),
        (tree_graph, 'branching', 0),
        (tree_graph, 'depth', -1),
        (ring_of_trees, 'ring_size', 2),
        (random_tree, 'num_nodes', 0),
    ],
)
def test_bad_size(generate, name, value):
    with pytest.raises(ValueError, match=name):
        generate(**{name: value})


@pytest.mark.parametrize('generate', [cycle_graph, tree_graph, ring_of_trees, random_tree])
@pytest.mark.parametrize('size', [5.0, 4.5, True])
def test_size_that_is_not_an_integer(generate, size):
    with pytest.raises(TypeError, match='must be an integer'):
        generate(size)


@pytest.mark.parametrize(
    ('generate', 'arguments'),
    [
        (cycle_graph, [10**13]),
        (random_tree, [10**400]),
        (tree_graph, [10, 20]),
        (tree_graph, [2, 10**9]),
        (tree_graph, [1, 10**13]),
        (ring_of_trees, [10**9, 2, 10]),
    ],
)
def test_size_that_exceeds_memory(generate, arguments):
    with pytest.raises(MemoryError, match="Lower '"):
        generate(*arguments)
