import pytest
import torch

from torch_geometric_wpm.utils.queries import KnownItems, encode_ids, query_batches, top_k


@pytest.mark.parametrize('batch_size', [None, 1, 4])
def test_top_k_matches_sorting(batch_size):
    scores, key = torch.randn(9, 20), torch.tensor([3, 0, 3, 7, 1, 2, 2, 99, 5])
    pairs = torch.randint(8, (60,)), torch.randint(20, (60,))
    seen = set(zip(*(column.tolist() for column in pairs), strict=True))
    values, items = top_k(
        lambda rows: scores[rows].clone(), key, 20, 5, KnownItems(*pairs, 100, 20), batch_size
    )
    for row, query in enumerate(key.tolist()):
        order = scores[row].argsort(descending=True).tolist()
        assert items[row].tolist() == [item for item in order if (query, item) not in seen][:5]
    assert values.equal(scores.gather(1, items))


def test_top_k_pads_with_an_index_out_of_range():
    known = KnownItems(torch.tensor([0, 0]), torch.tensor([0, 0]), 1, 3)
    scores = torch.tensor([[9.0, torch.nan, 1.0]])
    values, items = top_k(lambda rows: scores[rows], torch.tensor([0]), 3, 3, known)
    assert items.tolist() == [[2, 3, 3]]
    assert values.tolist() == [[1, -torch.inf, -torch.inf]]


def test_batches_contain_a_bounded_number_of_scores():
    assert {rows.stop - rows.start for rows in query_batches(100, 10**6)} == {8}
    assert query_batches(100, 10**6, dim=16)[0] == slice(0, 32)
    assert len(query_batches(3, 10**9)) == 3
    with pytest.raises(ValueError, match='batch_size'):
        query_batches(3, 10, 0)


def test_encoded_ids_are_distinct_normal_numbers():
    ids = torch.tensor([-1, 0, 1, 2**24, 2**24 + 1, 2 * 10**9, 2 * 10**9 + 1])
    keys = encode_ids(ids)
    assert (keys.diff() > 0).all() and keys.isfinite().all() and keys[0] >= torch.finfo().tiny
