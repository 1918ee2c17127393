import re
import warnings

import numpy as np
import torch
from torch_geometric.data import HeteroData

from ..graph.edge_keys import sort_unique
from ._headings import TIME_WORDS, find_columns, match_interaction
from ._table import Source, Table, is_id, is_number
from .names import NodeNames

_OTHER_EVENTS = re.compile('(?i)release|publi|birth|sign.?up|regist|join')


def read_interactions(
    path: Source,
    *,
    columns: tuple[int | str, int | str] | None = None,
    time: int | str | None = 'auto',
    header: bool | None = None,
    delimiter: str | None = None,
    comments: str | None = 'auto',
    skip_lines: int = 0,
    encoding: str | None = None,
    na_filter: bool = True,
) -> HeteroData:
    r"""Reads a table with one user and one item in each row. Ratings are ignored.

    :obj:`data['user', 'item'].edge_index` is sorted and has each pair once. If the table has times,
    :obj:`data['user', 'item'].time` has the latest of each pair, with dates as Unix times in
    seconds. Both node types have :obj:`node_names`.

    Args:
        columns (tuple, optional): The user and the item column, by heading or by index from 0.
        time (int or str, optional): The time column, or :obj:`None`. :obj:`'auto'` uses a heading
            like *timestamp* or *date*, or an unnamed column of dates or Unix times. If those
            times are ambiguous or invalid, it warns and the result has none.

    The other arguments are those of :func:`read_edge_list`.
    """
    from . import _reader, _values  # Deferred, because they import Arrow.

    schema = _reader.Schema(('user', 'item'), match_interaction, _infer_columns)
    options = columns, header, delimiter, comments, skip_lines, encoding
    table = _reader.read_table(path, schema, *options, time)
    data, indices = HeteroData(), []
    for role, node_type in enumerate(schema.roles):
        ids, names = _values.encode_nodes(table, [role], na_filter)
        if not names:
            ids, values = _values.compact_ids(ids)
            names = values.cast('string').to_pylist()
        data[node_type].num_nodes = item_count = len(names)
        data[node_type].node_names = NodeNames(names)
        indices.append(ids[0])
    keys, items = indices
    keys *= item_count
    keys += items

    store = data['user', 'interacts_with', 'item']
    if (times := _read_times(table, time)) is not None:
        times = times.take(order := keys.argsort())
        starts = np.flatnonzero(np.diff(keys := keys.take(order), prepend=-1))
        keys, store.time = keys[starts], torch.from_numpy(np.maximum.reduceat(times, starts))
    else:
        keys = sort_unique(keys)
    store.edge_index = torch.from_numpy(edge_index := np.empty((2, len(keys)), np.int64))
    np.divmod(keys, item_count, out=(edge_index[0], edge_index[1]))
    return data


def _read_times(table: Table, time: int | str | None) -> np.ndarray | None:
    from ._values import parse_times

    if time != 'auto':
        return None if time is None else parse_times(table, table.get_column_index(time))
    try:
        if len(found := [i for i in table.get_free_columns() if _has_times(table, i)]) > 1:
            raise table.create_error(f"the columns {found} have times. Pass one or None as 'time'")
        return parse_times(table, found[0]) if found else None
    except ValueError as error:  # The pairs are valid, and the caller did not ask for times.
        warnings.warn(f"The result has no 'time'. {error}", stacklevel=3)
        return None


def _has_times(table: Table, column: int) -> bool:
    if not table.has_named_columns():
        return table.is_time_column(column)
    # Numbers below 'watch_time' are durations, and a release date is not that of the interaction.
    heading, keywords = table.headings[column], TIME_WORDS
    if table.is_time_column(column):
        keywords = TIME_WORDS | {'at', 'ts'}
    elif table.has_numbers(column) and heading.lower() != 'time':
        keywords = TIME_WORDS - {'time'}
    return bool(find_columns([heading], keywords)) and not _OTHER_EVENTS.search(heading)


def _infer_columns(table: Table, free: list[int]) -> list[int]:
    samples = [table.get_sample(i) for i in free[2:] if not table.is_time_column(i)]
    cells = [cell for column in samples for cell in column if cell]
    # An adjacency list has one row for each user, and only IDs. Ratings beside times are not IDs.
    is_rating = len(samples) < len(free) - 2 and all(len(cell) == 1 for cell in cells)
    can_be_items = cells and all(map(is_id, cells)) and not is_rating
    is_adjacency_list = can_be_items and len(table.columns[free[0]].unique()) == len(table)
    if is_adjacency_list or not all(map(is_number, cells)):
        raise table.create_error(
            "no header identifies the user and the item. Pass their indices as 'columns' if each "
            'row is one interaction. An adjacency list must be converted to pairs'
        )
    return free[:2]
