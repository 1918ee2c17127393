"""Scores the relations between two entities."""

import torch
from torch import Tensor

from ..nn.kge._triple_index import TripleIndex
from ..nn.kge.product_affine import ProductAffine

_NORMALIZER_ENTITY_COUNT = 1024


def score_relations(model: ProductAffine, known: TripleIndex, pair: Tensor) -> Tensor:
    """The log of the expected number of triples with each relation from `pair[0]` to `pair[1]`.

    A query's scores have an arbitrary offset, so they are normalised, over the entities with the
    highest biases. The answer's probability times the anchor's number of such triples estimates the
    count, and the two directions are averaged.
    """
    count = 2 * model.num_relations
    relation = torch.arange(count, device=pair.device)
    anchor, answer = pair.repeat(model.num_relations), pair.flip(0).repeat(model.num_relations)
    scores = model._score_queries(anchor, relation, answer)
    normalizer_ids = model.node_bias.weight[:, 0].topk(
        min(_NORMALIZER_ENTITY_COUNT, model.num_nodes)
    )[1]
    queries = model._embed_queries(model.node_emb.weight[anchor], relation)
    normalizer_scores = model._to_scores(queries @ model._get_all_candidates()[normalizer_ids].T)
    normalizer_scores.masked_fill_((normalizer_ids == pair[:, None]).any(0), -torch.inf)
    log_probability = scores - normalizer_scores.logsumexp(1).logaddexp(scores)

    row, linked, _ = known.find_links(pair.cpu())
    mean_count = (known.relation.bincount(minlength=count) + 1) / model.num_nodes
    triple_count = linked[linked % 2 == row].bincount(minlength=count) + mean_count
    return (log_probability + triple_count.log().to(scores)).view(-1, 2).mean(1)
