"""How well an embedding ranks the ancestors of each node."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..geometry import ProductSpace, SpaceLike, as_space
from ..graph.closure import compute_closure
from ..graph.paths import validate_sources
from ..ops.reference.stereographic import conformal_factor
from ..utils.queries import KnownItems, query_batches
from ..utils.validation import check_ids, to_plain_edge_index


class AncestorRanking(NamedTuple):
    r"""The result of :func:`rank_ancestors`.

    Args:
        mean_average_precision (float): The mean over the nodes of the average precision.
        mean_rank (float): The mean over the pairs of one plus the number of closer non-ancestors.
    """

    mean_average_precision: float
    mean_rank: float


@torch.no_grad()
def rank_ancestors(
    data: Data,
    points: Tensor,
    space: SpaceLike,
    weight: Tensor | None = None,
    *,
    pairs: Tensor | None = None,
    sources: Tensor | None = None,
) -> AncestorRanking:
    r"""Ranks each node's ancestors among all other nodes by their distance from it, as Nickel and
    Kiela (2017) do. Descendants are negatives too. A tie or a NaN counts against the ancestor.

    Args:
        data (torch_geometric.data.Data): The hierarchy, with edges from a child to its parent.
        points (torch.Tensor): A point for each node.
        space (ProductSpace or str): The space of the points.
        weight (torch.Tensor, optional): The weight of each factor. (default: all ones)
        pairs (torch.Tensor, optional): Held-out pairs of a node and an ancestor, of shape
            :obj:`[2, num_pairs]`. Only they are ranked, and the ancestors in :obj:`data` are
            filtered out. (default: the transitive closure of :obj:`data`)
        sources (torch.Tensor, optional): Score only these node indices. (default: all nodes)
    """
    space = as_space(space)
    closure = compute_closure(data.edge_index, data.num_nodes, data.get('node_names'))
    num_nodes, device = closure.num_nodes, points.device
    if points.dim() != 2 or len(points) != num_nodes:
        raise ValueError(f"'points' must have shape [{num_nodes}, dim], got {list(points.shape)}")
    known_pairs = torch.from_numpy(closure.pairs)
    pairs = known_pairs if pairs is None else to_plain_edge_index(pairs).cpu().long()
    check_ids('pairs', pairs, num_nodes)
    nodes = validate_sources(sources, num_nodes)
    queries = torch.from_numpy(nodes[np.isin(nodes, pairs[0].numpy())]).to(device)
    if not len(queries):
        raise ValueError('There is no pair to score: none of the nodes has an ancestor')

    batches = query_batches(len(queries), num_nodes, max(1, 2**20 // num_nodes))
    lookups = (
        KnownItems(each[0], each[1], num_nodes, num_nodes).to(device).lookup(queries, batches)
        for each in (pairs, known_pairs)
    )
    totals = torch.zeros(3, dtype=torch.float64, device=device)
    sort_keys = _SortKeys(points, space, weight)
    for rows, answers, known in zip(batches, *lookups, strict=True):
        dist = sort_keys.compute_rows(queries[rows])
        answer_dist = dist[answers].nan_to_num(torch.inf, torch.inf)
        dist.nan_to_num_(-torch.inf, torch.inf).scatter_(1, queries[rows, None], torch.inf)
        dist[answers] = dist[known] = torch.inf
        totals += _sum_precisions(dist, answers[0], answer_dist)
    precision_sum, rank_sum, pair_count = totals.tolist()
    return AncestorRanking(precision_sum / len(queries), rank_sum / pair_count)


class _SortKeys:
    """Numbers that sort like the distances from a node to all nodes. No kernel computes in float64,
    and in one factor the scaled chord is an equivalent that costs a tenth of the distance."""

    def __init__(self, points: Tensor, space: ProductSpace, weight: Tensor | None) -> None:
        self.points, self.space, self.weight = points, space, weight
        self.chord_scale = None
        if space.num_factors == 1 and points.dtype == torch.float64:
            kappa = space.curvature.to(points)
            self.chord_scale = conformal_factor(points, kappa, space.layout).rsqrt().T

    def compute_rows(self, nodes: Tensor) -> Tensor:
        x, y = self.points[nodes], self.points
        if self.chord_scale is None:
            return self.space.cdist(x, y, self.weight)
        return torch.cdist(x, y, compute_mode='donot_use_mm_for_euclid_dist').mul_(self.chord_scale)


def _sum_precisions(negative_dist: Tensor, answer_rows: Tensor, answer_dist: Tensor) -> Tensor:
    """The sum of the rows' average precisions, the sum of the answers' ranks, and their number."""
    counts = answer_rows.bincount()
    position = torch.arange(1, int(counts.max()) + 1, device=counts.device)
    is_answer = position <= counts[:, None]
    thresholds = answer_dist.new_full(is_answer.shape, torch.inf)
    thresholds = thresholds.masked_scatter_(is_answer, answer_dist).sort().values
    # Only the few negatives before a row's last answer need a search.
    rows, columns = (negative_dist <= thresholds.gather(1, counts[:, None] - 1)).nonzero().T
    row_counts = rows.bincount(minlength=len(counts))
    is_negative = torch.arange(int(row_counts.max()), device=rows.device) < row_counts[:, None]
    negatives = answer_dist.new_full(is_negative.shape, torch.inf)
    negatives = negatives.masked_scatter_(is_negative, negative_dist[rows, columns]).sort().values
    closer_count = torch.searchsorted(negatives, thresholds, right=True).double()
    average_precision = (is_answer * position / (position + closer_count)).sum(1) / counts
    rank_sum = (is_answer * (closer_count + 1)).sum()
    return torch.stack([average_precision.sum(), rank_sum, counts.sum()])
