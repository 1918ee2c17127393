"""The chordal score, the loss and the optimiser, against their definitions."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_geometric_wpm as wpm
from torch_geometric_wpm.recommendation import objective as objective_module
from torch_geometric_wpm.recommendation.objective import Objective


@pytest.fixture
def model():
    space = wpm.ProductSpace('H3 x S2 x E2', [-0.7, 1.3, 0])
    model = wpm.nn.HyperML(6, 40, space, 'free', distance='chordal').double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    model.set_graph((torch.rand(6, 40) < 0.3).nonzero().T)
    return model


def test_the_score_is_the_bias_minus_the_weighted_squared_chords(model):
    space, users, items = model.space, torch.arange(6), torch.arange(40)
    points = space.expmap0(model.user_emb.weight)[:, None], space.expmap0(model.item_emb.weight)
    arc, root = space.factor_dist2(*points).sqrt(), space.curvature.abs().sqrt()
    hyperbolic, spherical = (2 * f(arc * root / 2) / root for f in (torch.sinh, torch.sin))
    chord = torch.stack([hyperbolic[..., 0], spherical[..., 1], arc[..., 2]], -1)
    expected = model.item_bias.weight[:, 0] - chord.square() @ model.weight
    user_vectors, item_vectors = model.compute_vectors()
    for scores in model(users[:, None], items), model.score_items(users):
        assert_close(scores, expected)
    assert_close(user_vectors @ item_vectors.T, expected)
    with pytest.raises(RuntimeError, match="saved with distance='chordal'"):
        wpm.nn.HyperML(6, 40, space, 'free').load_state_dict(model.state_dict())


@pytest.mark.parametrize('sample_size', [40, 15])
def test_the_loss_and_its_gradient(model, sample_size, monkeypatch):
    monkeypatch.setattr(objective_module, '_MAX_NEGATIVES', sample_size)
    objective, (row, item) = Objective(model, 0), model.seen_items.to_edge_index()
    batch = objective.build_batch(6, row, item, 0.3)
    item_vectors, weight = model.compute_vectors()[1][batch.items], model.factor_weights()[0]
    loss = objective.compute_user_loss(batch, model.user_emb.weight, item_vectors, weight)

    scores, negatives = model.score_items(torch.arange(6)), batch.items[batch.sample]
    importance = torch.zeros_like(scores)
    importance[:, negatives] = 1 / objective._probability[negatives].double()
    importance[row, item] = 0
    total = (scores.exp() * importance).sum(1) / row.bincount()
    expected = (F.softplus(total.log()[row] - scores[row, item]) * batch.pair_weight).sum()
    assert len(negatives) == sample_size
    results = [[each, *torch.autograd.grad(each, model.parameters())] for each in (loss, expected)]
    assert_close(*results, rtol=1e-5, atol=1e-5)


def test_negatives_are_sampled_with_their_stated_probability(model, monkeypatch):
    monkeypatch.setattr(objective_module, '_MAX_NEGATIVES', 25)
    objective, empty = Objective(model, 1), torch.zeros(0, dtype=torch.long)
    samples = [objective.build_batch(1, empty, empty, (i + 0.5) / 100).items for i in range(100)]
    assert_close(torch.cat(samples).bincount() / 100, objective._probability, rtol=0, atol=0.011)
