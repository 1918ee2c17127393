"""RotH's map of a head, and the losses. A key is an id as `utils.queries.encode_ids` gives it."""

import math

from torch import Tensor

from ..layout import Layout
from .distance import score
from .stereographic import expmap0, mobius_add

# The weight of a query's anchor entity as a negative: in entities for the softmax, and in
# negatives for the logistic loss.
_ANCHOR_WEIGHT_SOFTMAX, _ANCHOR_WEIGHT_LOGISTIC = 5.0, 0.05
# Two kernels round a huge score differently, so a score minus the maximum can be far from 0.
_MAX_EXPONENT = 20.0
_MAX_ODDS = 1e20


def transform_head(
    head: Tensor, before: Tensor, after: Tensor, angle: Tensor, kappa: Tensor, layout: Layout
) -> Tensor:
    """Rot(exp₀(head) ⊕ before) ⊕ after. `angle` has the angle of each pair of coordinates at the
    second of them, and 0 at the first."""
    x = mobius_add(expmap0(head, kappa, layout), before, kappa, layout)
    angle = angle - layout.swap_pairs(angle)
    return mobius_add(x * angle.cos() + layout.swap_pairs(x) * angle.sin(), after, kappa, layout)


def score_negative(
    x: Tensor,
    y: Tensor,
    weight: Tensor | None,
    x_bias: Tensor | None,
    y_bias: Tensor | None,
    answer_key: Tensor,
    y_key: Tensor,
    kappa: Tensor,
    layout: Layout,
    p: float,
) -> Tensor:
    """`score`, or −∞ where `y` is the answer of the query `x`."""
    return score(x, y, weight, x_bias, y_bias, kappa, layout, p).where(
        y_key != answer_key, -math.inf
    )


def exponentiate_negative_score(
    x: Tensor,
    y: Tensor,
    weight: Tensor | None,
    max_score: Tensor,
    y_bias: Tensor | None,
    answer_key: Tensor,
    y_key: Tensor,
    kappa: Tensor,
    layout: Layout,
    p: float,
) -> Tensor:
    """exp(`score` − `max_score`), or 0 where `y` is the answer of the query `x`."""
    shifted = score_negative(x, y, weight, -max_score, y_bias, answer_key, y_key, kappa, layout, p)
    return _exponentiate(shifted)


def softmax_loss(
    query: Tensor,
    answer: Tensor,
    anchor: Tensor | None,
    weight: Tensor,
    answer_bias: Tensor,
    anchor_bias: Tensor,
    answer_key: Tensor,
    anchor_key: Tensor,
    query_weight: Tensor,
    pull: Tensor,
    negative_score: Tensor,
    negative_count: Tensor | None,
    log_sample_weight: Tensor,
    kappa: Tensor,
    layout: Layout,
    p: float,
    is_tangent: bool = True,
) -> Tensor:
    """The cross entropy of the `answer` among itself, the `anchor` and the sampled negatives, plus
    `pull` times its squared distance. The negatives' exponentials add up to
    `negative_count`·exp(`negative_score`). With `is_tangent`, `answer` and `anchor` are tangent
    vectors at the origin."""
    if is_tangent:
        answer, anchor = _map_to_points(answer, anchor, kappa, layout)
    positive = score(query, answer, weight, None, answer_bias, kappa, layout, p)
    logits = [negative_score + log_sample_weight, positive]
    if anchor is not None:
        bias = anchor_bias + math.log(_ANCHOR_WEIGHT_SOFTMAX)
        logits.append(
            score_negative(
                query, anchor, weight, None, bias, answer_key, anchor_key, kappa, layout, p
            )
        )
    largest = logits[0].clamp_min(positive).clamp_min(logits[-1]).detach()
    negative, *others = (_exponentiate(logit - largest) for logit in logits)
    total = sum(others, negative if negative_count is None else negative * negative_count)
    loss = total.clamp_min(math.exp(-_MAX_EXPONENT)).log() + (largest - positive)
    return (loss + pull * (answer_bias - positive)) * query_weight


def logistic_loss(
    query: Tensor,
    answer: Tensor,
    anchor: Tensor | None,
    weight: Tensor,
    answer_bias: Tensor,
    anchor_bias: Tensor,
    answer_key: Tensor,
    anchor_key: Tensor,
    query_weight: Tensor,
    pull: Tensor,
    query_bias: Tensor,
    negative_loss: Tensor,
    kappa: Tensor,
    layout: Layout,
    p: float,
    is_tangent: bool = True,
) -> Tensor:
    """The logistic loss of the `answer` and of the `anchor`, plus that of the sampled negatives,
    plus `pull` times the answer's squared distance."""
    if is_tangent:
        answer, anchor = _map_to_points(answer, anchor, kappa, layout)
    positive = score(query, answer, weight, None, answer_bias, kappa, layout, p)
    loss = _softplus(-(positive + query_bias)) + negative_loss
    if anchor is not None:
        logit = score_negative(
            query, anchor, weight, query_bias, anchor_bias, answer_key, anchor_key, kappa, layout, p
        )
        loss = loss + _ANCHOR_WEIGHT_LOGISTIC * _softplus(logit)
    return (loss + pull * (answer_bias - positive)) * query_weight


def _map_to_points(
    answer: Tensor, anchor: Tensor | None, kappa: Tensor, layout: Layout
) -> tuple[Tensor, Tensor | None]:
    return expmap0(answer, kappa, layout), None if anchor is None else expmap0(
        anchor, kappa, layout
    )


def _exponentiate(x: Tensor) -> Tensor:
    return x.clamp_max(_MAX_EXPONENT).exp()


def _softplus(x: Tensor) -> Tensor:
    return x.where(x > _MAX_EXPONENT, _exponentiate(x).log1p())


def compute_negative_odds(
    product: Tensor,
    answer_product: Tensor,
    answer_key: Tensor,
    anchor_key: Tensor,
    negative_key: Tensor,
    layout: Layout,
    exponent: float = 2,
) -> Tensor:
    """(`answer_product` / `product`)^`exponent`, which is exp(score − answer's score) for the score
    −`exponent`·log(product). It is 0 where the negative is the query's answer or anchor."""
    # The bounds keep the power and its gradient normal numbers.
    limit = min(_MAX_ODDS ** (1 / exponent), 1e6)
    ratio = (answer_product / product.clamp_min(answer_product / limit)).clamp_min(1 / limit)
    odds = ratio
    for bit in f'{int(exponent):b}'[1:]:
        odds = (odds.square() * ratio if bit == '1' else odds.square()).clone()
    return odds.where((negative_key != answer_key) & (negative_key != anchor_key), 0)
