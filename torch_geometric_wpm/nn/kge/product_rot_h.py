from collections.abc import Sequence
from typing import get_args

import torch
from torch import Tensor

from ...geometry import SpaceLike, as_space
from ...utils.queries import top_k
from ...utils.validation import check_choice, check_integer, check_number
from ..gate._weighting import Weighting
from ._rot_h_objectives import Objective, RotHObjectives
from ._rot_h_scorer import merge_rows
from .triples import Side, Triples, check_columns, check_ranges, index_known_answers, stack_triples

# The softmax repels each entity from all others, and so overfits a sparse graph sooner.
_SOFTMAX_PULL, _LOGISTIC_PULL = 0.12, 0.02


class ProductRotH(RotHObjectives):
    r"""RotH, from `"Low-Dimensional Hyperbolic Knowledge Graph Embeddings"
    <https://arxiv.org/abs/2005.00545>`_, in a weighted product space, as a
    :class:`~torch_geometric.nn.kge.KGEModel`. A relation translates, rotates and translates the
    head in every factor,

    .. math::
        Q(h, r) = \mathrm{Rot}(\exp_0(\mathbf{e}_h) \oplus \exp_0(\alpha_r), \gamma_r)
        \oplus \exp_0(\beta_r),

    and a triple has the score

    .. math::
        b_h + b'_t - d(Q(h, r), \exp_0(\mathbf{e}_t))^2.

    .. code-block:: python

        model = ProductRotH(num_nodes, num_relations, ProductSpace('(H32)^2', learnable=False))
        model.set_graph(train.edge_index)
        loss = model.loss(head_index, rel_type, tail_index)
        score, tail = model.predict_tails(head_index, rel_type, k=10, known=train)

    All parameters are unconstrained, so any optimiser works. Rotations act on pairs of
    coordinates, and leave the last one of a factor of odd dimension alone.

    Args:
        num_nodes (int): The number of entities.
        num_relations (int): The number of relations.
        space (ProductSpace or str): The space, or its signature. Learned curvatures tend to
            flatten, so on a hierarchy try :obj:`learnable=False`.
        weighting (str, optional): :obj:`'gate'`, which needs :meth:`set_graph`, :obj:`'free'` or
            :obj:`'uniform'`. (default: :obj:`'gate'`)
        reciprocal (bool, optional): Whether heads are predicted as the tails of an inverse
            relation with its own parameters. Without it, ranking heads transforms every entity by
            every relation, which is slower. (default: :obj:`True`)
        relation_weights (bool, optional): Whether each relation learns to scale each factor's
            weight. (default: :obj:`False`)
        relation_curvatures (bool, optional): Whether each relation learns to scale each factor's
            curvature. Tails then depend on the relation, which is slower. (default: :obj:`False`)
        objective (str, optional): The loss. :obj:`'softmax'` suits sparse graphs,
            :obj:`'logistic'` is RotH's, and :obj:`'adversarial'`, which suits dense graphs, is that
            with more weight on hard negatives. (default: :obj:`'softmax'`)
        num_negatives (int, optional): The random entities that each head and each tail is scored
            against in :meth:`loss`. (default: :obj:`128`)
        self_negatives (bool, optional): Whether :math:`(h, r, h)` and :math:`(t, r, t)` are
            negatives too, so that an entity is not its own top answer. (default: :obj:`True`)
        pull (float, optional): The weight in the loss of the squared distance of true triples,
            which works against overfitting.
            (default: :obj:`0.12` for the softmax, and otherwise :obj:`0.02`)
        sparse (bool, optional): Whether the gradients of :meth:`entity_parameters` are sparse.
            (default: :obj:`False`)
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        space: SpaceLike,
        weighting: Weighting = 'gate',
        *,
        reciprocal: bool = True,
        relation_weights: bool = False,
        relation_curvatures: bool = False,
        objective: Objective = 'softmax',
        num_negatives: int = 128,
        self_negatives: bool = True,
        pull: float | None = None,
        sparse: bool = False,
    ) -> None:
        check_choice('objective', objective, get_args(Objective))
        check_integer('num_negatives', num_negatives, 1)
        if pull is None:
            pull = _SOFTMAX_PULL if objective == 'softmax' else _LOGISTIC_PULL
        check_number('pull', pull, 0)
        super().__init__(
            num_nodes,
            num_relations,
            as_space(space),
            weighting,
            reciprocal,
            relation_weights,
            relation_curvatures,
            sparse,
        )
        self.objective = objective
        self.num_negatives = num_negatives
        self.self_negatives = self_negatives
        self.pull = pull

    def entity_parameters(self) -> list[Tensor]:
        r"""The parameters with a row for each entity. With :obj:`sparse=True` they suit
        :class:`torch.optim.SparseAdam`."""
        return [self.node_emb.weight, self.node_bias.weight]

    def shared_parameters(self) -> list[Tensor]:
        r"""All other parameters. Their gradients are always dense."""
        entity = set(self.entity_parameters())
        return [parameter for parameter in self.parameters() if parameter not in entity]

    def set_graph(self, edge_index: Tensor) -> None:
        r"""Gives the gate the heads and tails of the training triples, as :obj:`[2, num_triples]`.
        Leave held-out triples out."""
        self.factor_weights.set_graph(edge_index, self.num_nodes)

    def forward(
        self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor, return_loss: bool = False
    ) -> Tensor:
        r"""Returns the score of each triple. Higher is better.

        Args:
            head_index (torch.Tensor): The heads. The three tensors broadcast.
            rel_type (torch.Tensor): The relations.
            tail_index (torch.Tensor): The tails.
            return_loss (bool, optional): Whether to return :meth:`loss` instead, for wrappers
                that only see :meth:`forward`, such as :obj:`DistributedDataParallel`.
                (default: :obj:`False`)
        """
        if return_loss:
            return self.loss(head_index, rel_type, tail_index)
        check_ranges(self, head_index=head_index, rel_type=rel_type, tail_index=tail_index)
        self._check_relations(rel_type)
        index = torch.cat([head_index.flatten(), tail_index.flatten()])
        head, tail = self._lookup_entities(index, [head_index.shape, tail_index.shape])
        points = self._embed(head, rel_type, 'head'), self._embed(tail, rel_type, 'tail')
        weight = self._scale_weight(self.factor_weights()[0], rel_type)
        return self._score_pairs(*points, weight, rel_type)

    def loss(
        self,
        head_index: Tensor,
        rel_type: Tensor,
        tail_index: Tensor,
        factor_weight: Tensor | None = None,
    ) -> Tensor:
        r"""The loss of predicting the tail and the head of each triple, plus the gate's losses.
        It samples negatives, which groups of triples share.

        Args:
            head_index (torch.Tensor): The heads.
            rel_type (torch.Tensor): The relations.
            tail_index (torch.Tensor): The tails.
            factor_weight (torch.Tensor, optional): The weights from :obj:`model.factor_weights()`,
                whose loss you then add yourself. This keeps the gate out of a CUDA graph, in which
                it would run on every step. (default: :obj:`None`)
        """
        check_columns(self, head_index=head_index, rel_type=rel_type, tail_index=tail_index)
        if len(rel_type) == 0:
            raise ValueError('The loss needs at least one triple')
        weight, gate_loss = self._resolve_weight(factor_weight)
        if self.reciprocal:  # The lookup of either relation fails if `rel_type` is out of range.
            inverse = rel_type + self.num_relations
            queries = torch.cat([head_index, tail_index, rel_type, inverse, tail_index, head_index])
            return self._compute_query_loss(queries.view(3, -1), 'tail', weight) + gate_loss
        triples = torch.stack([head_index, rel_type, tail_index])
        tail_loss = self._compute_query_loss(triples, 'tail', weight)
        head_loss = self._compute_query_loss(triples.flip(0), 'head', weight)
        return (tail_loss + head_loss) / 2 + gate_loss

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        r"""The score of every entity as the tail, as :obj:`[num_queries, num_nodes]`."""
        check_columns(self, head_index=head_index, rel_type=rel_type)
        return self._score_all(head_index, rel_type, 'tail')

    def score_heads(self, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        r"""The score of every entity as the head, as :obj:`[num_queries, num_nodes]`. With
        :obj:`reciprocal=True` it is the inverse relation's, and not that of :meth:`forward`."""
        check_columns(self, rel_type=rel_type, tail_index=tail_index)
        return self._score_all(tail_index, rel_type, 'head')

    @torch.no_grad()
    def predict_tails(
        self,
        head_index: Tensor,
        rel_type: Tensor,
        k: int = 10,
        known: Triples | Sequence[Triples] = (),
        batch_size: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        r"""Returns the :obj:`k` best scores of each query and their tails, best first, both as
        :obj:`[num_queries, k]`. A row with fewer than :obj:`k` candidates is padded with the score
        :obj:`-inf` and the index :obj:`num_nodes`, which is out of range for any list of names.

        Args:
            head_index (torch.Tensor): The heads.
            rel_type (torch.Tensor): The relations.
            k (int, optional): The number of answers. (default: :obj:`10`)
            known (Data or tuple or list, optional): Triples to exclude, as for
                :func:`~torch_geometric_wpm.metrics.filtered_ranking`. (default: none)
            batch_size (int, optional): The queries scored at once.
                (default: as many as have 8 million scores, or twice the dimension if that is more)
        """
        check_columns(self, head_index=head_index, rel_type=rel_type)
        return self._predict(head_index, rel_type, 'tail', k, known, batch_size)

    @torch.no_grad()
    def predict_heads(
        self,
        rel_type: Tensor,
        tail_index: Tensor,
        k: int = 10,
        known: Triples | Sequence[Triples] = (),
        batch_size: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        r"""Like :meth:`predict_tails`, for the heads."""
        check_columns(self, rel_type=rel_type, tail_index=tail_index)
        return self._predict(tail_index, rel_type, 'head', k, known, batch_size)

    def _predict(
        self,
        anchor: Tensor,
        rel: Tensor,
        side: Side,
        k: int,
        known: Triples | Sequence[Triples],
        batch_size: int | None,
    ) -> tuple[Tensor, Tensor]:
        key, answers = index_known_answers(self, anchor, rel, side, stack_triples(self, known))
        scores, entities = [], []
        for rows, block in self._iterate_query_blocks(anchor, rel, side):
            options = k, answers, batch_size, self.space.dim
            best_scores, best = top_k(block.compute_scores, key[rows], self.num_nodes, *options)
            scores.append((rows, best_scores))
            entities.append((rows, best))
        return merge_rows(scores), merge_rows(entities)

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}({self.num_nodes}, num_relations={self.num_relations}, '
            f"space='{self.space.signature}', weighting={self.factor_weights.weighting!r})"
        )
