"""The parameters of `ProductAffine`, and its scores. Callers validate the ids.

A score is `-exponent * log(product)`, where the product is the inner product of a query vector and
a candidate vector. So ranking needs one matrix product, and no logarithm. Relations are directed,
as in `_triple_index`.
"""

import itertools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, Parameter
from torch_geometric.nn import KGEModel

from ... import ops
from ...geometry import ProductSpace
from ...ops.reference.stereographic import MAX_LOG_SCALE
from ...utils.memory import check_memory
from ...utils.validation import check_integer
from .._embedding_model import check_table_memory, lookup_rows
from .._state_options import StateOptionsModule
from ._link_rules import LinkRules
from ._relation_matmul import multiply_by_relation

_INITIAL_STD = 0.01
_MIN_PRODUCT = 1e-20  # Rounding could make the product of distant points negative.


class AffineScorer(StateOptionsModule, KGEModel):
    """The base of `ProductAffine`, which adds the loss and the public methods."""

    num_nodes: int
    num_relations: int
    node_emb: Embedding
    _swap_index: Tensor

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        space: ProductSpace,
        relation_matrices: bool,
        relation_weights: bool,
        exponent: int,
        sparse: bool,
    ) -> None:
        check_integer('num_nodes', num_nodes, 1)
        check_integer('num_relations', num_relations, 1)
        check_integer('exponent', exponent, 1)
        if space.num_factors > 1 and space.p != 2:
            raise ValueError(f"'space' must have p=2, got p={space.p:g}")
        check_table_memory(num_nodes + 3 * num_relations, space)
        dim, row_count = space.dim, 2 * num_relations
        if relation_matrices:
            request = f'{row_count:,} matrices of dimension {dim}'
            check_memory(4 * row_count * dim**2, request, 'Pass relation_matrices=False')
        super().__init__(num_nodes, num_relations, dim, sparse)
        self.space, self.exponent = space, exponent
        self.node_bias = Embedding(num_nodes, 1, sparse=sparse)
        self.rel_emb = Embedding(row_count, dim)  # The translations.
        # A pair of coordinates rotates by half the difference of its two entries.
        self.rel_angle = Parameter(torch.empty(num_relations, dim))
        self.rel_loop_bias = Parameter(torch.empty(row_count))
        self.rel_matrix = Parameter(torch.empty(row_count, dim, dim)) if relation_matrices else None
        shape = row_count, space.num_factors
        self.rel_log_weight = Parameter(torch.empty(shape)) if relation_weights else None
        self.link_rules = LinkRules()
        swap_index = torch.arange(dim)
        for start, stop in itertools.pairwise(space.signature.bounds):
            swap_index[start : stop - 1 : 2] += 1
            swap_index[start + 1 : stop : 2] -= 1
        self.register_buffer('_swap_index', swap_index, persistent=False)
        self._cache: tuple[Any, Tensor] | None = None
        self._reset_embeddings()

    def _get_state_options(self) -> dict[str, Any]:
        return {'exponent': int(self.exponent)}

    @torch.no_grad()
    def _reset_embeddings(self) -> None:
        torch.nn.init.normal_(self.node_emb.weight, std=_INITIAL_STD)
        # Rotations alone must start apart, or they would not separate the relations.
        max_angle = math.pi if self.rel_matrix is None else 0
        self.rel_angle.uniform_(-max_angle, max_angle)
        tables = self.node_bias.weight, self.rel_emb.weight
        for values in *tables, self.rel_loop_bias, self.rel_matrix, self.rel_log_weight:
            if values is not None:
                values.zero_()

    def _transform(self, x: Tensor, relation: Tensor) -> Tensor:
        """The relation's affine map of the tangent vectors `x`."""
        angle = (self.rel_angle - self.rel_angle.index_select(1, self._swap_index)) / 2
        angle = torch.stack([angle, -angle], 1).flatten(0, 1)  # An inverse relation rotates back.
        cosine, sine = (values.index_select(0, relation) for values in (angle.cos(), angle.sin()))
        swapped = x.gather(1, self._swap_index.expand_as(x))
        out = (
            self.rel_emb.weight.index_select(0, relation).addcmul(x, cosine).addcmul(swapped, sine)
        )
        if self.rel_matrix is not None:
            out = out + multiply_by_relation(x, self.rel_matrix, relation)
        return out

    def _compute_coordinates(self, tangent: Tensor) -> tuple[Tensor, Tensor]:
        arguments = tangent, self.space.curvature_operand, self.space.layout
        return ops.chord_spatial(*arguments), ops.chord_depth(*arguments)

    def _embed_queries(self, tangent: Tensor, relation: Tensor) -> Tensor:
        """Vectors whose inner product with a candidate's is (1 + d²/exponent)·exp(−bias/exponent),
        for the weighted chordal distance d."""
        spatial, depth = self._compute_coordinates(self._transform(tangent, relation))
        weight = torch.full_like(depth, 2 / self.exponent)
        if self.rel_log_weight is not None:
            log_weight = self.rel_log_weight.index_select(0, relation)
            weight = weight * log_weight.clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp()
        parts = [
            self.space.layout.scale(spatial, -weight),
            (1 - depth * self.space.curvature) * weight,
            1 + (depth * weight).sum(1, keepdim=True),
        ]
        return torch.cat(parts, 1)

    def _embed_candidates(self, tangent: Tensor, bias: Tensor) -> Tensor:
        """The other operands of the inner products of `_embed_queries`. `bias` is `[n, 1]`."""
        coordinates = *self._compute_coordinates(tangent), torch.ones_like(bias)
        return torch.cat(coordinates, 1) * self._to_product_scale(bias)

    def _get_all_candidates(self) -> Tensor:
        """`_embed_candidates` of all entities. It is cached in evaluation mode, without gradients,
        until a parameter changes."""
        tables = self.node_emb.weight, self.node_bias.weight
        tensors = *tables, *self.space.curvature_operand
        is_volatile = self.training or torch.is_grad_enabled() or torch.compiler.is_compiling()
        if is_volatile or any(tensor.is_inference() for tensor in tensors):
            return self._embed_candidates(*tables)
        state = [(tensor.data_ptr(), tensor._version) for tensor in tensors]
        if (cache := self._cache) is None or cache[0] != state:
            cache = self._cache = state, self._embed_candidates(*tables)
        return cache[1]

    def train(self, mode: bool = True) -> Any:
        self._cache = None  # A fused optimiser need not increase the parameters' versions.
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), '_cache': None}

    def _to_product_scale(self, bias: Tensor) -> Tensor:
        """The factor of a product that adds `bias` to its score."""
        return (bias / -self.exponent).exp()

    def _to_scores(self, products: Tensor) -> Tensor:
        return products.abs().clamp_min(_MIN_PRODUCT).log() * -self.exponent

    def _compute_products(
        self, anchor: Tensor, relation: Tensor, sign: int = 1, use_rules: bool = True
    ) -> Tensor:
        """`sign` times the products of each query with all entities."""
        queries = self._embed_queries(lookup_rows(self.node_emb, anchor), relation)
        with torch.autocast(queries.device.type, enabled=False):
            products = F.linear(queries * sign, self._get_all_candidates().to(queries))
        biases = [(torch.arange(len(anchor), device=anchor.device), anchor.long())]
        values = [self.rel_loop_bias.index_select(0, relation)]
        if use_rules and self.link_rules.is_fitted:
            pairs = self.link_rules.find_pairs(anchor, relation)
            biases.append((pairs.row, pairs.answer))
            values.append(self.link_rules.compute_bonus(pairs.confidence))
        for index, bias in zip(biases, values, strict=True):
            products.index_put_(index, products[index] * self._to_product_scale(bias))
        return products

    def _score_queries(self, anchor: Tensor, relation: Tensor, answer: Tensor) -> Tensor:
        """The score of each query's `answer`."""
        queries = self._embed_queries(lookup_rows(self.node_emb, anchor), relation)
        tables = self.node_emb, self.node_bias
        candidates = self._embed_candidates(*(lookup_rows(table, answer) for table in tables))
        scores = self._to_scores((queries * candidates).sum(1))
        scores = scores + self.rel_loop_bias.index_select(0, relation) * (anchor == answer)
        if not self.link_rules.is_fitted:
            return scores
        pairs = self.link_rules.find_pairs(anchor, relation, answer)
        bonus = self.link_rules.compute_bonus(pairs.confidence)
        return scores.index_add(0, pairs.row, bonus.to(scores))
