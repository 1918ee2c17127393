import math
import shutil

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.datasets import Planetoid

from torch_geometric_wpm.datasets import HGCNDataset
from torch_geometric_wpm.graph import hyperbolicity
from torch_geometric_wpm.io import read_edge_list


def assert_witness_attains_delta(graph, result):
    if result.delta == 0:
        assert result.witness is None
    else:
        assert graph.compute_delta(result.witness) == pytest.approx(result.delta, abs=1e-9)


def test_against_brute_force(create_multigraph):
    for seed in range(150):
        graph = create_multigraph(seed)
        result, distances = hyperbolicity(*graph), graph.compute_distances()
        diameter = distances[np.isfinite(distances)].max()
        assert result.exact
        assert result.delta == pytest.approx(graph.compute_delta(), abs=1e-9)
        assert (result.diameter, result.diameter_upper) == pytest.approx((diameter, diameter))
        assert result.relative * diameter == pytest.approx(2 * result.delta)
        assert_witness_attains_delta(graph, result)


def test_every_graph_of_up_to_seven_nodes(convert_networkx):
    for graph in map(convert_networkx, nx.graph_atlas_g()):
        assert hyperbolicity(*graph).delta == graph.compute_delta()


def test_blocks_larger_than_a_simd_vector(create_multigraph):
    graph = create_multigraph(0, 70, density=2)
    assert hyperbolicity(*graph).delta == pytest.approx(graph.compute_delta())


@pytest.mark.parametrize('n', [4, 5, 6, 7, 8, 9, 200, 201, 202, 203])
def test_cycle(convert_networkx, n):
    assert hyperbolicity(*convert_networkx(nx.cycle_graph(n))).delta == n // 4 - (n % 4 == 1) / 2


def test_grid(convert_networkx):
    assert hyperbolicity(*convert_networkx(nx.grid_2d_graph(7, 30))).delta == 6
    square = hyperbolicity(*convert_networkx(nx.grid_2d_graph(9, 9)))
    assert (square.delta, square.relative, square.witness) == (8, 1, (0, 8, 72, 80))


def test_rounding_keeps_delta_zero_for_a_tree_metric():
    # A complete graph on points of a line is one block, and all its gaps are rounding errors.
    position = torch.rand(30, dtype=torch.float64)
    edge_index = torch.triu_indices(30, 30, 1)
    result = hyperbolicity(edge_index, position[edge_index].diff(dim=0).abs()[0])
    assert (result.delta, result.exact, result.witness, result.relative) == (0, True, None, 0)


@pytest.mark.parametrize('num_nodes', range(4))
def test_graphs_below_four_nodes_have_zero_delta(create_multigraph, num_nodes):
    result = hyperbolicity(*create_multigraph(0, num_nodes, density=4))
    assert (result.delta, result.exact, result.witness, result.relative) == (0, True, None, 0)


def test_equal_lengths_scale_the_result(convert_networkx):
    result = hyperbolicity(convert_networkx(nx.cycle_graph(8)).edge_index, torch.full((8,), 2.5))
    assert (result.delta, result.diameter, result.relative) == (5, 10, 1)


def test_bounds_hold_for_every_budget(create_multigraph):
    outcomes = set()
    for seed in range(6):
        graph = create_multigraph(seed, 40, density=[1.3, 2.5][seed % 2])
        delta = graph.compute_delta()
        for max_work in [0, *np.geomspace(5e4, 1e7, 50)]:
            result = hyperbolicity(*graph, max_work=max_work)
            assert result.delta - 1e-9 <= delta <= result.upper + 1e-9
            assert_witness_attains_delta(graph, result)
            outcomes.add(result.exact)
    assert outcomes == {False, True}


def test_a_truncated_search_still_tightens_the_upper_bound(convert_networkx):
    graph = convert_networkx(nx.random_regular_graph(3, 400, seed=0))
    exact = hyperbolicity(*graph, max_work=math.inf)
    results = [hyperbolicity(*graph, max_work=work) for work in np.geomspace(1e7, 1e9, 30)]
    assert all(result.delta <= exact.delta <= result.upper for result in results)
    upper_bounds = [result.upper for result in results]
    assert upper_bounds == sorted(upper_bounds, reverse=True)
    assert upper_bounds[0] > upper_bounds[-1] == exact.delta


def test_the_memory_limit_gives_bounds(convert_networkx):
    ladder = convert_networkx(nx.ladder_graph(50))
    result = hyperbolicity(*ladder, max_memory=3 * 100**2 - 1)
    assert (result.delta, result.upper, result.exact) == (1, 25, False)
    assert hyperbolicity(*ladder, max_memory=3 * 100**2).exact


def test_equal_bounds_are_exact(convert_networkx):
    result = hyperbolicity(*convert_networkx(nx.grid_2d_graph(30, 30)), max_work=0)
    assert (result.delta, result.exact) == (29, True)


@pytest.mark.parametrize('option', ['max_work', 'max_memory'])
@pytest.mark.parametrize(('value', 'error'), [(-1, ValueError), ('1GB', TypeError)])
def test_bad_options(option, value, error):
    with pytest.raises(error, match=option):
        hyperbolicity(torch.tensor([[0], [1]]), **{option: value})


@pytest.mark.parametrize(
    ('name', 'delta'),
    [('ca-CSphd', 6.5), ('inf-power', 10), ('wordnet', 6.5), ('synthetic/cycle-tree', 2)],
)
def test_edge_lists_against_sagemath(real_data, name, delta):
    result = hyperbolicity(read_edge_list(real_data / 'graphs' / f'{name}.edges').edge_index)
    assert (result.delta, result.exact) == (delta, True)


def test_cora_and_airport_against_sagemath(real_data, tmp_path):
    shutil.copytree(real_data / 'planetoid' / 'Cora' / 'raw', tmp_path / 'Cora' / 'raw')
    shutil.copytree(real_data / 'hgcn' / 'airport', tmp_path / 'airport' / 'raw')
    for dataset, delta in [(Planetoid(tmp_path, 'Cora'), 4), (HGCNDataset(tmp_path, 'airport'), 2)]:
        result = hyperbolicity(dataset[0].edge_index)
        assert (result.delta, result.exact) == (delta, True)
