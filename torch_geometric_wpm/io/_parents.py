"""Reads a table that has a column of parents."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ._headings import CHILD_WORDS, PARENT_WORDS, Match, find_columns
from ._table import Table

# 'NA' is absent because it is a common name of a region.
_ROOT_MARKERS = ['', 'NULL', 'null', 'None', 'NaN', 'nan', r'\N']
_ROOT_IDS = ['0', '-1']


def match_key(table: Table, matches: list[Match]) -> list[Match]:
    """Finds the column that the parents refer to, in a table like 'id, name, parent'. It has
    distinct cells, which include the parents. Row numbers can include numeric parents by
    coincidence, so for those it only replaces ambiguous `matches`."""
    parents = find_columns(table.headings, PARENT_WORDS)
    if len(parents) != 1 or len(table.columns) < 3 or len(table) < 2:
        return matches
    if len(matches) == 1 and (matches[0][1] != parents[0] or table.has_numbers(parents[0])):
        return matches
    values = set(table.columns[parents[0]].unique().to_pylist()) - {*_ROOT_MARKERS, *_ROOT_IDS}
    referenced = pa.array({value.removesuffix('.0') for value in values}, pa.string())
    keys = [
        index
        for index, cells in enumerate(table.columns)
        if index != parents[0]
        and pc.all(pc.is_in(referenced, cells)).as_py()
        and len(cells.unique()) == len(table)
    ]
    return [(keys[0], parents[0])] if len(keys) == 1 else matches


def fill_missing_parents(table: Table, is_explicit: bool, na_filter: bool) -> np.ndarray | None:
    """Turns the rows of roots into self-loops, so that they get an index, and returns a mask.
    `is_explicit` is whether the caller selected the columns."""
    child, parent = table.selected
    has_parents = parent in find_columns(table.headings, PARENT_WORDS)
    if not (has_parents or is_explicit or child in find_columns(table.headings, CHILD_WORDS)):
        return None
    markers = _ROOT_MARKERS if na_filter and table.text else ['']
    is_root = pc.is_in(table.columns[parent], pa.array(markers))
    table.columns[parent] = pc.if_else(is_root, table.columns[child], table.columns[parent])
    return is_root.to_numpy()
