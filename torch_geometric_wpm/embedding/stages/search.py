"""Finds a good local minimum on samples of the nodes: successive halving of the spaces, then
restarts and mutations in the best space, then fine-tuning on a larger sample."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...geometry import ProductSpace
from .. import initialization as init
from ..descent import fit_matrix
from ..initialization import InitialFit, sample_log_uniform
from ..problem import Problem
from ..schedule import Schedule, is_annealed_norm, make_finetuning_schedule
from ..state import Fit, State, Task, Trial

_POPULATION = 4  # Fits kept, and runs in a task. A constant, so the thread count changes no result.
_CONVERGED_RATIO, _EXACT_LOSS = 1.001, 1e-5
# If a larger sample follows, the first only has to rank the spaces. For the first round and for the
# others, these are the fractions of the steps, and the ratios to the best loss that drop a space.
_RANKING_STEP_FRACTIONS, _MAX_LOSS_RATIOS = (0.2, 0.6), (2, 1.15)


class Search:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.spaces = problem, problem.spaces
        self.targets = problem.distances.samples.targets
        self.mds = init.compute_classical_scaling(problem.distances.estimate_first_sample())
        self.step_count = math.ceil(min(2000 + 40 * len(self.mds), 12_000) * min(problem.effort, 1))

    def create_tasks(self) -> list[Task]:
        effort, node_count = self.problem.effort, self.problem.distances.num_nodes
        tasks, count, cost = [], len(self.spaces), _POPULATION * self.step_count * len(self.mds)
        while count > 1:
            tasks.append(Task(count * cost / 2, partial(self._run_successive_halving, count)))
            count = math.ceil(count / 2)

        # High-dimensional spaces cost more and have fewer local minima, so they get fewer runs.
        pair_cost, mutation = self.problem.relative_cost, self.create_mutation_task()
        rounds = max(2, round(12 * effort * np.clip(node_count / 1000, 1, 4) ** 0.5 / pair_cost))
        tasks += [Task(cost, self._restart_fits)] * max(1, math.ceil(rounds / 3) - len(tasks))
        tasks += [mutation] * (rounds * 2 // 3)
        # Unused dimensions accumulate noise, which a small graph has too few pairs to remove.
        if len(self.targets) == len(self.spaces) == 1 and max(self.spaces[0].dims) > 5:
            rounds = math.ceil(6 * effort)
            tasks += [Task(cost, self._search_subspaces)] * rounds + [mutation] * rounds
        if len(self.targets) > 1:
            cost = 2 * _POPULATION * self.step_count * len(self.targets[1])
            rounds = int(effort * min(node_count / 500 - 1, 9) / pair_cost**2)
            tasks.append(Task(cost, self._extend_sample))
            tasks += [Task(cost, partial(self._mutate_fits, 1))] * rounds
        return tasks

    def create_mutation_task(self) -> Task:
        return Task(_POPULATION * self.step_count * len(self.mds), partial(self._mutate_fits, 0))

    def _run_successive_halving(self, count: int, state: State, rng: np.random.Generator) -> State:
        """Runs one round, which keeps the better half of `count` spaces."""
        best: dict[tuple[str, float], Fit] = {}
        for fit in state.fits:
            best.setdefault(_get_key(fit.space), fit)
        runs = [] if best else [run for space in self.spaces for run in self._init_runs(space, rng)]
        for fit in [*best.values()] * (1 if count > _POPULATION else 2):
            runs += [init.init_curved(fit.space, self.mds, rng), init.mutate_fit(fit, rng)]
        is_sample = len(self.targets) > 1
        step_fraction = (_RANKING_STEP_FRACTIONS if is_sample else (0.4, 1))[bool(best)]
        state, fits = self._run_trials(state, runs, rng, step_fraction)
        fits = _sort_fits([*state.fits, *fits])
        max_loss = _MAX_LOSS_RATIOS[bool(best)] * fits[0].loss[0] + 3e-4 if is_sample else math.inf
        keys = (_get_key(fit.space) for fit in fits if not fit.loss[0] > max_loss)
        kept = list(dict.fromkeys(keys))[: math.ceil(count / 2)]
        return state._replace(fits=[fit for fit in fits if _get_key(fit.space) in kept])

    def _is_finished(self, state: State) -> bool:
        """Whether further short runs would gain nothing: the fit is exact, all runs found one
        minimum, or the longer runs on a larger sample will replace it."""
        if not state.fits:
            return False
        best, worst = state.fits[0].loss[0], state.fits[-1].loss[0]
        is_converged = state.fits[0] is not state.fits[-1] and worst < _CONVERGED_RATIO * best
        is_replaced = len(self.targets) > 1 and is_annealed_norm(state.fits[0].space.p)
        return best < _EXACT_LOSS or is_converged or is_replaced

    def _restart_fits(self, state: State, rng: np.random.Generator) -> State:
        if self._is_finished(state):
            return state
        runs = [] if state.fits else self._init_runs(self.spaces[0], rng)
        space = state.fits[0].space if state.fits else self.spaces[0]
        runs += [init.init_curved(space, self.mds, rng) for _ in range(_POPULATION - len(runs))]
        state, fits = self._run_trials(state, runs, rng)
        return state._replace(fits=_sort_fits([*state.fits, *fits])[:_POPULATION])

    def _search_subspaces(self, state: State, rng: np.random.Generator) -> State:
        runs = [init.init_subspace(self.spaces[0], self.mds, rng) for _ in range(_POPULATION)]
        state, fits = self._run_trials(state, runs, rng)
        return state._replace(fits=_sort_fits([*state.fits, *fits])[:_POPULATION])

    def _mutate_fits(self, sample_index: int, state: State, rng: np.random.Generator) -> State:
        if self._is_finished(state):
            return state
        # A child can replace only its parent, which keeps the population diverse.
        parents, fits = [0, 1] * (_POPULATION // 2), list(state.fits)
        if sample_index == 0:
            runs = [init.mutate_fit(fits[parent], rng) for parent in parents]
            state, children = self._run_trials(state, runs, rng)
        else:
            children = [init.flatten_fit(fits[parent], rng.uniform(1, 1.15)) for parent in parents]
            children = self._finetune_fits(state, children, rng.uniform(2, 7, _POPULATION), rng)
        for parent, child in zip(parents, children, strict=True):
            fits[parent] = _sort_fits([fits[parent], child])[0]
        return state._replace(fits=_sort_fits(fits))

    def _extend_sample(self, state: State, rng: np.random.Generator) -> State:
        dist = self.targets[1][:, : len(self.mds)]
        nearest = np.where(dist.min(1) < np.inf, dist.argmin(1), -1)
        fits = state.fits[:2] if self._is_finished(state) else state.fits
        fits = [init.extend_fit(init.flatten_fit(fit, 1.12), nearest, rng) for fit in fits]
        fits = self._finetune_fits(state, fits, np.full(len(fits), 2.5), rng)
        return state._replace(fits=_sort_fits(fits))

    def _finetune_fits(
        self, state: State, fits: list[Fit], lr_scales: np.ndarray, rng: np.random.Generator
    ) -> list[Fit]:
        make_schedule = partial(
            make_finetuning_schedule, 2 * self.step_count, state.fits[0].loss[0], fits[0].space.p
        )
        return self._train_fits(fits, [*map(make_schedule, lr_scales)], self.targets[1], rng)

    def _init_runs(self, space: ProductSpace, rng: np.random.Generator) -> list[InitialFit]:
        third = init.init_spherical if 'S' in space.signature.kinds else init.init_curved
        return [
            method(space, self.mds, rng) for method in (init.init_curved, init.init_flat, third)
        ]

    def _run_trials(
        self,
        state: State,
        runs: list[InitialFit],
        rng: np.random.Generator,
        step_fraction: float = 1,
    ) -> tuple[State, list[Fit]]:
        """Trains each run with random hyperparameters, and records it in `state.trials`."""
        schedules = [
            Schedule(
                math.ceil(self.step_count * step_fraction),
                lr=lr_scale
                * sample_log_uniform(rng, 0.025, 0.1)
                * (1 if fit.space.p <= 2 else 2.3),
                radius_lr=sample_log_uniform(rng, 0.002, 0.012),
                smoothing=(sample_log_uniform(rng, 0.03, 0.3) * lr_scale**0.5, 0.003 * lr_scale),
                radius_delay=rng.uniform(0.2, 0.7),
                initial_p=sample_log_uniform(rng, 5, 16),
            )
            for fit, lr_scale in runs
        ]
        fits = self._train_fits([run.fit for run in runs], schedules, self.targets[0], rng)
        if fits[0].node_weight is not None:  # The trials compare spaces at shared weights.
            return state, fits
        trials = {trial[:2]: trial for trial in state.trials}
        for fit in fits:
            trial = trials.get(_get_key(fit.space), Trial(*_get_key(fit.space), math.inf, 0))
            loss = min(trial.loss, float(fit.loss[0]))
            trials[trial[:2]] = trial._replace(loss=loss, runs=trial.runs + 1)
        return state._replace(trials=sorted(trials.values(), key=lambda trial: trial.loss)), fits

    def _train_fits(
        self,
        fits: list[Fit],
        schedules: list[Schedule],
        targets: np.ndarray,
        rng: np.random.Generator,
    ) -> list[Fit]:
        def train(problem: Problem, fits: list[Fit]) -> list[Fit]:
            fits = [problem.project_radius(fit) for fit in fits]
            runs = zip(fits, schedules, rng.spawn(len(fits)), strict=False)
            jobs = [(partial(fit_matrix, problem, targets, *run), run[0].arrays) for run in runs]
            problem.workers.run_jobs(jobs)
            return fits

        # A fixed curvature freezes the radii, so half of the runs first learn them unconstrained.
        problem, half = self.problem, len(fits) // 2
        if problem.fixed_space is not None and problem.learns_factor_weights:
            fits = train(replace(problem, fixed_space=None), fits[:half]) + fits[half:]
        return train(problem, fits)


def _get_key(space: ProductSpace) -> tuple[str, float]:
    return str(space.signature), space.p


def _sort_fits(fits: Sequence[Fit]) -> list[Fit]:
    return sorted(fits, key=lambda fit: np.nan_to_num(fit.loss[0], nan=np.inf))
