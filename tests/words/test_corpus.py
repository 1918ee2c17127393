import copy
import gzip
import math
import multiprocessing
import pickle
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

from torch_geometric_wpm.utils import tokenizer
from torch_geometric_wpm.words import Corpus
from torch_geometric_wpm.words import corpus as corpus_module


def decode_lines(corpus):
    ((tokens, lines),) = corpus.batches()
    parts = tokens.split(lines.unique_consecutive(return_counts=True)[1].tolist())
    return [[corpus.words[i] for i in part] for part in parts]


@pytest.mark.parametrize('block', [7, 8, 9, 1000])
def test_no_word_or_line_is_split_between_blocks(block, tmp_path, monkeypatch):
    monkeypatch.setattr(tokenizer, '_BLOCK_CHARACTERS', block)
    text = ' naïve  café\tau lait\r\n\r\nthe café\n猫 the\u3000the \rend'
    (tmp_path / 'text').write_bytes(text.encode('utf-8-sig'))
    corpus = Corpus(tmp_path / 'text', min_count=1, subsample=0)
    assert decode_lines(corpus) == [line.split() for line in text.splitlines() if line]
    counts = list(zip(corpus.words, corpus.counts.tolist(), strict=True))
    assert counts == Counter(text.split()).most_common()


def test_rare_words_are_dropped_and_a_generator_is_read_once():
    corpus = Corpus((line.split() for line in ['a x b', 'b a y b']), min_count=2, subsample=0)
    assert (corpus.words, corpus.num_tokens) == (['b', 'a'], 7)
    assert decode_lines(corpus) == decode_lines(corpus) == [['a', 'b'], ['b', 'a', 'b']]


def test_a_pass_has_each_word_once_and_frequent_words_are_subsampled():
    text = [['the'] * 90_000 + ['cat'] * 9_900 + ['ox'] * 100]

    def count_one_pass(subsample):
        corpus = Corpus(text, subsample=subsample)
        batches = list(corpus.batches())
        assert len(batches) == corpus.num_batches
        return torch.cat([tokens for tokens, _ in batches]).bincount().tolist()

    assert count_one_pass(0) == [90_000, 9_900, 100]
    expected = [n * min(1, math.sqrt(1000 / n) + 1000 / n) for n in (90_000, 9_900, 100)]
    assert count_one_pass(0.01) == pytest.approx(expected, rel=0.04)


def test_pairs_stay_in_their_line_and_become_rarer_with_distance():
    corpus = Corpus([list('abcde')] * 3000, subsample=0)
    offsets = torch.cat([word - context for word, context in corpus.pairs(3, batch_size=999)])
    assert offsets.sum().abs() < 500
    expected = [0] + [2 * 3000 * (5 - offset) * (4 - offset) / 3 for offset in (1, 2, 3)]
    assert offsets.abs().bincount().tolist() == pytest.approx(expected, rel=0.05)


def test_the_graph_connects_adjacent_words_in_a_line():
    corpus = Corpus([list('abc'), list('dde')] * 5, subsample=0)
    edges = {corpus.words[u] + corpus.words[v] for u, v in corpus.cooccurrence_graph().T}
    assert edges == {'ab', 'ba', 'bc', 'cb', 'de', 'ed'}


def test_memory_does_not_grow_with_a_corpus_of_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(tokenizer, '_BLOCK_CHARACTERS', 2**14)
    monkeypatch.setattr(corpus_module, '_BATCH_CHUNKS', 4)

    def measure_peak_memory(repeats):
        (tmp_path / 'line').write_text('a b c d ' * repeats)
        tracemalloc.start()
        total = sum(len(tokens) for tokens, _ in Corpus(tmp_path / 'line', subsample=0).batches())
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert total == 4 * repeats
        return size

    assert measure_peak_memory(2**17 - 1) < 1.3 * measure_peak_memory(2**15 - 1)


@pytest.mark.parametrize(
    ('content', 'cause'),
    [
        (b'', 'is empty'),
        (b' \n\n', 'is empty'),
        (b'too few words', 'min_count=5'),
        ('café'.encode('cp1252'), 'encoding'),
        ('a b'.encode('utf-16-le'), 'encoding'),
        (gzip.compress(b'a b'), 'compressed'),
        (b'x' * 2**20, 'whitespace between'),
    ],
    ids=range(7),
)
def test_unusable_files(content, cause, tmp_path):
    (tmp_path / 'text').write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        Corpus(tmp_path / 'text')


def test_sentences_must_be_lists_of_strings():
    with pytest.raises(TypeError, match='list of words'):
        Corpus(['a whole sentence'])
    with pytest.raises(TypeError, match='must be strings'):
        Corpus([[1, 2]], min_count=1)


def test_threads_forked_workers_and_copies_each_read_the_whole_text():
    corpus = Corpus([[str(i)] * (1000 + i) for i in range(100)], subsample=0)

    def count_tokens(corpus):
        return torch.cat([tokens for tokens, _ in corpus.batches()]).bincount()

    results = [
        count_tokens(pickle.loads(pickle.dumps(corpus))),
        count_tokens(copy.deepcopy(corpus)),
    ]
    if 'fork' in multiprocessing.get_all_start_methods():
        options = {'num_workers': 2, 'multiprocessing_context': 'fork', 'timeout': 120}
        results += DataLoader(range(20), collate_fn=lambda _: count_tokens(corpus), **options)
    with ThreadPoolExecutor(4) as pool:
        results += pool.map(count_tokens, [corpus] * 20)
    assert all(counts.equal(corpus.counts) for counts in results)
