"""Converts each accepted form of triples to ids and names."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph.adjacency import RENUMBER_HINT
from ..io.convert import is_table
from ..io.triples import read_triple_tables
from ..nn.kge.triples import unpack_triples
from ..utils.memory import check_memory
from ..utils.name_table import NameTable
from ..utils.validation import check_ids

# A path, a pandas.DataFrame, a Data, or a list or array of (head, relation, tail) names.
TripleSource = Any
Columns = tuple[int | str, int | str, int | str] | None

_BYTES_PER_NAME = 150


class NamedTriples(NamedTuple):
    """Heads, relations and tails as `[3, n]` int64 ids on the CPU, and the names of those ids."""

    triples: Tensor
    entities: NameTable
    relations: NameTable

    def renumber(self, entities: NameTable, relations: NameTable) -> Tensor:
        """The triples as ids of other tables, with -1 for the names that those lack."""
        entity_ids = entities.find_indices(self.entities)
        head, rel, tail = self.triples
        relation_ids = relations.find_indices(self.relations)
        return torch.stack([entity_ids[head], relation_ids[rel], entity_ids[tail]])


def convert_triples(
    source: TripleSource, columns: Columns = None, check_order: bool = False
) -> NamedTriples:
    """`check_order` infers the order of a table's columns from their values, which a few rows do
    not determine."""
    if is_table(source):
        options = columns, None, None, 'auto', 0, None
        (source,) = read_triple_tables([source], options, True, check_order and columns is None)
    if isinstance(source, Data):
        return _convert_data(source)
    if isinstance(source, np.ndarray):
        source = source.tolist()
    if isinstance(source, list | tuple):
        return _convert_rows(source)
    raise TypeError(
        "Triples must be a path, a DataFrame, a Data with 'edge_index' and 'edge_type', or a list "
        f'or array of (head, relation, tail) names, got {type(source).__name__}'
    )


def convert_training_data(data: Any, columns: Columns) -> tuple[NamedTriples, Tensor | None]:
    """The training triples, and any validation triples whose names they have. Other names would get
    untrained vectors, which `extend` would not fit either."""
    first = data[0] if isinstance(data, list | tuple) and data else None
    if isinstance(first, Tensor):
        raise TypeError('Wrap tensors of ids in Data(edge_index=..., edge_type=...)')
    if not _is_triple_source(first):
        return convert_triples(data, columns, check_order=True), None
    if len(data) > 2:
        raise ValueError(
            f"'data' must be a list of triples, or (train, val), got {len(data)} sets of triples. "
            "Pass the test triples to 'evaluate'"
        )
    train = convert_triples(data[0], columns, check_order=True)
    if len(data) == 1 or data[1] is None:
        return train, None
    val = convert_triples(data[1], columns)
    triples = val.renumber(train.entities, train.relations)
    is_known = (triples >= 0).all(0)
    if len(is_known) and not is_known.any():
        raise ValueError(
            'Every validation triple has a name that the training triples lack. They have '
            f'{val.entities} and {train.entities}'
        )
    return train, triples[:, is_known]


def _is_triple_source(value: Any) -> bool:
    """Tells a set of triples from one row, also if that row is invalid."""
    if isinstance(value, list | tuple):
        return not value or isinstance(value[0], list | tuple)
    return is_table(value) or isinstance(value, Data) or getattr(value, 'ndim', 0) == 2


def _is_row(row: Any) -> bool:
    return (
        isinstance(row, list | tuple)
        and len(row) == 3
        and all(isinstance(name, str | Integral) for name in row)
    )


def _convert_rows(rows: Sequence[Any]) -> NamedTriples:
    entities: dict[str, int] = {}
    relations: dict[str, int] = {}
    ids, tables = [], (entities, relations, entities)
    for row in rows:
        if not _is_row(row):
            raise TypeError(
                'Each triple of a list must be (head, relation, tail), as strings or integers, got '
                f'{row!r:.100}'
            )
        ids.append([t.setdefault(str(name), len(t)) for t, name in zip(tables, row, strict=True)])
    triples = torch.tensor(ids, dtype=torch.long, device='cpu').view(-1, 3).T.contiguous()
    return NamedTriples(triples, NameTable(entities, 'entity'), NameTable(relations, 'relation'))


def _convert_data(data: Data) -> NamedTriples:
    head, rel, tail = unpack_triples(data)
    entities = _get_names(data, 'edge_index', 'node_names', 'num_nodes', 'entity')
    relations = _get_names(data, 'edge_type', 'relation_names', 'num_relations', 'relation')
    return NamedTriples(torch.stack([head, rel, tail]).cpu().long(), entities, relations)


def _get_names(data: Data, ids_key: str, names_key: str, count_key: str, noun: str) -> NameTable:
    """The names in `data`, or else the decimal ids."""
    ids = data[ids_key]
    if names_key in data:
        names = data[names_key]
        names = names.tolist() if hasattr(names, 'tolist') else names
    else:
        check_ids(ids_key, ids, 2**31)
        count = data[count_key] if count_key in data else int(ids.max()) + 1 if ids.numel() else 0
        check_memory(_BYTES_PER_NAME * count, f'{count:,} {noun} names', RENUMBER_HINT)
        names = range(count)
    check_ids(ids_key, ids, len(names))
    return NameTable(map(str, names), noun)
