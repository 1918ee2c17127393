from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import ops
from ...geometry import SpaceLike, as_space
from ...utils.queries import check_score_memory, encode_ids, query_batches
from ...utils.validation import check_edge_index, check_integer, check_number, to_plain_edge_index
from .._embedding_model import lookup_rows
from ._affine_scorer import AffineScorer
from ._link_rules import LinkedPairs
from ._triple_index import create_queries
from .triples import (
    Side,
    Triples,
    check_columns,
    check_ranges,
    drop_duplicate_triples,
    index_known_answers,
    orient_triples,
    stack_triples,
)

_QUERIES_PER_SAMPLE = 256  # The most queries that share one sample of negatives.
_DEGREE_EXPONENT = 0.6


class ProductAffine(AffineScorer):
    r"""The model that :func:`~torch_geometric_wpm.fit_knowledge_graph` trains, as a
    :class:`~torch_geometric.nn.kge.KGEModel`. A relation maps the head's tangent vector by
    :math:`\mathbf{A}_r = \mathrm{Rot}_r + \mathbf{W}_r`, a rotation plus a full matrix, and
    translates it. A triple has the score

    .. math::
        b_t - T \log \Big( 1 + \frac{1}{T} \sum_k s_{rk} \, c_k \big(
        \exp_0(\mathbf{A}_r \mathbf{e}_h + \mathbf{v}_r), \exp_0(\mathbf{e}_t) \big)^2 \Big),

    where :math:`c_k` is the chordal distance in factor :math:`k`, :math:`s_{rk}` is the relation's
    weight for that factor, and :math:`T` is the :obj:`exponent`. Each relation adds a learned bias
    where :math:`h = t`, and :meth:`fit_link_rules` adds one where a training triple links them.
    Heads are predicted as the tails of an inverse relation.

    Args:
        num_nodes (int): The number of entities.
        num_relations (int): The number of relations.
        space (ProductSpace or str): The space, or its signature.
        relation_matrices (bool, optional): Whether each relation has the matrix
            :math:`\mathbf{W}_r`, which suits dense graphs. (default: :obj:`True`)
        relation_weights (bool, optional): Whether each relation learns its weights.
            (default: :obj:`True`)
        exponent (int, optional): A candidate's probability falls as this power of its squared
            distance, so lower values give heavier tails. (default: :obj:`12`)
        num_negatives (int, optional): The sampled entities that each head and each tail is scored
            against in :meth:`loss`. At :obj:`num_nodes` or more, the softmax is exact.
            (default: :obj:`256`)
        pull (float, optional): The weight in the loss of the squared distance of true triples,
            which works against overfitting. (default: :obj:`0.03`)
        dropout (float, optional): The dropout of the anchor's coordinates in :meth:`loss`.
            (default: :obj:`0.0`)
        sparse (bool, optional): Whether the gradients of the entity tables are sparse.
            (default: :obj:`False`)
    """

    _sampling_bounds: Tensor

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        space: SpaceLike,
        *,
        relation_matrices: bool = True,
        relation_weights: bool = True,
        exponent: int = 12,
        num_negatives: int = 256,
        pull: float = 0.03,
        dropout: float = 0.0,
        sparse: bool = False,
    ) -> None:
        check_integer('num_negatives', num_negatives, 1)
        check_number('pull', pull, 0)
        check_number('dropout', dropout, 0)
        if dropout >= 1:
            raise ValueError(f"'dropout' must be below 1, got {dropout}")
        options = relation_matrices, relation_weights, exponent, sparse
        super().__init__(num_nodes, num_relations, as_space(space), *options)
        self.num_negatives, self.pull, self.dropout = num_negatives, pull, dropout
        # Cumulative integer weights, which `half()` cannot round.
        self.register_buffer('_sampling_bounds', torch.arange(num_nodes + 1), persistent=False)

    def _get_options(self) -> dict[str, Any]:
        """The keyword arguments that build a model like this one."""
        return {
            'relation_matrices': self.rel_matrix is not None,
            'relation_weights': self.rel_log_weight is not None,
            'exponent': int(self.exponent),
            'num_negatives': int(self.num_negatives),
            'pull': float(self.pull),
            'dropout': float(self.dropout),
            'sparse': self.node_emb.sparse,
        }

    def reset_parameters(self) -> None:
        r"""Resets the embeddings and the curvatures, and removes the link rules."""
        self._reset_embeddings()
        self.space.reset_parameters()
        self.link_rules.clear()

    def set_graph(self, edge_index: Tensor) -> None:
        r"""Makes :meth:`loss` sample frequent entities more often, which lowers its variance.
        :obj:`edge_index` has the heads and tails of the training triples."""
        edge_index = to_plain_edge_index(edge_index).cpu()
        check_edge_index(edge_index, self.num_nodes, self.num_nodes)
        degree = edge_index.flatten().bincount(minlength=self.num_nodes)
        weight = (16 * (degree + 1) ** _DEGREE_EXPONENT).long()
        self._sampling_bounds = F.pad(weight.cumsum(0), (1, 0)).to(self._sampling_bounds)

    def forward(
        self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor, return_loss: bool = False
    ) -> Tensor:
        r"""Returns the score of each triple. Higher is better. The three tensors broadcast. With
        :obj:`return_loss`, it returns :meth:`loss`, for :obj:`DistributedDataParallel`."""
        if return_loss:
            return self.loss(head_index, rel_type, tail_index)
        check_ranges(self, head_index=head_index, rel_type=rel_type, tail_index=tail_index)
        columns = torch.broadcast_tensors(head_index, 2 * rel_type, tail_index)
        return self._score_queries(*(ids.flatten() for ids in columns)).view(columns[0].shape)

    def loss(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        r"""The cross entropy of the tail and the head of each triple among all entities, estimated
        from negatives that groups of queries share. It ignores the link rules."""
        check_columns(self, head_index=head_index, rel_type=rel_type, tail_index=tail_index)
        if len(rel_type) == 0:
            raise ValueError('The loss needs at least one triple')
        triples = torch.stack([head_index, rel_type, tail_index])
        return self._compute_query_losses(create_queries(triples)).mean()

    def _compute_query_losses(self, queries: Tensor) -> Tensor:
        count = queries.size(1)
        negative, log_weight = self._sample_negatives(-(-count // _QUERIES_PER_SAMPLE))
        group_count = len(negative)
        anchor, relation, answer = torch.cat([queries, queries[:, : -count % group_count]], 1)
        index = torch.cat([anchor, answer, negative.flatten()])
        sizes = [len(anchor), len(anchor), negative.numel()]
        tangent, bias = (lookup_rows(table, index) for table in (self.node_emb, self.node_bias))
        bias = bias + F.pad(log_weight.flatten(), (2 * len(anchor), 0)).unsqueeze(1)
        anchors, answers, negatives = self._embed_candidates(tangent, bias).split(sizes)
        x = tangent[: len(anchor)]
        if self.training and self.dropout:  # `F.dropout` draws its mask far more slowly on a CPU.
            x = x * ((torch.rand_like(x) >= self.dropout) / (1 - self.dropout))
        x = self._embed_queries(x, relation)

        is_loop, loop_bias = anchor == answer, self.rel_loop_bias.index_select(0, relation)
        anchor_score = self._to_scores((x * anchors).sum(1)) + loop_bias
        answer_product = (x * answers).sum(1)
        answer_score = anchor_score.where(is_loop, self._to_scores(answer_product))
        with torch.autocast(x.device.type, enabled=False):
            products = x.view(group_count, -1, x.size(1)) @ negatives.view(*negative.shape, -1).mT
        anchor_key, answer_key, negative_key = encode_ids(index).split(sizes)
        operands = self._to_product_scale(answer_score), answer_key, anchor_key, negative_key
        grouped = (values.view(group_count, -1) for values in operands)
        odds = ops.sum_negative_odds(products, *grouped, ops.Layout('E', (1,)), self.exponent)
        anchor_logit = (anchor_score - answer_score).masked_fill(is_loop, -torch.inf)
        losses = torch.logaddexp(odds.flatten().log1p(), anchor_logit)
        answer_bias = bias[len(anchor) : 2 * len(anchor), 0]
        dist2 = (answer_product * self._to_product_scale(-answer_bias) - 1) * self.exponent
        return (losses + self.pull * dist2)[:count]

    def _sample_negatives(self, group_count: int) -> tuple[Tensor, Tensor]:
        """A stratified sample for each group, and the logarithm of its importance weights."""
        bounds, count, like = self._sampling_bounds, self.num_negatives, self.node_bias.weight
        if count >= self.num_nodes:
            entities = torch.arange(self.num_nodes, device=bounds.device).unsqueeze(0)
            return entities, like.new_zeros(entities.shape)
        offset = torch.rand(group_count, count, dtype=torch.float64, device=bounds.device)
        spacing = bounds[-1].double() / count
        position = (offset + torch.arange(count, device=bounds.device)) * spacing
        negative = torch.searchsorted(bounds[1:-1], position.long(), right=True)
        return negative, (spacing / (bounds[1:].take(negative) - bounds.take(negative))).log().to(
            like
        )

    @torch.no_grad()
    def fit_link_rules(self, train: Triples, val: Triples | None = None) -> None:
        r"""Counts how often each relation between two entities implies each other one, in either
        direction, and from then on adds that evidence to the scores of linked entities. Call it
        after training. The :obj:`state_dict` then contains the triples of :obj:`train`.

        Args:
            train (Data or tuple): The training triples.
            val (Data or tuple, optional): Held-out triples, which calibrate the three coefficients
                that turn a rule's confidence into a score. (default: typical coefficients)
        """
        triples = drop_duplicate_triples(stack_triples(self, train))
        if triples.size(1) == 0:
            raise ValueError("'train' has no triples")
        self.link_rules.count_rules(triples)
        if val is not None and (held_out := stack_triples(self, val)).size(1):
            self._calibrate_link_rules(held_out, torch.cat([triples, held_out], 1))

    def _calibrate_link_rules(self, held_out: Tensor, all_true: Tensor) -> None:
        parts, sides = [], ('tail', 'head')
        for direction, side in enumerate(sides):
            anchor, rel, answer = orient_triples(held_out, side)  # type: ignore[arg-type]
            key, known = index_known_answers(self, anchor, rel, side, all_true)  # type: ignore[arg-type]
            batches = query_batches(len(key), self.num_nodes)
            for rows, known_index in zip(batches, known.lookup(key, batches), strict=True):
                query, target = (anchor[rows], 2 * rel[rows] + direction), answer[rows, None]
                scores = self._to_scores(self._compute_products(*query, use_rules=False))
                answer_score = scores.gather(1, target)
                scores.index_put_(known_index, scores.new_full((), -torch.inf))
                probability = scores.scatter_(1, target, answer_score).softmax(1)
                row, linked, confidence = self.link_rules.find_pairs(*query)
                is_answer = (linked == target[row, 0]) & (confidence < 1)
                query_id = len(sides) * (row + rows.start) + direction
                mass = probability[row, linked] * (confidence < 1)
                parts.append((query_id, linked, confidence, mass, is_answer))
        *pairs, mass, is_answer = map(torch.cat, zip(*parts, strict=True))
        self.link_rules.fit_coefficients(LinkedPairs(*pairs), mass, is_answer)

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        r"""The score of every entity as the tail, as :obj:`[num_queries, num_nodes]`."""
        check_columns(self, head_index=head_index, rel_type=rel_type)
        return self._to_scores(self._compute_sort_keys(head_index, rel_type, 'tail'))

    def score_heads(self, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        r"""The score of every entity as the head, under the inverse relation."""
        check_columns(self, rel_type=rel_type, tail_index=tail_index)
        return self._to_scores(self._compute_sort_keys(tail_index, rel_type, 'head'))

    def _compute_sort_keys(self, anchor: Tensor, rel: Tensor, side: Side) -> Tensor:
        """Values in the order of the scores of all entities on `side`: their negated products."""
        remedy = "Score fewer queries at once, or lower 'batch_size'"
        check_score_memory(len(rel), self.num_nodes, 3, self.node_emb.weight, remedy)
        return self._compute_products(anchor, 2 * rel + (side == 'head'), -1)

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}({self.num_nodes}, num_relations={self.num_relations}, '
            f"space='{self.space.signature}')"
        )
