import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..geometry import ProductSpace
from ..geometry.summary import compute_factor_shares, format_factor_table
from ..metrics.recommendation import held_out_ranking
from ..nn.models._chordal import compute_user_vectors
from ..nn.models.hyper_ml import HyperML
from ..training import reset_torch_modes
from ..utils.archive import PathLike, load_archive, save_archive, wrap_load_errors
from ..utils.name_table import NameTable
from ..utils.queries import top_k
from ..utils.validation import check_integer
from .interactions import load_interactions, remove_training_pairs
from .objective import Objective

_KIND, _VERSION = 'recommender', 1
_FOLD_IN_ITERATIONS, _SUMMARY_PAIRS = 15, 4096

Name = str | int
ScoredNames = list[tuple[str, float]]


class RecommenderScore(NamedTuple):
    r"""The result of :meth:`Recommender.evaluate`: the hit ratio and the NDCG at :math:`k` of the
    :obj:`ranked_count` test pairs that :meth:`Recommender.recommend` could return. Of the others,
    :obj:`unknown_count` have an unknown name, and :obj:`duplicate_count` are training pairs."""

    hit_ratio: float
    ndcg: float
    ranked_count: int
    unknown_count: int
    duplicate_count: int


@dataclasses.dataclass
class _Cache:
    """What queries compute from the model, with the `state` of the model that it is valid for."""

    state: list[Any]
    user_vectors: Tensor
    item_vectors: Tensor
    item_directions: Tensor | None = None
    objective: Objective | None = None


class Recommender:
    r"""Recommends items by name: what :func:`fit_recommender` returns.

    Lists are :obj:`[(name, score), ...]`, the best first, and are shorter than :obj:`k` if too few
    items remain. An integer stands for the name that spells it. An unknown name raises a
    :class:`KeyError` that suggests close names.

    Args:
        model (HyperML): A model with :obj:`distance='chordal'`, after its :obj:`set_graph`.
        users ([str]): The name of each user.
        items ([str]): The name of each item.
        regularization (float): That of the training, which new users get too.
    """

    def __init__(
        self, model: HyperML, users: Iterable[str], items: Iterable[str], regularization: float
    ) -> None:
        if model.distance != 'chordal':
            raise ValueError(f"'model' must have distance='chordal', got {model}")
        self.model, self.regularization = model.eval(), regularization
        self.users = users if isinstance(users, NameTable) else NameTable(users, 'user')
        self.items = items if isinstance(items, NameTable) else NameTable(items, 'item')
        if (len(self.users), len(self.items)) != (model.num_users, model.num_items):
            raise ValueError(
                f'{len(self.users)} user names and {len(self.items)} item names do not fit {model}'
            )
        self._cache: _Cache | None = None

    def recommend(self, user: Name, k: int = 10, exclude_known: bool = True) -> ScoredNames:
        r"""The :obj:`k` best items for a user, without those that the user already has unless
        :obj:`exclude_known` is :obj:`False`."""
        index, cache, seen = self.users.get_index(user), self._get_cache(), self.model.seen_items
        start, stop = seen.offsets[index : index + 2].tolist() if exclude_known else (0, 0)
        return self._select_top(
            cache.item_vectors, cache.user_vectors[index], k, seen.item[start:stop]
        )

    def recommend_batch(
        self, users: Iterable[Name] | None = None, k: int = 10, exclude_known: bool = True
    ) -> list[ScoredNames]:
        r"""The result of :meth:`recommend` for each of :obj:`users`, by default all of them."""
        check_integer('k', k, 1)
        cache, item_count = self._get_cache(), len(self.items)
        index = self._get_indices(self.users, self.users if users is None else users)
        seen = self.model.seen_items if exclude_known else None

        def score_rows(rows: slice) -> Tensor:
            return cache.user_vectors[index[rows]] @ cache.item_vectors.T

        with reset_torch_modes():
            dim = self.model.space.dim
            scores, items = top_k(score_rows, index, item_count, min(k, item_count), seen, dim=dim)
        return list(map(self.items.label_scores, scores.cpu(), items.cpu()))

    def recommend_for_items(
        self, items: Iterable[Name], k: int = 10, exclude_known: bool = True
    ) -> ScoredNames:
        r"""The :obj:`k` best items for a new user who has :obj:`items`. It fits a point for that
        user with the training loss, and changes nothing in the model. Without items, the result
        is the items that are popular with everyone."""
        cache, model = self._get_cache(), self.model
        item = self._get_indices(self.items, items).unique()
        with reset_torch_modes():
            if cache.objective is None:
                cache.objective = Objective(model, self.regularization)
            vector = _fit_user_vector(cache.objective, cache.item_vectors, item.clone())
        return self._select_top(cache.item_vectors, vector, k, item if exclude_known else item[:0])

    def find_similar_items(self, item: Name, k: int = 10) -> ScoredNames:
        r"""The :obj:`k` other items whose direction from the origin is closest to that of
        :obj:`item`, with the cosine of the angle. Distances would favour rare items, which all lie
        near the origin."""
        index, cache, model = self._get_indices(self.items, [item]), self._get_cache(), self.model
        if cache.item_directions is None:
            tangent = model.space.layout.scale(model.item_emb.weight.detach(), model.weight.sqrt())
            cache.item_directions = F.normalize(tangent, dim=1)
        return self._select_top(cache.item_directions, cache.item_directions[index][0], k, index)

    def evaluate(self, test: Any, k: int = 10) -> RecommenderScore:
        r"""Ranks the item of each distinct test pair among all items that its user does not have.
        A hit is a pair that :meth:`recommend` would return.

        Args:
            test: The pairs, in any form that :func:`fit_recommender` takes. They are matched by
                name. Training pairs, and pairs with an unknown name, are counted but not ranked.
            k (int, optional): The last rank that counts. (default: :obj:`10`)
        """
        with reset_torch_modes():
            data, seen = load_interactions(test), self.model.seen_items
            matched = data.renumber(self.users, self.items)
            pairs = remove_training_pairs(matched, seen, 'test')
            known = seen.to_edge_index()
            ranking = held_out_ranking(self.model.score_items, pairs, known=known, k=k)
        ranked_count, matched_count = pairs.size(1), matched.size(1)
        unknown_count = data.pairs.size(1) - matched_count
        return RecommenderScore(*ranking, ranked_count, unknown_count, matched_count - ranked_count)

    def _get_indices(self, table: NameTable, names: Iterable[Name]) -> Tensor:
        names = names.tolist() if isinstance(names, Tensor) else names
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise TypeError(f'Expected a list of {table.noun} names, got {names!r}')
        device = self.model.item_emb.weight.device
        return torch.tensor(list(map(table.get_index, names)), dtype=torch.long, device=device)

    def _select_top(self, vectors: Tensor, query: Tensor, k: int, excluded: Tensor) -> ScoredNames:
        check_integer('k', k, 1)
        # With `out`, autocast does not round the product.
        scores = torch.mv(vectors, query, out=query.new_empty(len(vectors)))
        scores.index_fill_(0, excluded, -torch.inf)
        return self.items.label_scores(*scores.topk(min(k, len(scores) - len(excluded))))

    def _get_cache(self) -> _Cache:
        # Fused optimisers do not increment version counters, so the first row is compared too.
        model = self.model
        state: list[Any] = [(p.data_ptr(), p._version) for p in model.parameters()]
        state += model.item_emb.weight[0].tolist(), id(model.seen_items)
        if (cache := self._cache) is None or cache.state != state:
            with reset_torch_modes():
                cache = self._cache = _Cache(state, *model.compute_vectors())
        return cache

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), '_cache': None}

    def save(self, path: PathLike) -> None:
        r"""Writes a file that :meth:`load` reads, with the names and the training pairs. An
        existing file is replaced atomically."""
        model = self.model
        fields = {
            'signature': str(model.space.signature),
            'learnable': model.space.learnable,
            'weighting': model.factor_weights.weighting,
            'regularization': self.regularization,
        }
        tensors = {f'model.{name}': tensor for name, tensor in model.state_dict().items()}
        tensors |= {'users': self.users.to_tensor(), 'items': self.items.to_tensor()}
        tensors['pairs'] = model.seen_items.to_edge_index().int()
        save_archive(path, _KIND, _VERSION, fields, tensors)

    @classmethod
    def load(cls, path: PathLike) -> 'Recommender':
        r"""Reads a file that :meth:`save` wrote, onto the CPU. Nothing in it is unpickled."""
        with reset_torch_modes(), torch.random.fork_rng(devices=[]):
            fields, tensors = load_archive(path, _KIND, _VERSION)
            with wrap_load_errors(path):
                users = NameTable.from_tensor(tensors.pop('users'), 'user')
                items = NameTable.from_tensor(tensors.pop('items'), 'item')
                space = ProductSpace(fields['signature'], learnable=fields['learnable'])
                model = HyperML(
                    len(users), len(items), space, fields['weighting'], distance='chordal'
                )
                model.to(tensors['model.user_emb.weight'].dtype).set_graph(tensors.pop('pairs'))
                model.load_state_dict({k.removeprefix('model.'): t for k, t in tensors.items()})
                return cls(model, users, items, float(fields['regularization']))

    @torch.no_grad()
    def __repr__(self) -> str:
        model, space = self.model, self.model.space
        pairs = model.seen_items.to_edge_index()
        user, item = pairs[:, :: pairs.size(1) // _SUMMARY_PAIRS + 1]
        points = space.expmap0(model.user_emb(user)), space.expmap0(model.item_emb(item))
        shares = compute_factor_shares(model.weight * space.factor_dist2(*points), space.p)
        title = (
            f'Recommender of {len(self.items):,} items to {len(self.users):,} users in '
            f'{space.signature}, from {pairs.size(1):,} interactions, with regularization '
            f'{self.regularization:.3g}'
        )
        return '\n'.join([title, *format_factor_table(space, model.weight, shares)])


def _fit_user_vector(objective: Objective, item_vectors: Tensor, item: Tensor) -> Tensor:
    """Minimises the training loss of a user with the distinct items `item`, for fixed items."""
    space, weight = objective.model.space, objective.model.weight
    tangent = item_vectors.new_zeros(1, space.dim, requires_grad=True)
    batch = objective.build_batch(1, torch.zeros_like(item), item, offset=0.5)
    item_vectors = item_vectors[batch.items]
    optimizer = torch.optim.LBFGS(
        [tangent], max_iter=_FOLD_IN_ITERATIONS, line_search_fn='strong_wolfe'
    )

    def compute_loss() -> Tensor:
        loss = objective.compute_user_loss(batch, tangent, item_vectors, weight)
        (tangent.grad,) = torch.autograd.grad(loss, tangent)
        return loss.detach()

    optimizer.step(compute_loss)
    return compute_user_vectors(tangent, space, weight)[0]
