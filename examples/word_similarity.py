"""Word embeddings in weighted product spaces: the paper's table 6, beside gensim's skip-gram.

    python examples/word_similarity.py                     # on text8
    python examples/word_similarity.py --corpus my.txt --dims 50 --models gate --show cat

The defaults were chosen on the first, third, ... pair of SimLex-999, so the other half of it is
reported too. WS-353 played no part in choosing them. `embed_words` trains on the CPU only, so this
example has no --device.
"""

import argparse
import importlib.util
import itertools
import sys
import textwrap
import time
from pathlib import Path

import torch

import torch_geometric_wpm as wpm

MODELS = ['gensim', 'euclidean', 'hyperbolic', 'uniform', 'free', 'gate']
FACTORS = {10: 2, 50: 5}  # The paper's best, by dimension.


def skip_gram(name, corpus, dim, args):
    factors = args.factors or FACTORS.get(dim, 2)
    product = ' x '.join(f'H{len(range(first, dim, factors))}' for first in range(factors))
    signature = {'euclidean': f'E{dim}', 'hyperbolic': f'H{dim}'}.get(name, product)
    return wpm.embed_words(
        corpus,
        signature,
        weighting=name if name in ('free', 'gate') else 'uniform',
        window=args.window,
        num_negatives=args.negatives,
        epochs=args.epochs,
        seed=args.seed,
        progress=sys.stderr.isatty(),
    )


def gensim_skip_gram(path, corpus, dim, args):
    from gensim.models import Word2Vec

    return Word2Vec(
        corpus_file=str(path),
        vector_size=dim,
        sg=1,
        window=args.window,
        negative=args.negatives,
        sample=corpus.subsample,
        min_count=args.min_count,
        epochs=args.epochs,
        workers=torch.get_num_threads(),
        seed=args.seed,
    ).wv


def correlations(words, tests, **options):
    scores = (wpm.metrics.word_similarity(words, pairs, **options) for pairs in tests.values())
    return ''.join(f'{f"{rho:.3f} ({covered}/{total})":>18}' for rho, covered, total in scores)


def compare(args):
    ws353, simlex = (
        wpm.datasets.WordSimilarity(args.root, n).pairs for n in ('ws353', 'simlex999')
    )
    tests = {'WS-353': ws353, 'SimLex-999': simlex, 'its unused half': simlex[1::2]}
    path = args.corpus or wpm.datasets.Text8(args.root).path
    corpus = wpm.words.Corpus(path, args.min_count, progress=sys.stderr.isatty())
    print(f"{corpus}\nSpearman's ρ (pairs covered)")
    print(f'{"model":14}{"dim":>4}{"".join(f"{name:>18}" for name in tests)}{"CPU s":>7}')
    for dim, name in itertools.product(args.dims, args.models):
        if name == 'gensim' and importlib.util.find_spec('gensim') is None:
            print(f"{name:14}{dim:4}   needs the extra 'benchmark'")
            continue
        start = time.process_time()
        if name == 'gensim':
            words = gensim_skip_gram(path, corpus, dim, args)
        else:
            words = skip_gram(name, corpus, dim, args)
        seconds = time.process_time() - start
        print(f'{name:14}{dim:4}{correlations(words, tests)}{seconds:7.0f}', flush=True)
        if name != 'gensim':
            print(f'{"  by distance":18}{correlations(words, tests, measure="distance")}')
            print(textwrap.indent(repr(words), '    '), flush=True)
        for word in args.show:
            near = (
                [other for other, _ in words.most_similar(word)] if word in words else ['unknown']
            )
            print(f'    {word}: {", ".join(near)}')


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add('--corpus', type=Path, help='a text file in lower case (default: text8)')
    add('--root', default='data', help='where data sets are kept')
    add('--models', nargs='+', choices=MODELS, default=MODELS)
    add('--dims', nargs='+', type=int, default=list(FACTORS))
    add('--factors', type=int, help='of a product (default: 5 at dimension 50, otherwise 2)')
    add('--window', type=int, default=5)
    add('--negatives', type=int, default=5)
    add('--epochs', type=int, default=5)
    add('--min-count', type=int, default=5)
    add('--seed', type=int, default=0)
    add('--show', nargs='+', default=[], metavar='WORD', help='print the nearest words to these')
    args = parser.parse_args()
    if args.corpus and not args.corpus.is_file():
        parser.error(f"'{args.corpus}' is no file")
    try:
        compare(args)
    except ValueError as error:
        parser.error(str(error))


if __name__ == '__main__':
    main()
