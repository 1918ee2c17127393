"""The default settings, from the size and the density of the training triples."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..geometry import ProductSpace, SpaceLike
from ..geometry.space import copy_space

DEFAULT_DIM = 64

# The density is the number of triples per entity. A dense graph has at least this one.
_MIN_DENSITY, _DROPOUT_TIMES_DENSITY = 5, 1.5
_MAX_MATRIX_VALUES = 2**24
_MAX_TRIAL_TRIPLES = 10_000
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE, _BATCHES_PER_EPOCH = 512, 4096, 64
_MIN_STEPS, _MIN_EPOCHS, _MAX_QUERIES = 150, 5, 50_000_000
# A sparse step sorts its rows, which synchronises a GPU.
_MIN_SPARSE_ENTITIES_CPU, _MIN_SPARSE_ENTITIES_GPU = 20_000, 1_000_000
_INITIAL_CURVATURE = 0.05


class Schedule(NamedTuple):
    lr: float
    epoch_count: int
    batch_size: int  # In queries, of which a triple has two.


class Settings(NamedTuple):
    signature: str
    model_options: dict[str, Any]
    schedule: Schedule

    def replace_options(self, **options: Any) -> 'Settings':
        return self._replace(model_options=self.model_options | options)


_DENSE = Settings(
    '(H32)^2',
    {'exponent': 10, 'num_negatives': 256, 'pull': 0.03, 'dropout': 0.1},
    Schedule(0.05, 12, _MAX_BATCH_SIZE),
)
_REGULARIZED = _DENSE.replace_options(pull=0.3, dropout=0.6)
# Matrices and weights would let each relation of a sparse graph memorise its triples in a subspace
# of its own, from which the other relations learn nothing.
_SPARSE = Settings(
    'H64',
    {'exponent': 6, 'num_negatives': 128, 'pull': 0.1, 'dropout': 0.02},
    Schedule(0.08, 40, _MAX_BATCH_SIZE),
).replace_options(relation_matrices=False, relation_weights=False)


def list_settings(triples: Tensor, dim: int, effort: float) -> list[Settings]:
    """The settings to compare on validation triples, the safest first. Only a small graph has more
    than one."""
    triple_count, relation_count = triples.size(1), int(triples[1].max()) + 1
    density = triple_count / int(triples[::2].flatten().bincount().count_nonzero())
    if triple_count <= _MAX_TRIAL_TRIPLES:
        presets = [_REGULARIZED, _DENSE, _SPARSE]
    elif density >= _MIN_DENSITY:
        presets = [_DENSE.replace_options(dropout=max(0.1, _DROPOUT_TIMES_DENSITY / density))]
    else:
        presets = [_SPARSE]
    if 2 * relation_count * dim**2 > _MAX_MATRIX_VALUES:
        presets = [preset.replace_options(relation_matrices=False) for preset in presets]

    query_count = 2 * triple_count
    batch_size = min(max(query_count // _BATCHES_PER_EPOCH, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
    min_epochs = max(_MIN_EPOCHS, _MIN_STEPS / math.ceil(query_count / batch_size))

    def scale_schedule(preset: Settings) -> Settings:
        epoch_count = max(min(preset.schedule.epoch_count, _MAX_QUERIES / query_count), min_epochs)
        schedule = Schedule(preset.schedule.lr, math.ceil(effort * epoch_count), batch_size)
        return preset._replace(schedule=schedule)

    return list(map(scale_schedule, presets))


def prefers_sparse_gradients(entity_count: int, device: torch.device) -> bool:
    is_cpu = device.type == 'cpu'
    return entity_count >= (_MIN_SPARSE_ENTITIES_CPU if is_cpu else _MIN_SPARSE_ENTITIES_GPU)


def create_space(space: SpaceLike) -> ProductSpace:
    """A new space. That of a signature starts nearly flat."""
    if isinstance(space, ProductSpace):
        return copy_space(space)
    return ProductSpace(space, _INITIAL_CURVATURE * ProductSpace(space).initial_curvature)
