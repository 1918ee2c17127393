import pytest
import torch

import torch_geometric_wpm as wpm
from torch_geometric_wpm.metrics import word_similarity


@pytest.fixture
def words():
    points = torch.tensor([[0.0], [1.0], [2.0], [3.0], [4.0]])
    return wpm.WordEmbedding('abcde', points, wpm.ProductSpace('E1'), torch.ones(1))


def test_rho_and_coverage(words):
    pairs = [('a', 'b', 9), ('a', 'c', 2), ('a', 'z', 5), ('a', 'd', 7), ('a', 'e', 1)]
    # Two ranks are swapped: 1 − 6·2 / (4·15).
    assert word_similarity(words, pairs, measure='distance') == pytest.approx((0.8, 4, 5))


def test_ties_get_their_mean_rank(words):
    pairs = [('a', 'b', 3), ('b', 'c', 2), ('a', 'e', 1)]
    assert word_similarity(words, pairs, measure='distance').rho == pytest.approx(3**0.5 / 2)


def test_too_few_pairs(words):
    with pytest.raises(ValueError, match='covers 1 of the 2'):
        word_similarity(words, [('a', 'b', 1), ('A', 'B', 2)])
