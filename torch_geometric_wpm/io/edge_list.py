import re

import numpy as np
import torch
from torch_geometric.data import Data

from ..graph.adjacency import MAX_NODES
from ..graph.edge_keys import compute_edge_keys, unpack_edge_keys
from ..utils.memory import check_memory
from ..utils.validation import check_choice, check_integer
from ._headings import (
    LENGTH_WORDS,
    METADATA_WORDS,
    STRENGTH_WORDS,
    find_columns,
    match_directed_nodes,
    match_nodes,
)
from ._table import Source, Table, is_id
from .names import NodeNames


def read_edge_list(
    path: Source,
    *,
    directed: bool = False,
    columns: tuple[int | str, int | str] | None = None,
    length: int | str | None = 'auto',
    weight: int | str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    comments: str | None = 'auto',
    skip_lines: int = 0,
    decimal: str | None = None,
    num_nodes: int | None = None,
    encoding: str | None = None,
    na_filter: bool = True,
) -> Data:
    r"""Reads a graph from a table with one edge in each row. If the table is ambiguous, a
    :class:`ValueError` shows its first rows and the argument to pass.

    :obj:`edge_index` is sorted and has each edge once in each direction. Lengths are stored in
    :obj:`edge_length` and strengths in :obj:`edge_weight`. :obj:`node_names` has the name of each
    node, unless the names are the integers 0 to :obj:`num_nodes - 1`.

    Args:
        path (str or pandas.DataFrame): A DataFrame, or a local text, Parquet, Excel, GraphML, GML
            or Pajek file, which may be compressed.
        directed (bool, optional): If :obj:`True`, each edge is stored in one direction: from the
            source to the target, from the child to the parent, or else from the first node column
            to the second. An empty cell below a heading like *parent*, or in the second of
            :obj:`columns`, marks a root.
        columns (tuple, optional): The two node columns, by heading or by index from 0.
        length (int or str, optional): The length column, or :obj:`None` to infer neither lengths
            nor strengths. :obj:`'auto'` uses the headings, or the third of three unnamed columns.
        weight (int or str, optional): The strength column, if its heading does not identify it.
        header (bool, optional): Whether the first row is a header. (default: inferred)
        delimiter (str, optional): The character between fields, or :obj:`' '` for any run of
            whitespace. (default: inferred)
        comments (str, optional): The characters that start a comment, or :obj:`None`.
            :obj:`'auto'` means :obj:`'#%'`, except on a line that can be a row.
        skip_lines (int, optional): The number of lines to ignore at the top of the file.
        decimal (str, optional): The decimal separator, :obj:`'.'` or :obj:`','`.
            (default: inferred)
        num_nodes (int, optional): If given, the IDs are used as node indices, and unused indices
            are isolated nodes.
        encoding (str, optional): The text encoding. (default: UTF-8, UTF-16 or cp1252)
        na_filter (bool, optional): If :obj:`False`, an unquoted :obj:`NA` or :obj:`null` is a name
            instead of an error.
    """
    from pyarrow import default_memory_pool  # Importing the package does not import Arrow.

    from . import _parents, _reader, _values

    check_choice('decimal', decimal, [None, '.', ','])
    if num_nodes is not None:
        check_integer('num_nodes', num_nodes, 1)
        if num_nodes > MAX_NODES:
            raise ValueError(f"'num_nodes' must be at most {MAX_NODES:,}, got {num_nodes:,}")
    schema = _reader.Schema(('node', 'node'), match_nodes, _infer_columns)
    if directed:
        schema = schema._replace(
            match_headings=match_directed_nodes, match_cells=_parents.match_key
        )
    options = columns, header, delimiter, comments, skip_lines, encoding
    table = _reader.read_table(path, schema, *options, length, weight)
    if header is None and not table.headings and not table.counts:
        _remove_count_row(table)
    value_columns = _find_value_columns(table, length, weight)
    is_root = None
    if directed:
        _check_directed(table)
        is_root = _parents.fill_missing_parents(table, columns is not None, na_filter)
    edges, num_nodes, names = _read_nodes(table, num_nodes, na_filter)
    attributes = {}
    for key, column in value_columns.items():
        attributes[key] = values = _values.parse_numbers(table, column, decimal)
        is_length = key == 'edge_length'
        is_valid = (values > 0) | ((values == 0) & (edges[0] == edges[1])) if is_length else True
        is_valid = is_valid & np.isfinite(values)
        if not (is_valid := is_valid if is_root is None else is_valid | is_root).all():
            cell = table.columns[column][row := int(is_valid.argmin())].as_py()
            problem = f'expected a {"positive length" if is_length else "weight"}, got {cell!r}'
            raise table.create_error(f'{problem}. To ignore the column, pass length=None', row)
    del table
    if is_root is not None:
        edges, attributes = edges[:, ~is_root], {k: v[~is_root] for k, v in attributes.items()}
    if edges.size > 1 << 22:  # Lowers the peak memory, and the page faults of the sort.
        default_memory_pool().release_unused()

    data = Data(num_nodes=num_nodes)
    for key, values in attributes.items():
        is_length = key == 'edge_length'  # A repeated edge keeps its maximum strength.
        keys, bits, merged = compute_edge_keys(edges, values if is_length else -values, directed)
        data[key] = torch.from_numpy(merged) if is_length else -torch.from_numpy(merged)
    if not attributes:
        keys, bits, _ = compute_edge_keys(edges, None, directed)
    del edges
    data.edge_index = torch.from_numpy(unpack_edge_keys(keys, bits))
    if names is not None:
        data.node_names = NodeNames(names)
    return data


def _get_konect_format(table: Table) -> list[str]:
    first = ''.join(table.comments[:1])
    return first[1:].split() if re.fullmatch(r'% *(sym|asym|bip) \w+\s*', first) else []


def _check_directed(table: Table) -> None:
    is_symmetric = re.match(r'%+MatrixMarket .* symmetric', ''.join(table.comments[:1]))
    if table.is_undirected or is_symmetric or 'sym' in _get_konect_format(table):
        raise table.create_error('the file states that its graph is undirected, but directed=True')


def _infer_columns(table: Table, free: list[int]) -> list[int]:
    first, second, *others = map(table.get_sample, free)
    if others and set(second) <= {'-', '--', '->', '-->', '<->', '=>', '→', '↔'}:
        return [free[0], free[2]]
    # Rows of IDs that differ in length, or that are longer than the table.
    has_only_ids = all(not cell or is_id(cell) for row in table.sample for cell in row)
    is_ragged = len(others) > 1 and not all(others[-1])
    is_adjacency_list = all(cell.endswith(':') for cell in first) or (has_only_ids and is_ragged)
    is_matrix = 2 < len(free) == len(table.sample) and all(
        re.fullmatch(r'0[.,]?0*(e\+00)?', row[i]) for i, row in zip(free, table.sample, strict=True)
    )
    if is_adjacency_list or is_matrix or (has_only_ids and len(free) >= max(5, len(table))):
        raise table.create_error(
            'the table can be an adjacency list, a matrix or a transposed edge list. Convert it to '
            "one row for each edge, or if it has that form, pass the two node 'columns'"
        )
    is_plausible = all(map(table.has_numbers, free[2:]))
    if others and all(map(is_id, others[0])):  # The third column can then have nodes.
        first_overlap, third_overlap = (len({*second} & {*cells}) for cells in (first, others[0]))
        is_index = table.is_row_index(free[0]) and third_overlap > first_overlap
        is_plausible &= not is_index and all(map(is_id, first)) == all(map(is_id, second))
    if free[0] > 0 and not table.headings:  # The empty first column can be one of the nodes.
        is_plausible &= table.has_numbers(free[0]) == table.has_numbers(free[1])
    if not is_plausible and not _get_konect_format(table):
        raise table.create_error(
            "no header identifies the two nodes. Pass their indices as 'columns', such as (0, 1) "
            "for 'a b label', (0, 2) for 'a binds b', or (1, 2) for 'index a b'"
        )
    return free[:2]


def _remove_count_row(table: Table) -> None:
    """Moves a first row like '4 3' to `table.counts` if 3 edges between 4 nodes follow."""
    first = table.sample[0]
    if len(table) > 2 and first[1:] == [str(len(table) - 1)] and is_id(first[0]):
        cells = {cell for column in table.columns for cell in column[1:].unique().to_pylist()}
        if all(map(is_id, cells)) and (surplus := int(first[0]) - max(map(int, cells))) >= 0:
            if surplus != ('0' in cells):
                problem = 'the row can be an edge (header=False) or counts (header=True)'
                raise table.create_error(problem, 0)
            table.counts = list(map(int, table.pop_first_row()))


def _find_value_columns(
    table: Table, length: int | str | None, weight: int | str | None
) -> dict[str, int]:
    """Returns the columns of 'edge_length' and 'edge_weight', where they exist."""
    arguments = {'edge_length': None if length == 'auto' else length, 'edge_weight': weight}
    columns = {key: table.get_column_index(c) for key, c in arguments.items() if c is not None}
    if not set(table.selected).isdisjoint(columns.values()):
        raise table.create_error("'length' or 'weight' is a column of nodes. Indices start at 0")
    if length != 'auto':
        return columns
    free = [i for i in table.get_free_columns() if i not in columns.values()]
    if konect := _get_konect_format(table):
        return columns or ({'edge_weight': free[0]} if free and 'unweighted' not in konect else {})
    unknown = [] if columns else list(filter(table.has_numbers, free))
    is_third_of_three = len(free) == len(unknown) == 1 and free[0] > max(table.selected)
    headings = table.headings if table.has_named_columns() else []
    if headings:
        others = set(range(len(headings))) - {*table.selected, *columns.values()}
        lengths, costs, strengths, metadata = (
            [i for i in find_columns(headings, keywords) if i in others]
            for keywords in (LENGTH_WORDS, {'cost'}, STRENGTH_WORDS, METADATA_WORDS | {'id'})
        )
        lengths = lengths or costs
        strengths = [i for i in strengths if i in unknown and i not in lengths]
        if len(lengths or strengths) == 1:
            found = {'edge_length': lengths, 'edge_weight': strengths}
            return {key: found[key][0] for key in found if len(found[key]) == 1} | columns
        unknown = lengths or [i for i in unknown if headings[i] and i not in metadata]
    elif is_third_of_three and not table.is_time_column(free[0]):
        return {'edge_length': free[0]}
    if unknown:
        labels = [headings[i] if headings else i for i in unknown[:5]]
        raise table.create_error(
            f'the meaning of the columns {labels} is unknown. Pass length={labels[0]!r} for '
            f'lengths, weight={labels[0]!r} for strengths, or length=None to ignore them'
        )
    return columns


def _read_nodes(
    table: Table, num_nodes: int | None, na_filter: bool
) -> tuple[np.ndarray, int, list[str] | None]:
    """Returns the `[2, row_count]` node indices, the node count, and the names if they differ."""
    from pyarrow import chunked_array

    from ._values import compact_ids, encode_nodes

    row_count, sizes = len(table), table.counts[:-1]
    for i in table.selected if table.declared_nodes else ():  # Isolated nodes need an index too.
        table.columns[i] = chunked_array([*table.columns[i].chunks, table.declared_nodes], 'string')
    ids, names = encode_nodes(table, [0, 1], na_filter)
    is_bipartite = len(set(sizes)) > 1 or 'bip' in _get_konect_format(table)
    if num_nodes and (is_bipartite or names):
        raise table.create_error("'num_nodes' needs integer IDs of a single node set")
    if names:
        return ids[:, :row_count], len(names), names
    if num_nodes or sizes:
        start = int(not num_nodes and (len(sizes) > 1 or ids.min() > 0))
        limits = np.resize(num_nodes or sizes, (2, 1))
        if (is_invalid := ((ids < start) | (ids >= limits + start))[:, :row_count].any(0)).any():
            problem = f'an ID is out of range for num_nodes={num_nodes or sizes}'
            raise table.create_error(problem, int(is_invalid.argmax()))
        if not start:
            return ids[:, :row_count], int(limits[0, 0]), None
        check_memory(200 * sum(sizes), f'The {sizes} nodes of {table.name}', 'Check the counts')
        ids = np.hstack([ids, np.minimum(np.arange(1, max(sizes) + 1), limits)])
    if is_bipartite:
        (sources, left), (targets, right) = map(compact_ids, ids)
        names = [f'left:{i}' for i in left.to_pylist()] + [f'right:{i}' for i in right.to_pylist()]
        return np.stack([sources, targets + len(left)])[:, :row_count], len(names), names
    ids, values = compact_ids(ids)
    is_identity = values[0].as_py() == 0 and values[-1].as_py() == len(values) - 1
    id_names = None if is_identity else values.cast('string').to_pylist()
    return ids[:, :row_count], len(values), id_names
