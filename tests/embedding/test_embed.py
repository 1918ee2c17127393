import math
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.utils import from_networkx

import torch_geometric_wpm as wpm
from torch_geometric_wpm.datasets import cycle_graph, random_tree, ring_of_trees, tree_graph
from torch_geometric_wpm.embedding import distances, targets


def embed_quickly(data, signature='H2 x S1', **options):
    return wpm.embed(data, signature, **{'effort': 0.2, 'weighting': 'free', **options})


def compute_exact_distortion(emb, data):
    graph = nx.MultiGraph()
    lengths = data.get('edge_length', torch.ones(data.num_edges))
    graph.add_weighted_edges_from(zip(*data.edge_index.tolist(), lengths.tolist(), strict=True))
    rows = nx.all_pairs_dijkstra_path_length(graph)
    src, dst, true = zip(
        *((a, b, d) for a, row in rows for b, d in row.items() if a != b), strict=True
    )
    return (emb.dist(src, dst) / torch.tensor(true, dtype=torch.float64) - 1).abs().mean().item()


@pytest.mark.parametrize('seed', range(3))
def test_the_gate_reaches_the_targets_and_matches_free_weights(seed):
    tree, free = (
        wpm.embed(tree_graph(), 'H2 x S1', weighting=w, seed=seed) for w in ('gate', 'free')
    )
    cycle = wpm.embed(cycle_graph(), 'H2 x S1', seed=seed)
    assert tree.distortion < min(0.035, 1.05 * free.distortion) and cycle.distortion < 0.005
    assert_close(tree.weight, tree.share, rtol=0, atol=0.03)
    assert tree.weight[0] > 0.7 and cycle.weight[1] > 0.9
    assert cycle.effective_curvature[1].item() == pytest.approx((2 * math.pi / 40) ** 2, rel=0.01)


@pytest.mark.parametrize('weighting', ['gate', 'free', 'uniform'])
def test_the_fields_of_the_result_are_consistent(weighting):
    data = ring_of_trees()
    emb = embed_quickly(data, 'H2 x S2 x E1', weighting=weighting)
    assert emb.points.shape == (40, 5) and emb.space.check_point_on_manifold(emb.points)
    assert emb.space.curvature.sign().tolist() == [-1, 1, 0] and not emb.estimated
    assert (emb.weight.sum().item(), emb.share.sum().item()) == pytest.approx((1, 1))
    assert emb.weight.equal(torch.full((3,), 1 / 3)) == (weighting == 'uniform')
    assert emb.distortion == pytest.approx(compute_exact_distortion(emb, data), rel=1e-3)
    assert emb.distortion < 0.041


def test_a_space_is_no_worse_than_its_subspace():
    superspace, subspace = (
        embed_quickly(tree_graph(), name, effort=1) for name in ('(H10)^5', '(H2)^5')
    )
    assert superspace.distortion < 1.02 * subspace.distortion


def test_depends_on_the_seed_alone(threads):
    def run(seed=3):
        return embed_quickly(tree_graph(), weighting='gate', seed=seed).points

    state = torch.get_rng_state()
    first = run()
    assert torch.get_rng_state().equal(state) and not run(seed=4).equal(first)
    with ThreadPoolExecutor(2) as pool:
        assert all(points.equal(first) for points in pool.map(run, [3, 3]))
    with torch.inference_mode(), torch.autocast('cpu', torch.bfloat16):
        assert run().equal(first)
    threads(torch.get_num_threads() + 1)
    try:
        torch.set_default_dtype(torch.float64)
        assert_close(run(), first)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize('scale', [1e-25, 1e-6, 1e6, 1e25])
def test_lengths_on_any_scale(scale):
    data = random_tree(30)
    data.edge_length = torch.rand(data.num_edges, dtype=torch.float64) + 0.5
    expected = embed_quickly(data, 'H3').distortion
    data.edge_length *= scale
    emb = embed_quickly(data, 'H3')
    assert emb.distortion == pytest.approx(compute_exact_distortion(emb, data), rel=1e-2)
    assert emb.distortion == pytest.approx(expected, abs=0.005)


def test_lengths_of_very_different_sizes():
    data = random_tree(80)
    data.edge_length = 10 ** (6 * torch.rand(80))[data.edge_index.amax(0)]
    assert embed_quickly(data, 'H5 x S5', effort=0.5).distortion < 0.08


def test_lengths_from_another_attribute_or_none():
    data = cycle_graph(12)
    data.edge_weight, data.miles = -torch.ones(24), torch.full((24,), 7.0)
    assert embed_quickly(data, length_attr=None).dist(0, 1).item() == pytest.approx(1, rel=0.02)
    assert embed_quickly(data, length_attr='miles').dist(0, 1).item() == pytest.approx(7, rel=0.02)


def test_direction_loops_and_repeats_change_nothing():
    data = ring_of_trees()
    directed = data.edge_index[:, data.edge_index[0] > data.edge_index[1]]
    edges = torch.cat([directed, directed[:, :9], torch.tensor([[2], [2]])], dim=1)
    assert embed_quickly(Data(edge_index=edges, num_nodes=40)).points.equal(
        embed_quickly(data).points
    )


@pytest.mark.parametrize(
    'parts',
    [
        [nx.path_graph(2)],
        [nx.empty_graph(3), nx.cycle_graph(20), nx.balanced_tree(2, 3), nx.path_graph(2)],
        [nx.path_graph(3)] * 600,
    ],
    ids=['edge', 'mixed', 'many'],
)
def test_components_and_isolated_nodes(parts):
    data = from_networkx(nx.disjoint_union_all(parts))
    emb = embed_quickly(data, 'H3 x S2', weighting='gate')
    assert emb.points.isfinite().all() and emb.distortion < 0.05
    assert emb.distortion == pytest.approx(compute_exact_distortion(emb, data), abs=1e-4)


def test_many_small_components_fit_almost_as_well_as_a_few(monkeypatch):
    monkeypatch.setattr(targets, 'SAMPLE_SIZES', (128,))
    few, many = (Batch.from_data_list([random_tree(20, s) for s in range(n)]) for n in (4, 200))
    assert (
        embed_quickly(many, 'H5', effort=0.1).distortion
        < 1.5 * embed_quickly(few, 'H5', effort=0.1).distortion
    )


def test_lengths_beyond_the_limits(monkeypatch):
    data = cycle_graph(5)
    data.edge_length = torch.full((10,), 1e160, dtype=torch.float64)
    with pytest.raises(ValueError, match='Scale the lengths'):
        embed_quickly(data)
    data.edge_length = torch.ones(10).index_fill(0, torch.tensor([0]), 1e-12)
    monkeypatch.setattr(distances, 'MAX_FLOAT64_NODES', 4)
    with pytest.warns(UserWarning, match='a million times'):
        assert embed_quickly(data).points.isfinite().all()


@pytest.mark.parametrize('sigma, seed', [(2, 2), (2, 3), *((4, seed) for seed in range(8))])
def test_a_path_with_lognormal_lengths_is_isometric_to_a_line(sigma, seed):
    data = Data(edge_index=torch.stack([torch.arange(29), torch.arange(1, 30)]), num_nodes=30)
    data.edge_length = torch.tensor(np.random.default_rng(100 + seed).lognormal(0, sigma, 29))
    emb = wpm.embed(data, 'E1', seed=seed)
    assert compute_exact_distortion(emb, data) < 0.01 and emb.distortion < 0.01


@pytest.mark.parametrize('signature', ['E2', 'H2', 'S2'])
def test_nested_clusters_are_recovered_in_any_geometry(signature):
    space = wpm.ProductSpace(signature, learnable=False).double()
    points = torch.zeros(1, 2, dtype=torch.float64)
    for scale in 0.3, 1e-4, 1e-8:
        points = (points[:, None] + scale * torch.randn(len(points), 3, 2)).view(-1, 2)
    edge_index = torch.triu_indices(27, 27, 1)
    data = Data(edge_index=edge_index, edge_length=space.dist(*points[edge_index]), num_nodes=27)
    assert compute_exact_distortion(wpm.embed(data, space), data) < 0.01


def test_edge_weights_are_not_read_as_lengths():
    data = cycle_graph(5)
    data.edge_weight = torch.arange(1.0, 11)
    with pytest.raises(ValueError, match=r"length_attr='edge_weight'.*length_attr=None"):
        embed_quickly(data)


@pytest.mark.parametrize('objective', ['distortion', 'ranking'])
@pytest.mark.parametrize('weighting', ['gate', 'free', 'uniform'])
def test_a_fixed_curvature_is_kept_exactly(weighting, objective):
    space = wpm.ProductSpace('H2 x S1 x H1', [-0.7, 0.013, 0], learnable=False, p=1).double()
    emb = embed_quickly(tree_graph(), space, weighting=weighting, objective=objective)
    assert emb.space.curvature.equal(space.curvature) and repr(emb.space) == repr(space)
    assert emb.space.check_point_on_manifold(emb.points)
    assert emb.weight.sum().item() == pytest.approx(1)
    assert emb.mean_average_precision > 0.95 if objective == 'ranking' else emb.distortion < 0.1


def test_points_and_weights_are_fitted_under_a_fixed_curvature():
    def embed(signature, curvature, **options):
        space = wpm.ProductSpace(signature, curvature, learnable=False)
        return embed_quickly(cycle_graph(40), space, effort=1, **options)

    isometric = (2 * math.pi / 40) ** 2
    assert embed('S1', [isometric]).distortion < 0.001
    # This circle has half the circumference, so no distance exceeds 10 of the graph's 20.
    assert embed('S1', [4 * isometric]).dist(0, range(40)).max() < 10.001
    # A weight of 0.8 restores the effective curvature `isometric`.
    emb = embed('S1 x E1', [0.8 * isometric, 0])
    assert emb.distortion < 0.005 and emb.weight[0].item() == pytest.approx(0.8, abs=0.03)
    assert embed('S1 x E1', [0.5 * isometric, 0], weighting='uniform').distortion < 0.005
    learned = embed_quickly(cycle_graph(40), wpm.ProductSpace('S1', [4 * isometric]))
    assert learned.space.curvature.item() == pytest.approx(isometric, rel=0.01)


def test_each_objective_optimises_its_metric():
    data = from_networkx(nx.watts_strogatz_graph(80, 4, 0.3, seed=0))
    default, squared, ranked = (
        embed_quickly(data, 'H2 x S3', objective=name, effort=0.5)
        for name in ('distortion', 'squared_distortion', 'ranking')
    )
    errors = [
        wpm.metrics.distortion(data, e.points, e.space, e.weight, squared=True)
        for e in (squared, default)
    ]
    assert errors[0] < errors[1] and default.distortion < ranked.distortion
    assert ranked.mean_average_precision > 0.99 > default.mean_average_precision
    assert ranked.dist(*data.edge_index).median().item() == pytest.approx(1, rel=0.01)


def test_chooses_the_space():
    grid = from_networkx(nx.convert_node_labels_to_integers(nx.grid_2d_graph(6, 7)))
    emb = embed_quickly(grid, None, dim=2)
    assert emb.distortion < 0.005 and emb.space.p != 2 and emb.space.dim == 2
    assert emb.trials[0][:2] == (str(emb.space.signature), emb.space.p)
    assert len(emb.trials) > 4 and all(trial.signature in repr(emb) for trial in emb.trials)

    emb = embed_quickly(tree_graph(), None, dim=3, p=2)
    assert {trial.p for trial in emb.trials} == {2} and 'H' in emb.space.signature.kinds
    assert 'S3' not in {trial.signature for trial in emb.trials}
    assert embed_quickly(cycle_graph(), None, dim=1).space.signature.names == ['S1']


def test_chooses_a_space_for_ranking_by_its_precision():
    emb = embed_quickly(tree_graph(7, 2), None, dim=2, objective='ranking', effort=1)
    assert [trial.signature for trial in emb.trials] == ['H2', 'E2']
    assert emb.trials[0].loss == 1 - emb.mean_average_precision < emb.trials[1].loss


def test_streams_huge_graphs_and_estimates_on_unseen_sources(monkeypatch):
    monkeypatch.setattr(distances, 'MAX_DENSE_NODES', 1000)
    monkeypatch.setattr(targets, 'SAMPLE_SIZES', (128, 256))
    monkeypatch.setattr(targets, '_MAX_STREAMED_DISTANCES', 2**18)
    calls, rows = [], distances.GraphDistances.compute_rows
    monkeypatch.setattr(
        distances.GraphDistances, 'compute_rows', lambda *args: calls.append(args) or rows(*args)
    )
    data = random_tree(2500)
    emb = embed_quickly(data, '(H2)^3', effort=0.1)
    exact = wpm.metrics.distortion(data, emb.points, emb.space, emb.weight)
    assert emb.estimated and 'estimates' in repr(emb)
    assert emb.distortion == pytest.approx(exact, rel=0.15) and exact < 0.06
    held_out = set(calls[0][0].held_out)
    assert all(len(nodes) <= 64 and not held_out & set(nodes) for _, nodes in calls[:-1])


def test_real_graphs(real_data):
    def embed(name, signature, effort=1):
        data = wpm.io.read_edge_list(real_data / 'graphs' / name)
        return wpm.embed(data, signature, effort=effort).distortion

    assert embed('ca-CSphd.edges', '(H2)^5') < 0.028
    assert embed('usca312.edges', 'H5 x S5', effort=0.3) < 0.002


@pytest.mark.parametrize('length', [0, -1, math.nan, math.inf])
def test_refuses_bad_lengths(length):
    data = cycle_graph(5)
    data.edge_length = torch.ones(10).index_fill(0, torch.tensor([3]), length)
    with pytest.raises(ValueError, match='positive and finite'):
        embed_quickly(data)


@pytest.mark.parametrize(
    'data', [Data(), Data(num_nodes=3), Data(edge_index=torch.zeros(2, 1).long(), num_nodes=1)]
)
def test_refuses_empty_graphs(data):
    with pytest.raises(ValueError, match='graph is empty'):
        embed_quickly(data)


@pytest.mark.parametrize(
    'options, message',
    [
        ({'signature': 'H2 x Q1'}, 'Malformed signature'),
        ({'signature': None}, 'either'),
        ({'dim': 3}, 'either'),
        ({'signature': None, 'dim': 0}, "'dim'"),
        ({'signature': None, 'dim': 1, 'p': 0}, "'p'"),
        ({'weighting': 'soft'}, "'weighting'"),
        ({'objective': 'map'}, "'objective'"),
        ({'seed': -1}, "'seed'"),
        ({'effort': 0}, "'effort'"),
        ({'length_attr': 'miles'}, "no attribute 'miles'"),
    ],
)
def test_refuses_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        embed_quickly(cycle_graph(5), **options)


def test_refuses_unsupported_graphs():
    with pytest.raises(TypeError, match='to_homogeneous'):
        embed_quickly(HeteroData())
    huge = Data(edge_index=torch.tensor([[0], [1]]), num_nodes=5_000_000)
    with pytest.raises(MemoryError, match='Lower the dimension'):
        embed_quickly(huge, 'E60000')
    with pytest.raises(ValueError, match='at most 30,000'):
        embed_quickly(huge, objective='ranking')
