import itertools

import pytest
import torch
from torch.testing import assert_close

from torch_geometric_wpm.datasets import tree_graph
from torch_geometric_wpm.graph import Adjacency, shortest_paths
from torch_geometric_wpm.nn import ProductEmbedding

TREE = tree_graph(2, 3)


def train_model(weighting, lr, steps, start=None):
    target = torch.from_numpy(shortest_paths(Adjacency.from_edge_index(TREE.edge_index)))
    model = ProductEmbedding(TREE.num_nodes, 'H5 x S5', weighting)
    if start is not None:
        model.tangent.data = start
    model.set_graph(TREE.edge_index)
    optimizer = torch.optim.Adam(model.parameters(), lr)
    generator = torch.Generator().manual_seed(0)
    for step in range(steps):
        optimizer.param_groups[0]['lr'] = lr * (1 - step / steps)
        rows = torch.randperm(TREE.num_nodes, generator=generator)[:10]
        optimizer.zero_grad()
        model.loss(rows, target[rows]).backward()
        optimizer.step()
    return model, (model.cdist() / target - 1)[target > 0].abs().mean()


@pytest.mark.parametrize('weighting', ['gate', 'free', 'uniform'])
def test_trains_with_plain_adam(weighting):
    model, distortion = train_model(weighting, lr=0.03, steps=150)
    assert distortion < 0.15
    assert model.weight.equal(torch.full((2,), 0.5)) == (weighting == 'uniform')


def test_the_gate_never_collapses_and_matches_free_weights():
    totals = {'gate': 0, 'free': 0}
    for seed, weighting in itertools.product(range(4), totals):
        torch.manual_seed(seed)
        model, distortion = train_model(
            weighting, 0.02, 400, torch.randn(TREE.num_nodes, 10) * 0.03
        )
        assert weighting == 'free' or model.weight.min() > 0.2
        totals[weighting] += distortion
    # Summed, since plain Adam lands in a different local minimum each time.
    assert totals['gate'] < 1.05 * totals['free']


def test_stays_in_the_space_at_any_learning_rate():
    model, distortion = train_model('gate', lr=5.0, steps=30)
    assert model.space.check_point_on_manifold(model()) and distortion.isfinite()


def test_distances_agree_and_gradients_can_be_sparse():
    model = ProductEmbedding(9, 'H2 x E1', 'free', sparse=True)
    src, dst = torch.tensor([0, 4, 4]), torch.tensor([1, 2, 8])
    expected = model.space.dist(model()[src], model()[dst], model.weight)
    assert_close(model.dist(src, dst), expected)
    assert_close(model.cdist(src, dst).diagonal(), expected)
    assert_close(model.cdist(src)[range(3), dst], expected)
    model.dist(src, dst).sum().backward()
    assert model.tangent.grad.coalesce().indices().tolist() == [[0, 1, 2, 4, 8]]
    with pytest.raises(IndexError):
        model(torch.tensor([9]))
