"""Checks and lookups for the triples of a knowledge graph."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import KGEModel

from ...utils.queries import KnownItems, index_known_items
from ...utils.validation import check_ids

Side = Literal['head', 'tail']
OPPOSITE_SIDE: dict[Side, Side] = {'head': 'tail', 'tail': 'head'}
Triples: TypeAlias = Data | tuple[Tensor, Tensor, Tensor]


def check_ranges(model: KGEModel, synchronize: bool = False, **columns: Tensor) -> None:
    """Checks that `rel_type` and the entity ids in the other `columns` are in range."""
    for name, ids in columns.items():
        size = model.num_relations if name == 'rel_type' else model.num_nodes
        check_ids(name, ids, size, synchronize=synchronize)


def check_columns(model: KGEModel, **columns: Tensor) -> None:
    """`check_ranges` for vectors of equal length."""
    check_ranges(model, False, **columns)
    shapes = [list(ids.shape) for ids in columns.values()]
    if any(len(shape) != 1 or shape != shapes[0] for shape in shapes):
        raise ValueError(f'{list(columns)} must be vectors of one length, got the shapes {shapes}')


def list_triple_sets(triples: Any) -> list[Triples]:
    """One set of triples, or a sequence of sets, as a list of sets."""
    is_list = isinstance(triples, Sequence) and not any(isinstance(t, Tensor) for t in triples)
    return list(triples) if is_list else [triples]


def check_numbering(model: KGEModel, parts: Sequence[Triples]) -> None:
    """Checks that the sets that have names share one numbering, of the model's size. A model stores
    no names, so which of two numberings is its own cannot be determined."""
    remedy = (
        'Each read_triples call has its own numbering, so read all splits in one call: '
        'train, val, test = read_triples(train_path, val_path, test_path)'
    )
    for key in 'node_names', 'relation_names':
        lists = [part[key] for part in parts if isinstance(part, Data) and key in part]
        for names in lists:
            if names is not lists[0] and list(names) != list(lists[0]):
                raise ValueError(f'The sets of triples have different {key!r}. {remedy}')
        # A model may have extra relations, such as inverse ones.
        if key == 'node_names' and lists and len(lists[0]) != model.num_nodes:
            raise ValueError(
                f'The triples have {len(lists[0])} {key!r}, but the model has num_nodes='
                f"{model.num_nodes}. {remedy}. If the ids are the model's, pass them as a tuple"
            )


def stack_triples(model: KGEModel, triples: Triples | Sequence[Triples]) -> Tensor:
    """The heads, relations and tails of one or more sets of triples, as `[3, num_triples]`."""
    device = model.node_emb.weight.device
    parts = list_triple_sets(triples)
    check_numbering(model, parts)
    tables = [torch.empty(3, 0, dtype=torch.long, device=device)]
    for part in parts:
        head, rel, tail = unpack_triples(part)
        check_columns(model, head_index=head, rel_type=rel, tail_index=tail)
        tables.append(torch.stack([head, rel, tail]).to(tables[0]))
    table = torch.cat(tables, dim=1)
    if not table.is_cpu:  # Known triples reach no operator that would assert their range.
        check_ranges(model, True, head_index=table[0], rel_type=table[1], tail_index=table[2])
    return table


_SPLIT_KEYS = 'edge_label_index', 'pos_edge_label_index', 'train_mask', 'val_mask', 'test_mask'


def unpack_triples(triples: Any) -> Sequence[Tensor]:
    """The heads, relations and tails of one set of triples."""
    if isinstance(triples, Data) and 'edge_index' in triples and 'edge_type' in triples:
        if split_keys := [key for key in _SPLIT_KEYS if key in triples]:
            raise ValueError(
                f"This Data has {split_keys[0]!r}, so its 'edge_index' is not one split. Pass the "
                'triples of one split as a tuple of head, relation and tail tensors'
            )
        head, tail = triples['edge_index']
        if (shape := triples.edge_type.shape) != head.shape:
            raise ValueError(f"'edge_type' must be [{len(head)}], got {list(shape)}")
        return head, triples.edge_type, tail
    if isinstance(triples, Sequence) and len(triples) == 3:
        return triples
    raise TypeError(
        "Triples are a Data with 'edge_index' and 'edge_type', or a tuple of head, relation and "
        f'tail tensors, got {triples if isinstance(triples, Data) else type(triples).__name__}'
    )


def to_columns(triples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The inverse of `stack_triples`."""
    head, rel, tail = triples
    return head, rel, tail


def find_distinct_triples(triples: Tensor) -> Tensor:
    """The ascending indices of the first copy of each column of the `[3, n]` `triples`."""
    head, rel, tail = triples.numpy(force=True).astype(np.int64, copy=False)
    query_key = head * (rel.max(initial=0) + 1) + rel
    tail_count = int(tail.max(initial=0)) + 1
    if (int(query_key.max(initial=0)) + 1) * tail_count >= 2**63:
        query_key = np.unique(query_key, return_inverse=True)[1]
    first = np.unique(query_key * tail_count + tail, return_index=True)[1]
    return torch.from_numpy(np.sort(first)).to(triples.device)


def drop_duplicate_triples(triples: Tensor) -> Tensor:
    return triples[:, find_distinct_triples(triples)]


def orient_triples(columns: Tensor, side: Side) -> tuple[Tensor, Tensor, Tensor]:
    """The anchor entities, the relations, and the answers, which are the entities on `side`."""
    head, rel, tail = columns
    return (head, rel, tail) if side == 'tail' else (tail, rel, head)


def index_known_answers(
    model: KGEModel, anchor: Tensor, rel: Tensor, side: Side, columns: Tensor
) -> tuple[Tensor, KnownItems]:
    """A key for each query, in the order of the relations, and the entities that `columns` has on
    `side` for those keys."""
    known_anchor, known_rel, known_answer = orient_triples(columns, side)
    query_key = rel.long() * model.num_nodes + anchor
    known_key = known_rel * model.num_nodes + known_anchor
    return index_known_items(query_key, known_key, known_answer, model.num_nodes)
