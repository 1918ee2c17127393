"""`Embedding.extend`, and the kinds of graphs that it and `embed` take."""

import networkx as nx
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

import torch_geometric_wpm as wpm
from torch_geometric_wpm.embedding import distances, targets

GRAPH = nx.relabel_nodes(nx.barabasi_albert_graph(66, 1, seed=0), lambda node: f'n{node}')
OLD_NAMES = list(GRAPH)[:60]


def embed(graph, space='H2 x S1', **options):
    return wpm.embed(graph, space, **{'effort': 0.2, 'weighting': 'free', **options})


def compute_distortion(emb, graph, weight=None):
    rows = nx.shortest_path_length(graph, weight=weight)
    src, dst, true = zip(*((a, b, d) for a, row in rows for b, d in row.items() if d), strict=True)
    return (emb.dist(src, dst) / torch.tensor(true) - 1).abs().mean().item()


def test_embed_takes_every_kind_of_graph(tmp_path):
    table, path = nx.to_pandas_edgelist(GRAPH), tmp_path / 'edges.csv'
    table.to_csv(path, index=False)
    for source in GRAPH, table, path:
        emb = embed(source, effort=0.05)
        assert emb.distortion == pytest.approx(compute_distortion(emb, GRAPH), rel=1e-3)
        assert emb.to_dataframe().loc['n7'].tolist() == emb.points[emb.index('n7')].tolist()
    emb = embed(nx.to_scipy_sparse_array(GRAPH), effort=0.05)
    assert emb.node_names is None and emb.points.equal(embed(GRAPH, effort=0.05).points)


@pytest.mark.parametrize('weighting', ['free', 'node'])
def test_new_nodes_fit_and_old_ones_stay(weighting, device):
    old_graph = GRAPH.copy()
    old_graph.remove_nodes_from(list(GRAPH)[60:])
    emb = embed(old_graph, weighting=weighting, device=device)
    points, reordered = emb.points.clone(), nx.Graph(list(GRAPH.edges)[::-1])
    extended = emb.extend(reordered)

    assert extended.node_names == list(reordered) and emb.points.equal(points)
    old = extended.index(emb.node_names)
    assert extended.points[old].equal(points) and extended.points.device == points.device
    assert extended.dist(OLD_NAMES, 'n0').equal(emb.dist(OLD_NAMES, 'n0'))
    edges = [[extended.node_names[i] for i in edge] for edge in extended.edge_index.T.tolist()]
    assert nx.utils.edges_equal(edges, GRAPH.edges)
    distortion = compute_distortion(extended.to('cpu'), GRAPH)
    assert extended.distortion == pytest.approx(distortion, rel=1e-3)
    assert distortion < 1.5 * embed(GRAPH, weighting=weighting).distortion


def test_a_loaded_file_remembers_its_lengths_and_fits_a_new_component(tmp_path):
    graph = nx.path_graph(12)
    nx.set_edge_attributes(graph, {edge: 1e9 * (1 + edge[0]) for edge in graph.edges}, 'hours')
    embed(graph, 'E1', length_attr='hours').save(tmp_path / 'file')
    graph.add_weighted_edges_from([(11, 12, 4e9), (12, 13, 2e9), (14, 15, 9e9)], 'hours')
    extended = wpm.Embedding.load(tmp_path / 'file').extend(graph)
    expected = torch.tensor([72e9, 9e9, torch.inf]).double()
    assert_close(extended.dist([0, 14, 0], [13, 15, 14]), expected, rtol=0.01, atol=0)


def test_a_streamed_graph(monkeypatch):
    graph = nx.barabasi_albert_graph(400, 1, seed=0)
    emb = embed(nx.barabasi_albert_graph(300, 1, seed=0), effort=0.03)
    monkeypatch.setattr(distances, 'MAX_DENSE_NODES', 50)
    monkeypatch.setattr(targets, '_MAX_STREAMED_DISTANCES', 1)
    extended = emb.extend(graph)
    assert extended.points[:300].equal(emb.points) and extended.distortion < 1.2 * emb.distortion


def test_a_ranking_keeps_its_objective():
    emb = embed(GRAPH.subgraph(OLD_NAMES), 'E4', objective='ranking')
    extended = emb.extend(GRAPH, effort=0.3)
    assert extended.points[extended.index(emb.node_names)].equal(emb.points)
    assert extended.mean_average_precision > 0.9 * emb.mean_average_precision


def test_refuses_a_graph_without_the_old_nodes():
    emb = embed(GRAPH, effort=0.01)
    assert emb.extend(GRAPH).points.equal(emb.points)
    with pytest.raises(ValueError, match="no node named 'n60'"):
        emb.extend(GRAPH.subgraph(OLD_NAMES))
    with pytest.raises(ValueError, match="needs 'node_names'"):
        emb.extend(Data(edge_index=emb.edge_index, num_nodes=70))
    with pytest.raises(ValueError, match='has 5 nodes, but 6'):
        embed(nx.path_graph(6), effort=0.01).extend(nx.path_graph(5))


@pytest.mark.parametrize(
    'graph', [nx.path_graph(60), nx.disjoint_union(nx.path_graph(20), nx.path_graph(20))]
)
def test_new_nodes_far_from_the_old_ones_are_fitted(graph):
    assert embed(nx.path_graph(20), 'E2').extend(graph).distortion < 0.05


def test_a_float64_result_resolves_a_new_short_edge():
    graph = nx.path_graph(12)
    nx.set_edge_attributes(graph, {edge: 1e-9 ** (edge[0] % 2) for edge in graph.edges}, 'length')
    emb = embed(graph, 'E2')
    graph.add_edge(11, 12, length=1e-9)
    extended = emb.extend(graph)
    assert extended.points[:12].equal(emb.points)
    assert extended.dist(11, 12).item() == pytest.approx(1e-9, rel=0.05)


def test_other_units_warn_and_length_attr_selects_the_lengths():
    emb, graph = embed(nx.path_graph(8), 'E2'), nx.path_graph(9)
    nx.set_edge_attributes(graph, 1000, 'length')
    with pytest.warns(UserWarning, match='units of the first fit'):
        emb.extend(graph)
    extended = emb.extend(graph, length_attr=None)
    assert extended.distortion < 0.01 and extended.length_attr is None


def test_a_tuple_names_a_node_of_a_grid():
    graph = nx.grid_2d_graph(4, 4)
    emb = embed(graph, 'E2', effort=0.01)
    assert emb.index((2, 3)).item() == 11 and emb.index(((0, 1), (1, 0))).tolist() == [1, 4]
    assert emb.index(graph.nodes).tolist() == list(range(16))
    with pytest.raises(KeyError, match=r'named .\(5, 5\)'):
        emb.index((5, 5))
    with pytest.raises(TypeError, match='a name or an index'):
        emb.index(None)
