"""Filtered ranking of the triples of a knowledge graph."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.nn import KGEModel
from tqdm.auto import tqdm

from ..nn.kge.product_affine import ProductAffine
from ..nn.kge.product_rot_h import ProductRotH
from ..nn.kge.triples import (
    Side,
    Triples,
    index_known_answers,
    list_triple_sets,
    orient_triples,
    stack_triples,
)
from ..utils.queries import check_score_memory, query_batches
from ..utils.validation import check_choice, check_integer
from ._ranks import prefers_tiles, rank_block, rank_scores
from .ranking import Ranking

_SIDES: dict[str, tuple[Side, ...]] = {
    'both': ('head', 'tail'),
    'head': ('head',),
    'tail': ('tail',),
}
# Triples times channels in one call of a model that can only score triples.
_CPU_CHUNK_SIZE, _DEVICE_CHUNK_SIZE = 2**18, 2**24
# The scores of one matrix product. On a CPU, a block that fits the cache avoids page faults.
_CPU_BLOCK_SIZE, _DEVICE_BLOCK_SIZE = 2**22, 2**27


@torch.no_grad()
def filtered_ranking(
    model: KGEModel,
    triples: Triples,
    known: Triples | Sequence[Triples],
    k: int | Sequence[int] = (1, 3, 10),
    side: Literal['both', 'head', 'tail'] = 'both',
    batch_size: int | None = None,
    progress: bool = False,
) -> Ranking:
    r"""Ranks the head and the tail of each triple among all entities, excluding those that make
    another true triple. This is the protocol of published results, whereas
    :meth:`KGEModel.test <torch_geometric.nn.kge.KGEModel.test>` is unfiltered and tail-only.

    .. code-block:: python

        ranking = filtered_ranking(model, test, known=[train, val])
        ranking.mrr, ranking.mean_rank, ranking.hits[10]

    Ties get their mean rank, so a constant scorer ranks halfway down. A NaN counts against the
    true entity, whether it is its score or another candidate's. The model runs in evaluation mode.

    A model with the methods :obj:`score_tails(head_index, rel_type)` and
    :obj:`score_heads(rel_type, tail_index)`, which return a :obj:`[num_queries, num_nodes]`
    tensor, is scored through them. Any other is called on one triple for each entity. A
    :class:`~torch_geometric_wpm.nn.ProductRotH` with many queries is ranked without storing scores.

    Args:
        model (torch_geometric.nn.kge.KGEModel): The model. Higher scores must be better.
        triples (Data or tuple): The triples to rank, as a :class:`~torch_geometric.data.Data` with
            :obj:`edge_index` and :obj:`edge_type`, or as :obj:`(head_index, rel_type, tail_index)`.
        known (Data or tuple or list): The other true triples, in one set or several. Published
            results filter by all splits. :obj:`triples` itself always counts as known. Sets
            with names must come from one :func:`~torch_geometric_wpm.io.read_triples` call.
        k (int or [int], optional): The :math:`k` of each Hits@:math:`k`.
            (default: :obj:`(1, 3, 10)`)
        side (str, optional): What to rank: :obj:`'head'`, :obj:`'tail'` or :obj:`'both'`.
            (default: :obj:`'both'`)
        batch_size (int, optional): The queries scored at once against all entities.
            (default: as many as have some million scores, and at least twice the dimension)
        progress (bool, optional): Whether to show a progress bar. (default: :obj:`False`)
    """
    if not isinstance(model, KGEModel):
        raise TypeError(
            f"'model' must be a KGEModel, got {type(model).__name__}. If it wraps one, as "
            "DistributedDataParallel does, pass its 'module'"
        )
    check_choice('side', side, _SIDES)
    cutoffs = list(k) if isinstance(k, Iterable) else [k]
    for cutoff in cutoffs:
        check_integer('k', cutoff, 1)
    evaluated = stack_triples(model, triples)
    if evaluated.size(1) == 0:
        raise ValueError("'triples' is empty, so there is nothing to rank")
    all_true = stack_triples(model, [*list_triple_sets(triples), *list_triple_sets(known)])

    total = len(_SIDES[side]) * evaluated.size(1)
    with _evaluation_mode(model), tqdm(total=total, disable=not progress, unit='query') as bar:
        arguments = evaluated, all_true, batch_size, bar.update
        ranks = torch.stack([_rank_side(model, each, *arguments) for each in _SIDES[side]]).cpu()

    hits = {cutoff: float((ranks <= cutoff).double().mean()) for cutoff in cutoffs}
    return Ranking(float(ranks.reciprocal().mean()), float(ranks.mean()), hits, ranks)


def _rank_side(
    model: KGEModel,
    side: Side,
    evaluated: Tensor,
    all_true: Tensor,
    batch_size: int | None,
    report_progress: Callable[[int], object],
) -> Tensor:
    anchor, rel, answer = orient_triples(evaluated, side)
    key, known = index_known_answers(model, anchor, rel, side, all_true)
    key, order = key.sort(stable=True)  # Queries of one relation can share work.
    anchor, rel, answer = anchor[order], rel[order], answer[order]
    ranks = torch.empty_like(key, dtype=torch.float64)
    name = f'score_{side}s'
    method: Any = getattr(model, name, None)
    function = getattr(method, '__func__', None)  # A subclass may override it.
    if function is getattr(ProductRotH, name) and prefers_tiles(len(key), known):
        for index, block in method.__self__._iterate_query_blocks(anchor, rel, side):
            ranks[order[index]] = rank_block(
                block, answer[index], key[index], known, batch_size, report_progress
            )
        return ranks
    dim = 0 if method is None else model.hidden_channels
    is_affine = function is getattr(ProductAffine, name)
    if is_affine and batch_size is None:
        score_count = _CPU_BLOCK_SIZE if key.is_cpu else _DEVICE_BLOCK_SIZE
        batch_size = max(2 * dim, score_count // model.num_nodes)
    batches = query_batches(len(key), model.num_nodes, batch_size, dim)
    for rows, known_index in zip(batches, known.lookup(key, batches), strict=True):
        if is_affine:
            scores = method.__self__._compute_sort_keys(anchor[rows], rel[rows], side)
        else:
            scores = _score_all(model, anchor[rows], rel[rows], side)
        ranks[order[rows]] = rank_scores(scores, answer[rows], *known_index, tie_weight=0.5)
        report_progress(len(scores))
    return ranks


@contextlib.contextmanager
def _evaluation_mode(model: torch.nn.Module) -> Iterator[None]:
    # Only modules in training mode are restored, or concurrent calls could end in evaluation mode.
    training = [module for module in model.modules() if module.training]
    if training:
        model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _score_all(model: KGEModel, anchor: Tensor, rel: Tensor, side: Side) -> Tensor:
    if side == 'tail' and hasattr(model, 'score_tails'):
        return model.score_tails(anchor, rel)  # type: ignore[operator]
    if side == 'head' and hasattr(model, 'score_heads'):
        return model.score_heads(rel, anchor)  # type: ignore[operator]

    check_score_memory(len(anchor), model.num_nodes, 2, model.node_emb.weight, "Lower 'batch_size'")
    total = len(anchor) * model.num_nodes
    step = max(
        1,
        (_CPU_CHUNK_SIZE if anchor.is_cpu else _DEVICE_CHUNK_SIZE) // max(model.hidden_channels, 1),
    )
    parts = []
    for start in range(0, total, step):
        pair = torch.arange(start, min(start + step, total), device=anchor.device)
        row = pair // model.num_nodes
        columns = anchor[row], rel[row], pair - row * model.num_nodes
        parts.append(model(*(columns if side == 'tail' else columns[::-1])))
    return torch.cat(parts).view(len(anchor), model.num_nodes)
