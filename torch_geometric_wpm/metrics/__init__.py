"""Measures of quality."""

from .hierarchy import AncestorRanking, rank_ancestors
from .knowledge_graph import filtered_ranking
from .ranking import Ranking
from .recommendation import HeldOutRanking, held_out_ranking
from .reconstruction import distortion, mean_average_precision
from .words import WordSimilarityScore, word_similarity

__all__ = [
    'AncestorRanking',
    'HeldOutRanking',
    'Ranking',
    'WordSimilarityScore',
    'distortion',
    'filtered_ranking',
    'held_out_ranking',
    'mean_average_precision',
    'rank_ancestors',
    'word_similarity',
]
