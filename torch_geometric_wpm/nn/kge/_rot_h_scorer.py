"""The parameters of RotH, and its scores of triples and of blocks. Callers validate the ids."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Embedding, Parameter
from torch_geometric.nn import KGEModel

from ... import ops
from ...geometry import ProductSpace
from ...ops.reference.stereographic import MAX_LOG_SCALE
from ...utils.memory import check_tensor_memory
from ...utils.modes import can_check_values, has_values
from ...utils.queries import check_score_memory
from ...utils.validation import assert_ids_in_range, check_integer
from .._embedding_model import EmbeddingModel, check_table_memory, lookup_rows
from ..gate._weighting import Weighting
from ..gate.factor_weights import FactorWeights
from .triples import OPPOSITE_SIDE, Side

# The pairs per relation above which a block beats broadcasting, and the size limit of a broadcast.
_MIN_BLOCK_PAIRS, _MAX_BROADCAST_VALUES = 500, 2**24
_MEMORY_REMEDY = (
    'Score fewer queries at once, as predict_tails, predict_heads and filtered_ranking do with '
    "their default 'batch_size'"
)


class Entities(NamedTuple):
    tangent: Tensor
    head_bias: Tensor
    tail_bias: Tensor


class Points(NamedTuple):
    """Entities on one side of a relation."""

    x: Tensor
    bias: Tensor | None


class ScoreBlock(NamedTuple):
    """The arguments of `ops.pairwise_score`, for queries `x` and candidates `y`."""

    x: Tensor
    y: Tensor
    weight: Tensor
    x_bias: Any
    y_bias: Any
    kappa: Any
    layout: ops.Layout
    p: float

    def select_rows(self, rows: Tensor | slice) -> 'ScoreBlock':
        weight = self.weight[rows] if self.weight.dim() > 1 else self.weight
        x_bias = None if self.x_bias is None else self.x_bias[rows]
        return self._replace(x=self.x[rows], weight=weight, x_bias=x_bias)

    def compute_scores(self, rows: slice | None = None) -> Tensor:
        return ops.pairwise_score(*(self if rows is None else self.select_rows(rows)))


class RotHScorer(EmbeddingModel, KGEModel):
    """The base of `ProductRotH`, which adds the loss and the public methods."""

    num_nodes: int
    num_relations: int
    node_emb: Embedding
    _angle_coordinates: Tensor

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        space: ProductSpace,
        weighting: Weighting,
        reciprocal: bool,
        relation_weights: bool,
        relation_curvatures: bool,
        sparse: bool,
    ) -> None:
        check_integer('num_nodes', num_nodes, 1)
        check_integer('num_relations', num_relations, 1)
        check_table_memory(num_nodes + 3 * num_relations, space)
        super().__init__(num_nodes, num_relations, space.dim, sparse)
        self.space = space
        self.reciprocal = reciprocal
        self.factor_weights = FactorWeights(space.num_factors, weighting)

        num_rows = num_relations * (2 if reciprocal else 1)
        # The second coordinate of each plane of rotation. No plane spans two factors.
        bounds = itertools.pairwise(space.signature.bounds)
        coordinates = [i for start, stop in bounds for i in range(start + 1, stop, 2)]
        self.register_buffer(
            '_angle_coordinates', torch.tensor(coordinates, dtype=torch.long), persistent=False
        )
        self.node_bias = Embedding(num_nodes, 2, sparse=sparse)  # As a head, and as a tail.
        self.rel_emb = Embedding(num_rows, 2 * space.dim)  # Both translations.
        self.rel_angle = Parameter(torch.empty(num_rows, len(coordinates)))
        shape = num_rows, space.num_factors
        self.rel_log_weight = Parameter(torch.empty(shape)) if relation_weights else None
        self.rel_log_curvature = Parameter(torch.empty(shape)) if relation_curvatures else None
        self._reset_embeddings()

    def _get_state_options(self) -> dict[str, Any]:
        return {'reciprocal': bool(self.reciprocal)}

    def _reset_embeddings(self) -> None:
        for table in self.node_emb, self.rel_emb:
            torch.nn.init.normal_(table.weight, std=1e-3)
        torch.nn.init.uniform_(self.rel_angle, -math.pi, math.pi)
        for values in self.node_bias.weight, self.rel_log_weight, self.rel_log_curvature:
            if values is not None:
                torch.nn.init.zeros_(values)

    def _check_relations(self, rel: Tensor) -> None:
        """A lookup would accept the row of an inverse relation, where Python cannot check ids."""
        if self.reciprocal and not can_check_values(rel):
            assert_ids_in_range('rel_type', rel, self.num_relations)

    def _score_all(self, anchor: Tensor, rel: Tensor, side: Side) -> Tensor:
        queries, rel, side = self._embed_queries(anchor, rel, side)
        # Blocks by relation are concatenated and then sorted.
        copies = 1 + 2 * self._answers_depend_on_relation(side)
        check_score_memory(len(rel), self.num_nodes, copies, self.node_emb.weight, _MEMORY_REMEDY)
        weight = self._scale_weight(self.factor_weights()[0], rel)
        return self._score_candidates(queries, rel, weight, self._get_all_entities(), side)

    def _iterate_query_blocks(
        self, anchor: Tensor, rel: Tensor, side: Side
    ) -> Iterator[tuple[Tensor, ScoreBlock]]:
        """`_iterate_blocks` for queries against all entities."""
        queries, rel, side = self._embed_queries(anchor, rel, side)
        weight = self._scale_weight(self.factor_weights()[0], rel)
        return self._iterate_blocks(queries, rel, weight, self._get_all_entities(), side)

    def _embed_queries(
        self, anchor: Tensor, rel: Tensor, side: Side
    ) -> tuple[Points, Tensor, Side]:
        """Also returns the relations and the side that answer them, which may be the inverse."""
        self._check_relations(rel)
        if side == 'head' and self.reciprocal:
            rel, side = rel + self.num_relations, 'tail'
        (anchors,) = self._lookup_entities(anchor, [anchor.shape])
        return self._embed(anchors, rel, OPPOSITE_SIDE[side]), rel, side

    def _get_all_entities(self) -> Entities:
        return Entities(self.node_emb.weight, *self.node_bias.weight.unbind(1))

    def _lookup_entities(self, index: Tensor, shapes: Sequence[Sequence[int]]) -> list[Entities]:
        """Splits the rows of the vector `index` into `shapes`. Separate lookups would each have a
        dense gradient."""
        x, bias = (lookup_rows(table, index) for table in (self.node_emb, self.node_bias))
        sizes = [math.prod(shape) for shape in shapes]
        parts = (values.split(sizes) for values in (x, *bias.unbind(1)))
        return [
            Entities(x.view(*shape, self.space.dim), head_bias.view(shape), tail_bias.view(shape))
            for shape, x, head_bias, tail_bias in zip(shapes, *parts, strict=True)
        ]

    def _embed(self, entities: Entities, rel: Tensor, side: Side) -> Points:
        """The points of `entities` as the heads or the tails of relations that broadcast."""
        x, layout = entities.tangent, self.space.layout
        if side == 'tail':
            return Points(ops.expmap0(x, self._get_curvature(rel), layout), entities.tail_bias)
        shape = torch.broadcast_shapes(x.shape[:-1], rel.shape)
        if x.dim() > 2 or rel.dim() > 1:
            value_count = 2 * math.prod(shape) * x.size(-1)
            check_tensor_memory(value_count, x, 'Broadcasting the heads', 'Take them in batches')
        x, index = x.expand(*shape, -1).reshape(-1, x.size(-1)), rel.expand(shape).reshape(-1)
        # Mapping the translations inside `transform_head` would exhaust a GPU's registers.
        translations = self.rel_emb.weight.unflatten(1, (2, -1))
        before, after = ops.expmap0(translations, self._get_curvature(None), layout).unbind(1)
        angle = self.rel_angle.new_zeros(before.shape)
        angle = angle.index_copy_(1, self._angle_coordinates, self.rel_angle)
        kappa = self._get_curvature(index if rel.dim() else rel)
        x = ops.transform_head(x, before, after, angle, kappa, layout, index=[index])
        return Points(x.view(*shape, x.size(-1)), entities.head_bias)

    def _get_curvature(self, rel: Tensor | None) -> Any:
        """The `kappa` of an operator for `rel`, or else for a column of all relations."""
        if self.rel_log_curvature is None:
            return self.space.curvature_operand
        return _scale_by_relation(self.space.curvature, self.rel_log_curvature, rel)

    def _scale_weight(self, weight: Tensor, rel: Tensor) -> Tensor:
        if self.rel_log_weight is None:
            return weight
        return _scale_by_relation(weight, self.rel_log_weight, rel)

    def _answers_depend_on_relation(self, side: Side) -> bool:
        return side == 'head' or self.rel_log_curvature is not None

    def _create_block(self, a: Points, b: Points, weight: Tensor, rel: Tensor) -> ScoreBlock:
        kappa, space = self._get_curvature(rel), self.space
        return ScoreBlock(a.x, b.x, weight, a.bias, b.bias, kappa, space.layout, space.p)

    def _score_pairs(self, a: Points, b: Points, weight: Tensor, rel: Tensor) -> Tensor:
        """The scores of points that broadcast, which copies them to their common shape."""
        value_count = 2 * math.prod(torch.broadcast_shapes(a.x.shape, b.x.shape))
        check_tensor_memory(value_count, a.x, 'Broadcasting the triples', 'Take them in batches')
        return ops.paired_score(*self._create_block(a, b, weight, rel))

    def _iterate_blocks(
        self, queries: Points, rel: Tensor, weight: Tensor, candidates: Entities, side: Side
    ) -> Iterator[tuple[Tensor, ScoreBlock]]:
        """The ascending indices of the queries that share the candidates' points, and their block.
        If those points depend on the relation, it synchronises the device once."""
        if not self._answers_depend_on_relation(side):
            block = self._create_block(queries, self._embed(candidates, rel, side), weight, rel)
            yield torch.arange(len(rel), device=rel.device), block
            return
        row_sets = rel.argsort(stable=True).split(rel.bincount(minlength=1).tolist())
        for number, rows in enumerate(row_sets):
            if len(rows) or not len(rel):
                relation = rel.new_full((), number)
                answers = self._embed(candidates, relation, side)
                yield rows, self._create_block(queries, answers, weight, relation).select_rows(rows)

    def _score_candidates(
        self, queries: Points, rel: Tensor, weight: Tensor, candidates: Entities, side: Side
    ) -> Tensor:
        """The score of each query with each of one set of candidates."""
        if self._answers_depend_on_relation(side):
            pair_count = len(rel) * len(candidates.tangent)
            if not has_values(rel) or pair_count <= min(
                _MIN_BLOCK_PAIRS * len(rel.unique()), _MAX_BROADCAST_VALUES // self.space.dim
            ):
                return self._broadcast_scores(queries, rel, weight, candidates, side)
        blocks = self._iterate_blocks(queries, rel, weight, candidates, side)
        return merge_rows([(rows, block.compute_scores()) for rows, block in blocks])

    def _broadcast_scores(
        self, queries: Points, rel: Tensor, weight: Tensor, candidates: Entities, side: Side
    ) -> Tensor:
        """`_score_candidates` with static shapes: it embeds the candidates for every query."""
        bias = None if queries.bias is None else queries.bias.unsqueeze(-1)
        column, rel = Points(queries.x.unsqueeze(-2), bias), rel.unsqueeze(-1)
        weight = weight.unsqueeze(-2) if weight.dim() > 1 else weight
        return self._score_pairs(column, self._embed(candidates, rel, side), weight, rel)


def merge_rows(parts: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """Joins the results of `_iterate_blocks`, as pairs of indices and values, in query order."""
    rows, values = zip(*parts, strict=True)
    if len(parts) == 1:
        return values[0]
    return torch.cat(values).index_select(0, torch.cat(rows).argsort())


def _scale_by_relation(values: Tensor, log_scale: Tensor, rel: Tensor | None) -> Tensor:
    table = values * log_scale.clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp()
    if rel is None:
        return table.unsqueeze(1)
    return table.index_select(0, rel.flatten()).view(*rel.shape, table.size(1))
