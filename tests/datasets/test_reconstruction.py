import networkx as nx
import pytest

from torch_geometric_wpm.datasets import ReconstructionDataset


@pytest.mark.parametrize(
    ('name', 'num_nodes', 'num_edges'),
    [
        ('csphd', 1025, 1043),
        ('power', 4941, 6594),
        ('cities', 312, 48516),
        ('facebook', 4039, 88234),
        ('wordnet', 74374, 75834),
    ],
)
def test_equals_networkx(copy_real_data, name, num_nodes, num_edges):
    dataset = ReconstructionDataset(copy_real_data('graphs', name), name)
    data = dataset[0]
    assert (data.num_nodes, data.num_edges) == (num_nodes, 2 * num_edges)
    assert ('edge_length' in data) == (name == 'cities') and 'node_names' not in data

    graph = nx.read_edgelist(dataset.raw_paths[0], nodetype=int, data=[('length', float)])
    lengths = data.edge_length.tolist() if name == 'cities' else [None] * data.num_edges
    edges = zip(*data.edge_index.tolist(), lengths, strict=True)
    assert all(graph[u][v].get('length') == length for u, v, length in edges)
