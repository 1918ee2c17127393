import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close
from torch_geometric.data import HeteroData

import torch_geometric_wpm as wpm
from torch_geometric_wpm.recommendation import trainer
from torch_geometric_wpm.recommendation.interactions import load_interactions

QUICK = {'space': 'H4 x S4', 'effort': 0.25}


def compute_group_precision(rec, k):
    rows = zip(rec.users, rec.recommend_batch(k=k), strict=True)
    return np.mean([item[0] == user[0] for user, row in rows for item, _ in row])


def test_the_defaults_fit_100_interactions(generate_purchases):
    rec = wpm.fit_recommender(generate_purchases(2, 10, 8, 5))
    assert compute_group_precision(rec, 2) == 1


def test_the_search_regularises_noise_more_than_structure(purchases):
    options = {'space': 'H4 x S4', 'effort': 0.5}
    structured = wpm.fit_recommender(purchases, **options)
    assert compute_group_precision(structured, 3) > 0.95
    assert structured.model.seen_items.degree.sum() == len(purchases)
    popularity = torch.arange(1.0, 101).reciprocal()
    noise = torch.stack([torch.arange(300).repeat(8), popularity.multinomial(2400, True)])
    assert wpm.fit_recommender(noise, **options).regularization > structured.regularization


@pytest.mark.parametrize(
    'pairs', [[('a', 'x')], [('a', 'x'), ('a', 'y'), ('b', 'x')], [(i, i) for i in range(400)]]
)
def test_degenerate_data(pairs):
    rec = wpm.fit_recommender(pairs, **QUICK)
    user = pairs[-1][0]
    unseen = {str(item) for _, item in pairs} - {str(i) for u, i in pairs if u == user}
    result = dict(rec.recommend(user, k=1000))
    assert set(result) == unseen and np.isfinite(list(result.values())).all()


def test_every_input_type_gives_the_same_pairs(tmp_path):
    rows = [(1, 2), (0, 1), (1, 0), (1, 2)]
    frame, tensor = pd.DataFrame(rows, columns=['user', 'item']), torch.tensor(rows).T
    frame.to_csv(tmp_path / 'pairs.csv', index=False)
    hetero = HeteroData({('user', 'rates', 'movie'): {'edge_index': tensor}})
    hetero['movie', 'rated_by', 'user'].edge_index = tensor.flip(0)
    matrix = scipy.sparse.csr_array([[0, 1, -1], [3, 0, 1]])
    for source in rows, frame, tensor, tensor.int(), tmp_path / 'pairs.csv', hetero, matrix:
        users, items, pairs, _ = load_interactions(source)
        named = sorted((users[user], items[item]) for user, item in pairs.T.tolist())
        assert named == [('0', '1'), ('1', '0'), ('1', '2')]


@pytest.mark.parametrize(
    ('data', 'options', 'error', 'message'),
    [
        ([], {}, ValueError, 'no interactions'),
        ({'a': 'x'}, {}, TypeError, 'got dict'),
        ([('a', 'x', 5)], {}, TypeError, r'\(user, item\) pair'),
        ([('a', None)], {}, TypeError, 'item name must be a string'),
        (torch.tensor([[0], [-1]]), {}, IndexError, 'got -1'),
        (torch.tensor([[0], [2**50]]), {}, MemoryError, 'items'),
        (([('a', 'x')], [('b', 'x')]), {}, ValueError, 'No validation pair'),
        (([('a', 'x')], [('a', 'x')]), {}, ValueError, 'Every validation pair'),
        (pd.DataFrame({'a': ['x'], 'b': ['y'], 'c': ['z']}), {}, ValueError, 'read_interactions'),
        ([('a', 'x')], {'effort': 0}, ValueError, "'effort'"),
        ([('a', 'x')], {'space': wpm.ProductSpace('H2 x S2', p=1)}, ValueError, 'p=1'),
    ],
)
def test_bad_input(data, options, error, message):
    with pytest.raises(error, match=message):
        wpm.fit_recommender(data, **options)


def test_given_validation_pairs_are_not_trained_on(purchases):
    rec = wpm.fit_recommender((purchases[1:], purchases[:1]), **QUICK)
    user, item = purchases[0]
    assert item in dict(rec.recommend(user, k=100))


def test_validation_pairs_that_repeat_training_pairs_are_ignored(purchases):
    train, validation = purchases[1:], purchases[:1]
    expected = wpm.fit_recommender((train, validation), **QUICK)
    rec = wpm.fit_recommender((train, validation + train), **QUICK)
    assert rec.recommend_batch() == expected.recommend_batch()


def test_the_static_shapes_of_a_gpu_give_the_same_result(purchases, monkeypatch):
    """The users with no items, and the many items that a batch lacks, cause padding."""
    pairs = load_interactions(purchases).pairs * torch.tensor([[2], [40]])
    expected = wpm.fit_recommender(pairs, regularization=1, **QUICK)
    for module in 'nn.models._hyper_ml_batches', 'utils.queries':
        monkeypatch.setattr(f'torch_geometric_wpm.{module}.can_check_values', lambda _: False)
    rec = wpm.fit_recommender(pairs, regularization=1, **QUICK)
    assert_close(rec.model.compute_vectors(), expected.model.compute_vectors(), atol=1e-3, rtol=0)


def test_recency_weights():
    user, time = torch.tensor([0, 0, 0, 2, 2]), torch.tensor([5, 9, 1, 7, 7])
    first = 1 + 3 * torch.tensor([-0.1, 0, -0.2]).exp()
    expected = torch.cat([first / first.mean(), torch.ones(2)])
    assert_close(trainer.compute_recency_weight(user, time, 3), expected)


def test_recent_interactions_count_more(generate_purchases):
    rows = [(*row, 0) for row in generate_purchases(2, 15, 30, 15)]
    rows += [('ann', f'{g}-item{i}', 100 * g + i) for g in range(2) for i in range(15)]
    frame = pd.DataFrame(rows, columns=['user', 'item', 'timestamp'])
    rec = wpm.fit_recommender(frame, 'H4 x S4', effort=0.5, regularization=1, recency=20)
    assert {item[0] for item, _ in rec.recommend('ann')} == {'1'}


@pytest.mark.parametrize(('weighting', 'epochs_left'), [('free', 3), ('gate', 3), ('gate', 1)])
def test_an_interrupted_run_resumes(weighting, epochs_left, purchases, tmp_path, monkeypatch):
    calls, train_epoch, stop_at = [], trainer._train_epoch, None

    def count_and_train(*arguments):
        calls.append(train_epoch(*arguments))
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return calls[-1]

    def fit(**options):
        return wpm.fit_recommender(purchases, weighting=weighting, **QUICK, **options)

    monkeypatch.setattr(trainer, '_train_epoch', count_and_train)
    expected = fit()
    stop_at = 2 * len(calls) - epochs_left + 1
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path / 'run')
    for _ in range(2):
        resumed = fit(checkpoint=tmp_path / 'run')
        assert len(calls) == stop_at + epochs_left and repr(resumed) == repr(expected)
        assert resumed.recommend_batch() == expected.recommend_batch()
    with pytest.raises(ValueError, match='other arguments'):
        fit(checkpoint=tmp_path / 'run', seed=1)


def test_is_independent_of_the_callers_state(purchases):
    space = wpm.ProductSpace('H4 x S4', [-0.2, 0.3], learnable=False)
    expected, random_state = wpm.fit_recommender(purchases, space, 0, 0.1), torch.get_rng_state()
    with torch.inference_mode(), torch.autocast('cpu'):
        rec = wpm.fit_recommender(purchases, space, 0, 0.1)
        answers = rec.recommend('0-user0'), rec.recommend_for_items(['0-item0'])
    assert answers == (expected.recommend('0-user0'), expected.recommend_for_items(['0-item0']))
    assert torch.get_rng_state().equal(random_state)
    assert rec.model.space.curvature.equal(space.curvature)


WORKER = """
import os, sys, torch_geometric_wpm as wpm
rec = wpm.fit_recommender(f'{sys.argv[1]}/pairs.csv', 'H4 x S4', effort=0.5, regularization=1)
rec.save(f'{sys.argv[1]}/{os.environ["RANK"]}')
"""


def test_two_processes_get_one_result(purchases, tmp_path, run_two_processes):
    pd.DataFrame(purchases, columns=['user', 'item']).to_csv(tmp_path / 'pairs.csv', index=False)
    (tmp_path / 'worker.py').write_text(WORKER)
    run_two_processes(tmp_path / 'worker.py', tmp_path)
    first, second = (wpm.Recommender.load(tmp_path / rank) for rank in '01')
    assert first.recommend_batch() == second.recommend_batch()
    assert compute_group_precision(first, 3) > 0.95
