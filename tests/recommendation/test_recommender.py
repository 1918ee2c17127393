import copy
import math

import pytest
import torch

import torch_geometric_wpm as wpm
from torch_geometric_wpm.utils.archive import load_archive, save_archive


def get_names(result):
    return [name for name, _ in result]


def get_items(purchases, user):
    return [item for name, item in purchases if name == user]


@pytest.mark.parametrize('exclude_known', [True, False])
def test_recommend_sorts_the_models_scores(recommender, purchases, exclude_known):
    rec, user = recommender, '2-user3'
    scores = rec.model(torch.tensor(rec.users.get_index(user)), torch.arange(48)).tolist()
    excluded = get_items(purchases, user) if exclude_known else []
    expected = {item: s for item, s in zip(rec.items, scores, strict=True) if item not in excluded}
    results = (
        rec.recommend(user, 99, exclude_known),
        *rec.recommend_batch([user], 99, exclude_known),
    )
    for result in results:
        assert get_names(result) == sorted(expected, key=expected.get, reverse=True)
        assert dict(result) == pytest.approx(expected, abs=1e-5)


def test_a_new_user_gets_what_a_trained_user_would(recommender, purchases):
    rec, state = recommender, copy.deepcopy(recommender.model.state_dict())
    result = rec.recommend_for_items(get_items(purchases, '1-user0') * 2, k=5)
    assert dict(result) == pytest.approx(dict(rec.recommend('1-user0', 5)), abs=0.3)
    assert {name[0] for name in get_names(rec.recommend_for_items(['3-item0', '3-item1'], 5))} == {
        '3'
    }
    assert len(rec.recommend_for_items([], 3)) == 3 and rec.recommend_for_items(rec.items) == []
    torch.testing.assert_close(rec.model.state_dict(), state, rtol=0, atol=0)


def test_similar_items_are_of_the_same_group(recommender):
    expected = {f'2-item{index}' for index in range(1, 12)}
    assert set(get_names(recommender.find_similar_items('2-item0', 11))) == expected


def test_evaluate_matches_recommend_and_counts_unranked_pairs(recommender, purchases):
    rec, test, gains = recommender, [('zoe', '0-item0'), ('0-user0', 'jam'), *purchases[:3]], []
    for rank, user in enumerate(rec.users[:8], 1):
        test.append((user, rec.recommend(user)[rank - 1][0]))
        gains.append(1 / math.log2(rank + 1) if rank <= 5 else 0)
    assert rec.evaluate(test, k=5) == pytest.approx((5 / 8, sum(gains) / 8, 8, 2, 3))
    with pytest.raises(ValueError, match='No test pair'):
        rec.evaluate(test[:2])
    with pytest.raises(ValueError, match='also a training pair'):
        rec.evaluate(test[:5])


def test_bad_queries(recommender):
    with pytest.raises(KeyError, match=r"no user named '0-usr1'\. Did you mean '0-user1'"):
        recommender.recommend('0-usr1')
    with pytest.raises(KeyError, match="no item named 'jam'"):
        recommender.recommend_for_items(['0-item0', 'jam'])
    for items in '0-item0', 5:
        with pytest.raises(TypeError, match='list of item names'):
            recommender.recommend_for_items(items)
    with pytest.raises(TypeError, match='user name must be a string or an integer'):
        recommender.recommend(['0-user0'])
    with pytest.raises(ValueError, match="must have distance='chordal'"):
        wpm.Recommender(wpm.nn.HyperML(1, 1, 'H2'), ['ann'], ['tea'], 1)
    with pytest.raises(ValueError, match="'k' must be at least 1"):
        recommender.find_similar_items('0-item0', k=0)


def test_answers_follow_changes_of_the_model(recommender):
    recommender.recommend('0-user0')
    rec = copy.deepcopy(recommender)
    assert rec.recommend('0-user0', 1)[0][0] != '3-item5'
    with torch.no_grad():
        rec.model.item_bias.weight[rec.items.get_index('3-item5')] += 100
    assert rec.recommend('0-user0', 1)[0][0] == '3-item5'


@pytest.mark.parametrize('weighting', ['gate', 'free', 'uniform'])
def test_a_loaded_recommender_gives_the_same_answers(weighting, purchases, tmp_path):
    def run_queries(rec):
        items = rec.recommend_for_items(['0-item0']), rec.find_similar_items('0-item0')
        return rec.recommend_batch(), items, rec.evaluate([('0-user0', '1-item0')]), repr(rec)

    rec = wpm.fit_recommender(purchases, 'H4 x S4', effort=0.1, weighting=weighting)
    rec.save(tmp_path / 'shop.wpm')
    assert run_queries(wpm.Recommender.load(tmp_path / 'shop.wpm')) == run_queries(rec)


@pytest.mark.parametrize('entry', ['model.item_emb.weight', 'pairs', 'users'])
def test_a_damaged_file(entry, recommender, tmp_path):
    recommender.save(path := tmp_path / 'shop.wpm')
    fields, tensors = load_archive(path, 'recommender', 1)
    save_archive(path, 'recommender', 1, fields, {**tensors, entry: tensors[entry][:-1]})
    with pytest.raises(ValueError, match='is damaged'):
        wpm.Recommender.load(path)
