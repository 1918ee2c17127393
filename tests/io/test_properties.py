"""Seeded random files: a known graph in an ordinary layout, and the same with corrupt bytes."""

import bz2
import gzip
import lzma
import random
import re
from dataclasses import dataclass, field

import pandas as pd
import pytest

from torch_geometric_wpm.io import read_edge_list, read_interactions, read_triples

WORDS = re.split(
    ' ',
    'alice Bob Zoë São-Paulo Köln Москва Αθήνα 東京 서울 القاهرة תל־אביב दिल्ली 🙂 ก๋วยเตี๋ยว '
    "O'Brien C# R2-D2 TP53 GO:0008150 a.b@c.org http://x.org/a?b=1#c TRUE 1e5x dog.n.01 "
    'x_1 50% (a) [b] AT&T 3M 1st v1.2.3 10.0.0.1 2024-01-05 ١٢٣ １２ {k} a\\b',
)
DATE = '2024-01-05'  # One of WORDS.
PHRASES = ['New York', 'Mo i Rana', 'Li, B', 'a;b', 'x|y', '5" disk', 'The "Rock"', 'Route 66']
HEADERS = {
    read_edge_list: ['source target distance', 'From To km', 'src dst length', 'node1 node2 cost'],
    read_interactions: ['user item rating', 'userId movieId rating', 'customer_id product_id n'],
    read_triples: ['head relation tail', 'Subject Predicate Object'],
}
COMMENTS = ['# exported on 2024-01-05', '# 3 nodes, 2 edges', '#', '# it\'s "open', '# a;b|c\td']
COMPRESSORS = {'.gz': gzip.compress, '.bz2': bz2.compress, '.xz': lzma.compress}
READERS = pytest.mark.parametrize('reader', HEADERS, ids=lambda reader: reader.__name__)


@dataclass
class Sample:
    """A file, its rows, the arguments that state its layout, and the errors allowed without."""

    content: bytes = b''
    rows: list = field(default_factory=list)
    options: dict = field(default_factory=dict)
    ambiguities: list = field(default_factory=list)
    needs_delimiter: bool = False


def generate_names(rng):
    count, start = rng.choice([2, 3, 6, 25]), rng.choice([0, 0, 1, 1000, 10**12])
    return rng.choice(
        [
            [str(start + i) for i in range(count)],
            [str(start + i) for i in rng.sample(range(500), count)],
            [f'n{i}' for i in range(count)],
            rng.sample(WORDS, count),
            rng.sample(WORDS + PHRASES * 3, count),
        ]
    )


def generate_sample(reader, seed):
    rng, sample = random.Random(seed), Sample()
    names, delimiter = generate_names(rng), rng.choice(' \t,;|')
    form = rng.choice([None, None, '{:.0f}', '{:.1f}', '{:.2f}', '{:.3f}', '{!r}', '{:e}'])
    decimal = rng.choice('..,')
    table = []
    for _ in range(rng.choice([1, 2, 3, 5, 12, 40])):
        u, v = rng.choices(names, k=2)
        if reader is read_triples:
            cells = row = [u, rng.choice(['likes', '/film/actor', '_part_of', 'is a', '7']), v]
        else:
            length = [form.format(rng.uniform(1, rng.choice([9, 2000])))] if form else []
            row = [u, v, *map(float, length)]
            cells = [u, v, *(cell.replace('.', decimal) for cell in length)]
        sample.rows.append(row)
        table.append(cells)

    has_header = rng.random() < 0.5
    columns = (0, 1, 2) if reader is read_triples else (0, 1)
    sample.options = {'delimiter': delimiter, 'header': has_header, 'columns': columns}
    if reader is read_edge_list:
        sample.options |= {'decimal': decimal}
    sample.ambiguities = find_ambiguities(reader, table, has_header, delimiter)
    # Nothing tells a separator from a sign that is in the names of every row.
    sample.needs_delimiter = any(
        all(re.search(rf'[^\d]\{sign}', ' '.join(cells)) for cells in table)
        for sign in set(',;|') - {delimiter}
    )
    if has_header:
        table.insert(0, rng.choice(HEADERS[reader]).split()[: len(table[0])])
    sample.content = format_table(table, delimiter, rng)
    return sample


def find_ambiguities(reader, table, has_header, delimiter):
    """Returns a part of each error message that these cells justify."""
    first, ambiguities = table[0][:2], []
    if reader is read_triples:
        return [] if has_header else ['can have the tails', 'can be a header']
    if reader is read_interactions and not has_header and len(table[0]) > 2:
        ambiguities.append('adjacency list')
    others = {name for cells in table if cells[:2] != first for name in cells[:2]}
    if not has_header and others.isdisjoint(first):
        ambiguities.append('can be a header')
    if not has_header and any(all(cells[i] == DATE for cells in table) for i in (0, 1)):
        ambiguities.append('times or names')
    if not has_header and first[1] == str(len(table) - 1):
        ambiguities.append('or counts')
    lengths = [cells[2] for cells in table if len(cells) > 2]
    groups = r'\d{1,3}[.,]\d{3}' if delimiter == ';' else r'\d{1,3},\d{3}'
    if lengths and all(re.fullmatch(groups, length) for length in lengths):
        ambiguities.append('decimal=')
    is_id = [all(cells[end].isdecimal() for cells in table) for end in (0, 1)]
    if not has_header and is_id[0] != is_id[1] and lengths and all(map(str.isdecimal, lengths)):
        ambiguities.append('no header identifies')
    return ambiguities


def format_table(table, delimiter, rng):
    quoting = rng.choice(['needed', 'needed', 'needed', 'words', 'all'])
    pad = rng.choice(['{}', '{}', '{}', '{} ', ' {} ', '{}   '])
    ending = rng.choice(['', '', '', ' ', delimiter])

    def format_cell(cell):
        is_word = not re.fullmatch(r'[\d.,e+]+', cell)
        if delimiter in cell or '"' in cell or quoting == 'all' or (quoting == 'words' and is_word):
            return '"' + cell.replace('"', '""') + '"'
        return cell

    lines = [pad.format(delimiter).join(map(format_cell, cells)) + ending for cells in table]
    for filler in COMMENTS, ['', '  ', delimiter * (len(table[0]) - 1)]:
        for _ in range(rng.choice([0, 0, 1, 3])):
            lines.insert(rng.choice([0, rng.randint(0, len(lines))]), rng.choice(filler))
    line_end = rng.choice(['\n', '\n', '\r\n', '\r'])
    text = line_end.join(lines) + rng.choice(['', line_end, line_end * 2])
    encodings = ['utf-8', 'utf-8', 'utf-8-sig', 'utf-16']
    return text.encode(rng.choice(encodings + ['cp1252'] * (max(text) <= '\xff')))


def get_expected(reader, rows):
    if reader is read_triples:
        return rows
    if reader is read_interactions:
        return {tuple(row[:2]) for row in rows}
    longest_first = sorted(rows, key=lambda row: row[2:], reverse=True)
    return {frozenset(row[:2]): row[2:] for row in longest_first}


def read_contents(reader, path, **options):
    """Validates the result of the reader, and returns it in the form of `get_expected`."""
    if reader is read_interactions:
        data = reader(path, **options)
        users, items = data['user'].node_names, data['item'].node_names
        assert data.validate() and all(users) and all(items)
        return {(users[u], items[i]) for u, i in data['user', 'item'].edge_index.T.tolist()}
    data = reader(path, **options)[0] if reader is read_triples else reader(path, **options)
    names = data.get('node_names') or list(map(str, range(data.num_nodes)))
    assert data.validate() and data.num_edges and all(names)
    assert len(set(names)) == len(names) == data.num_nodes
    pairs = [[names[u], names[v]] for u, v in data.edge_index.T.tolist()]
    if reader is read_triples:
        relations = [data.relation_names[r] for r in data.edge_type.tolist()]
        return [[head, r, tail] for (head, tail), r in zip(pairs, relations, strict=True)]
    assert data.is_undirected() and data.is_coalesced()
    if 'edge_length' not in data:
        return {frozenset(pair): [] for pair in pairs}
    assert data.edge_length.isfinite().all() and (data.edge_length >= 0).all()
    return {frozenset(p): [w] for p, w in zip(pairs, data.edge_length.tolist(), strict=True)}


def write_sample(sample, rng, directory):
    suffix = rng.choice([''] * 20 + list(COMPRESSORS))
    path = directory / f'file{suffix}'
    path.write_bytes(content := COMPRESSORS.get(suffix, bytes)(sample.content))
    return path, content


def check_layout(reader, seed, directory):
    sample = generate_sample(reader, seed)
    path, _ = write_sample(sample, random.Random(seed), directory)
    expected = get_expected(reader, sample.rows)
    assert read_contents(reader, path, **sample.options) == expected, sample
    options = {'delimiter': sample.options['delimiter']} if sample.needs_delimiter else {}
    try:
        assert read_contents(reader, path, **options) == expected, sample
    except ValueError as error:
        assert any(cause in str(error) for cause in sample.ambiguities), (error, sample)


def corrupt_bytes(content, rng):
    content = bytearray(content)
    pieces = [*'"\n\r\t ,;|#%{}()[]\'-.0e:\\\0\f\x1c\x85\u2028²', '""', '::', '9' * 5000, 'e+99']
    for _ in range(rng.choice([1, 1, 2, 5, 20])):
        start = rng.choice([rng.randint(0, len(content)), rng.randint(0, min(len(content), 12))])
        stop = rng.choice([start, start, start + 1, start + 8, len(content)])
        piece = rng.choice(pieces).encode()
        content[start:stop] = rng.choice([piece] * 8 + [b'', content[:start], rng.randbytes(1)])
    return bytes(content)


def check_corruption(reader, seed, directory):
    rng, sample = random.Random(seed), generate_sample(reader, seed)
    path, content = write_sample(sample, rng, directory)
    path.write_bytes(content := corrupt_bytes(content, rng))
    try:
        read_contents(
            reader, path, **{k: v for k, v in sample.options.items() if rng.random() < 0.2}
        )
    except ValueError as error:
        # Arrow's and Python's own errors do not know the file.
        assert str(error).startswith(str(path)) and len(str(error)) < 2000, content


@READERS
def test_ordinary_layouts_give_the_graph_or_name_an_ambiguity(reader, tmp_path):
    for seed in range(120):
        check_layout(reader, seed, tmp_path)


@READERS
def test_dataframe_parquet_and_excel_give_the_graph(reader, tmp_path):
    for seed in range(8):
        rows = generate_sample(reader, seed).rows
        rows = [[round(c, 6) if isinstance(c, float) else c for c in row] for row in rows]
        frame = pd.DataFrame(rows, columns=HEADERS[reader][0].split()[: len(rows[0])])
        frame.to_parquet(tmp_path / 'file.parquet')
        frame.to_excel(tmp_path / 'file.xlsx', index=seed % 2 == 0)
        for source in frame, tmp_path / 'file.parquet', tmp_path / 'file.xlsx':
            assert read_contents(reader, source) == get_expected(reader, rows), (source, rows)


@READERS
def test_corrupt_files_give_a_valid_graph_or_an_error_with_the_path(reader, tmp_path):
    for seed in range(120):
        check_corruption(reader, seed, tmp_path)
