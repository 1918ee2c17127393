import csv
from collections import Counter

import pytest

from torch_geometric_wpm.datasets import (
    DownloadError,
    Text8,
    WordSimilarity,
    text8,
    word_similarity,
)


def test_word_pairs_are_lower_case_and_keep_repeats(server, create_zip, monkeypatch, tmp_path):
    table = 'Word 1\tWord 2\tHuman (mean)\r\nFBI\tlaw\t6.77\r\nlaw\tlaw\t10\r\nFBI\tlaw\t7\r\n'
    server.files['ws.zip'] = create_zip({'combined.tab': table})
    source = word_similarity._SOURCES['ws353']._replace(url=f'{server.url}/ws.zip')
    monkeypatch.setitem(word_similarity._SOURCES, 'ws353', source)
    with pytest.raises(DownloadError, match='3 pairs instead of 353'):
        WordSimilarity(tmp_path, 'WS-353')

    monkeypatch.setitem(word_similarity._SOURCES, 'ws353', source._replace(num_pairs=3))
    pairs = WordSimilarity(tmp_path, 'WS-353').pairs
    assert pairs == [('fbi', 'law', 6.77), ('law', 'law', 10), ('fbi', 'law', 7)]


@pytest.mark.parametrize(
    ('name', 'directory', 'columns'),
    [
        ('ws353', 'wordsim353', ['Word 1', 'Word 2', 'Human (mean)']),
        ('simlex999', 'SimLex-999', ['word1', 'word2', 'SimLex999']),
    ],
)
def test_real_word_pairs(copy_real_data, name, directory, columns):
    dataset = WordSimilarity(copy_real_data(f'words/{directory}', name), name)
    with open(dataset.raw_paths[0]) as file:
        rows = [[row[key] for key in columns] for row in csv.DictReader(file, delimiter='\t')]
    assert dataset.pairs == [(a.lower(), b.lower(), float(score)) for a, b, score in rows]


@pytest.fixture
def serve_text8(server, create_zip, monkeypatch):
    monkeypatch.setattr(Text8, 'url', f'{server.url}/text8.zip')
    monkeypatch.setattr(text8, '_NUM_CHARACTERS', 32)
    monkeypatch.setattr('torch_geometric_wpm.utils.tokenizer._BLOCK_CHARACTERS', 11)
    return lambda text: server.files.update({'text8.zip': create_zip({'text8': text})})


def test_text8_splits_no_word_between_blocks(serve_text8, tmp_path):
    text = ' anarchism is a term  a word is a'[:32]
    serve_text8(text)
    dataset = Text8(tmp_path)
    data = dataset[0]
    assert dataset.path.read_text() == text
    assert [data.node_names[i] for i in data.tokens] == text.split()
    assert dict(zip(data.node_names, data.frequency.tolist(), strict=True)) == Counter(text.split())


@pytest.mark.parametrize(
    ('text', 'message'), [('short', '5 bytes'), ('<p>a' * 8, 'other than a-z')]
)
def test_text8_rejects_other_text(serve_text8, tmp_path, text, message):
    serve_text8(text)
    with pytest.raises(DownloadError, match=message):
        Text8(tmp_path)
