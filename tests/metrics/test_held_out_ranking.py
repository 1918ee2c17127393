import math

import pytest
import torch
from torch_geometric.metrics import LinkPredHitRatio, LinkPredNDCG

from torch_geometric_wpm.io import read_interactions
from torch_geometric_wpm.metrics import held_out_ranking
from torch_geometric_wpm.nn import HyperML
from torch_geometric_wpm.utils import queries


def test_full_ranking_equals_pygs_metrics_on_recommendations(monkeypatch, device):
    monkeypatch.setattr(queries, '_SCORES_PER_BATCH', 200)
    items = torch.rand(40, 30).argsort(1)
    seen = torch.stack([torch.arange(40).repeat_interleave(8), items[:, 1:9].flatten()])
    held_out = torch.stack([torch.arange(40), items[:, 0]])
    model = HyperML(40, 30, 'H2 x S2')
    model.set_graph(seen)
    model, held_out = model.to(device), held_out.to(device)
    expected = []
    for metric in LinkPredHitRatio(5), LinkPredNDCG(5):
        metric.update(model.recommend(k=5).cpu(), held_out.cpu())
        expected.append(metric.compute().item())
    assert 0 < expected[1] < expected[0] < 1
    assert held_out_ranking(model.score_items, held_out, known=seen, k=5) == pytest.approx(expected)


@pytest.mark.parametrize(
    ('scores', 'negatives', 'rank'),
    [
        ([5, 1, 9, 9], [1, 2], 2),
        ([5, 5, 5, 0], [1, 2, 3], 3),
        ([5, 1, 1, 1], [0, 1, 0], 1),
        ([5, math.nan, 1, 1], [1, 2], 2),
        ([math.nan, 1, 1, 1], [1], math.inf),
        ([0, 0, 0, 0], [1, 2, 3], math.inf),
    ],
)
def test_ties_and_nan_count_against_the_item_and_its_copies_are_ignored(scores, negatives, rank):
    block, held_out = torch.tensor([scores], dtype=torch.float), torch.tensor([[0], [0]])
    result = held_out_ranking(block.__getitem__, held_out, negatives=torch.tensor([negatives]), k=3)
    assert result == pytest.approx((float(rank <= 3), 1 / math.log2(rank + 1)))


def test_bad_shapes():
    scores = torch.zeros(2, 3).__getitem__
    with pytest.raises(ValueError, match='held_out'):
        held_out_ranking(scores, torch.empty(2, 0, dtype=torch.long))
    with pytest.raises(ValueError, match='negatives'):
        held_out_ranking(scores, torch.tensor([[0], [1]]), negatives=torch.tensor([0, 2]))


def test_refuses_input_that_would_inflate_the_metrics():
    args = lambda users: torch.rand(len(users), 4), torch.tensor([[0], [1]])
    with pytest.raises(ValueError, match='holds no items'):
        held_out_ranking(*args, negatives=torch.empty(1, 0, dtype=torch.long))
    with pytest.raises(IndexError, match="'known'"):
        held_out_ranking(*args, known=torch.tensor([[0], [-1]]))


@pytest.mark.parametrize(
    ('name', 'ids'),
    [
        ('held_out', [[-1], [1]]),
        ('held_out', [[0], [-1]]),
        ('held_out', [[0], [4]]),
        ('negatives', [[2, -1]]),
        ('negatives', [[2, 4]]),
        ('known', [[-1], [2]]),
        ('known', [[0], [4]]),
    ],
)
def test_every_id_is_checked(name, ids):
    scores, arguments = torch.rand(2, 4).__getitem__, {'held_out': torch.tensor([[0], [1]])}
    with pytest.raises(IndexError, match=f"'{name}'"):
        held_out_ranking(scores, **{**arguments, name: torch.tensor(ids)})
    with pytest.raises(TypeError, match=f"'{name}'"):
        held_out_ranking(scores, **{**arguments, name: torch.tensor(ids).abs().float()})


def test_a_scorer_that_ignores_its_users_is_refused():
    with pytest.raises(ValueError, match=r"'score_items'.*\[1, num_items\]"):
        held_out_ranking(lambda users: torch.rand(5, 4), torch.tensor([[3], [1]]))


def test_interactions_from_two_files_are_matched_by_name(tmp_path):
    def read_text(text):
        (tmp_path / 'pairs.csv').write_text(f'user,item\n{text}')
        return read_interactions(tmp_path / 'pairs.csv')

    train, test = read_text('ann,tea\nann,jam\nbob,rye\nbob,ale\n'), read_text('bob,jam\n')
    scores = torch.zeros(2, 4)
    for name, score in {'rye': 9, 'ale': 8, 'tea': 2, 'jam': 1}.items():
        scores[train['user'].node_names.index('bob'), train['item'].node_names.index(name)] = score
    assert held_out_ranking(scores.__getitem__, test, known=train) == (
        1,
        pytest.approx(1 / math.log2(3)),
    )
    with pytest.raises(ValueError, match="the item 'gin'"):
        held_out_ranking(scores.__getitem__, read_text('bob,gin\n'), known=train)
    with pytest.raises(TypeError, match="'known' must be the HeteroData"):
        held_out_ranking(scores.__getitem__, test, known=train['user', 'item'].edge_index)


@pytest.mark.parametrize('options', [{}, {'distance': 'chordal'}, {'objective': 'pull_push'}])
def test_the_path_of_hyper_ml_matches_that_of_any_scorer(options):
    model = HyperML(30, 50, 'H3 x S2', 'free', **options)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    held_out, known = (torch.randint(30, (2, count)) for count in (40, 300))
    for negatives in None, torch.randint(50, (40, 20)):
        actual, expected = (
            held_out_ranking(scorer, held_out, negatives=negatives, known=known)
            for scorer in (model.score_items, lambda user: model.score_items(user))
        )
        assert actual == expected and 0 < actual.hit_ratio < 1
