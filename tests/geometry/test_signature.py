import itertools
import random

import pytest

from torch_geometric_wpm import Signature


@pytest.mark.parametrize(
    'text, names',
    [
        ('H5 x S5 x E6', 'H5 S5 E6'),
        ('(H2)^3', 'H2 H2 H2'),
        ('(H10)^2 × (S10)^2', 'H10 H10 S10 S10'),
        (' h2xs1 ', 'H2 S1'),
        ('H^2 * E^1', 'H2 E1'),
        ('E1 x ((H2)^2 x S3) ^ 2', 'E1 H2 H2 S3 H2 H2 S3'),
    ],
)
def test_parses_and_prints(text, names):
    signature = Signature.parse(text)
    assert signature.names == names.split()
    assert Signature.parse(str(signature)) == signature


def test_prints_runs_as_powers():
    assert str(Signature.parse('H2 x H2 x S1 x H2')) == '(H2)^2 x S1 x H2'


@pytest.mark.parametrize(
    'text',
    ['', 'H', 'H0', 'Q5', 'H2 x', 'x H2', 'H2 S2', '(H2', 'H2)', '()', '(H2)^0', 'H-2', 'H2.5',
     '(H2)^', 'H99999', '((H2)^60000)^60000'],
)  # fmt: skip
def test_refuses_malformed(text):
    with pytest.raises(ValueError, match='Malformed signature'):
        Signature.parse(text)


def test_refuses_other_types():
    with pytest.raises(TypeError, match='string'):
        Signature.parse(5)


def random_term(rng, depth):
    """A signature in any of its spellings, and the factors that it stands for."""
    if depth == 0 or rng.random() < 0.4:
        kind, dim = rng.choice('HSE'), rng.randint(1, 40)
        return rng.choice([kind, kind.lower()]) + rng.choice(['', '^']) + str(dim), [f'{kind}{dim}']
    texts, names = zip(
        *(random_term(rng, depth - 1) for _ in range(rng.randint(1, 3))), strict=True
    )
    text, power = rng.choice([' x ', 'x', ' × ', '*', '\tX\n']).join(texts), rng.randint(1, 3)
    return f'({text})' + (f'^{power}' if power > 1 else ''), [*itertools.chain(*names)] * power


def test_random_signatures_mean_what_they_were_made_from():
    rng = random.Random(0)
    for _ in range(1000):
        text, names = random_term(rng, 3)
        assert Signature.parse(text).names == names


def test_any_text_is_parsed_or_refused():
    rng, parsed = random.Random(0), 0
    pieces = [*'HSEx()^ 0129-.,é²٣\0', 'ſ', '9' * 5000, '(' * 5000, '^60000', '']
    for _ in range(5000):
        text = random_term(rng, 2)[0]
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(pieces) + text[at + rng.randint(0, 1) :]
        try:
            signature = Signature.parse(text)
        except ValueError as error:
            assert 'Malformed signature' in str(error)
        else:
            parsed += 1
            assert Signature.parse(str(signature)) == signature
    assert 300 < parsed < 3000
