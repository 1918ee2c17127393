"""The table reader: loads a source, finds its header, and assigns a column to each role."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..utils.validation import check_integer
from ._files import load_source
from ._header import has_similar_row, read_header
from ._headings import VALUE_WORDS, Match, find_columns
from ._table import Source, Table, is_date
from ._text import check_comments, parse_columns, prepare_text


class Schema(NamedTuple):
    roles: tuple[str, ...]
    match_headings: Callable[[list[str]], list[Match]]
    infer_columns: Callable[[Table, list[int]], Sequence[int]]  # For unnamed columns.
    match_cells: Callable[[Table, list[Match]], list[Match]] = lambda table, matches: matches


def read_table(
    source: Source,
    schema: Schema,
    columns: Sequence[int | str] | None,
    header: bool | None,
    delimiter: str | None,
    comments: str | None,
    skip_lines: int,
    encoding: str | None,
    *value_columns: int | str | None,
) -> Table:
    roles = schema.roles
    if columns is not None and np.shape(columns) != (len(roles),):
        raise ValueError(f"'columns' must be the columns of {roles}, got {columns!r}")
    if header is not None and not isinstance(header, bool):  # In pandas, header=0 means True.
        raise TypeError(f"'header' must be True, False or None, got {header!r}")
    if delimiter is not None and not re.fullmatch(r'(?!["\r\n])[\x01-\x7f]', str(delimiter)):
        raise ValueError(f"'delimiter' must be one ASCII character, got {delimiter!r}")
    if comments is not None and not isinstance(comments, str):
        raise TypeError(f"'comments' must be a string of characters or None, got {comments!r}")
    check_integer('skip_lines', skip_lines, 0)
    names = {
        c for c in [*(() if columns is None else columns), *value_columns] if isinstance(c, str)
    } - {'auto'}

    def is_known(row: list[str]) -> bool:
        if names and names.issubset(row):
            return True
        matches = [] if has_similar_row(row, table.sample) else schema.match_headings(row)
        return any(None not in match for match in matches)

    if not (table := load_source(source, encoding)).columns:
        table.delimiter = table.delimiter or delimiter or ''
        prepare_text(table, comments, skip_lines)
        is_named = names and not names.isdisjoint(table.sample[0])
        read_header(table, True if header is None and is_named else header, is_known, len(roles))
        if table.sample:
            parse_columns(table)
    if not table.sample:
        raise table.create_error('the table has no rows. If it has no header, pass header=False')
    if comments == 'auto' and not table.headings:
        check_comments(table)

    if columns is not None:
        table.selected = tuple(map(table.get_column_index, columns))
        if len(set(table.selected)) < len(roles):
            raise table.create_error(f"'columns' must be different columns, got {columns!r}")
    elif len(free := table.get_free_columns()) < len(roles):
        raise table.create_error(f"expected the columns {roles}. Pass 'delimiter' or 'skip_lines'")
    elif table.has_named_columns():
        values = {table.get_column_index(c) for c in value_columns if c is not None and c != 'auto'}
        table.selected = _match_columns(table, schema, [i for i in free if i not in values])
    else:
        table.selected = tuple(schema.infer_columns(table, free))
        has_times = [all(map(_is_time, table.get_sample(i))) for i in table.selected]
        if sum(has_times) == 1 and len(free) > len(roles):
            problem = f'column {table.selected[has_times.index(True)]} can have times or names'
            raise table.create_error(f"{problem}. Pass the indices of {roles} as 'columns'")
    return table


def _is_time(cell: str) -> bool:
    """Only Unix times from 2001 to 2033 count, since other large integers are usually IDs."""
    return bool(is_date(cell) or re.fullmatch(r'1\d{9}', cell))


def _match_columns(table: Table, schema: Schema, free: list[int]) -> tuple[int, ...]:
    matches = schema.match_cells(table, schema.match_headings(table.headings))
    match, *alternatives = matches or [(None,) * len(schema.roles)]
    excluded = {*match, *find_columns(table.headings, VALUE_WORDS)}
    unknown = [i for i in free if table.headings[i] and i not in excluded]
    # The remaining columns fill the remaining roles only if their order is irrelevant.
    open_roles = [role for role, index in zip(schema.roles, match, strict=True) if index is None]
    is_determined = len(set(open_roles)) == 1 and len(unknown) == len(open_roles)
    has_dates = match[0] is not None and len(unknown) > 1 and is_date(table.sample[0][match[0]])
    if alternatives or has_dates or (open_roles and not is_determined):
        problem = f'the header does not identify the columns {schema.roles} of each row'
        raise table.create_error(f"{problem}. Pass their headings or indices as 'columns'")
    return tuple(unknown.pop(0) if index is None else index for index in match)
