"""The optimiser against its torch reference and geoopt, and `embed` on each backend and device."""

import math
from unittest import mock

import geoopt
import networkx as nx
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.utils import from_networkx

import torch_geometric_wpm as wpm
from torch_geometric_wpm import ops
from torch_geometric_wpm.datasets import cycle_graph, random_tree, ring_of_trees
from torch_geometric_wpm.embedding import descent, distances
from torch_geometric_wpm.embedding.schedule import Schedule
from torch_geometric_wpm.embedding.state import Fit, make_unit_space
from torch_geometric_wpm.graph import Adjacency
from torch_geometric_wpm.training import WorkerGroup

KERNEL_DEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'  # Triton interprets CPU tensors.


def create_descent(backend, p=2, step_count=10, device='cpu', radius_lr=0.01, **options):
    space, rng = make_unit_space('H2 x S3 x E1', p), np.random.default_rng(0)
    points = torch.from_numpy(rng.normal(size=(70, 6)) / 8)
    fit = Fit.from_points(space, points, torch.tensor([0.5, 1, 2])).to(device)
    targets = torch.from_numpy(rng.choice([0, 0.001, 0.7, 1, 1.5, math.inf], (20, 70)))
    schedule = Schedule(step_count, 0.02, radius_lr, (0.3, 0.1), 0.2, 8)
    inputs = np.arange(20) * 3, targets.to(fit.points), schedule.to_array(p, 0.001, True), rng
    return descent.create_descent(fit, backend, False, *inputs, **options)


def run_descent(optimizer, step_count=10, interval=7):
    for start in range(0, step_count, interval):
        optimizer.run(start, min(start + interval, step_count))
    return optimizer.to_fit().arrays[:3]


@pytest.mark.parametrize('p', [1, 2, 3.5, math.inf])
def test_the_compiled_loop_matches_the_reference(p):
    initial = create_descent('cpu', p).to_fit().points
    result, expected = (run_descent(create_descent(name, p)) for name in ('cpu', 'reference'))
    assert_close(result, expected, rtol=1e-3, atol=1e-5)
    assert np.abs(result[0] - initial.numpy().T).max() > 0.01


def test_the_triton_kernels_match_the_reference():
    pytest.importorskip('triton')
    result = run_descent(create_descent('cuda', math.inf, 3, KERNEL_DEVICE), 3)
    expected = run_descent(create_descent('reference', math.inf, 3), 3)
    assert_close(result, expected, rtol=1e-3, atol=1e-5)


def test_shards_match_the_reference_if_they_exchange_points_at_each_step(monkeypatch):
    monkeypatch.setattr(descent, 'SHARD_SIZE', 32)
    sharded = create_descent('cpu', radius_lr=0, workers=WorkerGroup(False))
    expected = run_descent(create_descent('reference', radius_lr=0))
    assert_close(run_descent(sharded, interval=1)[:2], expected[:2], rtol=1e-3, atol=1e-5)


def test_the_result_is_independent_of_the_thread_count(threads, monkeypatch):
    monkeypatch.setattr(descent, 'SHARD_SIZE', 16)
    results = []
    for count in 1, 3:
        threads(count)
        results.append(run_descent(create_descent('cpu', workers=WorkerGroup(False))))
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize('curvature', [-1.0, 0.0, 1.0])
def test_the_first_update_moves_each_point_by_the_learning_rate(curvature):
    manifold = geoopt.Stereographic(torch.tensor(curvature, dtype=torch.float64))
    x, grad = torch.randn(2, 50, 3, dtype=torch.float64) / 5
    weight, lr, rate, kappa = (x.new_tensor(each) for each in ([4], 0.01, 1, [curvature]))
    layout = ops.Layout('HES'[int(curvature) + 1], (3,))
    moved, _ = ops.update_points(x, grad, x.new_zeros(50), weight, lr, rate, kappa, layout)
    direction = manifold.egrad2rgrad(x, grad)
    step = direction / manifold.norm(x, direction, keepdim=True) * -lr / weight.sqrt()
    assert_close(moved, manifold.expmap(x, step), rtol=0, atol=1e-7)


def test_an_update_without_a_gradient_keeps_points_near_the_boundary_exactly():
    x, one = torch.nn.functional.normalize(torch.randn(99, 3)) * 0.99999, torch.ones(1)
    inputs = x, 0 * x, torch.ones(99), one, one[0], one[0], -one, ops.Layout('H', (3,))
    assert ops.update_points(*inputs)[0].equal(x)


def test_steps_on_a_gpu_launch_few_kernels_and_do_not_synchronize(cuda_probe):
    optimizer, move = create_descent('cuda'), cuda_probe.move
    optimizer.variables = descent.Variables(*([*map(move, part)] for part in optimizer.variables))
    optimizer.step_inputs = [*map(move, optimizer.step_inputs)]
    for name in 'kappa', 'targets', '_upstream':
        setattr(optimizer, name, move(getattr(optimizer, name)))
    with cuda_probe.record() as launches:
        optimizer.run(0, 10)
    assert launches.count('triton') == 30 and len(launches) < 40


@pytest.mark.parametrize('p', [2, math.inf])
def test_a_cuda_graph_replays_the_eager_steps(gpu, p):
    step_count = 40 * descent.SYNC_INTERVAL
    replayed, eager = (create_descent('cuda', p, step_count, gpu) for _ in range(2))
    result = run_descent(replayed, step_count, descent.SYNC_INTERVAL)
    assert_close(result, run_descent(eager, step_count, 50), rtol=0, atol=0)
    assert len(replayed._graphs) == (1 if p == 2 else 2) and not eager._graphs


def test_embed_follows_the_backend():
    def embed(backend):
        with wpm.use_backend(backend):
            return wpm.embed(cycle_graph(9), 'H2 x S1', weighting='uniform', effort=0.002)

    expected = embed('cpu')
    with mock.patch('torch_geometric_wpm.ops.cpu.launch.Kernel.pack_arguments', None):
        result = embed('reference')
    assert_close(result.points, expected.points, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize('has_lengths', [False, True])
@pytest.mark.parametrize('max_relaxations', [3, 256])
def test_rows_from_relaxation_match_dijkstra(device, has_lengths, max_relaxations, monkeypatch):
    monkeypatch.setattr(distances, '_is_accelerator', lambda _: True)
    monkeypatch.setattr(distances, 'MAX_DENSE_NODES', 0)
    monkeypatch.setattr(distances, '_MAX_RELAXATIONS', max_relaxations)
    monkeypatch.setattr(distances, '_MAX_RELAXED_VALUES', 1000)
    graph, rng = nx.gnm_random_graph(60, 70, seed=0), np.random.default_rng(0)
    for *_, attributes in graph.edges(data=True):
        attributes['weight'] = rng.uniform(1, 3) if has_lengths else 1.0
    data = from_networkx(graph)
    adjacency = Adjacency.from_edge_index(data.edge_index, data.weight, 60)
    rows = distances.GraphDistances(adjacency, rng, False, device)
    result = rows.compute_rows(np.arange(60))
    assert result.device.type == device.type and rows._relaxes == (max_relaxations == 256)
    assert_close(result.cpu() * rows.unit, torch.tensor(nx.floyd_warshall_numpy(graph)).float())


@pytest.mark.parametrize('objective', ['distortion', 'ranking'])
def test_embed_and_its_result_stay_on_the_device(device, objective, tmp_path):
    graph = nx.disjoint_union(nx.balanced_tree(3, 3), nx.path_graph(3))
    data, options = from_networkx(graph), {'objective': objective, 'checkpoint': tmp_path / 'run'}
    emb = wpm.embed(data, 'H2 x S1', device=device, effort=0.5, **options)
    assert emb.mean_average_precision > 0.97 and (objective == 'ranking' or emb.distortion < 0.04)
    dist, (nearest_dist, nearest) = emb.dist(0, range(43)), emb.nearest(0, 3)
    assert {t.device.type for t in (emb.points, dist, nearest_dist, nearest)} == {device.type}
    assert sorted(nearest.tolist()) == [1, 2, 3] and dist[40:].isinf().all()
    resumed = wpm.embed(data, 'H2 x S1', device=device, effort=0.5, **options)
    assert resumed.points.equal(emb.points)


def test_a_streamed_graph_fits_as_well_on_a_gpu(gpu):
    data = random_tree(12_000)
    result, expected = (
        wpm.embed(data, '(H2)^3', weighting='free', effort=0.1, device=each)
        for each in (gpu, 'cpu')
    )
    assert result.estimated and result.distortion < 1.1 * expected.distortion


def test_lengths_and_a_fixed_curvature_on_a_gpu(gpu):
    data, space = ring_of_trees(), wpm.ProductSpace('H2 x S1', [-1, 0.1], learnable=False)
    data.edge_length = 10 ** (4 * torch.rand(40))[data.edge_index.amax(0)]
    expected = wpm.embed(data, space, effort=0.3)
    result = wpm.embed(data.to(gpu), space.to(gpu), effort=0.3)
    assert result.points.is_cuda and result.distortion < 1.2 * expected.distortion
