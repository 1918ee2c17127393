"""Word embeddings compared with gensim."""

from pathlib import Path

import torch
from inputs import sample_points, write_text
from scipy.stats import spearmanr
from torch_peers import GramSpace

import torch_geometric_wpm as wpm

from .table import Run, add_case, create_inference_call

SIGNATURE, DIM = '(H10)^5', 50


@add_case('embed_words', '5 epochs', 'words of text', 5_000, 100_000)
def benchmark_embed_words(size):
    path = write_text(Path('text'), size)
    yield lambda: len(wpm.embed_words(path, SIGNATURE, progress=False))
    from gensim.models import Word2Vec

    options = {'sample': wpm.words.Corpus(path).subsample, 'workers': torch.get_num_threads()}
    yield Run('gensim', lambda: len(Word2Vec(None, path, DIM, sg=1, **options).wv))


@add_case('Corpus', '', 'words of text', 5_000, 400_000)
def benchmark_corpus(size):
    path = write_text(Path('text'), size)
    yield lambda: len(wpm.words.Corpus(path).words)
    from gensim.models import Word2Vec

    def build_vocab():
        model = Word2Vec(vector_size=1)
        model.build_vocab(corpus_file=path)
        return len(model.wv)

    yield Run('gensim', build_vocab)


@add_case('Corpus.pairs Corpus.batches', 'an epoch', 'words of text', 5_000, 400_000)
def benchmark_corpus_pairs(size):
    corpus = wpm.words.Corpus(write_text(Path('text'), size))
    yield lambda: sum(len(word) for word, _ in corpus.pairs())


@add_case('Corpus.cooccurrence_graph', '', 'words of text', 5_000, 400_000)
def benchmark_cooccurrence_graph(size):
    yield wpm.words.Corpus(write_text(Path('text'), size)).cooccurrence_graph


def generate_words(size):
    return [f'w{index}' for index in range(size)]


def create_word_embedding(size):
    space = wpm.ProductSpace(SIGNATURE, learnable=False)
    return wpm.WordEmbedding(
        generate_words(size), sample_points(space, size), space, torch.full((5,), 0.2)
    )


def to_keyed_vectors(words):
    """The vectors whose cosines are those of `words`, which has equal weights."""
    from gensim.models import KeyedVectors

    vectors = KeyedVectors(DIM)
    vectors.add_vectors(words.words, words.space.logmap0(words.points).numpy())
    return vectors


@add_case('WordEmbedding.from_model', '', 'words', 200, 30_000)
def benchmark_from_model(size):
    model, words = wpm.nn.SkipGram(size, SIGNATURE, 'free'), generate_words(size)
    yield lambda: wpm.WordEmbedding.from_model(model, words)


@add_case('WordEmbedding.similarity', 'one pair', 'words', 200, 30_000, power=0)
def benchmark_similarity(size):
    words = create_word_embedding(size)
    yield lambda: words.similarity('w1', 'w2')
    vectors = to_keyed_vectors(words)
    yield Run('gensim', lambda: vectors.similarity('w1', 'w2'))


@add_case('WordEmbedding.most_similar', '', 'words', 200, 30_000)
def benchmark_most_similar(size):
    words = create_word_embedding(size)
    yield lambda: [score for _, score in words.most_similar('w1')]
    vectors = to_keyed_vectors(words)
    yield Run('gensim', lambda: [score for _, score in vectors.most_similar('w1')])


@add_case('WordEmbedding.most_similar', 'by distance', 'words', 200, 30_000)
def benchmark_most_similar_by_distance(size):
    words, peer = create_word_embedding(size), GramSpace(SIGNATURE)
    yield lambda: [score for _, score in words.most_similar('w0', measure='distance')]
    find_nearest = create_inference_call(
        lambda x: (-peer.cdist(x[:1], x[1:], words.weight)[0]).topk(10)[0], words.points
    )
    yield Run('Gram form', find_nearest)


@add_case('WordEmbedding.save', '', 'words', 200, 30_000)
def benchmark_save(size):
    words = create_word_embedding(size)
    yield lambda: words.save('ours')
    vectors = to_keyed_vectors(words)
    yield Run('gensim', lambda: vectors.save('peer'), None)


@add_case('WordEmbedding.load', '', 'words', 200, 30_000)
def benchmark_load(size):
    words = create_word_embedding(size)
    words.save('ours')
    yield lambda: len(wpm.WordEmbedding.load('ours'))
    vectors = to_keyed_vectors(words)
    vectors.save('peer')
    yield Run('gensim', lambda: len(vectors.load('peer')))


@add_case('word_similarity WordEmbedding.similarities', '', 'pairs', 350, 3_000)
def benchmark_word_similarity(size):
    words, scores = create_word_embedding(2 * size), torch.rand(size).tolist()
    pairs = list(zip(words.words[:size], words.words[size:], scores, strict=True))
    yield lambda: wpm.metrics.word_similarity(words, pairs).rho
    compute_similarity = to_keyed_vectors(words).similarity
    yield Run(
        'gensim',
        lambda: spearmanr([compute_similarity(a, b) for a, b, _ in pairs], scores).statistic,
    )
