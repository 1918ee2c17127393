"""Parses delimited text. Removed lines keep their line break, so line numbers stay valid."""

import re
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv

from ._table import QUOTED, SAMPLE_SIZE, Table, is_id, is_number

# What follows '#' or '%' in a comment that cannot be a row: a space, nothing, or a separator line.
_COMMENT_SUFFIX = r'(?=[#%]?(?![^ \n])|[-=#%]{2})'
_STRING = r'"[^"\n]*"'
_is_quoted = re.compile(QUOTED).fullmatch
_TUPLE = re.compile(r'(?m)^ *[(\[]+((?:[-\d"\']|np\.).*?[^][()\n]\)?)[)\]]+,? *$')
_DICTIONARY = re.compile(r"""(?m)(?<=[ \t,;|])\{(?:['"][^{\n]*)?\} *$""")
_DICTIONARY_ITEM = re.compile(r"""[{,] *['"](\w[\w ]*)['"]: *(?:np\.\w+\()?('[^'"]*'|[-+.\w]*)""")


def prepare_text(table: Table, comments: str | None, skip_lines: int) -> None:
    """Rewrites `table.text` as plain delimited rows, and sets the delimiter and the sample."""
    if not skip_lines and (hint := re.match(r'"?sep=(.)"?\n', table.text)):  # Written for Excel.
        table.delimiter, skip_lines = table.delimiter or hint[1], 1
    if skip_lines:
        lines = table.text.split('\n', min(skip_lines, len(table.text)))
        table.text = '\n' * (len(lines) - 1) + ''.join(lines[skip_lines:])
    if re.match(r'\s*(```|.*\n\|[: ]*--)', table.text):  # Markdown's fences and header rule.
        table.text = re.sub(r'(?m)^(```.*|\|[: ]*--[-|: ]*)$', '', table.text)
    _remove_comments(table, comments or '')
    if not (first := re.search(r'\S.*', table.text)):
        raise ValueError(f'{table.name} has no rows. If its names start with #, pass comments=None')
    if _TUPLE.match(first[0]) and ',' in first[0]:
        table.text = _TUPLE.sub(_convert_tuple, table.text)
    if not table.delimiter and re.match(r'[\w.@-]+::[\w.@-]+(::|$)', first[0]):  # MovieLens.
        table.text, table.delimiter = table.text.replace('::', '\t'), '\t'
    table.delimiter = table.delimiter or _detect_delimiter(table)
    if comments == 'auto' and table.has_comment_markers:  # One field is no row.
        table.text = re.sub(rf'(?m)\n[#%][^\t{re.escape(table.delimiter)}\n]*$', '\n', table.text)
    has_inline_comments = table.delimiter == ' ' if comments == 'auto' else '#' in (comments or '')
    if has_inline_comments and table.has_comment_markers:
        table.text = re.sub(rf'({_STRING})|[ \t]#(?!\S).*', r'\1', table.text)
    if '}' in first[0] and _DICTIONARY.search(table.text):
        _expand_dictionaries(table)
    table.has_quotes = '"' in table.text
    table.text = _remove_padding(table.text, table.delimiter, table.has_quotes)
    rows = [row for _, row in islice(table.iterate_rows(), SAMPLE_SIZE)]
    table.sample = list(map(_unquote_fields, rows)) if table.has_quotes else rows
    if not table.sample:
        raise table.create_error('every field is empty')


def _remove_comments(table: Table, comments: str) -> None:
    """With 'auto', a line like '#tea,ann' below the first row remains a row."""
    markers = '#%' if comments == 'auto' else comments
    table.has_comment_markers = any(marker in table.text for marker in markers)
    if table.has_comment_markers:
        marker = f'[{re.escape(markers)}]'
        head = re.split(rf'(?m)^(?=[ \t]*+(?!{marker})\S)', table.text, maxsplit=1)
        table.comments = re.findall(r'\S.*', head[0])
        body = ''.join(head[1:])
        if any(marker in body for marker in markers):
            following = _COMMENT_SUFFIX if comments == 'auto' else ''
            body = re.sub(rf'\n[ \t]*{marker}{following}.*', '\n', body)
        table.text = '\n' * head[0].count('\n') + body


def check_comments(table: Table) -> None:
    """Without a header, '#tea ann' can be a row or a comment, unless the rows have integer IDs."""
    problem = "can be a comment (comments='#%') or a row (comments=None)"
    for comment in table.comments:
        cells = comment.split(None if table.delimiter == ' ' else table.delimiter)
        is_name = '!' in cells[0] or not all(map(is_id, table.sample[0][:2]))
        is_row = is_name and len(cells) == len(table.columns)
        if is_row and not re.match(_COMMENT_SUFFIX, comment[1:]):
            raise table.create_error(f'{comment!r:.200} {problem}')
    if table.has_comment_markers and (match := re.search(r'\n(#|%(?![0-9A-F]{2}))', table.text)):
        table.start = match.start()
        raise table.create_error(f'the line {problem}', 0)


def _convert_tuple(match: re.Match[str]) -> str:
    """Converts a printed Python tuple or list to a CSV row."""
    fields = re.sub(r'np\.\w+\(([^()]*)\)?', r'\1', match[1]).rstrip(')')
    strings = rf"({_STRING})|'([^']*)'"
    return re.sub(strings, lambda m: m[1] or '"' + m[2].replace('"', '""') + '"', fields)


def _expand_dictionaries(table: Table) -> None:
    """Converts the attribute dictionaries that networkx writes to one column for each key."""

    def expand_dictionary(match: re.Match[str]) -> str:
        values = dict(_DICTIONARY_ITEM.findall(match[0]))
        return table.delimiter.join([values.get(key) or "''" for key in keys]).replace("'", '"')

    keys = list(dict(_DICTIONARY_ITEM.findall(table.text)))
    table.text = _DICTIONARY.sub(expand_dictionary, table.text)
    table.headings = ['source', 'target', *keys]


def _detect_delimiter(table: Table) -> str:
    """Returns the character that splits the most lines equally, or ' ' for any whitespace."""
    table.sample = [[m[0]] for m in islice(re.finditer(r'\S.*', table.text), SAMPLE_SIZE)]
    sample = '\n'.join(line.rstrip() for (line,) in table.sample)
    if '"' in sample or '{' in sample or '#' in sample:
        sample = re.sub(rf'{_STRING}|\{{[\'"].*| # .*', '_', sample)
    candidates = [character for character in '\t;|,' if character in sample] or [' ']
    if candidates == [' '] or (len(candidates) == 1 and ' ' not in sample and '\t\t' not in sample):
        return candidates[0]
    sample = re.sub(r'(?:(?<![ \t])[ \t]+)?([,;|])[ \t]*', r'\1', sample)
    lines = sample.split('\n')
    counts = {c: Counter([line.count(c) for line in lines if c in line]) for c in candidates}
    scores = {c: max(counts[c].values(), default=0) for c in candidates}
    best, *tied = [c for c in candidates if scores[c] == max(scores.values())]
    words = [line.split() for line in lines]
    is_regular = len(set(map(len, words))) == 1 and len(words[0]) > 1
    if 2 * counts[best].total() < len(lines) or (is_regular and scores[best] < len(lines)):
        return ' '
    if best == '\t':
        return ' ' if is_regular and ' ' in sample and all(map(is_number, sample.split())) else best
    sources, targets = ({re.sub(r'\d', '', w[i]) for w in words if is_regular} for i in (0, 1))
    if any(best in name for name in sources & targets):
        tied.append(' ')  # As in 'gi|1 gi|2'.
    elif is_regular and best == ',' and all(len(w) > 2 and is_number(w[2]) for w in words):
        return ' '  # The commas are decimal separators.
    if tied and (tied != [','] or re.search(r'\D,\S', table.sample[-1][0])):
        choices = ' or '.join(f'delimiter={character!r}' for character in [best, *tied])
        raise table.create_error(f'the delimiter is ambiguous. Pass {choices}')
    return best


def _remove_padding(text: str, delimiter: str, has_quotes: bool) -> str:
    """Removes whitespace around fields, and rows of empty fields."""
    text = text.replace('\t', ' ') if delimiter == ' ' else text
    # This scan spares regular files the substitutions, which take longer than parsing.
    start = len(text[:4096]) - len(text[:4096].lstrip('\n'))
    is_padded = text[start : start + 1] in f' \t{delimiter}' or text[-1:] in f' \t{delimiter}'
    for offset in range(start, len(text), 1 << 17):  # Each block fits in the CPU cache.
        codes = np.frombuffer(text[offset : offset + (1 << 17) + 1].encode(), np.uint8)
        is_separator = (codes <= ord(' ')) | (codes == ord(delimiter))
        is_padded |= bool((is_separator[1:] & is_separator[:-1]).any())
    if not is_padded and not (has_quotes and '""' in text):
        return text
    separator, blank = re.escape(delimiter), ' ' if delimiter == '\t' else r'[ \t]'
    following = '$' if delimiter == ' ' else f'{separator}|$'
    padding = rf'{blank}(?:(?<![^\n{separator}].){blank}*|(?<!{blank}.){blank}*+(?={following}))'
    text = re.sub(f'(?m)({_STRING})|{padding}', r'\1', text)
    return re.sub(rf'(?m)^(?:{separator}|"")++$', '', text)


def _unquote_fields(fields: list[str]) -> list[str]:
    return [f[1:-1].replace('""', '"') if '"' in f and _is_quoted(f) else f for f in fields]


def _has_regular_quotes(content: bytes, delimiter: str) -> bool:
    """Tests that the quotation marks enclose whole fields, or that none starts a field."""
    codes, is_boundary = np.frombuffer(b'\n%b\n' % content, np.uint8), np.zeros(256, bool)
    is_boundary[[ord(delimiter), ord('\n'), ord('"')]] = True
    quotes = np.flatnonzero(codes == ord('"'))
    opens, closes = is_boundary.take(codes[quotes - 1]), is_boundary.take(codes[quotes[1::2] + 1])
    return not opens.any() or bool(len(quotes) % 2 == 0 and opens[::2].all() and closes.all())


def parse_columns(table: Table) -> None:
    width = len(table.headings or table.sample[0])
    table.columns = _parse_with_arrow(table, width) or _parse_by_row(table, width)
    table.sample = [(row + [''] * width)[:width] for row in table.sample]
    if table.counts and table.counts[-1] != len(table):
        table.start, problem = 0, f'expected {width} fields, or a count of the {len(table)} rows'
        raise table.create_error(f"{problem} below. For a title, pass 'skip_lines'", 0)


def _parse_with_arrow(table: Table, width: int) -> list[pa.ChunkedArray] | None:
    """Arrow rejects rows of unequal length, and would drop irregular quotation marks."""
    content, has_quotes = table.text.encode(), table.has_quotes
    if has_quotes and not _has_regular_quotes(content, table.delimiter):
        return None
    names = list(map(str, range(width)))
    use_threads = len(content) > 1 << 20 and torch.get_num_threads() > 1
    arguments = (
        pa.py_buffer(content)[len(table.text[: table.start].encode()) :],
        csv.ReadOptions(use_threads=use_threads, column_names=names),
        csv.ParseOptions(delimiter=table.delimiter, newlines_in_values=has_quotes),
        csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
    )
    try:  # The streaming reader starts faster, but is serial.
        return (
            csv.read_csv(*arguments) if use_threads else csv.open_csv(*arguments).read_all()
        ).columns
    except pa.ArrowInvalid:
        return None


def _parse_by_row(table: Table, width: int) -> list[pa.ChunkedArray]:
    cells: list[str] = []
    delimiter, has_quotes = table.delimiter, table.has_quotes
    for row, (_, fields) in enumerate(table.iterate_rows()):
        if has_quotes:
            if delimiter != '\t' and any(f[:1] == '"' and f.count('"') % 2 for f in fields):
                raise table.create_error('a quotation mark is not closed', row)
            fields = _unquote_fields(fields)
        if any(fields[width:]) or width > 10 * len(fields):  # Padding must not be quadratic.
            problem = f'expected {width} fields as in the first row, got {fields!r:.200}'
            remedy = f"Quote names with {delimiter!r}, or pass 'delimiter' or 'skip_lines'"
            raise table.create_error(f'{problem}. {remedy}', row)
        cells += fields[:width] + [''] * (width - len(fields))
    return [pa.chunked_array([cells[index::width]], pa.string()) for index in range(width)]
