from collections.abc import Sequence
from itertools import accumulate, compress, pairwise
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from ._headings import match_triple
from ._table import Source, Table
from .names import NodeNames


def read_triples(
    *paths: Source,
    columns: tuple[int | str, int | str, int | str] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    comments: str | None = 'auto',
    skip_lines: int = 0,
    encoding: str | None = None,
    na_filter: bool = True,
) -> list[Data]:
    r"""Reads tables with a head, a relation and a tail in each row.

    .. code-block:: python

        train, val, test = read_triples('train.txt', 'valid.txt', 'test.txt')

    Each table gives a :class:`~torch_geometric.data.Data` with its triples in :obj:`edge_index` and
    :obj:`edge_type`. All share one numbering, in order of first appearance, and have the same
    :obj:`num_nodes`, :obj:`num_relations`, :obj:`node_names` and :obj:`relation_names`.

    Args:
        columns (tuple, optional): The head, relation and tail column, by heading or by index.

    The other arguments are those of :func:`read_edge_list`, and apply to every table.
    """
    if not paths:
        raise ValueError('Expected at least one table of triples')
    options = columns, header, delimiter, comments, skip_lines, encoding
    return read_triple_tables(paths, options, na_filter, check_order=columns is None)


def read_triple_tables(
    paths: Sequence[Source], options: tuple[Any, ...], na_filter: bool, check_order: bool
) -> list[Data]:
    """`options` are the last arguments of `read_table`. With `check_order`, it refuses tables
    without headings whose second column may have the tails."""
    from . import _reader, _values  # Deferred, because they import Arrow.

    schema = _reader.Schema(('head', 'relation', 'tail'), match_triple, _infer_columns)
    tables = [_reader.read_table(path, schema, *options) for path in paths]
    edge_index, node_names = _values.encode_names(tables, [0, 2], na_filter)
    (edge_type,), relation_names = _values.encode_names(tables, [1], na_filter)
    unnamed = [table for table in tables if check_order and not table.has_named_columns()]
    if unnamed and _can_be_swapped(edge_index, node_names, relation_names):
        head, relation, tail = unnamed[0].selected
        raise unnamed[0].create_error(
            f'column {relation} can have the tails, judging by its distinct values. If so, pass '
            f'columns={head, tail, relation}, and otherwise columns={head, relation, tail}'
        )
    shared = {
        'num_nodes': len(node_names),
        'num_relations': len(relation_names),
        'node_names': NodeNames(node_names),
        'relation_names': relation_names,
    }
    return [
        Data(
            edge_index=torch.from_numpy(np.ascontiguousarray(edge_index[:, start:stop])),
            edge_type=torch.from_numpy(edge_type[start:stop]),
            **shared,
        )
        for start, stop in pairwise(accumulate(map(len, tables), initial=0))
    ]


def _can_be_swapped(edge_index: np.ndarray, nodes: list[str], relations: list[str]) -> bool:
    """Tests for the order head, tail, relation. The column of tails is the one that shares names
    with the heads. If both or neither do, it is the one with far more distinct values."""
    is_head, is_tail = np.zeros((2, len(nodes)), bool)
    is_head[edge_index[0]] = is_tail[edge_index[1]] = True
    has_many_relations = len(relations) >= 2 * int(is_tail.sum())
    if (shares_tails := (is_head & is_tail).any()) and not has_many_relations:
        return False
    shared = set(relations).intersection(compress(nodes, is_head.tolist()))
    if shares_tails:
        return bool(shared)
    # Integer IDs of relations and entities coincide by chance.
    return has_many_relations or 2 * sum(not name.isdecimal() for name in shared) > len(relations)


def _infer_columns(table: Table, free: list[int]) -> list[int]:
    if len(free) == 4 and table.is_row_index(free[0]):
        return free[1:]
    if len(free) != 3:
        raise table.create_error("no header identifies head, relation and tail. Pass 'columns'")
    is_openke = len(table.counts) == 1 and all(map(str.isdecimal, table.sample[0]))
    return [free[0], free[2], free[1]] if is_openke else free
