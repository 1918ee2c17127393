"""Converts each accepted input to pairs of indices with their names."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..datasets.interactions import coalesce_pairs
from ..graph.adjacency import RENUMBER_HINT
from ..io import read_interactions
from ..io.convert import is_table
from ..utils.memory import check_memory
from ..utils.name_table import NameTable, to_name
from ..utils.queries import KnownItems, check_pairs
from ..utils.validation import check_ids

_BYTES_PER_NAME = 200


class Interactions(NamedTuple):
    """`pairs` is on the CPU, sorted, and has each pair once. `time` is the latest of each."""

    users: NameTable
    items: NameTable
    pairs: Tensor
    time: Tensor | None

    def renumber(self, users: NameTable, items: NameTable) -> Tensor:
        """The pairs in the numbering of other tables, without those that have an unknown name."""
        user, item = users.find_indices(self.users), items.find_indices(self.items)
        pairs = torch.stack([user[self.pairs[0]], item[self.pairs[1]]])
        return pairs[:, (pairs >= 0).all(0)]

    def select(self, mask: Tensor) -> 'Interactions':
        time = None if self.time is None else self.time[mask]
        return self._replace(pairs=self.pairs[:, mask], time=time)


def load_interactions(source: Any) -> Interactions:
    """See `fit_recommender` for the types of `source`."""
    if is_table(source):
        source = _read_table(source)
    if isinstance(source, HeteroData):
        return _convert_hetero_data(source)
    if hasattr(source, 'tocoo'):
        matrix = source.tocoo()
        pairs = np.stack([matrix.row, matrix.col])[:, matrix.data > 0]
        return _create_interactions(torch.from_numpy(pairs), None, *matrix.shape)
    if isinstance(source, Tensor):
        return _create_interactions(source, None, None, None)
    if isinstance(source, list):
        return _convert_named_pairs(source)
    raise TypeError(
        'Interactions must be a path, a DataFrame, a HeteroData, a scipy sparse matrix, a [2, n] '
        f'tensor or a list of (user, item) pairs, got {type(source).__name__}'
    )


def remove_training_pairs(pairs: Tensor, training: KnownItems, split_name: str) -> Tensor:
    """A training pair would rank high, although it is never recommended. `pairs` are the result of
    `Interactions.renumber`."""
    if pairs.size(1) == 0:
        raise ValueError(f'No {split_name} pair has both a user and an item of the training data')
    pairs = pairs.to(training.item.device)
    if (is_duplicate := training.contains(*pairs)).all():
        raise ValueError(
            f'Every {split_name} pair with known names is also a training pair, so none can be '
            'recommended'
        )
    return pairs[:, ~is_duplicate]


def _read_table(source: Any) -> HeteroData:
    try:
        return read_interactions(source)
    except ValueError as error:  # Its message may name options that the caller does not have.
        error.add_note('To set reading options, pass wpm.io.read_interactions(path, ...) instead')
        raise


def _convert_hetero_data(data: HeteroData) -> Interactions:
    edge_types = [each for each in data.edge_types if each[0] == 'user' != each[2]]
    if len(edge_types := edge_types or data.edge_types) != 1:
        raise ValueError(
            f"A HeteroData must have one edge type from 'user' to the items, got {edge_types}. "
            'Select one with data.edge_type_subgraph'
        )
    store, sides = data[edge_types[0]], []
    for nodes in data[edge_types[0][0]], data[edge_types[0][2]]:
        count = nodes.num_nodes if nodes.can_infer_num_nodes else None
        sides.append(nodes.get('node_names', count))
    return _create_interactions(store.edge_index, store.get('time'), *sides)


def _convert_named_pairs(rows: list[Any]) -> Interactions:
    tables: tuple[dict[str, int], dict[str, int]] = {}, {}
    indices = []
    for row in rows:
        if not isinstance(row, tuple | list) or len(row) != 2:
            raise TypeError(f'Each interaction must be a (user, item) pair, got {row!r}')
        for table, name in zip(tables, row, strict=True):
            indices.append(table.setdefault(to_name(name), len(table)))
    pairs = torch.tensor(indices, dtype=torch.long, device='cpu').view(-1, 2).T
    return _create_interactions(pairs, None, *tables)


def _create_interactions(pairs: Tensor, time: Tensor | None, *sides: Any) -> Interactions:
    """Each of the two `sides` is its names, or its size, or `None` to infer the size."""
    check_pairs('interactions', pairs, allow_empty=True)
    if pairs.size(1) == 0:
        raise ValueError('There are no interactions')
    pairs, tables = pairs.cpu(), []
    for noun, ids, names in zip(('user', 'item'), pairs, sides, strict=True):
        if names is None or isinstance(names, int):
            count = int(ids.max()) + 1 if names is None else names
            check_memory(_BYTES_PER_NAME * count, f'{count:,} {noun}s', RENUMBER_HINT)
            names = range(count)
        tables.append(NameTable(map(to_name, names), noun))
        check_ids(noun, ids, len(tables[-1]))
    users, items = tables
    distinct_pairs, time = coalesce_pairs(pairs.long().numpy(), time, len(items))
    return Interactions(users, items, torch.from_numpy(distinct_pairs), time)
