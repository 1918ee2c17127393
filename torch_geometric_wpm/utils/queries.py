"""Many queries against all items, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .memory import check_tensor_memory
from .modes import can_check_values
from .validation import check_integer

_SCORES_PER_BATCH = 2**23


class KnownItems(torch.nn.Module):
    """The items already known for each query, such as a user's purchases or the tails of a head
    and a relation. An integer below `num_keys` identifies a query. Duplicates count once.

    The pairs are sorted, and those of the key `i` lie between `offsets[i]` and `offsets[i + 1]`.
    Off the CPU, padding with the key `num_keys` follows them.
    """

    key: Tensor
    item: Tensor
    offsets: Tensor

    def __init__(self, key: Tensor, item: Tensor, num_keys: int, num_items: int) -> None:
        super().__init__()
        self.num_keys, self.num_items = num_keys, num_items
        pairs = item.long().add(key, alpha=num_items)
        if is_readable := can_check_values(pairs):  # NumPy sorts several times faster than torch.
            if not ((array := pairs.numpy())[1:] > array[:-1]).all():
                array = np.sort(array)
                pairs = torch.from_numpy(array[np.diff(array, prepend=-1) != 0])
        else:
            pairs = pairs.sort().values
            is_duplicate = pairs.diff(prepend=pairs[:1] - 1) == 0
            pairs = pairs.masked_fill(is_duplicate, num_keys * num_items).sort().values
        # NumPy divides by a constant with a multiplication.
        key = torch.from_numpy(pairs.numpy() // num_items) if is_readable else pairs // num_items
        offsets = torch.searchsorted(key, torch.arange(num_keys + 1, device=key.device))
        buffers = {'key': key, 'item': pairs.sub_(key, alpha=num_items), 'offsets': offsets}
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def contains(self, key: Tensor, item: Tensor) -> Tensor:
        """Whether each item is known for its key. The two broadcast."""
        pairs = F.pad(self.item.add(self.key, alpha=self.num_items), (0, 1), value=2**62)
        queries = item.long().add(key, alpha=self.num_items).contiguous()
        return pairs[torch.searchsorted(pairs, queries)] == queries

    def lookup(self, key: Tensor, batches: Sequence[slice]) -> Iterator[tuple[Tensor, Tensor]]:
        """The known items of each batch of queries, as indices into a `[len(key[rows]), num_items]`
        block. It synchronises the device once for all batches."""
        start = self.offsets.index_select(0, key)
        count = self.offsets[1:].index_select(0, key) - start
        totals = torch.stack([count[rows].sum() for rows in batches]).tolist()
        for rows, total in zip(batches, totals, strict=True):
            row, position = expand_ranges(start[rows], count[rows], total)
            yield row, self.item.index_select(0, position)


def index_known_items(
    query_key: Tensor, known_key: Tensor, known_item: Tensor, num_items: int
) -> tuple[Tensor, KnownItems]:
    """Renumbers keys of any size from 0, in their order. Returns the new key of each query, and
    the known items of those queries."""
    keys, query_key = query_key.unique(return_inverse=True)
    if len(keys) and (size := int(keys[-1]) + 1) <= 4 * len(known_key):  # Faster than a search.
        table = keys.new_full((size + 1,), -1)
        table[keys] = torch.arange(len(keys), device=keys.device)
        position = table.index_select(0, known_key.clamp_max(size))
        is_queried = position >= 0
    else:
        position = torch.searchsorted(keys, known_key.contiguous())
        is_queried = F.pad(keys, (0, 1), value=-1).index_select(0, position) == known_key
    if not is_queried.all():
        index = is_queried.nonzero().squeeze(1)
        position, known_item = position.index_select(0, index), known_item.index_select(0, index)
    return query_key, KnownItems(position, known_item, len(keys), num_items)


def expand_ranges(start: Tensor, count: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """The range and the value of each of the `total` integers in ranges of `count` from `start`."""
    number = torch.repeat_interleave(count, output_size=total)
    shift = (start + count - count.cumsum(0)).index_select(0, number)
    return number, shift + torch.arange(total, device=count.device)


def encode_ids(ids: Tensor) -> Tensor:
    """A distinct float32 for each id, so that an operator can compare ids. A conversion would round
    those above 2**24. The offset avoids subnormal numbers, which a device may read as 0."""
    return (ids.int() + 2**24).view(torch.float32)


def query_batches(
    num_queries: int, num_items: int, batch_size: int | None = None, dim: int = 0
) -> list[slice]:
    """Splits the queries. By default a batch has about 8 million scores. If items have `dim`
    coordinates, it has at least twice as many queries, since transposing the items for each
    batch would otherwise take more time and memory than its scores."""
    if batch_size is None:
        batch_size = max(1, 2 * dim, _SCORES_PER_BATCH // max(num_items, 1))
    check_integer('batch_size', batch_size, 1)
    return [slice(start, start + batch_size) for start in range(0, max(num_queries, 1), batch_size)]


def check_pairs(name: str, pairs: Tensor, allow_empty: bool = False) -> None:
    """Checks that `pairs` of queries and items is a `[2, n]` tensor."""
    if not isinstance(pairs, Tensor):
        raise TypeError(
            f"'{name}' must be a tensor of the shape [2, n], got {type(pairs).__name__}"
        )
    if pairs.dim() != 2 or len(pairs) != 2 or not (allow_empty or pairs.size(1)):
        shape = '[2, n]' if allow_empty else '[2, n] with n > 0'
        raise ValueError(f"'{name}' must be {shape}, got {list(pairs.shape)}")


def check_score_memory(
    num_queries: int, width: int, copies: float, reference: Tensor, remedy: str
) -> None:
    """`check_tensor_memory` for `copies` of a block of scores."""
    if not torch.compiler.is_compiling():  # Dynamo cannot format symbolic sizes.
        request = f'A block of {num_queries:,} by {width:,} scores'
        check_tensor_memory(float(num_queries) * width * copies, reference, request, remedy)


@torch.no_grad()
def top_k(
    score: Callable[[slice], Tensor],
    key: Tensor,
    num_items: int,
    k: int,
    known: KnownItems | None = None,
    batch_size: int | None = None,
    dim: int = 0,
) -> tuple[Tensor, Tensor]:
    """The `k` highest scores of each query and their items, best first.

    `score(rows)` returns a new `[len(key[rows]), num_items]` block. Items that are known for a
    query's key, or score NaN, are excluded. A row with fewer than `k` candidates is padded with
    the score -inf and the index `num_items`, which raises in `names[i]`, unlike -1.
    """
    check_integer('k', k, 1)
    if k > num_items:
        raise ValueError(f"'k' must be between 1 and {num_items}, got {k}")
    # Scores and items take 12 bytes, per batch and again once concatenated.
    check_score_memory(
        len(key), k, 24 / key.element_size(), key, "Lower 'k', or pass fewer queries"
    )
    results, batches = [], query_batches(len(key), num_items, batch_size, dim)
    known_indices = None if known is None else known.lookup(key, batches)
    for rows in batches:
        block = score(rows).nan_to_num_(-torch.inf, torch.inf, -torch.inf)
        if known_indices is not None:
            block.index_put_(next(known_indices), block.new_full((), -torch.inf))
        results.append(block.topk(k))
    scores, items = (torch.cat(parts) for parts in zip(*results, strict=True))
    return scores, items.masked_fill_(scores == -torch.inf, num_items)
