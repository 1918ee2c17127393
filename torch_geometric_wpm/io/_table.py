"""The table of strings that every input format is converted to."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

type Source = str | os.PathLike[str] | DataFrame

SAMPLE_SIZE = 20  # The number of rows from which the layout is inferred.
QUOTED = r'"(?:[^"]++|"")*+"'
is_number = re.compile(r'[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?', re.ASCII).fullmatch
is_id = re.compile('[0-9]{1,18}').fullmatch
is_date = re.compile(r'\d{1,4}([-/.])\d\d?\1\d{1,4}([ T].*)?').fullmatch
_is_unix_time = re.compile(r'([5-9]\d{8}|[1-9]\d{9,18})(\.\d+)?').fullmatch  # After 1985.


@dataclass
class Table:
    name: str
    text: str = ''  # The source of a text table, with comments replaced by empty lines.
    delimiter: str = ''
    has_quotes: bool = False  # This flag and the next avoid repeated scans of `text`.
    has_comment_markers: bool = False
    start: int = 0  # The offset of the first row in `text`.
    sample: list[list[str]] = field(default_factory=list)  # The first rows.
    headings: list[str] = field(default_factory=list)
    columns: list[Any] = field(default_factory=list)  # Arrow's chunked arrays.
    selected: tuple[int, ...] = ()  # The column index of each role.
    comments: list[str] = field(default_factory=list)  # Those above the first row.
    counts: list[int] = field(default_factory=list)  # From a first row of node and row counts.
    declared_nodes: list[str] = field(default_factory=list)  # Includes isolated nodes.
    is_undirected: bool = False  # Whether a graph file states that it is.

    def __len__(self) -> int:
        return len(self.columns[0])

    def iterate_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yields the offset and the still quoted fields of each row. Quotation marks count only
        around a whole field, since public data sets have names like `"Weird_Al"_Yankovic`."""
        delimiter, separator = self.delimiter, re.escape(self.delimiter)
        value = rf'{QUOTED}(?![^{separator}\n])|[^{separator}\n]*+'
        pattern = rf'(?=.)(?:(?:{value}){separator})*+(?:{value})' if self.has_quotes else '.+'
        find_fields = re.compile(f'({value}){separator}').findall
        for match in re.compile(pattern).finditer(self.text, self.start):
            row = match[0]
            yield (
                match.start(),
                find_fields(row + delimiter) if '"' in row else row.split(delimiter),
            )

    def find_offset(self, row: int) -> int:
        return next(islice(self.iterate_rows(), row, None), (len(self.text),))[0]

    def find_line(self, row: int) -> int:
        return 1 + self.text.count('\n', 0, self.find_offset(row))

    def pop_first_row(self) -> list[str]:
        self.start, self.columns = self.find_offset(1), [column[1:] for column in self.columns]
        return self.sample.pop(0)

    def get_sample(self, column: int) -> list[str]:
        return [row[column] for row in self.sample]

    def get_column_index(self, column: int | str) -> int:
        if isinstance(column, str) and self.headings.count(column) == 1:
            return self.headings.index(column)
        if isinstance(column, bool) or column not in range(len(self.columns)):
            raise self.create_error(f'there is no single column {column!r}. Indices start at 0')
        return int(column)

    def get_free_columns(self) -> list[int]:
        """Returns the columns that are neither selected, nor empty, nor an unnamed index."""
        start = int(self.headings[:1] in ([''], ['Unnamed: 0']))
        free = (i for i in range(start, len(self.columns)) if i not in self.selected)
        return [i for i in free if self.sample[0][i] or any(self.columns[i].unique().to_pylist())]

    def has_named_columns(self) -> bool:
        """The default labels of pandas (0, 1) and R (V1, V2) do not count."""
        return not all(re.fullmatch(r'(V?\d+)?', heading) for heading in self.headings)

    def is_row_index(self, column: int) -> bool:
        cells, indices = self.get_sample(column), list(map(str, range(len(self.sample) + 1)))
        return len(cells) > 1 and cells in (indices[:-1], indices[1:])

    def is_time_column(self, column: int) -> bool:
        return all(is_date(cell) or _is_unix_time(cell) for cell in self.get_sample(column))

    def has_numbers(self, column: int) -> bool:
        """Tests the first cells of the column, or its first distinct ones if those are empty."""
        if not any(cells := self.get_sample(column)):
            cells = self.columns[column].unique()[:SAMPLE_SIZE].to_pylist()
        return any(map(is_number, cells))

    def create_error(self, problem: str, row: int | None = None) -> ValueError:
        location = self.name
        if row is not None:
            location += f', line {self.find_line(row)}' if self.text else f', row {row}'
        rows = filter(None, [self.headings, *self.sample[:3]])
        preview = ''.join(f'\n  {cells!r:.300}' for cells in rows)
        return ValueError(f'{location}: {problem:.700}. The first rows are:{preview}')
