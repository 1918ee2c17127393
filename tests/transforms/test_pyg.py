"""Integration of both transforms with PyG."""

import copy
import inspect
import math
import pickle

import networkx as nx
import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.datasets import KarateClub
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import (
    AddSelfLoops,
    Compose,
    GCNNorm,
    RemoveDuplicatedEdges,
    RemoveIsolatedNodes,
    ToSparseTensor,
    ToUndirected,
    VirtualNode,
)
from torch_geometric.utils import from_networkx

from torch_geometric_wpm.datasets import cycle_graph, ring_of_trees
from torch_geometric_wpm.graph import hyperbolicity, sectional_curvature
from torch_geometric_wpm.transforms import AddHyperbolicity, AddSectionalCurvature

add_geometry = Compose([AddSectionalCurvature(), AddHyperbolicity()])
for_each_transform = pytest.mark.parametrize('transform', [AddSectionalCurvature, AddHyperbolicity])


def create_multigraph(num_nodes, lengths=False):
    """Loops, repeated and one-way edges, and at this density isolated nodes and components."""
    num_edges = num_nodes * 3 // 2
    return Data(
        x=torch.randn(num_nodes, 2),
        edge_index=torch.randint(max(num_nodes, 1), (2, num_edges)),
        edge_length=torch.rand(num_edges) + 0.1 if lengths else None,
    )


def create_hetero_graph(lengths=False):
    data = HeteroData()
    data['user'].x, data['tag'].num_nodes, data['item'].num_nodes = torch.randn(7, 2), 0, 9
    for src, dst in [('user', 'item'), ('item', 'user'), ('item', 'item')]:
        node_indices = [torch.randint(data[node_type].num_nodes, (9,)) for node_type in (src, dst)]
        data[src, dst].edge_index = torch.stack(node_indices)
        if lengths:
            data[src, dst].edge_length = torch.rand(9) + 0.1
    return data


def assert_geometry_matches(result, graphs):
    """`result`, one graph or a batch, equals the results of the functions on `graphs`."""
    arguments = [(graph.edge_index, graph.get('edge_length'), graph.num_nodes) for graph in graphs]
    curvature = torch.cat([sectional_curvature(*graph) for graph in arguments])
    delta = torch.tensor([hyperbolicity(*graph).delta for graph in arguments])
    torch.testing.assert_close(result.sectional_curvature, curvature)
    torch.testing.assert_close(result.hyperbolicity, delta)
    torch.testing.assert_close(result.hyperbolicity_upper, delta)
    assert result.hyperbolicity_exact.tolist() == [True] * len(graphs)


class GraphDataset(InMemoryDataset):
    processed_file_names = 'graphs.pt'

    def __init__(self, root, graphs, **transforms):
        self.graphs = graphs
        super().__init__(str(root), log=False, **transforms)
        self.load(self.processed_paths[0])

    def process(self):
        self.save(list(map(self.pre_transform or copy.copy, self.graphs)), self.processed_paths[0])


@pytest.fixture(params=[False, True], ids=['hops', 'lengths'])
def graphs(request):
    return [
        create_multigraph(num_nodes, request.param) for num_nodes in [25, 0, 1, 2, 3, 12, 40, 0]
    ]


def test_single_graphs(graphs):
    for graph in graphs:
        assert_geometry_matches(add_geometry(graph), [graph])


@pytest.mark.parametrize('num_nodes', range(4))
def test_graphs_without_edge_index(num_nodes):
    data = add_geometry(Data(num_nodes=num_nodes))
    assert data.sectional_curvature.tolist() == [0] * num_nodes
    assert data.hyperbolicity.tolist() == [0]


@pytest.mark.parametrize(
    'transform', [AddSectionalCurvature(), AddSectionalCurvature(None), AddHyperbolicity()]
)
def test_the_input_is_unchanged(transform):
    for data in [create_multigraph(20, lengths=True), create_hetero_graph(lengths=True)]:
        before = copy.deepcopy(data.to_dict())
        assert transform(data) is not data
        torch.testing.assert_close(data.to_dict(), before, rtol=0, atol=0)


def test_batching_before_or_after(graphs):
    assert_geometry_matches(Batch.from_data_list([add_geometry(graph) for graph in graphs]), graphs)
    assert_geometry_matches(add_geometry(Batch.from_data_list(graphs)), graphs)


def test_pre_transform_results_are_restored_from_the_cache(tmp_path, graphs):
    GraphDataset(tmp_path, graphs, pre_transform=add_geometry)
    for stored, graph in zip(
        GraphDataset(tmp_path, None, pre_transform=add_geometry), graphs, strict=True
    ):
        assert_geometry_matches(stored, [graph])


def test_pyg_detects_a_changed_pre_transform(tmp_path):
    GraphDataset(tmp_path, [cycle_graph()], pre_transform=AddSectionalCurvature(seed=0))
    with pytest.warns(UserWarning, match='pre_transform'):
        GraphDataset(tmp_path, None, pre_transform=AddSectionalCurvature(seed=1))


def test_workers_forked_after_threads_ran(tmp_path, graphs, threads):
    threads(2)
    add_geometry(create_multigraph(2000))
    dataset = GraphDataset(tmp_path, graphs, transform=add_geometry)
    first, second = DataLoader(dataset, batch_size=4, num_workers=2, timeout=300)
    assert_geometry_matches(first, graphs[:4])
    assert_geometry_matches(second, graphs[4:])


def test_subgraph_keeps_the_values_of_the_full_graph():
    data, nodes = add_geometry(ring_of_trees()), torch.tensor([7, 0, 5, 6])
    part = data.subgraph(nodes)
    assert torch.equal(part.sectional_curvature, data.sectional_curvature[nodes])
    assert part.hyperbolicity.tolist() == [0.5]
    assert add_geometry(part).hyperbolicity.tolist() == [0]


def test_one_way_edges_count_as_undirected():
    data = create_multigraph(30)
    assert_geometry_matches(Compose([ToUndirected(), add_geometry])(data), [data])


def test_length_attr():
    data = create_multigraph(30, lengths=True)
    named = Data(edge_index=data.edge_index, km=data.edge_length, num_nodes=30)

    def apply_transforms(graph, length_attr):
        graph = AddSectionalCurvature(length_attr=length_attr)(graph)
        return AddHyperbolicity(length_attr=length_attr)(graph)

    assert_geometry_matches(apply_transforms(named, 'km'), [data])
    assert_geometry_matches(apply_transforms(data, None), [named])
    for graph in [data, create_hetero_graph()]:
        with pytest.raises(ValueError, match="no attribute 'km'"):
            apply_transforms(graph, 'km')


@pytest.mark.parametrize('lengths', [False, True])
def test_hetero_data_is_measured_on_its_homogeneous_view(lengths):
    graphs = [create_hetero_graph(lengths) for _ in range(3)]
    expected = [add_geometry(graph.to_homogeneous()) for graph in graphs]
    assert all(graph.hyperbolicity > 0 for graph in expected)
    for batch in [
        add_geometry(Batch.from_data_list(graphs)),
        Batch.from_data_list([*map(add_geometry, graphs)]),
    ]:
        for node_type, part in [('user', slice(7)), ('tag', slice(0)), ('item', slice(7, 16))]:
            curvature = torch.cat([graph.sectional_curvature[part] for graph in expected])
            torch.testing.assert_close(batch[node_type].sectional_curvature, curvature)
        assert batch.hyperbolicity.tolist() == [float(graph.hyperbolicity) for graph in expected]


def test_hetero_data_without_edges():
    data = HeteroData()
    assert add_geometry(data).hyperbolicity.tolist() == [0]
    data['user'].num_nodes = 2
    data['user', 'user'].edge_index = torch.empty(2, 0, dtype=torch.long)
    assert add_geometry(data)['user'].sectional_curvature.tolist() == [0, 0]


def test_uint8_ids_of_hetero_data_do_not_overflow():
    data = HeteroData(user={'num_nodes': 250}, item={'num_nodes': 250})
    data['user', 'item'].edge_index = torch.tensor([[0, 0, 0], [10, 11, 12]], dtype=torch.uint8)
    data['item', 'item'].edge_index = torch.tensor([[10], [11]], dtype=torch.uint8)
    assert add_geometry(data)['item'].sectional_curvature.nonzero().ravel().tolist() == [10, 11]


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        ({'edge_index': torch.tensor([[-1], [6]])}, 'negative'),
        ({'edge_index': torch.tensor([[0], [6]])}, 'different graphs'),
        ({'edge_length': torch.ones(99)}, 'one for each edge'),
    ],
)
def test_bad_batch(change, message):
    batch = Batch.from_data_list([cycle_graph(4), cycle_graph(5)]).update(change)
    with pytest.raises(ValueError, match=message):
        AddHyperbolicity()(batch)


@for_each_transform
def test_bad_hetero_data(transform):
    data = create_hetero_graph()
    data['item', 'item'].edge_length = torch.ones(9)
    with pytest.raises(ValueError, match='length_attr=None'):
        transform()(data)
    data['item', 'item'].edge_length = torch.ones(9, 2)
    with pytest.raises(ValueError, match=r'must have shape \[9\]'):
        transform()(data)
    data['user', 'item'].edge_index[0, 0] = 7
    with pytest.raises(ValueError, match="7 nodes of type 'user'"):
        transform()(data)
    data = create_hetero_graph()
    data['item', 'shop'].edge_index = torch.tensor([[0], [0]])
    with pytest.raises(ValueError, match="'shop' is unknown"):
        transform()(data)


@for_each_transform
@pytest.mark.filterwarnings('ignore:Sparse')
def test_bad_input(transform):
    with pytest.raises(ValueError, match='before ToSparseTensor'):
        transform()(ToSparseTensor()(cycle_graph()))
    with pytest.raises(TypeError, match='Data or a HeteroData'):
        transform()(cycle_graph().edge_index)
    for name in ['shape_index', 'batch_shape', '_hidden', '']:
        with pytest.raises(ValueError, match='attr_name'):
            transform(name)


@pytest.mark.parametrize(
    'transform',
    [AddSectionalCurvature('k', 'km', math.inf, 9, 3), AddHyperbolicity('d', None, 5, 6)],
)
def test_repr_contains_every_argument(transform):
    for name in inspect.signature(type(transform)).parameters:
        assert f'{name}={getattr(transform, name)!r}' in repr(transform)
    assert repr(pickle.loads(pickle.dumps(transform))) == repr(transform)


@for_each_transform
def test_hetero_weights_that_differ_between_edge_types_are_ambiguous(transform):
    data = create_hetero_graph()
    for weight, store in enumerate(data.edge_stores, start=1):
        store.edge_weight = torch.full((9,), float(weight))
    with pytest.raises(ValueError, match=r"length_attr='edge_weight'.*length_attr=None"):
        transform()(data)


def test_normalised_weights_are_not_read_as_lengths():
    data = GCNNorm()(KarateClub()[0])
    for transform in AddHyperbolicity(), AddSectionalCurvature():
        with pytest.raises(ValueError, match=r"length_attr='edge_weight'.*length_attr=None"):
            transform(data)
    assert AddHyperbolicity(length_attr=None)(data).hyperbolicity.tolist() == [1]


def test_networkx_weights_are_not_dropped():
    graph = nx.Graph()
    graph.add_weighted_edges_from([(0, 1, 3), (1, 2, 5), (2, 3, 3), (3, 0, 5)])
    data = from_networkx(graph)
    with pytest.raises(ValueError, match=r"length_attr='weight'.*length_attr=None"):
        AddHyperbolicity()(data)
    # The hyperbolicity of a rectangle is its shorter side.
    assert AddHyperbolicity(length_attr='weight')(data).hyperbolicity.tolist() == [3]


def test_unbatching_preserves_attributes(graphs):
    batch = Batch.from_data_list(graphs)
    result = add_geometry(batch)
    for example, graph in zip(result.to_data_list(), graphs, strict=True):
        assert_geometry_matches(example, [graph])
    assert set(batch[0].keys()) == set(graphs[0].keys())


def test_unbatching_preserves_the_appended_column():
    batch = Batch.from_data_list([cycle_graph(4), cycle_graph(8)])
    torch.testing.assert_close(AddSectionalCurvature(None)(batch)[1].x, torch.full((8, 1), 1 / 5))


def test_unbatching_preserves_hetero_attributes():
    graphs = [create_hetero_graph() for _ in range(3)]
    batch = Batch.from_data_list(graphs)
    for example, graph in zip(add_geometry(batch).to_data_list(), graphs, strict=True):
        torch.testing.assert_close(example.to_dict(), add_geometry(graph).to_dict())
    assert 'sectional_curvature' not in batch._slice_dict['user']


@pytest.mark.parametrize(
    'transform',
    [
        ToUndirected(),
        VirtualNode(),
        RemoveIsolatedNodes(),
        Compose([ToUndirected(), RemoveDuplicatedEdges(), AddSelfLoops()]),
        lambda data: data.subgraph(torch.tensor([], dtype=torch.long)),
        lambda data: data.edge_subgraph(torch.tensor([], dtype=torch.long)),
        lambda data: ToUndirected()(pickle.loads(pickle.dumps(data.clone()))),
    ],
)
@pytest.mark.parametrize(('edges', 'num_nodes'), [([[0], [1]], 2), ([[], []], 1)])
def test_hyperbolicity_is_not_a_node_or_edge_attribute(transform, edges, num_nodes):
    graph = Data(edge_index=torch.tensor(edges, dtype=torch.long), num_nodes=num_nodes)
    for data, num_graphs in (graph, 1), (Batch.from_data_list([graph] * 3), 3):
        result = transform(AddHyperbolicity()(data))
        assert result.hyperbolicity.tolist() == [0] * num_graphs
        assert result.hyperbolicity_upper.tolist() == [0] * num_graphs
        assert result.hyperbolicity_exact.tolist() == [True] * num_graphs


def test_reassigned_attribute_is_classified_by_its_new_shape():
    data = AddHyperbolicity('y')(cycle_graph(5))
    data.y = torch.arange(5)
    assert data.subgraph(torch.tensor([1, 3])).y.tolist() == [1, 3]


def test_curvature_stays_a_node_attribute_if_node_and_edge_counts_coincide():
    data = Data(edge_index=torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]]), num_nodes=4)
    assert ToUndirected()(AddSectionalCurvature()(data)).sectional_curvature.tolist() == [1] * 4
    with pytest.raises(ValueError, match="must not contain 'edge'"):
        AddSectionalCurvature('knowledge_curvature')
