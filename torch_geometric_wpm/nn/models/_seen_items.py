import torch
from torch import Tensor

from ...utils.queries import KnownItems


class SeenItems(KnownItems):
    """The items of each user, with their count and uniform sampling of all other items."""

    degree: Tensor
    _unseen_before: Tensor

    def __init__(self, user: Tensor, item: Tensor, num_users: int, num_items: int) -> None:
        super().__init__(user, item, num_users, num_items)
        self.register_buffer('degree', self.offsets.diff(), persistent=False)
        position = torch.arange(len(self.key), device=user.device) - self.offsets[self.key]
        # How many unseen items come before each seen one, offset by user so that it stays sorted.
        unseen_before = self.key * (num_items + 1) + (self.item - position).clamp_min(0)
        self.register_buffer('_unseen_before', unseen_before, persistent=False)

    def to_edge_index(self) -> Tensor:
        """The distinct pairs, sorted by user and then by item."""
        return torch.stack([self.key, self.item])[:, : int(self.offsets[-1])]

    def sample_unseen(self, user: Tensor, count: int) -> Tensor:
        """`[count, len(user)]` items, uniform over those that each user has not seen. A user who
        has seen them all gets `num_items`."""
        num_unseen = (self.num_items - self.degree.index_select(0, user)).clamp_min(1)
        rank = torch.randint(2**62, (count, len(user)), device=user.device) % num_unseen
        insertion_index = torch.searchsorted(
            self._unseen_before, user * (self.num_items + 1) + rank, right=True
        )
        return rank + insertion_index - self.offsets.index_select(0, user)
