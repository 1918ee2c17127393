"""The terms of a rank. A key is an id as `utils.queries.encode_ids` gives it."""

from torch import Tensor

from ..layout import Layout
from .distance import score


def compare_scores(
    candidate_score: Tensor, answer_score: Tensor, layout: Layout | None, tie_weight: float = 0.5
) -> Tensor:
    """What a candidate adds to the answer's rank: 0 if its score is lower, `tie_weight` if it is
    equal, and 1 if it is higher or either is NaN."""
    # Unlike a converted mask, a sign has a derivative, which an operator's first result needs.
    term = (candidate_score - answer_score).sign().clamp_min(0)
    is_ordered = (candidate_score < answer_score) | (candidate_score > answer_score)
    return term.where(is_ordered, 1).where(candidate_score != answer_score, tie_weight)


def rank_answer(
    x: Tensor,
    y: Tensor,
    weight: Tensor | None,
    x_bias: Tensor | None,
    y_bias: Tensor | None,
    answer_score: Tensor,
    answer_key: Tensor,
    y_key: Tensor,
    x_group: Tensor,
    y_group: Tensor,
    kappa: Tensor,
    layout: Layout,
    p: float,
) -> tuple[Tensor, Tensor]:
    """The `score` of `y` if it is the answer of the query `x`, and else its `compare_scores`. Both
    are 0 unless `x` and `y` have the same group key."""
    value = score(x, y, weight, x_bias, y_bias, kappa, layout, p)
    is_paired, is_answer = x_group == y_group, y_key == answer_key
    rank_term = compare_scores(value, answer_score, layout)
    return value.where(is_paired & is_answer, 0), rank_term.where(is_paired & ~is_answer, 0)
