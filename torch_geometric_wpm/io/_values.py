"""Converts columns of strings to node indices, numbers and times."""

import contextlib
import itertools
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ._table import Table, is_id

type Encoded = tuple[np.ndarray, list[str]]

_BLOCK_SIZE = 1 << 15  # Page faults on a full-size temporary array cost more than the computation.
MISSING_VALUES = {
    *['', 'NA', 'N/A', 'n/a', 'NaN', 'nan', 'NULL', 'null', 'None', '<NA>', r'\N'],
    *['#N/A', '#REF!', '#VALUE!', '#NAME?', '#DIV/0!', '#NUM!', '#NULL!', '-', '?'],
}
# Includes the forms of NumPy, pandas and R in a table of floats. '007' and '1e5' are names.
_INTEGER = re.compile(r'-?(0|[1-9]\d*)([.,]0+)?|-?\d(\.\d+)?[eE]\+\d\d', re.ASCII)
_DATE_FORMATS = ['%Y-%m-%d', '%Y/%m/%d', '%d.%m.%Y', '%d/%m/%Y', '%m/%d/%Y', '%d-%m-%Y', '%m-%d-%Y']
_DATE_FORMATS += ['%d %b %Y', '%d-%b-%Y', '%b %d, %Y']


def encode_names(tables: list[Table], roles: list[int], na_filter: bool) -> Encoded:
    """Returns `[len(roles), row_count]` indices in order of first appearance, and the names."""
    chunks = [c for role in roles for t in tables for c in t.columns[t.selected[role]].chunks]
    encoded = pa.chunked_array(chunks, pa.string()).dictionary_encode().chunks
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded], dtype=np.int64)
    codes, names = codes.reshape(len(roles), -1), encoded[-1].dictionary
    if len(roles) == 2:
        names = names.take(_renumber_by_row(codes, len(names)))
    names = names.to_pylist()
    invalid = MISSING_VALUES.intersection(names)
    if any(table.has_comment_markers for table in tables):
        invalid |= {name for name in names if ' # ' in name}
    for table, role in itertools.product(tables if invalid else (), roles):
        _check_names(table, table.selected[role], invalid if na_filter and table.text else set())
    return codes, names


def _renumber_by_row(codes: np.ndarray, name_count: int) -> np.ndarray:
    """Renumbers `codes` in place by first appearance in row order, and returns the old codes."""
    first = np.full(name_count, codes.size, np.min_scalar_type(codes.size))
    for start in range(0, codes.shape[1], _BLOCK_SIZE):
        for side, block in enumerate(codes[:, start : start + _BLOCK_SIZE]):
            positions = np.arange(2 * start + side, 2 * (start + len(block)), 2, dtype=first.dtype)
            np.minimum.at(first, block, positions)
    rank = np.empty(name_count, np.int64)
    rank[order := first.argsort()] = np.arange(name_count)
    rank.take(codes, out=codes, mode='clip')  # The default mode would buffer the output.
    return order


def _check_names(table: Table, column: int, invalid: set[str]) -> None:
    """Rejects the `invalid` names unless they are quoted. 'NA' would join unrelated rows."""
    if (row := pc.index(table.columns[column], '').as_py()) >= 0:
        raise table.create_error(f'column {column} is empty', row)
    for row, (_, fields) in enumerate(table.iterate_rows() if invalid else ()):
        # The reader may have replaced the cell, such as the missing parent of a root.
        if (name := fields[column]) in invalid and table.columns[column][row].as_py() == name:
            meaning = 'a missing value' if name in MISSING_VALUES else "a comment (comments='#')"
            remedy = 'If it is a name, quote it or pass na_filter=False'
            raise table.create_error(f'{name!r} indicates {meaning}. {remedy}', row)


def encode_nodes(table: Table, roles: list[int], na_filter: bool) -> Encoded:
    """Returns integer IDs and no names if every cell is one, and otherwise `encode_names`."""
    chunks = [chunk for role in roles for chunk in table.columns[table.selected[role]].chunks]
    if is_id(table.sample[0][table.selected[roles[0]]]) and (ids := _parse_ids(chunks)) is not None:
        return ids.reshape(len(roles), -1), []
    codes, names = encode_names([table], roles, na_filter)
    if all(map(_INTEGER.fullmatch, names)):
        values = [Decimal(name.replace(',', '.')) for name in names]
        if all(abs(value) < 2**63 and value == int(value) for value in values):
            return np.array(list(map(int, values)), np.int64)[codes], []
    return codes, names


def _parse_ids(chunks: list[pa.Array]) -> np.ndarray | None:
    """Parses plain decimal integers without hashing each cell."""
    ids, start = np.empty(sum(map(len, chunks)), np.int64), 0
    for chunk in filter(len, chunks):
        try:
            ids[start : start + len(chunk)] = chunk.cast(pa.uint64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        # Arrow also accepts '007' and '0x7', and its starts_with is several times slower than this.
        _, offsets, characters = chunk.buffers()
        bounds = np.frombuffer(offsets, np.int32)[chunk.offset : chunk.offset + len(chunk) + 1]
        rows = np.flatnonzero(np.frombuffer(characters, np.uint8).take(bounds[:-1]) == ord('0'))
        if (bounds[rows + 1] - bounds[rows] > 1).any():
            return None
        start += len(chunk)
    return ids if ids.min() >= 0 else None


def compact_ids(ids: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """Renumbers `ids` from 0 in ascending order, in place if possible, and returns their values."""
    if ids.min() >= 0 and (highest := ids.max()) < 4 * ids.size:  # A lookup table avoids a sort.
        is_used = np.zeros(highest + 1, bool)
        is_used[ids] = True
        if not is_used.all():
            (is_used.cumsum() - 1).take(ids, out=ids, mode='clip')
        return ids, pa.array(is_used.nonzero()[0])
    values, indices = np.unique(ids, return_inverse=True)
    return indices.reshape(ids.shape), pa.array(values)


def parse_numbers(table: Table, column: int, decimal: str | None) -> np.ndarray:
    """Returns float64 values, with NaN for each cell that is not a number."""
    cells = table.columns[column]
    # Between semicolons, a point is often a thousands separator.
    if decimal == '.' or (decimal is None and table.delimiter != ';'):
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64()).to_numpy()
    readings = []
    for point in decimal or '.,':
        separators = rf"[{'.,'.replace(point, '')} '’\x{{202f}}]"
        integer = rf'(\d+|[1-9]\d{{0,2}}({separators}\d{{3}})+)'
        pattern = rf'^[-+]?({integer}([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?$'
        plain = pc.replace_substring(pc.replace_substring_regex(cells, separators, ''), point, '.')
        plain = pc.if_else(pc.match_substring_regex(cells, pattern), plain, 'nan')
        readings.append(plain.cast(pa.float64()).to_numpy())
    best, *others = sorted(readings, key=lambda values: np.isnan(values).sum())
    if others and not np.isnan(others[0]).any() and (differs := best != others[0]).any():
        problem = f'{cells[row := int(differs.argmax())].as_py()!r} is ambiguous'
        raise table.create_error(f"{problem}. Pass decimal='.' or decimal=','", row)
    return best


def parse_times(table: Table, column: int) -> np.ndarray:
    """Returns numbers as they are, and dates as Unix times in seconds."""
    cells, first = table.columns[column], table.sample[0][column]
    if first.endswith(' UTC'):
        cells = pc.replace_substring(cells, ' UTC', 'Z')
    for dtype in pa.int64(), pa.float64(), pa.timestamp('ns'), pa.timestamp('ns', 'UTC'):
        with contextlib.suppress(pa.ArrowInvalid):
            cells[:1].cast(dtype)  # A failed cast is slow for a whole column.
            if pa.types.is_timestamp(dtype):
                return cells.cast(dtype).cast(pa.int64()).to_numpy() // 10**9
            if np.isfinite(times := cells.cast(dtype).to_numpy()).all():
                return times
    clock = ['', ' %H:%M', ' %H:%M:%S'][min(first.count(':'), 2)]
    clock = clock.replace('%H', '%I') + ' %p' if first.endswith(('AM', 'PM')) else clock
    year = '%Y' if re.search(r'\d{4}', first) else '%y'
    formats = [date.replace('%Y', year) + clock for date in _DATE_FORMATS]
    matching = [f for f in formats if pc.strptime(first, f, 's', error_is_null=True).is_valid]
    readings = [pc.strptime(cells, f, 's', error_is_null=True) for f in matching or formats[:1]]
    best, *others = sorted(readings, key=lambda times: times.null_count)
    checks = [best.is_null(), *(pc.not_equal(best, o) for o in others if not o.null_count)]
    for is_invalid in checks:
        if (row := pc.index(is_invalid, True).as_py()) >= 0:
            problem = f'the time {table.columns[column][row].as_py()!r} is invalid or ambiguous'
            raise table.create_error(f'{problem}. Use the form 2024-01-31, or pass time=None', row)
    return best.cast(pa.int64()).to_numpy()
