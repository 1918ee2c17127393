"""Leave-one-out ranking for recommenders."""

import functools
from collections.abc import Callable
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..nn.models.hyper_ml import HyperML
from ..utils.queries import check_pairs, index_known_items, query_batches
from ..utils.validation import check_ids, check_integer
from ._ranks import rank_scores

_CACHED_SCORES, _MIN_BATCH_SIZE = 2**20, 256


class HeldOutRanking(NamedTuple):
    r"""The result of :func:`held_out_ranking`: the hit ratio and the NDCG at :math:`k`."""

    hit_ratio: float
    ndcg: float


@torch.no_grad()
def held_out_ranking(
    score_items: Callable[[Tensor], Tensor],
    held_out: Tensor | HeteroData,
    *,
    negatives: Tensor | None = None,
    known: Tensor | HeteroData | None = None,
    k: int = 10,
) -> HeldOutRanking:
    r"""Ranks each held-out item among its sampled :obj:`negatives`, or among all items that are
    not :obj:`known` for its user. The two protocols give figures that cannot be compared.

    .. code-block:: python

        held_out_ranking(model.score_items, split.test, negatives=split.test_negatives)
        held_out_ranking(model.score_items, split.test, known=split.train)

    A tie or a NaN counts against the held-out item. A copy of that item among its negatives is
    ignored. Without ties, the full ranking equals PyG's :obj:`LinkPredHitRatio` and
    :obj:`LinkPredNDCG` on :meth:`HyperML.recommend <torch_geometric_wpm.nn.HyperML.recommend>`.

    Args:
        score_items (callable): Gives a vector of users their scores for every item, as
            :obj:`[len(users), num_items]`. Higher must be better.
        held_out (torch.Tensor or HeteroData): Users and items, :obj:`[2, num_pairs]`. A result of
            :func:`~torch_geometric_wpm.io.read_interactions` is matched by name to :obj:`known`,
            which must then be the result for the training file.
        negatives (torch.Tensor, optional): The negative items of each pair,
            :obj:`[num_pairs, num_negatives]`. (default: all items)
        known (torch.Tensor or HeteroData, optional): The users and items to exclude,
            :obj:`[2, num_known]`. (default: :obj:`None`)
        k (int, optional): The last rank that counts. (default: :obj:`10`)
    """
    check_integer('k', k, 1)
    rank = compute_held_out_ranks(score_items, held_out, negatives, known)
    is_hit = (rank <= k).double()
    return HeldOutRanking(float(is_hit.mean()), float((is_hit / (rank + 1).log2()).mean()))


@torch.no_grad()
def compute_held_out_ranks(
    score_items: Callable[[Tensor], Tensor],
    held_out: Tensor | HeteroData,
    negatives: Tensor | None,
    known: Tensor | HeteroData | None,
) -> Tensor:
    """The ranks behind `held_out_ranking`, in float64 on the CPU. A NaN score has the rank ∞."""
    if isinstance(held_out, HeteroData):
        held_out = _renumber_by_name(held_out, known)
    if isinstance(known, HeteroData):
        known = known['user', 'item'].edge_index
    _check_users('held_out', held_out)
    user, item = held_out.long()
    scorer = _create_scorer(score_items, user)
    num_items, device = scorer.num_items, scorer.device
    check_ids('held_out', item, num_items)
    if negatives is not None:
        check_ids('negatives', negatives, num_items)
        if negatives.dim() != 2 or len(negatives) != len(user):
            raise ValueError(f"'negatives' must be [{len(user)}, n], got {list(negatives.shape)}")
        if negatives.size(1) == 0:
            raise ValueError("'negatives' holds no items, so every held-out item would have rank 1")
    known = held_out[:, :0] if known is None else known
    _check_users('known', known, allow_empty=True)
    check_ids('known', known[1], num_items)
    item = item.to(device)
    known_user, known_item = known.to(device, torch.long)
    key, excluded = index_known_items(user.to(device), known_user, known_item, num_items)

    ranks, batches = [], query_batches(len(user), num_items)
    if device.type == 'cpu':  # A block that stays in the cache is faster to write and to count.
        batch_size = max(_CACHED_SCORES // num_items, min(_MIN_BATCH_SIZE, batches[0].stop))
        batches = query_batches(len(user), num_items, batch_size)
    if negatives is None:
        for rows, known_index in zip(batches, excluded.lookup(key, batches), strict=True):
            scores = scorer.score_all(user[rows])
            rank = rank_scores(scores, item[rows], *known_index, tie_weight=1)
            ranks.append(rank.masked_fill_(scores.gather(1, item[rows, None])[:, 0].isnan(), inf))
        return torch.cat(ranks).cpu()

    candidates = torch.cat([item[:, None], negatives.to(item)], 1)
    if scorer.score_candidates is None:
        parts = [scorer.score_all(user[rows]).gather(1, candidates[rows]) for rows in batches]
        scores = torch.cat(parts)
    else:
        scores = scorer.score_candidates(user, candidates)
    is_higher = ~(scores < scores[:, :1]) & (candidates != candidates[:, :1])
    if known.numel():
        is_higher &= ~excluded.contains(key[:, None], candidates)
    return (1 + is_higher.count_nonzero(1).double()).masked_fill_(scores[:, 0].isnan(), inf).cpu()


class _Scorer(NamedTuple):
    num_items: int
    device: torch.device
    score_all: Callable[[Tensor], Tensor]
    score_candidates: Callable[[Tensor, Tensor], Tensor] | None = None


def _create_scorer(score_items: Callable[[Tensor], Tensor], user: Tensor) -> _Scorer:
    """A `HyperML` maps its items only once, and scores only the candidates."""
    model = getattr(score_items, '__self__', None)
    if type(model) is HyperML and getattr(score_items, '__func__', None) is HyperML.score_items:
        check_ids('user_index', user, model.num_users)
        items, weight = model._map_all_items(), model.weight
        return _Scorer(
            len(items),
            items.device,
            lambda user: model._score_items(user.to(items.device), items, weight),
            lambda user, item: model._score_candidates(user.to(item.device), item, items, weight),
        )
    scores = _compute_scores(score_items, user[:1])
    return _Scorer(scores.size(1), scores.device, functools.partial(_compute_scores, score_items))


def _renumber_by_name(held_out: HeteroData, known: Tensor | HeteroData | None) -> Tensor:
    """The pairs of `held_out` in the numbering of `known`. Each file has its own."""
    if not isinstance(known, HeteroData):
        raise TypeError(
            "'held_out' is a HeteroData with its own numbering, so 'known' must be the HeteroData "
            f'of the training interactions, got {type(known).__name__}'
        )
    pairs, rows = held_out['user', 'item'].edge_index, []
    for node_type, ids in zip(('user', 'item'), pairs, strict=True):
        index = {name: i for i, name in enumerate(known[node_type].node_names)}
        names = list(held_out[node_type].node_names)
        try:
            rows.append([index[names[i]] for i in ids.tolist()])
        except KeyError as error:
            raise ValueError(
                f"'held_out' has the {node_type} {error}, which 'known' lacks and the model "
                'cannot score. Remove its interactions'
            ) from None
    return pairs.new_tensor(rows)


def _check_users(name: str, pairs: Tensor, allow_empty: bool = False) -> None:
    """Only the scorer knows how many users there are, but it may wrap a negative index."""
    check_pairs(name, pairs, allow_empty)
    if pairs.numel() and (minimum := pairs[0].min().item()) < 0:
        raise IndexError(f"'{name}' must number its users from 0, got {minimum}")
    check_ids(name, pairs[0], 2**63)


def _compute_scores(score_items: Callable[[Tensor], Tensor], user: Tensor) -> Tensor:
    scores = score_items(user)
    if not isinstance(scores, Tensor) or scores.dim() != 2 or len(scores) != len(user):
        actual = list(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        raise ValueError(
            f"'score_items' must return a tensor of the shape [{len(user)}, num_items] for "
            f'{len(user)} users, got {actual}'
        )
    return scores
