from pathlib import Path

import geoopt
import pytest
import torch

import torch_geometric_wpm as wpm
from torch_geometric_wpm import WordEmbedding
from torch_geometric_wpm.utils.archive import load_archive, save_archive

WORDS = ['cat', 'dog', 'café', 'ship']
POINTS = [[0.1, 0.2, 0.3], [0.2, 0.2, 0.4], [-0.5, 0.1, -0.2], [0.3, -0.6, 0.0]]


@pytest.fixture
def words():
    space = wpm.ProductSpace('H2 x S1', [-0.5, 2.0], p=1)
    return WordEmbedding(WORDS, torch.tensor(POINTS), space, torch.tensor([0.75, 0.25]))


def test_both_measures_agree_with_geoopt(words):
    factors = geoopt.Stereographic(-0.5), geoopt.Stereographic(2.0)
    parts = list(zip(factors, words.points.split([2, 1], 1), words.weight.sqrt(), strict=True))
    dist = sum(scale * factor.dist(x[0], x) for factor, x, scale in parts)
    tangent = torch.cat([scale * factor.logmap0(x) for factor, x, scale in parts], dim=1)
    cosine = torch.cosine_similarity(tangent[:1], tangent)
    for measure, expected in ('distance', -dist), ('cosine', cosine):
        actual = [words.similarity('cat', word, measure) for word in WORDS]
        assert actual == pytest.approx(expected.tolist(), abs=1e-5)
        pairs = (('cat', word) for word in WORDS)
        assert words.similarities(pairs, measure).tolist() == pytest.approx(actual, abs=1e-6)
        assert words.similarities([], measure).shape == (0,)
        others, scores = zip(*words.most_similar('cat', measure=measure), strict=True)
        assert list(others) == [WORDS[i] for i in expected.argsort(descending=True)[1:]]
        assert scores == pytest.approx(sorted(actual[1:], reverse=True))


def test_shares_follow_the_norm():
    space = wpm.ProductSpace('E1 x E1', p=1)
    words = WordEmbedding(['a', 'b'], torch.tensor([[0.0, 0], [3, 1]]), space, torch.ones(2))
    assert [line.split()[-1] for line in repr(words).splitlines()[2:]] == ['75.0%', '25.0%']


def test_centring_a_model_keeps_its_distances():
    model = wpm.nn.SkipGram(4, 'H2 x S2', 'uniform')
    words, points = WordEmbedding.from_model(model, WORDS), model.word_points()
    expected = model.space.cdist(points, points)
    torch.testing.assert_close(words.space.cdist(words.points, words.points), expected)
    assert words.points.mean(0).norm() < 0.1 * points.mean(0).norm()


def test_unknown_words_and_bad_arguments(words):
    assert 'cat' in words and 'Cat' not in words
    with pytest.raises(KeyError, match=r"'Cat' is not among the 4 words.*Did you mean 'cat'"):
        words.similarity('dog', 'Cat')
    with pytest.raises(KeyError, match='zebra'):
        words.most_similar('zebra')
    with pytest.raises(ValueError, match='measure'):
        words.similarity('cat', 'dog', 'angle')
    with pytest.raises(ValueError, match='more than once'):
        WordEmbedding(['a'] * 4, words.points, words.space, words.weight)


def test_saved_files_and_version_1_files_load(words, tmp_path):
    words.save(tmp_path / 'words')
    for path in tmp_path / 'words', Path(__file__).with_name('version_1.words'):
        loaded = WordEmbedding.load(path)
        assert loaded.words == WORDS and repr(loaded) == repr(words)
        assert loaded.most_similar('dog', 3, 'distance') == words.most_similar('dog', 3, 'distance')

    (tmp_path / 'truncated').write_bytes((tmp_path / 'words').read_bytes()[:-40])
    with pytest.raises(ValueError, match='truncated'):
        WordEmbedding.load(tmp_path / 'truncated')


@pytest.mark.parametrize('inference', [False, True])
def test_edits_invalidate_the_cosine_cache(words, inference):
    with torch.inference_mode(inference):
        words.points = words.points.clone()
        for edit in [
            lambda: words['dog'].neg_(),
            lambda: setattr(words, 'points', words.points.flip(0)),
            lambda: words.weight.copy_(words.weight.flip(0)),
            lambda: words.space.log_scale.data.sub_(1),
        ]:
            before = words.most_similar('cat')
            edit()
            uncached = WordEmbedding(WORDS, words.points, words.space, words.weight)
            assert words.most_similar('cat') == uncached.most_similar('cat') != before


@pytest.mark.parametrize(
    'changes',
    [
        {'words': 'abcd'},
        {'words': [1, 2, 3, 4]},
        {'words': WORDS[:3]},
        {'signature': 'H3'},
        {'signature': None},
        {'p': 'two'},
        {'points': torch.zeros(4, 3, dtype=torch.long)},
        {'points': torch.full((4, 3), torch.nan)},
        {'weight': torch.ones(3)},
        {'weight': torch.tensor([2.0, -1.0])},
        {'curvature': torch.ones(2)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_inconsistent_files_are_rejected(words, changes, tmp_path):
    words.save(tmp_path / 'words')
    parts = load_archive(tmp_path / 'words', 'word embedding', 1)
    changed = [{name: changes.get(name, part[name]) for name in part} for part in parts]
    save_archive(tmp_path / 'words', 'word embedding', 1, *changed)
    with pytest.raises(ValueError, match="words' is damaged"):
        WordEmbedding.load(tmp_path / 'words')


@pytest.mark.parametrize(
    ('kind', 'version', 'message'),
    [
        ('embedding', 1, 'holds'),
        ('word embedding', 2, 'upgrade'),
        ('word embedding', 1, 'is missing'),
    ],
)
def test_foreign_newer_and_incomplete_files_are_rejected(kind, version, message, tmp_path):
    save_archive(tmp_path / 'words', kind, version, {}, {})
    with pytest.raises(ValueError, match=message):
        WordEmbedding.load(tmp_path / 'words')


def test_what_is_saved_can_be_loaded(tmp_path):
    words = WordEmbedding.from_model(wpm.nn.SkipGram(1, 'H2', 'free').bfloat16(), ['only'])
    words.save(tmp_path / 'words')
    words.points[0] = torch.nan
    with pytest.raises(ValueError, match='finite'):
        words.save(tmp_path / 'words')
    loaded = WordEmbedding.load(tmp_path / 'words')
    assert loaded.words == ['only'] and loaded.most_similar('only') == []


def test_an_integer_is_neither_a_word_nor_an_index(words):
    digits = WordEmbedding(['3', '2', '1', '0'], words.points, words.space, words.weight)
    assert 1 not in digits and digits.index('1') == 2
    for call in digits.__getitem__, digits.most_similar, lambda key: digits.similarity(key, '2'):
        with pytest.raises(KeyError, match="Did you mean '1'"):
            call(1)


@pytest.mark.parametrize('measure', ['cosine', 'distance'])
def test_top_k_beyond_the_vocabulary_is_not_padded(words, measure):
    neighbours = [word for word, _ in words.most_similar('cat', 100, measure)]
    assert sorted(neighbours) == ['café', 'dog', 'ship']


def test_a_word_is_not_unpacked_as_a_pair_of_letters(words):
    letters = WordEmbedding(['a', 't', 'at', 'ta'], words.points, words.space, words.weight)
    with pytest.raises(TypeError, match='pairs of words'):
        letters.similarities(('at', 'ta'))


def test_paths_may_start_with_the_home_directory(words, tmp_path, monkeypatch):
    monkeypatch.setenv('HOME', str(tmp_path))
    words.save('~/words')
    assert (tmp_path / 'words').is_file() and WordEmbedding.load('~/words').words == WORDS
    (tmp_path / 'text').write_text('a b b')
    assert wpm.words.Corpus('~/text', min_count=1).words == ['b', 'a']
