"""Rank counts."""

from ..reference import ranking
from ..registration import Operator

count_higher_scores = Operator('count_higher_scores', ranking.compare_scores, 'nm n -> n')
rank_answers = Operator('rank_answers', ranking.rank_answer, 'nd md nk n m n n m n m nk -> n n')
