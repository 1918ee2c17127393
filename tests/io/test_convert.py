import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data

from torch_geometric_wpm.graph import edge_lengths
from torch_geometric_wpm.io import convert_to_data, read_edge_list

EDGES = [('a', 'b', 2.0), ('c', 'b', 5.0), ('c', 'd', 1.0)]


def get_named_edges(data, length_attr=None):
    names = data.node_names if 'node_names' in data else 'abcd'
    lengths = edge_lengths(data, length_attr)
    lengths = [None] * data.num_edges if lengths is None else lengths.tolist()
    pairs = data.edge_index.T.tolist()
    return {(names[u], names[v], length) for (u, v), length in zip(pairs, lengths, strict=True)}


def create_source(kind, attribute, directory):
    frame = pd.DataFrame(EDGES, columns=['source', 'target', attribute])
    if kind == 'path':
        frame.to_csv(directory / 'edges.csv', index=False)
        return directory / 'edges.csv'
    graph = nx.from_pandas_edgelist(frame, edge_attr=True, create_using=nx.DiGraph)
    if kind == 'matrix':
        return nx.to_scipy_sparse_array(graph, weight=attribute)
    return graph if kind == 'networkx' else frame


@pytest.mark.parametrize('kind', ['path', 'frame', 'networkx', 'matrix'])
def test_weights_are_lengths_only_on_request(kind, tmp_path):
    source = create_source(kind, 'weight', tmp_path)
    with pytest.raises(ValueError, match=r'Pass length_attr=.* or length_attr=None'):
        convert_to_data(source)
    data = convert_to_data(source, length_attr='weight')
    assert get_named_edges(data, 'weight') == {*EDGES, *((v, u, w) for u, v, w in EDGES)}
    data = convert_to_data(source, directed=True, length_attr=None)
    assert get_named_edges(data, 'edge_length') == {(u, v, None) for u, v, _ in EDGES}


@pytest.mark.parametrize('kind', ['path', 'frame', 'networkx'])
@pytest.mark.parametrize('attribute', ['edge_length', 'length', 'distance_km'])
def test_lengths_are_found_by_name(kind, attribute, tmp_path):
    data = convert_to_data(create_source(kind, attribute, tmp_path), directed=True)
    assert get_named_edges(data, 'edge_length') == set(EDGES)


def test_data_is_returned_unchanged_and_checked():
    data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), edge_weight=torch.tensor([1.0, 2.0]))
    assert convert_to_data(data, length_attr=None) is data
    with pytest.raises(ValueError, match="length_attr='edge_weight'"):
        convert_to_data(data)


def test_networkx_keeps_node_order_isolated_nodes_and_the_shortest_parallel_edge():
    graph = nx.MultiGraph([(7, (0, 1), {'length': 3}), ((0, 1), 7, {'length': 2})])
    graph.add_node('alone')
    data = convert_to_data(graph)
    assert data.node_names == ['7', '(0, 1)', 'alone']
    assert data.edge_index.tolist() == [[0, 1], [1, 0]]
    assert data.edge_length.tolist() == [2, 2]
    assert 'node_names' not in convert_to_data(nx.path_graph(3))
    assert convert_to_data(nx.empty_graph(2)).edge_index.shape == (2, 0)


def test_matrix_follows_scipy_for_zeros_and_duplicates():
    matrix = scipy.sparse.coo_matrix(([1, 2, 0], ([0, 0, 1], [1, 1, 2])), shape=(4, 4))
    data = convert_to_data(matrix, length_attr='weight')
    assert (data.num_nodes, data.edge_length.tolist(), matrix.nnz) == (4, [3, 3], 3)
    assert edge_lengths(convert_to_data(matrix)) is None


@pytest.mark.parametrize(
    ('source', 'options', 'message'),
    [
        (nx.Graph([(1, '1')]), {}, "the name '1'"),
        (nx.Graph([(0, 1)]), {'directed': True}, 'undirected'),
        (nx.Graph([(0, 1, {'length': 1}), (1, 2)]), {}, 'from 1 to 2'),
        (nx.Graph([('a', 'b', {'length': -1})]), {}, "from 'a' to 'b'"),
        (nx.Graph([(0, 1, {'km': 1, 'miles': 1})]), {}, r"\['km', 'miles'\]"),
        (scipy.sparse.eye_array(2, 3), {}, 'square'),
        (scipy.sparse.eye_array(2), {'length_attr': 'km'}, "no attribute 'km'"),
        (pd.DataFrame(EDGES, columns=['from', 'to', 'score']), {}, 'read_edge_list'),
    ],
)
def test_invalid_sources_name_the_cause(source, options, message):
    with pytest.raises(ValueError, match=message):
        convert_to_data(source, **options)


def test_dense_arrays_are_rejected():
    with pytest.raises(TypeError, match='embed_distances'):
        convert_to_data(np.eye(3))


@pytest.mark.parametrize(
    'text',
    [
        'dog animal\ncat animal\ndog animal\n',
        'target,source\nanimal,dog\nanimal,cat\n',
        'parent,child\nanimal,dog\nanimal,cat\n',
        'hypernym\thyponym\nanimal\tdog\nanimal\tcat\n',
        'name,parent\nanimal,\ndog,animal\ncat,animal\n',
        'category_id,title,parent_id\nanimal,A,NULL\ndog,D,animal\ncat,C,animal\n',
        'id,title,parent\n1,animal,None\n2,dog,animal\n3,cat,animal\n',
        'id,name,parent\nanimal,A,\ndog,D,animal\ncat,C,animal\n',
        'category,subcategory\nanimal,dog\nanimal,cat\n',
        'employee,reports_to\nanimal,\ndog,animal\ncat,animal\n',
        'source,target,manager\ndog,animal,x\ncat,animal,y\n',
    ],
)
def test_directed_edges_follow_the_headings(text, tmp_path):
    (path := tmp_path / 'tree.txt').write_text(text)
    data = read_edge_list(path, directed=True)
    assert data.num_edges == 2
    assert get_named_edges(data) == {('dog', 'animal', None), ('cat', 'animal', None)}


def test_directed_table_keeps_isolated_roots_and_both_directions():
    frame = pd.DataFrame({'id': [1, 2, 5], 'parent_id': [None, 1, None], 'km': [None, 4, None]})
    data = read_edge_list(frame, directed=True)
    assert data.node_names == ['1', '2', '5']
    assert get_named_edges(data, 'edge_length') == {('2', '1', 4)}
    frame = pd.DataFrame({'from': [0, 1, 0], 'to': [1, 0, 1], 'km': [3, 4, 2]})
    assert read_edge_list(frame, directed=True).edge_length.tolist() == [2, 4]


def test_selected_columns_may_have_roots():
    frame = pd.DataFrame({'is_a': [None, 'a'], 'term': ['a', 'b']})
    with pytest.raises(ValueError, match='read_edge_list with directed=True'):
        convert_to_data(frame, directed=True)
    data = read_edge_list(frame, directed=True, columns=('term', 'is_a'))
    assert get_named_edges(data) == {('b', 'a', None)}


def test_undirected_files_cannot_be_read_as_directed(tmp_path):
    nx.write_graphml(nx.path_graph(3), tmp_path / 'path.graphml')
    scipy.io.mmwrite(tmp_path / 'path.mtx', nx.to_scipy_sparse_array(nx.path_graph(3)))
    for name in 'path.graphml', 'path.mtx':
        with pytest.raises(ValueError, match='undirected'):
            read_edge_list(tmp_path / name, directed=True)
