import random

import pytest


@pytest.fixture(scope='session')
def sentences():
    """Each sentence samples from one of four topics of eight words, 'a0' to 'd7'."""
    rng = random.Random(0)
    topics = [[f'{topic}{i}' for i in range(8)] for topic in 'abcd']
    return [rng.choices(rng.choice(topics), k=12) for _ in range(1000)]


@pytest.fixture(scope='session')
def corpus_file(sentences, tmp_path_factory):
    path = tmp_path_factory.mktemp('corpus') / 'topics.txt'
    path.write_text('\n'.join(map(' '.join, sentences)))
    return path
