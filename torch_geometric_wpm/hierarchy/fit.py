"""Trains the points of a hierarchy, and computes the fields of the result."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..embedding.names import get_node_names
from ..embedding.state import Trial, make_unit_space
from ..geometry import ProductSpace
from ..geometry.summary import compute_factor_shares
from ..graph.closure import Closure
from ..io.convert import GraphLike, convert_to_data
from ..metrics import rank_ancestors
from ..ops import use_backend
from ..training import Run, compute_fingerprint, reset_torch_modes, train_module
from ..utils.archive import PathLike
from ..utils.memory import check_memory
from ..utils.validation import check_integer, check_positive
from .initialization import create_layout
from .polar import MAX_RADIUS, PolarPoints, convert_from_polar, convert_to_polar, normalize_factors
from .trainer import NEGATIVE_COUNT, UNIFORM_NEGATIVE_COUNT, HierarchyTrainer

_EPOCH_COUNT, _EXTENSION_EPOCH_COUNT = 25, 6
_BYTES_PER_PAIR, _BYTES_PER_COORDINATE = 64, 64
_MAX_SCORED_NODES, _SAMPLED_SOURCES = 5000, 2000
_MAX_SATURATED_MAP = 0.95


class FitOptions(NamedTuple):
    seed: int
    effort: float
    device: torch.device
    progress: bool
    checkpoint: PathLike | None


def read_hierarchy(source: GraphLike, reverse: bool) -> tuple[Tensor, int, list[str] | None]:
    """The edges from each child to its parent, the node count, and the node names."""
    data = convert_to_data(source, directed=True, length_attr=None)
    if data.edge_index is None:
        raise ValueError("The hierarchy is empty: it has no 'edge_index'")
    edge_index = data.edge_index.flip(0) if reverse else data.edge_index
    return edge_index, data.num_nodes, get_node_names(data)


def fit_hierarchy(
    closure: Closure, space: ProductSpace, fixed_points: Tensor | None, options: FitOptions
) -> dict[str, Any]:
    """Returns the fields of an `Embedding`, except its names. `space` is in float64 on the CPU,
    and `fixed_points` are the first nodes' points in it."""
    check_integer('seed', options.seed, 0)
    check_positive('effort', options.effort)
    num_nodes, pair_count = closure.num_nodes, closure.pairs.shape[1]
    check_memory(
        _BYTES_PER_PAIR * (pair_count + (NEGATIVE_COUNT + UNIFORM_NEGATIVE_COUNT) * num_nodes)
        + _BYTES_PER_COORDINATE * num_nodes * space.dim,
        f'{num_nodes:,} nodes of dimension {space.dim} with {pair_count:,} ancestors',
        'Lower the dimension, or embed a part of the hierarchy',
    )
    with reset_torch_modes():
        # Weights of |κ| make `space` a scaled copy of the space of unit curvatures.
        magnitude = space.curvature.abs().where(space.curvature != 0, 1)
        unit_space = make_unit_space(space.signature, space.p)
        unit_space.initial_curvature.copy_(space.curvature.sign())
        weight, fixed = magnitude / magnitude.sum(), None
        with use_backend('reference'):
            if fixed_points is not None:
                fixed_points = fixed_points.cpu()
                scaled_points = space.layout.scale(fixed_points, magnitude.sqrt())
                fixed = convert_to_polar(scaled_points, unit_space)
        direction, radius = _train_points(closure, unit_space, fixed, options)
        polar = PolarPoints(normalize_factors(direction.double(), unit_space), radius.double())
        points = space.layout.scale(
            convert_from_polar(polar, unit_space)[0].cpu(), magnitude.rsqrt()
        )
        if fixed_points is not None:
            points[: len(fixed_points)] = fixed_points
        with use_backend('reference'):  # Kernels do not compute in float64.
            fields = _score_points(closure, points.to(options.device), space, weight)

    is_saturated = (radius >= MAX_RADIUS - 0.1).any(1)
    if is_saturated.any() and fields['mean_average_precision'] < _MAX_SATURATED_MAP:
        warnings.warn(
            f'{int(is_saturated.sum()):,} points reached the radius {MAX_RADIUS:g}, the limit of '
            f'floating-point precision, and the mAP is {fields["mean_average_precision"]:.3f}. '
            "Raise 'dim', or embed the deepest subtrees separately",
            stacklevel=3,
        )
    return fields


def _train_points(
    closure: Closure, space: ProductSpace, fixed: PolarPoints | None, options: FitOptions
) -> PolarPoints:
    initial = create_layout(closure, space, np.random.default_rng([options.seed, 0]), fixed)
    fixed_count = 0 if fixed is None else len(fixed.radius)
    trainer = HierarchyTrainer(closure, space, initial, fixed_count).to(options.device)
    epoch_count = math.ceil(options.effort * (_EXTENSION_EPOCH_COUNT if fixed else _EPOCH_COUNT))
    settings = str(space.signature), space.p, int(options.seed), epoch_count, closure.num_nodes
    fingerprint = compute_fingerprint(settings, closure.pairs, space.curvature, *(fixed or ()))
    run = Run(
        'embed_hierarchy', fingerprint, options.seed, options.checkpoint, options.progress,
        label='Embedding', input_name='hierarchy',
    )  # fmt: skip
    train_module(run, trainer, None, trainer.train_epoch, epoch_count)
    return PolarPoints(trainer.direction, trainer.radius)


def _score_points(
    closure: Closure, points: Tensor, space: ProductSpace, weight: Tensor
) -> dict[str, Any]:
    space, weight = space.to(points.device), weight.to(points.device)
    data = Data(edge_index=torch.from_numpy(closure.direct_edges), num_nodes=closure.num_nodes)
    rng, sources = np.random.default_rng(0), np.flatnonzero(closure.depth)
    if is_estimated := closure.num_nodes > _MAX_SCORED_NODES and len(sources) > _SAMPLED_SOURCES:
        sources = rng.choice(sources, _SAMPLED_SOURCES, replace=False)
    ranking = rank_ancestors(data, points, space, weight, sources=torch.from_numpy(sources))
    sample = torch.from_numpy(rng.integers(closure.num_nodes, size=(2, 4000))).to(points.device)
    return {
        'points': points,
        'space': space,
        'weight': weight,
        'share': compute_factor_shares(weight * space.factor_dist2(*points[sample]), space.p),
        'distortion': math.nan,
        'mean_average_precision': ranking.mean_average_precision,
        'estimated': is_estimated,
        'weighting': 'uniform',
        'trials': [Trial(str(space.signature), space.p, 1 - ranking.mean_average_precision, 1)],
        'edge_index': data.edge_index.to(points.device),
        'sampled_distances': points.new_empty(2, 0),
        'separates_components': False,
    }
