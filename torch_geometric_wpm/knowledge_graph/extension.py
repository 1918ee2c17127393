"""Fits new entities and relations to a model whose existing parameters stay fixed."""

import copy
import functools
import math

import torch
from torch import Tensor

from ..nn.kge._triple_index import create_queries
from ..nn.kge.product_affine import ProductAffine
from ..nn.kge.triples import drop_duplicate_triples
from ..training import Run, seed_torch
from .settings import Schedule
from .training import train_model

_LR, _BATCH_SIZE, _MIN_EPOCHS = 0.05, 4096, 10
_MIN_STEPS, _MIN_STEPS_WITH_RELATIONS = 40, 300  # Only entities start near their optimum.


def extend_model(
    run: Run, model: ProductAffine, triples: Tensor, entity_count: int, relation_count: int
) -> ProductAffine:
    """A copy of `model` with rows for the ids of `triples` that it lacks."""
    like, options = model.node_emb.weight, model._get_options() | {'sparse': True}
    with seed_torch(run.seed):
        space = copy.deepcopy(model.space)
        extended = ProductAffine(entity_count, relation_count, space, **options).to(like)
    row_counts = {}
    for name, parameter in model.named_parameters():
        row_counts[name] = len(parameter)
        if not name.startswith('space.'):
            extended.get_parameter(name)[: len(parameter)] = parameter
    if extended.rel_log_weight is not None:  # The weights carry the scale of the distances.
        weights = extended.rel_log_weight
        weights[2 * model.num_relations :] = weights[: 2 * model.num_relations].mean(0)
    triples = triples.to(like.device)
    is_new = (triples[::2] >= model.num_nodes).any(0) | (triples[1] >= model.num_relations)
    if is_new.any():
        _initialize_entities(extended, create_queries(triples[:, is_new]), model)
        _train_new_rows(run, extended, triples[:, is_new], row_counts)
    for name, parameter in model.named_parameters():
        extended.get_parameter(name).requires_grad_(parameter.requires_grad)
    extended.link_rules = copy.deepcopy(model.link_rules)
    if model.link_rules.is_fitted:
        all_triples = torch.cat([model.link_rules.index.get_triples(), triples], 1)
        extended.link_rules.index.set_triples(drop_duplicate_triples(all_triples))
    for table in extended.node_emb, extended.node_bias:
        table.sparse = model.node_emb.sparse
    return extended.eval()


def _initialize_entities(extended: ProductAffine, queries: Tensor, model: ProductAffine) -> None:
    """Puts each new entity at the mean of its predictions from known entities, with the median
    bias."""
    extended.node_bias.weight[model.num_nodes :] = model.node_bias.weight.median()
    anchor, relation, answer = queries
    is_usable = (anchor < model.num_nodes) & (relation < 2 * model.num_relations)
    anchor, relation, answer = queries[:, is_usable & (answer >= model.num_nodes)]
    predictions = model._transform(model.node_emb.weight[anchor], relation)
    index = answer.unsqueeze(1).expand_as(predictions)
    extended.node_emb.weight.scatter_reduce_(0, index, predictions, 'mean', include_self=False)


def _train_new_rows(
    run: Run, model: ProductAffine, triples: Tensor, row_counts: dict[str, int]
) -> None:
    """Trains the rows of each parameter from its entry of `row_counts` on. The entities'
    biases stay fixed: without the other queries as negatives, they would only grow."""
    handles = []
    for name, parameter in model.named_parameters():
        if len(parameter) == row_counts[name] or name == 'node_bias.weight':
            parameter.requires_grad_(False)
        else:
            handles.append(parameter.register_hook(functools.partial(_mask_rows, row_counts[name])))
    step_count = _MIN_STEPS_WITH_RELATIONS if model.rel_angle.requires_grad else _MIN_STEPS
    epoch_count = max(_MIN_EPOCHS, step_count // math.ceil(2 * triples.size(1) / _BATCH_SIZE))
    train_model(run, model, Schedule(_LR, epoch_count, _BATCH_SIZE), triples)
    for handle in handles:
        handle.remove()


def _mask_rows(row_count: int, grad: Tensor) -> Tensor:
    """Zeroes the first `row_count` rows."""
    if not grad.is_sparse:
        return grad.index_fill(0, torch.arange(row_count, device=grad.device), 0)
    index, values = grad._indices(), grad._values()
    return torch.sparse_coo_tensor(
        index, values * (index >= row_count).T, grad.shape, check_invariants=False
    )
