"""Files saved by released versions give the values that they gave then. Damaged files raise."""

import random
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import torch_geometric_wpm as wpm

RELEASED = Path(__file__).parent / 'fixtures' / '0.2.0'


@pytest.fixture(scope='module')
def expected():
    return torch.load(RELEASED / 'expected.pt', weights_only=True)


def assert_is_released_embedding(emb, expected):
    assert_close(emb.points, expected['graph.wpm']['points'])
    assert_close(emb.dist(torch.arange(39), torch.arange(1, 40)), expected['graph.wpm']['dist'])
    assert_close(emb.dist('node 0', 'node 1'), expected['graph.wpm']['dist'][0])
    assert emb.node_names == [f'node {i}' for i in range(40)]
    assert (str(emb.space.signature), emb.weighting, emb.estimated) == ('H2 x S1', 'gate', False)
    assert emb.weight.tolist() == pytest.approx([0.9612, 0.0388], abs=1e-4)
    assert emb.share.tolist() == pytest.approx([0.964, 0.036], abs=1e-3)
    assert (emb.distortion, emb.mean_average_precision) == pytest.approx((0.0346, 1), abs=1e-4)
    assert list(emb.trials) == [('H2 x S1', 2, 0.03608742016248214, 8)]


def test_an_embedding_loads_and_can_be_saved_again(expected, tmp_path):
    emb = wpm.Embedding.load(RELEASED / 'graph.wpm')
    assert_is_released_embedding(emb, expected)
    emb.save(tmp_path / 'graph.wpm')
    assert_is_released_embedding(wpm.Embedding.load(tmp_path / 'graph.wpm'), expected)


@pytest.mark.parametrize('directory', ['.', '~'])
def test_a_checkpoint_resumes(directory, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('HOME', str(tmp_path))
    shutil.copyfile(RELEASED / 'embed.checkpoint', 'embed.checkpoint')
    data = wpm.datasets.ring_of_trees()
    data.node_names = [f'node {i}' for i in range(40)]
    options = {'effort': 0.1, 'checkpoint': f'{directory}/embed.checkpoint'}
    # A run that ignored the file could reproduce the points, but would not detect another seed.
    with pytest.raises(ValueError, match='checkpoint'):
        wpm.embed(data, 'H2 x S1', seed=1, **options)
    assert_is_released_embedding(wpm.embed(data, 'H2 x S1', **options), expected)


def test_a_word_embedding_loads(expected):
    words = wpm.WordEmbedding.load(RELEASED / 'words.wpm')
    assert words.words == ['the', 'sat', 'on', 'cat', 'mat', 'and', 'dog', 'rug']
    assert words.similarity('cat', 'dog') == pytest.approx(expected['words.wpm'].item(), abs=1e-6)


@pytest.mark.parametrize(
    ('name', 'arguments'),
    [
        ('ProductGCN', (8, 'H3 x S3 x E2', 2, 4)),
        ('ProductRotH', (40, 3, 'H4 x S4')),
        ('HyperML', (40, 40, '(H4)^2')),
    ],
)
def test_a_state_dict_loads(name, arguments, expected):
    source, target = edge_index = expected['edge_index']
    inputs = {
        'ProductGCN': (expected['x'], edge_index),
        'ProductRotH': (source, source % 3, target),
        'HyperML': (source, target),
    }
    model = getattr(wpm.nn, name)(*arguments).eval()
    model.load_state_dict(torch.load(RELEASED / f'{name}.pt', weights_only=True))
    assert_close(model(*inputs[name]), expected[f'{name}.pt'])


def load_embedding(path):
    emb = wpm.Embedding.load(path)
    return repr(emb), emb.points.tolist(), emb.edge_index.tolist()


def load_words(path):
    words = wpm.WordEmbedding.load(path)
    return repr(words), words.words, words.points.tolist()


@pytest.mark.parametrize(
    ('name', 'load'), [('graph.wpm', load_embedding), ('words.wpm', load_words)]
)
def test_truncation_and_bit_flips_raise_or_change_nothing(name, load, tmp_path):
    original, expected = (RELEASED / name).read_bytes(), load(RELEASED / name)
    rng, path = random.Random(0), tmp_path / 'damaged'
    for position in rng.sample(range(len(original)), 400):
        flipped = bytearray(original)
        flipped[position] ^= 1 << rng.randrange(8)
        for content in flipped, original[:position]:
            path.write_bytes(content)
            try:
                actual = load(path)
            except ValueError as error:
                assert str(path) in str(error)
            else:
                assert actual == expected
