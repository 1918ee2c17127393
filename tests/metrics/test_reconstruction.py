import math

import networkx as nx
import pytest
import torch
from torch_geometric.data import Data

from torch_geometric_wpm import ProductSpace, metrics
from torch_geometric_wpm.graph import Adjacency, connected_components
from torch_geometric_wpm.metrics.neighbour_kernels import compute_average_precisions

PATH = Data(edge_index=torch.tensor([[0, 1, 2], [1, 2, 3]]), num_nodes=4)


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
@pytest.mark.parametrize('seed', range(3))
def test_equal_brute_force_on_multigraphs(seed, dtype, device, monkeypatch):
    monkeypatch.setattr(metrics.reconstruction, '_CHUNK_PAIRS', 1)
    torch.manual_seed(seed)
    data = Data(
        edge_index=torch.randint(90, (2, 80)), edge_length=torch.rand(80) * 9 + 1, num_nodes=100
    )
    space, weight = ProductSpace('H2 x S2', learnable=False), torch.rand(2)
    points = space.random(100, 4, dtype=dtype)
    dist = space.dist(points[:, None].double(), points.double(), weight).tolist()

    graph = nx.MultiGraph()
    graph.add_weighted_edges_from(
        zip(*data.edge_index.tolist(), data.edge_length.tolist(), strict=True)
    )
    ratios, precisions = {}, []
    for a, row in nx.all_pairs_dijkstra_path_length(graph):
        others, neighbours = set(row) - {a}, set(graph[a]) - {a}
        ratios.update({(a, b): dist[a][b] / row[b] for b in others})
        balls = [{c for c in others if dist[a][c] <= dist[a][b]} for b in neighbours]
        if neighbours:
            precisions.append(
                sum(len(ball & neighbours) / len(ball) for ball in balls) / len(neighbours)
            )

    def get_expected_error(power, sources=range(100)):
        errors = [abs(ratio**power - 1) for (a, _), ratio in ratios.items() if a in sources]
        return pytest.approx(sum(errors) / len(errors), rel=1e-5)

    args = data, points.to(device), space.to(device), weight.to(device)
    assert metrics.distortion(*args) == get_expected_error(1)
    assert metrics.distortion(*args, squared=True) == get_expected_error(2)
    assert metrics.distortion(*args, sources=torch.arange(30)) == get_expected_error(1, range(30))
    assert metrics.mean_average_precision(*args) == pytest.approx(sum(precisions) / len(precisions))


def test_sorting_on_a_device_equals_the_kernel_with_ties_and_nan(device):
    graph = Adjacency.from_edge_index(torch.randint(40, (2, 45)), num_nodes=40)
    arguments = graph, connected_components(graph), torch.randperm(40)[:30].numpy()
    dist = torch.tensor([0, 1, 2, 3, math.inf, math.nan])[torch.randint(6, (30, 40))]
    actual = metrics.reconstruction.sort_average_precisions(*arguments, dist.to(device))
    assert actual.tolist() == pytest.approx(compute_average_precisions(*arguments, dist.numpy()))


def test_a_perfect_embedding():
    points = torch.arange(4.0)[:, None] / 2
    assert metrics.distortion(PATH, points, 'E1') == pytest.approx(0, abs=1e-6)
    assert metrics.mean_average_precision(PATH, points, 'E1') == 1


def test_ties_and_nan_count_against_the_neighbour():
    # Tied, the neighbours come last: the endpoints score 1/3, the inner nodes (1/2 + 2/3) / 2.
    worst = (1 / 3 + 7 / 12) / 2
    assert metrics.mean_average_precision(PATH, torch.zeros(4, 1), 'E1') == pytest.approx(worst)
    points = torch.tensor([[0], [0.5], [1], [math.nan]])
    assert math.isnan(metrics.distortion(PATH, points, 'E1'))
    expected = (1 / 2 + 7 / 12 + 1 / 2 + 0) / 4
    assert metrics.mean_average_precision(PATH, points, 'E1') == pytest.approx(expected)


@pytest.mark.parametrize('metric', [metrics.distortion, metrics.mean_average_precision])
def test_bad_input(metric):
    with pytest.raises(ValueError, match=r'shape \[4, dim\]'):
        metric(PATH, torch.zeros(3, 1), 'E1')
    with pytest.raises(ValueError, match='no pair'):
        metric(Data(edge_index=PATH.edge_index[:, :0], num_nodes=2), torch.zeros(2, 1), 'E1')
    with pytest.raises(ValueError, match='node 9'):
        metric(PATH, torch.zeros(4, 1), 'E1', sources=torch.tensor([9]))


@pytest.mark.parametrize('metric', [metrics.distortion, metrics.mean_average_precision])
def test_ambiguous_input(metric):
    data, points = PATH.clone().update({'node_names': list('1234')}), torch.arange(4.0)[:, None] / 2
    with pytest.raises(ValueError, match='name of another node'):
        metric(data, points, 'E1', sources=[1])
    expected = 0 if metric is metrics.distortion else 1
    assert metric(data, points, 'E1', sources=torch.tensor([1])) == pytest.approx(expected)


def test_distortion_does_not_read_strengths_as_lengths():
    data = PATH.clone().update({'edge_weight': torch.tensor([1.0, 2.0, 4.0])})
    points = torch.tensor([[0.0], [1], [3], [7]]) / 2
    with pytest.raises(ValueError, match='length_attr=None'):
        metrics.distortion(data, points, 'E1')
    distortion = metrics.distortion(data, points, 'E1', length_attr='edge_weight')
    assert distortion == pytest.approx(0, abs=1e-6)
