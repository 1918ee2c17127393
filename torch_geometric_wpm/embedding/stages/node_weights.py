"""Continues from the best fit with uniform weights, with free weights for each node."""

import math

import numpy as np

from ..problem import Problem
from ..state import State, Task
from .refinement import Refinement
from .search import Search
from .small_components import SmallComponents

_MUTATION_ROUNDS = 6
_LR_SCALE = 2


def create_node_weight_tasks(problem: Problem, search: Search) -> list[Task]:
    def add_node_weights(state: State, rng: np.random.Generator) -> State:
        fit = state.fits[0].to('cpu').add_node_weights()
        return state._replace(fits=[fit], baselines=[fit])

    def select_sample(state: State, rng: np.random.Generator) -> State:
        fit = state.fits[0].select(problem.distances.sources)
        fit.loss = state.fits[0].loss
        return state._replace(fits=[fit, fit])

    tasks = [Task(0, add_node_weights)]
    if problem.spaces[0].num_factors == len(problem.spaces) == 1:
        return tasks
    # Only if the first sample holds all nodes can mutations replace the whole fit.
    if len(problem.distances.sample_sizes) == 1:
        rounds = math.ceil(_MUTATION_ROUNDS * problem.effort / problem.relative_cost)
        tasks += [Task(0, select_sample), *[search.create_mutation_task()] * rounds]
        tasks += Refinement(problem).create_tasks()
    else:
        tasks += Refinement(problem, _LR_SCALE).create_training_tasks()
    return [*tasks, *SmallComponents(problem).create_tasks()]
