"""Fits new nodes to an embedding whose points stay fixed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .. import training
from ..graph import Adjacency, edge_lengths
from ..io.convert import GraphLike, convert_to_data
from ..utils.name_table import NameTable
from .checkpoint import CHECKPOINT
from .initialization import extend_fit
from .inputs import build_adjacency
from .matrix_input import read_distance_matrix
from .names import get_node_names
from .pipeline import use_stage_backend
from .problem import Problem
from .schedule import LOSS_RANGE
from .stages.majorization import majorize_stress
from .stages.ranking import NeighbourRanking
from .stages.refinement import Refinement
from .stages.scoring import convert_to_fit, convert_to_geometry, describe_geometry
from .stages.small_components import SmallComponents
from .state import Fit, Geometry, State, Task

_LR_SCALE = 2
_MAX_NEAR_DISTANCE = 0.75  # From a new node to the closest old one, in median distances.
_LR_PER_DISTANCE, _MAX_LR_RATIO = 0.03, 5  # For the first run, and between consecutive runs.


def reorder_graph(
    graph: GraphLike, old_names: Sequence[str] | None, old_count: int, length_attr: str | None
) -> tuple[Adjacency, list[str] | None, np.ndarray]:
    """Returns `graph` with the old nodes first, its names, and the node at each new index."""
    data = convert_to_data(graph, length_attr=length_attr)
    adjacency, names = build_adjacency(data, length_attr), get_node_names(data)
    if data is graph and names is None and old_names is not None:
        raise ValueError("The embedded nodes have names, so the graph needs 'node_names' too")
    order = _order_nodes(old_names, old_count, names, adjacency.num_nodes)
    edge_index = torch.from_numpy(order.argsort())[data.edge_index.cpu()]
    lengths = edge_lengths(data, length_attr)
    return Adjacency.from_edge_index(edge_index, lengths, len(order)), names, order


def reorder_matrix(
    source: Any, old_names: Sequence[str] | None, old_count: int
) -> tuple[np.ndarray, list[str] | None, np.ndarray]:
    """`reorder_graph` for a matrix of distances."""
    matrix, names = read_distance_matrix(source)
    order = _order_nodes(old_names, old_count, names, len(matrix))
    return matrix[np.ix_(order, order)], names, order


def _order_nodes(
    old_names: Sequence[str] | None, old_count: int, names: Sequence[str] | None, count: int
) -> np.ndarray:
    """The indices of the old nodes among all nodes, and then those of the new ones. A node without
    a name has its index as its name."""
    if old_names is None and names is None:
        if count < old_count:
            raise ValueError(f'The input has {count} nodes, but {old_count} are already embedded')
        return np.arange(count)
    table = NameTable(names or map(str, range(count)), 'node')
    old_table = NameTable(old_names or map(str, range(old_count)), 'node')
    old = table.find_indices(old_table).numpy()
    if (old < 0).any():
        name = old_table[int(old.argmin())]
        raise ValueError(
            f'The input must hold all embedded nodes and the new ones, but it has no node named '
            f'{name!r}{table.format_suggestions(name)}'
        )
    return np.concatenate([old, np.setdiff1d(np.arange(count), old, assume_unique=True)])


def fit_new_nodes(
    problem: Problem, old: Geometry, loss: float, order: np.ndarray, seed: int, progress: bool
) -> dict[str, Any]:
    """The node `i` of `problem` is the node `order[i]` of the result. `old` is on the CPU."""
    distances, count, rng = problem.distances, len(old.points), np.random.default_rng([seed, 0])
    with use_stage_backend(problem):
        fit, exact_points = convert_to_fit(problem, old)
        nearest, nearest_dist = distances.find_nearest(count)
        new = extend_fit(fit, nearest, rng)
        node_weight = None
        if fit.node_weight is not None and new.node_weight is not None:
            node_weight = torch.cat([fit.node_weight, new.node_weight])
        fit = Fit.from_points(
            fit.space, torch.cat([fit.points, new.points]), fit.radius, node_weight
        )
        fit.loss[0] = loss
        tasks = _create_tasks(problem, loss, nearest_dist) if len(new.points) else []
        run = training.Run('extend', '', seed, None, progress, problem.workers, 'Extending')
        fit = training.run_tasks(run, tasks, State([fit]), CHECKPOINT).fits[0]

        weights = None if old.weight is None else old.weight.tolist()
        is_exact = old.points.dtype == torch.float64 and len(new.points)
        points = majorize_stress(problem, fit, exact_points) if is_exact else fit.points
        geometry = convert_to_geometry(problem, fit, points, weights)
        geometry.points[:count] = old.points
        geometry.points[count:] = geometry.points[distances.representatives][count:].clone()
        if geometry.node_weight is not None and old.node_weight is not None:
            geometry.node_weight[:count] = old.node_weight
        fields = describe_geometry(distances, geometry)
    for name in 'points', 'node_weight':
        fields[name] = None if fields[name] is None else fields[name][order.argsort()]
    fields['edge_index'] = torch.from_numpy(order)[fields['edge_index']].sort(0).values
    return fields


def _create_tasks(problem: Problem, loss: float, nearest_dist: np.ndarray) -> list[Task]:
    """The step size is proportional to `loss`, which can be too small for a node that starts far
    from its optimum. Such nodes first get runs with larger steps."""
    labels, small_components = problem.distances.labels, SmallComponents(problem)
    is_refined = np.bincount(labels)[labels] > 1
    is_refined[small_components.nodes] = False
    dist = np.nan_to_num(nearest_dist[is_refined[problem.fixed_count :]], posinf=1)
    lr_scales = [float(_LR_SCALE)]
    if (max_dist := dist.max(initial=0)) > _MAX_NEAR_DISTANCE:
        max_lr = max(_LR_SCALE * LOSS_RANGE[1], max_dist * _LR_PER_DISTANCE)
        ratio = max_lr / (_LR_SCALE * np.clip(loss, *LOSS_RANGE))
        run_count = 1 + math.ceil(math.log(ratio, _MAX_LR_RATIO))
        lr_scales = np.geomspace(_LR_SCALE * ratio, _LR_SCALE, run_count).tolist()
    return [
        *(task for each in lr_scales for task in Refinement(problem, each).create_training_tasks()),
        *small_components.create_tasks(),
        *(NeighbourRanking(problem).create_tasks() if problem.ranks_neighbours else ()),
    ]
