"""Times `embed_words` against gensim's skip-gram, at equal settings and threads.

A run goes from a text file to the vectors, so it includes counting the vocabulary.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from gensim.models import Word2Vec
from timing import measure_min_time

import torch_geometric_wpm as wpm

SPACES = {10: '(H5)^2', 50: '(H10)^5', 100: '(H20)^5'}


def compare_with_gensim(path, num_tokens, dim, window, negatives, subsample, epochs):
    def train_ours():
        options = {'window': window, 'num_negatives': negatives, 'subsample': subsample}
        wpm.embed_words(path, SPACES[dim], epochs=epochs, progress=False, **options)

    def train_gensim():
        options = {'window': window, 'negative': negatives, 'sample': subsample}
        options.update(epochs=epochs, workers=torch.get_num_threads())
        Word2Vec(corpus_file=path, vector_size=dim, sg=1, **options)

    kilowords = epochs * num_tokens / 1e3
    our_rate, peer_rate = (
        kilowords / measure_min_time(run, 1, warm_up=False) for run in (train_ours, train_gensim)
    )
    print(f'{SPACES[dim]:10}{window:7}{negatives:10}{subsample:10g}{epochs:7}', end='')
    print(f'{our_rate:8.0f}{peer_rate:8.0f}{our_rate / peer_rate:7.1f}x', flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('--corpus', help='a text file (default: text8)')
    parser.add_argument('--root', default='data')
    parser.add_argument(
        '--characters', type=int, default=20_000_000, help='the length of the prefix to use'
    )
    parser.add_argument('--dims', nargs='+', type=int, choices=SPACES, default=[10, 50])
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, 'corpus.txt')
        with open(args.corpus or wpm.datasets.Text8(args.root).path, encoding='utf-8') as file:
            path.write_text(file.read(args.characters), encoding='utf-8')
        num_tokens = wpm.words.Corpus(path).num_tokens
        print(f'Thousands of words a second, of {num_tokens:,}, {torch.get_num_threads()} threads')
        print('space      window negatives subsample epochs    ours  gensim')
        for dim in args.dims:
            wpm.embed_words([['load', 'the', 'kernels'] * 200], SPACES[dim], progress=False)
            for settings in (10, 10, 1e-3, 1), (5, 5, 2e-5, 5), (5, 5, 2e-5, 1):
                compare_with_gensim(str(path), num_tokens, dim, *settings)


if __name__ == '__main__':
    main()
