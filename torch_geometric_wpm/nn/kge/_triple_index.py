"""Finds the triples of an entity. A directed relation is `2 * rel_type` from the head to the tail,
and `2 * rel_type + 1` from the tail to the head."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...utils.queries import expand_ranges

KEY_BITS = 31
KEY_MASK = 2**KEY_BITS - 1


def pack_keys(high: Tensor, low: Tensor | int) -> Tensor:
    """One int64 for each pair of ids, which sorts as the pairs do."""
    return (high.long() << KEY_BITS) + low


def create_queries(triples: Tensor) -> Tensor:
    """The anchors, directed relations and answers of `[3, n]` triples, as `[3, 2 * n]`: first the
    queries for the tails, then those for the heads."""
    head, rel, tail = triples
    return torch.cat([head, tail, 2 * rel, 2 * rel + 1, tail, head]).view(3, -1)


class ResizableBuffers(torch.nn.Module):
    """Its vectors take their length from the `state_dict` that is loaded."""

    _PARALLEL_BUFFERS: tuple[str, ...]  # These must have one length.

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state_dict:
                setattr(self, name, buffer.new_empty(state_dict[prefix + name].numel()))
        if len({len(getattr(self, name)) for name in self._PARALLEL_BUFFERS}) > 1:
            raise RuntimeError(f"{self._PARALLEL_BUFFERS} of '{prefix}' differ in length")
        super()._load_from_state_dict(state_dict, prefix, *args)


class TripleIndex(ResizableBuffers):
    """Triples in both directions, sorted by the `pair_key` of their anchor and their answer."""

    _PARALLEL_BUFFERS = 'pair_key', 'relation'

    pair_key: Tensor
    relation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer('pair_key', torch.empty(0, dtype=torch.long))
        self.register_buffer('relation', torch.empty(0, dtype=torch.int32))

    def set_triples(self, triples: Tensor) -> None:
        anchor, relation, answer = create_queries(triples.cpu())
        pair_key = pack_keys(anchor, answer)
        order = torch.from_numpy(np.argsort(pair_key.numpy()))
        self.pair_key = pair_key[order].to(self.pair_key)
        self.relation = relation[order].to(self.relation)

    def get_triples(self) -> Tensor:
        is_forward = self.relation % 2 == 0
        key, relation = self.pair_key[is_forward], self.relation[is_forward]
        return torch.stack([key >> KEY_BITS, relation.long() // 2, key & KEY_MASK])

    def find_links(
        self, anchor: Tensor, answer: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The triples of each `anchor`, or only those with its `answer`: the index in `anchor`,
        the directed relation and the answer of each, sorted by index and answer."""
        low = pack_keys(anchor, 0 if answer is None else answer)
        high = low + (2**KEY_BITS if answer is None else 1)
        start, stop = torch.searchsorted(self.pair_key, torch.stack([low, high]))
        count = stop - start
        row, position = expand_ranges(start, count, int(count.sum()))
        relation = self.relation.index_select(0, position)
        return row, relation, self.pair_key.index_select(0, position) & KEY_MASK
