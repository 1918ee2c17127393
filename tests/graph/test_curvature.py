import math

import networkx as nx
import numpy as np
import pytest
import torch

from torch_geometric_wpm.graph import sectional_curvature


@pytest.mark.parametrize('leaves', [3, 4, 100])
def test_star(convert_networkx, leaves):
    curvature = sectional_curvature(*convert_networkx(nx.star_graph(leaves)))
    assert curvature.tolist() == pytest.approx([-1] + [0] * leaves)


@pytest.mark.parametrize('n', [4, 5, 6, 7, 40, 131])
def test_cycle(convert_networkx, n):
    expected = 1 / (n - 3) if n % 2 == 0 else n / ((n - 1) * (n - 3))
    curvature = sectional_curvature(*convert_networkx(nx.cycle_graph(n)))
    assert curvature.tolist() == pytest.approx([expected] * n)


def test_tree(convert_networkx):
    # ξ is 0 if the path from v to a contains b or c, and −1 otherwise, so only the degree matters.
    tree = nx.random_labeled_tree(90, seed=0)
    expected = [
        -(k - 2) * (90 - 1) / (k * (90 - 3)) if k >= 2 else 0 for _, k in sorted(tree.degree)
    ]
    assert sectional_curvature(*convert_networkx(tree)).tolist() == pytest.approx(
        expected, abs=1e-6
    )


def test_a_path_has_zero_curvature_for_any_lengths(convert_networkx):
    edge_index = convert_networkx(nx.path_graph(20)).edge_index
    assert sectional_curvature(edge_index, torch.rand(19) + 0.01).abs().max() < 1e-10


def test_against_brute_force(create_multigraph):
    for seed in range(40):
        graph = create_multigraph(seed)
        np.testing.assert_allclose(
            sectional_curvature(*graph), graph.compute_curvature(), atol=1e-6
        )


def test_many_sources_on_two_threads(create_multigraph, threads):
    threads(2)
    graph = create_multigraph(0, 700, density=1.6)
    np.testing.assert_allclose(sectional_curvature(*graph), graph.compute_curvature(), atol=1e-6)


@pytest.mark.parametrize('num_nodes', range(4))
def test_graphs_below_four_nodes_have_zero_curvature(create_multigraph, num_nodes):
    assert (
        sectional_curvature(*create_multigraph(0, num_nodes, density=4)).tolist() == [0] * num_nodes
    )


@pytest.mark.parametrize('scale', [1e-20, 7.0, 1e20])
def test_curvature_has_the_unit_of_the_lengths(create_multigraph, scale):
    graph = create_multigraph(0, 20, density=2)
    lengths = torch.ones(40) if graph.edge_length is None else graph.edge_length
    scaled = sectional_curvature(graph.edge_index, lengths.double() * scale, 20)
    np.testing.assert_allclose(scaled / scale, graph.compute_curvature(), atol=1e-6)


def test_sampling_is_unbiased(create_multigraph):
    graph = create_multigraph(1, 30, density=2.5)
    samples = np.stack(
        [
            sectional_curvature(*graph, max_exact_nodes=0, num_sources=12, seed=seed)
            for seed in range(1000)
        ]
    )
    standard_error = samples.std(axis=0) / math.sqrt(1000)
    assert 0 < standard_error.max() < 0.02
    assert (
        abs(samples.mean(axis=0) - graph.compute_curvature()) <= 4.5 * standard_error + 1e-5
    ).all()


def test_sampling_on_two_threads_approximates_the_exact_values(create_multigraph, threads):
    threads(2)
    graph = create_multigraph(0, 2500, density=1.6)
    exact = sectional_curvature(*graph)
    sampled = sectional_curvature(*graph, max_exact_nodes=1000)
    assert 0 < (sampled - exact).abs().mean() < 0.15 * exact.std()
    threads(1)
    torch.testing.assert_close(sectional_curvature(*graph, max_exact_nodes=1000), sampled)


def test_only_components_above_the_limit_are_sampled(create_multigraph):
    small, large = create_multigraph(0, 20, density=3), create_multigraph(1, 60, density=3)
    edge_index = torch.cat([small.edge_index, large.edge_index + 20], dim=1)
    lengths = None
    if small.edge_length is not None:
        lengths = torch.cat([small.edge_length, large.edge_length])

    def estimate_curvature(limit, seed):
        return sectional_curvature(
            edge_index, lengths, 80, max_exact_nodes=limit, num_sources=8, seed=seed
        )

    state = torch.get_rng_state()
    np.testing.assert_allclose(estimate_curvature(20, 0)[:20], small.compute_curvature(), atol=1e-6)
    np.testing.assert_allclose(estimate_curvature(60, 0)[20:], large.compute_curvature(), atol=1e-6)
    assert torch.equal(estimate_curvature(20, 0), estimate_curvature(20, 0))
    assert not torch.equal(estimate_curvature(20, 0), estimate_curvature(20, 1))
    assert torch.equal(state, torch.get_rng_state())


def test_the_default_limits_the_work_only_with_lengths(create_multigraph, monkeypatch):
    graph = create_multigraph(0, 400, density=4)
    exact = sectional_curvature(*graph, max_exact_nodes=math.inf)
    assert torch.equal(sectional_curvature(*graph), exact)
    errors = []
    for work in 10**6, 10**5, 0:
        monkeypatch.setattr('torch_geometric_wpm.graph.curvature._MAX_LENGTH_WORK', work)
        errors.append((sectional_curvature(*graph, num_sources=4) - exact).abs().mean())
    assert torch.equal(sectional_curvature(*graph, max_exact_nodes=400), exact)
    if graph.edge_length is None:
        assert errors == [0, 0, 0]
    else:
        assert 0 < errors[0] < errors[1] < errors[2]


@pytest.mark.parametrize(
    ('option', 'value', 'error'),
    [
        ('num_sources', 1, ValueError),
        ('num_sources', 2.5, TypeError),
        ('seed', -1, ValueError),
        ('max_exact_nodes', 'all', TypeError),
        ('max_exact_nodes', math.nan, ValueError),
    ],
)
def test_bad_options(option, value, error):
    with pytest.raises(error, match=option):
        sectional_curvature(torch.tensor([[0], [1]]), **{option: value})
