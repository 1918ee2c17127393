"""Extends the best fit of a sample to all nodes, and trains it. Streamed rows of distances seldom
include a node's neighbours, so a streamed graph is also fitted to its edge lengths."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from ... import ops
from ...ops.reference.distance import combine_weights
from ..descent import BATCH_SIZE, SHARD_SIZE, SYNC_INTERVAL, Descent, create_descent
from ..distances import GraphDistances
from ..initialization import extend_fit
from ..problem import Problem
from ..schedule import is_annealed_norm, make_finetuning_schedule
from ..state import State, Task

_TASK_PAIRS = 2**28
_MIN_EXTENSION_STEPS = 2000
_EPOCHS = 4  # Over each set of streamed rows, whose shortest paths cost about one epoch.


class Refinement:
    """`lr_scale` is the step size over the loss. By default it is large if some nodes are outside
    the search's sample, since they are far from their optimum."""

    def __init__(self, problem: Problem, lr_scale: float | None = None) -> None:
        self.problem, self.distances = problem, problem.distances
        node_count, sampled_count = self.distances.num_nodes, self.distances.sample_sizes[-1]
        self.lr_scale = lr_scale or (2 if len(self.distances.sources) > sampled_count else 0.5)
        # Close pairs are a smaller fraction of a larger graph, so it needs fewer steps.
        steps = min(4000 + 24 * node_count, 6e8 / node_count * max(1, node_count / 10_000) ** 0.45)
        self.trained_count = node_count - problem.fixed_count
        self.streamed = self.distances.streamed
        if problem.fixed_count:  # Fixed sources need no time to converge.
            steps = max(_MIN_EXTENSION_STEPS, steps * self.trained_count / node_count / 2)
            self.streamed &= self.trained_count > self.distances.max_rows
        self.step_count = math.ceil(problem.effort * steps / problem.relative_cost**0.5)

    def create_tasks(self) -> list[Task]:
        return [Task(0, self._extend_to_all_nodes), *self.create_training_tasks()]

    def create_training_tasks(self) -> list[Task]:
        tasks, node_count = [], self.trained_count
        task_steps = max(SYNC_INTERVAL, _TASK_PAIRS // (BATCH_SIZE * node_count))
        if self.streamed:
            task_steps = self.distances.max_rows * _EPOCHS // BATCH_SIZE
        for start in range(0, self.step_count, task_steps):
            stop = min(start + task_steps, self.step_count)
            run = functools.partial(self._train_points, slice(start, stop))
            tasks.append(Task((stop - start) * node_count, run))
        return tasks

    def _extend_to_all_nodes(self, state: State, rng: np.random.Generator) -> State:
        fit = extend_fit(state.fits[0], self.distances.samples.nearest, rng)
        fit.loss = state.fits[0].loss
        return state._replace(fits=[fit])

    def _train_points(self, step_range: slice, state: State, rng: np.random.Generator) -> State:
        problem, distances, sources = self.problem, self.distances, self.distances.sources
        fit = state.fits[0].to(distances.device)
        schedule = make_finetuning_schedule(
            self.step_count, fit.loss[0], fit.space.p, self.lr_scale
        )
        if fit.node_weight is not None:  # The mean weights can shift only if the radii follow.
            schedule = schedule._replace(radius_lr=2.5 * schedule.radius_lr, radius_delay=0.05)
        learns_radius = problem.fixed_space is None
        steps = schedule.to_array(fit.space.p, distances.min_length, learns_radius)[step_range]
        if self.streamed:
            sources = rng.choice(sources, min(distances.max_rows, len(sources)), replace=False)
            targets = distances.compute_rows(sources)[:, problem.fixed_count :]
        else:
            targets = problem.all_targets
            if is_annealed_norm(fit.space.p) and len(sources) > distances.sample_sizes[-1]:
                steps = steps[::2]  # With its larger steps, it converges in half the time.
        inputs = problem.squared, sources, targets, steps, rng
        descent = create_descent(fit, problem.backend, *inputs, workers=problem.workers)

        is_one_job = (
            problem.backend == 'cpu' and self.trained_count <= SHARD_SIZE and not self.streamed
        )
        interval = len(steps) if is_one_job else SYNC_INTERVAL
        for start in range(0, len(steps), interval):
            if self.streamed:
                descent.apply_gradients([self._compute_edge_grad(descent, rng)], steps[start, 0])
            descent.run(start, min(start + interval, len(steps)))
        return state._replace(fits=[descent.to_fit()])

    def _compute_edge_grad(self, descent: Descent, rng: np.random.Generator) -> Tensor:
        """The gradient of each node's relative error along one random edge."""
        assert isinstance(self.distances, GraphDistances)
        (indptr, indices, lengths), space = self.distances.device_graph, descent.space
        points, degree = descent.variables.points.contiguous().detach(), indptr.diff()
        generator = torch.Generator(points.device).manual_seed(int(rng.integers(2**62)))
        offset = torch.empty_like(degree).random_(generator=generator) % degree.clamp_min(1)
        entries = (indptr[:-1] + offset).clamp_max(len(indices) - 1)
        neighbours = points.index_select(0, indices[entries])
        weight, node_weight = descent.variables.weight, descent.variables.node_weight
        if node_weight is not None:
            weight = combine_weights(weight, node_weight, node_weight[indices[entries]])
        operands = weight, descent.kappa, space.layout, space.p, False
        with torch.enable_grad():
            dist = ops.dist(points.requires_grad_(), neighbours, *operands)
            errors = (dist / lengths[entries] - 1).abs() * (degree > 0)
            return torch.autograd.grad(errors[self.problem.fixed_count :].sum(), points)[0]
