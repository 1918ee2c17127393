"""The users and items that a step of `HyperML` compares, and their weights. Nothing here
depends on a parameter.

Off the CPU, shapes must not depend on values. The lists of distinct users and items are then padded
to their largest possible length, with duplicates that have the weight 0.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ...utils.modes import can_check_values
from ...utils.queries import check_score_memory
from ._seen_items import SeenItems


class SoftmaxBatch(NamedTuple):
    """A block of `users` by `items`, in which pair n is at the flat index `pair_index[n]`."""

    users: Tensor
    items: Tensor
    pair_index: Tensor
    offset: Tensor  # Added to the block's scores.
    pair_offset: Tensor  # The offset of each pair.
    user_fraction: Tensor  # The fraction of each user's pairs that is in the batch.
    importance_weight: Tensor  # The inverse of each column's sampling probability.


class PullPushBatch(NamedTuple):
    """Pair n is `users[row[n]]` with `items[column[0, n]]`. Further rows hold its negatives."""

    users: Tensor
    items: Tensor
    row: Tensor
    column: Tensor
    is_valid: Tensor  # False for the negatives of a user who has every item.


def build_softmax_batch(
    user: Tensor,
    item: Tensor,
    degree: Tensor,
    seen: SeenItems | None,
    num_items: int,
    num_negatives: int,
    max_users: int | None,
) -> SoftmaxBatch:
    users, row = find_unique(user, len(degree), max_users)
    sampled = torch.randint(num_items, (num_negatives,), device=item.device)
    items, all_columns = find_unique(torch.cat([item, sampled]), num_items)
    column = all_columns[: len(item)]
    # The offsets, scores and probabilities, and a gradient.
    check_score_memory(len(users), len(items), 4, degree, "Lower 'batch_size' or 'num_negatives'")

    probability = 1 - (1 - 1 / num_items) ** num_negatives
    importance_weight = degree.new_zeros(items.shape)
    importance_weight.index_fill_(0, all_columns[len(item) :], 1 / probability)
    importance_weight.index_fill_(0, column, 1)
    offset = importance_weight.log().repeat(len(users), 1)
    pair_index = row * len(items) + column
    if seen is not None:
        if can_check_values(users):
            seen_row, seen_item = next(seen.lookup(users, [slice(None)]))
        else:
            user_to_row = row.new_full((len(degree) + 1,), -1).scatter_(0, user, row)
            seen_row, seen_item = user_to_row.index_select(0, seen.key), seen.item
        item_to_column = row.new_full((num_items,), -1).scatter_(
            0, torch.cat([item, sampled]), all_columns
        )
        seen_column = item_to_column.index_select(0, seen_item)
        # Seen pairs outside the block map to the first pair, which is overwritten below.
        is_inside = (seen_row >= 0) & (seen_column >= 0)
        seen_index = (seen_row * len(items) + seen_column).where(is_inside, pair_index[:1])
        offset.view(-1).index_fill_(0, seen_index, -torch.inf)
    user_fraction = count_ids(row, len(users)) / degree.index_select(0, users)
    pair_offset = -user_fraction.clamp_max(1).log().index_select(0, row)
    offset.view(-1).scatter_(0, pair_index, pair_offset)
    return SoftmaxBatch(
        users, items, pair_index, offset, pair_offset, user_fraction, importance_weight
    )


def build_pull_push_batch(
    user: Tensor, item: Tensor, seen: SeenItems, num_negatives: int, max_users: int | None
) -> PullPushBatch:
    check_score_memory(len(user), num_negatives, 4, user, "Lower 'batch_size' or 'num_negatives'")
    negative = seen.sample_unseen(user, num_negatives)
    is_valid = negative < seen.num_items
    users, row = find_unique(user, seen.num_keys, max_users)
    items, column = find_unique(torch.cat([item[None], negative * is_valid]), seen.num_items)
    return PullPushBatch(users, items, row, column, is_valid)


def count_ids(ids: Tensor, size: int) -> Tensor:
    """`ids.bincount(minlength=size)`, which would synchronise an accelerator."""
    return ids.new_zeros(size).scatter_add_(0, ids, torch.ones_like(ids))


def find_unique(ids: Tensor, size: int, max_count: int | None = None) -> tuple[Tensor, Tensor]:
    """`ids.unique(return_inverse=True)` for ids below `size`. If Python cannot read the ids, the
    first is repeated up to the largest possible count."""
    if not can_check_values(ids):
        sorted_ids, order = ids.flatten().sort()
        position = (sorted_ids.diff(prepend=sorted_ids[:1]) != 0).cumsum(0)
        unique_ids = sorted_ids[:1].repeat(min(ids.numel(), size, max_count or size))
        inverse = torch.empty_like(position).scatter_(0, order, position)
        return unique_ids.scatter_(0, position, sorted_ids), inverse.view_as(ids)
    if size > 16 * ids.numel():
        unique_ids, inverse = ids.unique(return_inverse=True)
    else:  # For many ids, a mask is faster than a sort.
        is_used = ids.new_zeros(size, dtype=torch.bool).index_fill_(0, ids.flatten(), True)
        unique_ids, inverse = is_used.nonzero().squeeze(1), (is_used.cumsum(0) - 1).take(ids)
    if max_count is not None and len(unique_ids) > max_count:
        raise ValueError(f"'max_users' is {max_count}, but the batch has {len(unique_ids)} users")
    return unique_ids, inverse
