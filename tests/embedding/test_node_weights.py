"""`embed(weighting='node')`, against the formula that defines its distance."""

import math

import networkx as nx
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torch_geometric_wpm as wpm
from torch_geometric_wpm.datasets import cycle_graph, random_tree, ring_of_trees
from torch_geometric_wpm.embedding import distances, targets
from torch_geometric_wpm.training import WorkerGroup

RING_SIZE = 10
DATA = ring_of_trees(RING_SIZE, 2, 2)


@pytest.fixture(scope='module')
def emb():
    return wpm.embed(DATA, 'H5 x S5', weighting='node', effort=0.5)


def compute_matrix(emb):
    parts = emb.space.factor_dist2(emb.points[:, None].double(), emb.points)
    return ((emb.node_weight[:, None] * emb.node_weight).sqrt() * parts).sum(-1).sqrt().float()


def test_every_query_uses_the_node_weights(emb):
    expected, nodes = compute_matrix(emb), torch.arange(DATA.num_nodes)
    assert_close(emb.node_weight.sum(1), torch.ones(DATA.num_nodes))
    assert_close(emb.weight, emb.node_weight.mean(0))
    assert_close(emb.dist(nodes[:, None], nodes), expected, rtol=1e-4, atol=1e-4)
    assert_close(emb.nearest(nodes, 3)[0], expected.sort().values[:, 1:4], rtol=1e-4, atol=1e-4)
    paths = torch.from_numpy(
        nx.floyd_warshall_numpy(nx.Graph(DATA.edge_index.T.tolist()), nodes.tolist())
    )
    distortion = (expected / paths - 1)[paths > 0].abs().mean().item()
    assert emb.distortion == pytest.approx(distortion, rel=1e-3)
    inputs = DATA, emb.points, emb.space
    assert wpm.metrics.distortion(*inputs, node_weight=emb.node_weight) == emb.distortion
    precision = wpm.metrics.mean_average_precision(*inputs, node_weight=emb.node_weight)
    assert precision == emb.mean_average_precision


def test_it_beats_a_larger_uniform_space(emb):
    larger = wpm.embed(DATA, 'H6 x S6', weighting='uniform', effort=0.5)
    assert emb.distortion < 0.85 * larger.distortion


def test_the_ring_is_spherical_and_the_trees_are_hyperbolic(emb):
    core = nx.k_core(nx.Graph(DATA.edge_index.T.tolist()), 2)
    is_ring = torch.tensor([node in core for node in range(DATA.num_nodes)])
    assert is_ring.sum() == RING_SIZE and emb.dominant_factor.equal(is_ring.long())
    assert_close(emb.node_share.sum(1), torch.ones(DATA.num_nodes))


@pytest.mark.parametrize('signature', ['H2 x S1', 'S1'])
def test_it_is_never_worse_than_uniform_weights(signature):
    uniform, node = (
        wpm.embed(cycle_graph(12), signature, weighting=name, effort=0.1)
        for name in ('uniform', 'node')
    )
    assert node.distortion <= uniform.distortion + 1e-6


def test_a_saved_file_and_a_table_hold_the_weights(emb, tmp_path):
    emb.save(tmp_path / 'file')
    loaded = wpm.Embedding.load(tmp_path / 'file')
    assert loaded.node_weight.equal(emb.node_weight) and loaded.weighting == 'node'
    assert loaded.dist(0, range(9)).equal(emb.dist(0, range(9)))
    table = loaded.to_dataframe()
    assert_close(table[['factor0_weight', 'factor1_weight']].to_numpy(), emb.node_weight.numpy())
    assert table['dominant_factor'].tolist() == emb.dominant_factor.tolist()


def test_an_interrupted_run_resumes(tmp_path, monkeypatch):
    calls, run, stop_at = [], WorkerGroup.run_jobs, None

    def count_and_run(*args):
        calls.append(run(*args))
        if len(calls) == stop_at:
            raise KeyboardInterrupt

    def embed(**options):
        return wpm.embed(random_tree(30), 'H2 x S1', weighting='node', effort=0.1, **options)

    monkeypatch.setattr(WorkerGroup, 'run_jobs', count_and_run)
    expected = embed()
    stop_at = 2 * len(calls)
    with pytest.raises(KeyboardInterrupt):
        embed(checkpoint=tmp_path / 'run')
    assert embed(checkpoint=tmp_path / 'run').node_weight.equal(expected.node_weight)


def test_a_streamed_graph_with_several_shards(monkeypatch, device):
    monkeypatch.setattr(distances, 'MAX_DENSE_NODES', 50)
    monkeypatch.setattr(targets, 'SAMPLE_SIZES', (32, 64))
    monkeypatch.setattr('torch_geometric_wpm.embedding.descent.SHARD_SIZE', 64)
    data = random_tree(200)
    uniform, node = (
        wpm.embed(data, 'H2 x S1', weighting=name, effort=0.3, device=device)
        for name in ('uniform', 'node')
    )
    assert node.distortion < 0.95 * uniform.distortion


def test_a_fixed_curvature_and_a_wide_range_of_lengths():
    data, space = random_tree(20), wpm.ProductSpace('H2 x S1', [-0.01, 0.001], learnable=False)
    lengths = np.random.default_rng(0).lognormal(sigma=4, size=20)
    data.edge_length = torch.from_numpy(lengths)[data.edge_index.amax(0)]
    uniform, node = (wpm.embed(data, space, weighting=w, effort=0.1) for w in ('uniform', 'node'))
    assert node.space.curvature.equal(space.curvature.to(node.points))
    assert math.isfinite(node.distortion) and node.distortion < 1.01 * uniform.distortion
