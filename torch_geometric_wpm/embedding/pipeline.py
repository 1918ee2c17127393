"""Runs the stages of an embedding, and returns the fields of its result."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, get_args

import torch

from .. import training
from ..geometry import ProductSpace, Signature, SpaceLike
from ..ops.dispatch import get_requested_backend, select_backend, use_backend
from ..utils.archive import PathLike
from ..utils.memory import check_memory
from ..utils.validation import check_choice, check_integer, check_positive
from .checkpoint import CHECKPOINT
from .problem import Problem, Weighting
from .stages.majorization import majorize_stress
from .stages.node_weights import create_node_weight_tasks
from .stages.ranking import NeighbourRanking
from .stages.refinement import Refinement
from .stages.scoring import convert_to_geometry, describe_geometry
from .stages.search import Search
from .stages.small_components import SmallComponents
from .stages.weights import train_weights
from .state import State, Task, make_unit_space

_BYTES_PER_NODE, _BYTES_PER_COORDINATE = 1000, 40


def check_options(space: object, dim: int | None, weighting: str, seed: int, effort: float) -> None:
    if (space is None) == (dim is None):
        raise ValueError("Give either a 'space', such as 'H5 x S5', or a 'dim' to choose one")
    if dim is not None:
        check_integer('dim', dim, 1)
    check_choice('weighting', weighting, get_args(Weighting))
    check_integer('seed', seed, 0)
    check_positive('effort', effort)


def resolve_space(
    space: SpaceLike | Signature, p: float | None
) -> tuple[ProductSpace, ProductSpace | None]:
    """The space at unit curvature, and a copy of `space` if its curvature is not learnable."""
    fixed_space = None
    if isinstance(space, ProductSpace):
        p = space.p if p is None else p
        fixed_space = None if space.learnable else copy.deepcopy(space).cpu()
        space = space.signature
    if fixed_space is not None:  # An H or S factor of curvature 0 is fitted as an E factor.
        kinds = ('HES'[int(sign) + 1] for sign in fixed_space.curvature.sign())
        space = Signature(tuple(kinds), fixed_space.dims)
    return make_unit_space(space, 2 if p is None else p), fixed_space


def select_training_backend(
    device: torch.device, spaces: Sequence[ProductSpace], node_count: int
) -> tuple[str, torch.device]:
    """Without kernels for `device`, the CPU's are far faster than the reference."""
    check_memory(
        node_count * (_BYTES_PER_NODE + _BYTES_PER_COORDINATE * spaces[0].dim),
        f'{node_count:,} nodes of dimension {spaces[0].dim}',
        'Lower the dimension, or embed a part of the graph',
    )
    requested, like = get_requested_backend(), torch.empty(0, dtype=torch.float32, device=device)
    if requested == 'reference':
        return requested, device
    if all(select_backend(requested, like, space.layout) == 'cuda' for space in spaces):
        return 'cuda', device
    return 'cpu', torch.device('cpu')


def use_stage_backend(problem: Problem) -> Any:
    """A named backend serves the steps. It could not serve the stages that compute in float64."""
    return use_backend('reference' if problem.backend == 'reference' else 'auto')


def fit_embedding(
    problem: Problem,
    device: torch.device,
    function_name: str,
    seed: int,
    progress: bool,
    checkpoint: PathLike | None,
) -> dict[str, Any]:
    """The gate trains on `device`."""
    search = Search(problem)
    tasks = [
        *search.create_tasks(),
        Task(0, functools.partial(train_weights, problem, device)),
        *Refinement(problem).create_tasks(),
        *SmallComponents(problem).create_tasks(),
        *(create_node_weight_tasks(problem, search) if problem.weighting == 'node' else ()),
        *(NeighbourRanking(problem).create_tasks() if problem.ranks_neighbours else ()),
    ]
    # Saved checkpoints hold a hash of this tuple's `repr`, so it must not change.
    options = problem.weighting, problem.objective, int(seed), float(problem.requested_effort)
    fixed_curvature = () if problem.fixed_space is None else problem.fixed_space.curvature.tolist()
    settings = problem.spaces, *options, len(tasks), *fixed_curvature
    fingerprint = training.compute_fingerprint(settings, *problem.distances.arrays)
    input_name = 'graph' if function_name == 'embed' else 'matrix'
    run = training.Run(
        function_name, fingerprint, seed, checkpoint, progress, problem.workers, 'Embedding',
        input_name,
    )  # fmt: skip
    with use_stage_backend(problem):
        state = training.run_tasks(run, tasks, State(), CHECKPOINT)
        results = []
        for fit in state.fits[0], *(() if problem.ranks_neighbours else state.baselines):
            geometry = convert_to_geometry(
                problem, fit, majorize_stress(problem, fit), state.weight
            )
            results.append(describe_geometry(problem.distances, geometry))
    fields = min(results, key=lambda result: result['distortion'])
    fields.update(weighting=problem.weighting, objective=problem.objective)
    return {**fields, 'trials': list(state.trials)}
