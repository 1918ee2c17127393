"""Moves the start of a text table past its titles, counts and header."""

import re
from collections.abc import Callable

from ._headings import VALUE_WORDS, find_columns
from ._table import Table, is_date, is_id, is_number
from ._values import MISSING_VALUES

type RowPredicate = Callable[[list[str]], bool]


def read_header(table: Table, header: bool | None, is_known: RowPredicate, role_count: int) -> None:
    """Sets `table.headings`. `is_known` tests whether a row has the expected headings."""
    first, *others = table.sample
    widths = {len(row) for row in others}
    is_irregular = len(widths) == 1 and len(first) not in widths
    is_matrix_market = others and 'MatrixMarket' in ''.join(table.comments[:1])
    if (is_irregular or is_matrix_market) and len(first) <= 3 and all(map(is_id, first)):
        table.counts = list(map(int, table.pop_first_row()))
    elif widths == {len(first) + 1} and _is_r_header(table):
        table.headings = ['', *table.pop_first_row()]
    elif not table.headings and header is not False:
        if not is_id(first[0]) and (is_irregular or not first[0][-1:].isdigit()):
            _skip_titles(table, is_known, None if widths != {len(first)} or '' in first else 5)
        if header or _is_first_row_header(table, is_known, role_count):
            _pop_header(table)


def has_similar_row(row: list[str], rows: list[list[str]]) -> bool:
    """Tests for a row whose first name differs only in its digits, like 'n3' from 'n1'."""
    pattern = re.sub('[0-9]+', '0', row[0])
    others = (other[0] for other in rows if other != row)
    return '0' in pattern and any(re.sub('[0-9]+', '0', name) == pattern for name in others)


def _is_r_header(table: Table) -> bool:
    """R's write.table quotes its headings, and has none for its column of unique row names."""
    fields, row_names = next(table.iterate_rows())[1], table.get_sample(0)[1:]
    is_quoted = len(fields) > 1 and all(field[:1] == '"' for field in fields)
    return is_quoted and len(set(row_names)) == len(row_names)


def _skip_titles(table: Table, is_known: RowPredicate, row_count: int | None) -> None:
    index = next((i for i, row in enumerate(table.sample[:row_count]) if is_known(row)), 0)
    *title_widths, width = (sum(map(bool, row)) for row in table.sample[: index + 1])
    if width in title_widths:
        problem = f'the row can be a header (skip_lines={table.find_line(index) - 1})'
        raise table.create_error(f'{problem} or data (header=False)', index)
    for _ in range(index):
        table.pop_first_row()


def _is_first_row_header(table: Table, is_known: RowPredicate, role_count: int) -> bool:
    first = table.sample[0]
    others = [row for row in table.sample if row != first]
    has_values = any(map(_is_value, first))
    if first[:3] == ['', '0', '1'] and others and others[0][0]:
        return True  # The default labels of pandas, above its index.
    if is_known(first):
        if (len(first) > 2 and not has_values) or not _has_recurring_name(table):
            return True
    elif not has_values and others and _is_above_numbers(first, others, role_count):
        return bool(find_columns(first, VALUE_WORDS)) or not _has_recurring_name(table)
    else:
        is_data = _read_comment_header(table, is_known) or has_values or len(first) < 2
        if is_data or not others or has_similar_row(first, others) or _has_recurring_name(table):
            return False
    problem = "the row can be a header (header=True and 'columns' if its headings are unknown)"
    raise table.create_error(f"{problem} or data (header=False). For a title, pass 'skip_lines'", 0)


def _is_value(cell: str) -> bool:
    return bool(is_number(cell) or is_date(cell))


def _is_above_numbers(first: list[str], others: list[list[str]], role_count: int) -> bool:
    columns = [i for i, cell in enumerate(first) if cell not in MISSING_VALUES]
    numeric = [i for i in columns if all(i < len(r) and _is_value(r[i]) for r in others)]
    # In a short table, names like '007' can fill a node column by chance.
    return bool(numeric) and (len(others) > 2 or numeric == columns or len(columns) > role_count)


def _has_recurring_name(table: Table) -> bool:
    """Tests whether a name of the first row also occurs in a different row."""
    fields, text = next(table.iterate_rows())[1], table.text
    character = f'[^\n{re.escape(table.delimiter)}]'
    for name in (re.escape(field) for field in fields[:10] if field and not _is_value(field)):
        pattern = re.compile(f'{name}(?<!{character}{name})(?!{character}).*')
        for match in pattern.finditer(text, table.find_offset(1)):
            line = text[text.rfind('\n', 0, match.start()) + 1 : match.end()]
            if line != table.delimiter.join(fields):
                return True
    return False


def _read_comment_header(table: Table, is_known: RowPredicate) -> bool:
    """NumPy, SNAP and BioGRID write the header as a comment."""
    for comment in reversed(table.comments):
        separator = '\t' if '\t' in comment else '[,;|]' if re.search('[,;|]', comment) else ' +'
        cells = [cell.strip('" ') for cell in re.split(separator, comment.strip('#% \t'))]
        is_prose = cells[1:2] in (['and'], ['to'], ['->']) and cells[0].lower() != 'from'
        is_marked = len(cells) > 3 and separator != ' +' and comment[1:2].isalpha()
        is_header = is_known(cells) or (is_marked and not any(map(is_number, cells)))
        if len(cells) == len(table.sample[0]) and is_header and not is_prose:
            table.headings = cells
            return True
    return False


def _pop_header(table: Table) -> None:
    """Also removes the repeats of the header that concatenated files have."""
    table.headings, separator = table.pop_first_row(), re.escape(table.delimiter)
    heading = '|'.join(map(re.escape, table.headings))
    pattern = re.compile(rf'(?m)\n(?>"?(?:{heading})"?(?:{separator}|$)){{{len(table.headings)}}}$')

    def remove_repeat(match: re.Match[str]) -> str:
        cells = match[0][1:].replace('"', '').split(table.delimiter)
        if match.end() < table.start or set(cells) != set(table.headings):
            return match[0]
        if cells[: len(table.headings)] != table.headings:
            table.start = match.start()
            raise table.create_error('a second header has a different column order', 0)
        return '\n'

    if table.has_named_columns() and any(row != table.headings for row in table.sample):
        table.text = pattern.sub(remove_repeat, table.text)
        table.sample = [row for row in table.sample if row != table.headings]
