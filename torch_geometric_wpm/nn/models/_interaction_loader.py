from collections.abc import Iterator

import torch
from torch import Tensor

from ...utils.queries import expand_ranges
from ...utils.validation import check_integer


class InteractionLoader:
    """Batches of users and items, with the users in a new order on each pass. No batch has
    more than `max_users` distinct users."""

    def __init__(self, user: Tensor, item: Tensor, batch_size: int) -> None:
        check_integer('batch_size', batch_size, 1)
        self.batch_size = batch_size
        self._user, order = user.sort(stable=True)
        self._item = item[order]
        self._counts = self._user.unique_consecutive(return_counts=True)[1]
        # A batch holds whole users, and parts of two more.
        whole_count = int((self._counts.sort().values.cumsum(0) <= batch_size).sum())
        self.max_users = min(whole_count + 2, len(self._counts), batch_size)

    def __len__(self) -> int:
        return -(-len(self._user) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        order = self._shuffle_by_user()
        for start in range(0, len(order), self.batch_size):
            batch = order[start : start + self.batch_size]
            yield self._user.index_select(0, batch), self._item.index_select(0, batch)

    def _shuffle_by_user(self) -> Tensor:
        users = torch.randperm(len(self._counts), device=self._user.device)
        start = self._counts.cumsum(0) - self._counts
        return expand_ranges(start[users], self._counts[users], len(self._user))[1]
