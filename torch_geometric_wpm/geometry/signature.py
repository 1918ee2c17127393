"""The factors of a product space, and the coordinate range of each."""

import itertools
import re
from dataclasses import dataclass

MAX_DIM = 65_536
CURVATURE_SIGN = {'H': -1.0, 'S': 1.0, 'E': 0.0}

_TOKEN = re.compile(r'(?P<kind>[HSE])\^?(?P<dim>[0-9]+)|\^\s*(?P<power>[0-9]+)|\S', re.IGNORECASE)


@dataclass(frozen=True)
class Signature:
    r"""The kind (:obj:`'H'`, :obj:`'S'` or :obj:`'E'`) and the dimension of each factor.

    Args:
        kinds (tuple[str]): The kinds.
        dims (tuple[int]): The dimensions.
    """

    kinds: tuple[str, ...]
    dims: tuple[int, ...]

    def __post_init__(self) -> None:
        if not self.kinds or len(self.kinds) != len(self.dims):
            raise ValueError('a signature needs at least one factor, and a dimension for each')
        if not set(self.kinds) <= set(CURVATURE_SIGN):
            raise ValueError(f'every kind must be H, S or E, got {self.kinds}')
        if min(self.dims) < 1:
            raise ValueError(f'every factor needs a dimension of at least 1, got {min(self.dims)}')
        _check_total_dim(sum(self.dims))

    @classmethod
    def parse(cls, text: str) -> 'Signature':
        r"""Parses a signature such as :obj:`'H5 x S5 x E6'` or :obj:`'(H10)^3 x (S10)^2'`."""
        if not isinstance(text, str):
            raise TypeError(f"A signature is a string such as 'H5 x S5', got {text!r}")
        try:
            kinds, dims = zip(*_parse_factors(text), strict=True)
            return cls(kinds, dims)
        except ValueError as error:
            raise ValueError(
                f'Malformed signature {text!r}: {error}. Join H (hyperbolic), S (spherical) and '
                "E (Euclidean) factors with 'x', as in 'H5 x S5' or '(H2)^5'"
            ) from None

    @property
    def bounds(self) -> tuple[int, ...]:
        """The start index of each factor's coordinates, followed by the total dimension."""
        return (0, *itertools.accumulate(self.dims))

    @property
    def names(self) -> list[str]:
        """The factors, as in `['H5', 'S5']`."""
        return [f'{kind}{dim}' for kind, dim in zip(self.kinds, self.dims, strict=True)]

    def __str__(self) -> str:
        runs = [(name, len(list(run))) for name, run in itertools.groupby(self.names)]
        return ' x '.join(name if count == 1 else f'({name})^{count}' for name, count in runs)


def _parse_factors(text: str) -> list[tuple[str, int]]:
    factors: list[tuple[str, int]] = []
    group_starts: list[int] = []
    term_start: int | None = None  # The first factor of the last term; None if a term is expected.
    for token in _TOKEN.finditer(text):
        if term_start is None and token['kind']:
            term_start = len(factors)
            factors.append((token['kind'].upper(), int(token['dim'])))
        elif term_start is None and token[0] == '(':
            group_starts.append(len(factors))
        elif term_start is not None and token[0] == ')' and group_starts:
            term_start = group_starts.pop()
        elif term_start is not None and token[0] in 'xX×*':
            term_start = None
        elif term_start is not None and token['power']:
            power = int(token['power'])
            if power < 1:
                raise ValueError(f'a power must be at least 1, got {power}')
            _check_total_dim(term_start + (len(factors) - term_start) * power)
            factors[term_start:] *= power
        else:
            raise ValueError(f'unexpected {token[0]!r} at position {token.start()}')
    if term_start is None or group_starts:
        raise ValueError("a ')' is missing" if term_start is not None else 'a factor is missing')
    return factors


def _check_total_dim(dim: int) -> None:
    if dim > MAX_DIM:
        raise ValueError(f'the total dimension is above the limit of {MAX_DIM}')
