"""Trains a model on a schedule."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..metrics.knowledge_graph import filtered_ranking
from ..nn.kge._triple_index import create_queries
from ..nn.kge.product_affine import ProductAffine
from ..nn.kge.triples import to_columns
from ..training import Epoch, History, RowAdam, Run, train_module
from .settings import Schedule

_WARM_UP_FRACTION, _BETAS = 0.05, (0.0, 0.99)
_MAX_TRIPLES_PER_CHECKPOINT = 500_000
_VALIDATION_COUNT, _MAX_STALE_VALIDATIONS = 6, 3
# Each parameter's learning rate, relative to the entities'.
_LR_SCALES = {
    'node_emb.weight': 1,
    'node_bias.weight': 1.5,
    'rel_loop_bias': 1.5,
    'rel_emb.weight': 0.25,
    'rel_angle': 0.25,
    'rel_matrix': 0.08,
    'rel_log_weight': 0.5,
    'space.log_scale': 0.1,
}


def train_model(
    run: Run, model: ProductAffine, schedule: Schedule, triples: Tensor, val: Tensor | None = None
) -> History:
    """Leaves `model` in the state with the best MRR on `val`, or without `val` in its last."""
    optimizer = create_optimizer(model, schedule.lr)
    parts = split_queries(triples)
    train_epoch = create_epoch_function(model, optimizer, parts, schedule.batch_size)
    epoch_count = schedule.epoch_count * len(parts)
    if val is None:
        return train_module(run, model, optimizer, train_epoch, epoch_count)

    def compute_mrr() -> float:
        return filtered_ranking(model, to_columns(val), to_columns(triples)).mrr

    validation = compute_mrr, math.ceil(epoch_count / _VALIDATION_COUNT), _MAX_STALE_VALIDATIONS
    return train_module(run, model, optimizer, train_epoch, epoch_count, *validation)


def create_optimizer(model: ProductAffine, lr: float) -> RowAdam:
    parameters = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
    groups = [{'params': [p], 'peak_lr': lr * _LR_SCALES[name]} for name, p in parameters]
    return RowAdam(groups, _BETAS)


def create_epoch_function(
    model: ProductAffine, optimizer: RowAdam, parts: list[Tensor], batch_size: int
) -> Callable[[Epoch], Tensor]:
    """Each `Epoch` trains on the next of the `parts` of the queries. The two queries of a triple
    fall in different batches, which doubles the updates of a rare entity."""

    def train_epoch(epoch: Epoch) -> Tensor:
        queries, losses = parts[epoch.index % len(parts)], []
        half_step = 0.5 / (epoch.count * math.ceil(queries.size(1) / batch_size))
        for start_fraction, rows in epoch.iterate_batches(queries.size(1), batch_size):
            fraction = start_fraction + half_step
            for group in optimizer.param_groups:
                group['lr'] = group['peak_lr'] * min(fraction / _WARM_UP_FRACTION, 1 - fraction)
            optimizer.zero_grad()
            loss = model._compute_query_losses(queries.index_select(1, rows)).mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())  # Reading it here would synchronise a GPU in every step.
        return torch.stack(losses).mean()

    return train_epoch


def split_queries(triples: Tensor) -> list[Tensor]:
    """Interleaved parts, so that a large graph has several checkpoints in each pass."""
    count = math.ceil(triples.size(1) / _MAX_TRIPLES_PER_CHECKPOINT)
    return [create_queries(triples[:, index::count]) for index in range(count)]
