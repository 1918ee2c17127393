"""The loss of `fit_recommender`: each of a user's items competes with all that the user lacks.

For a user with n items, an item with score s costs softplus(log(Z/n) − s), where Z sums exp(score)
over the other items. Unlike a softmax over all items, a user's items do not compete with each
other. Z is estimated from a sample of items that a batch shares.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import ops
from ..nn.models._chordal import compute_item_vectors, compute_user_vectors
from ..nn.models._hyper_ml_batches import find_unique
from ..nn.models.hyper_ml import HyperML
from ..utils.queries import KnownItems, expand_ranges

# The powers of the degree in a pair's weight, in an item's penalty and in its probability.
# Without the first two, active users and popular items would dominate the loss.
_USER_WEIGHT_POWER, _ITEM_WEIGHT_POWER, _PENALTY_POWER, _SAMPLING_POWER = -0.4, -0.15, 0.3, 0.5
_NEGATIVES_PER_PAIR, _MIN_NEGATIVES, _MAX_NEGATIVES = 48, 1024, 4096
_EXCLUDED_SCORE = -1e30  # Finite, so that a user who has every item has a finite loss.


class Batch(NamedTuple):
    """Pair n is the user `row[n]` and `items[column[n]]`. `items[sample]` are the negatives."""

    user_degree: Tensor
    row: Tensor
    column: Tensor
    items: Tensor
    sample: Tensor
    pair_weight: Tensor


class Objective:
    """The loss of `model` on the interactions of its `set_graph`.

    `regularization` scales the penalty on each point's squared distance from the origin.
    `recency_weight` has a factor for each interaction, in the order of users and then of items.
    """

    def __init__(
        self, model: HyperML, regularization: float, recency_weight: Tensor | None = None
    ) -> None:
        self.model, self.seen, self._recency_weight = model, model.seen_items, recency_weight
        self._pair_count = pair_count = int(self.seen.offsets[-1])
        # The spectral norm of the sampling noise in the gradient grows as the root of the degree.
        self._penalty_weight = regularization * math.sqrt(compute_mean_degree(self.seen))
        user_degree = self.seen.degree.float()
        self._user_scale = pair_count / float((user_degree ** (1 + _USER_WEIGHT_POWER)).sum())
        item_degree = self.seen.item[:pair_count].bincount(minlength=model.num_items).float()
        self._smoothed_degree = item_degree + 1
        item_weight = self._smoothed_degree**_ITEM_WEIGHT_POWER
        self._item_weight = item_weight * (pair_count / item_weight.dot(item_degree))
        item_penalty = self._smoothed_degree**_PENALTY_POWER
        self._item_penalty = item_penalty / item_penalty.mean()

        sample_size = _NEGATIVES_PER_PAIR * pair_count // model.num_users
        self.sample_size = min(max(sample_size, _MIN_NEGATIVES), _MAX_NEGATIVES, model.num_items)
        self._probability = _compute_inclusion_probability(
            self._smoothed_degree**_SAMPLING_POWER, self.sample_size
        )
        self._cumulative_probability = self._probability.cumsum(0, dtype=torch.float64)

    def build_batch(self, user_count: int, row: Tensor, item: Tensor, offset: float) -> Batch:
        """`offset`, in [0, 1), selects the negatives by systematic sampling."""
        cumulative = self._cumulative_probability
        thresholds = torch.arange(self.sample_size, device=item.device).to(cumulative) + offset
        negatives = torch.searchsorted(cumulative, thresholds, right=True)
        negatives = negatives.clamp_max_(len(cumulative) - 1).unique_consecutive()
        items, columns = find_unique(torch.cat([item, negatives]), len(cumulative))
        degree = row.bincount(minlength=user_count).clamp_min(1).float()
        user_weight = self._user_scale * degree**_USER_WEIGHT_POWER
        pair_weight = user_weight.index_select(0, row) * self._item_weight.index_select(0, item)
        return Batch(degree, row, columns[: len(item)], items, columns[len(item) :], pair_weight)

    def compute_training_loss(self, users: Tensor, batch_count: int) -> Tensor:
        """The loss per interaction, estimated from `users`, which are one of `batch_count` parts
        of all users. The gradients of the tables are sparse."""
        model, seen, (weight, gate_loss) = self.model, self.seen, self.model.factor_weights()
        degree = seen.degree[users]
        row, pairs = expand_ranges(seen.offsets[users], degree, int(degree.sum()))
        offset = float(torch.rand(()))
        batch = self.build_batch(len(users), row, seen.item.index_select(0, pairs), offset)
        if self._recency_weight is not None:
            batch.pair_weight.mul_(self._recency_weight.index_select(0, pairs))
        user_tangent = F.embedding(users, model.user_emb.weight, sparse=True)
        item_tangent, bias = (
            F.embedding(batch.items, model.get_parameter(name), sparse=True)
            for name in ('item_emb.weight', 'item_bias.weight')
        )
        item_vectors = compute_item_vectors(item_tangent, model.space, bias)
        loss = self.compute_user_loss(batch, user_tangent, item_vectors, weight)

        # An item's penalty has a share for each of its pairs, and one for being a negative.
        shares = batch.column.bincount(minlength=len(batch.items)).float()
        sample_count = batch_count * self._probability[batch.items[batch.sample]]
        shares.index_add_(0, batch.sample, 1 / sample_count)
        shares *= self._item_penalty[batch.items] / self._smoothed_degree[batch.items]
        loss = loss + self._compute_penalties(item_tangent, weight).dot(shares)
        return loss * (batch_count / self._pair_count) + gate_loss

    def compute_user_loss(
        self, batch: Batch, user_tangent: Tensor, item_vectors: Tensor, weight: Tensor
    ) -> Tensor:
        """The sum of the losses of the batch's pairs and of the penalties of its users."""
        row, column, sample_size = batch.row, batch.column, len(batch.sample)
        user_vectors = compute_user_vectors(user_tangent, self.model.space, weight)
        log_probability = F.pad(self._probability[batch.items[batch.sample]].log(), (0, 1))
        # A vector ends with the bias, which takes the correction for the sampling probability.
        negative_vectors = item_vectors.index_select(0, F.pad(batch.sample, (0, 1)))
        negative_vectors[:, -1] -= log_probability

        # Most pairs are in the block. The others map to its last column, which is padding.
        position = torch.full_like(batch.items, sample_size)
        position[batch.sample] = torch.arange(sample_size, device=row.device)
        position = position.index_select(0, column)
        pair_index = position.add(row, alpha=sample_size + 1)
        log_sum, scores = _ScoreBlock.apply(user_vectors, negative_vectors, pair_index)
        scores = scores + log_probability.index_select(0, position)
        if len(outside := (position == sample_size).nonzero().squeeze(1)):
            layout = ops.Layout('E', (user_vectors.size(1),))
            index = row[outside], column[outside]
            outside_scores = ops.edge_dot(user_vectors, item_vectors, layout, index=index)
            scores.index_copy_(0, outside, outside_scores)

        threshold = (log_sum - batch.user_degree.log()).index_select(0, row)
        loss = F.softplus(threshold - scores).dot(batch.pair_weight.to(scores))
        return loss + self._compute_penalties(user_tangent, weight).sum()

    def _compute_penalties(self, tangent: Tensor, weight: Tensor) -> Tensor:
        """`expmap0(tangent)` is twice the tangent's length away from the origin."""
        return self.model.space.layout.square(tangent) @ (4 * self._penalty_weight * weight)


class _ScoreBlock(torch.autograd.Function):
    """For the block `x @ y.T`, each row's `logsumexp` without the last column and the flat indices
    `pair_index`, and the entries at `pair_index`. Autograd would allocate six blocks for this."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, pair_index: Tensor) -> tuple[Tensor, Tensor]:
        block = x @ y.T
        scores = block.view(-1).index_select(0, pair_index)
        block.view(-1).index_fill_(0, pair_index, _EXCLUDED_SCORE)
        block[:, -1] = _EXCLUDED_SCORE
        maximum = block.amax(1)
        torch.softmax(block, 1, out=block)
        ctx.save_for_backward(x, y, pair_index, block)
        return maximum - block.amax(1).log(), scores

    @staticmethod
    def backward(
        ctx: Any, row_grad: Tensor, pair_grad: Tensor
    ) -> tuple[Tensor, Tensor | None, None]:
        x, y, pair_index, probability = ctx.saved_tensors
        grad = probability * row_grad[:, None]
        grad.view(-1).scatter_(0, pair_index, pair_grad)
        return grad @ y, grad.T @ x if ctx.needs_input_grad[1] else None, None


def compute_mean_degree(seen: KnownItems) -> float:
    """The geometric mean of the users' mean degree and the items'."""
    return int(seen.offsets[-1]) / math.sqrt(seen.num_keys * seen.num_items)


def _compute_inclusion_probability(weight: Tensor, sample_size: int) -> Tensor:
    """Probabilities that sum to about `sample_size`, in proportion to `weight` but at most 1."""
    if len(weight) <= sample_size:
        return torch.ones_like(weight)
    probability = weight
    for _ in range(20):
        probability = (probability * (sample_size / probability.sum())).clamp_max(1)
    return probability
