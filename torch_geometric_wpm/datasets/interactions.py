"""The leave-one-out split of users' interactions with items."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..graph.adjacency import RENUMBER_HINT, as_edge_array
from ..utils.memory import check_memory
from ..utils.validation import check_ids, check_integer
from ._sampling import sample_excluding


@dataclass(frozen=True, eq=False)
class InteractionSplit:
    r"""User-item pairs, with at most one validation pair and one test pair per user.

    Attributes:
        num_users (int): The number of users.
        num_items (int): The number of items.
        train (torch.Tensor): Users and items, :obj:`[2, num_train]`.
        val (torch.Tensor): Users and items, :obj:`[2, num_val]`, sorted by user.
        test (torch.Tensor): Users and items, :obj:`[2, num_test]`, sorted by user.
        val_negatives (torch.Tensor): For each validation pair, the items to rank it against,
            :obj:`[num_val, num_negatives]`.
        test_negatives (torch.Tensor): The same for each test pair.
        train_time (torch.Tensor, optional): The time of each training pair, if times were given.
        val_time (torch.Tensor, optional): The same for each validation pair.
    """

    num_users: int
    num_items: int
    train: Tensor
    val: Tensor
    test: Tensor
    val_negatives: Tensor
    test_negatives: Tensor
    train_time: Tensor | None = None
    val_time: Tensor | None = None

    def __repr__(self) -> str:
        sizes = (
            f'{name}={list(value.shape) if isinstance(value, Tensor) else value}'
            for name, value in vars(self).items()
            if value is not None
        )
        return f'InteractionSplit({", ".join(sizes)})'


def leave_one_out(
    edge_index: Tensor,
    time: Tensor | None = None,
    size: tuple[int, int] | None = None,
    num_negatives: int = 99,
    validation: bool = True,
    seed: int = 0,
) -> InteractionSplit:
    r"""Holds out each user's last item for testing, and the one before for validation.

    Every user keeps a training item: one with a single item is not evaluated, and one with two
    has no validation pair. A repeated pair counts once, at its latest time. Negatives are
    distinct items that the user has in no part of the split. The result is on the CPU.

    Args:
        edge_index (torch.Tensor): Users and items, :obj:`[2, num_interactions]`.
        time (torch.Tensor, optional): When each interaction happened. Ties, and all the order if
            this is :obj:`None`, are drawn at random. (default: :obj:`None`)
        size ((int, int), optional): The numbers of users and items. (default: the largest ids
            plus one)
        num_negatives (int, optional): The negatives per held-out pair. (default: :obj:`99`)
        validation (bool, optional): If :obj:`False`, validation pairs go to training. The test
            set stays the same. (default: :obj:`True`)
        seed (int, optional): The random seed. (default: :obj:`0`)
    """
    check_integer('num_negatives', num_negatives, 0)
    check_integer('seed', seed, 0)
    user, item = as_edge_array(edge_index)
    if len(user) == 0:
        raise ValueError("'edge_index' contains no interactions")
    num_users, num_items = _resolve_size(user, item, size)
    check_memory(
        16 * min(num_users, len(user)) * int(num_negatives),
        f'{num_negatives:,} negatives for each user',
        "Lower 'num_negatives'; full ranking needs none",
    )

    rng = np.random.default_rng(seed)
    pairs, time = coalesce_pairs(np.stack([user, item]), time, num_items)
    user, item = pairs
    sort_time = np.zeros(len(user)) if time is None else time.numpy()
    order = np.lexsort((rng.random(len(user)), sort_time, user))
    user_offsets = np.searchsorted(user, np.arange(num_users + 1))
    test = order[user_offsets[1:][np.diff(user_offsets) >= 2] - 1]
    val = order[user_offsets[1:][np.diff(user_offsets) >= 3] - 2] if validation else test[:0]

    def sample_negatives(held_out: np.ndarray) -> Tensor:
        out = np.empty((len(held_out), num_negatives), dtype=np.int64)
        for row, user_index in zip(out, user[held_out], strict=True):
            seen = item[user_offsets[user_index] : user_offsets[user_index + 1]]
            if num_items - len(seen) < num_negatives:
                raise ValueError(
                    f'User {user_index} has only {num_items - len(seen)} unseen items, too few for '
                    f'num_negatives={num_negatives}. Lower it; full ranking needs none'
                )
            row[:] = sample_excluding(seen, num_items, num_negatives, rng)
        return torch.from_numpy(out)

    train = np.delete(np.arange(len(user)), np.concatenate([val, test]))
    return InteractionSplit(
        num_users,
        num_items,
        train=torch.from_numpy(pairs.take(train, axis=1)),
        val=torch.from_numpy(pairs.take(val, axis=1)),
        test=torch.from_numpy(pairs.take(test, axis=1)),
        # Sampled first, so that `validation` does not change them.
        test_negatives=sample_negatives(test),
        val_negatives=sample_negatives(val),
        train_time=None if time is None else time[train],
        val_time=None if time is None else time[val],
    )


def coalesce_pairs(
    pairs: np.ndarray, time: Tensor | None, item_count: int
) -> tuple[np.ndarray, Tensor | None]:
    """The distinct int64 `pairs`, sorted by user and then by item, and the latest time of each."""
    if time is not None:
        time = time.detach().cpu()
        if time.shape != pairs.shape[1:] or time.isnan().any():
            raise ValueError("'time' must contain one number per interaction, and no NaN")
    keys = pairs[0] * item_count + pairs[1]
    if (keys[1:] > keys[:-1]).all():
        return pairs, time
    keys, inverse = np.unique(keys, return_inverse=True)
    if time is not None:
        time = time.new_zeros(len(keys)).scatter_reduce(
            0, torch.from_numpy(inverse), time, 'amax', include_self=False
        )
    return np.stack(np.divmod(keys, item_count)), time


def _resolve_size(
    user: np.ndarray, item: np.ndarray, size: tuple[int, int] | None
) -> tuple[int, int]:
    num_users, num_items = size or (int(user.max()) + 1, int(item.max()) + 1)
    for side, (ids, count) in enumerate([(user, num_users), (item, num_items)]):
        check_ids(f'edge_index[{side}]', torch.from_numpy(ids), count)
        check_integer(f'size[{side}]', count, 1)
    num_users, num_items = int(num_users), int(num_items)
    check_memory(24 * num_users, f'A split of {num_users:,} users', RENUMBER_HINT)
    if num_users * num_items >= 2**63:
        raise ValueError(
            f'{num_users:,} users by {num_items:,} items overflow int64 pair keys. {RENUMBER_HINT}'
        )
    return num_users, num_items
