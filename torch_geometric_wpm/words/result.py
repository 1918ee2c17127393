import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from ..geometry import ProductSpace
from ..geometry.summary import compute_factor_shares, format_factor_table, format_space_name
from ..nn.models.skip_gram import SkipGram
from ..utils.archive import PathLike, load_archive, save_archive, wrap_load_errors
from ..utils.name_table import NameTable
from ..utils.validation import check_choice, check_integer

Measure = Literal['cosine', 'distance']
_MEASURES = get_args(Measure)

_KIND, _VERSION = 'word embedding', 1


class WordEmbedding:
    r"""Words as points of a weighted product space: what :func:`embed_words` returns.
    :obj:`'cat' in words` tells whether a word is known, and :obj:`words['cat']` is its point.

    Words are compared by one of two measures, and higher is more similar. :obj:`'cosine'` is the
    cosine of the weighted angle between them at the origin. :obj:`'distance'` is their negated
    distance, which also depends on word frequency.

    :obj:`points` and :obj:`weight` may be replaced, or edited in place. Cosines are cached, and
    miss only the writes that torch itself does not track: through :obj:`.data` or a NumPy view.

    Args:
        words ([str]): The vocabulary.
        points (torch.Tensor): The points, of shape :obj:`[len(words), dim]`.
        space (ProductSpace): Their space.
        weight (torch.Tensor): The weight of each factor.
    """

    def __init__(
        self, words: Sequence[str], points: Tensor, space: ProductSpace, weight: Tensor
    ) -> None:
        self.words = list(words)
        self.points = points
        self.space = space
        self.weight = weight
        self._cache: tuple[Tensor, tuple[Any, ...], Tensor] | None = None
        self._table = self._build_table()

    def _build_table(self) -> NameTable:
        """Checks that the attributes are consistent, and returns the table of the words."""
        points, space, weight = self.points, self.space, self.weight
        table = NameTable(self.words, 'word')
        for name, values in ('points', points), ('weight', weight):
            if not isinstance(values, Tensor) or not values.is_floating_point():
                raise TypeError(f"'{name}' must be a tensor of floats")
            if values.numel() and not all(map(math.isfinite, values.detach().aminmax())):
                raise ValueError(f"'{name}' must be finite")
        if points.shape != (len(table), space.dim):
            raise ValueError(
                f'{len(table)} words do not match '
                f'points of shape {list(points.shape)} in {space.signature}'
            )
        if weight.shape != (space.num_factors,) or (weight < 0).any():
            raise ValueError(
                f"'weight' must have one number for each factor of {space.signature}, none "
                f'negative, got {weight.tolist()}'
            )
        return table

    @classmethod
    @torch.inference_mode(False)
    @torch.no_grad()
    def from_model(cls, model: SkipGram, words: Sequence[str]) -> 'WordEmbedding':
        r"""The word points of a trained model, moved rigidly so that their centre is the origin."""
        space = copy.deepcopy(model.space).requires_grad_(False)
        centre = space.expmap0(model.word_emb.weight.mean(0))
        return cls(words, space.mobius_add(-centre, model.word_points()), space, model.weight)

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and word in self._table

    def __getitem__(self, word: str) -> Tensor:
        return self.points[self.index(word)]

    def index(self, word: str) -> int:
        r"""The row of a word in :obj:`points`."""
        if word not in self:
            raise KeyError(
                f'{word!r} is not among the {len(self):,} words, which exclude those rarer than '
                f"'min_count'{self._table.format_suggestions(str(word))}"
            )
        return self._table.get_index(word)

    def similarity(self, first: str, second: str, measure: Measure = 'cosine') -> float:
        r"""The similarity of two words, by :obj:`'cosine'` or :obj:`'distance'`."""
        if measure != 'cosine':
            return float(self.similarities([(first, second)], measure))
        unit_vectors = self._get_unit_vectors()
        return unit_vectors[self.index(first)].dot(unit_vectors[self.index(second)]).item()

    @torch.no_grad()
    def similarities(self, pairs: Iterable[tuple[str, str]], measure: Measure = 'cosine') -> Tensor:
        r"""The :meth:`similarity` of each pair of words."""
        check_choice('measure', measure, _MEASURES)
        pairs = list(pairs)
        # A word of two letters would be unpacked as a pair of one-letter words.
        if pairs and isinstance(pairs[0], str):
            raise TypeError(f"'pairs' must contain pairs of words, got the string {pairs[0]!r}")
        rows = [self.index(word) for first, second in pairs for word in (first, second)]
        edge_index = torch.tensor(rows, dtype=torch.long, device=self.points.device).view(-1, 2).T
        if measure == 'distance':
            return -self.space.edge_dist(self.points, self.points, edge_index, self.weight)
        unit_vectors = self._get_unit_vectors()
        return torch.linalg.vecdot(*(unit_vectors.index_select(0, rows) for rows in edge_index))

    def most_similar(
        self, word: str, k: int = 10, measure: Measure = 'cosine'
    ) -> list[tuple[str, float]]:
        r"""Up to :obj:`k` other words and their :meth:`similarity`, the most similar first."""
        check_integer('k', k, 1)
        check_choice('measure', measure, _MEASURES)
        if measure == 'cosine':
            unit_vectors = self._get_unit_vectors()
            scores = unit_vectors @ unit_vectors[self.index(word)]
        else:
            dist = self.space.cdist(self[word].unsqueeze(0), self.points, self.weight)
            scores = -dist[0].detach()
        scores[self.index(word)] = -torch.inf
        top_scores, ids = scores.topk(min(k, len(self) - 1))
        return list(
            zip(map(self.words.__getitem__, ids.tolist()), top_scores.tolist(), strict=True)
        )

    def _get_unit_vectors(self) -> Tensor:
        points, space = self.points, self.space
        # An inference tensor has no version counter, so its cache entry must never match.
        version = object() if points.is_inference() else points._version
        factors = self.weight, space.initial_curvature, space.log_scale
        state = points.data_ptr(), version, space.dims, [values.tolist() for values in factors]
        cache = self._cache
        if cache is None or cache[0] is not points or cache[1] != state:
            tangent = space.logmap0(points.detach(), curvature=space.curvature.detach())
            scaled = space.layout.scale(tangent, self.weight.detach().to(tangent).sqrt())
            cache = self._cache = points, state, F.normalize(scaled, dim=1)
        return cache[2]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), '_cache': None}

    def save(self, path: PathLike) -> None:
        r"""Writes a file that :meth:`load` reads. An existing file is replaced atomically."""
        self._build_table()
        fields = {'words': self.words, 'signature': str(self.space.signature), 'p': self.space.p}
        tensors = {'points': self.points, 'weight': self.weight, 'curvature': self.space.curvature}
        save_archive(path, _KIND, _VERSION, fields, tensors)

    @classmethod
    @torch.inference_mode(False)
    def load(cls, path: PathLike) -> 'WordEmbedding':
        r"""Reads a file that :meth:`save` wrote, onto the CPU. Nothing in it is unpickled."""
        fields, tensors = load_archive(path, _KIND, _VERSION)
        with wrap_load_errors(path):
            if not isinstance(fields['words'], list):
                raise TypeError("'words' is not a list")
            space = ProductSpace(
                fields['signature'], tensors['curvature'], learnable=False, p=fields['p']
            )
            return cls(fields['words'], tensors['points'], space, tensors['weight'])

    @torch.no_grad()
    def __repr__(self) -> str:
        space = self.space
        weighted_dist2 = self.weight * space.factor_dist2(self.points, self.points.roll(1, 0))
        space_name = format_space_name(space.signature, space.p)
        title = f'WordEmbedding of {len(self):,} words in {space_name}'
        shares = compute_factor_shares(weighted_dist2, space.p)
        return '\n'.join([title, *format_factor_table(space, self.weight, shares)])
