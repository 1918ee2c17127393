from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

import torch_geometric_wpm as wpm
from torch_geometric_wpm import ops
from torch_geometric_wpm.hierarchy import polar, trainer

TREE = nx.relabel_nodes(nx.balanced_tree(3, 4, nx.DiGraph).reverse(), 'n{}'.format)


def embed_briefly(source=TREE, *arguments, **options):
    return wpm.embed_hierarchy(source, *arguments, effort=0.08, **options)


def compute_map(emb, graph):
    """The mAP, from `dist` and networkx alone."""
    names = emb.node_names or range(len(emb.points))
    nodes, precisions = torch.arange(len(names)), []
    for node, order in zip(names, emb.dist(nodes[:, None], nodes).argsort().tolist(), strict=True):
        if ancestors := nx.descendants(graph, node):
            ranks = 1 + np.flatnonzero([names[i] in ancestors for i in order if names[i] != node])
            precisions.append((np.arange(1, len(ranks) + 1) / ranks).mean())
    return np.mean(precisions)


@pytest.fixture(scope='module')
def emb():
    return wpm.embed_hierarchy(TREE, dim=5)


def test_a_ternary_tree_is_reconstructed_in_order(emb):
    assert emb.mean_average_precision == compute_map(emb, TREE) == 1 and not emb.estimated
    names, scores = zip(*emb.predict_ancestors('n40', k=4), strict=True)
    assert names == ('n13', 'n4', 'n1', 'n0')
    assert_close(-torch.tensor(scores, dtype=torch.float64), emb.dist('n40', list(names)))
    assert emb.depth.bincount().tolist() == [1, 3, 9, 27, 81]
    assert '121 nodes of depth up to 4 in H5\nmAP 1.0000 over 426 ancestors' in repr(emb)


def test_predictions_exclude_descendants_and_on_request_known_ancestors(emb):
    root, inner = emb.predict_ancestors(['n0', 'n4'], k=500, exclude_known=True)
    related = nx.ancestors(TREE, 'n4') | nx.descendants(TREE, 'n4') | {'n4'}
    assert root == [] and {name for name, _ in inner} == set(TREE) - related


def test_inputs_with_one_closure_give_one_result(tmp_path):
    expected = embed_briefly(dim=5)
    frame = nx.to_pandas_edgelist(TREE.reverse(), 'parent', 'child')
    frame.to_csv(tmp_path / 'tree.csv', index=False)
    matrix, data = nx.to_scipy_sparse_array(TREE), wpm.io.convert_to_data(TREE, directed=True)
    for source in nx.transitive_closure(TREE, reflexive=True), matrix, data:
        assert embed_briefly(source, dim=5).points.equal(expected.points)
    assert embed_briefly(TREE.reverse(), dim=5, reverse=True).points.equal(expected.points)
    expected = embed_briefly(nx.DiGraph(zip(frame.child, frame.parent, strict=True)), dim=5)
    for source in frame, tmp_path / 'tree.csv':
        assert embed_briefly(source, dim=5).points.equal(expected.points)


@pytest.mark.parametrize(
    ('space', 'min_map'), [('H2', 0.97), ('H5', 0.98), ('H3 x S2 x E2', 0.97), ('E10', 0.6)]
)
def test_a_forest_with_second_parents(space, min_map):
    graph = nx.disjoint_union(TREE, nx.path_graph(5, nx.DiGraph))
    graph.add_edges_from([(40, 14), (50, 17), (13, 5)])
    graph.add_node(126)
    emb = wpm.embed_hierarchy(graph, space, effort=0.6)
    assert emb.mean_average_precision == pytest.approx(compute_map(emb, graph))
    assert emb.mean_average_precision > min_map
    assert emb.nearest(126, k=3)[0].isfinite().all()


def test_a_deep_tree_does_not_saturate():
    graph = nx.path_graph(81, nx.DiGraph)
    graph.add_edges_from((81 + i, i // 2) for i in range(160))
    emb = wpm.embed_hierarchy(graph, dim=5)
    assert emb.depth.max() == 81 and compute_map(emb, graph) > 0.98
    assert emb.points.dtype == torch.float64 and (emb.points.norm(dim=1) < 1).all()


def test_saturation_warns(monkeypatch):
    for module in polar, wpm.hierarchy.fit:
        monkeypatch.setattr(module, 'MAX_RADIUS', 2.0)
    with pytest.warns(UserWarning, match='reached the radius 2,'):
        embed_briefly(dim=5)


def test_the_training_distance_is_accurate_beyond_the_float32_boundary():
    space = wpm.ProductSpace('H3 x S2 x E2', learnable=False)
    direction = polar.normalize_factors(torch.randn(1, 7) + 1e-3 * torch.randn(50, 7), space)
    radius = polar.get_max_radii(space) * (0.6 + 0.4 * torch.rand(50, 3))
    x, scale = polar.convert_from_polar(polar.PolarPoints(direction, radius), space)
    index = torch.arange(49), torch.arange(1, 50)
    actual = ops.scaled_edge_dist(x, x, scale, scale, space.curvature, space.layout, 2, index=index)
    direction = polar.normalize_factors(direction.double(), space)
    exact = space.expmap0(space.layout.scale(direction, radius.double() / 2))
    assert_close(actual.double(), space.dist(exact[:-1], exact[1:]), rtol=1e-4, atol=0)


def test_given_curvatures_are_kept():
    emb = embed_briefly(TREE, wpm.ProductSpace('H3 x H2', [-4, -0.25], learnable=False))
    assert emb.space.curvature.tolist() == [-4, -0.25] and compute_map(emb, TREE) > 0.97
    assert emb.extend(nx.DiGraph([('new', 'n4')])).predict_ancestors('new')[0][0] == 'n4'


@pytest.mark.parametrize('space', [wpm.ProductSpace('H5', [-3]), 'E10', 'H3 x S2 x E2'])
def test_scores_are_the_negative_distances_of_the_nearest_nodes(space):
    emb = embed_briefly(TREE, space)
    (names, scores), (dist, indices) = (
        zip(*emb.predict_ancestors('n40', 2), strict=True),
        emb.nearest('n40', 2),
    )
    assert emb.index(names).equal(indices) and scores == pytest.approx((-dist).tolist())


def test_extension_keeps_the_old_points(emb):
    edges = [('leaf', 'n40'), ('inner', 'n4'), ('below', 'inner'), ('n41', 'mid'), ('mid', 'n13')]
    larger = nx.compose(nx.DiGraph(edges), TREE)
    for source in larger, pd.DataFrame(edges, columns=['child', 'parent']):
        extended = emb.extend(source)
        new_names = ['leaf', 'inner', 'below', 'mid']
        assert extended.node_names == (list(larger) if source is larger else [*TREE, *new_names])
        assert extended.points[extended.index(emb.node_names)].equal(emb.points)
        assert compute_map(extended, larger) > 0.99 and extended.depth[extended.index('n41')] == 5
        assert {name for name, _ in extended.predict_ancestors('below', 4)} == {
            'inner',
            'n4',
            'n1',
            'n0',
        }
    with pytest.raises(ValueError, match="cycle 'n0' -> 'n1' -> 'n0'"):
        emb.extend(nx.DiGraph([('n0', 'n1')]))
    with pytest.raises(ValueError, match='shares no node'):
        emb.extend(Data(edge_index=torch.tensor([[1], [0]]), num_nodes=2))


def test_an_extension_in_the_wrong_direction_names_the_argument(emb):
    with pytest.raises(ValueError, match='pass reverse=True'):
        emb.extend(TREE.reverse())


def test_save_and_load(emb, tmp_path):
    emb.save(tmp_path / 'tree.wpm')
    loaded = wpm.Embedding.load(tmp_path / 'tree.wpm').to('cpu')
    assert loaded.predict_ancestors('n40') == emb.predict_ancestors('n40')
    assert loaded.to_dataframe().loc[['n0', 'n40'], 'depth'].tolist() == [0, 4]
    with pytest.raises(ValueError, match=r"result of 'embed'"):
        wpm.HierarchyEmbedding.load(Path(__file__).parents[1] / 'fixtures/0.2.0/graph.wpm')


def test_a_resumed_run_gives_the_same_result(tmp_path, monkeypatch):
    rng_state, train_epoch = torch.get_rng_state(), trainer.HierarchyTrainer.train_epoch
    expected = embed_briefly(TREE, 'E10')
    assert torch.get_rng_state().equal(rng_state)

    def interrupt_second_epoch(self, epoch):
        if epoch.index:
            raise KeyboardInterrupt
        return train_epoch(self, epoch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.HierarchyTrainer, 'train_epoch', interrupt_second_epoch)
        embed_briefly(TREE, 'E10', checkpoint=tmp_path / 'run')
    with torch.inference_mode():
        assert embed_briefly(TREE, 'E10', checkpoint=tmp_path / 'run').points.equal(expected.points)


@pytest.mark.parametrize('signature', ['H2 x S2', 'E3'])
def test_a_step_stays_on_the_gpu(signature, cuda_probe):
    closure = wpm.graph.closure.compute_closure(torch.tensor([[1, 2], [0, 0]]))
    space = wpm.ProductSpace(signature, learnable=False)
    initial = wpm.hierarchy.initialization.create_layout(
        closure, space, np.random.default_rng(0), None
    )
    model = cuda_probe.move(trainer.HierarchyTrainer(closure, space, initial, 0))
    with cuda_probe.record() as launches:
        points = polar.PolarPoints(model.direction, model.radius)
        model._compute_loss(points, model._collect_negatives(), 0.5)
        model._update_points(*map(torch.ones_like, points), model._compute_step_angles(), 1.0)
    assert launches.count('triton') == 2


def test_edges_in_the_wrong_direction_warn():
    with pytest.warns(UserWarning, match=r'roots \(81\) than leaves \(1\).*reverse=True'):
        embed_briefly(TREE.reverse(), dim=5)


@pytest.mark.parametrize(
    ('source', 'options', 'message'),
    [
        (nx.cycle_graph('abc', nx.DiGraph), {}, "cycle 'a' -> 'b' -> 'c' -> 'a'"),
        (nx.DiGraph([(0, 0)]), {}, 'empty'),
        (Data(num_nodes=3), {}, 'empty'),
        (TREE, {'space': 'H2', 'dim': 2}, 'not both'),
        (TREE, {'dim': 0}, "'dim'"),
        (TREE, {'effort': 0}, "'effort'"),
    ],
)
def test_invalid_arguments(source, options, message):
    with pytest.raises(ValueError, match=message):
        wpm.embed_hierarchy(source, **options)


def test_wordnet_mammals(real_data):
    emb = wpm.embed_hierarchy(real_data / 'wordnet' / 'mammal_closure.tsv', dim=5)
    assert emb.mean_average_precision > 0.99
    assert emb.predict_ancestors('lion.n.01', 2)[0][0] == 'big_cat.n.01'
