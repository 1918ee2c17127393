import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data

from torch_geometric_wpm.graph import Adjacency, connected_components, edge_lengths, shortest_paths

PATH = torch.tensor([[0, 1], [1, 2]])


def test_a_multigraph_becomes_a_simple_undirected_graph(create_multigraph):
    for seed in range(20):
        graph = create_multigraph(seed)
        adjacency, expected = Adjacency.from_edge_index(*graph), graph.compute_matrix()
        rows, columns = np.isfinite(expected).nonzero()
        assert np.arange(graph.num_nodes).repeat(adjacency.degree).tolist() == rows.tolist()
        assert adjacency.indices.tolist() == columns.tolist()
        assert adjacency.num_edges == len(rows) // 2
        if graph.edge_length is not None:
            assert adjacency.lengths.tolist() == expected[rows, columns].tolist()


@pytest.mark.parametrize('edge_index', [PATH.int(), EdgeIndex(PATH), PATH.T.contiguous().T])
def test_other_edge_index_types_and_strides(edge_index):
    lengths = torch.tensor([[2.0], [3.0]], requires_grad=True)
    adjacency = Adjacency.from_edge_index(edge_index, lengths)
    assert adjacency.indices.tolist() == [1, 0, 2, 1]
    assert adjacency.lengths.tolist() == [2, 2, 3, 3]


def test_a_self_loop_may_have_any_length():
    adjacency = Adjacency.from_edge_index(torch.tensor([[0, 0], [0, 1]]), torch.tensor([0.0, 2.0]))
    assert adjacency.lengths.tolist() == [2, 2]


@pytest.mark.parametrize(
    ('arguments', 'error', 'message'),
    [
        ([PATH.tolist()], TypeError, 'dense tensor'),
        ([PATH.to_sparse()], TypeError, 'dense tensor'),
        ([PATH.float()], TypeError, 'integers'),
        ([torch.zeros(3, 2).long()], ValueError, 'shape'),
        ([-PATH], ValueError, 'negative'),
        ([PATH, None, 2], ValueError, 'contains node 2'),
        ([PATH * 10**12], ValueError, 'renumber'),
        ([PATH, [1.0, 2.0]], TypeError, 'must be a tensor'),
        ([PATH, torch.ones(2, 3)], ValueError, 'one for each edge'),
        *(
            ([PATH, torch.tensor([1, length])], ValueError, 'node 1 to node 2')
            for length in [0, -1, np.nan, np.inf]
        ),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        Adjacency.from_edge_index(*arguments)


@pytest.mark.parametrize(
    'change',
    [
        {'indices': np.int32([5, 0])},
        {'indices': np.int32([-1, 0])},
        {'indices': np.ma.array(np.int32([5, 0]), mask=[1, 0])},
        {'indptr': np.array([0, 3, 2])},
        {'indptr': [0, 1, 2]},
        {'lengths': np.ones(1)},
        {'lengths': np.array([1, np.nan])},
        {'lengths': np.ones(2, dtype=object)},
    ],
)
def test_invalid_arrays_are_rejected(change):
    with pytest.raises(ValueError, match='not a valid CSR graph'):
        Adjacency(**{'indptr': np.arange(3), 'indices': np.int32([1, 0]), **change})


@pytest.mark.parametrize('function', [shortest_paths, connected_components])
def test_arrays_mutated_after_construction_are_rejected(function):
    for name, value in [('indices', 10**9), ('indptr', 10**9), ('lengths', -1)]:
        adjacency = Adjacency.from_edge_index(PATH, torch.ones(2))
        getattr(adjacency, name)[1] = value
        with pytest.raises(ValueError, match='not a valid CSR graph'):
            function(adjacency)
    with pytest.raises(TypeError, match='from_edge_index'):
        function(PATH)


def test_rescaled():
    scaled, unit = Adjacency.from_edge_index(PATH, torch.tensor([3.0, 1000.0])).rescaled()
    assert scaled.lengths.max() <= 1
    assert (scaled.lengths * unit).tolist() == [3, 3, 1000, 1000]
    scaled, unit = Adjacency.from_edge_index(PATH, torch.tensor([3.0, 3.0])).rescaled()
    assert (scaled.lengths, unit) == (None, 3)


def test_edge_lengths():
    data = Data(edge_index=PATH, edge_length=torch.ones(2), km=torch.ones(2))
    assert edge_lengths(data) is data.edge_length
    assert edge_lengths(data, 'km') is data.km
    assert edge_lengths(data, None) is None
    assert edge_lengths(Data(edge_index=PATH)) is None
    with pytest.raises(ValueError, match="no attribute 'miles'"):
        edge_lengths(data, 'miles')


@pytest.mark.parametrize('name', ['edge_weight', 'weight'])
@pytest.mark.parametrize('convert', [torch.tensor, np.array, list])
def test_varying_weights_require_length_attr(name, convert):
    data = Data(edge_index=PATH, **{name: convert([1.0, 2.0])})
    with pytest.raises(ValueError, match=f"length_attr='{name}'.*length_attr=None"):
        edge_lengths(data)
    assert edge_lengths(data, name) is data[name] and edge_lengths(data, None) is None
    data.edge_length = torch.ones(2)
    assert edge_lengths(data) is data.edge_length
    assert edge_lengths(Data(edge_index=PATH, **{name: convert([3.0, 3.0])})) is None


def test_node_weights_are_not_edge_weights():
    assert edge_lengths(Data(edge_index=PATH, weight=torch.arange(3), num_nodes=3)) is None
