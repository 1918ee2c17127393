"""Agreement of word embeddings with human similarity scores."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class WordSimilarityScore(NamedTuple):
    r"""The result of :func:`word_similarity`: Spearman's :obj:`rho`, the pairs :obj:`covered` by
    the vocabulary, and the :obj:`total` number of pairs."""

    rho: float
    covered: int
    total: int


def word_similarity(
    words: Any, pairs: Iterable[tuple[str, str, float]] | Any, **kwargs: Any
) -> WordSimilarityScore:
    r"""Spearman's :math:`\rho` between the similarities of word pairs and their given scores.
    Pairs with an unknown word are excluded, and ties get their mean rank.

    .. code-block:: python

        rho, covered, total = word_similarity(words, WordSimilarity('data', 'ws353'))

    Args:
        words (WordEmbedding): Anything with :obj:`in` and :obj:`similarity(first, second)`, such as
            gensim's :obj:`KeyedVectors` too.
        pairs (WordSimilarity or [(str, str, float)]): Two words and a score for each pair.
        **kwargs: Passed on to :obj:`similarity`, such as :obj:`measure='distance'`.
    """
    from scipy.stats import spearmanr  # It takes half a second to import.

    pairs = list(getattr(pairs, 'pairs', pairs))
    covered = [pair for pair in pairs if pair[0] in words and pair[1] in words]
    if len(covered) < 2:
        raise ValueError(
            f'The vocabulary covers {len(covered)} of the {len(pairs)} pairs, but a correlation '
            'needs two. Words must match in case too'
        )
    if hasattr(words, 'similarities'):
        similarities = words.similarities([pair[:2] for pair in covered], **kwargs).tolist()
    else:
        similarities = [
            float(words.similarity(first, second, **kwargs)) for first, second, _ in covered
        ]
    rho = spearmanr(similarities, [float(score) for _, _, score in covered]).statistic
    return WordSimilarityScore(float(rho), len(covered), len(pairs))
