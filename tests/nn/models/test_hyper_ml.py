import copy
import math

import geoopt
import pytest
import torch
from torch_geometric.metrics import LinkPredRecall

import torch_geometric_wpm as wpm
from torch_geometric_wpm.nn import HyperML
from torch_geometric_wpm.nn.models import _hyper_ml_batches, hyper_ml
from torch_geometric_wpm.nn.models._seen_items import SeenItems
from torch_geometric_wpm.utils import queries

OBJECTIVES = ['softmax', 'pull_push']


def make_random_model(num_users, num_items, p=2, **options):
    space = wpm.ProductSpace('H2 x S2 x E1', [-0.7, 0.4, 0], p=p)
    model = HyperML(num_users, num_items, space, 'free', **options)
    for name, parameter in model.named_parameters():
        if not name.startswith('space'):
            torch.nn.init.normal_(parameter, std=0.4)
    return model


def compute_geoopt_dist(model, flat=False):
    """From each user to each item; with `flat`, between the same coordinates at curvature 0."""
    tables = (emb.weight.double().split([2, 2, 1], 1) for emb in (model.user_emb, model.item_emb))
    dists = []
    for kappa, users, items in zip(model.space.curvature.tolist(), *tables, strict=True):
        factor = geoopt.Stereographic(kappa).double()
        x, y = factor.expmap0(users)[:, None], factor.expmap0(items)
        dists.append(2 * (x - y).norm(dim=-1) if flat else factor.dist(x, y))
    return (torch.stack(dists, -1) * model.weight.sqrt()).norm(model.space.p, dim=-1).float()


@pytest.mark.parametrize('p', [2, 1, math.inf])
def test_scores_agree_with_geoopt(p):
    model, users = make_random_model(5, 7, p), torch.arange(5)
    expected = model.item_bias.weight.T - compute_geoopt_dist(model) ** 2
    torch.testing.assert_close(model(users[:, None], torch.arange(7)), expected)
    torch.testing.assert_close(model.score_items(users), expected)


@pytest.mark.parametrize('pair_cost', [0, 1000])
@pytest.mark.parametrize('p', [2, math.inf])
def test_pull_push_is_the_papers_loss(p, pair_cost, monkeypatch):
    monkeypatch.setattr(hyper_ml, '_PAIR_COST', pair_cost)
    model = make_random_model(4, 4, p, objective='pull_push', gamma=0.3, regularization=0)
    # User u has every item but u, so that this is the only negative.
    user, item = (1 - torch.eye(4)).nonzero().T
    model.set_graph(torch.stack([user, item]))
    dist, flat = compute_geoopt_dist(model), compute_geoopt_dist(model, flat=True)
    distortion = (dist - flat).abs() / flat
    hinge = (0.4 + dist[user, item] ** 2 - dist[user, user] ** 2).relu()
    expected = (hinge + 0.3 * (distortion[user, item] + distortion[user, user])).mean()
    loss = model.loss(user, item)
    torch.testing.assert_close(loss, expected)
    tables = model.user_emb.weight, model.item_emb.weight
    torch.testing.assert_close(*(torch.autograd.grad(x, tables) for x in (loss, expected)))


def test_a_euclidean_signature_is_cml():
    model = HyperML(1, 2, 'E1', 'uniform', 'pull_push', regularization=0)
    model.user_emb.weight.data[:] = 0
    model.item_emb.weight.data[:] = torch.tensor([[0.5], [0.25]])
    index = torch.tensor([0])
    assert model.loss(index, index).item() == pytest.approx(0.4 + 1**2 - 0.5**2)


def test_the_softmax_estimates_the_cross_entropy_over_all_items_and_the_penalty():
    model = make_random_model(3, 200, num_negatives=10_000, regularization=0.5)
    user, item = torch.arange(3).repeat(4), torch.randperm(200)[:12]
    model.set_graph(torch.stack([user, item]))
    scores = model.item_bias.weight.T - compute_geoopt_dist(model) ** 2
    tangent = torch.cat([model.user_emb.weight, model.item_emb.weight])
    radii = model.space.dist2(torch.zeros(5), model.space.expmap0(tangent), model.weight)
    penalty = 0.5 * math.sqrt(12 / math.sqrt(3 * 200)) * radii.sum() / 12
    expected = torch.nn.functional.cross_entropy(scores[user], item) + penalty
    torch.testing.assert_close(model.loss(user, item), expected)

    model.num_negatives = 50
    estimate = torch.stack([model.loss(user, item) for _ in range(100)]).mean()
    assert estimate.item() == pytest.approx(expected.item(), rel=0.03)


@pytest.mark.parametrize('objective', OBJECTIVES)
def test_known_items_are_never_negatives(objective):
    model = HyperML(2, 6, 'H2', 'uniform', objective, num_negatives=200, regularization=0)
    model.set_graph(torch.tensor([[0, 0, 0, 1], [1, 2, 4, 3]]))
    model.loss(torch.tensor([0]), torch.tensor([1])).backward()
    assert model.item_emb.weight.grad.any(1).tolist() == [True, True, False, True, False, True]


def test_unseen_items_are_sampled_uniformly():
    seen = torch.tensor([[1, 1, 0, 0, 1], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1], [0, 1, 1, 1, 1]])
    sampled = SeenItems(*seen.nonzero().repeat(2, 1).T, 4, 5).sample_unseen(torch.arange(4), 5000)
    actual = torch.nn.functional.one_hot(sampled, 6).float().mean(0)
    expected = torch.cat([1 - seen, seen.all(1, keepdim=True)], dim=1)
    assert (actual > 0).equal(expected > 0)
    torch.testing.assert_close(actual, expected / expected.sum(1, keepdim=True), atol=0.03, rtol=0)


@pytest.mark.parametrize('objective', OBJECTIVES)
def test_users_with_one_item_with_none_and_with_all(objective):
    model = HyperML(3, 3, 'H2 x S2', objective=objective)
    edge_index = torch.tensor([[0, 2, 2, 2], [1, 0, 1, 2]])
    model.set_graph(edge_index)
    torch.nn.init.zeros_(model.user_emb.weight), torch.nn.init.zeros_(model.item_emb.weight)
    model.loss(*edge_index).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())

    # All scores are tied.
    best = model.recommend(k=3)
    assert best.sort().values.tolist() == [[0, 2, 3], [0, 1, 2], [3, 3, 3]] and best[0, 2] == 3
    metric = LinkPredRecall(3)
    metric.update(best[1:], torch.tensor([[1], [2]]))
    assert metric.compute() == 0


@pytest.mark.parametrize('batch_size', [None, 2])
def test_recommend_gives_the_best_unseen_items(batch_size):
    model, seen, users = (
        make_random_model(6, 20),
        torch.rand(6, 20) < 0.3,
        torch.tensor([4, 0, 5, 0, 2]),
    )
    model.set_graph(seen.nonzero().T)
    scores = model.item_bias.weight.T - compute_geoopt_dist(model) ** 2
    for exclude_known, block in (False, scores), (True, scores.masked_fill(seen, -math.inf)):
        actual = model.recommend(users, 4, exclude_known, batch_size)
        assert actual.equal(block[users].topk(4).indices)


def test_the_loader_gives_each_pair_once_and_keeps_users_together():
    user, item = torch.randint(9, (100,)), torch.arange(100)
    loader = HyperML(9, 100, 'H2').loader(user, item, batch_size=30)
    assert len(loader) == 4 and [len(users) for users, _ in loader] == [30, 30, 30, 10]
    (users, items), (_, second_pass) = (map(torch.cat, zip(*loader, strict=True)) for _ in range(2))
    assert items.sort().values.equal(item) and user[items].equal(users)
    assert len(users.unique_consecutive()) == 9 and not items.equal(second_pass)


@pytest.mark.parametrize(
    ('objective', 'weighting'), [('softmax', 'gate'), ('pull_push', 'free'), ('softmax', 'uniform')]
)
def test_training_finds_each_users_community(objective, weighting):
    is_same_community = torch.arange(60)[:, None] % 3 == torch.arange(45) % 3
    edge_index = (is_same_community & (torch.rand(60, 45) < 0.5)).nonzero().T
    model = HyperML(60, 45, 'H3 x S3', weighting, objective)
    model.set_graph(edge_index)
    optimizer = torch.optim.Adam(model.param_groups())
    for _ in range(20):
        for user, item in model.loader(*edge_index, batch_size=250):
            optimizer.zero_grad()
            model.loss(user, item).backward()
            optimizer.step()
    assert is_same_community.gather(1, model.recommend(k=2)).float().mean() > 0.95
    assert (model.weight == 0.5).all() == (weighting == 'uniform')
    assert sum(len(group['params']) for group in model.param_groups()) == len([*model.parameters()])

    loaded = HyperML(60, 45, 'H3 x S3', weighting, objective).eval()
    loaded.load_state_dict(copy.deepcopy(model).state_dict())
    assert loaded.recommend(exclude_known=False).equal(model.recommend(exclude_known=False))


@pytest.mark.parametrize('objective', OBJECTIVES)
def test_double_precision_and_sparse_gradients_agree_with_the_kernels(objective):
    fused = make_random_model(5, 9, objective=objective)
    reference = make_random_model(5, 9, objective=objective, sparse=True).double()
    reference.load_state_dict(fused.state_dict())
    user, item = torch.randint(5, (2, 20), dtype=torch.int32)
    for model in fused, reference:
        torch.manual_seed(1)
        model.loss(user, item).backward()
    assert reference.item_emb.weight.grad.is_sparse
    for actual, expected in zip(fused.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(
            actual.grad, expected.grad.to_dense().float(), atol=1e-4, rtol=1e-3
        )


@pytest.mark.parametrize('objective', OBJECTIVES)
@pytest.mark.parametrize('has_graph', [False, True])
@pytest.mark.parametrize('max_users', [None, 12])
def test_static_shapes_give_the_same_loss(objective, has_graph, max_users, monkeypatch):
    edge_index = torch.stack([torch.randint(30, (300,)), torch.randint(90, (300,))])
    batch, results = edge_index[:, edge_index[0] % 3 == 1][:, :25].repeat(1, 2), []
    for is_readable in True, False:
        for module in _hyper_ml_batches, queries:
            monkeypatch.setattr(module, 'can_check_values', lambda _, x=is_readable: x)
        torch.manual_seed(1)
        model = make_random_model(30, 90, objective=objective, num_negatives=3)
        if has_graph:
            model.set_graph(edge_index)
        loss = model.loss(*batch, max_users)
        results.append((loss, torch.autograd.grad(loss, [*model.parameters()])))
    torch.testing.assert_close(*results)


def test_the_loader_bounds_the_users_of_a_batch():
    model, user = HyperML(40, 1, 'H2', 'free'), torch.arange(40).repeat(5)
    loader = model.loader(user, user * 0, batch_size=22)
    assert loader.max_users == 6 == max(len(users.unique()) for users, _ in loader)
    with pytest.raises(ValueError, match="'max_users' is 6, but the batch has 40"):
        model.loss(user, user * 0, loader.max_users)


def test_bad_input():
    model, index = HyperML(2, 3, 'H2 x E1'), torch.tensor([0, 1])
    with pytest.raises(RuntimeError, match='set_graph'):
        model.loss(index, index)
    with pytest.raises(RuntimeError, match='exclude_known=False'):
        model.recommend(k=1)
    with pytest.raises(IndexError, match='item_index'):
        model.set_graph(torch.stack([index, index + 2]))
    with pytest.raises(ValueError, match=r'shapes \[2\] and \[1\]'):
        model.loss(index, index[:1])
    with pytest.raises(ValueError, match='at least one'):
        model.loss(index[:0], index[:0])
    for options in (
        {'margin': 1},
        {'objective': 'bpr'},
        {'num_negatives': 0},
        {'regularization': -1},
    ):
        with pytest.raises(ValueError, match=next(iter(options))):
            HyperML(2, 3, 'H2', **options)
