"""Trains groups of small components at fixed radii, since random sources seldom lie in them."""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from ..descent import compute_loss, fit_matrix
from ..problem import Problem
from ..schedule import Schedule
from ..state import Fit, State, Task

_MAX_COMPONENT_NODES = 4096  # Its distance matrix is held in memory.
_GROUP_NODES, _TASK_NODES = 96, 2**15


class SmallComponents:
    def __init__(self, problem: Problem) -> None:
        self.problem, labels = problem, problem.distances.labels
        size = np.bincount(labels)[labels]
        # In an extension, the search has seen none of the new components.
        max_size = len(labels) if problem.fixed_count else len(labels) / 8
        is_small = (size > 1) & (size <= min(_MAX_COMPONENT_NODES, max_size))
        small = np.flatnonzero(is_small & ~np.isin(labels, labels[: problem.fixed_count]))
        self.nodes = small[labels[small].argsort(kind='stable')]
        self.offsets = np.flatnonzero(np.diff(labels[self.nodes], prepend=-1))

    def create_tasks(self) -> list[Task]:
        step_count = self._count_steps(_GROUP_NODES)
        return [
            Task((stop - start) * step_count, partial(self._train_groups, start, stop))
            for start, stop in self._split_range(0, len(self.nodes), _TASK_NODES)
        ]

    def _split_range(self, start: int, stop: int, size: int) -> list[tuple[int, int]]:
        """Splits `nodes[start:stop]` between components, into ranges of about `size` nodes."""
        offsets = self.offsets[(start <= self.offsets) & (self.offsets < stop)]
        return [*pairwise([*offsets[np.unique(offsets // size, return_index=True)[1]], stop])]

    def _count_steps(self, node_count: int) -> int:
        return math.ceil(self.problem.effort * min(2000 + 20 * node_count, 12_000))

    def _train_groups(self, start: int, stop: int, state: State, rng: np.random.Generator) -> State:
        result = state.fits[0].to('cpu').copy()
        groups = [self.nodes[a:b] for a, b in self._split_range(start, stop, _GROUP_NODES)]
        fits = [result.select(group) for group in groups]
        runs = zip(fits, groups, rng.spawn(len(fits)), strict=True)
        jobs = [(partial(self._train_group, *run), run[0].arrays) for run in runs]
        self.problem.workers.run_jobs(jobs)
        for fit, group in zip(fits, groups, strict=True):
            result.assign(group, fit)
        return state._replace(fits=[result])

    def _train_group(self, fit: Fit, nodes: np.ndarray, rng: np.random.Generator) -> None:
        distances = self.problem.distances
        targets = distances.compute_component_matrix(nodes)
        if distances.held_out is not None:
            targets[np.isin(nodes, distances.held_out)] = 0
        if not (mask := (targets > 0) & (targets < np.inf)).any():
            return
        candidate, lr = fit.copy(), 0.08 * float(np.median(targets[mask]))
        schedule = Schedule(self._count_steps(len(nodes)), lr, 0, (0.1, 0.003), 1, 8)
        fit_matrix(self.problem, targets, candidate, schedule, rng)
        if candidate.loss[0] < compute_loss(self.problem, targets, fit):
            fit.assign(slice(None), candidate)
