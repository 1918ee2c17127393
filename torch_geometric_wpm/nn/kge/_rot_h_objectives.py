"""The losses of `ProductRotH`, against negatives that groups of queries share."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import ops
from ...utils.modes import can_check_values
from ...utils.queries import check_score_memory, encode_ids
from ._rot_h_scorer import Entities, Points, RotHScorer
from .triples import OPPOSITE_SIDE, Side

Objective = Literal['softmax', 'adversarial', 'logistic']

# The most queries that share one sample of negatives.
_QUERIES_PER_SAMPLE = 256
# The adversarial loss's softmax over negatives, and the d² at which its probability is 0.5.
_INVERSE_TEMPERATURE, _MARGIN = 0.7, 3.0


class RotHObjectives(RotHScorer):
    """Values of queries are `[group_count, group_size]` here, and those of negatives
    `[group_count, num_negatives]`, so that one kernel serves all groups."""

    objective: Objective
    num_negatives: int
    self_negatives: bool
    pull: float

    def _compute_query_loss(self, columns: Tensor, side: Side, weight: Tensor) -> Tensor:
        """The mean loss of the anchors, relations and answers in `columns`. The answers are on
        `side`."""
        (anchor, rel, answer), query_weight = self._group_queries(columns, side)
        negative = torch.randint(self.num_nodes, (len(rel), self.num_negatives), device=rel.device)
        index = torch.cat([anchor.flatten(), answer.flatten(), negative.flatten()])
        shapes = rel.shape, rel.shape, negative.shape
        anchors, answers, negatives = self._lookup_entities(index, shapes)
        keys = encode_ids(index).split([rel.numel(), rel.numel(), negative.numel()])
        anchor_key, answer_key, negative_key = (key.view(len(rel), -1) for key in keys)

        queries = self._embed(anchors, rel, OPPOSITE_SIDE[side])
        is_tail = side == 'tail'

        def embed_answers(entities: Entities) -> Points:
            """The loss's kernel maps tails to points itself, which saves six launches."""
            tangents = Points(entities.tangent, entities.tail_bias)
            return tangents if is_tail else self._embed(entities, rel, side)

        targets = embed_answers(answers)
        own = embed_answers(anchors) if self.self_negatives else (None, None)
        weight = self._scale_weight(weight, rel)
        operands = (
            queries.x, targets.x, own[0], weight, targets.bias, own[1], answer_key, anchor_key,
            query_weight, queries.x.new_full((), self.pull),
        )  # fmt: skip
        geometry = self._get_curvature(rel), self.space.layout, self.space.p

        def score_negatives(queries: Points, negatives: Entities) -> Tensor:
            scores = self._score_groups(queries, rel, weight, negatives, side)
            return scores.masked_fill(answer.unsqueeze(2) == negative.unsqueeze(1), -math.inf)

        if self.objective != 'softmax':
            if self.objective == 'adversarial':
                assert queries.bias is not None
                queries = queries._replace(bias=queries.bias + _MARGIN)
            scores = score_negatives(queries, negatives)
            losses = F.softplus(scores)
            if self.objective == 'adversarial':  # The weighted mean of RotatE (Sun et al. 2019).
                # A row whose only samples are its answer has no negative, and its softmax is NaN.
                losses = losses * (_INVERSE_TEMPERATURE * scores.detach()).softmax(2).nan_to_num_()
            return ops.logistic_loss(*operands, queries.bias, losses.sum(2), *geometry, is_tail)

        if self._answers_depend_on_relation(side):
            # The query's bias cancels in a softmax.
            scores = score_negatives(queries._replace(bias=None), negatives)
            partition = scores.logsumexp(2), None
        else:
            y, y_bias = self._embed(negatives, rel, side)
            others = y_bias, answer_key, negative_key, *geometry
            largest = ops.max_negative_score(queries.x, y, weight, None, *others).detach()
            partition = largest, ops.sum_negative_exp(queries.x, y, weight, largest, *others)
        log_sample_weight = queries.x.new_full((), math.log(self.num_nodes / self.num_negatives))
        return ops.softmax_loss(*operands, *partition, log_sample_weight, *geometry, is_tail)

    def _group_queries(self, columns: Tensor, side: Side) -> tuple[Tensor, Tensor]:
        """Splits the queries into groups of one size. Also returns each query's weight in the mean,
        which is 0 for the duplicates that fill the last group."""
        if self._answers_depend_on_relation(side):
            columns = columns.index_select(1, columns[1].argsort(stable=True))
        count = columns.size(1)
        group_count = -(-count // _QUERIES_PER_SAMPLE)
        padding = -count % group_count
        dtype = torch.promote_types(self.rel_angle.dtype, torch.float32)
        query_weight = columns.new_full((count + padding,), 1 / count, dtype=dtype)
        if padding:
            columns = torch.cat([columns, columns[:, -padding:]], dim=1)
            query_weight[count:].zero_()
        return columns.view(3, group_count, -1), query_weight.view(group_count, -1)

    def _score_groups(
        self, queries: Points, rel: Tensor, weight: Tensor, negatives: Entities, side: Side
    ) -> Tensor:
        remedy = "Use smaller batches, or lower 'num_negatives'"
        check_score_memory(rel.numel(), self.num_negatives, 4, weight, remedy)
        if not self._answers_depend_on_relation(side):
            answers = self._embed(negatives, rel, side)
            return self._create_block(queries, answers, weight, rel).compute_scores()
        if not can_check_values(rel):
            negatives = Entities(*(values.unsqueeze(1) for values in negatives))
            return self._broadcast_scores(queries, rel, weight, negatives, side)
        biases = [None] * len(rel) if queries.bias is None else queries.bias
        weights = weight if weight.dim() > 1 else [weight] * len(rel)
        groups = map(Points, queries.x, biases), rel, weights, map(Entities, *negatives)
        return torch.stack(
            [self._score_candidates(*group, side) for group in zip(*groups, strict=True)]
        )
