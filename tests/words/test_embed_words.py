import math
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

import torch_geometric_wpm as wpm
from torch_geometric_wpm.ops.cpu import launch
from torch_geometric_wpm.words import Corpus, api


def assert_neighbours_share_topics(words):
    for measure in 'cosine', 'distance':
        neighbours = [
            (word, other) for word in words for other, _ in words.most_similar(word, 7, measure)
        ]
        assert sum(word[0] == other[0] for word, other in neighbours) > 0.9 * len(neighbours)


@pytest.mark.parametrize(
    ('signature', 'options'),
    [
        ('(H3)^2', {}),
        ('H2 x S2 x E2', {'weighting': 'free'}),
        ('E6', {'weighting': 'uniform', 'window': 40, 'num_negatives': 1}),
        ('(H3)^2', {'p': 1}),
        ('(E3)^2', {'p': math.inf}),
        (wpm.ProductSpace('H3 x S3', learnable=False), {'weighting': 'uniform'}),
    ],
)
def test_words_of_a_topic_are_neighbours(corpus_file, signature, options):
    words = wpm.embed_words(corpus_file, signature, progress=False, **options)
    assert len(words) == 32 and words.space.p == options.get('p', 2)
    assert words.space.check_point_on_manifold(words.points)
    assert words.weight.sum().item() == pytest.approx(1)
    assert_neighbours_share_topics(words)


def test_the_reference_backend_launches_no_kernel(sentences, monkeypatch, threads):
    threads(1)
    options = {'weighting': 'free', 'epochs': 2, 'lr': 0.05, 'subsample': 0, 'progress': False}
    expected = wpm.embed_words(sentences[:20], '(H3)^2', **options)
    monkeypatch.setattr(launch.Kernel, 'pack_arguments', None)
    with wpm.use_backend('reference'):
        actual = wpm.embed_words(sentences[:20], '(H3)^2', **options)
    torch.testing.assert_close(actual.points, expected.points, rtol=0, atol=1e-3)


def test_two_threads(corpus_file, threads):
    threads(2)
    assert_neighbours_share_topics(
        wpm.embed_words(corpus_file, '(H3)^2', weighting='free', progress=False)
    )


def test_the_seed_alone_fixes_the_result(corpus_file, sentences, threads):
    threads(1)
    state = torch.get_rng_state()
    first = wpm.embed_words(str(corpus_file), '(H2)^2', epochs=2, progress=False)
    assert torch.get_rng_state().equal(state)
    with torch.inference_mode():
        repeated = wpm.embed_words(Corpus(sentences), '(H2)^2', epochs=2, progress=False)
    other = wpm.embed_words(sentences, '(H2)^2', epochs=2, seed=1, progress=False)
    assert first.points.equal(repeated.points) and first.weight.equal(repeated.weight)
    assert not first.points.equal(other.points)


def test_an_interrupted_run_resumes(sentences, threads, tmp_path, monkeypatch):
    threads(1)
    corpus, calls, step, stop_at = Corpus(sentences), [], api.Trainer.step, None

    def count_and_step(*arguments):
        calls.append(step(*arguments))
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return calls[-1]

    def embed_words(**options):
        return wpm.embed_words(corpus, '(H2)^2', progress=False, **options)

    monkeypatch.setattr(api.Trainer, 'step', count_and_step)
    monkeypatch.setattr(api, '_STEPS_PER_SEGMENT', 3)
    expected = embed_words()
    step_count, stop_at = len(calls), len(calls) + 5
    with pytest.raises(KeyboardInterrupt):
        embed_words(checkpoint=tmp_path / 'run')
    resumed = embed_words(checkpoint=tmp_path / 'run')
    assert step_count == 5 * corpus.num_batches and len(calls) == stop_at + step_count - 3
    assert resumed.points.equal(expected.points) and resumed.weight.equal(expected.weight)
    with pytest.raises(ValueError, match='another text or other arguments'):
        embed_words(checkpoint=tmp_path / 'run', window=2)


def test_a_copy_of_the_space_is_trained_and_progress_is_shown(corpus_file, capsys, monkeypatch):
    monkeypatch.setattr('torch_geometric_wpm.training.loop._PROGRESS_DELAY_SECONDS', 0)
    space = wpm.ProductSpace('H2 x S2', [-0.2, 0.2], p=3)
    words = wpm.embed_words(corpus_file, space)
    assert not space.log_scale.any() and words.space.log_scale.all() and words.space.p == 3
    output = capsys.readouterr().err
    assert 'Reading' in output and 'Training' in output


@pytest.mark.parametrize('weighting', ['gate', 'free', 'uniform'])
def test_a_fixed_space_keeps_its_curvature_and_p(sentences, weighting, tmp_path):
    space = wpm.ProductSpace('H2 x S2', [-0.25, 0.5], learnable=False, p=1)
    words = wpm.embed_words(sentences, space, weighting=weighting, epochs=1, progress=False)
    words.save(tmp_path / 'words')
    for result in words, wpm.WordEmbedding.load(tmp_path / 'words'):
        assert (result.space.curvature.tolist(), result.space.p) == ([-0.25, 0.5], 1)


@pytest.mark.parametrize(
    'options',
    [{'window': 0}, {'epochs': 0}, {'lr': math.nan}, {'num_negatives': 0}, {'weighting': 'x'}],
)
def test_arguments_are_checked_before_the_text_is_read(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        wpm.embed_words('no such file', 'H2', **options)


def test_contradicting_arguments(sentences):
    with pytest.raises(ValueError, match='contradicts'):
        wpm.embed_words(sentences, wpm.ProductSpace('H2'), p=1)
    with pytest.raises(ValueError, match='already read'):
        wpm.embed_words(Corpus(sentences), 'H2', min_count=2)


def test_a_text_without_pairs_is_rejected():
    with pytest.raises(ValueError, match='is empty'):
        wpm.embed_words([], 'H2', progress=False)
    with pytest.raises(ValueError, match='share a line'):
        wpm.embed_words([['one'], ['word']] * 9, '(H2)^2', progress=False)


@pytest.mark.parametrize('seed', range(6))
def test_random_spaces_settings_and_ragged_texts(seed):
    rng = random.Random(seed)
    kinds = rng.choices('HES', k=rng.choice([1, 3, 5]))
    signature = ' x '.join(f'{kind}{rng.choice([1, 2, 5, 17])}' for kind in kinds)
    curvature = [('HES'.index(kind) - 1) * rng.choice([1e-12, 0.3, 1e4]) for kind in kinds]
    space = wpm.ProductSpace(signature, curvature, p=rng.choice([1, 2, 7, math.inf]))
    vocabulary = [str(i) for i in range(rng.choice([2, 50]))]
    text = [['0', '1'], *(rng.choices(vocabulary, k=size) for size in (0, 1, 5, 300))]
    choices = {
        'weighting': ['gate', 'free', 'uniform'],
        'window': [1, np.int32(16), 300],
        'num_negatives': [1, np.int64(32)],
        'theta': [-60, 3, 200],
        'lr': [1e-6, 1.2, 1e6],
        'seed': [np.int64(1), 2**70],
    }
    options = {name: rng.choice(values) for name, values in choices.items()}
    words = wpm.embed_words(text, space, epochs=2, min_count=1, progress=False, **options)
    assert words.space.check_point_on_manifold(words.points)
    assert words.weight.sum().item() == pytest.approx(1)


def test_divergence_is_reported(sentences):
    with pytest.raises(ValueError, match="decrease 'lr'"):
        wpm.embed_words(sentences, 'E2', weighting='uniform', lr=1e38, progress=False)


def test_calls_from_threads_keep_their_seeds_and_the_global_random_state(sentences, threads):
    threads(1)
    corpus = Corpus(sentences)

    def embed_points(seed):
        return wpm.embed_words(corpus, '(H2)^2', epochs=1, seed=seed, progress=False).points

    sequential, reference = (
        [embed_points(seed) for seed in range(3)],
        torch.Generator().manual_seed(7),
    )
    torch.manual_seed(7)
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(embed_points, seed) for seed in range(3)]
    assert all(run.result().equal(expected) for run, expected in zip(runs, sequential, strict=True))
    assert torch.get_rng_state().equal(reference.get_state())


def test_a_changed_corpus_never_reaches_the_kernel(sentences):
    def embed_modified(**changes):
        corpus = Corpus(sentences)
        vars(corpus).update(changes)
        return wpm.embed_words(corpus, 'H2', weighting='uniform', progress=False)

    with pytest.raises(IndexError, match="'corpus' must hold ids from 0 to 1"):
        embed_modified(words=['a', 'b'], counts=torch.ones(2))
    with pytest.raises(ValueError, match='counts'):
        embed_modified(counts=torch.ones(1000))
    with pytest.raises(ValueError, match='one length'):
        embed_modified(_read_batches=lambda *_: [(torch.arange(30), torch.zeros(3))])


def test_requests_beyond_memory_are_rejected(monkeypatch):
    monkeypatch.setattr(psutil, 'virtual_memory', lambda: SimpleNamespace(total=10**8))
    corpus = Corpus([[str(i) for i in range(10_000)]], min_count=1)
    with pytest.raises(MemoryError, match='min_count'):
        wpm.embed_words(corpus, 'H1000', progress=False)
    with pytest.raises(MemoryError, match='window'):
        wpm.embed_words(corpus, 'H2', window=10**9, progress=False)
    with pytest.raises(MemoryError, match='window'):
        next(corpus.pairs(window=10**9))
